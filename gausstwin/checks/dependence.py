"""Tests of the dependence between coordinates: in pairs, and all at once through whitening."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gausstwin.checks import marginals
from gausstwin.checks.alignment import AlignedDraws
from gausstwin.checks.comparisons import ComparisonLog, TestStatistic
from gausstwin.checks.marginals import (
    ExpectedMoments,
    compute_deviations,
    split_into_blocks,
    standardise_deviations,
)
from gausstwin.core.arrays import EPS, Array, Indices
from gausstwin.linalg.base import Solver

MAX_PAIRED_COUNT = 1024  # coordinates; their pairs take a dense matrix of 8 MB
MAX_ROOT_SIZE = 2**23  # entries of the covariance's root that pairing may allocate: 64 MB
MEASURED_PAIR_COUNT = 64  # the worst pairs, whose autocorrelation is measured
# A covariance computed in float64 fixes a narrow direction only to about this fraction of an sd.
COVARIANCE_RELATIVE_ERROR = 1e-6
# In rounding errors: a narrower direction is tested as deterministic.
MIN_CONDITIONAL_SD = 30
RUN_LENGTH = 4  # consecutive coordinates, among which a smoothness prior's dependence is strongest
PRODUCT_SKEW = 1.5  # a product of normals has no skew but long tails, for which this is ample
# Bounds on the sd and skew of (|a| − E|a|)(|b| − E|b|) at four correlations, by quadrature.
SIZE_RHO, SIZE_SD, SIZE_SKEW = (0, 0.3, 0.6, 1), (0.364, 0.395, 0.473, 0.616), (1.5, 2.5, 4.5, 5.5)

CORRELATION = TestStatistic("correlation", "{:+.2g}".format)
JOINT_SIZE = TestStatistic("joint size", lambda error: "together" if error > 0 else "apart")
CONDITIONAL_MEAN = TestStatistic("conditional mean", marginals.format_in_sds, is_conditional=True)
CONDITIONAL_SD = TestStatistic(
    "conditional sd", marginals.format_sd_percentage, is_variance=True, is_conditional=True
)
CONDITIONAL_CORRELATION = TestStatistic(
    "conditional correlation", "{:+.2g}".format, is_conditional=True
)
ALL_CONDITIONAL_SDS = TestStatistic(
    "all conditional sds", marginals.format_sd_percentage, is_variance=True, is_conditional=True
)
ALL_CONDITIONAL_TAILS = TestStatistic(
    "all conditional tails", marginals.format_tail_weight, is_conditional=True
)
ALL_CONDITIONAL_CORRELATIONS = TestStatistic(
    "all conditional correlations", "{:+.2g}".format, is_conditional=True
)


class JointDraws(NamedTuple):
    """Variables that are jointly Gaussian when concatenated."""

    variables: list[AlignedDraws]
    moments: ExpectedMoments
    solver: Solver

    @property
    def name(self) -> str:
        """The variables' names."""
        return ", ".join(variable.name for variable in self.variables)

    def _compute_offsets(self) -> Indices:
        return np.cumsum([0, *(variable.values.shape[2] for variable in self.variables)])

    def format_label(self, index: int) -> str:
        """The name of one coordinate."""
        offsets = self._compute_offsets()
        variable_index = int(np.searchsorted(offsets, index, side="right")) - 1
        return self.variables[variable_index].format_label(index - offsets[variable_index])

    def compute_deviations(self, indices: Indices) -> Array:
        """Draws minus expected means, at sorted `indices`."""
        offsets = self._compute_offsets()
        groups = np.split(indices, np.searchsorted(indices, offsets[1:-1]))
        parts = [
            compute_deviations(variable.values, self.moments.mean[start:], group - start)
            for variable, start, group in zip(self.variables, offsets, groups, strict=False)
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


def compare_pairs(log: ComparisonLog, joint: JointDraws) -> int:
    """Test the dependence of every pair among some coordinates, and return their count."""
    moments, solver = joint.moments, joint.solver
    selected = select_index_runs(
        np.flatnonzero(moments.is_varying),
        min(
            MAX_PAIRED_COUNT,
            max(2 * RUN_LENGTH, MAX_ROOT_SIZE // max(solver.size, solver.noise_dimension)),
        ),
    )
    if len(selected) < 2:
        return len(selected)
    selection = np.zeros((solver.size, len(selected)))
    selection[selected, np.arange(len(selected))] = 1 / moments.sd[selected]
    root = solver.apply_covariance_root_transpose(selection)
    correlation = root.T @ root
    correlation /= np.sqrt(np.outer(np.diag(correlation), np.diag(correlation)))

    z = standardise_deviations(joint.compute_deviations(selected), moments.sd[selected])
    z -= z.mean(axis=(1, 2), keepdims=True)
    rounding_error = COVARIANCE_RELATIVE_ERROR + moments.relative_rounding_error[selected]
    pair_error = rounding_error[:, None] + rounding_error
    is_testable = np.triu(1 - correlation**2 > (MIN_CONDITIONAL_SD * pair_error) ** 2, k=1)
    first, second = np.nonzero(is_testable)
    rho = correlation[is_testable]

    def iterate_worst_pairs(distance: Array) -> Iterator[tuple[Indices, Indices, Indices]]:
        for pairs in split_into_blocks(select_worst_pairs(log, distance), joint.variables[0]):
            yield pairs, first[pairs], second[pairs]

    def format_label(pair: int) -> str:
        return " with ".join(joint.format_label(selected[side[pair]]) for side in (first, second))

    def format_label_with_rho(pair: int) -> str:
        return f"{format_label(pair)}, exactly {round(rho[pair], 3) + 0:g}"

    # ab − ρ(a² + b²)/2 is (1 − ρ²) times a product of independent normals, whatever ρ is.
    products = compute_mean_products(z)
    error = products[is_testable] - rho * (products[first, first] + products[second, second]) / 2
    for pairs, i, j in iterate_worst_pairs(np.abs(error) / (1 - rho**2)):
        series = z[i] * z[j] - rho[pairs, None, None] * (z[i] ** 2 + z[j] ** 2) / 2
        log.add_series(
            CORRELATION,
            series,
            format_label_with_rho,
            pairs,
            sd=1 - rho[pairs] ** 2,
            skew=PRODUCT_SKEW,
        )

    # Gaussian marginals can be uncorrelated and still dependent, by being large at the same time.
    magnitudes = np.abs(z, out=z) - marginals.MEAN_ABS
    expected = 2 / np.pi * (np.sqrt(1 - rho**2) + rho * np.arcsin(rho) - 1)
    sd, skew = (np.interp(np.abs(rho), SIZE_RHO, bounds) for bounds in (SIZE_SD, SIZE_SKEW))
    distance = np.abs(compute_mean_products(magnitudes)[is_testable] - expected) / sd
    for pairs, i, j in iterate_worst_pairs(distance):
        series = magnitudes[i] * magnitudes[j] - expected[pairs, None, None]
        log.add_series(JOINT_SIZE, series, format_label, pairs, sd=sd[pairs], skew=skew[pairs])
    return len(selected)


def select_worst_pairs(log: ComparisonLog, distance: Array) -> Indices:
    """The pairs of greatest `distance`. The others count as comparisons, but are not measured."""
    count = min(MEASURED_PAIR_COUNT, len(distance))
    log.comparison_count += len(distance) - count
    return np.argpartition(-distance, count - 1)[:count]


def compute_mean_products(series: Array) -> Array:
    """The matrix of mean products between series of shape (series, chain, draw)."""
    flat = series.reshape(len(series), -1)
    return np.asarray(flat @ flat.T / flat.shape[1])


def select_index_runs(indices: Indices, max_count: int) -> Indices:
    """At most `max_count` indices, in evenly spaced runs, so that pairs are both near and far."""
    if len(indices) <= max_count:
        return indices
    offsets = np.linspace(0, len(indices) - RUN_LENGTH, max_count // RUN_LENGTH).astype(np.intp)
    return indices.take((offsets[:, None] + np.arange(RUN_LENGTH)).ravel())


def compare_whitened(log: ComparisonLog, joint: JointDraws) -> Iterator[int]:
    """Test each coordinate given those after it. Yields the size of each finished block.

    If the draws are correct, these residuals are independent standard normals. They show errors in
    the narrow directions that the marginals mask, such as a series that is too rough.
    """
    moments, triangular_form = joint.moments, joint.solver.get_triangular_form()
    order, upper = triangular_form.order, sparse.csr_array(triangular_form.upper)
    upper = sparse.csr_array((upper.data, order[upper.indices], upper.indptr), shape=upper.shape)
    rounding_error = abs(upper) @ (moments.rounding_error + COVARIANCE_RELATIVE_ERROR * moments.sd)
    is_varying = triangular_form.sd > MIN_CONDITIONAL_SD * rounding_error
    # A sampler that takes a singular covariance's square root leaks √ε of it into every direction.
    root_error = 8 * np.sqrt(EPS) * np.linalg.norm(moments.sd) * abs(upper).sum(axis=1)

    def compute_residuals(rows: Indices) -> Array:
        part = upper[rows]
        total = np.zeros((len(rows), *joint.variables[0].values.shape[:2]))
        for columns in split_into_blocks(np.unique(part.indices), joint.variables[0]):
            deviation = joint.compute_deviations(columns).reshape(len(columns), -1)
            weights = part[:, columns]
            if 8 * weights.nnz > len(rows) * len(columns):
                weights = weights.toarray()
            total += (weights @ deviation).reshape(total.shape)
        return total

    def format_label(row: int) -> str:
        return joint.format_label(order[row])

    def format_conditional_label(row: int) -> str:
        return f"{format_label(row)}, given the others,"

    constrained = np.flatnonzero(~is_varying & moments.is_varying[order])
    for rows in split_into_blocks(constrained, joint.variables[0]):
        bound = marginals.compute_deterministic_bound(
            triangular_form.sd[rows], rounding_error[rows]
        )
        bound += root_error[rows]
        marginals.compare_deterministic(
            log, compute_residuals(rows), bound, format_conditional_label, rows
        )

    def format_pair_label(row: int) -> str:
        return (
            f"{format_label(varying[np.searchsorted(varying, row) - 1])} with {format_label(row)}"
        )

    varying = np.flatnonzero(is_varying)
    error = rounding_error / np.where(is_varying, triangular_form.sd, np.inf)
    sums = np.zeros((3, 1, *joint.variables[0].values.shape[:2]))
    previous = sums[0, :0]
    for rows in split_into_blocks(varying, joint.variables[0]):
        z = standardise_deviations(compute_residuals(rows), triangular_form.sd[rows])
        extended = np.concatenate([previous, z])
        squares, products = z * z - 1, extended[1:] * extended[:-1]
        log.add_series(CONDITIONAL_MEAN, z, format_label, rows, sd=1, truth_error=error[rows])
        log.add_series(
            CONDITIONAL_SD,
            squares,
            format_label,
            rows,
            sd=marginals.SQUARE_SD,
            skew=marginals.SQUARE_SKEW,
        )
        log.add_series(
            CONDITIONAL_CORRELATION,
            products,
            format_pair_label,
            rows[1 - len(previous) :],
            sd=1,
            skew=PRODUCT_SKEW,
        )
        tails = marginals.compute_tail_score(z)
        sums += np.stack([squares.sum(0), tails.sum(0), products.sum(0)])[:, None]
        previous = z[-1:]
        yield len(rows)
    if len(varying) > 1:
        mean_square_error = float(np.mean(error[varying] ** 2))
        tests = (ALL_CONDITIONAL_SDS, ALL_CONDITIONAL_TAILS, ALL_CONDITIONAL_CORRELATIONS)
        for test, series in zip(tests, sums / len(varying), strict=True):
            log.add_series(test, series, lambda _: joint.name, truth_error=mean_square_error)
