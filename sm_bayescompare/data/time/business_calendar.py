"""Inferring the weekdays, times of day and holidays on which a series is closed."""

from functools import cache

import numpy as np
import pandas as pd
lazy from pandas.tseries import holiday

from ...numerics.arrays import Array
from .clocks import (
    WEEKDAY_NAMES,
    BusinessClock,
    format_weekdays,
    to_days,
    to_local,
    to_times_of_day,
)

NO_HOLIDAYS = np.zeros(0, dtype="datetime64[D]")
DAY_CLOCK = BusinessClock(np.ones(7, dtype=bool), NO_HOLIDAYS)
# A closure is accepted if missingness at random would produce it with less than this probability.
MAX_CLOSURE_PVALUE = 1e-5
# Exchanges close on up to 8% of weekdays, and for up to 7 of them in a row.
MAX_HOLIDAY_SHARE = 0.1
MAX_HOLIDAY_RUN = 7
# Of the short absences, the share that must be public holidays. The others stay gaps.
MIN_PUBLIC_SHARE = 0.75
# A weekday or time of day with less than this share of the median count is an exception.
MIN_RELATIVE_COUNT = 0.25
# Holiday rules are extended this far beyond the sample, for new data and forecasts.
HOLIDAY_MARGIN = np.timedelta64(3650, "D")


def infer_business_clock(dates: pd.DatetimeIndex, by_day: bool) -> BusinessClock | None:
    """Return a clock that skips the recurring closures of distinct, sorted `dates`, if any.

    With `by_day`, times of day are ignored. The clock has no holidays; see `add_holidays`.
    """
    distinct_days = np.unique(to_days(dates))
    if len(distinct_days) < 2:
        return None
    weekmask = _count_weekdays(distinct_days) > 0
    slots = None
    if by_day:
        observed_count = len(distinct_days)
        total_count = int(np.ptp(distinct_days.astype(np.int64))) + 1
    else:
        slots, slot_counts = np.unique(to_times_of_day(dates), return_counts=True)
        median_count = np.median(slot_counts)
        if median_count < 2 or slot_counts.min() < MIN_RELATIVE_COUNT * median_count:
            return None
        ticks = np.unique(to_local(dates).asi8)
        observed_count = len(ticks)
        total_count = int(np.ptp(ticks) // np.gcd.reduce(np.diff(ticks))) + 1
    clock = BusinessClock(weekmask, NO_HOLIDAYS, slots)
    open_count = int(np.ptp(clock.to_ticks(dates))) + 1
    closed_count = total_count - open_count
    absent_count = open_count - observed_count
    if closed_count < 2:
        return None
    log_pvalue = closed_count * np.log((absent_count + 1) / (open_count + 2))
    closes_on_weekends = not weekmask[5:].any()
    if closes_on_weekends or not absent_count or log_pvalue < np.log(MAX_CLOSURE_PVALUE):
        return clock
    return None


def _count_weekdays(days: Array) -> Array:
    # 1970-01-01 was a Thursday.
    return np.bincount((days.astype(np.int64) + 3) % 7, minlength=7)


def _format_frequency(weekmask: Array) -> str:
    names = format_weekdays(weekmask)
    return "'B'" if names == "Mon Tue Wed Thu Fri" else f"pd.offsets.CDay(weekmask={names!r})"


def validate_weekdays(dates: pd.DatetimeIndex) -> None:
    """Raise ValueError if a weekday occurs so rarely that it may be closed or may be missing."""
    counts = _count_weekdays(np.unique(to_days(dates)))
    median_count = np.median(counts[counts > 0])
    is_rare = (counts > 0) & (counts < MIN_RELATIVE_COUNT * median_count)
    if median_count >= 10 and is_rare.any():
        raise ValueError(
            f"Only {counts[is_rare].sum()} dates fall on a {WEEKDAY_NAMES[is_rare.argmax()]}, so "
            "that weekday may be closed or may be a gap. Pass freq='observed' to count successive "
            "dates as successive periods, or freq='D' to count every absent day as a gap."
        )


def add_holidays(clock: BusinessClock, dates: pd.DatetimeIndex) -> BusinessClock:
    """Return the clock without the absent days that are public holidays.

    Raise ValueError if the absent days could be either holidays or missing observations.
    """
    observed = np.unique(to_days(dates))
    span = np.arange(observed[0], observed[-1])
    open_days = span[np.is_busday(span, clock.weekmask)]
    is_absent = ~np.isin(open_days, observed)
    run_ids = np.cumsum(~is_absent)
    run_lengths = np.bincount(run_ids, is_absent)[run_ids]
    candidates = open_days[is_absent & (run_lengths <= MAX_HOLIDAY_RUN)]
    if not len(candidates) or clock.weekmask.sum() not in (5, 6):
        return clock
    public = _find_public_holidays(observed, candidates)
    if np.isin(candidates, public).mean() >= MIN_PUBLIC_SHARE:
        return BusinessClock(clock.weekmask, public, clock.slots)
    if len(candidates) > MAX_HOLIDAY_SHARE * (len(observed) + len(candidates)):
        return clock
    frequency = _format_frequency(clock.weekmask) if clock.slots is None else "'bh' or the like"
    raise ValueError(
        f"{len(candidates)} business days are absent, such as {candidates[0]}. They may be "
        "holidays or missing observations. Pass freq='observed' to count successive dates as "
        f"successive periods, or freq={frequency} to count the absent days as gaps."
    )


def _find_public_holidays(observed: Array, absent: Array) -> Array:
    """Return the absent days that are holidays, and other dates of holidays never observed."""
    dates = pd.DatetimeIndex(observed)
    if np.isin(dates.month * 100 + dates.day, (101, 1225)).any():
        # A series that is open on New Year's Day or Christmas Day observes none of these holidays.
        return NO_HOLIDAYS
    start = pd.Timestamp(observed[0] - HOLIDAY_MARGIN)
    end = pd.Timestamp(observed[-1] + HOLIDAY_MARGIN)
    holidays = [NO_HOLIDAYS]
    for rule in _build_holiday_rules():
        days = to_days(rule.dates(start, end))
        matches = np.intersect1d(days, absent)
        holidays.append(days if len(matches) and not np.isin(days, observed).any() else matches)
    return np.unique(np.concatenate(holidays))


@cache
def _build_holiday_rules() -> list[holiday.Holiday]:
    """Return the United States' federal holidays and those common in Europe."""
    fixed_dates = [(1, 2), (1, 3), (5, 1), (12, 24), (12, 26), (12, 27), (12, 28), (12, 31)]
    rules = list(holiday.USFederalHolidayCalendar.rules)
    rules += [holiday.Holiday("fixed", month=month, day=day) for month, day in fixed_dates]
    # Good Friday, Easter Monday, Ascension Day and Whit Monday.
    for day_count in (-2, 1, 39, 50):
        offsets = [pd.offsets.Easter(), pd.offsets.Day(day_count)]
        rules.append(holiday.Holiday("Easter", month=1, day=1, offset=offsets))
    # The British bank holidays of May and August.
    for month, day in ((5, 1), (8, 25)):
        rules.append(holiday.Holiday("bank", month=month, day=day, offset=pd.DateOffset(weekday=0)))
    return rules
