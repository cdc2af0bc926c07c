# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Lesson 3: model uncertainty
#
# Five correlated regressors might explain the murder rate across US states. Choosing some and
# then reporting their standard errors ignores the uncertainty of that choice.

# %%
import statsmodels.api as sm

import sm_bayescompare as smb

data = sm.datasets.statecrime.load_pandas().data.drop("District of Columbia")
model = smb.BayesianOLS("murder ~ poverty + hs_grad + single + white + urban", data)
average = model.model_average()
print(average)
average.plot()
average.plot(kind="models")

# %% [markdown]
# Each averaged coefficient is a mixture: a spike at zero from the models that omit it, and a
# density from the rest. Compare the sds of the full model, the best one and the average.

# %%
average.plot(kind="density", name="poverty")
print(smb.summary_col({"full": model.fit(), "best": average.best_model(), "average": average}))

# %% [markdown]
# Two regressors that measure the same thing split their probability. Negative jointness marks
# them, and `together` asks about the pair.

# %%
print(average.jointness().round(2))
print(model.model_average(together=[["poverty", "hs_grad"]]).inclusion)

# %% [markdown]
# Encompassing asks something else: whether one model can account for what another finds.

# %%
single_parent_fit = smb.BayesianOLS("murder ~ single", data).fit()
print(single_parent_fit.encompass("murder ~ poverty + hs_grad"))

# %% [markdown]
# ## Exercises
#
# 1. How much do the inclusion probabilities depend on the model prior?
# 2. Put the District of Columbia back. Which conclusions survive?
#
# The answers:

# %%
print(model.model_average(model_prior=smb.Uniform()).inclusion)
full_data = sm.datasets.statecrime.load_pandas().data
print(smb.BayesianOLS(model.formula, full_data).model_average().inclusion)
