"""Affine subspaces of coefficients: solving restrictions and intersecting column spaces."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .arrays import Array, matvec
from .factor import RANK_TOLERANCE, RFactor, compute_column_norms, compute_r

# A difference this small relative to its operands is rounding error, and is set to zero.
CANCELLATION_TOLERANCE = 1e-11


@dataclass(frozen=True)
class Subspace:
    """The coefficients beta = offset + drift @ (error parameters) + basis @ theta, theta free."""

    basis: Array  # (k, dimension)
    offset: Array  # (k,)
    drift: Array | None = None  # (k, d)

    @classmethod
    def from_dimension(cls, size: int) -> Subspace:
        """Build the unrestricted space of `size` coefficients."""
        return cls(np.eye(size), np.zeros(size))

    @property
    def dimension(self) -> int:
        """The number of free coefficients."""
        return self.basis.shape[1]

    @cached_property
    def is_unrestricted(self) -> bool:
        """Whether `basis` is the identity matrix."""
        is_sparse_square = self.dimension == len(self.basis) == np.count_nonzero(self.basis)
        return bool(is_sparse_square and (self.basis.diagonal() == 1).all())

    @property
    def free_indices(self) -> Array:
        """The index of the free coefficient of each column, for a basis from `build_null_basis`."""
        return _find_free_rows(self.basis)

    def compute_offsets(self, error_parameters: Array) -> Array:
        """Compute the offsets (nodes, k) at `error_parameters` (nodes, d)."""
        if self.drift is None:
            return np.repeat(self.offset[None], len(error_parameters), axis=0)
        return self.offset + error_parameters @ self.drift.T

    def restrict_factor(self, factor: RFactor) -> Array:
        """Compute [X @ basis, y - X @ offset] from `factor`, as (nodes, k + 1, dimension + 1)."""
        x = factor.r[..., :-1]
        response = factor.r[..., -1] - matvec(x, self.compute_offsets(factor.error_parameters))
        regressors = x if self.is_unrestricted else x @ self.basis
        return np.concatenate([regressors, response[..., None]], axis=-1)


def multiply_snapped(left: Array, right: Array) -> Array:
    """Compute left @ right, with exact zeros where the terms of a sum cancel."""
    result = left @ right
    result[np.abs(result) <= CANCELLATION_TOLERANCE * (np.abs(left) @ np.abs(right))] = 0.0
    return result


def subtract_snapped(left: Array, right: Array) -> Array:
    """Compute left - right, with exact zeros where they cancel."""
    result = left - right
    return np.where(np.abs(result) <= CANCELLATION_TOLERANCE * np.abs(right), 0.0, result)


class Echelon(NamedTuple):
    """A matrix in reduced row echelon form, as returned by `reduce_rows`."""

    reduced: Array  # the rows that have a pivot
    pivots: list[int]  # the pivot column of each reduced row
    row_indices: list[int]  # the original index of each reduced row
    dependent_rows: Array  # the rows without a pivot, after elimination


def reduce_rows(matrix: Array, pivot_weights: Array) -> Echelon:
    """Reduce `matrix` by Gauss-Jordan elimination, one row at a time.

    A row pivots on its largest |entry| × pivot weight, among the first len(pivot_weights) columns.
    """
    matrix = np.array(matrix, dtype=float)
    pivots: dict[int, int] = {}
    for index, row in enumerate(matrix):
        scores = np.abs(row[: len(pivot_weights)]) * pivot_weights
        if not scores.any():
            continue
        pivots[index] = pivot = int(scores.argmax())
        row /= row[pivot]
        (targets,) = matrix[:, pivot].nonzero()
        if len(targets) > 1:
            targets = targets[targets != index]
            matrix[targets] = subtract_snapped(
                matrix[targets], np.outer(matrix[targets, pivot], row)
            )
    dependent = [index for index in range(len(matrix)) if index not in pivots]
    return Echelon(matrix[list(pivots)], list(pivots.values()), list(pivots), matrix[dependent])


def exclude_indices(size: int, excluded: list[int]) -> Array:
    """Return the indices in range(size) that are not in `excluded`."""
    mask = np.ones(size, dtype=bool)
    mask[excluded] = False
    return np.flatnonzero(mask)


def build_null_basis(reduced: Array, pivots: list[int], size: int) -> Array:
    """Build a basis (size, size - rank) of the null space of rows reduced by `reduce_rows`."""
    free = exclude_indices(size, pivots)
    basis = np.eye(size)[:, free]
    basis[pivots] = -reduced[:, free]
    return basis


def compute_null_space(rows: Array, pivot_weights: Array) -> Array:
    """Compute a basis (k, k - rank) of the null space of `rows` (m, k) by elimination."""
    echelon = reduce_rows(rows, pivot_weights)
    return build_null_basis(echelon.reduced, echelon.pivots, len(pivot_weights))


def compute_rank(rows: Array) -> int:
    """Count the linearly independent rows, whatever the units of the columns."""
    return len(reduce_rows(rows, np.ones(rows.shape[1])).pivots)


def _find_free_rows(basis: Array) -> Array:
    """Find, for each column of `basis`, the first row whose only nonzero entry is a 1 there."""
    if not basis.size:
        return np.zeros(0, dtype=int)
    return ((basis == 1) & (np.count_nonzero(basis, axis=1) == 1)[:, None]).argmax(axis=0)


def extend_basis(first_columns: Array, basis: Array, pivot_weights: Array) -> Array:
    """Extend `first_columns` (k, m), which lie in the span of `basis`, to a basis of that span."""
    if not first_columns.shape[1]:
        return basis
    free_rows = _find_free_rows(basis)
    replaced = reduce_rows(first_columns[free_rows].T, pivot_weights[free_rows]).pivots
    return np.hstack([first_columns, basis[:, exclude_indices(basis.shape[1], replaced)]])


def intersect_spans(left: Array, right: Array) -> tuple[Array, Array]:
    """Find A and B such that left @ A = right @ B spans the intersection of two column spaces.

    `left` is (rows, m) with full column rank, and `right` is (rows, n). B spans the null space of
    the residuals of `right` on `left`, from their singular value decomposition.
    """
    size = left.shape[1]
    if not size or not right.shape[1]:
        return np.zeros((size, 0)), np.zeros((right.shape[1], 0))
    left_norms = compute_column_norms(left)
    right_norms = compute_column_norms(right)
    r = compute_r(np.hstack([left / left_norms, right / right_norms]))
    _, singular_values, directions = np.linalg.svd(r[size:, size:])
    null_vectors = directions[singular_values <= RANK_TOLERANCE]
    # In echelon form, a column of `right` that lies in the intersection gives a unit vector.
    b = _zero_negligible_entries(reduce_rows(null_vectors, np.ones(right.shape[1])).reduced).T
    a = _zero_negligible_entries(np.linalg.solve(r[:size, :size], r[:size, size:] @ b).T).T
    return a / left_norms[:, None], b / right_norms[:, None]


def _zero_negligible_entries(rows: Array) -> Array:
    largest = np.abs(rows).max(axis=1, keepdims=True, initial=0.0)
    return np.where(np.abs(rows) <= 0.1 * RANK_TOLERANCE * largest, 0.0, rows)
