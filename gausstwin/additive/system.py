"""Theorem 2 with a block prior: the least-squares system of an additive model, and its solution."""

from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import linalg, sparse

from gausstwin.additive.components import COMPONENTS
from gausstwin.additive.components.base import Component, Stencil, Values
from gausstwin.additive.components.fixed import FixedComponent
from gausstwin.additive.components.process import ProcessComponent
from gausstwin.core.arrays import Array, Matrix, convert_to_dense, get_batch_ranges
from gausstwin.core.errors import IllConditionedError, ImproperError
from gausstwin.formula.arguments import BETA, AdditiveArguments
from gausstwin.formula.terms.base import Rows
from gausstwin.linalg.base import AffineSolver, Solver
from gausstwin.linalg.dense import DenseSolver
from gausstwin.linalg.sparse.solver import SparseSolver
from gausstwin.linalg.systems import LeastSquaresSystem

MAX_DENSE_SIZE = 150  # up to here, LAPACK takes less time than the sparse solver's overhead
MIN_DENSE_FRACTION = 0.3  # of the entries that belong to processes, whose rows are dense anyway
MIN_DIGITS = 7  # of a sparse solution in float64; it is otherwise found in double-double
ILL_CONDITIONED_MESSAGE = (
    "The hyperparameters differ by so many orders of magnitude that rounding errors would dominate "
    "the result; give a larger noise_sd, or drop a term whose sd is negligible"
)


