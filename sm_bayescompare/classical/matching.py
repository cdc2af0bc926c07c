"""The choice of the classical test that corresponds to a hypothesis or a pair of models."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from ..data.joining import find_row_order, has_same_weights, have_same_response, join_designs
from ..error_structures.nesting import CovarianceFamily
from ..hypotheses.hypothesis import Hypothesis
from ..inference.classical_fit import NO_DF_TEST, NO_TEST, UNBOUNDED_TEST, ClassicalTest
from ..inference.constraints import find_added_inequalities
from ..inference.specification import Specification
from ..numerics.arrays import Array
from ..numerics.polytope import Polytope
lazy from .power_ratio import test_power

# A smaller likelihood-ratio statistic means that the estimate lies on the boundary.
BOUNDARY_TOLERANCE = 1e-8


def test_hypothesis(
    specification: Specification, hypothesis: Hypothesis, name: str = "F"
) -> ClassicalTest:
    """Test the equalities of `hypothesis`, or its inequalities if it has no equalities."""
    if not len(hypothesis.rows):
        return _test_inequalities(specification, hypothesis.polytopes[0])
    restricted = specification.add_hypothesis(hypothesis.drop_inequalities())
    size = specification.design.column_count
    if hypothesis.rows[:, size:].any():
        return _test_likelihood_ratio(specification, restricted)
    added = restricted.restriction.equalities[len(specification.restriction.equalities) :]
    if not len(added):
        return NO_TEST
    test = specification.classical.test_restrictions(added.rows[:, :size], added.bounds, name)
    errors = specification.bound_errors
    is_conditional = errors.parameters and specification.likelihood.is_normal
    if is_conditional and specification.classical.has_test_df:
        method = "by GLS" if errors.covariance_errors.parameters else "at the ML lambda"
        return replace(test, name=f"{test.name}, {method}")
    return test


def _test_inequality(specification: Specification, row: Array, bound: float) -> tuple[float, float]:
    """Return the statistic and p-value for the alternative row @ parameters > bound."""
    classical = specification.classical
    size = specification.design.column_count
    excess = float(classical.compute_combinations(row)) - bound
    if not (row[size:].any() or classical.uses_likelihood_root):
        standard_error = classical.compute_standard_errors(row[None, :size])[0]
        statistic = excess / standard_error if standard_error > 0 else np.copysign(np.inf, excess)
        return statistic, float(classical.compute_upper_tail(np.array(statistic)))
    boundary = Hypothesis.from_constraints("", row[None], np.array([bound]))
    restricted = specification.add_hypothesis(boundary).classical
    deviance = max(2 * (classical.log_likelihood - restricted.log_likelihood), 0)
    statistic = np.copysign(np.sqrt(deviance), excess)
    return statistic, float(special.ndtr(-statistic))


def _test_inequalities(specification: Specification, region: Polytope) -> ClassicalTest:
    """Compute the intersection-union test, whose p-value is the largest one-sided p-value."""
    if not specification.classical.has_test_df:
        return NO_DF_TEST
    tests = [_test_inequality(specification, *pair) for pair in zip(region.rows, region.bounds)]
    statistic, pvalue = max(tests, key=lambda test: test[1])
    has_error_parameters = region.rows[:, specification.design.column_count :].any()
    if has_error_parameters or specification.classical.uses_likelihood_root:
        name = "one-sided signed likelihood root"
    elif specification.classical.uses_t:
        name = f"one-sided t({specification.classical.df})"
    else:
        name = f"one-sided {specification.classical.z_label}"
    if len(region) > 1:
        name = f"weakest of {len(region)} {name}"
    return ClassicalTest(name, float(statistic), pvalue, 1)


def _has_free_power(model: Specification) -> bool:
    """Return whether the Box-Cox power, which is the last parameter, is estimated."""
    count = len(model.bound_errors.covariance_errors.parameters)
    return count in model.classical.transform.free_indices


def _count_nonzero(model: Specification, names: Sequence[str]) -> int:
    """Count the error parameters among `names` that the model has, and does not fix at zero."""
    transform = model.classical.transform
    points = 0.1 + np.arange(transform.dimension)[None] / 7  # any point with no symmetry
    values = model.bound_errors.to_reported(transform(points)[0])[0]
    return int(np.count_nonzero(values.round(12)[np.isin(model.bound_errors.names, names)]))


def _test_likelihood_ratio(larger: Specification, smaller: Specification) -> ClassicalTest:
    """Compute the likelihood-ratio test, or a substitute where it is not chi-square."""
    full = larger.classical
    null = smaller.classical
    error_df = full.transform.dimension - null.transform.dimension
    df = error_df + full.space.dimension - null.space.dimension
    if df < 1:
        return NO_TEST
    if not (full.has_test_df and null.has_test_df):
        return NO_DF_TEST if larger.likelihood.is_normal else UNBOUNDED_TEST
    serial_names = [name for name in larger.bound_errors.names if name.startswith(("ar.", "ma."))]
    if not larger.bound_errors.is_identified_at_white_noise and not _count_nonzero(
        smaller, serial_names
    ):
        # Without serial correlation the AR and MA roots cancel, so the ratio is not chi-square.
        if (
            df > error_df
            or df > len(serial_names)
            or _has_free_power(larger) != _has_free_power(smaller)
        ):
            return NO_TEST
        return null.regress_on_lagged_residuals(error_df, null.error_values)[2]
    statistic = max(2 * (full.log_likelihood - null.log_likelihood), 0.0)
    count = _count_nonzero(larger, larger.bound_errors.boundary_names)
    count -= _count_nonzero(smaller, smaller.bound_errors.boundary_names)
    if count < 1 or null.error_df < np.inf:
        pvalue = float(special.chdtrc(df, statistic))
        return ClassicalTest(f"likelihood ratio, chi2({df})", statistic, pvalue, df)
    # On the boundary, the null distribution is a mixture of chi-squares (Self and Liang 1987). Its
    # weights are binomial if the estimates of the `count` parameters are uncorrelated.
    count = min(count, df)
    dfs = df - np.arange(count + 1)
    tails = np.where(dfs > 0, special.chdtrc(dfs.clip(min=1), statistic), 0.0)
    pvalue = float(special.binom(count, df - dfs) @ tails / 2**count)
    mixture = f"half chi2({df - 1}) and half chi2({df})"
    if count > 1:
        mixture = f"a mixture of chi2({df - count}) to chi2({df})"
    pvalue = 1.0 if statistic < BOUNDARY_TOLERANCE else pvalue
    return ClassicalTest(f"likelihood ratio, {mixture}", statistic, pvalue, df)


def _build_covariance_family(specification: Specification) -> CovarianceFamily:
    return CovarianceFamily(specification.bound_errors, specification.restriction.error_equalities)


def _are_normal(*specifications: Specification) -> bool:
    return all(specification.likelihood.is_normal for specification in specifications)


def _has_nested_errors(larger: Specification, smaller: Specification) -> bool:
    """Return whether the errors of `smaller` are a special case of those of `larger`."""
    if _are_normal(larger, smaller):
        return _build_covariance_family(larger).contains(_build_covariance_family(smaller))
    if _are_normal(larger) or (_are_normal(smaller) and not smaller.has_plain_errors):
        return False
    if larger.classical.transform.dimension:
        return True
    is_fixed = not smaller.classical.transform.dimension
    return is_fixed and larger.classical.has_same_distribution(smaller.classical)


def _has_same_error_dimension(first: Specification, second: Specification) -> bool:
    if not _are_normal(first, second):
        return first.classical.transform.dimension == second.classical.transform.dimension
    return _build_covariance_family(first).dimension == _build_covariance_family(second).dimension


def has_same_errors(first: Specification, second: Specification) -> bool:
    """Return whether two models allow the same error covariances, whatever their priors."""
    return _has_same_error_dimension(first, second) and (
        _has_nested_errors(first, second) or _has_nested_errors(second, first)
    )


def adds_only_errors(model: Specification, rival: Specification) -> bool:
    """Return whether `rival` has no mean that `model` lacks, but has other error covariances."""
    if not rival.bound_errors.covariance_errors.parameters or _has_nested_errors(model, rival):
        return False
    return model.find_mean_restriction(rival) is not None


def find_nesting(
    first: Specification, second: Specification
) -> tuple[Specification, Specification, Hypothesis] | None:
    """Return the larger model, the smaller and the restriction on the mean; None if not nested."""
    if not have_same_response(first.design, second.design):
        return None
    orders = sorted(
        [(first, second), (second, first)],
        key=lambda pair: (-pair[0].dimension, pair[0].restriction.has_inequalities),
    )
    for larger, smaller in orders:
        restriction = larger.find_mean_restriction(smaller)
        if restriction is not None and _has_nested_errors(larger, smaller):
            return larger, smaller, restriction
    return None


def test_encompassing(specification: Specification, rival: Specification) -> ClassicalTest:
    """Test whether the columns of `rival` add to those of `specification`, under its errors."""
    union = join_designs([specification.design, rival.design], specification.design)[0]
    union = union.select_columns(union.independent_indices)
    if union.nobs <= union.column_count + union.absorbed_rank:
        return NO_TEST
    bound_errors = specification.bound_errors.structure.bind(union)
    larger = Specification(bound_errors, specification.prior, likelihood=specification.likelihood)
    restriction = larger.find_nesting_restriction(specification)
    if restriction is None or not len(restriction.rows):
        return NO_TEST
    return test_hypothesis(larger, restriction, "encompassing F")


def _test_nested_pair(
    larger: Specification, smaller: Specification, restriction: Hypothesis
) -> ClassicalTest:
    """Test the first respect in which two models differ: errors, equalities or inequalities."""
    if not _has_same_error_dimension(larger, smaller):
        return _test_likelihood_ratio(larger, smaller)
    if larger.restriction.space.dimension > smaller.restriction.space.dimension:
        return test_hypothesis(larger, restriction)
    region = find_added_inequalities(larger, smaller)
    return NO_TEST if region is None else _test_inequalities(larger, region)


def test_model_pair(h1: Specification, h0: Specification) -> ClassicalTest:
    """Test the smaller model if the two are nested, and otherwise `h0` within their union."""
    if not has_same_weights(h1.design, h0.design, find_row_order(h1.design, h0.design)):
        return NO_TEST
    if not have_same_response(h1.design, h0.design):
        return test_power(h1, h0)
    if nesting := find_nesting(h1, h0):
        return _test_nested_pair(*nesting)
    if has_same_errors(h1, h0):
        return test_encompassing(h0, h1)
    structure = h1.bound_errors.structure.find_nesting_structure(h0.bound_errors.structure)
    if structure is None or h1.hypotheses or h0.hypotheses:
        return NO_TEST
    union = join_designs([h1.design, h0.design])[0]
    union = union.select_columns(union.independent_indices)
    try:
        union_errors = structure.bind(union)
    except np.linalg.LinAlgError:
        raise
    except ValueError:
        # The nesting structure may read columns that are in only one of the two models' data.
        return NO_TEST
    larger = Specification(union_errors, h1.prior)
    # It is bound to one model's data, whose times, entities or columns may not be the other's.
    if not (_has_nested_errors(larger, h0) and _has_nested_errors(larger, h1)):
        return NO_TEST
    test = _test_likelihood_ratio(larger, h0)
    return replace(test, name=f"{test.name}, of H0 within {structure.label}")
