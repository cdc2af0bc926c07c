"""Inferring the period from the times.

The rule is the same for every type of time. Candidate clocks are tried from the most specific to
the least, and the first is taken on which each entity's intervals are integer multiples of a step
that is itself a common interval. If there is none, the user must state `freq`.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ...numerics.arrays import Array
from .business_calendar import DAY_CLOCK, add_holidays, infer_business_clock, validate_weekdays
from .clocks import (
    BusinessClock,
    Clock,
    DurationClock,
    MonthClock,
    NumberClock,
    OffsetClock,
    OrdinalClock,
    to_local,
)
from .period_grid import Intervals, PeriodGrid
from .times import validate_not_date_codes

# The share of intervals that must be one period long. It is higher for a less exact fit: a step
# that divides them exactly, one that does so approximately, and calendar bins such as months.
MIN_EXACT_SHARE = 0.25
MIN_APPROXIMATE_SHARE = 0.5
MIN_BINNED_SHARE = 0.75
DAYS_PER_MONTH = 365.2425 / 12


def infer_grid(intervals: Intervals) -> PeriodGrid:
    """Return the grid of the times, or raise ValueError with the plausible values of `freq`."""
    times = intervals.times
    if isinstance(times, pd.PeriodIndex):
        if times.freqstr == "D":
            _validate_no_closure(intervals)
        return _infer_integer_grid(intervals, OrdinalClock(times.dtype))
    if isinstance(times, pd.DatetimeIndex):
        date_grid = _infer_date_grid(intervals)
        _validate_not_across_midnight(intervals, date_grid)
        return date_grid
    if isinstance(times, pd.TimedeltaIndex):
        clock: Clock = DurationClock(times.unit)
        grid = _fit_exact_grid(intervals, clock) or _fit_approximate_grid(intervals, clock)
    else:
        clock = NumberClock()
        validate_not_date_codes(times)
        if times.dtype.kind in "iu":
            return _infer_integer_grid(intervals, clock)
        grid = _fit_approximate_grid(intervals, clock, MIN_EXACT_SHARE)
    if grid is None:
        raise _build_ambiguity_error(intervals, clock)
    return grid


def _validate_no_closure(intervals: Intervals) -> None:
    """Raise ValueError if daily periods skip the same weekdays in every week."""
    lengths = intervals.measure_ticks(OrdinalClock(intervals.times.dtype))
    if (lengths == 1).any() and infer_business_clock(intervals.times.to_timestamp(), True):
        raise ValueError(
            "The daily periods skip the same weekdays in every week, which may be closed days or "
            "gaps. Convert them with .to_timestamp() for business days, or pass freq='D' for gaps."
        )


def _validate_not_across_midnight(intervals: Intervals, grid: PeriodGrid) -> None:
    """Raise ValueError if daily times have gaps and are on either side of midnight.

    Local midnights in UTC are so, and their weekdays then change with daylight saving.
    """
    hours = intervals.times.hour
    if not (hours.isin([23, 0]).all() and hours.min() < hours.max()) or not len(intervals):
        return
    clock = DurationClock(intervals.times.unit)
    is_daily = 0.9 < np.median(intervals.measure_ticks(clock)) / clock.count_ticks("1D") < 1.1
    if is_daily and grid.compute_unit_share(intervals) < 0.9:
        raise ValueError(
            "The daily times are on either side of midnight, so their weekdays are not certain. "
            "Convert them to their local time zone with tz_convert, or pass freq='D' to count every "
            "absent day as a gap."
        )


def _build_gcd_grid(intervals: Intervals, clock: Clock) -> PeriodGrid:
    return PeriodGrid(clock, int(np.gcd.reduce(intervals.measure_ticks(clock))) or 1)


def _fit_exact_grid(intervals: Intervals, clock: Clock) -> PeriodGrid | None:
    grid = _build_gcd_grid(intervals, clock)
    return grid if grid.compute_unit_share(intervals) >= MIN_EXACT_SHARE else None


def _fit_approximate_grid(
    intervals: Intervals, clock: Clock, min_share: float = MIN_APPROXIMATE_SHARE
) -> PeriodGrid | None:
    lengths = intervals.measure_ticks(clock)
    if not len(lengths):
        return PeriodGrid(clock, 1)
    typical_length = np.quantile(lengths, 0.2, method="lower")
    if typical_length <= 0:
        return None
    is_single_period = np.abs(lengths / typical_length - 1) < 0.4
    grid = PeriodGrid(clock, float(lengths[is_single_period].mean()))
    return grid if grid.compute_unit_share(intervals) >= min_share else None


def _infer_integer_grid(intervals: Intervals, clock: Clock) -> PeriodGrid:
    """Return the grid on a clock that the times follow exactly, unless a longer step also fits."""
    if grid := _fit_exact_grid(intervals, clock):
        return grid
    lengths = intervals.measure_ticks(clock)
    counts = np.unique(lengths, return_counts=True)[1]
    if counts.max() > len(lengths) / 2 or _fit_approximate_grid(intervals, clock):
        raise _build_ambiguity_error(intervals, clock)
    return _build_gcd_grid(intervals, clock)


def _is_on_offset(dates: pd.DatetimeIndex, offset: pd.offsets.BaseOffset) -> bool:
    # Most offsets fail on the first dates, and iterating an index converts thousands at a time.
    return all(all(map(offset.is_on_offset, to_local(subset))) for subset in (dates[:3], dates))


def find_month_anchor(dates: pd.DatetimeIndex) -> pd.offsets.BaseOffset | None:
    """Return the day of the month, such as the last business day, on which all dates fall."""
    first = dates[0]
    anchors = [pd.offsets.MonthEnd()]
    if len(np.unique(dates.day)) > 1:
        anchors += [
            pd.offsets.BusinessMonthEnd(),
            pd.offsets.BusinessMonthBegin(),
            pd.offsets.LastWeekOfMonth(weekday=first.weekday()),
            pd.offsets.WeekOfMonth(week=min((first.day - 1) // 7, 3), weekday=first.weekday()),
        ]
    return next((anchor for anchor in anchors if _is_on_offset(dates, anchor)), None)


def _generate_daily_clocks(intervals: Intervals, day_counts: Array) -> Iterator[Clock]:
    """Yield the clocks on which dates may be exactly regular, the most specific first."""
    dates = intervals.times
    for offset in (pd.offsets.SemiMonthEnd(), pd.offsets.SemiMonthBegin()):
        if _is_on_offset(dates, offset) and len(np.unique(to_local(dates).time)) == 1:
            yield OffsetClock(offset)
    by_day = bool(day_counts.all())
    may_skip_days = np.gcd.reduce(day_counts) % 7 and np.ptp(day_counts)
    if may_skip_days and (clock := infer_business_clock(dates, by_day)):
        yield clock
    local_clock = DurationClock(dates.unit, is_local=True)
    if by_day:
        yield local_clock
    yield DurationClock(dates.unit)
    if dates.tz is not None:
        yield local_clock
        yield DurationClock(dates.unit, is_local=True, undoes_shift=True)
    if by_day:
        yield DAY_CLOCK


def _infer_date_grid(intervals: Intervals) -> PeriodGrid:
    dates = intervals.times
    if not len(intervals):
        return PeriodGrid(DAY_CLOCK, 1)
    month_clock = MonthClock()
    if intervals.measure_ticks(month_clock).all():
        month_clock = MonthClock(anchor=find_month_anchor(dates))
        if month_clock.anchor or len(np.unique(dates.day)) == 1:
            return _infer_integer_grid(intervals, month_clock)
    day_counts = intervals.measure_ticks(DAY_CLOCK)
    for clock in _generate_daily_clocks(intervals, day_counts):
        if grid := _fit_exact_grid(intervals, clock):
            if np.gcd.reduce(day_counts) == 1 and np.median(day_counts) <= 1:
                validate_weekdays(dates)
            if isinstance(clock, BusinessClock):
                return PeriodGrid(add_holidays(clock, dates), grid.step)
            return grid
    resolution = int(_build_gcd_grid(intervals, DurationClock(dates.unit, is_local=True)).step)
    local_clock = DurationClock(dates.unit, is_local=True, resolution=resolution)
    grid = _fit_approximate_grid(intervals, local_clock)
    grid = grid or _fit_approximate_grid(intervals, DurationClock(dates.unit))
    days = intervals.measure_ticks(local_clock) / local_clock.count_ticks("1D")
    for binning_clock in (month_clock, MonthClock(3), MonthClock(12)):
        binned = _build_gcd_grid(intervals, binning_clock)
        share = binned.compute_unit_share(intervals)
        if not share:
            continue
        counts = binned.count_periods(intervals)
        if grid is not None:
            # Where both grids agree, the calendar grid gives the better future dates.
            if np.array_equal(counts, grid.count_periods(intervals)):
                return binned
        elif share >= MIN_BINNED_SHARE:
            lengths = days / (DAYS_PER_MONTH * binning_clock.month_count * binned.step)
            if _are_gaps_supported(counts, lengths):
                return binned
    if grid is None:
        raise _build_ambiguity_error(intervals, local_clock)
    return grid


def _are_gaps_supported(counts: Array, lengths: Array) -> bool:
    """Return whether no gap is due only to dates that straddle a bin, as 31 January and 1 March do."""
    return bool((lengths > counts - 0.8)[counts > 1].all())


def _build_ambiguity_error(intervals: Intervals, clock: Clock) -> ValueError:
    lengths = intervals.measure_ticks(clock)
    typical_length = np.quantile(lengths, 0.5, method="lower")
    is_integer = lengths.dtype.kind in "iu"
    finest_step = np.gcd.reduce(lengths) if is_integer else lengths.min()
    example = f"{typical_length:.10g}"
    if not isinstance(clock, NumberClock):
        example = "'D', 'W', 'MS', 'YE' or another pandas frequency"
    irregular = int(np.argmax(np.abs(lengths / typical_length - np.rint(lengths / typical_length))))
    return ValueError(
        "The times are not spaced in whole multiples of one common interval; see "
        f"{intervals.describe_interval(irregular)}. One period may be "
        f"{clock.describe_step(float(finest_step))}, with gaps, or about "
        f"{clock.describe_step(typical_length)}. State it as freq={example}, or pass "
        "freq='observed' to count successive times as successive periods."
    )
