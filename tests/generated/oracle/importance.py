"""Randomised quasi-Monte Carlo, for a period or for more than three hyperparameters.

The coordinates are the priors' normal scores. The proposal is a Student-t mixture, adapted under
tempering, with the prior as a defensive component. A period has too many narrow modes for that, so
its proposal is a histogram from exhaustive scans in frequency.
"""

import numpy as np
from scipy import ndimage, special, stats

from .summaries import Quadrature, compute_moments, compute_weighted_quantiles, resample_indices

ROUND_COUNT, ROUND_SIZE, FINAL_SIZE = 8, 2**12, 2**15
COMPONENT_COUNT, DEGREES_OF_FREEDOM, EM_STEP_COUNT = 8, 6, 8
MIN_ADAPTATION_ESS, PRIOR_SCAN_COUNT = 300, 32
DEFENSIVE_FRACTION = 0.1
FREQUENCY_STEP = 0.025  # in cycles over the inputs' extent
MIN_SCAN_SCORE, MAX_SCORE = -3.5, 7.0  # below the scan, only the defensive component proposes


def compute_squared_distances(points, means, roots):
    """Mahalanobis distances of shape (component, point), and each root's log determinant."""
    whitened = np.linalg.inv(roots) @ (points.T - means[:, :, None])
    log_determinants = np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1, keepdims=True)
    return np.sum(whitened**2, axis=1), log_determinants


class MixtureProposal:
    """Fitted to equally weighted points by expectation maximisation."""

    def __init__(self, points, rng):
        self.dimension = points.shape[1]
        covariance = np.atleast_2d(np.cov(points.T))
        self.means = rng.choice(points, COMPONENT_COUNT)
        self.roots = np.tile(np.linalg.cholesky(covariance), (COMPONENT_COUNT, 1, 1))
        self.weights = np.full(COMPONENT_COUNT, 1 / COMPONENT_COUNT)
        for _ in range(EM_STEP_COUNT):
            distances, log_determinants = compute_squared_distances(points, self.means, self.roots)
            log_terms = np.log(self.weights)[:, None] - log_determinants - distances / 2
            memberships = special.softmax(log_terms, axis=0)
            counts = memberships.sum(axis=1) + 1e-9
            self.weights, self.means = counts / counts.sum(), memberships @ points / counts[:, None]
            deviations = points - self.means[:, None]
            scatter = (deviations * memberships[..., None]).mT @ deviations
            self.roots = np.linalg.cholesky(
                (scatter + 2 * covariance) / (counts[:, None, None] + 2)
            )

    def transform_uniforms(self, uniforms):
        """From `dimension` + 2 uniform columns."""
        selector = (uniforms[:, 0] - DEFENSIVE_FRACTION) / (1 - DEFENSIVE_FRACTION)
        components = np.searchsorted(np.cumsum(self.weights)[:-1], selector)
        normals = special.ndtri(uniforms[:, 2:])
        radii = np.sqrt(DEGREES_OF_FREEDOM / special.chdtri(DEGREES_OF_FREEDOM, uniforms[:, 1:2]))
        points = self.means[components] + radii * np.matvec(self.roots[components], normals)
        return np.where(selector[:, None] < 0, normals, points)

    def compute_log_ratio(self, points):
        """log(proposal / prior)."""
        distances, log_determinants = compute_squared_distances(points, self.means, self.roots)
        nu, exponent = DEGREES_OF_FREEDOM, (DEGREES_OF_FREEDOM + self.dimension) / 2
        constant = (
            special.gammaln(exponent)
            - special.gammaln(nu / 2)
            - self.dimension / 2 * np.log(nu / 2)
        )
        log_terms = constant - log_determinants - exponent * np.log1p(distances / nu)
        log_ratio = np.log(self.weights @ np.exp(log_terms)) + np.sum(points**2, axis=1) / 2
        return np.logaddexp(np.log(DEFENSIVE_FRACTION), np.log1p(-DEFENSIVE_FRACTION) + log_ratio)


