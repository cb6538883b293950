import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import signal, stats

import gausstwin as gt
from gausstwin import analytic
from gausstwin.analytic import Gaussian
from gausstwin.checks import marginals
from gausstwin.core.diagnostics import compute_convergence_diagnostics

COV = np.array([[1.0, 0.6, 0.0], [0.6, 4.0, -1.0], [0.0, -1.0, 9.0]])
TRUTH = Gaussian(pd.Series([1.0, 20.0, 300.0], ["a", "b", "c"]), COV)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def draws(rng):
    return rng.multivariate_normal(TRUTH.mean, COV, (4, 1000))


def simulate_ar1(rng, phi, shape):
    z = rng.standard_normal(shape)
    z[:, 1:] *= np.sqrt(1 - phi**2)
    return signal.lfilter([1], [1, -phi], z, axis=1)


def build_datatree(diverging=None, coords=None, **variables):
    posterior = {name: (("chain", "draw", *dims), x) for name, (dims, x) in variables.items()}
    groups = {"posterior": xr.Dataset(posterior, coords)}
    if diverging is not None:
        groups["sample_stats"] = xr.Dataset({"diverging": (("chain", "draw"), diverging)})
    return xr.DataTree.from_dict(groups)


def get_first_failure(result):
    assert result.verdict == "fail", result
    return next((f.test, f.where) for f in result.findings if f.failed)


def test_every_container_gives_the_same_findings(draws):
    full = build_datatree(x=(["component"], draws), coords={"component": list("abc")})
    expected = gt.check(draws, TRUTH)
    expected.assert_passed()
    array = full.posterior["x"]
    for form in (full, full.posterior, full.posterior.to_dataset(), array, array.T, {"x": draws}):
        assert gt.check(form, TRUTH).findings == expected.findings
    assert gt.check(draws.tolist(), {"x": TRUTH}).findings == expected.findings


def test_each_defect_is_attributed_to_its_test(draws, rng):
    centred = draws - TRUTH.mean
    assert get_first_failure(gt.check(draws + np.array([0, 5, 0]), TRUTH)) == ("mean", "x[b]")
    assert get_first_failure(gt.check(TRUTH.mean + centred * [1, 1, 0.8], TRUTH)) == ("sd", "x[c]")
    flipped = gt.check(TRUTH.mean + centred * [-1, 1, 1], TRUTH)
    assert get_first_failure(flipped) == ("correlation", "x[a] with x[b], exactly 0.3")
    unit = Gaussian(0, 1)
    assert get_first_failure(gt.check((rng.gamma(16, size=(4, 1000)) - 16) / 4, unit))[0] == "skew"
    assert get_first_failure(gt.check(rng.uniform(-1, 1, (4, 1000)) * 3**0.5, unit))[0] == "tails"


def test_dependence_without_correlation_fails(rng):
    z = rng.standard_normal((4, 1000, 30))
    z[..., 20] = np.abs(z[..., 3]) * np.sign(z[..., 20])
    assert get_first_failure(gt.check(z, Gaussian(np.zeros(30), 1))) == (
        "joint size",
        "x[3] with x[20]",
    )


def test_one_outlier_draw_fails(draws):
    draws[1, 0] += 9 * COV[0]
    result = gt.check(draws, TRUTH)
    assert (result.verdict, result.reason[:15]) == ("fail", "x[a] has a draw")


def test_an_sd_below_float32_resolution_is_inconclusive():
    result = gt.check(np.full((4, 1000), 1e6, "f4"), Gaussian(1e6, 0.01))
    assert (result.verdict, "float32" in result.reason) == ("inconclusive", True)


@pytest.mark.parametrize("shift", [1e3, 1e9])
def test_a_gross_error_fails(draws, shift):
    assert get_first_failure(gt.check(draws + shift, TRUTH))[0] == "mean"


def test_a_rough_series_with_correct_marginals_fails(rng):
    exact = analytic.smooth(rng.normal(size=3000), noise_sd=1, precision=1e7)
    correct_draws = exact.sample(1000, rng=rng).reshape(4, 250, -1)
    gt.check(correct_draws, exact).assert_passed()
    rough = correct_draws + 1e-4 * rng.standard_normal(correct_draws.shape)
    tests = {f.test for f in gt.check(rough, exact).findings if f.failed}
    assert "all conditional sds" in tests
    assert not tests & {"mean", "sd", "all sds"}


