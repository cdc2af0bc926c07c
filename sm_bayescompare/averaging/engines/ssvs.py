"""Stochastic search variable selection (George and McCulloch 1993), vectorised over chains."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from scipy.special import expit

from ...numerics.arrays import Array, matvec, sum_squares
from .chains import ChainState
from .flip_determinants import FlipDeterminants
from .parallel import open_executor
from .problem import ScaledSearchResult, build_prior_problem
from .rounds import ENSEMBLE_COUNT, run_until_converged
from .space import ModelSpace
from .ssvs_summary import (
    GibbsRound,
    Moments,
    estimate_inclusion,
    sum_by_node,
    sum_moments,
    summarise_rounds,
)

CHAIN_COUNT = 64
SWEEPS_PER_ROUND = 64
BURN_IN_FRACTION = 0.2
THINNING_INTERVAL = 4
MAX_RETURNED_STATES = 4096
# Log odds are clipped here, so that exclusion probabilities do not underflow to zero.
MAX_LOG_ODDS = 600


@dataclass(frozen=True)
class SpikeAndSlabProblem:
    """Factors of [X y] with the flat columns projected out, and coefficients in standard errors.

    Attributes
    ----------
    `r_factors`, `log_weights` : (nodes, columns + 1, columns + 1) and (nodes,)
        Each node's upper triangular factor and log weight.
    df
        The number of rows minus the number of flat and absorbed columns.
    spike, slab
        The prior standard deviations of an excluded and of an included coefficient.
    """

    space: ModelSpace
    r_factors: Array
    log_weights: Array
    df: int
    spike: float
    slab: float

    def compute_conditional_posterior(
        self, included: Array, nodes: Array, sigma2: Array
    ) -> tuple[Array, Array]:
        """Compute the coefficients' normal posterior at each state (model, node, sigma²).

        Return its mean (states, columns) and a root (states, columns, columns) of its covariance.
        """
        grams = self.r_factors[nodes].mT @ self.r_factors[nodes] / sigma2[:, None, None]
        prior_precisions = (
            np.where(self.space.to_column_mask(included), self.slab, self.spike) ** -2.0
        )
        precision = grams[:, :-1, :-1] + prior_precisions[:, None] * np.eye(self.space.column_count)
        root = np.linalg.inv(np.linalg.cholesky(precision)).mT
        return matvec(root, matvec(root.mT, grams[:, :-1, -1])), root


@dataclass(frozen=True)
class GibbsState(ChainState):
    """A `ChainState` with each chain's sigma²."""

    sigma2: Array


def _update_groups(
    space: ModelSpace,
    included: Array,
    log_ratios: Array,
    uniforms: Array,
    determinants: FlipDeterminants | None,
) -> Array:
    """Redraw each group of `included` in place, in turn, and return the conditional log odds.

    `log_ratios` holds log(slab density / spike density). All arrays are (chains, groups).
    """
    size_codes = included @ space.size_code_steps
    log_odds = np.empty(included.shape)
    # Of a prior that depends only on the size, the flips' log odds are the scalar 0.
    has_group_prior = np.ndim(space.compute_flip_log_odds(included[:1])) > 0
    size_prior = space.size_code_log_prior
    for group, step in enumerate(space.size_code_steps):
        excluding_codes = size_codes - step * included[:, group]
        prior_log_odds = size_prior[excluding_codes + step] - size_prior[excluding_codes]
        if has_group_prior:
            flip_log_odds = np.broadcast_to(space.compute_flip_log_odds(included), included.shape)
            prior_log_odds += np.where(included[:, group], -1, 1) * flip_log_odds[:, group]
        if determinants:
            changes = determinants.compute_log_ratios()[:, group]
            prior_log_odds += np.where(included[:, group], -changes, changes)
        log_odds[:, group] = prior_log_odds + log_ratios[:, group]
        is_included = uniforms[:, group] < expit(log_odds[:, group])
        if determinants:
            determinants.flip_groups(
                np.full(len(included), group), is_included != included[:, group]
            )
        included[:, group] = is_included
        size_codes = excluding_codes + step * included[:, group]
    return log_odds


