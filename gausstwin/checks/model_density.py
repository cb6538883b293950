"""A PyMC model's log density, as a function of the flat vector that a truth describes.

Only PyMC evaluates it, without the samplers' transforms, so it is independent of the truth.
"""

from collections.abc import Callable, Mapping
from functools import cache
from math import prod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xarray

from gausstwin.checks.alignment import align_draws
from gausstwin.checks.gaussian_integral import (
    FINITE_DIFFERENCE_STEP,
    QUADRATIC_TOLERANCE,
    GaussianIntegral,
    NonQuadraticError,
)
from gausstwin.checks.truth import Distribution, Truth, get_free_names, name_truths
from gausstwin.core.arrays import (
    EPS,
    Array,
    Floats,
    Indices,
    check_memory_limit,
    split_by_shapes,
)
from gausstwin.core.errors import IllConditionedError
from gausstwin.core.labels import convert_labels_for_netcdf

if TYPE_CHECKING:
    import pymc as pm

LINEARITY_TOLERANCE = 1e-9  # relative; far above the rounding error of an affine map

MAX_INTEGRATED_COUNT = 1024  # free values beyond x; each costs two gradients, and a dense row

type Shapes = Mapping[str, tuple[int, ...]]
type VectorFunction = Callable[[Array], Array]


class ModelLogDensity(NamedTuple):
    """`evaluate(x)` is the log density, and the point nearest to x that the model can reach."""

    evaluate: Callable[[Array], tuple[float, Array]]
    condition_number: float


class ModelFunctions(NamedTuple):
    """A model's log density, and all its variables, as functions of the free ones by name."""

    model: pm.Model
    free_shapes: Shapes
    compute_log_density: Callable[..., Array]
    compute_variables: Callable[..., dict[str, Array]]
    compute_gradients: Callable[..., dict[str, Array]]


def compile_model_functions(model: pm.Model) -> ModelFunctions:
    """Build the functions in PyTensor's Python backend, which needs no compilation."""
    from pymc.logprob.basic import conditional_logp
    from pymc.logprob.utils import replace_rvs_by_values
    from pymc.pytensorf import compile
    from pytensor import grad

    free = {rv: rv.type(rv.name) for rv in model.free_RVs}
    values = model.rvs_to_values | free
    terms = [*conditional_logp(values).values()]
    terms += replace_rvs_by_values(model.potentials, rvs_to_values=values)
    outputs = [*free.values(), *replace_rvs_by_values(model.deterministics, rvs_to_values=values)]
    names = [variable.name for variable in (*free, *model.deterministics)]
    # A discrete variable's values come as floats.
    options = {"mode": "FAST_COMPILE", "on_unused_input": "ignore", "allow_input_downcast": True}
    log_density = sum(term.sum() for term in terms)
    compute_log_density = compile([*free.values()], log_density, **options)
    compute_outputs = compile([*free.values()], outputs, **options)

    def compute_variables(**point: Array) -> dict[str, Array]:
        with np.errstate(all="ignore"):
            return dict(zip(names, map(np.asarray, compute_outputs(**point)), strict=True))

    @cache
    def compile_gradients() -> Callable[..., list[Array]]:
        gradients = grad(log_density, [*free.values()], disconnected_inputs="ignore")
        return compile([*free.values()], gradients, **options)  # type: ignore[no-any-return]

    def compute_gradients(**point: Array) -> dict[str, Array]:
        return dict(zip(names, compile_gradients()(**point), strict=False))

    shapes = model.eval_rv_shapes()
    free_shapes = {rv.name: shapes[rv.name] for rv in free}
    return ModelFunctions(
        model, free_shapes, compute_log_density, compute_variables, compute_gradients
    )


