"""Classical estimates and standard errors of expressions of the parameters."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..hypotheses.expression import Leaves, Operation, Tree
from ..inference.specification import Specification
from ..numerics.arrays import Array, sum_squares
from ..priors.bound_g_prior import BoundGPrior

# In standard errors, the step of the central differences along the profile likelihood.
PROFILE_STEP = 1e-3
# In coordinates whose prior is standard normal, a maximum on the boundary has a larger variance.
MAX_INTERIOR_VARIANCE = 1e3


class DeltaMethod:
    """First-order standard errors at the classical estimates.

    An expression of coefficients alone is conditional on the estimated error parameters, like the
    summary's standard errors. One with error parameters adds their variance, from the curvature of
    the profile likelihood, and its effect on the coefficients.
    """

    def __init__(self, specification: Specification) -> None:
        self._classical = specification.classical
        self._is_normal = specification.likelihood.is_normal
        self._is_strict = specification.design.dataset.is_strict
        self._size = specification.design.column_count

    @cached_property
    def _profile_root(self) -> Array | None:
        """The change in all estimates per standard error of the error parameters, (d, parameters).

        It is None if the maximum is on a boundary, or the profile is not that of normal errors.
        """
        classical = self._classical
        transform, errors = classical.transform, classical.bound_errors
        if not transform.dimension:
            return np.zeros((0, self._size + len(errors.names)))
        if not (self._is_normal and self._is_strict):  # A file from release 0.1.0 keeps its NaN.
            return None
        mode = classical.profile_mode
        if mode is None or np.trace(mode.covariance) > MAX_INTERIOR_VARIANCE:
            return None
        steps = PROFILE_STEP * np.linalg.cholesky(mode.covariance).T
        factor = errors.compute_factor(transform(mode.point + np.vstack([steps, -steps]))[0])
        flat_posterior = BoundGPrior.build_flat(classical.space).compute_posterior(factor)
        estimates = np.hstack([flat_posterior.compute_locations()[:, 0], factor.error_parameters])
        forward, backward = np.split(estimates, 2)
        return (forward - backward) / (2 * PROFILE_STEP)

    def _compute_standard_error(self, gradient: Array) -> float:
        if not np.isfinite(gradient).all():
            return np.nan
        rows = gradient[None, : self._size]
        if not gradient[self._size :].any():
            return self._classical.compute_standard_errors(rows)[0]
        (error,) = self._classical.compute_conditional_errors(rows)
        if self._profile_root is None:
            return np.nan
        return np.sqrt(error**2 + sum_squares(self._profile_root @ gradient))

    def _test_expression(self, tree: Tree) -> tuple[float, float, float]:
        """Return the estimate, its standard error and its t statistic."""
        leaves = Leaves([tree])
        values = self._classical.compute_combinations(leaves.rows) + leaves.constants
        (estimate,) = leaves.evaluate_tree(tree, values[None])
        gradient = leaves.rows[0]
        if isinstance(tree, Operation):
            gradient = leaves.compute_gradient(tree, values)
        error = self._compute_standard_error(gradient) if np.isfinite(estimate) else np.nan
        statistic = estimate / error if error > 0 else np.nan
        is_linear = not (isinstance(tree, Operation) or np.isnan(statistic))
        if is_linear and self._classical.uses_likelihood_root:
            # As in this likelihood's summary, z is a likelihood root.
            rows = leaves.rows[:, : self._size]
            test = self._classical.test_restrictions(rows, -leaves.constants)
            statistic = np.copysign(np.sqrt(test.statistic), estimate)
        return estimate, error, statistic

    def compute_tests(self, trees: Sequence[Tree]) -> dict[str, Array]:
        """Return each expression's estimate, standard error, t statistic and p-value against 0."""
        estimates, errors, statistics = np.array([self._test_expression(tree) for tree in trees]).T
        pvalues = 2 * self._classical.compute_upper_tail(np.abs(statistics))
        return {"coef": estimates, "std_err": errors, "t": statistics, "pvalue": pvalues}
