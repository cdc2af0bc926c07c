"""Listed models under a prior with pivots, which splits them into smaller comparisons.

A pivot splits a set into the models with it and those without it. Each subset is then a comparison
of its own, with all that it shares flat. `Step`s put its evidences on the scale of the whole set.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..data.joining import join_designs
from ..numerics.arrays import Array
from ..numerics.subspace import compute_null_space, intersect_spans, multiply_snapped, reduce_rows
from ..priors.base import BoundPrior, Prior, PriorContext
from .model_set import ModelSet
from .pivots import (
    MIN_WIDE_COLUMNS,
    TermBasis,
    build_prerequisite_matrix,
    describe_pivots,
    set_flag,
)
from .posterior_fit import PosteriorFit
from .response_scales import ResponseScales
from .specification import Specification

# Evidences that are closer than this are equal but for rounding.
TIE_TOLERANCE = 1e-7
# Models this far below the best do not limit what the others share. Subsets have no such rule, so
# a larger value would make a list of all subsets differ from their enumeration more often.
NEGLIGIBLE_LOG_BF = float(np.log(1e-8))
# The summary names the pivots of the two best models, and of all within this log Bayes factor.
MAX_REPORTED_LOG_BF = float(np.log(1000))


class Step(NamedTuple):
    """The log evidence of a submodel, with its sign in a sum."""

    sign: int
    terms: TermBasis
    flat: Array
    included: Array

    def fit_submodel(self, prior: Prior | None = None) -> PosteriorFit:
        return self.terms.fit_submodel(self.flat, self.included, prior)

    def compute_scale_term(self, scales: ResponseScales) -> float:
        flat_count = self.terms.flat_count + int(self.flat @ self.terms.widths)
        return scales.compute_log_term(self.terms.specification, flat_count)


class Assignment(NamedTuple):
    """One model's prior within its subset, the steps to that subset, and the pivots on the way."""

    context: PriorContext
    steps: tuple[Step, ...] = ()
    pivots: tuple[str, ...] = ()


class ModelTerms(NamedTuple):
    """The basis of one model in one comparison, and the name of each block that is a term."""

    terms: TermBasis
    names: list[str]

    @property
    def full_mask(self) -> Array:
        return np.ones(len(self.terms.widths), dtype=bool)


class Pivot(NamedTuple):
    """The columns by which a set is split, in the coefficients of its best model that has them."""

    position: int  # of that model in the set
    owner: ModelTerms
    block: int | None  # None if the columns are not a single term
    columns: Array
    names: tuple[str, ...]

    @classmethod
    def from_block(cls, position: int, owner: ModelTerms, block: int) -> Pivot:
        """Build the pivot for `block`, or for a term that must precede it."""
        flat = ~owner.full_mask
        block = owner.terms.resolve_prerequisites(flat, ~flat, block)
        columns = owner.terms.select_columns(set_flag(flat, block))
        return cls(position, owner, block, columns, (owner.names[block],))


def _build_model_terms(model: Specification, context: PriorContext) -> ModelTerms:
    """Divide the proper part of a model into its unrestricted terms, and a block for the rest."""
    design, flat_basis = model.design, context.space.basis[:, : context.flat_count]
    is_free = ~model.restriction.equalities.rows[:, : design.column_count].any(axis=0)
    free_terms = {term: indices for term, indices in design.terms.items() if is_free[indices].all()}
    axes = np.eye(design.column_count)[:, [i for indices in free_terms.values() for i in indices]]
    columns = np.hstack([axes, context.space.basis[:, context.flat_count :]])
    # Modulo the flat directions, a column is redundant if it depends on earlier columns.
    quotient = compute_null_space(flat_basis.T, design.column_norms)
    rows = multiply_snapped(columns.T, quotient)
    retained = reduce_rows(rows, np.ones(quotient.shape[1])).row_indices
    sizes = [*map(len, free_terms.values()), context.space.dimension - context.flat_count]
    widths = np.bincount(np.repeat(np.arange(len(sizes)), sizes)[retained], minlength=len(sizes))
    names = [term for term, width in zip(free_terms, widths) if width]
    widths = widths[widths > 0]
    prerequisites = build_prerequisite_matrix(design, names + [""] * (len(widths) - len(names)))
    basis = np.hstack([flat_basis, columns[:, retained]])
    term_counts = (np.arange(len(widths)) < len(names)).astype(int)
    return ModelTerms(TermBasis(model, basis, widths, term_counts, prerequisites), names)


