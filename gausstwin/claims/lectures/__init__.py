"""The lectures' claims, by topic."""
