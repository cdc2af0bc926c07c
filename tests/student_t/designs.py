"""Data for the tests and benchmarks of Student-t errors."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm

import sm_bayescompare as smb

REFERENCES = json.loads(Path(__file__).with_name("reference_values.json").read_text())
REFERENCE_NAMES = [name for name in REFERENCES if name != "about"]


def simulate_frame(row_count, column_count=2, df=3, seed=0):
    """Simulate y = 1 + 0.5 x0 + t(df) errors. The other columns have no effect."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, column_count))).add_prefix("x")
    return frame.assign(y=1 + 0.5 * frame["x0"] + rng.standard_t(df, row_count))


def fit_student(formula, frame, df=None, seed=0, **options):
    return smb.BayesianOLS(formula, frame, errors=smb.StudentT(df, seed=seed), **options).fit()


def fit_reference(name, read_csv, seed=0):
    """Return the fits with t errors and with normal errors. `read_csv` reads published data."""
    reference = REFERENCES[name]
    if name.startswith("stackloss"):
        frame = sm.datasets.stackloss.load_pandas().data
    else:
        frame = read_csv(Path(reference["data"]).name)
    df = 4 if name.endswith("df=4") else None
    formula = reference["formula"]
    return fit_student(formula, frame, df, seed), smb.BayesianOLS(formula, frame).fit()


def read_values(entries):
    """Return the values of a reference's pairs of a value and its standard error."""
    return pd.Series({name: value for name, (value, _) in entries.items()})


def list_reference_bayes_factors(name, results, normal):
    """Return each Bayes factor of a reference, with its expected log."""
    reference = REFERENCES[name]
    zeros = read_values(reference["log_bayes_factors"]).rename(lambda term: f"{term} = 0")
    expected = {**zeros, **read_values(reference["log_bf10 against"])}
    pairs = [(results.bayes_factor(text), value) for text, value in expected.items()]
    return [
        *pairs,
        (results.bayes_factor(normal), reference["log_bf10 of t against normal errors"][0]),
    ]
