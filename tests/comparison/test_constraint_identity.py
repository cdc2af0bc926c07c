"""A Bayes factor depends on what the constraints mean, not on how they are written."""

import pytest
from numpy.testing import assert_allclose

import sm_bayescompare as smb


def fit_constrained(formula, data, hypothesis):
    return smb.BayesianOLS(formula, data).fit_constrained(hypothesis)


def assert_same_test(actual, expected):
    assert_allclose(actual.log_bf10, expected.log_bf10, atol=1e-7)
    assert_allclose(actual.pvalue, expected.pvalue, rtol=1e-7)


@pytest.mark.parametrize(
    ("large_constraint", "small_constraint"),
    [
        ("a > 0", "a>0"),
        ("a > 0", "0 < a"),
        ("a > 0", "2*a > 0"),
        ("a > 0.3", "0.1*a > 0.03"),
        ("a > 0, b > 0", "b > 0, a > 0"),
        ("a > b > 0", "b > 0, a > 0, a - b > 0"),
        ("0 < a < 1", "a < 1, a > 0"),
        ("a + c > 0", "a > 0"),
        ("a + b = 1", "2*b = 2 - 2*a"),
        ("a + b = 1", ([0, 1, 1], 1)),
        ("a + b + c = 1", "a + b = 1"),
        ("a = 1, b = 0", "a + b = 1, a - b = 1"),
        ("a = 1, b > 0", "a + b > 1, a = 1"),
    ],
)
def test_shared_constraint_is_imposed(data, large_constraint, small_constraint):
    large = fit_constrained("y ~ a + b + c", data, large_constraint)
    small = fit_constrained("y ~ b + a", data, small_constraint)
    assert_same_test(large.bayes_factor(small), large.bayes_factor("c = 0"))


def test_shared_equality_matches_the_substituted_regression(data):
    large = fit_constrained("y ~ a + b + c", data, "a + b = 1")
    small = fit_constrained("y ~ b + a", data, "1 - b = a")
    substituted = smb.BayesianOLS("I(y - b) ~ I(a - b) + c", data).fit()
    assert_same_test(large.bayes_factor(small), substituted.bayes_factor("c = 0"))


@pytest.mark.parametrize(
    ("shared", "added", "combined"),
    [
        ("a = 0", "b = 0", "b = 0, a = 0"),
        ("a = 0", "b = 0", "a = b, a + b = 0"),
        ("a > 0", "b = 0", "a > 0, b = 0"),
        ("a > b", "b = 0", "a > 0, b = 0"),
        ("a > 0", "b > 0", "b > 0, a > 0"),
        ("a > 0", "a > 0.5", "a > 0.5"),
        ("c = 0", "b > 0", "c = 0, b > c"),
    ],
)
def test_one_hypothesis_equals_a_chain(data, shared, added, combined):
    base = fit_constrained("y ~ a + b + c", data, shared)
    restricted = fit_constrained("y ~ c + b + a", data, combined)
    actual = base.bayes_factor(restricted)
    if "=" in added:
        assert_same_test(actual, base.bayes_factor(added))
    else:
        expected = base.bayes_factor(added, against="full")
        assert_allclose([actual.log_bf10, actual.pvalue], [-expected.log_bf10, expected.pvalue])


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1"])
def test_constrained_fit_is_nested_in_the_unconstrained_one(data, cov_type):
    model = smb.BayesianOLS("y ~ a + b", data)
    constrained, full = model.fit_constrained("b > 0", cov_type), model.fit(cov_type)
    assert_same_test(constrained.bayes_factor(full), full.bayes_factor("b > 0", against="full"))


def test_zero_constraint_equals_an_omitted_column(data):
    large = fit_constrained("y ~ a + b + c", data, "b = 0")
    actual = large.bayes_factor(smb.BayesianOLS("y ~ a", data).fit())
    assert_same_test(actual, smb.BayesianOLS("y ~ a + c", data).fit().bayes_factor("c = 0"))


