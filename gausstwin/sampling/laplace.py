"""A Laplace approximation of a Gaussian field under a non-Gaussian likelihood, to whiten it by.

Each observation is replaced by a Gaussian pseudo-observation with the same score and curvature.
Both are averaged over the approximation itself, so that kinks and heavy tails have a curvature
too. The priors keep their dependence on the hyperparameters, and the whitening follows it.
"""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from gausstwin.core.arrays import Array
from gausstwin.sampling.initial_points import PriorRange, generate_jittered_points
from gausstwin.sampling.log_density import TapeLogDensity
from gausstwin.sampling.mode_search import SAME_MODE_DISTANCE, LaplaceApproximation
from gausstwin.sampling.optimisation import estimate_covariance_root, find_mode
from gausstwin.sampling.partition import MAX_HYPERPARAMETER_COUNT, Values
from gausstwin.sampling.workers import WorkerPool

ANTITHETIC_PAIR_COUNT = 6  # of draws of z, over which the fit averages
NEGLIGIBLE_LOG_MASS = 12.0  # a mode this far below another would not get one draw in a run
MIN_LINEARISED_COST = 2e-5  # seconds for one density, below which linearising gains nothing
INITIAL_WEIGHT = 1e4  # of the pseudo-observations that hold the predictors at their start
MAX_START_SD = 4.0  # of a predictor's start, under a prior that is wider than this or flat
MIN_CHAIN_START_COUNT = 4  # so that the search is as wide for one chain as for the default count


class PseudoObservations(NamedTuple):
    """The precision and the value of one Gaussian observation of each predictor."""

    weights: Array
    centres: Array


class WhiteningFit(NamedTuple):
    """One mode: the approximation of u, the pseudo-observations, and the predictors' moments."""

    approximation: LaplaceApproximation
    pseudo_observations: PseudoObservations
    predictor_mean: Array
    predictor_sd: Array

    @property
    def log_mass(self) -> float:
        """An approximate lower bound on the mode's log mass. A plateau's width counts as 3."""
        widths = np.linalg.norm(self.approximation.root, axis=0)
        return float(self.approximation.log_density + np.log(np.minimum(widths, 3)).sum())


