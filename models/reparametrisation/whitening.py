"""The transform under which a model's latent variable is close to standard normal.

It is conditional on the hyperparameters where the system is banded, and otherwise constant.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import MvNormalRV
from scipy import sparse

from gausstwin.core.arrays import Array, Matrix, check_memory_limit
from gausstwin.distributions.smoothness import SmoothnessRV, compute_differences
from gausstwin.linalg.dense import DenseSolver
from gausstwin.linalg.systems import LeastSquaresSystem, TriangularForm, stack_systems
from gausstwin.models.densities.constraints import AffineSubspace, select_rows
from gausstwin.models.densities.covariance import decorrelate_normal
from gausstwin.models.densities.hyperpriors import Value, evaluate_tensors
from gausstwin.models.densities.priors import LatentStructure, get_parameters
from gausstwin.results.gaussian import Gaussian
from gausstwin.transforms.conditional_whitening import (
    BasisWhiteningTransform,
    ConditionalWhiteningTransform,
    attach_conditional_whitening,
    compute_bandwidth,
    extract_bands,
)
from gausstwin.transforms.whitening import attach_whitening

MAX_BANDWIDTH = 64  # a gradient costs the number of rows times the square of their bandwidth


class GaussianApproximation(NamedTuple):
    """A constant whitening, as `attach_whitening` takes it."""

    mean: Array
    triangular_form: TriangularForm


type Whitening = GaussianApproximation | ConditionalWhiteningTransform


def whiten_latent_variable(
    model: pm.Model,
    observations: LeastSquaresSystem,
    estimates: Mapping[str, float] | None = None,
    posterior: Gaussian | None = None,
) -> None:
    """Attach a whitening to the free variable behind the latent x, if there is one.

    `observations` are the noisy rows in x, at the `estimates` of the hyperparameters. A curve also
    needs its `posterior` there, which is banded.
    """
    variable = next((each for each in model.free_RVs if hasattr(each.tag, "structure")), None)
    if variable is None:
        return
    structure: LatentStructure = variable.tag.structure
    estimates = estimates or {}
    unknown = {each.name: each for each in model.free_RVs if each.name in estimates}
    noise_factor = (
        unknown["noise_sd"] / np.float64(estimates["noise_sd"]) if "noise_sd" in unknown else 1.0
    )
    offset = unknown["mean"] - np.float64(estimates["mean"]) if "mean" in unknown else 0.0
    offset_gain = np.ones(len(observations.sd)) if "mean" in unknown else None
    observations = _express_in_prior_variable(observations, structure)
    with model:
        op = structure.prior.owner.op
        if isinstance(structure.basis, Variable):
            whitening: Whitening = BasisWhiteningTransform(observations)
        elif structure.subspace is None:
            whitening = _whiten_states(variable, observations, offset_gain)
        elif isinstance(op, SmoothnessRV):
            assert posterior is not None
            whitening = _whiten_curve(structure, observations, posterior, "noise_sd" in unknown)
        elif isinstance(op, MvNormalRV):
            prior = decorrelate_normal(*evaluate_tensors(get_parameters(structure.prior)))
            whitening = _solve_dense(prior, observations, structure.subspace)
        else:
            whitening = _whiten_independent(
                structure, observations, offset_gain, estimates, "noise_sd" in unknown
            )
        if isinstance(whitening, GaussianApproximation):
            attach_whitening(
                variable, whitening.mean.reshape((-1,) * variable.ndim), whitening.triangular_form
            )
        else:
            attach_conditional_whitening(variable, whitening, noise_factor, offset)


def _express_in_prior_variable(
    system: LeastSquaresSystem, structure: LatentStructure
) -> LeastSquaresSystem:
    """From rows in x = offset + basis @ z to rows in z. A symbolic basis is not applied."""
    matrix, target, sd = system
    target = target - matrix @ np.full(matrix.shape[1], structure.offset)
    is_constant = structure.basis is not None and not isinstance(structure.basis, Variable)
    return LeastSquaresSystem(matrix @ structure.basis if is_constant else matrix, target, sd)


def _whiten_states(
    states: TensorVariable, observations: LeastSquaresSystem, offset_gain: Array | None
) -> Whitening:
    """A Markov chain, whose one parameter holds the rows of its innovations."""
    count, p = states.type.shape
    return ConditionalWhiteningTransform(
        np.repeat(np.arange(count) - 1, p) * p,
        lambda rows: (rows.reshape((count * p, 2 * p)), 0.0),
        observations,
        offset_gain,
    )


def _whiten_curve(
    structure: LatentStructure,
    observations: LeastSquaresSystem,
    posterior: Gaussian,
    noise_is_unknown: bool,
) -> Whitening:
    subspace, (_, order) = structure.subspace, get_parameters(structure.prior)
    assert subspace is not None
    if noise_is_unknown or _list_hyperparameters(structure.prior):
        L = compute_differences(
            sparse.eye_array(len(posterior.mean), format="csr"), order.data.item()
        ).T.tocsr()
        transform = _build_banded(
            L, lambda precision, *_: (0.0, precision**-0.5), observations, subspace
        )
        if transform is not None:
            return transform
    upper, sd, order = triangular_form = posterior.solver.get_triangular_form()
    if len(subspace.constrained):
        kept = np.flatnonzero(np.isin(order, subspace.free))
        if sparse.issparse(subspace.coupling) and sd[kept].all():  # a banded submatrix
            indices = np.searchsorted(subspace.free, order[kept])
            triangular_form = TriangularForm(
                sparse.csr_array(upper)[kept][:, kept], sd[kept], indices
            )
        else:
            triangular_form = posterior.marginal(subspace.free).solver.get_triangular_form()
    return GaussianApproximation(posterior.mean[subspace.free], triangular_form)


def _whiten_independent(
    structure: LatentStructure,
    observations: LeastSquaresSystem,
    offset_gain: Array | None,
    estimates: Mapping[str, float],
    noise_is_unknown: bool,
) -> Whitening:
    """Entries with normal or flat priors."""
    subspace, size = structure.subspace, observations.matrix.shape[1]
    assert subspace is not None
    mean, sd = (
        np.resize(x, size) for x in evaluate_tensors(get_parameters(structure.prior), estimates)
    )
    proper = (sd > 0) & (sd < np.inf)
    entries, indices = (
        LeastSquaresSystem(sparse.eye_array(size, format="csr"), mean, sd),
        np.flatnonzero(proper),
    )
    prior, hyperparameters = select_rows(entries, proper), _list_hyperparameters(structure.prior)

    def get_moments(*parameters: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        mean, sd = (pt.broadcast_to(each, (size,))[indices] for each in parameters[:2])
        return mean, sd

    is_conditional = proper.any() and (noise_is_unknown or bool(hyperparameters))
    if is_conditional or sparse.issparse(observations.matrix):
        transform = _build_banded(prior.matrix, get_moments, observations, subspace, offset_gain)
        if transform is not None:
            return transform
    approximation = _solve_dense(prior, observations, subspace)
    # Too wide to factorise at each step. A diagonal suits local scales and a decorrelated basis.
    is_decorrelated = structure.basis is not None and (hyperparameters or proper.all())
    has_local_scales = any(each.ndim for each in hyperparameters)
    if not (is_conditional and (is_decorrelated or has_local_scales)) or len(subspace.constrained):
        return approximation
    diagonal = _diagonalise_system(observations, entries, approximation.mean)
    if offset_gain is not None:  # the targets are linear in the observations
        response = observations._replace(rhs=offset_gain)
        offset_gain = _diagonalise_system(
            response, entries, _solve_dense(prior, response, subspace).mean
        ).rhs
    return (
        _build_banded(prior.matrix, get_moments, diagonal, subspace, offset_gain) or approximation
    )


def _build_banded(
    matrix: Matrix,
    get_moments: Callable[..., tuple[Value, TensorVariable]],
    observations: LeastSquaresSystem,
    subspace: AffineSubspace,
    offset_gain: Array | None = None,
) -> ConditionalWhiteningTransform | None:
    """For the prior matrix @ x ~ N(*get_moments(parameters)); None if the rows are too wide."""
    matrix, shift = subspace.restrict(matrix)
    observations = _restrict_system(observations, subspace)
    if max(compute_bandwidth(matrix), compute_bandwidth(observations.matrix)) > MAX_BANDWIDTH:
        return None
    starts, bands = extract_bands(matrix)

    def build_prior_rows(*parameters: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        mean, sd = get_moments(*parameters)
        return bands / sd[:, None], (mean - shift) / sd

    return ConditionalWhiteningTransform(starts, build_prior_rows, observations, offset_gain)


def _solve_dense(
    prior: LeastSquaresSystem, observations: LeastSquaresSystem, subspace: AffineSubspace
) -> GaussianApproximation:
    """The posterior of the subspace's free entries."""
    size = prior.matrix.shape[1]
    check_memory_limit(size**2, f"Whitening {size:,} latent values", "use gp on the same data")
    solver = DenseSolver(_restrict_system(stack_systems(prior, observations), subspace))
    return GaussianApproximation(solver.mean, solver.get_triangular_form())


def _restrict_system(system: LeastSquaresSystem, subspace: AffineSubspace) -> LeastSquaresSystem:
    matrix, shift = subspace.restrict(system.matrix)
    return LeastSquaresSystem(matrix, system.rhs - shift, system.sd)


def _diagonalise_system(
    observations: LeastSquaresSystem, prior: LeastSquaresSystem, posterior_mean: Array
) -> LeastSquaresSystem:
    """One pseudo-observation per entry, with the same diagonal precision and posterior mean."""
    precision = np.square(observations.matrix / observations.sd[:, None]).sum(axis=0)
    informed = precision > 0
    shrinkage = (
        (posterior_mean - prior.rhs)[informed] / prior.sd[informed] ** 2 / precision[informed]
    )
    return LeastSquaresSystem(
        prior.matrix[informed], posterior_mean[informed] + shrinkage, precision[informed] ** -0.5
    )


def _list_hyperparameters(prior: TensorVariable) -> list[TensorVariable]:
    """The variables of the current model on which a distribution's parameters depend."""
    inputs = set(ancestors(get_parameters(prior)))
    return [each for each in pm.modelcontext(None).free_RVs if each in inputs]
