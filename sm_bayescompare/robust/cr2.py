"""The bias-reduced cluster sandwich, CR2, and its degrees of freedom.

The method is that of Bell and McCaffrey (2002), and of Pustejovsky and Tipton (2018) for joint
tests. Cluster i has the rows Q_i of the basis, whose leverages are the eigenvalues of Q_i'Q_i.
`directions` is always (tests, m, l), with l orthonormal columns for each test.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..numerics.arrays import Array, iter_batches, sum_squares
from . import pair_sums
from .basis import OrthonormalBasis
from .crossed_effects import CrossedEffects

# A direction with more leverage leaves no residual in its cluster.
MAX_LEVERAGE = 1 - 1e-6
# Below this sum of leverages, two terms of a power series give the adjustment to 3e-10.
MAX_SERIES_LEVERAGE = 1e-3
# Pairs of distinct clusters change eta by at most about the largest leverage. They are omitted if
# that is below MAX_NEGLIGIBLE_LEVERAGE and there are more than MAX_PAIRED_CLUSTERS clusters.
MAX_NEGLIGIBLE_LEVERAGE = 0.01
MAX_PAIRED_CLUSTERS = 5_000
# Beyond this many operations, about a second, only the clusters that weigh most are paired.
MAX_PAIR_COST = 2e10
MIN_PAIRED_CLUSTERS = 200
# The moments of a cluster cost the fourth power of the columns.
MAX_MOMENT_COLUMNS = 20


class _Block(NamedTuple):
    """Clusters of similar size, each as rows L with L'L = Q_i'Q_i, less its unit leverages."""

    clusters: Array  # (count,) codes
    rows: Array  # (count, rank, columns), padded with zeros
    adjustments: Array  # (count, rank): (1 - leverage)^(-1/2) of each row

    def project_rows(self, directions: Array) -> Array:
        """Compute L W as (tests, count, rank, l)."""
        count, rank, columns = self.rows.shape
        test_count, size, width = directions.shape
        stacked = directions.transpose(1, 0, 2).reshape(size, -1)
        products = self.rows.reshape(-1, columns)[:, :size] @ stacked
        return products.reshape(count, rank, test_count, width).transpose(2, 0, 1, 3)


def _iter_cluster_batches(codes: Array, width: int) -> Iterator[tuple[Array, Array]]:
    """Yield cluster codes (count,) with their row indices (count, size), padded with -1."""
    order = np.argsort(codes, kind="stable")
    sizes = np.bincount(codes)
    starts = np.cumsum(sizes) - sizes
    size_classes = np.frexp(sizes - 1)[1]  # within a class, sizes differ by under a factor of 2
    for size_class in np.unique(size_classes):
        members = np.flatnonzero(size_classes == size_class)
        offsets = np.arange(sizes[members].max())
        for batch in iter_batches(len(members), 16 * len(offsets) * width):
            clusters = members[batch]
            rows = order.take(starts[clusters, None] + offsets, mode="clip")
            is_present = offsets < sizes[clusters, None]
            yield clusters, np.where(is_present, rows, -1)


def _decompose_clusters(basis: Array, residuals: Array) -> tuple[Array, Array, Array]:
    """Rotate each Q_i (size, columns) to orthogonal rows L. Return them, L L' and the rotated e_i."""
    if basis.shape[1] <= basis.shape[2]:
        leverages, rotations = np.linalg.eigh(basis @ basis.mT)
        return rotations.mT @ basis, leverages, np.vecmat(residuals, rotations)
    leverages, axes = np.linalg.eigh(basis.mT @ basis)
    norms = np.sqrt(np.maximum(leverages, 1e-100))
    scores = np.vecmat(np.vecmat(residuals, basis), axes)
    return norms[..., None] * axes.mT, leverages, scores / norms


