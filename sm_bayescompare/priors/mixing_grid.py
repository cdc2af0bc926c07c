"""Quadrature over the mixing variables of a `ShrinkageProblem`.

Given the coefficients, each variable has a gamma or inverse gamma density. Its posterior is a
mixture of those, so one step size integrates it however many modes it has. The range follows from
a bound on the distance of every mode from the least-squares estimate, and no mode is searched for.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ..exceptions import UndefinedResultError
from ..numerics import arrays
from ..numerics.arrays import Array, log_sum_exp, matvec, normalize_logs, sum_squares
from ..numerics.integrate import build_gauss_rule
from .base import Grid
from .bound_g_prior import (
    GAUSS_RULE_SIZES,
    MAX_GAUSS_RULE_SIZE,
    compress_g_grid,
    compute_g_log_likelihood,
)
from .shrinkage_problem import ShrinkageProblem

# From an upper bound on the mode of log g, the nodes in log g and their log prior weights.
type GridBuilder = Callable[[float], Grid]

# Multiples of the problem's tolerance: the mass of an omitted tail or component, and the change of
# any probability of the later variables at which a Gauss rule is rejected.
OMITTED_MASS_RATIO = 0.01
MARGINAL_ERROR_RATIO = 100
# The largest array, of 400 MB. A few of that size exist at once.
MAX_ELEMENTS = 50_000_000


class Components(NamedTuple):
    """Points of the mixing variables. Each array is (nodes, components)."""

    values: Sequence[Array]  # as `ShrinkageProblem.compute_log_density` takes them
    s2: Array
    log_weights: Array


class Target(NamedTuple):
    """A hypothesis near which the posterior must be accurate, however far in its tail."""

    point: Array  # (nodes, q): the least-squares x under the hypothesis
    deviations: Array  # (c,): the standardised coefficients nearest 0 under the hypothesis


def validate_element_count(count: int) -> None:
    """Raise UndefinedResultError if an array of `count` elements is too large."""
    if count > MAX_ELEMENTS:
        raise UndefinedResultError(
            f"Integrating this Informative prior needs arrays of {count:.1e} elements, and the "
            f"limit is {MAX_ELEMENTS:.0e}. Replace a Student t prior by a normal one, name fewer "
            "coefficients, or use fewer error parameters. For an equality, bayes_factor needs less "
            "memory than sddr. Also check the priors' units: a conflict with the data widens the grid."
        )


def _compute_step(shape: float, tolerance: float) -> float:
    """Compute the step in log x at which the trapezoid rule has this error for a gamma x."""
    # This approximately solves 2 |Γ(shape + 2πi/step)| / Γ(shape) = tolerance.
    log_accuracy = -np.log(tolerance)
    return 2 * np.pi / np.sqrt(2.2 * log_accuracy * shape + (log_accuracy / 1.5) ** 2)


def _build_uniform_axis(low: Array, high: Array, step: float) -> tuple[Array, Array]:
    """Build nodes (nodes, points) from `low` to `high` (nodes,), and their log steps (nodes, 1)."""
    count = int(np.fmax.reduce(high - low, initial=step) / step) + 2
    validate_element_count(count * len(low))
    return np.linspace(low, high, count, axis=1), np.log((high - low) / (count - 1))[:, None]


def build_lambda_axis(
    problem: ShrinkageProblem, df: float, max_squares: Array, log_high: Array | None = None
) -> tuple[Array, Array]:
    """Build nodes in log lambda and their log steps, for squared deviations up to `max_squares`.

    Below the mode at the largest deviation the density decays exponentially, so the steps grow.
    The decay is slower if the problem has no data to bound the deviation.
    """
    shape, tail_mass = (df + 1) / 2, OMITTED_MASS_RATIO * problem.tolerance
    log_mode = np.log((df + 1) / (df + max_squares))
    if log_high is None:
        high = special.gammainccinv(shape, tail_mass) * 2 / df
        log_high = np.full(len(log_mode), np.log(high))
    tail_shape = shape if problem.residual_df else df / 2
    depth = np.log(shape / special.gammaincinv(tail_shape, tail_mass))
    delay = 1.5
    low = log_mode - min(depth, delay + np.log(max(depth - delay, 1.0)))
    uniform, log_steps = _build_uniform_axis(low, log_high, _compute_step(shape, problem.tolerance))
    stretch = np.exp(log_mode[:, None] - delay - uniform) * (depth > delay)
    return uniform - stretch, log_steps + np.log1p(stretch)


def _compute_deviance(problem: ShrinkageProblem, point: Array) -> Array:
    """Compute -2 log of the stated priors' density at x = `point`, relative to its maximum."""
    squares = (problem.deviations + matvec(problem.loadings, point)) ** 2
    dfs = np.minimum(problem.dfs, 1e18)
    return np.log1p(squares / dfs) @ (dfs + 1)


