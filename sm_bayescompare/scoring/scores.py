"""The figures of held-out rows, and the formulas that the algorithms share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..error_structures.base import BoundErrorStructure
from ..inference.posterior import NodePosterior
from ..inference.specification import Specification
from ..numerics import student
from ..numerics.arrays import Array
from .folds import Folds

#: Fits again, with each specification replaced by its image under the argument.
type Refit = Callable[[Callable[[Specification], Specification]], Sequence[NodePosterior]]

# A sampled figure's error is reported as so many standard errors.
ERROR_MULTIPLE = 3


@dataclass
class Scores:
    """By fold, figures of the prediction from the training rows; NaN if those fit no model."""

    observed: Array  # the response in one row of the fold
    log_densities: Array
    residuals: Array  # observed less predicted; only a backtest sets them
    cdf_values: Array  # at the observed values; not set for groups
    error: float = 0.0  # the largest numerical error of a log density
    notes: list[str] = field(default_factory=list)
    cause: str = "Their training rows are too few, or leave a coefficient or effect undetermined."

    @classmethod
    def from_folds(cls, folds: Folds, is_mixed: bool) -> Scores:
        """Return unscored folds. `is_mixed` is as in `compute_log_slopes`."""
        design = folds.design
        transform = design.response_transform if is_mixed else None
        response = transform.values if transform else design.columns[:, -1]
        return cls(response[folds.rows], *np.full((3, folds.count), np.nan))


def delete_rows(residuals: Array, leverages: Array, df: float) -> tuple[Array, Array]:
    """Remove rows from a Student t posterior with `df`, and return their predictive t given the rest.

    `residuals` are in units of the posterior's scale s. The results are the rows' t values, with
    `df` - 1 degrees of freedom, and their predictive scales over s. They are NaN where the other
    rows leave a coefficient or the scale undetermined.
    """
    df = min(df, student.NORMAL_DF)
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = 1 - leverages
        scales = np.sqrt((df - residuals**2 / shares) / ((df - 1) * shares))
        return residuals / (shares * scales), scales


def compute_log_slopes(
    errors: BoundErrorStructure, values: Array, is_mixed: bool, rows: Array | slice = slice(None)
) -> Array | None:
    """Compute the log derivative (nodes or 1, rows) of the modelled response; None if it is 1.

    If the models' responses `is_mixed`, it is with respect to the variable that they transform.
    """
    design = errors.design
    log_slopes = None
    if is_mixed:
        assert design.response_transform
        slopes = design.response_transform.derivatives[rows]
        log_slopes = np.log(np.abs(slopes)).reshape(1, -1)
    if errors.power_family is None:
        return log_slopes
    logs = np.log(design.columns[rows, -1] / errors.power_family.geometric_mean)
    power_terms = np.outer(errors.get_powers(values) - 1, logs)
    return power_terms if log_slopes is None else power_terms + log_slopes
