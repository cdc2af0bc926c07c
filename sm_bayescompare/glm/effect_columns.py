"""How a design's columns change with each variable whose marginal effect is reported.

A variable is one factor of the formula, such as `x`, `np.log(x)` or `C(g)`, in every term that has
it. A column that several numeric factors read, as in `x + I(x**2)`, or that a basis expands, as in
`bs(x, 4)`, is itself the variable.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..data.design import Design
from ..data.formulas.factor_values import Categories, Inputs
from ..data.formulas.formula_regressors import FormulaRegressors
from ..data.names import canonicalize_name
from ..exceptions import UndefinedResultError
from ..numerics.arrays import Array

SLOPE = "dy/dx"
RELATIVE_STEP = 1e-6  # of a central difference

type FactorValues = dict[str, Array | Categories]


class ColumnChange(NamedTuple):
    """The columns `indices` go from `start` to `end`. With no `start`, `end` is their derivative."""

    name: str
    description: str
    indices: Array
    end: Array  # (rows, indices)
    start: Array | None = None


def _is_dummy(values: Array) -> bool:
    return bool(((values == 0) | (values == 1)).all()) and values.min() < values.max()


class _FormulaColumns:
    """The columns of a formula's design, with some factors set to other values."""

    def __init__(self, design: Design, regressors: FormulaRegressors) -> None:
        self.design = design
        self._coding = regressors._coding
        self._width = len(regressors.names)
        self.factors = {code: regressors.bound_factors[code] for code in regressors._codes}
        self.values: FactorValues = {
            code: factor.repeat_fit().select_rows(design.rows).values
            for code, factor in self.factors.items()
        }

    def iterate_numeric_inputs(self) -> Iterator[tuple[str, str, int]]:
        """Yield each unlagged numeric factor's input columns, with its code and its width."""
        for code, factor in self.factors.items():
            values = self.values[code]
            if not (isinstance(values, Categories) or factor.past_names):
                yield from ((name, code, values.shape[1]) for name in factor.column_names)

    def _build_matrix(self, replacements: FactorValues) -> Array:
        matrix = np.empty((self.design.nobs, self._width), order="F")
        self._coding.fill_matrix(matrix, self.values | replacements, slice(None))
        indices = self.design.source_indices
        return matrix if np.array_equal(indices, range(self._width)) else matrix[:, indices]

    def _build_change(self, name: str, description: str, start: Array, end: Array) -> ColumnChange:
        is_changed = (start != end).any(axis=0)
        if description == SLOPE:
            (indices,) = is_changed.nonzero()
            return ColumnChange(name, description, indices, end[:, indices] - start[:, indices])
        if is_changed.any():  # The other levels' columns are equal at both ends, but not as fitted.
            is_changed |= (start != self.design.columns[:, :-1]).any(axis=0)
        (indices,) = is_changed.nonzero()
        return ColumnChange(name, description, indices, end[:, indices], start[:, indices])

    def _iterate_level_changes(self, code: str) -> Iterator[ColumnChange]:
        levels = self._coding.levels[code]
        # The reference of a treatment contrast is the level whose row is zero.
        contrasts = [item[code] for item in self._coding._subterms if item.get(code) is not None]
        is_zero = np.any([~np.any(contrast, axis=1) for contrast in contrasts], axis=0)
        reference = levels[int(is_zero.argmax())]

        def build_matrix(level: Any) -> Array:
            return self._build_matrix({code: Categories(pd.Series([level], dtype=object))})

        start = build_matrix(reference)
        for level in levels:
            if level != reference:
                names = f"{code}[T.{level}]", f"{reference} to {level}"
                yield self._build_change(*names, start, build_matrix(level))

    def _build_input_change(self, name: str, codes: list[str], dummy: bool) -> ColumnChange:
        """Return the change with the data's column `name`, which the factors `codes` read."""
        design = self.design
        column = design.dataset.get_column(name).iloc[design.rows]
        if column.dtype.kind not in "fiub" or not all(self.factors[c].is_row_local for c in codes):
            raise UndefinedResultError(
                f"{name} has no marginal effect in {', '.join(codes)}, which must be numeric functions "
                "of each row's own value. Use center() or standardize(), or compute a column first."
            )

        def build_matrix(values: Array) -> Array:
            replacements = {}
            for code in codes:
                factor = self.factors[code]
                columns = {key: design.dataset.get_column(key) for key in factor.column_names}
                inputs = Inputs(design.dataset.index, factor.read_all_rows().row_values | columns)
                inputs = inputs.select_rows(design.rows)
                inputs = replace(inputs, row_values=inputs.row_values | {name: pd.Series(values)})
                replacements[code] = factor.program.evaluate(inputs, None, factor.transforms).values
            return self._build_matrix(replacements)

        values = column.to_numpy(dtype=float)
        if column.dtype.kind == "b" or (dummy and _is_dummy(values)):
            start, end = (np.full(len(values), level, column.dtype.kind) for level in (0, 1))
            return self._build_change(name, "0 to 1", build_matrix(start), build_matrix(end))
        # The steps stay within the data's range, beyond which a spline is undefined.
        steps = RELATIVE_STEP * np.where(values != 0, np.abs(values), values.std())
        steps = steps.clip(RELATIVE_STEP * values.std() * (values.min() <= 0), None)
        lower, upper = (
            (values - steps).clip(min=values.min()),
            (values + steps).clip(max=values.max()),
        )
        change = self._build_change(name, SLOPE, build_matrix(lower), build_matrix(upper))
        return change._replace(end=change.end / (upper - lower)[:, None])

    def iterate_changes(self, shared_names: set[str], dummy: bool) -> Iterator[ColumnChange]:
        """Yield the change with each variable. `shared_names` are the columns that are variables."""
        inputs = list(self.iterate_numeric_inputs())
        expanded = {code for name, code, _ in inputs if name in shared_names}
        pending = {name for name, code, _ in inputs if code in expanded}
        for code, values in self.values.items():
            if isinstance(values, Categories):
                yield from self._iterate_level_changes(code)
            elif code in expanded:
                for name in filter(pending.__contains__, self.factors[code].column_names):
                    pending.remove(name)
                    codes = [reader for source, reader, _ in inputs if source == name]
                    yield self._build_input_change(name, codes, dummy)
            elif np.ptp(values, axis=0).any():
                for index, column in enumerate(values.T):
                    start, end = values.copy(), values.copy()
                    start[:, index], end[:, index] = 0, 1
                    yield self._build_change(
                        code if values.shape[1] == 1 else f"{code}[{index}]",
                        "0 to 1" if dummy and _is_dummy(column) else SLOPE,
                        self._build_matrix({code: start}),
                        self._build_matrix({code: end}),
                    )


