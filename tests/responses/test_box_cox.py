"""`response=BoxCox()` against dense grids, and against the fits at fixed powers."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import special, stats

import sm_bayescompare as smb

from ..dense import build_design_matrix, compute_gls_moments
from . import dense

PANEL = {"entity": "id", "time": "t"}
QUANTILE_COLUMNS = ["median", "obs_ci_lower", "obs_ci_upper"]
LAGS = np.abs(np.subtract.outer(np.arange(10), np.arange(10)))


def fit_box_cox(frame, terms="a + b", cov=None, **options):
    if cov is None:
        return smb.BayesianOLS(f"y ~ {terms}", frame, response=smb.BoxCox(), **options).fit()
    return smb.BayesianGLSCov(
        f"y ~ {terms}", frame, cov=cov, response=smb.BoxCox(), **options
    ).fit()


def compute_power_weights(log_evidences):
    return special.softmax(log_evidences + np.log(dense.POWER_WEIGHTS))


def test_posterior_matches_dense_grid(frame):
    y, x, v = frame["y"].to_numpy(), build_design_matrix(frame, "a", "b"), np.diag(1 / frame["w"])
    results = fit_box_cox(frame, weights="w")
    log_evidences = dense.compute_power_log_evidences(y, x, v)
    weights = compute_power_weights(log_evidences)
    mean = weights @ dense.POWERS
    assert results.error_params["lambda"] == pytest.approx(mean, abs=1e-8)
    sd = np.sqrt(weights @ (dense.POWERS - mean) ** 2)
    assert results.error_bse["lambda"] == pytest.approx(sd, abs=1e-8)
    moments = [compute_gls_moments(dense.transform_response(y, p), x, v) for p in dense.POWERS]
    means, covariances = map(np.array, zip(*moments))
    assert_allclose(results.params, weights @ means, rtol=1e-8)
    between = np.cov(means.T, aweights=weights, ddof=0)
    assert_allclose(results.cov_params(), np.tensordot(weights, covariances, 1) + between, 1e-7)
    for power, response in ((0, "np.log(y)"), (1, "y")):
        (null,) = dense.compute_power_log_evidences(y, x, v, np.array([power]))
        rival = smb.BayesianOLS(f"{response} ~ a + b", frame, weights="w").fit()
        tests = [results.bayes_factor(other) for other in (f"lambda = {power}", rival)]
        actual = [test.log_bf10 for test in (*tests, results.sddr(f"lambda = {power}"))]
        assert_allclose(actual, dense.integrate_powers(log_evidences) - null, atol=1e-8)
        assert tests[0].statistic == pytest.approx(tests[1].statistic)
        row = re.search(rf"lambda = {power} +(\S+) +\S+ +(\S+)", str(results))
        assert_allclose(list(map(float, row.groups())), [tests[0].statistic, tests[0].bf10], 5e-3)


def test_coefficient_bayes_factors_match_dense_grid(frame):
    frame["y"] *= np.exp(0.4 * frame["b"])  # removing b then moves lambda off the fit's nodes
    y, x = frame["y"].to_numpy(), build_design_matrix(frame, "b")
    responses = [dense.transform_response(y, power) for power in dense.POWERS]
    expected = [
        dense.integrate_powers(
            [dense.compute_zellner_siow_log_evidence(z, flat, tested) for z in responses]
        )
        - dense.integrate_powers(dense.compute_power_log_evidences(y, flat))
        for flat, tested in (np.hsplit(x[:, ::-1], 2), np.hsplit(x, 2))
    ]
    results = fit_box_cox(frame, "b")
    assert_allclose(results.log_bayes_factors, expected, atol=1e-6)
    assert results.bayes_factor("y ~ 1").log_bf10 == pytest.approx(expected[1], abs=1e-6)
    assert results.model_average().log_inclusion_bf["b"] == pytest.approx(expected[1], abs=1e-6)


def test_serial_errors_with_effects_match_dense_grid(frame):
    y = frame["y"].to_numpy()
    x = np.column_stack([frame["a"], pd.get_dummies(frame["id"], dtype=float)])
    angles, weights = dense.build_gauss_rule(-np.pi / 2, np.pi / 2, 60)
    powers, weights = np.append(dense.POWERS, 0), weights * np.cos(angles) * np.pi / 2
    grid = [
        dense.compute_power_log_evidences(
            y, x, np.kron(np.eye(6), rho**LAGS / (1 - rho**2)), powers
        )
        for rho in np.sin(angles)
    ]
    marginal = special.logsumexp(grid, 0, weights[:, None])
    log_evidence = dense.integrate_powers(marginal[:-1])
    results = fit_box_cox(frame, "a", smb.AR(1), absorb="id", **PANEL)
    actual = results.bayes_factor("lambda = 0").log_bf10
    assert actual == pytest.approx(log_evidence - marginal[-1], abs=1e-6)
    white_noise = dense.integrate_powers(dense.compute_power_log_evidences(y, x))
    actual = results.bayes_factor(fit_box_cox(frame, "a", absorb="id")).log_bf10
    assert actual == pytest.approx(log_evidence - white_noise, abs=1e-6)
    mean = compute_power_weights(marginal[:-1]) @ dense.POWERS
    assert results.error_params["lambda"] == pytest.approx(mean, abs=1e-6)


@pytest.mark.parametrize(
    ("cov", "options"),
    [
        (smb.IID(), {"absorb": ["id", "g"], "weights": "w"}),
        (smb.MA(1), {"weights": "w"}),
        (smb.SeasonalAR(2), {"absorb": "g"}),
        (smb.Equicorrelated("id"), {}),
        (smb.Multiplicative("~ z"), {"absorb": "id"}),
        (smb.Groupwise(np.arange(60) % 2), {}),
        (smb.Custom(lambda eta: np.diag(np.linspace(1, 2, 60) ** eta), [smb.Beta()]), {}),
    ],
    ids=lambda value: getattr(value, "label", ""),
)
def test_fixed_power_is_the_fit_of_the_transformed_column(frame, cov, options):
    frame["y"] = frame["y"].round()  # fewer distinct values than polynomials
    options = {"cov": cov, **options, **PANEL}
    model = smb.BayesianGLSCov("y ~ a", frame, response=smb.BoxCox(), **options)
    actual = model.fit_constrained("lambda = -0.7")
    transformed = frame.assign(y=dense.transform_response(frame["y"], -0.7))
    expected = smb.BayesianGLSCov("y ~ a", transformed, **options).fit()
    assert_allclose(
        actual.summary_frame().astype(float), expected.summary_frame().astype(float), 1e-5
    )
    assert_allclose(actual.error_params[:-1], expected.error_params, rtol=1e-6)
    assert_allclose(actual.frequentist.resid, expected.frequentist.resid, atol=1e-5)
    assert actual.rsquared == pytest.approx(expected.rsquared, abs=1e-6)
    limits = dense.transform_response(actual.get_prediction().conf_int(), -0.7, frame["y"])
    assert_allclose(limits, expected.get_prediction().conf_int(), rtol=1e-6)


def test_prediction_matches_dense_grid(frame):
    y = frame["y"].to_numpy()
    x = np.column_stack([frame["a"], pd.get_dummies(frame["id"], dtype=float)])
    weights = compute_power_weights(dense.compute_power_log_evidences(y, x))
    terms = [
        dense.compute_predictive_terms(dense.transform_response(y, power), x, x[13])
        for power in dense.POWERS
    ]
    means, scales, df = np.array(terms).T

    def compute_cdf(value):
        z = dense.transform_response(value, dense.POWERS, y)
        return weights @ special.stdtr(df, (z - means) / scales)

    results = fit_box_cox(frame, "a", absorb="id")
    actual = results.get_prediction(frame[13:14]).summary_frame()[QUANTILE_COLUMNS]
    assert_allclose(actual.iloc[0], dense.solve_quantiles(compute_cdf), rtol=1e-7)
    assert results.resid[13] == pytest.approx(y[13] - actual["median"][13])


def test_forecast_matches_dense_grid(frame):
    frame = frame[:30]
    y, x = frame["y"].to_numpy(), np.ones((30, 1))
    covariance = 0.5 ** np.abs(np.subtract.outer(np.arange(32), np.arange(32))) / 0.75
    v, future = covariance[:30, :30], covariance[31]
    weights = compute_power_weights(dense.compute_power_log_evidences(y, x, v))
    terms = [
        dense.compute_predictive_terms(z, x, np.ones(1), v, future[:30], future[31])
        for z in dense.transform_response(y, dense.POWERS[:, None])
    ]
    means, scales, df = np.array(terms).T

    def compute_cdf(value):
        z = dense.transform_response(value, dense.POWERS, y)
        return weights @ special.stdtr(df, (z - means) / scales)

    model = smb.BayesianGLSCov("y ~ 1", frame, cov=smb.AR(1), response=smb.BoxCox())
    forecast = model.fit_constrained("ar.L1 = 0.5").get_forecast(2)
    actual = forecast.summary_frame()[QUANTILE_COLUMNS]
    assert_allclose(actual.iloc[1], dense.solve_quantiles(compute_cdf), rtol=1e-6)
    assert_allclose(forecast.plot(Figure().subplots()).lines[0].get_ydata(), y)


def test_classical_figures_match_scipy(frame):
    results = fit_box_cox(frame, "1")
    power = stats.boxcox_normmax(frame["y"], method="mle")
    ratio = 2 * (stats.boxcox_llf(power, frame["y"]) - stats.boxcox_llf(1, frame["y"]))
    assert results.bayes_factor("lambda = 1").statistic == pytest.approx(ratio, abs=1e-7)
    expected = sm.OLS(dense.transform_response(frame["y"], power), np.ones(60)).fit()
    assert_allclose(results.tvalues, expected.tvalues, rtol=1e-5)
    assert results.information_criteria().aic == pytest.approx(expected.aic + 2)


def test_tests_of_the_covariance_keep_their_reference_distributions(frame):
    results = fit_box_cox(frame, "a", smb.Equicorrelated("id"))
    assert "half chi2(0) and half chi2(1)" in " ".join(str(results).split())
    serial = smb.BayesianGLSCov("y ~ a", frame, cov=smb.AR(1)).fit()
    assert np.isnan(serial.bayes_factor(fit_box_cox(frame, "a")).pvalue)  # neither nests the other


@pytest.mark.parametrize("seed", range(3))
def test_units_and_row_order_change_nothing(frame, seed):
    rng = np.random.default_rng(seed)
    factor = 10 ** rng.uniform(-12, 12)
    changed = frame.assign(y=factor * frame["y"]).sample(frac=1, random_state=rng)
    first, second = (fit_box_cox(rows, weights="w") for rows in (frame, changed))
    assert_allclose(second.error_params, first.error_params, atol=1e-8)
    assert_allclose(second.log_bayes_factors, first.log_bayes_factors, atol=1e-7)
    assert_allclose(second.params / factor, first.params, rtol=1e-8)
    assert_allclose(second.predict(frame[:3]) / factor, first.predict(frame[:3]), rtol=1e-8)


def test_subsets_match_the_listed_models(frame):
    options = {"data": frame, "response": smb.BoxCox(), "prior": smb.ZellnerSiow()}
    listed = smb.compare(["y ~ 1", "y ~ b", "y ~ c", "y ~ b + c"], **options).average()
    model = smb.BayesianOLS("y ~ b + c", **options)
    subsets = model.model_average(model_prior=smb.Uniform())
    assert_allclose(subsets.inclusion, listed.inclusion, rtol=1e-6)
    assert_allclose(subsets.params, listed.params, rtol=1e-6)
    assert_allclose(subsets.predict(frame[:2]), listed.predict(frame[:2]), rtol=1e-4)
    assert isinstance(subsets.best_model(), smb.BayesianOLSResults)
    assert model.model_average(cov=[smb.IID()]).best_model().model.response == smb.BoxCox()


def test_formula_with_its_own_transformation_replaces_box_cox(frame):
    results = fit_box_cox(frame)
    actual = results.bayes_factor("np.log(y) ~ a + b").log_bf10
    assert actual == pytest.approx(results.bayes_factor("lambda = 0").log_bf10)
    average = results.model_average(["np.log(y) ~ a + b"])
    expected = results.compare_hypotheses(["lambda > -3", "lambda = 0"]).average()
    assert_allclose(average.predict(frame[:2]), expected.predict(frame[:2]), rtol=1e-7)


def test_prior_on_lambda_reweights_the_posterior(frame):
    prior = stats.norm(1, 0.5)
    results = smb.BayesianOLS("y ~ a", frame, response=smb.BoxCox(prior)).fit()
    y, x = frame["y"].to_numpy(), build_design_matrix(frame, "a")
    log_densities = dense.compute_power_log_evidences(y, x) + prior.logpdf(dense.POWERS)
    expected = compute_power_weights(log_densities) @ dense.POWERS
    assert results.error_params["lambda"] == pytest.approx(expected, abs=1e-7)


def test_hpd_and_encompassing_tests_use_the_power(frame):
    results = fit_box_cox(frame, "a")
    lower, upper = results.error_conf_int(0.01).iloc[0]
    assert results.hpd_test(f"lambda = {upper}").reject
    assert not results.hpd_test(f"lambda = {(lower + upper) / 2}").reject
    power = results._fit.mode[0, 0]
    transformed = frame.assign(y=dense.transform_response(frame["y"], power))
    expected = smb.BayesianOLS("y ~ a", transformed).fit().encompass("y ~ b")
    assert results.encompass("y ~ b").calibrated_pvalue == pytest.approx(expected.calibrated_pvalue)


def test_saved_and_pickled_results_answer_new_questions(frame, tmp_path):
    results = fit_box_cox(frame, "a", smb.Equicorrelated("id"))
    results.save(tmp_path / "fit")
    for copy in (smb.load(tmp_path / "fit"), pickle.loads(pickle.dumps(results))):
        assert copy.model.response == smb.BoxCox()
        assert_allclose(copy.predict(frame[:2]), results.predict(frame[:2]))


def test_suggested_refit_runs():
    a, noise = np.random.default_rng(0).normal(size=(2, 400))
    frame = pd.DataFrame({"a": a, "y": np.exp(a + 0.2 * a * noise)})
    call = fit_box_cox(frame, "a")._residual_summary.note.partition("smb.")[2]
    assert "np.log(y) ~ a" in call and "HC3" in call
    assert eval(f"smb.{call}", {"smb": smb, "np": np, "data": frame}).nobs == 400


def test_invalid_models_are_refused(frame):
    nonpositive = frame.assign(y=frame["y"].mask(frame.index.isin([4, 9]), 0.0))
    exact = frame.assign(y=(9 + frame["a"]) ** (1 / 0.37))
    model = smb.BayesianOLS("y ~ a", frame, response=smb.BoxCox())
    prior = smb.NormalGamma(0, 1, s2=1, nu=1)
    for ask, message in [
        (lambda: fit_box_cox(nonpositive), r"zero or negative in 2 rows \(index 4, 9\)"),
        (lambda: fit_box_cox(frame.assign(y=1.0 + (frame["c"] > 0))), "two distinct values"),
        (lambda: fit_box_cox(frame, "0 + a"), "needs an intercept"),
        (lambda: fit_box_cox(frame[:4]), "leaves no residual"),
        (lambda: fit_box_cox(exact, "a"), "exact fit to y at lambda = 0.37"),
        (lambda: fit_box_cox(frame, prior=prior), "units of one response"),
        (lambda: fit_box_cox(frame, "lag(y)").get_forecast(2), "steps=1"),
        (lambda: model.fit("HC3"), "no density"),
        (lambda: model.fit().run_diagnostics(), "depend on lambda"),
        (lambda: smb.BayesianOLS("y ~ a", frame, response="log"), "must be smb.BoxCox"),
    ]:
        with pytest.raises(ValueError, match=message):
            ask()


def test_random_effects_are_tested_against_fixed_effects_at_the_fitted_power(frame):
    cov = smb.Equicorrelated("id")
    model = smb.BayesianGLSCov("y ~ a", frame, cov=cov, response=smb.BoxCox())
    actual = model.fit_constrained("lambda = 0").encompass(fit_box_cox(frame, "a", absorb="id"))
    logs = frame.assign(y=np.log(frame["y"]))
    rival = smb.BayesianOLS("y ~ a", logs, absorb="id").fit()
    expected = smb.BayesianGLSCov("y ~ a", logs, cov=cov).fit().encompass(rival)
    assert actual.calibrated_pvalue == pytest.approx(expected.calibrated_pvalue, rel=1e-5)
