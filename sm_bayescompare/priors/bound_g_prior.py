"""Evidence and posterior under a flat prior on some columns and a g-prior on the others.

The formulas are those of Liang et al. (2008). `gain` is SSE0/SSE1 - 1, which retains its digits
whether the fit is poor or nearly exact, and `df` is the number of rows less the flat columns.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import gammaln

from ..numerics import arrays
from ..numerics.arrays import Array, Count, log_sum_exp, matvec, sum_squares
from ..numerics.factor import RFactor, compute_log_det, compute_r
from ..numerics.integrate import build_gauss_rule
from ..numerics.mixture import Mixture
from ..numerics.subspace import Subspace
from .base import BoundPrior, Grid, Mixing, ScaledPrior

# A posterior omits values of g whose weight is below exp(-32) = 1e-14 at every node.
MIN_LOG_WEIGHT = -32
# The size of the Gauss rule in g, for posterior shifts below each limit, in standard deviations.
GAUSS_RULE_SIZES = ((0.01, 3), (0.1, 5), (0.4, 8))
MAX_GAUSS_RULE_SIZE = 12


def compute_max_log_mode(gain: Array, df: Count, tested_count: int) -> float:
    """Compute an upper bound, over all gains, on the log g at which the likelihood peaks."""
    return float(np.log1p(np.fmax.reduce(gain * df, axis=None, initial=0.0) / max(tested_count, 1)))


def select_grid_sizes(bound_prior: BoundPrior, tail_prior: BoundPrior | None) -> tuple[int, int]:
    """Select `tested_count` and `tail_count` for a grid in g that also serves `tail_prior`.

    A restricted model can have a different density of g (RobustG). If `tail_prior` is
    `bound_prior`, the posterior is about to be truncated, which can flatten its likelihood.
    """
    tested_count = (tail_prior or bound_prior).space.dimension - bound_prior.flat_count
    return tested_count, 0 if tail_prior is bound_prior else tested_count


def compute_g_log_likelihood(log_g: Array, gain: Array, df: Count, tested_count: int) -> Array:
    """Compute log BF10(g) - df/2 × log(1 + gain), as (..., points) for `gain` (...)."""
    log_inflation = np.logaddexp(0, log_g)
    log_sse_ratio = np.log1p(gain[..., None] * np.exp(-log_inflation))
    return -df / 2 * log_sse_ratio - tested_count / 2 * log_inflation


def compute_log_bayes_factor(
    mixing: Mixing, gain: Array, nobs: Count, flat_count: int, tested_count: int
) -> Array:
    """Compute log BF10 of the tested columns against the flat ones alone, in the shape of `gain`."""
    if not tested_count:
        return np.zeros(gain.shape)
    gains = gain.ravel()
    result = (nobs - flat_count) / 2 * np.log1p(gains)
    for batch in arrays.iter_batches(len(gains), 4096):
        rows = nobs[batch, None] if np.ndim(nobs) else nobs
        log_mode = compute_max_log_mode(gains[batch, None], rows - flat_count, tested_count)
        log_g, log_prior = mixing.build_grid(rows, flat_count, tested_count, log_mode, tested_count)
        log_terms = compute_g_log_likelihood(log_g, gains[batch], rows - flat_count, tested_count)
        result[batch] += log_sum_exp(log_prior + log_terms)
    return result.reshape(gain.shape)


def compute_log_flat_evidence(log_volume: Array, sse: Array, df: Count) -> Array:
    """Integrate the likelihood over flat coefficients and log sigma; `log_volume` is log|X'X|/2."""
    return gammaln(df / 2) - df / 2 * np.log(np.pi * sse) - log_volume


@dataclass(frozen=True)
class Regression:
    """A least-squares fit in orthonormal coordinates, with the flat directions first."""

    r: Array  # (nodes, dimension, dimension)
    estimate: Array  # (nodes, dimension)
    centre: Array  # the prior mean, and the estimate in the flat directions
    sse: Array  # (nodes,)

    @property
    def gain(self) -> Array:
        return sum_squares(self.estimate - self.centre) / self.sse


