"""Evidence and posterior under the two normal-gamma priors (Koop 2003, chapters 3 and 4).

In both, s0 / sigma² is chi-square with `nu` degrees of freedom.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import gammaln

from ..numerics.arrays import Array, log_sum_exp, matvec, normalize_logs, sum_squares
from ..numerics.factor import RFactor, compute_log_det, compute_r
from ..numerics.mixture import Mixture
from ..numerics.student import compute_log_gamma_ratio
from ..numerics.subspace import Subspace
from .base import BoundPrior, build_single_component

# Every EM step yields valid bounds on the modes of sigma²; further steps only shorten the grid.
EM_STEP_COUNT = 12


@dataclass(frozen=True)
class NormalPrior:
    """whitener @ (beta - mean) is standard normal, and beta is confined to a subspace."""

    whitener: Array
    mean: Array
    space: Subspace

    @property
    def restriction_count(self) -> int:
        """The number of restrictions on which the prior is conditioned."""
        return len(self.whitener) - self.space.dimension

    @cached_property
    def _qr(self) -> tuple[Array, Array]:
        return np.linalg.qr(self.whitener @ self.space.basis, mode="complete")

    @property
    def precision_root(self) -> Array:
        """The upper triangular root of the precision matrix of theta."""
        return self._qr[1][: self.space.dimension]

    def project_mean(self, errors: Array) -> tuple[Array, Array]:
        """Compute precision_root @ E[theta], and the squared distance from `mean` to `space`."""
        rotated = (self.mean - self.space.compute_offsets(errors)) @ self.whitener.T @ self._qr[0]
        return rotated[:, : self.space.dimension], sum_squares(rotated[:, self.space.dimension :])

    def compute_moments(self) -> tuple[Array, Array, float]:
        """Compute the mean and covariance of theta, and the distance of `project_mean`."""
        target, distance = self.project_mean(np.zeros((1, 0)))
        root = np.linalg.inv(self.precision_root)
        return root @ target[0], root @ root.T, float(distance[0])

    def to_mixture(self, errors: Array, s2: Array, df: float) -> Mixture:
        """Return the Student t of beta at each node, with its covariance scaled by `s2` (nodes,)."""
        root = self.space.basis @ np.linalg.inv(self.precision_root)
        roots = np.broadcast_to(root, (len(errors), *root.shape))
        offsets = self.space.compute_offsets(errors)
        return build_single_component(offsets, roots, self.project_mean(errors)[0], s2, df)


@dataclass(frozen=True)
class BoundConjugatePrior(BoundPrior):
    """The natural conjugate prior on one model, which acts as further rows of data."""

    space: Subspace
    normal: NormalPrior
    nu: float
    s0: float
    accepts_varying_nobs = True

    def _compute_prior_sse(self, errors: Array) -> Array:
        return self.s0 + self.normal.project_mean(errors)[1]

    def _append_prior_rows(self, factor: RFactor) -> Array:
        """Compute the R factor of the data and the prior, as (nodes, dimension + 1, dimension + 1)."""
        target = self.normal.project_mean(factor.error_parameters)[0]
        root = np.broadcast_to(self.normal.precision_root, (*target.shape, target.shape[1]))
        prior_rows = np.concatenate([root, target[..., None]], axis=-1)
        return compute_r(np.concatenate([self.space.restrict_factor(factor), prior_rows], axis=1))

    def compute_log_evidence(self, factor: RFactor) -> Array:
        r = self._append_prior_rows(factor)
        prior_sse = self._compute_prior_sse(factor.error_parameters)
        return (
            factor.log_jacobian
            + compute_log_det(self.normal.precision_root)
            - compute_log_det(r[:, :-1, :-1])
            + compute_log_gamma_ratio(self.nu / 2, factor.df / 2)
            - factor.df / 2 * np.log(np.pi * prior_sse)
            - (self.nu + factor.df) / 2 * np.log1p(r[:, -1, -1] ** 2 / prior_sse)
        )

    def compute_posterior(self, factor: RFactor) -> Mixture:
        r = self._append_prior_rows(factor)
        df = self.nu + factor.df
        root = self.space.basis @ np.linalg.inv(r[:, :-1, :-1])
        s2 = (self._compute_prior_sse(factor.error_parameters) + r[:, -1, -1] ** 2) / df
        offsets = self.space.compute_offsets(factor.error_parameters)
        return build_single_component(offsets, root, r[:, :-1, -1], s2, df)

    def build_prior_mixture(self, errors: Array) -> Mixture:
        return self.normal.to_mixture(errors, self._compute_prior_sse(errors) / self.nu, self.nu)

    def compute_log_prior_tilt(self, errors: Array) -> Array:
        return -self.nu / 2 * np.log(self._compute_prior_sse(errors))


@dataclass(frozen=True)
class _Spectrum:
    """A regression in coordinates where the prior is standard normal and the data are independent."""

    offset: Array  # (nodes, k): the prior mean of beta
    root: Array  # (nodes, k, dimension)
    singular_values: Array  # (nodes, 1, dimension)
    residuals: Array  # (nodes, 1, dimension): the data less their prior mean
    sse: Array  # (nodes, 1)


@dataclass(frozen=True)
class BoundIndependentPrior(BoundPrior):
    """The independent prior on one model, whose posterior is a mixture of normals over sigma²."""

    space: Subspace
    normal: NormalPrior
    nu: float
    s0: float

    def build_prior_mixture(self, errors: Array) -> Mixture:
        return self.normal.to_mixture(errors, np.ones(len(errors)), np.inf)

    def compute_log_prior_tilt(self, errors: Array) -> Array:
        return -self.normal.project_mean(errors)[1] / 2

    def _compute_spectrum(self, factor: RFactor) -> _Spectrum:
        r = compute_r(self.space.restrict_factor(factor))
        prior = self.build_prior_mixture(factor.error_parameters)
        x = r[:, :-1, :-1] @ np.linalg.inv(self.normal.precision_root)
        u, singular_values, vt = np.linalg.svd(x)
        residuals = matvec(u.mT, r[:, :-1, -1] - matvec(x, prior.coordinates[:, 0]))[:, None]
        offset = prior.compute_locations()[:, 0]
        sse = r[:, -1, -1:] ** 2
        return _Spectrum(offset, prior.root @ vt.mT, singular_values[:, None], residuals, sse)

    def _bracket_modes(self, factor: RFactor, spectrum: _Spectrum) -> Array:
        """Bound every mode of log sigma², as (nodes, 2), by EM steps inward from both extremes."""
        df = self.nu + factor.df
        min_sse = self.s0 + spectrum.sse
        max_s2 = (min_sse + sum_squares(spectrum.residuals)) / (df - self.space.dimension)
        bounds = np.hstack([min_sse / df, max_s2])
        information = spectrum.singular_values**2
        for _ in range(EM_STEP_COUNT):
            prior_weight = bounds[..., None] / (bounds[..., None] + information)
            squared_bias = sum_squares(prior_weight * spectrum.residuals)
            bounds = (min_sse + (squared_bias + (prior_weight * information).sum(axis=-1))) / df
        return np.log(bounds)

    def _build_joint(self, factor: RFactor, spectrum: _Spectrum, log_s2: Array) -> Mixture:
        """Build the normal posteriors at `log_s2` (nodes, points), weighted by its joint density."""
        s2 = np.exp(log_s2)
        variance = s2[..., None] + spectrum.singular_values**2
        constant = self.nu / 2 * np.log(self.s0 / 2) - gammaln(self.nu / 2)
        logs = (
            (constant - factor.df / 2 * np.log(2 * np.pi) + factor.log_jacobian)[:, None]
            - (self.nu + factor.df - self.space.dimension) / 2 * log_s2
            - (self.s0 + spectrum.sse) / (2 * s2)
            - (np.log(variance) + spectrum.residuals**2 / variance).sum(axis=-1) / 2
        )
        means = spectrum.singular_values * spectrum.residuals / variance
        return Mixture(spectrum.offset, spectrum.root, means, variance**-0.5, s2, np.inf, logs)

    def compute_joint(self, factor: RFactor, tail_prior: BoundPrior) -> Mixture:
        spectrum = self._compute_spectrum(factor)
        bounds = self._bracket_modes(factor, spectrum)
        if isinstance(tail_prior, BoundIndependentPrior) and tail_prior is not self:
            tail_bounds = tail_prior._bracket_modes(factor, tail_prior._compute_spectrum(factor))
            bounds = np.hstack([bounds, tail_bounds])
        df = self.nu + factor.df
        shape = (df - self.space.dimension) / 2
        # The trapezoid rule spans 9 standard deviations of log sigma² beyond the modes, and 30 logs
        # of its exponential right tail, in steps of 0.7 standard deviations.
        low = bounds.min(axis=1) - min(9 / np.sqrt(shape), 5.0)
        high = bounds.max(axis=1) + 9 / np.sqrt(shape) + 30 / max(shape - 1, 0.5)
        count = int(np.nanmax(high - low) / min(0.3, 0.7 * np.sqrt(2 / df))) + 2
        joint = self._build_joint(factor, spectrum, np.linspace(low, high, count, axis=1))
        return joint.add_log_weights(np.log((high - low) / (count - 1)))

    def compute_log_evidence(self, factor: RFactor) -> Array:
        return log_sum_exp(self.compute_joint(factor, self).log_weights)

    def compute_posterior(self, factor: RFactor) -> Mixture:
        joint = self.compute_joint(factor, self)
        return joint.add_log_weights(-log_sum_exp(joint.log_weights))

    def compute_modal_posterior(self, factor: RFactor) -> Mixture:
        joint = self.compute_joint(factor, self)
        # Raising the weights to a power moves their mean to the mode, between the grid's points.
        log_s2 = (np.exp(normalize_logs(4 * joint.log_weights)) * np.log(joint.s2)).sum(axis=1)
        modal = self._build_joint(factor, self._compute_spectrum(factor), log_s2[:, None])
        return modal.add_log_weights(-modal.log_weights[:, 0])
