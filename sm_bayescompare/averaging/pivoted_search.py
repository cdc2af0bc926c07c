"""Enumeration or sampling of subsets under a prior with pivots."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..error_structures.base import BoundErrorStructure
from ..inference.pivots import describe_pivots
from ..numerics.arrays import Array
from .engines.part_enumeration import MAX_REMOTE_LOG_RATIO
from .error_nodes import build_error_nodes
from .layout import Layout
from .marginal_search import MarginalSearch
from .part_reduction import add_subproblems, reduce_parts
from .pivot_tree import PivotTree
from .reduction import Reducer, Reduction

MAX_SMALL_MODEL_COUNT = 256
# The error nodes are adapted to this many of the most probable parts.
MAX_PILOT_PARTS = 3
# The summary names the pivots of the parts that have at least this fraction of the best one's mass.
MIN_REPORTED_LOG_RATIO = float(np.log(1e-3))


class PivotedSearch(MarginalSearch):
    """A `MarginalSearch` whose g-prior is flat on the pivots that a model has."""

    def __init__(
        self,
        layout: Layout,
        bound_structures: Sequence[BoundErrorStructure],
        log_structure_prior: Array,
        reducer: Reducer,
    ) -> None:
        super().__init__(layout, bound_structures, log_structure_prior, reducer)
        layout = replace(layout, is_small=self.model_count <= MAX_SMALL_MODEL_COUNT)
        self.leaves = PivotTree(layout, self.error_nodes, log_structure_prior).build_leaves()
        if len(self.leaves) == 1:
            return
        # The masses are estimates, so the limit has a margin.
        max_log_mass = self.leaves[0].mode.log_mass + MAX_REMOTE_LOG_RATIO - 5
        parts = [
            replace(leaf.part, is_remote=leaf.mode.log_mass < max_log_mass) for leaf in self.leaves
        ]
        self.layout = replace(layout, parts=tuple(parts))
        # A term that one g hid, or that is now flat, can move the error parameters' posterior.
        pilot_leaves = [leaf for leaf in self.leaves if not leaf.is_negligible][:MAX_PILOT_PARTS]
        layouts = [*(layout.select_part(leaf.part) for leaf in pilot_leaves), layout]
        self.error_nodes = [
            build_error_nodes(layouts, bound_errors, reducer) for bound_errors in bound_structures
        ]
        min_log_mass = self.leaves[0].mode.log_mass + MIN_REPORTED_LOG_RATIO
        reported = [leaf for leaf in self.leaves if leaf.mode.log_mass >= min_log_mass]
        groups = dict.fromkeys(group for leaf in reported for group in leaf.pivots)
        self.notes = (describe_pivots([term for group in groups for term in layout.groups[group]]),)

    def get_reduction(self, method: str) -> Reduction:
        if not self.layout.parts:
            return self.reduction
        return self._enumerated_reduction if method == "enumerate" else self._sampled_reduction

    @cached_property
    def _sampled_reduction(self) -> Reduction:
        factors = [nodes.factor for nodes in self.error_nodes]
        return reduce_parts(self.layout, factors, self.log_node_weights)

    @cached_property
    def _enumerated_reduction(self) -> Reduction:
        factors = [nodes.factor for nodes in self.error_nodes]
        return add_subproblems(self.layout, factors, self._sampled_reduction)
