"""Every subset is the model that its label specifies, under any reference level."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import sm_bayescompare as smb


@pytest.fixture
def factors(data):
    rng = np.random.default_rng(1)
    return data.assign(
        h=rng.choice(["p", "q"], 60),
        k=rng.choice(["r", "s"], 60),
        treated=data["id"] < 3,
        dose=data["id"] % 2,
        post=data["t"] > 4,
        is_u=1.0 * (data["g"] == "u"),
        is_v=1.0 * (data["g"] == "v"),
        is_w=1.0 * (data["g"] == "w"),
    )


def assert_labels_refit(average, data, **roles):
    layout = average._layout
    labels = average.top_models(average.n_models).index
    assert len(set(labels)) == average.n_models
    for label, included in zip(labels, average._search_result.top_models):
        expected = layout.design.columns[:, :-1] @ layout._select_basis(included)
        actual = smb.BayesianOLS(label, data, **roles).exog
        assert actual.shape == expected.shape, label
        if expected.size:
            assert np.linalg.matrix_rank(np.hstack([actual, expected])) == expected.shape[1], label


@pytest.mark.parametrize("heredity", [True, False])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ g * a", {}),
        ("y ~ g * a", {"keep": "g:a"}),
        ("y ~ g * h", {}),
        ("y ~ g:h + a", {}),
        ("y ~ g + g:a", {}),
        ("y ~ g * h * a", {}),
        ("y ~ g:h + g:k", {}),
        ("y ~ g:a + h:a", {}),
        ("y ~ 0 + g + a", {}),
        ("y ~ 0 + g * h + a", {}),
        ("y ~ 0 + g:h + a", {}),
        ("y ~ 0 + a + g:a", {}),
        ("y ~ 0 + is_u + is_v + is_w + a", {}),
    ],
)
def test_labels_refit(factors, formula, options, heredity):
    average = smb.BayesianOLS(formula, factors).model_average(heredity=heredity, **options)
    assert_labels_refit(average, factors)


def test_labels_of_a_dot_formula_refit(factors):
    frame = factors[["y", "g", "a", "b"]].rename(columns={"b": "my b"})
    assert_labels_refit(smb.BayesianOLS("y ~ (.) ** 2", frame).model_average(heredity=False), frame)


@pytest.mark.parametrize("formula", ["y ~ treated * post + a", "y ~ dose * C(t) + a"])
def test_labels_keep_absorbed_margins(factors, formula):
    average = smb.BayesianOLS(formula, factors, absorb=["id", "t"]).model_average()
    assert_labels_refit(average, factors, absorb=["id", "t"])


@pytest.mark.parametrize("formula", ["y ~ g * a", "y ~ g * h", "y ~ g:a + h:a"])
def test_inclusion_is_independent_of_the_reference_level(factors, formula):
    recoded = factors.assign(g=factors["g"].astype("category").cat.reorder_categories(list("wuv")))
    first, second = (
        smb.BayesianOLS(formula, frame).model_average(heredity=False).inclusion
        for frame in (factors, recoded)
    )
    assert_allclose(first, second)


def test_only_coding_limits_the_subsets_without_heredity(factors):
    average = smb.BayesianOLS("y ~ g * a", factors).model_average(heredity=False)
    right_sides = ["1", "g", "a", "g + a", "a + g:a", "g + a + g:a"]
    assert set(average.top_models().index) == {f"y ~ {side}" for side in right_sides}
    assert "coded against: g:a needs a." in " ".join(average.summary().notes)
    assert smb.BayesianOLS("y ~ a * b", factors).model_average(heredity=False).n_models == 8


def test_terms_of_a_statsmodels_fit_without_its_variables_keep_their_coding(factors):
    def fit_with_local_function():
        def identity(values):
            return values

        return smf.ols("y ~ g * identity(a)", factors).fit()

    average = smb.BayesianOLS.from_results(fit_with_local_function()).model_average(heredity=False)
    assert average.n_models == 6


def test_labels_without_an_intercept_refit_under_a_proper_prior(factors):
    prior = smb.NormalGamma(0, 1, s2=1, nu=3)
    model = smb.BayesianOLS("y ~ 0 + g + h + a", factors, prior=prior)
    assert_labels_refit(model.model_average(), factors)


def test_labels_name_listed_subsets(factors):
    average = smb.BayesianOLS("y ~ 0 + g + a", factors).model_average(model_prior={"a": 1, "g": 1})
    assert list(average.probabilities.index) == ["y ~ a", "y ~ 0 + g"]
    model = smb.BayesianOLS("y ~ treated + post + treated:post + a", factors, absorb=["id", "t"])
    probabilities = dict.fromkeys(model.model_average().top_models().index, 1)
    assert set(model.model_average(model_prior=probabilities).probabilities.index) == {
        *probabilities
    }
