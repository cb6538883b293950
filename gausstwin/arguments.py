"""Each model's validated arguments. Both implementations start here, so reject the same inputs."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gausstwin.core.arrays import Array, Data, Mask, Matrix, check_memory_limit
from gausstwin.core.errors import ImproperError
from gausstwin.core.formatting import format_count, format_names
from gausstwin.core.labels import (
    OBSERVATION_DIM,
    Coords,
    Labels,
    convert_to_days,
    create_index,
    get_common_labels,
    get_unique_labels,
    has_names,
    is_duration,
    select_labels,
)
from gausstwin.inputs import validation
from gausstwin.inputs.containers import get_series_name
from gausstwin.inputs.covariances import check_identifiability
from gausstwin.inputs.grids import check_even_grid
from gausstwin.inputs.locations import (
    InputLocations,
    check_same_order,
    parse_locations,
    parse_new_rows,
)
from gausstwin.kernels import CubicSpline, Kernel
from gausstwin.linalg.covariance import find_well_conditioned

type Scale = float | Array | None  # one number, one per entry, or unspecified

RANK_TOLERANCE = 1e-13  # the rounding error of a row of A, normalised, applied to a line


@dataclass(frozen=True)
class Arguments:
    """The observations `y` (NaN where missing), their row `labels`, and the latent `coords`."""

    y: Array
    labels: Labels
    coords: Coords
    title: str = field(default="", kw_only=True)  # the name of the series y, for plots

    @property
    def observed(self) -> Mask:
        """Which rows of `y` hold an observation."""
        missing = np.isnan(self.y)
        return np.asarray(~(missing if missing.ndim == 1 else missing.all(axis=1)))

    @property
    def observation_coords(self) -> Coords:
        """The labels of those rows."""
        return {OBSERVATION_DIM: select_labels(get_unique_labels(self.labels), self.observed)}


@dataclass(frozen=True)
class ConditionalArguments(Arguments):
    """`mean` (D,) and `cov` (D, D) of all the entries."""

    mean: Array
    cov: Array


def parse_conditional_arguments(y: Data, *, mean: Data, cov: Data) -> ConditionalArguments:
    """Validate the arguments of `conditional`."""
    values, labels, _ = validation.parse_observations(y)
    labels = _find_named_labels(labels, mean=mean, cov=cov)
    if not np.isnan(values).any():
        raise ValueError("y has no unknown entry; mark the entries to infer with NaN")
    coords = {"component": select_labels(get_unique_labels(labels), np.isnan(values))}
    mean, cov = (
        validation.parse_vector("mean", mean, labels),
        validation.parse_covariance("cov", cov, labels),
    )
    return ConditionalArguments(values, labels, coords, mean, _build_dense_covariance(cov))


@dataclass(frozen=True)
class LinearSystemArguments(Arguments):
    """`A` (N, D), `b` (N,), `prior_cov` (D, D), and `noise_cov`: (N, N), or (N,) if diagonal."""

    A: Array
    b: Array
    prior_mean: Array
    prior_cov: Array
    noise_cov: Array


def parse_linear_system_arguments(
    A: Data, y: Data, *, b: Data = 0, prior_mean: Data, prior_cov: Data, noise_cov: Data
) -> LinearSystemArguments:
    """Validate the arguments of `linear_system`."""
    (A, labels, columns), observations = validation.parse_design("A", A, y)
    columns = _find_named_labels(columns, prior_mean=prior_mean, prior_cov=prior_cov)
    prior_cov = _build_dense_covariance(
        validation.parse_covariance("prior_cov", prior_cov, columns, flat=True)
    )
    data = LinearSystemArguments(
        observations.values,
        labels,
        {"component": get_unique_labels(columns)},
        A,
        validation.parse_vector("b", b, labels, "observation"),
        validation.parse_vector("prior_mean", prior_mean, columns),
        prior_cov,
        validation.parse_covariance("noise_cov", noise_cov, labels),
    )
    flat = np.isinf(prior_cov.diagonal())
    check_identifiability(A, data.observed, flat, "x", columns, "prior_cov")
    return data


@dataclass(frozen=True)
class ScalarMeanArguments(Arguments):
    """`prior_sd` is infinite for a flat prior."""

    noise_sd: Scale
    prior_mean: float
    prior_sd: float | None


def parse_scalar_mean_arguments(
    y: Data, *, noise_sd: Data = None, prior_mean: Data = 0, prior_sd: Data = None
) -> ScalarMeanArguments:
    """Validate the arguments of `scalar_mean`."""
    observations = validation.parse_observations(y)
    noise_sd, prior_sd = (
        validation.parse_noise_sd(noise_sd, observations),
        validation.parse_prior_sd(prior_sd, range(1)),
    )
    prior_sd = None if prior_sd is None else float(np.sum(prior_sd))
    prior_mean = validation.parse_float("prior_mean", prior_mean)
    data = ScalarMeanArguments(
        observations.values, observations.index, {}, noise_sd, prior_mean, prior_sd
    )
    flat = np.array([prior_sd == np.inf])
    check_identifiability(np.ones((len(data.y), 1)), data.observed, flat, "x", range(1), "prior_sd")
    check_degrees_of_freedom(
        _count_observed(data.y), int(flat.sum()), noise_sd=noise_sd, prior_sd=prior_sd
    )
    return data


@dataclass(frozen=True)
class VectorMeanArguments(Arguments):
    """`y` (N, D), `noise_cov` (D, D) or (N, D, D), and `prior_cov` (D, D)."""

    noise_cov: Array
    prior_mean: Array
    prior_cov: Array


def parse_vector_mean_arguments(
    y: Data, *, noise_cov: Data, prior_mean: Data, prior_cov: Data
) -> VectorMeanArguments:
    """Validate the arguments of `vector_mean`."""
    values, labels, columns = validation.parse_observations(y, ndim=2)
    size, (noise, noise_labels, _) = (
        len(columns),
        validation.parse_labelled_array("noise_cov", noise_cov),
    )
    shared = {"noise_cov": noise_cov[0] if noise.ndim == 3 and len(noise) else noise_cov}
    columns = _find_named_labels(columns, prior_mean=prior_mean, prior_cov=prior_cov, **shared)
    if noise.ndim == 1 and len(values) == size > 1:
        raise ValueError(
            f"noise_cov has {len(noise)} entries, which could be per observation or per "
            f"component; give a {size} × {size} matrix, or one such matrix per observation"
        )
    if noise.ndim < 3:
        noise = _build_dense_covariance(
            validation.parse_covariance("noise_cov", noise_cov, columns)
        )
    elif len(noise) == len(values):
        get_common_labels(y=labels, noise_cov=noise_labels)
        is_definite = np.zeros(len(noise), bool)  # these need no further check, unless labelled
        if noise.shape[1:] == (size, size) and isinstance(noise_cov[0], np.ndarray | list):
            is_definite = find_well_conditioned(noise)
        checked = [
            cov if is_valid else validation.parse_covariance(f"noise_cov[{i}]", given, columns)
            for i, (cov, given, is_valid) in enumerate(
                zip(noise, noise_cov, is_definite, strict=True)
            )
        ]
        noise = np.array(checked)
    else:
        raise ValueError(
            f"noise_cov has {len(noise)} matrices but y has {len(values)} observations; give "
            "one matrix, or one per observation"
        )
    prior_cov = _build_dense_covariance(
        validation.parse_covariance("prior_cov", prior_cov, columns, flat=True)
    )
    observed, flat = ~np.isnan(values).all(axis=0), np.isinf(prior_cov.diagonal())
    check_identifiability(np.eye(size), observed, flat, "x", columns, "prior_cov")
    prior_mean = validation.parse_vector("prior_mean", prior_mean, columns)
    coords = {"component": get_unique_labels(columns)}
    return VectorMeanArguments(values, labels, coords, noise, prior_mean, prior_cov)


@dataclass(frozen=True)
class SmoothArguments(Arguments):
    """`A` is None for observations of the nodes themselves; else (N, D), dense or sparse."""

    noise_sd: Scale
    precision: float | None
    order: int
    A: Matrix | None


def parse_smooth_arguments(
    y: Data, *, noise_sd: Data = None, precision: Data = None, order: int = 2, A: Data = None
) -> SmoothArguments:
    """Validate the arguments of `smooth`."""
    if isinstance(order, bool) or not isinstance(order, int | np.integer) or order not in (1, 2):
        raise ValueError(f"order is {order!r}; use 1 (first differences) or 2 (second)")
    if A is None:
        values, nodes, _ = observations = validation.parse_observations(y)
    else:
        (A, _, nodes), observations = validation.parse_design("A", A, y, sparse=True)
        values = observations.values
    check_even_grid("y" if A is None else "A.T", nodes)
    if len(nodes) <= order:
        raise ValueError(
            f"{'y' if A is None else 'A'} gives a grid of {len(nodes)} node(s); the prior of "
            f"order {order} needs at least {order + 1}. Pad y with NaN"
        )
    noise_sd = validation.parse_noise_sd(noise_sd, observations)
    if precision is not None:
        precision = validation.parse_positive_float("precision", precision, validation.MAX_SD**2)
    count = _count_observed(values)
    if A is None:
        _check_null_space_rank(count, order)
    else:
        lines = np.vander(np.linspace(-1, 1, len(nodes)), order)
        size = np.maximum(abs(A) @ np.ones(len(nodes)), np.finfo(float).tiny)[:, None]
        projections = (A @ lines / size)[~np.isnan(values)]
        _check_null_space_rank(
            int(np.linalg.matrix_rank(projections, RANK_TOLERANCE)) if count else 0, order
        )
    check_degrees_of_freedom(count, order, noise_sd=noise_sd, precision=precision)
    coords, title = {"node": get_unique_labels(nodes)}, get_series_name(y)
    return SmoothArguments(
        values, observations.index, coords, noise_sd, precision, int(order), A, title=title
    )


def parse_interpolate_arguments(
    y: Data, *, precision: Data = None, order: int = 2
) -> SmoothArguments:
    """Validate the arguments of `interpolate`, which is `smooth` with noise-free observations."""
    return parse_smooth_arguments(y, noise_sd=0.0, precision=precision, order=order)


@dataclass(frozen=True)
class RegressionArguments(Arguments):
    """`X` (N, P) and `prior_sd` (one number or (P,)) leave the intercept out; `coords` has it."""

    X: Array
    columns: Labels
    noise_sd: Scale
    prior_sd: Scale
    intercept: bool

    def build_design_matrix(self, new: Data = None) -> tuple[Array, Labels]:
        """The design matrix with its column of ones, and its row labels: the data's, or new."""
        X, labels = (
            (self.X, self.labels) if new is None else parse_new_rows(new, self.columns, self.X)
        )
        return np.column_stack([np.ones(len(X)), X]) if self.intercept else X, labels


