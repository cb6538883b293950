"""The lectures' priors as PyMC distributions."""
