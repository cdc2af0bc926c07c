"""The error rates and run times of robust fits."""

from dataclasses import replace

import numpy as np
import statsmodels.formula.api as smf

import sm_bayescompare as smb
from sm_bayescompare.models.model import build_result
from sm_bayescompare.storage.plain_sandwich import PlainSandwichLikelihood

from ..robust.designs import AVERAGING, DESIGNS, fit_case, make_clusters
from .timing import measure_median_seconds, measure_peak_mb, print_measurement, simulate_regression

FIRST_SEED = 100_000  # the method was chosen on seeds below 4,000


def _test_null(case):
    """Return whether the null is untestable, p < 0.05, BF10 > 20, and outside the 95% region."""
    res = fit_case(case)
    try:
        test = res.hpd_test(case.hypothesis)
    except smb.UndefinedResultError:
        return True, res.frequentist.pvalues[case.tested[0]] < 0.05, False, False
    pvalue = test.pvalue if len(case.tested) > 1 else res.pvalues[case.tested[0]]
    return False, pvalue < 0.05, res.bayes_factor(case.hypothesis).bf10 > 20, test.reject


def measure_error_rates(reps=2000):
    """Print the rates on pure noise. Coverage is among the testable samples."""
    print("| Design | Untestable | p < 0.05 | BF10 > 20 | Coverage |")
    for name, make_case in DESIGNS.items():
        outcomes = [_test_null(make_case(FIRST_SEED + seed)) for seed in range(reps)]
        untestable, classical, false_positive, missed = np.mean(outcomes, axis=0)
        coverage = f"{1 - missed / (1 - untestable):.3f}" if untestable < 1 else ""
        rates = f"{untestable:.2f} | {classical:.2f} | {false_positive:.3f} | {coverage}"
        print(f"| {name} | {rates} |", flush=True)


def measure_power(reps=2000):
    """Compare the power on 50 equal clusters with that of the plain sandwich."""
    bayes_factors = []
    for seed in range(FIRST_SEED, FIRST_SEED + reps):
        res = fit_case(make_clusters(seed, effect=0.4))
        likelihood = PlainSandwichLikelihood(res._specification.likelihood.sandwich)
        plain = build_result(replace(res._specification, likelihood=likelihood))
        bayes_factors.append(np.exp([fit.log_bayes_factors["x0"] for fit in (res, plain)]))
    for threshold in (20, 3):
        for label, rate in zip(("CR2", "plain"), np.mean(np.array(bayes_factors) > threshold, 0)):
            print_measurement(f"BF10 > {threshold} at five sds, {label}", rate, unit="")


def measure_averages(reps=500):
    """Print how often noise is included, and how often `compare` rejects a true null."""
    print("| Design | Refused | Inclusion > 0.5 | P(null) < 0.05 |")
    for name, make_case in AVERAGING.items():
        outcomes = []
        for seed in range(FIRST_SEED, FIRST_SEED + reps):
            case = make_case(seed)
            formulas = ["y ~ 1", *(f"y ~ {term}" for term in case.tested), case.formula]
            try:
                inclusion = fit_case(case).model_average().inclusion
            except smb.UndefinedResultError:
                continue
            comparison = smb.compare(formulas, data=case.data, **case.model, **case.fit)
            outcomes.append([(inclusion > 0.5).mean(), comparison.probabilities.iloc[0] < 0.05])
        included, rejected = np.mean(outcomes, axis=0)
        print(f"| {name} | {1 - len(outcomes) / reps:.2f} | {included:.3f} | {rejected:.3f} |")


def benchmark_sizes():
    """Time a fit with its printed summary, beside statsmodels' with the same covariance."""
    for label, row_count, column_count, cov_type, build_options in [
        ("500 rows, 50 clusters", 500, 3, "cluster", lambda rows: {"groups": rows // 10}),
        ("500 rows, HC1", 500, 3, "HC1", lambda rows: {}),
        ("500 rows, HAC", 500, 3, "HAC", lambda rows: {"maxlags": 4}),
        ("5,000 rows, 50 columns, HC1", 5_000, 50, "HC1", lambda rows: {}),
        ("100,000 rows, HAC", 10**5, 5, "HAC", lambda rows: {"maxlags": 10}),
        ("1,000,000 rows, HC1", 10**6, 5, "HC1", lambda rows: {}),
        (
            "1,000,000 rows, 500,000 in one cluster",
            10**6,
            5,
            "cluster",
            lambda rows: {"groups": np.minimum(rows // 100, 5_000)},
        ),
    ]:
        frame = simulate_regression(row_count, column_count)
        formula = "y ~ " + " + ".join(frame.columns[:-1])
        options = {"cov_type": cov_type, "cov_kwds": build_options(np.arange(row_count))}

        def summarize(model_class, formula=formula, frame=frame, options=options):
            return str(model_class(formula, frame).fit(**options).summary())

        times = measure_median_seconds(
            lambda: summarize(smb.BayesianOLS), lambda: summarize(smf.ols)
        )
        print_measurement(label, *times, "smf.ols")
        if row_count >= 10**5:
            peak = measure_peak_mb(lambda: summarize(smb.BayesianOLS))
            print_measurement("  its peak memory above the frame", peak, unit="MB")
