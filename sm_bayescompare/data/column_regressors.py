"""The columns [X y] of a model that is given as arrays."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..numerics.arrays import Array
from .dataset import Dataset
from .frame import to_frame, to_pandas
from .level_checks import validate_not_numeric_text
from .regressors import Regressors, validate_finite, validate_matrix_size


class ColumnRegressors(Regressors):
    """The table's first column is the response. Each other is a term, unless `terms` groups them."""

    def __init__(self, dataset: Dataset, terms: Mapping[str, list[int]] | None = None) -> None:
        self.dataset = dataset
        self.inputs = list(dataset.frame.columns)
        self.response, *self.names = self.inputs
        self.regressor_inputs = self.names
        validate_matrix_size(len(dataset), dict.fromkeys(self.names, 1))
        self.grouped_terms = terms
        self.terms = dict(terms or {name: [index] for index, name in enumerate(self.names)})
        self.text = f"{self.response} ~ {' + '.join(self.terms)}"
        self.factors = {
            name: frozenset(name.split(":") if terms else [name]) for name in self.terms
        }
        if terms and "Intercept" in terms:
            self.factors["Intercept"] = frozenset()
        if terms:
            # patsy and formulaic name a contrast f[T.b] or f.Linear, and a spline's column bs(x)[0].
            listing = ":" + ":".join(self.names)
            self.categorical_factors = {
                code
                for code in frozenset().union(*self.factors.values())
                if re.search(rf":{re.escape(code)}(\[\D|\.Linear)", listing)
            }
        masks = {name: np.asarray(pd.isna(dataset.get_column(name).array)) for name in self.inputs}
        self.missing_masks = {name: mask for name, mask in masks.items() if mask.any()}

    def _read_matrix(self, dataset: Dataset, names: list[str], row_mask: Array) -> Array:
        matrix = np.zeros((len(dataset), len(self.names) + 1), order="F")
        for index, name in enumerate(names):
            column = dataset.get_column(name)
            validate_not_numeric_text(name, column)
            if column.dtype.kind not in "fiub":
                raise ValueError(
                    f"{name} is not numeric. Convert it, or use a formula with C({name})."
                )
            matrix[:, index] = column.to_numpy(dtype=float)
        matrix = matrix if row_mask.all() else np.asfortranarray(matrix[row_mask])
        for name, values in zip(names, matrix.T):
            validate_finite(name, np.isinf(values))
        return matrix

    def build_matrix(self, row_mask: Array) -> Array:
        return self._read_matrix(self.dataset, [*self.names, self.inputs[0]], row_mask)

    def build_new_matrix(
        self, dataset: Dataset, history: Array | None = None, with_response: bool = False
    ) -> Array:
        absent = [name for name in self.names if name not in dataset]
        if absent and history is not None:
            return np.full((len(dataset), len(self.names) + 1), np.nan)
        if absent and self.grouped_terms:
            raise ValueError(
                "The formula of the statsmodels fit could not be evaluated again, so new data must "
                f"hold its columns, such as {absent[0]!r}. To predict from the original columns, "
                "fit BayesianOLS(formula, data)."
            )
        return self._read_matrix(dataset, self.names, dataset.subset_mask)

    def get_plain_columns(self) -> dict[str, int]:
        return {name: index for index, name in enumerate([*self.names, self.inputs[0]])}

    def read_new_table(self, data: Any) -> pd.DataFrame:
        data = to_pandas(data)
        if isinstance(data, pd.Series):
            if set(self.names) <= set(map(str, data.index)):
                return to_frame(data)
            has_labels = not data.index.equals(pd.RangeIndex(len(data)))
            if len(self.names) > 1 and has_labels and self.dataset.is_strict:
                raise ValueError(
                    f"A new row is matched by label, and its labels {list(data.index)[:10]} are not "
                    f"{self.names[:10]}. Relabel it, or pass .to_numpy() to match by position."
                )
        if isinstance(data, dict | pd.DataFrame):
            table = to_frame(data)
            has_names = set(self.names) <= set(map(str, table.columns))
            if has_names or not isinstance(table.columns, pd.RangeIndex):
                return table
        values = np.asanyarray(data)
        values = values.reshape(-1, 1) if len(self.names) == 1 else np.atleast_2d(values)
        if values.shape[1:] != (len(self.names),):
            raise ValueError(
                f"New data must have the {len(self.names)} columns {self.names}, not shape "
                f"{values.shape}."
            )
        is_labelled = isinstance(data, pd.Series | pd.DataFrame) and len(data) == len(values)
        return pd.DataFrame(values, columns=self.names, index=data.index if is_labelled else None)


def build_table(endog: Any, exog: Any) -> pd.DataFrame:
    """Return arrays as one table, named as statsmodels names them."""
    endog, exog = to_pandas(endog), to_pandas(exog)
    if isinstance(endog, pd.DataFrame) and endog.shape[1] == 1:
        endog = endog.iloc[:, 0]
    elif np.shape(endog)[1:] == (1,):
        endog = np.asanyarray(endog)[:, 0]
    if np.ndim(endog) != 1 or np.ndim(exog) not in (1, 2) or len(endog) != len(exog):
        raise ValueError(
            "Pass a formula and data, or endog with one value and exog with one row for each "
            f"observation. These have shapes {np.shape(endog)} and {np.shape(exog)}."
        )
    if isinstance(exog, pd.Series | pd.DataFrame):
        table = pd.DataFrame(exog)
        if isinstance(endog, pd.Series):
            endog = Dataset(table.iloc[:, :0]).align_rows(endog, "endog")
        index, names = table.index, list(table.columns)
        columns = [column.array for _, column in table.items()]
    else:
        index = endog.index if isinstance(endog, pd.Series) else None
        # pandas reads the masked entries of a masked array as missing.
        values = exog if np.ma.isMA(exog) else np.asarray(exog)
        columns = list(values.reshape(len(exog), -1).T)
        names = list(range(len(columns)))
    if names == list(range(len(names))):
        is_constant = (_is_constant(np.asarray(column)) for column in columns)
        constant = next((index for index, flag in enumerate(is_constant) if flag), len(names))
        names = [
            "const" if number == constant else f"x{number + (number < constant)}"
            for number in range(len(names))
        ]
    response = "y" if getattr(endog, "name", None) is None else str(endog.name)
    while response in names:
        response += "_"
    columns.insert(0, endog.array if isinstance(endog, pd.Series) else np.asanyarray(endog))
    table = pd.DataFrame(dict(enumerate(columns)), index, copy=False)
    table.columns = pd.Index([response, *names], dtype=object)
    return table


def _is_constant(column: Array) -> bool:
    return len(column) > 0 and not pd.isna(column).any() and bool((column == column[0]).all())
