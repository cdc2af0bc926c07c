"""Exact ARMA whitening of series without gaps, at a cost in n only for each distinct MA part.

Filtering with zero presample values leaves errors that are white but for a few directions that
the presample excites. The filtered columns and their lags are split along those directions and
compressed; any AR polynomial is then a small linear combination of what remains.

In the shapes below, "filters" counts the distinct MA polynomials and "lags" is p + 1.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy from scipy import signal

from ...numerics.arrays import Array, iter_batches, sum_squares
from ...numerics.factor import LazyQR, compress_rows, compute_log_det, compute_r
from ..base import WhitenedFactor
from .process import ARMAProcess, Whitener, build_lag_matrix, compute_decay_lengths, pad_columns

CHUNK_ELEMENTS = 2**17  # 1 MB, which stays in the processor's cache
# Impulse responses are truncated below exp(-40) = 4e-18, which repays its cost in long series.
LOG_DECAY = 40
MAX_UNTRUNCATED_LENGTH = 200


@dataclass(frozen=True)
class _Projection:
    """The series of one length, projected on the directions that the presample excites."""

    series_count: int
    loadings: Array  # (filters, directions, state)
    columns: Array  # (filters, lags, rows, directions, columns)
    constant: Array | None  # (filters, lags, directions), if effects are absorbed


type _Summary = tuple[Array, list[_Projection]]


class FilterWhitener(Whitener):
    """Whitening of `columns` (rows, columns), sorted by series and time, with series `lengths`.

    If `absorbs` is true, an effect for each series is projected out.
    """

    def __init__(self, columns: Array, lengths: Array, p: int, absorbs: bool) -> None:
        # One block (columns, series, periods) for each length, shortest first.
        if (lengths == lengths[0]).all():
            self.blocks = [np.ascontiguousarray(columns.T).reshape(-1, len(lengths), lengths[0])]
        else:
            starts = (np.cumsum(lengths) - lengths)[:, None]
            rows = [starts[lengths == length] + np.arange(length) for length in np.unique(lengths)]
            self.blocks = [np.ascontiguousarray(columns.T[:, indices]) for indices in rows]
        self.lag_count = p + 1
        self.absorbs = absorbs
        self.row_count, self.width = columns.shape

    @cached_property
    def _ar_summary(self) -> _Summary:
        return self._summarise_columns(np.ones((1, 1)), self.lag_count - 1)

    def compute_factors(self, process: ARMAProcess) -> WhitenedFactor:
        if not process.theta.size:
            return self._apply_ar(process, slice(None), self._ar_summary)
        polynomials, codes = np.unique(process.ma, axis=0, return_inverse=True)
        r = np.empty((len(process), self.width, self.width))
        log_det, log_det_absorbed = np.empty((2, len(process)))
        for batch in iter_batches(
            len(polynomials), 4 * self.lag_count * self.row_count * self.width
        ):
            remainder, parts = self._summarise_columns(polynomials[batch], process.state_size)
            (group,) = ((codes >= batch.start) & (codes < batch.stop)).nonzero()
            node_elements = remainder[0].size + sum(part.columns[0].size for part in parts)
            for node_batch in iter_batches(len(group), node_elements):
                nodes = group[node_batch]
                filters = codes[nodes] - batch.start
                result = self._apply_ar(process[nodes], filters, (remainder, parts))
                r[nodes], log_det[nodes], log_det_absorbed[nodes] = result
        return WhitenedFactor(r, log_det, log_det_absorbed)

    def _summarise_columns(self, ma: Array, state_size: int) -> _Summary:
        """Filter the columns by each 1/ma(B), and compress them with their lags.

        Return a factor (filters, lags, rows, columns) of the part that is orthogonal to the
        presample's directions, and each block's projection on those directions.
        """
        lagged_width = self.lag_count * self.width
        responses = _compute_impulse_responses(ma, self.blocks[-1].shape[-1], state_size)
        factors = []
        projections = []
        for block in self.blocks:
            _, series_count, length = block.shape
            filtered = block[None]
            if ma.shape[1] > 1:
                filtered = np.array([signal.lfilter([1.0], polynomial, block) for polynomial in ma])
            # The presample affects the first `span` periods. Later periods go in chunks.
            span = length if self.absorbs else min(length, responses.shape[1])
            chunk_size = max(CHUNK_ELEMENTS // (lagged_width * series_count), 16 * lagged_width)
            head_size = length if length < span + 2 * chunk_size else max(span, self.lag_count)
            for start in range(head_size, length, chunk_size):
                chunk = self._stack_lags(filtered, start, min(start + chunk_size, length))
                factors.append([_compress_by_differences(lagged) for lagged in chunk])
            head = self._stack_lags(filtered, 0, head_size)
            impulse = pad_columns(responses[:, :span], span)
            projections.append(self._project_out_presample(head, impulse, state_size))
            factors.append([compress_rows(lagged.reshape(lagged_width, -1).T) for lagged in head])
        remainder: Array = np.concatenate(factors, axis=1)
        remainder = compute_r(remainder) if len(factors) > 1 else remainder
        remainder = remainder.reshape(len(ma), -1, self.lag_count, self.width)
        return np.ascontiguousarray(remainder.swapaxes(1, 2)), projections

    def _project_out_presample(self, head: Array, impulse: Array, state_size: int) -> _Projection:
        """Subtract from `head`, in place, its projection on lags of `impulse` (filters, span)."""
        filter_count, lag_count, width, series_count, head_size = head.shape
        # The filtered constant is the step response.
        step = np.cumsum(impulse, axis=1)
        directions = build_lag_matrix(impulse, state_size)
        if self.absorbs:
            directions = np.concatenate([directions, step[..., None]], axis=2)
        q, r = np.linalg.qr(directions)
        affected = head.reshape(filter_count, -1, head_size)[..., : impulse.shape[1]]
        scores = affected @ q
        affected -= scores @ q.mT
        scores = scores.reshape(filter_count, lag_count * width, series_count, -1)
        scores = scores.swapaxes(1, 2).reshape(filter_count, series_count, -1)
        if series_count > scores.shape[2]:
            scores = np.array([compress_rows(matrix) for matrix in scores])
        scores = scores.reshape(filter_count, -1, lag_count, width, q.shape[2])
        columns = np.ascontiguousarray(scores.transpose(0, 2, 1, 4, 3))
        constant = build_lag_matrix(step, lag_count).mT @ q if self.absorbs else None
        return _Projection(series_count, r[..., :state_size], columns, constant)

    def _stack_lags(self, filtered: Array, start: int, stop: int) -> Array:
        """Return (filters, lags, columns, series, periods), with zeros before the series begin."""
        lagged = np.zeros((len(filtered), self.lag_count, *filtered.shape[1:-1], stop - start))
        window = self._read_periods(filtered, slice(max(start - self.lag_count + 1, 0), stop))
        for lag in range(min(self.lag_count, stop)):
            period_count = stop - max(start, lag)
            end = window.shape[-1] - lag
            lagged[:, lag, ..., -period_count:] = window[..., end - period_count : end]
        return lagged

    def _read_periods(self, filtered: Array, periods: slice) -> Array:
        return filtered[..., periods]

    def _apply_ar(
        self, process: ARMAProcess, filters: Array | slice, summary: _Summary
    ) -> WhitenedFactor:
        """Apply each node's AR polynomial to the summary of its filter, and whiten the result."""

        def combine_lags(lagged: Array) -> Array:
            lagged = lagged[filters]
            combined = process.ar[:, None] @ lagged.reshape(len(lagged), self.lag_count, -1)
            return combined.reshape(len(process), *lagged.shape[2:])

        remainder, parts = summary
        rows = [combine_lags(remainder)]
        log_det, log_det_absorbed = np.zeros((2, len(process)))
        for part in parts:
            # The projection has covariance I + excess' excess.
            excess = (part.loadings[filters] @ process.presample_root).mT
            size = excess.shape[2]
            identity = np.broadcast_to(np.eye(size), (len(process), size, size))
            root = compute_r(np.concatenate([excess, identity], axis=1))
            log_det += 2 * part.series_count * compute_log_det(root)
            whitening = np.linalg.inv(root).mT
            if part.constant is not None:
                constant = whitening @ combine_lags(part.constant)[..., None]
                squared_norm = sum_squares(constant[..., 0])
                log_det_absorbed += part.series_count * np.log(squared_norm)
                fitted = constant @ (constant.mT @ whitening)
                whitening = whitening - fitted / squared_norm[:, None, None]
            whitened = whitening[:, None] @ combine_lags(part.columns)
            rows.append(whitened.reshape(len(process), -1, self.width))
        return WhitenedFactor(compute_r(np.concatenate(rows, axis=1)), log_det, log_det_absorbed)


