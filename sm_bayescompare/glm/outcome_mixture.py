"""The discrete predictive distribution of some rows, as a mixture over values of their predictors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

import numpy as np
from scipy import special

from ..numerics.arrays import Array, log, log_sum_exp
from .families import Family

# A negative binomial of a larger size is Poisson to seven digits, and its cdf loses more than that.
MAX_SIZE_PARAMETER = 1e9
# NumPy draws no Poisson count of a much larger mean, whose relative sd is 3e-8.
MAX_POISSON_MEAN = 1e15
# Up to this count, a recurrence of the probabilities is quicker than a search on the cdf.
MAX_SUMMED_COUNT = 100


@dataclass(frozen=True)
class OutcomePoints:
    """One family's distributions at the predictors `eta` (rows, points).

    A count's variance is mu + `alpha` mu², or `dispersion` × mu. Both are negative binomial.
    """

    family: Family
    eta: Array
    weights: Array  # (points,)
    alpha: Array  # (points,)
    dispersion: float
    trials: Array  # (rows, 1)

    @cached_property
    def means(self) -> Array:
        """The mean of one trial."""
        return self.family.compute_means(self.eta)

    @property
    def _sizes(self) -> Array | None:
        """The negative binomial's size parameter, or None for a Poisson count."""
        if self.dispersion > 1:
            return (self.means / (self.dispersion - 1)).clip(1e-300, MAX_SIZE_PARAMETER)
        return 1 / self.alpha.clip(min=1 / MAX_SIZE_PARAMETER) if self.alpha.any() else None

    def compute_variances(self) -> Array:
        """Compute the variance of an observation at each point."""
        if self.family.is_binary:
            return self.trials * self.means * (1 - self.means)
        return self.means * (self.dispersion + self.alpha * self.means)

    def compute_log_masses(self, counts: Array) -> Array:
        """Compute the log probability of `counts` (rows, 1), which are possible values."""
        means = self.means
        if self.family.is_binary:
            failures, complements = self.trials - counts, self.family.compute_means(-self.eta)
            constants = special.betaln(counts + 1, failures + 1) + np.log1p(self.trials)
            return special.xlogy(counts, means) + special.xlogy(failures, complements) - constants
        if (sizes := self._sizes) is None:
            return special.xlogy(counts, means) - means - special.gammaln(counts + 1)
        constants = special.betaln(sizes, counts + 1) + np.log(sizes + counts)
        terms = special.xlogy(counts, means / (means + sizes)) - sizes * np.log1p(means / sizes)
        return terms - constants

    def compute_cdf(self, counts: Array) -> Array:
        """Compute the probability of at most `counts` (rows, 1), which are possible values."""
        if self.family.is_binary:
            complements = self.family.compute_means(-self.eta)
            if (self.trials != 1).any():
                failures = (self.trials - counts).clip(min=1)
                complements = special.betainc(failures, counts + 1, complements)
            return np.where(counts < self.trials, complements, 1.0)
        if (sizes := self._sizes) is None:
            return special.pdtr(counts, self.means)
        return special.betainc(sizes, counts + 1, sizes / (sizes + self.means))

    def iterate_count_masses(self) -> Iterator[Array]:
        """Yield each row's weighted probability of the counts 0, 1, 2, ... Not for a binomial."""
        means, sizes = self.means, self._sizes
        # The ratio of successive probabilities is (bases + slopes × count) / (count + 1).
        slopes = np.zeros(1) if sizes is None else means / (means + sizes)
        bases = means if sizes is None else sizes * slopes
        masses = np.exp(-means if sizes is None else -sizes * np.log1p(means / sizes))
        for value in count():
            yield masses @ self.weights
            masses *= (bases + slopes * value) / (value + 1)

    def draw_counts(self, generator: np.random.Generator) -> Array:
        """Draw one observation at each point."""
        rates = self.means
        if self.family.is_binary:
            return generator.binomial(self.trials.astype(int), rates)
        if (sizes := self._sizes) is not None:
            rates = generator.gamma(sizes, rates / sizes)
        counts = generator.poisson(rates.clip(max=MAX_POISSON_MEAN))
        return np.where(rates < MAX_POISSON_MEAN, counts, rates)


def compute_moments(values: Array, weights: Array) -> tuple[Array, Array]:
    """Compute the weighted mean and sd of each row of `values`."""
    means = values @ weights
    return means, np.sqrt((values - means[:, None]) ** 2 @ weights)


