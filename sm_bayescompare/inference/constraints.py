"""The split of the compared models' constraints into those imposed on all, and those under test.

A constraint is imposed if every model satisfies it, however each one states it. A model satisfies
"b = 0" and the closure of "b > 0" if it has no column b.
"""

from collections.abc import Sequence
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from ..data.joining import compute_embeddings
from ..exceptions import UndefinedResultError
from ..hypotheses.hypothesis import Hypothesis
from ..numerics.arrays import Array
from ..numerics.polytope import Polytope, partition_complement
from ..numerics.subspace import (
    Echelon,
    compute_null_space,
    compute_rank,
    multiply_snapped,
    reduce_rows,
    subtract_snapped,
)
from .specification import Specification


class Constraints(NamedTuple):
    """One model's hypotheses, as equations rows @ coefficients = bounds."""

    tested: Polytope  # those that some model does not satisfy; an interval gives its midpoint
    imposed: Polytope  # the equalities that every model satisfies


class _EmbeddedModel:
    """A model's constraints, and the map between its parameters and those of all the models.

    `embedding` is (joint parameters, own parameters), or None if the two are the same.
    """

    def __init__(self, specification: Specification, embedding: Array | None) -> None:
        self.specification = specification
        self.hypotheses = specification.hypotheses
        self.embedding = embedding
        size = specification.design.column_count + len(specification.bound_errors.names)
        self.full_space = Polytope.from_dimension(size)
        self.equalities = self.intersect_all(
            [Polytope(hypothesis.rows, hypothesis.values) for hypothesis in self.hypotheses]
        )
        self.inequalities = self.intersect_all(
            [part.polytopes[0] for part in self.hypotheses if not part.is_complement]
        )

    def intersect_all(self, polytopes: Sequence[Polytope]) -> Polytope:
        return reduce(Polytope.__and__, polytopes, self.full_space)

    @cached_property
    def echelon(self) -> Echelon:
        return _reduce_equations(self.equalities)

    @cached_property
    def _left_inverse(self) -> Array:
        """The map from the joint parameters to this model's, which ignores other models' columns."""
        assert self.embedding is not None
        indices = reduce_rows(self.embedding, np.ones(self.embedding.shape[1])).row_indices
        inverse = np.zeros(self.embedding.T.shape)
        square = self.embedding[indices]
        # Unlike np.linalg.inv, this elimination keeps the zeros exact.
        echelon = reduce_rows(np.hstack([square, np.eye(len(square))]), np.ones(len(square)))
        inverse[np.ix_(echelon.pivots, indices)] = echelon.reduced[:, len(square) :]
        return inverse

    def to_joint(self, constraints: Polytope) -> Polytope:
        if self.embedding is None:
            return constraints
        return Polytope(multiply_snapped(constraints.rows, self._left_inverse), constraints.bounds)

    def from_joint(self, constraints: Polytope) -> Polytope:
        if self.embedding is None:
            return constraints
        return Polytope(multiply_snapped(constraints.rows, self.embedding), constraints.bounds)

    def build_joint_equalities(self) -> Polytope:
        """Return the stated equalities, and those that exclude the columns this model lacks."""
        if self.embedding is None:
            return self.equalities
        rows = compute_null_space(self.embedding.T, np.ones(len(self.embedding))).T
        return self.to_joint(self.equalities) & Polytope(rows, np.zeros(len(rows)))

    def intersects(self, joint_region: Polytope) -> bool:
        """Return whether any of this model's parameter values is inside the open `joint_region`."""
        region = self.from_joint(joint_region)
        return any(
            (polytope & region).substitute_equalities(self.echelon) is not None
            for polytope in self.specification.restriction.polytopes
        )


def _embed_models(specifications: Sequence[Specification]) -> list[_EmbeddedModel]:
    """Express the models in joint parameters: a basis of all columns, then the error parameters."""
    if all(model.bound_errors is specifications[0].bound_errors for model in specifications):
        return [_EmbeddedModel(model, None) for model in specifications]
    embeddings = compute_embeddings([model.design for model in specifications])
    # Error parameters matter only in a tie, which fixes a coefficient whatever they mean.
    names = list({name: 0 for model in specifications for name in model.bound_errors.names})
    models = []
    for model, embedding in zip(specifications, embeddings):
        indices = [len(embedding) + names.index(name) for name in model.bound_errors.names]
        padded = np.pad(embedding, ((0, len(names)), (0, len(indices))))
        padded[indices, embedding.shape[1] + np.arange(len(indices))] = 1.0
        models.append(_EmbeddedModel(model, padded))
    return models