class StreamingARWhitener(FilterWhitener):
    """Whitening of one long AR series, whose orthonormal basis is computed chunk by chunk."""

    def __init__(self, basis: LazyQR, p: int) -> None:
        super().__init__(basis.columns, np.array([len(basis.columns)]), p, absorbs=False)
        self.basis = basis

    def _read_periods(self, filtered: Array, periods: slice) -> Array:
        return self.basis.compute_q(periods).T[None, :, None]


def _compress_by_differences(lagged: Array) -> Array:
    """Compress (lags, columns, ...), overwriting it. Undifferenced, a constant would force a QR."""
    for lag in range(len(lagged) - 1, 0, -1):
        lagged[lag] -= lagged[lag - 1]
    r = compress_rows(lagged.reshape(lagged.shape[0] * lagged.shape[1], -1).T)
    return np.cumsum(r.reshape(len(r), len(lagged), -1), axis=1).reshape(r.shape)


def _compute_impulse_responses(ma: Array, max_length: int, state_size: int) -> Array:
    """Return the responses (filters, periods) of 1/ma(B), truncated to avoid slow subnormals."""
    if ma.shape[1] == 1:
        return pad_columns(ma, 1 + state_size)
    lengths = np.full(len(ma), max_length)
    if max_length > MAX_UNTRUNCATED_LENGTH:
        lengths = compute_decay_lengths(ma, LOG_DECAY, max_length)
    responses = np.zeros((len(ma), lengths.max() + state_size))
    responses[:, 0] = 1.0
    for response, polynomial, length in zip(responses, ma, lengths):
        response[:length] = signal.lfilter([1.0], polynomial, response[:length])
    return responses
