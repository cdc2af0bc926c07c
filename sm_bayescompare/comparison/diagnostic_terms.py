"""The choice of the terms on which `run_diagnostics` lets the variance or a curve depend.

Each needless parameter lowers a Bayes factor, so with many candidates only a few are used: those
with the largest t statistics. Under the fit these are independent of the residuals' direction, so
that choice causes no false positives. A choice by the residuals does, and must pass Bonferroni's bound.
"""

import ast
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from ..classical.residual_tests import test_breusch_pagan
from ..classical.residuals import Residuals
from ..data.design import Design
from ..data.formulas.expression import get_called_name
from ..data.formulas.formula import Formula, quote_name
from ..data.formulas.formula_regressors import FormulaRegressors
from ..data.formulas.heredity import find_prerequisites
from ..exceptions import UndefinedResultError
from ..numerics.arrays import Array
from ..numerics.factor import RANK_TOLERANCE, compute_r
from .extended_models import append_columns

# The probability that the residuals of a correct model select a term.
SELECTION_LEVEL = 0.003
MAX_POWER_TERMS = 5
MAX_EXPONENT = 4
MIN_DF_PER_PARAMETER = 4
# The variance parameters, by the largest rows × columns² at which they take about a second.
VARIANCE_PARAMETER_LIMITS = ((1e6, 3), (4e6, 2), (np.inf, 1))
# A single term may exceed those limits up to this many columns, if it is a factor or data are few.
MAX_TERM_COLUMNS = 12


class Selection(NamedTuple):
    """Some terms, and a sentence on how they were chosen if others were not."""

    terms: list[str]
    remark: str = ""


