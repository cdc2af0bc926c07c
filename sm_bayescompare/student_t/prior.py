"""The Zellner-Siow prior of the tested coefficients, scaled by the information of t errors."""

import numpy as np

from ..inference.proper_prior import ProperPrior
from ..numerics.arrays import Array
from .densities import compute_inverse_information


class StudentPrior(ProperPrior):
    """A draw's variance is sigma² × (df + 3)/(df + 1)."""

    def compute_variances(self, log_sigma: Array, df: Array) -> Array:
        """Compute the variance of each tested coordinate at g = 1."""
        return np.exp(2 * log_sigma) * compute_inverse_information(df)

    def compute_log_prior(self, coefficients: Array, log_sigma: Array, df: Array) -> Array:
        """Compute `compute_log_density` at draws of all the parameters."""
        return self.compute_log_density(coefficients, self.compute_variances(log_sigma, df))
