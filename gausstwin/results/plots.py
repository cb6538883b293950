"""Plots of results, with MCMC draws laid over the exact answer."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, cast

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.ticker import MaxNLocator

from gausstwin import arguments
from gausstwin.core.arrays import Array, Data, Seed
from gausstwin.inputs import validation
from gausstwin.results.bands import compute_max_deviations
from gausstwin.results.plot_data import (
    CurvePlotData,
    build_curve_plot_data,
    format_interval_labels,
    is_formula_term,
    order_intervals,
    parse_draws,
)
from gausstwin.results.summary import format_entry_labels

if TYPE_CHECKING:
    from gausstwin.results.discrete import Discrete
    from gausstwin.results.gaussian import Gaussian

type Kind = Literal["curve", "intervals", "ellipse", "density"]

MCMC_COLOUR = "#c2185b"  # distinct from the first colours of the cycle, which exact answers take
DATA_STYLE: dict[str, Any] = {"color": "0.15", "linestyle": "none", "label": "data"}
MARGIN_LEGEND_STYLE = {"loc": "upper center", "ncols": 3, "columnspacing": 0.6, "handlelength": 1}
MAX_TICK_LABEL_COUNT = 40  # entries that can each have a label on an axis
MAX_POINT_COUNT = 4000  # more than a figure has pixels across
MIN_YEAR = 1000  # an axis of numbers from here on has long tick labels
LEGEND_MARGIN = 0.14  # above intervals, as a fraction of their rows
TIE_TOLERANCE = 1e-6  # of an sd; means at one input that differ by more belong to several curves
DENSITY_PROBABILITY = 0.9995  # of the range over which a density is drawn: ±3.5 sd of a Gaussian
ELLIPSE_DRAW_COUNT = 100_000  # a mixture's 95% ellipse then holds 95% ± 0.07%


@dataclass(frozen=True)
class PlotContext:
    """What every kind of plot needs. `draws` has one flattened draw to a row."""

    result: Gaussian
    ax: Axes
    draws: Array | None
    prob: float
    simultaneous: bool
    rng: Seed
    style: dict[str, Any]

    def compute_limits(self) -> tuple[Array, Array]:
        """The ends of the band or of the intervals."""
        result = self.result
        lower, upper = (
            result.band(self.prob, self.rng) if self.simultaneous else result.interval(self.prob)
        )
        return np.ravel(lower), np.ravel(upper)

    def format_label(self, noun: str) -> str:
        """The legend's entry for the band or the intervals."""
        return f"{100 * self.prob:g}% {'simultaneous ' * self.simultaneous}{noun}"

    def summarise_draws(self, draws: Array) -> tuple[Array, ...]:
        """The draws' mean, and the ends of their own band or intervals."""
        mean = draws.mean(0)
        if not self.simultaneous:
            return mean, *np.quantile(draws, [(1 - self.prob) / 2, (1 + self.prob) / 2], 0)
        sd = np.where(np.ravel(self.result.sd) > 0, draws.std(0), 0)
        half_width = sd * np.quantile(compute_max_deviations(draws - mean, sd), self.prob)
        return mean, mean - half_width, mean + half_width


def plot(
    g: Gaussian,
    ax: Axes | None = None,
    *,
    draws: Any = None,
    kind: Kind | None = None,
    prob: float = 0.95,
    simultaneous: bool = False,
    paths: int = 3,
    x: Data = None,
    at: Data = None,
    color: Any = None,
    label: str | None = None,
    rng: Seed = 0,
) -> Axes:
    """Draw a result, with its data if it is a closed form's result. Also called as `g.plot(...)`.

    Parameters
    ----------
    g : Gaussian
    ax : matplotlib Axes, optional
        Where to draw; by default a new figure. It is returned.
    draws : DataTree, or array of shape (chain, draw, ...) or (draw, ...), optional
        MCMC draws to lay over the exact answer.
    kind : {"curve", "intervals", "ellipse", "density"}, optional
        By default a curve for a function, intervals for coefficients, an ellipse for a pair and a
        density for a scalar.
    prob : float
        The probability of the band, intervals or ellipse.
    simultaneous : bool
        Whether the band is to hold whole curves, and not one node at a time.
    paths : int
        How many random curves to draw. They are the MCMC's, if `draws` is given.
    x : array_like or str, optional
        The curve's horizontal axis, in place of its labels. For `additive`, a column's name.
    at : array_like, optional
        New inputs at which to draw a `regression` or `gp` on one input, over its data. `draws`
        are then those of `models.predict` at these inputs.
    color, label
        Of the exact answer, to tell several apart on the same axes.
    rng : int or Generator
        The seed of the paths and of a simultaneous band.

    Examples
    --------
    >>> from gausstwin.analytic import Gaussian
    >>> plot(Gaussian([0, 0], [[1, 0.8], [0.8, 1]])).get_xlabel()
    'x[0]'
    """
    size, paths = g.size, validation.parse_integer("paths", paths)
    kind = kind or (_choose_kind(g) if x is None and at is None else "curve")
    valid_kinds = ["curve", "intervals", *["ellipse"] * (size == 2), *["density"] * (size == 1)]
    if kind not in valid_kinds:
        raise ValueError(
            f"kind is {kind!r}; with {size} entries use one of {valid_kinds}, or take a "
            ".marginal first"
        )
    curve = build_curve_plot_data(g, x, at, sampled=draws is not None) if kind == "curve" else None
    g = curve.result if curve else g
    prob, draws = validation.parse_probability("prob", prob), parse_draws(draws, g)
    style = {"color": color, "label": label or "exact"}
    context = PlotContext(g, _get_axes(ax), draws, prob, simultaneous, rng, style)
    if curve:
        _plot_curve(context, curve, paths)
    else:
        {"intervals": _plot_intervals, "ellipse": _plot_ellipse, "density": _plot_density}[kind](
            context
        )
    _add_legend(context.ax, is_in_margin=kind == "intervals" and _needs_legend_margin(g))
    return context.ax