@dataclass(frozen=True)
class BoundGPrior(BoundPrior):
    """A mixture of g-priors on one model. If `mixing` is None, every coefficient is flat."""

    space: Subspace
    flat_count: int
    mixing: Mixing | None = None
    centre: Array | None = None
    # The latest regression, which does not depend on `mixing` and so is shared by copies.
    regression_cache: dict[RFactor, Regression] = field(default_factory=dict, repr=False)
    log_flat_density: float = 0.0
    accepts_varying_nobs = True
    conditions_on_sigma = True

    @classmethod
    def build_flat(cls, space: Subspace) -> BoundGPrior:
        """Build the prior that is flat on all of `space`."""
        return cls(space, space.dimension)

    @property
    def tested_count(self) -> int:
        """The number of directions with a proper prior."""
        return self.space.dimension - self.flat_count

    def _get_regression(self, factor: RFactor) -> Regression:
        fit = self.regression_cache.get(factor) or self._compute_regression(factor)
        self.regression_cache.clear()
        self.regression_cache[factor] = fit
        return fit

    def _compute_regression(self, factor: RFactor) -> Regression:
        size = self.space.dimension
        columns = self.space.restrict_factor(factor)
        if self.tested_count:
            # Conditioning the prior on the subspace projects its centre onto it.
            centre = 0.0 if self.centre is None else self.centre
            shift = centre - self.space.compute_offsets(factor.error_parameters)
            columns = np.dstack([columns, matvec(factor.r[..., :-1], shift)])
        # The factor of the unrestricted design is already triangular.
        r = columns if self.space.is_unrestricted and not self.tested_count else compute_r(columns)
        projected_centre = r[:, :size, -1].copy()
        projected_centre[:, : self.flat_count] = r[:, : self.flat_count, size]
        sse = r[:, size, size] ** 2
        return Regression(r[:, :size, :size], r[:, :size, size], projected_centre, sse)

    def _integrate_flat_part(self, factor: RFactor, fit: Regression, sse: Array) -> Array:
        log_volume = compute_log_det(fit.r[:, : self.flat_count, : self.flat_count])
        df = factor.df - self.flat_count
        log_evidence = compute_log_flat_evidence(log_volume, sse, df)
        return factor.log_jacobian + log_evidence + self.log_flat_density

    def compute_log_evidence(self, factor: RFactor) -> Array:
        fit = self._get_regression(factor)
        if self.mixing is None or not self.tested_count:
            return self._integrate_flat_part(factor, fit, fit.sse)
        gain = fit.gain
        flat = self.flat_count + factor.absorbed
        log_bf10 = compute_log_bayes_factor(self.mixing, gain, factor.nobs, flat, self.tested_count)
        return self._integrate_flat_part(factor, fit, fit.sse * (1 + gain)) + log_bf10

    def _evaluate_grid(
        self, factor: RFactor, fit: Regression, tail_prior: BoundPrior | None = None
    ) -> tuple[Array, Array, Array]:
        """Compute log g and its log prior (points,), and log prior × likelihood (nodes, points)."""
        if self.mixing is None or not self.tested_count:
            return np.zeros(1), np.zeros(1), np.zeros((len(fit.sse), 1))
        df = factor.df - self.flat_count
        count, tail_count = select_grid_sizes(self, tail_prior)
        log_mode = compute_max_log_mode(fit.gain, df, tail_count)
        if isinstance(tail_prior, BoundGPrior) and tail_count:
            tail_gain = tail_prior._get_regression(factor).gain
            log_mode = max(log_mode, compute_max_log_mode(tail_gain, df, tail_count))
        flat = self.flat_count + factor.absorbed
        log_g, log_prior = self.mixing.build_grid(factor.nobs, flat, count, log_mode, tail_count)
        log_likelihood = compute_g_log_likelihood(log_g, fit.gain, df, self.tested_count)
        return log_g, log_prior, log_prior + log_likelihood

    def _build_mixture(
        self, factor: RFactor, fit: Regression, log_g: Array, log_weights: Array
    ) -> Mixture:
        """Build the Student t posterior given each g, with `log_weights` (nodes, points)."""
        df = factor.df - self.flat_count
        log_g = np.broadcast_to(log_g, log_weights.shape)
        shrinkage = np.ones((*log_g.shape, self.space.dimension))
        shrinkage[..., self.flat_count :] = np.exp(-np.logaddexp(0, -log_g))[..., None]
        coordinates = fit.centre[:, None] + shrinkage * (fit.estimate - fit.centre)[:, None]
        s2 = fit.sse[:, None] * (1 + fit.gain[:, None] * np.exp(-np.logaddexp(0, log_g))) / df
        root = self.space.basis @ np.linalg.inv(fit.r)
        offset = self.space.compute_offsets(factor.error_parameters)
        return Mixture(offset, root, coordinates, np.sqrt(shrinkage), s2, df, log_weights)

    def compute_posterior(self, factor: RFactor) -> Mixture:
        fit = self._get_regression(factor)
        log_g, _, log_terms = self._evaluate_grid(factor, fit)
        log_weights = arrays.normalize_logs(log_terms)
        if len(log_g) > 1:
            sse_ratio = 1 + fit.gain / (1 + np.exp(log_g[log_terms.argmax(axis=1)]))
            signal = np.sqrt((factor.df - self.flat_count) * fit.gain / sse_ratio)
            sensitivity = signal + np.sqrt(self.tested_count)
            log_g, log_weights = compress_g_grid(log_g, log_weights, sensitivity)
        return self._build_mixture(factor, fit, log_g, log_weights)

    def compute_modal_posterior(self, factor: RFactor) -> Mixture:
        fit = self._get_regression(factor)
        log_g, _, log_terms = self._evaluate_grid(factor, fit)
        log_mode = _find_modes(log_g, log_terms)[:, None]
        return self._build_mixture(factor, fit, log_mode, np.zeros(log_mode.shape))

    def compute_conditional_joint(
        self, factor: RFactor, tail_prior: BoundPrior
    ) -> tuple[Mixture, ScaledPrior]:
        fit = self._get_regression(factor)
        log_g, log_prior, log_terms = self._evaluate_grid(factor, fit, tail_prior)
        log_weights = log_terms + self._integrate_flat_part(factor, fit, fit.sse)[:, None]
        joint = self._build_mixture(factor, fit, log_g, log_weights)
        centre = joint.offset + matvec(joint.root, fit.centre)
        return joint, ScaledPrior(centre, joint.root[..., self.flat_count :], log_g, log_prior)


