"""Independence Metropolis-Hastings for a few hyperparameters, with a mixture as the proposal.

A good proposal gives nearly independent draws for one log density each, and needs no gradient.
It is fixed while the chains run, so each chain leaves the posterior exactly invariant.
"""

from collections.abc import Callable
from math import ceil
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np

from gausstwin.core.arrays import Array, Indices
from gausstwin.core.progress import ProgressTask
from gausstwin.sampling.importance_sampling import AdaptiveImportanceSampler
from gausstwin.sampling.initial_points import PriorRange
from gausstwin.sampling.log_density import MarginalLogDensity
from gausstwin.sampling.mode_search import ModeSearch
from gausstwin.sampling.workers import ChainResult, WorkerPool

CHEAP_COST = 2e-4  # seconds for one log density, below which the search and the fit use more points
THINNING_BUDGET = 0.1  # seconds that the chains may spend on further steps between draws
MIN_EFFICIENCY = 0.05  # below this, NUTS needs fewer evaluations for each effective draw
SCAN_BUDGET, SCAN_SIZE_RANGE = 0.5, (1500, 20_000)  # seconds and points, for a multimodal axis
MAX_ATTEMPT_COUNT = 4
MIN_THREADED_COST, BATCH_COST = 1e-3, 0.05  # seconds: worth a thread, and short enough for Ctrl-C


class _Run(NamedTuple):
    chain: ChainResult
    proposals: Array
    log_densities: Array
    longest_rejection_run: int


