"""Tracing missing values through an expression, whose functions may turn them into numbers."""

import ast
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ...numerics.arrays import Array
from .expression import (
    LAG_FUNCTIONS,
    WINDOW_METHODS,
    compile_node,
    get_called_name,
    get_method_name,
    get_reduced_name,
    get_value_name,
)
from .factor_values import Inputs


class MissingTracer:
    """Finds the rows for which a node reads a missing value.

    `namespace` is the expression's, `inputs` holds its values with one entry for each row, and
    `find_lagged_rows` is None where `lag` and `diff` do not move between rows.
    """

    def __init__(
        self,
        namespace: dict[str, Any],
        inputs: Inputs,
        align: Callable[[Any], Any],
        find_lagged_rows: Callable[[Any], Array] | None,
    ) -> None:
        self._namespace = namespace
        self._row_values = inputs.row_values
        self._row_count = len(inputs)
        self._align = align
        self._find_lagged_rows = find_lagged_rows

    def trace(self, node: ast.AST, handled: frozenset[str] = frozenset()) -> Array:
        """Return the mask of those rows, ignoring the subexpressions whose source is `handled`."""
        mask = np.zeros(self._row_count, dtype=bool)
        if handled and ast.unparse(node) in handled:
            return mask
        if (name := get_value_name(node)) is not None:
            value = self._row_values.get(name)
            # Only the columns that are selected from a frame count.
            return mask if value is None or isinstance(value, pd.DataFrame) else _find_nulls(value)
        if (name := get_reduced_name(node)) and name not in self._row_values:
            return mask
        if self._selects_column(node) or _applies_window(node):
            mask = self._evaluate_nulls(node)
            if get_method_name(node) == "shift":
                mask = mask | self._trace_shift(node, handled)
            return mask
        for child in ast.iter_child_nodes(node):
            mask = mask | self.trace(child, handled)
        function = get_called_name(node)
        if isinstance(node, ast.Call) and function in LAG_FUNCTIONS and self._find_lagged_rows:
            lags = [*node.args[1:], *(word.value for word in node.keywords if word.arg == "k")]
            lagged_rows = self._find_lagged_rows(self._evaluate(lags[0]) if lags else 1)
            return np.asarray((lagged_rows < 0) | mask[lagged_rows] | (mask & (function == "diff")))
        return mask

    def _evaluate(self, node: ast.AST) -> Any:
        return eval(compile_node(node), dict(self._namespace))

    def _selects_column(self, node: ast.AST) -> bool:
        if not isinstance(node, ast.Attribute | ast.Subscript):
            return False
        source = self._namespace.get(get_value_name(node.value) or "")
        is_matrix = isinstance(source, np.ndarray) and source.ndim == 2
        return is_matrix or isinstance(source, pd.DataFrame | dict)

    def _evaluate_nulls(self, node: ast.AST) -> Array:
        try:
            value = self._align(self._evaluate(node))
        except NameError, ValueError:
            # The node is inside a lambda, or is an intermediate result with other rows.
            value = None
        is_array = isinstance(value, pd.Series | pd.DataFrame | np.ndarray)
        if is_array and value.shape[:1] == (self._row_count,):
            return _find_nulls(value)
        return np.zeros(self._row_count, dtype=bool)

    def _trace_shift(self, node: Any, handled: frozenset[str]) -> Array:
        """Shift the mask of the receiver, which may hide its own missing values."""
        receiver = node.func.value
        if get_method_name(receiver) == "groupby" or len(node.args) > 1 or node.keywords:
            return np.zeros(self._row_count, dtype=bool)
        periods = self._evaluate(node.args[0]) if node.args else 1
        return np.asarray(pd.Series(self.trace(receiver, handled)).shift(periods, fill_value=False))


def _find_nulls(value: Any) -> Array:
    nulls = np.asarray(pd.isna(value))
    return nulls.any(axis=tuple(range(1, nulls.ndim)))


def _applies_window(node: ast.AST) -> bool:
    """Whether a node ends a window call, as `x.shift()` and `x.rolling(3).mean()` do."""
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute):
        return False
    window_objects = ("rolling", "expanding", "ewm")
    if get_method_name(node.func.value) in window_objects:
        return True
    return node.func.attr in WINDOW_METHODS and node.func.attr not in window_objects
