"""Timings of every public method and error structure, at small and large sizes."""

import pickle

import numpy as np
import statsmodels.formula.api as smf
from scipy import linalg, signal

import sm_bayescompare as smb

from .timing import (
    measure_median_seconds,
    measure_peak_mb,
    print_measurement,
    simulate_regression,
    time_call,
)

COMPARISON_CALLS = {
    "bayes_factor(restriction)": lambda res, other_fit: res.bayes_factor("x1 = 0"),
    "bayes_factor(result)": lambda res, other_fit: res.bayes_factor(other_fit),
    "bayes_factor(formula)": lambda res, other_fit: res.bayes_factor("y ~ x0"),
    "sddr": lambda res, other_fit: res.sddr("x1 = 0"),
    "hpd_test": lambda res, other_fit: res.hpd_test("x1 = 0"),
    "hpd_test, two restrictions": lambda res, other_fit: res.hpd_test("x1 = 0.5, x2 = 0.3"),
    "encompass": lambda res, other_fit: other_fit.encompass(res),
    "model_average(others)": lambda res, other_fit: res.model_average([other_fit]),
}
OTHER_CALLS = {
    "summary": lambda res, other_fit: res.summary(),
    "bayes_factor(inequality)": lambda res, other_fit: res.bayes_factor("x1 > 0"),
    "bayes_factor(order)": lambda res, other_fit: res.bayes_factor("x0 > x1 > x2"),
    "bayes_factor(interval)": lambda res, other_fit: res.bayes_factor("-0.1 < x2 < 0.1"),
    "compare_hypotheses": lambda res, other_fit: res.compare_hypotheses(
        ["x1 = 0", "x1 > 0"], complement=True
    ),
    "compare": lambda res, other_fit: smb.compare([res, other_fit]),
    "model_average()": lambda res, other_fit: res.model_average(keep=list(res.params.index[10:])),
    "sensitivity": lambda res, other_fit: res.bayes_factor("x1 = 0").sensitivity(),
    "sequential": lambda res, other_fit: res.bayes_factor("x1 = 0").sequential(),
    "anova": lambda res, other_fit: res.anova(),
    "information_criteria": lambda res, other_fit: res.information_criteria(),
    "residual_test": lambda res, other_fit: res.residual_test(4),
    "contrast": lambda res, other_fit: res.contrast("x0 - x1"),
    "prob": lambda res, other_fit: res.prob("x0 > x1 > x2"),
    "hpd_interval": lambda res, other_fit: res.hpd_interval(),
    "sample": lambda res, other_fit: res.sample(10_000).shape,
    "fit_constrained": lambda res, other_fit: res.model.fit_constrained("x1 > 0").params.shape,
    "get_forecast": lambda res, other_fit: res.get_forecast(
        12, dict.fromkeys(res.params.index, np.zeros(12))
    ),
    "frequentist": lambda res, other_fit: res.frequentist.params.shape,
    "summary_col": lambda res, other_fit: smb.summary_col([res, other_fit]),
    "pickle": lambda res, other_fit: pickle.loads(pickle.dumps(res)).nobs,
}


def simulate_serial_regression(row_count, column_count):
    frame = simulate_regression(row_count, column_count)
    return frame.assign(
        y=frame["y"]
        + signal.lfilter([1, 0.4], [1, -0.3], np.random.default_rng(1).normal(size=row_count))
    )


def time_on_new_fits(call, frame, cov, min_seconds):
    """Return the median time of `call`. Each repetition refits, so no cached value is reused."""
    times = []
    while sum(times) < min_seconds and len(times) < 7:
        fits = [
            smb.BayesianGLSCov(formula, frame, cov=cov).fit()
            for formula in ("y ~ .", "y ~ x0 + x1")
        ]
        times.append(time_call(lambda fits=fits: str(call(*fits))))
    return float(np.median(times))


def benchmark_comparisons():
    """Time each comparison method and its summary against statsmodels' fit and summary."""
    for row_count, column_count in ((30, 3), (1000, 9)):
        frame = simulate_serial_regression(row_count, column_count)
        formula = "y ~ " + " + ".join(frame.columns[:-1])
        for cov in (smb.IID(), smb.AR(1), smb.MA(1)):
            for name, call in COMPARISON_CALLS.items():
                peer_seconds = measure_median_seconds(
                    lambda: str(smf.ols(formula, frame).fit().summary()), min_seconds=0.15
                )
                print_measurement(
                    f"{name}, {cov.label}, n = {row_count}",
                    time_on_new_fits(call, frame, cov, 0.3),
                    peer_seconds,
                    "smf.ols",
                )


