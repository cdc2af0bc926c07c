"""An average of listed models pools only coefficients that have one meaning."""

import pytest
from numpy.testing import assert_allclose

import sm_bayescompare as smb


def fit_formula(formula, data):
    return smb.BayesianOLS(formula, data).fit()


def reorder_levels(data, levels):
    return data.assign(g=data["g"].astype("category").cat.reorder_categories(list(levels)))


def assert_only_pooling_fails(fits, message):
    comparison = smb.compare(fits)
    assert "Bayesian model comparison" in str(comparison)
    for pool in (comparison.average, lambda: fits[0].model_average(fits[1:])):
        with pytest.raises(smb.UndefinedResultError, match=message):
            pool()


def test_different_reference_levels_are_not_pooled(data):
    fits = [fit_formula("y ~ g", data), fit_formula("y ~ g + a", reorder_levels(data, "wvu"))]
    assert_only_pooling_fails(fits, r"g cannot be averaged .* g\[T.v\], g\[T.w\] in the first")


def test_different_polynomial_orders_are_not_pooled(data):
    frames = data, reorder_levels(data, "uwv")
    assert_only_pooling_fails(
        [fit_formula("y ~ C(g, Poly)", frame) for frame in frames], "different values"
    )


def test_one_name_for_different_data_is_not_pooled(data):
    fits = [smb.BayesianOLS(data["y"], data[[name]].to_numpy()).fit() for name in "ab"]
    assert_only_pooling_fails(fits, "x1 cannot be averaged .* different values")


@pytest.mark.parametrize(
    ("formulas", "message"),
    [
        (["y ~ g + a:g", "y ~ g * a"], "coded as"),
        (["y ~ 0 + g", "y ~ g + a"], "coded as"),
        (["y ~ g * b", "y ~ g * center(b) + a"], r"g\[T.v\] cannot .* different contrast"),
        (["y ~ a + b", "y ~ a + I(a + b)"], "a cannot .* different contrast"),
    ],
)
def test_different_parameterizations_are_not_pooled(data, formulas, message):
    assert_only_pooling_fails([fit_formula(formula, data) for formula in formulas], message)
    with pytest.raises(smb.UndefinedResultError, match=message):
        smb.compare(formulas, data=data).average()


def test_order_of_rows_and_of_other_levels_is_irrelevant(data):
    formulas = ["y ~ g + center(a)", "y ~ center(a) + g + c"]
    reordered = reorder_levels(data, "uwv").sample(frac=1, random_state=0)
    actual = fit_formula(formulas[0], data).model_average([fit_formula(formulas[1], reordered)])
    expected = smb.compare(formulas, data=data).average().params
    assert_allclose(actual.params[expected.index], expected)


@pytest.mark.parametrize("other", ["y ~ a + bs(b, df=4)", "y ~ a + center(b)"])
def test_functional_forms_of_a_control_are_pooled(data, other):
    average = smb.compare(["y ~ a + b", other], data=data).average()
    slopes = [fit_formula(formula, data).params["a"] for formula in ("y ~ a + b", other)]
    assert min(slopes) - 1e-9 <= average.params["a"] <= max(slopes) + 1e-9
