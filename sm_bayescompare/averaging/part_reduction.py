"""From R factors of the full design to a `PartitionedProblem`, and back to the coefficients."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from ..numerics.arrays import Array
from ..numerics.factor import RFactor, compute_r
from ..priors.base import Mixing
from .engines.partition import PartitionedProblem
from .engines.problem import SearchProblem
from .engines.scores import GEntry, GTables, TabulatedGScore, list_g_entries
from .engines.space import ModelSpace
from .layout import Layout
from .reduction import (
    MIN_RELATIVE_SSE,
    Reduction,
    Unscaling,
    compute_log_flat_weights,
    compute_min_pivots,
    compute_norms,
    project_out_flat,
    rotate_factors,
)


def _encode_in_parent(parent: ModelSpace, space: ModelSpace, flat: Array, codes: Array) -> Array:
    """Convert the size `codes` of the part `space` to those of `parent`, adding the groups `flat`."""
    sizes = [counts[codes] for counts in space.decoded_sizes]
    return parent.encode_sizes(*sizes) + flat @ parent.size_code_steps


def _list_part_entries(part_layout: Layout) -> dict[int, GEntry]:
    flat_count = part_layout.flat_count + part_layout.design.absorbed_rank
    return list_g_entries(part_layout.space, cast(Mixing, part_layout.prior.mixing), flat_count)


def reduce_parts(layout: Layout, factors: Sequence[RFactor], log_weights: Array) -> Reduction:
    """Build the problem for a mixture of g-priors that is flat on the pivots of `layout.parts`."""
    design, space, flat = layout.design, layout.space, layout.flat_count
    r, log_jacobians = rotate_factors(layout, factors)
    norms = compute_norms(r[:, flat:, flat:])
    scaled, unscaling = project_out_flat(layout, r, norms)
    flat_sse, cell_log_weights = np.zeros((2, len(layout.parts), len(r)))
    cell_entries: dict[int, GEntry] = {}
    for index, part in enumerate(layout.parts):
        part_layout = layout.select_part(part)
        part_flat = part_layout.flat_count
        flat_r = compute_r(r[..., np.append(layout.list_part_columns(part)[:part_flat], -1)])
        flat_sse[index] = (compute_norms(flat_r[:, -1:, -1:])[:, 0] / norms[:, -1]) ** 2
        cell_log_weights[index] = part.log_offset + compute_log_flat_weights(part_layout, flat_r)
        entries = _list_part_entries(part_layout)
        codes = _encode_in_parent(space, part_layout.space, part.flat, np.array(list(entries)))
        codes += index * len(space.size_code_log_prior)
        cell_entries.update(zip(codes.tolist(), entries.values()))
    cell_log_weights += log_weights + log_jacobians
    min_sse = max((scaled[:, -1, -1] ** 2).min(), MIN_RELATIVE_SSE)
    tables = GTables(cell_entries.values(), design.nobs, min_sse)
    problem = PartitionedProblem(
        space,
        scaled[:, None],
        np.zeros(len(r)),
        TabulatedGScore(
            np.tile(space.size_code_log_prior, len(layout.parts)), cell_entries, tables
        ),
        compute_min_pivots(layout),
        layout.parts,
        flat_sse,
        cell_log_weights - cell_log_weights.max(),
    )
    return Reduction(problem, unscaling, np.arange(len(r)))


def add_subproblems(layout: Layout, factors: Sequence[RFactor], reduction: Reduction) -> Reduction:
    """Add each part as a problem of its own, as an enumeration needs, with an unscaling by cell."""
    problem, flat = cast(PartitionedProblem, reduction.problem), layout.flat_count
    tables = cast(TabulatedGScore, problem.score).tables
    r = rotate_factors(layout, factors)[0]
    norms = compute_norms(r[:, flat:, flat:])
    part_layouts = [layout.select_part(part) for part in layout.parts]
    offset = np.zeros((len(part_layouts), len(r), layout.design.column_count))
    slopes = np.zeros((*offset.shape, layout.space.column_count))
    flat_root = np.zeros((*offset.shape, max(part.flat_count for part in part_layouts)))
    subproblems = []
    for index, (part, part_layout) in enumerate(zip(layout.parts, part_layouts)):
        part_space, part_flat = part_layout.space, part_layout.flat_count
        columns = layout.list_part_columns(part)
        free_columns = columns[part_flat:] - flat
        part_r = compute_r(r[..., np.append(columns, -1)])
        part_norms = np.hstack([norms[:, free_columns], compute_norms(part_r[:, part_flat:, -1:])])
        part_scaled, unscaling = project_out_flat(part_layout, part_r, part_norms)
        offset[index] = unscaling.offset
        slopes[index][..., free_columns] = unscaling.slopes
        flat_root[index, ..., :part_flat] = unscaling.flat_root
        entries = _list_part_entries(part_layout)
        subproblems.append(
            SearchProblem(
                part_space,
                part_scaled[:, None],
                problem.cell_log_weights[index],
                TabulatedGScore(part_space.size_code_log_prior, entries, tables),
                problem.min_pivots[free_columns],
            )
        )
    unscaling = Unscaling(*map(np.concatenate, (offset, slopes, flat_root)))
    return Reduction(
        replace(problem, subproblems=tuple(subproblems)), unscaling, reduction.error_indices
    )
