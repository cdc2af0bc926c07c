"""The models of one comparison, with the priors and the evidence that they have in it."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..data.design import Design
from ..data.names import canonicalize_name, truncate_term_names
from ..numerics.arrays import Array, log_sum_exp
from ..numerics.subspace import (
    Subspace,
    compute_null_space,
    compute_rank,
    extend_basis,
    reduce_rows,
)
from ..priors.base import BoundPrior, Prior, PriorContext
from .constraints import split_constraints
from .equal_spans import label_equal_spans
from .likelihood import PriorBinder
from .nickell_bias import align_corrections, build_bias_notes
from .posterior_fit import PosteriorFit
from .prior_partition import partition_priors
from .response_scales import ResponseScales
from .specification import Specification
lazy from ..numerics.lag_tempering import LagTempering
lazy from .shared_tempering import build_shared_tempering


def _find_proper_coefficients(flat_basis: Array, design: Design) -> Array:
    """Return the mask of the coefficients whose axis is not in the span of `flat_basis`."""
    return compute_null_space(flat_basis.T, design.column_norms).any(axis=1)


class ModelSet:
    """Models on one sample, each with the prior that it has in their comparison.

    A prior depends on the comparison because a flat prior cancels from a Bayes factor only where
    all models share it. The default prior is therefore flat on what they share, and proper on the
    rest. In `y ~ a + b`, the coefficient of `a` is flat against `y ~ a`, but has a Zellner-Siow
    prior against `y ~ b`. Evidences are thus comparable within one set, and not between sets.
    `fit()` uses a set of one model, in which everything is shared and so flat.

    The constructor binds the priors. The integrals are computed on first use of `fits` or
    `log_evidences`. Every list is in the order of `specifications`. A subset of a comparison is
    given the whole comparison's `tempering`, so that dynamic panels keep one likelihood.
    """

    has_pivots = False  # see `build_model_set`

    def __init__(
        self, specifications: Sequence[Specification], tempering: LagTempering | None = None
    ) -> None:
        self.specifications = list(specifications)
        self.response_scales = ResponseScales(self.specifications)
        # 1. A constraint that every model satisfies is imposed. The others are under test.
        self._constraints = split_constraints(specifications)
        # 2. Decide which directions are flat, and where the prior on the others is centred.
        self._partition = partition_priors(specifications, self._constraints)
        self.response_scales.validate_flat_part(self._partition.flat_bases[0])
        self.specifications = align_corrections(
            specifications, self._partition.flat_bases, self.response_scales.is_mixed
        )
        if any(model.lancaster_factor for model in self.specifications):
            is_mixed = self.response_scales.is_mixed
            tempering = tempering or build_shared_tempering(self.specifications, is_mixed)
            self.specifications = [model.with_tempering(tempering) for model in self.specifications]
        # 3. Bind each prior to its model's share of that partition.
        contexts = [self._build_context(index) for index in range(len(specifications))]
        self._span_labels = label_equal_spans(specifications, contexts)
        # Two spellings of one model, such as f * h and f:h, must have one prior.
        term_counts = np.zeros(len(contexts), dtype=int)
        np.maximum.at(term_counts, self._span_labels, [context.term_count for context in contexts])
        self.contexts = [
            replace(context, term_count=int(term_counts[label]))
            for context, label in zip(contexts, self._span_labels)
        ]
        self.bound_priors = self._bind_priors([model.prior for model in specifications])

    @cached_property
    def _distinct_column_count(self) -> int:
        designs = [model.design for model in self.specifications]
        return len({canonicalize_name(name) for design in designs for name in design.names})

    def _build_context(self, index: int) -> PriorContext:
        """Describe the flat and proper parts of model `index` to its prior."""
        design = self.specifications[index].design
        space = self.specifications[index].restriction.space
        flat_basis = self._partition.flat_bases[index]
        flat_count = flat_basis.shape[1]
        term_count = column_count = stated_count = 0
        if space.dimension > flat_count:
            imposed_rows = self._constraints[index].imposed.rows
            term_count = self._count_tested_terms(
                self.specifications[index], flat_basis, imposed_rows
            )
            imposed_rank = len(reduce_rows(imposed_rows, design.column_norms).pivots)
            column_count = design.column_count - imposed_rank - flat_count
            if (is_stated := self.specifications[index].is_stated).any():
                rows = np.vstack([np.eye(design.column_count)[is_stated], imposed_rows])
                stated_count = compute_rank(rows) - imposed_rank - self._partition.stated_count
        basis = flat_basis
        if column_count:
            basis = extend_basis(flat_basis, space.basis, design.column_norms)
        space = Subspace(basis, space.offset, space.drift)
        centre = self._partition.centres[index]
        candidate_count = max(column_count, self._distinct_column_count - flat_count)
        counts = term_count, column_count - stated_count, candidate_count
        return PriorContext(
            design.names, space, flat_count, centre, *counts, column_norms=design.column_norms
        )

    def _count_tested_terms(
        self, specification: Specification, flat_basis: Array, imposed_rows: Array
    ) -> int:
        """Count the terms with a coefficient that is not flat, stated, or fixed in every model."""
        design = specification.design
        is_tested = _find_proper_coefficients(flat_basis, design) & ~specification.is_stated
        if len(imposed_rows):
            pairs = zip(self.specifications, self._constraints)
            tested_rows = [part.tested.rows for model, part in pairs if model.design is design]
            is_tested &= ~imposed_rows.any(axis=0) | np.vstack(tested_rows).any(axis=0)
        return sum(bool(is_tested[indices].any()) for indices in design.terms.values())

    @cached_property
    def _binders(self) -> list[PriorBinder]:
        return self.specifications[0].likelihood.build_binders(self.specifications, self.contexts)

    def _bind_priors(self, priors: Sequence[Prior]) -> list[BoundPrior]:
        return [bind_prior(prior) for bind_prior, prior in zip(self._binders, priors)]

    @property
    def is_nested_pair(self) -> bool:
        """Whether the models have at most one mean beyond what they all share."""
        pairs = zip(self._span_labels, self.contexts)
        return len({label for label, part in pairs if part.space.dimension > part.flat_count}) < 2

    @cached_property
    def tested_names(self) -> list[str]:
        """The coefficients that are not free in every model."""
        names = [
            model.design.names[index]
            for model, basis in zip(self.specifications, self._partition.flat_bases)
            for index in np.flatnonzero(_find_proper_coefficients(basis, model.design))
        ]
        return list(dict.fromkeys(names))

    def with_prior(self, prior: Prior) -> ModelSet:
        """Return this comparison with `prior` on the proper parts, reusing its regressions."""
        model_set = copy.copy(self)
        model_set.bound_priors = self._bind_priors([prior] * len(self.specifications))
        for name in ("fits", "log_evidences"):
            vars(model_set).pop(name, None)
        return model_set

    @cached_property
    def fits(self) -> list[list[PosteriorFit]]:
        """Each model's fits: one, unless inequalities split the error parameters into regions."""
        fits: list[list[PosteriorFit]] = []
        for model, bound_prior in zip(self.specifications, self.bound_priors):
            baseline = fits[0][0] if fits else None
            fits.append(model.likelihood.build_fits(model, bound_prior, baseline))
        return fits

    @cached_property
    def log_evidences(self) -> Array:
        """The log marginal likelihoods, up to a shared constant. Differences are log Bayes factors."""
        terms = [[fit.log_prior_weight + fit.log_evidence for fit in fits] for fits in self.fits]
        log_evidences = np.array([row[0] if len(row) == 1 else log_sum_exp(row) for row in terms])
        return log_evidences + self.log_scale_terms

    def _get_flat_count(self, index: int) -> int:
        return self.contexts[index].flat_count

    @property
    def log_scale_terms(self) -> Array:
        """The term that each model's transformation of the response adds to its fits' evidence."""
        terms = [
            self.response_scales.compute_log_term(model, self._get_flat_count(index))
            for index, model in enumerate(self.specifications)
        ]
        return np.array(terms)

    @property
    def numerical_error(self) -> float:
        """The largest numerical error of a log Bayes factor between two of the models."""
        model_errors = sorted(max(fit.numerical_error for fit in fits) for fits in self.fits)
        return float(np.hypot.reduce(model_errors[-2:]))

    def describe_flat_parameters(self) -> str:
        """List the parameters that are flat in every model, for a summary."""
        design = self.specifications[0].design
        flat_basis = self._partition.flat_bases[0]
        flat_basis = flat_basis[:, : flat_basis.shape[1] - self._partition.stated_count]
        is_flat = ~_find_proper_coefficients(flat_basis, design)
        names = [term for term, indices in design.terms.items() if is_flat[indices].all()]
        unnamed_count = flat_basis.shape[1] - sum(len(design.terms[term]) for term in names)
        names = truncate_term_names(names)
        if unnamed_count:
            noun = "combinations" if unnamed_count > 1 else "combination"
            names.append(f"{unnamed_count} further {noun} of coefficients")
        if design.absorbed_rank:
            names.append("the absorbed effects")
        if (
            self.specifications[0].prior.flat_part != "nothing"
            and self.specifications[0].likelihood.has_sigma
        ):
            names.append("log sigma")
        return ", ".join(names) or "nothing"

    def build_notes(self) -> list[str]:
        """Describe the priors of the comparison, for a summary."""
        models = self.specifications
        descriptions = dict.fromkeys(model.prior.describe() for model in models)
        notes = [f"Prior: {description}." for description in descriptions]
        notes.append(f"Flat in every model compared: {self.describe_flat_parameters()}.")
        notes += self.response_scales.build_notes()
        if centre_text := self._partition.centre_text:
            notes.append(f"The prior of what is tested is centred on {centre_text}.")
        notes += dict.fromkeys(
            f"{model.bound_errors.structure.label} prior: {model.bound_errors.prior_note}."
            for model in models
            if model.bound_errors.parameters
        )
        dynamic = next((model for model in models if model.design.nickell_bias), models[0])
        notes += build_bias_notes(dynamic, dynamic.base.fit)
        return notes + models[0].likelihood.build_notes(models[0], self.bound_priors[0])


def fit_posterior(specification: Specification) -> PosteriorFit:
    """Return the posterior of a model that is compared with no other."""
    return specification.fit or ModelSet([specification.detach_parent()]).fits[0][0]


def fit_specification(specification: Specification) -> Specification:
    """Return the specification with its posterior attached. This is what `fit()` computes."""
    if specification.fit:
        return specification
    model_set = ModelSet([specification.detach_parent()])
    likelihood = model_set.specifications[0].likelihood
    if likelihood is not specification.likelihood:  # The hypotheses rule out Lancaster's factor.
        specification = replace(specification, likelihood=likelihood)
    return specification.with_fit(model_set.fits[0][0])
