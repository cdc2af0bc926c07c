"""The power of the corrected likelihood of lag coefficients that makes its posterior calibrated.

Under Lancaster's factor the score has mean zero, but its variance exceeds the curvature (Dhaene and
Jochmans 2016). Raising the likelihood to the power curvature / variance restores the sandwich
variance. Near a unit root that ratio changes within the posterior, and is 0 where the log
likelihood is convex. The power is therefore the ratio's mean under the tempered posterior itself.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special
lazy from scipy import optimize

from .arrays import Array, sum_squares
from .lancaster_factor import LancasterFactor
from .stationary_region import is_stationary

# The mean is over the midpoints of this many equal parts of (-1, 1).
NODE_COUNT = 1000
# The search for the largest solution tries these powers in order.
TRIAL_POWERS = 0.5 ** np.arange(21)


@dataclass(frozen=True, eq=False)
class LagTempering:
    """The `power` of one comparison, and the regression whose likelihood it applies to."""

    power: float
    orders: Array  # (lags,), from 0: the rows of `LancasterFactor.selection` that are in `r`
    r: Array  # the R factor of [lags, response], less their projection on the other regressors
    df: int  # rows, less the effects and the other regressors

    @classmethod
    def from_regression(
        cls, lancaster: LancasterFactor, orders: Array, r: Array, df: int
    ) -> LagTempering:
        """Solve for the power. With several lags, the ratio is taken along the bias's direction."""
        line = _build_bias_line(lancaster, orders, r)
        if line is None:
            return NO_TEMPERING
        coefficients, direction = line
        residuals = r[:, -1] - coefficients[:, orders] @ r[:, :-1].T
        regressor = r[:, :-1] @ direction[orders]
        sse = sum_squares(residuals)
        log_factors, slopes, second_derivatives = lancaster.compute_derivatives(
            coefficients, direction
        )
        squared_scores = (residuals @ regressor / sse) ** 2
        curvatures = df * (regressor @ regressor / sse - 2 * squared_scores) - second_derivatives
        excess_variances = slopes**2 / lancaster.effective_count - second_derivatives
        curvatures = np.maximum(curvatures, 0)
        variances = curvatures + np.maximum(excess_variances, 0)
        ratios = np.divide(curvatures, variances, out=np.ones(len(sse)), where=variances > 0)
        return cls(_solve_power(log_factors - df / 2 * np.log(sse), ratios), orders, r, df)

    def temper_log_factors(self, log_factors: Array, coefficients: Array) -> Array:
        """Add (power - 1) × the corrected log likelihood to Lancaster's `log_factors` (nodes,).

        The term is 0 where `coefficients` (nodes, p) are 0, so models without lags do not need it.
        """
        if self.power == 1:
            return log_factors
        is_present = self.orders < coefficients.shape[1]
        lags, response = self.r[:, :-1][:, is_present], self.r[:, -1]
        residuals = response - coefficients[:, self.orders[is_present]] @ lags.T
        log_sse_ratios = np.log(sum_squares(residuals) / (response @ response))
        return self.power * log_factors + (1 - self.power) * self.df / 2 * log_sse_ratios


NO_TEMPERING = LagTempering(1.0, np.zeros(0, dtype=int), np.ones((1, 1)), 0)


def _build_bias_line(
    lancaster: LancasterFactor, orders: Array, r: Array
) -> tuple[Array, Array] | None:
    """Return stationary nodes (nodes, p) on a line, and its direction (p,); None if it has none.

    The line passes through the least-squares estimate, in the direction in which Lancaster's factor
    moves it. The nodes' sums are equally spaced in (-1, 1).
    """
    inverse = np.linalg.inv(r[:-1, :-1])
    axes = np.eye(orders.max() + 1)[orders]
    estimate = inverse @ r[:-1, -1] @ axes
    direction = axes[0]
    if len(orders) > 1:
        # The factor can overflow at a nonstationary estimate.
        origin = estimate[None] * is_stationary(estimate[None])[0]
        gradient = np.concatenate([lancaster.compute_derivatives(origin, axis)[1] for axis in axes])
        direction = inverse @ (gradient @ inverse) @ axes
    if not direction.sum():
        return None
    direction = direction / direction.sum()
    sums = (2 * np.arange(NODE_COUNT) + 1) / NODE_COUNT - 1
    nodes = estimate + np.outer(sums - estimate.sum(), direction)
    nodes = nodes[is_stationary(nodes)]
    return (nodes, direction) if len(nodes) else None


def _solve_power(log_likelihoods: Array, ratios: Array) -> float:
    """Find the largest power that equals the mean of `ratios` under the likelihood to that power."""

    def compute_difference(power: float) -> float:
        return float(special.softmax(power * log_likelihoods) @ ratios - power)

    for power in TRIAL_POWERS.tolist():
        if compute_difference(power) >= 0:
            return 1.0 if power == 1 else optimize.brentq(compute_difference, power, 2 * power)
    return float(TRIAL_POWERS[-1])
