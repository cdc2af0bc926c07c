"""Conversion of a fitted statsmodels OLS or WLS to a design and covariance options."""

from collections import ChainMap
from collections.abc import Mapping
from contextlib import suppress
from copy import replace
from typing import Any, cast

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import OLS, WLS

from ..data.column_regressors import ColumnRegressors, build_table
from ..data.dataset import Dataset
from ..data.design import Design, build_design, find_common_rows
from ..data.formulas.formula import Formula
from ..data.formulas.formula_regressors import FormulaRegressors
from ..data.time.times import parse_times, resolve_time_columns
from ..inference.specification import Specification
from ..numerics.arrays import Array

REFIT_REMEDY = "Refit it with the default options, or call BayesianOLS(formula, data)."
# In standard errors. statsmodels' pseudo-inverse loses more than this on badly scaled columns.
MAX_ESTIMATE_DIFFERENCE = 1e-3
# Relative to a column's largest value. It allows only for rounding in re-evaluating a formula.
MAX_COLUMN_DIFFERENCE = 1e-12


def read_specification(fit: Any, scope: Mapping[str, Any]) -> tuple[Design, tuple[str, Any, bool]]:
    """Return the design of a statsmodels fit, and its cov_type, cov_kwds and use_t."""
    model = getattr(fit, "model", None)
    if not isinstance(model, WLS):
        raise ValueError(
            "from_results takes a fitted statsmodels OLS or WLS, not "
            f"{type(model or fit).__name__}. For correlated errors use BayesianGLSCov."
        )
    if not hasattr(fit, "cov_type") or getattr(fit, "regularized", False):
        raise ValueError(
            "This is a result of fit_regularized, whose selection of columns would be lost. Use "
            "model_average() to weigh the selection, or fit the selected columns."
        )
    if hasattr(model, "_source"):
        raise ValueError(
            "This result has absorbed effects projected out of its data, so their degrees of "
            "freedom would be lost. Use the Bayesian result that it came from."
        )
    if fit.cov_type == "nonrobust" and not fit.use_t:
        raise ValueError(
            f"This fit has use_t=False, but nonrobust fits here always use t tests. {REFIT_REMEDY}"
        )
    weights = None if isinstance(model, OLS) else np.broadcast_to(model.weights, len(model.endog))
    design = read_formula_design(model, weights, scope) or read_array_design(model, weights)
    if bool(model.k_constant) != bool(design.constant_coefficients.size):
        raise ValueError(
            f"This fit has hasconst={bool(model.k_constant)}, which its columns contradict, so its "
            f"R-squared and F test would change. {REFIT_REMEDY}"
        )
    return design, (fit.cov_type, _read_cov_kwds(fit, design, weights), fit.use_t)


def _read_cov_kwds(fit: Any, design: Design, weights: Array | None) -> dict[str, Any]:
    """Return the fit's cov_kwds in the form that `BayesianOLS.fit` takes."""
    cov_kwds = getattr(fit, "cov_kwds", {})
    names = ("maxlags", "kernel", "weights_func", "use_correction", "groups")
    options = {name: cov_kwds[name] for name in names if name in cov_kwds}
    row_mask = slice(None) if weights is None else weights > 0
    if options.get("groups") is not None:
        options["groups"] = np.asarray(options["groups"]).reshape(len(fit.model.endog), -1)[
            row_mask
        ]
    if cov_kwds.get("time") is not None:
        options["time"] = np.asarray(cov_kwds["time"])[row_mask]
        # statsmodels closes the gaps between large period numbers.
        options["keep_gaps"] = cov_kwds.get("keep_gaps", options["time"].max() <= 2 * fit.nobs)
    if options.keys() & {"groups", "time"}:
        options["df_correction"] = cov_kwds.get("adjust_df", True)
    if str(fit.cov_type).upper() == "HAC":
        time, entity = resolve_time_columns(design.index, None, None)
        is_unsorted = time is not None and not parse_times(time).is_monotonic_increasing
        if entity is not None or is_unsorted:
            raise ValueError(
                "This HAC fit takes its rows as one series in time order, but its index has "
                "several entities or unsorted dates. Sort the rows and refit, or call "
                "BayesianOLS(formula, data).fit('HAC', ...), which follows the index."
            )
        # statsmodels takes successive rows as successive periods.
        options["keep_gaps"] = cov_kwds.get("keep_gaps", False)
    return options


