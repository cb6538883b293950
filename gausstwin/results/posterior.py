"""What a closed form returns: a Gaussian with its model's data and hyperparameters."""

from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gausstwin.arguments import Arguments
from gausstwin.core.arrays import Array, Data, Seed
from gausstwin.core.errors import ImproperError
from gausstwin.core.formatting import format_count, format_label
from gausstwin.estimation.loo import LooLogDensities
from gausstwin.estimation.marginal_likelihood import HyperparameterEstimate
from gausstwin.inputs import validation
from gausstwin.linalg.base import Solver
from gausstwin.results import export, summary
from gausstwin.results.gaussian import Gaussian

if TYPE_CHECKING:
    from xarray import DataTree

    from gausstwin.results.elpd import ExactLOO


class Posterior(Gaussian, ABC):
    """The exact posterior of a closed form's latent variable.

    Attributes
    ----------
    name : str
        The latent variable's name in the PyMC model.
    data : Arguments
        The validated arguments.
    """

    name = "x"
    data: Any
    _estimate: HyperparameterEstimate
    _proper: bool

    def __init__(
        self,
        solver: Solver,
        data: Arguments,
        estimate: HyperparameterEstimate,
        *,
        proper: bool,
        **state: Any,
    ) -> None:
        shape = (solver.size,) if data.coords else ()
        vars(self).update(solver=solver, shape=shape, coords=data.coords, data=data)
        vars(self).update(_estimate=estimate, _proper=proper, **state)

    @property
    def plug_in(self) -> Posterior:
        """The Gaussian at the maximum-evidence (REML) estimates of unspecified hyperparameters.

        It is the result itself if every hyperparameter was given.
        """
        return self

    @property
    def hyperparameters(self) -> dict[str, Any]:
        """The hyperparameters of `plug_in`, given or estimated, by argument name."""
        return {
            name: value.copy() if isinstance(value, np.ndarray) else value
            for name, value in self.plug_in._estimate.values.items()
        }

    @property
    def estimated(self) -> tuple[str, ...]:
        """The names of the unspecified hyperparameters, which `plug_in` estimates."""
        return self._estimate.estimated

    @property
    def at_boundary(self) -> tuple[str, ...]:
        """The names of the estimates that are 0 or infinite.

        `plug_in` gives each a finite value, so extreme that it equals the limit in practice.
        """
        return self.plug_in._estimate.at_boundary

    @cached_property
    def observation_count(self) -> int:
        """The number of observations that are not missing."""
        return int(np.count_nonzero(self.data.observed))

    @property
    def log_evidence(self) -> float:
        """log p(y), the normaliser in Bayes' rule. It exists only under a proper prior."""
        if not self._proper:
            raise ImproperError(
                "The prior is improper, so there is no evidence p(y). Use the restricted "
                "likelihood, .log_restricted_likelihood, to compare models that are flat in the "
                "same directions"
            )
        return self.log_restricted_likelihood

    @property
    def log_restricted_likelihood(self) -> float:
        """log ∫ p(y | x) p(x) dx, with density 1 in the prior's flat directions.

        Under a proper prior this is the log evidence.
        """
        return self._compute_log_integral()

    @abstractmethod
    def _compute_log_integral(self) -> float:
        """The log of the integral of prior times likelihood."""

    @abstractmethod
    def _compute_loo(self) -> LooLogDensities:
        """The observations' log densities, each held out in turn."""

    def loo(self) -> ExactLOO:
        """Exact leave-one-out, log p(yᵢ | all other observations), for `az.compare`.

        It equals refitting without each observation in turn, under the same prior. That of
        `plug_in` keeps the hyperparameters at their estimates.

        Returns
        -------
        arviz.ELPDData
            `.elpd_i` holds the log densities and `.elpd` their sum.

        Examples
        --------
        >>> from gausstwin import analytic
        >>> fit = analytic.scalar_mean([1, 3], noise_sd=1, prior_mean=0, prior_sd=1)
        >>> fit.loo().elpd_i.values.round(6).tolist()
        [-1.205004, -3.205004]
        """
        if not self.data.observed.any():
            raise ValueError(
                "y has no observation to leave out: all are missing, or this is a combined fit"
            )
        pointwise, fitted = self._compute_loo()
        if not np.isfinite(pointwise).all():
            row = int(np.argmin(np.isfinite(pointwise)))
            label = self.data.labels[int(np.flatnonzero(self.data.observed)[row])]
            cause = (
                "the other observations fix it exactly; give a positive noise_sd"
                if pointwise[row] > 0
                else "without it the posterior is improper; add observations, or a proper prior"
            )
            raise ValueError(
                f"y's observation at {format_label(label, quote=True)} has no leave-one-out "
                f"density: {cause}"
            )
        return export.build_elpd_data(pointwise, self.data.observation_coords, fitted)

    def predict(self, new: Data, noise: bool | Data = False) -> Gaussian:
        """The joint distribution of the function at new inputs, for `regression` and `gp`.

        Parameters
        ----------
        new : array_like, shape (M,) or (M, P)
            Inputs like the fitted ones. Named columns are matched by name.
        noise : bool, float or array_like
            False gives the function itself; True gives new observations of it, with the model's
            noise. Numbers are the new observations' own noise sds.

        Examples
        --------
        >>> from gausstwin import analytic
        >>> fit = analytic.gp([0], [2], kernel=analytic.kernels.RBF(1, 1), noise_sd=1)
        >>> [round(float(fit.predict([0], noise=noise).sd[0]), 4) for noise in (False, True)]
        [0.7071, 1.2247]
        """
        if isinstance(noise, bool | np.bool_):
            return self._predict_observations(new) if noise else self._predict_function(new)
        function = self._predict_function(new)
        sd = validation.parse_vector("noise", noise, range(function.size), "new point")
        if (sd < 0).any():
            raise ValueError(f"noise is {sd.min():g}; an sd cannot be negative")
        return function._add_noise(sd)

    def _predict_observations(self, new: Data) -> Gaussian:
        function, noise_sd = self._predict_function(new), self._estimate.values["noise_sd"]
        if np.ndim(noise_sd):
            raise ValueError(
                "noise is True, but each fitted observation has its own noise_sd; pass the new "
                "observations' sds as noise instead"
            )
        return function._add_noise(np.full(function.size, noise_sd))

    def _predict_function(self, new: Data) -> Gaussian:
        raise ValueError(
            "Only regression and gp predict at new inputs. Mark the entries to infer with NaN in "
            "y, or use .map for linear combinations of the latent variable"
        )

    def to_datatree(self, draws: int = 1000, chains: int = 4, rng: Seed = None) -> DataTree:
        """Independent draws, with the observations, as a DataTree for ArviZ."""
        chains, draws = export.parse_chain_shape(draws, chains, self.size)
        variables = self._draw_variables(chains * draws, np.random.default_rng(rng))
        posterior = {
            name: values.reshape(chains, draws, *values.shape[1:])
            for name, values in variables.items()
        }
        groups, dims, coords = {"posterior": posterior}, {self.name: list(self.coords)}, self.coords
        if (observed := self.data.observed).any():
            groups["observed_data"] = {"y": self.data.y[observed]}
            dims["y"] = [*self.data.observation_coords, *self.coords][: self.data.y.ndim]
            coords = coords | self.data.observation_coords
        return export.build_datatree(groups, dims=dims, coords=coords)

    def _draw_variables(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        return {self.name: self.sample(count, rng)}

    def _describe(self) -> tuple[str, list[str]]:
        notes = [*summary.format_hyperparameters(self.hyperparameters), *self._format_evidence()]
        if self.estimated:
            names = ", ".join(self.estimated)
            notes.append(f"Estimated by maximum evidence, then taken as known: {names}.")
        if self.at_boundary:
            names = ", ".join(self.at_boundary)
            notes.append(f"On the boundary, so in effect 0 or infinite: {names}.")
        return self._format_title("Plug-in" if self.estimated else "Exact"), notes

    def _format_title(self, kind: str) -> str:
        source = format_count(self.observation_count, "observation")
        return f"{kind} posterior of {self.name}{summary.format_shape(self.shape)}, from {source}"

    def _format_evidence(self) -> list[str]:
        with suppress(ValueError):  # there is none under an improper prior
            return [f"log evidence = {self.log_evidence:.3f}"]
        return []
