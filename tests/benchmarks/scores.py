"""Out-of-sample scores: speed against the fit, ArviZ and statsmodels refits."""

import os
import subprocess
import warnings
from functools import partial

import numpy as np
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import signal

import sm_bayescompare as smb

from .timing import measure_median_seconds, print_measurement, simulate_regression

FORMULA = "y ~ x0 + x1 + x2 + x3 + x4"
STEP_COUNT = 200
# The draws are exact and cheap, so nearly all of the time is that of the likelihoods and of loo.
ARVIZ_SCRIPT = """
import sys, time, warnings, arviz as az, numpy as np, pandas as pd
warnings.simplefilter("ignore")
frame = pd.read_csv(sys.stdin)
y, x = frame.pop("y").to_numpy(), frame.assign(constant=1).to_numpy()
def score():
    start, rng = time.perf_counter(), np.random.default_rng(0)
    estimates, sse = np.linalg.lstsq(x, y)[:2]
    sigma = np.sqrt(sse / rng.chisquare(len(y) - x.shape[1], (4, 1000, 1)))
    root = np.linalg.cholesky(np.linalg.inv(x.T @ x))
    beta = estimates + sigma * (rng.normal(size=(4, 1000, x.shape[1])) @ root.T)
    logs = -(((y - beta @ x.T) / sigma) ** 2) / 2 - np.log(sigma * np.sqrt(2 * np.pi))
    loo = az.loo(az.from_dict({"posterior": {"beta": beta}, "log_likelihood": {"y": logs}}))
    str(loo)
    return time.perf_counter() - start, loo.elpd
print(*min(score() for _ in range(3)))
"""
MODELS = {
    "OLS": smb.BayesianOLS,
    "NormalGamma": partial(smb.BayesianOLS, prior=smb.NormalGamma(0, 4, s2=1, nu=3)),
    "ZellnerSiow": partial(smb.BayesianOLS, prior=smb.ZellnerSiow()),
    "Groupwise": partial(smb.BayesianGLSCov, cov=smb.Groupwise("half")),
    "Equicorrelated": partial(smb.BayesianGLSCov, cov=smb.Equicorrelated("group")),
    "AR(1)": partial(smb.BayesianGLSCov, cov=smb.AR(1)),
}


def summarise_fit(build_model, frame):
    return str(build_model(FORMULA, frame).fit())


def summarise_loo(results):
    return str(results.compute_loo())


def benchmark_loo():
    for row_count in (100, 10_000, 1_000_000):
        rows = np.arange(row_count)
        frame = simulate_regression(row_count, 5).assign(half=rows % 2, group=rows // 10)
        for name, build_model in MODELS.items():
            if name == "AR(1)" and row_count > 10_000:
                continue  # its time grows in proportion, to minutes
            score = partial(summarise_loo, build_model(FORMULA, frame).fit())
            seconds = measure_median_seconds(score, partial(summarise_fit, build_model, frame))
            print_measurement(f"compute_loo, {name}, {row_count:,} rows", *seconds, "the fit")
    for row_count in (100, 1000) if "PYMC_PYTHON" in os.environ else ():
        frame = simulate_regression(row_count, 5)
        results = smb.BayesianOLS(FORMULA, frame).fit()
        command = [os.environ["PYMC_PYTHON"], "-c", ARVIZ_SCRIPT]
        output = subprocess.check_output(command, input=frame.to_csv(index=False), text=True)
        peer_seconds, peer_elpd = map(float, output.split()[-2:])
        seconds = measure_median_seconds(partial(summarise_loo, results))
        label = f"compute_loo, {row_count:,} rows, elpd {results.compute_loo().elpd:.2f}"
        print_measurement(label, seconds, peer_seconds, f"ArviZ, elpd {peer_elpd:.2f}")


def refit_ols(frame, formula):
    for end in range(len(frame) - STEP_COUNT, len(frame)):
        smf.ols(formula, frame[:end]).fit().get_prediction(frame[end : end + 1]).se_obs  # noqa: B018


def refit_arima(frame, order):
    y, x = frame["y"].to_numpy(), frame.drop(columns="y").to_numpy()
    with warnings.catch_warnings(action="ignore"):
        for end in range(len(frame) - STEP_COUNT, len(frame)):
            results = sm.tsa.ARIMA(y[:end], x[:end], order).fit()
            results.get_forecast(exog=x[end : end + 1]).se_mean  # noqa: B018


def summarise_backtest(model):
    return str(model.fit().run_backtest(300 - STEP_COUNT))


def benchmark_backtest():
    frame = simulate_regression(300, 2, seed=3)
    frame["y"] += signal.lfilter([1, 0.3], [1, -0.6], np.random.default_rng(4).normal(size=300))
    formula = "y ~ x0 + x1"
    cases = {"OLS": (smb.BayesianOLS(formula, frame), partial(refit_ols, frame, formula))}
    for cov, order in (smb.AR(1), (1, 0, 0)), (smb.MA(1), (0, 0, 1)), (smb.ARMA(1, 1), (1, 0, 1)):
        model = smb.BayesianGLSCov(formula, frame, cov=cov)
        cases[cov.label] = model, partial(refit_arima, frame, order)
    for name, (model, refit) in cases.items():
        seconds = measure_median_seconds(partial(summarise_backtest, model), refit)
        print_measurement(f"Fit and {STEP_COUNT}-step backtest, {name}", *seconds, "statsmodels")
