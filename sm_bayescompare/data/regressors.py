"""The interface from a table to the columns [X y]."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..limits import MAX_COLUMNS, validate_array_size
from ..numerics.arrays import Array
from .dataset import Dataset
from .frame import to_frame
from .names import format_rows
from .time.clocks import format_count


class Regressors(ABC):
    """Created on a table, then asked which rows are complete, then built on the rows retained."""

    dataset: Dataset
    text: str
    response: str | None
    names: list[str]
    terms: dict[str, list[int]]
    factors: dict[str, frozenset[str]]
    categorical_factors: Collection[str] = ()
    inputs: list[str]  # the table's columns that are read
    regressor_inputs: Sequence[str]  # those, and any variables by row, that X reads
    response_inputs: Sequence[str] = ()
    missing_masks: dict[str, Array]  # by factor, for those with a missing value
    lagged_response: str | None = None  # the response's column, if a regressor reads its past
    follows_time = False

    def find_complete_rows(self, ignored_factors: Collection[str] = ()) -> Array:
        """Return the mask of rows on which no factor is missing, apart from `ignored_factors`."""
        is_complete = np.ones(len(self.dataset), dtype=bool)
        for code, is_missing in self.missing_masks.items():
            if code not in ignored_factors:
                is_complete &= ~is_missing
        return is_complete

    def list_lag_blocks(self) -> dict[str, list[str]]:
        """Return the terms of each block such as `lag(x, range(1, 5))`, or of its interactions."""
        return {}

    def list_factor_columns(self, code: str) -> Sequence[str]:
        """Return the columns of the table that a factor reads."""
        return [code]

    @abstractmethod
    def build_matrix(self, row_mask: Array) -> Array:
        """Return [X y] on the masked rows, from which levels and transforms are learnt."""

    @abstractmethod
    def build_new_matrix(
        self, dataset: Dataset, history: Array | None = None, with_response: bool = False
    ) -> Array:
        """Return [X y] for new rows, NaN where incomplete. y is 0 unless `with_response`.

        With `history`, the new rows follow those fitted rows in time.
        """

    @abstractmethod
    def get_plain_columns(self) -> dict[str, int]:
        """Return the index in [X y] of each column of the table that enters unchanged."""

    def match_fitted_rows(self, dataset: Dataset) -> Array | None:
        """Return the fitted rows that new rows repeat, if that can be told."""
        return None

    def read_new_table(self, data: Any) -> pd.DataFrame:
        """Return new data as a DataFrame with the fitted names."""
        return to_frame(data)


def validate_finite(code: str, is_invalid: Array, index: pd.Index | None = None) -> None:
    """Raise ValueError if a term is infinite or undefined on a masked row, labelled by `index`."""
    if count := int(np.count_nonzero(is_invalid)):
        rows = format_count(count, "row") if index is None else format_rows(index, is_invalid)
        raise ValueError(
            f"{code} is infinite or undefined in {rows}, as from the log of zero or a negative "
            "number. Transform it another way, or exclude those rows with subset=."
        )


def validate_matrix_size(row_count: int, column_counts: dict[str, int]) -> None:
    """Raise ValueError if the terms, with these numbers of columns, exceed the limits."""
    total = sum(column_counts.values())
    widest = max(column_counts, key=column_counts.__getitem__, default="")
    remedy = "Use fewer terms or rows."
    if total and column_counts[widest] > 1:
        remedy = (
            f"{widest} has {column_counts[widest]:,} columns: remove it if it is an id, merge its "
            "levels, or pass it as absorb=."
        )
    if total > MAX_COLUMNS:
        raise ValueError(f"The model has {total:,} columns; the limit is {MAX_COLUMNS:,}. {remedy}")
    validate_array_size(
        f"A design of {row_count:,} rows and {total:,} columns", row_count * total, remedy
    )
