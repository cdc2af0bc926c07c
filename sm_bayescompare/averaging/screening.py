"""The steps shared by searches that score every subset approximately, and refit a sample."""

from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import brentq

from ..numerics.arrays import Array, log_sum_exp, normalize_logs
from .engines.model_table import restore_infinities
from .engines.space import ModelSpace
from .search_result import SearchResult

REFIT_EXPONENT = 0.75


class ScreenedPosterior(NamedTuple):
    """The posterior over all subsets, and the refitted ones that represent it."""

    models: Array  # (models, groups)
    log_probabilities: Array
    errors: Array  # (models,): the errors of `log_probabilities`
    refit_indices: Array
    refit_weights: Array

    def to_result(self, groups: list[list[str]]) -> SearchResult:
        """Summarise the posterior. The coefficients' moments are left to the refitted subsets."""
        models, log_probabilities, errors, indices, weights = self
        probabilities = np.exp(log_probabilities)
        inclusion = probabilities @ models
        log_included, log_excluded = sum_by_inclusion(models, log_probabilities)
        # The refits share their Sobol points, and the others their correction, so errors can add up.
        model_errors = probabilities * errors
        mcse = inclusion * (model_errors @ ~models) + (probabilities @ ~models) * (
            model_errors @ models
        )
        order = np.argsort(-log_probabilities, kind="stable")
        return SearchResult(
            method="enumerate",
            groups=groups,
            model_count=len(models),
            converged=True,
            log_odds=log_included - log_excluded,
            mcse=mcse,
            size_probabilities=np.bincount(models.sum(axis=1), probabilities, len(inclusion) + 1),
            inclusion_probabilities=inclusion,
            pair_probabilities=models.T * probabilities @ models,
            mean=None,
            covariance=None,
            has_infinite_variance=False,
            structure_probabilities=np.ones(1),
            structure_mcse=np.zeros(1),
            integration_error=0.0,
            top_models=models[order],
            top_log_probabilities=log_probabilities[order],
            sampled_models=models[indices],
            sample_weights=weights,
            exact_probability=float(weights @ np.isclose(weights, probabilities[indices], atol=0)),
            error_bound=0.0,
            log_threshold=-np.inf,
        )


def list_possible_models(space: ModelSpace) -> tuple[Array, Array]:
    """Return the models (models, groups) whose prior weight is positive, and its log."""
    models = space.list_valid_models()
    log_priors = space.compute_log_prior(models)
    is_possible = np.isfinite(restore_infinities(log_priors))
    return models[is_possible], log_priors[is_possible]


def sum_by_inclusion(models: Array, log_weights: Array) -> Array:
    """Return the log total weight of the models with each group, and without it, as (2, groups)."""
    totals = np.full((2, models.shape[1]), -np.inf)
    for group, mask in enumerate(np.ascontiguousarray(models.T)):
        for side, values in enumerate([log_weights[mask], log_weights[~mask]]):
            if len(values):
                totals[side, group] = log_sum_exp(values)
    return totals


def compute_refit_probabilities(models: Array, log_shares: Array, refit_count: int) -> Array:
    """Return probabilities that sum to about `refit_count`, and are 1 where a ratio needs the model."""
    if len(models) <= refit_count:
        return np.ones(len(models))

    def compute_probabilities(log_constant: float) -> Array:
        return np.exp((log_constant + REFIT_EXPONENT * log_shares).clip(max=0))

    lower, upper = -np.log(len(models)), -log_shares.min()
    log_constant = brentq(
        lambda value: compute_probabilities(value).sum() - refit_count, lower, upper
    )
    probabilities = compute_probabilities(log_constant)
    for mask in np.ascontiguousarray(models.T):  # The best model with each term, and without it.
        probabilities[[np.where(side, log_shares, -np.inf).argmax() for side in (mask, ~mask)]] = 1
    return probabilities


def weight_refits(log_probabilities: Array, refit_probabilities: Array, indices: Array) -> Array:
    """Return the log weights with which the models at `indices` represent all the models."""
    log_weights = log_probabilities[indices] - np.log(refit_probabilities[indices])
    is_sampled = refit_probabilities[indices] < 1
    if is_sampled.any():  # The sampled subsets get exactly the remaining probability.
        remaining = log_sum_exp(log_probabilities[refit_probabilities < 1])
        log_weights[is_sampled] = normalize_logs(log_weights[is_sampled]) + remaining
    return normalize_logs(log_weights)


def regress_errors(
    features: Array, indices: Array, errors: Array, weights: Array, ridge: float
) -> tuple[Array, Array]:
    """Predict every model's screening error from those at `indices`. Also return their leverages.

    `ridge` keeps the slope finite for a feature that hardly varies among the refitted subsets.
    """
    columns = np.column_stack([np.ones(len(indices)), features[indices]])
    weighted = columns.T * (weights / weights.sum())
    penalty = ridge * np.diag(np.arange(len(weighted)) > 0)
    projection = np.linalg.solve(weighted @ columns + penalty, weighted)
    slopes = projection @ errors
    return slopes[0] + features @ slopes[1:], np.einsum("ij,ji->i", columns, projection)