class OutcomeMixture:
    """The mixture of `parts`, whose weights together sum to 1. It has the methods of `Marginals`."""

    def __init__(self, parts: Sequence[OutcomePoints]) -> None:
        self.parts = parts
        self.weights = np.concatenate([part.weights for part in parts])
        self._trials = parts[0].trials
        self._max_counts = self._trials
        if not parts[0].family.is_binary:
            self._max_counts = np.full(self._trials.shape, np.inf)

    def __getitem__(self, rows: Array | list[int]) -> OutcomeMixture:
        return OutcomeMixture(
            [replace(part, eta=part.eta[rows], trials=part.trials[rows]) for part in self.parts]
        )

    def _stack(self, function: Callable[[OutcomePoints], Array]) -> Array:
        arrays = [function(part) for part in self.parts]
        return arrays[0] if len(arrays) == 1 else np.hstack(arrays)

    def get_values(self, is_linear: bool) -> Array:
        """Return the predictors, or the means of one trial, as (rows, points)."""
        return self._stack(lambda part: part.eta if is_linear else part.means)

    def compute_count_moments(self) -> tuple[Array, Array]:
        """Compute the mean and the sd of a new observation."""
        means, sds = compute_moments(self._trials * self.get_values(False), self.weights)
        variances = self._stack(OutcomePoints.compute_variances) @ self.weights
        return means, np.sqrt(sds**2 + variances)

    def compute_point_log_masses(self, counts: Array) -> Array:
        """Compute the log probability (rows, points) of the possible `counts` (rows, 1)."""
        return self._stack(lambda part: part.compute_log_masses(counts))

    def _to_possible(self, values: Array) -> Array:
        return np.floor(np.nan_to_num(values, posinf=1e300).clip(0, self._max_counts))

    def compute_log_density(self, values: Array) -> Array:
        """Compute the log probability of `values` (rows, n), which is -inf for an impossible one."""
        counts, log_weights = self._to_possible(values), log(self.weights)
        columns = [
            log_sum_exp(self.compute_point_log_masses(column[:, None]) + log_weights)
            for column in counts.T
        ]
        return np.where(counts == values, np.column_stack(columns), -np.inf)

    def _compute_cdf(self, counts: Array) -> Array:
        return self._stack(lambda part: part.compute_cdf(counts[:, None])) @ self.weights

    def cdf(self, values: Array) -> Array:
        """Compute P(Y <= value) for `values` (rows, n)."""
        table = np.column_stack([self._compute_cdf(row) for row in self._to_possible(values).T])
        return np.where(values >= self._max_counts, 1.0, np.where(values < 0, 0.0, table))

    def _find_quantile(self, probability: float, guesses: Array) -> Array:
        """Bracket the quantile by doubling steps from `guesses`, and then bisect."""
        lower, upper = np.full(len(guesses), -1.0), self._max_counts[:, 0].copy()
        counts, active, step = guesses.clip(0, upper - 1), np.arange(len(guesses)), 1.0
        while len(active):
            mixture = self if len(active) == len(guesses) else self[active]
            is_below = mixture._compute_cdf(counts) < probability
            lower[active[is_below]], upper[active[~is_below]] = counts[is_below], counts[~is_below]
            low, high = lower[active], upper[active]
            counts = counts + np.where(is_below, step, -step) * (1 + counts // 1e9)
            counts = np.where((low < counts) & (counts < high), counts, np.floor((low + high) / 2))
            is_open = (high - low > 1 + 1e-12 * low.clip(min=0)) & np.isfinite(counts)
            active, counts, step = active[is_open], counts[is_open], 2 * step
        return upper

    def _sum_to_quantiles(self, probabilities: Array) -> Array:
        """Sum the probabilities of counts from 0. A quantile beyond `MAX_SUMMED_COUNT` is NaN."""
        generators = [part.iterate_count_masses() for part in self.parts]
        totals = np.zeros((len(self._trials), 1))
        quantiles = np.zeros((len(totals), len(probabilities)))
        for _ in range(MAX_SUMMED_COUNT):
            totals[:, 0] += sum(map(next, generators))
            if not (is_below := totals < probabilities).any():
                break
            quantiles += is_below
        return np.where(totals < probabilities, np.nan, quantiles)

    def compute_quantiles(self, probabilities: Sequence[float]) -> Array:
        """Return the smallest counts (rows, probabilities) at which the cdf reaches them."""
        means, sds = self.compute_count_moments()
        scores = special.ndtri(probabilities)
        # These are the quantiles of a normal with a Poisson's skewness.
        guesses = np.floor(means[:, None] + np.outer(sds, scores) + (scores**2 - 1) / 6)
        quantiles = np.full(guesses.shape, np.nan)
        (rows,) = (guesses.max(axis=1) < MAX_SUMMED_COUNT).nonzero()
        if len(rows) and not self.parts[0].family.is_binary:
            quantiles[rows] = self[rows]._sum_to_quantiles(np.array(probabilities))
        for index, probability in enumerate(probabilities):
            (rows,) = np.isnan(quantiles[:, index]).nonzero()
            starts = np.nan_to_num(guesses[rows, index], posinf=0)
            quantiles[rows, index] = self[rows]._find_quantile(probability, starts)
        return quantiles
