"""The types that a check accepts as the expected distribution."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Protocol, runtime_checkable

from gausstwin.checks.reference import Reference
from gausstwin.core.arrays import Array
from gausstwin.estimation.integral import HyperparameterPosterior
from gausstwin.results.discrete import Discrete
from gausstwin.results.gaussian import Gaussian
from gausstwin.results.mixture import Mixture


@dataclass(frozen=True)
class HyperparameterTruth:
    """A hyperparameter's posterior as a scalar variable, and its mixture if that is known."""

    posterior: HyperparameterPosterior
    mixture: Mixture | None = None
    shape: ClassVar[tuple[int, ...]] = ()


type Distribution = Gaussian | Discrete | Reference | HyperparameterTruth
type Truth = Distribution | Mapping[str, Distribution | HyperparameterPosterior]


@runtime_checkable
class JointTruth(Protocol):
    """What the checks use of `ExactPosterior`, which cannot be imported without loading PyMC."""

    free: tuple[str, ...]
    given: dict[str, Array]
    joint: Gaussian
    log_normaliser: float


def validate_truth(truth: Truth) -> None:
    """Raise a ValueError unless `truth` is a distribution, or a non-empty mapping of them."""
    if isinstance(truth, JointTruth):
        if not truth.free:
            raise ValueError("truth has no free variable, so there is nothing to check")
        return
    types = Gaussian | Discrete | Reference
    if isinstance(truth, Mapping):
        parts = truth.values()
        is_valid = bool(parts) and all(
            isinstance(part, types | HyperparameterPosterior) for part in parts
        )
    else:
        is_valid = isinstance(truth, types)
    if not is_valid:
        raise ValueError(
            f"truth is a {type(truth).__name__} that holds no distribution; pass a closed form's "
            "result, a Gaussian, a Reference, a dict of those by variable name, or gt.exact(model)"
        )


def get_free_names(truth: Truth) -> list[str]:
    """The variables of `truth.joint`, if `truth` is what `gausstwin.exact` returns."""
    return list(truth.free) if isinstance(truth, JointTruth) else []


def get_variable_name(truth: Distribution) -> str | None:
    """The name of the variable in the PyMC model, if `truth` is a closed form's result."""
    return getattr(truth, "name", None)


def name_truths(
    truth: Truth, shapes: Mapping[str, tuple[int, ...]], owner: str
) -> dict[str, Distribution]:
    """The distributions in `truth` by variable name, given the `shapes` of `owner`'s variables."""
    if isinstance(truth, Mapping):
        # Deterministics are functions of the free variables, so they may be absent.
        missing = [name for name in get_free_names(truth) or truth if name not in shapes]
        if missing:
            raise ValueError(
                f"truth describes {missing[0]!r}, but {owner} has only {list(shapes)}; "
                "pass the part to check, as {name: truth[name]}"
            )
        described = {name: truth[name] for name in truth if name in shapes}
        return {
            name: HyperparameterTruth(part) if isinstance(part, HyperparameterPosterior) else part
            for name, part in described.items()
        }
    parts: dict[str, Distribution] = {}
    if isinstance(truth, Mixture):
        posteriors = truth.hyperparameter_posteriors.items()
        parts = {name: HyperparameterTruth(p, truth) for name, p in posteriors if name in shapes}
    if terms := {k: x for k, x in getattr(truth, "terms", {}).items() if k in shapes}:
        return ({"f": truth} if "f" in shapes else {}) | terms | parts  # an additive model
    names = [name for name in shapes if name not in parts]
    if (name := get_variable_name(truth)) is not None and name in names:
        return {name: truth, **parts}
    candidates = [name for name in names if shapes[name] == truth.shape]
    if len(names) > 1 and len(candidates) != 1:
        raise ValueError(f"truth does not say which of {names} it describes; pass {{name: truth}}")
    return dict.fromkeys(candidates or names, truth) | parts
