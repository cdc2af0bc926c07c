"""The grid that a stated `freq` gives."""

import datetime
from collections.abc import Iterator
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.frequencies import to_offset

from ... import validation
from . import clocks
from .business_calendar import DAY_CLOCK
from .period_grid import Intervals, PeriodGrid
from .period_inference import DAYS_PER_MONTH, find_month_anchor

OBSERVED = "observed"
type Frequency = float | str | pd.offsets.BaseOffset

_offsets = pd.offsets
_MONTH_COUNTS = (
    (1, _offsets.MonthBegin | _offsets.BMonthBegin, _offsets.MonthEnd | _offsets.BMonthEnd),
    (3, _offsets.QuarterBegin | _offsets.BQuarterBegin, _offsets.QuarterEnd | _offsets.BQuarterEnd),
    (12, _offsets.YearBegin | _offsets.BYearBegin, _offsets.YearEnd | _offsets.BYearEnd),
)


def parse_frequency(freq: Any) -> Frequency | None:
    """Return `freq` as a number, a pandas offset or "observed"."""
    if freq is None or (isinstance(freq, str) and freq == OBSERVED):
        return freq
    if isinstance(freq, Real) and not isinstance(freq, np.timedelta64):
        step = validation.validate_number("freq", freq)
        return int(step) if step.is_integer() else step
    if isinstance(freq, np.timedelta64 | datetime.timedelta):
        freq = pd.Timedelta(freq)
    # Accept period aliases such as "Q" as well as offset aliases such as "QE".
    for is_period in (False, True):
        with suppress(ValueError, TypeError):
            offset = to_offset(freq, is_period=is_period)
            if offset.n > 0:
                return offset
    raise ValueError(
        "freq must be a positive number, a pandas frequency such as 'D', 'B', '6W' or 'QE', or "
        f"'observed', not {freq!r}."
    )


def build_stated_grid(intervals: Intervals, freq: Frequency) -> PeriodGrid:
    """Return the grid of period `freq`, or raise ValueError if the times do not follow it."""
    problem = ""
    for grid in _generate_grids(intervals.times, freq):
        try:
            grid.count_periods(intervals)
        except clocks.OffGridError as error:
            problem = str(error)
        else:
            return grid
    raise ValueError(
        f"The times do not follow freq={getattr(freq, 'freqstr', freq)!r}: {problem}. Correct the "
        "times, state a shorter period, or pass freq='observed'."
    )


def _generate_grids(times: pd.Index, freq: Frequency) -> Iterator[PeriodGrid]:
    """Yield the interpretations of `freq`, the most exact first."""
    if isinstance(freq, str):
        yield PeriodGrid(clocks.ObservedClock(times), 1)
    elif isinstance(times, pd.PeriodIndex):
        if isinstance(freq, pd.offsets.BaseOffset):
            dates = pd.date_range(times[0].start_time, periods=2, freq=freq)
            freq = max(1, int(np.diff(dates.to_period(times.freq).asi8)[0]))
        yield PeriodGrid(clocks.OrdinalClock(times.dtype), freq)
    elif times.dtype.kind in "iuf" and not isinstance(freq, pd.offsets.BaseOffset):
        yield PeriodGrid(clocks.NumberClock(), freq)
    elif times.dtype.kind == "M" and isinstance(freq, pd.offsets.BaseOffset):
        yield from _generate_date_grids(times, freq)
    elif times.dtype.kind == "m" and isinstance(freq, pd.offsets.Tick | pd.offsets.Day):
        clock = clocks.DurationClock(times.unit)
        yield PeriodGrid(clock, clock.count_ticks(pd.Timedelta(freq.nanos)))
    else:
        expected = "a number" if times.dtype.kind in "iuf" else "a pandas frequency such as 'D'"
        raise ValueError(f"The times are {times.dtype}, so freq must be {expected}, not {freq!r}.")


def _generate_date_grids(
    dates: pd.DatetimeIndex, offset: pd.offsets.BaseOffset
) -> Iterator[PeriodGrid]:
    local_clock = clocks.DurationClock(dates.unit, is_local=True)
    if isinstance(offset, pd.offsets.Tick):
        step = local_clock.count_ticks(pd.Timedelta(offset))
        yield PeriodGrid(clocks.DurationClock(dates.unit), step)
        yield PeriodGrid(local_clock, step)
        yield PeriodGrid(clocks.DurationClock(dates.unit, is_local=True, undoes_shift=True), step)
    elif isinstance(offset, pd.offsets.Day | pd.offsets.Week):
        day_count = offset.n * (7 if isinstance(offset, pd.offsets.Week) else 1)
        yield PeriodGrid(local_clock, day_count * local_clock.count_ticks("1D"))
        # Weekly dates may move by three days and still belong to one week.
        yield PeriodGrid(DAY_CLOCK, day_count, tolerance=0.45)
    elif type(offset) in (pd.offsets.BusinessDay, pd.offsets.CustomBusinessDay):
        calendar = offset.calendar or np.busdaycalendar()
        yield PeriodGrid(clocks.BusinessClock(calendar.weekmask, calendar.holidays), offset.n)
    elif interval := _get_calendar_interval(offset):
        month_count, first_month = interval
        anchor = find_month_anchor(dates)
        day_ticks = local_clock.count_ticks("1D")
        yield PeriodGrid(clocks.MonthClock(anchor=anchor), month_count * offset.n, tolerance=0)
        rounding_clock = clocks.DurationClock(dates.unit, is_local=True, resolution=int(day_ticks))
        yield PeriodGrid(rounding_clock, month_count * offset.n * DAYS_PER_MONTH * day_ticks)
        yield PeriodGrid(clocks.MonthClock(month_count, first_month, anchor), offset.n)
    else:
        yield PeriodGrid(clocks.OffsetClock(offset), 1)


def _get_calendar_interval(offset: pd.offsets.BaseOffset) -> tuple[int, int] | None:
    """Return the months in a monthly, quarterly or annual offset, and the month that starts one."""
    month = getattr(offset, "startingMonth", getattr(offset, "month", 1))
    for month_count, begin_types, end_types in _MONTH_COUNTS:
        if isinstance(offset, begin_types | end_types):
            return month_count, month + isinstance(offset, end_types)
    return None
