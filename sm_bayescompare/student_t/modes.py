"""The modes of each model's posterior under a flat prior, and the maximum of its likelihood."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
lazy from scipy.optimize import linprog

from ..exceptions import UndefinedResultError
from ..numerics.arrays import Array
from ..numerics.polytope import Polytope
from .densities import MIN_DF
from .newton import Maxima, Objective, maximize_objective
from .regression import Regression, Spaces
from .starts import START_DF, Points, estimate_log_sigma, find_exact_rows, find_starts, run_em

# With more rows, the starts come from this many seeded ones, and from those of highest leverage.
MAX_SEARCH_ROWS = 400
SEARCH_ROWS_PER_COLUMN = 20
MIN_LEVERAGE_ROWS = 16
# The df at which Newton's method starts from a robust fit, and from least squares.
ROBUST_START_DF, NORMAL_START_DF = 2.0, 15.0
# A larger df cannot be told from infinity, and would cost the likelihood its accuracy.
MAX_DF = 1e4
# df - 1 triples between these values, each of which gets its own proposal components.
GRID_DFS = np.array([4 / 3, 2, 4, 10, 28])
GRID_SD = 0.6  # of u in such a component
GRID_EM_STEPS = 5


def build_posterior_objective(df: float | None) -> Objective:
    """Return the posterior with a fixed `df`, or with its prior if `df` is None."""
    if df is None:
        return Objective(True, MIN_DF, (-np.log(MAX_DF), np.log(MAX_DF)))
    return Objective(True, 0.0, None)


def append_u(points: Points, objective: Objective, df: Array | float) -> Array:
    """Return `points` as rows [b, s, u]."""
    u = np.broadcast_to(np.log(df - objective.df_base), len(points.models))
    return np.column_stack([points.coefficients, points.log_sigma, u])


def _to_points(maxima: Maxima) -> Points:
    return Points(maxima.models, maxima.points[:, :-2], maxima.points[:, -2])


def join_maxima(parts: Sequence[Maxima]) -> Maxima:
    """Concatenate the maxima of `parts`."""
    return Maxima(*map(np.concatenate, zip(*parts)))


@dataclass(frozen=True, eq=False)
class ModeSearch:
    """What the search found for one model, whose index in `space`, `starts` and `modes` is 0."""

    regression: Regression
    search_rows: Regression  # the rows on which `starts` were found
    space: Spaces
    df: float | None  # None if it is estimated
    starts: Points
    modes: Maxima  # best first
    exact_rows: Array  # the indices of the rows that one hyperplane fits, if they are too many

    @property
    def objective(self) -> Objective:
        return build_posterior_objective(self.df)

    @cached_property
    def grid_modes(self) -> Maxima:
        """The modes given each of `GRID_DFS`, with the mass of its interval of u."""
        if self.df is not None or self.search_rows is not self.regression:
            return self.modes.select_maxima(slice(0))
        starts = Points(*map(np.concatenate, zip(self.starts, _to_points(self.modes))))
        indices, grid_indices = np.indices((len(starts.models), len(GRID_DFS))).reshape(2, -1)
        dfs = GRID_DFS[grid_indices]
        points = starts.select_points(indices)
        points = run_em(self.regression, self.space, points, dfs[:, None], GRID_EM_STEPS)
        objective = replace(self.objective, u_limits=None)
        rows = append_u(points, objective, dfs)
        modes = maximize_objective(self.regression, objective, self.space, points.models, rows)
        modes = modes.remove_duplicates(grid_indices)
        modes.roots[:, -1] = 0.0
        return modes._replace(log_masses=modes.log_masses + np.log(np.log(3)))

    def find_region_modes(self, region: Polytope) -> Maxima:
        """Find the modes within the `region` of [b, df], from each mode outside it."""
        objective = replace(self.objective, region=region)
        rows = np.array(
            [self._enter_region(*pair, region) for pair in zip(self.modes.points, self.modes.roots)]
        )
        # Far from a mode, either sigma grows or most rows become outliers.
        widened = rows.copy()
        widened[:, -2] = estimate_log_sigma(self.regression, rows[:, :-2])
        rows = np.vstack([rows, widened])
        models = np.zeros(len(rows), dtype=int)
        modes = maximize_objective(self.regression, objective, self.space, models, rows)
        modes = modes.select_maxima(np.isfinite(modes.values)).remove_duplicates()
        dfs = objective.to_df(modes.points[:, -1])
        slacks = np.column_stack([modes.points[:, :-2], dfs]) @ region.rows.T - region.bounds
        return modes._replace(log_masses=modes.log_masses - np.log(slacks).sum(axis=1))

    def _enter_region(self, point: Array, root: Array, region: Polytope) -> Array:
        """Return a point near `point` that is well inside `region`, by two linear programs."""
        base = self.objective.df_base
        excess = np.exp(point[-1])
        values = np.append(point[:-2], base + excess)
        directions = np.zeros((len(values), len(root) + 1))
        directions[:-1, :-1] = np.exp(point[-2]) * root[:-2]
        directions[-1, -1] = excess * (self.df is None)
        if self.df is None:
            region &= Polytope(np.eye(len(values))[-1:], np.array([base]))
        rows = region.rows @ directions
        norms = np.linalg.norm(rows, axis=1)
        rows, slacks = rows / norms[:, None], (region.rows @ values - region.bounds) / norms
        size = rows.shape[1]
        limits = [(None, None)] * size + [(None, 1.0)]
        margin_rows = np.column_stack([-rows, np.ones(len(rows))])
        margin = -linprog(-np.eye(size + 1)[-1], margin_rows, slacks, bounds=limits).fun
        if not margin > 0:
            raise UndefinedResultError(
                "The inequalities leave no region with prior mass. Check that they can all hold, "
                f"and that they allow df > {MIN_DF:g}."
            )
        steps = linprog(np.ones(2 * size), np.hstack([-rows, rows]), slacks - margin / 2).x
        values = values + directions @ (steps[:size] - steps[size:])
        return np.append(values[:-1], [point[-2], np.log(values[-1] - base)])


def select_search_rows(regression: Regression, seed: int) -> Regression:
    """Return the rows on which starts are compared: all, or a sample with the most influential."""
    size = len(regression.r)
    count = max(MAX_SEARCH_ROWS, SEARCH_ROWS_PER_COLUMN * size)
    if regression.nobs <= 2 * count:
        return regression
    sampled = np.random.default_rng(seed).choice(regression.nobs, count, replace=False)
    influential = np.argpartition(regression.leverages, -MIN_LEVERAGE_ROWS - 2 * size)
    return regression.select_rows(np.union1d(sampled, influential[-MIN_LEVERAGE_ROWS - 2 * size :]))


def fit_least_squares(regression: Regression, spaces: Spaces) -> Points:
    """Return each model's least-squares fit, with the maximum-likelihood sigma."""
    residuals = regression.compute_residuals(spaces.offsets)
    coefficients = spaces.offsets
    for _ in range(2):  # The second pass removes the rounding error of the cross-products.
        weights = np.ones(residuals.shape)
        coefficients = coefficients + regression.fit_residuals(spaces, weights, residuals)
        residuals = regression.compute_residuals(coefficients)
    sigma = np.sqrt(np.vecdot(residuals, residuals) / regression.nobs)
    return Points(np.arange(len(sigma)), coefficients, np.log(sigma.clip(min=regression.min_sigma)))


