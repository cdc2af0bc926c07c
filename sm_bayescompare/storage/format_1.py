"""The migration of format 1, which holds a recipe on the data's own columns, and no figures.

Release 0.1.0 saved no period, and may have saved input that is now refused as ambiguous. Its files
are read by its rules for time, without those refusals, so that they keep their rows and figures.
"""

import re
from copy import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
lazy from scipy import stats

from ..data.column_regressors import ColumnRegressors
from ..data.dataset import Dataset
from ..data.design import Design, build_design
from ..data.formulas.expression import LAG_FUNCTIONS
from ..data.formulas.formula import Formula
from ..data.formulas.formula_regressors import FormulaRegressors
from ..data.time.clocks import (
    Clock,
    DurationClock,
    MonthClock,
    NumberClock,
    ObservedClock,
    OrdinalClock,
    to_local,
)
from ..data.time.period_grid import Intervals, PeriodGrid
from ..data.time.times import TimeColumns
from ..numerics.arrays import Array
from .files import State
from .plain import Builders
from .recipes import build_search_result
from .variables import build_function

# Saved calls may hold new data at any spacing, which that release accepted.
ANY_DEVIATION = 0.5
COMPARING_CALLS = frozenset(
    {"bayes_factor", "compare", "compare_hypotheses", "model_average", "summary_col"}
)
# In that release, `prior=None` meant N(0, 1) for these error structures.
STANDARD_NORMAL_STRUCTURES = ("Groupwise", "Multiplicative")


class Format1Dataset(Dataset):
    """A dataset whose entry has no `freq`."""

    is_strict = False

    def read_groups(self, argument: Any, label: str, partial: bool = False) -> pd.Series:
        # Saved hypotheses name such groups as floats, as in log_var[2.0].
        column = self.read_argument(argument, label, partial)
        return column.astype(float) if column.dtype == "Int64" else column

    @cached_property
    def time_columns(self) -> TimeColumns:
        levels = [self.index.get_level_values(level) for level in range(self.index.nlevels)]
        dated = [level for level in levels if isinstance(level, pd.DatetimeIndex | pd.PeriodIndex)]
        if self.time is None and dated:
            return TimeColumns(pd.Series(dated[-1]), self.entity)
        return TimeColumns(self.time, self.entity)

    def build_grid(self, intervals: Intervals) -> PeriodGrid:
        times = intervals.times
        if times.dtype.kind == "f":
            lengths = np.diff(times)
            step = lengths[lengths < 1.3 * lengths.min()].mean() if len(lengths) else 1.0
            return PeriodGrid(NumberClock(), step, ANY_DEVIATION)
        clock = _select_clock(times)
        return PeriodGrid(clock, _find_common_step(clock.to_ticks(times)), ANY_DEVIATION)


def _find_common_step(ticks: Array) -> int:
    return int(np.gcd.reduce(np.diff(ticks))) or 1


def _select_clock(times: pd.Index) -> Clock:
    if isinstance(times, pd.PeriodIndex):
        return OrdinalClock(times.dtype)
    if isinstance(times, pd.TimedeltaIndex):
        return DurationClock(times.unit)
    if not isinstance(times, pd.DatetimeIndex):
        return NumberClock()
    local = to_local(times)
    day = int(DurationClock(times.unit).count_ticks("1D"))
    clock = DurationClock(times.unit, is_local=not np.any(np.diff(local.asi8) % day))
    ticks = clock.to_ticks(times)
    if (
        len(times) > 1
        and np.diff(MonthClock().to_ticks(times)).all()
        and np.diff(ticks).min() >= 25 * day
    ):
        return MonthClock(anchor=pd.offsets.MonthEnd() if local.is_month_end.all() else None)
    step, span = _find_common_step(ticks), int(np.ptp(ticks))
    has_only_weekdays = step <= day and (local.day_of_week < 5).all() and span > 6 * day
    return ObservedClock(times) if has_only_weekdays or span // step > 2 * len(times) else clock


