"""The schema of a design: each factor's values on the rows used, and how to compute it on new rows."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import patsy
from patsy.contrasts import code_contrast_matrix

from ..data.column_regressors import ColumnRegressors
from ..data.dataset import Dataset
from ..data.design import Design
from ..data.formulas.coding import find_levels
from ..data.formulas.contrasts import adapt_contrast
from ..data.formulas.evaluate import Program
from ..data.formulas.expression import (
    parse_expression,
)
from ..data.formulas.factor_values import Categories, Evaluated, Inputs, have_equal_values
from ..data.formulas.formula import Formula
from ..data.formulas.formula_factor import FormulaFactor
from ..data.formulas.formula_regressors import FormulaRegressors
from ..data.formulas.lag_depth import count_lags
from ..data.formulas.snapshot import Snapshot
from ..data.names import normalize_spelling
from ..data.regressors import Regressors
from ..data.time.timeline import Timeline
from ..exceptions import UndefinedResultError
from ..numerics.arrays import Array
from .codec import defer
from .datasets import REFIT_REMEDY, SavedDataset, add_column, select_values
from .plain import Builders, Entry
from .variables import MissingVariableError, compute_digest, describe_user_object, describe_variable

# A longer array, list or dict that a formula reads is taken for data, and is not saved.
MAX_CONSTANT_LENGTH = 100


class _History(NamedTuple):
    """The last rows of each entity, as far back as a factor's lags reach."""

    inputs: Inputs
    timeline: Timeline


def _find_last_rows(design: Design, count: int, by_period: bool) -> Array:
    """Return the last `count` rows, or periods, of each entity up to its last fitted row."""
    timeline = design.dataset.timeline
    last_periods = np.full(timeline.entity.max() + 2, -1)
    np.maximum.at(last_periods, timeline.entity[design.rows], timeline.period[design.rows])
    ages = last_periods[timeline.entity] - timeline.period
    rows = np.flatnonzero((timeline.period >= 0) & (ages >= 0))
    rows = rows[timeline.argsort_rows(rows)]
    if by_period:
        return rows[ages[rows] < count]
    return rows[pd.Series(rows).groupby(timeline.entity[rows]).cumcount(ascending=False) < count]


def _find_history(factor: FormulaFactor, design: Design, fitted: Evaluated) -> _History | None:
    """Return the rows that a forecast of the factor reads, or None if it needs all or none."""
    if isinstance(factor, _SavedFactor):
        return factor.history
    inputs = factor.read_all_rows()
    has_only_columns = all(isinstance(value, pd.Series) for value in inputs.row_values.values())
    is_bounded = factor.is_row_local or factor.expression.windowed
    if not factor.past_names or not has_only_columns or not is_bounded:
        return None
    try:
        timeline = design.dataset.timeline
        depth = count_lags(factor.expression.tree, factor.program.constants)
        if not factor.is_row_local:
            # The window must reproduce the last fitted values, which expanding() or ewm() do not.
            rows = _find_last_rows(design, depth + 1, by_period=False)
            is_last = np.isin(rows, _find_last_rows(design, 1, by_period=False))
            window = factor.evaluate_rows(inputs.select_rows(rows), timeline.select_rows(rows))
            if not have_equal_values(
                window.select_rows(is_last), fitted.select_rows(rows[is_last])
            ):
                return None
    except ValueError:
        return None
    rows = _find_last_rows(design, depth, by_period=factor.is_row_local)
    columns = {name: select_values(column, rows) for name, column in inputs.row_values.items()}
    return _History(Inputs(inputs.index[rows], columns), timeline.select_rows(rows))


def _describe_type(factor: FormulaFactor, column: Any, design: Design, earlier: Any) -> Any:
    """Return a column with no data, whose type new data are given. `earlier` is its history."""
    if not isinstance(column, pd.Series):
        return None
    if isinstance(factor, _SavedFactor):
        return column
    if column.dtype == object:
        is_text = pd.api.types.infer_dtype(column) == "string"
        return pd.Series([""] if is_text else [], dtype=object)
    if isinstance(column.dtype, pd.CategoricalDtype) and not column.dtype.ordered:
        labels = column.cat.categories
        is_used = labels.isin(column.iloc[design.rows]) | labels.isin(earlier)
        # Placeholders hide the categories of unused rows, and keep the codes of the others.
        labels = [
            label if is_used[code] else f"<unused {code}>" for code, label in enumerate(labels)
        ]
        if not is_used.all():
            return pd.Series([], dtype=pd.CategoricalDtype(labels))
    return column.iloc[:0]


