"""A model space whose parts have different flat columns, for the enumeration and the sampler."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...numerics.arrays import Array
from .problem import SearchProblem
from .space import Part


@dataclass(frozen=True)
class PartitionedProblem(SearchProblem):
    """A search problem under a g-prior that is flat on further groups in each of `parts`.

    A *cell* is a pair of a part and a node, with the index part × nodes + node. An enumeration has
    its moments by cell, with y in the units of the cell's own problem. `score` is indexed by
    part × size codes + size code. `log_weights` is 0, since each cell has its own.

    Attributes
    ----------
    `flat_sse`, `cell_log_weights` : (parts, nodes)
        The sum of squares after each part's flat columns, and the log weight of each cell.
    subproblems
        For an enumeration, each part as a problem of its own, with the same scales of its columns.
    """

    parts: tuple[Part, ...]
    flat_sse: Array
    cell_log_weights: Array
    subproblems: tuple[SearchProblem, ...] = ()

    @cached_property
    def _conditions(self) -> tuple[Array, Array, Array]:
        """The indices of the pivots, and masks (pivots, parts) of those excluded and included."""
        excluded = np.array([part.excluded for part in self.parts], dtype=np.float32).T
        flat = np.array([part.flat for part in self.parts], dtype=np.float32).T
        pivots = np.flatnonzero((excluded + flat).any(axis=1))
        return pivots, excluded[pivots], flat[pivots]

    def _count_violations(self, included: Array) -> Array:
        """Count the pivots that keep each model out of each part, as (models, parts)."""
        pivots, excluded, flat = self._conditions
        return included[:, pivots].astype(np.float32) @ (excluded - flat) + flat.sum(axis=0)

    def _score_cells(self, parts: Array, nodes: Array, sse: Array, size_codes: Array) -> Array:
        codes = size_codes + parts * len(self.space.size_code_log_prior)
        relative_sse = sse / self.flat_sse[parts, nodes][..., None]
        np.minimum(relative_sse, 1.0, out=relative_sse)
        scores = self.score.compute_scores(relative_sse, None, codes, False)[0]
        scores += self.cell_log_weights[parts, nodes]
        return scores

    def score_models(
        self, included: Array, nodes: Array, sse: Array, log_det: Array | None, size_codes: Array
    ) -> Array:
        parts = self._count_violations(included).argmin(axis=1)
        return self._score_cells(parts.reshape(-1, *[1] * (nodes.ndim - 1)), nodes, sse, size_codes)

    def score_flips(
        self, included: Array, nodes: Array, sse: Array, log_det: Array | None, size_codes: Array
    ) -> Array:
        pivots, excluded, flat = self._conditions
        violations = self._count_violations(included)
        own_parts = violations.argmin(axis=1)[:, None]
        scores = self._score_cells(own_parts, nodes[:, None], sse, size_codes)
        # A flip leads to another part if it removes that part's only violation.
        models, parts = (violations == 1).nonzero()
        positions = np.arange(len(pivots), dtype=np.float32)[:, None]
        signed = included[:, pivots].astype(np.float32) @ ((excluded - flat) * positions)
        violated = (signed + (flat * positions).sum(axis=0))[models, parts]
        flips = models, pivots[violated.astype(int)]
        scores[flips] = self._score_cells(parts, nodes[models], sse[flips], size_codes[flips])
        return scores
