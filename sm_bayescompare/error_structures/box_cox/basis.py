"""The Box-Cox transformations of one response, and a small basis that spans all of them.

With g the geometric mean of y and u = log(y / g), the transformed response is

    z = g + g (exp(lambda u) - 1) / lambda.

Its Jacobian is 1, it has the units of y, and it is y itself at lambda = 1. It is an entire function
of u, so about 20 Chebyshev polynomials in u span it to rounding error at every lambda. One R factor
of the regressors and those polynomials then gives that of [X z], at a cost free of the rows.
"""

from functools import cached_property

import numpy as np
from scipy import special

from ...data.design import Design
from ...numerics.arrays import Array
from ..response_mixin import replace_response

MAX_POWER = 2.0
MIN_POWER = 1e-100  # this stands for 0, whose limit it gives to rounding error
# The series ends where a coefficient falls below this share of the linear one, at MAX_POWER.
SERIES_TOLERANCE = 1e-15
MAX_DEGREE = 400
# A combination of the polynomials with a smaller relative residual is in the span of X.
MIN_RESIDUAL_SHARE = 1e-13


class PowerFamily:
    """The transformations z(y) for one geometric mean. Arguments broadcast against each other."""

    def __init__(self, geometric_mean: float) -> None:
        self.geometric_mean = geometric_mean

    def transform(self, values: Array, powers: Array) -> Array:
        """Compute z, which is -inf for a negative value."""
        with np.errstate(all="ignore"):
            logs = np.log(values / self.geometric_mean)
            shares = np.where(powers == 0, logs, np.expm1(powers * logs) / powers)
            return np.where(values < 0, -np.inf, self.geometric_mean * (1 + shares))

    def invert(self, transformed: Array, powers: Array) -> Array:
        """Compute y, which is 0 or inf where z is beyond the range of the transformation."""
        shares = transformed / self.geometric_mean - 1
        with np.errstate(all="ignore"):
            logs = np.log1p(np.maximum(powers * shares, -1)) / powers
            return self.geometric_mean * np.exp(np.where(powers == 0, shares, logs))


class PowerBasis:
    """The Chebyshev expansion of z on one design, whose columns must span a constant."""

    def __init__(self, design: Design) -> None:
        self.design = design
        logs = np.log(design.columns[:, -1])
        self.family = PowerFamily(float(np.exp(logs.mean())))
        self._logs = logs - logs.mean()
        low, high = self._logs.min(), self._logs.max()
        self._centre, self._radius = (high + low) / 2, (high - low) / 2
        # The Chebyshev coefficients of exp(a t) are the Bessel functions I_j(a).
        magnitudes = special.ive(np.arange(1, MAX_DEGREE), MAX_POWER * self._radius)
        self.degree = int(np.count_nonzero(magnitudes > SERIES_TOLERANCE * magnitudes[0]))
        count = self.degree + 1
        angles = np.pi * (np.arange(count) + 0.5) / count
        self._node_logs = self._centre + self._radius * np.cos(angles)
        cosines = np.cos(np.outer(angles, np.arange(count)))
        self._to_coefficients = 2 * self.family.geometric_mean / count * cosines
        self._to_coefficients[:, 0] /= 2

    def compute_coefficients(self, powers: Array) -> Array:
        """Compute z's Chebyshev coefficients (nodes, degree + 1), the constant term first."""
        powers = np.where(np.abs(powers) < MIN_POWER, MIN_POWER, powers)[:, None]
        coefficients = (np.expm1(powers * self._node_logs) / powers) @ self._to_coefficients
        coefficients[:, 0] += self.family.geometric_mean
        return coefficients

    @cached_property
    def polynomial_design(self) -> Design:
        """The design whose columns are X, and then the polynomials of degree 1 and above."""
        size = self.design.column_count
        columns = np.empty((self.design.nobs, size + self.degree), order="F")
        columns[:, :size] = self.design.columns[:, :-1]
        columns[:, size] = (self._logs - self._centre) / self._radius
        doubled = 2 * columns[:, size]
        for index in range(size + 1, size + self.degree):
            np.multiply(doubled, columns[:, index - 1], out=columns[:, index])
            columns[:, index] -= columns[:, index - 2] if index > size + 1 else 1.0
        return replace_response(self.design, columns)

    def reduce_rank(self) -> tuple[Design, Array]:
        """Return a design of X and independent residuals E, and M with polynomials = [X E] @ M.

        The equation holds net of absorbed effects. Error structures factorize cross-products, and
        so need independent columns, which the polynomials are not if y has few distinct values.
        """
        design, polynomials = self.design, self.polynomial_design
        size, indices = design.column_count, design.independent_indices
        norms = design.column_norms[indices]
        regressors, targets = polynomials.r[:, indices] / norms, polynomials.r[:, size:]
        scaled_slopes = np.linalg.lstsq(regressors, targets, rcond=0)[0]
        _, singular_values, axes = np.linalg.svd(targets - regressors @ scaled_slopes)
        threshold = MIN_RESIDUAL_SHARE * polynomials.raw_norms[size:].max()
        df = design.nobs - design.absorbed_rank - len(indices)
        axes = axes[: max(1, min(df, np.count_nonzero(singular_values > threshold)))]
        slopes = np.zeros((size, self.degree))
        slopes[indices] = scaled_slopes / norms[:, None]
        columns = np.empty((design.nobs, size + len(axes)), order="F")
        columns[:, :size] = design.columns[:, :-1]
        columns[:, size:] = polynomials.within_columns @ np.vstack([-slopes @ axes.T, axes.T])
        return replace_response(design, columns), np.vstack([slopes, axes])
