"""A least-squares fit in orthonormal coordinates, from which robust covariances are estimated."""

from functools import cached_property

import numpy as np

from ..inference.classical_fit import ClassicalFit
from ..numerics.arrays import Array

# A residual below this many standard deviations is zero but for rounding.
ZERO_RESIDUAL = 1e-7


class OrthonormalBasis:
    """An orthonormal basis Q (rows, m) of the weighted regressors, net of absorbed effects.

    `residuals` are in units of s, so the classical covariance of the m coordinates is the identity.
    """

    def __init__(self, fit: ClassicalFit) -> None:
        self.bound_errors = fit.bound_errors
        self.design = design = fit.bound_errors.design
        self.df_resid = fit.df_resid
        sigma = np.sqrt(fit.estimates.s2)
        self.to_orthonormal = fit.estimates.root / sigma
        self.size = self.to_orthonormal.shape[1]
        residuals = design.within_columns @ (np.append(-fit.estimates.values, 1) / sigma)
        self.residuals = design.apply_weights(residuals[:, None])[:, 0]

    def compute_rows(self, rows: Array) -> Array:
        """Compute some rows of Q."""
        design = self.design
        if (np.diff(rows) == 1).all():
            columns = design.within_columns[rows[0] : rows[-1] + 1, :-1]
        else:
            columns = design.within_columns.T[:-1].take(rows, axis=1).T
        basis = columns @ self.to_orthonormal
        return basis if design.root_weights is None else basis * design.root_weights[rows, None]

    @cached_property
    def unit_leverage_count(self) -> int:
        """The number of rows that are fitted exactly whatever the response, such as singletons."""
        rows = np.flatnonzero(np.abs(self.residuals) < ZERO_RESIDUAL)
        if not len(rows):
            return 0
        # Only such rows have no residual for an arbitrary response, too.
        response = np.random.default_rng(0).standard_normal((self.design.nobs, 1))
        response = self.bound_errors.remove_effects(np.zeros((1, 0)), response)
        products = self.design.apply_weights(response)[:, 0] @ self.design.within_columns[:, :-1]
        fitted = self.compute_rows(rows) @ (products @ self.to_orthonormal)
        return int(np.count_nonzero(np.abs(response[rows, 0] - fitted) < ZERO_RESIDUAL))
