"""Calls that both twins take, in every shape that changes how the PyMC model is written."""

import numpy as np
import pandas as pd
from scipy import sparse

from gausstwin.analytic import kernels as k

nan, inf = np.nan, np.inf
rng = np.random.default_rng(0)


def generate_covariance(size, rank=None):
    root = rng.normal(size=(size, rank or size + 2))
    return root @ root.T


def make_first_flat(cov):
    cov = cov.copy()
    cov[0], cov[:, 0] = 0, 0
    cov[0, 0] = inf
    return cov


A, X = rng.normal(size=(4, 3)), rng.normal(size=(8, 3))
Y4, Y8, Y43 = rng.normal(size=4), rng.normal(size=8), rng.normal(size=(4, 3))
GAPPED = np.array([0.3, nan, 1.2, 0.8, nan, nan, -0.4, 0.1])
SOME_EXACT = np.array([0, 1, 0.5, 0, 1, 1, 2, 0.3])
PARTLY_MISSING = np.where(np.eye(4, 3), nan, Y43)
T = np.array([0.0, 0.7, 1.1, 2.5, 3.0, 4.2, 5.1, 6.0])
DAYS = pd.date_range("2020-01-31", periods=8, freq="ME")
PRIOR = {"prior_mean": [1, 0, -1], "prior_cov": generate_covariance(3)}
TABLE = {"prior": [0.5, 0.3, 0.2], "likelihood": [[0.9, 0.1], [0.4, 0.6], [1, 0]]}

