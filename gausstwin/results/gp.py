"""The results of Gaussian-process regression."""

from functools import cached_property, partial
from typing import cast

import numpy as np

from gausstwin.arguments import GPArguments
from gausstwin.core.arrays import Array, Data
from gausstwin.estimation.loo import LooLogDensities, LooResiduals
from gausstwin.estimation.marginal_likelihood import HyperparameterEstimate
from gausstwin.gaussian_process.base import GPBackend, GPPredictiveSolver
from gausstwin.gaussian_process.features import FeatureBackend
from gausstwin.gaussian_process.loo import compute_loo_residuals
from gausstwin.linalg.base import Solver
from gausstwin.results.gaussian import Gaussian
from gausstwin.results.integrated import IntegratedPosterior
from gausstwin.results.posterior import Posterior


class GPPosterior(Posterior):
    """A function's values at the inputs, given every hyperparameter."""

    name = "f"
    data: GPArguments
    backend: GPBackend

    def __init__(
        self, backend: GPBackend, data: GPArguments, estimate: HyperparameterEstimate
    ) -> None:
        solver = GPPredictiveSolver(backend, data.x, data.mean)
        super().__init__(
            solver, data, estimate, proper=not data.kernel.flat_dimension, backend=backend
        )

    def _compute_log_integral(self) -> float:
        return self.backend.evidence.log_likelihood

    def _predict_function(self, new: Data) -> Gaussian:
        points = self.data.parse_new_inputs(new)
        solver = GPPredictiveSolver(self.backend, points.x, self.data.mean)
        return Gaussian.from_solver(solver, coords=points.build_coords())

    @property
    def _observed_noise_sd(self) -> Array:
        noise_sd = np.broadcast_to(self._estimate.values["noise_sd"], self.data.y.shape)
        return np.asarray(noise_sd[self.data.observed])

    @cached_property
    def _loo_residuals(self) -> LooResiduals:
        y = self.data.y[self.data.observed] - self.data.mean
        return compute_loo_residuals(self.backend, y, self._observed_noise_sd)

    def _compute_loo(self) -> LooLogDensities:
        return self._loo_residuals.compute_log_densities(self._observed_noise_sd)

    @property
    def representer_weights(self) -> Array:
        """α = (K + σ²I)⁻¹(y − mean), with 0 at missing observations: the kernel view.

        The posterior mean is mean + ∑αᵢk(·, xᵢ). Under `CubicSpline`, k is amplitude²·r³/12 and
        a straight line is added. An unknown mean stands at its posterior mean. It costs
        as much as `.loo()`.

        Examples
        --------
        >>> from gausstwin import analytic
        >>> fit = analytic.gp([0], [2], kernel=analytic.kernels.RBF(1, 1), noise_sd=1)
        >>> fit.representer_weights.round(12).tolist()
        [1.0]
        """
        residual, sd = self._loo_residuals
        if not sd.all():
            raise ValueError(
                "Some noise-free observations in y imply others, so the representer weights are "
                "not unique; drop the duplicates, or give a positive noise_sd"
            )
        weights = np.zeros(len(self.data.y))
        weights[self.data.observed] = residual / sd**2
        return weights

    @property
    def feature_weights(self) -> Gaussian:
        """The posterior of w in f = mean + kernel.features(x)·w, w ~ N(0, I): the feature view.

        Examples
        --------
        >>> from gausstwin import analytic
        >>> fit = analytic.gp([1], [2], kernel=analytic.kernels.Linear(1), noise_sd=1)
        >>> fit.feature_weights.mean.tolist()
        [1.0]
        """
        if not isinstance(self.backend, FeatureBackend):
            raise ValueError(
                f"kernel is {self.data.kernel!r}, which has no short list of features; use "
                ".representer_weights, or a Linear, Polynomial or Features kernel"
            )
        solver: Solver = self.backend.weights
        if self.data.mean_is_unknown:  # the last weight is that of the constant
            solver = solver.select_marginal(np.arange(solver.size - 1))
        return Gaussian.from_solver(solver, coords={"feature": range(solver.size)})


class IntegratedGPPosterior(IntegratedPosterior):
    """A function's values at the inputs, with the unspecified hyperparameters integrated out."""

    name = "f"
    data: GPArguments

    @property
    def representer_weights(self) -> Array:
        """The posterior mean of α = (K + σ²I)⁻¹(y − mean), with 0 at missing observations.

        Each kernel has its own α, so `plug_in.representer_weights` are those that reproduce a
        posterior mean from one kernel.
        """
        total = np.zeros(len(self.data.y))
        for point, scales, weights in zip(*self._integral.nodes, strict=True):
            fit = cast(GPPosterior, self._derivation.model.get_fit(point))
            total += (weights @ scales**-2) * fit.representer_weights
        return total

    @property
    def feature_weights(self) -> Gaussian:
        """The posterior of w in f = mean + kernel.features(x)·w, for the kernel of `plug_in`."""
        plug_in = cast(GPPosterior, self.plug_in)
        _ = plug_in.feature_weights  # raises if the kernel has no features
        return self._extract(partial(_rescale_weights, _compute_feature_norms(plug_in)))


def _compute_feature_norms(fit: GPPosterior) -> Array:
    features = fit.backend.kernel.features(fit.backend.observations.x)
    return np.asarray(np.linalg.norm(np.asarray(features), axis=0)[: fit.feature_weights.size])


def _rescale_weights(norms: Array, fit: GPPosterior) -> Gaussian:
    """The weights of `fit`, for features that differ from its own in having these norms."""
    ratios = np.divide(_compute_feature_norms(fit), norms, out=np.ones(len(norms)), where=norms > 0)
    return fit.feature_weights * ratios
