"""Averages over subsets of generalised linear models."""

import pickle
from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.datasets import spector

import sm_bayescompare as smb
from sm_bayescompare.averaging import glm_search
from sm_bayescompare.averaging.glm_screen import score_subsets

from .glm_designs import refit_all_subsets, simulate_glm


@pytest.fixture(scope="module")
def frame():
    return simulate_glm("logit", 600, 4).assign(f=np.resize(list("abc"), 600))


@pytest.fixture(scope="module")
def model(frame):
    return smb.BayesianGLM("y ~ x1 + x3 + f", frame, family="logit")


@pytest.fixture(scope="module")
def average(model):
    return model.model_average()


def test_reproduces_spector_reference_values():
    data = spector.load_pandas().data
    average = smb.BayesianGLM("GRADE ~ GPA + TUCE + PSI", data, family="logit").model_average()
    # These values are from tensor-grid quadrature.
    errors = np.abs(average.inclusion - [0.917961, 0.44252, 0.826548])
    assert (errors < average.inclusion_mcse).all()
    assert average.inclusion_mcse.max() < 0.005
    deviations = (average.params.iloc[1:] - [2.52822, 0.0403949, 1.75221]) / average.bse.iloc[1:]
    assert np.abs(deviations).max() < 0.01


@pytest.mark.parametrize(
    ("family", "scale"),
    [
        ("probit", None),
        ("poisson", None),
        ("poisson", 1),
        pytest.param("negative binomial", None, marks=pytest.mark.simulation),
    ],
)
def test_equals_listed_average(family, scale):
    frame = simulate_glm(family, 300, 3).assign(f=np.resize(list("abc"), 300))
    frame["shift"] = frame["x1"] / 10
    model = smb.BayesianGLM("y ~ x0 + x2 + f", frame, family=family, offset="shift")
    results = model.fit(scale=scale)
    actual = results.model_average(keep="x0", model_prior=smb.Uniform())
    subsets = [terms for size in (0, 1) for terms in combinations(["x2", "f"], size)]
    expected = results.model_average([" + ".join(["y ~ x0", *terms]) for terms in subsets])
    assert_allclose(actual.inclusion, expected.inclusion[actual.inclusion.index], atol=1e-3)
    assert np.abs((actual.params - expected.params) / expected.bse).max() < 0.02
    assert_allclose(actual.bse, expected.bse[actual.bse.index], rtol=0.03)
    text = " ".join(str(actual.summary()).split())
    assert "sigma" not in text
    assert ("divided by the dispersion" in text) == (family == "poisson" and scale is None)
    assert ("alpha" in actual.sample(5)) == (family == "negative binomial")


def test_screen_matches_the_evidence_of_weak_effects():
    rng = np.random.default_rng(1)
    frame = simulate_glm("logit", 5000, 1).assign(f=np.resize(list("abc"), 5000))
    frame["y"] = 1 * (0.03 * frame["x0"] + rng.logistic(size=5000) > 0)
    search = smb.BayesianGLM("y ~ x0 + f", frame, family="logit").model_average()._search
    models = search.layout.space.list_valid_models()
    integrals = [search._fits.fit_subset(included).integral for included in models]
    expected = np.array([integral.log_estimate[0] for integral in integrals])
    actual = score_subsets(search.layout, integrals[-1], models)
    assert_allclose(actual, expected - expected[0], atol=0.05)


@pytest.mark.simulation
def test_reported_errors_cover_those_of_a_sample_of_refits(monkeypatch):
    monkeypatch.setattr(glm_search, "FIRST_REFIT_COUNT", 32)
    average = smb.BayesianGLM(
        "y ~ .", simulate_glm("logit", 400, 8), family="logit"
    ).model_average()
    assert average.interval_probability < 1
    errors = (average.inclusion - refit_all_subsets(average)).abs()
    assert (errors <= average.inclusion_mcse[errors.index] + 1e-9).all()
    assert average.inclusion_mcse.max() < 0.01
    assert_allclose((average.sample(20_000)["x3"] != 0).mean(), average.inclusion["x3"], atol=0.01)


@pytest.mark.simulation
def test_separation_matches_listed_average_and_is_named():
    data = spector.load_pandas().data.assign(high=lambda frame: 1 * (frame["GPA"] > 3))
    results = smb.BayesianGLM("high ~ GPA + PSI", data, family="logit").fit()
    actual = results.model_average(model_prior=smb.Uniform())
    expected = results.model_average(["high ~ 1", "high ~ GPA", "high ~ PSI"])
    assert_allclose(actual.log_inclusion_bf, expected.log_inclusion_bf, atol=0.03)
    assert "Separation" in str(actual.summary())


def test_is_invariant_to_units_and_order(frame, average):
    rescaled = frame.assign(x1=1e6 * frame["x1"] + 1e8).iloc[::-1]
    other = smb.BayesianGLM("y ~ f + x3 + x1", rescaled, family="logit").model_average()
    assert_allclose(other.inclusion[average.inclusion.index], average.inclusion, atol=1e-5)


def test_model_priors_and_rules_reweight_the_same_evidence(model, average):
    log_bfs = average.top_models()["log_bf"]
    for options, count in [
        ({"model_prior": smb.Dilution()}, 8),
        ({"model_prior": lambda terms: float("x1" in terms)}, 4),
        ({"max_size": 1}, 4),
        ({"together": ["x3", "f"]}, 4),
    ]:
        actual = model.model_average(**options).top_models()["log_bf"]
        assert len(actual) == count
        assert np.ptp(actual - log_bfs[actual.index]) < 1e-9


def test_answers_questions(average):
    assert average.prob("x3 = 0") == pytest.approx(1 - average.inclusion["x3"])
    assert average.contrast("x1 + x3").mean == pytest.approx(average.params[["x1", "x3"]].sum())
    assert average.best_model().model.family == "logit"
    assert np.isfinite(average.jointness().loc["x1", "x3"])
    sensitivity = average.sensitivity([smb.Reference(smb.ZellnerSiow(4)), smb.HyperG()], [])
    assert sensitivity.inclusion.loc["f"].is_monotonic_decreasing
    assert sensitivity.inclusion.shape == (3, 2)
    assert "only the default prior" in sensitivity.skipped["HyperG(a=3.0)"]


@pytest.mark.simulation
def test_survives_saving_and_pickling(average, tmp_path):
    average.save(tmp_path / "average.smb")
    for restored in smb.load(tmp_path / "average.smb"), pickle.loads(pickle.dumps(average)):
        assert str(restored.summary()) == str(average.summary())
        assert restored.prob("x3 > 0") == pytest.approx(average.prob("x3 > 0"))


def test_unsupported_requests_name_the_cause(model, frame):
    with pytest.raises(smb.UndefinedResultError, match="cov= is not available"):
        model.model_average(cov=smb.IID())
    with pytest.raises(smb.UndefinedResultError, match="every subset is screened"):
        model.model_average(method="sample")
    with pytest.raises(ValueError, match="linearly dependent"):
        smb.BayesianGLM("y ~ x1 + I(2 * x1)", frame, family="logit").model_average()
    with pytest.raises(ValueError, match="the limit is 1,048,576"):
        smb.BayesianGLM("y ~ .", simulate_glm("logit", 200, 21), family="logit").model_average()
