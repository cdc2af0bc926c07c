"""The input and the output of the enumeration and the samplers."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ...numerics.arrays import Array, iter_batches, log, log_sum_exp
from ...numerics.factor import compute_r, get_diagonal
from .scores import PriorOnlyScore, Score
from .space import MIN_SSE, ModelSpace

# Cross-products cannot distinguish a smaller squared pivot from zero.
MIN_SWEEP_PIVOT = 1e-10


@dataclass(frozen=True)
class SearchProblem:
    """Triangular factors of [X y], with the flat columns projected out and the others scaled.

    A *node* is one quadrature point for the error parameters or for sigma². Each node has one
    factor per *layer*. `score` defines the first two layers. An optional third layer holds the
    data without the prior, to detect aliasing.

    Attributes
    ----------
    `r_factors` : (nodes, layers, columns + 1, columns + 1)
        The upper triangular factors.
    `log_weights` : (nodes,)
        The part of each node's log posterior weight that is common to all models.
    `min_pivots` : (columns,)
        The squared pivot at or below which each column is aliased.
    `needs_moments`
        If False, an enumeration omits the moments, and takes about half as long.
    """

    space: ModelSpace
    r_factors: Array
    log_weights: Array
    score: Score
    min_pivots: Array
    needs_moments: bool = field(default=True, kw_only=True)

    @property
    def alias_layer(self) -> int:
        """The index of the layer whose pivots detect aliasing."""
        return 2 if self.r_factors.shape[1] == 3 else 0

    @cached_property
    def grams(self) -> tuple[Array, Array]:
        """The cross-products with the columns of X at unit length, and their log squared lengths."""
        grams = self.r_factors.mT @ self.r_factors
        log_scales = np.zeros(grams.shape[:-1])
        if self.score.uses_determinant:  # Only a prior's layer lacks unit lengths.
            squared_norms = get_diagonal(grams)[..., :-1].clip(min=1e-300)
            log_scales[..., :-1] = np.log(squared_norms)
            scales = np.exp(-log_scales / 2)
            grams *= scales[..., None] * scales[..., None, :]
        return grams, log_scales

    @cached_property
    def correlation_problem(self) -> SearchProblem | None:
        """The problem whose determinants are those of a dilution prior, if there is one."""
        return None if self.space.unit_columns is None else build_prior_problem(self.space)

    def score_models(
        self, included: Array, nodes: Array, sse: Array, log_det: Array | None, size_codes: Array
    ) -> Array:
        """Apply `score` to the models `included`, at `nodes` (models,) or (models, nodes each)."""
        return self.score.compute_scores(sse, log_det, size_codes, False)[0]

    def score_flips(
        self, included: Array, nodes: Array, sse: Array, log_det: Array | None, size_codes: Array
    ) -> Array:
        """Apply `score` to each single flip of the models `included`, as (models, groups)."""
        return self.score.compute_scores(sse, log_det, size_codes, False)[0]

    def compute_remaining_log_prior(
        self, included: Array, size_codes: Array, log_dets: Array | None = None
    ) -> Array:
        """Compute the part of the log prior that `score` omits; -inf for an invalid model."""
        size_prior = self.space.size_code_log_prior[size_codes]
        return self.space.compute_log_prior(included, log_dets) - np.where(
            size_prior > -np.inf, size_prior, 0
        )

    def compute_log_posteriors(self, included: Array, nodes: Array) -> Array:
        """Compute unnormalised log posteriors, with one QR factorisation per model and node.

        `included` is (models, groups). `nodes` holds node indices, and both it and the result are
        (models, nodes per model). Invalid and aliased models get -inf.
        """
        log_posteriors = np.full(nodes.shape, -np.inf)
        size_codes = included @ self.space.size_code_steps
        log_priors = self.compute_remaining_log_prior(included, size_codes)
        (valid,) = (log_priors > -np.inf).nonzero()
        included, nodes = included[valid], nodes[valid]
        sse, log_det, is_independent = self._fit_models(included, nodes)
        scores = self.score_models(included, nodes, sse, log_det, size_codes[valid, None])
        scores += log_priors[valid, None] + self.log_weights[nodes]
        log_posteriors[valid] = np.where(is_independent, scores, -np.inf)
        return log_posteriors

    def _fit_models(self, included: Array, nodes: Array) -> tuple[Array, Array, Array]:
        """Compute SSE and log|X'X| (models, nodes each, layers), and whether no column is aliased."""
        _, layer_count, size, _ = self.r_factors.shape
        sse, log_det = np.empty((2, *nodes.shape, layer_count))
        is_independent = np.empty(nodes.shape, dtype=bool)
        masks = self.space.to_column_mask(included)
        column_counts = masks.sum(axis=1)
        layers = np.arange(layer_count)[:, None]
        for count in np.unique(column_counts):
            indices = np.flatnonzero(column_counts == count)
            for batch in iter_batches(len(indices), 8 * sse[0].size * size * (count + 1)):
                rows = indices[batch]
                columns = np.nonzero(masks[rows])[1].reshape(len(rows), count)
                with_response = np.column_stack([columns, np.full(len(rows), -1)])[:, None, None]
                selected = self.r_factors[nodes[rows, :, None, None], layers, :, with_response]
                pivots = np.maximum(get_diagonal(compute_r(selected.mT)) ** 2, MIN_SSE)
                sse[rows], log_det[rows] = pivots[..., -1], np.log(pivots[..., :-1]).sum(axis=-1)
                min_pivots = self.min_pivots[columns][:, None]
                is_independent[rows] = (pivots[:, :, self.alias_layer, :-1] > min_pivots).all(-1)
        return sse, log_det, is_independent

    def compute_log_marginals(self, included: Array) -> Array:
        """Compute each model's unnormalised log posterior, summed over all nodes."""
        nodes = np.tile(np.arange(len(self.log_weights)), (len(included), 1))
        return log_sum_exp(self.compute_log_posteriors(included, nodes))

    def find_local_mode(self, start: Array) -> Array:
        """Find a local posterior mode by greedy single-group flips from the model `start`."""
        # Row 0 flips nothing, so the loop ends when no flip increases the posterior.
        flips = np.vstack([np.zeros(len(start), dtype=bool), np.eye(len(start), dtype=bool)])
        while best_index := self.compute_log_marginals(start ^ flips).argmax():
            start = start ^ flips[best_index]
        return start


