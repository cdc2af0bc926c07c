"""Enumeration or sampling of subsets by their marginal likelihoods."""

from concurrent.futures import Executor
from functools import cached_property
from typing import Any

import numpy as np

from ..inference.posterior import NodePosterior
from ..numerics.arrays import Array, log_sum_exp
from ..numerics.factor import trim_zero_rows
from .engines.enumeration import TOP_MODEL_COUNT, estimate_runtime
from .engines.model_prior_summary import count_models
from .engines.part_enumeration import enumerate_parts
from .engines.problem import MIN_SWEEP_PIVOT
from .engines.sampling import sample_models
from .engines.skipping import SkippingEnumeration, SkipPlan, estimate_planning_runtime
from .engines.subtree_bounds import has_subtree_bounds
from .members import build_member_nodes
from .reduction import Reduction
from .search import Search, select_top_models
from .search_result import SearchResult

# Up to this estimated run time, which is that of 25 terms, every model is enumerated.
MAX_FULL_SECONDS = 2.1
# The error bound of a longer enumeration, unless `tol` is smaller or the time limit forbids it.
MAX_ERROR_BOUND = 1e-4
# The sampler's run time for each step and column, and its minimum.
STEP_SECONDS = 3.3e-8
MIN_SAMPLER_SECONDS = 0.5
# method="auto" spends at most this share of the sampler's run time on planning an enumeration.
MAX_PLANNING_SHARE = 0.1
# An enumeration that is estimated to take longer than this on two cores is refused.
MAX_SECONDS = 3600
MAX_SECONDS_WITH_EXECUTOR = 7 * 24 * 3600
MAX_ENUMERATED_TERMS = 200
# Up to this run time, method="auto" enumerates a problem that is ill-conditioned for the sampler.
MAX_ILL_CONDITIONED_SECONDS = 120
# A smaller eigenvalue of the scaled cross-products is rounding error from exact aliasing.
ALIASED_EIGENVALUE = 1e-24


