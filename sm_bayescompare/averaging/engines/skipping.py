"""Enumeration that skips subtrees of negligible weight, with a proven bound on the error.

If the evaluated models have the total weight Z and the skipped subtrees' bounds sum to S, then no
posterior probability is in error by more than S / (Z + S). The probe only selects the threshold,
so its sampling error does not enter that bound.
"""

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from ...numerics.arrays import Array, log
from .conditional_modes import RARE_LOG_RATIO, ConditionalModes
from .enumeration import LONG_RUN_SECONDS, TOP_MODEL_COUNT, enumerate_models
from .group_order import order_by_effect, prioritise_groups, reorder_problem, restore_order
from .parallel import open_executor
from .part_enumeration import embed_result, merge_results
from .partition import PartitionedProblem
from .problem import ScaledSearchResult, SearchProblem
from .skip_rule import SkipRule
from .space import Part
from .subtree_bounds import LOG_MARGIN, SubtreeBounds
from .tree_probe import TreeEstimate, exceeds_runtime, probe_tree

# A model is evaluated if it has this share of the best weight found without, or with, some group.
MIN_CONDITIONAL_LOG_RATIO = float(np.log(1e-3))
# The threshold aims at this fraction of the required bound, since the probe has sampling error.
BOUND_FRACTION = 0.5
# The number of candidate thresholds, which are equally spaced in logs.
THRESHOLD_COUNT = 128
# No enumeration within the time limits skips more than exp(35), or 2e15, branches.
MAX_LOG_BRANCH_COUNT = 35.0
# The probe's sample sizes: at first, then for each second of run time, up to a memory limit.
MIN_PROBE_SIZE = 48
PROBE_SIZE_PER_SECOND = 256
MAX_PROBE_ELEMENTS = 2**23
# A first probe can overestimate the run time by up to this factor.
PROBE_ERROR_FACTOR = 3
# A summary shows at most this many top models, so it needs no further enumeration.
MIN_TOP_COUNT = 10
# The first step by which the log threshold is lowered to find more top models.
LOG_THRESHOLD_STEP = 3.0


class SkipPlan(NamedTuple):
    """A threshold, relative to the best model found in advance, and the estimates for it."""

    log_threshold: float
    seconds: float
    error_bound: float
    max_bound: float  # the error bound that the enumeration must prove


class _Tree(NamedTuple):
    """One part of the space, with its groups in the order of the enumeration."""

    part: Part
    order: Array
    problem: SearchProblem
    rule: SkipRule
    log_ratios: Array  # (groups,): the best log weight with each group, less the best of all


def estimate_planning_runtime(problem: SearchProblem) -> float:
    """Estimate the seconds that the search for modes and the first probe take for one part."""
    size = problem.space.column_count
    return 8e-6 * size**2 + 1e-7 * size**3 * len(problem.log_weights)


