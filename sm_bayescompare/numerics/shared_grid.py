"""Several smooth integrals over one standard normal coordinate, on one adaptive grid."""

from collections.abc import Callable

import numpy as np

from .arrays import Array, log_sum_exp
from .lattice import DEFAULT_TOLERANCE, LOG_CUTOFF

INITIAL_STEP = 2**-3
INITIAL_RADIUS = 72  # in steps: 9 standard deviations
SUBDIVISION_COUNT = 4
MAX_PASSES = 10  # the last step is 5e-7


def integrate_on_shared_grid(
    compute_log_densities: Callable[[Array], Array],
) -> tuple[Array, Array]:
    """Return the log integral of each column of the densities (points, columns), and its error.

    The trapezoid rule is subdivided around the nodes at which any column is not negligible, until
    every column agrees with the rule of twice the step.
    """
    indices, step = np.arange(-INITIAL_RADIUS, INITIAL_RADIUS + 1), INITIAL_STEP
    offsets = np.arange(-SUBDIVISION_COUNT, SUBDIVISION_COUNT + 1)
    for _ in range(MAX_PASSES):
        log_terms = compute_log_densities(step * indices[:, None]) + np.log(step)
        log_integrals = log_sum_exp(log_terms, axis=0)
        log_weights = log_terms - log_integrals
        # The first moment detects a peak midway between two nodes, which cancels in the total.
        weights, signs = np.exp(log_weights), 1.0 - 2.0 * (indices % 2)
        deviations = indices[:, None] - indices @ weights
        errors = np.maximum(np.abs(signs @ weights), np.abs(signs @ (deviations * weights)) / 10)
        if errors.max() <= DEFAULT_TOLERANCE[1]:
            break
        retained = indices[log_weights.max(axis=1) > -LOG_CUTOFF[1]]
        indices = np.unique(SUBDIVISION_COUNT * retained[:, None] + offsets)
        step /= SUBDIVISION_COUNT
    return log_integrals, errors
