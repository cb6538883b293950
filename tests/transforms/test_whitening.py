import pickle

import arviz as az
import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.gradient import verify_grad
from scipy import sparse, stats

from gausstwin.linalg.systems import TriangularForm
from gausstwin.transforms.whitening import WhiteningTransform, attach_whitening

PYTHON = "FAST_COMPILE"


def generate_triangular_form(size, seed=0):
    rng = np.random.default_rng(seed)
    upper = np.eye(size) + np.triu(rng.normal(size=(size, size)), 1) / size
    return TriangularForm(upper, rng.uniform(0.5, 2, size), rng.permutation(size))


def compute_covariance(triangular_form):
    root = np.empty_like(triangular_form.upper)
    root[triangular_form.order] = np.linalg.solve(
        triangular_form.upper, np.diag(triangular_form.sd)
    )
    return root @ root.T


@pytest.mark.parametrize("shape", [(), (5,), (2, 3)])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csc_array])
def test_it_is_a_bijection_with_the_right_gradient(shape, storage):
    rng = np.random.default_rng(1)
    triangular_form = generate_triangular_form(int(np.prod(shape)))
    transform = WhiteningTransform(
        rng.normal(size=shape), triangular_form._replace(upper=storage(triangular_form.upper))
    )
    z = rng.normal(size=shape)
    back = transform.forward(transform.backward(pt.as_tensor(z)))
    np.testing.assert_allclose(back.eval(mode=PYTHON), z)
    verify_grad(transform.backward, [z], rng=rng, mode=PYTHON)


def test_its_own_gaussian_becomes_standard_normal():
    triangular_form, mean = generate_triangular_form(5), np.arange(5.0)
    with pm.Model() as model:
        attach_whitening(
            pm.MvNormal("x", mean, compute_covariance(triangular_form)), mean, triangular_form
        )
    z = np.linspace(-1, 2, 5)
    density = model.compile_logp(mode=PYTHON)({"x_whitened__": z})
    assert density == pytest.approx(stats.norm.logpdf(z).sum())


def test_chains_start_at_the_mean_and_the_model_can_still_be_rewritten():
    with pm.Model() as model:
        x = attach_whitening(pm.Flat("x", shape=3), np.full(3, 340.0), generate_triangular_form(3))
        pm.Normal("y", x, 1)
    observed = pm.observe(model, {"y": np.full(3, 340.0)})
    for each in model, observed, pickle.loads(cloudpickle.dumps(model)):
        np.testing.assert_allclose(each.initial_point()["x_whitened__"], 0)


def test_a_fixed_direction_is_rejected():
    with pytest.raises(ValueError, match="positive, finite sds"):
        WhiteningTransform(
            np.zeros(2), TriangularForm(np.eye(2), np.array([1.0, 0.0]), np.arange(2))
        )


@pytest.mark.filterwarnings("error:Numba will use object mode")
@pytest.mark.parametrize("sampler", ["nutpie", "pymc"])
def test_a_wrong_whitening_leaves_the_posterior_alone(sampler):
    with pm.Model():
        x = pm.Normal("x", 0, 1, shape=3)
        pm.Normal("y", x, 1, observed=[2.0, 4.0, -2.0])
        attach_whitening(x, np.full(3, 7.0), generate_triangular_form(3))
        draws = pm.sample(nuts_sampler=sampler, chains=2, cores=1, random_seed=1, quiet=True)
    summary = az.summary(draws)
    assert np.all(abs(summary["mean"] - [1, 2, -1]) < 4 * summary["mcse_mean"])
    assert np.all(abs(summary["sd"] - 0.5**0.5) < 4 * summary["mcse_sd"])
