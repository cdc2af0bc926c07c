"""One factor of a formula, bound to what each of its names meant at the fit."""

import builtins
from collections.abc import Mapping
from copy import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins

from ...limits import MAX_COLUMNS
from ...numerics.arrays import Array
from ..dataset import Dataset
from ..frame import conform_column, normalize_column, suggest_name, to_column
from ..level_checks import validate_distinct_labels, validate_exact_ids, validate_not_numeric_text
from ..regressors import validate_matrix_size
from ..time.timeline import Timeline
from .evaluate import Program
from .execution import BUILT_IN_FUNCTIONS
from .expression import LAG_FUNCTIONS, parse_expression
from .factor_values import Categories, Evaluated, Inputs, have_equal_values
from .foreign_syntax import suggest_function, suggest_spelling
from .formula import Formula
from .row_dependence import depends_on_order, is_row_local
from .snapshot import Snapshot

_GLOBALS = frozendict(
    {**vars(builtins), "np": np}
    | {name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__}
)


class FormulaFactor:
    """Each name is a column, a variable with a value for each row, a constant or a function."""

    _sample: Array | None = None  # the mask that `fit` last received

    def __init__(self, code: str, dataset: Dataset, formula: Formula) -> None:
        self.code = code
        self.dataset = dataset
        variables = formula.variables
        self.expression = expression = parse_expression(code)
        self.column_names = [name for name in expression.values if name in dataset]
        self.row_variables: dict[str, Any] = {}
        self.transforms = Snapshot()
        constants = Snapshot()
        for name in expression.values:
            if name not in dataset:
                value = self._get_variable(name, variables)
                if name in expression.lookups or not _has_row_values(value, len(dataset)):
                    constants[name] = value
                else:
                    self.row_variables[name] = self._read_row_variable(name, value)
        functions = {
            name: self._get_function(name, variables)
            for name in expression.functions
            if name not in BUILT_IN_FUNCTIONS
            or (name in LAG_FUNCTIONS and callable(variables.get(name)))
        }
        self.program = Program(expression, constants, Snapshot(functions), formula.is_strict)

    @property
    def uses_lags(self) -> bool:
        """Whether it calls the built-in `lag` or `diff`."""
        return bool(set(self.expression.functions) & LAG_FUNCTIONS - set(self.program.functions))

    @property
    def past_names(self) -> frozenset[str]:
        """The names whose earlier values it reads."""
        return self.expression.lagged | self.expression.windowed

    def _get_variable(self, name: str, variables: Mapping[str, Any]) -> Any:
        if name in variables:
            return variables[name]
        if name in _GLOBALS and not self.expression.is_name:
            return _GLOBALS[name]
        hint = suggest_spelling(self.code) or suggest_name(name, self.dataset.frame.columns)
        raise ValueError(
            f"The formula uses {name!r}, which is neither a column nor a variable. {hint}"
        )

    def _read_row_variable(self, name: str, value: Any) -> Any:
        if isinstance(value, pd.Series | pd.DataFrame):
            value = self.dataset.align_rows(value, repr(name))
            return normalize_column(value) if isinstance(value, pd.Series) else value
        if np.ndim(value) == 1:
            return to_column(value)
        return np.ma.filled(value.astype(float), np.nan) if np.ma.isMA(value) else np.asarray(value)

    def _get_function(self, name: str, variables: Mapping[str, Any]) -> Any:
        if name != "np" and callable(variables.get(name)):
            return variables[name]
        if name not in _GLOBALS:
            raise ValueError(
                f"The formula calls {name}(), which is not defined. {suggest_function(name)}"
            )
        return _GLOBALS[name]

    @property
    def _rows(self) -> Array | None:
        """The rows that the factor sees, or None for all. Only lags and variables see them all."""
        if self.past_names or self.row_variables or self.dataset.subset_mask.all():
            return None
        return np.flatnonzero(self.dataset.subset_mask)

    @cached_property
    def input_types(self) -> dict[str, Any]:
        """The fitted inputs by name, whose types new data are given."""
        return self.read_all_rows().row_values

    def read_all_rows(self) -> Inputs:
        """Return the inputs on every row of the dataset."""
        columns = {name: self.dataset.get_column(name) for name in self.column_names}
        return Inputs(self.dataset.index, columns | self.row_variables)

    def _read_fitted(self) -> Inputs:
        inputs, rows = self.read_all_rows(), self._rows
        return self._attach_lags(inputs, self.dataset) if rows is None else inputs.select_rows(rows)

    def _attach_lags(self, inputs: Inputs, dataset: Dataset) -> Inputs:
        if not self.uses_lags:
            return inputs
        return replace(inputs, find_lagged_rows=dataset.timeline.find_lagged_rows)

    def _evaluate_fitted(self, sample: Array | None) -> Evaluated:
        inputs, rows = self._read_fitted(), self._rows
        transforms = self.transforms if sample is None else None
        if rows is None:
            return self.program.evaluate(inputs, sample, transforms)
        evaluated = self.program.evaluate(
            inputs, None if sample is None else sample[rows], transforms
        )
        source_rows = np.zeros(len(self.dataset), dtype=int)
        source_rows[rows] = np.arange(len(rows))
        return evaluated.select_rows(source_rows)

    def fit(self, sample: Array) -> Evaluated:
        """Evaluate on the dataset, with stateful transforms learnt from the `sample` mask."""
        if self.uses_lags:
            # An error in the times must not be reported as one in this factor.
            _ = self.dataset.timeline
        try:
            evaluated = self._evaluate_fitted(sample)
        except ValueError as error:
            for name in self.column_names:
                validate_not_numeric_text(name, self.dataset.get_column(name))
            if hint := suggest_spelling(self.code):
                raise ValueError(f"{error}. {hint}") from error
            raise
        self.transforms = evaluated.transforms
        self._sample = sample
        return evaluated

    def repeat_fit(self) -> Evaluated:
        """Return the values that `fit` last returned, which are not kept, to save memory."""
        return self._evaluate_fitted(self._sample)

    def evaluate_rows(self, inputs: Inputs, timeline: Timeline) -> Evaluated:
        """Evaluate with the fitted transforms on `inputs`, whose periods `timeline` gives."""
        if self.uses_lags:
            inputs = replace(inputs, find_lagged_rows=timeline.find_lagged_rows)
        return self.program.evaluate(inputs, None, self.transforms)

    def validate_fit(self, evaluated: Evaluated, sample: Array) -> None:
        """Raise ValueError if the values on the `sample` mask are not what the user can mean."""
        for name in self.expression.compared.intersection(self.column_names):
            column = self.dataset.get_column(name)
            if column.dtype == object:
                validate_distinct_labels(name, column[sample], "")
        if isinstance(values := evaluated.values, Categories):
            column = values.data[sample]
            validate_exact_ids(self.code, column)
            if not values.is_declared:
                # The cell that made the column text may be in a row that is dropped.
                validate_not_numeric_text(self.code, values.data)
            if len(column) > MAX_COLUMNS:
                # Sorting and inspecting a million ids would take seconds.
                validate_matrix_size(len(column), {self.code: column.nunique() - 1})
            if not values.is_declared:
                remedy = f"If they are distinct levels, write C({self.code})."
                validate_distinct_labels(self.code, column, remedy)
        if self.program.calls_user_function or self.expression.has_method_call:
            self._validate_row_order()

    def _validate_row_order(self) -> None:
        """Raise ValueError if the factor reads neighbouring rows that are not its entity's past."""
        ranks, entity = self.dataset.find_time_ranks()
        keys = [] if ranks is None else [ranks]
        if entity is not None:
            # Reversing the entities changes which of them are neighbours.
            keys.append(-pd.factorize(entity)[0])
        if not keys:
            return
        order = np.lexsort([key if self._rows is None else key[self._rows] for key in keys])
        if (np.diff(order) < 0).any() and depends_on_order(
            self.program, self._read_fitted(), order
        ):
            raise ValueError(
                f"{self.code} depends on the order of the rows, so it crosses entities or runs "
                "against time. Use lag(x, k) or diff(x, k), which follow time within each entity, "
                "or compute it as a column first."
            )

    @cached_property
    def is_row_local(self) -> bool:
        """Whether a row's value depends on no other row, except through `lag` and `diff`."""
        if self.expression.is_name or not self.program.is_strict:
            return True
        return is_row_local(self.program, self._read_fitted())

    def _read_new(self, dataset: Dataset, fills_absent: bool = False) -> Inputs:
        """Return the inputs of new rows, in the types that they had at the fit."""
        row_values = {}
        for name, fitted in self.input_types.items():
            if isinstance(fitted, pd.Series) and name in dataset:
                column = dataset.get_column(name)
            elif isinstance(fitted, pd.Series) and fills_absent:
                column = pd.Series(np.nan, range(len(dataset)))
            elif name in self.column_names:
                raise ValueError(
                    f"The new data lack the column {name!r}, which the formula uses. Add it."
                )
            elif (
                not self.program.is_strict
                and len(dataset) == len(self.dataset)
                and fitted is not None
            ):
                row_values[name] = fitted
                continue
            else:
                raise ValueError(
                    f"{self.code} reads the variable {name!r}, which has values for the fitted "
                    "rows only. Refit with its values as a column of the data, and include that "
                    "column in the new data. For the fitted rows, call the method without data."
                )
            row_values[name] = conform_column(column, fitted, self.code)
        return Inputs(dataset.index, row_values)

    def match_fitted_rows(self, dataset: Dataset) -> Array | None:
        """Return the fitted rows that have the new rows' labels and inputs, or None."""
        index = self.dataset.index
        if index.equals(dataset.index):
            rows = np.arange(len(index))
        elif index.is_unique and index.nlevels == dataset.index.nlevels:
            rows = index.get_indexer(dataset.index)
        else:
            return None
        if (rows < 0).any():
            return None
        new_values = self._read_new(dataset).row_values
        for name, fitted in self.read_all_rows().select_rows(rows).row_values.items():
            objects = [
                pd.DataFrame(values).to_numpy(object, na_value=None)
                for values in (new_values[name], fitted)
            ]
            if not np.array_equal(*objects):
                return None
        return rows

    def _build_dependence_error(self) -> ValueError:
        return ValueError(
            f"{self.code} depends on other rows than its own, so on new data it would not be the "
            "fitted term. Use center(x), standardize(x), lag(x) or diff(x), which keep the fit's "
            "values, or compute it as a column of both the data and the new data."
        )

    def evaluate_new(self, dataset: Dataset) -> Evaluated:
        """Evaluate on rows that are unrelated to the sample's, or are some of them."""
        if dataset is self.dataset:
            return self._evaluate_fitted(None)
        inputs = self._read_new(dataset)
        is_local = self.is_row_local
        if is_local and self.expression.handled and self.program.is_strict:
            # The fitted rows may have had no missing value to show how one is filled.
            is_local = is_row_local(self.program, inputs)
        if is_local:
            return self.program.evaluate(self._attach_lags(inputs, dataset), None, self.transforms)
        return self._evaluate_dependent(dataset)

    def _evaluate_dependent(self, dataset: Dataset) -> Evaluated:
        """Return the values of a factor that reads other rows, if the new rows are fitted ones."""
        rows = self.match_fitted_rows(dataset)
        if rows is None or (self._rows is not None and not self.dataset.subset_mask[rows].all()):
            raise self._build_dependence_error()
        return self._evaluate_fitted(None).select_rows(rows)

    def evaluate_future(self, dataset: Dataset, history: Array) -> Evaluated:
        """Evaluate on rows that follow the fitted rows `history`. An absent column is missing.

        The timeline of `dataset` covers `history` and then its own rows.
        """
        future = self._read_new(dataset, fills_absent=True)
        if self.is_row_local and not self.past_names:
            return self.program.evaluate(future, None, self.transforms)
        past, timeline = self._read_history(dataset, history)
        row_values = {}
        for name, column in future.row_values.items():
            earlier = past.row_values[name]
            if isinstance(column.dtype, pd.CategoricalDtype):
                earlier = earlier.cat.set_categories(column.cat.categories)
            row_values[name] = pd.concat([earlier, column], ignore_index=True)
        evaluated = self.evaluate_rows(
            Inputs(past.index.append(future.index), row_values), timeline
        )
        if not self.is_row_local:
            past_values = evaluated.select_rows(slice(len(past)))
            if not have_equal_values(past_values, self._evaluate_history(history)):
                raise self._build_dependence_error()
        return evaluated.select_rows(slice(len(past), None))

    def _read_history(self, dataset: Dataset, history: Array) -> tuple[Inputs, Timeline]:
        """Return the earlier inputs, and the timeline of those followed by the rows of `dataset`."""
        return self.read_all_rows().select_rows(history), dataset.timeline

    def _evaluate_history(self, history: Array) -> Evaluated:
        return self._evaluate_fitted(None).select_rows(history)


def _has_row_values(value: Any, row_count: int) -> bool:
    if isinstance(value, pd.Series | pd.DataFrame):
        return len(value) >= row_count
    return isinstance(value, np.ndarray | list) and np.shape(value)[:1] == (row_count,)
