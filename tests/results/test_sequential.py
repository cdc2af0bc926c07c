"""Bayes factors as a function of the number of rows."""

import pytest
from numpy.testing import assert_allclose

import sm_bayescompare as smb


@pytest.mark.parametrize(
    "prior",
    [
        None,
        smb.RobustG(),
        smb.HyperGN(),
        smb.GPrior(),
        smb.NormalGamma(0, 1, s2=1, nu=2),
        smb.IndependentNormalGamma(0, 1, s2=1, nu=2),
    ],
)
@pytest.mark.parametrize("cov", [smb.IID(), smb.AR(1)], ids=lambda cov: cov.label)
@pytest.mark.parametrize("hypothesis", ["b = 0.1", "y ~ a + z"])
def test_sequential_equals_refitting(data, prior, cov, hypothesis):
    def compute_bayes_factor(frame):
        return (
            smb.BayesianGLSCov("y ~ a + b", frame, prior=prior, cov=cov, weights="w", time="when")
            .fit()
            .bayes_factor(hypothesis)
        )

    frame = data.assign(when=data.index)
    actual = (
        compute_bayes_factor(frame.sample(frac=1, random_state=0)).sequential([9, 25, 60]).log_bf10
    )
    assert_allclose(
        actual,
        [compute_bayes_factor(frame[:row_count]).log_bf10 for row_count in actual.index],
        atol=1e-7,
    )


def test_sequential_starts_once_every_level_is_observed(data):
    assert (
        smb.BayesianOLS("y ~ a + C(id)", data)
        .fit()
        .bayes_factor("a = 0")
        .sequential()
        .log_bf10.index[0]
        == 51
    )
