"""Finding the compared models whose means span the same space, however they are written."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ..numerics.arrays import Array
from ..numerics.factor import compute_r
from ..priors.base import PriorContext
from .specification import Specification

# Models whose residual norms differ by more than this fraction have different spans.
RESIDUAL_TOLERANCE = 1e-7


def _compute_residual_norm(model: Specification) -> float:
    r, space = model.design.r, model.restriction.space
    columns = np.column_stack([r[:, :-1] @ space.basis, r[:, -1] - r[:, :-1] @ space.offset])
    return abs(float(compute_r(columns)[-1, -1]))


def label_equal_spans(models: Sequence[Specification], contexts: Sequence[PriorContext]) -> Array:
    """Return a model index for each model, which is the same for models with the same span.

    Models without a proper part, whose span is the flat one, keep their own index.
    """
    labels = np.arange(len(models))
    indices = [i for i, part in enumerate(contexts) if part.space.dimension > part.flat_count]
    if len(models) < 3 or len(indices) < 2:
        return labels
    # Sorting by dimension and residual leaves few pairs whose columns need to be compared.
    keys = [(contexts[i].space.dimension, _compute_residual_norm(models[i]), i) for i in indices]
    for (dimension, norm, first), (next_dimension, next_norm, second) in pairwise(sorted(keys)):
        is_close = (
            dimension == next_dimension and next_norm - norm <= RESIDUAL_TOLERANCE * next_norm
        )
        if is_close and models[first].has_same_mean(models[second]):
            labels[second] = labels[first]
    return labels
