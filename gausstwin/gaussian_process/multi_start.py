"""The highest of several local maxima of a log evidence, within bounds."""

import math
from collections.abc import Callable
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from gausstwin.core.arrays import Array
from gausstwin.core.errors import IllConditionedError
from gausstwin.gaussian_process.search_space import SearchSpace

COARSE_DIGITS, FINE_DIGITS = 5, 8  # of the objective, to choose a basin and to locate its maximum
MIN_DIFFERENCE = 0.01  # two values of the objective that are closer lie on one plateau


class MultiStartOptimiser(NamedTuple):
    """Maximises `objective(points, digits)`, which is −∞ where it cannot be computed."""

    objective: Callable[[Array, int], Array]
    space: SearchSpace

    def find_maximum(self, starts: Array) -> Array:
        """Optimise from the best starts, then scan each coordinate for a better basin."""
        maxima = [self._maximise(start, COARSE_DIGITS) for start in self._select_starts(starts)]
        if not maxima:
            raise IllConditionedError
        maximum, point = max(maxima, key=itemgetter(0))
        for axis in np.flatnonzero(~self.space.is_period):
            low, high = self.space.plausible[axis]
            line = np.tile(point, (int(high - low) + 2, 1))
            line[:, axis] = np.linspace(low, high, len(line))
            values = self.objective(line, COARSE_DIGITS)
            padded = np.pad(values, 1, constant_values=-np.inf)
            is_maximum = values > np.maximum(padded[:-2], padded[2:]) + MIN_DIFFERENCE
            for start in line[(values > maximum) | is_maximum & (abs(line - point)[:, axis] > 2)][
                :2
            ]:
                other = self._maximise(start, COARSE_DIGITS)
                maximum, point = max((maximum, point), other, key=itemgetter(0))
        return self._maximise(point, FINE_DIGITS)[1]

    def _select_starts(self, starts: Array) -> Array:
        """The best points, of which at most one lies on any plateau."""
        values = self.objective(starts, COARSE_DIGITS)
        order = np.argsort(-values, kind="stable")
        is_distinct = values[order] < np.append(np.inf, values[order][:-1]) - MIN_DIFFERENCE
        selected = order[is_distinct & np.isfinite(values[order])]
        return np.asarray(starts[selected[: 1 + starts.shape[1]]])

    def _maximise(self, start: Array, digits: int) -> tuple[float, Array]:
        """The value and location of the maximum in the basin of `start`, by L-BFGS-B."""
        from scipy.optimize import minimize

        step_sizes, coarse = self.space.compute_step_sizes(start), digits == COARSE_DIGITS
        initial = float(self.objective(start[None], digits)[0])
        normaliser = math.sqrt(len(self.space.likelihood.observations.y))
        size, delta = len(start), 1e-3 if coarse else 2e-4
        stencil = delta * np.vstack(
            [np.zeros(size), np.eye(size), -np.eye(size)[: 0 if coarse else size]]
        )

        def compute_loss_and_gradient(step: Array) -> tuple[float, Array]:
            values = self.objective(start + (step + stencil) * step_sizes, digits)
            losses = np.minimum(initial - values, 1e3 + abs(initial)) / normaliser
            if coarse:
                return losses[0], (losses[1:] - losses[0]) / delta
            return losses[0], (losses[1 : size + 1] - losses[size + 1 :]) / (2 * delta)

        tolerances = {"ftol": 1e-4, "gtol": 1e-2} if coarse else {"ftol": 1e-12, "gtol": 1e-6}
        result = minimize(
            compute_loss_and_gradient,
            np.zeros(size),
            method="L-BFGS-B",
            jac=True,
            bounds=(self.space.bounds - start[:, None]) / step_sizes[:, None],
            options=tolerances | {"maxls": 8},
        )
        point = start + result.x * step_sizes
        return float(self.objective(point[None], digits)[0]), point