def plot_probabilities(result: Discrete, ax: Axes | None, draws: Any) -> Axes:
    """Draw a discrete posterior; `Discrete.plot` calls this."""
    draws, ax, rows = parse_draws(draws, result), _get_axes(ax), np.arange(len(result.states))
    ax.bar(rows, result.probabilities, alpha=0.6, label="exact")
    ax.hlines(result.data.prior, rows - 0.4, rows + 0.4, color="0.15", label="prior")
    if draws is not None:
        ax.plot(rows, [np.mean(draws == row) for row in rows], "o", color=MCMC_COLOUR, label="MCMC")
    if len(rows) <= MAX_TICK_LABEL_COUNT:
        ax.set_xticks(rows, [_escape_mathtext(state) for state in result.states])
    ax.set(xlabel=_escape_mathtext(result.name), ylabel="probability")
    _add_legend(ax)
    return ax


def _choose_kind(result: Gaussian) -> Kind:
    size, data = result.size, getattr(result, "data", None)
    if size == 1:
        return "density"
    if hasattr(result, "plot_kind"):
        return cast(Kind, result.plot_kind)
    if hasattr(result, "table"):
        return "curve" if result.table.find_only_input() else "intervals"
    if "feature" in result.coords or (
        isinstance(data, arguments.GPArguments) and data.x.shape[1] > 1
    ):
        return "intervals"
    if result.coords.keys() & {"node", "point"} or size > MAX_TICK_LABEL_COUNT:
        return "curve"
    return "ellipse" if size == 2 else "intervals"


def _has_several_curves(result: Gaussian, axis: pd.Index) -> bool:
    """Whether rows of a table share an input but not their mean, as those of different groups."""
    if not hasattr(result, "table") or axis.is_unique:
        return False
    order = axis.argsort()
    is_tied, differences = axis[order].duplicated()[1:], np.abs(np.diff(result.mean[order]))
    return bool((differences > TIE_TOLERANCE * result.sd.max())[is_tied].any())


def _draw_error_bars(context: PlotContext, axis: pd.Index) -> None:
    ax = context.ax
    (dots,) = ax.plot(axis, context.result.mean, "_", zorder=3, **context.style)
    label = context.format_label("interval")
    ax.vlines(axis, *context.compute_limits(), color=dots.get_color(), alpha=0.4, label=label)
    if context.draws is not None:
        ax.plot(axis, context.draws.mean(0), "x", ms=3, color=MCMC_COLOUR, zorder=4, label="MCMC")


def _draw_band(context: PlotContext, axis: pd.Index, paths: int) -> None:
    result, ax, draws = context.result, context.ax, context.draws
    order = axis.argsort()
    x = axis[order]
    width = 1.5 if draws is None else 2.6  # so that it shows beside the dashes of the draws
    (line,) = ax.plot(x, np.ravel(result.mean)[order], zorder=3, linewidth=width, **context.style)
    lower, upper = context.compute_limits()
    # Each stretch of a long band is drawn at its widest, so that nothing is hidden.
    starts = np.unique(np.linspace(0, len(x) - 1, MAX_POINT_COUNT).astype(int))
    ax.fill_between(
        x[starts],
        np.minimum.reduceat(lower[order], starts),
        np.maximum.reduceat(upper[order], starts),
        color=line.get_color(),
        alpha=0.2,
        linewidth=0,
        label=context.format_label("band"),
    )
    if draws is None:
        curves, colour = result.sample(paths, context.rng).reshape(paths, len(x)), line.get_color()
    else:
        curves, colour = draws[np.linspace(0, len(draws) - 1, paths).astype(int)], MCMC_COLOUR
        for values, name in zip(context.summarise_draws(draws), ("MCMC", None, None), strict=True):
            ax.plot(x, values[order], "--", color=MCMC_COLOUR, linewidth=1.1, zorder=4, label=name)
    for path in curves:
        ax.plot(x, path[order], color=colour, linewidth=0.6, alpha=0.5)


