"""Bayes factors between two models, exact and approximate."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special

import sm_bayescompare as smb

from .. import dense


def test_non_nested_models_have_a_flat_prior_on_shared_terms(data):
    y, flat_columns = data["y"].to_numpy(), dense.build_design_matrix(data, "a")
    log_evidence_h1, log_evidence_h0 = (
        dense.integrate_over_g(
            lambda g, names=names: dense.compute_fixed_g_log_evidence(
                y, flat_columns, data[names].to_numpy(), g
            ),
            dense.build_zellner_siow_density(60),
        )
        for names in (["b", "c"], ["z"])
    )
    result = (
        smb.BayesianOLS("y ~ a + b + c", data)
        .fit()
        .bayes_factor("y ~ z + I(2 * a + 1)", prior_odds=3)
    )
    assert_allclose(result.log_bf10, log_evidence_h1 - log_evidence_h0, atol=1e-6)
    assert_allclose(result.probabilities.iloc[0], 3 * result.bf10 / (1 + 3 * result.bf10))
    assert result.favours == result.probabilities.index[int(result.bf10 < 1)]
    assert_allclose(
        result.pvalue, smf.ols("y ~ a + b + c + z", data).fit().f_test("b = c = 0").pvalue
    )
    assert "Flat in every model compared: Intercept, a, log sigma" in str(result)


def test_different_weights_are_different_error_structures(data):
    unweighted, weighted = (
        smb.BayesianOLS("y ~ a", data, weights=weights).fit() for weights in (None, "w")
    )
    y, x = data["y"].to_numpy(), dense.build_design_matrix(data, "a")
    assert_allclose(
        weighted.bayes_factor(unweighted).log_bf10,
        dense.compute_flat_log_evidence(y, x, np.diag(1 / data["w"]))
        - dense.compute_flat_log_evidence(y, x),
    )


def test_approximate_methods_match_their_closed_forms(data):
    res, n = smb.BayesianOLS("y ~ a + b + c", data).fit(), 60
    large, small = smf.ols("y ~ a + b + c", data).fit(), smf.ols("y ~ a", data).fit()
    ssr_ratio, fraction = large.ssr / small.ssr, 5 / n

    def compute_fractional_log_evidence(fit):
        k = len(fit.params)
        return (
            special.gammaln((n - k) / 2)
            - special.gammaln((n * fraction - k) / 2)
            - n * (1 - fraction) / 2 * np.log(fit.ssr)
        )

    expected = {
        "bic": (small.bic - large.bic) / 2,
        "zellner-siow-1980": -np.log(np.sqrt(np.pi) / special.gamma(1.5) * 28 * ssr_ratio**27.5),
        "imaginary-sample": -np.log(n / 5 * ssr_ratio ** (n / 2)),
        "fractional": compute_fractional_log_evidence(large)
        - compute_fractional_log_evidence(small),
        "laplace": res.bayes_factor("y ~ a").log_bf10,
    }
    for method, value in expected.items():
        actual = [
            res.bayes_factor(hypothesis, method=method).log_bf10
            for hypothesis in ("y ~ a", "b = c = 0")
        ]
        assert_allclose(
            [
                *actual,
                -smb.BayesianOLS("y ~ a", data).fit().bayes_factor(res, method=method).log_bf10,
            ],
            value,
        )
    with pytest.raises(ValueError, match="nested"):
        res.bayes_factor("y ~ z", method="imaginary-sample")
