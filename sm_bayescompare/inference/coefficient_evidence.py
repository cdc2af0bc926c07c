"""Closed forms for the Bayes factors of all single coefficients under a mixture of g-priors."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from ..numerics.arrays import Array, matvec, sum_squares
from ..numerics.factor import RFactor, compute_r
from ..priors.base import BoundPrior, Mixing, Prior
from ..priors.bound_g_prior import compute_log_bayes_factor
from .posterior_fit import PosteriorFit
lazy from .power_evidence import integrate_deletions


class CoefficientEvidence(NamedTuple):
    """By coefficient: log BF10 against 0, its numerical error, and whether it is computed yet."""

    log_bf10: Array
    errors: Array
    is_computed: Array


def _compute_deletion_statistics(factor: RFactor) -> tuple[Array, Array, Array]:
    """Return SSE (nodes, 1), its increase without each coefficient, and the diagonal of (X'X)⁻¹."""
    inverse = np.linalg.inv(factor.r[:, :-1, :-1])
    variances = sum_squares(inverse)
    increases = matvec(inverse, factor.r[:, :-1, -1]) ** 2 / variances
    return factor.r[:, -1, -1:] ** 2, increases, variances


def compute_flat_ratios(
    mixing: Mixing, factor: RFactor, size: int, sse: Array, increases: Array, variances: Array
) -> tuple[Array, Array]:
    """Return the log evidence with and without each coefficient, less that of the flat fit.

    Only the tested one of the `size` coefficients has the g-prior. The last three arguments are
    those of `_compute_deletion_statistics`. Both results are (nodes, coefficients).
    """
    df = factor.df - size
    log_null = (
        gammaln((df + 1) / 2)
        - gammaln(df / 2)
        - np.log(np.pi * sse * variances) / 2
        - (df + 1) / 2 * np.log1p(increases / sse)
    )
    log_bf10 = compute_log_bayes_factor(
        mixing, increases / sse, factor.nobs, size - 1 + factor.absorbed, 1
    )
    return log_null + log_bf10, log_null


def _compute_slope_ratios(bound_prior: BoundPrior, factor: RFactor) -> tuple[Array, Array]:
    """Return the same ratios where every slope has the g-prior."""
    assert bound_prior.mixing
    mixing, space = bound_prior.mixing, bound_prior.space
    sse, increases, _ = _compute_deletion_statistics(factor)
    explained = sum_squares(
        compute_r(space.restrict_factor(factor))[:, None, bound_prior.flat_count : -1, -1]
    )
    flat_count = bound_prior.flat_count + factor.absorbed
    slope_count = space.dimension - bound_prior.flat_count
    log_full = compute_log_bayes_factor(
        mixing, explained / sse, factor.nobs, flat_count, slope_count
    )
    null_gains = np.maximum(explained - increases, 0) / (sse + increases)
    null_count = max(slope_count - 1, 0)
    log_null = compute_log_bayes_factor(mixing, null_gains, factor.nobs, flat_count, null_count)
    return np.zeros_like(log_null), log_null - log_full


def compute_gaussian_evidence(prior: Prior, fit: PosteriorFit) -> CoefficientEvidence | None:
    """Average the ratios over the nodes of an unrestricted fit; None without a g-prior.

    A coefficient is not computed if its restriction moves the error parameters off those nodes.
    """
    design = fit.bound_errors.design
    if prior.mixing is None or not design.column_count:
        return None
    factor = fit.bound_errors.compute_factor(fit.transform(fit.rule.points)[0])
    if prior.flat_part == "shared":
        mixing, statistics = prior.mixing.bind_counts(1, 1, 1), _compute_deletion_statistics(factor)
        ratios = compute_flat_ratios(mixing, factor, design.column_count, *statistics)
    else:
        ratios = _compute_slope_ratios(fit.bound_prior, factor)
    (log_h1, is_h1_accurate), (log_h0, is_h0_accurate) = map(fit.rule.estimate_ratio_means, ratios)
    errors = np.full(design.column_count, 3 * fit.rule.error)
    has_only_power = fit.bound_errors.response and len(fit.bound_errors.parameters) == 1
    if has_only_power and prior.flat_part == "shared" and not is_h0_accurate.all():
        log_evidences, deletion_errors = integrate_deletions(fit)
        log_h0, is_h0_accurate[:] = log_evidences - fit.log_evidence, True
        errors = np.maximum(errors, deletion_errors)
    log_bf10 = log_h1 - log_h0
    is_computed = is_h1_accurate & is_h0_accurate
    if prior.flat_part == "constant":
        is_flat = design.constant_coefficients.any(axis=1)
        log_bf10[is_flat] = np.nan
        is_computed[is_flat] = True
    return CoefficientEvidence(log_bf10, errors, is_computed)
