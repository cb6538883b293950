"""Hyperparameters that are fixed, have the user's prior, or have the default one."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.transforms import _default_transform
from pytensor.compile import Mode
from pytensor.graph import Variable
from pytensor.tensor import TensorVariable

from gausstwin.core.arrays import Array, Data
from gausstwin.core.labels import Labels, get_unique_labels
from gausstwin.default_priors import (
    HalfStudentT,
    Hyperprior,
    InverseGamma,
    LogNormal,
    Normal,
    SymmetricBeta,
)
from gausstwin.distributions.groups import PartialCorrelation
from gausstwin.models.densities.coords import add_dim

type Value = float | Array | TensorVariable  # fixed, or a variable of the model


class Hyperparameter(NamedTuple):
    """`given` is a fixed value, the user's `.dist()` or None. `default` is None if it is fixed."""

    given: Value | None
    default: Hyperprior | Normal | None = None


type Hyperparameters = Mapping[str, Hyperparameter]


def is_prior(argument: Data) -> bool:
    """Whether an argument is a PyMC ``.dist()``."""
    return isinstance(argument, Variable)


def get_fixed_value(argument: Data) -> Data:
    """The argument as `analytic` takes it, where a prior means unspecified."""
    return None if is_prior(argument) else argument


def get_validation_placeholder(argument: Data) -> Data:
    """The argument for validation. A scale with a prior needs no observation to determine it."""
    return 1.0 if is_prior(argument) else argument


def get_prior_or_value(argument: Data, validated: Data) -> Data:
    """The user's prior if the argument is one, and otherwise its validated value."""
    return argument if is_prior(argument) else validated


def add_hyperparameter(name: str, hyperparameters: Hyperparameters) -> Value:
    """A fixed hyperparameter's value, or a new variable of the current model."""
    given, default = hyperparameters[name]
    if given is None:
        assert default is not None
        return pm.modelcontext(None).register_rv(build_distribution(default), name)
    if not is_prior(given):
        return np.float64(given) if isinstance(given, float) else given
    check_scalar_prior(name, given)
    if isinstance(default, SymmetricBeta):
        lower, upper = default.support
        if get_lower_bound(given) < lower or _get_upper_bound(given) > upper:
            raise ValueError(
                f"{name} has a prior that is not confined to [{lower:g}, {upper:g}]; use one that "
                "is, such as pm.Uniform.dist or pm.Truncated.dist with those bounds"
            )
    elif not isinstance(default, Normal) and get_lower_bound(given) < 0:
        raise ValueError(
            f"{name} has a prior that is not confined to the positive reals; use one that "
            "is, such as pm.HalfNormal.dist(1) or pm.Truncated.dist(..., lower=0)"
        )
    # A copy, so that the user's distribution can be used again.
    return pm.modelcontext(None).register_rv(change_dist_size(given, (), expand=True), name)


def build_distribution(prior: Hyperprior | Normal) -> TensorVariable:
    """A default prior as a PyMC distribution."""
    match prior:
        case HalfStudentT(scale, nu):
            return pm.HalfStudentT.dist(nu=nu, sigma=np.float64(scale))
        case LogNormal(mu, sigma, lower):
            whole = pm.LogNormal.dist(np.float64(mu), np.float64(sigma))
            return pm.Truncated.dist(whole, lower=np.float64(lower)) if lower else whole
        case SymmetricBeta(support, shape):
            return pm.Uniform.dist(*support) if shape == 1 else PartialCorrelation.dist(shape)
        case InverseGamma():
            return pm.InverseGamma.dist(*np.array(prior))
    return pm.Normal.dist(*np.array(prior))


def get_lower_bound(prior: TensorVariable) -> float:
    """The lower end of a scalar distribution's support, as its default transform has it."""
    transform = _default_transform(prior.owner.op, prior)
    if transform is None:
        return -np.inf
    bound = transform.args_fn(*prior.owner.inputs)[0] if hasattr(transform, "args_fn") else 0.0
    return -np.inf if bound is None else float(evaluate_tensors([pt.as_tensor(bound)])[0])


def _get_upper_bound(prior: TensorVariable) -> float:
    transform = _default_transform(prior.owner.op, prior)
    if not hasattr(transform, "args_fn"):
        return 1.0 if getattr(transform, "name", "") == "logodds" else np.inf
    bound = transform.args_fn(*prior.owner.inputs)[1]
    return np.inf if bound is None else float(evaluate_tensors([pt.as_tensor(bound)])[0])


def add_local_scales(prior: str, dim: str, labels: Labels) -> TensorVariable:
    """One multiplier per label, which gives a normal distribution the tails that `prior` names."""
    add_dim(dim, get_unique_labels(labels))
    match prior:
        case "laplace":  # its square is exponential
            return pm.Weibull("local_scale", alpha=2, beta=1, dims=dim)
        case "student_t":  # with 3 degrees of freedom
            return pm.InverseGamma("local_variance", alpha=1.5, beta=1.5, dims=dim) ** 0.5
        case "horseshoe":
            return pm.HalfCauchy("local_scale", beta=1, dims=dim)
    raise ValueError(f"prior is {prior!r}; use 'normal', 'laplace', 'student_t' or 'horseshoe'")


def multiply_sd(sd: Value, factor: TensorVariable) -> TensorVariable:
    """The product of two vectors, without the NaN gradient that an infinite `sd` would give."""
    if not isinstance(sd, np.ndarray) or np.isfinite(sd).all():
        return sd * factor
    (finite,) = np.nonzero(np.isfinite(sd))
    return pt.as_tensor(sd)[finite].set(sd[finite] * factor[finite])


def evaluate_tensors(
    expressions: Sequence[TensorVariable], values: Mapping[str, float] | None = None
) -> list[Array]:
    """The expressions where the current model's variables have these `values`, or else 1."""
    model = pm.Model.get_context(error_if_none=False)
    replacements = {
        variable: pt.full(
            [int(model.dim_lengths[dim].get_value()) for dim in dims],
            np.float64((values or {}).get(variable.name, 1.0)),
        )
        for variable in (model.free_RVs if model else ())
        if len(dims := model.named_vars_to_dims.get(variable.name, ())) == variable.ndim
    }
    function = pytensor.function([], expressions, givens=replacements, mode=Mode("py", None))
    return [np.asarray(each, dtype=float) for each in function()]


def check_scalar_prior(name: str, prior: TensorVariable) -> None:
    """Raise unless `prior` is an unnamed distribution of one continuous number."""
    op = prior.owner and prior.owner.op
    if not hasattr(op, "ndim_supp") or prior.name or prior.ndim or prior.dtype != "float64":
        raise ValueError(
            f"{name} is {prior}; give a number, or the unnamed prior of one continuous number, "
            "such as pm.HalfNormal.dist(1)"
        )
