"""The average over subsets of a generalised linear model: screen every subset, and refit a sample.

A subset is refitted with a probability that grows with its share of the posterior. A regression of
the screen's errors corrects the other subsets, which gives the next round's shares. The sample
doubles until its error is within the tolerance (Poisson sampling, with a regression estimator).
"""

from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ..exceptions import UndefinedResultError
from ..glm.classical import GLMClassicalFit
from ..glm.integral import ERROR_MULTIPLE
from ..glm.likelihood import GLMLikelihood
from ..glm.notes import build_sample_notes
from ..glm.response import BoundGLM
from ..inference.posterior import NodePosterior
from ..inference.specification import Specification
from ..numerics.arrays import Array, log, log_sum_exp, normalize_logs
from ..progress import create_progress_bar
from .engines.model_prior_summary import count_models
from .glm_refits import MIN_LEADING_SHARE, SubsetFits
from .glm_screen import score_subsets, validate_model_count
from .layout import Layout
from .screening import (
    ScreenedPosterior,
    compute_refit_probabilities,
    list_possible_models,
    regress_errors,
    sum_by_inclusion,
    weight_refits,
)
from .search import Search
from .search_result import SearchResult

# The expected size of the first sample, if the terms are few, and the limit on that of the last.
FIRST_REFIT_COUNT, MAX_REFIT_COUNT = 128, 4096
# With this many rows a refit is slow and the screen is accurate, so the first sample is smaller.
MIN_LARGE_NOBS = 10_000
# The ratio of a sample's size to the number of slopes that correct the screen.
MIN_REFITS_PER_TERM = 4
# Up to this many subsets, all are integrated as accurately as listed models.
MAX_SMALL_MODEL_COUNT = 64
# The weight of the posteriors conditional on one term: in the sample, and in the regression.
CONDITIONAL_SAMPLE_SHARE, CONDITIONAL_REGRESSION_SHARE = 0.25, 0.01
CORRECTION_RIDGE = 1e-7
MAX_LEVERAGE = 0.9
CALIBRATION_PASSES = 20
MAX_TOP_MODELS = 2**15


class _Screen(NamedTuple):
    """Every possible subset, with its log prior and its approximate log evidence."""

    models: Array
    log_priors: Array
    scores: Array
    uniforms: Array  # The same in every round, so that the samples overlap and refits are reused.


class _Round(NamedTuple):
    """One round's posterior, and the errors in inclusion from refitting only a sample."""

    posterior: ScreenedPosterior
    standard_errors: Array
    error_bounds: Array


def _estimate_sampling_errors(
    posterior: ScreenedPosterior, refit_probabilities: Array, residuals: Array, leverages: Array
) -> tuple[Array, Array]:
    """Return the standard error of each inclusion probability, and a bound that includes its bias.

    A subset refitted with probability p represents (1 - p)/p others, whose errors resemble its
    deleted residual. The regression is unbiased in the logs, which leaves a bias of second order.
    """
    models, log_probabilities, _, indices, _ = posterior
    distances = np.abs(models[indices] - np.exp(log_probabilities) @ models)
    deleted = np.abs(residuals) / (1 - leverages.clip(max=MAX_LEVERAGE))
    # The log of the larger of a subset's refitted and predicted probabilities.
    log_larger = log_probabilities[indices] - residuals.clip(max=0)
    errors = -np.expm1(-deleted) * np.exp(log_larger.clip(max=0)) / refit_probabilities
    standard_errors = np.sqrt((1 - refit_probabilities) * errors**2 @ distances**2)
    biases = (1 - refit_probabilities) * errors * deleted @ distances
    return standard_errors, ERROR_MULTIPLE * standard_errors + biases


def _compute_conditional_shares(models: Array, log_probabilities: Array) -> Array:
    """Return the log mixture of the posteriors given each term's less probable state.

    An inclusion Bayes factor depends on those, even where the term is almost certain.
    """
    totals = sum_by_inclusion(models, log_probabilities)
    log_shares = log_probabilities.copy()
    for mask, (included, excluded) in zip(np.ascontiguousarray(models.T), totals.T):
        indices = np.flatnonzero(mask == (included < excluded))
        conditional = log_probabilities[indices] - min(included, excluded)
        log_shares[indices] = np.maximum(log_shares[indices], conditional)
    return normalize_logs(log_shares)


def _calibrate_weights(models: Array, log_weights: Array, log_odds: Array) -> Array:
    """Return weights near exp(`log_weights`) under which the groups have the inclusion `log_odds`."""
    log_weights = log_weights.copy()
    is_varying = models.any(axis=0) & ~models.all(axis=0)
    for _ in range(CALIBRATION_PASSES):
        for mask, target in zip(models.T[is_varying], log_odds[is_varying]):
            odds = log_sum_exp(log_weights[mask]) - log_sum_exp(log_weights[~mask])
            log_weights[mask] += target - odds
    return np.exp(normalize_logs(log_weights))


