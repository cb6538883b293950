"""A model's log density in the sampler's coordinates, and its gradient.

A point is (u, z). The tape's first stage maps u to the hyperparameters, and those to a sparse
least-squares system A. Its factorisation maps z to the latent field x, and the second stage
computes the density from the products Ax. Errors in the factorisation therefore change the
coordinates, never the density. The exception is a system so stiff that its residuals are
rounding error: their sum of squares is then that of the factorisation, plus ‖z‖².
"""

import math
from typing import NamedTuple

import numpy as np

from gausstwin.autodiff import factorisation
from gausstwin.autodiff.factorisation import (
    FactorisationAdjoints,
    FactorisationWorkspace,
    compute_dot,
)
from gausstwin.autodiff.instructions import (
    TapeArrays,
    UnsignedIndices,
    compile_inline_kernel,
    compile_kernel,
    run_forward_sweep,
    run_reverse_sweep,
)
from gausstwin.core.arrays import Array

USES_ROTATIONS, FACTORISE, GAUSSIAN_ROW_COUNT = range(3)  # indices in `RegisterMap.flags`
# Indices in `RegisterMap.scalars`. The tape computes the first two, and the evaluator the others.
OTHER_TERMS, GAUSSIAN_SQUARES, LOG_VOLUME, STIFF_SQUARES = range(4)
MAX_CANCELLED_SQUARES = 1e10  # subtracting more would leave an error above 1e-6


class RegisterMap(NamedTuple):
    """The registers through which the tape exchanges values with the point and the system."""

    first_stage: UnsignedIndices
    second_stage: UnsignedIndices
    u: UnsignedIndices
    entries: UnsignedIndices  # the non-constant entries of A, and their indices in the workspace
    entry_indices: UnsignedIndices
    weights: UnsignedIndices
    rhs: UnsignedIndices
    products: UnsignedIndices  # Ax
    scores: UnsignedIndices  # receive the adjoints of Ax
    latent_field: UnsignedIndices
    scalars: UnsignedIndices
    flags: UnsignedIndices


class EvaluatorState(NamedTuple):
    """All that an evaluation reads and writes, so each thread needs its own.

    Unless the flag `FACTORISE` is set, the whitening is (u, 1) @ `linearisation`, whose rows hold
    the entries of U, the logarithms of its pivots and the mean. If u is empty, it is constant.
    """

    tape: TapeArrays
    registers: RegisterMap
    workspace: FactorisationWorkspace
    workspace_adjoints: FactorisationAdjoints
    linearisation: Array
    z: Array
    x: Array


@compile_inline_kernel
def _evaluate_linearisation(linearisation: Array, u: Array, start: int, array: Array) -> None:
    size = len(linearisation) // (len(u) + 1)
    row = linearisation[len(u) * size + start :]
    for k in range(len(array)):
        array[k] = row[k]
    for i in range(len(u)):
        row, scale = linearisation[i * size + start :], u[i]
        for k in range(len(array)):
            array[k] += scale * row[k]


@compile_kernel
def evaluate_log_density(
    state: EvaluatorState, point: Array, has_u_changed: bool | np.bool_
) -> float:
    """Return the log density. A point that holds only u implies z = 0."""
    tape, registers, workspace, _, linearisation, z, x = state
    d, n, m, values, starts = (
        len(registers.u),
        len(x),
        len(registers.rhs),
        tape.values,
        workspace.starts,
    )
    for j in range(n):
        z[j] = point[d + j] if len(point) > d else 0.0
    if has_u_changed:
        for i in range(d):
            values[registers.u[i]] = point[i]
        run_forward_sweep(tape, registers.first_stage)
        for k in range(len(registers.entries)):
            workspace.values[registers.entry_indices[k]] = values[registers.entries[k]]
    if has_u_changed and registers.flags[FACTORISE]:
        for i in range(m):
            workspace.weights[i], workspace.rhs[i] = (
                values[registers.weights[i]],
                values[registers.rhs[i]],
            )
        values[registers.scalars[STIFF_SQUARES]] = factorisation.factorise_system(
            workspace, registers.flags[USES_ROTATIONS] == 1
        )
    elif has_u_changed and d:
        start = 0
        for array in workspace.values[starts[m] :], workspace.weights[m:], workspace.mean:
            _evaluate_linearisation(linearisation, point[:d], start, array)
            start += len(array)
        for j in range(m, m + n):
            workspace.weights[j] = math.exp(workspace.weights[j])
    values[registers.scalars[LOG_VOLUME]] = log_volume = factorisation.transform_to_latent(
        workspace, z, x
    )
    for i in range(m):
        values[registers.products[i]] = factorisation.compute_sparse_dot(
            workspace.columns, workspace.values, starts[i], starts[i + 1], x
        )
    run_forward_sweep(tape, registers.second_stage)
    squares = values[registers.scalars[GAUSSIAN_SQUARES]]
    if registers.flags[FACTORISE] and not math.isnan(values[registers.scalars[STIFF_SQUARES]]):
        pseudo_squares = (
            0.0  # the pseudo-observations are in the factorisation, but not the density
        )
        for i in range(registers.flags[GAUSSIAN_ROW_COUNT], m):
            pseudo_squares += (
                workspace.weights[i] * (values[registers.products[i]] - workspace.rhs[i]) ** 2
            )
        if pseudo_squares < MAX_CANCELLED_SQUARES:
            squares = values[registers.scalars[STIFF_SQUARES]] + compute_dot(z, z) - pseudo_squares
    return float(values[registers.scalars[OTHER_TERMS]] - squares / 2 + log_volume)


