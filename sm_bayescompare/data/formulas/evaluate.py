"""Evaluating one factor of a formula, in a dtype that neither overflows nor rounds."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd

from ...numerics.arrays import Array
from ..frame import normalize_column
from .arithmetic import BitwiseXorError
from .execution import Execution, try_execution
from .expression import Expression
from .factor_values import (
    ROUNDING_TOLERANCE,
    Evaluated,
    Inputs,
    have_close_values,
    have_equal_values,
    to_numbers,
)
from .snapshot import Snapshot


@dataclass(frozen=True)
class Program:
    """An expression with the constants and functions that its names had at the fit."""

    expression: Expression
    constants: Snapshot
    functions: Snapshot  # all but the built-in ones in use
    is_strict: bool

    @cached_property
    def calls_user_function(self) -> bool:
        """Whether it calls a function other than Python's, NumPy's and the stateful transforms."""
        return any(
            function is not np
            and getattr(function, "__module__", None) != "builtins"
            and not hasattr(function, "__patsy_stateful_transform__")
            for function in self.functions.values()
        )

    def evaluate(
        self, inputs: Inputs, sample: Array | None = None, transforms: Snapshot | None = None
    ) -> Evaluated:
        """Evaluate on `inputs`. Transforms learn from the `sample` mask, or reuse `transforms`.

        With neither, they pass their argument through, which is enough to compare sets of rows.

        Columns keep their dtypes, so that ids stay exact and comparisons agree with pandas'. The
        result is checked against one in float64 wherever a function could overflow or round.
        """
        run = partial(Execution, self, sample=sample, transforms=transforms)
        if self.expression.is_name:
            return run(inputs).compute_result()
        dtypes = [value.dtype for value in inputs.row_values.values() if hasattr(value, "dtype")]
        epsilons = [
            np.finfo(dtype).eps for dtype in dtypes if dtype.kind == "f" and dtype.itemsize < 8
        ]
        has_narrow_floats = bool(epsilons)
        may_overflow = any(dtype.kind in "iu" for dtype in dtypes) and bool(
            self.functions or self.expression.has_method_call
        )
        try:
            native = run(inputs).compute_result()
        except ValueError as error:
            if isinstance(error.__cause__, BitwiseXorError):
                raise
            # NumPy rejects pandas' NA and negative powers of integers, but takes NaN and floats.
            if widened := try_execution(run(inputs, convert=_widen_column)):
                return widened
            # A function may reject missing values, though their rows are dropped anyway. The
            # result stands if it does not depend on which values stand in for them.
            first, second = (
                try_execution(run(inputs, convert=partial(_fill_missing, index=index)))
                for index in (0, -1)
            )
            if (
                first
                and second
                and not self.expression.handled
                and have_equal_values(first, second)
            ):
                return first
            raise
        if not (has_narrow_floats or may_overflow) or to_numbers(native) is None:
            return native
        widened = try_execution(run(inputs, convert=_widen_column))
        if widened is None or to_numbers(widened) is None:
            return native
        tolerance = 100 * float(max(epsilons)) if epsilons else ROUNDING_TOLERANCE
        if have_close_values(native, widened, tolerance):
            return (
                widened if has_narrow_floats and isinstance(native.values, np.ndarray) else native
            )
        if may_overflow:
            # Python's integers neither overflow nor round, but few functions accept them.
            return try_execution(run(inputs, convert=_to_python_integers)) or widened
        return native if not native.invalid.any() else widened


def _widen_column(column: pd.Series) -> pd.Series:
    if column.dtype.kind == "b":
        # The rows with missing values are dropped afterwards, whatever stands in for them.
        return column.fillna(False).astype(bool)
    return column.astype(float) if column.dtype.kind in "iuf" else column


def _fill_missing(column: pd.Series, index: int) -> pd.Series:
    distinct = column.dropna().unique()
    return normalize_column(column.fillna(distinct[index])) if len(distinct) else column


def _to_python_integers(column: pd.Series) -> pd.Series:
    if column.dtype.kind not in "iu":
        return column
    return pd.Series(column.to_numpy(dtype=object, na_value=np.nan), dtype=object)