def _iterate_array_changes(design: Design, dummy: bool) -> Iterator[ColumnChange]:
    """Yield the change with each column of a design that has no formula."""
    for indices in design.terms.values():
        block = design.columns[:, indices]
        is_factor = dummy and _is_dummy(block) and block.sum(axis=1).max() == 1
        for index, unit in zip(indices, np.eye(len(indices))):
            name, column = design.names[index], design.columns[:, index]
            if is_factor:
                end = np.broadcast_to(unit, block.shape)
                yield ColumnChange(name, "0 to 1", np.array(indices), end, np.zeros(block.shape))
            elif np.ptp(column):
                yield ColumnChange(name, SLOPE, np.array([index]), np.ones((design.nobs, 1)))


def list_column_changes(designs: Sequence[Design], dummy: bool) -> list[Iterator[ColumnChange]]:
    """Return each design's changes. A variable is defined alike in all of them."""
    formulas = {
        design: _FormulaColumns(design, design.regressors)
        for design in designs
        if isinstance(design.regressors, FormulaRegressors)
    }
    readers: dict[str, set[tuple[str, int]]] = {}
    for columns in formulas.values():
        for name, code, width in columns.iterate_numeric_inputs():
            keys = ((canonicalize_name(code), index) for index in range(width))
            readers.setdefault(name, set()).update(keys)
    shared_names = {name for name, keys in readers.items() if len(keys) > 1}
    return [
        formulas[design].iterate_changes(shared_names, dummy)
        if design in formulas
        else _iterate_array_changes(design, dummy)
        for design in designs
    ]
