"""Clocks, which convert times to integer ticks and back. A period is a fixed number of ticks."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...numerics.arrays import Array

WEEKDAY_NAMES = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_EPOCH = np.datetime64("1970-01-01")
_DURATION_UNITS = frozendict(week="7D", day="1D", hour="1h", minute="1min", second="1s")


class OffGridError(ValueError):
    """A time does not fall on the periods of a clock or a grid."""


class Clock(ABC):
    """A scale on which regular times are evenly spaced."""

    #: Whether `add_ticks` can give the times of future periods.
    can_extrapolate = True

    @abstractmethod
    def to_ticks(self, times: pd.Index) -> Array:
        """Return the position of each distinct, sorted time. Only differences are meaningful."""

    @abstractmethod
    def add_ticks(self, times: pd.Index, ticks: Array) -> pd.Index:
        """Return each time moved forward by its number of ticks."""

    @abstractmethod
    def describe_step(self, step: float) -> str:
        """Return the length of `step` ticks in words."""


def format_count(count: float, unit: str) -> str:
    """Return, for example, "1 week" or "6 weeks"."""
    return f"1 {unit}" if count == 1 else f"{count:,.10g} {unit}s"


def format_weekdays(weekmask: Array) -> str:
    """Return the open weekdays as, for example, "Mon Tue Wed"."""
    return " ".join(name for name, is_open in zip(WEEKDAY_NAMES, weekmask) if is_open)


def to_local(dates: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Return the wall-clock times, without a time zone."""
    return dates if dates.tz is None else dates.tz_localize(None)


def to_days(dates: pd.DatetimeIndex) -> Array:
    """Return the local dates as `datetime64[D]`."""
    return np.asarray(to_local(dates), dtype="datetime64[D]")


def to_times_of_day(dates: pd.DatetimeIndex) -> Array:
    """Return the local times since midnight as `timedelta64`."""
    return np.asarray(to_local(dates)) - to_days(dates)


def _restore_zone(local: Array | pd.Index, reference: pd.DatetimeIndex) -> pd.DatetimeIndex:
    dates = pd.DatetimeIndex(local).as_unit(reference.unit)
    is_dst = np.ones(len(dates), dtype=bool)
    return dates.tz_localize(reference.tz, ambiguous=is_dst, nonexistent="shift_forward")


class NumberClock(Clock):
    """Numeric times, which are used as ticks unchanged."""

    def to_ticks(self, times: pd.Index) -> Array:
        return np.asarray(times)

    def add_ticks(self, times: pd.Index, ticks: Array) -> pd.Index:
        return times + ticks

    def describe_step(self, step: float) -> str:
        return f"a step of {step:,.6g}"


@dataclass(frozen=True)
class OrdinalClock(Clock):
    """The ordinals of a PeriodIndex."""

    dtype: pd.PeriodDtype

    def to_ticks(self, times: pd.Index) -> Array:
        return times.asi8

    def add_ticks(self, times: pd.Index, ticks: Array) -> pd.Index:
        return pd.PeriodIndex.from_ordinals(times.asi8 + ticks, freq=self.dtype.freq)

    def describe_step(self, step: float) -> str:
        code = pd.PeriodDtype(self.dtype.freq.base).name.removeprefix("period[")[:-1]
        units = {"Y": "year", "Q": "quarter", "M": "month", "W": "week", "D": "day", "h": "hour"}
        return format_count(step, units.get(code.partition("-")[0], f"{code!r} interval"))


@dataclass(frozen=True)
class DurationClock(Clock):
    """Elapsed time in `unit`, for dates and durations.

    With `is_local` it is wall-clock time, in which a day has 24 hours across daylight saving.
    With `undoes_shift`, the instant of a clock change counts as the skipped time that it replaces.
    Future times are rounded to `resolution` ticks.
    """

    unit: str
    is_local: bool = False
    undoes_shift: bool = False
    resolution: int = 1

    def count_ticks(self, duration: str | pd.Timedelta) -> float:
        """Return the number of ticks in a duration."""
        return float(pd.Timedelta(duration) / pd.Timedelta(1, self.unit))

    def to_ticks(self, times: pd.Index) -> Array:
        if self.undoes_shift:
            second = pd.Timedelta(1, "s")
            times = to_local(times - second) + second
        elif self.is_local:
            times = to_local(times)
        return times.as_unit(self.unit).asi8

    def add_ticks(self, times: pd.Index, ticks: Array) -> pd.Index:
        rounded = np.rint(ticks / self.resolution).astype(np.int64) * self.resolution
        durations = rounded.astype(f"timedelta64[{self.unit}]")
        if self.is_local:
            return _restore_zone(to_local(times) + durations, times)
        return times + durations

    def describe_step(self, step: float) -> str:
        counts = {name: step / self.count_ticks(size) for name, size in _DURATION_UNITS.items()}
        for name, count in counts.items():
            if count >= 1 and step % self.resolution == 0 and count.is_integer():
                return format_count(count, name)
        name = next((name for name, count in counts.items() if count >= 2), "second")
        return format_count(float(f"{counts[name]:.4g}"), name)


