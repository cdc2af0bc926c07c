"""The Kullback-Leibler discrepancy between a derived and an actual normal posterior.

A model with coefficients delta derives a posterior for its rival's coefficients gamma through a
transition density p(gamma | delta). The rival's own posterior is the actual one.

Covariance roots are per unit of sigma. The m rows of data are those of the triangular factor of
both models' columns, whitened by the model's errors. There are q parameters of interest.
Equation numbers are those of Osiewalski and Steel (1993), "A Bayesian Perspective on Model
Selection".
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from ..exceptions import UndefinedResultError
from ..numerics.arrays import Array, sum_squares
from ..numerics.mixture import Mixture
from ..numerics.quadratic_form import compute_upper_tail
from ..numerics.span import select_independent_columns

# These separate an exact zero, after rounding, from dimensionless quantities of order 1.
MIN_WEIGHT = 1e-11  # of a chi-square in the discrepancy
MIN_VARIANCE_RATIO = 1e-24  # of the derived to the actual posterior
MIN_PRECISION = 1e-13  # of the prior predictive distribution, per unit of 1/sigma²


class NormalPosterior:
    """A model's posterior given sigma, with the `regressors` (m, k) that produced it."""

    def __init__(self, regressors: Array, posterior: Mixture) -> None:
        self.regressors = regressors
        self.mean = posterior.compute_locations()[0, 0]
        #: The covariance is sigma² root @ root.T.
        self.root = posterior.root[0] * posterior.spread[0, 0]
        #: The hat matrix, which maps y to the fitted values, is hat_root @ hat_root.T.
        self.hat_root = regressors @ self.root

    def append_flat_columns(self, columns: Array, y: Array) -> None:
        """Add flat coefficients for orthonormal `columns` that are orthogonal to the regressors."""
        self.regressors = np.hstack([self.regressors, columns])
        self.mean = np.append(self.mean, y @ columns)
        self.root = linalg.block_diag(self.root, np.eye(columns.shape[1]))
        self.hat_root = self.regressors @ self.root


@dataclass(frozen=True)
class Discrepancy:
    """D = |mean_difference|² / (2 sigma²) + constant, where the actual posterior is standardised."""

    mean_difference: Array  # (q,): derived less actual
    root: Array  # of the derived covariance
    # Under the model, `noise` is spherical normal and mean_difference = loadings @ noise.
    # `loadings` is None if the transition admits no such form.
    loadings: Array | None
    noise: Array

    def compute_constant(self) -> float:
        """Return the part of D that comes from the covariances."""
        ratios = np.linalg.svd(self.root, compute_uv=False) ** 2
        if len(ratios) < len(self.mean_difference) or ratios.min(initial=1) < MIN_VARIANCE_RATIO:
            raise UndefinedResultError(
                "The derived posterior is degenerate, so the discrepancy is infinite. Choose "
                "params= that both models estimate, or a transition with a positive definite V."
            )
        return float((ratios - 1 - np.log(ratios)).sum() / 2)

    @cached_property
    def spectrum(self) -> tuple[Array, Array, float]:
        """(weights, scores, remainder), where |mean_difference|² = weights @ scores².

        Under the model the scores are independent N(0, sigma²). The remainder is the sum of
        squares of `noise` that is orthogonal to them.
        """
        assert self.loadings is not None
        _, singular_values, axes = np.linalg.svd(self.loadings, full_matrices=False)
        weights = singular_values**2
        axes = axes[weights > MIN_WEIGHT]
        weights = weights[weights > MIN_WEIGHT]
        # Weights that are 1 up to rounding must cancel exactly in `compute_pvalue`.
        weights[np.abs(weights - 1) < 1e-9] = 1.0
        scores = axes @ self.noise
        return weights, scores, float(sum_squares(self.noise - scores @ axes))

    def compute_pvalue(self, sigma2: float | None, total_squares: float, df: float) -> float:
        """Return the probability under the model of a D at least as large, or NaN without loadings.

        If `sigma2` is None it is integrated out, with the posterior sum of squares `total_squares`
        on `df` degrees of freedom. With t = weights @ scores² / total_squares, the p-value is then
        P(sum((weights - t) chi²(1)) - t chi²(df - len(weights)) > 0).
        """
        if self.loadings is None:
            return np.nan
        weights, scores, remainder = self.spectrum
        if not len(weights):
            return 1.0
        squares = scores**2
        dfs = np.ones(len(weights))
        if sigma2 is not None:
            return compute_upper_tail(weights, dfs, weights @ squares / sigma2)
        prior_squares = total_squares - float(sum_squares(self.noise))
        if prior_squares > 1e-12 * total_squares:  # otherwise it is rounding error
            remainder += prior_squares
        # This is (weights - t) × total_squares, without cancellation when t is near a weight.
        excess = weights * remainder + (weights[:, None] - weights) @ squares
        coefficients = np.append(excess, -weights @ squares)
        return compute_upper_tail(coefficients, np.append(dfs, df - len(weights)), 0.0)