def _build_dataset(frame: pd.DataFrame, **saved: Any) -> Dataset:
    cls = Dataset if "freq" in saved else Format1Dataset
    return cls(
        frame,
        weights=saved["weights"],
        subset=saved["subset"],
        time=saved["time"],
        freq=saved.get("freq"),
        entity=saved["entity"],
        absorb=saved["absorb"],
    )


def _build_formula(
    text: str,
    variables: dict[str, Any],
    learns_from_all_rows: bool = False,
    is_strict: bool | None = None,
) -> Formula:
    if is_strict is None:
        # Release 0.1.0 saved a user's own lag and diff, but ran the built-in ones.
        ignored = [name for name in LAG_FUNCTIONS if callable(variables.get(name))]
        variables = {name: value for name, value in variables.items() if name not in ignored}
    return Formula(text, variables, learns_from_all_rows, bool(is_strict))


def _build_design(
    dataset: Dataset, formula: Formula | None, rows: Array, names: list[str], terms: Any = None
) -> Design:
    regressors = (
        FormulaRegressors(formula, dataset) if formula else ColumnRegressors(dataset, terms)
    )
    design = build_design(regressors, np.isin(np.arange(len(dataset)), rows))
    if design.column_count != len(names):
        # Levels that differ only in type, such as 1 and 1.0, may be spelt differently after loading.
        spellings = [name.replace(".0]", "]") for name in design.names]
        design = design.select_columns(
            [spellings.index(name.replace(".0]", "]")) for name in names]
        )
    return design if design.names == names else replace(design, names=names)


def _build_frame(index: pd.Index, names: list[Any], columns: list[Any]) -> pd.DataFrame:
    return pd.DataFrame(dict(enumerate(columns)), index).set_axis(names, axis=1)


def _build_index(values: Any, name: Any) -> pd.Index:
    return pd.Index(
        list(values) if values.dtype == object else values, name=name, tupleize_cols=False
    )


def create_builders(state: State, current: Builders) -> Builders:
    """Return the builders of format 1, given the `current` ones for the tags that are unchanged."""

    def build_zoned(utc: Array, zone: str) -> Any:
        # A dateutil zone was saved as its repr.
        zone = re.sub(r"^tzfile\('(?:.*zoneinfo/)?(.*)'\)$", r"dateutil/\1", zone)
        return current["zoned"](utc, "UTC" if zone == "tzutc()" else zone)

    def build_call(name: str, is_method: bool, arguments: Any, options: Any, found: Any) -> Any:
        search_result = found and build_search_result(**found)
        return current["call"](name, is_method, arguments, options, search_result)

    def build_specification(robust: Any, **fields: Any) -> Any:
        return current["specification"](likelihood=robust or current["gaussian"](), **fields)

    calls = {entry.get("name") for entry in state["objects"] if entry["is"] == "call"}

    def build_public(name: str, arguments: dict[str, Any]) -> Any:
        # Release 0.1.0 had no pivots. A saved fit gets them, since they change none of its figures.
        if name == "Reference" and calls & COMPARING_CALLS:
            arguments = arguments | {"has_pivots": False}
        if name in STANDARD_NORMAL_STRUCTURES and arguments.get("prior") is None:
            arguments = arguments | {"prior": stats.norm(0, 1)}
        return current["public"](name, arguments)

    return {
        **current,
        "public": build_public,
        "specification": build_specification,
        "array": lambda place: state["arrays"][place],
        "frame": _build_frame,
        "series": lambda index, name, values: pd.Series(values, index, name=name),
        "index": _build_index,
        "zoned": build_zoned,
        "timestamp": lambda text: pd.Timestamp(text),
        "timedelta": lambda text: pd.Timedelta(text),
        "function": lambda source, name, variables, defaults, keywords: build_function(
            source, [name], variables, defaults, keywords
        ),
        "dataset": _build_dataset,
        "formula": _build_formula,
        "design": _build_design,
        "call": build_call,
    }
