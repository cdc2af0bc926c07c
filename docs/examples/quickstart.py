"""Bayes factors beside p-values, for Brownlee's stack loss data."""

import statsmodels.api as sm

import sm_bayescompare as smb

data = sm.datasets.stackloss.load_pandas().data
res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data).fit()

print(res.summary(), end="\n\n")
print(res.bayes_factor("STACKLOSS ~ AIRFLOW + WATERTEMP"), end="\n\n")
print(res.model_average())
