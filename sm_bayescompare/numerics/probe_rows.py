"""A deterministic subsample of rows, which bounds the cost of a check on a large table."""

import numpy as np

from .arrays import Array

GOLDEN_RATIO = (1 + 5**0.5) / 2


def select_probe_rows(row_count: int, max_count: int) -> Array | slice:
    """Return an indexer of all rows, or of `max_count` rows with one from each of as many blocks.

    The offset within a block varies, since a fixed stride could follow the period of a panel.
    """
    if row_count <= max_count:
        return slice(None)
    bounds = np.arange(max_count + 1) * row_count // max_count
    offsets = np.arange(max_count) * GOLDEN_RATIO % 1 * np.diff(bounds)
    return bounds[:-1] + offsets.astype(int)
