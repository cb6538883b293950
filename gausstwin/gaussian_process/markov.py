"""Matérn and cubic-spline kernels on a line, and their sums, in linear time and memory."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from gausstwin.core.arrays import Array, Indices, check_memory_limit, get_batch_ranges
from gausstwin.core.errors import IllConditionedError
from gausstwin.estimation.loo import LooResiduals
from gausstwin.gaussian_process.aggregation import AggregatedObservations
from gausstwin.gaussian_process.base import ILL_CONDITIONED_TERMS, GPBackend, ModelBatch
from gausstwin.gaussian_process.batch_filter import filter_batch
from gausstwin.gaussian_process.transitions import build_transitions, count_states
from gausstwin.kernels import CubicSpline, Kernel
from gausstwin.linalg import kalman
from gausstwin.linalg.base import Solver
from gausstwin.linalg.pairs import Pairs
from gausstwin.linalg.random_walk import DIFFUSE_VARIANCE_RATIO
from gausstwin.linalg.systems import LogLikelihoodTerms

MAX_UNROLLED_STATES = 4  # a Matérn 5/2 kernel and a constant; each size is compiled separately
BLOCK_STATE_COUNT = 15_000  # the transitions of this many states fit in the CPU cache


class KalmanFilter:
    """The filter over sorted, unique nodes x, with observations y ± sd; NaN where there is none."""

    def __init__(self, kernel: Kernel, x: Array, y: Array, sd: Array) -> None:
        self.kernel, self.x, self.y, self.sd = kernel, x, y, sd
        self.size = count_states(kernel, x[:, None])
        self.states = (0,) * self.size if self.size <= MAX_UNROLLED_STATES else np.arange(self.size)

    def _compute_diffuse_variances(self, noise_factor: float = 1.0) -> tuple[float, float]:
        """Variances for a spline's level and slope that equal a flat prior to the last bit."""
        if not self.kernel.flat_dimension:
            return 1.0, 1.0
        ends = self.x[[0, -1], None]
        variances = [
            term.evaluate_pairs(
                Pairs(ends, ends[::-1] if isinstance(term, CubicSpline) else ends)
            ).max()
            for term in self.kernel.terms
        ]
        magnitude = max(noise_factor * self.sd.max(), np.nanmax(np.abs(self.y)))
        level = DIFFUSE_VARIANCE_RATIO * max(*variances, magnitude**2)
        return level, level / (self.x[-1] - self.x[0]) ** 2

    def _generate_transitions(
        self, diffuse: tuple[float, float], count: int = 1
    ) -> Iterator[tuple[int, int, Array, Array]]:
        """The range of each block of nodes, with its transitions."""
        for start, stop in get_batch_ranges(len(self.x), self.size, BLOCK_STATE_COUNT):
            x = self.x[start - 1 : stop] if start else np.append(self.x[0], self.x[:stop])
            with np.errstate(all="ignore"):
                A, noise = build_transitions(
                    self.kernel, x, self.states, None if start else diffuse, count
                )
            yield start, stop, A, noise

    def accumulate_terms(self, noise_factors: Array, has_constant: bool) -> Array:
        """Run a batch of kernels, and return the sums of `filter_batch`."""
        count = len(noise_factors)
        diffuse = self._compute_diffuse_variances(noise_factors.max())
        states, sums = np.zeros((count, self.size + 2, self.size)), np.zeros((count, 4))
        sums[:, 1] = -np.log(diffuse).sum()
        for start, stop, A, noise in self._generate_transitions(diffuse, count):
            y, sd = np.array(self.y[start:stop]), np.outer(noise_factors, self.sd[start:stop])
            filter_batch(self.states, A, noise, y, sd, float(has_constant), states, sums)
        return sums

    def run(self, record: kalman.FilterHistory) -> tuple[float, float]:
        """Run through the nodes, and return the sum of squares and the log determinant."""
        state, diffuse = np.zeros((self.size + 1, self.size)), self._compute_diffuse_variances()
        sum_of_squares, log_det = 0.0, -math.log(diffuse[0]) - math.log(diffuse[1])
        for start, stop, A, noise in self._generate_transitions(diffuse):
            y, sd = np.array(self.y[start:stop]), np.array(self.sd[start:stop])
            part = kalman.FilterHistory(*(each[start:] for each in record))
            sums = kalman.run_filter(self.states, A, noise, y, sd, state, part)
            sum_of_squares, log_det = sum_of_squares + sums[0], log_det + sums[1]
        if not np.isfinite(sum_of_squares + log_det + state.sum()):
            raise IllConditionedError
        record.residuals[-1, :, 0], record.residuals[-1, :, 1] = state[-1], state.diagonal()
        return sum_of_squares, log_det

    def find_node_indices(self, x: Array) -> Indices | slice:
        """The indices of some sorted nodes."""
        return slice(None) if len(x) == len(self.x) else np.searchsorted(self.x, x)

    def allocate_history(self, count: int) -> kalman.FilterHistory:
        """An empty filter history for `count` nodes."""
        size = self.size
        description = f"Smoothing {count:,} inputs with {size} states each"
        check_memory_limit(3 * count * size**2, description, "use fewer inputs, or fewer kernels")
        shapes = (count, size, size, 3), (count + 1, size, 2), (count, 4)
        return kalman.FilterHistory(*map(np.empty, shapes))

    def compute_history(self) -> kalman.FilterHistory:
        """Run the filter, and keep what smoothing needs."""
        self.run(record := self.allocate_history(len(self.x)))
        return record