def parse_regression_rows(
    X: Data, y: Data, *, noise_sd: Data = None, prior_sd: Data = None, intercept: bool = False
) -> RegressionArguments:
    """Validate some rows of a regression, which alone need not determine the weights."""
    (X, labels, columns), observations = validation.parse_design("X", X, y)
    features = columns
    if not isinstance(intercept, bool | np.bool_):
        raise ValueError(f"intercept is {intercept!r}; it must be True or False")
    if intercept:
        features = create_index(["intercept", *map(str, columns)])
        if not features.is_unique:
            raise ValueError("X has a column 'intercept'; drop it, or pass intercept=False")
    noise_sd, prior_sd = (
        validation.parse_noise_sd(noise_sd, observations),
        validation.parse_prior_sd(prior_sd, columns),
    )
    coords = {"feature": get_unique_labels(features)}
    return RegressionArguments(
        observations.values,
        labels,
        coords,
        X,
        columns,
        noise_sd,
        prior_sd,
        bool(intercept),
        title=get_series_name(y),
    )


def parse_regression_arguments(
    X: Data, y: Data, *, noise_sd: Data = None, prior_sd: Data = None, intercept: bool = False
) -> RegressionArguments:
    """Validate the arguments of `regression`."""
    data = parse_regression_rows(X, y, noise_sd=noise_sd, prior_sd=prior_sd, intercept=intercept)
    flat = np.broadcast_to(data.prior_sd is not None and np.isinf(data.prior_sd), len(data.columns))
    features = data.coords["feature"]
    check_identifiability(
        data.X, data.observed, flat, "beta", features, "prior_sd", intercept=intercept
    )
    check_degrees_of_freedom(
        _count_observed(data.y), int(flat.sum() + intercept), noise_sd=noise_sd, prior_sd=prior_sd
    )
    return data


