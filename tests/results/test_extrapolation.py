"""A lower-order term gets no verdict where its coefficient is an effect far outside the data."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import sm_bayescompare as smb


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 3)), columns=["x", "z", "y"])
    frame["x"] = 2000 + 10 * frame["x"]
    frame["g"], frame["h"] = rng.choice(list("ab"), 200), rng.choice(list("uvw"), 200)
    frame["y"] += 3 * (frame["g"] == "b")
    return frame.assign(age=rng.uniform(20, 60, 200), share=rng.uniform(size=200))


def list_withheld_rows(res):
    return res.summary_frame().query("log_bf10 != log_bf10").index.tolist()


def test_main_effect_points_to_center_and_anova(frame):
    res = smb.BayesianOLS("y ~ g * x", frame).fit()
    row = next(line for line in str(res).splitlines() if line.startswith("g[T.b] "))
    assert "center" in row and "anova()" in row and "for H" not in row
    assert "center(x)" in res.summary().notes[0] and "is flat, or" not in str(res)
    assert (
        np.isnan(res.summary_frame()["log_bf10"]["g[T.b]"])
        and not res.summary_frame()["disagree"]["g[T.b]"]
    )
    table = smb.summary_col([res])
    assert ("g[T.b]", "log_bf10") not in table.summary_frame().index and "center(x)" in str(table)
    assert_allclose(res.log_bayes_factors["g[T.b]"], res.bayes_factor("g = 0").log_bf10)
    assert res.anova().log_bayes_factors["g"] > 50
    centred = smb.BayesianOLS("y ~ g * center(x)", frame).fit()
    assert centred.log_bayes_factors["g[T.b]"] > 50
    assert_allclose(res.log_bayes_factors.iloc[2:], centred.log_bayes_factors.iloc[2:], atol=1e-6)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("y ~ x * z", ["z"]),
        ("y ~ x * age", ["x", "age"]),
        ("y ~ g * I(-x)", ["g[T.b]"]),
        ("y ~ g * np.log(x)", ["g[T.b]"]),
        ("y ~ g / x", ["g[T.b]"]),
        ("y ~ C(h, Sum) * age", ["C(h, Sum)[S.u]", "C(h, Sum)[S.v]"]),
        ("y ~ C(h, Sum) / age", ["C(h, Sum)[S.u]", "C(h, Sum)[S.v]"]),
        ("y ~ x + I(x ** 2)", ["x"]),
        ("y ~ age + I(age ** 2 / 100)", ["age"]),
        ("y ~ age + I(age ** 3)", ["age"]),
        ("y ~ age + I(age ** 2) + I(age ** 3)", ["age", "I(age ** 2)"]),
        ("y ~ g * z * x", ["g[T.b]", "z", "g[T.b]:z"]),
        ("y ~ g + x", []),
        ("y ~ g * z", []),
        ("y ~ g * h", []),
        ("y ~ g * share + I(share ** 2)", []),
        ("y ~ g * center(x)", []),
        ("y ~ g * bs(x, df=3)", []),
    ],
)
def test_only_extrapolated_terms_lose_their_verdict(frame, formula, expected):
    assert list_withheld_rows(smb.BayesianOLS(formula, frame).fit()) == expected


def test_products_are_found_in_arrays_and_beside_absorbed_effects(frame):
    exog = sm.add_constant(np.column_stack([frame["z"], frame["x"], frame["z"] * frame["x"]]))
    assert list_withheld_rows(smb.BayesianOLS(frame["y"], exog).fit("HC1")) == ["x1"]
    frame["year"] = 2000 + np.arange(200) % 10
    assert list_withheld_rows(smb.BayesianOLS("y ~ z * year", frame, absorb="year").fit()) == ["z"]


def test_products_are_found_in_more_rows_than_are_probed(frame):
    res = smb.BayesianOLS("y ~ g * x", pd.concat([frame] * 15, ignore_index=True)).fit()
    assert list_withheld_rows(res) == ["g[T.b]"]


def test_polynomial_points_to_sequential_anova(frame):
    res = smb.BayesianOLS("I(y + age) ~ age + I(age ** 2)", frame).fit()
    assert "anova(typ=1)" in res.summary().notes[0]
    assert res.anova(typ=1).log_bayes_factors["age"] > 50


def test_interaction_that_is_fixed_at_zero_leaves_the_verdict(frame):
    res = smb.BayesianOLS("y ~ g * x", frame).fit_constrained("g:x = 0")
    assert res.log_bayes_factors["g[T.b]"] > 50


@pytest.mark.parametrize(
    ("hypothesis", "has_note"),
    [
        ("g = 0", True),
        ("g[T.b] > 0", True),
        ("g = 0, g:x = 0", False),
        ("g[T.b] + 2000 * g[T.b]:x = 0", False),
        ("x = 0", False),
    ],
)
def test_bayes_factor_notes_an_extrapolated_hypothesis(frame, hypothesis, has_note):
    res = smb.BayesianOLS("y ~ g * x", frame).fit()
    assert ("center(x)" in str(res.bayes_factor(hypothesis))) == has_note


def test_anova_gives_no_verdict_beside_the_higher_term(frame):
    res = smb.BayesianOLS("y ~ g * x + I(x ** 2)", frame).fit()
    for typ, expected in ((1, []), (2, ["x"]), (3, ["g", "x"])):
        assert res.anova(typ).log_bayes_factors.loc[pd.isna].index.tolist() == expected
