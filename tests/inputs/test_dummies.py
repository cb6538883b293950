"""Prediction rejects a dummy-coded level that the fit never saw, and ignores unrelated columns."""

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from gausstwin import analytic, models
from gausstwin.analytic.kernels import RBF

TRAINING = pd.DataFrame(
    {
        "dose": [1.0, 2, 4, 8, 3, 5],
        "home_site": ["bonn", "new_york", "rome"] * 2,
        "arm": [*"xxxyyy"],
    }
)
Y, SCALES = [1.0, 3, 2, 5, 4, 4], {"noise_sd": 1, "prior_sd": 1}
CONVERTERS = {
    "pandas": lambda table: table,
    "reversed": lambda table: table.iloc[:, ::-1],
    "floats": lambda table: table.astype(float),
    "nullable": lambda table: table.convert_dtypes(),
    "polars": pl.from_pandas,
    "arrow": pa.table,
    "xarray": lambda table: xr.DataArray(table.astype(float)),
    "records": lambda table: table.to_dict("records"),
    "last row": lambda table: table.iloc[-1],
    "last row as a dict": lambda table: table.iloc[-1].to_dict(),
}


def add_level(level):
    return pd.concat([TRAINING, TRAINING[:1].assign(home_site=level)], ignore_index=True)


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
def test_unseen_level_is_named_in_every_container(convert):
    X, new = pd.get_dummies(TRAINING), pd.get_dummies(add_level("san_jose"))
    for fit in (
        analytic.regression(X, Y, **SCALES),
        analytic.gp(X, Y, kernel=RBF(1, 1), noise_sd=1),
    ):
        assert_allclose(fit.predict(convert(X)).mean[-1], fit.predict(X).mean[-1])
        with pytest.raises(ValueError, match="column 'home_site_san_jose', a level that the fit"):
            fit.predict(convert(new))


@pytest.mark.parametrize("level", ["oslo", "zurich"])
@pytest.mark.parametrize("drop_first", [False, True])
@pytest.mark.parametrize("naming", [{}, {"prefix_sep": "="}, {"prefix": "", "prefix_sep": ""}])
def test_unseen_level_is_named_in_every_coding(level, drop_first, naming):
    X, new = (
        pd.get_dummies(table, drop_first=drop_first, **naming)
        for table in (TRAINING, add_level(level))
    )
    with pytest.raises(ValueError, match=f"{level}', a level that the fit"):
        analytic.regression(X, Y, **SCALES).predict(new)


def test_unseen_level_that_displaces_the_baseline_is_rejected():
    X, new = (pd.get_dummies(table, drop_first=True) for table in (TRAINING, add_level("athens")))
    with pytest.raises(ValueError, match=r"'home_site_bonn'.*baseline level"):
        analytic.regression(X, Y, **SCALES).predict(new)


def test_pymc_prediction_names_the_unseen_level():
    X = pd.get_dummies(TRAINING)
    draws = analytic.regression(X, Y, **SCALES).to_datatree(2, rng=0)
    with pytest.raises(ValueError, match="column 'home_site_oslo', a level that the fit"):
        models.predict(models.regression(X, Y, **SCALES), draws, pd.get_dummies(add_level("oslo")))


@pytest.mark.parametrize(
    "extra",
    [
        {"home_site_oslo": False},  # a level that no row has
        {"home_site_count": [2, 0, 0, 2, 0, 0]},
        {"home_site_note": "text"},
        {"home_owner": [True, True, False, False, True, False]},
        {"outcome": [1, 0, 0, 1, 0, 0]},  # 1 in exactly the baseline rows
        {"is_test": [1, 0, 0, 0, 0, 0]},
        {"dose_missed": [1, 0, 0, 0, 0, 0]},
    ],
    ids=lambda extra: next(iter(extra)),
)
def test_unrelated_columns_are_ignored(extra):
    X = pd.get_dummies(TRAINING.drop(columns="arm"), drop_first=True)
    X.insert(0, "is_male", [0, 1, 0, 1, 0, 1])
    fit, new = analytic.regression(X, Y, **SCALES), X.assign(**extra)
    expected = X.to_numpy(float) @ fit.mean
    assert_allclose(fit.predict(new).mean, expected)
    assert_allclose(fit.predict(new.iloc[0]).mean, expected[:1])


def test_continuous_columns_are_not_mistaken_for_dummies():
    X = pd.DataFrame({"x_1": TRAINING.dose, "x_2": Y})
    fit = analytic.gp(X, Y, kernel=RBF(1, 1), noise_sd=1)
    assert_allclose(fit.predict({"x_1": 0, "x_2": 0, "x_3": 1}).mean, fit.predict([[0, 0]]).mean)
