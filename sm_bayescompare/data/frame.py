"""Converting tables and columns to the few pandas types that the package reads."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from ..numerics.arrays import Array
from .level_checks import MAX_EXACT_FLOAT

_NORMALIZED_DTYPES = (pd.CategoricalDtype, pd.PeriodDtype, pd.DatetimeTZDtype)
# Object columns of these types become floats; integers do so only if they exceed 64 bits.
_FLOAT_INFERRED_TYPES = frozenset(
    {"floating", "mixed-integer-float", "integer", "decimal", "empty"}
)

# pandas parses dtype=object inside warnings.catch_warnings, which is not thread-safe.
OBJECT_DTYPE = np.dtype(object)


def _map_arrow_type(arrow_type: Any) -> pd.ArrowDtype | None:
    # The default conversion turns integers with nulls into floats, which merges large ids.
    dtype = pd.ArrowDtype(arrow_type)
    return dtype if dtype.kind in "iu" else None


def to_pandas(data: Any) -> Any:
    """Return a polars or pyarrow table or column as pandas', and anything else unchanged."""
    if not hasattr(data, "to_pandas"):
        return data
    converted = data.to_pandas(types_mapper=_map_arrow_type)
    if not type(data).__module__.startswith("polars"):
        return converted
    # polars lists unordered categories as they occur, which would tie the reference level to the
    # row order.
    if isinstance(converted, pd.Series):
        return _sort_categories(converted)
    names = converted.select_dtypes("category").columns
    return converted.assign(**{name: _sort_categories(converted[name]) for name in names})


def _sort_categories(column: pd.Series) -> pd.Series:
    if not isinstance(column.dtype, pd.CategoricalDtype) or column.cat.ordered:
        return column
    return column.cat.reorder_categories(column.cat.categories.sort_values())


def to_frame(data: Any) -> pd.DataFrame:
    """Return a table, a dict of columns or a single row as a DataFrame."""
    data = to_pandas(data)
    if isinstance(data, pd.Series):
        data = data.to_frame().T
    elif isinstance(data, Mapping):
        columns = {name: to_pandas(values) for name, values in data.items()}
        if all(np.ndim(values) == 0 for values in columns.values()):
            data = pd.DataFrame([columns])
        else:
            data = pd.DataFrame({name: _preserve_integers(columns[name]) for name in columns})
    elif getattr(getattr(data, "dtype", None), "names", None):
        data = pd.DataFrame(data)
    if not isinstance(data, pd.DataFrame):
        raise ValueError(
            "data must be a pandas or polars DataFrame, or a dict of columns, "
            f"not {type(data).__name__}."
        )
    return data


def _preserve_integers(values: Any) -> Any:
    """Keep pandas from turning integers with missing values into floats."""
    if isinstance(values, np.ma.MaskedArray) and values.dtype.kind in "iub" and values.ndim == 1:
        return np.where(np.ma.getmaskarray(values), np.array(None), values.data.astype(object))
    if isinstance(values, list | tuple) and "integer" in types.infer_dtype(values):
        return np.fromiter(values, dtype=object)
    return values


def to_column(values: Any) -> pd.Series:
    """Return a one-dimensional array or list as a normalized column that shares no memory."""
    return normalize_column(pd.Series(_preserve_integers(to_pandas(values)), copy=True))


def normalize_column(column: pd.Series) -> pd.Series:
    """Return the column in a NumPy, categorical or time dtype, with NaN for missing values.

    Integers become int64 and booleans bool; with missing values, `Int64` and `boolean`. Text is
    of dtype object. Floats keep their precision, so that comparisons agree with pandas'.
    """
    dtype = column.dtype
    if dtype == np.float64 or isinstance(dtype, _NORMALIZED_DTYPES):
        return column
    if isinstance(dtype, pd.SparseDtype):
        return normalize_column(column.sparse.to_dense())
    if dtype.kind in "iub":
        return _normalize_integers(column)
    if isinstance(dtype, pd.ArrowDtype):
        converted = column.array.__arrow_array__().to_pandas()
        return normalize_column(converted.set_axis(column.index).rename(column.name))
    if dtype.kind == "f" and not isinstance(dtype, np.dtype):
        return column.astype(dtype.numpy_dtype)
    if dtype.kind in "fcMm":
        return column
    if isinstance(dtype, pd.StringDtype) and dtype.storage == "pyarrow" and column.count():
        # One Python string per distinct value saves time and memory.
        codes, distinct = column.array.factorize()
        values = np.append(distinct.to_numpy(dtype=object), np.nan)[codes]
        return pd.Series(values, column.index, dtype=OBJECT_DTYPE, name=column.name, copy=False)
    return _normalize_objects(column)


def _normalize_integers(column: pd.Series) -> pd.Series:
    dtype: type = np.int64
    if column.dtype.kind == "b":
        dtype = bool
    elif column.dtype.kind in "uO" and (column.dropna() > np.iinfo(np.int64).max).any():
        dtype = np.uint64
    if column.dtype == dtype:
        return column
    # astype("Int64") may pass through floats, which merges large ids.
    is_missing = column.isna().to_numpy()
    values = column.to_numpy(dtype=dtype, na_value=dtype(0))
    if is_missing.any():
        array_class = pd.arrays.BooleanArray if dtype is bool else pd.arrays.IntegerArray
        values = array_class(values, is_missing)
    return pd.Series(values, column.index, name=column.name)


