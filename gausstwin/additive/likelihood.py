"""The marginal likelihood of an additive model, from one factorisation for each setting.

With the prior precision P and the design Z, it needs log det(P + ZᵀWZ) and the residual sum of
squares. Both come from the pivots of that matrix, bordered by the constraints and by y. The data
enter once, as ZᵀWZ, so the cost of a setting does not grow with the number of rows.
"""

from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import blas, lapack

from gausstwin.additive.components.base import Stencil, Values
from gausstwin.additive.system import AdditiveSystem
from gausstwin.core.arrays import Array, Indices, Matrix, get_batch_ranges
from gausstwin.formula.arguments import build_flat_columns
from gausstwin.linalg.sparse.bordered import MIN_TRAILING_WIDTH, analyse_bordered, factorise_batch
from gausstwin.linalg.sparse.ldl_kernels import FactorArray, assemble_precision
from gausstwin.linalg.systems import LogLikelihoodTerms

# Below these ratios of a pivot to its diagonal entry, the factorisation is repeated in
# double-double. The first leaves the digits for an estimate. The second suffices for an integral,
# and applies to a wide dense block too, since double-double is far slower than LAPACK.
MIN_PRECISE_PIVOT_RATIO, MIN_PIVOT_RATIO = 1e-7, 1e-10
MIN_DOUBLE_DOUBLE_PIVOT_RATIO = 1e-27
MIN_PROCESS_PIVOT_RATIO = 1e-13  # a process is factorised in float64 only
LAPACK_SPEEDUP = 20  # over the sparse loops, for each multiplication


