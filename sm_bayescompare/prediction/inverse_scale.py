"""A response h(y) beyond the sample: the interval on which it is monotone, and a table to invert it."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import elementwise

from ..data.response import ResponseTransform
from ..numerics.arrays import Array, log
from ..numerics.derivatives import compute_derivatives
from .losses import MIN_POWER, Tail

# A larger |y| is reported as infinite.
MAX_MAGNITUDE = 1e150
# The probes beyond the sample start at 2**-20 of its scale, and grow by this power of two.
LOG2_PROBE_RATIO = 0.25
# Each pass narrows the bracket of an end of the interval 32-fold, so these reach rounding error.
REFINEMENT_COUNT = 12
REFINEMENT_POINTS = 65
SAMPLE_POINTS = 257
# An end that is closer to 0 than this share of the nearest observation is 0.
ZERO_TOLERANCE = 1e-12
# The growth of h towards an infinite end is measured between these, and towards 0 their inverses.
TAIL_PROBES = (1e20, 1e30)


def restore_infinities(values: Array) -> Array:
    """Replace the values that stand for an infinite end by inf or -inf."""
    return np.where(np.abs(values) > MAX_MAGNITUDE / 2, np.copysign(np.inf, values), values)


def _count_monotone(values: Array) -> int:
    """Count the leading `values` that are finite and do not decrease."""
    is_valid = np.isfinite(values)
    is_valid[1:] &= values[1:] >= values[:-1]
    return len(values) if is_valid.all() else int(is_valid.argmin())


def _probe_outward(function: Callable[[Array], Array], start: float, scale: float) -> Array:
    """Return points from `start` along the sign of `scale`, as far as `function` increases."""
    exponents = np.arange(np.log2(abs(scale)) - 20, np.log2(MAX_MAGNITUDE), LOG2_PROBE_RATIO)
    points = np.append(start, start + np.sign(scale) * 2.0**exponents)
    count = _count_monotone(function(points))
    if count == len(points):
        return points
    # A turning point may lie on either side of the last valid point.
    first = max(count - 2, 0)
    inner, outer = points[first], points[count]
    for _ in range(REFINEMENT_COUNT):
        grid = np.linspace(inner, outer, REFINEMENT_POINTS)
        count = min(_count_monotone(function(grid)), REFINEMENT_POINTS - 1)
        inner, outer = grid[max(count - 2, 0)], grid[count]
    end = 0.0 if abs(inner) < ZERO_TOLERANCE * abs(start) else inner
    return np.append(points[: first + 1], end)


class InverseScale:
    """h on the widest interval around the sample on which it is monotone.

    A normal model of h(y) can have mass beyond the range of h, as a negative square root. That mass
    counts as the nearest end of the interval, which may be infinite.
    """

    def __init__(self, transform: ResponseTransform) -> None:
        self._transform = transform
        self.direction = float(np.sign(transform.derivatives[0]))
        low, high = transform.values.min(), transform.values.max()
        below = _probe_outward(
            lambda points: -self._evaluate(points), low, -min(abs(low) or np.inf, high - low)
        )
        above = _probe_outward(self._evaluate, high, min(abs(high) or np.inf, high - low))
        inside = np.quantile(transform.values, np.linspace(0, 1, SAMPLE_POINTS))
        self._points = np.unique(np.concatenate([below, inside, above]))
        self._low, self._high = self._points[[0, -1]]
        self._table = np.maximum.accumulate(self.direction * self.evaluate(self._points))

    def _evaluate(self, values: Array) -> Array:
        return self.direction * self._transform.evaluate(values)

    def evaluate(self, values: Array) -> Array:
        """Compute h at `values` (n,). It is infinite below the interval, and from its upper end."""
        is_inside = (values >= self._low) & (values < self._high)
        result = np.where(values < self._high, -np.inf, np.inf)
        if is_inside.any():
            result[is_inside] = self._evaluate(values[is_inside])
        # At a pole, such as 0 in 1 / y, the sign of infinity is arbitrary.
        result[(values == self._low) & ~np.isfinite(result)] = -np.inf
        return self.direction * result

    def bracket_inverse(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """Return bounds on the y at which h is between `lower` and `upper`."""
        if self.direction < 0:
            lower, upper = -upper, -lower
        indices = (
            np.searchsorted(self._table, lower) - 1,
            np.searchsorted(self._table, upper, "right"),
        )
        first, last = (self._points.take(index, mode="clip") for index in indices)
        return first, last

    def invert(self, transformed: Array) -> Array:
        """Solve h(y) = `transformed` (n,). Beyond the range of h, y is an end of the interval."""
        lower, upper = self.bracket_inverse(transformed, transformed)
        values = np.where(np.isnan(transformed), np.nan, lower)
        is_inside = (lower < upper) & np.isfinite(transformed)

        def compute_residuals(points: Array, targets: Array) -> Array:
            return (self.evaluate(points) - targets).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)

        if is_inside.any():
            bracket = lower[is_inside], upper[is_inside]
            arguments = (transformed[is_inside],)
            values[is_inside] = elementwise.find_root(
                compute_residuals, bracket, args=arguments, tolerances={"xrtol": 1e-12}
            ).x
        return restore_infinities(values)

    def compute_log_slopes(self, values: Array) -> Array:
        """Compute log|h'| at `values` (n,), which is -inf outside the interval and at its ends."""
        is_inside = (values > self._low) & (values < self._high)
        # A value of the sample gives the steps a scale where every point is 0.
        sample = self._transform.values
        points = np.append(values[is_inside], sample[np.abs(sample).argmax()])
        points, indices = np.unique(points, return_inverse=True)
        slopes = compute_derivatives(self._transform.evaluate, points)[0]
        log_slopes = np.full(len(values), -np.inf)
        log_slopes[is_inside] = log(np.abs(slopes))[indices[:-1]]
        return log_slopes

    def build_tails(self, index: float) -> list[Tail]:
        """Return the tails of y at the ends 0 and ±inf, if h(y) has moments below order `index`."""
        tails = []
        probes = np.array(TAIL_PROBES)
        for end, inward in (self._low, 1.0), (self._high, -1.0):
            if end and abs(end) <= probes[1]:
                continue
            points = np.sign(end) * probes if end else inward / probes
            near, far = log(np.abs(self._transform.evaluate(points))).tolist()
            power = (far - near) / np.log(probes[1] / probes[0])
            limit = np.copysign(np.inf if end else 0.0, points[0])
            tails.append(Tail(limit, index * power if power > MIN_POWER else 0.0))
        return tails
