"""Scores that equal those of refits, for normal errors, by integrals over the error parameters.

A fold's density is the ratio of two integrals: of the training rows' evidence times the density at
each node, and of that evidence alone. The fit's own nodes serve every integral for which they are
accurate. The others get new rules, each of which is tried on similar folds too.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ..exceptions import UndefinedResultError
from ..inference.integral import Integral
from ..inference.posterior_fit import PosteriorFit
from ..numerics.arrays import Array, log_sum_exp, normalize_logs
from ..numerics.rule import Rule
from .folds import Folds
from .node_scores import NodeScorer
from .scores import Scores

# A lattice's estimate is the error at twice its step, and the true error is about its square.
MAX_ESTIMATED_ERROR = 1e-4
# A rule is tried on the folds with up to this many times the training rows of its own.
MAX_SIZE_RATIO = 4
# Nodes × folds: in one batch (four arrays of 64 MB), and in all (some minutes).
BATCH_PAIRS = 2**23
MAX_PAIRS = 3 * 10**8
# In a sample this large, 2d nodes that match the posterior's mean and covariance have an error below
# 1e-5 for a fold whose log ratio has at most this sd, and this mean excess over its central value.
MIN_MOMENT_RULE_ROWS = 1000
MAX_LOG_RATIO_SD = 0.02
MAX_LOG_RATIO_CURVATURE = 4e-4


def has_exact_scores(fit: PosteriorFit, folds: Folds) -> bool:
    """Return whether the training rows' factor determines each fold's prediction."""
    errors, design = fit.bound_errors.covariance_errors, fit.bound_errors.design
    if fit.has_point_nodes or fit.corrects_lags:
        return False
    if folds.kind != "future":
        return True
    if folds.horizon > 1 and design.regressors.lagged_response:
        return False
    is_separable = errors.absorbs_effects or not errors.parameters
    return len(design.absorbed_levels) <= is_separable


class _FoldIntegrals:
    """The integrals of one fit. Their arrays are (2, folds): without and with the fold's density."""

    def __init__(self, scorer: NodeScorer) -> None:
        self._scorer = scorer
        self._fit = fit = scorer.fit
        count = scorer.folds.count
        self.log_values, self.details = np.full((2, 2, count), np.nan)
        rule = fit.rule
        self.error = rule.error
        best = fit.transform(rule.points[[rule.log_terms.argmax()]])[0]
        modal = scorer.compute_scores(best, np.arange(count))
        self._is_pending = np.tile(np.isfinite(modal.log_densities), (2, 1))
        if not fit.transform.dimension:
            self.log_values[0], self.log_densities = modal.log_evidences[0], modal.log_densities[0]
            self.details[:] = modal.residuals[0], modal.cdf_values[0]
            return
        if scorer.folds.kind != "future" and scorer.folds.design.nobs >= MIN_MOMENT_RULE_ROWS:
            self._apply_moment_rule()
        self._validate_cost()
        sizes = scorer.folds.training_counts
        self._apply_rule(fit.integral, sizes * MAX_SIZE_RATIO >= fit.bound_errors.design.nobs)
        while self._is_pending.any():
            pending_sizes = np.where(self._is_pending, sizes, np.inf)
            part, fold = divmod(int(pending_sizes.argmin()), count)
            integral = Integral(fit.transform, partial(self._compute_masses, part, fold))
            self._apply_rule(integral, sizes <= MAX_SIZE_RATIO * sizes[fold])
            self._is_pending[part, fold] = False
            if np.isnan(self.log_values[part, fold]):
                self.log_values[part, fold] = integral.rule.log_integral
        self.log_densities = self.log_values[1] - self.log_values[0]

    def _validate_cost(self) -> None:
        node_count, fold_count = len(self._fit.rule.points), self._is_pending.any(axis=0).sum()
        if node_count * fold_count > MAX_PAIRS:
            raise UndefinedResultError(
                f"Scoring {fold_count:,} rows at {node_count:,} values of the error parameters "
                f"exceeds the limit of {MAX_PAIRS:,} pairs. Use run_backtest with a late start, or "
                "a subset of the rows."
            )

    def _compute_terms(self, values: Array, selection: Array) -> tuple[Array, Array]:
        """Return the two log integrands and the two details, each as (2, nodes, folds)."""
        scores = self._scorer.compute_scores(values, selection)
        tilts = self._fit.compute_log_prior_tilt(self._fit.bound_errors.to_reported(values))
        logs = np.array([scores.log_evidences, scores.log_evidences + scores.log_densities])
        logs += tilts[:, None]
        logs[np.isnan(logs)] = -np.inf
        return logs, np.nan_to_num([scores.residuals, scores.cdf_values], posinf=0, neginf=0)

    def _compute_masses(self, part: int, fold: int, values: Array) -> Array:
        return self._compute_terms(values, np.array([fold]))[0][part, :, 0]

    def _apply_moment_rule(self) -> None:
        """Integrate with 2d nodes the folds that barely move the posterior."""
        fit = self._fit
        values, weights = fit.nodes.values, fit.nodes.weights
        mean = weights @ values
        variances, axes = np.linalg.eigh((values - mean).T * weights @ (values - mean))
        steps = (axes * np.sqrt(len(mean) * variances.clip(min=0))).T
        values = mean + np.vstack([np.zeros(len(mean)), steps, -steps])
        if fit.transform.is_restricted or (fit.bound_errors.clip_values(values) != values).any():
            return
        (selection,) = self._is_pending[0].nonzero()
        log_ratios = self._compute_terms(values, selection)[0]
        log_ratios -= np.asarray(fit.integral.compute_masses(values))[:, None]
        with np.errstate(invalid="ignore"):
            deviations = log_ratios[:, 1:] - log_ratios[:, :1]
            is_accurate = deviations.std(axis=1).max(axis=0) < MAX_LOG_RATIO_SD
            is_accurate &= np.abs(deviations.mean(axis=1)).max(axis=0) < MAX_LOG_RATIO_CURVATURE
        log_means = log_sum_exp(log_ratios[:, 1:], axis=1) - np.log(len(values) - 1)
        self.log_values[:, selection[is_accurate]] = (
            log_means[:, is_accurate] + fit.rule.log_integral
        )
        self._is_pending[:, selection[is_accurate]] = False

    def _apply_rule(self, integral: Integral, is_candidate: Array) -> None:
        """Compute those pending integrals of the candidate folds for which the rule is accurate."""
        rule = integral.rule
        (candidates,) = (self._is_pending.any(axis=0) & is_candidate).nonzero()
        if rule.log_integral == -np.inf or not len(candidates):
            return
        values, log_priors = integral.transform(rule.points)
        log_volumes = integral.log_volumes + log_priors
        log_volumes[~np.isfinite(log_volumes)] = -np.inf
        for selection in np.array_split(
            candidates, 1 + len(candidates) * len(values) // BATCH_PAIRS
        ):
            logs, details = self._compute_terms(values, selection)
            logs += log_volumes[:, None]
            for part, log_terms in enumerate(logs):
                log_values, weights, errors = _reweight_rule(rule, log_terms)
                mask = self._is_pending[part, selection] & (
                    errors <= max(MAX_ESTIMATED_ERROR, 3 * rule.error)
                )
                self.log_values[part, selection[mask]] = log_values[mask]
                self._is_pending[part, selection[mask]] = False
                self.error = max(self.error, errors[mask].max(initial=0))
                if not part:
                    self.details[:, selection[mask]] = (details * weights).sum(axis=1)[:, mask]


