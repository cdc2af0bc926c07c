"""The priors of the models in one comparison, all of which follow from their null model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from ..data.joining import find_row_order, join_designs
from ..inference.proper_prior import ProperPrior
from ..inference.specification import Specification
from ..numerics.arrays import Array
from ..numerics.polytope import Polytope
from ..numerics.span import compute_orthonormal_basis
from ..priors.base import PriorContext
from ..priors.bound_g_prior import BoundGPrior
from .integral import ProblemIntegral
from .problem import Problem, invert_root
from .reference import Dispersion, FixedPoint, compute_gram, project_fit
from .response import BoundGLM


def get_response(model: Specification) -> BoundGLM:
    assert isinstance(model.bound_errors, BoundGLM)
    return model.bound_errors


@dataclass(frozen=True, eq=False)
class NullModel:
    """The fit of what the compared models share, on the rows of `response`."""

    response: BoundGLM
    fit: FixedPoint
    dispersion: float = 1.0  # which divides the counts and exposures
    stretch: Array | None = None  # of a quasi-posterior's deviations in b, outside any comparison

    @classmethod
    def from_context(
        cls, response: BoundGLM, context: PriorContext, dispersion: float = 1.0
    ) -> NullModel:
        space = context.space
        is_tested = space.dimension > context.flat_count
        offset = context.centre if is_tested and context.centre is not None else space.offset
        basis = space.basis[:, : context.flat_count]
        return cls(response, response.fit_subspace(offset, basis, dispersion), dispersion)

    @cached_property
    def integral(self) -> ProblemIntegral:
        """The integral of the null model itself, in the coordinates of `fit`."""
        return ProblemIntegral(self.fit.problem, self.fit.mode, self.response.structure.seed)

    @cached_property
    def gram(self) -> Array:
        """The weighted cross-products of the orthonormal columns of `response`."""
        return compute_gram(self.fit.problem.sample, self.fit.weights)

    @cached_property
    def log_estimate(self) -> tuple[float, float]:
        """The null model's log evidence and its error, with density 1 on orthonormal coordinates."""
        basis, (value, error) = self.fit.problem.basis, self.integral.log_estimate
        return value + float(np.linalg.slogdet(basis.T @ self.gram @ basis)[1]) / 2, error


def measure_dispersion(
    models: Sequence[Specification], contexts: Sequence[PriorContext]
) -> tuple[float, Dispersion]:
    """Return the divisor of a Poisson comparison, from the fit of all the models' columns."""
    response, offset = get_response(models[0]), contexts[0].space.offset
    embeddings = [np.eye(len(offset))] * len(models)
    if any(model.design is not response.design for model in models):
        union, index_lists = join_designs([model.design for model in models], response.design)
        independent = union.select_columns(union.independent_indices)
        independent.validate_estimable()
        x = union.r[:, union.independent_indices]
        embeddings = [np.linalg.lstsq(x, union.r[:, indices])[0] for indices in index_lists]
        response = BoundGLM(response.structure, independent)
    r, offset = response.sample.r, embeddings[0] @ offset
    spans = [embedding @ context.space.basis for embedding, context in zip(embeddings, contexts)]
    shifts = [
        embedding @ context.space.offset - offset
        for embedding, context in zip(embeddings, contexts)
    ]
    basis = compute_orthonormal_basis(r @ np.column_stack([*spans, *shifts]))
    dispersion = response.measure_dispersion(offset, np.linalg.solve(r, basis))
    return dispersion.compute_ratio(r @ spans[0][:, : contexts[0].flat_count]), dispersion


@dataclass(frozen=True)
class BoundGLMPrior(BoundGPrior):
    """Zellner and Siow's prior in the null model's weights. No R factor summarises the data."""

    null: NullModel = field(kw_only=True)
    is_relative: bool = field(default=False, kw_only=True)  # to the null model's evidence

    def build_integral(
        self, response: BoundGLM, polytopes: Sequence[Polytope]
    ) -> tuple[ProblemIntegral, ProperPrior]:
        """Return the integral of one compared model within `polytopes` of [beta, log alpha]."""
        null, size = self.null, response.design.column_count
        sample, outcomes, gram = null.fit.problem.sample, null.fit.problem.outcomes, null.gram
        if response is not null.response:
            order = find_row_order(response.design, null.response.design)
            sample = response.sample.divide_counts(null.dispersion)
            outcomes = outcomes.select_rows(order)
            gram = compute_gram(sample, null.fit.weights[order])
        weighted_r = np.linalg.inv(invert_root(gram)) @ sample.r
        regions = [Polytope(part.rows[:, :size], part.bounds) for part in polytopes]
        regions = [part for part in regions if part.rows.any()]
        prior = ProperPrior(weighted_r, null.fit.effective_count, np.eye(size), self, regions)
        flat_basis = sample.r @ self.space.basis[:, : self.flat_count]
        flat_basis = np.linalg.qr(flat_basis)[0]
        flat_basis = flat_basis @ invert_root(flat_basis.T @ gram @ flat_basis)
        scale = np.sqrt(prior.cauchy_g)
        tested_basis = scale * sample.r @ prior.root
        # Removing the flat directions from the tested ones decorrelates them, at no change of volume.
        tested_basis -= flat_basis @ (flat_basis.T @ gram @ tested_basis)
        basis = np.hstack([flat_basis, tested_basis])
        problem = Problem(sample, outcomes, sample.r @ prior.location, basis, prior.count)
        start = project_fit(
            response.full_fit if prior.count or response is not null.response else null.fit, problem
        )
        if not polytopes:
            return ProblemIntegral(problem, start, response.structure.seed), prior
        compute_log_prior = partial(_compute_log_prior, problem, prior)
        regions = convert_regions(problem, polytopes)
        return ProblemIntegral(
            problem, start, response.structure.seed, regions, compute_log_prior
        ), prior


def _compute_log_prior(problem: Problem, prior: ProperPrior, points: Array) -> Array:
    beta = np.linalg.solve(problem.sample.r, problem.to_coefficients(points).T)
    log_scale = np.log(prior.cauchy_g) / 2
    return prior.compute_log_density(beta, np.ones(len(points))) + prior.count * log_scale


def convert_regions(problem: Problem, polytopes: Sequence[Polytope]) -> list[Polytope]:
    """Express polytopes of [beta, log alpha if it is free] in the points of `problem`."""
    size, regions = len(problem.origin), []
    for part in polytopes:
        rows = np.linalg.solve(problem.sample.r.T, part.rows[:, :size].T).T
        matrix = np.hstack([rows @ problem.basis, part.rows[:, size:]])
        regions.append(Polytope(matrix, part.bounds - rows @ problem.origin))
    return regions
