"""From R factors of the full design to a scaled `SearchProblem`, and back to the coefficients.

There is one `Reducer` for each family of priors whose subsets can be scored from a single factor.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from ..limits import validate_node_count
from ..numerics.arrays import Array, matvec
from ..numerics.factor import (
    RANK_TOLERANCE,
    RFactor,
    compute_log_det,
    compute_r,
    split_projection,
    trim_zero_rows,
)
from ..priors.bound_g_prior import compute_log_flat_evidence
from ..priors.bound_normal_priors import NormalPrior
from .engines.problem import ScaledSearchResult, SearchProblem
from .engines.scores import ConjugateScore, KnownVarianceScore, Score, build_g_score
from .layout import Layout
from .normal_subsets import NormalSubsets

# The lower bound on the full model's share of the sum of squares, which keeps the g tables finite.
MIN_RELATIVE_SSE = 1e-28
# The grid in sigma² omits values whose posterior weight is below exp(-28), or 7e-13.
MIN_VARIANCE_LOG_WEIGHT = -28
# No such grid has fewer nodes, so the size limit can be checked before the grid is built.
MIN_VARIANCE_NODES = 16

#: Takes a layout, each error structure's factors, and the log weights of all their nodes.
type Reducer = Callable[[Layout, Sequence[RFactor], Array], Reduction]


@dataclass(frozen=True)
class Unscaling:
    """The map beta = offset + slopes @ (scaled coefficients) + sigma × flat_root @ z, z ~ N(0, I)."""

    offset: Array  # (nodes, coefficients)
    slopes: Array  # (nodes, coefficients, columns)
    flat_root: Array  # (nodes, coefficients, flat columns)

    def compute_moments(self, scaled: ScaledSearchResult) -> tuple[Array, Array]:
        """Compute the posterior mean and covariance of beta, averaged over the nodes."""
        shifts = matvec(self.slopes, scaled.first_moments)
        mean = scaled.node_weights @ self.offset + shifts.sum(axis=0)
        deviations = self.offset - mean
        cross = deviations.T @ shifts
        flat_covariances = scaled.sigma2[:, None, None] * self.flat_root @ self.flat_root.mT
        within = self.slopes @ scaled.second_moments @ self.slopes.mT + flat_covariances
        between = deviations.T * scaled.node_weights @ deviations
        return mean, within.sum(axis=0) + between + cross + cross.T


@dataclass(frozen=True)
class Reduction:
    """A search problem, and the maps from its coefficients and nodes to the original ones."""

    problem: SearchProblem
    unscaling: Unscaling
    error_indices: Array  # the error node of each of the problem's nodes

    @property
    def cell_error_indices(self) -> Array:
        """The error node of each of the problem's cells, which are the nodes of `unscaling`."""
        return np.resize(self.error_indices, len(self.unscaling.offset))


def rotate_factors(layout: Layout, factors: Sequence[RFactor]) -> tuple[Array, Array]:
    """Return every node's R factor of [X @ layout.basis, y], and its log Jacobian."""
    r = np.concatenate([factor.r for factor in factors])
    rotated = compute_r(np.concatenate(layout.split_columns(trim_zero_rows(r)), axis=-1))
    return rotated, np.concatenate([factor.log_jacobian for factor in factors])


def project_out_flat(layout: Layout, r: Array, norms: Array) -> tuple[Array, Unscaling]:
    """Project out the flat columns, and divide the others and y by `norms` (nodes, columns + 1)."""
    flat = layout.flat_count
    root = layout.basis[:, :flat] @ np.linalg.inv(r[:, :flat, :flat])
    scales = norms[:, -1:] / norms[:, :-1]
    slopes = (layout.basis[:, flat:] - root @ r[:, :flat, flat:-1]) * scales[:, None]
    unscaling = Unscaling(matvec(root, r[:, :flat, -1]), slopes, root * norms[:, -1, None, None])
    return r[:, flat:, flat:] / norms[:, None], unscaling


def compute_norms(r: Array) -> Array:
    """Compute the columns' norms, with 1 for a zero column."""
    norms = np.hypot.reduce(trim_zero_rows(r), axis=-2, initial=0.0)
    return np.where(norms > 0, norms, 1.0)


def compute_min_pivots(layout: Layout) -> Array:
    """Convert the rank tolerance, which is relative to the raw columns, to the scaled columns."""
    if not layout.space.column_count:
        return np.zeros(0)
    residuals = split_projection(*layout.split_columns(trim_zero_rows(layout.design.r)))[2]
    raw_norms = layout.design.raw_norms[layout.coefficient_indices]
    return (RANK_TOLERANCE * raw_norms / compute_norms(residuals[:, :-1])) ** 2


def compute_log_flat_weights(layout: Layout, r: Array) -> Array:
    """Compute the log evidence of the flat columns alone at each node, without its Jacobian."""
    flat = layout.flat_count
    sse = compute_norms(r[:, flat:, -1:])[:, 0] ** 2
    return compute_log_flat_evidence(compute_log_det(r[:, :flat, :flat]), sse, layout.df)


