"""AIC, BIC, DIC (Spiegelhalter et al. 2002) and the penalized expected deviance (Plummer 2008)."""

import numpy as np
from scipy.special import digamma

from ..exceptions import UndefinedResultError
from ..inference.likelihood import LEAST_SQUARES_REASON
from ..inference.posterior_fit import PosteriorFit
from ..inference.specification import Specification
from ..numerics import student
from ..numerics.arrays import Array, iter_batches, normalize_logs, sum_squares
from ..numerics.factor import RFactor
from ..numerics.mixture import Mixture

# A leverage this close to 1 is 1 up to rounding: the other rows cannot predict that row.
LEVERAGE_TOLERANCE = 1e-10


def _compute_ssr(factor: RFactor, coefficients: Array) -> Array:
    """Return the residual sums of squares at `coefficients` (nodes, components, k)."""
    return sum_squares(coefficients @ factor.r[..., :-1].mT - factor.r[:, None, :, -1])


def _compute_deviances(
    posterior: Mixture, factor: RFactor, mean_factor: RFactor
) -> tuple[float, float]:
    """Return the posterior mean of the deviance, and its value at the means of beta and log sigma.

    `factor` is the whitened data at each node of `posterior`, and `mean_factor` at the posterior
    mean of the error parameters.
    """
    half_df = posterior.df / 2
    log_sigma2 = np.log(posterior.s2)  # its expectation in each component
    if not np.isinf(half_df):
        log_sigma2 += np.log(half_df) - digamma(half_df)
    mean_log_sigma2 = float((posterior.weights * log_sigma2).sum())
    normalizer = factor.nobs * (np.log(2 * np.pi) + mean_log_sigma2)

    # E[SSR / sigma²] is its value at the mean of beta, plus the trace of the hat matrix.
    squared_norms = sum_squares((factor.r[..., :-1] @ posterior.root).mT)
    hat_trace = (posterior.spread**2 @ squared_norms[..., None])[..., 0] + factor.absorbed
    scaled_ssr = _compute_ssr(factor, posterior.compute_locations()) / posterior.s2 + hat_trace
    mean_deviance = (posterior.weights * (scaled_ssr + factor.log_det[:, None])).sum()

    plug_in_ssr = _compute_ssr(mean_factor, posterior.mean()[None, None])[0, 0]
    plug_in_deviance = mean_factor.log_det[0] + plug_in_ssr / np.exp(mean_log_sigma2)
    return normalizer + float(mean_deviance), normalizer + float(plug_in_deviance)


def _compute_optimism(posterior: Mixture, data: Array, effect_leverages: Array) -> float:
    """Return Plummer's p_opt in closed form, for a `posterior` with one node.

    It sums, over the rows of the whitened `data` [X y] (nobs, k + 1), the expected symmetric
    Kullback-Leibler divergence between two draws' predictions of the row when it is left out.
    `effect_leverages` (nobs,) are those of absorbed effects. Arrays are (rows, components).
    """
    df = posterior.df
    if df <= 3:
        return np.inf
    s2 = posterior.s2[0]
    optimism = 0.0
    for batch in iter_batches(len(data), 8 * (s2.size + data.shape[1])):
        x = data[batch, :-1]
        leverages = (x @ posterior.root[0]) ** 2 @ posterior.spread[0].T ** 2
        complement = 1 - leverages - effect_leverages[batch, None]
        if complement.min() < LEVERAGE_TOLERANCE:
            return np.inf
        # The residual, the fitted value's variance over sigma², and s2, with the row left out.
        residuals = (data[batch, -1:] - x @ posterior.compute_locations()[0].T) / complement
        fit_variance = 1 / complement - 1
        scale = s2 if np.isinf(df) else (df * s2 - residuals**2 * complement) / (df - 1)
        # Leaving a row out divides each component's weight by its predictive density of that row.
        log_densities = student.compute_log_density(residuals**2 * complement / scale, df - 1)
        log_weights = posterior.log_weights[0] - log_densities + np.log(scale / complement) / 2
        weights = np.exp(normalize_logs(log_weights))
        squares = (residuals - (weights * residuals).sum(axis=1, keepdims=True)) ** 2
        precision = 1 / scale
        variance = scale * student.compute_variance(df - 1)
        mean_scaled_square = (weights * (precision * squares + fit_variance)).sum(axis=1)
        mean_precision = (weights * precision).sum(axis=1)
        predictive_variance = (weights * (squares + variance * (1 + fit_variance))).sum(axis=1)
        optimism += float((mean_scaled_square + mean_precision * predictive_variance - 1).sum())
    return optimism


def _compute_normal_terms(
    specification: Specification, fit: PosteriorFit
) -> tuple[float, float, float]:
    """Return the mean deviance, the deviance at the mean, and p_opt, under normal errors."""
    errors = specification.bound_errors
    mean_values = (fit.nodes.weights @ fit.nodes.values)[None]
    mean_factor = errors.compute_factor(mean_values)
    node_factor = errors.compute_factor(fit.nodes.values)
    mean_deviance, plug_in_deviance = _compute_deviances(
        fit.nodes.mixture, node_factor, mean_factor
    )
    p_d = mean_deviance - plug_in_deviance

    # p_opt is exact conditional on the error parameters, which add twice their share of pD.
    conditional = fit.bound_prior.compute_posterior(mean_factor)
    conditional_mean, conditional_plug_in = _compute_deviances(
        conditional, mean_factor, mean_factor
    )
    data = errors.whiten_data(mean_values)
    p_opt = _compute_optimism(conditional, data, errors.compute_effect_leverages(mean_values))
    p_opt += 2 * (p_d - (conditional_mean - conditional_plug_in))
    return mean_deviance, plug_in_deviance, p_opt


def compute_criteria(specification: Specification, fit: PosteriorFit) -> dict[str, float]:
    """Return the criteria and their parts, keyed by the attributes of `InformationCriteria`."""
    specification.likelihood.require_density("information_criteria")
    specification.likelihood.require_normal_errors("information_criteria", LEAST_SQUARES_REASON)
    if specification.restriction.has_inequalities:
        raise UndefinedResultError(
            "The criteria count free parameters, which an inequality does not change. Compare "
            f"{specification.label!r} with bayes_factor, or use the unconstrained fit."
        )
    deviances = specification.likelihood.compute_deviances(specification, fit)
    mean_deviance, plug_in_deviance, p_opt = deviances or _compute_normal_terms(specification, fit)
    p_d = mean_deviance - plug_in_deviance
    min_deviance = -2 * specification.classical.log_likelihood
    parameter_count = specification.dimension + specification.design.absorbed_rank
    return {
        "aic": min_deviance + 2 * parameter_count,
        "bic": min_deviance + parameter_count * float(np.log(specification.design.nobs)),
        "dic": 2 * mean_deviance - plug_in_deviance,
        "penalized_expected_deviance": mean_deviance + p_opt,
        "mean_deviance": mean_deviance,
        "p_d": p_d,
        "p_opt": p_opt,
    }