@dataclass(frozen=True)
class MonthClock(Clock):
    """Calendar intervals of `month_count` months, one of which starts in `first_month`.

    The day is ignored. Future dates fall on `anchor`, or else on the same day of the month.
    """

    month_count: int = 1
    first_month: int = 1
    anchor: pd.offsets.BaseOffset | None = None

    def to_ticks(self, times: pd.Index) -> Array:
        months = to_days(times).astype("datetime64[M]").astype(np.int64)
        return (months - self.first_month + 1) // self.month_count

    def add_ticks(self, times: pd.Index, ticks: Array) -> pd.Index:
        days = to_days(times)
        months = days.astype("datetime64[M]")
        targets = months + (ticks * self.month_count).astype("timedelta64[M]")
        if self.anchor is None:
            month_ends = targets + np.timedelta64(1, "M") - np.timedelta64(1, "D")
            dates = np.minimum(targets + (days - months), month_ends)
        else:
            distinct, indices = np.unique(targets, return_inverse=True)
            rolled = [self.anchor.rollforward(start) for start in pd.DatetimeIndex(distinct)]
            dates = to_days(pd.DatetimeIndex(rolled))[indices]
        return _restore_zone(dates + to_times_of_day(times), times)

    def describe_step(self, step: float) -> str:
        months = step * self.month_count
        if months % 12 == 0:
            return format_count(months // 12, "year")
        return "1 quarter" if months == 3 else format_count(months, "month")


@dataclass(frozen=True, eq=False)
class BusinessClock(Clock):
    """Counts the open days of `weekmask` less `holidays`, and within each day its `slots`.

    `slots` are sorted times of day. Without them a tick is a day and the time of day is ignored.
    """

    weekmask: Array
    holidays: Array
    slots: Array | None = None

    def _count_open_days(self, days: Array) -> tuple[Array, np.busdaycalendar]:
        # A holiday that has a row counts as an open day.
        calendar = np.busdaycalendar(self.weekmask, np.setdiff1d(self.holidays, days))
        if not (is_open := np.is_busday(days, busdaycal=calendar)).all():
            raise OffGridError(f"{days[is_open.argmin()]} is not an open day")
        origin = np.busday_offset(min(days.min(), _EPOCH), 0, "backward", busdaycal=calendar)
        return np.busday_count(origin, days, busdaycal=calendar), calendar

    def _find_slots(self, times: pd.Index) -> Array:
        indices = pd.Index(self.slots).get_indexer(to_times_of_day(times))
        if (indices < 0).any():
            raise OffGridError(f"{times[indices.argmin()]} is not at a regular time of day")
        return indices

    def to_ticks(self, times: pd.Index) -> Array:
        day_counts, _ = self._count_open_days(to_days(times))
        if self.slots is None:
            return day_counts
        return day_counts * len(self.slots) + self._find_slots(times)

    def add_ticks(self, times: pd.Index, ticks: Array) -> pd.Index:
        days = to_days(times)
        _, calendar = self._count_open_days(days)
        if self.slots is None:
            day_counts = ticks
            times_of_day = to_times_of_day(times)
        else:
            day_counts, slots = np.divmod(self._find_slots(times) + ticks, len(self.slots))
            times_of_day = self.slots[slots]
        dates = np.busday_offset(days, day_counts, busdaycal=calendar)
        return _restore_zone(dates + times_of_day, times)

    def describe_step(self, step: float) -> str:
        details = [] if self.weekmask.all() else [format_weekdays(self.weekmask)]
        if len(self.holidays):
            details.append("less holidays")
        if self.slots is not None:
            text = f"{step:g} of the {len(self.slots)} times of day"
        else:
            text = format_count(step, "business day" if details else "day")
        return f"{text} ({', '.join(details)})" if details else text


@dataclass(frozen=True)
class OffsetClock(Clock):
    """Counts the dates that a pandas offset generates."""

    offset: pd.offsets.BaseOffset

    def to_ticks(self, times: pd.Index) -> Array:
        dates = to_local(times)
        ticks = pd.date_range(dates[0], dates[-1], freq=self.offset).get_indexer(dates)
        if (ticks < 0).any():
            raise OffGridError(f"{times[ticks.argmin()]} does not fall on {self.offset.freqstr}")
        return ticks

    def add_ticks(self, times: pd.Index, ticks: Array) -> pd.Index:
        dates = to_local(times)
        end = dates.max() + self.offset * (int(ticks.max()) + 1)
        generated = pd.date_range(dates.min(), end, freq=self.offset)
        return _restore_zone(generated[generated.searchsorted(dates) + ticks], times)

    def describe_step(self, step: float) -> str:
        return format_count(step, f"{self.offset.freqstr!r} interval")


@dataclass(frozen=True, eq=False)
class ObservedClock(Clock):
    """Counts the times that occur in the data, whatever their spacing."""

    observed: pd.Index
    can_extrapolate = False

    def to_ticks(self, times: pd.Index) -> Array:
        return self.observed.union(times).get_indexer(times)

    def add_ticks(self, times: pd.Index, ticks: Array) -> pd.Index:
        raise OffGridError("Irregular times have no future values.")

    def describe_step(self, step: float) -> str:
        return "the interval to the next time in the data"
