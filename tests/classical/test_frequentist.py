"""`frequentist` is a statsmodels result whose statistics match the summary."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import linalg

import sm_bayescompare as smb


@pytest.mark.parametrize(
    "covariance", [(), ("HC1",), ("HAC", {"maxlags": 2}), ("cluster", {"groups": "firm"})], ids=str
)
def test_frequentist_matches_the_summary_on_badly_scaled_columns(grunfeld, covariance):
    res = smb.BayesianOLS("invest ~ year + I(year**2) + I(year**3)", grunfeld).fit(*covariance)
    table, classical = res.summary_frame(), res.frequentist
    assert classical.params["Intercept"] == pytest.approx(-5.3e8, rel=0.01)
    assert_allclose(
        np.transpose([classical.params, classical.bse, classical.pvalues]),
        table[["coef", "std_err", "pvalue"]],
    )
    assert_allclose(classical.rsquared, res.rsquared, rtol=1e-6)
    assert_allclose(smb.BayesianOLS.from_results(classical).fit().pvalues, res.pvalues, rtol=1e-6)


@pytest.mark.parametrize("factors", [["firm"], ["firm", "year"]])
def test_frequentist_counts_absorbed_effects(grunfeld, factors):
    classical = (
        smb.BayesianOLS("invest ~ value + capital", grunfeld, absorb=factors).fit().frequentist
    )
    effects = " + ".join(f"C({name})" for name in factors)
    dummy_fit = smf.ols(f"invest ~ value + capital + {effects}", grunfeld).fit()
    for name in ("aic", "bic", "llf", "rsquared_adj", "resid", "fittedvalues"):
        assert_allclose(getattr(classical, name), getattr(dummy_fit, name), err_msg=name)
    for name in ("bse", "HC0_se", "HC1_se", "HC2_se", "HC3_se"):
        assert_allclose(getattr(classical, name), getattr(dummy_fit, name)[-2:], err_msg=name)
    assert "AIC" in str(classical.summary())
    for method in (classical.get_prediction, classical.get_influence, classical.predict):
        with pytest.raises(ValueError, match="absorbed effects"):
            method()


def test_frequentist_predicts_with_the_errors_variance(data):
    res = smb.BayesianGLSCov("y ~ a", data, cov=smb.AR(1)).fit()
    classical, exog = res.frequentist, res.model.exog
    rho = res._specification.classical.factor.error_parameters.item()
    expected = sm.GLS(data["y"], exog, linalg.toeplitz(rho ** np.arange(60))).fit()
    for rows in (None, exog[:3]):
        assert_allclose(classical.get_prediction(rows).se_obs, expected.get_prediction(rows).se_obs)
    grouped = smb.BayesianGLSCov("y ~ a", data, cov=smb.Groupwise("g")).fit().frequentist
    assert len(np.unique(grouped.get_prediction().var_resid)) == 3
    with pytest.raises(ValueError, match="variance of a new row"):
        grouped.get_prediction(exog[:3])


def test_frequentist_leverages_are_accurate_on_badly_scaled_columns(grunfeld):
    model = smb.BayesianOLS("invest ~ year + I(year**2) + I(year**3)", grunfeld)
    assert_allclose(model.fit().frequentist.HC3_se, model.fit("HC3").frequentist.bse, rtol=1e-5)


@pytest.mark.parametrize("options", [{}, {"absorb": "id"}, {"cov": smb.AR(1)}], ids=range(3))
def test_frequentist_pickles(data, options):
    classical = smb.BayesianGLSCov("y ~ a", data, **{"cov": smb.IID()} | options).fit().frequentist
    restored = pickle.loads(pickle.dumps(classical))
    assert_allclose([restored.aic, *restored.HC3_se], [classical.aic, *classical.HC3_se])
