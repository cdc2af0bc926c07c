"""The base class of classical fits whose covariance is an inverse information matrix."""

from typing import Any

import numpy as np
from scipy import special

from ..numerics.arrays import Array
from .classical_fit import ClassicalFit, ClassicalTest


class WaldFit(ClassicalFit):
    """Maximum likelihood with z tests. A subclass states the covariance in `_compute_meat`."""

    uses_t = False
    z_label = "z"
    _test_prefix = ""

    def _apply_meat(self, roots: Array) -> Array:
        return roots @ self.estimates.meat

    def _build_wald_test(self, name: str, statistic: float, count: int) -> ClassicalTest:
        """Build the chi-square test in the F form, which the headers of summaries state."""
        pvalue = float(special.chdtrc(count, statistic))
        label = f"{self._test_prefix}{name}({count}, inf)"
        return ClassicalTest(label, statistic / count, pvalue, count)

    def _test_contrasts(self, directions: Array, contrasts: Array, name: str) -> ClassicalTest:
        covariance = self._apply_meat(directions.T) @ directions
        statistic = float(contrasts @ np.linalg.solve(covariance, contrasts))
        return self._build_wald_test(name, statistic, len(contrasts))

    def build_statsmodels_overrides(self) -> dict[str, Any]:
        free = self.space.free_indices
        overrides = {"use_t": False, "cov_params_default": self.covariance[np.ix_(free, free)]}
        return overrides | super().build_statsmodels_overrides()
