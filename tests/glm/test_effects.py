"""Marginal effects, and odds and rate ratios."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import sm_bayescompare as smb
from sm_bayescompare.glm import effects

from .fits import SPECTOR, fit_model, fit_spector, simulate_data

DATA = simulate_data()
# By quadrature, the means and sds of the effects of GPA, TUCE and PSI.
REFERENCE = {
    "logit": ([0.332091, 0.010967, 0.339002], [0.10846, 0.0162332, 0.131015]),
    "probit": ([0.324325, 0.00958867, 0.341521], [0.112549, 0.0165052, 0.130111]),
}


def compute_difference(result, name, step=1e-6):
    """Differentiate the mean prediction numerically."""
    lower, upper = (result.predict(DATA.assign(**{name: DATA[name] + h})) for h in (-step, step))
    return (upper - lower).mean() / (2 * step)


@pytest.mark.parametrize("link", REFERENCE)
def test_effects_match_quadrature(link):
    actual, (means, sds) = fit_spector(link).get_margeff(), REFERENCE[link]
    assert_allclose((actual.margeff - means) / sds, 0, atol=0.02)
    assert_allclose(actual.margeff_se, sds, rtol=0.02)


@pytest.mark.parametrize("at", ["overall", "mean"])
@pytest.mark.parametrize("dummy", [True, False])
def test_classical_effects_match_statsmodels(at, dummy):
    fit = sm.Logit.from_formula("GRADE ~ GPA + TUCE + PSI", SPECTOR).fit(disp=False)
    expected = fit.get_margeff(at=at, dummy=dummy)
    actual = fit_spector("logit").get_margeff(at, dummy=dummy).summary_frame()
    assert_allclose(actual["coef"], expected.margeff, rtol=1e-7)
    assert_allclose(actual["std_err"], expected.margeff_se, rtol=1e-4)


@pytest.mark.simulation
def test_effects_include_interactions_and_powers():
    result = fit_model("poisson", "a * C(g, Treatment('v')) + b + I(b**2) + np.log(n)")
    actual = result.get_margeff().summary_frame()
    assert_allclose(actual["mean"][["a", "b"]], [compute_difference(result, n) for n in "ab"], 1e-5)
    changes = [result.predict(DATA.assign(g=level)).mean() for level in "uvw"]
    assert actual["change"].tolist()[1:3] == ["v to u", "v to w"]
    assert_allclose(actual["mean"][1:3], np.subtract(changes[::2], changes[1]))
    assert actual.index[-1] == "np.log(n)"


@pytest.mark.simulation
def test_spline_effect_is_the_derivative_in_its_variable():
    result = fit_model("logit", "bs(a, 4, lower_bound=-9, upper_bound=9)")
    assert_allclose(result.get_margeff().margeff["a"], compute_difference(result, "a"), rtol=1e-4)


@pytest.mark.simulation
def test_arrays_and_formula_agree():
    exog = sm.add_constant(SPECTOR[["GPA", "TUCE", "PSI"]])
    actual = smb.BayesianGLM(SPECTOR["GRADE"], exog, family="logit").fit().get_margeff()
    pd.testing.assert_frame_equal(
        actual.summary_frame(), fit_spector("logit").get_margeff().summary_frame()
    )


@pytest.mark.simulation
def test_each_trial_counts_as_a_row():
    rows = DATA.loc[DATA.index.repeat(DATA["n"])]
    rows = rows.assign(y=1 * (rows.groupby(level=0).cumcount() < rows["s"])).reset_index()
    expected = smb.BayesianGLM("y ~ a + b", rows, family="logit").fit().get_margeff()
    actual = fit_model("grouped").get_margeff()
    assert_allclose(actual.summary_frame()["coef"], expected.summary_frame()["coef"], rtol=1e-6)
    assert_allclose(actual.margeff, expected.margeff, atol=1e-3)


@pytest.mark.simulation
def test_average_pools_one_variable_across_links_and_transformations():
    results = [fit_model("logit", "a + e"), fit_model("probit", "a + np.log(e)")]
    average = smb.compare(results).average()
    expected = [compute_difference(average, name) for name in "ae"]
    assert_allclose(average.get_margeff().margeff[["a", "e"]], expected, rtol=1e-4)


def test_factor_that_reads_other_rows_is_refused():
    with pytest.raises(smb.UndefinedResultError, match="each row's own value"):
        fit_model("logit", "a + I((a - a.mean())**2)").get_margeff()


def test_ratios_are_exponentials():
    result = fit_spector("logit")
    actual = result.get_ratios().summary_frame(0.1)
    assert_allclose(actual[["lower", "upper"]], np.exp(result.conf_int(0.1)))
    expected = np.exp(result.frequentist.conf_int(0.1))
    assert_allclose(actual[["coef_lower", "coef_upper"]], expected, rtol=1e-7)
    with pytest.raises(smb.UndefinedResultError, match="probit"):
        fit_spector("probit").get_ratios()


@pytest.mark.simulation
def test_linear_average_has_no_marginal_effects():
    with pytest.raises(smb.UndefinedResultError, match="is for BayesianGLM"):
        smb.BayesianOLS("c ~ a", DATA).model_average().get_margeff()


@pytest.mark.simulation
def test_sampled_rows_reproduce_all_rows(monkeypatch):
    result = fit_model("logit", "a + I(b > 0)", 1100)
    monkeypatch.setattr(effects, "MIN_SAMPLED_ROWS", 256)
    monkeypatch.setattr(effects, "MAX_EXACT_ELEMENTS", 10**9)
    expected = result.get_margeff()
    monkeypatch.setattr(effects, "MAX_EXACT_ELEMENTS", 0)
    errors = result.get_margeff().conf_int() - expected.conf_int()
    assert errors.abs().div(expected.margeff_se, axis=0).max(axis=None) < 0.01


@pytest.mark.simulation
def test_loaded_fit_has_effects(tmp_path):
    result = fit_model("poisson", "a + I(a**2) + np.log(n)")
    result.save(tmp_path / "fit.smb")
    actual = smb.load(tmp_path / "fit.smb").get_margeff()
    pd.testing.assert_frame_equal(actual.summary_frame(), result.get_margeff().summary_frame())
