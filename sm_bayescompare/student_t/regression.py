"""The rows of a regression in a well-conditioned basis, and the sums over them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..data.design import Design
from ..numerics.arrays import Array, sum_squares
from ..numerics.factor import compute_weighted_r, get_diagonal, normalize_signs
from ..numerics.subspace import Subspace

# A block of this many rows and draws fits in the processor's cache.
BLOCK_ROWS, BLOCK_ELEMENTS = 128, 2**15
MAX_PRODUCT_ELEMENTS = 2**22
# A row beyond this many median deviations in some column is downweighted in the basis.
MAX_UNWEIGHTED_DISTANCE = 100.0
MAX_MEDIAN_ROWS = 1024
# This share of the trace makes the cross-products of too few rows invertible.
RIDGE = 1e-15


class Spaces(NamedTuple):
    """The subspaces b = offset + basis @ theta of several models. The bases are orthonormal."""

    offsets: Array  # (models, k)
    bases: Array  # (models, k, k), padded with columns of zeros
    dimensions: Array  # (models,)

    def select_models(self, indices: Array | list[int] | slice) -> Spaces:
        return Spaces(self.offsets[indices], self.bases[indices], self.dimensions[indices])

    def restrict_grams(self, grams: Array) -> Array:
        """Return each model's positive definite matrix in theta, which is 1 for the padding."""
        restricted = self.bases.mT @ grams @ self.bases
        indices = np.arange(grams.shape[-1])
        ridges = RIDGE * get_diagonal(restricted).sum(axis=1, keepdims=True) + 1e-100
        is_padding = indices >= self.dimensions[:, None]
        restricted[:, indices, indices] += np.where(is_padding, 1.0, ridges)
        return restricted


def _compute_distances(x: Array) -> Array:
    """Return each entry's distance from its column's median, in typical nonzero distances."""
    stride = len(x) // MAX_MEDIAN_ROWS + 1
    probe = x[::stride]
    medians = np.median(probe, axis=0)
    deviations = abs(x - medians)
    ordered = np.sort(deviations[::stride], axis=0)
    middles = (len(ordered) + (ordered == 0).sum(axis=0) - 1) // 2
    scales = ordered[middles, np.arange(x.shape[1])]
    return deviations / np.where(scales > 0, scales, np.inf)


@dataclass(frozen=True, eq=False)
class Regression:
    """The weighted rows [Z y], where Z = X R⁻¹ is orthonormal unless some row of X is extreme."""

    rows: Array  # (n, k + 1)
    r: Array  # (k, k), so that b = r @ beta
    distances: Array  # (n,): a distance of each row of X from the centre that outliers do not mask

    @classmethod
    def from_design(cls, design: Design) -> Regression:
        columns = design.apply_weights(design.columns)
        distances = _compute_distances(columns[:, :-1]).max(axis=1, initial=0)
        r = design.r
        if distances.max() > MAX_UNWEIGHTED_DISTANCE:
            # Z'WZ is then equally well conditioned whether W retains or rejects an extreme row.
            root_weights = (distances / MAX_UNWEIGHTED_DISTANCE).clip(min=1) ** -0.5
            r = compute_weighted_r(columns, root_weights)
        r = normalize_signs(r[:-1, :-1])
        z = columns[:, :-1] @ np.linalg.inv(r)
        return cls(np.column_stack([z, columns[:, -1]]), r, distances)

    @property
    def nobs(self) -> int:
        return len(self.rows)

    @cached_property
    def z(self) -> Array:
        return np.asfortranarray(self.rows[:, :-1])

    @cached_property
    def y(self) -> Array:
        return self.rows[:, -1].copy()

    @cached_property
    def leverages(self) -> Array:
        """The diagonal of the least-squares projection."""
        r = compute_weighted_r(self.rows)[:-1, :-1]
        return sum_squares(self.z @ np.linalg.inv(r))

    @cached_property
    def min_sigma(self) -> float:
        """The rounding error of a typical nonzero response, below which sigma is not resolved."""
        return 1e-15 * float(np.median(np.abs(self.y[self.y != 0])))

    def select_rows(self, indices: Array) -> Regression:
        return Regression(self.rows[indices], self.r, self.distances[indices])

    def convert_spaces(self, spaces: Sequence[Subspace]) -> Spaces:
        """Express subspaces of the design's coefficients in b."""
        bases = np.zeros((len(spaces), *self.r.shape))
        for basis, space in zip(bases, spaces):
            basis[:, : space.dimension] = np.linalg.qr(self.r @ space.basis)[0]
        offsets = np.array([self.r @ space.offset for space in spaces])
        return Spaces(offsets, bases, np.array([space.dimension for space in spaces]))

    def compute_residuals(self, coefficients: Array) -> Array:
        """Compute the residuals (points, n) of `coefficients` (points, k)."""
        return self.y - coefficients @ self.z.T

    @cached_property
    def _products(self) -> Array:
        columns = self.z.T
        return (columns[:, None] * columns).reshape(len(columns) ** 2, self.nobs).T

    def compute_grams(self, weights: Array) -> Array:
        """Compute Z'WZ, (points, k, k), for each row of `weights` (points, n)."""
        if self.nobs * self.r.size > MAX_PRODUCT_ELEMENTS:
            return np.array([self.z.T * row @ self.z for row in weights])
        return (weights @ self._products).reshape(len(weights), *self.r.shape)

    def fit_residuals(self, spaces: Spaces, weights: Array, residuals: Array) -> Array:
        """Regress each row of `residuals` on its model's columns. Return the changes in b."""
        scores = np.vecmat((weights * residuals) @ self.z, spaces.bases)
        grams = spaces.restrict_grams(self.compute_grams(weights))
        return (spaces.bases @ np.linalg.solve(grams, scores[..., None]))[..., 0]

    def sum_log_kernels(self, coefficients: Array, scales: Array) -> Array:
        """Compute Σ log(1 + (residual/scale)²) for `coefficients` (k, draws) and `scales` (draws,)."""
        multipliers = np.vstack([coefficients, np.full(len(scales), -1.0)]) / scales
        sums = np.zeros(len(scales))
        draw_count = BLOCK_ELEMENTS // min(self.nobs, BLOCK_ROWS)
        with np.errstate(over="ignore"):
            for first_row in range(0, self.nobs, BLOCK_ROWS):
                rows = self.rows[first_row : first_row + BLOCK_ROWS]
                for first_draw in range(0, len(scales), draw_count):
                    draws = slice(first_draw, first_draw + draw_count)
                    terms = rows @ multipliers[:, draws]
                    terms *= terms
                    terms += 1
                    # One logarithm of a product replaces one for each row.
                    logs = np.log(np.multiply.reduce(terms))
                    if logs.max() == np.inf:
                        has_overflowed = logs == np.inf
                        logs[has_overflowed] = np.log(terms[:, has_overflowed]).sum(axis=0)
                    sums[draws] += logs
        return sums
