"""A formula has its conventional meaning, or raises a ValueError that gives the valid syntax."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import sm_bayescompare as smb


@pytest.fixture
def frame(data):
    return data.assign(age=data.index + 20, p=data["a"] > 0, q=data["b"] > 1)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ a + (1 | id)", "RandomEffects"),
        ("y ~ a + (1 + t || id)", "RandomEffects"),
        ("y ~ a + t | id + t", "instrumental"),
        ("y ~ t | id", "absorb="),
        ("y ~ p | q", r"I\(a \| b\)"),
        ("y ~ p & q", "a:b"),
        ("y ~ [t ~ id]", "instrumental"),
        ("y ~ a + [b ~ z + c]", "instrumental"),
        ("y ~ a | id | b ~ z", "instrumental"),
        ("y ~ a + (b = z)", "instrumental"),
        ("y ~ age + I(age^2)", r"I\(x \*\* 2\)"),
        ("y ~ np.log(1 + age^2)", r"I\(x \*\* 2\)"),
        ("y ~ I(a^2)", r"I\(x \*\* 2\)"),
        ("y ~ age^2", r"I\(x \*\* 2\)"),
        ("y ~ (a + b)^2", r"\(a \+ b\) \*\* 2"),
        ("y ~ age + age**2", r"I\(age \*\* 2\)"),
        ("y ~ np.log(age) ** 3", r"I\(np.log\(age\) \*\* 3\)"),
        ("y ~ age * age", r"I\(age \*\* 2\)"),
        ("y ~ age + age:age", r"I\(age \*\* 2\)"),
        ("y - lag(y) ~ a", r"I\(y - lag\(y\)\) ~"),
        ("y / w ~ a", r"I\(y / w\) ~"),
        ("y ** 2 ~ a", r"I\(y \*\* 2\) ~"),
        ("y - 1 ~ a", r"I\(y - 1\) ~"),
        ("y + b ~ a", r"I\(y \+ b\) ~"),
        ("y ~ . - g - Age", "removes Age"),
        ("y ~ . - C(id)", r"removes C\(id\)"),
        ("y ~ a - b", r"I\(a - b\)"),
        ("y ~ a#b", "a:b"),
        ("y ~ a + c.age##c.age", r"a \* b"),
        ("y ~ i.g", r"C\(g\)"),
        ("y ~ c.age", "write age"),
        ("y ~ L2.a", r"lag\(a, 2\)"),
        ("y ~ a %in% g", "a:b"),
        ("y ~ factor(id)", r"C\(x\)"),
        ("y ~ a + offset(b)", r"I\(y - offset\)"),
        ("y ~ `odd name`", r"Q\("),
    ],
)
def test_foreign_syntax_raises_value_error(frame, formula, message):
    with pytest.raises(ValueError, match=message):
        smb.BayesianOLS(formula, frame)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ I(p | q) + I(p ^ q)",
        "y ~ (a + b) ** 2",
        "y ~ (a + b + c) ** 2 - b:a",
        "y ~ a * (a + b) - 1",
        "y ~ g / a",
        "y ~ g.isin(['u', '|^#']) + a",
        "y ~ w.pow(2).to_numpy()[:] + I(p * q)",
        "I(y - b) ~ a ** 1",
    ],
)
def test_valid_syntax_matches_statsmodels(frame, formula):
    actual, expected = smb.BayesianOLS(formula, frame).fit(), smf.ols(formula, frame).fit()
    pd.testing.assert_series_equal(actual.params, expected.params, check_index_type=False)


def test_dot_formula_may_remove_an_already_excluded_column(data):
    model = smb.BayesianOLS("y ~ . - w - y - b", data[["y", "a", "b", "w"]], weights="w")
    assert model.exog_names == ["Intercept", "a"]


def test_error_shows_the_quoted_form_of_a_name(data):
    frame = data.rename(columns={"y": "Sepal.Length", "a": "Petal.Width", "b": "my b", "c": 2020})
    for formula, message in [
        ("Sepal.Length ~ Petal.Width", r'Q\("Sepal.Length"\)'),
        ("z ~ my b", r'Q\("my b"\)'),
        ("z ~ 2020", r'Q\("2020"\)'),
    ]:
        with pytest.raises(ValueError, match=message):
            smb.BayesianOLS(formula, frame)


def test_too_few_rows_error_names_the_column(data):
    frame = data[["y", "a"]].assign(code=[f"row {row}" for row in data.index])
    with pytest.raises(ValueError, match="code has 59 of them"):
        smb.BayesianOLS("y ~ .", frame).fit()
    for value, message in [(np.nan, "notes in 60"), (data["b"][:2], "notes in 58")]:
        with pytest.raises(ValueError, match=message):
            smb.BayesianOLS("y ~ .", data[["y", "a"]].assign(notes=value)).fit()


def test_unicode_and_reserved_column_names_are_accepted(data):
    name = "dose_\N{MICRO SIGN}g"
    frame = data.rename(columns={"a": name, "b": "const"})
    res = smb.BayesianOLS(f"y ~ {name} + np.exp({name}) + const", frame, absorb="id").fit()
    expected = smb.BayesianOLS("y ~ a + np.exp(a) + b", data, absorb="id").fit()
    assert_allclose(res.params, expected.params)
    assert_allclose(res.bayes_factor(f"{name} = 0").log_bf10, expected.log_bayes_factors["a"])
    assert_allclose(res.predict(frame), expected.fittedvalues)


def test_numeric_name_in_a_hypothesis_must_be_quoted(data):
    frame = data[["y", "a", "b"]].set_axis(["y", 2020, 2021], axis=1)
    res = smb.BayesianOLS("y ~ .", frame).fit()
    with pytest.raises(ValueError, match=r"Q\('2021'\)"):
        res.contrast("2021 - 2020")
    assert_allclose(res.contrast("Q('2021') - Q('2020')").mean, res.params.diff().iloc[-1])


def test_name_that_is_also_an_expression_must_be_quoted(data):
    res = smb.BayesianOLS(data["y"], data[["a", "b", "c"]].rename(columns={"c": "a-b"})).fit()
    with pytest.raises(ValueError, match=r"Q\('a-b'\)"):
        res.contrast("a - b")
    assert_allclose(
        res.contrast("(a) - b, Q('a-b')").mean, [res.params @ [1, -1, 0], res.params["a-b"]]
    )


@pytest.mark.parametrize(
    ("hypothesis", "equivalent"),
    [
        ("(a = b), (c = 2)", "a = b, c = 2"),
        ("((a + b) = 1, (c = 0))", "a + b = 1, c = 0"),
        ("a > (b, c) > 0", "a > b, a > c, b > 0, c > 0"),
        ("(a, b) = 0", "a = 0, b = 0"),
    ],
)
def test_bracketed_hypotheses_parse(data, hypothesis, equivalent):
    res = smb.BayesianOLS("y ~ a + b + c", data).fit()
    assert_allclose(res.bayes_factor(hypothesis).log_bf10, res.bayes_factor(equivalent).log_bf10)


def test_labelled_restrictions_and_rows_are_matched_by_label(data):
    res = smb.BayesianOLS(data["y"], data[["a", "b", "c"]]).fit()
    row = pd.Series({"c": 3.0, "a": 1.0, "b": 2.0})
    expected = res.params @ [1, 2, 3]
    assert_allclose([res.predict(row).item(), res.contrast(row).mean], expected)
    matrix = pd.DataFrame({"c": [1, 0], "a": [0, 1]}, ["first", "second"])
    assert_allclose(
        res.bayes_factor((matrix, pd.Series({"second": 0.5, "first": 0}))).log_bf10,
        res.bayes_factor("c = 0, a = 0.5").log_bf10,
    )
    for method in (res.predict, res.contrast):
        with pytest.raises(ValueError, match="'d'"):
            method(row.rename({"c": "d"}))


@pytest.mark.parametrize("time_term", ["post", "C(year, Treatment(1944))"])
def test_columns_aliased_with_absorbed_effects_are_dropped(grunfeld, time_term):
    frame = grunfeld.assign(
        treated=1 * (grunfeld["firm"] < "H"), post=1 * (grunfeld["year"] > 1944)
    ).astype({"year": int})
    res = smb.BayesianOLS(f"invest ~ treated * {time_term}", frame, absorb=["firm", "year"]).fit()
    full_model = smb.BayesianOLS(f"invest ~ treated * {time_term}", frame)
    interactions = pd.DataFrame(full_model.exog, columns=full_model.exog_names).filter(like=":")
    dummy_fit = smf.ols("invest ~ interactions + C(firm) + C(year)", frame).fit()
    assert list(res.params.index) == list(interactions)
    assert_allclose(res.tvalues, dummy_fit.tvalues.filter(like="interactions"))
    assert_allclose(res.predict(frame), dummy_fit.fittedvalues)
    assert "Left out because the absorbed effects explain them" in " ".join(str(res).split())


def test_integer_column_labels_name_the_coefficients(data):
    exog = data[["a", "b"]].set_axis([2020, 2021], axis=1)
    res = smb.BayesianOLS(data["y"], exog).fit()
    assert list(res.params.index) == ["2020", "2021"]
    assert_allclose(res.predict(exog[[2021, 2020]]), res.fittedvalues)
    assert_allclose(res.predict(exog.iloc[0, ::-1]), res.fittedvalues[0])


def test_column_named_intercept_must_be_quoted(data):
    frame = data.assign(Intercept=data["b"])
    with pytest.raises(ValueError, match=r"Q\('Intercept'\)"):
        smb.BayesianOLS("y ~ a + Intercept", frame)
    assert len(smb.BayesianOLS("y ~ a + Q('Intercept')", frame).fit().params) == 3
