"""The summary's residual statistics, and its note that the Bayes factors do not hold."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.stats.stattools import durbin_watson, jarque_bera

import sm_bayescompare as smb

from ..benchmarks.diagnostics import compute_note_rate, find_warning, simulate_fault

PANEL = {"time": "t", "entity": "id"}


def assert_statistics_match(res, residuals, expected_durbin_watson=None):
    expected = [expected_durbin_watson or durbin_watson(residuals), *jarque_bera(residuals)[:2]]
    statistics = res._residual_summary
    test = statistics.jarque_bera
    assert_allclose([statistics.durbin_watson, test.statistic, test.pvalue], expected, rtol=1e-7)
    cells = [cell for row in res.summary().tables[0].data for cell in row]
    for label, value in zip(["Durbin-Watson:", "Jarque-Bera (JB):", "Prob(JB):"], expected):
        assert_allclose(float(cells[cells.index(label) + 1]), value, atol=6e-4)


@pytest.mark.parametrize("formula", ["y ~ a + g", "y ~ 0 + a"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_statistics_equal_statsmodels(data, formula, weights):
    expected = smf.wls(formula, data, weights=data[weights] if weights else 1.0).fit()
    assert_statistics_match(smb.BayesianOLS(formula, data, weights=weights).fit(), expected.wresid)


@pytest.mark.parametrize(
    "convert", [pd.Index, lambda dates: dates.astype(str), lambda dates: dates.to_period()]
)
def test_durbin_watson_follows_time(data, convert):
    expected = smf.ols("y ~ a", data).fit()
    data["day"] = convert(pd.date_range("2020", periods=60))
    res = smb.BayesianOLS("y ~ a", data.sample(frac=1, random_state=0), time="day").fit()
    assert_statistics_match(res, expected.resid)


def test_durbin_watson_stays_within_entities(data):
    residuals = smf.ols("y ~ a + C(id)", data).fit().resid
    expected = (residuals.groupby(data["id"]).diff() ** 2).sum() / (residuals**2).sum()
    res = smb.BayesianOLS("y ~ a", data.sample(frac=1, random_state=0), absorb="id", **PANEL).fit()
    assert_statistics_match(res, residuals, expected)


def test_statistics_use_whitened_residuals(data):
    res = smb.BayesianGLSCov("y ~ a", data, cov=smb.AR(1)).fit()
    rho = res._specification.classical.factor.error_parameters.item()
    errors = data["y"].to_numpy() - res.model.exog @ res.summary_frame()["coef"]
    innovations = np.append(errors[0] * np.sqrt(1 - rho**2), errors[1:] - rho * errors[:-1])
    assert_statistics_match(res, innovations)


def run_remedy(res, data):
    call = find_warning(res).rpartition(": smb.")[2]
    return eval(f"smb.{call}", {"smb": smb, "res": res, "data": data})


@pytest.mark.parametrize("time", ["t", None])
def test_random_walks_get_the_ar1_call(time):
    rng = np.random.default_rng(0)
    for _ in range(10):
        data = pd.DataFrame(rng.normal(size=(200, 2)).cumsum(axis=0), columns=["x", "y"])
        res = smb.BayesianOLS("y ~ x", data.assign(t=range(200)), time=time).fit()
        warning = find_warning(res)
        assert "serially correlated" in warning and "do not hold" in warning
        assert 'smb.BayesianGLSCov("y ~ x", data, cov=smb.AR(1)' in warning


@pytest.mark.parametrize(
    ("fault", "shape", "expected_finding", "expected_remedy"),
    [
        ("serial correlation", (1, 300), "serially correlated", "AR(1)"),
        ("serial correlation", (30, 10), "serially correlated", '("id") + smb.AR(1)'),
        ("group effects", (30, 10), "correlated within entities", 'RandomEffects("id")'),
        ("heteroskedasticity", (1, 300), "heteroskedastic", '"HC3"'),
        ("outlier", (1, 100), "1 row is an outlier", "subset="),
    ],
)
def test_note_gives_a_call_that_removes_it(fault, shape, expected_finding, expected_remedy):
    data = simulate_fault(np.random.default_rng(1), fault, *shape, column_count=1)
    res = smb.BayesianOLS("y ~ x0", data, **PANEL).fit()
    assert expected_finding in find_warning(res) and expected_remedy in find_warning(res)
    assert str(res).count("Warning") == 1
    assert not find_warning(run_remedy(res, data))


def test_note_reports_what_a_covariance_or_structure_omits():
    data = simulate_fault(np.random.default_rng(0), "serial correlation", 1, 300, 1)
    assert "AR(1)" in find_warning(smb.BayesianOLS("y ~ x0", data, time="t").fit("HC3"))
    assert not find_warning(smb.BayesianOLS("y ~ x0", data).fit("HAC", {"maxlags": 8}))
    res = smb.BayesianGLSCov("y ~ x0", data, cov=smb.Multiplicative("~ x0"), time="t").fit()
    assert run_remedy(res, data).model.cov.label == f"{res.model.cov.label} + AR(1)"


def test_remedy_avoids_a_structure_that_refuses_the_design():
    data = simulate_fault(np.random.default_rng(0), "serial correlation", 30, 20, 1)
    res = smb.BayesianOLS("y ~ x0", data, absorb=["id", "t"], **PANEL).fit()
    assert run_remedy(res, data).cov_type == "cluster"


@pytest.mark.parametrize(("formula", "absorb"), [("y ~ x0", "id"), ("y ~ x0 + C(id)", None)])
def test_fixed_effects_in_a_short_panel_get_no_note(formula, absorb):
    data = simulate_fault(np.random.default_rng(0), "group effects", 150, 3, 1)
    assert not find_warning(smb.BayesianOLS(formula, data, absorb=absorb, **PANEL).fit())


def test_significant_but_harmless_departures_get_no_note():
    rng = np.random.default_rng(0)
    x, z, shocks = rng.normal(size=(3, 50_000))
    data = {"x": x, "y": x + (shocks + 0.05 * np.roll(shocks, 1)) * np.exp(0.1 * x + 0.2 * z)}
    res = smb.BayesianOLS("y ~ x", data).fit()
    assert res.residual_test().pvalue < 1e-6 and not find_warning(res)


def test_rows_sorted_by_the_response_get_no_note():
    data = simulate_fault(np.random.default_rng(0), "none", 1, 200, 1).sort_values("y")
    assert not find_warning(smb.BayesianOLS("y ~ x0", data).fit())


@pytest.mark.simulation
@pytest.mark.calibration
def test_note_is_rare_for_a_correct_model():
    assert (
        compute_note_rate("none", entity_count=20, period_count=5, column_count=3, reps=500) < 0.02
    )
