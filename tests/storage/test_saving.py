"""A loaded result has the figures that were saved, and answers new questions as the original does."""

import builtins
import copy
import pickle
import pkgutil
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from dateutil import tz
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal
from patsy import Sum
from scipy import linalg, stats

import sm_bayescompare as smb
from sm_bayescompare.data.design import Design
from sm_bayescompare.report import numbers

from ..priors.test_user_prior import ParetoG, Ridge

EXPONENT = 0.5


def power(x):
    return x**EXPONENT


def pickle_round_trip(value):
    return pickle.loads(pickle.dumps(value))


def fail(*arguments, **options):
    raise AssertionError("Loading ran code, or computed something.")


class CustomOLS(smb.BayesianOLS):
    pass


@dataclass(frozen=True)
class CustomPrior(smb.ZellnerSiow):
    pass


class CustomGroups(smb.Groupwise):
    pass


@pytest.mark.simulation
def test_every_result_loads_its_figures_without_computing(all_results, tmp_path, monkeypatch):
    expected = {}
    for name, result in all_results.items():
        result.save(tmp_path / name)
        expected[name] = str(result), result.summary().as_latex(), result.summary_frame()
    smb.load(tmp_path / "result")  # The first call imports modules.
    monkeypatch.setattr(Design, "__init__", fail)
    monkeypatch.setattr(np.random, "default_rng", fail)
    monkeypatch.setattr(numbers, "format_number", fail)
    monkeypatch.setattr(pkgutil, "resolve_name", fail)
    for name, (text, latex, frame) in expected.items():
        with monkeypatch.context() as context:
            for function in ("eval", "exec"):
                context.setattr(builtins, function, fail)
            loaded = smb.load(tmp_path / name)
        assert isinstance(loaded, type(all_results[name])), name
        for result in (loaded, pickle_round_trip(loaded), copy.deepcopy(loaded)):
            assert str(result) == text, name
            assert result.summary().as_latex() == latex, name
            assert_frame_equal(result.summary_frame(), frame, check_exact=True)
        assert not hasattr(loaded, "_repr_png_") and not hasattr(loaded, "misspelt")


@pytest.mark.simulation
def test_every_recipe_reproduces_its_result(all_results, reload):
    for name, result in all_results.items():
        live = reload(result)._saved.live
        assert str(live) == str(result), name
        assert str(reload(live)._saved.live) == str(result), name


def test_every_result_pickles(all_results):
    for name, result in all_results.items():
        assert str(pickle_round_trip(result)) == str(result), name
        assert str(copy.deepcopy(result)) == str(result), name


def test_attributes_and_default_calls_come_from_the_file(data, reload, monkeypatch):
    result = smb.BayesianGLSCov("y ~ a + g", data, cov=smb.AR(1)).fit()
    comparison = smb.compare(["y ~ a", "y ~ b"], data=data)
    loaded, loaded_comparison = reload(result), reload(comparison)
    monkeypatch.setattr(Design, "__init__", fail)
    for name in ("params", "bse", "pvalues", "error_params", "log_bayes_factors", "resid"):
        assert_series_equal(getattr(loaded, name), getattr(result, name), check_exact=True)
    assert_frame_equal(loaded.conf_int(alpha=0.05), result.conf_int())
    assert_series_equal(loaded.predict(), result.predict())
    assert (loaded.nobs, loaded.model.exog_names) == (result.nobs, result.model.exog_names)
    assert_series_equal(loaded_comparison.decide().expected_loss, comparison.decide().expected_loss)
    with pytest.raises(ValueError, match="improper"):
        _ = loaded.log_marginal_likelihood
    parameters = loaded.params
    parameters.iloc[0] = 1e9
    assert_series_equal(loaded.params, result.params)


def test_changed_default_does_not_change_saved_figures(data, tmp_path, monkeypatch):
    result = smb.BayesianOLS("y ~ a + b", data).fit()
    expected = result.bayes_factor("y ~ a")
    expected.save(tmp_path / "factor")
    result.save(tmp_path / "fit")
    intervals = result.conf_int()
    monkeypatch.setattr(type(result).conf_int, "__defaults__", (0.5,))
    monkeypatch.setattr(type(expected), "bf10", property(lambda self: 7.0))
    assert smb.load(tmp_path / "factor").bf10 == np.exp(expected.log_bf10)
    assert_frame_equal(smb.load(tmp_path / "fit").conf_int(), intervals)


