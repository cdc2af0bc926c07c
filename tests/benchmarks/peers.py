"""Timings against statsmodels, linearmodels, pyfixest, and R's BayesFactor, BMS and BAS."""

import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import signal

import sm_bayescompare as smb

from .timing import (
    measure_median_seconds,
    measure_peak_mb,
    print_measurement,
    run_r_script,
    simulate_regression,
)

FIRST_SUMMARY_SCRIPT = """
import numpy as np, pandas as pd
{statement}
frame = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 4)), columns=list("yabc"))
str(model("y ~ a + b + c", frame).fit().summary())"""
PYFIXEST_SCRIPT = """
import statistics, sys, timeit, pandas as pd, pyfixest
frame = pd.read_csv(sys.argv[1])
fit = lambda: pyfixest.feols(sys.argv[2], frame, vcov={"CRV1": "firm"}).tidy()
print(statistics.median(timeit.repeat(fit, number=1, repeat=6)[1:]))"""
LMBF_SCRIPT = """
compute_bf <- function() lmBF(y ~ x0 + x1 + x2 + x3 + x4, d, progress = FALSE)
invisible(compute_bf()); cat(median(replicate(15, system.time(for (i in 1:10) compute_bf())[3])) / 10)"""
BMS_ENUMERATION_SCRIPT = """
d <- d[, c(ncol(d), 1:(ncol(d) - 1))]
cat(system.time(coef(bms(d, mcmc = "enumerate", g = "UIP", nmodel = 0, user.int = FALSE)))[3])"""
BAS_ENUMERATION_SCRIPT = """
cat(system.time(coef(bas.lm(y ~ ., d, prior = "g-prior", alpha = nrow(d), n.models = 2^20)))[3])"""


def benchmark_ols():
    for row_count, column_count in ((100, 5), (1_000_000, 20)):
        frame = simulate_regression(row_count, column_count)
        formula = "y ~ " + " + ".join(frame.columns[:-1])
        fit_calls = [
            lambda model=model: str(model(formula, frame).fit().summary())
            for model in (smb.BayesianOLS, smf.ols)
        ]
        print_measurement(
            f"Fit and summary, n = {row_count:,}, {column_count} regressors",
            *measure_median_seconds(*fit_calls),
            "smf.ols",
        )
    print_measurement(
        "  its peak memory above the frame", *map(measure_peak_mb, fit_calls), "smf.ols", "MB"
    )
    frame = simulate_regression(100, 5)
    full, null = (smb.BayesianOLS(formula, frame).fit() for formula in ("y ~ .", "y ~ 1"))
    peer_seconds = run_r_script("BayesFactor", LMBF_SCRIPT, frame)
    print_measurement(
        "One Bayes factor from fitted results, n = 100",
        measure_median_seconds(lambda: full.bayes_factor(null).bf10),
        peer_seconds and peer_seconds[0],
        "lmBF",
    )
    scripts = [
        FIRST_SUMMARY_SCRIPT.format(statement=statement)
        for statement in (
            "from sm_bayescompare import BayesianOLS as model",
            "from statsmodels.formula.api import ols as model",
        )
    ]
    process_calls = [
        lambda script=script: subprocess.run([sys.executable, "-c", script], check=True)
        for script in scripts
    ]
    print_measurement(
        "Import and first summary",
        *measure_median_seconds(*process_calls, min_seconds=25),
        "smf.ols",
    )


def benchmark_gls():
    for cov, order, row_count in [
        (smb.AR(1), (1, 0, 0), 70),
        (smb.MA(1), (0, 0, 1), 70),
        (smb.ARMA(1, 1), (1, 0, 1), 1000),
        (smb.AR(1), (1, 0, 0), 100_000),
        (smb.MA(1), (0, 0, 1), 100_000),
    ]:
        rng = np.random.default_rng(0)
        x = sm.add_constant(rng.normal(size=(row_count, 2)))
        y = x @ [1, 0.5, 0.2] + signal.lfilter(
            [1, 0.4 * order[2]], [1, -0.5 * order[0]], rng.normal(size=row_count)
        )

        def fit_posterior(cov=cov, x=x, y=y):
            res = smb.BayesianGLSCov(y, x, cov=cov).fit()
            return res.params, res.bse, res.error_params, res.error_bse

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            times = measure_median_seconds(
                fit_posterior, lambda order=order, x=x, y=y: sm.tsa.ARIMA(y, x[:, 1:], order).fit()
            )
        print_measurement(f"Posterior under {cov.label} errors, n = {row_count:,}", *times, "ARIMA")
        if row_count > 1000:
            print_measurement("  its peak memory", measure_peak_mb(fit_posterior), unit="MB")


