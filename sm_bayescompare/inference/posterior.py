"""Posteriors as finite mixtures: over one model's nodes, and over several models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeGuard

import numpy as np

from ..error_structures.base import BoundErrorStructure
from ..numerics.arrays import Array, iter_batches, log_sum_exp
from ..numerics.integrate import recombine_points
from ..numerics.marginals import Marginals
from ..numerics.mixture import Mixture
from ..numerics.ragged_marginals import RaggedMarginals
from ..numerics.sobol import sample_indices
from ..numerics.sparse_mixture import SparseMixture, pool_covariance, pool_marginals
from ..priors.base import BoundPrior

# An intercept's variance grows without limit at a unit root. It is computed at a distance of at
# least NEAREST_UNIT_ROOT, and is reported as infinite if its sd then exceeds that at NEAR_UNIT_ROOT
# by more than the factor MAX_SD_RATIO.
NEAR_UNIT_ROOT = 1e-4
NEAREST_UNIT_ROOT = 1e-8
MAX_SD_RATIO = 1.01
# A node with a smaller share of the largest weight changes no printed digit of a prediction.
MIN_RELATIVE_WEIGHT = 1e-12


@dataclass(frozen=True, eq=False)
class NodePosterior:
    """One model's joint posterior of coefficients, sigma and error parameters.

    The error parameters are discrete: node i has the values `values[i]` and the probability
    `weights[i]`. Given a node, the coefficients are a mixture of Student t distributions, with one
    component for each value of a mixing parameter such as g. Under inequalities, each node is
    instead one weighted draw. The weights sum to 1, or to the model's probability in an average.
    """

    bound_errors: BoundErrorStructure
    mixture: Mixture  # of the coefficients and sigma, with the weights of the nodes
    values: Array  # (nodes, d), in the error structure's internal parameterization
    bound_prior: BoundPrior | None = None  # set if it can recompute `mixture` at other values

    @cached_property
    def error_parameters(self) -> Array:
        """The error parameters (nodes, d), as summaries report them and hypotheses name them."""
        return self.bound_errors.to_reported(self.values)

    @property
    def weights(self) -> Array:
        """The probability of each node."""
        return self.mixture.weights.sum(axis=1)

    def add_log_weight(self, log_weight: float) -> NodePosterior:
        """Return this posterior with every weight multiplied by exp(`log_weight`)."""
        log_weights = np.full(len(self.values), log_weight)
        return replace(self, mixture=self.mixture.add_log_weights(log_weights))

    def map_parameters(self, rows: Array, constants: Array | float = 0.0) -> Mixture:
        """Compute the mixture of rows @ [coefficients, error parameters] + constants."""
        size = self.bound_errors.design.column_count
        return self.mixture.apply_affine(
            rows[:, :size], self.error_parameters @ rows[:, size:].T + constants
        )

    def add_error_tails(self, marginals: Marginals) -> Marginals:
        """Give `marginals`, which include a normal error for each node, the errors' true shape."""
        return marginals

    def require_normal_errors(self, purpose: str) -> None:
        """Raise UndefinedResultError, naming `purpose`, unless the errors are normal."""
        return

    def clip_unit_roots(self) -> list[NodePosterior]:
        """Return this posterior with its nodes clipped at NEAR_UNIT_ROOT and at NEAREST_UNIT_ROOT."""
        near = self.bound_errors.clip_unit_roots(self.values, NEAR_UNIT_ROOT)
        if self.bound_prior is None or np.array_equal(near, self.values):
            return [self, self]
        nearest = self.bound_errors.clip_unit_roots(self.values, NEAREST_UNIT_ROOT)
        factor = self.bound_errors.compute_factor(np.concatenate([near, nearest]))
        stacked = self.bound_prior.compute_posterior(factor)
        log_weights = log_sum_exp(self.mixture.log_weights)
        clipped = []
        for indices, values in (slice(len(near)), near), (slice(len(near), None), nearest):
            mixture = stacked.select_nodes(indices).add_log_weights(log_weights)
            clipped.append(replace(self, mixture=mixture, values=values))
        return clipped

    def draw_samples(self, size: int, generator: np.random.Generator) -> Array:
        """Return independent draws, of shape (size, coefficients + 1 + error parameters).

        The middle column is sigma². A draw takes two uniforms, for its mixture component and its
        sigma, and standard normals for its coefficients.
        """
        column_count = self.bound_errors.design.column_count + 1 + len(self.bound_errors.names)
        # The output holds the uniforms until it overwrites them, so that they take no extra memory
        # and the draws do not depend on the batch size.
        draws = np.empty((size, max(column_count, 2)))
        row_batches = list(iter_batches(size, 16 * column_count))
        for rows in row_batches:
            draws[rows, :2] = generator.random((rows.stop - rows.start, 2))
        for rows in row_batches:
            normals = generator.standard_normal(
                (rows.stop - rows.start, self.mixture.root.shape[-1])
            )
            beta, sigma, node_indices = self.mixture.draw_samples(draws[rows, :2], normals)
            draws[rows, :column_count] = np.column_stack(
                [beta, sigma**2, self.error_parameters[node_indices]]
            )
        return draws[:, :column_count]

    def select_nodes(self, indices: Array | slice) -> NodePosterior:
        """Select nodes, without renormalising the weights."""
        return replace(
            self, mixture=self.mixture.select_nodes(indices), values=self.values[indices]
        )

    def match_moments(self) -> NodePosterior:
        """Return a few reweighted nodes with the same low moments of the error parameters."""
        thinned = self.thin_nodes()
        if self.bound_prior is None:  # then the nodes differ in more than those parameters
            return thinned
        weights = thinned.weights
        new_weights = recombine_points(thinned.values, weights)
        (indices,) = new_weights.nonzero()
        selected = thinned.select_nodes(indices)
        log_ratios = np.log(new_weights[indices] / weights[indices])
        return replace(selected, mixture=selected.mixture.add_log_weights(log_ratios))

    def thin_nodes(self, max_nodes: int = 4096) -> NodePosterior:
        """Drop negligible nodes, and resample systematically if more than `max_nodes` remain."""
        weights = self.weights
        indices = np.flatnonzero(weights > MIN_RELATIVE_WEIGHT * weights.max())
        if len(indices) <= max_nodes:
            return self.select_nodes(indices)
        # Sorting the nodes first stratifies the sample.
        if self.mixture.offset.size and not self.values.size:
            order = np.argsort(np.resize(self.mixture.offset[:, -1], len(weights)), kind="stable")
        else:
            order = np.argsort(self.values[:, 0], kind="stable")
        sampled = sample_indices(weights[order], (np.arange(max_nodes) + 0.5) / max_nodes)
        indices, counts = np.unique(order[sampled], return_counts=True)
        log_ratios = np.log(counts / max_nodes * weights.sum() / weights[indices])
        mixture = self.mixture.select_nodes(indices).add_log_weights(log_ratios)
        return replace(self, mixture=mixture, values=self.values[indices])