class SkippingEnumeration:
    """Plans and runs the enumeration of a problem whose score `has_subtree_bounds`."""

    def __init__(self, problem: SearchProblem) -> None:
        self.problem = problem
        empty = np.zeros(problem.space.group_count, dtype=bool)
        self._parts = [(Part(empty, empty, 0.0), problem)]
        if isinstance(problem, PartitionedProblem):
            self._parts = list(zip(problem.parts, problem.subproblems))
        self._trees: list[_Tree] = []
        # The best log weights found in the prepared parts, without and with each group.
        self._log_modes = np.full((2, len(empty)), -np.inf)
        self._log_reference = np.nan
        self._trees.append(self._prepare_tree(*self._parts[0]))

    def _prepare_tree(self, part: Part, problem: SearchProblem) -> _Tree:
        """Order the groups of one part and set its limits. The most probable parts come first."""
        free = self.problem.space.find_free_groups(part)
        order = order_by_effect(problem)
        modes = ConditionalModes(problem, order)
        modes.refine_rare_modes(self._log_modes[:, free])
        if not self._trees:
            self._log_reference = modes.max_log_weight
        is_fixed = np.array([~part.flat & ~free, part.flat])
        found = np.where(is_fixed, modes.max_log_weight, -np.inf)
        found[:, free] = modes.log_weights
        self._log_modes = np.maximum(self._log_modes, found)
        # A side of a group without any valid model needs no limit.
        ratios = np.minimum(self._log_modes - self._log_reference, 0)
        ratios[np.isinf(ratios)] = 0
        rarities = modes.max_log_weight - modes.log_weights.min(axis=0)
        order = prioritise_groups(
            problem.space, order, np.where(rarities > RARE_LOG_RATIO, rarities, 0)
        )
        problem = reorder_problem(problem, order)
        limits = ratios + self._log_reference + MIN_CONDITIONAL_LOG_RATIO
        max_limit = limits[is_fixed].min(initial=self._log_reference + MIN_CONDITIONAL_LOG_RATIO)
        rule = SkipRule(SubtreeBounds(problem), max_limit, limits[:, free][:, order])
        return _Tree(part, order, problem, rule, ratios[1, free][order])

    def _iter_trees(self) -> Iterator[_Tree]:
        """Yield the trees, and prepare each on first use, since a probe often stops at the first."""
        for index, pair in enumerate(self._parts):
            if index == len(self._trees):
                self._trees.append(self._prepare_tree(*pair))
            yield self._trees[index]

    def _probe_trees(
        self, log_thresholds: Array, seconds: Array, max_seconds: float
    ) -> list[TreeEstimate]:
        """Probe each tree in proportion to its `seconds`. Return [] beyond `max_seconds` in all."""
        estimates = []
        for tree, tree_seconds in zip(self._iter_trees(), seconds):
            max_size = MAX_PROBE_ELEMENTS // tree.problem.r_factors.size
            size = MIN_PROBE_SIZE + int(min(PROBE_SIZE_PER_SECOND * tree_seconds, max_size))
            estimates.append(probe_tree(tree.problem, tree.rule, log_thresholds, size, max_seconds))
            if (max_seconds := max_seconds - estimates[-1].seconds[-1]) < 0:
                return []
        return estimates

    def select_plan(self, target: float, max_bound: float, max_seconds: float) -> SkipPlan | None:
        """Plan for the error bound `target`, or the smallest that takes at most `max_seconds`.

        Return None if that is estimated to exceed `max_bound`.
        """
        # The lowest threshold meets the target even if every model is skipped on its own.
        log_count = min(self.problem.space.group_count * np.log(2), MAX_LOG_BRANCH_COUNT)
        highest = min(np.log(max_bound), MIN_CONDITIONAL_LOG_RATIO)
        ratios = np.linspace(np.log(target) - log_count - 1, highest, THRESHOLD_COUNT)
        first, log_threshold = self._trees[0], self._log_reference + highest
        if exceeds_runtime(
            first.problem, first.rule, log_threshold, PROBE_ERROR_FACTOR * max_seconds
        ):
            return None
        seconds = np.zeros(len(self._parts))
        for time_limit in (PROBE_ERROR_FACTOR * max_seconds, max_seconds):
            if not (
                estimates := self._probe_trees(self._log_reference + ratios, seconds, time_limit)
            ):
                return None
            estimate = sum(estimates[1:], estimates[0])
            log_total = max(estimate.log_total - self._log_reference, 0)
            bounds = special.expit(log(estimate.skipped_weights) + highest - log_total)
            index = max(
                np.flatnonzero(bounds <= BOUND_FRACTION * target).max(initial=0),
                (estimate.seconds <= time_limit).argmax(),
            )
            if bounds[index] > BOUND_FRACTION * max_bound:
                return None
            seconds = np.array([part.seconds[index] for part in estimates])
        required = target if bounds[index] <= BOUND_FRACTION * target else max_bound
        return SkipPlan(float(ratios[index]), estimate.seconds[index], bounds[index], required)

    def enumerate_trees(
        self,
        log_threshold: float,
        executor: Executor | None = None,
        keep: int = TOP_MODEL_COUNT,
        pairs: bool = False,
    ) -> ScaledSearchResult:
        """Do what `enumerate_parts` does, but skip by the relative threshold `log_threshold`."""
        threshold = self._log_reference + log_threshold
        # The estimated sizes determine the split into tasks.
        thresholds = np.array([threshold])
        sizes = self._probe_trees(thresholds, np.zeros(len(self._parts)), np.inf)
        if (seconds := np.concatenate([size.seconds for size in sizes])).sum() > LONG_RUN_SECONDS:
            sizes = self._probe_trees(thresholds, seconds, np.inf)
        results = []
        with open_executor(executor) as pool:
            for tree, size, (part, problem) in zip(self._trees, sizes, self._parts):
                ratios = tree.log_ratios if pairs else None
                rule = replace(tree.rule, log_threshold=threshold, log_pair_ratios=ratios)
                result = enumerate_models(
                    tree.problem,
                    size.model_counts[0],
                    pool,
                    keep,
                    pairs,
                    rule.select_branches,
                    size.seconds[0],
                )
                result = restore_order(problem.space, tree.order, result)
                results.append(embed_result(self.problem.space, part, result))
        return replace(merge_results(results, keep), log_threshold=float(log_threshold))

    def enumerate_to_bound(
        self,
        log_threshold: float,
        max_bound: float,
        executor: Executor | None = None,
        top_count: int = MIN_TOP_COUNT,
    ) -> ScaledSearchResult:
        """Lower the threshold until `max_bound` and the `top_count` best models are both proven.

        The result omits the top models that a skipped model could outrank.
        """
        step = LOG_THRESHOLD_STEP
        while True:
            result = self.enumerate_trees(log_threshold, executor, max(top_count, TOP_MODEL_COUNT))
            if not result.error_bound:
                return result
            log_ratios = result.top_log_probabilities + result.log_total - self._log_reference
            max_skipped = min(log_threshold, result.log_skipped - self._log_reference)
            ranked_count = int((log_ratios >= max_skipped).sum())
            if result.error_bound > max_bound:
                # The bound is at worst about proportional to the square root of the threshold.
                log_threshold += 2 * np.log(BOUND_FRACTION * (max_bound / result.error_bound))
            elif ranked_count >= top_count:
                return replace(
                    result,
                    top_models=result.top_models[:ranked_count],
                    top_log_probabilities=result.top_log_probabilities[:ranked_count],
                )
            elif len(log_ratios) >= top_count:
                log_threshold = log_ratios[top_count - 1] - LOG_MARGIN
            else:
                log_threshold, step = log_threshold - step, 2 * step

    def compute_pair_probabilities(self, log_threshold: float) -> Array:
        """Compute the joint inclusion probabilities; NaN if no model with a pair was evaluated."""
        pairs = self.enumerate_trees(log_threshold, pairs=True).pair_probabilities
        assert pairs is not None
        is_possible = pairs.diagonal() > 0
        return np.where((pairs == 0) & np.outer(is_possible, is_possible), np.nan, pairs)
