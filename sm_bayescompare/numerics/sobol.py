"""Seeded quasi-random points, in independent replicates so that an error can be reported."""

from functools import lru_cache

import numpy as np
lazy from scipy import stats

from .arrays import Array, log_sum_exp

REPLICATE_COUNT = 8


@lru_cache(maxsize=16)
def draw_sobol(size: int, dimension: int, scramble: int = 0) -> Array:
    """Return read-only scrambled Sobol points, (replicates, size, dimension), in the open unit cube.

    `size` must be a power of two. Different values of `scramble` give independent points.
    """
    seeds = range(REPLICATE_COUNT * scramble, REPLICATE_COUNT * (scramble + 1))
    points = np.stack([stats.qmc.Sobol(dimension, seed=seed).random(size) for seed in seeds])
    points += 2.0**-31  # half the spacing of SciPy's 30-bit points, so that none is zero
    points.flags.writeable = False
    return points


def floor_power_of_two(target: float, minimum: int, maximum: int) -> int:
    """Round `target` down to a power of two, and clip it to [minimum, maximum]."""
    return int(np.clip(2 ** int(np.log2(max(target, 1))), minimum, maximum))


def pool_log_estimates(log_estimates: Array) -> tuple[float, float]:
    """Return the log of the mean of replicated estimates, and the standard error of that log."""
    log_mean = float(log_sum_exp(log_estimates) - np.log(len(log_estimates)))
    if len(log_estimates) == 1 or log_mean == -np.inf:
        return log_mean, 0.0
    ratios = np.exp(log_estimates - log_mean)
    return log_mean, float(ratios.std(ddof=1) / np.sqrt(len(ratios)))


def sample_indices(weights: Array, uniforms: Array) -> Array:
    """Draw one index into `weights` per uniform, by inverting the cumulative weights."""
    cumulative = np.cumsum(weights)
    return np.minimum(np.searchsorted(cumulative, uniforms * cumulative[-1]), len(weights) - 1)
