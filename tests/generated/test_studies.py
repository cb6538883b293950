"""The first seeds of benchmarks/generated_problems.py, and evidence that its judges can fail."""

import numpy as np
import pytest

import gausstwin as gt
from generated import studies
from generated.oracle import load_truth
from generated.problems import generate_problem, get_family
from generated.subjects import build_model, fit_closed_form, has_closed_form

SAMPLER_SEEDS = [seed for seed in range(12) if get_family(seed) != "gp_sum"]  # one takes 20 s
CLOSED_FORM_SEEDS = [seed for seed in range(24) if has_closed_form(generate_problem(seed))]


@pytest.mark.parametrize("seed", SAMPLER_SEEDS)
def test_sampler_matches_quadrature(seed):
    outcome = studies.judge_sampler(seed)
    assert outcome.is_clean, str(outcome)


@pytest.mark.parametrize("seed", CLOSED_FORM_SEEDS)
def test_closed_form_matches_quadrature(seed):
    outcome = studies.judge_closed_form(seed)
    assert outcome.is_clean, str(outcome)


@pytest.mark.parametrize(("name", "factor"), [("noise_sd", 1.05), ("noise_sd", 1e-17), ("x", 1.3)])
def test_rescaled_draws_fail(name, factor):
    problem = generate_problem(0)
    draws = gt.sample(build_model(problem), random_seed=0, cores=1, quiet=True)
    draws.posterior[name] = factor * draws.posterior[name]
    assert studies.check_draws(draws, load_truth(problem)).verdict == "fail"


def test_closed_form_of_other_data_has_large_errors():
    problem = generate_problem(0)
    truth, y = load_truth(problem), problem.arguments["y"]
    y += np.linspace(0, 3 * y.std(), len(y))
    errors = studies.measure_errors(fit_closed_form(problem), truth)
    assert errors["latent mean"]["mean of x"] > 0.1
    assert errors["latent sd"]["sd of x"] > 0.1
    assert errors["log hyperparameter mean"]["mean of log noise_sd"] > 0.1
    assert errors["log evidence"]["log evidence"] < -0.1


def test_a_tail_that_is_spread_over_many_periods_keeps_its_mass():
    """With probability 0.01 the data are all noise. The oracle's sd takes too long to recompute."""
    assert fit_closed_form(generate_problem(424)).sd[3] == pytest.approx(0.149, rel=0.05)
