"""The design matrix of fixed effects, or of a group term's effects, and the check of its rank."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.formula import SimpleFormula
from formulaic.materializers import FactorValues, PandasMaterializer
from formulaic.parser.types import Factor, Term
from scipy import linalg

from gausstwin.core.arrays import Array, check_memory_limit
from gausstwin.core.errors import ImproperError
from gausstwin.core.formatting import format_names
from gausstwin.formula.expressions import list_variables, parse_call
from gausstwin.formula.parser import get_factor_code
from gausstwin.formula.tables import Table, factorise_labels, match_labels

INTERCEPT = "Intercept"
RANK_TOLERANCE = 1e-10  # of a column's norm, that the earlier columns must leave unexplained
MIN_NUMERIC_FRACTION, MAX_NUMERIC_LEVEL_COUNT = 0.9, 20  # of text that is misread numbers


class LinearDesign:
    """The columns of a formulaic formula, with treatment coding, fixed by the first table.

    `matrix` is that table's design matrix, and `names` label its columns.
    """

    def __init__(self, formula: Any, table: Table) -> None:
        self._factors = {
            get_factor_code(factor): factor.expr
            for term in formula
            for factor in term.factors
            if factor.eval_method is not factor.EvalMethod.LITERAL
        }
        # The table evaluates the expressions, and formulaic only encodes their values.
        self._formula = SimpleFormula([Term(map(_convert_to_lookup, x.factors)) for x in formula])
        self._spec: Any = None  # formulaic's encoding, if the first table needs one
        self.names: list[str] = []
        self._check_columns(table)
        self.matrix = self.build_matrix(table)

    def build_matrix(self, table: Table) -> Array:
        """The design matrix of any table."""
        values = {name: self._evaluate_factor(code, table) for code, name in self._factors.items()}
        is_numeric = all(type(x) is np.ndarray and x.ndim == 1 for x in values.values())
        with np.errstate(all="ignore"):
            if is_numeric and self._spec is None:
                matrix = self._multiply_columns(values, len(table))
            else:
                matrix = self._encode_factors(values, table)
        for j in np.flatnonzero(~np.isfinite(matrix).all(axis=0)):
            is_invalid = ~np.isfinite(matrix[:, j])
            table.raise_on_invalid(self.names[j], matrix[:, j], is_invalid, "it must be finite")
        return matrix

    def _multiply_columns(self, values: dict[str, Array], row_count: int) -> Array:
        """Numbers need no encoding, which would take a sixth of a small fit's time."""
        matrix, self.names = np.ones((row_count, len(self._formula))), []
        for column, term in zip(matrix.T, self._formula, strict=True):
            names = [factor.expr for factor in term.factors]
            for name in names:
                column *= values[name] if name in values else float(name)
            self.names.append(":".join(name for name in names if name in values) or INTERCEPT)
        return matrix

    def _encode_factors(self, values: dict[str, Any], table: Table) -> Array:
        spec = self._spec or ModelSpec(self._formula, na_action="ignore", output="numpy")
        rows = pd.DataFrame(index=range(len(table)))
        try:
            with warnings.catch_warnings(action="error", category=DataMismatchWarning):
                result = PandasMaterializer(rows, values).get_model_matrix(spec)
            matrix = np.asarray(result.__wrapped__, dtype=float)
        except (DataMismatchWarning, FormulaicError, TypeError, ValueError) as error:
            raise ValueError(f"formula cannot be evaluated on {table.name}: {error}") from error
        if self._spec is None:
            self._spec, self.names = result.model_spec, list(result.model_spec.column_names)
        return matrix

    def _check_columns(self, table: Table) -> None:
        """Refuse dates and misread numbers, and a factor too large to expand."""
        for code in self._factors:
            call = parse_call(code)
            is_factor = bool(call and call.function == "C")
            if not is_factor and list_variables(code) != [code.strip("`")]:
                continue
            column = table.evaluate_factor(code) if is_factor else table.evaluate(code)
            if column.dtype.kind in "mM" and not is_factor:
                raise ValueError(
                    f"{code} in formula holds times; convert them to numbers for a linear trend, "
                    f"or use s({code}) or rw({code})"
                )
            if column.dtype.kind != "O" and not is_factor:
                continue
            levels = pd.Series(column.unique())
            description = f"{code} as a fixed factor with {len(levels):,} levels"
            check_memory_limit(len(levels) * len(column), description, f"use (1 | {code})")
            if column.dtype == "str" and not is_factor:
                _check_not_numeric_text(code, column, table)

    def _evaluate_factor(self, code: str, table: Table) -> Any:
        """A factor's values. Labels must be among those of the rows that have a response."""
        value = table.compute_value(code)
        metadata = getattr(value, "__formulaic_metadata__", None)
        is_fitted, states = bool(self.names), self._spec.encoder_state if self._spec else {}
        _, state = states.get(self._factors[code], (None, {}))
        is_categorical = metadata and metadata.kind is Factor.Kind.CATEGORICAL
        if not is_categorical and (metadata or np.ndim(value) > 1):
            return value
        labels = table.evaluate(code)
        if is_fitted and "categories" in state:
            levels = pd.Index(state["categories"])
        elif is_fitted or not (is_categorical or labels.dtype.kind == "O"):
            return table.evaluate_numbers(code)
        elif "levels=" in code:
            return value
        else:
            levels = factorise_labels(labels.iloc[table.observation_rows])[1]
        index, distinct = factorise_labels(labels)
        index = match_labels(levels, distinct)[index]
        rule = (
            "no row with a response has this level of the fixed factor, only "
            f"{levels[:20].tolist()}. To predict new levels, use a group term"
        )
        table.raise_on_invalid(code, labels, index < 0, rule)
        labels = pd.Series(pd.Categorical.from_codes(index, levels))
        return FactorValues(labels, metadata=metadata) if metadata else labels


