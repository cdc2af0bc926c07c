"""`run_diagnostics` against its own printed calls, and against statsmodels' tests."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import linalg
from statsmodels.stats import diagnostic

import sm_bayescompare as smb

from ..benchmarks.diagnostics import compute_bayes_factor_rates

ALL_CHECKS = [
    "heteroskedasticity",
    "serial correlation",
    "group effects",
    "heavy tails",
    "curvature",
]
CROSS_SECTION_CHECKS = ["heteroskedasticity", "heavy tails", "curvature"]
# Student-t errors take neither another prior nor absorbed effects.
NORMAL_CHECKS = ["heteroskedasticity", "curvature"]
PANEL = {"time": "t", "entity": "id"}


def assert_calls_reproduce_rows(res, expected_checks, **variables):
    diagnostics = res.run_diagnostics()
    assert diagnostics.calls.index.tolist() == expected_checks
    # The calls are read from the wrapped text, as a user would paste them.
    printed_calls = re.findall(r"H1\s+with:\s+(.*?)\n\[", str(diagnostics), re.DOTALL)
    namespace = {"smb": smb, "np": np, "pd": pd, "res": res, **variables}
    for call, log_bf10 in zip(printed_calls, diagnostics.log_bayes_factors, strict=True):
        assert_allclose(eval(call, namespace).bayes_factor(res).log_bf10, log_bf10, atol=1e-6)


@pytest.mark.parametrize(
    ("formula", "options", "expected_checks"),
    [
        ("y ~ a + b", PANEL, ALL_CHECKS),
        ("y ~ a + np.log(w)", PANEL | {"weights": "w", "freq": 1}, ALL_CHECKS),
        ("y ~ a * g", {"prior": smb.ZellnerSiow()}, NORMAL_CHECKS),
        ("y ~ a + I(a ** 2)", {"prior": smb.NormalGamma(0, 4, s2=1, nu=3)}, NORMAL_CHECKS),
        ("y ~ 0 + g", {}, CROSS_SECTION_CHECKS[:2]),
        ("y ~ a - 1", {}, CROSS_SECTION_CHECKS),
        ("y ~ 1", PANEL, ALL_CHECKS[1:4]),
        ("y ~ a", PANEL | {"absorb": "id"}, [*ALL_CHECKS[:2], "curvature"]),
        ("y ~ a", PANEL | {"absorb": "t"}, [*ALL_CHECKS[:3], "curvature"]),
        ("y ~ a", PANEL | {"absorb": ["id", "t"]}, ["curvature"]),
        ("y ~ lag(y)", {}, [*ALL_CHECKS[:2], *ALL_CHECKS[3:]]),
        ("y ~ lag(y) + a", PANEL, CROSS_SECTION_CHECKS),
        (
            "y ~ center(a) + np.sqrt(w) + I(b + c) + standardize(z) + np.abs(c) + t + id",
            {},
            CROSS_SECTION_CHECKS,
        ),
    ],
)
def test_rows_equal_the_bayes_factors_of_their_calls(data, formula, options, expected_checks):
    res = smb.BayesianOLS(formula, data, **options).fit()
    assert_calls_reproduce_rows(res, expected_checks, data=data)


@pytest.mark.parametrize("constraints", ["a + b = 1", "a > 0", ([0, 1 / 3, -1], 1 / 7)])
def test_calls_keep_the_constraints(data, constraints):
    res = smb.BayesianOLS("y ~ a + b", data, entity="id").fit_constrained(constraints)
    assert_calls_reproduce_rows(res, [ALL_CHECKS[0], *ALL_CHECKS[2:]], data=data)


def test_calls_keep_array_arguments_and_dropped_rows(data):
    data.loc[7, "a"] = np.nan
    arrays = {"weights": data["w"], "time": data["t"].to_numpy(), "entity": data["id"].tolist()}
    arrays["subset"] = data["t"] > 0
    res = smb.BayesianOLS("y ~ a", data, **arrays).fit()
    assert_calls_reproduce_rows(res, ALL_CHECKS, data=data, **arrays)


@pytest.mark.parametrize("level_names", [["id", "t"], [None, None]])
def test_calls_read_a_panel_index(data, level_names):
    data = data.set_index(["id", "t"]).rename_axis(level_names)
    assert_calls_reproduce_rows(smb.BayesianOLS("y ~ a", data).fit(), ALL_CHECKS, data=data)


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame])
def test_calls_of_array_fits(data, convert):
    exog = convert(sm.add_constant(data[["a", "b"]].rename(columns={"b": "b (%)"})))
    roles = {"time": data["t"], "entity": data["id"]}
    res = smb.BayesianOLS(data["y"], exog, **roles).fit()
    assert_calls_reproduce_rows(res, ALL_CHECKS, endog=data["y"], exog=exog, **roles)


def test_calls_of_a_constrained_array_fit(data):
    exog = sm.add_constant(data[["a", "b"]])
    res = smb.BayesianOLS(data["y"], exog).fit_constrained("a = b")
    assert_calls_reproduce_rows(res, CROSS_SECTION_CHECKS, endog=data["y"], exog=exog)


def test_calls_keep_a_stated_frequency(data):
    data["month"] = pd.date_range("2020", periods=60, freq="2MS")
    res = smb.BayesianOLS("y ~ a", data, time="month", freq="MS").fit()
    assert 'freq="MS"' in res.run_diagnostics().calls["curvature"]


def test_classical_tests_equal_statsmodels(data):
    series = data.assign(period=range(60)).sample(frac=1, random_state=0)
    frame = (
        smb.BayesianOLS("y ~ a + b", series, time="period").fit().run_diagnostics().summary_frame()
    )
    ols = smf.ols("y ~ a + b", data).fit()
    curved = smf.ols("y ~ a + b + I(a ** 2) + I(b ** 2)", data).fit()
    expected = [
        diagnostic.het_breuschpagan(ols.resid, ols.model.exog)[:2],
        tuple(diagnostic.acorr_breusch_godfrey(ols, 1, result_object=False))[2:4],
        curved.compare_f_test(ols)[:2],
    ]
    assert_allclose(frame.drop("heavy tails")[["statistic", "pvalue"]], expected, rtol=1e-8)


@pytest.mark.parametrize("absorbed_term", ["", " + C(t)"])
def test_group_test_equals_the_f_test_of_dummies(data, absorbed_term):
    data["size"] = np.sqrt(data["id"])  # constant within entities, so the dummies span it
    options = {"absorb": "t"} if absorbed_term else {}
    res = smb.BayesianOLS("y ~ a + size", data, entity="id", weights="w", **options).fit()
    pooled, fixed = (
        smf.wls(formula + absorbed_term, data, weights=data["w"]).fit()
        for formula in ("y ~ a + size", "y ~ a + C(id)")
    )
    row = res.run_diagnostics().summary_frame().loc["group effects"]
    assert_allclose([row["statistic"], row["pvalue"]], fixed.compare_f_test(pooled)[:2], rtol=1e-8)


@pytest.mark.parametrize(("formula", "absorb"), [("y ~ a", "id"), ("y ~ a + C(id)", None)])
def test_serial_test_with_entity_effects_has_the_exact_moments(data, formula, absorb):
    res = smb.BayesianOLS(formula, data, absorb=absorb, weights="w", **PANEL).fit()
    wls = smf.wls("y ~ a + C(id)", data, weights=data["w"]).fit()
    adjacency = np.kron(np.eye(6), np.eye(10, k=1) + np.eye(10, k=-1)) / 2
    basis = linalg.null_space(wls.model.wexog.T)
    eigenvalues = np.linalg.eigvalsh(basis.T @ adjacency @ basis)
    sd = np.sqrt(2 * eigenvalues.var() / (len(eigenvalues) + 2))
    expected = (wls.wresid @ adjacency @ wls.wresid / wls.ssr - eigenvalues.mean()) / sd
    frame = res.run_diagnostics().summary_frame()
    assert_allclose(frame.loc["serial correlation", "statistic"], expected, rtol=1e-8)


def test_one_faulty_term_is_found_among_many():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(300, 30))).add_prefix("x")
    errors = np.exp(data["x17"] / 2) * rng.normal(size=300)
    data["y"] = data["x0"] + data["x1"] + 0.5 * data["x23"] ** 2 + errors
    diagnostics = smb.BayesianOLS("y ~ .", data).fit().run_diagnostics()
    assert "x17" in diagnostics.calls["heteroskedasticity"]
    assert "I(x23 ** 2)" in diagnostics.calls["curvature"]
    assert (diagnostics.log_bayes_factors > np.log(150)).all()
    assert "Bonferroni" in str(diagnostics)


def test_polynomial_gets_its_next_power(data):
    res = smb.BayesianOLS("y ~ a + I(a ** 2) + I(t > 4)", data).fit()
    assert '+ I(a ** 3)"' in res.run_diagnostics().calls["curvature"]


@pytest.mark.parametrize(
    ("formula", "options", "expected"),
    [
        ("y ~ a", {}, "serial correlation. The rows have no times"),
        ("y ~ a", {}, "group effects. The rows have no entities"),
        ("y ~ a + C(id)", PANEL, "group effects. The model already has an effect"),
        ("y ~ g", {}, "curvature. No numeric main effect"),
        ("y ~ a", {"time": "t"}, "serial correlation. The time 0 occurs more than once"),
    ],
)
def test_note_gives_the_reason_for_an_omitted_check(data, formula, options, expected):
    notes = smb.BayesianOLS(formula, data, **options).fit().run_diagnostics().summary().notes
    assert any(f"Not checked: {expected}" in note for note in notes)


def test_unsupported_fits_raise_with_the_remedy(data):
    for res, message in [
        (smb.BayesianOLS("y ~ a", data).fit("HC1"), "cov_type='nonrobust'"),
        (smb.BayesianOLS("y ~ a", data[:4]).fit(), "3 residual degrees of freedom"),
        (smb.BayesianOLS("y ~ 1", data, prior=smb.GPrior()).fit(), "No check.*Pass time="),
    ]:
        with pytest.raises(smb.UndefinedResultError, match=message):
            res.run_diagnostics()


def test_smallest_sample_has_finite_figures(data):
    frame = smb.BayesianOLS("y ~ a + b", data[:6], time="t").fit().run_diagnostics().summary_frame()
    assert len(frame) == 4 and np.isfinite(frame[["statistic", "pvalue", "log_bf10"]]).all(
        axis=None
    )


def test_loaded_fit_has_the_same_diagnostics(data, tmp_path):
    res = smb.BayesianOLS("y ~ a + np.log(w)", data, **PANEL).fit()
    res.save(tmp_path / "fit.smb")
    assert str(smb.load(tmp_path / "fit.smb").run_diagnostics()) == str(res.run_diagnostics())


@pytest.mark.simulation
@pytest.mark.calibration
def test_bayes_factors_are_rarely_strong_for_a_correct_model():
    rates = compute_bayes_factor_rates(
        "none", entity_count=10, period_count=5, column_count=1, reps=120
    )
    assert rates.index.tolist() == ALL_CHECKS and rates.mean() < 0.01
