"""Tables, times and graphs as users hold them give the result of their plainest form."""

import io
import json
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from formula_cases import EDGES, assert_same, create_table, fit_given

TABLE = create_table().assign(flag=lambda table: table.z > 0)
TABLE.loc[4, "y"] = np.nan
FORMULA = "y ~ h + flag + I(t * t) + (1 | g) + s(x, by=flag, k=4) + ar1(t) + icar(a, graph=EDGES)"
ORDERED = pd.CategoricalDtype(["unused", "v", "u"], ordered=True)
CONTAINERS = {
    "nullable": lambda table: table.convert_dtypes(),
    "arrow": lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
    "object": lambda table: table.astype(object),
    "narrow": lambda table: table.astype({"t": "int8", "a": "uint8"}),
    "categorical": lambda table: table.astype({"h": ORDERED, "g": "category", "a": "category"}),
    "duplicate index": lambda table: table.set_axis(["row"] * len(table)),
    "columns in the index": lambda table: table.set_index(["g", "t"]),
    "dict": lambda table: table.to_dict("list"),
    "records": lambda table: table.to_dict("records"),
    "polars": lambda table: pl.from_pandas(table).cast(
        {"h": pl.Enum(ORDERED.categories.tolist()), "g": pl.Categorical, "t": pl.Int8}
    ),
}


@pytest.mark.parametrize("convert", CONTAINERS.values(), ids=CONTAINERS)
def test_containers_agree(convert):
    expected, actual = fit_given(FORMULA, TABLE), fit_given(FORMULA, convert(TABLE))
    assert_same(actual, expected)
    assert_same(actual.predict(TABLE[::-5]), expected.predict(TABLE[::-5]))
    assert_same(expected.predict(convert(TABLE[::-5])), expected.predict(TABLE[::-5]))


def test_row_order_and_later_changes_do_not_matter():
    expected, table = fit_given(FORMULA, TABLE), TABLE.sample(frac=1, random_state=0)
    actual = fit_given(FORMULA, table)
    table.loc[:, ["x", "y", "t"]] = 0
    assert_same(actual.predict(TABLE), expected)


def test_integer_powers_do_not_overflow():
    table = TABLE.assign(t=10**7 * TABLE.t)
    assert_same(fit_given("y ~ I(t**3)", table), fit_given("y ~ I(t**3)", TABLE))


@pytest.mark.parametrize("term", ["(1 | a)", "C(a)", "icar(a, graph=EDGES)", "s(x, by=C(a), k=3)"])
@pytest.mark.parametrize("convert", [float, str, "{:02d}".format])
def test_labels_match_across_types(term, convert):
    other, formula = TABLE.assign(a=TABLE.a.map(convert)), f"y ~ {term}"
    assert_same(fit_given(formula, TABLE).predict(other), fit_given(formula, TABLE))
    assert_same(fit_given(formula, other).predict(TABLE), fit_given(formula, TABLE))


def test_naive_and_aware_dates_are_not_different_groups():
    table = TABLE.assign(day=pd.to_datetime(TABLE.a, unit="D"))
    with pytest.raises(ValueError, match="time zone"):
        fit_given("y ~ (1 | day)", table).predict({"day": table.day.dt.tz_localize("UTC")})


def create_range(frequency, start="2021-01-01", **options):
    return pd.Series(pd.date_range(start, periods=60, freq=frequency, **options))


TIMES = {
    **{key: create_range(key) for key in ("MS", "ME", "BME", "QE", "YS", "W", "B", "D", "15min")},
    **{
        f"{key} across daylight saving": create_range(key, start, tz="Europe/Berlin")
        for key, start in [("h", "2021-10-30"), ("h", "2021-03-27"), ("D", "2021-03-10")]
    },
    "by the clock": create_range("6h", "2021-03-25").dt.tz_localize("Europe/Berlin"),
    "periods": create_range("MS").dt.to_period("M"),
    "dates": create_range("W").dt.date,
    "durations": pd.Series(pd.to_timedelta(np.arange(60), "h")),
    **{
        f"years from month {k}": pd.Series(1959 + np.arange(k, k + 60) / 12).round(2)
        for k in (0, 1, 2)
    },
}


@pytest.mark.parametrize("name", TIMES)
def test_times_with_gaps_are_counted_in_steps(name):
    steps, new = np.delete(np.arange(3, 48), [9, 10, 16]), np.array([0, 12, 48, 59])
    formula, times = "y ~ rw(t) + seasonal(t, period=4)", TIMES[name]
    expected = fit_given(formula, TABLE.assign(t=steps)).predict({"t": new})
    table = TABLE.assign(t=times[steps].array)
    fit = fit_given(formula, table)
    assert_same(fit.predict({"t": times[new]}), expected)
    if times.dtype.kind in "mM" and name != "BME":
        assert fit["rw(t)"].coords["t"].tolist() == times[3:48].tolist()
    if name != "periods":
        fit = fit_given(formula, pl.from_pandas(table))
        assert_same(fit.predict(pl.from_pandas(times[new].to_frame("t"))), expected)