@compile_kernel
def compute_gradient(state: EvaluatorState, gradient: Array) -> None:
    """Compute the gradient at the point last evaluated; if it is empty, only the scores."""
    tape, registers, workspace, workspace_adjoints, linearisation, z, x = state
    d, n, m, adjoints, starts = (
        len(registers.u),
        len(x),
        len(registers.rhs),
        tape.adjoints,
        workspace.starts,
    )
    adjoints[registers.scalars[OTHER_TERMS]] = 1.0
    adjoints[registers.scalars[GAUSSIAN_SQUARES]] = -0.5
    run_reverse_sweep(tape, registers.second_stage)
    for j in range(n):
        workspace_adjoints.mean[j] = 0.0
    for i in range(m):
        score, adjoints[registers.products[i]] = adjoints[registers.products[i]], 0.0
        tape.values[registers.scores[i]] = score
        factorisation.add_scaled_row(
            workspace.columns,
            workspace.values,
            starts[i],
            starts[i + 1],
            score,
            workspace_adjoints.mean,
        )
        if len(registers.entries):
            for k in range(starts[i], starts[i + 1]):
                workspace_adjoints.values[k] = score * x[workspace.columns[k]]
    factorisation.backpropagate_transform(workspace, z, x, workspace_adjoints)
    if registers.flags[FACTORISE] and len(gradient):
        factorisation.backpropagate_factorisation(workspace, workspace_adjoints)
        for i in range(m):
            adjoints[registers.weights[i]] += workspace_adjoints.weights[i]
            adjoints[registers.rhs[i]] += workspace_adjoints.rhs[i]
    elif len(linearisation):
        for j in range(m, m + n):
            workspace_adjoints.weights[j] *= workspace.weights[j]
        start = 0
        for i in range(d):
            for array in (
                workspace_adjoints.values[starts[m] :],
                workspace_adjoints.weights[m:],
                workspace_adjoints.mean,
            ):
                adjoints[registers.u[i]] += compute_dot(linearisation[start:], array)
                start += len(array)
    for k in range(len(registers.entries)):
        adjoints[registers.entries[k]] += workspace_adjoints.values[registers.entry_indices[k]]
    run_reverse_sweep(tape, registers.first_stage)
    for i in range(d):
        if len(gradient):
            gradient[i] = adjoints[registers.u[i]]
        adjoints[registers.u[i]] = 0.0
    for j in range(len(gradient) - d):
        gradient[d + j] = workspace_adjoints.z[j]


@compile_kernel
def evaluate_batch(
    state: EvaluatorState,
    points: Array,
    log_densities: Array,
    gradients: Array | None,
    stage: UnsignedIndices,
    output_registers: UnsignedIndices,
    outputs: Array,
) -> None:
    """Evaluate at many points. After each, run one more `stage` and store `output_registers`."""
    tape, registers = state.tape, state.registers
    for p in range(len(points)):
        has_u_changed = p == 0
        for i in range(0 if has_u_changed else len(registers.u)):
            has_u_changed |= points[p, i] != points[p - 1, i]
        log_densities[p] = evaluate_log_density(state, points[p], has_u_changed)
        if gradients is not None:
            compute_gradient(state, gradients[p])
        for j in range(len(registers.latent_field) if len(output_registers) else 0):
            tape.values[registers.latent_field[j]] = state.x[j]
        run_forward_sweep(tape, stage)
        for k in range(len(output_registers)):
            outputs[p, k] = tape.values[output_registers[k]]
