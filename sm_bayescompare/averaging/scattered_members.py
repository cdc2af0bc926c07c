"""The posterior of a subset average on error parameters that are not confined to its lattices."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
lazy from scipy.spatial import KDTree

from ..inference.posterior import NodePosterior
from ..numerics.arrays import Array, log_sum_exp
from ..numerics.factor import select_factor_nodes
from ..numerics.lattice import Lattice
from ..numerics.sobol import draw_sobol, floor_power_of_two, sample_indices
from .error_nodes import ErrorNodes
from .marginal_search import MarginalSearch
from .member_pairs import select_pairs
from .search import Search
from .search_result import SearchResult

#: A share of the posterior, and the Sobol replicate of each of its nodes; None if it has none.
type ScatteredPart = tuple[NodePosterior, Array | None]


def scatter_members(
    search: Search, result: SearchResult, parts: Sequence[NodePosterior]
) -> list[ScatteredPart]:
    """Replace those of the average's `parts` that lie on a lattice."""
    scattered: list[ScatteredPart] = []
    on_lattice = {
        index: nodes
        for index, nodes in enumerate(search.error_nodes if _has_error_nodes(parts) else [])
        if isinstance(nodes.rule, Lattice)
    }
    for part in parts:
        nodes = [item for item in on_lattice.values() if item.bound_errors is part.bound_errors]
        if not nodes:
            scattered.append((part, None))
        elif not isinstance(search, MarginalSearch):
            scattered.append((_jitter_states(nodes[0], part), None))
    if not (on_lattice and isinstance(search, MarginalSearch)):
        return scattered
    mask = result.sample_weights > 0
    models, reduction = result.sampled_models[mask], search.get_reduction(result.method)
    model_indices, node_indices, log_weights = select_pairs(
        reduction, len(search.structure_indices), models, result.sample_weights[mask]
    )
    for index, error_nodes in on_lattice.items():
        (pairs,) = (search.structure_indices[node_indices] == index).nonzero()
        if len(pairs):
            pairs = pairs[np.argsort(node_indices[pairs], kind="stable")]  # to stratify the draws
            cells = node_indices[pairs] - search.find_first_node(index)
            arguments = models, model_indices[pairs], cells, log_weights[pairs]
            scattered += _draw_members(search, error_nodes, *arguments)
    return scattered


def _has_error_nodes(parts: Sequence[NodePosterior]) -> bool:
    """Return whether `parts` rest on the search's `error_nodes`, and are not draws."""
    return any(part.values.size and part.mixture.root.size for part in parts)


def _shift_nodes(nodes: ErrorNodes, cells: Array, offsets: Array | float) -> tuple[Array, Array]:
    """Return the values at `offsets` from the centres of `cells`, and log(prior × volume)."""
    assert isinstance(nodes.rule, Lattice)
    indices, lattice_transform = nodes.rule.indices[cells] + offsets, nodes.rule.transform
    values, log_priors = nodes.bound_errors.build_transform()(lattice_transform.to_points(indices))
    return values, log_priors + lattice_transform.compute_log_volumes(indices)


def _draw_members(
    search: Search,
    nodes: ErrorNodes,
    models: Array,
    model_indices: Array,
    cells: Array,
    log_weights: Array,
) -> Iterator[ScatteredPart]:
    """Draw pairs of a model and a cell, then a point in the cell, and refit the model there.

    A draw's importance weight is its model's posterior density over that at the cell's centre.
    """
    errors = nodes.bound_errors
    size = floor_power_of_two(2**21 / (errors.design.column_count + 2) ** 2, 16, 512)
    uniforms = np.concatenate(draw_sobol(size, 1 + nodes.values.shape[1]))
    pairs = sample_indices(np.exp(log_weights - log_weights.max()), uniforms[:, 0])
    cells, model_indices = cells[pairs], model_indices[pairs]
    values, log_ratios = _shift_nodes(nodes, cells, uniforms[:, 1:] - 0.5)
    log_ratios -= _shift_nodes(nodes, cells, 0.0)[1]
    factor = errors.compute_factor(values)
    members = []
    for model_index in np.unique(model_indices):
        (draws,) = (model_indices == model_index).nonzero()
        bound_prior = search.layout.bind_prior(models[model_index])
        shifted = select_factor_nodes(factor, draws, factor.r[draws])
        centres, inverse = np.unique(cells[draws], return_inverse=True)
        central = select_factor_nodes(nodes.factor, centres, nodes.factor.r[centres])
        log_ratios[draws] += bound_prior.compute_log_evidence(shifted)
        log_ratios[draws] -= bound_prior.compute_log_evidence(central)[inverse]
        members.append((draws, bound_prior.compute_posterior(shifted)))
    log_ratios += log_sum_exp(log_weights) - log_sum_exp(log_ratios)
    for draws, mixture in members:
        weighted = mixture.add_log_weights(log_ratios[draws])
        yield NodePosterior(errors, weighted, values[draws]), draws // size


def _jitter_states(nodes: ErrorNodes, part: NodePosterior) -> NodePosterior:
    """Move a Gibbs sampler's states within their cells, with the coefficients along a regression."""
    cells = KDTree(nodes.values).query(part.values)[1]
    offsets = np.random.default_rng(0).random(part.values.shape) - 0.5
    values = _shift_nodes(nodes, cells, offsets)[0]
    deviations = part.values - part.values.mean(axis=0)
    slopes = np.linalg.lstsq(deviations, part.mixture.offset)[0]
    offset = part.mixture.offset + (values - part.values) @ slopes
    return replace(part, mixture=replace(part.mixture, offset=offset), values=values)
