"""Linear hypotheses on the parameter vector x: the coefficients, then the error parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..data.names import resolve_name
from ..limits import MAX_INEQUALITIES
from ..numerics.arrays import Array
from ..numerics.polytope import Polytope, partition_complement
from ..numerics.subspace import reduce_rows
from .expression import Expression, Operation, Relation, select_row
from .parser import Parser


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """The statement that rows @ x = values, and that x lies in one of some disjoint polytopes."""

    text: str
    rows: Array  # (equalities, parameters), linearly independent
    values: Array
    polytopes: tuple[Polytope, ...]
    # Read as equalities, these constrain the centre of a comparison's prior.
    centering: Polytope

    @classmethod
    def from_constraints(
        cls, text: str, rows: Array, values: Array, region: Polytope | None = None
    ) -> Hypothesis:
        """Build rows @ x = values within `region`, without redundant equalities."""
        parameter_count = rows.shape[1]
        if region is None:
            region = Polytope.from_dimension(parameter_count)
        echelon = reduce_rows(np.column_stack([rows, values]), np.ones(parameter_count))
        if echelon.dependent_rows[:, -1].any() or (
            len(region) and region.substitute_equalities(echelon) is None
        ):
            raise ValueError(
                f"The hypothesis {text!r} is contradictory: no values satisfy all of its "
                "constraints. Remove one of them."
            )
        equalities = Polytope(rows[echelon.row_indices], values[echelon.row_indices])
        region = region[region.rows.any(axis=1)]
        centering = equalities & region.compute_midplanes() if len(region) else equalities
        return cls(text, equalities.rows, equalities.bounds, (region,), centering)

    @classmethod
    def from_zero_indices(
        cls, text: str, indices: Sequence[int], parameter_count: int
    ) -> Hypothesis:
        """Build the hypothesis that the parameters at `indices` are zero."""
        return cls.from_constraints(
            text, np.eye(parameter_count)[list(indices)], np.zeros(len(indices))
        )

    @property
    def has_inequalities(self) -> bool:
        return any(len(polytope) for polytope in self.polytopes)

    @property
    def is_complement(self) -> bool:
        """Whether it is the region outside other hypotheses, which then set the prior's centre."""
        return self.has_inequalities and not len(self.centering)

    def drop_inequalities(self) -> Hypothesis:
        """Return the hypothesis without its inequalities."""
        return Hypothesis.from_constraints(self.text, self.rows, self.values)

    def truncate_parameters(self, parameter_count: int) -> Hypothesis:
        """Return the hypothesis for a model with only the first `parameter_count` parameters."""

        def truncate_polytope(polytope: Polytope) -> Polytope:
            return Polytope(polytope.rows[:, :parameter_count], polytope.bounds)

        rows = self.rows[:, :parameter_count]
        polytopes = tuple(map(truncate_polytope, self.polytopes))
        return Hypothesis(
            self.text, rows, self.values, polytopes, truncate_polytope(self.centering)
        )

    def build_boundary(self) -> Hypothesis:
        """Return the null that sets each inequality to its bound and an interval to its midpoint."""
        augmented = np.column_stack([self.centering.rows, self.centering.bounds])
        if reduce_rows(augmented, np.ones(self.rows.shape[1])).dependent_rows[:, -1].any():
            raise ValueError(
                f"The boundaries of {self.text!r} have no point in common, so there is no null. "
                "Use against='complement' or 'full'."
            )
        return Hypothesis.from_constraints(
            f"the boundary of {self.text}", self.centering.rows, self.centering.bounds
        )


def build_complement(hypotheses: Sequence[Hypothesis], text: str) -> Hypothesis | None:
    """Return the complement of the union of `hypotheses`, or None if it is empty."""
    regions: list[Polytope] = []
    for hypothesis in hypotheses:
        # A hypothesis with an equality has zero volume, so it removes nothing.
        if not len(hypothesis.rows):
            regions += hypothesis.polytopes
    full_space = Polytope.from_dimension(hypotheses[0].rows.shape[1])
    polytopes = tuple(partition_complement(regions)) if regions else (full_space,)
    if not polytopes:
        return None
    return Hypothesis(text, full_space.rows, full_space.bounds, polytopes, full_space)


