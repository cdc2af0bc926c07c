"""The order in which the tree decides the groups. Bounds are tightest if the weakest come last."""

from dataclasses import replace

import numpy as np

from ...numerics.arrays import Array
from ...numerics.factor import compute_r, get_diagonal
from .problem import ScaledSearchResult, SearchProblem
from .space import ModelSpace

# Added to the scaled cross-products, so that aliased columns do not make them singular.
RIDGE = 1e-9
# The number of subsets over which a group's effect is averaged.
SUBSET_COUNT = 32
# A group with this many columns is decided first, because it enlarges every factor above its level.
MIN_WIDE_COLUMNS = 10
# That holds for only so many groups, since little is skipped before the rare groups are decided.
MAX_WIDE_GROUPS = 4


def compute_requirements(space: ModelSpace) -> Array:
    """Return whether the row's group is the column's group, or requires it even indirectly."""
    requirements = space.prerequisites | np.eye(space.group_count, dtype=bool)
    for group in np.flatnonzero(space.prerequisites.any(axis=1)):
        requirements[group] = requirements[requirements[group]].any(axis=0)
    return requirements


def order_by_effect(problem: SearchProblem) -> Array:
    """Order the groups by their mean reduction of log(sse) per column, in descending order.

    The mean is over the full model and seeded subsets. Most branches lack some strong group, and
    their bounds are loose while a group that can substitute for it is undecided.
    """
    space = problem.space
    r = problem.r_factors[problem.log_weights.argmax(), 0]
    included = np.random.default_rng(0).random((SUBSET_COUNT, space.group_count)) < 0.5
    included[0] = True
    masks = np.column_stack([space.to_column_mask(included), np.ones(SUBSET_COUNT, dtype=bool)])
    is_selected = masks[:, None] & masks[..., None]
    products = is_selected * (r.T @ r) + RIDGE * np.eye(len(r))
    inverses = np.linalg.inv(products)
    diagonals = get_diagonal(inverses)
    squared_correlations = inverses[:, -1, :-1] ** 2 / (diagonals[:, :-1] * diagonals[:, -1:])
    gains = -np.log(np.maximum(1 - squared_correlations, RIDGE)).sum(axis=0)
    gains = np.add.reduceat(gains, space.column_starts) / (space.widths * included.sum(axis=0))
    return _sort_groups(space, np.arange(space.group_count), gains)


def prioritise_groups(space: ModelSpace, order: Array, priorities: Array) -> Array:
    """Move the widest groups to the front of `order`, and then those with positive `priorities`."""
    ranks = np.argsort(np.argsort(-space.widths, kind="stable"))
    is_wide = (space.widths >= MIN_WIDE_COLUMNS) & (ranks < MAX_WIDE_GROUPS)
    return _sort_groups(space, order, np.where(is_wide, np.inf, priorities))


def _sort_groups(space: ModelSpace, order: Array, priorities: Array) -> Array:
    """Sort `order` stably by descending `priorities`, which prerequisites inherit."""
    inherited = np.where(compute_requirements(space), priorities[:, None], 0).max(axis=0, initial=0)
    return order[np.argsort(-inherited[order], kind="stable")]


def _list_columns(space: ModelSpace, order: Array) -> Array:
    """Return the forced columns, then the columns of the groups in `order`."""
    ranks = np.repeat(np.argsort(order), space.widths)
    return np.argsort(np.append(np.full(space.forced_count, -1), ranks), kind="stable")


def reorder_problem(problem: SearchProblem, order: Array) -> SearchProblem:
    """Return the same problem with the groups in `order`. Size codes do not depend on the order."""
    space = problem.space
    columns = _list_columns(space, order)
    unit_columns = space.unit_columns
    if unit_columns is not None:
        unit_columns = unit_columns[:, columns[space.forced_count :] - space.forced_count]
    ordered_space = replace(
        space,
        widths=space.widths[order],
        term_counts=space.term_counts[order],
        prerequisites=space.prerequisites[np.ix_(order, order)],
        group_log_odds=space.group_log_odds[order],
        favoured_model=None if space.favoured_model is None else space.favoured_model[order],
        unit_columns=unit_columns,
    )
    r_factors = compute_r(problem.r_factors[..., np.append(columns, -1)])
    min_pivots = problem.min_pivots[columns]
    return replace(problem, space=ordered_space, r_factors=r_factors, min_pivots=min_pivots)


def restore_order(
    space: ModelSpace, order: Array, result: ScaledSearchResult
) -> ScaledSearchResult:
    """Express the `result` of a reordered problem in the groups and columns of `space`."""
    groups, columns = np.argsort(order), np.argsort(_list_columns(space, order))
    pairs = result.pair_probabilities
    return replace(
        result,
        log_odds=result.log_odds[groups],
        first_moments=result.first_moments[:, columns],
        second_moments=result.second_moments[:, columns[:, None], columns],
        inclusion_probabilities=result.inclusion_probabilities[groups],
        top_models=result.top_models[:, groups],
        sampled_models=result.sampled_models[:, groups],
        pair_probabilities=None if pairs is None else pairs[np.ix_(groups, groups)],
    )
