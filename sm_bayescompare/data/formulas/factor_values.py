"""The rows that go into one factor of a formula, and the values that come out."""

from collections.abc import Callable
from copy import replace
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...numerics.arrays import Array
from .snapshot import Snapshot

# Results that differ by less than this share of the largest differ by rounding.
ROUNDING_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Categories:
    """What C() returns, and what text, booleans and categoricals become."""

    data: pd.Series  # numbered by position
    contrast: Any = None
    levels: Any = None
    is_declared: bool = False  # by C()


@dataclass(frozen=True)
class Evaluated:
    """The values of a factor on each row."""

    values: Array | Categories  # numbers are (rows, columns)
    missing: Array  # rows to drop
    invalid: Array  # rows on which finite inputs gave no finite number
    transforms: Snapshot  # the state of center, bs and the like, by order of call

    def select_rows(self, rows: Array | slice) -> Evaluated:
        """Return the values of some rows."""
        values = self.values
        if isinstance(values, Categories):
            values = replace(values, data=values.data.iloc[rows].reset_index(drop=True))
        else:
            values = values[rows]
        return Evaluated(values, self.missing[rows], self.invalid[rows], self.transforms)


@dataclass(frozen=True)
class Inputs:
    """The rows on which a factor is evaluated."""

    index: pd.Index
    row_values: dict[str, Any]  # columns and other values by row; pandas ones numbered by position
    # From a lag to each row's earlier row. With None, `lag` and `diff` read each row's own value.
    find_lagged_rows: Callable[[int], Array] | None = None

    def __len__(self) -> int:
        return len(self.index)

    def select_rows(self, rows: Array) -> Inputs:
        """Return some rows, between which nothing is lagged."""
        row_values = {
            name: value[rows]
            if isinstance(value, np.ndarray)
            else value.iloc[rows].reset_index(drop=True)
            for name, value in self.row_values.items()
        }
        return Inputs(self.index[rows], row_values)


def to_numbers(evaluated: Evaluated) -> Array | None:
    """Return numeric or boolean values as (rows, columns) floats, and None for other levels."""
    values = evaluated.values
    if not isinstance(values, Categories):
        return values
    return values.data.to_numpy(dtype=float)[:, None] if values.data.dtype.kind == "b" else None


def have_close_values(first: Evaluated, second: Evaluated, tolerance: float) -> bool:
    """Whether all rows agree to a relative `tolerance`, except those that are missing in both."""
    left, right = to_numbers(first), to_numbers(second)
    if left is None or right is None:
        if not isinstance(first.values, Categories) or not isinstance(second.values, Categories):
            return False
        objects = [
            column.to_numpy(dtype=object, na_value=None)
            for column in (first.values.data, second.values.data)
        ]
        return bool(((objects[0] == objects[1]) | (first.missing & second.missing)).all())
    if left.shape != right.shape:
        return False
    scale = np.abs(right[np.isfinite(right)]).max(initial=0)
    is_close = np.isclose(left, right, rtol=0, atol=tolerance * scale, equal_nan=True).all(axis=1)
    return bool((is_close | (first.missing & second.missing)).all())


def have_equal_values(first: Evaluated, second: Evaluated) -> bool:
    """Whether two evaluations on the same rows agree up to rounding."""
    is_close = have_close_values(first, second, ROUNDING_TOLERANCE)
    return is_close and np.array_equal(first.missing, second.missing)
