"""The lectures' models in PyMC, each named like its twin in `analytic`."""

from gausstwin.distributions.areas import BYM2, ICAR
from gausstwin.distributions.groups import GroupEffects
from gausstwin.distributions.smoothness import SmoothnessPrior
from gausstwin.distributions.spline import Spline
from gausstwin.distributions.time_series import AR1, RandomWalk, Seasonal
from gausstwin.models.additive import additive
from gausstwin.models.conditional import conditional
from gausstwin.models.densities.process_term import GaussianProcess
from gausstwin.models.discrete import discrete
from gausstwin.models.gp import gp
from gausstwin.models.interpolate import interpolate
from gausstwin.models.linear_system import linear_system
from gausstwin.models.prediction import predict
from gausstwin.models.regression import regression
from gausstwin.models.scalar_mean import scalar_mean
from gausstwin.models.smooth import smooth
from gausstwin.models.vector_mean import vector_mean

__all__ = [
    "AR1",
    "BYM2",
    "ICAR",
    "GaussianProcess",
    "GroupEffects",
    "RandomWalk",
    "Seasonal",
    "SmoothnessPrior",
    "Spline",
    "additive",
    "conditional",
    "discrete",
    "gp",
    "interpolate",
    "linear_system",
    "predict",
    "regression",
    "scalar_mean",
    "smooth",
    "vector_mean",
]
