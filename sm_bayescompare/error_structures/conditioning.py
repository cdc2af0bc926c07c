"""Each row's error given earlier rows or all other rows, from which out-of-sample scores follow."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..exceptions import UndefinedResultError
from ..numerics.arrays import Array, sum_squares

# The defaults for a non-diagonal V factorize a dense matrix at every node.
MAX_DENSE_ROWS = 2_000


class PredictionErrors(NamedTuple):
    """Columns less their conditional means, as if each were the errors, over their conditional sds."""

    columns: Array  # (nodes, rows, columns)
    sds: Array  # (nodes, rows), over sigma


class Past(NamedTuple):
    """Each of `rows` is conditioned on those `horizon` or more periods before it.

    With `horizon` 0, it is conditioned on the preceding ones in a stable sort by period. `rows` are
    sorted, and include every row of the sample that is correlated with a later one of them.
    """

    rows: Array
    periods: Array  # of `rows`
    horizon: int


def sum_earlier_rows(terms: Array, codes: Array, past: Past) -> Array:
    """Sum `terms` (nodes, rows, ...) over each row's `past`, within its group."""
    codes, periods, horizon = codes[past.rows], past.periods, past.horizon
    span = np.ptp(periods) + horizon + 1
    keys = codes * span + (periods - periods.min() + horizon)
    order = np.argsort(keys, kind="stable")
    sorted_keys = keys[order]
    ends = sorted_keys.searchsorted(keys - horizon, "right") if horizon else np.argsort(order)
    totals = np.cumulative_sum(terms[:, order], axis=1, include_initial=True)
    return totals[:, ends] - totals[:, sorted_keys.searchsorted(codes * span)]


def condition_on_group_effects(
    innovations: PredictionErrors,
    errors: PredictionErrors,
    codes: Array,
    past: Past,
    prior_precisions: Array,
) -> tuple[PredictionErrors, PredictionErrors]:
    """Add a group effect to the `innovations` (horizon 0) and to the `errors` at `past.horizon`.

    The last column of both is the effect's regressor, and is dropped. `prior_precisions` is
    (nodes, 1). If it is 0, a row that has no earlier ones gets zeros and an infinite sd.
    """
    products = innovations.columns * innovations.columns[..., -1:]

    def subtract_estimate(target: PredictionErrors, horizon: int) -> PredictionErrors:
        sums = sum_earlier_rows(products, codes, past._replace(horizon=horizon))
        precisions = sums[..., -1:] + prior_precisions[..., None]
        is_known = precisions > 0
        gains = target.columns[..., -1:] / np.where(is_known, precisions, 1.0)
        inflations = np.where(is_known, np.sqrt(1 + gains * target.columns[..., -1:]), np.inf)
        columns = (target.columns[..., :-1] - gains * sums[..., :-1]) / inflations
        return PredictionErrors(columns, target.sds * inflations[..., 0])

    updated = subtract_estimate(innovations, 0)
    return updated, subtract_estimate(errors, past.horizon) if past.horizon else updated


def condition_by_sparse_whitener(whiteners: Iterable[Any], whitened: Array) -> PredictionErrors:
    """Condition each row on the others, given each node's whitener of y and `whitened` columns."""
    parts = []
    for whitener, columns in zip(whiteners, whitened):
        sds = whitener.power(2).sum(axis=0) ** -0.5
        parts.append((whitener.T @ columns * sds[:, None], sds))
    return PredictionErrors(*map(np.array, zip(*parts)))


class ConditioningMixin:
    """The defaults, which follow from `whiten`. Their `columns` (rows, columns) are weighted."""

    #: Whether V is block diagonal, with at most one row of a period in each block. If so,
    #: `condition_on_past` takes columns with a leading axis of nodes.
    has_independent_series = False

    def list_groupings(self) -> list[tuple[Array, pd.Index]]:
        """List the codes and labels of each factor within whose groups V has random effects."""
        return []

    def _whiten_identity(self: Any, values: Array) -> Array:
        nobs = self.design.nobs
        if nobs > MAX_DENSE_ROWS:
            raise UndefinedResultError(
                f"These scores invert the dense V of {self.structure.label}, which is limited to "
                f"{MAX_DENSE_ROWS:,} rows, not {nobs:,}. Use subset=, or compare by bayes_factor."
            )
        return self.whiten(values[None], self.filter_response(values[None], np.eye(nobs))[0])[0]

    def _standardize_rows(self: Any, values: Array, columns: Array) -> PredictionErrors:
        sds = 1 / self.whiten(values, np.ones((len(columns), 1)))[..., 0]
        return PredictionErrors(self.whiten(values, columns), sds)

    def condition_on_past(self: Any, values: Array, columns: Array, past: Past) -> PredictionErrors:
        """Return the errors of `past.rows`, ignoring any absorbed effects."""
        if self.is_diagonal:
            whitened, sds = self._standardize_rows(values, columns)
            return PredictionErrors(whitened[:, past.rows], sds[:, past.rows])
        periods, horizon = past.periods, past.horizon
        order = np.argsort(periods, kind="stable")
        ranks = np.argsort(order)
        is_recent = periods[order, None] - periods[order] < horizon
        is_recent |= np.eye(len(order), dtype=bool)
        rows = past.rows[order]
        reversed_rows = np.append(np.delete(np.arange(len(columns)), rows), rows[::-1])
        parts = []
        for node in values:
            # With the rows reversed, R of W is the inverse of V's Cholesky factor.
            whitener = np.linalg.qr(self._whiten_identity(node)[:, reversed_rows], mode="r")
            whitener = whitener[::-1, ::-1][: len(order), : len(order)]
            band = np.linalg.inv(whitener) * is_recent
            sds = np.sqrt(sum_squares(band))
            errors = band @ (whitener @ columns[rows]) / sds[:, None]
            parts.append((errors[ranks], sds[ranks]))
        return PredictionErrors(*map(np.array, zip(*parts)))

    def condition_with_innovations(
        self: Any, values: Array, columns: Array, past: Past
    ) -> tuple[PredictionErrors, PredictionErrors]:
        """Return `condition_on_past` at horizon 0, and at `past.horizon`."""
        innovations = self.condition_on_past(values, columns, past._replace(horizon=0))
        if self.is_diagonal or past.horizon <= self.has_independent_series:
            return innovations, innovations
        return innovations, self.condition_on_past(values, columns, past)

    def condition_on_others(self: Any, values: Array, columns: Array) -> PredictionErrors:
        """Condition each row on all the others. `columns` are net of iid estimates of any effects."""
        if self.is_diagonal and not self.design.absorbed_rank:
            return self._standardize_rows(values, columns)
        parts = []
        for node in values[:, None]:
            if self.is_diagonal:
                whitened, sds = self._standardize_rows(node, columns)
                gradients = self.remove_effects(node, whitened[0]) / sds[0, :, None]
                shares = 1 - self.compute_effect_leverages(node)
                precisions = shares / sds[0] ** 2
            else:
                whitener = self._whiten_identity(node[0])
                projected = self.remove_effects(node, whitener)
                gradients = projected.T @ self.whiten(node, columns)[0]
                precisions = sum_squares(projected.T)
                shares = precisions / sum_squares(whitener.T)
            # The only row of an absorbed level has a share of 0, apart from rounding.
            sds = np.where(shares > 1e-9, precisions, np.nan) ** -0.5
            parts.append((gradients * sds[:, None], sds))
        return PredictionErrors(*map(np.array, zip(*parts)))
