"""Cross-products and whitening under V = I + Z T Z', with Z in an `EffectLayout` and T diagonal.

Within each primary group, Z = QR. V is the identity on what Q does not span, so those
cross-products are summed once. On the rest it is I + R T R', of the order of the primary terms. A
node therefore costs nothing in the rows, and groups with the same R are pooled.
"""

from functools import cached_property, reduce

import numpy as np

from ...numerics.absorb import build_indicator
from ...numerics.arrays import Array, iter_batches
from ...numerics.factor import compress_rows, compute_cholesky, compute_log_det, compute_r
from .layout import EffectLayout

# Within a group, a term with a smaller residual share is a combination of the earlier ones.
RANK_TOLERANCE = 1e-10
# The groups' outer products are cached up to 128 MiB.
MAX_PRODUCT_ELEMENTS = 2**24


def _invert_roots(r: Array, variances: Array) -> tuple[Array, Array]:
    """Return F (q, q, nodes, groups) with F'F = inv(I + R T R'), and the log determinants.

    `r` is (q, q, groups) and `variances` (nodes, q). F is lower triangular. The matrices are so
    small that a loop over their entries is many times faster than batched LAPACK.
    """
    size, shape = len(r), (len(variances), r.shape[-1])
    roots, determinants = np.zeros((size, size, *shape)), np.ones(shape)
    for row in range(size):
        entries = [variances @ (r[row] * r[column]) for column in range(row + 1)]
        lower = [
            sum(roots[index, column] * entries[column] for column in range(index + 1))
            for index in range(row)
        ]
        pivots = 1 + np.maximum(entries[row] - sum(entry * entry for entry in lower), 0)
        determinants *= pivots
        roots[row, row] = diagonal = 1 / np.sqrt(pivots)
        for column in range(row):
            products = sum(lower[index] * roots[index, column] for index in range(column, row))
            roots[row, column] = -products * diagonal
    return roots, np.log(determinants)


