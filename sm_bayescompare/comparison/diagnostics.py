"""The rows of `run_diagnostics`: each is a fit against a larger model that relaxes one assumption.

To add a row, write a function from `Residuals` to an `Alternative`, and list it in `CHECKS`. If the
check does not apply, the function raises ValueError with the reason. If the fit does not make
the assumption at all, it returns None.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..classical import residual_tests
from ..classical.residuals import Residuals
from ..error_structures.arma.structures import AR
from ..error_structures.base import BoundErrorStructure, ErrorStructure
from ..error_structures.heteroskedastic import Multiplicative
from ..error_structures.random_effects.structures import RandomEffects
from ..exceptions import UndefinedResultError
from ..inference.classical_fit import NO_TEST, ClassicalTest
from ..inference.specification import Specification
from ..student_t.errors import StudentT
from ..student_t.likelihood import StudentLikelihood
from .diagnostic_terms import build_variance_formula, select_powers, select_variance_terms
from .extended_models import extend_model, find_part, has_random_effects
from .fixed_effects_rival import spans_factor
from .model_pair import ModelPair
from .mundlak import build_mundlak_pair
from .refit_call import format_entity, format_refit_call, format_sum, quote_text

# With fewer residual degrees of freedom, the direction of the residuals says almost nothing.
MIN_RESIDUAL_DF = 3
# The one call that gives its row's Bayes factor, since no formula spells the group means.
MUNDLAK_CALL = "res.test_fixed_effects()"


@dataclass(frozen=True)
class Alternative:
    """A model that relaxes one assumption of a fit."""

    specification: Specification
    call: str  # the source code that fits it
    description: str  # of H1
    test: ClassicalTest | None = None  # by default, the one that `bayes_factor` shows
    remark: str = ""


@dataclass(frozen=True)
class Diagnostic:
    """The evidence for an alternative against the fit."""

    log_bf10: float
    error: float
    test: ClassicalTest
    call: str
    description: str
    remark: str


def _add_part(
    fitted: Specification,
    part: ErrorStructure,
    source: str,
    description: str,
    test_plain_errors: Callable[[], ClassicalTest],
    remark: str = "",
) -> Alternative:
    """Add `part` to the errors. If they have a structure, the test is the likelihood ratio."""
    specification = extend_model(fitted, fitted.bound_errors.structure + part)
    call = format_refit_call(fitted, cov=format_sum(fitted, source))
    test = test_plain_errors() if fitted.has_plain_errors else None
    return Alternative(specification, call, description, test, remark)


def _validate_missing_part(
    fitted: Specification, matches: Callable[[BoundErrorStructure], bool]
) -> None:
    if match := find_part(fitted.bound_errors, matches):
        raise UndefinedResultError(
            f"The model already has {match[1].structure.label}. To weigh another form of it, use "
            "bayes_factor against a fit with that cov=."
        )


def build_heteroskedastic_alternative(residuals: Residuals) -> Alternative:
    fitted, design = residuals.specification, residuals.design
    _validate_missing_part(fitted, lambda part: part.is_diagonal)
    terms, remark = select_variance_terms(residuals)
    formula = build_variance_formula(design, terms)
    indices = [index for term in terms for index in design.terms[term]]
    return _add_part(
        fitted,
        Multiplicative(formula),
        f"smb.Multiplicative({quote_text(formula.text)})",
        f"the variance depends on {', '.join(terms)}",
        lambda: residual_tests.test_breusch_pagan(residuals, design.columns[:, indices]),
        remark,
    )


def build_serial_alternative(residuals: Residuals) -> Alternative:
    fitted, design = residuals.specification, residuals.design
    _validate_missing_part(fitted, lambda part: part.uses_time)
    if residuals.time_columns.time is None and not design.regressors.follows_time:
        raise UndefinedResultError("The rows have no times. Pass time= to the model.")

    def test_plain_errors() -> ClassicalTest:
        if residuals.has_entity_effects:
            return residual_tests.test_within_autocorrelation(residuals)
        return fitted.classical.regress_on_lagged_residuals(1, fitted.classical.error_values)[2]

    alternative = _add_part(fitted, AR(1), "smb.AR(1)", "the errors are AR(1)", test_plain_errors)
    if alternative.test is None and _spans_entities(residuals):
        remark = "Entity effects bias the likelihood ratio in a short panel, so it is not shown."
        return replace(alternative, test=NO_TEST, remark=remark)
    return alternative


def _spans_entities(residuals: Residuals) -> bool:
    """Return whether the mean has an intercept for each entity, whatever the errors."""
    codes, basis = residuals.entity_codes, residuals.specification.restriction.space.basis
    return codes is not None and spans_factor(residuals.design, basis, codes)


def build_group_alternative(residuals: Residuals) -> Alternative:
    fitted, entity = residuals.specification, residuals.time_columns.entity
    codes = residuals.entity_codes
    if entity is None or codes is None:
        raise UndefinedResultError("The rows have no entities. For a panel, pass entity=.")
    if _spans_entities(residuals) or has_random_effects(fitted.bound_errors, codes):
        raise UndefinedResultError("The model already has an effect for each entity.")
    return _add_part(
        fitted,
        RandomEffects(entity.array),
        f"smb.RandomEffects({format_entity(residuals.design.dataset, entity)})",
        "each entity has a random effect",
        lambda: residual_tests.test_entity_effects(residuals),
    )


def build_correlated_alternative(residuals: Residuals) -> Alternative | None:
    if not residuals.specification.bound_errors.list_effect_terms():
        return None
    pair = build_mundlak_pair(residuals.specification)
    remark = "If it holds, add those means to the formula, or absorb= the groups."
    return Alternative(pair.h1, MUNDLAK_CALL, pair.labels[0], pair.classical_test, remark)


def build_curved_alternative(residuals: Residuals) -> Alternative:
    fitted = residuals.specification
    design, powers, remark = select_powers(residuals)
    cov = None if fitted.has_plain_errors else "res.model.cov"
    return Alternative(
        extend_model(fitted, fitted.bound_errors.structure, design),
        format_refit_call(fitted, cov=cov, added_powers=powers),
        f"the mean also has {', '.join(powers)}",
        remark=remark,
    )


def build_heavy_tailed_alternative(residuals: Residuals) -> Alternative:
    fitted, likelihood = residuals.specification, StudentLikelihood()
    if not fitted.has_plain_errors:
        raise UndefinedResultError(
            "Student-t errors are independent, and do not combine with cov=. Use get_outliers()."
        )
    likelihood.validate_prior(fitted.prior)
    return Alternative(
        replace(extend_model(fitted, StudentT()), likelihood=likelihood),
        format_refit_call(fitted, errors="smb.StudentT()"),
        "the errors are Student t",
    )


CHECKS: Mapping[str, Callable[[Residuals], Alternative | None]] = frozendict(
    {
        "heteroskedasticity": build_heteroskedastic_alternative,
        "serial correlation": build_serial_alternative,
        "group effects": build_group_alternative,
        "correlated effects": build_correlated_alternative,
        "heavy tails": build_heavy_tailed_alternative,
        "curvature": build_curved_alternative,
    }
)


def _compare_alternative(alternative: Alternative, fitted: Specification) -> Diagnostic:
    model_pair = ModelPair.from_argument(alternative.specification, fitted)
    return Diagnostic(
        model_pair.log_bf10,
        model_pair.model_set.numerical_error,
        alternative.test or model_pair.classical_test,
        alternative.call,
        alternative.description,
        alternative.remark,
    )


def _validate_fit(specification: Specification) -> None:
    if not specification.likelihood.has_density:
        raise UndefinedResultError(
            "run_diagnostics compares likelihoods, and a fit with "
            f"cov_type={specification.likelihood.cov_type!r} has none. Call it on "
            "res.model.fit(cov_type='nonrobust')."
        )
    specification.likelihood.require_normal_errors("run_diagnostics", "its alternatives are normal")
    if specification.bound_errors.response:
        raise UndefinedResultError(
            "run_diagnostics tests the residuals of one fixed response, and under "
            "response=BoxCox() they depend on lambda. Call it on the fit of a power near "
            "error_params['lambda'], such as 'np.log(y) ~ x'."
        )
    if (df := specification.classical.df_resid) < MIN_RESIDUAL_DF:
        raise UndefinedResultError(
            f"run_diagnostics needs at least {MIN_RESIDUAL_DF} residual degrees of freedom, and "
            f"this fit has {df}. Use more rows or fewer terms."
        )


def run_checks(specification: Specification) -> tuple[dict[str, Diagnostic], dict[str, str]]:
    """Return the result of each check that applies, and the reason why each other does not."""
    _validate_fit(specification)
    residuals = Residuals(specification)
    diagnostics, omissions = {}, {}
    for name, build_alternative in CHECKS.items():
        try:
            if alternative := build_alternative(residuals):
                diagnostics[name] = _compare_alternative(alternative, specification)
        except np.linalg.LinAlgError:
            raise  # a ValueError too, but a numerical failure and not a refusal
        except ValueError as error:
            omissions[name] = str(error)
    if not diagnostics:
        reasons = " ".join(f"{name.capitalize()}: {reason}" for name, reason in omissions.items())
        raise UndefinedResultError(f"No check of run_diagnostics applies to this fit. {reasons}")
    return diagnostics, omissions
