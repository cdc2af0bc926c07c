"""The columns of one model on one sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from ..exceptions import UndefinedResultError
from ..numerics.absorb import Absorber
from ..numerics.arrays import Array, iter_batches
from ..numerics.factor import (
    RANK_TOLERANCE,
    compute_column_norms,
    compute_weighted_r,
    find_independent_columns,
)
from ..numerics.subspace import compute_null_space, exclude_indices, intersect_spans
from .dataset import Dataset
from .formulas.formula_regressors import FormulaRegressors
from .formulas.heredity import find_coding_prerequisites, find_prerequisites
from .frame import factorize_column
from .missing_rows import count_missing_rows, format_missing_counts, validate_row_loss
from .regressors import Regressors
lazy from .dynamic_panel import NickellBias, measure_nickell_bias
lazy from .response import ResponseTransform

# An aliased column's coefficient on another, relative to its largest, below which it is rounding.
MIN_ALIAS_SHARE = 1e-8
# Absorbing two factors iterates, and so leaves this many times more rounding than one QR does.
ABSORPTION_ERROR_RATIO = 1e3


@dataclass(frozen=True, eq=False)
class Design:
    """The matrix [X y] on the rows used, with its column names and its triangular factor."""

    dataset: Dataset
    regressors: Regressors
    rows: Array  # indices into the dataset
    columns: Array  # [X y], neither weighted nor absorbed
    names: list[str]
    terms: dict[str, list[int]]  # the column indices of each term
    source_indices: Array  # the index of each column of X among the regressors' columns
    absorbed_names: tuple[str, ...] = ()  # columns left out because the absorbed effects span them

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return len(self.rows)

    @property
    def column_count(self) -> int:
        """The number of columns of X."""
        return len(self.names)

    @property
    def response(self) -> str:
        return str(self.regressors.response)

    @cached_property
    def response_transform(self) -> ResponseTransform | None:
        """The response as a function of one numeric variable, or None if it is not one."""
        y, regressors = self.columns[:, -1], self.regressors
        if isinstance(regressors, FormulaRegressors):
            factor = regressors.bound_factors[self.response]
            if not factor.expression.is_name:
                return ResponseTransform.from_factor(factor, self.rows, y, self.index)
        return ResponseTransform(self.response, y, y, self.index)

    @cached_property
    def lag_blocks(self) -> dict[str, list[int]]:
        """The column indices of each block of terms, such as `lag(x, range(1, 5))`."""
        blocks = {
            name: [index for term in terms for index in self.terms.get(term, ())]
            for name, terms in self.regressors.list_lag_blocks().items()
        }
        return {name: indices for name, indices in blocks.items() if indices}

    @property
    def text(self) -> str:
        """The formula, or the terms that are left of it."""
        is_complete = self.column_count + len(self.absorbed_names) == len(self.regressors.names)
        return self.regressors.text if is_complete else self.format_formula(list(self.terms))

    def format_formula(self, terms: Sequence[str], keeps_constant: bool = True) -> str:
        """Return the formula whose fit has the column space of `terms`.

        With `keeps_constant`, a constant that other terms span, as in `0 + g`, stays in the model.
        """
        regressors = self.regressors
        selected = set(terms)
        if len(regressors.terms) > len(self.terms) and self.absorbed_names:
            # A term that the effects absorb still determines how its interactions are coded.
            prerequisites = find_coding_prerequisites(
                regressors.factors, regressors.categorical_factors, True
            )
            for term in reversed(prerequisites):
                if term in selected:
                    selected.update(set(prerequisites[term]) - self.terms.keys())
        has_intercept = "Intercept" in terms or bool(self.dataset.absorbed_factors)
        prefix = ["0"] if not has_intercept and isinstance(regressors, FormulaRegressors) else []
        if keeps_constant and not has_intercept:
            constant = self.constant_coefficients
            spanning = [term for term, indices in self.terms.items() if constant[indices].any()]
            if not selected.issuperset(spanning):
                prefix = [] if prefix else ["1"]
                if len(self.terms[spanning[0]]) == 1:
                    selected.discard(spanning[0])  # the constant replaces the first dummy
        order = dict.fromkeys([*regressors.terms, *terms])
        summands = [term for term in order if term in selected and term != "Intercept"]
        return f"{self.response} ~ {' + '.join(prefix + summands) or '1'}"

    def find_term_prerequisites(self, heredity: bool, keeps_constant: bool) -> dict[str, list[str]]:
        """Return the terms that each term needs in a subset: for its coding, and by `heredity`."""
        regressors = self.regressors
        factors = {term: regressors.factors[term] for term in self.terms}
        prerequisites = find_prerequisites(factors) if heredity else {term: [] for term in factors}
        # Release 0.1.0 saved searches over subsets that ignore the coding.
        if self.dataset.is_strict:
            by_coding = find_coding_prerequisites(
                regressors.factors, regressors.categorical_factors, keeps_constant
            )
            for term, others in prerequisites.items():
                others += [other for other in by_coding[term] if other in factors]
        return prerequisites

    def validate_optional_terms(self, required_terms: Sequence[str]) -> None:
        """Raise UndefinedResultError if the other terms' missing values remove most of the rows."""
        regressors = self.regressors
        codes = {code for term in self.terms for code in regressors.factors[term]}
        codes -= {self.response}.union(*(regressors.factors[term] for term in required_terms))
        validate_row_loss([regressors], regressors.find_complete_rows(codes))

    def select_sample(self, values: Any) -> Any:
        """Return the sample's rows of `values`, without a copy if every row is used."""
        return values if self.nobs == len(self.dataset) else values[self.rows]

    @cached_property
    def index(self) -> pd.Index:
        """The labels of the rows used."""
        return self.select_sample(self.dataset.index)

    @property
    def dropped_count(self) -> int:
        """The number of rows in the subset that are not used."""
        return (
            int(np.count_nonzero(self.dataset.subset_mask)) - self.nobs + self.dataset.omitted_count
        )

    @cached_property
    def weights(self) -> Array | None:
        weights = self.dataset.weights
        return None if weights is None else weights.to_numpy(dtype=float)[self.rows]

    @cached_property
    def root_weights(self) -> Array | None:
        return None if self.weights is None else np.sqrt(self.weights)

    def apply_weights(self, columns: Array) -> Array:
        """Return `columns` with each row multiplied by the square root of its weight."""
        return columns if self.root_weights is None else columns * self.root_weights[:, None]

    @cached_property
    def absorbed_levels(self) -> list[tuple[Array, pd.Index]]:
        """Codes and levels of each absorbed factor."""
        factors = self.dataset.absorbed_factors
        return [factorize_column(factor.iloc[self.rows]) for factor in factors]

    def encode_groups(self, column: pd.Series) -> tuple[Array, pd.Index]:
        """Return the codes and levels of a dataset's column in the sample. Missing values get -1."""
        for factor, encoding in zip(self.dataset.absorbed_factors, self.absorbed_levels):
            if column is factor:
                return encoding
        return factorize_column(column.iloc[self.rows])

    @cached_property
    def absorber(self) -> Absorber | None:
        codes = [codes for codes, _ in self.absorbed_levels]
        return Absorber(codes, self.weights) if codes else None

    @property
    def absorbed_rank(self) -> int:
        """The number of linearly independent absorbed effects."""
        return self.absorber.rank if self.absorber else 0

    @cached_property
    def within_columns(self) -> Array:
        """[X y] less the absorbed effects."""
        return self.absorber.compute_residuals(self.columns) if self.absorber else self.columns

    @cached_property
    def r(self) -> Array:
        """The (k + 1, k + 1) triangular factor of [X y], weighted and less the absorbed effects."""
        return compute_weighted_r(self.within_columns, self.root_weights)

    @cached_property
    def column_norms(self) -> Array:
        """The norms of the columns of X, weighted and less the absorbed effects."""
        return compute_column_norms(self.r[:, :-1])

    @cached_property
    def constant_coefficients(self) -> Array:
        """(k, 1) coefficients that give a constant, or (k, 0) if none do."""
        x = self.columns[:, :-1]
        if self.absorber or not self.column_count:
            return np.zeros((self.column_count, 0))
        for index in np.flatnonzero((x[0] == x[-1]) & (x[0] != 0)):
            if (x[:, index] == x[0, index]).all():
                return np.eye(self.column_count, 1, -int(index)) / x[0, index]
        r = compute_weighted_r(np.column_stack([x, np.ones(self.nobs)]))
        coefficients = np.zeros((self.column_count, 1))
        indices = self.independent_indices[: self.nobs - 1]
        directions, multipliers = intersect_spans(r[:, indices], r[:, -1:])
        if not directions.shape[1]:
            return coefficients[:, :0]
        coefficients[indices] = directions / multipliers
        return coefficients

    @cached_property
    def slope_rows(self) -> Array:
        """The rows (slopes, k) of the restriction that leaves only a constant, if there is one."""
        return compute_null_space(self.constant_coefficients.T, self.column_norms).T

    def is_intercept(self, term: str) -> bool:
        """Whether a term is one constant column, whatever its name."""
        indices = self.terms.get(term, [])
        return len(indices) == 1 and np.flatnonzero(self.constant_coefficients).tolist() == indices

    @cached_property
    def raw_norms(self) -> Array:
        """The norms of [X y] before absorption, against which ranks are judged."""
        if self.absorber is None:
            return compute_column_norms(self.r)
        squares = np.zeros((2, self.column_count + 1))
        for rows in iter_batches(self.nobs, 32 * self.columns.shape[1]):
            block = self.columns[rows].T
            for totals, values in zip(squares, (block, block - self.columns[0, :, None])):
                weighted = values if self.weights is None else values * self.weights[rows]
                totals += np.vecdot(values, weighted)
        raw, spread = np.sqrt(squares)
        return np.maximum(np.maximum(raw, ABSORPTION_ERROR_RATIO * spread), 1e-300)

    @cached_property
    def independent_indices(self) -> list[int]:
        """The indices of the columns that are not linear combinations of earlier ones."""
        return find_independent_columns(self.r[:, :-1], self.raw_norms[:-1])

    @cached_property
    def nickell_bias(self) -> NickellBias | None:
        """The bias of a lagged response with fixed effects, if the design has both."""
        return measure_nickell_bias(self)

    def select_columns(self, indices: Sequence[int]) -> Design:
        """Return the submodel with only the columns at `indices`."""
        new_indices = {column: index for index, column in enumerate(indices)}
        terms = {
            name: [new_indices[column] for column in columns if column in new_indices]
            for name, columns in self.terms.items()
        }
        # Removing only leading columns, such as an absorbed intercept, needs no copy.
        start = self.column_count - len(indices)
        is_suffix = list(indices) == list(range(self.column_count))[start:]
        return replace(
            self,
            columns=self.columns[:, start:] if is_suffix else self.columns[:, [*indices, -1]],
            names=[self.names[index] for index in indices],
            terms={name: columns for name, columns in terms.items() if columns},
            source_indices=self.source_indices[list(indices)],
        )

    def select_rows(self, indices: Array) -> Design:
        """Return the same columns on the sample's rows at `indices`."""
        return replace(self, rows=self.rows[indices], columns=self.columns[indices])

    @property
    def has_exact_fit(self) -> bool:
        return bool(abs(self.r[-1, -1]) <= 10 * np.finfo(float).eps * self.raw_norms[-1])

    def validate_response(self) -> None:
        """Raise UndefinedResultError if the response is constant."""
        y = self.columns[:, -1]
        if (y == y[0]).all():
            raise UndefinedResultError(
                f"The response {self.response} is constant in the rows used, so there is nothing "
                "to explain. Check the column and the subset."
            )

    def validate_estimable(self) -> None:
        """Raise UndefinedResultError unless least squares has one solution and a residual."""
        if self.nobs <= self.column_count + self.absorbed_rank:
            raise UndefinedResultError(
                f"There are {self.nobs} usable rows for {self.column_count + self.absorbed_rank} "
                f"coefficients; there must be more rows than coefficients.{self._describe_shortage()}"
                " Remove terms, or call model_average() on the unfitted model."
            )
        self.validate_response()
        if len(self.independent_indices) < self.column_count:
            raise UndefinedResultError(self._describe_aliasing())
        if self.has_exact_fit:
            raise UndefinedResultError(
                f"The regressors give an exact fit to {self.response}, so the error variance is "
                "zero and there is no posterior. Remove any regressor that is computed from the "
                "response."
            )

    def _describe_shortage(self) -> str:
        """Return sentences that name the widest term and the terms with missing values."""
        widths = {name: len(columns) for name, columns in self.terms.items()}
        widths |= {
            f"The absorbed factor {factor.name or ''}".strip(): len(levels)
            for factor, (_, levels) in zip(self.dataset.absorbed_factors, self.absorbed_levels)
        }
        widest = max(widths, key=widths.__getitem__, default=None)
        text = format_missing_counts(self.dataset.missing_counts)
        if widest is not None and widths[widest] > 1:
            text = f" {widest} has {widths[widest]:,} of them.{text}"
        return text

    def _describe_aliasing(self) -> str:
        """Return a message that names the first aliased columns and those that span them."""
        scaled = self.r[:, :-1] / self.raw_norms[:-1]
        aliased = exclude_indices(self.column_count, self.independent_indices)
        causes = []
        for column in aliased[:5]:
            earlier = [other for other in self.independent_indices if other < column]
            shares = np.abs(np.linalg.lstsq(scaled[:, earlier], scaled[:, column], rcond=None)[0])
            is_spanning = shares > MIN_ALIAS_SHARE * shares.max(initial=0)
            names = [self.names[other] for other in compress(earlier, is_spanning)][:8]
            if self.absorber:
                names.append("the absorbed factors")
            if np.ptp(self.columns[:, column]) == 0:
                causes.append(f"{self.names[column]} is constant")
            else:
                causes.append(f"{self.names[column]} is a linear combination of {', '.join(names)}")
        more = f"; and {len(aliased) - 5} more" if len(aliased) > 5 else ""
        return (
            f"Some columns are aliased: {'; '.join(causes)}{more}. Remove them, or merge the "
            "levels that cause it."
        )


