"""The sensitivity of model averages to their priors."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sm_bayescompare as smb
from sm_bayescompare.inference.model_set import ModelSet

from ..averaging.brute_force import (
    FORMULA,
    TERMS,
    DenseSubsets,
    format_formula,
    list_subsets,
    simulate_frame,
)

FRAME = simulate_frame()


@pytest.mark.parametrize("is_listed", [False, True])
def test_crossed_grid_matches_brute_force(is_listed):
    fit = smb.BayesianOLS(FORMULA, FRAME, prior=smb.GPrior(30)).fit()
    others = list(map(format_formula, list_subsets(TERMS)[:-1])) if is_listed else None
    average = fit.model_average(others, model_prior=smb.Uniform())
    sensitivity = average.sensitivity(
        [smb.GPrior(30), smb.GPrior(1)],
        {"dilution": smb.Dilution(), "sparse": lambda terms: 0.1 ** len(terms)},
        crossed=True,
    )
    dense = DenseSubsets(FRAME, TERMS)
    log_priors = {
        "Uniform()": lambda subset: 0.0,
        "dilution": dense.compute_log_dilution,
        "sparse": lambda subset: np.log(0.1) * len(subset),
    }
    expected = pd.DataFrame(
        {
            (repr(smb.GPrior(g)), label): dense.compute_inclusion(log_prior, g)[1]
            for g in (30, 1)
            for label, log_prior in log_priors.items()
        },
        TERMS,
    )
    assert sensitivity.inclusion.columns.tolist() == expected.columns.tolist()
    assert_allclose(sensitivity.inclusion.loc[TERMS], expected, atol=1e-10)
    crosses = (expected.min(axis=1) < 0.5) & (expected.max(axis=1) >= 0.5)
    assert 0 < crosses.sum() < len(TERMS)
    assert sensitivity.crosses_half[TERMS].tolist() == crosses.tolist()
    assert str(sensitivity).count("yes") == crosses.sum()
    assert len(sensitivity.probabilities) == 16 * is_listed


def test_default_grid_keeps_the_options_and_the_flat_terms():
    def average_subsets(prior, **options):
        model = smb.BayesianOLS(FORMULA, FRAME, prior=prior)
        return model.model_average(keep=["c"], max_size=2, **options)

    inclusion = average_subsets(None).sensitivity().inclusion
    default = repr(smb.BetaBinomial())
    assert inclusion.shape == (4, 10) and inclusion.columns[0] == ("Reference()", default)
    expected = average_subsets(smb.Reference(smb.HyperG())).inclusion
    assert_allclose(inclusion["Reference(alternative=HyperG(a=3.0))", default], expected)
    expected = average_subsets(None, model_prior=smb.Dilution()).inclusion
    assert_allclose(inclusion["Reference()", repr(smb.Dilution())], expected)


def test_proper_priors_match_new_comparisons():
    def average_models(variance):
        prior = smb.NormalGamma(0, variance, s2=1, nu=3)
        return smb.compare(["y ~ a", "y ~ b + c", "y ~ a + c"], data=FRAME, prior=prior).average()

    expected = average_models(4.0).probabilities
    average = average_models(1.0)
    assert_allclose(average.sensitivity(None, []).probabilities.iloc[:, 2], expected)
    stated = average.sensitivity(smb.NormalGamma(0, 4.0, s2=1, nu=3), [])
    assert_allclose(stated.probabilities.iloc[:, 1], expected)


def test_model_priors_reuse_the_listed_fits(monkeypatch):
    average = smb.compare(["y ~ a", "y ~ a + b", "y ~ c"], data=FRAME).average()
    monkeypatch.delattr(ModelSet, "__init__")
    probabilities = average.sensitivity([], [[0.2, 0.3, 0.5]]).probabilities
    weights = average.probabilities * [0.2, 0.3, 0.5]
    assert_allclose(probabilities.iloc[:, 1], weights / weights.sum())


def test_refused_prior_is_skipped_with_a_note():
    average = smb.BayesianOLS("y ~ a + c", FRAME).fit("HC1").model_average()
    sensitivity = average.sensitivity([smb.HyperG(), smb.Reference(smb.HyperG())], [])
    assert list(sensitivity.skipped) == ["HyperG(a=3.0)"]
    assert "Skipped HyperG(a=3.0)" in str(sensitivity)
    refit = smb.BayesianOLS("y ~ a + c", FRAME, prior=smb.Reference(smb.HyperG())).fit("HC1")
    assert_allclose(sensitivity.inclusion.iloc[:, 1], refit.model_average().inclusion)


@pytest.mark.simulation
def test_sampled_settings_are_reproducible_and_report_their_error():
    model = smb.BayesianOLS(FORMULA, FRAME, prior=smb.GPrior(30))
    average = model.model_average(method="sample", tol=0.05, seed=np.random.default_rng(1))
    first, second = (average.sensitivity([], smb.Uniform()) for _ in range(2))
    pd.testing.assert_frame_equal(first.inclusion, second.inclusion)
    exact = DenseSubsets(FRAME, TERMS).compute_inclusion(lambda subset: 0.0, 30)[1]
    errors = first.inclusion_mcse.loc[TERMS].iloc[:, 1]
    assert (abs(first.inclusion.loc[TERMS].iloc[:, 1] - exact) < 4 * errors).all()
    assert "max MC error" in str(first)


def test_result_survives_pickle_and_save(tmp_path):
    average = smb.BayesianOLS("y ~ a + b", FRAME).model_average()
    sensitivity = average.sensitivity([], [lambda terms: 1 + len(terms)])
    sensitivity.save(tmp_path / "sensitivity.smb")
    loaded = smb.load(tmp_path / "sensitivity.smb")
    for restored in (loaded, loaded._saved.live, pickle.loads(pickle.dumps(sensitivity))):
        assert str(restored) == str(sensitivity)
        pd.testing.assert_frame_equal(restored.inclusion, sensitivity.inclusion)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priors": [smb.Uniform()]}, "model_priors="),
        ({"priors": [0.5, 2]}, "priors must hold"),
        ({"model_priors": [smb.HyperG()]}, "model_prior must be"),
        ({"model_priors": [None]}, "model_priors must hold"),
        ({"crossed": "yes"}, "True or False"),
    ],
)
def test_invalid_arguments_raise_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        smb.BayesianOLS("y ~ a", FRAME).model_average().sensitivity(**options)
