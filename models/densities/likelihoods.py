"""The likelihood families, each a distribution given the linear predictor `eta`."""

from collections.abc import Callable
from typing import NamedTuple, TypedDict

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from gausstwin.core.arrays import Array, Data
from gausstwin.default_priors import LogNormal
from gausstwin.inputs import validation
from gausstwin.models.densities import hyperpriors
from gausstwin.models.densities.custom_likelihood import CustomLikelihood
from gausstwin.models.densities.hyperpriors import Value

type Likelihood = str | CustomLikelihood

CONTINUITY_CORRECTION = 0.5  # added to a count, so that 0 has a logarithm
TYPICAL_OVERDISPERSION_SD = 0.5  # of a log rate or of a log gamma variable, as for alpha = 4


class LikelihoodOptions(TypedDict, total=False):
    """The keywords of the likelihoods other than the normal."""

    nu: Data
    alpha: Data
    exposure: Data
    trials: Data


class Family(NamedTuple):
    """A likelihood and its keywords.

    With a link function, `approximate` returns Gaussian pseudo-observations of `eta` and their sds.
    """

    build: Callable[..., TensorVariable]
    keywords: tuple[str, ...]
    approximate: Callable[..., tuple[Array, Array]] | None = None


def _build_normal(eta: TensorVariable, noise_sd: Value) -> TensorVariable:
    return pm.Normal.dist(eta, noise_sd)


def _build_student_t(eta: TensorVariable, noise_sd: Value, nu: Value) -> TensorVariable:
    return pm.StudentT.dist(nu=nu, mu=eta, sigma=noise_sd)


def _build_poisson(eta: TensorVariable, exposure: Array) -> TensorVariable:
    return pm.Poisson.dist(pt.exp(eta + np.log(exposure)))


def _build_negative_binomial(eta: TensorVariable, exposure: Array, alpha: Value) -> TensorVariable:
    return pm.NegativeBinomial.dist(mu=pt.exp(eta + np.log(exposure)), alpha=alpha)


def _build_bernoulli(eta: TensorVariable) -> TensorVariable:
    return pm.Bernoulli.dist(logit_p=eta)


def _build_binomial(eta: TensorVariable, trials: Array) -> TensorVariable:
    return pm.Binomial.dist(n=trials.astype(np.int64), logit_p=eta)


def _build_gamma(eta: TensorVariable, alpha: Value) -> TensorVariable:
    return pm.Gamma.dist(alpha=alpha, beta=alpha * pt.exp(-eta))


def _estimate_log_mean(y: Array) -> tuple[Array, Array]:
    return np.log(y), np.full(len(y), TYPICAL_OVERDISPERSION_SD)


def _estimate_log_rate(y: Array, exposure: Array) -> tuple[Array, Array]:
    counts = y + CONTINUITY_CORRECTION
    return np.log(counts / exposure), counts**-0.5


def _estimate_overdispersed_log_rate(y: Array, exposure: Array) -> tuple[Array, Array]:
    log_rate, sd = _estimate_log_rate(y, exposure)
    return log_rate, np.hypot(sd, TYPICAL_OVERDISPERSION_SD)


def _estimate_log_odds(y: Array, trials: Array | float = 1.0) -> tuple[Array, Array]:
    successes, failures = y + CONTINUITY_CORRECTION, trials - y + CONTINUITY_CORRECTION
    return np.log(successes / failures), np.sqrt(1 / successes + 1 / failures)


FAMILIES = {
    "normal": Family(_build_normal, ("noise_sd",)),
    "student_t": Family(_build_student_t, ("noise_sd", "nu")),
    "poisson": Family(_build_poisson, ("exposure",), _estimate_log_rate),
    "negative_binomial": Family(
        _build_negative_binomial, ("exposure", "alpha"), _estimate_overdispersed_log_rate
    ),
    "bernoulli": Family(_build_bernoulli, (), _estimate_log_odds),
    "binomial": Family(_build_binomial, ("trials",), _estimate_log_odds),
    "gamma": Family(_build_gamma, ("alpha",), _estimate_log_mean),
}


def get_family(likelihood: Likelihood, **keywords: Data) -> Family:
    """The likelihood's family, which must take every keyword that has a value."""
    if callable(likelihood):
        family, name = Family(likelihood, ()), "a custom likelihood"
    elif isinstance(likelihood, str) and likelihood in FAMILIES:
        family, name = FAMILIES[likelihood], f"likelihood={likelihood!r}"
    else:
        raise ValueError(
            f"likelihood is {likelihood!r}; use one of {', '.join(map(repr, FAMILIES))}, or a "
            "function of the linear predictor and the observations"
        )
    for keyword, value in keywords.items():
        accepting = [repr(name) for name, each in FAMILIES.items() if keyword in each.keywords]
        if not accepting:
            raise TypeError(f"got an unexpected keyword argument {keyword!r}")
        if value is not None and keyword not in family.keywords:
            raise ValueError(
                f"{keyword} does not apply to {name}; omit it, or use {' or '.join(accepting)}"
            )
    return family


def get_noise_placeholder(noise_sd: Data, likelihood: Likelihood) -> Data:
    """`noise_sd` for validation, where a likelihood without one must not count as unspecified."""
    if "noise_sd" not in get_family(likelihood, noise_sd=noise_sd).keywords:
        return 1.0
    return hyperpriors.get_validation_placeholder(noise_sd)


def parse_shape_parameter(name: str, argument: Data) -> Value | None:
    """`nu` or `alpha`: a positive number, a prior or None."""
    if hyperpriors.is_prior(argument):
        hyperpriors.check_scalar_prior(name, argument)
        return argument
    return None if argument is None else validation.parse_positive_float(name, argument)


def add_shape_parameter(name: str, given: Value | None, min_nu: float = 0) -> Value:
    """`nu` or `alpha`, fixed or as a new variable. The default prior of `nu` starts at `min_nu`."""
    if name == "nu" and given is None:
        given = pm.Gamma.dist(alpha=2, beta=0.1)
        given = pm.Truncated.dist(given, lower=np.float64(min_nu)) if min_nu else given
    default = LogNormal.from_range(0.1, 100)
    return hyperpriors.add_hyperparameter(name, {name: hyperpriors.Hyperparameter(given, default)})