class EncompassedParameters:
    """The rival's parameters of interest, phi = selection @ gamma, for the response `y` (m,)."""

    def __init__(
        self, model: NormalPosterior, rival: NormalPosterior, selection: Array, y: Array
    ) -> None:
        self.model = model
        self.rival = rival
        self.selection = selection
        directions, r = np.linalg.qr((selection @ rival.root).T)
        self.actual_root = r.T
        self.actual_mean = selection @ rival.mean
        #: (q, m): the derivative of the standardised actual mean with respect to y.
        self.jacobian = (rival.hat_root @ directions).T
        self.residuals = y - model.regressors @ model.mean

    def compute_optimal_discrepancy(self) -> Discrepancy:
        """Apply the optimal transition, (5.23) to (5.27), with V clipped if (5.25) is indefinite."""
        q, r = np.linalg.qr(self.model.hat_root)
        if len(select_independent_columns(r)) < r.shape[1]:
            raise UndefinedResultError(
                "transition='optimal' needs linearly independent regressors. Drop the aliased ones."
            )
        loadings = -(self.jacobian - self.jacobian @ q @ q.T)
        noise = self.residuals - q @ (q.T @ self.residuals)
        axes, sds, _ = np.linalg.svd(self.jacobian @ q @ np.linalg.inv(r).T)
        sds = np.pad(sds, (0, len(axes) - len(sds)))
        return Discrepancy(loadings @ noise, axes * np.maximum(sds, 1.0), loadings, noise)

    def compute_discrepancy(self, shift: Array, slopes: Array, root: Array) -> Discrepancy:
        """Apply (5.21) to the transition gamma ~ N(shift + slopes @ delta, sigma² root @ root.T)."""
        model = self.model
        whitener = np.linalg.solve(self.actual_root, self.selection)
        difference = whitener @ (shift + slopes @ model.mean - self.rival.mean)
        mapped_root = whitener @ slopes @ model.root
        jacobian = mapped_root @ model.hat_root.T - self.jacobian
        # The model's prior predictive precision is I less its hat matrix: 0 where the prior is flat.
        axes, singular_values, _ = np.linalg.svd(model.hat_root)
        precisions = 1 - np.pad(singular_values, (0, len(axes) - len(singular_values))) ** 2
        is_proper = precisions > MIN_PRECISION
        loadings = jacobian @ axes[:, is_proper] / np.sqrt(precisions[is_proper])
        noise = self.residuals @ axes[:, is_proper] / np.sqrt(precisions[is_proper])
        # A transition is coherent with the priors if the difference has mean 0 under the model.
        ignores_flat_axes = np.abs(jacobian @ axes[:, ~is_proper]).max(initial=0) < 1e-6
        tolerance = 1e-6 * np.sqrt(sum_squares(self.residuals))
        is_centred = np.allclose(loadings @ noise, difference, rtol=1e-5, atol=tolerance)
        is_coherent = ignores_flat_axes and is_centred
        derived_root = np.hstack([mapped_root, whitener @ root])
        return Discrepancy(difference, derived_root, loadings if is_coherent else None, noise)
