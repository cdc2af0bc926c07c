"""The note on error parameters whose highest-density interval reaches the end of their range."""

import numpy as np

from ..inference.posterior_fit import PosteriorFit
from ..numerics.arrays import Array
from ..numerics.marginals import Marginals

ALPHA = 0.05
# A posterior whose mean is farther from a boundary has negligible density there.
MAX_BOUNDARY_SDS = 3.5
# The probability below each candidate interval. One pass over these is several times faster than
# the search of `Marginals.compute_shortest_interval`.
LOWER_TAILS = np.linspace(1e-7 * ALPHA, (1 - 1e-7) * ALPHA, 501)
# The shortest interval reaches a boundary if its gap is below this fraction of its width.
MAX_RELATIVE_GAP = 1e-4


def build_boundary_notes(fit: PosteriorFit) -> list[str]:
    """Return a note for each error parameter whose 95% HPD interval reaches a boundary."""
    if not fit.transform.dimension:
        return []
    names = fit.bound_errors.names
    notes = []
    for index, support in sorted(_find_candidates(fit).items()):
        row = np.eye(len(names))[index]
        interval = _compute_shortest_interval(fit.compute_error_marginal(row))
        gaps, width = np.abs(interval - support), float(np.ptp(interval))
        is_on_boundary = gaps < MAX_RELATIVE_GAP * width
        if is_on_boundary.any():
            lower, upper = np.where(is_on_boundary, support, interval)
            digits = max(3, 2 - int(np.log10(upper - lower)))
            notes.append(
                f"{names[index]}: the {1 - ALPHA:.0%} highest-density interval, "
                f"[{lower:.{digits}f}, {upper:.{digits}f}], reaches the boundary of its range. The "
                "equal-tailed interval in the fit's table excludes the boundary by construction."
            )
    return notes


def _compute_shortest_interval(points: Marginals) -> Array:
    """Return the shortest interval of weighted `points` among those of `LOWER_TAILS`."""
    # A stable sort takes linear time on a one-dimensional lattice.
    order = np.argsort(points.location[0], kind="stable")
    weights = points.weights[order]
    tails = np.column_stack([LOWER_TAILS, LOWER_TAILS + 1 - ALPHA])
    intervals = np.interp(tails, np.cumsum(weights) - weights / 2, points.location[0, order])
    return intervals[np.ptp(intervals, axis=1).argmin()]


def _find_candidates(fit: PosteriorFit) -> dict[int, Array]:
    """Return the support of each reported parameter that is near a boundary, by its index.

    Only a parameter that is reported as its prior states it has a known range. The density of any
    other coefficient of an ARMA polynomial vanishes at its extremes.
    """
    candidates: dict[int, Array] = {}
    for index, parameter in enumerate(fit.bound_errors.parameters):
        support = np.array(parameter.support)
        if not np.isfinite(support).any():
            continue
        values, weights = fit.nodes.values[:, index], fit.nodes.weights
        mean = weights @ values
        sd = np.sqrt(weights @ (values - mean) ** 2)
        if np.ptp(values) > 0 and np.abs(support - mean).min() < MAX_BOUNDARY_SDS * sd:
            is_same = np.isclose(fit.nodes.error_parameters, values[:, None]).all(axis=0)
            candidates |= dict.fromkeys(np.flatnonzero(is_same).tolist(), support)
    return candidates
