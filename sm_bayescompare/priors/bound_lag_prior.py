"""Evidence and posterior of a dynamic panel with flat entity effects, free of Nickell's bias.

The lag coefficients are uniform on their stationary region, and Lancaster's factor multiplies the
likelihood, which `LagTempering` then tempers. Given them, the model is an ordinary regression of
y - lags × rho under the g-prior of the comparison. Its regressors do not depend on rho, so one QR
decomposition serves every node.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..exceptions import UntestableError
from ..numerics import integrate, student
from ..numerics.arrays import Array, normalize_logs, sum_squares
from ..numerics.factor import RFactor, compute_r
from ..numerics.lag_tempering import LagTempering
from ..numerics.lancaster_factor import LancasterFactor
from ..numerics.lattice import Lattice
from ..numerics.mixture import Mixture
from ..numerics.modes import find_modes
from ..numerics.polytope import Polytope
from ..numerics.rule import Rule
from ..numerics.sobol import sample_indices
from ..numerics.stationary_region import StationaryRegion
from ..numerics.subspace import Subspace, multiply_snapped, reduce_rows, subtract_snapped
from .base import BoundPrior, Prior, PriorContext, ScaledPrior
from .bound_g_prior import BoundGPrior, Regression

# By the number of free lag coefficients. More of them have the integration rule's default.
TOLERANCES = frozendict({1: 1e-7, 2: 1e-6})
# With one free lag coefficient, nodes of at most this probability give quantiles within 1e-3 sd.
MAX_NODE_WEIGHT = 0.03
# Nodes above this weight have kernels narrow enough to keep their mass inside the region.
MIN_BOUNDARY_WEIGHT = 1e-3
MAX_BOUNDARY_SPAN = 0.05
# Kernels of this many spacings sum to a density that is smooth to 1e-4.
SPACING_BANDWIDTH = 0.7
# With several, the posterior has this many kernels, whose width is in posterior sds.
KERNEL_COUNT = 1024
JOINT_BANDWIDTH = 0.35
REGION_CAUSE = (
    "the correction needs stationary lag coefficients, and that either at most one is free or all "
    "up to some lag are (test other values, or use compare_lags)"
)


def split_lag_space(
    space: Subspace, lancaster: LancasterFactor
) -> tuple[list[int], Array, StationaryRegion | None]:
    """Return the columns of `space.basis` that move the lags, their reduced rows, and the region.

    They are the earliest such columns, and so are flat where possible.
    """
    rows = lancaster.selection @ space.basis
    echelon = reduce_rows(rows, np.ones(space.dimension))
    indices = reduce_rows(echelon.reduced.T, np.ones(len(echelon.pivots))).row_indices
    reduced = np.linalg.solve(echelon.reduced[:, indices], echelon.reduced)
    offset = lancaster.selection @ space.offset
    return indices, reduced, StationaryRegion.from_subspace(offset, rows[:, indices])


def split_intervals(
    space: Subspace, lancaster: LancasterFactor, polytopes: Sequence[Polytope]
) -> list[StationaryRegion] | None:
    """Return the region in each of `polytopes`; None unless they are intervals of one free lag."""
    indices, reduced, region = split_lag_space(space, lancaster)
    if region is None or region.dimension != 1:
        return None
    regions = []
    for polytope in polytopes:
        rows = multiply_snapped(polytope.rows, space.basis)
        if subtract_snapped(rows, rows[:, indices] @ reduced).any():
            return None
        slopes = rows[:, indices[0]]
        limits = (polytope.bounds - polytope.rows @ space.offset) / slopes
        low, high = limits[slopes > 0].max(initial=-np.inf), limits[slopes < 0].min(initial=np.inf)
        regions.append(region.intersect_interval(low, high))
    return [part for part in regions if part]


@dataclass(frozen=True)
class _GivenRegressionPrior(BoundGPrior):
    """A g-prior whose nodes share their regressors, and differ in the response."""

    regression: Regression = field(kw_only=True)

    def _get_regression(self, factor: RFactor) -> Regression:
        return self.regression


class _Kernels(NamedTuple):
    """A smooth posterior of theta, as weighted kernels. Their shape is `root` times a width."""

    theta: Array  # (nodes, dimension), at which the other coefficients are conditioned
    log_weights: Array  # (nodes,)
    centres: Array  # (nodes, dimension), in the coordinates of `root`
    widths: Array  # (nodes,)
    root: Array  # (dimension, dimension)


@dataclass(frozen=True, eq=False)
class BoundLagPrior(BoundPrior):
    """The prior of one dynamic panel, with beta = `directions` @ theta + the conditional part.

    It belongs to the one-node `factor` of its design, and ignores its methods' argument `factor`.
    """

    space: Subspace
    flat_count: int = field()  # without the default of the base class
    conditional: BoundGPrior  # of the coefficients given theta
    directions: Array  # (k, dimension)
    region: StationaryRegion
    lancaster: LancasterFactor
    tempering: LagTempering
    factor: RFactor
    conditions_on_sigma = True

    @classmethod
    def from_context(
        cls,
        prior: Prior,
        context: PriorContext,
        lancaster: LancasterFactor,
        tempering: LagTempering,
        factor: RFactor,
    ) -> BoundLagPrior:
        """Give the lags their uniform prior, and bind `prior` to the rest of `context`."""
        space = context.space
        indices, reduced, region = split_lag_space(space, lancaster)
        if region is None:
            raise UntestableError(f"This model has no posterior: {REGION_CAUSE}.", REGION_CAUSE)
        directions = space.basis[:, indices]
        basis = np.delete(space.basis - multiply_snapped(directions, reduced), indices, axis=1)
        centre = np.zeros(len(basis)) if context.centre is None else context.centre
        lag_shift = lancaster.selection @ (centre - space.offset)
        centre = centre - directions @ np.linalg.lstsq(region.basis, lag_shift)[0]
        # A lag coefficient that the model fixes must not shift the centre of the others either.
        is_lag = lancaster.selection.any(axis=0)
        flat_count = context.flat_count - sum(index < context.flat_count for index in indices)
        tested_count = len(indices) - context.flat_count + flat_count
        conditional = prior.bind(
            replace(
                context,
                space=Subspace(basis, space.offset),
                flat_count=flat_count,
                centre=np.where(is_lag, space.offset, centre),
                term_count=max(context.term_count - tested_count, 1),
                column_count=max(context.column_count - tested_count, 1),
            )
        )
        assert isinstance(conditional, BoundGPrior)
        return cls(
            space, context.flat_count, conditional, directions, region, lancaster, tempering, factor
        )

    @cached_property
    def r(self) -> Array:
        """The R factor of [conditional regressors, lags, response, the prior centre's mean]."""
        conditional, x = self.conditional, self.factor.r[0, :, :-1]
        regressors, response = np.hsplit(conditional.space.restrict_factor(self.factor)[0], [-1])
        centre = 0.0 if conditional.centre is None else conditional.centre
        shift = x @ (centre - self.space.offset)
        return compute_r(np.column_stack([regressors, x @ self.directions, response, shift]))

    def project_responses(self, theta: Array, rows: slice | Array = slice(None)) -> Array:
        """Return the coordinates `rows` of y - lags × theta in the basis of `r`, by node."""
        return self.r[rows, -2] - theta @ self.r[rows, self.conditional.space.dimension : -2].T

    def _condition_on(self, theta: Array) -> _GivenRegressionPrior:
        conditional = self.conditional
        size, flat_count = conditional.space.dimension, conditional.flat_count
        estimates, residuals = np.hsplit(self.project_responses(theta), [size])
        centres = estimates.copy()
        centres[:, flat_count:] = self.r[flat_count:size, -1]
        regression = Regression(
            self.r[None, :size, :size], estimates, centres, sum_squares(residuals)
        )
        return _GivenRegressionPrior(**vars(conditional), regression=regression)

    def compute_log_likelihood(self, theta: Array) -> Array:
        """Compute the log evidence given `theta` (nodes, dimension), without the factor."""
        return self._condition_on(theta).compute_log_evidence(self.factor)

    def compute_log_terms(
        self, points: Array, compute_log_likelihood: Callable[[Array], Array]
    ) -> Array:
        """Compute log(prior × tempered factor × likelihood) at unconstrained `points`."""
        theta, log_prior = self.region.map_points(points)
        coefficients = self.region.to_coefficients(theta)
        log_factors = self.lancaster.compute_log_values(coefficients)
        log_factors = self.tempering.temper_log_factors(log_factors, coefficients)
        return log_prior + log_factors + compute_log_likelihood(theta)

    def build_rule(self, compute_log_likelihood: Callable[[Array], Array]) -> Rule:
        """Integrate a likelihood of theta over the prior and Lancaster's factor."""

        def compute_log_density(points: Array) -> Array:
            return self.compute_log_terms(points, compute_log_likelihood)

        if not (dimension := self.region.dimension):
            return integrate.build_point_rule(compute_log_density)
        modes = find_modes(compute_log_density, dimension)
        return integrate.build_rule(compute_log_density, modes, None, TOLERANCES.get(dimension))

    @cached_property
    def rule(self) -> Rule:
        """The nodes of the posterior of theta."""
        return self.build_rule(self.compute_log_likelihood)

    def compute_log_evidence(self, factor: RFactor) -> Array:
        return np.full(len(factor.r), self.rule.log_integral)

    def _build_kernel_nodes(self) -> tuple[Array, Array, Array]:
        """Return the points, log weights and widths in theta of dense nodes. Widths need one axis."""
        rule = self.rule
        if not isinstance(rule, Lattice):
            count = KERNEL_COUNT if self.region.dimension else 1
            indices = sample_indices(np.exp(rule.log_weights), (np.arange(count) + 0.5) / count)
            return rule.points[indices], np.full(count, -np.log(count)), np.zeros(count)
        if self.region.dimension == 1:
            points, log_volumes = rule.subdivide_axis(0, _count_subdivisions(rule))
        else:
            points, log_proposal = rule.draw_points(KERNEL_COUNT // 8)
            log_volumes = -log_proposal
        log_terms = log_volumes + self.compute_log_terms(points, self.compute_log_likelihood)
        spacings = np.exp(log_volumes + self.region.map_points(points)[1])
        length = 0.0 if self.region.interval is None else np.ptp(self.region.interval)
        return points, normalize_logs(log_terms), SPACING_BANDWIDTH * length * spacings

    @cached_property
    def _kernels(self) -> _Kernels:
        """Kernels whose centres are shrunk so that theta has the mean and covariance of `rule`."""
        points, log_weights, widths = self._build_kernel_nodes()
        theta, weights = self.region.map_points(points)[0], np.exp(log_weights)
        exact_theta, exact_weights = (
            self.region.map_points(self.rule.points)[0],
            np.exp(self.rule.log_weights),
        )
        mean, root = _compute_mean_and_root(exact_theta, exact_weights)
        node_mean, node_root = _compute_mean_and_root(theta, weights)
        widths = widths / root[0, 0] if len(root) == 1 else np.full(len(theta), JOINT_BANDWIDTH)
        scores = np.linalg.solve(node_root, (theta - node_mean).T).T
        kernel_variance = float(weights @ widths**2)
        centres = np.linalg.solve(root, mean) + scores * np.sqrt(1 - kernel_variance)
        return _Kernels(theta, log_weights, centres, widths, root)

    def _pool_nodes(self, mixture: Mixture) -> Mixture:
        """Convert the posteriors given each kernel's theta to the components of one node."""
        kernels, size = self._kernels, self.conditional.space.dimension
        projections = self.r[:size, size:-2]
        lag_root = (self.directions - mixture.root[0] @ projections) @ kernels.root
        t_variance = float(student.compute_variance(mixture.df)) if mixture.df > 2 else 1.0
        shape = (*mixture.s2.shape, self.region.dimension)
        lag_spread = kernels.widths[:, None] / np.sqrt(mixture.s2 * t_variance)
        shifts = kernels.theta @ projections.T
        coordinates = np.dstack(
            [
                mixture.coordinates + shifts[:, None],
                np.broadcast_to(kernels.centres[:, None], shape),
            ]
        )
        spread = np.dstack([mixture.spread, np.broadcast_to(lag_spread[..., None], shape)])
        pooled_shape = (1, mixture.s2.size, self.space.dimension)
        log_weights = normalize_logs(mixture.log_weights) + kernels.log_weights[:, None]
        return Mixture(
            mixture.offset,
            np.dstack([mixture.root, lag_root[None]]),
            coordinates.reshape(pooled_shape),
            spread.reshape(pooled_shape),
            mixture.s2.reshape(1, -1),
            mixture.df,
            log_weights.reshape(1, -1),
        )

    def compute_posterior(self, factor: RFactor) -> Mixture:
        conditional = self._condition_on(self._kernels.theta)
        return self._pool_nodes(conditional.compute_posterior(self.factor))

    def compute_conditional_joint(
        self, factor: RFactor, tail_prior: BoundPrior
    ) -> tuple[Mixture, ScaledPrior]:
        """Compute the joint, and the prior of the tested coefficients other than the lags."""
        conditional = self._condition_on(self._kernels.theta)
        joint, prior = conditional.compute_conditional_joint(self.factor, conditional)
        count = len(joint.s2)
        log_g, log_weights = np.tile(prior.log_g, count), np.tile(prior.log_weights, count)
        pooled = self._pool_nodes(joint).add_log_weights(self.compute_log_evidence(self.factor))
        return pooled, ScaledPrior(prior.centre[:1], prior.root, log_g, log_weights - np.log(count))


def _count_subdivisions(rule: Lattice) -> int:
    """Count the parts into which each cell of a one-dimensional lattice is divided for kernels."""
    weights = np.exp(rule.log_weights)
    # At the point z, a cell of width h spans about h × z times its distance to the boundary.
    spans = np.exp(rule.transform.compute_log_volumes(rule.indices)) * np.abs(rule.points[:, 0])
    max_span = spans[weights > MIN_BOUNDARY_WEIGHT].max(initial=0)
    return int(np.ceil(max(weights.max() / MAX_NODE_WEIGHT, max_span / MAX_BOUNDARY_SPAN)))


def _compute_mean_and_root(values: Array, weights: Array) -> tuple[Array, Array]:
    """Compute the mean of `values` (nodes, dimension), and their covariance's Cholesky factor."""
    mean = weights @ values
    deviations = values - mean
    return mean, np.linalg.cholesky(deviations.T * weights @ deviations)
