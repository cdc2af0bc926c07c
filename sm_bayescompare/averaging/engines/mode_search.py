"""The search for local modes of the posterior, including those that no forward search reaches."""

from typing import NamedTuple

import numpy as np

from ...numerics.arrays import Array
from .collinear_sets import find_collinear_sets
from .flips import FlipEnsemble
from .problem import SearchProblem
from .space import ModelSpace

# Beyond this many columns, elimination from the full model costs more than the sampling.
MAX_FULL_COLUMNS = 250
# The number of starts with an added set, and with an excluded group, in each pass.
MAX_STARTS = 64
MAX_PASSES = 4
MAX_REPLACEMENT_SETS = 8
MAX_EXCLUSION_PASSES = 3
MAX_EXPANDED_MODES = 4
# A mode with less than exp(-12), or 6e-6, of the best one's mass changes no probability.
MIN_LOG_MASS_RATIO = -12.0
# A flip that gains less is a tie, in the single precision of the losses.
MIN_GAIN = 1e-4


class Modes(NamedTuple):
    """Distinct models that no single flip improves, in descending order of `log_masses`."""

    models: Array  # (modes, groups)
    log_masses: Array  # of their neighbourhoods, if the groups were independent there

    def select_probable(self) -> Modes:
        mask = self.log_masses > self.log_masses[0] + MIN_LOG_MASS_RATIO
        return Modes(self.models[mask], self.log_masses[mask])


def find_distinct_models(models: Array) -> tuple[Array, Array]:
    """Return the index of the first of each distinct row of `models`, and each row's among those."""
    packed = np.ascontiguousarray(
        models if models.dtype == np.uint8 else np.packbits(models, axis=1)
    )
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def add_groups(space: ModelSpace, models: Array, groups: Array) -> Array:
    """Return `models` with the masks `groups`, and with what those require."""
    return models | groups | space.find_required_groups(groups)


def remove_groups(space: ModelSpace, models: Array, groups: Array) -> Array:
    """Return `models` without the masks `groups`, and without what requires those."""
    return models & ~(groups | space.find_dependent_groups(groups))


def _ascend_greedily(ensemble: FlipEnsemble, forbidden: Array | bool) -> None:
    """Make the best flip outside the mask `forbidden` in each chain, until none gains."""
    for _ in range(2 * ensemble.included.shape[1]):  # rounding could otherwise cause a cycle
        losses = np.where(forbidden, np.inf, ensemble.losses)
        is_moving = losses.min(axis=1) < -MIN_GAIN
        if not is_moving.any():
            break
        ensemble.flip_groups(losses.argmin(axis=1), is_moving)


def find_substitutes(problem: SearchProblem, model: Array, node: int) -> Array:
    """Find a probable model without each group of `model`, and with each that it cannot add."""
    space, results = problem.space, [model[None]]
    with np.errstate(under="ignore"):
        losses = FlipEnsemble(problem, model[None], np.array([node])).losses[0]
        flips = np.eye(len(model), dtype=bool)[model | np.isinf(losses)]
        is_removal = (flips & model).any(axis=1, keepdims=True)
        starts = np.where(
            is_removal, remove_groups(space, model, flips), add_groups(space, flips, flips)
        )
        scores = problem.compute_log_posteriors(starts, np.full((len(starts), 1), node))
        valid = np.flatnonzero(scores > -np.inf)
        for first in range(0, len(valid), MAX_STARTS):
            rows = valid[first : first + MAX_STARTS]
            ensemble = FlipEnsemble(problem, starts[rows], np.full(len(rows), node))
            _ascend_greedily(ensemble, flips[rows])
            results.append(ensemble.included)
    return np.vstack(results)


