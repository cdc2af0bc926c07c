"""The CPU time of predictive densities, draws and decisions, and of a comparison of lag lengths."""

import time

import numpy as np
import pandas as pd

import sm_bayescompare as smb


def compute_capped_loss(action, outcome):
    return np.minimum((action - outcome) ** 2, 1)


def print_times():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(10**6, 2)), columns=["y", "x"])
    results = smb.BayesianOLS("y ~ x", data).fit()
    large, small = results.get_prediction(), results.get_prediction(data[:100])
    forecast = smb.BayesianOLS("y ~ lag(y)", data[:200]).fit().get_forecast(12)
    lags = smb.BayesianOLS("y ~ lag(y, range(1, 9)) + lag(x, range(1, 9))", data[:200]).fit()
    calls = {
        "`logpdf`, OLS, 1,000,000 rows": lambda: large.logpdf(data["y"]),
        "`cdf`, the same": lambda: large.cdf(data["y"]),
        "`sample(10)`, the same": lambda: large.sample(10),
        "`decide(function)`, OLS, 100 rows": lambda: small.decide(compute_capped_loss),
        "`sample(10_000)`, 12 steps with a lagged response": lambda: forecast.sample(10_000),
        "`decide(function)`, the same": lambda: forecast.decide(compute_capped_loss),
        "`compare_lags()` and its summary, 81 models, 200 rows": lambda: str(lags.compare_lags()),
    }
    print("| Call | Seconds |\n|---|---|")
    for label, call in calls.items():
        start = time.process_time()
        call()
        print(f"| {label} | {time.process_time() - start:.2f} |")