class GLMSearch(Search):
    """The search for a `GLMLikelihood`. It has one error structure, no error nodes and no pivots."""

    enumeration_label = "screened, then refitted"
    convergence_remedy = (
        f"Use keep= or max_size=: the refits end at {MAX_REFIT_COUNT:,}, or max_steps."
    )

    def __init__(self, layout: Layout, *arguments: Any) -> None:
        super().__init__(layout, *arguments)
        validate_model_count(layout)
        (response,), likelihood = self.bound_structures, layout.likelihood
        assert isinstance(response, BoundGLM)
        assert isinstance(likelihood, GLMLikelihood)
        self._full_model = Specification(response, layout.prior, likelihood=likelihood)
        self._fits = SubsetFits(layout, response, likelihood.is_quasi)
        self._all_groups = np.ones(layout.space.group_count, dtype=bool)
        count = FIRST_REFIT_COUNT if layout.design.nobs < MIN_LARGE_NOBS else MAX_SMALL_MODEL_COUNT
        self._first_count = max(count, MIN_REFITS_PER_TERM * layout.space.group_count)

    @cached_property
    def notes(self) -> tuple[str, ...]:  # type: ignore[override]
        model = self._full_model
        notes = model.likelihood.build_notes(model, self._fits.bind_prior(self._all_groups))
        notes += build_sample_notes(model)
        assert isinstance(model.classical, GLMClassicalFit)
        if model.classical.is_separated.any():
            notes.append(
                "In an average, the mean and sd of a separated coefficient reflect the tail of its "
                "Cauchy prior. Report its inclusion and sign, or the estimates of best_model()."
            )
        if count_models(self.layout.space) > self._first_count:
            notes.append(
                "A sample of the subsets is refitted, and corrects an approximation of the others. The "
                "inclusion Bayes factor of a nearly certain term gives only the order of magnitude."
            )
        return tuple(notes)

    def _refit_models(self, models: Array, is_leading: Array) -> Array:
        """Return the log evidences of `models` and their errors, as (2, models)."""
        estimates = []
        with create_progress_bar(len(models), "model") as bar:
            for included, flag in zip(models, is_leading):
                estimates.append(self._fits.fit_subset(included).estimate_log_evidence(flag))
                bar.update()
        return np.transpose(estimates)

    def _refit_sample(self, screen: _Screen, log_probabilities: Array, count: int) -> _Round:
        """Refit about `count` subsets, selected by `log_probabilities`, and correct the screen."""
        models, log_priors, scores, uniforms = screen
        log_conditional = _compute_conditional_shares(models, log_probabilities)
        log_shares = np.logaddexp(
            log_probabilities, log_conditional + np.log(CONDITIONAL_SAMPLE_SHARE)
        )
        refit_probabilities = compute_refit_probabilities(models, log_shares, count)
        indices = np.flatnonzero(uniforms < refit_probabilities)
        sampled, probabilities = models[indices], refit_probabilities[indices]
        is_leading = np.full(len(indices), len(models) <= MAX_SMALL_MODEL_COUNT)
        log_evidences = self._refit_models(sampled, is_leading)[0]
        shares = special.softmax(log_evidences + log_priors[indices] - np.log(probabilities))
        is_leading |= shares * probabilities >= MIN_LEADING_SHARE
        log_evidences, refit_errors = self._refit_models(sampled, is_leading)

        # The regression must fit where either the screen or the refits find probability.
        predicted_shares = np.exp(log_probabilities[indices])
        predicted_shares += CONDITIONAL_REGRESSION_SHARE * np.exp(log_conditional[indices])
        weights = shares + predicted_shares / probabilities
        features = np.column_stack([models, (scores - scores.max()) / (1 + scores.std())])
        screen_errors = log_evidences - scores[indices]
        corrections, leverages = regress_errors(
            features, indices, screen_errors, weights, CORRECTION_RIDGE
        )
        residuals = screen_errors - corrections[indices]
        log_terms = scores + corrections + log_priors
        log_terms[indices] += residuals
        log_probabilities = normalize_logs(log_terms)

        weights = np.exp(weight_refits(log_probabilities, refit_probabilities, indices))
        errors = np.full(len(models), weights @ refit_errors)
        errors[indices] = refit_errors
        posterior = ScreenedPosterior(models, log_probabilities, errors, indices, weights)
        return _Round(
            posterior, *_estimate_sampling_errors(posterior, probabilities, residuals, leverages)
        )

    def _screen_models(self, seed: Any) -> _Screen:
        models, log_priors = list_possible_models(self.layout.space)
        full = self._fits.fit_subset(self._all_groups).integral
        uniforms = np.random.default_rng(seed).random(len(models))
        return _Screen(models, log_priors, score_subsets(self.layout, full, models), uniforms)

    def run_engine(
        self, method: str, tol: float, seed: Any, max_steps: int, executor: Executor | None
    ) -> SearchResult:
        if method == "sample":
            raise UndefinedResultError(
                "method='sample' is not available for BayesianGLM, because every subset is screened. "
                "Leave method= out."
            )
        screen, max_count = self._screen_models(seed), min(max_steps, MAX_REFIT_COUNT)
        count = self._first_count
        last = self._refit_sample(screen, normalize_logs(screen.scores + screen.log_priors), count)
        # The first sample follows the uncorrected screen, so its own error is not trusted.
        while count < min(len(screen.models), max_count):
            count = min(2 * count, max_count)
            last = self._refit_sample(screen, last.posterior.log_probabilities, count)
            if last.error_bounds.max() <= tol:
                break
        result = last.posterior.to_result(self.layout.groups)
        # The second array keeps a weight that underflows finite.
        log_weights = np.maximum(
            log(result.sample_weights),
            last.posterior.log_probabilities[last.posterior.refit_indices],
        )
        return replace(
            result,
            converged=bool(last.standard_errors.max(initial=0) <= tol),
            mcse=result.mcse + last.error_bounds,
            sample_weights=_calibrate_weights(result.sampled_models, log_weights, result.log_odds),
            top_models=result.top_models[:MAX_TOP_MODELS].copy(),
            top_log_probabilities=result.top_log_probabilities[:MAX_TOP_MODELS].copy(),
        )

    def build_average_nodes(self, result: SearchResult) -> list[NodePosterior]:
        return [self._fits.pool_draws(result.sampled_models, result.sample_weights)]
