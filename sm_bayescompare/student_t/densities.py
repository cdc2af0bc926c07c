"""The prior of the degrees of freedom, and the terms of the log likelihood that depend on them."""

from typing import Any

import numpy as np
from scipy import special

from ..exceptions import UndefinedResultError
from ..numerics.arrays import Array

# df - 1 is gamma with this shape and rate. The floor of 1 keeps the posterior proper under ties.
MIN_DF = 1.0
DF_SHAPE, DF_RATE = 2, 0.1
# A larger fixed df is normal to the accuracy of the likelihood.
MAX_FIXED_DF = 1e6


def validate_df(df: float) -> float:
    """Return a fixed `df`, or raise UndefinedResultError if it is out of range."""
    if not MIN_DF <= df <= MAX_FIXED_DF:
        raise UndefinedResultError(
            f"df must be between {MIN_DF:g} and {MAX_FIXED_DF:g}, not {df:g}. With fewer degrees of "
            "freedom a few tied rows make the posterior improper; for more, use normal errors."
        )
    return df


def compute_log_df_prior(u: Array) -> Array:
    """Compute the log prior density of u = log(df - 1)."""
    return DF_SHAPE * (u + np.log(DF_RATE)) - DF_RATE * np.exp(u) - special.gammaln(DF_SHAPE)


def summarise_df_prior(alpha: float) -> list[float]:
    """Return the prior's mean, sd, and the limits of its equal-tailed interval."""
    limits = MIN_DF + special.gammaincinv(DF_SHAPE, [alpha / 2, 1 - alpha / 2]) / DF_RATE
    return [MIN_DF + DF_SHAPE / DF_RATE, DF_SHAPE**0.5 / DF_RATE, *limits]


def compute_log_likelihood(nobs: int, log_sigma: Array, df: Any, log_kernel_sums: Array) -> Array:
    """Compute the log likelihood from Σ log(1 + e²/df), for the standardised residuals e."""
    constant = special.gammaln((df + 1) / 2) - special.gammaln(df / 2) - np.log(np.pi * df) / 2
    return nobs * (constant - log_sigma) - (df + 1) / 2 * log_kernel_sums


def compute_weights(errors: Array, df: Any) -> Array:
    """Compute the mean precision of each row, given its standardised residual."""
    return (1 + 1 / df) / (1 + errors * errors / df)


def compute_inverse_information(df: Any) -> Array:
    """Compute the reciprocal of one row's Fisher information about its mean, at sigma = 1."""
    return 1 + 2 / (df + 1)
