"""Distributed lags: a factor with `lag(x, [1, 2])` stands for the sum of one term for each lag."""

import ast
import operator
from collections.abc import Callable, Mapping
from itertools import batched
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import patsy
from patsy.parse_formula import parse_formula

from ...limits import MAX_COLUMNS

_OPERATORS = frozendict({ast.Add: operator.add, ast.Sub: operator.sub})
# patsy recurses once for each term, so long sums are bracketed into groups of this size.
GROUP_SIZE = 50


class LagCall(NamedTuple):
    """A call of `lag` in a factor's `code`, with the value of its argument k."""

    code: str
    call: ast.Call
    argument: ast.expr | None
    lags: Any  # an integer, a sequence, or None if k is not a constant

    @property
    def is_block(self) -> bool:
        return isinstance(self.lags, range | list)

    def _replace_node(self, node: ast.expr, text: str) -> str:
        source = self.code.encode()  # the offsets count bytes
        return (source[: node.col_offset] + text.encode() + source[node.end_col_offset :]).decode()

    def replace_lags(self, lags: Any) -> str:
        """Return the factor's code with `lags` as k."""
        assert self.argument
        return self._replace_node(self.argument, repr(lags))

    def remove_lag(self) -> str:
        """Return the factor's code with the lagged expression in place of the call."""
        return self._replace_node(
            self.call, str(ast.get_source_segment(self.code, self.call.args[0]))
        )

    def expand_block(self) -> list[str]:
        """Return the code for each lag, or raise ValueError unless they are integers."""
        if not self.lags or self.lags[MAX_COLUMNS:] or not all(map(_is_integer, self.lags)):
            raise ValueError(
                f"The lags in {self.code} must be between 1 and {MAX_COLUMNS:,} integers, such as "
                "range(1, 5) or [1, 12]."
            )
        return [self.replace_lags(lag) for lag in self.lags]


def _is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _evaluate_constant(node: ast.expr, variables: Mapping[str, Any]) -> Any:
    """Evaluate numbers, variables, lists, +, -, * and ranges. The text may be from a file."""

    def evaluate(child: ast.expr) -> Any:
        return _evaluate_constant(child, variables)

    match node:
        case ast.Name(id=name):
            value = variables[name]
            value = value.tolist() if hasattr(value, "tolist") else value
            if isinstance(value, list | tuple):
                return [item.item() if isinstance(item, np.generic) else item for item in value]
            return value
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [evaluate(item) for item in items]
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -evaluate(operand)
        case ast.BinOp(left=left, op=ast.Mult(), right=right):
            return operator.index(evaluate(left)) * operator.index(evaluate(right))
        case ast.BinOp(left=left, op=symbol, right=right):
            return _OPERATORS[type(symbol)](evaluate(left), evaluate(right))
        case ast.Call(func=name, keywords=[]) if ast.unparse(name) in ("range", "np.arange"):
            return range(*map(evaluate, node.args))
    return ast.literal_eval(node)


def find_lag_calls(code: str, variables: Mapping[str, Any]) -> list[LagCall]:
    """Return the calls of `lag` in one factor."""
    code = " ".join(code.splitlines())
    try:
        nodes = ast.walk(ast.parse(code, mode="eval")) if "lag" in code else ()
    except SyntaxError:
        return []
    calls = []
    for node in nodes:
        if isinstance(node, ast.Call) and node.args and ast.unparse(node.func) == "lag":
            keywords = [word.value for word in node.keywords if word.arg == "k"]
            argument = next(iter(node.args[1:] + keywords), None)
            try:
                lags = 1 if argument is None else _evaluate_constant(argument, variables)
            except KeyError, TypeError, ValueError:
                lags = None
            calls.append(LagCall(code, node, argument, lags))
    return calls


def rewrite_blocks(
    text: str, variables: Mapping[str, Any], rewrite: Callable[[LagCall], str]
) -> str:
    """Replace each factor on the right of a formula that has a sequence of lags by `rewrite` of it."""
    if "lag" not in text or callable(variables.get("lag")):
        return text
    try:
        pending = [(parse_formula(text).args[-1], "")]
    except patsy.PatsyError, SyntaxError:
        return text  # the formula's own parser reports it
    # The factors are visited from right to left, so that the earlier offsets stay valid.
    while pending:
        node, parent_type = pending.pop()
        pending += [(child, node.type) for child in node.args]
        if node.type != "PYTHON_EXPR":
            continue
        code = node.origin.relevant_code()
        blocks = [call for call in find_lag_calls(code, variables) if call.is_block]
        if len(blocks) > 1 or (blocks and parent_type == "**"):
            raise ValueError(
                f"{code} is ambiguous: a factor may have one sequence of lags, and no formula "
                "power. Put the arithmetic inside one call, as in lag(x ** 2 - z, range(1, 5))."
            )
        if blocks:
            text = text[: node.origin.start] + rewrite(blocks[0]) + text[node.origin.end :]
    return text


def format_literal(block: LagCall) -> str:
    """Return the factor with the values of any variables among its lags, so that it needs none."""
    assert block.argument
    block.expand_block()  # validates the lags
    names = {node.id for node in ast.walk(block.argument) if isinstance(node, ast.Name)}
    return block.replace_lags(block.lags) if names - {"range", "np"} else block.code


def format_sum(block: LagCall) -> str:
    """Return the factor as a bracketed sum of its terms."""
    batches = batched(block.expand_block(), GROUP_SIZE, strict=False)
    groups = (f"({' + '.join(batch)})" for batch in batches)
    return f"({' + '.join(groups)})"
