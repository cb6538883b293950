"""Tests against a posterior that integrates over hyperparameters, and so may have heavy tails.

A marginal is tested on its normal scores Φ⁻¹(F(x)), which are N(0, 1) if the draws are correct.
Dependence is tested on bounded functions of the draws, against a simulation from the truth.
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg, sparse, special

from gausstwin.checks import dependence, marginals
from gausstwin.checks.alignment import AlignedDraws
from gausstwin.checks.comparisons import ComparisonLog, LabelFormatter, TestStatistic
from gausstwin.checks.marginals import ExpectedMoments, compute_deviations, split_into_blocks
from gausstwin.checks.truth import HyperparameterTruth
from gausstwin.core.arrays import Array, Indices
from gausstwin.linalg.base import build_selection_matrix
from gausstwin.results.integrated import IntegratedPosterior
from gausstwin.results.mixture import Mixture

# Lower bounds on the integration error, in sds, as a standard error. Times a critical value of
# about 4, they are the closed forms' stated accuracy with up to 3 hyperparameters, and with more.
MIN_INTEGRATION_ERROR, MIN_HIGH_DIMENSIONAL_ERROR = 0.005, 0.0125
MAX_LOW_DIMENSIONAL_COUNT = 3
HYPERPARAMETER_ERROR_FACTOR = 2  # its distribution function is interpolated between the nodes
MAX_NORMAL_SCORE = 4.0  # a quadrature rule truncates the tails; this clips 0.01% of the variance
KNOT_COUNT = 65  # linear interpolation between these errs by under 0.001 in a normal score
MAX_PAIRED_COUNT = 64  # coordinates; each costs one pass over every component
MAX_SIMULATED_COUNT = 16_000  # draws; their error is then near the integration error
MAX_SIMULATION_BATCH_SIZE = 2**23  # values: 64 MB
# In marginal sds. A narrower direction depends on nodes that are too far out to be accurate.
MIN_CONDITIONAL_SD = 0.01


def get_integration_error(truth: Mixture) -> float:
    """The error of the quadrature that the tests allow for, in sds."""
    is_low_dimensional = len(truth.hyperparameter_posteriors) <= MAX_LOW_DIMENSIONAL_COUNT
    floor = MIN_INTEGRATION_ERROR if is_low_dimensional else MIN_HIGH_DIMENSIONAL_ERROR
    return max(truth.integration_error, floor)


def _convert_to_normal_scores(probabilities: Array) -> Array:
    scores = special.ndtri(np.clip(probabilities, 0, 1))
    return np.asarray(np.clip(scores, -MAX_NORMAL_SCORE, MAX_NORMAL_SCORE))


def compare_hyperparameter(
    log: ComparisonLog, variable: AlignedDraws, truth: HyperparameterTruth
) -> Iterator[int]:
    """Test the marginal of one hyperparameter. Yields 1 when it is finished."""
    values = np.moveaxis(variable.values, 2, 0)
    lower, upper = truth.posterior.support
    for value in values[(values < lower) | (values > upper)][:1]:
        log.violations.append(f"{variable.name} = {value:g} was drawn, but cannot occur.")
    scores = _convert_to_normal_scores(np.asarray(truth.posterior.cdf(values)))
    error = get_integration_error(truth.mixture) if truth.mixture else MIN_INTEGRATION_ERROR
    error *= HYPERPARAMETER_ERROR_FACTOR
    blocks = [(np.arange(1), scores)]
    yield from marginals.compare_normal_scores(log, variable, blocks, np.zeros(1), error)


def compare_marginals(
    log: ComparisonLog, variable: AlignedDraws, truth: Mixture, moments: ExpectedMoments
) -> Iterator[int]:
    """Test every coordinate that varies. Yields the size of each finished block."""
    blocks = list(split_into_blocks(np.flatnonzero(moments.is_varying), variable))
    # Each evaluation of F sums over all components, so it is interpolated between order statistics.
    levels = special.ndtr(np.linspace(-MAX_NORMAL_SCORE, MAX_NORMAL_SCORE, KNOT_COUNT))
    ranks = (levels * np.prod(variable.values.shape[:2])).astype(np.intp)
    knots = np.tile(moments.mean, (KNOT_COUNT, 1))
    for block in blocks:
        draws = np.moveaxis(variable.values[..., block], 2, 0).reshape(len(block), -1)
        knots[:, block] = np.sort(draws)[:, ranks].T
    probabilities = truth.cdf(knots.reshape(KNOT_COUNT, *truth.shape))
    knot_scores = _convert_to_normal_scores(probabilities.reshape(KNOT_COUNT, -1))

    def compute_scores(block: Indices) -> Array:
        return np.stack(
            [np.interp(variable.values[..., i], knots[:, i], knot_scores[:, i]) for i in block]
        )

    yield from marginals.compare_normal_scores(
        log,
        variable,
        ((block, compute_scores(block)) for block in blocks),
        moments.relative_rounding_error,
        get_integration_error(truth),
    )


def compare_dependence(
    log: ComparisonLog,
    variable: AlignedDraws,
    truth: Mixture,
    moments: ExpectedMoments,
    hyperparameters: list[AlignedDraws],
) -> int:
    """Test the dependence among some coordinates and the hyperparameters; return their count."""
    selected = dependence.select_index_runs(np.flatnonzero(moments.is_varying), MAX_PAIRED_COUNT)
    if not isinstance(truth, IntegratedPosterior):
        hyperparameters = []  # only a closed form's own result draws them jointly
    if len(selected) + len(hyperparameters) < 2:
        return len(selected)
    names = [hyperparameter.name for hyperparameter in hyperparameters]
    labels = [*map(variable.format_label, selected), *names]
    simulated_count = min(2 * variable.values[..., 0].size, MAX_SIMULATED_COUNT)
    expected = _simulate_truth(truth, selected, names, simulated_count)
    actual = np.concatenate(
        [
            compute_deviations(variable.values, moments.mean, selected),
            *(
                _unconstrain(truth, each.name, each.values[None, ..., 0])
                for each in hyperparameters
            ),
        ]
    )
    # In sds of a series: the errors of the simulation and of the integration.
    error = float(np.hypot(simulated_count**-0.5, get_integration_error(truth)))
    rounding_error = moments.relative_rounding_error[selected]
    error = float(np.hypot(error, rounding_error.max(initial=0)))

    bounded = _apply_bounded_transform(actual, expected)
    _compare_products(log, dependence.CORRELATION, *bounded, labels, error)
    # A hyperparameter is itself a magnitude, so it keeps its sign.
    is_latent = np.arange(len(labels))[:, None, None] < len(selected)
    magnitudes = _standardise_rows(*(np.where(is_latent, np.abs(x), x) for x in bounded))
    _compare_products(log, dependence.JOINT_SIZE, *magnitudes, labels, error)
    if (count := len(selected)) > 1:
        whitening = _build_whitening(truth, selected, rounding_error)
        actual, expected = (np.tensordot(whitening, x[:count], 1) for x in (actual, expected))
        _compare_conditional_sds(log, actual, expected, labels.__getitem__, error)
    return len(selected)


def _unconstrain(truth: Mixture, name: str, values: Array) -> Array:
    return np.asarray(truth.hyperparameter_posteriors[name].support.unconstrain(values))


def _simulate_truth(truth: Mixture, selected: Indices, names: list[str], count: int) -> Array:
    """Deviations at `selected`, then the log of each hyperparameter: shape (row, 1, count)."""
    # The seed is fixed so that a verdict is repeatable, and unusual so that the draws under test
    # do not share it.
    rng, batches = np.random.default_rng(0x6A0557), []
    batch_size = max(MAX_SIMULATION_BATCH_SIZE // truth.size, 1)
    for start in range(0, count, batch_size):
        size = min(batch_size, count - start)
        if isinstance(truth, IntegratedPosterior) and names:
            posterior = truth.to_datatree(draws=size, chains=1, rng=rng)["posterior"].to_dataset()
            latent = posterior[truth.name].values
            logs = [_unconstrain(truth, name, posterior[name].values[0]) for name in names]
        else:
            latent, logs = truth.sample(size, rng=rng), []
        deviations = latent.reshape(size, -1)[:, selected] - np.ravel(truth.mean)[selected]
        batches.append(np.vstack([deviations.T, *logs]))
    return np.hstack(batches)[:, None]


def _standardise_rows(actual: Array, expected: Array) -> tuple[Array, Array]:
    """Shift and scale both, so that each row of `expected` has mean 0 and sd 1."""
    mean, sd = expected.mean(axis=2, keepdims=True), expected.std(axis=2, keepdims=True)
    return (actual - mean) / sd, (expected - mean) / sd


def _apply_bounded_transform(actual: Array, expected: Array) -> tuple[Array, Array]:
    """Apply one tanh per row to both. It is nearly linear within 2 sds of a Gaussian's mean."""
    mean = expected.mean(axis=2, keepdims=True)
    width = 3 * np.abs(expected - mean).mean(axis=2, keepdims=True)
    return _standardise_rows(np.tanh((actual - mean) / width), np.tanh((expected - mean) / width))


