"""Integration rules: weighted points that represent a density, with the error of its integral."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .arrays import Array, log_sum_exp
from .modes import Mode
from .sobol import REPLICATE_COUNT


@dataclass(frozen=True)
class Rule:
    """Importance-sampled points, or the single point of a zero-dimensional integral.

    The subclass `Lattice` holds quadrature nodes instead.
    """

    points: Array  # (points, dimension)
    log_terms: Array  # (points,): the terms sum to the integral
    replicates: Array  # (points,): the index of the independent replicate that drew the point
    modes: list[Mode]

    @cached_property
    def log_integral(self) -> float:
        return float(log_sum_exp(self.log_terms))

    @property
    def log_weights(self) -> Array:
        return self.log_terms - self.log_integral

    @cached_property
    def error(self) -> float:
        """The estimated error of `log_integral`."""
        if not self.points.shape[1] or self.log_integral == -np.inf:
            return 0.0
        return float(self.estimate_errors(np.exp(self.log_weights)[:, None])[0])

    @property
    def description(self) -> str:
        return f"importance sampling on {len(self.points):,} seeded Sobol points"

    def estimate_errors(self, weights: Array) -> Array:
        """Estimate the relative error of each column sum of normalised `weights` (points, columns)."""
        replicate_sums = (self.replicates == np.arange(REPLICATE_COUNT)[:, None]) @ weights
        return replicate_sums.std(axis=0, ddof=1) * np.sqrt(REPLICATE_COUNT)

    def estimate_ratio_means(self, log_ratios: Array) -> tuple[Array, Array]:
        """Return the log mean of each column of ratios (points, columns), and whether it is reliable.

        A mean is reliable if reweighting by the ratio retains an effective fraction
        E[ratio]² / E[ratio²] > 1/e of the points, and less than triples the rule's error.
        """
        log_terms = self.log_weights[:, None] + log_ratios
        log_means = log_sum_exp(log_terms, axis=0)
        if not self.points.shape[1]:
            return log_means, np.ones(len(log_means), dtype=bool)
        is_efficient = log_sum_exp(log_terms + log_ratios, axis=0) - 2 * log_means < 1.0
        is_accurate = self.estimate_errors(np.exp(log_terms - log_means)) < max(
            3 * self.error, 1e-6
        )
        return log_means, is_efficient & is_accurate

    def tabulate_function(self, function: Callable[[Array], Array]) -> tuple[Array, Array]:
        """Return values of a scalar `function` and their weights, dense enough for quantiles."""
        return function(self.points), np.exp(self.log_weights)
