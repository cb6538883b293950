"""Integration of a density in 1 to about 10 dimensions, by adaptive quasi-Monte Carlo.

Scrambled Sobol points with a fixed seed pass through a mixture of skewed logistic
distributions, whose exponential tails suit the logarithms of scales. The mixture starts from the
Laplace approximations at the modes. Each round refits it, adds components where the weights are
largest, and adds up to half as many points. So it spreads along ridges and plateaus. A point is
weighted by its own round's proposal: later ones were fitted to it, and would bias the integral.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gausstwin.core.arrays import Array, Indices
from gausstwin.estimation.cubature import Cubature, Integrand, sum_logarithms
from gausstwin.estimation.modes import LaplaceApproximation

BLOCK_COUNT = 8  # consecutive blocks of a Sobol sequence, whose scatter estimates the error
INITIAL_POINT_COUNT = 2**8
INFLATION = 1.1  # of a component's sds, since too narrow a proposal is worse than too wide a one
SKEWNESS_PER_SKEW, MAX_SKEW = 2.6, 0.6  # the first is the slope at small skews
DEFENSIVE_WEIGHT = 1 / 4  # of the wide components, which find mass far from the modes
PLATEAU_INFLATION = 2.0  # of the variances of those components
SHARE_EXPONENT = 2  # a round counts as its size to this power, since later proposals are better
PSEUDO_COUNT = 4  # per dimension, of a component's previous covariance
NEW_COMPONENT_COUNT = 2  # per round
NEW_COMPONENT_WEIGHT = 0.1  # of those together, before EM
SKEWNESS_PSEUDO_COUNT = 20  # of a symmetric distribution
MIN_COMPONENT_COUNT = 0.01  # a component with fewer effective points is removed
GROWTH = 0.5  # a round adds at most this fraction of the points so far
TEMPERING_EXPONENT = 0.75  # on the components' weights
TRUNCATION = 1.0  # over √N, of a weight in the fit
EM_ITERATION_COUNT = 3
MAX_EM_POINT_COUNT = 2**11


class Proposal(NamedTuple):
    """A mixture: component k is locationsₖ + rootsₖ·z, where the entries of z are independent.

    Each is a two-piece logistic variable, of scale 1 − skew below 0 and 1 + skew above it.
    """

    weights: Array
    locations: Array
    roots: Array
    skews: Array

    @classmethod
    def from_moments(
        cls, weights: Array, means: Array, covs: Array, skewness: Array | float = 0.0
    ) -> Proposal:
        """The mixture whose components have about these moments; `skewness` is that of z."""
        skews = np.broadcast_to(
            np.clip(skewness / SKEWNESS_PER_SKEW, -MAX_SKEW, MAX_SKEW), means.shape
        )
        z_means = 4 * np.log(2) * skews
        z_sds = np.sqrt(np.pi**2 / 3 * (1 + 3 * skews**2) - z_means**2)
        roots = INFLATION * np.linalg.cholesky(covs) / z_sds[:, None]
        return cls(weights / weights.sum(), means - np.matvec(roots, z_means), roots, skews)

    def transform(self, uniform: Array) -> Array:
        """Map points of the unit cube (N, 1 + d). The first coordinate selects the component."""
        index = np.searchsorted(self.weights.cumsum()[:-1], uniform[:, 0])
        uniform, skews = uniform[:, 1:], self.skews[index]
        signs = np.where(uniform < (1 - skews) / 2, -1, 1)
        scales = 1 + signs * skews
        tails = np.where(signs < 0, uniform, 1 - uniform) / scales
        z = signs * scales * np.log(1 / tails - 1)
        return np.asarray(self.locations[index] + np.matvec(self.roots[index], z))

    def compute_log_densities(self, points: Array) -> Array:
        """Each component's weight times its density, as logarithms: (K, N)."""
        z = np.linalg.inv(self.roots) @ (points.T - self.locations[:, :, None])
        z = np.abs(z) / (1 + np.sign(z) * self.skews[:, :, None])
        log_kernels = -z.sum(axis=1) - 2 * np.log(np.prod(1 + np.exp(-z), axis=1))
        log_dets = np.log(self.roots.diagonal(axis1=1, axis2=2)).sum(axis=1)
        return np.asarray(log_kernels + (np.log(self.weights) - log_dets)[:, None])

    def compute_log_density(self, points: Array) -> Array:
        """The mixture's log density: (N,)."""
        return sum_logarithms(self.compute_log_densities(points))