def benchmark_methods():
    for row_count, column_count, cov in [
        (30, 3, smb.IID()),
        (30, 3, smb.AR(1)),
        (100_000, 5, smb.IID()),
        (100_000, 5, smb.AR(1)),
        (2000, 999, smb.IID()),
    ]:
        frame = simulate_serial_regression(row_count, column_count)
        for name, call in ((COMPARISON_CALLS if row_count > 30 else {}) | OTHER_CALLS).items():
            if name != "sequential" or column_count < 100:
                print_measurement(
                    f"{name}, {cov.label}, n = {row_count:,}, k = {column_count + 1}",
                    time_on_new_fits(call, frame, cov, 0.1),
                )


def benchmark_prediction():
    frame, new_data = simulate_serial_regression(200, 8), simulate_regression(100_000, 8, seed=1)
    results = {
        "default prior": smb.BayesianOLS("y ~ .", frame).fit(),
        "Zellner-Siow": smb.BayesianOLS("y ~ .", frame, prior=smb.ZellnerSiow()).fit(),
        "AR(1)": smb.BayesianGLSCov("y ~ .", frame, cov=smb.AR(1)).fit(),
        "average of 256 subsets": smb.BayesianOLS("y ~ .", frame).model_average(),
    }
    for name, result in results.items():
        print_measurement(
            f"100,000 means, {name}",
            measure_median_seconds(lambda result=result: result.predict(new_data), min_seconds=0.2),
        )
        print_measurement(
            f"100,000 predictive intervals, {name}",
            time_call(lambda result=result: result.get_prediction(new_data).summary_frame()),
        )


def benchmark_structures():
    for row_count in (100, 10_000):
        frame = simulate_serial_regression(row_count, 3).assign(
            four=np.arange(row_count) % 4,
            twenty=np.arange(row_count) % 20,
            firm=np.arange(row_count) // 10,
        )
        periodic_gap_frame = frame.assign(y=frame["y"].mask(frame.index % 17 == 5))
        cases = [
            (cov, frame, "", {})
            for cov in (
                *(smb.AR(order) for order in (1, 2, 3, 4, 12)),
                *(smb.MA(order) for order in (1, 2, 3)),
                *(smb.ARMA(*order) for order in ((1, 1), (2, 1), (2, 2))),
                smb.SeasonalAR(12),
                smb.Groupwise("four"),
                smb.Groupwise("twenty"),
                smb.Multiplicative("~ x0"),
                smb.Multiplicative("~ x0 + x1 + x2"),
                smb.Equicorrelated("firm"),
            )
        ]
        cases += [
            (cov, periodic_gap_frame, " with gaps", {}) for cov in (smb.AR(1), smb.ARMA(1, 1))
        ]
        three_gap_frame = frame.assign(y=frame["y"].mask(frame.index.isin([20, 21, 60])))
        cases += [
            (cov, three_gap_frame, " with three gaps", {}) for cov in (smb.AR(4), smb.ARMA(2, 2))
        ]
        cases += [(smb.AR(4), frame, " in a panel", {"entity": "firm"})]
        cases += [(smb.AR(1), frame, " with fixed effects", {"entity": "firm", "absorb": "firm"})]
        if row_count == 100:
            custom = smb.Custom(lambda eta: linalg.toeplitz(eta ** np.arange(100)), [smb.Beta()])
            cases.append((custom, frame, "", {}))
        for cov, data, label_suffix, options in cases:
            model = smb.BayesianGLSCov("y ~ x0 + x1", data, cov=cov, **options)
            print_measurement(
                f"Posterior, {cov.label}{label_suffix}, n = {row_count:,}",
                time_call(lambda: model.fit().bse),
            )
            print_measurement("  then its summary", time_call(lambda: str(model.fit())))


def benchmark_scaling():
    for cov, row_counts in (
        (smb.IID(), (10**5, 10**6, 10**7)),
        (smb.AR(1), (10**5, 10**6, 10**7)),
        (smb.MA(1), (10**4, 10**5, 10**6)),
    ):
        for row_count in row_counts:
            frame = simulate_serial_regression(row_count, 5)

            def fit_and_summarize(frame=frame, cov=cov):
                return str(smb.BayesianGLSCov("y ~ .", frame, cov=cov).fit())

            # Use the minimum of 4 runs: page faults on newly allocated memory can double the time.
            print_measurement(
                f"Fit and summary, {cov.label}, n = {row_count:,}",
                min(time_call(fit_and_summarize) for _ in range(4)),
            )
            print_measurement("  its peak memory", measure_peak_mb(fit_and_summarize), unit="MB")
