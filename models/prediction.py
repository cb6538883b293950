"""Prediction at new inputs, from the draws of a regression, a process or an additive model."""

import logging
import re
from functools import partial
from math import prod
from typing import NamedTuple, Unpack, cast

import numpy as np
import pymc as pm
import xarray as xr
from scipy import linalg

from gausstwin import analytic, arguments
from gausstwin.core.arrays import EPS, Array, Data, Indices, Seed, check_memory_limit
from gausstwin.core.formatting import format_names
from gausstwin.core.labels import convert_labels_for_netcdf, get_unique_labels
from gausstwin.core.progress import track_progress
from gausstwin.formula.arguments import BETA, AdditiveArguments, read_column
from gausstwin.formula.tables import Table
from gausstwin.inputs import validation
from gausstwin.kernels import Kernel
from gausstwin.models.densities import hyperpriors, kernels, likelihoods, markov
from gausstwin.models.densities.coords import create_model
from gausstwin.models.densities.custom_likelihood import PREDICTOR_NAME, has_per_row_values
from gausstwin.models.densities.likelihoods import LikelihoodOptions
from gausstwin.models.densities.observations import ObservationModel
from gausstwin.models.term_prediction import predict_term
from gausstwin.results.gaussian import Gaussian

HYPERPARAMETER_NAME = re.compile(
    r".*_(sd|rho|phi|corr)|nu|alpha|mean|local_(scale|variance)|(amplitude|length_scale|period)(_\d+)?"
)
# A value of f is redundant if the others leave it a conditional sd below this fraction of its
# posterior sd, so that it would change a predictive variance by about a millionth.
REDUNDANCY_RTOL = 1e-3
# That threshold is kept within these fractions of the amplitude. Below the first, rounding in
# the root of K dominates a draw.
REDUNDANCY_RANGE = 3e-7, 1e-5


class PredictionContext(NamedTuple):
    """What `regression`, `gp` and `additive` store on their model for `predict`."""

    data: arguments.RegressionArguments | arguments.GPArguments | AdditiveArguments
    observations: ObservationModel


