"""A rejection-free Gibbs sampler over models, vectorised over chains, with jumps between modes.

Each step flips one group, chosen in proportion to its rate: its speed times the conditional
probability of the flip. The chain is stationary under the posterior times the total rate R, so each
state has the weight 1/R, which is called time here. Any other move that preserves the posterior is
accepted with the further probability min(1, R'/R).
"""

from dataclasses import dataclass

import numpy as np

from ...numerics.arrays import Array, log_sum_exp
from .flips import FlipEnsemble
from .pair_variates import PairVariates
from .problem import SearchProblem

# Keeps the chain aperiodic and bounds its weights.
SELF_TRANSITION_RATE = 0.05
# The steps between attempts to change the node, and at most between recorded states.
SEGMENT_STEPS = 16
JUMP_INTERVAL = 8
MIN_RECORDS_PER_STEP = 8
# A pilot round records more states, because hundreds of coefficients are fitted to them.
PILOT_RECORD_INTERVAL = 8
NODE_PROPOSAL_COUNT = 6
# A jump's total rate is computed with this multiple of its acceptance probability, at most 1.
JUMP_OVERSAMPLING = 10.0


@dataclass(frozen=True)
class ChainState:
    """The models (chains, groups) and node indices (chains,) of an ensemble of chains."""

    included: Array
    nodes: Array
    generator: np.random.Generator


@dataclass(frozen=True)
class Moves:
    """What the chains may do. A jump flips all the groups of one row of `jumps` at once."""

    speeds: Array  # (groups,), in single precision
    node_proposal: Array  # (nodes,) probabilities
    jumps: Array  # (jumps, groups)
    jump_probabilities: Array  # (jumps,)
    pair_variates: PairVariates | None = None  # None in the pilot round, which they are fitted to

    @property
    def jump_groups(self) -> Array:
        """The indices of the groups that some jump flips."""
        return np.flatnonzero(self.jumps.any(axis=0))


@dataclass(frozen=True)
class Round:
    """The output of one ensemble of chains over a fixed number of steps.

    Attributes
    ----------
    times : (chains,)
        The total weight of each chain's states.
    `inclusion_times` : (chains, groups)
        The weight of the states that include each group.
    `flip_drifts`, `jump_drifts`, `pair_drifts` : (chains, groups)
        The sums of the expected changes of the models and of the `PairVariates`, with mean 0.
    `flip_counts` : (groups,)
        The expected number of flips.
    `jump_products` : (jump groups, jump groups)
        The sum of the expected outer products of the jumps' changes.
    `log_flip_probabilities` : (groups,)
        The mean conditional probability of each flip in the last states, which may underflow.
    states, `state_weights`, `state_nodes`, `state_scores` : (states, bytes) and (states,)
        The recorded models as packed bits, their weights, nodes and approximate log posteriors.
    `state_rates` : (states, groups)
        Their flip rates in a pilot round. Other rounds store no columns.
    """

    times: Array
    inclusion_times: Array
    flip_drifts: Array
    jump_drifts: Array
    pair_drifts: Array
    flip_counts: Array
    jump_products: Array
    log_flip_probabilities: Array
    states: Array
    state_weights: Array
    state_nodes: Array
    state_scores: Array
    state_rates: Array


