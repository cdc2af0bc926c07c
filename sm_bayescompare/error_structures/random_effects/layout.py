"""The arrangement of the random effects in blocks, so that no matrix has a row for each of them.

The primary factor is the largest whose groups the other errors do not link. Its effects are
eliminated group by group. The others are secondary, and are eliminated together within each block:
a set of rows that no factor or error correlation links to the rest. Nested factors have many small
blocks, and crossed ones a single large one.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
lazy from scipy import sparse

from ...exceptions import UndefinedResultError
from ...limits import validate_array_size
from ...numerics.arrays import Array
from ...numerics.partitions import is_nested
from .terms import EffectFactor

# Each node factorizes a dense matrix of this order, which takes 30 ms.
MAX_BLOCK_WIDTH = 1_000


def _label_blocks(code_sets: Sequence[Array]) -> Array:
    """Number the connected sets of rows, where two rows are linked if they share any code."""
    offsets = np.cumsum([0, *(codes.max() + 1 for codes in code_sets)])
    targets = np.concatenate([codes + offset for codes, offset in zip(code_sets, offsets)])
    sources = np.tile(code_sets[0], len(code_sets))
    graph = sparse.coo_array((np.ones(len(targets)), (sources, targets)), (offsets[-1],) * 2)
    labels = sparse.csgraph.connected_components(graph, directed=False)[1]
    return np.unique(labels[code_sets[0]], return_inverse=True)[1]


def _map_levels(codes: Array, row_values: Array) -> Array:
    """Return the value that the rows of each level share."""
    values = np.empty(codes.max() + 1, dtype=int)
    values[codes] = row_values
    return values


class EffectLayout:
    """`factors` with the primary one first. Terms and effects are numbered in that order.

    `linked_codes` numbers the sets of rows among which the other errors are correlated.
    """

    def __init__(self, factors: Sequence[EffectFactor], linked_codes: Array) -> None:
        self.factors = sorted(factors, key=lambda factor: -len(factor.levels))
        candidates = [item for item in self.factors if is_nested(linked_codes, item.codes)]
        #: Whether the factors, from the first, are each nested in the next.
        self.is_hierarchical = len(candidates) == len(factors) and all(
            is_nested(inner.codes, outer.codes) for inner, outer in pairwise(candidates)
        )
        primary = candidates[:1]
        secondary = [item for item in self.factors if item not in primary]
        self.factors = primary + secondary
        self.primary_count = len(primary[0].names) if primary else 0  # of terms
        #: The block of each row.
        self.blocks = np.zeros(len(linked_codes), dtype=int)
        if secondary:
            self.blocks = _label_blocks([item.codes for item in self.factors] + [linked_codes])
            level_blocks = _map_levels(secondary[0].codes, self.blocks)
            # Padding the blocks to one width would cost more than merging them.
            if 2 * np.bincount(level_blocks).max() > len(level_blocks):
                self.blocks[:] = 0
        self.block_count = int(self.blocks.max()) + 1
        #: The primary group of each row, and the block of each such group.
        self.groups = primary[0].codes if primary else self.blocks
        self.group_blocks = _map_levels(self.groups, self.blocks)
        self._assign_slots(secondary)

    def _assign_slots(self, secondary: Sequence[EffectFactor]) -> None:
        """Give each secondary effect a slot, which is its position within its block."""
        #: By secondary term, the block and the slot of each level.
        self.term_slots: list[tuple[Array, Array]] = []
        slot_terms: list[int] = []
        for factor in secondary:
            blocks = _map_levels(factor.codes, self.blocks)
            order = np.argsort(blocks, kind="stable")
            ranks = np.empty(len(blocks), dtype=int)
            ranks[order] = np.arange(len(blocks)) - blocks[order].searchsorted(blocks[order])
            for _ in factor.names:
                term = self.primary_count + len(self.term_slots)
                self.term_slots.append((blocks, len(slot_terms) + ranks))
                slot_terms += [term] * (ranks.max() + 1)
        #: The term of each slot.
        self.slot_terms = np.array(slot_terms, dtype=int)
        if len(slot_terms) > MAX_BLOCK_WIDTH:
            raise UndefinedResultError(
                f"The random effects of {secondary[0].label} are linked through the other errors, "
                f"and are {len(slot_terms):,} in one block; the limit is {MAX_BLOCK_WIDTH:,}. Use "
                "fewer levels, or BayesianOLS with clustered errors."
            )
        description = "The crossed random effects"
        validate_array_size(
            description, 4 * len(self.blocks) * len(slot_terms), "Use fewer levels."
        )

    @property
    def term_factors(self) -> list[EffectFactor]:
        """The factor of each term."""
        return [factor for factor in self.factors for _ in factor.names]

    def build_term_columns(self) -> Array:
        """Return the weighted regressor (rows, terms) of each term."""
        weights = self.factors[0].design.weights
        return np.hstack([factor.apply_weights(factor.columns, weights) for factor in self.factors])

    def build_columns(self) -> Array:
        """Return Z with its groups and blocks overlaid: the primary terms, and then the slots."""
        terms, count = self.build_term_columns(), self.primary_count
        columns = np.zeros((len(terms), count + len(self.slot_terms)))
        columns[:, :count] = terms[:, :count]
        rows = np.arange(len(terms))
        secondary = zip(self.term_factors[count:], self.term_slots, terms.T[count:])
        for factor, (_, slots), column in secondary:
            columns[rows, count + slots[factor.codes]] = column
        return columns
