"""The length of one period, and the pairs of successive times against which it is checked."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ...numerics.arrays import Array
from .clocks import Clock, OffGridError

# How far, in periods, an interval may be from an integer. The thirds of a month (8 to
# 11 days) and a 4-4-5 retail calendar deviate by 0.21 and 0.15.
MAX_DEVIATION = 0.25


def to_plain_index(times: pd.Index) -> pd.Index:
    """Return times that have no missing value in a dtype that is not nullable."""
    return times.astype(getattr(times.dtype, "numpy_dtype", times.dtype))


@dataclass(frozen=True, eq=False)
class Intervals:
    """The intervals between each entity's successive times."""

    times: pd.Index  # distinct and sorted
    starts: Array  # indices into `times`
    ends: Array

    def __len__(self) -> int:
        return len(self.starts)

    def measure_ticks(self, clock: Clock) -> Array:
        """Return the length of each interval on a clock."""
        ticks = clock.to_ticks(self.times)
        return ticks[self.ends] - ticks[self.starts]

    def describe_interval(self, index: int) -> str:
        """Return the two ends of one interval."""
        start, end = self.times[[self.starts[index], self.ends[index]]].astype(str)
        return f"{start} and {end}"


@dataclass(frozen=True, eq=False)
class PeriodGrid:
    """One period is `step` ticks of `clock`. A fit infers it once and prediction reuses it."""

    clock: Clock
    step: float
    tolerance: float = MAX_DEVIATION

    @cached_property
    def description(self) -> str:
        """The period in words."""
        return self.clock.describe_step(self.step)

    def count_periods(self, intervals: Intervals) -> Array:
        """Return each interval in periods; raise OffGridError unless all are positive integers."""
        lengths = intervals.measure_ticks(self.clock) / self.step
        counts = np.rint(lengths).astype(np.int64)
        is_invalid = (counts < 1) | (np.abs(lengths - counts) > self.tolerance)
        if is_invalid.any():
            index = int(is_invalid.argmax())
            problem = "in the same period" if counts[index] < 1 else "no whole number of them apart"
            raise OffGridError(f"{intervals.describe_interval(index)} are {problem}")
        return counts

    def compute_unit_share(self, intervals: Intervals) -> float:
        """Return the share of intervals that are one period long, or 0 if any is off the grid."""
        try:
            return float(np.mean(self.count_periods(intervals) == 1)) if len(intervals) else 1.0
        except OffGridError:
            return 0.0

    def locate_times(self, times: pd.Index) -> Array:
        """Return the period of each distinct, sorted time, counted from the first."""
        ticks = self.clock.to_ticks(times)
        return np.rint((ticks - ticks[0]) / self.step).astype(np.int64)

    def advance_times(self, times: pd.Index, period_counts: Array) -> pd.Index:
        """Return each time moved forward by its number of periods."""
        return self.clock.add_ticks(times, period_counts * self.step)
