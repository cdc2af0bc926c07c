"""BayesianGLM: speed against statsmodels and PyMC, error rates, and numerical errors."""

import os
import subprocess
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import special

import sm_bayescompare as smb
from sm_bayescompare.inference.model_set import ModelSet

from .timing import measure_median_seconds, measure_peak_mb, print_measurement

FORMULA = "y ~ " + " + ".join(f"x{index}" for index in range(8))
FAMILIES = {
    "logit": sm.families.Binomial(),
    "probit": sm.families.Binomial(sm.families.links.Probit()),
    "poisson": sm.families.Poisson(),
}
# PyMC reports the time of its tuning and draws, which excludes compilation.
PYMC_SCRIPT = """
import sys, pandas as pd, pymc as pm
frame = pd.read_csv(sys.stdin)
with pm.Model():
    beta = pm.Normal("beta", 0, 2.5, shape=9)
    eta = beta[0] + frame.drop(columns="y").to_numpy() @ beta[1:]
    pm.Bernoulli("y", logit_p=eta, observed=frame["y"])
    draws = pm.sample(1000, chains=4, cores=2, random_seed=0, progressbar=False)
print(draws.posterior.attrs["sampling_time"])
"""


@dataclass(frozen=True)
class Scenario:
    """Correlated normal regressors, of which x1 has no effect, and x2 is a dummy."""

    family: str
    row_count: int
    column_count: int = 2
    intercept: float = 0.0
    slope: float = 0.5
    variance_ratio: float = 1.0  # of the counts' variance to their mean
    reps: int = 1000

    @property
    def slopes(self):
        return self.slope * np.resize([1, 0, 0.5, -1, 0, 0.3], self.column_count)

    def simulate(self, rng):
        x = rng.normal(size=(self.row_count, self.column_count))
        x = 0.9 * x + 0.44 * rng.normal(size=(self.row_count, 1))
        x[:, 2:3] = x[:, 2:3] > 0.8
        eta = self.intercept + x @ self.slopes
        if self.family in ("logit", "probit"):
            y = rng.random(self.row_count) < (
                special.expit if self.family == "logit" else special.ndtr
            )(eta)
        elif excess := self.variance_ratio - 1:
            y = rng.poisson(rng.gamma(np.exp(eta) / excess, excess))
        else:
            y = rng.poisson(np.exp(eta))
        return pd.DataFrame(x).add_prefix("x").assign(y=1 * y)

    def measure_sample(self, rng):
        """Return whether the true null is rejected, and the share of intervals that cover."""
        while (frame := self.simulate(rng))["y"].nunique() == 1:
            pass
        res = smb.BayesianGLM("y ~ .", frame, family=self.family).fit()
        lower, upper = res.conf_int().to_numpy()[1:].T
        return {
            "BF10 > 20": res.bayes_factor("x1 = 0").bf10 > 20,
            "p < 0.05": res.pvalues["x1"] < 0.05,
            "coverage": np.mean((lower < self.slopes) & (self.slopes < upper)),
            "events per column": frame["y"].sum() / (self.column_count + 1),
        }


SCENARIOS = {
    "logit, 30 rows": Scenario("logit", 30),
    "probit, 30 rows": Scenario("probit", 30),
    "logit, 60 rows": Scenario("logit", 60),
    "logit, 50 rows, 10 regressors": Scenario("logit", 50, 10, slope=0.3, reps=300),
    "logit, 180 rows, 8 regressors": Scenario("logit", 180, 8),
    "logit, 30 rows, often separated": Scenario("logit", 30, slope=8, reps=300),
    "logit, 500 rows, 1% events": Scenario("logit", 500, intercept=-4.7, reps=500),
    "logit, 3,000 rows, 1% events": Scenario("logit", 3000, intercept=-4.7, reps=500),
    "Poisson, 30 rows": Scenario("poisson", 30, intercept=1),
    "Poisson, 30 rows, variance 10 x mean": Scenario("poisson", 30, 2, 1, 0.5, 10),
    "Poisson, 100 rows, variance 10 x mean": Scenario("poisson", 100, 2, 1, 0.5, 10),
    "Poisson, 500 rows, variance 10 x mean": Scenario("poisson", 500, 2, 1, 0.5, 10),
    "NB2, 30 rows, variance 10 x mean": Scenario("negative binomial", 30, 2, 1, 0.5, 10, 300),
    "NB2, 100 rows, variance 10 x mean": Scenario("negative binomial", 100, 2, 1, 0.5, 10, 300),
}


def compute_rates(scenario, reps=None):
    rng = np.random.default_rng(0)
    return pd.DataFrame(scenario.measure_sample(rng) for _ in range(reps or scenario.reps)).mean()


def measure_error_rates():
    for label, scenario in SCENARIOS.items():
        print(
            f"{label:<42}{scenario.reps:>5}", compute_rates(scenario).round(3).to_dict(), flush=True
        )


def summarise_posterior(frame, family):
    return str(smb.BayesianGLM(FORMULA, frame, family=family).fit().summary())


def summarise_statsmodels(frame, family):
    return str(smf.glm(FORMULA, frame, family=family).fit().summary())


def benchmark_speed():
    for row_count in (1000, 1_000_000):
        for name, family in FAMILIES.items():
            frame = Scenario(name, row_count, 8, slope=0.3).simulate(np.random.default_rng(0))
            calls = [
                partial(f, frame, family) for f in (summarise_posterior, summarise_statsmodels)
            ]
            label, seconds = f"{name}, {row_count:,} rows", measure_median_seconds(*calls)
            print_measurement(f"{label}: fit and summary", *seconds, "smf.glm")
            print_measurement("  its peak memory", *map(measure_peak_mb, calls), "smf.glm", "MB")
            if (name, row_count) == ("logit", 1000) and "PYMC_PYTHON" in os.environ:
                command = [os.environ["PYMC_PYTHON"], "-c", PYMC_SCRIPT]
                output = subprocess.check_output(
                    command, input=frame.to_csv(index=False), text=True
                )
                print_measurement("  the same", seconds[0], float(output.split()[-1]), "PyMC")


def measure_laplace_errors():
    """Compare the corrected Laplace value, and its reported error, with importance sampling."""
    rng = np.random.default_rng(0)
    designs = [
        (60, 2, 0, 0.4),
        (200, 3, 0, 1),
        (300, 8, 0, 0.4),
        (1000, 8, 0, 0.8),
        (1000, 3, -3, 0.4),
    ]
    for family in FAMILIES:
        for design in designs:
            frame = Scenario(family, *design).simulate(rng)
            full = smb.BayesianGLM("y ~ .", frame, family=family).fit()._specification
            integral = ModelSet([full, full.restrict_to_zero([1], "")]).fits[0][0].problem_integral
            expected, standard_error = integral._sampler.draw_points(4096).log_estimate
            value = integral.approximation
            print(
                f"{family:<8}{design!s:<22}error {value.log_integral - expected:8.4f} ± "
                f"{standard_error:.4f}, reported {value.error:.4f}"
            )
