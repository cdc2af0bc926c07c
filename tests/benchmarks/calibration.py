"""Error rates of the approximate methods, by seeded simulation."""

import numpy as np
import pandas as pd
from scipy import signal

import sm_bayescompare as smb

from .timing import print_measurement


def measure_encompassing_size(reps=2000):
    """Estimate the size of the 5% test when error parameters are fixed at their mode."""
    rng = np.random.default_rng(0)
    for cov, polynomials in ((smb.AR(1), ([1], [1, -0.6])), (smb.MA(1), ([1, 0.5], [1]))):
        for row_count in (30, 100, 500):
            rejection_count = 0
            for _ in range(reps):
                frame = pd.DataFrame(
                    signal.lfilter([1], [1, -0.5], rng.normal(size=(row_count, 3)), axis=0),
                    columns=list("abc"),
                )
                frame["y"] = (
                    frame["a"] + signal.lfilter(*polynomials, rng.normal(size=row_count + 50))[50:]
                )
                rejection_count += (
                    smb.BayesianGLSCov("y ~ a", frame, cov=cov)
                    .fit()
                    .encompass("y ~ b + c")
                    .calibrated_pvalue
                    < 0.05
                )
            print_measurement(
                f"Size of encompass at 5%, {cov.label}, n = {row_count}",
                rejection_count / reps,
                unit="",
            )