def _normalize_objects(column: pd.Series) -> pd.Series:
    is_missing = column.isna().to_numpy()
    values = np.where(is_missing, np.nan, column.to_numpy(dtype=object))
    non_missing = values[~is_missing]
    objects = pd.Series(values, column.index, dtype=OBJECT_DTYPE, name=column.name)
    match types.infer_dtype(non_missing):
        case "boolean":
            return _normalize_integers(objects.astype("boolean"))
        case "integer" if non_missing.min() >= -(2**63) and non_missing.max() < 2**64:
            return _normalize_integers(objects)
        case "date" | "datetime" | "datetime64":
            has_offsets = len({getattr(value, "tzinfo", None) for value in non_missing}) > 1
            return pd.to_datetime(objects, utc=has_offsets)
        case "timedelta" | "timedelta64":
            return pd.to_timedelta(objects)
        case "period":
            return objects.infer_objects()
        case inferred_type if inferred_type in _FLOAT_INFERRED_TYPES:
            return objects.astype(float)
    return objects


def factorize_column(column: pd.Series) -> tuple[Array, pd.Index]:
    """Return `pd.factorize(column)`, faster for a column with many rows per level."""
    if column.dtype not in (np.int64, np.float64, OBJECT_DTYPE):
        return pd.factorize(column)
    # The default hash table has a slot per row, which causes cache misses. Only arrays take a hint.
    codes, levels = pd.factorize(column.to_numpy(), size_hint=len(column) // 16)
    return codes, pd.Index(levels, dtype=column.dtype)


def conform_column(column: pd.Series, fitted: pd.Series, label: str) -> pd.Series:
    """Return a normalized column of new data in the type of the `fitted` one."""
    dtype = fitted.dtype
    # Unordered categorical dtypes compare equal whatever the order of their categories.
    if column.dtype == dtype and not isinstance(dtype, pd.CategoricalDtype):
        return column
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = normalize_column(column.astype(object))
    if column.isna().all():
        return fitted.iloc[:0].astype(get_nullable_dtype(dtype)).reindex(column.index)
    try:
        return _cast_column(column, fitted)
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"{label} was fitted on {column.name!r} as {dtype}, but the new data hold values such "
            f"as {column.dropna().iloc[0]!r}: {error}. Convert the column to that type."
        ) from error


def get_nullable_dtype(dtype: Any) -> Any:
    """Return the dtype that holds the same values and missing ones too."""
    return {"i": "Int64", "u": "UInt64", "b": "boolean"}.get(dtype.kind, dtype)


def _cast_column(column: pd.Series, fitted: pd.Series) -> pd.Series:
    dtype = fitted.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _cast_to_categories(column, dtype)
    if isinstance(dtype, pd.PeriodDtype):
        return column.astype(dtype)
    if dtype.kind in "Mm":
        if column.dtype.kind in "iufb":
            raise TypeError("numbers have no unit of time")
        if dtype.kind == "M" and column.dtype == object:
            column = pd.to_datetime(column, format="ISO8601")
        return column.astype(dtype)
    if dtype.kind not in "iufb":
        if column.dtype != object and types.infer_dtype(fitted) == "string":
            raise TypeError("they are not text")
        return column
    if column.dtype.kind not in "iufb":
        raise TypeError("they are not numbers")
    if dtype.kind == "f":
        return column.astype(dtype)
    values = column.dropna().to_numpy(dtype=float)
    if dtype.kind == "b":
        is_representable = bool(np.isin(values, (0, 1)).all())
    else:
        is_exact = (np.abs(values) < MAX_EXACT_FLOAT) & (values == np.rint(values))
        is_representable = column.dtype.kind in "bf" and bool(is_exact.all())
    if is_representable:
        return _normalize_integers(column.astype(get_nullable_dtype(dtype)))
    return column


def _cast_to_categories(column: pd.Series, dtype: pd.CategoricalDtype) -> pd.Series:
    distinct = pd.Index(column.dropna().unique())
    unseen = distinct[dtype.categories.get_indexer(distinct) < 0]
    if len(unseen) and dtype.ordered:
        raise ValueError(f"the level {unseen[0]!r} has no rank among {list(dtype.categories[:10])}")
    categories = dtype.categories.append(unseen) if len(unseen) else dtype.categories
    values = pd.Categorical.from_codes(categories.get_indexer(column), categories, dtype.ordered)
    return pd.Series(values, column.index, name=column.name)


def suggest_name(name: str, candidates: Iterable[str]) -> str:
    """Return a sentence that suggests the candidate closest to a misspelt `name`."""
    names = list(candidates)
    if len(names) == 1 and re.search(r"[;\t|]", names[0]):
        return f"The only column is {names[0][:60]!r}: read the file with the right sep=."
    if sum(candidate.startswith("Unnamed: ") for candidate in names) >= len(names) / 2 > 0:
        return "Most columns are unnamed: read the file with header= or skiprows=."
    by_lowercase = {candidate.lower(): candidate for candidate in names}
    matches = get_close_matches(name.lower()[:200], by_lowercase, n=1)
    matches = matches or [key for key in by_lowercase if f"({name.lower()})" in key]
    if matches:
        return f"Did you mean {by_lowercase[matches[0]]!r}?"
    return f"The names are {', '.join(names[:12])}{', ...' if len(names) > 12 else ''}."
