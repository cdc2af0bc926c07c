"""From evaluated factors to columns. patsy chooses the contrasts and the names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, product
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import patsy

from ...numerics.arrays import Array
from ..frame import OBJECT_DTYPE
from ..regressors import validate_matrix_size
from .contrasts import adapt_contrast
from .factor_values import Categories
from .formula import Term

type Values = Mapping[str, Array | Categories]


@dataclass(frozen=True)
class _EvaluatedFactor:
    """A patsy factor whose value is already computed."""

    code: str
    origin = None

    def name(self) -> str:
        return self.code

    def memorize_passes_needed(self, state: Any, environment: Any) -> int:
        return 0

    def eval(self, state: Any, data: Mapping[str, Any]) -> Any:
        return data[self.code]


def list_levels(column: pd.Series) -> list[Any]:
    """Return the values that occur, in the order of a categorical or else sorted."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.cat.remove_unused_categories().cat.categories.tolist()
    distinct = column.dropna().drop_duplicates().tolist()
    return sorted(distinct, key=lambda level: (isinstance(level, str), level))


def encode_levels(label: str, column: pd.Series, levels: Sequence[Any] | pd.Index) -> Array:
    """Return each value's index among the levels, or -1 where it is missing."""
    codes, distinct = pd.factorize(column)
    indices = pd.Index(levels, dtype=OBJECT_DTYPE).get_indexer(
        pd.Index(distinct.tolist(), dtype=OBJECT_DTYPE)
    )
    if (indices < 0).any():
        unseen = distinct.tolist()[indices.argmin()]
        raise ValueError(
            f"{label} has the level {unseen!r}, which is not among those fitted, "
            f"{list(levels[:10])}{' and others' if len(levels) > 10 else ''}. Remove those rows, "
            "or recode them."
        )
    return np.append(indices, -1)[codes]


def find_levels(code: str, factor: Categories, rows: Array | slice) -> list[Any]:
    """Return the levels that occur in `rows`, in the order in which they are coded."""
    levels = list_levels(factor.data.iloc[rows])
    if factor.levels is not None:
        present = set(levels)
        levels = [level for level in factor.levels if level in present]
    if len(levels) < 2:
        raise ValueError(
            f"{code} is constant in the rows used: its only level is {levels}. Remove it from the "
            "formula."
        )
    return levels


class Coding:
    """The columns of some terms, as learnt from the rows of a sample."""

    def __init__(
        self,
        terms: Sequence[Term],
        values: Values,
        rows: Array | slice,
        row_count: int,
        is_strict: bool,
    ) -> None:
        self.levels: dict[str, list[Any]] = {}
        examples: dict[str, Any] = {}
        widths = {}
        for code in dict.fromkeys(code for term in terms for code in term):
            value = values[code]
            if isinstance(value, Categories):
                levels = self.levels[code] = find_levels(code, value, rows)
                contrast = adapt_contrast(code, value, levels) if is_strict else value.contrast
                examples[code] = patsy.builtins.C(levels[:1], contrast, levels=levels)
                widths[code] = len(levels) - 1
            else:
                examples[code], widths[code] = np.zeros((1, value.shape[1])), value.shape[1]
        if is_strict:
            # Two lower bounds come first, because patsy's own work is not linear in the columns.
            for term in terms:
                if len(term) > 1:
                    cell_count = prod(widths[code] + (code in self.levels) for code in term)
                    validate_matrix_size(row_count, {":".join(term): cell_count})
            validate_matrix_size(
                row_count,
                {":".join(term): prod(widths[code] for code in term) for term in terms if term},
            )
        described = [patsy.Term([_EvaluatedFactor(code) for code in term]) for term in terms]
        try:
            (info,) = patsy.design_matrix_builders(
                [described], lambda: iter([examples]), patsy.EvalEnvironment([])
            )
        except (patsy.PatsyError, TypeError) as error:
            raise ValueError(f"The factors cannot be coded: {error}") from error
        # patsy's objects do not pickle, so only what they determine is kept.
        self.names: list[str] = info.column_names
        self.terms = {
            name: list(range(span.start, span.stop))
            for name, span in info.term_name_slices.items()
            if span.stop > span.start
        }
        self.factors = {
            term.name(): frozenset(factor.code for factor in term.factors) for term in info.terms
        }
        self._widths = widths
        self._subterms = [
            _get_contrasts(subterm) for subterm in chain.from_iterable(info.term_codings.values())
        ]
        if is_strict:
            widths = {name: len(columns) for name, columns in self.terms.items()}
            validate_matrix_size(row_count, widths)

    def fill_matrix(self, matrix: Array, values: Values, rows: Array | slice) -> None:
        """Write the columns into the first of `matrix`, with NaN where a value is missing."""
        encoded = {code: self._encode_factor(code, values[code], rows) for code in self._widths}
        index = 0
        for contrasts in self._subterms:
            blocks = []
            for code, contrast in contrasts.items():
                block = encoded[code]
                if contrast is not None:
                    block = np.vstack([contrast, np.full(contrast.shape[1], np.nan)]).T[:, block].T
                blocks.append(np.broadcast_to(block, (len(matrix), block.shape[1])).T)
            # In patsy the first factor's columns vary fastest.
            for parts in product(*reversed(blocks)):
                matrix[:, index] = parts[0] if parts else 1.0
                for part in parts[1:]:
                    matrix[:, index] *= part
                index += 1

    def _encode_factor(self, code: str, value: Array | Categories, rows: Array | slice) -> Array:
        """Return a categorical factor's level indices, or a numeric one's columns."""
        if code in self.levels:
            column = value.data if isinstance(value, Categories) else pd.Series(value[:, 0])
            return encode_levels(code, column.iloc[rows], self.levels[code])
        if isinstance(value, Categories):
            raise ValueError(
                f"{code} was numeric in the fit, but now holds values such as "
                f"{value.data.dropna().iloc[0]!r}. Convert it with pd.to_numeric."
            )
        selected = value[rows]
        return np.broadcast_to(selected, (len(selected), self._widths[code]))


def _get_contrasts(subterm: patsy.SubtermInfo) -> dict[str, Array | None]:
    """Return the contrast matrix of each factor of a subterm; None for a numeric one."""
    matrices = {factor: contrast.matrix for factor, contrast in subterm.contrast_matrices.items()}
    return {factor.code: matrices.get(factor) for factor in subterm.factors}
