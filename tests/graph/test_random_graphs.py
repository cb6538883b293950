"""Random affine graphs must be solved, and the same graphs with one nonlinearity must raise."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import gausstwin as gt

from .oracle import compute_errors, condition_gaussian

SHAPES = {"a": (), "b": (3,), "c": (2, 3)}


def assign_entries(xp, x, index, value, is_increment):
    if xp is pt:
        return x[index].inc(value) if is_increment else x[index].set(value)
    x = x.copy()
    np.add.at(x, index, value) if is_increment else x.__setitem__(index, value)
    return x


def sample_entries(x, shape, rng):
    """Return random entries of x, in this shape."""
    return x.ravel()[rng.integers(10**6, size=shape) % x.size]


def solve_random_system(xp, x, n, rng):
    matrix = 3 * np.eye(n) + rng.normal(size=(n, n)) / n
    return (pt.linalg.solve(matrix, x, b_ndim=2) if xp is pt else np.linalg.solve(matrix, x)) * 3


# Each maps matrices x of shape (m, n) and y to a matrix, in NumPy or in PyTensor.
AFFINE_MAPS = [
    lambda xp, x, y, m, n, rng: x + rng.normal(size=n),
    lambda xp, x, y, m, n, rng: rng.normal(size=(m, 1)) * x,
    lambda xp, x, y, m, n, rng: 1 - x / rng.uniform(1, 2, (m, n)),
    lambda xp, x, y, m, n, rng: -(x**1).T,
    lambda xp, x, y, m, n, rng: x + sample_entries(y, (m, n), rng),
    lambda xp, x, y, m, n, rng: x - sample_entries(y, (n,), rng) / 3,
    lambda xp, x, y, m, n, rng: x + y.sum() / 7,
    lambda xp, x, y, m, n, rng: x + x.mean(axis=int(rng.integers(2)), keepdims=True),
    lambda xp, x, y, m, n, rng: xp.cumsum(x, axis=int(rng.integers(2))),
    lambda xp, x, y, m, n, rng: xp.cumsum(x).reshape((n, m)),
    lambda xp, x, y, m, n, rng: xp.diff(
        xp.concatenate([x, sample_entries(y, (m, 1), rng)], axis=1)
    ),
    lambda xp, x, y, m, n, rng: x[::-1, ::2],
    lambda xp, x, y, m, n, rng: x[rng.integers(-m, m, size=3)],
    lambda xp, x, y, m, n, rng: x[:, np.append(rng.random(n - 1) < 0.5, True)],
    lambda xp, x, y, m, n, rng: x[rng.integers(m, size=(2, 1)), rng.integers(n, size=3)],
    lambda xp, x, y, m, n, rng: rng.normal(size=(3, m)) @ x,
    lambda xp, x, y, m, n, rng: xp.dot(x, rng.normal(size=(n, 2))),
    lambda xp, x, y, m, n, rng: (rng.normal(size=(2, 3, m)) @ x).sum(axis=1),
    lambda xp, x, y, m, n, rng: xp.outer(x @ rng.normal(size=n), xp.arange(1, 3)),
    lambda xp, x, y, m, n, rng: xp.einsum("ij,jk->ki", x, rng.normal(size=(n, 2))),
    lambda xp, x, y, m, n, rng: xp.where(rng.random((m, n)) < 0.5, x, y[0, 0]),
    lambda xp, x, y, m, n, rng: xp.stack([x[0], sample_entries(y, (n,), rng)], axis=1),
    lambda xp, x, y, m, n, rng: xp.repeat(x[:2], 2, axis=0),
    lambda xp, x, y, m, n, rng: xp.tile(x[:, :2], (1, 2)),
    lambda xp, x, y, m, n, rng: xp.roll(x, 1, axis=1),
    lambda xp, x, y, m, n, rng: xp.pad(x[:3, :3], 1, mode=str(rng.choice(["constant", "edge"]))),
    lambda xp, x, y, m, n, rng: xp.tril(x) + xp.diagonal(x).sum(),
    lambda xp, x, y, m, n, rng: xp.diag(x[0]),
    lambda xp, x, y, m, n, rng: xp.broadcast_to(x[0], (2, n)) + xp.ones_like(x[-1]),
    lambda xp, x, y, m, n, rng: assign_entries(xp, x, np.s_[0, 1:], y[0, 0], rng.random() < 0.5),
    lambda xp, x, y, m, n, rng: assign_entries(xp, x, rng.integers(m, size=3), x[0], True),
    lambda xp, x, y, m, n, rng: assign_entries(xp, x, rng.random((m, n)) < 0.3, 2.5, False),
    lambda xp, x, y, m, n, rng: solve_random_system(xp, x, m, rng),
]
NONLINEARITIES = {
    "far minimum": lambda x: pt.minimum(x, 1e4),
    "tiny cube": lambda x: x + 1e-13 * x**3,
    "tiny square": lambda x: x + 1e-30 * x * x[0, 0],
    "far clip": lambda x: pt.clip(x, -1e9, 1e9),
    "far switch": lambda x: pt.switch(x < 1e12, x, 0),
    "nearly first power": lambda x: x**1.0000001,
    "wide tanh": lambda x: 1e9 * pt.tanh(x / 1e9),
    "far softplus": lambda x: pt.softplus(x + 1e3) - 1e3,
    "absolute value": lambda x: abs(x + 1e6) - 1e6,
    "fine rounding": lambda x: (x * 1e12).astype("int64") / 1e12,
    "division": lambda x: x / (1 + 1e-20 * x),
    "running product": lambda x: pt.cumprod(x, axis=0),
    "maximum": lambda x: x + 1e-20 * x.max(),
    "sorting": lambda x: pt.sort(x, axis=0),
    "index": lambda x: x + x[0, (x[0, 0] > 1e9).astype(int)],
    "matrix product": lambda x: x + 1e-20 * (x @ x.T).sum(),
}


def apply_random_maps(xp, variables, seed, nonlinearity=None):
    """Apply the same eight maps in either library, each to the last value and an earlier one."""
    a, b, c = variables
    values, shapes = [a + b[None], c], [(1, 3), (2, 3)]
    rng = np.random.default_rng(seed)
    nonlinear_step = rng.integers(8)
    for step in range(8):
        affine_map, other_index = (
            AFFINE_MAPS[rng.integers(len(AFFINE_MAPS))],
            rng.integers(len(values)),
        )
        x = nonlinearity(values[-1]) if nonlinearity and step == nonlinear_step else values[-1]
        values.append(
            affine_map(xp, x, values[other_index], *shapes[-1], np.random.default_rng([seed, step]))
        )
        zeros = np.zeros(shapes[-1]), np.zeros(shapes[other_index])
        shapes.append(
            affine_map(np, *zeros, *shapes[-1], np.random.default_rng([seed, step])).shape
        )
    return values[-1]


def build_model(seed, y, nonlinearity=None):
    with pm.Model() as model:
        variables = [pm.Normal(name, 1, 2, shape=shape) for name, shape in SHAPES.items()]
        pm.Normal(
            "y",
            pm.Deterministic("out", apply_random_maps(pt, variables, seed, nonlinearity)),
            3,
            observed=y,
        )
    return model


@pytest.mark.parametrize("seed", range(64))
def test_affine_graphs_are_solved_and_nonlinear_ones_raise(seed):
    def evaluate_in_numpy(x):
        return apply_random_maps(np, [x[0], x[1:4], x[4:].reshape(2, 3)], seed)

    offset = evaluate_in_numpy(np.zeros(10))
    matrix = np.stack([evaluate_in_numpy(unit) - offset for unit in np.eye(10)], axis=-1)
    y = np.random.default_rng(seed).normal(size=offset.shape)
    expected = condition_gaussian(1, 4, matrix.reshape(-1, 10), y - offset, 9, a=0, b=np.s_[1:4])
    expected.selectors["out"] = matrix, offset
    assert max(compute_errors(gt.exact(build_model(seed, y)), expected)) < 1e-8
    with pytest.raises(gt.NotGaussianError, match="y: "):
        gt.exact(build_model(seed, y, list(NONLINEARITIES.values())[seed % len(NONLINEARITIES)]))
