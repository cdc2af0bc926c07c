"""The subset sampler's accuracy on hard designs, its reach in wide ones, and its speed against BMS."""

import os
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import sm_bayescompare as smb

from ..averaging.designs import BORDERLINE, HARD, make_overlapping_sets, make_wide_design
from .timing import measure_peak_mb, print_measurement, run_r_script

SEED_COUNT = 6
BMS_SCRIPT = """
d <- d[, c("y", setdiff(names(d), "y"))]
for (seed in 1:%d) {
  set.seed(seed)
  elapsed <- system.time(fit <- bms(d, burn = 5000, iter = 100000, g = "BRIC", mprior = "%s",
    mcmc = "%s", nmodel = 0, user.int = FALSE))[3]
  cat(elapsed, coef(fit, order.by.pip = FALSE)[, 1], "\\n")
}"""
HIDDEN_SETS = {
    "pair": [[1, 2]],
    "four": [[1, 11, 21, 31]],
    "competing": [[1, 11, 21], [31, 41, 51]],
    "twelve": [range(1, 49, 4)],
}


def compare_with_bms(label, frame, model_prior, bms_model_prior):
    def sample_models(**options):
        start = time.perf_counter()
        model = smb.BayesianOLS("y ~ .", frame, prior=smb.GPrior("bric"))
        average = model.model_average(model_prior=model_prior, **options)
        return average, [time.perf_counter() - start, *average.inclusion]

    reference = sample_models(method="sample", tol=0.001, seed=99, max_steps=10**8)[0]
    runs = [np.array([sample_models(seed=seed)[1] for seed in range(4 * SEED_COUNT)])]
    for sampler_name in ("bd", "rev.jump"):
        table = run_r_script("BMS", BMS_SCRIPT % (SEED_COUNT, bms_model_prior, sampler_name), frame)
        if table is not None:
            runs.append(table.reshape(SEED_COUNT, -1))
    inclusion, noise = reference.inclusion.to_numpy(), (reference.inclusion_mcse**2).mean()
    cost, *peer_costs = (
        run[:, 0].mean() * (((run[:, 1:] - inclusion) ** 2).mean() - noise) for run in runs
    )
    label = f"MSE x seconds, {label}, {len(inclusion)} regressors"
    print_measurement(label, cost, min(peer_costs, default=None), "BMS's better sampler", " ")
    print_measurement("  one run", runs[0][:, 0].mean())


def benchmark_speed():
    data_directory = os.environ.get("SM_BAYESCOMPARE_DATA")
    for name in ("fls_growth.csv", "sdm_growth.csv") if data_directory else ():
        frame = pd.read_csv(Path(data_directory) / name).select_dtypes("number")
        compare_with_bms("growth data", frame, smb.Uniform(), "uniform")
    compare_with_bms("500 rows", make_wide_design(0, 200)[0], smb.BetaBinomial(1, 1), "random")


def measure_accuracy(seed_count=20):
    designs = {make.__name__: make for make in [*HARD, make_overlapping_sets]}
    designs |= {f"{make.__name__}, t={t}": partial(make, t=t) for make, t in BORDERLINE.items()}
    totals = np.zeros(2, dtype=int)
    for name, make_design in designs.items():
        errors, reported, converged_count = [], [], 0
        for seed in range(seed_count):
            frame, formula = make_design(seed)
            model = smb.BayesianOLS(formula, frame)
            sampled = model.model_average(method="sample", seed=seed)
            exact = model.model_average(method="enumerate")
            errors.extend((sampled.inclusion - exact.inclusion).abs())
            reported.extend(sampled.inclusion_mcse)
            converged_count += sampled.converged
        is_large = np.array(errors) > 0.001
        counts = np.array([(is_large & (errors < 2 * np.array(reported))).sum(), is_large.sum()])
        totals += counts
        print(
            f"{name:<36}largest error {max(errors):.4f}, {counts[0]} of {counts[1]} errors above "
            f"0.001 within twice the reported one, {converged_count} of {seed_count} converged",
            flush=True,
        )
    print_measurement("Share within twice the reported error", totals[0] / totals[1], unit="")


def summarise_wide_design(seed, candidate_count, hidden):
    frame, formula = make_wide_design(seed, candidate_count, hidden=hidden)
    average = smb.BayesianOLS(formula, frame).model_average(tol=0.01)
    str(average)
    return average


def benchmark_wide_designs(seed_count=3):
    for hidden, index_sets in HIDDEN_SETS.items():
        for seed in range(seed_count):
            start = time.perf_counter()
            average = summarise_wide_design(seed, 1000, hidden)
            seconds = time.perf_counter() - start
            found = [average.inclusion.iloc[list(indices)].min() for indices in index_sets]
            label = f"1,000 candidates, {hidden} at {np.round(found, 2)}"
            print_measurement(f"{label}, converged={average.converged}", seconds)
    for count in (1000, 3000):
        summarise = partial(summarise_wide_design, 0, count, "pair")
        print_measurement(
            f"Peak memory, {count:,} candidates", measure_peak_mb(summarise), unit="MB"
        )
