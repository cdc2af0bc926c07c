"""Enumeration that skips subtrees, and the cost of wide factors."""

import os
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import sm_bayescompare as smb
from sm_bayescompare.averaging import marginal_search

from .timing import measure_median_seconds, print_measurement

PRIORS = {
    "default prior": smb.Reference(),
    "GPrior": smb.GPrior(),
    "ZellnerSiow": smb.ZellnerSiow(),
}


def simulate_sparse_regression(column_count, row_count=500):
    """Simulate five effects of about 9 to 22 standard errors, spread among columns of noise."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, column_count))
    indices = np.arange(5) * (column_count // 5) + 3
    y = x[:, indices] @ [1, 0.8, 0.6, 0.5, 0.4] + rng.normal(size=row_count)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def simulate_wide_factors(term_count, factor_count, row_count=1000, level_count=90):
    """Simulate numeric terms of which two have effects, and factors that all have effects."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, term_count - factor_count))
    levels = rng.integers(level_count, size=(row_count, factor_count))
    y = x[:, 0] + 0.3 * x[:, 1] + rng.normal(size=row_count)
    y += 0.4 * rng.normal(size=level_count)[levels].sum(axis=1)
    factors = pd.DataFrame(levels).add_prefix("f").astype("category")
    return pd.DataFrame(x).add_prefix("x").join(factors).assign(y=y)


def time_enumeration(model, **options):
    start = time.perf_counter()
    average = model.model_average(method="enumerate", **options)
    return average, time.perf_counter() - start


def benchmark_skipping(column_count=30):
    frame = simulate_sparse_regression(column_count)
    for name, prior in PRIORS.items():
        model = smb.BayesianOLS("y ~ .", frame, prior=prior)
        with mock.patch.object(marginal_search, "MAX_FULL_SECONDS", np.inf):
            full, full_seconds = time_enumeration(model)
        average, seconds = time_enumeration(model)
        label = f"2^{column_count} models, five clear effects, {name}"
        print_measurement(label, seconds, full_seconds, "full enumeration")
        print_measurement("  models evaluated", average.n_models, unit="")
        print_measurement("  proven error bound", average.error_bound, unit="")
        for figure in ("inclusion", "log_inclusion_bf"):
            error = (getattr(average, figure) - getattr(full, figure)).abs().max()
            print_measurement(f"  largest error of {figure}", error, unit="")
    for term_count, factor_count in ((5, 1), (5, 2), (15, 1)):
        frame = simulate_wide_factors(term_count, factor_count)
        for name, prior in PRIORS.items():
            model = smb.BayesianOLS("y ~ .", frame, prior=prior)
            seconds = measure_median_seconds(lambda model=model: str(model.model_average()))
            label = f"Summary, {term_count} terms, {factor_count} with 90 levels, {name}"
            print_measurement(label, seconds)


def benchmark_growth_enumeration(max_seconds=600):
    """Prove the smallest bound that is estimated to take `max_seconds` on two cores."""
    if not (data_directory := os.environ.get("SM_BAYESCOMPARE_DATA")):
        return
    frame = pd.read_csv(Path(data_directory) / "fls_growth.csv").select_dtypes("number")
    model = smb.BayesianOLS("y ~ .", frame, prior=smb.GPrior("bric"))
    with mock.patch.object(marginal_search, "MAX_SECONDS", max_seconds):
        average, seconds = time_enumeration(model, model_prior=smb.Uniform(), tol=0.999)
    print_measurement("2^41 growth models", seconds)
    print_measurement("  models evaluated", average.n_models, unit="")
    print_measurement("  proven error bound", average.error_bound, unit="")
    sampled = model.model_average(
        model_prior=smb.Uniform(), method="sample", tol=0.001, max_steps=10**8
    )
    difference = (average.inclusion - sampled.inclusion).abs().max()
    print_measurement("  largest difference from the sampler at tol=0.001", difference, unit="")
