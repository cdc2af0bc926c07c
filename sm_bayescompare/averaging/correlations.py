"""The correlations between terms that a dilution prior uses.

Each term is replaced by an orthonormal basis of its weighted columns, net of the absorbed effects,
the terms of every model and its own margins. The cross-products of those bases do not depend on
units, origins or contrasts, up to rotations within terms, which leave determinants unchanged.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from ..data.design import Design
from ..numerics.arrays import Array, log
from ..numerics.factor import (
    compute_r,
    find_independent_columns,
    get_diagonal,
    split_projection,
    trim_zero_rows,
)


def _orthonormalise(columns: Array, norms: Array) -> Array:
    """Return an orthonormal basis of `columns`, with ranks relative to their raw `norms`."""
    return np.linalg.qr(columns[:, find_independent_columns(columns, norms)]).Q


def build_unit_bases(
    design: Design,
    shared_basis: Array,
    blocks: Sequence[Iterable[int]],
    margins: Sequence[Sequence[int]],
) -> list[Array]:
    """Return an orthonormal basis (rows, rank) of each of `blocks`, which hold column indices.

    It is net of the independent columns X @ `shared_basis`, and of the block's `margins` columns.
    """
    r, norms = trim_zero_rows(design.r)[:, :-1], design.raw_norms
    residuals = split_projection(r @ shared_basis, r)[2]
    bases = []
    for block, margin in zip(map(list, blocks), map(list, margins)):
        columns = residuals[:, block]
        if margin:
            margin_basis = _orthonormalise(residuals[:, margin], norms[margin])
            columns = split_projection(margin_basis, columns)[2]
        bases.append(_orthonormalise(columns, norms[block]))
    return bases


def compute_log_determinant(
    design: Design, shared_terms: Sequence[str], terms: Sequence[str], shares_constant: bool
) -> float:
    """Compute the log determinant of the correlations of `terms` in one listed model."""
    prerequisites = design.find_term_prerequisites(True, shares_constant)

    def list_columns(names: Sequence[str]) -> list[int]:
        return sorted({index for name in names for index in design.terms[name]})

    # As under keep=, a shared term brings the terms that it is coded against.
    shared = [*shared_terms, *(other for term in shared_terms for other in prerequisites[term])]
    terms = [term for term in terms if term not in shared]
    if len(terms) < 2:
        return 0.0
    shared_columns = list_columns(shared)
    shared_basis = np.eye(design.column_count)[:, shared_columns]
    if shares_constant and np.delete(design.constant_coefficients, shared_columns, axis=0).any():
        shared_basis = np.hstack([design.constant_coefficients, shared_basis])
    blocks = [design.terms[term] for term in terms]
    margins = [list_columns(prerequisites[term]) for term in terms]
    r = compute_r(np.hstack(build_unit_bases(design, shared_basis, blocks, margins)))
    return float(log(get_diagonal(r) ** 2).sum())
