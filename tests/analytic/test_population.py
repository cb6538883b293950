import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from gausstwin.analytic import Gaussian, population

seeds = st.integers(0, 10_000)


@given(seeds)
def test_population_regression_is_least_squares_on_the_members_in_any_units(seed):
    rng = np.random.default_rng(seed)
    rows, units = rng.normal(3, 1, (12, 4)), 10.0 ** rng.integers(-8, 9, 4)
    design = np.column_stack([np.ones(12), rows[:, [3, 1]]])
    beta = np.linalg.lstsq(design, rows[:, [0, 2]])[0]
    residuals = rows[:, [0, 2]] - design @ beta
    members = population.moments(rows * units)
    line, y_units = population.regression(members, [3, 1]), units[[0, 2]]
    assert_allclose(line.intercept / y_units, beta[0], atol=1e-10)
    assert_allclose(line.slope * units[[3, 1]] / y_units[:, None], beta[1:].T, atol=1e-10)
    assert_allclose(line.residual_cov / np.outer(y_units, y_units), residuals.T @ residuals / 12)
    assert_allclose(population.correlation(members), np.corrcoef(rows.T), atol=1e-12)


def test_a_tiny_residual_variance_is_not_lost_by_subtraction():
    x, wobble = np.array([-1.0, -1, 1, 1]), 2.0**-30 * np.array([-1, 1, -1, 1])
    line = population.regression(population.moments(np.column_stack([x, x + wobble])), [0])
    assert_allclose(line.residual_cov, 2.0**-60, rtol=1e-6)


def test_blocks_are_chosen_by_label():
    cov = pd.DataFrame([[4, 2], [2, 2]], ["a", "b"], ["a", "b"])
    blocks = population.block_diagonalise(cov, ["b"])
    assert_allclose(
        [blocks.slope, blocks.predictor_cov, blocks.residual_cov], [[[1]], [[2]], [[2]]]
    )


@given(seeds, st.integers(1, 20))
def test_the_shrinkage_weight_is_the_kalman_gain(seed, n):
    a, b = np.random.default_rng(seed).normal(size=(2, 3, 5))
    prior, noise = a @ a.T, b @ b.T
    weight = population.shrinkage_weight(prior_cov=prior, noise_cov=noise, readings=n)
    assert_allclose(weight, prior @ np.linalg.inv(prior + noise / n), atol=1e-10)


@pytest.mark.parametrize(("prior", "noise", "weight"), [(np.inf, 1, 1), (0, 1, 0), (2, 0, 1)])
def test_shrinkage_at_the_extremes(prior, noise, weight):
    assert population.shrinkage_weight(prior_cov=prior, noise_cov=noise) == pytest.approx(weight)


@pytest.mark.parametrize("penalty", [0, 0.3, 50])
def test_ridge_does_not_penalise_the_intercept(penalty):
    rng = np.random.default_rng(0)
    X, y = rng.normal(2, 1, (20, 3)), rng.normal(5, 1, 20)
    design = np.column_stack([np.ones(20), X])
    expected = np.linalg.solve(design.T @ design + penalty * np.diag([0, 1, 1, 1]), design.T @ y)
    assert_allclose(population.ridge(X, y, penalty=penalty, intercept=True), expected)


def test_regression_to_the_mean_is_the_conditional_and_keeps_labels():
    sons = population.regression_to_mean({"tall": 76, "short": 66}, correlation=0.4, mean=70, sd=3)
    son = Gaussian([70, 70], [[9, 3.6], [3.6, 9]]).condition([0], [76])
    assert_allclose(sons.to_frame().loc["tall"], son.to_frame().iloc[0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: population.block_diagonalise(np.ones((3, 3)), [0, 1]), "predictor 1 is"),
        (lambda: population.block_diagonalise(np.eye(2), [0, 1]), "every entry"),
        (lambda: population.block_diagonalise([[1, 2], [2, 1]], [0]), "cov"),
        (
            lambda: population.correlation(population.moments([[0.1, i] for i in range(3)])),
            "0 is constant",
        ),
        (lambda: population.correlation(np.eye(2)), "pass Gaussian"),
        (lambda: population.regression_to_mean(1, correlation=2), "correlation is 2"),
        (lambda: population.ridge([[1]], [1], penalty=-1), "penalty is -1"),
        (lambda: population.shrinkage_weight(prior_cov=1, noise_cov=1, readings=0), "readings"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
