"""Tests that a posterior's density falls far from its mode, as it must to be proper."""

import numpy as np

from gausstwin.core.arrays import Array, split_by_shapes
from gausstwin.core.errors import ImproperError
from gausstwin.core.formatting import format_names
from gausstwin.sampling.log_density import TapeLogDensity
from gausstwin.sampling.optimisation import LogDensity
from gausstwin.sampling.partition import ModelPartition

MAX_LOG_SCALE = 200.0  # a log scale beyond this has run away, and stopped only at overflow
MAX_TESTED_LATENT_COUNT = 200  # each entry takes a dozen evaluations


def check_hyperparameters_proper(
    partition: ModelPartition, mode: Array, log_density: LogDensity
) -> None:
    """Raise `ImproperError` if the density does not fall towards an end of an entry of u."""
    for axis, name in enumerate(partition.coordinate_names):
        is_transformed = partition.unconstrained[name].transform is not None
        if is_transformed and abs(mode[axis]) > MAX_LOG_SCALE:
            sign = np.sign(mode[axis])
        elif name in partition.flat_variables:
            near = 30 if is_transformed else 1e15 * (1 + abs(mode[axis]))
            sign = _find_plateau(log_density, mode, np.eye(len(mode))[axis], near, 2 * near)
        else:
            continue
        if sign:
            raise ImproperError(
                f"The posterior is improper: its density does not fall as {name} approaches its "
                f"{'lower' if sign < 0 else 'upper'} limit. Give {name} a prior that vanishes "
                "there, such as pm.LogNormal for a scale; noise needs one if y is fitted exactly"
            )


def check_field_proper(whitened: TapeLogDensity) -> None:
    """Raise `ImproperError` if the likelihood leaves a flat latent variable unbounded."""
    partition, d, n = whitened.partition, whitened.hyperparameter_count, whitened.latent_count
    flat = set(partition.flat_variables) & set(partition.latent_variables)
    if not flat or n > MAX_TESTED_LATENT_COUNT:
        return
    # Along each entry of z, and along each entry of x by itself.
    axes = np.vstack([np.eye(n), whitened.compute_precision_root(np.zeros(d)).T])
    for direction in np.pad(axes / np.linalg.norm(axes, axis=1, keepdims=True), ((0, 0), (d, 0))):
        if sign := _find_plateau(whitened.compute_log_density, 0 * direction, direction, 30, 300):
            values = whitened.compute_joint(np.outer([0, sign], direction)).values
            changes = split_by_shapes(np.abs(values[1] - values[0]), partition.graph.shapes)
            largest = max(changes[name].max() for name in flat)
            names = format_names([name for name in flat if changes[name].max() >= 1e-3 * largest])
            raise ImproperError(
                f"The posterior is improper: the prior of {names} is flat, and the likelihood does "
                "not fall in one direction, as with separated classes or counts that are all 0. "
                "Use a proper prior"
            )


def _find_plateau(
    log_density: LogDensity, mode: Array, direction: Array, near: float, far: float
) -> int:
    """The sign of a direction in which the density stays level and near its maximum, or 0."""
    for sign in -1, 1:
        offsets = sign * np.outer([0, near, far], direction)
        at_mode, at_near, at_far = log_density(mode + offsets)
        if at_far > max(at_near - 1e-3, at_mode - 10):
            return sign
    return 0
