"""A greedy search for the most probable model without, and with, each group."""

import numpy as np

from ...numerics.arrays import Array
from .group_order import compute_requirements
from .problem import SearchProblem

# Excluding or including a group is rare if it lowers the best log weight by more than this.
RARE_LOG_RATIO = 10.0
# The number of nested models from which the search selects its start.
START_COUNT = 8


class ConditionalModes:
    """The best models found so far, conditional on each group's exclusion and inclusion.

    Attributes
    ----------
    log_weights : (2, groups)
        Their unnormalised log posteriors, or -inf where no model is valid. Row 0 is for exclusion.
    models : (2, groups, groups)
        The models themselves.
    """

    def __init__(self, problem: SearchProblem, order: Array) -> None:
        """Climb to a mode from the best of the nested models that `order` defines."""
        self.problem = problem
        count = problem.space.group_count
        self.requirements = compute_requirements(problem.space)
        self.log_weights = np.full((2, count), -np.inf)
        self.models = np.zeros((2, count, count), dtype=bool)
        self.max_log_weight = -np.inf
        self.best_model = np.zeros(count, dtype=bool)
        self._expanded: set[bytes] = set()
        sizes = np.linspace(0, min(count, problem.space.max_groups), START_COUNT).round()
        self._add_models(np.argsort(order) < np.unique(sizes)[:, None])
        while self._add_neighbours(self.best_model[None]):
            pass

    def _add_models(self, models: Array) -> None:
        log_weights = self.problem.compute_log_marginals(models)
        if log_weights.max() > self.max_log_weight:
            self.max_log_weight = float(log_weights.max())
            self.best_model = models[log_weights.argmax()]
        conditional = np.where([~models.T, models.T], log_weights, -np.inf)
        is_better = conditional.max(axis=-1) > self.log_weights
        self.log_weights[is_better] = conditional.max(axis=-1)[is_better]
        self.models[is_better] = models[conditional.argmax(axis=-1)[is_better]]

    def _add_neighbours(self, models: Array) -> bool:
        """Add the single flips of `models`, completed for heredity. Return whether any were new."""
        new_models = {model.tobytes(): model for model in models}
        starts = [model for key, model in new_models.items() if key not in self._expanded]
        self._expanded.update(new_models)
        if not starts or not self.problem.space.group_count:
            return False
        included = np.array(starts)[:, None]
        flips = np.where(included.mT, included & ~self.requirements.T, included | self.requirements)
        flips = flips.reshape(-1, flips.shape[-1])
        if (is_valid := self.problem.space.is_valid(flips)).any():
            self._add_models(flips[is_valid])
        return True

    def refine_rare_modes(self, known_log_weights: Array) -> None:
        """Climb from each rare conditional mode that could improve `known_log_weights` (2, groups).

        A single flip is far too improbable where another group can substitute for the flipped one.
        """
        # If a cap or aliasing forbids a flip, the smallest model with that group may be valid.
        if (is_missing := np.isneginf(self.log_weights[1])).any():
            self._add_models(self.requirements[is_missing])
        is_open = known_log_weights < self.max_log_weight - RARE_LOG_RATIO
        while True:
            is_rare = is_open & (self.log_weights < self.max_log_weight - RARE_LOG_RATIO)
            starts = self.models[is_rare & np.isfinite(self.log_weights)]
            if not self._add_neighbours(np.vstack([self.best_model, starts])):
                return
