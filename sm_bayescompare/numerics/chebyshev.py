"""Adaptive Chebyshev interpolation of a smooth function that is expensive to evaluate."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev

from .arrays import Array

# Each degree doubles the last, so that its Chebyshev-Lobatto points include the earlier ones.
DEGREES = (6, 12, 24, 48, 96, 192)


class ChebyshevInterpolant:
    """A scalar or vector `function` on [low, high], to an absolute `tolerance`."""

    def __init__(
        self, function: Callable[[float], Array | float], low: float, high: float, tolerance: float
    ) -> None:
        self._centre, self._radius = (low + high) / 2, (high - low) / 2
        values: dict[float, Array | float] = {}
        for degree in DEGREES:
            points = np.cos(np.pi * (np.arange(degree + 1) / degree))
            for point in points:
                if point not in values:
                    values[point] = function(self._centre + self._radius * point)
            ordinates = np.array([values[point] for point in points])
            self._coefficients = np.linalg.solve(chebyshev.chebvander(points, degree), ordinates)
            # Two coefficients, since every other one vanishes for an even or an odd function.
            if np.abs(self._coefficients[-2:]).max() < tolerance:
                break

    def __call__(self, points: Array, order: int = 0) -> Array:
        """Evaluate the derivative of the given `order`, as (points, ...)."""
        coefficients = chebyshev.chebder(self._coefficients, order, 1 / self._radius)
        angles = np.arccos(np.clip((points - self._centre) / self._radius, -1, 1))
        polynomials = np.cos(np.outer(angles, np.arange(len(coefficients))))
        return polynomials @ coefficients
