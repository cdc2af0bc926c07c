"""Analysing one factor of a formula, such as `np.log(lag(x))`, without running it."""

import ast
import copy
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType
from typing import Any

import numpy as np

# Functions are looked up apart from values, so a column may be named C, lag or np.
FUNCTION_PREFIX = "__called_"
# The name under which an evaluation provides `arithmetic.apply_operator`.
OPERATOR_FUNCTION = "__apply_operator"
LAG_FUNCTIONS = frozenset({"lag", "diff"})
# pandas methods that read earlier rows.
WINDOW_METHODS = frozenset({"shift", "diff", "pct_change", "rolling", "expanding", "ewm"})
# Names that return missing values by design.
MISSING_PRODUCERS = WINDOW_METHODS | frozenset(
    {"map", "where", "mask", "replace", "cut", "qcut", "nan", "to_numeric", "select", "reindex"}
)
# Names that test for missing values or replace them.
MISSING_HANDLERS = frozenset(
    {"fillna", "ffill", "bfill", "interpolate", "combine_first", "nan_to_num", "isfinite"}
    | {"isna", "isnan", "isnull", "notna", "notnull"}
)
# Methods whose arguments are lookup tables, whatever their length.
_LOOKUP_METHODS = frozenset({"map", "isin", "replace"})
# Methods that reduce a column to a number, unless they are given an axis.
_REDUCTION_METHODS = frozenset({"mean", "median", "std", "var", "min", "max", "sum"})
_LOOKUP_KEYWORDS = frozenset({"knots", "levels", "bins", "labels"})
_CHECKED_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.BitXor)


@dataclass(frozen=True)
class Expression:
    """The syntax tree of a factor, and the names that it uses."""

    code: str
    tree: ast.expr
    compiled: CodeType
    values: tuple[str, ...]  # names used as data
    functions: tuple[str, ...]
    attributes: frozenset[str]
    lookups: frozenset[str]  # values that are lookup tables, or are only reduced to a number
    compared: frozenset[str]  # values that are direct operands of a comparison
    lagged: frozenset[str]  # values read by `lag` or `diff`
    windowed: frozenset[str]  # values read by a window method
    handled: frozenset[str]  # the source of each subexpression whose missing values are handled
    has_method_call: bool  # other than of a NumPy ufunc

    def __reduce__(self) -> tuple[Any, ...]:
        return parse_expression, (self.code,)

    @property
    def is_name(self) -> bool:
        """Whether it is just a column or a variable."""
        return get_value_name(self.tree) is not None


def get_called_name(node: ast.AST) -> str | None:
    """Return the name of the function that a node calls directly."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        return node.func.id.removeprefix(FUNCTION_PREFIX)
    return None


def get_method_name(node: ast.AST) -> str | None:
    """Return the name of the method, or of the module's function, that a node calls."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return node.func.attr
    return None


def get_value_name(node: ast.AST) -> str | None:
    """Return the column or variable that a node is, as a bare name or inside Q()."""
    if isinstance(node, ast.Name) and not node.id.startswith(FUNCTION_PREFIX):
        return node.id
    if (
        isinstance(node, ast.Call)
        and get_called_name(node) == "Q"
        and node.args
        and isinstance(node.args[0], ast.Constant)
    ):
        return str(node.args[0].value)
    return None


class _OperatorRewriter(ast.NodeTransformer):
    """Routes arithmetic through `OPERATOR_FUNCTION`."""

    def _build_call(self, operator: ast.AST, *operands: ast.expr) -> ast.Call:
        function = ast.Name(OPERATOR_FUNCTION, ast.Load())
        return ast.Call(function, [ast.Constant(type(operator).__name__), *operands])

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, _CHECKED_OPERATORS):
            return self._build_call(node.op, node.left, node.right)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return self._build_call(node.op, node.operand) if isinstance(node.op, ast.USub) else node


@lru_cache(maxsize=4096)
def compile_node(node: ast.expr) -> CodeType:
    """Compile a node, with its arithmetic checked."""
    if any(isinstance(child, ast.BinOp | ast.UnaryOp) for child in ast.walk(node)):
        node = _OperatorRewriter().visit(copy.deepcopy(node))
    return compile(ast.fix_missing_locations(ast.Expression(node)), "<formula>", "eval")


