"""Greedy search for the most probable subset under a g-prior, with any groups flat or excluded."""

import copy
from typing import NamedTuple

import numpy as np

from ..numerics.arrays import Array, log_sum_exp, matvec, sum_squares
from ..numerics.factor import (
    compute_log_det,
    compute_r,
    compute_sse_increase,
    get_diagonal,
    split_projection,
    trim_zero_rows,
)
from ..priors.bound_g_prior import compute_log_bayes_factor, compute_log_flat_evidence
from .engines.flip_determinants import FlipDeterminants
from .engines.problem import build_prior_problem
from .engines.space import MIN_SSE, Part
from .layout import Layout
from .reduction import compute_min_pivots, compute_norms

# A flip that increases the log posterior by less than this is a tie.
MIN_IMPROVEMENT = 1e-9


class SubsetFit(NamedTuple):
    """The least-squares fit of one model at each node."""

    sse: Array  # inf if its columns are aliased
    log_volume: Array  # log|X'X|/2


class LocalMode(NamedTuple):
    """A model that no single flip improves, with its unnormalised log posterior."""

    included: Array
    log_posterior: float
    log_mass: float  # that of its part, if the groups were independent


def _compute_pivots(residuals: Array, columns: Array) -> Array:
    """Compute the squared pivots (nodes, groups, width + 1) of each row of `columns`, then of y."""
    if columns.shape[1] > 1:
        with_response = np.column_stack([columns, np.full(len(columns), -1)])
        return get_diagonal(compute_r(residuals.mT[:, with_response].mT)) ** 2
    x, y = residuals.take(columns[:, 0], axis=-1), residuals[..., -1:]
    squares = sum_squares(x.mT)
    x *= y.mT @ x / np.where(squares > 0, squares, 1.0)[:, None]
    x -= y
    return np.stack([squares, sum_squares(x.mT)], axis=-1)


