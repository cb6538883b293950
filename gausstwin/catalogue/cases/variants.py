"""Non-conjugate variants, each beside its conjugate parent on data where the difference shows."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit

from gausstwin.catalogue import references
from gausstwin.catalogue.case import Case, CaseRun, Example, Topic
from gausstwin.catalogue.cases.smoothing import NILE
from gausstwin.kernels import Matern32

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _plot_comparison(
    figure: Figure, run: CaseRun, inputs: Any, link: Any = None, **axes: Any
) -> None:
    """The observations, and the predictor's mean ± 2 sd by both the truth and the draws."""
    from gausstwin.results.plots import DATA_STYLE, MCMC_COLOUR

    name = {"regression": "beta", "gp": "f"}.get(run.case.model_name, "x")
    truth = run.truth[name] if isinstance(run.truth, Mapping) else run.truth
    ax, draws, link = figure.subplots(), run.get_samples(name), link or np.asarray
    y, sds = run.case.arguments["y"], np.array([[-2], [0], [2]])
    ax.plot(inputs, y, marker=".", markersize=4, **DATA_STYLE)
    exact = link(truth.mean + sds * truth.sd)
    sampled = link(draws.mean(0) + sds * draws.std(0))
    label = "quadrature" if run.case.reference else "exact"
    if run.case.arguments.get("intercept"):  # quadrature has no covariance for a band
        exact, sampled = (link(a + b * inputs) for a, b in (truth.mean, draws.mean(0)))
        ax.plot(inputs, exact, label=label)
        ax.plot(inputs, sampled, "--", color=MCMC_COLOUR, label="MCMC")
    elif run.case.model_name in ("regression", "scalar_mean"):
        styles: list[dict[str, Any]] = [
            {"color": "C0", "label": label},
            {"color": MCMC_COLOUR, "label": "MCMC"},
        ]
        for shift, limits, style in zip((0.15, 0.35), (exact, sampled), styles, strict=True):
            offsets, half_width = np.unique(inputs) + shift, limits[2] - limits[1]
            ax.errorbar(offsets, limits[1], half_width, fmt=".", linewidth=1, **style)
    else:
        ax.fill_between(inputs, exact[0], exact[2], alpha=0.2, linewidth=0)
        ax.plot(inputs, exact[1], label=label)
        ax.plot(inputs, sampled.T, "--", color=MCMC_COLOUR, linewidth=0.9)[0].set_label("MCMC")
    ax.set(**axes)
    ax.legend(loc="lower right" if ax.containers else "best")


def _build_case_pair(
    name: str,
    model_name: str,
    parent: tuple[str, dict[str, Any]],
    variant: tuple[str, dict[str, Any]],
    reference: Callable[..., Any],
    *,
    slow: bool = False,
    link: Any = None,
    **figure: Any,
) -> tuple[Case, Case]:
    """A conjugate case and its variant, each given as a caption and arguments."""
    plot = partial(_plot_comparison, **figure)
    build_case = partial(Case, slow=slow)
    plot_variant = partial(plot, link=link)
    return (
        build_case(f"{name}-conjugate", parent[0], model_name, parent[1], plot),
        build_case(
            name, variant[0], model_name, variant[1], plot_variant, reference, uses_gt_sample=True
        ),
    )


def _build_smooth_hyperparameter_example() -> Example:
    return Example(
        "Plug-in estimates, or integration",
        r"""
The left panel fixes `noise_sd` and `precision` near their REML estimates, like `.plug_in`. On the
right they are unspecified, and integrated out. The truth is a sum of Gaussian closed forms over a
fixed grid of $\sigma$ and $\lambda$, independent of the closed form's own adaptive quadrature.""",
        _build_case_pair(
            "unknown-scales",
            "smooth",
            ("The Nile, at the REML estimates", {"y": NILE, "noise_sd": 138, "precision": 2.5}),
            ("The Nile, with unspecified hyperparameters", {"y": NILE}),
            references.integrate_smooth_hyperparameters,
            slow=True,
            inputs=NILE.index.to_numpy(),
            xlabel="year",
            ylabel="flow",
        ),
    )


def _build_outlier_example() -> Example:
    x = np.linspace(-2, 2, 25)
    y = 0.5 + 0.8 * x + np.random.default_rng(1).normal(0, 0.25, 25)
    y[[20, 22, 23]] -= 5
    shared = {"X": x, "y": y, "noise_sd": 0.25, "prior_sd": 5, "intercept": True}
    return Example(
        "Outliers",
        """
Three outliers flatten the line under Gaussian noise. Student-t noise explains them, and the line
fits the rest. The truth is a sum over the intercept and the slope.""",
        _build_case_pair(
            "outliers",
            "regression",
            ("Gaussian noise", shared),
            ("Student-t noise", shared | {"likelihood": "student_t", "nu": 4}),
            references.integrate_line,
            inputs=x,
            xlabel="$x$",
            ylabel="$y$",
        ),
    )


def _build_count_example() -> Example:
    t = np.arange(60)
    y = np.random.default_rng(2).poisson(0.2 + 12 * np.exp(-(((t - 20) / 7) ** 2)))
    return Example(
        "Counts",
        r"""
Gaussian noise has one size everywhere, and allows negative rates. With
$y_j \sim \text{Poisson}(e^{x_j})$ the band narrows where counts are low. The truth is a
forward-backward sum over 601 levels, for each of 31 precisions.""",
        _build_case_pair(
            "counts",
            "smooth",
            ("Gaussian noise", {"y": y, "noise_sd": 1.5, "precision": 1, "order": 1}),
            ("Poisson counts", {"y": y, "order": 1, "likelihood": "poisson"}),
            references.integrate_counts,
            slow=True,
            link=np.exp,
            inputs=t,
            xlabel="$t$",
            ylabel="count",
            ylim=(-3, 27),
        ),
    )


