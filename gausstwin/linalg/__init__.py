"""Gaussian vectors behind one solver interface: dense, banded, state-space and sparse."""
