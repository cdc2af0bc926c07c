"""How fast an expression can grow, which decides the moments that it has.

If |f(x)| <= C (1 + |x|)^order and x is Student t, f has the moments below df / order. The bound is
sufficient and not necessary: it does not see that a / a is 1.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .expression import Leaves, Operation, Tree, is_constant

# The order of a logarithm, which is unbounded but has every moment.
LOG_ORDER = 1e-9


class Growth(NamedTuple):
    """An expression's order (0 if it is bounded, inf if there is no bound) and its range."""

    order: float
    lower: float = -np.inf
    upper: float = np.inf
    is_algebraic: bool = True  # whether it nears 0 and inf no faster than a power

    @classmethod
    def from_constant(cls, value: float) -> Growth:
        return cls(0.0, value, value)


def compute_growth(tree: Tree, leaves: Leaves, leaf_growths: Sequence[Growth]) -> Growth:
    """Bound `tree` by interval arithmetic, given the growth of each of its `leaves`."""
    if not isinstance(tree, Operation):
        if is_constant(tree):
            return Growth.from_constant(tree[0, -1])
        return leaf_growths[leaves.get_index(tree)]
    operands = [compute_growth(operand, leaves, leaf_growths) for operand in tree.operands]
    with np.errstate(all="ignore"):
        growth = _apply_operator(tree.symbol, operands[0], operands[-1])
    is_algebraic = growth.is_algebraic and all(operand.is_algebraic for operand in operands)
    is_bounded = np.isfinite([growth.lower, growth.upper]).all()
    return Growth(0.0 if is_bounded else growth.order, growth.lower, growth.upper, is_algebraic)


def _apply_operator(symbol: str, left: Growth, right: Growth) -> Growth:
    match symbol:
        case "+":
            order = max(left.order, right.order)
            return Growth(order, left.lower + right.lower, left.upper + right.upper)
        case "-":
            return _apply_operator("+", left, Growth(right.order, -right.upper, -right.lower))
        case "*":
            products = np.outer([left.lower, left.upper], [right.lower, right.upper])
            products[np.isnan(products)] = 0.0  # 0 × inf
            return Growth(left.order + right.order, products.min(), products.max())
        case "/":
            return _apply_operator("*", left, _raise_to_power(right, -1.0))
        case "**" if right.lower == right.upper:
            return _raise_to_power(left, right.lower)
        case "**":
            exponent = _apply_operator("*", _apply_operator("log", left, left), right)
            return _apply_operator("exp", exponent, exponent)
        case "sqrt":
            return _raise_to_power(left, 0.5)
        case "abs":
            lower = max(left.lower, -left.upper, 0.0)
            return Growth(left.order, lower, max(-left.lower, left.upper))
        case "exp":
            order = np.inf if left.order else 0.0
            return Growth(order, np.exp(left.lower), np.exp(left.upper), not left.order)
    is_slow = left.is_algebraic or (left.lower > 0 and left.order < np.inf)
    lower, upper = np.log(np.maximum([left.lower, left.upper], 0.0))
    return Growth(LOG_ORDER if is_slow else np.inf, lower, upper)


def _raise_to_power(base: Growth, power: float) -> Growth:
    if power % 2 == 0:
        base = _apply_operator("abs", base, base)
    elif power % 1:  # a negative base is outside the domain
        base = base._replace(lower=max(base.lower, 0.0))
    if power < 0 and base.lower <= 0 <= base.upper:
        return Growth(np.inf)
    limits = np.power([base.lower, base.upper], power)
    return Growth(base.order * power if power > 0 else 0.0, limits.min(), limits.max())
