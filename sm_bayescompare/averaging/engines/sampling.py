"""The sampler over models: find the modes, tune the moves, run the chains and summarise them."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from scipy.special import expit

from ...numerics.arrays import Array, normalize_logs
from ...numerics.sobol import floor_power_of_two
from .chains import SEGMENT_STEPS, ChainState, Moves, Round, run_round
from .inclusion_estimate import InclusionEstimate
from .mode_search import Modes, find_distinct_models, find_modes, find_substitutes
from .model_list import Visits, build_model_list
from .parallel import map_in_order, open_executor
from .problem import MIN_SWEEP_PIVOT, ScaledSearchResult, SearchProblem
from .rounds import ENSEMBLE_COUNT, run_until_converged, sum_node_batches
from .tuning import tune_moves

# An ensemble's flips fill about this many array elements, within these numbers of chains.
ENSEMBLE_ELEMENTS = 2**15
MIN_CHAINS, MAX_CHAINS = 32, 256
SEGMENTS_PER_ROUND = 6
BURN_IN_FRACTION = 0.05  # after the pilot round
MAX_START_MODES = 24
MAX_PILOTS = 3
MIN_RESTART_LOG_RATIO = 4.0
# The list's exact weights contradict the chains if they differ by this many standard errors.
MAX_DISCREPANCY = 4.0


def _compute_node_posteriors(problem: SearchProblem, models: Array) -> Array:
    nodes = np.tile(np.arange(len(problem.log_weights)), (len(models), 1))
    return np.exp(normalize_logs(problem.compute_log_posteriors(models, nodes)))


def _find_all_modes(problem: SearchProblem, starts: Array) -> Modes:
    """Find the modes at the nodes that suit the empty model and then the best mode."""
    model = np.zeros((1, problem.space.group_count), dtype=bool)
    results: dict[int, Modes] = {}
    while (node := int(_compute_node_posteriors(problem, model).argmax())) not in results:
        results[node] = find_modes(problem, node, starts)
        model = results[node].models[:1]
    if len(results) == 1:
        return results[node]
    models = np.vstack([modes.models for modes in results.values()])
    models = models[find_distinct_models(models)[0]]
    log_masses = problem.compute_log_marginals(models)
    order = np.argsort(-log_masses, kind="stable")
    return Modes(models[order], log_masses[order])


def _start_chains(
    problem: SearchProblem, modes: Modes, generator: np.random.Generator
) -> tuple[list[ChainState], Array]:
    """Spread the chains over all `modes`, so that slow mixing shows. Also return a node proposal."""
    group_count = problem.space.group_count
    chain_count = floor_power_of_two(ENSEMBLE_ELEMENTS / group_count, MIN_CHAINS, MAX_CHAINS)
    posteriors = _compute_node_posteriors(problem, modes.models)
    # Each mode gets one chain. The others follow the roots of the masses, to limit the initial bias.
    shares = np.exp(normalize_logs(modes.log_masses / 2)).cumsum()
    spare_count = chain_count - len(shares)
    spare = np.searchsorted(shares, (np.arange(spare_count) + 0.5) / max(spare_count, 1))
    indices = np.append(np.arange(len(shares)), spare)
    states = [
        ChainState(modes.models[indices], posteriors.argmax(axis=1)[indices], child)
        for child in generator.spawn(ENSEMBLE_COUNT)
    ]
    return states, 0.5 * posteriors[0] + 0.4 * posteriors.mean(axis=0) + 0.1 / posteriors.shape[1]


def _run_pilot(
    problem: SearchProblem, generator: np.random.Generator, pool: Executor
) -> tuple[Modes, Modes, Sequence[ChainState], InclusionEstimate]:
    """Find the modes and run a round of flips from them, again if that finds a far better model.

    Return all the modes, those from which the chains started, their states and the estimate.
    """
    speeds = np.ones(problem.space.group_count, dtype=np.float32)
    starts = np.zeros((0, len(speeds)), dtype=bool)
    for _ in range(MAX_PILOTS):
        all_modes = _find_all_modes(problem, starts)
        modes = Modes(*(array[:MAX_START_MODES] for array in all_modes.select_probable()))
        initial_states, node_proposal = _start_chains(problem, modes, generator)
        moves = Moves(speeds, node_proposal, modes.models[:0], np.zeros(0))
        task = partial(run_round, problem, moves, SEGMENTS_PER_ROUND)
        states, outputs = zip(*map_in_order(pool, task, initial_states))
        best = np.array([output.states[output.state_scores.argmax()] for output in outputs])
        starts = np.unpackbits(best, axis=1, count=len(speeds)).astype(bool)
        gain = (
            problem.compute_log_marginals(starts).max()
            - problem.compute_log_marginals(modes.models).max()
        )
        if gain < MIN_RESTART_LOG_RATIO:
            break
    return all_modes, modes, states, InclusionEstimate([outputs], moves)


def sample_models(
    problem: SearchProblem, tol: float, seed: Any, max_steps: int, executor: Executor | None = None
) -> ScaledSearchResult:
    """Estimate the posterior: find its modes, tune the moves, and run chains from the modes."""
    problem = replace(problem, min_pivots=np.maximum(problem.min_pivots, MIN_SWEEP_PIVOT))
    with open_executor(executor) as pool:
        all_modes, modes, states, pilot = _run_pilot(problem, np.random.default_rng(seed), pool)
        round_steps = ENSEMBLE_COUNT * len(states[0].nodes) * SEGMENTS_PER_ROUND * SEGMENT_STEPS
        moves = tune_moves(problem, modes, pilot, states[0], SEGMENTS_PER_ROUND * SEGMENT_STEPS)
        task = partial(run_round, problem, moves, SEGMENTS_PER_ROUND)
        if len(moves.jumps):  # The pilot round was no burn-in for the groups that need them.
            states, _ = zip(*map_in_order(pool, task, states))

        # The loop ends at a check, so these are those of the final rounds.
        estimate, errors = pilot, np.zeros(0)

        def compute_max_error(rounds: list[Sequence[Round]], burn_in_count: int) -> float:
            nonlocal estimate, errors
            estimate = InclusionEstimate(rounds, moves)
            errors = estimate.compute_errors((burn_in_count + 1) / len(rounds))
            return errors.max()

        rounds = run_until_converged(
            task, states, compute_max_error, tol, max_steps, round_steps, pool, BURN_IN_FRACTION
        )
    return _summarise_rounds(problem, rounds, all_modes, estimate.compute_log_odds(), errors, tol)


def _summarise_rounds(
    problem: SearchProblem,
    rounds: Sequence[Sequence[Round]],
    modes: Modes,
    log_odds: Array,
    errors: Array,
    tol: float,
) -> ScaledSearchResult:
    outputs = list(chain.from_iterable(rounds))
    states, weights, nodes, scores = (
        np.concatenate([getattr(output, name) for output in outputs])
        for name in ("states", "state_weights", "state_nodes", "state_scores")
    )
    is_first_half = np.arange(len(states)) % 2 == 0
    visits = Visits(states, weights, scores, is_first_half)
    substitutes = find_substitutes(problem, modes.models[0], nodes[scores.argmax()])
    candidates = np.vstack([modes.models, substitutes])
    models = build_model_list(problem, visits, candidates, log_odds, errors)
    listed_log_odds = models.compute_log_odds()
    inclusion = expit(listed_log_odds)
    discrepancies = np.abs(inclusion - expit(log_odds))
    # A discrepancy counts as an error, unless chance explains it and it would deny convergence.
    is_counted = (discrepancies < tol) | (discrepancies > MAX_DISCREPANCY * errors)
    errors = np.maximum(errors, discrepancies * is_counted)
    model_weights = np.exp(models.log_weights)
    sizes = np.bincount(models.models.sum(axis=1), model_weights, len(inclusion) + 1)
    node_count = len(problem.log_weights)
    return ScaledSearchResult(
        log_odds=listed_log_odds,
        mcse=errors,
        size_probabilities=sizes,
        node_weights=np.bincount(nodes, weights, node_count) / weights.sum(),
        batch_node_weights=sum_node_batches(nodes, weights, node_count),
        sigma2=np.zeros(0),
        first_moments=np.zeros(0),
        second_moments=np.zeros(0),
        inclusion_probabilities=inclusion,
        top_models=models.top_models,
        top_log_probabilities=models.top_log_probabilities,
        sampled_models=models.models,
        sample_weights=model_weights,
        exact_probability=0.0,
        pair_probabilities=None,
        model_count=models.visited_count,
        converged=bool(errors.max() < tol),
    )
