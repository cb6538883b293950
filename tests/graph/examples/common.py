"""The data and the registry that the example models share."""

import warnings

import numpy as np
import pymc as pm
from numpy import eye, ones

rng = np.random.default_rng(0)
N = 12
T = np.sort(rng.uniform(0, 6, N))
Y = np.sin(T) + rng.normal(0, 0.3, N)
X = rng.normal(size=(N, 3))
GROUP, OTHER = np.arange(N) % 4, rng.integers(3, size=N)
COV = np.array([[2, 0.6, -0.3], [0.6, 1, 0.2], [-0.3, 0.2, 0.5]])
DIFFERENCES, CUMSUM = np.diff(eye(N), axis=0), np.tril(ones((N, N)))
INCIDENCE = np.vstack(
    [np.kron(eye(3), np.diff(eye(4), axis=0)), np.kron(np.diff(eye(3), axis=0), eye(4))]
)
LAPLACIAN = INCIDENCE.T @ INCIDENCE
W = (LAPLACIAN < 0).astype(int)
LAGS = np.abs(np.subtract.outer(np.arange(N), np.arange(N)))

EXAMPLES = {}


def register_example(build):
    EXAMPLES[build.__name__.removeprefix("build_")] = build


def build_example(name):
    """Return the model and its reference posterior."""
    coords = {"feature": ["a", "b", "c"], "group": list("wxyz"), "row": range(N)}
    with pm.Model(coords=coords) as model, warnings.catch_warnings(action="ignore"):
        expected = EXAMPLES[name]()
    return expected if isinstance(expected[0], pm.Model) else (model, expected)


def add_likelihood(mean, sigma=0.5):
    pm.Normal("y", mean, sigma, observed=Y)


def compute_rbf(a, b, length):
    return np.exp(-0.5 * np.subtract.outer(a, b) ** 2 / length**2)


def build_centring_matrix(size):
    return eye(size) - 1 / size
