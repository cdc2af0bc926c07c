"""Larger versions of a fitted model, with appended columns or further error parameters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..data.design import Design
from ..error_structures.base import BoundErrorStructure, ErrorStructure
from ..exceptions import UndefinedResultError
from ..hypotheses.hypothesis import Hypothesis
from ..inference.specification import Specification
from ..numerics.arrays import Array
from ..numerics.partitions import is_same_partition
from ..numerics.polytope import Polytope


def append_columns(design: Design, columns: Mapping[str, Array]) -> Design:
    """Return `design` with a further term for each of the named `columns`."""
    return replace(
        design,
        columns=np.array([*design.columns.T[:-1], *columns.values(), design.columns[:, -1]]).T,
        names=[*design.names, *columns],
        terms=design.terms | {name: [i] for i, name in enumerate(columns, design.column_count)},
        source_indices=np.append(design.source_indices, np.full(len(columns), -1)),
    )


def list_parts(structure: ErrorStructure) -> Sequence[ErrorStructure]:
    """List the structures of a sum, or the one structure."""
    return getattr(structure, "parts", [structure])


def find_part(
    errors: BoundErrorStructure, matches: Callable[[BoundErrorStructure], bool]
) -> tuple[int, BoundErrorStructure] | None:
    """Return the index and the bound form of the first part of `errors` that `matches`."""
    parts = list_parts(errors.structure)
    for index, part in enumerate(parts if errors.parameters else ()):
        bound_part = errors if len(parts) == 1 else part.bind(errors.design)
        if matches(bound_part):
            return index, bound_part
    return None


def has_random_effects(errors: BoundErrorStructure, codes: Array) -> bool:
    """Return whether a part of `errors` has random effects for exactly the groups `codes`."""

    def has_groups(part: BoundErrorStructure) -> bool:
        groups = part.random_effect_codes
        return groups is not None and is_same_partition(groups, codes)

    return find_part(errors, has_groups) is not None


def _embed_hypothesis(
    hypothesis: Hypothesis, source: BoundErrorStructure, target: BoundErrorStructure
) -> Hypothesis:
    """Restate `hypothesis` for `target`, whose columns start with those of `source`."""
    size = source.design.column_count
    embedding = np.zeros((size + len(source.names), len(target.namespace.names)))
    embedding[:size, :size] = np.eye(size)
    for row, name in enumerate(source.names, size):
        embedding[row, target.design.column_count :] = [name == other for other in target.names]
    all_rows = np.vstack([hypothesis.rows, *(item.rows for item in hypothesis.polytopes)])
    if all_rows[:, ~embedding.any(axis=1)].any():
        raise UndefinedResultError(
            f"The constraint {hypothesis.text!r} names an error parameter that "
            f"{target.structure.label} does not have. Use the unconstrained fit."
        )

    def embed_polytope(polytope: Polytope) -> Polytope:
        return Polytope(polytope.rows @ embedding, polytope.bounds)

    return replace(
        hypothesis,
        rows=hypothesis.rows @ embedding,
        polytopes=tuple(map(embed_polytope, hypothesis.polytopes)),
        centering=embed_polytope(hypothesis.centering),
    )


def extend_model(
    fitted: Specification, structure: ErrorStructure, design: Design | None = None
) -> Specification:
    """Return `fitted` with other errors or with appended columns, under the same constraints."""
    errors = structure.bind(design or fitted.design)
    hypotheses = [
        _embed_hypothesis(item, fitted.bound_errors, errors) for item in fitted.hypotheses
    ]
    return Specification(errors, fitted.prior, tuple(hypotheses))
