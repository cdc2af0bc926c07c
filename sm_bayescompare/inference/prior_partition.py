"""The split of the compared models' coefficients into a flat part and a proper part.

A flat prior has an arbitrary constant, which cancels from a Bayes factor only if every model has
the same flat part. The other directions need a proper prior, and that prior needs a centre.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..data.joining import compute_common_span, find_row_order
from ..exceptions import UndefinedResultError
from ..numerics.arrays import Array, sum_squares
from ..numerics.polytope import Polytope
from ..numerics.subspace import (
    Echelon,
    build_null_basis,
    compute_null_space,
    compute_rank,
    multiply_snapped,
    reduce_rows,
)
from .constraints import Constraints
from .specification import Specification
lazy from ..priors.bound_informative import split_directions


class PriorPartition(NamedTuple):
    """The flat part of each model's prior, and the centre of its proper part."""

    flat_bases: Sequence[Array]  # by model, (coefficients, flat directions)
    centres: Sequence[Array | None]  # by model, (coefficients,); None selects the prior's default
    centre_text: str = ""  # the centre as equations, if it is not zero
    stated_count: int = 0  # the last columns of each flat basis, which have stated priors instead


def partition_priors(
    specifications: Sequence[Specification], constraints: Sequence[Constraints]
) -> PriorPartition:
    """Find each model's flat part. Raise UndefinedResultError if these or the samples differ."""
    partition = _partition_by_flat_part(specifications, constraints)
    if not any(specification.is_stated.any() for specification in specifications):
        return partition
    # Stated priors replace some flat directions, which must be the same ones in every model.
    rows = [basis[model.is_stated] for model, basis in zip(specifications, partition.flat_bases)]
    all_rows = np.vstack(rows)
    stated_count = compute_rank(all_rows)
    if any(compute_rank(part) < stated_count for part in rows):
        raise UndefinedResultError(
            "A coefficient that these models share has an Informative prior in one and a flat "
            "prior in another, so their Bayes factor depends on an arbitrary constant and is "
            "undefined. Name the same shared coefficients in each model's prior, and write the "
            "terms that contain them in the same way."
        )
    bases = [np.hstack(split_directions(basis, all_rows)) for basis in partition.flat_bases]
    return partition._replace(flat_bases=bases, stated_count=stated_count)


def _partition_by_flat_part(
    specifications: Sequence[Specification], constraints: Sequence[Constraints]
) -> PriorPartition:
    flat_parts = {specification.prior.flat_part for specification in specifications}
    if flat_parts == {"shared"}:
        return _solve_shared_partition(specifications, constraints)

    # At least one prior fixes its flat part in advance, so every other prior must agree with it.
    flat_counts = set()
    centre_text = ""
    if "shared" in flat_parts:
        shared_bases, _, centre_text, _ = _solve_shared_partition(specifications, constraints)
        flat_counts.add(shared_bases[0].shape[1])
    else:
        for other in specifications[1:]:
            if other.design is not specifications[0].design:
                find_row_order(specifications[0].design, other.design)  # validates the sample
    flat_bases = [_get_fixed_flat_basis(*pair) for pair in zip(specifications, constraints)]
    flat_counts.update(basis.shape[1] for basis in flat_bases)
    if len(flat_counts) > 1 or ("nothing" in flat_parts and len(flat_parts) > 1):
        remedy = "" if "nothing" in flat_parts else ", and all with or all without an intercept"
        raise UndefinedResultError(
            "These models' priors are improper in different parameters, so their Bayes factor "
            "depends on arbitrary constants and is undefined. Fit all of them with the same kind "
            f"of prior{remedy}."
        )
    return PriorPartition(flat_bases, [None] * len(specifications), centre_text)


def _get_fixed_flat_basis(specification: Specification, constraints: Constraints) -> Array:
    """Return the direction of the intercept, or no direction if the prior is proper."""
    constant = specification.design.constant_coefficients
    if specification.prior.flat_part == "nothing":
        return constant[:, :0]
    if multiply_snapped((constraints.tested & constraints.imposed).rows, constant).any():
        raise UndefinedResultError(
            f"The intercept is flat under {specification.prior!r}, so a restriction on it has no "
            "Bayes factor. Use the default Reference() prior, or NormalGamma."
        )
    return constant


