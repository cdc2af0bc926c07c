"""The cost of a Box-Cox response, and of comparing logs with levels."""

import numpy as np

import sm_bayescompare as smb

from .timing import measure_median_seconds, measure_peak_mb, print_measurement, simulate_regression

TERMS = "x0 + x1 + x2 + x3 + x4"


def simulate_positive_response(row_count, power, added_slope=0.0):
    """Simulate a response that is linear in five regressors at the Box-Cox `power`."""
    frame = simulate_regression(row_count, 5)
    linear = 0.15 * (frame["y"] + added_slope * frame.iloc[:, :5].sum(axis=1))
    return frame.assign(y=(1 + power * linear) ** (1 / power) if power else np.exp(linear))


def benchmark_fit(frame, label):
    def fit_box_cox():
        return str(smb.BayesianOLS(f"y ~ {TERMS}", frame, response=smb.BoxCox()).fit())

    def fit_plain():
        return str(smb.BayesianOLS(f"y ~ {TERMS}", frame).fit())

    box_cox, plain = measure_median_seconds(fit_box_cox, fit_plain, min_seconds=3)
    print_measurement(f"Box-Cox fit and summary, {label}", box_cox)
    print_measurement("  over the plain fit and summary", box_cox / plain, unit="x")
    print_measurement("  peak memory", measure_peak_mb(fit_box_cox), unit="MB")


def benchmark_other_calls(frame):
    def compare_scales():
        return str(smb.compare([f"y ~ {TERMS}", f"np.log(y) ~ {TERMS}"], data=frame))

    def fit_serial():
        model = smb.BayesianGLSCov(f"y ~ {TERMS}", frame, cov=smb.AR(1), response=smb.BoxCox())
        return str(model.fit())

    results = smb.BayesianOLS(f"y ~ {TERMS}", frame, response=smb.BoxCox()).fit()
    print_measurement("  with AR(1) errors", measure_median_seconds(fit_serial))
    print_measurement("  predictive medians of every row", measure_median_seconds(results.predict))
    print_measurement("  logs against levels, printed", measure_median_seconds(compare_scales))


def benchmark_responses():
    benchmark_fit(simulate_positive_response(100, 0.5), "n = 100, lambda = 0.5")
    benchmark_fit(simulate_positive_response(100, 0.0, 1.5), "n = 100, five strong slopes")
    for row_count in (100, 10_000, 1_000_000):
        frame = simulate_positive_response(row_count, 0.0)
        benchmark_fit(frame, f"n = {row_count:,}, lambda = 0")
        benchmark_other_calls(frame)
