"""Mode search for a density that is evaluated most efficiently in batches of points."""

from collections.abc import Callable, Generator
from dataclasses import dataclass

import numpy as np
from scipy import special
lazy from scipy import ndimage

from .arrays import Array, sum_squares
from .sobol import draw_sobol

type LogDensity = Callable[[Array], Array]  # from (points, dimension) to (points,)

DIFFERENCE_STEP = 1e-3
MODE_TOLERANCE = 0.02  # a search stops when the predicted gain in log density is smaller
SCAN_AXES = frozendict(
    {1: np.linspace(-4, 4, 17), 2: np.linspace(-2.5, 2.5, 9), 3: np.linspace(-2, 2, 6)}
)
MAX_SCAN_STARTS = 4
MAX_EXTRA_STARTS = 8
MIN_CURVATURE = 0.5  # the prior is standard normal, so a posterior is seldom flatter than this


@dataclass(frozen=True)
class Mode:
    """A local maximum of a log density, with its normal approximation."""

    point: Array
    value: float  # the log density at `point`
    covariance: Array  # the inverse of the negative Hessian

    @property
    def log_laplace(self) -> float:
        """Laplace's approximation to the log of the integral around this mode."""
        return self.value + 0.5 * float(np.linalg.slogdet(2 * np.pi * self.covariance)[1])


def find_modes(
    log_density: LogDensity,
    dimension: int,
    tolerance: float = MODE_TOLERANCE,
    min_curvature: float = MIN_CURVATURE,
    extra_starts: Array | None = None,
) -> list[Mode]:
    """Return the modes, highest first, or an empty list if the density is zero wherever evaluated.

    The search starts from a scan of the prior's range, and from the best of `extra_starts`
    (starts, dimension). A mode is dropped if it is within one standard deviation of a higher one,
    or if its log density is 30 or more below the highest.
    """
    scan = _scan_grid if dimension in SCAN_AXES else _scan_sobol_points
    starts = scan(log_density, dimension)
    if extra_starts is not None and len(extra_starts):
        values = log_density(extra_starts)
        best = np.argsort(-values)[:MAX_EXTRA_STARTS]
        starts = np.vstack([starts, extra_starts[best[values[best] > -np.inf]]])
    candidates = find_local_maxima(log_density, starts, tolerance, min_curvature)
    modes: list[Mode] = []
    for candidate in sorted(candidates, key=lambda mode: -mode.value):
        offsets = [(candidate.point - mode.point, mode.covariance) for mode in modes]
        distances = [offset @ np.linalg.solve(covariance, offset) for offset, covariance in offsets]
        if not modes or (np.min(distances) > 1 and candidate.value > modes[0].value - 30):
            modes.append(candidate)
    return modes


