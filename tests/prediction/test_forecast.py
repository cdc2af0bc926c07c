import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, signal, stats

import sm_bayescompare as smb

from .. import dense

FUTURE = pd.DataFrame({"a": [0.5, -1.0, 0.2], "id": 5})


@pytest.mark.parametrize(
    ("cov", "build_covariance", "rule"),
    [
        (
            smb.AR(1),
            lambda eta: dense.build_arma_covariance(63, [eta]),
            dense.build_uniform_rule(80),
        ),
        (
            smb.MA(1),
            lambda eta: dense.build_arma_covariance(63, [], [eta]),
            dense.build_uniform_rule(80),
        ),
        (
            smb.SeasonalAR(2),
            lambda eta: np.kron(dense.build_arma_covariance(32, [eta]), np.eye(2))[:63, :63],
            dense.build_uniform_rule(80),
        ),
        (
            smb.Equicorrelated("id"),
            lambda eta: (
                eta * np.equal.outer(*[np.minimum(np.arange(63) // 10, 5)] * 2)
                + (1 - eta) * np.eye(63)
            ),
            dense.build_uniform_rule(80, 0, 1),
        ),
    ],
    ids=["AR", "MA", "seasonal", "equicorrelated"],
)
@pytest.mark.parametrize("dropped", [[], [30, 58]])
@pytest.mark.simulation
def test_forecast_and_prediction_match_dense_conditioning(
    data, cov, build_covariance, rule, dropped
):
    frame = data.drop(dropped)
    results = smb.BayesianGLSCov("y ~ a", data.assign(y=frame["y"]), cov=cov).fit()
    x = dense.build_design_matrix(frame, "a")
    y = frame["y"].to_numpy()
    future_x = dense.build_design_matrix(FUTURE, "a")
    rows = frame.index
    df = len(frame) - 2
    grid = dense.GridPosterior(y, x, lambda eta: build_covariance(eta)[np.ix_(rows, rows)], *rule)
    cases = [(True, results.get_forecast(3, FUTURE)), (False, results.get_prediction(FUTURE))]
    for is_conditional, prediction in cases:
        table = prediction.summary_frame()
        upper_cdf = 0
        expected_mean = 0
        for (eta,), weight, beta, beta_covariance in zip(
            grid.nodes, grid.weights, grid.means, grid.covariances
        ):
            covariance = build_covariance(eta)
            sample_covariance = covariance[np.ix_(rows, rows)]
            gain = np.zeros((len(FUTURE), len(rows)))
            if is_conditional:
                gain = np.linalg.solve(sample_covariance, covariance[rows, 60:]).T
            residuals = y - x @ beta
            s2 = residuals @ np.linalg.solve(sample_covariance, residuals) / df
            slopes = future_x - gain @ x
            location = slopes @ beta + gain @ y
            variance = np.diag(
                s2 * (covariance[60:, 60:] - gain @ covariance[rows, 60:])
                + slopes @ beta_covariance @ slopes.T * (df - 2) / df
            )
            distribution = stats.t(df, location, np.sqrt(variance))
            upper_cdf += weight * distribution.cdf(table["obs_ci_upper"])
            expected_mean += weight * location
        assert_allclose(table["mean"], expected_mean, atol=1e-7)
        assert_allclose(upper_cdf, 0.975, atol=1e-6)


def test_lagged_response_forecast_matches_simulated_paths(data):
    results = smb.BayesianGLSCov("y ~ lag(y) + a", data, cov=smb.AR(1)).fit()
    draws = results.sample(400_000)
    rng = np.random.default_rng(1)
    intercept, lag, slope, sigma2, rho = draws.to_numpy().T
    y = data["y"].iloc[-1]
    error = y - intercept - lag * data["y"].iloc[-2] - slope * data["a"].iloc[-1]
    paths = []
    for a in FUTURE["a"]:
        error = rho * error + np.sqrt(sigma2) * rng.normal(size=len(rho))
        paths.append(y := intercept + lag * y + slope * a + error)
    forecast = results.get_forecast(3, FUTURE)
    assert 0 < forecast.error < 0.005
    expected = np.column_stack(
        [np.mean(paths, axis=1), np.std(paths, axis=1), *np.quantile(paths, [0.025, 0.975], axis=1)]
    )
    assert_allclose(forecast.summary_frame().iloc[:, :4], expected, atol=0.015)


def test_transformed_response_gives_the_same_forecast(data):
    frame = data.assign(level=np.exp(data["y"]), total=data["y"].cumsum())
    expected = (
        smb.BayesianOLS("y ~ lag(y) + lag(a)", frame[1:])
        .fit()
        .get_forecast(3, FUTURE)
        .summary_frame()
    )
    for formula, rows in [
        ("np.log(level) ~ np.log(lag(level)) + lag(a)", frame[1:]),
        ("diff(total) ~ lag(diff(total)) + lag(a)", frame),
    ]:
        assert_allclose(
            smb.BayesianOLS(formula, rows).fit().get_forecast(3, FUTURE).summary_frame(),
            expected,
            rtol=1e-7,
        )
    levels, changes = (
        smb.BayesianOLS(formula, frame).fit().get_forecast(4).predicted_mean
        for formula in ("y ~ lag(y)", "diff(y) ~ lag(y)")
    )
    assert_allclose(changes.cumsum() + frame["y"].iloc[-1], levels, atol=1e-3)  # both are sampled


def test_panel_forecast_extends_each_entity_and_the_trend(data):
    results = smb.BayesianOLS("y ~ t + lag(y)", data, time="t", entity="id").fit()
    forecast = results.get_forecast(2).predicted_mean
    assert list(forecast.index[:3]) == [(0, 10), (0, 11), (1, 10)]
    assert_allclose(
        forecast.xs(10, level=1),
        results.params["Intercept"]
        + 10 * results.params["t"]
        + results.params["lag(y)"] * data["y"][9::10],
    )


@pytest.mark.simulation
@pytest.mark.calibration
def test_intervals_have_nominal_coverage(data):
    rng = np.random.default_rng(0)
    coverage_rates = []
    for _ in range(120):
        a = rng.normal(size=84)
        y = signal.lfilter(
            [1], [1, -0.5], 1 + a + signal.lfilter([1, 0.5], [1], rng.normal(size=84))
        )
        frame = pd.DataFrame({"y": y, "a": a})[20:]
        results = smb.BayesianGLSCov("y ~ lag(y) + a", frame[:-4], cov=smb.MA(1)).fit()
        lower, upper = results.get_forecast(4, frame[["a"]][-4:]).conf_int(obs=True).T
        coverage_rates.append(((lower < y[-4:]) & (y[-4:] < upper)).mean())
    assert abs(np.mean(coverage_rates) - 0.95) < 3 * stats.sem(coverage_rates)


def test_averaged_forecast_has_mixture_moments(data):
    fits = [smb.BayesianGLSCov("y ~ a", data, cov=cov).fit() for cov in (smb.AR(1), smb.IID())]
    average = fits[0].model_average(fits[1:])
    table = average.get_forecast(3, FUTURE).summary_frame()
    tables = [results.get_forecast(3, FUTURE).summary_frame() for results in fits]
    means = np.array([component["mean"] for component in tables])
    sds = np.array([component["mean_se"] for component in tables])
    assert_allclose(table["mean"], average.probabilities @ means)
    squared_errors = sds**2 + (means - table["mean"].to_numpy()) ** 2
    assert_allclose(table["mean_se"] ** 2, average.probabilities @ squared_errors)


@pytest.mark.parametrize("absorb", [None, "id"])
def test_predictive_distributions_survive_pickling(data, absorb):
    # Fixed effects need a long panel.
    data = pd.concat(
        [data.assign(t=data["t"] + 10 * repeat) for repeat in range(4)], ignore_index=True
    )
    results = smb.BayesianOLS("y ~ lag(y) + a", data, time="t", entity="id", absorb=absorb).fit()
    for prediction in (results.get_forecast(3, FUTURE), results.get_prediction(data)):
        restored = pickle.loads(pickle.dumps(prediction))
        assert_allclose(restored.summary_frame(), prediction.summary_frame())


def test_invalid_forecasts_raise_value_error(data):
    dated = data.set_index(pd.period_range("2000-01", periods=60, freq="M"))
    results = smb.BayesianOLS("y ~ a", dated).fit()
    for call, message in [
        (lambda: results.get_forecast(2), "future values of a"),
        (lambda: results.get_forecast(2, FUTURE), "each of the 2 steps"),
        (lambda: results.get_forecast(2, dated[:2]), "periods that follow"),
        (lambda: results.get_forecast(0), "steps"),
        (
            lambda: smb.BayesianOLS("y ~ I(lag(y) ** 2)", data).fit().get_forecast(2),
            "only one step",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize(
    ("formula", "cov", "weights"),
    [
        ("y ~ lag(y) + lag(y, 3) + a", smb.IID(), None),
        ("y ~ lag(y) * a", smb.IID(), None),
        ("y ~ lag(y, 2) + a", smb.ARMA(1, 1), None),
        ("y ~ lag(y) + lag(y, 2):a", smb.ARMA(1, 1), "w"),
        ("y ~ lag(y) + a", smb.SeasonalAR(2), "w"),
        ("y ~ lag(y) + a", smb.Multiplicative("~ a"), None),
    ],
    ids=range(6),
)
def test_feedback_matches_the_dense_solution_at_the_same_draws(data, formula, cov, weights):
    results = smb.BayesianGLSCov(formula, data, cov=cov, weights=weights).fit()
    future = data[["a", "w"]][:9]
    (forecast,) = results.get_forecast(9, future)._predictive._models
    errors = forecast.errors
    node = np.array([len(forecast.slopes) // 2])
    beta = results.params.to_numpy()
    fitted = np.linspace(1, 2, 9)
    means, variances = forecast.feedback.propagate_moments(
        beta[None], fitted[None, None], errors, node
    )

    def compute_means(path):
        extended = pd.concat([data, future.assign(y=path)], ignore_index=True)
        return results.predict(extended).to_numpy()[60:]

    last = np.full(9, data["y"].iloc[-1])
    slopes = np.column_stack(
        [compute_means(last + unit) - compute_means(last) for unit in np.eye(9)]
    )
    inverse = np.linalg.inv(np.eye(9) - slopes)
    impulses = np.tril(linalg.toeplitz(errors.impulse_response[node[0]]))
    root = np.hstack([errors.scales[node[0], 0, :, None] * impulses, errors.loadings[node[0], 0]])
    assert_allclose(means.ravel(), last + inverse @ (fitted - last))
    assert_allclose(variances.ravel(), ((inverse @ root) ** 2).sum(axis=1))


@pytest.mark.parametrize("factors", [["season"], ["season", "third"]])
def test_absorbed_seasons_feed_back_as_dummies_do(factors):
    rng = np.random.default_rng(0)
    rows = np.arange(64)
    frame = pd.DataFrame({"y": rng.normal(size=64).cumsum(), "season": rows % 8, "third": rows % 3})
    formula = " + ".join(["y ~ lag(y)", *(f"C({name})" for name in factors)])
    models = (
        smb.BayesianOLS("y ~ lag(y)", frame[:60], absorb=factors, time=rows[:60]),
        smb.BayesianOLS(formula, frame[:60]),
    )
    actual, expected = (model.fit().get_forecast(4, frame[60:]).se_obs for model in models)
    np.testing.assert_allclose(actual, expected, rtol=5e-3)
