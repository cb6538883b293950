"""A Gaussian process as one term of a model."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import convert_dims, shape_from_dims

from gausstwin.core.arrays import Array, Data
from gausstwin.distributions.intrinsic import get_length
from gausstwin.inputs import validation
from gausstwin.kernels import CubicSpline, Kernel, Matern12
from gausstwin.models.densities import kernels
from gausstwin.models.densities.covariance import build_symmetric_root, compute_covariance_root


class GaussianProcess:
    """f ~ GP(0, kernel) at the inputs x, as a root of K times the standard normal "{name}_z".

    K may be singular. A density costs O(n³) if a length scale is unknown, and otherwise O(n²).
    Under `CubicSpline`, f is a flat slope "{name}_slope" plus a curve that is 0 at both `ends`.

    Parameters
    ----------
    x : array_like of shape (n,) or (n, d)
    kernel : Kernel
        From `analytic.kernels`. Its parameters are numbers, or variables of the model.
    dims, shape : optional
        One axis of length n.
    ends : pair of float, optional
        By default the range of x.

    Examples
    --------
    >>> import pymc as pm
    >>> from gausstwin import analytic, models
    >>> with pm.Model() as model:
    ...     kernel = analytic.kernels.RBF(pm.HalfNormal("amplitude"), length_scale=2)
    ...     f = models.GaussianProcess("f", [0, 1, 3], kernel)
    >>> model.free_RVs, model.deterministics
    ([amplitude, f_z], [f])
    """

    def __new__(
        cls,
        name: str,
        x: Data,
        kernel: Kernel,
        dims: Any = None,
        ends: Data = None,
        shape: Any = None,
    ) -> Any:
        """Add the process to the current model, and return its values."""
        x = validation.parse_matrix("x", x).values
        if shape is None and dims is not None:
            shape = shape_from_dims(convert_dims(dims), pm.modelcontext(None))
        if shape is not None and (length := get_length(cls.__name__, shape)) != len(x):
            raise ValueError(f"shape or dims has the length {length}, but x has {len(x)} entries")
        ends = np.array([x.min(), x.max()]) if ends is None else ends
        if unspecified := [key for key, value in kernel.parameters.items() if value is None]:
            raise ValueError(f"kernel has no {unspecified[0]}; give a number or a model's variable")
        terms = kernels.expand_terms(kernel)
        roots = [
            kernels.compute_amplitude(term) * pt.as_tensor(_compute_unit_root(term, x, ends))
            for term in terms
            if kernels.has_fixed_shape(term)
        ]
        if varying := [term for term in terms if not kernels.has_fixed_shape(term)]:
            # An exponential kernel keeps K far from singular, and Cholesky's factor is the faster.
            is_regular = any(all(isinstance(leaf, Matern12) for leaf in term) for term in varying)
            is_regular &= len(np.unique(x, axis=0)) == len(x)
            build_root = pt.linalg.cholesky if is_regular else build_symmetric_root
            root = build_root(kernels.compute_covariance(varying, x))
            roots.append(pt.specify_shape(root, (len(x), len(x))))
        root = pt.concatenate(roots, axis=1)
        f = root @ pm.Normal(f"{name}_z", shape=sum(each.type.shape[1] for each in roots))
        if kernel.flat_dimension:
            f += pm.Flat(f"{name}_slope") * (x[:, 0] - np.mean(ends))
        return pm.Deterministic(name, f, dims=dims)


def compute_covariance(kernel: Kernel, x: Array, ends: Array) -> Array:
    """K for a kernel whose parameters are numbers, without any flat slope."""
    covariance = sum(
        kernels.compute_amplitude(term) ** 2 * _compute_unit_covariance(term, x, ends)
        for term in kernels.expand_terms(kernel)
    )
    return np.asarray(covariance)


def _compute_unit_root(term: kernels.Term, x: Array, ends: Array) -> Array:
    if not isinstance(term[0], CubicSpline):
        return kernels.compute_unit_basis(term, x)
    return compute_covariance_root(_compute_unit_covariance(term, x, ends))[0]


def _compute_unit_covariance(term: kernels.Term, x: Array, ends: Array) -> Array:
    if not isinstance(term[0], CubicSpline):
        unit = [leaf.with_parameters(amplitude=1.0) for leaf in term]
        return np.asarray(kernels.compute_covariance([unit], x))
    points = np.vstack([ends[:, None], x])
    fractions = (points[:, 0] - ends[0]) / (ends[1] - ends[0])
    less_chord = np.column_stack([fractions[2:] - 1, -fractions[2:], np.eye(len(x))])
    covariance = kernels.compute_covariance([[CubicSpline(1.0)]], points)
    return np.asarray(less_chord @ covariance @ less_chord.T)