def predict(
    model: pm.Model,
    draws: xr.DataTree,
    new: Data,
    *,
    noise: bool = False,
    noise_sd: Data = None,
    terms: Data = None,
    random_seed: Seed = None,
    **options: Unpack[LikelihoodOptions],
) -> xr.DataTree:
    """Draws from p(f(new) | y) = ∫ p(f(new) | θ) p(θ | y) dθ, one for each posterior draw θ.

    Parameters
    ----------
    model : pm.Model
        From `regression`, `gp` or `additive`, with any prior and likelihood.
    draws : DataTree
        Its posterior, from any sampler.
    new : array_like of shape (M,) or (M, d), dates, or a table
        The new inputs. Named columns are matched by name. For `additive`, a new group, time or
        location is drawn from its term's prior, given the fitted ones.
    noise : bool
        Whether to draw new observations too.
    noise_sd, **options
        The new observations' `noise_sd`, `exposure` or `trials`, where they differ from the
        model's or the model had one per observation. A column that the model took them from is
        read from `new`.
    terms : str or list of str, optional
        For `additive`, the terms to add up; by default all, with the offsets.
    random_seed : int or Generator, optional
        Makes the draws repeatable.

    Returns
    -------
    DataTree
        Its group `predictions` holds the linear predictor `f`, and with `noise` the
        observations `y`, along `chain`, `draw` and `point`. A process costs a noise-free fit per
        draw, or per input if its kernel is fixed.

    Examples
    --------
    >>> from gausstwin import models
    >>> model = models.regression([0, 1, 2], [1, 3, 4], noise_sd=1, prior_sd=9, intercept=True)
    >>> draws = xr.DataTree.from_dict({"posterior": xr.Dataset(
    ...     {"beta": (("chain", "draw", "feature"), [[[1.0, 1.5]]])})})
    >>> predict(model, draws, [10]).predictions["f"].item()
    16.0
    """
    context = getattr(model, "prediction_context", None)
    if not isinstance(context, PredictionContext):
        raise ValueError(
            "model is not one that models.regression, gp or additive returned; only those "
            "have inputs. To extend a grid, pad y with NaN"
        )
    data, observations = context
    likelihoods.get_family(observations.likelihood, noise_sd=noise_sd, **options)
    overrides = {name: x for name, x in {"noise_sd": noise_sd, **options}.items() if x is not None}
    if overrides and not noise:
        raise ValueError(
            f"{format_names(overrides)} would apply to new observations; pass noise=True"
        )
    rng, posterior = np.random.default_rng(random_seed), _get_posterior(model, draws, data)
    if isinstance(data, AdditiveArguments):
        table = data.parse_new_table(new)
        x, labels = np.empty((len(table), 0)), get_unique_labels(table.labels)
        columns = {key: name for key, name in data.columns.items() if noise and key != "weights"}
        overrides = {
            key: read_column(table, value) if isinstance(value, str) else value
            for key, value in (columns | overrides).items()
        }
    elif terms is not None:
        raise ValueError(f"terms is {terms!r}, but only models.additive has terms; omit it")
    elif isinstance(data, arguments.RegressionArguments):
        x, labels = data.build_design_matrix(new)
        labels = get_unique_labels(labels)
    else:
        points = data.parse_new_inputs(new)
        x, labels = points.x, points.build_coords()["point"]
    draw_count = posterior.sizes["chain"] * posterior.sizes["draw"]
    check_memory_limit(
        draw_count * len(x), f"{draw_count:,} draws at {len(x):,} inputs", "predict in batches"
    )
    future = _describe_new_observations(observations, len(x), overrides) if noise else None

    if isinstance(data, AdditiveArguments):
        f = _draw_terms(data, posterior, table, terms, rng)
    elif isinstance(data, arguments.RegressionArguments):
        f = posterior["beta"].values @ x.T
    else:
        f = _draw_process(data, posterior, x, rng)
    dims = "chain", "draw", "point"
    coords = {
        "chain": posterior["chain"],
        "draw": posterior["draw"],
        "point": convert_labels_for_netcdf(labels),
    }
    predictions = xr.Dataset({"f": (dims, f)}, coords)
    if future is not None:
        predictions["y"] = dims, _draw_observations(future, posterior, f, rng)
    return xr.DataTree.from_dict({"predictions": predictions})


def _get_posterior(model: pm.Model, draws: xr.DataTree, data: arguments.Arguments) -> xr.Dataset:
    """The posterior group, which must be this model's."""
    name = "beta" if isinstance(data, arguments.RegressionArguments) else "f"
    coords = data.term_coords if isinstance(data, AdditiveArguments) else {name: data.coords}
    posterior = draws["posterior"].to_dataset() if "posterior" in draws else xr.Dataset()
    _check_variables(posterior, [*coords, *(each.name for each in model.free_RVs if not each.ndim)])
    if extra := [
        x
        for x in map(str, posterior)
        if HYPERPARAMETER_NAME.fullmatch(x) and x not in model.named_vars
    ]:
        raise ValueError(
            f"draws has a posterior for {format_names(extra)}, which is no variable of model; "
            "pass the draws of this model"
        )
    for name, dim, labels in ((k, *axis) for k, axes in coords.items() for axis in axes.items()):
        expected = convert_labels_for_netcdf(labels)
        actual = convert_labels_for_netcdf(posterior.indexes.get(dim, expected))
        if posterior[name].sizes.get(dim) != len(expected) or list(actual) != list(expected):
            raise ValueError(f"draws has other labels along {dim!r}; pass the draws of this model")
    observed = draws["observed_data"].get("y") if "observed_data" in draws else None
    if isinstance(observed, xr.DataArray) and "y" in model.named_vars:
        expected_y = model.rvs_to_values[model["y"]].data
        if not np.array_equal(observed, expected_y):
            raise ValueError("draws has other observed values of y; pass the draws of this model")
    return posterior.transpose("chain", "draw", ...)


def _check_variables(posterior: xr.Dataset, names: list[str]) -> None:
    if missing := [name for name in names if name not in posterior]:
        raise ValueError(
            f"draws has no posterior for {format_names(missing)}; pass the draws of this model"
        )


