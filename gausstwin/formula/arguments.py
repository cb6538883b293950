"""The validated arguments of `additive`, and the default priors of its hyperparameters."""

import inspect
import re
from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from gausstwin import arguments, default_priors
from gausstwin.core.arrays import Array, Data, Mask, check_memory_limit
from gausstwin.core.errors import ImproperError
from gausstwin.core.labels import OBSERVATION_DIM, Coords, get_unique_labels
from gausstwin.formula.design import LinearDesign, check_full_rank
from gausstwin.formula.expressions import Call, quote_name
from gausstwin.formula.parser import GroupCall, parse_formula
from gausstwin.formula.tables import Scope, Table
from gausstwin.formula.terms import areas, time_series
from gausstwin.formula.terms.base import Parameter, Term, format_name
from gausstwin.formula.terms.groups import GroupTerm
from gausstwin.formula.terms.process import ProcessTerm
from gausstwin.formula.terms.spline import parse_splines
from gausstwin.inputs import validation
from gausstwin.inputs.exact_fit import compute_rounding_tolerance, is_fitted_exactly

BETA = "beta"
MAX_STORED_ROW_COUNT = 5000  # of `f` in a DataTree, where 4,000 draws of it take 160 MB
# Each takes a name, the table, the rows that have a response, and the call's own arguments.
TERM_PARSERS: dict[str, Callable[..., Term | list[Term]]] = {
    "s": parse_splines,
    "rw": time_series.RandomWalkTerm,
    "ar1": time_series.AutoregressiveTerm,
    "seasonal": time_series.SeasonalTerm,
    "icar": areas.ICARTerm,
    "bym2": areas.BYM2Term,
    "gp": ProcessTerm,
}
RESERVED_NAMES = {BETA, "f", "y", "noise_sd", "nu", "alpha"}
RESERVED_NAMES |= {"chain", "draw", "feature", "point", OBSERVATION_DIM}


@dataclass(frozen=True)
class AdditiveArguments(arguments.Arguments):
    """y ~ N(offset + X·beta + the sum of `terms`, noise_sd²). Each row counts `weights` times.

    `columns` has the name of the column that an option such as `noise_sd` was given by.
    """

    formula: str
    table: Table
    design: LinearDesign
    prior_sd: Array
    offsets: list[str]
    offset: Array
    terms: dict[str, Term]
    noise_sd: arguments.Scale
    weights: Array | None
    columns: dict[str, str]
    flat_dimension: int

    @property
    def parameters(self) -> dict[str, Parameter]:
        """The terms' hyperparameters, by name."""
        return {k: x for term in self.terms.values() for k, x in term.parameters.items()}

    @property
    def term_coords(self) -> dict[str, Coords]:
        """The labels of the fixed effects, if there are any, and of each term."""
        fixed = {BETA: {"feature": pd.Index(self.design.names)}} if self.design.names else {}
        return fixed | {name: term.coords for name, term in self.terms.items()}

    def find_term(self, name: Any) -> str:
        """The name of a term, from a spelling that may differ in spaces and in parentheses."""
        names = {_normalise_name(each): each for each in self.term_coords}
        if (found := names.get(_normalise_name(str(name)))) is None:
            raise ValueError(f"formula has no term {name!r}; it has {list(names.values())}")
        return found

    def select_terms(self, terms: Any) -> list[str]:
        """The names of one term or several; of all for None."""
        if terms is None:
            return list(self.term_coords)
        requested = [terms] if isinstance(terms, str) else list(terms)
        if not requested:
            raise ValueError(f"terms is empty; give some of {list(self.term_coords)}")
        return list(dict.fromkeys(map(self.find_term, requested)))

    def parse_new_table(self, new: Data) -> Table:
        """New rows, on which names mean what they did in the fit."""
        return Table("new", new, self.table.scope)


