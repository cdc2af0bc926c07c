"""Sensitivity of a Bayes factor to the prior."""

import numpy as np
from numpy.testing import assert_allclose

import sm_bayescompare as smb


def test_sensitivity_matches_refitting(data):
    def compute_bayes_factor(alternative):
        return (
            smb.BayesianOLS("y ~ a + b", data, prior=smb.Reference(alternative))
            .fit()
            .bayes_factor("b = 0.45")
        )

    curve = compute_bayes_factor(None).sensitivity()
    assert_allclose(
        curve.log_bf10.loc[0.5],
        [
            compute_bayes_factor(smb.ZellnerSiow(0.5)).log_bf10,
            compute_bayes_factor(smb.GPrior(15)).log_bf10,
        ],
    )
    assert_allclose(curve.other_families.iloc[0], compute_bayes_factor(smb.HyperG()).log_bf10)
    assert_allclose(compute_bayes_factor(smb.ZellnerSiow(curve.flip_scale)).bf10, 1, rtol=1e-7)
    # For one restriction, g = F - 1 maximizes the Bayes factor.
    assert_allclose(
        curve.upper_bound,
        compute_bayes_factor(smb.GPrior(compute_bayes_factor(None).statistic - 1)).bf10,
        rtol=1e-7,
    )
    assert np.isnan(
        smb.BayesianOLS("y ~ a + c", data)
        .fit()
        .bayes_factor("c = 0.0, a = 0.6")
        .sensitivity()
        .flip_scale
    )