def _add_two_sample_series(
    log: ComparisonLog,
    test: TestStatistic,
    actual: Array,
    expected: Array,
    format_label: LabelFormatter,
    indices: Indices,
    error: float,
) -> None:
    """Record the difference of each row's means. `error` is that of `expected`, in its sds."""
    mean, sd = expected.mean(axis=(1, 2)), expected.std(axis=(1, 2))
    centred = expected - mean[:, None, None]
    skew = np.abs((centred * centred * centred).mean(axis=(1, 2))) / sd**3
    log.add_series(
        test,
        actual - mean[:, None, None],
        format_label,
        indices,
        sd=sd,
        skew=np.maximum(skew, dependence.PRODUCT_SKEW),
        truth_error=error * sd,
    )


def _compare_products(
    log: ComparisonLog,
    test: TestStatistic,
    actual: Array,
    expected: Array,
    labels: list[str],
    error: float,
) -> None:
    first, second = np.triu_indices(len(labels), k=1)
    means = dependence.compute_mean_products(expected)
    sds = np.sqrt(dependence.compute_mean_products(expected * expected) - means**2)
    distance = (np.abs(dependence.compute_mean_products(actual) - means) / sds)[first, second]

    def format_label(pair: int) -> str:
        return f"{labels[first[pair]]} with {labels[second[pair]]}"

    pairs = dependence.select_worst_pairs(log, distance)
    actual, expected = (draws[first[pairs]] * draws[second[pairs]] for draws in (actual, expected))
    _add_two_sample_series(log, test, actual, expected, format_label, pairs, error)


