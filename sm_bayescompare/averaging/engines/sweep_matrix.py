"""Cross-product matrices swept on each chain's model, from which all its neighbours are scored."""

import numpy as np

from ...numerics.arrays import Array, sum_squares
from ...numerics.factor import compute_cholesky, get_diagonal
from .problem import MIN_SWEEP_PIVOT, SearchProblem

# A pivot's rounding error is at most this multiple of the largest element of an inverse.
ROUNDING_FACTOR = 100 * np.finfo(float).eps
# Beyond this and its reciprocal, a sweep would leave large errors, so the model is factored again.
MIN_STABLE_PIVOT = 1e-6
MAX_PENDING_UPDATES = 16
# Each chain has its own matrix if the columns are at most this many times its number of updates.
MAX_DENSE_RATIO = 3
# A wider group is flipped by factoring the model again, rather than column by column.
MAX_SWEPT_WIDTH = 6
CACHED_ELEMENTS = 2**16


class SweepMatrix:
    """Each chain's [X y]'[X y], after the symmetric sweep operator on its included columns.

    For included columns the matrix holds -(X'X)⁻¹ and the least squares estimates. For the others
    it holds residual cross-products. It is a base matrix less a sum of rank-one updates, of which
    only the diagonal and the last row are applied at once. With few columns, each chain has its own
    base, to which full buffers of updates are added. With many, the base is the unswept matrix that
    all chains share, so a step costs the columns times the model's size.

    Attributes
    ----------
    diagonal, response : (chains, layers, columns + 1)
        The swept matrices' diagonals and last rows.
    is_swept : (chains, columns)
        Whether each column is included.
    log_det : (chains, layers)
        log|X'X| of the included columns, maintained only if the score uses it.
    pivot_error
        A bound on the rounding error of a pivot, from the worst-conditioned model so far.
    """

    def __init__(self, problem: SearchProblem, included: Array, nodes: Array) -> None:
        self.problem = problem
        self.space = space = problem.space
        self.uses_determinant = problem.score.uses_determinant
        self.chain_indices = np.arange(len(included))
        self._groups_by_width = {
            int(width): np.flatnonzero(space.widths == width) for width in np.unique(space.widths)
        }
        self._min_pivots = np.append(problem.min_pivots, 0.0)
        self.pivot_error = 0.0
        self.is_swept = space.to_column_mask(included)
        self._nodes = nodes.copy()
        shape = len(included), *problem.r_factors.shape[1:3]
        self.diagonal, self.response, self._log_scales = np.empty((3, *shape))
        self.log_det, self._min_sse = np.empty((2, *shape[:2]))
        update_count = self.is_swept.sum(axis=1).max() + MAX_PENDING_UPDATES
        self._is_dense = shape[2] <= MAX_DENSE_RATIO * update_count
        if self._is_dense:
            self._base, self._base_indices = np.empty((*shape, shape[2])), self.chain_indices
            self._reset_updates(np.zeros((*shape[:2], 0, shape[2])))
        else:
            self._base, self._base_indices = problem.grams[0], self._nodes
        self._rebuild_chains(slice(None))

    def _reset_updates(self, vectors: Array) -> None:
        """Start a buffer of updates v v'/pivot with `vectors` (chains, layers, count, columns + 1)."""
        chain_count, layer_count, self._update_count, size = vectors.shape
        capacity = self._update_count + MAX_PENDING_UPDATES
        self._vectors = np.empty((chain_count, layer_count, capacity, size))
        self._vectors[:, :, : self._update_count] = vectors
        self._inverse_pivots = np.ones((chain_count, layer_count, capacity))

    def _rebuild_chains(self, chains: slice | Array) -> None:
        """Sweep these chains from the start, which also resets their rounding errors."""
        chains = chains if self._is_dense else slice(None)
        nodes, is_swept = self._nodes[chains], self.is_swept[chains]
        grams, log_scales = self.problem.grams
        vectors, log_det = _factor_sweeps(grams, nodes, is_swept)
        self._log_scales[chains] = log_scales[nodes]
        self.log_det[chains] = log_det + np.vecdot(log_scales[nodes, :, :-1], is_swept[:, None])
        diagonal = get_diagonal(grams)[nodes]
        rounding_error = 1e-15 * diagonal[..., -1] + 1e-300
        full_sse = self.problem.r_factors[nodes, :, -1, -1] ** 2
        self._min_sse[chains] = np.maximum(full_sse, rounding_error)
        diagonal -= sum_squares(vectors.mT)
        diagonal[..., :-1] -= 2.0 * is_swept[:, None]
        self.diagonal[chains] = diagonal
        self.response[chains] = grams[nodes, :, -1] - np.vecmat(vectors[..., -1], vectors)
        if self._is_dense:
            indices = self.chain_indices[chains]
            for batch in self._split_chains(len(nodes)):
                # Unlike a product with itself, one with a copy avoids a slow symmetric routine.
                products = vectors[batch].mT @ vectors[batch].copy()
                unswept = grams[nodes[batch]]
                np.subtract(unswept, products, out=products)
                self._base[indices[batch]] = products
            self._inverse_pivots[chains] = 0.0
        else:
            self._reset_updates(vectors)

    def _split_chains(self, count: int) -> list[slice]:
        """Split `count` chains into batches whose matrices fit in the processor's cache."""
        size = CACHED_ELEMENTS // self._base[0].size + 1
        return [slice(start, start + size) for start in range(0, count, size)]

    def move_chains(self, chains: Array, included: Array, nodes: Array) -> None:
        """Put the chains at the indices `chains` at other models and nodes."""
        self.is_swept[chains] = self.space.to_column_mask(included)
        self._nodes[chains] = nodes
        self._rebuild_chains(chains)

    @property
    def sse(self) -> Array:
        """The current models' residual sums of squares, with shape (chains, layers)."""
        return np.maximum(self.diagonal[..., -1], self._min_sse)

    def fit_neighbours(self) -> tuple[Array, Array | None, Array]:
        """Compute SSE, log|X'X| and whether the model may be aliased, after flipping each group.

        The first two are (chains, groups, layers), and the last is (chains, groups). The
        determinant is None if the score does not use it.
        """
        space = self.space
        if (error := -ROUNDING_FACTOR * self.diagonal.min()) > self.pivot_error:
            self.pivot_error = error
            np.maximum(self._min_pivots, error, out=self._min_pivots)
        if self._groups_by_width.keys() == {1}:
            decrease, log_det, aliased = self._evaluate_columns(slice(space.forced_count, -1))
        else:
            decrease, log_det = np.empty((2, *self.diagonal.shape[:2], space.group_count))
            aliased = np.empty((len(decrease), space.group_count), dtype=bool)
            for width, groups in self._groups_by_width.items():
                starts = space.column_starts[groups]
                if width == 1:
                    changes = self._evaluate_columns(starts)
                else:
                    changes = self._evaluate_blocks(starts[:, None] + np.arange(width))
                decrease[..., groups], log_det[..., groups], aliased[:, groups] = changes
        sse = np.subtract(self.diagonal[..., -1:], decrease, out=decrease)
        if sse.min() < self._min_sse.max():
            np.maximum(sse, self._min_sse[..., None], out=sse)
        if not self.uses_determinant:
            return sse.mT, None, aliased
        log_scales = self._log_scales[..., :-1] * np.where(self.is_swept, -1.0, 1.0)[:, None]
        log_det = self.log_det[..., None] + log_det
        log_det += np.add.reduceat(log_scales, space.column_starts, axis=-1)
        return sse.mT, log_det.mT, aliased

    def _evaluate_columns(self, columns: slice | Array) -> tuple[Array, ...]:
        """Compute the decrease in SSE, change in log|X'X| and aliasing from flipping each column.

        The second array is a placeholder unless the score uses the determinant.
        """
        pivots = self.diagonal[..., columns]
        aliased = np.abs(pivots[:, self.problem.alias_layer]) <= self._min_pivots[columns]
        if aliased.any():
            pivots = np.where(aliased[:, None], np.inf, pivots)
        decrease = np.square(self.response[..., columns])
        decrease /= pivots
        log_pivots = np.log(abs(pivots).clip(max=1e300)) if self.uses_determinant else pivots
        return decrease, log_pivots, aliased

    def _evaluate_blocks(self, columns: Array) -> tuple[Array, ...]:
        """Compute the same for the blocks `columns` (groups, width), by Cholesky factors."""
        width = columns.shape[1]
        pending = np.s_[:, :, : self._update_count]
        vectors = self._vectors[pending][..., columns].swapaxes(2, 3)
        layers = np.arange(self._base.shape[1])[:, None, None, None]
        indices = self._base_indices[:, None, None, None, None]
        blocks = self._base[indices, layers, columns[:, :, None], columns[:, None]]
        blocks -= vectors.mT @ (vectors * self._inverse_pivots[pending][:, :, None, :, None])
        # An included block is negative definite. The added constant lets an aliased one be factored.
        signs = np.where(self.is_swept[:, None, columns[:, 0]], -1.0, 1.0)
        bordered = np.empty((*blocks.shape[:3], width + 1, width + 1))
        np.multiply(blocks, signs[..., None, None], out=bordered[..., :-1, :-1])
        diagonal = np.abs(self.diagonal[..., columns]) + MIN_SWEEP_PIVOT / 100
        bordered[..., range(width), range(width)] = diagonal
        bordered[..., -1, :-1] = bordered[..., :-1, -1] = self.response[..., columns]
        bordered[..., -1, -1] = 1e100
        factors = compute_cholesky(bordered.reshape(-1, width + 1, width + 1))
        factors = np.nan_to_num(factors.reshape(bordered.shape), copy=False)
        pivots = get_diagonal(factors)[..., :-1] ** 2
        aliased = (pivots[:, self.problem.alias_layer] <= self._min_pivots[columns]).any(-1)
        decrease = signs * sum_squares(factors[..., :-1, -1]) * ~aliased[:, None]
        return decrease, np.log(np.maximum(pivots, 1e-300)).sum(axis=-1), aliased

    def flip_groups(self, groups: Array, is_moving: Array) -> None:
        """Flip the group `groups[c]` in each chain c for which `is_moving[c]` is true."""
        starts, widths = self.space.column_starts[groups], self.space.widths[groups] * is_moving
        is_added = ~self.is_swept[self.chain_indices, starts]
        is_refactored = widths > MAX_SWEPT_WIDTH
        min_pivot = max(MIN_STABLE_PIVOT, 100 * self.pivot_error)
        for offset in range(widths.max(where=~is_refactored, initial=0)):
            is_active = offset < widths
            columns = starts + offset * is_active if offset else starts
            sizes = np.abs(self.diagonal[self.chain_indices, :, columns])
            if sizes.min() < min_pivot or sizes.max() > 1 / MIN_STABLE_PIVOT:
                is_unstable = (sizes < min_pivot) | (sizes > 1 / MIN_STABLE_PIVOT)
                is_refactored |= is_unstable.any(axis=1) & is_active
            self._sweep_column(columns, is_active & ~is_refactored)
        if is_refactored.any():
            (chains,) = is_refactored.nonzero()
            offsets = np.arange(self.space.column_count) - starts[chains, None]
            is_flipped = (offsets >= 0) & (offsets < widths[chains, None])
            self.is_swept[chains] = np.where(
                is_flipped, is_added[chains, None], self.is_swept[chains]
            )
            self._rebuild_chains(chains)

    def _flush_updates(self) -> None:
        if self._is_dense:
            for batch in self._split_chains(len(self._base)):
                vectors = self._vectors[batch]
                self._base[batch] -= vectors.mT @ (vectors * self._inverse_pivots[batch, ..., None])
            self._update_count = 0
        else:
            self._rebuild_chains(slice(None))

    def _sweep_column(self, columns: Array, active: Array) -> None:
        """Sweep one column in each `active` chain, or reverse its sweep. Both are (chains,)."""
        if self._update_count == self._vectors.shape[2]:
            self._flush_updates()
        chains, count = self.chain_indices, self._update_count
        index = np.s_[chains, :, columns]
        vector = self._base[self._base_indices, :, columns]
        if count:
            multipliers = self._vectors[chains, :, :count, columns]
            multipliers *= self._inverse_pivots[:, :, :count]
            vector -= np.vecmat(multipliers, self._vectors[:, :, :count])
        pivot = self.diagonal[index]
        is_active = active[:, None]
        # An inverse pivot of 0 makes the update zero in inactive chains.
        inverse = np.divide(1.0, pivot, out=np.zeros(pivot.shape), where=is_active)
        sign = np.where(self.is_swept[chains, columns], -1.0, 1.0)[:, None]
        vector[index] = pivot - sign
        self._vectors[:, :, count] = vector
        self._inverse_pivots[:, :, count] = inverse
        self._update_count += 1
        scaled = vector * inverse[..., None]
        self.response -= vector[..., -1:] * scaled
        vector *= scaled
        self.diagonal -= vector
        self.diagonal[index] = np.where(is_active, -inverse, pivot)
        self.is_swept[chains, columns] ^= active
        if self.uses_determinant:
            log_pivot = np.log(np.where(is_active, np.abs(pivot), 1.0))
            self.log_det += log_pivot + sign * is_active * self._log_scales[index]


