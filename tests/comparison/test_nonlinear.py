"""Nonlinear contrasts and probabilities of a single fit."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize

import sm_bayescompare as smb

from .plain_draws import build_correlations, draw_plain_samples, simulate_series

FRAME = simulate_series()
MODEL = smb.BayesianOLS("y ~ a + b", FRAME)
QUANTILES = {"median": 0.5, "lower": 0.025, "upper": 0.975}


@pytest.fixture(scope="module")
def ols_fit():
    return MODEL.fit()


@pytest.fixture(scope="module")
def ar_fit():
    return smb.BayesianGLSCov("y ~ a + b", FRAME, cov=smb.AR(1)).fit()


def assert_within_errors(contrast, expected):
    row = contrast.summary_frame().iloc[0]
    for name, value in zip(QUANTILES, expected, strict=True):
        assert abs(row[name] - value) <= row[f"{name}_error"] < 0.03 * (row["upper"] - row["lower"])


def test_monotone_function_has_the_transformed_quantiles(ols_fit, ar_fit):
    for fit, name in (ols_fit, "a"), (MODEL.fit("HC3"), "a"), (ar_fit, "ar.L1"):
        linear = fit.contrast(name)
        expected = np.exp([linear.median, *linear.conf_int().iloc[0]])
        assert_within_errors(fit.contrast(f"exp({name})"), expected)


def test_ratio_matches_linear_inequalities_and_has_no_moments(ols_fit):
    probability = ols_fit.prob("a / b > 2")
    parts = [ols_fit.prob("a > 2 * b, b > 0"), ols_fit.prob("a < 2 * b, b < 0")]
    assert abs(probability - sum(parts)) <= probability.error < 2e-3
    contrast = ols_fit.contrast("a / b")
    assert np.isnan([contrast.mean, contrast.sd]).all()
    assert "delta method" in str(contrast)
    assert contrast.summary_frame().columns[0] == "median"


def test_polynomial_has_the_moments_that_df_allows(ols_fit):
    row = ols_fit.contrast("a * b").summary_frame().iloc[0]
    expected = ols_fit.params[["a", "b"]].prod() + ols_fit.cov_params().loc["a", "b"]
    assert abs(row["mean"] - expected) <= row["mean_error"] < 1e-3
    contrast = smb.BayesianOLS("y ~ a + b", FRAME[:7]).fit().contrast("a * b, a ** 4")  # df = 4
    assert contrast.params.isna().tolist() == [False, True]
    assert contrast.bse.isna().all()


def test_far_tail_matches_the_closed_form(ols_fit):
    actual, expected = ols_fit.prob("exp(a) > exp(5)"), ols_fit.prob("a > 5")
    assert expected < 1e-20
    assert abs(actual - expected) <= actual.error < 0.01 * expected
    actual = ols_fit.prob("a ** 3 > 27, b ** 3 > 8")
    assert abs(actual - ols_fit.prob("a > 3, b > 2")) <= actual.error < 0.5 * actual


def test_event_that_no_draw_reaches_has_a_positive_error(ar_fit):
    probability = ar_fit.prob("ar.L1 ** 2 > 0.9999")
    assert probability < 1e-6 < probability.error < 2e-3


def test_linear_equalities_are_conditions(ols_fit):
    actual = ols_fit.prob("a * b > 0.2, b = 0.25")
    assert abs(actual - ols_fit.prob("a > 0.8, b = 0.25")) <= actual.error < 1e-3


def test_undefined_expressions_raise(ols_fit):
    with pytest.raises(smb.UndefinedResultError, match="undefined with posterior probability"):
        ols_fit.contrast("log(b - 0.3)")
    with pytest.raises(smb.UndefinedResultError, match="fit_constrained"):
        ols_fit.prob("sqrt(b - 0.3) > 0.1")
    with pytest.raises(ValueError, match="nonlinear equality"):
        ols_fit.prob("a / b = 1")
    with pytest.raises(ValueError, match="Only contrast and prob"):
        ols_fit.bayes_factor("a / b > 1")


def test_delta_method_matches_statsmodels():
    fit = MODEL.fit("HC1")
    reference = sm.OLS.from_formula("y ~ a + b", FRAME).fit(cov_type="HC1")
    _, a, b = reference.params
    test = reference.t_test([0, 1 / (1 - b), a / (1 - b) ** 2])
    row = fit.contrast("a / (1 - b)").summary_frame().iloc[0]
    assert_allclose(row[["coef", "std_err"]], [a / (1 - b), test.sd.item()])


def test_delta_method_with_an_error_parameter_matches_the_observed_information(ar_fit):
    x = sm.add_constant(FRAME[["a", "b"]]).to_numpy()

    def compute_loss(parameters):
        covariance = build_correlations("ar.L1", parameters[3:], len(x))[0]
        residuals = FRAME["y"].to_numpy() - x @ parameters[:3]
        sse = residuals @ np.linalg.solve(covariance, residuals)
        return (len(x) * np.log(sse) + np.linalg.slogdet(covariance)[1]) / 2

    estimates = optimize.minimize(
        compute_loss, [1, 1, 0, 0.3], bounds=[(-5, 5)] * 3 + [(-0.9, 0.9)], tol=1e-12
    ).x
    covariance = np.linalg.inv(sm.tools.numdiff.approx_hess3(estimates, compute_loss))
    # The summary's GLS covariance divides by n - k, and not by n.
    conditional = covariance - np.outer(covariance[3], covariance[3]) / covariance[3, 3]
    covariance += conditional * 3 / 37
    _, a, _, rho = estimates
    gradient = np.array([0, 1 / (1 - rho), 0, a / (1 - rho) ** 2])
    frame = ar_fit.contrast("a / (1 - ar.L1), ar.L1").summary_frame()
    assert_allclose(frame["coef"], [a / (1 - rho), rho], rtol=1e-4)
    expected = np.sqrt([gradient @ covariance @ gradient, covariance[3, 3]])
    assert_allclose(frame["std_err"], expected, rtol=1e-3)


def test_estimate_on_the_boundary_has_no_standard_error():
    frame = FRAME.assign(y=FRAME["b"].diff())
    fit = smb.BayesianGLSCov("y ~ 1", frame, cov=smb.MA(1)).fit()
    row = fit.contrast("ma.L1").summary_frame().iloc[0]
    assert_allclose(row["coef"], -1, atol=1e-3)
    assert np.isnan(row["std_err"])


def test_quantiles_do_not_depend_on_the_units(ols_fit):
    rescaled = smb.BayesianOLS("y ~ a + b", FRAME * [1e6, 1e-6, 1]).fit()
    expected = ols_fit.contrast("a / b").conf_int()
    assert_allclose(rescaled.contrast("a / b").conf_int() * 1e12, expected, rtol=1e-8)


@pytest.mark.simulation
def test_expression_with_an_error_parameter_matches_plain_draws(ar_fit):
    draws = draw_plain_samples(FRAME, [(["a", "b"], "ar.L1")], 1_000_000, grid_size=400)
    expected = (draws["a"] / (1 - draws["ar.L1"])).quantile(list(QUANTILES.values()))
    assert_within_errors(ar_fit.contrast("a / (1 - ar.L1)"), expected)


def test_decide_minimises_the_posterior_loss(data):
    results = smb.BayesianOLS("y ~ a + b", data).fit()
    linear, ratio = results.contrast("a - b"), results.contrast("b / a")
    assert linear.decide("squared") == linear.mean
    upper = linear.conf_int(0.2).iloc[0, 1]
    assert linear.decide("check", quantile=0.9) == pytest.approx(upper)
    asymmetric = linear.decide(
        lambda action, value: np.maximum(9 * (value - action), action - value)
    )
    assert asymmetric == pytest.approx(upper, rel=1e-5)
    assert ratio.decide("absolute") == pytest.approx(ratio.median)
    with pytest.raises(smb.UndefinedResultError, match="infinite"):
        ratio.decide("squared")