def count_divergent_rows(nobs: int, dimension: int, df: float | None) -> int:
    """Count the rows on one hyperplane at which the posterior is improper (Fernández and Steel 1999)."""
    floor = MIN_DF if df is None else df
    # With a prior on df, equality at the floor already leaves no finite sampling variance.
    return math.ceil((dimension + floor * nobs) / (1 + floor) - 1e-9)


def search_modes(
    regression: Regression, search_rows: Regression, spaces: Spaces, df: float | None, seed: int
) -> list[ModeSearch]:
    """Search for the modes of every model."""
    objective = build_posterior_objective(df)
    starts = find_starts(search_rows, spaces, seed)
    robust = run_em(search_rows, spaces, starts, df or ROBUST_START_DF, 1)
    normal = fit_least_squares(search_rows, spaces)
    models = np.concatenate([robust.models, normal.models])
    rows = np.vstack(
        [
            append_u(robust, objective, df or ROBUST_START_DF),
            append_u(normal, objective, df or NORMAL_START_DF),
        ]
    )
    modes = maximize_objective(search_rows, objective, spaces, models, rows).remove_duplicates()
    if search_rows is not regression:
        modes = maximize_objective(regression, objective, spaces, modes.models, modes.points)
        modes = modes.remove_duplicates()
    exact_rows = _find_divergent_rows(regression, spaces, df, starts, modes)
    searches = []
    for model, rows in enumerate(exact_rows):
        own_starts = starts.select_points(starts.models == model)
        own_modes = modes.select_maxima(modes.models == model)
        own_starts.models[:] = own_modes.models[:] = 0
        space = spaces.select_models([model])
        searches.append(ModeSearch(regression, search_rows, space, df, own_starts, own_modes, rows))
    return searches


