"""Compare error structures for US investment growth, then forecast with their model average."""

import pandas as pd
import statsmodels.api as sm

import sm_bayescompare as smb

data = sm.datasets.macrodata.load_pandas().data
data.index = pd.period_range("1959Q1", periods=len(data), freq="Q")
formula = "I(400 * diff(np.log(realinv))) ~ I(400 * diff(np.log(realgdp)))"

structures = [smb.IID(), smb.AR(1), smb.MA(1), smb.SeasonalAR(4)]
fits = {cov.label: smb.BayesianGLSCov(formula, data, cov=cov).fit() for cov in structures}
comparison = smb.compare(fits)

print(fits["AR(1)"].summary(), end="\n\n")
print(comparison, end="\n\n")
steady_growth = {"realgdp": [data["realgdp"].iloc[-1] * 1.006**step for step in range(1, 5)]}
print(comparison.average().get_forecast(4, steady_growth))