def _compute_max_distance(problem: ShrinkageProblem, deviations: Any) -> Array:
    """Compute the squared distance in x to where the coefficients and the g-prior's part are 0.

    The coefficients are offset by `deviations`. Any subset of these conditions is nearer.
    """
    count = problem.stated_count
    norms = np.sqrt(sum_squares(problem.loadings))
    rows = problem.loadings / norms[..., None]
    distances = (problem.deviations - deviations) / norms
    residuals = distances - matvec(rows[..., count:], problem.linked_shifts)
    inverse = np.linalg.pinv(rows[..., :count])
    squares = sum_squares(matvec(inverse, residuals)) + sum_squares(problem.shifts)
    if len(problem.dfs) > count:  # the conditions conflict, and the solution above is a compromise
        squares = 2 * (squares + sum_squares(inverse).sum(axis=1) * sum_squares(residuals))
    return squares


def _compute_g_deviance(problem: ShrinkageProblem, build_g_grid: GridBuilder) -> Array:
    """Compute `_compute_deviance` for the g-prior, at the least-squares estimate."""
    squares = sum_squares(problem.shifts)
    log_g, log_weights = build_g_grid(float(np.log1p(np.fmax.reduce(squares, initial=0.0))))
    log_peaks = log_weights - problem.shifts.shape[1] / 2 * log_g
    log_densities = log_peaks - squares[:, None] * np.exp(-log_g) / 2
    return 2 * (log_sum_exp(log_peaks) - log_sum_exp(log_densities))


