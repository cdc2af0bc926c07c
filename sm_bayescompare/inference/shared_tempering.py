"""The one tempering of the lag coefficients that all dynamic panels of a comparison share."""

from collections.abc import Sequence

import numpy as np

from ..data.joining import join_designs
from ..numerics.arrays import Array
from ..numerics.factor import compute_r
from ..numerics.lag_tempering import NO_TEMPERING, LagTempering
from ..numerics.span import compute_orthonormal_basis
from .specification import Specification

# A column that keeps less than this share of its norm, given the earlier ones, is aliased.
MIN_RESIDUAL_SHARE = 1e-10


def _embed_spaces(models: Sequence[Specification], indices: list[list[int]], size: int) -> Array:
    """Return the first model's offset, then directions that span the models' affine hull."""
    offsets, bases = [], []
    for model, rows in zip(models, indices):
        space = model.restriction.space
        embedding = np.eye(size)[:, rows]
        offsets.append(embedding @ space.offset)
        bases.append(embedding @ space.basis)
    differences = [offset - offsets[0] for offset in offsets]
    directions = np.unique(np.column_stack([*bases, *differences]), axis=1)
    return np.column_stack([offsets[0], directions])


def build_shared_tempering(models: Sequence[Specification], has_mixed_scales: bool) -> LagTempering:
    """Build the tempering of the smallest regression that nests all of `models`.

    There is none if their responses differ, or if that regression is aliased or fits exactly.
    """
    if has_mixed_scales:
        return NO_TEMPERING
    corrected = [model for model in models if model.lancaster_factor]
    widest = max(corrected, key=lambda model: model.design.column_count)
    union, indices = join_designs([model.design for model in models], widest.design)
    vectors = _embed_spaces(models, indices, union.column_count)
    is_lag = np.zeros(union.column_count, dtype=bool)
    lag_indices: dict[int, int] = {}  # the union's column, by order from 0
    for model, rows in zip(models, indices):
        if lancaster := model.lancaster_factor:
            for order, column in np.argwhere(lancaster.selection).tolist():
                is_lag[rows[column]] = True
                if vectors[rows[column]].any():
                    lag_indices[order] = rows[column]
    vectors[is_lag] = 0.0
    x, directions = union.r[:, :-1], vectors[:, 1:]
    basis = compute_orthonormal_basis(x @ directions[:, directions.any(axis=0)])
    df = union.nobs - union.absorbed_rank - basis.shape[1]
    if not 0 < len(lag_indices) < df:
        return NO_TEMPERING
    response = union.r[:, -1] - x @ vectors[:, 0]
    columns = np.column_stack([x[:, list(lag_indices.values())], response])
    r = compute_r(columns - basis @ (basis.T @ columns))
    if (np.abs(np.diag(r)) <= MIN_RESIDUAL_SHARE * np.linalg.norm(columns, axis=0)).any():
        return NO_TEMPERING
    assert widest.lancaster_factor
    return LagTempering.from_regression(widest.lancaster_factor, np.array([*lag_indices]), r, df)
