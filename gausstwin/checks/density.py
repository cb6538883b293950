"""The check of a PyMC model's log density against the exact one, with no sampling."""

from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gausstwin.checks.model_density import (
    ModelFunctions,
    ModelLogDensity,
    build_log_density,
    compile_model_functions,
)
from gausstwin.checks.result import Result, Verdict
from gausstwin.checks.truth import JointTruth, Truth, validate_truth
from gausstwin.core.arrays import EPS, Array
from gausstwin.core.errors import IllConditionedError, ImproperError, NotGaussianError
from gausstwin.core.formatting import format_names
from gausstwin.results.discrete import Discrete
from gausstwin.results.gaussian import Gaussian
from gausstwin.results.integrated import IntegratedPosterior
from gausstwin.results.mixture import Mixture
from gausstwin.results.posterior import Posterior

if TYPE_CHECKING:
    import pymc as pm

POINT_COUNT = 12  # two would expose a generic error; more cover errors confined to a tail
HYPERPARAMETER_LEVELS = (0.01, 0.2, 0.5, 0.8, 0.99)  # posterior probabilities, into both tails
CONDITIONAL_POINT_COUNT = 4  # at each value of the hyperparameters
MAX_OFFSET_FACTOR = 4  # the furthest point is this many times as far out as a posterior draw
RELATIVE_TOLERANCE = 1e-8  # half of float64's digits
REACH_TOLERANCE = 1e-6  # in sds: how far a point may be from the model's affine subspace
MAP_ROUNDING_ERROR = 64 * EPS  # relative, for mapping a point to the free variables and back
SUM_ROUNDING_ERROR = 1e3 * EPS  # relative, for a log density that sums many terms
ROUNDING_FACTOR = 16  # a safety factor on each estimate of rounding error
MAX_TOLERANCE = 1e-2  # a tolerance on log densities beyond which agreement would mean little
ROUNDING_REASON = "Rounding leaves the densities too uncertain to compare. Use gt.check on draws."


class SupportMismatchError(Exception):
    """The model and the posterior allow different values, so their densities cannot be compared."""


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class DensityResult(Result):
    """The verdict on a model's log density.

    Attributes
    ----------
    gap : float
        The model's log density minus the exact posterior's, which is the log evidence.
    spread : float
        How much that difference varies between points.
    """

    gap: float = np.nan
    spread: float = np.nan


def check_density(model: pm.Model, truth: Truth) -> DensityResult:
    """Test a PyMC model against its exact posterior without sampling.

    By Bayes' rule, log p(x, y) − log p(x | y) = log p(y) whatever x is. The difference is taken
    at points up to 4 times as far out as the posterior's own draws. It must be one constant, and
    that must be the log evidence if the truth has one. If the truth integrates over
    hyperparameters θ, the joint densities of (x, θ) are compared, which tests θ's prior too. For
    `additive`, the model is solved given θ, and each term's means and sds are compared as well.

    Parameters
    ----------
    model : pymc.Model
        It is not changed. The truth's variable may be free in it, or an affine Deterministic.
    truth : Gaussian, a closed form's result, or what `gausstwin.exact` returns

    Returns
    -------
    DensityResult
        "inconclusive" means that rounding is too coarse for the comparison.

    Notes
    -----
    The graph is evaluated a few dozen times, and never compiled. A Deterministic that mixes the
    free values takes one more evaluation for each, and a dense matrix.

    Examples
    --------
    >>> import pymc as pm
    >>> from gausstwin import analytic
    >>> with pm.Model() as model:
    ...     y = pm.Normal("y", pm.Normal("x"), 1, observed=[1, 3])
    >>> exact = analytic.scalar_mean([1, 3], noise_sd=1, prior_mean=0, prior_sd=1)
    >>> result = check_density(model, exact)
    >>> result.verdict, round(result.gap, 6)
    ('pass', -4.720517)
    """
    import pymc as pm

    if not isinstance(model, pm.Model):
        raise ValueError(f"model is a {type(model).__name__}; pass a pm.Model, and then the truth")
    joint = truth.joint if isinstance(truth, JointTruth) else truth
    if not isinstance(joint, Gaussian | Discrete):
        raise ValueError(
            f"truth is a {type(truth).__name__}, which has no density; pass a closed form's "
            "result, a Gaussian or gt.exact(model)"
        )
    validate_truth(truth)
    if isinstance(joint, Mixture) and not isinstance(joint, IntegratedPosterior):
        raise ValueError(
            "truth is derived from a result that integrates over hyperparameters, and has no joint "
            "density with them; pass the closed form's result itself, or use gt.check on draws"
        )
    functions = compile_model_functions(model)
    rng = np.random.default_rng(0)
    try:
        if isinstance(joint, IntegratedPosterior):
            gaps, tolerance = _measure_joint_gaps(functions, joint, rng)
        elif isinstance(joint, Posterior):
            gaps, tolerance = _measure_conditional_gaps(functions, joint, {}, POINT_COUNT, rng)
        else:
            given: dict[str, Array] = truth.given if isinstance(truth, JointTruth) else {}
            density = build_log_density(functions, truth, given)
            gaps, tolerance = _measure_gaps(density, joint, POINT_COUNT, rng)
    except SupportMismatchError as error:
        return DensityResult("fail", str(error))
    except IllConditionedError:
        return DensityResult("inconclusive", ROUNDING_REASON)
    return _build_density_result(gaps, tolerance, truth)


