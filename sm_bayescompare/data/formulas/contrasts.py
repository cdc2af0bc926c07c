"""Keeping a contrast's meaning when some of a factor's levels have no rows."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import patsy

from .factor_values import Categories


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def adapt_contrast(code: str, factor: Categories, levels: list[Any]) -> Any:
    """Return the factor's contrast for the `levels` that occur in the sample."""
    contrast = factor.contrast
    if contrast is patsy.Poly or isinstance(contrast, patsy.Poly):
        return _space_polynomial(code, factor, levels)
    # patsy takes an integer that is not a level as a position.
    reference: Any = getattr(contrast, "reference", getattr(contrast, "omit", None))
    is_absent = _is_number(reference) and reference >= 0 and reference not in levels
    if is_absent and all(map(_is_number, levels)):
        raise ValueError(
            f"{code} names the level {reference}, which no row used has; the levels are "
            f"{levels[:10]}. Name one of those."
        )
    return contrast


def _space_polynomial(code: str, factor: Categories, levels: list[Any]) -> Any:
    scores = getattr(factor.contrast, "scores", None)
    declared = factor.levels
    if declared is None and isinstance(factor.data.dtype, pd.CategoricalDtype):
        declared = factor.data.cat.categories
    if declared is not None:
        indices = pd.Index(list(declared), dtype=object).get_indexer(pd.Index(levels, dtype=object))
        if scores is None:
            return patsy.Poly(indices)
        return patsy.Poly(np.asarray(scores)[indices] if len(scores) == len(declared) else scores)
    if scores is None and all(map(_is_number, levels)):
        steps = np.diff(levels)
        skips_level = steps.min() == 1 < steps.max() and np.mean(steps == 1) >= 0.5
        if (
            skips_level
            or factor.data.between(levels[0], levels[-1]).sum() > factor.data.isin(levels).sum()
        ):
            raise ValueError(
                f"{code} has the levels {levels[:10]}, which skip a value, so their spacing is not "
                f"certain. State it, as in Poly({levels[:10]})."
            )
    return factor.contrast
