"""BayesianGLM's input forms, invariances and errors."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import sm_bayescompare as smb


@pytest.fixture
def frame():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(rng.integers(3, size=(300, 2)), columns=["a", "b"]).astype(float)
    frame["years"] = rng.uniform(0.5, 3, 300)
    frame["y"] = 1.0 * (rng.random(300) < 1 / (1 + np.exp(0.8 - 0.6 * frame["a"])))
    return frame.assign(count=rng.poisson(frame["years"] * np.exp(0.3 * frame["a"])))


def fit_glm(formula, frame, family="logit", **options):
    return smb.BayesianGLM(formula, frame, family=family, **options).fit()


def assert_same_posterior(actual, expected, sign=1, tolerance=1e-7):
    assert_allclose(sign * actual.params, expected.params, atol=tolerance)
    assert_allclose(actual.bse, expected.bse, atol=tolerance)
    assert_allclose(actual.log_bayes_factors, expected.log_bayes_factors, atol=tolerance)
    assert_allclose(sign * actual.tvalues, expected.tvalues, atol=1e-7)


@pytest.mark.parametrize("family", ["logit", "probit"])
def test_grouped_and_ungrouped_trials_agree(frame, family):
    groups = frame.groupby(["a", "b"], as_index=False)["y"].agg(s="sum", n="size")
    expected = fit_glm("y ~ a + b", frame, family)
    grouped = fit_glm("s ~ a + b", groups, family, trials="n")
    assert_same_posterior(fit_glm("s + I(n - s) ~ a + b", groups, family), grouped)
    endog = np.column_stack([groups["s"], groups["n"] - groups["s"]])
    assert_same_posterior(fit_glm(endog, sm.add_constant(groups[["a", "b"]]), family), grouped)
    # Fewer rows afford more points, so the two differ by their numerical errors.
    assert_allclose(grouped.params, expected.params, atol=0.01 * expected.bse.min())
    assert_allclose(grouped.bse, expected.bse, rtol=0.01)
    assert_allclose(grouped.log_bayes_factors, expected.log_bayes_factors, atol=1e-3)


def test_response_codings_agree_and_are_named(frame):
    expected = fit_glm("y ~ a + b", frame)
    labels = frame["y"].map({0: "no", 1: "yes"})
    for column in (frame["y"] == 1, labels, labels.astype("category"), frame["y"].astype("Int64")):
        assert_same_posterior(fit_glm("y ~ a + b", frame.assign(y=column)), expected)
    res = fit_glm("y ~ a + b", frame.assign(y=labels))
    assert "'yes'" in str(res.summary())
    assert res.bayes_factor("y ~ a").log_bf10 == pytest.approx(expected.log_bayes_factors["b"])
    reversed_levels = pd.Categorical(labels, ["yes", "no"])
    assert_same_posterior(fit_glm("y ~ a + b", frame.assign(y=reversed_levels)), expected, -1, 0.01)


def test_evidence_ignores_units_and_row_order(frame):
    expected = fit_glm("y ~ a + b", frame).log_bayes_factors[1:]
    changed = frame.assign(a=1e6 * frame["a"] + 5e6, b=1e-5 * frame["b"]).sample(
        frac=1, random_state=0
    )
    assert_allclose(fit_glm("y ~ a + b", changed).log_bayes_factors[1:], expected, atol=1e-6)


def test_exposure_is_a_log_offset(frame):
    expected = fit_glm("count ~ a", frame, "poisson", exposure="years")
    assert_same_posterior(
        fit_glm("count ~ a", frame, "poisson", offset=np.log(frame["years"])), expected
    )


def test_rows_without_an_exposure_are_dropped_and_reported(frame):
    incomplete = frame.assign(years=frame["years"].mask(frame.index < 7))
    res = fit_glm("count ~ a", incomplete, "poisson", exposure="years")
    assert_same_posterior(res, fit_glm("count ~ a", frame[7:], "poisson", exposure="years"))
    assert "7 " in " ".join(res.summary().notes)


def test_from_results_equals_the_constructor(frame):
    years = frame["years"]
    for fit, family, options in [
        (smf.logit("y ~ a", frame).fit(disp=0), "logit", {}),
        (smf.probit("y ~ a", frame).fit(disp=0), "probit", {}),
        (
            smf.glm("y ~ a", frame, family=sm.families.Binomial(), offset=years).fit(),
            "logit",
            {"offset": years},
        ),
        (
            smf.poisson("count ~ a", frame, exposure=years).fit(disp=0),
            "poisson",
            {"exposure": years},
        ),
        (sm.Logit(frame["y"], sm.add_constant(frame["a"])).fit(disp=0), "logit", {}),
    ]:
        expected = fit_glm(f"{fit.model.endog_names} ~ a", frame, family, **options)
        assert_same_posterior(smb.BayesianGLM.from_results(fit).fit(), expected)


def test_from_results_refuses_what_it_would_ignore(frame):
    weighted = smf.glm("y ~ a", frame, family=sm.families.Poisson(), freq_weights=frame["b"] + 1)
    for fit in (
        weighted.fit(),
        smf.logit("y ~ a", frame).fit(disp=0, cov_type="HC1"),
        smf.ols("y ~ a", frame).fit(),
    ):
        with pytest.raises(ValueError, match=r"weights|cov_type|not OLS"):
            smb.BayesianGLM.from_results(fit)


@pytest.mark.parametrize(
    ("response", "options"),
    [("y", {"family": "probit"}), ("count", {"family": "poisson", "exposure": "years"})],
)
def test_compare_takes_formulas_with_a_family(frame, response, options):
    formulas = [f"{response} ~ a + b", f"{response} ~ a"]
    probabilities = smb.compare(formulas, data=frame, **options).probabilities
    expected = fit_glm(formulas[0], frame, **options).bayes_factor("b = 0").bf10
    assert probabilities.iloc[0] / probabilities.iloc[1] == pytest.approx(expected)


@pytest.mark.parametrize("family", ["logit", "poisson", "negative binomial"])
@pytest.mark.simulation
def test_saved_result_opens_unchanged(frame, tmp_path, family):
    options = {} if family == "logit" else {"exposure": "years"}
    res = fit_glm("y ~ a + b" if family == "logit" else "count ~ a + b", frame, family, **options)
    res.save(tmp_path / "fit")
    loaded = smb.load(tmp_path / "fit")
    assert_same_posterior(loaded, res)
    assert loaded.bayes_factor("a = b").log_bf10 == pytest.approx(
        res.bayes_factor("a = b").log_bf10
    )


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("I(0 * y) ~ a", {}, "constant"),
        ("I(0 * y + 1) ~ a", {}, "constant"),
        ("I(0 * y) ~ a", {"family": "poisson"}, "constant"),
        ("count ~ a", {}, "0 or 1"),
        ("I(count - 1) ~ a", {"family": "poisson"}, "at least 0"),
        ("years ~ a", {"family": "negative binomial"}, "whole number"),
        ("count ~ a", {"family": "poisson", "exposure": "b"}, "exposure must be positive"),
        ("y ~ a", {"exposure": "years"}, "exposure= is for counts"),
        ("y ~ a", {"trials": "years"}, "positive integer"),
        ("y ~ a", {"family": sm.families.Gamma(sm.families.links.Log())}, "not supported"),
        ("y ~ a", {"family": sm.families.Binomial(sm.families.links.CLogLog())}, "CLogLog"),
        ("y ~ a", {"family": sm.families.Binomial}, "instance"),
        ("y ~ a", {"weights": "years"}, "trials="),
        ("y ~ a", {"absorb": "b"}, r"C\(name\)"),
        ("y ~ a", {"prior": smb.GPrior()}, "Reference"),
        ("C(level) ~ a", {}, "two levels"),
    ],
)
def test_bad_input_is_refused(frame, formula, options, message):
    with pytest.raises(ValueError, match=message):
        fit_glm(formula, frame.assign(level=frame["b"].astype(str)), **options)


def test_fit_refuses_other_covariances_and_scales(frame):
    model = smb.BayesianGLM("y ~ a", frame, family="logit")
    for options in ({"cov_type": "HC1"}, {"scale": "X2"}):
        with pytest.raises(ValueError, match=next(iter(options))):
            model.fit(**options)


def test_rivals_need_the_same_kind_of_likelihood(frame):
    res = fit_glm("y ~ a", frame)
    for rival in (
        smb.BayesianOLS("y ~ a", frame).fit(),
        fit_glm("y ~ a", frame, "poisson"),
        fit_glm("y ~ a", frame[1:]),
    ):
        with pytest.raises(ValueError, match=r"linear model|quasi|rows"):
            res.bayes_factor(rival)
