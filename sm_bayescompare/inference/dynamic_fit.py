"""The fits of a dynamic panel under Lancaster's correction, and its coefficients' Bayes factors."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..error_structures.base import BoundErrorStructure
from ..numerics.arrays import Array, log_sum_exp, normalize_logs, sum_squares
from ..numerics.polytope import Polytope
from ..priors.base import BoundPrior, Prior
from ..priors.bound_lag_prior import BoundLagPrior, split_intervals
from .coefficient_evidence import CoefficientEvidence, compute_flat_ratios
from .posterior_fit import PosteriorFit
from .restriction import Restriction


def _split_intervals(
    prior: BoundLagPrior, polytopes: Sequence[Polytope]
) -> list[BoundLagPrior] | None:
    """Restrict `prior` to each of `polytopes`; None unless they are intervals of its one theta."""
    regions = split_intervals(prior.space, prior.lancaster, polytopes)
    if regions is None or prior.region.interval is None:
        return None
    # `prior` may itself be confined to an interval.
    parts = (region.intersect_interval(*prior.region.interval) for region in regions)
    return [replace(prior, region=part) for part in parts if part]


class DynamicFit(PosteriorFit):
    """A fit whose prior integrates over the lag coefficients."""

    bound_prior: BoundLagPrior
    corrects_lags = True

    @property
    def numerical_error(self) -> float:
        return float(np.hypot(super().numerical_error, self.bound_prior.rule.error))

    def compute_log_probability(self, restriction: Restriction) -> tuple[float, float]:
        """Integrate an interval of the lag afresh, since kernels are inaccurate in far tails."""
        whole = self.bound_prior
        priors = None if self.polytopes else _split_intervals(whole, restriction.polytopes)
        if priors is None:
            return super().compute_log_probability(restriction)
        if not priors:
            return -np.inf, 0.0
        log_masses = [prior.rule.log_integral + prior.region.log_volume for prior in priors]
        log_total = whole.rule.log_integral + whole.region.log_volume
        error = max(prior.rule.error for prior in [whole, *priors])
        return min(0.0, float(log_sum_exp(log_masses)) - log_total), error


def build_dynamic_fits(
    bound_errors: BoundErrorStructure, bound_prior: BoundPrior, restriction: Restriction
) -> list[PosteriorFit]:
    """Build one fit, or one for each interval to which inequalities confine the lag coefficient."""
    assert isinstance(bound_prior, BoundLagPrior)
    build_fit = partial(DynamicFit, bound_errors, transform=bound_errors.build_transform())
    if not restriction.has_inequalities:
        return [build_fit(bound_prior)]
    priors = _split_intervals(bound_prior, restriction.polytopes)
    if priors is None:
        return [build_fit(bound_prior, polytopes=restriction.polytopes)]
    fits: list[PosteriorFit] = [build_fit(prior) for prior in priors]
    log_volumes = np.array([prior.region.log_volume for prior in priors])
    for fit, log_weight in zip(fits, normalize_logs(log_volumes)):
        fit.log_prior_weight = log_weight
    return fits


def compute_dynamic_evidence(prior: Prior, fit: PosteriorFit) -> CoefficientEvidence:
    """Compute the Bayes factor of each coefficient but the lags, from an unrestricted fit."""
    lag_prior = fit.bound_prior
    assert isinstance(lag_prior, BoundLagPrior) and prior.mixing
    mixing, rule = prior.mixing.bind_counts(1, 1, 1), lag_prior.rule
    size = lag_prior.conditional.space.dimension
    inverse = np.linalg.inv(lag_prior.r[:size, :size])
    variances = sum_squares(inverse)
    solutions = inverse @ lag_prior.r[:size, size:-1]  # of the lags, then of the response

    def compute_ratios(theta: Array, columns: slice) -> tuple[Array, Array]:
        estimates = solutions[columns, -1] - theta @ solutions[columns, :-1].T
        sse = sum_squares(lag_prior.project_responses(theta, slice(size, None)))[:, None]
        increases = estimates**2 / variances[columns]
        return compute_flat_ratios(
            mixing, lag_prior.factor, size, sse, increases, variances[columns]
        )

    def compute_log_likelihood(theta: Array, model_index: int, column: int) -> Array:
        log_ratios = compute_ratios(theta, slice(column, column + 1))[model_index]
        return lag_prior.compute_log_likelihood(theta) + log_ratios[:, 0]

    log_means, errors = np.zeros((2, size)), np.full(size, 3 * rule.error)
    all_ratios = compute_ratios(lag_prior.region.map_points(rule.points)[0], slice(None))
    for model_index, log_ratios in enumerate(all_ratios if size else ()):
        log_means[model_index], is_accurate = rule.estimate_ratio_means(log_ratios)
        for column in np.flatnonzero(~is_accurate).tolist():
            own_rule = lag_prior.build_rule(
                partial(compute_log_likelihood, model_index=model_index, column=column)
            )
            log_means[model_index, column] = own_rule.log_integral - rule.log_integral
            errors[column] = max(errors[column], own_rule.error)
    is_computed = ~lag_prior.lancaster.selection.any(axis=0)
    figures = np.zeros((2, len(is_computed)))
    figures[:, is_computed] = log_means[0] - log_means[1], errors
    return CoefficientEvidence(figures[0], figures[1], is_computed)
