"""The interface of a search over subsets, and the steps that all searches share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import Executor
from functools import cached_property
from typing import Any

import numpy as np

from ..error_structures.base import BoundErrorStructure
from ..inference.posterior import NodePosterior, Posterior
from ..inference.specification import Specification
from ..numerics.arrays import Array, log
from .engines.model_prior_summary import BranchLimitError, ModelPriorSummary, summarise_model_prior
from .engines.model_table import restore_infinities
from .engines.problem import ScaledSearchResult, build_prior_problem
from .engines.sampling import sample_models
from .error_nodes import ErrorNodes, build_error_nodes
from .layout import Layout
from .reduction import Reducer, Unscaling
from .search_result import SearchResult

# The Monte Carlo error and step limit for sampling a model prior that cannot be summed.
PRIOR_TOLERANCE = 0.002
MAX_PRIOR_STEPS = 10**6


def select_top_models(models: Array, log_probabilities: Array, count: int) -> tuple[Array, Array]:
    """Return the first `count` ranked models, without those whose prior weight is zero."""
    count = min(count, int(np.isfinite(restore_infinities(log_probabilities)).sum()))
    return models[:count], log_probabilities[:count]


class Search(ABC):
    """A posterior over subsets and error structures. Node indices run across all the structures."""

    #: Sentences for the summary that are specific to this search.
    notes: tuple[str, ...] = ()
    #: The method in the summary of a search that evaluates every subset.
    enumeration_label = "exact enumeration"
    #: The advice in the summary if the error exceeds `tol`.
    convergence_remedy = "Raise max_steps=, or tol=."

    def __init__(
        self,
        layout: Layout,
        bound_structures: Sequence[BoundErrorStructure],
        log_structure_prior: Array,
        reducer: Reducer,
    ) -> None:
        self.layout = layout
        self.prior = layout.prior
        self.bound_structures = bound_structures
        self.log_structure_prior = log_structure_prior
        self.reducer = reducer

    @abstractmethod
    def run_engine(
        self, method: str, tol: float, seed: Any, max_steps: int, executor: Executor | None
    ) -> SearchResult:
        """Search the subsets. The arguments are those of `model_average()`."""

    @abstractmethod
    def build_average_nodes(self, result: SearchResult) -> list[NodePosterior]:
        """Return the averaged posterior, as a mixture over the result's sample of models."""

    def compute_nonzero_probabilities(self, result: SearchResult) -> Array:
        """Compute the probability that each coefficient is not exactly zero."""
        layout = self.layout
        required = np.ones(layout.flat_count + layout.space.forced_count)
        optional = np.repeat(result.inclusion_probabilities, layout.space.widths)
        return ((layout.basis != 0) * np.concatenate([required, optional])).max(axis=1, initial=0)

    def compute_pair_probabilities(self, result: SearchResult) -> Array | None:
        """Compute the joint inclusion probabilities, (groups, groups)."""
        if result.pair_probabilities is not None:
            return result.pair_probabilities
        return result.sampled_models.T * result.sample_weights @ result.sampled_models

    def find_top_models(self, result: SearchResult, count: int) -> tuple[Array, Array]:
        """Return up to `count` models in descending order, and their log probabilities."""
        return select_top_models(result.top_models, result.top_log_probabilities, count)

    def select_structure(self, result: SearchResult, included: Array) -> int:
        """Return the index of the error structure with which a single model is reported."""
        return int(result.structure_probabilities.argmax())

    def build_specification(self, result: SearchResult, included: Array) -> Specification:
        """Return a single model with the error structure that `select_structure` selects."""
        bound_errors = self.bound_structures[self.select_structure(result, included)]
        return self.layout.build_specification(included, bound_errors.structure)

    @property
    def is_ill_conditioned(self) -> bool:
        """Whether the sampler may treat some full-rank subset as aliased."""
        return False

    @cached_property
    def error_nodes(self) -> list[ErrorNodes]:
        """The quadrature nodes of each error structure."""
        return [
            build_error_nodes([self.layout], bound_errors, self.reducer)
            for bound_errors in self.bound_structures
        ]

    @cached_property
    def structure_indices(self) -> Array:
        """The index of each error node's structure."""
        node_counts = [len(nodes.values) for nodes in self.error_nodes]
        return np.repeat(np.arange(len(node_counts)), node_counts)

    @property
    def log_node_weights(self) -> Array:
        """The log prior weight of each error node, including that of its structure."""
        log_weights = np.concatenate([nodes.log_weights for nodes in self.error_nodes])
        return log_weights + self.log_structure_prior[self.structure_indices]

    def find_first_node(self, structure_index: int) -> int:
        """Return the index of a structure's first error node."""
        return int(np.searchsorted(self.structure_indices, structure_index))

    @cached_property
    def prior_summary(self) -> ModelPriorSummary:
        """The prior's inclusion odds and size probabilities. If sampled, `log_total` is NaN."""
        space = self.layout.space
        try:
            return summarise_model_prior(space)
        except BranchLimitError:
            sampled = sample_models(build_prior_problem(space), PRIOR_TOLERANCE, 0, MAX_PRIOR_STEPS)
            max_mcse = float(sampled.mcse.max())
            return ModelPriorSummary(np.nan, sampled.log_odds, sampled.size_probabilities, max_mcse)

    def _build_result(
        self, method: str, scaled: ScaledSearchResult, unscaling: Unscaling, error_indices: Array
    ) -> SearchResult:
        """Convert an engine's output, whose nodes belong to the error nodes `error_indices`."""
        node_weights = np.bincount(error_indices, scaled.node_weights)
        masks = self.structure_indices == np.arange(len(self.error_nodes))[:, None]
        structure_weights = [node_weights[mask] for mask in masks]
        has_infinite_variance = self._find_infinite_variances(
            scaled.top_models[0], structure_weights
        )
        mean = covariance = None
        if scaled.first_moments.ndim > 1:
            mean, covariance = unscaling.compute_moments(scaled)
        integration_errors = [
            float(nodes.rule.estimate_errors(weights[:, None])[0])
            for nodes, weights in zip(self.error_nodes, structure_weights)
            if nodes.rule and method == "enumerate"
        ]
        structure_mcse = np.zeros(len(masks))
        if scaled.batch_node_weights is not None:
            batches = masks[:, error_indices] @ scaled.batch_node_weights
            structure_mcse = batches.std(axis=1, ddof=1) / np.sqrt(batches.shape[1])
        return SearchResult(
            method=method,
            groups=self.layout.groups,
            model_count=scaled.model_count,
            converged=scaled.converged,
            log_odds=restore_infinities(scaled.log_odds),
            mcse=scaled.mcse,
            size_probabilities=scaled.size_probabilities,
            inclusion_probabilities=scaled.inclusion_probabilities,
            pair_probabilities=scaled.pair_probabilities,
            mean=mean,
            covariance=covariance,
            has_infinite_variance=has_infinite_variance,
            structure_probabilities=np.array([weights.sum() for weights in structure_weights]),
            structure_mcse=structure_mcse,
            integration_error=max(integration_errors, default=0.0),
            top_models=scaled.top_models,
            top_log_probabilities=scaled.top_log_probabilities,
            sampled_models=scaled.sampled_models,
            sample_weights=scaled.sample_weights,
            exact_probability=scaled.exact_probability,
            error_bound=scaled.error_bound if method == "enumerate" else np.nan,
            log_threshold=scaled.log_threshold,
        )

    def _find_infinite_variances(
        self, best_model: Array, structure_weights: Sequence[Array]
    ) -> Array | bool:
        """Return a mask over coefficients. The flat prior is the cause, so one model suffices."""
        if self.prior.flat_part == "nothing":
            return False
        if self.error_nodes[0].factor.df - self.layout.flat_count <= 2:
            return True
        if not any(nodes.is_near_unit_root for nodes in self.error_nodes):
            return False
        bound_prior = self.layout.bind_prior(best_model)
        parts = []
        for nodes, weights in zip(self.error_nodes, structure_weights):
            mixture = bound_prior.compute_posterior(nodes.factor).add_log_weights(log(weights))
            parts.append(NodePosterior(nodes.bound_errors, mixture, nodes.values, bound_prior))
        size = self.layout.design.column_count
        return np.isinf(Posterior(parts, [range(size)] * len(parts), size).covariance.diagonal())
