"""Exact ARMA algebra for series with unobserved periods, by one banded solve for each node.

ar(B) e has a banded covariance W. Giving each unobserved period a free value d leads to
    [W, A; A', 0] [multipliers; d] = [ar(B) e; 0]
where A holds the columns of ar(B) for those periods. Its determinant is that of V on the observed
rows, -d is the conditional mean of the unobserved errors, and future periods are unobserved too.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from ...numerics.absorb import build_indicator
from ...numerics.arrays import Array, iter_batches
from ...numerics.factor import compute_cholesky
from ..base import WhitenedFactor
from .process import ARMAProcess, Whitener, pad_columns
from .series_grid import SeriesGrid


class BandedSystem:
    """The system above for `columns` (rows, columns) observed at the first rows of `grid`.

    The unknowns are one multiplier for each slot, preceded by a free value if it is unobserved.
    """

    def __init__(self, grid: SeriesGrid, columns: Array, p: int, q: int) -> None:
        self.grid = grid
        self._max_lag = max(q, p - 1)  # of a nonzero entry of W
        offsets = np.arange(grid.size) - np.repeat(grid.starts, grid.lengths)
        is_missing = np.ones(grid.size, dtype=bool)
        is_missing[grid.slots[: len(columns)]] = False
        self.multiplier_indices = np.arange(grid.size) + np.cumsum(is_missing)
        self._unknown_count = int(self.multiplier_indices[-1]) + 1
        self._index_entries(offsets, is_missing, p, q)
        table = np.zeros((grid.size, columns.shape[1]))
        table[grid.slots[: len(columns)]] = columns
        # Any fill gives the same result; the previous value keeps precision near a unit root.
        table = table[np.maximum.accumulate(np.where(is_missing, 0, np.arange(grid.size)))]
        lagged = [np.roll(table, lag, axis=0) * (offsets >= lag)[:, None] for lag in range(p + 1)]
        self._lagged = np.array(lagged)  # (p + 1, slots, columns)

    def _index_entries(self, offsets: Array, is_missing: Array, p: int, q: int) -> None:
        """Map the columns of `_compute_entries` to positions in LAPACK's band storage."""
        indices = self.multiplier_indices
        entries = []
        for lag in range(max(p, q) + 1):
            (slots,) = (offsets >= lag).nonzero()
            if lag <= self._max_lag:  # entries of W
                start = p + 1 + np.minimum(offsets[slots - lag], max(p, q)) * (self._max_lag + 1)
                entries.append([indices[slots], indices[slots - lag], start + lag])
            if lag <= p:  # entries of A
                slots = slots[is_missing[slots - lag]]
                entries.append([indices[slots], indices[slots - lag] - 1, np.full(len(slots), lag)])
        lower = np.hstack(entries)
        row, column, self._sources = np.hstack([lower, lower[[1, 0, 2]]])
        self._bandwidth = int((row - column).max())
        self._targets = column * (3 * self._bandwidth + 1) + 2 * self._bandwidth + row - column

    def _compute_entries(self, process: ARMAProcess) -> Array:
        """Return the AR polynomial, then W's band at each offset up to the steady state."""
        size = process.state_size
        ma = pad_columns(process.ma, size + self._max_lag + 1)
        offsets = np.arange(size + 1)[:, None]
        later = offsets + np.arange(self._max_lag + 1)
        presample = np.zeros((len(process), size + self._max_lag + 1, size + 1))
        presample[:, :size, :size] = process.presample_covariance
        band = np.cumsum(ma[:, offsets] * ma[:, later], axis=1) + presample[:, later, offsets]
        return np.hstack([process.ar, band.reshape(len(process), -1)])

    def split_nodes(self, process: ARMAProcess, probe_count: int = 0) -> Iterator[ARMAProcess]:
        """Yield batches of nodes that `solve_columns` handles in bounded memory."""
        width = 3 * self._bandwidth + 1 + 3 * (self._lagged.shape[2] + probe_count)
        return (
            process[batch] for batch in iter_batches(len(process), 2 * self._unknown_count * width)
        )

    def solve_columns(
        self, process: ARMAProcess, probes: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """Solve for the columns, and for further right-hand sides `probes` (probes, unknowns).

        Return ar(B) × columns (nodes, slots, columns), the solutions (nodes, unknowns, columns +
        probes) and log|V|, which is inf where the system is singular.
        """
        node_count = len(process)
        lag_count, _, width = self._lagged.shape
        filtered = (process.ar @ self._lagged.reshape(lag_count, -1)).reshape(node_count, -1, width)
        side_count = width if probes is None else width + len(probes)
        right_sides = np.zeros((side_count, node_count, self._unknown_count))
        right_sides[:width, :, self.multiplier_indices] = filtered.transpose(2, 0, 1)
        if probes is not None:
            right_sides[width:] = probes[:, None]
        bandwidth = self._bandwidth
        matrix = np.zeros((node_count, self._unknown_count * (3 * bandwidth + 1)))
        matrix[:, self._targets] = self._compute_entries(process)[:, self._sources]
        # The nodes' systems are independent, so they are solved as one long band.
        band = matrix.reshape(-1, 3 * bandwidth + 1).T
        lu, pivots, _ = lapack.dgbtrf(band, bandwidth, bandwidth, overwrite_ab=True)
        diagonal = lu[2 * bandwidth]
        is_singular = (diagonal == 0).reshape(node_count, -1).any(axis=1)
        diagonal[diagonal == 0] = 1.0
        stacked = right_sides.reshape(side_count, -1).T
        solution, _ = lapack.dgbtrs(lu, bandwidth, bandwidth, stacked, pivots, overwrite_b=True)
        log_det = np.log(np.abs(diagonal)).reshape(node_count, -1).sum(axis=1)
        log_det[is_singular] = np.inf
        return filtered, solution.T.reshape(right_sides.shape).transpose(1, 2, 0), log_det

    def predict_slots(self, process: ARMAProcess, slots: Array) -> tuple[Array, Array]:
        """Return the conditional distribution of the unobserved `slots` (entities, steps).

        The means are (nodes, entities, steps, columns), and the covariances (..., steps, steps).
        """
        step_count = slots.shape[1]
        indices = self.multiplier_indices[slots] - 1
        probes = np.zeros((step_count, self._unknown_count))
        probes[np.arange(step_count), indices] = 1.0
        parts = self.split_nodes(process, step_count)
        solved = np.concatenate([self.solve_columns(part, probes)[1][:, indices] for part in parts])
        return self._lagged[0, slots] - solved[..., :-step_count], -solved[..., -step_count:]


@dataclass(frozen=True)
class BandedWhitener(Whitener):
    """Whitening of any sample, at a cost proportional to nodes × periods.

    To absorb effects, the system's last column is the constant, `levels` has each row's level, and
    `remove_effects` takes the cross-products, the constant's cross-products by level, and log|V|.
    """

    system: BandedSystem
    levels: Array | None = None
    remove_effects: Callable[[Array, Array, Array], WhitenedFactor] | None = None

    def compute_factors(self, process: ARMAProcess) -> WhitenedFactor:
        parts = map(self._compute_batch, self.system.split_nodes(process))
        return WhitenedFactor(*map(np.concatenate, zip(*parts)))

    def _compute_batch(self, process: ARMAProcess) -> WhitenedFactor:
        filtered, solution, log_det = self.system.solve_columns(process)
        multipliers = solution[:, self.system.multiplier_indices]
        grams = filtered.mT @ multipliers
        if self.remove_effects is None:
            return WhitenedFactor(compute_cholesky(grams), log_det, np.zeros(len(process)))
        grid = self.system.grid
        series_sums = np.add.reduceat(filtered[..., -1:] * multipliers, grid.starts, axis=1)
        series_levels = np.zeros(len(grid.starts), dtype=int)
        series_levels[grid.series] = self.levels
        level_sums = np.array([build_indicator(series_levels) @ sums for sums in series_sums])
        return self.remove_effects(grams[:, :-1, :-1], level_sums, log_det)
