"""Leave-one-out and backtest scores against a new fit to each training sample."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special, stats

import sm_bayescompare as smb

from ..conftest import simulate_panel

FRAME = simulate_panel().assign(half=np.arange(60) % 2)
FORMULA = "y ~ a + b"
PANEL = {"time": "t", "entity": "id"}
CONJUGATE = smb.NormalGamma(0, 4, s2=1, nu=3)
OPTIONS = {
    "flat": {},
    "weights": {"weights": "w"},
    "conjugate": {"prior": CONJUGATE},
    "zellner_siow": {"prior": smb.ZellnerSiow()},
    "independent": {"prior": smb.IndependentNormalGamma(0, 9, s2=1, nu=3)},
    "absorbed": {"absorb": "id", "weights": "w", "prior": smb.GPrior()},
}


def fit_model(frame, formula=FORMULA, cov=smb.IID(), **options):  # noqa: B008
    return smb.BayesianGLSCov(formula, frame, cov=cov, **options).fit()


def refit_row(frame, row, **options):
    prediction = fit_model(frame.drop(row), **options).get_prediction(frame.loc[[row]])
    return prediction.logpdf(frame.loc[row, "y"]).item()


def refit_forecast(frame, row, horizon, **options):
    """Return the error, log density and cdf of `row`, from a fit `horizon` periods before it."""
    time, y = frame.loc[row, ["t", "y"]]
    future = frame[frame["t"].between(time - horizon + 1, time)]
    forecast = fit_model(frame[frame["t"] <= time - horizon], **options).get_forecast(
        horizon, future
    )
    columns = y - forecast.predicted_mean, forecast.logpdf(y), forecast.cdf(y)
    return [column[row] for column in columns]


@pytest.mark.parametrize("options", [*OPTIONS.values(), {"absorb": ["id", "t"]}], ids=str)
def test_loo_equals_refits(options):
    loo = fit_model(FRAME, **options).compute_loo()
    assert loo.left_out == "rows"
    assert_allclose(
        loo.pointwise[[0, 37]],
        [refit_row(FRAME, row, **options) for row in (0, 37)],
        atol=1e-8,
        rtol=0,
    )
    assert loo.elpd == pytest.approx(loo.pointwise.sum())
    assert loo.se == pytest.approx(np.sqrt(60) * loo.pointwise.std())


@pytest.mark.parametrize(
    "options",
    [
        {"cov": smb.Groupwise("half")},
        {"cov": smb.Groupwise("half"), "absorb": "id"},
        {"response": smb.BoxCox()},
    ],
    ids=str,
)
def test_loo_with_error_parameters_equals_refits(options):
    frame = FRAME.assign(y=np.exp(FRAME["y"] / 2))
    fit = smb.BayesianGLSCov(FORMULA, frame, **{"cov": smb.IID()} | options).fit()
    assert fit.compute_loo().pointwise[5] == pytest.approx(refit_row(frame, 5, **options), abs=1e-5)


@pytest.mark.parametrize(("cov", "outlier"), [(smb.IID(), 1e7), (smb.Groupwise("half"), 60)])
def test_gross_outlier_equals_ratio_of_marginal_likelihoods(cov, outlier):
    frame = FRAME.assign(y=FRAME["y"].mask(FRAME.index == 0, outlier))
    full, training = (fit_model(part, cov=cov, prior=CONJUGATE) for part in (frame, frame[1:]))
    expected = full.log_marginal_likelihood - training.log_marginal_likelihood
    assert full.compute_loo().pointwise[0] == pytest.approx(expected, abs=1e-5)


def test_large_sample_equals_refits():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(6000, 3)), columns=["a", "b", "y"])
    frame["half"] = np.arange(6000) % 2
    scores = fit_model(frame, cov=smb.Groupwise("half")).compute_loo().pointwise
    rows = [0, scores.idxmin()]
    expected = [refit_row(frame, row, cov=smb.Groupwise("half")) for row in rows]
    assert_allclose(scores[rows], expected, atol=1e-5, rtol=0)


def test_random_effects_leave_out_groups():
    options = {"cov": smb.Equicorrelated("id"), "prior": CONJUGATE}
    full, training = fit_model(FRAME, **options), fit_model(FRAME.query("id != 2"), **options)
    loo = full.compute_loo()
    assert loo.left_out == "groups" and "whole group" in str(loo)
    expected = full.log_marginal_likelihood - training.log_marginal_likelihood
    assert loo.pointwise[2] == pytest.approx(expected, abs=1e-5)


def test_clusters_leave_out_groups():
    loo = smb.BayesianOLS(FORMULA, FRAME).fit("cluster", {"groups": "id"}).compute_loo()
    ols = fit_model(FRAME.query("id != 2")).frequentist
    x = FRAME.query("id == 2").assign(one=1)[["one", "a", "b"]].to_numpy()
    shape = ols.scale * np.eye(10) + x @ ols.cov_params().to_numpy() @ x.T
    expected = stats.multivariate_t.logpdf(FRAME.query("id == 2")["y"], x @ ols.params, shape, 47)
    assert loo.pointwise[2] == pytest.approx(expected, abs=1e-8)
    assert "has no density" in str(loo)


def test_dense_covariance_conditions_on_all_other_rows():
    def build_model(rows):
        distances = linalg.toeplitz(np.arange(20))[np.ix_(rows, rows)]
        cov = smb.Custom(lambda value: value[0] ** distances, {"rho": stats.uniform(0, 0.9)})
        return fit_model(FRAME.iloc[rows], cov=cov, prior=CONJUGATE)

    full, training = build_model(np.arange(20)), build_model(np.delete(np.arange(20), 7))
    expected = full.log_marginal_likelihood - training.log_marginal_likelihood
    assert full.compute_loo().pointwise[7] == pytest.approx(expected, abs=1e-5)
    expected = full.log_marginal_likelihood - build_model(np.arange(17)).log_marginal_likelihood
    assert full.run_backtest(17).elpd == pytest.approx(expected, abs=1e-5)


def test_serial_loo_factorizes_the_marginal_likelihood_across_a_gap():
    options = {"cov": smb.MA(1), "prior": CONJUGATE, "time": "period"}
    frame = FRAME.assign(period=np.arange(60)).drop(40)
    full, training = fit_model(frame, **options), fit_model(frame[:8], **options)
    loo = full.compute_loo()
    assert loo.left_out == "future" and loo.n_scored == 55 and "Not scored" in str(loo)
    expected = full.log_marginal_likelihood - training.log_marginal_likelihood
    assert loo.pointwise[8:].sum() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("options", "horizon"),
    [
        *((options, 2) for options in OPTIONS.values()),
        ({"formula": "y ~ lag(y) + a"}, 1),
        ({"formula": "y ~ lag(y) + a"}, 3),
        ({"cov": smb.AR(1)}, 1),
        ({"cov": smb.MA(1), "absorb": "id", "weights": "w"}, 3),
        ({"cov": smb.SeasonalAR(2)}, 3),
        ({"cov": smb.Equicorrelated("id")}, 2),
        pytest.param({"cov": smb.ARMA(1, 1)}, 2, marks=pytest.mark.simulation),
    ],
    ids=str,
)
def test_backtest_equals_refits(options, horizon):
    frame = fit_model(FRAME, **options, **PANEL).run_backtest(6, horizon).summary_frame()
    assert len(frame) == 6 * (5 - horizon)
    expected = refit_forecast(FRAME, 38, horizon, **options, **PANEL)
    tolerance = 1e-5 if "cov" in options else 1e-8
    assert_allclose(frame.loc[38, ["error", "log_score", "pit"]], expected, atol=tolerance, rtol=0)


def test_constraints_hold_in_every_fold():
    def fit_constrained(frame):
        return smb.BayesianOLS(FORMULA, frame).fit_constrained("a + b = 1")

    expected = fit_constrained(FRAME[:59]).get_prediction(FRAME[59:]).logpdf(FRAME["y"][59:]).item()
    fit = fit_constrained(FRAME)
    assert_allclose([fit.compute_loo().pointwise[59], fit.run_backtest(59).elpd], expected)


def test_listed_average_reweights_its_models_in_each_fold():
    def average_models(frame):
        return smb.compare(["y ~ a", "y ~ a + b"], data=frame, prior=smb.ZellnerSiow()).average()

    expected = average_models(FRAME[:59]).get_prediction(FRAME[59:]).logpdf(FRAME["y"][59:]).item()
    average = average_models(FRAME)
    assert_allclose([average.compute_loo().pointwise[59], average.run_backtest(59).elpd], expected)


def test_scores_are_invariant_to_row_order_and_units():
    shuffled = FRAME.sample(frac=1, random_state=0).assign(a=lambda frame: 1e6 + 1e3 * frame["a"])
    shuffled["y"] *= 10
    for cov in smb.IID(), smb.AR(1):
        actual, expected = (
            fit_model(frame, cov=cov, **PANEL).compute_loo().pointwise
            for frame in (shuffled, FRAME)
        )
        assert_allclose(actual.sort_index() + np.log(10), expected, atol=1e-6, rtol=0)


def test_row_that_alone_determines_a_coefficient_is_reported():
    frame = FRAME.assign(
        dummy=1.0 * (FRAME.index == 3), level=FRAME["id"].mask(FRAME.index == 3, 9)
    )
    for fit in fit_model(frame, "y ~ a + dummy"), fit_model(frame, absorb="level"):
        loo = fit.compute_loo()
        assert loo.pointwise.isna().tolist() == (FRAME.index == 3).tolist()
        assert "1 row (index 3)" in str(loo) and np.isfinite(loo.elpd)


def test_backtest_is_calibrated():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(2000, 3)), columns=["a", "b", "y"])
    backtest = fit_model(frame).run_backtest(5)
    assert stats.kstest(backtest.pit, "uniform").pvalue > 0.01
    assert backtest.coverage == pytest.approx(0.95, abs=0.015)
    assert backtest.rmse == pytest.approx(np.sqrt((backtest.errors**2).mean()))
    assert special.ndtri(backtest.pit).std() == pytest.approx(1, abs=0.05)


def test_start_is_a_time_or_a_count_of_periods():
    dates = pd.date_range("2000-01-01", periods=60, freq="MS")
    dated = fit_model(FRAME.set_axis(dates))
    yearly = fit_model(FRAME.assign(year=np.arange(1950, 2010)), time="year")
    expected = fit_model(FRAME).run_backtest(48).elpd
    for fit, start in (
        (dated, "2004"),
        (dated, dates[48]),
        (dated, 48),
        (yearly, 1998),
        (yearly, 48),
    ):
        assert fit.run_backtest(start).elpd == pytest.approx(expected)
    assert fit_model(FRAME.set_axis(dates.to_period())).run_backtest("2004-01").n_scored == 12


@pytest.mark.parametrize(
    ("start", "horizon", "message"),
    [
        (0, 1, "after the first period"),
        (10, 1, "at most the last"),
        ("soon", 1, "must be a time"),
        (5, 0, "horizon"),
        (8, 3, "beyond the sample"),
    ],
)
def test_invalid_backtest_raises_value_error(start, horizon, message):
    with pytest.raises(ValueError, match=message):
        fit_model(FRAME, **PANEL).run_backtest(start, horizon)
