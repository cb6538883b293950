"""Printing, tables, bands and ArviZ."""

import datetime
import subprocess
import sys

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse, stats

from gausstwin import analytic
from gausstwin.analytic import Gaussian

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(60, 2)), columns=["dose", "<b>age</b>"])
Y = 1 + X @ [2, -1] + RNG.normal(size=60)


def fit_regression(**options):
    return analytic.regression(X, Y, **{"noise_sd": 1, "prior_sd": 3, "intercept": True} | options)


@pytest.mark.parametrize(
    ("mean", "sd"),
    [(0.8, 0.6), (1e9 + 0.25, 1e-3), (3e-20, 1e-22), (-4e12, 2e10), (2.5, 0), (0, 0)],
)
def test_printed_numbers_resolve_the_uncertainty_in_any_units(mean, sd):
    printed = [float(cell) for cell in repr(Gaussian(mean, sd**2)).splitlines()[2].split()]
    assert printed == pytest.approx([mean, sd, mean - 1.96 * sd, mean + 1.96 * sd], abs=sd / 100)


def test_a_result_says_what_was_estimated_and_what_is_on_the_boundary():
    assert "Estimated" not in repr(fit_regression())
    assert "taken as known: noise_sd." in repr(fit_regression(noise_sd=None).plug_in)
    zigzag = analytic.smooth(np.arange(40) + (-1.0) ** np.arange(40)).plug_in
    for shown in (repr(zigzag), zigzag._repr_html_()):
        assert "0 or infinite: precision." in shown


def test_labels_are_printed_and_stay_text():
    assert "<b>age</b>" in repr(fit_regression())
    assert "&lt;b&gt;age" in fit_regression()._repr_html_()
    assert "<b>" not in fit_regression()._repr_html_()


def test_a_huge_map_prints_from_its_two_ends_alone():
    n = 300_000
    steps = sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(n - 1, n))
    lines = repr(Gaussian(np.arange(n) ** 2, 2).map(steps)).splitlines()
    assert len(lines) == 13
    assert lines[-1].split()[:3] == ["299998", "599997.00", "2.00"]


def test_tables_keep_labels_and_shapes():
    fit = fit_regression()
    table = fit.to_frame(0.5)
    assert list(table.index) == ["intercept", *X.columns]
    assert table.upper.to_numpy() == pytest.approx(stats.norm.ppf(0.75, fit.mean, fit.sd))
    assert Gaussian([[1, 2], [3, 4]], 1).to_frame().loc[(1, 0), "mean"] == 3
    assert Gaussian(7, 1).to_frame()["mean"].item() == 7


def test_a_simultaneous_band_on_independent_entries_is_sidaks():
    lower, upper = Gaussian(np.ones(50), 4).band(0.9)
    each = stats.norm.cdf(upper[0], 1, 2) - stats.norm.cdf(lower[0], 1, 2)
    assert each**50 == pytest.approx(0.9, abs=4 * np.sqrt(0.09 / 4000))


def test_the_lectures_band_holds_28_percent_of_curves_and_a_simultaneous_one_95():
    y = np.where(np.arange(150) % 15 == 7, np.sin(np.arange(150)), np.nan)
    fit = analytic.interpolate(y, precision=3600)
    curves = fit.sample(20_000, rng=1)

    def compute_coverage(lower, upper):
        return ((lower <= curves) & (curves <= upper))[:, np.isnan(y)].all(axis=1).mean()

    assert compute_coverage(*fit.interval(0.9545)) == pytest.approx(0.28, abs=0.015)
    assert compute_coverage(*fit.band(0.95)) == pytest.approx(0.95, abs=0.015)


def test_a_band_on_one_uncertain_entry_is_its_interval():
    g = Gaussian([1, 2], [4, 0])
    np.testing.assert_allclose(g.band(0.8), g.interval(0.8))


