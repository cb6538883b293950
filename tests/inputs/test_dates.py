"""Calendar steps are even, shuffled or dropped rows are not, and dates serve as inputs."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from gausstwin import analytic
from gausstwin.analytic import kernels

pytestmark = pytest.mark.filterwarnings("error")

Y = np.sin(np.arange(20))
STEPS = ["h", "D", "B", "W", "MS", "ME", "BME", "2MS", "QE", "YE", "WOM-3FRI"]
MONTHS = pd.date_range("2020", periods=20, freq="MS")
EVEN_INDEXES = {step: pd.date_range("2020", periods=20, freq=step) for step in STEPS} | {
    "days across summer time": pd.date_range("2020-03-20", periods=20, tz="Europe/Paris"),
    "hours across it": pd.date_range("2020-10-24 20:00", periods=20, freq="h", tz="Europe/Paris"),
    "periods": MONTHS.to_period("M"),
    "durations": pd.timedelta_range(0, periods=20, freq="min"),
    "date objects": pd.Index(MONTHS.date),
    "ISO text": MONTHS.strftime("%Y-%m"),
    "quarters as text": pd.period_range("2020", periods=20, freq="Q").astype(str),
    "numbered names": pd.Index([f"t{i}" for i in range(20)]),
    "years": pd.Index(range(1990, 2010), dtype="Int64"),
    "tenths": pd.Index(np.arange(20) * 0.1 - 1),
    "bins": pd.interval_range(0, 20),
    "default": pd.RangeIndex(20),
}


def fit_smooth(y):
    return analytic.smooth(y, noise_sd=1, precision=1)


@pytest.mark.parametrize("index", EVEN_INDEXES.values(), ids=EVEN_INDEXES)
def test_an_even_index_is_accepted_and_any_perturbation_is_rejected(index):
    y = pd.Series(Y, pd.Index(list(index)))  # as read from a file, with no declared frequency
    assert_allclose(fit_smooth(y).mean, fit_smooth(Y).mean)
    assert_allclose(fit_smooth(y[::-1]).to_frame()["mean"].loc[y.index], fit_smooth(Y).mean)
    for row in range(1, 19):
        with pytest.raises(ValueError, match=r"not evenly spaced.*asfreq"):
            fit_smooth(y.drop(y.index[row]))
    with pytest.raises(ValueError, match="sort_index"):
        fit_smooth(y.sample(frac=1, random_state=0))
    with pytest.raises(ValueError, match="repeated"):
        fit_smooth(y.iloc[[0, 1, 1, 2]])


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(2000 + np.arange(20) / 10, dtype="float32"),
        pd.Index(2000 + np.arange(20) / 12, dtype="Float32"),
        pd.Index(2047 + np.arange(20) / 10, dtype="float32[pyarrow]"),
        pd.Index(2000 + np.arange(20) / 10, dtype="float32").astype(float),
        pd.Index(1.7e9 + 3600 * np.arange(20), dtype="float32"),
        pd.Index(1.7e9 + np.arange(20) / 1e4),
        EVEN_INDEXES["days across summer time"].astype("timestamp[us, tz=Europe/Paris][pyarrow]"),
        pd.Index(MONTHS.date, dtype="date32[pyarrow]"),
        EVEN_INDEXES["durations"].astype("duration[s][pyarrow]"),
        EVEN_INDEXES["days across summer time"].astype("category"),
    ],
    ids=lambda index: str(index.dtype),
)
def test_storage_type_does_not_affect_whether_an_index_is_even(index):
    y = pd.Series(Y, index)
    assert_allclose(fit_smooth(y).mean, fit_smooth(Y).mean)
    for row in (1, 9, 18):
        with pytest.raises(ValueError, match="not evenly spaced"):
            fit_smooth(y[np.arange(20) != row])


def test_rounding_allowance_does_not_conceal_a_dropped_row():
    index = pd.Index(2**23 + np.array([0, 1, 2, 4]), dtype="float32")  # a step is one ulp
    with pytest.raises(ValueError, match="not evenly spaced"):
        fit_smooth(pd.Series(Y[:4], index))


@pytest.mark.parametrize("index", [EVEN_INDEXES["ISO text"], range(20), MONTHS.strftime("%B")[:12]])
def test_a_row_of_totals_is_not_taken_for_a_node(index):
    with pytest.raises(ValueError, match="the label 'Total' among dates or numbers"):
        fit_smooth(pd.Series(1.0, [*index, "Total"]))


def test_names_are_taken_in_the_order_given():
    y = pd.Series(Y[:4], ["spring", "inlet 2", "weir", "marsh"])
    assert_allclose(fit_smooth(y).mean, fit_smooth(Y[:4]).mean)


@pytest.mark.parametrize("step", ["SME", "bh", pd.offsets.CDay(holidays=["2020-01-06"])])
def test_a_declared_frequency_is_even(step):
    y = pd.Series(Y, pd.date_range("2020", periods=20, freq=step))
    assert_allclose(fit_smooth(y).mean, fit_smooth(Y).mean)


@pytest.mark.parametrize("date_format", ["%d/%m/%Y", "%b-%y", "%B", "%G-W%V"])
def test_ambiguous_date_strings_are_rejected(date_format):
    with pytest.raises(ValueError, match="to_datetime"):
        fit_smooth(pd.Series(Y[:4], MONTHS[[0, 1, 3, 4]].strftime(date_format)))


@pytest.mark.parametrize(
    "y",
    [
        pl.DataFrame({"month": list(MONTHS.date), "y": Y}),
        xr.DataArray(Y, {"month": MONTHS}),
        xr.DataArray(Y, {"month": ("row", MONTHS)}, ["row"]),
    ],
)
def test_other_libraries_dates_are_kept_and_checked(y):
    assert list(fit_smooth(y).to_frame().index) == list(MONTHS)
    with pytest.raises(ValueError, match="from 2020-02-01 to 2020-04-01"):
        fit_smooth(y[[0, 1, 3, 4]])


DAYS = np.array([5, 0, 40, 11, 11, 2])
DATES = pd.Timestamp("2020-01-01") + pd.to_timedelta(DAYS, "D")
TOKYO = DATES.tz_localize("Asia/Tokyo")
INPUTS = {
    "index": DATES,
    "zoned": pd.Series(TOKYO),
    "frame": pd.DataFrame({"day": DATES}),
    "numpy": DATES.to_numpy("M8[D]"),
    "nanoseconds": DATES.to_numpy("M8[ns]")[:, None],
    "dates": list(DATES.date),
    "periods": DATES.to_period("D"),
    "durations": DATES - DATES[0],
    "polars": pl.Series(list(DATES.date)),
    "zoned polars": pl.DataFrame({"day": list(TOKYO.to_pydatetime())}),
    "xarray": xr.DataArray(DATES.to_numpy()),
    "zoned pyarrow dtype": pd.Series(TOKYO, dtype="timestamp[s, tz=Asia/Tokyo][pyarrow]"),
    "date pyarrow dtype": pd.Index(DATES.date, dtype="date32[pyarrow]"),
    "arrow array": pa.array(TOKYO),
    "arrow table": pa.table({"day": TOKYO}),
}


def fit_gp(x, y=Y[:6], length_scale=datetime.timedelta(hours=84)):
    return analytic.gp(x, y, kernel=kernels.Matern32(1, length_scale), noise_sd=0.5)


@pytest.mark.parametrize("x", INPUTS.values(), ids=INPUTS)
def test_dates_with_a_duration_equal_days_with_a_number(x):
    expected = fit_gp(DAYS, length_scale=3.5).mean
    assert_allclose(fit_gp(x).mean, expected)
    assert_allclose(fit_gp(x).predict(x[1:3]).mean, expected[1:3])


def test_new_dates_may_be_in_another_zone_or_beside_other_columns():
    fit = fit_gp(pd.DataFrame({"day": TOKYO}))
    new = pd.DataFrame({"note": "text", "day": TOKYO.tz_convert("UTC")})
    assert_allclose(fit.predict(new).mean, fit.mean)
    assert_allclose(fit.predict(TOKYO[2]).mean, fit.mean[2:3])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit_gp(DATES, length_scale=3.0), "no unit"),
        (lambda: fit_gp(DAYS), "x holds no dates"),
        (lambda: fit_gp(list(DATES.astype(str))), "to_datetime"),
        (lambda: fit_gp([None, *DATES[1:]]), "x is nan at row 0"),
        (lambda: fit_gp([TOKYO[0], *DATES[1:]]), "time zones"),
        (lambda: fit_gp(np.column_stack([DATES, DATES])[:3]), "real numbers"),
        (lambda: fit_gp(DAYS + 1_700_000_000_000_000_000, length_scale=3.0), "subtract an origin"),
        (lambda: fit_gp(DATES, pd.Series(Y[:6], DATES).sort_index()), "different labels"),
        (lambda: fit_gp(DATES).predict([1.0]), "new must hold dates"),
        (lambda: fit_gp(DATES).predict(DATES - DATES[0]), "new must hold dates"),
        (lambda: fit_gp(DATES).predict(TOKYO), "time zone"),
    ],
)
def test_ambiguous_times_are_rejected(call, message):
    with pytest.raises(ValueError, match=message):
        call()
