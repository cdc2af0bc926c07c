"""The densities, cdfs, joint draws and decisions of predictions and forecasts."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

import sm_bayescompare as smb
from sm_bayescompare.prediction import draws as draw_module

from ..conftest import simulate_panel

PANEL = simulate_panel().assign(p=lambda frame: np.exp(0.2 * frame["y"]))
SERIES = PANEL.drop(columns=["id", "t"])
ROWS = PANEL.iloc[[0, 3, 25]]
FUTURE = SERIES.iloc[:3].reset_index(drop=True)
SIZE = 10_000


def fit_ols(formula="y ~ a + b", data=SERIES, **options):
    return smb.BayesianOLS(formula, data, **options).fit()


def fit_gls(cov, formula="y ~ a", data=SERIES, **options):
    return smb.BayesianGLSCov(formula, data, cov=cov, **options).fit()


def average_scales(*responses):
    formulas = [f"{response} ~ a" for response in responses]
    return smb.compare(formulas, data=SERIES).average()


BUILDERS = {
    "weights": lambda: fit_ols(weights="w").get_prediction(ROWS),
    "scales": lambda: average_scales("p", "np.log(p)", "I(1 / p)").get_prediction(ROWS),
    "arma": lambda: fit_gls(smb.MA(1), weights="w").get_forecast(3, FUTURE),
}
SLOW_BUILDERS = {
    "subsets": lambda: fit_ols("y ~ a + b + c").model_average().get_prediction(ROWS),
    "box_cox": lambda: fit_ols("p ~ a", response=smb.BoxCox(), absorb="g").get_prediction(ROWS),
    "box_cox_ar": lambda: fit_gls(smb.AR(1), "p ~ 1", response=smb.BoxCox()).get_forecast(3),
    "student": lambda: fit_ols("y ~ a", errors=smb.StudentT(4)).get_forecast(3, FUTURE),
    "robust": lambda: smb.BayesianOLS("y ~ a", SERIES).fit(cov_type="HC3").get_prediction(ROWS),
    "inequality": lambda: (
        smb.BayesianOLS("y ~ a", SERIES).fit_constrained("a > 0.7").get_prediction(ROWS)
    ),
    "groupwise": lambda: fit_gls(smb.Groupwise("g")).get_prediction(ROWS),
    "feedback": lambda: fit_gls(smb.AR(1), "diff(y) ~ lag(y)", weights="w").get_forecast(
        3, weights=[1, 4, 0.5]
    ),
    "absorbed_ar": lambda: fit_gls(smb.AR(1), absorb="g").get_forecast(3, FUTURE),
    "listed": lambda: fit_gls(smb.AR(1)).model_average([fit_ols()]).get_forecast(3, FUTURE),
}


@pytest.mark.parametrize(
    "name", [*BUILDERS, *(pytest.param(key, marks=pytest.mark.simulation) for key in SLOW_BUILDERS)]
)
def test_density_cdf_quantiles_and_draws_agree(name):
    prediction = (BUILDERS | SLOW_BUILDERS)[name]()
    limits = prediction.conf_int(obs=True, alpha=0.002)
    assert_allclose(prediction.cdf(limits), [[0.001, 0.999]] * 3, atol=1e-8)
    points, weights = np.polynomial.legendre.leggauss(40)
    radii = np.diff(limits) / 2
    densities = np.exp(prediction.logpdf(limits[:, :1] + radii * (points + 1)))
    assert_allclose((radii * densities) @ weights, 0.998, atol=1e-6)
    draws = prediction.sample(SIZE).to_numpy()
    probabilities = np.array([0.01, 0.1, 0.5, 0.9, 0.99])
    actual = prediction.cdf(np.quantile(draws, probabilities, axis=0).T)
    standard_errors = np.sqrt(probabilities * (1 - probabilities) / SIZE)
    assert np.abs((actual - probabilities) / standard_errors).max(axis=None) < 4


def test_ols_matches_student_t():
    results = fit_ols()
    classical = smf.ols("y ~ a + b", SERIES).fit().get_prediction(ROWS)
    expected = stats.t(results.df_resid, classical.predicted_mean, classical.se_obs)
    prediction = results.get_prediction(ROWS)
    assert_allclose(prediction.logpdf(PANEL["y"][::-1]), expected.logpdf(ROWS["y"]), rtol=1e-12)
    assert_allclose(prediction.cdf(1), expected.cdf(1), rtol=1e-12)
    assert_allclose(prediction.decide("check", quantile=0.9), expected.ppf(0.9), rtol=1e-12)
    assert_allclose(prediction.decide("squared"), expected.mean(), rtol=1e-12)


def test_transformed_density_has_jacobian():
    formulas = ["p ~ a", "np.log(p) ~ a"]
    # The prior leaves only the model of the logarithm.
    average = smb.compare(formulas, data=SERIES, model_prior=[1e-30, 1]).average()
    prediction = average.get_prediction(ROWS)
    on_logs = fit_ols(formulas[1]).get_prediction(ROWS)
    logs = np.log(ROWS["p"])
    assert_allclose(prediction.logpdf(ROWS["p"]), on_logs.logpdf(logs) - logs, atol=1e-9)
    total = integrate.simpson(
        np.exp(prediction.logpdf(np.linspace(0, 8, 801)[None])), dx=0.01, axis=1
    )
    assert_allclose(total, 1, atol=1e-8)
    assert prediction.cdf([[-np.inf, np.inf]]).to_numpy().tolist() == [[0, 1]] * 3


@pytest.mark.simulation
def test_transformed_decisions():
    prediction = average_scales("np.sqrt(p)", "np.log(p)").get_prediction(ROWS.iloc[:1])

    def compute_density(y):
        return np.exp(prediction.logpdf(y[None]).to_numpy()[0])

    def compute_loss(action, outcome):
        return 1 - np.exp(-((action - outcome) ** 2))

    grid = np.linspace(0, 8, 801)
    densities = compute_density(grid)
    expected = optimize.minimize_scalar(lambda a: compute_loss(a, grid) @ densities, (1, 2)).x
    assert_allclose(prediction.decide(compute_loss), expected, atol=1e-4)
    assert_allclose(prediction.decide("absolute"), prediction.predicted_median)
    for loss in ("squared", lambda action, outcome: abs(action / outcome - 1)):
        with pytest.raises(smb.UndefinedResultError, match="infinite.*exponential of a Student"):
            prediction.decide(loss)


def test_linex_is_refused_where_sigma_is_a_node():
    prior = smb.IndependentNormalGamma(0, 10, s2=1, nu=3)
    with pytest.raises(smb.UndefinedResultError, match="infinite.*exponentially"):
        fit_ols(prior=prior).get_prediction(ROWS).decide(lambda a, y: np.exp(y - a) + a)


def assert_covariance(draws, expected):
    sds = np.sqrt(expected.diagonal())
    errors = (np.cov(draws.T) - expected) / np.outer(sds, sds)
    assert np.abs(errors).max() < 4.5 * np.sqrt(2 / len(draws))


def compute_dense_covariance(results, x, new_x, v):
    """Return the covariance of the last rows given the first, under flat priors and a known `v`."""
    count = len(x)
    precision = np.linalg.inv(v[:count, :count])
    gains = v[count:, :count] @ precision
    slopes = new_x - gains @ x
    covariance = v[count:, count:] - gains @ v[:count, count:]
    return results.scale * (covariance + slopes @ np.linalg.pinv(x.T @ precision @ x) @ slopes.T)


@pytest.mark.parametrize(("absorb", "limit"), [(["id"], 9), (["id", "t"], 9), (["id", "t"], 0)])
def test_draws_share_coefficients_and_effects(absorb, limit, monkeypatch):
    monkeypatch.setattr(draw_module, "MAX_COVARIANCE_ROWS", limit)
    results = fit_ols("y ~ a", PANEL, absorb=absorb, weights="w")
    rows = PANEL.iloc[[0, 0, 3, 23]].assign(a=[5, 4, 0, -4], w=20.0)
    stacked = pd.concat([PANEL, rows])
    x = pd.get_dummies(stacked[["a", *absorb]], columns=absorb).to_numpy(float)
    expected = compute_dense_covariance(results, x[:60], x[60:], np.diag(1 / stacked["w"]))
    assert_covariance(results.get_prediction(rows).sample(SIZE), expected)


@pytest.mark.parametrize("absorb", [None, "g"])
def test_paths_have_arma_covariance(absorb):
    model = smb.BayesianGLSCov("y ~ a", SERIES, cov=smb.ARMA(1, 1), absorb=absorb)
    results = model.fit_constrained("ar.L1 = 0.7, ma.L1 = 0.4")
    future = SERIES.iloc[:5].reset_index(drop=True)
    stacked = pd.concat([SERIES, future])
    constants = pd.get_dummies(stacked["g"]) if absorb else np.ones(65)
    x = np.column_stack([constants, stacked["a"]])
    lags = np.abs(np.subtract.outer(range(65), range(65)))
    v = np.where(lags, 1.28 * 1.1 * 0.7 ** (lags - 1.0), 1.72) / 0.51
    expected = compute_dense_covariance(results, x[:60], x[60:], v)
    assert_covariance(results.get_forecast(5, future).sample(SIZE), expected)


def test_entities_share_random_effects():
    model = smb.BayesianGLSCov("y ~ 1", PANEL, cov=smb.Equicorrelated("t"), entity="id", time="t")
    results = model.fit_constrained("rho = 0.6")
    times = np.append(PANEL["t"], np.tile([10, 11], 6))
    v = 0.6 * np.equal.outer(times, times) + 0.4 * np.eye(72)
    expected = compute_dense_covariance(results, np.ones((60, 1)), np.ones((12, 1)), v)
    assert_covariance(results.get_forecast(2).sample(SIZE), expected)


@pytest.mark.simulation
def test_paths_feed_back_lagged_response():
    results = fit_ols("y ~ lag(y) + lag(y, 2)")
    intercept, first, second, variance = results.sample(2 * SIZE).to_numpy().T
    rng = np.random.default_rng(1)
    path = list(SERIES["y"].iloc[-2:])
    for _ in range(4):
        path.append(rng.normal(intercept + first * path[-1] + second * path[-2], variance**0.5))
    assert_covariance(results.get_forecast(4).sample(SIZE), np.cov(path[2:]))


@pytest.mark.simulation
def test_cdf_is_uniform_under_the_prior():
    rng = np.random.default_rng(0)
    prior = smb.NormalGamma(0, 1, s2=1, nu=4)
    x = np.column_stack([np.ones(5), rng.normal(size=5)])
    probabilities = []
    for _ in range(200):
        y = (x @ rng.normal(size=2) + rng.normal(size=5)) / np.sqrt(rng.chisquare(4) / 4)
        prediction = smb.BayesianOLS(y[:4], x[:4], prior=prior).fit().get_prediction(x[4:])
        probabilities.append(prediction.cdf(y[4]).item())
    assert stats.kstest(probabilities, "uniform").pvalue > 0.01


def test_missing_values_give_nan():
    rows = ROWS.assign(a=[0, np.nan, 1])
    for results in (fit_ols(data=PANEL, absorb="id"), average_scales("p", "np.log(p)")):
        prediction = results.get_prediction(rows)
        y = pd.Series([1, 1, None], rows.index, dtype="Int64")
        for values in (prediction.logpdf(y), prediction.cdf(y)):
            assert values.isna().tolist() == [False, True, True]
        for values in (prediction.decide("absolute"), prediction.sample(5).max()):
            assert values.isna().tolist() == [False, True, False]


@pytest.mark.simulation
def test_restored_forecast_gives_same_answers(tmp_path):
    forecast = fit_ols("y ~ lag(y)").get_forecast(2)
    draws = forecast.sample(3, seed=1)
    assert not draws.equals(forecast.sample(3, seed=2))
    forecast.save(tmp_path / "forecast.smb")
    for restored in (smb.load(tmp_path / "forecast.smb"), pickle.loads(pickle.dumps(forecast))):
        pd.testing.assert_frame_equal(restored.sample(3, seed=1), draws)
        pd.testing.assert_series_equal(restored.logpdf(0), forecast.logpdf(0))
        pd.testing.assert_series_equal(restored.decide("absolute"), forecast.decide("absolute"))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([1, 2], "one value for each of the 3 rows"),
        (np.zeros((2, 2)), "grid of shape"),
        (pd.Series([1, 2, 3]), "no label for 2 rows"),
        (pd.Series([1, 2, 3], [0, 0, 3]), "labels repeat"),
        ("y", "real numbers"),
        (None, "real numbers"),
    ],
)
def test_invalid_outcomes_raise_value_error(y, message):
    with pytest.raises(ValueError, match=message):
        fit_ols().get_prediction(ROWS).logpdf(y)
