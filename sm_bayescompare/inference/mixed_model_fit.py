"""The classical fit of `RandomEffects`, with the covariance and z tests of statsmodels' MixedLM."""

from dataclasses import replace

import numpy as np

from ..numerics.arrays import Array
from ..priors.bound_g_prior import BoundGPrior
from .classical_fit import NO_DF_TEST, ClassicalTest
from .wald_fit import WaldFit

# The central differences' step, in the coordinates in which the prior is standard normal.
DIFFERENCE_STEP = 2e-3
# With less curvature in those coordinates, an error parameter is on its boundary or unidentified.
MIN_CURVATURE = 1e-3


class MixedModelFit(WaldFit):
    """Maximum likelihood, whose covariance is the inverse of the observed information.

    The coefficients' block of that inverse is sigma² (X'V⁻¹X)⁻¹ + D S D', where D is the derivative
    of the GLS estimates in the error parameters, and S the inverse curvature of their profile.
    """

    def _compute_meat(self, root: Array, values: Array, s2: float) -> Array:
        # Absorbed effects may be as many as half the rows, so the divisor still discounts them.
        meat = np.eye(self.space.dimension) * self.df_resid / (self.df_resid + self.space.dimension)
        count = self.transform.dimension
        if not count or not self.space.dimension:
            return meat
        steps = DIFFERENCE_STEP * np.eye(count)
        sums, differences = steps[:, None] + steps, steps[:, None] - steps
        offsets = np.array([sums, -sums, differences, -differences]).reshape(-1, count)
        offsets, inverse = np.unique(offsets + 0.0, axis=0, return_inverse=True)
        indices: Array = inverse.reshape(4, count, count)
        factor = self.bound_errors.compute_factor(self.transform(self.mode_point + offsets)[0])
        profiles = self.compute_profile(factor)[indices]
        information = np.tensordot([-1, -1, 1, 1], profiles, 1) / (2 * DIFFERENCE_STEP) ** 2
        if not np.isfinite(information).all():
            return meat
        estimates = BoundGPrior.build_flat(self.space).compute_posterior(factor).compute_locations()
        axis_indices = indices.diagonal(axis1=1, axis2=2)
        forward, backward, *_ = estimates.take(axis_indices, axis=0)
        changes = (forward - backward)[:, 0]
        free = self.space.free_indices
        slopes = np.linalg.solve(root[free], changes[:, free].T) / (4 * DIFFERENCE_STEP)
        curvatures, axes = np.linalg.eigh(information)
        is_interior = curvatures > MIN_CURVATURE
        roots = slopes @ axes[:, is_interior] / np.sqrt(s2 * curvatures[is_interior])
        return meat + roots @ roots.T

    def test_coefficient(self, index: int) -> ClassicalTest:
        if not self.has_test_df:
            return replace(NO_DF_TEST, df=1)
        return self._build_wald_test("F", float(self.tvalues[index]) ** 2, 1)

    def build_notes(self) -> list[str]:
        return [
            "coef, z and P>|z| are by maximum likelihood, as in statsmodels' MixedLM. With few "
            "groups these p-values are too small; the posterior allows for the number of groups."
        ]
