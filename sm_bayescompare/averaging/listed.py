"""Posterior probabilities of listed models, and the pooling of their posteriors.

The formulas are those of Osiewalski and Steel (1993), equations 3.3, 4.1 and 4.2.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from typing import Any

import numpy as np

from ..data.names import canonicalize_name
from ..exceptions import UndefinedResultError
from ..inference.model_set import ModelSet
from ..inference.pivoted_set import build_model_set
from ..inference.posterior import NodePosterior, Posterior
from ..inference.posterior_fit import PosteriorFit
from ..inference.specification import Specification
from ..numerics.arrays import Array, log_sum_exp, normalize_logs
from ..priors.model_priors import ModelList, ModelPrior, compute_log_model_prior
from .correlations import compute_log_determinant
from .inclusion import Inclusion, TopModels, compute_term_pvalues, index_term_columns
from .pooling_checks import validate_pooled_names

# Less probable models are not pooled: their weights would approach the underflow at exp(-708).
MIN_LOG_PROBABILITY = -600

# Builds the fitted result that users get for a specification.
type ResultBuilder = Callable[[Specification], Any]
type WeightedFit = tuple[PosteriorFit, float]  # a fit and its log weight


def _merge_names(name_lists: Sequence[Sequence[str]]) -> dict[str, str]:
    """Map each canonical name to its spelling, in the order of the longest list first."""
    union: dict[str, str] = {}
    for names in sorted(name_lists, key=len, reverse=True):
        for name in names:
            union.setdefault(canonicalize_name(name), name)
    return union


def _has_term(specification: Specification, term: str) -> bool:
    """Return whether the design contains `term` and no restriction fixes it at 0."""
    space = specification.restriction.space
    indices = index_term_columns(specification).get(canonicalize_name(term), [])
    constant = specification.design.constant_coefficients[indices]
    if len(indices) > 1 and constant.any() and not np.ptp(space.basis[indices], axis=0).any():
        return False  # a full set of dummies with equal coefficients is only an intercept
    arrays = (space.basis, space.offset, space.drift)
    return any(array[indices].any() for array in arrays if array is not None)


def refine_nodes(fits: Sequence[WeightedFit]) -> list[NodePosterior]:
    """Return the weighted posterior of each fit on its refined nodes."""
    return [fit.refined_nodes.add_log_weight(log_weight) for fit, log_weight in fits]


@dataclass(frozen=True, eq=False)
class WeightedModelSet:
    """A `ModelSet` with a label and a prior probability for each model."""

    model_set: ModelSet
    labels: list[str]
    model_prior: Any  # a ModelPrior, or probabilities as a list or by label
    build_result: ResultBuilder
    # If the models are all subsets, this weights them by the rules of `together` and `heredity`.
    weight_subsets: Callable[[ModelPrior], Array] | None = None

    @property
    def specifications(self) -> list[Specification]:
        return self.model_set.specifications

    @cached_property
    def terms(self) -> list[str]:
        """The terms of all models, except an intercept that every model has."""
        models = self.specifications
        return [
            term
            for term in _merge_names([list(model.design.terms) for model in models]).values()
            if not all(
                model.design.is_intercept(term) and _has_term(model, term) for model in models
            )
        ]

    @cached_property
    def included(self) -> Array:
        """The boolean matrix (models, terms) of which model has which term."""
        rows = [[_has_term(model, term) for term in self.terms] for model in self.specifications]
        return np.array(rows, dtype=bool)

    @property
    def optional_mask(self) -> Array:
        """The mask of the terms that some model lacks."""
        return ~self.included.all(axis=0)

    def _compute_log_determinants(self) -> Array:
        """Compute the log determinant of the correlations of each model's optional terms."""
        designs = [model.design for model in self.specifications]
        shares_constant = all(design.constant_coefficients.size for design in designs)
        log_determinants = []
        for design, row in zip(designs, self.included):
            spellings = {canonicalize_name(term): term for term in design.terms}
            shared, optional = (
                [spellings[canonicalize_name(term)] for term in compress(self.terms, mask)]
                for mask in (~self.optional_mask, row & self.optional_mask)
            )
            log_determinants.append(
                compute_log_determinant(design, shared, optional, shares_constant)
            )
        return np.array(log_determinants)

    @cached_property
    def log_prior(self) -> Array:
        if self.weight_subsets and isinstance(self.model_prior, ModelPrior):
            return normalize_logs(self.weight_subsets(self.model_prior))
        dimensions = np.array([model.dimension for model in self.specifications])
        terms = list(compress(self.terms, self.optional_mask))
        included = self.included[:, self.optional_mask]
        names = [tuple(compress(self.terms, row)) for row in self.included]
        parameter_counts = dimensions - dimensions.min()
        models = ModelList(
            self.labels, terms, included, parameter_counts, names, self._compute_log_determinants
        )
        return compute_log_model_prior(self.model_prior, models)

    @cached_property
    def log_posterior(self) -> Array:
        return normalize_logs(self.log_prior + self.model_set.log_evidences)

    @cached_property
    def ranking(self) -> Array:
        """The model indices, in descending order of posterior probability."""
        return np.argsort(-self.log_posterior, kind="stable")

    def map_models(self, function: Callable[[Specification], Specification]) -> WeightedModelSet:
        """Return the set of each model's image under `function`."""
        specifications = list(map(function, self.specifications))
        for specification in specifications:
            specification.design.validate_estimable()
        return self.replace_priors(specifications, self.model_prior)

    def replace_priors(
        self, specifications: Sequence[Specification] | None, model_prior: Any
    ) -> WeightedModelSet:
        """Return the set with `model_prior`. It reuses the fits unless `specifications` are given."""
        model_set = build_model_set(specifications) if specifications else self.model_set
        return replace(self, model_set=model_set, model_prior=model_prior)

    def compute_inclusion(self, log_probabilities: Array) -> Inclusion:
        """Sum the models' probabilities, (models,), by term and by number of optional terms."""
        log_included = log_sum_exp(np.where(self.included.T, log_probabilities, -np.inf))
        log_excluded = log_sum_exp(np.where(self.included.T, -np.inf, log_probabilities))
        term_counts = self.included[:, self.optional_mask].sum(axis=1)
        sizes = np.bincount(term_counts, np.exp(log_probabilities))
        return Inclusion(self.terms, log_included - log_excluded, np.zeros(len(self.terms)), sizes)

    def compute_pair_probabilities(self) -> Array:
        """Compute the posterior probability that both terms are included, as (terms, terms)."""
        return self.included.T * np.exp(self.log_posterior) @ self.included

    def find_top_models(self, count: int) -> TopModels:
        indices = self.ranking[:count]
        labels = [self.labels[index] for index in indices]
        log_evidences = self.model_set.log_evidences[indices]
        log_factors = log_evidences - log_evidences[0]
        return TopModels(labels, self.included[indices], self.log_posterior[indices], log_factors)

    def find_median_index(self) -> int:
        """Find the most probable model whose terms are those with inclusion probability >= 0.5."""
        median_mask = self.compute_inclusion(self.log_posterior).log_odds >= 0
        matches = self.ranking[(self.included[self.ranking] == median_mask).all(axis=1)]
        if not len(matches):
            raise UndefinedResultError(
                "None of the listed models has exactly the median terms (inclusion probability "
                f">= 0.5), {list(compress(self.terms, median_mask))}. Add that model to the list, "
                "or use best_model()."
            )
        return int(matches[0])

    def compute_full_model_pvalues(self) -> Array:
        """Test each term in the most probable model that has all terms; NaN if none or all do."""
        full_indices = self.ranking[self.included[self.ranking].all(axis=1)]
        if not len(full_indices) or self.included.all():
            return np.full(len(self.terms), np.nan)
        return compute_term_pvalues(self.specifications[full_indices[0]], self.terms)

    def weight_fits(self, model_index: int) -> list[WeightedFit]:
        """Return the fits of one model with their log posterior weights within that model."""
        fits = self.model_set.fits[model_index]
        log_weights = np.array([fit.log_prior_weight + fit.log_evidence for fit in fits])
        return list(zip(fits, normalize_logs(log_weights)))

    def align_columns(self) -> tuple[list[str], list[list[int]]]:
        """Return the union of the coefficient names, and each model's column indices in it.

        Raise UndefinedResultError if a name has different meanings in two models.
        """
        return self._aligned_columns

    @cached_property
    def _aligned_columns(self) -> tuple[list[str], list[list[int]]]:
        if self.model_set.response_scales.has_common_units:  # otherwise only predictions are pooled
            validate_pooled_names(self.labels, [model.design for model in self.specifications])
        name_lists = [model.design.names for model in self.specifications]
        union = _merge_names(name_lists)
        index_of = {key: index for index, key in enumerate(union)}
        indices = [[index_of[canonicalize_name(name)] for name in names] for names in name_lists]
        return list(union.values()), indices

    def pool_posteriors(self) -> Posterior:
        """Mix the models' posteriors by their probabilities, on the columns of `align_columns`."""
        names, model_columns = self.align_columns()
        fits = []
        column_indices = []
        for index in np.flatnonzero(self.log_posterior > MIN_LOG_PROBABILITY).tolist():
            for fit, log_weight in self.weight_fits(index):
                fits.append((fit, log_weight + self.log_posterior[index]))
                column_indices.append(model_columns[index])
        parts = [fit.nodes.add_log_weight(log_weight) for fit, log_weight in fits]
        refine_parts = partial(refine_nodes, fits)
        return Posterior(parts, column_indices, len(names), refine_parts=refine_parts)