def test_shared_constraint_in_another_coding_is_imposed(data):
    large = fit_constrained("y ~ g + a + c", data, "g[T.v] > 0")
    recoded = data.assign(g=data["g"].astype("category").cat.reorder_categories(list("vwu")))
    small = fit_constrained("y ~ g + a", recoded, "g[T.u] < 0")
    assert_same_test(large.bayes_factor(small), large.bayes_factor("c = 0"))


def test_same_text_with_another_meaning_is_tested(data):
    recoded = data.assign(g=data["g"].astype("category").cat.reorder_categories(list("wvu")))
    first = fit_constrained("y ~ g + a", data, "g[T.v] > 0")
    second = fit_constrained("y ~ g + a", recoded, "g[T.v] > 0")
    expected = first.bayes_factor(fit_constrained("y ~ g + a", data, "g[T.v] > g[T.w]"))
    assert_allclose(first.bayes_factor(second).log_bf10, expected.log_bf10, atol=1e-7)


def test_matrices_that_print_alike_are_distinct(data):
    frame = data.assign(y=data["y"] + 1e6 * data["a"])
    bounds = (1e6 + 0.1, 1e6 + 0.4)
    fits = [fit_constrained("y ~ a + b", frame, ([0, 1, 0], bound)) for bound in bounds]
    shifted = [fit_constrained("y ~ a + b", data, f"a = {bound}") for bound in (0.1, 0.4)]
    actual, expected = fits[0].bayes_factor(fits[1]), shifted[0].bayes_factor(shifted[1])
    assert_allclose(actual.log_bf10, expected.log_bf10, atol=1e-6)


def test_complements_are_compared_by_region(data):
    def fit_complement(formula, hypothesis):
        comparison = (
            smb.BayesianOLS(formula, data).fit().compare_hypotheses([hypothesis], complement=True)
        )
        assert comparison.decide() == "complement"
        return comparison.average().best_model()

    large = fit_complement("y ~ a + b + c", "a < 0")
    expected = fit_constrained("y ~ a + b + c", data, "a > 0")
    assert_same_test(
        large.bayes_factor(fit_complement("y ~ b + a", "0 > a")), expected.bayes_factor("c = 0")
    )
    assert_allclose(
        large.bayes_factor(fit_complement("y ~ a + b + c", "b < 0")).log_bf10,
        expected.bayes_factor(fit_constrained("y ~ a + b + c", data, "b > 0")).log_bf10,
    )


def test_shared_tie_to_an_error_parameter_is_imposed(data):
    large, small = (
        smb.BayesianGLSCov(formula, data, cov=smb.AR(1)).fit_constrained(hypothesis)
        for formula, hypothesis in [("y ~ a + c", "a = ar.L1"), ("y ~ a", "ar.L1 - a = 0")]
    )
    assert_allclose(
        large.bayes_factor(small).log_bf10, large.bayes_factor("c = 0").log_bf10, atol=1e-5
    )


def test_encompassing_table_depends_on_the_means(data):
    title = "Does the row encompass"
    assert title not in str(smb.compare(["y ~ a + b", "y ~ b + a"], data=data))
    results = smb.BayesianOLS("y ~ a + b", data).fit()
    assert title in str(results.compare_hypotheses(["a = 0", "b = 0"], complement=False))


def test_robust_fits_are_compared_by_meaning(data):
    def fit_clustered(formula, hypothesis, groups):
        model = smb.BayesianOLS(formula, data)
        return model.fit_constrained(hypothesis, "cluster", {"groups": groups})

    large = fit_clustered("y ~ a + c", "a > 0", "id")
    small = fit_clustered("y ~ a", "0 < a", 5 - data["id"])
    assert_same_test(large.bayes_factor(small), large.bayes_factor("c = 0"))
    with pytest.raises(smb.UndefinedResultError, match="different covariances"):
        large.bayes_factor(fit_clustered("y ~ a", "a > 0", data.index % 6))
