"""Importance sampling of a problem's posterior, from Student t proposals on seeded Sobol points."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from scipy import special

from ..numerics import student
from ..numerics.arrays import Array, log_sum_exp, normalize_logs, sum_squares
from ..numerics.modes import LogDensity
from ..numerics.polytope import Polytope
from ..numerics.sobol import REPLICATE_COUNT, draw_sobol, floor_power_of_two, pool_log_estimates
from ..numerics.truncation import Region, Truncation
from ..priors.base import build_single_component
from .laplace import Approximation
from .problem import Mode, Problem, invert_root

# The draws of a replicate are doubled until the log integral has this standard error.
TOLERANCE = 0.007
MIN_SIZE, MAX_SIZE = 64, 4096
MAX_ELEMENTS = 2**27  # draws of a replicate × rows, which is some seconds
# Within these, the posterior is so close to normal that a wide or refitted proposal would lose.
MILD_KAPPA_SUM, MILD_MAX_KAPPA = 1.0, 0.05
REFIT_SIZE = 128
MIN_REFITS, MAX_REFITS = 2, 4
# A refitted proposal is a t in coordinates that become logarithmic beyond this many sds.
LINEAR_SDS = 3.0


@lru_cache(maxsize=32)
def draw_standard_points(size: int, dimension: int, df: float, seed: int) -> Array:
    """Return antithetic draws (replicates × size, dimension) of a standard multivariate t."""
    uniforms = draw_sobol(size // 2, dimension + 1, seed)
    points = special.ndtri(uniforms[..., 1:]) * student.draw_sigma(uniforms[..., :1], df)
    points = np.concatenate([points, -points], axis=1).reshape(REPLICATE_COUNT * size, dimension)
    points.flags.writeable = False
    return points


@dataclass(frozen=True)
class Proposal:
    """Points are centre + axes @ x, where x is a t, after a sinh on the axes `is_stretched`."""

    centre: Array
    axes: Array
    is_stretched: Array
    location: Array
    root: Array
    df: float

    @classmethod
    def from_mode(cls, mode: Mode, df: float) -> Proposal:
        size = len(mode.point)
        return cls(
            mode.point, mode.root, np.zeros(size, dtype=bool), np.zeros(size), np.eye(size), df
        )

    def stretch_axes(self, indices: Array) -> Proposal:
        """Stretch the principal axes of the coordinates `indices`. The others follow by regression."""
        rotation = np.linalg.svd(self.axes[indices])[2].T
        is_stretched = np.arange(len(rotation)) < len(indices)
        return replace(self, axes=self.axes @ rotation, is_stretched=is_stretched)

    def draw_points(self, size: int, seed: int) -> tuple[Array, Array, Array]:
        """Return points, their log density, and the t variables behind them."""
        standard = draw_standard_points(size, len(self.centre), self.df, seed)
        variables = self.location + standard @ self.root.T
        log_densities = student.compute_log_density(
            sum_squares(standard), self.df, len(self.centre)
        )
        log_densities -= np.linalg.slogdet(self.axes @ self.root)[1]
        scaled = (variables[:, self.is_stretched] / LINEAR_SDS).clip(-200, 200)
        coordinates = variables.copy()
        coordinates[:, self.is_stretched] = LINEAR_SDS * np.sinh(scaled)
        log_densities -= np.log(np.cosh(scaled)).sum(axis=1)
        return self.centre + coordinates @ self.axes.T, log_densities, variables

    def refit(self, variables: Array, weights: Array) -> Proposal:
        """Move towards the moments of weighted `variables`, further if more of them are effective."""
        share = 1 / (1 + 2 * len(self.centre) * (weights @ weights))
        location = share * (weights @ variables) + (1 - share) * self.location
        deviations = variables - location
        covariance = (
            share * deviations.T * weights @ deviations + (1 - share) * self.root @ self.root.T
        )
        return replace(self, location=location, root=np.linalg.cholesky(covariance))


@dataclass(frozen=True, eq=False)
class Draws:
    """Weighted points, replicate after replicate. Each replicate's terms sum to the integral."""

    points: Array
    log_terms: Array
    # Set if the unweighted points are a t around the mode, whose marginal quantiles are known.
    elliptical: Proposal | None = None

    @cached_property
    def log_weights(self) -> Array:
        return normalize_logs(self.log_terms)

    @cached_property
    def weights(self) -> Array:
        return np.exp(self.log_weights)

    @property
    def efficiency(self) -> float:
        """The effective share of the draws."""
        return float(1 / (self.weights @ self.weights) / len(self.weights))

    @cached_property
    def log_estimate(self) -> tuple[float, float]:
        """The log integral and its standard error."""
        return pool_log_estimates(log_sum_exp(self.log_terms.reshape(REPLICATE_COUNT, -1)))

    def compute_mean_errors(self, values: Array) -> Array:
        """Return the standard errors of the weighted means of `values` (draws, columns)."""
        terms = (values - self.weights @ values) * self.weights[:, None]
        sums = terms.reshape(REPLICATE_COUNT, len(terms) // REPLICATE_COUNT, -1).sum(axis=1)
        return np.sqrt(REPLICATE_COUNT * sums.var(axis=0, ddof=1))


def draw_normal_points(mode: Mode, approximation: Approximation, size: int, seed: int) -> Draws:
    """Return equally weighted points with the exact moments of the normal approximation."""
    standard = draw_standard_points(size, len(mode.point), np.inf, seed)
    standard = standard @ invert_root(standard.T @ standard / len(standard))
    centre = mode.point + mode.root @ approximation.mean_shift
    log_terms = np.full(len(standard), approximation.log_integral - np.log(size))
    proposal = replace(Proposal.from_mode(mode, np.inf), centre=centre)
    return Draws(centre + standard @ mode.root.T, log_terms, proposal)


class Sampler:
    """Draws for `log_density`, which is `problem`'s with a prior on its tested coordinates."""

    def __init__(
        self,
        problem: Problem,
        mode: Mode,
        approximation: Approximation,
        log_density: LogDensity,
        seed: int,
    ) -> None:
        self._problem = problem
        self._mode = mode
        self._log_density = log_density
        self._seed = seed
        self._is_mild = approximation.kappa_sum <= MILD_KAPPA_SUM
        self._is_skewed = approximation.max_kappa > MILD_MAX_KAPPA
        self._max_size = floor_power_of_two(
            MAX_ELEMENTS / len(problem.sample.counts), MIN_SIZE, MAX_SIZE
        )

    def _draw(self, proposal: Proposal, size: int, seed: int) -> tuple[Draws, Array]:
        points, log_proposal, variables = proposal.draw_points(size, seed)
        with np.errstate(all="ignore"):
            log_terms = self._log_density(points) - log_proposal - np.log(size)
        log_terms[np.isnan(log_terms)] = -np.inf
        elliptical = None if proposal.is_stretched.any() else proposal
        return Draws(points, log_terms, elliptical), variables

    def _refit_proposal(self, proposal: Proposal) -> Proposal:
        # A cell with no events leaves the tested coefficients a Cauchy tail.
        indices = np.arange(len(proposal.centre))
        proposal = proposal.stretch_axes(
            indices[self._problem.tested] if self._problem.tested_count else indices
        )
        size = floor_power_of_two(16 * len(indices), REFIT_SIZE, max(REFIT_SIZE, self._max_size))
        for count in range(1, MAX_REFITS + 1):
            # Other points than the final ones keep the estimate unbiased.
            draws, variables = self._draw(proposal, size, self._seed + 1)
            proposal = proposal.refit(variables, draws.weights)
            if count >= MIN_REFITS and draws.efficiency > 0.5:
                break
        return proposal

    @cached_property
    def _proposal(self) -> Proposal:
        dimension = len(self._mode.point)
        if self._is_mild and not self._is_skewed:
            return Proposal.from_mode(self._mode, 30 + dimension)
        proposal = Proposal.from_mode(self._mode, max(5, dimension))
        if self._is_skewed or self._draw(proposal, MIN_SIZE, self._seed + 1)[0].efficiency < 0.5:
            return self._refit_proposal(proposal)
        return proposal

    def _double_draws(
        self, draw: Callable[[int], Draws], size: int, tolerance: float = TOLERANCE
    ) -> Draws:
        while (draws := draw(size)).log_estimate[1] > tolerance and size < self._max_size:
            size = min(size * (4 if draws.log_estimate[1] > 2 * tolerance else 2), self._max_size)
        return draws

    def draw_points(self, size: int, tolerance: float = TOLERANCE) -> Draws:
        """Draw at least `size` points in each replicate, and more until they are accurate."""
        return self._double_draws(
            lambda count: self._draw(self._proposal, count, self._seed)[0], size, tolerance
        )

    def draw_within(self, regions: list[Polytope], log_density: LogDensity) -> Draws:
        """Draw within disjoint `regions` of the points, however improbable they are."""
        mode, dimension = self._mode, len(self._mode.point)
        df, zeros = max(5, dimension), np.zeros((1, dimension))
        proposal = build_single_component(mode.point[None], mode.root[None], zeros, np.ones(1), df)
        inverse = np.linalg.inv(mode.root)
        log_volume = np.linalg.slogdet(mode.root)[1]

        def draw(size: int) -> Draws:
            truncations = (
                Truncation(proposal, Region(part.rows, part.bounds[None])) for part in regions
            )
            samples = [truncation.draw_samples(size) for truncation in truncations]
            points = np.hstack([item.beta.reshape(REPLICATE_COUNT, size, -1) for item in samples])
            points = points.reshape(-1, dimension)
            distances = sum_squares((points - mode.point) @ inverse.T)
            log_terms = np.hstack([item.log_weights for item in samples]).ravel() + log_volume
            with np.errstate(all="ignore"):
                log_terms += log_density(points) - student.compute_log_density(
                    distances, df, dimension
                )
            return Draws(points, np.where(np.isnan(log_terms), -np.inf, log_terms))

        return self._double_draws(draw, 2 * REFIT_SIZE)
