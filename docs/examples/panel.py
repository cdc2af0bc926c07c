"""Grunfeld's investment panel: pooled, fixed and random effects, then clustered errors."""

import statsmodels.api as sm

import sm_bayescompare as smb

data = sm.datasets.grunfeld.load_pandas().data
formula = "invest ~ value + capital"

pooled_fit = smb.BayesianOLS(formula, data).fit()
fixed_effects_fit = smb.BayesianOLS(f"{formula} + C(firm)", data).fit()
random_effects_fit = smb.BayesianGLSCov(formula, data, cov=smb.Equicorrelated("firm")).fit()
candidate_fits = {
    "pooled": pooled_fit,
    "fixed effects": fixed_effects_fit,
    "random effects": random_effects_fit,
}
print(smb.compare(candidate_fits), end="\n\n")

cluster_options = {"cov_type": "cluster", "cov_kwds": {"groups": "firm"}}
within_model = smb.BayesianOLS(formula, data, absorb="firm")
fits = {
    "pooled": pooled_fit,
    "pooled, clustered": pooled_fit.model.fit(**cluster_options),
    "within": within_model.fit(),
    "within, clustered": within_model.fit(**cluster_options),
}
print(smb.summary_col(fits))
