"""Inclusion probabilities and their errors, from rounds of the chains.

`rounds` is a nested list, indexed by round and then by ensemble.
"""

from collections.abc import Sequence
from functools import cached_property, reduce
from itertools import chain

import numpy as np

from ...numerics.arrays import Array, log, log_sum_exp
from .chains import Moves, Round

# A group with a smaller probability of its rarer value gets no control variate.
MIN_CONTROLLED_PROBABILITY = 2e-3
MAX_CONTROLLED_GROUPS = 300
MAX_COVARIANCE_STATES = 16_384
# Single precision resolves no smaller probability.
MIN_DIRECT_PROBABILITY = 1e-25


class InclusionEstimate:
    """Ratio estimates over independent chains. Arrays are (groups,) unless stated."""

    def __init__(self, rounds: Sequence[Sequence[Round]], moves: Moves) -> None:
        self.rounds = rounds
        self.moves = moves
        self._outputs = list(chain.from_iterable(rounds))
        self._times = self._sum_by_chain("times")
        self._inclusion_times = self._sum_by_chain("inclusion_times")
        self._flip_drifts = self._sum_by_chain("flip_drifts")
        self.total_time = self._times.sum()
        self.frequencies = self._inclusion_times.sum(axis=0) / self.total_time
        self.variances = np.maximum(self.frequencies * (1 - self.frequencies), 0)

    def _sum_by_chain(self, name: str) -> Array:
        rows = (np.concatenate([getattr(output, name) for output in row]) for row in self.rounds)
        return reduce(np.add, rows)

    def _centre_sums(self, sums: Array) -> Array:
        """Return each chain's contribution to the error of the ratio of `sums` to the times."""
        return (
            sums - self._times[:, None] * (sums.sum(axis=0) / self.total_time)
        ) / self.total_time

    @cached_property
    def stuck_shares(self) -> Array:
        """The share of each group's variance that lies between the chains: 1 if none ever flips it."""
        deviations = self._inclusion_times / self._times[:, None] - self.frequencies
        between = self._times @ deviations**2 / self.total_time
        return np.minimum(between / np.maximum(self.variances, 1e-12), 1.0)

    @property
    def relaxation_counts(self) -> Array:
        """The length x of the run in relaxation times: a two-state chain's stuck share is 2/(x + 2)."""
        return np.maximum(2 / np.maximum(self.stuck_shares, 1e-6) - 2, 1e-6)

    @cached_property
    def controlled_groups(self) -> Array:
        """The indices of the groups whose inclusion varies most."""
        order = np.argsort(-self.variances, kind="stable")[:MAX_CONTROLLED_GROUPS]
        return np.sort(order[self.variances[order] > MIN_CONTROLLED_PROBABILITY])

    @cached_property
    def covariance(self) -> tuple[Array, int]:
        """The covariance of `controlled_groups` in the latest states, and the number of those."""
        outputs = self._outputs[-max(1, MAX_COVARIANCE_STATES // len(self._outputs[0].states)) :]
        packed = np.concatenate([output.states for output in outputs])
        weights = np.concatenate([output.state_weights for output in outputs])
        weights = (weights / weights.sum()).astype(np.float32)
        states = np.unpackbits(packed, axis=1)[:, self.controlled_groups].astype(np.float32)
        states -= weights @ states
        states *= np.sqrt(weights)[:, None]
        return (states.T @ states).astype(float), len(states)

    @property
    def flip_counts(self) -> Array:
        """The expected number of flips of each group."""
        return np.sum([output.flip_counts for output in self._outputs], axis=0)

    def _compute_control_variates(self) -> Array:
        """Combine the drifts into one variate (chains, controlled groups) of mean 0 for each group.

        This solves the chain's Poisson equation among linear functions of the model (Dellaportas and
        Kontoyiannis 2012), and removes about three quarters of the variance.
        """
        groups, jump_groups = self.controlled_groups, self.moves.jump_groups
        products = np.diag(self.flip_counts[groups] + 1.0)
        _, rows, jump_rows = np.intersect1d(groups, jump_groups, return_indices=True)
        jump_products = reduce(np.add, (output.jump_products for output in self._outputs))
        products[np.ix_(rows, rows)] += jump_products[np.ix_(jump_rows, jump_rows)]
        drifts = (self._flip_drifts + self._sum_by_chain("jump_drifts"))[:, groups]
        return drifts @ np.linalg.solve(products / (2 * self.total_time), self.covariance[0])

    @cached_property
    def _estimates(self) -> tuple[Array, Array, Array]:
        """The probabilities of inclusion and of exclusion, and their standard error."""
        # Adding the drift turns each indicator into its conditional probability.
        corrections = self._flip_drifts / self.moves.speeds
        groups = self.controlled_groups
        pair_drifts = self._sum_by_chain("pair_drifts")
        variates = np.stack(
            [self._compute_control_variates(), corrections[:, groups], pair_drifts[:, groups]]
        )
        centred = np.array([self._centre_sums(sums) for sums in variates]).transpose(2, 1, 0)
        errors = self._centre_sums(self._inclusion_times[:, groups]).T
        slopes = np.matvec(np.linalg.pinv(centred, rcond=1e-4), errors)
        corrections[:, groups] = -np.einsum("vcg,gv->cg", variates, slopes)
        included = self._inclusion_times + corrections
        excluded = self._times[:, None] - self._inclusion_times - corrections
        count = len(self._times)
        errors = np.sqrt((self._centre_sums(included) ** 2).sum(axis=0) * count / (count - 4))
        return (
            included.sum(axis=0) / self.total_time,
            excluded.sum(axis=0) / self.total_time,
            errors,
        )

    def compute_errors(self, burn_in_ratio: float) -> Array:
        """Compute the standard errors, with a bound on the bias that the chains' starts leave.

        `burn_in_ratio` is the length of the burn-in over that of the run.
        """
        spans = self.relaxation_counts
        remaining = np.exp(-burn_in_ratio * spans) * -np.expm1(-spans) / spans
        return np.hypot(self._estimates[2], np.sqrt(self.variances) * remaining)

    def compute_log_odds(self) -> Array:
        """Compute the log odds of inclusion, which may be infinite if no single flip is allowed."""
        included, excluded, errors = self._estimates
        is_likely = included > excluded
        rarer = np.minimum(included, excluded)
        # A control variate can take an estimate just beyond 0 or 1.
        rarer[self.controlled_groups] = np.maximum(rarer, errors / 2)[self.controlled_groups]
        log_flips = log_sum_exp([output.log_flip_probabilities for output in self._outputs], axis=0)
        log_flips -= np.log(len(self._outputs))
        log_rarer = np.where(rarer > MIN_DIRECT_PROBABILITY, log(np.abs(rarer)), log_flips)
        log_rarer = np.minimum(log_rarer, np.log(0.5))
        return np.where(is_likely, -1, 1) * (log_rarer - np.log1p(-np.exp(log_rarer)))
