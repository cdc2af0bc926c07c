"""Which models of a dynamic panel are corrected for Nickell's bias, and which are refused.

A model that Lancaster's factor does not cover keeps the least-squares likelihood if its bias is
small, and says so. Models that are compared are all corrected, or none is.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ..exceptions import UntestableError
from ..numerics.arrays import Array
from ..numerics.subspace import compute_null_space, compute_rank, multiply_snapped
from .specification import Specification
lazy from ..priors.bound_lag_prior import REGION_CAUSE, split_intervals, split_lag_space

if TYPE_CHECKING:
    from .posterior_fit import PosteriorFit

# In standard errors. At this bias, a true null has BF10 > 20 in about 1% of samples.
MAX_BIAS_RATIO = 1.0
# A smaller bias leaves a 95% interval more than 94.5% coverage, and gets no note.
MIN_NOTED_BIAS_RATIO = 0.2
EMPTY_CAUSE = (
    "its prior has no mass on this inequality or on its complement (use a bound inside (-1, 1))"
)
INEQUALITY_CAUSE = (
    "a Bayes factor for inequalities on a lag needs one free lag coefficient, and no inequality on "
    "another coefficient (use prob)"
)
EFFECTS_CAUSE = (
    "the correction needs the entity effects to be flat in every model (use absorb=, or keep= in "
    "an average)"
)


def _find_cause(model: Specification) -> str:
    """Return why a model that has Nickell's bias is not corrected."""
    assert model.design.nickell_bias
    if cause := model.design.nickell_bias.cause:
        return cause
    if not model.likelihood.has_density:
        return f"the correction does not cover cov_type={model.likelihood.cov_type!r} (omit it)"
    if not model.has_plain_errors:
        return "the correction needs independent normal errors (omit cov=, errors= and response=)"
    if not model.likelihood.corrects_lags:
        return "the correction does not cover this comparison"
    return "the correction needs the default prior (omit prior=)"


def has_large_bias(model: Specification) -> bool:
    """Return whether least squares is too biased to be used for `model`."""
    return bool(model.design.nickell_bias and model.design.nickell_bias.ratio > MAX_BIAS_RATIO)


def validate_nickell_bias(model: Specification, cause: str = "") -> None:
    """Raise UntestableError if the bias is large and is not corrected, as it is not given a `cause`."""
    bias = model.design.nickell_bias
    if bias is None or not has_large_bias(model) or (model.lancaster_factor and not cause):
        return
    cause = cause or _find_cause(model)
    raise UntestableError(
        f"{bias.name} is a lag of the response, and the fixed effects bias its least-squares "
        f"coefficient by up to about {bias.ratio:.2f} standard errors (Nickell's bias); the limit "
        f"is {MAX_BIAS_RATIO:g}. BayesianOLS corrects that by default, but {cause}. Otherwise drop "
        "the lag and model the dynamics with BayesianGLSCov(..., cov=smb.AR(1)).",
        f"Nickell's bias is large, and {cause}",
    )


def drop_correction(model: Specification, cause: str) -> Specification:
    """Return `model` under the least-squares likelihood, or raise with `cause` if its bias is large."""
    validate_nickell_bias(model, cause)
    if not model.lancaster_factor:
        return model
    parent = model.parent and drop_correction(model.parent, cause)
    return replace(model, likelihood=model.likelihood.with_lag_correction(False), parent=parent)


def require_least_squares(model: Specification, purpose: str) -> Specification:
    """Call `drop_correction` for a method that is derived for the least-squares likelihood only."""
    cause = f"{purpose} has no corrected form (use bayes_factor, hpd_test or run_backtest)"
    return drop_correction(model, cause)


def _find_model_obstacle(model: Specification, flat_basis: Array) -> str:
    """Return why a comparison in which `flat_basis` is flat cannot correct `model`, or ""."""
    if not (lancaster := model.lancaster_factor):
        return _find_cause(model)
    space = model.restriction.space
    region = split_lag_space(space, lancaster)[2]
    if region is None:
        return REGION_CAUSE
    if len(lancaster.effect_indices) and flat_basis.shape[1] < len(flat_basis):
        is_proper = compute_null_space(flat_basis.T, model.design.column_norms).any(axis=1)
        # The bias that m tested effects leave is about m / sqrt(entities) standard errors.
        max_count = max(2, np.sqrt(lancaster.entity_count) / 2)
        if np.count_nonzero(is_proper[lancaster.effect_indices]) > max_count:
            return EFFECTS_CAUSE
    if not model.restriction.has_inequalities:
        return ""
    polytopes = model.restriction.polytopes
    if (intervals := split_intervals(space, lancaster, polytopes)) is not None:
        return "" if intervals else EMPTY_CAUSE
    rows = np.vstack([polytope.rows for polytope in polytopes])
    is_free_lag = lancaster.selection.any(axis=0) & space.basis.any(axis=1)
    is_tested = ~multiply_snapped(rows, flat_basis).any(axis=1)
    return INEQUALITY_CAUSE if rows[is_tested][:, is_free_lag].any() else ""


def align_corrections(
    models: Sequence[Specification], flat_bases: Sequence[Array], has_mixed_scales: bool
) -> list[Specification]:
    """Return the models of one comparison, all without the correction if any cannot have it."""
    flat_lag_counts, cause = set(), ""
    for model, flat_basis in zip(models, flat_bases):
        lancaster = model.lancaster_factor
        flat_lag_counts.add(compute_rank(lancaster.selection @ flat_basis) if lancaster else 0)
        if model.design.nickell_bias:
            cause = cause or _find_model_obstacle(model, flat_basis)
    if any(flat_lag_counts) and (has_mixed_scales or len(flat_lag_counts) > 1):
        cause = cause or "the models must state the response and its lags in the same way"
    return [drop_correction(model, cause) if cause else model for model in models]


def build_bias_notes(model: Specification, fit: PosteriorFit | None = None) -> list[str]:
    """Say whether Nickell's bias is corrected and, given a `fit`, which lags it can test."""
    if not (bias := model.design.nickell_bias):
        return []
    size = f"by up to about {bias.ratio:.2g} standard errors"
    if not (lancaster := model.lancaster_factor):
        note = f"Nickell's bias is not corrected here. It shifts the coefficient of {bias.name} {size}."
        return [note] if bias.ratio >= MIN_NOTED_BIAS_RATIO else []
    region = "(-1, 1)" if len(lancaster.selection) == 1 else "the stationary region"
    notes = [
        "Dynamic panel: the posterior and the Bayes factors are corrected for Nickell's bias by "
        "Lancaster's factor and tempered for its sampling variance, with the response's lag "
        f"coefficients uniform on {region} whether tested or not. The classical estimates, tests "
        "and p-values are those of least squares and are not corrected: that of "
        f"{bias.name} is biased {size}."
    ]
    if fit and lancaster.selection.sum() > 2:
        notes.append("Of over two lags, only the last can be tested alone. Use compare_lags().")
    return notes
