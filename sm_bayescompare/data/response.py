"""A formula's response as a strictly monotone function h(y) of one variable, with its Jacobian."""

from functools import cached_property
from typing import NoReturn

import numpy as np
import pandas as pd

from ..exceptions import UndefinedResultError
from ..numerics.arrays import Array
from ..numerics.derivatives import EPSILON, compute_derivatives
from .formulas.factor_values import ROUNDING_TOLERANCE, Inputs, to_numbers
from .formulas.formula_factor import FormulaFactor
from .names import format_rows

# A derivative with a larger relative error is zero, infinite or undefined.
MAX_DERIVATIVE_ERROR = 1e-4
# The largest deviation of log|h'(y)| from a line in log y, for h to count as a power.
POWER_TOLERANCE = 1e-6
TRANSFORM_REMEDY = "Use a strictly monotone function of one column, such as np.log(y)."


class ResponseTransform:
    """The map from the variable `name` to a design's response. `factor` is None for the identity.

    `values` and `transformed` hold y and h(y) on the rows labelled by `index`.
    """

    def __init__(
        self,
        name: str,
        values: Array,
        transformed: Array,
        index: pd.Index,
        factor: FormulaFactor | None = None,
    ) -> None:
        self.name = name
        self.values = values
        self.transformed = transformed
        self.index = index
        self.factor = factor

    @classmethod
    def from_factor(
        cls, factor: FormulaFactor, rows: Array, transformed: Array, index: pd.Index
    ) -> ResponseTransform | None:
        """Return the map, or None unless `factor` reads exactly one numeric variable."""
        inputs = factor.read_all_rows().row_values
        if len(inputs) != 1 or len(factor.input_types) != 1:
            return None
        ((name, column),) = inputs.items()
        if not isinstance(column, pd.Series) or column.dtype.kind not in "fiu":
            return None
        values = column.iloc[rows].to_numpy(dtype=float, na_value=np.nan)
        return cls(name, values, transformed, index, factor)

    def evaluate(self, values: Array) -> Array:
        """Compute h at `values` (n,), with NaN where it is undefined."""
        if self.factor is None:
            return values
        inputs = Inputs(pd.RangeIndex(len(values)), {self.name: pd.Series(values, copy=False)})
        try:
            numbers = to_numbers(self.factor.program.evaluate(inputs, None, self.factor.transforms))
        except ValueError:
            # A function such as scipy.stats.boxcox raises for one value outside its domain.
            is_inside = (values >= self.values.min()) & (values <= self.values.max())
            result = np.full(len(values), np.nan)
            if is_inside.any() and not is_inside.all():
                result[is_inside] = self.evaluate(values[is_inside])
                result[~is_inside] = self._evaluate_outside(values[~is_inside])
            return result
        return np.full(len(values), np.nan) if numbers is None else numbers[:, 0]

    def _evaluate_outside(self, values: Array) -> Array:
        """Evaluate beyond the sample's range, by bisection for the values at which h raises."""
        order = np.argsort(values)
        below = order[values[order] < self.values.min()][::-1]
        above = order[values[order] > self.values.max()]
        result = np.full(len(values), np.nan)
        for indices in (below, above):
            valid_count, invalid_count = 0, len(indices) + 1
            while invalid_count - valid_count > 1:
                count = (valid_count + invalid_count) // 2
                evaluated = self.evaluate(values[indices[:count]])
                if np.isnan(evaluated).all():
                    invalid_count = count
                else:
                    valid_count, result[indices[:count]] = count, evaluated
        return result

    def _raise_error(self, cause: str, row_mask: Array, remedy: str = TRANSFORM_REMEDY) -> NoReturn:
        assert self.factor is not None
        raise UndefinedResultError(
            f"The response {self.factor.code} {cause} in {format_rows(self.index, row_mask)}. Its "
            f"model thus implies no density for {self.name}, and cannot be compared with a model "
            f"of another response. {remedy}"
        )

    def _validate_pointwise(self) -> None:
        """Raise UndefinedResultError if a row's response changes when other rows are removed."""
        assert self.factor is not None
        if self.factor.uses_lags or self.factor.past_names:
            self._raise_error("is not pointwise: it reads other periods", np.isfinite(self.values))
        # No statistic of the column is the same in its lower and upper halves.
        is_lower = self.values < (self.values.min() + self.values.max()) / 2
        separate = np.empty(len(self.values))
        for mask in (is_lower, ~is_lower):
            if mask.any():
                separate[mask] = self.evaluate(self.values[mask])
        tolerance = ROUNDING_TOLERANCE * np.abs(self.transformed).max()
        has_changed = ~(np.abs(separate - self.transformed) <= tolerance)
        if has_changed.any():
            cause = "is not pointwise: as with a rank, its value depends on other rows"
            self._raise_error(cause, has_changed)

    def _validate_order(self, derivatives: Array) -> None:
        """Raise UndefinedResultError unless h orders the rows as y does, or in reverse."""
        order = np.argsort(self.values)
        values, transformed = self.values[order], self.transformed[order]
        increments, changes = np.diff(values), np.diff(transformed)
        direction = 1 if np.count_nonzero(changes > 0) >= np.count_nonzero(changes < 0) else -1
        # Values that differ in their last digits may be tied by rounding.
        slopes = np.abs(derivatives[order][1:])
        rounding = 4 * EPSILON * np.abs(transformed[1:])
        is_rounded = (
            (slopes > 0) & (slopes * increments <= rounding) & (np.abs(changes) <= rounding)
        )
        is_violation = (increments > 0) & (direction * changes <= 0) & ~is_rounded
        violating_values = np.append(values[1:][is_violation], values[:-1][is_violation])
        row_mask = np.isin(self.values, violating_values)
        if not row_mask.any():
            row_mask = direction * derivatives < 0
        if row_mask.any():
            cause = f"is not strictly monotone in {self.name}: it is constant or reverses direction"
            self._raise_error(cause, row_mask)

    @cached_property
    def derivatives(self) -> Array:
        """h'(y) on each row. It raises UndefinedResultError if h has no Jacobian."""
        if self.factor is None:
            return np.ones(len(self.values))
        self._validate_pointwise()
        derivatives, errors = compute_derivatives(self.evaluate, self.values)
        is_accurate = errors < MAX_DERIVATIVE_ERROR * np.abs(derivatives)
        self._validate_order(np.where(is_accurate, derivatives, 0.0))
        if not is_accurate.all():
            remedy = f"Add a constant to {self.name} first, or exclude those rows with subset=."
            self._raise_error("has a zero, infinite or undefined derivative", ~is_accurate, remedy)
        return derivatives

    @cached_property
    def log_slope(self) -> float:
        """The log of the geometric mean of |h'(y)|, which is the log Jacobian per row."""
        return float(np.log(np.abs(self.derivatives)).mean())

    @cached_property
    def power(self) -> float | None:
        """The lambda for which h is affine in y**lambda, or in log y if it is 0; None if none is."""
        if not (self.values > 0).all():
            return None
        log_values = np.log(self.values)
        log_values -= log_values.mean()
        log_slopes = np.log(np.abs(self.derivatives)) - self.log_slope
        exponent = float(log_values @ log_slopes / (log_values @ log_values))
        is_power = np.abs(log_slopes - exponent * log_values).max() < POWER_TOLERANCE
        return round(exponent + 1, 8) + 0.0 if is_power else None
