"""Reading times from a column or an index."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..frame import normalize_column

_INTEGER_TEXT = r"\d{1,6}(?:\.0)?"
_QUARTER_TEXT = r"\d{4}[- ]?[Qq][1-4]"
_ISO_TEXT = r"\d{4}[-/]\d\d?(?:[-/]\d\d?(?:[T ].*)?)?"
_MONTH_NAMES = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_OTHER_DATE_TEXT = (
    r"(?i)\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?(?: .*)?|\d\d?[-/]\d{4}|\d{4}[-. ]?[mw]\d\d?"
    rf"|\d{{4}}\.\d\d\.\d\d|q[1-4][- ]\d{{4}}|[\d -]*(?:{_MONTH_NAMES})[a-z]{{0,6}}[\d ,.-]*\d"
)
_TIME_NAMES = re.compile(r"(?i)t|yr|qtr|(fiscal_?|f)?year|date|time|period|quarter|month|week|day")
# The first and last plausible year, which tells date codes from other numbers.
MIN_YEAR = 1500
MAX_YEAR = 2200


class _DateCode(NamedTuple):
    """A way to write a date as one number, such as 199012."""

    layout: str
    base: int  # the code is year × base + a part from 1 to `max_part`
    max_part: int
    conversion: str  # a template for the call, given the column's integer codes


# A fraction fits every base above its own, so the smallest comes first.
_DATE_CODES = (
    _DateCode(
        "YYYYH", 10, 2, "pd.to_datetime(dict(year={0} // 10, month={0} % 10 * 6 - 5, day=1))"
    ),
    _DateCode(
        "YYYYQ", 10, 4, "pd.to_datetime(dict(year={0} // 10, month={0} % 10 * 3 - 2, day=1))"
    ),
    _DateCode("YYYYMM", 100, 12, "pd.to_datetime({0}.astype(str), format='%Y%m')"),
    _DateCode("YYYYWW", 100, 53, "pd.to_datetime({0}.astype(str) + '1', format='%G%V%u')"),
    _DateCode("YYYYDDD", 1_000, 366, "pd.to_datetime({0}.astype(str), format='%Y%j')"),
    _DateCode("YYYYMMDD", 10_000, 1231, "pd.to_datetime({0}.astype(str), format='%Y%m%d')"),
)


def parse_times(column: pd.Series) -> pd.Index:
    """Return a normalized column as numbers, dates, durations or periods.

    Ordered text categories become their codes. Integers with missing values stay integers.
    """
    if isinstance(column.dtype, pd.CategoricalDtype):
        if column.cat.ordered and column.cat.categories.inferred_type == "string":
            codes = column.cat.codes.astype("Int64").where(column.notna())
            return pd.Index(codes, name=column.name)
        column = normalize_column(column.astype(object))
    if column.dtype == object:
        return _parse_text(column).rename(column.name)
    if column.dtype.kind == "f":
        values = column.dropna().to_numpy()
        if np.isinf(values).any():
            raise ValueError("time holds an infinite value. Remove that row.")
        is_integer = (values == np.rint(values)).all() and np.abs(values).max(initial=0) < 2**62
        column = column.astype("Int64" if is_integer else float)
    if column.dtype.kind in "bc" or isinstance(column.dtype, pd.IntervalDtype):
        raise ValueError(f"time holds {column.dtype} values. Pass numbers, dates or periods.")
    return pd.Index(column)


def _parse_text(column: pd.Series) -> pd.Index:
    codes, distinct = pd.factorize(column)
    text = pd.Index(distinct.astype(str)).str.strip()
    is_integer = text.str.fullmatch(_INTEGER_TEXT)
    is_quarter = text.str.fullmatch(_QUARTER_TEXT)
    if is_integer.mean() > 0.5:
        times = pd.Index(pd.to_numeric(text.where(is_integer)), dtype="Int64")
    elif is_quarter.mean() > 0.5:
        times = pd.PeriodIndex(text.str.replace(" ", "").where(is_quarter), freq="Q")
    else:
        has_offsets = text.str.contains(r":\d\d(?:\.\d+)? ?[-+]\d\d:?\d\d$").all()
        times = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=has_offsets)
    if times.hasnans:
        raise ValueError(
            f"time holds the text {text[times.isna().argmax()]!r}, which is not an ISO date. "
            "Remove that row, convert the column with pd.to_datetime(..., format=...), or number "
            "the periods."
        )
    return times.take(codes, fill_value=np.nan)


def validate_not_date_codes(times: pd.Index) -> None:
    """Raise ValueError if distinct, sorted numbers are dates written like 199012 or 1990.12."""
    values = times.to_numpy(dtype=float)
    name = f"data[{times.name or 'time'!r}]"
    for code in _DATE_CODES:
        # A fraction holds the part after the year's decimal point.
        scale = 1 if times.dtype.kind in "iu" else code.base
        scaled = np.rint(values * scale)
        years, parts = np.divmod(scaled, code.base)
        if np.abs(values * scale - scaled).max() > 0.02 or not np.ptp(parts):
            continue
        if parts.min() < 1 or parts.max() > code.max_part:
            continue
        if code.base == 10_000 and ((parts < 101) | (parts % 100 > 31)).any():
            continue
        rollover_count = np.count_nonzero((parts[:-1] == code.max_part) & (parts[1:] == 1))
        has_full_years = years[0] >= MIN_YEAR and years[-1] <= MAX_YEAR
        has_short_years = code.layout == "YYYYMM" and years[-1] < 100 and rollover_count > 0
        if has_full_years or has_short_years:
            integers = name if scale == 1 else f"({name} * {scale}).round()"
            call = code.conversion.format(f"{integers}.astype(int)")
            if not has_full_years:
                call = call.replace("%Y", "%y").replace("astype(str)", "astype(str).str.zfill(4)")
            raise ValueError(
                f"time holds numbers such as {times[-1]}, which look like {code.layout} dates, so "
                f"each new year would be a gap. Convert them with {call}, or state their step as "
                "freq= if they are plain numbers."
            )


def _has_dates(column: pd.Series) -> bool:
    """Return whether a column holds dates, durations or periods, as such or mostly as text."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = normalize_column(pd.Series(column.cat.categories))
    if column.dtype != object:
        return column.dtype.kind in "Mm" or isinstance(column.dtype, pd.PeriodDtype)
    text = column.dropna().iloc[:200].astype(str).str.strip()
    is_date = text.str.fullmatch(f"{_ISO_TEXT}|{_QUARTER_TEXT}")
    is_date |= text.str.fullmatch(_OTHER_DATE_TEXT)
    return bool(len(text) and is_date.mean() > 0.5)


