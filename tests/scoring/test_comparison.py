"""Scores in a comparison, their standard errors, and stacking."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import sm_bayescompare as smb
from sm_bayescompare.scoring.stacking import compute_stacking_weights


def test_differences_are_paired(data):
    formulas = ["y ~ a + b", "y ~ b"]
    comparison = smb.compare(formulas, data=data)
    first, second = (smb.BayesianOLS(item, data).fit().compute_loo() for item in formulas)
    frame = comparison.compute_loo().summary_frame()
    assert_allclose(frame["probability"], comparison.probabilities)
    assert_allclose(frame["difference"], [0, second.elpd - first.elpd])
    expected = np.sqrt(60) * (second.pointwise - first.pointwise).std()
    assert_allclose(frame["difference_se"], [0, expected])


def test_one_serial_model_makes_all_scores_sequential(data):
    iid = smb.BayesianOLS("y ~ a", data).fit()
    serial = smb.BayesianGLSCov("y ~ a + b", data, cov=smb.AR(1)).fit()
    scores = smb.compare({"iid": iid, "ar": serial}).compute_loo()
    assert_allclose(scores.elpd, [iid.run_backtest(4).elpd, serial.compute_loo().elpd])


def test_models_may_order_their_rows_differently(data):
    grouped = smb.BayesianGLSCov("y ~ a", data, cov=smb.Equicorrelated("id")).fit()
    scores = [
        smb.compare({"iid": smb.BayesianOLS("y ~ a", frame).fit(), "re": grouped}).compute_loo()
        for frame in (data, data.sample(frac=1, random_state=0))
    ]
    assert scores[0].n_scored == 6
    assert_allclose(scores[0].pointwise, scores[1].pointwise)


def test_transformed_responses_include_their_jacobian(data):
    data["y"] = np.exp(data["y"] / 2)
    comparison = smb.compare(["y ~ a", "np.log(y) ~ a"], data=data)
    logs = smb.BayesianOLS("np.log(y) ~ a", data).fit()
    expected = logs.compute_loo().pointwise - np.log(data["y"])
    assert_allclose(comparison.compute_loo().pointwise.iloc[:, 1], expected, atol=1e-8)
    expected = logs.run_backtest(58).pointwise - np.log(data["y"][58:])
    assert_allclose(comparison.run_backtest(58).pointwise.iloc[:, 1], expected, atol=1e-7)


def test_overlapping_forecasts_have_newey_west_errors(data):
    backtest = smb.BayesianOLS("y ~ a", data).fit().run_backtest(10, horizon=3)
    options = {"cov_type": "HAC", "cov_kwds": {"maxlags": 4, "use_correction": True}}
    expected = 48 * sm.OLS(backtest.pointwise.to_numpy(), np.ones(48)).fit(**options).bse[0]
    assert backtest.se == pytest.approx(expected)


@pytest.mark.parametrize("scale", [0.01, 1, 300])
def test_stacking_weights_satisfy_the_optimality_conditions(scale):
    rng = np.random.default_rng(0)
    logs = scale * (rng.normal(size=(200, 6)) - np.arange(6) / 3)
    logs[:, 5] = logs[:, 0]
    weights = compute_stacking_weights(logs)
    densities = np.exp(logs - logs.max(axis=1, keepdims=True))
    gradient = (densities / (densities @ weights)[:, None]).mean(axis=0)
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1) and gradient.max() < 1 + 1e-8
    assert_allclose(gradient[weights > 1e-6], 1, atol=1e-6)


def test_stacked_average_mixes_the_models_own_predictions(data):
    data["y"] += data["z"] * 0.7
    formulas = ["y ~ a", "y ~ z", "y ~ c"]
    comparison = smb.compare(formulas, data=data)
    average, weights = comparison.average("stacking"), comparison.compute_loo().stacking_weights
    assert_allclose(average.probabilities, weights)
    predictions = [smb.BayesianOLS(item, data).fit().predict(data[:3]) for item in formulas]
    assert_allclose(average.predict(data[:3]), weights @ np.array(predictions))
    assert average.log_inclusion_bf.isna().all() and "not posterior" in " ".join(
        str(average).split()
    )
    with pytest.raises(smb.UndefinedResultError, match="optimistic"):
        average.compute_loo()
    with pytest.raises(ValueError, match="stacking"):
        comparison.average("equal")