def _draw_terms(
    data: AdditiveArguments,
    posterior: xr.Dataset,
    table: Table,
    terms: Data,
    rng: np.random.Generator,
) -> Array:
    """The sum of the `terms` on the rows of `table`, for each draw."""
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    for dims in map(tuple, data.term_coords.values()):
        posterior = posterior.transpose("chain", "draw", ..., *dims)
    draws = {
        k: np.full(prod(shape), x.given)
        for k, x in data.parameters.items()
        if isinstance(x.given, float)
    }
    draws |= {str(k): x.values.reshape(-1, *x.shape[2:]) for k, x in posterior.items() if k != "f"}
    f = np.zeros((prod(shape), len(table)))
    f += sum(map(table.evaluate_numbers, data.offsets if terms is None else []))
    for name in data.select_terms(terms):
        if name == BETA:
            f += draws[BETA] @ data.design.build_matrix(table).T
        else:
            f += predict_term(data.terms[name], data.terms[name].locate(table), draws, rng)
    return f.reshape(*shape, -1)


def _draw_process(
    data: arguments.GPArguments, posterior: xr.Dataset, new: Array, rng: np.random.Generator
) -> Array:
    """f(new), conditional on each draw of f and of the hyperparameters."""
    x, first = np.unique(data.x, axis=0, return_index=True)
    f = np.concatenate(posterior["f"].values)[:, first]
    mean = posterior["mean"].values.reshape(-1, 1) if data.mean_is_unknown else data.mean
    select_inputs = partial(
        _select_informative_inputs, x, REDUNDANCY_RTOL * f.std(axis=0).min(), EPS * abs(f).max()
    )
    f = f - mean
    unknown = {
        name: posterior[name].values.ravel()
        for name, value in data.kernel.parameters.items()
        if not isinstance(value, float)
    }

    def condition(kernel: Kernel, indices: Indices, values: Array) -> Gaussian:
        return analytic.gp(x[indices], values, kernel=kernel, noise_sd=0, mean=0).predict(new)

    indices = None if unknown else select_inputs(data.kernel)
    if indices is not None and len(indices) < len(f):  # one linear map, found a column at a time
        units = track_progress(np.eye(len(indices)), "Predicting")
        gains = np.array([condition(data.kernel, indices, unit).mean for unit in units])
        residual = condition(data.kernel, indices, np.zeros(len(indices)))
        result = f[:, indices] @ gains + residual.sample(len(f), rng=rng)
    else:
        result = np.empty((len(f), len(new)))
        for i in track_progress(range(len(f)), "Predicting"):
            kernel = data.kernel.with_parameters(**{name: x[i] for name, x in unknown.items()})
            subset = select_inputs(kernel) if indices is None else indices
            result[i] = condition(kernel, subset, f[i, subset]).sample(1, rng=rng)
    return np.asarray((mean + result).reshape(*posterior["f"].shape[:2], -1))


def _select_informative_inputs(
    x: Array, threshold: float, rounding: float, kernel: Kernel
) -> Indices:
    """Inputs whose values leave those at the others a conditional sd below about `threshold`.

    K is often singular, and a draw satisfies the resulting constraints only up to `rounding`.
    Conditioning on the rest would amplify that error, and add no information.
    """
    min_threshold = rounding / REDUNDANCY_RTOL
    if chains := markov.get_markov_terms(kernel, x):
        t = x[:, 0] - x[0, 0]
        distance = np.inf
        for term in chains:
            length = term.parameters.get("length_scale", t[-1])
            sd = term.amplitude * (length**1.5 if term.flat_dimension else 1.0)
            fraction = max(np.clip(threshold / sd, *REDUNDANCY_RANGE), min_threshold / sd)
            distance = min(distance, length * fraction ** (1 / (term.states - 0.5)), t[-1] / 2)
        indices = np.unique(np.floor(t / distance), return_index=True)[1]
        return np.compress(np.diff(t[indices], prepend=-np.inf) > distance / 2, indices)
    terms = kernels.expand_terms(kernel)
    bases = [
        kernels.compute_amplitude(term) * kernels.compute_unit_basis(term, x) for term in terms
    ]
    sds = [np.linalg.norm(each, axis=1).max() for each in bases]
    root_sd = max(
        (sd for sd, term in zip(sds, terms, strict=True) if not kernels.has_features(term, x)),
        default=0,
    )
    threshold = np.clip(threshold, *np.multiply(REDUNDANCY_RANGE, root_sd))
    lines = (
        np.linalg.qr(kernels.compute_flat_basis(kernel, x))[0] * np.sqrt(len(x)) * (max(sds) or 1)
    )
    upper, order = linalg.qr(np.hstack([lines, *bases]).T, mode="r", pivoting=True)
    threshold = max(threshold, min_threshold, EPS / REDUNDANCY_RTOL * abs(upper[0, 0]))
    rank = max(int(np.sum(abs(upper.diagonal()) > threshold)), 1, kernel.flat_dimension)
    return np.array(sorted(order[:rank]))