def _describe_values(factor: FormulaFactor, values: Array | Categories, rows: Array) -> Entry:
    if not isinstance(values, Categories):
        return Entry("columns", columns=list(values[rows].T))
    levels = find_levels(factor.code, values, rows)
    contrast = None
    if values.contrast is not None:
        adapted = values.contrast
        if factor.program.is_strict:
            adapted = adapt_contrast(factor.code, values, levels)
        codings = [
            code_contrast_matrix(has_intercept, levels, adapted) for has_intercept in (True, False)
        ]
        contrast = [[coding.matrix, list(coding.column_suffixes)] for coding in codings]
    return Entry(
        "categories", data=select_values(values.data, rows), levels=levels, contrast=contrast
    )


def _compute_digests(factor: FormulaFactor, formula: Formula) -> dict[str, str | None]:
    """Return the hash of each of the formula's variables that the factor reads."""
    if isinstance(factor, _SavedFactor):
        return factor.digests
    names = [*factor.row_variables, *factor.program.constants, *factor.program.functions]
    return {
        name: compute_digest(formula.variables[name]) for name in names if name in formula.variables
    }


def _describe_factor(
    factor: FormulaFactor, formula: Formula, design: Design, dataset: Entry
) -> Entry:
    fitted = factor.repeat_fit()
    history = _find_history(factor, design, fitted)
    earlier = history.inputs.row_values if history else {}
    max_length = min(MAX_CONSTANT_LENGTH, len(design.dataset) - 1)

    def describe_variables(variables: Mapping[str, Any]) -> dict[str, Entry]:
        return {
            name: defer(describe_variable(name, value, max_length))
            for name, value in variables.items()
        }

    return Entry(
        "factor",
        dataset=dataset,
        code=factor.code,
        digests=_compute_digests(factor, formula),
        values=_describe_values(factor, fitted.values, design.rows),
        types={
            name: _describe_type(factor, column, design, earlier.get(name, []))
            for name, column in factor.input_types.items()
        },
        column_names=factor.column_names,
        constants=describe_variables(factor.program.constants),
        functions=describe_variables(factor.program.functions),
        transforms={
            index: defer(_describe_transform(state)) for index, state in factor.transforms.items()
        },
        is_strict=factor.program.is_strict,
        is_row_local=factor.is_row_local,
        history=history
        and Entry(
            "history",
            index=history.inputs.index,
            columns=earlier,
            entity=history.timeline.entity,
            period=history.timeline.period,
        ),
    )


def _describe_transform(state: Any) -> Entry:
    if type(state).__module__.startswith("patsy."):
        return describe_variable(type(state).__name__, state)
    return describe_user_object(state)


def describe_formula(regressors: FormulaRegressors, design: Design, dataset: Entry) -> Entry:
    """Return the entry of a formula that was built on the design's rows, which `dataset` holds."""
    factors = []
    for factor in regressors.bound_factors.values():
        # The values of C(name) are the column itself, which other codings can then use.
        coded = re.match(r"C\(\s*(\w+)\s*[,)]", factor.code)
        if coded and coded[1] in factor.column_names:
            add_column(dataset, design, coded[1])
        if factor.expression.is_name and factor.column_names:
            add_column(dataset, design, factor.column_names[0])
        else:
            factors.append(_describe_factor(factor, regressors.formula, design, dataset))
    if regressors.lagged_response:
        for name in regressors.response_inputs:
            add_column(dataset, design, name)
    formula = regressors.formula
    return Entry(
        "formula",
        text=formula.text,
        is_strict=formula.is_strict,
        dot_columns=design.dataset.list_dot_columns(formula) if formula.has_dot else None,
        factors=factors,
    )


