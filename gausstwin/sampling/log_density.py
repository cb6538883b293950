"""Two evaluators of a model's log density: on a tape, or by interpreting its graph."""

from copy import copy
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from scipy import sparse

from gausstwin.autodiff.evaluator import FACTORISE, LOG_VOLUME, evaluate_batch
from gausstwin.autodiff.instructions import run_forward_sweep
from gausstwin.autodiff.tape import Registers
from gausstwin.core.arrays import Array, Indices, split_by_shapes
from gausstwin.core.errors import ImproperError
from gausstwin.core.formatting import format_names
from gausstwin.graph.extraction import LinearSystemExtractor
from gausstwin.graph.interpreter import GraphInterpreter
from gausstwin.graph.marginalisation import marginalise_latent_variables
from gausstwin.graph.squares import compute_log_normaliser
from gausstwin.linalg.systems import LeastSquaresSystem
from gausstwin.sampling.compiler import compile_model
from gausstwin.sampling.partition import ModelPartition
from gausstwin.transforms.whitening import solve_upper_in_place

SINGULAR_PIVOT_RTOL = 1e-24  # a pivot this far below its diagonal entry is rounding error
_NO_REGISTERS = np.zeros(0, np.uint32)


class JointDraws(NamedTuple):
    """Points u, every free variable's entries there, and our log p(u, x, y) up to a constant."""

    u: Array
    values: Array
    log_densities: Array


class MarginalLogDensity(Protocol):
    """log p(u | y) up to a constant, with the latent field integrated out.

    `cost` estimates the seconds for one point from operation counts, so that seeds repeat.
    """

    cost: float
    partition: ModelPartition

    def copy(self) -> Self:
        """Return an evaluator that another thread can use."""

    def compute_log_density(self, points: Array) -> Array:
        """Return the log density at each row of `points`; −∞ where it cannot be evaluated."""

    def draw_variables(
        self, points: Array, rng: np.random.Generator, indices: Indices
    ) -> tuple[Array, Array]:
        """Return the log densities, and these entries of the variables, with x ~ p(x | u, y)."""

    def draw_joint(self, points: Array, rng: np.random.Generator) -> JointDraws:
        """Draw x at each point, and return what the comparison with PyMC needs."""


