"""Upper bounds on the total posterior weight of the models below a branch.

No model below a branch has a smaller sum of squares than the one with all the undecided groups,
and the branch's factor holds that sum. Under a g-prior the evidence decreases in the sum of squares,
so scoring every model of the subtree at that sum gives an upper bound. It depends only on the level,
the size code and the sum, so it is tabulated.

For each g the evidence is a multiple of (1 + g × sse)^(-df/2), which is log-convex in sse. Sums of
log-convex functions are log-convex, so linear interpolation of the table's logs is an upper bound.

Under a dilution prior the bound has the determinant of the branch's included groups, which no
further group can increase.
"""

import numpy as np

from ...numerics.arrays import Array, log_sum_exp
from ...numerics.factor import get_diagonal
from .enumeration_totals import pack_model
from .problem import SearchProblem
from .scores import FixedGScore, TabulatedGScore
from .space import MIN_SSE
from .tree import Branches

# The knots are spaced so that interpolation adds about this much to a log bound.
INTERPOLATION_LOG_EXCESS = 0.05
# A larger table gets fewer knots, which loosens the bounds but keeps them valid.
MAX_KNOTS = 256
MAX_TABLE_ELEMENTS = 2**22
# Added to every log bound. It exceeds the approximation error of the tabulated scores.
LOG_MARGIN = 1e-4
# Replaces a log weight of -inf, which cannot be interpolated.
MIN_LOG_WEIGHT = -1e100


def has_subtree_bounds(problem: SearchProblem) -> bool:
    """Return whether the score is decreasing and log-convex in the sum of squares, with no table."""
    return problem.space.table is None and isinstance(problem.score, FixedGScore | TabulatedGScore)


def _build_knots(problem: SearchProblem, max_count: int) -> Array:
    """Return increasing sums of squares, from the full model's to 1, which is the flat model's."""
    assert isinstance(problem.score, FixedGScore | TabulatedGScore)
    min_sse = np.clip((get_diagonal(problem.r_factors)[..., -1] ** 2).min(), MIN_SSE, 0.99)
    # Over a step h in log(sse), the chord exceeds the log evidence by at most df × h² / 16.
    step = np.sqrt(16 * INTERPOLATION_LOG_EXCESS / np.max(problem.score.df))
    count = int(np.clip(-2 * np.log(min_sse) / step + 2, 2, max(max_count, 2)))
    # The steps are smallest near the full model, where the probable models are.
    return min_sse ** (1 - np.linspace(0, 1, count) ** 2)


class SubtreeBounds:
    """The bounds for one problem. They ignore heredity and aliasing, which only remove models.

    Attributes
    ----------
    knots : (knots,)
        The tabulated sums of squares.
    rows : (size codes,)
        The table's row for each size code. The last row is for codes that exceed a cap.
    table : (levels + 1, rows, knots)
        The log of the summed weights of all completions of a branch.
    """

    def __init__(self, problem: SearchProblem) -> None:
        self.space = space = problem.space
        self.log_node_weights = problem.log_weights
        (codes,) = space.size_code_mask.nonzero()
        shape = space.group_count + 1, len(codes) + 1
        self.knots = _build_knots(
            problem, min(MAX_KNOTS, MAX_TABLE_ELEMENTS // int(np.prod(shape)))
        )
        self.rows = np.full(2 * len(space.size_code_mask), -1)
        self.rows[codes] = np.arange(len(codes))
        sse = np.tile(self.knots[:, None], (len(codes), 1, 1))
        scores = problem.score.compute_scores(sse, None, codes[:, None], False)[0]
        self.table = table = np.full((*shape, len(self.knots)), MIN_LOG_WEIGHT)
        table[-1, :-1] = np.maximum(scores + LOG_MARGIN, MIN_LOG_WEIGHT)
        for level in reversed(range(space.group_count)):
            including = table[level + 1, self.rows[codes + space.size_code_steps[level]]]
            if not space.has_equal_odds:
                including += space.group_log_odds[level]
            np.logaddexp(table[level + 1, :-1], including, out=table[level, :-1])

    def compute_log_bounds(self, level: int, branches: Branches) -> Array:
        """Bound the log of the total weight below each branch at `level`, as (branches,)."""
        return self._interpolate_table(level, branches, branches.factors[-1, -1, :, :, 0])

    def compute_log_weights(self, branches: Branches) -> Array:
        """Approximate the log weight of each branch's model without any undecided group."""
        sse = branches.compute_max_sse(slice(None))[..., 0]
        return self._interpolate_table(self.space.group_count, branches, sse)

    def _interpolate_table(self, level: int, branches: Branches, sse: Array) -> Array:
        knots, space = self.knots, self.space
        cells = np.searchsorted(knots[1:-1], sse)
        fractions = (sse - knots.take(cells)) / np.diff(knots).take(cells)
        cells += len(knots) * self.rows.take(branches.size_codes)[:, None]
        left, right = self.table[level].take(cells), self.table[level].take(cells + 1)
        log_terms = left + fractions * (right - left) + self.log_node_weights
        log_bounds = log_terms[:, 0] if sse.shape[1] == 1 else log_sum_exp(log_terms)
        if branches.log_prior is not None:
            log_bounds += branches.log_prior
        if space.favoured_model is not None and space.favoured_log_ratio > 0:
            prefix = pack_model(space.favoured_model & (np.arange(space.group_count) < level))
            log_bounds[(branches.bits == prefix).all(axis=0)] += space.favoured_log_ratio
        return log_bounds
