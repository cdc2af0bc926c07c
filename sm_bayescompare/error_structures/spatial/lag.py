"""A spatial lag on one sample: the regression explains A y, with A = I - rho W and Jacobian |A|."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from ...data.design import Design
from ...exceptions import UndefinedResultError
from ...numerics.arrays import Array
from ...numerics.factor import RFactor, compute_r, normalize_signs
from ..base import BoundErrorStructure, ErrorStructure
from ..composite import BoundComposite
from ..conditioning import Past, PredictionErrors, condition_by_sparse_whitener
from ..effect_predictions import EffectPrediction, EffectRows
from ..future_errors import ForecastIndex, FutureErrors
from ..parameters import Parameter
from ..response_mixin import WrappedErrorsMixin, replace_response
from .errors import FORECAST_MESSAGE
from .matrix import SpatialMatrix
from .parameter import bind_matrix, build_parameter, describe_prior

if TYPE_CHECKING:
    from .structures import SpatialLag

# A residual below this share of its column's norm is rounding error.
COLLINEARITY_TOLERANCE = 1e-10


def _validate_lagged_design(design: Design, label: str) -> None:
    """Raise UndefinedResultError if the columns [X, Wy, y] are dependent through the last two."""
    rank = design.absorbed_rank + len(design.independent_indices)
    if design.nobs <= design.absorbed_rank + design.column_count - 1:
        return  # only subsets of this design are fitted
    is_lag_explained = design.column_count - 1 not in design.independent_indices
    is_exact = abs(design.r[-1, -1]) < COLLINEARITY_TOLERANCE * design.raw_norms[-1]
    if is_lag_explained or is_exact or design.nobs <= rank:
        raise UndefinedResultError(
            f"{label} is not identified: {design.response}, its spatial lag and the regressors are "
            "linearly dependent. Remove any regressor that is computed from the response, and any "
            "effects of groups within which all regions are equal neighbours."
        )


def _subtract_lag(columns: Array, values: Array) -> Array:
    """Map a linear function of [X, Wy, y], as (nodes, rows, k + 2), to that of [X, Ay]."""
    response = columns[..., -1] - values[:, -1:] * columns[..., -2]
    regressors = np.broadcast_to(columns[..., :-2], (*response.shape, columns.shape[-1] - 2))
    return np.concatenate([regressors, response[..., None]], axis=-1)


class BoundSpatialLag(WrappedErrorsMixin, BoundComposite):
    """The errors `inner`, which bind `cov`, on the response A y. The last parameter is rho."""

    lag_matrix: SpatialMatrix

    def __init__(
        self,
        whole: ErrorStructure,
        lag: SpatialLag,
        cov: ErrorStructure,
        inner: BoundErrorStructure,
    ) -> None:
        design = inner.design
        self.inner = inner
        self.lag_matrix = matrix = bind_matrix(lag, design)
        x, y = np.hsplit(design.columns, [design.column_count])
        design.validate_response()
        lagged_design = replace_response(design, np.hstack([x, matrix.w @ y, y]))
        if not design.has_exact_fit:  # which has its own error
            _validate_lagged_design(lagged_design, lag.label)
        self._lagged_errors = cov.bind(lagged_design)
        own = {"spatial.lag": build_parameter(matrix, lag.prior)}
        prior_note = describe_prior(matrix, lag.prior, "spatial.lag")
        super().__init__(whole, design, [inner], own, prior_note)

    def _get_unrestricted_own(self) -> Sequence[Parameter]:
        return [build_parameter(self.lag_matrix)]

    @property
    def notes(self) -> list[str]:
        note = (
            "With a spatial lag the coefficients are not effects, because a change in one region "
            "spreads to the others and back. get_impacts() gives the direct, indirect and total "
            f"effects. R-squared is that of {self.design.response} less its spatial lag term."
        )
        return list(dict.fromkeys([note, *super().notes, *self.lag_matrix.build_notes()]))

    # The response.

    def transform_design(self, values: Array) -> Design:
        columns = _subtract_lag(self._lagged_errors.design.columns[None], values[:1])
        return replace_response(self.design, columns[0])

    def filter_response(self, values: Array, columns: Array) -> Array:
        roots = self.weighted_constant
        return roots * self.lag_matrix.apply_filter(values[:, -1], columns / roots)

    def compute_factor(self, values: Array) -> RFactor:
        values = self.clip_values(values)
        factor = self._lagged_errors.compute_factor(values[:, :-1])
        return replace(
            factor,
            r=normalize_signs(compute_r(_subtract_lag(factor.r, values))),
            log_det=factor.log_det - 2 * self.lag_matrix.compute_log_det(values[:, -1]),
            error_parameters=self.to_reported(values),
        )

    def validate_mode(self, values: Array) -> None:
        self._lagged_errors.validate_mode(values[:, :-1])

    def estimate_effects(self, values: Array, codes: Sequence[Array]) -> Array:
        return _subtract_lag(self._lagged_errors.estimate_effects(values[:, :-1], codes), values)

    def predict_data_effects(self, values: Array, rows: EffectRows) -> EffectPrediction:
        effects = self._lagged_errors.predict_data_effects(values[:, :-1], rows)
        return effects._replace(means=_subtract_lag(effects.means, values))

    # Scores and forecasts.

    def condition_on_others(self, values: Array, columns: Array) -> PredictionErrors:
        if self.design.absorbed_rank or not self.inner.is_diagonal:
            return super().condition_on_others(values, columns)
        roots = self.weighted_constant
        whiteners = (
            sparse.diags_array(scales)
            @ self.lag_matrix.build_filter(rho)
            @ sparse.diags_array(1 / roots[:, 0])
            for scales, rho in zip(self.whiten(values, roots)[..., 0], values[:, -1])
        )
        return condition_by_sparse_whitener(whiteners, self.whiten(values, columns))

    def condition_on_past(self, values: Array, columns: Array, past: Past) -> PredictionErrors:
        raise UndefinedResultError(
            "Under SpatialLag a row's mean depends on the regressors of all the regions, so it has "
            "no score given earlier periods only. Use compute_loo() without serial errors, or "
            "bayes_factor."
        )

    def forecast_errors(self, values: Array, columns: Array, future: ForecastIndex) -> FutureErrors:
        raise UndefinedResultError(FORECAST_MESSAGE)
