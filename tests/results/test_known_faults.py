"""The warning and the diagnostics on data sets with known faults."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import signal

import sm_bayescompare as smb


def get_first_note(formula, data, **options):
    return smb.BayesianOLS(formula, data, **options).fit().summary().notes[0]


def test_heteroskedasticity_precedes_correlation_in_row_order():
    data = sm.datasets.engel.load_pandas().data
    assert "heteroskedastic" in get_first_note("foodexp ~ income", data)


def test_serial_correlation_is_found_beside_a_lagged_response():
    shocks = np.random.default_rng(0).normal(size=1000)
    y = signal.lfilter([1], np.convolve([1, -0.55], [1, -0.27]), shocks)
    residuals = smb.BayesianOLS("y ~ lag(y)", {"y": y}).fit().resid
    assert residuals.autocorr() < 0.2  # the lag absorbs part of the errors' 0.27 or 0.55
    assert "serially correlated" in get_first_note("y ~ lag(y)", {"y": y})


def test_row_with_high_leverage_is_named():
    data = sm.datasets.statecrime.load_pandas().data
    formula = "murder ~ poverty + hs_grad + single + urban"
    distance = smf.ols(formula, data).fit().get_influence().cooks_distance[0].max()
    note = get_first_note(formula, data)
    assert "District of Columbia" in note and f"{distance:.3g}" in note


def test_linear_terms_do_not_hide_one_curved_term():
    rng = np.random.default_rng(0)
    data = dict(zip("abcde", rng.normal(size=(5, 500))))
    data["y"] = sum(data.values()) + 0.15 * data["a"] ** 2 + rng.normal(size=500)
    diagnostics = smb.BayesianOLS("y ~ a + b + c + d + e", data).fit().run_diagnostics()
    assert diagnostics.calls["curvature"].count("**") == 1
    assert diagnostics.log_bayes_factors["curvature"] > np.log(20)


def test_encompass_refuses_a_rival_that_adds_only_an_error_structure(data):
    plain = smb.BayesianOLS("y ~ a + b", data).fit()
    serial = smb.BayesianGLSCov("y ~ a + b", data, cov=smb.AR(1)).fit()
    with pytest.raises(smb.UndefinedResultError, match="only its error structure"):
        plain.encompass(serial)
    assert np.isnan(smb.compare([plain, serial]).encompassing().iloc[0, 1])
