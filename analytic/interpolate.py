"""Exact interpolation under the smoothness prior."""

from gausstwin import arguments
from gausstwin.core.arrays import Data
from gausstwin.default_priors import choose_smooth_priors
from gausstwin.estimation.smoothing import NodeSmoothingProblem
from gausstwin.results.posterior import Posterior
from gausstwin.results.scale_model import ScaleModel


def interpolate(y: Data, *, precision: Data = None, order: int = 2) -> Posterior:
    """The posterior of a curve x with p(x) ∝ exp(−½λ‖Lx‖²), given some nodes x₂ exactly.

    The other nodes are x₁ | x₂ ~ N(−(L₁ᵀL₁)⁻¹L₁ᵀL₂x₂, (λL₁ᵀL₁)⁻¹), so λ sets the width of the
    band but not the mean. This is `smooth` with `noise_sd=0`.

    Parameters
    ----------
    y : array_like, shape (D,)
        Values on an even grid, with NaN at the unknown nodes.
    precision : float, optional
        λ. If None, it is integrated out.
    order : {1, 2}

    Returns
    -------
    Posterior
        Of `x`, the whole grid, with sd 0 at the known nodes, in O(D) time and memory.

    Examples
    --------
    >>> import numpy as np
    >>> from gausstwin import analytic
    >>> fit = analytic.interpolate([0, np.nan, 2], precision=4)
    >>> fit.mean.tolist(), fit.sd.tolist()
    ([0.0, 1.0, 2.0], [0.0, 0.5, 0.0])
    """
    data = arguments.parse_interpolate_arguments(y, precision=precision, order=order)
    # The prior is Lx ~ N(0, I/λ). The observations are x₂ = y, without noise.
    problem = NodeSmoothingProblem(data)
    model = ScaleModel(data, problem, choose_smooth_priors, has_noise_argument=False)
    return model.build_posterior()
