"""Linear recursions along the first axis, vectorised over the other axes."""

from collections.abc import Sequence

import numpy as np

from .arrays import Array


def run_recursion(series: Array, lags: Sequence[int], coefficients: Array, start: int = 0) -> Array:
    """Apply series[t] += sum over j of coefficients[t, j] × series[t - lags[j]] in place.

    `series` is (steps, ...) and zero before its first step. `coefficients` is (steps or 1, lags,
    ...), broadcast against it. Steps before `start` are not modified.
    """
    coefficients = np.broadcast_to(coefficients, (len(series), *coefficients.shape[1:]))
    for step in range(start, len(series) if len(lags) else 0):
        for lag, coefficient in zip(lags, coefficients[step]):
            if lag <= step:
                series[step] += coefficient * series[step - lag]
    return series


def apply_lag_polynomial(series: Array, lags: Sequence[int], coefficients: Array) -> Array:
    """Sum coefficients[t, j] × series[t - lags[j]] over j. Shapes are as in `run_recursion`."""
    coefficients = np.broadcast_to(coefficients, (len(series), *coefficients.shape[1:]))
    result = np.zeros_like(series)
    for index, lag in enumerate(lags):
        result[lag:] += coefficients[lag:, index] * series[: len(series) - lag]
    return result
