"""A mixture of Student t's in a few dimensions, pooled over models, and Sobol draws from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special

from . import student
from .arrays import Array, iter_batches, log_sum_exp, matvec, normalize_logs, sum_squares
from .mixture import Mixture
from .sobol import REPLICATE_COUNT, draw_sobol, sample_indices

DRAWS_PER_REPLICATE = 8192
# The replicate of a component that is exact, and not one of a sample.
SHARED = -1
# A conditional variance below this share of the variance is rounding error.
MIN_VARIANCE_RATIO = 1e-14
# Interpolating log sigma at these normal scores errs by 1e-5, and is 50 times as fast.
SIGMA_SCORES = np.linspace(-6.5, 6.5, 1301)
# Tail draws select components by this power of their weights, which favours the improbable ones.
TAIL_WEIGHT_POWER = 0.5
# Their Cauchy proposal for the log radius is truncated at this many e-folds from its centre.
MAX_LOG_RADIUS_OFFSET = 30.0


class Draws(NamedTuple):
    """Weighted points. Each replicate other than `SHARED` estimates 1/8 of the sampled mass."""

    values: Array  # (points, m)
    log_weights: Array
    replicates: Array


@lru_cache(maxsize=32)
def _get_log_sigma_table(df: float) -> Array:
    return np.log(student.draw_sigma(special.ndtr(SIGMA_SCORES), df))


def compute_semidefinite_roots(matrices: Array) -> Array:
    """Compute lower Cholesky factors of (count, m, m), with a zero column at each dependent row."""
    roots = np.zeros_like(matrices)
    for index in range(matrices.shape[-1]):
        explained = matvec(roots[:, index:, :index], roots[:, index, :index])
        column = matrices[:, index:, index] - explained
        is_independent = column[:, 0] > MIN_VARIANCE_RATIO * matrices[:, index, index]
        squares = np.where(is_independent, column[:, 0], np.inf)
        pivots = np.sqrt(squares)
        roots[:, index:, index] = column / pivots[:, None]
    return roots


@dataclass(frozen=True)
class Components:
    """Student t's with any df and rank. A quantity with zero scale has a point mass."""

    location: Array  # (components, m)
    scale_matrix: Array  # (components, m, m)
    df: Array
    log_weights: Array
    replicates: Array  # the independent replicate that drew each component, or SHARED

    @classmethod
    def from_mixture(cls, mixture: Mixture, replicates: Array, tolerances: Array) -> Components:
        """Flatten `mixture`, whose nodes have `replicates`. Within `tolerances` (m,) is zero."""
        mixture = mixture.expand_shared_root()
        count, size = mixture.s2.size, len(tolerances)
        root, variances = mixture.root, mixture.spread**2 * mixture.s2[..., None]
        rows = [variances @ (root * root[:, [index]]).mT for index in range(size)]
        matrices = np.stack(rows, axis=-1).reshape(count, size, size)
        is_varying = matrices.diagonal(axis1=1, axis2=2) > tolerances**2
        location = mixture.compute_locations().reshape(count, size)
        return cls(
            np.where(np.abs(location) > tolerances, location, 0.0),
            matrices * is_varying[:, None] * is_varying[:, :, None],
            np.full(count, mixture.df, dtype=float),
            mixture.log_weights.ravel(),
            replicates.repeat(mixture.s2.shape[1]),
        )

    @classmethod
    def pool_parts(cls, parts: Sequence[Components]) -> Components:
        """Concatenate `parts`, without components of zero weight, and normalise the weights."""
        pooled = cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts))))
        pooled = replace(pooled, log_weights=normalize_logs(pooled.log_weights))
        return pooled[pooled.log_weights > -np.inf]

    def __getitem__(self, index: Array) -> Components:
        return Components(*(field[index] for field in vars(self).values()))

    def __len__(self) -> int:
        return len(self.df)

    @property
    def is_varying(self) -> Array:
        """Whether each quantity is continuous in each component, as (components, m)."""
        return self.scale_matrix.diagonal(axis1=1, axis2=2) > 0

    def _select_indices(self, uniforms: Array, power: float) -> tuple[Array, Array]:
        """Draw indices by weight ** `power` from `uniforms` (replicates, size), with log weights."""
        indices, log_weights = [], []
        for replicate, row in enumerate(uniforms):
            (members,) = np.isin(self.replicates, (SHARED, replicate)).nonzero()
            if not len(members):  # this replicate estimates a mass of zero
                indices.append(np.zeros(len(row), dtype=int))
                log_weights.append(np.full(len(row), -np.inf))
                continue
            is_shared = self.replicates[members] == SHARED
            log_shares = self.log_weights[members] - is_shared * np.log(REPLICATE_COUNT)
            log_proposal = normalize_logs(power * log_shares)
            selected = sample_indices(np.exp(log_proposal), row)
            indices.append(members[selected])
            log_weights.append((log_shares - log_proposal)[selected] - np.log(len(row)))
        return np.concatenate(indices), np.concatenate(log_weights)

    def _build_draws(self, indices: Array, log_weights: Array, standardized: Array) -> Draws:
        """Map standard t vectors (draws, m) through the components at `indices`."""
        values = self.location[indices]
        for batch in iter_batches(len(indices), 4 * self.scale_matrix[0].size):
            distinct, inverse = np.unique(indices[batch], return_inverse=True)
            roots = compute_semidefinite_roots(self.scale_matrix[distinct])
            values[batch] += matvec(roots[inverse], standardized[batch])
        return Draws(values, log_weights, np.arange(REPLICATE_COUNT).repeat(DRAWS_PER_REPLICATE))

    def _draw_uniforms(self, scramble: int = 0) -> tuple[Array, Array, Array]:
        """Return uniforms for the component and for the scale, and normals (draws, m)."""
        uniforms = draw_sobol(DRAWS_PER_REPLICATE, self.location.shape[1] + 2, scramble)
        flat = uniforms.reshape(-1, uniforms.shape[-1])
        return uniforms[..., 0], flat[:, 1], special.ndtri(flat[:, 2:])

    def draw_points(self) -> Draws:
        """Return the point masses as they are, and seeded Sobol draws from the other components."""
        is_continuous = self.is_varying.any(axis=1)
        points = self[~is_continuous]
        draws = Draws(points.location, points.log_weights, points.replicates)
        if not is_continuous.any():
            return draws
        continuous = self[is_continuous]
        component_uniforms, scale_uniforms, normals = self._draw_uniforms()
        indices, log_weights = continuous._select_indices(component_uniforms, 1.0)
        dfs, scores = continuous.df[indices], special.ndtri(scale_uniforms)
        for df in np.unique(dfs).tolist():
            mask = dfs == df
            log_sigma = np.interp(scores[mask], SIGMA_SCORES, _get_log_sigma_table(df))
            normals[mask] *= np.exp(log_sigma)[:, None]
        sampled = continuous._build_draws(indices, log_weights, normals)
        return Draws(*map(np.concatenate, zip(draws, sampled)))

    def draw_tail_points(self, centre: float, width: float, scramble: int) -> tuple[Draws, Array]:
        """Draw importance-weighted points, and return their log radii too.

        The log distance from a component's centre is proposed by a Cauchy(`centre`, `width`).
        """
        component_uniforms, scale_uniforms, normals = self._draw_uniforms(scramble)
        indices, log_weights = self._select_indices(component_uniforms, TAIL_WEIGHT_POWER)
        size, angle_range = normals.shape[1], 2 * np.arctan(MAX_LOG_RADIUS_OFFSET / width)
        offsets = np.tan(angle_range * (scale_uniforms - 0.5))
        log_radii = centre + width * offsets
        radii = np.exp(log_radii)
        log_sphere_area = np.log(2) + size / 2 * np.log(np.pi) - special.gammaln(size / 2)
        log_weights += log_sphere_area + size * log_radii
        log_weights += np.log(angle_range * width) + np.log1p(offsets**2)
        dfs = self.df[indices]
        for df in np.unique(dfs).tolist():
            mask = dfs == df
            log_weights[mask] += student.compute_log_density(radii[mask] ** 2, df, size)
        normals *= (radii / np.sqrt(sum_squares(normals)))[:, None]
        return self._build_draws(indices, log_weights, normals), log_radii

    def sum_log_weights(self, mask: Array) -> float:
        """Return the log of the total weight of the masked components."""
        return float(log_sum_exp(np.append(self.log_weights[mask], -np.inf)))


def estimate_sum_error(terms: Array, replicates: Array) -> float:
    """Estimate the standard error of the sum of `terms`, from their replicates."""
    sums = np.bincount(replicates - SHARED, terms, REPLICATE_COUNT + 1)[1:]
    return float(sums.std(ddof=1) * np.sqrt(REPLICATE_COUNT))
