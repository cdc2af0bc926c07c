"""Random effects against fixed effects, checked with Mundlak's regression by dense GLS."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize

import sm_bayescompare as smb

from ..panels import simulate_effects_panel


def fit_random_effects(data, formula="y ~ x + w + z", **options):
    return smb.BayesianGLSCov(formula, data, cov=smb.Equicorrelated("g"), **options).fit()


def fit_mundlak_regression(data, rho):
    means = data.groupby("g")[["x", "w"]].transform("mean").add_prefix("mean_")
    is_same_group = data["g"].to_numpy() == data[["g"]].to_numpy()
    covariance = rho * is_same_group + (1 - rho) * np.eye(len(data))
    return sm.GLS(data["y"], sm.add_constant(data[["x", "w", "z"]].join(means)), covariance).fit()


@pytest.fixture(params=[True, False], ids=["balanced", "unbalanced"])
def panel(request):
    return simulate_effects_panel(np.random.default_rng(3), 20, 1.0, request.param)


@pytest.mark.parametrize("rival_kind", ["formula", "dummies", "absorbed", "shuffled"])
def test_both_pvalues_match_dense_gls(panel, rival_kind):
    model = fit_random_effects(panel)
    rival = {
        "formula": "y ~ x + w + C(g)",
        "dummies": smb.BayesianOLS("y ~ 0 + C(g) + x + w", panel).fit(),
        "absorbed": smb.BayesianOLS("y ~ x + w + z", panel, absorb="g").fit(),
        "shuffled": smb.BayesianOLS("y ~ x + w", panel[::-1], absorb="g").fit(),
    }[rival_kind]
    test = model.encompass(rival)
    hypothesis = "mean_x = 0, mean_w = 0"

    at_mode = fit_mundlak_regression(panel, model._fit.mode[0, 0])
    assert_allclose(test.calibrated_pvalue, at_mode.f_test(hypothesis).pvalue, rtol=1e-6)
    frame = test.summary_frame()
    assert list(frame.index) == ["x", "w", "mean(x)", "mean(w)"]
    assert_allclose(frame["actual_mean"], at_mode.params[["x", "w", "mean_x", "mean_w"]])
    assert_allclose(frame["derived_mean"], [*frame["derived_mean"][:2], 0, 0], atol=1e-10)

    maximum = optimize.minimize_scalar(
        lambda rho: -fit_mundlak_regression(panel, rho).llf, bounds=(0, 0.99), method="bounded"
    )
    expected = fit_mundlak_regression(panel, maximum.x).f_test(hypothesis)
    assert_allclose([test.statistic, test.pvalue], [expected.fvalue, expected.pvalue], rtol=1e-3)
    assert f"Mundlak F(2, {len(panel) - 6})" in str(test)


@pytest.mark.parametrize(
    "options", [{}, {"transition": "identity"}, {"params": "x"}, {"sigma2": 2.0}], ids=str
)
def test_dummies_and_absorbed_effects_agree(panel, options):
    model = fit_random_effects(panel)
    tests = [
        model.encompass(rival, **options)
        for rival in ("y ~ x + w + C(g)", smb.BayesianOLS("y ~ x + w", panel, absorb="g").fit())
    ]
    assert_allclose(*[[test.discrepancy, test.calibrated_pvalue, test.pvalue] for test in tests])
    assert_allclose(*[test.summary_frame() for test in tests], atol=1e-10)
    within_slope = smf.ols("y ~ x + w + C(g)", panel).fit().params["x"]
    assert_allclose(tests[1].summary_frame().loc["x", "actual_mean"], within_slope)


def test_transitions_and_params_agree_for_one_slope(panel):
    model = fit_random_effects(panel, "y ~ x + z")
    expected = model.encompass("y ~ x + C(g)").calibrated_pvalue
    for options in {"transition": "identity"}, {"params": "C(g)"}, {"params": "mean(x)"}:
        assert_allclose(model.encompass("y ~ x + C(g)", **options).calibrated_pvalue, expected)
    fixed = smb.BayesianOLS("y ~ x + C(g)", panel).fit()
    assert_allclose(smb.compare([model, fixed]).encompassing().iloc[0, 1], expected)


def test_period_effects_may_be_absorbed_or_dummies():
    panel = simulate_effects_panel(np.random.default_rng(3), 20, 1.0)
    two_way = smb.BayesianOLS("y ~ x", panel, absorb=["g", "t"]).fit()
    with_dummies = fit_random_effects(panel, "y ~ x + C(t)")
    with_absorption = fit_random_effects(panel, "y ~ x", absorb="t")
    tests = [
        with_dummies.encompass(two_way),
        with_absorption.encompass(two_way),
        with_absorption.encompass("y ~ x + C(g)"),
    ]
    expected = with_dummies.encompass("y ~ x + C(t) + C(g)")
    for test in tests:
        actual = [test.calibrated_pvalue, test.pvalue]
        assert_allclose(actual, [expected.calibrated_pvalue, expected.pvalue], rtol=1e-3)


def test_rival_keeps_its_prior(panel):
    prior = smb.NormalGamma(0, 1e-8, s2=1, nu=4)
    rival = smb.BayesianOLS("y ~ x + w", panel, absorb="g", prior=prior).fit()
    frame = fit_random_effects(panel).encompass(rival).summary_frame()
    assert_allclose(frame.loc[["x", "w"], "actual_mean"], 0, atol=1e-4)


def test_model_with_group_means_encompasses_fixed_effects(panel):
    panel["mean_x"] = panel.groupby("g")["x"].transform("mean")
    assert (
        fit_random_effects(panel, "y ~ x + mean_x").encompass("y ~ x + C(g)").calibrated_pvalue == 1
    )


def test_too_few_groups_are_refused(panel):
    with pytest.raises(smb.UndefinedResultError, match="span all 4 groups"):
        fit_random_effects(panel[panel["g"] < 4]).encompass("y ~ x + w + C(g)")


def test_result_is_saved_and_pickled(panel, tmp_path):
    test = fit_random_effects(panel).encompass(smb.BayesianOLS("y ~ x", panel, absorb="g").fit())
    test.save(tmp_path / "test.smb")
    for restored in smb.load(tmp_path / "test.smb")._saved.live, pickle.loads(pickle.dumps(test)):
        assert_allclose(restored.calibrated_pvalue, test.calibrated_pvalue)


@pytest.mark.simulation
@pytest.mark.parametrize(("slope", "lower", "upper"), [(0.0, 0, 0.13), (1.0, 0.85, 1)])
def test_rejection_rate(slope, lower, upper):
    rng, pvalues = np.random.default_rng(0), []
    for _ in range(60):
        data = simulate_effects_panel(rng, 50, slope, is_balanced=False)
        rival = smb.BayesianOLS("y ~ x + w", data, absorb="g").fit()
        test = fit_random_effects(data).encompass(rival)
        pvalues.append([test.calibrated_pvalue, test.pvalue])
    rates = np.mean(np.array(pvalues) < 0.05, axis=0)
    assert ((lower <= rates) & (rates <= upper)).all()