def _describe_new_observations(
    fitted: ObservationModel, count: int, overrides: dict[str, Data]
) -> ObservationModel:
    """Observations at the new inputs under the fitted likelihood, with placeholder values."""
    likelihood, y = fitted.likelihood, np.full(count, float(fitted.likelihood == "gamma"))
    if callable(likelihood) and fitted.noisy.any():
        y = np.resize(fitted.y[fitted.noisy], count)
        if has_per_row_values(likelihood, fitted.y[fitted.noisy]):
            raise ValueError(
                "likelihood holds one value for each fitted observation, and so has none for new "
                "inputs; use noise=False, or pm.sample_posterior_predictive at the fitted inputs"
            )
    given: dict[str, Data] = {**fitted.options, "noise_sd": fitted.noise_sd}
    keywords = {name: given.get(name) for name in fitted.family.keywords}
    for name, value in keywords.items():
        fixed = hyperpriors.get_fixed_value(value)
        if name not in overrides and np.ndim(fixed):
            raise ValueError(f"model has one {name} per observation; pass {name} for the new ones")
        if name in overrides and name not in fitted.sizes and fixed is None:
            raise ValueError(f"{name} is a variable of model, and comes from draws; omit it")
    keywords |= overrides
    noise_sd = keywords.pop("noise_sd", None)
    placeholder = likelihoods.get_noise_placeholder(noise_sd, likelihood)
    validated = validation.parse_noise_sd(
        placeholder, validation.LabelledArray(y, range(count), range(0))
    )
    return ObservationModel(
        arguments.Arguments(y, range(count), {}),
        None,
        hyperpriors.get_prior_or_value(noise_sd, validated),
        likelihood,
        cast(LikelihoodOptions, keywords),
    )


def _draw_observations(
    observations: ObservationModel, posterior: xr.Dataset, f: Array, rng: np.random.Generator
) -> Array:
    """One new observation for each value of f, given that draw's likelihood parameters."""
    if not observations.noisy.any():
        return f
    with create_model({}) as model:
        noise_sd = pm.Flat("noise_sd") if observations.pseudo_sd is None else observations.noise_sd
        eta = pm.Flat(PREDICTOR_NAME, shape=f.shape[-1])
        observations.add_likelihood(pm.Normal.dist(eta, noise_sd))
    # PyMC would draw a variable that the trace lacks from its prior.
    names = [each.name for each in model.free_RVs if each is not eta]
    _check_variables(posterior, names)
    trace = posterior[names].assign({PREDICTOR_NAME: (("chain", "draw", "eta_dim"), f)})
    logger = logging.getLogger("pymc.sampling.forward")  # it would list the scratch model's y
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        drawn = pm.sample_posterior_predictive(
            trace,
            model,
            random_seed=rng,
            progressbar=False,
            compile_kwargs={"mode": "FAST_COMPILE"},
        )
    finally:
        logger.setLevel(level)
    y = drawn["posterior_predictive"][model.observed_RVs[0].name].values
    if observations.noisy.all():
        return np.asarray(y)
    mixed = f.copy()
    mixed[..., observations.noisy] = y
    return mixed
