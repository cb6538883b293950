"""Regression in weight space and in function space."""

import numpy as np

from gausstwin import kernels
from gausstwin.catalogue import figures
from gausstwin.catalogue.case import Case, Example, Topic
from gausstwin.catalogue.datasets import load_dataset

LONGLEY = load_dataset("longley")


def simulate_ridge_data() -> dict[str, np.ndarray]:
    """Twelve rows of eight independent features, of which five have an effect."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((12, 8))
    return {"X": X, "y": X @ [2, -1, 0.5, 0, 0, 0, 1, -2] + rng.standard_normal(12)}


def _simulate_gp_data() -> dict[str, np.ndarray]:
    """Eight noisy observations of a sine, among 61 inputs."""
    x = np.linspace(-5, 5, 61).round(3)  # the inputs are also the labels
    y, observed = np.full(61, np.nan), [4, 9, 13, 21, 24, 29, 44, 49]
    y[observed] = np.sin(x[observed]) + 0.2 * np.random.default_rng(0).standard_normal(8)
    return {"x": x, "y": y}


REGRESSION = Topic(
    "bayesian-regression",
    "Bayesian regression",
    r"""
With $\beta \sim \mathcal{N}(0, \tau^2 I)$ and $Y \sim \mathcal{N}(X\beta, \sigma^2 I)$, write
$\lambda = \sigma^2 / \tau^2$. Then

$$
\beta \mid Y \sim \mathcal{N}\left((X^\top X + \lambda I)^{-1} X^\top Y,
\sigma^2 (X^\top X + \lambda I)^{-1}\right) .
$$

The mode is ridge regression, and $\tau \to \infty$ gives least squares.
""",
    (
        Example(
            "Ridge, and least squares",
            "On the left, eight coefficients from twelve simulated rows. On the right, US "
            "employment on six predictors that are nearly collinear (Longley, 1967), in their raw "
            "units and under a flat prior.",
            (
                Case(
                    "ridge",
                    "Ridge regression, λ = 1",
                    "regression",
                    simulate_ridge_data() | {"noise_sd": 1, "prior_sd": 1},
                    figures.plot_coefficients,
                ),
                Case(
                    "longley",
                    "Longley's regression",
                    "regression",
                    {
                        "X": LONGLEY.drop(columns="employed"),
                        "y": LONGLEY["employed"],
                        "noise_sd": 304.854,
                        "prior_sd": np.inf,
                        "intercept": True,
                    },
                    figures.plot_standardised_coefficients,
                ),
            ),
        ),
    ),
)

PROCESSES = Topic(
    "gp-regression",
    "Gaussian processes",
    r"""
Gaussian coefficients on features $h$ make $f(x) = h(x)^\top \beta$ a Gaussian process,
$f \sim \mathrm{GP}(0, \tau^2 k)$, with $k(x, x') = \langle h(x), h(x') \rangle$. Given observations
$y_i \sim \mathcal{N}(f(x_i), \sigma^2)$, write $M = \tau^2 K + \sigma^2 I$. At a new input $x_0$,

$$
f(x_0) \mid y \sim \mathcal{N}\left(\tau^2 k_0 M^{-1} y,
\tau^2 k_{00} - \tau^4 k_0 M^{-1} k_0^\top\right) .
$$

Only inner products appear, so the features need not be finite, or even written down.
""",
    (
        Example(
            "A population of functions",
            "The drawing in L11 is lost; this follows its label. Eight observations narrow the "
            "functions of a Matérn-5/2 kernel down to those that pass near the data.",
            (
                Case(
                    "gp",
                    "A Gaussian process at 61 inputs",
                    "gp",
                    _simulate_gp_data() | {"kernel": kernels.Matern52(1, 1.5), "noise_sd": 0.2},
                    figures.plot_functions,
                ),
            ),
        ),
    ),
)
