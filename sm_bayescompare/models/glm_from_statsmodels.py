"""Conversion of a fitted statsmodels GLM or discrete model to a specification."""

from collections.abc import Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.discrete import discrete_model
from statsmodels.genmod.generalized_linear_model import GLM

from ..glm.classical import GLMClassicalFit
from ..glm.response import GLMResponse
from ..inference.specification import Specification
from ..numerics.arrays import Array
from .arguments import validate_prior
from .from_statsmodels import find_column_order, read_array_design, read_formula_design
from .glm_arguments import read_family

REFIT_REMEDY = "Refit it with the default options, or call BayesianGLM(formula, data, family=...)."
DISCRETE_FAMILIES = frozendict(
    {
        discrete_model.Logit: "logit",
        discrete_model.Probit: "probit",
        discrete_model.Poisson: "poisson",
        discrete_model.NegativeBinomial: "negative binomial",
    }
)
# In standard errors. statsmodels' BFGS for the negative binomial stops about this far away.
MAX_ESTIMATE_DIFFERENCE = 0.02


def _read_family(fit: Any) -> tuple[str, float | None]:
    model: Any = getattr(fit, "model", None)
    if type(model) is GLM:
        name = read_family(model.family)[0]
        # This fit held alpha fixed, whatever its value.
        return name, getattr(model.family, "alpha", None)
    if type(model) not in DISCRETE_FAMILIES or getattr(model, "loglike_method", "nb2") != "nb2":
        raise ValueError(
            "from_results takes a fitted statsmodels GLM, Logit, Probit, Poisson or NB2 "
            f"NegativeBinomial, not {type(model or fit).__name__}."
        )
    return DISCRETE_FAMILIES[type(model)], None


def _read_trials(model: Any) -> Array:
    """Return each row's trials. A binomial fit's weights count as trials."""
    weights = [getattr(model, name, 1.0) for name in ("n_trials", "var_weights", "freq_weights")]
    return np.broadcast_to(weights[0] * weights[1] * weights[2], len(model.endog)).astype(float)


def read_glm_specification(fit: Any, prior: Any, scope: Mapping[str, Any]) -> Specification:
    """Return the rows, columns and family of a statsmodels fit."""
    response, model = GLMResponse(*_read_family(fit)), fit.model
    if getattr(fit, "cov_type", None) != "nonrobust":
        raise ValueError(
            f"This fit is regularized, or has a cov_type, which BayesianGLM does not take. {REFIT_REMEDY}"
        )
    trials = _read_trials(model)
    is_grouped = bool((trials != 1).any())
    if is_grouped and not response.family.is_binary:
        raise ValueError(
            "This fit has weights, which BayesianGLM does not take for counts. Use exposure=."
        )
    if is_grouped or not isinstance(model.endog_names, str):
        # statsmodels holds proportions, under the names of both columns.
        successes, name = model.endog * trials, str(np.ravel(model.endog_names)[0])
        successes = np.where(np.isclose(successes, successes.round()), successes.round(), successes)
        fields = {"exog": model.exog, "exog_names": model.exog_names, "data": model.data}
        design = read_array_design(
            SimpleNamespace(endog=successes, endog_names=name, **fields), None
        )
    else:
        design = read_formula_design(model, None, scope) or read_array_design(model, None)

    def to_column(values: Any) -> Array | None:
        if values is None:
            return None
        return pd.Series(values, design.rows).reindex(range(len(design.dataset))).to_numpy()

    log_exposure = getattr(model, "exposure", None)
    response = replace(
        response,
        offset=to_column(getattr(model, "offset", None)),
        exposure=to_column(None if log_exposure is None else np.exp(log_exposure)),
        trials=to_column(trials if is_grouped else None),
    )
    return Specification(response.bind(design), validate_prior(prior))


def validate_same_glm_estimates(specification: Specification, fit: Any) -> None:
    """Raise ValueError if the maximum-likelihood fit differs from statsmodels' `fit`."""
    design, classical = specification.design, specification.classical
    if design.nobs <= design.column_count or len(design.independent_indices) < design.column_count:
        return  # fit() raises the error for such a design
    assert isinstance(classical, GLMClassicalFit)
    params = np.asarray(fit.params)[find_column_order(design, fit.model.exog_names)]
    differences = np.abs(params - classical.estimates.values) / classical.compute_standard_errors()
    if not classical.is_separated.any() and differences.max(initial=0) > MAX_ESTIMATE_DIFFERENCE:
        index = int(differences.argmax())
        raise ValueError(
            f"This fit estimates {design.names[index]} as {params[index]:.6g}, but the maximum "
            f"likelihood is at {classical.estimates.values[index]:.6g}. It is regularized or "
            f"constrained, or did not converge. {REFIT_REMEDY}"
        )
