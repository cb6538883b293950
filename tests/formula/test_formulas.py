"""Each spelling of a formula gives the result of its plainest equivalent, or names the error."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from formula_cases import assert_same, create_table, fit_given

from gausstwin import analytic, models

TABLE = create_table()
NEW = TABLE.iloc[[5, 2, 30]].assign(x=[0.5, 4, 12], t=[-2, 3, 17])


@pytest.mark.parametrize(
    ("formula", "plain"),
    [
        ("x + x + (1 + x | g)", "x + (x | g)"),
        ("(x - 1 | g)", "(0 + x | g)"),
        ("(x || g)", "(1 | g) + (0 + x | g)"),
        ("(1 | g/h)", "(1 | g) + (1 | g:h)"),
        ("(1 | g:h)", "(1 | I(g + h))"),
        ("(C(h) | C(g))", "(I(1.0 * (h == 'v')) | g)"),
        ("h - 1", "h"),
        ("h * x - h:x", "h + x"),
        ("0 + h + h:x", "h * x"),
        ("C(g, contr.sum)", "g"),
        ("C(g, Treatment('c'))", "g"),
        ("C(g, levels=[*'edcba'])", "g"),
        (". - h - a - t - w + (1 | g)", "x + z + (1 | g)"),
        ("offset(x) + offset(-z) + offset(2)", "offset(x - z + 2)"),
        ("poly(x, 2) + scale(z)", "x + I(x**2) + z"),
        ("center(x) + s(scale(z))", "x + s(z)"),
        ("s(x, by=None)", "s(x)"),
        ("np.log(x)", "log(x)"),
        ("pd.cut(x, [0, 5, 20])", "I(x > 5)"),
    ],
)
def test_equivalent_formulas_agree(formula, plain):
    actual, expected = fit_given(f"y ~ {formula}", TABLE), fit_given(f"y ~ {plain}", TABLE)
    assert_same(actual, expected)
    assert_same(actual.predict(NEW), expected.predict(NEW))


@pytest.mark.parametrize(
    "names",
    [
        ("my y", "x (cm/s)", "z's", "g|1", "h~2", "t.0"),
        ("yield", "lambda", "in", "class", "if", "for"),
        ("f", "s", "scale", "beta", "C", "point"),
        ("point", "y", "time", "chain", "feature", "rw"),
    ],
)
def test_column_names_change_nothing(names):
    template = (
        "I({y} + 0) ~ C({h}) + scale({z} * {z}) + s({x}, by={h}, k=4) + ({z} | {g}) + rw({t})"
    )
    mapping = dict(zip("yxzght", names, strict=True))
    formula = template.format_map({key: f"`{name}`" for key, name in mapping.items()})
    expected = fit_given(template.format_map({key: key for key in mapping}), TABLE, weights="w")
    table = TABLE.rename(columns=mapping | {"w": "n rows"})
    actual = fit_given(formula, table, weights="n rows")
    assert_same(actual.predict(NEW.rename(columns=mapping)), expected.predict(NEW))
    model = fit_given(formula, table, models.additive, weights="`n rows`")
    assert set(actual.terms) <= set(model.named_vars)


def test_the_callers_variables_are_copied_and_pickled():
    doses, knot_count, extra = {"u": 1.0, "v": 3.0}, 5, TABLE.z.to_numpy().copy()

    def square(x):
        return x**2

    formula = "y ~ h.map(doses) + square(t) + extra + s(x, k=knot_count, sd=1)"
    fit = analytic.additive(formula, TABLE, noise_sd=1)
    doses["u"], extra[:] = 9.0, knot_count
    assert_same(pickle.loads(pickle.dumps(fit)).predict(TABLE.assign(extra=TABLE.z)), fit)
    with pytest.raises(ValueError, match="'extra', which is no column of new"):
        fit.predict(TABLE)


def test_a_misaligned_series_is_refused():
    with pytest.raises(ValueError, match="Series 'other', whose index"):
        fit_given("y ~ I(x * other)", TABLE, variables={"other": TABLE.z[::-1]})


@pytest.mark.parametrize(
    "term",
    [
        "I(x - x.mean())",
        "s(x / x.max())",
        "offset(np.cumsum(z))",
        "pd.qcut(x, 3)",
        "(1 | I(x > np.median(x)))",
        "np.minimum(x, x.quantile(0.9))",
        "I(frame.x)",
    ],
)
def test_an_expression_that_pools_rows_is_not_recomputed_on_new_rows(term):
    fit = fit_given(f"y ~ {term}", TABLE, variables={"frame": TABLE})
    with pytest.raises(ValueError, match="depends on other rows"):
        fit.predict(TABLE[::-1])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ xx", "did you mean 'x'"),
        ("y ~ np.log(xx)", "'xx', which is no column"),
        ("y ~ spline(x)", "'spline' is not defined"),
        ("y ~ s(x, knots=4)", "keywords of s are"),
        ("y ~ s(x, z)", "only gp takes several"),
        ("y ~ s(x, by='g')", "without quotes"),
        ("y ~ s(g)", "g is 'a' at row 0"),
        ("y ~ icar(a)", "graph"),
        ("y ~ s(x):z", "only fixed effects have interactions"),
        ("y ~ x + x**2", "write I(x**2)"),
        ("y ~ x^2", "write I(x**2)"),
        ("y - z ~ x", "- in its response"),
        ("y ~ x - offset(z)", "offset(-x)"),
        ("y ~ x - z", "removes z, which is not among its terms"),
        ("y ~ . - zz", "removes zz"),
        ("y ~ x - (1 | g)", "not added"),
        ("y ~ (1 | g) + (1 | g)", "two variables named '1|g'"),
        ("y ~ x | g", "in parentheses"),
        ("y ~ x + I(2 * x)", "I(2 * x) is a linear combination of x"),
        ("y ~ x + s(x)", "unpenalised line in s(x)"),
        ("y ~ np.log(z)", "np.log(z) is missing at row"),
        ("g ~ x", "g"),
        *[
            (text, "formula")
            for text in (
                *("", "y", "~ x", "y ~ 0", "y ~ x ~ z", "y ~ (x", "y ~ x z", "y ~ `x"),
                *("y ~ (1 | )", "y ~ ( | g)", "y ~ (1 | g | h)", "y ~ ((1 | g) | h)", "y ~ s()"),
                *("y ~ C()", "y ~ (1 | C())", "y ~ 'x'", "y ~ (1 | 'g')", "y ~ x + 2", "y ~ $"),
                *("y ~ s(x,, k=3)", "y ~ (s(x) | g)", "y ~ (. | g)", "y ~ (1 | 1)"),
            )
        ],
    ],
)
def test_an_invalid_formula_is_named(formula, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        fit_given(formula, TABLE)


@pytest.mark.parametrize("noise_sd", [None, "sd"])
def test_hyperparameters_round_trip(noise_sd):
    formula, table = "y ~ (z | g) + s(x, k=5)", TABLE.assign(sd=TABLE.w / 4)
    table.loc[3, ["y", "sd"]] = np.nan
    fit = analytic.additive(formula, table, noise_sd=noise_sd).plug_in
    options = {"hyperparameters": fit.hyperparameters, "noise_sd": noise_sd}
    assert_same(analytic.additive(formula, table, **options), fit)
    assert len(models.additive(formula, table, **options).free_RVs) == 3
    edited = fit.hyperparameters | {"z|g_cov": np.eye(2)}
    with pytest.raises(ValueError, match=r"omit z\|g_cov"):
        analytic.additive(formula, table, hyperparameters=edited)


@pytest.mark.parametrize(
    "terms",
    ["scale(x) + poly(z, 2) + (center(x) | g)", "s(scale(x)) + rw(t)", "seasonal(t, period=3)"],
)
def test_rows_without_a_response_change_no_fit(terms):
    padded = pd.concat([TABLE, NEW.assign(y=np.nan, g="new")])
    expected, actual = (fit_given(f"scale(y) ~ {terms}", table) for table in (TABLE, padded))
    assert_same(actual["beta"], expected["beta"])
    assert_same(actual.predict(padded), actual)
    assert_same(expected.predict(padded), actual)
    priors = [
        [term.choose_priors(1.0) for term in fit.data.terms.values()] for fit in (actual, expected)
    ]
    assert priors[0] == priors[1]


@pytest.mark.parametrize("terms", ["x + (1 | g)", "s(x, k=6)", "z + rw(t)"])
def test_units_and_origins_change_nothing(terms):
    changed = TABLE.assign(y=1e9 + 1e5 * TABLE.y, x=1.7e9 + 1e3 * TABLE.x, t=60 * TABLE.t + 1e9)
    expected, actual = (analytic.additive(f"y ~ {terms}", table) for table in (TABLE, changed))
    np.testing.assert_allclose((actual.mean - 1e9) / 1e5, expected.mean, atol=1e-4)
    np.testing.assert_allclose(actual.sd / 1e5, expected.sd, rtol=1e-4)
