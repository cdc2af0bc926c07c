"""The rule that decides which branches an enumeration skips."""

from dataclasses import dataclass

import numpy as np

from ...numerics.arrays import Array
from .enumeration_totals import unpack_groups
from .subtree_bounds import SubtreeBounds
from .tree import Branches

# With fewer undecided groups, enumerating a branch is about as quick as removing it from its batch.
MIN_SKIPPED_LEVELS = 3


@dataclass(frozen=True)
class SkipRule:
    """Skips a branch whose bound is below `log_threshold`, and below its *limit*.

    The threshold controls the absolute error. The limits keep the best models on the improbable side
    of each group, on which its log odds and its moments given inclusion depend. Both are fixed
    before the enumeration, so the order in which tasks run has no effect.

    Attributes
    ----------
    `max_log_limit`
        The limit of every branch is at most this.
    `log_limits` : (2, groups)
        The limits of the branches with a model that excludes (row 0) or includes each group.
    `log_pair_ratios` : (groups,)
        If given, each group's log weight relative to the best model. The limit is lowered by the
        two smallest that a branch can include, which keeps the best models with both groups.
    """

    bounds: SubtreeBounds
    max_log_limit: float
    log_limits: Array
    log_threshold: float = np.inf
    log_pair_ratios: Array | None = None

    def is_applicable(self, level: int) -> bool:
        """Return whether branches at `level` may be skipped. The root always may."""
        return not level or self.bounds.space.group_count - level >= MIN_SKIPPED_LEVELS

    def compute_log_limits(self, level: int, bits: Array) -> Array:
        """Compute the smaller of the threshold and the limit of each branch with these `bits`."""
        ceiling = self.log_limits[:, level:].min(initial=self.max_log_limit)
        ceiling = min(ceiling, self.log_threshold)
        (groups,) = (self.log_limits[:, :level] < ceiling).any(axis=0).nonzero()
        excluding, including = self.log_limits[:, groups, None]
        limits = np.where(unpack_groups(bits, groups), including, excluding)
        limits = limits.min(axis=0, initial=ceiling)
        if (ratios := self.log_pair_ratios) is not None and len(ratios) > 1:
            groups = np.arange(len(ratios))
            is_possible = unpack_groups(bits, groups).T | (groups >= level)
            smallest = np.partition(np.where(is_possible, ratios, 0.0), 1)[:, :2]
            limits = np.minimum(limits, self.max_log_limit + smallest.sum(axis=1))
        return limits

    def select_branches(self, level: int, branches: Branches) -> tuple[Array, Array] | None:
        """Return the indices to visit and the other branches' log bounds, or None to visit all."""
        if not self.is_applicable(level):
            return None
        log_bounds = self.bounds.compute_log_bounds(level, branches)
        is_skipped = log_bounds < self.compute_log_limits(level, branches.bits)
        return (np.flatnonzero(~is_skipped), log_bounds[is_skipped]) if is_skipped.any() else None
