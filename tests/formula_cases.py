"""A small table for `additive`, and comparisons of its results."""

import numpy as np
import pandas as pd

from gausstwin import analytic
from gausstwin.formula.arguments import parse_additive_arguments

EDGES = [(0, 1), (1, 2), (2, 0), (2, 3), (4, 5), (6, 6)]  # two components and an island


def create_table(row_count=42):
    rng, rows = np.random.default_rng(0), np.arange(row_count)
    table = pd.DataFrame({"x": rng.uniform(1, 10, row_count), "z": rng.normal(size=row_count)})
    table = table.assign(g=np.array([*"abcde"])[rows % 5], h=np.array([*"uv"])[rows % 2])
    table = table.assign(t=rows // 3, a=rows % 7, w=1 + rows % 4)
    return table.assign(y=np.sin(table.x) + 0.3 * table.z + rng.normal(0, 0.4, row_count))


def choose_hyperparameters(formula, table, namespace, **options):
    """Arbitrary values, so that no test pays for an estimate."""
    data, _ = parse_additive_arguments(formula, table, namespace, **options)
    names = [name for name, parameter in data.parameters.items() if parameter.given is None]
    return {name: 0.3 + 0.05 * index for index, name in enumerate(names)}


def fit_given(formula, table, twin=analytic.additive, variables=None, **options):
    """The twin at given hyperparameters, called from a scope that holds `variables`."""
    namespace = {"np": np, "pd": pd, "EDGES": EDGES, **(variables or {})}
    options = {"noise_sd": 0.5} | options
    options["hyperparameters"] = choose_hyperparameters(formula, table, namespace, **options)
    return eval("lambda call: call[0](*call[1], **call[2])", namespace)(
        (twin, (formula, table), options)
    )


def assert_same(actual, expected):
    np.testing.assert_allclose(actual.mean, expected.mean, rtol=1e-7, atol=1e-8)
    np.testing.assert_allclose(actual.sd, expected.sd, rtol=1e-7)
