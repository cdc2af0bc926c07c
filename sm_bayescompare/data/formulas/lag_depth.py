"""The number of periods that a formula's factors read back."""

import ast
from collections.abc import Mapping
from typing import Any

from .expression import LAG_FUNCTIONS, WINDOW_METHODS, get_called_name, get_method_name
from .formula_factor import FormulaFactor
from .formula_regressors import FormulaRegressors


def count_lags(node: ast.AST, constants: Mapping[str, Any]) -> int:
    """Return how many periods back `node` reads. Raise ValueError if that is not a stated integer."""
    depth = max((count_lags(child, constants) for child in ast.iter_child_nodes(node)), default=0)
    is_lag = get_called_name(node) in LAG_FUNCTIONS
    if not isinstance(node, ast.Call) or not (is_lag or get_method_name(node) in WINDOW_METHODS):
        return depth
    arguments = node.args[1:] if is_lag else node.args
    arguments = arguments + [
        word.value for word in node.keywords if word.arg in ("k", "periods", "window")
    ]
    if not arguments:
        return depth + 1
    try:
        lag = eval(compile(ast.Expression(arguments[0]), "<formula>", "eval"), dict(constants))
        return depth + max(int(lag), 0)
    except (NameError, TypeError) as error:
        raise ValueError(f"{ast.unparse(arguments[0])} is not a constant.") from error


def _count_factor_lags(factor: FormulaFactor) -> int:
    try:
        return count_lags(factor.expression.tree, factor.program.constants)
    except ValueError:
        return 1  # A window such as rolling("30D") has no stated number of periods.


def find_response_lags(regressors: FormulaRegressors) -> dict[str, int]:
    """Return the lag order, relative to the response, of each term that reads the response's past."""
    response = regressors.bound_factors[str(regressors.response)]
    depths: dict[str, int] = {}
    for term, codes in regressors.factors.items():
        for factor in (regressors.bound_factors[code] for code in codes):
            if regressors.lagged_response in factor.past_names:
                depths[term] = max(depths.get(term, 1), _count_factor_lags(factor))
    # In diff(y) ~ lag(diff(y)), the depth of 2 is a lag of order 1.
    offset = min(_count_factor_lags(response), min(depths.values(), default=1) - 1)
    return {term: depth - offset for term, depth in depths.items()}
