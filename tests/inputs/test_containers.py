"""The same numbers give the same result in every container."""

import copy
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from gausstwin import analytic, arguments
from gausstwin.analytic import kernels

DATES = pd.date_range("2020-01-01", periods=4)
X = pd.DataFrame({"dose": [1.0, 2, 4, 8], "age": [3.0, 1, 0, 2]})
Y, SCALES = [1.0, 3, 2, 5], {"noise_sd": 1, "prior_sd": 1}
RIDGE = np.linalg.solve(X.T @ X + np.eye(2), X.T @ Y)

WITH_MISSING_VALUE = {
    "None": [1, None, 2, 5],
    "pd.NA": (1, pd.NA, 2, 5),
    "masked entry": [1, np.ma.masked, 2, 5],
    "masked array": np.ma.array([1, 99, 2, 5], mask=[0, 1, 0, 0]),
    "float32": np.array([1, np.nan, 2, 5], np.float32),
    "column": np.array([[1], [np.nan], [2], [5]]),
    "decimal": [decimal.Decimal(1), None, 2, 5],
    "dict": dict(zip(DATES, [1, None, 2, 5], strict=True)),
    "Int64": pd.Series([1, None, 2, 5], dtype="Int64"),
    "Float64 array": pd.array([1, None, 2, 5], dtype="Float64"),
    "object": pd.Series([1, None, 2.0, 5], dtype=object),
    "sparse": pd.Series([1, np.nan, 2, 5], dtype="Sparse[float]"),
    "pandas with dates": pd.DataFrame({"day": DATES, "y": [1, None, 2, 5]}),
    "polars": pl.Series([1, None, 2, 5]),
    "polars with dates": pl.DataFrame({"day": list(DATES.date), "y": [1, None, 2, 5]}),
    "arrow with dates": pa.table({"day": DATES, "y": [1, None, 2, 5]}),
    "xarray": xr.DataArray([1, np.nan, 2, 5], {"day": DATES}),
}
TABLES = {
    "pandas": X,
    "nullable": X.convert_dtypes(),
    "polars": pl.DataFrame(X.to_dict("list")),
    "arrow": pa.table(X),
    "xarray": xr.DataArray(X),
    "columns": X.to_dict("list"),
    "records": X.to_dict("records"),
    "rows": [row for _, row in X.iterrows()],
    "structured": X.to_records(index=False),
}


@pytest.mark.parametrize("y", WITH_MISSING_VALUE.values(), ids=WITH_MISSING_VALUE)
def test_every_missing_value_marker_becomes_nan(y):
    original_repr = repr(copy.deepcopy(y))
    assert_array_equal(arguments.parse_smooth_arguments(y).y, [1, np.nan, 2, 5])
    assert repr(y) == original_repr


def test_masks_are_preserved_in_a_list_of_rows():
    rows = [np.ma.array([1, 99], mask=[0, 1]), np.ma.array([3, 4])]
    fit = analytic.vector_mean(rows, noise_cov=1, prior_mean=0, prior_cov=np.inf)
    assert_allclose(fit.mean, [2, 4])


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_every_table_type_keeps_its_column_names_in_fit_and_prediction(table):
    fit = analytic.regression(table, Y, **SCALES)
    assert_allclose(fit.to_frame()["mean"][["dose", "age"]], RIDGE)
    swapped = analytic.regression(X[["age", "dose"]], Y, **SCALES)
    assert_allclose(swapped.predict(table).mean, X @ RIDGE)


def test_sparse_and_transposed_designs():
    assert_allclose(analytic.regression(sparse.csr_array(X), Y, **SCALES).mean, RIDGE)
    square, y = xr.DataArray(X.values[:2], dims=["case", "f"]), xr.DataArray(Y[:2], dims="case")
    assert_allclose(
        *(analytic.regression(design, y, **SCALES).mean for design in (square, square.T))
    )


