"""The posterior probability of nonlinear relations, and of any relations in an average."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..hypotheses.expression import Leaves, Operation, Relation, is_constant
from ..numerics import student
from ..numerics.arrays import Array, exp, log_sum_exp, normalize_logs
from ..numerics.components import SHARED, Components, Draws, estimate_sum_error
from ..numerics.subspace import compute_rank
from .joint_posterior import JointPosterior
from .nonlinear import ERROR_MULTIPLE, UNRESOLVED_DRAW_COUNT, validate_defined

# With fewer plain draws inside the event, it is importance-sampled.
MIN_HIT_COUNT = 256
TAIL_PASS_COUNT = 4
# The first proposal for the log radius spans 1 to 20 scales, and each pass narrows it at most so far.
INITIAL_LOG_RADIUS = 1.5
MIN_WIDTH_RATIO = 0.15


class EventProbability(NamedTuple):
    """The log of a probability, and the absolute error of the probability."""

    log: float
    error: float


class _Terms(NamedTuple):
    """Terms that sum to a probability."""

    logs: Array
    replicates: Array
    unresolved: float = 0.0  # the probability that the terms may have missed


class _Event:
    """The event that all of some relations hold."""

    def __init__(self, relations: Sequence[Relation], label: str) -> None:
        self.relations = relations
        self.label = label
        self.leaves = Leaves([relation.difference for relation in relations])
        # Each linear relation that depends on the parameters, with the index of its leaf.
        self.linear = [
            (relation, self.leaves.get_index(relation.difference))
            for relation in relations
            if not isinstance(relation.difference, Operation)
            and not is_constant(relation.difference)
        ]

    def find_feasible(self, components: Components) -> Array:
        """Return the components in which no linear relation fails with probability 1."""
        is_feasible = np.ones(len(components), dtype=bool)
        for relation, index in self.linear:
            holds = relation.test_values(components.location[:, index])
            is_feasible &= np.where(components.is_varying[:, index], relation.sign != 0, holds)
        return is_feasible

    @property
    def is_interval(self) -> bool:
        """Whether the relations are linear, and their inequalities bound a single direction."""
        indices = [index for relation, index in self.linear if relation.sign]
        is_linear = len(self.linear) == len(self.relations)
        return is_linear and (len(indices) < 2 or compute_rank(self.leaves.rows[indices]) < 2)

    def integrate_interval(self, components: Components) -> _Terms:
        """Compute the mass of each feasible component in closed form. Requires `is_interval`."""
        lower, upper = np.full(len(components), -np.inf), np.full(len(components), np.inf)
        inequalities = [(relation.sign, index) for relation, index in self.linear if relation.sign]
        for sign, index in inequalities:
            # The leaf is location + slope × t, for one standard t variable.
            scale_row = components.scale_matrix[:, index]
            slopes = sign * np.sign(scale_row[:, inequalities[0][1]]) * np.sqrt(scale_row[:, index])
            limits = -sign * components.location[:, index] / np.where(slopes, slopes, 1.0)
            lower = np.where(slopes > 0, np.maximum(lower, limits), lower)
            upper = np.where(slopes < 0, np.minimum(upper, limits), upper)
        logs = components.log_weights.copy()
        for df in np.unique(components.df).tolist():
            mask = components.df == df
            logs[mask] += student.compute_log_mass(lower[mask], upper[mask], df)
        return _Terms(logs, components.replicates)

    def test_points(self, points: Array) -> tuple[Array, Array]:
        """Return where all relations hold, and where that depends on one that is undefined."""
        holds, may_hold = np.ones((2, len(points)), dtype=bool)
        for relation in self.relations:
            values = self.leaves.evaluate_tree(relation.difference, points)
            holds &= relation.test_values(values)
            may_hold &= relation.test_values(values) | np.isnan(values)
        return holds, may_hold & ~holds

    def sample_terms(self, components: Components, is_average: bool) -> _Terms:
        """Count plain draws, or importance-sample the event if few of them are inside."""
        draws = components.draw_points()
        holds, is_undefined = self.test_points(draws.values)
        undefined_probability = float(np.exp(draws.log_weights[is_undefined]).sum())
        has_point_mass = is_average and (draws.values[is_undefined] == self.leaves.constants).any()
        validate_defined(self.label, undefined_probability, has_point_mass)
        is_continuous = components.is_varying.any(axis=1)
        point_count = np.count_nonzero(~is_continuous)  # the point masses are the first draws
        unresolved = UNRESOLVED_DRAW_COUNT * np.exp(
            draws.log_weights[point_count:].max(initial=-np.inf)
        )
        if is_continuous.any() and np.count_nonzero(holds[point_count:]) < MIN_HIT_COUNT:
            tail = self._sample_tail(components[is_continuous])
            if len(tail.values):
                points = Draws(*(field[:point_count] for field in draws))
                draws = Draws(*map(np.concatenate, zip(points, tail)))
                holds = np.append(holds[:point_count], np.ones(len(tail.values), dtype=bool))
                unresolved = UNRESOLVED_DRAW_COUNT * np.exp(tail.log_weights.max())
        unresolved += undefined_probability
        return _Terms(draws.log_weights[holds], draws.replicates[holds], unresolved)

    def _sample_tail(self, components: Components) -> Draws:
        """Return weighted draws inside the event, with radii adapted by the cross-entropy method."""
        centre = width = INITIAL_LOG_RADIUS
        for scramble in range(TAIL_PASS_COUNT):
            draws, log_radii = components.draw_tail_points(centre, width, scramble)
            holds = self.test_points(draws.values)[0] & (draws.log_weights > -np.inf)
            inside = Draws(*(field[holds] for field in draws))
            if not holds.any():
                break
            weights = np.exp(normalize_logs(inside.log_weights))
            centre = weights @ log_radii[holds]
            spread = np.sqrt(weights @ (log_radii[holds] - centre) ** 2)
            if scramble and spread > width / 2:
                break
            width = max(spread, MIN_WIDTH_RATIO * width)
        return inside


def estimate_probability(
    posterior: JointPosterior, relations: Sequence[Relation], label: str
) -> EventProbability:
    """Compute the probability that all `relations` hold, point masses included."""
    event = _Event(relations, label)
    components = posterior.build_components(posterior.build_parts(event.leaves), event.leaves)
    feasible = components[event.find_feasible(components)]
    if event.is_interval:
        terms = event.integrate_interval(feasible)
    else:
        terms = event.sample_terms(feasible, posterior.specification is None)
    log_probability = min(float(log_sum_exp(np.append(terms.logs, -np.inf))), 0.0)
    probability = np.exp(log_probability)
    # A replicate's terms are compared with its own total weight.
    deviations = np.append(exp(terms.logs), -probability * np.exp(components.log_weights))
    replicates = np.append(terms.replicates, components.replicates)
    scale = probability or 1.0  # squares of a far tail's terms would underflow
    error = ERROR_MULTIPLE * scale * estimate_sum_error(deviations / scale, replicates)
    # Nodes that are themselves draws resolve no less than their own weight.
    sampled_log_weights = components.log_weights[components.replicates != SHARED]
    error += UNRESOLVED_DRAW_COUNT * np.exp(sampled_log_weights.max(initial=-np.inf))
    error += terms.unresolved + posterior.compute_weight_error(np.array(probability))
    return EventProbability(log_probability, float(error))