def _has_time_name(column: pd.Series) -> bool:
    return bool(_TIME_NAMES.fullmatch(str(column.name)))


def _is_parsable_time(column: pd.Series) -> bool:
    try:
        parse_times(column.drop_duplicates())
    except ValueError:
        return False
    return True


class TimeColumns(NamedTuple):
    """The time and the entity of each row. Without a time, rows are in time order."""

    time: pd.Series | None
    entity: pd.Series | None


def resolve_time_columns(
    index: pd.Index, time: pd.Series | None, entity: pd.Series | None
) -> TimeColumns:
    """Complete the stated `time` and `entity` from a date index or a two-level index."""
    if time is not None and (entity is not None or index.nlevels != 2):
        return TimeColumns(time, entity)
    if isinstance(index, pd.RangeIndex) and index.name is None:
        return TimeColumns(time, entity)
    levels = [normalize_column(pd.Series(index.get_level_values(i))) for i in range(index.nlevels)]
    if time is not None:
        other_levels = [level for level in levels if not (level.equals(time) or _has_dates(level))]
        # A time that is not in the index and never repeats describes a single series.
        is_single_series = len(other_levels) == 2 and time.is_unique
        if other_levels and not _has_time_name(other_levels[0]) and not is_single_series:
            entity = other_levels[0]
        return TimeColumns(time, entity)
    if entity is not None:
        levels = [level for level in levels if not level.equals(entity)]
    date_levels = [level for level in levels if _has_dates(level)]
    if date_levels:
        time = date_levels[-1]
    elif index.nlevels == 1:
        if levels:
            _validate_row_order(levels[0], entity)
        return TimeColumns(None, entity)
    elif (
        len(levels) <= 2
        and _is_parsable_time(levels[-1])
        and not any(map(_has_time_name, levels[:-1]))
    ):
        time = levels[-1]
    elif len(levels) == 2 and _has_time_name(levels[0]) and not _is_parsable_time(levels[1]):
        time = levels[0]
    else:
        raise ValueError(
            f"The index has the levels {list(index.names)}, and it is not certain which are the "
            "entity and the time. Pass time= and, for a panel, entity=. For one series in row "
            "order, use data.reset_index()."
        )
    if entity is None and index.nlevels == 2:
        entity = next(level for level in levels if level is not time)
    return TimeColumns(time, entity)


def _validate_row_order(labels: pd.Series, entity: pd.Series | None) -> None:
    """Raise ValueError if a numeric index is named as a time and contradicts the row order."""
    if not _has_time_name(labels) or labels.dtype.kind not in "iuf":
        return
    steps = (labels if entity is None else labels.groupby(entity)).diff().dropna()
    if len(steps) and not (steps.min() > 0 and steps.max() < 1.5 * steps.min()):
        raise ValueError(
            f"The index {labels.name!r} does not increase in even steps, so time may follow either "
            f"it or the row order. Pass time={labels.name!r}, or use data.reset_index() for row "
            "order."
        )
