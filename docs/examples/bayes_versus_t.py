"""Ojo's (2021) simulation in full and, given the defence data, his Table 7.

Usage: python bayes_versus_t.py [defence.csv]
The file has the columns y, x2, x3 and x4 of Gujarati and Porter's Table 7.8.
"""

import argparse

import numpy as np
import pandas as pd

import sm_bayescompare as smb

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path", nargs="?")
path = parser.parse_args().path

print(smb.power_study([0.1, 0.4, 2, 4.5], [10, 30, 100, 500, 700, 1000], reps=100_000))

if path:
    res = smb.BayesianOLS("y ~ x2 + x3 + x4", pd.read_csv(path)).fit()
    table = pd.DataFrame({"K (BF01)": np.exp(-res.log_bayes_factors), "p-value": res.pvalues})
    table["Bayesian"] = np.where(table["K (BF01)"] < 1, "keep", "drop")
    table["classical"] = np.where(table["p-value"] < 0.05, "keep", "drop")
    print(f"\nTable 7\n{table.round(4)}")
