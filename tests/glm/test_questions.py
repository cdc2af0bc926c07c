"""The questions that a fitted generalised linear model shares with the linear ones."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import sm_bayescompare as smb

from .fits import KINDS, build_model, fit_model, simulate_data

DATA = simulate_data()


@pytest.mark.parametrize("kind", KINDS)
def test_frequentist_result_has_the_classical_figures(kind):
    result = fit_model(kind)
    expected = result.frequentist
    assert_allclose(result.tvalues, expected.tvalues[:3], rtol=1e-6)
    assert "sigma2" not in result.sample(2)
    test = expected.t_test("a - b")
    actual = result.contrast("a - b").summary_frame().iloc[0]
    assert_allclose(actual[["coef", "t"]], [test.effect.item(), test.tvalue.item()], rtol=1e-6)
    if kind != "quasi":
        criteria = result.information_criteria()
        assert_allclose(criteria.aic, expected.aic)
        assert_allclose(criteria.p_d, len(expected.params), atol=0.3)


@pytest.mark.simulation
def test_frequentist_result_substitutes_constraints():
    result = build_model("poisson", "a + b", DATA).fit_constrained("b = 0.1")
    model = sm.GLM.from_formula("c ~ a + b", DATA, family=sm.families.Poisson(), exposure=DATA["e"])
    assert_allclose(result.frequentist.llf, model.fit_constrained("b = 0.1").llf)


@pytest.mark.simulation
def test_classical_tests_between_models():
    logit, poisson, negative_binomial = map(fit_model, ["logit", "poisson", "nb"])
    assert_allclose(logit.bayes_factor("y ~ a").pvalue, logit.pvalues["b"])
    assert_allclose(logit.bayes_factor("a > 0").pvalue, logit.pvalues["a"] / 2)
    assert np.isnan(logit.bayes_factor(fit_model("probit", "a")).pvalue)
    statistic = 2 * (negative_binomial.frequentist.llf - poisson.frequentist.llf)
    actual = poisson.bayes_factor(negative_binomial, method="bic")
    assert_allclose(actual.pvalue, stats.chi2.sf(statistic, 1) / 2)
    assert_allclose(actual.log_bf10, (np.log(len(DATA)) - statistic) / 2)
    family = sm.families.NegativeBinomial(alpha=0.5)
    fixed = smb.BayesianGLM("c ~ a + b", DATA, family=family, exposure="e").fit()
    statistic = 2 * (negative_binomial.frequentist.llf - fixed.frequentist.llf)
    actual = negative_binomial.bayes_factor(fixed, method="bic")
    assert_allclose(actual.pvalue, stats.chi2.sf(statistic, 1))


@pytest.mark.simulation
def test_anova_has_wald_tests():
    result = fit_model("logit", "a + g")
    expected = result.frequentist.wald_test(np.eye(4)[1:3], scalar=True).pvalue
    assert_allclose(result.anova().pvalues["g"], expected)
    assert "Wald chi2" in repr(result.anova())


def test_density_ratio_matches_the_draws():
    ratio = fit_model("logit").sddr("b = 0")
    nodes = ratio._ratio.h1_fit.nodes
    values = nodes.mixture.offset[:, 2]
    expected = stats.norm.pdf(values, scale=0.15 * values.std()) @ nodes.weights
    assert_allclose(ratio.posterior_density, expected, rtol=0.05)
    assert_allclose(ratio.correction, 1)
    assert_allclose(ratio.log_bf10, fit_model("logit").log_bayes_factors["b"], atol=0.02)


def test_hpd_test_matches_the_beta_posterior():
    # Under Jeffreys' prior, the probability of an intercept-only model has a beta posterior.
    distribution = stats.beta(DATA["y"].sum() + 0.5, (1 - DATA["y"]).sum() + 0.5)
    probabilities = np.linspace(0.001, 0.999, 9999)
    densities = distribution.pdf(probabilities) * probabilities * (1 - probabilities)
    masses, index = distribution.pdf(probabilities), 5800
    expected = masses[densities < densities[index]].sum() / masses.sum()
    value = np.log(probabilities[index] / (1 - probabilities[index]))
    actual = fit_model("logit", "1").hpd_test(f"Intercept = {value}")
    assert abs(actual.tail_probability - expected) < actual.error < 0.05


def test_loo_matches_the_beta_posterior():
    matches = np.where(DATA["y"], DATA["y"].sum(), (1 - DATA["y"]).sum())
    actual = fit_model("logit", "1").compute_loo()
    assert_allclose(actual.pointwise, np.log((matches - 0.5) / len(DATA)), atol=actual.error)


@pytest.mark.parametrize("kind", ["grouped", "poisson"])
@pytest.mark.simulation
def test_backtest_scores_the_prediction_of_a_refit(kind):
    scale, response = (1, "c") if kind == "poisson" else (None, "s")
    prediction = build_model(kind, "a + b", DATA[:-1]).fit(scale).get_prediction(DATA[-1:])
    observed = DATA[response].iloc[-1]
    actual = fit_model(kind).run_backtest(len(DATA) - 1).summary_frame().iloc[0]
    assert_allclose(actual["log_score"], prediction.logpdf(observed).item())
    assert_allclose(actual["forecast"], prediction.decide("squared").item())
    assert prediction.cdf(observed - 1).item() <= actual["pit"] <= prediction.cdf(observed).item()


@pytest.mark.simulation
def test_sequential_and_sensitivity_equal_refits():
    factor = fit_model("logit").bayes_factor("b = 0")
    expected = build_model("logit", "a + b", DATA[:50]).fit().bayes_factor("b = 0")
    assert_allclose(factor.sequential([50]).summary_frame()["log_bf10"], expected.log_bf10)
    prior = smb.Reference(smb.ZellnerSiow(0.5))
    expected = smb.BayesianGLM("y ~ a + b", DATA, family="logit", prior=prior).fit()
    actual = factor.sensitivity([0.5]).log_bf10
    assert_allclose(actual, [[expected.bayes_factor("b = 0").log_bf10]])


@pytest.mark.simulation
def test_inequality_pickles_and_summary_col_prints():
    factor = fit_model("logit").bayes_factor("b > 0")
    assert pickle.loads(pickle.dumps(factor)).log_bf10 == factor.log_bf10
    text = smb.summary_col([fit_model("logit"), fit_model("probit")]).as_text()
    assert "P(model)" in text
    assert "probit of the mean" in " ".join(text.split())


@pytest.mark.parametrize(
    ("kind", "ask", "message"),
    [
        ("logit", lambda result: result.rsquared, "no sum of squares"),
        ("logit", lambda result: result.log_marginal_likelihood, "arbitrary constant"),
        ("logit", lambda result: result.get_outliers(), "compute_loo"),
        ("logit", lambda result: result.get_forecast(), "get_prediction"),
        ("logit", lambda result: result.run_diagnostics(), "normal errors"),
        ("logit", lambda result: result.residual_test(), "normal errors"),
        ("logit", lambda result: result.encompass("y ~ e"), "encompassing Wald"),
        ("logit", lambda result: result.bayes_factor("a = 0").conditional(), "fit_constrained"),
        (
            "logit",
            lambda result: result.bayes_factor("a = 0", method="fractional"),
            "normal linear",
        ),
        ("nb", lambda result: result.hpd_test("alpha = 0"), "infinite at alpha = 0"),
        ("nb", lambda result: result.bayes_factor("alpha = 0", method="bic"), "restrict alpha"),
        ("quasi", lambda result: result.information_criteria(), "quasi-likelihood"),
        ("quasi", lambda result: result.compute_loo(), "quasi-likelihood"),
    ],
)
def test_unsupported_question_raises_with_its_reason(kind, ask, message):
    with pytest.raises(smb.UndefinedResultError, match=message):
        ask(fit_model(kind))
