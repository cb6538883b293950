"""`gt.exact` on every continuous twin, against the closed form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from twin_cases import CALLS

import gausstwin as gt
from gausstwin import analytic, models

CONTINUOUS = [name for name, (model_name, _) in CALLS.items() if model_name != "discrete"]


@pytest.mark.parametrize("name", CONTINUOUS)
def test_posterior_matches_closed_form_to_eight_digits(name):
    model_name, arguments = CALLS[name]
    expected = getattr(analytic, model_name)(**arguments)
    posterior = gt.exact(getattr(models, model_name)(**arguments))
    actual, scale = posterior[expected.name], np.abs(expected.mean) + expected.sd
    assert np.all(np.abs(actual.mean - expected.mean) <= 1e-8 * scale + 1e-13 * scale.max())
    assert_allclose(actual.sd, expected.sd, rtol=1e-8, atol=1e-13 * scale.max())
    assert list(actual.coords) == list(expected.coords)
    expected_evidence = pytest.approx(expected.log_restricted_likelihood, rel=1e-8, abs=1e-8)
    assert posterior.log_restricted_likelihood == expected_evidence
    try:
        expected.log_evidence  # noqa: B018
    except ValueError:
        with pytest.raises(ValueError, match="restricted likelihood"):
            posterior.log_evidence  # noqa: B018
    else:
        assert posterior.log_evidence == expected_evidence
