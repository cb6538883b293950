"""Observed vectors whose noise has a covariance matrix, which may be singular."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from gausstwin import arguments
from gausstwin.core.arrays import Array, Data
from gausstwin.core.labels import OBSERVATION_DIM
from gausstwin.linalg.systems import LeastSquaresSystem, stack_systems
from gausstwin.models.densities import constraints, covariance, likelihoods
from gausstwin.models.densities.coords import add_dim
from gausstwin.models.densities.likelihoods import Likelihood, LikelihoodOptions
from gausstwin.models.densities.observations import ObservationModel

type VectorArguments = arguments.LinearSystemArguments | arguments.VectorMeanArguments


def get_noise_cov_placeholder(noise_cov: Data, likelihood: Likelihood) -> Data:
    """`noise_cov` for validation. Only a likelihood with a noise scale takes one."""
    if "noise_sd" in likelihoods.get_family(likelihood).keywords:
        if noise_cov is None:
            raise TypeError("missing the keyword argument 'noise_cov'")
        return noise_cov
    if noise_cov is not None:
        raise ValueError(f"noise_cov does not apply to likelihood={likelihood!r}; omit it")
    return 1.0


class VectorObservationModel:
    """y ~ N(Ax + b, R), for one vector `y` or for each row of a matrix `y`.

    The likelihood is multivariate if R is regular and no vector is partly missing. Otherwise it
    is written for independent scalars: the entries if R is diagonal, or else combinations.

    Attributes
    ----------
    constraints, system : LeastSquaresSystem
        The noise-free observations and the noisy pseudo-observations, as systems in x.
    """

    def __init__(
        self,
        data: VectorArguments,
        A: Array,
        b: Array,
        likelihood: Likelihood,
        options: LikelihoodOptions,
    ) -> None:
        likelihoods.get_family(likelihood, **options)
        self.data, self.likelihood, self.options = data, likelihood, options
        y, R, observed = data.y[data.observed], data.noise_cov, data.observed
        if data.y.ndim == R.ndim - 1:  # the observations index R
            R = R[observed] if R.ndim == 3 else R[np.ix_(observed, observed)]
        self.observed_cov = R
        is_diagonal = R.ndim == 1 or not y.size or covariance.is_diagonal(R)
        self.is_multivariate = (
            bool(y.size)
            and not (y.ndim == 1 and is_diagonal)
            and likelihood in ("normal", "student_t")
            and not np.isnan(y).any()
            and all(map(covariance.is_regular, R.reshape(-1, *R.shape[-2:])))
        )
        self.entries: ObservationModel | None = None
        if is_diagonal and not self.is_multivariate:
            self.entries = _flatten_vectors(data, A, likelihood, options)
            self.entries.check_separation(
                self.entries.design[:, np.isinf(data.prior_cov.diagonal())], "x"
            )
            shift = np.broadcast_to(b, data.y.shape).ravel()
            exact, noisy = self.entries.constraints, self.entries.build_system()
            self.constraints = exact._replace(rhs=exact.rhs - shift[self.entries.noise_free])
            self.system = noisy._replace(rhs=noisy.rhs - shift[self.entries.noisy])
            return
        if not self.is_multivariate and likelihood != "normal":
            raise ValueError(
                f"likelihood={likelihood!r} with a correlated noise_cov needs it non-singular, "
                "and each vector observed in full; use a diagonal noise_cov"
            )
        self.combinations = _decorrelate_vectors(
            *((y, R) if y.ndim == 2 else (data.y[None], data.noise_cov))
        )
        system = constraints.substitute_basis(self.combinations, A, b)
        self.constraints = constraints.select_rows(system, system.sd == 0)
        self.system = constraints.select_rows(system, system.sd > 0)

    def add_likelihood(self, normal: TensorVariable) -> None:
        """Observe `y` under the distribution `normal`, or under `likelihood` with its mean."""
        data, mean = self.data, normal.owner.op.dist_params(normal.owner)[0]
        mean = mean[0] if mean.ndim == 2 else mean  # PyMC repeats it for each covariance
        if self.entries is not None:
            means = pt.tile(mean, len(data.y)) if data.y.ndim == 2 else mean
            self.entries.add_likelihood(pm.Normal.dist(means, self.entries.noise_sd))
        elif self.is_multivariate:
            y, R = data.y[data.observed], self.observed_cov
            dims = add_dim(OBSERVATION_DIM, data.observation_coords[OBSERVATION_DIM]), "component"
            if y.ndim == 1 and not data.observed.all():
                mean = mean[np.flatnonzero(data.observed)]
            if self.likelihood == "normal":
                pm.MvNormal("y", mean, R, observed=y, dims=dims[: y.ndim])
            else:
                nu = likelihoods.parse_shape_parameter("nu", self.options.get("nu"))
                nu = likelihoods.add_shape_parameter("nu", nu)
                pm.MvStudentT("y", nu=nu, mu=mean, scale=R, observed=y, dims=dims[: y.ndim])
        elif len(self.system.sd):
            matrix, y, sd = constraints.select_rows(self.combinations, self.combinations.sd > 0)
            dim = add_dim("combination", range(len(sd)))
            pm.Normal("y_decorrelated", matrix @ mean, sd, observed=y, dims=dim)


def _flatten_vectors(
    data: VectorArguments, A: Array, likelihood: Likelihood, options: LikelihoodOptions
) -> ObservationModel:
    """Every entry as an observation of its own, under a diagonal covariance."""
    R = data.noise_cov
    sd = np.sqrt(np.broadcast_to(R if R.ndim == 1 else R.diagonal(0, -2, -1), data.y.shape))
    if data.y.ndim == 1:
        return ObservationModel(data, A, sd, likelihood, options)
    entries = arguments.Arguments(data.y.ravel(), range(data.y.size), data.coords)
    return ObservationModel(entries, np.tile(A, (len(data.y), 1)), sd.ravel(), likelihood, options)


def _decorrelate_vectors(y: Array, cov: Array) -> LeastSquaresSystem:
    """Independent rows in m for vectors yᵢ ~ N(m, cov) or N(m, covᵢ), without their NaN entries."""
    if cov.ndim == 3:
        return stack_systems(*map(_decorrelate_vectors, y[:, None], cov, strict=True))
    systems = []
    for observed in np.unique(~np.isnan(y), axis=0):
        vectors = y[(np.isnan(y) != observed).all(axis=1)][:, observed]
        block, target, sd = covariance.decorrelate_normal(
            vectors.T, cov[np.ix_(observed, observed)]
        )
        matrix, count = np.zeros((len(sd), len(cov))), len(vectors)
        matrix[:, observed] = block
        systems.append(
            LeastSquaresSystem(matrix.repeat(count, 0), target.ravel(), sd.repeat(count))
        )
    return stack_systems(*systems)
