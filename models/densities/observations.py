"""Independent observations of a linear predictor, and their likelihood."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.tensor import TensorVariable
from scipy import optimize

from gausstwin.arguments import Arguments
from gausstwin.core.arrays import Array, Data, Indices, Mask, Matrix
from gausstwin.core.errors import ImproperError
from gausstwin.core.formatting import format_names
from gausstwin.core.labels import (
    OBSERVATION_DIM,
    get_common_labels,
    get_unique_labels,
    select_labels,
)
from gausstwin.default_priors import Hyperprior, InverseGamma, Normal
from gausstwin.inputs import validation
from gausstwin.linalg.systems import LeastSquaresSystem
from gausstwin.models.densities import custom_likelihood, hyperpriors, likelihoods, ties
from gausstwin.models.densities.constraints import select_rows
from gausstwin.models.densities.coords import add_dim
from gausstwin.models.densities.hyperpriors import Hyperparameter, Hyperparameters, Value
from gausstwin.models.densities.likelihoods import Likelihood, LikelihoodOptions

MAX_COUNT = 2**53  # float64 holds no larger integer exactly
OUTLIER_FENCE = 3  # interquartile ranges beyond the quartiles: Tukey's "far out"
RANK_TOLERANCE = 1e-10  # for rows of an orthonormal basis


class ObservationModel:
    """One observation per row of the linear predictor `design @ x`, missing, noisy or noise-free.

    Attributes
    ----------
    noise_sd : float, ndarray, TensorVariable or None
        Fixed, the user's prior, or unspecified. It is 1 for a likelihood that has none.
    pseudo_y, pseudo_sd
        A Gaussian approximation of the observations on the predictor's scale, NaN where missing,
        for the default priors and the reparametrisation. `pseudo_sd` is None if it is not fixed.
    noise_free, noisy : ndarray of bool
        Which rows hold an observation of each kind.
    repeated_rows : ndarray of int
        Each noisy row, as often as its frequency weight.
    min_scale : float
        A lower bound on the predictor's scale: 1 on the log or logit scale, and otherwise 0.
    """

    def __init__(
        self,
        data: Arguments,
        design: Matrix,
        noise_sd: Data,
        likelihood: Likelihood,
        options: LikelihoodOptions,
        repeated_rows: Indices | None = None,
        response_name: str = "y",
    ) -> None:
        self.y, self.labels, self.design, self.noise_sd = data.y, data.labels, design, noise_sd
        self.likelihood, self.options = likelihood, options
        self.family = likelihoods.get_family(likelihood, **options)
        self.pseudo_y, self.pseudo_sd = data.y, hyperpriors.get_fixed_value(noise_sd)
        self.observed = data.observed
        self.noise_free: Mask = self.observed & (self.pseudo_sd is not None and self.pseudo_sd == 0)
        self.noisy: Mask = self.observed & ~self.noise_free
        self.repeated_rows = np.flatnonzero(self.noisy) if repeated_rows is None else repeated_rows
        self.min_scale, self.min_nu = float(bool(self.family.approximate)), 0.0
        self.shape_parameters = {
            name: likelihoods.parse_shape_parameter(name, options.get(name))
            for name in ("nu", "alpha")
            if name in self.family.keywords
        }
        self.sizes = {
            name: self._parse_sizes(name, options.get(name))
            for name in ("exposure", "trials")
            if name in self.family.keywords
        }
        self.max_count = self.sizes.get("trials", 1.0 if likelihood == "bernoulli" else np.inf)
        if self.family.approximate:
            self._check_support(response_name)
            self.pseudo_y, sd = self.family.approximate(self.y, **self.sizes)
            self.pseudo_sd = np.where(self.noisy, sd, 1.0)
        elif callable(likelihood) and self.noisy.any():
            approximation = custom_likelihood.approximate_custom_likelihood(likelihood, self.y)
            self.pseudo_y, self.pseudo_sd = approximation
        elif likelihood == "student_t" and self.noisy.any():
            sample = self.y if repeated_rows is None else self.y[repeated_rows]
            self.pseudo_y = np.where(self.noisy, _clip_outliers(self.y, sample), self.y)

    @property
    def constraints(self) -> LeastSquaresSystem:
        """The noise-free observations, as a system in x."""
        return select_rows(
            LeastSquaresSystem(self.design, self.y, np.zeros(len(self.y))), self.noise_free
        )

    def build_system(self, noise_sd: float = 1.0) -> LeastSquaresSystem:
        """The noisy pseudo-observations as a system in x. `noise_sd` applies if it is not fixed."""
        sd = np.broadcast_to(noise_sd if self.pseudo_sd is None else self.pseudo_sd, self.y.shape)
        system = LeastSquaresSystem(self.design, self.pseudo_y, sd)
        return system if self.noisy.all() else select_rows(system, self.noisy)

    def approximate[T: Arguments](self, data: T, **changes: Data) -> T:
        """The arguments of the Gaussian problem that approximates this one."""
        changes |= {"y": self.pseudo_y, "noise_sd": self.pseudo_sd}
        return replace(data, **changes)

    def collect_hyperparameters(
        self, defaults: Mapping[str, Hyperprior | Normal], **given: Data
    ) -> dict[str, Hyperparameter]:
        """Pair `noise_sd` and the prior's hyperparameters with their default priors."""
        noise_prior = defaults.get("noise_sd")
        if self.noise_sd is None and isinstance(noise_prior, InverseGamma):
            warnings.warn(
                "y is fitted exactly, so noise_sd has the prior "
                f"InverseGamma(1, {noise_prior.beta:.1g}), which keeps it just above 0; give "
                "noise_sd to choose otherwise",
                skip_file_prefixes=(str(Path(__file__).parents[1]),),
                stacklevel=2,
            )
        given |= {"noise_sd": self.noise_sd}
        return {name: Hyperparameter(value, defaults.get(name)) for name, value in given.items()}

    def handle_ties(self, designs: Iterable[Matrix], hyperparameters: Hyperparameters) -> None:
        """Keep the posterior proper at noise_sd = 0, or raise; see `ties.choose_min_nu`."""
        noise_sd = hyperparameters["noise_sd"]
        if self.pseudo_sd is not None or not self.noisy.any():
            return
        # Normal noise has no tails for outliers, so only an exact fit of all rows matters.
        if self.likelihood == "student_t" or isinstance(noise_sd.default, InverseGamma):
            designs = (design[self.repeated_rows] for design in designs)
            nu = self.shape_parameters.get("nu", np.inf)
            self.min_nu = ties.choose_min_nu(self.y[self.repeated_rows], designs, noise_sd, nu)

    def check_separation(self, flat_predictors: Array, name: str | Sequence[str]) -> None:
        """Raise if the likelihood of counts never falls along a combination of these columns.

        `name` is that of their variable, or a formula's name for each column.
        """
        if not self.family.approximate or not flat_predictors.size:
            return
        # A count of 0 only gains from a lower predictor, and a maximal count from a higher one.
        minimal, maximal = self.y == 0, self.y == self.max_count
        informative = self.noisy & ~(minimal & maximal)
        sign = (1.0 * maximal - minimal)[informative]
        basis, upper = np.linalg.qr(flat_predictors[informative] / abs(flat_predictors).max(axis=0))
        gains, interior = (sign[:, None] * basis)[sign != 0], basis[sign == 0]
        flat_count = flat_predictors.shape[1]
        if len(interior) and np.linalg.matrix_rank(interior, RANK_TOLERANCE) == flat_count:
            return
        if len(basis) >= flat_count:
            zeros = np.zeros(len(gains)), np.zeros(len(interior))
            best = optimize.linprog(-gains.sum(0), -gains, zeros[0], interior, zeros[1], (-1, 1))
            if -best.fun < 0.5:  # a separating direction of unit length gains at least 1
                return
        if not isinstance(name, str):
            direction = np.ones(flat_count)
            if len(basis) >= flat_count:
                direction = abs(np.linalg.lstsq(upper, best.x)[0])
            names = {name[int(j)] for j in np.flatnonzero(direction > 1e-6 * direction.max())}
            raise ImproperError(
                f"formula separates the response along {format_names(names)}: the observations "
                "that would bound that effect are all 0 or all at their maximum. Give the fixed "
                "effects a prior_sd, or drop the term"
            )
        raise ImproperError(
            f"y leaves {name} free to run to infinity, since the observations that would bound it "
            "are all 0 or all at their maximum; add observations, or use a proper prior"
        )

    def add_likelihood(self, normal: TensorVariable) -> None:
        """Observe the noisy rows of `y` under the distribution `normal`.

        Another `likelihood` replaces it, and takes its mean as the linear predictor.
        """
        if not self.noisy.any():
            return
        y, rows = self.y[self.noisy], np.flatnonzero(self.noisy)
        dims = (
            add_dim(OBSERVATION_DIM, select_labels(get_unique_labels(self.labels), self.noisy)),
        )
        if self.likelihood == "normal" and self.noisy.all():
            distribution = change_dist_size(normal, y.shape)
        else:
            eta, noise_sd = normal.owner.op.dist_params(normal.owner)
            if not eta.ndim or eta.type.shape == (1,):
                eta = pt.broadcast_to(eta, self.y.shape)
            eta = pt.specify_shape(eta if self.noisy.all() else eta[rows], y.shape)
            if callable(self.likelihood):
                custom_likelihood.add_custom_likelihood(self.likelihood, eta, y)
                return
            parameters: dict[str, Value] = {name: sizes[rows] for name, sizes in self.sizes.items()}
            for name, given in self.shape_parameters.items():
                parameters[name] = likelihoods.add_shape_parameter(name, given, self.min_nu)
            if "noise_sd" in self.family.keywords:
                is_vector = isinstance(self.noise_sd, np.ndarray)
                parameters["noise_sd"] = self.noise_sd[rows] if is_vector else noise_sd
            distribution = self.family.build(eta, **parameters)
        observed = y.astype(distribution.dtype)
        pm.modelcontext(None).register_rv(distribution, "y", observed=observed, dims=dims)

    def add_weights(self, weights: Array | None) -> None:
        """Count each observation `weights` times. The observed variables already count it once."""
        model = pm.modelcontext(None)
        if weights is None or (weights := weights[self.noisy]).max() == 1:
            return
        for variable in model.observed_RVs:
            distribution, value = (
                variable.owner.clone().outputs[variable.index],
                model.rvs_to_values[variable],
            )
            log_densities = pm.logp(distribution, value, warn_rvs=False)
            if value.type.shape == weights.shape and log_densities.ndim == 1:
                pm.Potential(f"{variable.name}_weights", (weights - 1) * log_densities)
        if not any(each.name.endswith("_weights") for each in model.potentials):
            raise ValueError("weights needs a likelihood with one observed entry for each row")

    def _parse_sizes(self, name: str, value: Data) -> Array:
        """An exposure or a number of trials for each row. Missing observations need none."""
        if value is None and name == "trials":
            raise ValueError("likelihood='binomial' needs trials; give one, or one per observation")
        table = validation.parse_labelled_array(name, 1 if value is None else value)
        if table.values.shape not in ((), self.y.shape):
            raise ValueError(
                f"{name} must be one number or one per observation ({len(self.y)}), "
                f"not of shape {table.values.shape}"
            )
        get_common_labels(y=self.labels, **{name: table.index})
        sizes = np.where(self.noisy, table.values, 1.0)
        valid = (sizes > 0) if name == "exposure" else (sizes >= 0) & (sizes == np.rint(sizes))
        rule = "positive and finite" if name == "exposure" else "a non-negative integer"
        table = validation.LabelledArray(sizes, self.labels, range(0))
        validation.raise_on_invalid_entry(
            name, table, ~valid | np.isinf(sizes), f"it must be {rule}"
        )
        return sizes

    def _check_support(self, name: str) -> None:
        y, table = self.y, validation.LabelledArray(self.y, self.labels, range(0))
        if self.likelihood == "gamma":
            validation.raise_on_invalid_entry(
                name, table, y <= 0, "gamma observations are positive"
            )
            return
        rules = {"bernoulli": "0 or 1", "binomial": "integers from 0 to trials"}
        rule = rules.get(str(self.likelihood), "non-negative integers (for a rate, use exposure)")
        valid = (y >= 0) & (y == np.rint(y)) & (y <= np.minimum(self.max_count, MAX_COUNT))
        message = f"{self.likelihood} observations are {rule}"
        validation.raise_on_invalid_entry(name, table, self.noisy & ~valid, message)


def _clip_outliers(y: Array, sample: Array) -> Array:
    """An extreme outlier would otherwise set the scale of every default prior."""
    low, high = np.nanquantile(sample, [0.25, 0.75])
    margin = OUTLIER_FENCE * (high - low)
    return np.clip(y, low - margin, high + margin) if margin else y
