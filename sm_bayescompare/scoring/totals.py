"""The standard errors of sums of scores."""

import numpy as np

from ..numerics.arrays import Array
from .folds import Folds

# With fewer periods, their sums give too noisy a variance, and rows are treated as independent.
MIN_CLUSTER_PERIODS = 10


def compute_total_se(values: Array, folds: Folds) -> float:
    """Compute the standard error of the sum of `values` (folds,), ignoring any NaN.

    Rows of one period count as one term. Forecasts `horizon` steps ahead overlap, so the variance
    is then Newey and West's, on twice the `horizon` - 1 lags at which they can be correlated.
    """
    is_scored = ~np.isnan(values)
    if is_scored.sum() < 2:
        return np.nan
    with np.errstate(invalid="ignore"):
        deviations = values[is_scored] - values[is_scored].mean()
    count, lag_count = len(deviations), 0
    if folds.kind == "future":
        periods = folds.periods[folds.rows[is_scored]]
        if len(distinct := np.unique(periods)) >= MIN_CLUSTER_PERIODS:
            deviations = np.bincount(distinct.searchsorted(periods), deviations)
            count, lag_count = len(distinct), min(2 * (folds.horizon - 1), len(distinct) // 2)
    variance = deviations @ deviations
    for lag in range(1, lag_count + 1):
        variance += 2 * (1 - lag / (lag_count + 1)) * deviations[lag:] @ deviations[:-lag]
    return float(np.sqrt(variance * count / (count - 1)))
