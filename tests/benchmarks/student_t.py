"""Student-t errors: speed against PyMC and statsmodels, error rates, and numerical errors."""

import os
import subprocess
import warnings
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from statsmodels.miscmodels.tmodel import TLinearModel

from ..student_t.designs import (
    REFERENCE_NAMES,
    REFERENCES,
    fit_reference,
    fit_student,
    list_reference_bayes_factors,
    read_values,
    simulate_frame,
)
from .timing import measure_median_seconds, print_measurement

FORMULA = "y ~ x0 + x1 + x2 + x3 + x4"
# PyMC reports the time of its tuning and draws, which excludes compilation.
PYMC_SCRIPT = """
import sys, pandas as pd, pymc as pm
frame = pd.read_csv(sys.stdin)
with pm.Model():
    beta, log_sigma = pm.Flat("beta", shape=6), pm.Flat("log_sigma")
    mean = beta[0] + frame.drop(columns="y").to_numpy() @ beta[1:]
    df = 1 + pm.Gamma("excess_df", 2, 0.1)
    pm.StudentT("y", nu=df, mu=mean, sigma=pm.math.exp(log_sigma), observed=frame["y"])
    draws = pm.sample(1000, chains=4, cores=2, random_seed=0, progressbar=False)
print(draws.posterior.attrs["sampling_time"])
"""
ERRORS = {
    "normal": lambda rng, size: rng.normal(size=size),
    "t(3)": lambda rng, size: rng.standard_t(3, size),
    "10% contaminated": lambda rng, size: (
        rng.normal(size=size) * np.where(rng.random(size) < 0.1, 10, 1)
    ),
}


def summarise_ours(frames):
    return [str(fit_student(FORMULA, frame)) for frame in frames]


def summarise_statsmodels(frames):
    with warnings.catch_warnings(action="ignore"), redirect_stdout(None):
        return [
            str(TLinearModel.from_formula(FORMULA, frame).fit(disp=0).summary()) for frame in frames
        ]


def benchmark_speed():
    for row_count in (100, 10_000):
        frames = [simulate_frame(row_count, 5, df, seed) for seed, df in enumerate((3, 5, 1e6, 3))]
        calls = partial(summarise_ours, frames), partial(summarise_statsmodels, frames)
        seconds, peer_seconds = measure_median_seconds(*calls, min_seconds=5) / len(frames)
        label = f"Student-t fit and summary, {row_count:,} rows"
        print_measurement(label, seconds, peer_seconds, "TLinearModel")
        if interpreter := os.environ.get("PYMC_PYTHON"):
            command = [interpreter, "-c", PYMC_SCRIPT]
            output = subprocess.check_output(
                command, input=frames[0].to_csv(index=False), text=True
            )
            print_measurement(label, seconds, float(output.split()[-1]), "PyMC")


def simulate_slope(rng, draw_errors, row_count):
    frame = pd.DataFrame(rng.normal(size=(row_count, 2))).add_prefix("x")
    return frame.assign(y=1 + 0.5 * frame["x0"] + draw_errors(rng, row_count))


def measure_error_rates(replicate_count=600):
    for name, draw_errors in ERRORS.items():
        for row_count in (20, 100, 1000):
            rng, outcomes = np.random.default_rng(row_count), []
            for _ in range(replicate_count):
                results = fit_student("y ~ .", simulate_slope(rng, draw_errors, row_count))
                lower, upper = results.conf_int().to_numpy()[1:].T
                is_covered = (lower < [0.5, 0]) & (upper > [0.5, 0])
                outcomes.append([results.bayes_factor("x1 = 0").bf10 > 20, is_covered.mean()])
            rate, coverage = np.mean(outcomes, axis=0)
            print(
                f"{name:<18}{row_count:>5} rows: BF10 > 20 in {rate:.4f}, coverage {coverage:.3f}",
                flush=True,
            )


def measure_numerical_errors(seed_count=20):
    directory = Path(os.environ["SM_BAYESCOMPARE_DATA"])
    for name in REFERENCE_NAMES:
        reference, errors, limit_errors = REFERENCES[name], [], []
        limits = np.array(
            [read_values(reference[f"conf_int {side}"]) for side in ("lower", "upper")]
        )
        for seed in range(seed_count):
            results, normal = fit_reference(name, lambda file: pd.read_csv(directory / file), seed)
            pairs = list_reference_bayes_factors(name, results, normal)
            errors += [
                (abs(result.log_bf10 - expected), result.error) for result, expected in pairs
            ]
            limit_errors.append(np.abs(results.conf_int().T - limits) / results.bse)
        actual, reported = np.transpose(errors)
        print(
            f"{name:<18}largest error of a log BF {actual.max():.4f}, {(actual < reported).sum()} of "
            f"{len(actual)} within the reported one; of an interval's limit {np.max(limit_errors):.3f} sd"
        )


def measure_outlier_shifts(replicate_count=30):
    for name, draw_errors in ERRORS.items():
        for row_count in (20, 100, 1000):
            rng, shifts = np.random.default_rng(row_count), []
            for _ in range(replicate_count):
                frame = simulate_slope(rng, draw_errors, row_count)
                moved = frame.assign(y=frame["y"].mask(frame.index == 0, 1e12))
                before, after = fit_student("y ~ .", frame), fit_student("y ~ .", moved)
                shifts.append(abs(after.params - before.params)["x0"] / before.bse["x0"])
            print(
                f"{name:<18}{row_count:>5} rows: median shift {np.median(shifts):.2f} sd, largest "
                f"{max(shifts):.2f}, {np.sum(np.array(shifts) < 1)} of {len(shifts)} below 1",
                flush=True,
            )
