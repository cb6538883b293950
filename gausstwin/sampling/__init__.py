"""Sampling any PyMC model by the fastest route that its Gaussian structure allows."""

from gausstwin.sampling.dispatch import sample

__all__ = ["sample"]
