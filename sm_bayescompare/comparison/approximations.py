"""The methods of `bayes_factor` other than the exact one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import gammaln

from ..classical import matching
from ..data.joining import find_row_order
from ..exceptions import UndefinedResultError
from ..inference.integral import Integral
from ..inference.likelihood import LEAST_SQUARES_REASON
from ..inference.nickell_bias import require_least_squares
from ..inference.posterior_fit import PosteriorFit
from ..inference.response_scales import ResponseScales
from ..inference.specification import Specification
from ..numerics.arrays import Array, log_sum_exp
from ..numerics.factor import compute_log_det, compute_r
from ..numerics.modes import Mode, find_local_maxima
from .model_pair import ModelPair

# log BF01 from nobs, the larger model's k, the number of restrictions and log(SSE0 / SSE1).
type NestedFormula = Callable[[int, int, int, float], float]


@dataclass(frozen=True)
class Approximation:
    """An approximation to log BF10, with the note that describes it."""

    compute_log_bf10: Callable[[ModelPair], float]
    note: str
    uses_prior: bool = False


def approximate_log_bf10(model_pair: ModelPair, method: str) -> float:
    """Return log BF10 by `method`, a key of APPROXIMATIONS."""
    for specification in (model_pair.h1, model_pair.h0):
        specification.likelihood.require_density(f"method={method!r}")
        specification.likelihood.require_normal_errors(f"method={method!r}", LEAST_SQUARES_REASON)
        specification.likelihood.align_set([model_pair.h1, model_pair.h0])  # raises if incomparable
    model_pair = model_pair.map_models(lambda model: require_least_squares(model, f"{method=}"))
    if model_pair.has_inequalities:
        raise UndefinedResultError(
            f"method={method!r} is not defined for inequalities, which remove no dimension. Use "
            "the exact method."
        )
    find_row_order(model_pair.h1.design, model_pair.h0.design)  # raises if the samples differ
    return APPROXIMATIONS[method].compute_log_bf10(model_pair)


def _compute_log_jacobian_ratio(model_pair: ModelPair) -> float:
    """Return what the transformations of the response add to the log likelihood ratio."""
    scales = ResponseScales([model_pair.h1, model_pair.h0])
    return scales.compute_log_jacobian(model_pair.h1) - scales.compute_log_jacobian(model_pair.h0)


def _validate_maximum(specification: Specification) -> None:
    """Raise UndefinedResultError if the maximum of the likelihood may be at a singular V."""
    if not specification.classical.has_test_df:
        raise UndefinedResultError(
            "This method needs the maximum-likelihood fit, but the error parameters leave no "
            "degrees of freedom. Use method='exact'."
        )


def _compute_nested_log_bf10(formula: NestedFormula, model_pair: ModelPair) -> float:
    """Return log BF10 by `formula`, with SSE0 / SSE1 recovered from the F statistic."""
    h1, h0 = model_pair.h1, model_pair.h0
    nesting = matching.find_nesting(h1, h0) if matching.has_same_errors(h1, h0) else None
    if nesting is None or h1.classical.transform.dimension != h0.classical.transform.dimension:
        raise UndefinedResultError(
            "This method needs nested means with the same error structure and response. Use "
            "method='bic', 'fractional' or 'exact'."
        )
    larger, _, restriction = nesting
    _validate_maximum(larger)
    test = matching.test_hypothesis(larger, restriction) if len(restriction.rows) else None
    if test is None or not test.df:
        return 0.0
    nobs, df_resid = larger.design.nobs, larger.classical.df_resid
    log_sse_ratio = np.log1p(test.df * test.statistic / df_resid)
    log_bf = formula(nobs, nobs - df_resid, test.df, log_sse_ratio)
    return -log_bf if larger is h1 else log_bf


def _evaluate_zellner_siow(n: int, k: int, tested_count: int, log_sse_ratio: float) -> float:
    """Return the large-sample log BF01 of Zellner and Siow (1980)."""
    log_constant = np.log(np.pi) / 2 - gammaln((tested_count + 1) / 2)
    penalty = tested_count / 2 * np.log((n - k) / 2)
    return float(log_constant + penalty - (n - k - 1) / 2 * log_sse_ratio)


def _evaluate_imaginary_sample(n: int, k: int, tested_count: int, log_sse_ratio: float) -> float:
    """Return the log BF01 of Spiegelhalter and Smith (1982), for k + 1 imaginary rows."""
    return float(tested_count / 2 * np.log(n / (k + 1)) - n / 2 * log_sse_ratio)


def _compute_bic_log_bf10(model_pair: ModelPair) -> float:
    """Return (BIC0 - BIC1) / 2, the approximation of Schwarz (1978)."""

    def compute_score(specification: Specification) -> float:
        _validate_maximum(specification)
        fit = specification.classical
        parameter_count = fit.space.dimension + fit.transform.dimension
        return float(fit.log_likelihood - parameter_count / 2 * np.log(specification.design.nobs))

    log_ratio = compute_score(model_pair.h1) - compute_score(model_pair.h0)
    return log_ratio + _compute_log_jacobian_ratio(model_pair)


def _integrate_likelihood(specification: Specification, power: float) -> float:
    """Return the log integral of likelihood**power under flat priors on beta and log sigma.

    Constants that cancel in the fractional Bayes factor are omitted.
    """
    bound_errors, restriction = specification.bound_errors, specification.restriction
    nobs = specification.design.nobs
    df = nobs * power - (nobs - specification.classical.df_resid)

    def compute_log_evidence(values: Array) -> Array:
        factor = bound_errors.compute_factor(values)
        r = compute_r(restriction.space.restrict_factor(factor))
        log_det = power * factor.log_det + factor.log_det_absorbed
        log_volume = compute_log_det(r[:, :-1, :-1]) + log_det / 2
        return gammaln(df / 2) - df * np.log(np.abs(r[:, -1, -1])) - log_volume

    transform = bound_errors.build_transform(restriction.error_equalities)
    return Integral(transform, compute_log_evidence).log_estimate[0]


def _compute_fractional_log_bf10(model_pair: ModelPair) -> float:
    """Return the fractional log BF10 of O'Hagan (1995), at the minimal training fraction."""
    h1, h0 = model_pair.h1, model_pair.h0
    nobs = h1.design.nobs
    fraction = (nobs - min(h1.classical.df_resid, h0.classical.df_resid) + 1) / nobs
    log_h1 = _integrate_likelihood(h1, 1.0) - _integrate_likelihood(h1, fraction)
    log_h0 = _integrate_likelihood(h0, 1.0) - _integrate_likelihood(h0, fraction)
    return log_h1 - log_h0 + (1 - fraction) * _compute_log_jacobian_ratio(model_pair)