def _to_system(equations: Polytope) -> Array:
    return np.column_stack([equations.rows, equations.bounds])


def _from_system(system: Array) -> Polytope:
    return Polytope(system[:, :-1], system[:, -1])


def _reduce_equations(equations: Polytope) -> Echelon:
    return reduce_rows(_to_system(equations), np.ones(equations.rows.shape[1]))


def _eliminate_pivots(equations: Polytope, pivots: Sequence[int] | Array, reduced: Array) -> Array:
    """Return [R q] of `equations`, less the `reduced` rows. A row that these imply becomes zero."""
    system = _to_system(equations)
    return subtract_snapped(system, multiply_snapped(system[:, pivots], reduced))


def _find_shared_equalities(models: Sequence[_EmbeddedModel]) -> Polytope:
    """Return a basis of the equations on the joint parameters that hold in every model."""
    first, *others = sorted(models, key=lambda model: len(model.equalities))
    shared = first.build_joint_equalities()
    for model in others:
        if not len(shared):
            break
        echelon = model.echelon
        residuals = _eliminate_pivots(model.from_joint(shared), echelon.pivots, echelon.reduced)
        combinations = compute_null_space(residuals.T, np.ones(len(shared))).T
        shared = _from_system(multiply_snapped(combinations, _to_system(shared)))
    return shared


def _find_shared_inequalities(models: Sequence[_EmbeddedModel]) -> Polytope:
    """Return the stated inequalities, on the joint parameters, that hold in every model."""
    # The models of one fit hold the same objects, which need checking only once.
    owners = {hypothesis: model for model in models for hypothesis in model.hypotheses}
    shared = models[0].to_joint(models[0].full_space)
    for hypothesis, owner in owners.items():
        if hypothesis.has_inequalities and not hypothesis.is_complement:
            region = owner.to_joint(hypothesis.polytopes[0])
            others = [model for model in models if hypothesis not in model.hypotheses]
            shared &= region[~_find_violated_rows(region, others)]
    return shared


def _find_violated_rows(joint_region: Polytope, models: Sequence[_EmbeddedModel]) -> Array:
    """Return the mask of the inequalities that some of the `models` can violate."""
    violations = (-joint_region[[index]] for index in range(len(joint_region)))
    mask = [any(model.intersects(violation) for model in models) for violation in violations]
    return np.array(mask, dtype=bool)


def _list_violated_complements(
    owner: _EmbeddedModel, models: Sequence[_EmbeddedModel]
) -> list[Hypothesis]:
    """Return the complements among `owner`'s hypotheses that some of the `models` can violate."""
    return [
        hypothesis
        for hypothesis in owner.hypotheses
        if hypothesis.is_complement
        and any(
            model.intersects(owner.to_joint(violation))
            for model in models
            if hypothesis not in model.hypotheses
            for violation in partition_complement(hypothesis.polytopes)
        )
    ]


def _find_tested_equalities(model: _EmbeddedModel, imposed: Echelon) -> Polytope:
    """Return the equalities that `imposed` does not imply, less the parameters that it fixes."""
    is_tested = _eliminate_pivots(model.equalities, imposed.pivots, imposed.reduced).any(axis=1)
    is_fixed = np.count_nonzero(imposed.reduced[:, :-1], axis=1) == 1
    pivots = np.array(imposed.pivots, dtype=int)[is_fixed]
    tested = model.equalities[is_tested]
    return _from_system(_eliminate_pivots(tested, pivots, imposed.reduced[is_fixed]))


