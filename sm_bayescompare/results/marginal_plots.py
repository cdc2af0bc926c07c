"""Plots of marginal posteriors, which may be densities, draws or point masses."""

import numpy as np

from ..numerics.level_sets import build_kernel_curve
from ..numerics.marginals import Marginals
from ..report import plots

# A histogram omits this probability in each tail, which for a ratio spans many times the rest.
HISTOGRAM_TAIL = 0.01
HISTOGRAM_BIN_COUNT = 60
PLOTTED_POINT_COUNT = 500
# A smaller mass at 0 among weighted points is one point of a continuous distribution.
MIN_PLOTTED_MASS = 0.005


def plot_histogram(ax: plots.Axes | None, points: Marginals, name: str) -> plots.Axes:
    """Plot the density of weighted `points`, and a spike at each value that many of them share."""
    values, inverse = np.unique(points.location[0], return_inverse=True)
    weights = np.bincount(inverse, points.weights)
    is_spike = weights > MIN_PLOTTED_MASS
    lines = {}
    if not is_spike.all():
        rest = Marginals.from_points(
            values[~is_spike], weights[~is_spike] / weights[~is_spike].sum()
        )
        lower, upper = rest.compute_quantiles([HISTOGRAM_TAIL, 1 - HISTOGRAM_TAIL])[0]
        masses, edges = np.histogram(
            values, HISTOGRAM_BIN_COUNT, (lower, upper), weights=weights * ~is_spike
        )
        lines[name] = (edges[1:] + edges[:-1]) / 2, masses / np.diff(edges)
    ax = plots.plot_densities(ax, lines, "Posterior density", name)
    return _add_spikes(ax, list(zip(values[is_spike], weights[is_spike])))


def _add_spikes(ax: plots.Axes, spikes: list[tuple[float, float]]) -> plots.Axes:
    for location, mass in spikes:
        label = f"point mass {mass:.3f} at {location:g}"
        ax.axvline(location, ymax=0.95 * mass, color="black", linewidth=3, label=label)
    return plots.add_legend(ax) if spikes else ax


def plot_marginals(
    ax: plots.Axes | None, marginals: dict[str, Marginals], title: str, xlabel: str
) -> plots.Axes:
    """Plot labelled densities, and any point mass as a spike whose height is its probability."""
    lines = {}
    spikes = []
    for name, marginal in marginals.items():
        if marginal.scale.any() and len(np.unique(marginal.location[marginal.scale == 0])) > 1:
            # Some models are draws and others densities, so all become equally weighted points.
            probabilities = (np.arange(PLOTTED_POINT_COUNT) + 0.5) / PLOTTED_POINT_COUNT
            weights = np.full(PLOTTED_POINT_COUNT, 1 / PLOTTED_POINT_COUNT)
            marginal = Marginals.from_points(marginal.compute_quantiles(probabilities), weights)
        is_continuous = marginal.scale[0] > 0
        lower, upper = marginal.compute_quantiles([0.0005, 0.9995])[0]
        if not is_continuous.any() and lower != upper:
            # Weighted points that represent a continuous distribution.
            points = marginal.drop_zero_mass() or marginal
            lower, upper = points.compute_quantiles([0.0005, 0.9995])[0]
            curve = build_kernel_curve(points, 0.25)
            is_visible = (curve.x >= lower) & (curve.x <= upper)
            zero_mass = marginal.weights @ (marginal.location[0] == 0)
            lines[name] = curve.x[is_visible], (1 - zero_mass) * curve.densities[is_visible]
            if zero_mass > MIN_PLOTTED_MASS:
                spikes.append((0.0, zero_mass))
            continue
        if is_continuous.any() and (nonzero := marginal.drop_zero_mass()) is not None:
            # A large point mass would otherwise cut off the tails of the density.
            lower, upper = nonzero.compute_quantiles([0.0005, 0.9995])[0]
        x = np.linspace(lower, upper, 301)
        if is_continuous.any():
            lines[name] = x, np.exp(marginal.compute_log_density(x[None])[0])
        else:
            lines[name] = x, np.zeros_like(x)
        if not is_continuous.all():
            mass = marginal.weights[~is_continuous].sum()
            spikes.append((marginal.location[0, ~is_continuous][0], mass))
    return _add_spikes(plots.plot_densities(ax, lines, title, xlabel), spikes)
