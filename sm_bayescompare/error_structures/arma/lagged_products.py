"""ARMA whitening of one series from its lagged cross-products, at a cost per node free of n.

Cross-products lose precision near a unit root. Such nodes are detected and use another whitener.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack
lazy from scipy import fft

from ...numerics.arrays import Array, iter_batches, sum_squares
from ...numerics.factor import compute_cholesky, compute_log_det, get_diagonal
from ..base import WhitenedFactor
from .process import ARMAProcess, Whitener, build_lag_matrix, compute_decay_lengths, pad_columns

# A squared pivot must be this fraction of the terms that cancelled in it: 10 digits then remain.
MIN_PIVOT_RATIO = 1e-6
MAX_TABLE_ELEMENTS = 2**22  # 32 MB of cross-products by lag
# Lags are dropped once the response of 1/ma(B) is below exp(-25) = 1e-11.
LOG_DECAY = 25


class LaggedProductWhitener(Whitener):
    """Whitening of orthonormal `columns` (rows, columns) observed at `slots` of one series.

    `fallback` whitens the nodes that lose precision or need more than `max_lags` lags.
    """

    def __init__(
        self,
        columns: Array,
        slots: Array,
        p: int,
        max_lags: int,
        fallback: Callable[..., WhitenedFactor],
    ) -> None:
        self.p = p
        self.fallback = fallback
        # Each missing period gets a leading dummy, which the factorisation integrates out.
        gaps = np.flatnonzero(np.bincount(slots) == 0)
        self.gap_count = len(gaps)
        self.width = len(gaps) + columns.shape[1]
        self.columns = np.zeros((slots.max() + 1, self.width), order="F")
        self.columns[gaps, np.arange(len(gaps))] = 1.0
        self.columns[slots, len(gaps) :] = columns
        self.max_lags = min(max_lags, MAX_TABLE_ELEMENTS // self.width**2)

    def compute_factors(self, process: ARMAProcess) -> WhitenedFactor:
        r, log_det, is_accurate = self.factorise_products(process)
        if not is_accurate.all():
            r[~is_accurate], log_det[~is_accurate], _ = self.fallback(process[~is_accurate])
        return WhitenedFactor(r, log_det, np.zeros(len(r)))

    def factorise_products(self, process: ARMAProcess) -> tuple[Array, Array, Array]:
        """Return the factor and log|V| at each node, and whether they are accurate."""
        factorise = self._factorise_arma if process.theta.size else self._factorise_ar
        parts = []
        for batch in iter_batches(len(process), 4 * self.width**2):
            r, log_det, is_accurate = factorise(process[batch])
            log_det[is_accurate] += 2 * compute_log_det(
                r[is_accurate, : self.gap_count, : self.gap_count]
            )
            parts.append((r[:, self.gap_count :, self.gap_count :], log_det, is_accurate))
        r, log_det, is_accurate = map(np.concatenate, zip(*parts))
        return r, log_det, is_accurate

    @cached_property
    def _trimmed_products(self) -> Array:
        """Box and Jenkins' sums ((p + 1)², width²). The exact AR form is quadratic in them."""
        z = self.columns
        pairs = np.ndindex(self.p + 1, self.p + 1)
        return np.array([(z[i : len(z) - j].T @ z[j : len(z) - i]).ravel() for i, j in pairs])

    def _factorise_ar(self, process: ARMAProcess) -> tuple[Array, Array, Array]:
        pairs = (process.ar[:, :, None] * process.ar[:, None]).reshape(len(process), -1)
        r = compute_cholesky((pairs @ self._trimmed_products).reshape(-1, self.width, self.width))
        log_variances = -np.log((1 - process.partial) * (1 + process.partial))
        log_det = log_variances @ np.arange(1.0, self.p + 1)
        return r, log_det, _is_accurate(r, np.abs(process.ar).sum(axis=1) ** 2)

    @cached_property
    def _products_by_lag(self) -> Array:
        """Cross-products plus their transpose (lags, width²), halved at lag 0, by FFT."""
        lag_count = self.max_lags
        # Short transforms stay in the processor's cache. Chunks overlap by `lag_count` rows.
        chunk_size = min(len(self.columns), 7 * lag_count)
        fft_size = fft.next_fast_len(chunk_size + lag_count, real=True)
        spectrum = np.zeros((self.width, self.width, fft_size // 2 + 1), dtype=complex)
        for start in range(0, len(self.columns), chunk_size):
            extended = self.columns[start : start + chunk_size + lag_count].T
            chunk_spectrum = fft.rfft(extended[:, :chunk_size], fft_size)
            spectrum += chunk_spectrum.conj()[:, None] * fft.rfft(extended, fft_size)
        products = fft.irfft(spectrum, fft_size)[..., :lag_count]
        products = (products + products.swapaxes(0, 1)).reshape(-1, lag_count)
        products[:, 0] /= 2
        return np.ascontiguousarray(products.T)

    def _factorise_arma(self, process: ARMAProcess) -> tuple[Array, Array, Array]:
        """Factorise together the nodes that need the same number of lags."""
        r = np.zeros((len(process), self.width, self.width))
        log_det = np.zeros(len(process))
        is_accurate = np.zeros(len(process), dtype=bool)
        decay_lengths = compute_decay_lengths(process.ma, LOG_DECAY, len(self.columns))
        lag_counts = np.minimum(decay_lengths + 2 * process.state_size, len(self.columns))
        for lag_count in np.unique(lag_counts[lag_counts <= self.max_lags]):
            (group,) = (lag_counts == lag_count).nonzero()
            for batch in iter_batches(len(group), 32 * lag_count):
                nodes = group[batch]
                result = self._factorise_truncated(process[nodes], lag_count)
                r[nodes], log_det[nodes], is_accurate[nodes] = result
        return r, log_det, is_accurate

    def _factorise_truncated(self, process: ARMAProcess, lags: int) -> tuple[Array, Array, Array]:
        """Sum the filtered columns' products over all time, less the part after the last row.

        The Gram matrices are (nodes, state + width, state + width). Their first columns are the
        responses of 1/ma(B) to the presample, which the Cholesky factorisation integrates out.
        """
        size = process.state_size
        steps = np.arange(size)
        impulse, gamma = _compute_inverse_ma_moments(process.ma, lags + size + self.p)
        state_gram = gamma[:, np.abs(steps[:, None] - steps)]
        # Covariances of 1/ma(B) with ar(B)/ma(B), from lag -size on, and of the latter with itself.
        two_sided = np.hstack([gamma[:, size:0:-1], gamma])
        ar_terms = list(enumerate(process.ar.T[..., None]))
        cross: Any = sum(term * two_sided[:, i : i + size + lags] for i, term in ar_terms)
        auto: Any = sum(term * cross[:, size - i : size - i + lags] for i, term in ar_terms)
        first_rows = self.columns[:lags]
        cross_gram = np.stack([cross[:, size - j : size - j + lags] @ first_rows for j in steps], 1)
        column_gram = (auto @ self._products_by_lag[:lags]).reshape(-1, self.width, self.width)
        grams = np.block([[state_gram, cross_gram], [cross_gram.mT, column_gram]])
        # The filter's output after the last row follows from its final state.
        weights = (build_lag_matrix(impulse, self.p + 1) @ process.ar[..., None])[..., 0]
        last_rows = self.columns[: -lags - 1 : -1]
        column_tails = np.stack([weights[:, 1 + j : 1 + j + lags] @ last_rows for j in steps], 1)
        is_truncated = lags < len(self.columns)
        state_tails = np.where(is_truncated, 0.0, impulse[:, lags + steps[:, None] - steps])
        ma_matrix = build_lag_matrix(pad_columns(process.ma, size + 1)[:, :size], size)
        final_state = ma_matrix @ np.concatenate([state_tails, column_tails], axis=2)
        grams -= final_state.mT @ state_gram @ final_state
        root = process.presample_root
        leading_rows = grams[:, :size]
        grams[:, :size] = root.mT @ leading_rows
        grams[:, :, :size] = grams[:, :, :size] @ root
        grams[:, steps, steps] += 1.0
        r = compute_cholesky(grams)
        gain = np.abs(gamma[:, 0])
        is_accurate = _is_accurate(r, (gain * np.abs(process.ar).sum(axis=1)) ** 2)
        is_accurate &= _is_accurate(r[:, :size, :size], gain**2 * sum_squares(root).sum(axis=1))
        return r[:, size:, size:], 2 * compute_log_det(r[:, :size, :size]), is_accurate


def _is_accurate(r: Array, cancelled_magnitude: Array) -> Array:
    return get_diagonal(r).min(axis=1) ** 2 > MIN_PIVOT_RATIO * cancelled_magnitude


def _compute_inverse_ma_moments(ma: Array, length: int) -> tuple[Array, Array]:
    """Return the impulse response and autocovariances (nodes, length) of each 1/ma(B)."""
    node_count, term_count = ma.shape
    lags = np.arange(term_count)
    # The Yule-Walker equations give the first autocovariances, and the filter continues them.
    has_lag = np.abs(lags[:, None] - lags)[..., None] == lags
    equations = np.einsum("nj,ijk->nik", ma, has_lag.astype(float))
    # A singular system gets a huge variance, which then fails the accuracy check.
    equations[np.linalg.det(equations) == 0] = np.eye(term_count) * 1e-12
    initial = np.linalg.solve(equations, np.eye(term_count, 1)[None])
    right_sides = np.zeros((2, node_count, length))
    right_sides[0, :, 0] = 1.0
    right_sides[1, :, :term_count] = (build_lag_matrix(ma, term_count) @ initial)[..., 0]
    # The nodes' filters are independent, so they are solved as one long band.
    band = (ma[:, None] * (np.arange(length)[:, None] + lags < length)).reshape(-1, term_count).T
    solved, _ = lapack.dtbtrs(band, right_sides.reshape(2, -1).T, "L", diag="U", overwrite_b=True)
    impulse, gamma = solved.T.reshape(right_sides.shape)
    return impulse, gamma