def _solve_shared_partition(
    specifications: Sequence[Specification], constraints: Sequence[Constraints]
) -> PriorPartition:
    """Make flat the directions that every model can fit and that no hypothesis restricts.

    Each model has a span (coefficients, m), which maps m coordinates of the intersection of the
    column spaces to its coefficients. In those coordinates all hypotheses stack to one system
    [R, q] of shape (equations, m + 1). The null space of R is flat, and the centre solves R c = q.
    """
    first = specifications[0]
    designs = [specification.design for specification in specifications]
    if all(design is first.design for design in designs):
        spans = [np.eye(first.design.column_count)] * len(designs)
    else:
        spans = compute_common_span(designs)
    if not any(specification.hypotheses for specification in specifications):
        return PriorPartition(spans, [None] * len(spans))

    tested = _stack_equations([part.tested for part in constraints], spans)
    imposed = _stack_equations([part.imposed for part in constraints], spans)
    # Solving for the least well determined coordinate keeps the basis well conditioned.
    pivot_weights = 1 / np.sqrt(sum_squares((spans[0] * first.design.column_norms[:, None]).T))
    echelon = reduce_rows(np.vstack([imposed, tested]), pivot_weights)
    centre, flat_basis = _solve_echelon(echelon)
    tested = tested[tested[:, :-1].any(axis=1)]
    if echelon.dependent_rows.any() and len(tested):
        imposed_echelon = reduce_rows(imposed, pivot_weights)
        centre = _solve_conflicting_restrictions(first, spans[0], tested, imposed_echelon)
    if first.is_stated.any():
        # A combination of stated coefficients has their prior, wherever the hypothesis is.
        free_basis = compute_null_space(spans[0][first.is_stated], pivot_weights)
        tested = tested[multiply_snapped(tested[:, :-1], free_basis).any(axis=1)]
    return PriorPartition(
        [multiply_snapped(span, flat_basis) for span in spans],
        [span @ centre for span in spans],
        _format_centre(first, spans[0], tested[:, :-1], centre) if tested[:, -1].any() else "",
    )


def _stack_equations(equations: Sequence[Polytope], spans: Sequence[Array]) -> Array:
    """Stack every model's equations as [R, q], in the coordinates of the common span."""
    rows = np.vstack([multiply_snapped(part.rows, span) for part, span in zip(equations, spans)])
    return np.column_stack([rows, np.concatenate([part.bounds for part in equations])])


def _solve_echelon(echelon: Echelon) -> tuple[Array, Array]:
    """Return a particular solution of the reduced system [R, q], and a basis of R's null space."""
    solution = np.zeros(echelon.reduced.shape[1] - 1)
    solution[echelon.pivots] = echelon.reduced[:, -1]
    return solution, build_null_basis(echelon.reduced, echelon.pivots, len(solution))


def _solve_conflicting_restrictions(
    specification: Specification, span: Array, tested: Array, imposed: Echelon
) -> Array:
    """Solve `imposed` exactly and `tested` by least squares, each row in its standard errors."""
    start, basis = _solve_echelon(imposed)
    r = specification.base.classical.factor.r[0, :, :-1]
    root = basis @ np.linalg.inv(np.linalg.qr(r @ span @ basis, mode="r"))
    rows = tested[:, :-1] @ root
    scales = np.sqrt(sum_squares(rows)) + 1e-300  # an imposed equality may leave a row of zeros
    residuals = (tested[:, -1] - tested[:, :-1] @ start) / scales
    return start + root @ np.linalg.lstsq(rows / scales[:, None], residuals, rcond=1e-10)[0]


def _format_centre(specification: Specification, span: Array, rows: Array, centre: Array) -> str:
    """Format the value of each distinct tested combination at `centre`, as in "a - b = 1"."""
    largest_entries = rows[np.arange(len(rows)), np.abs(rows).argmax(axis=1)]
    rows = np.unique(rows * np.sign(largest_entries)[:, None], axis=0)
    combinations = (rows @ np.linalg.pinv(span)).round(10)
    labels = map(specification.bound_errors.namespace.format_combination, combinations)
    # Adding 0 turns -0.0 into 0.0.
    return ", ".join(f"{label} = {row @ centre + 0:.6g}" for label, row in zip(labels, rows))
