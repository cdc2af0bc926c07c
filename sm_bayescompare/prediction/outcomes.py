"""Reading the outcomes at which a predictive density or cdf is evaluated."""

from typing import Any

import numpy as np
import pandas as pd

from ..data.names import format_rows
from ..limits import validate_array_size
from ..numerics.arrays import Array


def _align_labels(y: pd.Series | pd.DataFrame, index: pd.Index) -> pd.Series | pd.DataFrame:
    remedy = "To match by position, pass y.to_numpy()."
    if y.index.equals(index):
        return y
    if not (y.index.is_unique and index.is_unique):
        raise ValueError(f"y cannot be aligned with the rows, because labels repeat. {remedy}")
    indices = np.full(len(index), -1)
    if y.index.nlevels == index.nlevels:
        indices = y.index.get_indexer(index)
    if (indices < 0).any():
        raise ValueError(f"y has no label for {format_rows(index, indices < 0)}. {remedy}")
    return y.iloc[indices]


def read_outcomes(y: Any, index: pd.Index) -> tuple[Array, pd.Index | None]:
    """Return `y` as (rows, points), and the labels of the points if it is a grid."""
    try:
        is_labelled = isinstance(y, pd.Series | pd.DataFrame)
        aligned = _align_labels(y, index) if is_labelled else y
        array = aligned.to_numpy(na_value=np.nan) if is_labelled else np.asanyarray(y)
        if y is None or array.dtype.kind not in "biufO":
            raise TypeError(f"its dtype is {array.dtype}")
        values = np.ma.filled(array.astype(float), np.nan)
    except TypeError as error:
        raise ValueError(f"y must be real numbers, but {error}.") from error
    row_count = len(index)
    if values.shape in ((), (row_count,)):
        return np.broadcast_to(values, row_count)[:, None], None
    if values.ndim != 2 or len(values) not in (1, row_count):
        raise ValueError(
            f"y has shape {values.shape}. Pass a number, one value for each of the {row_count} "
            f"rows, or a grid of shape ({row_count}, points) or (1, points)."
        )
    validate_array_size("y", row_count * values.shape[1], "Pass fewer points.")
    columns = y.columns if is_labelled else pd.RangeIndex(values.shape[1])
    if not is_labelled and len(values) == 1:
        columns = pd.Index(values[0])
    return np.broadcast_to(values, (row_count, values.shape[1])), columns
