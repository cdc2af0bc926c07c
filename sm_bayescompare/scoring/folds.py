"""Which rows are scored, and which rows each is predicted from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Literal

import numpy as np
import pandas as pd

from .. import validation
from ..data.design import Design
from ..data.joining import find_row_order
from ..exceptions import UndefinedResultError
from ..inference.specification import Specification
from ..numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Folds:
    """A partition of some of a design's rows into folds, each of which is scored once.

    With `kind` "rows" or "groups", a fold is predicted from all the other rows. With "future", a
    fold is one row, which is predicted from the rows `horizon` or more periods earlier.
    """

    kind: Literal["rows", "groups", "future"]
    design: Design
    codes: Array  # each row's fold, or -1
    labels: pd.Index  # by fold
    horizon: int = 0

    @property
    def count(self) -> int:
        return len(self.labels)

    @cached_property
    def periods(self) -> Array:
        """The period of each row of the design; 0 unless `kind` is "future"."""
        design = self.design
        if self.kind != "future":
            return np.zeros(design.nobs, dtype=int)
        return design.dataset.timeline.period[design.rows]

    @cached_property
    def rows(self) -> Array:
        """One row of each fold."""
        rows = np.empty(self.count + 1, dtype=int)
        rows[self.codes] = np.arange(len(self.codes))
        return rows[:-1]

    @cached_property
    def training_counts(self) -> Array:
        """The number of rows from which each fold is predicted."""
        if self.kind != "future":
            return self.design.nobs - np.bincount(self.codes)
        origins = self.periods[self.rows] - self.horizon
        return np.sort(self.periods).searchsorted(origins, "right")

    def find_training_rows(self, fold: int) -> Array:
        """Return the mask of the rows from which `fold` is predicted."""
        if self.kind != "future":
            return self.codes != fold
        return self.periods <= self.periods[self.rows[fold]] - self.horizon

    def to_design(self, design: Design) -> Folds:
        """Return the same folds for another model of these rows, which may order them differently."""
        if design is self.design:
            return self
        order = find_row_order(design, self.design)
        folds = replace(self, design=design, codes=self.codes[order])
        shifts = folds.periods - self.periods[order]
        if np.ptp(shifts):
            raise UndefinedResultError(
                "The models give their rows different periods, so they have no common past. Pass "
                "the same time= and entity= to all."
            )
        return folds


def _is_serial(model: Specification) -> bool:
    has_lagged_response = model.design.regressors.lagged_response is not None
    return has_lagged_response or model.bound_errors.uses_time or model.likelihood.is_serial


def _find_common_groups(models: Sequence[Specification]) -> tuple[Array, pd.Index] | None:
    """Return groups that every model makes independent, in the first's row order, or else None."""
    design, groupings = models[0].design, []
    for model in models:
        errors = model.bound_errors.covariance_errors
        own = [*errors.list_groupings(), *model.likelihood.list_groupings()]
        if model.design.absorbed_rank or not (own or errors.is_diagonal):
            return None
        if own:
            order = find_row_order(design, model.design)
            groupings += [(codes[order], labels) for codes, labels in own]
    if not groupings:
        return None
    codes, labels = min(groupings, key=lambda grouping: len(grouping[1]))
    for inner, inner_labels in groupings:
        if len(np.unique(inner * len(labels) + codes)) > len(inner_labels):
            return None  # crossed, and not nested
    return codes, labels


def build_loo_folds(models: Sequence[Specification]) -> Folds:
    """Choose folds whose training rows reveal nothing of their errors, under all of `models`."""
    design = models[0].design
    rows = np.arange(design.nobs)
    if serial := next(filter(_is_serial, models), None):
        return Folds("future", serial.design, rows, serial.design.index, 1)
    if groups := _find_common_groups(models):
        return Folds("groups", design, *groups)
    return Folds("rows", design, rows, design.index)


def _find_start_period(design: Design, start: Any) -> int:
    """Return the first period at or after `start`: a time, or else a count of periods."""
    timeline = design.dataset.timeline
    is_timed = timeline.period >= 0
    periods = timeline.period[is_timed]
    is_integer = isinstance(start, Integral) and not isinstance(start, bool)
    if timeline.times is None:
        return validation.validate_integer("start, without time=,", start)
    times = timeline.times[is_timed]
    if is_integer and not (times.dtype.kind in "iuf" and times.min() <= start <= times.max()):
        distinct = np.unique(periods)
        return int(distinct[start]) if 0 <= start < len(distinct) else -1
    try:
        is_later = np.asarray(times >= start)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"start must be a time such as {times[0]}, or a number of periods, not {start!r}."
        ) from error
    return int(periods[is_later].min()) if is_later.any() else -1


def build_backtest_folds(design: Design, start: Any, horizon: int) -> Folds:
    """Score each row that is `horizon` periods after an origin. The first origin precedes `start`."""
    horizon = validation.validate_integer("horizon", horizon)
    timeline = design.dataset.timeline
    periods, first_period = timeline.period[design.rows], _find_start_period(design, start)
    if not periods.min() < first_period <= periods.max():
        times = periods if timeline.times is None else timeline.times[design.rows]
        raise ValueError(
            f"start={start!r} must be after the first period used, {times.min()}, and at most the "
            f"last, {times.max()}."
        )
    (rows,) = (periods >= first_period + horizon - 1).nonzero()
    if not len(rows):
        raise ValueError(
            f"horizon={horizon} reaches beyond the sample from start={start!r}. Start earlier, or "
            "lower the horizon."
        )
    rows = rows[timeline.argsort_rows(design.rows[rows])]
    codes = np.full(design.nobs, -1)
    codes[rows] = np.arange(len(rows))
    return Folds("future", design, codes, design.index[rows], horizon)
