"""A lagged response with fixed effects is refused if its bias is large and is not corrected."""

from contextlib import suppress

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import sm_bayescompare as smb

from ..panels import simulate_dynamic_panel

ROLES = {"entity": "g", "time": "t"}


def simulate_panel(entity_count, period_count, rho=0.0):
    data = simulate_dynamic_panel(np.random.default_rng(0), entity_count, period_count, rho)
    return data.assign(previous=data.groupby("g")["y"].shift(), pair=data["g"] // 2)


def expect_refusal():
    return pytest.raises(smb.UndefinedResultError, match=r"Nickell.*AR\(1\)")


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ lag(y)", {"absorb": "g", **ROLES}),
        ("y ~ lag(y) + C(t)", {"absorb": "g", **ROLES}),
        ("y ~ lag(y)", {"absorb": "pair", **ROLES}),
        ("y ~ lag(y) + C(g)", ROLES),
        ("y ~ lag(y) + C(g, Sum)", {"absorb": "t", **ROLES}),
        ("y ~ lag(y) + C(g)", {}),
        ("y ~ lag(y, 2) + x", {"absorb": "g", **ROLES}),
        ("diff(y) ~ lag(y)", {"absorb": "g", **ROLES}),
        ("diff(y) ~ lag(diff(y))", {"absorb": "g", **ROLES}),
        ("np.exp(y) ~ I(1000 * lag(y)) * x", {"absorb": "g", **ROLES}),
        ("y ~ previous", {"absorb": "g"}),
        ("y ~ previous + C(g)", ROLES),
    ],
)
def test_short_panel_with_error_structure_is_refused(formula, options):
    with expect_refusal():
        smb.BayesianGLSCov(formula, simulate_panel(60, 4), cov=smb.Multiplicative("~ x"), **options)


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("y ~ lag(y)", {"absorb": "pair", **ROLES}, "one effect for each entity"),
        ("y ~ lag(y) + C(g)", {}, "pass entity="),
        ("diff(y) ~ lag(y)", {"absorb": "g", **ROLES}, "plain lags"),
        ("y ~ lag(y) * x", {"absorb": "g", **ROLES}, "plain lags"),
        ("y ~ lag(y) + C(g) * t", ROLES, "trends by entity"),
        ("y ~ lag(y)", {"absorb": "g", "prior": smb.ZellnerSiow(), **ROLES}, "default prior"),
        ("y ~ lag(y) + C(g)", {"errors": smb.StudentT(), **ROLES}, "normal errors"),
    ],
)
def test_uncovered_model_is_refused_with_its_cause(formula, options, cause):
    with pytest.raises(smb.UndefinedResultError, match=f"Nickell.*{cause}"):
        smb.BayesianOLS(formula, simulate_panel(40, 6), **options)


def test_robust_covariance_is_refused():
    model = smb.BayesianOLS("y ~ lag(y)", simulate_panel(60, 4), absorb="g", **ROLES)
    with pytest.raises(smb.UndefinedResultError, match=r"Nickell.*cov_type='cluster'"):
        model.fit("cluster", {"groups": "g"})


def test_subset_average_and_statsmodels_fit_are_refused():
    data = simulate_panel(200, 3)
    with expect_refusal():
        smb.BayesianOLS("y ~ lag(y) + x + C(g)", data, **ROLES).model_average()
    with expect_refusal():
        smb.BayesianOLS.from_results(smf.ols("y ~ y.shift() + C(g)", data).fit())


@pytest.mark.parametrize(
    ("shape", "formula", "options"),
    [
        ((200, 3), "y ~ lag(y)", ROLES),
        ((200, 3), "y ~ lag(x)", {"absorb": "g", **ROLES}),
        ((200, 4, 1.0), "y ~ lag(y) + I(g > 100)", {"absorb": "t", **ROLES}),
        ((1, 200, 1.0), "y ~ lag(y) + C(t % 12) + C(t // 70) + bs(t, df=10)", {"time": "t"}),
        ((10, 100, 0.5), "y ~ lag(y) * x + lag(y, 2) + C(g)", ROLES),
    ],
)
def test_other_dynamic_models_give_least_squares(shape, formula, options):
    fit = smb.BayesianOLS(formula, simulate_panel(*shape), **options).fit()
    assert_allclose(fit.params, fit.frequentist.model.fit().params, atol=1e-8)


@pytest.mark.parametrize(
    ("rho", "formula"), [(0.9, "y ~ I(2 * lag(y))"), (1.0, "diff(y) ~ lag(y)")]
)
def test_persistence_raises_the_required_length(rho, formula):
    with expect_refusal():
        smb.BayesianOLS(formula, simulate_panel(10, 100, rho), absorb="g", **ROLES)


def test_ratio_bounds_the_asymptotic_formula_under_either_coding():
    data = simulate_panel(20, 1000, 0.5)
    absorbed = smb.BayesianOLS("y ~ lag(y)", data, absorb="g", **ROLES)
    dummies = smb.BayesianOLS("y ~ lag(y) + C(g)", data, **ROLES)
    ratios = [model._design.nickell_bias.ratio for model in (absorbed, dummies)]
    assert_allclose(*ratios)
    assert 1 < ratios[0] / np.sqrt(20 / 1000 * 1.5 / 0.5) < 1.06


@pytest.mark.simulation
@pytest.mark.calibration
def test_uncorrected_panels_are_rarely_confidently_wrong():
    rng, bayes_factors = np.random.default_rng(0), []
    for _ in range(300):
        with suppress(smb.UndefinedResultError):
            data = simulate_dynamic_panel(rng, 20, 30)
            fit = smb.BayesianOLS("y ~ I(2 * lag(y))", data, absorb="g", **ROLES).fit()
            bayes_factors.append(np.exp(fit.log_bayes_factors.iloc[0]))
    assert len(bayes_factors) > 280
    assert np.mean(np.array(bayes_factors) > 20) <= 0.01


def test_precomputed_lag_matches_a_response_of_negative_zero():
    data = simulate_panel(100, 5)
    data["y"] = np.where(data["y"] > 1, 1.0, -0.0)
    data["previous"] = data.groupby("g")["y"].shift().abs()
    assert smb.BayesianOLS(
        "y ~ previous", data, absorb="g", **ROLES
    )._specification.lancaster_factor