def test_power_study_with_a_generator_keeps_its_figures(reload):
    study = smb.power_study([0.1, 0.4], [10, 30], reps=500, seed=np.random.default_rng(3))
    loaded = reload(study)
    assert_frame_equal(loaded.summary_frame(), study.summary_frame())
    assert_frame_equal(loaded._saved.live.summary_frame(), study.summary_frame())


@pytest.mark.simulation
def test_loaded_fit_answers_new_questions(data, reload):
    frame = data.assign(b=data["b"].mask(data.index == 7))
    options = {"cov": smb.AR(1), "weights": "w", "subset": frame.index > 3}
    result = smb.BayesianGLSCov("y ~ a + b + np.log(w) + C(g, Sum)", frame, **options).fit()
    loaded = reload(result)
    questions = [
        lambda fit: fit.conf_int(0.1),
        lambda fit: fit.sddr("a = 0"),
        lambda fit: fit.hpd_test("a = 0, b = 0").region,
        lambda fit: fit.bayes_factor("y ~ b + np.log( w ) + C(g, Sum)"),
        lambda fit: fit.bayes_factor("~ a + I(a ** 2) + center(b)"),
        lambda fit: fit.model_average(keep=["a"]),
        lambda fit: fit.get_prediction(data[:3]),
        lambda fit: fit.get_forecast(2, data[:2]),
        lambda fit: fit.model.fit_constrained("a = 0"),
        lambda fit: smb.compare({"first": fit, "second": result.model.fit_constrained("a = 0")}),
        lambda fit: smb.summary_col([fit, result]),
    ]
    for question in questions:
        answer = question(loaded)
        assert str(answer) == str(question(result))
        if hasattr(answer, "save"):
            assert str(reload(answer)._saved.live) == str(answer)
    assert str(reload(loaded)) == str(result)
    assert str(pickle_round_trip(loaded.sddr("a = 0"))) == str(result.sddr("a = 0"))
    assert loaded.plot().get_title() == result.plot().get_title()


@pytest.mark.parametrize(
    "formula", ["y ~ z", "y ~ w", "y ~ lag(a)", "y ~ I(a - a.mean())", "y ~ ."]
)
def test_formula_with_unsaved_terms_raises_value_error(data, reload, formula):
    z = data["z"]
    loaded = reload(smb.BayesianOLS("y ~ a + np.log(w)", data).fit())
    with pytest.raises(ValueError, match="Refit on the full data"):
        loaded.bayes_factor(formula)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ lag(y) + lag(a, 3)",
        "np.log(w) ~ lag(np.log(w)) + diff(lag(a), k=2)",
        "y ~ lag(g) + center(lag(a))",
        "y ~ a.shift(2) + a.rolling(3).mean()",
    ],
)
def test_loaded_fit_forecasts_from_its_history(data, reload, formula):
    frame = data.assign(b=data["b"].mask(data.index == 58)).set_axis(range(1700, 2000, 5))
    result = smb.BayesianOLS(f"{formula} + b", frame).fit()
    future = data[["a", "b", "g"]][:4]
    expected = result.get_forecast(4, future).summary_frame()
    assert_frame_equal(reload(result).get_forecast(4, future).summary_frame(), expected)


