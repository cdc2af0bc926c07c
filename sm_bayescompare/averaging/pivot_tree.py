"""The partition of all subsets by pivots. It does not depend on how they are then searched."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..inference.likelihood import GaussianLikelihood
from ..inference.pivots import TermBasis, set_flag
from ..inference.specification import Specification
from ..numerics.arrays import Array, log_sum_exp
from .engines.problem import thin_weights
from .engines.space import Part
from .error_nodes import ErrorNodes
from .layout import Layout
from .neighbours import LocalMode, NeighbourSearch
from .reduction import rotate_factors

# A part whose share of the probability is estimated below this is not split further.
MIN_LOG_SHARE = float(np.log(1e-5))
# The limit on splits, other than those of the parts that hold the most probable model.
MAX_MINOR_SPLITS = 32
# The search uses about this many nodes of each error structure.
SEARCH_NODE_COUNT = 64


class Leaf(NamedTuple):
    """A part of the model space, its most probable model, and the pivots that led to it."""

    part: Part
    mode: LocalMode
    log_share: float  # 0 less each split's loss in the best log posterior
    pivots: tuple[int, ...] = ()

    @property
    def is_negligible(self) -> bool:
        return self.log_share < MIN_LOG_SHARE


def _select_search_nodes(nodes: ErrorNodes) -> tuple[Array, Array]:
    """Return the indices of a sample of the nodes, and the change in their log weights."""
    if nodes.rule is None or len(nodes.values) <= SEARCH_NODE_COUNT:
        return np.arange(len(nodes.values)), np.zeros(len(nodes.values))
    log_weights = nodes.rule.log_weights
    indices, thinned = thin_weights(np.exp(log_weights), 1 / SEARCH_NODE_COUNT, 0.5)
    return indices, thinned - log_weights[indices]


class PivotTree:
    """Splits the subsets of `layout` by pivots, the parts with the most probability first."""

    def __init__(
        self, layout: Layout, error_nodes: Sequence[ErrorNodes], log_structure_prior: Array
    ) -> None:
        self.space = space = layout.space
        self.layout = layout
        likelihood = GaussianLikelihood(corrects_lags=False)  # as in the search's own scores
        factors, log_weights, self.term_bases = [], [], []
        for nodes, log_prior in zip(error_nodes, log_structure_prior):
            indices, log_ratios = _select_search_nodes(nodes)
            r, log_jacobians = rotate_factors(layout, [nodes.factor])
            factors.append(r[indices])
            log_weights.append(
                (nodes.log_weights + log_jacobians)[indices] + log_ratios + log_prior
            )
            model = Specification(nodes.bound_errors, layout.prior, likelihood=likelihood)
            self.term_bases.append(
                TermBasis(model, layout.basis, space.widths, space.term_counts, space.prerequisites)
            )
        self.structure_starts = np.cumsum([len(r) for r in factors])[:-1]
        self.search = NeighbourSearch(layout, np.concatenate(factors), np.concatenate(log_weights))
        self.is_small = layout.is_small
        self.evidence_search = self.search.drop_model_prior()

    def _select_term_basis(self, included: Array) -> TermBasis:
        """Return the basis for one model, with the error structure that is most probable for it."""
        index = 0
        if len(self.term_bases) > 1:
            log_weights = np.split(self.search.weight_nodes(included), self.structure_starts)
            index = int(np.argmax([log_sum_exp(part) for part in log_weights]))
        prerequisites = self.layout.build_pivot_prerequisites(included)
        return replace(self.term_bases[index], prerequisites=prerequisites)

    def _split_leaf(self, leaf: Leaf) -> list[Leaf]:
        """Return the parts with and without the pivot of `leaf`, or nothing if it has none."""
        space, part, best = self.space, leaf.part, leaf.mode.included
        allowed = space.find_free_groups(part)
        if not allowed.any():
            return []
        if self.is_small:  # In a larger space, only the model prior keeps the best model small.
            best = self.evidence_search.find_mode(part, best).included
        terms = self._select_term_basis(best)
        while (pivot := terms.select_pivot(part.flat, best, allowed)) is not None:
            if self.search.is_estimable(flat := set_flag(part.flat, pivot)):
                break
            allowed &= ~set_flag(space.prerequisites[:, pivot], pivot)
        if pivot is None:
            return []
        log_step = terms.fit_submodel(part.flat, flat).log_evidence
        log_step -= terms.fit_submodel(flat, flat).log_evidence
        including = Part(flat, part.excluded, part.log_offset + log_step)
        excluding = Part(part.flat, set_flag(part.excluded, pivot), part.log_offset)
        best = leaf.mode.included
        reduced = best & ~set_flag(space.prerequisites[:, pivot], pivot)
        children = []
        for child, start in (including, best | flat), (excluding, reduced):
            mode = self.search.find_mode(child, start)
            # The parent's best model is the reference, since a term that is still hidden there is
            # hidden in both children, but only one of them may reveal it at once.
            loss = min(mode.log_posterior - leaf.mode.log_posterior, 0.0)
            if np.array_equal(start, best):
                loss = 0.0
            children.append(Leaf(child, mode, leaf.log_share + loss, (*leaf.pivots, pivot)))
        return children

    def build_leaves(self) -> list[Leaf]:
        """Return the parts, in descending order of their estimated probability."""
        empty = np.zeros(self.space.group_count, dtype=bool)
        root = Part(empty, empty, 0.0)
        pending = [Leaf(root, self.search.find_mode(root, empty), 0.0)]
        leaves: list[Leaf] = []
        minor_count = 0
        while pending:
            pending.sort(key=lambda leaf: (leaf.log_share, leaf.mode.log_mass))
            leaf = pending.pop()
            is_minor = any(other.mode.log_mass > leaf.mode.log_mass for other in pending + leaves)
            is_affordable = not is_minor or minor_count < MAX_MINOR_SPLITS
            is_needed = self.is_small or not leaf.is_negligible
            if is_affordable and is_needed and (children := self._split_leaf(leaf)):
                pending += children
                minor_count += is_minor
            else:
                leaves.append(leaf)
        return sorted(leaves, key=lambda leaf: -leaf.mode.log_mass)