class TapeLogDensity:
    """A model on a tape. A point is (u, z), or u alone, which stands for z = 0.

    After `standardise`, the first part of a point is no longer u but its standardised form.
    """

    def __init__(self, partition: ModelPartition) -> None:
        self.partition, self.registers = partition, compile_model(partition)
        self.state = state = self.registers.state
        self.hyperparameter_count, self.latent_count = d, n = len(state.registers.u), len(state.x)
        root = self.registers.root
        self.standardise(np.zeros(d), np.eye(d) if root.shape == (d, d) else np.ones(root.shape))
        lengths = np.diff(state.workspace.starts).astype(float)
        operand_counts = np.diff(state.tape.starts)[np.concatenate(state.registers[:2])]
        rows, factor = np.split(lengths, [len(state.workspace.rhs)])
        tape_cost = 300 + 3 * len(operand_counts) + int(operand_counts.sum())
        self.unwhitened_cost = 1e-9 * (tape_cost + rows.sum())
        self.linearised_cost = self.unwhitened_cost + 1e-9 * (1 + d / 4) * factor.sum()
        self.cost = self.unwhitened_cost + 1e-9 * (lengths @ (lengths / 8 + 4) + 20 * n)

    def copy(self) -> Self:
        """Return an evaluator that another thread can use."""
        result, state = copy(self), _copy_floats(self.state)
        result.state = state._replace(
            registers=state.registers._replace(flags=state.registers.flags.copy())
        )
        return result

    def standardise(self, centre: Array, root: Array) -> None:
        """Let the first part p of a point stand for u = centre + root @ p."""
        self._write_registers(self.registers.centre, centre)
        self._write_registers(self.registers.root, root)

    def set_pseudo_observations(self, weights: Array | float, centres: Array | float) -> None:
        """Set the Gaussian observations of the predictors that define the whitening."""
        self._write_registers(self.registers.pseudo_observations.weights, weights)
        self._write_registers(self.registers.pseudo_observations.centres, centres)

    def linearise_whitening(self) -> None:
        """Let the whitening follow u to first order, in place of factorising at each point."""
        workspace, d, expansions = self.state.workspace, self.hyperparameter_count, []
        m = len(workspace.rhs)
        for u in *np.eye(d), *-np.eye(d), np.zeros(d):
            self.compute_log_density(u[None])
            factor, pivots = workspace.values[workspace.starts[m] :], workspace.weights[m:]
            expansions.append(np.concatenate([factor, np.log(pivots), workspace.mean]))
        upper, lower, centre = np.split(np.array(expansions), [d, 2 * d])
        self.state = self.state._replace(linearisation=np.append((upper - lower) / 2, centre))
        self.state.registers.flags[FACTORISE] = False

    def compute_log_density(self, points: Array) -> Array:
        """See `MarginalLogDensity`."""
        return self._run(points, None, _NO_REGISTERS, _NO_REGISTERS)[0]

    def compute_gradients(
        self, points: Array, registers: Registers = _NO_REGISTERS
    ) -> tuple[Array, Array, Array]:
        """Return the log densities, their gradients, and the values of u or predictor registers."""
        gradients = np.empty(points.shape)
        log_densities, values = self._run(points, gradients, _NO_REGISTERS, registers)
        return log_densities, gradients, values

    def compute_scores(self, points: Array) -> tuple[Array, Array, Array]:
        """Return the log densities, the predictors, and the likelihood's scores in those."""
        pseudo = self.registers.pseudo_observations
        registers, no_gradients = (
            np.append(pseudo.predictors, pseudo.scores),
            np.empty((len(points), 0)),
        )
        log_densities, values = self._run(points, no_gradients, _NO_REGISTERS, registers)
        predictors, scores = np.split(values, 2, axis=1)
        return log_densities, predictors, scores

    def compute_variables(self, points: Array, indices: Indices) -> tuple[Array, Array]:
        """Return the log densities, and these entries of the concatenated free variables."""
        return self._run(points, None, self.registers.output_stage, self.registers.outputs[indices])

    def draw_variables(
        self, points: Array, rng: np.random.Generator, indices: Indices
    ) -> tuple[Array, Array]:
        """See `MarginalLogDensity`. If every term is Gaussian, z only subtracts ½‖z‖²."""
        z = rng.standard_normal((len(points), self.latent_count))
        log_densities, values = self.compute_variables(np.hstack([points, z]), indices)
        return log_densities + np.einsum("ij,ij->i", z, z) / 2, values

    def compute_joint(self, points: Array) -> JointDraws:
        """Return the variables at points (u, z), and the log density without the Jacobian of z."""
        registers = self.registers
        jacobians = [registers.log_jacobian, self.state.registers.scalars[LOG_VOLUME]]
        requested = np.concatenate([registers.u, jacobians, registers.outputs])
        log_densities, results = self._run(points, None, registers.output_stage, requested)
        u, log_jacobians, values = np.split(
            results, [len(registers.u), len(registers.u) + 2], axis=1
        )
        return JointDraws(u, values, log_densities - log_jacobians.sum(axis=1))

    def draw_joint(self, points: Array, rng: np.random.Generator) -> JointDraws:
        """See `MarginalLogDensity`."""
        z = rng.standard_normal((len(points), self.latent_count))
        return self.compute_joint(np.hstack([points, z]))

    def compute_precision_root(self, u: Array) -> Array:
        """Return the dense matrix that takes a change in x, in the factor's order, to that in z."""
        self.compute_log_density(u[None])
        workspace, n = self.state.workspace, self.latent_count
        m, entries = len(workspace.rhs), (workspace.values, workspace.columns, workspace.starts)
        upper = sparse.csr_array(entries, (m + n, n))[m:].toarray() + np.eye(n)
        return np.asarray(np.sqrt(workspace.weights[m:, None]) * upper)

    def check_identifiability(self, u: Array) -> None:
        """Raise `ImproperError` if neither a prior nor an observation determines a direction."""
        self.compute_log_density(u[None])
        tape, register_map, workspace, *_ = self.state
        m, n = len(workspace.rhs), self.latent_count
        squares = workspace.values**2, workspace.columns, workspace.starts
        diagonal = workspace.weights[:m] @ sparse.csr_array(squares, (m + n, n))[:m]
        singular = np.flatnonzero(np.abs(workspace.weights[m:]) <= SINGULAR_PIVOT_RTOL * diagonal)
        if not len(singular) or not np.isfinite(diagonal).all():
            return
        direction, outputs = np.eye(1, n, singular[0])[0], []
        solve_upper_in_place(workspace.starts[m:], workspace.columns, workspace.values, direction)
        for x in 0, direction:
            self._write_registers(register_map.latent_field, x)
            run_forward_sweep(tape, self.registers.output_stage)
            outputs.append(tape.values[self.registers.outputs])
        change = np.abs(outputs[1] - outputs[0])
        changed = split_by_shapes(change > 1e-8 * change.max(), self.partition.graph.shapes)
        raise ImproperError(
            "The posterior is improper: its density is constant along a direction in "
            f"{format_names([name for name, mask in changed.items() if mask.any()])}. Add "
            "observations that determine it, or a proper prior"
        )

    def _write_registers(self, registers: Registers, values: Any) -> None:
        self.state.tape.values[registers] = values

    def _run(
        self, points: Array, gradients: Array | None, stage: Any, registers: Registers
    ) -> tuple[Array, Array]:
        log_densities, outputs = np.empty(len(points)), np.empty((len(points), len(registers)))
        points, registers = np.ascontiguousarray(points), np.asarray(registers, np.uint32)
        evaluate_batch(self.state, points, log_densities, gradients, stage, registers, outputs)
        return np.where(np.isfinite(log_densities), log_densities, -np.inf), outputs


