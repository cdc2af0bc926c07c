"""Osiewalski and Steel's (5.19) to (5.27), against the Kullback-Leibler divergence itself."""

import numpy as np
import pandas as pd
import pytest
from numpy.linalg import inv
from numpy.testing import assert_allclose
from scipy import stats

import sm_bayescompare as smb

from .. import dense

SIGMA2 = 1.3
SHARED_PARAMS = ["Intercept", "a"]


def compute_kl_divergence(mean, covariance, other_mean, other_covariance):
    difference, ratio = mean - other_mean, inv(other_covariance) @ covariance
    return (
        np.trace(ratio)
        - len(difference)
        - np.linalg.slogdet(ratio)[1]
        + difference @ inv(other_covariance) @ difference
    ) / 2


class NestedModels:
    """y ~ a against y ~ a + b + c, with prior precisions m0 and n0."""

    def __init__(self, data, m0, n0, delta0, gamma0):
        self.x, self.w, self.y = (
            dense.build_design_matrix(data, "a"),
            dense.build_design_matrix(data, *"abc"),
            data["y"].to_numpy(),
        )
        self.m, self.n = m0 + self.x.T @ self.x, n0 + self.w.T @ self.w
        self.delta, self.gamma = (
            inv(self.m) @ (m0 @ delta0 + self.x.T @ self.y),
            inv(self.n) @ (n0 @ gamma0 + self.w.T @ self.y),
        )
        projection = inv(self.n) @ self.w.T @ self.x @ inv(self.x.T @ self.x)
        slopes = projection @ self.m
        self.optimal_transition = (
            inv(self.n) @ n0 @ gamma0 - projection @ m0 @ delta0,
            slopes,
            inv(self.n) - slopes @ inv(self.m) @ slopes.T,
        )
        self.small = smb.BayesianOLS(
            "y ~ a", data, prior=smb.NormalGamma(delta0, inv(m0), s2=1, nu=5)
        ).fit()
        self.large = smb.BayesianOLS(
            "y ~ a + b + c", data, prior=smb.NormalGamma(gamma0, inv(n0), s2=1, nu=5)
        ).fit()

    def compute_discrepancy(self, r, slopes, v, size=4):
        """Evaluate (5.19) and (5.20) for the first `size` parameters."""
        derived = (
            (r + slopes @ self.delta)[:size],
            SIGMA2 * (v + slopes @ inv(self.m) @ slopes.T)[:size, :size],
        )
        return compute_kl_divergence(
            *derived, self.gamma[:size], SIGMA2 * inv(self.n)[:size, :size]
        )


@pytest.fixture
def pair(data):
    """Priors for which (5.25) is positive definite."""
    return NestedModels(
        data,
        0.1 * np.eye(2),
        8 * np.eye(4) + 1,
        np.array([0.5, 0.1]),
        np.array([0.2, 0.3, 0.1, -0.2]),
    )


def test_explicit_transition_matches_equation_5_21(pair):
    rng = np.random.default_rng(0)
    root = rng.normal(size=(4, 4)) / 5
    transition = rng.normal(size=4) / 3, rng.normal(size=(4, 2)), root @ root.T
    assert_allclose(
        pair.small.encompass(pair.large, transition=transition, sigma2=SIGMA2).discrepancy,
        pair.compute_discrepancy(*transition),
    )
    test = pair.small.encompass(
        pair.large, params=SHARED_PARAMS, transition=transition, sigma2=SIGMA2
    )
    assert_allclose(test.discrepancy, pair.compute_discrepancy(*transition, 2))
    assert_allclose(
        test.summary_frame()["derived_mean"], (transition[0] + transition[1] @ pair.delta)[:2]
    )


def test_identity_transition_matches_equation_5_22(pair):
    test = pair.small.encompass(pair.large, transition="identity", sigma2=SIGMA2)
    assert_allclose(
        test.discrepancy, pair.compute_discrepancy(np.zeros(4), np.eye(4, 2), np.zeros((4, 4)), 2)
    )
    assert np.isnan(test.calibrated_pvalue)
    assert "no calibration" in str(test)


def test_optimal_transition_matches_equations_5_23_to_5_27(pair):
    assert np.linalg.eigvalsh(pair.optimal_transition[2]).min() > 0
    full_test, shared_test = (
        pair.small.encompass(pair.large, params=params, sigma2=SIGMA2)
        for params in (None, SHARED_PARAMS)
    )
    assert_allclose(
        [full_test.discrepancy, shared_test.discrepancy],
        [
            pair.compute_discrepancy(*pair.optimal_transition),
            pair.compute_discrepancy(*pair.optimal_transition, 2),
        ],
    )
    score, n = pair.w[:, 2:].T @ dense.build_annihilator(pair.x) @ pair.y, pair.n
    assert_allclose(full_test.discrepancy, score @ inv(n)[2:, 2:] @ score / (2 * SIGMA2))
    projected_score = n[:2, 2:] @ inv(n[2:, 2:]) @ score
    assert_allclose(
        shared_test.discrepancy, projected_score @ inv(n)[:2, :2] @ projected_score / (2 * SIGMA2)
    )
    assert_allclose(
        shared_test.discrepancy,
        full_test.discrepancy - score @ inv(n[2:, 2:]) @ score / (2 * SIGMA2),
    )
    assert_allclose(
        pair.small.encompass(
            pair.large, transition=pair.optimal_transition, sigma2=SIGMA2
        ).calibrated_pvalue,
        full_test.calibrated_pvalue,
    )


