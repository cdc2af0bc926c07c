"""Relating the designs of separately specified models: their common sample and shared columns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..exceptions import UndefinedResultError
from ..numerics.arrays import Array
from ..numerics.subspace import exclude_indices, intersect_spans, multiply_snapped
from .design import MIN_ALIAS_SHARE, Design
from .names import canonicalize_name
lazy from .response import ResponseTransform

COMMON_SAMPLE_REMEDY = (
    "Pass the formulas and the data to smb.compare, which fits them all on one common sample."
)
# Relative differences that rounding explains, as in log(a * b) against log(a) + log(b).
RESPONSE_TOLERANCE = 1e-13
WEIGHT_TOLERANCE = 1e-12


def find_row_order(first: Design, other: Design) -> Array | slice:
    """Return the indexer that puts the rows of `other` in the order of those of `first`.

    Raise UndefinedResultError if their rows or absorbed factors differ, or if their responses are
    not strictly monotone functions of one variable.
    """
    order = _match_row_labels(first, other)
    if not _are_equal(first.columns[:, -1], other.columns[order, -1]):
        find_transforms(first, other)
    if first.dataset.absorbed_factors or other.dataset.absorbed_factors:
        _validate_same_absorbed(first, other, order)
    return order


def _are_equal(y: Array, other_y: Array) -> bool:
    return np.array_equal(y, other_y) or np.allclose(y, other_y, RESPONSE_TOLERANCE, atol=0)


def have_same_response(first: Design, other: Design) -> bool:
    """Return whether the responses are equal, and not only functions of one variable."""
    if first is other:
        return True
    return _are_equal(first.columns[:, -1], other.columns[_match_row_labels(first, other), -1])


def find_transforms(first: Design, other: Design) -> tuple[ResponseTransform, ResponseTransform]:
    """Return both responses as functions of one variable, or raise UndefinedResultError."""
    left, right = first.response_transform, other.response_transform
    if left and right:
        y, other_y = left.values, right.values[_match_row_labels(first, other)]
        if np.allclose(y, other_y, RESPONSE_TOLERANCE, atol=0, equal_nan=True):
            _ = left.derivatives, right.derivatives  # these raise if there is no Jacobian
            return left, right
    names = (left.name, right.name) if left and right else (first.response, other.response)
    if names[0] == names[1]:
        raise UndefinedResultError(
            f"The models' responses are both named {names[0]}, but their rows or values are "
            f"different. {COMMON_SAMPLE_REMEDY}"
        )
    raise UndefinedResultError(
        f"The models have different responses, {first.response} and {other.response}, which are "
        "not written as functions of the same single column, so their likelihoods are not "
        "comparable. Write each transformation in its formula, as in 'np.log(y) ~ x'."
    )


def _match_row_labels(first: Design, other: Design) -> Array | slice:
    """Return the indexer that aligns the rows' labels, unless the responses are aligned already."""
    if first.index is other.index or first.index.equals(other.index):
        return slice(None)
    has_same_response = np.array_equal(first.columns[:, -1], other.columns[:, -1])
    if first.nobs == other.nobs and other.index.is_unique and first.index.isin(other.index).all():
        return slice(None) if has_same_response else other.index.get_indexer(first.index)
    # Labels from differently indexed tables are not comparable, so the response decides.
    if has_same_response and not first.dataset.index.equals(other.dataset.index):
        return slice(None)
    unmatched = first.index.symmetric_difference(other.index, sort=False)
    example = f"; row {unmatched[0]} is in only one" if len(unmatched) else ""
    raise UndefinedResultError(
        f"The models were fitted on different rows ({first.nobs} and {other.nobs}{example}). "
        f"{COMMON_SAMPLE_REMEDY}"
    )


def _is_same_partition(codes: Array, other_codes: Array) -> bool:
    """Return whether two arrays of level codes group the rows identically."""
    code_map = np.zeros(codes.max() + 1, dtype=int)
    code_map[codes] = other_codes
    return codes.max() == other_codes.max() and np.array_equal(code_map[codes], other_codes)


def _validate_same_absorbed(first: Design, other: Design, order: Array | slice) -> None:
    other_factors = [codes[order] for codes, _ in other.absorbed_levels]
    has_same_factors = len(first.absorbed_levels) == len(other_factors) and all(
        any(_is_same_partition(codes, other_codes) for other_codes in other_factors)
        for codes, _ in first.absorbed_levels
    )
    if not has_same_factors or not has_same_weights(first, other, order):
        raise UndefinedResultError(
            "The models absorb different factors, or absorb with different weights. Absorbed "
            "effects are flat, so they must be the same in every model. To test a factor, put "
            "C(name) in the formula."
        )