def _check_not_numeric_text(code: str, column: pd.Series, table: Table) -> None:
    """Refuse numbers that a decimal comma or a marker such as "n/a" has turned into text."""
    index, levels = pd.factorize(column)
    is_text = pd.to_numeric(levels.str.replace(",", ""), errors="coerce").isna()
    if is_text[index].mean() < 1 - MIN_NUMERIC_FRACTION:
        is_marker = is_text & ~levels.str.contains(r"\d")
        if is_marker.any() or len(levels) > MAX_NUMERIC_LEVEL_COUNT:
            rule = f"the column holds numbers as text. Use pandas.to_numeric, or C({code})"
            table.raise_on_invalid(code, column, (is_text | ~is_text.any())[index], rule)


def _convert_to_lookup(factor: Any) -> Any:
    is_literal = factor.eval_method is factor.EvalMethod.LITERAL
    return factor if is_literal else Factor(factor.expr, eval_method="lookup")


def check_full_rank(columns: Array, names: Sequence[str]) -> None:
    """Raise unless these columns, whose coefficients have flat priors, are independent."""
    if not columns.shape[1]:
        return
    padding = np.zeros((max(columns.shape[1] - len(columns), 0), columns.shape[1]))
    upper = np.linalg.qr(np.vstack([columns, padding]) if len(padding) else columns, mode="r")
    norms = np.linalg.norm(upper, axis=0)
    for j in np.flatnonzero(np.abs(upper.diagonal()) <= RANK_TOLERANCE * norms)[:1].tolist():
        weights = np.abs(linalg.solve_triangular(upper[:j, :j], upper[:j, j])) * norms[:j]
        others = {names[int(i)] for i in np.flatnonzero(weights > RANK_TOLERANCE**0.5 * norms[j])}
        cause = (
            f"is a linear combination of {format_names(others)}"
            if others - {names[j]}
            else "is not determined"
        )
        raise ImproperError(
            f"formula is rank deficient: on the rows that have a response, {names[j]} {cause}. "
            "Drop a redundant term, or give the fixed effects a prior_sd"
        )