def find_common_rows(regressors: Sequence[Regressors], is_present: Array | bool = True) -> Array:
    """Return the mask of rows in the subset that all `regressors` and `is_present` can use.

    This records `eligible_mask` and `missing_counts` on their dataset.
    """
    dataset = regressors[0].dataset
    has_roles = dataset.subset_mask & dataset.find_usable_rows()
    eligible_mask = has_roles & is_present
    counts = count_missing_rows(regressors, dataset.subset_mask)
    incomplete_rows = np.flatnonzero(dataset.subset_mask & ~has_roles)
    for role in dataset.roles:
        counts[str(role.name or "an array argument")] = int(role.iloc[incomplete_rows].isna().sum())
    counts["the error structure"] = int(np.count_nonzero(has_roles & ~eligible_mask))
    dataset.missing_counts = {name: count for name, count in counts.items() if count}
    listing = format_missing_counts(dataset.missing_counts)
    row_mask = eligible_mask.copy()
    for model in regressors:
        row_mask &= model.find_complete_rows()
    dropped_count = np.count_nonzero(dataset.subset_mask & ~row_mask)
    if dropped_count and dataset.missing != "drop":
        raise ValueError(
            f"{dropped_count} rows have missing values.{listing} Remove them, or pass "
            "missing='drop'."
        )
    if dataset.weights is not None:
        eligible_mask &= dataset.weights.to_numpy(dtype=float) > 0
        row_mask &= eligible_mask
    dataset.eligible_mask = eligible_mask
    if not row_mask.any():
        raise ValueError(
            f"None of the {len(dataset)} rows is usable: each is outside the subset, has a missing "
            f"value or has no weight.{listing} Check for an empty column, or a lag with no earlier "
            "period."
        )
    validate_row_loss(regressors)
    return row_mask


