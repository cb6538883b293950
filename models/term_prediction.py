"""Each term of a formula at new rows, for every draw of its variable and its hyperparameters."""

from collections.abc import Mapping
from functools import singledispatch
from typing import Any

import numpy as np
from scipy import linalg

from gausstwin.core.arrays import Array, check_memory_limit
from gausstwin.core.progress import track_progress
from gausstwin.formula.terms import time_series
from gausstwin.formula.terms.areas import ICARTerm
from gausstwin.formula.terms.base import Rows
from gausstwin.formula.terms.groups import GroupTerm
from gausstwin.formula.terms.process import ProcessTerm
from gausstwin.formula.terms.spline import SplineTerm
from gausstwin.models.densities.covariance import compute_covariance_root
from gausstwin.models.densities.process_term import compute_covariance
from gausstwin.models.densities.terms import build_spline_basis

type Draws = Mapping[str, Array]  # every variable and hyperparameter, with one draw in each row

# An input with less than this fraction of its variance left, given the others, adds nothing but
# the rounding error of the draws.
MIN_INFORMATIVE_PIVOT = 1e-11


@singledispatch
def predict_term(term: Any, rows: Rows, draws: Draws, rng: np.random.Generator) -> Array:
    """The term's values, of shape (draw, row). New levels are drawn from its prior."""
    raise NotImplementedError(type(term))


@predict_term.register
def _predict_groups(term: GroupTerm, rows: Rows, draws: Draws, rng: np.random.Generator) -> Array:
    known = draws[term.name].reshape(-1, term.shape[0], width := len(term.sd_names))
    new_count = max(int(rows.index.max()) + 1 - term.shape[0], 0)
    z = rng.standard_normal((len(known), new_count, width))
    new = z.copy()
    for (i, j), name in reversed(term.correlation_names.items()):
        correlation = draws[name][:, None]
        new[..., i] = correlation * z[..., j] + np.sqrt(1 - correlation**2) * new[..., i]
    new *= np.column_stack([draws[name] for name in term.sd_names])[:, None]
    effects = np.concatenate([known, new], axis=1)
    return np.asarray(sum(effects[:, rows.index, i] * rows.multipliers[:, i] for i in range(width)))


@predict_term.register
def _predict_spline(term: SplineTerm, rows: Rows, draws: Draws, rng: np.random.Generator) -> Array:
    return draws[term.name] @ build_spline_basis(term, rows).T


@predict_term.register
def _predict_areas(term: ICARTerm, rows: Rows, draws: Draws, rng: np.random.Generator) -> Array:
    return draws[term.name][:, rows.index]


@predict_term.register
def _predict_series(
    term: time_series.TimeSeriesTerm, rows: Rows, draws: Draws, rng: np.random.Generator
) -> Array:
    """The next value is a weighted sum of the last few plus noise, in either direction of time."""
    series, sd = draws[term.name], draws[term.sd_name]
    if isinstance(term, time_series.AutoregressiveTerm):
        weights, sd = draws[term.rho_name][:, None], sd * np.sqrt(1 - draws[term.rho_name] ** 2)
    elif isinstance(term, time_series.SeasonalTerm):
        weights = -np.ones(term.period - 1)
    else:
        assert isinstance(term, time_series.RandomWalkTerm)
        weights = np.array([1.0] if term.order == 1 else [-1.0, 2.0])
    before = max(-int(rows.index.min()), 0)
    after = max(int(rows.index.max()) + 1 - series.shape[1], 0)
    check_memory_limit(len(series) * (before + after), "A forecast this long", "use nearer times")
    for count in after, before:
        start, series = series.shape[1], np.pad(series, ((0, 0), (0, count)))
        for t in range(start, start + count):
            mean = np.vecdot(weights, series[:, t - weights.shape[-1] : t])
            series[:, t] = rng.normal(mean, sd)
        series = series[:, ::-1]
    return series[:, rows.index + before]


@predict_term.register
def _predict_process(
    term: ProcessTerm, rows: Rows, draws: Draws, rng: np.random.Generator
) -> Array:
    """The conditional distribution of the new inputs, for each distinct shape of the kernel."""
    x, count = np.vstack([term.x, rows.x]), len(term.x)
    f = np.pad(draws[term.name], ((0, 0), (0, len(rows.x))))
    if not len(rows.x):
        return f[:, rows.index]
    trend = draws.get(f"{term.name}_slope", np.zeros(len(f)))[:, None] * (
        x[:, 0] - term.ends.mean()
    )
    settings = np.column_stack([draws[name] for name in term.parameters])
    scales = settings[:, :1] if len(term.kernel.leaves) == 1 else np.ones((len(f), 1))
    settings = np.column_stack([settings[:, :1] / scales, settings[:, 1:]])
    settings, setting_index = np.unique(settings, axis=0, return_inverse=True)
    for index, setting in enumerate(track_progress(settings, "Predicting")):
        kernel = term.build_kernel(dict(zip(term.parameters, setting, strict=True)))
        K, selected = compute_covariance(kernel, x, term.ends), setting_index == index
        root, order = compute_covariance_root(K[:count, :count], MIN_INFORMATIVE_PIVOT)
        lower = root[pivots := order[: root.shape[1]]]
        loadings = linalg.solve_triangular(lower, K[pivots, count:], lower=True)
        z = linalg.solve_triangular(lower, (f[selected] - trend[selected])[:, pivots].T, lower=True)
        variances, axes = np.linalg.eigh(K[count:, count:] - loadings.T @ loadings)
        noise = rng.standard_normal((selected.sum(), len(axes))) * np.sqrt(variances.clip(0))
        f[selected, count:] = (
            trend[selected, count:] + z.T @ loadings + scales[selected] * noise @ axes.T
        )
    return f[:, rows.index]
