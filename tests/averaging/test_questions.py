"""`sample`, `prob`, `contrast`, `fittedvalues` and `resid` of averages."""

import pickle
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sm_bayescompare as smb

from ..comparison.plain_draws import draw_plain_samples, simulate_series
from ..comparison.test_nonlinear import QUANTILES, assert_within_errors

FRAME = simulate_series().eval("y = y - 0.45 * b")  # so that most models omit b
FORMULA = "y ~ a + b"
MODEL = smb.BayesianOLS(FORMULA, FRAME)
STUDENT_MODEL = smb.BayesianOLS(FORMULA, FRAME, errors=smb.StudentT())
AR_MODEL = smb.BayesianGLSCov(FORMULA, FRAME, cov=smb.AR(1))
BUILDERS = {
    "pooled": lambda: AR_MODEL.fit().model_average([smb.BayesianOLS("y ~ a", FRAME).fit()]),
    "robust": lambda: MODEL.fit("HC3").model_average(),
    "student": lambda: STUDENT_MODEL.model_average(),
    "sampled": lambda: MODEL.model_average(method="sample", tol=0.05),
    "ssvs": lambda: smb.BayesianGLSCov(
        FORMULA, FRAME, cov=smb.AR(1), prior=smb.SSVS()
    ).model_average(tol=0.05),
}


@pytest.fixture(scope="module")
def average():
    model = smb.BayesianOLS(FORMULA, FRAME, prior=smb.GPrior(40))
    return model.model_average(cov=[smb.IID(), smb.AR(1)], model_prior=smb.Uniform())


def test_point_mass_separates_strict_and_weak_inequalities(average):
    negative, zero, positive = average.sign_probabilities.loc["b"]
    actual = [average.prob(text) for text in ("b < 0", "b = 0", "b > 0", "b >= 0", "b = 0.1")]
    assert_allclose(actual, [negative, zero, positive, zero + positive, 0], atol=1e-9)
    assert_allclose(average.prob("a = 0, b = 0"), average.top_models().loc["y ~ 1", "probability"])
    assert_allclose(average.prob("ar.L1 = 0"), average.structure_probabilities.iloc[0])


def test_contrast_of_a_coefficient_repeats_its_summary(average):
    columns = ["mean", "sd", "lower", "upper"]
    actual = average.contrast("a, b").summary_frame()[columns]
    assert_allclose(actual, average.summary_frame().loc[["a", "b"], columns], atol=1e-8)
    assert average.prob("b < 0") < 0.5 < average.prob("b <= 0")
    assert average.contrast("exp(b), b").median.tolist() == [1, 0]


def test_denominator_with_a_point_mass_raises(average):
    with pytest.raises(smb.UndefinedResultError, match="keep="):
        average.contrast("a / b")
    actual = average.prob("b > 0, a / b > 2")
    assert abs(actual - average.prob("b > 0, a > 2 * b")) <= 2 * actual.error < 0.005


def test_equality_between_coefficients_has_its_models_probability():
    comparison = MODEL.fit().compare_hypotheses(["a = 3 * b", "a + b = 1"], complement=True)
    average = comparison.average()
    actual = [average.prob("a = 3 * b"), average.prob("a + b = 1")]
    assert_allclose(actual, comparison.probabilities[:2])


def test_sampled_error_parameters_are_continuous(average):
    draws = average.sample(2000)
    assert draws.columns.tolist() == ["Intercept", "a", "b", "sigma2", "ar.L1"]
    nonzero = draws["ar.L1"][draws["ar.L1"] != 0]
    assert nonzero.nunique() > 0.75 * len(nonzero) > 100
    assert draws.equals(average.sample(2000))


def test_residuals_are_on_the_scale_of_the_predictions(average):
    expected = average.params["Intercept"] + FRAME[["a", "b"]] @ average.params[["a", "b"]]
    assert_allclose(average.fittedvalues, expected)
    assert_allclose(average.resid, FRAME["y"] - expected)
    frame = FRAME.assign(y=np.exp(FRAME["y"] / 4))
    mixed = smb.compare(["np.log(y) ~ a", "y ~ a"], data=frame).average()
    assert_allclose(mixed.resid + mixed.predict(), frame["y"])
    with pytest.raises(smb.UndefinedResultError, match="different scales"):
        mixed.sample()


def test_parameter_without_a_null_value_is_undefined():
    average = STUDENT_MODEL.fit().model_average([MODEL.fit()])
    missing_share = average.sample(4000)["df"].isna().mean()
    assert_allclose(missing_share, average.probabilities.iloc[1], atol=0.03)
    with pytest.raises(smb.UndefinedResultError, match="only some of the models"):
        average.contrast("df")


@pytest.mark.simulation
def test_contrast_survives_saving_and_pickling(average, tmp_path):
    contrast = average.contrast("a / (1 - b)")
    contrast.save(tmp_path / "contrast.smb")
    for restored in smb.load(tmp_path / "contrast.smb"), pickle.loads(pickle.dumps(contrast)):
        assert_allclose(restored.conf_int(0.2), contrast.conf_int(0.2))


@pytest.mark.simulation
def test_subset_average_matches_plain_draws(average):
    models = list(product([[], ["a"], ["b"], ["a", "b"]], [None, "ar.L1"]))
    draws = draw_plain_samples(FRAME, models, 1_000_000, g=40, grid_size=200)
    values = draws["a"] / (2 - draws["ar.L1"])
    expected = values.quantile(list(QUANTILES.values()))
    assert_within_errors(average.contrast("a / (2 - ar.L1)"), expected)
    probability = average.prob("a / (2 - ar.L1) > 0.5")
    assert abs(probability - (values > 0.5).mean()) <= probability.error < 0.01
    linear = average.contrast("a + ar.L1")
    total = draws["a"] + draws["ar.L1"]
    assert_allclose([linear.mean, linear.sd], [total.mean(), total.std()], atol=2e-3)


@pytest.mark.simulation
@pytest.mark.parametrize("name", BUILDERS)
def test_questions_agree_with_each_other(name):
    average = BUILDERS[name]()
    draws, contrast = average.sample(40_000), average.contrast("a - b, a * b")
    assert_allclose(contrast.mean.iloc[0], average.params["a"] - average.params["b"])
    assert_allclose(draws[average.params.index].mean(), average.params, atol=0.01)
    products = draws["a"] * draws["b"]
    assert_allclose(contrast.conf_int().iloc[1], products.quantile([0.025, 0.975]), atol=0.015)
    assert_allclose(average.prob("a * b > 0.1"), (products > 0.1).mean(), atol=0.01)
    assert draws["sigma2"].isna().all() == (name == "robust")
