"""`gt.sample` on a Bambi model, whose PyMC graph has centred predictors."""

import numpy as np
import pandas as pd
import pytensor
import pytest

import gausstwin as gt
from gausstwin.core.errors import UnsupportedError
from gausstwin.sampling import dispatch

bambi = pytest.importorskip("bambi")

DAYS, SUBJECTS = np.tile(np.arange(10.0), 8), np.arange(8).repeat(10)
NOISE = np.random.default_rng(0).normal(0, 5, (2, 80))
TABLE = pd.DataFrame({"days": DAYS, "subject": SUBJECTS.astype(str)})
TABLE["y"] = 251 + 10 * DAYS + NOISE[0] + NOISE[1][SUBJECTS]
INTERCEPT = np.polyfit(DAYS, TABLE.y, 1)[1]  # the centred one is 45 higher


@pytest.fixture(autouse=True)
def _disable_compilation():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def test_bambi_predicts_from_the_draws():
    model = bambi.Model("y ~ days + (1 | subject)", TABLE)
    draws = gt.sample(model, random_seed=0, quiet=True, idata_kwargs={"log_likelihood": True})
    assert draws.posterior.attrs["route"] == "collapsed"
    assert draws.log_likelihood["y"].shape == (4, 1000, 80)
    model.predict(draws, data=TABLE[DAYS == 0])
    group = draws["predictions" if "predictions" in draws else "posterior"]
    assert float(group["mu"].mean()) == pytest.approx(INTERCEPT, abs=0.5)


@pytest.mark.parametrize("names", [["Intercept"], ["Intercept", "mu"]])
def test_var_names_keep_the_uncentred_intercept(names):
    draws = gt.sample(bambi.Model("y ~ days", TABLE), random_seed=0, quiet=True, var_names=names)
    assert list(draws.posterior.data_vars) == names
    assert float(draws.posterior["Intercept"].mean()) == pytest.approx(INTERCEPT, abs=0.5)


def test_the_fallback_uncentres_the_intercept(monkeypatch):
    def raise_unsupported(*_):
        raise UnsupportedError("the test requires it")

    monkeypatch.setattr(dispatch, "_run_job", raise_unsupported)
    model = bambi.Model("y ~ days", TABLE)
    options = {"compute_convergence_checks": False, "idata_kwargs": {"log_likelihood": True}}
    draws = gt.sample(model, 30, 1, 0, tune=60, quiet=True, **options)
    assert draws.posterior.attrs["route"] == "pymc"
    assert draws.log_likelihood["y"].shape == (1, 30, 80)
    assert float(draws.posterior["Intercept"].mean()) == pytest.approx(INTERCEPT, abs=5)