def _are_sparse(mixtures: Sequence[Mixture]) -> TypeGuard[Sequence[SparseMixture]]:
    return all(isinstance(mixture, SparseMixture) for mixture in mixtures)


@dataclass(frozen=True, eq=False)
class Posterior:
    """The posterior that a result reports: the moments and marginals of its coefficients.

    It pools `NodePosterior`s whose weights together sum to 1. A single fit has one, and a model
    average has one or more for each model. A coefficient that a model lacks is zero in that model.
    """

    parts: Sequence[NodePosterior]
    column_indices: Sequence[Sequence[int]]  # by part, the pooled index of each coefficient
    column_count: int  # the number of pooled coefficients
    rows: Array | None = None  # if set, report rows @ [coefficients, error parameters] instead
    # Returns the same parts on denser nodes, which quantiles may need and moments do not.
    refine_parts: Callable[[], Sequence[NodePosterior]] | None = None

    @property
    def dfs(self) -> Array | None:
        """The degrees of freedom of each reported quantity, if each has its own."""
        return None

    def _embed_parts(self, parts: Sequence[NodePosterior]) -> list[Mixture]:
        """Map each part to the reported coefficients or combinations."""
        if self.rows is not None:
            return [part.map_parameters(self.rows) for part in parts]
        mixtures = []
        for part, indices in zip(parts, self.column_indices):
            if indices == range(self.column_count) or list(indices) == [*range(self.column_count)]:
                mixtures.append(part.mixture)
            else:
                mixtures.append(
                    part.mixture.apply_affine(np.eye(self.column_count)[:, list(indices)])
                )
        return mixtures

    @cached_property
    def mean(self) -> Array:
        """The posterior means."""
        return np.sum([mixture.mean() for mixture in self._embed_parts(self.parts)], axis=0)

    def _compute_covariance(self, parts: Sequence[NodePosterior]) -> Array:
        mixtures = self._embed_parts(parts)
        mean = np.sum([mixture.mean() for mixture in mixtures], axis=0)
        with np.errstate(invalid="ignore"):
            if _are_sparse(mixtures):
                return pool_covariance(mixtures, mean)
            return np.sum([mixture.compute_second_moment(mean) for mixture in mixtures], axis=0)

    @cached_property
    def covariance(self) -> Array:
        """The posterior covariance, with inf for a variance that diverges at a unit root."""
        near, nearest = zip(*(part.clip_unit_roots() for part in self.parts))
        if all(clipped is part for clipped, part in zip(near, self.parts)):
            return self._compute_covariance(self.parts)
        covariance = self._compute_covariance(nearest)
        near_variances = self._compute_covariance(near).diagonal()
        is_unbounded = covariance.diagonal() > MAX_SD_RATIO**2 * near_variances
        covariance[is_unbounded, is_unbounded] = np.inf
        return covariance

    @cached_property
    def refined_parts(self) -> Sequence[NodePosterior]:
        """The parts on nodes that are dense enough for quantiles."""
        return self.refine_parts() if self.refine_parts else self.parts

    @cached_property
    def marginals(self) -> Marginals | RaggedMarginals:
        """The marginal distributions, for quantiles, densities and tail probabilities."""
        mixtures = self._embed_parts(self.refined_parts)
        if _are_sparse(mixtures):
            return pool_marginals(mixtures)
        return Marginals.pool_components([mixture.to_marginals() for mixture in mixtures])
