"""Highest-density regions: the sets on which a log density exceeds a level."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special
lazy from scipy import ndimage
lazy from scipy.integrate import cumulative_trapezoid
lazy from scipy.interpolate import make_interp_spline
lazy from scipy.optimize import brentq

from .arrays import Array, iter_batches, log
from .marginals import Marginals
from .mixture import Mixture
from .sobol import REPLICATE_COUNT, draw_sobol


class TabulatedDistribution:
    """A distribution function interpolated linearly from unnormalised cumulative masses at `x`."""

    def __init__(self, x: Array, cumulative: Array) -> None:
        self.x = x
        self.cumulative = cumulative / cumulative[-1]

    def cdf(self, values: Array) -> Array:
        return np.interp(values, self.x, self.cumulative)

    def sf(self, values: Array) -> Array:
        return 1 - self.cdf(values)


@dataclass(frozen=True)
class DensityCurve:
    """A univariate density on a fine increasing grid `x`, with its distribution function."""

    x: Array
    log_densities: Array
    distribution: Marginals | TabulatedDistribution  # evaluated at arrays shaped (1, points)

    @property
    def densities(self) -> Array:
        return np.exp(self.log_densities)

    def _find_intervals(self, level: float) -> Array:
        """Return the endpoints, (intervals, 2), of the set where the log density exceeds `level`."""
        excess = np.maximum(self.log_densities, -1e200) - level
        excess = np.concatenate([[-1e300], excess, [-1e300]])
        x = np.concatenate([self.x[:1], self.x, self.x[-1:]])
        cells = np.flatnonzero(np.diff(excess > 0))
        fractions = excess[cells] / (excess[cells] - excess[cells + 1])
        return (x[cells] + fractions * (x[cells + 1] - x[cells])).reshape(-1, 2)

    def _compute_mass_below(self, level: float) -> float:
        """Return the mass of the set where the log density does not exceed `level`."""
        lower, upper = self._find_intervals(level).T
        if not len(lower):
            return 1.0
        cdf = self.distribution.cdf
        mass = cdf(lower[None, :1])[0, 0]
        if len(lower) > 1:
            mass += (cdf(lower[None, 1:]) - cdf(upper[None, :-1])).sum()
        return float(np.clip(mass + self.distribution.sf(upper[None, -1:])[0, 0], 0, 1))

    def compute_tail_mass(self, point: float) -> float:
        """Return the mass outside the smallest highest-density region that contains `point`."""
        # The grid stops just short of any boundary at which the density is positive.
        margin = 2e-4 * (self.x[-1] - self.x[0])
        level = np.interp(point, self.x, self.log_densities)
        if self.x[0] - margin <= point <= self.x[-1] + margin and level > -np.inf:
            return self._compute_mass_below(level)
        return 0.0

    def find_hpd_intervals(self, alpha: float) -> Array:
        """Return the endpoints, (intervals, 2), of the highest-density region of mass 1 - `alpha`."""
        high = self.log_densities.max()
        low = max(self.log_densities.min(), high - 100) - 1
        if self._compute_mass_below(low) < alpha:
            level = brentq(
                lambda trial: self._compute_mass_below(trial) - alpha, low, high, xtol=1e-8
            )
            return self._find_intervals(level)
        return self._find_intervals(low)


def build_mixture_curve(marginal: Marginals, point: float) -> DensityCurve:
    """Tabulate one mixture of t's on a sinh-spaced grid that contains `point` and spans its reflection."""
    centre = float(marginal.mean()[0])
    squared_scales = marginal.scale[0] ** 2 + (marginal.location[0] - centre) ** 2
    scale = float(np.sqrt(squared_scales @ marginal.weights))
    radius = np.arcsinh(max(60, 8 * abs(point - centre) / scale))
    x = np.unique(np.append(centre + scale * np.sinh(np.linspace(-radius, radius, 2001)), point))
    log_densities = np.empty(len(x))
    for batch in iter_batches(len(x), 4 * len(marginal.weights)):
        log_densities[batch] = marginal.compute_log_density(x[None, batch])[0]
    return DensityCurve(x, log_densities, marginal)


