"""The maximum-likelihood fit under Student-t errors, with likelihood-ratio tests."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import special

from ..hypotheses.hypothesis import Hypothesis
from ..inference.classical_fit import (
    UNBOUNDED_TEST,
    ClassicalFit,
    ClassicalTest,
    LeastSquaresEstimates,
)
from ..inference.restriction import Restriction
from ..numerics.arrays import Array
from ..numerics.factor import RFactor, compute_weighted_r
from ..numerics.polytope import Polytope
from .densities import compute_weights
from .errors import BoundStudentT
from .newton import Maxima

# A sigma this far below the posterior mode's, in logs, is on its way to an unbounded likelihood.
MIN_LOG_SIGMA_RATIO = -8.0


class StudentClassicalFit(ClassicalFit):
    """Standard errors come from the observed information, and z is the signed likelihood root."""

    bound_errors: BoundStudentT
    uses_t = False
    uses_likelihood_root = True
    statistic_label = "LR"

    def __init__(self, bound_errors: BoundStudentT, restriction: Restriction) -> None:
        super().__init__(bound_errors, restriction)
        self.restriction = restriction
        self.posteriors = bound_errors.flat_posteriors

    def _add_equalities(self, rows: Array, values: Array) -> Restriction:
        rows = np.pad(rows, ((0, 0), (0, len(self.bound_errors.names))))
        errors = self.restriction.error_equalities
        error_rows = np.pad(errors.rows, ((0, 0), (len(self.space.basis), 0)))
        system = (
            self.restriction.equalities
            & Polytope(error_rows, errors.bounds)
            & Polytope(rows, values)
        )
        hypothesis = Hypothesis.from_constraints("", system.rows, system.bounds)
        return Restriction.from_hypotheses(self.bound_errors, [hypothesis])

    @cached_property
    def zero_restrictions(self) -> dict[int, Restriction]:
        """By index, the restriction of each free coefficient to 0."""
        axes = np.eye(len(self.space.basis))
        indices = np.flatnonzero(self.space.basis.any(axis=1)).tolist()
        restrictions = {
            index: self._add_equalities(axes[[index]], np.zeros(1)) for index in indices
        }
        # A summary also tests all slopes, and one search serves all its models faster.
        tested = list(restrictions.values())
        if self.space.is_unrestricted and len(rows := self.bound_errors.design.slope_rows):
            tested.append(self._add_equalities(rows, np.zeros(len(rows))))
        self.posteriors.get_maxima([self.restriction, *tested])
        return restrictions

    @cached_property
    def maximum(self) -> Maxima:
        return self.posteriors.get_maxima([self.restriction])[0]

    @property
    def error_df(self) -> float:
        return float(np.exp(self.maximum.points[0, -1]))

    @property
    def error_values(self) -> Array:
        return np.full((1, len(self.bound_errors.names)), self.error_df)

    def _compute_log_likelihood(self, restriction: Restriction) -> float:
        """Return the maximum, or NaN if many exactly fitted rows make the likelihood unbounded."""
        (maximum,) = self.posteriors.get_maxima([restriction])
        (search,) = self.posteriors.get_searches([restriction])
        log_ratio = maximum.points[0, -2] - search.modes.points[:, -2].min()
        if len(search.exact_rows) or log_ratio < MIN_LOG_SIGMA_RATIO:
            return np.nan
        return float(maximum.values[0]) + self.posteriors.log_jacobian

    @cached_property
    def log_likelihood(self) -> float:
        return self._compute_log_likelihood(self.restriction)

    @cached_property
    def has_test_df(self) -> bool:
        return not np.isnan(self.log_likelihood)

    @cached_property
    def estimates(self) -> LeastSquaresEstimates:
        space, point = self.space, self.maximum.points[0]
        to_beta = space.basis @ np.linalg.inv(self.posteriors.regression.r)[space.free_indices]
        sigma = float(np.exp(point[-2]))
        root = sigma * to_beta @ self.maximum.roots[0, :-2]
        values = space.offset + to_beta @ point[:-2]
        return LeastSquaresEstimates(values, root, np.eye(root.shape[1]), self.df, sigma**2)

    @cached_property
    def row_weights(self) -> Array:
        point = self.maximum.points[0]
        errors = self.posteriors.regression.compute_residuals(point[:-2]) * np.exp(-point[-2])
        return compute_weights(errors, self.error_df)

    @cached_property
    def factor(self) -> RFactor:
        design = self.bound_errors.design
        r = compute_weighted_r(design.apply_weights(design.columns), np.sqrt(self.row_weights))
        return RFactor(r[None], design.nobs, 0, np.zeros(1), np.zeros(1), self.error_values)

    @cached_property
    def rsquared(self) -> float:
        """The R² of least squares with `row_weights`."""
        design = self.bound_errors.design
        weights = self.row_weights * (1.0 if design.weights is None else design.weights)
        y = design.columns[:, -1]
        residuals = design.columns @ np.append(-self.estimates.values, 1)
        deviations = y - self.is_centred * np.average(y, weights=weights)
        return float(1 - weights @ residuals**2 / (weights @ deviations**2))

    def _compute_deviance(self, restriction: Restriction) -> float:
        difference = self.log_likelihood - self._compute_log_likelihood(restriction)
        return float(np.maximum(2 * difference, 0))

    @cached_property
    def tvalues(self) -> Array:
        deviances = np.full(len(self.space.basis), np.nan)
        for index, restriction in self.zero_restrictions.items():
            deviances[index] = self._compute_deviance(restriction)
        return np.copysign(np.sqrt(deviances), self.estimates.values)

    def test_coefficient(self, index: int) -> ClassicalTest:
        return _build_ratio_test(float(self.tvalues[index]) ** 2, 1)

    def test_restrictions(self, rows: Array, values: Array, name: str = "F") -> ClassicalTest:
        deviance = self._compute_deviance(self._add_equalities(rows, values))
        test = _build_ratio_test(deviance, len(rows))
        return replace(test, name=name.removesuffix("F") + test.name)


def _build_ratio_test(deviance: float, df: int) -> ClassicalTest:
    if np.isnan(deviance):
        return replace(UNBOUNDED_TEST, df=df)
    pvalue = float(special.chdtrc(df, deviance))
    return ClassicalTest(f"likelihood ratio, chi2({df})", deviance, pvalue, df)
