"""Adaptive importance sampling on scrambled Sobol points, for more than three dimensions.

The proposal is a mixture of Student t's. It starts with a component at every mode, and is refitted
to its weighted draws by EM. A component is a t in one of two coordinate systems: system 0 is that
of the density, and system 1 is an optional alternative.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
from scipy import special

from . import student
from .arrays import Array, log_sum_exp, normalize_logs, sum_squares
from .factor import compute_log_det
from .modes import DIFFERENCE_STEP, LogDensity, Mode, find_local_maxima
from .rule import Rule
from .sobol import REPLICATE_COUNT, draw_sobol, sample_indices

DEFAULT_TOLERANCE = 3e-3  # standard error of the log integral
COARSE_TOLERANCE = 2e-2  # about two digits of the integral
REFIT_SIZES = (1024, 1024, 2048, 2048, 2048, 8192)  # points per replicate, by attempt
MAX_COMPONENTS = 12
CURVATURE_SCALE = 5.0  # standard deviations per unit of the coordinates of `_transform_mode`


class Coordinates(Protocol):
    """Alternative coordinates for the same points, in which the density may be closer to normal."""

    def transform_points(self, points: Array) -> tuple[Array, Array]:
        """Return the alternative coordinates of `points`, and the log Jacobian of that map."""

    def invert_transform(self, transformed: Array, /) -> Array:
        """Invert the map. A row with no preimage is not finite."""


class Sample(NamedTuple):
    """The same points in every coordinate system."""

    points: Array  # (systems, points, dimension)
    log_jacobians: Array  # (systems, points)

    @classmethod
    def from_points(cls, points: Array, alternative: Coordinates | None) -> Sample:
        if alternative is None:
            return cls(np.array([points]), np.zeros((1, len(points))))
        mapped, log_jacobians = alternative.transform_points(points)
        return cls(np.array([points, mapped]), np.array([np.zeros(len(points)), log_jacobians]))

    def select_points(self, index: Array) -> Sample:
        return Sample(self.points[:, index], self.log_jacobians[:, index])


@dataclass(frozen=True)
class Proposal:
    """A mixture of Student t's, whose tails dominate the normal tails of the prior."""

    log_weights: Array  # (components,)
    systems: Array  # (components,): the coordinate system in which the component is a t
    centres: Array  # (components, dimension)
    roots: Array  # (components, dimension, dimension): Cholesky factors of the scale matrices
    alternative: Coordinates | None

    @property
    def df(self) -> float:
        return 5.0 + 0.7 * self.centres.shape[1]

    def draw_sample(self, size: int, scramble: int) -> tuple[Sample, Array]:
        """Draw `size` points per replicate. Return those with a preimage, and their replicates."""
        dimension = self.centres.shape[1]
        uniforms = draw_sobol(size, dimension + 2, scramble).reshape(-1, dimension + 2)
        components = sample_indices(np.exp(self.log_weights), uniforms[:, 0])
        draws = special.ndtri(uniforms[:, 2:])
        draws /= np.sqrt(special.chdtri(self.df, uniforms[:, 1:2]) / self.df)
        for component, (centre, root) in enumerate(zip(self.centres, self.roots)):
            mask = components == component
            draws[mask] = centre + draws[mask] @ root.T
        points = draws.copy()
        systems = self.systems[components]
        if self.alternative:
            points[systems == 1] = self.alternative.invert_transform(draws[systems == 1])
        valid_rows = np.flatnonzero(np.isfinite(points).all(axis=1))
        sample = Sample.from_points(points[valid_rows], self.alternative)
        # Several equalities may have a second solution, which fails this round trip.
        round_trip = sample.points[systems[valid_rows], np.arange(len(valid_rows))]
        is_recovered = sum_squares(round_trip - draws[valid_rows]) < 1e-12
        return sample.select_points(is_recovered), valid_rows[is_recovered] // size

    def compute_log_terms(self, sample: Sample) -> Array:
        """Return the weighted log densities, (points, components), with respect to system 0."""
        columns = []
        for system, centre, root in zip(self.systems, self.centres, self.roots):
            distances = sum_squares((sample.points[system] - centre) @ np.linalg.inv(root).T)
            log_densities = student.compute_log_density(distances, self.df, len(root))
            columns.append(log_densities + sample.log_jacobians[system])
        return np.column_stack(columns) + self.log_weights - compute_log_det(self.roots)

    def refit_components(self, sample: Sample, weights: Array) -> Proposal:
        """Take one EM step, damped for components with a small effective sample size."""
        memberships = (
            np.exp(normalize_logs(self.compute_log_terms(sample))) * weights[:, None] + 1e-300
        )
        centres = np.empty(self.centres.shape)
        roots = np.empty(self.roots.shape)
        for index, root in enumerate(self.roots):
            points = sample.points[self.systems[index]]
            point_weights = memberships[:, index] / memberships[:, index].sum()
            effective_size = 1 / (point_weights @ point_weights)
            gain = effective_size / (effective_size + 3 * len(root))
            centres[index] = gain * point_weights @ points + (1 - gain) * self.centres[index]
            covariance = (points - centres[index]).T * point_weights @ (points - centres[index])
            roots[index] = np.linalg.cholesky(gain * covariance + (1 - gain) * root @ root.T)
        masses = memberships.sum(axis=0) + 0.05 / len(roots)  # no component vanishes
        log_weights = np.log(masses / masses.sum())
        return replace(self, log_weights=log_weights, centres=centres, roots=roots)

    def add_components(self, sample: Sample, weights: Array) -> Proposal:
        """Add up to three components at points drawn by weight, to cover ridges and missed modes."""
        indices = np.unique(sample_indices(weights, (np.arange(3) + 0.5) / 3))
        parents = self.compute_log_terms(sample.select_points(indices)).argmax(axis=1)
        masses = np.concatenate([np.exp(self.log_weights), np.full(len(indices), 0.15)])
        systems = np.append(self.systems, self.systems[parents])
        parent_systems = self.systems[parents]
        new_centres = sample.points[parent_systems, indices]
        centres = np.vstack([self.centres, new_centres])
        roots = np.concatenate([self.roots, self.roots[parents]])
        return Proposal(np.log(masses / masses.sum()), systems, centres, roots, self.alternative)


