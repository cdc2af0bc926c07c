"""Plots with matplotlib. Lines differ in style and shade, so every plot is legible in greyscale.

Each plotting function draws on `ax`, or on new axes if `ax` is None, and returns the axes.
"""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.colors import ListedColormap
lazy from matplotlib.patches import Patch
lazy from matplotlib.ticker import FuncFormatter, MaxNLocator

from ..numerics.arrays import Array
from .numbers import format_from_log

type Axes = Any
type Curves = Mapping[str, tuple[Any, Any]]  # label: (x values, y values)

DARK_COLOR = "#1f3a5f"
MEDIUM_COLOR = "#8fa9c8"
LIGHT_COLOR = "#d9e2ee"
LINE_STYLES = ("-", "--", "-.", ":")
MARKERS = "os^Dv<>P"
MAX_LABELLED_ROWS = 60


def get_or_create_axes(
    ax: Axes | None, title: str, xlabel: str = "", ylabel: str = "", row_count: int = 0
) -> Axes:
    """Label `ax`, or new axes that are tall enough for `row_count` labelled rows."""
    if ax is None:
        try:
            from matplotlib import pyplot
        except ImportError as error:
            raise ImportError(
                "Plots need matplotlib, the plot extra. Install it with: pip install matplotlib"
            ) from error
        height = max(1.6 + 0.19 * row_count, 3.0) if row_count else 4.5
        _, ax = pyplot.subplots(figsize=(7.5, height), layout="constrained")
    ax.set_title(textwrap.fill(_format_label(title, 150), 60), fontsize="medium")
    ax.set(xlabel=_format_label(xlabel, 80), ylabel=_format_label(ylabel, 50))
    return ax


def _format_label(label: Any, max_length: int = 42) -> str:
    """Elide the middle of a long label, and escape matplotlib's math delimiter."""
    text = str(label)
    if len(text) > max_length:
        text = f"{text[: max_length // 2 - 2]}...{text[1 - max_length // 2 :]}"
    return text.replace("$", r"\$")


def _label_rows(ax: Axes, names: Sequence[Any]) -> Array:
    """List `names` down the y axis, and return their y coordinates."""
    ax.set_yticks(range(len(names)), [_format_label(name) for name in names], fontsize="small")
    ax.set_ylim(max(len(names), 1) - 0.5, -0.5)
    return np.arange(len(names))


def add_legend(ax: Axes) -> Axes:
    """Add a legend inside the axes."""
    ax.legend(fontsize="small", framealpha=0.85)
    return ax


def plot_intervals(
    ax: Axes | None,
    frame: pd.DataFrame,
    title: str,
    xlabel: str = "Posterior mean and 95% interval",
) -> Axes:
    """Plot one interval per row of `frame`, whose columns are centre, lower and upper."""
    return plot_grouped_intervals(ax, frame.index, {"": frame.to_numpy(dtype=float)}, title, xlabel)


def plot_ranked_intervals(ax: Axes | None, frame: pd.DataFrame, title: str) -> Axes:
    """Plot `plot_intervals` with the largest centre first. Many rows get ranks and no labels."""
    frame = frame.sort_values(frame.columns[0], ascending=False, kind="stable")
    if len(frame) <= MAX_LABELLED_ROWS:
        return plot_intervals(ax, frame, title)
    ax = get_or_create_axes(ax, title, "Posterior mean and 95% interval", "Rank")
    centres, lower, upper = frame.to_numpy().T
    ranks = np.arange(1, len(frame) + 1)
    ax.hlines(ranks, lower, upper, color=MEDIUM_COLOR, linewidth=0.6)
    ax.plot(centres, ranks, ".", color=DARK_COLOR, markersize=2)
    ax.axvline(0, color="0.6", linewidth=0.8)
    ax.set_ylim(len(frame) + 1, 0)
    return ax


