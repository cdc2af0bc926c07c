"""One execution of a factor's code, with the built-in functions C, Q, lag and diff."""

from collections.abc import Callable
from copy import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...numerics.arrays import Array
from ..frame import get_nullable_dtype, normalize_column, to_column
from .arithmetic import apply_operator
from .expression import FUNCTION_PREFIX, MISSING_PRODUCERS, OPERATOR_FUNCTION
from .factor_values import Categories, Evaluated, Inputs, have_equal_values
from .missing import MissingTracer
from .snapshot import Snapshot

if TYPE_CHECKING:
    from .evaluate import Program

# The formula functions that an evaluation provides itself.
BUILT_IN_FUNCTIONS = frozenset({"C", "I", "Q", "lag", "diff"})


class Execution:
    """One execution of a program, in which `convert` changes the dtype of each column."""

    def __init__(
        self,
        program: Program,
        inputs: Inputs,
        sample: Array | None,
        transforms: Snapshot | None,
        convert: Callable[[pd.Series], pd.Series] | None = None,
    ) -> None:
        self.program = program
        self.inputs = inputs
        self.sample = sample
        self._convert = convert
        self.expression = program.expression
        self.transforms = Snapshot(transforms or {})
        self._skips_transforms = sample is None and transforms is None
        self._transform_count = 0
        self._assumed_positions = False
        self._has_invalid_operation = False

    @cached_property
    def namespace(self) -> dict[str, Any]:
        """The globals of the expression, in which columns carry the data's index."""
        built_in = {
            "C": self._make_categories,
            "I": lambda value: value,
            "Q": lambda name: self.namespace[str(name)],
            "lag": self._lag,
            "diff": self._diff,
        }
        functions = built_in | {
            name: self._wrap_transform(function)
            for name, function in self.program.functions.items()
        }
        row_values = {
            name: self._prepare_value(value) for name, value in self.inputs.row_values.items()
        }
        operator = partial(apply_operator, allows_integer_xor=not self.program.is_strict)
        return {**self.program.constants, **row_values, OPERATOR_FUNCTION: operator} | {
            FUNCTION_PREFIX + name: function for name, function in functions.items()
        }

    def _prepare_value(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return value
        if self._convert and value.ndim == 1:
            # A handler must still see the missing booleans that widening would fill.
            is_handled = self.expression.handled and value.dtype == "boolean"
            value = value.astype(float) if is_handled else self._convert(value)
        return value.set_axis(self.inputs.index)

    def _align(self, value: Any) -> Any:
        """Return a pandas result in the order of the rows, as assigning it to the frame would."""
        index = self.inputs.index
        if not isinstance(value, pd.Series | pd.DataFrame) or value.index.equals(index):
            return value
        labels = value.index
        if isinstance(labels, pd.RangeIndex) and labels.equals(pd.RangeIndex(len(index))):
            # It is either a Series made from an array, or one that was sorted by these labels.
            self._assumed_positions |= index.dtype.kind in "iu" and index.isin(labels).all()
            return value.set_axis(index)
        if labels.nlevels > index.nlevels:
            # groupby().apply() and groupby().rolling() prepend the group keys.
            labels = labels.droplevel(list(range(labels.nlevels - index.nlevels)))
        if labels.equals(index):
            return value.set_axis(index)
        if len(labels) <= len(index) and labels.is_unique and labels.isin(index).all():
            return value.set_axis(labels).reindex(index)
        if not self.program.is_strict and len(labels) == len(index):
            return value.set_axis(index)
        raise ValueError(
            "its result has an index that does not match the data's. Keep the index of the "
            "columns, or return an array in the order of the rows"
        )

    def _to_column(self, value: Any) -> pd.Series:
        if isinstance(value, pd.Series):
            return normalize_column(self._align(value)).reset_index(drop=True)
        return to_column(value)

    def _make_categories(self, data: Any, contrast: Any = None, levels: Any = None) -> Categories:
        if isinstance(data, Categories):
            contrast = data.contrast if contrast is None else contrast
            return Categories(data.data, contrast, data.levels if levels is None else levels, True)
        if np.ndim(data) != 1:
            raise ValueError("C() takes one column")
        return Categories(self._to_column(data), contrast, levels, True)

    def _find_lagged_rows(self, lag: Any) -> Array:
        if not isinstance(lag, int | np.integer):
            raise ValueError(
                f"lag and diff take a whole number of periods, not {lag!r}. Right of '~', lag also "
                "takes a sequence, written as range(...), a list or a variable's name"
            )
        if self.inputs.find_lagged_rows is None:
            return np.arange(len(self.inputs))
        return self.inputs.find_lagged_rows(int(lag))

    def _lag(self, x: Any, k: int = 1) -> Any:
        if isinstance(x, Categories):
            column = x.data.astype(get_nullable_dtype(x.data.dtype))
            return replace(x, data=column.reindex(self._find_lagged_rows(k)).reset_index(drop=True))
        if np.ndim(x) == 1:
            table = self._to_column(x)
            table = table.astype(get_nullable_dtype(table.dtype))
        else:
            table = pd.DataFrame(self._align(x)).reset_index(drop=True)
        if len(table) != len(self.inputs):
            raise ValueError("lag and diff take one value for each row")
        is_float_column = table.ndim == 1 and table.dtype.kind == "f"
        if k and self.inputs.find_lagged_rows is None and is_float_column:
            # x - lag(x) must not vanish, or it would hide whatever multiplies it.
            table = 0.75 * table
        return self._prepare_value(table.reindex(self._find_lagged_rows(k)))

    def _diff(self, x: Any, k: int = 1) -> Any:
        return apply_operator("Sub", self._lag(x, 0), self._lag(x, k))

    def _wrap_transform(self, function: Any) -> Any:
        transform_class = getattr(function, "__patsy_stateful_transform__", None)
        return function if transform_class is None else partial(self._transform, transform_class)

    def _transform(self, transform_class: Any, *arguments: Any, **options: Any) -> Array:
        """Apply a stateful transform to the rows on which its arguments are finite."""
        row_count = len(self.inputs)
        columns = {
            index: np.asarray(self._align(value), dtype=float)
            for index, value in enumerate(arguments)
            if isinstance(value, pd.Series | pd.DataFrame | np.ndarray | list)
            and np.shape(value)[:1] == (row_count,)
        }
        if self._skips_transforms:
            return np.column_stack(list(columns.values())).sum(axis=1)
        is_usable = np.ones(row_count, dtype=bool)
        for column in columns.values():
            is_usable &= np.isfinite(column).all(axis=tuple(range(1, column.ndim)))

        def select_arguments(mask: Array) -> list[Any]:
            return [
                columns[index][mask] if index in columns else value
                for index, value in enumerate(arguments)
            ]

        if self._transform_count == len(self.transforms):
            state = transform_class()
            state.memorize_chunk(*select_arguments(is_usable & self.sample), **options)
            state.memorize_finish()
            self.transforms[self._transform_count] = state
        state = self.transforms[self._transform_count]
        self._transform_count += 1
        if self.sample is not None and not (self.expression.lagged or self.expression.windowed):
            # A spline is undefined beyond the rows from which it learnt its knots.
            is_usable &= self.sample
        values = np.zeros(0)
        if is_usable.any():
            values = np.asarray(state.transform(*select_arguments(is_usable), **options))
        result = np.full((row_count, *values.shape[1:]), np.nan)
        result[is_usable] = values
        return result

    def _record_invalid_operation(self, *_: Any) -> None:
        self._has_invalid_operation = True

    def _execute(self) -> Array | Categories:
        expression = self.expression
        if expression.is_name and self.inputs.row_values:
            value = self.inputs.row_values[expression.values[0]]
            if isinstance(value, pd.Series) and value.dtype == np.float64:
                # The usual term skips pandas, whose overhead shows with a thousand columns.
                return np.asarray(value.array)[:, None]
            return self._to_values(value, True)
        try:
            # Unlike a warnings filter, errstate is local to the thread.
            with np.errstate(all="ignore", invalid="call", call=self._record_invalid_operation):
                value = self._align(eval(expression.compiled, dict(self.namespace)))
        except Exception as error:
            raise ValueError(f"{expression.code} cannot be computed: {error}") from error
        return self._to_values(value, False)

    def _to_values(self, value: Any, is_aligned: bool) -> Array | Categories:
        code, row_count = self.expression.code, len(self.inputs)
        shape = value.data.shape if isinstance(value, Categories) else np.shape(value)
        if shape[:1] != (row_count,) or len(shape) > 2:
            raise ValueError(
                f"{code} must give one value for each of the {row_count} rows, not shape {shape}."
            )
        if isinstance(value, Categories):
            return value
        if len(shape) == 2:
            return np.asarray(pd.DataFrame(value).astype(float))
        column = normalize_column(value) if is_aligned else self._to_column(value)
        if column.dtype.kind in "fiu":
            return column.to_numpy(dtype=float)[:, None]
        is_time_of_day = column.dtype == object and pd.api.types.infer_dtype(column) == "time"
        is_time = column.dtype.kind in "Mm" or isinstance(column.dtype, pd.PeriodDtype)
        if (is_time or is_time_of_day or column.dtype.kind == "c") and self.program.is_strict:
            raise ValueError(
                f"{code} holds {'time' if is_time_of_day else column.dtype} values. Turn it into "
                f"real numbers, or write C({code})."
            )
        return Categories(column)

    def _find_missing_inputs(self) -> tuple[Array, Array]:
        """Return the rows that read a missing value, and those on which nothing handles it."""
        # Parts of the expression run again, on the transforms that the full expression learnt.
        self._transform_count = 0
        find_lagged_rows = None
        if self.inputs.find_lagged_rows and not {"lag", "diff"} & set(self.program.functions):
            find_lagged_rows = self._find_lagged_rows
        tracer = MissingTracer(self.namespace, self.inputs, self._align, find_lagged_rows)
        with np.errstate(all="ignore"):
            reads_missing = tracer.trace(self.expression.tree)
            if not self.expression.handled:
                return reads_missing, reads_missing
            return reads_missing, tracer.trace(self.expression.tree, self.expression.handled)

    def _validate_positions(self, result: Evaluated) -> None:
        """Raise ValueError unless the result is the same with the rows labelled by position."""
        inputs = replace(self.inputs, index=pd.RangeIndex(len(self.inputs)))
        transforms = None if self._skips_transforms else self.transforms
        execution = Execution(self.program, inputs, self.sample, transforms, self._convert)
        other = try_execution(execution)
        if self.program.is_strict and (other is None or not have_equal_values(result, other)):
            raise ValueError(
                f"{self.expression.code} returns a Series indexed 0, 1, ..., which may be labels or "
                "positions. Return an array in the order of the rows, or fit on "
                "data.reset_index(drop=True)."
            )

    def compute_result(self) -> Evaluated:
        """Return the values, with the rows that are missing and those that are invalid."""
        values = self._execute()
        is_null = is_infinite = np.zeros(len(self.inputs), dtype=bool)
        if isinstance(values, Categories):
            is_null = values.data.isna().to_numpy()
        elif not np.isfinite(values).all():
            is_null, is_infinite = np.isnan(values).any(axis=1), np.isinf(values).any(axis=1)
        if self.expression.is_name:
            return Evaluated(values, is_null, is_infinite, self.transforms)
        reads_missing, is_unhandled = self._find_missing_inputs()
        may_produce_missing = (
            isinstance(values, Categories)
            or self.expression.attributes & MISSING_PRODUCERS
            or (self.program.calls_user_function and not self._has_invalid_operation)
        )
        invalid = is_infinite if may_produce_missing else is_infinite | (is_null & ~reads_missing)
        invalid = invalid & ~is_unhandled
        result = Evaluated(values, (is_null & ~invalid) | is_unhandled, invalid, self.transforms)
        if self._assumed_positions:
            self._validate_positions(result)
        return result


def try_execution(run: Execution) -> Evaluated | None:
    """Return the result of `run`, or None if it raises ValueError."""
    try:
        return run.compute_result()
    except ValueError:
        return None
