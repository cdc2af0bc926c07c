"""Error rates of the random-effects test, of dynamic panels, and of GLS tests in tiny samples."""

from contextlib import suppress
from itertools import product

import numpy as np
import pandas as pd

import sm_bayescompare as smb

from ..panels import simulate_dynamic_panel, simulate_effects_panel

STRUCTURES = (smb.AR(1), smb.AR(2), smb.MA(1), smb.Equicorrelated("g"), smb.Groupwise("g"))
DYNAMIC_SHAPES = tuple(product([30, 2000], [3, 10], [0, 0.5, 0.9]))


def print_rates(rates, index_names):
    print(pd.DataFrame(rates).T.rename_axis(index_names).round(3).to_string())


def measure_effects_test(replicate_count=1000):
    """Print the rejection rates at 5% of random effects against fixed effects."""
    rng = np.random.default_rng(0)
    options = {
        "optimal": {},
        "identity": {"transition": "identity"},
        "params=x": {"params": "x"},
        "params=mean(x)": {"params": "mean(x)"},
    }
    rates = {}
    for group_count, is_balanced in (50, True), (50, False), (12, True):
        for slope in 0.0, 0.5:
            rows = []
            for _ in range(replicate_count):
                data = simulate_effects_panel(rng, group_count, slope, is_balanced)
                cov = smb.Equicorrelated("g")
                model = smb.BayesianGLSCov("y ~ x + w + z", data, cov=cov).fit()
                rival = smb.BayesianOLS("y ~ x + w", data, absorb="g").fit()
                tests = {name: model.encompass(rival, **options[name]) for name in options}
                row = {name: test.calibrated_pvalue for name, test in tests.items()}
                rows.append(row | {"Mundlak": tests["optimal"].pvalue})
            rates[group_count, is_balanced, slope] = (pd.DataFrame(rows) < 0.05).mean()
    print_rates(rates, ["groups", "balanced", "slope"])


def measure_dynamic_panels(replicate_count=500, shapes=DYNAMIC_SHAPES):
    """Print the bias, coverage and error rates of `y ~ lag(y) + x`. A tenth of the rows is missing."""
    rates = {}
    for entity_count, period_count, rho in shapes:
        rng, rows = np.random.default_rng(0), []
        for _ in range(replicate_count):
            data = simulate_dynamic_panel(rng, entity_count, period_count + 1, rho)
            data = data.sample(frac=0.9, random_state=rng)
            fit = smb.BayesianOLS("y ~ lag(y) + x", data, entity="g", time="t", absorb="g").fit()
            lower, upper = fit.conf_int().iloc[0]
            rows.append(
                {
                    "OLS bias": fit._specification.classical.estimates.values[0] - rho,
                    "bias": fit.params.iloc[0] - rho,
                    "power": fit._fit.bound_prior.tempering.power,
                    "coverage": lower < rho < upper,
                    "BF10 > 20, rho": fit.bayes_factor(f"lag(y) = {rho}").bf10 > 20,
                    "BF10 > 20, x": fit.bayes_factor("x = 0").bf10 > 20,
                }
            )
        rates[entity_count, period_count, rho] = pd.DataFrame(rows, dtype=float).mean()
    print_rates(rates, ["entities", "periods", "rho"])


def measure_tiny_samples(replicate_count=500, structures=STRUCTURES):
    """Print the shares of noise samples with a test of the slope, and in which it rejects."""
    rng = np.random.default_rng(0)
    rates = {}
    for cov in structures:
        for row_count in range(3, 11):
            pvalues = np.full(replicate_count, np.nan)
            for index in range(replicate_count):
                data = pd.DataFrame(rng.normal(size=(row_count, 2)), columns=["x", "y"])
                with suppress(smb.UndefinedResultError):
                    model = smb.BayesianGLSCov("y ~ x", data.assign(g=data.index % 2), cov=cov)
                    pvalues[index] = model._specification.classical.pvalues[1]
            rates[cov.label, row_count] = {
                "tested": np.isfinite(pvalues).mean(),
                "p < 0.05": np.mean(pvalues < 0.05),
                "p < 0.001": np.mean(pvalues < 0.001),
            }
    print_rates(rates, ["errors", "rows"])
