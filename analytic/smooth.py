"""Noisy interpolation under the smoothness prior."""

from gausstwin import arguments
from gausstwin.core.arrays import Data
from gausstwin.default_priors import choose_smooth_priors
from gausstwin.estimation.smoothing import LinearSmoothingProblem, NodeSmoothingProblem
from gausstwin.results.posterior import Posterior
from gausstwin.results.scale_model import ScaleModel


def smooth(
    y: Data, *, noise_sd: Data = None, precision: Data = None, order: int = 2, A: Data = None
) -> Posterior:
    """The posterior of a curve x with p(x) ∝ exp(−½λ‖Lx‖²), given y ~ N(A·x, σ²I).

    It is N(m, S), with S⁻¹ = λLᵀL + AᵀA/σ² and m = S·Aᵀy/σ². At order 2,
    (Lx)ⱼ = xⱼ − ½(xⱼ₋₁ + xⱼ₊₁), and m is the Whittaker or Hodrick-Prescott smoother with
    parameter λσ²/4. At order 1, (Lx)ⱼ = xⱼ₊₁ − xⱼ.

    Parameters
    ----------
    y : array_like, shape (N,)
        Observations on an even grid, with NaN at the nodes that have none.
    noise_sd : float or array_like, optional
        σ: one number or one per observation; 0 is noise-free.
        If None, it is integrated out.
    precision : float, optional
        λ. If None, it is integrated out.
    order : {1, 2}
    A : array_like or sparse, shape (N, D), optional
        What the observations measure, if not the nodes themselves.

    Returns
    -------
    Posterior
        Of `x`, shape (D,). Without A, everything but `.cov` takes O(D) time and memory. The
        prior is improper, so there is a `.log_restricted_likelihood` but no evidence.

    Examples
    --------
    >>> from gausstwin import analytic
    >>> analytic.smooth([0, 1, 0], noise_sd=1, precision=2).mean.round(12).tolist()
    [0.25, 0.5, 0.25]
    """
    data = arguments.parse_smooth_arguments(
        y, noise_sd=noise_sd, precision=precision, order=order, A=A
    )
    # The prior is Lx ~ N(0, I/λ). The observations are y ~ N(x, σ²I), or y ~ N(A·x, σ²I).
    problem = NodeSmoothingProblem(data) if data.A is None else LinearSmoothingProblem(data)
    return ScaleModel(data, problem, choose_smooth_priors).build_posterior()
