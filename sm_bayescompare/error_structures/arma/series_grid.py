"""The layout of a sample's rows on consecutive periods."""

import numpy as np
import pandas as pd

from ...exceptions import UndefinedResultError
from ...numerics.arrays import Array

# A sparser grid than this suggests that `time` holds timestamps, not period numbers.
MAX_PERIODS_PER_ROW = 20
MAX_EXTRA_PERIODS = 10_000


class SeriesGrid:
    """One slot for each period from each series' first row to its last, series after series.

    For each row, `series` is its series code, `offsets` its periods since the start of that
    series, and `slots` its slot. For each series, `starts` and `lengths` delimit its slots.
    """

    def __init__(self, entity: Array, period: Array, spacing: int) -> None:
        if spacing > 1:
            # Seasonal errors are one AR(1) series for each season.
            entity = entity * spacing + period % spacing
            period = period // spacing
        if entity.any():
            self.series = pd.factorize(entity, sort=True)[0]
            first_periods = np.full(self.series.max() + 1, period.max())
            np.minimum.at(first_periods, self.series, period)
            self.offsets = period - first_periods[self.series]
            self.lengths = np.zeros(len(first_periods), dtype=int)
            np.maximum.at(self.lengths, self.series, self.offsets + 1)
        else:
            # A single series may be very long, so avoid copying its arrays.
            self.series = entity
            self.offsets = period - period.min() if period.min() else period
            self.lengths = self.offsets.max(keepdims=True) + 1
        self.size = int(self.lengths.sum())
        self.gap_count = self.size - len(period)
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.slots = self.starts[self.series] + self.offsets if entity.any() else self.offsets
        if self.size > MAX_PERIODS_PER_ROW * len(period) + MAX_EXTRA_PERIODS:
            raise UndefinedResultError(
                f"time spans {self.size:,} periods for {len(period):,} rows, so nearly all are "
                "gaps. Pass consecutive period numbers, or dates, as time=."
            )
