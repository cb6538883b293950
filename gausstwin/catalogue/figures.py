"""The lectures' figures, redrawn with MCMC over the exact answer."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gausstwin.analytic import Gaussian
from gausstwin.catalogue.case import CaseRun

if TYPE_CHECKING:
    from matplotlib.figure import Figure

GREY, GREEN = "0.45", "#009e73"


def _create_panels(figure: Figure, count: int, **options: Any) -> Any:
    figure.set_size_inches(9.6, 3.4)
    return figure.subplots(1, count, **options)


def _add_legend_above(ax: Any) -> None:
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, columnspacing=1, borderpad=0)


def _build_joint(run: CaseRun) -> Gaussian:
    return Gaussian(run.case.arguments["mean"], run.case.arguments["cov"])


def plot_bivariate(figure: Figure, run: CaseRun) -> None:
    """The joint with its 95% contour and principal axes, a marginal, and a conditional."""
    left, middle, right = _create_panels(figure, 3)
    joint, observed_value = _build_joint(run), run.case.arguments["y"][1]
    joint.plot(ax=left, label="joint")
    variances, directions = np.linalg.eigh(joint.cov)
    for half_axis in (directions * np.sqrt(-2 * np.log(0.05) * variances)).T:
        left.plot(*np.outer(half_axis, [-1, 1]), color=GREY, linewidth=0.8)
    left.axhline(observed_value, color=GREEN, label=f"$x_2 = {observed_value:g}$")
    left.set(xlim=(-5, 5), ylim=(-5, 5), xlabel="$x_1$", ylabel="$x_2$", title="$p(x_1, x_2)$")
    left.set_aspect("equal")
    left.legend(loc="upper left")
    joint.marginal(0).plot(ax=middle)
    run.truth.plot(ax=right, draws=run.draws)
    for ax, title in ((middle, "$p(x_1)$"), (right, rf"$p(x_1 \mid x_2 = {observed_value:g})$")):
        ax.set(xlim=(-5, 5), ylim=(0, 0.75), xlabel="$x_1$", title=title)


def plot_heights(figure: Figure, run: CaseRun) -> None:
    """A population and its regression line, a tall father's sons, and correlation as an angle."""
    left, middle, right = _create_panels(figure, 3)
    joint, father = _build_joint(run), run.case.arguments["y"][0]
    population = joint.sample(600, rng=0)
    limits = joint.mean[0] + np.array([-3.5, 3.5]) * joint.sd[0]
    left.plot(*population.T, ".", color="0.7", markersize=3)
    left.plot(limits, limits, ":", color=GREY, label="as tall as his father")
    forecast = [joint.condition([0], [end]).mean[0] for end in limits]
    left.plot(limits, forecast, label="expected height")
    left.axvline(father, color=GREEN)
    left.set(xlabel="father", ylabel="son", title="The population", xlim=limits, ylim=limits)
    left.legend(loc="upper left")

    run.truth.plot(ax=middle, draws=run.draws)
    middle.axvline(father, color=GREEN)
    middle.set(xlabel="son", title=f"Sons of a father of {father:g} inches")

    rho = joint.cov[0, 1] / np.prod(joint.sd)
    tip = (rho, np.sqrt(1 - rho**2))
    for start, end, colour in (((0, 0), (1, 0), GREY), ((0, 0), tip, "C0"), ((rho, 0), tip, GREEN)):
        arrow = {"arrowstyle": "-|>", "color": colour, "shrinkA": 0, "shrinkB": 0, "lw": 1.5}
        right.annotate("", end, start, arrowprops=arrow)
    arc = np.linspace(0, np.arccos(rho))
    right.plot(0.13 * np.cos(arc), 0.13 * np.sin(arc), color=GREY, linewidth=0.8)
    for text, location in {
        r"$\theta$": (0.15, 0.07),
        "fathers, $x$": (0.75, 0.04),
        "sons, $y$": (rho / 2 - 0.27, tip[1] / 2 + 0.05),
        r"residual $e$, of length $\sin\theta$": (rho + 0.03, tip[1] / 2),
        rf"$\rho = \cos\theta = {rho:g}$": (0.02, -0.09),
    }.items():
        right.text(*location, text, fontsize="small")
    right.set(xlim=(-0.1, 1.25), ylim=(-0.15, 1), aspect="equal", title="Correlation as an angle")
    right.set_axis_off()


