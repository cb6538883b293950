"""Poisson or binomial counts with one Gaussian random intercept each, integrated one by one."""

import numpy as np
from scipy import special

INNER_NODE_COUNT = 41
NEWTON_STEP_COUNT = 30
LOG_DENSITY_DROP = 25  # from the mode to each end of the inner grid, at least


def integrate_intercepts(y, sizes, likelihood, mu, tau):
    """The log likelihood of each (node, group), with the inner grid's weights and intercepts."""
    mu, tau = mu[:, None, None], tau[:, None, None]
    y, sizes = y[:, None].astype(float), sizes[:, None].astype(float)
    if likelihood == "poisson":
        constant = y * np.log(sizes) - special.gammaln(y + 1)
        estimate, information = np.log((y + 0.5) / sizes), y + 0.5
    else:
        constant = -np.log(sizes + 1) - special.betaln(y + 1, sizes - y + 1)
        estimate = special.logit((y + 0.5) / (sizes + 1))
        information = (y + 0.5) * (sizes - y + 0.5) / (sizes + 1)

    def compute_log_density(deviation):
        x = mu + deviation
        cumulant = (
            np.exp(x) if likelihood == "poisson" else np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))
        )
        return y * x - sizes * cumulant - (deviation / tau) ** 2 / 2

    mode = (estimate - mu) * information / (information + tau**-2)
    for _ in range(NEWTON_STEP_COUNT):
        rate = np.exp(mu + mode) if likelihood == "poisson" else special.expit(mu + mode)
        curvature = sizes * rate * (1 if likelihood == "poisson" else 1 - rate) + tau**-2
        step = np.clip((y - sizes * rate - mode / tau**2) / curvature, -1, 1)
        mode = mode + step
        if np.all(step**2 * curvature < 1e-2):
            break

    # The density is log-concave, so a secant from the mode bounds each tail, as the prior does.
    sd, peak = curvature**-0.5, compute_log_density(mode)
    width, ends = 2 * np.minimum(sd, 1), []
    for sign in (-1, 1):
        drop = np.maximum(peak - compute_log_density(mode + sign * 4 * sd), 1e-3)
        reach = np.minimum(4 * sd * np.maximum(LOG_DENSITY_DROP / drop, 1), 8 * tau)
        ends.append(sign * np.arcsinh(reach / width))
    spacing = (ends[1] - ends[0]) / (INNER_NODE_COUNT - 1)
    growth = np.exp(ends[0] + spacing * np.arange(INNER_NODE_COUNT))
    deviations = mode + width * (growth - 1 / growth) / 2
    log_densities = compute_log_density(deviations)
    peak = log_densities.max(axis=2, keepdims=True)
    weights = np.exp(log_densities - peak) * (growth + 1 / growth) / 2
    total = weights.sum(axis=2, keepdims=True)
    log_likelihoods = constant + peak + np.log(total * spacing * width / (np.sqrt(2 * np.pi) * tau))
    return log_likelihoods[..., 0], weights / total, mu + deviations