def compress_g_grid(log_g: Array, log_weights: Array, sensitivity: Array) -> Grid:
    """Replace the grid by a short Gauss rule in 1/(1 + g), if the posterior varies little with g.

    `log_weights` is (nodes, points). `sensitivity` (nodes,) is the shift of the posterior, in its
    standard deviations, per unit of 1/(1 + g).
    """
    is_used = log_weights.max(axis=0) > MIN_LOG_WEIGHT
    log_g = log_g[is_used]
    log_weights = log_weights[:, is_used]
    weights = np.exp(log_weights)
    shrinkage = np.exp(-np.logaddexp(0, log_g))
    mean = weights @ shrinkage
    sd = np.sqrt((weights * (shrinkage - mean[:, None]) ** 2).sum(axis=1))
    shift = (sd * (sensitivity + 2) / (1 - mean)).max()
    # Near g = 0 the posterior tends to a point mass, which no polynomial approximates.
    if shift > 1.0 or (weights @ (shrinkage > 0.9)).max() > 1e-5:
        return log_g, log_weights
    size = next((size for limit, size in GAUSS_RULE_SIZES if shift < limit), MAX_GAUSS_RULE_SIZE)
    nodes, node_weights = build_gauss_rule(shrinkage, weights, size)
    return np.log1p(-nodes) - np.log(nodes), arrays.log(node_weights)


def _find_modes(grid: Array, log_masses: Array) -> Array:
    """Find the mode of each row of `log_masses` (nodes, points), by a parabola through 3 points."""
    if len(grid) < 3:
        return grid[log_masses.argmax(axis=1)]
    logs = log_masses - np.log(np.gradient(grid))
    peak = np.clip(logs.argmax(axis=1), 1, len(grid) - 2)
    left, middle, right = (logs[np.arange(len(logs)), peak + shift] for shift in (-1, 0, 1))
    position = peak + np.clip((right - left) / (2 * (2 * middle - left - right)), -1, 1)
    return np.interp(position, np.arange(len(grid)), grid)
