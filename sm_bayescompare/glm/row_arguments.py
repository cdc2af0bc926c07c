"""The offset, exposure and trials of the rows that are predicted."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..data.dataset import Dataset
from ..data.names import format_rows
from ..numerics.arrays import Array
from ..prediction.model_prediction import PredictionRows
from .response import BoundGLM

NEUTRAL_VALUES = frozendict(offset=0.0, exposure=1.0, trials=1.0)
# Passed as trials for a figure that does not depend on them, under any family.
SINGLE_TRIAL = np.float64(1)
REQUIREMENTS = frozendict(
    offset="finite", exposure="positive and finite", trials="a positive integer"
)


def _find_source_column(response: BoundGLM, name: str) -> str | None:
    """Return the column that the fit's argument `name` was, by name or as an unchanged Series."""
    argument, design = getattr(response.structure, name), response.design
    if isinstance(argument, str):
        return argument
    column = getattr(argument, "name", None)
    if not isinstance(column, str) or column not in design.dataset:
        return None
    # np.log(data["x"]) keeps the name of a column that it does not equal.
    values = design.dataset.read_argument(argument, name).iloc[design.rows]
    return column if values.equals(design.dataset.get_column(column).iloc[design.rows]) else None


def _read_values(response: BoundGLM, rows: PredictionRows, name: str, argument: Any) -> Array:
    dataset, indices = rows.dataset, slice(None)
    is_fitted = dataset is response.design.dataset
    if argument is None:
        argument = getattr(response.structure, name)
        if argument is None:
            argument = NEUTRAL_VALUES[name]
        elif not is_fitted:
            argument = _find_source_column(response, name)
            if argument not in dataset:
                remedy = f"Add the column {argument!r} to data, or pass" if argument else "Pass"
                raise ValueError(
                    f"The fit has {name}=, so the new rows need it too. {remedy} {name}= as a "
                    f"column name, an array or a number, such as {name}={NEUTRAL_VALUES[name]:g}."
                )
    elif is_fitted and not isinstance(argument, str):
        dataset = Dataset(pd.DataFrame({name: 0.0}, rows.index))
    if np.ndim(argument) == 0 and not isinstance(argument, str):
        column = pd.Series([argument])
    else:
        column = dataset.read_argument(argument, name)
        if dataset is response.design.dataset:
            indices = np.flatnonzero(dataset.subset_mask)[rows.variance_indices]
    if column.dtype.kind not in "fiu":
        raise ValueError(f"{name} must be numeric, not {column.dtype}.")
    return np.broadcast_to(column.to_numpy(dtype=float, na_value=np.nan)[indices], len(rows.index))


def read_row_arguments(
    response: BoundGLM, rows: PredictionRows, arguments: Mapping[str, Any]
) -> tuple[Array, Array]:
    """Return the total offset and the trials of `rows`, with NaN where a value is missing.

    An argument that is None or absent is read from the column that the fit used.
    """
    unsupported = "exposure" if response.family.is_binary else "trials"
    if (argument := arguments.get(unsupported)) is not None and argument is not SINGLE_TRIAL:
        raise ValueError(f"{unsupported}= does not apply to a {response.family.label} model.")
    columns = {}
    for name, requirement in REQUIREMENTS.items():
        values = columns[name] = _read_values(response, rows, name, arguments.get(name))
        is_invalid = np.isinf(values)
        if name != "offset":
            is_invalid |= values <= 0
        if name == "trials":
            is_invalid |= np.floor(values) < values
        if is_invalid.any():
            listing = format_rows(rows.index, is_invalid)
            raise ValueError(f"{name} must be {requirement}, but is not in {listing}.")
    return columns["offset"] + np.log(columns["exposure"]), columns["trials"]
