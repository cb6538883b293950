"""Theorem 2, and its special cases: an unknown scalar and an unknown vector."""

import numpy as np

from gausstwin.catalogue import figures
from gausstwin.catalogue.case import Case, Example, Topic

LINEAR = Topic(
    "linear-gaussian",
    "Linear Gaussian systems",
    r"""
**Theorem 2.** If $x \sim \mathcal{N}(\mu_x, \Sigma_x)$ and $y \mid x \sim \mathcal{N}(Ax + b, R)$,
then $x \mid y \sim \mathcal{N}(m, S)$, where

$$
S^{-1} = \Sigma_x^{-1} + A^\top R^{-1} A, \qquad
m = S\left(A^\top R^{-1}(y - b) + \Sigma_x^{-1}\mu_x\right) .
$$

The evidence is the density of $y \sim \mathcal{N}(A\mu_x + b, R + A\Sigma_x A^\top)$.
""",
    (
        Example(
            "Three observations of two variables",
            "Each observation is of a different linear combination, and their noise is correlated.",
            (
                Case(
                    "linear-system",
                    "Bayes' rule for a linear system",
                    "linear_system",
                    {
                        "A": [[1, 0], [1, 1], [1, 2]],
                        "y": [1.5, 1.0, 0.2],
                        "b": [0.5, 0, -0.5],
                        "prior_mean": [0, 0],
                        "prior_cov": [[1, 0.5], [0.5, 2]],
                        "noise_cov": [[0.5, 0.2, 0], [0.2, 0.5, 0.2], [0, 0.2, 0.5]],
                    },
                    figures.plot_prior_and_posterior,
                ),
            ),
        ),
    ),
)

SCALAR = Topic(
    "unknown-scalar",
    "An unknown scalar",
    r"""
With $x \sim \mathcal{N}(\mu_0, 1/\lambda_0)$ and $N$ observations
$y_i \sim \mathcal{N}(x, 1/\lambda_y)$, precisions add, and the mean is a weighted average:

$$
\lambda_N = \lambda_0 + N\lambda_y, \qquad
\mu_N = \frac{N\lambda_y \bar{y} + \lambda_0 \mu_0}{\lambda_N} .
$$
""",
    (
        Example(
            "A strong prior and a weak one",
            r"One observation $y = 3$ of variance 1 gives $\mathcal{N}(1.5, 0.5)$ and "
            r"$\mathcal{N}(2.5, 5/6)$. Only the second shows which weight goes with which mean.",
            tuple(
                Case(
                    f"scalar-{name}-prior",
                    f"One observation, prior variance {variance}",
                    "scalar_mean",
                    {"y": [3], "noise_sd": 1, "prior_mean": 0, "prior_sd": variance**0.5},
                    figures.plot_scalar_update,
                )
                for name, variance in (("strong", 1), ("weak", 5))
            ),
        ),
    ),
)

NOISE_COV = 0.1 * np.array([[2, 1], [1, 1]])
POINT_OBSERVATIONS = np.random.default_rng(0).multivariate_normal(
    [0.5, 0.5], NOISE_COV, 10, method="cholesky"
)
SENSORS = {
    "equal": ("Equal sensors", [[1, 0], [0, 1]], [[1, 0], [0, 1]]),
    "unequal": ("One sensor is better", [[5, 0], [0, 5]], [[1, 0], [0, 1]]),
    "crossed": ("Each is better one way", [[10, 1], [1, 1]], [[1, 1], [1, 10]]),
}

VECTOR = Topic(
    "unknown-vector",
    "An unknown vector",
    r"""
With $x \sim \mathcal{N}(\mu_0, \Sigma_0)$ and $N$ observations $y_i \sim \mathcal{N}(x, R)$,

$$
\Sigma_N^{-1} = \Sigma_0^{-1} + N R^{-1}, \qquad
\mu_N = \Sigma_N\left(N R^{-1} \bar{y} + \Sigma_0^{-1}\mu_0\right) .
$$

If each observation has its own $R_i$, then $\sum_i R_i^{-1}$ stands for $N R^{-1}$, and
$\sum_i R_i^{-1} y_i$ for $N R^{-1} \bar{y}$.
""",
    (
        Example(
            "Ten observations of a point",
            "The point is (0.5, 0.5), and the noise is larger along the first axis.",
            (
                Case(
                    "vector",
                    "Ten observations in the plane",
                    "vector_mean",
                    {
                        "y": POINT_OBSERVATIONS,
                        "noise_cov": NOISE_COV,
                        "prior_mean": [0, 0],
                        "prior_cov": 0.1 * np.eye(2),
                    },
                    figures.plot_vector_update,
                ),
            ),
        ),
        Example(
            "Sensor fusion",
            "Two sensors observe (0, −1) and (1, 0), under a prior that is almost flat. The answer "
            "leans towards the better sensor in each direction, so it can leave the line between "
            "them.",
            tuple(
                Case(
                    f"fusion-{name}",
                    caption,
                    "vector_mean",
                    {
                        "y": [[0, -1], [1, 0]],
                        "noise_cov": 0.01 * np.array(noise),
                        "prior_mean": [0, 0],
                        "prior_cov": 1e10 * np.eye(2),
                    },
                    figures.plot_sensor_fusion,
                )
                for name, (caption, *noise) in SENSORS.items()
            ),
        ),
    ),
)
