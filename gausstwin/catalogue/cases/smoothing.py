"""Series on a grid under the smoothness prior, simulated and real."""

import numpy as np

from gausstwin.catalogue import figures
from gausstwin.catalogue.case import Case, Example, Topic
from gausstwin.catalogue.datasets import load_dataset

NILE = load_dataset("nile").set_index("year")["volume"]
CO2 = load_dataset("co2").set_index("date")["co2"]


def simulate_ten_observations() -> np.ndarray:
    """Standard normal values at 10 random nodes of 150, one in each tenth of the grid."""
    rng, y = np.random.default_rng(1), np.full(150, np.nan)
    y[np.arange(0, 150, 15) + rng.integers(2, 13, 10)] = rng.standard_normal(10)
    return y


PRECISION_NOTE = r"""
The slides caption these panels $\lambda = 30$ and $\lambda = 0.01$, but those values do not draw
them. The book's demonstration leaves the ½ out of $L$, and multiplies $L$ itself by 30 and then by
a further 0.1. In the slides' own convention that is $\lambda = 3600$ and $\lambda = 36$.
"""

INTERPOLATION = Topic(
    "exact-interpolation",
    "Exact interpolation",
    r"""
The smoothness prior makes each value on a grid the mean of its two neighbours, plus noise of
precision $\lambda$:

$$
(Lx)_j = x_j - \frac{x_{j-1} + x_{j+1}}{2}, \qquad
p(x) \propto \exp\left(-\frac{\lambda}{2} \lVert Lx \rVert^2\right) .
$$

It is flat along straight lines, so two observations make it proper. Split the columns of $L$ into
those of the hidden nodes $x_1$ and of the known nodes $x_2$. Then

$$
x_1 \mid x_2 \sim \mathcal{N}\left(-(L_1^\top L_1)^{-1} L_1^\top L_2 x_2,
(\lambda L_1^\top L_1)^{-1}\right) .
$$
""",
    (
        Example(
            "Ten observations on 150 nodes",
            r"The mean ignores $\lambda$, and the band of ± 2 sd widens tenfold."
            f"\n{PRECISION_NOTE}",
            tuple(
                Case(
                    f"interpolate-{precision}",
                    f"Noise-free observations, λ = {precision}",
                    "interpolate",
                    {"y": simulate_ten_observations(), "precision": precision},
                    figures.plot_on_unit_interval,
                )
                for precision in (3600, 36)
            ),
        ),
    ),
)


SMOOTHING = Topic(
    "noisy-interpolation",
    "Noisy interpolation",
    r"""
Keep the smoothness prior $p(x) \propto \exp(-\lambda \lVert Lx \rVert^2 / 2)$,
and observe the series with noise:
$y \sim \mathcal{N}(Ax, \sigma^2 I)$. Theorem 2 gives $x \mid y \sim \mathcal{N}(m, S)$, where

$$
S^{-1} = \lambda L^\top L + \frac{A^\top A}{\sigma^2}, \qquad m = \frac{S A^\top y}{\sigma^2} .
$$

The mean now depends on $\lambda\sigma^2$. It is the series that minimises
$\lVert y - Ax \rVert^2 + \lambda\sigma^2 \lVert Lx \rVert^2$.
""",
    (
        Example(
            "Ten noisy observations on 150 nodes",
            r"The noise has $\sigma = 1$, and the bands are ± 2 sd." f"\n{PRECISION_NOTE}",
            tuple(
                Case(
                    f"smooth-{precision}",
                    f"Noisy observations, λ = {precision}",
                    "smooth",
                    {"y": simulate_ten_observations(), "noise_sd": 1, "precision": precision},
                    figures.plot_on_unit_interval,
                )
                for precision in (3600, 36)
            ),
        ),
        Example(
            "The Nile",
            r"Annual flow at Aswan, in $10^8$ m³ (Cobb, 1978). Both hyperparameters are fixed "
            "near their REML estimates.",
            (
                Case(
                    "nile",
                    "The Nile, 1871–1970",
                    "smooth",
                    {"y": NILE, "noise_sd": 138, "precision": 2.5},
                    figures.plot_flow,
                ),
            ),
        ),
        Example(
            "Mauna Loa",
            "Weekly CO₂ (Keeling and Whorf, 2004), on 2,284 nodes of which 59 are missing. The "
            "right panel shows the longest gap.",
            (
                Case(
                    "mauna-loa",
                    "CO₂ at Mauna Loa, 1958–2001",
                    "smooth",
                    {"y": CO2, "noise_sd": 0.3, "precision": 270},
                    figures.plot_overview_and_detail,
                ),
            ),
        ),
    ),
)

FIRST_DIFFERENCES = Topic(
    "first-difference-smoother",
    "First differences",
    r"""
The slides end on an objective that penalises slope, not curvature:

$$
\frac{1}{2\sigma^2} \sum_j (x_j - y_j)^2 + \frac{\lambda}{2} \sum_j
\left[(x_j - x_{j-1})^2 + (x_j - x_{j+1})^2\right] .
$$

It counts each gap twice, so it is the MAP objective under
$p(x) \propto \exp(-\lambda \lVert Gx \rVert^2)$,
where $(Gx)_j = x_{j+1} - x_j$. That is `order=1` with
`precision` equal to $2\lambda$, and

$$
S^{-1} = 2\lambda G^\top G + \frac{I}{\sigma^2}, \qquad m = \frac{S y}{\sigma^2} .
$$
""",
    (
        Example(
            "The Nile as a random walk",
            "The level follows the fall of 1899 more closely than a smoother of order 2 can.",
            (
                Case(
                    "nile-level",
                    "The Nile, by first differences",
                    "smooth",
                    {"y": NILE, "noise_sd": 123, "precision": 0.00068, "order": 1},
                    figures.plot_flow,
                ),
            ),
        ),
    ),
)
