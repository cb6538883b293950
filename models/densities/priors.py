"""The latent variable of a model, under its prior and the noise-free observations.

A prior that has a density, and meets no constraint, is registered as it is. Otherwise the free
variable is one that has a density, and the latent variable is a Deterministic of it.
"""

from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import MvNormalRV, NormalRV
from scipy import sparse

from gausstwin.core.arrays import Array, Matrix
from gausstwin.linalg.systems import LeastSquaresSystem
from gausstwin.models.densities import covariance
from gausstwin.models.densities.constraints import (
    AffineSubspace,
    solve_constraints,
    substitute_basis,
)
from gausstwin.models.densities.coords import add_dim
from gausstwin.models.densities.hyperpriors import Value, evaluate_tensors

DIRECTION_DIM = "direction"  # of the coefficients z on a basis


class LatentStructure(NamedTuple):
    """How a free variable u, which holds this record as `tag.structure`, gives the latent x.

    x = offset + basis @ z, where z ~ `prior` is `subspace.embed(u)`. None is the identity.
    """

    prior: TensorVariable
    subspace: AffineSubspace | None = None
    basis: Matrix | None = None
    offset: Array | float = 0.0


def add_latent_variable(
    name: str, prior: TensorVariable, constraints: LeastSquaresSystem, dims: str | None = None
) -> TensorVariable:
    """Add a variable with this prior to the current model, subject to the `constraints`.

    A `pm.Normal` may have sds of 0, or infinite ones for a flat prior. A `pm.MvNormal` may have
    those variances too, or any other singular covariance.
    """
    if isinstance(prior.owner.op, MvNormalRV):
        mean, cov = evaluate_tensors(get_parameters(prior))
        if not covariance.is_regular(cov):
            if not covariance.is_diagonal(cov):
                return pm.Deterministic(name, _add_singular(mean, cov, constraints), dims=dims)
            prior = pm.Normal.dist(mean, np.sqrt(cov.diagonal()), shape=len(mean))
    return _add_constrained(name, LatentStructure(prior), constraints, dims)


def add_unobserved_entries(name: str, joint: TensorVariable, y: Array, dims: str) -> TensorVariable:
    """Add the entries of a `pm.MvNormal` vector at which `y` is NaN, given the others."""
    mean, cov = evaluate_tensors(get_parameters(joint))
    observed = ~np.isnan(y)
    constraints = LeastSquaresSystem(
        np.eye(len(y))[observed], y[observed], np.zeros(observed.sum())
    )
    if not covariance.is_regular(cov):
        x = _add_singular(mean, cov, constraints)
        return pm.Deterministic(name, x[np.flatnonzero(~observed)], dims=dims)
    subspace = solve_constraints(constraints.matrix, constraints.rhs)
    distribution = _restrict_distribution(joint, subspace) if observed.any() else joint
    return register_latent(distribution, name, LatentStructure(joint, subspace), dims)


def add_coefficients(
    basis: Array, offset: Array | float, sd: Value, constraints: LeastSquaresSystem
) -> TensorVariable:
    """Add z ~ N(0, sd²), where the `constraints` apply to x = offset + basis @ z, and return z."""
    prior = pm.Normal.dist(0.0, sd, shape=basis.shape[1])
    dim = add_dim(DIRECTION_DIM, range(basis.shape[1]))
    structure = LatentStructure(prior, basis=basis, offset=offset)
    return _add_constrained("z", structure, substitute_basis(constraints, basis, offset), dim)


def register_latent(
    distribution: TensorVariable, name: str, structure: LatentStructure, dims: str | None = None
) -> TensorVariable:
    """Add a free variable to the current model, with its relation to the latent variable."""
    variable = pm.modelcontext(None).register_rv(distribution, name, dims=dims and (dims,))
    variable.tag.structure = structure
    return variable


def get_parameters(distribution: TensorVariable) -> list[TensorVariable]:
    """The parameters of a distribution, without its generator and its size."""
    return list(distribution.owner.op.dist_params(distribution.owner))


