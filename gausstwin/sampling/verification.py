"""The comparison of our log density and gradient with PyMC's own, before either is relied on."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import numpy as np

from gausstwin.core.arrays import Array
from gausstwin.core.errors import UnsupportedError
from gausstwin.sampling.log_density import JointDraws, TapeLogDensity
from gausstwin.sampling.partition import ModelPartition, Values
from gausstwin.sampling.reference_density import ReferenceLogDensity

DENSITY_RTOL = 1e-6  # PyTensor stores some literals in float32
GRADIENT_RTOL, GRADIENT_STEP = 1e-2, 1e-4  # a finite difference may straddle a kink
ROUNDING_FACTOR = 16  # the margin on the effect of perturbing the inputs' last bits


class DensityVerifier:
    """Raises `UnsupportedError` unless our log density is PyMC's plus one constant."""

    def __init__(self, partition: ModelPartition, initial_values: Values) -> None:
        self.partition, self.initial_values = partition, initial_values
        self._rng = np.random.default_rng(0)
        self._anchor: JointDraws | None = None  # an earlier point, which fixes the constant
        self._cache: dict[tuple[ReferenceLogDensity, bytes, bytes], float] = {}

    def check_density(self, draws: JointDraws) -> None:
        """Compare the log densities at these points, and at one that was compared before."""
        if self._anchor is not None:
            draws = JointDraws(*map(np.concatenate, zip(self._anchor, draws, strict=True)))
        self._require_agreement(
            "log density", lambda reference: self._compare_values(reference, draws)
        )
        if len(finite := np.flatnonzero(np.isfinite(draws.log_densities))):
            best = finite[[np.argmax(draws.log_densities[finite])]]
            self._anchor = JointDraws(*(each[best] for each in draws))

    def check_gradient(self, density: TapeLogDensity, point: Array) -> None:
        """Compare the derivative along a random direction with a finite difference of PyMC's."""
        parts = np.split(self._rng.standard_normal(len(point)), [density.hyperparameter_count])
        direction = np.concatenate([part / (np.linalg.norm(part) or 1) for part in parts])
        points = point + GRADIENT_STEP * np.outer([1, -1, 0], direction)
        log_densities, gradients, _ = density.compute_gradients(points)
        if not np.isfinite(log_densities).all():
            return
        draws = density.compute_joint(points[:2])
        log_jacobians, slope = log_densities[:2] - draws.log_densities, gradients[2] @ direction

        def compare_slopes(reference: ReferenceLogDensity) -> bool:
            upper, lower = self._evaluate_reference(reference, draws) + log_jacobians
            error = abs((upper - lower) / (2 * GRADIENT_STEP) - slope)
            tolerance = GRADIENT_RTOL * (1 + abs(slope))
            return bool(
                error <= tolerance
                or error
                <= tolerance + self._estimate_rounding(reference, draws).max() / GRADIENT_STEP
            )

        self._require_agreement("gradient", compare_slopes)

    def _require_agreement(
        self, quantity: str, agrees: Callable[[ReferenceLogDensity], bool]
    ) -> None:
        # The direct graph does not exist for every model, and is not stable in the tails.
        with suppress(Exception), warnings.catch_warnings(action="error", category=UserWarning):
            if agrees(self._direct_reference):
                return
        if not agrees(self._rewritten_reference):
            raise UnsupportedError(
                f"gausstwin's {quantity} differs from PyMC's for this model, which is a defect in "
                "gausstwin"
            )

    def _compare_values(self, reference: ReferenceLogDensity, draws: JointDraws) -> bool:
        expected = self._evaluate_reference(reference, draws)
        is_finite = np.isfinite(expected)
        if not np.array_equal(is_finite, np.isfinite(draws.log_densities)):
            return False
        draws, expected = JointDraws(*(each[is_finite] for each in draws)), expected[is_finite]
        gaps, tolerances = draws.log_densities - expected, DENSITY_RTOL * (1 + np.abs(expected))
        return _have_common_value(gaps, tolerances) or _have_common_value(
            gaps, tolerances + self._estimate_rounding(reference, draws)
        )

    def _evaluate_reference(self, reference: ReferenceLogDensity, draws: JointDraws) -> Array:
        results = []
        for u, values in zip(draws.u, draws.values, strict=True):
            if (key := (reference, u.tobytes(), values.tobytes())) not in self._cache:
                self._cache[key] = reference.compute_log_density(u, values, self.initial_values)
            results.append(self._cache[key])
        return np.array(results)

    def _estimate_rounding(self, reference: ReferenceLogDensity, draws: JointDraws) -> Array:
        """A bound on each log density's rounding error, from perturbations of its inputs."""
        eps = max(np.finfo(x.dtype).eps for x in self.partition.graph.inputs.values())
        expected, changes = self._evaluate_reference(reference, draws), []
        for _ in range(4):
            u = draws.u + 4 * eps * (1 + np.abs(draws.u)) * self._rng.uniform(-1, 1, draws.u.shape)
            values = draws.values * (1 + 4 * eps * self._rng.uniform(-1, 1, draws.values.shape))
            changes.append(
                np.abs(
                    self._evaluate_reference(reference, draws._replace(u=u, values=values))
                    - expected
                )
            )
        return np.asarray(ROUNDING_FACTOR * np.nan_to_num(changes, nan=0, posinf=0).max(axis=0))

    @cached_property
    def _direct_reference(self) -> ReferenceLogDensity:
        return ReferenceLogDensity.from_distributions(self.partition)

    @cached_property
    def _rewritten_reference(self) -> ReferenceLogDensity:
        return ReferenceLogDensity.from_rewritten_model(self.partition)


def _have_common_value(values: Array, tolerances: Array) -> bool:
    """Whether the intervals values ± tolerances intersect."""
    return bool(
        np.max(values - tolerances, initial=-np.inf) <= np.min(values + tolerances, initial=np.inf)
    )
