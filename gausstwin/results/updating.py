"""Bayes' rule for further observations: the updated Gaussian, and their predictive density."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import eigh, qr, solve_triangular

from gausstwin.core.arrays import LOG_2PI, Array, Indices, Matrix, convert_to_dense
from gausstwin.linalg.base import Solver
from gausstwin.linalg.dense import DenseSolver
from gausstwin.linalg.low_rank import LowRankUpdateSolver
from gausstwin.linalg.systems import LeastSquaresSystem, TriangularForm, stack_systems

MAX_DENSE_UPDATE_SIZE = 500  # up to here, a dense solve in extended precision is affordable
RANK_TOLERANCE = 1e-12  # an observation with less relative sd, given the others, is implied


def update_solver(
    prior: Solver, observations: LeastSquaresSystem, max_dense_size: int = MAX_DENSE_UPDATE_SIZE
) -> Solver:
    """The posterior: by a low-rank update if the observations are few, and otherwise dense."""
    if prior.size > max_dense_size and 2 * len(observations.sd) < prior.size:
        return LowRankUpdateSolver(prior, observations) if len(observations.sd) else prior
    upper, sd, order = prior.get_triangular_form()
    matrix = convert_to_dense(upper)[:, np.argsort(order)]
    observations = observations._replace(matrix=convert_to_dense(observations.matrix))
    return DenseSolver(
        stack_systems(
            LeastSquaresSystem(matrix, prior.compute_mapped_mean(matrix), sd), observations
        )
    )


def build_predictive_log_density(
    prior: Solver, observations: LeastSquaresSystem, added_sd: Array | None
) -> Callable[[Array], Array]:
    """The log density of observations of x + e, as a function of a factor s on the sds of x.

    x has the distribution `prior`, and e has the fixed sds `added_sd`. The observations have the
    covariance s²BBᵀ + FFᵀ, which one basis diagonalises for every s: a generalised SVD.
    """
    matrix, target, sd = observations
    matrix = convert_to_dense(matrix)
    scaled_root, fixed_root = prior.apply_covariance_root_transpose(matrix.T), np.diag(sd)[sd > 0]
    if added_sd is not None:
        fixed_root = np.vstack([fixed_root, added_sd[:, None] * matrix.T])
    root, residual = (
        np.vstack([scaled_root, fixed_root]),
        target - prior.compute_mapped_mean(matrix),
    )
    norms = np.linalg.norm(root, axis=0)
    basis, upper, order = qr(root / np.where(norms > 0, norms, 1), mode="economic", pivoting=True)
    rank = np.count_nonzero(np.abs(upper.diagonal()) > RANK_TOLERANCE)
    basis, upper = basis[:, :rank], upper[:rank] * norms[order]
    whitened = solve_triangular(upper[:, :rank], residual[order[:rank]], trans="T")
    # With implied observations, the density is that on their affine subspace.
    pivots = (upper if rank == len(sd) else qr(upper.T, mode="r")[0]).diagonal()
    constant = -np.log(np.abs(pivots)).sum() - rank * LOG_2PI / 2
    scaled_part, fixed_part = np.split(basis, [len(scaled_root)])
    scaled_variance, fixed_variance = np.ones(rank), np.zeros(rank)
    if len(fixed_part) and rank:
        rotation = eigh(fixed_part.T @ fixed_part)[1]
        whitened = whitened @ rotation
        scaled_variance = np.square(scaled_part @ rotation).sum(axis=0)
        fixed_variance = np.square(fixed_part @ rotation).sum(axis=0)

    def compute_log_density(scale: Array) -> Array:
        variance = scale[..., None] ** 2 * scaled_variance + fixed_variance
        return np.asarray(constant - 0.5 * (whitened**2 / variance + np.log(variance)).sum(axis=-1))

    return compute_log_density


class ScaledSolver(Solver):
    """A Gaussian with every sd multiplied by `scale`, about the same mean."""

    def __init__(self, base: Solver, scale: float) -> None:
        self.base, self.scale, self.size, self.noise_dimension = (
            base,
            scale,
            base.size,
            base.noise_dimension,
        )

    @property
    def mean(self) -> Array:
        """The mean."""
        return self.base.mean

    @property
    def sd(self) -> Array:
        """The marginal sds."""
        return self.scale * self.base.sd

    def compute_mapped_mean(self, matrix: Matrix) -> Array:
        """matrix·mean."""
        return self.base.compute_mapped_mean(matrix)

    def apply_covariance_root(self, z: Array) -> Array:
        """S z."""
        return self.scale * self.base.apply_covariance_root(z)

    def apply_covariance_root_transpose(self, v: Array) -> Array:
        """Sᵀv."""
        return self.scale * self.base.apply_covariance_root_transpose(v)

    def select_marginal(self, index: Indices) -> Solver:
        """The base's own marginal, scaled."""
        return ScaledSolver(self.base.select_marginal(index), self.scale)

    def get_triangular_form(self) -> TriangularForm:
        """The base's own triangular form, scaled."""
        upper, sd, order = self.base.get_triangular_form()
        return TriangularForm(upper, self.scale * sd, order)