class MarginalLikelihood:
    """log ∫ p(y | x, θ)·p(x | θ) dx, less `log_constant`, for batches of θ.

    The elimination order ends with the processes, the constraints' multipliers, the entries
    that have no proper prior until then, and y. Only the multipliers have negative pivots.
    """

    def __init__(self, system: AdditiveSystem) -> None:
        self.system, size, (design, _, sd) = system, system.size, system.observations
        constraints = system.constraints.tocoo()
        self._constraint_count = count = constraints.shape[0]
        process, pinned, priors = [np.empty(0, np.intp)], [], []
        for name, each in system.components.items():
            start = system.blocks[name].start
            process += [start + np.arange(each.rank)] * (name in system.processes)
            pinned.append(start + each.pinned)
            priors.append(each.prior._replace(columns=each.prior.columns + start))
        border = np.concatenate([*process, size + np.arange(count), *pinned, [size + count]])
        self._observations = _append_column(design, _remove_flat_fit(system), size + count)
        self._prior, self._entries, self._slots = _stack_priors(priors, size + count + 1)
        multiplier_entries = np.array([constraints.col, size + constraints.row], np.intp)
        self.pattern = pattern = analyse_bordered(
            sparse.vstack([self._prior, self._observations], format="csr"),
            border,
            multiplier_entries,
        )
        for matrix in self._prior, self._observations:
            matrix.indices[:], matrix.has_sorted_indices = pattern.rank[matrix.indices], False
            matrix.sort_indices()
        self._entries, self._slots = self._entries[self._prior.data], self._slots[self._prior.data]
        self._multipliers = np.sort(pattern.rank[multiplier_entries], axis=0), constraints.data
        self._weights, self._grams = sd**-2.0, dict[type, FactorArray]()

        self._process_start = len(pattern.rank) - len(border)
        self._multiplier_start = self._process_start + sum(map(len, process))
        is_wide = len(pattern.rank) - pattern.dense_start >= MIN_TRAILING_WIDTH
        self._dense_start = (
            pattern.dense_start if is_wide else self._process_start if system.processes else None
        )
        lengths = np.square(np.diff(pattern.starts), dtype=float) / 2
        sparse_count = lengths[: self._dense_start].sum()
        self.cost = float(sparse_count + (lengths.sum() - sparse_count) / LAPACK_SPEEDUP)
        self.cost += 100 * sum(each.rank**2 for each in system.processes.values())
        self.residual_dof = int(system.counts.sum()) - system.data.flat_dimension

    @cached_property
    def log_constant(self) -> float:
        """The part of the log likelihood that depends on no hyperparameter."""
        counts, components = self.system.counts, self.system.components.values()
        log_sds = np.log(self.system.observations.sd * np.sqrt(counts))
        return float(sum(each.log_constant for each in components) - counts @ log_sds)

    def compute_terms(self, values: Values, is_precise: bool = True) -> LogLikelihoodTerms:
        """For hyperparameters of shape (m,). The sum of squares is infinite where it is lost."""
        noise_sd = np.asarray(
            values.get("noise_sd", np.ones(len(next(iter(values.values()), [1]))))
        )
        parts = [each.compute_coefficients(values) for each in self.system.components.values()]
        # The matrix is multiplied by noise_sd², so that its part from the data is constant.
        coefficients = np.column_stack([noise_sd * x for part, _ in parts for x in part])
        result = self._factorise(float, coefficients, values, noise_sd)
        is_precise &= self._dense_start is None
        is_accurate = result[:, 1] > (MIN_PRECISE_PIVOT_RATIO if is_precise else MIN_PIVOT_RATIO)
        for index in np.flatnonzero(~is_accurate)[:, None]:
            point = {name: value[index] for name, value in values.items()}
            result[index] = self._factorise(complex, coefficients[index], point, noise_sd[index])
            min_ratio = MIN_DOUBLE_DOUBLE_PIVOT_RATIO
            if not result[index, 1] > min_ratio and result[index, 2] != 0:
                result[index] = 0, 0, np.inf
        count = self.system.counts.sum() - self.system.size + self._constraint_count
        log_det = result[:, 0] + 2 * (count * np.log(noise_sd) - sum(part[1] for part in parts))
        squares = np.maximum(result[:, 2], 0) / noise_sd**2
        is_valid = np.isfinite(log_det)
        return LogLikelihoodTerms(
            np.where(is_valid, squares, np.inf), np.where(is_valid, log_det, 0), self.residual_dof
        )

    def _get_gram(self, dtype: type) -> FactorArray:
        """[Z y]ᵀW[Z y] and the constraints, on the factor's pattern."""
        if dtype not in self._grams:
            _, starts, rows, _ = self.pattern
            gram: FactorArray = np.zeros(len(rows), dtype)
            matrix = self._observations
            indptr = matrix.indptr.astype(np.intp)
            indices = matrix.indices.astype(np.int32, copy=False)
            assemble_precision(starts, rows, gram, indptr, indices, matrix.data, self._weights)
            (columns, multipliers), entries = self._multipliers
            # A multiplier is among the last rows of a column, so the search goes backwards.
            index = starts[columns + 1] - 1
            while (is_later := rows[index] > multipliers).any():
                index -= is_later
            gram[index] = entries
            self._grams[dtype] = gram
        return self._grams[dtype]

    def _factorise(
        self, dtype: type, coefficients: Array, values: Values, noise_sd: Array
    ) -> Array:
        """The result of `factorise_batch` for the whole matrix, in float64 or in double-double."""
        (_, starts, rows, _), gram, size = (
            self.pattern,
            self._get_gram(dtype),
            len(self.pattern.rank),
        )
        stop = self._dense_start
        if dtype is complex:
            stop = self._process_start if self.system.processes else None
        prior = self._prior.indptr.astype(np.intp), self._prior.indices.astype(np.int32, copy=False)
        arguments, work = (
            (starts, rows, gram, *prior, self._entries, self._slots),
            np.empty_like(gram),
        )
        if stop is None:
            batches = get_batch_ranges(len(coefficients), self.cost)
            return np.vstack(
                [factorise_batch(*arguments, coefficients[a:b], size, work) for a, b in batches]
            )
        result = np.empty((len(coefficients), 3))
        for m in range(len(result)):
            log_det, min_ratio, _ = factorise_batch(
                *arguments, coefficients[m : m + 1], stop, work
            )[0]
            block = lapack.dtpttr(size - stop, work[starts[stop] :].real, uplo="L")[0]
            point = {name: value[m] for name, value in values.items()}
            diagonal = self._add_processes(
                block, stop, point, noise_sd[m], gram[starts[stop:-1]].real
            )
            ends = self._multiplier_start - stop + np.array([0, self._constraint_count])
            pivots = _compute_pivots(block, [0, *ends, len(block)])
            ratio = np.min(pivots[diagonal > 0] / diagonal[diagonal > 0])
            if dtype is complex and not ratio > MIN_PROCESS_PIVOT_RATIO:
                ratio = np.float64(0)
            result[m] = (
                log_det + np.log(pivots[:-1]).sum(),
                np.minimum(min_ratio, ratio),
                pivots[-1],
            )
        return result

    def _add_processes(
        self, block: Array, block_start: int, values: Values, noise_sd: float, diagonal: Array
    ) -> Array:
        """Substitute Λz for each process in the dense lower triangle, and add the prior of z.

        Returns the `diagonal` against which the block's pivots are measured.
        """
        start = self._process_start - block_start
        for each in self.system.processes.values():
            part, root = slice(start, start + each.rank), each.build_root(values).root
            block += np.tril(block, -1).T
            block[:, part] = block[:, part] @ root
            block[part] = root.T @ block[part]
            block[part, part] += noise_sd**2 * np.eye(each.rank)
            block[:] = np.tril(block)
            diagonal[part], start = block.diagonal()[part], part.stop
        return diagonal


