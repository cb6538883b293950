"""Ill-conditioned problems with 80-digit truth, and NIST's certified regressions."""

import json
import re

import numpy as np
import pytest
from precise import count_correct_digits

from gausstwin import analytic
from gausstwin.analytic import kernels

KERNELS = {
    "rbf": kernels.RBF,
    "exponential": kernels.Matern12,
    "matern32": kernels.Matern32,
    "matern52": kernels.Matern52,
}


def fit_case(kind, inputs):
    given = {
        name: np.array(value, float) if isinstance(value, list) else value
        for name, value in inputs.items()
    }
    if kind == "gp":
        kernel = KERNELS[given.pop("kernel")](given.pop("amplitude"), given.pop("length_scale"))
        new = given.pop("x_new")
        fit = analytic.gp(kernel=kernel, **given)
        return fit, fit.predict(new)
    if kind == "regression":
        given["prior_sd"] = np.nan_to_num(np.array(given["prior_sd"], float), nan=np.inf)
    fit = getattr(analytic, kind)(**given)
    return fit, fit


@pytest.mark.parametrize("kind", ["smooth", "regression", "linear_system", "gp"])
def test_hard_cases_reach_their_floors(reference_directory, kind):
    paths, short = sorted((reference_directory / "hard-cases").glob(f"{kind}_*.json")), {}
    for path in paths:
        case = json.loads(path.read_text(encoding="utf-8"))
        fit, moments = fit_case(kind, case["inputs"])
        truth = {name: np.array(value) for name, value in case["truth"].items()}
        sd = truth["sd"] if "sd" in truth else np.sqrt(truth["cov"].diagonal())
        sd = np.where(sd > 0, sd, sd[sd > 0].min())
        for name, floor in case["min_digits"].items():
            largest = np.abs(truth[name]).max()
            scale = {"mean": largest, "sd": sd, "cov": np.outer(sd, sd)}.get(name, max(1, largest))
            value = getattr(fit if name == "log_evidence" else moments, name)
            if (found := count_correct_digits(value, truth[name], scale)) < floor:
                short[path.stem, name] = found
    assert paths
    assert not short


@pytest.mark.parametrize(
    "name",
    ["Filip", "Longley", "NoInt1", "NoInt2", "Norris", "Pontius"]
    + [f"Wampler{i}" for i in range(1, 6)],
)
def test_nist_estimates_and_standard_errors(reference_directory, name):
    path = reference_directory / "data" / "nist" / f"{name}.dat"
    lines = path.read_text(encoding="ascii").splitlines()
    rows = [line.split() for line in lines[:60] if re.match(r"\s+B\d+\s", line)]
    estimates, errors = np.array([row[1:3] for row in rows], float).T
    y, *columns = np.loadtxt(lines[60:]).T
    intercept = not name.startswith("NoInt")
    if len(columns) == 1:
        columns = [columns[0] ** power for power in range(1, len(rows) + 1 - intercept)]
    fit = analytic.regression(np.column_stack(columns), y, prior_sd=np.inf, intercept=intercept)
    fit = fit.plug_in
    floor = 7 if name == "Filip" else 10
    assert count_correct_digits(fit.mean, estimates, np.abs(estimates)) >= floor
    assert count_correct_digits(fit.sd, errors, np.where(errors > 0, errors, 1)) >= floor
