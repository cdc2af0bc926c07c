"""Reading new data with the weights, times, entities and absorbed levels of a fit."""

from copy import replace
from typing import Any

import numpy as np
import pandas as pd

from ..data.dataset import Dataset
from ..data.design import Design
from ..data.formulas.coding import encode_levels
from ..data.frame import conform_column
from ..data.time.timeline import Timeline
from ..data.time.times import TimeColumns, parse_times, resolve_time_columns
from ..exceptions import UndefinedResultError
from ..numerics.arrays import Array


def read_new_dataset(design: Design, data: Any, weights: Any) -> Dataset:
    """Return new rows, weighted by `weights` or else by their value of the fit's weight column."""
    table = design.regressors.read_new_table(data)
    if weights is None:
        dataset = Dataset(table)
        source = design.dataset.weight_source
        if source is not None and source[0] in dataset:
            column = conform_column(dataset.get_column(source[0]), pd.Series([1.0]), "weights")
            dataset.set_weights(column * source[1])
        return dataset
    if np.ndim(weights) == 0 and not isinstance(weights, str):
        weights = np.full(len(table), weights)
    dataset = Dataset(table, weights=weights)
    if dataset.weights is not None and (dataset.weights == 0).any():
        raise ValueError("A weight of zero gives a row infinite variance. Pass positive weights.")
    return dataset


def get_row_weights(dataset: Dataset) -> Array:
    """Return the weights of new rows, which are 1 by default."""
    return np.ones(len(dataset)) if dataset.weights is None else dataset.weights.to_numpy(float)


def validate_new_weights(design: Design, dataset: Dataset) -> None:
    """Raise ValueError if new rows lack weights but hold the column that the fit's came from."""
    fitted = design.dataset
    if fitted.is_strict and dataset.weights is None and fitted.weights_name in dataset:
        raise ValueError(
            f"The weights were computed from {fitted.weights_name!r}, so those of the new rows are "
            "not known. Pass them as weights=."
        )


def read_new_time_columns(fitted: Dataset, dataset: Dataset) -> TimeColumns:
    """Return the new rows' times and entities, from the same columns or index levels as the fit's."""
    fitted_time, fitted_entity = fitted.time_columns
    names = [fitted.find_source_name(column) for column in (fitted_time, fitted_entity)]
    time, entity = (
        dataset.get_column(name) if name is not None and name in dataset else None for name in names
    )
    if time is None or (entity is None and fitted_entity is not None):
        index = dataset.index
        has_fitted_layout = index.nlevels == fitted.index.nlevels and fitted.time is None
        if has_fitted_layout or isinstance(index, pd.DatetimeIndex | pd.PeriodIndex):
            indexed_time, indexed_entity = resolve_time_columns(index, time, entity)
            entity = None if fitted_entity is None else indexed_entity
            counts_periods = fitted_time is not None and fitted_time.dtype.kind in "iuf"
            if has_fitted_layout or not counts_periods:
                time = indexed_time
    if time is not None and fitted_time is not None:
        time = _conform_times(time, fitted_time)
    return TimeColumns(time, entity)


def _conform_times(column: pd.Series, fitted_column: pd.Series) -> pd.Series:
    if isinstance(fitted_column.dtype, pd.CategoricalDtype) and fitted_column.cat.ordered:
        return conform_column(column, fitted_column, "time")
    times = parse_times(column)
    fitted_times = parse_times(fitted_column.drop_duplicates())
    zone = getattr(fitted_times, "tz", None)
    if fitted_times.dtype.kind in "iuf":
        is_compatible = times.dtype.kind in "iuf"
    elif fitted_times.dtype.kind == "O":
        is_compatible = times.dtype == fitted_times.dtype
    else:
        is_compatible = times.dtype.kind == fitted_times.dtype.kind
    if not is_compatible or (getattr(times, "tz", None) is None) != (zone is None):
        raise ValueError(
            f"The new data's times are {times.dtype} and the sample's are {fitted_times.dtype}. "
            "Convert them to the same type."
        )
    return pd.Series(times if zone is None else times.tz_convert(zone))


def validate_has_entity(fitted: Dataset, columns: TimeColumns) -> None:
    """Raise ValueError if the fit has entities and the new rows do not."""
    if fitted.time_columns.entity is not None and columns.entity is None:
        raise ValueError(
            "The model follows entities through time. Pass entity= as a column name, and include "
            "that column in the new data."
        )


def build_new_timeline(design: Design, dataset: Dataset) -> Timeline:
    """Return the periods of new rows, on the grid of the fit."""
    fitted = design.dataset
    columns = read_new_time_columns(fitted, dataset)
    lacks_entity = columns.entity is None and fitted.time_columns.entity is not None
    if (columns.time is None or lacks_entity or fitted.timeline.grid is None) and fitted.is_strict:
        rows = design.regressors.match_fitted_rows(dataset)
        if rows is not None:
            timeline = fitted.timeline.select_rows(rows)
            if columns.entity is None:
                return timeline
            return replace(timeline, entity=np.maximum(pd.factorize(columns.entity)[0], 0))
    validate_has_entity(fitted, columns)
    grid = fitted.timeline.grid
    return Timeline.from_columns(
        columns, len(dataset), lambda intervals: grid or fitted.build_grid(intervals)
    )


def find_absorbed_codes(design: Design, dataset: Dataset) -> list[Array]:
    """Return the absorbed levels of new rows, -1 where missing."""
    codes = []
    for factor, (_, levels) in zip(design.dataset.absorbed_factors, design.absorbed_levels):
        name = design.dataset.find_source_name(factor)
        if name is None or name not in dataset:
            raise ValueError(
                "Prediction needs each row's absorbed level. Pass absorb= as column names, and "
                "include those columns in the new data."
            )
        column = conform_column(dataset.get_column(name), factor, "absorb")
        codes.append(encode_levels(name, column, levels))
    if (
        design.absorber
        and not (design.absorber.is_identified(codes) | (np.min(codes, axis=0) < 0)).all()
    ):
        raise UndefinedResultError(
            "A new row pairs two absorbed levels that no chain of fitted rows connects, so its "
            "effect is not identified. Remove that row."
        )
    return codes