def get_reduced_name(node: ast.AST) -> str | None:
    """Return the name that a node reduces to a number, as `other["x"].mean()` does."""
    if not isinstance(node, ast.Call) or get_method_name(node) not in _REDUCTION_METHODS:
        return None
    has_axis = node.args or any(word.arg == "axis" for word in node.keywords)
    has_inner_call = any(isinstance(child, ast.Call) for child in ast.walk(node.func))
    names = _collect_values(node)
    return names[0] if len(names) == 1 and not has_axis and not has_inner_call else None


def _collect_values(*nodes: ast.AST, skips_reductions: bool = False) -> tuple[str, ...]:
    names: list[str] = []
    for node in nodes:
        if (name := get_value_name(node)) is not None:
            names.append(name)
        elif not (skips_reductions and get_reduced_name(node)):
            names += _collect_values(*ast.iter_child_nodes(node), skips_reductions=skips_reductions)
    return tuple(dict.fromkeys(names))


def _mark_functions(nodes: list[ast.AST]) -> tuple[str, ...]:
    """Add `FUNCTION_PREFIX` to the names that are called, and return those names."""
    functions = []
    for node in nodes:
        head = node.func if isinstance(node, ast.Call) else None
        if (
            isinstance(node, ast.Attribute)
            and get_value_name(node.value) == "np"
            and hasattr(np, node.attr)
        ):
            head = node.value
        if isinstance(head, ast.Name):
            functions.append(head.id)
            head.id = FUNCTION_PREFIX + head.id
    return tuple(dict.fromkeys(functions))


def _is_ufunc_call(node: ast.Call) -> bool:
    function = node.func
    return (
        isinstance(function, ast.Attribute)
        and isinstance(function.value, ast.Name)
        and function.value.id == FUNCTION_PREFIX + "np"
        and isinstance(getattr(np, function.attr), np.ufunc)
    )


@lru_cache(maxsize=8192)
def parse_expression(code: str) -> Expression:
    """Return the analysis of a factor's code."""
    try:
        tree = ast.parse(code, mode="eval").body
    except SyntaxError as error:
        raise ValueError(
            f"{code!r} in the formula is not a Python expression. If it is a column, write "
            f"Q({code!r})."
        ) from error
    nodes = list(ast.walk(tree))
    bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {
        node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }
    if not code.isascii():
        # Python normalizes identifiers, turning a micro sign into a Greek mu. Columns are not.
        for node in nodes:
            if isinstance(node, ast.Name) and node.id not in bound:
                node.id = ast.get_source_segment(code, node) or node.id
    functions = _mark_functions(nodes)
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    lookups = [
        arg for call in calls if get_method_name(call) in _LOOKUP_METHODS for arg in call.args
    ]
    lookups += [
        keyword.value
        for call in calls
        for keyword in call.keywords
        if keyword.arg in _LOOKUP_KEYWORDS
    ]
    operands = [
        operand
        for node in nodes
        if isinstance(node, ast.Compare)
        for operand in (node.left, *node.comparators)
    ]
    handlers = [
        call
        for call in calls
        if (get_method_name(call) or get_called_name(call)) in MISSING_HANDLERS
    ]
    values = _collect_values(tree)
    only_reduced = set(values) - set(_collect_values(tree, skips_reductions=True))
    return Expression(
        code,
        tree,
        compile_node(tree),
        values=tuple(name for name in values if name not in bound),
        functions=functions,
        attributes=frozenset(node.attr for node in attributes),
        lookups=frozenset(filter(None, map(get_value_name, lookups))) | only_reduced,
        compared=frozenset(filter(None, map(get_value_name, operands))),
        lagged=frozenset(
            _collect_values(*(call for call in calls if get_called_name(call) in LAG_FUNCTIONS))
        ),
        windowed=frozenset(
            _collect_values(*(node for node in attributes if node.attr in WINDOW_METHODS))
        ),
        handled=frozenset(ast.unparse(node) for call in handlers for node in ast.walk(call)),
        has_method_call=any(
            get_called_name(call) is None and not _is_ufunc_call(call) for call in calls
        ),
    )
