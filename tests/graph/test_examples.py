"""`gt.exact` against independent formulas, and against PyMC's own sampler."""

import pymc as pm
import pytest

import gausstwin as gt

from .examples import EXAMPLES, build_example
from .oracle import compute_errors


@pytest.mark.parametrize("name", EXAMPLES)
def test_posterior_matches_reference_to_eight_digits(name):
    model, expected = build_example(name)
    posterior = gt.exact(model)
    assert max(compute_errors(posterior, expected)) < 1e-8
    if not expected.is_proper:
        with pytest.raises(ValueError, match="restricted likelihood"):
            posterior.log_evidence  # noqa: B018
    assert gt.check(posterior.to_datatree(rng=0), posterior).verdict == "pass"


@pytest.mark.parametrize("name", ["zero_sum_effects", "imputed_observations"])
def test_pymc_draws_match_the_posterior(name):
    model, _ = build_example(name)
    draws = pm.sample(model=model, chains=4, cores=1, random_seed=0, progressbar=False)
    assert gt.check(draws, gt.exact(model)).verdict == "pass"
