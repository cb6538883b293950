"""Python expressions in a formula, in which backticks quote a column's name."""

import ast
import keyword
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.utils.stateful_transforms import stateful_eval

_QUOTED_NAME = re.compile(r"""`([^`]+)`|"[^"]*"|'[^']*'""")
_ALIAS = re.compile(r"column__([0-9a-f]+)")


class Call(NamedTuple):
    """`function(*arguments, **keywords)`, with the arguments as source code."""

    text: str
    function: str
    arguments: list[str]
    keywords: dict[str, str]


def quote_name(name: str) -> str:
    """A column's name as source code."""
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


def encode_names(code: str) -> str:
    """Replace each quoted name by an identifier. Formulaic's own are random, or keywords."""

    def encode(match: re.Match[str]) -> str:
        if (name := match[1]) is None:
            return match[0]
        return f" {name if quote_name(name) == name else _create_alias(name)} "

    return _QUOTED_NAME.sub(encode, code).strip()


def decode_names(code: str, quote: Callable[[str], str] = quote_name) -> str:
    """The inverse of `encode_names`."""
    return _ALIAS.sub(lambda match: quote(bytes.fromhex(match[1]).decode()), code)


def list_variables(code: str) -> list[str]:
    """The names in an expression, other than those that it calls."""
    if code.isidentifier():
        return [code]
    return [decode_names(node.id, str) for node in _find_variables(_parse_code(code))]


def parse_call(code: str) -> Call | None:
    """The call that the expression consists of, if it is one."""
    tree = _parse_code(code) if code.endswith(")") else None
    if not (isinstance(tree, ast.Call) and isinstance(tree.func, ast.Name)):
        return None
    arguments = [decode_names(ast.unparse(each)) for each in tree.args]
    keywords = {str(each.arg): decode_names(ast.unparse(each.value)) for each in tree.keywords}
    return Call(code, tree.func.id, arguments, keywords)


def evaluate_code(
    code: str, columns: Mapping[str, Any], variables: Mapping[str, Any], state: dict[str, Any]
) -> Any:
    """The value of an expression. `state` holds what transforms such as `scale` have fitted."""
    tree, names = _parse_code(code), {**TRANSFORMS, **variables}
    for node in _find_variables(tree):  # renamed, so that a column C does not hide the function
        if (name := decode_names(node.id, str)) in columns:
            node.id, column = _create_alias(name), columns[name]
            may_overflow = "*" in code and column.dtype.kind == "i"
            names[node.id] = column.astype(float) if may_overflow else column
    try:
        with np.errstate(all="ignore"):
            return stateful_eval(ast.unparse(tree), names, None, state, None)
    except Exception as error:
        reason = decode_names(f"{type(error).__name__}: {error}")
        raise ValueError(f"{code} in formula cannot be evaluated ({reason})") from error


def is_rowwise(value: Any, evaluate_rows: Callable[[list[int]], Any]) -> bool:
    """Whether the extreme rows of an expression's `value` are the same without the other rows."""
    try:
        expected = _convert_to_matrix(value)
        if pd.isna(expected).any():  # which is an error of its own
            return False
        first = expected[:, 0]
        is_numeric = first.dtype.kind in "biuf"
        rows = (first.argmin(), first.argmax()) if is_numeric else (0, (first != first[0]).argmax())
        for row in rows:
            actual = _convert_to_matrix(evaluate_rows([int(row)] * 2))
            tolerance = 1e-9 * np.abs(expected[[*rows]]).max() if is_numeric else None
            if len(actual) != 2 or not (
                np.array_equal(actual[0], expected[row])
                if tolerance is None
                else np.allclose(actual[0], expected[row], 1e-9, tolerance)
            ):
                return False
    except TypeError, ValueError:
        return False
    return True


def _convert_to_matrix(value: Any) -> Any:
    value = getattr(value, "__wrapped__", value)
    matrix = np.asarray(pd.DataFrame(value) if isinstance(value, dict) else value)
    return matrix.reshape(len(matrix), -1)


def _create_alias(name: str) -> str:
    return f"column__{name.encode().hex()}"


def _parse_code(code: str) -> ast.expr:
    return ast.parse(encode_names(code), mode="eval").body


def _find_variables(tree: ast.expr) -> list[ast.Name]:
    called = {id(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    return [x for x in ast.walk(tree) if isinstance(x, ast.Name) and id(x) not in called]
