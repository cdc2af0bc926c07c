# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Lesson 2: which error structure?
#
# Okun's law relates the change in unemployment to output growth. Are its errors white noise?

# %%
import pandas as pd
import statsmodels.api as sm

import sm_bayescompare as smb

data = sm.datasets.macrodata.load_pandas().data
data.index = pd.period_range("1959Q1", periods=len(data), freq="Q")
data["growth"] = 100 * data["realgdp"].pct_change()
formula = "diff(unemp) ~ growth"
iid_fit = smb.BayesianOLS(formula, data).fit()
print(iid_fit.residual_test(4))

# %% [markdown]
# A residual test can reject white noise, but does not select a replacement. Posterior probabilities
# can compare the candidates below even though they are not all nested.

# %%
structures = [smb.AR(1), smb.AR(2), smb.MA(1), smb.ARMA(1, 1)]
fits = {cov.label: smb.BayesianGLSCov(formula, data, cov=cov).fit() for cov in structures}
comparison = smb.compare({"white noise": iid_fit, **fits})
print(comparison)
comparison.plot()

# %% [markdown]
# A Bayes factor averages the conditional Bayes factor over the prior of the error parameter.
# These are the two figures of Osiewalski and Steel (1993), for these data.

# %%
fits["AR(1)"].plot(kind="errors")
fits["AR(1)"].bayes_factor(iid_fit).conditional().plot()

# %% [markdown]
# Autocorrelated errors often indicate an omitted lag. Means and error structures can be
# compared at once, provided that every model uses the same rows.

# %%
sample_rows = data.index >= "1959Q4"
dynamic_formula = f"{formula} + lag(growth) + lag(diff(unemp))"
candidate_fits = {
    "static, AR(1)": smb.BayesianGLSCov(formula, data, cov=smb.AR(1), subset=sample_rows).fit(),
    "dynamic, white noise": smb.BayesianOLS(dynamic_formula, data, subset=sample_rows).fit(),
    "dynamic, MA(1)": smb.BayesianGLSCov(
        dynamic_formula, data, cov=smb.MA(1), subset=sample_rows
    ).fit(),
}
comparison = smb.compare(candidate_fits)
print(comparison.probabilities)

# %% [markdown]
# A forecast can average over the models, so that its intervals include model uncertainty.

# %%
forecast = comparison.average().get_forecast(8, {"growth": [0.7] * 8})
print(forecast)
forecast.plot()

# %% [markdown]
# ## Exercises
#
# 1. Did the variance of the errors fall after 1984? Fit `Groupwise` errors.
# 2. How much does the evidence for AR(1) errors depend on the prior of `ar.L1`?
#
# The answers:

# %%
groupwise_fit = smb.BayesianGLSCov(formula, data, cov=smb.Groupwise(data["year"] >= 1984)).fit()
print(groupwise_fit.bayes_factor(iid_fit))
print(fits["AR(1)"].bayes_factor(iid_fit).sensitivity())
