"""Piecewise polynomials for the integrals over g, computed when they are first requested."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.interpolate import BSpline, make_interp_spline

from ...numerics.arrays import Array
from ...priors.base import Mixing
from ...priors.bound_g_prior import compute_g_log_likelihood, compute_max_log_mode

# For narrow models, the spacing of the exact values and the width of the polynomials' cells in
# log(1 + df × gain). Both shrink with the square root of the number of columns.
KNOT_SPACING = 0.15
CELL_WIDTH = 0.02
# A table grows by segments of at most this width. One covers R² up to 0.98 with 500 rows.
MAX_SEGMENT_WIDTH = 10.0
SPLINE_DEGREE = 7
# The degrees of the polynomials for the three results of `_integrate_g`.
DEGREES = (3, 2, 2)

# A lock cannot be pickled, so all tables share this one.
_FILL_LOCK = Lock()


class GEntry(NamedTuple):
    """What determines the integral over g, apart from the gain and the number of rows."""

    mixing: Mixing
    column_count: int  # with a proper prior
    flat_count: int  # including the absorbed effects


class GTables:
    """Integrals over g (Liang et al. 2008), with one table for each distinct entry.

    They depend on the data only through gain = 1/sse - 1, and are piecewise polynomials in
    log(1 + df × gain), for sums of squares down to `min_sse`. Each segment of each table is
    computed alone, so its values do not depend on what else was requested.

    `polynomials` has an array (degree + 1, cells) for each of `DEGREES`, highest power first.
    Cells are only appended, so an index stays valid while other threads fill tables.
    """

    def __init__(self, entries: Iterable[GEntry], nobs: int, min_sse: float) -> None:
        self.nobs = nobs
        entries = list(entries)
        df = nobs - min(entry.flat_count for entry in entries)
        upper = float(np.log1p(df * (1 / min_sse - 1))) + 0.01
        self.refinement = np.sqrt(1 + max(entry.column_count for entry in entries) / 25)
        self.cell_width = CELL_WIDTH / self.refinement
        segment_count = int(upper / MAX_SEGMENT_WIDTH) + 1
        self.segment_size = int(upper / segment_count / self.cell_width) + 2
        self.cell_count = segment_count * self.segment_size
        # Size codes without an entry read cell 0, so it must exist.
        self.polynomials = [np.zeros((degree + 1, 1)) for degree in DEGREES]
        self._used_count = 1
        self._extents: dict[GEntry, tuple[int, int]] = {}

    def __getstate__(self) -> dict[str, Any]:
        # Without spare capacity, a copy never writes to a buffer that is shared or read-only.
        with _FILL_LOCK:
            polynomials = [values[:, : self._used_count].copy() for values in self.polynomials]
            state = vars(self) | {"polynomials": polynomials, "_extents": dict(self._extents)}
        state.pop("_interpolation", None)
        return state

    def fill_tables(self, entries: Sequence[GEntry], last_cells: Sequence[int]) -> Array:
        """Extend the table of each entry to at least its element of `last_cells`.

        Return each table's first index in `polynomials` and its number of cells, as (2, entries).
        """
        with _FILL_LOCK:
            for entry, last_cell in zip(entries, last_cells):
                if last_cell >= self._extents.get(entry, (0, 0))[1]:
                    self._append_table(entry, last_cell // self.segment_size + 1)
            return np.array([self._extents[entry] for entry in entries], dtype=np.intp).T

    def _append_table(self, entry: GEntry, segment_count: int) -> None:
        """Append a table of `segment_count` segments, reusing those that `entry` already has."""
        old_start, old_count = self._extents.get(entry, (0, 0))
        start, count = self._used_count, segment_count * self.segment_size
        if start + count > self.polynomials[0].shape[1]:
            padding = (0, 0), (0, count + start // 2)
            self.polynomials = [np.pad(values[:, :start], padding) for values in self.polynomials]
        for values in self.polynomials:
            values[:, start : start + old_count] = values[:, old_start : old_start + old_count]
        for cell in range(old_count, count, self.segment_size):
            for values, segment in zip(self.polynomials, self._fit_segment(entry, cell)):
                values[:, start + cell : start + cell + self.segment_size] = segment
        self._used_count += count
        self._extents[entry] = start, count

    @cached_property
    def _interpolation(self) -> tuple[Array, Array, dict[int, tuple[Any, Array]]]:
        """A segment's knots, the map from their values to a spline, and two maps for each degree.

        Those evaluate the spline at each cell's Chebyshev nodes, and fit a polynomial there.
        """
        # The knots extend beyond the cells, because a spline is least accurate at its ends.
        width = self.segment_size * self.cell_width
        knots = np.arange(-0.75, width + 1.2, KNOT_SPACING / self.refinement)
        spline = make_interp_spline(knots, np.eye(len(knots)), k=SPLINE_DEGREE)
        maps = {}
        for degree in set(DEGREES):
            fractions = (1 - np.cos(np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1))) / 2
            points = (np.arange(self.segment_size) + fractions[:, None]) * self.cell_width
            basis = BSpline.design_matrix(points.ravel(), spline.t, SPLINE_DEGREE, extrapolate=True)
            maps[degree] = basis, np.linalg.inv(np.vander(fractions))
        return knots, spline.c, maps

    def _fit_segment(self, entry: GEntry, first_cell: int) -> list[Array]:
        """Compute the coefficients (degree + 1, cells) of the segment that starts at `first_cell`."""
        knots, to_spline, maps = self._interpolation
        exact = _integrate_g(entry, np.expm1(knots + first_cell * self.cell_width), self.nobs)
        return [
            maps[degree][1] @ (maps[degree][0] @ (to_spline @ values)).reshape(degree + 1, -1)
            for degree, values in zip(DEGREES, exact)
        ]


def _integrate_g(entry: GEntry, scaled_gain: Array, nobs: int) -> Array:
    """Compute log BF - df/2 × log(1 + gain) and two moments of 1/(1 + g), as (3, gains).

    `scaled_gain` is df × gain.
    """
    mixing, column_count, flat = entry
    df = nobs - flat
    gain = scaled_gain / df
    if not column_count:
        return np.array([-df / 2 * np.log1p(gain), 0 * gain, 0 * gain])
    max_log_g = compute_max_log_mode(gain, df, column_count)
    log_g, log_weights = mixing.build_grid(nobs, flat, column_count, max_log_g, column_count)
    log_terms = log_weights + compute_g_log_likelihood(log_g, gain, df, column_count)
    log_scale = log_terms.max(axis=1)
    prior_weight = np.exp(-np.logaddexp(0, log_g))
    sums = prior_weight ** np.arange(3)[:, None] @ np.exp(log_terms - log_scale[:, None]).T
    return np.array([log_scale + np.log(sums[0]), sums[1] / sums[0], sums[2] / sums[0]])
