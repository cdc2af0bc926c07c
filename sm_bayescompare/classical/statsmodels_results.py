"""A fit's classical figures as a statsmodels result."""

from typing import Any, NoReturn

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import (
    GLS,
    OLS,
    WLS,
    OLSResults,
    RegressionResults,
    RegressionResultsWrapper,
)
from statsmodels.tools._decorators import cache_readonly

from ..exceptions import UndefinedResultError
from ..inference.specification import Specification
from ..numerics.arrays import Array
from ..numerics.factor import compute_r
from .sandwich import LEVERAGE_TOLERANCE
lazy from .student_results import build_student_results


class _WhitenedGLS(GLS):
    """statsmodels' GLS with the whitening supplied, since its own takes a dense matrix."""

    def __init__(self, endog: Any, exog: Any, specification: Specification, **options: Any) -> None:
        self._source = specification
        super().__init__(endog, exog, **options)

    def whiten(self, x: Any) -> Array:
        bound_errors = self._source.bound_errors
        values = self._source.classical.error_values
        columns = bound_errors.design.apply_weights(np.asarray(x, dtype=float).reshape(len(x), -1))
        whitened = bound_errors.whiten(values, columns)[0]
        return bound_errors.remove_effects(values, whitened).reshape(np.shape(x))

    def loglike(self, params: Any) -> float:
        return float(super().loglike(params) - self._source.classical.factor.log_det[0] / 2)


class _Results(RegressionResults):
    """Computes leverages that count any absorbed effects and survive badly scaled columns."""

    def _compute_leveraged_covariance(self, power: int) -> Array:
        leverages = (self.model.wexog * self.model.pinv_wexog.T).sum(axis=1)
        # A plain OLS or WLS model has no specification, and no absorbed effects.
        if specification := getattr(self.model, "_source", None):
            values = specification.classical.error_values
            leverages += specification.bound_errors.compute_effect_leverages(values)
        variances = np.where(leverages < 1 - LEVERAGE_TOLERANCE, 1 - leverages, np.inf)
        self.het_scale = self.wresid**2 / variances**power
        return self._HCCM(self.het_scale)

    @cache_readonly
    def cov_HC2(self) -> Array:
        return self._compute_leveraged_covariance(1)

    @cache_readonly
    def cov_HC3(self) -> Array:
        return self._compute_leveraged_covariance(2)


class _OLSResults(_Results, OLSResults):
    """Adds the methods that statsmodels has for unweighted least squares."""


class _StructuredResults(_Results):
    """Corrects the figures that depend on the V that statsmodels does not have."""

    @cache_readonly
    def centered_tss(self) -> float:
        whitened = self.model.whiten(np.column_stack([np.ones(int(self.nobs)), self.model.endog]))
        return float(compute_r(whitened)[1, 1] ** 2)

    def get_prediction(
        self, exog: Any = None, transform: bool = True, weights: Any = None, **options: Any
    ) -> Any:
        specification = self.model._source
        design = specification.design
        values = specification.classical.error_values
        variances = specification.bound_errors.compute_variances(values, design.dataset)[0]
        if len(variances) > 1:
            variances = variances[np.isin(np.flatnonzero(design.dataset.subset_mask), design.rows)]
        if exog is None:
            weights = design.weights if weights is None else weights
        elif np.allclose(variances, variances[0]):
            variances = variances[0]
        else:
            raise UndefinedResultError(
                "The variance of a new row depends on columns that exog lacks. Use the Bayesian "
                "result's get_prediction(data)."
            )
        prediction = super().get_prediction(exog, transform, **options)
        weights = 1.0 if weights is None else np.asarray(weights)
        prediction.var_resid = self.scale * variances / weights
        return prediction


class _AbsorbedResults(_Results):
    """Corrects the figures that depend on the absorbed effects, and refuses what needs them."""

    @cache_readonly
    def rsquared(self) -> float:
        return float(self.model._source.classical.rsquared)

    @cache_readonly
    def rsquared_adj(self) -> float:
        return float(self.model._source.classical.rsquared_adj)

    @cache_readonly
    def resid(self) -> Array:
        specification = self.model._source
        classical = specification.classical
        design = classical.design
        codes = [codes for codes, _ in design.absorbed_levels]
        effects = specification.bound_errors.estimate_effects(classical.error_values, codes)[0]
        return (design.columns - effects) @ np.append(-classical.estimates.values, 1)

    @cache_readonly
    def fittedvalues(self) -> Array:
        return self.model._source.classical.design.columns[:, -1] - self.resid

    def info_criteria(self, crit: str, dk_params: int = 0) -> float:
        absorbed_count = self.model._source.design.absorbed_rank
        return float(super().info_criteria(crit, dk_params + absorbed_count))

    def _raise_undefined(self, *arguments: Any, **options: Any) -> NoReturn:
        raise UndefinedResultError(
            "This needs the absorbed effects, which statsmodels does not have. Use the Bayesian "
            "model's fit(cov_type=...), predict or get_prediction, or write the effects as C(name)."
        )

    predict = get_prediction = _raise_undefined
    get_robustcov_results = get_influence = outlier_test = _raise_undefined


def _build_model(specification: Specification) -> Any:
    """Return the model with absorbed effects projected out and equalities substituted."""
    classical = specification.classical
    design = classical.design
    space = classical.space
    columns = design.within_columns
    x = columns[:, :-1]
    y = columns[:, -1] - x @ space.compute_offsets(classical.factor.error_parameters)[0]
    endog = pd.Series(y, design.index, name=design.response)
    options = {}
    if space.dimension < design.column_count:
        names = [design.names[index] for index in space.free_indices]
        exog = pd.DataFrame(x @ space.basis, design.index, names)
    else:
        exog = pd.DataFrame(x, design.index, design.names)
        # statsmodels' search for a constant misjudges the rank of badly scaled columns.
        options["hasconst"] = bool(design.constant_coefficients.size)
    if specification.bound_errors.covariance_errors.parameters:
        model = _WhitenedGLS(endog, exog, specification, **options)
    elif design.weights is None:
        model = OLS(endog, exog, **options)
    else:
        model = WLS(endog, exog, design.weights, **options)
    if design.absorbed_rank:
        model._source = specification  # its presence also makes `from_results` refuse the model
    model.rank = space.dimension
    model.df_model = float(space.dimension - model.k_constant)
    model.df_resid = float(classical.df_resid)
    # statsmodels' pseudo-inverse discards badly scaled columns, so supply this package's.
    root = classical.estimates.root[space.free_indices] / np.sqrt(classical.estimates.s2)
    model.normalized_cov_params = root @ root.T
    model.pinv_wexog = root @ (model.wexog @ root).T
    model.wexog_singular_values = np.linalg.svd(compute_r(model.wexog), compute_uv=False)
    return model


def build_frequentist_results(source: Any) -> Any:
    """Return the statsmodels result with the classical figures of the Bayesian result `source`."""
    specification: Specification = source._specification
    classical = specification.classical
    if (results := classical.build_statsmodels_results()) is not None:
        return results
    if specification.likelihood.has_heavy_tails:
        return build_student_results(specification)
    model = _build_model(specification)
    results_class = _OLSResults if isinstance(model, OLS) else _Results
    if specification.design.absorbed_rank:
        results_class = _AbsorbedResults
    elif specification.bound_errors.covariance_errors.parameters:
        results_class = _StructuredResults
    params = classical.estimates.values[classical.space.free_indices]
    results = results_class(model, params, model.normalized_cov_params)
    for name, value in classical.build_statsmodels_overrides().items():
        setattr(results, name, value)
    return RegressionResultsWrapper(results)
