"""The choice of a backend, and the evidence as a function of the hyperparameters."""

from functools import cached_property

import numpy as np

from gausstwin.arguments import GPArguments
from gausstwin.core.arrays import Array, Indices, check_memory_limit
from gausstwin.default_priors import Normal, choose_gp_mean
from gausstwin.estimation.posterior_density import NOISE_SD
from gausstwin.gaussian_process.aggregation import aggregate_duplicate_inputs
from gausstwin.gaussian_process.base import GPBackend, LikelihoodTerms, ModelBatch
from gausstwin.gaussian_process.dense import DenseBackend
from gausstwin.gaussian_process.features import FeatureBackend
from gausstwin.gaussian_process.periods import rank_period_candidates
from gausstwin.kernels import Constant, Kernel


def choose_backend(kernel: Kernel, x: Array) -> type[GPBackend]:
    """Regression for finite features, a Kalman filter for Markov kernels, and otherwise dense."""
    if kernel.features(x[:1]) is not None:
        return FeatureBackend
    # These two modules load Numba.
    from gausstwin.gaussian_process.markov import MarkovBackend
    from gausstwin.gaussian_process.transitions import is_markov

    if is_markov(kernel, x):
        return MarkovBackend
    check_memory_limit(
        len(x) ** 2,
        f"The kernel matrix of {len(x):,} inputs",
        "on a line, Matérn and CubicSpline kernels take linear time; otherwise use Features, or "
        "fewer inputs",
    )
    return DenseBackend


class GPLikelihood:
    """The observations of a Gaussian process, ready for any values of its hyperparameters.

    Attributes
    ----------
    observations
        The observed values minus `mean`, with a noise sd of 1 if that is unspecified.
    mean, mean_sd
        The prior mean and sd of the constant mean. The sd is 0 if that is known.
    names
        The unspecified hyperparameters.
    """

    def __init__(self, data: GPArguments, held_out: int | None = None) -> None:
        """`held_out` omits one of the observed values, and leaves the priors unchanged."""
        for name, value in data.kernel.parameters.items():
            if not isinstance(value, float | None):
                raise ValueError(
                    f"{name} is {value!r}; give a number or leave it unspecified, or pass this "
                    "prior to models.gp"
                )
        x, y, observed = data.x, data.y - data.mean if data.mean else data.y, data.observed
        if held_out is not None:
            observed[np.flatnonzero(observed)[held_out]] = False
        sd = np.broadcast_to(1.0 if data.noise_sd is None else data.noise_sd, y.shape)
        x, y, sd = (x, y, sd) if observed.all() else (x[observed], y[observed], sd[observed])
        self.kernel, self.mean, self.observation_count = data.kernel, data.mean, len(y)
        self.observations = aggregate_duplicate_inputs(x, y, sd)
        mean = choose_gp_mean(data)
        self.mean_sd = mean.sd if isinstance(mean, Normal) else 0.0
        unspecified = [name for name, value in self.kernel.parameters.items() if value is None]
        self.names = unspecified + [NOISE_SD] * (data.noise_sd is None)
        kernel = self.kernel.with_parameter_arrays(dict.fromkeys(unspecified, 1.0))
        kernel = kernel + Constant(1.0) if self.mean_sd else kernel
        self.backend_type = choose_backend(kernel, self.observations.x)

    def compute_terms(self, values: Array, digits: int) -> LikelihoodTerms:
        """The likelihood at each row of `values`, whose columns follow `names`."""
        parameters = dict(zip(self.names, values.T, strict=True))
        noise = parameters.pop(NOISE_SD, np.ones(len(values)))
        batch = ModelBatch(self.kernel, parameters, noise, self.mean_sd > 0)
        terms = self.backend_type.compute_likelihood_terms(batch, self.observations, digits).T
        if self.observations.within_group.residual_dof:
            within_group = self.observations.within_group.scale_sds(noise)
            terms[0] += within_group.sum_of_squares
            terms[1] += within_group.log_det
            terms[2] += within_group.residual_dof
        return LikelihoodTerms(*terms)

    @cached_property
    def period_candidates(self) -> tuple[Array, Indices]:
        """Where a search for an unspecified period starts, and each candidate's rank."""
        return rank_period_candidates(self.observations.x, self.observations.y)
