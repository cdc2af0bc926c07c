"""Projection on the dummies of one or two categorical factors, without a dummy matrix."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import linalg
lazy from scipy import sparse
lazy from scipy.sparse import csgraph
lazy from scipy.sparse.linalg import LinearOperator, cg

from ..exceptions import UndefinedResultError
from ..limits import MAX_INVERTED_LEVELS, MAX_ITERATIVE_ROWS
from .arrays import Array, iter_batches

# A dense Laplacian of this size takes 32 MB. Larger ones are solved by conjugate gradients.
MAX_DENSE_LEVELS = 2_000
# For fewer rows, one solve per row is cheaper than inverting the Laplacian.
MIN_ROWS_TO_INVERT = 10
# For sorted codes with this many rows per level, sums over slices are faster than `np.bincount`.
MIN_MEAN_RUN_LENGTH = 5


def build_indicator(codes: Array, weights: Array | None = None) -> sparse.csr_matrix:
    """Build the sparse (levels, rows) matrix that sums weighted rows within levels."""
    entries = np.ones(len(codes)) if weights is None else weights
    return sparse.csc_matrix((entries, codes, np.arange(len(codes) + 1))).tocsr()


class _Levels:
    """Maps values between rows and levels, by slices if each level's rows are contiguous."""

    def __init__(self, codes: Array) -> None:
        self._codes = codes
        self.sizes = sizes = np.bincount(codes)
        has_runs = sizes.mean() >= MIN_MEAN_RUN_LENGTH and (codes[1:] >= codes[:-1]).all()
        self._starts = sizes.cumsum() - sizes if has_runs and sizes.all() else None

    def sum_rows(self, values: Array) -> Array:
        if self._starts is None:
            return np.bincount(self._codes, values)
        return np.add.reduceat(values, self._starts)

    def expand_to_rows(self, values: Array) -> Array:
        return values.take(self._codes) if self._starts is None else values.repeat(self.sizes)


