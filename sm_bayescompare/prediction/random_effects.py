"""The share of random effects in predictions: a known group's posterior, or a new group's prior."""

from collections.abc import Sequence

import numpy as np

from ..error_structures.effect_predictions import EffectPrediction, EffectRows
from ..inference.posterior import NodePosterior
from ..numerics.arrays import Array, iter_batches, matvec

# Beyond this many nodes × effects the posterior is narrow, so that a few nodes represent it.
MAX_NODE_EFFECTS = 500_000


def reduce_effect_nodes(nodes: NodePosterior) -> NodePosterior:
    """Return the posterior on nodes that are few enough to estimate every effect at each."""
    effect_count = sum(len(labels) for _, labels in nodes.bound_errors.list_effect_terms())
    if len(nodes.values) * effect_count > MAX_NODE_EFFECTS:
        return nodes.match_moments()
    return nodes.thin_nodes()


def predict_effects(nodes: NodePosterior, rows: EffectRows) -> tuple[EffectPrediction, Array]:
    """Return the effects on [X y] at the distinct nodes, and each node's index among those."""
    values, indices = np.unique(nodes.values, axis=0, return_inverse=True)
    return nodes.bound_errors.predict_data_effects(values, rows), indices.ravel()


def compute_effect_means(nodes: NodePosterior, rows: EffectRows) -> Array:
    """Compute the posterior mean of the rows' effects, times the model's weight."""
    nodes = reduce_effect_nodes(nodes)
    # The means are linear, so each effect is averaged over the nodes once, whatever the rows.
    counts: Sequence[int] = [len(labels) for _, labels in nodes.bound_errors.list_effect_terms()]
    unit_rows = EffectRows.from_level_counts(counts, nodes.bound_errors.design.absorbed_rank)
    totals = np.zeros(unit_rows.row_count)
    for batch in iter_batches(
        len(nodes.values), unit_rows.row_count * (nodes.mixture.offset.shape[1] + 1) // 4
    ):
        part = nodes.select_nodes(batch)
        effects, indices = predict_effects(part, unit_rows)
        multipliers = np.column_stack([-part.mixture.compute_node_means(), part.weights])
        totals += matvec(effects.means[indices], multipliers).sum(axis=0)
    *term_means, absorbed_means = np.split(totals, np.cumsum(counts))
    means = np.zeros(rows.row_count)
    for term, codes, values in rows.terms:
        means += values * np.append(term_means[term], 0.0).take(codes, mode="clip")
    return means if rows.absorbed_codes is None else means + absorbed_means[rows.absorbed_codes]
