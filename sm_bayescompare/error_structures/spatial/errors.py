"""Spatial errors on one sample: V⁻¹ = B'B with B = I - lambda W."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ...data.dataset import Dataset
from ...data.design import Design
from ...exceptions import UndefinedResultError
from ...numerics.arrays import Array
from ...numerics.factor import compute_r
from ..base import BoundErrorStructure, WhitenedFactor
from ..conditioning import PredictionErrors, condition_by_sparse_whitener
from ..future_errors import ForecastIndex, FutureErrors
from ..parameters import Parameter
from .parameter import bind_matrix, build_parameter, describe_prior
from .weights import find_fitted_regions

if TYPE_CHECKING:
    from .structures import SpatialError

FORECAST_MESSAGE = "W has no rows for future periods, so there is no forecast. Use get_prediction."


class BoundSpatialError(BoundErrorStructure):
    """Each node's factor comes from that of [basis, W basis], so its cost is free of the rows."""

    names = ("spatial.error",)

    def __init__(self, structure: SpatialError, design: Design) -> None:
        self.matrix = bind_matrix(structure, design)
        self.parameters = [build_parameter(self.matrix, structure.prior)]
        self.prior_note = describe_prior(self.matrix, structure.prior, self.names[0])
        super().__init__(structure, design)

    def whiten(self, values: Array, columns: Array) -> Array:
        return self.matrix.apply_filter(self.clip_values(values)[:, 0], columns)

    def compute_log_det(self, values: Array) -> Array:
        return -2 * self.matrix.compute_log_det(self.clip_values(values)[:, 0])

    def whiten_with_log_det(self, values: Array, columns: Array) -> tuple[Array, Array]:
        return self.whiten(values, columns), self.compute_log_det(values)

    @cached_property
    def _joint_factor(self) -> list[Array]:
        return np.hsplit(compute_r(np.hstack([self.basis, self.matrix.w @ self.basis])), 2)

    def compute_whitened_factor(self, values: Array) -> WhitenedFactor:
        columns, lagged = self._joint_factor
        r = compute_r(columns - values[:, :, None] * lagged)
        return WhitenedFactor(r, self.compute_log_det(values))

    def compute_marginal_variances(self, values: Array) -> Array:
        # Regions differ in their marginal variances, so random effects are relative to that of e.
        return np.ones(len(values))

    def compute_variances(self, values: Array, dataset: Dataset) -> Array:
        """Return each fitted region's own variance, and the mean of those for any other row."""
        design, sds = self.design, np.ones(self.design.nobs)
        variances = self.matrix.interpolate_function(
            lambda value: self.matrix.compute_variances(value, sds), self.clip_values(values)[:, 0]
        )
        means = variances.mean(axis=1, keepdims=True)
        regions = find_fitted_regions(design, dataset.index, self.matrix.omitted_count)
        if regions is None:
            return means
        all_variances = np.repeat(means, len(dataset), axis=1)
        all_variances[:, regions] = variances
        return all_variances[:, dataset.subset_mask]

    def condition_on_others(self, values: Array, columns: Array) -> PredictionErrors:
        if self.design.absorbed_rank:
            return super().condition_on_others(values, columns)
        whiteners = map(self.matrix.build_filter, self.clip_values(values)[:, 0])
        return condition_by_sparse_whitener(whiteners, self.whiten(values, columns))

    def forecast_errors(self, values: Array, columns: Array, future: ForecastIndex) -> FutureErrors:
        raise UndefinedResultError(FORECAST_MESSAGE)

    def clip_unit_roots(self, values: Array, distance: float) -> Array:
        return self.matrix.clip_parameter(values, distance)

    def get_unrestricted_parameters(self) -> Sequence[Parameter]:
        return [build_parameter(self.matrix)]

    def nests_white_noise(self) -> bool:
        return True

    @property
    def notes(self) -> list[str]:
        return self.matrix.build_notes()
