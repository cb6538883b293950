"""Labels of any type are preserved by PyMC, netCDF and gt.check."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import gausstwin as gt
from gausstwin import analytic, models
from gausstwin.core.labels import OBSERVATION_DIM

DAYS, Y = pd.date_range("2020", periods=5), [1.0, 3, np.nan, 5, 4]
INDEXES = {
    "zoned": DAYS.tz_localize("Asia/Tokyo"),
    "periods": DAYS.to_period(),
    "date objects": pd.Index(DAYS.date),
    "bins": pd.interval_range(0, 5),
    "categories": pd.CategoricalIndex(list("abcde")),
}
CALLS = {
    "smooth": lambda y: {"y": y, "noise_sd": 1, "precision": 1},
    "scalar_mean": lambda y: {"y": y, "noise_sd": 1, "prior_mean": 0, "prior_sd": 1},
    "conditional": lambda y: {"y": y, "mean": 0, "cov": np.eye(5) + 1},
    "vector_mean": lambda y: {"y": y, "noise_cov": 1, "prior_mean": 0, "prior_cov": 1},
    "regression": lambda y: {
        "X": pd.DataFrame(np.eye(5), y.index, y.index), "y": y, "noise_sd": 1, "prior_sd": 1
    },
}  # fmt: skip


@pytest.mark.parametrize("model_name", CALLS)
@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
def test_closed_form_and_pymc_model_export_the_same_labels(model_name, index):
    arguments = CALLS[model_name](pd.Series(Y, index))
    closed_form, model = (
        getattr(analytic, model_name)(**arguments),
        getattr(models, model_name)(**arguments),
    )
    tree = closed_form.to_datatree(rng=0)
    for dim in closed_form.coords:
        assert list(model.coords[dim]) == list(tree.posterior.indexes[dim])
    assert all(
        isinstance(label, str | int | np.integer | pd.Timestamp)
        for label in model.coords.get(OBSERVATION_DIM, ())
    )
    gt.check(tree, closed_form).assert_passed()


def test_a_series_of_periods_is_sampled_saved_and_checked(tmp_path):
    arguments = CALLS["smooth"](pd.Series(Y, INDEXES["periods"]))
    draws = pm.sample(
        model=models.smooth(**arguments), chains=4, cores=1, random_seed=0, quiet=True
    )
    draws.to_netcdf(tmp_path / "draws.nc")
    loaded = xr.load_datatree(tmp_path / "draws.nc")
    assert list(loaded.posterior.indexes["node"]) == list(DAYS)
    gt.check(loaded, analytic.smooth(**arguments)).assert_passed()
