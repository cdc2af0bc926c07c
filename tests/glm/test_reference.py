"""Bayes factors and moments against tensor-grid quadrature, and classical columns against statsmodels."""

import json
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import sm_bayescompare as smb

REFERENCES = json.loads(Path(__file__).with_name("reference_values.json").read_text())
SPECTOR = sm.datasets.spector.load_pandas().data
FORMULAS = {
    "spector": "GRADE ~ GPA + TUCE + PSI",
    "cpunish": "EXECUTIONS ~ I(INCOME / 10000) + SOUTH",
    "cancer": "cancer ~ np.log(population)",
}
FAMILIES = {
    "logit": sm.families.Binomial(),
    "probit": sm.families.Binomial(sm.families.links.Probit()),
    "poisson": sm.families.Poisson(),
    "poisson, scale=1": sm.families.Poisson(),
    "negative binomial": sm.families.NegativeBinomial(alpha=1.0),
}
CASES = [("spector", "logit"), ("spector", "probit")] + [
    (name, family) for name in ("cpunish", "cancer") for family in list(FAMILIES)[2:]
]
LOG_BF_TOLERANCE = 0.02


def load_data(name):
    return getattr(sm.datasets, name).load_pandas().data


def fit_case(name, family, **options):
    exposure = "population" if name == "cancer" else None
    model = smb.BayesianGLM(
        FORMULAS[name], load_data(name), family=FAMILIES[family], exposure=exposure, **options
    )
    return model.fit(scale=1 if "scale=1" in family else None)


def list_entries(reference, key):
    return [(name, value) for name, value in reference.get(key, {}).items() if name != "error"]


def assert_matches_reference(res, reference):
    for name, expected in list_entries(reference, "log_bayes_factors"):
        assert res.log_bayes_factors[name] == pytest.approx(expected, abs=LOG_BF_TOLERANCE)
    for hypothesis, expected in list_entries(reference, "log_bf10 against"):
        assert res.bayes_factor(hypothesis).log_bf10 == pytest.approx(
            expected, abs=LOG_BF_TOLERANCE
        )
    for name in res.params.index if "params" in reference else ():
        sd = reference["bse"][name]
        assert res.params[name] == pytest.approx(reference["params"][name], abs=0.02 * sd)
        assert res.bse[name] == pytest.approx(sd, rel=0.02)


@pytest.mark.parametrize(("name", "family"), CASES)
def test_results_match_quadrature(name, family):
    assert_matches_reference(fit_case(name, family), REFERENCES[name][family])


def test_complete_separation_matches_quadrature():
    frame = SPECTOR.assign(high=SPECTOR["GPA"] > 3)
    res = smb.BayesianGLM("high ~ GPA + PSI", frame, family="logit").fit()
    assert_matches_reference(res, REFERENCES["spector"]["complete separation"])
    assert "Separation" in str(res.summary())


def test_link_comparison_matches_quadrature():
    result = fit_case("spector", "logit").bayes_factor(fit_case("spector", "probit"))
    expected = REFERENCES["spector"]["log Bayes factor, logit against probit"]["value"]
    assert result.log_bf10 == pytest.approx(expected, abs=LOG_BF_TOLERANCE)


def test_reported_error_covers_the_true_one():
    entries = list_entries(REFERENCES["spector"]["logit"], "log_bf10 against")
    for seed in range(5):
        res = fit_case("spector", "logit", seed=seed)
        for hypothesis, expected in entries:
            result = res.bayes_factor(hypothesis)
            assert abs(result.log_bf10 - expected) < result.error + 1e-4


@pytest.mark.parametrize(("name", "family"), CASES)
def test_classical_columns_equal_statsmodels(name, family):
    frame = load_data(name)
    exposure = frame["population"] if name == "cancer" else None
    if family == "negative binomial":
        model = smf.negativebinomial(FORMULAS[name], frame, exposure=exposure)
        start = model.fit(disp=0, maxiter=200).params
        expected = model.fit(start, method="newton", disp=0, tol=1e-14)
    else:
        model = smf.glm(FORMULAS[name], frame, family=FAMILIES[family], exposure=exposure)
        expected = model.fit()
    res = fit_case(name, family)
    assert_allclose(res.tvalues, expected.tvalues[res.params.index], rtol=1e-8)
    assert_allclose(res.pvalues, expected.pvalues[res.params.index], atol=1e-8)


def test_dispersion_matches_reference():
    for name in ("cpunish", "cancer"):
        expected = REFERENCES[name]["poisson"]["dispersion"]["pearson"]
        assert fit_case(name, "poisson").scale == pytest.approx(expected, rel=1e-5)


def test_overdispersed_counts_favour_the_negative_binomial():
    fits = [fit_case("cancer", family) for family in ("negative binomial", "poisson, scale=1")]
    assert fits[0].bayes_factor(fits[1]).log_bf10 > np.log(1e6)
    with pytest.raises(ValueError, match="scale=1"):
        fits[0].bayes_factor(fit_case("cancer", "poisson"))