@dataclass(frozen=True)
class GPArguments(Arguments):
    """`x` (N, d) and the `kernel`'s lengths are in days, from `points.origin`, if x held dates.

    If `mean_is_unknown`, the constant mean of f has a prior centred on `mean`.
    """

    x: Array
    points: InputLocations
    kernel: Kernel
    noise_sd: Scale
    mean: float
    mean_is_unknown: bool

    def parse_new_inputs(self, new: Data) -> InputLocations:
        """New inputs, on the scale of `x`."""
        return parse_locations("new", new, fitted=self.points)


def parse_gp_arguments(
    x: Data, y: Data, *, kernel: Kernel, noise_sd: Data = None, mean: Data = None
) -> GPArguments:
    """Validate the arguments of `gp`."""
    observations, points = validation.parse_observations(y), parse_locations("x", x)
    labels = validation.align_row_labels("x", points.index, observations)
    check_same_order(x, points, labels)
    observations = observations._replace(index=labels)
    kernel, noise_sd = (
        parse_kernel(kernel, points),
        validation.parse_noise_sd(noise_sd, observations),
    )
    if kernel.flat_dimension:
        observed = points.x[~np.isnan(observations.values)]
        _check_null_space_rank(min(len(observed), 1) + int((observed != observed[:1]).any()), 2)
    check_degrees_of_freedom(
        _count_observed(observations.values),
        kernel.flat_dimension,
        noise_sd=noise_sd,
        **kernel.parameters,
    )
    points = points._replace(index=labels)
    return GPArguments(
        observations.values,
        labels,
        points.build_coords(),
        points.x,
        points,
        kernel,
        noise_sd,
        *_parse_constant_mean(mean, kernel, observations.values),
        title=get_series_name(y),
    )


