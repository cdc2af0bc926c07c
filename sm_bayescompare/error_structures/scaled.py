"""Variance structures that scale at most one correlation structure: V = D^½ R D^½."""

from collections.abc import Sequence

import numpy as np

from ..data.dataset import Dataset
from ..data.design import Design
from ..numerics.arrays import Array, iter_batches
from ..numerics.factor import compute_r
from .base import BoundErrorStructure, ErrorStructure, WhitenedFactor
from .composite import BoundComposite
from .conditioning import Past, PredictionErrors
from .future_errors import ForecastIndex, FutureErrors, concatenate_nodes


class BoundScaled(BoundComposite):
    """D is the product of the diagonal `variances`, and R is the V of `correlation`."""

    def __init__(
        self,
        structure: ErrorStructure,
        design: Design,
        variances: Sequence[BoundErrorStructure],
        correlation: BoundErrorStructure,
    ) -> None:
        self._variance_count = len(variances)
        self._split = sum(len(part.parameters) for part in variances)
        self._correlation = correlation
        self.is_diagonal = correlation.is_diagonal
        self.has_independent_series = correlation.has_independent_series
        self.absorbs_effects = correlation.is_diagonal or correlation.absorbs_effects
        super().__init__(structure, design, [*variances, correlation], {})

    def _list_variances(self, values: Array) -> list[tuple[BoundErrorStructure, Array]]:
        return list(self._pair_values(values))[: self._variance_count]

    def _compute_root_precisions(self, values: Array) -> Array:
        """Return the diagonal of D^-½, as (nodes, rows, 1)."""
        ones = np.ones((self.design.nobs, 1))
        return np.prod([part.whiten(item, ones) for part, item in self._list_variances(values)], 0)

    def _compute_scales(self, values: Array, dataset: Dataset) -> Array:
        """Return the diagonal of D for the rows of `dataset`, as (nodes, rows or 1)."""
        product = np.ones((len(values), 1))
        for part, item in self._list_variances(values):
            product = product * part.compute_variances(item, dataset)
        return product

    def find_block_codes(self) -> Array:
        return self._correlation.find_block_codes()

    def whiten_with_log_det(self, values: Array, columns: Array) -> tuple[Array, Array]:
        roots = self._compute_root_precisions(values)
        whitened, log_det = self._correlation.whiten_with_log_det(
            values[:, self._split :], columns * roots
        )
        return whitened, log_det - 2 * np.log(roots).sum(axis=(1, 2))

    def whiten(self, values: Array, columns: Array) -> Array:
        return self.whiten_with_log_det(values, columns)[0]

    def compute_whitened_factor(self, values: Array) -> WhitenedFactor:
        is_absorbed = self.absorbs_effects and self.design.absorbed_rank
        columns = np.hstack([self.basis, self.weighted_constant]) if is_absorbed else self.basis
        factors = []
        for batch in iter_batches(len(values), 2 * columns.size):
            whitened, log_det = self.whiten_with_log_det(values[batch], columns)
            if is_absorbed:
                grams = whitened[..., :-1].mT @ whitened[..., :-1]
                factors.append(
                    self._eliminate_effects(grams, self._sum_by_level(whitened), log_det)
                )
            else:
                factors.append(WhitenedFactor(compute_r(whitened), log_det, np.zeros(len(log_det))))
        return WhitenedFactor(*map(np.concatenate, zip(*factors)))

    def compute_marginal_variances(self, values: Array) -> Array:
        return self._correlation.compute_marginal_variances(values[:, self._split :])

    def compute_variances(self, values: Array, dataset: Dataset) -> Array:
        variances = self._correlation.compute_variances(values[:, self._split :], dataset)
        return variances * self._compute_scales(values, dataset)

    def condition_on_past(self, values: Array, columns: Array, past: Past) -> PredictionErrors:
        if not self.has_independent_series:
            return super().condition_on_past(values, columns, past)
        roots = self._compute_root_precisions(values)
        errors = self._correlation.condition_on_past(
            values[:, self._split :], columns * roots, past
        )
        return errors._replace(sds=errors.sds / roots[:, past.rows, 0])

    def forecast_errors(self, values: Array, columns: Array, future: ForecastIndex) -> FutureErrors:
        if self.is_diagonal:
            return super().forecast_errors(values, columns, future)
        # Successive nodes with the same D, as on a lattice, share their scaled columns.
        (starts,) = np.diff(values[:, : self._split], axis=0).any(axis=1).nonzero()
        parts = []
        for nodes in np.split(values, starts + 1):
            scaled = columns * self._compute_root_precisions(nodes[:1])[0]
            parts.append(self._correlation.forecast_errors(nodes[:, self._split :], scaled, future))
        errors = concatenate_nodes(parts)
        variances = self._compute_scales(values, future.dataset)
        sds = np.sqrt(np.broadcast_to(variances, (len(values), future.period.size)))
        return errors.scale_rows(sds.reshape(errors.scales.shape))
