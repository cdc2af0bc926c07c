"""The choice of error nodes for each model of a weighted list, which keeps every model's weight."""

import numpy as np

from ..numerics.arrays import Array, iter_batches, log_sum_exp, normalize_logs
from .reduction import Reduction

# A (model, node) pair with at least 1/MAX_MEMBERS of the probability keeps its exact weight, and so
# does one with 1/TERM_MEMBERS of the probability of some term.
MAX_MEMBERS = 4096
TERM_MEMBERS = 8
# Limits on the pairs that are scored, and on those pairs times the columns.
MAX_SCORED_PAIRS = 50 * MAX_MEMBERS
MAX_SCORED_ELEMENTS = 8 * 10**6
# A pair with a smaller probability affects no reported figure, unless it has more than
# MIN_TERM_SHARE of the probability of some term.
MIN_PAIR_WEIGHT = 1e-13
MIN_TERM_SHARE = 1e-7
# Multiples of this number, modulo 1, are evenly spread in any run of consecutive models.
GOLDEN_RATIO = (1 + 5**0.5) / 2


def select_pairs(
    reduction: Reduction, node_count: int, models: Array, weights: Array
) -> tuple[Array, Array, Array]:
    """Return the model index, error node index and log weight of each retained pair."""
    if node_count == 1:
        return np.arange(len(models)), np.zeros(len(models), dtype=int), np.log(weights)
    model_indices, groups = models.nonzero()
    term_weights = np.bincount(groups, weights[model_indices])
    shares = weights.copy()  # each model's largest share of the total, or of a term's probability
    np.maximum.at(shares, model_indices, weights[model_indices] / term_weights[groups])
    pair_counts = np.maximum(MAX_MEMBERS * weights, TERM_MEMBERS * shares)
    conditionals, sources = _compute_conditionals(reduction, node_count, models, pair_counts)

    batches = list(iter_batches(len(models), 4 * node_count))
    relevant_count = sum(
        np.count_nonzero(weights[rows, None] * conditionals[sources[rows]] > MIN_PAIR_WEIGHT)
        for rows in batches
    )
    pairs = []
    for rows in batches:
        probabilities = conditionals[sources[rows]]
        if relevant_count > 2 * MAX_MEMBERS:
            offsets = (0.5 + np.arange(len(models))[rows] * GOLDEN_RATIO) % 1
            probabilities = _thin_rows(probabilities, pair_counts[rows], offsets)
        else:
            is_kept = weights[rows, None] * probabilities > MIN_PAIR_WEIGHT
            is_kept |= shares[rows, None] * probabilities > MIN_TERM_SHARE
            is_kept[np.arange(len(is_kept)), probabilities.argmax(axis=1)] = True
            probabilities = probabilities * is_kept
        indices, nodes = probabilities.nonzero()
        totals = probabilities.sum(axis=1)[indices]
        shares = probabilities[indices, nodes] / totals
        model_weights = weights[rows][indices]
        pair_log_weights = np.log(model_weights) + np.log(shares)
        pairs.append((rows.start + indices, nodes, pair_log_weights))
    model_indices, nodes, log_weights = map(np.concatenate, zip(*pairs))
    return model_indices, nodes, log_weights


def _compute_conditionals(
    reduction: Reduction, node_count: int, models: Array, priorities: Array
) -> tuple[Array, Array]:
    """Compute node probabilities (scored models, nodes), and each model's index among them.

    Beyond the limits on scoring, a model of low priority takes those of the nearest scored model.
    """
    problem_nodes = np.arange(len(reduction.error_indices))
    column_count = max(reduction.problem.space.column_count, 1)
    max_pairs = min(MAX_SCORED_PAIRS, MAX_SCORED_ELEMENTS // column_count)
    scored = np.argsort(-priorities, kind="stable")[: max(max_pairs // len(problem_nodes), 1)]
    nodes = np.tile(problem_nodes, (len(scored), 1))
    log_joint = reduction.problem.compute_log_posteriors(models[scored], nodes)
    # The last axis holds the nodes in sigma², if the problem has any.
    log_joint = log_sum_exp(log_joint.reshape(len(scored), node_count, -1))
    # The problem may omit the negligible parts that some models are in.
    is_finite = np.isfinite(log_joint).any(axis=1)
    scored, log_joint = scored[is_finite], log_joint[is_finite]
    sources = np.full(len(models), -1)
    sources[scored] = np.arange(len(scored))
    (unscored,) = (sources < 0).nonzero()
    indicators = models[scored].T.astype(np.float32)
    for batch in iter_batches(len(unscored), sum(indicators.shape)):
        # These are the Hamming distances, less a constant for each row.
        distances = indicators.sum(axis=0) - 2 * (models[unscored[batch]] @ indicators)
        sources[unscored[batch]] = distances.argmin(axis=1)
    return np.exp(normalize_logs(log_joint)), sources


def _thin_rows(probabilities: Array, counts: Array, offsets: Array) -> Array:
    """Keep each row's probabilities of at least 1/count, and resample the others systematically.

    The resampled entries share the total of the others, and `offsets` in [0, 1) position them.
    """
    is_exact = probabilities * counts[:, None] >= 1
    cumulative = np.cumsum(probabilities * ~is_exact, axis=1)
    remainders = cumulative[:, -1:]
    expected_counts = remainders * counts[:, None]
    draw_counts = np.ceil(expected_counts).clip(min=1)
    divisors = np.where(remainders > 0, remainders, 1.0)
    positions = cumulative / divisors * draw_counts + offsets[:, None]
    cumulative_draws = np.floor(positions)
    draws = np.diff(cumulative_draws, prepend=0)
    return np.where(is_exact, probabilities, draws * remainders / draw_counts)
