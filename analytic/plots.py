"""Figures of results. `plot(result)` is also `result.plot()`."""

from gausstwin.results.plots import plot

__all__ = ["plot"]