def _reweight_rule(rule: Rule, log_terms: Array) -> tuple[Array, Array, Array]:
    """Return the log sum, weights and error of each column of `log_terms` (nodes, columns).

    The error is inf unless the weights retain an effective fraction 1/e of the rule's nodes.
    """
    log_values = log_sum_exp(log_terms, axis=0)
    with np.errstate(all="ignore"):
        weights = np.exp(log_terms - log_values)
        inefficiencies = np.exp(-rule.log_weights.clip(min=-600)) @ weights**2
    return (
        log_values,
        weights,
        np.where(inefficiencies < np.e, rule.estimate_errors(weights), np.inf),
    )


def compute_exact_scores(
    fits: Sequence[tuple[PosteriorFit, float]], folds: Folds, is_mixed: bool, has_details: bool
) -> Scores:
    """Score the average of `fits`, which have log prior probabilities, or a single fit."""
    parts = [_FoldIntegrals(NodeScorer(fit, folds, is_mixed, has_details)) for fit, _ in fits]
    scores = Scores.from_folds(folds, is_mixed)
    scores.error = 2 * max(part.error for part in parts)
    if len(parts) == 1:
        scores.log_densities = parts[0].log_densities
        scores.residuals, scores.cdf_values = parts[0].details
        return scores
    log_evidences = [
        part.log_values[0] + log_prior + fit.log_prior_weight - fit.log_prior_mass
        for part, (fit, log_prior) in zip(parts, fits)
    ]
    with np.errstate(invalid="ignore"):
        log_weights = normalize_logs(np.transpose(log_evidences))
        log_densities = np.transpose([part.log_densities for part in parts])
        details = np.einsum("fm,mdf->df", np.exp(log_weights), [part.details for part in parts])
        scores.log_densities = log_sum_exp(log_weights + log_densities)
    scores.residuals, scores.cdf_values = details
    return scores
