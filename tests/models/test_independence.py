"""No number from a closed form reaches a log density, so a defect in one fails the check."""

import ast
from pathlib import Path

import numpy as np
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from twin_cases import CALLS, GAPPED, Y8, T, X

import gausstwin as gt
from gausstwin import analytic, models
from gausstwin.analytic import kernels as k

CORRUPTIONS = {
    "discrete.y": lambda y: 1 + 0 * np.asarray(y),
    "discrete.prior": lambda prior: prior[::-1],
    "discrete.likelihood": lambda table: table[::-1],
    "order": lambda order: 3 - order,
    "intercept": lambda intercept: not intercept,
}
EXTRA_ARGUMENTS = {
    "interpolate": {"order": 2},
    "smooth": {"order": 2, "A": np.eye(8) + 0.1},
    "regression": {"intercept": True},
    "gp": {"mean": 1.0, "x": np.c_[T, T**2 / 9]},  # one column would also label the points
}
ARGUMENTS = {
    twin: arguments | EXTRA_ARGUMENTS.get(twin, {})
    for name, (twin, arguments) in CALLS.items()
    if name.endswith(": usual")
}


def inject_defect(monkeypatch, twin, name):
    """Have the closed form misread one argument, however it is passed."""
    closed_form = getattr(analytic, twin)
    positional = {"linear_system": "Ay", "regression": "Xy", "gp": "xy"}.get(twin, "y")

    def solve_wrongly(*values, **arguments):
        arguments |= dict(zip(positional, values, strict=False))
        if name in ("amplitude", "length_scale"):
            kernel = arguments["kernel"]
            if value := kernel.parameters[name]:
                arguments["kernel"] = kernel.with_parameters(**{name: 1.5 * value})
        elif arguments.get(name) is not None:
            corrupt = CORRUPTIONS.get(f"{twin}.{name}", CORRUPTIONS.get(name))
            value = arguments[name]
            arguments[name] = corrupt(value) if corrupt else 1.5 * np.asarray(value)
        return closed_form(**arguments)

    monkeypatch.setattr(analytic, twin, solve_wrongly)


@pytest.mark.parametrize(
    ("twin", "name"),
    [
        (twin, each)
        for twin, arguments in ARGUMENTS.items()
        for name in arguments
        for each in (("amplitude", "length_scale") if name == "kernel" else (name,))
        if each != "intercept"
    ],
)
def test_a_defect_in_any_argument_of_a_closed_form_fails_the_check(monkeypatch, twin, name):
    arguments = ARGUMENTS[twin]
    expected = getattr(analytic, twin)(**arguments)
    inject_defect(monkeypatch, twin, name)
    wrong = getattr(analytic, twin)(**arguments)
    if twin == "interpolate":  # whose model is reparametrised by the more general closed form
        inject_defect(monkeypatch, "smooth", name)
    model = getattr(models, twin)(**arguments)
    assert gt.check_density(model, wrong).verdict == "fail"
    assert gt.check_density(model, expected).verdict == "pass"


def test_a_closed_form_with_a_shrunken_intercept_fails_the_check():
    arguments = ARGUMENTS["regression"]
    wrong = analytic.regression(**arguments | {"X": np.c_[np.ones(8), X], "intercept": False})
    wrong = analytic.Gaussian(wrong.mean, wrong.cov)
    assert gt.check_density(models.regression(**arguments), wrong).verdict == "fail"


@pytest.mark.parametrize(
    ("twin", "arguments"),
    [
        ("scalar_mean", {"y": Y8}),
        ("regression", {"X": X, "y": Y8, "intercept": True}),
        ("smooth", {"y": GAPPED}),
        ("gp", {"x": np.r_[T[:7], 1e-5], "y": Y8, "kernel": k.Matern52()}),
        ("gp", {"x": T, "y": Y8, "kernel": k.RBF(length_scale=1) + k.Linear()}),
    ],
)
def test_wrong_estimates_leave_the_log_density_unchanged(monkeypatch, twin, arguments):
    closed_form, other_y = getattr(analytic, twin), 1e3 * np.sin(T)

    def compute_log_density():
        model = remove_value_transforms(getattr(models, twin)(**arguments))
        shapes = model.eval_rv_shapes()
        point = {
            name: np.linspace(1, 2, np.prod(x, dtype=int)).reshape(x) for name, x in shapes.items()
        }
        return float(model.compile_logp()(point))

    def solve_other_data(*values, **keywords):
        return closed_form(*values[:-1], other_y, **keywords)

    expected = compute_log_density()
    monkeypatch.setattr(analytic, twin, solve_other_data)
    assert compute_log_density() == expected


def test_only_reparametrisation_and_prediction_import_a_closed_form():
    forbidden = "analytic", "results", "estimation", "gaussian_process", "transforms", "linalg"
    for path in Path(models.__file__).parent.rglob("*.py"):
        if path.stem == "prediction" or path.parent.name == "reparametrisation":
            continue
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module != "gausstwin.linalg.systems":
                for name in (f"{node.module}.{alias.name}" for alias in node.names):
                    assert not name.startswith(tuple(f"gausstwin.{x}" for x in forbidden)), path


@pytest.mark.parametrize(
    ("twin", "expected"),
    [
        ("discrete", {"x": "Categorical", "y": "Categorical"}),
        ("conditional", {"x": "ConditionalMultivariateNormal"}),
        ("linear_system", {"x": "MultivariateNormal", "y": "MultivariateNormal"}),
        ("scalar_mean", {"x": "Normal", "y": "Normal"}),
        ("vector_mean", {"x": "MultivariateNormal", "y": "MultivariateNormal"}),
        ("interpolate", {"x_free": "ConditionalSmoothnessPrior"}),
        ("smooth", {"x": "SmoothnessPrior", "y": "Normal"}),
        ("regression", {"beta": "Normal", "y": "Normal"}),
    ],
)
def test_a_model_prints_as_its_lecture(twin, expected):
    model = getattr(models, twin)(**CALLS[f"{twin}: usual"][1])
    lines = (line.split(" ~ ") for line in model.str_repr(include_params=False).splitlines())
    assert {each[0].strip(): each[1] for each in lines if len(each) == 2} == expected