def parse_additive_arguments(
    formula: str,
    table: Data,
    namespace: Mapping[str, Any],
    *,
    noise_sd: Data = None,
    prior_sd: Data = None,
    weights: Data = None,
    hyperparameters: Mapping[str, Any] | None = None,
    **sizes: Data,
) -> tuple[AdditiveArguments, dict[str, Data]]:
    """Validate the arguments of `additive`. Return `sizes` too, with any column looked up."""
    table = Table("table", table, Scope(), namespace)
    options = {"noise_sd": noise_sd, "weights": weights, **sizes}
    columns = {key: value.strip("`") for key, value in options.items() if isinstance(value, str)}
    parsed = parse_formula(formula, TERM_PARSERS, table.column_names, columns.values())
    y = table.evaluate_numbers(parsed.response, allows_missing=True)
    options |= {key: read_column(table, name) for key, name in columns.items()}
    noise_sd, weights = options.pop("noise_sd"), _parse_weights(options.pop("weights"), table, y)
    y = y if weights is None else np.where(weights > 0, y, np.nan)
    if not (observed := ~np.isnan(y)).any():
        raise ValueError(f"{parsed.response} is missing in every row of table; give a response")
    table.set_observations(observed, weights)
    design, terms = LinearDesign(parsed.fixed, table), dict[str, Term]()
    for call in parsed.terms:
        for term in _parse_terms(call, table, observed, terms):
            if term.name in terms or term.name in RESERVED_NAMES:
                raise ValueError(
                    f"formula has two variables named {term.name!r}; drop or rename one"
                )
            terms[term.name] = term
    if not design.names and not terms:
        raise ValueError(f"formula {formula!r} has no term to fit; add one, or keep the intercept")
    _assign_dims(terms)
    noise_sd = _assign_hyperparameters(terms, hyperparameters, noise_sd)
    if hasattr(noise_sd, "owner"):
        raise ValueError("noise_sd has a PyMC prior; give a number, or use models.additive")
    noise_sd = validation.parse_noise_sd(
        noise_sd, validation.LabelledArray(y, table.labels, range(0))
    )
    if noise_sd is not None:
        is_zero = observed & (noise_sd == 0)
        table.raise_on_invalid("noise_sd", 0 * y, is_zero, "additive needs a positive one")
    prior_sd = _parse_prior_sd(prior_sd, design.names)
    flat_columns, flat_names = build_flat_columns(design, prior_sd, terms)
    check_full_rank(flat_columns[observed], flat_names)
    data = AdditiveArguments(
        y,
        table.labels,
        {"point": get_unique_labels(table.labels)},
        formula,
        table,
        design,
        prior_sd,
        parsed.offsets,
        sum(map(table.evaluate_numbers, parsed.offsets), np.zeros(len(y))),
        terms,
        noise_sd,
        weights,
        columns,
        len(flat_names),
        title=parsed.response.replace("`", ""),
    )
    table.release()
    count = int(observed.sum() if weights is None else weights[observed].sum())
    unspecified = {name: parameter.given for name, parameter in data.parameters.items()}
    arguments.check_degrees_of_freedom(count, data.flat_dimension, noise_sd=noise_sd, **unspecified)
    if noise_sd is None:
        _check_not_interpolated(data, count)
    return data, options


def capture_namespace() -> Mapping[str, Any]:
    """The variables of the caller of the function that calls this one."""
    frame = inspect.currentframe()
    assert frame and frame.f_back and (caller := frame.f_back.f_back)  # noqa: PT018, RUF018
    return ChainMap(dict(caller.f_locals), caller.f_globals)


def read_column(table: Table, name: str) -> Array:
    """The column that an option names. It may be missing where the response is."""
    return table.evaluate_numbers(quote_name(name.strip("`")), allows_missing=True)


