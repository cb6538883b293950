"""A formula, split into its response, fixed effects, offsets, group terms and calls of terms."""

import re
from collections.abc import Container, Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.formula import SimpleFormula
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Factor, Term

from gausstwin.formula.expressions import (
    Call,
    decode_names,
    encode_names,
    list_variables,
    parse_call,
    quote_name,
)

GROUP_PLACEHOLDER = "group_term__"  # stands for `(x | g)`, for which formulaic has no operator


class GroupCall(NamedTuple):
    """`(effects | factor)`, where the factor is the interaction of the expressions `factors`."""

    effects: Any  # a formulaic formula
    factors: list[str]
    is_correlated: bool


class ParsedFormula(NamedTuple):
    """`response` and `offsets` are source code, and `fixed` is a formulaic formula."""

    response: str
    fixed: Any
    offsets: list[str]
    terms: list[Call | GroupCall]


def parse_formula(
    formula: str, functions: Container[str], columns: Sequence[str], option_columns: Iterable[str]
) -> ParsedFormula:
    """Parse a formula in which calls of `functions` are terms of their own.

    A dot stands for those `columns` that no option, response, offset or such term uses.
    """
    if not isinstance(formula, str):
        raise ValueError(f"formula is a {type(formula).__name__}; give text, such as 'y ~ x'")
    try:
        _check_operators(text := encode_names(formula), columns)
        parsed = _split_terms(formula, text, functions, [])
        if "." not in formula or all(token.token != "." for token in tokenize(text)):
            return parsed
        codes = [parsed.response, *parsed.offsets]
        for term in parsed.terms:
            codes += term.factors if isinstance(term, GroupCall) else term.arguments
        used = {name for code in codes for name in list_variables(code)} | {*option_columns}
        return _split_terms(formula, text, functions, [x for x in columns if x not in used])
    except (FormulaicError, SyntaxError) as error:
        reason = decode_names(str(error)).partition("\n")[0].rstrip(".")
        raise ValueError(
            f"formula {formula!r} is not valid: {reason}. Put backticks around a column name that "
            "has spaces or symbols, or is a Python keyword"
        ) from None


def get_factor_code(factor: Any) -> str:
    """A formulaic factor as source code."""
    is_name = factor.eval_method is factor.EvalMethod.LOOKUP
    return quote_name(factor.expr) if is_name else str(factor.expr)


def _check_operators(text: str, columns: Sequence[str]) -> None:
    """Refuse arithmetic that a formula's own operators would silently discard."""
    is_response, earlier = "~" in text, set[str]()
    for token, following in pairwise(tokenize(text)):
        is_operator = token.kind is token.Kind.OPERATOR
        is_response &= not (is_operator and token.token.startswith("~"))
        if is_operator and is_response and "~" in text[token.source_end + 1 :]:
            raise ValueError(
                f"formula has {token.token} in its response; give one column, or put arithmetic "
                "in I(...)"
            )
        if token.kind in (token.Kind.NAME, token.Kind.PYTHON) and following.token in ("**", "^"):
            name = decode_names(token.token)
            raise ValueError(
                f"formula has {name}{following.token}, which expands interactions and so leaves "
                f"{name} as it is; for a power, write I({name}**2)"
            )
        if is_operator and "-" in token.token and re.match(r"offset\(", following.token):
            raise ValueError("formula subtracts an offset; write + offset(-x)")
        earlier |= {*columns} if token.token == "." else {_normalise_token(token)}
        is_name = following.kind in (token.Kind.NAME, token.Kind.PYTHON)
        if is_name and token.token == "-" and (name := _normalise_token(following)) not in earlier:
            raise ValueError(
                f"formula removes {name}, which is not among its terms; correct the name, or put "
                "arithmetic in I(...)"
            )


def _normalise_token(token: Any) -> str:
    return decode_names(token.token.replace(" ", ""), str)