def reduce_g_prior(layout: Layout, factors: Sequence[RFactor], log_weights: Array) -> Reduction:
    """Build the problem for a mixture of g-priors, whose Bayes factors depend only on R²."""
    flat, mixing = layout.flat_count, layout.prior.mixing
    if mixing is None:
        raise ValueError(
            f"subset_algorithm='g' needs a density of g, but {layout.prior!r} has none."
        )
    r, log_jacobians = rotate_factors(layout, factors)
    norms = compute_norms(r[:, flat:, flat:])
    scaled, unscaling = project_out_flat(layout, r, norms)
    log_weights = log_weights + log_jacobians + compute_log_flat_weights(layout, r)
    log_weights -= log_weights.max()
    min_sse = max((scaled[:, -1, -1] ** 2).min(), MIN_RELATIVE_SSE)
    score = build_g_score(
        layout.space, mixing, factors[0].nobs, flat + factors[0].absorbed, min_sse
    )
    min_pivots = compute_min_pivots(layout)
    problem = SearchProblem(layout.space, scaled[:, None], log_weights, score, min_pivots)
    return Reduction(problem, unscaling, np.arange(len(r)))


def _validate_layer_size(layout: Layout, node_count: int) -> None:
    """Raise ValueError if the two layers of a normal prior are too large at `node_count` nodes."""
    design = layout.design
    if design.dataset.is_strict:  # A file from release 0.1.0 must open whatever its size.
        cause = f"this {type(layout.prior).__name__} prior"
        validate_node_count(cause, 2 * node_count, design.column_count, "the default prior")


def reduce_conjugate(layout: Layout, factors: Sequence[RFactor], log_weights: Array) -> Reduction:
    """Build the problem for the natural conjugate prior, with sigma² integrated out."""
    _validate_layer_size(layout, len(log_weights))
    r, log_jacobians = rotate_factors(layout, factors)
    subsets = NormalSubsets(layout)
    full = subsets.full
    score = ConjugateScore(layout.space, layout.df, full.nu, full.s0, subsets.is_conditional)
    indices = np.arange(len(r))
    return _append_prior_rows(
        layout, full.normal, score, r, r, indices, log_weights + log_jacobians
    )


def reduce_independent(layout: Layout, factors: Sequence[RFactor], log_weights: Array) -> Reduction:
    """Build the problem for the independent normal-gamma prior, with nodes in sigma² too."""
    _validate_layer_size(layout, len(log_weights) * MIN_VARIANCE_NODES)
    r, log_jacobians = rotate_factors(layout, factors)
    subsets = NormalSubsets(layout)
    full = subsets.full
    indices, log_s2, log_steps = _build_variance_grid(subsets, factors, r[:, -1, -1] ** 2)
    _validate_layer_size(layout, len(indices))
    log_weights = (
        (log_weights + log_jacobians)[indices]
        + log_steps
        - (layout.df + full.nu) / 2 * log_s2
        - full.s0 / 2 * np.exp(-log_s2)
        - gammaln(full.nu / 2)
    )
    data = r[indices] * np.exp(-log_s2 / 2)[:, None, None]
    score = KnownVarianceScore(layout.space.size_code_log_prior)
    return _append_prior_rows(layout, full.normal, score, r, data, indices, log_weights)


def _append_prior_rows(
    layout: Layout,
    normal: NormalPrior,
    score: Score,
    r: Array,
    data: Array,
    error_indices: Array,
    log_weights: Array,
) -> Reduction:
    """Build the problem in which a normal prior acts as further rows of data.

    `r` has one factor per error node. `data` has one per node of the problem, in the prior's units.
    """
    rows = np.column_stack([normal.precision_root, normal.project_mean(np.zeros((1, 0)))[0][0]])
    prior = np.broadcast_to(compute_r(rows), data.shape)
    posterior = compute_r(np.concatenate([data, prior], axis=1))
    norms = compute_norms(posterior)
    norms[:, -1] = 1.0
    scaled, unscaling = project_out_flat(layout, posterior, norms)
    layers = [scaled, prior / norms[:, None]]
    min_pivots = np.zeros(layout.space.column_count)
    if layout.has_aliasing:
        layers.append((r / compute_norms(r)[:, None])[error_indices])
        min_pivots = compute_min_pivots(layout)
    log_weights = log_weights - log_weights.max()
    problem = SearchProblem(layout.space, np.stack(layers, axis=1), log_weights, score, min_pivots)
    return Reduction(problem, unscaling, error_indices)


def _build_variance_grid(
    subsets: NormalSubsets, factors: Sequence[RFactor], sse: Array
) -> tuple[Array, Array, Array]:
    """Build a uniform grid in log sigma² at each error node, where the full model has `sse`.

    It runs from below the full model's posterior to above those of the smallest model and the
    one-group models. Return each point's error node index, log sigma² and log step.
    """
    layout, full = subsets.layout, subsets.full
    size = layout.space.group_count
    models = np.vstack([np.zeros(size), np.ones(size), np.eye(size)]).astype(bool)
    max_s2 = np.zeros(len(sse))
    for included in models:
        mixtures = [
            subsets.compute_posterior(included, factor, np.arange(len(factor.r)))[0]
            for factor in factors
        ]
        s2 = [np.where(part.log_weights > MIN_VARIANCE_LOG_WEIGHT, part.s2, 0) for part in mixtures]
        max_s2 = np.maximum(max_s2, np.concatenate([values.max(axis=1) for values in s2]))
    df = layout.df + full.nu
    # The approximate posterior sd of log sigma². The caps on its multiples apply when df is small.
    sd = np.sqrt(2 / df)
    low = np.log((full.s0 + sse) / df) - min(8 * sd, 4.0)
    high = np.log(max_s2)
    count = int((high - low).max() / min(0.9 * sd, 0.4)) + 2
    log_s2 = np.linspace(low, high, count, axis=1).ravel()
    log_steps = np.repeat(np.log((high - low) / (count - 1)), count)
    return np.repeat(np.arange(len(sse)), count), log_s2, log_steps