def choose_additive_priors(
    data: AdditiveArguments, min_scale: float = 0
) -> dict[str, default_priors.Hyperprior]:
    """The priors of the hyperparameters that are not numbers, with `noise_sd` last."""
    observed, priors = data.observed, dict[str, default_priors.Hyperprior]()
    y, X = (data.y - data.offset)[observed], data.design.matrix[observed]
    counts = np.ones(len(y)) if data.weights is None else data.weights[observed]
    has_level = (X == 1).all(axis=0).any() or (X.sum(axis=1) == 1).all()
    centre = np.average(y, weights=counts) if has_level else 0.0
    weighted = centre + (y - centre) * np.sqrt(counts / counts.mean())
    scale = max(default_priors.compute_data_scale(weighted, centre), min_scale)
    for term in data.terms.values():
        priors = term.choose_priors(scale) | priors  # splines that share an sd take the first's
    priors = {k: priors[k] for k, x in data.parameters.items() if not isinstance(x.given, float)}
    if data.noise_sd is None:
        exact_prior = is_fitted_exactly(X, y) and default_priors.choose_noise_prior(y, True)
        priors["noise_sd"] = exact_prior or default_priors.HalfStudentT(scale)
    return priors


def _normalise_name(name: str) -> str:
    name = re.sub(r"\s", "", format_name(name))
    name = name[1:-1] if name.startswith("(") and name.endswith(")") else name
    return name.removeprefix("1+")


def _parse_terms(
    call: Call | GroupCall, table: Table, observed: Mask, earlier: Mapping[str, Term]
) -> list[Term]:
    if isinstance(call, GroupCall):
        return [GroupTerm(call, table, observed)]
    parser, keywords = TERM_PARSERS[call.function], dict[str, Any](call.keywords)
    keywords = {key: code for key, code in keywords.items() if (key, code) != ("by", "None")}
    keywords |= {key: table.evaluate_option(code) for key, code in keywords.items() if key != "by"}
    name = default = f"{call.function}({', '.join(map(format_name, call.arguments))})"
    while name in earlier and "by" not in keywords:
        name = f"{default}_{sum(each.startswith(default) for each in earlier) + 1}"
    name = format_name(str(keywords.pop("name", name)))
    signature = inspect.signature(parser)
    try:
        signature.bind(name, table, observed, *call.arguments, **keywords)
    except TypeError as error:
        options = [x.name for x in signature.parameters.values() if x.kind is x.KEYWORD_ONLY]
        raise ValueError(
            f"formula has {call.text}: {error}. The keywords of {call.function} are "
            f"{[*options, 'name']}, and only gp takes several inputs"
        ) from None
    terms = parser(name, table, observed, *call.arguments, **keywords)
    return terms if isinstance(terms, list) else [terms]


def _assign_dims(terms: Mapping[str, Term]) -> None:
    """Terms share a dim that is named after their input, unless their labels differ."""
    coords: Coords = {}
    for term in terms.values():
        preferred, term.coords = term.coords, {}
        for dim, labels in preferred.items():
            labels = pd.Index(labels).rename(dim)
            is_taken = dim in RESERVED_NAMES or dim in terms
            if is_taken or not labels.equals(coords.setdefault(dim, labels)):
                dim = f"{term.name}_{dim}"
            term.coords[dim] = labels


def _assign_hyperparameters(terms: Mapping[str, Term], given: Any, noise_sd: Data) -> Data:
    """Set the terms' hyperparameters by name, and return `noise_sd`."""
    if not isinstance(given, Mapping | None):
        raise ValueError(f"hyperparameters is {given!r:.60}; give a dict of values by name")
    names = ["noise_sd", *(name for term in terms.values() for name in term.parameters)]
    # These are accepted so that a fit's own hyperparameters are.
    derived = {f"{name}_cov": x for name, x in terms.items() if isinstance(x, GroupTerm)}
    given = given or {}
    for name, value in given.items():
        owners = [term.parameters for term in terms.values() if name in term.parameters]
        if name not in names and name not in derived:
            matches = get_close_matches(str(name), names, 1)
            raise ValueError(
                f"hyperparameters has {name!r}, which formula does not; "
                f"{f'did you mean {matches[0]!r}? ' if matches else ''}Its names are {names}"
            )
        previous = noise_sd if name == "noise_sd" else owners[0][name].given if owners else None
        if previous is not None and not _is_same_value(previous, value):
            raise ValueError(f"{name} is given both in hyperparameters and elsewhere; omit one")
        noise_sd = value if name == "noise_sd" else noise_sd
        for parameters in owners:
            parameters[name] = parameters[name].assign(name, value)
    for name in set(given) & set(derived):
        derived[name].check_covariance(name, given[name])
    return noise_sd


