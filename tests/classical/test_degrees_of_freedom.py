"""Figures that need more degrees of freedom than the sample has."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import sm_bayescompare as smb


def fit_noise(cov, row_count):
    data = pd.DataFrame(np.random.default_rng(1).normal(size=(row_count, 3)), columns=list("xyz"))
    return smb.BayesianGLSCov("y ~ x", data.assign(g=data.index % 2), cov=cov).fit()


def fit_clustered(data, cluster_count, hypothesis=None):
    options = {"cov_type": "cluster", "cov_kwds": {"groups": data["id"] % cluster_count}}
    model = smb.BayesianOLS("y ~ a", data)
    return model.fit_constrained(hypothesis, **options) if hypothesis else model.fit(**options)


def get_notes(fit):
    return " ".join(fit.summary().notes)


@pytest.mark.parametrize(
    ("cov", "row_count"),
    [
        (smb.AR(1), 3),
        (smb.MA(1), 3),
        (smb.Equicorrelated("g"), 3),
        (smb.Groupwise("g"), 4),
        (smb.Multiplicative("~ z"), 4),
    ],
)
def test_no_classical_test_without_degrees_of_freedom(cov, row_count):
    fit = fit_noise(cov, row_count)
    frame = fit.summary_frame()
    assert frame[["std_err", "t", "pvalue"]].isna().all(axis=None)
    assert np.isfinite(frame["log_bf10"]).all()
    assert fit.frequentist.pvalues.isna().all()
    assert fit.anova().summary_frame()["pvalue"].isna().all()
    assert fit.contrast("x - 1").summary_frame()["pvalue"].isna().all()
    tests = [fit.bayes_factor("x = 0"), fit.bayes_factor("x > 0"), fit.hpd_test("x = 0")]
    tests.append(fit.encompass("y ~ z", transition="identity"))
    assert np.isnan([test.pvalue for test in tests]).all()
    assert "no degrees of freedom" in str(tests[0])
    assert "no classical standard errors" in get_notes(fit)


@pytest.mark.parametrize("hypothesis", ["ar.L1 = 0", "ar.L1 > 0", "ar.L1 = 0, x = 0"])
def test_no_likelihood_ratio_without_degrees_of_freedom(hypothesis):
    assert np.isnan(fit_noise(smb.AR(1), 3).bayes_factor(hypothesis).pvalue)


@pytest.mark.parametrize(("row_count", "has_test"), [(5, False), (6, True)])
def test_second_order_errors_use_three_degrees_of_freedom(data, row_count, has_test):
    model = smb.BayesianGLSCov("y ~ a", data[:row_count], cov=smb.AR(2))
    assert np.isfinite(model._specification.classical.pvalues).all() == has_test


def test_approximations_need_degrees_of_freedom():
    with pytest.raises(smb.UndefinedResultError, match="no degrees of freedom"):
        fit_noise(smb.AR(1), 3).bayes_factor("x = 0", method="bic")


def test_fixed_error_parameter_uses_no_degree_of_freedom():
    model = fit_noise(smb.AR(1), 3).model
    expected = stats.linregress(model.exog[:, 1], model.endog).pvalue
    assert_allclose(model.fit_constrained("ar.L1 = 0").pvalues["x"], expected)


def test_precise_group_keeps_its_tests(data):
    data["y"] = data["a"] + data["z"] * np.where(data["g"] == "u", 5e-5, 1)
    fit = smb.BayesianGLSCov("y ~ a", data, cov=smb.Groupwise("g")).fit()
    assert np.isfinite(fit.pvalues).all()


@pytest.mark.parametrize("cluster_count", [2, 3])
def test_infinite_sd_is_attributed_to_the_clusters(data, cluster_count):
    for hypothesis in None, "a > 0":
        notes = get_notes(fit_clustered(data, cluster_count, hypothesis))
        assert "is Student t with 1" in notes
        assert "from the few clusters" in notes
        assert "unit root" not in notes


def test_infinite_sd_is_attributed_to_the_rows_or_a_unit_root(data):
    expected = "2 degrees of freedom, from 4 rows for 2 coefficients"
    assert expected in get_notes(smb.BayesianOLS("y ~ a", data[:4]).fit())
    assert "the few rows" in get_notes(smb.BayesianOLS("y ~ a", data[:4]).fit(cov_type="HC1"))
    prior = smb.NormalGamma(0, 1, s2=1, nu=4)
    assert "infinite" not in get_notes(smb.BayesianOLS("y ~ a", data[:4], prior=prior).fit())
    walk = data.assign(y=data["y"].cumsum())
    assert "unit root" in get_notes(smb.BayesianGLSCov("y ~ a", walk, cov=smb.AR(1)).fit())


@pytest.mark.filterwarnings("error")
def test_inequality_without_robust_variance_has_no_bayes_factor(data):
    fit = fit_clustered(data, 2, "a > 0")
    assert np.isnan(fit.log_bayes_factors["Intercept"])
    with pytest.raises(smb.UndefinedResultError, match="2 restrictions need more than 2 clusters"):
        fit.bayes_factor("Intercept = 0")