def _adjust_scores(scores: Array, *factors: Array) -> Array:
    """Multiply `scores` by the series of (I - G)^(-1/2), where G is `factors` applied in turn."""
    term = scores
    for coefficient in (1 / 2, 3 / 4):
        for factor in factors:
            term = np.matvec(factor, term)
        term *= coefficient
        scores = scores + term
    return scores


class ClusterSandwich:
    """CR2 for one partition of the rows, given by `codes`. `name_cluster` describes one code."""

    def __init__(
        self, basis: OrthonormalBasis, codes: Array, name_cluster: Callable[[int], str]
    ) -> None:
        self.basis = basis
        self.name_cluster = name_cluster
        self.cluster_count = int(codes.max()) + 1
        self.effects = CrossedEffects(basis.design, codes)
        #: The factor on S and 1/eta that allows for the effects whose leverages are omitted.
        self.inflation = 1 + self.effects.omitted_count / basis.df_resid
        self._has_pairs = self.cluster_count <= MAX_PAIRED_CLUSTERS
        self._build_blocks(codes)
        if not self._has_pairs and self._max_leverage > MAX_NEGLIGIBLE_LEVERAGE:
            self._has_pairs = True
            self._build_blocks(codes)

    def _build_blocks(self, codes: Array) -> None:
        """Set `meat`, the blocks, and the directions of unit leverage with their clusters."""
        size, effects = self.basis.size, self.effects
        self.meat = np.zeros((size, size))
        self._blocks: list[_Block] = []
        self._max_leverage = 0.0
        # Without pairs, the second moments of Q_i'Q_i can replace a block, and take no memory.
        uses_moments = not self._has_pairs and size + effects.size <= MAX_MOMENT_COLUMNS
        self._triangle = np.triu_indices(size * uses_moments)
        self._moments = np.zeros((len(self._triangle[0]),) * 2)
        unit_rows, unit_clusters = [np.zeros((0, size))], [np.zeros(0, dtype=int)]
        for clusters, indices in _iter_cluster_batches(codes, size + effects.size):
            rows = self.basis.compute_rows(indices.ravel())
            if effects.size:
                rows = np.hstack([rows, effects.compute_rows(indices.ravel())])
            rows = rows.reshape(*indices.shape, -1)
            rows[indices < 0] = 0.0
            residuals = self.basis.residuals[indices]
            leverages = sum_squares(rows.reshape(len(rows), -1))
            adjustments: Array | None = np.broadcast_to(1.0, indices.shape)
            if leverages.max() >= MAX_SERIES_LEVERAGE:
                rows, leverages, residuals = _decompose_clusters(rows, residuals)
                if (is_unit := leverages > MAX_LEVERAGE).any():
                    unit_rows.append(rows[is_unit][:, :size])
                    unit_clusters.append(clusters[is_unit.nonzero()[0]])
                    rows[is_unit] = leverages[is_unit] = 0.0
                adjustments = (1 - leverages) ** -0.5
                scores = np.vecmat(adjustments * residuals, rows)
            elif uses_moments and indices.shape[1] > 1:
                grams = rows.mT @ rows.copy()  # the symmetric BLAS routine is slower here
                vectors = grams[:, *self._triangle]
                self._moments += vectors.T @ vectors
                scores, adjustments = _adjust_scores(np.vecmat(residuals, rows), grams), None
            else:
                scores = _adjust_scores(np.vecmat(residuals, rows), rows, rows.mT)
            self.meat += self.inflation * scores[:, :size].T @ scores[:, :size]
            self._max_leverage = max(self._max_leverage, leverages.max(initial=0))
            if adjustments is not None:
                # Only the pairs need the effects' columns.
                rows = np.ascontiguousarray(rows if self._has_pairs else rows[..., :size])
                self._blocks.append(_Block(clusters, rows, adjustments))
        #: The directions (count, m) that are fitted exactly within one cluster, and its code.
        self.unit_rows, self.unit_clusters = np.vstack(unit_rows), np.concatenate(unit_clusters)

    def _sum_moment_terms(self, directions: Array) -> Array:
        """Sum the terms i = j of the clusters that have no block, for each test."""
        if not self._moments.size:
            return np.zeros(len(directions))
        indices = np.zeros(self.meat.shape, dtype=int)
        indices[self._triangle] = indices.T[self._triangle] = np.arange(len(self._moments))
        moments = self._moments[indices][..., indices]
        projectors = directions @ directions.mT
        return np.einsum(
            "abcd,tab,tcd->t", moments + moments.swapaxes(1, 2), projectors, projectors
        )

    def compute_eta(self, directions: Array) -> Array:
        """Compute each test's degrees of freedom of the Wishart that approximates S."""
        width = directions.shape[2]
        sums = self._sum_moment_terms(directions)
        row_count = sum(block.adjustments.size for block in self._blocks)
        for batch in iter_batches(len(directions), row_count * width if self._has_pairs else 1):
            projections = []
            for block in self._blocks:
                projected = block.project_rows(directions[batch])
                sums[batch] += _sum_own_terms(projected)
                if self._has_pairs:
                    projections.append(projected)
            test_count = batch.stop - batch.start
            max_cost = MAX_PAIR_COST / len(directions)
            for index in range(test_count if self._has_pairs else 0):
                by_block = [projected[index] for projected in projections]
                sums[batch.start + index] += self._sum_pair_terms(by_block, max_cost)
        return width * (width + 1) / sums / self.inflation

    def _sum_pair_terms(self, projections: list[Array], max_cost: float) -> float:
        """Sum over the pairs of distinct clusters for one test, from each block's L W."""
        width = projections[0].shape[2]
        columns = self._blocks[0].rows.shape[2]
        rank = min(width, max(projected.shape[1] for projected in projections))
        count = self.cluster_count
        costs = pair_sums.estimate_costs(count, rank, columns, width)
        masks: list[Array | slice] = [slice(None)] * len(projections)
        if min(costs) > max_cost and count > MIN_PAIRED_CLUSTERS:
            share = max(max_cost / costs[0], np.sqrt(max_cost / costs[1]))
            count = max(int(share * count), MIN_PAIRED_CLUSTERS)
            weights = [sum_squares(projected).sum(axis=1) for projected in projections]
            is_paired = np.zeros(self.cluster_count, dtype=bool)
            is_paired[np.argpartition(np.concatenate(weights), -count)[-count:]] = True
            masks = list(np.split(is_paired, np.cumsum(list(map(len, weights)))[:-1]))
        left, right = np.zeros((count, rank, columns)), np.zeros((count, rank, width))
        start = 0
        for block, projected, mask in zip(self._blocks, projections, masks):
            adjusted = projected[mask] * block.adjustments[mask, :, None]
            indices = slice(start, start := start + len(adjusted))
            if (block_rank := adjusted.shape[1]) < width:
                left[indices, :block_rank] = block.rows[mask]
                right[indices, :block_rank] = adjusted
            else:
                rows = block.rows[mask]
                products = adjusted.mT @ rows
                left[indices] = products
                right[indices] = np.eye(width)
        return pair_sums.sum_distinct_pairs(left, right)

    def find_leading_cluster(self, directions: Array) -> int:
        """Find the cluster that carries the largest share of one test's estimates, (m, l)."""
        shares = np.zeros(self.cluster_count)
        for block in self._blocks:
            projected = block.project_rows(directions[None])[0]
            shares[block.clusters] = sum_squares(projected).sum(axis=1)
        return int(shares.argmax())


def _sum_own_terms(projected: Array) -> Array:
    """Sum the terms i = j for each test, from L W of shape (tests, count, rank, l)."""
    rank, width = projected.shape[2:]
    if min(rank, width) == 1:
        return 2 * sum_squares(np.einsum("tgrl,tgrl->tg", projected, projected))
    grams = projected @ projected.mT if rank < width else projected.mT @ projected
    return pair_sums.sum_trace_terms(grams).sum(axis=1)
