"""The lectures' models with unspecified hyperparameters, which both twins integrate out."""

from typing import Any

import numpy as np

from gausstwin import kernels
from gausstwin.catalogue import figures
from gausstwin.catalogue.case import Case, Example, Topic
from gausstwin.catalogue.cases.regression import simulate_ridge_data
from gausstwin.catalogue.cases.smoothing import NILE, simulate_ten_observations


def _simulate_gp_data() -> dict[str, np.ndarray]:
    """Twenty noisy observations of a sine around 3, among 25 inputs."""
    x = np.linspace(0, 12, 25)
    y = 3 + np.sin(x) + np.random.default_rng(8).normal(0, 0.3, 25)
    y[10:15] = np.nan
    return {"x": x, "y": y}


def _build_example(
    title: str, text: str, name: str, caption: str, model_name: str, arguments: dict[str, Any]
) -> Example:
    plot = figures.plot_with_hyperparameters
    slow = model_name == "gp"  # it takes as long as the other four together
    case = Case(name, caption, model_name, arguments, plot, uses_gt_sample=True, slow=slow)
    return Example(title, text, (case,))


HYPERPARAMETERS = Topic(
    "hyperparameters",
    "Unspecified hyperparameters",
    r"""
A hyperparameter $\theta$ that is not given has the same default prior in both twins. The closed
form integrates it out by quadrature, so its result is a mixture of Gaussians:

$$
p(x \mid y) = \int p(x \mid \theta, y) \, p(\theta \mid y) \, d\theta , \qquad
p(\theta \mid y) \propto p(\theta) \, p(y \mid \theta) .
$$

Both checks then cover $x$ and $\theta$ together. In each figure, the first panel shows $x$, and
the others show each hyperparameter's distribution function.
""",
    (
        _build_example(
            "A mean from eight observations",
            "With the noise sd and the prior sd both unspecified, the posterior is far from "
            "Gaussian: a small prior sd gives it a mode at the prior mean.",
            "integrated-scalar",
            "A scalar mean, with both sds integrated out",
            "scalar_mean",
            {"y": [0.9, -0.6, 1.4, -1.1, 0.3, 0.8, -0.7, 0.5]},
        ),
        _build_example(
            "Ridge regression without a fixed penalty",
            "Twelve rows say little about the noise sd, so the intervals are wider than those of "
            "`.plug_in`, which fixes both sds at their estimates.",
            "integrated-regression",
            "Ridge regression, with both sds integrated out",
            "regression",
            simulate_ridge_data(),
        ),
        _build_example(
            "Interpolation without a fixed precision",
            "The mean does not depend on the precision, but the width of the band does.",
            "integrated-interpolation",
            "Interpolation, with the precision integrated out",
            "interpolate",
            {"y": simulate_ten_observations()},
        ),
        _build_example(
            "The Nile without a fixed smoothness",
            "The data determine the noise sd well, and the precision only to within several "
            "orders of magnitude.",
            "integrated-nile",
            "The Nile, with the noise sd and the precision integrated out",
            "smooth",
            {"y": NILE},
        ),
        _build_example(
            "A Gaussian process without a fixed kernel",
            "The amplitude, the length scale, the noise sd and the constant mean are all inferred.",
            "integrated-gp",
            "A Gaussian process, with its kernel integrated out",
            "gp",
            _simulate_gp_data() | {"kernel": kernels.Matern52()},
        ),
    ),
)
