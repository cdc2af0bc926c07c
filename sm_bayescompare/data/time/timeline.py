"""The entity and the integer period of each row."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ...numerics.arrays import Array
from .clocks import OffGridError, format_count
from .period_grid import Intervals, PeriodGrid, to_plain_index
from .times import TimeColumns, parse_times


@dataclass(frozen=True)
class Timeline:
    """Each row's entity and period. Periods are comparable within an entity, and may have gaps."""

    entity: Array  # a code for each row
    period: Array  # -1 where the time or the entity is missing
    times: pd.Index | None = None  # None for row order
    grid: PeriodGrid | None = None

    @classmethod
    def from_columns(
        cls, columns: TimeColumns, row_count: int, get_grid: Callable[[Intervals], PeriodGrid]
    ) -> Timeline:
        """Number the rows' periods on the grid that `get_grid` infers or already has."""
        if columns.entity is None:
            entity = np.zeros(row_count, dtype=np.int64)
        else:
            entity = pd.factorize(columns.entity)[0]
        if columns.time is None:
            if columns.entity is None:
                return cls(entity, np.arange(row_count))
            period = pd.Series(entity).groupby(entity).cumcount().to_numpy()
            return cls(entity, np.where(entity < 0, -1, period))
        times = parse_times(columns.time)
        ranks, distinct = pd.factorize(times, sort=True)
        distinct = to_plain_index(distinct).rename(times.name)
        rows = np.flatnonzero((ranks >= 0) & (entity >= 0))
        period = np.full(row_count, -1)
        if not len(rows):
            return cls(entity, period)
        rows = rows[np.argsort(entity[rows] * len(distinct) + ranks[rows], kind="stable")]
        ranks = ranks[rows]
        is_same_entity = np.diff(entity[rows]) == 0
        intervals = Intervals(distinct, ranks[:-1][is_same_entity], ranks[1:][is_same_entity])
        _validate_distinct(intervals, has_entity=columns.entity is not None)
        grid = get_grid(intervals)
        increments = np.zeros(len(rows), dtype=np.int64)
        try:
            increments[1:][is_same_entity] = grid.count_periods(intervals)
            first_periods = grid.locate_times(distinct)[ranks]
        except OffGridError as error:
            raise ValueError(
                f"One period of the fit is {grid.description}, but {error}. Correct the times, or "
                "refit with a shorter freq=."
            ) from error
        # Summing rounded intervals keeps an approximate period from drifting along a series.
        totals = np.cumsum(increments)
        is_first = np.append(True, ~is_same_entity)
        first_rows = np.maximum.accumulate(np.where(is_first, np.arange(len(rows)), 0))
        period[rows] = first_periods[first_rows] + totals - totals[first_rows]
        return cls(entity, period, times, grid)

    @property
    def can_extrapolate(self) -> bool:
        """Whether future periods have times."""
        return self.grid is not None and self.grid.clock.can_extrapolate

    def select_rows(self, rows: Array) -> Timeline:
        """Return the timeline of some rows, on the same grid."""
        times = None if self.times is None else self.times[rows]
        return Timeline(self.entity[rows], self.period[rows], times, self.grid)

    def describe_periods(self) -> str:
        """Return a summary's note on the period and the gaps."""
        entity_count = int(self.entity.max(initial=0)) + 1
        within = f" within each of {entity_count:,} entities" if entity_count > 1 else ""
        if self.grid is None:
            return f"Time: successive rows are successive periods{within}."
        rows = self._sorted_keys[0]
        rows = rows[self.period[rows] >= 0]
        absent_counts = (np.diff(self.period[rows]) - 1)[np.diff(self.entity[rows]) == 0]
        gaps = "no gaps"
        if gap_count := int(np.count_nonzero(absent_counts)):
            absent = format_count(int(absent_counts.sum()), "absent period")
            gaps = f"{format_count(gap_count, 'gap')} ({absent})"
        return f"Time: one period is {self.grid.description}, with {gaps}{within}."

    def _compute_keys(self, period: Array) -> Array:
        span = self.period.max(initial=0) + 1
        is_valid = (self.period >= 0) & (period >= 0) & (period < span)
        return np.where(is_valid, self.entity * span + period, -1)

    @cached_property
    def _sorted_keys(self) -> tuple[Array, Array]:
        keys = self._compute_keys(self.period)
        order = np.argsort(keys, kind="stable")
        return order, keys[order]

    def find_lagged_rows(self, lag: int) -> Array:
        """Return, for each row, the same entity's row `lag` periods earlier, or -1."""
        order, keys = self._sorted_keys
        query_keys = self._compute_keys(self.period - lag)
        matches = np.minimum(np.searchsorted(keys, query_keys), len(keys) - 1)
        return np.where((keys[matches] == query_keys) & (query_keys >= 0), order[matches], -1)

    def argsort_rows(self, rows: Array) -> Array:
        """Return the permutation that sorts `rows` by entity, then by time."""
        return np.argsort(self._compute_keys(self.period)[rows], kind="stable")


def _validate_distinct(intervals: Intervals, has_entity: bool) -> None:
    (repeats,) = (intervals.starts == intervals.ends).nonzero()
    if not len(repeats):
        return
    remedy = "For a panel, pass entity= to name the unit."
    if has_entity:
        remedy = "Each entity may have one row for each time: check entity=, or drop the repeats."
    time = intervals.times[intervals.starts[repeats[0]]]
    raise ValueError(f"The time {time} occurs more than once. {remedy}")
