"""The likelihood-ratio test of Box and Cox (1964), between models of different powers of y."""

import numpy as np
from scipy import special

from ..data.joining import find_transforms, join_designs
from ..error_structures.box_cox.basis import MAX_POWER
from ..error_structures.box_cox.structure import BoxCox, BoxCoxErrors
from ..error_structures.nesting import CovarianceFamily
from ..error_structures.response_mixin import replace_response
from ..inference.classical_fit import NO_DF_TEST, NO_TEST, ClassicalTest
from ..inference.likelihood import GaussianLikelihood
from ..inference.specification import Specification
from ..numerics.polytope import Polytope


def _has_same_covariances(first: Specification, second: Specification) -> bool:
    outer, inner = (
        CovarianceFamily(errors, Polytope.from_dimension(len(errors.names)))
        for errors in (first.bound_errors.covariance_errors, second.bound_errors.covariance_errors)
    )
    return outer.dimension == inner.dimension and outer.contains(inner)


def test_power(h1: Specification, h0: Specification) -> ClassicalTest:
    """Test a fixed power within the Box-Cox model that has the regressors of both models.

    The tested model is `h0`, unless it estimates the power itself. The test applies if both
    responses are in the Box-Cox family, and both models have normal errors with one structure.
    """
    if h0.bound_errors.response is not None:
        h1, h0 = h0, h1
    rival_transform, transform = find_transforms(h1.design, h0.design)
    power, rival_power = transform.power, rival_transform.power
    if power is None or rival_power is None or max(abs(power), abs(rival_power)) > MAX_POWER:
        return NO_TEST
    is_gaussian = h1.likelihood == h0.likelihood == GaussianLikelihood()
    is_power_of_power = h1.bound_errors.response is not None and rival_power != 1
    if not is_gaussian or is_power_of_power or h0.bound_errors.response is not None:
        return NO_TEST
    if h1.hypotheses or h0.hypotheses or not _has_same_covariances(h1, h0):
        return NO_TEST
    union = join_designs([h0.design, h1.design], h0.design)[0]
    union = union.select_columns(union.independent_indices)
    union = replace_response(union, np.column_stack([union.columns[:, :-1], transform.values]))
    if union.nobs <= union.column_count + union.absorbed_rank + 1:
        return NO_DF_TEST
    if not (
        (transform.values > transform.values.min()) & (transform.values < transform.values.max())
    ).any():
        return NO_TEST  # with two values of y, every power is the same model
    structure = BoxCoxErrors(h0.bound_errors.structure, BoxCox())
    larger = Specification(structure.bind(union), h0.prior)
    if not (larger.classical.has_test_df and h0.classical.has_test_df):
        return NO_DF_TEST
    null_log_likelihood = h0.classical.log_likelihood + union.nobs * transform.log_slope
    statistic = max(2 * (larger.classical.log_likelihood - null_log_likelihood), 0.0)
    df = larger.dimension - h0.dimension
    name = f"likelihood ratio, chi2({df}), of lambda = {power:g} within Box-Cox"
    return ClassicalTest(name, statistic, float(special.chdtrc(df, statistic)), df)
