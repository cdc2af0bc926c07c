"""Validation of the priors and error structures that users pass."""

from typing import Any

from ..classical.sandwich_options import parse_sandwich
from ..error_structures.base import BoundErrorStructure, ErrorStructure
from ..error_structures.box_cox.structure import BoxCox, BoxCoxErrors
from ..error_structures.iid import IID
from ..inference.likelihood import GaussianLikelihood, Likelihood
from ..inference.response_scales import validate_density, validate_scale_free
from ..priors.base import Prior
from ..priors.reference import Reference
from ..student_t.errors import StudentT, refuse_without_normal_errors
lazy from ..robust.likelihood import SandwichLikelihood
lazy from ..student_t.likelihood import StudentLikelihood


def validate_prior(prior: Any) -> Prior:
    """Return `prior`, or `Reference()` for None. Raise ValueError for any other type."""
    if prior is not None and not isinstance(prior, Prior):
        raise ValueError(
            "prior must be a prior on coefficients, such as smb.Reference() or "
            f"smb.ZellnerSiow(), not {prior!r}."
        )
    return prior or Reference()


def validate_structure(cov: Any) -> ErrorStructure:
    """Return `cov`, or raise ValueError unless it is an error structure."""
    if isinstance(cov, StudentT):
        raise ValueError(
            "StudentT describes independent errors, and cannot be cov= or be combined with it. Use "
            "BayesianOLS(formula, data, errors=smb.StudentT())."
        )
    if not isinstance(cov, ErrorStructure):
        raise ValueError(
            "cov must be an error structure, such as smb.AR(1) or smb.Groupwise('group'), not "
            f"{cov!r}."
        )
    return cov


def validate_errors(errors: Any) -> ErrorStructure:
    """Return the structure of the independent `errors`, which are normal for None."""
    if errors is not None and not isinstance(errors, StudentT):
        raise ValueError(
            f"errors must be smb.StudentT(), or None for normal errors, not {errors!r}. For "
            "correlated errors or unequal variances, use BayesianGLSCov with cov=."
        )
    return errors or IID()


def attach_response(structure: ErrorStructure, response: Any, prior: Prior) -> ErrorStructure:
    """Return `structure` with the transformation that the argument `response` states."""
    if response is None:
        return structure
    if not isinstance(response, BoxCox):
        raise ValueError(
            f"response must be smb.BoxCox() or None, not {response!r}. Write a fixed "
            "transformation in the formula, as in 'np.log(y) ~ x'."
        )
    if isinstance(structure, StudentT):
        refuse_without_normal_errors("response=BoxCox()", "the sampler has no axis for lambda")
    validate_scale_free(prior, "response=BoxCox()")
    return BoxCoxErrors(structure, response)


def build_likelihood(
    bound_errors: BoundErrorStructure,
    prior: Prior,
    cov_type: str = "nonrobust",
    cov_kwds: Any = None,
    use_t: bool | None = None,
) -> Likelihood:
    """Return the likelihood of `bound_errors` and of the arguments of `BayesianOLS.fit`."""
    sandwich = parse_sandwich(bound_errors.design, cov_type, cov_kwds, use_t)
    likelihood: Likelihood = GaussianLikelihood()
    if isinstance(bound_errors.structure, StudentT):
        likelihood = StudentLikelihood()
    if sandwich:
        likelihood.require_normal_errors(f"{cov_type=}", "its sandwich is that of least squares")
        likelihood = SandwichLikelihood(sandwich)
    if bound_errors.response:
        validate_density(likelihood, "response=BoxCox()")
    likelihood.validate_prior(prior)
    return likelihood
