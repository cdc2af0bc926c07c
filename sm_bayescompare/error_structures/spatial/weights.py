"""The user's weight matrix: its formats, its validation, and its alignment with a sample."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
lazy from scipy import sparse

from ...data.design import Design
from ...numerics.arrays import Array
lazy from .matrix import SpatialMatrix

# Row sums within this distance of 1 mark a row-standardised W, even if it was stored as float32.
ROW_SUM_TOLERANCE = 1e-6


def _read_frame(frame: pd.DataFrame) -> Array:
    """Return the entries of a square frame, with its columns in the order of its index."""
    if frame.index.equals(frame.columns) or frame.shape[0] != frame.shape[1]:
        return frame.to_numpy()
    # A CSV file's header is read as text, whatever the type of its first column.
    index, columns = frame.index.map(str), frame.columns.map(str)
    if not columns.is_unique or set(index) != set(columns):
        raise ValueError(
            "The index and the columns of W must hold the same labels, once each. Relabel them, or "
            "pass W.to_numpy() to match the data's rows by position."
        )
    return frame.to_numpy()[:, columns.get_indexer(index)]


def _read_matrix(argument: Any) -> tuple[Any, pd.Index | None]:
    """Return a CSR copy of `argument`, and the labels of its regions if it has any."""
    labels = None
    if isinstance(argument, pd.DataFrame):
        argument, labels = _read_frame(argument), argument.index
    elif hasattr(argument, "id_order"):  # libpysal's W
        argument, labels = argument.sparse, argument.id_order
    elif hasattr(argument, "unique_ids"):  # libpysal's Graph
        argument, labels = argument.sparse, argument.unique_ids
    if not sparse.issparse(argument):
        argument = np.asarray(argument)
    if argument.ndim != 2 or argument.shape[0] != argument.shape[1]:
        raise ValueError(
            f"W must be a square matrix with a row and a column for each region, not shape "
            f"{argument.shape}. Pass an array, a sparse matrix, a DataFrame or libpysal's weights."
        )
    try:
        entries = argument.astype(
            float, casting="unsafe" if argument.dtype == object else "same_kind"
        )
    except TypeError, ValueError:
        raise ValueError("W must hold real numbers. Convert it with .astype(float).") from None
    matrix = sparse.csr_array(entries)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix, None if labels is None else pd.Index(labels, copy=True)


def find_fitted_regions(design: Design, index: pd.Index, omitted_count: int) -> Array | None:
    """Return the position in `index` of each row of `design`, or None if it labels other regions.

    `index` may also hold the `omitted_count` regions of W that the fit did not use.
    """
    if index.equals(design.index):
        return np.arange(design.nobs)
    if index.equals(design.dataset.index):
        return design.rows
    if not (index.is_unique and design.index.is_unique) or len(index) > design.nobs + omitted_count:
        return None
    regions = index.get_indexer(design.index)
    return regions if regions.min() >= 0 else None


@dataclass(frozen=True, eq=False)
class SpatialWeights:
    """A validated W, whose rows match the data's by `labels`, or else by position."""

    matrix: Any  # a CSR array
    labels: pd.Index | None
    link_count: int  # of the user's W, which identifies it in labels
    omitted_count: int = 0  # the regions of the user's W that a saved file does not hold
    _samples: dict[bytes, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_argument(cls, argument: Any) -> SpatialWeights:
        """Copy and validate the argument `W`."""
        if isinstance(argument, cls):
            return argument
        matrix, labels = _read_matrix(argument)
        if count := np.count_nonzero(~np.isfinite(matrix.data)):
            raise ValueError(
                f"W has {count} entries that are NaN or infinite. Set the weight to 0 where two "
                "regions are not neighbours, and on the diagonal."
            )
        if count := np.count_nonzero(matrix.diagonal()):
            raise ValueError(
                f"W has {count} nonzero entries on its diagonal, but a region cannot be its own "
                "neighbour. Set the diagonal to 0."
            )
        if labels is not None and not labels.is_unique:
            label = labels[labels.duplicated()].tolist()[0]
            raise ValueError(f"W repeats the label {label!r}. Give each region its own label.")
        return cls(matrix, labels, matrix.nnz)

    def _find_regions(self, index: pd.Index) -> Array:
        """Return the row of W for each label of the data's `index`."""
        size = self.matrix.shape[0]
        if size != len(index):
            raise ValueError(
                f"W is {size:,} x {size:,}, but the data have {len(index):,} rows. W needs a row "
                "and a column for each row of the data, including those that subset= or missing "
                "values exclude. For a panel sorted by period, pass scipy.sparse.block_diag([W] * "
                "period_count)."
            )
        if self.labels is None:
            return np.arange(size)
        regions = self.labels.get_indexer(index)
        is_invalid = (regions < 0) | index.duplicated()
        if is_invalid.any():
            label = index[is_invalid].tolist()[0]
            raise ValueError(
                f"The labels of W do not match the data's index: {label!r} is repeated in the "
                "index or absent from W. Use data.set_index(...), or match by position with "
                "W.to_numpy() for a frame or W.sparse for libpysal's weights."
            )
        return regions

    def select_sample(self, design: Design) -> SpatialMatrix:
        """Return W among the rows of `design`. A row-standardised W is standardised again."""
        regions = self._find_regions(design.dataset.index)[design.rows]
        key = regions.tobytes()
        sample: SpatialMatrix | None = self._samples.get(key)
        if sample is None:
            matrix = self.matrix[regions][:, regions]
            omitted_count = self.matrix.shape[0] - len(regions)
            has_neighbours = np.diff(self.matrix.indptr) > 0
            deviations = self.matrix.sum(axis=1)[has_neighbours] - 1
            is_standardised = (np.abs(deviations) < ROW_SUM_TOLERANCE).all()
            if omitted_count and is_standardised and (matrix.data > 0).all():
                matrix.data /= np.repeat(matrix.sum(axis=1), np.diff(matrix.indptr))
            sample = SpatialMatrix(matrix, omitted_count + self.omitted_count)
            # The models of one sample share its determinants. Only the latest sample is retained.
            self._samples.clear()
            self._samples[key] = sample
        return sample
