"""The robust distribution of one least-squares fit's estimates."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..classical.sandwich_fit import SandwichFit
from ..exceptions import UntestableError
from ..numerics import student
from ..numerics.arrays import Array, sum_squares
from ..numerics.subspace import multiply_snapped, reduce_rows
from .basis import OrthonormalBasis
from .estimators import Scale, ScaleEstimator, build_estimator

UNTESTABLE_REMEDY = (
    "Test other coefficients, or fewer at once, or model the errors with BayesianGLSCov."
)
# Coefficients with fewer degrees of freedom than a test keep their own width at this quantile.
MATCHED_PROBABILITY = 0.975


class OwnScales(NamedTuple):
    """The Student t of each of some combinations. An untestable one has NaN, and a cause."""

    scales: Array  # 0 if the fit's equalities fix it
    variance_ratios: Array  # the squared scale over the classical variance
    dfs: Array
    causes: list[str]


class RobustFit(SandwichFit):
    """A `SandwichFit` that also has the bias-reduced scales behind its posterior and evidence.

    The estimates are values + root @ u, for m coordinates u whose classical covariance is I.
    """

    @cached_property
    def basis(self) -> OrthonormalBasis:
        return OrthonormalBasis(self)

    @cached_property
    def estimator(self) -> ScaleEstimator:
        return build_estimator(self.sandwich, self.basis)

    @property
    def omitted_count(self) -> int:
        """The number of rows that carry no information, and so do not count in the prior of g."""
        return self.basis.unit_leverage_count

    def find_directions(self, rows: Array) -> Array:
        """Return orthonormal coordinates (m, l) for the combinations `rows` that are not fixed."""
        free_rows = multiply_snapped(rows, self.space.basis)
        independent = reduce_rows(free_rows, np.ones(self.space.dimension)).row_indices
        return np.linalg.qr((rows[independent] @ self.estimates.root).T)[0]

    def build_untestable_error(self, cause: str) -> UntestableError:
        return UntestableError(
            f"This is untestable under cov_type={self.sandwich.cov_type!r}, because {cause}. "
            f"{UNTESTABLE_REMEDY}",
            cause,
        )

    def estimate_scale(self, directions: Array) -> Scale:
        """Estimate the scale of `directions` (m, l), or raise UndefinedResultError."""
        (scale,) = self.estimator.estimate_scales(directions[None])
        if scale.cause:
            raise self.build_untestable_error(scale.cause)
        return scale

    def estimate_own_scales(self, rows: Array) -> OwnScales:
        """Estimate the scale of each of the combinations `rows` (count, k) by itself."""
        roots = rows @ self.estimates.root
        classical_sds = np.hypot.reduce(roots, axis=1, initial=0.0)
        indices = np.flatnonzero(multiply_snapped(rows, self.space.basis).any(axis=1))
        ratios, dfs, causes = np.zeros(len(rows)), np.full(len(rows), np.inf), [""] * len(rows)
        if len(indices):
            directions = roots[indices] / classical_sds[indices, None]
            for index, scale in zip(indices, self.estimator.estimate_scales(directions[..., None])):
                ratios[index], dfs[index], causes[index] = scale.meat[0, 0], scale.df, scale.cause
        return OwnScales(classical_sds * np.sqrt(ratios), ratios, dfs, causes)

    @cached_property
    def coefficient_scales(self) -> OwnScales:
        return self.estimate_own_scales(np.eye(len(self.estimates.values)))

    @property
    def min_df(self) -> float:
        """The fewest degrees of freedom of a testable coefficient."""
        dfs = self.coefficient_scales.dfs
        return float(dfs[np.isfinite(dfs)].min()) if np.isfinite(dfs).any() else 1.0

    @cached_property
    def _coefficient_directions(self) -> Array:
        """The unit direction of each of the m free coefficients, as rows."""
        roots = self.estimates.root[self.space.free_indices]
        return roots / np.hypot.reduce(roots, axis=1, initial=0.0, keepdims=True)

    def _rescale_coefficients(self, root: Array, factors: Array) -> Array:
        """Multiply each free coefficient's deviation by its factor, in the coordinates' `root`."""
        # Only the changes pass through the solver, since the directions may be ill-conditioned.
        changes = np.where(np.abs(factors - 1) > 1e-9, factors - 1, 0.0)
        directions = self._coefficient_directions
        return root + np.linalg.solve(directions, changes[:, None] * (directions @ root))

    @cached_property
    def joint_root(self) -> Array:
        """A root (m, m) of the joint scale: the coefficients' own, with the correlations of S."""
        if not self.space.dimension:
            return np.zeros((0, 0))
        eigenvalues, vectors = np.linalg.eigh(self.estimator.estimate_joint_meat())
        # The symmetric root does not depend on the eigenvectors' signs, so neither do draws.
        root = vectors * np.sqrt(eigenvalues.clip(min=0)) @ vectors.T
        own_ratios = self.coefficient_scales.variance_ratios[self.space.free_indices]
        joint_ratios = np.maximum(sum_squares(self._coefficient_directions @ root), 1e-100)
        factors = np.sqrt(np.where(np.isnan(own_ratios), 1.0, own_ratios / joint_ratios))
        return self._rescale_coefficients(root, factors)

    def regress_on_tested(self, directions: Array, df: float) -> tuple[Array, Array]:
        """Regress all coordinates on the tested `directions` (m, l), under the joint scale.

        Return the slopes (m, l) and a root (m, m) of the residual scale. That is widened for a
        coefficient with fewer than `df` degrees of freedom, with which it will be used.
        """
        root = self.joint_root
        tested_root = directions.T @ root
        projector = np.eye(len(root)) - directions @ directions.T
        slopes = projector @ root @ np.linalg.pinv(tested_root, rcond=1e-7)
        residual_root = projector @ root - slopes @ tested_root
        dfs = np.fmin(self.coefficient_scales.dfs[self.space.free_indices], df)
        quantiles = student.compute_quantile(MATCHED_PROBABILITY, np.append(dfs, df))
        widened = self._rescale_coefficients(residual_root, quantiles[:-1] / quantiles[-1])
        return directions + slopes, projector @ widened
