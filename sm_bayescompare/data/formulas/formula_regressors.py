"""The columns [X y] of a formula."""

import numpy as np

from ...numerics.arrays import Array
from ..dataset import Dataset
from ..names import normalize_spelling
from ..regressors import Regressors, validate_finite
from .coding import Coding
from .factor_values import Categories, Evaluated
from .formula import Formula
from .formula_factor import FormulaFactor


def _read_response(code: str, value: Array | Categories) -> Array:
    if not isinstance(value, Categories):
        if value.shape[1] > 1:
            raise ValueError(f"The response {code} has {value.shape[1]} columns. It must be one.")
        return value[:, 0]
    if not all(isinstance(level, bool | np.bool) for level in value.data.dropna().unique()):
        raise ValueError(
            f"The response {code} is not numeric. Convert it, or compare it with a level: I(y == "
            "'yes') ~ ..."
        )
    return np.asarray(value.data.astype(float))


class FormulaRegressors(Regressors):
    """Evaluates each factor once, and codes the terms as patsy does."""

    def __init__(self, formula: Formula, dataset: Dataset) -> None:
        self.formula = formula
        self.dataset = dataset
        self.text = formula.text.strip()
        with formula.suggest_quoting(dataset):
            self.response, self._terms = formula.expand_terms(dataset)
            if dataset.absorbed_factors and () not in self._terms:
                # The absorbed effects hold a constant, so factors are coded as beside an intercept.
                self._terms.insert(0, ())
            self._codes = list(dict.fromkeys(code for term in self._terms for code in term))
            self.bound_factors = {
                code: dataset.find_saved_factor(code, formula)
                or FormulaFactor(code, dataset, formula)
                for code in dict.fromkeys([*filter(None, [self.response]), *self._codes])
            }
            self._validate_entity()
            self._evaluated = {
                code: factor.fit(dataset.subset_mask) for code, factor in self.bound_factors.items()
            }
        factors = self.bound_factors.values()
        right_side = [self.bound_factors[code] for code in self._codes]
        inputs = [name for factor in factors for name in factor.column_names]
        self.inputs = list(dict.fromkeys(inputs))
        inputs = [
            name for factor in right_side for name in (*factor.column_names, *factor.row_variables)
        ]
        self.regressor_inputs = list(dict.fromkeys(inputs))
        self.follows_time = any(factor.past_names or factor.uses_lags for factor in factors)
        self.response_inputs = (
            self.bound_factors[self.response].column_names if self.response else []
        )
        if self.response_inputs and any(
            self.response_inputs[0] in factor.past_names for factor in right_side
        ):
            self.lagged_response = self.response_inputs[0]
        self.missing_masks = {
            code: evaluated.missing
            for code, evaluated in self._evaluated.items()
            if evaluated.missing.any()
        }

    def _validate_entity(self) -> None:
        dataset = self.dataset
        if not self.formula.is_strict or not dataset.absorbed_factors:
            return
        lagged = [code for code, factor in self.bound_factors.items() if factor.uses_lags]
        if lagged and all(column is None for column in dataset.time_columns):
            raise ValueError(
                f"{lagged[0]} follows the row order, so it would cross the absorbed levels. For a "
                f"panel, pass entity={dataset.absorbed_factors[0].name or '...'!r} and time=. For one "
                "series, pass time=."
            )

    def list_lag_blocks(self) -> dict[str, list[str]]:
        blocks: dict[str, list[str]] = {}
        for block, members in self.formula.map_lag_blocks().items():
            spellings = set(map(normalize_spelling, members))
            for term, codes in self.factors.items():
                parts = [block if normalize_spelling(code) in spellings else code for code in codes]
                if block in parts:
                    blocks.setdefault(":".join(sorted(parts)), []).append(term)
        return blocks

    def list_factor_columns(self, code: str) -> list[str]:
        return self.bound_factors[code].column_names

    def build_matrix(self, row_mask: Array) -> Array:
        evaluated, self._evaluated = self._evaluated, {}
        relearns = not self.formula.learns_from_all_rows and not np.array_equal(
            row_mask, self.dataset.subset_mask
        )
        for code, factor in self.bound_factors.items():
            validate_finite(code, evaluated[code].invalid & row_mask, self.dataset.index)
            if self.formula.is_strict:
                factor.validate_fit(evaluated[code], row_mask)
            if relearns and factor.transforms:
                evaluated[code] = factor.fit(row_mask)
                validate_finite(code, evaluated[code].invalid & row_mask)
        rows = slice(None) if row_mask.all() else np.flatnonzero(row_mask)
        row_count = int(row_mask.sum())
        values = {code: result.values for code, result in evaluated.items()}
        self._coding = coding = Coding(self._terms, values, rows, row_count, self.formula.is_strict)
        self.names = coding.names
        self.terms = coding.terms
        self.factors = coding.factors
        self.categorical_factors = frozenset(coding.levels)
        return self._fill_matrix(evaluated, rows, row_count, bool(self.response))

    def _fill_matrix(
        self,
        evaluated: dict[str, Evaluated],
        rows: Array | slice,
        row_count: int,
        with_response: bool,
    ) -> Array:
        values = {code: result.values for code, result in evaluated.items()}
        matrix = np.zeros((row_count, len(self.names) + 1), order="F")
        self._coding.fill_matrix(matrix, values, rows)
        if with_response and self.response:
            matrix[:, -1] = _read_response(self.response, values[self.response])[rows]
        return matrix

    def build_new_matrix(
        self, dataset: Dataset, history: Array | None = None, with_response: bool = False
    ) -> Array:
        evaluated = {}
        for code in self.bound_factors if with_response else self._codes:
            factor = self.bound_factors[code]
            evaluated[code] = (
                factor.evaluate_new(dataset)
                if history is None
                else factor.evaluate_future(dataset, history)
            )
            validate_finite(code, evaluated[code].invalid & dataset.subset_mask)
        is_complete = dataset.subset_mask.copy()
        for code in self._codes:
            is_complete &= ~evaluated[code].missing
        if is_complete.all():
            return self._fill_matrix(evaluated, slice(None), len(dataset), with_response)
        # What a function made of a missing value need not be a fitted level, so it is not coded.
        rows = np.flatnonzero(is_complete)
        matrix = np.full((int(dataset.subset_mask.sum()), len(self.names) + 1), np.nan)
        if len(rows):
            matrix[is_complete[dataset.subset_mask]] = self._fill_matrix(
                evaluated, rows, len(rows), with_response
            )
        return matrix

    def get_plain_columns(self) -> dict[str, int]:
        indices = {code: columns[0] for code, columns in self.terms.items() if len(columns) == 1}
        indices[str(self.response)] = len(self.names)
        return {
            factor.column_names[0]: indices[code]
            for code, factor in self.bound_factors.items()
            if code in indices and factor.expression.is_name and factor.column_names
        }

    def match_fitted_rows(self, dataset: Dataset) -> Array | None:
        rows = None
        for code in self._codes:
            if (rows := self.bound_factors[code].match_fitted_rows(dataset)) is None:
                return None
        return rows
