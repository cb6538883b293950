"""The conditional whitening: a bijection, with the right Jacobian and gradient."""

import numpy as np
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from twin_cases import GAPPED, SOME_EXACT, Y8, T, X

import gausstwin as gt
from gausstwin import models
from gausstwin.analytic import kernels as k
from gausstwin.transforms.givens import BandedQROp

MODELS = {
    "unknown noise": lambda: models.smooth(GAPPED),
    "only the noise unknown": lambda: models.smooth(GAPPED, precision=3),
    "some noise-free": lambda: models.regression(X, Y8, noise_sd=SOME_EXACT, intercept=True),
    "chain, unknown noise": lambda: models.gp(T, GAPPED + 290, kernel=k.Matern32()),
    "symbolic basis, unknown noise": lambda: models.gp(T, GAPPED + 290, kernel=k.RBF()),
    "wide, unknown noise": lambda: models.gp(
        np.arange(80), np.sin(np.arange(80)), kernel=k.RBF(1, 1)
    ),
    "smooth": lambda: models.smooth(GAPPED, noise_sd=0.3),
    "interpolate": lambda: models.interpolate(GAPPED),
    "horseshoe curve": lambda: models.smooth(GAPPED, noise_sd=0.3, prior="horseshoe", order=1),
    "laplace coefficients": lambda: models.regression(
        X, Y8, noise_sd=1, prior="laplace", intercept=True
    ),
    "scalar": lambda: models.scalar_mean(Y8, noise_sd=1),
    "pooled": lambda: models.scalar_mean(Y8, noise_sd=1, groups=list("aabbbcdd")),
    "chain": lambda: models.gp(T, GAPPED, kernel=k.Matern52(), noise_sd=0.3),
    "symbolic basis": lambda: models.gp(T, GAPPED, kernel=k.RBF() + k.Linear(), noise_sd=0.3),
    "many amplitudes": lambda: models.gp(
        np.arange(80), np.sin(np.arange(80) / 5), kernel=k.RBF(length_scale=1), noise_sd=0.3
    ),
}


def jitter_initial_point(model, rng):
    return {name: x + rng.normal(0, 0.5, x.shape) for name, x in model.initial_point().items()}


@pytest.mark.parametrize("name", MODELS)
def test_at_any_scales_the_density_is_a_standard_normal_times_their_posterior(name):
    model = MODELS[name]()
    (key,) = [model.rvs_to_values[x].name for x in model.free_RVs if hasattr(x.tag, "structure")]
    scales = [each for each in model.free_RVs if model.rvs_to_values[each].name != key]
    point = jitter_initial_point(model, np.random.default_rng(0))
    values = model.compile_fn(
        [model.logp(), model.logp(scales), *model.replace_rvs_by_values(scales)]
    )(point)
    exact = gt.exact(model, given={x.name: at for x, at in zip(scales, values[2:], strict=True)})
    standard = -np.sum(point[key] ** 2 + np.log(2 * np.pi)) / 2
    assert model.initial_point()[key] == pytest.approx(0, abs=1e-7)
    assert values[0] == pytest.approx(values[1] + exact.log_restricted_likelihood + standard)


@pytest.mark.parametrize("name", ["interpolate", "laplace coefficients", "chain", "symbolic basis"])
def test_gradients_match_differences(name):
    model, rng = MODELS[name](), np.random.default_rng(1)
    point, logp = jitter_initial_point(model, rng), model.compile_logp()
    step = {key: 1e-6 * rng.normal(size=np.shape(x)) for key, x in point.items()}
    up, down = (logp({key: x + sign * step[key] for key, x in point.items()}) for sign in (1, -1))
    flat = np.concatenate([np.ravel(step[each.name]) for each in model.value_vars])
    assert model.compile_dlogp()(point) @ flat == pytest.approx((up - down) / 2, rel=1e-5)


@given(st.integers(1, 7), st.integers(1, 4), st.integers(0, 99))
def test_rotations_agree_with_dense_least_squares(size, width, seed):
    rng = np.random.default_rng(seed)
    starts = np.sort(np.r_[np.arange(size), rng.integers(size, size=4)])
    rows, z = rng.normal(size=(len(starts), width + 1)), rng.normal(size=size)
    matrix = np.zeros((len(starts), size + width))
    for row, start, entries in zip(matrix, starts, rows, strict=True):
        row[start : start + width] = entries[:-1]
    Q, R = np.linalg.qr(matrix[:, :size])
    result = BandedQROp("unwhiten")(starts, rows, z).eval()
    x = np.linalg.solve(R, Q.T @ rows[:, -1] + np.sign(R.diagonal()) * z)
    assert result == pytest.approx([*x, -np.log(abs(R.diagonal())).sum()])
    assert BandedQROp("whiten")(starts, rows, pt.as_tensor(x)).eval() == pytest.approx(z)
