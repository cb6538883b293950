"""Gaussian-process regression."""

from functools import cached_property
from typing import cast

import numpy as np

from gausstwin import arguments
from gausstwin.core.arrays import Array, Data
from gausstwin.default_priors import ScalePriors, choose_gp_priors
from gausstwin.estimation.cubature_integral import CubatureIntegral
from gausstwin.estimation.integral import LogLikelihood
from gausstwin.estimation.integrated_loo import integrate_loo_scores
from gausstwin.estimation.loo import LooLogDensities, LooResiduals
from gausstwin.estimation.marginal_likelihood import HyperparameterEstimate
from gausstwin.estimation.posterior_density import NOISE_SD
from gausstwin.gaussian_process.base import FULL_DIGITS
from gausstwin.gaussian_process.hyperparameters import estimate_hyperparameters
from gausstwin.gaussian_process.likelihood import GPLikelihood
from gausstwin.gaussian_process.posterior_density import DENSITY_DIGITS, GPPosteriorDensity
from gausstwin.gaussian_process.search_space import SearchSpace
from gausstwin.kernels import Constant, Kernel
from gausstwin.results.gp import GPPosterior, IntegratedGPPosterior
from gausstwin.results.mixture import HierarchicalModel


def gp(
    x: Data, y: Data, *, kernel: Kernel, noise_sd: Data = None, mean: Data = None
) -> GPPosterior | IntegratedGPPosterior:
    """The posterior of f ~ GP(mean, k) given observations yᵢ ~ N(f(xᵢ), σ²).

    At any x₀ it is N(mean + k₀(K + σ²I)⁻¹(y − mean), k₀₀ − k₀(K + σ²I)⁻¹k₀ᵀ), and the evidence is
    N(y | mean, K + σ²I). Unspecified hyperparameters are integrated out under the priors of
    `models.gp`, and `.plug_in` is then the Gaussian at their maximum-evidence estimates.

    Parameters
    ----------
    x : array_like, shape (N,) or (N, d), or dates
        In any order, and with duplicates. With dates, the kernel's lengths are time spans.
    y : array_like, shape (N,)
        NaN is a missing observation.
    kernel : Kernel
        From `analytic.kernels`. Any of its parameters may be unspecified.
    noise_sd : float or array_like, optional
        σ: one number or one per observation; 0 is noise-free.
    mean : float, optional
        The prior mean of f. By default it is 0 if every amplitude is given, and otherwise an
        unknown constant with the prior N(ȳ, (10s)²), where s is the sd of y.

    Returns
    -------
    GPPosterior or IntegratedGPPosterior
        Of `f` at the rows of x; `.predict` gives it elsewhere. On a line, Matérn and cubic-spline
        kernels and their sums, also with a few features, take O(N) time. Kernels with P features
        take O(N·P²), and the rest O(N³), for at most 16,384 distinct inputs.

    Examples
    --------
    >>> from gausstwin import analytic
    >>> from gausstwin.analytic.kernels import Matern32
    >>> fit = analytic.gp([0, 1, 3], [1, 2, 0], kernel=Matern32(1, 2), noise_sd=0.1)
    >>> between = fit.predict([2])
    >>> between.mean.round(3).tolist(), between.sd.round(3).tolist()
    ([1.176], [0.403])
    """
    model = GPModel(arguments.parse_gp_arguments(x, y, kernel=kernel, noise_sd=noise_sd, mean=mean))
    if not model.likelihood.names:
        return model.fit_plug_in()
    given = ({} if noise_sd is None else {NOISE_SD: model.data.noise_sd}) | {"kernel": kernel}
    proper = not kernel.flat_dimension
    return IntegratedGPPosterior(model, model.data, given, model.space.estimated, proper=proper)


class GPModel(HierarchicalModel):
    """The Gaussian process at any values of its unspecified hyperparameters, and their priors."""

    def __init__(self, data: arguments.GPArguments) -> None:
        self.data, self.likelihood = data, GPLikelihood(data)

    def solve(self, estimate: HyperparameterEstimate, digits: int = FULL_DIGITS) -> GPPosterior:
        """Condition the prior on the observations, at the values in `estimate`."""
        data, likelihood, parameters = self.data, self.likelihood, dict(estimate.values)
        noise_sd, mean = parameters.pop(NOISE_SD, 1.0), parameters.pop("mean", None)
        # The prior f ~ GP(mean, k). An unknown constant mean adds its prior variance to k.
        kernel = data.kernel.with_parameter_arrays(parameters) if parameters else data.kernel
        covariance = kernel + Constant(likelihood.mean_sd) if data.mean_is_unknown else kernel
        # The observations yᵢ − mean ~ N(f(xᵢ) − mean, σ²).
        observations = likelihood.observations.scale_noise(noise_sd)
        # The solve with K + σ²I, by a regression, a Kalman filter or a Cholesky factor.
        backend = likelihood.backend_type(covariance, observations, digits)
        # A node's length may exceed the range of a time span, and is never reported.
        has_time_spans = data.points.dates is not None and digits == FULL_DIGITS
        values = {
            NOISE_SD: noise_sd if data.noise_sd is None else data.noise_sd,
            "kernel": kernel.with_time_spans() if has_time_spans else kernel,
        } | ({} if mean is None else {"mean": mean})
        return GPPosterior(backend, data, estimate._replace(values=values))

    def fit(self, point: Array) -> GPPosterior:
        """The posterior at the logarithms `point` of the unspecified hyperparameters."""
        values = dict(zip(self.likelihood.names, np.exp(point).tolist(), strict=True))
        return self.solve(HyperparameterEstimate(values), DENSITY_DIGITS)

    def fit_given(self, values: dict[str, float]) -> tuple[float, GPPosterior]:
        """The log prior density of the unspecified hyperparameters, and the posterior at them."""
        log_prior = sum(self.priors[name].compute_log_density(values[name]) for name in self.priors)
        return float(log_prior), self.solve(
            HyperparameterEstimate({name: values[name] for name in self.priors})
        )

    def fit_plug_in(self) -> GPPosterior:
        """The posterior at the maximum-evidence estimates."""
        posterior = self.solve(
            estimate_hyperparameters(self.space)
            if self.likelihood.names
            else HyperparameterEstimate({})
        )
        _ = posterior.backend.evidence  # so that an ill-conditioned problem raises now
        return posterior

    @cached_property
    def space(self) -> SearchSpace:
        """The coordinates of the unspecified hyperparameters."""
        return SearchSpace(self.likelihood)

    @cached_property
    def priors(self) -> ScalePriors:
        """Their default priors."""
        return choose_gp_priors(self.data)

    def integrate(self, log_likelihood: LogLikelihood | None = None) -> CubatureIntegral:
        """∫ p(θ)·p(y | θ) dθ, with the factor for further observations if any."""
        return CubatureIntegral(GPPosteriorDensity(self.space, self.priors, log_likelihood))

    def compute_loo(self) -> LooLogDensities:
        """p(yᵢ | y₋ᵢ) = p(y) / p(y₋ᵢ), by reweighting the nodes wherever they suffice."""

        def get_residuals(point: Array) -> tuple[LooResiduals, Array]:
            fit = cast(GPPosterior, self.get_fit(point))
            return fit._loo_residuals, fit._observed_noise_sd

        def integrate_without(index: int) -> float:
            space = SearchSpace(GPLikelihood(self.data, held_out=index))
            without = CubatureIntegral(GPPosteriorDensity(space, self.priors, None))
            return self.integral.log_evidence - without.log_evidence

        return integrate_loo_scores(self.integral.nodes, get_residuals, integrate_without)
