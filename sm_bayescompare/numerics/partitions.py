"""Relations between groupings of the same rows, each given by codes from 0."""

import numpy as np

from .arrays import Array


def is_nested(inner_codes: Array, outer_codes: Array) -> bool:
    """Return whether the rows of each inner level share their outer level."""
    outer_levels = np.empty(inner_codes.max() + 1, dtype=outer_codes.dtype)
    outer_levels[inner_codes] = outer_codes
    return bool((outer_levels[inner_codes] == outer_codes).all())


def is_same_partition(codes: Array, other_codes: Array) -> bool:
    """Return whether two codings define the same groups."""
    return is_nested(codes, other_codes) and is_nested(other_codes, codes)