class Absorber:
    """Weighted least squares on the dummies D of one or two categorical factors.

    `codes` holds one (rows,) array of level numbers per factor. `rank` is the rank of D.

    The first factor, the one with more levels, is eliminated by group means. The normal equations
    that remain for the second (a Schur complement) form a graph Laplacian. Fixing one level at
    zero in each connected component makes it positive definite; the other levels are "free".
    """

    def __init__(self, codes: Sequence[Array], weights: Array | None) -> None:
        self._order = np.argsort([-factor.max() for factor in codes], kind="stable")
        self._codes = [codes[index] for index in self._order]
        self._weights = weights
        self._levels = [_Levels(factor) for factor in self._codes]
        self._totals = [
            levels.sizes.astype(float) if weights is None else levels.sum_rows(weights)
            for levels in self._levels
        ]
        self.rank = len(self._totals[0])
        self.log_det = float(np.log(self._totals[0]).sum())
        if len(codes) == 2:
            self._build_graph()

    def _build_graph(self) -> None:
        """Build the bipartite graph whose edges join the two levels of each row."""
        (first, second), (first_count, second_count) = self._codes, map(len, self._totals)
        weights = np.ones(len(first)) if self._weights is None else self._weights
        shape = (first_count + second_count,) * 2
        adjacency = sparse.csr_matrix((weights, (first, first_count + second)), shape)
        component_count, labels = csgraph.connected_components(adjacency, directed=False)
        self._components = np.split(labels, [first_count])
        fixed_levels = np.unique(self._components[1], return_index=True)[1]
        self._free = np.setdiff1d(np.arange(second_count), fixed_levels)
        self.rank += second_count - component_count
        self._edges = adjacency[:, first_count + self._free]
        self._edges.resize(first_count, len(self._free))
        self._shares = self._edges.copy()
        self._shares.data /= self._totals[0].repeat(np.diff(self._edges.indptr))
        self._cholesky = None
        if len(self._free) <= MAX_DENSE_LEVELS:
            self._cholesky = np.linalg.cholesky(self._build_laplacian())

    def _build_laplacian(self) -> Array:
        totals = sparse.diags(self._totals[1][self._free])
        return (totals - self._edges.T.tocsr() @ self._shares).toarray()

    def _solve_laplacian(self, targets: Array) -> Array:
        """Solve Laplacian @ x = targets, both of shape (free levels, columns)."""
        if not len(targets):
            return targets
        if self._cholesky is not None:
            return linalg.cho_solve((self._cholesky, True), targets)
        totals = self._totals[1][self._free]
        reverse_edges = self._edges.T.tocsr()
        laplacian = LinearOperator(
            (len(totals),) * 2,
            lambda x: totals * x - reverse_edges @ (self._shares @ x),
            dtype=float,
        )
        preconditioner = sparse.diags(1 / totals)
        results = [cg(laplacian, target, rtol=1e-13, M=preconditioner) for target in targets.T]
        if any(status for _, status in results):
            raise UndefinedResultError(
                "The two factors in absorb are too weakly connected: the conjugate gradient solver "
                "did not converge. Absorb the larger one only, or merge rare levels."
            )
        return np.column_stack([solution for solution, _ in results])

    def fit_effects(self, columns: Array) -> list[Array]:
        """Fit the effects on `columns` (rows, k), returning one (levels, k) array per factor."""
        sums = [np.empty((len(totals), columns.shape[1]), order="F") for totals in self._totals]
        for index, column in enumerate(columns.T):
            weighted = column if self._weights is None else self._weights * column
            for levels, level_sums in zip(self._levels, sums):
                level_sums[:, index] = levels.sum_rows(weighted)
        return self.solve_effects([sums[index] for index in self._order])

    def solve_effects(self, level_sums: Sequence[Array]) -> list[Array]:
        """Do what `fit_effects` does, from each factor's weighted sums by level, (levels, k)."""
        sums = [level_sums[index] for index in self._order]
        effects: list[Array] = [sums[0] / self._totals[0][:, None]]
        if len(sums) == 2:
            targets = sums[1][self._free] - self._edges.T @ effects[0]
            second = np.zeros_like(sums[1])
            second[self._free] = self._solve_laplacian(targets)
            effects = [effects[0] - self._shares @ second[self._free], second]
        return [effects[index] for index in self._order]

    def compute_residuals(self, columns: Array) -> Array:
        """Subtract the fitted effects from `columns` (rows, k)."""
        residuals = np.subtract(columns, columns[0], order="F")
        for index, effects in zip(self._order, self.fit_effects(residuals)):
            for column, effect in zip(residuals.T, effects.T):
                column -= self._levels[index].expand_to_rows(effect)
        return residuals

    def is_identified(self, codes: Sequence[Array]) -> Array:
        """Test, for each row of `codes`, whether the sum of its levels' effects is identified."""
        if len(codes) == 1:
            return np.ones(len(codes[0]), dtype=bool)
        first, second = (codes[index] for index in self._order)
        return self._components[0][first] == self._components[1][second]

    def validate_variance_count(self, row_count: int) -> None:
        """Raise ValueError if computing `row_count` variances would exceed the size limits."""
        level_count = len(self._totals[-1])
        is_iterative = len(self._codes) == 2 and level_count > MAX_INVERTED_LEVELS
        if is_iterative and row_count > MAX_ITERATIVE_ROWS:
            raise UndefinedResultError(
                "Leverages and predictive intervals under two absorbed factors are limited to "
                f"{MAX_INVERTED_LEVELS:,} levels in the smaller factor, which has {level_count:,}, "
                f"or else to {MAX_ITERATIVE_ROWS} rows. Use cov_type='HC1' or 'cluster' in place of "
                "HC2 and HC3, predict() for means, or get_prediction on fewer rows."
            )

    @cached_property
    def _inverse_laplacian(self) -> Array:
        """The inverse Laplacian, with a row and a column of zeros for each fixed level."""
        inverse = np.zeros((len(self._totals[1]),) * 2)
        free_block = np.ix_(self._free, self._free)
        inverse[free_block] = linalg.inv(self._build_laplacian(), assume_a="pos")
        return inverse

    def compute_variances(self, codes: Sequence[Array]) -> Array:
        """Compute the variance, divided by sigma², of the fitted effect for each row of `codes`."""
        first = codes[self._order[0]]
        variances = 1 / self._totals[0][first]
        if len(codes) == 1:
            return variances
        self.validate_variance_count(len(first))
        second = codes[self._order[1]]
        embedding = sparse.identity(len(self._totals[1]), format="csr")[:, self._free]
        if len(self._totals[1]) > MAX_INVERTED_LEVELS or len(first) < MIN_ROWS_TO_INVERT:
            contrasts = (embedding[second] - self._shares[first]).T.toarray()
            return variances + (contrasts * self._solve_laplacian(contrasts)).sum(axis=0)
        # The quadratic form of (unit vector - shares) needs one dense row for each first level.
        inverse = self._inverse_laplacian
        shares = sparse.csr_matrix(self._shares @ embedding.T)
        levels, level_indices = np.unique(first, return_inverse=True)
        order = np.argsort(level_indices, kind="stable")
        boundaries = np.append(0, np.cumsum(np.bincount(level_indices)))
        for batch in iter_batches(len(levels), len(inverse)):
            products = shares[levels[batch]] @ inverse
            quadratics = np.asarray(shares[levels[batch]].multiply(products).sum(axis=1)).ravel()
            rows = order[boundaries[batch.start] : boundaries[batch.stop]]
            indices = level_indices[rows] - batch.start
            variances[rows] += quadratics[indices] - 2 * products[indices, second[rows]]
        return variances + inverse.diagonal()[second]
