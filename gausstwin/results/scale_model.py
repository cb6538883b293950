"""The results of the closed forms that have a noise scale and a prior scale."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from gausstwin import arguments
from gausstwin.core.arrays import Array, Data
from gausstwin.core.labels import get_unique_labels
from gausstwin.default_priors import InverseGamma, ScalePriors
from gausstwin.estimation.integral import LogLikelihood
from gausstwin.estimation.loo import LooLogDensities
from gausstwin.estimation.marginal_likelihood import (
    FactorEstimate,
    HyperparameterEstimate,
    estimate_factors,
)
from gausstwin.estimation.scale_integral import ScaleIntegral
from gausstwin.estimation.scale_integrand import ScaleIntegrand
from gausstwin.estimation.scale_loo import compute_integrated_loo
from gausstwin.estimation.scale_problem import ScaleProblem
from gausstwin.linalg.base import AffineSolver, Solver
from gausstwin.results.gaussian import Gaussian
from gausstwin.results.integrated import IntegratedPosterior
from gausstwin.results.mixture import HierarchicalModel
from gausstwin.results.posterior import Posterior

type ScaleArguments = (
    arguments.ScalarMeanArguments | arguments.RegressionArguments | arguments.SmoothArguments
)


class ScalePosterior(Posterior):
    """The Gaussian posterior at one noise factor and one signal factor."""

    _problem: ScaleProblem
    _factors: FactorEstimate

    def __init__(self, model: ScaleModel, solver: Solver, factors: FactorEstimate) -> None:
        problem, values = model.problem, dict(model.given)
        if problem.noise_sd is None:
            values = {"noise_sd": factors.noise} | values
        if problem.prior_sd is None:
            values[problem.signal_name] = problem.convert_signal(factors.signal)
        estimate = HyperparameterEstimate(values, problem.unspecified, factors.at_boundary)
        super().__init__(solver, model.data, estimate, proper=problem.is_proper)
        vars(self).update(_problem=problem, _factors=factors)
        vars(self).update(observation_count=problem.observation_count)

    def _compute_log_integral(self) -> float:
        return self._problem.get_evidence(self.solver).log_likelihood

    def _compute_loo(self) -> LooLogDensities:
        noise, signal, _ = self._factors
        residuals, noise_sd = self._problem.compute_loo_residuals(self.solver, noise, signal)
        return residuals.compute_log_densities(noise_sd)


class RegressionPosterior(ScalePosterior):
    """Regression coefficients, which predict."""

    name = "beta"

    def _predict_function(self, new: Data) -> Gaussian:
        X, labels = self.data.build_design_matrix(new)
        x = X[:, -1]
        is_curve = len(self.data.columns) == 1 and len(np.unique(x)) == len(x)
        points = x if is_curve and isinstance(labels, range) else get_unique_labels(labels)
        return Gaussian.from_solver(AffineSolver(self.solver, X), coords={"point": points})


class ScaleModel(HierarchicalModel):
    """A `ScaleProblem` with its arguments, and the default priors that `choose_priors` gives.

    Its hyperparameter points are (noise, signal).
    """

    def __init__(
        self,
        data: ScaleArguments,
        problem: ScaleProblem,
        choose_priors: Callable[[Any], ScalePriors],
        posterior_type: type[ScalePosterior] = ScalePosterior,
        *,
        has_noise_argument: bool = True,
    ) -> None:
        self.data, self.problem = data, problem
        self._choose_priors, self._posterior_type = choose_priors, posterior_type
        names = ["noise_sd"] * has_noise_argument + [problem.signal_name]
        self.given = {name: vars(data)[name] for name in names if name not in problem.unspecified}

    def build_posterior(self) -> Posterior:
        """A Gaussian if both scales are given, and otherwise the mixture over the others."""
        problem = self.problem
        if not problem.unspecified:
            return self.fit_plug_in()
        if problem.has_noise_free_observations:
            problem.solve(1.0, 1.0)  # raises now if they contradict each other
        posterior = IntegratedPosterior(
            self, self.data, self.given, problem.unspecified, proper=problem.is_proper
        )
        name, count = self._posterior_type.name, problem.observation_count
        vars(posterior).update(name=name, observation_count=count)
        return posterior

    @cached_property
    def _priors(self) -> ScalePriors:
        return self._choose_priors(self.data)

    def fit(self, point: Array) -> Posterior:
        """The Gaussian posterior at one point."""
        noise, signal = point.tolist()
        solver = self.problem.solve_node(noise, signal)
        return self._posterior_type(self, solver, FactorEstimate(noise, signal))

    def fit_given(self, values: dict[str, float]) -> tuple[float, Posterior]:
        """The log prior density of the hyperparameters' `values`, and the posterior at them."""
        problem = self.problem
        log_prior = sum(
            prior.compute_log_density(values[name]) for name, prior in self._priors.items()
        )
        noise = values.get("noise_sd", 1.0)
        signal = values.get(problem.signal_name, 1.0) ** (1 / problem.signal_exponent)
        solver = problem.solve(noise, signal)
        return float(log_prior), self._posterior_type(self, solver, FactorEstimate(noise, signal))

    def fit_plug_in(self) -> Posterior:
        """The Gaussian posterior at the maximum-evidence estimates."""
        factors = estimate_factors(self.problem)
        solver = self.problem.solve(factors.noise, factors.signal)
        return self._posterior_type(self, solver, factors)

    def integrate(self, log_likelihood: LogLikelihood | None = None) -> ScaleIntegral:
        """Integrate over the unspecified scales."""
        return ScaleIntegral(ScaleIntegrand(self.problem, self._priors, log_likelihood))

    def compute_loo(self) -> LooLogDensities:
        """Each observation's log density given the others, with the scales integrated out."""
        assert isinstance(self.integral, ScaleIntegral)
        return compute_integrated_loo(self.integral, self._compute_log_evidence_without)

    def _compute_log_evidence_without(self, index: int) -> float:
        y = self.data.y.copy()
        y[np.flatnonzero(self.data.observed)[index]] = np.nan
        was_exact, is_exact = (
            isinstance(priors.get("noise_sd"), InverseGamma)
            for priors in (self._priors, self._choose_priors(replace(self.data, y=y)))
        )
        if is_exact and not was_exact:  # the integral diverges at noise_sd = 0
            return np.inf
        problem = self.problem.drop_observation(index)
        return ScaleIntegral(ScaleIntegrand(problem, self._priors)).log_evidence
