"""The posteriors of a weighted sample of subsets, as mixtures for intervals and predictions."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..inference.posterior import NodePosterior
from ..numerics.arrays import Array, iter_batches
from ..numerics.factor import (
    RFactor,
    compute_r,
    select_factor_nodes,
    split_projection,
    trim_zero_rows,
)
from ..numerics.sparse_mixture import SparseMixture
from ..numerics.subspace import Subspace
from ..priors.bound_g_prior import BoundGPrior
from .layout import Layout
from .member_pairs import select_pairs
from .normal_subsets import NormalSubsets
from .reduction import Reduction
from .search import Search

# Up to this many coefficients, dense mixtures are as small as sparse ones, and faster.
MAX_DENSE_COEFFICIENTS = 32


def build_member_nodes(
    search: Search, reduction: Reduction, models: Array, weights: Array
) -> list[NodePosterior]:
    """Return the mixture of the posteriors of `models` (models, groups) with positive `weights`."""
    node_count = len(search.structure_indices)
    model_indices, node_indices, log_weights = select_pairs(reduction, node_count, models, weights)
    is_wide = search.layout.design.column_count > MAX_DENSE_COEFFICIENTS
    parts = []
    for layout, pairs, part_models in search.layout.split_models(models[model_indices]):
        for index, nodes in enumerate(search.error_nodes):
            mask = search.structure_indices[node_indices[pairs]] == index
            if not mask.any():
                continue
            selected = pairs[mask]
            rows = node_indices[selected] - search.find_first_node(index)
            arguments = layout, part_models[mask], nodes.factor, rows
            if layout.prior.mixing is None:
                batches = _iterate_normal_posteriors(*arguments, model_indices[selected])
            else:
                batches = _iterate_g_posteriors(*arguments)
            for batch, sparse in batches:
                mixture = sparse if is_wide else sparse.to_dense()
                mixture = mixture.add_log_weights(log_weights[selected[batch]])
                batch_rows = rows[batch]
                values = nodes.values[batch_rows]
                parts.append(NodePosterior(nodes.bound_errors, mixture, values))
    return parts


def _iterate_normal_posteriors(
    layout: Layout, models: Array, factor: RFactor, nodes: Array, model_indices: Array
) -> Iterator[tuple[Array, SparseMixture]]:
    """Yield the indices of each distinct model in `models`, and its posteriors at their `nodes`."""
    subsets, size = NormalSubsets(layout), layout.design.column_count
    for model_index in np.unique(model_indices):
        (batch,) = (model_indices == model_index).nonzero()
        local, columns = subsets.compute_posterior(models[batch[0]], factor, nodes[batch])
        yield batch, SparseMixture.from_local(local, np.tile(columns, (len(batch), 1)), size)


def _iterate_g_posteriors(
    layout: Layout, models: Array, factor: RFactor, nodes: Array
) -> Iterator[tuple[Array, SparseMixture]]:
    """Yield the indices of `models` with one size code, and their posteriors at their `nodes`.

    Those models have the same g-prior. The flat columns are projected out once for all models.
    """
    size, flat_basis = layout.design.column_count, layout.basis[:, : layout.flat_count]
    (flat_rows,) = flat_basis.any(axis=1).nonzero()
    used_nodes, node_indices = np.unique(nodes, return_inverse=True)
    masks = layout.space.to_column_mask(models)
    is_used = masks.any(axis=0)
    coefficients, masks = layout.coefficient_indices[is_used], masks[:, is_used]
    r = trim_zero_rows(factor.r)
    flat_r, projections, residuals = split_projection(
        r[..., flat_rows][used_nodes] @ flat_basis[flat_rows],
        r[..., np.append(coefficients, -1)][used_nodes],
    )
    residuals = np.ascontiguousarray(residuals.mT)
    flat_root = flat_basis[flat_rows] @ np.linalg.inv(flat_r)
    # The flat coefficients of the regression of each column, and then of y, on the flat columns.
    flat_slopes = flat_root @ projections
    size_codes = models @ layout.space.size_code_steps
    for size_code in np.unique(size_codes):
        (batch,) = (size_codes == size_code).nonzero()
        indices = node_indices[batch]
        columns = masks[batch].nonzero()[1].reshape(len(batch), -1)
        width = columns.shape[1]
        with_response = np.column_stack([columns, np.full(len(batch), -1)])
        triangles = [
            compute_r(residuals[indices[rows, None], with_response[rows]].mT)
            for rows in iter_batches(len(batch), 2 * (width + 1) * residuals.shape[-1])
        ]
        projected = select_factor_nodes(factor, nodes[batch], np.concatenate(triangles))
        projected = replace(projected, absorbed=factor.absorbed + layout.flat_count)
        mixing = layout.bind_prior(models[batch[0]]).mixing
        tested = BoundGPrior(Subspace.from_dimension(width), 0, mixing).compute_posterior(projected)

        # The rows are the flat columns' coefficients, and then the model's own. A full set of
        # dummies has some in both, and their second rows are zero.
        own = coefficients[columns]
        is_shared = flat_rows[:, None] == own[:, None]
        slopes = is_shared - flat_slopes[indices[:, None], :, columns].mT
        slopes = np.hstack([slopes, np.eye(width) * ~is_shared.any(axis=1)[:, None]])
        local = tested.apply_affine(
            slopes, np.pad(flat_slopes[indices, :, -1], ((0, 0), (0, width)))
        )
        shared_root = np.pad(flat_root, ((0, 0), (0, width), (0, 0)))
        if len(used_nodes) == 1:
            local = replace(local, shared_root=shared_root[0])
        else:
            local = replace(local, shared_root=shared_root[indices]).expand_shared_root()
        rows = np.hstack([np.tile(flat_rows, (len(batch), 1)), own])
        yield batch, SparseMixture.from_local(local, rows, size)
