"""A quick, seeded version of benchmarks/error_rates.py."""

import runpy
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import gausstwin as gt

rates = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "benchmarks/error_rates.py"))


@pytest.mark.parametrize("kind", rates.CHAIN_KINDS)
def test_correct_draws_do_not_fail(kind):
    rng = np.random.default_rng(1)
    sizes = {1: 150, 10: 20, 200: 2}
    verdict_counts = sum(
        (rates.count_false_alarms(rng, rates.CHAIN_KINDS[kind], *each) for each in sizes.items()),
        Counter(),
    )
    assert verdict_counts["fail"] == 0
    assert verdict_counts["pass"] > 0.97 * verdict_counts.total()


@pytest.mark.parametrize("distribution", rates.DISTRIBUTIONS)
def test_correct_non_gaussian_draws_do_not_fail(distribution):
    verdict_counts = rates.count_reference_false_alarms(
        np.random.default_rng(1), rates.DISTRIBUTIONS[distribution], 100
    )
    assert (verdict_counts["fail"], verdict_counts["pass"] > 97) == (0, True)


def test_correct_nuts_runs_pass():
    rng = np.random.default_rng(1)
    model, truth = rates.build_nuts_problems(rng)["`smooth`, 30 dimensions"]
    assert rates.count_nuts_verdicts(rng, model, truth, 10) == {"pass": 10}


def test_highly_autocorrelated_chains_are_inconclusive():
    rng, truth = np.random.default_rng(1), gt.analytic.Gaussian([0, 0], 1)
    verdict_counts = rates.count_verdicts(
        lambda: rates.simulate_autoregression(rng, 2, 0.97), truth, 100
    )
    assert verdict_counts == {"inconclusive": 100}


@pytest.mark.parametrize("fault", rates.DEFECTS)
def test_injected_errors_are_detected(fault):
    verdict_counts = rates.count_detections(np.random.default_rng(1), fault, 20)
    assert verdict_counts["fail"] >= 20 * rates.DEFECTS[fault][2]
