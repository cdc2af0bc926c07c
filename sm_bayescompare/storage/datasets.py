"""The schema of a design's rows: their labels, columns, weights, groups and periods."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from ..data.dataset import Dataset
from ..data.design import Design
from ..data.frame import normalize_column
from ..data.time import clocks
from ..data.time.period_grid import PeriodGrid
from ..data.time.timeline import Timeline
from ..data.time.times import TimeColumns
from ..numerics.arrays import Array
from .plain import Builders, Entry, UnsavableError, remove_unused_levels
from .variables import compute_digest

REFIT_REMEDY = "A saved result holds only the rows and terms that it used. Refit on the full data."


def select_values(column: pd.Series | None, rows: Array) -> pd.Series | None:
    """Return some rows of a column, numbered by position, with no trace of the other rows."""
    if column is None:
        return None
    return normalize_column(remove_unused_levels(column.iloc[rows].reset_index(drop=True)))


def _describe_clock(clock: clocks.Clock) -> Entry:
    match clock:
        case clocks.NumberClock():
            return Entry("number_clock")
        case clocks.OrdinalClock():
            return Entry("ordinal_clock", dtype=clock.dtype.name)
        case clocks.DurationClock():
            options = {"is_local": clock.is_local, "undoes_shift": clock.undoes_shift}
            return Entry("duration_clock", unit=clock.unit, resolution=clock.resolution, **options)
        case clocks.MonthClock():
            return Entry(
                "month_clock",
                months=clock.month_count,
                first=clock.first_month,
                anchor=clock.anchor,
            )
        case clocks.BusinessClock():
            return Entry(
                "business_clock",
                weekmask=clock.weekmask,
                holidays=clock.holidays,
                slots=clock.slots,
            )
        case clocks.OffsetClock():
            return Entry("offset_clock", offset=clock.offset)
        case clocks.ObservedClock():
            return Entry("observed_clock", times=clock.observed)
    raise UnsavableError(f"{type(clock).__name__} has no entry in the schema.")


def _describe_timeline(dataset: Dataset, rows: Array) -> Entry:
    timeline = dataset.timeline.select_rows(rows)
    grid = None
    if timeline.grid is not None:
        clock = _describe_clock(timeline.grid.clock)
        grid = Entry(
            "grid", clock=clock, step=timeline.grid.step, tolerance=timeline.grid.tolerance
        )
    return Entry(
        "timeline",
        entity=timeline.entity,
        period=timeline.period,
        times=timeline.times,
        grid=grid,
        note=dataset.timeline.describe_periods(),
    )


def _try_call(function: Callable[[], Any]) -> Any:
    """Return None if the times are ambiguous, which is no error in a model that ignores them."""
    try:
        return function()
    except ValueError:
        return None


def _compute_name_digests(dataset: Dataset) -> list[str | None]:
    """Return hashes of all the columns' names, so that no variable can stand in for an unsaved one."""
    if isinstance(dataset, SavedDataset):
        return dataset.name_digests
    return list(map(compute_digest, dataset.frame.columns))


def describe_dataset(design: Design) -> Entry:
    """Return the entry of the rows used. `add_column` adds the columns that are read."""
    dataset, rows = design.dataset, design.rows
    time_columns = _try_call(lambda: dataset.time_columns)
    entry = Entry(
        "dataset",
        index=design.index,
        columns={},
        name_digests=_compute_name_digests(dataset),
        weights=select_values(dataset.weights, rows),
        weights_name=dataset.weights_name,
        weight_source=dataset.weight_source,
        time=select_values(dataset.time, rows),
        entity=select_values(dataset.entity, rows),
        absorbed=[select_values(factor, rows) for factor in dataset.absorbed_factors],
        time_columns=time_columns and [select_values(role, rows) for role in time_columns],
        source_names=[
            dataset.find_source_name(role) for role in (*dataset.roles, *(time_columns or ()))
        ],
        timeline=_try_call(lambda: _describe_timeline(dataset, rows)),
        index_step=dataset.index_step,
        dropped_count=design.dropped_count,
        missing_counts=dict(dataset.missing_counts),
        is_strict=dataset.is_strict,
    )
    for role in dataset.roles:
        if role.name is not None:
            add_column(entry, design, role.name)
    return entry


def add_column(entry: Entry, design: Design, name: str) -> None:
    """Add a column of the design's table to the entry of its dataset."""
    dataset = design.dataset
    # Release 0.1.0 read nullable integer groups as floats, and named them so.
    column = dataset.get_column(name) if dataset.is_strict else dataset.read_groups(name, name)
    entry.fields["columns"][name] = select_values(column, design.rows)


@dataclass(frozen=True)
class _SavedTimeline(Timeline):
    """The periods of the rows used, with the note on those of the full data."""

    note: str = ""

    def describe_periods(self) -> str:
        return self.note


class SavedDataset(Dataset):
    """The rows that a saved design used. What the full data determined is read, not inferred."""

    def __init__(self, **saved: Any) -> None:
        index = saved["index"]
        super().__init__(pd.DataFrame(saved["columns"], range(len(index))).set_axis(index))
        self.name_digests = saved["name_digests"]
        self.weights = saved["weights"]
        self.weights_name = saved["weights_name"]
        self.weight_source = saved["weight_source"]
        self.time = saved["time"]
        self.entity = saved["entity"]
        self.absorbed_factors = saved["absorbed"]
        self.index_step = saved["index_step"]
        self.omitted_count = saved["dropped_count"]
        self.missing_counts = saved.get("missing_counts", {})
        self.is_strict = saved["is_strict"]
        self._time_columns = saved["time_columns"]
        self._timeline = saved["timeline"]
        self._source_names = saved["source_names"]

    def find_source_name(self, role: pd.Series | None) -> str | None:
        # On fewer rows, another column could equal the role by chance.
        sources = zip((*self.roles, *(self._time_columns or ())), self._source_names)
        return next((name for candidate, name in sources if candidate is role), None)

    def get_column(self, name: str) -> pd.Series:
        if name not in self:
            raise ValueError(f"The saved data have no column {name!r}. {REFIT_REMEDY}")
        return super().get_column(name)

    @cached_property
    def time_columns(self) -> TimeColumns:
        return TimeColumns(*_require_times(self._time_columns))

    @cached_property
    def timeline(self) -> Timeline:
        return _require_times(self._timeline)


def _require_times(saved: Any) -> Any:
    if saved is None:
        raise ValueError(
            "The times of the saved data are ambiguous. Refit with time=, entity= or freq=."
        )
    return saved


BUILDERS: Builders = frozendict(
    timeline=lambda entity, period, times, grid, note: _SavedTimeline(
        entity, period, times, grid, note
    ),
    grid=lambda clock, step, tolerance: PeriodGrid(clock, step, tolerance),
    number_clock=clocks.NumberClock,
    ordinal_clock=lambda dtype: clocks.OrdinalClock(pd.PeriodDtype(dtype)),
    duration_clock=lambda unit, resolution, is_local, undoes_shift: clocks.DurationClock(
        unit, is_local, undoes_shift, resolution
    ),
    month_clock=lambda months, first, anchor: clocks.MonthClock(months, first, anchor),
    business_clock=lambda weekmask, holidays, slots: clocks.BusinessClock(
        weekmask, holidays, slots
    ),
    offset_clock=lambda offset: clocks.OffsetClock(offset),
    observed_clock=lambda times: clocks.ObservedClock(times),
)
