"""The check that a name has one meaning in all the models whose coefficients are pooled."""

from collections.abc import Sequence
from itertools import combinations, compress

import numpy as np

from ..data.design import MIN_ALIAS_SHARE, Design
from ..data.formulas.factor_values import ROUNDING_TOLERANCE
from ..data.joining import (
    compute_column_coordinates,
    compute_common_span,
    find_row_order,
    join_designs,
)
from ..data.names import canonicalize_name
from ..exceptions import UndefinedResultError
from ..numerics.arrays import Array

type LabelledDesign = tuple[str, Design]


def validate_pooled_names(labels: Sequence[str], designs: Sequence[Design]) -> None:
    """Raise UndefinedResultError if a term or a coefficient differs between models that have it."""
    # Subsets of one design share its coding. Release 0.1.0 saved averages without this check.
    is_one_coding = all(design.regressors is designs[0].regressors for design in designs)
    if is_one_coding or not all(design.dataset.is_strict for design in designs):
        return
    models = list(zip(labels, designs))
    _validate_term_codings(models)
    _validate_column_values(models)
    _validate_coefficient_meanings(models)


def _build_error(name: str, labels: tuple[str, str], cause: str) -> UndefinedResultError:
    return UndefinedResultError(
        f"{name} cannot be averaged over {labels[0]!r} and {labels[1]!r}: {cause} smb.compare "
        "gives the models' probabilities without pooling their coefficients."
    )


def _validate_term_codings(models: Sequence[LabelledDesign]) -> None:
    first_codings: dict[str, tuple[str, list[str]]] = {}
    for label, design in models:
        for term, indices in design.terms.items():
            names = [design.names[index] for index in indices]
            first_label, first_names = first_codings.setdefault(
                canonicalize_name(term), (label, names)
            )
            if set(map(canonicalize_name, names)) != set(map(canonicalize_name, first_names)):
                listings = [
                    ", ".join(part[:4] + ["..."] * (len(part) > 4)) for part in (first_names, names)
                ]
                raise _build_error(
                    term,
                    (first_label, label),
                    f"it is coded as {listings[0]} in the first, and as {listings[1]} in the second. "
                    "Give each factor one order of levels, and write the term with the same "
                    "intercept and lower-order terms in every formula.",
                )


def _validate_column_values(models: Sequence[LabelledDesign]) -> None:
    first_columns: dict[str, tuple[str, Array]] = {}
    for label, design in models:
        columns = design.columns[find_row_order(models[0][1], design)].T
        for name, column in zip(design.names, columns):
            first_label, first = first_columns.setdefault(canonicalize_name(name), (label, column))
            if np.abs(column - first).max() > ROUNDING_TOLERANCE * np.ptp(first):
                raise _build_error(
                    name,
                    (first_label, label),
                    "its column has different values in the two. Fit the models on one table, with "
                    "one order of levels, or give different variables different names.",
                )


def _validate_coefficient_meanings(models: Sequence[LabelledDesign]) -> None:
    """Check that two models give a coefficient one value wherever their means coincide.

    In `a + b` and `a + I(a + b)` they do not. The intercept is exempt: it is the mean at zero of
    each model's own regressors, and so differs even between `x` and a spline in x.
    """
    union = join_designs([design for _, design in models])[0]
    coordinates = compute_column_coordinates(union)
    # Only a column that is part of a linear dependency among all the columns can be ambiguous.
    is_dependent = coordinates[np.count_nonzero(coordinates, axis=1) > 1].any(axis=0)
    is_dependent &= np.ptp(union.columns[:, :-1], axis=0) > 0
    names = list(compress(union.names, is_dependent))
    # Aliased columns of one table are distinct candidates, as they are in an average over subsets.
    is_one_table = all(design.dataset is union.dataset for _, design in models)
    if is_one_table and all(name in union.dataset for name in names):
        return
    keys = set(map(canonicalize_name, names))
    candidates = []
    for label, design in models:
        indices = {canonicalize_name(name): index for index, name in enumerate(design.names)}
        if indices := {key: index for key, index in indices.items() if key in keys}:
            candidates.append((label, design, indices))
    for (label, design, indices), (other_label, other, other_indices) in combinations(
        candidates, 2
    ):
        shared_keys = [key for key in indices if key in other_indices]
        if not shared_keys:
            continue
        # With this many columns, any two column spaces intersect.
        if len({*design.names, *other.names}) + design.absorbed_rank > design.nobs:
            continue
        span, other_span = compute_common_span([design, other])
        scales = np.abs(span * design.column_norms[:, None]).max(axis=0)
        for key in shared_keys:
            index = indices[key]
            differences = np.abs(span[index] - other_span[other_indices[key]])
            if (differences * design.column_norms[index] > MIN_ALIAS_SHARE * scales).any():
                raise _build_error(
                    design.names[index],
                    (label, other_label),
                    "the other columns make it a different contrast in each. Use the same "
                    "reference level, centring and parameterization in every model.",
                )
