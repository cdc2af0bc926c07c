"""Random effects: speed against statsmodels' MixedLM, and error rates on hard designs."""

import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy import signal

import sm_bayescompare as smb

from .timing import measure_median_seconds, print_measurement, simulate_regression

FORMULA = "y ~ x0 + x1 + x2 + x3 + x4"
GROUP_SIZE = 20


def summarise_posterior(frame, slopes):
    cov = smb.RandomEffects("group", slopes=slopes)
    return str(smb.BayesianGLSCov(FORMULA, frame, cov=cov).fit().summary())


def summarise_mixedlm(frame, slopes):
    # A correlated slope has one parameter more than ours, but is MixedLM's quicker spelling.
    model = smf.mixedlm(FORMULA, frame, groups="group", re_formula=" + ".join(["1", *slopes]))
    with warnings.catch_warnings(action="ignore"):
        return str(model.fit(reml=False).summary())


def benchmark_speed():
    for row_count in (1_000, 100_000):
        rng, group_count = np.random.default_rng(1), row_count // GROUP_SIZE
        groups = np.sort(rng.integers(group_count, size=row_count))
        intercepts, group_slopes = rng.normal(size=(2, group_count))[:, groups]
        for label, slopes in {"intercept (target 5x)": [], "slope (target 2x)": ["x0"]}.items():
            frame = simulate_regression(row_count, 5).assign(group=groups)
            frame["y"] += intercepts + 0.5 * len(slopes) * group_slopes * frame["x0"]
            functions = summarise_posterior, summarise_mixedlm
            seconds = measure_median_seconds(*(partial(f, frame, slopes) for f in functions))
            print_measurement(f"{row_count:,} rows, random {label}", *seconds, "MixedLM")


@dataclass(frozen=True)
class Scenario:
    """y = x + 0 × between + effects + errors. A None is a part that the model does not have."""

    sizes: list[int]
    intercept_sd: float
    slope_sd: float | None = None
    ar: float | None = None
    reps: int = 500

    def simulate(self, rng):
        count = len(self.sizes)
        groups = np.repeat(np.arange(count), self.sizes)
        periods = np.concatenate([np.arange(size) for size in self.sizes])
        shocks = rng.normal(size=(count, max(self.sizes) + 50))
        errors = signal.lfilter([1], [1, -(self.ar or 0)], shocks)[groups, periods + 50]
        x_means, between, intercepts, slopes = rng.normal(size=(4, count))[:, groups]
        x = x_means + rng.normal(size=len(groups))
        intercepts *= self.intercept_sd
        y = x + intercepts + (self.slope_sd or 0) * slopes * (x - x.mean()) + errors
        columns = {"y": y, "x": x, "between": between, "effect": intercepts}
        return pd.DataFrame(columns | {"id": groups, "t": periods})

    def measure_sample(self, rng):
        """Return whether each interval covers, and whether each true null is rejected."""
        frame = self.simulate(rng)
        cov = smb.RandomEffects("id", slopes=[] if self.slope_sd is None else ["x"])
        cov = cov if self.ar is None else cov + smb.AR(1)
        res = smb.BayesianGLSCov("y ~ x + between", frame, cov=cov, time="t", entity="id").fit()
        limits, mundlak = res.conf_int(), res.test_fixed_effects()
        figures = {
            "covers x": limits.loc["x", 0] < 1 < limits.loc["x", 1],
            "covers between": limits.loc["between", 0] < 0 < limits.loc["between", 1],
            "BF between": res.log_bayes_factors["between"] > np.log(20),
            "p between": res.pvalues["between"] < 0.05,
            "BF Mundlak": mundlak.bf10 > 20,
            "p Mundlak": mundlak.pvalue < 0.05,
        }
        lower, upper = res.get_random_effects().conf_int().to_numpy()[: len(self.sizes)].T
        effects = frame.groupby("id")["effect"].first()
        figures["covers effects"] = np.mean((lower < effects) & (effects < upper))
        if 0 in (self.intercept_sd, self.slope_sd):
            name = res.error_params.index[-1]
            figures["BF variance"] = res.bayes_factor(f"{name} = 0").bf10 > 20
        return figures


UNBALANCED = [1, 1, 2, 2, 3, 3, 5, 8, 20, 55]
SCENARIOS = {
    "5 groups of 10": Scenario([10] * 5, 1),
    "5 groups of 10, sd 0": Scenario([10] * 5, 0),
    "10 groups of 1 to 55": Scenario(UNBALANCED, 1),
    "40 groups of 2": Scenario([2] * 40, 1),
    "slopes, 5 groups of 10": Scenario([10] * 5, 1, 0.5, reps=250),
    "slopes, 10 groups of 1 to 55, slope sd 0": Scenario(UNBALANCED, 1, 0, reps=250),
    "AR(1) of 0.5, 30 groups of 4": Scenario([4] * 30, 1, ar=0.5, reps=100),
    "AR(1) of 0.5, 5 groups of 10, sd 0": Scenario([10] * 5, 0, ar=0.5, reps=100),
}


def compute_rates(scenario, reps=None):
    rng = np.random.default_rng(0)
    return pd.DataFrame(scenario.measure_sample(rng) for _ in range(reps or scenario.reps)).mean()


def measure_error_rates():
    for label, scenario in SCENARIOS.items():
        for name, rate in compute_rates(scenario).items():
            print_measurement(f"{label}: {name}", rate, unit="")
