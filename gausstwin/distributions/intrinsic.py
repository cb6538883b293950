"""The normal distribution of a vector of which only some combinations are penalised."""

from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import Continuous
from pymc.distributions.transforms import _default_transform
from pytensor.graph import Apply
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable
from scipy import sparse

from gausstwin.core.arrays import LOG_2PI, Array, Indices
from gausstwin.distributions.transforms import ConstraintTransform

CONSTRAINT_RTOL = 1e-8  # of the vector's magnitude plus its sd


class Penalty(NamedTuple):
    """Combination i is ∑ⱼ weights[i, j]·x[indices[i, j]]. Each row of `constraints` @ x is 0.

    The constraints have disjoint supports. `rank` is that of the combinations.
    """

    indices: Indices
    weights: Array
    constraints: Array
    rank: int


class IntrinsicNormalRV(RandomVariable):  # type: ignore[misc]
    """Its parameters are the sd, the fields of a `Penalty`, and the log normaliser at sd 1."""

    name = "intrinsic_normal"
    signature = "(),(r,w),(r,w),(c,n),(),()->(n)"
    dtype = "floatX"
    _print_name = ("IntrinsicNormal", "\\operatorname{IntrinsicNormal}")

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, sd: Array, *parameters: Any) -> Array:
        """The least-squares solution for standard normal combinations has this distribution."""
        penalty = Penalty(*parameters[:4])
        if not is_proper(penalty):
            raise NotImplementedError(
                "This prior is improper (it leaves a slope or a pattern free), so it has no draws. "
                "Sample the posterior instead."
            )
        rows, factor = _factorise(penalty)
        rhs = np.append(rows.T @ rng.standard_normal(rows.shape[0]), 0 * penalty.constraints[:, 0])
        return np.asarray(sd * factor.solve(rhs)[: rows.shape[1]])


class IntrinsicNormal(Continuous):  # type: ignore[misc]
    """p(x) ∝ sd^(−rank)·exp(−½‖Rx‖²/sd²) where Cx = 0, with respect to volume in that subspace."""

    rv_op = IntrinsicNormalRV()

    @classmethod
    def dist(cls, sd: Any, penalty: Penalty, *, shape: Any = None, **kwargs: Any) -> TensorVariable:
        """The distribution, outside any model."""
        sd, size = pt.as_tensor(sd).astype("float64"), penalty.constraints.shape[1]
        if sd.ndim:
            raise ValueError(f"sd has {sd.ndim} axes; {cls.__name__} takes one number")
        if shape is not None and (length := get_length(cls.__name__, shape)) != size:
            raise ValueError(
                f"shape or dims has the length {length}, but this {cls.__name__} has {size} entries"
            )
        norms = np.linalg.norm(penalty.constraints, axis=1, keepdims=True)
        penalty = penalty._replace(constraints=penalty.constraints / norms)
        log_normaliser = -penalty.rank * LOG_2PI / 2
        if is_proper(penalty):
            log_normaliser += np.log(np.abs(_factorise(penalty)[1].U.diagonal())).sum() / 2
        parameters = [*penalty[:3], np.int64(penalty.rank), np.float64(log_normaliser)]
        return super().dist([sd, *map(pt.constant, parameters)], **kwargs)

    def support_point(rv, size: Any, sd: Any, *parameters: Any) -> TensorVariable:
        """The zero vector."""
        return pt.zeros(parameters[2].shape[-1:])

    def logp(value, sd: Any, *parameters: Any) -> TensorVariable:
        """The log density."""
        indices, weights, constraints, rank, log_normaliser = parameters
        squares = ((weights * value[..., indices]).sum(axis=-1) ** 2).sum(axis=-1)
        tolerance = CONSTRAINT_RTOL * (abs(value).sum(axis=-1) + sd)
        return check_parameters(
            log_normaliser - rank * pt.log(sd) - squares / (2 * sd**2),
            sd > 0,
            abs((constraints * value[..., None, :]).sum(axis=-1)).sum(axis=-1) <= tolerance,
            msg="sd > 0, and the vector is centred",
        )


def get_penalty(node: Apply) -> Penalty:
    """The constants of an `IntrinsicNormalRV`."""
    return Penalty(*(each.data for each in node.op.dist_params(node)[1:5]))


def is_proper(penalty: Penalty) -> bool:
    """Whether the constraints remove every direction that the combinations leave free."""
    return bool(penalty.rank + len(penalty.constraints) == penalty.constraints.shape[1])


def get_length(name: str, shape: Any) -> int:
    """The length of a vector, from the `shape` that PyMC derives from `shape=` or `dims=`."""
    shape = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if len(shape) != 1 or shape[0] is None:
        raise ValueError(
            f"{name} needs the number of its entries: give one axis in shape= or dims="
        )
    return int(shape[0].eval(mode="FAST_COMPILE") if hasattr(shape[0], "eval") else shape[0])


def _factorise(penalty: Penalty) -> tuple[Any, Any]:
    """R, and the LU factors of RᵀR bordered by the constraints."""
    indices, weights, constraints, _ = penalty
    starts = indices.shape[1] * np.arange(len(indices) + 1)
    shape = len(indices), constraints.shape[1]
    rows = sparse.csr_array((weights.flatten(), indices.flatten(), starts), shape)
    border = sparse.csr_array(constraints)
    matrix = sparse.block_array([[rows.T @ rows, border.T], [border, None]], format="csc")
    return rows, sparse.linalg.splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=1e-3)


@_default_transform.register(IntrinsicNormalRV)  # type: ignore[untyped-decorator]
def _choose_transform(op: IntrinsicNormalRV, rv: TensorVariable) -> ConstraintTransform | None:
    constraints = get_penalty(rv.owner).constraints
    return ConstraintTransform(constraints) if len(constraints) else None
