"""Normal probabilities of polytopes, by the sequential method of Genz (1992).

Every coordinate is drawn from a normal truncated to the interval that the earlier ones allow. Its
mean is shifted by a `tilt`, which reduces the variance of the weights for a far or narrow region.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from .arrays import Array, iter_batches, log_sum_exp, matvec, sum_squares
from .sobol import REPLICATE_COUNT, draw_sobol, floor_power_of_two
from .student import compute_log_mass
from .subspace import reduce_rows

MAX_ORTHANT_DRAWS = 4096  # per replicate, for regions that have no closed form
MIN_MEAN_TILT_RANK = 4  # below this rank the two tilts give about the same error


def count_polytope_draws(polytope_count: int) -> int:
    """Return the draws per polytope of a region. More than four polytopes share one budget."""
    return floor_power_of_two(4 * MAX_ORTHANT_DRAWS / polytope_count, 256, MAX_ORTHANT_DRAWS)


def _orthonormalise_rows(rows: Array) -> tuple[Array, Array]:
    """Factor `rows` (systems, rank, p) as lower @ orthonormal, and return (orthonormal, lower).

    This is modified Gram-Schmidt, vectorised because LAPACK's overhead per small matrix would dominate.
    """
    orthonormal = rows.copy()
    lower = np.zeros((*rows.shape[:2], rows.shape[1]))
    for index in range(rows.shape[1]):
        row = orthonormal[:, index]
        later_rows = orthonormal[:, index + 1 :]
        lower[:, index, index] = np.sqrt(sum_squares(row))
        row /= lower[:, index, index, None]
        lower[:, index + 1 :, index] = np.einsum("nip,np->ni", later_rows, row)
        projections, direction = lower[:, index + 1 :, index, None], row[:, None]
        later_rows -= projections * direction
    return orthonormal, lower


def _estimate_multipliers(loadings: Array, bounds: Array) -> tuple[Array, Array]:
    """Return m such that loadings' m approximates the mean of z given loadings @ z > bounds.

    `loadings` is (systems, inequalities, rank). The method is damped expectation propagation
    (Cunningham, Hennig and Lacoste-Julien 2011): each inequality truncates the cavity distribution
    that the others imply. The second result says which systems converged.
    """
    norms = np.sqrt(sum_squares(loadings))
    rows = loadings / norms[..., None]
    bounds = bounds / norms
    precisions, shifts = np.zeros((2, *bounds.shape))
    with np.errstate(all="ignore"):
        for _ in range(60):
            precision = np.eye(rows.shape[-1]) + (rows * precisions[..., None]).mT @ rows
            gains = rows @ np.linalg.inv(precision)
            mean = matvec(gains.mT, shifts)
            variances = (gains * rows).sum(axis=-1)
            cavity_variances = 1 / (1 / variances - precisions)
            cavity_means = cavity_variances * (matvec(rows, mean) / variances - shifts)
            z_bounds = np.clip((bounds - cavity_means) / np.sqrt(cavity_variances), -25, 1e3)
            inverse_mills = np.sqrt(2 / np.pi) / special.erfcx(z_bounds / np.sqrt(2))
            multipliers = inverse_mills / np.sqrt(cavity_variances)
            has_converged = np.abs(matvec(rows.mT, multipliers) - mean).max(axis=1) < 0.02
            if has_converged.all():
                break
            reductions = np.clip(inverse_mills * (inverse_mills - z_bounds), 0, 1 - 1e-6)
            new_precisions = reductions / (1 - reductions) / cavity_variances
            new_shifts = new_precisions * cavity_means + multipliers / (1 - reductions)
            precisions += np.nan_to_num(0.7 * (np.minimum(new_precisions, 1e12) - precisions))
            shifts += np.nan_to_num(0.7 * (new_shifts - shifts))
    return multipliers / norms, has_converged


@dataclass(frozen=True)
class Orthant:
    """A stack of systems of inequalities, loadings @ z > bounds, for standard normal z.

    Inequality i involves only the coordinates up to `last_columns[i]`, so z can be drawn in order.
    """

    loadings: Array  # (systems, inequalities, rank)
    bounds: Array  # (systems, inequalities)
    last_columns: Array  # (inequalities,)
    directions: Array  # (systems, p, rank): the axes of z among the p original standard normals

    @classmethod
    def from_inequalities(cls, rows: Array, roots: Array, bounds: Array) -> Orthant:
        """Triangularise rows @ x > bounds, for centred normal x with one covariance per system.

        `rows` is (inequalities, k), and `roots` (systems, inequalities, p) is rows @ a root of the
        covariance. The most binding inequalities come first, which reduces the weights' variance.
        """
        z_bounds = np.median(
            (bounds / np.sqrt(sum_squares(roots)))[:: len(bounds) // 101 + 1], axis=0
        )
        priority = np.argsort(np.argsort(z_bounds))
        echelon = reduce_rows(rows.T, 10.0 ** np.maximum(priority - len(rows), -200))
        order = np.argsort(-priority[echelon.pivots])
        combinations = echelon.reduced[order].T
        directions, root = _orthonormalise_rows(roots[:, np.array(echelon.pivots)[order]])
        last_columns = np.array([np.flatnonzero(combination)[-1] for combination in combinations])
        return cls(combinations @ root, bounds, last_columns, directions.mT)

    @property
    def rank(self) -> int:
        return self.loadings.shape[-1]

    def select_systems(self, systems: Array | slice, scale: Array | float = 1.0) -> Orthant:
        """Return the indexed systems, for normals with standard deviation `scale`."""
        bounds = self.bounds[systems] / np.asarray(scale)[..., None]
        return Orthant(self.loadings[systems], bounds, self.last_columns, self.directions[systems])

    def find_nearest_point(self) -> tuple[Array, Array]:
        """Return the squared distance from the origin to the region, and the tilt towards that point.

        The method is Hildreth's (1957) dual ascent. Any tilt is valid, so it need not converge.
        """
        if self.rank == 1:
            lower, upper = self.compute_first_interval()
            return np.clip(0, lower, upper) ** 2, np.zeros((len(lower), 1))
        multipliers = np.zeros_like(self.bounds)
        point = np.zeros_like(self.loadings[:, 0])
        squared_norms = sum_squares(self.loadings)
        for _ in range(300):
            previous = point.copy()
            for row in range(len(self.last_columns)):
                violation = self.bounds[:, row] - (self.loadings[:, row] * point).sum(axis=1)
                change = np.maximum(violation / squared_norms[:, row], -multipliers[:, row])
                multipliers[:, row] += change
                point += change[:, None] * self.loadings[:, row]
            if np.abs(point - previous).max() < 1e-3:
                break
        return sum_squares(point), self._to_tilt(multipliers)

    def _to_tilt(self, multipliers: Array) -> Array:
        """Sum, for every coordinate, the multipliers' effect through inequalities imposed after it."""
        is_later = self.last_columns[:, None] > np.arange(self.rank)
        return matvec((self.loadings * is_later).mT, multipliers)

    def _compute_tilt(self, scale: Array | float = 1.0) -> Array:
        """Return the tilt, (systems, rank), for normals with standard deviation `scale`.

        At low rank it is towards the nearest point. That tilt is zero in a cone, however narrow, so
        at high rank it is towards the mean of the truncated distribution.
        """
        scale = np.asarray(scale)[..., None]
        tilt = self.find_nearest_point()[1] / scale
        if self.rank < MIN_MEAN_TILT_RANK:
            return tilt
        multipliers, has_converged = _estimate_multipliers(self.loadings, self.bounds / scale)
        return np.where(has_converged[:, None], self._to_tilt(multipliers), tilt)

    def compute_draw_tilts(self, systems: Array, scales: Array, typical_scales: Array) -> Array:
        """Return the tilts, (draws, rank), for draws with the indices `systems` and the `scales`.

        A tilt is solved once per distinct system, at its entry in `typical_scales`. The nearest
        point, unlike the mean, is inversely proportional to the scale, so its tilt is then rescaled.
        """
        distinct, inverse = np.unique(systems, return_inverse=True)
        tilts = self.select_systems(distinct)._compute_tilt(typical_scales[distinct])[inverse]
        if self.rank < MIN_MEAN_TILT_RANK:
            tilts *= (typical_scales[systems] / scales)[:, None]
        return tilts

    def _compute_interval(self, previous: Array) -> tuple[Array, Array]:
        """Return the limits, (systems, draws), of the coordinate after `previous` (systems, draws, j)."""
        column = previous.shape[-1]
        mask = self.last_columns == column
        rows = self.loadings[:, mask]
        slopes = rows[:, None, :, column]
        limits = (self.bounds[:, None, mask] - previous @ rows[..., :column].mT) / slopes
        lower = np.where(slopes > 0, limits, -np.inf).max(axis=-1)
        return lower, np.where(slopes < 0, limits, np.inf).min(axis=-1)

    def compute_first_interval(self) -> tuple[Array, Array]:
        """Return the limits, (systems,), of the first coordinate. At rank 1 they define the region."""
        lower, upper = self._compute_interval(np.zeros((len(self.bounds), 1, 0)))
        return lower[:, 0], upper[:, 0]

    def draw_points(self, uniforms: Array, tilt: Array) -> tuple[Array, Array]:
        """Map `uniforms` (systems or 1, draws, rank) to points z (systems, draws, rank) in the region.

        Also return log weights, (systems, draws). The mean weight estimates the region's probability.
        An interval is reflected into the lower tail, where the normal quantile function is accurate.
        """
        z = np.zeros((len(self.bounds), uniforms.shape[1], self.rank))
        log_weights = np.zeros(z.shape[:2])
        for column in range(self.rank):
            shift = tilt[:, column, None]
            lower, upper = (limit - shift for limit in self._compute_interval(z[..., :column]))
            log_mass = compute_log_mass(lower, upper)
            is_reflected = lower > -upper
            fractions = np.where(is_reflected, 1 - uniforms[..., column], uniforms[..., column])
            log_lower_tail = special.log_ndtr(np.where(is_reflected, -upper, lower))
            log_cdf = np.logaddexp(log_lower_tail, np.log(fractions) + log_mass)
            draws = special.ndtri_exp(np.minimum(log_cdf, -1e-300))
            draws = np.where(log_mass > -np.inf, np.where(is_reflected, -draws, draws), 0.0)
            z[..., column] = shift + draws
            log_weights += log_mass - shift * (draws + shift / 2)
        return z, log_weights

    def compute_log_mass(self, replicate: int, max_draws: int) -> Array:
        """Return the log probabilities, (systems,): exact at rank 1, else from one Sobol replicate."""
        if self.rank == 1:
            return compute_log_mass(*self.compute_first_interval())
        size = floor_power_of_two(2**16 / len(self.bounds), 16, max_draws)
        uniforms = draw_sobol(size, self.rank)[replicate % REPLICATE_COUNT][None]
        tilt = self._compute_tilt()
        log_sums = np.empty(len(tilt))
        for batch in iter_batches(len(tilt), 8 * size * len(self.last_columns)):
            _, log_weights = self.select_systems(batch).draw_points(uniforms, tilt[batch])
            log_sums[batch] = log_sum_exp(log_weights)
        return log_sums - np.log(size)