class _ModeSearch:
    """Greedy ascents at one `node`, of which `modes` holds the results so far."""

    def __init__(self, problem: SearchProblem, node: int) -> None:
        self.problem = problem
        self.space = problem.space
        self.node = node
        self.modes = Modes(np.zeros((0, self.space.group_count), dtype=bool), np.zeros(0))

    def score_models(self, models: Array) -> Array:
        return self.problem.compute_log_posteriors(models, np.full((len(models), 1), self.node))[
            :, 0
        ]

    def ascend_from(self, starts: Array, forbidden: Array | None = None) -> tuple[Array, ...]:
        """Ascend from the valid `starts`, at first without flipping the groups `forbidden`.

        Return the new modes, best first, with their masks `forbidden` and their log masses.
        """
        forbidden = np.zeros_like(starts) if forbidden is None else forbidden
        is_valid = self.score_models(starts) > -np.inf
        starts, forbidden = starts[is_valid], forbidden[is_valid]
        if not len(starts):
            return starts, forbidden, np.zeros(0)
        ensemble = FlipEnsemble(self.problem, starts, np.full(len(starts), self.node))
        _ascend_greedily(ensemble, forbidden)
        _ascend_greedily(ensemble, False)
        log_masses = ensemble.compute_log_posteriors()
        log_masses += np.logaddexp(0, -ensemble.losses.astype(float)).sum(axis=1)
        models = np.vstack([self.modes.models, ensemble.included])
        all_log_masses = np.append(self.modes.log_masses, log_masses)
        indices = find_distinct_models(models)[0]
        is_new = np.isin(np.arange(len(models)), indices)[len(self.modes.models) :]
        indices = indices[np.argsort(-all_log_masses[indices], kind="stable")]
        self.modes = Modes(models[indices], all_log_masses[indices])
        new = np.flatnonzero(is_new)[np.argsort(-log_masses[is_new], kind="stable")]
        return ensemble.included[new], forbidden[new], log_masses[new]

    def list_sets(self) -> Array:
        """List the masks of the collinear sets and of the interactions, the best model first."""
        space = self.space
        optional = slice(space.forced_count, -1)
        gram = self.problem.grams[0][self.node, self.problem.alias_layer, optional, optional]
        starts = space.column_starts - space.forced_count
        sets = np.logical_or.reduceat(find_collinear_sets(gram), starts, axis=1)
        dependants = np.eye(space.group_count, dtype=bool)[space.prerequisites.any(axis=1)]
        sets = np.vstack([sets, dependants])
        sets = add_groups(space, sets, sets)
        return sets[np.argsort(-self.score_models(sets), kind="stable")]

    def add_sets(self, models: Array, sets: Array) -> Array:
        """Ascend from the most promising unions of `models` and `sets`. Return the best new mode."""
        starts = (models[:, None] | sets).reshape(-1, self.space.group_count)
        distinct = find_distinct_models(starts)[0]
        order = distinct[np.argsort(-self.score_models(starts[distinct]), kind="stable")]
        order = order[:MAX_STARTS]
        return self.ascend_from(starts[order], sets[order % max(len(sets), 1)])[0][:1]

    def replace_with_sets(self, models: Array, forbidden: Array, sets: Array) -> Array:
        """Return each of `models` with the best of `sets`, and without its groups `forbidden`."""
        unions = (models[:, None] | sets).reshape(-1, self.space.group_count)
        unions = remove_groups(self.space, unions, np.repeat(forbidden, len(sets), axis=0))
        best = self.score_models(unions).reshape(len(models), -1).argmax(axis=1)
        return unions[np.arange(len(models)) * len(sets) + best]

    def exclude_groups(self, full: Array, sets: Array) -> None:
        """Search for rivals of the best mode that lack one of its groups, then one of theirs too."""
        best = self.modes.models[0]
        models, forbidden, excludable = best[None], np.zeros((1, len(best)), dtype=bool), best[None]
        for _ in range(MAX_EXCLUSION_PASSES):
            rows, groups = excludable.nonzero()
            if not len(rows):
                break
            flips = groups[:, None] == np.arange(len(best))
            reduced = remove_groups(self.space, models[rows], flips)
            # The groups that matter most are those that single flips cannot replace.
            order = np.argsort(self.score_models(reduced), kind="stable")[:MAX_STARTS]
            forbidden = (forbidden[rows] | flips)[order]
            starts = [
                reduced[order],
                *(remove_groups(self.space, model, forbidden) for model in full),
            ]
            if len(sets):
                starts.append(self.replace_with_sets(reduced[order], forbidden, sets))
            models, forbidden, log_masses = self.ascend_from(
                np.vstack(starts), np.tile(forbidden, (len(starts), 1))
            )
            is_probable = log_masses > self.modes.log_masses[0] + MIN_LOG_MASS_RATIO
            models, forbidden = models[is_probable], forbidden[is_probable]
            excludable, full = models & ~best, full[:0]


def find_modes(problem: SearchProblem, node: int, starts: Array) -> Modes:
    """Find modes from `starts`, the empty and the full model, collinear sets and interactions."""
    search = _ModeSearch(problem, node)
    empty = np.zeros((1, problem.space.group_count), dtype=bool)
    full = ~empty[: int(problem.space.column_count <= MAX_FULL_COLUMNS)]
    with np.errstate(under="ignore"):
        full = full[search.score_models(full) > -np.inf]
        search.ascend_from(np.vstack([empty, full, starts]))
        if not len(full):  # Without backward elimination, this finds pairs that matter together.
            singles = np.eye(problem.space.group_count, dtype=bool)
            search.add_sets(empty, add_groups(problem.space, singles, singles))
        sets = search.list_sets()
        # This path must not start from the best mode, which may be the full model.
        model = empty
        for _ in range(MAX_PASSES):
            if not len(model := search.add_sets(model, sets)):
                break
        expanded: set[bytes] = set()
        for _ in range(MAX_PASSES):
            models = search.modes.select_probable().models[:MAX_EXPANDED_MODES]
            is_new = [model.tobytes() not in expanded for model in models]
            if not any(is_new):
                break
            expanded.update(model.tobytes() for model in models)
            search.add_sets(models[is_new], sets)
            if is_new[0]:
                search.exclude_groups(full, sets[:MAX_REPLACEMENT_SETS])
    return search.modes
