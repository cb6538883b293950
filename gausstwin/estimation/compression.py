"""A few weighted nodes that integrate smooth functions as many do: kernel quadrature."""

import numpy as np

from gausstwin.core.arrays import Array, Indices, get_batch_ranges

MAX_NODE_COUNT = 512
NEGLIGIBLE_WEIGHT = 1e-4  # the total of the nodes that are discarded beforehand
NNLS_PASSES = 100  # SciPy's default of 3 is too few for an ill-conditioned kernel matrix
MIN_EXPONENT = -30  # of the kernel, since subnormal numbers are slow
MIN_RESIDUAL_VARIANCE = 1e-5  # below this fraction, the chosen nodes already interpolate a node


def compress_nodes(
    points: Array, weights: Array, magnitudes: Array, tolerance: float
) -> tuple[Indices, Array]:
    """Choose some `points` (N, d), and positive weights for them that sum to 1.

    The integrands are those of unit norm under the kernel (1 + m(a)·m(b))·(1 + exp(−½‖a − b‖²)).
    So they may be as large as the `magnitudes` m, and either vary over a unit distance or follow m
    everywhere, which keeps the mass of a tail that is spread over many points. Nodes are added
    greedily (sequential Bayesian quadrature) until the worst error over all such integrands,
    which is the maximum mean discrepancy, is below `tolerance`.
    """
    from scipy.optimize import nnls

    relevance = weights * (1 + magnitudes)
    order = np.argsort(relevance, kind="stable")
    kept = order[relevance[order].cumsum() > NEGLIGIBLE_WEIGHT]
    points, weights, magnitudes = points[kept] - points[kept[-1]], weights[kept], magnitudes[kept]
    half_norms, ones = np.vecdot(points, points)[:, None] / 2, np.ones((len(points), 1))
    left, right = np.hstack([points, -half_norms, ones]), np.hstack([points, ones, -half_norms]).T

    def evaluate_gaussian(start: int, stop: int, dtype: type[np.floating]) -> Array:
        exponents = (left[start:stop] @ right).astype(dtype, copy=False)
        return np.asarray(np.exp(np.maximum(exponents, MIN_EXPONENT, out=exponents), out=exponents))

    columns = np.array([weights, weights * magnitudes], np.float32).T  # for a step of O(N²) time
    blocks = get_batch_ranges(len(points), len(points), 2**16)
    sums = np.vstack([evaluate_gaussian(*each, np.float32) @ columns for each in blocks])
    sums = sums.astype(float) + np.array([weights.sum(), weights @ magnitudes])
    residuals = sums[:, 0] + magnitudes * sums[:, 1]
    squared_error, target = residuals @ weights, tolerance**2
    variances = 2 * (1 + magnitudes**2)
    min_variances = MIN_RESIDUAL_VARIANCE * variances
    factor, chosen, coefficients = (
        np.empty((MAX_NODE_COUNT, len(points))),
        list[int](),
        list[float](),
    )
    while True:  # a pivoted Cholesky factorisation of the kernel matrix
        gains = np.square(np.maximum(residuals, 0)) / np.maximum(variances, min_variances)
        gains[variances <= min_variances] = 0
        pivot, count = int(np.argmax(gains)), len(chosen)
        is_exhausted = count == MAX_NODE_COUNT or not gains[pivot]
        if count and (squared_error <= target or is_exhausted):
            new_weights, excess = nnls(
                factor[:count, chosen], np.array(coefficients), maxiter=NNLS_PASSES * count
            )
            if is_exhausted or squared_error + excess**2 <= tolerance**2:
                used = new_weights > 0
                return kept[chosen][used], new_weights[used] / new_weights.sum()
            target = 0.7 * squared_error
        row = evaluate_gaussian(pivot, pivot + 1, np.float64)[0]
        row = (1 + magnitudes[pivot] * magnitudes) * (1 + row)
        row -= factor[:count, pivot] @ factor[:count]
        factor[count] = row / np.sqrt(variances[pivot])
        coefficients.append(residuals[pivot] / np.sqrt(variances[pivot]))
        chosen.append(pivot)
        residuals -= coefficients[-1] * factor[count]
        variances -= factor[count] ** 2
        squared_error -= coefficients[-1] ** 2
