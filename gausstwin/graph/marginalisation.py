"""The choice of a solver for an extracted system, and the integral over the latent variables."""

import numpy as np

from gausstwin.core.arrays import Array
from gausstwin.core.errors import ImproperError
from gausstwin.graph.extraction import LinearSystemExtractor, Values
from gausstwin.linalg.base import Solver
from gausstwin.linalg.dense import DenseSolver
from gausstwin.linalg.moments import DiagonalSolver
from gausstwin.linalg.systems import LeastSquaresSystem

NEGLIGIBLE_DENSE_COST = 3e7  # multiplications that take less time than loading the sparse solver
LAPACK_SPEEDUP = 30  # per multiplication, over the sparse solver's loops
MAX_DENSE_ENTRY_COUNT = 2e8  # stays under the memory limit of 2 GiB

# For describing a null-space vector whose largest entry is 1. Each tolerance exceeds its error.
MAX_REPORTED_ENTRIES = 4
ZERO_ENTRY_ATOL, CONSTANT_ATOL, LINEAR_RTOL = 1e-8, 1e-6, 1e-4


def marginalise_latent_variables(
    extractor: LinearSystemExtractor, values: Values, previous_solver: Solver | None = None
) -> tuple[Solver, float]:
    """Return the Gaussian proportional to the density at the given values, and the log integral.

    The symbolic factorisation of `previous_solver` is reused if the sparsity pattern is the same.
    """
    try:
        system, constant = extractor.extract_system(values)
        if not extractor.column_count:
            return DiagonalSolver(np.zeros(0), np.zeros(0)), constant
        solver, log_integral = _solve_system(system, previous_solver)
    except ImproperError as error:
        direction = np.asarray(error.direction)[: extractor.latent_count]
        raise _build_improper_error(extractor, direction) from None
    return solver, float(constant + log_integral)


def _solve_system(
    system: LeastSquaresSystem, previous_solver: Solver | None
) -> tuple[Solver, float]:
    if _is_dense(system):
        dense_solver = DenseSolver(system, double_double_threshold=0)
        return dense_solver, dense_solver.log_integral
    from gausstwin.linalg.sparse.solver import SparseSolver  # loads Numba

    previous = previous_solver if isinstance(previous_solver, SparseSolver) else None
    sparse_solver = SparseSolver(system, previous)
    return sparse_solver, sparse_solver.log_integral


def _is_dense(system: LeastSquaresSystem) -> bool:
    """Whether LAPACK on the full matrix is faster than a loop over the products within each row."""
    row_count, column_count = system.matrix.shape
    sparse_cost = np.square(np.diff(system.matrix.indptr), dtype=float).sum()
    # With equality constraints, the dense solver uses double-double arithmetic.
    speedup = LAPACK_SPEEDUP if system.sd.all() else 0
    is_faster = row_count * column_count**2 < max(NEGLIGIBLE_DENSE_COST, speedup * sparse_cost)
    return bool(is_faster and row_count * column_count < MAX_DENSE_ENTRY_COUNT)


def _build_improper_error(extractor: LinearSystemExtractor, direction: Array) -> ImproperError:
    """Describe a null-space vector by the names of the model's variables."""
    direction = direction / direction[np.abs(direction).argmax()]
    descriptions = []
    for name, columns in extractor.column_slices.items():
        entries = direction[columns]
        nonzero = np.flatnonzero(np.abs(entries) > ZERO_ENTRY_ATOL)
        is_long = len(nonzero) > MAX_REPORTED_ENTRIES
        if is_long and np.ptp(entries) < CONSTANT_ATOL:
            descriptions.append(f"{entries[0]:+.3g}·(all of {name})")
        elif is_long and _is_linear(entries):
            descriptions.append(
                f"+(a slope along {name}, from {entries[0]:.3g} to {entries[-1]:.3g})"
            )
        else:
            descriptions += [
                f"{entries[i]:+.3g}·{extractor.graph.format_entry(name, i)}"
                for i in nonzero[:MAX_REPORTED_ENTRIES]
            ]
            descriptions += ["…"] * is_long
    return ImproperError(
        "The posterior is improper: its density does not decay along the direction "
        f"{' '.join(descriptions)}. Add observations that determine it, or a proper prior",
        direction,
    )


def _is_linear(entries: Array) -> bool:
    return bool(np.abs(np.diff(entries, 2)).max() * len(entries) < LINEAR_RTOL * np.ptp(entries))
