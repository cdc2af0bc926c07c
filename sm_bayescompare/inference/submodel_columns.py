"""The fit of a small submodel of a wide design on its own columns."""

from dataclasses import replace

import numpy as np

from ..error_structures.base import BoundErrorStructure
from ..numerics.subspace import Subspace
from ..priors.base import BoundPrior
from ..priors.bound_g_prior import BoundGPrior

# With fewer columns, sharing the whole design's cached factors is faster.
MIN_WIDE_DESIGN_COLUMNS = 64


def drop_unused_columns(
    bound_errors: BoundErrorStructure, bound_prior: BoundPrior
) -> tuple[BoundErrorStructure, BoundPrior]:
    """Return a pair with the same evidence at each node, on fewer columns if that is faster.

    The coefficients that `bound_prior` omits must be zero, as they are in a subset.
    """
    design = bound_errors.design
    size = design.column_count
    # With more than size² rows, a pass over them costs more than the factors of all columns.
    is_wide = size >= MIN_WIDE_DESIGN_COLUMNS and design.nobs <= size**2
    if not (is_wide and bound_errors.parameters and type(bound_prior) is BoundGPrior):
        return bound_errors, bound_prior
    basis = bound_prior.space.basis
    indices = np.flatnonzero(basis.any(axis=1))
    if not 0 < len(indices) <= size / 2:
        return bound_errors, bound_prior
    space = Subspace(basis[indices], np.zeros(len(indices)))
    return (
        bound_errors.rebind_design(design.select_columns(indices.tolist())),
        replace(bound_prior, space=space, regression_cache={}),
    )