@dataclass(frozen=True)
class ParameterNamespace:
    """The names that a model's hypotheses may use."""

    names: list[str]  # the coefficients, then the error parameters
    terms: Mapping[str, Sequence[int]]  # each term's indices into `names`
    coefficient_count: int
    is_strict: bool = True  # False for a model from a release 0.1.0 file, whose calls are replayed

    @classmethod
    def from_parameters(
        cls,
        coefficient_names: Sequence[str],
        terms: Mapping[str, Sequence[int]],
        error_names: Sequence[str],
        is_strict: bool = True,
    ) -> ParameterNamespace:
        """Build the namespace of some coefficients, their terms and the error parameters."""
        if duplicates := set(error_names) & set(coefficient_names):
            raise ValueError(
                f"{duplicates.pop()!r} names both a coefficient and an error parameter. Rename the "
                "column."
            )
        # A prefix such as "ar" in "ar.L1" names all of its parameters, as a term names its columns.
        prefixes: dict[str, list[int]] = {}
        for index, name in enumerate(error_names, len(coefficient_names)):
            prefixes.setdefault(name.replace("[", ".").partition(".")[0], []).append(index)
        names = [*coefficient_names, *error_names]
        return cls(names, {**prefixes, **terms}, len(coefficient_names), is_strict)

    def parse_hypothesis(self, argument: Any) -> Hypothesis:
        """Parse a string, a list of strings, a dict of values, a matrix R or a pair (R, q)."""
        if isinstance(argument, Hypothesis):
            return argument
        text = _to_text(argument)
        if text is None:
            rows, values = self._read_matrices(argument)
            equations = [
                f"{self.format_combination(row)} = {value:g}" for row, value in zip(rows, values)
            ]
            hypothesis = Hypothesis.from_constraints(", ".join(equations), rows, values)
        else:
            hypothesis = self._parse_text(text)
        if not len(hypothesis.centering):
            raise ValueError(
                f"The hypothesis {hypothesis.text!r} restricts nothing. Name a coefficient, as "
                "in 'x = 0'."
            )
        return hypothesis

    def _parse_text(self, text: str) -> Hypothesis:
        parser = Parser(text, self.names, self.terms, self.is_strict)
        equalities, inequalities = parser.parse_linear_relations()
        if len(inequalities) > MAX_INEQUALITIES and self.is_strict:
            raise ValueError(
                f"The hypothesis has {len(inequalities)} inequalities; the limit is "
                f"{MAX_INEQUALITIES}. Order fewer coefficients, or test a trend with contrast."
            )
        label = text.strip()
        if not any(symbol in text for symbol in "=<>≤≥"):
            label += " = 0"
        # Unlike negation, subtraction from 0.0 never gives -0.0.
        region = Polytope(inequalities[:, :-1], 0.0 - inequalities[:, -1])
        return Hypothesis.from_constraints(
            label, equalities[:, :-1], 0.0 - equalities[:, -1], region
        )

    def parse_expressions(self, argument: Any) -> list[Expression]:
        """Parse expressions, or the rows of a matrix. A linear one is labelled in a standard form."""
        text = _to_text(argument)
        if text is None:
            rows, values = self._read_matrices(argument)
            augmented = np.column_stack([rows, 0.0 - values])
            expressions = [Expression("", row[None]) for row in augmented]
        else:
            expressions = Parser(text, self.names, self.terms, self.is_strict).parse_expressions()
        labelled = []
        for label, tree in expressions:
            if not isinstance(tree, Operation):
                label = self.format_combination(tree[0, :-1], tree[0, -1])
            labelled.append(Expression(label, tree))
        return labelled

    def parse_relations(self, argument: Any) -> list[Relation]:
        """Parse what `parse_hypothesis` does, or nonlinear relations, into relations of one row."""
        text = _to_text(argument)
        if text is None:
            return [Relation(tree, 0, True) for _, tree in self.parse_expressions(argument)]
        relations = Parser(text, self.names, self.terms, self.is_strict).parse_relations()
        return [
            relation._replace(difference=select_row(relation.difference, index))
            for relation in relations
            for index in range(len(relation.difference))
        ]

    def format_combination(self, row: Array, constant: float = 0.0) -> str:
        """Format row @ x + constant as text, such as "a - 2*b + 1"."""
        summands = []
        for weight, name in zip(row, self.names):
            if weight:
                summands.append((weight, name if abs(weight) == 1 else f"{abs(weight):g}*{name}"))
        if constant or not summands:
            summands.append((constant, f"{abs(constant):g}"))
        text = " ".join(f"{'-' if weight < 0 else '+'} {label}" for weight, label in summands)
        return text[2:] if text[0] == "+" else "-" + text[2:]

    def _match_labels(self, matrix: Any) -> Any:
        """Return a Series or frame that is labelled by name in the order of `names`."""
        if not isinstance(matrix, pd.Series | pd.DataFrame):
            return matrix
        labels = matrix.axes[-1]
        is_unmatched = not self.is_strict and not set(labels) <= set(self.names)
        if is_unmatched or labels.equals(pd.RangeIndex(len(labels))):
            return matrix
        names = [resolve_name(label, self.names, "coefficient") for label in labels]
        if len(set(names)) < len(names):
            raise ValueError(f"R names a coefficient twice: {names}. Remove the duplicate.")
        axis = matrix.ndim - 1
        return matrix.set_axis(names, axis=axis).reindex(self.names, axis=axis, fill_value=0)

    def _read_matrices(self, argument: Any) -> tuple[Array, Array]:
        """Read R or (R, q), and return R with a column for every parameter, and q."""
        is_pair = isinstance(argument, tuple) and len(argument) == 2 and np.ndim(argument[0]) > 0
        pair: Any = argument if is_pair else (argument, 0.0)
        matrix, values = pair
        is_labelled = isinstance(matrix, pd.DataFrame) and isinstance(values, pd.Series)
        has_same_labels = is_labelled and set(matrix.index) == set(values.index)
        if has_same_labels and not values.index.equals(matrix.index):
            values = values.reindex(matrix.index)
        if isinstance(matrix, list):
            matrix = [self._match_labels(row) for row in matrix]
        else:
            matrix = self._match_labels(matrix)
        try:
            rows = np.atleast_2d(np.array(matrix, dtype=float))
            values = np.broadcast_to(np.array(values, dtype=float).ravel(), len(rows))
            has_valid_shape = rows.shape[1:] in ((self.coefficient_count,), (len(self.names),))
        except TypeError, ValueError:
            has_valid_shape = False
        if not has_valid_shape or not np.isfinite(np.append(rows, values)).all():
            raise ValueError(
                "A hypothesis is a string such as 'a = 0', or (R, q) with finite numbers, a "
                f"column of R for each of the {self.coefficient_count} coefficients and a value of "
                f"q for each row. This {type(argument).__name__} is neither."
            )
        return np.pad(rows, ((0, 0), (0, len(self.names) - rows.shape[1]))), values


def _to_text(argument: Any) -> str | None:
    """Return a string, a list of strings or a dict of values as one string, or else None."""
    if isinstance(argument, Mapping):
        return ", ".join(f"{name} = {value}" for name, value in argument.items())
    is_sequence = isinstance(argument, list | tuple) and len(argument) > 0
    if is_sequence and all(isinstance(item, str) for item in argument):
        return ", ".join(argument)
    return argument if isinstance(argument, str) else None