def test_loaded_panel_forecasts_each_entity(data, reload):
    frame = data.assign(id=data.index // 20, t=data.index % 20).sample(frac=1, random_state=0)
    result = smb.BayesianOLS("y ~ lag(y) + lag(a)", frame, time="t", entity="id", absorb="id").fit()
    loaded = reload(result)
    assert str(loaded.get_forecast()) == str(result.get_forecast())
    assert_series_equal(loaded.predict(frame), result.predict(frame))


@pytest.mark.parametrize("term", ["a.cumsum()", "a.expanding().mean()"])
def test_term_that_reads_every_row_predicts_only_the_fitted_data(data, reload, term):
    result = smb.BayesianOLS(f"y ~ {term}", data).fit()
    loaded = reload(result)
    assert_allclose(loaded.predict(data), result.fittedvalues)
    with pytest.raises(ValueError, match="every earlier row"):
        loaded.get_forecast(2, data[["a"]][:2])
    with pytest.raises(ValueError, match="depends on other rows"):
        loaded.predict(data.assign(a=data["b"]))


@pytest.mark.simulation
def test_structures_follow_the_rows_used(data, reload):
    distances = linalg.toeplitz(np.arange(60))
    structures = [
        smb.Custom(lambda eta: eta**distances, [smb.Beta(2, 2)]),
        smb.Groupwise(data["g"].to_numpy()),
        smb.Equicorrelated(data["id"]),
        smb.Multiplicative("~ standardize(z)"),
    ]
    for structure in structures:
        result = smb.BayesianGLSCov("y ~ a", data, cov=structure, subset=data["c"] > -1).fit()
        loaded = reload(result, {"distances": distances})
        assert_allclose(loaded.conf_int(0.2), result.conf_int(0.2))
    model = smb.BayesianOLS("y ~ a + b", data, subset=data["c"] > -1)
    average = model.model_average(cov=[smb.IID(), structures[3], smb.Groupwise("g")])
    assert_allclose(reload(average).conf_int(0.2), average.conf_int(0.2))


def test_changed_global_changes_no_copy(data, reload, monkeypatch):
    result = smb.BayesianOLS("y ~ power(w)", data).fit()
    expected = result.fittedvalues
    monkeypatch.setitem(globals(), "EXPONENT", 2)
    for duplicate in (result, reload(result), pickle_round_trip(result), copy.deepcopy(result)):
        assert_allclose(duplicate.predict(data), expected)
    factor = result.bayes_factor("y ~ power(w)")
    assert reload(factor)._saved.live.log_bf10 == pytest.approx(factor.log_bf10)
    assert abs(factor.log_bf10) > 1e-3


def test_copy_does_not_refit(data, monkeypatch):
    result = smb.BayesianGLSCov("y ~ a", data, cov=smb.ARMA(1, 1)).fit()
    monkeypatch.setattr(type(result), "__init__", fail)
    assert copy.copy(result).model is result.model
    assert_series_equal(copy.deepcopy(result).params, result.params)


def test_subclass_of_a_model_pickles_and_saves(data, reload):
    result = CustomOLS("y ~ a", data).fit()
    assert type(pickle_round_trip(result).model) is CustomOLS
    assert_allclose(reload(result).predict(data), result.fittedvalues)


@pytest.mark.parametrize("supplies_class", [True, False])
@pytest.mark.simulation
def test_own_prior_and_structure_are_supplied_on_loading(data, reload, supplies_class):
    prior, structure = CustomPrior(0.3), CustomGroups("g")
    result = smb.BayesianGLSCov("y ~ a", data, prior=prior, cov=structure).fit()
    assert str(pickle_round_trip(result)) == str(reload(result)) == str(result)
    with pytest.raises(ValueError, match="variables={'CustomPrior'"):
        reload(result, {"CustomGroups": structure}).conf_int(0.1)
    supplied = {
        type(value).__name__: type(value) if supplies_class else value
        for value in (prior, structure)
    }
    assert_allclose(reload(result, supplied).conf_int(0.1), result.conf_int(0.1))


@pytest.mark.parametrize(
    ("term", "name"),
    [("I(a - other['a'].mean())", "other"), ("demean(a)", "other"), ("no_source(a)", "no_source")],
)
def test_unsaved_variable_is_named_and_supplied(data, reload, term, name):
    other, no_source = data[:10], eval("lambda x: x ** 2")

    def demean(x):
        return x - other["a"].mean()

    result = smb.BayesianOLS(f"y ~ {term}", data).fit()
    loaded = reload(result)
    assert str(loaded) == str(result)
    assert_allclose(loaded.conf_int(0.1), result.conf_int(0.1))
    with pytest.raises(ValueError, match=f"variables={{'{name}'"):
        loaded.predict(data)
    assert_allclose(reload(loaded, {name: locals()[name]}).predict(data), result.fittedvalues)


SCRIPT = """
import numpy as np, pandas as pd, sm_bayescompare as smb, pickle
from scipy import linalg
rng = np.random.default_rng(0)
frame = pd.DataFrame({"x": rng.normal(size=30), "y": rng.normal(size=30), "g": list("abc") * 10})
knot = 0.2
def hinge(x, power=2):
    return np.maximum(x - knot, 0) ** power
cov = smb.Custom(lambda eta: linalg.toeplitz(eta ** np.arange(30)), [smb.Beta(2, 2)])
res = smb.BayesianGLSCov("y ~ center(hinge(x)) + bs(x, df=3) + g", frame, cov=cov).fit()
res.save("fit")
open("pickled", "wb").write(pickle.dumps(res))
print(res.predict({"x": 0.7, "g": "b"}).item())
"""


@pytest.mark.simulation
def test_fresh_process_loads_and_predicts(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py"]
    expected = float(subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout)
    (tmp_path / "script.py").unlink()
    for result in (smb.load(tmp_path / "fit"), pickle.loads((tmp_path / "pickled").read_bytes())):
        assert_allclose(pickle_round_trip(result).predict({"x": 0.7, "g": "b"}).item(), expected)


@pytest.mark.parametrize(
    "index",
    [
        pd.period_range("2000Q1", periods=60, freq="Q"),
        pd.date_range("2021-03-01", periods=60, tz="Europe/Paris", name="day"),
        pd.date_range("2021-03-01", periods=60, tz=tz.gettz("Europe/Paris")),
        pd.date_range("2021-03-01", periods=60, freq="B", tz=tz.tzoffset(None, 3600)),
        pd.date_range("2021-03-01", periods=60, freq="ME", tz=tz.tzutc()),
        pd.MultiIndex.from_product([list("pqrstu"), range(10)], names=["unit", None]),
        pd.Index([f"row {row}" for row in range(60)]),
    ],
    ids=["periods", "zoned", "dateutil", "dateutil_offset", "dateutil_utc", "multi", "text"],
)
@pytest.mark.simulation
def test_column_and_index_types_round_trip(data, index, reload):
    frame = data.assign(
        band=pd.qcut(data["z"], 3),
        k=data["t"].astype("Int64").mask(data.index == 4),
        g=data["g"].astype("string"),
        day=pd.to_datetime(data["id"] % 2, unit="D").dt.date,
    ).set_axis(index)
    prior = smb.NormalGamma({"Intercept": 0, "a": 1}, [[2, 0.1], [0.1, 1]], s2=1, nu=2)
    contrast = Sum(omit=0)
    formula = "y ~ band + k + C(g, contrast) + C(day) + lag(a)"
    results = [
        smb.BayesianOLS(formula, frame, weights=frame["w"].to_numpy(), subset=frame["c"] > -2).fit(
            "HC1"
        ),
        smb.BayesianGLSCov(
            "y ~ a", frame, prior=prior, cov=smb.AR(1, prior=stats.norm(0, scale=0.5))
        ).fit(),
        smb.BayesianGLSCov("y ~ a", frame, absorb="id", cov=smb.Multiplicative("~ z")).fit(),
        smb.BayesianOLS(frame["y"], frame[["a", "b"]], absorb=frame["id"]).fit(),
        smb.BayesianOLS(frame["y"], frame[["a", "b"]]).model_average().best_model(),
    ]
    for result in results:
        loaded = reload(result)
        assert str(loaded) == str(loaded._saved.live) == str(result)
        assert list(loaded.resid.index) == list(result.resid.index)
        if result is not results[3]:
            assert_allclose(loaded.predict(frame), result.predict(frame))


def test_string_dtype_arrays_round_trip(data, reload):
    text = data["g"].to_numpy().astype(np.dtypes.StringDType())
    levels = np.unique(text)[::-1]
    result = smb.BayesianGLSCov("y ~ C(g, levels=levels)", data, cov=smb.Groupwise(text)).fit()
    assert_allclose(reload(result).predict(data), result.fittedvalues)


@pytest.mark.parametrize("row_count", [10, 60, 200])
def test_statistic_of_another_table_is_a_constant(data, row_count):
    other = pd.DataFrame({"a": np.arange(row_count)})
    result = smb.BayesianOLS("y ~ I(a - other['a'].mean())", data).fit()
    assert result.nobs == len(data)
    assert_allclose(result.predict(data[:3]), result.fittedvalues[:3])


def test_functions_in_options_pickle_and_save(data, reload):
    options = {"maxlags": 2, "weights_func": lambda lags: 0.5 ** np.arange(lags + 1)}
    result = smb.BayesianOLS("y ~ a", data).fit("HAC", options)
    for duplicate in (reload(result), pickle_round_trip(result)):
        assert_allclose(duplicate.conf_int(0.1), result.conf_int(0.1))


@pytest.mark.parametrize("prior", [Ridge(3.0), ParetoG(0.7)])
def test_prior_written_by_the_user_keeps_its_parameters(data, reload, prior):
    factor = smb.BayesianOLS("y ~ a + b", data, prior=prior).fit().bayes_factor("y ~ a")
    assert pickle_round_trip(factor).log_bf10 == reload(factor).log_bf10 == factor.log_bf10
    loaded = reload(factor, {type(prior).__name__: type(prior)})
    assert loaded._saved.live.log_bf10 == pytest.approx(factor.log_bf10)


def test_inner_function_may_assign_the_name_of_a_global(data, reload):
    def transform(x):
        def double(values):
            EXPONENT = 2
            return EXPONENT * values

        return double(x) ** EXPONENT

    result = smb.BayesianOLS("y ~ transform(w)", data).fit()
    assert_allclose(reload(result).predict(data), result.fittedvalues)


def test_new_formula_uses_the_current_value_of_a_variable(data, reload):
    cutoff, formula = 0, "y ~ b + I(b > cutoff) + I(a > cutoff)"
    results = smb.BayesianOLS(formula, data).fit()
    loaded = reload(results)
    assert loaded.bayes_factor(formula).log_bf10 == pytest.approx(0)
    cutoff = 1
    expected = results.bayes_factor("y ~ I(b > cutoff)").log_bf10
    assert_allclose(loaded.bayes_factor("y ~ I(b > cutoff)").log_bf10, expected)
    with pytest.raises(ValueError, match="variables have changed"):
        loaded.bayes_factor(formula)


def test_new_formula_reuses_terms_with_unchanged_functions_and_arrays(data, reload):
    external = data["c"].to_numpy()
    results = smb.BayesianOLS("y ~ power(w) + np.log(w) + external + C(g)", data).fit()
    loaded, formula = reload(results), "y ~ power(w) + external + g"
    assert_allclose(loaded.bayes_factor(formula).log_bf10, results.bayes_factor(formula).log_bf10)
    external = external[::-1]
    with pytest.raises(ValueError, match="variables have changed"):
        loaded.bayes_factor(formula)


def test_variable_cannot_replace_an_unsaved_column(data, reload):
    c = 2.0
    with pytest.raises(ValueError, match="not among the saved terms"):
        reload(smb.BayesianOLS("y ~ a + b", data).fit()).bayes_factor("y ~ a + I(b * c)")


def test_observed_times_of_dropped_rows_still_separate_lags(data, reload):
    frame = data.assign(day=np.arange(60) ** 2, y=data["y"].mask(data.index == 30))
    results = smb.BayesianOLS("y ~ lag(a)", frame, time="day", freq="observed").fit()
    new_rows = frame.loc[[28, 29, 31, 32]]
    assert_series_equal(reload(results).predict(new_rows), results.predict(new_rows))


def test_custom_function_on_dropped_rows_survives_a_second_save(data, reload):
    cov = smb.Custom(lambda eta: linalg.toeplitz(eta ** np.arange(60)), [smb.Beta(2, 2)])
    results = smb.BayesianGLSCov("y ~ a", data, cov=cov, subset=data.index > 4).fit()
    actual = reload(reload(results).bayes_factor("a = 0")).conditional([0.2])
    assert_allclose(actual.log_bf10, results.bayes_factor("a = 0").conditional([0.2]).log_bf10)