def _scan_sobol_points(log_density: LogDensity, dimension: int) -> Array:
    """Return starting points, (starts, dimension), where a grid would be too large.

    The candidates are normal Sobol points, and points far along each axis, where a unit root may
    lie. Among the best third, those farthest from any better one are most likely to belong to
    distinct modes.
    """
    axis_points = [offset * np.eye(dimension) for offset in (-4.5, -2.5, 2.5, 4.5)]
    points = np.vstack(
        [np.zeros(dimension), *axis_points, special.ndtri(draw_sobol(128, dimension)[0])]
    )
    values = log_density(points)
    order = np.argsort(-values)[: len(values) // 3]
    distances = sum_squares(points[order, None] - points[order])
    distances_to_better = np.where(np.tri(len(order), k=-1), distances, np.inf).min(axis=1)
    start_count = 2 * MAX_SCAN_STARTS if dimension <= 8 else 1
    starts = order[np.argsort(-distances_to_better)[:start_count]]
    return points[starts[values[starts] > -np.inf]]


def _scan_grid(log_density: LogDensity, dimension: int) -> Array:
    """Return starting points, (starts, dimension), at the highest local maxima on a coarse grid."""
    axes = np.meshgrid(*[SCAN_AXES[dimension]] * dimension, indexing="ij")
    points = np.stack(axes, axis=-1).reshape(-1, dimension)
    values = log_density(points)
    local_maxima = ndimage.maximum_filter(values.reshape(axes[0].shape), size=3).ravel()
    peaks = np.flatnonzero((values == local_maxima) & (values > -np.inf))
    if not len(peaks):
        # Restrictions may confine the support to a region between the grid points.
        points = 1.5 * special.ndtri(draw_sobol(1024, dimension)[0])
        values = log_density(points)
        peaks = np.flatnonzero((values == values.max()) & (values > -np.inf))
    peaks = peaks[np.argsort(-values[peaks])[:MAX_SCAN_STARTS]]
    if dimension > 1 or len(points) != len(SCAN_AXES[1]):
        return points[peaks]
    # On a one-dimensional grid, parabolic interpolation saves one or two Newton steps.
    left, centre, right = np.append(values, -np.inf)[peaks + np.arange(-1, 2)[:, None]]
    with np.errstate(invalid="ignore", divide="ignore"):
        shifts = (right - left) / (2 * (2 * centre - left - right))
    shifts[~np.isfinite(shifts)] = 0.0
    return points[peaks] + shifts[:, None] * (points[1] - points[0])


def find_local_maxima(
    log_density: LogDensity, starts: Array, tolerance: float, min_curvature: float
) -> list[Mode]:
    """Return the local maximum found from each row of `starts` (starts, dimension).

    The searches run in lockstep, so that one call of `log_density` serves a step of all of them.
    """
    searches = [_iterate_newton(start, tolerance, min_curvature) for start in starts]
    queries = {index: next(search) for index, search in enumerate(searches)}
    modes = {}
    while queries:
        batch_values = log_density(np.concatenate(list(queries.values())))
        for index, values in zip(list(queries), batch_values.reshape(len(queries), -1)):
            try:
                queries[index] = searches[index].send(values)
            except StopIteration as stop:
                modes[index] = stop.value
                del queries[index]
    return [modes[index] for index in range(len(searches))]


def _iterate_newton(
    start: Array, tolerance: float, min_curvature: float
) -> Generator[Array, Array, Mode]:
    """Maximise by Newton's method in a trust region, with finite differences.

    Yield points and receive their log densities. Eigenvalues of the Hessian are taken in absolute
    value and bounded below by `min_curvature`, so that every step is an ascent direction.
    """
    dimension = len(start)
    pairs = np.nonzero(np.arange(dimension)[:, None] < np.arange(dimension))
    axes = np.eye(dimension)
    offsets = np.vstack([axes, axes[pairs[0]] + axes[pairs[1]]])
    stencil = DIFFERENCE_STEP * np.vstack([np.zeros(dimension), offsets, -offsets])
    best = Mode(start, -np.inf, 0.05 * axes)
    newton_step = step = np.zeros(dimension)
    radius = 1.0
    for _ in range(100):
        values = yield best.point + step + stencil
        if values[0] > best.value and np.isfinite(values).all():
            gradient, hessian = _compute_derivatives(values, pairs, dimension)
            curvatures, directions = np.linalg.eigh(-hessian)
            covariance = directions / np.maximum(np.abs(curvatures), min_curvature) @ directions.T
            best = Mode(best.point + step, float(values[0]), covariance)
            previous, newton_step = newton_step, covariance @ gradient
            if gradient @ newton_step < 2 * tolerance:
                break
            # Steps that barely shrink are approaching a boundary, so they are extrapolated.
            if (ratio := newton_step @ previous / (previous @ previous + 1e-300)) > 0.25:
                newton_step = newton_step / max(1 - ratio, 0.3)
            radius = max(radius, 2 * float(np.linalg.norm(step)))
        elif best.value == -np.inf:
            return Mode(start, float(values[0]), best.covariance)
        else:
            radius = float(np.linalg.norm(step)) / 4
            if radius < 1e-7:
                break
        step = newton_step * min(1.0, radius / float(np.linalg.norm(newton_step)))
    return best


def _compute_derivatives(
    values: Array, pairs: tuple[Array, ...], dimension: int
) -> tuple[Array, Array]:
    """Return the gradient and Hessian by central differences, from `values` on the Newton stencil."""
    forward, backward = np.split(values[1:] - values[0], 2)
    second_order = (forward + backward) / DIFFERENCE_STEP**2
    hessian = np.diag(second_order[:dimension])
    rows, columns = pairs
    mixed = (second_order[dimension:] - second_order[rows] - second_order[columns]) / 2
    hessian[rows, columns] = hessian[columns, rows] = mixed
    return (forward - backward)[:dimension] / (2 * DIFFERENCE_STEP), hessian
