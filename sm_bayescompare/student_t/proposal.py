"""The importance sampler's proposal: a mixture with one component for each mode.

A component is an affine map of independent blocks: one Student t each for u and log tau, and a
spherical one for (theta - centre)/tau. The variation of the importance weights is then mostly along
single Sobol coordinates, where it causes little error. Draws are the columns of arrays.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special

from ..numerics import student
from ..numerics.arrays import Array, log_sum_exp, normalize_logs
from ..numerics.factor import compute_log_det, compute_r, get_diagonal, normalize_signs
from ..numerics.sobol import draw_sobol, sample_indices
from .modes import GRID_SD, ModeSearch
from .newton import Maxima

MAX_COMPONENTS = 12
MIN_LOG_SHARE = float(np.log(1e-5))
# This share of the coefficients' draws is from a wider t(3), which bounds the importance weights.
WIDE_SHARE, WIDE_DF, WIDE_SCALE = 1 / 8, 3.0, 1.5
# Before any refit, widening the coefficients' components puts more draws near interval limits.
# This is divided by the root of the dimension, which holds the loss of efficiency constant.
INITIAL_WIDENING = 0.25
# In d dimensions, a refit moves a mean ESS/(ESS + this × d) of the way to the weighted one.
PRIOR_DRAWS_PER_DIMENSION = 5
# A refit spreads this share of the mixing weight evenly.
EVEN_SHARE = 0.1


class Shape(NamedTuple):
    """The standardised distribution that every component maps."""

    scalar_count: int  # 2 for u and log tau, or 1 if df is fixed
    dimension: int  # of theta
    df: float

    @property
    def scalar_df(self) -> float:
        return self.df / 2

    def compute_log_density(self, points: Array) -> Array:
        """Compute the log density (..., draws) of `points` (..., coordinates, draws)."""
        squares = points * points
        scalars = student.compute_log_density(squares[..., : self.scalar_count, :], self.scalar_df)
        radii = squares[..., self.scalar_count :, :].sum(axis=-2)
        narrow = student.compute_log_density(radii, self.df, self.dimension) + np.log1p(-WIDE_SHARE)
        wide = student.compute_log_density(radii / WIDE_SCALE**2, WIDE_DF, self.dimension)
        wide += np.log(WIDE_SHARE / WIDE_SCALE**self.dimension)
        # The wide density is never far below the narrow one, so the exponential cannot overflow.
        return scalars.sum(axis=-2) + wide + np.log(1 + np.exp(narrow - wide))


@lru_cache(maxsize=32)
def _draw_standardised(shape: Shape, size: int, scramble: int) -> tuple[Array, Array, Array]:
    """Return uniforms that select the components, the draws and their log density."""
    count, dimension = shape.scalar_count, shape.dimension
    uniforms = draw_sobol(size, dimension + 4, scramble).reshape(-1, dimension + 4).T
    draws = [student.compute_quantile(uniforms[1 : 1 + count], shape.scalar_df)]
    if dimension:
        is_wide = uniforms[0] < WIDE_SHARE
        radii = np.empty(len(is_wide))
        wide_uniforms = uniforms[0, is_wide] / WIDE_SHARE
        radii[is_wide] = WIDE_SCALE**2 * student.draw_squared_radii(
            wide_uniforms, WIDE_DF, dimension
        )
        narrow_uniforms = (uniforms[0, ~is_wide] - WIDE_SHARE) / (1 - WIDE_SHARE)
        radii[~is_wide] = student.draw_squared_radii(narrow_uniforms, shape.df, dimension)
        directions = special.ndtri(uniforms[4:])
        draws.append(directions * np.sqrt(radii / (directions**2).sum(axis=0)))
    points = np.vstack(draws)
    return uniforms[3].copy(), points, shape.compute_log_density(points)


class Draws(NamedTuple):
    """Draws from a proposal. The density is that of (u, log tau, theta)."""

    scalars: Array  # (1 or 2, draws): u unless df is fixed, then log tau
    theta: Array  # (dimension, draws)
    log_densities: Array  # (draws,)


def select_components(log_masses: Array) -> Array:
    """Return the indices of the modes that are worth a component."""
    order = np.argsort(-log_masses, kind="stable")[:MAX_COMPONENTS]
    return order[normalize_logs(log_masses)[order] > MIN_LOG_SHARE]


@dataclass(frozen=True, eq=False)
class Proposal:
    """In each component, [u, log tau, (theta - centre)/tau] = mean + root @ standardised draw."""

    shape: Shape
    centres: Array  # (components, dimension)
    means: Array  # (components, coordinates)
    roots: Array  # (components, coordinates, coordinates), lower triangular
    weights: Array  # (components,)

    @classmethod
    def from_modes(cls, search: ModeSearch, modes: Maxima) -> Proposal:
        """Centre a component on each important mode, with the root of its share as its weight."""
        modes = modes.select_maxima(select_components(modes.log_masses))
        dimension, count = int(search.space.dimensions[0]), 1 + (search.df is None)
        basis = search.space.bases[0, :, :dimension]
        s, u = modes.points[:, -2], modes.points[:, -1]
        df = search.objective.to_df(u)
        u_rows, s_rows = modes.roots[:, -1:], modes.roots[:, -2:-1]
        tau_rows = s_rows - (np.exp(u) / df**2)[:, None, None] * u_rows
        widening = 1 + INITIAL_WIDENING / np.sqrt(dimension + 1)
        theta_scales = widening * np.exp(-1 / df)
        theta_rows = theta_scales[:, None, None] * (basis.T @ modes.roots[:, :-2])
        roots = np.hstack([u_rows, tau_rows, theta_rows])
        # A mode at a fixed point of the grid has no variance in u of its own.
        grid_columns = GRID_SD * np.eye(dimension + 2, 1) * ~u_rows.any(axis=2, keepdims=True)
        roots = np.dstack([roots, grid_columns])[:, 2 - count :]
        means = np.column_stack([u, s + 1 / df, np.zeros((len(u), dimension))])[:, 2 - count :]
        tail_df = min(100, max(8, 2 * (dimension + count), search.regression.nobs // 8))
        return cls(
            Shape(count, dimension, float(tail_df)),
            (modes.points[:, :-2] - search.space.offsets) @ basis,
            means,
            normalize_signs(compute_r(roots.mT)).mT,
            np.exp(normalize_logs(modes.log_masses / 2)),
        )

    @cached_property
    def _log_constants(self) -> Array:
        return np.log(self.weights) - compute_log_det(self.roots)

    def _standardise_draws(self, scalars: Array, theta: Array) -> Array:
        """Return the draws in each component's standardised coordinates."""
        deviations = np.empty((*self.means.shape, theta.shape[1]))
        deviations[:, : len(scalars)] = scalars
        deviations[:, len(scalars) :] = (theta - self.centres[..., None]) * np.exp(-scalars[-1])
        deviations -= self.means[..., None]
        return np.linalg.inv(self.roots) @ deviations

    def draw_samples(self, size: int, scramble: int) -> Draws:
        """Draw `size` points for each replicate, with the replicates one after another."""
        selectors, standardised, log_densities = _draw_standardised(self.shape, size, scramble)
        count = self.shape.scalar_count
        if len(self.weights) == 1:
            points = self.means.T + self.roots[0] @ standardised
            scalars = points[:count]
            theta = self.centres.T + points[count:] * np.exp(scalars[-1])
            log_densities = log_densities + self._log_constants
        else:
            components = sample_indices(self.weights, selectors)
            points = self.means.T[:, components]
            for index, root in enumerate(self.roots):
                (draws,) = (components == index).nonzero()
                points[:, draws] += root @ standardised[:, draws]
            scalars = points[:count]
            theta = self.centres.T[:, components] + points[count:] * np.exp(scalars[-1])
            log_terms = self.shape.compute_log_density(self._standardise_draws(scalars, theta))
            log_densities = log_sum_exp(log_terms + self._log_constants[:, None], axis=0)
        return Draws(scalars, theta, log_densities - self.shape.dimension * scalars[-1])

    def refit_components(self, draws: Draws, weights: Array) -> Proposal:
        """Move the components towards the moments of `draws` under the normalised `weights`."""
        # Capping stops one draw from determining a component.
        weights = weights.clip(max=len(weights) ** -0.5)
        (indices,) = weights.nonzero()
        points = self._standardise_draws(draws.scalars[:, indices], draws.theta[:, indices])
        log_terms = self.shape.compute_log_density(points) + self._log_constants[:, None]
        shares = np.exp(log_terms - log_sum_exp(log_terms, axis=0)) * weights[indices]
        totals = shares.sum(axis=1) + 1e-100
        shares /= totals[:, None]
        size = points.shape[1]
        counts = shares.sum(axis=1) ** 2 / (np.vecdot(shares, shares) + 1e-100)
        rates = (counts / (counts + PRIOR_DRAWS_PER_DIMENSION * size))[:, None]
        means = np.matvec(points, shares)
        points -= means[..., None]
        moments = (points * shares[:, None]) @ points.mT
        variances, count = get_diagonal(moments).copy(), self.shape.scalar_count
        variances[:, count:] = variances[:, count:].sum(axis=1, keepdims=True) / max(
            size - count, 1
        )
        covariances = (1 + rates * (variances - 1))[:, None] * np.eye(size)
        # The d² other moments need more draws than the means and the common variance of theta.
        moment_rates = counts / (counts + PRIOR_DRAWS_PER_DIMENSION * size + size**2)
        covariances += moment_rates[:, None, None] * (moments - covariances)
        return replace(
            self,
            means=self.means + np.matvec(self.roots, rates * means),
            roots=self.roots @ np.linalg.cholesky(covariances),
            weights=(1 - EVEN_SHARE) * totals / totals.sum() + EVEN_SHARE / len(totals),
        )