@dataclass(frozen=True)
class MixingGrid:
    """The product of one rule for each mixing variable, in the order of the problem's `values`."""

    problem: ShrinkageProblem
    axes: Sequence[
        tuple[Array, Array]
    ]  # values and log weights, which broadcast to (nodes, points)

    @classmethod
    def from_problem(
        cls, problem: ShrinkageProblem, build_g_grid: GridBuilder, target: Target | None = None
    ) -> MixingGrid:
        """Build the grid that covers every mode, and those under `target`."""
        df, tested_count = problem.residual_df, problem.shifts.shape[1]
        tail_mass = OMITTED_MASS_RATIO * problem.tolerance
        # A mode has at least the posterior density of x = 0, which bounds its sum of squares.
        deviance = _compute_deviance(problem, np.zeros_like(problem.loadings.sum(axis=1)))
        if tested_count:
            deviance = deviance + _compute_g_deviance(problem, build_g_grid)
        max_distance = _compute_max_distance(problem, 0.0)
        if target is not None:
            distance = sum_squares(target.point[:, : problem.stated_count])
            distance = distance + sum_squares(problem.shifts)
            target_deviance = df * np.log1p(distance / df) + _compute_deviance(
                problem, target.point
            )
            deviance = np.maximum(deviance, target_deviance)
            target_distance = _compute_max_distance(problem, target.deviations)
            max_distance = np.maximum(max_distance, target_distance)
        log_max_s2 = np.minimum(np.log1p(max_distance / df), deviance / df)
        max_s2 = np.exp(log_max_s2)
        radius = np.sqrt(df * np.expm1(log_max_s2)) + 2 * np.sqrt(max_s2)

        max_shift = np.fmax.reduce(np.sqrt(sum_squares(problem.shifts)) + radius, initial=0.0)
        axes = [build_g_grid(float(np.log1p(max_shift**2 / max(tested_count, 1))))]
        if tested_count and target is None and len(axes[0][0]) > 1:
            axes = [_shorten_g_axis(problem, *axes[0], radius, max_s2)]
        axes.append(_build_sigma_axis(problem, log_max_s2))
        max_deviations = np.abs(problem.deviations)
        max_deviations += np.sqrt(sum_squares(problem.loadings)) * radius[:, None]
        for t_df, max_deviation in zip(problem.t_dfs, max_deviations.T[np.isfinite(problem.dfs)]):
            # Further out, the prior's tail has a negligible share even of the variance.
            log_limit = (deviance - 2 * np.log(tail_mass)) / max(t_df - 2, 0.1)
            max_squares = np.minimum(max_deviation**2, t_df * np.expm1(log_limit.clip(max=600)))
            log_high = None
            if problem.integrates_sigma:
                ratio = 1 / special.fdtri(df, t_df + 1, tail_mass)
                log_high = log_max_s2 + np.log(ratio * (t_df + 1) / t_df)
                # lambda × sigma² is also small where sigma² is.
                max_squares = (t_df + max_squares) * np.exp(2 * np.sqrt(2 / df)) - t_df
            axes.append(build_lambda_axis(problem, t_df, max_squares, log_high))
        return cls(problem, axes)

    def _iter_batches(self) -> Iterator[tuple[ShrinkageProblem, list[Array], list[Array]]]:
        """Yield batches of nodes, with each axis' values and log weights in its own dimension."""
        node_count, count, size = self.problem.loadings.shape
        shape = [values.shape[-1] for values, _ in self.axes]
        element_count = max(math.prod(shape), math.prod(shape[:2]) * max(count, size))
        validate_element_count(element_count)
        expanded = []
        for index, axis in enumerate(self.axes):
            axis_shape = [-1, *(shape[index] if i == index else 1 for i in range(len(shape)))]
            parts = (np.broadcast_to(part, (node_count, shape[index])) for part in axis)
            expanded.append([part.reshape(axis_shape) for part in parts])
        # Small batches stay in the processor's cache.
        for batch in arrays.iter_batches(node_count, 32 * element_count):
            values, log_weights = ([axis[part][batch] for axis in expanded] for part in (0, 1))
            yield self.problem.select_nodes(batch), values, log_weights

    def compute_log_integrals(self) -> Array:
        """Compute the log integral at each node."""
        results = []
        for problem, values, log_weights in self._iter_batches():
            logs = problem.compute_log_density(values)[0] + sum(log_weights)
            results.append(log_sum_exp(logs.reshape(len(logs), -1)))
        return np.concatenate(results)

    def list_points(self) -> Components:
        """Return every point, weighted by its term of the integral."""
        shape = [values.shape[-1] for values, _ in self.axes]
        validate_element_count(len(self.problem.loadings) * math.prod(shape) * (len(shape) + 2))
        tables = []
        for problem, values, log_weights in self._iter_batches():
            logs, s2 = problem.compute_log_density(values)
            tables.append(_stack_columns(*values, s2, logs + sum(log_weights)))
        *columns, s2, logs = np.concatenate(tables, axis=1)
        return Components(columns, s2, logs)

    def compress_points(self) -> Components:
        """Return few points that represent each node's posterior, with weights that sum to 1."""
        tables = [_compress_batch(*batch) for batch in self._iter_batches()]
        count = max(table.shape[-1] for table in tables)
        validate_element_count(len(self.problem.loadings) * count * len(tables[0]))
        for index, table in enumerate(tables):
            # Dividing the last component into copies gives every batch the same count.
            repeats = np.ones(table.shape[-1], dtype=int)
            repeats[-1] += count - len(repeats)
            table[-1] -= np.log(repeats)
            tables[index] = table.repeat(repeats, axis=-1)
        *columns, s2, logs = np.concatenate(tables, axis=1)
        return Components(columns, s2, normalize_logs(logs))


