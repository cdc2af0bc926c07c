"""The F test and the Bayes factor of each term of a model."""

from collections.abc import Callable

import numpy as np

from ..classical.term_tests import compute_f_test, find_excluded_columns
from ..exceptions import UndefinedResultError
from ..inference.specification import Specification
from ..numerics.arrays import Array
from .coefficients import compute_log_bf_against_zero

type CoefficientLogBFs = Callable[[], tuple[Array, Array]]  # returns log BF10 and its error


def compute_term_statistics(
    specification: Specification, term: str, typ: int, get_coefficient_log_bfs: CoefficientLogBFs
) -> tuple[int, float, float, float, float, str]:
    """Return the term's df, F, p-value, log BF10, its numerical error, and why it is untestable."""
    indices = specification.design.terms[term]
    excluded_indices = find_excluded_columns(specification.design, term, typ)
    if len(indices) == 1 and not excluded_indices:
        log_bfs, errors = get_coefficient_log_bfs()
        test = specification.classical.test_coefficient(indices[0])
        causes = specification.likelihood.find_untestable_causes(specification)
        cause = causes.get(specification.design.names[indices[0]], "")
        return 1, test.statistic, test.pvalue, log_bfs[indices[0]], errors[indices[0]], cause
    h1 = specification
    if excluded_indices:
        h1 = specification.restrict_to_zero(excluded_indices, "the excluded terms = 0")
    log_bf10, error, cause = compute_log_bf_against_zero(h1, indices)
    try:
        test = compute_f_test(specification, indices, excluded_indices)
    except UndefinedResultError:
        # The covariance is singular, or the fit's constraints already fix the term.
        return len(indices), np.nan, np.nan, log_bf10, error, cause
    return test.df, test.statistic, test.pvalue, log_bf10, error, cause