def build_design(regressors: Regressors, row_mask: Array) -> Design:
    """Return the design on the masked rows, without the columns that absorbed effects span."""
    if regressors.response is None:
        raise ValueError(
            f"The formula {regressors.text!r} has no response. Write it as 'y ~ x1 + x2'."
        )
    dataset = regressors.dataset
    columns = regressors.build_matrix(row_mask)
    names = regressors.names
    rows = np.flatnonzero(row_mask)
    design = Design(
        dataset, regressors, rows, columns, names, regressors.terms, np.arange(len(names))
    )
    if dataset.absorbed_factors:
        design = _drop_absorbed_columns(design)
    plain_columns = regressors.get_plain_columns() if row_mask.all() else {}
    by_source = dict(zip([*design.source_indices, len(names)], design.columns.T))
    dataset.detach_frame(
        {name: by_source[source] for name, source in plain_columns.items() if source in by_source}
    )
    return design


def _drop_absorbed_columns(design: Design) -> Design:
    def drop_columns(design: Design, is_absorbed: Array) -> Design:
        if not is_absorbed.any():
            return design
        names = compress(design.names, is_absorbed)
        selected = design.select_columns(np.flatnonzero(~is_absorbed).tolist())
        return replace(selected, absorbed_names=(*design.absorbed_names, *names))

    # A constant goes first, so that the usual model is projected only once. A column of zeros
    # stays, to be reported as aliased: it is an empty cell of an interaction.
    is_constant = [
        column[-1] == column[0] != 0 and (column == column[0]).all()
        for column in design.columns.T[:-1]
    ]
    design = drop_columns(design, np.array(is_constant, dtype=bool))
    within_norms = np.linalg.norm(design.r[:, :-1] / design.raw_norms[:-1], axis=0)
    is_absorbed = within_norms <= RANK_TOLERANCE
    is_absorbed[is_absorbed] = design.columns[:, np.flatnonzero(is_absorbed)].any(axis=0)
    return drop_columns(design, is_absorbed)