def _shorten_g_axis(
    problem: ShrinkageProblem, log_g: Array, log_weights: Array, radius: Array, max_s2: Array
) -> Grid:
    """Use a Gauss rule for g's posterior without the stated priors, if those change it little."""
    df, count = problem.residual_df, problem.shifts.shape[1]
    squares = sum_squares(problem.shifts)
    log_terms = log_weights + compute_g_log_likelihood(log_g, squares / df, df, count)
    # The stated priors move x within the span of their loadings, and they raise sigma². Each
    # bounds a term of the slope, in 1/(1 + g), of the log of their factor in the posterior.
    span = np.linalg.qr(problem.loadings.mT)[0][:, problem.stated_count :]
    max_change = np.sqrt(sum_squares(span).sum(axis=1).clip(max=1)) * radius
    slope = max_change * (np.sqrt(squares) + max_change) + squares * (1 - 1 / max_s2)
    nodes, log_masses = compress_g_grid(log_g, normalize_logs(log_terms), slope)
    if nodes.ndim == 1:
        return log_g, log_weights
    log_likelihood = compute_g_log_likelihood(nodes, squares / df, df, count)
    return nodes, log_masses + log_sum_exp(log_terms)[:, None] - log_likelihood


def _build_sigma_axis(problem: ShrinkageProblem, log_max_s2: Array) -> tuple[Array, Array]:
    """Build the nodes in log sigma² and their log steps, for modes up to `log_max_s2` (nodes,)."""
    if problem.fixed_log_s2 is not None:
        return problem.fixed_log_s2[:, None], np.zeros(1)
    if problem.integrates_sigma:
        return np.zeros(1), np.zeros(1)
    shape, tail_mass = problem.residual_df / 2, OMITTED_MASS_RATIO * problem.tolerance
    max_shape = shape + (problem.stated_count + problem.shifts.shape[1]) / 2
    low = np.log(shape / special.gammainccinv(shape + problem.stated_count / 2, tail_mass))
    # One less in the shape covers the mean of sigma² too.
    high = np.log(shape / special.gammaincinv(max(shape - 1, 0.5), tail_mass)) + log_max_s2
    return _build_uniform_axis(
        np.full(len(high), low), high, _compute_step(max_shape, problem.tolerance)
    )


def _stack_columns(*columns: Array) -> Array:
    """Broadcast arrays on a grid, and stack them as (columns, nodes, points)."""
    stacked = np.stack(np.broadcast_arrays(*columns))
    return stacked.reshape(*stacked.shape[:2], -1)