class PeriodProposal:
    """Piecewise proportional to the prior, on cells no wider than `FREQUENCY_STEP`."""

    def __init__(self, distribution, extent):
        max_frequency = extent / distribution.ppf(special.ndtr(MIN_SCAN_SCORE))
        by_frequency = distribution.cdf(extent / np.arange(1, max_frequency, FREQUENCY_STEP))
        by_score = special.ndtr(np.arange(MIN_SCAN_SCORE, 4, 0.02))
        self.edges = np.unique([0, *by_frequency, *by_score, 1])
        self.prior_masses = np.diff(self.edges)
        self.periods = distribution.ppf(self.edges[:-1] + self.prior_masses / 2)
        self.scans, self.masses = [], self.prior_masses

    def add_scan(self, log_likelihoods):
        """Mix in the period's conditional posterior, with each mode widened by one cell."""
        widened = ndimage.maximum_filter1d(log_likelihoods, 3) + np.log(self.prior_masses)
        self.scans.append(
            0.8 * special.softmax(widened)
            + 0.2 * special.softmax((widened + np.log(self.prior_masses)) / 2)
        )
        weights = 1 + np.maximum(np.arange(len(self.scans)) - PRIOR_SCAN_COUNT + 1, 0)
        scanned = np.average(self.scans, axis=0, weights=weights)
        self.masses = DEFENSIVE_FRACTION * self.prior_masses + (1 - DEFENSIVE_FRACTION) * scanned

    def transform_uniforms(self, uniforms):
        """Prior probabilities, and log(proposal / prior)."""
        cumulative = np.concatenate([[0], np.cumsum(self.masses)])
        cells = np.searchsorted(cumulative[1:-1], uniforms)
        log_ratios = np.log(self.masses[cells] / self.prior_masses[cells])
        return np.interp(uniforms, cumulative, self.edges), log_ratios


def temper_weights(log_weights):
    for exponent in 0.8 ** np.arange(200):
        weights = special.softmax(exponent * log_weights)
        if 1 / (weights @ weights) >= MIN_ADAPTATION_ESS:
            break
    return weights


def integrate_by_importance(integrand, level, rng):
    """Each `level` has four times as many points."""
    distributions = {name: prior.distribution for name, prior in integrand.priors.items()}
    period_name, extent = integrand.period or (None, None)
    period = period_name and PeriodProposal(distributions[period_name], extent)
    names = [name for name in distributions if name != period_name]

    def compute_log_likelihoods(values):
        columns = np.broadcast_arrays(*(values[name] for name in distributions))
        return np.fmax(integrand.evaluate_nodes(columns)[0], -1e300)

    def draw_weighted_points(mixture, size):
        uniforms = stats.qmc.Sobol(len(names) + 3, rng=rng).random(size) + 2.0**-31
        points = mixture.transform_uniforms(uniforms[:, :-1])
        probabilities = special.ndtr(np.clip(points, -MAX_SCORE, MAX_SCORE))
        values = {
            name: distributions[name].ppf(probabilities[:, i]) for i, name in enumerate(names)
        }
        log_ratios = mixture.compute_log_ratio(points)
        if period:
            probabilities, period_log_ratios = period.transform_uniforms(uniforms[:, -1])
            values[period_name] = distributions[period_name].ppf(probabilities)
            log_ratios += period_log_ratios
        return points, values, compute_log_likelihoods(values) - log_ratios

    def scan_periods(others):
        period.add_scan(compute_log_likelihoods(others | {period_name: period.periods}))

    # Scans from all over the prior, or the mixture could settle on one mode and miss another.
    for probabilities in rng.random((PRIOR_SCAN_COUNT if period else 0, len(names))):
        scan_periods(
            {name: distributions[name].ppf(probabilities[i]) for i, name in enumerate(names)}
        )
    mixture = MixtureProposal(1.5 * rng.normal(size=(1000, len(names))), rng)
    for _ in range(ROUND_COUNT + 2 * level):
        points, values, log_weights = draw_weighted_points(mixture, ROUND_SIZE * 2**level)
        if period:  # rare, distant periods can dominate the period's variance
            weights, log_periods = special.softmax(log_weights), np.log(values[period_name])
            mean, sd = compute_moments(weights, log_periods)
            log_weights += np.log1p(np.square((log_periods - mean) / max(sd, 1e-9)))
        indices = resample_indices(temper_weights(log_weights), 1000 * 2**level)
        mixture = MixtureProposal(points[indices], rng)
        if period:
            index = rng.choice(indices)
            scan_periods({name: values[name][index] for name in names})

    _, values, log_weights = draw_weighted_points(mixture, FINAL_SIZE * 4**level)
    log_evidence = special.logsumexp(log_weights) - np.log(len(log_weights))
    weights = special.softmax(log_weights)
    kept = weights > 1e-15
    columns, weights = [values[name][kept] for name in distributions], weights[kept]
    quantiles = [compute_weighted_quantiles(weights, column) for column in columns]
    return Quadrature(log_evidence, columns, weights, quantiles, float(np.sqrt(weights @ weights)))
