# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Lesson 1: p-values, Bayes factors and Lindley's paradox
#
# A p-value asks how surprising the data would be if a coefficient were zero. A Bayes factor asks
# whether "zero" or "not zero" predicted the data better. This lesson shows where they disagree.

# %%
import pandas as pd
import statsmodels.api as sm

import sm_bayescompare as smb

data = sm.datasets.fair.load_pandas().data
formula = "affairs ~ rate_marriage + age + yrs_married + children + religious + educ + occupation"
res = smb.BayesianOLS(formula, data).fit()
print(res.summary())

# %% [markdown]
# With 6,366 rows, `occupation` has p below 0.05, yet its Bayes factor favours zero, so its row is
# starred. The Savage-Dickey ratio shows why: the data have raised the density at zero.

# %%
density_ratio = res.sddr("occupation = 0")
print(density_ratio)
density_ratio.plot()

# %% [markdown]
# The alternative gives prior probability to large effects that the data rule out, which lowers its
# Bayes factor. A narrower alternative has a higher one, but none exceeds the upper bound.

# %%
sensitivity = density_ratio.sensitivity()
print(sensitivity)
sensitivity.plot()

# %% [markdown]
# ## Lindley's paradox
#
# A test at 5% rejects a true null 5% of the time however large the sample. The Bayes factor errs
# ever more rarely, and so needs an ever smaller p-value. The price is slower detection of a small
# true effect.

# %%
study = smb.power_study({"none": 0.0, "small": 0.05}, [30, 300, 3_000, 30_000], reps=20_000)
print(study)
study.plot()

# %% [markdown]
# ## Exercises
#
# 1. Theory says that the `occupation` effect is positive. What does that do to the evidence?
# 2. Perhaps "zero" is too sharp. Test "smaller than 0.1 either way" against the rest.
# 3. The response is mostly zeros, so its errors are heteroskedastic. Refit with `cov_type="HC3"`.
#
# The answers:

# %%
bayes_factors = {
    "positive against zero": res.bayes_factor("occupation > 0", against="null"),
    "small against not": res.bayes_factor("-0.1 < occupation < 0.1"),
    "not zero against zero, HC3": res.model.fit(cov_type="HC3").bayes_factor("occupation = 0"),
}
print(pd.Series({label: result.bf10 for label, result in bayes_factors.items()}, name="BF10"))