def _add_response_column(design: Design, dataset: Entry) -> None:
    """Add the column y of a response h(y), for the Jacobian, if h(y) reveals it anyway."""
    transform = design.response_transform
    if transform and transform.factor and transform.factor.column_names:
        with suppress(UndefinedResultError):
            _ = transform.derivatives  # raises unless h is invertible
            add_column(dataset, design, transform.name)


def describe_design(design: Design, dataset: Entry) -> Entry:
    """Return the entry of a design whose rows `dataset` holds."""
    regressors = design.regressors
    formula = groups = None
    if isinstance(regressors, FormulaRegressors):
        formula = describe_formula(regressors, design, dataset)
        _add_response_column(design, dataset)
    elif isinstance(regressors, ColumnRegressors):
        groups = regressors.grouped_terms
        for name in regressors.inputs:
            add_column(dataset, design, name)
    return Entry(
        "design",
        dataset=dataset,
        formula=formula,
        grouped_terms=groups,
        columns=Entry("columns", columns=list(design.columns.T)),
        names=design.names,
        terms=design.terms,
        sources=design.source_indices,
        absorbed_names=design.absorbed_names,
    )


@dataclass(frozen=True)
class _SavedContrast:
    """A patsy contrast, as its (matrix, column suffixes) with and without an intercept."""

    codings: list[Any]

    def code_with_intercept(self, levels: Any) -> patsy.ContrastMatrix:
        return patsy.ContrastMatrix(*self.codings[0])

    def code_without_intercept(self, levels: Any) -> patsy.ContrastMatrix:
        return patsy.ContrastMatrix(*self.codings[1])


def _decode_variables(deferred: Mapping[Any, Callable[[], Any]]) -> Snapshot:
    """Return the variables, with the error in place of a missing one: only new rows need it."""
    variables = Snapshot()
    for name, decode in deferred.items():
        try:
            variables[name] = decode()
        except MissingVariableError as error:
            variables[name] = error
    return variables


class _SavedFactor(FormulaFactor):
    """A factor whose fitted values are read from a file. Its code runs only on new rows."""

    def __init__(self, **saved: Any) -> None:
        self.code = saved["code"]
        self.dataset = saved["dataset"]
        self.expression = parse_expression(self.code)
        self.digests: dict[str, str | None] = saved["digests"]
        self.input_types = saved["types"]
        self.column_names = saved["column_names"]
        self.row_variables = dict.fromkeys(
            name for name in self.input_types if name not in self.column_names
        )
        constants, functions = (
            _decode_variables(saved["constants"]),
            _decode_variables(saved["functions"]),
        )
        self.program = Program(self.expression, constants, functions, saved["is_strict"])
        self.transforms = _decode_variables(saved["transforms"])
        self.is_row_local = saved["is_row_local"]
        self.history: _History | None = saved["history"]
        no_rows = np.zeros(len(self.dataset), dtype=bool)
        self._fitted = Evaluated(saved["values"], no_rows, no_rows, self.transforms)

    def has_same_variables(self, formula: Formula) -> bool:
        """Whether each variable of this factor that `formula` defines is as it was saved."""
        return all(
            digest is not None and digest == compute_digest(formula.variables[name])
            for name, digest in self.digests.items()
            if name in formula.variables
        )

    def fit(self, sample: Array) -> Evaluated:
        return self._fitted

    def validate_fit(self, evaluated: Evaluated, sample: Array) -> None:
        return

    def _evaluate_fitted(self, sample: Array | None) -> Evaluated:
        return self._fitted

    def read_all_rows(self) -> Inputs:
        names = [name for name in self.column_names if name in self.dataset.frame]
        return Inputs(self.dataset.index, {name: self.dataset.get_column(name) for name in names})

    def _read_new(self, dataset: Dataset, fills_absent: bool = False) -> Inputs:
        for variables in (self.program.constants, self.program.functions, self.transforms):
            for value in variables.values():
                if isinstance(value, MissingVariableError):
                    raise MissingVariableError(
                        f"{self.code} cannot be computed on new rows. {value}"
                    )
        return super()._read_new(dataset, fills_absent)

    def _evaluate_dependent(self, dataset: Dataset) -> Evaluated:
        if len(self.read_all_rows().row_values) == len(self.input_types):
            return super()._evaluate_dependent(dataset)
        # Without their inputs, the fitted rows are recognized by reproducing all of their values.
        if dataset.index.is_unique and self.dataset.index.isin(dataset.index).all():
            inputs = self._attach_lags(self._read_new(dataset), dataset)
            evaluated = self.program.evaluate(inputs, None, self.transforms)
            rows = dataset.index.get_indexer(self.dataset.index)
            if have_equal_values(evaluated.select_rows(rows), self._fitted):
                return evaluated
        raise self._build_dependence_error()

    def _read_history(self, dataset: Dataset, history: Array) -> tuple[Inputs, Timeline]:
        if self.history is None:
            raise ValueError(f"A forecast of {self.code} reads every earlier row. {REFIT_REMEDY}")
        past, future = self.history.timeline, dataset.timeline
        entity = np.append(past.entity, future.entity[len(history) :])
        return self.history.inputs, Timeline(
            entity, np.append(past.period, future.period[len(history) :])
        )

    def _evaluate_history(self, history: Array) -> Evaluated:
        assert self.history is not None
        return self.evaluate_rows(*self.history)