def _compute_pivots(block: Array, bounds: list[int]) -> Array:
    """The pivots' magnitudes, or NaN. The ranges are in turn positive and negative definite."""
    pivots = np.full(len(block), np.nan)
    for index, (start, stop) in enumerate(pairwise(bounds)):
        if start == stop:
            continue
        sign, width = (-1.0) ** index, stop - start
        if index == 0 and bounds[1] == bounds[2]:  # there is no negative range
            width, stop = len(block), len(block)
        corner = block[:width, :width]
        root, info = lapack.dpotrf(corner if sign > 0 else -corner, lower=1, clean=0, overwrite_a=1)
        if info:
            break
        pivots[start:stop] = np.square(root.diagonal())
        if width == len(block):
            break
        below = linalg.solve_triangular(
            root, block[width:, :width].T, lower=True, check_finite=False
        )
        block = blas.dsyrk(-sign, below, 1.0, block[width:, width:], trans=1, lower=1)
    return pivots


def _remove_flat_fit(system: AdditiveSystem) -> Array:
    """y less its fit by the terms' flat functions, which changes no marginal likelihood.

    A large trend in a stiff prior's null space would otherwise cost the sum of squares its digits.
    """
    data, y = system.data, system.observations.rhs
    if data.flat_dimension == np.isinf(data.prior_sd).sum():
        return y
    columns = build_flat_columns(data.design, data.prior_sd, data.terms)[0][data.observed]
    columns /= np.linalg.norm(columns, axis=0)
    return np.asarray(y - columns @ linalg.lstsq(columns, y, lapack_driver="gelsy")[0])


def _append_column(matrix: Matrix, column: Array, index: int) -> Matrix:
    ends = matrix.indptr[1:]
    arrays = (
        np.insert(matrix.data, ends, column),
        np.insert(matrix.indices, ends, index),
        matrix.indptr + np.arange(len(column) + 1, dtype=matrix.indptr.dtype),
    )
    return sparse.csr_array(arrays, (len(column), index + 1))


def _stack_priors(priors: list[Stencil], size: int) -> tuple[Matrix, Array, Indices]:
    """The pattern of all the priors' rows, which holds indices into their entries and slots."""
    parts, slot_count = [], 0
    for prior in priors:
        columns, entries, slots = np.broadcast_arrays(*prior)
        is_stored = entries != 0
        lengths = is_stored.sum(axis=1)
        parts.append(
            (columns[is_stored], entries[is_stored], slots[is_stored] + slot_count, lengths)
        )
        slot_count += int(np.max(prior.slots)) + 1
    columns, entries, slots, lengths = map(np.concatenate, zip(*parts, strict=True))
    arrays = np.arange(len(columns)), columns, np.append(0, lengths.cumsum())
    return sparse.csr_array(arrays, (len(lengths), size)), entries, slots
