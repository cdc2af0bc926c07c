"""Evidence and posterior under priors in the data's units on some coefficients.

The model's free directions are of three kinds. Flat ones are shared by the compared models and
leave the stated coefficients unchanged. Stated ones move those coefficients. Tested ones are the
rest, and have the g-prior that they would have if the stated ones were flat.
"""

from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import special

from ..exceptions import UndefinedResultError
from ..numerics import student
from ..numerics.arrays import Array, matvec, normalize_logs, sum_squares
from ..numerics.factor import RFactor, compute_log_det, compute_r
from ..numerics.mixture import Mixture
from ..numerics.subspace import (
    CANCELLATION_TOLERANCE,
    compute_null_space,
    multiply_snapped,
    reduce_rows,
)
from .base import BoundPrior, Grid, Mixing, PriorContext, ScaledPrior, build_single_component
from .mixing_grid import (
    Components,
    MixingGrid,
    Target,
    build_lambda_axis,
    validate_element_count,
)
from .shrinkage_problem import LOG_TWO_PI, ShrinkageProblem, decompose_posteriors

# The prior is computed as a posterior, from data whose standard errors are this many times the
# priors' range. That omits a Cauchy prior's mass beyond them, of about 1e-8.
DIFFUSE_SCALE = 1e8
# The prior's density is accurate to at least this many scales from its location.
MIN_COVERED_DEVIATION = 30.0

# The most demanding node sets the size of a grid, so few nodes share one.
NODES_PER_GRID = 256
# By the number of error parameters: a hundredth of the error of the integral over those, or less.
TOLERANCES = (1e-8, 1e-8, 1e-6, 1e-5, 1e-4)


class StatedPriors(NamedTuple):
    """The priors of some coefficients, as arrays of one length, with the normal priors first."""

    indices: Array
    dfs: Array  # inf for a normal prior
    locations: Array
    scales: Array

    def standardize(self, beta: Array) -> Array:
        """Compute (coefficient - location)/scale from `beta` (..., k)."""
        return (beta[..., self.indices] - self.locations) / self.scales

    def standardize_directions(self, directions: Array) -> Array:
        """Compute the change of `standardize` along `directions` (..., k, m)."""
        return directions[..., self.indices, :] / self.scales[:, None]


def split_directions(basis: Array, rows: Array) -> tuple[Array, Array]:
    """Split the span of `basis`, by a map of determinant ±1, into rows' null space and the rest.

    `rows` are in the coordinates of `basis`. The rest are its first independent columns.
    """
    independent = reduce_rows(rows.T, np.ones(len(rows))).row_indices
    pivot_weights = np.zeros(rows.shape[1])
    pivot_weights[independent] = 1.0
    null_space = compute_null_space(rows, pivot_weights)
    return multiply_snapped(basis, null_space), basis[:, independent]


class _Regression(NamedTuple):
    """The least-squares fit at each node, in orthonormal coordinates."""

    problem: ShrinkageProblem
    estimate: Array  # (nodes, k)
    root: Array  # (nodes, k, dimension): from [flat, x, other tested coordinates] to beta
    scale: Array  # (nodes,): the residual standard deviation, which is the problem's unit
    log_constant: Array  # (nodes,): the log evidence less the log of the problem's integral
    centre: Array  # (nodes, k)
    tested_root: Array  # (nodes, k, tested directions)
    target: Target | None


def _build_single_point(log_mode: float) -> Grid:
    return np.zeros(1), np.zeros(1)


