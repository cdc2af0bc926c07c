"""The factor that removes Nickell's bias from a likelihood with flat entity effects.

At the true lag coefficients rho, the expected score of rho_j is -sum over d of c[d] × phi[d - j],
where phi is the impulse response, and c[d] sums, over the pairs of an entity's rows that are d
periods apart, the later row's share of the entity's weight. The function

    b(rho) = sum over d of c[d]/d × (sum of the d-th powers of the inverse roots of rho)

has the opposite gradient. With T consecutive, unweighted rows, an entity adds (T - d)/T to c[d],
and b is that of Lancaster (2002) for one lag, and of Dhaene and Jochmans (2016) for several.
"""

from dataclasses import dataclass

import numpy as np

from .arrays import Array, iter_batches
from .stationary_region import compute_inverse_roots

DIFFERENCE_STEP = 1e-4  # for a direction whose norm is about 1


def sum_pair_shares(codes: Array, periods: Array, weights: Array) -> Array:
    """Compute c[1], c[2], ... from each row's entity code, period and weight."""
    starts = np.full(codes.max() + 1, periods.max())
    np.minimum.at(starts, codes, periods)
    positions = periods - starts[codes]
    spans = np.zeros_like(starts)
    np.maximum.at(spans, codes, positions + 1)
    shares = weights / np.bincount(codes, weights)[codes]
    totals = np.zeros(spans.max())
    # Entities of similar spans share one FFT, so that one long entity does not pad all the others.
    exponents = np.ceil(np.log2(spans)).astype(int)
    for exponent in np.unique(exponents).tolist():
        is_member = exponents == exponent
        mask = is_member[codes]
        ranks = np.cumsum(is_member) - 1
        cells = ranks[codes[mask]], positions[mask]
        grids = np.zeros((2, ranks[-1] + 1, 2 ** (exponent + 1)))
        grids[0][cells], grids[1][cells] = shares[mask], 1.0
        later, earlier = np.fft.rfft(grids)
        span = spans[is_member].max()
        totals[:span] += np.fft.irfft(np.vecdot(earlier, later, axis=0))[:span]
    return totals[1:]


@dataclass(frozen=True, eq=False)
class LancasterFactor:
    """The factor exp b(rho) of one design."""

    selection: Array  # (p, k): maps the design's coefficients to those of lags 1 to p
    pair_shares: Array  # c[1], c[2], ...
    entity_count: int
    effective_count: float  # (sum of the entities' b')² / sum of their b'², at a unit root
    effect_indices: Array  # the design's columns that are constant within entities

    def compute_log_values(self, coefficients: Array) -> Array:
        """Compute b at `coefficients` (nodes, p)."""
        roots = compute_inverse_roots(coefficients)
        count = len(self.pair_shares)
        series = self.pair_shares / np.arange(1, count + 1)
        values = np.empty(len(roots))
        for batch in iter_batches(len(roots), 4 * count * roots.shape[1]):
            powers = np.repeat(roots[batch, :, None], count, axis=2).cumprod(axis=2)
            values[batch] = powers.real.sum(axis=1) @ series
        return values

    def compute_derivatives(
        self, coefficients: Array, direction: Array
    ) -> tuple[Array, Array, Array]:
        """Compute b, b' and b" at `coefficients` (nodes, p), along `direction` (p,)."""
        step = DIFFERENCE_STEP * direction
        left, centre, right = (
            self.compute_log_values(coefficients + sign * step) for sign in (-1, 0, 1)
        )
        slopes = (right - left) / (2 * DIFFERENCE_STEP)
        return centre, slopes, (left - 2 * centre + right) / DIFFERENCE_STEP**2
