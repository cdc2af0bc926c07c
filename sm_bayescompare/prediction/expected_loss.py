"""The expectation of a function of an action and an outcome, from the outcome's quantiles.

The outcome is y = Q(z), with z standard normal. Q is interpolated, so that an integral over z costs
the same for any number of mixture components.
"""

from collections.abc import Callable

import numpy as np
from scipy import special
lazy from scipy.interpolate import CubicSpline

from ..numerics.arrays import Array, iter_batches

type LossFunction = Callable[[Array, Array], Array]

# Each tail beyond this normal score has probability 4e-11, which 1 - p still resolves.
MAX_SCORE = 6.5
# A cell of the table is split while its interpolation error, times its probability, is larger.
TABLE_TOLERANCE = 2e-7
MAX_TABLE_PASSES = 30
MAX_POSITION = 345.0  # asinh(1e150), which replaces an infinite quantile
# The error of a quadrature cell, relative to E|loss|. An action's error is about its square root.
CELL_TOLERANCE = 1e-11
MAX_QUADRATURE_PASSES = 20
MAX_CELLS_PER_INTEGRAL = 500
# An integral with a larger relative error at those limits diverges, as at a pole of the loss.
MAX_INTEGRAL_ERROR = 1e-4


def _compute_rule_weights(points: Array) -> Array:
    """Return the weights on [0, 1] that integrate the polynomial through `points`."""
    basis = np.polynomial.legendre.legvander(2 * points - 1, len(points) - 1)
    return np.linalg.inv(basis)[0]


# Nested Clenshaw-Curtis rules include the ends of a cell, so they detect a jump anywhere in it.
_POINTS = (1 - np.cos(np.linspace(0, np.pi, 17))) / 2
_WEIGHTS = _compute_rule_weights(_POINTS)
_COARSE_WEIGHTS = _compute_rule_weights(_POINTS[::2])


