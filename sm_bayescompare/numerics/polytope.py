"""Regions defined by linear inequalities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy.optimize import linprog

from .arrays import Array
from .factor import compute_column_norms
from .subspace import Echelon, compute_rank, multiply_snapped, reduce_rows, subtract_snapped

# Each polytope costs one integral, and their number can grow exponentially in the hypotheses.
MAX_COMPLEMENT_POLYTOPES = 200


@dataclass(frozen=True)
class Polytope:
    """The set of x with rows @ x > bounds. With no rows it is the entire space.

    `a & b` is the intersection, `a[index]` selects inequalities, and `-a` reverses all of them.
    """

    rows: Array  # (inequalities, k)
    bounds: Array  # (inequalities,)

    @classmethod
    def from_dimension(cls, size: int) -> Polytope:
        """Build the polytope with no inequalities in `size` dimensions."""
        return cls(np.zeros((0, size)), np.zeros(0))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Polytope:
        return Polytope(self.rows[index], self.bounds[index])

    def __and__(self, other: Polytope) -> Polytope:
        return Polytope(np.vstack([self.rows, other.rows]), np.append(self.bounds, other.bounds))

    def __neg__(self) -> Polytope:
        return Polytope(-self.rows, -self.bounds)

    def substitute_equalities(self, equalities: Echelon, closed: bool = False) -> Polytope | None:
        """Substitute the reduced equalities [R q], meaning R @ x = q; return None if empty.

        If `closed`, the equalities may hold on the boundary.
        """
        table = np.column_stack([self.rows, self.bounds])
        table = subtract_snapped(
            table, multiply_snapped(table[:, equalities.pivots], equalities.reduced)
        )
        depends_on_x = table[:, :-1].any(axis=1)
        result = Polytope(table[depends_on_x, :-1], table[depends_on_x, -1])
        constant_bounds = table[~depends_on_x, -1]
        is_violated = constant_bounds > 0 if closed else constant_bounds >= 0
        return None if is_violated.any() or result.is_empty() else result

    def is_empty(self) -> bool:
        """Test whether the inequalities are infeasible, by a linear program in their slacks.

        Each linear dependency among the rows constrains the slacks, which must all be positive.
        Working on slacks makes the test independent of the units of x.
        """
        if compute_rank(self.rows) == len(self):
            return False
        size = self.rows.shape[1]
        table = np.column_stack([self.rows, self.bounds, np.eye(len(self))])
        dependencies = reduce_rows(table, np.ones(size)).dependent_rows[:, size:]
        dependencies[:, 0] /= np.abs(dependencies[:, 0]).max() or 1.0
        slacks = dependencies[:, 1:] / compute_column_norms(dependencies[:, 1:])
        cone = np.column_stack([dependencies[:, 0], slacks])
        costs = np.zeros(cone.shape[1])
        return bool(linprog(costs, A_eq=cone, b_eq=np.zeros(len(cone)), bounds=(1, None)).status)

    def compute_midplanes(self) -> Polytope:
        """Return one boundary per direction: the tightest bound, or the midpoint of an interval."""
        rows = []
        midpoints = []
        is_merged = np.zeros(len(self), dtype=bool)
        scales = np.abs(self.rows).max(axis=1, initial=0.0)
        directions = self.rows / scales[:, None]
        bounds = self.bounds / scales
        for index, direction in enumerate(directions):
            if is_merged[index]:
                continue
            is_parallel = ~subtract_snapped(directions, direction).any(axis=1)
            is_opposite = ~subtract_snapped(directions, -direction).any(axis=1)
            is_merged |= is_parallel | is_opposite
            lower = bounds[is_parallel].max()
            rows.append(direction)
            upper = -bounds[is_opposite].max() if is_opposite.any() else lower
            midpoints.append((lower + upper) / 2)
        return Polytope(np.reshape(rows, (-1, self.rows.shape[1])), np.array(midpoints))


def partition_complement(regions: Sequence[Polytope]) -> list[Polytope]:
    """Partition the complement of the union of `regions` into disjoint polytopes.

    A point outside a region is assigned to the first of its inequalities that it violates.
    """
    polytopes = [Polytope.from_dimension(regions[0].rows.shape[1])]
    for region in regions:
        outside = []
        for polytope in polytopes:
            if (polytope & region).is_empty():
                outside.append(polytope)
                continue
            parts = [polytope & region[:index] & -region[[index]] for index in range(len(region))]
            outside += [part for part in parts if not part.is_empty()]
        polytopes = outside
        if len(polytopes) > MAX_COMPLEMENT_POLYTOPES:
            raise ValueError(
                f"The complement of these hypotheses has more than {MAX_COMPLEMENT_POLYTOPES} "
                "disjoint regions. Compare them without it, or against the full model."
            )
    return polytopes
