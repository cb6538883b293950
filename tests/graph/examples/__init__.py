"""Linear-Gaussian models in many styles. Each function builds one and returns its posterior."""

from . import processes, regressions
from .common import COV, EXAMPLES, GROUP, LAPLACIAN, N, T, W, X, Y, build_example, compute_rbf

__all__ = [
    "COV",
    "EXAMPLES",
    "GROUP",
    "LAPLACIAN",
    "N",
    "T",
    "W",
    "X",
    "Y",
    "build_example",
    "compute_rbf",
    "processes",
    "regressions",
]
