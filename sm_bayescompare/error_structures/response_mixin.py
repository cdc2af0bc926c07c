"""What a bound error structure says about the response, which its last parameter may transform."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..data.dataset import Dataset
from ..data.design import Design
from ..numerics.arrays import Array
from .effect_predictions import EffectPrediction, EffectRows
from .future_errors import ForecastIndex, FutureErrors

if TYPE_CHECKING:
    from .base import BoundErrorStructure, ErrorStructure
    from .box_cox.basis import PowerFamily
    from .box_cox.structure import BoxCox
    from .spatial.matrix import SpatialMatrix


def replace_response(design: Design, columns: Array) -> Design:
    """Return a design whose `columns` are X followed by one or more others, the last as y."""
    added_count = columns.shape[1] - design.columns.shape[1]
    names = [*design.names, *(f"<response {index}>" for index in range(added_count))]
    source_indices = np.append(design.source_indices, np.full(added_count, -1))
    return replace(design, columns=columns, names=names, source_indices=source_indices)


class ResponseMixin:
    """The defaults, for a response that no parameter changes. A power or a lag overrides them."""

    design: Design
    #: The model's argument `response`, and its transformations on this sample.
    response: BoxCox | None = None
    power_family: PowerFamily | None = None
    #: The W of a spatial lag of the response.
    lag_matrix: SpatialMatrix | None = None
    #: Whether `transform_design` depends on the node.
    transforms_response = False

    @property
    def covariance_errors(self: Any) -> BoundErrorStructure:
        """The structure without any power of the response. Its parameters come first."""
        return self

    def wrap_structure(self, structure: ErrorStructure) -> ErrorStructure:
        """Return `structure` with this one's treatment of the response."""
        return structure

    def get_powers(self, values: Array) -> Array:
        """Return the power of the response at each node."""
        return np.ones(len(values))

    def transform_design(self, values: Array) -> Design:
        """Return the design with the response that the regression explains at one node."""
        return self.design

    def filter_response(self, values: Array, columns: Array) -> Array:
        """Apply any spatial filter of y to weighted `columns`, giving (nodes, rows, columns)."""
        return np.broadcast_to(columns, (len(values), *columns.shape))

    @property
    def predicts_effects(self) -> bool:
        """Whether predictions include the random effects of the rows' groups."""
        return False

    def list_effect_terms(self) -> list[tuple[str, pd.Index]]:
        """List the name and the levels of each term of random effects."""
        return []

    def predict_data_effects(self: Any, values: Array, rows: EffectRows) -> EffectPrediction:
        """Return the random effects' `predict_effects` for each weighted column of [X y]."""
        return self.predict_effects(values, self.design.apply_weights(self.design.columns), rows)

    def forecast_data(self: Any, values: Array, future: ForecastIndex) -> FutureErrors:
        """Return `forecast_errors` for each weighted column of [X y 1]."""
        columns = self.design.apply_weights(self.design.columns)
        return self.forecast_errors(values, np.hstack([columns, self.weighted_constant]), future)


class WrappedErrorsMixin:
    """The errors `inner` on a response that one further parameter, the last, transforms."""

    inner: BoundErrorStructure
    transforms_response = True

    def _configure_absorption(self, label: str) -> None:
        return  # the inner structure absorbs the effects

    def whiten_data(self: Any, values: Array) -> Array:
        design = self.transform_design(values)
        whitened = self.whiten(values, design.apply_weights(design.within_columns))
        return self.remove_effects(values, whitened[0])

    @property
    def predicts_effects(self) -> bool:
        return self.inner.predicts_effects

    def list_effect_terms(self) -> list[tuple[str, pd.Index]]:
        return self.inner.list_effect_terms()

    def whiten(self, values: Array, columns: Array) -> Array:
        return self.inner.whiten(values[:, :-1], columns)

    def compute_variances(self, values: Array, dataset: Dataset) -> Array:
        return self.inner.compute_variances(values[:, :-1], dataset)

    def compute_effect_variances(self, values: Array, codes: Sequence[Array]) -> Array:
        if not self.inner.parameters:
            variances = self.inner.compute_effect_variances(values[:1, :-1], codes)
            return np.broadcast_to(variances, (len(values), variances.shape[1]))
        distinct, indices = np.unique(values[:, :-1], axis=0, return_inverse=True)
        return self.inner.compute_effect_variances(distinct, codes)[indices.ravel()]

    def remove_effects(self, values: Array, whitened: Array) -> Array:
        return self.inner.remove_effects(values[:, :-1], whitened)

    def compute_effect_leverages(self, values: Array) -> Array:
        return self.inner.compute_effect_leverages(values[:, :-1])
