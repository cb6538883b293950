"""The lectures' models in closed form. NumPy, SciPy and Numba; never PyMC."""

from gausstwin.analytic import kernels, population, tables
from gausstwin.analytic.additive import additive
from gausstwin.analytic.chunks import Chunk, combine
from gausstwin.analytic.conditional import conditional
from gausstwin.analytic.discrete import discrete
from gausstwin.analytic.gp import gp
from gausstwin.analytic.interpolate import interpolate
from gausstwin.analytic.linear_system import linear_system
from gausstwin.analytic.regression import regression
from gausstwin.analytic.scalar_mean import scalar_mean
from gausstwin.analytic.smooth import smooth
from gausstwin.analytic.vector_mean import vector_mean
from gausstwin.estimation.integral import HyperparameterPosterior
from gausstwin.results.discrete import Discrete
from gausstwin.results.gaussian import Gaussian
from gausstwin.results.integrated import IntegratedPosterior
from gausstwin.results.mixture import Mixture
from gausstwin.results.posterior import Posterior

__all__ = [
    "Chunk",
    "Discrete",
    "Gaussian",
    "HyperparameterPosterior",
    "IntegratedPosterior",
    "Mixture",
    "Posterior",
    "additive",
    "combine",
    "conditional",
    "discrete",
    "gp",
    "interpolate",
    "kernels",
    "linear_system",
    "population",
    "regression",
    "scalar_mean",
    "smooth",
    "tables",
    "vector_mean",
]