def fit_whitenings(
    density: TapeLogDensity,
    initial_values: Sequence[Values],
    prior: PriorRange | None,
    chain_count: int,
    workers: WorkerPool,
    rng: np.random.Generator,
) -> list[WhiteningFit]:
    """Return the fits whose mass is not negligible, the heaviest first.

    They start from the initial points, from a point for each chain, from each axis's ends, and from
    the best fit's predictors negated, since many likelihoods ignore a sign.
    Without a `prior`, as for many hyperparameters, chains start near the initial points.
    """
    z = rng.standard_normal((ANTITHETIC_PAIR_COUNT, density.latent_count))
    z = np.stack([z, -z], axis=1).reshape(2 * ANTITHETIC_PAIR_COUNT, -1)
    partition, d = density.partition, density.hyperparameter_count
    indices = density.registers.pseudo_observations.indices
    points = [
        np.append(
            partition.unconstrain_values(x),
            partition.evaluate_graphs(partition.predictors, x)[indices],
        )
        for x in initial_values
    ]
    start_count = max(chain_count, MIN_CHAIN_START_COUNT) if prior else chain_count
    seeds = rng.integers(2**62, size=start_count).tolist()

    def fit_from(candidates: Iterable[Array]) -> WhiteningFit | None:
        starts = (
            (x[:d], PseudoObservations(np.full(len(x) - d, INITIAL_WEIGHT), x[d:]))
            for x in candidates
        )
        return _WhiteningOptimiser(density.copy(), z, workers).fit(starts)

    def generate_chain_starts(index: int) -> Iterable[Array]:
        # Chains start in antithetic pairs, which finds the mirror image of a mode.
        own_rng, point, sign = (
            np.random.default_rng(seeds[index // 2]),
            points[index % len(points)],
            (-1) ** index,
        )
        jittered = generate_jittered_points(point, own_rng, sign)
        if prior is None:
            return jittered
        u = prior.centre + sign * (prior.draw_points(1, own_rng)[0] - prior.centre)
        predictors = next(jittered)[d:]
        if index // 2 % 2:  # every second pair spreads the field over its prior too
            noise = sign * own_rng.standard_normal(density.latent_count)
            predictors = _draw_predictors(density.copy(), np.append(point[:d], noise), point[d:])
        return chain([np.append(u, predictors)], jittered)

    def fit_from_end(end: tuple[int, int]) -> WhiteningFit | None:
        assert prior is not None
        u = best.approximation.centre.copy()
        u[end[1]] = prior.bounds[end]
        optimiser = _WhiteningOptimiser(density.copy(), z, workers)
        return optimiser.fit([(u, best.pseudo_observations)], end[1], best.approximation)

    starts = [*map(generate_chain_starts, range(start_count)), *([x] for x in points if prior)]
    fits = [fit for fit in workers.map(fit_from, starts) if fit]
    if fits and prior:
        best = max(fits, key=lambda fit: fit.log_mass)
        mirrored = fit_from([np.append(best.approximation.centre, -best.predictor_mean)])
        fits += filter(None, [mirrored, *workers.map(fit_from_end, np.ndindex(2, d))])
    fits.sort(key=lambda fit: -fit.log_mass)
    return [fit for fit in fits if fit.log_mass > fits[0].log_mass - NEGLIGIBLE_LOG_MASS]


def _draw_predictors(density: TapeLogDensity, point: Array, centres: Array) -> Array:
    """The predictors at (u, z) under the field's prior, with their mean variance bounded."""
    weight = min(1, density.latent_count / max(len(centres), 1)) / MAX_START_SD**2
    density.set_pseudo_observations(weight, centres)
    return np.asarray(density.compute_scores(point[None])[1][0])


def apply_whitening(density: TapeLogDensity, fit: WhiteningFit) -> TapeLogDensity:
    """Return a copy of `density` that is close to a standard normal at the fit's mode."""
    result = density.copy()
    result.set_pseudo_observations(*fit.pseudo_observations)
    result.standardise(fit.approximation.centre, fit.approximation.root)
    return result


def linearise_if_faster(exact: TapeLogDensity, rng: np.random.Generator) -> TapeLogDensity:
    """Return the whitening to first order in u, if the time saved outweighs the worse fit."""
    d = exact.hyperparameter_count
    if d > MAX_HYPERPARAMETER_COUNT or exact.cost < MIN_LINEARISED_COST:
        return exact
    linear = exact.copy()
    linear.linearise_whitening()
    u = np.vstack([np.zeros(d), 2.5 * rng.standard_normal((30, d))])  # wide enough to see a funnel
    points = np.hstack([u, np.tile(rng.standard_normal(exact.latent_count), (len(u), 1))])
    log_densities = exact.compute_log_density(points)
    losses = (log_densities - linear.compute_log_density(points))[
        log_densities > log_densities[0] - 8
    ]
    return linear if np.all(np.abs(losses) < 3 * exact.cost / exact.linearised_cost) else exact


class _WhiteningOptimiser:
    """Improves the pseudo-observations and the hyperparameters in turn."""

    def __init__(self, density: TapeLogDensity, z: Array, workers: WorkerPool) -> None:
        self.density, self.z, self.workers = density, z, workers

    def fit(
        self,
        starts: Iterable[tuple[Array, PseudoObservations]],
        held_axis: int | None = None,
        known_mode: LaplaceApproximation | None = None,
    ) -> WhiteningFit | None:
        """Fit from the first start that has a density. None if none has, or at `known_mode`.

        `held_axis` stays at its start in the first round, while the rest adapts to it.
        """
        for u, pseudo in starts:
            if (value := self._evaluate(u, pseudo)[0]) > -np.inf:
                break
        else:
            return None
        is_small = len(u) <= MAX_HYPERPARAMETER_COUNT
        for round_index in range(50):
            previous, (value, pseudo) = value, self._update_pseudo_observations(u, pseudo)
            if not len(u) or (round_index > (held_axis is not None) and value < previous + 0.2):
                break
            self._is_free = np.arange(len(u)) != (held_axis if round_index == 0 else None)
            u = find_mode(self._compute_gradient, u, 8 if is_small else 30)
            if known_mode and known_mode.measure_distances(u[None])[0] < SAME_MODE_DISTANCE:
                return None
        if is_small and len(u):
            root = estimate_covariance_root(self._compute_log_density, u, np.ones(len(u)))
        else:
            root = np.ones((len(u), min(len(u), 1)))
        predictors = self._evaluate(u, pseudo)[1]
        approximation = LaplaceApproximation(value, u, root)
        return WhiteningFit(approximation, pseudo, predictors.mean(axis=0), predictors.std(axis=0))

    def _update_pseudo_observations(
        self, u: Array, pseudo: PseudoObservations
    ) -> tuple[float, PseudoObservations]:
        """Take damped Newton steps while the mean log density of the draws rises."""
        (value, predictors, scores), step = self._evaluate(u, pseudo), 1.0
        for _ in range(100):
            mean = predictors.mean(axis=0)
            offsets = predictors - mean
            curvature = np.abs((scores * offsets).sum(axis=0) / (offsets**2).sum(axis=0))
            weights = np.where(curvature > 0, curvature, 0).clip(
                1e-8 * pseudo.weights, 1e8 * pseudo.weights
            )
            weights = pseudo.weights ** (1 - step) * weights.clip(1e-100) ** step
            score = (1 - step) * pseudo.weights * (pseudo.centres - mean) + step * scores.mean(
                axis=0
            )
            trial = PseudoObservations(weights, mean + score / weights)
            result = self._evaluate(u, trial)
            gain = result[0] - value
            if gain > 0:
                (value, predictors, scores), pseudo = result, trial
            if -0.1 < gain < 0.1 * step or step < 1e-9:
                break
            step = min(1, 2 * step) if gain > 0 else step / 3
        self.density.set_pseudo_observations(*pseudo)
        return value, pseudo

    def _evaluate(self, u: Array, pseudo: PseudoObservations) -> tuple[float, Array, Array]:
        """The draws' mean log density, their predictors, and the scores there."""
        self.density.set_pseudo_observations(*pseudo)
        log_densities, predictors, scores = self.density.compute_scores(
            self._build_points(u, len(self.z))
        )
        return log_densities.mean(), predictors, scores

    def _compute_log_density(self, points: Array) -> Array:
        return np.array(
            [self.density.compute_log_density(self._build_points(u, 2)).mean() for u in points]
        )

    def _compute_gradient(self, u: Array) -> tuple[float, Array]:
        log_densities, gradients, _ = self.density.compute_gradients(self._build_points(u, 2))
        return log_densities.mean(), self._is_free * gradients[:, : len(u)].mean(axis=0)

    def _build_points(self, u: Array, draw_count: int) -> Array:
        self.workers.raise_if_cancelled()
        return np.hstack([np.tile(u, (draw_count, 1)), self.z[:draw_count]])