class QuantileTable:
    """Cubic splines of asinh((Q(z) - median) / scale), one for each row, on shared adaptive knots.

    `compute_quantiles` maps probabilities (points,) to quantiles (rows, points).
    """

    def __init__(self, compute_quantiles: Callable[[Array], Array]) -> None:
        scores = np.linspace(-MAX_SCORE, MAX_SCORE, 27)
        quantiles = compute_quantiles(special.ndtr(scores))
        self.median = quantiles[:, 13]
        self.scale = quantiles[:, 14] - quantiles[:, 12]
        # Most of a transformed response's mass may be at an end of its range.
        self.median = np.where(np.isfinite(self.median), self.median, 0.0)
        self.scale = np.where(np.isfinite(self.scale) & (self.scale > 0), self.scale, 1.0)
        self._set_knots(scores, quantiles)
        lower, upper = scores[:-1], scores[1:]
        for _ in range(MAX_TABLE_PASSES):
            middle = (lower + upper) / 2
            quantiles = compute_quantiles(special.ndtr(middle))
            interpolated = self.interpolate(np.arange(len(quantiles))[:, None], middle)
            errors = np.abs(self._to_positions(quantiles) - self._to_positions(interpolated))
            masses = special.ndtr(upper) - special.ndtr(lower)
            is_split = errors.max(axis=0) * masses > TABLE_TOLERANCE
            self._set_knots(np.append(self.scores, middle), np.hstack([self.quantiles, quantiles]))
            if not is_split.any():
                break
            lower = np.append(lower[is_split], middle[is_split])
            upper = np.append(middle[is_split], upper[is_split])

    def _to_positions(self, values: Array) -> Array:
        median, scale = self.median[:, None], self.scale[:, None]
        scores = (values - median) / scale
        positions = np.arcsinh(scores)
        return positions.clip(-MAX_POSITION, MAX_POSITION)

    def _set_knots(self, scores: Array, quantiles: Array) -> None:
        order = np.argsort(scores)
        self.scores, self.quantiles = scores[order], quantiles[:, order]
        spline = CubicSpline(self.scores, self._to_positions(self.quantiles).T)
        self._coefficients = spline.c.reshape(4, -1)

    def interpolate(self, rows: Array, scores: Array) -> Array:
        """Return Q at `scores`, for `rows` that broadcast against them."""
        cells = self.scores[1:-1].searchsorted(scores)
        offsets = scores - self.scores[cells]
        indices = cells * len(self.median) + rows
        positions = self._coefficients[0].take(indices)
        for coefficients in self._coefficients[1:]:
            positions = positions * offsets + coefficients.take(indices)
        values = self.median[rows] + self.scale[rows] * np.sinh(positions.clip(-700, 700))
        # The knots bound Q, which keeps it in the support and constant on a point mass.
        indices = rows * len(self.scores) + cells
        return values.clip(self.quantiles.take(indices), self.quantiles.take(indices + 1))

    def _find_scores(self, rows: Array, values: Array, max_score: float) -> Array:
        """Solve Q(z) = `values` (n,) to about 1e-8, by 16-fold section."""
        scores, step = np.full(len(rows), -max_score), 2 * max_score
        for _ in range(8):
            step /= 16
            grid = self.interpolate(rows[:, None], scores[:, None] + step * np.arange(1, 16))
            scores += step * (grid < values[:, None]).sum(axis=1)
        return scores

    def integrate_loss(
        self, loss: LossFunction, rows: Array, actions: Array, max_score: float
    ) -> Array:
        """Compute E[loss(action, Q(z)); |z| < max_score] for each pair of `rows` and `actions`."""
        count = len(rows)
        # Most losses have their kink, or a narrow window, where the outcome equals the action.
        edges = np.tile(np.linspace(-max_score, max_score, 14), (count, 1))
        edges = np.sort(np.column_stack([edges, self._find_scores(rows, actions, max_score)]))
        lower, widths = edges[:, :-1].ravel(), np.diff(edges).ravel()
        owners = np.arange(count).repeat(edges.shape[1] - 1)
        totals, magnitudes = np.zeros((2, count))
        for pass_index in range(MAX_QUADRATURE_PASSES):
            scores = lower[:, None] + widths[:, None] * _POINTS
            outcomes = self.interpolate(rows[owners, None], scores)
            terms = loss(actions[owners, None], outcomes) * np.exp(-(scores**2) / 2)
            terms *= widths[:, None] / np.sqrt(2 * np.pi)
            integrals = terms @ _WEIGHTS
            errors = np.abs(integrals - terms[:, ::2] @ _COARSE_WEIGHTS)
            sizes = np.abs(terms) @ _WEIGHTS
            scales = magnitudes + np.bincount(owners, sizes, count)
            is_split = errors > CELL_TOLERANCE * scales[owners]
            is_stopped = np.bincount(owners, is_split, count) > MAX_CELLS_PER_INTEGRAL / 4
            is_stopped |= pass_index == MAX_QUADRATURE_PASSES - 1
            is_inaccurate = np.bincount(owners, errors, count) > MAX_INTEGRAL_ERROR * scales
            totals[is_stopped & is_inaccurate] = np.inf
            is_split &= ~is_stopped[owners]
            totals += np.bincount(owners, np.where(is_split, 0.0, integrals), count)
            magnitudes += np.bincount(owners, np.where(is_split, 0.0, sizes), count)
            if not is_split.any():
                break
            quarters = widths[is_split, None] / 4
            lower = (lower[is_split, None] + quarters * np.arange(4)).ravel()
            widths, owners = quarters.repeat(4), owners[is_split].repeat(4)
        return totals


def sum_point_losses(loss: LossFunction, actions: Array, points: Array, weights: Array) -> Array:
    """Compute the weighted sum of loss(action, point) for each of `actions` (n,)."""
    batches = iter_batches(len(actions), 4 * len(points))
    return np.concatenate([loss(actions[batch, None], points) @ weights for batch in batches])