@pytest.mark.parametrize(
    ("design", "y", "message"),
    [
        (X.assign(site=list("abab")), Y, "column 'site' of X holds text.*get_dummies"),
        (X.assign(age=["1", "2", "n/a", "4"]), Y, "column 'age' of X .*'n/a' at row 2"),
        (X.assign(age=[1, 2, "?", 4]), Y, r"column 'age' of X .* '\?' at row 2"),
        (X.assign(day=DATES), Y, "column 'day' of X holds Datetime"),
        (pl.DataFrame({"site": list("abab")}), Y, "column 'site' of X"),
        (X.mask(X == 0).set_axis(DATES), Y, "X is nan at row 2020-01-03, column 'age'"),
        (X.set_axis(["a", "a"], axis=1), Y, "X has several columns named 'a'"),
        (pl.DataFrame(X.to_dict("list")).lazy(), Y, "X is a lazy frame"),
        (X.to_xarray(), Y, "X is an xarray Dataset"),
        ({"a": [1, 2], "b": [1]}, Y, "X is not a table"),
        ([[1, 2], [1], [1], [1]], Y, "X has rows of unequal length"),
        (X[:3], Y, "X has 3 rows but y has 4"),
        (X[:0], [], "y is empty"),
        (X, pd.Series([]), "y is empty"),
        (X, None, "y is None"),
        (X, "data.csv", "y must hold real numbers, but has 'data.csv'"),
        (X, [1, 2, "3", 4], "'3' at row 2"),
        (X, [1, 2, 3, 4j], "4j at row 3"),
        (X, np.array([1, 2, 3, 4j]), "real numbers"),
        (X, DATES.to_numpy("M8[ns]"), "real numbers"),
        (X, [1, 2, 3, 10**400], "at row 3"),
        (X, [1, 2, np.inf, 4], "y is inf at row 2"),
    ],
)
def test_non_numeric_entry_is_reported_with_its_location(design, y, message):
    with pytest.raises(ValueError, match=message):
        analytic.regression(design, y, **SCALES)


CALLS = {
    "discrete": {"y": [0, 1], "prior": [0.5, 0.5], "likelihood": [[0.2, 0.8], [0.6, 0.4]]},
    "conditional": {"y": [1, np.nan], "mean": [1, 2], "cov": [[2, 1], [1, 2]]},
    "linear_system": {"A": X, "y": Y, "prior_mean": [1, 2], "prior_cov": [1, 2], "noise_cov": Y},
    "scalar_mean": {"y": Y, "noise_sd": Y, "prior_mean": 1, "prior_sd": 1},
    "vector_mean": {"y": X, "noise_cov": np.eye(2), "prior_mean": [1, 2], "prior_cov": [1, 2]},
    "interpolate": {"y": [1, np.nan, 2, 5], "precision": 1},
    "smooth": {"y": [1, np.nan, 2, 5], "noise_sd": [1, np.nan, 0, 2], "precision": 1},
    "regression": {"X": X, "y": Y, "noise_sd": Y, "prior_sd": [1, 2]},
    "gp": {"x": [3, 1, 2, 1], "y": Y, "noise_sd": Y},
}


@pytest.mark.parametrize("model_name", CALLS)
def test_a_fit_neither_modifies_nor_aliases_its_inputs(model_name):
    inputs = {name: np.array(value, dtype=float) for name, value in CALLS[model_name].items()}
    options = {"kernel": kernels.Matern32(1, 1)} if model_name == "gp" else {}
    fit, reference_fit = (
        getattr(analytic, model_name)(**values, **options)
        for values in (inputs, copy.deepcopy(inputs))
    )
    for name, value in inputs.items():
        assert_array_equal(value, CALLS[model_name][name])
        value[...] = 7
    assert_array_equal([fit.mean, fit.sd], [reference_fit.mean, reference_fit.sd])
    assert fit.to_datatree(2, rng=0).equals(reference_fit.to_datatree(2, rng=0))


LARGE_VECTOR, PRIOR = np.ones(100_000), {"prior_mean": 0, "prior_cov": 1, "noise_cov": 1}


@pytest.mark.parametrize(
    "call",
    [
        lambda: analytic.conditional(np.r_[np.nan, LARGE_VECTOR], mean=0, cov=1),
        lambda: analytic.linear_system(LARGE_VECTOR, [1], **PRIOR),
        lambda: analytic.vector_mean(LARGE_VECTOR, **PRIOR),
        lambda: analytic.smooth(LARGE_VECTOR, noise_sd=1, precision=1).cov,
        lambda: analytic.gp(
            LARGE_VECTOR.cumsum(), LARGE_VECTOR, kernel=kernels.RBF(1, 1), noise_sd=1
        ),
    ],
)
def test_exceeding_the_memory_limit_raises(call):
    with pytest.raises(ValueError, match=r"GiB; \w+"):
        call()
