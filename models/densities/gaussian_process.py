"""f ~ GP(mean, k), in a form that has a density whatever the rank of the kernel matrix K."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from gausstwin.core.arrays import Array
from gausstwin.default_priors import Normal
from gausstwin.kernels import Kernel
from gausstwin.linalg.systems import LeastSquaresSystem
from gausstwin.models.densities import kernels, markov, priors
from gausstwin.models.densities.constraints import solve_constraints
from gausstwin.models.densities.coords import add_dim
from gausstwin.models.densities.covariance import build_symmetric_root
from gausstwin.models.densities.hyperpriors import Hyperparameter, Value, add_hyperparameter
from gausstwin.models.densities.observations import ObservationModel

MAX_DENSE_INPUT_COUNT = 200  # up to this many, a constant root of K is as fast as a Markov chain


def add_gaussian_process(
    mean: Hyperparameter, kernel: Kernel, x: Array, observations: ObservationModel
) -> TensorVariable:
    """Add a process to the current model, and return its values at the sorted, distinct inputs x.

    The parameters of `kernel` are numbers or variables of the model. `mean` is added here.
    """
    terms, constraints = kernels.expand_terms(kernel), observations.constraints
    has_fixed_shape, is_constrained = all(map(kernels.has_fixed_shape, terms)), len(constraints.sd)
    if isinstance(mean.default, Normal) and has_fixed_shape and is_constrained:
        return _add_with_constrained_mean(mean.default, kernel, x, observations)
    level = add_hyperparameter("mean", {"mean": mean})
    offset = mean.default.mean if isinstance(mean.default, Normal) else float(level)
    is_fixed = all(isinstance(value, float) for value in kernel.parameters.values())
    if not is_constrained and (len(x) > MAX_DENSE_INPUT_COUNT or not is_fixed):
        locations = markov.choose_state_locations(kernel, x)
        if locations is not None:
            return level + markov.add_markov_process(kernel, x[:, 0], locations, offset)
    if has_fixed_shape:  # the lecture's feature view: a regression on a root Φ of K
        basis, sd = _build_features(kernel, x, observations)
        return level + pt.dot(basis, priors.add_coefficients(basis, offset, sd, constraints))
    if kernel.flat_dimension:
        line = pm.Flat("line", shape=kernel.flat_dimension)
        level += pt.dot(kernels.compute_flat_basis(kernel, x), line)
    if is_constrained:
        return _add_conditioned_process(kernel, x, level + pt.zeros(len(x)), constraints)
    return level + _add_on_symbolic_basis(terms, x, offset)


def _build_features(
    kernel: Kernel, x: Array, observations: ObservationModel
) -> tuple[Array, Value]:
    """A constant basis, and the prior sds of its coefficients."""
    terms, flat_basis = kernels.expand_terms(kernel), kernels.compute_flat_basis(kernel, x)
    bases = [kernels.compute_unit_basis(term, x) for term in terms]
    amplitudes, flat_sd = (
        list(map(kernels.compute_amplitude, terms)),
        np.full(kernel.flat_dimension, np.inf),
    )
    if all(isinstance(each, float) for each in amplitudes):
        basis = np.hstack([each * part for each, part in zip(amplitudes, bases, strict=True)])
        if basis.shape[1] > len(x):  # no more coefficients than values
            basis = np.linalg.qr(basis.T, mode="r").T
        sd = np.concatenate([flat_sd, np.ones(basis.shape[1])])
        basis = (
            _decorrelate_columns(basis, observations) if observations.pseudo_sd is None else basis
        )
        return np.hstack([flat_basis, basis]), sd
    bases = [_decorrelate_columns(each, observations) for each in bases]
    sds = [each * pt.ones(part.shape[1]) for each, part in zip(amplitudes, bases, strict=True)]
    return np.hstack([flat_basis, *bases]), pt.concatenate([flat_sd, *sds])


def _decorrelate_columns(basis: Array, observations: ObservationModel) -> Array:
    """A rotation whose coefficients are independent given y, at any amplitude and noise sd."""
    selection, _, noise_sd = observations.build_system()
    design = selection @ basis / noise_sd[:, None]
    return np.asarray(basis @ np.linalg.eigh(design.T @ design)[1])


def _add_with_constrained_mean(
    mean: Normal, kernel: Kernel, x: Array, observations: ObservationModel
) -> TensorVariable:
    """Noise-free observations may determine the mean, so it is one of the coefficients."""
    basis, sd = _build_features(kernel, x, observations)
    basis, sd = np.column_stack([np.ones(len(x)), basis]), pt.concatenate([np.array([mean.sd]), sd])
    z = priors.add_coefficients(basis, mean.mean, sd, observations.constraints)
    pm.Deterministic("mean", mean.mean + z[0])
    return mean.mean + pt.dot(basis, z)


def _add_on_symbolic_basis(terms: list[kernels.Term], x: Array, offset: float) -> TensorVariable:
    """Φz, where the root Φ of K depends on the unknown length scales."""
    fixed = [term for term in terms if kernels.has_fixed_shape(term)]
    bases = [kernels.compute_unit_basis(term, x) for term in fixed]
    width = len(x) + sum(each.shape[1] for each in bases)
    scaled = [
        kernels.compute_amplitude(t) * pt.as_tensor(b) for t, b in zip(fixed, bases, strict=True)
    ]
    K = kernels.compute_covariance([term for term in terms if not kernels.has_fixed_shape(term)], x)
    basis = pt.concatenate([*scaled, build_symmetric_root(K)], axis=1)
    basis = pt.specify_shape(basis, (len(x), width))
    prior = pm.CustomDist.dist(
        basis,  # a transform sees only the inputs of its own variable
        logp=lambda z, _: pm.logp(pm.Normal.dist(), z).sum(),
        random=lambda _, rng, size: rng.standard_normal((*(size or ()), width)),
        signature="(n,m)->(m)",
        class_name="StandardNormal",
    )
    dim = add_dim(priors.DIRECTION_DIM, range(width))
    structure = priors.LatentStructure(prior, basis=basis, offset=offset)
    return basis @ priors.register_latent(prior, "z", structure, dim)


def _add_conditioned_process(
    kernel: Kernel, x: Array, mean: TensorVariable, constraints: LeastSquaresSystem
) -> TensorVariable:
    """p(f) = p(noise-free values) p(the rest | them), for a K that depends on a length scale."""
    K = kernels.compute_covariance(kernels.expand_terms(kernel), x)
    # Variance along the flat directions changes no posterior, and makes K regular.
    lines = kernels.compute_flat_basis(kernel, x)
    K = K + lines @ lines.T * (pt.diagonal(K).mean() / max(np.sum(lines**2) / len(x), 1.0))
    subspace = solve_constraints(constraints.matrix, constraints.rhs)
    known, free, values = subspace.constrained, subspace.free, subspace.values
    factor = pt.linalg.cholesky(K[known][:, known])
    pm.MvNormal("y_exact", mean[known], chol=factor, observed=values)
    if not len(free):
        return pt.as_tensor(values)
    gain = pt.linalg.solve_triangular(factor, K[known][:, free], lower=True).T
    shift = gain @ pt.linalg.solve_triangular(factor, values - mean[known], lower=True)
    root = build_symmetric_root(K[free][:, free] - gain @ gain.T)
    return subspace.embed(mean[free] + shift + root @ pm.Normal("z", shape=len(free)))
