"""Plots of a check. Each error is divided by its critical value, so chance stays within ±1."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from gausstwin.checks.result import COLOURS
from gausstwin.core.arrays import Array

BAND_OPACITY = 0.12


def plot_errors_by_test(ax: Axes, error_ratios: Mapping[str, float]) -> None:
    """Draw a bar for the worst comparison of each test."""
    ratios = list(error_ratios.values())
    colours = ["C0" if ratio <= 1 else COLOURS["fail"] for ratio in ratios]
    ax.axvspan(0, 1, color=COLOURS["pass"], alpha=BAND_OPACITY, linewidth=0)
    ax.barh(list(error_ratios), ratios, 0.6, color=colours)
    ax.set(xlabel="worst error ÷ its limit", xlim=(0, 1.1 * max([1, *ratios])))
    ax.yaxis.set_inverted(True)


def plot_errors_by_coordinate(ax: Axes, error_ratios: Mapping[str, Array]) -> None:
    """Draw a marker for the mean and for the sd of each coordinate that varies."""
    ax.axhspan(-1, 1, color=COLOURS["pass"], alpha=BAND_OPACITY, linewidth=0)
    for (test, ratios), marker in zip(error_ratios.items(), "os^", strict=False):
        size = np.clip(40 / np.sqrt(len(ratios)), 1.5, 6)
        ax.plot(ratios, marker, markersize=size, markeredgewidth=0, alpha=0.8, label=test)
    ax.set(xlabel="coordinate", ylabel="error ÷ its limit")
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    if error_ratios:
        ax.legend(
            loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, markerscale=6 / size
        )
