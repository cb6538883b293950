"""Conditioning a joint distribution: tables, and Theorem 1."""

import numpy as np
import pandas as pd

from gausstwin.catalogue import figures
from gausstwin.catalogue.case import Case, Example, Topic

DISCRETE = Topic(
    "discrete-joint",
    "Discrete tables",
    r"""
Three rules make all of probability: marginalise, condition and factorise. Bayes' rule is the three
in a row. For a table $f(x, y) = f(x) f(y \mid x)$,

$$
f(x \mid y) = \frac{f(x) f(y \mid x)}{\sum_{x'} f(x') f(y \mid x')} .
$$
""",
    (
        Example(
            "Which coin?",
            "One of three coins is tossed four times, and shows heads three times.",
            (
                Case(
                    "discrete",
                    "Three coins, four tosses",
                    "discrete",
                    {
                        "y": ["heads", "heads", "tails", "heads"],
                        "prior": [0.3, 0.5, 0.2],
                        "likelihood": pd.DataFrame(
                            {"heads": [0.25, 0.5, 0.75], "tails": [0.75, 0.5, 0.25]},
                            index=["favours tails", "fair", "favours heads"],
                        ),
                    },
                ),
            ),
        ),
    ),
)

JOINT = Topic(
    "joint-gaussian",
    "Joint Gaussians",
    r"""
**Theorem 1.** If $(x_1, x_2) \sim \mathcal{N}(\mu, \Sigma)$, then the marginal is
$x_1 \sim \mathcal{N}(\mu_1, \Sigma_{11})$, and the conditional is

$$
x_1 \mid x_2 \sim \mathcal{N}\left(\mu_1 + \Sigma_{12}\Sigma_{22}^{-1}(x_2 - \mu_2),
\Sigma_{11} - \Sigma_{12}\Sigma_{22}^{-1}\Sigma_{21}\right) .
$$
""",
    (
        Example(
            "A slice through a pair",
            r"With unit variances and $\rho = 0.8$, the slice at $x_2 = 1$ is "
            r"$\mathcal{N}(0.8, 0.36)$. The ellipse holds 95%, so its radius is 2.45, not 2.",
            (
                Case(
                    "bivariate",
                    "Joint, marginal and conditional",
                    "conditional",
                    {"y": [np.nan, 1], "mean": [0, 0], "cov": [[1, 0.8], [0.8, 1]]},
                    figures.plot_bivariate,
                ),
            ),
        ),
        Example(
            "Regression to the mean",
            r"For a standardised pair, $y \mid x \sim \mathcal{N}(\rho x, 1 - \rho^2)$: a tall "
            "father's sons are tall, but less so. The drawings of L11 are lost. These follow "
            r"their labels, with a simulated population of mean 69, sd 2.5 and $\rho = 0.5$.",
            (
                Case(
                    "heights",
                    "Fathers and sons",
                    "conditional",
                    {"y": [74, np.nan], "mean": [69, 69], "cov": [[6.25, 3.125], [3.125, 6.25]]},
                    figures.plot_heights,
                ),
            ),
        ),
    ),
)
