"""Sums of the model prior over the models that satisfy heredity and the size caps."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np
lazy from scipy.sparse import csgraph

from ...numerics.arrays import Array, compute_log_binomials, log, log_sum_exp
from .determinant_sums import has_eigenvalue_sums, sum_determinants
from .enumeration import enumerate_models, estimate_runtime
from .model_table import restore_infinities
from .problem import build_prior_problem
from .space import ModelSpace

# These bound the run time and the recursion depth. Beyond them the prior is sampled.
MAX_BRANCHES = 5_000
MAX_PREREQUISITES = 200
# The limit on the coefficients of all products of polynomials, which take about ten seconds.
MAX_PRODUCT_ELEMENTS = 2 * 10**9
# A dilution prior without a closed form is enumerated up to this run time, that of 25 terms.
MAX_ENUMERATION_SECONDS = 2.1


class BranchLimitError(Exception):
    """Too many terms are connected by heredity, or differ in weight, for an exact sum."""


@dataclass(frozen=True)
class ModelPriorSummary:
    """The prior's log total weight, log odds of including each group, and distribution of sizes.

    `max_mcse` is the largest Monte Carlo standard error of an inclusion probability.
    """

    log_total: float
    log_odds: Array
    size_probabilities: Array
    max_mcse: float = 0.0


class _GeneratingFunctions:
    """Sums of prior weights, as polynomials in the numbers of groups and of columns.

    A polynomial is an array (slices, number of groups, number of columns). Slice 0 sums over all
    models, and slice 1 + i over the models that include the group `tracked[i]`.
    """

    def __init__(self, space: ModelSpace, tracked: Array) -> None:
        self.space = space
        self.tracked = tracked
        self.branch_count = self.element_count = 0
        # Columns are counted only if their cap is not equivalent to a cap on groups.
        self.max_groups = min(space.max_groups, space.max_columns, space.group_count)
        counts_columns = space.max_columns < space.count_columns(self.max_groups)
        self.column_degrees = space.widths if counts_columns else np.zeros_like(space.widths)
        self.cache: dict[bytes, Array] = {}

    def _build_monomial(self, group: int) -> Array:
        """Build the polynomial of the model that contains only `group`."""
        monomial = np.zeros((len(self.tracked) + 1, 2, self.column_degrees[group] + 1))
        weight = np.exp(self.space.group_log_odds[group])
        monomial[np.append(True, self.tracked == group), 1, -1] = weight
        return monomial

    def _multiply_polynomials(self, left: Array, right: Array) -> Array:
        """Multiply the polynomials of two disjoint sets of groups, and truncate at the caps."""
        if right[0].size > left[0].size:
            left, right = right, left
        _, rows, columns = left.shape
        product = np.zeros((len(left), rows + right.shape[1] - 1, columns + right.shape[2] - 1))
        self.element_count += product.size
        if self.element_count > MAX_PRODUCT_ELEMENTS:
            raise BranchLimitError
        right_slices = np.flatnonzero(right[1:].any(axis=(1, 2))) + 1
        for size, width in zip(*np.nonzero(right[0])):
            window = product[:, size : size + rows, width : width + columns]
            window += left * right[0, size, width]
            window[right_slices] += left[0] * right[right_slices, size, width, None, None]
        return product[:, : self.max_groups + 1, : self.space.max_columns + 1]

    @staticmethod
    def _add_polynomials(left: Array, right: Array) -> Array:
        total = np.zeros([max(lengths) for lengths in zip(left.shape, right.shape)])
        for addend in (left, right):
            total[:, : addend.shape[1], : addend.shape[2]] += addend
        return total

    def sum_subsets(self, groups: Array) -> Array:
        """Sum over the valid subsets of `groups`, assuming their other prerequisites are included."""
        adjacency = self.space.prerequisites[np.ix_(groups, groups)]
        labels = np.arange(len(groups))
        if adjacency.any():
            labels = csgraph.connected_components(adjacency, directed=False)[1]
        total = np.eye(len(self.tracked) + 1, 1)[..., None]  # the empty model
        for label in np.unique(labels):
            total = self._multiply_polynomials(total, self._sum_component(groups[labels == label]))
        return total

    def _sum_component(self, groups: Array) -> Array:
        """Sum over a connected component of the heredity graph, by branching on its first group."""
        key = groups.tobytes()
        if key not in self.cache:
            if len(groups) > 1:
                self.branch_count += 1
            prerequisite_count = self.space.prerequisites[np.ix_(groups, groups)].any(axis=0).sum()
            if self.branch_count > MAX_BRANCHES or prerequisite_count > MAX_PREREQUISITES:
                raise BranchLimitError
            others = groups[1:]
            excluding = self.sum_subsets(others[~self.space.prerequisites[others, groups[0]]])
            monomial = self._build_monomial(groups[0])
            including = self._multiply_polynomials(self.sum_subsets(others), monomial)
            self.cache[key] = self._add_polynomials(excluding, including)
        return self.cache[key]


def _reweight_favoured(space: ModelSpace, favoured: Array, log_sums: Array, mask: Array) -> Array:
    """Replace the weight of the model `favoured` in the sums that contain it, marked by `mask`."""
    log_weight = replace(space, favoured_model=None).compute_log_prior(favoured[None])[0]
    # The old weight is subtracted first, since the new weight may be lower.
    log_fraction = np.minimum(log_weight - np.where(mask, log_sums, np.inf), 0)
    log_remainder = log_sums + log(-np.expm1(log_fraction))
    return np.where(
        mask, np.logaddexp(log_remainder, log_weight + space.favoured_log_ratio), log_sums
    )


def _find_representatives(space: ModelSpace) -> Array:
    """Return, for each group, the first group that the prior cannot distinguish from it."""
    is_linked = space.prerequisites.any(axis=0) | space.prerequisites.any(axis=1)
    keys = zip(space.widths.tolist(), space.group_log_odds.tolist())
    firsts: dict[tuple[int, float], int] = {}
    groups = [
        group if is_linked[group] else firsts.setdefault(key, group)
        for group, key in enumerate(keys)
    ]
    return np.array(groups, dtype=int)


def _sum_log_weights(space: ModelSpace) -> tuple[Array, Array, Array]:
    """Sum the weights of the models of each size, with each group, and without each group.

    The largest class of exchangeable groups is summed by binomial coefficients in logarithms, so
    its size causes neither overflow nor products of polynomials.
    """
    representatives = _find_representatives(space)
    first, count = max(Counter(representatives.tolist()).items(), key=itemgetter(1), default=(0, 0))
    count *= count > 1  # A single group may have prerequisites.
    in_class = (representatives == first) & bool(count)
    tracked, slices = np.unique(representatives[~in_class], return_inverse=True)
    functions = _GeneratingFunctions(space, tracked)
    with np.errstate(over="ignore", invalid="ignore"):
        sums = functions.sum_subsets(np.flatnonzero(~in_class)).cumsum(axis=2)
    if not np.isfinite(sums).all():
        raise BranchLimitError
    sums = np.concatenate([sums, np.maximum(sums[0] - sums[1:], 0)])

    # The axes of `log_terms` are the slice and the number of groups from the class.
    counts = np.arange(count + 1)
    width, log_odds = (
        (functions.column_degrees[first], space.group_log_odds[first]) if count else (0, 0)
    )
    log_class_weights = compute_log_binomials(count) + counts * log_odds
    column_limits = np.minimum(space.max_columns - counts * width, sums.shape[2] - 1)
    log_sizes = np.full(space.group_count + 1, -np.inf)
    log_sums = np.full((len(sums), count + 1), -np.inf)
    for size in range(sums.shape[1]):
        (valid,) = ((size + counts <= functions.max_groups) & (column_limits >= 0)).nonzero()
        log_terms = log(sums[:, size, column_limits[valid]])
        log_terms += log_class_weights[valid] + space.size_log_prior[size + valid]
        log_sizes[size + valid] = np.logaddexp(log_sizes[size + valid], log_terms[0])
        log_sums[:, valid] = np.logaddexp(log_sums[:, valid], log_terms)

    by_group = np.empty((2, space.group_count))
    by_group[:, ~in_class] = log_sum_exp(log_sums[1:]).reshape(2, -1)[:, slices]
    shares = np.array([counts, count - counts]) / max(count, 1)
    by_group[:, in_class] = log_sum_exp(log_sums[0] + log(shares))[:, None]
    return log_sizes, by_group[0], by_group[1]


def count_models(space: ModelSpace) -> float:
    """Count the valid models or bound their number from above, capped against overflow."""
    if space.is_capped or space.has_prerequisites:
        with suppress(BranchLimitError):
            log_count = summarise_model_prior(space.to_unit_weights()).log_total
            return float(np.rint(np.exp(min(log_count, 700))))
    return 2.0 ** min(space.group_count, 1000)


def _enumerate_prior(space: ModelSpace) -> ModelPriorSummary:
    problem, model_count = build_prior_problem(space), count_models(space)
    if space.table is None and estimate_runtime(problem, model_count) > MAX_ENUMERATION_SECONDS:
        raise BranchLimitError
    result = enumerate_models(problem, model_count, keep=1)
    log_odds = restore_infinities(result.log_odds)
    return ModelPriorSummary(result.log_total, log_odds, result.size_probabilities)


def summarise_model_prior(space: ModelSpace) -> ModelPriorSummary:
    """Sum the model prior exactly, or raise `BranchLimitError`."""
    if space.unit_columns is None and space.table is None:
        log_sizes, log_included, log_excluded = _sum_log_weights(space)
    elif has_eigenvalue_sums(space):
        log_sizes, log_included, log_excluded = sum_determinants(space)
    else:
        return _enumerate_prior(space)
    if (favoured := space.favoured_model) is not None:
        log_included = _reweight_favoured(space, favoured, log_included, favoured)
        log_excluded = _reweight_favoured(space, favoured, log_excluded, ~favoured)
        size_mask = np.arange(len(log_sizes)) == favoured.sum()
        log_sizes = _reweight_favoured(space, favoured, log_sizes, size_mask)
    log_total = float(log_sum_exp(log_sizes))
    return ModelPriorSummary(log_total, log_included - log_excluded, np.exp(log_sizes - log_total))