def test_arviz_summarises_and_plots_the_draws():
    fit = fit_regression()
    tree = fit.to_datatree(rng=0)
    row = az.summary(tree).loc["beta[dose]"]
    assert row["mean"] == pytest.approx(fit.mean[1], abs=4 * fit.sd[1] / np.sqrt(4000))
    assert tree.observed_data.y.values == pytest.approx(Y.to_numpy())
    assert az.plot_forest(tree).viz["figure"].item().axes


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2020-01-31", periods=5, freq="ME"),
        pd.date_range("2020-01-01", periods=5, tz="Europe/Paris"),
        pd.period_range("2020", periods=5, freq="Q"),
        pd.Index([datetime.date(2020, 1, day) for day in range(1, 6)]),
        pd.timedelta_range(0, periods=5, freq="h"),
        pd.Index(list("abcdé")),
        pd.CategoricalIndex(list("abcde")),
        pd.interval_range(0, 5),
        pd.Index(range(1990, 1995), dtype="Int64", name="year"),
    ],
    ids=lambda index: str(index.dtype),
)
def test_any_index_prints_and_survives_netcdf(index, tmp_path):
    fit = analytic.smooth(pd.Series([1, 2, np.nan, 3, 5], index), noise_sd=1, precision=1)
    assert list(fit.to_frame().index) == list(index)
    assert str(index[0])[:4] in repr(fit)
    tree = fit.to_datatree(draws=3, chains=2, rng=0)
    tree.to_netcdf(tmp_path / "fit.nc")
    loaded = xr.load_datatree(tmp_path / "fit.nc")
    xr.testing.assert_equal(loaded, tree)
    assert list(loaded.observed_data.reading.values) == list(
        loaded.posterior.node.values[[0, 1, 3, 4]]
    )


def test_vector_observations_and_scalars_keep_their_dims():
    observations = pd.DataFrame([[0, 1], [1, np.nan]], columns=["east", "north"])
    tree = analytic.vector_mean(observations, noise_cov=1, prior_mean=0, prior_cov=1).to_datatree(2)
    assert tree.observed_data.y.sel(reading=0, component="north") == 1
    scalar = analytic.scalar_mean([1, 3], noise_sd=1, prior_mean=0, prior_sd=1)
    assert scalar.to_datatree(2).posterior.x.dims == ("chain", "draw")


def test_exact_loo_is_compared_beside_psis():
    fit = fit_regression()
    tree = fit.to_datatree(rng=0)
    fitted = tree.posterior.beta.values @ np.column_stack([np.ones(60), X]).T
    pointwise = stats.norm.logpdf(Y.to_numpy(), fitted)
    tree["log_likelihood"] = xr.Dataset({"y": (("chain", "draw", "reading"), pointwise)})
    models = {
        "exact": fit.loo(),
        "psis": az.loo(tree),
        "stiff": fit_regression(prior_sd=0.01).loo(),
    }
    table = az.compare(models, round_to="none")
    assert table.index[-1] == "stiff"
    assert table.elpd["exact"] == pytest.approx(table.elpd["psis"], abs=0.2)
    assert table.se["exact"] == pytest.approx(table.se["psis"], rel=0.02)
    assert list(az.compare(models).index) == list(table.index)
    assert "exactly" in repr(fit.loo())


def test_too_many_draws_are_rejected_at_once():
    with pytest.raises(ValueError, match="fewer draws"):
        Gaussian(np.zeros(1_000_000), 1).to_datatree()
    with pytest.raises(ValueError, match="chains is 0"):
        Gaussian(0, 1).to_datatree(chains=0)


def test_a_fit_prints_without_loading_a_heavy_library():
    code = (
        "import sys; from gausstwin import analytic; print(analytic.smooth([1, 3, 2, 5, 4]));"
        "print(analytic.regression([1, 2, 3], [1, 3, 2]).band());"
        "assert not {'pandas', 'xarray', 'matplotlib', 'arviz', 'pymc'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, check=False)
    assert done.returncode == 0, done.stderr
