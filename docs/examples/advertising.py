"""Tables 1 to 4 of Osiewalski and Steel (1993), recomputed, and the long-run effect of advertising.

Usage: python advertising.py pinkham_monthly.csv
The file has the columns month, advertising and sales, in dollars (Palda 1964; Berndt 1991).
"""

import argparse

import pandas as pd
from scipy import stats

import sm_bayescompare as smb

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("path")
data = pd.read_csv(parser.parse_args().path, index_col="month", parse_dates=True) / 100_000
formula, sample_rows = "sales ~ lag(sales) + advertising", data.index >= "1954-09"
iid_fit = smb.BayesianOLS(formula, data, subset=sample_rows).fit()


def tabulate_moments(means, sds):
    return pd.DataFrame({"mean": means, "sd": sds})


tables = {}
for shape in (0.5, 1, 2):
    prior = smb.Beta(shape, shape)
    ar_fit = smb.BayesianGLSCov(formula, data, cov=smb.AR(1, prior=prior), subset=sample_rows).fit()
    ma_fit = smb.BayesianGLSCov(formula, data, cov=smb.MA(1, prior=prior), subset=sample_rows).fit()
    comparison = smb.compare({"AR(1)": ar_fit, "MA(1)": ma_fit, "white noise": iid_fit})
    average, koyck = comparison.average(), ma_fit.contrast("lag(sales) + ma.L1")
    tables[f"Beta({shape}, {shape})"] = [
        comparison.probabilities.to_frame(),
        tabulate_moments(average.params, average.bse),
        tabulate_moments(ma_fit.params, ma_fit.bse),
        pd.concat(
            [
                tabulate_moments({"prior": 0.0}, {"prior": stats.beta(shape, shape, -1, 2).std()}),
                tabulate_moments(ar_fit.error_params, ar_fit.error_bse),
                tabulate_moments(ma_fit.error_params, ma_fit.error_bse),
                tabulate_moments(koyck.params, koyck.bse),
            ]
        ),
    ]

titles = [
    "Posterior model probabilities",
    "Posterior moments, mixed over the three models",
    "Posterior moments under MA(1) errors",
    "Moments of the error parameters",
]
for index, title in enumerate(titles):
    table = pd.concat(
        {prior: prior_tables[index] for prior, prior_tables in tables.items()}, axis=1
    )
    print(f"Table {index + 1}: {title}\n{table.round(4).to_string()}\n")

ma_fit = smb.BayesianGLSCov(formula, data, cov=smb.MA(1), subset=sample_rows).fit()
ar_fit = smb.BayesianGLSCov(formula, data, cov=smb.AR(1), subset=sample_rows).fit()
# The long-run effect of advertising, pooled over the three error structures.
print(ma_fit.model_average([ar_fit, iid_fit]).contrast("advertising / (1 - lag(sales))"), "\n")
print(ma_fit.hpd_test("lag(sales) + ma.L1 = 0"), end="\n\n")
print(iid_fit.residual_test(1))
