"""Listed models whose weights come from stacking."""

from dataclasses import dataclass, field
from functools import cached_property

from ..inference.model_set import fit_posterior
from ..numerics.arrays import Array, log
from .listed import WeightedFit, WeightedModelSet


@dataclass(frozen=True, eq=False)
class StackedModelSet(WeightedModelSet):
    """`weights` replace the posterior probabilities, and pool the fits that they were chosen for."""

    weights: Array = field(kw_only=True)

    @cached_property
    def log_posterior(self) -> Array:
        return log(self.weights)

    def weight_fits(self, model_index: int) -> list[WeightedFit]:
        return [(fit_posterior(self.specifications[model_index]), 0.0)]