def integrate_by_sampling(
    integrand: Integrand,
    modes: Sequence[LaplaceApproximation],
    prior: LaplaceApproximation,
    tolerance: float,
    max_point_count: int,
) -> Cubature:
    """Integrate from the known `modes`; `prior` covers all plausible points.

    Refinement ends once `tolerance` bounds the estimated standard errors of the log integral and
    of each quantity's mean and sd, in sds; or at `max_point_count` points.
    """
    means, covs, log_masses = (np.array(each) for each in zip(*modes, strict=True))
    mixture = Proposal.from_moments(np.exp((log_masses - log_masses.max()) / 2), means, covs)
    defence = _build_defensive_mixture(modes[0], prior)
    size, count = len(prior.mean), INITIAL_POINT_COUNT
    points, blocks, log_factors = np.empty((0, size)), np.empty(0, np.intp), np.empty(0)
    evaluations, total_share = None, 0.0
    while True:
        proposal = _combine_proposals(mixture, defence, DEFENSIVE_WEIGHT)
        new = proposal.transform(_generate_sobol_points(count, size + 1, len(points)))
        points, total_share = np.vstack([points, new]), total_share + count**SHARE_EXPONENT
        log_share = (SHARE_EXPONENT - 1) * np.log(count)
        log_factors = np.append(log_factors, log_share - proposal.compute_log_density(new))
        evaluations = integrand(new) if evaluations is None else evaluations.append(integrand(new))
        blocks = np.append(blocks, np.arange(count) * BLOCK_COUNT // count)
        log_weights = evaluations.log_densities + log_factors - np.log(total_share)
        log_integral = float(sum_logarithms(log_weights))
        weights = np.exp(log_weights - log_integral)
        error = _estimate_error(weights, evaluations.standardise(weights), blocks)
        if (error <= tolerance and len(points) > count) or len(points) >= max_point_count:
            return Cubature(points, weights, evaluations, log_integral, error)
        relevance = weights * evaluations.compute_importance(weights)
        mixture = _adapt_proposal(mixture, defence, points, relevance / relevance.sum())
        count = max(2 ** int(np.log2(len(points) * GROWTH)), INITIAL_POINT_COUNT)


def _build_defensive_mixture(mode: LaplaceApproximation, prior: LaplaceApproximation) -> Proposal:
    """The prior; and for each coordinate, its prior with the others near the mode: a plateau."""
    is_free = np.eye(len(mode.mean), dtype=bool)
    means = np.where(is_free, prior.mean, mode.mean)
    covs = np.where(is_free[:, :, None] | is_free[:, None], 0, PLATEAU_INFLATION * mode.cov)
    covs += is_free[:, :, None] * is_free[:, None] * PLATEAU_INFLATION * prior.cov
    weights = np.append(np.ones(len(means)), len(means) / 2)
    return Proposal.from_moments(
        weights, np.vstack([means, prior.mean]), np.vstack([covs, prior.cov[None]])
    )


@lru_cache(maxsize=32)
def _generate_sobol_points(count: int, size: int, seed: int) -> Array:
    from scipy.stats.qmc import Sobol

    sampler = Sobol(size, rng=seed)
    return np.asarray(sampler.random(count) + 0.5 / sampler.maxn)  # never 0


def _combine_proposals(first: Proposal, second: Proposal, weight: float) -> Proposal:
    return Proposal(
        np.append((1 - weight) * first.weights, weight * second.weights),
        *(np.vstack(pair) for pair in zip(first[1:], second[1:], strict=True)),
    )


def _estimate_error(weights: Array, scores: Array, blocks: Indices) -> float:
    """The largest standard error, as if the blocks were independent. They do better than that."""
    terms = weights * np.vstack([np.ones(len(weights)), scores.T, (scores.T**2 - 1) / 2])
    block_sums = terms @ np.eye(BLOCK_COUNT)[blocks]
    return float(np.sqrt(BLOCK_COUNT * block_sums.var(axis=1, ddof=1).max()))


def _adapt_proposal(
    mixture: Proposal, defence: Proposal, points: Array, weights: Array
) -> Proposal:
    """Add components at the heaviest points, then refit all by regularised EM."""
    order = np.argsort(-weights, kind="stable")
    size, heaviest = points.shape[1], points[order[:NEW_COMPONENT_COUNT]]
    # Systematic resampling bounds the cost, and truncation keeps one point from deciding the fit.
    weights = np.minimum(weights, TRUNCATION / np.sqrt(len(weights)))
    weights /= weights.sum()
    sample_size = 1 / (weights @ weights)
    if len(points) > MAX_EM_POINT_COUNT:
        copies = np.diff(np.rint(weights.cumsum() * MAX_EM_POINT_COUNT), prepend=0)
        points, weights = points[copies > 0], copies[copies > 0] / MAX_EM_POINT_COUNT
    known = _combine_proposals(mixture, defence._replace(roots=defence.roots / 3), DEFENSIVE_WEIGHT)
    nearest = known.compute_log_densities(heaviest).argmax(axis=0)
    uniform = np.full(len(heaviest), 1 / len(heaviest))
    added = Proposal(uniform, heaviest, known.roots[nearest], np.zeros_like(heaviest))
    mixture = _combine_proposals(mixture, added, NEW_COMPONENT_WEIGHT)
    initial_covs = mixture.roots @ mixture.roots.mT * (np.pi**2 / 3 / INFLATION**2)
    for _ in range(EM_ITERATION_COUNT):
        log_densities = mixture.compute_log_densities(points)
        shares = np.exp(log_densities - sum_logarithms(log_densities)) * weights
        masses = np.maximum(shares.sum(axis=1), np.finfo(float).tiny)
        means = shares @ points / masses[:, None]
        deviations = points.T - means[:, :, None]
        scatter = sample_size * (deviations * shares[:, None]) @ deviations.mT
        counts = (sample_size * masses + PSEUDO_COUNT * size)[:, None, None]
        covs = (scatter + PSEUDO_COUNT * size * initial_covs) / counts
        z = np.linalg.inv(np.linalg.cholesky(covs)) @ deviations
        skewness = (
            sample_size * np.matvec(z * z * z, shares) / (counts[:, 0] + SKEWNESS_PSEUDO_COUNT)
        )
        used = masses * sample_size > MIN_COMPONENT_COUNT
        mixture = Proposal.from_moments(masses[used], means[used], covs[used], skewness[used])
        initial_covs = initial_covs[used]
    # Light components get more than their share of the points: they hold the tails.
    tempered = mixture.weights**TEMPERING_EXPONENT
    return mixture._replace(weights=tempered / tempered.sum())
