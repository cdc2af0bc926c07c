"""A fit keeps the functions and constants of its formula as they were at the fit."""

import copy
import pickle
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from patsy import Sum, bs  # noqa: F401
from scipy import special  # noqa: F401

import sm_bayescompare as smb
from sm_bayescompare.data.dataset import Dataset
from sm_bayescompare.data.formulas.function_source import find_source
from sm_bayescompare.data.formulas.snapshot import FrozenFunction

EXPONENT = 0.5


def power(x):
    return x**EXPONENT


def call_power(x):
    return power(x)


def pickle_round_trip(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("function", [power, call_power, partial(power), np.vectorize(power)])
def test_changed_global_does_not_change_predictions(data, function, monkeypatch):
    result = smb.BayesianOLS("y ~ function(w)", data).fit()
    monkeypatch.setitem(globals(), "EXPONENT", 2)
    assert_allclose(result.predict(data), result.fittedvalues)


def test_changed_closure_and_containers_do_not_change_predictions(data):
    shift, options, settings = 1.0, {"scales": [2.0]}, SimpleNamespace(power=2)

    def transform(x):
        return (x * options["scales"][0] + shift) ** settings.power

    result = smb.BayesianOLS("y ~ transform(a)", data).fit()
    shift, options["scales"][0], settings.power = 5.0, 7.0, 3
    assert_allclose(result.predict(data), result.fittedvalues)


@pytest.mark.parametrize("duplicate", [pickle_round_trip, copy.deepcopy])
def test_design_pickles_with_modules_lambdas_and_patsy_objects(data, duplicate):
    square, contrast = (lambda x: x**2), Sum(omit=0)
    a = (row for row in ())  # It shares a column's name, and cannot be pickled.
    formula = "y ~ np.log(w) + special.expit(a) + square(b) + bs(c, df=3) + C(g, contrast)"
    design = smb.BayesianOLS(formula + " + center(lag(z))", data)._specification.design
    actual = duplicate(design).regressors.build_new_matrix(Dataset(data))
    assert_allclose(actual[1:, :-1], design.columns[:, :-1])


def test_recursive_function_and_function_without_source_pickle():
    def factorial(n):
        return 1 if n < 2 else n * factorial(n - 1)

    assert pickle_round_trip(FrozenFunction(factorial))(4) == 24
    assert pickle_round_trip(FrozenFunction(eval("lambda x: np.sqrt(x)")))(4) == 2


def test_source_is_found_only_if_it_matches_the_code(tmp_path):
    double, triple = (lambda x: 2 * x), (lambda x: 3 * x)
    assert find_source(triple.__code__) == "lambda x: 3 * x"
    path, scope = tmp_path / "edited.py", {}
    path.write_text("def square(x):\n    return x ** 3\n")
    exec(compile("def square(x):\n    return x ** 2\n", str(path), "exec"), scope)
    assert find_source(scope["square"].__code__) is None


def test_variable_named_like_a_called_function_is_not_captured(data):
    C = {"note": "unrelated text"}
    assert b"unrelated text" not in pickle.dumps(smb.BayesianOLS("y ~ C(g)", data).fit())
