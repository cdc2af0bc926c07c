"""The integral of one problem, by the quickest method that is accurate."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..numerics import student
from ..numerics.arrays import Array, log_sum_exp, sum_squares
from ..numerics.modes import LogDensity
from ..numerics.polytope import Polytope
from ..numerics.sobol import floor_power_of_two
from .laplace import Approximation, approximate_integral
from .problem import Mode, Problem
from .sampling import MAX_SIZE, MIN_SIZE, Draws, Sampler, draw_normal_points

# A larger error of the approximate log integral is not accepted.
MAX_APPROXIMATION_ERROR = 0.01
# Up to this sum of kappa, the posterior of a large sample is treated as normal.
MAX_NORMAL_KAPPA = 0.05
NORMAL_SIZE = 512
# A replicate's draws times the rows: for a reported posterior, and for an integral alone.
POSTERIOR_ELEMENTS, EVIDENCE_ELEMENTS = 2**17, 2**15
# An error is reported as so many standard errors, which 8 replicates exceed in 1 run of 100.
ERROR_MULTIPLE = 3.5
# A region with less probability holds too few of the plain draws, and is sampled separately.
MIN_REGION_PROBABILITY = 0.2


class ProblemIntegral:
    """The integral of `problem` over its points, or over the disjoint `regions` of them.

    With regions, `log_prior` replaces the Cauchy density of the tested coordinates.
    """

    def __init__(
        self,
        problem: Problem,
        start: Array | Mode,
        seed: int = 0,
        regions: Sequence[Polytope] = (),
        log_prior: LogDensity | None = None,
    ) -> None:
        self.problem = problem
        self.mode = start if isinstance(start, Mode) else problem.find_mode(start)
        self.regions = list(regions)
        self._seed = seed
        self._log_prior = log_prior or self._compute_log_cauchy

    def _compute_log_cauchy(self, points: Array) -> Array:
        distances = sum_squares(points[:, self.problem.tested])
        return student.compute_log_density(distances, 1.0, self.problem.tested_count)

    def compute_log_density(self, points: Array) -> Array:
        """Compute the log integrand at `points` (draws, dimension), ignoring `regions`."""
        values = self.problem.compute_values(points)
        return values + self._log_prior(points) if self.problem.tested_count else values

    @cached_property
    def approximation(self) -> Approximation:
        return approximate_integral(self.problem, self.mode)

    @cached_property
    def _sampler(self) -> Sampler:
        return Sampler(
            self.problem, self.mode, self.approximation, self.compute_log_density, self._seed
        )

    def _select_size(self, elements: int) -> int:
        return floor_power_of_two(elements / len(self.problem.sample.counts), MIN_SIZE, MAX_SIZE)

    def draw_within(self, regions: list[Polytope]) -> Draws:
        """Return draws for the integral over `regions`, whose probability may be tiny."""
        plain = self._sampler.draw_points(self._select_size(POSTERIOR_ELEMENTS))
        insides = [(plain.points @ part.rows.T > part.bounds).all(axis=1) for part in regions]
        log_terms = np.where(np.any(insides, axis=0), plain.log_terms, -np.inf)
        candidates = [Draws(plain.points, log_terms)]
        share = np.exp(log_sum_exp(log_terms) - log_sum_exp(plain.log_terms))
        if share < 1 - 1e-3:
            truncated = self._sampler.draw_within(regions, self.compute_log_density)
            candidates = [truncated, *candidates] if share > MIN_REGION_PROBABILITY else [truncated]
        return min(candidates, key=lambda draws: draws.log_estimate[1])

    @property
    def is_normal(self) -> bool:
        """Whether the posterior is treated as normal, and not sampled."""
        is_costly = len(self.problem.sample.counts) * MIN_SIZE > POSTERIOR_ELEMENTS
        return is_costly and not self.regions and self.approximation.kappa_sum <= MAX_NORMAL_KAPPA

    @cached_property
    def draws(self) -> Draws:
        """The weighted points that represent the posterior."""
        if self.regions:
            return self.draw_within(self.regions)
        if self.is_normal:
            size = floor_power_of_two(8 * len(self.mode.point), NORMAL_SIZE, MAX_SIZE)
            return draw_normal_points(self.mode, self.approximation, size, self._seed)
        return self._sampler.draw_points(self._select_size(POSTERIOR_ELEMENTS))

    @cached_property
    def log_estimate(self) -> tuple[float, float]:
        """The log integral, and its error."""
        if not self.regions and self.approximation.error <= MAX_APPROXIMATION_ERROR:
            return self.approximation.log_integral, self.approximation.error
        draws = (
            self.draws
            if self.regions
            else self._sampler.draw_points(self._select_size(EVIDENCE_ELEMENTS))
        )
        value, standard_error = draws.log_estimate
        return value, ERROR_MULTIPLE * standard_error