def _find_tested_inequalities(model: _EmbeddedModel, shared: Polytope) -> Polytope:
    """Return the inequalities that `shared` and the model's other constraints do not imply."""
    stated = model.inequalities
    if not len(stated):
        return stated
    shared = model.from_joint(shared)
    shared = shared[shared.rows.any(axis=1)]
    rows = (model.equalities & shared & stated).rows
    if compute_rank(rows) == len(rows):
        return stated
    # An inequality that the equalities reduce to 0 > 0 would make every intersection empty.
    echelon = model.echelon
    shared = shared.substitute_equalities(echelon, closed=True) or model.full_space
    is_tested = _eliminate_pivots(stated, echelon.pivots, echelon.reduced)[:, :-1].any(axis=1)
    for index in np.flatnonzero(is_tested):
        is_tested[index] = False
        violation = shared & stated[is_tested] & -stated[[index]]
        is_tested[index] = violation.substitute_equalities(echelon) is not None
    return stated[is_tested]


def _add_complement_boundaries(
    models: Sequence[_EmbeddedModel], tested: list[Polytope]
) -> list[Polytope]:
    """Return `tested` with the boundaries of each complement whose directions nothing else tests."""
    extended = list(tested)
    for index, model in enumerate(models):
        complements = [hypothesis for hypothesis in model.hypotheses if hypothesis.is_complement]
        if not complements:
            continue
        covered = np.vstack([other.to_joint(part).rows for other, part in zip(models, tested)])
        regions = model.intersect_all([part for item in complements for part in item.polytopes])
        rows = np.vstack([covered, model.to_joint(regions.compute_midplanes()).rows])
        if compute_rank(rows) > compute_rank(covered):
            for hypothesis in _list_violated_complements(model, models):
                extended[index] &= model.intersect_all(hypothesis.polytopes).compute_midplanes()
    return extended


def _select_coefficients(
    specification: Specification, tested: Polytope, imposed: Polytope
) -> Constraints:
    """Drop the equations on error parameters alone, and the error parameters' columns."""
    size = specification.design.column_count
    tested, imposed = (part[part.rows[:, :size].any(axis=1)] for part in (tested, imposed))
    ties = tested.rows[tested.rows[:, size:].any(axis=1), :size]
    if specification.prior.flat_part == "shared" and ties[:, ~specification.is_stated].any():
        raise UndefinedResultError(
            "A Bayes factor for a restriction that ties coefficients to error parameters "
            "needs a proper prior on those coefficients, and theirs is flat. Name them in "
            "prior=Informative(...), refit with prior=NormalGamma(...), or use hpd_test or prob."
        )
    return Constraints(*(Polytope(part.rows[:, :size], part.bounds) for part in (tested, imposed)))


def split_constraints(specifications: Sequence[Specification]) -> list[Constraints]:
    """Separate each model's tested constraints from those that every model satisfies."""
    if not any(model.hypotheses for model in specifications):
        spaces = (Polytope.from_dimension(model.design.column_count) for model in specifications)
        return [Constraints(space, space) for space in spaces]
    models = _embed_models(specifications)
    shared_equalities = _find_shared_equalities(models)
    shared_inequalities = _find_shared_inequalities(models)
    imposed, tested = [], []
    for model in models:
        equalities = model.from_joint(shared_equalities)
        echelon = _reduce_equations(equalities)
        imposed.append(equalities[echelon.row_indices])
        tested.append(_find_tested_equalities(model, echelon))
        if inequalities := _find_tested_inequalities(model, shared_inequalities):
            tested[-1] &= inequalities.compute_midplanes()
    tested = _add_complement_boundaries(models, tested)
    return list(map(_select_coefficients, specifications, tested, imposed, strict=True))


def find_added_inequalities(larger: Specification, smaller: Specification) -> Polytope | None:
    """Return the inequalities of `smaller` that `larger` does not imply, on `larger`'s parameters.

    Return None if there are none, or if they are a union of several regions.
    """
    if not smaller.restriction.has_inequalities:
        return None
    outer, inner = _embed_models([larger, smaller])
    complements = _list_violated_complements(inner, [outer])
    if any(len(hypothesis.polytopes) > 1 for hypothesis in complements):
        return None
    stated = inner.intersect_all([inner.inequalities, *(part.polytopes[0] for part in complements)])
    region = inner.to_joint(stated)
    added = outer.from_joint(region[_find_violated_rows(region, [outer])])
    # An error parameter that `larger` names differently leaves a row of zeros.
    return added if len(added) and added.rows.any(axis=1).all() else None
