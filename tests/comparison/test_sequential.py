"""Sample sizes at which a sequential Bayes factor is undefined."""

import numpy as np
import pandas as pd
import pytest

import sm_bayescompare as smb


def test_omits_sizes_at_which_a_variance_group_is_absent():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(36, 2)), columns=["y", "x"])
    frame["group"] = np.repeat(["a", "b", "c"], 12)
    results = smb.BayesianGLSCov("y ~ x", frame, cov=smb.Groupwise("group")).fit()
    sequential = results.bayes_factor("x = 0").sequential([10, 20, 30])
    assert sequential.log_bf10.index.tolist() == [30]


@pytest.mark.parametrize("term", ["C(k)", "C(k, Treatment(1))", "standardize(k)"])
def test_omits_sizes_at_which_a_variance_term_is_constant(data, term):
    frame = data.assign(k=np.arange(60) // 30)
    results = smb.BayesianGLSCov("y ~ a", frame, cov=smb.Multiplicative(term)).fit()
    assert results.bayes_factor("a = 0").sequential([20, 60]).log_bf10.index.tolist() == [60]
