"""The check of draws from any sampler against a known posterior."""

from collections.abc import Iterator

import numpy as np

from gausstwin.checks import dependence, marginals, mixtures
from gausstwin.checks.alignment import AlignedDraws, align_draws, find_sampler_failure
from gausstwin.checks.comparisons import ComparisonLog
from gausstwin.checks.dependence import JointDraws
from gausstwin.checks.marginals import ExpectedMoments
from gausstwin.checks.reference import Reference
from gausstwin.checks.truth import HyperparameterTruth, JointTruth, Truth, get_free_names
from gausstwin.checks.verdict import MIN_TYPICAL_ESS, DrawsResult, build_draws_result
from gausstwin.core.arrays import Data
from gausstwin.core.progress import ProgressTask
from gausstwin.results.discrete import Discrete
from gausstwin.results.integrated import IntegratedPosterior
from gausstwin.results.mixture import Mixture
from gausstwin.results.posterior import Posterior

MIN_DRAW_COUNT = 16  # in a chain, for its autocorrelation to be estimated at all


def check(draws: Data, truth: Truth) -> DrawsResult:
    """Test whether draws from any sampler follow a known posterior.

    Means, sds, skew, tails and dependence are compared in Monte Carlo standard errors, with
    limits that allow for autocorrelation and for the number of comparisons. Correct draws fail at
    most once in 1,000 runs. Coordinates that are known exactly must match to rounding.

    If the truth integrates over hyperparameters, the tests apply to the normal scores Φ⁻¹(F(x)),
    allow for the integration error, and cover every hyperparameter that the draws include.

    Parameters
    ----------
    draws : DataTree, Dataset, DataArray, array or dict of arrays
        Arrays have shape (chain, draw, ...). Labelled axes are matched to the truth by label.
    truth : Gaussian, a closed form's result, Reference, or a mapping of those by variable name
        What `gausstwin.exact` returns is such a mapping.

    Returns
    -------
    DrawsResult
        Its `.verdict` is "pass", "fail" or "inconclusive". Divergences, chains that disagree or
        too few effective draws give "inconclusive".

    Notes
    -----
    Time is linear in the number of values drawn, and no dense covariance is built beyond 1,024
    coordinates.

    Examples
    --------
    >>> from gausstwin.analytic import Gaussian
    >>> truth = Gaussian([0.0, 0.0], [[1.0, 0.8], [0.8, 1.0]])
    >>> draws = truth.sample(4000, rng=1).reshape(4, 1000, 2)
    >>> check(draws, truth).verdict
    'pass'
    >>> check(draws * [1, -1], truth).verdict
    'fail'
    """
    variables, unmatched = align_draws(draws, truth)
    chain_count, draw_count = variables[0].values.shape[:2]
    notes = _describe_scope(truth, variables, unmatched)
    for variable in variables:
        if not (is_finite := np.isfinite(variable.values).all(axis=(0, 1))).all():
            label = variable.format_label(int(np.argmin(is_finite)))
            return DrawsResult("fail", f"{label} has draws that are NaN or infinite.")
    if draw_count < MIN_DRAW_COUNT or not chain_count:
        return DrawsResult(
            "inconclusive",
            f"{chain_count:,} chains of {draw_count:,} draws are too few to test. The axes are "
            f"(chain, draw, ...), and {MIN_TYPICAL_ESS} effective draws are needed.",
        )

    log = ComparisonLog()
    size = sum(variable.values.shape[2] for variable in variables)
    with ProgressTask("Checking", total=2 * size) as task:
        for step_count in _compare_variables(log, variables, truth, notes):
            task.advance(step_count)
    return build_draws_result(
        log, chain_count, draw_count, find_sampler_failure(draws, variables), notes
    )


def _compare_variables(
    log: ComparisonLog, variables: list[AlignedDraws], truth: Truth, notes: list[str]
) -> Iterator[int]:
    hyperparameters = [v for v in variables if isinstance(v.truth, HyperparameterTruth)]
    sds = [v.truth.sd for v in variables if not isinstance(v.truth, HyperparameterTruth)]
    sd_norm = float(np.sqrt(sum(np.sum(np.square(sd)) for sd in sds)))
    free_names = get_free_names(truth) or [variable.name for variable in variables]
    gaussians: dict[str, JointDraws] = {}
    for variable in variables:
        expected = variable.truth
        if isinstance(expected, Discrete):
            marginals.compare_states(log, variable, expected)
            continue
        if isinstance(expected, HyperparameterTruth):
            yield from mixtures.compare_hyperparameter(log, variable, expected)
            continue
        moments = marginals.compute_expected_moments(
            expected, variable.values.dtype, sd_norm, is_derived=variable.name not in free_names
        )
        yield from marginals.compare_constants(log, variable, moments)
        if isinstance(expected, Reference):
            yield from marginals.compare_reference(log, variable, expected, moments)
        elif isinstance(expected, Mixture):
            yield from mixtures.compare_marginals(log, variable, expected, moments)
            related = hyperparameters if expected is truth else []
            paired_count = mixtures.compare_dependence(log, variable, expected, moments, related)
            notes += _describe_pairs(paired_count, moments, variable.name)
        else:
            yield from marginals.compare_gaussian(log, variable, moments)
            gaussians[variable.name] = JointDraws([variable], moments, expected.solver)

    joints = list(gaussians.values())
    if isinstance(truth, JointTruth):
        parts = [gaussians[name] for name in free_names]
        moments = ExpectedMoments(
            *map(np.concatenate, zip(*(part.moments for part in parts), strict=True))
        )
        joints = [JointDraws([part.variables[0] for part in parts], moments, truth.joint.solver)]
    for joint in joints:
        if joint.moments.is_varying.sum() > 1:
            paired_count = dependence.compare_pairs(log, joint)
            notes += _describe_pairs(paired_count, joint.moments, joint.name)
            if marginals.can_whiten(joint.solver):
                yield from dependence.compare_whitened(log, joint)


def _describe_pairs(paired_count: int, moments: ExpectedMoments, name: str) -> list[str]:
    if paired_count == moments.is_varying.sum():
        return []
    return [f"Pairs were formed among {paired_count:,} coordinates of {name}."]


def _describe_scope(truth: Truth, variables: list[AlignedDraws], unmatched: list[str]) -> list[str]:
    """Notes on what the check leaves out."""
    notes = [f"Not compared, as truth omits them: {', '.join(unmatched)}."] if unmatched else []
    if isinstance(truth, IntegratedPosterior):
        compared = {variable.name for variable in variables}
        absent = [] if any(variable.truth is truth for variable in variables) else [truth.name]
        absent += [name for name in truth.hyperparameter_posteriors if name not in compared]
        if absent:
            notes.append(f"Not compared, as draws omits them: {', '.join(absent)}.")
    elif isinstance(truth, Posterior) and truth.estimated:
        notes.append(f"The truth holds {', '.join(truth.estimated)} fixed at an estimate.")
    return notes
