"""Simulation-based calibration: with parameters drawn from the prior, posterior ranks are uniform."""

import numpy as np
import pytest
from scipy import stats

import sm_bayescompare as smb

from .. import dense

PRIOR = smb.NormalGamma(0, 0.25, s2=1, nu=6, restricted="marginal")
ROW_COUNT = 25
X = np.column_stack([np.ones(ROW_COUNT), np.random.default_rng(0).normal(size=(ROW_COUNT, 3))])
STRUCTURES = {
    "iid": (smb.IID(), lambda eta: np.eye(ROW_COUNT)),
    "AR": (smb.AR(1), lambda eta: dense.build_arma_covariance(ROW_COUNT, [eta])),
    "MA": (smb.MA(1), lambda eta: dense.build_arma_covariance(ROW_COUNT, [], [eta])),
}


def simulate_response(rng, structure, included=True):
    sigma, eta = np.sqrt(6 / rng.chisquare(6)), rng.uniform(-1, 1)
    beta = 0.5 * sigma * rng.normal(size=4) * included
    return (
        X @ beta
        + sigma * np.linalg.cholesky(STRUCTURES[structure][1](eta)) @ rng.normal(size=ROW_COUNT),
        beta,
        eta,
    )


def assert_calibrated(probabilities, outcomes):
    """Assert that event frequencies match `probabilities` in each of three equal-width bins."""
    probabilities, outcomes = np.ravel(probabilities), np.ravel(outcomes)
    for bin_index in range(3):
        in_bin = np.minimum(probabilities * 3, 2).astype(int) == bin_index
        assert abs((outcomes - probabilities)[in_bin].sum()) < 3.3 * np.sqrt(
            (probabilities * (1 - probabilities))[in_bin].sum()
        )


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.simulation
@pytest.mark.calibration
def test_posterior_ranks_are_uniform(structure):
    rng, ranks = np.random.default_rng(1), []
    for _ in range(150):
        y, beta, eta = simulate_response(rng, structure)
        res = smb.BayesianGLSCov(y, X, prior=PRIOR, cov=STRUCTURES[structure][0]).fit()
        ranks.append(
            [
                res.prob(f"{name} < {value}")
                for name, value in zip(["const", "x1", *res.error_params.index], [*beta[:2], eta])
            ]
        )
    assert min(stats.kstest(column, "uniform").pvalue for column in np.transpose(ranks)) > 0.005


@pytest.mark.simulation
@pytest.mark.calibration
def test_structure_probabilities_are_calibrated():
    rng, probabilities, true_models = np.random.default_rng(2), [], np.arange(180) % 3
    for true_model in true_models:
        y = simulate_response(rng, list(STRUCTURES)[true_model])[0]
        probabilities.append(
            smb.compare(
                [
                    smb.BayesianGLSCov(y, X, prior=PRIOR, cov=cov).fit()
                    for cov, _ in STRUCTURES.values()
                ]
            ).probabilities
        )
    assert_calibrated(probabilities, np.eye(3)[true_models])


@pytest.mark.simulation
def test_subset_averaging_is_calibrated():
    rng, probabilities, true_models, ranks = np.random.default_rng(3), [], [], []
    for _ in range(200):
        true_models.append(rng.random(3) < rng.random())
        y, beta, _ = simulate_response(rng, "iid", np.append(True, true_models[-1]))
        average = smb.BayesianOLS(y, X, prior=PRIOR).model_average()
        probabilities.append(average.inclusion)
        ranks.append(average._get_marginals().cdf(beta[:, None])[0, 0])
    assert_calibrated(probabilities, true_models)
    assert stats.kstest(ranks, "uniform").pvalue > 0.005