def build_prior_problem(space: ModelSpace) -> SearchProblem:
    """Build the problem without data. Its columns are the `unit_columns` of a dilution prior."""
    r = np.eye(space.column_count + 1)
    if space.unit_columns is not None:
        optional = slice(space.forced_count, -1)
        r[optional, optional] = compute_r(space.unit_columns)
    score = PriorOnlyScore(space.size_code_log_prior, space.unit_columns is not None)
    min_pivots = np.full(space.column_count, MIN_SWEEP_PIVOT)
    space = replace(space, unit_columns=None)
    return SearchProblem(space, r[None, None], np.zeros(1), score, min_pivots, needs_moments=False)


@dataclass(frozen=True)
class ScaledSearchResult:
    """Posterior summaries, with the coefficients' moments in the problem's scaled columns.

    The moments are weighted by node, so their sums over nodes are posterior expectations. They are
    empty if they are to be read from `sampled_models`.

    Attributes
    ----------
    `log_odds`, `mcse` : (groups,)
        The log odds of inclusion, and the Monte Carlo standard error of its probability.
    `size_probabilities` : (groups + 1,)
        The probability of each number of groups.
    `node_weights`, `sigma2` : (nodes,)
        The probability of each node, and the first moment of sigma².
    `first_moments`, `second_moments` : (nodes, columns) and (nodes, columns, columns)
        The first and second moments of the coefficients.
    `inclusion_probabilities` : (groups,)
        The inclusion probabilities among the models that contribute to the moments.
    `top_models`, `top_log_probabilities` : (models, groups) and (models,)
        The most probable models, in descending order.
    `sampled_models`, `sample_weights` : (models, groups) and (models,)
        A weighted sample of models that represents the posterior.
    `exact_probability`
        The total probability of the sampled models whose weights are exact.
    `pair_probabilities` : (groups, groups)
        The joint inclusion probabilities, if they were computed.
    `model_count`
        The number of distinct models enumerated or visited.
    `batch_node_weights` : (nodes, batches)
        Independent estimates of `node_weights`, from a sampler.
    `log_total`
        The log of the sum of the unnormalised posterior weights, from an enumeration.
    `log_skipped`, `log_threshold`
        The log of an upper bound on the weight of the models that an enumeration skipped, and the
        threshold by which it skipped them.
    """

    log_odds: Array
    mcse: Array
    size_probabilities: Array
    node_weights: Array
    sigma2: Array
    first_moments: Array
    second_moments: Array
    inclusion_probabilities: Array
    top_models: Array
    top_log_probabilities: Array
    sampled_models: Array
    sample_weights: Array
    exact_probability: float
    pair_probabilities: Array | None
    model_count: int
    converged: bool = True
    batch_node_weights: Array | None = None
    log_total: float = np.nan
    log_skipped: float = -np.inf
    log_threshold: float = -np.inf

    @property
    def error_bound(self) -> float:
        """An upper bound on the posterior probability of the models that an enumeration skipped."""
        if self.log_skipped == -np.inf:
            return 0.0
        log_bound = self.log_skipped - np.logaddexp(self.log_skipped, self.log_total)
        # Only an enumeration that skips nothing has the bound 0, so it must not underflow.
        return max(float(np.exp(log_bound)), math.ulp(0.0))


def thin_weights(weights: Array, spacing: float, offset: float) -> tuple[Array, Array]:
    """Retain every weight of at least `spacing`, and resample the others systematically.

    Resampled entries get the weight `spacing`, and `offset` in [0, 1) positions the first of them.
    Return the retained indices and their log weights.
    """
    cumulative = np.cumsum(np.where(weights < spacing, weights, 0.0))
    resampled = np.searchsorted(cumulative, np.arange(offset * spacing, cumulative[-1], spacing))
    (exact,) = (weights >= spacing).nonzero()
    new_weights = np.concatenate([weights[exact], np.full(len(resampled), spacing)])
    return np.concatenate([exact, resampled]), log(new_weights)
