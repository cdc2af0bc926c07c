"""The uniform distribution on the stationary autoregressive coefficients of an affine subspace."""

from dataclasses import dataclass, replace
from functools import lru_cache
from math import comb

import numpy as np
from scipy import special

from .arrays import Array

# A root of modulus 1 must count as inside despite rounding, so that a unit root can be tested.
ROOT_TOLERANCE = 1e-11
# Each scan of a line divides the error of its endpoints by 64, so 8 scans reach 1e-14.
SCAN_POINT_COUNT = 65
SCAN_COUNT = 8


def compute_inverse_roots(coefficients: Array) -> Array:
    """Compute the inverse roots of 1 - sum of coefficients[:, j - 1] z^j, as (nodes, order)."""
    order = coefficients.shape[1]
    if order == 1:
        return coefficients
    companions = np.tile(np.eye(order, k=-1), (len(coefficients), 1, 1))
    companions[:, 0] = coefficients
    return np.linalg.eigvals(companions)


def is_stationary(coefficients: Array) -> Array:
    """Return whether no inverse root of `coefficients` (nodes, order) has a modulus above 1."""
    moduli = np.abs(compute_inverse_roots(coefficients))
    return moduli.max(axis=1) <= 1 + ROOT_TOLERANCE


@lru_cache(maxsize=256)
def _find_interval(offset: tuple[float, ...], direction: tuple[float, ...]) -> Array | None:
    """Find the t at which offset + t × direction is stationary; None unless that is one interval."""
    pivot = int(np.argmax(np.abs(direction)))
    bound = 1.01 * comb(len(offset), pivot + 1)  # above any stationary coefficient of that lag
    grid = (np.linspace(-bound, bound, 8 * SCAN_POINT_COUNT) - offset[pivot]) / direction[pivot]
    grid.sort()
    (inside,) = is_stationary(np.outer(grid, direction) + offset).nonzero()
    if not len(inside) or np.ptp(inside) >= len(inside):
        return None
    endpoints = []
    for index, step in (inside[0], -1), (inside[-1], 1):
        inner, outer = grid[index], grid[index + step]
        for _ in range(SCAN_COUNT):
            scan = np.linspace(inner, outer, SCAN_POINT_COUNT)
            first_outside = is_stationary(np.outer(scan, direction) + offset).argmin()
            inner, outer = scan[first_outside - 1], scan[first_outside]
        endpoints.append(inner)
    return np.array(endpoints)


@dataclass(frozen=True, eq=False)
class StationaryRegion:
    """The theta for which `offset` + `basis` @ theta are stationary coefficients of lags 1 to p.

    It is a point, an `interval`, or all stationary coefficients of the lags m, 2m, and so on.
    """

    offset: Array  # (p,)
    basis: Array  # (p, dimension)
    interval: Array | None = None

    @classmethod
    def from_subspace(cls, offset: Array, basis: Array) -> StationaryRegion | None:
        """Build the region; None if it is empty or has none of the three forms."""
        dimension = basis.shape[1]
        if dimension == 0:
            return cls(offset, basis) if is_stationary(offset[None])[0] else None
        if dimension == 1:
            interval = _find_interval(tuple(offset), tuple(basis[:, 0]))
            return None if interval is None else cls(offset, basis, interval)
        orders = np.flatnonzero(basis.any(axis=1) | (offset != 0)) + 1
        is_regular = np.array_equal(orders, orders[0] * np.arange(1, dimension + 1))
        return cls(offset, basis) if is_regular else None

    @property
    def dimension(self) -> int:
        return self.basis.shape[1]

    @property
    def _beta_shapes(self) -> tuple[Array, Array]:
        """The Beta priors of the partial autocorrelations that make the coefficients uniform."""
        orders = np.arange(1, self.dimension + 1)
        return (orders + 1) // 2, orders // 2 + 1

    @property
    def log_volume(self) -> float:
        """The log volume of the region, measured in the space of the coefficients."""
        if self.interval is not None:
            return float(np.log(np.ptp(self.interval) * np.linalg.norm(self.basis)))
        first, second = self._beta_shapes
        return float(np.sum((first + second - 1) * np.log(2) + special.betaln(first, second)))

    def intersect_interval(self, low: float, high: float) -> StationaryRegion | None:
        """Restrict a one-dimensional region to low < theta < high; None if nothing remains."""
        assert self.interval is not None
        interval = np.array([max(low, self.interval[0]), min(high, self.interval[1])])
        is_empty = interval[1] - interval[0] < 100 * ROOT_TOLERANCE
        return None if is_empty else replace(self, interval=interval)

    def to_coefficients(self, theta: Array) -> Array:
        """Convert `theta` (nodes, dimension) to coefficients (nodes, p)."""
        return self.offset + theta @ self.basis.T

    def map_points(self, points: Array) -> tuple[Array, Array]:
        """Map unconstrained `points` (nodes, dimension) to theta, and to their log prior density."""
        log_densities = -(points**2 + np.log(2 * np.pi)).sum(axis=1) / 2
        shares = special.ndtr(points)
        if self.interval is not None:
            return self.interval[0] + np.ptp(self.interval) * shares, log_densities
        first, second = self._beta_shapes
        log_betas = special.log_ndtr(points) * (first - 1) - special.betaln(first, second)
        log_betas += special.log_ndtr(-points) * (second - 1)
        coefficients = 2 * shares - 1  # partial autocorrelations, until the Durbin-Levinson steps
        for order in range(1, self.dimension):
            earlier = coefficients[:, :order]
            earlier -= coefficients[:, order, None] * earlier[:, ::-1]
        is_free = self.basis.any(axis=1)
        theta = np.linalg.solve(self.basis[is_free], (coefficients - self.offset[is_free]).T).T
        return theta, log_densities + log_betas.sum(axis=1)