def _find_divergent_rows(
    regression: Regression, spaces: Spaces, df: float | None, starts: Points, modes: Maxima
) -> list[Array]:
    """Return each model's exactly fitted rows if they make the posterior improper, else none."""
    points = Points(*map(np.concatenate, zip(starts, _to_points(modes))))
    order = np.lexsort([points.log_sigma, points.models])
    narrowest = order[np.unique(points.models[order], return_index=True)[1]]
    results = [np.zeros(0, dtype=int)] * len(narrowest)
    for dimension in np.unique(spaces.dimensions).tolist():
        selected = points.select_points(narrowest[spaces.dimensions == dimension])
        count = count_divergent_rows(regression.nobs, dimension, df)
        for model, mask in zip(
            selected.models, find_exact_rows(regression, spaces, selected, count)
        ):
            if np.count_nonzero(mask) >= count:
                results[model] = np.flatnonzero(mask)
    return results


def maximize_likelihoods(searches: Sequence[ModeSearch]) -> list[Maxima]:
    """Find each model's maximum likelihood, at which u is inf if the errors are normal.

    The likelihood is unbounded as df tends to 0, so df is at least max(1, 2k/(n - k)), with the k
    of the unrestricted model.
    """
    regression, df = searches[0].regression, searches[0].df
    nobs, size = regression.nobs, len(regression.r)
    floor = max(MIN_DF, 2 * size / (nobs - size))
    objective = Objective(False, 0.0, None if df else (np.log(floor), np.log(max(MAX_DF, floor))))
    spaces = Spaces(*map(np.concatenate, zip(*(search.space for search in searches))))
    rows = []
    for search in searches:
        dfs = search.objective.to_df(search.modes.points[:, -1])
        rows.append(append_u(_to_points(search.modes), objective, dfs))
        if search.search_rows is regression and df is None:
            rows[-1] = np.vstack([rows[-1], append_u(search.starts, objective, START_DF)])
    models = np.repeat(np.arange(len(rows)), list(map(len, rows)))
    maxima = maximize_objective(regression, objective, spaces, models, np.vstack(rows))
    if df is None:
        maxima = join_maxima([maxima, _fit_normal_errors(regression, spaces)])
    order = np.lexsort([-maxima.values, maxima.models])
    best = order[np.unique(maxima.models[order], return_index=True)[1]]
    return [maxima.select_maxima(index[None]) for index in best]


def _fit_normal_errors(regression: Regression, spaces: Spaces) -> Maxima:
    """Return the maxima at df = inf, without the variance of s and u."""
    models, coefficients, log_sigma = fit_least_squares(regression, spaces)
    values = -regression.nobs * (log_sigma + np.log(2 * np.pi * np.e) / 2)
    points = np.column_stack([coefficients, log_sigma, np.full(len(models), np.inf)])
    grams = spaces.restrict_grams(regression.compute_grams(np.ones((1, regression.nobs))))
    roots = spaces.bases @ np.linalg.inv(np.linalg.cholesky(grams)).mT
    roots = np.pad(roots, ((0, 0), (0, 2), (0, 2)))
    return Maxima(models, points, values, roots, np.zeros(roots.shape), values)
