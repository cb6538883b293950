"""A mixture of Student-t distributions, as a proposal in a few dimensions."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import gammaln, softmax

from gausstwin.core.arrays import Array

FITTED_DEGREES = 12.0  # of freedom: nearly Gaussian
MAX_COMPONENT_COUNT = 12  # above which the fit adds none
# The defensive components: their degrees of freedom, and their scales as multiples of the fit's.
DEFENSIVE_DEGREES, DEFENSIVE_SCALE, AXIS_SCALE = 3.0, 1.5, 6.0
MIN_COMPONENT_WEIGHT = 1e-5  # a lighter component would not be drawn from in a whole run


class StudentTMixture(NamedTuple):
    """Weights (k,), centres (k, d), scale roots (k, d, d) and degrees of freedom (k,)."""

    weights: Array
    centres: Array
    roots: Array
    degrees: Array

    @classmethod
    def from_components(cls, weights: Array, centres: Array, roots: Array) -> Self:
        """Return the mixture of nearly Gaussian components, with normalised weights."""
        return cls(weights / weights.sum(), centres, roots, np.full(len(weights), FITTED_DEGREES))

    def add_defensive_components(self, weight: float = 0.1) -> Self:
        """Return the mixture with heavy-tailed components, which reach what the fit missed.

        Half of `weight` goes to wider copies. The rest goes to components that each extend along
        one axis, for the plateau that a log scale has where the scale is negligible.
        """
        d, centre = self.centres.shape[1], self.weights @ self.centres
        sd = np.sqrt(self.weights @ ((self.roots**2).sum(axis=2) + (self.centres - centre) ** 2))
        axis_roots = (DEFENSIVE_SCALE + AXIS_SCALE * np.eye(d))[:, :, None] * np.diag(sd)
        weights = [
            (1 - weight) * self.weights,
            weight / 2 * self.weights,
            np.full(d, weight / 2 / d),
        ]
        return type(self)(
            np.concatenate(weights),
            np.concatenate([self.centres, self.centres, [centre] * d]),
            np.concatenate([self.roots, DEFENSIVE_SCALE * self.roots, axis_roots]),
            np.append(self.degrees, np.full(len(self.weights) + d, DEFENSIVE_DEGREES)),
        )

    def blend(self, other: Self, weight: float) -> Self:
        """Return the mixture in which `other` has this weight."""
        first = self._replace(weights=(1 - weight) * self.weights)
        second = other._replace(weights=weight * other.weights)
        return type(self)(*map(np.concatenate, zip(first, second, strict=True)))

    def add_component(self, centre: Array, sample_size: float) -> Self:
        """Return the mixture with one more component, if a sample of this size can fit it."""
        d = len(centre)
        if len(self.weights) >= min(sample_size / (4 * (d + 1) * (d + 2)), MAX_COMPONENT_COUNT):
            return self
        nearest = self.roots[None, self._evaluate_components(centre[None])[0].argmax()]
        centres, roots = np.vstack([self.centres, centre]), np.concatenate([self.roots, nearest])
        return self.from_components(np.append(self.weights, 0.25), centres, roots)

    def draw_points(self, point_count: int, rng: np.random.Generator) -> Array:
        """Return independent points, of shape (point_count, d)."""
        components = rng.choice(len(self.weights), point_count, p=self.weights)
        z = rng.standard_normal((point_count, self.centres.shape[1]))
        degrees = self.degrees[components, None]
        z /= np.sqrt(rng.chisquare(degrees) / degrees)
        return np.asarray(
            self.centres[components] + np.einsum("sij,sj->si", self.roots[components], z)
        )

    def compute_log_density(self, points: Array) -> Array:
        """Return the normalised log density of each point."""
        terms = self._evaluate_components(points)[0]
        largest = terms.max(axis=0)
        return np.asarray(largest + np.log(np.exp(terms - largest).sum(axis=0)))

    def refit(self, points: Array, point_weights: Array) -> StudentTMixture:
        """Return the mixture after a few steps of expectation-maximisation on a weighted sample."""
        mixture, prior_weight = self, 2 / compute_effective_size(point_weights)
        for _ in range(6):
            terms, precisions, z = mixture._evaluate_components(points)
            masses = softmax(terms, axis=0) * point_weights
            kept = masses.sum(axis=1) > MIN_COMPONENT_WEIGHT
            weights, z, scaled = masses[kept].sum(axis=1), z[kept], (masses * precisions)[kept]
            # In each component's whitened coordinates, where the scatter is well conditioned.
            shifts = np.matvec(z, scaled) / scaled.sum(axis=1, keepdims=True)
            z -= shifts[:, :, None]
            # Two pseudo-draws of its previous scale keep a component from collapsing.
            scatter = (z * scaled[:, None]) @ z.mT + prior_weight * np.eye(points.shape[1])
            roots = np.linalg.cholesky(scatter / (weights + prior_weight)[:, None, None])
            centres = mixture.centres[kept] + np.matvec(mixture.roots[kept], shifts)
            mixture = self.from_components(weights, centres, mixture.roots[kept] @ roots)
        return mixture

    def _evaluate_components(self, points: Array) -> tuple[Array, Array, Array]:
        """By component: weighted log densities, expected precisions and whitened points."""
        d, nu = points.shape[1], self.degrees[:, None]
        z = np.linalg.solve(self.roots, np.eye(d)) @ (points.T - self.centres[:, :, None])
        kernel = 1 + np.einsum("kis,kis->ks", z, z) / nu
        log_weights = np.log(self.weights) - np.linalg.slogdet(self.roots).logabsdet
        constant = gammaln((nu + d) / 2) - gammaln(nu / 2) - d / 2 * np.log(nu * np.pi)
        return (
            log_weights[:, None] + constant - (nu + d) / 2 * np.log(kernel),
            (1 + d / nu) / kernel,
            z,
        )


def compute_effective_size(weights: Array) -> float:
    """Return the effective size of a sample whose weights sum to 1."""
    return float(1 / (weights @ weights))
