"""Every built-in prior and error structure passes the conformance checks, and broken ones fail."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sm_bayescompare as smb
from sm_bayescompare import check_error_structure, check_prior
from tests.error_structures.test_user_structure import (
    BoundCompleteVariancePower,
    VariancePower,
    Variant,
)
from tests.priors.test_user_prior import (
    BoundCompleteRidge,
    CompleteRidge,
    InverseGammaG,
    ParetoG,
    Ridge,
)


def build_exponential_covariance(eta):
    return np.exp(-np.abs(np.subtract.outer(np.arange(48), np.arange(48))) / eta[0])


@pytest.mark.parametrize(
    "prior",
    [
        smb.Reference(),
        smb.Reference(smb.HyperG()),
        smb.Informative({"a": stats.norm(0.5, 1)}),
        smb.ZellnerSiow(),
        smb.GPrior(),
        smb.HyperG(),
        smb.HyperGN(),
        smb.RobustG(),
        smb.NormalGamma(0.1, 2, s2=1, nu=4),
        smb.IndependentNormalGamma(0.1, 2, s2=1, nu=4),
        InverseGammaG(),
        ParetoG(1.0),
        CompleteRidge(),
    ],
    ids=lambda prior: type(prior).__name__,
)
@pytest.mark.simulation
def test_complete_prior_answers_every_question(prior):
    assert check_prior(prior) == {}


@pytest.mark.parametrize(
    ("prior", "question", "message"),
    [
        (smb.SSVS(), "bayes_factor", "SSVS puts no mass"),
        (smb.NormalGamma(0, 2, s2=1, nu=4, restricted="marginal"), "bayes_factor", "marginal"),
        (Ridge(), "sddr", "build_prior_mixture"),
    ],
)
@pytest.mark.simulation
def test_refused_questions_are_returned(prior, question, message):
    refusals = check_prior(prior)
    assert message in refusals[question]
    assert "summary" not in refusals


@pytest.mark.parametrize(
    "structure",
    [
        smb.IID(),
        smb.AR(1),
        smb.MA(1),
        smb.ARMA(1, 1),
        smb.SeasonalAR(4),
        smb.Groupwise("group"),
        smb.Multiplicative("~ size"),
        smb.Equicorrelated("group"),
        smb.RandomEffects("group"),
        Variant(BoundCompleteVariancePower),
    ],
    ids=lambda structure: structure.label,
)
@pytest.mark.simulation
def test_complete_structure_answers_every_question(structure):
    assert check_error_structure(structure) == {}


@pytest.mark.parametrize(
    "structure",
    [VariancePower(), smb.Custom(build_exponential_covariance, [stats.uniform(0.1, 2)])],
)
def test_structure_without_forecast_method_refuses_forecasts(structure):
    data = pd.DataFrame({"size": np.linspace(0.5, 2, 48)})
    refusals = check_error_structure(structure, data)
    assert "get_forecast" in refusals
    assert "bayes_factor" not in refusals


@pytest.mark.parametrize(
    ("method", "corrupt", "check"),
    [
        ("compute_posterior", lambda self, result: result.add_log_weights(np.ones(1)), "weights"),
        ("compute_posterior", lambda self, result: replace(result, s2=2 * result.s2), "moments"),
        ("compute_posterior", lambda self, result: result.apply_affine(np.eye(3), 1), "moments"),
        (
            "compute_posterior",
            lambda self, result: replace(result, spread=1.1 * result.spread),
            "moments",
        ),
        ("compute_log_evidence", lambda self, result: 2 * result, "log_jacobian"),
        ("compute_log_evidence", lambda self, result: result + self.nu, "savage_dickey"),
    ],
)
def test_broken_prior_fails_named_check(monkeypatch, method, corrupt, check):
    original = getattr(BoundCompleteRidge, method)
    monkeypatch.setattr(
        BoundCompleteRidge, method, lambda self, factor: corrupt(self, original(self, factor))
    )
    with pytest.raises(AssertionError, match=f"{check}' failed"):
        check_prior(CompleteRidge())


def test_unpicklable_prior_fails():
    prior = ParetoG(1.0)
    prior._callback = lambda: None
    with pytest.raises(AssertionError, match="'pickle' failed"):
        check_prior(prior)


@pytest.mark.parametrize(
    ("method", "corrupt", "check"),
    [
        ("whiten", lambda result: result + 0.01, "whiten"),
        ("compute_log_det", lambda result: result / 2, "log_determinant"),
        ("compute_whitened_factor", lambda result: (2 * result[0], *result[1:]), "factor"),
        ("compute_variances", np.sqrt, "variances"),
    ],
)
def test_broken_structure_fails_named_check(monkeypatch, method, corrupt, check):
    original = getattr(BoundCompleteVariancePower, method)
    monkeypatch.setattr(
        BoundCompleteVariancePower, method, lambda *arguments: corrupt(original(*arguments))
    )
    with pytest.raises(AssertionError, match=f"'{check}' failed"):
        check_error_structure(Variant(BoundCompleteVariancePower))


@pytest.mark.parametrize(
    ("method", "corrupt"),
    [("whiten", lambda result: result[0]), ("compute_log_det", lambda result: result[:, None])],
)
def test_wrong_shape_names_the_method(monkeypatch, data, method, corrupt):
    original = getattr(BoundCompleteVariancePower, method)
    monkeypatch.setattr(
        BoundCompleteVariancePower, method, lambda *arguments: corrupt(original(*arguments))
    )
    structure = Variant(BoundCompleteVariancePower)
    with pytest.raises(ValueError, match=f"{method} must return"):
        smb.BayesianGLSCov("y ~ a", data.assign(size=data["w"]), cov=structure).fit()
