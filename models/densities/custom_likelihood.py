"""A user-defined likelihood: a function of the linear predictor and the observations."""

from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.tensor import TensorVariable
from pytensor.tensor.exceptions import ShapeError

from gausstwin.core.arrays import Array
from gausstwin.core.labels import OBSERVATION_DIM
from gausstwin.default_priors import compute_data_scale
from gausstwin.models.densities.coords import create_model

type CustomLikelihood = Callable[[TensorVariable, Array], TensorVariable | None]

PREDICTOR_NAME = "eta__"  # of the linear predictor in a scratch model
SHAPE_ERRORS = ValueError, TypeError, IndexError, AssertionError, ShapeError  # PyTensor raises all


def add_custom_likelihood(likelihood: CustomLikelihood, eta: TensorVariable, y: Array) -> None:
    """The function may observe y itself, or return its distribution or its log densities."""
    model = pm.modelcontext(None)
    term_count = len(model.observed_RVs) + len(model.potentials)
    result = likelihood(pt.specify_shape(eta, y.shape), y.copy())
    if len(model.observed_RVs) + len(model.potentials) > term_count:
        for variable in model.observed_RVs:
            if variable.type.shape == y.shape:
                model.named_vars_to_dims.setdefault(variable.name, (OBSERVATION_DIM,))
    elif not isinstance(result, Variable) or result.ndim != 1 or result in model.free_RVs:
        raise ValueError(
            f"likelihood returned {result}; return the distribution of y, such as "
            "pm.Gamma.dist(mu=pm.math.exp(eta), sigma=1), or one log density per observation"
        )
    elif hasattr(result.owner.op, "ndim_supp"):
        if result.dtype != "float64" and (y != np.rint(y)).any():
            raise ValueError("y holds fractions, but likelihood returned a discrete distribution")
        model.register_rv(result, "y", observed=y.astype(result.dtype), dims=(OBSERVATION_DIM,))
    else:
        pm.CustomDist("y", result, logp=lambda _, terms: terms, observed=y, dims=OBSERVATION_DIM)


def approximate_custom_likelihood(likelihood: CustomLikelihood, y: Array) -> tuple[Array, float]:
    """Gaussian pseudo-observations (y, log y or logit y, whichever is likeliest) and their sd.

    `y` is NaN where it is missing, and so is the result.
    """
    observed = ~np.isnan(y)
    values = y[observed]
    try:
        compute_log_likelihood = _compile_log_likelihood(likelihood, values)[0]
    except SHAPE_ERRORS as error:
        if observed.all() or _get_variable_shapes(likelihood, np.resize(values, len(y))) is None:
            raise
        raise ValueError(
            f"likelihood holds one value for each of the {len(y)} rows of y, but it receives only "
            f"the {len(values)} rows that are not NaN; index its arrays with ~np.isnan(y)"
        ) from error

    with np.errstate(all="ignore"):
        rate = values + 0.5 * (values == 0).any()
        probability = np.where((values == 0) | (values == 1), 0.25 + values / 2, values)
        links = [0 * values, values, np.log(rate), np.log(probability / (1 - probability))]
        eta = max((each for each in links if np.isfinite(each).all()), key=compute_log_likelihood)
        step = compute_data_scale(eta) / 4
        below, centre, above = (compute_log_likelihood(eta + k * step) for k in (-1, 0, 1))
        curvature = (2 * centre - below - above) / (len(eta) * step**2)
    pseudo_y = y.copy()
    pseudo_y[observed] = eta
    return pseudo_y, float(curvature**-0.5) if 0 < curvature < np.inf else 4 * step


def has_per_row_values(likelihood: CustomLikelihood, y: Array) -> bool:
    """Whether the function holds a constant or a variable for each entry of `y`."""
    longer = np.resize(y, len(y) + 1)
    return _get_variable_shapes(likelihood, longer) != _get_variable_shapes(likelihood, y)


def _get_variable_shapes(likelihood: CustomLikelihood, y: Array) -> list[tuple[int, ...]] | None:
    """The shapes of the function's own variables; None if it cannot take this many rows."""
    try:
        return _compile_log_likelihood(likelihood, y)[1]
    except SHAPE_ERRORS:
        return None


def _compile_log_likelihood(
    likelihood: CustomLikelihood, y: Array
) -> tuple[Callable[[Array], float], list[tuple[int, ...]]]:
    """A function of eta, with the likelihood's own variables at their initial values."""
    with (
        create_model({OBSERVATION_DIM: range(len(y))}) as model,
        pytensor.config.change_flags(mode="FAST_COMPILE"),
    ):
        add_custom_likelihood(likelihood, pm.Flat(PREDICTOR_NAME, shape=len(y)), y)
        point, logp = model.initial_point(0), model.compile_logp(on_unused_input="ignore")

    def compute_log_likelihood(eta: Array) -> float:
        with np.errstate(all="ignore"):
            value = logp(point | {PREDICTOR_NAME: eta})
        return float(np.nan_to_num(value, nan=-np.inf, neginf=-np.inf))

    compute_log_likelihood(np.zeros(len(y)))  # some shapes are only checked at run time
    return compute_log_likelihood, [x.shape for name, x in point.items() if name != PREDICTOR_NAME]
