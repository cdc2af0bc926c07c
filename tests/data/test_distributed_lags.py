"""`lag(x, sequence)`, and the comparison of lag lengths."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sm_bayescompare as smb


@pytest.mark.parametrize(
    ("block", "terms"),
    [
        ("lag(a, range(1, 4))", "lag(a, 1) + lag(a, 2) + lag(a, 3)"),
        ("lag(a, np.arange(-1, 1))", "lag(a, -1) + lag(a, 0)"),
        ("lag(a, range(1, order + 1)) + b", "lag(a, 1) + lag(a, 2) + b"),
        ("lag(a, k=lags)", "lag(a, k=1) + lag(a, k=3)"),
        ("lag(a, range(1, 4)) - lag(a, 2)", "lag(a, 1) + lag(a, 3)"),
        ("np.log(lag(w, (1, 2))):g", "np.log(lag(w, 1)):g + np.log(lag(w, 2)):g"),
    ],
)
def test_block_equals_its_terms(data, block, terms):
    order, lags = 2, np.array([1, 3])
    actual = smb.BayesianOLS(f"y ~ {block}", data, entity="id", time="t").fit()
    expected = smb.BayesianOLS(f"y ~ {terms}", data, entity="id", time="t").fit()
    pd.testing.assert_series_equal(actual.params, expected.params)
    pd.testing.assert_series_equal(actual.predict(data[:20]), expected.predict(data[:20]))


def test_hypotheses_name_lags_and_blocks(data):
    results = smb.BayesianOLS("y ~ lag(a, range(1, 3)) * b", data).fit()
    for actual, expected in [
        ("lag(a,range(1,3)) = 0", "lag(a) = lag(a, 2) = 0"),
        ("b:lag(a, range(1, 3)) = 0", "y ~ lag(a, [1, 2]) + b"),
    ]:
        assert_allclose(*(results.bayes_factor(text).log_bf10 for text in (actual, expected)))


@pytest.mark.simulation
def test_forecast_and_saved_fit_need_no_variable(data, tmp_path):
    order = 2
    results = smb.BayesianOLS("y ~ lag(y, range(1, order + 1))", data).fit()
    expected = smb.BayesianOLS("y ~ lag(y) + lag(y, 2)", data).fit()
    results.save(tmp_path / "fit.smb")
    loaded = smb.load(tmp_path / "fit.smb")
    assert_allclose(loaded.get_forecast(3).se_obs, expected.get_forecast(3).se_obs)
    assert loaded.hpd_test("lag(y, range(1, 3)) = 0").pvalue == pytest.approx(
        expected.frequentist.f_pvalue
    )
    loaded.compare_lags().save(tmp_path / "lags.smb")
    pd.testing.assert_series_equal(
        smb.load(tmp_path / "lags.smb").probabilities, expected.compare_lags().probabilities
    )


def test_own_lag_function_receives_the_sequence(data, tmp_path):
    def lag(x, powers):
        return np.power.outer(x.to_numpy(), powers)

    results = smb.BayesianOLS("y ~ lag(a, [1, 2])", data).fit()
    assert_allclose(results.params, smb.BayesianOLS("y ~ a + I(a ** 2)", data).fit().params)
    results.save(tmp_path / "fit.smb")
    assert_allclose(smb.load(tmp_path / "fit.smb").conf_int(0.2), results.conf_int(0.2))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ lag(a, [])", "must be between 1 and"),
        ("y ~ lag(a, [1, 2.5])", "integers"),
        ("y ~ lag(a, range(100000000000000000000))", "must be between 1 and"),
        ("y ~ lag(a, [1, 2]) ** 2", "ambiguous"),
        ("y ~ I(lag(a, [1, 2]) - lag(b, [1, 2]))", "ambiguous"),
        ("lag(y, [1, 2]) ~ a", "Right of '~'"),
    ],
)
def test_invalid_lags_raise_value_error(data, formula, message):
    with pytest.raises(ValueError, match=message):
        smb.BayesianOLS(formula, data)


@pytest.mark.parametrize("prior", [None, smb.ZellnerSiow()])
def test_compare_lags_matches_formulas_on_common_sample(data, prior):
    formula = "y ~ lag(y, [1, 2]) + lag(a, [0, 3])"
    results = smb.BayesianOLS(formula, data, prior=prior).fit()
    formulas = {
        f"y: {y_length}, a: {a_length}": f"y ~ a{y_terms}{a_terms}"
        for y_length, y_terms in enumerate(["", " + lag(y)", " + lag(y) + lag(y, 2)"])
        for a_length, a_terms in [(0, ""), (3, " + lag(a, 3)")]
    }
    comparison = results.compare_lags()
    expected = smb.compare(formulas, data=data, prior=prior)
    pd.testing.assert_series_equal(comparison.probabilities, expected.probabilities, rtol=1e-8)
    assert comparison.nobs == 57
    log_bf = results.compare_lags("a").log_bayes_factors.loc["a: 3", "a: 0"]
    assert log_bf == pytest.approx(results.bayes_factor("lag(a, 3) = 0").log_bf10)


def test_compare_lags_validates_arguments(data):
    with pytest.raises(smb.UndefinedResultError, match="needs a formula with lag terms"):
        smb.BayesianOLS("y ~ a", data).fit().compare_lags()
    results = smb.BayesianOLS("y ~ lag(a, range(12)) + lag(b, range(12)) + lag(c, range(12))", data)
    with pytest.raises(ValueError, match="no lagged variable 'z'"):
        results.fit().compare_lags("z")
    with pytest.raises(ValueError, match="1,728 models"):
        results.fit().compare_lags()
