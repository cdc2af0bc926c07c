"""Approximate ARMA estimates, as start values for the mode search.

A mixed model's likelihood has many local maxima. The highest often pairs AR and MA roots that
nearly cancel at a seasonal frequency, and is too narrow for the default start points to find.
"""

import numpy as np
lazy from scipy import signal

from ...numerics.arrays import Array
from .process import build_lag_matrix

# Bounds on the cost: the periods used, and the spectral peaks tried for each pair of AR roots.
MAX_PERIODS = 4000
PEAK_COUNT = 3
# Moduli of inverse roots. An MA pair further inside the unit circle leaves a narrow spectral peak.
MAX_MODULUS = 0.998
MA_PAIR_MODULUS = 0.85
MIN_LONG_ORDER = 26  # so that the long autoregression covers two years of monthly data


def estimate_start_values(series: Array, p: int, q: int) -> Array:
    """Return (starts, p + q): AR then MA coefficients, each row stationary and invertible.

    Pairs of roots are fixed one at a time at peaks of the filtered series' periodogram.
    """
    series = series[-MAX_PERIODS:]
    ar_modulus = min(1 - 3 / len(series), MAX_MODULUS)
    ar = ma = np.ones(1)
    starts = _estimate_remaining_lags(series, ar, ma, p, q)
    while len(ar) + 1 <= p:
        candidates = []
        for frequency in _find_spectral_peaks(signal.lfilter(ar, ma, series)):
            new_ar = _add_root_pair(ar, frequency, ar_modulus)
            new_ma = _add_root_pair(ma, frequency, MA_PAIR_MODULUS) if len(ma) + 1 <= q else ma
            starts += _estimate_remaining_lags(series, new_ar, new_ma, p, q)
            candidates.append((new_ar, new_ma))
        ar, ma = candidates[0]
    return np.unique(starts, axis=0)


def _estimate_remaining_lags(series: Array, ar: Array, ma: Array, p: int, q: int) -> list[Array]:
    """Multiply the factors `ar` and `ma` by estimated ones, of the remaining and lower orders."""
    filtered = signal.lfilter(ar, ma, series)
    free_p = p + 1 - len(ar)
    free_q = q + 1 - len(ma)
    rows = []
    for orders in {(free_p, free_q), (free_p, 0), (min(free_p, 1), min(free_q, 1))}:
        ar_factor, ma_factor = _fit_hannan_rissanen(filtered, *orders)
        phi = -_multiply_polynomials(ar, ar_factor, p)
        rows.append(np.append(phi, _multiply_polynomials(ma, ma_factor, q)))
    return rows


def _multiply_polynomials(left: Array, right: Array, order: int) -> Array:
    """Return the product's coefficients at lags 1 to `order`."""
    coefficients = np.convolve(left, right)[1:]
    return np.pad(coefficients, (0, order - len(coefficients)))


def _add_root_pair(polynomial: Array, frequency: float, modulus: float) -> Array:
    return np.convolve(polynomial, [1, -2 * modulus * np.cos(frequency), modulus**2])


def _find_spectral_peaks(series: Array) -> Array:
    """Return the angular frequencies of the highest periodogram peaks, after an AR(1) filter."""
    flattened = signal.lfilter(_fit_hannan_rissanen(series, 1, 0)[0], [1], series)[1:]
    # With 8 bins for each Fourier frequency, the peaks are at least 2 such frequencies apart.
    amplitudes = np.abs(np.fft.rfft(flattened - flattened.mean(), 8 * len(series)))
    peaks = signal.find_peaks(np.pad(amplitudes, 1, constant_values=-1), distance=16)[0] - 1
    return np.pi * peaks[np.argsort(-amplitudes[peaks])[:PEAK_COUNT]] / (len(amplitudes) - 1)


def _fit_hannan_rissanen(series: Array, p: int, q: int) -> tuple[Array, Array]:
    """Estimate the AR and MA polynomials by Hannan and Rissanen's two regressions.

    The series is regressed on its lags, and on those of a long autoregression's residuals.
    """
    order = min(max(3 * (p + q), MIN_LONG_ORDER), len(series) // 4) if q else 0
    lags = build_lag_matrix(series, max(p, order) + 1)[:, 1:]
    residuals = series - lags[:, :order] @ np.linalg.lstsq(lags[order:, :order], series[order:])[0]
    residuals[:order] = 0.0
    regressors = np.hstack([lags[:, :p], build_lag_matrix(residuals, q + 1)[:, 1:]])
    start = max(p, order + q)
    phi, theta = np.split(np.linalg.lstsq(regressors[start:], series[start:])[0], [p])
    return _stabilise_roots(np.append(1, -phi)), _stabilise_roots(np.append(1, theta))


def _stabilise_roots(polynomial: Array) -> Array:
    """Reflect the inverse roots into the unit circle, and cap their moduli at `MAX_MODULUS`."""
    roots = np.roots(polynomial)
    moduli = np.maximum(np.abs(roots), 1e-300)
    stable_moduli = np.minimum(np.minimum(moduli, 1 / moduli), MAX_MODULUS)
    return np.atleast_1d(np.poly(roots / moduli * stable_moduli).real)
