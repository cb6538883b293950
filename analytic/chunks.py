"""Regression on more rows than fit in memory."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gausstwin import arguments
from gausstwin.analytic.regression import build_observations, build_prior
from gausstwin.core.arrays import Array, Data
from gausstwin.estimation.regression import ReducedObservations, RegressionProblem
from gausstwin.estimation.row_statistics import RowStatistics
from gausstwin.inputs.covariances import check_identifiability
from gausstwin.linalg.qr import reduce_by_givens_qr, reduce_by_normal_equations
from gausstwin.results.posterior import Posterior
from gausstwin.results.scale_model import RegressionPosterior, ScaleModel


class Chunk:
    """Some rows of a regression, reduced to O(P²) numbers. Chunks add, with `+`, and pickle.

    It takes the arguments of `regression`. Unlike a fit, a chunk keeps no data, and need not
    determine the coefficients by itself.

    Examples
    --------
    >>> import numpy as np
    >>> from gausstwin import analytic
    >>> options = {"prior_sd": np.inf, "intercept": True}
    >>> first = analytic.Chunk([0], [1], **options)
    >>> second = analytic.Chunk([1, 2], [2, 6], **options)
    >>> analytic.combine([first, second]).mean.round(12).tolist()
    [0.5, 2.5]
    """

    _data: arguments.RegressionArguments  # without rows
    _reduced: ReducedObservations
    _statistics: RowStatistics

    def __init__(
        self,
        X: Data,
        y: Data,
        *,
        noise_sd: Data = None,
        prior_sd: Data = None,
        intercept: bool = False,
    ) -> None:
        self._reduce(
            arguments.parse_regression_rows(
                X, y, noise_sd=noise_sd, prior_sd=prior_sd, intercept=intercept
            )
        )

    def _reduce(self, data: arguments.RegressionArguments) -> Chunk:
        rows = build_observations(data)
        magnitude = float(np.abs(rows.rhs).max(initial=0))
        self._reduced = ReducedObservations(
            reduce_by_normal_equations(rows) or reduce_by_givens_qr(rows), len(rows.sd), magnitude
        )
        self._statistics = RowStatistics.from_arguments(data)
        noise_sd = _get_range(rows.sd) if isinstance(data.noise_sd, np.ndarray) else data.noise_sd
        no_rows = np.empty((0, len(data.columns)))
        self._data = replace(data, X=no_rows, y=np.empty(0), labels=range(0), noise_sd=noise_sd)
        return self

    def __add__(self, other: Chunk) -> Chunk:
        left, right = self._data, other._data
        for name, a, b in (
            ("columns", list(left.columns), list(right.columns)),
            ("intercept", left.intercept, right.intercept),
            ("prior_sd", left.prior_sd, right.prior_sd),
            ("whether noise_sd is given", left.noise_sd is not None, right.noise_sd is not None),
        ):
            if not np.array_equal(np.asarray(a), np.asarray(b)):
                raise ValueError(f"The parts differ in {name}: {a} and {b}; make them the same")
        total = object.__new__(Chunk)
        total._data, total._reduced = left, self._reduced.merge(other._reduced)
        total._statistics = self._statistics.merge(other._statistics)
        noise_sds = np.asarray(left.noise_sd), np.asarray(right.noise_sd)
        if not np.array_equal(*noise_sds):
            total._data = replace(left, noise_sd=_get_range(np.append(*noise_sds)))
        return total


def _get_range(sd: Array) -> Array:
    """The least and the greatest positive sd, and 0 first if there is one, as a search needs."""
    positive = sd[sd > 0]
    extremes = [positive.min(), positive.max()] if len(positive) else []
    return np.array([0.0] * bool((sd == 0).any()) + extremes)


@dataclass(frozen=True)
class CombinedArguments(arguments.RegressionArguments):
    """The arguments of a combined fit, whose rows are in `chunk`."""

    chunk: Chunk


def combine(parts: Iterable[Chunk | Posterior]) -> Posterior:
    """The regression on all the rows of several parts, with the prior counted once.

    Unspecified hyperparameters get the default priors of the whole, and are integrated out.

    Parameters
    ----------
    parts : iterable of Chunk, or of results of `regression`
        It is iterated once, so a generator keeps one part in memory at a time.

    Returns
    -------
    Posterior
        As from `regression`, at O(P³) a part. It holds no rows, so it has no `.loo()`, and
        of noise sds given per observation it reports just the least and the greatest.

    Examples
    --------
    >>> from gausstwin import analytic
    >>> fits = [analytic.regression([1], [y], noise_sd=1, prior_sd=1) for y in (1, 3)]
    >>> round(analytic.combine(fits).log_evidence, 6)
    -4.720517
    """
    chunks = map(_convert_to_chunk, parts)
    if (first := next(chunks, None)) is None:
        raise ValueError("parts is empty; give at least one chunk or fit")
    whole = sum(chunks, start=first)
    data = CombinedArguments(**vars(whole._data), chunk=whole)
    reduced, statistics = whole._reduced, whole._statistics
    prior = build_prior(data, statistics.compute_column_scales(data))
    matrix, flat = reduced.reduction.build_system().matrix.real, np.isinf(prior.sd)
    labels, count = data.coords["feature"], reduced.observation_count
    check_identifiability(matrix, np.ones(len(matrix), bool), flat, "beta", labels, "prior_sd")
    arguments.check_degrees_of_freedom(
        count, int(flat.sum()), noise_sd=data.noise_sd, prior_sd=data.prior_sd
    )
    no_rows = build_observations(replace(data, noise_sd=None))
    problem = RegressionProblem(prior, no_rows, data.noise_sd, reduced)
    choose_priors = partial(statistics.choose_priors, problem)
    return ScaleModel(data, problem, choose_priors, RegressionPosterior).build_posterior()


def _convert_to_chunk(part: Chunk | Posterior) -> Chunk:
    if isinstance(part, Chunk):
        return part
    if not isinstance(part, Posterior) or not isinstance(part.data, arguments.RegressionArguments):
        raise ValueError(f"parts holds a {type(part).__name__}; give Chunks or regression fits")
    if isinstance(part.data, CombinedArguments):
        return part.data.chunk
    return object.__new__(Chunk)._reduce(part.data)