def _measure_joint_gaps(
    functions: ModelFunctions, truth: IntegratedPosterior, rng: np.random.Generator
) -> tuple[Array, float]:
    """log p(x, θ, y) − log p(x, θ | y) at points that cover each hyperparameter's range."""
    posteriors = truth.hyperparameter_posteriors
    if absent := [name for name in posteriors if name not in functions.free_shapes]:
        raise ValueError(
            f"truth integrates over {format_names(absent)}, but the model's free variables are "
            f"{list(functions.free_shapes)}; use those names in the model, give those "
            "hyperparameters to the closed form, or use gt.check on draws"
        )
    # A Latin hypercube, so that an error in one prior cannot cancel an error in another.
    columns = [p.quantile(rng.permutation(HYPERPARAMETER_LEVELS)) for p in posteriors.values()]
    all_gaps, tolerances = [], []
    for row in np.transpose(columns).tolist():
        values = dict(zip(posteriors, row, strict=True))
        log_prior, fit = truth.fit_given(values)
        gaps, tolerance = _measure_conditional_gaps(
            functions, fit, values, CONDITIONAL_POINT_COUNT, rng
        )
        log_joint = log_prior + fit.log_restricted_likelihood
        all_gaps.append(gaps - (log_joint - truth.log_restricted_likelihood))
        tolerances.append(tolerance + RELATIVE_TOLERANCE * abs(log_joint))
    return np.concatenate(all_gaps), max(tolerances)


def _measure_conditional_gaps(
    functions: ModelFunctions,
    fit: Posterior,
    values: dict[str, float],
    point_count: int,
    rng: np.random.Generator,
) -> tuple[Array, float]:
    """The gaps given the hyperparameters' `values`.

    The terms of an additive model have constraints and auxiliary variables, so they share no
    coordinates with the PyMC model. That model is solved instead, and the two solutions compared.
    """
    if not hasattr(fit, "terms"):
        return _measure_gaps(build_log_density(functions, fit, values), fit, point_count, rng)
    from gausstwin.graph import exact

    try:
        solution = exact(functions.model, given=values)
    except NotGaussianError as error:
        raise SupportMismatchError(f"The model has another posterior, since {error}.") from None
    for name, expected in fit.terms.items():
        if name not in solution or solution[name].shape != expected.shape:
            raise SupportMismatchError(
                f"The model has no variable {name} of shape {expected.shape}."
            )
        errors = np.hypot(solution[name].mean - expected.mean, solution[name].sd - expected.sd)
        if (
            errors.max()
            > REACH_TOLERANCE * expected.sd.max() + MAP_ROUNDING_ERROR * abs(expected.mean).max()
        ):
            raise SupportMismatchError(
                f"The model gives {name} other means or sds, by up to {errors.max():.3g}."
            )
    gap = solution.log_normaliser
    return np.array([gap]), REACH_TOLERANCE + SUM_ROUNDING_ERROR * abs(gap)


