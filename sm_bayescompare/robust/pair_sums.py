"""Sums of tr(T T) + (tr T)² over l × l matrices T_ij, which give a test's degrees of freedom.

For clusters i and j, T_ij = ±F_i'F_j. Each F_i (columns, l) is given as left_i' right_i, by the
arrays `left` (clusters, rank, columns) and `right` (clusters, rank, l).
"""

import numpy as np

from ..numerics.arrays import Array, iter_batches, sum_squares

# The second moments of F_i have (columns × l)² entries: up to 32 MB.
MAX_MOMENT_SIZE = 2_000


def sum_trace_terms(matrices: Array) -> Array:
    """Compute tr(T T) + (tr T)² for each matrix T of `matrices` (..., l, l)."""
    traces = np.einsum("...ii->...", matrices)
    return np.einsum("...ij,...ji->...", matrices, matrices) + traces**2


def estimate_costs(count: int, rank: int, columns: int, size: int) -> tuple[float, float]:
    """Estimate the operations of the sum by moments and of the direct sum, for l = `size`."""
    moment_cost = count * (columns * size) ** 2 if columns * size <= MAX_MOMENT_SIZE else np.inf
    return moment_cost, (count * rank) ** 2 * (columns + size + 20 * rank)


def sum_distinct_pairs(left: Array, right: Array) -> float:
    """Sum over all ordered pairs i ≠ j, by the cheaper method."""
    count, rank, columns = left.shape
    size = right.shape[2]
    moment_cost, direct_cost = estimate_costs(count, rank, columns, size)
    if direct_cost <= moment_cost:
        return _sum_directly(left, right)
    moments = np.zeros((columns * size,) * 2)
    for batch in iter_batches(count, columns * size):
        vectors = np.einsum("grc,grl->gcl", left[batch], right[batch]).reshape(-1, len(moments))
        moments += vectors.T @ vectors
    tensor = moments.reshape(columns, size, columns, size)
    total = sum_squares(moments.ravel()) + np.einsum("asbt,atbs->", tensor, tensor)
    return float(total - sum_trace_terms((left @ left.mT) @ (right @ right.mT)).sum())


def _sum_directly(left: Array, right: Array) -> float:
    """Use (left_i left_j')(right_j right_i'), whose powers have the traces of those of T_ij."""
    count, rank, _ = left.shape
    total = 0.0
    for batch in iter_batches(count, count * rank**2):
        left_products, right_products = (
            np.tensordot(factors[batch], factors, (2, 2)).transpose(0, 2, 1, 3)
            for factors in (left, right)
        )
        if rank == 1:
            terms = 2 * (left_products * right_products)[..., 0, 0] ** 2
        else:
            terms = sum_trace_terms(left_products @ right_products.mT)
        np.fill_diagonal(terms[:, batch], 0.0)
        total += terms.sum()
    return float(total)
