"""Exact enumeration, by traversing the tree of include/exclude decisions one level at a time.

Level g decides group g. A *branch* is a vertex of the tree. It holds the factor U'DU (U is unit
upper triangular, and D is stored on its diagonal) of the undecided columns and y, conditional on
the included columns. Including the next group drops its rows and columns; excluding it rotates its
rows into the others. Cross-products are never formed, so the result is as accurate as a QR fit.
Factors shrink with depth, so the cost per model does not depend on the number of terms. As the
recursion returns, back-substitution accumulates the weighted moments of the coefficients.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...numerics.arrays import Array, log, log_sum_exp
from ...numerics.factor import compute_r, get_diagonal
from .enumeration_totals import BITS_PER_WORD, EnumerationTotals, pack_model, unpack_models
from .problem import SearchProblem
from .scores import Shrinkage
from .space import MIN_SSE

# Branches are processed in blocks that fit in the processor's cache.
BLOCK_MODELS = 2**17
BLOCK_ELEMENTS = 2**19
# The limit on models per block applies within this many levels of the leaves.
LEAF_LEVELS = 5
# Log weights further than this below their block's maximum are also stored as logs.
MAX_LOG_RANGE = 250.0
# The scale of sums over no models. It is finite, so that differences of scales are defined.
EMPTY_LOG_SCALE = -1e300

type Index = slice | Array
#: Takes a level and its branches. Returns the indices to visit and the others' log bounds, or None.
type BranchSelector = Callable[[int, Branches], tuple[Array, Array] | None]


@dataclass(frozen=True)
class Branches:
    """A batch of branches at one level of the tree.

    Attributes
    ----------
    factors : (undecided columns + 1, undecided columns + 1, branches, nodes, layers)
        U and D. Only the upper triangle is initialised.
    bits, size_codes : (words, branches) and (branches,)
        The included groups as bit sets, and their size codes.
    log_prior : (branches,)
        The included groups' log prior odds plus a dilution prior's log determinant, or None if
        the size code determines their sum.
    log_det : (branches, nodes, layers)
        log|X'X| of the included columns, or None if the score does not use it.
    correlations : (undecided columns, undecided columns, branches)
        The like factor of the space's `unit_columns`, if it has any.
    """

    factors: Array
    bits: Array
    size_codes: Array
    log_prior: Array | None
    log_det: Array | None
    correlations: Array | None = None

    def __len__(self) -> int:
        return len(self.size_codes)

    def __getitem__(self, index: Index) -> Branches:
        log_prior = None if self.log_prior is None else self.log_prior[index]
        log_det = None if self.log_det is None else self.log_det[index]
        factors = self.factors[:, :, index]
        correlations = None if self.correlations is None else self.correlations[:, :, index]
        bits, size_codes = self.bits[:, index], self.size_codes[index]
        return Branches(factors, bits, size_codes, log_prior, log_det, correlations)

    def take_indices(self, indices: Array) -> Branches:
        """Return `self[indices]` with contiguous factors, which are quicker to update."""
        others = replace(self, factors=self.factors[:0, :0])[indices]
        return replace(others, factors=self.factors.take(indices, axis=2))

    def compute_max_sse(self, index: Index) -> Array:
        """Compute the sums of squares of the branches `index`, without any undecided group."""
        factors, columns = self.factors, np.arange(len(self.factors) - 1)
        sse = (factors[columns, columns][:, index] * factors[:-1, -1, index] ** 2).sum(axis=0)
        return sse + factors[-1, -1, index]

    def extend_log_det(self, width: int) -> Array:
        """Compute `log_det` after including the next `width` columns."""
        return self.log_det + _sum_log_pivots(self.factors, width)


def _sum_log_pivots(factors: Array, width: int) -> Array:
    """Compute the log determinant of the first `width` columns of `factors` (size, size, ...)."""
    columns = np.arange(width)
    return np.log(factors[columns, columns]).sum(axis=0)


@dataclass
class SubtreeSums:
    """Posterior-weighted sums over the models below each branch, divided by exp(log_scale).

    Attributes
    ----------
    weights : (branches,)
        The total weights.
    log_weights : (branches,)
        Their logs, not divided by exp(log_scale). It may be None if no weight underflows.
    variance : (branches, nodes)
        The multiplier of (X'X)⁻¹ in the second moments.
    first_moments : (undecided columns + 1, branches, nodes)
        The sums of x = (-beta, 1).
    second_moments : (undecided columns + 1, undecided columns + 1, branches, nodes)
        The sums of x x'. If no moments are needed, the last three have an empty axis of nodes.
    """

    log_scale: float
    weights: Array
    log_weights: Array | None
    variance: Array
    first_moments: Array
    second_moments: Array

    def get_log_weights(self) -> Array:
        return log(self.weights) + self.log_scale if self.log_weights is None else self.log_weights

    def compute_log_total(self, index: slice) -> float:
        """Compute the log of the total weight of the branches in `index`."""
        if self.log_weights is None or not len(self.log_weights[index]):
            return float(log(self.weights[index].sum())) + self.log_scale
        return float(log_sum_exp(self.log_weights[index]))


def join_sums(
    blocks: Sequence[SubtreeSums], partition: Sequence[Index], branches: Branches
) -> SubtreeSums:
    """Combine `blocks` on a common scale, where `blocks[i]` belongs to `branches[partition[i]]`.

    A branch that is in no block gets the weight 0.
    """
    log_scale = max((block.log_scale for block in blocks), default=EMPTY_LOG_SCALE)
    size, branch_count = len(branches.factors), len(branches)
    node_count = blocks[0].variance.shape[1] if blocks else branches.factors.shape[3]
    weights = np.zeros(branch_count)
    log_weights = np.full(branch_count, -np.inf)
    variance = np.zeros((branch_count, node_count))
    first = np.zeros((size, branch_count, node_count))
    second = np.zeros((size, size, branch_count, node_count))
    for block, index in zip(blocks, partition):
        multiplier = np.exp(max(block.log_scale - log_scale, -MAX_LOG_RANGE))
        block_size = len(block.first_moments)
        weights[index] = block.weights * multiplier
        log_weights[index] = block.get_log_weights()
        variance[index] = block.variance * multiplier
        first[-block_size:, index] = block.first_moments * multiplier
        second[-block_size:, -block_size:, index] = block.second_moments * multiplier
    return SubtreeSums(log_scale, weights, log_weights, variance, first, second)


def _insert_skipped(sums: SubtreeSums, visited: Array, branch_count: int) -> SubtreeSums:
    """Extend the `sums` of the branches `visited` with zeros. This is quicker than `join_sums`."""
    sources, is_visited = np.zeros(branch_count, dtype=np.intp), np.zeros((branch_count, 1))
    sources[visited], is_visited[visited] = np.arange(len(visited)), 1.0
    moments = [
        values.take(sources, axis=-2)
        for values in (sums.variance, sums.first_moments, sums.second_moments)
    ]
    for values in moments:
        values *= is_visited
    log_weights = sums.log_weights
    if log_weights is not None:
        log_weights = np.where(is_visited[:, 0], log_weights[sources], -np.inf)
    return SubtreeSums(
        sums.log_scale, sums.weights[sources] * is_visited[:, 0], log_weights, *moments
    )


def _convert_factors(r: Array) -> Array:
    """Convert triangular factors (..., size, size) to U and D of one branch, (size, size, 1, ...)."""
    pivots = get_diagonal(r)
    pivots = np.where(pivots**2 < MIN_SSE, np.sqrt(MIN_SSE), pivots)
    factors = r / pivots[..., None]
    columns = np.arange(pivots.shape[-1])
    factors[..., columns, columns] = pivots**2
    return np.ascontiguousarray(np.moveaxis(factors[None], (-2, -1), (0, 1)))


def _build_root(problem: SearchProblem) -> Branches:
    """Build the single branch before any decision."""
    space, factors = problem.space, _convert_factors(problem.r_factors)
    bits = pack_model(np.zeros(space.group_count, dtype=bool))
    log_prior = None if space.has_equal_odds else np.zeros(1)
    log_det = np.zeros(factors.shape[2:]) if problem.score.uses_determinant else None
    correlations = None
    if space.unit_columns is not None:
        log_prior, correlations = np.zeros(1), _convert_factors(compute_r(space.unit_columns))
    return Branches(factors, bits, np.zeros(1, dtype=np.intp), log_prior, log_det, correlations)


def _add_weighted_row(source: Array, weight: Array, row: Array, target: Array) -> None:
    """Write to `target` the factor of U'DU + weight × row row', where `source` holds U and D.

    `source` and `target` are (size, size, ...) and may be the same array, `row` is (size, ...),
    and `weight` is (...). The method is Givens rotations without square roots (Gentleman 1973).
    """
    for column in range(len(source) - 1):
        pivot = source[column, column]
        source_tail = source[column, column + 1 :]
        row_tail = row[1:]
        sine = weight * row[0]
        new_pivot = sine * row[0]
        new_pivot += pivot
        cosine = pivot / new_pivot
        sine /= new_pivot
        weight = weight * cosine
        row = row[0] * source_tail
        np.subtract(row_tail, row, out=row)
        rotated = np.multiply(cosine, source_tail, out=target[column, column + 1 :])
        rotated += sine * row_tail
        target[column, column] = new_pivot
    sse_increase = row[0] * row[0]
    sse_increase *= weight
    np.add(source[-1, -1], sse_increase, out=target[-1, -1])


def _split_factors(factors: Array, width: int, parents: Index, child_count: int) -> Array:
    """Return the factors that exclude the first `width` columns, then `parents`' that include them."""
    size, branch_count = len(factors) - width, factors.shape[2]
    child_factors = np.empty((size, size, child_count, *factors.shape[3:]))
    source = factors[width:, width:]
    for row in range(size):
        child_factors[row, row:, branch_count:] = source[row, row:][:, parents]
    target = child_factors[:, :, :branch_count]
    for column in range(width if size else 0):
        _add_weighted_row(source, factors[column, column], factors[column, width:], target)
        source = target
    return child_factors


def _back_substitute(rows: Array, width: int, sums: SubtreeSums, index: slice) -> SubtreeSums:
    """Extend the moments of the branches `index` in `sums` to `width` preceding included columns.

    `rows` holds those columns' rows of the factor: (width, columns + 1, branches, nodes).
    """
    variance = sums.variance[index]
    size = len(sums.first_moments) + width
    first = np.empty((size, *variance.shape))
    second = np.empty((size, size, *variance.shape))
    first[width:] = sums.first_moments[:, index]
    second[width:, width:] = sums.second_moments[:, :, index]
    for column in reversed(range(width if variance.shape[1] else 0)):
        tail = slice(column + 1, None)
        slopes = np.negative(rows[column, tail])
        np.einsum("a...,a...->...", first[tail], slopes, out=first[column])
        np.einsum("ab...,b...->a...", second[tail, tail], slopes, out=second[column, tail])
        second[tail, column] = second[column, tail]
        np.einsum("a...,a...->...", second[column, tail], slopes, out=second[column, column])
        second[column, column] += variance / rows[column, column]
    log_weights = None if sums.log_weights is None else sums.log_weights[index]
    return SubtreeSums(sums.log_scale, sums.weights[index], log_weights, variance, first, second)


def _merge_children(
    including: SubtreeSums, parents: Index, children: SubtreeSums, excluding: slice
) -> SubtreeSums:
    """Add the sums of each branch's two children, overwriting both arguments.

    Every branch has a child that excludes the group, at `excluding` in `children`. Only the
    branches `parents` have a child that includes it.
    """
    weights = children.weights[excluding]
    variance = children.variance[excluding]
    log_weights = None if children.log_weights is None else children.log_weights[excluding]
    weights[parents] += including.weights
    variance[parents] += including.variance
    if log_weights is not None:
        log_weights[parents] = np.logaddexp(log_weights[parents], including.get_log_weights())
    first = including.first_moments
    second = including.second_moments
    if not isinstance(parents, slice):
        first = np.zeros((len(first), *variance.shape))
        second = np.zeros((len(first), len(first), *variance.shape))
        first[:, parents] = including.first_moments
        second[:, :, parents] = including.second_moments
    size = len(children.first_moments)
    first[-size:] += children.first_moments[:, excluding]
    second[-size:, -size:] += children.second_moments[:, :, excluding]
    return SubtreeSums(children.log_scale, weights, log_weights, variance, first, second)


class DepthFirstEnumerator:
    """A depth-first traversal of the tree, which adds every valid model to `totals`.

    The optional `delegate(level, branches)` either enumerates those subtrees itself and returns
    their sums, or returns None to let the traversal continue. The optional `select_branches` skips
    subtrees, and requires `problem.needs_moments`.
    """

    def __init__(
        self,
        problem: SearchProblem,
        totals: EnumerationTotals,
        delegate: Callable[[int, Branches], SubtreeSums | None] | None = None,
        select_branches: BranchSelector | None = None,
    ) -> None:
        self.problem = problem
        self.space = space = problem.space
        self.totals = totals
        self.delegate = delegate
        self.select_branches = select_branches
        # The current batch is one of about this many at its level.
        self.split_factor = 1
        self.prerequisite_bits = [
            pack_model(row) if row.any() else None for row in space.prerequisites
        ]
        self.favoured_bits = (
            None if space.favoured_model is None else pack_model(space.favoured_model)
        )
        groups, _, columns = space.decoded_sizes
        self.is_at_cap = (groups >= space.max_groups) | (columns >= space.max_columns)
        # No subset can be aliased unless the full model is.
        pivots = get_diagonal(problem.r_factors[0, problem.alias_layer])[:-1] ** 2
        self.has_aliasing = bool((pivots <= problem.min_pivots).any())

    def build_start(self) -> tuple[Branches, Branches]:
        """Return the root, and the branch at level 0, which includes the forced columns."""
        width = self.space.forced_count
        root = _build_root(self.problem)
        log_det = None if root.log_det is None else root.extend_log_det(width)
        return root, replace(root, factors=root.factors[width:, width:], log_det=log_det)

    def enumerate_tree(self) -> SubtreeSums:
        """Include the forced columns, visit every model, and return the root's sums."""
        width = self.space.forced_count
        with np.errstate(under="ignore"):
            root, start = self.build_start()
            sums = self.visit_branches(0, start)
            return _back_substitute(root.factors[..., 0], width, sums, slice(None))

    def visit_branches(self, level: int, branches: Branches) -> SubtreeSums:
        """Enumerate the models below `branches`, apart from the subtrees that are skipped."""
        if level == self.space.group_count:
            return self._score_leaves(branches, branches.factors[0, 0])
        if self.space.is_capped and (at_cap := self.is_at_cap.take(branches.size_codes)).any():
            return self._visit_capped_branches(level, branches, at_cap)
        if not (selection := self.select_branches and self.select_branches(level, branches)):
            return self._visit_blocks(level, branches)
        visited, log_bounds = selection
        self.totals.log_skipped = float(
            np.logaddexp(self.totals.log_skipped, log_sum_exp(log_bounds))
        )
        if not len(visited):
            return join_sums([], [], branches)
        sums = self._visit_blocks(level, branches.take_indices(visited))
        return _insert_skipped(sums, visited, len(branches))

    def _visit_blocks(self, level: int, branches: Branches) -> SubtreeSums:
        """Expand `branches`, in blocks if they do not fit in the cache."""
        remaining_levels = self.space.group_count - level
        if self.delegate and (sums := self.delegate(level, branches)):
            return sums
        size, _, branch_count, node_count, layer_count = branches.factors.shape
        factor_count = node_count * layer_count
        block_size = BLOCK_ELEMENTS // (factor_count * size**2)
        if remaining_levels <= LEAF_LEVELS:
            block_size = min(block_size, (BLOCK_MODELS >> remaining_levels) // factor_count)
        block_size = max(block_size, 1)
        if branch_count <= block_size:
            return self._expand_branches(level, branches)
        if branch_count > 2 * block_size:
            starts = range(0, branch_count, block_size)
            partition = [slice(start, start + block_size) for start in starts]
        else:
            partition = [slice(branch_count // 2), slice(branch_count // 2, branch_count)]
        self.split_factor *= len(partition)
        blocks = [self._visit_blocks(level, branches[index]) for index in partition]
        self.split_factor //= len(partition)
        return join_sums(blocks, partition, branches)

    def _visit_capped_branches(self, level: int, branches: Branches, at_cap: Array) -> SubtreeSums:
        """Score the branches `at_cap` with all remaining groups excluded, and visit the others."""
        factors = branches.factors
        (leaves,) = at_cap.nonzero()
        (others,) = (~at_cap).nonzero()
        sse = branches.compute_max_sse(leaves)
        # Leaves do not use their factors, so indexing should not copy them.
        blocks = [
            self._score_leaves(
                replace(branches, factors=factors[:0, :0], correlations=None)[leaves], sse
            )
        ]
        log_total = blocks[0].compute_log_total(slice(None))
        self.totals.log_excluded[level:] = np.logaddexp(self.totals.log_excluded[level:], log_total)
        if len(others):
            blocks.append(self.visit_branches(level, branches[others]))
        return join_sums(blocks, [leaves, others], branches)

    def find_eligible_branches(self, level: int, branches: Branches) -> Index:
        """Find the branches that heredity, the caps and aliasing allow to include group `level`."""
        space = self.space
        conditions = []
        if (prerequisites := self.prerequisite_bits[level]) is not None:
            conditions.append((branches.bits & prerequisites == prerequisites).all(axis=0))
        if space.is_capped:
            conditions.append(
                space.size_code_mask.take(branches.size_codes + space.size_code_steps[level])
            )
        if self.has_aliasing:
            thresholds = self.problem.min_pivots[space.column_starts[level] :]
            for column in range(space.widths[level]):
                pivots = branches.factors[column, column, :, 0, self.problem.alias_layer]
                conditions.append(pivots > thresholds[column])
        if not conditions or (eligible := np.all(conditions, axis=0)).all():
            return slice(None)  # indexing with a slice makes no copy
        return np.flatnonzero(eligible)

    def build_children(self, level: int, branches: Branches, parents: Index) -> Branches:
        """Build the children that exclude group `level`, then those of `parents` that include it."""
        width = int(self.space.widths[level])
        branch_count = len(branches)
        including_codes = branches.size_codes[parents] + self.space.size_code_steps[level]
        size_codes = np.concatenate([branches.size_codes, including_codes])
        factors = _split_factors(branches.factors, width, parents, len(size_codes))
        bits = np.hstack([branches.bits, branches.bits[:, parents]])
        bits[level // BITS_PER_WORD, branch_count:] |= 1 << level % BITS_PER_WORD
        log_prior, correlations = branches.log_prior, branches.correlations
        if log_prior is not None:
            log_odds = 0.0 if self.space.has_equal_odds else self.space.group_log_odds[level]
            including = log_prior + log_odds
            if correlations is not None:
                including += _sum_log_pivots(correlations, width)
                correlations = _split_factors(correlations, width, parents, len(size_codes))
            log_prior = np.concatenate([log_prior, including[parents]])
        log_det = branches.log_det
        if log_det is not None:
            log_det = np.concatenate([log_det, branches.extend_log_det(width)[parents]])
        return Branches(factors, bits, size_codes, log_prior, log_det, correlations)

    def _expand_branches(self, level: int, branches: Branches) -> SubtreeSums:
        """Decide group `level` both ways, visit the children, and merge their sums."""
        parents = self.find_eligible_branches(level, branches)
        children = self.build_children(level, branches, parents)
        sums = self.visit_branches(level + 1, children)
        excluding = slice(len(branches))
        including = slice(len(branches), None)
        log_excluded = self.totals.log_excluded
        log_included = self.totals.log_included
        log_excluded[level] = np.logaddexp(log_excluded[level], sums.compute_log_total(excluding))
        log_included[level] = np.logaddexp(log_included[level], sums.compute_log_total(including))
        width = int(self.space.widths[level])
        rows = branches.factors[..., 0][:width, :, parents]
        extended = _back_substitute(rows, width, sums, including)
        return _merge_children(extended, parents, sums, excluding)

    def _score_leaves(self, leaves: Branches, sse: Array) -> SubtreeSums:
        """Score complete models from `sse` (branches, nodes, layers), and add them to the totals."""
        problem = self.problem
        totals = self.totals
        size_codes = leaves.size_codes
        scores, shrinkage = problem.score.compute_scores(
            sse, leaves.log_det, size_codes[:, None], problem.needs_moments
        )
        if leaves.log_prior is not None:
            scores += leaves.log_prior[:, None]
        if self.favoured_bits is not None:
            scores[(leaves.bits == self.favoured_bits).all(axis=0)] += self.space.favoured_log_ratio
        if self.space.table is not None:
            models = unpack_models(leaves.bits, self.space.group_count)
            scores += self.space.table.get_log_weights(models)[:, None]
        if problem.log_weights.any():
            scores += problem.log_weights
        log_scale = float(scores.max())
        weights = scores - log_scale
        is_clipped = weights.min() < -MAX_LOG_RANGE
        if is_clipped:
            np.maximum(weights, -MAX_LOG_RANGE, out=weights)
        np.exp(weights, out=weights)
        if len(problem.log_weights) == 1:
            model_weights = weights[:, 0]
            log_weights = scores[:, 0]
        else:
            model_weights = weights.sum(axis=1)
            log_weights = log_sum_exp(scores) if is_clipped else np.log(model_weights) + log_scale
        totals.log_nodes = np.logaddexp(totals.log_nodes, np.log(weights.sum(axis=0)) + log_scale)
        # If every group has one column, the size code is the number of groups.
        sizes = size_codes
        if len(self.is_at_cap) != self.space.group_count + 1:
            sizes = self.space.decoded_sizes[0].take(size_codes)
        totals.add_models(leaves.bits, log_weights, model_weights, log_scale, sizes)
        if shrinkage is None:
            weights, shrinkage = weights[:, :0], Shrinkage(0.0, 0.0, 0.0, 0.0)
        else:
            log_sigma2 = log((weights * shrinkage.sigma2).sum(axis=0)) + log_scale
            totals.log_sigma2 = np.logaddexp(totals.log_sigma2, log_sigma2)
        variance = weights * shrinkage.variance
        first = (weights * shrinkage.first)[None]
        second = (weights * shrinkage.second)[None, None]
        unclipped_logs = log_weights if is_clipped else None
        return SubtreeSums(log_scale, model_weights, unclipped_logs, variance, first, second)
