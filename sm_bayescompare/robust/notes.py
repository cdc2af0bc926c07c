"""The notes on why a robust p-value and the posterior disagree."""

import numpy as np

from ..data.names import format_listing
from ..numerics import student
from .fit import RobustFit


def _describe_disagreement(fit: RobustFit, index: int, is_rejected: bool) -> str:
    """Return why the p-value rejects and the interval does not, or the reverse."""
    estimator, df = fit.estimator, fit.coefficient_scales.dfs[index]
    if is_rejected:
        return estimator.describe_underestimate(df)
    has_correction = fit.sandwich.options.get("use_correction", fit.sandwich.cov_type != "HAC")
    if has_correction and estimator.has_nested_effects:
        return (
            "statsmodels' correction counts effects nested in the clusters, which inflates std err"
        )
    return "std err and the posterior use different estimates of the variance"


def build_disagreement_notes(fit: RobustFit, alpha: float) -> list[str]:
    """Return the notes on coefficients whose p-value and interval disagree at level `alpha`."""
    scales = fit.coefficient_scales
    with np.errstate(invalid="ignore", divide="ignore"):
        tails = 2 * student.cdf(-np.abs(fit.estimates.values) / scales.scales, scales.dfs)
    is_rejected = fit.pvalues < alpha
    is_disputed = np.where(is_rejected, tails >= alpha, (fit.pvalues >= alpha) & (tails < alpha))
    names_by_finding: dict[tuple[bool, str], list[str]] = {}
    for index in np.flatnonzero(is_disputed).tolist():
        finding = bool(is_rejected[index]), _describe_disagreement(fit, index, is_rejected[index])
        names_by_finding.setdefault(finding, []).append(fit.bound_errors.design.names[index])
    return [
        f"{format_listing(names)}: p {'<' if rejects else '>='} {alpha:g}, but the interval "
        f"{'includes' if rejects else 'excludes'} 0, because {cause}."
        for (rejects, cause), names in names_by_finding.items()
    ]