class EffectSystem:
    """`z`, from `EffectLayout.build_columns`, and `columns`, both whitened for any other errors.

    Every `variances` is (nodes, terms), the diagonal of T by term.
    """

    def __init__(self, layout: EffectLayout, z: Array, columns: Array) -> None:
        self.layout = layout
        self._columns = columns
        self._q, self._slots = z[:, : layout.primary_count].copy(), z[:, layout.primary_count :]
        self.width = self._slots.shape[1]
        self._sum_groups = build_indicator(layout.groups)
        size, groups = layout.primary_count, layout.groups
        self.r = np.zeros((size, size, len(layout.group_blocks)))
        for term, column in enumerate(self._q.T):  # Gram-Schmidt in all the groups at once
            squared_norms = np.bincount(groups, column**2)
            for earlier in range(term):
                self.r[earlier, term] = np.bincount(groups, self._q[:, earlier] * column)
                column -= self._q[:, earlier] * self.r[earlier, term, groups]
            remainders = np.bincount(groups, column**2) if term else squared_norms
            is_regular = remainders > RANK_TOLERANCE**2 * squared_norms
            self.r[term, term] = np.sqrt(remainders) * is_regular
            column /= np.where(is_regular, self.r[term, term], np.inf)[groups]

    def _project(self, columns: Array) -> Array:
        """Return Q' `columns`, as (groups, terms, columns)."""
        projections = np.empty((self.r.shape[-1], len(self.r), columns.shape[1]))
        for term, q in enumerate(self._q.T):
            projections[:, term] = self._sum_groups @ (q[:, None] * columns)
        return projections

    def _expand(self, coordinates: Array) -> Array:
        """Return Q @ `coordinates` (groups, terms, columns)."""
        total = np.zeros((len(self._q), coordinates.shape[-1]))
        for term, q in enumerate(self._q.T):
            total += q[:, None] * coordinates[:, term].take(self.layout.groups, axis=0)
        return total

    @cached_property
    def between(self) -> Array:
        """Q' [slots, columns]."""
        return self._project(np.hstack([self._slots, self._columns]))

    def _sum_blocks(self, rows: Array, blocks: Array) -> Array:
        """Return each block's cross-products of the slots with all of `rows` [slots, columns]."""
        slots = rows[:, : self.width]
        if self.layout.block_count == 1:
            return (slots.T @ rows)[None]
        indicator = build_indicator(blocks)
        return np.stack([indicator @ (slot[:, None] * rows) for slot in slots.T], axis=1)

    @cached_property
    def _within(self) -> tuple[Array, Array]:
        """What Q does not span: the compressed rows of `columns`, and the blocks' cross-products."""
        rows = np.hstack([self._slots, self._columns]) - self._expand(self.between)
        products = self._sum_blocks(rows, self.layout.blocks) if self.width else np.zeros(0)
        return compress_rows(rows[:, self.width :]), products

    @cached_property
    def _classes(self) -> tuple[Array, Array, Array, Array]:
        """The distinct R and their counts, and compressed rows of `between` with their classes."""
        size, width = self.between.shape[1:]
        # Equal keys of unequal R would need an exact coincidence of two irrational multiples.
        keys = np.tensordot(np.exp(np.arange(size**2) / 7).reshape(size, size), self.r, 2)
        _, first, classes, counts = np.unique(
            keys, return_index=True, return_inverse=True, return_counts=True
        )
        is_large = counts > 2 * size * width
        is_retained = ~is_large[classes]
        blocks, block_classes = [self.between[is_retained]], [classes[is_retained]]
        for index in np.flatnonzero(is_large):
            rows = compress_rows(self.between[classes == index].reshape(-1, size * width))
            blocks.append(rows.reshape(-1, size, width))
            block_classes.append(np.full(len(rows), index))
        return self.r[..., first], counts, np.concatenate(blocks), np.concatenate(block_classes)

    @cached_property
    def _products(self) -> dict[tuple[int, int], Array] | None:
        """By pair of terms, each class's symmetrised outer products; None if QR is as quick."""
        rows, classes = self._classes[2:]
        size, width = rows.shape[1:]
        if size == 1 or rows.size * size * width > MAX_PRODUCT_ELEMENTS:
            return None
        indicator, products = build_indicator(classes), {}
        for first, second in zip(*np.tril_indices(size)):
            outer = rows[:, first, :, None] * rows[:, second, None]
            outer = outer if first == second else outer + outer.mT
            products[int(first), int(second)] = indicator @ outer.reshape(len(rows), -1)
        return products

    def compute_factors(self, variances: Array) -> tuple[Array, Array]:
        """Return the R factors of the whitened `columns`, and log|V|, at each node."""
        if self.width:
            return self._factorize_with_slots(variances)
        r, counts, rows, classes = self._classes
        within, size = self._within[0], len(r)
        width = within.shape[1]
        factors, log_dets = np.empty((len(variances), width, width)), np.empty(len(variances))
        node_size = 16 * r.size if self._products else 2 * rows.size
        for batch in iter_batches(len(variances), node_size + 4 * width**2):
            roots, log_terms = _invert_roots(r, variances[batch])
            log_dets[batch] = log_terms @ counts
            if self._products is None:
                scaled = np.einsum("abnr,rbc->nrac", roots[..., classes], rows)
                stacked = np.broadcast_to(within, (len(scaled), *within.shape))
                parts = stacked, scaled.reshape(len(scaled), -1, width)
                factors[batch] = compute_r(np.concatenate(parts, axis=1))
                continue
            grams = (within.T @ within).ravel()
            for (first, second), products in self._products.items():
                terms = (roots[row, first] * roots[row, second] for row in range(first, size))
                grams = grams + reduce(np.add, terms) @ products
            factors[batch] = compute_cholesky(grams.reshape(-1, width, width))
        return factors, log_dets

    def _invert_group_roots(self, variances: Array) -> tuple[Array, float]:
        """Return each group's F (groups, q, q) at one node (terms,), and the log determinant."""
        roots, log_terms = _invert_roots(self.r, variances[None, : len(self.r)])
        return roots[:, :, 0].transpose(2, 0, 1), float(log_terms.sum())

    def eliminate_primary(self, variances: Array) -> tuple[Array, Array, float]:
        """Return, net of the primary effects at one node, the cross-products and log determinant.

        The cross-products are those of `columns`, and each block's of its slots with [slots, columns].
        """
        roots, log_det = self._invert_group_roots(variances)
        rows = (roots @ self.between).reshape(-1, self.between.shape[-1])
        within, products = self._within
        if len(rows):
            products = products + self._sum_blocks(
                rows, self.layout.group_blocks.repeat(len(self.r))
            )
        columns = np.vstack([within, rows[:, self.width :]])
        return columns.T @ columns, products, log_det

    def factorize_slots(self, products: Array, variances: Array) -> tuple[Array, Array, Array]:
        """Return the slots' sds, and the Cholesky factors and right sides of their equations.

        The equations are those of the standardised secondary effects, as (nodes, blocks, slots, ...).
        """
        sds = np.sqrt(variances[:, self.layout.slot_terms])[:, None, :, None]
        precisions = sds * products[..., : self.width] * sds.mT + np.eye(self.width)
        upper = compute_cholesky(precisions.reshape(-1, self.width, self.width))
        return sds, upper.reshape(precisions.shape), sds * products[..., self.width :]

    def _factorize_with_slots(self, variances: Array) -> tuple[Array, Array]:
        width = self._columns.shape[1]
        grams, log_dets = np.empty((len(variances), width, width)), np.empty(len(variances))
        for indices in group_equal_rows(variances[:, : len(self.r)]):
            gram, products, log_det = self.eliminate_primary(variances[indices[0]])
            for batch in iter_batches(len(indices), 4 * products.size):
                nodes = indices[batch]
                _, upper, targets = self.factorize_slots(products, variances[nodes])
                solved = targets / upper if self.width == 1 else np.linalg.solve(upper.mT, targets)
                solved = solved.reshape(len(nodes), -1, width)
                grams[nodes] = gram - solved.mT @ solved
                log_dets[nodes] = log_det + 2 * compute_log_det(upper).sum(axis=1)
        return compute_cholesky(grams), log_dets

    def whiten(self, variances: Array, columns: Array) -> Array:
        """Whiten any `columns`, already whitened for the other errors, at one node (terms,)."""
        shrinkage = np.eye(len(self.r)) - self._invert_group_roots(variances)[0]
        rows = np.hstack([self._slots * np.sqrt(variances[self.layout.slot_terms]), columns])
        rows -= self._expand(shrinkage @ self._project(rows))
        if not self.width:
            return rows
        # With U the whitened slots, the inverse square root of I + UU' is I - U f(U'U) U'.
        products, blocks = self._sum_blocks(rows, self.layout.blocks), self.layout.blocks
        eigenvalues, axes = np.linalg.eigh(products[..., : self.width])
        roots = np.sqrt(1 + eigenvalues.clip(min=0))[:, None]
        weights = axes / (roots * (1 + roots)) @ axes.mT @ products[..., self.width :]
        slots, whitened = np.hsplit(rows, [self.width])
        if len(weights) == 1:
            return whitened - slots @ weights[0]
        return whitened - np.einsum("rs,rsc->rc", slots, weights[blocks])


def group_equal_rows(values: Array) -> list[Array]:
    """Return the indices of each set of equal rows of `values`."""
    if len(values) == 1 or not values.shape[1]:
        return [np.arange(len(values))]
    order = np.lexsort(values.T)
    (ends,) = np.diff(values[order], axis=0).any(axis=1).nonzero()
    return np.split(order, ends + 1)