class IndependenceSampler:
    """Runs chains on one marginal posterior."""

    def __init__(
        self, density: MarginalLogDensity, workers: WorkerPool, rng: np.random.Generator
    ) -> None:
        self.workers, self.rng, self.cost = workers, rng, density.cost
        self._idle: SimpleQueue[MarginalLogDensity] = SimpleQueue()
        for _ in range(workers.thread_count):
            self._idle.put(density.copy())

    def compute_log_density(self, points: Array) -> Array:
        """Return the marginal log density at each row, using all threads."""
        batches = self._split_points(points)
        return np.concatenate(self._map_batches(lambda d, x: d.compute_log_density(x), batches))

    def search_modes(
        self, initial_points: Array, prior: PriorRange, chain_count: int
    ) -> ModeSearch:
        """Return the search, with the modes that any chain's starts lead to."""
        starts_per_chain = ceil((16 if self.cost < CHEAP_COST else 4) / min(chain_count, 4))
        search = ModeSearch(
            self.compute_log_density,
            prior,
            int(np.clip(SCAN_BUDGET / self.cost, *SCAN_SIZE_RANGE)),
        )
        with self.workers.show_progress("Searching for modes"):
            search.find_modes(initial_points, starts_per_chain, self.rng.spawn(chain_count))
        return search

    def fit_proposal(self, search: ModeSearch) -> AdaptiveImportanceSampler:
        """Return a proposal that covers the modes."""
        modes, cover = search.modes, search.build_cover()
        point_count = (len(modes[0].centre) + 1) * (250 if self.cost < CHEAP_COST else 80)
        with self.workers.show_progress("Fitting a proposal"):
            fit = AdaptiveImportanceSampler(self.compute_log_density, modes, cover, self.rng)
            fit.explore_tails(point_count + 30 * (len(modes) - 1))
            fit.adapt_proposal(point_count)
        return fit

    def run_chains(
        self, fit: AdaptiveImportanceSampler, draw_count: int, chain_count: int, indices: Indices
    ) -> list[ChainResult]:
        """Run the chains. If one finds mass that the proposal lacks, refit it and restart."""
        for attempt in range(1, MAX_ATTEMPT_COUNT + 1):
            efficiency = max(fit.efficiency, MIN_EFFICIENCY)
            affordable = min(
                THINNING_BUDGET / (self.cost * draw_count * chain_count), 3 / efficiency
            )
            thinning = ceil(max(affordable, 0.75 / efficiency))
            with self.workers.show_progress("Sampling", chain_count * draw_count) as progress:
                runs = [
                    self._run_chain(fit, draw_count, thinning, indices, progress)
                    for _ in range(chain_count)
                ]
            chains, proposals, log_densities, rejection_runs = zip(*runs, strict=True)
            if (
                attempt == MAX_ATTEMPT_COUNT
                or max(rejection_runs) < (12 + 6 * thinning) / efficiency
            ):
                break
            fit.add_points(fit.proposal, np.concatenate(proposals), np.concatenate(log_densities))
            fit.adapt_proposal(60 * (proposals[0].shape[1] + 1))
        return list(chains)

    def _run_chain(
        self,
        fit: AdaptiveImportanceSampler,
        draw_count: int,
        thinning: int,
        indices: Indices,
        progress: ProgressTask,
    ) -> _Run:
        rng, step_count = self.rng, draw_count * thinning
        points = np.vstack([fit.resample_point(rng), fit.proposal.draw_points(step_count, rng)])
        # The last proposal before each draw is the likeliest to be stored, so x is drawn with it.
        is_last = np.arange(step_count + 1) % thinning == 0
        is_last[0], log_densities = False, np.empty(step_count + 1)
        log_densities[~is_last] = self.compute_log_density(points[~is_last])
        log_densities[is_last], values = self._draw_variables(points[is_last], indices, progress)
        log_weights = (log_densities - fit.proposal.compute_log_density(points)).tolist()
        visited, state = [], 0
        for i, threshold in enumerate(rng.exponential(size=step_count).tolist(), 1):
            if log_weights[i] + threshold > log_weights[state]:
                state = i
            visited.append(state)
        rejection_counts = np.arange(1, step_count + 1) - visited
        states = np.array(visited[thinning - 1 :: thinning])
        stored_log_densities = log_densities[states]
        if (stale := states != np.flatnonzero(is_last)).any():
            stored_log_densities[stale], values[stale] = self._draw_variables(
                points[states[stale]], indices
            )
        statistics = {
            "acceptance_rate": (rejection_counts == 0).reshape(draw_count, thinning).mean(axis=1),
            "diverging": np.zeros(draw_count, bool),
            "lp": stored_log_densities,
        }
        return _Run(
            ChainResult(values, statistics),
            points[1:],
            log_densities[1:],
            int(rejection_counts.max()),
        )

    def _draw_variables(
        self, points: Array, indices: Indices, progress: ProgressTask | None = None
    ) -> tuple[Array, Array]:
        def draw_batch(
            density: MarginalLogDensity, batch: tuple[Array, np.random.Generator]
        ) -> tuple[Array, Array]:
            result = density.draw_variables(*batch, indices)
            if progress:
                progress.advance(len(batch[0]))
            return result

        batches = self._split_points(points)
        results = self._map_batches(
            draw_batch, [*zip(batches, self.rng.spawn(len(batches)), strict=True)]
        )
        log_densities, values = map(np.concatenate, zip(*results, strict=True))
        return log_densities, values

    def _split_points(self, points: Array) -> list[Array]:
        """Batches that do not depend on the thread count, so that neither do the draws."""
        cost = len(points) * self.cost
        batch_count = (
            1 if cost < MIN_THREADED_COST else min(len(points), 4 * ceil(cost / (4 * BATCH_COST)))
        )
        return np.array_split(points, batch_count)

    def _map_batches[A, B](
        self, job: Callable[[MarginalLogDensity, A], B], batches: list[A]
    ) -> list[B]:
        def run_job(batch: A) -> B:
            self.workers.raise_if_cancelled()
            density = self._idle.get()
            try:
                return job(density, batch)
            finally:
                self._idle.put(density)

        return [run_job(batches[0])] if len(batches) == 1 else self.workers.map(run_job, batches)
