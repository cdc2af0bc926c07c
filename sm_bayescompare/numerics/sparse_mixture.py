"""Mixtures whose nodes each have only a few of many coefficients, as the models of an average do."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .arrays import Array, matvec
from .marginals import Marginals
from .mixture import Mixture
from .ragged_marginals import RaggedMarginals

# Second moments are summed over dense blocks of nodes. A block has about this many coefficients
# beyond the frequent ones, which balances interpreter overhead against products of zeros.
BLOCK_COEFFICIENTS = 96
# Up to this many coefficients × components, vectorising over the coefficients is faster.
MAX_DENSE_MARGINAL_ELEMENTS = 2**18


@dataclass(frozen=True)
class SparseMixture(Mixture):
    """A `Mixture` in which each node varies only m coefficients, those in its row of `columns`.

    The rows of `root` (nodes, m, p), `shared_root` (m, q) and `local_offset` (nodes, m) add to those
    coefficients, and `offset` (1, k) is common to all nodes. A node may repeat a coefficient if the
    further rows are zero. Where `shared_root` has a nonzero row, all nodes have the same
    coefficient. Joint densities need `to_dense()`.
    """

    local_offset: Array = field(kw_only=True)
    columns: Array = field(kw_only=True)

    @classmethod
    def from_local(cls, local: Mixture, columns: Array, size: int) -> SparseMixture:
        """Assign the rows of `local` to `columns` (nodes, m) among `size` coefficients."""
        fields: dict[str, Any] = vars(local) | {"offset": np.zeros((1, size))}
        return cls(**fields, local_offset=local.offset, columns=columns)

    @property
    def local(self) -> Mixture:
        """The distribution of each node's own m coefficients, without `offset`."""
        fields = self.root, self.coordinates, self.spread, self.s2
        return Mixture(self.local_offset, *fields, self.df, self.log_weights, self.shared_root)

    def count_row_elements(self) -> int:
        return self.local.count_row_elements()

    def select_nodes(self, index: slice | Array) -> SparseMixture:
        return self._replace_local(self.local.select_nodes(index), self.columns[index])

    def expand_shared_root(self) -> SparseMixture:
        return self._replace_local(self.local.expand_shared_root(), self.columns)

    def _replace_local(self, local: Mixture, columns: Array) -> SparseMixture:
        return replace(self.from_local(local, columns, self.offset.size), offset=self.offset)

    def apply_affine(self, matrix: Array, shift: Any = 0.0) -> Mixture:
        if matrix.ndim == 3:
            return self.apply_node_affine(matrix, np.arange(len(matrix)), shift)
        local = replace(self.local, shared_root=None)
        mapped = local.apply_affine(matrix.T[self.columns].mT, shift + matrix @ self.offset[0])
        if self.shared_root is None:
            return mapped
        return replace(mapped, shared_root=matrix[:, self.columns[0]] @ self.shared_root)

    def apply_node_affine(self, matrices: Array, indices: Array, shift: Any) -> Mixture:
        shift = shift + matvec(matrices, self.offset[0])[indices]
        return self.local.apply_affine(matrices[indices[:, None], :, self.columns].mT, shift)

    def to_dense(self, coefficients: Array | None = None) -> Mixture:
        """Return the `Mixture` of all coefficients, or of sorted `coefficients` that cover `columns`."""
        if coefficients is None:
            coefficients = np.arange(self.offset.size)
        rows, size = coefficients.searchsorted(self.columns), len(coefficients)
        shared_root = self.shared_root
        if shared_root is not None:
            shared_root = _scatter_rows(shared_root[None], rows[:1], size)[0]
        offset = _scatter_rows(self.local_offset, rows, size) + self.offset[:, coefficients]
        root = _scatter_rows(self.root, rows, size)
        return replace(self.local, offset=offset, root=root, shared_root=shared_root)

    def compute_locations(self) -> Array:
        locations = self.local.compute_locations().mT
        return _scatter_rows(locations, self.columns, self.offset.size).mT + self.offset

    def compute_node_means(self) -> Array:
        means = _scatter_rows(self.local.compute_node_means(), self.columns, self.offset.size)
        return means + self.weights.sum(axis=1)[:, None] * self.offset

    def mean(self) -> Array:
        means = self.local.compute_node_means().ravel()
        sums = np.bincount(self.columns.ravel(), means, self.offset.size)
        return sums + self.weights.sum() * self.offset[0]

    def compute_second_moment(self, centre: Array) -> Array:
        return self.to_dense().compute_second_moment(centre)

    def to_marginals(self, noise: Any = 0.0) -> Marginals:
        return self.to_dense().to_marginals(noise)

    def compute_beta(self, node: Array, component: Array, sigma: Array, normals: Array) -> Array:
        local = self.local.compute_beta(node, component, sigma, normals)
        return _scatter_rows(local, self.columns[node], self.offset.size) + self.offset

    def iterate_blocks(self, is_frequent: Array) -> Iterator[tuple[Array, Mixture]]:
        """Yield batches of nodes, each dense in its own coefficients and those of `is_frequent`."""
        rare_columns = self.columns[~is_frequent[self.columns]]
        block_count = 1
        if len(np.unique(rare_columns)) > BLOCK_COEFFICIENTS:
            block_count = min(len(rare_columns) // BLOCK_COEFFICIENTS, len(self.columns))
        for nodes in np.array_split(np.arange(len(self.columns)), block_count):
            block = self.select_nodes(nodes)
            coefficients = np.union1d(block.columns, np.flatnonzero(is_frequent))
            yield coefficients, block.to_dense(coefficients)


def _scatter_rows(values: Array, rows: Array, size: int) -> Array:
    """Add `values` (nodes, m, ...) to the `rows` (nodes, m) of zeros (nodes, size, ...)."""
    result = np.zeros((len(values), size, *values.shape[2:]))
    nodes = np.arange(len(values))[:, None]
    result[nodes, rows] = values
    # A repeated index has only one nonzero row, which the assignment may have overwritten.
    if (np.diff(np.sort(rows)) == 0).any():
        result[:] = 0.0
        np.add.at(result, (nodes, rows), values)
    return result


def pool_covariance(mixtures: Sequence[SparseMixture], mean: Array) -> Array:
    """Compute the covariance of `mixtures`, whose weights sum to 1 and whose mean is `mean`."""
    size = len(mean)
    columns = np.concatenate([part.columns.ravel() for part in mixtures])
    weights = [part.weights.sum(axis=1).repeat(part.columns.shape[1]) for part in mixtures]
    is_frequent = np.bincount(columns, np.concatenate(weights), size) > 0.5
    is_frequent |= np.any([part.offset[0] != 0 for part in mixtures], axis=0)
    # Moments about zero are sparse, and cancel little for a coefficient that is mostly zero.
    centre = np.where(is_frequent, mean, 0.0)
    covariance = np.outer(mean - centre, centre - mean)
    for mixture in mixtures:
        for coefficients, block in mixture.iterate_blocks(is_frequent):
            moment = block.compute_second_moment(centre[coefficients])
            covariance[np.ix_(coefficients, coefficients)] += moment
    return covariance


def pool_marginals(mixtures: Sequence[SparseMixture]) -> Marginals | RaggedMarginals:
    """Return the marginals of `mixtures`, whose weights sum to 1 and whose `offset` is the same."""
    offset = mixtures[0].offset[0]
    if len(offset) * sum(part.s2.size for part in mixtures) <= MAX_DENSE_MARGINAL_ELEMENTS:
        return Marginals.pool_components([part.to_marginals() for part in mixtures])
    parts = [
        (part.local.to_marginals(), part.columns.repeat(part.s2.shape[1], axis=0).T)
        for part in mixtures
    ]
    return RaggedMarginals.pool_entries(parts, offset)
