"""Array type aliases and elementary operations on stacks of vectors and matrices."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
# A number of rows: an int, or an array where the nodes are samples of different sizes.
type Count = Any

# Elements in a temporary array (16 MB): amortises interpreter overhead, and bounds memory.
BATCH_ELEMENTS = 2**21


def log_sum_exp(logs: Any, axis: int | tuple[int, ...] = -1) -> Array:
    """Compute log(sum(exp(logs))) along `axis`, without the call overhead of SciPy's logsumexp."""
    logs = np.asarray(logs)
    maximum = logs.max(axis=axis, keepdims=True)
    maximum[~np.isfinite(maximum)] = 0.0
    return log(np.exp(logs - maximum).sum(axis=axis)) + maximum.squeeze(axis)


def log(values: Any) -> Array:
    """Compute `np.log`, with log(0) = -inf and no warning."""
    with np.errstate(divide="ignore"):
        return np.log(values)


def exp(logs: Any) -> Array:
    """Compute `np.exp`, overflowing to inf with no warning."""
    with np.errstate(over="ignore"):
        return np.exp(logs)


def normalize_logs(logs: Array) -> Array:
    """Shift log weights so that the weights sum to one along the last axis."""
    return logs - log_sum_exp(logs)[..., None]


def compute_log_binomials(count: int) -> Array:
    """Compute log C(count, k) for k = 0, ..., count."""
    sizes = np.arange(1, count + 1)
    logs = np.append(0.0, np.cumsum(np.log((count + 1 - sizes) / sizes)))
    # The first half has accumulated less rounding error.
    return np.where(np.arange(count + 1) <= count / 2, logs, logs[::-1])


def matvec(matrices: Array, vectors: Array) -> Array:
    """Multiply `matrices` (..., m, n) by `vectors` (..., n), giving (..., m)."""
    return (matrices @ vectors[..., None])[..., 0]


def sum_squares(values: Array) -> Array:
    """Sum the squares of `values` along the last axis."""
    return np.einsum("...i,...i->...", values, values)


def iter_batches(count: int, elements_per_item: int) -> Iterator[slice]:
    """Yield slices of range(count) whose temporary arrays stay near `BATCH_ELEMENTS`."""
    batch_size = max(1, BATCH_ELEMENTS // max(1, elements_per_item))
    for start in range(0, count, batch_size):
        yield slice(start, min(start + batch_size, count))
