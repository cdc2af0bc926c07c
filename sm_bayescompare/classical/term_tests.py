"""The F test of one term of a model, by type of analysis of variance."""

import numpy as np

from ..data.design import Design
from ..exceptions import UndefinedResultError
from ..inference.classical_fit import ClassicalTest
from ..inference.specification import Specification


def find_excluded_columns(design: Design, term: str, typ: int) -> list[int]:
    """Return the indices of the columns that are in neither model of the test of `term`."""
    terms, factors = list(design.terms), design.regressors.factors
    excluded_terms = []
    if typ == 1:
        excluded_terms = terms[terms.index(term) + 1 :]
    elif typ == 2:
        excluded_terms = [other for other in terms if factors[term] < factors[other]]
    return [index for other in excluded_terms for index in design.terms[other]]


def compute_f_test(
    specification: Specification, indices: list[int], excluded_indices: list[int]
) -> ClassicalTest:
    """Return the Wald F test of the coefficients at `indices`, adjusted for the excluded ones.

    Let T (tested, k) and E (excluded, k) be the restriction rows, and C (k, k) the covariance of
    the estimates. The test uses T - T C E' (E C E')⁻¹ E, whose estimates are uncorrelated with E's.
    """
    full_model = specification.drop_inequalities()
    h1 = full_model.restrict_to_zero(excluded_indices, "")
    h0 = h1.restrict_to_zero(indices, "")
    rows = h0.restriction.equalities.rows[:, : specification.design.column_count]
    h1_count = len(h1.restriction.equalities)
    excluded, tested = rows[len(full_model.restriction.equalities) : h1_count], rows[h1_count:]
    if not len(tested):
        raise UndefinedResultError("The fit's constraints already fix the tested coefficients.")
    if not specification.likelihood.is_normal:  # The adjustment below is that of least squares.
        return h1.classical.test_restrictions(tested, np.zeros(len(tested)))
    specification.classical.validate_test_rank(excluded)
    cross_covariance = excluded @ specification.classical.covariance
    slopes = np.linalg.solve(cross_covariance @ excluded.T, cross_covariance @ tested.T).T
    adjusted = tested - slopes @ excluded
    return specification.classical.test_restrictions(adjusted, np.zeros(len(adjusted)))