def _run_gibbs_round(
    problem: SpikeAndSlabProblem, state: GibbsState
) -> tuple[GibbsState, GibbsRound]:
    """Advance the chains by one round. Each sweep draws beta, the node, sigma² and the model."""
    generator = state.generator
    included = state.included.copy()
    nodes = state.nodes
    sigma2 = state.sigma2
    inclusion, exclusion = np.zeros((2, *included.shape))
    precision_difference = problem.spike**-2 - problem.slab**-2
    determinants = None
    if problem.space.unit_columns is not None:
        determinants = FlipDeterminants(build_prior_problem(problem.space), included)
    records = []
    moments: list[Moments] = []
    for sweep in range(SWEEPS_PER_ROUND):
        mean, root = problem.compute_conditional_posterior(included, nodes, sigma2)
        if sweep % THINNING_INTERVAL == 0:
            records.append((np.packbits(included, axis=1), nodes, sigma2))
            second = root @ root.mT + mean[:, :, None] * mean[:, None]
            increment = sum_by_node(nodes, len(problem.log_weights), sigma2, mean, second)
            moments = [sum_moments([*moments, increment])]
        beta = mean + matvec(root, generator.standard_normal(mean.shape))
        augmented_beta = np.column_stack([beta, -np.ones(CHAIN_COUNT)])
        sse = sum_squares(np.tensordot(augmented_beta, problem.r_factors, (1, 2)))
        # The node is drawn with sigma² integrated out, and sigma² conditional on the node.
        log_node_weights = problem.log_weights - problem.df / 2 * np.log(sse)
        nodes = (log_node_weights + generator.gumbel(size=sse.shape)).argmax(axis=1)
        sigma2 = sse[np.arange(CHAIN_COUNT), nodes] / generator.chisquare(problem.df, CHAIN_COUNT)
        log_ratios = beta**2 / 2 * precision_difference - np.log(problem.slab / problem.spike)
        log_ratios = np.add.reduceat(log_ratios, problem.space.column_starts, axis=1)
        uniforms = generator.random(included.shape)
        log_odds = _update_groups(problem.space, included, log_ratios, uniforms, determinants)
        inclusion += expit(log_odds)
        exclusion += expit(-np.minimum(log_odds, MAX_LOG_ODDS))
    fields: list[Any] = [*map(np.concatenate, zip(*records)), moments[0]]
    output = GibbsRound(inclusion, exclusion, *fields)
    return GibbsState(included, nodes, generator, sigma2), output


def sample_ssvs(
    problem: SpikeAndSlabProblem, tol: float, seed: Any, max_steps: int, executor: Executor | None
) -> tuple[ScaledSearchResult, tuple[Array, Array, Array]]:
    """Estimate the posterior by Gibbs sampling.

    Also return a sample of states, as (models, nodes, sigma²). The equally weighted mixture of
    their conditional normal posteriors approximates the coefficients' posterior.
    """
    space = problem.space
    sse = problem.r_factors[:, -1, -1] ** 2
    best_node = (problem.log_weights - problem.df / 2 * np.log(sse)).argmax()
    # Half of the chains start at the full model, so that slow mixing increases the reported error.
    included = np.zeros((CHAIN_COUNT, space.group_count), dtype=bool)
    included[::2] = space.is_valid(~included[:1])[0]
    nodes = np.full(CHAIN_COUNT, best_node)
    sigma2 = np.full(CHAIN_COUNT, sse[best_node] / (problem.df - space.column_count))
    generators = np.random.default_rng(seed).spawn(ENSEMBLE_COUNT)
    states = [GibbsState(included, nodes, generator, sigma2) for generator in generators]
    task = partial(_run_gibbs_round, problem)
    round_steps = ENSEMBLE_COUNT * CHAIN_COUNT * SWEEPS_PER_ROUND
    with open_executor(executor) as pool:
        rounds = run_until_converged(
            task,
            states,
            lambda rounds, _: estimate_inclusion(rounds)[1].max(),
            tol,
            max_steps,
            round_steps,
            pool,
            BURN_IN_FRACTION,
        )

    outputs = list(chain.from_iterable(rounds))
    packed_models = np.concatenate([output.states for output in outputs])
    nodes = np.concatenate([output.state_nodes for output in outputs])
    sigma2 = np.concatenate([output.state_sigma2 for output in outputs])
    indices = np.random.default_rng(0).permutation(len(nodes))[:MAX_RETURNED_STATES]
    models = np.unpackbits(packed_models[indices], axis=1, count=space.group_count).astype(bool)
    result = summarise_rounds(rounds, tol)
    return result, (models, nodes[indices], sigma2[indices])
