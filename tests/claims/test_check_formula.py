"""Formulas as users type them."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.linalg import inv

import gausstwin as gt


def test_arguments_are_matched_by_name_in_any_order():
    def compute_mean(y, noise_var, prior_var, prior_mean):
        return prior_mean + (y - prior_mean) / (1 + noise_var / prior_var)

    assert gt.check_formula(compute_mean, "one-reading").verdict == "pass"


def test_unrecognised_argument_names_are_matched_by_position():
    result = gt.check_formula(lambda m, v, r, y: (r * m + v * y) / (v + r), "one-reading")
    assert result.verdict == "pass"
    assert "prior_mean, prior_var, noise_var, y" in repr(result)
    assert gt.check_formula(lambda *a: (a[2] * a[0] + a[1] * a[3]) / (a[1] + a[2]), "one-reading")


@pytest.mark.parametrize("pack", [tuple, list, np.array, lambda outputs: {"variance": outputs[1]}])
def test_several_outputs_may_be_packed_in_any_usual_way(pack):
    assert gt.check_formula(lambda rho, x: pack([rho * x, 1 - rho**2]), "standardised-conditional")
    result = gt.check_formula(lambda rho, x: pack([rho * x, 1 - rho]), "standardised-conditional")
    assert list(result.counterexample.yours) == ["variance"]


def test_a_column_counts_as_a_vector_and_arguments_may_be_overwritten():
    def estimate_beta(X, Y):
        X *= 2
        return 2 * np.linalg.pinv(X) @ Y[:, None]

    assert gt.check_formula(estimate_beta, "least-squares")


def build_theorem_2_formula(defect):
    def compute_posterior(A, b, y, prior_mean, prior_cov, noise_cov):
        R = np.diag(noise_cov.diagonal()) if defect == "diagonal noise" else noise_cov
        S = inv(
            inv(prior_cov) + A.T @ inv(R) @ A + 1e-6 * (defect == "jitter") * np.eye(A.shape[1])
        )
        data = (A if defect == "transpose" else A.T) @ inv(R) @ (y - b * (defect != "no offset"))
        if defect == "prior added late":
            return S @ data + inv(prior_cov) @ prior_mean, S
        prior_gain = inv(prior_cov) @ S if defect == "order" else S @ inv(prior_cov)
        return S @ data + prior_gain @ prior_mean, S

    return compute_posterior


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "defect", ["diagonal noise", "jitter", "transpose", "no offset", "prior added late", "order"]
)
def test_defects_that_symmetric_cases_mask_are_detected(defect, seed):
    counterexample = gt.check_formula(
        build_theorem_2_formula(defect), "linear-gaussian-posterior", rng=seed
    ).counterexample
    assert all(np.array_equal(value, np.round(value)) for value in counterexample.inputs.values())
    assert counterexample.inputs["A"].size <= 9
    _, actual, expected = counterexample.rows()
    assert actual != expected
    recomputed = dict(
        zip(["mean", "cov"], build_theorem_2_formula("")(**counterexample.inputs), strict=True)
    )
    for name, value in counterexample.right.items():
        np.testing.assert_allclose(value, recomputed[name], atol=1e-12)


def test_the_same_formula_without_a_defect_passes():
    assert gt.check_formula(build_theorem_2_formula(""), "linear-gaussian-posterior")


@pytest.mark.parametrize("seed", range(3))
def test_a_correct_formula_that_inverts_the_kernel_matrix_passes(seed):
    def predict_from_latent_values(K, k0, k00, y, noise_var, prior_var):
        S, a = inv(inv(prior_var * K) + np.eye(len(K)) / noise_var), k0 @ inv(K)
        return a @ S @ y / noise_var, prior_var * (k00 - a @ k0) + a @ S @ a

    gt.check_formula(predict_from_latent_values, "gp-predictive", rng=seed).assert_passed()


def test_the_counterexample_is_reported_and_correct():
    def compute_swapped_mean(prior_mean, prior_var, noise_var, y):
        return (prior_mean * prior_var + y * noise_var) / (prior_var + noise_var)

    result = gt.check_formula(compute_swapped_mean, "gain-form")
    counterexample = result.counterexample
    m, v, r, y = counterexample.inputs.values()
    assert counterexample.yours["mean"] == compute_swapped_mean(m, v, r, y)
    assert counterexample.right["mean"] == pytest.approx((m / v + y / r) / (1 / v + 1 / r))
    assert all(row in repr(result) for row in counterexample.rows())
    with pytest.raises(AssertionError, match="prior_var"):
        result.assert_passed()


@pytest.mark.parametrize("value", [np.nan, np.inf, np.zeros(7), np.zeros(0)])
def test_non_finite_or_misshapen_output_fails(value):
    assert gt.check_formula(lambda y: value, "scalar-mle").verdict == "fail"


def test_a_rounded_constant_needs_a_tolerance():
    assert not gt.check_formula(lambda: 2.4477, "contour-95")
    assert gt.check_formula(lambda: 2.4477, "contour-95", tolerance=1e-4)


@pytest.mark.parametrize(
    ("function", "claim", "message"),
    [
        (lambda y: y, "one_readng", "did you mean 'one-reading'"),
        ("one-reading", lambda y: y, "not a claim id"),
        (3, "one-reading", "function is 3"),
        (lambda a, b: a, "one-reading", "prior_mean, prior_var, noise_var, y"),
        (lambda y, m, v, r: y, "one-reading", "in that order"),
        (lambda y: None, "one-reading", "mean, variance"),
        (lambda y: (y, y, y), "one-reading", "mean, variance"),
        (lambda y: {"sd": y}, "one-reading", "mean, variance"),
        (lambda y: "text", "one-reading", "real numbers"),
    ],
)
def test_invalid_arguments_raise_value_error(function, claim, message):
    with pytest.raises(ValueError, match=message):
        gt.check_formula(function, claim)


def test_a_non_numerical_exception_propagates():
    with pytest.raises(AttributeError):
        gt.check_formula(lambda y: y.maen(), "scalar-mle")


def test_pymc_is_not_loaded():
    code = (
        "import sys, gausstwin as gt; assert gt.check_formula(lambda y: y.mean(), 'scalar-mle');"
        "assert 'pymc' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
