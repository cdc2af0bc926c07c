"""Information criteria match Monte Carlo estimates from their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import sm_bayescompare as smb

from .. import dense


@pytest.mark.parametrize(
    "prior",
    [
        None,
        smb.NormalGamma(0, 0.5, s2=1, nu=3),
        smb.IndependentNormalGamma(0, 0.5, s2=1, nu=3),
        smb.HyperG(),
    ],
)
@pytest.mark.simulation
def test_criteria_match_monte_carlo_estimates(data, prior):
    frame = data[:20]
    res = smb.BayesianOLS("y ~ a + b", frame, prior=prior).fit()
    x, y, draws = (
        dense.build_design_matrix(frame, "a", "b"),
        frame["y"].to_numpy(),
        res.sample(400_000).to_numpy(),
    )
    means, sigma2 = draws[:, :3] @ x.T, draws[:, 3:]
    log_likelihoods = stats.norm.logpdf(y, means, np.sqrt(sigma2))
    deviance = -2 * log_likelihoods.sum(axis=1).mean()
    plug_in_deviance = (
        -2 * stats.norm.logpdf(y, means.mean(axis=0), np.exp(np.log(sigma2).mean() / 2)).sum()
    )
    # Plummer's optimism: two draws from each leave-one-out posterior, by importance weights.
    divergence = (
        (means[1:] - means[:-1]) ** 2 * (1 / sigma2[1:] + 1 / sigma2[:-1])
        + sigma2[1:] / sigma2[:-1]
        + sigma2[:-1] / sigma2[1:]
    ) / 2 - 1
    optimism = np.average(
        divergence, axis=0, weights=np.exp(-log_likelihoods[1:] - log_likelihoods[:-1])
    ).sum()
    criteria = res.information_criteria()
    assert_allclose(
        [criteria.mean_deviance, criteria.dic],
        [deviance, 2 * deviance - plug_in_deviance],
        atol=0.03,
    )
    assert_allclose(criteria.p_opt, optimism, rtol=0.04)
    assert_allclose(
        smb.compare([res, smb.BayesianOLS("y ~ a", frame, prior=prior).fit()])
        .summary_frame()["penalized_expected_deviance"]
        .iloc[0],
        criteria.mean_deviance + criteria.p_opt,
    )


def test_dic_with_an_error_parameter_matches_monte_carlo(data):
    res = smb.BayesianGLSCov("y ~ a", data, cov=smb.AR(1)).fit()

    def compute_mean_deviance(intercept, slope, sigma2, rho):
        errors = data["y"].to_numpy()[:, None] - intercept - slope * data["a"].to_numpy()[:, None]
        sum_squares = (1 - rho**2) * errors[0] ** 2 + ((errors[1:] - rho * errors[:-1]) ** 2).sum(
            axis=0
        )
        return (60 * np.log(2 * np.pi * sigma2) - np.log(1 - rho**2) + sum_squares / sigma2).mean()

    draws = res.sample(200_000).to_numpy().T
    posterior_means = [
        draws[0].mean(),
        draws[1].mean(),
        np.exp(np.log(draws[2]).mean()),
        draws[3].mean(),
    ]
    assert_allclose(
        res.information_criteria().dic,
        2 * compute_mean_deviance(*draws) - compute_mean_deviance(*posterior_means),
        atol=0.05,
    )
