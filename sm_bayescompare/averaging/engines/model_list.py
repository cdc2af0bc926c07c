"""One weighted list of models, from which every figure of a sampled average is read.

The most probable models have their exact relative weights. A sample stands for the others, and is
reweighted so that the list has the estimated inclusion probabilities.
"""

from typing import NamedTuple

import numpy as np

from ...numerics.arrays import Array, log, log_sum_exp, normalize_logs
from .enumeration import TOP_MODEL_COUNT
from .enumeration_totals import SAMPLE_SIZE
from .mode_search import add_groups, find_distinct_models, remove_groups
from .problem import SearchProblem, thin_weights
from .space import ModelSpace

# Each exact weight costs one QR factorisation per node.
MAX_FACTORISATIONS = 50_000
MIN_TOP_MODELS = 20
MIN_SAMPLED_MODELS = 1000
# A *common* group is fitted by Newton's method, and any other by scaling, in logs. Its rarer value
# has this probability and, beyond the most probable few, occurs in this many sampled models.
MIN_LOG_COMMON_PROBABILITY = float(np.log(2e-3))
MIN_COMMON_GROUPS, MIN_COMMON_COUNT = 100, 20
# The last passes fit only the common groups, which the scaling disturbs.
MAX_SCALING_PASSES, MAX_FITTING_PASSES = 25, 40
# The list's own figures count this much less than they would if they were independent estimates.
LIST_DISCOUNT = 0.1
MAX_LOG_WEIGHT_STEP = 2.0
LOG_WEIGHT_TOLERANCE = 1e-3


class Visits(NamedTuple):
    """The chains' recorded states: packed models, weights and approximate log posteriors."""

    states: Array
    weights: Array
    scores: Array
    is_first_half: Array  # whether each is from the first of two independent sets of chains


class ModelList(NamedTuple):
    """Distinct `models` (models, groups) with their log probabilities, and the exact ones by rank."""

    models: Array
    log_weights: Array
    top_models: Array
    top_log_probabilities: Array
    visited_count: int

    def compute_log_odds(self) -> Array:
        """Compute each group's log odds of inclusion."""
        log_weights = self.log_weights[:, None]
        return _sum_logs(self.models, log_weights) - _sum_logs(~self.models, log_weights)


def _sum_logs(mask: Array, log_weights: Array) -> Array:
    """Sum `log_weights` (models, 1) over the models of each column of `mask`."""
    totals = log(np.exp(log_weights[:, 0]) @ mask)
    underflows = totals < -600
    totals[underflows] = log_sum_exp(np.where(mask[:, underflows], log_weights, -np.inf), axis=0)
    return totals


def _subtract_logs(log_totals: Array | float, log_parts: Array) -> Array:
    """Return the log of each total less its part, but at least a thousandth of the total."""
    return log_totals + np.log(-np.expm1(np.minimum(log_parts - log_totals, -1e-3)))


def _flip_groups(space: ModelSpace, models: Array, flips: Array) -> Array:
    """Flip the one group in each row of the mask `flips`, with any that heredity requires."""
    is_included = (models & flips).any(axis=1, keepdims=True)
    return np.where(
        is_included, remove_groups(space, models, flips), add_groups(space, models, flips)
    )


def _estimate_log_total(scores: Array, frequencies: Array) -> float:
    """Estimate the log of the posterior's total weight by capture and recapture.

    `frequencies` (2, models) are from independent halves. The models that one half visited have an
    exact weight, and a frequency in the other half that their selection does not bias.
    """
    is_visited = frequencies > 0
    recaptured = (frequencies * is_visited[::-1]).sum() or frequencies[is_visited].min()
    return float(log_sum_exp(np.where(is_visited, scores, -np.inf).ravel()) - np.log(recaptured))


def _fit_weights(
    features: Array, log_weights: Array, log_targets: Array, errors: Array, is_common: Array
) -> Array:
    """Tilt `log_weights` (items,) so that the means of `features` (items, groups) meet the targets.

    Item 0 is the exact models together, with the logs of its features. The others have 0 or 1. A
    target is met only as closely as its error warrants, so they need not be consistent.
    """
    log_exact, features = features[0], features[1:] > 0
    common = np.vstack([np.exp(log_exact[is_common]), features[:, is_common]])
    # The last feature holds the exact models near their estimated mass. A small rest is ill known.
    common = np.column_stack([common, np.arange(len(common)) == 0])
    mass = np.exp(log_weights[0])
    targets = np.append(np.exp(log_targets[is_common]), mass)
    errors = np.append(errors[is_common], (0.02 + mass**2 / 2) * mass * (1 - mass))
    penalties = LIST_DISCOUNT * SAMPLE_SIZE * errors**2 + 1e-8
    items, groups = (features & ~is_common & np.isfinite(log_targets)).nonzero()
    items += 1
    counts = np.maximum(np.bincount(items, minlength=len(log_weights)), 1)
    multipliers = np.zeros(len(targets))
    for index in range(MAX_FITTING_PASSES):
        # Each item moves by the mean of its rare groups' shortfalls, so that overlaps are stable.
        shares = np.bincount(groups, np.exp(log_weights[items] - log_targets[groups]))[groups]
        log_remainders = _subtract_logs(
            0.0, log_weights[0] + log_exact[groups] - log_targets[groups]
        )
        shortfalls = np.clip(log_remainders - log(shares), -MAX_LOG_WEIGHT_STEP, 1.0)
        shifts = np.bincount(items, shortfalls, len(log_weights)) / counts
        shifts *= index < MAX_SCALING_PASSES
        log_weights = normalize_logs(log_weights + shifts)
        weights = np.exp(log_weights)
        means = weights @ common
        centred = (common - means) * np.sqrt(weights)[:, None]
        gradient = targets - means - penalties * multipliers
        step = np.linalg.solve(centred.T @ centred + np.diag(penalties), gradient)
        changes = common @ step - means @ step
        scale = MAX_LOG_WEIGHT_STEP / max(np.abs(changes).max(), MAX_LOG_WEIGHT_STEP)
        multipliers += scale * step
        log_weights = normalize_logs(log_weights + scale * changes)
        if weights @ np.abs(changes) < LOG_WEIGHT_TOLERANCE and np.abs(shifts).max() < 0.05:
            break
    return log_weights