SHAPES = {
    "discrete": (
        {"y": 0} | TABLE,
        {"several": {"y": [0, nan, 0]}, "rules out": {"y": [0, 1]}, "unobserved": {"y": [nan]}},
    ),
    "conditional": (
        {"y": [nan, 1, nan, -2], "mean": [1, 2, 3, 4], "cov": generate_covariance(4)},
        {
            "unobserved": {"y": [nan] * 4},
            "diagonal": {"cov": [1, 2, 3, 4]},
            "singular": {"cov": generate_covariance(4, 3)},
            "constant entry": {"cov": [0, 2, 3, 4]},
            "mixed units": {"cov": generate_covariance(4) * np.outer(*[[1e-6, 1, 1e6, 1]] * 2)},
        },
    ),
    "linear_system": (
        {"A": A, "y": Y4, "b": 0.5, "noise_cov": generate_covariance(4)} | PRIOR,
        {
            "one variance": {"noise_cov": 0.3, "prior_cov": 2},
            "missing": {"y": [1, nan, 0, 2], "b": Y4},
            "unobserved": {"y": [nan] * 4},
            "noise-free observation": {"noise_cov": [0, 1, 2, 3]},
            "singular noise": {"noise_cov": generate_covariance(4, 3)},
            "singular prior": {"prior_cov": generate_covariance(3, 2)},
            "both singular": {
                "prior_cov": generate_covariance(3, 2),
                "noise_cov": generate_covariance(4, 3),
            },
            "known entry": {"prior_cov": [0, 1, 2]},
            "flat": {"prior_cov": inf},
            "partly flat": {"prior_cov": make_first_flat(generate_covariance(3))},
            "one row": {"A": [1, 1, 0], "y": 2, "noise_cov": 1},
        },
    ),
    "scalar_mean": (
        {"y": Y4, "noise_sd": 0.7, "prior_mean": 1, "prior_sd": 2},
        {
            "one observation": {"y": 3},
            "weighted": {"y": GAPPED, "noise_sd": SOME_EXACT + 1},
            "flat": {"prior_sd": inf},
            "unobserved": {"y": [nan]},
            "far away": {"y": Y4 + 1e6, "prior_mean": 1e6},
        },
    ),
    "vector_mean": (
        {"y": Y43, "noise_cov": generate_covariance(3)} | PRIOR,
        {
            "one observation": {"y": Y43[0]},
            "sensors": {"noise_cov": [generate_covariance(3) for _ in range(4)]},
            "one variance": {"noise_cov": 0.5},
            "missing row": {"y": np.vstack([Y43, [nan] * 3])},
            "missing entries": {"y": PARTLY_MISSING},
            "missing entries, diagonal": {"y": PARTLY_MISSING, "noise_cov": [1, 2, 3]},
            "singular sensor": {
                "y": Y43[:2],
                "noise_cov": [generate_covariance(3, 2), generate_covariance(3)],
            },
            "singular prior": {"prior_cov": generate_covariance(3, 1)},
            "flat": {"prior_cov": inf},
            "unobserved": {"y": [[nan] * 3]},
        },
    ),
    "interpolate": (
        {"y": GAPPED, "precision": 30},
        {"order 1": {"order": 1}, "open ends": {"y": [nan, nan, 1, nan, 2, nan]}},
    ),
    "smooth": (
        {"y": GAPPED, "noise_sd": 0.3, "precision": 30},
        {
            "order 1": {"order": 1},
            "three nodes": {"y": [0, 1, 0]},
            "some noise-free": {"noise_sd": SOME_EXACT},
            "dates": {"y": pd.Series(GAPPED + 340, DAYS)},
            "stiff": {"precision": 1e10},
            "A": {"y": Y4, "A": rng.normal(size=(4, 7))},
            "A, noise-free": {"y": Y4, "A": rng.normal(size=(4, 7)), "noise_sd": [0, 1, 0, 1]},
            "sparse A": {"y": Y4, "A": sparse.eye_array(9, format="csr")[[0, 3, 3, 8]]},
        },
    ),
    "regression": (
        {"X": X, "y": Y8, "noise_sd": 0.5, "prior_sd": 2},
        {
            "intercept": {"intercept": True},
            "flat": {"prior_sd": inf, "intercept": True},
            "one prior_sd per column": {"prior_sd": [0, 1, inf], "y": GAPPED},
            "some noise-free": {"noise_sd": SOME_EXACT},
            "wide": {"X": X.T, "y": Y4[:3]},
            "collinear": {"X": X[:, [0, 0, 1]]},
            "one column": {"X": T + 1000, "intercept": True},
            "named": {"X": pd.DataFrame(X, DAYS, ["c", "a", "b"]), "intercept": True},
        },
    ),
    "gp": (
        {"x": T, "y": GAPPED, "kernel": k.RBF(1.5, 0.8), "noise_sd": 0.3},
        {
            "mean": {"mean": 5},
            "Matern12": {"kernel": k.Matern12(1.5, 2)},
            "Matern32": {"kernel": k.Matern32(1.5, 2), "x": T[::-1]},
            "Matern52": {"kernel": k.Matern52(1.5, 2)},
            "Materns": {"kernel": k.Matern52(1.5, 2) + k.Matern12(0.2, 1)},
            "Periodic": {"kernel": k.Periodic(1, 0.7, 2.35)},
            "Linear": {"kernel": k.Linear(2)},
            "Polynomial": {"kernel": k.Polynomial(2, 0.5)},
            "Features": {"kernel": k.Features(lambda x: np.c_[np.sin(x), x], 2)},
            "CubicSpline": {"kernel": k.CubicSpline(0.7)},
            "sum of products": {"kernel": k.RBF(1, 3) * k.Periodic(1, 1, 2) + k.Linear(0.3)},
            "two inputs": {"x": X[:, :2], "kernel": k.Matern32(1, 1)},
            "ties": {"x": [0, 1, 1, 2, 3, 4], "y": [0, 1, 3, 2, 1, 0]},
            "some noise-free": {"noise_sd": SOME_EXACT},
            "far from zero": {"x": T + 1.7e9},
            "dates": {"x": DAYS, "kernel": k.Matern32(1, pd.Timedelta(days=60))},
        },
    ),
}

CALLS = {
    f"{twin}: {name}": (twin, usual | changes)
    for twin, (usual, shapes) in SHAPES.items()
    for name, changes in ({"usual": {}} | shapes).items()
}
