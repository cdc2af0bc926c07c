"""Control variates from the products of two inclusion indicators.

The expected change of any function of the model has the mean 0 under the posterior. The function
that best offsets an indicator's error solves the chain's Poisson equation. Here that is solved among
the indicators and their pairwise products, from the pilot round, so the coefficients are
independent of the run whose errors they reduce.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from ...numerics.arrays import Array

# The cost of the solution grows as the sixth power of this number.
MAX_PAIRED_GROUPS = 32
# This many flips are added to every function's count, which shrinks those that seldom change.
PRIOR_FLIP_COUNT = 8.0


@dataclass(frozen=True)
class PairVariates:
    """One variate for each of `groups`, of which the first `paired_count` enter the products.

    Attributes
    ----------
    means : (paired groups,)
        The inclusion probabilities at which the products are centred.
    coefficients : (groups + pairs, groups)
        The weights of the indicators and the products in each group's variate.
    """

    groups: Array
    paired_count: int
    means: Array
    coefficients: Array

    @property
    def paired_groups(self) -> Array:
        return self.groups[: self.paired_count]

    def compute_sums(self, drifts: Array, changes: Array, included: Array) -> Array:
        """Sum the variates over each chain's steps, as (chains, all groups).

        `drifts` (chains, all groups) sums the expected changes of the indicators. `changes` and
        `included` hold those changes and the indicators, as (chains, steps, paired groups).
        """
        products = changes.mT @ (included - self.means)
        pair_drifts = (products + products.mT)[:, *np.triu_indices(self.paired_count, 1)]
        sums = np.zeros_like(drifts)
        sums[:, self.groups] = np.hstack([drifts[:, self.groups], pair_drifts]) @ self.coefficients
        return sums


def fit_pair_variates(groups: Array, states: Array, weights: Array, rates: Array) -> PairVariates:
    """Fit the variates of `groups`, which are in descending order of dependence on the others.

    `states` and `rates` hold the indicators and the flip rates of `groups`, as (states, groups).
    """
    count = min(len(groups), MAX_PAIRED_GROUPS)
    weights = weights.astype(np.float32)
    means = weights @ states / weights.sum()
    centred = (states - means).T.copy()
    flip_probabilities = rates.T * weights
    first, second = np.triu_indices(count, 1)
    functions = np.vstack([centred, centred[first] * centred[second]])
    covariances = functions @ (centred * weights).T
    # The Dirichlet form: the expected outer product of the functions' changes in one step.
    form = PRIOR_FLIP_COUNT * np.eye(len(functions))
    unpaired = np.arange(count, len(groups))
    form[unpaired, unpaired] += flip_probabilities[count:].sum(axis=1)
    indices = np.diag(np.arange(count))
    indices[first, second] = indices[second, first] = len(groups) + np.arange(len(first))
    for index in range(count):
        # A flip changes its own indicator by 1, and each of its products by the other indicator.
        changes = centred[:count].copy()
        changes[index] = 1
        changes *= np.sqrt(flip_probabilities[index])
        form[np.ix_(indices[index], indices[index])] += changes @ changes.T
    coefficients = linalg.cho_solve(linalg.cho_factor(form), 2 * covariances)
    return PairVariates(groups, count, means[:count], coefficients.astype(np.float32))
