"""Nonlinear expressions of the parameters, as trees whose leaves are linear combinations."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..numerics.arrays import Array

# A leaf is an array (rows, parameters + 1), whose row [a, c] stands for a @ x + c.
type Tree = Array | Operation

FUNCTION_NAMES = ("exp", "log", "sqrt", "abs")
# A difference below this share of its first operand is rounding error.
CANCELLATION_TOLERANCE = 1e-14


def _subtract_values(left: Array, right: Array) -> Array:
    difference = left - right
    return np.where(abs(difference) < CANCELLATION_TOLERANCE * abs(left), 0.0, difference)


# A pole gives NaN, so that inf means overflow. Each function is analytic in a complex step.
OPERATORS: frozendict[str, Callable[..., Array]] = frozendict(
    {
        "+": np.add,
        "-": _subtract_values,
        "*": np.multiply,
        "/": lambda left, right: left / np.where(right == 0, np.nan, right),
        "**": lambda base, power: np.where((base == 0) & (power.real < 0), np.nan, base**power),
        "exp": np.exp,
        "log": lambda values: np.log(np.where(values == 0, np.nan, values)),
        "sqrt": np.sqrt,
        "abs": lambda values: np.where(values.real < 0, -values, values),
    }
)


@dataclass(frozen=True, eq=False)
class Operation:
    """One of `OPERATORS`, applied to one or two operands. Its length is its number of rows."""

    symbol: str
    operands: tuple[Tree, ...]

    @cached_property
    def depth(self) -> int:
        depths = [item.depth for item in self.operands if isinstance(item, Operation)]
        return 1 + max(depths, default=0)

    @cached_property
    def _row_count(self) -> int:
        return max(map(len, self.operands))

    def __len__(self) -> int:
        return self._row_count


class Expression(NamedTuple):
    """A tree of one row, and its name in a table."""

    label: str
    tree: Tree


class Relation(NamedTuple):
    """The statement that `difference` has the `sign`, or is zero if the relation `is_weak`."""

    difference: Tree
    sign: int
    is_weak: bool

    def test_values(self, values: Array) -> Array:
        """Return where the relation holds at `values` of the difference; False at NaN."""
        return (self.sign * values > 0) | (self.is_weak & (values == 0))


def is_constant(tree: Tree) -> bool:
    """Return whether `tree` is a single number."""
    return not isinstance(tree, Operation) and len(tree) == 1 and not tree[0, :-1].any()


def select_row(tree: Tree, index: int) -> Tree:
    """Return the tree in which each term stands for its coefficient at `index`."""
    if len(tree) == 1:
        return tree
    if isinstance(tree, Operation):
        return Operation(tree.symbol, tuple(select_row(item, index) for item in tree.operands))
    return tree[[index]]


def _iterate_leaves(tree: Tree) -> Iterator[Array]:
    if isinstance(tree, Operation):
        for operand in tree.operands:
            yield from _iterate_leaves(operand)
    else:
        yield tree


class Leaves:
    """The distinct leaves of some trees of one row each: `rows` @ x + `constants`."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        self.trees = trees
        leaves = [leaf for tree in trees for leaf in _iterate_leaves(tree)]
        variable_leaves = [leaf for leaf in leaves if not is_constant(leaf)] or leaves[:1]
        distinct = {leaf.tobytes(): leaf for leaf in variable_leaves}
        self._indices = {key: index for index, key in enumerate(distinct)}
        augmented = np.vstack(list(distinct.values()))
        self.rows, self.constants = augmented[:, :-1], augmented[:, -1]

    def get_index(self, leaf: Array) -> int:
        """Return the index in `rows` of a leaf that is not constant."""
        return self._indices[leaf.tobytes()]

    def evaluate_tree(self, tree: Tree, values: Array) -> Array:
        """Evaluate `tree` at `values` (points, leaves), with NaN where it is undefined."""
        if isinstance(tree, Operation):
            operands = [self.evaluate_tree(operand, values) for operand in tree.operands]
            with np.errstate(all="ignore"):
                return OPERATORS[tree.symbol](*operands)
        if is_constant(tree):
            return np.full(len(values), tree[0, -1])
        return values[:, self.get_index(tree)]

    def compute_gradient(self, tree: Tree, values: Array) -> Array:
        """Differentiate `tree` by the parameters at `values` (leaves,), by a complex step."""
        steps = 1e-20 * np.where(values != 0, np.abs(values), 1.0)
        with np.errstate(all="ignore"):
            return self.evaluate_tree(tree, values + 1j * np.diag(steps)).imag / steps @ self.rows