def _transform_mode(mode: Mode, log_density: LogDensity, alternative: Coordinates) -> Mode:
    """Map `mode` to the alternative coordinates, and recompute its curvature there.

    The location is not optimised again, because the maximum there may be a spike on the boundary.
    Finite differences are scaled by the mode's covariance, because a boundary may be closer than
    any fixed step.
    """
    steps = DIFFERENCE_STEP * np.linalg.cholesky(mode.covariance).T
    mapped = alternative.transform_points(np.vstack([mode.point, mode.point + steps]))[0]
    centre = mapped[0]
    axes = CURVATURE_SCALE * (mapped[1:] - centre) / DIFFERENCE_STEP

    def compute_log_density(standardised: Array) -> Array:
        points = alternative.invert_transform(centre + standardised @ axes)
        log_densities = np.full(len(points), -np.inf)
        if (is_valid := np.isfinite(points).all(axis=1)).any():
            log_jacobians = alternative.transform_points(points[is_valid])[1]
            log_jacobians = np.where(log_jacobians > -np.inf, log_jacobians, np.inf)
            log_densities[is_valid] = log_density(points[is_valid]) - log_jacobians
        return log_densities

    origin = np.zeros((1, len(axes)))
    (local_mode,) = find_local_maxima(compute_log_density, origin, np.inf, CURVATURE_SCALE**2 / 4)
    return Mode(centre, local_mode.value, axes.T @ local_mode.covariance @ axes)


def _build_initial_proposal(
    log_density: LogDensity, modes: list[Mode], alternative: Coordinates | None
) -> Proposal:
    """Build one component per mode and coordinate system, weighted by Laplace's approximation."""
    masses = np.exp(normalize_logs(np.array([mode.log_laplace for mode in modes]))) + 0.05
    if alternative:
        modes = modes + [_transform_mode(mode, log_density, alternative) for mode in modes]
    log_weights = normalize_logs(np.resize(np.log(masses), len(modes)))
    centres = np.array([mode.point for mode in modes])
    roots = np.linalg.cholesky(np.array([mode.covariance for mode in modes]))
    return Proposal(log_weights, np.arange(len(modes)) // len(masses), centres, roots, alternative)


def _temper_weights(rule: Rule) -> Array:
    """Raise the weights to a decreasing power until their effective size can support an EM step."""
    min_effective_size = min(20 * rule.points.shape[1], len(rule.points) / 10)
    for power in 0.8 ** np.arange(30):
        weights = np.exp(normalize_logs(power * rule.log_weights))
        if 1 / (weights @ weights) >= min_effective_size:
            break
    return weights


def build_importance_rule(
    log_density: LogDensity,
    modes: list[Mode],
    alternative: Coordinates | None,
    tolerance: float | None,
    coarse_threshold: float,
) -> Rule:
    """Refit and resample until the log integral's error is below `tolerance`, or attempts run out.

    A log integral below `coarse_threshold` need only meet `COARSE_TOLERANCE`. Every attempt draws
    new points: evaluating a proposal on the points that fitted it would bias the integral downwards.
    """
    tolerance = tolerance or DEFAULT_TOLERANCE
    proposal = _build_initial_proposal(log_density, modes, alternative)

    def draw_rule(size: int, scramble: int) -> tuple[Rule, Sample]:
        sample, replicates = proposal.draw_sample(size, scramble)
        log_terms = log_density(sample.points[0]) - log_sum_exp(proposal.compute_log_terms(sample))
        log_terms -= np.log(size * REPLICATE_COUNT)
        mask = log_terms > log_terms.max() - 25  # drops terms below 1e-11 of the largest
        rule = Rule(sample.points[0][mask], log_terms[mask], replicates[mask], modes)
        return rule, sample.select_points(mask)

    rule, sample = draw_rule(REFIT_SIZES[0], 0)
    for attempt, size in enumerate(REFIT_SIZES):
        effective_size = np.exp(-log_sum_exp(2 * rule.log_weights))
        is_efficient = effective_size > 0.5 * len(rule.points)
        target_error = COARSE_TOLERANCE if rule.log_integral < coarse_threshold else tolerance
        if rule.error < target_error and (is_efficient or effective_size > target_error**-2):
            break
        if attempt > 0 and is_efficient and size * REPLICATE_COUNT < 1.5 * len(rule.points):
            continue  # only a larger sample can reduce the error
        weights = _temper_weights(rule)
        if attempt > 0 and not is_efficient and len(proposal.centres) < MAX_COMPONENTS:
            proposal = proposal.add_components(sample, weights)
        for _ in range(3):
            proposal = proposal.refit_components(sample, weights)
        rule, sample = draw_rule(size, attempt + 1)
    return rule