def _select_terms(
    residuals: Residuals,
    indices_by_term: Mapping[str, list[int]],
    pvalues: Mapping[str, float],
    max_columns: int,
) -> Selection:
    """Choose among candidates, given their source columns and their p-values on the residuals."""
    max_columns = min(max_columns, residuals.df // MIN_DF_PER_PARAMETER)
    count = len(indices_by_term)
    significant = [term for term in pvalues if pvalues[term] * count < SELECTION_LEVEL]
    is_within_limit = sum(map(len, indices_by_term.values())) <= max_columns
    if count == 1 or (is_within_limit and len(significant) in (0, count)):
        return Selection(list(indices_by_term))
    if significant:
        ranked = sorted(significant, key=pvalues.__getitem__)
        remark = (
            f"Of {count} candidate terms, these fit the residuals best. The figures do not allow "
            f"for that choice, but p < {SELECTION_LEVEL} after Bonferroni's correction."
        )
    else:
        strengths = np.nan_to_num(residuals.specification.classical.tvalues**2)
        # A wide term is slow to integrate over, so it is used only if there is no other.
        narrow = [term for term, indices in indices_by_term.items() if len(indices) <= max_columns]
        ranked = sorted(
            narrow or indices_by_term, key=lambda term: -strengths[indices_by_term[term]].sum()
        )
        remark = (
            f"Of {count} candidate terms, none stands out in the residuals, and these were "
            "chosen by their t statistics."
        )
    totals = np.cumsum([len(indices_by_term[term]) for term in ranked])
    chosen = ranked[: max(1, int(np.count_nonzero(totals <= max_columns)))]
    return Selection([term for term in indices_by_term if term in chosen], remark)


def _list_base_terms(design: Design) -> list[str]:
    """List the terms that vary and are not products or powers of other terms."""
    prerequisites = find_prerequisites(
        {term: design.regressors.factors[term] for term in design.terms}
    )
    return [
        term
        for term, indices in design.terms.items()
        if not prerequisites[term] and np.ptp(design.columns[:, indices], axis=0).any()
    ]


def _has_few_cells(columns: Array) -> bool:
    """Whether `columns` have no more distinct rows than a factor with as many columns."""
    keys = columns @ np.sin(np.arange(1, columns.shape[1] + 1))
    return len(np.unique(keys)) <= columns.shape[1] + 1


def select_variance_terms(residuals: Residuals) -> Selection:
    """Choose the terms of a `Multiplicative` structure."""
    design = residuals.design
    cost = design.nobs * (design.column_count + 1) ** 2
    max_columns = next(count for limit, count in VARIANCE_PARAMETER_LIMITS if cost <= limit)
    max_columns = max(1, max_columns - len(residuals.specification.bound_errors.parameters))
    is_small = cost <= VARIANCE_PARAMETER_LIMITS[0][0]
    max_width = min(MAX_TERM_COLUMNS, max(1, residuals.df // 2))
    candidates = {}
    for term in _list_base_terms(design):
        indices = design.terms[term]
        if len(indices) <= max_width and (
            is_small or len(indices) <= max_columns or _has_few_cells(design.columns[:, indices])
        ):
            candidates[term] = indices
    # Columns that span a constant, such as a full set of dummies, are aliased in a variance formula.
    if design.constant_coefficients.any():
        spanning = np.flatnonzero(design.constant_coefficients).tolist()
        candidates = {
            term: indices for term, indices in candidates.items() if indices != spanning[-1:]
        }
    if not candidates:
        raise UndefinedResultError(
            "No term varies and has few enough columns for this sample. To name the variance's "
            "regressors, fit BayesianGLSCov with cov=smb.Multiplicative or smb.Groupwise."
        )
    pvalues = {
        term: test_breusch_pagan(residuals, design.columns[:, indices]).pvalue
        for term, indices in candidates.items()
    }
    return _select_terms(residuals, candidates, pvalues, max_columns)


def build_variance_formula(design: Design, terms: list[str]) -> Formula:
    """Return the formula of a `Multiplicative` structure on some `terms` of the mean."""
    if isinstance(design.regressors, FormulaRegressors):
        return replace(design.regressors.formula, text=f"~ {' + '.join(terms)}")
    names = [design.names[index] for term in terms for index in design.terms[term]]
    return Formula(f"~ {' + '.join(map(quote_name, names))}")


def _format_power(design: Design, term: str, exponent: int) -> str:
    """Return the formula term for a power of `term`."""
    if not isinstance(design.regressors, FormulaRegressors):
        return f"{term} ** {exponent}"
    base = ast.parse(term, mode="eval").body
    if isinstance(base, ast.Call) and get_called_name(base) == "I" and len(base.args) == 1:
        base = base.args[0]
    return f"I({ast.unparse(ast.BinOp(base, ast.Pow(), ast.Constant(exponent)))})"


def _append_powers(design: Design, powers: Mapping[str, tuple[int, int]]) -> Design:
    """Return `design` with a term for each (column index, exponent) in `powers`."""
    columns = {name: design.columns[:, index] ** power for name, (index, power) in powers.items()}
    return append_columns(design, columns)


def _whiten_added_columns(residuals: Residuals, trial: Design) -> Array:
    """Return the R factor of the powers and y, net of the regressors, under the fit's errors."""
    errors, size = residuals.specification.bound_errors, residuals.design.column_count
    if not errors.parameters:
        return trial.r[size:, size:]
    values = residuals.specification.classical.error_values
    whitened = errors.whiten(values, trial.apply_weights(trial.within_columns))[0]
    return compute_r(errors.remove_effects(values, whitened))[size:, size:]


def _has_three_values(column: Array) -> bool:
    return bool(((column > column.min()) & (column < column.max())).any())


def select_powers(residuals: Residuals) -> tuple[Design, dict[str, tuple[int, int]], str]:
    """Choose powers of the numeric terms: for each, the lowest that the regressors do not span.

    Return the design with them, the (column index, exponent) of each, and the selection's remark.
    """
    design, size = residuals.design, residuals.design.column_count
    remaining = {
        term: design.terms[term][0]
        for term in _list_base_terms(design)
        if len(design.terms[term]) == len(design.regressors.factors[term]) == 1
        and _has_three_values(design.columns[:, design.terms[term][0]])
    }
    powers, pvalues = {}, {}
    for exponent in range(2, MAX_EXPONENT + 1):
        if not remaining:
            break
        names = {_format_power(design, term, exponent): term for term in remaining}
        trial = _append_powers(design, {name: (remaining[names[name]], exponent) for name in names})
        projected = trial.r[size:, size:]  # the powers and y, net of the regressors
        norms = np.linalg.norm(projected / trial.raw_norms[size:], axis=0)
        whitened = _whiten_added_columns(residuals, trial)
        for position in np.flatnonzero(norms[:-1] > RANK_TOLERANCE).tolist():
            name = trial.names[size + position]
            powers[name] = remaining.pop(names[name]), exponent
            pair = whitened[:, [position, -1]] / trial.raw_norms[[size + position, -1]]
            power_column, residual_column = pair.T
            correlation = power_column @ residual_column / np.linalg.norm(pair, axis=0).prod()
            df = max(design.nobs - design.absorbed_rank - size - 1, 1)
            pvalues[name] = float(special.betainc(df / 2, 0.5, max(1 - correlation**2, 0)))
    if not powers:
        raise UndefinedResultError(
            "No numeric main effect has a power that the regressors do not already span."
        )
    indices_by_term = {name: [index] for name, (index, _) in powers.items()}
    selection = _select_terms(residuals, indices_by_term, pvalues, MAX_POWER_TERMS)
    extended = _append_powers(design, {name: powers[name] for name in selection.terms})
    if len(extended.independent_indices) < extended.column_count:
        extended = extended.select_columns(extended.independent_indices)
    extended.validate_estimable()
    return extended, {name: powers[name] for name in extended.names[size:]}, selection.remark
