"""Identities between methods hold for every combination of prior and error structure."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

import sm_bayescompare as smb

PRIORS = [
    smb.Reference(),
    smb.ZellnerSiow(),
    smb.GPrior("bric"),
    smb.HyperG(),
    smb.HyperGN(),
    smb.RobustG(),
    smb.NormalGamma(0.1, 2, s2=1, nu=3),
    smb.NormalGamma(0.1, 2, s2=1, nu=3, restricted="marginal"),
    smb.IndependentNormalGamma(0.1, 2, s2=1, nu=3),
]
STRUCTURES = [
    smb.IID(),
    smb.AR(1),
    smb.MA(1),
    smb.ARMA(1, 1),
    smb.SeasonalAR(4),
    smb.Groupwise("half"),
    smb.Multiplicative("~ z"),
    smb.Equicorrelated("id"),
    smb.Custom(lambda eta: linalg.toeplitz(eta ** np.arange(60)), {"decay": smb.Beta(2, 2)}),
]


@pytest.mark.parametrize("prior", PRIORS, ids=lambda prior: type(prior).__name__)
@pytest.mark.parametrize("cov", STRUCTURES, ids=lambda cov: cov.label)
@pytest.mark.simulation
def test_methods_are_mutually_consistent(data, prior, cov):
    frame = data.assign(half=data["id"] % 2)
    res = smb.BayesianGLSCov("y ~ a + b", frame, prior=prior, cov=cov).fit()
    result = res.bayes_factor("b = 0")
    tolerance = 1e-8 + 2 * result.error
    assert_allclose(
        [
            res.sddr("b = 0").log_bf10,
            res.bayes_factor("y ~ a").log_bf10,
            res.log_bayes_factors["b"],
        ],
        result.log_bf10,
        atol=tolerance,
    )
    assert_allclose(res.prob("b > 0.1") + res.prob("b < 0.1"), 1, atol=10 * tolerance)
    average = res.model_average()
    comparison = smb.compare(
        ["y ~ 1", "y ~ a", "y ~ b", "y ~ a + b"],
        data=frame,
        prior=prior,
        cov=cov,
        model_prior=smb.BetaBinomial(),
    )
    assert_allclose(
        [*average.inclusion, *average.params],
        [*comparison.average().inclusion, *comparison.average().params],
        atol=1e-6 + tolerance,
    )
    assert_allclose(
        [
            comparison.probabilities.sum(),
            result.probabilities.sum(),
            average.top_models().iloc[:, 0].sum(),
        ],
        1,
    )
    test = res.hpd_test("b = 0")
    assert test.reject != any(low < 0 < high for low, high in test.region)
    assert 0 < res.encompass("y ~ a + z").calibrated_pvalue <= 1
    assert 0 < res.information_criteria().p_d < 4 + len(res.error_params) + 0.5
    table = res.get_prediction(frame[:2]).summary_frame()
    assert (table["obs_ci_lower"] < table["mean_ci_lower"]).all() and (
        table["mean_ci_lower"] < table["mean"]
    ).all()
    for name in res.error_params.index[-1:]:
        assert_allclose(
            res.sddr(f"{name} = 0.2, b = 0").log_bf10,
            res.bayes_factor(f"{name} = 0.2, b = 0").log_bf10,
            atol=tolerance + 1e-6,
        )
    if isinstance(cov, smb.IID):
        assert res.summary_frame().equals(
            smb.BayesianOLS("y ~ a + b", frame, prior=prior).fit().summary_frame()
        )
    if isinstance(cov, smb.Custom):
        with pytest.raises(ValueError, match="undefined"):
            res.get_forecast(1, frame[:1])
    else:
        assert np.isfinite(res.get_forecast(2, frame[:2]).summary_frame()).all(axis=None)