def build_enumeration_call(formula, frame, **options):
    def enumerate_models():
        average = smb.BayesianOLS(formula, frame, **options).model_average(method="enumerate")
        return average.n_models, average.inclusion, average.params, average.bse

    return enumerate_models


def benchmark_enumeration():
    frame = simulate_regression(200, 20)
    bms_seconds, bas_seconds = (
        None if (elapsed := run_r_script(*peer, frame)) is None else elapsed[0]
        for peer in (("BMS", BMS_ENUMERATION_SCRIPT), ("BAS", BAS_ENUMERATION_SCRIPT))
    )
    fixed_g_seconds, default_seconds = measure_median_seconds(
        build_enumeration_call("y ~ .", frame, prior=smb.GPrior()),
        build_enumeration_call("y ~ .", frame),
        min_seconds=4,
    )
    print_measurement("2^20 models, fixed g", fixed_g_seconds, bms_seconds, "BMS")
    if bas_seconds:
        print_measurement("2^20 models, fixed g", fixed_g_seconds, bas_seconds, "BAS")
    print_measurement("2^20 models, default prior", default_seconds, bms_seconds, "BMS, fixed g")
    regressors = frame.drop(columns="y").to_numpy()
    noise = np.random.default_rng(2).normal(size=len(frame))
    for dominant_count in (0, 5, 20):
        mean = regressors[:, :dominant_count] @ np.linspace(3, 1, dominant_count)
        seconds = measure_median_seconds(
            build_enumeration_call("y ~ .", frame.assign(y=mean + noise)), min_seconds=2
        )
        print_measurement(f"  with {dominant_count} dominant terms", seconds, bms_seconds, "BMS")
    rng = np.random.default_rng(1)
    mixed_frame = frame.assign(**{name: rng.choice(list("abcd"), 200) for name in "fgh"})
    enumerate_mixed = build_enumeration_call(
        "y ~ f * x0 + g * h + x1 * x2 + " + " + ".join(frame.columns[3:17]), mixed_frame
    )
    print_measurement(
        "  per million models, with factors and interactions",
        measure_median_seconds(enumerate_mixed) * 1e6 / enumerate_mixed()[0],
        default_seconds * 1e6 / 2**20,
        "numeric terms",
    )


def benchmark_studies():
    frame = simulate_regression(1000, 3)
    y, x = frame["y"].to_numpy(), sm.add_constant(frame.iloc[:, :3].to_numpy())
    times = measure_median_seconds(
        lambda: smb.power_study([0.1, 0.4, 2, 4.5], [10, 30, 100, 500, 700, 1000], reps=100_000),
        lambda: [sm.OLS(y, x).fit().pvalues for _ in range(2000)],
        min_seconds=4,
    )
    print_measurement("Ojo's whole study", *times, "2,000 sm.OLS fits")
    frame = simulate_regression(10_000, 3)
    result = smb.BayesianOLS("y ~ .", frame).fit().bayes_factor("x2 = 0")
    print_measurement(
        "sequential() over 10,000 rows",
        *measure_median_seconds(
            result.sequential, lambda: [smf.ols("y ~ x0 + x1 + x2", frame).fit() for _ in range(50)]
        ),
        "50 smf.ols fits",
    )


def benchmark_panel():
    from linearmodels import PanelOLS

    frame = simulate_regression(1_000_000, 10)
    terms = " + ".join(frame.columns[:-1])
    frame = frame.assign(firm=np.arange(len(frame)) // 10, year=np.arange(len(frame)) % 10)
    indexed_frame = frame.set_index(["firm", "year"])

    def fit_and_summarize():
        return str(
            smb.BayesianOLS(f"y ~ {terms}", frame, absorb="firm")
            .fit("cluster", {"groups": "firm"})
            .summary()
        )

    times = measure_median_seconds(
        fit_and_summarize,
        lambda: str(
            PanelOLS.from_formula(f"y ~ {terms} + EntityEffects", indexed_frame)
            .fit(cov_type="clustered", cluster_entity=True)
            .summary
        ),
    )
    print_measurement("1,000,000 rows, 100,000 absorbed levels, clustered", *times, "PanelOLS")
    # pyfixest has no build for Python 3.15, so it runs in a separate environment.
    if python := os.environ.get("PYFIXEST_PYTHON"):
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "panel.csv"
            frame.to_csv(path, index=False)
            output = subprocess.check_output(
                [python, "-c", PYFIXEST_SCRIPT, path, f"y ~ {terms} | firm"]
            )
        print_measurement(
            "  the same",
            measure_median_seconds(fit_and_summarize, min_seconds=4),
            float(output),
            "pyfixest",
        )
    print_measurement(
        "  its peak memory above the frame", measure_peak_mb(fit_and_summarize), unit="MB"
    )