class AdditiveSystem:
    """The vector x has one block for each component, and y − `offset` = `design` @ x + noise.

    The observed rows of the design and of y − `offset` are `observations`, whose sds are those at
    noise_sd = 1 if that is unspecified. A row that counts w times has 1/√w of the sd.
    """

    def __init__(self, data: AdditiveArguments) -> None:
        self.data, X, observed = data, data.design.matrix, data.observed
        self.components: dict[str, Component] = {
            name: COMPONENTS[type(term)](term) for name, term in data.terms.items()
        }
        self.counts = np.ones(observed.sum()) if data.weights is None else data.weights[observed]
        noise_sd = np.broadcast_to(1.0 if data.noise_sd is None else data.noise_sd, data.y.shape)
        sd, y = noise_sd[observed] / np.sqrt(self.counts), (data.y - data.offset)[observed]
        self.fixed = FixedComponent(X[observed] / sd[:, None], y / sd, data.prior_sd)
        self.components[BETA] = self.fixed
        self.rows = {name: term.rows for name, term in data.terms.items()} | {
            BETA: Rows(multipliers=X)
        }
        bounds = np.cumsum([0, *(each.size for each in self.components.values())]).tolist()
        self.blocks = dict(zip(self.components, (slice(*x) for x in pairwise(bounds)), strict=True))
        self.size, self.offset = bounds[-1], data.offset + X @ self.fixed.shift
        self.processes = {
            k: x for k, x in self.components.items() if isinstance(x, ProcessComponent)
        }

        designs = [each.build_design(self.rows[name]) for name, each in self.components.items()]
        columns = [
            np.broadcast_to(design.columns + block.start, design.entries.shape)
            for design, block in zip(designs, self.blocks.values(), strict=True)
        ]
        entries = np.hstack([design.entries for design in designs])
        self.design = Stencil(np.hstack(columns, dtype=np.int32), entries).build_matrix(self.size)
        self.observations = LeastSquaresSystem(
            self.design if observed.all() else self.design[observed],
            (data.y - self.offset)[observed],
            sd,
        )
        self._value_maps: dict[str, Matrix] = {}
        self._previous_solver: SparseSolver | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_previous_solver": None}

    @cached_property
    def constraints(self) -> Matrix:
        """The rows that sum to 0."""
        parts = [
            self.embed(name, sparse.csr_array(each.constraints))
            for name, each in self.components.items()
            if each.constraints is not None
        ]
        return (
            sparse.vstack(parts, format="csr")
            if len(parts) > 1
            else [*parts, sparse.csr_array((0, self.size))][0]
        )

    def embed(self, name: str, matrix: Matrix) -> Matrix:
        """A map from one component's block, as a map from x."""
        matrix = sparse.csr_array(matrix)
        arrays = matrix.data, matrix.indices + self.blocks[name].start, matrix.indptr
        return sparse.csr_array(arrays, (matrix.shape[0], self.size))

    def get_value_map(self, name: str) -> Matrix:
        """The map from x to one term's values."""
        if name not in self._value_maps:
            matrix = self.embed(name, self.components[name].build_value_map())
            self._value_maps[name] = matrix.toarray() if self.is_dense else matrix
        return self._value_maps[name]

    def apply_roots(self, matrix: Matrix, roots: dict[str, Array]) -> Matrix:
        """A map from x, as a map from the solver's vector, which has z in place of each process."""
        if not roots:
            return matrix
        pieces = [matrix[:, block] for block in self.blocks.values()]
        for index, name in enumerate(self.blocks):
            if name in roots:
                root = linalg.block_diag(roots[name], np.eye(len(self.components[name].pinned)))
                pieces[index] = pieces[index] @ root
        if self.is_dense:
            return np.hstack([*map(convert_to_dense, pieces)])
        return sparse.hstack([*map(sparse.csr_array, pieces)], format="csr")

    def solve(self, values: Values) -> tuple[Solver, dict[str, Array]]:
        """The posterior at these hyperparameters, and the root of each process's covariance."""
        roots = {name: each.build_root(values).root for name, each in self.processes.items()}
        try:
            return self._solve_given(values, roots), roots
        except ImproperError:  # the flat directions were found to be determined
            raise IllConditionedError(ILL_CONDITIONED_MESSAGE) from None

    def _solve_given(self, values: Values, roots: dict[str, Array]) -> Solver:
        priors = []
        for name, each in self.components.items():
            columns, entries, slots = each.prior
            if name in roots:
                columns, entries = np.arange(each.rank)[:, None], np.ones(1)
            stencil = Stencil(columns + self.blocks[name].start, entries, slots)
            coefficients = np.array(each.compute_coefficients(values)[0])
            build = stencil.build_dense if self.is_dense else stencil.build_matrix
            priors.append(build(self.size, coefficients))
        matrix, rhs, sd = self._reduced_observations if self.is_dense else self.observations
        count = sum(prior.shape[0] for prior in priors)
        matrices = [*priors, self.apply_roots(matrix, roots)]
        rhs = np.append(np.zeros(count), rhs)
        sd = np.append(np.ones(count), sd * values.get("noise_sd", 1.0))
        if self.is_dense:
            basis, stacked = self._constraint_basis, np.vstack(matrices)
            system = LeastSquaresSystem(stacked if basis is None else stacked @ basis, rhs, sd)
            solver = DenseSolver(system, double_double_threshold=0)
            return solver if basis is None else AffineSolver(solver, basis)
        zeros = np.zeros(self.constraints.shape[0])
        system = LeastSquaresSystem(
            sparse.vstack([*matrices, self.constraints], format="csr"),
            np.append(rhs, zeros),
            np.append(sd, zeros),
        )
        self._previous_solver = SparseSolver(system, self._previous_solver, MIN_DIGITS)
        return self._previous_solver

    @cached_property
    def is_dense(self) -> bool:
        """Whether the posterior is solved densely."""
        process_size = sum(each.size for each in self.processes.values())
        return bool(self.size <= MAX_DENSE_SIZE or process_size >= MIN_DENSE_FRACTION * self.size)

    @cached_property
    def _reduced_observations(self) -> LeastSquaresSystem:
        """At most one row for each entry of x, with the same likelihood up to a constant."""
        (matrix, rhs, sd), upper = self.observations, np.empty((0, self.size + 1))
        batches = get_batch_ranges(len(sd), self.size, max(2**18, 4 * self.size**2))
        for start, stop in batches:
            block = (matrix[start:stop] if len(batches) > 1 else matrix).toarray()
            block = np.column_stack([block, rhs[start:stop]]) / sd[start:stop, None]
            upper = np.linalg.qr(np.vstack([upper, block]), mode="r")
        return LeastSquaresSystem(upper[:, :-1], upper[:, -1], np.ones(len(upper)))

    @cached_property
    def _constraint_basis(self) -> Array | None:
        """An orthonormal basis of the vectors that meet the constraints, block by block."""
        if not self.constraints.shape[0]:
            return None
        blocks = [
            np.eye(each.size)
            if each.constraints is None
            else linalg.qr(convert_to_dense(each.constraints).T)[0][:, each.constraints.shape[0] :]
            for each in self.components.values()
        ]
        return np.asarray(linalg.block_diag(*blocks))
