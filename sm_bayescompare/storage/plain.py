"""The schema of Python, NumPy and pandas values. Building these runs no code from a file."""

import datetime
import decimal
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from ..data.frame import normalize_column

type Builders = Mapping[str, Callable[..., Any]]  # by tag

_MASKED_ARRAYS = pd.arrays.IntegerArray | pd.arrays.FloatingArray | pd.arrays.BooleanArray


class UnsavableError(TypeError):
    """A value has no entry in the schema."""


class Entry:
    """One object of a file: a tag, and fields that are plain values or other entries."""

    def __init__(self, tag: str, /, **fields: Any) -> None:
        self.tag = tag
        self.fields = fields


def _get_values(values: pd.Series | pd.Index) -> Any:
    if isinstance(values.dtype, pd.ArrowDtype | pd.SparseDtype):
        values = normalize_column(pd.Series(values))
    return values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array


def remove_unused_levels(values: pd.Series | pd.Index) -> Any:
    """Drop the categories that no row has, unless they are ordered and so give the others ranks."""
    if isinstance(values.dtype, pd.CategoricalDtype) and not values.dtype.ordered:
        return values.astype(values.array.remove_unused_categories().dtype)
    return values


def _describe_zone(zone: Any) -> str | float:
    """Return a zone's name, or its fixed offset in seconds. One with neither becomes UTC."""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    if hasattr(zone, "_filename"):
        name = "dateutil/" + zone._filename.rpartition("zoneinfo/")[2]
    with suppress(KeyError, ValueError, TypeError):
        if name and pd.Timestamp(0, tz=name).tz:
            return name
    return (zone.utcoffset(None) or datetime.timedelta()).total_seconds()


def _describe_table(value: pd.DataFrame | pd.Series | pd.Index) -> Entry:
    if isinstance(value, pd.DataFrame):
        if len(value.columns) and (value.dtypes == np.float64).all():
            return Entry("matrix", index=value.index, names=value.columns, values=value.to_numpy())
        columns = [_get_values(column) for _, column in value.items()]
        return Entry("frame", index=value.index, names=value.columns, columns=columns)
    if isinstance(value, pd.Series):
        return Entry("series", index=value.index, name=value.name, values=_get_values(value))
    if isinstance(value, pd.RangeIndex):
        return Entry("range", start=value.start, stop=value.stop, step=value.step, name=value.name)
    if isinstance(value, pd.MultiIndex):
        return Entry("multi_index", levels=list(map(value.get_level_values, range(value.nlevels))))
    value = remove_unused_levels(value)
    freq = value.freq if isinstance(value, pd.DatetimeIndex | pd.TimedeltaIndex) else None
    return Entry("index", values=_get_values(value), name=value.name, freq=freq)


def _describe_array(value: Any) -> Entry:
    if isinstance(value, pd.Categorical):
        return Entry(
            "categorical", codes=value.codes, categories=value.categories, ordered=value.ordered
        )
    if isinstance(value, pd.arrays.PeriodArray):
        return Entry("periods", ordinals=value.asi8, dtype=value.dtype.name)
    if isinstance(value, pd.arrays.IntervalArray):
        return Entry("intervals", left=value.left, right=value.right, closed=value.closed)
    if getattr(value, "tz", None):
        return Entry("zoned", utc=np.asarray(value.tz_convert(None)), zone=_describe_zone(value.tz))
    if isinstance(value, _MASKED_ARRAYS):
        dtype = value.dtype.numpy_dtype
        return Entry(
            "nullable", values=value.to_numpy(dtype, na_value=dtype.type(0)), mask=value.isna()
        )
    if isinstance(value, np.ma.MaskedArray):
        return Entry("masked", values=value.filled(), mask=np.ma.getmaskarray(value))
    if isinstance(value.dtype, pd.StringDtype):
        return Entry("text", values=value.to_numpy(object, na_value=np.nan), dtype=value.dtype.name)
    objects = np.asarray(value, dtype=object)
    codes, distinct = np.arange(objects.size), objects.ravel()
    # Factorizing anything but text would merge values that are merely equal, such as 1 and 1.0.
    if pd.api.types.infer_dtype(distinct) == "string":
        codes, distinct = pd.factorize(distinct)
    return Entry("objects", codes=codes.reshape(objects.shape), distinct=list(distinct))