@given(
    scale=st.sampled_from([1e-50, 1e-8, 1.0, 1e8, 1e50]),
    offset=st.sampled_from([0.0, 1e4, 1e11]),
    rank=st.integers(1, 4),
    seed=st.integers(0, 1000),
)
def test_units_offsets_and_rank_do_not_change_the_verdict(scale, offset, rank, seed):
    rng = np.random.default_rng(seed)
    root = rng.integers(1, 9, (4, rank)) * rng.choice([-1, 1], (4, rank)) * scale
    truth = Gaussian(np.zeros(rank), 1).map(root, offset * scale)
    noise = rng.standard_normal((2, 500, rank)) @ root.T
    gt.check(truth.mean + noise, truth).assert_passed()
    assert gt.check(truth.mean + 1.3 * noise, truth).verdict == "fail"


def test_a_tiny_sd_beside_a_huge_one_is_still_tested(rng):
    sd = np.array([1e-12, 1.0, 1e12])
    truth, z = Gaussian(np.zeros(3), np.diag(sd**2)), rng.standard_normal((4, 1000, 3))
    gt.check(z * sd, truth).assert_passed()
    assert get_first_failure(gt.check(z * sd * [1.2, 1, 1], truth)) == ("sd", "x[0]")


@given(seed=st.integers(0, 1000))
def test_a_coordinate_determined_by_two_constraints_passes(seed):
    rng = np.random.default_rng(seed)
    shared = rng.normal(size=3)
    A, x = np.array([[1, *shared], [2, *(0.7 * shared)]]), rng.normal(size=4)
    exact = analytic.linear_system(A, A @ x, prior_mean=np.zeros(4), prior_cov=1, noise_cov=0)
    z = rng.standard_normal((2, 500, 4))
    gt.check(z + (x - z) @ (np.linalg.pinv(A) @ A), exact).assert_passed()


def test_single_precision_draws_pass(rng):
    exact = analytic.smooth(340 + rng.normal(size=60), noise_sd=[0] + [1] * 59, precision=1e9)
    gt.check(exact.sample(2000, rng=rng).reshape(4, 500, 60).astype("f4"), exact).assert_passed()


def test_deterministic_coordinates_must_match_to_rounding(rng):
    exact = analytic.interpolate([0.1, np.nan, np.nan, 2.0, np.nan], precision=1)
    draws = exact.sample(4000, rng=rng).reshape(4, 1000, 5)
    gt.check(draws, exact).assert_passed()
    draws[2, 17, 3] += 1e-12
    result = gt.check(draws, exact)
    assert result.verdict == "fail"
    assert "x[3] is known exactly" in result.reason


def test_a_constraint_is_compared_exactly(rng):
    z = rng.standard_normal((4, 1000, 5))
    zero_sum = z - z.mean(axis=2, keepdims=True)
    truth = {"x": Gaussian(np.zeros(5), np.eye(5) - 0.2), "total": Gaussian(0, 0)}
    gt.check({"x": zero_sum, "total": zero_sum.sum(axis=2)}, truth).assert_passed()
    assert "known exactly" in gt.check(zero_sum + 1e-3 * z, truth["x"]).reason


def test_numpys_draws_from_a_singular_covariance_pass(rng):
    line = Gaussian(0, 1).map(np.linspace(1e-3, 10, 50)[:, None])
    gt.check(rng.multivariate_normal(line.mean, line.cov, (4, 500)), line).assert_passed()


def test_unreliable_draws_are_inconclusive(draws, rng):
    diverging = np.zeros((4, 1000), bool)
    diverging[1, 5] = True
    shifted, wider, constant = draws.copy(), draws.copy(), draws.copy()
    shifted[0, :, 0] += 0.4
    wider[0] = TRUTH.mean + 1.6 * (draws[0] - TRUTH.mean)
    constant[..., 1] = 20.0
    autocorrelated = draws.copy()
    autocorrelated[..., 0] = 1 + simulate_ar1(rng, 0.96, (4, 1000))
    for invalid, expected_text in [
        (build_datatree(diverging, x=(["i"], draws)), "diverged"),
        (shifted, "R-hat"),
        (wider, "R-hat"),
        (constant, "x[b]"),
        (autocorrelated, "x[a]"),
        (draws[[0, 1, 2, 1]], "copies"),
        (draws[:, :60], "effective draws"),
        (draws[:, :3], "too few"),
        (draws[:, :0], "too few"),
        (draws.swapaxes(0, 1), "too few"),
    ]:
        result = gt.check(invalid, TRUTH)
        assert (result.verdict, expected_text in result.reason) == ("inconclusive", True), result


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_draws_fail(draws, value):
    draws[0, 0, 2] = value
    result = gt.check(draws, TRUTH)
    assert (result.verdict, result.reason[:4]) == ("fail", "x[c]")


