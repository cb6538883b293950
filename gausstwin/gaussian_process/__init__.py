"""Gaussian processes: three solver backends, and inference about their hyperparameters."""
