"""Moments, quantiles and intervals of univariate Student t mixtures, vectorised over mixtures."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from . import student
from .arrays import Array, iter_batches, log, log_sum_exp

# Limits on the components and on the point masses that are processed without approximation.
MAX_UNMERGED_COMPONENTS = 4096
MAX_POINT_MASSES = 2048
# Interpolating the t distribution pays from about as many values as its table has entries.
MIN_TABULATED_VALUES = 2 * student.TABLE_CELLS
MAX_HALLEY_DIVISOR = 100


@dataclass(frozen=True)
class Marginals:
    """One univariate mixture per row. A component with scale 0 is a point mass."""

    location: Array  # (rows, components)
    scale: Array  # (rows, components)
    df: Array  # (components,), or (rows, 1) for the quantiles of one component
    weights: Array  # (components,)

    @classmethod
    def from_points(cls, values: Array, weights: Array) -> Marginals:
        """Build mixtures of point masses at `values` (rows, components)."""
        values = np.atleast_2d(values)
        return cls(values, np.zeros_like(values), np.full(len(weights), np.inf), weights)

    @classmethod
    def pool_components(cls, parts: Sequence[Marginals]) -> Marginals:
        """Concatenate the components of `parts`, whose weights together sum to one."""
        if len(parts) == 1:
            return parts[0]
        return cls(
            np.hstack([part.location for part in parts]),
            np.hstack([part.scale for part in parts]),
            np.concatenate([part.df for part in parts]),
            np.concatenate([part.weights for part in parts]),
        )

    def __getitem__(self, rows: slice | Array | list[int]) -> Marginals:
        return Marginals(self.location[rows], self.scale[rows], self.df, self.weights)

    def __len__(self) -> int:
        return len(self.location)

    def _select_components(self, index: Array, *, normalize: bool = True) -> Marginals:
        weights = self.weights[index]
        if normalize:
            weights = weights / weights.sum()
        return Marginals(self.location[:, index], self.scale[:, index], self.df[index], weights)

    def trim_components(self, tolerance: float = 1e-10) -> Marginals:
        """Drop the components of smallest weight, up to a total weight of `tolerance`."""
        (candidates,) = (self.weights <= tolerance).nonzero()
        order = candidates[np.argsort(self.weights[candidates])]
        dropped = order[np.cumsum(self.weights[order]) <= tolerance]
        return self._select_components(np.delete(np.arange(len(self.weights)), dropped))

    def _find_nonzero_components(self) -> Array:
        return (self.scale > 0) | (self.location != 0)

    def compute_nonzero_probabilities(self) -> Array:
        """Compute each row's probability outside any point mass at 0."""
        return self._find_nonzero_components() @ self.weights

    def drop_zero_mass(self) -> Marginals | None:
        """Drop a single row's point masses at zero; return None if no component remains."""
        mask = self._find_nonzero_components()[0] & (self.weights > 0)
        return self._select_components(mask) if mask.any() else None

    @cached_property
    def _df(self) -> Array:
        """`df`, as one value if the components share it, to evaluate the gamma function once."""
        return self.df[:1] if (self.df == self.df[0]).all() else self.df

    def merge_components(self) -> Marginals:
        """Merge nearly equal components of a single row, if there are very many.

        Continuous components are binned by df, log scale (width 1/32) and location (width
        scale/12). Each bin becomes one component, with matching moments.
        """
        scale = self.scale[0]
        if np.count_nonzero(scale) <= MAX_UNMERGED_COMPONENTS:
            return self
        keys = np.where(scale > 0, self.df, 0.0)
        parts = [self._select_components(keys == key, normalize=False) for key in np.unique(keys)]
        return Marginals.pool_components([part._merge_bins() for part in parts])

    def _merge_bins(self) -> Marginals:
        """Merge components that have the same df, unless they are point masses."""
        location, scale, weights = self.location[0], self.scale[0], self.weights + 1e-300
        if not scale.all():
            return self
        centre = location @ weights / weights.sum()
        scale_bins = np.rint(np.log(scale) * 32)
        location_bins = np.rint((location - centre) * 12 / np.exp(scale_bins / 32))
        bins = np.unique(scale_bins + 1j * location_bins, return_inverse=True)[1]
        masses = np.bincount(bins, weights)
        means = np.bincount(bins, weights * location) / masses
        variances = np.bincount(bins, weights * (scale**2 + (location - means[bins]) ** 2)) / masses
        return Marginals(means[None], np.sqrt(variances)[None], self.df[: len(masses)], masses)

    def mean(self) -> Array:
        """Compute the mean of each row."""
        return self.location @ self.weights

    def std(self) -> Array:
        """Compute the standard deviation of each row; it is infinite if a component has df <= 2."""
        t_variances = student.compute_variance(self.df)
        is_heavy_tailed = np.isinf(t_variances)
        moments = self.scale**2
        moments *= np.where(is_heavy_tailed, 0.0, t_variances)
        moments += (self.location - self.mean()[:, None]) ** 2
        is_infinite = self.scale[:, is_heavy_tailed & (self.weights > 0)].any(axis=1)
        return np.where(is_infinite, np.inf, np.sqrt(moments @ self.weights))

    def _standardize_values(self, values: Array) -> Array:
        """Compute (value - location) / scale as (rows, points, components); ±inf if scale is 0."""
        deviations = values[..., None] - self.location[:, None]
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            t_values = deviations / self.scale[:, None]
        if self.scale.all():
            return t_values
        return np.where((deviations == 0) & (self.scale[:, None] == 0), np.inf, t_values)

    def cdf(self, values: Array) -> Array:
        """Compute P(X <= value) for `values` (rows, points)."""
        return student.cdf(self._standardize_values(values), self._df) @ self.weights

    def sf(self, values: Array) -> Array:
        """Compute P(X > value) for `values` (rows, points)."""
        return student.cdf(-self._standardize_values(values), self._df) @ self.weights

    def compute_log_density(self, values: Array) -> Array:
        """Compute the log density of the continuous components at `values` (rows, points)."""
        scale = np.where(self.scale > 0, self.scale, np.inf)[:, None]
        log_coefficients = log(self.weights) - np.log(scale)
        result = np.empty(np.broadcast_shapes(values.shape, (len(self), 1)))
        for points in iter_batches(values.shape[1], self.scale.size):
            distances = ((values[:, points, None] - self.location[:, None]) / scale) ** 2
            log_terms = student.compute_log_density(distances, self._df) + log_coefficients
            result[:, points] = log_sum_exp(log_terms)
        return result

    def compute_quantiles(self, probabilities: Array | Sequence[float]) -> Array:
        """Compute quantiles (rows, points) for `probabilities` (points,) or (rows, points)."""
        targets = np.atleast_2d(probabilities)
        if len(self.weights) == 1:
            return self.location + self.scale * student.compute_quantile(targets, self.df)
        point_count = targets.shape[1]
        targets = np.broadcast_to(targets, (len(self), point_count))
        quantiles = np.empty(targets.shape)
        mixtures = self.trim_components(
            min(1e-10, 1e-6 * np.minimum(targets, 1 - targets).min(initial=1))
        )
        is_continuous = mixtures.scale.any(axis=1)
        for row in np.flatnonzero(~is_continuous):
            order = np.argsort(mixtures.location[row])
            weights = mixtures.weights[order]
            midpoints = np.cumsum(weights) - weights / 2
            quantiles[row] = np.interp(targets[row], midpoints, mixtures.location[row, order])
        rows = np.flatnonzero(is_continuous)
        mixtures = mixtures._thin_point_masses() if len(rows) else mixtures
        for batch in iter_batches(len(rows), 32 * point_count * len(mixtures.weights)):
            repeated = mixtures[np.repeat(rows[batch], point_count)]
            solutions = repeated._invert_cdf(targets[rows[batch]].ravel())
            quantiles[rows[batch]] = solutions.reshape(-1, point_count)
        return quantiles

    def _thin_point_masses(self) -> Marginals:
        """Replace sampled point masses by `MAX_POINT_MASSES` of their evenly spaced quantiles."""
        is_point = ~self.scale.any(axis=0) & np.isinf(self.df)
        if is_point.sum() <= MAX_POINT_MASSES:
            return self
        probabilities = (np.arange(MAX_POINT_MASSES) + 0.5) / MAX_POINT_MASSES
        weights = np.full(MAX_POINT_MASSES, self.weights[is_point].sum() / MAX_POINT_MASSES)
        points = self._select_components(is_point).compute_quantiles(probabilities)
        continuous = self._select_components(~is_point, normalize=False)
        return Marginals.pool_components([Marginals.from_points(points, weights), continuous])

    def _invert_cdf(self, targets: Array) -> Array:
        """Solve cdf(x) = `targets` (rows,) by Halley's method, safeguarded by bisection."""
        # The extreme locations, scales and df bracket the quantile.
        unique_targets, codes = np.unique(targets, return_inverse=True)
        df_range = np.array([self.df.min(), self.df.max()])
        t_quantiles = student.compute_quantile(unique_targets[:, None], df_range)[codes]
        scale_range = (self.scale.min(axis=1), self.scale.max(axis=1))
        offsets = [scale[:, None] * t_quantiles for scale in scale_range]
        lower = self.location.min(axis=1) + np.min(offsets, axis=(0, 2))
        upper = self.location.max(axis=1) + np.max(offsets, axis=(0, 2))
        mean = self.mean()
        spread = np.sqrt((self.scale**2 + (self.location - mean[:, None]) ** 2) @ self.weights)
        estimate = np.clip(mean + spread * t_quantiles[:, 0], lower, upper)
        active = np.arange(len(self))
        if not self.scale.all():
            # The cdf jumps at the largest point mass, which is the quantile or else bounds it.
            atom = self.location[active, np.argmax((self.scale == 0) * self.weights, axis=1)]
            mass = ((self.scale == 0) & (self.location == atom[:, None])) @ self.weights
            atom_cdf = self.cdf(atom[:, None])[:, 0]
            on_atom = (atom_cdf - mass <= targets) & (targets <= atom_cdf)
            lower = np.where(atom_cdf < targets, np.maximum(lower, atom), lower)
            upper = np.where(atom_cdf - mass > targets, np.minimum(upper, atom), upper)
            estimate = np.where(on_atom, atom, np.clip(estimate, lower, upper))
            active = active[~on_atom]
        for _ in range(200):
            if not len(active):
                break
            x = estimate[active]
            mixtures = self if len(active) == len(self) else self[active]
            residual, step, converged = mixtures._compute_halley_step(x, targets[active])
            lower[active] = np.where(residual < 0, x, lower[active])
            upper[active] = np.where(residual < 0, upper[active], x)
            in_bracket = (x - step >= lower[active]) & (x - step <= upper[active])
            estimate[active] = np.where(in_bracket, x - step, (lower[active] + upper[active]) / 2)
            is_tight = upper[active] - lower[active] <= 1e-14 * (np.abs(x) + 1e-6 * spread[active])
            active = active[~(converged & in_bracket | is_tight)]
        return estimate

    def _interpolate_cdf_terms(self, t_values: Array) -> Sequence[Array]:
        """Approximate `student.compute_cdf_terms`, with a table for each df that has many values."""
        if len(self._df) == 1:
            return student.interpolate_cdf_terms(t_values, float(self.df[0]))
        terms = np.empty((3, *t_values.shape))
        for df in np.unique(self.df).tolist():
            (indices,) = (self.df == df).nonzero()
            values = t_values.take(indices, axis=1)
            has_table = values.size > MIN_TABULATED_VALUES
            compute = student.interpolate_cdf_terms if has_table else student.compute_cdf_terms
            terms[..., indices] = compute(values, df)
        return list(terms)

    def _compute_halley_step(self, x: Array, targets: Array) -> tuple[Array, Array, Array]:
        """Return cdf(x) - `targets`, the step to subtract from `x`, and a convergence mask."""
        t_values = self._standardize_values(x[:, None])[:, 0]
        if t_values.size > MIN_TABULATED_VALUES and (np.abs(targets - 0.5) < 0.4999).all():
            masses, densities, slopes = self._interpolate_cdf_terms(t_values)
        else:
            masses, densities, slopes = student.compute_cdf_terms(t_values, self._df)
        residual = masses @ self.weights - targets
        scale = self.scale if self.scale.all() else np.where(self.scale > 0, self.scale, np.inf)
        inverse_scale = 1 / scale
        densities *= inverse_scale
        slopes *= inverse_scale
        slopes *= inverse_scale
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            density = densities @ self.weights
            newton = residual / density
            divisor = np.maximum(1 + newton * (slopes @ self.weights) / (2 * density), 0.5)
            # The steps stall where the density falls steeply to zero, so bisect there.
            step = np.where(divisor > MAX_HALLEY_DIVISOR, np.inf, newton / divisor)
        # Convergence is cubic, so a step from this relative residual leaves about 1e-10.
        return residual, step, np.abs(residual) < 5e-4 * np.minimum(targets, 1 - targets)

    def compute_central_interval(self, alpha: float) -> Array:
        """Compute the intervals (rows, 2) that leave probability alpha/2 in each tail."""
        return self.compute_quantiles([alpha / 2, 1 - alpha / 2])

    def compute_shortest_interval(self, alpha: float) -> Array:
        """Compute the shortest intervals (rows, 2) of probability 1 - alpha.

        The lower tail's probability is searched on a 9-point grid that shrinks fourfold per pass.
        """
        if len(self.weights) == 1:
            return self.compute_central_interval(alpha)
        if len(self) > 1 and len(self.weights) > MAX_UNMERGED_COMPONENTS:
            return np.vstack(
                [
                    self[[row]].merge_components().compute_shortest_interval(alpha)
                    for row in range(len(self))
                ]
            )
        rows = np.arange(len(self))
        centre = np.full(len(self), alpha / 2)
        for refinement in range(8):
            tails = centre[:, None] + alpha / 2 / 4**refinement * np.linspace(-1, 1, 9)
            tails = np.clip(tails, 1e-7 * alpha, (1 - 1e-7) * alpha)
            lower, upper = np.hsplit(
                self.compute_quantiles(np.hstack([tails, tails + 1 - alpha])), 2
            )
            best = (upper - lower).argmin(axis=1)
            centre = tails[rows, best]
        return np.column_stack([lower[rows, best], upper[rows, best]])