class _Chains:
    """An ensemble in motion, with the sums of a `Round`."""

    def __init__(self, problem: SearchProblem, moves: Moves, state: ChainState) -> None:
        self.problem = problem
        self.moves = moves
        self.generator = state.generator
        self.ensemble = FlipEnsemble(problem, state.included, state.nodes)
        self.times = np.zeros(len(state.nodes))
        # A group's entry gains the time of each removal, and loses that of each addition.
        self.inclusion_times, self.jump_drifts = np.zeros((2, *state.included.shape))
        self.flip_drifts = np.zeros(state.included.shape, dtype=np.float32)
        self.jump_products = np.zeros((len(moves.jump_groups),) * 2)
        self.flip_counts = np.zeros(problem.space.group_count)
        self.records: list[tuple[Array, ...]] = []
        self.paired_changes: list[Array] = []
        self.paired_indicators: list[Array] = []
        self.step_count = 0
        max_interval = SEGMENT_STEPS if moves.pair_variates else PILOT_RECORD_INTERVAL
        self.record_interval = min(max_interval, len(state.nodes) // MIN_RECORDS_PER_STEP)

    def _record_states(self, rates: Array, weights: Array) -> None:
        ensemble = self.ensemble
        self.flip_counts += self.record_interval * weights @ rates
        packed = np.packbits(ensemble.included, axis=1)
        scores = ensemble.compute_log_posteriors()
        rates = rates[:, :0] if self.moves.pair_variates else rates
        self.records.append((packed, weights, ensemble.nodes.copy(), scores, rates.copy()))

    def sum_pair_drifts(self) -> Array:
        if not (variates := self.moves.pair_variates):
            return np.zeros_like(self.flip_drifts)
        changes, included = np.stack(self.paired_changes, 1), np.stack(self.paired_indicators, 1)
        return variates.compute_sums(self.flip_drifts, changes, included)

    def take_step(self, uniforms: Array) -> None:
        """Flip at most one group in each chain, selected by `uniforms` (chains,)."""
        ensemble = self.ensemble
        rates = ensemble.compute_rates(self.moves.speeds)
        cumulative = rates.cumsum(axis=1)
        total_rates = cumulative[:, -1] + np.float64(SELF_TRANSITION_RATE)
        weights = 1 / total_rates
        self.times += weights
        self.step_count += 1
        if not self.step_count % self.record_interval:
            self._record_states(rates, weights)
        rates *= ensemble.signs
        rates *= weights.astype(np.float32)[:, None]
        self.flip_drifts += rates
        if variates := self.moves.pair_variates:
            self.paired_changes.append(rates[:, variates.paired_groups])
            self.paired_indicators.append(ensemble.included[:, variates.paired_groups])
        thresholds = (uniforms * total_rates).astype(np.float32)
        groups = (cumulative > thresholds[:, None]).argmax(axis=1)
        is_moving = thresholds < cumulative[:, -1]
        indices = np.arange(0, rates.size, rates.shape[1]) + groups
        self.inclusion_times.ravel()[indices] -= (
            ensemble.signs.take(indices) * self.times * is_moving
        )
        ensemble.flip_groups(groups, is_moving)

    def compute_total_rates(self, ensemble: FlipEnsemble) -> Array:
        rates = ensemble.compute_rates(self.moves.speeds)
        return rates.sum(axis=1, dtype=float) + SELF_TRANSITION_RATE

    def _correct_for_rates(self, chains: Array, included: Array, nodes: Array) -> Array:
        """Compute min(1, R'/R) for moving the chains at the indices `chains` to other states."""
        proposed = self.compute_total_rates(FlipEnsemble(self.problem, included, nodes))
        return np.minimum(proposed / self.compute_total_rates(self.ensemble)[chains], 1.0)

    def attempt_jumps(self) -> None:
        """Propose one jump for each chain, and accept it by the Metropolis rule."""
        ensemble, moves, generator = self.ensemble, self.moves, self.generator
        included, nodes = ensemble.included, ensemble.nodes
        jumps = generator.choice(len(moves.jumps), len(nodes), p=moves.jump_probabilities)
        proposed = included ^ moves.jumps[jumps]
        log_ratios = self.problem.compute_log_posteriors(proposed, nodes[:, None])[:, 0]
        ratios = np.exp(np.minimum(log_ratios - ensemble.compute_log_posteriors(), 0))
        shares = np.minimum(JUMP_OVERSAMPLING * ratios, 1.0)
        (chains,) = (generator.random(len(nodes)) < shares).nonzero()
        if not len(chains):
            return
        proposed, nodes = proposed[chains], nodes[chains]
        probabilities = ratios[chains] / shares[chains]
        probabilities *= self._correct_for_rates(chains, proposed, nodes)
        changes = 1.0 * proposed - included[chains]
        self.jump_drifts[chains] += probabilities[:, None] * changes
        jump_changes = changes[:, moves.jump_groups]
        self.jump_products += jump_changes.T * probabilities @ jump_changes
        is_accepted = generator.random(len(chains)) < probabilities
        chains = chains[is_accepted]
        self.inclusion_times[chains] -= changes[is_accepted] * self.times[chains, None]
        ensemble.move_chains(chains, proposed[is_accepted], nodes[is_accepted])

    def resample_nodes(self) -> None:
        """Redraw each chain's node by importance resampling, among it and some proposed nodes."""
        ensemble, generator, proposal = self.ensemble, self.generator, self.moves.node_proposal
        shape = len(ensemble.nodes), NODE_PROPOSAL_COUNT
        draws = generator.choice(len(proposal), shape, p=proposal)
        candidates = np.column_stack([ensemble.nodes, draws])
        log_weights = self.problem.compute_log_posteriors(ensemble.included, candidates)
        log_weights -= np.log(proposal[candidates])
        selected = (log_weights + generator.gumbel(size=candidates.shape)).argmax(axis=1)
        (chains,) = selected.nonzero()
        if len(chains):
            included, nodes = ensemble.included[chains], candidates[chains, selected[chains]]
            probabilities = self._correct_for_rates(chains, included, nodes)
            is_accepted = generator.random(len(chains)) < probabilities
            ensemble.move_chains(chains[is_accepted], included[is_accepted], nodes[is_accepted])


def estimate_jump_frequencies(problem: SearchProblem, moves: Moves, state: ChainState) -> Array:
    """Estimate the probability that one attempt to jump flips each of `moves.jump_groups`."""
    with np.errstate(under="ignore"):
        chains = _Chains(problem, moves, state)
        chains.attempt_jumps()
    return chains.jump_products.diagonal() / len(state.nodes)


def run_round(
    problem: SearchProblem, moves: Moves, segment_count: int, state: ChainState
) -> tuple[ChainState, Round]:
    """Advance the chains by `segment_count` segments."""
    with np.errstate(under="ignore"):
        chains = _Chains(problem, moves, state)
        ensemble = chains.ensemble
        for _ in range(segment_count):
            uniforms = state.generator.random((SEGMENT_STEPS, len(state.nodes)))
            for step in range(SEGMENT_STEPS):
                if len(moves.jumps) and not step % JUMP_INTERVAL:
                    chains.attempt_jumps()
                chains.take_step(uniforms[step])
            if len(moves.node_proposal) > 1:
                chains.resample_nodes()
        weights = 1 / chains.compute_total_rates(ensemble)
        log_probabilities = -np.logaddexp(0, ensemble.losses.astype(float))
        log_probabilities += np.log(weights / weights.sum())[:, None]
        output = Round(
            chains.times,
            chains.inclusion_times + ensemble.included * chains.times[:, None],
            chains.flip_drifts.astype(float),
            chains.jump_drifts,
            chains.sum_pair_drifts(),
            chains.flip_counts,
            chains.jump_products,
            log_sum_exp(log_probabilities, axis=0),
            *map(np.concatenate, zip(*chains.records)),
        )
    return ChainState(ensemble.included, ensemble.nodes, state.generator), output