def _build_whitening(truth: Mixture, selected: Indices, rounding_error: Array) -> Array:
    """The matrix that maps deviations to residuals, each given the coordinates before it."""
    sd = np.ravel(truth.sd)[selected]
    correlation = truth.map(
        sparse.diags_array(1 / sd) @ build_selection_matrix(selected, truth.size)
    ).cov
    # The ridge only limits which directions are tested: it applies to both samples.
    ridge = np.maximum(MIN_CONDITIONAL_SD, dependence.MIN_CONDITIONAL_SD * rounding_error) ** 2
    root = linalg.cholesky(correlation + np.diag(ridge), lower=True)
    return np.asarray(linalg.solve_triangular(root, np.diag(1 / sd), lower=True))


def _compare_conditional_sds(
    log: ComparisonLog, actual: Array, expected: Array, format_label: LabelFormatter, error: float
) -> None:
    # A residual has sd 1, unless the ridge dominates it.
    rows = np.flatnonzero(np.abs(expected).mean(axis=(1, 2)) > marginals.MEAN_ABS / 4)
    actual, expected = (
        draws * draws for draws in _apply_bounded_transform(actual[rows], expected[rows])
    )
    test = dependence.CONDITIONAL_SD
    _add_two_sample_series(log, test, actual, expected, format_label, rows, error)
