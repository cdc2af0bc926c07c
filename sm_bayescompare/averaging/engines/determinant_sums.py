"""Sums of a dilution prior over all subsets of single columns, from eigenvalues.

With unit columns U and odds D, a model's weight is a principal minor of L = D^½ U'U D^½ times a
weight for its size. The minors of size k sum to the elementary symmetric polynomial e_k of L's
eigenvalues. Those with column i sum to Σ_j v_ij² λ_j e_(k-1)(the eigenvalues other than λ_j), as in
a determinantal point process of fixed size.
"""

import numpy as np

from ...numerics.arrays import Array, log, log_sum_exp
from ...numerics.factor import compute_r
from .space import ModelSpace

# Beyond this range of the log odds, the small eigenvalues lose more than half of their digits.
MAX_LOG_ODDS_RANGE = 30.0


def has_eigenvalue_sums(space: ModelSpace) -> bool:
    """Return whether `sum_determinants` applies to a space with a dilution prior."""
    if space.table is not None or space.has_prerequisites or not space.group_count:
        return False
    return bool((space.widths == 1).all() and np.ptp(space.group_log_odds) < MAX_LOG_ODDS_RANGE)


def sum_determinants(space: ModelSpace) -> tuple[Array, Array, Array]:
    """Sum the weights of the models of each size, with each group, and without each, in logs."""
    assert space.unit_columns is not None
    count, max_log_odds = space.group_count, space.group_log_odds.max()
    scales = np.exp((space.group_log_odds - max_log_odds) / 2)
    _, singular_values, vectors = np.linalg.svd(compute_r(space.unit_columns * scales))
    log_eigenvalues = 2 * log(singular_values) + max_log_odds
    max_size = min(space.max_groups, space.max_columns, count)
    size_log_prior = space.size_log_prior[: max_size + 1]

    # Row j holds log e_k of the first j eigenvalues, for each size k.
    prefixes = np.full((count + 1, max_size + 1), -np.inf)
    prefixes[:, 0] = 0.0
    for index, log_eigenvalue in enumerate(log_eigenvalues):
        previous = prefixes[index]
        prefixes[index + 1, 1:] = np.logaddexp(previous[1:], previous[:-1] + log_eigenvalue)
    # Entry k of `suffix` sums over the later eigenvalues, given k of the others.
    suffix = np.append(size_log_prior, -np.inf)
    log_with, log_without = np.empty((2, count))
    for index in reversed(range(count)):
        including = suffix[1:] + log_eigenvalues[index]
        log_with[index] = log_sum_exp(prefixes[index] + including)
        log_without[index] = log_sum_exp(prefixes[index] + suffix[:-1])
        suffix[:-1] = np.logaddexp(suffix[:-1], including)

    log_sizes = np.full(count + 1, -np.inf)
    log_sizes[: max_size + 1] = prefixes[-1] + size_log_prior
    log_shares = log(vectors.T**2)
    return log_sizes, log_sum_exp(log_shares + log_with), log_sum_exp(log_shares + log_without)
