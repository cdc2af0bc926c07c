"""Absorbed effects that are not nested in the clusters, and so affect their leverages."""

import numpy as np
lazy from scipy import sparse

from ..data.design import Design
from ..numerics.absorb import build_indicator
from ..numerics.arrays import Array

# Effects with more levels are allowed for by one factor, rather than by their leverages.
MAX_JOINED_LEVELS = 200
# A combination of dummies with a smaller share of its squared norm left is aliased.
ALIASED_EIGENVALUE = 1e-9


def _is_nested(codes: Array, cluster_codes: Array) -> bool:
    clusters_by_level = np.zeros(codes.max() + 1, dtype=int)
    clusters_by_level[codes] = cluster_codes
    return np.array_equal(clusters_by_level[codes], cluster_codes)


class CrossedEffects:
    """An orthonormal basis of those effects, net of the nested ones, with `size` columns.

    Beyond MAX_JOINED_LEVELS the basis is empty, and `omitted_count` is the number of levels.
    Levels of one row do not count, since they only remove that row.
    """

    def __init__(self, design: Design, cluster_codes: Array) -> None:
        self._root_weights = design.root_weights
        self.size = self.omitted_count = 0
        nested: list[Array] = []
        crossed: list[Array] = []
        for codes, _ in design.absorbed_levels:
            (nested if _is_nested(codes, cluster_codes) else crossed).append(codes)
        self.has_nested_effects = bool(nested)
        if not crossed:
            return
        is_used = np.all([np.bincount(codes)[codes] > 1 for codes in nested + crossed], axis=0)
        weights = is_used * (1.0 if design.weights is None else design.weights)
        level_masks = [np.bincount(codes, weights) > 0 for codes in crossed]
        level_count = sum(map(np.count_nonzero, level_masks))
        if level_count > MAX_JOINED_LEVELS:
            self.omitted_count = int(level_count)
            return
        blocks = [
            build_indicator(codes, 1.0 * is_used)[mask] for codes, mask in zip(crossed, level_masks)
        ]
        self._dummies = sparse.vstack(blocks).T.tocsr()
        gram = (self._dummies.T @ sparse.diags(weights) @ self._dummies).toarray()
        norms = np.sqrt(gram.diagonal())
        self._nested_codes = nested[0] if nested else None
        if nested:
            sums = build_indicator(nested[0], weights) @ self._dummies
            totals = np.bincount(nested[0], design.weights)
            self._level_means = sparse.diags(1 / totals) @ sums
            gram -= (sums.T @ self._level_means).toarray()
        eigenvalues, vectors = np.linalg.eigh(gram / norms / norms[:, None])
        is_free = eigenvalues > ALIASED_EIGENVALUE
        self._to_orthonormal = vectors[:, is_free] / np.sqrt(eigenvalues[is_free]) / norms[:, None]
        self.size = self._to_orthonormal.shape[1]

    def compute_rows(self, rows: Array) -> Array:
        """Compute some rows of the basis."""
        dummies = self._dummies[rows]
        if self._nested_codes is not None:
            dummies = dummies - self._level_means[self._nested_codes[rows]]
        basis = dummies @ self._to_orthonormal
        return basis if self._root_weights is None else basis * self._root_weights[rows, None]