def _parse_constant_mean(mean: Data, kernel: Kernel, y: Array) -> tuple[float, bool]:
    """The prior expectation of a Gaussian process, and whether its constant mean is unknown."""
    if mean is not None:
        return validation.parse_float("mean", mean), False
    if kernel.flat_dimension or all(
        leaf.parameters["amplitude"] is not None for leaf in kernel.leaves
    ):
        return 0.0, False
    return float(y[~np.isnan(y)].mean()), True


def parse_kernel(kernel: Kernel, points: InputLocations) -> Kernel:
    """The kernel, checked against its inputs, with time spans in days."""
    if not isinstance(kernel, Kernel):
        raise ValueError(f"kernel is {kernel!r}; pass a kernel, such as analytic.kernels.RBF()")
    if points.x.shape[1] > 1 and any(isinstance(leaf, CubicSpline) for leaf in kernel.leaves):
        raise ValueError(f"x has {points.x.shape[1]} columns, but CubicSpline takes one")
    days = {}
    for name, value in kernel.lengths.items():
        if is_duration(value) and points.dates is None:
            raise ValueError(f"{name} is the time span {value!r}, but x holds no dates")
        if is_duration(value):
            days[name] = convert_to_days(value)
        elif isinstance(value, float) and points.dates is not None:
            raise ValueError(
                f"{name} is {value:g}, which has no unit, but x holds dates; give a time span, "
                "such as pd.Timedelta(days=30)"
            )
    return kernel.with_parameters(**days)


def _find_named_labels(labels: Labels, **others: Data) -> Labels:
    """The latent labels, from the first argument that names them; the rest take its order."""
    if has_names(labels):
        return labels
    axes = (
        axis
        for name, data in others.items()
        for axis in validation.parse_labelled_array(name, data)[1:]
    )
    return next((axis for axis in axes if len(axis) == len(labels) and has_names(axis)), labels)


def _build_dense_covariance(cov: Array) -> Array:
    what = f"The dense covariance of {len(cov):,} variables"
    check_memory_limit(len(cov) ** 2, what, "use regression, smooth or gp, which keep structure")
    return cov if cov.ndim == 2 else np.diag(cov)


def _check_null_space_rank(rank: int, order: int) -> None:
    if rank < order:
        free = "level and slope are" if rank < order - 1 else ("level is", "slope is")[order - 1]
        raise ImproperError(
            f"y has too few observations for a proper posterior: the curve's {free} left free. "
            f"Give observations at {order} or more distinct inputs"
        )


def _count_observed(y: Array) -> int:
    return len(y) - int(np.count_nonzero(np.isnan(y)))


def check_degrees_of_freedom(observation_count: int, flat: int, **scales: Any) -> None:
    """Observations that only identify flat directions carry no information on a scale."""
    names = [name for name, value in scales.items() if value is None]
    if names and observation_count <= flat:
        raise ValueError(
            f"y has {format_count(observation_count, 'observation')}, too few to estimate "
            f"{format_names(names)}; give {'its value' if len(names) == 1 else 'their values'}, "
            f"or more than {format_count(flat, 'observation')}"
        )
