"""An additive model at any values of its hyperparameters, and the integral over those."""

from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from gausstwin.additive.components.base import Values
from gausstwin.additive.components.groups import GroupComponent
from gausstwin.additive.hyperparameters import AdditiveDensity
from gausstwin.additive.likelihood import MarginalLikelihood
from gausstwin.additive.system import AdditiveSystem
from gausstwin.core.arrays import Array
from gausstwin.core.formatting import format_names
from gausstwin.core.supports import Support
from gausstwin.estimation.cubature_integral import CubatureIntegral
from gausstwin.estimation.integral import LogLikelihood
from gausstwin.estimation.integrated_loo import integrate_loo_scores
from gausstwin.estimation.loo import LooLogDensities, LooResiduals
from gausstwin.estimation.marginal_likelihood import HyperparameterEstimate
from gausstwin.results.additive import (
    AdditivePosterior,
    AdditiveResult,
    IntegratedAdditivePosterior,
)
from gausstwin.results.mixture import HierarchicalModel
from gausstwin.results.posterior import Posterior


class AdditiveModel(HierarchicalModel):
    """A point holds the unconstrained values of the unspecified hyperparameters."""

    def __init__(self, system: AdditiveSystem) -> None:
        self.system, self.data = system, system.data
        parameters = self.data.parameters
        if priors := [name for name, x in parameters.items() if hasattr(x.given, "owner")]:
            raise ValueError(
                f"{format_names(priors)} has a PyMC prior; give a number, or use models.additive"
            )
        self.given = {name: x.given for name, x in parameters.items() if x.given is not None}
        self.unspecified = tuple(name for name in parameters if name not in self.given)
        self.unspecified += ("noise_sd",) * (self.data.noise_sd is None)

    def build_posterior(self) -> AdditiveResult:
        """The Gaussian if every hyperparameter is given, and otherwise the mixture."""
        if not self.unspecified:
            return self.solve(self.given)
        given, proper = self._describe_values(self.given), not self.data.flat_dimension
        return IntegratedAdditivePosterior(self, self.data, given, self.unspecified, proper=proper)

    def solve(
        self, values: Values, estimate: HyperparameterEstimate | None = None
    ) -> AdditivePosterior:
        """The posterior at these values of every hyperparameter."""
        estimate = estimate or HyperparameterEstimate({})
        return AdditivePosterior(
            self, values, estimate._replace(values=self._describe_values(values))
        )

    @cached_property
    def likelihood(self) -> MarginalLikelihood:
        """The marginal likelihood."""
        return MarginalLikelihood(self.system)

    @cached_property
    def density(self) -> AdditiveDensity:
        """The hyperparameters' posterior density."""
        return AdditiveDensity(self.likelihood)

    def fit(self, point: Array) -> AdditivePosterior:
        """The posterior at one point."""
        return AdditivePosterior(self, self.density.build_values(point), HyperparameterEstimate({}))

    def fit_given(self, values: dict[str, float]) -> tuple[float, AdditivePosterior]:
        """The log prior density of the unspecified hyperparameters, and the posterior at them."""
        priors = zip(self.density.names, self.density.priors, strict=True)
        log_prior = sum(prior.compute_log_density(values[name]) for name, prior in priors)
        return float(log_prior), self.solve(self.given | values)

    def fit_plug_in(self) -> AdditivePosterior:
        """The posterior at the REML estimates."""
        for name, each in self.system.components.items():
            is_residual = isinstance(each, GroupComponent) and each.size >= self.system.counts.sum()
            if is_residual and {"noise_sd", *self.data.terms[name].parameters} <= set(
                self.unspecified
            ):
                index = self.data.terms[name].rows.index[self.data.observed]
                if np.bincount(index, self.system.counts).max() == 1:
                    raise ValueError(
                        f"({name}) has one observation in each group, so its sd cannot be told "
                        "from noise_sd; drop the term, or give one of the two"
                    )
        estimate = self.density.estimate()
        return self.solve(estimate.values, estimate)

    def integrate(self, log_likelihood: LogLikelihood | None = None) -> CubatureIntegral:
        """∫ p(θ)·p(y | θ) dθ, with the factor for further observations if any."""
        density = (
            AdditiveDensity(self.likelihood, log_likelihood) if log_likelihood else self.density
        )
        return CubatureIntegral(density)

    def compute_loo(self) -> LooLogDensities:
        """p(yᵢ | y₋ᵢ) = p(y) / p(y₋ᵢ), by reweighting the nodes wherever they suffice."""

        def get_residuals(point: Array) -> tuple[LooResiduals, Array]:
            return cast(AdditivePosterior, self.get_fit(point))._loo_residuals

        def integrate_without(index: int) -> float:
            y = self.data.y.copy()
            y[np.flatnonzero(self.data.observed)[index]] = np.nan
            likelihood = MarginalLikelihood(AdditiveSystem(replace(self.data, y=y)))
            without = CubatureIntegral(AdditiveDensity(likelihood, prior_source=self.data))
            constant = self.likelihood.log_constant - likelihood.log_constant
            return self.integral.log_evidence - without.log_evidence + constant

        return integrate_loo_scores(self.integral.nodes, get_residuals, integrate_without)

    def get_support(self, name: str) -> Support:
        """The range of an unspecified hyperparameter."""
        return self.density.supports[self.density.names.index(name)]

    def count_entries(self, fit: Posterior) -> int:
        """The size of the factor, or of the design."""
        system = self.system
        if system.is_dense:
            return int(system.size * max(system.size, len(fit.data.y) * bool(system.processes)))
        return max(len(self.likelihood.pattern.rows), int(system.design.nnz))

    def _describe_values(self, values: Values) -> dict[str, Any]:
        """The hyperparameters as users see them: with `noise_sd`, and each group covariance."""
        described = {name: values[name] for name in self.data.parameters if name in values}
        for name, each in self.system.components.items():
            names = (
                set(self.data.terms[name].parameters) if isinstance(each, GroupComponent) else set()
            )
            if isinstance(each, GroupComponent) and each.width > 1 and names <= set(values):
                described[f"{name}_cov"] = (root := each.build_root(values)) @ root.T
        noise_sd = values.get("noise_sd", self.data.noise_sd)
        return described | ({} if noise_sd is None else {"noise_sd": noise_sd})
