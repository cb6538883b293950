"""The validated arguments of the discrete model."""

from typing import NamedTuple

import numpy as np

from gausstwin.core.arrays import Array, Data, Indices
from gausstwin.core.formatting import MAX_NAME_COUNT
from gausstwin.core.labels import (
    OBSERVATION_DIM,
    Coords,
    Labels,
    format_label_at,
    get_label_indices,
    get_unique_labels,
    has_names,
    select_labels,
)
from gausstwin.inputs import validation
from gausstwin.inputs.containers import convert_records_to_frame

PROBABILITY_SUM_ATOL = 1e-6  # admits probabilities in float32, or with seven decimals


class DiscreteArguments(NamedTuple):
    """The observed outcome indices `y`, `prior` (K,), `likelihood` (K, M), and their labels."""

    y: Indices
    prior: Array
    likelihood: Array
    coords: Coords
    observation_coords: Coords


def parse_discrete_arguments(y: Data, *, prior: Data, likelihood: Data) -> DiscreteArguments:
    """Validate the arguments of `discrete`, for the closed form and the PyMC model.

    Examples
    --------
    >>> parse_discrete_arguments([1, np.nan, 0], prior=[1], likelihood=[[0.3, 0.7]]).y
    array([1, 0])
    """
    if isinstance(likelihood, dict):  # its keys are the values of x, which index the rows
        likelihood = convert_records_to_frame("likelihood", likelihood)
        likelihood = getattr(likelihood, "T", likelihood)
    table, prior_table = (
        validation.parse_finite_array("likelihood", likelihood),
        validation.parse_finite_array("prior", prior),
    )
    if prior_table.values.ndim != 1 or table.values.shape[:-1] != prior_table.values.shape:
        raise ValueError(
            f"prior has shape {prior_table.values.shape} and likelihood has "
            f"{table.values.shape}; give one prior probability and one row of likelihood per "
            "value of x"
        )
    p_y_given_x, p_x = (
        _normalise_probabilities("likelihood", table),
        _normalise_probabilities("prior", prior_table),
    )
    states = table.index if has_names(table.index) else prior_table.index
    if has_names(prior_table.index):
        p_x = p_x[get_label_indices("prior", states, prior_table.index)]
        if not states.is_unique:
            raise ValueError("prior and likelihood repeat a label; name each value of x once")

    observations = validation.parse_observations(_encode_outcomes(y, table.columns))
    is_observed, outcome_count = ~np.isnan(observations.values), p_y_given_x.shape[1]
    rule = f"an observation is a column index of likelihood, from 0 to {outcome_count - 1}"
    validation.raise_on_invalid_entry(
        "y",
        observations,
        is_observed & ~np.isin(observations.values, np.arange(outcome_count)),
        rule,
    )
    observed_outcomes = observations.values[is_observed].astype(np.intp)
    if not ((p_x > 0) & p_y_given_x[:, np.unique(observed_outcomes)].all(axis=1)).any():
        raise ValueError(
            "y has probability 0 under every x that the prior allows; check y, and "
            "that likelihood has one row per value of x"
        )
    observation_coords = {
        OBSERVATION_DIM: select_labels(get_unique_labels(observations.index), is_observed)
    }
    return DiscreteArguments(
        observed_outcomes,
        p_x,
        p_y_given_x,
        {"state": get_unique_labels(states)},
        observation_coords,
    )


def _normalise_probabilities(name: str, table: validation.LabelledArray) -> Array:
    validation.raise_on_invalid_entry(
        name, table, table.values < 0, "a probability cannot be negative"
    )
    sums = table.values.sum(axis=-1, keepdims=True)
    if (invalid_rows := np.flatnonzero(np.abs(sums - 1) > PROBABILITY_SUM_ATOL)).size:
        row = invalid_rows[0]
        location = f"row {format_label_at(table.index, row)} of " if sums.ndim == 2 else ""
        raise ValueError(
            f"{location}{name} sums to {sums.flat[row]:.8g}, not 1; divide it by its sum"
            + (", or transpose likelihood if x runs along its columns" if location else "")
        )
    return np.asarray(table.values / sums)


def _encode_outcomes(y: Data, outcomes: Labels) -> Data:
    """Convert observations that are column labels of the likelihood to column indices."""
    if isinstance(outcomes, range) or np.ndim(y) > 1:
        return y
    import pandas as pd

    series = pd.Series(y.to_pandas() if hasattr(y, "dims") else y)
    if series.dtype.kind in "iuf" and outcomes.dtype.kind not in "iuf":
        return series
    if not outcomes.is_unique:
        raise ValueError("likelihood repeats a column's label; name each outcome once")
    codes = series.astype(object).map({label: column for column, label in enumerate(outcomes)})
    if (unmatched_rows := np.flatnonzero(codes.isna() & series.notna())).size:
        raise ValueError(
            f"y is {format_label_at(series.to_numpy(), unmatched_rows[0])} at row "
            f"{format_label_at(series.index, unmatched_rows[0])}; an observation must be one of "
            f"likelihood's columns, which begin {list(outcomes[:MAX_NAME_COUNT])}"
        )
    return codes
