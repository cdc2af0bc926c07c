"""Hypotheses, solved for the coefficients and error parameters of one model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product

import numpy as np

from ..error_structures.base import BoundErrorStructure
from ..exceptions import UndefinedResultError
from ..hypotheses.hypothesis import Hypothesis
from ..numerics.arrays import Array
from ..numerics.polytope import Polytope
from ..numerics.subspace import Echelon, Subspace, build_null_basis, reduce_rows
from ..numerics.truncation import Region


class ContradictionError(UndefinedResultError):
    """No parameter values satisfy all the hypotheses."""


@dataclass(frozen=True)
class Restriction:
    """The parameter values that satisfy all of a model's hypotheses.

    Equalities reduce the dimension, and inequalities truncate what remains. The rows of
    `equalities` and `polytopes` apply to [coefficients, error parameters].
    """

    space: Subspace  # the coefficients that satisfy the equalities
    equalities: Polytope  # the independent equalities that involve coefficients, as stated
    error_equalities: Polytope  # the equalities on the error parameters alone
    polytopes: list[Polytope]  # their union satisfies the inequalities, given the equalities

    @classmethod
    def from_hypotheses(
        cls, bound_errors: BoundErrorStructure, hypotheses: Sequence[Hypothesis]
    ) -> Restriction:
        """Solve the equalities by Gauss-Jordan elimination, and substitute them in the rest."""
        size = bound_errors.design.column_count
        error_count = len(bound_errors.names)
        polytopes = [Polytope.from_dimension(size + error_count)]
        if not hypotheses:
            space = Subspace.from_dimension(size)
            return cls(space, polytopes[0], Polytope.from_dimension(error_count), polytopes)
        system = np.vstack([np.column_stack([part.rows, part.values]) for part in hypotheses])
        # Solving for the least well determined coefficient keeps the basis well conditioned.
        echelon = reduce_rows(system, 1 / bound_errors.design.column_norms)
        error_echelon = reduce_rows(echelon.dependent_rows[:, size:], np.ones(error_count))
        if any(hypothesis.has_inequalities for hypothesis in hypotheses):
            polytopes = _intersect_inequalities(hypotheses, echelon)
        if error_echelon.dependent_rows.any() or not polytopes:
            texts = " and ".join(repr(hypothesis.text) for hypothesis in hypotheses)
            raise ContradictionError(
                f"{texts} are contradictory: no values satisfy both. Test it on the "
                "unconstrained fit."
            )
        offset = np.zeros(size)
        offset[echelon.pivots] = echelon.reduced[:, -1]
        drift = np.zeros((size, error_count))
        drift[echelon.pivots] = -echelon.reduced[:, size:-1]
        basis = build_null_basis(echelon.reduced, echelon.pivots, size)
        space = Subspace(basis, offset, drift if drift.any() else None)
        error_equalities = _to_polytope(echelon.dependent_rows[error_echelon.row_indices, size:])
        return cls(space, _to_polytope(system[echelon.row_indices]), error_equalities, polytopes)

    @property
    def has_inequalities(self) -> bool:
        """Whether any inequality remains after the equalities are substituted."""
        return any(self.polytopes)


def _to_polytope(system: Array) -> Polytope:
    return Polytope(system[:, :-1], system[:, -1])


def _intersect_inequalities(hypotheses: Sequence[Hypothesis], echelon: Echelon) -> list[Polytope]:
    """Intersect the hypotheses' unions of polytopes, dropping those that the equalities empty."""
    # Only the last hypothesis is strict, so that "a = 0" can be tested under an imposed "a > 0".
    *earlier, last = (hypothesis.polytopes for hypothesis in hypotheses)
    feasible = [part for part in last if part.substitute_equalities(echelon) is not None]
    intersections = [
        reduce(Polytope.__and__, parts).substitute_equalities(echelon, closed=True)
        for parts in product(*earlier, feasible)
    ]
    return [polytope for polytope in intersections if polytope is not None]


def to_regions(polytopes: Sequence[Polytope], error_parameters: Array) -> list[Region]:
    """Substitute `error_parameters` (nodes, d), which leaves regions of the coefficients."""
    size = polytopes[0].rows.shape[1] - error_parameters.shape[1]
    return [
        Region(part.rows[:, :size], part.bounds - error_parameters @ part.rows[:, size:].T)
        for part in polytopes
    ]


def split_by_errors(
    polytopes: Sequence[Polytope], column_count: int
) -> list[tuple[Polytope, list[Polytope]]]:
    """Group polytopes by their inequalities on the error parameters alone.

    Return, for each group, those inequalities and its members' inequalities with coefficients.
    """
    groups: dict[bytes, tuple[Polytope, list[Polytope]]] = {}
    for polytope in polytopes:
        has_coefficients = polytope.rows[:, :column_count].any(axis=1)
        error_rows = polytope.rows[~has_coefficients, column_count:]
        region = Polytope(error_rows, polytope.bounds[~has_coefficients])
        _, members = groups.setdefault(error_rows.tobytes() + region.bounds.tobytes(), (region, []))
        if has_coefficients.any():
            members.append(polytope[has_coefficients])
    return list(groups.values())