def test_labels_are_matched(draws):
    shuffled = build_datatree(x=(["k"], draws[..., [2, 0, 1]]), coords={"k": list("cab")})
    assert gt.check(shuffled, TRUTH).findings == gt.check(draws, TRUTH).findings
    with pytest.raises(ValueError, match="nothing labelled 'c'"):
        gt.check(build_datatree(x=(["k"], draws), coords={"k": list("abz")}), TRUTH)


def test_integer_labels_are_matched(draws):
    truth = Gaussian(pd.Series(TRUTH.mean, [2, 0, 1]), COV)
    ordered = build_datatree(
        x=(["component"], draws[..., [1, 2, 0]]), coords={"component": [0, 1, 2]}
    )
    gt.check(ordered, truth).assert_passed()
    gt.check(
        build_datatree(x=(["x_dim_0"], draws), coords={"x_dim_0": [0, 1, 2]}), truth
    ).assert_passed()


def test_axes_are_matched_by_name(rng):
    mean = np.arange(4.0).reshape(2, 2)
    truth = gt.Reference(mean, 1, coords={"row": ["p", "q"], "column": ["u", "v"]})
    swapped = (mean + rng.standard_normal((4, 500, 2, 2))).swapaxes(2, 3)
    gt.check(build_datatree(x=(["column", "row"], swapped)), truth).assert_passed()
    assert get_first_failure(gt.check(swapped, truth))[1] in ("x[p, v]", "x[q, u]")


def test_invalid_input_raises_with_the_remedy(draws):
    two = build_datatree(u=(["i"], draws), v=(["i"], draws))
    for invalid, truth, message in [
        (draws[0], TRUTH, r"draws\[None\]"),
        (draws[..., :2], TRUTH, r"truth has shape \(3,\)"),
        ([draws[0], draws[1, :9]], TRUTH, "one length"),
        (draws.astype(str), TRUTH, "real numbers"),
        (draws, TRUTH.mean, "holds no distribution"),
        (TRUTH, draws, "holds no distribution"),
        (draws, {}, "holds no distribution"),
        (two, TRUTH, "does not say which"),
        (two, {"u": TRUTH, "w": TRUTH}, "describes 'w'"),
        (draws, {"u": TRUTH, "v": TRUTH}, "one array"),
        (xr.DataTree.from_dict({"prior": xr.Dataset()}), TRUTH, "no posterior"),
        (xr.DataArray(draws), TRUTH, "need chain and draw"),
    ]:
        with pytest.raises(ValueError, match=message):
            gt.check(invalid, truth)


def test_variables_without_a_truth_are_named(draws):
    result = gt.check({"x": draws, "sigma": draws[..., 0]}, TRUTH)
    assert result
    assert "sigma" in result.notes[-1]


def test_a_discrete_posterior(rng):
    exact = analytic.discrete([0], prior=[0.5, 0.3, 0.2, 0], likelihood=np.full((4, 2), 0.5))
    correct_draws = rng.choice(3, (4, 1000), p=[0.5, 0.3, 0.2])
    gt.check(correct_draws, exact).assert_passed()
    same_mean = rng.choice(3, (4, 1000), p=[0.54, 0.22, 0.24])
    assert get_first_failure(gt.check(same_mean, exact)) == ("probability", "x = 1")
    correct_draws[0, 0] = 3
    assert "cannot occur" in gt.check(correct_draws, exact).reason


@pytest.mark.parametrize(
    "distribution", [stats.expon(), stats.lognorm(0.7), stats.t(6), stats.uniform()]
)
def test_a_non_gaussian_reference(distribution, rng):
    truth = gt.Reference(
        distribution.mean(),
        distribution.std(),
        quantiles={p: distribution.ppf(p) for p in (0.05, 0.5)},
    )
    for _ in range(50):
        draws = distribution.ppf(stats.norm.cdf(simulate_ar1(rng, 0.6, (4, 1000))))
        gt.check(draws, truth).assert_passed()
    assert (
        get_first_failure(
            gt.check(distribution.rvs((4, 1000), rng) + 0.2 * distribution.std(), truth)
        )[0]
        == "mean"
    )


def test_a_references_quantiles_and_errors_affect_the_verdict(rng):
    normal = rng.normal(1, 1, (4, 1000))
    assert gt.check(normal, gt.Reference(1, 1))
    assert not gt.check(normal, gt.Reference(1, 1, quantiles={0.5: np.log(2)}))
    assert not gt.check(normal, gt.Reference(1.2, 1))
    assert gt.check(normal, gt.Reference(1.2, 1, mean_error=0.1))
    assert not gt.check(normal, gt.Reference(1, 1.2))
    assert gt.check(normal, gt.Reference(1, 1.2, sd_error=0.1))


