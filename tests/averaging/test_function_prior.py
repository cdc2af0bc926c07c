"""A function of a model's terms as the model prior."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sm_bayescompare as smb

from .brute_force import (
    FORMULA,
    TERMS,
    DenseSubsets,
    assert_inclusion_matches,
    format_formula,
    list_subsets,
    simulate_columns,
    simulate_frame,
)

G = 30.0
FRAME = simulate_frame()
MODEL = smb.BayesianOLS(FORMULA, FRAME, prior=smb.GPrior(G))


@pytest.mark.parametrize(
    "function",
    [
        lambda terms: 3.0 ** -len(terms) * (5 if "f" in terms else 1),
        lambda terms: not {"a", "b"} <= set(terms),
        lambda terms: np.int64(len(terms) == 2),
        lambda terms: "a" in terms and "c" not in terms,
    ],
)
def test_subsets_and_lists_match_brute_force(function):
    def compute_log_prior(subset):
        return np.log(float(function(subset))) if function(subset) else -np.inf

    subsets = list_subsets(TERMS)
    expected = DenseSubsets(FRAME, TERMS).compute_inclusion(compute_log_prior, G)
    average = MODEL.model_average(model_prior=function)
    others = [format_formula(subset) for subset in subsets[:-1]]
    listed = MODEL.fit().model_average(others, model_prior=function)
    for result in (average, listed):
        assert_inclusion_matches(result, TERMS, *np.round(expected, 14))
    assert_allclose(average.params, listed.params, atol=1e-10)
    assert len(average.top_models(2000)) == sum(bool(function(subset)) for subset in subsets)
    assert "function <lambda>" in str(average)


def test_function_receives_kept_terms_but_not_the_intercept():
    def get_weight(terms):
        return {("a",): 1, ("a", "b", "c"): 3}[terms]

    model = smb.BayesianOLS("y ~ a + b + c", FRAME)
    average = model.model_average(model_prior=get_weight, keep=["a"], together=["b", "c"])
    assert_allclose(average.prior_inclusion, [1, 0.75, 0.75])
    comparison = smb.compare(["y ~ a", "y ~ a + b + c"], data=FRAME, model_prior=get_weight)
    assert_allclose(comparison.prior_probabilities, [0.25, 0.75])


@pytest.mark.parametrize("cov", [smb.IID(), pytest.param(smb.AR(1), marks=pytest.mark.simulation)])
def test_zero_weights_renormalise_an_average_with_pivots(cov):
    frame = FRAME.assign(y=FRAME["y"] + 3 * FRAME["d"])
    terms = ["a", "b", "c", "d"]
    model = smb.BayesianGLSCov(format_formula(terms), frame, cov=cov)
    top = model.model_average(model_prior=smb.Uniform()).top_models(16)
    top = top[top[terms].sum(axis=1) == 3]
    average = model.model_average(model_prior=lambda terms: len(terms) == 3, method="sample")
    expected = top["probability"] @ top[terms] / top["probability"].sum()
    assert average.method == "enumerate"
    assert_allclose(average.inclusion, expected.astype(float), atol=1e-6)


@pytest.mark.simulation
def test_size_cap_allows_many_terms():
    frame, formula = simulate_columns(40)
    model = smb.BayesianOLS(formula, frame, prior=smb.GPrior())
    actual = model.model_average(model_prior=lambda terms: 0.25 ** len(terms), max_size=2)
    expected = model.model_average(model_prior=smb.Bernoulli(0.2), max_size=2)
    pd.testing.assert_frame_equal(actual.inclusion_frame(), expected.inclusion_frame())
    with pytest.raises(ValueError, match="limited to 262,144 subsets"):
        model.model_average(model_prior=len)


@pytest.mark.parametrize("value", [-1, np.nan, np.inf, None, "1", np.ones(2), 1j, 0])
def test_invalid_return_raises_value_error(value):
    with pytest.raises(ValueError, match="model_prior function <lambda> returned"):
        MODEL.model_average(model_prior=lambda terms: value)
    with pytest.raises(ValueError, match="model_prior function <lambda> returned"):
        smb.compare(["y ~ a", "y ~ b"], data=FRAME, model_prior=lambda terms: value)


def test_ssvs_refuses_zero_weights():
    model = smb.BayesianOLS(FORMULA, FRAME, prior=smb.SSVS())
    with pytest.raises(smb.UndefinedResultError, match="returns 0 for some"):
        model.model_average(model_prior=len)


def test_results_survive_pickle_and_save(tmp_path):
    penalties = {"a": 0.1}

    def compute_weight(terms):
        return np.prod([penalties.get(term, 1) for term in terms])

    averages = [
        MODEL.model_average(model_prior=smb.Dilution(compute_weight)),
        smb.compare(["y ~ a", "y ~ b"], data=FRAME, model_prior=compute_weight).average(),
    ]
    penalties["a"] = 5  # The results hold the value at the call.
    for average in averages:
        average.save(tmp_path / "average.smb")
        for restored in (smb.load(tmp_path / "average.smb"), pickle.loads(pickle.dumps(average))):
            assert str(restored) == str(average)
            recomputed = restored.sensitivity([], [smb.Uniform()]).inclusion
            assert_allclose(recomputed.iloc[:, 0], average.inclusion)
            assert restored.prior_inclusion["a"] < 0.1


def test_saved_figures_do_not_need_the_function(tmp_path):
    costs = pd.Series(1.0, TERMS)  # A table is not saved.
    average = MODEL.model_average(model_prior=lambda terms: 1 / (1 + costs[list(terms)].sum()))
    average.save(tmp_path / "average.smb")
    loaded = smb.load(tmp_path / "average.smb")
    assert str(loaded) == str(average)
    with pytest.raises(ValueError, match="variables="):
        loaded.jointness()
