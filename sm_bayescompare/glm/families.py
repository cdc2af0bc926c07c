"""Each row's log likelihood, with its share of the prior, and the derivatives in its predictor eta.

The prior of the shared coefficients is Jeffreys', with frozen leverages h. It multiplies a row's
likelihood by u**(h/2), where u is p(1 - p), mu, or mu/(1 + alpha mu). Rows are on the last axis.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ..numerics import student
from ..numerics.arrays import Array

# A larger log mean has no likelihood, and its square still does not overflow.
MAX_LOG_MEAN = 300.0
# Draws take their logarithms in single precision, which is three times as fast. The error of a row,
# 1e-7 for each trial, then stays far below the sampling error.
MAX_SINGLE_PRECISION_TRIALS = 20
LOG_ROOT_TWO_PI = float(np.log(2 * np.pi) / 2)


class Outcomes(NamedTuple):
    """The responses of some rows, and the prior's factor on them."""

    counts: Array  # the successes, or the events
    trials: Array  # 1 unless the binomial rows are grouped
    powers: Array  # h/2
    prior_log_alpha: float = -np.inf  # of u, for the negative binomial

    def select_rows(self, rows: slice | Array) -> Outcomes:
        return Outcomes(
            self.counts[rows], self.trials[rows], self.powers[rows], self.prior_log_alpha
        )


def _differentiate_softplus(x: Array, order: int) -> list[Array]:
    """Return log(1 + exp(x)) and its derivatives up to `order`, which is 0, 2 or 4."""
    tails = np.exp(-np.abs(x))
    values = np.log1p(tails)
    values += np.maximum(x, 0)
    if not order:
        return [values]
    larger = 1 / (1 + tails)
    smaller = tails * larger
    means, variances = np.where(x > 0, larger, smaller), larger * smaller
    if order == 2:
        return [values, means, variances]
    return [values, means, variances, variances * (1 - 2 * means), variances * (1 - 6 * variances)]


def _add_linear_term(terms: list[Array], slopes: Array, eta: Array) -> list[Array]:
    terms[0] += slopes * eta
    if len(terms) > 1:
        terms[1] += slopes
    return terms


class Family(ABC):
    """A distribution of the response with its link."""

    label: str
    is_binary = False
    has_free_alpha = False
    log_alpha = -np.inf  # of the variance mu + alpha mu², if that is fixed

    @abstractmethod
    def differentiate(
        self, eta: Array, outcomes: Outcomes, log_alpha: Any, order: int
    ) -> list[Array]:
        """Return the rows' terms and their derivatives up to `order`, which is 0, 2 or 4."""

    @abstractmethod
    def compute_means(self, eta: Array) -> Array:
        """Compute the mean of one trial."""

    @abstractmethod
    def compute_mean_slopes(self, eta: Array) -> Array:
        """Compute the derivative of that mean."""

    @abstractmethod
    def compute_information(self, eta: Array, log_alpha: float) -> tuple[Array, Array]:
        """Compute one trial's Fisher weight, and the variance that counts it as a row."""

    @abstractmethod
    def compute_start(self, outcomes: Outcomes) -> Array:
        """Return the predictors at which statsmodels starts."""

    def compute_log_constant(self, values: Array, frequencies: Array, log_alpha: Any) -> Any:
        """Sum the terms without eta that depend on alpha, over the distinct counts `values`."""
        return 0.0

    def compute_kurtosis_factors(self, eta: Array) -> Array | float:
        """Return about how many times the fourth derivative can exceed the second."""
        return 1.0


@dataclass(frozen=True)
class Logit(Family):
    label = "logit"
    is_binary = True

    def differentiate(
        self, eta: Array, outcomes: Outcomes, log_alpha: Any, order: int
    ) -> list[Array]:
        multipliers = -outcomes.trials - 2 * outcomes.powers
        if order or multipliers.min() < -MAX_SINGLE_PRECISION_TRIALS:
            softplus_terms = _differentiate_softplus(eta, order)
        else:
            tails = np.exp(-np.abs(eta.clip(-80, 80), dtype=np.float32))
            softplus_terms = [np.maximum(eta, 0) + np.log(1 + tails)]
        terms = [multipliers * term for term in softplus_terms]
        return _add_linear_term(terms, outcomes.counts + outcomes.powers, eta)

    def compute_means(self, eta: Array) -> Array:
        return special.expit(eta)

    def compute_mean_slopes(self, eta: Array) -> Array:
        tails = np.exp(-np.abs(eta))
        return tails / (1 + tails) ** 2

    def compute_information(self, eta: Array, log_alpha: float) -> tuple[Array, Array]:
        weights = self.compute_mean_slopes(eta)
        return weights, weights

    def compute_start(self, outcomes: Outcomes) -> Array:
        return special.logit((outcomes.counts / outcomes.trials + 0.5) / 2)


def _compute_log_probabilities(eta: Array) -> tuple[Array, Array]:
    """Return log Phi(eta) and log Phi(-eta), from one evaluation of the slow function."""
    smaller = special.log_ndtr(-np.abs(eta))
    larger, is_positive = np.log1p(-np.exp(smaller)), eta > 0
    return np.where(is_positive, larger, smaller), np.where(is_positive, smaller, larger)


