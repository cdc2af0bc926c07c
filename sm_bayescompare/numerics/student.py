"""The standard Student t and normal (df = inf) distributions, accurate in the far tails."""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special

from .arrays import Array, log

# Treating the normal as a t with this many degrees of freedom is exact in double precision.
NORMAL_DF = 1e18
# The interpolation table has TABLE_CELLS entries on each side of zero, and covers |t| <= 40.
TABLE_STEP = 0.004
TABLE_CELLS = 10_000
# Below this a series replaces stdtr, which underflows near exp(-708).
MIN_DIRECT_LOG_CDF = -600


def compute_log_gamma_ratio(base: Any, step: Any) -> Array:
    """Compute log Γ(base + step) - log Γ(base), without cancellation when `base` is large."""
    if np.all(step == 0):
        return np.zeros_like(base, dtype=float)
    return special.gammaln(step) - special.betaln(base, step)


def compute_log_density(squared_radius: Array, df: Any, dimension: int = 1) -> Array:
    """Compute the log density of a multivariate t at a squared distance from its centre."""
    df = np.minimum(df, NORMAL_DF)
    constant = compute_log_gamma_ratio(df / 2, dimension / 2) - dimension / 2 * np.log(np.pi * df)
    return constant - (df + dimension) / 2 * np.log1p(squared_radius / df)


def cdf(values: Array, df: Any) -> Array:
    """Compute P(T <= values)."""
    if np.all(np.isinf(df)):
        return special.ndtr(values)
    return special.stdtr(np.minimum(df, NORMAL_DF), values)


def compute_cdf_terms(values: Array, df: Any) -> tuple[Array, Array, Array]:
    """Compute the cdf, the density and minus the density's derivative at `values`."""
    finite = np.clip(values, -1e100, 1e100)
    densities = np.exp(compute_log_density(finite**2, df))
    return cdf(values, df), densities, densities * finite * (1 + 1 / df) / (1 + finite**2 / df)


@lru_cache(maxsize=32)
def _get_cdf_table(df: float) -> tuple[Array, Array, Array]:
    return compute_cdf_terms(np.arange(-TABLE_CELLS, TABLE_CELLS + 1) * TABLE_STEP, df)


def interpolate_cdf_terms(values: Array, df: float) -> tuple[Array, Array, Array]:
    """Approximate `compute_cdf_terms` by a Taylor expansion about the nearest table entry.

    The cdf is accurate to about 1e-9, and ten times as fast.
    """
    offsets = np.clip(values, -TABLE_CELLS * TABLE_STEP, TABLE_CELLS * TABLE_STEP)
    outside = offsets != values
    cells = (offsets * (1 / TABLE_STEP) + (TABLE_CELLS + 0.5)).astype(np.intp)
    offsets -= (cells - TABLE_CELLS) * TABLE_STEP
    masses, densities, slopes = (column.take(cells, mode="clip") for column in _get_cdf_table(df))
    # In place: density -= slope × offset, and mass += offset × (density at offset / 2).
    correction = slopes * offsets
    densities -= correction
    correction *= 0.5
    correction += densities
    correction *= offsets
    masses += correction
    if outside.any():
        exact_terms = compute_cdf_terms(values[outside], df)
        masses[outside], densities[outside], slopes[outside] = exact_terms
    return masses, densities, slopes


def compute_quantile(probability: Any, df: Any) -> Array:
    """Compute t such that P(T <= t) = `probability`."""
    return special.stdtrit(np.minimum(df, NORMAL_DF), probability)


def _compute_log_cdf(values: Array, df: float) -> Array:
    """Compute log P(T <= values), which stays finite where the probability underflows."""
    if np.isinf(df):
        return special.log_ndtr(values)
    logs = log(special.stdtr(df, values))
    in_tail = (logs < MIN_DIRECT_LOG_CDF) & np.isfinite(values)
    if in_tail.any():
        # The tail is density × (1 + t²/df)/|t| × 2F1(1/2, 1; df/2 + 1; -df/t²).
        t2 = values[in_tail] ** 2
        term = np.ones_like(t2)
        series = np.ones_like(t2)
        for order in range(8):
            term *= -(order + 0.5) * df / ((df / 2 + 1 + order) * t2)
            series += term
        logs[in_tail] = (
            compute_log_density(t2, df) + np.log1p(t2 / df) - np.log(t2) / 2 + np.log(series)
        )
    return logs


def compute_log_mass(lower: Array, upper: Array, df: float = np.inf) -> Array:
    """Compute log P(lower < T < upper), which is -inf where the interval is empty."""
    # Reflect intervals into the left tail, where the cdf has full relative accuracy.
    reflect = lower > -upper
    lower, upper = np.where(reflect, -upper, lower), np.where(reflect, -lower, upper)
    log_upper = _compute_log_cdf(upper, df)
    if not np.isfinite(lower).any():
        return np.where(lower < upper, log_upper, -np.inf)
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        width = upper - lower
        midpoint = (upper + lower) / 2
        log_mass = log_upper + np.log(-np.expm1(_compute_log_cdf(lower, df) - log_upper))
        # The difference of cdfs cancels on a very narrow interval, so use the midpoint rule.
        is_narrow = width * (1 + np.abs(midpoint)) < 1e-5
        log_mass = np.where(
            is_narrow, np.log(width) + compute_log_density(midpoint**2, df), log_mass
        )
    return np.where(lower < upper, log_mass, -np.inf)


def compute_variance(df: Any) -> Array:
    """Compute the variance of a standard t, which is also E[sigma²] / s2; inf for df <= 2."""
    df = np.asarray(df, dtype=float)
    return np.where(df > 2, 1 + 2 / np.maximum(df - 2, 1e-300), np.inf)


def draw_sigma(uniforms: Array, df: float) -> Array:
    """Transform `uniforms` into draws of sigma such that df / sigma² is chi-square."""
    if np.isinf(df):
        return np.ones_like(uniforms)
    return np.sqrt(df / special.chdtri(df, uniforms))


def draw_squared_radii(uniforms: Array, df: float, dimension: int) -> Array:
    """Transform `uniforms` into squared distances of a multivariate t from its centre."""
    if np.isinf(df):
        return special.chdtri(dimension, 1 - uniforms)
    return dimension * special.fdtri(dimension, df, uniforms)