def _list_steps(model: ModelTerms, sign: int, pivot: int | None) -> tuple[list[Step], list[str]]:
    """List the steps whose sum is the log evidence of a whole model, and name their pivots.

    The first pivot is `pivot`, if it is given.
    """
    terms, included = model.terms, model.full_mask
    flat, steps, names = ~included, [], []
    while not flat.all():
        if pivot is None and (pivot := terms.select_pivot(flat, included)) is None:
            break
        extended = set_flag(flat, pivot)
        steps += [Step(sign, terms, flat, extended), Step(-sign, terms, extended, extended)]
        names.append(model.names[pivot])
        flat, pivot = extended, None
    return [*steps, Step(sign, terms, flat, included)], names


class _Splitter:
    """The recursion over subsets of the models, which are identified by their indices."""

    def __init__(self, specifications: list[Specification]) -> None:
        self.specifications = specifications

    @cached_property
    def _design_columns(self) -> list[Array]:
        """Each design's columns, in orthonormal coordinates that all designs share."""
        union, column_indices = join_designs([model.design for model in self.specifications])
        return [union.r[:, indices] for indices in column_indices]

    def _build_subset(self, indices: Array) -> ModelSet:
        models = [self.specifications[index] for index in indices]
        return ModelSet(models, models[0].tempering)

    def _has_columns(self, index: int, columns: Array) -> bool:
        span = self._design_columns[index] @ self.specifications[index].restriction.space.basis
        return intersect_spans(span, columns)[1].shape[1] == columns.shape[1]

    @staticmethod
    def _find_dominant_pivot(model_set: ModelSet, best: int) -> Pivot | None:
        owner = _build_model_terms(model_set.specifications[best], model_set.contexts[best])
        terms, included = owner.terms, owner.full_mask
        block = terms.find_dominant_block(included, terms.list_candidates(~included))
        return None if block is None else Pivot.from_block(best, owner, block)

    def _find_joint_pivot(self, model_set: ModelSet, indices: Array, best: int) -> Pivot | None:
        """Find further columns that all but negligible models share, though no term dominates."""
        log_evidences = model_set.log_evidences
        is_probable = log_evidences > log_evidences[best] + NEGLIGIBLE_LOG_BF
        if is_probable.all() or is_probable.sum() < 2:
            return None
        probable = self._build_subset(indices[is_probable])
        context = probable.contexts[np.count_nonzero(is_probable[:best])]
        if context.flat_count == model_set.contexts[best].flat_count:
            return None
        owner = _build_model_terms(model_set.specifications[best], model_set.contexts[best])
        remaining = _build_model_terms(model_set.specifications[best], context).names
        names = tuple(name for name in owner.names if name not in remaining)
        columns = context.space.basis[:, : context.flat_count]
        return Pivot(best, owner, None, columns, names or ("what the probable models share",))

    @staticmethod
    def _find_wide_pivot(model_set: ModelSet, ranking: Array) -> Pivot | None:
        wide_terms = []
        seen: set[str] = set()
        for position in ranking.tolist():
            model, context = model_set.specifications[position], model_set.contexts[position]
            widths = {term: len(indices) for term, indices in model.design.terms.items()}
            new_terms = {term for term in widths.keys() - seen if widths[term] >= MIN_WIDE_COLUMNS}
            if not new_terms:
                continue
            owner = _build_model_terms(model, context)
            terms, included = owner.terms, owner.full_mask
            candidates = terms.list_candidates(~included)
            candidates[: len(owner.names)] &= np.isin(owner.names, list(new_terms))
            seen |= new_terms
            if (wide := candidates & (terms.widths >= MIN_WIDE_COLUMNS)).any():
                wide_terms.append((*terms.find_strongest_block(included, wide), position, owner))
        if not wide_terms:
            return None
        _, block, position, owner = max(wide_terms, key=lambda entry: entry[0])
        return Pivot.from_block(position, owner, block)

    def split_models(self, model_set: ModelSet, indices: Array) -> list[Assignment]:
        """Assign a prior to each model of `model_set`, which holds the models `indices`."""
        assignments = [Assignment(context) for context in model_set.contexts]
        if model_set.is_nested_pair and max(part.term_count for part in model_set.contexts) != 1:
            return assignments  # its joint test stands
        # Of two spellings of one model, the one with more terms supplies the pivots.
        term_counts = np.array([len(model.design.terms) for model in model_set.specifications])
        scores = model_set.log_evidences + TIE_TOLERANCE * term_counts
        ranking = np.argsort(-scores, kind="stable")
        best = int(ranking[0])
        pivot = (
            self._find_dominant_pivot(model_set, best)
            or self._find_joint_pivot(model_set, indices, best)
            or self._find_wide_pivot(model_set, ranking)
        )
        if pivot is None:
            return assignments
        position = pivot.position
        pivot_columns = self._design_columns[indices[position]] @ pivot.columns
        has_pivot = np.array([self._has_columns(index, pivot_columns) for index in indices])
        if has_pivot.all() or not has_pivot[position]:  # columns at the tolerance for aliasing
            return assignments
        other = int(ranking[~has_pivot[ranking]][0])
        rival = _build_model_terms(model_set.specifications[other], model_set.contexts[other])
        for mask, anchor, model, first in (
            (has_pivot, position, pivot.owner, pivot.block),
            (~has_pivot, other, rival, None),
        ):
            subset = self._build_subset(indices[mask])
            context = subset.contexts[np.count_nonzero(mask[:anchor])]
            steps, names = _link_subset(model, first, context)
            members = self.split_models(subset, indices[mask])
            for member_position, member in zip(np.flatnonzero(mask), members):
                pivots = (*pivot.names, *names, *member.pivots)
                assignments[member_position] = Assignment(
                    member.context, (*steps, *member.steps), pivots
                )
        return assignments


