"""The discrete twin and the rules on tables, against exact fractions."""

import pickle
from fractions import Fraction
from math import log, prod

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from gausstwin.analytic import discrete, tables

COIN = {"prior": [0.5, 0.5], "likelihood": [[0.5, 0.5], [0.1, 0.9]]}
TEST = pd.DataFrame([[0.95, 0.05], [0.1, 0.9]], ["well", "ill"], ["neg", "pos"])


def joint_by_fractions(y, prior, likelihood):
    return [
        Fraction(int(p), int(prior.sum())) * prod(Fraction(int(row[j]), int(row.sum())) for j in y)
        for p, row in zip(prior, likelihood, strict=True)
    ]


@given(
    arrays(int, 3, elements=st.integers(0, 4)),
    arrays(int, (3, 4), elements=st.integers(0, 4), fill=st.nothing()),
    st.lists(st.integers(0, 3), min_size=1, max_size=6),
)
def test_posterior_evidence_and_loo_equal_exact_arithmetic(prior, likelihood, y):
    assume(prior.any() and likelihood.any(axis=1).all())
    model = {"prior": prior / prior.sum(), "likelihood": likelihood / likelihood.sum(1)[:, None]}
    joint = joint_by_fractions(y, prior, likelihood)
    if not sum(joint):
        with pytest.raises(ValueError, match="probability 0"):
            discrete(y, **model)
        return
    fit = discrete(y, **model)
    assert fit.probabilities == pytest.approx([float(p / sum(joint)) for p in joint])
    assert fit.log_evidence == pytest.approx(log(sum(joint)))
    others = [joint_by_fractions(y[:i] + y[i + 1 :], prior, likelihood) for i in range(len(y))]
    assert fit.loo().elpd_i.values == pytest.approx([log(sum(joint) / sum(p)) for p in others])


def test_a_long_series_does_not_underflow():
    fit = discrete(np.arange(200_001) % 2, prior=[0.5, 0.5], likelihood=[[0.6, 0.4], [0.4, 0.6]])
    assert fit.probabilities == pytest.approx([0.6, 0.4], rel=1e-9)


def test_missing_observations_leave_the_prior():
    fit = discrete([np.nan], prior=[0.2, 0.8], likelihood=COIN["likelihood"])
    assert [*fit.probabilities, fit.log_evidence] == pytest.approx([0.2, 0.8, 0])


@pytest.mark.parametrize(
    "y",
    [
        ["pos", None, "neg"],
        pd.Series(["pos", None, "neg"], dtype="category"),
        pd.Series(["pos", pd.NA, "neg"], dtype="string"),
        pl.Series(["pos", None, "neg"]),
        xr.DataArray(["pos", "neg"]),
        pd.Series([1, pd.NA, 0], dtype="Int64"),
        np.ma.array([1, 7, 0], mask=[0, 1, 0]),
    ],
)
def test_observations_and_priors_are_matched_by_label(y):
    fit = discrete(y, prior=pd.Series({"ill": 0.01, "well": 0.99}), likelihood=TEST)
    odds = 0.01 * 0.9 * 0.1 / (0.99 * 0.05 * 0.95)
    assert fit.to_frame().posterior["ill"] == pytest.approx(odds / (1 + odds))


def test_numeric_labels_are_labels_and_not_indices():
    dice = pd.DataFrame([[0.5, 0.5, 0], [1 / 3] * 3], columns=[1, 2, 3])
    assert discrete(2, prior=[0.5, 0.5], likelihood=dice).probabilities == pytest.approx([0.6, 0.4])


def test_draws_moments_and_density_agree():
    fit = pickle.loads(pickle.dumps(discrete([1, 1, 0], **COIN)))
    tree = fit.to_datatree(rng=0)
    assert tree.posterior.x.mean() == pytest.approx(fit.mean, abs=4 * fit.sd / np.sqrt(4000))
    assert tree.observed_data.y.values.tolist() == [1, 1, 0]
    assert np.exp(fit.logpdf([0, 1, 2, -1, 0.5])) == pytest.approx([*fit.probabilities, 0, 0, 0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": 2}, "y is 2.*0 to 1"),
        ({"y": [0.5]}, "y is 0.5"),
        ({"y": -1}, "y is -1"),
        ({"y": []}, "y is empty"),
        ({"y": ["maybe"], "likelihood": TEST}, "y is 'maybe' at row 0"),
        ({"prior": [1, 1]}, "prior sums to 2"),
        ({"prior": [1.5, -0.5]}, "prior is -0.5"),
        ({"prior": [1.0]}, "prior has shape"),
        ({"prior": [0.5, np.nan]}, "prior is nan"),
        ({"prior": {"well": 0.5, "sick": 0.5}, "likelihood": TEST}, "nothing labelled 'ill'"),
        ({"likelihood": TEST.T}, "row 'neg' of likelihood sums to 1.05.*transpose"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        discrete(**{"y": 1} | COIN | change)


@given(arrays(int, (2, 3, 4), elements=st.integers(1, 9)))
def test_the_three_rules_under_a_further_condition(counts):
    for z in range(4):
        within = counts[:, :, z] / counts[:, :, z].sum()
        assert tables.marginalise(counts, 1, given=2)[:, z] == pytest.approx(within.sum(1))
        assert tables.condition(counts, [0, 2], [1, z]) == pytest.approx(
            within[1] / within[1].sum()
        )
        assert np.multiply(*tables.factorise(counts, 0, given=-1))[..., z] == pytest.approx(within)
    assert tables.marginalise(counts, (0, 2)) == pytest.approx(counts.sum((0, 2)) / counts.sum())


def test_labelled_tables_stay_labelled():
    people = pd.DataFrame({"eyes": list("bbbgg"), "hair": list("ddlll")})
    counts = pd.crosstab(people.eyes, people.hair)
    assert tables.marginalise(counts, "hair").to_dict() == {"b": 0.6, "g": 0.4}
    assert tables.condition(counts, "hair", "d").to_dict() == {"b": 1, "g": 0}
    first, second = tables.factorise(xr.DataArray(counts), "hair")
    assert (first * second).sel(eyes="g", hair="l") == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tables.condition([[1, 2], [0, 0]], 0, 1), "probability 0"),
        (lambda: tables.condition([[1, 2], [3, 4]], 0, 5), "value is 5"),
        (lambda: tables.marginalise([[1, 2]], 2), "over is 2"),
        (lambda: tables.marginalise([[1, 2]], 0, given=0), "given is 0"),
        (lambda: tables.marginalise([[1, -2]], 0), "negative"),
        (lambda: tables.factorise([[0, 0]], 0), "no positive entry"),
    ],
)
def test_bad_tables_are_rejected(call, message):
    with pytest.raises(ValueError, match=message):
        call()
