"""One quadrature rule in the error parameters that serves every subset."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..error_structures.base import BoundErrorStructure
from ..error_structures.coefficient_coordinates import create_coefficient_coordinates
from ..inference.posterior import NEAR_UNIT_ROOT, NEAREST_UNIT_ROOT
from ..inference.posterior_fit import PosteriorFit
from ..inference.submodel_columns import drop_unused_columns
from ..limits import validate_node_count
from ..numerics.arrays import Array, log_sum_exp
from ..numerics.factor import RFactor
from ..numerics.integrate import MAX_QUADRATURE_DIMENSIONS, build_rule
from ..numerics.modes import Mode
from ..numerics.rule import Rule
from ..priors.reference import Reference
from .engines.space import Part
from .layout import Layout
from .neighbours import NeighbourSearch
from .reduction import Reducer, rotate_factors

# The limit on alternations between the modal error parameters and the modal model.
MAX_ALTERNATIONS = 4
# A sampled rule ignores pilot models less probable than exp(-10), or 5e-5, times the best.
MAX_LOG_POSTERIOR_GAP = 10
# With more groups, the pilot models include only this many of the modal model's additions.
MAX_PILOT_ADDITIONS = 48
# No rule has fewer nodes, so the size limit can be checked before the search for one.
MIN_NODE_COUNT = 16


@dataclass(frozen=True, eq=False)
class ErrorNodes:
    """The quadrature nodes of one error structure. A structure without parameters has no `rule`."""

    bound_errors: BoundErrorStructure
    values: Array  # (nodes, parameters)
    log_weights: Array  # (nodes,): log(prior density × volume)
    rule: Rule | None = None

    @cached_property
    def factor(self) -> RFactor:
        """The full design's R factor at each node."""
        return self.bound_errors.compute_factor(self.values)

    @property
    def is_near_unit_root(self) -> bool:
        """Whether some node is close to a unit root."""
        clipped = self.bound_errors.clip_unit_roots(self.values, NEAR_UNIT_ROOT)
        return not np.array_equal(clipped, self.values)


def _find_modes(
    layout: Layout, bound_errors: BoundErrorStructure, included: Array
) -> tuple[PosteriorFit, list[Mode]]:
    """Return one model's fit, and the modes of its error parameters in descending order."""
    pair = drop_unused_columns(bound_errors, layout.bind_prior(included))
    fit = PosteriorFit(*pair, bound_errors.build_transform())
    return fit, fit.transform.find_modes(fit.integral.compute_log_density)


def _compute_modal_factor(
    layout: Layout, bound_errors: BoundErrorStructure, included: Array
) -> RFactor:
    """Compute the full design's factor at the modal error parameters of one model."""
    fit, modes = _find_modes(layout, bound_errors, included)
    return bound_errors.compute_factor(fit.transform(modes[0].point[None])[0])


def _select_wide_pilot_models(layout: Layout, bound_errors: BoundErrorStructure) -> list[Array]:
    """Return a greedy path from the smallest model, its end's removals and its best additions.

    The path uses a g-prior whatever the prior is, since that scores all flips at once.
    """
    g_layout = layout if layout.prior.mixing else replace(layout, prior=Reference())
    empty = np.zeros(layout.space.group_count, dtype=bool)
    root, models = Part(empty, empty, 0.0), [empty]
    for _ in range(MAX_ALTERNATIONS):
        factor = _compute_modal_factor(layout, bound_errors, models[-1])
        search = NeighbourSearch(g_layout, *rotate_factors(layout, [factor]))
        included = search.find_mode(root, models[-1]).included
        if np.array_equal(included, models[-1]):
            break
        models.append(included)
    scores = search.score_neighbours(root, included)[1:]
    order = np.lexsort((-scores, ~included))[: included.sum() + MAX_PILOT_ADDITIONS]
    groups = order[scores[order] > -np.inf]
    return [*models, *(included ^ (groups[:, None] == np.arange(len(included))))]


