"""Orthonormal bases of column spaces."""

import numpy as np

from .arrays import Array
from .factor import compute_column_norms, find_independent_columns


def select_independent_columns(columns: Array, norms: Array | None = None) -> list[int]:
    """Return the indices of the columns that earlier ones do not span, relative to `norms`."""
    norms = compute_column_norms(columns) if norms is None else norms
    return find_independent_columns(columns, np.where(norms > 0, norms, 1.0))


def compute_orthonormal_basis(columns: Array) -> Array:
    """Compute an orthonormal basis (rows, rank) of the span of `columns`."""
    return np.linalg.qr(columns[:, select_independent_columns(columns)])[0]
