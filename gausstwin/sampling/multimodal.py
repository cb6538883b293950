"""Separated modes, superposed in one standard normal space so that NUTS samples them all.

Mode k's whitening Tₖ maps a point p to the model's variables. With weights ρₖ that sum to 1
everywhere and are near 1 at mode k, the density of (k, p) is ρₖ(Tₖp)·π(Tₖp)·|Tₖ′|. NUTS samples
its sum over k, and k is then drawn given p. Tₖp has the posterior π exactly, so each mode gets its
true mass whatever the fits estimated.
"""

from collections.abc import Sequence
from copy import copy
from itertools import combinations
from typing import Self

import numpy as np

from gausstwin.core.arrays import Array, Indices
from gausstwin.sampling.laplace import WhiteningFit, apply_whitening
from gausstwin.sampling.log_density import TapeLogDensity

MIN_SEPARATION = 2.5  # between two modes in some coordinate, in units of the sum of their sds
MIN_VALLEY_DEPTH = 2.0  # in log density; NUTS crosses a shallower one by itself


def select_separated_modes(
    density: TapeLogDensity, fits: Sequence[WhiteningFit]
) -> list[WhiteningFit]:
    """Return the fits that are far from all earlier ones, with a valley in between."""

    def compute_log_density(*ends: WhiteningFit) -> float:
        pseudo = np.mean([fit.pseudo_observations for fit in ends], axis=0)
        density.set_pseudo_observations(*pseudo)
        u = np.mean([fit.approximation.centre for fit in ends], axis=0)
        return float(density.compute_log_density(u[None])[0])

    def are_separated(first: WhiteningFit, second: WhiteningFit) -> bool:
        if _measure_separation(first, second).max() < MIN_SEPARATION:
            return False
        lower = min(compute_log_density(first), compute_log_density(second))
        return compute_log_density(first, second) < lower - MIN_VALLEY_DEPTH

    selected: list[WhiteningFit] = []
    for fit in fits:
        if all(are_separated(fit, other) for other in selected):
            selected.append(fit)
    return selected


class MultimodalLogDensity:
    """The sum over k of the density of (k, p)."""

    def __init__(self, density: TapeLogDensity, fits: Sequence[WhiteningFit]) -> None:
        self.components = [apply_whitening(density, fit) for fit in fits]
        self.cost = len(fits) * density.cost
        self._log_determinants = np.array(
            [np.linalg.slogdet(fit.approximation.root)[1] for fit in fits]
        )
        # ρ is a Gaussian classifier on the coordinate that best separates each pair of modes.
        features = np.unique(
            [_measure_separation(*pair).argmax() for pair in combinations(fits, 2)]
        )
        registers = density.registers
        self._registers = np.append(registers.u, registers.pseudo_observations.predictors)[features]
        self._means, self._sds = np.stack([*map(_get_moments, fits)], axis=1)[..., features]

    def copy(self) -> Self:
        """Return an evaluator that another thread can use."""
        result = copy(self)
        result.components = [component.copy() for component in self.components]
        return result

    def compute_gradients(self, points: Array) -> tuple[Array, Array]:
        """Return the log densities, and gradients that ignore ρ, which leaves NUTS exact."""
        terms, gradients = self._evaluate_components(points)
        log_densities = np.logaddexp.reduce(terms)
        weights = np.exp(terms - log_densities)[..., None]
        return log_densities, np.where(weights > 0, weights * gradients, 0).sum(axis=0)

    def draw_variables(
        self, points: Array, rng: np.random.Generator, indices: Indices
    ) -> tuple[Array, Array]:
        """Draw each point's mode, and return its log density and these entries of the variables."""
        terms, _ = self._evaluate_components(points)
        modes = np.argmax(terms + rng.gumbel(size=terms.shape), axis=0)
        log_densities, values = np.empty(len(points)), np.empty((len(points), len(indices)))
        for k, component in enumerate(self.components):
            log_densities[modes == k], values[modes == k] = component.compute_variables(
                points[modes == k], indices
            )
        return log_densities, values

    def _evaluate_components(self, points: Array) -> tuple[Array, Array]:
        results = [
            component.compute_gradients(points, self._registers) for component in self.components
        ]
        log_densities, gradients, features = map(np.array, zip(*results, strict=True))
        scores = -0.5 * np.square((features[:, :, None] - self._means) / self._sds).sum(axis=-1)
        log_rho = scores.diagonal(axis1=0, axis2=2).T - np.logaddexp.reduce(scores, axis=-1)
        terms = log_densities + log_rho + self._log_determinants[:, None]
        return np.where(np.isnan(terms), -np.inf, terms), gradients


def _get_moments(fit: WhiteningFit) -> Array:
    """The mean and the sd of u and of the predictors, of shape (2, feature)."""
    _, centre, root = fit.approximation
    return np.array(
        [[*centre, *fit.predictor_mean], [*np.linalg.norm(root, axis=1), *fit.predictor_sd]]
    )


def _measure_separation(first: WhiteningFit, second: WhiteningFit) -> Array:
    (first_mean, first_sd), (second_mean, second_sd) = _get_moments(first), _get_moments(second)
    separation = np.abs(first_mean - second_mean) / (first_sd + second_sd)
    return np.where(np.isfinite(separation), separation, 0)
