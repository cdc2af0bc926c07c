"""False-positive rates and power of `run_diagnostics` and of the summary's warning."""

import numpy as np
import pandas as pd
from scipy import signal

import sm_bayescompare as smb

from .timing import print_measurement


def simulate_fault(rng, fault, entity_count, period_count, column_count):
    """Simulate y = x0 + error on a panel, with one departure from the model or "none"."""
    row_count = entity_count * period_count
    frame = pd.DataFrame(rng.normal(size=(row_count, column_count))).add_prefix("x")
    entities, periods = np.divmod(np.arange(row_count), period_count)
    errors, last_regressor = rng.normal(size=row_count), frame.iloc[:, -1]
    match fault:
        case "heteroskedasticity":
            errors *= np.abs(last_regressor) ** 0.5 * np.exp(0.4 * last_regressor)
        case "serial correlation":
            shocks = rng.normal(size=(entity_count, period_count + 20))
            errors = signal.lfilter([1], [1, -0.5], shocks)[:, 20:].ravel()
        case "group effects":
            errors += 0.7 * rng.normal(size=entity_count)[entities]
        case "heavy tails":
            errors = rng.standard_t(3, row_count)
        case "curvature":
            errors += 0.3 * last_regressor**2
        case "outlier":
            errors[row_count // 2] = 10
    return frame.assign(y=frame["x0"] + errors, id=entities, t=periods)


def iter_fits(fault, entity_count, period_count, column_count, reps):
    rng = np.random.default_rng(0)
    for _ in range(reps):
        frame = simulate_fault(rng, fault, entity_count, period_count, column_count)
        yield smb.BayesianOLS("y ~ .", frame, time="t", entity="id").fit()


def find_warning(res):
    """Return the summary's note that its Bayes factors do not hold, or ""."""
    return next((note for note in res.summary().notes if "Warning:" in note), "")


def compute_note_rate(fault, entity_count, period_count, column_count, reps):
    fits = iter_fits(fault, entity_count, period_count, column_count, reps)
    return np.mean([bool(find_warning(res)) for res in fits])


def compute_bayes_factor_rates(fault, entity_count, period_count, column_count, reps):
    """Return each check's share of samples with BF10 > 20."""
    fits = iter_fits(fault, entity_count, period_count, column_count, reps)
    return (
        pd.DataFrame(res.run_diagnostics().log_bayes_factors for res in fits) > np.log(20)
    ).mean()


def measure_diagnostic_rates(reps=1000):
    for shape in ((4, 5, 2), (20, 5, 2), (20, 10, 20)):
        label = "{} entities, {} periods, {} regressors".format(*shape)
        for check, rate in compute_bayes_factor_rates("none", *shape, reps).items():
            print_measurement(f"{label}: {check}, false positives", rate, unit="")
            power = compute_bayes_factor_rates(check, *shape, reps // 10)[check]
            print_measurement(f"{label}: {check}, power", power, unit="")


def measure_warning_rates(reps=1000):
    for shape in ((1, 20, 2), (1, 200, 2), (20, 5, 2), (20, 10, 20)):
        label = "{} entities, {} periods, {} regressors".format(*shape)
        for fault in (
            "none",
            "heteroskedasticity",
            "serial correlation",
            "group effects",
            "outlier",
        ):
            if shape[0] > 1 or fault != "group effects":
                rate = compute_note_rate(fault, *shape, reps if fault == "none" else reps // 5)
                print_measurement(f"{label}: warning under {fault}", rate, unit="")
