"""Estimates of an enumeration's run time and skipped weight, for all thresholds at once.

The probe descends the tree with a seeded sample of branches, each with a multiplicity. The sample
is stratified by the branches' bounds (Chen 1992), so it covers every threshold.
"""

from dataclasses import dataclass

import numpy as np

from ...numerics.arrays import Array, log_sum_exp
from ...numerics.factor import compute_r
from .enumeration_totals import EnumerationTotals, pack_model
from .problem import SearchProblem, thin_weights
from .skip_rule import SkipRule
from .tree import Branches, DepthFirstEnumerator

# The number of equal intervals into which a level's log bounds are divided.
STRATUM_COUNT = 24
# Branches further than this above the largest log threshold share one stratum.
MAX_LOG_EXCESS = 30.0
# The run time on two cores per node: for each element of a branch's factor, and for each branch.
# Half of it goes to gathering the visited branches and scattering their sums.
ELEMENT_SECONDS = 6e-9
BRANCH_SECONDS = 5e-8
# Under a cap, a level also separates its leaves from its other branches, and joins their sums.
CAPPED_COST_FACTOR = 4
# `exceeds_runtime` samples so many branches, at the first level where this share is too slow.
SCREEN_SIZE = 24
SCREEN_VISITED_SHARE = 0.3


@dataclass
class TreeEstimate:
    """Sums over the probed trees. Each array has one entry per element of `log_thresholds`.

    Attributes
    ----------
    `log_thresholds`
        The candidate thresholds, in ascending order.
    `seconds`, `model_counts`
        The run time on two cores, and the number of models evaluated.
    `skipped_weights`
        The sum of the skipped branches' bounds, relative to the largest threshold.
    `log_total`
        The log of the total posterior weight.
    """

    log_thresholds: Array
    seconds: Array
    model_counts: Array
    skipped_weights: Array
    log_total: float = -np.inf

    def __add__(self, other: TreeEstimate) -> TreeEstimate:
        return TreeEstimate(
            self.log_thresholds,
            self.seconds + other.seconds,
            self.model_counts + other.model_counts,
            self.skipped_weights + other.skipped_weights,
            np.logaddexp(self.log_total, other.log_total),
        )


def _compute_shares(keys: Array, sizes: Array, counts: Array, log_weights: Array) -> Array:
    """Divide half of the sample equally among strata of `keys` and `sizes`, half by weight.

    The first half estimates the counts and the skipped weight, and the second the total weight.
    """
    strata = ((keys - keys.min()) * (STRATUM_COUNT / (np.ptp(keys) + 1))).astype(np.intp)
    strata += STRATUM_COUNT * sizes
    shares = counts / np.bincount(strata, counts)[strata]
    # The square root allows for the weight that the undecided groups add.
    weights = counts * np.exp((log_weights - log_weights.max()) / 2)
    return (shares / shares.sum() + weights / weights.sum()) / 2


def _estimate_branch_seconds(problem: SearchProblem) -> Array:
    """Estimate the run time of expanding one branch at each level, as (groups,)."""
    space = problem.space
    elements = (space.column_count + 1 - space.column_starts) ** 2 * (1 + space.widths) / 2
    factor_count = len(problem.log_weights) + (space.unit_columns is not None)
    multiplier = factor_count * (CAPPED_COST_FACTOR if space.is_capped else 1)
    return multiplier * (ELEMENT_SECONDS * elements + BRANCH_SECONDS)


