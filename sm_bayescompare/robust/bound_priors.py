"""The reference prior, updated by robust estimates rather than by the data.

The prior is unchanged: N(centre, g C) for the classical covariance C. The tested estimates are
Student t around the truth with the scale S*. With S* = C, a nested pair has the exact Bayes factor.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..numerics.arrays import Array, Count, log_sum_exp, sum_squares
from ..numerics.factor import RFactor
from ..numerics.mixture import Mixture
from ..numerics.subspace import Subspace
from ..priors.base import BoundPrior, Grid, Mixing, ScaledPrior, build_single_component
from ..priors.bound_g_prior import select_grid_sizes
from .estimators import Scale
from .fit import RobustFit
from .union import UnionEstimates


@dataclass(frozen=True)
class RescaledMixing:
    """The density of g × exp(`log_ratio`), where g has `mixing` at this `nobs` and `flat_count`."""

    mixing: Mixing
    nobs: int
    flat_count: int
    log_ratio: float = 0.0

    @classmethod
    def from_fit(
        cls, mixing: Mixing, fit: RobustFit, flat_count: int, log_ratio: float = 0.0
    ) -> RescaledMixing:
        """Count the rows and flat columns of `fit`, less those that only remove a row."""
        design, omitted_count = fit.bound_errors.design, fit.omitted_count
        flat_count = max(flat_count + design.absorbed_rank - omitted_count, 0)
        return cls(mixing, design.nobs - omitted_count, flat_count, log_ratio)

    @property
    def pole_dimension(self) -> float:
        return self.mixing.pole_dimension

    def build_grid(
        self, nobs: Count, flat_count: int, tested_count: int, max_log_mode: float, tail_count: int
    ) -> Grid:
        log_g, log_weights = self.mixing.build_grid(
            self.nobs, self.flat_count, tested_count, max_log_mode - self.log_ratio, tail_count
        )
        return log_g + self.log_ratio, log_weights

    def bind_counts(self, term_count: int, column_count: int, candidate_count: int) -> Mixing:
        return replace(
            self, mixing=self.mixing.bind_counts(term_count, column_count, candidate_count)
        )


class BoundFlatSandwichPrior(BoundPrior):
    """The flat prior, whose posterior is one Student t.

    The combinations `rows` have their own scale and df. Without any, the t has the joint scale and
    the fewest degrees of freedom of a coefficient.
    """

    conditions_on_sigma = True

    def __init__(self, fit: RobustFit, rows: Array) -> None:
        self.fit = fit
        self.space = fit.space
        self.flat_count = fit.space.dimension
        self.directions = fit.find_directions(rows)
        self.scale: Scale | None = None
        if self.directions.size:
            self.scale = fit.estimate_scale(self.directions)

    def compute_log_evidence(self, factor: RFactor) -> Array:
        return np.zeros(1)

    def compute_posterior(self, factor: RFactor) -> Mixture:
        estimates = self.fit.estimates
        root, df = self.fit.joint_root, self.fit.min_df
        if self.scale is not None:
            df = self.scale.df
            slopes, residual_root = self.fit.regress_on_tested(self.directions, df)
            root = np.hstack([slopes @ np.linalg.cholesky(self.scale.meat), residual_root])
        root = estimates.root @ root / np.sqrt(estimates.s2)
        coordinates = np.zeros((1, root.shape[1]))
        s2 = np.array([estimates.s2])
        return build_single_component(estimates.values[None], root[None], coordinates, s2, df)

    def compute_conditional_joint(
        self, factor: RFactor, tail_prior: BoundPrior
    ) -> tuple[Mixture, ScaledPrior]:
        joint = self.compute_posterior(factor)
        return joint, ScaledPrior(joint.offset, joint.root[..., :0], np.zeros(1), np.zeros(1))


class _ModelCoordinates(NamedTuple):
    """One model within the union's coordinates, of which K are tested and p of those are free.

    Whitening by S* and an SVD make both S* and the prior's covariance diagonal.
    """

    basis: Array  # (m, shared + p): the coordinates of the model's basis
    estimate: Array  # (m,), less the model's offset
    axes: Array  # (K, p), orthonormal: the free directions
    deviation: Array  # (K,): the tested estimates less the prior's centre
    singular_values: Array  # (p,)
    scores: Array  # (K,): the whitened deviation along `axes`, then in the other directions


@dataclass(frozen=True, eq=False)
class BoundSandwichPrior(BoundPrior):
    """A mixture of g-priors on `space`, whose coefficients `embedding` maps to the union's."""

    union: UnionEstimates
    embedding: Array
    space: Subspace
    flat_count: int = 0
    mixing: Mixing | None = None
    centre: Array | None = None
    conditions_on_sigma = True

    @cached_property
    def _coordinates(self) -> _ModelCoordinates:
        union, space = self.union, self.space
        tested = slice(self.flat_count, None)
        to_coordinates = union.to_coordinates @ self.embedding
        basis = to_coordinates @ space.basis
        estimate = union.estimate - to_coordinates @ space.offset
        axes = np.linalg.qr(basis[tested, tested])[0]
        left, singular_values, right = np.linalg.svd(union.whitener @ axes)
        axes = axes @ right.T
        deviation = estimate[tested]
        if self.centre is not None:
            # Conditioning the prior on the subspace projects its centre onto it.
            centre = to_coordinates[tested] @ (self.centre - space.offset)
            deviation = deviation - axes @ (centre @ axes)
        scores = left.T @ union.whitener @ deviation
        return _ModelCoordinates(basis, estimate, axes, deviation, singular_values, scores)

    def _evaluate_grid(self, tail_prior: BoundPrior | None) -> tuple[Array, Array, Array, Array]:
        """Compute log g, its log prior, the residual sum of squares, and log prior × evidence.

        Given g, a score with the singular value s has the variance 1 + g s².
        """
        singular_values, scores = self._coordinates.singular_values, self._coordinates.scores
        free_scores, excluded_scores = np.split(scores, [len(singular_values)])
        log_g = log_prior = np.zeros(1)
        if self.mixing is not None and len(singular_values):
            log_extent = np.log1p((1 + sum_squares(scores)) / singular_values.min() ** 2)
            tested_count, tail_count = select_grid_sizes(self, tail_prior)
            mixing = RescaledMixing.from_fit(self.mixing, self.union.fit, self.flat_count)
            log_g, log_prior = mixing.build_grid(0, 0, tested_count, log_extent, tail_count)
        log_inflation = np.logaddexp(0, log_g[:, None] + 2 * np.log(singular_values))
        sse = np.exp(-log_inflation) @ free_scores**2 + sum_squares(excluded_scores)
        df = self.union.df
        log_fit = -(df + self.union.min_added) / 2 * np.log1p(sse / df)
        return log_g, log_prior, sse, log_prior - log_inflation.sum(axis=1) / 2 + log_fit

    def compute_log_evidence(self, factor: RFactor) -> Array:
        return log_sum_exp(self._evaluate_grid(None)[-1][None])

    def compute_conditional_joint(
        self, factor: RFactor, tail_prior: BoundPrior | None
    ) -> tuple[Mixture, ScaledPrior]:
        """Compute evidence × posterior, with one Student t for each value of g."""
        union, flat_count = self.union, self.flat_count
        basis, estimate, axes, deviation, singular_values, scores = self._coordinates
        log_g, log_prior, sse, log_terms = self._evaluate_grid(tail_prior)
        # The map from [shared coordinates, coordinates along `axes`] to the coefficients.
        square = np.vstack([basis[:flat_count], axes.T @ basis[flat_count:]])
        shared_root, free_root = np.hsplit(self.space.basis @ np.linalg.inv(square), [flat_count])
        # Shared coefficients follow the tested ones through their regression on them.
        slopes, residual_root = union.flat_regression
        offset = self.space.offset + free_root @ ((estimate[flat_count:] - deviation) @ axes)
        offset = offset + shared_root @ (estimate[:flat_count] - slopes @ deviation)
        prior_root = (free_root + shared_root @ slopes @ axes) / union.sigma
        variances = 1 / (np.exp(-log_g)[:, None] + singular_values**2)
        means = union.sigma * variances * singular_values * scores[: len(singular_values)]
        zeros = np.zeros((len(log_g), flat_count))
        total_df = union.df + union.min_added
        joint = Mixture(
            offset[None],
            np.hstack([shared_root @ residual_root / union.sigma, prior_root])[None],
            np.hstack([zeros, means])[None],
            np.hstack([zeros + 1, np.sqrt(variances)])[None],
            union.sigma**2 * (union.df + sse)[None] / total_df,
            total_df,
            log_terms[None],
        )
        return joint, ScaledPrior(offset[None], prior_root[None], log_g, log_prior)

    def compute_posterior(self, factor: RFactor) -> Mixture:
        joint = self.compute_conditional_joint(factor, None)[0]
        return joint.add_log_weights(-log_sum_exp(joint.log_weights))
