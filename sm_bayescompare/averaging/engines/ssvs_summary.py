"""The posterior summaries of stochastic search variable selection, from rounds of its chains."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from ...numerics.absorb import build_indicator
from ...numerics.arrays import Array, log
from .enumeration import TOP_MODEL_COUNT
from .mode_search import find_distinct_models
from .problem import ScaledSearchResult
from .rounds import sum_node_batches


class Moments(NamedTuple):
    """Weighted sums of sigma², beta and beta beta'. The first axis is the node."""

    sigma2: Array
    first: Array
    second: Array


def sum_moments(addends: Sequence[Moments]) -> Moments:
    return Moments(*(np.sum(arrays, axis=0) for arrays in zip(*addends)))


def sum_by_node(
    nodes: Array, node_count: int, sigma2: Array, first: Array, second: Array
) -> Moments:
    """Sum the chains' moments within their `nodes` (chains,)."""
    membership = build_indicator(nodes)
    membership.resize(node_count, len(nodes))
    second_sums = membership @ second.reshape(len(nodes), -1)
    second_sums = second_sums.reshape(node_count, *second.shape[1:])
    return Moments(membership @ sigma2, membership @ first, second_sums)


class GibbsRound(NamedTuple):
    """The output of one ensemble of chains. Only `inclusion` and `exclusion` use every sweep."""

    inclusion: Array  # (chains, groups): sums of conditional probabilities
    exclusion: Array
    states: Array  # (states, bytes): the recorded models as packed bits
    state_nodes: Array
    state_sigma2: Array
    moments: Moments


def estimate_inclusion(rounds: Sequence[Sequence[GibbsRound]]) -> tuple[Array, Array]:
    """Estimate each group's log odds, and its probability's standard error between chains."""
    inclusion, exclusion = (
        np.sum([np.concatenate([getattr(output, name) for output in row]) for row in rounds], 0)
        for name in ("inclusion", "exclusion")
    )
    mcse = (inclusion / (inclusion + exclusion)).std(axis=0, ddof=1) / np.sqrt(len(inclusion))
    return log(inclusion.sum(axis=0)) - log(exclusion.sum(axis=0)), mcse


def summarise_rounds(rounds: Sequence[Sequence[GibbsRound]], tol: float) -> ScaledSearchResult:
    """Summarise the posterior by the frequencies of the recorded states."""
    log_odds, mcse = estimate_inclusion(rounds)
    outputs = list(chain.from_iterable(rounds))
    states = np.concatenate([output.states for output in outputs])
    nodes = np.concatenate([output.state_nodes for output in outputs])
    moments = sum_moments([output.moments for output in outputs])
    first_visits, indices = find_distinct_models(states)
    models = np.unpackbits(states[first_visits], axis=1, count=len(mcse)).astype(bool)
    frequencies = np.bincount(indices) / len(states)
    top = np.argsort(-frequencies, kind="stable")[:TOP_MODEL_COUNT]
    batch_node_weights = sum_node_batches(nodes, np.ones(len(nodes)), len(moments.sigma2))
    return ScaledSearchResult(
        log_odds=log_odds,
        mcse=mcse,
        size_probabilities=np.bincount(models.sum(axis=1), frequencies, len(mcse) + 1),
        node_weights=batch_node_weights.mean(axis=1),
        batch_node_weights=batch_node_weights,
        sigma2=moments.sigma2 / len(states),
        first_moments=moments.first / len(states),
        second_moments=moments.second / len(states),
        inclusion_probabilities=frequencies @ models,
        top_models=models[top],
        top_log_probabilities=np.log(frequencies[top]),
        sampled_models=models,
        sample_weights=frequencies,
        exact_probability=0.0,
        pair_probabilities=models.T * frequencies @ models,
        model_count=len(models),
        converged=bool(mcse.max() < tol),
    )
