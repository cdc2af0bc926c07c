"""An ensemble of models, each with the posterior odds of all its single flips."""

import numpy as np

from ...numerics.arrays import Array
from .flip_determinants import FlipDeterminants
from .problem import MIN_SWEEP_PIVOT, SearchProblem
from .sweep_matrix import SweepMatrix


class FlipEnsemble:
    """Models `included` (chains, groups) at `nodes` (chains,).

    Attributes
    ----------
    signs : (chains, groups)
        The change that a flip makes: 1 for an excluded group, and -1 for an included one.
    losses : (chains, groups)
        The decrease in the log posterior from each flip; inf if the flip is not allowed.
    """

    def __init__(self, problem: SearchProblem, included: Array, nodes: Array) -> None:
        self.problem = problem
        self.included = included.copy()
        self.nodes = nodes.copy()
        self._matrix = SweepMatrix(problem, included, nodes)
        correlations = problem.correlation_problem
        self._determinants = FlipDeterminants(correlations, included) if correlations else None
        self._score_models()

    def _score_models(self) -> None:
        matrix, steps = self._matrix, self.problem.space.size_code_steps
        signs = np.where(self.included, -1, 1)
        self.signs = signs.astype(np.float32)
        self._size_codes = self.included @ steps
        self._size_code_changes = signs * steps
        self._scores = self.problem.score_models(
            self.included, self.nodes, matrix.sse, matrix.log_det, self._size_codes
        )
        self._score_neighbours()

    def _score_neighbours(self) -> None:
        sse, log_det, aliased = self._matrix.fit_neighbours()
        size_codes = self._size_codes[:, None] + self._size_code_changes
        self._neighbour_scores = self.problem.score_flips(
            self.included, self.nodes, sse, log_det, size_codes
        )
        # Single precision suffices for a difference, and halves the cost of what follows.
        self.losses = np.empty(size_codes.shape, dtype=np.float32)
        np.subtract(self._scores[:, None], self._neighbour_scores, out=self.losses)
        if np.ndim(prior_changes := self.problem.space.compute_flip_log_odds(self.included)):
            self.losses -= prior_changes
        if self._determinants:
            self.losses -= self._determinants.compute_log_ratios()
        if aliased.any():
            self.losses[aliased] = np.inf
            if self._matrix.pivot_error > MIN_SWEEP_PIVOT:
                self._score_exactly(*aliased.nonzero())

    def _score_exactly(self, chains: Array, groups: Array) -> None:
        """Score these flips by QR factorisation, since rounding may have made them look aliased."""
        models = self.included[chains]
        models[np.arange(len(chains)), groups] ^= True
        scores = self.problem.compute_log_posteriors(models, self.nodes[chains, None])[:, 0]
        self.losses[chains, groups] = self.compute_log_posteriors()[chains] - scores

    def flip_groups(self, groups: Array, is_moving: Array) -> None:
        """Flip the group `groups[c]` in each chain c for which `is_moving[c]` is true."""
        self._matrix.flip_groups(groups, is_moving)
        if self._determinants:
            self._determinants.flip_groups(groups, is_moving)
        (chains,) = is_moving.nonzero()
        indices = chains * self.included.shape[1] + groups[chains]
        self._scores[chains] = self._neighbour_scores.take(indices)
        changes = self._size_code_changes.take(indices)
        self._size_codes[chains] += changes
        self._size_code_changes.put(indices, -changes)
        self.included.put(indices, changes > 0)
        self.signs.put(indices, -np.sign(changes))
        if self._matrix.pivot_error > MIN_SWEEP_PIVOT:
            self._score_models()
        else:
            self._score_neighbours()

    def move_chains(self, chains: Array, included: Array, nodes: Array) -> None:
        """Put the chains at the indices `chains` at other models and nodes."""
        if len(chains):
            self.included[chains], self.nodes[chains] = included, nodes
            self._matrix.move_chains(chains, included, nodes)
            if self._determinants:
                self._determinants.move_chains(chains, included, np.zeros_like(nodes))
            self._score_models()

    def compute_rates(self, speeds: Array) -> Array:
        """Compute each flip's conditional probability times its group's entry of `speeds`."""
        with np.errstate(over="ignore", under="ignore"):
            rates = np.exp(self.losses)
            rates += 1
            return np.divide(speeds, rates, out=rates)

    def compute_log_posteriors(self) -> Array:
        """Compute what `SearchProblem.compute_log_posteriors` does, from the current scores."""
        problem = self.problem
        log_dets = self._determinants.log_det[:, 0] if self._determinants else None
        log_priors = problem.compute_remaining_log_prior(self.included, self._size_codes, log_dets)
        return self._scores + log_priors + problem.log_weights[self.nodes]
