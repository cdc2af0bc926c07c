"""`test_fixed_effects`, and the diagnostics and warnings of fits with an error structure."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sm_bayescompare as smb

from ..benchmarks.diagnostics import find_warning
from ..benchmarks.multilevel import Scenario

PANEL = {"time": "t", "entity": "id"}
EFFECTS = smb.RandomEffects("id")
FRAME = Scenario([3, 4, 5, 6] * 3, 1).simulate(np.random.default_rng(0))
FRAME["w"] = 1 + FRAME["t"]


def fit_model(formula="y ~ x + between", frame=FRAME, cov=EFFECTS, **options):
    return smb.BayesianGLSCov(formula, frame, cov=cov, **PANEL, **options).fit()


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"prior": smb.GPrior()}], ids=str)
def test_bayes_factor_equals_that_of_explicit_means(options):
    weights = FRAME["w"] ** ("weights" in options)
    sums = FRAME.assign(total=weights * FRAME["x"], w=weights).groupby("id").transform("sum")
    larger = fit_model("y ~ x + between + m", FRAME.assign(m=sums["total"] / sums["w"]), **options)
    res = fit_model(**options)
    actual = res.test_fixed_effects()
    assert_allclose(actual.log_bf10, larger.bayes_factor(res).log_bf10, atol=1e-6)
    assert_allclose(actual.pvalue, larger.pvalues["m"], rtol=1e-5)
    within = smb.BayesianOLS("y ~ x", FRAME, absorb="id", weights=weights).fit()
    assert_allclose(larger.frequentist.params["x"], within.params["x"])


def test_constraint_on_rho_is_retained():
    frame = FRAME.assign(m=FRAME.groupby("id")["x"].transform("mean"))
    res, larger = (
        smb.BayesianGLSCov(formula, frame, cov=EFFECTS).fit_constrained("rho = 0.3")
        for formula in ("y ~ x", "y ~ x + m")
    )
    assert_allclose(res.test_fixed_effects().log_bf10, larger.bayes_factor(res).log_bf10)


def test_detects_correlated_effects():
    frame = FRAME.assign(y=FRAME["y"] + 3 * FRAME.groupby("id")["x"].transform("mean"))
    result = fit_model(frame=frame).test_fixed_effects()
    assert result.bf10 > 20 and result.favours.startswith("effects correlated")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ between", {}, "varies both within and between"),
        ("y ~ x + between", {"subset": FRAME["id"] < 3}, "span all 3 groups"),
        ("y ~ x", {"prior": smb.NormalGamma(0, 4, s2=1, nu=3)}, r"no prior.*mean\(x\)"),
    ],
)
def test_untestable_models_raise_with_the_reason(formula, options, message):
    with pytest.raises(smb.UndefinedResultError, match=message):
        fit_model(formula, **options).test_fixed_effects()


def test_absorbed_rival_points_to_the_test():
    pair = [fit_model("y ~ x"), smb.BayesianOLS("y ~ x", FRAME, absorb="id").fit()]
    for first, second in (pair, pair[::-1]):
        with pytest.raises(smb.UndefinedResultError, match="test_fixed_effects"):
            first.bayes_factor(second)


@pytest.mark.simulation
@pytest.mark.parametrize(
    ("cov", "expected_checks"),
    [
        (EFFECTS, ["heteroskedasticity", "serial correlation", "correlated effects"]),
        (smb.AR(1), ["heteroskedasticity", "group effects"]),
        (smb.Multiplicative("~ x"), ["serial correlation", "group effects"]),
    ],
    ids=["effects", "ar", "variance"],
)
def test_diagnostics_add_each_missing_part(cov, expected_checks):
    res = fit_model("y ~ x", cov=cov)
    diagnostics = res.run_diagnostics()
    assert diagnostics.calls.index.tolist() == [*expected_checks, "curvature"]
    assert str(diagnostics).count("Not checked") == 2
    for name, row in diagnostics.summary_frame().iterrows():
        expected = eval(row["call"], {"smb": smb, "res": res, "data": FRAME})
        expected = expected if name == "correlated effects" else expected.bayes_factor(res)
        assert_allclose(
            row[["log_bf10", "pvalue"]].tolist(),
            [expected.log_bf10, expected.pvalue],
            atol=1e-4,
            equal_nan=False,
        )


@pytest.mark.simulation
@pytest.mark.parametrize(
    ("cov", "scenario", "has_unequal_variances", "expected"),
    [
        (EFFECTS, Scenario([30] * 8, 1, ar=0.7), False, "res.model.cov + smb.AR(1)"),
        (smb.Multiplicative("~ x"), Scenario([10] * 20, 1), False, 'cov + smb.RandomEffects("id")'),
        (EFFECTS, Scenario([20] * 15, 0), True, 'res.model.cov + smb.Multiplicative("~ x")'),
    ],
    ids=["serial", "effects", "variance"],
)
def test_warning_proposes_a_sum_that_removes_it(cov, scenario, has_unequal_variances, expected):
    data = scenario.simulate(np.random.default_rng(1))
    data["y"] = (data["y"] - data["x"]) * np.exp(0.6 * has_unequal_variances * data["x"])
    res = fit_model("y ~ x", data, cov)
    call = find_warning(res).partition("Refit with: ")[2]
    assert expected in call
    assert not find_warning(eval(call, {"smb": smb, "res": res, "data": data}))


@pytest.mark.simulation
def test_density_ratio_of_a_sum_equals_its_bayes_factor():
    frame = Scenario(list(range(4, 16)), 1, 0.8).simulate(np.random.default_rng(3))
    res = fit_model(frame=frame, cov=smb.AR(1) + smb.Groupwise(frame["t"] % 2))
    expected = res.bayes_factor("between = 0").log_bf10
    assert_allclose(res.sddr("between = 0").log_bf10, expected, atol=1e-4)
