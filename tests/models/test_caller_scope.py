"""A formula reads the variables of the code that creates the model, also through subclasses."""

import copy
import gc
import inspect
import pickle
import weakref

import numpy as np
import pandas as pd
import pytest

import sm_bayescompare as smb

FRAME = pd.DataFrame({"x": [1.0, 2, 3, 4, 5, 6], "y": [1.0, 3, 2, 7, 5, 9]})
exponent = 5  # A module global that the tests shadow.


class ForwardingOLS(smb.BayesianOLS):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)


class TwiceForwardingOLS(ForwardingOLS):
    def __init__(self, formula, data):
        super().__init__(formula, data)


class ForwardingGLSCov(smb.BayesianGLSCov):
    def __init__(self, formula, data):
        super().__init__(formula, data, cov=smb.AR(1))


class LocalExponentOLS(smb.BayesianOLS):
    def __init__(self, formula, data):
        exponent = 3
        super().__init__(formula, data)


class FormulaWritingOLS(smb.BayesianOLS):
    def __init__(self, extra_term):
        super().__init__(f"y ~ I(x ** exponent) + {extra_term}", FRAME)


MODEL_CLASSES = [smb.BayesianOLS, ForwardingOLS, TwiceForwardingOLS, ForwardingGLSCov]


@pytest.mark.parametrize("model_class", MODEL_CLASSES)
def test_formula_reads_caller_locals_before_globals(model_class):
    exponent = 2
    offset = 10
    positional = model_class("y ~ I(x ** exponent + offset)", FRAME)
    by_keyword = model_class(formula="y ~ I(x ** exponent + offset)", data=FRAME)
    np.testing.assert_array_equal(positional.exog[:, 1], FRAME.x**2 + 10)
    np.testing.assert_array_equal(by_keyword.exog, positional.exog)


def test_from_formula_reads_caller_locals_through_a_subclass():
    exponent = 2
    model = ForwardingOLS.from_formula("y ~ I(x ** exponent)", FRAME)
    np.testing.assert_array_equal(model.exog[:, 1], FRAME.x**2)


def test_subclass_locals_take_precedence_over_caller_locals():
    exponent = 2
    offset = 10
    model = LocalExponentOLS("y ~ I(x ** exponent + offset)", FRAME)
    np.testing.assert_array_equal(model.exog[:, 1], FRAME.x**3 + 10)


def test_formula_written_by_a_subclass_reads_its_globals_before_caller_locals():
    exponent = 2
    offset = 10
    model = FormulaWritingOLS("I(x + offset)")
    np.testing.assert_array_equal(model.exog[:, 1], FRAME.x**5)
    np.testing.assert_array_equal(model.exog[:, 2], FRAME.x + 10)


@pytest.mark.parametrize("model_class", MODEL_CLASSES)
@pytest.mark.parametrize("arguments", [("y ~ x", FRAME), (FRAME.y, FRAME[["x"]])])
@pytest.mark.simulation
def test_model_releases_the_caller_frame(model_class, arguments):
    def build_model():
        unrelated_array = np.zeros(3)
        return model_class(*arguments), weakref.ref(unrelated_array)

    model, reference = build_model()
    gc.collect()
    assert reference() is None
    assert model.nobs == 6


def test_copies_and_pickles_release_the_caller_frame():
    def build_copies(model):
        unrelated_array = np.zeros(3)
        copies = [copy.copy(model), copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
        return copies, weakref.ref(unrelated_array)

    copies, reference = build_copies(smb.BayesianOLS("y ~ x", FRAME))
    gc.collect()
    assert reference() is None
    assert [model.nobs for model in copies] == [6] * 3


def test_signatures_list_the_constructor_parameters():
    assert list(inspect.signature(smb.BayesianOLS).parameters)[:3] == ["formula", "data", "prior"]
    assert list(inspect.signature(smb.BayesianGLSCov).parameters)[:3] == ["formula", "data", "cov"]
    for result_class in (smb.BayesianOLSResults, smb.BayesianGLSCovResults):
        assert "model" in inspect.signature(result_class).parameters
