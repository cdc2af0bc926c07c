"""Equivalent specifications of a model give equal values in every result."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sm_bayescompare as smb

parametrize_structures = pytest.mark.parametrize(
    "cov",
    [smb.IID(), smb.AR(1), smb.MA(1), smb.Multiplicative("~ z"), smb.Equicorrelated("t")],
    ids=lambda cov: cov.label,
)


@pytest.fixture
def panel(data):
    return data.assign(y=data["y"] + 0.4 * data["id"]).drop([5, 30, 31])


def fit_panel(formula, frame, cov, **options):
    return smb.BayesianGLSCov(
        formula, frame, cov=cov, time="t", entity="id", weights="w", **options
    ).fit()


def collect_tables(res, effect_terms=""):
    rival_formula, new_data = (
        f"y ~ a + z{effect_terms}",
        pd.DataFrame({"a": [0.1], "b": 1, "c": 0, "z": 1, "id": 2}),
    )
    results = {
        "summary": res,
        "anova": res.anova(),
        "restriction": res.bayes_factor("b = 0, c = 0"),
        "rival": res.bayes_factor(rival_formula),
        "sequential": res.bayes_factor("b = 0").sequential([50, 55]),
        "sddr": res.sddr("b = 0.1"),
        "hpd": res.hpd_test("b = 0, c = 0"),
        "encompass": res.encompass(rival_formula, params=["z"]),
        "contrast": res.contrast("a - b"),
        "criteria": res.information_criteria(),
        "residual_test": res.residual_test(2),
        "pooled": res.model_average([rival_formula]),
        "prediction": res.get_prediction(new_data),
    }
    tables = {
        name: result.summary_frame().select_dtypes("number") for name, result in results.items()
    }
    tables["fit"] = pd.DataFrame([[res.rsquared, res.frequentist.rsquared_adj, res.scale]])
    return tables


def assert_tables_match(actual, expected):
    for name, frame in actual.items():
        # A rival's formula is a row label, and the rows of the dummies have no counterpart.
        expected_frame = (
            expected[name] if len(frame) == len(expected[name]) else expected[name].loc[frame.index]
        )
        assert_allclose(
            frame.astype(float), expected_frame.astype(float), rtol=1e-5, atol=1e-7, err_msg=name
        )


@parametrize_structures
@pytest.mark.simulation
def test_absorbed_effects_match_dummies(panel, cov):
    actual = collect_tables(fit_panel("y ~ a + b + c", panel, cov, absorb="id"))
    expected = collect_tables(fit_panel("y ~ a + b + c + C(id)", panel, cov), " + C(id)")
    if cov != smb.IID():
        # pD is defined differently: absorbed effects are plugged in given the error parameters.
        for tables in (actual, expected):
            tables["criteria"] = tables["criteria"][["aic", "bic", "mean_deviance"]]
    assert_tables_match(actual, expected)


@parametrize_structures
@pytest.mark.simulation
def test_results_are_invariant_to_row_order(panel, cov):
    sorted_fit, shuffled_fit = (
        fit_panel("y ~ a + b + c", frame, cov)
        for frame in (panel, panel.sample(frac=1, random_state=0))
    )
    assert_tables_match(collect_tables(shuffled_fit), collect_tables(sorted_fit))
    assert_allclose(shuffled_fit.sample(20), sorted_fit.sample(20), rtol=1e-5)


@parametrize_structures
@pytest.mark.parametrize("absorb", [None, "id"])
def test_frequentist_matches_the_summary_header(panel, cov, absorb):
    res = fit_panel("y ~ a + b + c", panel, cov, absorb=absorb)
    overall_test = res.bayes_factor("a = 0, b = 0, c = 0")
    classical = res.frequentist
    assert_allclose(
        [classical.rsquared, classical.fvalue, classical.f_pvalue],
        [res.rsquared, overall_test.statistic, overall_test.pvalue],
        rtol=1e-7,
    )
