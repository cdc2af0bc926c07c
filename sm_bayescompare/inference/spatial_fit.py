"""The classical fit of a spatial model, whose covariance is that of maximum likelihood.

As in Anselin (1988, chapter 6), sigma² has the divisor n and tests are asymptotic. Under a spatial
lag the estimates of rho and beta are correlated, so the covariance of beta includes rho's.
"""

from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from ..error_structures.iid import IID
from ..numerics.arrays import Array, sum_squares
from ..priors.bound_g_prior import BoundGPrior
from .classical_fit import ClassicalTest
from .wald_fit import WaldFit

# The expected information factorises A'A, which beyond this size takes more memory than the fit.
MAX_EXPECTED_INFORMATION_ROWS = 20_000
DIFFERENCE_STEP = 1e-3
# The bias of rho is estimated from this many flat coefficients, and reported above this many sds.
MIN_BIAS_COEFFICIENTS = 10
MAX_BIAS_SDS = 0.5
BIAS_PROBE_COUNT = 32


class SpatialFit(WaldFit):
    """Maximum likelihood with `SpatialError`, `SpatialLag` or both among the errors."""

    _test_prefix = "Wald "

    @cached_property
    def _least_squares(self) -> tuple[Array, Array, float]:
        """The GLS estimates, a root of their covariance over sigma², and the ML sigma²."""
        posterior = BoundGPrior.build_flat(self.space).compute_posterior(self.factor)
        variance = float(posterior.s2[0, 0]) * self.df_resid / self.design.nobs
        return posterior.mean(), posterior.root[0], variance

    @property
    def _uses_expected_information(self) -> bool:
        is_lone_lag = len(self.bound_errors.parameters) == self.transform.dimension == 1
        is_small = self.design.nobs <= MAX_EXPECTED_INFORMATION_ROWS
        return is_lone_lag and is_small and self.space.drift is None

    def _compute_expected_root(self, matrix: Any) -> Array:
        """Compute `lag_root` from the expected information, with G = W (I - rho W)⁻¹."""
        errors, design, values = self.bound_errors, self.design, self.error_values
        coefficients, root, variance = self._least_squares
        rhos = matrix.clip_parameter(values[0])
        residuals = design.within_columns @ np.append(-coefficients, 1)
        lagged_means = matrix.w @ matrix.build_solver(rhos[0])(design.columns[:, -1] - residuals)
        column = errors.remove_effects(values, design.apply_weights(lagged_means[:, None]))[:, 0]
        basis = design.apply_weights(design.within_columns[:, :-1]) @ root
        coordinates = column @ basis
        (trace,), (square_trace,) = matrix.compute_traces(rhos)
        information = sum_squares(column - basis @ coordinates) / variance
        information += square_trace - 2 * trace**2 / design.nobs
        information += matrix.compute_squared_norm(rhos[0], errors.weighted_constant[:, 0])
        return np.append(-root @ coordinates, 1)[:, None] / np.sqrt(information)

    def _compute_observed_root(self) -> Array:
        """Compute `lag_root` from the profile likelihood's curvature in the spatial parameters."""
        errors, transform = self.bound_errors, self.transform
        indices = [len(errors.parameters) - 1]
        if "spatial.error" in errors.names:
            # Parts that report more parameters than they have, as Groupwise does, come before it.
            indices.append(errors.names.index("spatial.error") - len(errors.names) + indices[0] + 1)
        steps = (
            DIFFERENCE_STEP * np.eye(transform.dimension)[np.isin(transform.free_indices, indices)]
        )
        if not len(steps):
            return np.zeros((self.design.column_count + 1, 0))
        point = self.mode_point
        curvature = np.zeros((len(steps), len(steps)))
        for first, second in product((1, -1), repeat=2):
            points = point + first * steps[:, None] + second * steps
            factor = errors.compute_factor(transform(points.reshape(-1, len(point)))[0])
            curvature -= first * second * self.compute_profile(factor).reshape(curvature.shape)
        factor = errors.compute_factor(transform(point + np.vstack([steps, -steps]))[0])
        locations = BoundGPrior.build_flat(self.space).compute_posterior(factor).compute_locations()
        above, below = np.vsplit(np.hstack([locations[:, 0], factor.error_parameters[:, -1:]]), 2)
        # The steps cancel. A direction with no curvature is at a bound, and counts as fixed.
        eigenvalues, axes = np.linalg.eigh(curvature)
        return (above - below).T @ axes / np.sqrt(np.where(eigenvalues > 0, eigenvalues, np.inf))

    @cached_property
    def lag_root(self) -> Array:
        """A root (k + 1, m) of the covariance that estimating rho adds to [coefficients, rho]."""
        matrix = self.bound_errors.lag_matrix
        if matrix is None:
            return np.zeros((self.design.column_count + 1, 0))
        if self._uses_expected_information:
            return self._compute_expected_root(matrix)
        return self._compute_observed_root()

    def compute_joint_standard_errors(self, rows: Array) -> Array:
        """Compute the standard errors of rows @ [coefficients, rho]."""
        conditional = self.compute_conditional_errors(rows[:, :-1])
        return np.sqrt(conditional**2 + sum_squares(rows @ self.lag_root))

    def compute_conditional_errors(self, rows: Array) -> Array:
        _, root, variance = self._least_squares
        return np.sqrt(np.where(self.has_test_df, variance * sum_squares(rows @ root), np.nan))

    def _compute_meat(self, root: Array, values: Array, s2: float) -> Array:
        indices = self.space.free_indices
        loadings = np.linalg.solve(root[indices], self.lag_root[indices])
        return (self._least_squares[2] * np.eye(len(loadings)) + loadings @ loadings.T) / s2

    def test_coefficient(self, index: int) -> ClassicalTest:
        return self.test_restrictions(np.eye(1, self.design.column_count, index), np.zeros(1))

    def _estimate_lag_bias(self) -> float:
        """Estimate the bias of rho's posterior in sds, which many flat coefficients cause.

        The expected score of the integrated likelihood is -tr(P G), where P projects on the
        regressors and the absorbed effects. Seeded probes estimate that trace, less the constant's.
        """
        design, matrix = self.design, self.bound_errors.lag_matrix
        if matrix is None or design.nobs - self.df_resid < MIN_BIAS_COEFFICIENTS:
            return 0.0
        errors = IID().bind(design)
        roots, values = errors.weighted_constant, self.error_values
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (design.nobs, BIAS_PROBE_COUNT))
        probes -= roots @ (roots.T @ probes) / (roots.T @ roots)
        basis = np.linalg.qr(errors.whiten_data(values)[:, :-1] @ self.space.basis)[0]
        projected = probes - errors.remove_effects(values, probes) + basis @ (basis.T @ probes)
        solve = matrix.build_solver(matrix.clip_parameter(values[0])[-1])
        lagged = roots * (matrix.w @ solve(projected / roots))
        trace = (projected * lagged).sum() / BIAS_PROBE_COUNT
        return float(-trace * np.sqrt(sum_squares(self.lag_root[-1])))

    def build_notes(self) -> list[str]:
        note = "coef, z and P>|z| are those of maximum likelihood."
        if self.lag_root.size:
            kind = "expected" if self._uses_expected_information else "observed"
            note += f" They allow for the estimation of spatial.lag, by the {kind} information."
        return [note, *self.build_bias_notes()]

    def build_bias_notes(self) -> list[str]:
        """Return the warning that the posterior of rho is biased, if it is."""
        bias = self._estimate_lag_bias()
        if abs(bias) <= MAX_BIAS_SDS:
            return []
        return [
            f"Warning: the {self.design.nobs - self.df_resid:,} coefficients and fixed effects bias "
            f"the posterior of spatial.lag by about {bias:.1f} sd, so its intervals and Bayes "
            "factors do not hold. Replace fixed effects with + RandomEffects(groups)."
        ]
