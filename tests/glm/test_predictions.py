"""Predicted probabilities and counts."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import sm_bayescompare as smb
from sm_bayescompare.glm import predictive

from .fits import KINDS, build_model, fit_model, fit_spector, simulate_data

DATA = simulate_data()


def build_distributions(kind, result, rows):
    """Return SciPy's distribution at each row and draw, the means of one trial, and the weights."""
    nodes = result._fit.nodes
    eta = np.column_stack([np.ones(len(rows)), rows["a"], rows["b"]]) @ nodes.mixture.offset.T
    if kind in ("logit", "probit", "grouped"):
        means = special.ndtr(eta) if kind == "probit" else special.expit(eta)
        trials = rows[["n"]].to_numpy() if kind == "grouped" else 1
        return stats.binom(trials, means), means, nodes.weights
    means = rows[["e"]].to_numpy() * np.exp(eta)
    if kind == "poisson":
        return stats.poisson(means), means, nodes.weights
    sizes = means / (result.scale - 1) if kind == "quasi" else 1 / nodes.values[:, 0]
    return stats.nbinom(sizes, sizes / (sizes + means)), means, nodes.weights


@pytest.mark.parametrize(
    ("link", "mean", "sd"), [("logit", 0.448264, 0.154263), ("probit", 0.471635, 0.139018)]
)
def test_prediction_matches_quadrature(link, mean, sd):
    prediction = fit_spector(link).get_prediction({"GPA": [3], "TUCE": [20], "PSI": [1]})
    assert_allclose([prediction.predicted_mean[0], prediction.se_mean[0]], [mean, sd], atol=0.004)


@pytest.mark.parametrize("kind", KINDS)
def test_predictive_distribution_matches_scipy(kind):
    result, rows = fit_model(kind), DATA[:2]
    distributions, means, weights = build_distributions(kind, result, rows)
    prediction = result.get_prediction(rows)
    assert_allclose(result.predict(rows), means @ weights)
    assert_allclose(result.fittedvalues[:2], means @ weights)
    observed = rows[result._specification.design.response]
    assert_allclose(result.resid[:2], observed - distributions.mean() @ weights)
    assert_allclose(prediction.decide("squared"), distributions.mean() @ weights)
    assert_allclose(np.exp(prediction.logpdf(1)), distributions.pmf(1) @ weights, rtol=1e-6)
    assert_allclose(prediction.cdf(0.5), distributions.cdf(0) @ weights, rtol=1e-6)
    assert (prediction.logpdf([-1, 0.5]) == -np.inf).all()
    lower, upper = prediction.conf_int().T
    assert_allclose((means < lower[:, None]) @ weights, 0.025, atol=0.003)
    assert_allclose((means > upper[:, None]) @ weights, 0.025, atol=0.003)
    limits = prediction.conf_int(obs=True, alpha=0.2)
    for counts, level in zip(limits.T[..., None], (0.1, 0.9)):
        assert (distributions.cdf(counts) @ weights >= level).all()
        assert (distributions.cdf(counts - 1) @ weights < level).all()
    draws = prediction.sample(4000)
    assert_allclose(draws.std(), prediction.se_obs, rtol=0.08)
    assert (abs(draws.mean() - prediction.decide("squared")) < 0.07 * prediction.se_obs).all()


@pytest.mark.parametrize("kind", ["poisson", "quasi"])
@pytest.mark.simulation
def test_large_counts_have_exact_quantiles(kind):
    prediction = fit_model(kind).get_prediction(DATA[:2], exposure=[300, 1e6])
    counts = prediction.decide("check", quantile=0.8)
    assert (prediction.cdf(counts) >= 0.8).all()
    assert (prediction.cdf(counts - 1) < 0.8).all()


@pytest.mark.simulation
def test_loss_function_gives_the_mean():
    prediction = fit_model("poisson").get_prediction(DATA[:1])
    actions = prediction.decide(lambda action, outcome: (action - outcome) ** 2)
    assert_allclose(actions, prediction.predicted_mean, rtol=1e-4)


def test_exposure_and_offset_are_read_or_passed():
    result, rows = fit_model("poisson"), DATA[:3]
    expected, bare = result.predict(rows), rows[["a", "b"]]
    assert_allclose(result.predict(bare, exposure=rows["e"]), expected)
    assert_allclose(result.predict(bare, exposure=1, offset=np.log(rows["e"])), expected)
    assert_allclose(result.predict(exposure=2)[:3], 2 * expected / rows["e"])
    linear = result.params["Intercept"] + bare @ result.params[1:] + np.log(rows["e"])
    assert_allclose(result.predict(rows, which="linear"), linear)
    assert result.predict(rows.assign(e=[1, np.nan, 1])).isna().tolist() == [False, True, False]


