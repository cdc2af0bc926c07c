"""The tail probability of a weighted sum of chi-squares, with full relative accuracy."""

import numpy as np
lazy from scipy.optimize import brentq

from .arrays import Array

# With the largest weight scaled to 1, the moment generating function is singular at s = 1/2.
MAX_SADDLEPOINT = 0.5 - 1e-15
# Bending the contour to the right makes the negative terms decay instead of oscillate.
CONTOUR_BEND = 0.4
CONTOUR_STEP = 0.04


def compute_upper_tail(weights: Array, df: Array, threshold: float) -> float:
    """Compute P(sum of weights[j] × chi²(df[j]) > threshold), for threshold >= 0.

    `weights` and `df` are (terms,). The moment generating function is inverted by the trapezoidal
    rule along a hyperbola through its saddlepoint, where the integrand does not oscillate.
    Imhof's (1961) contour loses small tail probabilities to cancellation.
    """
    is_nonzero = (df > 0) & (weights != 0)
    weights = weights[is_nonzero]
    df = df[is_nonzero]
    if not len(weights) or (threshold <= 0 and weights.min() > 0):
        return 1.0
    if weights.max() < 0:
        return 0.0
    threshold = threshold / weights.max()
    weights = weights / weights.max()

    def compute_slope(s: float) -> float:
        return float(df @ (weights / (1 - 2 * s * weights)) - threshold - 1 / s)

    if compute_slope(MAX_SADDLEPOINT) < 0:
        return 0.0
    bracket = (-300, np.log(MAX_SADDLEPOINT))
    saddle = float(np.exp(brentq(lambda log_s: compute_slope(np.exp(log_s)), *bracket, xtol=1e-15)))
    tilted_weights = 2 * weights / (1 - 2 * saddle * weights)
    width = (df @ tilted_weights**2 / 2 + saddle**-2) ** -0.5
    t = np.arange(0, 75, CONTOUR_STEP)
    offsets = width * (CONTOUR_BEND * (np.cosh(t) - 1) + 1j * np.sinh(t))
    tangents = width * (CONTOUR_BEND * np.sinh(t) + 1j * np.cosh(t))
    exponent = -np.log(1 - offsets[:, None] * tilted_weights) @ df / 2 - offsets * threshold
    terms = (np.exp(exponent) * tangents / (saddle + offsets)).imag
    scale = np.exp(-df @ np.log1p(-2 * saddle * weights) / 2 - saddle * threshold)
    return float(np.clip(scale * CONTOUR_STEP * (terms.sum() - terms[0] / 2) / np.pi, 0, 1))
