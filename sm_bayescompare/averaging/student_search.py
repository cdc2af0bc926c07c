"""The average over subsets under Student-t errors: screen every subset, and sample the best.

Each subset is refitted by importance sampling with a probability that grows with its share under
the screen. A regression of the screen's errors on the inclusion indicators corrects the others.
"""

from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..inference.pivots import describe_pivots
from ..inference.posterior import NodePosterior
from ..inference.restriction import Restriction
from ..numerics.arrays import Array, normalize_logs
from ..numerics.sobol import floor_power_of_two
from ..student_t.errors import BoundStudentT, refuse_without_normal_errors
from ..student_t.fit import StudentFit, restrict_to_span
from ..student_t.posterior import StudentNodes, find_unbounded
from ..student_t.sampling import MIN_SIZE, TOLERANCE
from .layout import Layout
from .pivoted_search import MIN_REPORTED_LOG_RATIO
from .screening import ScreenedPosterior, compute_refit_probabilities, regress_errors, weight_refits
from .search import Search
from .search_result import SearchResult
from .student_screen import Screen

REFIT_COUNT = 256
# A subset with a smaller share is sampled to this looser standard error.
MIN_ACCURATE_SHARE, COARSE_TOLERANCE = 0.02, 0.02
# Keeps the correction finite for an indicator that hardly varies among the refitted subsets.
CORRECTION_RIDGE = 1e-4


class _Estimate(NamedTuple):
    """The posterior over all subsets, and the refitted ones that stand for it."""

    posterior: ScreenedPosterior
    nodes: StudentNodes  # the pooled draws


class StudentSearch(Search):
    """The search for a `StudentLikelihood`. It has one error structure, and no error nodes."""

    enumeration_label = "screened, then sampled"

    def __init__(self, layout: Layout, *arguments: Any) -> None:
        super().__init__(layout, *arguments)
        (bound_errors,) = self.bound_structures
        assert isinstance(bound_errors, BoundStudentT)
        self._bound_errors = bound_errors
        self._screen = Screen(layout, bound_errors)
        self.layout = self._screen.layout
        if pivots := self._screen.list_pivots(MIN_REPORTED_LOG_RATIO):
            self.notes = (describe_pivots(pivots),)

    def _build_fits(self, models: Array) -> list[StudentFit]:
        errors = self._bound_errors
        unrestricted = Restriction.from_hypotheses(errors, [])
        priors = [self.layout.bind_prior(model) for model in models]
        restrictions = [
            restrict_to_span(errors, unrestricted, prior.space.basis) for prior in priors
        ]
        errors.flat_posteriors.get_searches(restrictions)
        return [StudentFit(errors, *pair) for pair in zip(priors, restrictions)]

    @cached_property
    def _estimate(self) -> _Estimate:
        screen, errors = self._screen, self._bound_errors
        models, log_terms = screen.models, screen.log_terms.copy()
        log_shares = normalize_logs(log_terms)
        probabilities = compute_refit_probabilities(models, log_shares, REFIT_COUNT)
        # Systematic sampling in the order of the shares.
        order = np.argsort(-log_shares, kind="stable")
        offset = np.random.default_rng(errors.structure.seed).random()
        counts = np.floor(offset + probabilities[order].cumsum())
        indices = order[np.diff(counts, prepend=0) > 0]
        shares = np.exp(log_shares[indices] - np.log(probabilities[indices]))
        max_size = errors.flat_posteriors.select_size(is_reported=True)
        parts, log_evidences, standard_errors = [], np.empty(len(indices)), np.empty(len(indices))
        for position, (fit, share) in enumerate(zip(self._build_fits(models[indices]), shares)):
            size = floor_power_of_two(4 * max_size * share, MIN_SIZE, max_size)
            tolerance = TOLERANCE if share > MIN_ACCURATE_SHARE else COARSE_TOLERANCE
            sample = fit.proper_sampler.draw_sample(size, tolerance)
            parts.append(fit.to_nodes(sample))
            log_evidences[position] = sample.log_evidence + fit.log_constant
            standard_errors[position] = sample.standard_error
        refitted = log_evidences + (screen.log_priors + screen.log_offsets)[indices]
        screen_errors = refitted - log_terms[indices]
        corrections = regress_errors(models, indices, screen_errors, shares, CORRECTION_RIDGE)[0]
        error = np.sqrt(np.average((screen_errors - corrections[indices]) ** 2, weights=shares))
        log_terms += corrections
        log_terms[indices] = refitted
        model_errors = np.full(len(models), error)
        model_errors[indices] = standard_errors
        log_probabilities = normalize_logs(log_terms)
        log_weights = weight_refits(log_probabilities, probabilities, indices)
        nodes = StudentNodes.pool_draws(parts, log_weights)
        weights = np.exp(log_weights)
        posterior = ScreenedPosterior(models, log_probabilities, model_errors, indices, weights)
        return _Estimate(posterior, nodes)

    def run_engine(
        self, method: str, tol: float, seed: Any, max_steps: int, executor: Executor | None
    ) -> SearchResult:
        if method == "sample":
            refuse_without_normal_errors("method='sample'", "every subset is screened")
        result = self._estimate.posterior.to_result(self.layout.groups)
        inclusion = result.inclusion_probabilities
        sampled_inclusion = result.sample_weights @ result.sampled_models
        ratios = np.divide(
            inclusion, sampled_inclusion, out=np.ones(len(inclusion)), where=sampled_inclusion > 0
        )
        mean, covariance = self._compute_moments(ratios)
        flat_basis = self.layout.basis[:, : self.layout.flat_count]
        is_unbounded = find_unbounded(self._estimate.nodes, flat_basis)
        return replace(result, mean=mean, covariance=covariance, has_infinite_variance=is_unbounded)

    def _compute_moments(self, group_ratios: Array) -> tuple[Array, Array]:
        """Return the draws' mean and covariance, with each group's inclusion scaled by its ratio."""
        layout, mixture = self.layout, self._estimate.nodes.mixture
        ratios = np.ones(layout.design.column_count)
        ratios[layout.coefficient_indices] = np.repeat(group_ratios, layout.space.widths)
        ratios[layout.basis[:, : layout.flat_count].any(axis=1)] = 1.0
        mean, roots = mixture.mean(), np.sqrt(ratios)
        scales = np.outer(roots, roots)
        covariance = scales * (mixture.compute_covariance() + np.outer(mean, mean) * (1 - scales))
        return ratios * mean, covariance

    def build_average_nodes(self, result: SearchResult) -> list[NodePosterior]:
        return [self._estimate.nodes]