@pytest.mark.simulation
def test_fitted_rows_skip_dropped_rows_and_the_subset():
    data = DATA.assign(a=DATA["a"].mask(DATA.index == 5))
    model = smb.BayesianGLM(
        "c ~ a", data, family="poisson", exposure=data["e"], subset=data["n"] > 2
    )
    result = model.fit()
    assert_allclose(result.fittedvalues, result.predict(data)[result.fittedvalues.index])


@pytest.mark.simulation
def test_transformed_series_is_not_read_from_its_column():
    result = smb.BayesianGLM("c ~ a", DATA, family="poisson", offset=np.log(DATA["e"])).fit()
    with pytest.raises(ValueError, match="The fit has offset="):
        result.predict(DATA)


@pytest.mark.parametrize(
    ("kind", "columns", "options", "message"),
    [
        ("poisson", ["a", "b"], {}, "Add the column 'e'"),
        ("grouped", ["a", "b"], {}, "Add the column 'n'"),
        ("poisson", ["a", "b"], {"exposure": 0}, "exposure must be positive"),
        ("poisson", ["a", "b", "e"], {"trials": 1}, "trials= does not apply"),
        ("logit", ["a", "b"], {"exposure": 1}, "exposure= does not apply"),
        ("logit", ["a", "b"], {"trials": 1.5}, "positive integer"),
        ("logit", ["a", "b"], {"weights": 1}, "no weights="),
        ("logit", ["a", "b"], {"which": "var"}, "which must be"),
    ],
)
def test_invalid_arguments_raise_value_error(kind, columns, options, message):
    with pytest.raises(ValueError, match=message):
        fit_model(kind).get_prediction(DATA[columns], **options)


def test_linear_model_rejects_exposure():
    with pytest.raises(ValueError, match="exposure= applies only"):
        smb.BayesianOLS("c ~ a", DATA).fit().predict(DATA, exposure="e")


@pytest.mark.simulation
def test_average_of_links_mixes_probabilities():
    results = [fit_model("logit", "1"), fit_model("probit", "1")]
    average = smb.compare(results).average()
    assert_allclose(average.predict(DATA[:1]), DATA["y"].mean(), atol=0.005)
    assert_allclose(
        average.get_prediction(DATA[:1]).conf_int(),
        [stats.beta(DATA["y"].sum() + 0.5, (1 - DATA["y"]).sum() + 0.5).interval(0.95)],
        atol=0.01,
    )
    with pytest.raises(smb.UndefinedResultError, match="different scales"):
        _ = average.params
    with pytest.raises(smb.UndefinedResultError, match="different scales"):
        average.predict(which="linear")


@pytest.mark.simulation
@pytest.mark.parametrize("kind", ["logit", "quasi", "links", "hypotheses"])
def test_normal_predictors_reproduce_the_draws(kind, monkeypatch):
    result = fit_model("quasi" if kind == "quasi" else "logit", row_count=1500)
    if kind == "links":
        result = result.model_average([fit_model("probit", row_count=1500)])
    elif kind == "hypotheses":
        result = result.model_average(["b = 0"], model_prior=[0.9, 0.1])
    rows = simulate_data(1500)[:200]
    expected = result.get_prediction(rows).summary_frame()
    monkeypatch.setattr(predictive, "MAX_EXACT_ELEMENTS", 0)
    prediction = result.get_prediction(rows)
    errors = (prediction.summary_frame() - expected).div(expected["mean_se"], axis=0).abs()
    assert prediction._predictive._outcome_node_count
    assert errors.iloc[:, :2].max(axis=None) < 0.02
    assert errors.iloc[:, 2:4].max(axis=None) < 0.3
    assert (errors.iloc[:, 4:] > 0).mean(axis=None) < 0.01


@pytest.mark.simulation
def test_prediction_survives_saving(tmp_path):
    result = build_model("quasi", "a + g", DATA).fit()
    prediction = result.get_prediction(DATA[:3], offset=0.5)
    prediction.save(tmp_path / "prediction.smb")
    for restored in smb.load(tmp_path / "prediction.smb"), pickle.loads(pickle.dumps(prediction)):
        pd.testing.assert_frame_equal(restored.summary_frame(0.2), prediction.summary_frame(0.2))
        assert_array_equal(restored.sample(5), prediction.sample(5))