def _select_pilot_models(
    layout: Layout, bound_errors: BoundErrorStructure, reducer: Reducer
) -> list[Array]:
    """Return the models on greedy paths from the smallest and the full model, and their neighbours."""
    group_count = layout.space.group_count
    if group_count > MAX_PILOT_ADDITIONS:
        return _select_wide_pilot_models(layout, bound_errors)
    starts = [np.zeros(group_count, dtype=bool)]
    if group_count and not layout.space.is_capped and not layout.has_aliasing:
        starts.append(np.ones(group_count, dtype=bool))
    models = []
    root = Part(starts[0], starts[0], 0.0)
    for start in starts:
        included = layout.space.find_start_model(root, start)
        for _ in range(MAX_ALTERNATIONS):
            models.append(included)
            factor = _compute_modal_factor(layout, bound_errors, included)
            problem = reducer(layout, [factor], np.zeros(1)).problem
            included = problem.find_local_mode(included)
            if np.array_equal(included, models[-1]):
                break
        if group_count:
            neighbours = included ^ np.eye(group_count, dtype=bool)
            models += list(neighbours[problem.compute_log_marginals(neighbours) > -np.inf])
    return list({model.tobytes(): model for model in models}.values())


def _list_pilots(
    layout: Layout, bound_errors: BoundErrorStructure, reducer: Reducer, is_sampled: bool
) -> Iterator[tuple[PosteriorFit, list[Mode], float]]:
    """Yield each pilot model's fit, modes and log evidence, the most probable first."""
    pilots = []
    for included in _select_pilot_models(layout, bound_errors, reducer):
        fit, modes = _find_modes(layout, bound_errors, included)
        log_prior = layout.space.compute_log_prior(included[None])[0]
        pilots.append((modes[0].log_laplace + log_prior, log_prior, fit, modes))
    pilots.sort(key=lambda pilot: -pilot[0])
    min_log_posterior = pilots[0][0] - MAX_LOG_POSTERIOR_GAP
    for _, log_prior, fit, modes in pilots:
        log_mass = float(log_sum_exp([mode.log_laplace for mode in modes]))
        if is_sampled and log_mass + log_prior < min_log_posterior:
            break
        yield fit, modes, log_mass


def _validate_size(bound_errors: BoundErrorStructure, node_count: int) -> None:
    design = bound_errors.design
    if design.dataset.is_strict:  # A file from release 0.1.0 must open whatever its size.
        cause, remedy = f"{bound_errors.structure.label} errors", "fewer error parameters"
        validate_node_count(cause, node_count, design.column_count, remedy)


def build_error_nodes(
    layouts: Sequence[Layout], bound_errors: BoundErrorStructure, reducer: Reducer
) -> ErrorNodes:
    """Build a rule for the equally weighted mixture of the posteriors of pilot models of `layouts`.

    Omitting a term can move the posterior of the error parameters far, so a rule that is adapted to
    a single model would be inaccurate for the others.
    """
    transform = bound_errors.build_transform()
    if not transform.dimension:
        return ErrorNodes(bound_errors, np.zeros((1, 0)), np.zeros(1))
    _validate_size(bound_errors, MIN_NODE_COUNT)
    is_sampled = transform.dimension > MAX_QUADRATURE_DIMENSIONS
    components = []
    mixture_modes: list[Mode] = []
    for layout in layouts:
        for fit, modes, log_mass in _list_pilots(layout, bound_errors, reducer, is_sampled):
            if new_modes := [mode for mode in modes if not _is_covered(mode, mixture_modes)]:
                mixture_modes += [replace(mode, value=mode.value - log_mass) for mode in new_modes]
                components.append((fit.integral, log_mass))

    def compute_log_density(points: Array) -> Array:
        terms = [integral.compute_log_density(points) - shift for integral, shift in components]
        return log_sum_exp(terms, axis=0)

    rule = build_rule(compute_log_density, mixture_modes, create_coefficient_coordinates(transform))
    _validate_size(bound_errors, len(rule.points))
    values, log_priors = transform(rule.points)
    values = bound_errors.clip_unit_roots(values, NEAREST_UNIT_ROOT)
    log_weights = rule.log_terms - compute_log_density(rule.points) + log_priors
    return ErrorNodes(bound_errors, values, log_weights, rule)


def _is_covered(candidate: Mode, modes: Sequence[Mode]) -> bool:
    """Return whether some mode is within one sd of `candidate`, with under twice its variance."""
    offsets = [(candidate.point - mode.point, mode.covariance) for mode in modes]
    return any(
        offset @ np.linalg.solve(covariance, offset) < 1
        and np.trace(np.linalg.solve(candidate.covariance, covariance)) < 2 * len(offset)
        for offset, covariance in offsets
    )
