"""Regressions on statsmodels' data sets match statsmodels. Any warning fails the test."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import sm_bayescompare as smb

REGRESSIONS = [
    ("anes96", "selfLR ~ C(PID) + age + np.log(popul + 0.1) + C(educ)"),
    ("anes96", "vote ~ selfLR * ClinLR + income"),
    ("cancer", "np.sqrt(cancer) ~ np.sqrt(population)"),
    ("cancer", "cancer ~ population - 1"),
    ("ccard", "AVGEXP ~ AGE + OWNRENT + INCOME + I(INCOME**2)"),
    ("china_smoking", "smoking_yes_cancer_yes ~ smoking_no_cancer_yes"),
    ("committee", "BILLS104 ~ SIZE + SUBS * np.log(STAFF) + PRESTIGE + BILLS103"),
    ("copper", "WORLDCONSUMPTION ~ COPPERPRICE + INCOMEINDEX + ALUMPRICE + INVENTORYINDEX + TIME"),
    ("cpunish", "np.log(EXECUTIONS) ~ INCOME + PERPOVERTY + np.log(VC100k96) + C(SOUTH)"),
    ("danish_data", "lrm ~ lry + ibo + ide"),
    ("elnino", "DEC ~ JAN + JUN + center(YEAR)"),
    ("engel", "np.log(foodexp) ~ bs(income, df=4)"),
    ("engel", "I(foodexp / income) ~ np.log(income)"),
    ("fair", "affairs ~ C(rate_marriage) + age * yrs_married + C(occupation, Sum)"),
    ("fertility", "Q('2010') ~ Q('1960') + Q('1985')"),
    ("grunfeld", "invest ~ value + capital + firm + C(year)"),
    ("grunfeld", "np.log(invest) ~ 0 + firm + firm:np.log(value)"),
    ("heart", "np.log(survival) ~ age + C(censors)"),
    ("interest_inflation", "R ~ Dp + C(quarter)"),
    ("longley", "TOTEMP ~ GNPDEFL + GNP + UNEMP + ARMED + POP + YEAR"),
    ("macrodata", "infl ~ unemp + tbilrate + I(year > 1982)"),
    ("macrodata", "np.log(realcons) ~ np.log(realdpi) + cr(year, df=3, constraints='center')"),
    ("modechoice", "choice ~ ttme + invc + C(mode) * hinc"),
    ("nile", "volume ~ I(year >= 1899)"),
    ("randhie", "mdvis ~ lncoins + idp + lpi + fmde + physlm + disea + hlthg + hlthf + hlthp"),
    ("scotland", "YES ~ (COUTAX + UNEMPF + MOR) ** 2"),
    ("spector", "GRADE ~ GPA + TUCE + C(PSI)"),
    ("star98", "I(NABOVE / (NABOVE + NBELOW)) ~ LOWINC + PERASIAN + PERMINTE * AVYRSEXP * AVSALK"),
    ("statecrime", "murder ~ standardize(poverty) + hs_grad + single + urban"),
    ("strikes", "np.log(duration) ~ iprod"),
    ("sunspots", "SUNACTIVITY ~ np.sin(2 * np.pi * YEAR / 11) + np.cos(2 * np.pi * YEAR / 11)"),
]


def call_without_warnings(function, *arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return function(*arguments, **options)


@pytest.mark.parametrize(("name", "formula"), REGRESSIONS)
def test_regression_matches_statsmodels(name, formula):
    frame = call_without_warnings(getattr(sm.datasets, name).load_pandas).data
    res, reference_fit = (
        smb.BayesianOLS(formula, frame).fit(),
        call_without_warnings(lambda: smf.ols(formula, frame).fit()),
    )
    assert list(res.params.index) == list(reference_fit.params.index)
    for attribute in ("params", "tvalues", "pvalues", "rsquared", "nobs", "df_resid", "df_model"):
        assert_allclose(
            getattr(res, attribute),
            getattr(reference_fit, attribute),
            rtol=1e-6,
            atol=1e-300,
            err_msg=attribute,
        )
    assert_allclose(res.conf_int(), reference_fit.conf_int(), rtol=1e-6)
    assert_allclose(res.resid, reference_fit.resid, atol=1e-7 * reference_fit.resid.std())
    assert_allclose(res.frequentist.pvalues, reference_fit.pvalues, rtol=1e-6, atol=1e-300)
    assert_allclose(
        [res.information_criteria().aic, res.information_criteria().bic],
        [reference_fit.aic, reference_fit.bic],
    )
    text = "\n".join(map(str, (res, res.anova(), res.model_average())))
    assert f"{reference_fit.fvalue:#.4g}" in text
    assert max(map(len, text.splitlines())) <= 100


@pytest.mark.parametrize("weights", [None, "w"])
def test_predictions_tests_and_contrasts_match_statsmodels(data, weights):
    res = smb.BayesianOLS("y ~ a + b + g", data, weights=weights).fit()
    reference_fit = smf.wls("y ~ a + b + g", data, weights=data["w"] if weights else 1.0).fit()
    new_data = data[:4]
    assert_allclose(
        res.get_prediction(new_data).summary_frame(0.1).drop(columns="mean_se"),
        reference_fit.get_prediction(
            reference_fit.model.exog[:4], transform=False, weights=new_data["w"] if weights else 1.0
        )
        .summary_frame(0.1)
        .drop(columns="mean_se"),
    )
    actual_prediction, expected_prediction = res.get_prediction(), reference_fit.get_prediction()
    assert_allclose(
        [actual_prediction.se_mean, actual_prediction.se_obs],
        np.sqrt(55 / 53) * np.array([expected_prediction.se_mean, expected_prediction.se_obs]),
    )
    assert_allclose(
        [res.fittedvalues, res.resid], [reference_fit.fittedvalues, reference_fit.resid]
    )
    assert_allclose(res.cov_params(), reference_fit.cov_params() * 55 / 53)
    assert_allclose(
        [res.scale, res.rsquared], [reference_fit.scale * 55 / 53, reference_fit.rsquared]
    )
    assert_allclose(res.hpd_interval(), reference_fit.conf_int())
    for hypothesis in ("a = 0.5", "a + b = 1, g[T.v] = g[T.w]", "Intercept = 9"):
        test, expected = res.hpd_test(hypothesis), reference_fit.f_test(hypothesis)
        assert_allclose(
            [test.tail_probability, test.pvalue, test.statistic],
            [expected.pvalue, expected.pvalue, expected.fvalue],
        )
    assert_allclose(
        res.contrast("a - 2 * b").conf_int(), reference_fit.t_test("a - 2 * b").conf_int()
    )
    assert_allclose(res.prob("b > 0"), 1 - reference_fit.pvalues["b"] / 2)
    region = res.hpd_test("a = 0, b = 0").region
    assert all(
        region.contains(point)
        == (reference_fit.f_test(f"a = {point[0]}, b = {point[1]}").pvalue > 0.05)
        for point in np.random.default_rng(0).uniform(0, 1, (30, 2))
    )
    draws = res.sample(100_000, seed=1)
    assert_allclose(
        [*draws.mean(), *draws.std()[:-1]], [*res.params, res.scale, *res.bse], atol=0.01
    )
    assert draws.equals(res.sample(100_000, seed=1))


@pytest.mark.parametrize("typ", [1, 2, 3])
def test_anova_matches_statsmodels(data, typ):
    formula = "y ~ g * a + b"
    res = smb.BayesianOLS(formula, data).fit()
    table = res.anova(typ).summary_frame()
    assert_allclose(
        table[["df", "F", "pvalue"]],
        sm.stats.anova_lm(smf.ols(formula, data).fit(), typ=typ).loc[
            table.index, ["df", "F", "PR(>F)"]
        ],
    )
    larger, smaller = {
        1: ("y ~ g", "y ~ 1"),
        2: ("y ~ g + a + b", "y ~ a + b"),
        3: (formula, "g = 0"),
    }[typ]
    assert_allclose(
        table.loc["g", "log_bf10"],
        smb.BayesianOLS(larger, data).fit().bayes_factor(smaller).log_bf10,
    )


def test_equality_constraint_matches_substitution(data):
    model = smb.BayesianOLS("y ~ a + b + c", data)
    constrained_fit, substituted_fit = (
        model.fit_constrained("a + b = 1"),
        smb.BayesianOLS("I(y - b) ~ I(a - b) + c", data).fit(),
    )
    names = ["Intercept", "a", "c"]
    assert_allclose(
        constrained_fit.summary_frame().loc[["Intercept", "c"]].astype(float),
        substituted_fit.summary_frame().iloc[[0, 2]].astype(float),
    )
    assert_allclose(
        [*constrained_fit.bse[names], constrained_fit.params["a"] + constrained_fit.params["b"]],
        [*substituted_fit.bse, 1],
    )
    assert_allclose(
        model.fit().bayes_factor(constrained_fit).log_bf10,
        model.fit().bayes_factor("a + b = 1").log_bf10,
    )
    assert_allclose(constrained_fit.frequentist.tvalues["c"], constrained_fit.tvalues["c"])
    assert_allclose(
        constrained_fit.hpd_test("a = 0.5").tail_probability,
        substituted_fit.hpd_test("I(a - b) = 0.5").tail_probability,
    )


def test_array_input_and_from_results_match_statsmodels(data):
    x = sm.add_constant(data[["a", "b"]].to_numpy(), prepend=False)
    res, reference_fit = (
        smb.BayesianOLS(data["y"].to_numpy(), x).fit(),
        sm.OLS(data["y"].to_numpy(), x).fit(),
    )
    assert res.model.exog_names == reference_fit.model.exog_names
    assert_allclose(res.predict(x[:2]), reference_fit.predict(x[:2]))
    assert_allclose(res.bayes_factor("y ~ x1").log_bf10, res.log_bayes_factors["x2"])
    assert_allclose(
        smb.BayesianOLS.from_results(reference_fit).fit().log_bayes_factors, res.log_bayes_factors
    )
    incomplete_frame = data.assign(a=data["a"].mask(data.index < 3))
    fit = smf.wls("y ~ a + g", incomplete_frame, weights=incomplete_frame["w"]).fit()
    converted_fit = smb.BayesianOLS.from_results(fit).fit()
    assert_allclose(converted_fit.predict(data[:3]), fit.predict(data[:3]))
    assert "3 rows were dropped" in str(converted_fit)
    incomplete_frame["y"] = 0.0
    assert_allclose(smb.BayesianOLS.from_results(fit).fit().pvalues, fit.pvalues)
    with pytest.raises(ValueError, match="OLS or WLS"):
        smb.BayesianOLS.from_results(smf.glm("y ~ a", data).fit())


def test_residual_test_matches_breusch_godfrey(data):
    test = smb.BayesianOLS("y ~ a", data).fit().residual_test(3)
    expected = call_without_warnings(
        sm.stats.acorr_breusch_godfrey, smf.ols("y ~ a", data).fit(), 3
    )
    assert_allclose([test.statistic, test.tail_probability], [expected[2], expected[3]])


def test_summary_marks_disagreement_between_pvalue_and_bayes_factor():
    cosine_basis = np.cos(np.pi * np.outer(np.arange(5000) + 0.5, [1, 2]) / 5000)
    res = smb.BayesianOLS(
        "y ~ x", pd.DataFrame({"x": cosine_basis[:, 0], "y": cosine_basis @ [0.03, 1]})
    ).fit()
    assert res.pvalues["x"] < 0.05
    assert any(
        line.startswith("x ") and line.endswith("*") and "for H0" in line
        for line in str(res).splitlines()
    )
