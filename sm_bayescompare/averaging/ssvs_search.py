"""Stochastic search variable selection (George and McCulloch 1993) as a `Search`."""

from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np
lazy from scipy.spatial import KDTree

from ..exceptions import UndefinedResultError
from ..inference.posterior import NodePosterior
from ..inference.specification import Specification
from ..numerics.arrays import Array, matvec
from ..numerics.factor import compute_log_det
from ..numerics.mixture import Mixture
from ..priors.reference import Reference
from ..priors.ssvs import SSVS
from .engines.ssvs import SpikeAndSlabProblem, sample_ssvs
from .layout import Layout
from .reduction import Unscaling, project_out_flat, rotate_factors
from .search import Search
from .search_result import SearchResult

# A Gibbs sweep updates every group, so it counts as this many steps towards `max_steps`.
STEPS_PER_SWEEP = 5


class SSVSSearch(Search):
    """The Gibbs sampler over models, coefficients, sigma² and error nodes.

    SSVS sets no coefficient to exactly zero, so it defines no submodels. The layout therefore has
    `Reference()`, which is flat in the same parameters, for the two uses of a single subset: the
    pilot models that position the error nodes, and the least-squares fit of a selected model.
    """

    notes = ("Under SSVS a term that is out has coefficients near zero, not exactly zero.",)

    def __init__(self, layout: Layout, *arguments: Any) -> None:
        super().__init__(replace(layout, prior=Reference()), *arguments)
        self.prior: SSVS = cast(SSVS, layout.prior)

    @cached_property
    def _scaled_problem(self) -> tuple[SpikeAndSlabProblem, Unscaling]:
        """The problem in units of the full model's standard errors, and the inverse map."""
        layout, prior, flat = self.layout, self.prior, self.layout.flat_count
        layout.design.validate_estimable()
        r, log_jacobians = rotate_factors(layout, [nodes.factor for nodes in self.error_nodes])
        classical = Specification(self.bound_structures[0], prior).classical
        standard_errors = classical.compute_standard_errors(np.linalg.inv(layout.basis)[flat:])
        norms = np.tile(np.append(1 / standard_errors, 1.0), (len(r), 1))
        scaled, unscaling = project_out_flat(layout, r, norms)
        log_weights = self.log_node_weights + log_jacobians - compute_log_det(r[:, :flat, :flat])
        problem = SpikeAndSlabProblem(
            layout.space, scaled, log_weights, layout.df, prior.spike, prior.slab
        )
        return problem, unscaling

    def run_engine(
        self, method: str, tol: float, seed: Any, max_steps: int, executor: Executor | None
    ) -> SearchResult:
        if method == "enumerate" or not self.layout.groups:
            raise ValueError(
                "SSVS is computed by George and McCulloch's sampler, over at least one term that "
                f"is not in keep=, but method={method!r} and {len(self.layout.groups)} terms are "
                "optional. Omit method=, and check keep=."
            )
        if (table := self.layout.space.table) and table.has_zeros:
            raise UndefinedResultError(
                "SSVS moves between models one term at a time, so it may not reach all of them if "
                "the model_prior function returns 0 for some. Use keep=, together= or max_size= to "
                "exclude models, or another prior."
            )
        problem, unscaling = self._scaled_problem
        max_sweeps = max_steps // STEPS_PER_SWEEP
        scaled, (models, indices, sigma2) = sample_ssvs(problem, tol, seed, max_sweeps, executor)
        structures = self.structure_indices[indices]
        error_parameters = [
            nodes.values[indices[structures == index] - self.find_first_node(index)]
            for index, nodes in enumerate(self.error_nodes)
        ]
        return replace(
            self._build_result("sample", scaled, unscaling, np.arange(len(problem.log_weights))),
            sampled_models=models,
            sample_weights=np.full(len(models), 1 / len(models)),
            sample_sigma2=sigma2,
            sample_structure_indices=structures,
            sample_error_parameters=error_parameters,
        )

    def build_average_nodes(self, result: SearchResult) -> list[NodePosterior]:
        """Return the equally weighted mixture of the normal posteriors at the sampled states."""
        sigma2 = result.sample_sigma2
        assert sigma2 is not None and result.sample_error_parameters is not None
        count = len(sigma2)
        # A result stores parameter values rather than node indices, which depend on the rule.
        indices = np.zeros(count, dtype=int)
        for index, (nodes, values) in enumerate(
            zip(self.error_nodes, result.sample_error_parameters)
        ):
            nearest = KDTree(nodes.values).query(values)[1] if values.size else 0
            indices[result.sample_structure_indices == index] = (
                self.find_first_node(index) + nearest
            )
        problem, unscaling = self._scaled_problem
        mean, root = problem.compute_conditional_posterior(result.sampled_models, indices, sigma2)
        slopes = unscaling.slopes[indices]
        offsets = unscaling.offset[indices] + matvec(slopes, mean)
        roots = slopes @ root / np.sqrt(sigma2)[:, None, None]
        roots = np.concatenate([roots, unscaling.flat_root[indices]], axis=-1)
        ones = np.ones((count, 1, roots.shape[-1]))
        log_weights = np.full((count, 1), -np.log(count))
        mixture = Mixture(offsets, roots, 0 * ones, ones, sigma2[:, None], np.inf, log_weights)
        parts = []
        for index, nodes in enumerate(self.error_nodes):
            mask = self.structure_indices[indices] == index
            if mask.any():
                values = nodes.values[indices[mask] - self.find_first_node(index)]
                parts.append(NodePosterior(nodes.bound_errors, mixture.select_nodes(mask), values))
        return parts

    def compute_nonzero_probabilities(self, result: SearchResult) -> Array:
        return np.ones(self.layout.design.column_count)