def read_formula_design(
    model: Any, weights: Array | None, scope: Mapping[str, Any]
) -> Design | None:
    """Return None unless the formula still gives the fitted columns: the frame may be edited."""
    frame = getattr(model.data, "frame", None)
    text = getattr(model, "formula", None)
    if not isinstance(text, str) or frame is None:
        return None
    factors = getattr(model.data.model_spec, "factor_infos", {}).values()
    scopes = [info.state["eval_env"].namespace for info in factors if "eval_env" in info.state]
    formula = Formula.capture(text, ChainMap(*scopes, cast(Any, scope)))
    fitted_columns = np.column_stack([model.exog, model.endog])
    if weights is not None:
        fitted_columns = fitted_columns[weights > 0]
    # An edited frame may fail to evaluate. The caller then uses the fitted arrays.
    with suppress(ValueError, IndexError):
        dataset = Dataset(frame)
        rows = np.delete(np.arange(len(dataset)), getattr(model.data, "missing_row_idx", []))
        if weights is not None:
            dataset.set_weights(pd.Series(weights, rows).reindex(range(len(dataset))))
        for candidate in (formula, replace(formula, learns_from_all_rows=True)):
            regressors = FormulaRegressors(candidate, dataset)
            design = build_design(regressors, find_common_rows([regressors]))
            if _have_same_columns(design, fitted_columns, model.exog_names):
                return design
    return None


def find_column_order(design: Design, names: list[str]) -> list[int]:
    """Return the index in `names` of each design column: formulaic orders terms in its own way."""
    if set(names) == set(design.names):
        return [names.index(name) for name in design.names]
    return list(range(len(names)))


def _have_same_columns(design: Design, fitted_columns: Array, names: list[str]) -> bool:
    if design.columns.shape != fitted_columns.shape:
        return False
    expected = fitted_columns[:, [*find_column_order(design, names), -1]]
    tolerances = MAX_COLUMN_DIFFERENCE * np.abs(expected).max(axis=0)
    return bool((np.abs(design.columns - expected) <= tolerances).all())


def read_array_design(model: Any, weights: Array | None) -> Design:
    """Return the design of the fitted arrays, grouped into the formula's terms if there is one."""
    index = model.data.row_labels
    response = pd.Series(model.endog, index, name=model.endog_names)
    table = build_table(response, pd.DataFrame(model.exog, index, model.exog_names))
    terms = None
    if (model_spec := getattr(model.data, "model_spec", None)) is not None:
        slices = getattr(model_spec, "term_name_slices", None) or model_spec.term_slices
        terms = {
            "Intercept" if str(term) == "1" else str(term): list(range(span.start, span.stop))
            for term, span in slices.items()
            if span.stop > span.start
        }
        if sum(map(len, terms.values())) != model.exog.shape[1]:
            raise ValueError(f"This fit's terms do not match its columns. {REFIT_REMEDY}")
    regressors = ColumnRegressors(Dataset(table, weights=weights), terms)
    return build_design(regressors, find_common_rows([regressors]))


def validate_same_estimates(specification: Specification, fit: Any) -> None:
    """Raise ValueError if the design's least-squares fit differs from statsmodels' `fit`."""
    design = specification.design
    is_aliased = len(design.independent_indices) < design.column_count
    if design.nobs <= design.column_count or is_aliased or design.has_exact_fit:
        # fit() raises the error for such a design, but its subsets can still be averaged.
        return
    params = np.asarray(fit.params)[find_column_order(design, fit.model.exog_names)]
    classical = specification.classical
    differences = np.abs(params - classical.estimates.values) / classical.compute_standard_errors()
    if differences.max(initial=0) > MAX_ESTIMATE_DIFFERENCE:
        index = int(differences.argmax())
        raise ValueError(
            f"This fit estimates {design.names[index]} as {params[index]:.6g}, but least squares "
            f"gives {classical.estimates.values[index]:.6g}. It is regularized or constrained, or "
            f"statsmodels discarded a badly scaled column. {REFIT_REMEDY}"
        )
    if fit.df_resid != fit.nobs - design.column_count:
        raise ValueError(
            f"This fit has df_resid={fit.df_resid:g}, not its {fit.nobs:g} rows less its "
            f"{design.column_count} columns, as when effects have been projected out. Pass those as "
            "BayesianOLS(formula, data, absorb=...)."
        )