class NeighbourSearch:
    """Scores all single flips of a model from one QR factorisation per node.

    `r` (nodes, columns + 1, columns + 1) holds the factors of [X @ layout.basis, y], and
    `log_weights` (nodes,) their log prior weights plus log Jacobians.
    """

    def __init__(self, layout: Layout, r: Array, log_weights: Array) -> None:
        flat = layout.flat_count
        self.layout = layout
        self.space = layout.space
        self.r = trim_zero_rows(r[:, flat:, flat:])
        self.log_weights = log_weights - compute_log_det(r[:, :flat, :flat])
        norms = compute_norms(self.r)
        self.min_pivots = compute_min_pivots(layout) * norms[0, :-1] ** 2
        self.min_sse = MIN_SSE * norms[:, -1] ** 2
        is_diluted = self.space.unit_columns is not None
        self._correlations = build_prior_problem(self.space) if is_diluted else None
        self._fits: dict[bytes, SubsetFit] = {}
        self._neighbour_sse: dict[bytes, Array] = {}

    def drop_model_prior(self) -> NeighbourSearch:
        """Return a search with equal weights on all models, which shares the fits of this one."""
        search = copy.copy(self)
        search.space = self.space.to_unit_weights()
        search._correlations = None
        return search

    def _get_neighbour_sse(self, included: Array) -> Array:
        """Return the SSE (1 + groups, nodes) of an estimable model and of each single flip."""
        key = included.tobytes()
        if key not in self._neighbour_sse:
            self._neighbour_sse[key] = self._compute_neighbour_sse(included)
        return self._neighbour_sse[key]

    def _compute_neighbour_sse(self, included: Array) -> Array:
        space = self.space
        mask = space.to_column_mask(included[None])[0]
        triangle, projections, residuals = split_projection(self.r[..., :-1][..., mask], self.r)
        sse = np.full((space.group_count + 1, len(triangle)), np.inf)
        sse[0] = sum_squares(residuals[..., -1])
        sse[1:][included] = sse[0] + self._compute_increases(
            included, triangle, projections[..., -1]
        )
        for width in set(space.widths.tolist()):
            (added,) = ((space.widths == width) & ~included).nonzero()
            columns = space.column_starts[added, None] + np.arange(width)
            pivots = _compute_pivots(residuals, columns)
            is_independent = (pivots[0, :, :-1] > self.min_pivots[columns]).all(axis=1)
            sse[1 + added[is_independent]] = pivots[:, is_independent, -1].T
        return np.maximum(sse, self.min_sse)

    def _compute_increases(self, included: Array, triangle: Array, projection: Array) -> Array:
        """Compute the increase in SSE (included groups, nodes) from removing each group alone."""
        inverse = np.linalg.inv(triangle)
        estimates = matvec(inverse, projection)
        widths = self.space.widths[included]
        starts = self.space.forced_count + np.cumsum(widths) - widths
        increases = np.empty((len(widths), len(triangle)))
        for width in set(widths.tolist()):
            rows = starts[widths == width, None] + np.arange(width)
            increases[widths == width] = compute_sse_increase(
                inverse[:, rows], estimates[:, rows]
            ).T
        return increases

    def fit_model(self, included: Array) -> SubsetFit:
        """Fit the model `included`."""
        key = included.tobytes()
        if key not in self._fits:
            mask = self.space.to_column_mask(included[None])[0]
            column_mask = np.append(mask, True)
            r = compute_r(self.r[..., column_mask])
            squares = get_diagonal(r) ** 2
            sse, log_volume = np.full(len(r), np.inf), np.zeros(len(r))
            if (squares[0, :-1] > self.min_pivots[mask]).all():
                sse = squares[:, -1]
                sse = np.maximum(sse, self.min_sse)
                log_volume = compute_log_det(r[:, :-1, :-1])
            self._fits[key] = SubsetFit(sse, log_volume)
        return self._fits[key]

    def is_estimable(self, included: Array) -> bool:
        """Return whether a model is valid and has no aliased columns."""
        is_valid = self.space.is_valid(included[None])[0]
        return bool(is_valid and np.isfinite(self.fit_model(included).sse[0]))

    def score_neighbours(self, part: Part, included: Array) -> Array:
        """Compute the log posterior in `part` of one of its models, then of each flip or -inf."""
        layout, space, design = self.layout, self.space, self.layout.design
        mixing = layout.select_prior(part).mixing
        assert mixing is not None
        sse, flat_fit = self._get_neighbour_sse(included), self.fit_model(part.flat)
        log_priors = part.log_offset + np.append(
            space.compute_log_prior(included[None]), space.compute_flip_log_priors(included)
        )
        if self._correlations is not None:
            determinants = FlipDeterminants(self._correlations, included[None])
            log_priors[1:] += determinants.compute_log_ratios()[0]
        is_valid = np.isfinite(log_priors) & np.isfinite(sse[:, 0])
        is_valid[1:] &= ~(part.flat | part.excluded)
        flat_width = int(part.flat @ space.widths)
        flat_count = layout.flat_count + design.absorbed_rank + flat_width
        log_flat = self.log_weights + compute_log_flat_evidence(
            flat_fit.log_volume, flat_fit.sse, design.nobs - flat_count
        )
        steps = np.append(0, np.where(included, -1, 1) * space.size_code_steps)
        size_codes = (included & ~part.flat) @ space.size_code_steps + steps
        scores = np.full(len(steps), -np.inf)
        for size_code in np.unique(size_codes[is_valid]):
            (rows,) = (is_valid & (size_codes == size_code)).nonzero()
            _, term_count, column_count = (int(sizes[size_code]) for sizes in space.decoded_sizes)
            bound = mixing.bind_counts(term_count, column_count, space.column_count - flat_width)
            gains = np.maximum(flat_fit.sse / sse[rows] - 1, 0)
            log_bfs = compute_log_bayes_factor(bound, gains, design.nobs, flat_count, column_count)
            scores[rows] = log_sum_exp(log_flat + log_bfs) + log_priors[rows]
        return scores

    def _ascend_from(self, part: Part, included: Array) -> LocalMode:
        scores = self.score_neighbours(part, included)
        while scores.max() > scores[0] + MIN_IMPROVEMENT:
            # Of flips that tie, as aliased terms do, the first is taken whatever the rounding.
            group = (scores[1:] > scores.max() - MIN_IMPROVEMENT).argmax()
            candidate = included ^ (np.arange(len(included)) == group)
            if not self.is_estimable(candidate):
                break
            candidate_scores = self.score_neighbours(part, candidate)
            if candidate_scores[0] <= scores[0]:
                break
            included, scores = candidate, candidate_scores
        log_mass = scores[0] + np.logaddexp(0, scores[1:] - scores[0]).sum()
        return LocalMode(included, float(scores[0]), float(log_mass))

    def _screen_full_model(self, part: Part) -> Array:
        """Return the groups that BIC retains in the largest model, with their prerequisites.

        This finds terms that matter only together, which no forward search reaches.
        """
        space, nobs = self.space, self.layout.design.nobs
        full = part.flat | space.find_free_groups(part)
        if full @ space.widths > space.max_columns:
            return part.flat
        if np.isinf(self.fit_model(full).sse[0]):
            return part.flat
        node = self.weight_nodes(full).argmax()
        r = compute_r(self.r[[node]][..., np.append(space.to_column_mask(full[None])[0], True)])
        increases = self._compute_increases(full, r[:, :-1, :-1], r[:, :-1, -1])[:, 0]
        log_ratios = np.log1p(increases / self.fit_model(full).sse[node])
        df = space.max_columns + 1 - full @ space.widths
        retained = full.copy()
        retained[full] = df * log_ratios > space.widths[full] * np.log(nobs)
        return part.flat | retained | space.find_required_groups(retained)

    def find_mode(self, part: Part, start: Array) -> LocalMode:
        """Find the better of the local modes from `start` and from the screened full model."""
        start = self.space.find_start_model(part, start)
        mode = self._ascend_from(part, start if self.is_estimable(start) else part.flat)
        screened = self._screen_full_model(part)
        if (screened & ~mode.included).any() and self.is_estimable(screened):
            other = self._ascend_from(part, screened)
            return other if other.log_posterior > mode.log_posterior + MIN_IMPROVEMENT else mode
        return mode

    def weight_nodes(self, included: Array) -> Array:
        """Compute the log weight of each node under a flat prior on the model `included`."""
        fit = self.fit_model(included)
        df = self.layout.df - included @ self.space.widths
        return self.log_weights + compute_log_flat_evidence(fit.log_volume, fit.sse, df)