def _build_jump_example() -> Example:
    y = np.repeat([0, 3, 1], 20) + np.random.default_rng(3).normal(0, 0.25, 60)
    shared = {"y": y, "noise_sd": 0.25, "order": 1}
    return Example(
        "A jump",
        """
Gaussian differences must all be large for one to be, so the mean follows the noise and still
smooths the jump. Student-t differences can all be tiny except for two. The truth is a
forward-backward sum over 1,201 levels.""",
        _build_case_pair(
            "jump",
            "smooth",
            ("Gaussian differences", shared | {"precision": 16}),
            ("Student-t differences", shared | {"precision": 900, "prior": "student_t"}),
            references.integrate_jumps,
            slow=True,
            inputs=np.arange(60),
            xlabel="$t$",
            ylabel="$x$",
        ),
    )


def _build_binary_example() -> Example:
    x = np.linspace(-3, 3, 40)
    y = 1.0 * (np.random.default_rng(4).random(40) < expit(0.5 + 1.5 * x))
    shared = {"X": x, "y": y, "prior_sd": 2, "intercept": True}
    return Example(
        "Binary observations",
        """
A line through zeros and ones leaves the range of a probability, and a line in the log odds does
not. The truth is a sum over the intercept and the slope.""",
        _build_case_pair(
            "yes-or-no",
            "regression",
            ("Gaussian noise", shared | {"noise_sd": 0.35}),
            ("Bernoulli observations", shared | {"likelihood": "bernoulli"}),
            references.integrate_line,
            slow=True,
            link=expit,
            inputs=x,
            xlabel="$x$",
            ylabel="probability",
        ),
    )


def _build_horseshoe_example() -> Example:
    y = np.random.default_rng(5).normal(size=16)
    y[[3, 11]] += 7, -6
    shared = {"X": np.eye(16), "y": y, "noise_sd": 1}
    return Example(
        "A few large coefficients",
        """
Each of 16 coefficients is observed once, and two are not zero. Ridge shrinks all by one factor; the
horseshoe shrinks the small ones strongly and the large ones little. The truth is a sum over each
coefficient's local scale.""",
        _build_case_pair(
            "horseshoe",
            "regression",
            ("Gaussian prior", shared | {"prior_sd": 2}),
            ("Horseshoe prior", shared | {"prior_sd": 0.3, "prior": "horseshoe"}),
            references.integrate_horseshoe,
            slow=True,
            inputs=np.arange(16),
            ylim=(-10, 10),
            xlabel="feature",
            ylabel=r"$\beta$",
        ),
    )


def _build_pooling_example() -> Example:
    rng, groups = np.random.default_rng(6), np.repeat(np.arange(8), [1, 1, 2, 2, 3, 5, 8, 12])
    y = rng.normal(rng.normal(5, 0.7, 8)[groups], 1.5)
    unpooled = {"X": np.eye(8)[groups], "y": y, "noise_sd": 1.5, "prior_sd": np.inf}
    pooled = {"y": y, "noise_sd": 1.5, "groups": groups}
    plot = partial(_plot_comparison, inputs=groups, xlabel="group", ylabel="mean", ylim=(-3, 11))
    case = partial(Case, plot=plot, slow=True)
    return Example(
        "Partial pooling",
        """
Alone, a group of one observation is as uncertain as that observation. Under a shared prior,
whose mean and sd are inferred from all eight, small groups shrink towards the common mean. The
truth is a sum of closed forms over that sd.""",
        (
            case("pooling-conjugate", "Each group alone", "regression", unpooled),
            case(
                "pooling",
                "Partial pooling",
                "scalar_mean",
                pooled,
                reference=references.integrate_pooled_means,
                uses_gt_sample=True,
            ),
        ),
    )


def _build_kernel_hyperparameter_example() -> Example:
    x = np.linspace(0, 10, 41)
    y = np.sin(x) + np.random.default_rng(7).normal(0, 0.3, 41)
    y[15:24] = np.nan
    shared = {"x": x, "y": y, "noise_sd": 0.3, "mean": 0}
    return Example(
        "An unknown kernel",
        """
With too short a length scale, the mean reverts to 0 in a gap. If it is unspecified, it is inferred
with the amplitude. The truth is a sum of closed forms over both.""",
        _build_case_pair(
            "unknown-kernel",
            "gp",
            ("Matérn 3/2, of length 0.4", shared | {"kernel": Matern32(1, 0.4)}),
            ("Matérn 3/2, of unknown length", shared | {"kernel": Matern32()}),
            references.integrate_kernel_hyperparameters,
            slow=True,
            inputs=x,
            xlabel="$x$",
            ylabel="$f$",
            ylim=(-2.5, 2.5),
        ),
    )


VARIANTS = Topic(
    "variants",
    "Beyond the lectures",
    """
One argument turns a lecture's model into a variant that is not conjugate. Each is shown
beside its conjugate parent, is sampled by `gausstwin.sample`, and is checked against quadrature,
whose own error is allowed for. Bands and bars are ± 2 sd.
""",
    (
        _build_smooth_hyperparameter_example(),
        _build_outlier_example(),
        _build_count_example(),
        _build_jump_example(),
        _build_pooling_example(),
        _build_binary_example(),
        _build_horseshoe_example(),
        _build_kernel_hyperparameter_example(),
    ),
)
