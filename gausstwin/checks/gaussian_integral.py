"""The integral of a density along directions in which it is Gaussian, from its gradient alone."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from gausstwin.core.arrays import LOG_2PI, Array

# Finite differences of an affine function are exact, and a long step limits their rounding error.
FINITE_DIFFERENCE_STEP = 2.0**20
QUADRATIC_TOLERANCE = 1e-4  # in sds; a larger departure from a quadratic is not rounding error
NEWTON_STEP_COUNT = 3  # the first is exact but for rounding, and the last confirms convergence


class NonQuadraticError(Exception):
    """The log density is not a concave quadratic along the directions of integration."""


class GaussianIntegral:
    """log ∫ p(u + t·basis) dt = log p(`find_mode(u)`) + `log_volume`, for orthonormal rows `basis`.

    The curvature is measured on the first call of `find_mode`, and must not depend on u.
    """

    def __init__(self, compute_gradient: Callable[[Array], Array], basis: Array) -> None:
        self._compute_gradient = compute_gradient
        self._steps, self._is_whitened = FINITE_DIFFERENCE_STEP * basis, False
        self.log_volume = len(basis) * float(np.log(FINITE_DIFFERENCE_STEP) + LOG_2PI / 2)

    def find_mode(self, point: Array) -> Array:
        """The point of highest density that differs from `point` only along the basis."""
        if not self._is_whitened:
            self._whiten_steps(point)
            # Steps of one sd must give the same curvature as the long ones, and refine it.
            precision = self._whiten_steps(self._take_newton_step(point)[0])
            if np.abs(precision - np.eye(len(precision))).max() > QUADRATIC_TOLERANCE:
                raise NonQuadraticError
            self._is_whitened = True
        for _ in range(NEWTON_STEP_COUNT):
            point, step_length = self._take_newton_step(point)
        if not step_length <= QUADRATIC_TOLERANCE:
            raise NonQuadraticError
        return point

    def _take_newton_step(self, point: Array) -> tuple[Array, float]:
        gradient = self._steps @ self._compute_gradient(point)
        return point + gradient @ self._steps, float(np.linalg.norm(gradient))

    def _whiten_steps(self, point: Array) -> Array:
        """Rescale the steps to unit precision, and return the precision that they had."""
        gradients = np.array([self._compute_gradient(point + step) for step in self._steps])
        precision = (self._compute_gradient(point) - gradients) @ self._steps.T
        try:
            root = linalg.cholesky((precision + precision.T) / 2, lower=True)
        except ValueError:  # not finite, or not positive definite
            raise NonQuadraticError from None
        self._steps = linalg.solve_triangular(root, self._steps, lower=True)
        self.log_volume -= float(np.log(root.diagonal()).sum())
        return np.asarray(precision)
