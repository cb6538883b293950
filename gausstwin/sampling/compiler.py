"""Compilation of a model's terms to a tape and a sparse least-squares system."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pytensor.graph import graph_replace
from scipy import sparse

from gausstwin.autodiff import instructions as op
from gausstwin.autodiff.compression import compress_tall_blocks
from gausstwin.autodiff.evaluator import EvaluatorState, RegisterMap
from gausstwin.autodiff.factorisation import (
    FactorisationAdjoints,
    build_workspace,
    has_small_bandwidth,
)
from gausstwin.autodiff.instructions import UnsignedIndices
from gausstwin.autodiff.latent_field import LatentField, SymbolicSparseMatrix
from gausstwin.autodiff.lowering import Lowering, TapeValue
from gausstwin.autodiff.tape import (
    CONSTANT,
    LATENT,
    ONE,
    ZERO,
    Registers,
    Tape,
    concatenate_registers,
)
from gausstwin.core.arrays import Indices
from gausstwin.core.errors import UnsupportedError
from gausstwin.graph.interpreter import Tensor
from gausstwin.graph.terms import CONSTRAINT_SD, DensityTerm
from gausstwin.sampling.partition import MAX_HYPERPARAMETER_COUNT, ModelPartition


class PseudoObservationRegisters(NamedTuple):
    """Gaussian observations of the predictors, which replace the likelihood in the whitening."""

    weights: Registers
    centres: Registers
    predictors: Registers
    scores: Registers  # the log likelihood's derivatives in the predictors
    indices: Indices  # among the entries of `ModelPartition.predictors`


class CompiledModel(NamedTuple):
    """An evaluator's state, and the registers that Python writes or reads.

    The unconstrained hyperparameters are `u` = `centre` + `root` @ point, where `root` is a
    column of scales above MAX_HYPERPARAMETER_COUNT. After `output_stage`, `outputs` holds every
    free variable. `log_jacobian` is that of the changes of variable within the latent field.
    """

    state: EvaluatorState
    u: Registers
    centre: Registers
    root: Registers
    pseudo_observations: PseudoObservationRegisters
    log_jacobian: Registers
    output_stage: UnsignedIndices
    outputs: UnsignedIndices


def compile_model(partition: ModelPartition) -> CompiledModel:
    """Write the model on a tape, or raise `UnsupportedError`."""
    return _ModelCompiler(partition).build_model()


def build_log_densities(term: DensityTerm) -> list[Tensor]:
    """Return graphs whose entries sum to a term's log density, but for a constant."""
    rows = [
        -0.5 * (r / sd) ** 2 - np.log(sd) for r, sd in term.residuals if sd is not CONSTRAINT_SD
    ]
    return [term.remainder, *rows]