def _differentiate_log_cdf(x: Array, logs: Array, order: int) -> list[Array]:
    """Return `logs`, which is log Phi(x), and its derivatives up to `order`."""
    if not order:
        return [logs]
    ratios = np.exp(-x * x / 2 - LOG_ROOT_TWO_PI - logs)
    sums = x + ratios
    second = (ratios * sums).clip(0, 1)  # which cancels far below 0
    if order == 2:
        return [logs, ratios, -second]
    third = second * (sums + ratios) - ratios
    fourth = ratios * ((1 - second) * (2 * sums + ratios) - second * sums) - sums * third
    return [logs, ratios, -second, third, fourth]


@dataclass(frozen=True)
class Probit(Family):
    label = "probit"
    is_binary = True

    def differentiate(
        self, eta: Array, outcomes: Outcomes, log_alpha: Any, order: int
    ) -> list[Array]:
        successes = outcomes.counts + outcomes.powers
        failures = outcomes.trials - outcomes.counts + outcomes.powers
        upper, lower = _compute_log_probabilities(eta)
        pairs = zip(
            _differentiate_log_cdf(eta, upper, order), _differentiate_log_cdf(-eta, lower, order)
        )
        return [
            successes * up + (-1) ** rank * failures * down for rank, (up, down) in enumerate(pairs)
        ]

    def compute_means(self, eta: Array) -> Array:
        return special.ndtr(eta)

    def compute_mean_slopes(self, eta: Array) -> Array:
        return np.exp(-eta * eta / 2 - LOG_ROOT_TWO_PI)

    def compute_information(self, eta: Array, log_alpha: float) -> tuple[Array, Array]:
        log_variances = np.add(*_compute_log_probabilities(eta))
        return np.exp(-eta * eta - 2 * LOG_ROOT_TWO_PI - log_variances), np.exp(log_variances)

    def compute_start(self, outcomes: Outcomes) -> Array:
        return special.ndtri((outcomes.counts / outcomes.trials + 0.5) / 2)

    def compute_kurtosis_factors(self, eta: Array) -> Array | float:
        return 1 + eta * eta


@dataclass(frozen=True)
class Poisson(Family):
    label = "Poisson"

    def differentiate(
        self, eta: Array, outcomes: Outcomes, log_alpha: Any, order: int
    ) -> list[Array]:
        means = self.compute_means(eta)
        terms = [-means for _ in range(order + 1)]
        return _add_linear_term(
            terms, outcomes.counts + outcomes.powers, eta.clip(max=MAX_LOG_MEAN)
        )

    def compute_means(self, eta: Array) -> Array:
        return np.exp(eta.clip(max=MAX_LOG_MEAN))

    def compute_mean_slopes(self, eta: Array) -> Array:
        return self.compute_means(eta)

    def compute_information(self, eta: Array, log_alpha: float) -> tuple[Array, Array]:
        means = self.compute_means(eta)
        weights = means / (1 + np.exp(log_alpha) * means)
        return weights, weights

    def compute_start(self, outcomes: Outcomes) -> Array:
        return np.log((outcomes.counts + outcomes.counts.mean()) / 2)


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    """NB2. If `alpha` is None, its square root is half-Cauchy, and it is integrated out."""

    alpha: float | None = None
    label = "negative binomial"

    def __post_init__(self) -> None:
        vars(self)["has_free_alpha"] = self.alpha is None
        vars(self)["log_alpha"] = float(np.log(self.alpha or 1.0))

    def differentiate(
        self, eta: Array, outcomes: Outcomes, log_alpha: Any, order: int
    ) -> list[Array]:
        multipliers = -outcomes.counts - np.exp(-log_alpha)
        terms = [multipliers * term for term in _differentiate_softplus(eta + log_alpha, order)]
        if outcomes.prior_log_alpha > -np.inf:
            prior_terms = _differentiate_softplus(eta + outcomes.prior_log_alpha, order)
            terms = [term - outcomes.powers * prior for term, prior in zip(terms, prior_terms)]
        return _add_linear_term(terms, outcomes.counts + outcomes.powers, eta)

    def compute_log_constant(self, values: Array, frequencies: Array, log_alpha: Any) -> Any:
        mask, logs = values > 0, np.asarray(log_alpha)[..., None]
        terms = student.compute_log_gamma_ratio(np.exp(-logs), values[mask]) + values[mask] * logs
        return terms @ frequencies[mask]

    def differentiate_alpha(self, eta: Array, counts: Array, log_alpha: float) -> list[Array]:
        """Return the terms' first and second derivatives in log alpha, and the mixed derivative."""
        size = np.exp(-log_alpha)
        logs, means, variances = _differentiate_softplus(eta + log_alpha, 2)
        mixed = size * means - (counts + size) * variances
        return [size * (logs - means) - counts * means, mixed + size * (means - logs), mixed]

    def differentiate_constant(
        self, values: Array, frequencies: Array, log_alpha: float
    ) -> tuple[float, float]:
        """Return the first two derivatives of `compute_log_constant` in log alpha."""
        size = np.exp(-log_alpha)
        first = size * (special.digamma(values + size) - special.digamma(size))
        second = size**2 * (special.zeta(2, values + size) - special.zeta(2, size))
        return float((values - first) @ frequencies), float((first + second) @ frequencies)


def compute_log_alpha_prior(log_alpha: Any) -> Array:
    """Compute the log density of log alpha, if the square root of alpha is half-Cauchy."""
    return log_alpha / 2 - np.logaddexp(0, log_alpha) - np.log(np.pi)
