"""The exact, collapsed and whitened methods: what each prepares, verifies and runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gausstwin.core.arrays import Array, Indices, split_by_shapes
from gausstwin.core.errors import UnsupportedError
from gausstwin.core.formatting import format_names
from gausstwin.graph.export import OutputPlan
from gausstwin.graph.posterior import ExactPosterior
from gausstwin.graph.solve import solve_graph
from gausstwin.sampling import laplace
from gausstwin.sampling.convergence import check_draws_finite
from gausstwin.sampling.initial_points import (
    PriorRange,
    estimate_prior_range,
    generate_jittered_points,
)
from gausstwin.sampling.log_density import (
    GraphLogDensity,
    JointDraws,
    TapeLogDensity,
    compute_log_product,
)
from gausstwin.sampling.metropolis import MIN_EFFICIENCY, IndependenceSampler
from gausstwin.sampling.multimodal import MultimodalLogDensity, select_separated_modes
from gausstwin.sampling.partition import MAX_HYPERPARAMETER_COUNT, ModelPartition, Values
from gausstwin.sampling.propriety import check_field_proper, check_hyperparameters_proper
from gausstwin.sampling.verification import DensityVerifier
from gausstwin.sampling.workers import ChainResult, WorkerPool

MAX_TAPE_COST = 0.03  # seconds for one density, beyond which LAPACK on the graph beats the tape
MAX_COST_RATIO = 100  # of a gradient through a factorisation to one without
NEGLIGIBLE_COST = 3e-4  # seconds for one density, below which that ratio does not matter
MAX_LOW_RANK_SIZE = 100  # dimensions in which low-rank adaptation costs next to nothing
# At 0.8, whitened trajectories end opposite their start, and variances mix slowly. After
# divergences, the chains are run again at the next value.
TARGET_ACCEPTANCES = 0.85, 0.97, 0.995

type Draws = tuple[dict[str, Array], dict[str, Array]]  # variables and statistics, by name


@dataclass(frozen=True)
class SamplingJob:
    """One call of `gt.sample`. Each method verifies the density and the outputs, then samples."""

    partition: ModelPartition
    outputs: OutputPlan
    initial_values: Sequence[Values]  # for all chains, or for each
    draw_count: int
    chain_count: int
    nuts_options: dict[str, Any]
    workers: WorkerPool
    rng: np.random.Generator
    announce: Callable[[str], None]

    def sample_exact(self) -> Draws:
        """Draw independently from a Gaussian posterior."""
        posterior = solve_graph(self.partition.graph, {})
        self._verify(self._draw_exact_joint(posterior))
        self.announce("independent exact draws, since the posterior is Gaussian")
        values = posterior.draw_variables(
            self.outputs.names + self.outputs.required, self.draw_count, self.chain_count, self.rng
        )
        return values, {"diverging": np.zeros((self.chain_count, self.draw_count), bool)}

    def sample_collapsed(self) -> Draws:
        """Sample the hyperparameters' marginal posterior, and the latent field given each draw."""
        partition, tape = self.partition, None
        is_small = len(partition.coordinate_names) <= MAX_HYPERPARAMETER_COUNT
        try:
            tape = TapeLogDensity(partition)
            tape.check_identifiability(self._jitter_point(0.1))
        except UnsupportedError:
            if not is_small:
                raise
        names = format_names(partition.hyperparameters)
        remainder = (
            f"{format_names(partition.latent_variables)} integrated out and then drawn exactly"
            if partition.latent_variables
            else "the Gaussian part already integrated out"
        )
        starts = self._initial_points
        if is_small:
            density = tape if tape and tape.cost < MAX_TAPE_COST else GraphLogDensity(partition)
            self._verifier.check_density(density.draw_joint(self._get_dispersed_points(), self.rng))
            sampler = IndependenceSampler(density, self.workers, self.rng)
            search = sampler.search_modes(starts, self._prior, self.chain_count)
            if not (modes := search.modes):
                density.check_identifiability(starts[0])
                raise UnsupportedError("its log density is -inf at every initial point")
            check_hyperparameters_proper(partition, modes[0].centre, sampler.compute_log_density)
            fit = sampler.fit_proposal(search)
            # NUTS cannot move between modes, so any proposal that can is better.
            if fit.efficiency > (MIN_EFFICIENCY if len(modes) == 1 else 0):
                points = np.array([fit.resample_point(self.rng) for _ in range(2)])
                self._verify(density.draw_joint(points, self.rng))
                self.announce(f"Metropolis-Hastings on {names}, with {remainder}")
                return self._stack_chains(
                    sampler.run_chains(fit, self.draw_count, self.chain_count, self._indices)
                )
            starts = np.array([mode.centre for mode in modes])
        if not tape or not _is_worth_factorising(tape):
            raise UnsupportedError(
                f"integrating out the Gaussian part would not speed up sampling {names}"
            )
        point = next(
            (
                x
                for x in generate_jittered_points(starts[0], self.rng)
                if tape.compute_log_density(x[None]) > -np.inf
            ),
            None,
        )
        if point is None:
            raise UnsupportedError("its log density is -inf at every initial point")
        self._verify(tape.draw_joint(np.vstack([self._get_dispersed_points(), point]), self.rng))
        self._verifier.check_gradient(tape, np.append(point, np.zeros(tape.latent_count)))
        self.announce(f"NUTS on {names}, with {remainder}")
        return self._run_nuts([[tape]], list(starts), tune=400)

    def sample_whitened(self) -> Draws:
        """Run NUTS on the hyperparameters and the latent field, whitened by a Laplace fit."""
        partition, tape = self.partition, TapeLogDensity(self.partition)
        d, pseudo = tape.hyperparameter_count, tape.registers.pseudo_observations
        predictors = partition.evaluate_graphs(partition.predictors, self.initial_values[0])
        tape.set_pseudo_observations(1, predictors[pseudo.indices])
        tape.check_identifiability(self._jitter_point(0.1))
        is_small = d <= MAX_HYPERPARAMETER_COUNT
        if not is_small and not _is_worth_factorising(tape):
            raise UnsupportedError("whitening its Gaussian part would cost more than it gains")
        self._verifier.check_density(tape.draw_joint(self._get_dispersed_points(), self.rng))
        with self.workers.show_progress("Fitting the whitening"):
            prior = self._prior if is_small else None
            fits = laplace.fit_whitenings(
                tape, self.initial_values, prior, self.chain_count, self.workers, self.rng
            )
        if not fits:
            raise UnsupportedError("its log density is -inf at every initial point")
        fits = select_separated_modes(tape, fits) if is_small else fits
        densities = [laplace.apply_whitening(tape, fit) for fit in fits]
        tape.set_pseudo_observations(*fits[0].pseudo_observations)
        check_hyperparameters_proper(
            partition, fits[0].approximation.centre, tape.compute_log_density
        )
        check_field_proper(densities[0])
        candidates: list[list[Any]] = [densities]
        if is_small and len(fits) > 1:
            candidates = [[MultimodalLogDensity(tape, fits)]]
        elif is_small:
            # A linearised whitening can fail in a tail of u, where no step size helps.
            linear = laplace.linearise_if_faster(densities[0], self.rng)
            if linear is not densities[0]:
                candidates.insert(0, densities := [linear])
        points = self.rng.standard_normal((2, d + tape.latent_count))
        points[:, :d] /= 2
        self._verify(densities[0].compute_joint(points))
        self._verifier.check_gradient(densities[0], points[0])

        others = f", together with {format_names(partition.hyperparameters)}" if d else ""
        modes = f" at each of {len(fits)} modes" if is_small and len(fits) > 1 else ""
        self.announce(
            f"NUTS on {format_names(partition.latent_variables)} whitened by a Laplace "
            f"fit{modes}{others}"
        )
        # The fit misses a curvature that links predictors, as in a softmax; NUTS can learn it.
        adaptation = "low_rank" if points.shape[1] <= MAX_LOW_RANK_SIZE else "diag"
        return self._run_nuts(
            candidates, [0 * points[0]], tune=250 if is_small else 400, adaptation=adaptation
        )

    @cached_property
    def _verifier(self) -> DensityVerifier:
        return DensityVerifier(self.partition, self.initial_values[0])

    @cached_property
    def _initial_points(self) -> Array:
        return np.array([self.partition.unconstrain_values(x) for x in self.initial_values])

    @cached_property
    def _prior(self) -> PriorRange:
        return estimate_prior_range(self.partition, self.initial_values[0], self.rng)

    @cached_property
    def _stored_names(self) -> tuple[str, ...]:
        """The variables that the outputs need, and the hyperparameters, for the diagnostics."""
        names = {*self.outputs.required, *self.partition.hyperparameters}
        return tuple(name for name in self.partition.graph.inputs if name in names)

    @cached_property
    def _indices(self) -> Indices:
        return self.partition.get_entry_indices(self._stored_names)

    def _jitter_point(self, radius: float) -> Array:
        point = self._initial_points[0]
        return np.asarray(point + self.rng.uniform(-radius, radius, point.shape))

    def _get_dispersed_points(self) -> Array:
        """Two points on opposite sides of the initial point, to take both branches of a switch."""
        point = self._jitter_point(1)
        return np.array([point, 2 * self._initial_points[0] - point])

    def _draw_exact_joint(self, posterior: ExactPosterior) -> JointDraws:
        system, x = posterior.draw_system_points(self.rng)
        log_densities = np.array([compute_log_product(system, point) for point in x])
        return JointDraws(np.zeros((len(x), 0)), x[:, : self.partition.latent_count], log_densities)

    def _verify(self, draws: JointDraws) -> None:
        """Check the density, and that every output can be computed, at points like the draws."""
        self._verifier.check_density(draws)
        values = draws.values[np.isfinite(draws.log_densities)]
        self.outputs.check_outputs(split_by_shapes(values, self.partition.graph.shapes))

    def _run_nuts(
        self, candidates: Sequence[Sequence[Any]], starts: Sequence[Array], **defaults: Any
    ) -> Draws:
        """After divergences, try the next candidate's targets, and then the next acceptance."""
        from gausstwin.sampling import nuts  # nutpie takes a second to import

        chains = range(self.chain_count)
        attempts = [(targets, TARGET_ACCEPTANCES[0]) for targets in candidates]
        if "target_accept" not in self.nuts_options:
            attempts += [(candidates[-1], acceptance) for acceptance in TARGET_ACCEPTANCES[1:]]
        for targets, acceptance in attempts:
            results = nuts.run_chains(
                [targets[i % len(targets)] for i in chains],
                [starts[i % len(starts)] for i in chains],
                self.draw_count,
                self._indices,
                self.workers,
                self.rng,
                **{"target_accept": acceptance} | defaults | self.nuts_options,
            )
            if not any(x.statistics["diverging"].any() for x in results):
                break
        return self._stack_chains(results)

    def _stack_chains(self, chains: list[ChainResult]) -> Draws:
        shapes = {name: self.partition.graph.shapes[name] for name in self._stored_names}
        values = split_by_shapes(np.stack([chain.values for chain in chains]), shapes)
        statistics = {
            name: np.stack([x.statistics[name] for x in chains]) for name in chains[0].statistics
        }
        check_draws_finite(values, statistics)
        return values, statistics


def _is_worth_factorising(tape: TapeLogDensity) -> bool:
    return bool(tape.cost < max(NEGLIGIBLE_COST, MAX_COST_RATIO * tape.unwhitened_cost))
