"""Bayes factors with coefficients and error parameters fixed by name."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats

import sm_bayescompare as smb

FORMULA = "y ~ lag(y) + a"


def build_ar_covariance(rho):
    return linalg.toeplitz(rho ** np.arange(59)) / (1 - rho**2)


def compute_log_kernel(data, alpha, v):
    """Return equation 6.5 for the regression of y - alpha × lag(y) on a constant and `a`."""
    y = (data["y"] - alpha * data["y"].shift()).to_numpy()[1:]
    x = np.column_stack([np.ones(59), data["a"][1:]])
    precision = np.linalg.inv(v)
    gram = x.T @ precision @ x
    residuals = y - x @ np.linalg.solve(gram, x.T @ precision @ y)
    log_dets = np.linalg.slogdet(v)[1] + np.linalg.slogdet(gram)[1]
    return -(log_dets + 57 * np.log(residuals @ precision @ residuals)) / 2


def test_point_optimal_ratio_matches_dense_kernels(data, tmp_path):
    ar, ma = (smb.BayesianGLSCov(FORMULA, data, cov=cov).fit() for cov in (smb.AR(1), smb.MA(1)))
    alphas = [0.0, 0.5]
    conditional = ar.bayes_factor(ma).conditional({"lag(y)": alphas, "ar.L1": 0.6, "ma.L1": 0.3})
    ma_covariance = linalg.toeplitz(np.pad([1.09, 0.3], (0, 57)))
    expected = [
        compute_log_kernel(data, alpha, build_ar_covariance(0.6))
        - compute_log_kernel(data, alpha, ma_covariance)
        for alpha in alphas
    ]
    assert_allclose(conditional.log_bf10, expected, atol=1e-9)
    conditional.save(tmp_path / "conditional.smb")
    assert smb.load(tmp_path / "conditional.smb").plot().get_xlabel() == "lag(y)"


def test_unnamed_error_parameter_is_integrated(data):
    bayes_factor = smb.BayesianGLSCov(FORMULA, data, cov=smb.AR(1)).fit().bayes_factor("ar.L1 = 0")
    points, weights = np.polynomial.legendre.leggauss(60)
    log_kernels = np.array([compute_log_kernel(data, 0.2, build_ar_covariance(r)) for r in points])
    expected = np.exp(log_kernels - compute_log_kernel(data, 0.2, np.eye(59))) @ weights / 2
    assert_allclose(bayes_factor.conditional(pd.DataFrame({"lag(y)": [0.2]})).bf10, expected, 1e-5)
    by_name = bayes_factor.conditional({"ar.L1": [-0.3, 0.5]})
    pd.testing.assert_series_equal(by_name.log_bf10, bayes_factor.conditional([-0.3, 0.5]).log_bf10)


@pytest.mark.parametrize("null", ["lag(y) = 0", "y ~ a"])
def test_tested_coefficient_gives_point_alternative(data, null):
    conditional = (
        smb.BayesianOLS(FORMULA, data).fit().bayes_factor(null).conditional({"lag(y)": 0.3})
    )
    kernels = [compute_log_kernel(data, alpha, np.eye(59)) for alpha in (0.3, 0)]
    assert_allclose(conditional.log_bf10, kernels[0] - kernels[1])


def test_proper_prior_is_conditioned(data):
    results = smb.BayesianOLS("y ~ 0 + a + b", data, prior=smb.NormalGamma(0, 2, s2=1, nu=4)).fit()
    y, b = (data["y"] - 0.5 * data["a"]).to_numpy(), data["b"].to_numpy()
    log_h1, log_h0 = (
        stats.multivariate_t(shape=v * (4 + 0.5**2 / 2) / df, df=df).logpdf(y)
        for v, df in [(np.eye(60) + 2 * np.outer(b, b), 5), (np.eye(60), 6)]
    )
    assert_allclose(results.bayes_factor("b = 0").conditional({"a": 0.5}).log_bf10, log_h1 - log_h0)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"x": 1}, "no parameter 'x'"),
        ({}, "at least one parameter"),
        ({"a": [1, 2], "b": [1, 2, 3]}, "one length"),
        ({"a": np.nan}, "finite numbers"),
        ({"c": 1}, "not free in either"),
        ({"a": 1, "b": 1}, "contradicts"),
        ([0.5], "pass values by name"),
    ],
)
def test_invalid_values_raise_value_error(data, values, message):
    results = smb.BayesianOLS("y ~ a + b + c", data).fit_constrained("c = 0")
    with pytest.raises(ValueError, match=message):
        results.bayes_factor("a + b = 1").conditional(values)
