"""The Savage-Dickey density ratio under Student-t errors."""

from functools import cached_property
from typing import Any

import numpy as np

from ..exceptions import UndefinedResultError
from ..numerics import student
from ..numerics.arrays import Array, log, log_sum_exp
from ..numerics.factor import compute_log_det, compute_r
from ..numerics.level_sets import build_kernel_curve
from ..numerics.marginals import Marginals
from .hpd_regions import TRUNCATED_BANDWIDTH
from .model_pair import ModelPair
from .savage_dickey import Curve


class SampledDensityRatio:
    """What `DensityRatio` gives, from the importance samples of H1 and H0.

    The posterior density at the hypothesis is the ratio of the two samples' integrals, so it is as
    accurate far in a tail as at the mode. The prior density is at the posterior median of its scale.
    """

    h1_fit: Any  # a sampled fit, which has a `ProperPrior`
    h0_fit: Any

    def __init__(self, model_pair: ModelPair) -> None:
        self.model_pair = model_pair
        h1 = model_pair.h1.drop_inequalities()
        pair = (
            model_pair
            if h1 is model_pair.h1
            else ModelPair.from_argument(h1, model_pair.hypothesis)
        )
        (h1_fit,), (h0_fit,) = pair.model_set.fits
        self.h1_fit, self.h0_fit = h1_fit, h0_fit
        tested = self.h0_fit.restriction.equalities[len(h1.restriction.equalities) :]
        self.rows, self.values = tested.rows[:, : h1.design.column_count], tested.bounds
        self.tests_df = h0_fit.transform.dimension < h1_fit.transform.dimension
        self._root = compute_r((self.rows @ self.h1_fit.prior.root).T).T

    def compute_log_bf10(self) -> tuple[float, float]:
        """Return log BF10 and its numerical error."""
        return self.model_pair.log_bf10, self.model_pair.model_set.numerical_error

    def describe_condition(self) -> str:
        """Return the note on what the densities are conditional on, if anything."""
        if not len(self.rows):
            return ""
        return (
            "The prior is proper only given sigma and df, so its density is shown at their posterior "
            "median; the correction averages over them."
        )

    def _compute_log_priors(self, points: Array, variances: Array) -> Array:
        """Compute the Cauchy density of the tested combinations at `points` (..., combinations)."""
        prior, count = self.h1_fit.prior, len(self.rows)
        whitened = (points - self.rows @ prior.location) @ np.linalg.inv(self._root).T
        squared_scales = prior.cauchy_g * variances
        log_densities = student.compute_log_density(
            (whitened**2).sum(axis=-1) / squared_scales, 1.0, count
        )
        return log_densities - count / 2 * np.log(squared_scales) - compute_log_det(self._root)

    @cached_property
    def _median_variance(self) -> Array:
        sample = self.h1_fit.sample
        variances = self.h1_fit.prior.compute_variances(sample.log_sigma, sample.df)
        return Marginals.from_points(variances, sample.weights).compute_quantiles([0.5])[0]

    @cached_property
    def log_ordinates(self) -> tuple[float, float]:
        """The log posterior density and the log prior density at the hypothesis."""
        log_bf01 = self.h0_fit.log_evidence - self.h1_fit.log_evidence
        log_df_prior = 0.0
        if self.tests_df:
            (parameter,) = self.h1_fit.bound_errors.parameters
            log_df_prior = float(parameter.prior.logpdf(self.h0_fit.sample.df[0]))
        if not len(self.rows):
            return log_bf01 + log_df_prior, log_df_prior
        sample = self.h0_fit.sample
        variances = self.h1_fit.prior.compute_variances(sample.log_sigma, sample.df)
        log_mean = log_sum_exp(
            log(sample.weights) + self._compute_log_priors(self.values, variances)
        )
        (log_prior,) = self._compute_log_priors(self.values, self._median_variance)
        return float(log_bf01 + log_mean + log_df_prior), float(log_prior + log_df_prior)

    def compute_curves(self) -> tuple[Array, float, Curve, Curve]:
        """Return the equality's row and value, and the posterior and prior densities along it."""
        if len(self.rows) + self.tests_df != 1:
            raise UndefinedResultError(
                f"For a sampled posterior, the plot needs exactly one equality that the fit does not "
                f"impose, and there are {len(self.rows) + self.tests_df}. Plot one at a time."
            )
        errors = self.h1_fit.bound_errors
        if self.tests_df:
            row, value = np.eye(len(errors.namespace.names))[-1], self.h0_fit.sample.df[0]
        else:
            row, value = np.append(self.rows[0], np.zeros(len(errors.names))), self.values[0]
        marginal = self.h1_fit.nodes.map_parameters(row[None]).to_marginals()
        limits = np.append(marginal.compute_quantiles([0.0005, 0.9995]), value)
        margin = 0.15 * np.ptp(limits)
        grid = np.linspace(limits.min() - margin, limits.max() + margin, 301)
        curve = build_kernel_curve(marginal, TRUNCATED_BANDWIDTH)
        if self.tests_df:
            prior = errors.parameters[0].prior.pdf(grid)
        else:
            prior = np.exp(self._compute_log_priors(grid[:, None], self._median_variance))
        return row, value, (grid, np.interp(grid, curve.x, curve.densities, 0, 0)), (grid, prior)