def _describe_offset(offset: pd.offsets.BaseOffset) -> Entry:
    options = {name: option for name, option in offset.kwds.items() if name != "calendar"}
    if calendar := getattr(offset, "calendar", None):
        options |= {"weekmask": calendar.weekmask, "holidays": calendar.holidays}
    return Entry("offset", name=type(offset).__name__, n=offset.n, options=options)


def describe_plain(value: Any) -> Entry:
    """Return the entry of a value that JSON or a NumPy archive cannot hold as it is."""
    match value:
        case pd.DataFrame() | pd.Series() | pd.Index():
            return _describe_table(value)
        case np.ndarray() | pd.api.extensions.ExtensionArray():
            return _describe_array(value)
        case tuple() | range():
            return Entry("tuple", items=list(value))
        case set() | frozenset():
            return Entry("set", items=list(value))
        case Mapping():
            return Entry("dict", keys=list(value), values=list(value.values()))
        case pd.offsets.BaseOffset():
            return _describe_offset(value)
        case _ if value is pd.NA or value is pd.NaT:
            return Entry("missing")
        case np.generic():
            return Entry("element", of=np.array([value]))
        case pd.Period() | pd.Interval() | datetime.datetime() | datetime.timedelta():
            return Entry("element", of=pd.Index([value]))
        case datetime.date():
            return Entry("date", text=value.isoformat())
        case datetime.time():
            return Entry("time_of_day", text=value.isoformat())
        case decimal.Decimal():
            return Entry("decimal", text=str(value))
    raise UnsavableError(f"A value of type {type(value).__name__} cannot be saved.")


def _build_frame(index: pd.Index, names: pd.Index, columns: list[Any]) -> pd.DataFrame:
    by_position = dict(enumerate(pd.Series(values, dtype=values.dtype) for values in columns))
    return pd.DataFrame(by_position, range(len(index))).set_axis(index).set_axis(names, axis=1)


def _build_index(values: Any, name: Any, freq: Any) -> pd.Index:
    index = pd.Index(values, values.dtype, name=name, tupleize_cols=False)
    if freq is not None:
        with suppress(ValueError):  # The dates need not follow it in a zone that became UTC.
            index.freq = freq
    return index


def _build_zoned(utc: np.ndarray, zone: str | float) -> pd.arrays.DatetimeArray:
    tz = zone if isinstance(zone, str) else datetime.timezone(datetime.timedelta(seconds=zone))
    return pd.DatetimeIndex(utc).tz_localize("UTC").tz_convert(tz).array


def _build_nullable(values: np.ndarray, mask: np.ndarray) -> Any:
    array = pd.array(values)
    array[mask] = pd.NA
    return array


def _build_offset(name: str, n: int, options: dict[str, Any]) -> pd.offsets.BaseOffset:
    if "weekmask" in options:
        weekmask = "".join(str(int(is_open)) for is_open in options["weekmask"])
        options = options | {"holidays": list(options["holidays"]), "weekmask": weekmask}
    classes = {name: getattr(pd.offsets, name) for name in pd.offsets.__all__}
    return classes[name](n, **options)


BUILDERS: Builders = frozendict(
    matrix=lambda index, names, values: pd.DataFrame(values, index, names),
    frame=_build_frame,
    series=lambda index, name, values: pd.Series(values, index, values.dtype, name),
    range=lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    multi_index=lambda levels: pd.MultiIndex.from_arrays(levels),
    index=_build_index,
    categorical=lambda codes, categories, ordered: pd.Categorical.from_codes(
        codes, categories, ordered
    ),
    periods=lambda ordinals, dtype: pd.arrays.PeriodArray(ordinals, dtype=dtype),
    intervals=lambda left, right, closed: pd.arrays.IntervalArray.from_arrays(left, right, closed),
    zoned=_build_zoned,
    nullable=_build_nullable,
    masked=lambda values, mask: np.ma.MaskedArray(values, mask),
    text=lambda values, dtype: pd.array(values, "str" if dtype == "str" else "string"),
    objects=lambda codes, distinct: np.fromiter([*distinct, np.nan], dtype=object)[codes],
    tuple=lambda items: tuple(items),
    set=lambda items: set(items),
    dict=lambda keys, values: dict(zip(keys, values)),
    offset=_build_offset,
    missing=lambda: np.nan,
    element=lambda of: of[0],
    date=lambda text: datetime.date.fromisoformat(text),
    time_of_day=lambda text: datetime.time.fromisoformat(text),
    decimal=lambda text: decimal.Decimal(text),
)