def plot_on_unit_interval(figure: Figure, run: CaseRun) -> None:
    """A latent series on [0, 1] with a band of ± 2 sd and three draws, on the slides' axes."""
    ax, t = figure.subplots(), np.linspace(0, 1, len(run.truth.mean))
    run.truth.plot(ax=ax, draws=run.draws, x=t, prob=0.9545)
    ax.set(xlim=(0, 1), ylim=(-5, 5), xlabel="$t$", ylabel="$x$")
    _add_legend_above(ax)


def plot_flow(figure: Figure, run: CaseRun) -> None:
    """The Nile's observations, and its level."""
    figure.set_size_inches(7.5, 3.6)
    ax = run.truth.plot(ax=figure.subplots(), draws=run.draws)
    ax.set(ylabel="flow, $10^8$ m$^3$")
    _add_legend_above(ax)


def plot_scalar_update(figure: Figure, run: CaseRun) -> None:
    """Prior, likelihood and posterior."""
    ax, arguments, x = figure.subplots(), run.case.arguments, np.linspace(-5, 5, 301)
    prior = Gaussian(arguments["prior_mean"], arguments["prior_sd"] ** 2)
    likelihood = Gaussian(np.mean(arguments["y"]), arguments["noise_sd"] ** 2 / len(arguments["y"]))
    ax.plot(x, np.exp(prior.logpdf(x)), "--", color=GREY, label="prior")
    ax.plot(x, np.exp(likelihood.logpdf(x)), ":", color=GREEN, label="likelihood")
    run.truth.plot(ax=ax, draws=run.draws, label="posterior")
    ax.set(xlim=(-5, 5), ylim=(0, 0.65), xlabel="$x$")
    ax.legend(loc="upper left")


def plot_vector_update(figure: Figure, run: CaseRun) -> None:
    """The data, the prior, and the posterior."""
    left, middle, right = axes = _create_panels(figure, 3)
    arguments = run.case.arguments
    left.plot(*np.transpose(arguments["y"]), "x", color="0.15", label="observations")
    left.plot(0.5, 0.5, "o", color=GREEN, label="the point")
    left.legend(loc="lower right")
    Gaussian(arguments["prior_mean"], arguments["prior_cov"]).plot(ax=middle)
    run.truth.plot(ax=right, draws=run.draws)
    right.legend(loc="lower right")
    for ax, title in zip(axes, ("data", "prior", "posterior"), strict=True):
        ax.set(xlim=(-1, 1.2), ylim=(-1, 1.2), xlabel="$x_1$", ylabel="$x_2$", title=title)
        ax.set_aspect("equal")


def plot_sensor_fusion(figure: Figure, run: CaseRun) -> None:
    """Each sensor's own ellipse, and the fused one."""
    figure.set_size_inches(3.6, 3.8)
    ax, arguments = figure.subplots(), run.case.arguments
    for observation, noise_cov in zip(arguments["y"], arguments["noise_cov"], strict=True):
        Gaussian(observation, noise_cov).plot(ax=ax, color=GREY, label="sensor")
    run.truth.plot(ax=ax, draws=run.draws, color="C0", label="fused")
    ax.set(xlim=(-0.9, 1.5), ylim=(-1.7, 0.9), xlabel="$x_1$", ylabel="$x_2$", aspect="equal")


def plot_prior_and_posterior(figure: Figure, run: CaseRun) -> None:
    """The prior's ellipse, and the posterior's inside it."""
    ax, arguments = figure.subplots(), run.case.arguments
    Gaussian(arguments["prior_mean"], arguments["prior_cov"]).plot(ax=ax, color=GREY, label="prior")
    run.truth.plot(ax=ax, draws=run.draws, color="C0", label="posterior")
    ax.set(xlabel="$x_1$", ylabel="$x_2$")