@dataclass(frozen=True, eq=False)
class _SavedFormula(Formula):
    """A formula with its evaluated factors, by their compact code, and what its `.` stood for."""

    dot_columns: list[str] | None = None
    factors: Mapping[str, _SavedFactor] = field(default_factory=dict)


class _SavedTerms(SavedDataset):
    """Saved rows on which a formula may use the saved factors, and functions of the saved columns."""

    factors: Mapping[str, _SavedFactor] = frozendict()  # those of the design's formula

    def list_dot_columns(self, formula: Formula) -> list[str]:
        if not isinstance(formula, _SavedFormula) or formula.dot_columns is None:
            raise ValueError(f"{formula.text!r} uses '.', which means every column. {REFIT_REMEDY}")
        return formula.dot_columns

    def find_saved_factor(self, code: str, formula: Formula) -> FormulaFactor:
        for factors in (getattr(formula, "factors", {}), self.factors):
            saved = factors.get(normalize_spelling(code))
            if saved is not None and saved.dataset is self and saved.has_same_variables(formula):
                return saved
        names = [*self.frame.columns, *(factor.code for factor in self.factors.values())]
        error = ValueError(
            f"{code} is not among the saved terms, {', '.join(names[:12])}, or its variables have "
            f"changed since. {REFIT_REMEDY}"
        )
        try:
            factor = FormulaFactor(code, self, formula)
        except ValueError as cause:
            raise error from cause
        if (
            factor.row_variables
            or any(compute_digest(name) in self.name_digests for name in factor.program.constants)
            or not factor.column_names
            or factor.past_names
            or not factor.is_row_local
        ):
            raise error
        return factor


def _build_formula(
    text: str, is_strict: bool, dot_columns: Any, factors: list[_SavedFactor]
) -> Formula:
    by_code = {normalize_spelling(factor.code): factor for factor in factors}
    return _SavedFormula(text, is_strict=is_strict, dot_columns=dot_columns, factors=by_code)


def _build_design(dataset: _SavedTerms, formula: _SavedFormula | None, **saved: Any) -> Design:
    regressors: Regressors
    if formula is None:
        regressors = ColumnRegressors(dataset, saved["grouped_terms"])
    else:
        dataset.factors = formula.factors
        regressors = FormulaRegressors(formula, dataset)
        regressors.build_matrix(dataset.subset_mask)
    return Design(
        dataset,
        regressors,
        rows=np.arange(len(dataset)),
        columns=saved["columns"],
        names=saved["names"],
        terms=saved["terms"],
        source_indices=saved["sources"],
        absorbed_names=saved["absorbed_names"],
    )


BUILDERS: Builders = frozendict(
    dataset=_SavedTerms,
    design=_build_design,
    formula=_build_formula,
    factor=_SavedFactor,
    columns=lambda columns: np.array(columns).T,
    categories=lambda data, levels, contrast: Categories(
        data, contrast and _SavedContrast(contrast), levels, True
    ),
    history=lambda index, columns, entity, period: _History(
        Inputs(index, columns), Timeline(entity, period)
    ),
)
