"""The R factors of each fold's training rows, from one whitening of the sample at each node.

The rows are first multiplied by the inverse of the whole sample's R. Sums of their cross-products
are then well conditioned, and a Cholesky factor times R is the training rows' factor.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..error_structures.base import BoundErrorStructure
from ..error_structures.conditioning import Past, PredictionErrors, condition_on_group_effects
from ..numerics.absorb import build_indicator
from ..numerics.arrays import Array, iter_batches
from ..numerics.factor import compute_r, factorize_grams, get_diagonal, iterate_running_grams
from .folds import Folds

# A squared pivot below this has lost 5 digits in a subtraction, so its rows are factorized directly.
MIN_DOWNDATED_PIVOT = 1e-5
# A training column with a smaller share of the whole sample's is rounding error.
MIN_RELATIVE_PIVOT = 1e-13


class Splits(NamedTuple):
    """Some folds at some nodes. Every array starts with the axes (nodes, folds), or with (folds,)."""

    positions: Array  # into the requested folds
    roots: Array  # times the sample's R, the training rows' factor; NaN if it is singular
    absorbed: Array  # the absorbed effects that the training rows determine
    log_dets: Array  # of the training rows' V, including the absorbed effects' term
    test_rows: Array  # whitened and compressed [X y] of the fold, as (nodes, folds, rows, k + 1)
    log_sds: Array  # the sum over the fold's rows of their log conditional sds


class WhitenedSample:
    """One model's rows at the nodes `values`. If they transform the response, there is one node."""

    def __init__(self, errors: BoundErrorStructure, folds: Folds, values: Array) -> None:
        self.folds = folds
        self.factor = errors.compute_factor(values)
        self._design = errors.transform_design(values)
        self._errors = errors.covariance_errors
        self._values = values[:, : len(self._errors.parameters)]

    @cached_property
    def _inverse(self) -> Array:
        return np.linalg.inv(self.factor.r)

    def _unweight(self, errors: PredictionErrors, rows: Array | slice) -> PredictionErrors:
        roots = self._design.root_weights
        return errors if roots is None else errors._replace(sds=errors.sds / roots[rows])

    @cached_property
    def _columns(self) -> Array:
        return self._design.apply_weights(self._design.within_columns)

    @cached_property
    def deleted_rows(self) -> PredictionErrors:
        """Each row given all the others. Subtracting its cross-products removes it from the factor."""
        errors = self._errors.condition_on_others(self._values, self._columns)
        return self._unweight(errors, slice(None))

    def _condition_on_past(self, mask: Array) -> tuple[PredictionErrors, PredictionErrors]:
        """Return the innovations of the rows in `mask`, and their errors at the folds' horizon."""
        errors, columns, horizon = self._errors, self._columns, self.folds.horizon
        past = Past(np.flatnonzero(mask), self.folds.periods[mask], horizon)
        if self._design.absorbed_rank:
            columns = np.hstack([columns, errors.weighted_constant])
        innovations, ahead = errors.condition_with_innovations(self._values, columns, past)
        if self._design.absorbed_rank:
            codes, flat = errors.absorbed_codes, np.zeros((1, 1))
            innovations, ahead = condition_on_group_effects(innovations, ahead, codes, past, flat)
        return self._unweight(innovations, past.rows), self._unweight(ahead, past.rows)

    def iterate_splits(self, selection: Array) -> Iterator[Splits]:
        """Yield the folds at the indices `selection`, in batches."""
        if self.folds.kind == "future":
            return self._iterate_future(selection)
        return self._iterate_deletions(selection)

    def _iterate_future(self, selection: Array) -> Iterator[Splits]:
        folds = self.folds
        counts, rows = folds.training_counts[selection], folds.rows[selection]
        mask = folds.periods <= folds.periods[rows].max()
        innovations, ahead = self._condition_on_past(mask)
        rows = np.cumsum(mask)[rows] - 1
        order = np.argsort(folds.periods[mask], kind="stable")[: counts.max()]
        log_sds = np.log(innovations.sds[:, order])
        is_first = np.isinf(log_sds)  # in its absorbed level
        absorbed = np.cumulative_sum(is_first[0], include_initial=True)
        log_sds[is_first] = 0.0
        log_dets = 2 * np.cumulative_sum(log_sds, axis=1, include_initial=True)
        basis = innovations.columns[:, order] @ self._inverse
        ranking = np.argsort(counts, kind="stable")
        sorted_counts = counts[ranking]
        for sizes, grams in iterate_running_grams(basis, np.unique(counts)):
            roots = factorize_grams(grams)
            first, last = sorted_counts.searchsorted([sizes[0], sizes[-1] + 1])
            for batch in iter_batches(last - first, 8 * self.factor.r.size):
                positions = ranking[first:last][batch]
                ends, tested = counts[positions], rows[positions]
                yield Splits(
                    positions,
                    roots[:, sizes.searchsorted(ends)],
                    absorbed[ends],
                    log_dets[:, ends],
                    ahead.columns[:, tested, None],
                    np.log(ahead.sds[:, tested]),
                )

    def _compress_groups(self, selection: Array) -> tuple[Array, Array]:
        """Return each group's rows, reduced to a square factor, and the sum of their log sds."""
        mask = np.isin(self.folds.codes, selection)
        codes, (columns, sds) = self.folds.codes[mask], self._condition_on_past(mask)[0]
        sizes = np.bincount(codes)
        order, starts = np.argsort(codes, kind="stable"), np.cumsum(sizes) - sizes
        width = columns.shape[-1]
        factors = np.empty((len(columns), len(selection), width, width))
        for size in np.unique(sizes[selection]):
            mask = sizes[selection] == size
            rows = order[starts[selection[mask], None] + np.arange(size)]
            factors[:, mask] = compute_r(columns[:, rows])
        log_sds = np.log(sds) @ build_indicator(codes).T
        return factors[:, :, : sizes.max()], log_sds[:, selection]

    def _iterate_deletions(self, selection: Array) -> Iterator[Splits]:
        factor = self.factor
        if self.folds.kind == "groups":
            test_rows, log_sds = self._compress_groups(selection)
        else:
            rows, (columns, sds) = self.folds.rows[selection], self.deleted_rows
            test_rows, log_sds = columns[:, rows, None], np.log(sds[:, rows])
        log_dets = -2 * (factor.log_jacobian[:, None] + log_sds)
        for batch in iter_batches(len(selection), 8 * factor.r.size):
            basis = test_rows[:, batch] @ self._inverse[:, None]
            roots = factorize_grams(np.eye(basis.shape[-1]) - basis.mT @ basis)
            is_accurate = (get_diagonal(roots) ** 2 > MIN_DOWNDATED_PIVOT).all(axis=(0, 2))
            for index in np.flatnonzero(~is_accurate & np.isfinite(log_sds[0, batch])):
                roots[:, index] = self._factorize_without(selection[batch][index])
            positions = np.arange(batch.start, batch.stop)
            absorbed = np.full(len(positions), factor.absorbed)
            parts = log_dets[:, batch], test_rows[:, batch], log_sds[:, batch]
            yield Splits(positions, roots, absorbed, *parts)

    def _factorize_without(self, fold: int) -> Array:
        """Factorize one fold's training rows, with no subtraction of cross-products."""
        errors, is_training = self._errors, self.folds.codes != fold
        if self.folds.kind == "groups":
            r = compute_r(self._condition_on_past(is_training)[0].columns)
        else:
            # A flat dummy removes its row under any V.
            dummy = errors.filter_response(self._values, 1.0 * ~is_training[:, None])[0]
            columns = np.column_stack([dummy, self._columns])
            whitened = [
                errors.remove_effects(node, errors.whiten(node, columns)[0])
                for node in self._values[:, None]
            ]
            r = compute_r(np.array(whitened))[:, 1:, 1:]
        norms = np.hypot.reduce(self.factor.r, axis=1)
        is_regular = (np.abs(get_diagonal(r)) > MIN_RELATIVE_PIVOT * norms).all(axis=1)
        return np.where(is_regular[:, None, None], r @ self._inverse, np.nan)