class GraphLogDensity:
    """A `MarginalLogDensity` that extracts the system at each point: slow, but for any Op."""

    cost = 0.01

    def __init__(self, partition: ModelPartition) -> None:
        self.partition, graph = partition, partition.graph
        priors = [
            term
            for term in graph.terms.values()
            if not term.residuals
            and graph.get_term_dependencies(term).isdisjoint(partition.latent_variables)
        ]
        self._extractor = LinearSystemExtractor(
            graph, partition.hyperparameters, [term.name for term in priors]
        )
        variables = partition.unconstrained
        leaves = [*graph.inputs.values(), *(x.input for x in variables.values())]
        known = dict(graph.constants)
        self._transforms = {
            name: GraphInterpreter([x.backward], leaves, known) for name, x in variables.items()
        }
        terms = partition.stabilise_graphs([term.remainder for term in priors]) if priors else []
        self._log_prior = GraphInterpreter(
            terms + [x.log_jacobian for x in variables.values()], leaves, known
        )
        self._solver: Any = None

    def copy(self) -> Self:
        """Return an evaluator that another thread can use."""
        return type(self)(self.partition)

    def compute_log_density(self, points: Array) -> Array:
        """See `MarginalLogDensity`."""
        return np.array([self._try_integrate(point)[0] for point in points])

    def draw_variables(
        self, points: Array, rng: np.random.Generator, indices: Indices
    ) -> tuple[Array, Array]:
        """See `MarginalLogDensity`."""
        log_densities, values = np.empty(len(points)), np.full((len(points), len(indices)), np.nan)
        for i, point in enumerate(points):
            log_densities[i], hyperparameters = self._try_integrate(point)
            if log_densities[i] > -np.inf:
                values[i] = self._join_variables(hyperparameters, self._draw_field(rng))[indices]
        return log_densities, values

    def draw_joint(self, points: Array, rng: np.random.Generator) -> JointDraws:
        """See `MarginalLogDensity`."""
        entry_count = self.partition.hyperparameter_count + self.partition.latent_count
        log_densities, values = np.empty(len(points)), np.full((len(points), entry_count), np.nan)
        for i, point in enumerate(points):
            log_densities[i], hyperparameters = self._try_integrate(point)
            if log_densities[i] > -np.inf:
                x = self._draw_field(rng)
                values[i] = self._join_variables(hyperparameters, x)
                log_densities[i] += self._compute_log_conditional(hyperparameters, x)
        return JointDraws(points, values, log_densities)

    def check_identifiability(self, u: Array) -> None:
        """Raise `ImproperError` if neither a prior nor an observation determines a direction."""
        try:
            self._integrate(u)
        except ImproperError:
            raise
        except ValueError:
            return

    def _integrate(self, u: Array) -> tuple[float, dict[str, Any]]:
        known, values = self.partition.split_point(u), {}
        for name, transform in self._transforms.items():
            known[self.partition.graph.inputs[name]] = values[name] = transform(known)[0]
        log_density = sum(map(np.sum, self._log_prior(known))) + self._extractor.compute_log_prior(
            values
        )
        self._solver, log_integral = marginalise_latent_variables(
            self._extractor, values, self._solver
        )
        return float(log_density + log_integral), values

    def _try_integrate(self, u: Array) -> tuple[float, dict[str, Any]]:
        try:
            log_density, values = self._integrate(u)
        except ValueError:  # as in PyMC, invalid parameters have no density
            return -np.inf, {}
        return log_density if np.isfinite(log_density) else -np.inf, values

    def _draw_field(self, rng: np.random.Generator) -> Array:
        z = rng.standard_normal((self._solver.noise_dimension, 1))
        return np.asarray(self._solver.mean + self._solver.apply_covariance_root(z)[:, 0])

    def _compute_log_conditional(self, hyperparameters: dict[str, Any], x: Array) -> float:
        if not len(x):
            return 0.0
        system, _ = self._extractor.extract_system(hyperparameters)
        return compute_log_product(system, x) - float(self._solver.log_integral)

    def _join_variables(self, hyperparameters: dict[str, Any], x: Array) -> Array:
        values = hyperparameters | {
            name: x[part] for name, part in self._extractor.column_slices.items()
        }
        return np.concatenate([np.ravel(values[name]) for name in self.partition.graph.inputs])


def compute_log_product(system: LeastSquaresSystem, x: Array) -> float:
    """Return ∑ log N(target | matrix @ x, sd²), for an x that satisfies the noise-free rows."""
    is_noisy = system.sd > 0
    residuals = (system.matrix @ x - system.rhs)[is_noisy] / system.sd[is_noisy]
    return float(-residuals @ residuals / 2 - compute_log_normaliser(system.sd[is_noisy]))


def _copy_floats(part: Any) -> Any:
    """Copy the float arrays in nested tuples. The index arrays never change."""
    if isinstance(part, tuple):
        return type(part)(*map(_copy_floats, part))
    return part.copy() if part.dtype == float else part