def plot_grouped_intervals(
    ax: Axes | None, names: Sequence[Any], groups: Mapping[str, Array], title: str, xlabel: str
) -> Axes:
    """Plot one interval per name and group. A group is (names, 3): centre, lower and upper."""
    ax = get_or_create_axes(ax, title, xlabel, row_count=len(names) * len(groups))
    rows = _label_rows(ax, names)
    ax.axvline(0, color="0.6", linewidth=0.8)
    for index, (label, table) in enumerate(groups.items()):
        y = rows + (index - (len(groups) - 1) / 2) * 0.6 / len(groups)
        line_style = LINE_STYLES[index % len(LINE_STYLES)]
        ax.hlines(y, table[:, 1], table[:, 2], color=DARK_COLOR, linestyle=line_style)
        marker = MARKERS[index % len(MARKERS)]
        style = {
            "color": DARK_COLOR,
            "markersize": 5,
            "markerfacecolor": "white" if index % 2 else DARK_COLOR,
        }
        ax.plot(table[:, 0], y, marker, label=_format_label(label), **style)
    if len(groups) > 1:
        ax.legend(fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def plot_region(
    ax: Axes | None,
    grid: Sequence[Array],
    values: Array,
    points: Mapping[str, Array],
    title: str,
    names: Sequence[str],
    label: str,
) -> Axes:
    """Shade the part of `grid` (x, y) where `values` is positive, and mark up to two `points`."""
    ax = get_or_create_axes(ax, title, names[0], names[1])
    ax.contourf(*grid, values, [0, np.inf], colors=[LIGHT_COLOR])
    ax.contour(*grid, values, [0], colors=[DARK_COLOR])
    ax.fill([], [], facecolor=LIGHT_COLOR, edgecolor=DARK_COLOR, label=label)
    for (name, point), marker in zip(points.items(), "oX"):
        ax.plot(*point[:2], marker, color="black", label=name)
    ax.use_sticky_edges = False
    ax.margins(0.05)
    return add_legend(ax)


def plot_bars(
    ax: Axes | None, values: pd.Series, title: str, xlabel: str, prior: Any = None
) -> Axes:
    """Plot horizontal bars, with a tick at each `prior` probability if there are any."""
    ax = get_or_create_axes(ax, title, xlabel, row_count=len(values))
    rows = _label_rows(ax, values.index)
    ax.barh(
        rows, values, color=MEDIUM_COLOR, edgecolor=DARK_COLOR, linewidth=0.5, label="posterior"
    )
    if prior is None:
        return ax
    ax.plot(prior, rows, "|", color="black", markersize=9, markeredgewidth=1.5, label="prior")
    ax.set_xlim(0, 1)
    return add_legend(ax)


def _format_evidence_tick(log10_bf: float, _position: int | None) -> str:
    if log10_bf == round(log10_bf) and abs(log10_bf) > 1:
        return f"$10^{{{log10_bf:.0f}}}$"
    return (
        f"{10.0**log10_bf:.2g}" if abs(log10_bf) < 300 else format_from_log(log10_bf * np.log(10))
    )


def _format_evidence_axis(ax: Axes, axis_name: str) -> Axes:
    """Label an axis of log10 Bayes factors with the factors themselves, and mark 1, 3 and 1/3."""
    draw_line = ax.axhline if axis_name == "y" else ax.axvline
    for level, style in ((0, "-"), (np.log10(3), ":"), (-np.log10(3), ":")):
        draw_line(level, color="0.55", linewidth=0.8, linestyle=style)
    axis = ax.yaxis if axis_name == "y" else ax.xaxis
    axis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=3))
    axis.set_major_formatter(FuncFormatter(_format_evidence_tick))
    return ax


def plot_evidence_bars(ax: Axes | None, log_bf: pd.Series, title: str) -> Axes:
    """Plot Bayes factors as bars on a logarithmic axis."""
    ax = plot_bars(
        ax, log_bf.fillna(0) / np.log(10), title, "Bayes factor BF10 (dotted: 1/3 and 3)"
    )
    return _format_evidence_axis(ax, "x")


def plot_curves(
    ax: Axes | None, lines: Curves, title: str, xlabel: str, ylabel: str, marked: bool = False
) -> Axes:
    """Plot labelled curves, with a marker at each point if `marked`."""
    ax = get_or_create_axes(ax, title, xlabel, ylabel)
    markers = MARKERS if marked else [None]
    styles = zip(
        cycle(LINE_STYLES), cycle(markers), cycle([DARK_COLOR, "black", "0.45", DARK_COLOR, "0.45"])
    )
    for (label, (x, y)), (style, marker, color) in zip(lines.items(), styles):
        # matplotlib omits a label that starts with an underscore from the legend.
        text = _format_label(label).lstrip("_")
        ax.plot(x, y, linestyle=style, color=color, marker=marker, markersize=4, label=text)
    return add_legend(ax) if len(lines) > 1 else ax