def _approximate_mode_mass(fit: PosteriorFit, start: Mode) -> float:
    """Return Laplace's approximation to the log integral around the mode `start`.

    `start` is on the normal scale of `fit.transform`, where `points` are (nodes, dimension). The
    expansion is on the error parameters' original scale, unless the mode there is on a boundary.
    """

    def compute_log_jacobian(points: Array) -> Array:
        values = fit.transform(points)[0]
        log_priors = [
            fit.bound_errors.parameters[index].compute_log_density(values[:, index])
            for index in fit.transform.free_indices
        ]
        return -0.5 * (points**2 + np.log(2 * np.pi)).sum(axis=1) - np.sum(log_priors, axis=0)

    def compute_log_density(points: Array) -> Array:
        return fit.integral.compute_log_density(points) - compute_log_jacobian(points)

    with np.errstate(invalid="ignore"):
        (mode,) = find_local_maxima(compute_log_density, start.point[None], 1e-10, 1e-3)
    shift = mode.point - start.point
    # A squared Mahalanobis distance above 2 per dimension indicates a mode on a boundary.
    if shift @ np.linalg.solve(start.covariance, shift) > 2 * len(shift):
        return start.log_laplace
    return mode.log_laplace + float(compute_log_jacobian(mode.point[None])[0])


def _compute_laplace_log_bf10(model_pair: ModelPair) -> float:
    """Return log BF10 with Laplace's method, summed over modes, for the error parameters."""

    def compute_log_evidence(fit: PosteriorFit) -> float:
        if not fit.transform.dimension:
            return fit.log_evidence
        modes = fit.transform.find_modes(fit.integral.compute_log_density, 1e-9)
        log_masses = [_approximate_mode_mass(fit, mode) for mode in modes]
        return float(log_sum_exp(log_masses)) - fit.log_prior_mass

    (h1_fit,), (h0_fit,) = model_pair.model_set.fits
    h1_term, h0_term = model_pair.model_set.log_scale_terms
    return compute_log_evidence(h1_fit) - compute_log_evidence(h0_fit) + float(h1_term - h0_term)


_PLUG_IN_NOTE = "Any error parameters are fixed at the larger model's ML estimate."
APPROXIMATIONS = frozendict(
    {
        "zellner-siow-1980": Approximation(
            partial(_compute_nested_log_bf10, _evaluate_zellner_siow),
            f"Zellner and Siow's (1980) large-sample formula for their Cauchy prior. {_PLUG_IN_NOTE}",
        ),
        "bic": Approximation(
            _compute_bic_log_bf10, "Schwarz's approximation: log BF10 = (BIC0 - BIC1)/2."
        ),
        "fractional": Approximation(
            _compute_fractional_log_bf10,
            "O'Hagan's fractional Bayes factor from flat priors, with the fraction (largest k + 1)/n.",
        ),
        "imaginary-sample": Approximation(
            partial(_compute_nested_log_bf10, _evaluate_imaginary_sample),
            "Spiegelhalter and Smith's flat priors, scaled by an imaginary sample of k + 1 rows. "
            + _PLUG_IN_NOTE,
        ),
        "laplace": Approximation(
            _compute_laplace_log_bf10,
            "Laplace's method in place of quadrature over the error parameters.",
            uses_prior=True,
        ),
    }
)