def test_indefinite_transition_covariance_is_clipped(data):
    pair = NestedModels(data, 40 * np.eye(2), np.eye(4), np.zeros(2), np.zeros(4))
    r, slopes, v = pair.optimal_transition
    root = np.linalg.cholesky(pair.n)
    eigenvalues, eigenvectors = np.linalg.eigh(root.T @ v @ root)
    assert eigenvalues.min() < 0
    test = pair.small.encompass(pair.large, sigma2=SIGMA2)
    assert_allclose(
        test.discrepancy,
        pair.compute_discrepancy(
            r,
            slopes,
            inv(root.T) @ (eigenvectors * np.maximum(eigenvalues, 0)) @ eigenvectors.T @ inv(root),
        ),
    )
    assert test.constant > 0
    assert "clipped" in str(test)


@pytest.mark.parametrize(
    ("row_count", "effect"), [(60, 0), (60, 1), (60, 55), (12, 1e11), (3000, 0.38)]
)
def test_nested_models_with_flat_priors_match_the_f_test(row_count, effect):
    frame = pd.DataFrame(np.random.default_rng(1).normal(size=(row_count, 4)), columns=list("abce"))
    frame["y"] = frame["a"] + effect * frame["b"] + frame["e"]
    large = smb.BayesianOLS("y ~ a + b + c", frame).fit()
    test = smb.BayesianOLS("y ~ a", frame).fit().encompass(large)
    assert test.pvalue < (1e-80 if effect not in (0, 1) else 1)
    assert_allclose(
        [test.calibrated_pvalue, test.pvalue],
        large.hpd_test("b = c = 0").tail_probability,
        rtol=1e-6 if effect < 1e6 else 1e-4,
    )
    assert large.encompass("y ~ a").calibrated_pvalue == 1


def test_identity_transition_matches_the_hausman_test(data):
    small, large = (smb.BayesianOLS(formula, data).fit() for formula in ("y ~ a", "y ~ a + b"))
    test, small_ols, large_ols = (
        small.encompass(large, transition="identity"),
        small.frequentist,
        large.frequentist,
    )
    difference = (large_ols.params - small_ols.params)[SHARED_PARAMS]
    covariance = (
        small_ols.scale
        * (large_ols.normalized_cov_params - small_ols.normalized_cov_params).loc[
            SHARED_PARAMS, SHARED_PARAMS
        ]
    )
    assert_allclose(test.statistic, difference @ np.linalg.pinv(covariance, 1e-9) @ difference)
    assert_allclose(test.calibrated_pvalue, large.pvalues["b"])


@pytest.mark.parametrize(
    ("prior", "rival_formula", "options"),
    [
        (None, "y ~ b + c", {}),
        (None, "y ~ b + c", {"sigma2": 1.0, "params": "b"}),
        (smb.NormalGamma(0, 0.3, s2=1, nu=6), "y ~ b + c", {}),
        (
            smb.NormalGamma(0, 0.3, s2=1, nu=6),
            "y ~ a + b + c",
            {"transition": "identity", "sigma2": 1.0},
        ),
    ],
)
@pytest.mark.simulation
def test_calibrated_pvalue_is_uniform(data, prior, rival_formula, options):
    rng, frame, pvalues = np.random.default_rng(5), data[:15], []
    for _ in range(200):
        sigma = 1.0 if "sigma2" in options else np.sqrt(6 / rng.chisquare(6))
        y = sigma * (
            dense.build_design_matrix(frame, "a") @ rng.normal(0, 0.3**0.5, 2) + rng.normal(size=15)
        )
        small, large = (
            smb.BayesianOLS(formula, frame.assign(y=y), prior=prior).fit()
            for formula in ("y ~ a", rival_formula)
        )
        pvalues.append(small.encompass(large, **options).calibrated_pvalue)
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01


def test_gls_whitens_at_the_mode(data):
    res = smb.BayesianGLSCov("y ~ a", data, cov=smb.AR(1)).fit()
    whitening_matrix = inv(np.linalg.cholesky(dense.build_arma_covariance(60, res._fit.mode[0])))
    y, (small, large) = (
        whitening_matrix @ data["y"],
        (whitening_matrix @ dense.build_design_matrix(data, *names) for names in ("a", "bc")),
    )
    expected = smb.BayesianOLS(y, small).fit().encompass(smb.BayesianOLS(y, large).fit())
    test = res.encompass("y ~ b + c")
    assert_allclose(
        [test.discrepancy, test.calibrated_pvalue],
        [expected.discrepancy, expected.calibrated_pvalue],
    )
    assert "posterior mode" in str(test)


def test_encompassing_table_matches_pairwise_tests(data):
    comparison = smb.compare(["y ~ a", "y ~ z"], data=data)
    assert_allclose(
        comparison.encompassing().loc["y ~ z", "y ~ a"],
        smb.BayesianOLS("y ~ z", data).fit().encompass("y ~ a").calibrated_pvalue,
    )
    assert "encompass the column" in str(comparison)
    assert "not for the rival" in " ".join(
        str(smb.BayesianOLS("y ~ z", data).fit().encompass("y ~ a")).split()
    )
