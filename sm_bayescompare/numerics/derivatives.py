"""The derivative of a pointwise function at many points, each with its own step."""

from collections.abc import Callable

import numpy as np

from .arrays import Array

EPSILON = float(np.finfo(float).eps)
# A log Jacobian sums a relative error over the rows, so a million rows need this for 1e-6.
TARGET_RELATIVE_ERROR = 1e-12
INITIAL_RELATIVE_STEP = 2**-6
# This reaches a step of 1e-90 times the first, for a value that is so near a singularity.
MAX_HALVINGS = 300


def compute_derivatives(function: Callable[[Array], Array], points: Array) -> tuple[Array, Array]:
    """Return the derivative at each of `points` (n,), and an estimate of its absolute error.

    Central differences are extrapolated to sixth order (Ridders 1982). A point's step is halved
    until the extrapolation converges or rounding dominates. `function` returns NaN outside its
    domain. Where no estimate exists, the derivative is NaN and the error is infinite.
    """
    magnitudes = np.abs(points)
    scales = np.maximum(magnitudes, np.median(magnitudes) or magnitudes.max())
    # A power of two is added to a point without rounding.
    steps = INITIAL_RELATIVE_STEP * 2.0 ** np.floor(np.log2(scales))
    derivatives = np.full(len(points), np.nan)
    errors = np.full(len(points), np.inf)
    active = np.arange(len(points))
    previous = np.full((3, len(points)), np.nan)  # the estimates of order 2, 4 and 6
    for _ in range(MAX_HALVINGS):
        upper, lower = function(points + steps), function(points - steps)
        with np.errstate(all="ignore"):
            second = (upper - lower) / (2 * steps)
            fourth = second + (second - previous[0]) / 3
            sixth = fourth + (fourth - previous[1]) / 15
            rounding = EPSILON * (np.abs(upper) + np.abs(points * second)) / steps
            # Halving the step divides the truncation error by 64.
            error = np.abs(sixth - previous[2]) / 64 + rounding
        is_better = error < errors[active]
        derivatives[active[is_better]] = sixth[is_better]
        errors[active[is_better]] = error[is_better]
        has_converged = is_better & (error <= TARGET_RELATIVE_ERROR * np.abs(sixth))
        is_rounded = np.isfinite(rounding) & (2 * rounding >= errors[active])
        continues = ~(has_converged | is_rounded) & (points + steps / 2 != points)
        if not continues.any():
            break
        active, points, steps = active[continues], points[continues], steps[continues] / 2
        previous = np.array([second, fourth, sixth])[:, continues]
    return derivatives, errors
