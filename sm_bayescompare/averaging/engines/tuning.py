"""The choice of the sampler's moves from a pilot round."""

from dataclasses import replace

import numpy as np

from ...numerics.arrays import Array
from .chains import JUMP_INTERVAL, ChainState, Moves, estimate_jump_frequencies
from .inclusion_estimate import InclusionEstimate
from .mode_search import Modes
from .pair_variates import PairVariates, fit_pair_variates
from .problem import SearchProblem

MAX_SPEED_RATIO = 4.0
# Jumps join the best mode to every other, and this many of the best to each other.
MAX_PAIRED_MODES = 8
# With these shares of a group's variance between the chains, jumps are tried, and are necessary.
MIN_SLOW_SHARE, MIN_STUCK_SHARE = 0.3, 0.8
# Jumps double the cost of a round, so they must multiply some group's rate of mixing by more.
MIN_JUMP_GAIN = 2.0


def _measure_dependence(estimate: InclusionEstimate) -> Array:
    """Return the norm of each controlled group's covariances with the others, less its noise."""
    covariance, state_count = estimate.covariance
    variances = covariance.diagonal()
    noise = variances * (variances.sum() - variances) / state_count
    return np.sqrt(np.maximum((covariance**2).sum(axis=0) - variances**2 - noise, 0))


def _tune_speeds(estimate: InclusionEstimate, dependence: Array) -> Array:
    """Set each group's speed so that its flips follow its covariance with the other groups.

    An independent group needs few flips, since its conditional probability is already the answer.
    """
    groups = estimate.controlled_groups
    flip_counts = estimate.flip_counts[groups] + 1
    speeds = np.ones(len(estimate.variances), dtype=np.float32)
    if dependence.any():
        ratios = dependence / dependence.sum() * flip_counts.sum() / flip_counts
        speeds[groups] = np.clip(ratios, 1 / MAX_SPEED_RATIO, MAX_SPEED_RATIO)
    return speeds


def _tune_pair_variates(pilot: InclusionEstimate, dependence: Array, speeds: Array) -> PairVariates:
    """Fit the variates to the states of the `pilot`, for chains that will flip at `speeds`."""
    groups = pilot.controlled_groups[np.argsort(-dependence, kind="stable")]
    states, weights, rates = (
        np.concatenate([getattr(output, name) for output in pilot.rounds[0]])
        for name in ("states", "state_weights", "state_rates")
    )
    states = np.unpackbits(states, axis=1)[:, groups]
    return fit_pair_variates(groups, states, weights, (rates * speeds)[:, groups])


def _select_jumps(modes: Modes, is_stuck: Array) -> tuple[Array, Array]:
    """Return the differences between modes that involve a stuck group, and their probabilities."""
    second, first = np.tril_indices(len(modes.models), -1)
    is_paired = (first == 0) | (second < MAX_PAIRED_MODES)
    jumps = modes.models[first] ^ modes.models[second]
    is_needed = is_paired & (jumps & is_stuck).any(axis=1)
    jumps, log_masses = jumps[is_needed], modes.log_masses[second[is_needed]]
    # The flow between two modes follows the smaller one's mass, but each must be able to empty.
    weights = np.exp((log_masses - modes.log_masses[0]) / 4) / jumps.sum(axis=1)
    return jumps, weights / weights.sum()


def tune_moves(
    problem: SearchProblem,
    modes: Modes,
    pilot: InclusionEstimate,
    state: ChainState,
    step_count: int,
) -> Moves:
    """Return the moves that suit a `pilot` of `step_count` steps per chain, which ended in `state`."""
    dependence = _measure_dependence(pilot)
    speeds = _tune_speeds(pilot, dependence)
    variates = _tune_pair_variates(pilot, dependence, speeds)
    flips = replace(pilot.moves, speeds=speeds, pair_variates=variates)
    is_slow = pilot.stuck_shares > MIN_SLOW_SHARE
    jumps, probabilities = _select_jumps(modes, is_slow)
    if not len(jumps):
        return flips
    moves = replace(flips, jumps=jumps, jump_probabilities=probabilities)
    groups = moves.jump_groups
    if pilot.stuck_shares[groups].max() > MIN_STUCK_SHARE:
        return moves
    # A two-state chain relaxes at its frequency of flips over twice its variance.
    counts = estimate_jump_frequencies(problem, moves, state) * step_count / JUMP_INTERVAL
    required = MIN_JUMP_GAIN * pilot.relaxation_counts * 2 * pilot.variances
    return moves if (counts > required[groups])[is_slow[groups]].any() else flips
