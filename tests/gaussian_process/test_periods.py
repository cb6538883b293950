"""Unspecified periods, including those far shorter than the spacing of uneven inputs."""

import numpy as np
import pytest

from gausstwin import analytic
from gausstwin.gaussian_process import likelihood
from gausstwin.gaussian_process.periods import find_period_candidates
from gausstwin.kernels import Periodic


def generate_sine(seed, count, span, period, noise_sd):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, span, count)
    return x, np.sin(2 * np.pi * x / period) + noise_sd * rng.standard_normal(count)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("count", "span", "period", "given"),
    [(60, 1000, 7.3, {}), (30, 100, 7, {"amplitude": 1, "length_scale": 1.5})],
)
def test_the_period_is_found(seed, count, span, period, given):
    x, y = generate_sine(seed, count, span, period, 0.2)
    fit = analytic.gp(x, y, kernel=Periodic(**given), noise_sd=0.3 if given else None)
    assert fit.hyperparameters["kernel"].period == pytest.approx(period, rel=0.02)
    assert fit.hyperparameter_posteriors["period"].median == pytest.approx(period, rel=0.02)


def test_candidates_ignore_a_trend_and_cover_each_column():
    x, y = generate_sine(0, 200, 1000, 0.9, 0.2)
    candidates = find_period_candidates(x[:, None], y + x / 20)
    assert np.abs(candidates[:3] / 0.9 - 1).min() < 1e-4
    inputs = np.column_stack([np.random.default_rng(1).uniform(0, 1000, 200), x])
    assert find_period_candidates(inputs, y)[0] == pytest.approx(0.9, rel=1e-4)


def test_candidates_on_a_grid_are_not_aliases():
    x = 2000 + np.sort(np.random.default_rng(0).choice(2000, 80, replace=False)) / 12
    candidates = find_period_candidates(x[:, None], np.sin(2 * np.pi * x))
    assert candidates[0] == pytest.approx(1, rel=1e-3)
    assert candidates.min() >= 1 / 6


def test_oversized_input_is_rejected_before_any_periodogram(monkeypatch):
    monkeypatch.setattr(likelihood, "rank_period_candidates", None)
    x = np.arange(400_000.0)
    with pytest.raises(ValueError, match="kernel matrix of 400,000 inputs"):
        analytic.gp(x, np.sin(x), kernel=Periodic())
