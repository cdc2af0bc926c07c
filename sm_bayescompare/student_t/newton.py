"""Newton's method on the posterior density or the likelihood, for many points at once."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from ..numerics.arrays import Array, iter_batches, sum_squares
from ..numerics.factor import get_diagonal
from ..numerics.polytope import Polytope
from .densities import DF_RATE, DF_SHAPE, compute_log_df_prior, compute_log_likelihood
from .regression import Regression, Spaces
from .starts import select_distinct

MAX_ITERATIONS = 60
# The largest step in s or u, and the factor by which a rejected step shrinks.
MAX_LOG_STEP = 1.5
BACKTRACK_FACTOR = 0.3
# After so many iterations, a point stops if it is this far below its model's best.
MIN_ITERATIONS = 6
NEGLIGIBLE_LOG_RATIO = 40.0


@dataclass(frozen=True)
class Objective:
    """The function of a point [b, s, u] to maximise, with df = `df_base` + exp(u).

    The posterior is that of (b/tau, log tau, u), with log tau = s + 1/df. Unlike sigma, tau is
    nearly independent of df. A `region` of [b, df] adds the log of each slack, which puts the mode
    and the curvature at the mean and the variance of a density that falls from the boundary.
    """

    is_posterior: bool
    df_base: float
    u_limits: tuple[float, float] | None  # None if u is fixed
    region: Polytope | None = None

    def to_df(self, u: Array) -> Array:
        return self.df_base + np.exp(u)

    @property
    def min_curvature(self) -> float:
        """The floor on the Hessian's whitened eigenvalues, which bounds a proposal's width."""
        return 0.05 if self.is_posterior else 1e-7

    @property
    def tolerance(self) -> float:
        """The squared distance to the maximum, in standard errors, at which a point stops."""
        return 1e-3 if self.is_posterior else 1e-10


class Maxima(NamedTuple):
    """Local maxima with their normal approximations, in the coordinates (b/sigma, s, u)."""

    models: Array  # (maxima,)
    points: Array  # (maxima, k + 2)
    values: Array  # (maxima,)
    roots: Array  # (maxima, k + 2, k + 2): the covariance is root @ root'
    precisions: Array  # (maxima, k + 2, k + 2)
    log_masses: Array  # (maxima,), by Laplace's method

    def select_maxima(self, indices: Array | slice) -> Maxima:
        return Maxima(*(array[indices] for array in self))

    def remove_duplicates(self, groups: Array | None = None) -> Maxima:
        """Retain the best of the maxima that coincide within a model, or within one of `groups`."""
        scales = np.ones_like(self.points)
        scales[:, :-2] = np.exp(-self.points[:, -2:-1])
        metrics = self.precisions * scales[:, None] * scales[..., None]
        groups = self.models if groups is None else groups
        return self.select_maxima(select_distinct(groups, self.values, self.points, metrics))


def _sum_over_rows(regression: Regression, points: Array, df: Array) -> list[Array]:
    """Return the sums over rows from which `_differentiate` assembles the derivatives."""
    errors = regression.compute_residuals(points[:, :-2])
    errors *= np.exp(-points[:, -2:-1])
    kernels = errors * errors / df[:, None] + 1
    inverses = 1 / kernels
    squares = inverses * inverses
    # With w = (1 + 1/df) × inverses, the Hessian in b has the weights (1 + 1/df)(2 squares - inverses).
    grams = [regression.compute_grams(weights) for weights in (inverses, squares)]
    scores = [(weights * errors) @ regression.z for weights in (inverses, squares)]
    return [*grams, *scores, *(terms.sum(axis=1) for terms in (inverses, squares, np.log(kernels)))]


def _differentiate(
    regression: Regression, objective: Objective, points: Array, dimensions: Array
) -> tuple[Array, Array, Array, Array]:
    """Return the values, gradients and negative Hessians in (b/sigma, s, u), and Z'WZ."""
    nobs, s, u = regression.nobs, points[:, -2], points[:, -1]
    slope = np.exp(u)  # of df in u
    df = objective.df_base + slope
    batches = [
        _sum_over_rows(regression, points[batch], df[batch])
        for batch in iter_batches(len(points), 64 * nobs)
    ]
    gram, square_gram, score, square_score, first, second, logs = map(np.concatenate, zip(*batches))
    ratio = 1 + 1 / df
    # The sums of h = e²/(df + e²), and of h(1 - h).
    share, share_product = nobs - first, first - second
    halves = np.array([df + 1, df]) / 2
    digammas, trigammas = special.digamma(halves), special.zeta(2, halves)
    df_gradient = (nobs * (digammas[0] - digammas[1] - 1 / df) - logs + ratio * share) / 2
    df_curvature = nobs * (trigammas[0] - trigammas[1]) / 4
    df_curvature += (nobs + (df - 1) * share - (df + 1) * share_product) / (2 * df**2)

    values = compute_log_likelihood(nobs, s, df, logs)
    gradients = np.empty(points.shape)
    hessians = np.empty((*points.shape, points.shape[1]))
    gradients[:, :-2] = ratio[:, None] * score
    gradients[:, -2] = (df + 1) * share - nobs
    hessians[:, :-2, :-2] = ratio[:, None, None] * (2 * square_gram - gram)
    hessians[:, -2, :-2] = hessians[:, :-2, -2] = 2 * ratio[:, None] * square_score
    mixed = (slope / df)[:, None] * (ratio[:, None] * square_score - score)
    hessians[:, -1, :-2] = hessians[:, :-2, -1] = mixed
    hessians[:, -2, -2] = 2 * (df + 1) * share_product
    hessians[:, -1, -2] = hessians[:, -2, -1] = slope * (ratio * share_product - share)
    if objective.is_posterior:
        values += dimensions * (s + 1 / df)
        gradients[:, -2] += dimensions
        df_gradient -= dimensions / df**2
        df_curvature += 2 * dimensions / df**3
    gradients[:, -1] = slope * df_gradient
    hessians[:, -1, -1] = -slope * (df_gradient + slope * df_curvature)
    if objective.is_posterior and objective.df_base:
        values += compute_log_df_prior(u)
        gradients[:, -1] += DF_SHAPE - DF_RATE * slope
        hessians[:, -1, -1] += DF_RATE * slope
    if region := objective.region:
        slacks = np.column_stack([points[:, :-2], df]) @ region.rows.T - region.bounds
        is_feasible = (slacks > 0).all(axis=1)
        slacks[~is_feasible] = 1.0
        values += np.where(is_feasible, np.log(slacks).sum(axis=1), -np.inf)
        normals = np.insert(region.rows, -1, 0.0, axis=1) / slacks[..., None]
        normals[..., :-2] *= np.exp(s)[:, None, None]
        normals[..., -1] *= slope[:, None]
        gradients += normals.sum(axis=1)
        hessians += normals.mT @ normals
    return values, gradients, hessians, ratio[:, None, None] * gram


