"""The loop that runs Markov chains in rounds until their error reaches a tolerance.

An *ensemble* is a set of chains stored in one array, and is the unit of parallel work. `rounds`
is always a nested list, indexed by round and then by ensemble.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor

import numpy as np

from ...numerics.arrays import Array
from ...progress import create_progress_bar
from .parallel import map_in_order

ENSEMBLE_COUNT = 2
MIN_ROUNDS = 3
BATCH_COUNT = 16


def run_until_converged[State, Output](
    task: Callable[[State], tuple[State, Output]],
    states: Sequence[State],
    compute_error: Callable[[list[Sequence[Output]], int], float],
    tol: float,
    max_steps: int,
    round_steps: int,
    pool: Executor,
    burn_in_fraction: float,
) -> list[Sequence[Output]]:
    """Apply `task` to the ensembles' `states` until the largest error is below `tol`.

    Stop early after `max_steps` steps, counting `round_steps` per round over all chains. Return
    the rounds after the burn-in. `compute_error` takes those, and the number of rounds before them.
    """
    rounds: list[Sequence[Output]] = []
    round_count = next_check = 0
    with create_progress_bar(max_steps, "step") as bar:
        while True:
            states, outputs = zip(*map_in_order(pool, task, states))
            rounds.append(outputs)
            round_count += 1
            burn_in_count = int(burn_in_fraction * round_count + 1e-9)
            del rounds[: burn_in_count - round_count]
            step_count = round_count * round_steps
            bar.update(round_steps)
            if round_count < MIN_ROUNDS or (round_count < next_check and step_count < max_steps):
                continue
            error = compute_error(rounds, burn_in_count)
            if error < tol or step_count >= max_steps:
                return rounds
            bar.total = min(max_steps, int(step_count * (error / tol) ** 2))
            # A check costs time in proportion to the rounds.
            next_check = round_count * np.clip(0.9 * (error / tol) ** 2, 1.1, 2.0)


def sum_node_batches(nodes: Array, weights: Array, node_count: int) -> Array:
    """Return each node's frequency in independent batches of the states, (nodes, batches)."""
    # Consecutive states belong to consecutive chains, so the batches have no chain in common.
    cells = nodes * BATCH_COUNT + np.arange(len(nodes)) % BATCH_COUNT
    sums = np.bincount(cells, weights, node_count * BATCH_COUNT).reshape(-1, BATCH_COUNT)
    return sums / sums.sum(axis=0)