def build_spline_curve(
    nodes: Array, node_log_densities: Array, transform: Callable[[Array], tuple[Array, Array]]
) -> DensityCurve:
    """Tabulate the density of a monotone function of a variable whose log density is known at `nodes`.

    `transform` returns the function and the log of its absolute derivative. The log density is
    interpolated by a quintic spline.
    """
    grid = np.interp(np.linspace(0, len(nodes) - 1, 4001), np.arange(len(nodes)), nodes)
    interpolated = make_interp_spline(nodes, node_log_densities, k=5)(grid)
    x, log_slopes = transform(grid)
    cumulative = cumulative_trapezoid(np.exp(interpolated), grid, initial=0)
    log_densities = interpolated - log_slopes
    log_densities = np.nan_to_num(log_densities, nan=-np.inf, posinf=700, neginf=-np.inf)
    if x[0] > x[-1]:
        distribution = TabulatedDistribution(x[::-1], cumulative[-1] - cumulative[::-1])
        return DensityCurve(x[::-1], log_densities[::-1], distribution)
    return DensityCurve(x, log_densities, TabulatedDistribution(x, cumulative))


def build_kernel_curve(points: Marginals, bandwidth: float = 0.1) -> DensityCurve:
    """Estimate a density from weighted points, by a fourth-order kernel reflected at their extremes.

    `bandwidth` is in robust standard deviations: half the range from the 16% to the 84% quantile.
    """
    low, high = points.compute_quantiles([1e-9, 1 - 1e-9])[0]
    robust_sd = np.ptp(points.compute_quantiles([0.16, 0.84])) / 2
    masses, edges = np.histogram(points.location[0], 4000, (low, high), weights=points.weights)
    bin_width = edges[1] - edges[0]
    kernel_sd = max(bandwidth * robust_sd / bin_width, 1.0)
    filtered = ndimage.gaussian_filter1d(masses, kernel_sd)
    twice_filtered = ndimage.gaussian_filter1d(filtered, kernel_sd)
    corrected = np.maximum(2 * filtered - twice_filtered, filtered / 2)
    densities = np.interp(edges, (edges[1:] + edges[:-1]) / 2, corrected / bin_width)
    distribution = TabulatedDistribution(edges, np.append(0, np.cumsum(masses)))
    return DensityCurve(edges, log(densities), distribution)


@dataclass(frozen=True)
class DensityLevels:
    """The distribution of log p(X) for X drawn from p, as weighted draws (Hyndman 1996)."""

    log_densities: Array  # (REPLICATES, draws)
    weights: Array  # (REPLICATES, draws), unnormalised

    def compute_tail_mass(self, level: float) -> tuple[float, float]:
        """Return the mass where the log density does not exceed `level`, and its standard error."""
        masses = (self.weights * (self.log_densities <= level)).sum(axis=1)
        fractions = masses / self.weights.sum(axis=1)
        return float(fractions.mean()), float(fractions.std(ddof=1) / np.sqrt(len(fractions)))

    def find_level(self, alpha: float) -> float:
        """Return the log density on the boundary of the highest-density region of mass 1 - `alpha`."""
        weights = self.weights.ravel() / self.weights.sum()
        distribution = Marginals.from_points(self.log_densities.ravel(), weights)
        return float(distribution.compute_quantiles([alpha])[0, 0])


def sample_density_levels(mixture: Mixture, point: Array, size: int) -> DensityLevels:
    """Evaluate the mixture's log density at `size` of its draws per replicate.

    If `point` (dimension,) is in a far tail, half of the draws are stretched about the mean to its
    distance. All are then weighted against the equal mixture of the two proposals.
    """
    dimension = len(point)
    draws = mixture.draw_radial_samples(
        draw_sobol(size, 2 + dimension).reshape(REPLICATE_COUNT * size, -1)
    )
    centre = mixture.mean()
    covariance = np.atleast_2d(np.cov(draws.T))
    sds = np.sqrt(covariance.diagonal())
    z = (point - centre) / sds
    stretch = float(np.sqrt(z @ np.linalg.solve(covariance / sds / sds[:, None], z) / dimension))
    if stretch < 2:
        log_densities = mixture.compute_log_density(draws).reshape(REPLICATE_COUNT, -1)
        return DensityLevels(log_densities, np.ones((REPLICATE_COUNT, size)))
    draws = draws.reshape(REPLICATE_COUNT, -1, dimension)[:, : size // 2].reshape(-1, dimension)
    original, stretched, contracted = (
        mixture.compute_log_density(centre + (draws - centre) * factor).reshape(REPLICATE_COUNT, -1)
        for factor in (1, stretch, 1 / stretch)
    )
    log_densities = np.hstack([original, stretched])
    log_stretched_proposal = np.hstack([contracted, original]) - dimension * np.log(stretch)
    return DensityLevels(log_densities, special.expit(log_densities - log_stretched_proposal))