def _approximate_normally(
    objective: Objective, spaces: Spaces, is_u_free: Array, hessians: Array, grams: Array
) -> tuple[Array, Array]:
    """Return the roots of the covariances, and their log determinants over the free coordinates.

    The eigenvalues are floored after whitening by Z'WZ, which a rejected extreme row makes far
    from the identity.
    """
    lower = np.linalg.cholesky(spaces.restrict_grams(grams))
    whiteners = np.zeros(hessians.shape)
    whiteners[:, :-2, :-2] = spaces.bases @ np.linalg.inv(lower).mT
    whiteners[:, -2, -2] = 1.0
    whiteners[:, -1, -1] = is_u_free
    whitened = whiteners.mT @ hessians @ whiteners
    indices = np.arange(hessians.shape[1])
    whitened[:, indices, indices] += ~whiteners.any(axis=1)
    eigenvalues, vectors = np.linalg.eigh(whitened)
    scales = np.abs(eigenvalues).clip(min=objective.min_curvature) ** -0.5
    log_dets = np.log(scales).sum(axis=1) - np.log(get_diagonal(lower)).sum(axis=1)
    return whiteners @ (vectors * scales[:, None]), log_dets


def maximize_objective(
    regression: Regression, objective: Objective, spaces: Spaces, models: Array, starts: Array
) -> Maxima:
    """Ascend from each row of `starts` (points, k + 2), which is in the space of its model."""
    count, size = starts.shape
    low, high = objective.u_limits or (-np.inf, np.inf)
    points, steps = starts.copy(), np.zeros(starts.shape)
    values, log_dets, gains = np.full(count, -np.inf), np.zeros(count), np.full(count, np.inf)
    roots, precisions = np.zeros((2, count, size, size))
    active = np.arange(count)
    for iteration in range(MAX_ITERATIONS):
        trials = points[active] + steps[active]
        trials[:, -1] = trials[:, -1].clip(low, high)
        trials[:, -2] = trials[:, -2].clip(min=np.log(regression.min_sigma))
        derivatives = _differentiate(
            regression, objective, trials, spaces.dimensions[models[active]]
        )
        is_accepted = derivatives[0] > values[active]
        rejected, accepted = active[~is_accepted], active[is_accepted]
        steps[rejected] *= BACKTRACK_FACTOR
        gains[rejected] *= BACKTRACK_FACTOR**2
        values[accepted], gradients, hessians, grams = (array[is_accepted] for array in derivatives)
        points[accepted] = trials = trials[is_accepted]
        is_u_free = np.where(gradients[:, -1] > 0, trials[:, -1] < high, trials[:, -1] > low)
        is_u_free &= objective.u_limits is not None
        root, log_dets[accepted] = _approximate_normally(
            objective, spaces.select_models(models[accepted]), is_u_free, hessians, grams
        )
        roots[accepted], precisions[accepted] = root, hessians
        whitened = np.vecmat(gradients, root)
        gains[accepted] = sum_squares(whitened)
        step: Array = np.matvec(root, whitened)
        log_steps = np.abs(step[:, -2:]).max(axis=1, keepdims=True)
        step = step / (log_steps / MAX_LOG_STEP).clip(min=1)
        step[:, :-2] *= np.exp(trials[:, -2:-1])
        steps[accepted] = step
        is_active = gains[active] > objective.tolerance
        if iteration >= MIN_ITERATIONS:
            best = np.full(len(spaces.dimensions), -np.inf)
            np.maximum.at(best, models, values)
            is_active &= values[active] > best[models[active]] - NEGLIGIBLE_LOG_RATIO
        if not len(active := active[is_active]):
            break
    free_counts = spaces.dimensions[models] + 1 + (objective.u_limits is not None)
    log_masses = values + log_dets + free_counts * np.log(2 * np.pi) / 2
    if objective.is_posterior:  # The coordinates are b/sigma, and the density is that of b/tau.
        log_masses -= spaces.dimensions[models] / (objective.to_df(points[:, -1]))
    return Maxima(models, points, values, roots, precisions, log_masses)