def exceeds_runtime(
    problem: SearchProblem, rule: SkipRule, log_threshold: float, max_seconds: float
) -> bool:
    """Return whether one level alone exceeds `max_seconds`, from a uniform sample of its branches.

    It is much quicker than `probe_tree`, and detects a tree in which little can be skipped.
    """
    space = problem.space
    seconds = 2.0 ** np.arange(space.group_count) * _estimate_branch_seconds(problem)
    if not (is_slow := seconds * SCREEN_VISITED_SHARE > max_seconds).any():
        return False
    level = int(is_slow.argmax())
    is_undecided = np.arange(space.group_count) >= level
    included = np.random.default_rng(0).random((SCREEN_SIZE, space.group_count)) < 0.5
    included = included & ~is_undecided
    if not len(included := included[space.is_valid(included)]):
        return False
    # With the selected columns first, the rows after them hold the residual of y.
    masks = space.to_column_mask(included | is_undecided)
    columns = np.column_stack([np.argsort(~masks), np.full(len(masks), -1)])
    r = compute_r(problem.r_factors[:, 0].mT[:, columns].mT)
    is_residual = np.arange(columns.shape[1]) >= masks.sum(axis=1, keepdims=True)
    sse = (r[..., -1] ** 2 * is_residual).sum(axis=-1).T
    bits = np.hstack([pack_model(model) for model in included])
    log_prior = space.compute_log_dets(included)
    if not space.has_equal_odds:
        log_prior += included @ space.group_log_odds
    branches = Branches(
        sse[None, None, ..., None], bits, included @ space.size_code_steps, log_prior, None
    )
    visited_count = (rule.bounds.compute_log_bounds(level, branches) >= log_threshold).sum()
    return bool(visited_count / SCREEN_SIZE * seconds[level] > max_seconds)


def probe_tree(
    problem: SearchProblem,
    rule: SkipRule,
    log_thresholds: Array,
    sample_size: int,
    max_seconds: float,
) -> TreeEstimate:
    """Probe one tree. Stop early if it exceeds `max_seconds` at every threshold."""
    space, seconds = problem.space, _estimate_branch_seconds(problem)
    enumerator = DepthFirstEnumerator(problem, EnumerationTotals(0, 0, 0, False))
    estimate = TreeEstimate(log_thresholds, *np.zeros((3, len(log_thresholds))))
    top = log_thresholds[-1]
    rng = np.random.default_rng(0)
    branches = enumerator.build_start()[1]
    # A branch is visited under the thresholds up to its key, and under all if it is above its limit.
    keys, counts = np.full(1, top + MAX_LOG_EXCESS), np.ones(1)
    for level in range(space.group_count + 1):
        is_visited = keys[:, None] >= log_thresholds
        log_weights = rule.bounds.compute_log_weights(branches)
        is_leaf = enumerator.is_at_cap.take(branches.size_codes) | (level == space.group_count)
        if is_leaf.any():
            estimate.model_counts += counts[is_leaf] @ is_visited[is_leaf]
            log_total = log_sum_exp(log_weights[is_leaf] + np.log(counts[is_leaf]))
            estimate.log_total = float(np.logaddexp(estimate.log_total, log_total))
            is_visited[is_leaf] = False
        if rule.is_applicable(level):
            log_bounds = rule.bounds.compute_log_bounds(level, branches)
            margins = log_bounds - rule.compute_log_limits(level, branches.bits)
            level_keys = np.where(margins >= 0, top + margins, log_bounds)
            keys = np.minimum(keys, level_keys)
            is_skipped = is_visited & (keys[:, None] < log_thresholds)
            is_visited &= ~is_skipped
            weights = counts * np.exp(np.minimum(log_bounds - top, 0))
            estimate.skipped_weights += weights @ is_skipped
        if not len(indices := np.flatnonzero(is_visited[:, 0])):
            break
        estimate.seconds += seconds[level] * counts @ is_visited
        if estimate.seconds[-1] > max_seconds:
            break
        if len(indices) > sample_size:
            # Systematic sampling in the order of the keys has a smaller variance.
            indices = indices[np.argsort(keys[indices], kind="stable")]
            # Under a cap, a branch with fewer groups has a much larger subtree.
            sizes = space.decoded_sizes[0][branches.size_codes[indices]] * space.is_capped
            shares = _compute_shares(keys[indices], sizes, counts[indices], log_weights[indices])
            retained, log_shares = thin_weights(shares, 1 / sample_size, rng.random())
            indices = indices[retained]
            counts[indices] *= np.exp(log_shares) / shares[retained]
        branches, keys, counts = branches.take_indices(indices), keys[indices], counts[indices]
        parents = enumerator.find_eligible_branches(level, branches)
        branches = enumerator.build_children(level, branches, parents)
        keys, counts = np.append(keys, keys[parents]), np.append(counts, counts[parents])
    return estimate