def _decode_terms(terms: Any) -> Any:
    """A formulaic formula with the user's own names."""

    def decode(factor: Any) -> Any:
        is_name = factor.eval_method is factor.EvalMethod.LOOKUP
        code = decode_names(factor.expr, str if is_name else quote_name)
        return Factor(code, eval_method=factor.eval_method)

    return SimpleFormula([Term(map(decode, term.factors)) for term in terms])


def _split_terms(
    formula: str, text: str, functions: Container[str], columns: Sequence[str]
) -> ParsedFormula:
    text, groups = _extract_groups(text)
    available = [encode_names(quote_name(name)) for name in columns]
    parsed = Formula(text, _context={"__formulaic_variables_available__": available})
    sides = getattr(parsed, "lhs", None), getattr(parsed, "rhs", None)
    if not all(isinstance(side, SimpleFormula) for side in sides):
        raise ValueError(
            f"formula is {formula!r}; write it as 'response ~ terms', with each group term in "
            "parentheses, as in 'y ~ x + (1 | g)'"
        )
    response, predictors = map(_decode_terms, sides)
    if len(response) != 1 or len(response[0].factors) != 1:
        raise ValueError(f"formula is {formula!r}; write one column or expression before ~")
    fixed, offsets, terms = [], [], []
    for term in predictors:
        codes = [*map(get_factor_code, term.factors)]
        calls = [call for call in map(parse_call, codes) if call and _is_term(call, functions)]
        if len(codes) > 1 and (calls or any(code in groups for code in codes)):
            raise ValueError(
                f"formula multiplies {calls[0].text if calls else 'a group term'} by another "
                "term; only fixed effects have interactions. For a spline, use s(x, by=...)"
            )
        if codes[0] in groups:
            terms += groups.pop(codes[0])
        elif calls and calls[0].function == "offset":
            if len(calls[0].arguments) != 1 or calls[0].keywords:
                raise ValueError(f"formula has {calls[0].text}; give offset one expression")
            offsets += calls[0].arguments
        elif calls:
            terms += calls
        else:
            fixed.append(term)
    if groups:
        raise ValueError(f"formula {formula!r} has a group term that is not added; put + before it")
    return ParsedFormula(
        get_factor_code(response[0].factors[0]), SimpleFormula(fixed), offsets, [*terms]
    )


def _is_term(call: Call, functions: Container[str]) -> bool:
    return call.function == "offset" or call.function in functions


def _extract_groups(formula: str) -> tuple[str, dict[str, list[Call | GroupCall]]]:
    """Replace each `(effects | factor)` by a placeholder, and return its terms by placeholder."""
    pieces, groups, end = [], dict[str, list[Call | GroupCall]](), 0
    open_parentheses: list[list[Any]] = []  # each with the bars inside it
    for token in tokenize(formula) if "|" in formula else ():
        if token.kind is token.Kind.OPERATOR and "|" in token.token and open_parentheses:
            open_parentheses[-1].append(token)
        elif token.kind is token.Kind.CONTEXT and token.token == "(":
            open_parentheses.append([token])
        elif token.kind is token.Kind.CONTEXT and token.token == ")" and open_parentheses:
            opening, *bars = open_parentheses.pop()
            if not bars:
                continue
            if len(bars) > 1 or bars[0].token not in ("|", "||") or opening.source_start < end:
                raise SyntaxError("a group term is (effects | factor) or (effects || factor)")
            effects = Formula(formula[opening.source_end + 1 : bars[0].source_start].strip() or "0")
            factors = Formula(f"0 + {formula[bars[0].source_end + 1 : token.source_start]}")
            if not len(effects) or not len(factors) or not all(x.degree for x in factors):
                raise SyntaxError("a group term needs an effect and a factor, as in (1 | g)")
            effects, factors = _decode_terms(effects), _decode_terms(factors)
            groups[name := f"{GROUP_PLACEHOLDER}{len(groups)}"] = [
                GroupCall(effects, [*map(get_factor_code, term.factors)], bars[0].token == "|")
                for term in factors
            ]
            pieces += [formula[end : opening.source_start], f" {name} "]
            end = token.source_end + 1
    return "".join([*pieces, formula[end:]]), groups
