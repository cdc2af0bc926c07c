"""Highest posterior density intervals and tests."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import sm_bayescompare as smb


def test_hpd_interval_of_a_skewed_posterior_is_shorter_than_equal_tails(data):
    res = smb.BayesianOLS("y ~ a", data[:8], prior=smb.HyperG()).fit()
    low, high = res.hpd_interval().loc["a"]
    assert high - low < np.ptp(res.conf_int().loc["a"])
    assert_allclose(res.prob(f"{low} < a < {high}"), 0.95, atol=1e-6)
    assert_allclose(res.hpd_test("a = 0").region, [(low, high)], atol=2e-4)
    assert_allclose(res.hpd_test(f"a = {high}").tail_probability, 0.05, atol=1e-4)


def test_sampled_hpd_test_approaches_the_f_test_in_the_tails():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(4000, 3)), columns=list("aby"))
    for point in (0.02, 0.09):
        test = (
            smb.BayesianOLS("y ~ a + b", frame, prior=smb.ZellnerSiow(50))
            .fit()
            .hpd_test(f"a = b = {point}")
        )
        assert 0 < test.error < 0.03 * test.tail_probability
        assert_allclose(
            test.tail_probability, test.pvalue, atol=4 * test.error + 0.02 * test.pvalue
        )
