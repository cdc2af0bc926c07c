"""Starting points that outliers do not mask, and the detection of exact fits to most rows."""

from typing import NamedTuple

import numpy as np

from ..numerics.arrays import Array
from .densities import compute_log_likelihood, compute_weights
from .regression import Regression, Spaces

ELEMENTAL_COUNT = 64
# Further starts fit these shares of the rows that are nearest the centre of X.
CENTRAL_SHARES = (0.5, 0.75, 0.9)
# The starts converge at so few degrees of freedom that outliers have almost no weight.
START_DF = 4 / 3
# The number of EM steps, and the number of starts that each model retains after them.
STAGES = ((1, 12), (5, 6))
# Starts closer than this many squared standard errors converge to one mode.
MAX_SAME_DISTANCE = 1.0
CONCENTRATION_STEPS = 2
# A residual below this multiple of the terms that it is computed from is rounding error.
EXACT_TOLERANCE = 1e-12


class Points(NamedTuple):
    """Values of the coefficients and of log sigma, in ascending order of their models."""

    models: Array  # (points,)
    coefficients: Array  # (points, k)
    log_sigma: Array  # (points,)

    def select_points(self, indices: Array) -> Points:
        return Points(self.models[indices], self.coefficients[indices], self.log_sigma[indices])


def select_distinct(models: Array, values: Array, coordinates: Array, metrics: Array) -> Array:
    """Return the indices of the points that are not near a better one, by model and best first.

    `values` (points,) ranks the `coordinates` (points, d). `metrics` (points, d, d) holds the
    inverse of each point's covariance.
    """
    order = np.lexsort([-values, models])
    is_same_model = models[order, None] == models[order]
    better, worse = np.triu(is_same_model, 1).nonzero()
    ordered, better_indices = coordinates[order], order[better]
    differences = ordered[worse] - ordered[better]
    better_metrics = metrics[better_indices]
    products = np.matvec(better_metrics, differences)
    distances = np.vecdot(differences, products)
    return np.delete(order, worse[distances < MAX_SAME_DISTANCE])


def run_em(
    regression: Regression, spaces: Spaces, points: Points, df: Array | float, step_count: int
) -> Points:
    """Ascend the density of (b/sigma, s) at fixed `df`, a number or (points, 1), by EM steps."""
    spaces = spaces.select_models(points.models)
    coefficients, sigma = points.coefficients, np.exp(points.log_sigma)
    residuals = regression.compute_residuals(coefficients)
    for _ in range(step_count):
        weights = compute_weights(residuals / sigma[:, None], df)
        coefficients = coefficients + regression.fit_residuals(spaces, weights, residuals)
        residuals = regression.compute_residuals(coefficients)
        # The weights sum to n at the fixed point, and dividing by their sum converges faster.
        counts = weights.sum(axis=1) * (1 - spaces.dimensions / regression.nobs)
        variances = np.vecdot(weights * residuals, residuals) / counts
        sigma = np.sqrt(variances).clip(min=regression.min_sigma)
    return Points(points.models, coefficients, np.log(sigma))


def estimate_log_sigma(regression: Regression, coefficients: Array) -> Array:
    """Return the log of a residual just above the median, which an exact fit to k rows leaves."""
    index = (regression.nobs + coefficients.shape[1]) // 2
    residuals = np.abs(regression.compute_residuals(coefficients))
    return np.log(np.partition(residuals, index)[:, index].clip(min=regression.min_sigma))


def _build_start_weights(regression: Regression, spaces: Spaces, seed: int) -> Array:
    """Return the indicators (models, starts, n) of the rows that each start fits."""
    nobs = regression.nobs
    ranks = np.random.default_rng(seed).permuted(
        np.tile(np.arange(nobs), (ELEMENTAL_COUNT, 1)), axis=1
    )
    elemental = ranks < spaces.dimensions[:, None, None]
    tied_distances = np.abs(regression.y - np.median(regression.y))
    distances = np.array([regression.leverages, regression.distances, tied_distances])
    indices = (np.array(CENTRAL_SHARES) * nobs).astype(int)
    limits = np.sort(distances)[:, indices, None]
    central = (distances[:, None] <= limits).reshape(-1, nobs)
    return np.hstack([elemental, np.broadcast_to(central, (len(elemental), *central.shape))]) * 1.0


def compute_objectives(regression: Regression, spaces: Spaces, points: Points, df: float) -> Array:
    """Compute the log density that `run_em` ascends."""
    scales = np.sqrt(df) * np.exp(points.log_sigma)
    sums = regression.sum_log_kernels(points.coefficients.T, scales)
    values = compute_log_likelihood(regression.nobs, points.log_sigma, df, sums)
    return values + spaces.dimensions[points.models] * points.log_sigma


def find_starts(regression: Regression, spaces: Spaces, seed: int) -> Points:
    """Find each model's best distinct fits at `START_DF`, best first."""
    weights = _build_start_weights(regression, spaces, seed)
    model_count, start_count, _ = weights.shape
    models = np.repeat(np.arange(model_count), start_count)
    residuals = regression.compute_residuals(spaces.offsets)[models]
    start_spaces = spaces.select_models(models)
    changes = regression.fit_residuals(start_spaces, weights.reshape(residuals.shape), residuals)
    coefficients = start_spaces.offsets + changes
    points = Points(models, coefficients, estimate_log_sigma(regression, coefficients))
    for step_count, retained_count in STAGES:
        points = run_em(regression, spaces, points, START_DF, step_count)
        values = compute_objectives(regression, spaces, points, START_DF)
        order = np.argsort(-values.reshape(model_count, -1), kind="stable")
        indices = (
            order[:, :retained_count] + np.arange(0, len(values), order.shape[1])[:, None]
        ).ravel()
        points, values = points.select_points(indices), values[indices]
    sigma = np.exp(points.log_sigma)[:, None]
    weights = compute_weights(regression.compute_residuals(points.coefficients) / sigma, START_DF)
    metrics = regression.compute_grams(weights / sigma**2)
    return points.select_points(
        select_distinct(points.models, values, points.coefficients, metrics)
    )


def find_exact_rows(regression: Regression, spaces: Spaces, points: Points, count: int) -> Array:
    """Refit each point to its `count` nearest rows. Return the mask (points, n) of exact fits."""
    spaces, coefficients = spaces.select_models(points.models), points.coefficients
    residuals = regression.compute_residuals(coefficients)
    for _ in range(CONCENTRATION_STEPS):
        distances = np.abs(residuals)
        weights = 1.0 * (distances <= np.partition(distances, count - 1)[:, count - 1, None])
        coefficients = coefficients + regression.fit_residuals(spaces, weights, residuals)
        residuals = regression.compute_residuals(coefficients)
    magnitudes = np.abs(coefficients) @ np.abs(regression.z.T)
    return np.abs(residuals) <= EXACT_TOLERANCE * magnitudes + 10 * regression.min_sigma
