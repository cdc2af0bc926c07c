"""Requests above a size limit raise before allocating; below it, peak memory is bounded."""

import math
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats

import sm_bayescompare as smb
from sm_bayescompare.numerics import absorb


@contextmanager
def assert_peak_below(megabytes):
    tracemalloc.start()
    try:
        yield
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < megabytes * 1e6


def build_noise(row_count, column_count):
    values = np.random.default_rng(0).normal(size=(row_count, column_count + 1))
    return pd.DataFrame(values).add_prefix("x").rename(columns={f"x{column_count}": "y"})


@pytest.mark.parametrize(
    ("formula", "row_count", "message"),
    [
        ("y ~ .", 12_000, "code has 11,999 columns.*absorb="),
        ("y ~ C(number)", 40_000, r"C\(number\) has 19,999 columns"),
        ("y ~ C(number % 100) * C(number // 100)", 40_000, "limit is 5,000"),
        (f"y ~ ({' + '.join(f'x{index}' for index in range(30))}) ** 5", 10, "174,436 terms"),
        (f"y ~ {':'.join(f'I(x{index} > 0)' for index in range(16))}", 10, "65,536 columns"),
        (f"y ~ {' * '.join(f'x{index}' for index in range(30))}", 10, "terms or more"),
    ],
    ids=range(6),
)
def test_oversized_design_raises_before_allocating(formula, row_count, message):
    frame = build_noise(row_count, 30 if row_count == 10 else 1)
    frame = frame.assign(code="id" + frame.index.astype(str), number=frame.index // 2)
    with assert_peak_below(30), pytest.raises(ValueError, match=message):
        smb.BayesianOLS(formula, frame)


def test_oversized_requests_raise_value_error(data):
    res = smb.BayesianOLS("y ~ .", build_noise(200, 90)).fit()
    with assert_peak_below(10):
        with pytest.raises(ValueError, match="89 inequalities; the limit is 30"):
            res.bayes_factor(" > ".join(f"x{index}" for index in range(90)))
        with pytest.raises(ValueError, match="Draw fewer"):
            res.sample(10**8)
        with pytest.raises(ValueError, match="limit is 1,000,000"):
            res.get_forecast(10**7)


def test_long_forecast_without_dynamics_repeats_the_prediction(data):
    res = smb.BayesianOLS("y ~ 1", data).fit()
    with assert_peak_below(30):
        intervals = res.get_forecast(30_000).conf_int(obs=True)
    assert_allclose(
        intervals, np.repeat(res.get_prediction(data[:1]).conf_int(obs=True), 30_000, 0)
    )


def test_long_autoregressive_forecast_reaches_the_stationary_distribution(data):
    res = smb.BayesianGLSCov("y ~ 1", data, cov=smb.AR(1)).fit()
    with assert_peak_below(150):
        table = res.get_forecast(8760).summary_frame()
    assert_allclose(table[:3], res.get_forecast(3).summary_frame())
    stationary = res.get_prediction(data[:1]).conf_int(obs=True)[0]
    assert_allclose(table.iloc[-1][["obs_ci_lower", "obs_ci_upper"]], stationary, rtol=1e-5)


@pytest.mark.simulation
def test_long_forecast_of_a_lagged_response_reaches_the_stationary_distribution():
    y = 5 + signal.lfilter([1], [1, -0.6], np.random.default_rng(0).normal(size=2000))
    res = smb.BayesianOLS("y ~ lag(y)", {"y": y}).fit()
    with assert_peak_below(200):
        last_step = res.get_forecast(365).summary_frame().iloc[-1]
    intercept, rho, sigma2 = res.sample(400_000).to_numpy().T
    means = intercept / (1 - rho)
    sd = np.sqrt(means.var() + np.mean(sigma2 / (1 - rho**2)))
    assert_allclose(last_step[["mean", "mean_se"]], [means.mean(), sd], rtol=3e-4)


def test_explosive_forecast_raises_value_error():
    y = signal.lfilter([1], [1, -1.5], np.random.default_rng(0).normal(size=20))
    with pytest.raises(ValueError, match="overflows by step"):
        smb.BayesianOLS("y ~ lag(y)", {"y": y}).fit().get_forecast(900)


@pytest.mark.parametrize("tie_size", [1, 2])
@pytest.mark.simulation
def test_long_ordering_has_the_prior_mass_of_its_permutations(tie_size):
    # With orthogonal regressors the prior is exchangeable, and the posterior lies in the ordering.
    rng, column_count = np.random.default_rng(0), {1: 20, 2: 16}[tie_size]
    x = np.linalg.qr(np.column_stack([np.ones(100), rng.normal(size=(100, column_count))]))[0][
        :, 1:
    ]
    frame = pd.DataFrame(x).add_prefix("x")
    groups = np.reshape(frame.columns, (-1, tie_size))
    frame["y"] = x @ np.arange(10 * column_count, 0, -10) + rng.normal(size=100)
    ordering = " > ".join(f"({', '.join(group)})" for group in groups)
    result = smb.BayesianOLS("y ~ .", frame).fit().bayes_factor(ordering, against="full")
    expected = math.lgamma(column_count + 1) - len(groups) * math.lgamma(tie_size + 1)
    assert abs(result.log_bf10 - expected) < 4 * result.error < 0.03


@pytest.mark.parametrize(
    "cov",
    [smb.Multiplicative("~ x0"), smb.Multiplicative("~ x0 + x1"), smb.Groupwise("g")],
    ids=range(3),
)
def test_fit_that_is_exact_but_for_one_row_raises_value_error(cov):
    frame = build_noise(100, 2).assign(g=np.arange(100) % 3)
    frame["y"] = 2 * frame["x0"] + (frame["x0"] == frame["x0"].max())
    with pytest.raises(ValueError, match="almost exactly"):
        smb.BayesianGLSCov("y ~ x0", frame, cov=cov).fit()


@pytest.mark.simulation
def test_sampling_needs_little_memory_beyond_its_result(data):
    res = smb.BayesianOLS("y ~ a + b", data).fit()
    with assert_peak_below(1.5 * 10**6 * 4 * 8 / 1e6):
        draws = res.sample(10**6)
    assert (
        stats.kstest(draws["a"], stats.t(57, res.params["a"], res.frequentist.bse["a"]).cdf).pvalue
        > 0.01
    )


def test_leverages_of_two_absorbed_factors_match_dummies_up_to_the_limit(monkeypatch):
    rng = np.random.default_rng(0)
    frame = build_noise(1200, 1).assign(f=np.arange(1200) % 120, h=rng.integers(0, 100, 1200))
    model = smb.BayesianOLS("y ~ x0", frame, absorb=["f", "h"])
    dummy_model = smb.BayesianOLS("y ~ x0 + C(f) + C(h)", frame)
    assert_allclose(model.fit("HC3").tvalues["x0"], dummy_model.fit("HC3").tvalues["x0"])
    expected = dummy_model.fit().get_prediction(frame).se_mean
    assert_allclose(model.fit().get_prediction(frame).se_mean, expected)
    monkeypatch.setattr(absorb, "MAX_INVERTED_LEVELS", 50)
    assert_allclose(model.fit().get_prediction(frame[:20]).se_mean, expected[:20])
    assert_allclose(model.fit().resid, dummy_model.fit().resid, atol=1e-10)
    for request in (lambda: model.fit("HC3"), model.fit().get_prediction):
        with pytest.raises(ValueError, match="limited to 50 levels"):
            request()
