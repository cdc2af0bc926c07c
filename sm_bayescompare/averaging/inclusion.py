"""Statistics of the inclusion of terms and coefficients, for any model average."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ..classical.term_tests import compute_f_test, find_excluded_columns
from ..data.names import canonicalize_name
from ..exceptions import UndefinedResultError
from ..inference.specification import Specification
from ..numerics.arrays import Array, log
from ..numerics.marginals import Marginals
from ..numerics.ragged_marginals import RaggedMarginals


@dataclass(frozen=True)
class Inclusion:
    """The posterior inclusion of terms. Log odds stay accurate where a probability rounds to 1."""

    terms: list[str]
    log_odds: Array  # (terms,)
    mcse: Array  # (terms,), the Monte Carlo standard errors of the probabilities
    sizes: Array  # the probability of each number of optional terms


@dataclass(frozen=True)
class TopModels:
    """The most probable models, in descending order of probability."""

    labels: list[str]
    included: Array  # (models, terms), boolean
    log_probabilities: Array
    log_bayes_factors: Array  # against the first model


def compute_log_jointness(pair_probabilities: Array) -> Array:
    """Compute log(P(both) / P(exactly one)) for each pair of terms (Ley and Steel 2007).

    Input and output are (terms, terms). The input's diagonal holds the inclusion probabilities,
    and the output's is NaN.
    """
    inclusion = pair_probabilities.diagonal()
    sums = np.add.outer(inclusion, inclusion)
    exactly_one = np.maximum(sums - 2 * pair_probabilities, 0)
    with np.errstate(invalid="ignore"):
        log_jointness = log(pair_probabilities) - log(exactly_one)
    np.fill_diagonal(log_jointness, np.nan)
    return log_jointness


def compute_positive_probabilities(
    marginals: Marginals | RaggedMarginals, inclusion: Array
) -> Array:
    """Compute P(coefficient > 0) as `inclusion` times P(> 0 | nonzero); all are (coefficients,).

    The rescaling matters where `inclusion` is exact but `marginals` pools a sample of the models.
    """
    upper_tail = marginals.sf(np.zeros((len(marginals), 1)))[:, 0]
    nonzero = np.maximum(marginals.compute_nonzero_probabilities(), 1e-300)
    return np.minimum(inclusion, 1.0) * (upper_tail / nonzero)


def compute_conditional_moments(mean: Array, covariance: Array, inclusion: Array) -> list[Array]:
    """Compute each coefficient's mean and sd conditional on inclusion, by the law of total variance.

    `mean` and `covariance` are unconditional. Both results are NaN where `inclusion` is 0.
    """
    probability = np.where(inclusion > 0, inclusion, np.nan)
    conditional_mean = mean / probability
    between_variance = conditional_mean**2 * np.maximum(1 - probability, 0)
    variance = covariance.diagonal() / probability - between_variance
    return [conditional_mean, np.sqrt(np.maximum(variance, 0))]


def compute_conditional_tails(marginals: Marginals | RaggedMarginals, alpha: float) -> Array:
    """Compute the equal-tailed interval and P(> 0) conditional on inclusion, as (coefficients, 3)."""
    table = np.full((len(marginals), 3), np.nan)
    for index in range(len(marginals)):
        if (conditional := marginals[[index]].drop_zero_mass()) is not None:
            table[index, :2] = conditional.compute_central_interval(alpha)[0]
            table[index, 2] = conditional.sf(np.zeros((1, 1)))[0, 0]
    return table


def index_term_columns(specification: Specification) -> dict[str, list[int]]:
    """Map the canonical name of each term to its column indices."""
    terms = specification.design.terms
    return {canonicalize_name(term): indices for term, indices in terms.items()}


def compute_term_pvalues(specification: Specification, terms: Sequence[str]) -> Array:
    """Compute the p-value of each term's type II F test; NaN where the test is undefined."""
    design = specification.design
    spellings = {canonicalize_name(term): term for term in design.terms}
    pvalues = np.full(len(terms), np.nan)
    for row, name in enumerate(terms):
        term = spellings[canonicalize_name(name)]
        indices, excluded_indices = design.terms[term], find_excluded_columns(design, term, 2)
        if len(indices) == 1 and not excluded_indices:
            pvalues[row] = specification.classical.test_coefficient(indices[0]).pvalue
        else:
            # The term may conflict with a constraint, or have a singular robust covariance.
            with suppress(UndefinedResultError):
                pvalues[row] = compute_f_test(specification, indices, excluded_indices).pvalue
    return pvalues
