"""The approximate likelihood in which the estimates are Student t with a sandwich covariance."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..classical.sandwich import Sandwich
from ..data.joining import find_row_order, has_same_weights
from ..error_structures.base import BoundErrorStructure
from ..exceptions import UndefinedResultError
from ..inference.classical_fit import ClassicalFit
from ..inference.coefficient_evidence import CoefficientEvidence
from ..inference.likelihood import Likelihood, PriorBinder, SubsetInputs
from ..inference.posterior import Posterior
from ..inference.posterior_fit import PosteriorFit
from ..inference.restriction import Restriction
from ..inference.specification import Specification
from ..numerics import student
from ..numerics.arrays import Array
from ..priors.base import BoundPrior, Prior, PriorContext
from ..priors.bound_g_prior import compute_log_bayes_factor
from . import notes
from .bound_priors import BoundFlatSandwichPrior, BoundSandwichPrior, RescaledMixing
from .fit import RobustFit
from .posterior import CopulaPosterior
from .union import UnionEstimates, fit_union, get_robust_fit
lazy from .subsets import build_subset_inputs


def _bind_flat_prior(fit: RobustFit, rows: Array, prior: Prior) -> BoundPrior:
    return BoundFlatSandwichPrior(fit, rows)


def _bind_tested_prior(
    union: UnionEstimates, embedding: Array, context: PriorContext, prior: Prior
) -> BoundPrior:
    mixing = prior.bind(context).mixing
    return BoundSandwichPrior(
        union, embedding, context.space, context.flat_count, mixing, context.centre
    )


@dataclass(frozen=True, eq=False)
class SandwichLikelihood(Likelihood):
    """The distribution of the largest model's estimates, in place of that of the data."""

    sandwich: Sandwich
    has_density = False
    method_label = "robust"

    @property
    def cov_type(self) -> str:
        return self.sandwich.cov_type

    @property
    def label(self) -> str:
        return self.sandwich.label

    @property
    def uses_time(self) -> bool:
        options = self.sandwich.options
        return bool(options.get("keep_gaps")) and options.get("time") is None

    @property
    def is_serial(self) -> bool:
        return self.sandwich.is_serial

    def list_groupings(self) -> list[tuple[Array, pd.Index]]:
        clusters = self.sandwich.clusters
        labels = self.sandwich.cluster_labels or [
            pd.RangeIndex(codes.max() + 1) for codes in clusters
        ]
        return list(zip(clusters, labels))

    def build_classical_fit(
        self, bound_errors: BoundErrorStructure, restriction: Restriction
    ) -> ClassicalFit:
        return RobustFit(bound_errors, restriction, self.sandwich)

    def select_rows(self, indices: Array) -> Likelihood:
        return replace(self, sandwich=self.sandwich.select_rows(indices))

    def validate_prior(self, prior: Prior) -> None:
        if prior.flat_part != "shared" or prior.mixing is None:
            self.require_density("Any prior but Reference()")

    def require_density(self, purpose: str) -> None:
        raise UndefinedResultError(
            f"{purpose} needs a likelihood, and a fit with cov_type={self.cov_type!r} has none. Use "
            "bayes_factor, compare or model_average under Reference(), or model the errors with "
            "BayesianGLSCov."
        )

    def align_model(self, owner: Specification, model: Specification) -> Specification:
        if model.likelihood is self:
            return model
        self.validate_prior(model.prior)
        order = find_row_order(model.design, owner.design)
        if not model.has_plain_errors or not has_same_weights(model.design, owner.design, order):
            self.require_density("A comparison of different error structures or weights")
        likelihood = self if isinstance(order, slice) else self.select_rows(order)
        assert isinstance(likelihood, SandwichLikelihood)
        if not isinstance(model.likelihood, SandwichLikelihood):
            if owner.has_same_mean(model):
                self.require_density("A comparison of covariance types")
            return replace(model, likelihood=likelihood, parent=None)
        largest = max(model, owner, key=lambda candidate: candidate.design.column_count)
        first, second = likelihood.sandwich, model.likelihood.sandwich
        bound_errors = largest.bound_errors if isinstance(order, slice) else model.bound_errors
        if not first.has_same_meat(second, bound_errors):
            raise UndefinedResultError(
                f"The fits have different covariances, {self.label} and {model.likelihood.label}. "
                "Give all the same cov_type and cov_kwds."
            )
        return model

    def _estimate_union(
        self, specifications: Sequence[Specification], contexts: Sequence[PriorContext]
    ) -> tuple[UnionEstimates, list[Array]] | None:
        """Return the union's estimates and each model's embedding; None if nothing is tested."""
        fit, embeddings = self._fit_union(specifications)
        flat_count = contexts[0].flat_count
        if fit.space.dimension == flat_count:
            return None
        flat_basis = embeddings[0] @ contexts[0].space.basis[:, :flat_count]
        union = UnionEstimates(fit, flat_basis, self._count_min_added(contexts))
        for model, embedding in zip(specifications, embeddings):
            if len(rows := self._stack_inequalities(model)):
                union.validate_inequalities(rows @ np.linalg.pinv(embedding))
        return union, embeddings

    def _stack_inequalities(self, specification: Specification) -> Array:
        return np.vstack([polytope.rows for polytope in specification.restriction.polytopes])

    def _fit_union(self, specifications: Sequence[Specification]) -> tuple[RobustFit, list[Array]]:
        return fit_union(specifications)

    def _count_min_added(self, contexts: Sequence[PriorContext]) -> int | None:
        """Count the fewest columns that a model adds to the shared ones; None if none adds any."""
        counts = [context.space.dimension - context.flat_count for context in contexts]
        return min(filter(None, counts), default=None)

    def build_binders(
        self, specifications: Sequence[Specification], contexts: Sequence[PriorContext]
    ) -> list[PriorBinder]:
        if not (estimates := self._estimate_union(specifications, contexts)):
            return [
                partial(_bind_flat_prior, get_robust_fit(model), self._stack_inequalities(model))
                for model in specifications
            ]
        union, embeddings = estimates
        return [partial(_bind_tested_prior, union, *pair) for pair in zip(embeddings, contexts)]

    def prepare_subsets(
        self, specification: Specification, flat_basis: Array, min_added: int
    ) -> SubsetInputs:
        design = specification.design
        if design.nobs <= design.column_count + design.absorbed_rank:
            raise UndefinedResultError(
                f"An average under cov_type={self.cov_type!r} starts from the fit of all terms, but "
                f"there are {design.nobs} rows for {design.column_count} columns. Use fewer terms."
            )
        design.validate_estimable()
        if flat_basis.shape[1] == design.column_count:
            raise UndefinedResultError(
                "Every term is in every model, so there is nothing to average. Use the fit itself."
            )
        union = UnionEstimates(get_robust_fit(specification), flat_basis, min_added)
        summary_notes = self._build_union_notes(union)
        summary_notes.append("A subset's estimates are minimum-distance ones, not least squares.")
        return build_subset_inputs(union, specification.prior, summary_notes)

    def focus_fit(
        self, specification: Specification, fit: PosteriorFit, rows: Array
    ) -> PosteriorFit:
        rows = np.vstack([rows, self._stack_inequalities(specification)])
        bound_prior = BoundFlatSandwichPrior(get_robust_fit(specification), rows)
        return PosteriorFit(fit.bound_errors, bound_prior, fit.transform, fit.polytopes)

    def build_posterior(
        self, specification: Specification, fit: PosteriorFit, rows: Array | None = None
    ) -> Posterior:
        posterior = super().build_posterior(specification, fit, rows)
        robust_fit = get_robust_fit(specification)
        scales = robust_fit.coefficient_scales
        if rows is not None:
            scales = robust_fit.estimate_own_scales(rows)
            if cause := max(scales.causes):
                raise robust_fit.build_untestable_error(cause)
        if fit.polytopes:
            return posterior
        fields = posterior.parts, posterior.column_indices, posterior.column_count, rows
        return CopulaPosterior(*fields, fit=robust_fit, own_scales=scales)

    def draw_samples(
        self, specification: Specification, fit: PosteriorFit, size: int, generator: Any
    ) -> Array:
        posterior = self.build_posterior(specification, fit)
        sampler = posterior if isinstance(posterior, CopulaPosterior) else fit.nodes
        return sampler.draw_samples(size, generator)

    def find_untestable_causes(self, specification: Specification) -> dict[str, str]:
        causes = get_robust_fit(specification).coefficient_scales.causes
        return {name: cause for name, cause in zip(specification.design.names, causes) if cause}

    def compute_coefficient_evidence(
        self, specification: Specification, fit: PosteriorFit
    ) -> CoefficientEvidence:
        """Test each estimate as a regression of df + 1 rows on one column."""
        assert specification.prior.mixing
        robust_fit, size = get_robust_fit(specification), specification.design.column_count
        scales, ratios, dfs, _ = robust_fit.coefficient_scales
        mixing = specification.prior.mixing.bind_counts(1, 1, 1)
        gains = (robust_fit.estimates.values / scales) ** 2 / dfs
        log_bf10 = np.full(size, np.nan)
        for index in np.flatnonzero(~np.isnan(gains)):
            rescaled = RescaledMixing.from_fit(mixing, robust_fit, size - 1, -np.log(ratios[index]))
            log_bf10[index] = compute_log_bayes_factor(
                rescaled, gains[[index]], dfs[index] + 1, 0, 1
            )[0]
        return CoefficientEvidence(log_bf10, np.zeros(size), np.ones(size, dtype=bool))

    def compute_scale(self, specification: Specification, fit: PosteriorFit) -> float:
        classical = specification.classical
        return classical.estimates.s2 * float(student.compute_variance(classical.df_resid))

    def describe_sample_size(self, specification: Specification) -> str:
        return f"the few {get_robust_fit(specification).estimator.unit} that carry an estimate"

    def _build_union_notes(self, union: UnionEstimates) -> list[str]:
        return [
            *union.fit.estimator.build_warnings(),
            f"Approximate: the tested estimates are Student t with {union.df:.3g} degrees of "
            f"freedom and {union.fit.estimator.description}, in place of a likelihood.",
        ]

    def build_notes(
        self, specification: Specification, bound_prior: BoundPrior | None = None
    ) -> list[str]:
        if isinstance(bound_prior, BoundSandwichPrior):
            return self._build_union_notes(bound_prior.union)
        estimator = get_robust_fit(specification).estimator
        text = f"Approximate: these use {estimator.description} in place of a likelihood"
        if isinstance(bound_prior, BoundFlatSandwichPrior) and bound_prior.scale:
            text += f", with {bound_prior.scale.df:.3g} degrees of freedom."
        else:
            text += ". Each estimate and test has its own degrees of freedom."
        return [*estimator.build_warnings(), text]

    def build_prediction_notes(self, specification: Specification) -> list[str]:
        return [
            "Approximate: intervals use the coefficients' robust scales, and the fewest degrees of "
            f"freedom of any ({get_robust_fit(specification).min_df:.3g})."
        ]

    def build_coefficient_notes(self, specification: Specification, alpha: float) -> list[str]:
        summary_notes = []
        if not specification.restriction.has_inequalities:
            summary_notes = notes.build_disagreement_notes(get_robust_fit(specification), alpha)
        if all(self.sandwich.options.get(key) for key in ("kernel", "weights_func")):
            summary_notes.append("As in statsmodels, cov_kwds['kernel'] overrides 'weights_func'.")
        return summary_notes