@pytest.mark.parametrize(
    ("terms", "changes", "message"),
    [
        ("x", {"x": TABLE.x.mask(TABLE.index == 7)}, "column 'x' is missing at row 7"),
        ("(1 | g)", {"g": TABLE.g.mask(TABLE.index == 7)}, "column 'g' is missing at row 7"),
        ("x", {"x": TABLE.x.replace(TABLE.x[7], np.inf)}, "x is inf at row 7"),
        ("x", {"x": TABLE.x.astype(str)}, "numbers as text"),
        ("x", {"x": TABLE.x.astype(str).str.replace(".", ",")}, "numbers as text"),
        ("w", {"w": TABLE.w.astype(str).mask(TABLE.index == 7, "?")}, "w is '?' at row 7"),
        ("s(my.x)", {"my.x": TABLE.x}, "did you mean '`my.x`'"),
        ("h", {"h": TABLE.h.mask(TABLE.y.isna(), "new")}, "h is 'new' at row 4"),
        ("icar(a, graph=EDGES)", {"a": TABLE.a + 1}, "a is 7 at row 6"),
        ("rw(t)", {"t": create_range("D").astype(str)}, "pandas.to_datetime"),
        ("rw(t)", {"t": create_range("MS").dt.strftime("%Y%m").astype(int)}, "format='%Y%m'"),
        ("rw(t)", {"t": create_range("D").dt.strftime("%Y%m%d").astype(int)}, "format='%Y%m%d'"),
        ("t", {"t": create_range("D")}, "holds times"),
        ("rw(x)", {}, "gp(x)"),
    ],
)
def test_an_invalid_table_is_named(terms, changes, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        fit_given(f"y ~ {terms}", TABLE.assign(**changes))


@pytest.mark.parametrize(
    ("terms", "new", "message"),
    [
        ("h", {"h": ["w"]}, "h is 'w' at row 0 of new"),
        ("C(a)", {"a": [9]}, "is 9 at row 0 of new"),
        ("x", {"x": ["high"]}, "x in new"),
        ("x + z", {"x": [1]}, "'z', which is no column of new"),
        ("rw(t)", {"t": [2.5]}, "between the steps"),
        ("s(t)", {"t": [pd.Timestamp("2020")]}, "must be a number"),
    ],
)
def test_invalid_new_rows_are_named(terms, new, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        fit_given(f"y ~ {terms}", TABLE).predict(new)


NEIGHBOURS = {0: [1, 2], 1: [0, 2], 2: [0, 1, 3], 3: [2], 4: [5], 5: [4], 6: []}
MATRIX = pd.DataFrame([[int(j in others) for j in range(7)] for others in NEIGHBOURS.values()])
EDGE_TABLE = pd.DataFrame(EDGES, columns=["from", "to"])
SHUFFLED = MATRIX.iloc[::-1, [3, 0, 6, 1, 5, 2, 4]]
GRAPHS = {
    "edge table": EDGE_TABLE,
    "both directions": EDGES + [edge[::-1] for edge in EDGES],
    "set": set(EDGES),
    "array": np.array(EDGES),
    "island beside nothing": EDGE_TABLE.assign(to=[1, 2, 0, 3, 5, None]),
    "polars edges": pl.from_pandas(EDGE_TABLE),
    "dict of columns": EDGE_TABLE.to_dict("list"),
    "neighbours": NEIGHBOURS,
    "series": pd.Series(NEIGHBOURS),
    "json": json.loads(json.dumps(NEIGHBOURS)),
    "matrix": SHUFFLED,
    "boolean matrix": MATRIX > 0,
    "matrix as dicts": MATRIX.to_dict(),
    "matrix as lists": MATRIX.to_dict("list"),
    "csv with an index": pd.read_csv(io.StringIO(SHUFFLED.to_csv()), index_col=0),
    "csv": pd.read_csv(io.StringIO(SHUFFLED.to_csv())),
    "polars csv": pl.read_csv(io.StringIO(SHUFFLED.to_csv())),
    "polars matrix": pl.from_pandas(MATRIX.rename(columns=str)),
}


def fit_map(graph, table=TABLE):
    return fit_given("y ~ bym2(a, graph=graph)", table, variables={"graph": graph})


@pytest.mark.parametrize("name", GRAPHS)
def test_graphs_agree(name):
    assert_same(fit_map(GRAPHS[name]), fit_map(EDGES))


@pytest.mark.parametrize(
    "graph", [{0: [1], 1: [2]}, {0: [1], 1: [0, 2]}, {1: [0, 2]}, EDGE_TABLE[:2].set_axis([7, 9])]
)
def test_graphs_with_two_keys_or_rows_agree(graph):
    table = TABLE.assign(a=TABLE.a % 3)
    assert_same(fit_map(graph, table), fit_map(EDGES[:2], table))


@pytest.mark.parametrize(
    "graph",
    [
        EDGE_TABLE.assign(weight=0.5).to_dict("list"),
        MATRIX / 2,
        (MATRIX / 2).to_dict(),
        MATRIX.where(np.tri(7, dtype=bool), 0),
        MATRIX.to_numpy(),
        "edges.csv",
        None,
        [],
    ],
)
def test_an_ambiguous_graph_is_refused(graph):
    with pytest.raises(ValueError, match=r"^graph "):
        fit_map(graph)