class KalmanSmoother(Solver):
    """f at some nodes of a filter."""

    def __init__(self, kalman_filter: KalmanFilter, nodes: Indices | slice) -> None:
        self.states, self.nodes, self.history = (
            kalman_filter.states,
            nodes,
            kalman_filter.compute_history(),
        )
        self.size, self.noise_dimension = (
            len(kalman_filter.x[nodes]),
            kalman_filter.size * len(kalman_filter.x),
        )

    def _compute_paths(self, leftovers: Array) -> Array:
        leftovers = np.ascontiguousarray(leftovers)
        return kalman.compute_paths(self.states, self.history.rotations, leftovers)[:, self.nodes]

    @cached_property
    def mean(self) -> Array:
        """The mean."""
        return np.asarray(self._compute_paths(self.history.residuals[None, 1:, :, 0])[0])

    @cached_property
    def sd(self) -> Array:
        """The marginal sds."""
        return np.sqrt(kalman.compute_smoothed_variances(self.states, self.history)[self.nodes])

    @cached_property
    def _residual_sd(self) -> Array:
        return np.sqrt(self.history.residuals[1:, :, 1])

    def apply_covariance_root(self, z: Array) -> Array:
        """S z."""
        return self._compute_paths(z.T.reshape(-1, *self._residual_sd.shape) * self._residual_sd).T

    def apply_covariance_root_transpose(self, v: Array) -> Array:
        """Sᵀv."""
        f = np.zeros((v.shape[1], len(self._residual_sd)))
        f[:, self.nodes] = v.T
        return (
            (kalman.compute_paths_transpose(self.history.rotations, f) * self._residual_sd)
            .reshape(len(f), -1)
            .T
        )


class MarkovBackend(GPBackend):
    """A kernel with s states, in O(n·s³) time and O(n·s²) memory."""

    @classmethod
    def compute_likelihood_terms(
        cls, batch: ModelBatch, observations: AggregatedObservations, digits: int
    ) -> Array:
        """Short series are filtered many at a time."""
        nodes = cls(batch.select_kernel(0), observations)._create_filter(np.empty(0))
        sums = np.empty((len(batch.noise_factors), 4))
        for start, stop in get_batch_ranges(
            len(sums), nodes.size * len(nodes.x), BLOCK_STATE_COUNT
        ):
            nodes.kernel = batch.select_kernel((slice(start, stop), None))
            factors = batch.noise_factors[start:stop]
            sums[start:stop] = nodes.accumulate_terms(factors, batch.has_constant)
        dimension = np.full(len(sums), len(observations.y) - batch.kernel.flat_dimension)
        with np.errstate(all="ignore"):
            variance = 1 / sums[:, 3] if batch.has_constant else np.ones(len(sums))
            sums[:, 1] -= np.log(variance)
        terms = np.column_stack([sums[:, :2], dimension, sums[:, 2], variance])
        terms[~np.isfinite(terms).all(axis=1)] = ILL_CONDITIONED_TERMS
        return terms

    def _create_filter(self, new: Array) -> KalmanFilter:
        """The filter through the observations and, as unobserved nodes, the sorted new points."""
        x, y, sd = self.observations.x[:, 0], self.observations.y, self.observations.sd
        if len(x) and len(auxiliary := _find_auxiliary_nodes(x, new)):
            new = np.union1d(new, auxiliary)
        if len(new):
            new = new[np.append(x, np.nan)[np.searchsorted(x, new)] != new]
            index = np.searchsorted(x, new)
            x, y, sd = (
                np.insert(x, index, new),
                np.insert(y, index, np.nan),
                np.insert(sd, index, 0),
            )
        return KalmanFilter(self.kernel, x, y, sd)

    def _compute_aggregated_evidence(self) -> LogLikelihoodTerms:
        kalman_filter = self._create_filter(np.empty(0))
        return LogLikelihoodTerms(
            *kalman_filter.run(kalman_filter.allocate_history(0)),
            len(self.observations.y) - self.kernel.flat_dimension,
        )

    def create_solver(self, points: Array) -> Solver:
        """The smoother, through the observations and the points."""
        new = points[:, 0]
        kalman_filter = self._create_filter(
            new[:0] if np.array_equal(points, self.observations.x) else new
        )
        return KalmanSmoother(kalman_filter, kalman_filter.find_node_indices(new))

    def compute_loo_residuals(self) -> LooResiduals:
        """From one more pass over the filter's history."""
        if len(self.observations.y) <= self.kernel.flat_dimension:
            return LooResiduals(
                np.zeros(len(self.observations.y)), np.full(len(self.observations.y), np.inf)
            )
        kalman_filter = self._create_filter(np.empty(0))
        nodes = kalman_filter.find_node_indices(self.observations.x[:, 0])
        weights, diagonal = (
            each[nodes] for each in kalman.compute_precision_terms(kalman_filter.compute_history())
        )
        return LooResiduals(weights / diagonal, diagonal**-0.5)


def _find_auxiliary_nodes(x: Array, new: Array) -> list[float]:
    """Nodes that keep the steps after the initial observation from growing too fast.

    The slope is still diffuse there, so a step k times longer than the distance so far loses a
    factor k of accuracy. That would affect two initial inputs that differ by rounding alone.
    """
    nearest = min([*x[1:2], *new[np.searchsorted(new, x[0], "right") :][:1]], default=np.inf)
    auxiliary, step, end = [], 100 * (nearest - x[0]), max([x[-1], *new[-1:]])
    while x[0] + 100 * step < end:
        following = x.searchsorted(x[0] + step)
        if following == len(x) or x[following] > x[0] + 100 * step:
            auxiliary.append(x[0] + step)
        step *= 100
    return auxiliary
