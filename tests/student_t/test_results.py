"""Resistance to outliers, invariances, refusals and output under Student-t errors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sm_bayescompare as smb

from .designs import fit_student, simulate_frame


@pytest.fixture(scope="module")
def frame():
    return simulate_frame(50)


@pytest.fixture(scope="module")
def results(frame):
    return fit_student("y ~ .", frame)


@pytest.mark.parametrize("row_count", [20, 50, 3000])
def test_extreme_response_moves_slopes_by_less_than_one_sd(row_count):
    frame = simulate_frame(row_count)
    expected = fit_student("y ~ .", frame)
    actual = fit_student("y ~ .", frame.assign(y=frame["y"].mask(frame.index == 3, 1e12)))
    assert ((actual.params - expected.params).abs() < expected.bse).all()
    outlier = actual.get_outliers().loc[3]
    assert outlier["probability"] > 0.999 and outlier["weight"] < 1e-15


@pytest.mark.parametrize("value", [1e6, 1e12])
def test_miscoded_regressor_is_rejected_if_the_other_rows_outweigh_it(value):
    frame = simulate_frame(500)
    frame["y"] += 3 * frame["x0"]
    results = fit_student("y ~ .", frame.assign(x0=frame["x0"].mask(frame.index == 3, value)))
    assert abs(results.params["x0"] - 3.5) < 2 * results.bse["x0"] < 0.15
    assert results.get_outliers().loc[3, "leverage"] > 0.999


def test_finds_the_mode_that_a_cluster_of_outliers_masks():
    frame = simulate_frame(60, 1, df=30)
    frame["y"] += 5 * frame["x0"]
    frame.loc[:5, "x0"] = 6 + 0.1 * frame["x0"]
    frame.loc[:5, "y"] -= 15
    assert smb.BayesianOLS("y ~ .", frame).fit().params["x0"] < 1
    results = fit_student("y ~ .", frame)
    assert results.params["x0"] == pytest.approx(5.5, abs=0.5)
    assert (results.get_outliers()["probability"] > 0.9).head(6).all()


def test_results_are_invariant_to_units_and_row_order(frame, results):
    changed = frame.assign(y=1e-9 * frame["y"] + 1e-3, x1=1e4 * frame["x1"] + 1e6)[::-1]
    actual = fit_student("y ~ .", changed)
    assert_allclose(actual.log_bayes_factors[1:], results.log_bayes_factors[1:], atol=0.005)
    assert_allclose(actual.tvalues[1:], results.tvalues[1:], atol=1e-5)
    assert actual.params["x0"] == pytest.approx(1e-9 * results.params["x0"], rel=1e-3)


def test_questions_agree(frame, results):
    expected = results.log_bayes_factors["x1"]
    assert results.sddr("x1 = 0").log_bf10 == pytest.approx(expected, abs=1e-10)
    assert results.anova().log_bayes_factors["x1"] == expected
    by_formula = results.bayes_factor("y ~ x0")
    assert by_formula.log_bf10 == pytest.approx(expected, abs=0.02)
    assert by_formula.pvalue == pytest.approx(results.pvalues["x1"], rel=1e-6)
    assert results.contrast("x1").summary_frame()["pvalue"].item() == pytest.approx(
        by_formula.pvalue
    )
    fixed = fit_student("y ~ .", frame, 4)
    assert results.bayes_factor("df = 4").log_bf10 == pytest.approx(
        results.bayes_factor(fixed).log_bf10, abs=0.01
    )
    odds = results.prob("df < 5") / results.prob("df > 5")
    prior_odds = 1 / (1.4 * np.exp(-0.4)) - 1
    assert results.bayes_factor("df < 5").bf10 == pytest.approx(odds / prior_odds, rel=0.03)


def test_diagnostics_and_compare_give_the_bayes_factor_against_normal_errors(frame, results):
    normal = smb.BayesianOLS("y ~ .", frame).fit()
    expected = results.bayes_factor(normal).log_bf10
    diagnostics = normal.run_diagnostics()
    assert diagnostics.log_bayes_factors["heavy tails"] == pytest.approx(expected)
    refitted = eval(diagnostics.calls["heavy tails"], {"smb": smb, "data": frame})
    assert refitted.params.equals(results.params)
    probabilities = smb.compare({"t": results, "normal": normal}).probabilities
    assert np.log(probabilities["t"] / probabilities["normal"]) == pytest.approx(expected)


def test_row_of_leverage_one_has_an_infinite_sd_and_a_finite_interval():
    frame = simulate_frame(40, 1, df=1).assign(single=np.arange(40) == 0)
    results = fit_student("y ~ x0 + single", frame)
    assert np.isinf(results.bse).to_dict() == {
        "Intercept": False,
        "single[T.True]": True,
        "x0": False,
    }
    assert np.isfinite(results.conf_int()).all(axis=None)


def test_tied_responses_are_refused_from_the_point_of_divergence(frame):
    with pytest.raises(
        ValueError, match=r"y is 0 in 27 of the 50 rows.*are 0, 1, 2.*StudentT\(df=2\)"
    ):
        fit_student("y ~ .", frame.assign(y=frame["y"].mask(frame.index < 27, 0)))
    tied = frame.assign(y=frame["y"].mask(frame.index < 27, 0))
    assert np.isfinite(fit_student("y ~ .", tied, 2).log_bayes_factors).all()
    results = fit_student("y ~ x0", frame.assign(y=frame["y"].mask(frame.index < 25, 0)))
    assert np.isfinite(results.params).all()
    with pytest.raises(ValueError, match="no posterior"):
        results.bayes_factor("Intercept = 0, x0 = 0")


def test_exact_hyperplane_is_refused():
    frame = simulate_frame(100, 9)
    frame.loc[:54, "y"] = frame.iloc[:55, :9].sum(axis=1)
    with pytest.raises(ValueError, match="one hyperplane fits y exactly in 55 of the 100 rows"):
        fit_student("y ~ .", frame)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("smb.StudentT(0.5)", "between 1 and"),
        ("smb.BayesianOLS('y ~ .', frame, errors='t')", "errors must be"),
        ("smb.BayesianGLSCov('y ~ .', frame, cov=smb.StudentT())", "errors=smb.StudentT"),
        ("fit_student('y ~ .', frame, prior=smb.GPrior())", "only the default prior"),
        ("fit_student('y ~ .', frame, absorb=frame.index % 3)", r"C\(name\)"),
        ("fit_student('y ~ .', frame[:3])", "more rows than coefficients"),
        ("fit_student('y ~ .', simulate_frame(200, 60))", "limit is 60"),
        ("fit_student('y ~ .', frame.abs(), response=smb.BoxCox())", "no axis for lambda"),
        ("results.model.fit('HC1')", "cov_type='HC1' is not available"),
        ("results.encompass('y ~ x0')", "linear in the response"),
        ("results.run_diagnostics()", "alternatives are normal"),
        ("results.information_criteria()", "least-squares sums"),
        ("results.bayes_factor('x0 = 0').sensitivity()", "new mode searches"),
        ("results.model.fit_constrained('x0 = df')", "cannot relate df"),
        ("results.model_average(cov=[smb.AR(1)])", "independent"),
        ("fit_student('y ~ lag(y)', frame).get_forecast(2)", "beyond step 1"),
        (
            "smb.BayesianOLS('y ~ .', simulate_frame(99, 16), errors=smb.StudentT()).model_average()",
            "limit is 15",
        ),
    ],
)
def test_unsupported_input_raises_value_error(frame, results, call, message):
    with pytest.raises(ValueError, match=message):
        eval(call)


def test_saved_results_are_recomputed_equal(results, tmp_path):
    for result in results, results.model_average(), results.sddr("x1 = 0"):
        result.save(tmp_path / "result.smb")
        loaded = smb.load(tmp_path / "result.smb")
        assert str(loaded) == str(loaded._saved.live) == str(result)


def test_summary_and_plots_show_the_tails(results):
    text = str(results)
    assert all(
        part in text for part in ("Student t", "prior of df", "against normal errors", "P>|z|")
    )
    for kind in ("outliers", "errors"):
        assert results.plot(kind=kind).lines
    assert len(results.sddr("df = 4").plot().lines) > 2


def test_logs_against_levels_tends_to_the_normal_result_in_any_units(frame):
    positive = frame.assign(y=np.exp(0.3 * frame["y"]))
    formulas = ["y ~ x0", "np.log(y) ~ x0 + x1"]
    expected = smb.compare(formulas, data=positive)
    actual = smb.compare(
        formulas, data=positive.assign(y=1000 * positive["y"]), errors=smb.StudentT(1e6)
    )
    assert_allclose(actual.log_bayes_factors, expected.log_bayes_factors, atol=0.02)
    frames = [
        result.average().get_prediction(frame[:2]).summary_frame() for result in (actual, expected)
    ]
    assert_allclose(frames[0], 1000 * frames[1], rtol=0.01)
