"""More ways to write a model. PyMC's own log density must be the posterior's, plus a constant."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.model.transform.conditioning import remove_value_transforms

import gausstwin as gt

from .examples import COV, GROUP, N, T, W, X, Y
from .styles import add_likelihood, add_normal, add_scalar, build_model, insert_missing

START, KERNEL = pm.Normal.dist(0, 2), pm.gp.cov.ExpQuad(1, 1.0)
STACK = np.stack([k * COV for k in (1, 2, 3, 4)])
GIVEN = {"s": 0.7, "k": 4, "packed": [1, 0.2, 1, 0.1, 0.3, 2], "effects": [1, -1, 2, -2]}


def add_scale():
    return pm.Beta("s", 2, 2)


def build_scan(step, *arguments):
    return pytensor.scan(step, *arguments, return_updates=False)


def build_correlated_effects():
    chol, *_ = pm.LKJCholeskyCov("packed", n=3, eta=2, sd_dist=pm.Exponential.dist(1))
    add_likelihood(pm.MvNormal("x", np.zeros(3), chol=chol, shape=(4, 3)).ravel())


def build_sparse_gp():
    gp = pm.gp.MarginalApprox(cov_func=KERNEL, mean_func=pm.gp.mean.Constant(add_scalar()))
    gp.marginal_likelihood("y", T[:, None], T[::3, None], Y, sigma=0.3)


def build_transposed_dims():
    x = pmd.ZeroSumNormal("x", core_dims="g", dims=("g", "f"))
    pmd.Normal("y", x.cumsum("f"), 1, observed=pmd.as_xtensor(X[:4].T, dims=("f", "g")))


STYLES = {
    "correlated effects": build_correlated_effects,
    "sparse process": build_sparse_gp,
    "transposed dims": build_transposed_dims,
    "given length": lambda: add_likelihood(
        pm.gp.Latent(cov_func=pm.gp.cov.Matern52(1, add_scale())).prior("x", T[:, None])
    ),
    "Kronecker process": lambda: add_likelihood(
        pm.gp.LatentKron(cov_funcs=[KERNEL] * 2).prior("x", [T[::3, None], T[::4, None]])
    ),
    "switch point": lambda: add_likelihood(
        pt.switch(pm.DiscreteUniform("k", 0, N) >= np.arange(N), add_scalar(), add_scalar("b"))
    ),
    "stacked covariances": lambda: add_likelihood(pm.MvNormal("x", np.zeros(3), STACK).ravel()),
    "stacked precisions": lambda: add_likelihood(pm.MvNormal("x", np.zeros(3), tau=STACK).ravel()),
    "upper factor": lambda: add_likelihood(
        X @ pm.MvNormal("x", 1, chol=-np.linalg.cholesky(COV).T, lower=False)
    ),
    "several walks": lambda: add_likelihood(
        pm.GaussianRandomWalk("x", sigma=[1, 2, 3], init_dist=START, shape=(3, 4)).ravel()
    ),
    "walk with missing values": lambda: pm.GaussianRandomWalk(
        "y", add_scalar(), init_dist=START, observed=insert_missing(Y)
    ),
    "walk from zero": lambda: add_likelihood(
        pm.GaussianRandomWalk("x", init_dist=pm.DiracDelta.dist(0.0), shape=N)
    ),
    "latent constant": lambda: add_likelihood(
        pm.AR("x", pt.stack([add_scalar(), 0.5]), constant=True, init_dist=START, shape=N)
    ),
    "imputed input": lambda: add_likelihood(
        2 * pm.Normal("x", add_scalar(), observed=insert_missing(T))
    ),
    "three zero sums": lambda: add_likelihood(
        pm.ZeroSumNormal("x", add_scale(), n_zerosum_axes=3, shape=(3, 2, 2)).ravel()
    ),
    "given zero sum": lambda: add_likelihood(
        pm.ZeroSumNormal("effects", shape=4)[GROUP] + add_scalar()
    ),
    "two islands": lambda: add_likelihood(
        pm.ICAR("x", W * np.equal.outer(GROUP < 2, GROUP < 2), add_scale())
    ),
    "given dependence": lambda: add_likelihood(pm.CAR("x", np.zeros(N), W, add_scale(), 2.0)),
    "two fields": lambda: add_likelihood(pm.CAR("x", np.zeros(N), W, 0.5, 1, shape=(2, N)).sum(0)),
    "scaled likelihood": lambda: pm.Normal("y", add_scalar(), observed=Y, total_size=100),
    "constant counts": lambda: (
        add_likelihood(add_scalar()),
        pm.Poisson("counts", 3, observed=GROUP),
    ),
    "variance": lambda: pm.Potential("p", -pt.var(add_likelihood(add_normal()))),
    "positive square": lambda: pm.Potential("p", (abs(add_likelihood(add_normal())) ** 2).sum()),
    "cross term": lambda: pm.Potential("p", (x := add_likelihood(add_normal()))[0] * x[1]),
    "solved form": lambda: pm.Potential("p", -(x := add_normal(shape=3)) @ pt.linalg.solve(COV, x)),
    "interpolation": lambda: add_likelihood(pt.interp(T, np.arange(7.0), add_normal(shape=7))),
    "counting": lambda: add_likelihood(pt.extra_ops.bincount(GROUP, weights=add_normal())[GROUP]),
    "reflection": lambda: add_likelihood(pt.pad(add_normal(shape=8), 2, mode="reflect")),
    "filter": lambda: add_likelihood(pt.signal.convolve1d(T, add_normal(shape=3), mode="same")),
    "image blur": lambda: add_likelihood(
        pt.signal.convolve2d(add_normal(shape=(2, 2)), X[:2], "full").ravel()
    ),
    "branch": lambda: add_likelihood(
        pytensor.ifelse(add_scale() > 0.5, add_normal(), 2 * add_normal("z"))
    ),
    "vector state": lambda: add_likelihood(
        build_scan(lambda z, x: COV @ x / 3 + z, add_normal(shape=(N, 3)), add_normal("first", 3))[
            :, 0
        ]
    ),
    "two lags": lambda: add_likelihood(
        build_scan(
            lambda z, older, old, s: s * old - 0.2 * older + z,
            add_normal(),
            {"initial": pt.zeros(2), "taps": [-2, -1]},
            add_scale(),
        )
    ),
    "indexed steps": lambda: add_likelihood(
        build_scan(lambda t, x, z: x / 2 + z[t], pt.arange(N), pt.zeros(()), add_normal())
    ),
}


@pytest.mark.parametrize("name", STYLES)
def test_log_density_matches_pymc(name):
    model = build_model(STYLES[name])
    given = {key: value for key, value in GIVEN.items() if key in model.named_vars}
    posterior = gt.exact(model, given=given)
    logp = remove_value_transforms(model).compile_logp(mode="FAST_COMPILE")
    shapes = {key: posterior[key].shape for key in posterior.free}
    stops = np.cumsum([np.prod(shape, dtype=int) for shape in shapes.values()])
    for x in posterior.joint.sample(4, rng=0):
        parts = zip(shapes.items(), np.split(x, stops), strict=False)
        point = {key: part.reshape(shape) for (key, shape), part in parts} | posterior.given
        difference = logp(point) - posterior.joint.logpdf(x)
        assert difference == pytest.approx(posterior.log_normaliser, rel=1e-7)