def plot_paired_curves(
    ax: Axes | None,
    pairs: Mapping[str, Sequence[pd.Series]],
    member_labels: Sequence[str],
    title: str,
    xlabel: str,
    ylabel: str,
) -> Axes:
    """Plot pairs of curves, with one marker per pair and one line style per member of a pair."""
    ax = get_or_create_axes(ax, title, xlabel, ylabel)
    for label, style, color in zip(member_labels, LINE_STYLES, (DARK_COLOR, "0.55")):
        ax.plot([], [], linestyle=style, color=color, label=label)
    for (label, pair), marker in zip(pairs.items(), cycle(MARKERS)):
        ax.plot([], [], marker, color=DARK_COLOR, label=_format_label(label))
        for line, style, color in zip(pair, LINE_STYLES, (DARK_COLOR, "0.55")):
            ax.plot(line.index, line, linestyle=style, color=color, marker=marker, markersize=5)
    ax.legend(fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def plot_evidence_curves(
    ax: Axes | None, lines: Curves, title: str, xlabel: str, ylabel: str = "BF10"
) -> Axes:
    """Plot curves of log Bayes factors, with markers if all have fewer than 10 points."""
    scaled = {label: (x, np.asarray(log_bf) / np.log(10)) for label, (x, log_bf) in lines.items()}
    has_markers = max(len(x) for x, _ in lines.values()) < 10
    ax = plot_curves(ax, scaled, title, xlabel, f"{ylabel} (dotted: 1/3 and 3)", has_markers)
    return _format_evidence_axis(ax, "y")


def plot_densities(ax: Axes | None, lines: Curves, title: str, xlabel: str) -> Axes:
    """Plot density curves on a y axis that starts at zero."""
    ax = plot_curves(ax, lines, title, xlabel, "Density")
    ax.set_ylim(bottom=0)
    return ax


def plot_calibration(ax: Axes | None, cdf_values: Array, has_band: bool) -> Axes:
    """Plot the empirical cdf of `cdf_values`. The band holds it in 95% of uniform samples."""
    ylabel = "Share of observations below that quantile"
    ax = get_or_create_axes(ax, "Calibration", "Predictive probability", ylabel)
    if has_band:
        width = np.sqrt(np.log(2 / 0.05) / (2 * len(cdf_values)))  # Dvoretzky-Kiefer-Wolfowitz
        limits = [-width, 1 - width], [width, 1 + width]
        ax.fill_between([0, 1], *limits, color=LIGHT_COLOR, label="95% band")
    ax.plot([0, 1], [0, 1], "--", color="0.45", label="calibrated")
    ax.ecdf(cdf_values, color=DARK_COLOR, label="observed")
    ax.set(xlim=(0, 1), ylim=(0, 1))
    return add_legend(ax)


def plot_outliers(ax: Axes | None, frame: pd.DataFrame, label_count: int = 5) -> Axes:
    """Plot each row's `probability` against its `leverage`, and label the most extreme rows."""
    ax = get_or_create_axes(ax, "Outliers", "Leverage", "Probability of being an outlier")
    ax.plot(frame["leverage"], frame["probability"], "o", color=DARK_COLOR, markersize=4, alpha=0.7)
    # Three times the mean leverage is the usual limit for a high one.
    scores = np.maximum(
        frame["probability"] / 0.05, frame["leverage"] / (3 * frame["leverage"].mean())
    )
    for index in np.argsort(-scores.to_numpy(), kind="stable")[:label_count]:
        if scores.iloc[index] > 1:
            point = frame["leverage"].iloc[index], frame["probability"].iloc[index]
            label = _format_label(frame.index[index])
            ax.annotate(label, point, (4, 2), textcoords="offset points", fontsize="small")
    ax.set_ylim(-0.03, 1.07)
    return ax


def _to_time_coordinates(index: pd.Index) -> Any:
    index = index.get_level_values(-1)
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    return index if index.dtype.kind in "Mif" else np.arange(len(index))


def plot_fan_chart(
    ax: Axes | None, observed: pd.Series, mean: pd.Series, bands: Mapping[str, Array], title: str
) -> Axes:
    """Plot a series and its forecast. `bands` are (steps, 2) each, from widest to narrowest."""
    ax = get_or_create_axes(ax, title, str(observed.index.name or "Time"), str(observed.name))
    x = _to_time_coordinates(mean.index)
    for (label, band), color in zip(bands.items(), (LIGHT_COLOR, "#b4c6db", MEDIUM_COLOR)):
        if len(mean) > 1:
            ax.fill_between(x, *band.T, color=color, label=label)
        else:
            ax.vlines(x, *band.T, color=color, linewidth=8, label=label)
    observed_x = _to_time_coordinates(observed.index)
    ax.plot(observed_x, observed.to_numpy(), color="black", linewidth=1, label="observed")
    ax.plot(x, mean.to_numpy(), "--", marker="o", markersize=3, color=DARK_COLOR, label="forecast")
    return add_legend(ax)


def plot_inclusion_map(
    ax: Axes | None, signs: pd.DataFrame, probabilities: Array, title: str
) -> Axes:
    """Plot `signs` (terms, models), with each model's width equal to its probability.

    A sign is 0 for an excluded term, and 1 for an included categorical term.
    """
    xlabel = "Cumulative posterior probability, best model first"
    ax = get_or_create_axes(ax, title, xlabel, row_count=len(signs))
    x_edges = np.append(0, np.cumsum(probabilities))
    colormap = ListedColormap([MEDIUM_COLOR, "white", DARK_COLOR])
    ax.pcolormesh(x_edges, np.arange(len(signs) + 1) - 0.5, signs, cmap=colormap, vmin=-1, vmax=1)
    _label_rows(ax, signs.index)
    positive = Patch(color=DARK_COLOR, label="included")
    negative = Patch(color=MEDIUM_COLOR, label="included, negative")
    ax.legend(handles=[positive, negative], fontsize="small", loc="lower right", framealpha=0.9)
    return ax
