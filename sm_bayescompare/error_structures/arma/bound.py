"""ARMA errors on one design: their parameters, the choice of whitener, and forecasts."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ...data.dataset import Dataset
from ...data.design import Design
from ...exceptions import UndefinedResultError
from ...limits import validate_array_size
from ...numerics.arrays import Array, sum_squares
from ...numerics.recursion import run_recursion
from ..base import BoundErrorStructure, ErrorStructure, WhitenedFactor, validate_lagged_response
from ..conditioning import Past, PredictionErrors
from ..future_errors import ForecastIndex, FutureErrors, InnovationFilter
from ..parameters import Beta, Parameter, format_parameter_prior
from .process import ARMACoordinateMap, ARMAProcess, Whitener, build_lag_matrix, from_partial
from .series_grid import SeriesGrid
lazy from .banded import BandedSystem, BandedWhitener
lazy from .filtering import FilterWhitener, StreamingARWhitener
lazy from .lagged_products import LaggedProductWhitener
lazy from .start_values import estimate_start_values

# The variance is infinite at a unit root, so AR partial autocorrelations stay this far inside ±1.
UNIT_ROOT_MARGINS = (1e-10, 1e-10)
NEGLIGIBLE_VARIANCE = 1e-12  # the banded solve's rounding, relative to the innovation variance
# Sizes at which the fastest whitener changes. They affect the run time, not the likelihood.
SHORT_SERIES_ROWS = 250
LONG_SERIES_ROWS = 4200
MAX_PRODUCT_GAPS = 48
MAX_PRODUCT_COLUMNS = 32


def _sum_recent_innovations(innovations: Array, band: Array) -> tuple[Array, Array]:
    """Return the standardised errors due to the innovations within `band`, and their variances."""
    variances = band[0] ** 2
    if len(band) == 1:
        return innovations, variances
    sums = innovations * band[0, ..., None]
    for lag, responses in enumerate(band[1:], 1):
        sums[:, lag:] += (innovations * responses[..., None])[:, :-lag]
        variances[:, lag:] += responses[:, :-lag] ** 2
    return sums / np.sqrt(variances)[..., None], variances


class BoundARMA(BoundErrorStructure):
    """ARMA errors on a design, with `p` AR and then the MA `priors`, and lags `spacing` apart.

    Values are partial autocorrelations. They hold the MA part first, so that a lattice has few
    distinct MA polynomials.
    """

    uses_time = True
    has_independent_series = True

    def __init__(
        self, structure: ErrorStructure, design: Design, priors: list[Any], p: int, spacing: int
    ) -> None:
        self.p = p
        self.q = len(priors) - p
        self.spacing = spacing
        # With both parts, white noise is any point at which their roots cancel.
        self.is_identified_at_white_noise = not (self.p and self.q)
        self.coordinate_map = ARMACoordinateMap(self.q)
        self.parameters = self._create_parameters(priors)
        prefix = "ar.S" if spacing > 1 else "ar"
        self.names = [f"{prefix}.L{lag * spacing}" for lag in range(1, p + 1)]
        self.names += [f"ma.L{lag}" for lag in range(1, self.q + 1)]
        scope = "each partial autocorrelation" if max(p, self.q) > 1 else " and ".join(self.names)
        prior_names = ", ".join(dict.fromkeys(map(format_parameter_prior, priors)))
        self.prior_note = f"{prior_names} on {scope}, over (-1, 1)"
        self.entity = design.select_sample(design.dataset.timeline.entity)
        self.period = design.select_sample(design.dataset.timeline.period)
        self.grid = SeriesGrid(self.entity, self.period, spacing)
        if design.absorbed_rank:
            # The whiteners can absorb effects if no series spans two levels.
            pair_codes = self.grid.series * design.absorbed_rank + design.absorbed_levels[0][0]
            self.absorbs_effects = len(np.unique(pair_codes)) == len(self.grid.lengths)
        super().__init__(structure, design)
        if self.grid.lengths.max() <= max(p, self.q):
            raise UndefinedResultError(
                f"{structure.label} needs a series longer than its lags, and the longest here "
                f"has {self.grid.lengths.max()} usable periods. Check time= and entity=, or "
                "lower the order."
            )
        validate_lagged_response(design, structure.label)

    def _create_parameters(self, priors: list[Any]) -> list[Parameter]:
        ar = [Parameter(prior, -1, 1, UNIT_ROOT_MARGINS) for prior in priors[: self.p]]
        return [Parameter(prior, -1, 1) for prior in priors[self.p :]] + ar

    def get_unrestricted_parameters(self) -> Sequence[Parameter]:
        return self._create_parameters([Beta()] * (self.p + self.q))

    def to_process(self, values: Array) -> ARMAProcess:
        """Return the process at each node."""
        return ARMAProcess(values[:, self.q :], -from_partial(-values[:, : self.q]))

    def to_reported(self, values: Array) -> Array:
        return self.coordinate_map.to_coefficients(values)

    def find_start_values(self) -> Array | None:
        return self._arma_start_values if self.q and self.p + self.q > 2 else None

    @cached_property
    def _arma_start_values(self) -> Array:
        # The basis ends with the least-squares residuals.
        residuals = np.zeros(self.grid.size)
        residuals[self.grid.slots] = self.basis[:, -1]
        return self.coordinate_map.from_coefficients(
            estimate_start_values(residuals, self.p, self.q)
        )

    def clip_unit_roots(self, values: Array, distance: float) -> Array:
        ma, ar = np.hsplit(values, [self.q])
        return np.hstack([ma, np.clip(ar, distance - 1, 1 - distance)])

    @property
    def notes(self) -> list[str]:
        if not self.grid.gap_count:
            return []
        note = f"Periods absent inside the series: {self.grid.gap_count}."
        return [f"{note} The errors' correlation spans them exactly."]

    def nests_white_noise(self) -> bool:
        return True

    def compute_whitened_factor(self, values: Array) -> WhitenedFactor:
        return self._whitener.compute_factors(self.to_process(values))

    @cached_property
    def _whitener(self) -> Whitener:
        """The fastest whitener: lagged products if the nodes repay their setup, else rows."""
        grid = self.grid
        is_single_series = len(grid.lengths) == 1 and not self.design.absorbed_rank
        if not is_single_series or grid.gap_count > MAX_PRODUCT_GAPS or grid.size < 2 * self.p:
            return self._row_whitener
        is_narrow = grid.gap_count + self.design.column_count < MAX_PRODUCT_COLUMNS
        if self.p + self.q > 3 or self.q > 2:
            max_lags = grid.size
        elif grid.size > LONG_SERIES_ROWS and (self.q or grid.gap_count) and is_narrow:
            # Nodes on a lattice share their MA polynomials, so rows are faster at long lags.
            max_lags = LONG_SERIES_ROWS // 2
        else:
            return self._row_whitener
        return LaggedProductWhitener(self.basis, grid.slots, self.p, max_lags, self._whiten_rows)

    def _whiten_rows(self, process: ARMAProcess) -> WhitenedFactor:
        """Whiten with the row whitener, which is built only when first needed."""
        return self._row_whitener.compute_factors(process)

    @cached_property
    def _row_whitener(self) -> Whitener:
        """The fastest whitener that is accurate at every node."""
        grid = self.grid
        design = self.design
        # Filtering can absorb only one unweighted effect for each series.
        has_simple_effects = len(grid.lengths) == design.absorbed_rank and design.weights is None
        # For a short series, one banded solve over all nodes is faster than a filter for each node.
        is_short_ma = self.q and design.nobs <= SHORT_SERIES_ROWS
        if grid.gap_count or is_short_ma or (self.absorbs_effects and not has_simple_effects):
            if not self.absorbs_effects:
                return BandedWhitener(BandedSystem(grid, self.basis, self.p, self.q))
            system = BandedSystem(
                grid, np.hstack([self.basis, self.weighted_constant]), self.p, self.q
            )
            return BandedWhitener(system, self.absorbed_codes, self._eliminate_effects)
        is_sorted = (grid.slots[1:] > grid.slots[:-1]).all()
        is_long = len(grid.lengths) == 1 and design.nobs > max(
            LONG_SERIES_ROWS, design.column_count
        )
        if is_long and is_sorted and not self.q and not design.absorbed_rank:
            return StreamingARWhitener(self._data_qr, self.p)
        columns = self.basis if is_sorted else self.basis[np.argsort(grid.slots)]
        return FilterWhitener(columns, grid.lengths, self.p, self.absorbs_effects)

    def whiten(self, values: Array, columns: Array) -> Array:
        process = self.to_process(self.clip_values(values))
        slots = self.grid.slots
        if (
            len(self.grid.lengths) == 1
            and not self.grid.gap_count
            and (slots[1:] > slots[:-1]).all()
        ):
            # One sorted series is already a table, which saves several copies of a long one.
            is_observed = np.ones((len(columns), 1), dtype=bool)
            return process.compute_innovations(columns[:, None], is_observed)[:, :, 0]
        return self._filter_rows(process, columns, np.arange(len(columns)), 0).columns

    def find_block_codes(self) -> Array:
        return self.grid.series

    def whiten_with_log_det(self, values: Array, columns: Array) -> tuple[Array, Array]:
        process = self.to_process(self.clip_values(values))
        whitened, sds = self._filter_rows(process, columns, np.arange(self.design.nobs), 1)
        return whitened, 2 * np.log(sds).sum(axis=1)

    def condition_on_past(self, values: Array, columns: Array, past: Past) -> PredictionErrors:
        process = self.to_process(self.clip_values(values))
        lag_count = max(1, -(-past.horizon // self.spacing))
        return self._filter_rows(process, columns, past.rows, lag_count)

    def _filter_rows(
        self, process: ARMAProcess, columns: Array, rows: Array, lag_count: int
    ) -> PredictionErrors:
        """Return the errors `lag_count` steps ahead. With 0, they are innovations, without sds."""
        errors = np.empty((len(process), len(rows), columns.shape[-1]))
        sds = np.ones(errors.shape[:2])
        grid_series, grid_offsets = self.grid.series[rows], self.grid.offsets[rows]
        # Series of similar length are filtered together, so that padding at most doubles the work.
        length_classes = np.log2(self.grid.lengths).astype(int)[grid_series]
        for length_class in np.unique(length_classes):
            (indices,) = (length_classes == length_class).nonzero()
            offsets = grid_offsets[indices]
            series, codes = np.unique(grid_series[indices], return_inverse=True)
            # Padding counts as observed, which lets the filter reach its steady state.
            is_observed = np.arange(offsets.max() + 1)[:, None] >= self.grid.lengths[series]
            is_observed[offsets, codes] = True
            table = np.zeros((*columns.shape[:-2], *is_observed.shape, columns.shape[-1]))
            table[..., offsets, codes, :] = columns.take(rows[indices], axis=-2)
            band = np.empty((min(lag_count, len(is_observed)), len(process), *is_observed.shape))
            sums = process.compute_innovations(table, is_observed, band if lag_count else None)
            if lag_count:
                sums, variances = _sum_recent_innovations(sums, band)
                row_sds = np.sqrt(variances)[:, offsets, codes]
                sds[:, indices] = row_sds
            cells = offsets * len(series) + codes
            errors[:, indices] = sums.reshape(len(process), -1, columns.shape[-1]).take(
                cells, axis=1
            )
        return PredictionErrors(errors, sds)

    def compute_variances(self, values: Array, dataset: Dataset) -> Array:
        return (
            1 + sum_squares(self.to_process(self.clip_values(values)).presample_root[:, 0])[:, None]
        )

    def forecast_errors(self, values: Array, columns: Array, future: ForecastIndex) -> FutureErrors:
        process = self.to_process(self.clip_values(values))
        step_count = future.period.shape[1]
        innovation_filter = InnovationFilter(-process.ar[:, 1:], process.theta, self.spacing)
        # The sample acts directly on the first steps only. The AR recursion carries it further.
        direct_count = min(step_count, process.state_size * self.spacing)
        row_count = len(values) * future.period.size
        validate_array_size("The forecast", row_count * direct_count, "Forecast fewer steps.")
        system, slots = self._extend_sample(columns, future, direct_count)
        means, covariances = system.predict_slots(process, slots)
        response = innovation_filter.compute_impulse_response(direct_count)
        responses = build_lag_matrix(response, direct_count)
        # What the new innovations do not explain is the uncertainty about unobserved past errors.
        variances, axes = np.linalg.eigh(covariances - (responses @ responses.mT)[:, None])
        loadings = axes * np.sqrt(np.maximum(variances, 0))[..., None, :]
        loadings = loadings[..., (variances > NEGLIGIBLE_VARIANCE).any(axis=(0, 1))]
        direct = np.moveaxis(np.concatenate([means, loadings], axis=-1), 2, 0)
        paths = np.zeros((step_count, *direct.shape[1:]))
        paths[:direct_count] = direct
        coefficients = innovation_filter.ar.T[None, :, :, None, None]
        run_recursion(paths, innovation_filter.ar_lags, coefficients, direct_count)
        means, loadings = np.split(np.moveaxis(paths, 0, 2), [columns.shape[1]], axis=-1)
        return FutureErrors(means, np.ones(means.shape[:-1]), loadings, innovation_filter)

    def _extend_sample(
        self, columns: Array, future: ForecastIndex, step_count: int
    ) -> tuple[BandedSystem, Array]:
        """Return the system with `step_count` future periods, and their slots (entities, steps)."""
        rows = np.isin(self.entity, future.entity[:, 0])
        if not self.q and not self.grid.gap_count:
            # Without gaps, an autoregression depends on its last p lags only.
            last_periods = np.zeros(self.entity.max() + 1, dtype=int)
            np.maximum.at(last_periods, self.entity, self.period)
            rows &= self.period > last_periods[self.entity] - self.p * self.spacing
        entity = np.append(self.entity[rows], future.entity[:, :step_count])
        period = np.append(self.period[rows], future.period[:, :step_count])
        grid = SeriesGrid(entity, period, self.spacing)
        future_slots = grid.slots[rows.sum() :].reshape(-1, step_count)
        return BandedSystem(grid, columns[rows], self.p, self.q), future_slots
