"""Labelled arguments are matched by label, or rejected with an error."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from gausstwin import analytic
from gausstwin.analytic import Gaussian

NAMES = ["a", "b", "c"]
X = pd.DataFrame(np.random.default_rng(0).normal(size=(4, 3)), columns=NAMES)
Y, MEAN = pd.Series([1.0, 3, 2, 5]), pd.Series([1.0, 2, 4], NAMES)
COV = pd.DataFrame([[2, 1, 0], [1, 3, 1], [0, 1, 5.0]], NAMES, NAMES)
ORDERS = st.permutations(NAMES)


def get_sorted_means(fit):
    return fit.to_frame()["mean"].sort_index()


@given(ORDERS, ORDERS, ORDERS, ORDERS, st.booleans())
def test_the_order_of_named_arguments_does_not_matter(
    x_order, mean_order, row_order, column_order, named
):
    rows = (
        X[x_order] if named else X[mean_order].to_numpy()
    )  # then prior_mean is the first to name the variables
    prior = {"prior_mean": MEAN[mean_order], "prior_cov": COV.loc[row_order, column_order]}
    unlabelled = {"prior_mean": MEAN.values, "prior_cov": COV.values}
    assert_allclose(
        get_sorted_means(
            analytic.vector_mean(rows, noise_cov=COV.loc[column_order, row_order], **prior)
        ),
        analytic.vector_mean(X.values, noise_cov=COV.values, **unlabelled).mean,
    )
    assert_allclose(
        get_sorted_means(analytic.linear_system(rows, Y, noise_cov=1, **prior)),
        analytic.linear_system(X.values, Y, noise_cov=1, **unlabelled).mean,
    )


def test_two_named_covariances_agree_although_y_has_no_labels():
    def fit(prior_cov):
        return analytic.vector_mean(X.values, noise_cov=COV, prior_mean=0, prior_cov=prior_cov)

    assert_allclose(fit(COV.iloc[::-1, ::-1]).sd, fit(COV.values).sd[::-1])


def test_each_sensors_covariance_is_matched_by_label():
    def fit(noise_cov):
        return analytic.vector_mean(X[:2], noise_cov=noise_cov, prior_mean=0, prior_cov=1)

    unlabelled = np.array([COV, np.eye(3)])
    labelled = xr.DataArray(unlabelled, {"sensor": [0, 1], "row": NAMES, "column": NAMES})
    for equivalent in (labelled[:, ::-1], [COV[::-1], np.eye(3)]):
        assert_allclose(fit(equivalent).mean, fit(unlabelled).mean)
    with pytest.raises(ValueError, match="y and noise_cov have different labels"):
        fit(labelled[::-1])


def test_a_covariance_may_name_only_its_columns():
    assert_allclose(Gaussian(MEAN[::-1], pl.DataFrame(COV.to_dict("list"))).sd ** 2, [5, 3, 2])


@pytest.mark.parametrize("rows", [[0, 1, 2, 3], [3, 1, 0, 2]])
@pytest.mark.parametrize("index", [range(4), list("wxyz")])
def test_noise_variances_follow_their_rows(rows, index):
    A, y, prior = X.set_axis(index), Y.set_axis(index), {"prior_mean": 0, "prior_cov": 1}
    permuted = analytic.linear_system(A.iloc[rows], y.iloc[rows], noise_cov=y, **prior)
    assert_allclose(
        permuted.mean, analytic.linear_system(X.values, Y, noise_cov=Y.values, **prior).mean
    )


def test_repeated_row_labels_are_accepted_if_all_arguments_share_them():
    A, y, prior = (
        X.set_axis(list("wwxx")),
        Y.set_axis(list("wwxx")),
        {"prior_mean": 0, "prior_cov": 1},
    )
    expected = analytic.linear_system(X, Y, noise_cov=Y.values, **prior).mean
    assert_allclose(analytic.linear_system(A, y, noise_cov=y, **prior).mean, expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": Y[::-1]}, "position 0, X has 0 and y has 3"),
        ({"noise_sd": Y.set_axis([0, 1, 2, 4])}, "position 3, y has 3 and noise_sd has 4"),
        ({"y": Y.set_axis(pd.Index([0, None, 2, 3], dtype="Int64"))}, "position 1"),
        ({"prior_sd": MEAN[:2]}, "prior_sd has nothing labelled 'c'"),
        ({"prior_sd": {"intercept": 1, **MEAN}}, "'intercept', which matches nothing"),
        ({"prior_sd": pd.concat([MEAN, MEAN[:1]])}, "more than one entry labelled 'a'"),
    ],
)
def test_labels_that_do_not_match_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        analytic.regression(**{"X": X, "y": Y, "noise_sd": 1, "prior_sd": 1} | change)


@pytest.mark.parametrize("columns", [["b"], ["b", "a"], NAMES])
def test_predict_selects_its_columns_from_tables_and_from_single_rows(columns):
    fit = analytic.regression(X[columns], Y, noise_sd=1, prior_sd=1)
    new, expected = X.assign(note="text")[::-1], (X[columns] @ fit.mean).to_numpy()[::-1]
    for count in (1, 2, 3):
        for table in (new[:count], new[:count].to_dict("list"), new[:count].to_dict()):
            assert_allclose(fit.predict(table).mean, expected[:count])
    for row in (new.iloc[0], new.iloc[0].to_dict()):
        assert_allclose(fit.predict(row).mean, expected[:1])
    with pytest.raises(ValueError, match="new has nothing labelled 'b'"):
        fit.predict(new.drop(columns="b"))


def test_a_likelihood_in_a_dict_has_one_entry_for_each_state():
    likelihood = {"well": {"neg": 0.95, "pos": 0.05}, "ill": {"pos": 0.9, "neg": 0.1}}
    fit = analytic.discrete("pos", prior={"ill": 0.01, "well": 0.99}, likelihood=likelihood)
    assert fit.to_frame().posterior["ill"] == pytest.approx(2 / 13)