class BoundInformative(BoundPrior):
    """`Informative` on one model. The basis of `space` is [flat, stated, tested] directions."""

    has_marginal_prior = True  # even if a tie to error parameters fixes every stated coefficient

    def __init__(self, context: PriorContext, priors: StatedPriors, mixing: Mixing) -> None:
        basis, size = context.space.basis, len(context.names)
        shared = basis[:, : context.flat_count]
        flat, shared_stated = split_directions(shared, shared[priors.indices])
        proper = np.hstack([shared_stated, basis[:, context.flat_count :]])
        tested, stated = split_directions(proper, proper[priors.indices])
        self._shared_count = shared_stated.shape[1]
        self._all_priors = priors
        is_free = stated[priors.indices].any(axis=1)
        self._priors = StatedPriors(*(field[is_free] for field in priors))
        # This maps a change of the stated coefficients to the shared directions nearest to it.
        self._to_shared = np.linalg.pinv(priors.standardize_directions(shared_stated))
        self._shared_basis = shared_stated

        # The g-prior is independent of the stated coefficients, so a stated direction that is
        # tested should leave the other coefficients unchanged.
        norms = np.ones(size) if context.column_norms is None else context.column_norms
        added = stated[:, self._shared_count :]
        added = added - shared_stated @ self._to_shared @ priors.standardize_directions(added)
        added = added * norms[:, None]
        others = np.linalg.qr(np.hstack([flat, tested]) * norms[:, None])[0]
        limits = CANCELLATION_TOLERANCE * np.abs(added).max(axis=0, initial=0.0)
        added = added - others @ (others.T @ added)
        added = np.where(np.abs(added) > limits, added, 0.0) / norms[:, None]

        self.space = replace(context.space, basis=np.hstack([flat, shared_stated, added, tested]))
        self.flat_count = flat.shape[1]
        self.stated_count = stated.shape[1]
        self._tested_count = tested.shape[1]
        self.conditions_on_sigma = self._tested_count > 0
        self.mixing = mixing if self._tested_count else None
        self._centre = np.zeros(size) if context.centre is None else context.centre
        self._log_flat_density = context.log_flat_density
        axis_count = np.isfinite(self._priors.dfs).sum() + np.isinf(self._priors.dfs).any()
        self.joint_size = int(24**axis_count * (48 if self._tested_count else 1))

    @property
    def _stated_basis(self) -> Array:
        return self.space.basis[:, self.flat_count : self.flat_count + self.stated_count]

    def _compute_tested_deviations(self, changes: Array) -> Array:
        """Compute the part of standardised `changes` (..., c) that no shared direction explains."""
        shared_rows = self._all_priors.standardize_directions(self._shared_basis)
        return changes - changes @ (shared_rows @ self._to_shared).T

    @cached_property
    def _target_deviations(self) -> Array:
        """The standardised coefficients nearest 0 that satisfy the tested equalities."""
        deviations = self._compute_tested_deviations(self._all_priors.standardize(self._centre))
        return deviations[np.isin(self._all_priors.indices, self._priors.indices)]

    def _compute_regression(self, factor: RFactor) -> _Regression:
        space, priors, all_priors = self.space, self._priors, self._all_priors
        size, start = space.dimension, self.flat_count + self.stated_count
        offsets = space.compute_offsets(factor.error_parameters)
        shifts = np.stack([self._centre - offsets] * 2, axis=-1)
        changes = shifts[:, all_priors.indices, 1] / all_priors.scales
        tested_changes = self._compute_tested_deviations(changes) * all_priors.scales
        shifts[:, all_priors.indices, 1] -= tested_changes
        r = compute_r(np.dstack([space.restrict_factor(factor), factor.r[..., :-1] @ shifts]))
        # These are the coordinates of the estimate, the hypothesis and the g-prior's centre.
        fitted, null_point, g_centre = np.moveaxis(r[:, :size, size:], -1, 0)
        df = factor.df - start
        scale = np.abs(r[:, size, size]) / np.sqrt(df)
        inverse = np.linalg.inv(r[:, :size, :size])
        root = space.basis @ inverse
        estimate = offsets + matvec(root, fitted)
        tested_root = space.basis[:, start:] @ inverse[:, start:, start:]
        centre = offsets + matvec(root, null_point)
        centre += matvec(tested_root, (g_centre - null_point)[:, start:])

        # After this rotation, at most `stated_count` tested coordinates move stated coefficients.
        rotation = np.linalg.qr(inverse[:, self.flat_count : start, start:].mT, "complete")[0]
        root[..., start:] = root[..., start:] @ rotation
        g_shifts = matvec(rotation.mT, (fitted - g_centre)[:, start:]) / scale[:, None]
        linked_count = min(self.stated_count, self._tested_count)
        loadings = priors.standardize_directions(root[..., self.flat_count : start + linked_count])
        loadings = loadings * scale[:, None, None]
        tolerance = TOLERANCES[min(factor.error_parameters.shape[1], len(TOLERANCES) - 1)]
        deviations = priors.standardize(estimate)
        problem = ShrinkageProblem(
            loadings, deviations, priors.dfs, g_shifts, self.stated_count, df, tolerance=tolerance
        )
        target = None
        if size > self.flat_count + self._shared_count:
            point = (null_point - fitted)[:, self.flat_count : start] / scale[:, None]
            point[:, : self._shared_count] = 0.0
            target = Target(np.hstack([point, -problem.linked_shifts]), self._target_deviations)
        log_constant = factor.log_jacobian - compute_log_det(r[:, :start, :start])
        log_constant += self._log_flat_density - df * np.log(scale)
        log_constant -= self._compute_log_normalizer(factor.error_parameters)
        return _Regression(
            problem, estimate, root, scale, log_constant, centre, tested_root, target
        )

    def _build_grid(
        self, factor: RFactor, problem: ShrinkageProblem, target: Target | None = None
    ) -> MixingGrid:
        if self.mixing is None:
            return MixingGrid.from_problem(problem, _build_single_point, target)
        count = self._tested_count
        flat_count = self.space.dimension - count + factor.absorbed
        # A hypothesis on the tested coefficients can flatten the likelihood of g.
        tail_count = count if target is None else 0
        build_g_grid = partial(
            self.mixing.build_grid, factor.nobs, flat_count, count, tail_count=tail_count
        )
        return MixingGrid.from_problem(problem, build_g_grid, target)

    def _build_mixture(self, fit: _Regression, components: Components) -> Mixture:
        problem, shape = fit.problem, components.s2.shape
        group, singles = problem.list_penalties(components.values)
        size = problem.loadings.shape[-1]
        column_count = self.space.dimension + 2 ** len(singles) * size
        validate_element_count(components.s2.size * column_count)
        axes, coordinates, spread = decompose_posteriors(group, singles)
        flat_root, linked_root, other_root = np.split(
            fit.root, [self.flat_count, self.flat_count + size], axis=-1
        )
        log_g = components.values[0][..., None]
        other_shifts = problem.shifts[:, None, size - self.stated_count :]
        other_coordinates = -special.expit(-log_g) * other_shifts
        other_spread = np.broadcast_to(np.sqrt(special.expit(log_g)), other_coordinates.shape)
        zeros = np.zeros((*shape, self.flat_count))
        coordinates = np.dstack([zeros, coordinates, other_coordinates])
        return Mixture(
            fit.estimate,
            np.dstack([flat_root, linked_root @ axes, other_root]),
            coordinates * fit.scale[:, None, None],
            np.dstack([zeros + 1, spread, other_spread]),
            components.s2 * fit.scale[:, None] ** 2,
            problem.total_df if problem.integrates_sigma else np.inf,
            components.log_weights,
        )

    def compute_log_evidence(self, factor: RFactor) -> Array:
        fit = self._compute_regression(factor)
        log_evidences = fit.log_constant.copy()
        for start in range(0, len(log_evidences), NODES_PER_GRID):
            nodes = slice(start, start + NODES_PER_GRID)
            grid = self._build_grid(factor, fit.problem.select_nodes(nodes))
            log_evidences[nodes] += grid.compute_log_integrals()
        return log_evidences

    def compute_posterior(self, factor: RFactor) -> Mixture:
        if (df := factor.df - self.flat_count) <= 2:  # a finite grid would hide that
            raise UndefinedResultError(
                "Under this Informative prior sigma² has no posterior mean, because the rows "
                f"exceed the flat coefficients by {df}, and 3 are needed. Add rows, or name more "
                "coefficients."
            )
        fit = self._compute_regression(factor)
        return self._build_mixture(fit, self._build_grid(factor, fit.problem).compress_points())

    def compute_modal_posterior(self, factor: RFactor) -> Mixture:
        fit = self._compute_regression(factor)
        points = self._build_grid(factor, fit.problem).list_points()
        # Raising the weights to a power moves their mean to the mode, between the grid's points.
        weights = np.exp(normalize_logs(4 * points.log_weights))
        values = [(weights * column).sum(axis=1, keepdims=True) for column in points.values]
        s2 = fit.problem.compute_log_density(values)[1]
        modal = self._build_mixture(fit, Components(values, s2, np.zeros(s2.shape)))
        # Reduce the root to one column for each free direction.
        x = factor.r[..., :-1]
        wide_root = (x @ fit.root).mT @ x @ (modal.root * modal.spread)
        root = fit.root @ compute_r(wide_root.mT).mT
        location = modal.compute_locations()[:, 0]
        return build_single_component(location, root, 0 * root[:, 0], modal.s2[:, 0], modal.df)

    def _build_joint(self, factor: RFactor, fit: _Regression) -> tuple[Mixture, ScaledPrior]:
        # The context's centre is on the hypothesis, so `tail_prior` would add nothing.
        grid = self._build_grid(factor, fit.problem, fit.target)
        points = grid.list_points()
        joint = self._build_mixture(fit, points).add_log_weights(fit.log_constant)
        log_g, log_weights = grid.axes[0]
        count = points.s2.shape[1] // len(log_g)
        log_weights = log_weights.repeat(count) - np.log(count)
        return joint, ScaledPrior(fit.centre, fit.tested_root, log_g.repeat(count), log_weights)

    def compute_joint(self, factor: RFactor, tail_prior: BoundPrior) -> Mixture:
        return self.compute_conditional_joint(factor, tail_prior)[0]

    def compute_conditional_joint(
        self, factor: RFactor, tail_prior: BoundPrior
    ) -> tuple[Mixture, ScaledPrior]:
        return self._build_joint(factor, self._compute_regression(factor))

    def condition_on_sigma(self, factor: RFactor, s2: float) -> tuple[Mixture, ScaledPrior]:
        fit = self._compute_regression(factor)
        problem = replace(fit.problem, fixed_log_s2=np.log(s2 / fit.scale**2))
        return self._build_joint(factor, fit._replace(problem=problem))

    def _build_prior_grid(self, errors: Array) -> tuple[MixingGrid, Array, Array]:
        """Build the grid of the stated priors alone, and its offsets (nodes, k) and root (k, d)."""
        priors = self._priors
        offsets = self.space.compute_offsets(errors)
        q, r = np.linalg.qr(priors.standardize_directions(self._stated_basis))
        root = self._stated_basis @ np.linalg.inv(r)
        offsets = offsets - priors.standardize(offsets) @ q @ root.T
        deviations = priors.standardize(offsets)
        # An equality among stated coefficients can put all the conflict on any one of them.
        conflict = sum_squares(deviations) / sum_squares(q).min(initial=1.0)
        max_deviations = np.maximum(np.abs(self._target_deviations), MIN_COVERED_DEVIATION)
        max_squares = max_deviations**2 + 4 * conflict[:, None]
        width = DIFFUSE_SCALE * np.sqrt(1 + conflict.max())
        loadings = np.repeat(width * q[None], len(errors), axis=0)
        zeros = np.zeros(len(errors))
        problem = ShrinkageProblem(
            loadings, deviations, priors.dfs, deviations[:, :0], self.stated_count, 0, zeros
        )
        axes = [_build_single_point(0.0)] * 2
        for df, squares in zip(problem.t_dfs, max_squares.T[np.isfinite(priors.dfs)]):
            axes.append(build_lambda_axis(problem, df, squares))
        return MixingGrid(problem, axes), offsets, width * root

    def _integrate_priors(self, errors: Array) -> Array:
        grid, _, root = self._build_prior_grid(errors)
        basis = self._priors.standardize_directions(self._stated_basis)
        rows = self._priors.standardize_directions(root)
        log_volume = compute_log_det(compute_r(rows)) - compute_log_det(compute_r(basis))
        return grid.compute_log_integrals() + log_volume + self.stated_count / 2 * LOG_TWO_PI

    @cached_property
    def _static_log_normalizer(self) -> Array:
        return self._integrate_priors(np.zeros((1, 0)))

    def _compute_log_normalizer(self, errors: Array) -> Array:
        """Compute the log integral of the standardised priors' density along the stated basis."""
        if len(self._priors.indices) == self.stated_count:
            return -np.linalg.slogdet(self._priors.standardize_directions(self._stated_basis))[1]
        if self.space.drift is None:
            return self._static_log_normalizer
        return self._integrate_priors(errors)

    def compute_log_prior_tilt(self, errors: Array) -> Array:
        priors = self._all_priors
        is_fixed = ~np.isin(priors.indices, self._priors.indices)
        squares = priors.standardize(self.space.compute_offsets(errors))[:, is_fixed] ** 2
        log_densities = student.compute_log_density(squares, priors.dfs[is_fixed])
        return log_densities.sum(axis=1) + self._compute_log_normalizer(errors)

    def build_prior_mixture(self, errors: Array) -> Mixture:
        """Build the prior of the stated directions, with the others fixed."""
        grid, offsets, root = self._build_prior_grid(errors)
        points = grid.list_points()
        axes, coordinates, spread = decompose_posteriors(
            *grid.problem.list_penalties(points.values)
        )
        log_weights = normalize_logs(points.log_weights)
        return Mixture(offsets, root @ axes, coordinates, spread, points.s2, np.inf, log_weights)
