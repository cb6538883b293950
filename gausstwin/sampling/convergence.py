"""The checks of a finished run: that its draws are valid, and that its chains agree."""

import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from gausstwin.core.arrays import Array
from gausstwin.core.diagnostics import compute_split_rhat
from gausstwin.core.errors import UnsupportedError
from gausstwin.core.formatting import format_names
from gausstwin.sampling.partition import ModelPartition

MIN_DRAW_COUNT = 100  # in a chain, for R-hat to mean anything
CONSTANT_RTOL = 1e-12  # draws that vary less than this differ only by rounding
_PACKAGE_DIRECTORY = str(Path(__file__).parents[1])


def check_draws_finite(values: Mapping[str, Array], statistics: Mapping[str, Array]) -> None:
    """Raise `UnsupportedError` rather than return a failed evaluation as a draw."""
    failed = [name for name, x in values.items() if not np.isfinite(x).all()]
    if failed or not np.isfinite(statistics.get("lp", 0)).all():
        raise UnsupportedError(
            f"the evaluation of {format_names(failed or ['the density'])} failed at a draw"
        )


def warn_unless_converged(
    partition: ModelPartition, values: Mapping[str, Array], diverging: Array
) -> None:
    """Warn of divergences, and of a split R-hat above about 1.03."""
    # Ranks, since a scale's heavy tail would hide any difference between the chains.
    disagreeing = [
        name
        for name, x in values.items()
        if x.shape[1] >= MIN_DRAW_COUNT
        and _chains_disagree(_rank_draws(x) if name in partition.hyperparameters else x)
    ]
    if disagreeing:
        flat = [name for name in disagreeing if name in partition.flat_variables]
        cause = (
            f"The prior of {format_names(flat)} is flat, so the posterior may be "
            "improper; use a proper prior"
            if flat
            else "They mix slowly or are in different modes; see az.plot_trace, and draw more"
        )
        _emit_warning(
            f"The chains disagree on {format_names(disagreeing)}, so these draws cannot be "
            f"trusted. {cause}."
        )
    if diverging.any():
        _emit_warning(f"{diverging.sum()} of {diverging.size} draws diverged; raise target_accept.")


def _rank_draws(draws: Array) -> Array:
    columns = draws.reshape(draws.shape[0] * draws.shape[1], -1).T
    ranks = [np.searchsorted(np.sort(column), column) for column in columns]
    return np.array(ranks, float).T.reshape(draws.shape)


def _chains_disagree(draws: Array) -> bool:
    """By the classical split R-hat, since ArviZ's would take longer than the sampling."""
    series = np.moveaxis(draws.reshape(*draws.shape[:2], -1), 2, 0)
    limit = np.sqrt(1.04 + 20 / draws.shape[1])  # short chains differ more by chance
    is_constant = np.ptp(series, axis=(1, 2)) <= CONSTANT_RTOL * np.abs(series[:, 0, 0])
    return not np.all(is_constant | (compute_split_rhat(series) <= limit))


def _emit_warning(message: str) -> None:
    warnings.warn(message, RuntimeWarning, skip_file_prefixes=(_PACKAGE_DIRECTORY,), stacklevel=2)