def build_model_list(
    problem: SearchProblem, visits: Visits, modes: Array, log_odds: Array, errors: Array
) -> ModelList:
    """Build the list from the chains' `visits`, `modes`, and estimated `log_odds` with `errors`."""
    space = problem.space
    first_visits, indices = find_distinct_models(visits.states)
    frequencies = np.array(
        [
            np.bincount(indices, visits.weights * mask) / (visits.weights @ mask)
            for mask in (visits.is_first_half, ~visits.is_first_half)
        ]
    )

    def unpack_visits(selected: Array) -> Array:
        packed = visits.states[first_visits[selected]]
        return np.unpackbits(packed, axis=1, count=space.group_count).astype(bool)

    top_count = np.clip(
        MAX_FACTORISATIONS // len(problem.log_weights), MIN_TOP_MODELS, TOP_MODEL_COUNT
    )
    top = np.argsort(-visits.scores[first_visits], kind="stable")[:top_count]
    # The best model with each group flipped shows the rarer value of a group that no chain flipped.
    best, flips = unpack_visits(top[:1]), np.eye(space.group_count, dtype=bool)
    candidates = np.vstack([unpack_visits(top), _flip_groups(space, best, flips), modes])
    distinct, positions = find_distinct_models(candidates)
    scores = problem.compute_log_marginals(candidates[distinct])
    log_exact = scores - _estimate_log_total(scores[positions[: len(top)]], frequencies[:, top])
    order = np.argsort(-log_exact, kind="stable")[: np.count_nonzero(log_exact > -np.inf)]
    exact_models, log_exact = candidates[distinct[order]], log_exact[order]
    log_exact_mass = float(log_sum_exp(log_exact))
    log_exact -= log_exact_mass

    keys = find_distinct_models(
        np.vstack([np.packbits(exact_models, axis=1), visits.states[first_visits]])
    )[1]
    exact_weights = np.bincount(keys[: len(order)], np.exp(log_exact + log_exact_mass), len(keys))
    exact_weights = exact_weights[keys[len(order) :]]
    # A model that only one half visited also stands for the similar ones that neither did.
    other_weights = np.maximum(frequencies.mean(axis=0) - exact_weights, 0)
    other_weights[frequencies.all(axis=0) & (exact_weights > 0)] = 0
    other_mass = np.clip(
        -np.expm1(log_exact_mass), other_weights.sum() / 4, other_weights.sum() * 2
    )
    sample_size = np.clip(4 * space.group_count, SAMPLE_SIZE, 3 * SAMPLE_SIZE)
    spacing = min(1 / sample_size, other_weights.sum() / MIN_SAMPLED_MODELS) or 1.0
    others, log_others = thin_weights(other_weights, spacing, 0.5)
    log_others += log(other_mass) - log_sum_exp(np.append(log_others, -1e300))

    is_likely = log_odds > 0
    log_features = _sum_logs(exact_models != is_likely, log_exact[:, None])
    log_targets = -np.logaddexp(0, np.abs(log_odds))
    sample = unpack_visits(others)
    counts = np.count_nonzero(sample != is_likely, axis=0)
    is_common = (counts >= MIN_COMMON_COUNT) | (
        np.argsort(np.argsort(-log_targets)) < MIN_COMMON_GROUPS
    )
    is_common &= log_targets > MIN_LOG_COMMON_PROBABILITY
    log_features_in_list = log_features + min(log_exact_mass, 0)
    log_targets = np.where(is_common, log_targets, np.maximum(log_targets, log_features_in_list))
    (missing,) = (np.isfinite(log_targets) & (counts == 0) & ~is_common).nonzero()
    bases = sample[missing % len(sample)] if len(sample) else np.repeat(best, len(missing), axis=0)
    additions = _flip_groups(space, bases, flips[missing])
    is_valid = additions[np.arange(len(missing)), missing] != is_likely[missing]
    is_valid &= problem.compute_log_marginals(additions) > -np.inf
    sample = np.vstack([sample, additions[is_valid]])
    log_shortfalls = _subtract_logs(log_targets[missing], log_features_in_list[missing])
    log_weights = np.concatenate([[log_exact_mass], log_others, log_shortfalls[is_valid]])
    features = np.vstack([log_features, sample != is_likely])
    log_weights = _fit_weights(
        features, normalize_logs(log_weights), log_targets, errors, is_common
    )

    log_exact += log_weights[0]
    models = np.vstack([exact_models, sample])
    distinct, positions = find_distinct_models(models)
    merged = np.full(len(distinct), -np.inf)
    np.logaddexp.at(merged, positions, np.append(log_exact, log_weights[1:]))
    return ModelList(models[distinct], merged, exact_models, log_exact, len(first_visits))
