"""Stationary, invertible ARMA processes with unit innovation variance, one for each node."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack
from scipy.special import xlog1py

from ...numerics.arrays import Array, sum_squares
from ..base import WhitenedFactor
from ..parameter_transform import CoordinateMap

# A state covariance below this is rounding error, relative to the unit innovation variance.
NEGLIGIBLE_STATE_COVARIANCE = 1e-15


def _apply_filters(ar: Array, ma: Array, series: Array, initial: Array, output: Array) -> None:
    """Write `lfilter(ar, ma, series, axis=0, zi=initial)` at each node to `output`. Both are monic.

    Every summary whitens its residuals, and importing scipy.signal takes longer than a small fit.
    """
    output[:] = series
    length = series.shape[1]
    for lag in np.flatnonzero(ar[:, :length].any(axis=0))[1:]:
        output[:, lag:] += ar[:, lag, None, None, None] * series[:, :-lag]
    output[:, : initial.shape[1]] += initial[:, :length]
    for node in np.flatnonzero(ma[:, 1:].any(axis=1)):
        band = np.tile(ma[node], (length, 1)).T
        solution = lapack.dtbtrs(band, output[node].reshape(length, -1), uplo="L", diag="U")[0]
        output[node] = solution.reshape(output.shape[1:])


def from_partial(partial: Array) -> Array:
    """Convert partial autocorrelations (nodes, p) to AR coefficients, by Durbin-Levinson."""
    coefficients = partial.T.copy()
    for order in range(1, len(coefficients)):
        coefficients[:order] -= coefficients[order] * coefficients[order - 1 :: -1]
    return coefficients.T


def _to_partial(coefficients: Array) -> Array:
    """Invert `from_partial`. A row that is not stationary gets an entry outside (-1, 1)."""
    partial = coefficients.T.copy()
    for order in range(len(partial) - 1, 0, -1):
        last = np.where(np.abs(partial[order]) < 1, partial[order], 0.0)
        partial[:order] = (partial[:order] + last * partial[order - 1 :: -1]) / (1 - last**2)
    return partial.T


def _compute_partial_log_jacobian(partial: Array) -> Array:
    """Return the log Jacobian of `from_partial` (Barndorff-Nielsen and Schou, 1973)."""
    lags = np.arange(1, partial.shape[1] + 1)
    return (xlog1py(lags // 2, -partial) + xlog1py((lags - 1) // 2, partial)).sum(axis=1)


def compute_decay_lengths(polynomials: Array, log_decay: float, max_length: int) -> Array:
    """Return the lag by which the response of each 1/polynomial(B) is below exp(-log_decay).

    `polynomials` is (nodes, order + 1). Their companion matrices are squared repeatedly, so each
    lag is a power of two, or `max_length`.
    """
    powers = np.tile(np.eye(polynomials.shape[1] - 1, k=-1), (len(polynomials), 1, 1))
    powers[:, 0] = -polynomials[:, 1:]
    lengths = np.full(len(polynomials), max_length)
    pending = np.arange(len(polynomials))
    length = 2
    with np.errstate(over="ignore", invalid="ignore"):
        while length < max_length and len(pending):
            powers = powers @ powers
            has_decayed = sum_squares(powers.reshape(len(pending), -1)) < np.exp(-2 * log_decay)
            if has_decayed.any():
                lengths[pending[has_decayed]] = length
                pending = pending[~has_decayed]
                powers = powers[~has_decayed]
            length *= 2
    return lengths


def build_lag_matrix(series: Array, lag_count: int) -> Array:
    """Return (..., periods, lag_count): `series` at lags 0, 1, ..., zero before its start."""
    matrix = np.zeros((*series.shape, lag_count))
    for lag in range(min(lag_count, series.shape[-1])):
        matrix[..., lag:, lag] = series[..., : series.shape[-1] - lag]
    return matrix


def pad_columns(matrix: Array, column_count: int) -> Array:
    """Append columns of zeros to `matrix`, up to `column_count`."""
    return np.hstack([matrix, np.zeros((len(matrix), column_count - matrix.shape[1]))])


@dataclass(frozen=True)
class ARMAProcess:
    """The processes ar(B) e = ma(B) u, where B is the lag operator and u has unit variance."""

    partial: Array  # (nodes, p): partial autocorrelations of the AR part
    theta: Array  # (nodes, q): MA coefficients

    def __getitem__(self, nodes: slice | Array) -> ARMAProcess:
        return ARMAProcess(self.partial[nodes], self.theta[nodes])

    def __len__(self) -> int:
        return len(self.theta)

    @property
    def state_size(self) -> int:
        """The dimension of the state, max(p, q)."""
        return max(self.partial.shape[1], self.theta.shape[1])

    @cached_property
    def ar(self) -> Array:
        """The AR polynomials (nodes, p + 1), from lag 0."""
        return np.hstack([np.ones((len(self), 1)), -from_partial(self.partial)])

    @cached_property
    def ma(self) -> Array:
        """The MA polynomials (nodes, q + 1), from lag 0."""
        return np.hstack([np.ones((len(self), 1)), self.theta])

    @cached_property
    def presample_root(self) -> Array:
        """A root (nodes, state, state) of the covariance that the presample adds to ar(B) e.

        It is built from the partial autocorrelations, so it stays accurate near unit roots.
        """
        size = self.state_size
        if size == 1:
            phi = self.partial.sum(axis=1)
            return ((phi + self.theta.sum(axis=1)) / np.sqrt((1 - phi) * (1 + phi)))[:, None, None]
        partial = pad_columns(self.partial, size)
        sds = np.cumprod(((1 - partial) * (1 + partial))[:, ::-1] ** -0.5, axis=1)[:, ::-1]
        # A root of the covariance of `size` consecutive values of u / ar(B).
        root = sds[:, :, None] * np.eye(size)
        for row in range(1, size):
            root[:, row] += (from_partial(partial[:, :row])[:, None, ::-1] @ root[:, :row])[:, 0]
        ar = pad_columns(self.ar, 2 * size + 1)
        ma = pad_columns(self.ma, 2 * size + 1)
        steps = np.arange(size)
        # Negative lags index the padding, and so read zero.
        toeplitz = steps[:, None] - steps
        hankel = steps[:, None] + steps + 1
        return (ar[:, toeplitz] @ ma[:, hankel] - ma[:, toeplitz] @ ar[:, hankel]) @ root

    @property
    def presample_covariance(self) -> Array:
        return self.presample_root @ self.presample_root.mT

    def compute_innovations(
        self, table: Array, is_observed: Array, band: Array | None = None
    ) -> Array:
        """Return standardised one-step prediction errors (nodes, periods, series, columns), by Kalman filter.

        `table` has that shape, with or without nodes, and `is_observed` is (periods, series). If `band`
        (lags, nodes, periods, series) is passed, it receives each innovation's effect on the
        errors that many periods later.
        """
        size = self.state_size
        table = np.broadcast_to(table, (len(self), *table.shape[-3:]))
        _, period_count, series_count, column_count = table.shape
        ar = pad_columns(self.ar, size + 1)
        ma = pad_columns(self.ma, size + 1)
        transition = np.tile(np.eye(size, k=1), (len(self), 1, 1, 1))
        transition[:, 0, :, 0] -= ar[:, 1:]
        loading = (ma - ar)[:, None, 1:, None]
        state = np.zeros((len(self), series_count, size, column_count))
        covariance = np.repeat(self.presample_covariance[:, None], series_count, axis=1)
        innovations = np.zeros(table.shape)
        last_gap = np.flatnonzero(~is_observed.all(axis=1)).max(initial=-1)
        for period in range(period_count):
            if period > last_gap and np.abs(covariance).max() < NEGLIGIBLE_STATE_COVARIANCE:
                # The state is now known exactly, so a time-invariant filter does the rest.
                initial = -state.transpose(0, 2, 1, 3)
                _apply_filters(ar, ma, table[:, period:], initial, innovations[:, period:])
                if band is not None:
                    _fill_band(band[:, :, period:], transition, loading, np.ones((1, 1, 1, 1)))
                break
            variance = 1 + covariance[..., :1, :1]
            error = table[:, period, :, None] - state[:, :, :1]
            gain = (transition @ covariance[..., :1] + loading) / variance
            gain *= is_observed[period][:, None, None]
            innovations[:, period] = (error / np.sqrt(variance))[:, :, 0]
            if band is not None:
                _fill_band(band[:, :, period : period + 1], transition, gain, np.sqrt(variance))
            state = transition @ state + gain * error
            feedback = transition - gain * np.eye(1, size)
            noise = loading - gain
            covariance = feedback @ covariance @ feedback.mT + noise * noise.mT
        return innovations


def _fill_band(band: Array, transition: Array, gain: Array, sd: Array) -> None:
    """Write the responses to an innovation with `sd`, whose effect on the state is `gain` × `sd`."""
    band[0] = sd[:, None, :, 0, 0]
    state = gain * sd
    for responses in band[1:]:
        responses[:] = state[:, None, :, 0, 0]
        state = transition @ state


@dataclass(frozen=True)
class ARMACoordinateMap(CoordinateMap):
    """From partial autocorrelations, the `q` of the MA part first, to AR then MA coefficients."""

    q: int
    is_nonlinear = True

    def to_coefficients(self, values: Array) -> Array:
        return np.hstack([from_partial(values[:, self.q :]), -from_partial(-values[:, : self.q])])

    def from_coefficients(self, coefficients: Array) -> Array:
        ar, ma = np.hsplit(coefficients, [coefficients.shape[1] - self.q])
        return np.hstack([-_to_partial(-ma), _to_partial(ar)])

    def compute_log_jacobian(self, values: Array) -> Array:
        ma, ar = np.hsplit(values, [self.q])
        return _compute_partial_log_jacobian(-ma) + _compute_partial_log_jacobian(ar)


class Whitener(ABC):
    """An algorithm that whitens fixed columns Z under any ARMA process of fixed orders."""

    @abstractmethod
    def compute_factors(self, process: ARMAProcess) -> WhitenedFactor:
        """Return triangular factors (nodes, columns, columns) of Z' V⁻¹ Z, and log|V|."""
