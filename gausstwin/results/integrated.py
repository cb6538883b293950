"""What a closed form returns when a hyperparameter is unspecified."""

from collections.abc import Callable
from copy import deepcopy
from functools import cached_property
from operator import methodcaller
from typing import Any

import numpy as np

from gausstwin.arguments import Arguments
from gausstwin.core.arrays import Array, Data
from gausstwin.estimation.loo import LooLogDensities
from gausstwin.estimation.marginal_likelihood import HyperparameterEstimate
from gausstwin.results import summary
from gausstwin.results.components import iterate_scaled_draws
from gausstwin.results.gaussian import Gaussian
from gausstwin.results.mixture import Derivation, HierarchicalModel, Mixture
from gausstwin.results.posterior import Posterior


class IntegratedPosterior(Mixture, Posterior):
    """p(x | y) = ∫ p(x | θ, y)·p(θ | y) dθ, for the hyperparameters θ that are unspecified.

    Examples
    --------
    >>> from gausstwin import analytic
    >>> fit = analytic.scalar_mean([0.9, -0.6, 1.4, -1.1, 0.3, 0.8, -0.7, 0.5])
    >>> fit.estimated
    ('noise_sd', 'prior_sd')
    """

    def __init__(
        self,
        model: HierarchicalModel,
        data: Arguments,
        given: dict[str, Any],
        unspecified: tuple[str, ...],
        *,
        proper: bool,
    ) -> None:
        shape = tuple(len(labels) for labels in data.coords.values())
        super().__init__(Derivation(model), shape, data.coords)
        vars(self).update(
            data=data, _estimate=HyperparameterEstimate(given, unspecified), _proper=proper
        )

    @cached_property
    def plug_in(self) -> Posterior:
        """The Gaussian at the maximum-evidence (REML) estimates of the hyperparameters."""
        return self._derivation.model.fit_plug_in()

    def fit_given(self, values: dict[str, float]) -> tuple[float, Posterior]:
        """log p(values), and the Gaussian posterior given them, whose evidence is p(y | values).

        `values` has one number for each name in `estimated`, as in the PyMC model.
        """
        if set(values) != set(self.estimated):
            raise ValueError(f"values has the keys {list(values)}; give {list(self.estimated)}")
        values = {name: float(value) for name, value in values.items()}
        for name, value in values.items():
            support = self._derivation.model.get_support(name)
            if not support.lower < value < support.upper:
                raise ValueError(f"values[{name!r}] is {value}; it must be {support.describe()}")
        return self._derivation.model.fit_given(values)

    def _compute_log_integral(self) -> float:
        return self._integral.log_evidence

    @cached_property
    def _loo_scores(self) -> LooLogDensities:
        return self._derivation.model.compute_loo()

    def _compute_loo(self) -> LooLogDensities:
        return deepcopy(self._loo_scores)

    def _extract(self, extract: Callable[[Any], Gaussian]) -> Mixture:
        """The mixture of `extract(fit)` over the fits at the nodes. `extract` must pickle."""
        points, _, weights = self._integral.nodes
        example = extract(self._derivation.model.get_fit(points[weights.sum(axis=1).argmax()]))
        return self._derive(example.shape, example.coords, extract=extract)

    def _predict_function(self, new: Data) -> Mixture:
        return self._extract(methodcaller("predict", deepcopy(new)))

    def _predict_observations(self, new: Data) -> Mixture:
        return self._extract(methodcaller("predict", deepcopy(new), noise=True))

    def _draw_variables(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        values, points, point_indices, scales = self._integral.draw(count, rng)
        draws = np.empty((count, self.size))
        for point_index in np.unique(point_indices):
            solver = self._derivation.solve(points[point_index])
            selected = np.flatnonzero(point_indices == point_index)
            for indices, batch in iterate_scaled_draws(solver, selected, scales[selected], rng):
                draws[indices] = batch
        return {self.name: draws.reshape(count, *self.shape)} | values

    def _describe(self) -> tuple[str, list[str]]:
        notes = summary.format_hyperparameters(self._estimate.values)
        for name, posterior in self.hyperparameter_posteriors.items():
            lower, upper = posterior.interval()
            notes.append(
                f"{name}, integrated out: median {posterior.median:.3g}, "
                f"95% interval {lower:.3g} to {upper:.3g}"
            )
        return self._format_title("Exact"), [*notes, *self._format_evidence()]
