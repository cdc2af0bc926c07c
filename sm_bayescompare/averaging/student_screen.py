"""Approximate posterior weights of all subsets under Student-t errors, and their pivots."""

from dataclasses import replace

import numpy as np

from ..inference.pivots import TermBasis, set_flag
from ..inference.restriction import Restriction
from ..inference.specification import Specification
from ..numerics.arrays import Array, iter_batches, log_sum_exp
from ..priors.g_priors import ZellnerSiow
from ..progress import create_progress_bar
from ..student_t.errors import BoundStudentT
from ..student_t.screen import SubsetModes, find_subset_modes
from .engines.space import Part
from .layout import Layout
from .pivot_tree import MAX_MINOR_SPLITS, MIN_LOG_SHARE
from .pivoted_search import MAX_SMALL_MODEL_COUNT
from .screening import list_possible_models

MAX_TERMS = 15
# The limit on subsets times rows, at which the screen takes about a minute.
MAX_SCREEN_ELEMENTS = 2**26


def _list_models(layout: Layout) -> Array:
    space, nobs = layout.space, layout.design.nobs
    if space.group_count > MAX_TERMS:
        raise ValueError(
            f"model_average() has {space.group_count} optional terms; with errors=StudentT() the "
            f"limit is {MAX_TERMS}. Use keep= or together=, or list the models."
        )
    if nobs <= layout.design.column_count:
        raise ValueError(
            f"With errors=StudentT(), model_average() starts from the fit of all terms, but there are "
            f"{nobs} rows for {layout.design.column_count} columns. Use fewer terms."
        )
    models = list_possible_models(space)[0]
    if len(models) * nobs > MAX_SCREEN_ELEMENTS:
        raise ValueError(
            f"model_average() has {len(models):,} subsets and {nobs:,} rows; with errors=StudentT() "
            f"the limit on their product is {MAX_SCREEN_ELEMENTS:,}. Use keep= or max_size=."
        )
    return models


def _find_modes(layout: Layout, errors: BoundStudentT, models: Array) -> SubsetModes:
    design, batches = layout.design, []
    (full,) = errors.flat_posteriors.get_searches([Restriction.from_hypotheses(errors, [])])
    masks = layout.space.to_column_mask(models)
    masks = np.pad(masks, ((0, 0), (layout.flat_count, 0)), constant_values=True)
    with create_progress_bar(len(models), "model") as bar:
        for batch in iter_batches(len(models), 16 * max(design.nobs, layout.basis.size)):
            batches.append(find_subset_modes(full, design.r[:, :-1], layout.basis, masks[batch]))
            bar.update(len(masks[batch]))
    return SubsetModes(*map(np.concatenate, zip(*batches)))


class Screen:
    """Every valid subset, split by pivots as `PivotTree` splits them under normal errors.

    Attributes
    ----------
    layout
        The layout, with the parts.
    models : (models, groups)
    `log_priors`, `log_offsets`, `log_terms` : (models,)
        The model prior, the log density of the flat pivots, and the approximate log posterior.
    """

    def __init__(self, layout: Layout, errors: BoundStudentT) -> None:
        self.models = _list_models(layout)
        self.layout = replace(layout, is_small=len(self.models) <= MAX_SMALL_MODEL_COUNT)
        self.log_priors = layout.space.compute_log_prior(self.models)
        self.log_offsets, self.log_terms = np.zeros((2, len(self.models)))
        self._modes = _find_modes(layout, errors, self.models)
        space, model = (
            layout.space,
            Specification(errors, layout.prior, likelihood=layout.likelihood),
        )
        self._terms = TermBasis(
            model, layout.basis, space.widths, space.term_counts, space.prerequisites
        )
        empty = np.zeros(space.group_count, dtype=bool)
        pending = [Part(empty, empty, 0.0)]
        parts: list[Part] = []
        self._score_part(pending[0])
        while pending:
            pending.sort(key=self._compute_log_share)
            part = pending.pop()
            is_needed = self.layout.is_small or self._compute_log_share(part) > MIN_LOG_SHARE
            is_best = part.contains(self.models[self.log_terms.argmax()])
            is_affordable = is_best or len(pending) + len(parts) < MAX_MINOR_SPLITS
            if (
                layout.prior.has_pivots
                and is_needed
                and is_affordable
                and (children := self._split_part(part))
            ):
                pending += children
            else:
                parts.append(part)
        self.layout = replace(self.layout, parts=tuple(parts) if len(parts) > 1 else ())

    def _compute_log_share(self, part: Part) -> float:
        return float(
            log_sum_exp(self.log_terms[part.contains(self.models)]) - log_sum_exp(self.log_terms)
        )

    def _score_part(self, part: Part) -> None:
        """Set the terms of the models of `part`."""
        layout, mask = self.layout.select_part(part), part.contains(self.models)
        space, mixing = self.layout.space, layout.prior.mixing
        assert mixing
        tested = self.models[mask] & ~part.flat
        counts = tested @ np.column_stack([space.term_counts, space.widths])
        distinct_counts, indices = np.unique(counts, axis=0, return_inverse=True)
        priors = [
            mixing.bind_counts(term_count, column_count, space.column_count)
            for term_count, column_count in distinct_counts.tolist()
        ]
        scales = np.array([prior.scale for prior in priors if isinstance(prior, ZellnerSiow)])
        flat_columns = layout.design.r[:, :-1] @ layout.basis[:, : layout.flat_count]
        log_evidences = self._modes.select_models(mask).compute_log_evidences(
            flat_columns, counts[:, 1], layout.design.nobs * scales[indices] ** 2
        )
        self.log_offsets[mask] = part.log_offset
        self.log_terms[mask] = log_evidences + part.log_offset + self.log_priors[mask]

    def _split_part(self, part: Part) -> list[Part]:
        """Score and return the parts with and without the pivot of `part`, if it has one."""
        layout, space = self.layout, self.layout.space
        scores = self.log_terms - layout.is_small * self.log_priors
        best = self.models[np.where(part.contains(self.models), scores, -np.inf).argmax()]
        terms = replace(self._terms, prerequisites=layout.build_pivot_prerequisites(best))
        if (pivot := terms.select_pivot(part.flat, best, space.find_free_groups(part))) is None:
            return []
        flat = set_flag(part.flat, pivot)
        log_step = (
            terms.fit_submodel(part.flat, flat).log_evidence
            - terms.fit_submodel(flat, flat).log_evidence
        )
        children = [
            Part(flat, part.excluded, part.log_offset + log_step),
            Part(part.flat, set_flag(part.excluded, pivot), part.log_offset),
        ]
        if not all(child.contains(self.models).any() for child in children):
            return []
        for child in children:
            self._score_part(child)
        return children

    def list_pivots(self, min_log_share: float) -> list[str]:
        """Return the terms that led to the parts with more than `min_log_share`."""
        parts = [
            part for part in self.layout.parts if self._compute_log_share(part) > min_log_share
        ]
        groups = np.flatnonzero(np.any([part.flat | part.excluded for part in parts], axis=0))
        return [term for group in groups for term in self.layout.groups[group]]
