"""Least squares with statsmodels' robust covariance: the classical column of a robust fit."""

from typing import Any

import numpy as np

from ..error_structures.base import BoundErrorStructure
from ..exceptions import UndefinedResultError
from ..inference.classical_fit import ClassicalFit, ClassicalTest
from ..inference.restriction import Restriction
from ..numerics.arrays import Array
from .sandwich import Sandwich

# An eigenvalue is zero but for rounding below this share of the largest, or of MIN_VARIANCE_SCALE
# if all of them are tiny.
EIGENVALUE_TOLERANCE = 1e-10
MIN_VARIANCE_SCALE = 1e-3
SINGULAR_TEST_NAME = "none: the sandwich is singular"


def is_singular(variances: Array) -> bool:
    """Return whether any of these eigenvalues, relative to the classical covariance, is <= 0."""
    scale = max(variances.max(initial=0), MIN_VARIANCE_SCALE)
    return bool((variances <= EIGENVALUE_TOLERANCE * scale).any())


class SandwichFit(ClassicalFit):
    """Least squares with a robust covariance."""

    def __init__(
        self, bound_errors: BoundErrorStructure, restriction: Restriction, sandwich: Sandwich
    ) -> None:
        super().__init__(bound_errors, restriction)
        self.sandwich = sandwich
        self.df = sandwich.compute_df(bound_errors.design, self.df_resid)
        self.uses_t = sandwich.use_t

    def _compute_meat(self, root: Array, values: Array, s2: float) -> Array:
        return self.sandwich.compute_meat(self.bound_errors, root, values) / s2

    def _apply_meat(self, roots: Array) -> Array:
        return roots @ self.estimates.meat

    def validate_test_rank(self, rows: Array) -> None:
        directions = np.linalg.qr((rows @ self.estimates.root).T)[0]
        if is_singular(np.linalg.eigvalsh(directions.T @ self.estimates.meat @ directions)):
            raise UndefinedResultError(f"The sandwich of {len(rows)} restrictions is singular.")

    def _test_contrasts(self, directions: Array, contrasts: Array, name: str) -> ClassicalTest:
        variances, axes = np.linalg.eigh(directions.T @ self.estimates.meat @ directions)
        if is_singular(variances):
            return ClassicalTest(SINGULAR_TEST_NAME, np.nan, np.nan, len(contrasts))
        robust_contrasts = contrasts @ axes / np.sqrt(variances)
        return super()._test_contrasts(directions, robust_contrasts, f"robust {name}")

    def build_statsmodels_overrides(self) -> dict[str, Any]:
        # statsmodels has neither the absorbed effects nor the periods, so it is given the covariance.
        sandwich, free_rows = self.sandwich, self.space.free_indices
        description = f"Standard errors are robust: {sandwich.label}"
        cov_kwds = {**sandwich.options, "description": description}
        cov_kwds["adjust_df"] = sandwich.options.get("df_correction") is not False
        if sandwich.clusters:
            cov_kwds["groups"] = np.column_stack(sandwich.clusters).squeeze()
        if sandwich.cov_type == "hac-groupsum":
            cov_kwds["time"] = sandwich.find_periods(self.bound_errors.design)[1]
        return {
            "cov_type": sandwich.cov_type,
            "cov_kwds": cov_kwds,
            "use_t": sandwich.use_t,
            "df_resid_inference": self.df,
            "cov_params_default": self.covariance[np.ix_(free_rows, free_rows)],
        }