def _link_subset(
    model: ModelTerms, pivot: int | None, context: PriorContext
) -> tuple[list[Step], list[str]]:
    """List the steps from the flat part of `model` to that of `context`, and name their pivots.

    `context` is the same model's in a subset, whose models all have the block `pivot`, if given.
    """
    inner = _build_model_terms(model.terms.specification, context)
    flat = ~model.full_mask
    added = flat if pivot is None else set_flag(flat, pivot)
    if context.flat_count == model.terms.flat_count + added @ model.terms.widths:
        inner_flat = ~inner.full_mask
        return [
            Step(1, model.terms, flat, added),
            Step(-1, inner.terms, inner_flat, inner_flat),
        ], []
    # The subset shares further terms. Testing those first would let its dominant terms hide them.
    steps, names = _list_steps(model, 1, pivot)
    return steps + _list_steps(inner, -1, None)[0], names


class PivotedModelSet(ModelSet):
    """A `ModelSet` in which each model has the prior that the pivots give it."""

    has_pivots = True

    def __init__(
        self, specifications: Sequence[Specification], assignments: list[Assignment]
    ) -> None:
        self._assignments = assignments
        super().__init__(specifications, specifications[0].tempering)

    def _bind_priors(self, priors: Sequence[Prior]) -> list[BoundPrior]:
        bound_priors = []
        # Models share steps, whose fits under another prior are not cached.
        log_evidences: dict[int, float] = {}
        for model, prior, (context, steps, _) in zip(
            self.specifications, priors, self._assignments
        ):
            for step in steps:
                if id(step) not in log_evidences:
                    fit = step.fit_submodel(None if prior is model.prior else prior)
                    scale_term = step.compute_scale_term(self.response_scales)
                    log_evidences[id(step)] = step.sign * (fit.log_evidence + scale_term)
            log_density = sum(log_evidences[id(step)] for step in steps)
            context = replace(context, log_flat_density=log_density)
            bound_priors.append(model.bind_prior(context, prior))
        return bound_priors

    def _get_flat_count(self, index: int) -> int:
        return self._assignments[index].context.flat_count

    @property
    def numerical_error(self) -> float:
        errors = [
            np.hypot.reduce([step.fit_submodel().numerical_error for step in assignment.steps])
            for assignment in self._assignments
        ]
        return float(np.hypot.reduce([super().numerical_error, *sorted(errors)[-2:]]))

    def build_notes(self) -> list[str]:
        log_evidences = np.sort(self.log_evidences)
        minimum = min(log_evidences[-2], log_evidences[-1] - MAX_REPORTED_LOG_BF)
        ranking = np.argsort(-self.log_evidences, kind="stable")
        reported = [self._assignments[i] for i in ranking if self.log_evidences[i] >= minimum]
        names = dict.fromkeys(name for assignment in reported for name in assignment.pivots)
        note = describe_pivots(list(names))
        if any(model.is_stated.any() for model in self.specifications):
            note += " A coefficient with an Informative prior keeps that prior."
        return [*super().build_notes(), note]


def allows_pivots(model_set: ModelSet) -> bool:
    """Return whether the priors have pivots, and the models are more than one nested pair.

    Inequalities and equalities with other values than zero have one joint prior instead. So do
    corrected dynamic panels with over two lags, since not every subset of those has a prior.
    """
    return (
        all(
            model.prior.has_pivots
            and model.likelihood.allows_pivots
            and not model.restriction.has_inequalities
            and not model.restriction.space.offset.any()
            and model.restriction.space.drift is None
            and not (model.lancaster_factor and model.lancaster_factor.selection.sum() > 2)
            for model in model_set.specifications
        )
        and not model_set.is_nested_pair
    )


def build_model_set(specifications: Sequence[Specification]) -> ModelSet:
    """Build the comparison of any models, with pivots if their prior selects some."""
    model_set = ModelSet(specifications)
    if not allows_pivots(model_set):
        return model_set
    splitter = _Splitter(model_set.specifications)
    assignments = splitter.split_models(model_set, np.arange(len(specifications)))
    return (
        PivotedModelSet(splitter.specifications, assignments)
        if assignments[0].pivots
        else model_set
    )
