import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from sm_bayescompare.hypotheses.expression import Leaves, Operation
from sm_bayescompare.hypotheses.growth import Growth, compute_growth
from sm_bayescompare.hypotheses.hypothesis import ParameterNamespace

NAMESPACE = ParameterNamespace(["a", "b", "np.log(x)", "exp", "g[1]", "g[2]"], {"g": [4, 5]}, 6)
POINT = np.array([0.7, 1.3, 2.0, 0.4, -1.0, 3.0])


def evaluate_text(text, point=POINT):
    ((_, tree),) = NAMESPACE.parse_expressions(text)
    leaves = Leaves([tree])
    return leaves.evaluate_tree(tree, (leaves.rows @ point + leaves.constants)[None])[0]


@pytest.mark.parametrize(
    "text",
    [
        "-a ** 2",
        "a ** -b",
        "a ** b ** 2",
        "2 ** -a * b",
        "a / b / 2",
        "-a / (2 * b)",
        "100 * (np.exp(a) - 1)",
        "np.sqrt(abs(a - b)) - np.log(a * b) ** 3",
    ],
)
def test_values_match_python_and_gradients_match_differences(text):
    assert_allclose(evaluate_text(text), eval(text, {"a": 0.7, "b": 1.3, "np": np}))
    ((_, tree),) = NAMESPACE.parse_expressions(text)
    leaves = Leaves([tree])
    expected = [
        (evaluate_text(text, POINT + step) - evaluate_text(text, POINT - step)) / 2e-6
        for step in 1e-6 * np.eye(6)
    ]
    gradient = leaves.compute_gradient(tree, leaves.rows @ POINT + leaves.constants)
    assert_allclose(gradient, expected, atol=1e-7)


def test_coefficient_names_take_precedence_over_functions():
    assert_allclose(evaluate_text("np.log(x) * exp(exp)"), 2 * np.exp(0.4))
    assert_allclose(evaluate_text("np.log(np.log(x))"), np.log(2))


def test_labels_follow_the_text_and_expand_terms():
    labels = [label for label, _ in NAMESPACE.parse_expressions("-a/(1-b), np.exp(g)*2")]
    assert labels == ["-a / (1 - b)", "exp(g[1]) * 2", "exp(g[2]) * 2"]


def test_constant_functions_keep_an_expression_linear():
    ((_, tree),) = NAMESPACE.parse_expressions("a ** 1 * log(2) + 2 ** 3")
    assert not isinstance(tree, Operation)
    assert_allclose(tree, [[np.log(2), 0, 0, 0, 0, 0, 8]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a ^ 2", r"a \*\* 2"),
        ("sin(a)", "functions of parameters are exp"),
        ("__import__('os')", "not in the model"),
        ("log(x)", r"Did you mean 'np.log\(x\)'"),
        ("exp(c)", "names 'c'"),
        ("sqrt(a", "not closed"),
        ("a **", "needs a name"),
        ("a * log(-1)", "undefined"),
        ("a * b / (b - b)", "divides by zero"),
        ("a * exp(1000)", "too large"),
        ("a" + " * a" * 200, "too long"),
        ("sqrt(" * 200 + "a", "too deeply"),
    ],
    ids=range(12),
)
def test_invalid_expressions_raise_value_error(text, message):
    with pytest.raises(ValueError, match=message):
        NAMESPACE.parse_expressions(text)


@settings(max_examples=50)
@given(
    st.lists(st.sampled_from(["**", "exp(", "log(", *"abg02+-*/(),>"]), max_size=10).map("".join)
)
def test_any_string_parses_or_raises_value_error(text):
    try:
        relations = NAMESPACE.parse_relations(text)
    except ValueError as error:
        assert str(error).startswith("The hypothesis")
    else:
        assert {len(relation.difference) for relation in relations} == {1}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a * b ** 2", 3),
        ("sqrt(a ** 2 + b ** 2)", 1),
        ("a / (1 + b ** 2)", 1),
        ("1 / (1 + exp(-a))", 0),
        ("exp(-a ** 2)", 0),
        ("log(abs(a / b))", 0),
        ("a / b", np.inf),
        ("abs(a) ** -2", np.inf),
        ("exp(a)", np.inf),
        ("2 ** a", np.inf),
        ("exp(2 * log(abs(a)))", np.inf),
        ("log(exp(-exp(a)))", np.inf),
    ],
)
def test_growth_order_bounds_the_expression(text, expected):
    ((_, tree),) = NAMESPACE.parse_expressions(text)
    leaves = Leaves([tree])
    growth = compute_growth(tree, leaves, [Growth(1.0)] * len(leaves.rows))
    assert_allclose(growth.order, expected, atol=1e-8)
