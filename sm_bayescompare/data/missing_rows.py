"""Counting the rows that missing values remove, and limiting that loss in a comparison."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..exceptions import UndefinedResultError
from ..numerics.arrays import Array
from .regressors import Regressors

MAX_LISTED_COLUMNS = 5
# The share of the rows that a comparison may lose to columns that only some of its models use.
MAX_LOST_SHARE = 0.5


def count_missing_rows(regressor_sets: Sequence[Regressors], row_mask: Array) -> dict[str, int]:
    """Count the rows of `row_mask` that each column removes.

    A factor that is missing where its columns are not, as a lag is, has its own count.
    """
    masks: dict[str, Array] = {}
    for regressors in regressor_sets:
        for code, is_missing in regressors.missing_masks.items():
            is_unexplained = is_missing = is_missing & row_mask
            for name in regressors.list_factor_columns(code):
                is_null = is_missing & regressors.dataset.get_column(name).isna().to_numpy()
                masks[name] = masks.get(name, False) | is_null
                is_unexplained = is_unexplained & ~is_null
            masks[code] = masks.get(code, False) | is_unexplained
    return {name: int(mask.sum()) for name, mask in masks.items() if mask.any()}


def format_missing_counts(counts: Mapping[str, int]) -> str:
    """Return a sentence that lists the largest counts, after a space; "" if there are none."""
    names = sorted(counts, key=lambda name: -counts[name])
    listing = ", ".join(f"{name} in {counts[name]:,}" for name in names[:MAX_LISTED_COLUMNS])
    if len(names) > MAX_LISTED_COLUMNS:
        listing += f", and {len(names) - MAX_LISTED_COLUMNS} more"
    return f" Rows with missing values: {listing}." if names else ""


def validate_row_loss(
    regressor_sets: Sequence[Regressors], usable_mask: Array | None = None
) -> None:
    """Raise UndefinedResultError if the common sample lacks most rows that some model could use.

    `usable_mask` has the rows on which some model is complete: by default, one of `regressor_sets`.
    """
    eligible_mask = regressor_sets[0].dataset.eligible_mask
    if eligible_mask is None or not any(model.missing_masks for model in regressor_sets):
        return
    complete_masks = np.array([model.find_complete_rows() for model in regressor_sets])
    usable_mask = eligible_mask & (
        complete_masks.any(axis=0) if usable_mask is None else usable_mask
    )
    lost_mask = usable_mask & ~complete_masks.all(axis=0)
    if lost_mask.sum() > MAX_LOST_SHARE * usable_mask.sum():
        listing = format_missing_counts(count_missing_rows(regressor_sets, lost_mask))
        raise UndefinedResultError(
            f"The models must share one sample, and columns that only some of them use remove "
            f"{lost_mask.sum():,} of its {usable_mask.sum():,} rows.{listing} Remove those terms, "
            "or impute the values. To use only the complete rows, select them with subset= or "
            "data.dropna()."
        )