def build_log_density(
    functions: ModelFunctions, truth: Truth, given: Mapping[str, Floats]
) -> ModelLogDensity:
    """The density of x, which is the free values u that are not `given`, or an affine map of u.

    Directions of u that do not affect x, such as an unknown mean's, are integrated out.
    """
    model, free_shapes, compute_variables = (
        functions.model,
        functions.free_shapes,
        functions.compute_variables,
    )
    free = {name: shape for name, shape in free_shapes.items() if name not in given}
    free_size = sum(map(prod, free.values()))
    variables = compute_variables(**given, **split_by_shapes(np.ones(free_size), free))
    shapes = {name: value.shape for name, value in variables.items() if name not in given}
    parts = name_truths(truth, shapes, "the model")
    parts = {name: parts[name] for name in get_free_names(truth) or parts}
    if set(parts) < set(free):
        raise ValueError(
            f"The model also leaves {', '.join(name for name in free if name not in parts)} free, "
            "which the truth does not describe; fix them with pm.do, or pass gt.exact(model)"
        )
    order = _match_coordinates(model, parts, {name: shapes[name] for name in parts})

    def map_forward(u: Array) -> Array:
        values = split_by_shapes(u, free)
        values = values if set(parts) == set(free) else compute_variables(**given, **values)
        return np.concatenate([values[name].ravel() for name in parts])[order]

    name = next(iter(parts))
    map_backward, singular_values, null_basis = _invert_affine_map(map_forward, free_size, name)
    log_jacobian = np.log(singular_values).sum()
    condition_number = float(singular_values.max() / singular_values.min())

    def evaluate_gradient(u: Array) -> Array:
        gradients = functions.compute_gradients(**given, **split_by_shapes(u, free))
        return np.concatenate([np.ravel(gradients[name]) for name in free])

    integral = GaussianIntegral(evaluate_gradient, null_basis) if len(null_basis) else None

    def evaluate(x: Array) -> tuple[float, Array]:
        u, log_volume = map_backward(x), 0.0
        if integral is not None:
            try:
                u, log_volume = integral.find_mode(u), integral.log_volume
            except NonQuadraticError:
                if EPS * condition_number**2 > QUADRATIC_TOLERANCE:
                    raise IllConditionedError from None
                raise _build_non_invertible_error(name) from None
        log_density = functions.compute_log_density(**given, **split_by_shapes(u, free))
        return float(log_density + log_volume - log_jacobian), map_forward(u)

    return ModelLogDensity(evaluate, condition_number)


def _build_non_invertible_error(name: str) -> ValueError:
    return ValueError(
        f"{name!r} is not a one-to-one affine function of the model's free variables, apart from "
        f"at most {MAX_INTEGRATED_COUNT:,} Gaussian values, so its density cannot be derived from "
        "theirs; fix any hyperparameters with pm.do, or use gt.check on draws"
    )


def _invert_affine_map(
    map_forward: VectorFunction, free_size: int, name: str
) -> tuple[VectorFunction, Array, Array]:
    """The least-squares inverse of x = a + Ju, J's singular values, and its null space as rows."""
    offset, ramp = map_forward(np.zeros(free_size)), np.arange(1.0, free_size + 1)
    response = map_forward(ramp) - offset
    copy_indices = np.flatnonzero(response)[np.argsort(response[response != 0])]
    probe = np.round(100 * np.cos(ramp))  # integers, since u may be discrete
    is_copy = np.array_equal(response[copy_indices], ramp)
    if is_copy and np.array_equal(map_forward(probe)[copy_indices], probe):
        # x is u, perhaps among fixed values.
        return lambda x: x[copy_indices], np.ones(1), np.empty((0, free_size))

    if free_size - len(offset) > MAX_INTEGRATED_COUNT:
        raise _build_non_invertible_error(name)
    check_memory_limit(4 * free_size * len(offset), f"The map to {name!r}", "use gt.check on draws")
    step = FINITE_DIFFERENCE_STEP
    with np.errstate(all="ignore"):
        jacobian = np.column_stack(
            [(map_forward(step * u) - offset) / step for u in np.eye(free_size)]
        )
        nonlinearity = np.abs(map_forward(probe) - offset - jacobian @ probe)
        magnitude = np.abs(offset) + np.abs(jacobian) @ np.abs(probe)
    if not (
        np.all(nonlinearity <= LINEARITY_TOLERANCE * magnitude) and np.isfinite(jacobian).all()
    ):
        raise _build_non_invertible_error(name)
    # The structural rank: a small singular value is not evidence of a null direction.
    rank = min(free_size, len(np.unique(jacobian[jacobian.any(axis=1)], axis=0)))
    if not rank:
        raise _build_non_invertible_error(name)
    left, singular_values, right = np.linalg.svd(jacobian, full_matrices=len(offset) < free_size)
    singular_values = np.maximum(singular_values[:rank], EPS * singular_values[0])

    def map_backward(x: Array) -> Array:
        return np.asarray((x - offset) @ left[:, :rank] / singular_values @ right[:rank])

    return map_backward, singular_values, right[rank:]


def _match_coordinates(model: pm.Model, parts: dict[str, Distribution], shapes: Shapes) -> Indices:
    """For each of the truth's coordinates, its index among the model's, matched by label."""
    size = sum(map(prod, shapes.values()))
    arrays = {}
    for name, indices in split_by_shapes(np.arange(size, dtype=float), shapes).items():
        model_dims = model.named_vars_to_dims.get(name) or [None] * indices.ndim
        dims = [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(model_dims)]
        coords = {
            dim: convert_labels_for_netcdf(list(model.coords[dim]))
            for dim in dims
            if model.coords.get(dim)
        }
        arrays[name] = xarray.DataArray(indices[None, None], coords, ["chain", "draw", *dims])
    aligned = [variable.values.ravel() for variable in align_draws(arrays, parts)[0]]
    return np.concatenate(aligned).astype(np.intp)
