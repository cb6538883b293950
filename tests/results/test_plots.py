"""What is drawn is read back from the axes."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from gausstwin import analytic
from gausstwin.analytic import Gaussian, kernels

Y = np.array([0, 1, np.nan, 3, 2, 4.0])


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.draw_without_rendering()


def get_line_data(ax, label):
    return next(line for line in ax.lines if line.get_label().startswith(label)).get_xydata().T


def get_band_maximum(ax):
    return ax.collections[-1].get_paths()[0].vertices[:, 1].max()


def test_a_curve_has_data_mean_band_and_paths_on_its_own_axis(ax):
    years = pd.Index(range(2000, 2006), name="year")
    fit = analytic.smooth(pd.Series(Y, years), noise_sd=0.5, precision=2)
    assert fit.plot(ax, paths=2) is ax
    assert_allclose(get_line_data(ax, "exact"), [years, fit.mean])
    assert_allclose(get_line_data(ax, "data"), [np.delete(years, 2), np.delete(Y, 2)])
    assert get_band_maximum(ax) == pytest.approx(fit.interval()[1].max())
    assert (len(ax.lines), ax.get_xlabel()) == (4, "year")
    fit.plot(ax, simultaneous=True)
    assert get_band_maximum(ax) == pytest.approx(fit.band()[1].max())


def test_text_labels_and_a_tables_column_names_reach_the_axes(ax):
    analytic.smooth(pd.Series(Y, list("abcdef")), noise_sd=1, precision=1).plot(ax)
    assert [tick.get_text() for tick in ax.get_xticklabels()] == list("abcdef")
    ax.clear()
    table = pd.DataFrame({"sales": Y, "day": pd.date_range("2020", periods=6)})
    analytic.smooth(table, noise_sd=1, precision=1).plot(ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("day", "sales")


def test_mcmc_draws_are_laid_over_the_curve_from_a_tree_or_an_array(ax):
    fit = analytic.smooth(Y, noise_sd=0.5, precision=2)
    tree = (fit + 1).to_datatree(50, rng=0)
    x = tree.posterior.x
    stacked = x.stack(sample=["chain", "draw"])
    for draws in (tree, stacked, x, x.transpose("node", ...), x.values, x.values.reshape(-1, 6)):
        ax.clear()
        fit.plot(ax, draws=draws)
        assert_allclose(get_line_data(ax, "MCMC")[1], x.mean(("chain", "draw")))


def test_unsorted_tied_dates_are_drawn_in_order_and_predictions_too(ax):
    dates = pd.to_datetime(["2020-03-01", "2020-01-01", "2020-02-01", "2020-01-01"])
    kernel = kernels.Matern32(1, pd.Timedelta(days=40))
    fit = analytic.gp(dates, [3, 1, 2, 0], kernel=kernel, noise_sd=0.3)
    fit.plot(ax, draws=fit.sample(5, rng=0))
    days, mean = get_line_data(ax, "exact")
    assert_allclose(days - days[0], [0, 0, 31, 60])
    assert_allclose(mean, fit.mean[[1, 3, 2, 0]])
    fit.predict(pd.date_range("2020-03-01", periods=3)).plot(ax, label="forecast")
    assert_allclose(get_line_data(ax, "forecast")[0] - days[0], [60, 61, 62])


@pytest.mark.parametrize("dated", [False, True])
def test_a_process_on_few_inputs_is_drawn_between_them_too(ax, dated):
    days, length = np.array([10, 0, 4]), pd.Timedelta(days=3) if dated else 3
    x = pd.Timestamp("2020", tz="Asia/Tokyo") + pd.to_timedelta(days, "D") if dated else days
    y = pd.Series([1, 2, 0], name="height")
    analytic.gp(pd.Series(x, name="when"), y, kernel=kernels.RBF(1, length), noise_sd=0).plot(ax)
    (grid, mean), (positions, values) = get_line_data(ax, "exact"), get_line_data(ax, "data")
    plain = analytic.gp(days, y, kernel=kernels.RBF(1, 3), noise_sd=0)
    assert len(grid) > 100
    assert_allclose(mean, plain.predict(grid - grid[0]).mean, atol=1e-9)
    assert_allclose([positions - grid[0], values], [days, y])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("when", "height")


def test_a_regression_line_is_drawn_over_its_data(ax):
    fit = analytic.regression([0, 1, 2], [1, 2, 6], prior_sd=np.inf, intercept=True)
    fit.plot(ax, at=[4, 0, 0])
    assert_allclose(get_line_data(ax, "exact"), [[0, 0, 4], [0.5, 0.5, 10.5]])
    assert_allclose(get_line_data(ax, "data"), [[0, 1, 2], [1, 2, 6]])


def test_exact_draws_trace_the_simultaneous_band(ax):
    fit = analytic.smooth(Y, noise_sd=[1, 0, 1, 1, 1, 1], precision=2)
    fit.plot(ax, draws=fit.sample(20_000, rng=1), simultaneous=True, paths=0)
    lower, upper = (line.get_ydata() for line in ax.lines[2:4])
    assert_allclose(upper - lower, np.subtract(*fit.band()[::-1]), rtol=0.05)


def test_observations_through_a_matrix_are_drawn_only_where_they_are_of_one_node(ax):
    A = [[0, 0, 2, 0], [1, 0, 0, 0], [1, 1, 1, 1]]
    analytic.smooth([6, 1, 9], A=A, noise_sd=1, precision=1).plot(ax)
    assert_allclose(get_line_data(ax, "data"), [[2, 0], [3, 1]])


def test_a_long_band_is_thinned_without_hiding_a_spike(ax):
    variance = np.ones(50_000)
    variance[12_345] = 100
    Gaussian(np.zeros(50_000), variance).plot(ax, paths=0)
    assert get_band_maximum(ax) == pytest.approx(19.59964)


def test_the_ellipse_is_the_95_percent_contour(ax):
    cov = np.array([[1, 0.8], [0.8, 2]])
    Gaussian([1, 2], cov).plot(ax)
    offsets = get_line_data(ax, "exact").T - [1, 2]
    assert_allclose(np.sum(offsets @ np.linalg.inv(cov) * offsets, axis=1), 2.4477**2, rtol=1e-4)


def test_coefficients_are_intervals_under_their_names_which_stay_text(ax):
    X = pd.DataFrame({"dose": [1, 2, 4], r"$\cost$": [0, 1, 0]})
    fit = analytic.regression(X, [1, 3, 4], noise_sd=1, prior_sd=2)
    fit.plot(ax, draws=fit.sample(20, rng=0), prob=0.5)
    assert ax.get_yticklabels()[0].get_text() == "dose"
    ends = np.array(ax.collections[0].get_segments())[:, :, 0]
    assert_allclose(ends.T, fit.interval(0.5))


def test_a_scalar_is_a_density_and_a_known_one_a_spike(ax):
    fit = analytic.scalar_mean([3], noise_sd=1, prior_mean=0, prior_sd=1)
    fit.plot(ax, draws=fit.to_datatree(50, rng=0))
    x, density = get_line_data(ax, "exact")
    assert [np.trapezoid(density, x), x[density.argmax()]] == pytest.approx([1, 1.5], abs=1e-3)
    Gaussian(2, 0).plot(ax, draws=np.full(5, 2.0), label="known")
    assert_allclose(get_line_data(ax, "known")[0], 2)


def test_a_discrete_result_is_bars(ax):
    fit = analytic.discrete(1, prior=[0.5, 0.5], likelihood=[[0.8, 0.2], [0.4, 0.6]])
    fit.plot(ax, draws=[[0, 1, 1, 1, 1]])
    assert_allclose([bar.get_height() for bar in ax.patches], [0.25, 0.75])
    assert_allclose(get_line_data(ax, "MCMC")[1], [0.2, 0.8])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": np.zeros((4, 10, 5))}, "draws has shape"),
        ({"draws": Gaussian(0, 1).to_datatree(2)}, "draws has 0 variables"),
        ({"kind": "ellipse"}, "kind is 'ellipse'"),
        ({"x": [1, 2]}, "x has 2 values"),
        ({"at": [1, 2]}, "regression or gp"),
        ({"prob": 95}, "prob is 95"),
    ],
)
def test_bad_options_are_named(ax, options, message):
    with pytest.raises(ValueError, match=message):
        Gaussian(np.zeros(3), 1).plot(ax, **options)


@pytest.mark.parametrize(
    ("size", "kind"), [(1, "density"), (2, "ellipse"), (2, "intervals"), (3, "curve")]
)
def test_a_variables_name_stays_text(ax, size, kind):
    result = Gaussian(np.zeros(size), 1)
    vars(result)["name"] = "price_$_per_$"  # as gt.exact names its variables
    result.plot(ax, kind=kind)
    assert r"price_\$_per_\$" in ax.get_xlabel() + ax.get_ylabel()