def plot_overview_and_detail(figure: Figure, run: CaseRun) -> None:
    """A long time series, and a detail of its longest gap."""
    overview, detail = _create_panels(figure, 2)
    y = run.case.arguments["y"]
    middle = int(y.isna().rolling(18, center=True).sum().argmax())
    window = y.iloc[middle - 45 : middle + 45]
    overview.plot(y.index, run.truth.mean, linewidth=0.9)
    overview.axvspan(*window.index[[0, -1]], color="0.88", linewidth=0)
    overview.set(ylabel="CO$_2$, ppm")
    run.truth.plot(ax=detail, draws=run.draws)
    detail.plot(window, ".", color="0.15", markersize=4, zorder=5)
    detail.set(xlim=window.index[[0, -1]], ylim=(window.min() - 1, window.max() + 2.5))
    detail.set(xlabel="", ylabel="")
    detail.legend(loc="upper right")


def plot_coefficients(figure: Figure, run: CaseRun) -> None:
    """An interval for each coefficient."""
    ax = run.truth.plot(ax=figure.subplots(), draws=run.draws)
    ax.set(xlabel=r"$\beta$", ylabel="feature")
    _add_legend_above(ax)


def plot_standardised_coefficients(figure: Figure, run: CaseRun) -> None:
    """Coefficients of very different sizes, each in units of its own sd."""
    ax, sd = figure.subplots(), run.truth.sd
    (run.truth * (1 / sd)).plot(ax=ax, draws=run.get_samples("beta") / sd)
    ax.set(xlabel=r"$\beta$ ÷ its posterior sd")
    _add_legend_above(ax)


def plot_functions(figure: Figure, run: CaseRun) -> None:
    """Functions drawn from the prior, and the posterior."""
    left, right = _create_panels(figure, 2, sharey=True)
    arguments = run.case.arguments
    x = np.sort(arguments["x"])
    Gaussian(0 * x, arguments["kernel"](x, x)).plot(ax=left, x=x, paths=12, label="mean")
    run.truth.plot(ax=right, draws=run.draws)
    left.set(title="prior", xlabel="$x$", ylabel="$f$")
    right.set(title="posterior", xlabel="$x$", ylabel="")


def plot_with_hyperparameters(figure: Figure, run: CaseRun) -> None:
    """The latent variable, and the distribution function of each hyperparameter."""
    from gausstwin.results.plots import MCMC_COLOUR

    posteriors = run.truth.hyperparameter_posteriors
    ratios = [2.2, *[1] * len(posteriors)]
    latent_ax, *axes = _create_panels(figure, len(ratios), width_ratios=ratios)
    run.truth.plot(ax=latent_ax, draws=run.draws)
    _add_legend_above(latent_ax)
    levels = np.linspace(0.005, 0.995, 199)
    for ax, (name, posterior) in zip(axes, posteriors.items(), strict=True):
        ax.plot(posterior.quantile(levels), levels)
        ax.plot(np.quantile(run.get_samples(name), levels), levels, "--", color=MCMC_COLOUR)
        lower, upper = posterior.interval(0.99)
        ax.set(xlabel=name, xscale="log" if upper > 20 * lower else "linear", ylim=(0, 1))
    axes[0].set(ylabel="probability")


def plot_terms(figure: Figure, run: CaseRun) -> None:
    """Each random term of a formula."""
    terms = [term for name, term in run.truth.terms.items() if name != "beta"]
    axes = _create_panels(figure, len(terms)) if len(terms) > 1 else [figure.subplots()]
    if len(terms[0].shape) > 1:  # one labelled row for each group and effect
        figure.set_size_inches(7, 5)
    for ax, term in zip(axes, terms, strict=True):
        term.plot(ax=ax, draws=run.draws, paths=0)
        _add_legend_above(ax)


def plot_map(figure: Figure, run: CaseRun) -> None:
    """The exact mean of an areal term at each area's location, and the areas' intervals."""
    figure.set_size_inches(4.8, 5.2)
    top, bottom = figure.subplots(2, height_ratios=[2, 3])
    table, name = run.case.arguments["table"], list(run.truth.terms)[-1]
    mean = run.truth.predict(table, terms=name).mean
    limit = np.abs(mean).max()
    points = top.scatter("lon", "lat", c=mean, data=table, cmap="RdBu_r", vmin=-limit, vmax=limit)
    points.set(edgecolor=GREY, linewidth=0.4)
    top.set(xlabel="longitude", ylabel="latitude")
    figure.colorbar(points, label="exact mean")
    run.truth[name].plot(ax=bottom, draws=run.draws)