class MarginalSearch(Search):
    """The search for priors under which the coefficients integrate out of every subset."""

    @cached_property
    def reduction(self) -> Reduction:
        """The problem under one prior for all subsets."""
        factors = [nodes.factor for nodes in self.error_nodes]
        return self.reducer(self.layout, factors, self.log_node_weights)

    def get_reduction(self, method: str) -> Reduction:
        """Return the problem for the `method` "enumerate" or "sample"."""
        return self.reduction

    @cached_property
    def model_count(self) -> float:
        """The number of valid models or an upper bound, capped so that it cannot overflow."""
        return count_models(self.layout.space)

    @property
    def is_ill_conditioned(self) -> bool:
        r = trim_zero_rows(self.reduction.problem.r_factors[0, 0, :-1, :-1])
        eigenvalues = np.linalg.svd(r, compute_uv=False) ** 2
        return bool((eigenvalues[eigenvalues > ALIASED_EIGENVALUE] < 10 * MIN_SWEEP_PIVOT).any())

    def run_engine(
        self, method: str, tol: float, seed: Any, max_steps: int, executor: Executor | None
    ) -> SearchResult:
        method, plan = self._select_method(method, tol, executor is not None)
        reduction = self.get_reduction(method)
        if plan:
            scaled = self._skipping.enumerate_to_bound(plan.log_threshold, plan.max_bound, executor)
        elif method == "enumerate":
            scaled = enumerate_parts(reduction.problem, self.model_count, executor)
        else:
            scaled = sample_models(reduction.problem, tol, seed, max_steps, executor)
        return self._build_result(method, scaled, reduction.unscaling, reduction.cell_error_indices)

    @cached_property
    def _skipping(self) -> SkippingEnumeration:
        return SkippingEnumeration(self.get_reduction("enumerate").problem)

    def _select_method(
        self, method: str, tol: float, has_executor: bool
    ) -> tuple[str, SkipPlan | None]:
        """Return "enumerate" or "sample", and the plan if an enumeration is to skip subtrees."""
        space, problem = self.layout.space, self.reduction.problem
        # A table is small, and chains could not cross between the models that it favours.
        if not space.group_count or space.table is not None:
            return "enumerate", None
        if method == "sample" or (method == "auto" and space.group_count > MAX_ENUMERATED_TERMS):
            return "sample", None
        seconds = estimate_runtime(problem, self.model_count)
        max_seconds: float = MAX_SECONDS_WITH_EXECUTOR if has_executor else MAX_SECONDS
        if space.group_count <= MAX_ENUMERATED_TERMS:
            if seconds <= MAX_FULL_SECONDS:
                return "enumerate", None
            target = max_bound = min(tol, MAX_ERROR_BOUND)
            can_skip = has_subtree_bounds(problem)
            if method == "auto":
                max_seconds = min(max_seconds, self._estimate_sampler_runtime(tol))
                can_skip &= estimate_planning_runtime(problem) <= MAX_PLANNING_SHARE * max_seconds
            elif seconds > max_seconds:
                max_bound = tol
            time_limit = min(seconds, max_seconds)
            if can_skip and (plan := self._skipping.select_plan(target, max_bound, time_limit)):
                return "enumerate", plan
            if seconds <= max_seconds:
                return "enumerate", None
        if method == "auto":
            return "sample", None
        cause, remedy = "", "method='sample', keep= or max_size="
        if space.group_count <= MAX_ENUMERATED_TERMS and has_subtree_bounds(problem):
            cause = f", and too few of them can be skipped within tol={tol:g}"
            remedy = f"a larger tol=, {remedy}"
        raise ValueError(
            f"Enumerating {self.model_count:.3g} models of {space.group_count} terms would take "
            f"about {_format_duration(seconds)} on two cores{cause}. The limits are "
            f"{_format_duration(max_seconds)} and {MAX_ENUMERATED_TERMS} terms. Use {remedy}."
        )

    def _estimate_sampler_runtime(self, tol: float) -> float:
        """Estimate the run time up to which method="auto" prefers an enumeration."""
        space, problem = self.layout.space, self.reduction.problem
        step_seconds = (
            STEP_SECONDS * space.column_count * (5 if len(problem.log_weights) > 1 else 1)
        )
        min_seconds = (
            MAX_ILL_CONDITIONED_SECONDS if self.is_ill_conditioned else MIN_SAMPLER_SECONDS
        )
        # The sampler needs about 1/tol² independent states, which are about 10 steps apart.
        return max(min_seconds, step_seconds * 10 / tol / tol)

    def build_average_nodes(self, result: SearchResult) -> list[NodePosterior]:
        mask = result.sample_weights > 0
        models = result.sampled_models[mask]
        reduction = self.get_reduction(result.method)
        return build_member_nodes(self, reduction, models, result.sample_weights[mask])

    def compute_pair_probabilities(self, result: SearchResult) -> Array | None:
        if result.method == "sample":
            return super().compute_pair_probabilities(result)
        if result.error_bound > 0:
            return self._skipping.compute_pair_probabilities(result.log_threshold)
        scaled = enumerate_parts(
            self.get_reduction("enumerate").problem, self.model_count, pairs=True
        )
        return scaled.pair_probabilities

    def find_top_models(self, result: SearchResult, count: int) -> tuple[Array, Array]:
        if result.error_bound > 0 and count > len(result.top_models):
            scaled = self._skipping.enumerate_to_bound(result.log_threshold, 1.0, top_count=count)
            # More models were evaluated, but the probabilities keep the average's normalisation.
            shift = result.top_log_probabilities[0] - scaled.top_log_probabilities[0]
            return scaled.top_models[:count], scaled.top_log_probabilities[:count] + shift
        is_truncated = count > TOP_MODEL_COUNT and len(result.top_models) < result.model_count
        if is_truncated and result.method == "enumerate":
            scaled = enumerate_parts(
                self.get_reduction("enumerate").problem, self.model_count, keep=count
            )
            return select_top_models(scaled.top_models, scaled.top_log_probabilities, count)
        return super().find_top_models(result, count)

    def select_structure(self, result: SearchResult, included: Array) -> int:
        """Return the index of the most probable error structure, conditional on the model."""
        if len(self.bound_structures) == 1:
            return 0
        reduction = self.get_reduction(result.method)
        structures = self.structure_indices[reduction.error_indices]
        nodes = np.arange(len(structures))[None]
        log_terms = reduction.problem.compute_log_posteriors(included[None], nodes)[0]
        totals = [log_sum_exp(log_terms[structures == index]) for index in np.unique(structures)]
        return int(np.argmax(totals))


def _format_duration(seconds: float) -> str:
    for unit, length in (("years", 3.156e7), ("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.3g} {unit}"
    return f"{seconds:.3g} seconds"