def _factor_sweeps(grams: Array, nodes: Array, column_mask: Array) -> tuple[Array, Array]:
    """Return V (chains, layers, size, columns + 1) and log|X'X| for sweeping `column_mask`.

    Off the diagonal, the swept matrix is grams[nodes] - V'V. The size is that of the largest model,
    and smaller models are padded with zeros.
    """
    counts = column_mask.sum(axis=1)
    size = max(int(counts.max()), 1)
    is_used = np.arange(size) < counts[:, None]
    columns = np.zeros(is_used.shape, dtype=int)
    columns[is_used] = column_mask.nonzero()[1]
    chains, layers = np.arange(len(nodes))[:, None], np.arange(grams.shape[1])[:, None]
    rows = grams[nodes[:, None, None], layers, columns[:, None]]
    rows *= is_used[:, None, :, None]
    block = rows.mT[chains[..., None], layers, columns[:, None]] * is_used[:, None, :, None]
    rows[chains, :, range(size), columns] -= is_used[..., None]
    # The added constant keeps a nearly aliased block positive definite despite rounding.
    block[..., range(size), range(size)] += ~is_used[:, None] + size * np.finfo(float).eps
    lower = np.linalg.cholesky(block)
    return np.linalg.inv(lower) @ rows, 2 * np.log(get_diagonal(lower)).sum(axis=-1)
