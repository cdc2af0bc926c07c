"""Sets of nearly dependent columns, which can matter together although no subset of them does."""

import numpy as np

from ...numerics.arrays import Array, iter_batches

MAX_SET_SIZE = 16
# A set is complete where one more column leaves less than this share of the residual variance.
MAX_RESIDUAL_RATIO = 0.3
# A search ends where a column removes less than this share, or than noise would.
MIN_EXPLAINED_SHARE = 0.02
MIN_RESIDUAL_VARIANCE = 1e-10


def find_collinear_sets(gram: Array) -> Array:
    """Return distinct masks (sets, columns), from the columns' cross-products `gram`.

    Each column is regressed on the others by forward selection (orthogonal least squares).
    """
    size = len(gram)
    norms = np.sqrt(np.maximum(gram.diagonal(), 1e-300))
    correlations = gram / norms / norms[:, None]
    masks = [np.zeros((0, size), dtype=bool)]
    step_count = min(MAX_SET_SIZE, size) - 1
    for batch in iter_batches(size, size * step_count):
        targets = np.arange(size)[batch]
        covariances = correlations[targets]
        variances = np.ones(covariances.shape)
        is_member = targets[:, None] == np.arange(size)
        basis = np.zeros((len(targets), step_count, size))
        for step in range(step_count):
            rows = np.arange(len(targets))
            is_candidate = ~is_member & (variances > MIN_RESIDUAL_VARIANCE)
            gains = np.where(is_candidate, covariances**2 / np.maximum(variances, 1e-300), 0.0)
            best = gains.argmax(axis=1)
            residuals = variances[rows, targets]
            shares = gains[rows, best] / np.maximum(residuals, MIN_RESIDUAL_VARIANCE)
            is_member[rows, best] = True
            masks.append(is_member[shares > 1 - MAX_RESIDUAL_RATIO])
            is_open = (shares > MIN_EXPLAINED_SHARE) & (
                residuals * (1 - shares) > MIN_RESIDUAL_VARIANCE
            )
            if not is_open.all():
                arrays = targets, covariances, variances, is_member, basis, best
                targets, covariances, variances, is_member, basis, best = (
                    a[is_open] for a in arrays
                )
                rows = rows[: len(targets)]
            vectors = correlations[best] - np.vecmat(basis[rows, :step, best], basis[:, :step])
            vectors /= np.sqrt(variances[rows, best])[:, None]
            basis[:, step] = vectors
            covariances -= vectors[rows, targets, None] * vectors
            variances -= vectors**2
    return np.unique(np.vstack(masks), axis=0)
