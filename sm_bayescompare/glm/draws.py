"""The weighted draws of a fit or an average, grouped by the columns and the family they apply to."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..inference.posterior import NodePosterior
from ..numerics.arrays import Array, sum_squares
from .response import BoundGLM

# Less probable subsets of the columns stay in one group.
MIN_SUBSET_PROBABILITY = 0.01


@dataclass(frozen=True, eq=False)
class DrawGroup:
    """The draws for one `response`. Their `weights` sum to the probability of its models."""

    response: BoundGLM
    beta: Array  # (draws, k)
    alpha: Array  # (draws,), which is 0 unless the family is negative binomial
    weights: Array

    @cached_property
    def shares(self) -> Array:
        """The weights within this group."""
        return self.weights / self.weights.sum()

    @cached_property
    def mean(self) -> Array:
        return self.shares @ self.beta

    @cached_property
    def _root(self) -> Array:
        return np.linalg.qr((self.beta - self.mean) * np.sqrt(self.shares)[:, None], mode="r")

    def split_subsets(self) -> list[DrawGroup]:
        """Return a group for each probable pattern of zero coefficients, and one for the others."""
        codes = np.unique(self.beta == 0, axis=0, return_inverse=True)[1].ravel()
        codes[np.bincount(codes, self.weights)[codes] < MIN_SUBSET_PROBABILITY] = -1
        return [
            DrawGroup(self.response, self.beta[mask], self.alpha[mask], self.weights[mask])
            for mask in np.unique(codes)[:, None] == codes
        ]

    def compute_sds(self, x: Array) -> Array:
        """Compute the posterior sd of the predictor of each row of `x`."""
        return np.sqrt(sum_squares(x @ self._root.T))


def group_draws(parts: Sequence[NodePosterior]) -> list[DrawGroup]:
    """Join the `parts` that share a response, without the draws that have no weight."""
    by_response: dict[BoundGLM, list[Array]] = {}
    for part in parts:
        response, weights = part.bound_errors, part.weights
        assert isinstance(response, BoundGLM)
        alpha = np.full(len(weights), np.exp(response.family.log_alpha))
        if response.family.has_free_alpha:
            alpha = part.values[:, 0]
        table = np.column_stack([part.mixture.offset, alpha, weights])
        if weights.any():
            by_response.setdefault(response, []).append(table[weights > 0])
    tables = {response: np.vstack(arrays) for response, arrays in by_response.items()}
    return [
        DrawGroup(response, table[:, :-2], table[:, -2], table[:, -1])
        for response, table in tables.items()
    ]


def compute_effective_count(groups: Sequence[DrawGroup]) -> float:
    """Compute the number of equally weighted draws that are as accurate as `groups`."""
    return float(1 / sum(group.weights @ group.weights for group in groups))
