"""A private snapshot of the user's table, with its weights, subset, time and entities."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .. import validation
from ..numerics.arrays import Array
from .frame import OBJECT_DTYPE, normalize_column, suggest_name, to_column, to_frame, to_pandas
from .level_checks import validate_distinct_labels, validate_exact_ids
from .time.frequency import build_stated_grid, parse_frequency
from .time.period_grid import Intervals, PeriodGrid
from .time.period_inference import infer_grid
from .time.timeline import Timeline
from .time.times import TimeColumns, parse_times, resolve_time_columns

# Above this many cells, copying waits for the design matrix, which may hold most columns already.
MAX_EAGER_COPY_CELLS = 200_000
# Frequencies that the dates alone would not reveal, and that an index therefore states.
_DECLARED_OFFSETS = (
    pd.offsets.CustomBusinessDay,
    pd.offsets.CustomBusinessHour,
    pd.offsets.FY5253,
    pd.offsets.FY5253Quarter,
)


class Dataset:
    """Rows are tracked by position; the user's labels are kept to align, evaluate and report.

    With `defer_copy`, a large table shares the user's memory until `detach_frame` is called.
    """

    #: Whether ambiguous input raises ValueError. Only data from a release 0.1.0 file do not.
    is_strict = True
    #: The dropped rows of the subset that a saved dataset no longer holds.
    omitted_count = 0
    #: The rows that only a missing regressor or response can exclude, once the sample is chosen.
    eligible_mask: Array | None = None
    #: The number of rows of the subset in which each column is missing, once the sample is chosen.
    missing_counts: Mapping[str, int] = frozendict()
    #: For new data, whose periods are on the grid of a fit.
    build_timeline: Callable[[], Timeline] | None = None

    def __init__(
        self,
        data: Any,
        defer_copy: bool = False,
        /,
        *,
        weights: Any = None,
        subset: Any = None,
        time: Any = None,
        freq: Any = None,
        entity: Any = None,
        absorb: Any = None,
        missing: str = "drop",
    ) -> None:
        validation.validate_choice("missing", missing, ("drop", "raise", "none"))
        frame = to_frame(data)
        self.index = frame.index.copy(deep=True)
        self.frame = frame.reset_index(drop=True)
        self.frame.columns = pd.Index([str(name) for name in frame.columns], dtype=OBJECT_DTYPE)
        self.missing = missing
        self._columns: dict[str, pd.Series] = {}
        self._groups: dict[str, pd.Series] = {}
        self._is_detached = False
        if not defer_copy or frame.size <= MAX_EAGER_COPY_CELLS:
            self.detach_frame({})
        self.stated_freq = parse_frequency(freq)
        declared = getattr(frame.index, "freq", None)
        if freq is None and time is None and isinstance(declared, _DECLARED_OFFSETS):
            self.stated_freq = declared if declared.n > 0 else -declared
        self.weights_name = weights.name if isinstance(weights, pd.Series) else None
        self.time = None if time is None else self.read_argument(time, "time")
        self.entity = None if entity is None else self.read_groups(entity, "entity")
        is_list = isinstance(absorb, list | tuple) and (len(absorb) != len(self) or len(self) <= 2)
        factors = [factor for factor in (absorb if is_list else [absorb]) if factor is not None]
        if len(factors) > 2:
            raise ValueError(
                "absorb takes one or two factors. Put the others in the formula, as C(name)."
            )
        self.absorbed_factors = [self.read_groups(factor, "absorb") for factor in factors]
        self.subset_mask = self._read_subset(subset)
        self.weights: pd.Series | None = None
        if weights is not None:
            self.set_weights(self.read_argument(weights, "weights"))
        if freq is not None and self.time_columns.time is None:
            raise ValueError("freq states the period of the times. Pass time=, or a date index.")

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: object) -> bool:
        return name in self.frame.columns or (name is not None and name in self.index.names)

    def detach_frame(self, copies: Mapping[str, Array]) -> None:
        """Copy the table, reusing the private `copies` that exist of some float64 columns.

        Copy-on-write does not protect against writes to the array behind a frame.
        """
        if self._is_detached:
            return
        names = self.frame.columns
        if copies or self.frame.select_dtypes(pd.ArrowDtype).shape[1]:
            columns = [
                copies[name]
                if name in copies and dtype == np.float64
                else _copy_column(self.frame.iloc[:, index])
                for index, (name, dtype) in enumerate(self.frame.dtypes.items())
            ]
            frame = pd.DataFrame(dict(enumerate(columns)), self.frame.index, copy=False)
            self.frame = frame.set_axis(names, axis=1)
        else:
            self.frame = self.frame.copy()
        self._columns, self._is_detached = {}, True

    def get_column(self, name: str) -> pd.Series:
        """Return a column, or else a level of the index, normalized and numbered by position."""
        if name not in self._columns:
            if name not in self:
                raise ValueError(
                    f"The data have no column {name!r}. {suggest_name(name, self.frame.columns)}"
                )
            if name in self.frame.columns:
                column = self.frame[name]
            else:
                column = pd.Series(self.index.get_level_values(name))
            if isinstance(column, pd.DataFrame):
                raise ValueError(
                    f"The data have several columns named {name!r}. Rename or drop all but one."
                )
            self._columns[name] = normalize_column(column)
        return self._columns[name]

    def list_dot_columns(self, formula: Any) -> list[str]:
        """Return the columns from which the `.` in `formula` takes its terms."""
        return list(self.frame.columns)

    def find_saved_factor(self, code: str, formula: Any) -> Any:
        """Return a factor of `formula` as a file holds it, or None if it is to be evaluated."""
        return None

    @cached_property
    def index_step(self) -> int | None:
        """The step in which an increasing integer index continues, such as 5 for 1950, 1955, ..."""
        if self.index.dtype.kind not in "iu" or not self.index.is_monotonic_increasing:
            return None
        increments = np.unique(np.diff(self.index))
        return int(increments[0]) if len(increments) == 1 else 1

    def align_rows(self, values: Any, label: str, partial: bool = False) -> Any:
        """Return a Series or frame matched to the rows by label, and numbered by position."""
        if not values.index.equals(self.index):
            is_present = self.index.isin(values.index)
            if not values.index.is_unique or not (
                is_present.any() if partial else is_present.all()
            ):
                raise ValueError(
                    f"The index of {label} does not match the data's, so it cannot be aligned by "
                    "label. Give it the data's index, or pass .to_numpy() to match by position."
                )
            if not is_present.all() and values.dtype.kind in "iu":
                values = values.convert_dtypes()
            values = values.reindex(self.index)
        return values.reset_index(drop=True)

    def read_argument(self, argument: Any, label: str, partial: bool = False) -> pd.Series:
        """Return a column name, Series or array as one value per row. Only a column has a name."""
        if isinstance(argument, str):
            column = self.get_column(argument)
            return column if self._is_detached else _copy_column(column)
        if isinstance(argument, pd.Series):
            column = self.align_rows(argument, label, partial)
            return _copy_column(normalize_column(column)).rename(None)
        if np.ndim(argument) != 1 or len(argument) != len(self):
            raise ValueError(
                f"{label} must be a column name or have one value for each of the {len(self)} "
                f"rows, not shape {np.shape(argument)}."
            )
        return to_column(argument).rename(None)

    def read_groups(self, argument: Any, label: str, partial: bool = False) -> pd.Series:
        """Return `read_argument` for a column whose distinct values identify groups."""
        if isinstance(argument, str) and argument in self._groups:
            return self._groups[argument]
        column = self.read_argument(argument, label, partial)
        if self.is_strict and not isinstance(column.dtype, pd.CategoricalDtype):
            name = label if column.name is None else f"{label}={column.name!r}"
            validate_exact_ids(name, column)
            validate_distinct_labels(name, column, "To keep them, use .astype('category').")
        if isinstance(argument, str):
            self._groups[argument] = column
        return column

    def find_source_name(self, role: pd.Series | None) -> str | None:
        """Return the name of the column that a role was given as, by name or by its values."""
        if role is None:
            return None
        # An index level may share its name with an unrelated column.
        names = [role.name, *self.frame.columns.drop_duplicates(keep=False), *self.index.names]
        return next(
            (
                name
                for name in names
                if isinstance(name, str) and self.get_column(name).equals(role)
            ),
            None,
        )

    @cached_property
    def weight_source(self) -> tuple[str, float] | None:
        """The column of which the weights are a multiple, and the multiplier."""
        if self.weights is None:
            return None
        if (name := self.find_source_name(self.weights)) is not None:
            return name, 1.0
        name = self.weights_name
        if not isinstance(name, str) or name not in self:
            return None
        if self.get_column(name).dtype.kind not in "iuf":
            return None
        weights, column = (
            values.to_numpy(dtype=float) for values in (self.weights, self.get_column(name))
        )
        is_positive = (weights > 0) & (column > 0)
        multiplier = weights[is_positive].sum() / max(column[is_positive].sum(), 1e-300)
        is_multiple = np.allclose(weights, multiplier * column, rtol=1e-12, atol=0, equal_nan=True)
        return (name, float(multiplier)) if is_multiple else None

    def _read_subset(self, subset: Any) -> Array:
        if subset is None:
            return np.ones(len(self), dtype=bool)
        if isinstance(subset, slice):
            mask = np.zeros(len(self), dtype=bool)
            mask[self.index.slice_indexer(subset.start, subset.stop, subset.step)] = True
            return mask
        if hasattr(subset, "to_pandas"):
            subset = to_pandas(subset).array
        if not isinstance(subset, str):
            if not hasattr(subset, "dtype"):
                subset = list(subset)
            if pd.api.types.infer_dtype(subset) != "boolean":
                return self._select_labels(pd.Index(list(subset)))
        column = self.read_argument(subset, "subset")
        if column.dtype.kind != "b":
            raise ValueError(
                f"subset names {subset!r}, which is not a boolean column. Pass a mask or index "
                "labels."
            )
        return column.to_numpy(dtype=bool, na_value=False)

    def _select_labels(self, labels: pd.Index) -> Array:
        codes, distinct = self.index.factorize(use_na_sentinel=False)
        matches = distinct.get_indexer(labels)
        if (matches < 0).any():
            raise ValueError(
                f"subset holds {labels[matches.argmin()]!r}, which is not in the data's index. "
                "Pass index labels or a boolean mask."
            )
        label_counts = np.bincount(matches, minlength=len(distinct))
        is_repeated = (label_counts > 1) & (label_counts != np.bincount(codes))
        if is_repeated.any():
            raise ValueError(
                f"subset repeats the label {distinct[is_repeated].tolist()[0]!r}. Pass distinct "
                "labels or a boolean mask; to repeat rows, as in a bootstrap, pass data.loc[labels]."
            )
        return label_counts[codes] > 0

    def set_weights(self, column: pd.Series) -> None:
        """Validate and keep a weight for each row."""
        if column.dtype.kind not in "fiub":
            raise ValueError("weights must be numbers. Convert them with pd.to_numeric.")
        weights = column.to_numpy(dtype=float)[self.subset_mask]
        if invalid_count := np.count_nonzero((weights < 0) | np.isinf(weights)):
            raise ValueError(
                f"{invalid_count} weights are negative or infinite. Each is a precision: the "
                "variance is sigma²/weight."
            )
        self.weights = column

    @property
    def roles(self) -> Sequence[pd.Series]:
        """The weights, time, entity and absorbed factors that were given."""
        roles = (self.weights, self.time, self.entity, *self.absorbed_factors)
        return [role for role in roles if role is not None]

    def find_usable_rows(self) -> Array:
        """Return the mask of rows whose weight, time, entity and absorbed levels are present."""
        is_usable = np.ones(len(self), dtype=bool)
        for role in self.roles:
            is_usable &= role.notna().to_numpy()
        return is_usable

    @cached_property
    def time_columns(self) -> TimeColumns:
        """The time and the entity of each row, as stated or as the index gives them."""
        return resolve_time_columns(self.index, self.time, self.entity)

    @cached_property
    def timeline(self) -> Timeline:
        """The periods of the rows. They are found on first use, since most models need none."""
        if self.build_timeline:
            return self.build_timeline()
        return Timeline.from_columns(self.time_columns, len(self), self.build_grid)

    def find_time_ranks(self) -> tuple[Array | None, pd.Series | None]:
        """Return the rank of each row's time, and its entity, for uses that need no period.

        An index that cannot be read as time is ignored, since the model may not follow time.
        """
        try:
            time, entity = self.time_columns
            return None if time is None else pd.factorize(parse_times(time), sort=True)[0], entity
        except ValueError:
            if self.time is not None:
                raise
            return None, self.entity

    def build_gapless_timeline(self, rows: Array) -> Timeline:
        """Return a timeline in which the times of `rows` are successive within each entity."""
        ranks, entity = self.find_time_ranks()
        codes = np.zeros(len(self), dtype=int) if entity is None else pd.factorize(entity)[0]
        ranks = np.arange(len(self)) if ranks is None else ranks
        rows = rows[np.lexsort((ranks[rows], codes[rows]))]
        period = np.full(len(self), -1)
        period[rows] = np.arange(len(rows))
        return Timeline(codes, period)

    def build_grid(self, intervals: Intervals) -> PeriodGrid:
        """Return the grid that `freq` or the index states, or else the inferred one."""
        freq = self.stated_freq
        return infer_grid(intervals) if freq is None else build_stated_grid(intervals, freq)


def _copy_column(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.ArrowDtype) and column.dtype.kind in "iufMm":
        # Arrow arrays are never copied, yet they can wrap a writable NumPy buffer.
        return pd.Series(column.array.take(np.arange(len(column))), column.index, name=column.name)
    return column.copy()