def _is_same_value(first: Any, second: Any) -> bool:
    """Entries of `first` that are missing, as beside a missing response, match anything."""
    if hasattr(first, "owner") or hasattr(second, "owner") or isinstance(second, str | None):
        return first is second
    is_missing = np.asarray(pd.isna(first))
    return np.array_equal(first, second) or (
        is_missing.shape == np.shape(second) and bool((is_missing | (first == second)).all())
    )


def _check_not_interpolated(data: AdditiveArguments, observation_count: int) -> None:
    """Raise if a term with one value for each level fits y exactly, with observations to spare."""
    y = (data.y - data.offset)[data.observed]
    tolerance = compute_rounding_tolerance(y)
    for name, term in data.terms.items():
        has_levels = len(term.rows.index) and (term.rows.multipliers == 1).all()
        if not has_levels or np.ptp(y) <= tolerance:  # a constant has the prior of an exact fit
            continue
        index, values = term.rows.index[data.observed], np.full(term.shape[0], np.nan)
        values[index] = y
        if (
            observation_count > np.isfinite(values).sum()
            and abs(y - values[index]).max() <= tolerance
        ):
            raise ImproperError(
                f"{data.title} is the same in all rows that share a level of {name}, so noise_sd "
                "has no posterior; give noise_sd, or keep one row for each level"
            )


def _parse_weights(weights: Data, table: Table, y: Array) -> Array | None:
    if weights is None:
        return None
    values, labels, _ = validation.parse_labelled_array("weights", weights)
    if values.shape != y.shape:
        raise ValueError(f"weights has the shape {values.shape}; give one for each row of table")
    validation.align_row_labels("weights", labels, validation.LabelledArray(y, table.labels, None))
    values = np.where(np.isnan(y), 0, values)
    is_valid = (values >= 0) & (values == np.rint(values)) & np.isfinite(values)
    rule = "it counts identical rows, so it must be an integer. For precisions, give noise_sd"
    table.raise_on_invalid("weights", values, ~is_valid, rule)
    return np.asarray(values)


def _parse_prior_sd(prior_sd: Data, names: list[str]) -> Array:
    """One sd for each fixed effect. Those that a dict omits are flat."""
    if isinstance(prior_sd, Mapping):
        for name in set(prior_sd) - set(names):
            raise ValueError(f"prior_sd has {name!r}; the fixed effects are {names}")
        prior_sd = [prior_sd.get(name, np.inf) for name in names]
    if hasattr(prior_sd, "owner"):
        raise ValueError("prior_sd is a distribution; give numbers, or use a group term")
    if prior_sd is None or not names:
        return np.full(len(names), np.inf)
    values = np.resize(np.asarray(validation.parse_prior_sd(prior_sd, pd.Index(names))), len(names))
    if not values.all():
        raise ValueError(f"prior_sd is 0 for {names[values.argmin()]}; drop it from formula")
    return values


def build_flat_columns(
    design: LinearDesign, prior_sd: Array, terms: Mapping[str, Term]
) -> tuple[Array, list[str]]:
    """The functions along which the prior is flat, at every row, and their descriptions."""
    is_flat = np.isinf(prior_sd)
    blocks, names = [design.matrix[:, is_flat]], [*np.array(design.names, object)[is_flat]]
    for columns, description in (term.build_flat_columns() for term in terms.values()):
        blocks, names = [*blocks, columns], names + [description] * columns.shape[1]
    description = f"{len(names):,} unpenalised columns of {len(blocks[0]):,} rows"
    check_memory_limit(
        len(names) * len(blocks[0]), description, "use group terms for large factors"
    )
    return np.hstack(blocks), names