def _condition_on_axes(logs: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """Return the probabilities along `axes` given the other axes, and the others' log masses."""
    maxima = logs.max(axis=axes, keepdims=True)
    terms = np.exp(logs - maxima)
    totals = terms.sum(axis=axes, keepdims=True)
    return terms / totals, (maxima + np.log(totals)).squeeze(axes)


def _compress_batch(
    problem: ShrinkageProblem, values: list[Array], log_weights: list[Array]
) -> Array:
    """Replace each axis by a Gauss rule for its posterior given the earlier axes, if that is short.

    Return the values, s2 and the log weights, as (columns, nodes, components), by falling weight.
    """
    log_masses = np.zeros((len(problem.loadings), *[1] * len(values)))
    logs, s2 = problem.compute_log_density(values)
    for index in range(len(values)):
        later_axes = tuple(range(index + 2, logs.ndim))
        conditionals, log_terms = _condition_on_axes(logs + sum(log_weights[index:]), later_axes)
        log_terms = normalize_logs(log_terms)
        new_log_masses = log_masses + np.expand_dims(log_terms, later_axes)
        if rule := _build_short_rule(problem, index, values[index], log_terms, log_masses):
            short_values = [*values[:index], rule[0], *values[index + 1 :]]
            short_logs, short_s2 = problem.compute_log_density(short_values)
            short_log_masses = log_masses + np.expand_dims(rule[1], later_axes)
            short_terms = short_logs + sum(log_weights[index + 1 :])
            short_conditionals = _condition_on_axes(short_terms, later_axes)[0]
            # Modes of the later variables can trade weight abruptly along this axis.
            earlier_axes = tuple(range(1, index + 2))
            errors = (np.exp(short_log_masses) * short_conditionals).sum(axis=earlier_axes)
            errors -= (np.exp(new_log_masses) * conditionals).sum(axis=earlier_axes)
            if np.abs(errors).max() < MARGINAL_ERROR_RATIO * problem.tolerance:
                values, logs, s2 = short_values, short_logs, short_s2
                new_log_masses = short_log_masses
        log_masses = new_log_masses
    table = _stack_columns(*values, s2, log_masses)
    is_used = table[-1] > np.log(OMITTED_MASS_RATIO * problem.tolerance)
    count = np.count_nonzero(is_used, axis=1).max(initial=1)
    order = np.argsort(-table[-1], axis=1, kind="stable")[None, :, :count]
    return np.take_along_axis(table, order, axis=-1)


def _build_short_rule(
    problem: ShrinkageProblem, index: int, values: Array, log_terms: Array, log_masses: Array
) -> tuple[Array, Array] | None:
    """Build the Gauss rules of axis `index`, or None if the posterior varies too much along it.

    `log_terms` (nodes, earlier axes..., points) is its conditional posterior, and `log_masses` the
    posterior of the earlier axes. A precision's rule is in log(1 + precision/the data's precision).
    """
    node_count, point_count = len(log_terms), log_terms.shape[-1]
    if point_count == 1:
        return None
    grid = values.reshape(node_count, 1, point_count)
    weights = np.exp(log_terms).reshape(node_count, -1, point_count)
    masses = np.exp(log_masses).reshape(node_count, -1, 1) * weights
    variances = sum_squares(problem.loadings)
    squares = problem.deviations**2 / variances
    sign, log_scale = (-1.0 if index == 0 else 1.0), np.zeros((node_count, 1, 1))
    if index == 0:
        signal = np.sqrt(sum_squares(problem.shifts))
    elif index == 1:
        shrinkage = variances / (1 + variances)
        signal = np.sqrt((squares * shrinkage**2 * (1 - shrinkage)) @ np.isinf(problem.dfs))
    else:
        column = index - 2 - len(problem.t_dfs)
        log_scale = np.log(variances[:, column, None, None])
        retention = special.expit(-grid - log_scale)
        signal = np.sqrt(squares[:, column] * (masses * retention).sum(axis=(1, 2)))
        if problem.integrates_sigma:  # s2 also depends on this axis
            signal = signal + problem.dfs[column] / problem.total_df / variances[:, column]
    points = grid if index == 1 else np.logaddexp(0, sign * grid + log_scale)

    mean = (weights * points).sum(axis=-1, keepdims=True)
    centred = points - mean
    sds = np.sqrt((weights * centred**2).sum(axis=-1, keepdims=True))
    moment_terms = masses * centred**2
    # The sixth moment detects a small, distant mode. Its root is 1.6 sd if there is none.
    width = (moment_terms * (centred**2) ** 2).sum(axis=(1, 2)) ** (1 / 6) / 2
    shift = (np.maximum(np.sqrt(moment_terms.sum(axis=(1, 2))), width) * (1 + signal)).max()
    if not (shift < 1 and sds.min() > 0):
        return None
    size = next((size for limit, size in GAUSS_RULE_SIZES if shift < limit), MAX_GAUSS_RULE_SIZE)
    # A Gauss rule's correct digits are proportional to its size, and those sizes give eight.
    size = max(round(size * np.log(problem.tolerance) / np.log(1e-8)), 2)
    if size >= point_count:
        return None
    scores = (centred / sds).reshape(-1, point_count)
    nodes, node_weights = build_gauss_rule(scores, weights.reshape(scores.shape), size)
    nodes = mean + sds * nodes.reshape(node_count, -1, size)
    nodes = nodes.clip(points.min(axis=-1, keepdims=True), points.max(axis=-1, keepdims=True))
    if index != 1:
        nodes = sign * (nodes + arrays.log(-np.expm1(-nodes)) - log_scale)
    shape = (*log_terms.shape[:-1], size)
    nodes = nodes.reshape(*shape, *values.shape[len(shape) :])
    return nodes, np.log(node_weights + 1e-300).reshape(shape)