@pytest.mark.parametrize(
    "invalid", [{"sd": -1}, {"sd": [1, 2]}, {"mean_error": np.nan}, {"quantiles": {5: 0}}]
)
def test_an_invalid_reference_raises(invalid):
    with pytest.raises(ValueError, match=next(iter(invalid))):
        gt.Reference(**{"mean": 0, "sd": 1} | invalid)


def test_the_detectable_errors_are_detected_and_a_third_of_them_is_not(rng):
    truth = Gaussian(np.zeros(5), 1)
    detectable = gt.check(simulate_ar1(rng, 0.5, (4, 1000, 5)), truth).detectable
    first = np.eye(5)[0]

    def compute_detection_rate(inject_error):
        results = (
            gt.check(inject_error(simulate_ar1(rng, 0.5, (4, 1000, 5))), truth) for _ in range(60)
        )
        return np.mean([result.verdict == "fail" for result in results])

    assert compute_detection_rate(lambda z: z + detectable["mean"] * first) > 0.85
    assert compute_detection_rate(lambda z: z * (1 + detectable["sd"] * first)) > 0.85
    assert compute_detection_rate(lambda z: z * (1 + detectable["all conditional sds"])) > 0.85
    assert compute_detection_rate(lambda z: z + detectable["mean"] / 3 * first) < 0.15


def test_convergence_diagnostics_agree_with_theory_and_arviz(rng):
    import arviz as az

    series = np.moveaxis(simulate_ar1(rng, 0.7, (4, 1000, 50)), 2, 0)
    series[0, 0] += 1
    diagnostics = compute_convergence_diagnostics(series)
    assert np.mean(diagnostics.ess[1:]) == pytest.approx(4000 * 0.3 / 1.7, rel=0.05)
    for row in range(1, 4):
        assert diagnostics.ess[row] == pytest.approx(az.ess(series[row], method="mean"), rel=0.1)
    assert diagnostics.rhat[0] == pytest.approx(az.rhat(series[0], method="split"), abs=0.003)


def test_the_shape_scores_have_their_stated_moments():
    z = np.linspace(-12, 12, 100_001)
    weight = stats.norm.pdf(z) * (z[1] - z[0])
    for score, sd in [
        (marginals.compute_tail_score, marginals.TAIL_SD),
        (marginals.compute_skew_score, marginals.SKEW_SD),
    ]:
        moments = np.stack([z**0, z, z**2, score(z)]) @ (weight * score(z))
        assert moments == pytest.approx([0, 0, 0, sd**2], abs=1e-7)
    skew = weight @ (marginals.compute_tail_score(z) / marginals.TAIL_SD) ** 3
    assert skew == pytest.approx(marginals.TAIL_SKEW, abs=0.005)


def test_many_dimensions_need_little_memory(rng):
    exact = analytic.smooth(rng.normal(size=20_000), noise_sd=1, precision=100)
    draws = exact.sample(1600, rng=rng).reshape(4, 400, -1)[:, ::2]  # thinned, so not contiguous
    draws[..., 12_345] += exact.sd[12_345]
    tracemalloc.start()
    result = gt.check(draws, exact)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert get_first_failure(result) == ("mean", "x[12345]")
    assert peak_bytes < 200e6  # the covariance would take 3,200e6


def test_the_result_prints_plots_pickles_and_asserts(draws):
    truth = Gaussian(pd.Series(TRUTH.mean, ["a", "<b>", "c"]), COV)
    result = pickle.loads(pickle.dumps(gt.check(draws + np.array([0, 1, 0]), truth)))
    assert not result
    assert "x[<b>]" in repr(result)
    assert "x[&lt;b&gt;]" in result._repr_html_()
    assert "<b>" not in result._repr_html_()
    with pytest.raises(AssertionError, match="would have caught a mean off by"):
        result.assert_passed()
    bars = result.plot(Figure().subplots()).containers[0]
    assert [bar.get_width() > 1 for bar in bars] == [each.failed for each in result.findings]
    means = result.plot(Figure().subplots(), by="coordinate").lines[0].get_ydata()
    assert (np.abs(means) > 1).tolist() == [False, True, False]


def test_arrays_are_checked_without_pymc():
    code = (
        "import sys, gausstwin as gt; g = gt.analytic.Gaussian([0, 0], 1);"
        "assert gt.check(g.sample(4000, rng=0).reshape(4, 1000, 2), g);"
        "assert not {'pymc', 'pytensor', 'arviz'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
