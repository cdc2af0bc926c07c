import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import sm_bayescompare as smb
from sm_bayescompare.hypotheses.hypothesis import ParameterNamespace

NAMES = [
    "a",
    "ab",
    "I(x ** 2)",
    "I(x > 1)[T.True]",
    "C(g)[T.a, b]",
    "C(g)[T.c]",
    "a:ab",
    "lag(y, 2)",
    "ar.L1",
]
NAMESPACE = ParameterNamespace(NAMES, {"C(g)": [4, 5]}, 8)
IDENTITY = np.eye(9)


@pytest.mark.parametrize(
    ("text", "rows", "values"),
    [
        ("a", IDENTITY[[0]], [0]),
        ("I(x**2) = 1", IDENTITY[[2]], [1]),
        (
            "I(x>1)[T.True] == C(g)[T.a, b], ab:a = -2",
            [IDENTITY[3] - IDENTITY[4], IDENTITY[6]],
            [0, -2],
        ),
        ("C(g) = 0", IDENTITY[[4, 5]], [0, 0]),
        (
            "(a + ab) / 2 = 3 * lag(y,2) + 1e-1",
            [(IDENTITY[0] + IDENTITY[1]) / 2 - 3 * IDENTITY[7]],
            [0.1],
        ),
        ("a = ab = ar.L1", [IDENTITY[0] - IDENTITY[1], IDENTITY[1] - IDENTITY[8]], [0, 0]),
        ("a = 1, 2 * a = 2, a + ab = 1, ab = 0", [IDENTITY[0], IDENTITY[0] + IDENTITY[1]], [1, 1]),
        (["a = 1", "ab"], IDENTITY[:2], [1, 0]),
        ((np.eye(8)[:1], [2]), IDENTITY[:1], [2]),
    ],
)
def test_parses_equalities(text, rows, values):
    hypothesis = NAMESPACE.parse_hypothesis(text)
    assert_allclose(hypothesis.rows, rows)
    assert_allclose(hypothesis.values, values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lag(y, 3) = 0", "Did you mean 'lag"),
        ("abc = 0", "Did you mean 'ab'"),
        ("g = 0", r"Did you mean 'C\(g\)"),
        ("a = 0, a = 1", "contradictory"),
        ("a * ab = 1", "not linear"),
        ("a / 0 = 1", "divides by zero"),
        ("1 = 1", "restricts nothing"),
        ("", "needs a name"),
        ("a != 0", "negation"),
        ("a = 1e999", "too large"),
        ("(" * 5000 + "a", "too deeply"),
        ((np.eye(3), 0), "column of R"),
        (None, "neither"),
    ],
    ids=range(13),
)
def test_invalid_hypotheses_raise_value_error(text, message):
    with pytest.raises(ValueError, match=message):
        NAMESPACE.parse_hypothesis(text)


TOKENS = [*NAMES, "C(g)", "0", "1", "2.5", "1e3", "1e-200", "<=", *". +-*/()=><,'[~é"]


@settings(max_examples=600, deadline=500)
@given(st.text(max_size=30) | st.lists(st.sampled_from(TOKENS), max_size=14).map("".join))
def test_any_string_parses_or_raises_value_error(text):
    try:
        hypothesis = NAMESPACE.parse_hypothesis(text)
    except ValueError as error:
        assert str(error).startswith("The hypothesis")
    else:
        assert np.isfinite(hypothesis.centering.rows).all()
        assert hypothesis.centering.rows.any(axis=1).all()


NUMBERS = st.sampled_from(["2", "0.5", "3e0", ".25"])
EXPRESSIONS = st.recursive(
    st.sampled_from(["a", "ab"]) | NUMBERS,
    lambda inner: (
        st.builds("{} {} {}".format, inner, st.sampled_from("+-"), inner)
        | st.builds("-({}){}{}".format, inner, st.sampled_from("*/"), NUMBERS)
        | st.builds("{} * ({})".format, NUMBERS, inner)
    ),
)


@settings(max_examples=200)
@given(EXPRESSIONS)
def test_expressions_match_python_evaluation(text):
    ((_, rows),) = NAMESPACE.parse_expressions(text)
    assert_allclose(
        rows[0, :2] @ [0.7, -1.3] + rows[0, -1], eval(text, {"a": 0.7, "ab": -1.3}), atol=1e-9
    )


def test_tilde_inside_a_name_is_not_parsed_as_a_formula(data):
    results = smb.BayesianOLS("y ~ I(~(a > 0))", data).fit()
    assert_allclose(
        results.bayes_factor(f"{results.params.index[1]} = 0").log_bf10,
        results.log_bayes_factors.iloc[1],
    )
