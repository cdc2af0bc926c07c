"""The Savage-Dickey density ratio of a generalised linear model."""

from functools import cached_property

import numpy as np

from ..numerics.arrays import Array
from .sampled_density_ratio import SampledDensityRatio


class GLMDensityRatio(SampledDensityRatio):
    """The tested coefficients' Cauchy prior has a fixed scale, so the ratio needs no correction."""

    def describe_condition(self) -> str:
        return (
            "The prior density is the tested coefficients' Cauchy one. The shared coefficients' prior "
            "is counted with the likelihood."
        )

    @cached_property
    def _median_variance(self) -> Array:
        return np.ones(1)

    @cached_property
    def log_ordinates(self) -> tuple[float, float]:
        (log_prior,) = self._compute_log_priors(self.values, self._median_variance)
        log_bf01 = self.h0_fit.log_evidence - self.h1_fit.log_evidence
        return float(log_bf01 + log_prior), float(log_prior)
