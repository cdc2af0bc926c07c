"""The rows that follow a sample: their labels and their regressors."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..data.dataset import Dataset
from ..data.design import Design
from ..data.formulas.coding import encode_levels
from ..data.time.period_grid import Intervals, to_plain_index
from ..data.time.timeline import Timeline
from ..data.time.times import parse_times
from ..error_structures.future_errors import ForecastIndex
from ..exceptions import UndefinedResultError
from ..limits import MAX_FORECAST_ROWS
from ..numerics.arrays import Array
from . import new_rows
from .feedback import Feedback, find_feedback

# A plot shows this many fitted periods, or three per forecast step if that is more.
MIN_PLOTTED_PERIODS = 40


class FutureRows:
    """`steps` periods after the last fitted row of each entity, ordered by entity, then by step."""

    def __init__(self, design: Design, steps: int, data: Any, weights: Any) -> None:
        self.design = design
        self.steps = steps
        timeline = design.dataset.timeline
        entity = design.dataset.time_columns.entity
        ordered = design.rows[timeline.argsort_rows(design.rows)]
        self.last_rows = ordered[np.append(np.diff(timeline.entity[ordered]) != 0, True)]
        if entity is not None:
            ranks = pd.factorize(entity.iloc[self.last_rows], sort=True)[0]
            self.last_rows = self.last_rows[np.argsort(ranks)]
        table = None
        if data is not None:
            table, weights = self._read_future_table(data, weights)
        if (row_count := steps * len(self.last_rows)) > MAX_FORECAST_ROWS:
            raise ValueError(
                f"steps={steps:,} for {len(self.last_rows):,} series makes {row_count:,} rows; the "
                f"limit is {MAX_FORECAST_ROWS:,}. Forecast fewer steps."
            )
        table = pd.DataFrame(index=range(row_count)) if table is None else table
        origins = np.repeat(self.last_rows, steps)
        step_numbers = np.tile(np.arange(1, steps + 1), len(self.last_rows))
        labels = self._build_labels(origins, step_numbers)
        self.index = table.index
        # A default RangeIndex is replaced by the future times.
        if table.index.name is None and table.index.equals(pd.RangeIndex(row_count)):
            self.index = labels
            if entity is not None:
                self.index = pd.MultiIndex.from_arrays([entity.iloc[origins], labels])
        self._table = self._complete_table(table, origins, labels)
        entities = timeline.entity[origins].reshape(-1, steps)
        periods = (timeline.period[origins] + step_numbers).reshape(-1, steps)
        dataset = new_rows.read_new_dataset(design, self._table, weights)
        new_rows.validate_new_weights(design, dataset)
        self.future = ForecastIndex(dataset, entities, periods)
        self.absorbed_codes = new_rows.find_absorbed_codes(design, dataset)
        self.weights = new_rows.get_row_weights(dataset)

    def _read_future_table(self, data: Any, weights: Any) -> tuple[pd.DataFrame, Array | None]:
        """Return the rows and their weights in order, and keep only the entities that they have."""
        fitted = self.design.dataset
        dataset = new_rows.read_new_dataset(self.design, data, weights)
        columns = new_rows.read_new_time_columns(fitted, dataset)
        entity = fitted.time_columns.entity
        new_rows.validate_has_entity(fitted, columns)
        codes = np.zeros(len(dataset), dtype=int)
        if entity is not None:
            codes = encode_levels("entity", columns.entity, entity.iloc[self.last_rows].tolist())
        counts = np.bincount(codes + 1, minlength=2)
        if counts[0] or not len(dataset) or set(counts) - {0, self.steps}:
            scope = "" if entity is None else " for each entity"
            raise ValueError(
                f"data must have one row for each of the {self.steps} steps{scope}, not "
                f"{len(dataset)} rows."
            )
        self.last_rows = self.last_rows[np.unique(codes)]
        order = np.argsort(codes, kind="stable")
        if columns.time is not None:
            times = parse_times(columns.time)
            order = np.lexsort((pd.factorize(times, sort=True)[0], codes))
            if fitted.timeline.can_extrapolate:
                self._validate_successive(times[order])
        weights = None if dataset.weights is None else dataset.weights.to_numpy(dtype=float)[order]
        return dataset.frame.set_axis(dataset.index).iloc[order], weights

    def _validate_successive(self, times: pd.Index) -> None:
        timeline = self.design.dataset.timeline
        assert timeline.times is not None and timeline.grid is not None
        last_times = timeline.times[self.last_rows]
        ranks, distinct = pd.factorize(last_times.append(times), sort=True)
        last_ranks, future_ranks = np.split(ranks, [len(last_times)])
        ranks = np.column_stack([last_ranks, future_ranks.reshape(-1, self.steps)])
        intervals = Intervals(to_plain_index(distinct), ranks[:, :-1].ravel(), ranks[:, 1:].ravel())
        if times.hasnans or timeline.grid.compute_unit_share(intervals) < 1:
            raise ValueError(
                f"The new rows must be the {self.steps} periods that follow the last one fitted, "
                f"{last_times[0]}, but they start at {times[0]} or skip a period. One period is "
                f"{timeline.grid.description}. For rows that do not continue the series, use "
                "get_prediction."
            )

    def _build_labels(self, origins: Array, step_numbers: Array) -> pd.Index:
        """Return the label of the row `step_numbers` periods after each row of `origins`."""
        fitted = self.design.dataset
        timeline = fitted.timeline
        if timeline.times is not None and timeline.grid is not None and timeline.can_extrapolate:
            last_times = to_plain_index(timeline.times[origins])
            return timeline.grid.advance_times(last_times, step_numbers).rename(timeline.times.name)
        if fitted.index_step is not None and all(column is None for column in fitted.time_columns):
            return fitted.index[origins] + step_numbers * fitted.index_step
        return pd.Index(step_numbers, name="step")

    def _complete_table(
        self, table: pd.DataFrame, origins: Array, labels: pd.Index
    ) -> pd.DataFrame:
        """Add the columns that follow from the sample: the entity and the time."""
        fitted = self.design.dataset
        time, entity = fitted.time_columns
        level_names = [name for name in table.index.names if name is not None]
        columns = {name: table.index.get_level_values(name) for name in level_names}
        # Times that were parsed from text or categories have no future values of that type.
        has_time_dtype = time is not None and time.dtype != object and time.dtype != "category"
        if has_time_dtype and fitted.timeline.can_extrapolate:
            columns.setdefault(fitted.find_source_name(time), labels)
        if entity is not None:
            columns.setdefault(fitted.find_source_name(entity), entity.iloc[origins].array)
        additions = {
            str(name): values
            for name, values in columns.items()
            if name is not None and name not in table
        }
        return table.reset_index(drop=True).assign(**additions).set_axis(self.index)

    def get_first_series(self, observed: pd.Series | None = None) -> tuple[pd.Series, pd.Index]:
        """Return the first entity's recent responses, and its future times on the same axis.

        `observed`, with a value for each fitted row, replaces the design's response.
        """
        design = self.design
        if observed is None:
            observed = pd.Series(design.columns[:, -1], name=design.response)
        timeline = design.dataset.timeline
        (indices,) = (timeline.entity[design.rows] == timeline.entity[self.last_rows[0]]).nonzero()
        indices = indices[np.argsort(timeline.period[design.rows[indices]])]
        indices = indices[-max(MIN_PLOTTED_PERIODS, 3 * self.steps) :]
        if timeline.times is not None and timeline.can_extrapolate:
            past = timeline.times[design.rows[indices]]
            origins = np.repeat(self.last_rows[0], self.steps)
            future = self._build_labels(origins, np.arange(1, self.steps + 1))
        else:
            past = pd.Index(timeline.period[design.rows[indices]], name="Period")
            future = pd.Index(self.future.period[0])
        return observed.iloc[indices].set_axis(past), future

    @cached_property
    def _history(self) -> tuple[Array, Timeline]:
        """The dataset's rows up to each entity's last fitted one, and their timeline with the future."""
        timeline = self.design.dataset.timeline
        last_periods = np.full(timeline.entity.max() + 2, -1)
        last_periods[timeline.entity[self.last_rows]] = timeline.period[self.last_rows]
        is_past = (timeline.period >= 0) & (timeline.period <= last_periods[timeline.entity])
        rows = np.flatnonzero(is_past)
        rows = rows[timeline.argsort_rows(rows)]
        entity = np.append(timeline.entity[rows], self.future.entity)
        return rows, Timeline(entity, np.append(timeline.period[rows], self.future.period))

    def _build_matrix(self, replacements: dict[str, Array]) -> Array:
        """Return [X y] as (entities, steps, columns), with some of the table's columns replaced."""
        dataset = Dataset(self._table.assign(**replacements))
        history, dataset.timeline = self._history
        matrix = self.design.regressors.build_new_matrix(dataset, history, bool(replacements))
        return matrix[:, [*self.design.source_indices, -1]].reshape(
            len(self.last_rows), self.steps, -1
        )

    def _build_baseline(self, replacements: dict[str, Array]) -> Array:
        """Return the result of `_build_matrix`, or raise ValueError if it has missing values."""
        matrix = self._build_matrix(replacements)
        if not np.isnan(matrix).any():
            return matrix
        regressors = self.design.regressors
        dataset = self.future.dataset
        names = [
            name
            for name in regressors.regressor_inputs
            if name != regressors.lagged_response
            and (name not in dataset or dataset.get_column(name).hasnans)
        ]
        if not names:
            raise UndefinedResultError(
                "The forecast needs lagged values from periods that are absent or missing at the "
                "end of the sample. Fill them in, or end the sample before them."
            )
        raise ValueError(
            f"The forecast needs future values of {', '.join(names)}. Pass them as data, with one "
            "row for each step."
        )

    @cached_property
    def regressors(self) -> tuple[Array, Feedback | None]:
        """X, (entities, steps, k), with the response fixed at its last value, and its feedback."""
        name = self.design.regressors.lagged_response
        if name is None:
            return self._build_baseline({})[..., :-1], None
        last_values = {}
        for column in self.design.regressors.response_inputs:
            if column == name or column not in self._table:
                values = self.design.dataset.get_column(column).to_numpy(dtype=float)
                last_values[column] = np.repeat(values[self.last_rows], self.steps)
        baseline = self._build_baseline(last_values)
        level = last_values[name].reshape(-1, self.steps)
        # Perturbing towards the middle of the observed range stays in the domain of log and the like.
        observed = self.design.dataset.get_column(name).to_numpy(dtype=float)[self.design.rows]
        is_high = level > (observed.min() + observed.max()) / 2
        change = (np.where(is_high, observed.min(), observed.max()) - level) / 4

        def perturb_response(shares: Array) -> Array:
            perturbed = (level + change * shares).ravel()
            return self._build_matrix(last_values | {name: perturbed}) - baseline

        return baseline[..., :-1], find_feedback(perturb_response, baseline)
