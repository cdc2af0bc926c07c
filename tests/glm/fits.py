"""Simulated outcomes and counts, and their cached fits."""

from functools import cache

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.datasets import spector

import sm_bayescompare as smb

KINDS = ("logit", "probit", "grouped", "poisson", "quasi", "nb")
SPECTOR = spector.load_pandas().data


@cache
def simulate_data(row_count=80):
    generator = np.random.default_rng(3)
    data = pd.DataFrame(generator.normal(size=(row_count, 2)), columns=["a", "b"])
    data["g"] = generator.choice(list("uvw"), row_count)
    data["e"] = generator.uniform(1, 3, row_count)
    data["n"] = generator.integers(1, 9, row_count)
    data["y"] = generator.binomial(1, special.expit(data["a"]))
    data["s"] = generator.binomial(data["n"], special.expit(data["a"]))
    rates = data["e"] * np.exp(0.5 + 0.4 * data["a"]) * generator.gamma(3, 1 / 3, row_count)
    data["c"] = generator.poisson(rates)
    return data


def build_model(kind, terms, data):
    if kind in ("logit", "probit"):
        return smb.BayesianGLM(f"y ~ {terms}", data, family=kind)
    if kind == "grouped":
        return smb.BayesianGLM(f"s ~ {terms}", data, family="logit", trials="n")
    family = "negative binomial" if kind == "nb" else "poisson"
    return smb.BayesianGLM(f"c ~ {terms}", data, family=family, exposure="e")


@cache
def fit_model(kind, terms="a + b", row_count=80):
    model = build_model(kind, terms, simulate_data(row_count))
    return model.fit(scale=1 if kind == "poisson" else None)


@cache
def fit_spector(link):
    return smb.BayesianGLM("GRADE ~ GPA + TUCE + PSI", SPECTOR, family=link).fit()
