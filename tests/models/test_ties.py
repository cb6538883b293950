"""Ties must not leave a Student-t posterior improper at noise_sd = 0."""

import numpy as np
import pymc as pm
import pytest

from gausstwin import models
from gausstwin.analytic import kernels as k

RATINGS = np.repeat([1, 2, 3, 4, 5], [5, 3, 8, 18, 66])
STUDENT_T = {"likelihood": "student_t"}


def generate_plane(count, column_count, outlier_fraction, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, column_count))
    outliers = rng.permutation(count) < outlier_fraction * count
    return X, 3 + X @ rng.normal(size=column_count) + outliers * rng.normal(0, 2, count)


@pytest.mark.parametrize(
    "options",
    [{}, {"nu": 1.88}, {"noise_sd": pm.HalfNormal.dist(1)}, {"nu": pm.Gamma.dist(2, 0.1)}],
)
def test_a_tied_majority_is_rejected(options):
    with pytest.raises(ValueError, match=r"ties: the model fits 66 of its 100 .* nu above 1\.88"):
        models.scalar_mean(RATINGS, **STUDENT_T, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"nu": 1.89},  # the bound is (66 − 2) / 34
        {"nu": pm.Uniform.dist(2, 30)},
        {"noise_sd": 0.5},
        {"noise_sd": pm.Uniform.dist(0.3, 3)},
        {"noise_sd": pm.InverseGamma.dist(2, 1)},
    ],
)
def test_each_remedy_is_accepted(options):
    assert "y" in models.scalar_mean(RATINGS, **STUDENT_T, **options).named_vars


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("count", "column_count"), [(30, 1), (200, 4), (3000, 20)])
def test_a_majority_on_one_hyperplane_is_rejected(count, column_count, seed):
    X, y = generate_plane(count, column_count, 0.3, seed)
    with pytest.raises(ValueError, match=f"fits {round(0.7 * count)} of its {count}"):
        models.regression(X, y, intercept=True, **STUDENT_T)


@pytest.mark.parametrize(
    "build",
    [
        lambda y, groups: models.scalar_mean(y + groups, groups=groups, **STUDENT_T),
        lambda y, groups: models.gp(groups, y + groups**2, kernel=k.Matern32(), **STUDENT_T),
        lambda y, groups: models.gp(np.arange(100), y, kernel=k.RBF(), **STUDENT_T),
        lambda y, groups: models.smooth(y + groups**2, A=np.eye(4)[groups], **STUDENT_T),
        lambda y, groups: models.smooth(y + 0.1 * np.arange(100), **STUDENT_T),
    ],
)
def test_ties_are_rejected_in_every_model(build):
    with pytest.raises(ValueError, match="y has ties"):
        build(np.random.default_rng(0).permutation(RATINGS), np.arange(100) % 4)


@pytest.mark.parametrize("decimals", [1, 12])
def test_only_ties_bound_the_default_prior_of_nu(decimals):
    y = np.random.default_rng(0).normal(size=200).round(decimals)
    nu = models.scalar_mean(y, **STUDENT_T)["nu"]
    assert np.isfinite(pm.logp(nu, 0.9).eval()) == (decimals == 12)
    assert np.isfinite(pm.logp(nu, 1.1).eval())


def test_an_exact_fit_is_rejected_under_a_noise_prior_that_is_flat_at_zero():
    x = np.arange(5)
    with pytest.raises(ValueError, match="fits 5 of its 5"):
        models.regression(x, 1 + 2 * x, intercept=True, noise_sd=pm.HalfNormal.dist(1))
    model = models.regression(x, 1 + 2 * x, intercept=True, noise_sd=pm.InverseGamma.dist(1, 1))
    assert "noise_sd" in model.named_vars