class _ModelCompiler:
    def __init__(self, partition: ModelPartition) -> None:
        self.partition, self.graph, self.tape = partition, partition.graph, Tape()
        self.field = LatentField(self.tape)
        self.lower = Lowering(self.field, dict(self.graph.constants))
        self.log_densities: list[Registers] = []
        self.residuals: list[Registers] = []
        self.weights: list[Registers] = []

    def build_model(self) -> CompiledModel:
        tape, field, partition = self.tape, self.field, self.partition
        point, u, centre, root = self._add_variables()
        for term in self.graph.terms.values():
            with _name_unsupported([term.name]):
                if self.graph.get_term_dependencies(term).isdisjoint(partition.latent_variables):
                    self._add_density(term, {})
                elif term.name not in partition.non_gaussian_terms:
                    self._add_rows(term)
        with _name_unsupported(partition.non_gaussian_terms):
            predictors = {x: self.lower(x) for x in partition.predictors}
        distinct, indices = np.unique(concatenate_registers(predictors.values()), return_index=True)
        distinct, indices = (
            x[tape.get_dependency_classes(distinct) == LATENT] for x in (distinct, indices)
        )

        # The Gaussian terms' rows, then one row for each distinct predictor.
        rows, weights = compress_tall_blocks(
            field,
            field.extract_coefficients(concatenate_registers(self.residuals)),
            concatenate_registers(self.weights),
        )
        row_count, predictor_rows = len(weights), field.extract_coefficients(distinct)
        rows = SymbolicSparseMatrix.concatenate_entries(
            [rows, predictor_rows._replace(rows=predictor_rows.rows + row_count)]
        )
        offsets = tape.emit_segment_sum(
            *rows.select_entries(rows.columns == ONE), row_count + len(distinct)
        )
        products, scores = tape.allocate_leaves(offsets.shape), tape.allocate_leaves(offsets.shape)
        residuals, eta = np.split(tape.emit_add(products, offsets), [row_count])
        squares = self._sum_squares(residuals, weights)
        self._add_likelihoods(predictors, distinct, eta)
        pseudo = PseudoObservationRegisters(
            tape.allocate_leaves(eta.shape),
            tape.allocate_leaves(eta.shape),
            eta,
            scores[row_count:],
            indices,
        )
        outputs = field.emit_values(
            concatenate_registers(map(self.lower, self.graph.inputs.values()))
        )
        log_jacobian = tape.emit_reduce_sum(*field.log_jacobians)
        registers = {
            "u": point,
            "weights": concatenate_registers([weights, pseudo.weights]),
            "rhs": tape.emit_subtract(
                concatenate_registers([np.full(row_count, ZERO), pseudo.centres]), offsets
            ),
            "products": products,
            "scores": scores,
            "scalars": concatenate_registers(
                [self._sum_other_terms(log_jacobian), squares, tape.allocate_leaves((2,))]
            ),
        }
        state, output_stage = self._build_state(
            rows.select_entries(rows.columns != ONE),
            registers,
            eta,
            concatenate_registers([outputs, u, log_jacobian]),
        )
        return CompiledModel(
            state, u, centre, root, pseudo, log_jacobian, output_stage, _to_indices(outputs)
        )

    def _add_variables(self) -> tuple[Registers, Registers, Registers, Registers]:
        tape, known, d = self.tape, self.lower.environment, len(self.partition.coordinate_names)
        is_dense = d <= MAX_HYPERPARAMETER_COUNT
        (point, centre), root = (
            tape.allocate_leaves((2, d)),
            tape.allocate_leaves((d, d if is_dense else 1)),
        )
        u = tape.emit_add(
            centre, tape.emit_inner_product(root, point if is_dense else point[:, None])
        )
        known |= {x: TapeValue(part) for x, part in self.partition.split_point(u).items()}
        for name, variable in self.partition.unconstrained.items():
            with _name_unsupported([name]):
                known[self.graph.inputs[name]] = TapeValue(self.lower(variable.backward))
                self.log_densities.append(self.lower(variable.log_jacobian))
        for name in self.partition.latent_variables:
            known[self.graph.inputs[name]] = TapeValue(
                self.field.add_variables(self.graph.shapes[name])
            )
        return point, u, centre, root

    def _add_density(self, term: DensityTerm, replacements: dict[Tensor, Tensor]) -> None:
        """Add a term's log density as it is. Transforms enforce its equality constraints."""
        parts = build_log_densities(term)
        parts = graph_replace(parts, replacements, strict=False) if replacements else parts
        self.log_densities += map(self.lower, self.partition.stabilise_graphs(parts))

    def _add_rows(self, term: DensityTerm) -> None:
        tape = self.tape
        for residual, sd_graph in term.residuals:
            residual, sd = np.broadcast_arrays(self.lower(residual), self.lower(sd_graph))
            if sd_graph is CONSTRAINT_SD:
                if not (pivots := self.field.find_pivots(residual)):
                    raise UnsupportedError("equality constraints that overlap")
                self.field.eliminate_variables(*pivots, ZERO)
                continue
            self.residuals.append(residual)
            self.weights.append(tape.emit_instruction(op.RECIPROCAL, tape.emit_multiply(sd, sd)))
            sd, counts = np.unique(sd, return_counts=True)
            self.log_densities.append(
                tape.emit_inner_product(
                    tape.emit_instruction(op.LOG, sd), tape.allocate_constants(-counts)
                )
            )
        residuals, weights, constant = self.field.extract_squares(self.lower(term.remainder))
        self.residuals.append(residuals)
        self.weights.append(weights)
        self.log_densities.append(constant)

    def _sum_squares(self, residuals: Registers, weights: Registers) -> Registers:
        """∑wr², with one multiplication by each distinct weight."""
        order = np.argsort(weights, kind="stable")
        weights, groups = np.unique(weights[order], return_inverse=True)
        sums = self.tape.emit_segment_sum(groups, residuals[order], residuals[order], len(weights))
        return self.tape.emit_inner_product(sums, weights)

    def _add_likelihoods(
        self, predictors: dict[Tensor, Registers], distinct: Registers, eta: Registers
    ) -> None:
        """Add the non-Gaussian terms, with `eta` in place of the `distinct` predictors."""
        replacements = {x: x.type() for x in predictors}
        for x, registers in predictors.items():
            registers, is_latent = (
                registers.copy(),
                self.tape.get_dependency_classes(registers) == LATENT,
            )
            registers[is_latent] = eta[np.searchsorted(distinct, registers[is_latent])]
            self.lower.environment[replacements[x]] = TapeValue(registers)
        for name in self.partition.non_gaussian_terms:
            with _name_unsupported([name]):
                self._add_density(self.graph.terms[name], replacements)

    def _sum_other_terms(self, log_jacobian: Registers) -> Registers:
        """The log density without the Gaussian rows' squares; −∞ if a parameter is invalid."""
        tape = self.tape
        failure_count = tape.emit_reduce_sum(
            tape.emit_instruction(op.EQUAL, concatenate_registers(self.lower.conditions))
        )
        penalty = tape.emit_instruction(op.LOG, tape.emit_instruction(op.EQUAL, failure_count))
        return tape.emit_reduce_sum(*self.log_densities, log_jacobian, penalty)

    def _build_state(
        self,
        rows: SymbolicSparseMatrix,
        registers: dict[str, Registers],
        eta: Registers,
        outputs: Registers,
    ) -> tuple[EvaluatorState, UnsignedIndices]:
        tape, free, row_count = self.tape, self.field.free_registers, len(registers["rhs"])
        coordinates = rows.rows, np.searchsorted(free, rows.columns)
        pattern = sparse.csr_array((np.ones(len(rows.rows)), coordinates), (row_count, len(free)))
        workspace, column_order, entry_order = build_workspace(pattern)
        entries = rows.entries[entry_order]
        workspace.values[: len(entries)] = tape.get_constant_values(entries)
        varying = np.flatnonzero(tape.get_dependency_classes(entries) != CONSTANT)
        first_stage, second_stage, output_stage = tape.schedule_stages(
            concatenate_registers([entries[varying], registers["weights"], registers["rhs"]]),
            concatenate_registers([registers["scalars"], eta]),
            outputs,
        )
        uses_rotations = has_small_bandwidth(workspace) and not self.field.has_signed_weights
        register_map = RegisterMap(
            first_stage=first_stage,
            second_stage=second_stage,
            entries=_to_indices(entries[varying]),
            entry_indices=_to_indices(varying),
            latent_field=_to_indices(free[column_order]),
            flags=_to_indices([uses_rotations, True, row_count - len(eta)]),
            **{name: _to_indices(each) for name, each in registers.items()},
        )
        z, x = np.zeros((2, len(free)))
        primals = workspace.values, workspace.weights, workspace.rhs, x, z
        adjoints = FactorisationAdjoints(*map(np.zeros_like, primals))
        state = EvaluatorState(
            tape.build_arrays(), register_map, workspace, adjoints, np.zeros(0), z, x
        )
        return state, output_stage


@contextmanager
def _name_unsupported(names: tuple[str, ...] | list[str]) -> Iterator[None]:
    """Add the user's variable to an `UnsupportedError`, which names only the operation."""
    try:
        yield
    except UnsupportedError as error:
        raise UnsupportedError(
            f"the density of {' or '.join(names)} needs {error}, for which "
            "gausstwin has no gradient"
        ) from error


def _to_indices(registers: ArrayLike) -> UnsignedIndices:
    return np.ravel(registers).astype(np.uint32)