def _plot_curve(context: PlotContext, curve: CurvePlotData, paths: int) -> None:
    ax, (result, axis, locations, y, title, has_text_labels) = context.ax, curve
    if _has_several_curves(result, axis):
        _draw_error_bars(context, axis)
    else:
        _draw_band(context, axis, paths)
    if len(y):
        many, size = len(y) > 200, np.clip(50 / np.sqrt(len(y)), 1, 4.5)
        ax.plot(locations, y, marker="o", ms=size, mew=0, zorder=1 if many else 5, **DATA_STYLE)
    if has_text_labels:
        ticks = np.arange(0, len(axis), 1 + len(axis) // 8)
        ax.set_xticks(
            ticks, [_escape_mathtext(name) for name in format_entry_labels(result, ticks)]
        )
    locator = ax.xaxis.get_major_locator()
    if axis.dtype.kind in "iuf" and axis.min() >= MIN_YEAR and isinstance(locator, MaxNLocator):
        locator.set_params(steps=[1, 2, 5, 10])  # labels such as 1937.5 would overlap
    if axis.dtype.kind == "M":
        formatter = ConciseDateFormatter(locator, tz=axis.tz)  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_formatter(formatter)
    ax.set(
        xlabel=_escape_mathtext(axis.name or ax.get_xlabel()),
        ylabel=_escape_mathtext(title or ax.get_ylabel()),
    )


def _plot_intervals(context: PlotContext) -> None:
    result, ax, rows = context.result, context.ax, np.arange(context.result.size)
    is_labelled, is_term = len(rows) <= MAX_TICK_LABEL_COUNT, is_formula_term(result)
    order = order_intervals(result, is_labelled)
    size, width = (6, None) if is_labelled else (2, 0.6)
    (dots,) = ax.plot(np.ravel(result.mean)[order], rows, "o", ms=size, **context.style)
    lower, upper = (each[order] for each in context.compute_limits())
    label = context.format_label("interval")
    ax.hlines(rows, lower, upper, color=dots.get_color(), linewidth=width, label=label)
    if context.draws is not None:
        mean, lower, upper = (each[order] for each in context.summarise_draws(context.draws))
        ax.plot(mean, rows + 0.2, "D", ms=0.7 * size, color=MCMC_COLOUR, label="MCMC")
        ax.hlines(rows + 0.2, lower, upper, color=MCMC_COLOUR, linewidth=width, linestyle="--")
    if is_term or "feature" in result.coords:
        ax.axvline(0, color="0.7", linewidth=0.8, zorder=0)
    if is_labelled:
        ax.set_yticks(rows, [*map(_escape_mathtext, format_interval_labels(result, order))])
    elif is_term:
        _label_effect_blocks(ax, result)
    else:
        ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    if is_term:
        for start in rows[:: result.shape[0]][1:]:
            ax.axhline(start - 0.5, color="0.7", linewidth=0.8, zorder=0)
    name = getattr(result, "title", "") or getattr(result, "name", "")
    margin = LEGEND_MARGIN * len(rows) * _needs_legend_margin(result)
    ax.set(ylim=(len(rows) - 0.4, -0.6 - margin), xlabel=_escape_mathtext(name))


def _label_effect_blocks(ax: Axes, result: Gaussian) -> None:
    """Name each effect of a term whose levels are too many to label."""
    (dim, levels), *others = result.coords.items()
    effects = [_escape_mathtext(effect) for _, labels in others for effect in labels]
    ax.set_yticks(len(levels) * (np.arange(len(effects)) + 0.5), effects)
    ax.set(ylabel=f"{_escape_mathtext(dim)}, sorted by mean")


def _needs_legend_margin(result: Gaussian) -> bool:
    """Whether its intervals tend to fill the axes, which leaves no corner for the legend."""
    return is_formula_term(result) or hasattr(result, "table")


def _compute_outline(result: Gaussian, prob: float) -> Array:
    """The ellipse of the covariance that holds probability `prob`, as two rows of coordinates."""
    mean, (variances, directions) = np.ravel(result.mean), np.linalg.eigh(result.cov)
    sds, squared_radius = np.sqrt(np.maximum(variances, 0)), -2 * np.log1p(-prob)
    is_mixture = next(result.iterate_components()).weights[0] < 1
    if is_mixture:  # whose Mahalanobis distances are not chi-squared
        draws = result.sample(ELLIPSE_DRAW_COUNT, rng=0).reshape(-1, 2)
        scores = (draws - mean) @ directions[:, sds > 0] / sds[sds > 0]
        squared_radius = np.quantile(np.square(scores).sum(axis=1), prob)
    angle = np.linspace(0, 2 * np.pi, 201)
    circle = np.sqrt(squared_radius) * np.array([np.cos(angle), np.sin(angle)])
    return np.asarray(mean[:, None] + directions * sds @ circle)


def _plot_ellipse(context: PlotContext) -> None:
    result, ax, mean = context.result, context.ax, np.ravel(context.result.mean)
    outline = _compute_outline(result, context.prob)
    style: dict[str, Any] = dict(
        context.style, label=f"{context.style['label']}, {100 * context.prob:g}%"
    )
    colour = ax.plot(outline[0], outline[1], zorder=3, **style)[0].get_color()
    ax.fill(*outline, color=colour, alpha=0.15, linewidth=0)
    ax.plot(*mean, "+", color=colour, ms=10, zorder=3)
    if context.draws is not None:
        some = context.draws[:: 1 + len(context.draws) // 1001]
        ax.plot(*some.T, ".", color=MCMC_COLOUR, ms=3, mew=0, alpha=0.6, label="MCMC")
    if isinstance(data := getattr(result, "data", None), arguments.VectorMeanArguments):
        ax.plot(*data.y.T, marker="x", **DATA_STYLE)
    first, second = (
        _escape_mathtext(f"{getattr(result, 'name', 'x')}[{name}]" if name.isdigit() else name)
        for name in format_entry_labels(result, np.arange(2))
    )
    ax.set(xlabel=first, ylabel=second)


def _plot_density(context: PlotContext) -> None:
    result, ax = context.result, context.ax
    mean, sd = result.mean.item(), result.sd.item()
    if sd > 0:
        lower, upper = context.compute_limits()
        start, stop = map(np.ravel, result.interval(max(DENSITY_PROBABILITY, context.prob)))
        first, third = map(np.ravel, result.interval(0.5))  # a mixture's mode may be narrow
        grids = np.linspace(start, stop, 401), np.linspace(first, third, 101), [lower, upper]
        x = np.unique(np.concatenate(grids))
        density = np.exp(result.logpdf(x.reshape(-1, *result.shape)))
        colour = ax.plot(x, density, zorder=3, **context.style)[0].get_color()
        inside = (lower <= x) & (x <= upper)
        ax.fill_between(x[inside], density[inside], color=colour, alpha=0.2, linewidth=0)
    else:
        ax.plot([mean, mean], [0, 1], marker="^", markevery=[1], **context.style)
    if context.draws is not None and np.ptp(context.draws) > 1e-12 * abs(mean):
        ax.hist(context.draws, 40, density=True, histtype="step", color=MCMC_COLOUR, label="MCMC")
    if isinstance(data := getattr(result, "data", None), arguments.ScalarMeanArguments):
        ax.plot(data.y, np.zeros(len(data.y)), marker="|", ms=14, **DATA_STYLE)
    name = format_entry_labels(result, np.arange(1))[0]
    ax.set(
        xlabel=_escape_mathtext(getattr(result, "name", "") if name.isdigit() else name),
        ylabel="density",
    )


def _get_axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _add_legend(ax: Axes, is_in_margin: bool = False) -> None:
    """One entry for each label, however many results share the axes."""
    handles, labels = ax.get_legend_handles_labels()
    entries = dict(zip(labels, handles, strict=True))
    if len(entries) > 1:
        # The search for the best location visits every point.
        crowded = sum(np.size(line.get_ydata()) for line in ax.lines) > 10 * MAX_POINT_COUNT
        location: Any = "upper left" if crowded else "best"
        options: dict[str, Any] = MARGIN_LEGEND_STYLE if is_in_margin else {"loc": location}
        ax.legend(entries.values(), entries, fontsize="small", framealpha=0.7, **options)


def _escape_mathtext(label: object) -> str:
    """A user's label, which Matplotlib is not to read as mathematics."""
    return re.sub(r"(?<!\\)\$", r"\\$", str(label))
