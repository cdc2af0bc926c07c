"""Rejection rates from `power_study`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sm_bayescompare as smb


def test_power_study_reproduces_the_published_design():
    study = smb.power_study([0.1, 0.4, 2, 0], [10, 30, 100, 1000], reps=100_000)
    t_test_rates = [
        [0.055, 0.149, 0.050],
        [0.081, 0.507, 0.049],
        [0.164, 0.968, 0.049],
        [0.882, 1, 0.048],
    ]
    bayes_factor_rates = [
        [0.107, 0.242, 0.101],
        [0.077, 0.497, 0.047],
        [0.099, 0.941, 0.024],
        [0.668, 1, 0.006],
    ]
    for actual, expected in (
        (study.t_test, np.array(t_test_rates)),
        (study.bayes_factor, np.array(bayes_factor_rates)),
    ):
        standard_error = np.sqrt(expected * (1 - expected) * (1 / 40_000 + 1 / 100_000))
        assert (np.abs(actual.drop(columns="x2") - expected) <= 3.5 * standard_error + 5e-4).all(
            axis=None
        )
    assert "false positives" in str(study)


@pytest.mark.parametrize("prior", [None, smb.ZellnerSiow(0.5), smb.NormalGamma(0, 1, s2=4, nu=3)])
@pytest.mark.simulation
def test_power_study_matches_repeated_fits(prior):
    rng, rejections = np.random.default_rng(0), []
    for _ in range(300):
        x = np.column_stack(
            [np.ones(15), rng.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 15)]
        )
        res = smb.BayesianOLS(x @ [1, 1.5, 0] + 2 * rng.normal(size=15), x, prior=prior).fit()
        rejections.append([res.bayes_factor([0, 1, 0]).bf10 > 2, res.pvalues["x1"] < 0.1])
    study = smb.power_study(
        {"a": 1.5, "b": 0, "Intercept": 1},
        15,
        reps=5000,
        prior=prior,
        correlation=0.7,
        sigma=2,
        threshold=2,
        alpha=0.1,
    )
    assert_allclose(
        [study.bayes_factor["a"].item(), study.t_test["a"].item()],
        np.mean(rejections, axis=0),
        atol=0.085,
    )
