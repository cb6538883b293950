"""Bambi's models, whose PyMC graphs have centred predictors. Bambi is never imported here."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pymc as pm

if TYPE_CHECKING:
    from xarray import DataTree


def is_bambi_model(model: object) -> bool:
    """Whether this is a `bambi.Model`, which can only exist once Bambi is loaded."""
    return isinstance(model, getattr(sys.modules.get("bambi"), "Model", ()))


def get_pymc_model(model: Any) -> pm.Model:
    """The PyMC model behind a Bambi model, which is built if it is not yet."""
    if not model.built:
        model.build()
    if not hasattr(model.backend, "_clean_results"):
        raise ValueError(
            f"model is from Bambi {sys.modules['bambi'].__version__}, whose draws gausstwin cannot "
            "convert; install Bambi 0.22, or use model.fit()"
        )
    return model.backend.model


def list_stored_names(model: Any) -> list[str]:
    """The variables that `model.fit()` samples: all but the likelihood's parameters by row."""
    graph = model.backend.model
    derived = [x for x in graph.deterministics if x.name not in model.family.likelihood.params]
    return [variable.name for variable in (*graph.free_RVs, *derived)]


def convert_draws(model: Any, draws: DataTree, names: Sequence[str] | None) -> DataTree:
    """The draws as `model.fit()` returns them, with the intercept of the uncentred predictors."""
    result: DataTree = model.backend._clean_results(
        draws, names is None, include_response_params=False
    )
    if names is not None:
        result["posterior"] = result["posterior"].to_dataset()[list(names)]
    return result
