"""The plots of an additive model's fit, terms and predictions, read back from the axes."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from gausstwin import analytic


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.draw_without_rendering()


def fit_groups(formula, group_count=3):
    table = pd.DataFrame({"g": np.arange(group_count).repeat(4), "x": [0, 1, 2, 3] * group_count})
    table["y"] = np.random.default_rng(0).normal(size=len(table))
    return analytic.additive(formula, table, noise_sd=0.3).plug_in


def get_tick_labels(ax):
    return [tick.get_text() for tick in ax.get_yticklabels()]


def test_numeric_group_labels_are_no_horizontal_axis(ax):
    fit_groups("y ~ (1 | g)").plot(ax)
    assert (ax.get_xlabel(), get_tick_labels(ax)) == ("1|g", ["0", "1", "2"])


def test_a_prediction_is_a_curve_along_its_only_varying_input(ax):
    fit_groups("y ~ x + (1 | g)").predict({"x": [5, 6, 8], "g": [1, 1, 1]}).plot(ax)
    assert (ax.get_xlabel(), list(ax.lines[0].get_xdata())) == ("x", [5, 6, 8])


def test_a_prediction_for_groups_has_one_labelled_interval_for_each(ax):
    fit_groups("y ~ x + (1 | g)").predict({"x": [1, 1, 1], "g": [2, 0, 9]}).plot(ax)
    assert (ax.get_xlabel(), get_tick_labels(ax)) == ("y", ["2", "0", "9"])


@pytest.mark.parametrize(("formula", "label"), [("x + (1 | g)", "interval"), ("x", "band")])
def test_rows_are_joined_only_if_they_lie_on_one_curve(formula, label, ax):
    fit_groups(f"y ~ {formula}").plot(ax, x="x")
    assert f"95% {label}" in ax.get_legend_handles_labels()[1]


def test_group_effects_are_ordered_by_effect_with_their_draws(ax):
    fit = fit_groups("y ~ x + (x || g)")
    term, draws = fit["x||g"], fit.to_datatree(draws=5, rng=0)
    term.plot(ax, draws=draws)
    assert get_tick_labels(ax) == [f"{g}, {name}" for name in ("Intercept", "x") for g in range(3)]
    assert_allclose(ax.lines[0].get_xdata(), term.mean.T.ravel())
    assert_allclose(ax.lines[1].get_xdata(), draws.posterior["x||g"].values.mean((0, 1)).T.ravel())


def test_many_groups_are_sorted_by_mean(ax):
    term = fit_groups("y ~ (1 | g)", group_count=50)["1|g"]
    term.plot(ax)
    order = term.mean.argsort()
    assert_allclose(ax.lines[0].get_xdata(), term.mean[order])
    limits = np.array(ax.collections[0].get_segments())[..., 0].T
    assert_allclose(limits, np.array(term.interval())[:, order])
