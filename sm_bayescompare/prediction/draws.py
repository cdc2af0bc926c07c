"""Joint draws from a predictive distribution: parameters first, then effects and errors."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..error_structures.future_errors import FutureErrors
from ..inference.posterior import NodePosterior
from ..numerics.absorb import build_indicator
from ..numerics.arrays import Array, iter_batches
from ..numerics.factor import compute_r
from ..numerics.marginals import Marginals
from ..numerics.recursion import apply_lag_polynomial, run_recursion

# Up to this many rows, factoring the covariance of two absorbed factors' effects is quicker than
# fitting them to a sample of noise for each draw.
MAX_COVARIANCE_ROWS = 500


class Parameters(NamedTuple):
    """Draws of one model's parameters."""

    beta: Array  # (draws, k)
    sigma: Array  # (draws,)
    nodes: Array  # (draws,), indices of the posterior's nodes


def draw_parameters(nodes: NodePosterior, size: int, generator: np.random.Generator) -> Parameters:
    """Draw independently from one model's posterior."""
    mixture = nodes.mixture.expand_shared_root()
    normals = generator.standard_normal((size, mixture.root.shape[-1]))
    return Parameters(*mixture.draw_samples(generator.random((size, 2)), normals))


def draw_innovations(
    nodes: NodePosterior, node_indices: Array, row_count: int, generator: np.random.Generator
) -> Array:
    """Draw independent errors (draws, rows) of scale 1, normal or with each node's df."""
    weights = nodes.weights
    dfs = nodes.add_error_tails(Marginals.from_points(weights, weights)).df[node_indices, None]
    shape = (len(node_indices), row_count)
    if np.isinf(dfs).all():
        return generator.standard_normal(shape)
    return generator.standard_t(dfs, shape)


def draw_future_errors(
    errors: FutureErrors, indices: Array, innovations: Array, generator: np.random.Generator
) -> Array:
    """Draw errors of mean 0 at the nodes `indices`, from `innovations` (draws, entities, steps)."""
    ar, ma = errors.innovation_filter.select_nodes(indices)
    series = np.moveaxis(innovations, -1, 0)
    lags = range(1, min(len(ma) + 1, len(series)))
    series = series + apply_lag_polynomial(series, lags, ma[None])
    filtered = run_recursion(series, errors.innovation_filter.ar_lags, ar[None])
    loadings = errors.loadings[indices]
    factors = generator.standard_normal((*loadings.shape[:2], loadings.shape[-1]))
    if (codes := errors.factor_codes) is not None:
        factors[..., : codes.shape[1]] = generator.standard_normal((len(indices), codes.max() + 1))[
            :, codes
        ]
    common = np.einsum("nesf,nef->nes", loadings, factors)
    return errors.scales[indices] * np.moveaxis(filtered, 0, -1) + common


class EffectSampler:
    """Draws the absorbed effects at the level `codes`, less their estimates, for sigma = 1."""

    def __init__(self, nodes: NodePosterior, values: Array, codes: Sequence[Array]) -> None:
        self._errors = nodes.bound_errors.covariance_errors
        self._values = values[:, : len(self._errors.names)]
        self._codes = codes

    def draw_deviations(self, indices: Array, generator: np.random.Generator) -> Array:
        """Return (draws, rows), each draw at its row `indices` of `values`."""
        if len(self._codes) == 2:
            return self._draw_crossed(len(indices), generator)
        errors = self._errors
        if errors.absorbs_effects or errors.is_diagonal:
            levels, level_indices = np.unique(self._codes[0], return_inverse=True)
            normals = generator.standard_normal((len(indices), len(levels)))
            return self._sds[indices] * normals[:, level_indices]
        deviations = np.empty((len(indices), len(self._codes[0])))
        normals = generator.standard_normal((len(indices), errors.design.absorbed_rank))
        for index in np.unique(indices):
            mask = indices == index
            deviations[mask] = normals[mask] @ self._compute_dense_root(index).T
        return deviations

    def _compute_dense_root(self, index: int) -> Array:
        """Return a root (rows, levels) of the covariance, where the errors link the levels."""
        errors = self._errors
        dummies = build_indicator(errors.absorbed_codes, errors.weighted_constant[:, 0]).T.toarray()
        (r,) = compute_r(errors.whiten(self._values[[index]], dummies))
        return np.linalg.inv(r)[self._codes[0]]

    def compute_roots(self) -> Array:
        """Return square roots (nodes or 1, rows, factors) of the effects' covariance."""
        if len(self._codes) == 2:
            return self._crossed_root[None]
        if self._errors.absorbs_effects or self._errors.is_diagonal:
            return self._sds[..., None] * (self._codes[0][:, None] == np.unique(self._codes[0]))
        return np.array([self._compute_dense_root(index) for index in range(len(self._values))])

    @cached_property
    def _sds(self) -> Array:
        variances = self._errors.compute_effect_variances(self._values, self._codes)
        return np.broadcast_to(np.sqrt(variances), (len(self._values), variances.shape[1]))

    def _sum_effects(self, effects: Sequence[Array]) -> Array:
        return effects[0][self._codes[0]] + effects[1][self._codes[1]]

    @cached_property
    def _crossed_root(self) -> Array:
        """A square root of the effects' covariance, which is singular if rows share levels."""
        design = self._errors.design
        assert design.absorber
        indicators = [
            1.0 * (np.arange(len(levels))[:, None] == codes)
            for codes, (_, levels) in zip(self._codes, design.absorbed_levels)
        ]
        covariance = self._sum_effects(design.absorber.solve_effects(indicators))
        variances, vectors = np.linalg.eigh(covariance)
        return vectors * np.sqrt(variances.clip(min=0))

    def _draw_crossed(self, size: int, generator: np.random.Generator) -> Array:
        design, row_count = self._errors.design, len(self._codes[0])
        assert design.absorber
        if row_count <= MAX_COVARIANCE_ROWS:
            return generator.standard_normal((size, row_count)) @ self._crossed_root.T
        deviations = np.empty((size, row_count))
        for batch in iter_batches(size, design.nobs):
            noise = generator.standard_normal((batch.stop - batch.start, design.nobs)).T
            effects = design.absorber.fit_effects(noise / self._errors.weighted_constant)
            deviations[batch] = self._sum_effects(effects).T
        return deviations
