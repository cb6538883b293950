"""A whitening that depends on the hyperparameters.

Whitened at one value of a prior or noise sd, a latent field still narrows as that sd does: a
funnel, which NUTS cannot traverse. Here the rows are reweighted and factorised at every step. Like
any whitening this is a bijection, so it cannot change the posterior.
"""

from collections.abc import Callable

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.shape_utils import rv_size_is_none
from pytensor.compile.builders import OpFromGraph
from pytensor.tensor import TensorVariable
from scipy import sparse

from gausstwin.core.arrays import Array, Indices, Matrix
from gausstwin.linalg.systems import LeastSquaresSystem
from gausstwin.transforms.givens import BandedQROp, factorise_banded_rows
from gausstwin.transforms.whitening import WhiteningTransform, set_initial_value, set_transform

type PriorRowBuilder = Callable[..., tuple[TensorVariable, TensorVariable | float]]


class ConditionalWhiteningTransform(WhiteningTransform):
    """The PyMC transform that whitens a prior's rows together with Gaussian observations.

    The observations are target ~ N(matrix @ x + offset · offset_gain, (noise_factor · sd)²),
    where `attach_conditional_whitening` supplies the scalars `offset` and `noise_factor`.

    Parameters
    ----------
    starts : array
        The first column of each of the prior's rows.
    build_prior_rows : callable
        From the distribution's parameters to those rows' bands and targets, divided by their sds.
    observations : LeastSquaresSystem
        Banded rows in the flattened variable, with positive sds.
    offset_gain : array, optional
        Zero by default.
    """

    def __init__(
        self,
        starts: Indices,
        build_prior_rows: PriorRowBuilder,
        observations: LeastSquaresSystem,
        offset_gain: Array | None = None,
    ) -> None:
        first_columns, bands = extract_bands(observations.matrix)
        order, size = np.argsort(first_columns), observations.matrix.shape[1]

        def reduce(target: Array) -> Array:
            rows = np.column_stack([bands, target]) / observations.sd[:, None]
            return np.asarray(factorise_banded_rows(first_columns[order], rows[order], size)[0])

        R = reduce(observations.rhs)
        (pivots,) = np.nonzero(R[:, 0])
        self.build_prior_rows, self.observation_rows = build_prior_rows, R[pivots]
        self.offset_gain = None if offset_gain is None else reduce(offset_gain)[pivots, -1]
        starts = np.concatenate([starts, pivots]).astype(np.intp)
        self.order = np.argsort(starts, kind="stable")
        self.starts = starts[self.order]

    def forward(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        """From x to z."""
        return self._apply_kernel("whiten", value, inputs).reshape(value.shape, ndim=value.ndim)

    def backward(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        """From z to x."""
        x = self._apply_kernel("unwhiten", value, inputs)[:-1].reshape(value.shape, ndim=value.ndim)
        return pt.specify_shape(x, value.type.shape) if value.ndim else x

    def log_jac_det(self, value: TensorVariable, *inputs: TensorVariable) -> TensorVariable:
        """The map is triangular."""
        return self._apply_kernel("unwhiten", value, inputs)[-1]

    def _apply_kernel(
        self, kernel: str, value: TensorVariable, inputs: tuple[TensorVariable, ...]
    ) -> TensorVariable:
        _, size, *parameters = inputs
        noise_factor, offset = _get_transform_inputs(size)
        bands, target = self.build_prior_rows(*parameters)
        count, bandwidth = len(self.starts) - len(self.observation_rows), bands.type.shape[1]
        table = np.zeros((len(self.starts), max(bandwidth + 1, self.observation_rows.shape[1])))
        table[count:, : self.observation_rows.shape[1] - 1] = self.observation_rows[:, :-1]
        table[count:, -1] = self.observation_rows[:, -1]
        rows = pt.as_tensor(table)
        if self.offset_gain is not None:
            rows = rows[count:, -1].inc(-offset * self.offset_gain)
        rows = (rows / noise_factor)[:count, :bandwidth].set(bands)[:count, -1].set(target)
        return BandedQROp(kernel)(self.starts, rows[self.order], value.ravel())


class BasisWhiteningTransform(ConditionalWhiteningTransform):
    """The same for standard normal coefficients, on a basis that depends on hyperparameters.

    The basis is the distribution's one parameter. `observations` select from its rows, and have
    an `offset_gain` of 1.
    """

    def __init__(self, observations: LeastSquaresSystem) -> None:
        self.observations = observations

    def _apply_kernel(
        self, kernel: str, value: TensorVariable, inputs: tuple[TensorVariable, ...]
    ) -> TensorVariable:
        (selection, target, sd), (_, size, basis) = self.observations, inputs
        noise_factor, offset = _get_transform_inputs(size)
        sd = noise_factor * sd
        design = basis[selection.indices] / sd[:, None]
        lower = pt.linalg.cholesky(pt.eye(design.shape[1]) + design.T @ design)
        centre = pt.linalg.solve_triangular(lower, design.T @ ((target - offset) / sd), lower=True)
        if kernel == "whiten":
            return lower.T @ value - centre
        coefficients = pt.linalg.solve_triangular(lower.T, centre + value, lower=False)
        return pt.concatenate([coefficients, -pt.log(lower.diagonal()).sum(keepdims=True)])


def attach_conditional_whitening(
    variable: TensorVariable,
    transform: ConditionalWhiteningTransform,
    noise_factor: TensorVariable | float = 1.0,
    offset: TensorVariable | float = 0.0,
) -> None:
    """Give a free variable of the current model this transform. Chains start at z = 0."""
    size = variable.owner.inputs[1]
    size = pt.constant(np.empty(0, np.int64)) if rv_size_is_none(size) else size
    inputs = [size, *(pt.as_tensor(each, dtype="float64") for each in (noise_factor, offset))]
    placeholders = [each.type() for each in inputs]
    op = _SizeWithTransformInputs(placeholders, [placeholders[0].copy()], on_unused_input="ignore")
    variable.owner.inputs[1] = op(*inputs)
    set_transform(variable, transform)
    shape = variable.type.shape
    set_initial_value(variable, lambda *inputs: transform.backward(pt.zeros(shape), *inputs))


def compute_bandwidth(matrix: Matrix) -> int:
    """The largest number of columns that a row spans."""
    if not sparse.issparse(matrix) and (matrix[:, 0] * matrix[:, -1]).any():
        return int(matrix.shape[1])
    return int(_compute_band_offsets(matrix)[1].max(initial=0)) + 1


def extract_bands(matrix: Matrix) -> tuple[Indices, Array]:
    """Each row's first column, and its entries from there."""
    starts, offsets, entries = _compute_band_offsets(matrix)
    bands = np.zeros((len(starts), offsets.max(initial=0) + 1))
    np.add.at(bands, (entries.row, offsets), entries.data)
    return starts, bands


def _compute_band_offsets(matrix: Matrix) -> tuple[Indices, Indices, Matrix]:
    entries = sparse.coo_array(matrix)
    starts = np.full(matrix.shape[0], matrix.shape[1], np.intp)
    np.minimum.at(starts, entries.row, entries.col)
    return starts, entries.col - starts[entries.row], entries


class _SizeWithTransformInputs(OpFromGraph):  # type: ignore[misc]
    """The identity on a variable's `size`, with further inputs that only its transform reads.

    PyMC passes a transform just the inputs of its own variable. `size` is the one that affects
    neither the log density nor the printed model.
    """

    def do_constant_folding(self, *_: object) -> bool:
        return False


def _get_transform_inputs(size: TensorVariable) -> list[TensorVariable]:
    # Any other value would silently make `backward` differ from the map that was sampled.
    assert isinstance(size.owner.op, _SizeWithTransformInputs)
    return list(size.owner.inputs[1:])
