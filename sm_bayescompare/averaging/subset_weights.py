"""The prior weights of subsets, as a model prior sets them in a `ModelSpace`."""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from ..numerics.arrays import Array
from ..priors.model_priors import FunctionPrior, ModelPrior, TermPrior, build_subset_prior_error
from .correlations import build_unit_bases
from .engines.model_prior_summary import BranchLimitError, count_models, summarise_model_prior
from .engines.model_table import MAX_TABLE_GROUPS, ModelTable, restore_infinities
from .layout import Layout

# A function is called once for each model, which takes about a second for this many.
MAX_FUNCTION_MODELS = 2**18


class LayoutWeights:
    """Implements `SubsetWeights`. Each method replaces `space`, which starts with equal weights."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.space = layout.space
        self.log_weight_per_parameter = 0.0

    def set_term_weights(self, prior: TermPrior) -> None:
        """Weight each model by its size and its terms."""
        layout = self.layout
        terms = [term for term in layout.design.terms if layout.group_indices[term] >= 0]
        log_odds = dict(zip(terms, prior.compute_term_log_odds(terms)))
        # A term without a specified probability has log odds 0, so a group takes the most extreme.
        odds = [max((log_odds[term] for term in group), key=abs) for group in layout.groups]
        self.log_weight_per_parameter = prior.log_weight_per_parameter
        self.space = replace(
            self.space,
            size_log_prior=prior.compute_size_log_weights(len(layout.groups)),
            group_log_odds=np.array(odds) + prior.log_weight_per_parameter * self.space.widths,
        )

    def set_model_weights(self, prior: FunctionPrior) -> None:
        """Tabulate a function of the terms at every valid model."""
        layout, space = self.layout, self.space
        if space.group_count > MAX_TABLE_GROUPS or count_models(space) > MAX_FUNCTION_MODELS:
            raise ValueError(
                "A function as model_prior is called for every subset, which is limited to "
                f"{MAX_FUNCTION_MODELS:,} subsets of at most {MAX_TABLE_GROUPS} optional terms, but "
                f"{space.group_count} terms give up to {count_models(space):.3g}. Use keep=, "
                "together= or max_size=, or a model prior such as Bernoulli(p) or Dilution()."
            )
        models, terms = space.list_valid_models(), layout.reported_terms
        # A required term's index, -1, selects the padding.
        padded = np.pad(models, ((0, 0), (0, 1)), constant_values=True)
        masks = padded[:, [layout.group_indices[term] for term in terms]]
        log_weights = prior.evaluate_models(tuple(compress(terms, row.tolist())) for row in masks)
        self.space = replace(space, table=ModelTable.from_models(models, log_weights))

    def multiply_by_determinants(self) -> None:
        """Multiply each model's weight by the determinant of its groups' correlations."""
        layout, space = self.layout, self.space
        if space.unit_columns is not None:
            raise ValueError(
                "Over subsets, the base of Dilution must not contain another Dilution."
            )
        if not space.group_count:
            return
        shared_basis = layout.basis[:, : layout.flat_count + space.forced_count]
        blocks = np.split(layout.coefficient_indices, space.column_starts)[1:]
        margins = [
            [index for block in compress(blocks, row) for index in block] if row.any() else []
            for row in space.prerequisites
        ]
        bases = build_unit_bases(layout.design, shared_basis, blocks, margins)
        # A group that is aliased within itself gets zero columns, and so the determinant 0.
        padded = [
            np.pad(basis, ((0, 0), (0, width - basis.shape[1])))
            for basis, width in zip(bases, space.widths)
        ]
        self.space = replace(space, unit_columns=np.hstack(padded))

    def favour_model(self, formula: str, probability: float) -> None:
        """Give the model `formula` this prior `probability`, and keep the others' proportions."""
        space, included = self.space, self.layout.parse_model(formula)
        if space.favoured_model is not None:
            raise ValueError(
                "Over subsets, the rest of Favoured must not contain another Favoured."
            )
        log_weight = space.compute_log_prior(included[None])[0]
        if np.isinf(restore_infinities(log_weight)):
            raise ValueError(
                f"Over subsets, rest must give the favoured model {formula!r} a positive weight. "
                "Its value does not matter."
            )
        try:
            log_total = summarise_model_prior(space).log_total
        except BranchLimitError:
            raise ValueError(
                "model_prior=Favoured(...) needs the other models' total prior weight, which cannot "
                "be summed with so many interactions, or under Dilution with so many terms and some "
                "factors. Use heredity=False, max_size=, or another model_prior."
            ) from None
        log_remainder = log_total + np.log(max(-np.expm1(log_weight - log_total), 1e-300))
        log_ratio = np.log(probability / (1 - probability)) + log_remainder - log_weight
        self.space = replace(space, favoured_model=included, favoured_log_ratio=float(log_ratio))


def apply_model_prior(layout: Layout, model_prior: Any) -> tuple[Layout, float]:
    """Return `layout` with the weights of `model_prior`, and its log weight per error parameter."""
    if not isinstance(model_prior, ModelPrior):
        raise build_subset_prior_error(model_prior)
    weights = LayoutWeights(layout)
    model_prior._weight_subsets(weights)
    return replace(layout, space=weights.space), weights.log_weight_per_parameter


def compute_listed_log_prior(
    layout: Layout, models: Array, structure_count: int, model_prior: ModelPrior
) -> Array:
    """Compute the log weight of each of `models` (models, groups) with each error structure."""
    space = apply_model_prior(layout, model_prior)[0].space
    return np.repeat(restore_infinities(space.compute_log_prior(models)), structure_count)