def _measure_gaps(
    density: ModelLogDensity, truth: Gaussian | Discrete, point_count: int, rng: np.random.Generator
) -> tuple[Array, float]:
    """The model's log density minus `truth`'s at several points, and its rounding error."""
    if isinstance(truth, Discrete):
        points = np.arange(len(truth.probabilities), dtype=float)[:, None]
    else:
        offsets = (truth.sample(point_count, rng=rng) - truth.mean).reshape(point_count, -1)
        factors = np.linspace(0, MAX_OFFSET_FACTOR, point_count)[:, None]
        points = np.ravel(truth.mean) + factors * offsets

    def evaluate_both(locations: Array) -> tuple[Array, Array, Array]:
        actual, reached = map(np.array, zip(*map(density.evaluate, locations), strict=True))
        return actual, truth.logpdf(locations.reshape(-1, *truth.shape)), reached

    actual, expected, reached = evaluate_both(points)
    map_error = MAP_ROUNDING_ERROR * density.condition_number * np.abs(points)
    if np.any(np.abs(reached - points) > REACH_TOLERANCE * np.max(truth.sd) + map_error):
        raise SupportMismatchError("The model cannot reach values that the posterior allows.")
    is_possible = np.isfinite(expected)
    if isinstance(truth, Discrete) and np.any(actual[~is_possible] > -np.inf):
        raise SupportMismatchError("The model allows a value that the posterior rules out.")
    if not np.isfinite(actual[is_possible]).all():
        raise SupportMismatchError("The model's log density is not finite where it should be.")

    gaps = actual[is_possible] - expected[is_possible]
    tolerance = RELATIVE_TOLERANCE * (1 + np.ptp(expected[is_possible]))
    tolerance += SUM_ROUNDING_ERROR * np.abs(gaps).max()
    if not isinstance(truth, Discrete):
        # Estimate the rounding error by perturbing x by a few units in the last place.
        perturbed = evaluate_both(points * (1 + 2 * EPS * rng.choice([-1, 1], points.shape)))
        shifts = np.abs(np.array(perturbed[:2]) - [actual, expected])
        tolerance += ROUNDING_FACTOR * shifts[np.isfinite(shifts)].max(initial=0)
        tolerance += ROUNDING_FACTOR * points.shape[1] * EPS * density.condition_number**2
    return gaps, float(tolerance)


def _get_expected_gap(truth: Truth) -> tuple[str, float | None]:
    """The name and value of the constant by which the densities differ, if `truth` has one."""
    if isinstance(truth, JointTruth):
        return "log normaliser", truth.log_normaliser
    if isinstance(truth, Posterior | Discrete):
        with suppress(ImproperError):
            return "log evidence", truth.log_evidence
    return "", None


def _build_density_result(gaps: Array, tolerance: float, truth: Truth) -> DensityResult:
    gap, spread = float(np.median(gaps)), float(np.ptp(gaps))
    constant_name, expected = _get_expected_gap(truth)
    summary = f"PyMC's log density minus the exact one is {gap:.9g} at all {len(gaps)} points"
    notes = (f"It varies by {spread:.1g}, where rounding explains {tolerance:.1g}.",)

    def build_result(verdict: Verdict, reason: str) -> DensityResult:
        return DensityResult(verdict, reason, notes=notes, gap=gap, spread=spread)

    if spread > tolerance:
        return build_result(
            "fail",
            f"PyMC's log density minus the exact one should be constant, but runs from "
            f"{gaps.min():.9g} to {gaps.max():.9g}: the model has another posterior.",
        )
    max_error = tolerance + RELATIVE_TOLERANCE * abs(expected or 0)
    if expected is not None and abs(gap - expected) > max_error:
        return build_result(
            "fail",
            f"{summary}, but the {constant_name} is {expected:.9g}: the posterior is correct, "
            "and a normalising constant is not.",
        )
    if tolerance > MAX_TOLERANCE:
        return build_result("inconclusive", ROUNDING_REASON)
    return build_result(
        "pass", f"{summary}." if expected is None else f"{summary}, which is the {constant_name}."
    )