def has_same_weights(first: Design, other: Design, order: Array | slice) -> bool:
    """Return whether the weights are proportional once `order` has aligned the rows of `other`."""
    ratios = 1.0 if first.weights is None else first.weights
    if other.weights is not None:
        ratios = ratios / other.weights[order]
    return bool(np.ptp(ratios) <= WEIGHT_TOLERANCE * np.max(ratios))


def join_designs(
    designs: Sequence[Design], base: Design | None = None
) -> tuple[Design, list[list[int]]]:
    """Return a design with every distinct column, perhaps aliased, and each design's indices in it.

    It starts with the columns of `base`, by default the widest design, and has its rows and weights.
    """
    base = base or max(designs, key=lambda design: design.column_count)
    columns = list(base.columns[:, :-1].T)
    names = list(base.names)
    indices_by_name: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        indices_by_name.setdefault(canonicalize_name(name), []).append(index)

    def find_or_add_column(name: str, column: Array) -> int:
        candidates = indices_by_name.setdefault(canonicalize_name(name), [])
        for index in candidates:
            if np.array_equal(columns[index], column):
                return index
        candidates.append(len(columns))
        columns.append(column)
        names.append(name)
        return candidates[-1]

    column_indices = []
    for design in designs:
        if design is base:
            column_indices.append(list(range(design.column_count)))
        else:
            named_columns = zip(design.names, design.columns[find_row_order(base, design)].T)
            column_indices.append([find_or_add_column(*pair) for pair in named_columns])
    if len(names) == base.column_count:
        return base, column_indices
    matrix = np.array([*columns, base.columns[:, -1]]).T
    terms = {name: [index] for index, name in enumerate(names)}
    union = replace(
        base, columns=matrix, names=names, terms=terms, source_indices=np.full(len(names), -1)
    )
    return union, column_indices


def compute_embeddings(designs: Sequence[Design]) -> list[Array]:
    """Return a matrix M for each design X, such that X = U @ M for one basis U of all the columns."""
    if all(design is designs[0] for design in designs):
        return [np.eye(designs[0].column_count)] * len(designs)
    union, column_indices = join_designs(designs)
    coordinates = compute_column_coordinates(union)
    return [coordinates[:, indices] for indices in column_indices]


def compute_column_coordinates(design: Design) -> Array:
    """Express every column in the independent ones, as (independent columns, columns)."""
    independent = design.independent_indices
    coordinates = np.eye(design.column_count)[independent]
    aliased = exclude_indices(design.column_count, independent)
    if len(aliased):
        norms = design.raw_norms[:-1]
        scaled = design.r[:, :-1] / norms
        shares = np.linalg.lstsq(scaled[:, independent], scaled[:, aliased], rcond=None)[0]
        shares[np.abs(shares) <= MIN_ALIAS_SHARE * np.abs(shares).max(axis=0, initial=0)] = 0.0
        coordinates[:, aliased] = shares * norms[aliased] / norms[independent, None]
    return coordinates


def compute_common_span(designs: Sequence[Design]) -> list[Array]:
    """Compute the intersection of the designs' column spaces.

    Return a matrix B (columns, dimension) for each design X, such that every X @ B is the same basis
    of the intersection. Shared columns are matched exactly. The other directions, such as those of
    a factor under two codings, are found numerically, one design at a time.
    """
    union, column_indices = join_designs(designs)
    shared_indices = sorted(set(column_indices[0]).intersection(*column_indices[1:]))
    exact_bases = []
    unshared_bases = []
    for indices in column_indices:
        identity = np.eye(len(indices))
        shared_positions = [indices.index(index) for index in shared_indices]
        exact_bases.append(identity[:, shared_positions])
        unshared_bases.append(identity[:, exclude_indices(len(indices), shared_positions)])
    if any(len(indices) == len(shared_indices) for indices in column_indices):
        return exact_bases
    numerical_bases = unshared_bases[:1]
    for indices, unshared in zip(column_indices[1:], unshared_bases[1:]):
        bases = [np.hstack(pair) for pair in zip(exact_bases, numerical_bases)]
        current_span = union.r[:, column_indices[0]] @ bases[0]
        left, right = intersect_spans(current_span, union.r[:, indices] @ unshared)
        numerical_bases = [multiply_snapped(basis, left) for basis in bases] + [unshared @ right]
    return [np.hstack(pair) for pair in zip(exact_bases, numerical_bases)]