def _add_singular(mean: Array, cov: Array, constraints: LeastSquaresSystem) -> TensorVariable:
    """mean + Rz, where R Rᵀ = cov, and z is standard normal or flat."""
    flat = np.isinf(cov.diagonal())
    root, _ = covariance.compute_covariance_root(np.where(np.isinf(cov), 0.0, cov))
    basis = np.hstack([np.eye(len(cov))[:, flat], root])
    basis = basis if basis.size else np.zeros((len(cov), 1))
    sd = np.where(np.arange(basis.shape[1]) < flat.sum(), np.inf, 1.0)
    return mean + pt.dot(basis, add_coefficients(basis, mean, sd, constraints))


def _add_constrained(
    name: str, structure: LatentStructure, constraints: LeastSquaresSystem, dims: str | None
) -> TensorVariable:
    distribution, (matrix, target, _) = structure.prior, constraints
    if isinstance(distribution.owner.op, NormalRV):
        mean, sd = (
            np.resize(x, matrix.shape[1]) for x in evaluate_tensors(get_parameters(distribution))
        )
        if not sd.all():
            rows = sparse.eye_array(len(sd), format="csr")[sd == 0]
            matrix = sparse.vstack([rows, sparse.csr_array(matrix)])
            target = np.concatenate([mean[sd == 0], target])
        distribution = _drop_degenerate_entries(distribution, sd)
    subspace = solve_constraints(matrix, target)
    structure = structure._replace(subspace=subspace)
    if not len(subspace.constrained):
        return register_latent(distribution, name, structure, dims)
    if len(subspace.free):
        restricted = _restrict_distribution(distribution, subspace)
        x = subspace.embed(register_latent(restricted, f"{name}_free", structure))
        return pm.Deterministic(name, x, dims=dims)
    x = subspace.embed(pm.Normal(f"{name}_spare", shape=1)[:0])  # pm.sample needs a free variable
    x = pm.Deterministic(name, x if distribution.ndim else x[0], dims=dims)
    pm.Potential(f"{name}_prior", pm.logp(distribution, x).sum() + subspace.log_jacobian)
    return x


def _drop_degenerate_entries(normal: TensorVariable, sd_values: Array) -> TensorVariable:
    """The same distribution, in which entries of sd 0 or infinity have log density 0."""
    proper = (sd_values > 0) & (sd_values < np.inf)
    if proper.all():
        return normal
    if not proper.any():
        return pm.Flat.dist(shape=proper.shape if normal.ndim else ())
    (mean, sd), (indices,) = get_parameters(normal), np.nonzero(proper)
    sd = pt.ones(len(proper))[indices].set(sd[indices])
    return pm.CustomDist.dist(
        mean,
        sd,
        1.0 * proper,
        logp=lambda value, mean, sd, proper: proper * pm.logp(pm.Normal.dist(mean, sd), value),
        shape=len(proper),
        class_name="NormalOrFlat",
    )


def _restrict_distribution(prior: TensorVariable, subspace: AffineSubspace) -> TensorVariable:
    """The joint density of the free entries and the noise-free observations."""
    node, parameters = prior.owner, get_parameters(prior)

    def compute_logp(value: TensorVariable, *parameters: TensorVariable) -> TensorVariable:
        whole = node.op.make_node(*node.inputs[:2], *parameters[:-1]).outputs[prior.index]
        return pm.logp(whole, subspace.embed(value), warn_rvs=False).sum() + subspace.log_jacobian

    core_dims = "".join(
        f"({','.join(f'd{i}{axis}' for axis in range(each.ndim))}),"
        for i, each in enumerate(parameters)
    )
    return pm.CustomDist.dist(
        *parameters,
        np.zeros(len(subspace.free)),  # gives the shape
        logp=compute_logp,
        signature=f"{core_dims}(n)->(n)",
        class_name=f"Conditional{node.op._print_name[0]}",
    )
