"""Formula terms receive pandas columns, and are evaluated identically in fitting and prediction."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.stats import zscore

import sm_bayescompare as smb

GRADES = ["low", "mid", "high", "top"]


@pytest.fixture
def frame(data):
    rng = np.random.default_rng(1)
    return data.assign(
        pop=rng.integers(10**6, 10**9, 60),
        k=np.tile([1, 2, 3, 4, 5], 12),
        o=pd.Categorical(np.resize(GRADES, 60), GRADES, ordered=True),
        p=data["a"] > 0,
        q=data["b"] > 1,
        r=data["c"] > 0,
        day=pd.date_range("2020-01-01", periods=60, freq="5D", unit="s"),
    )


def fit_formula(formula, frame, **options):
    return smb.BayesianOLS(formula, frame, **options).fit()


def test_formula_functions_receive_the_index(grunfeld):
    frame = grunfeld.sort_values("year")

    def demean_by_firm(column):
        return column - column.groupby(frame.firm).transform("mean")

    res = smb.BayesianOLS("invest ~ demean_by_firm(value)", frame).fit()
    assert round(res.tvalues.iloc[1], 2) == 4.52
    assert_allclose(res.tvalues, smf.ols("invest ~ demean_by_firm(value)", frame).fit().tvalues)
    level_formula = "invest ~ I(value - value.groupby(level=0).transform('mean'))"
    assert_allclose(
        fit_formula(level_formula, frame.set_index(["firm", "year"])).tvalues, res.tvalues
    )


def test_date_index_is_available_in_fits_and_forecasts(frame):
    dated_frame = frame.set_index("day")
    res = fit_formula("y ~ I(a * a.index.month)", dated_frame)
    assert_allclose(res.model.exog[:, 1], dated_frame["a"] * dated_frame.index.month)
    assert_allclose(
        res.get_forecast(2, {"a": [1, 1]}).predicted_mean,
        [[1, 10], [1, 11]] @ res.params.to_numpy(),
    )


def test_reordered_results_are_aligned_by_label(data):
    frame = data.sort_values(["t", "id"])

    def compute_rolling_mean(column):
        return column.groupby(frame["id"]).rolling(2).mean()

    def square_without_index(column):
        return pd.Series(column.to_numpy() ** 2)

    def sort_without_index(column):
        return pd.Series(column.sort_index().to_numpy())

    model = smb.BayesianOLS("y ~ compute_rolling_mean(a) + square_without_index(b)", frame)
    expected = frame.assign(
        smoothed=compute_rolling_mean(frame["a"]).droplevel(0), square=frame["b"] ** 2
    )
    assert_allclose(model.exog[:, 1:], expected[["smoothed", "square"]].dropna())
    with pytest.raises(ValueError, match="labels or positions"):
        smb.BayesianOLS("y ~ sort_without_index(a)", frame)


@pytest.mark.parametrize(
    ("term", "compute_expected"),
    [
        ("I(pop ** 3)", lambda frame: frame["pop"].astype(float) ** 3),
        ("I(pop * pop * pop)", lambda frame: frame["pop"].astype(float) ** 3),
        ("np.power(pop, 3)", lambda frame: frame["pop"].astype(float) ** 3),
        ("compute_cube(pop)", lambda frame: frame["pop"].astype(float) ** 3),
        ("np.log(compute_cube(pop))", lambda frame: 3 * np.log(frame["pop"])),
        ("I(compute_cube(pop) > 1e26)", lambda frame: frame["pop"] > 1e26 ** (1 / 3)),
        ("I(k ** -1)", lambda frame: 1 / frame["k"]),
        (
            "I(day.dt.day_of_year ** 4)",
            lambda frame: frame["day"].dt.day_of_year.astype(float) ** 4,
        ),
        ("I(o.cat.codes * 100)", lambda frame: frame["o"].cat.codes.astype(float) * 100),
        ("I((pop + 10**17) % 10)", lambda frame: frame["pop"] % 10),
        ("pop.astype(str).str.len()", lambda frame: np.log10(frame["pop"]) // 1 + 1),
        ("I(p + q + r)", lambda frame: frame[["p", "q", "r"]].sum(axis=1)),
        ("I((a > 0) - (b > 1))", lambda frame: 1.0 * frame["p"] - frame["q"]),
        ("I(-p)", lambda frame: -1.0 * frame["p"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_integer_and_boolean_arithmetic_is_exact(frame, term, compute_expected):
    def compute_cube(column):
        return column**3

    res = smb.BayesianOLS(f"y ~ {term}", frame).fit()
    assert_allclose(res.model.exog[:, 1], compute_expected(frame).astype(float), rtol=1e-13)
    assert_allclose(res.predict(frame[:7]), res.fittedvalues[:7])


def test_float32_compares_as_in_pandas_and_computes_in_float64(frame):
    frame = frame.assign(dose=np.resize(np.float32([0.1, 0.4, 0.7, 1]), 60))
    res = fit_formula("y ~ I(dose >= 0.7) + I((1e30 * dose) ** 2 / 1e60) + np.exp(dose)", frame)
    dose = frame["dose"].astype(float)
    expected = np.column_stack([frame["dose"] >= 0.7, dose**2, np.exp(dose)])
    assert_allclose(res.model.exog[:, 1:], expected, rtol=1e-14)
    assert_allclose(res.predict({"dose": [0.7]}), res.fittedvalues[2])


def test_user_defined_lag_overrides_the_builtin(data):
    def lag(column):
        return column**2

    assert_allclose(smb.BayesianOLS("y ~ lag(a)", data).exog[:, 1], data["a"] ** 2)


@pytest.mark.parametrize(
    "term",
    [
        "I(a - a.mean())",
        "zscore(a)",
        "a.rank()",
        "I(a / a.max())",
        "I(a > a.median())",
        "a.clip(upper=a.quantile(0.99))",
        "a.cumsum()",
        "pd.qcut(a, 3)",
        "a.groupby(g).transform('mean')",
        "lag(a - a.mean())",
        "a.shift()",
    ],
)
def test_row_dependent_term_predicts_fitted_rows_and_rejects_new_rows(data, term):
    res = smb.BayesianOLS(f"y ~ {term}", data).fit()
    assert callable(zscore)
    assert_allclose(res.predict(data.loc[[7, 3, 40]]), res.fittedvalues[[7, 3, 40]])
    with pytest.raises(ValueError, match=r"depends on other rows.*center\(x\)"):
        res.predict(data[:3].assign(a=[0.1, 0.2, 0.3]))


def test_fill_that_depends_on_new_rows_raises_value_error(data):
    res = fit_formula("y ~ a.fillna(a.mean())", data)
    with pytest.raises(ValueError, match="depends on other rows"):
        res.predict({"a": [np.nan, 5.0]})


def test_forecast_accepts_windows_but_not_statistics_of_the_whole_column(data):
    future = {"a": [5.0, 6.0, 7.0]}
    shifted, lagged = (
        fit_formula(formula, data).get_forecast(3, future).summary_frame()
        for formula in ("y ~ y.shift() + a.rolling(2).sum()", "y ~ lag(y) + I(a + lag(a))")
    )
    assert_allclose(shifted, lagged)
    with pytest.raises(ValueError, match="depends on other rows"):
        fit_formula("y ~ I(a - a.mean())", data).get_forecast(3, future)


@pytest.mark.parametrize(
    "term", ["value.diff()", "value.shift()", "value.cumsum()", "compute_growth(value)"]
)
def test_window_that_crosses_entities_raises_value_error(grunfeld, term):
    def compute_growth(column):
        return column / column.shift() - 1

    for frame, options in [
        (grunfeld, {"entity": "firm"}),
        (grunfeld.set_index(["firm", "year"]), {}),
        (grunfeld[:20][::-1], {"time": "year"}),
    ]:
        with pytest.raises(ValueError, match=r"lag\(x, k\) or diff\(x, k\)"):
            smb.BayesianOLS(f"invest ~ {term}", frame, **options)
    assert smb.BayesianOLS(f"invest ~ {term}", grunfeld[:20], time="year").nobs >= 19


def test_window_within_entities_is_accepted(grunfeld):
    actual, expected = (
        fit_formula(f"invest ~ {term}", grunfeld, entity="firm", time="year").params
        for term in ("value.groupby(firm).diff()", "diff(value)")
    )
    assert_allclose(actual, expected)


@pytest.mark.parametrize(
    ("term", "name", "dtype"),
    [
        ("np.digitize(a, [-1, 0, 1])", "a", float),
        ("a.between(-1, 1)", "a", float),
        ("np.where(a > 0, 1, 0)", "a", "Float64"),
        ("np.where(k > 2, a, 0)", "k", "Int64"),
        ("np.fmax(a, 0)", "a", float),
        ("a.round().astype(int)", "a", float),
        ("np.array([0, 1, 4, 9, 16, 25])[k]", "k", "Int64"),
        ("g.apply(ord)", "g", "str"),
        ("I(b.fillna(0) + np.digitize(a, [0]))", "a", float),
        ("C(np.digitize(a, [-1, 0]))", "a", float),
        ("o.cat.codes", "o", "category"),
        ("g.str.startswith('u')", "g", "str"),
        ("I(~p)", "p", "boolean"),
        ("np.where(p, a, b)", "p", object),
        ("I(p + q + r)", "p", object),
        ("C(k // 2)", "k", "Int64"),
        ("C(k)", "k", "int64[pyarrow]"),
    ],
)
def test_missing_values_stay_missing(frame, term, name, dtype):
    incomplete_frame = frame.astype({name: dtype})
    incomplete_frame.loc[[4, 9], name] = None
    res, expected = (
        fit_formula(f"y ~ {term}", table) for table in (incomplete_frame, frame.drop([4, 9]))
    )
    pd.testing.assert_series_equal(res.params, expected.params)
    assert_allclose(res.predict(incomplete_frame), expected.fittedvalues.reindex(frame.index))


@pytest.mark.parametrize(
    ("term", "dropped_rows"),
    [
        ("a.fillna(0)", []),
        ("a.isna()", []),
        ("np.where(a.isna(), 0, a)", []),
        ("lag(a).fillna(0)", []),
        ("I(a.shift() > 0)", [0, 5]),
        ("I((a > 0).shift())", [0, 5]),
        ("np.digitize(a.rolling(2).mean(), [0])", [0, 4, 5]),
        ("np.where(lag(k) > 2, 1, 0)", [0]),
        ("np.where(lag(a > 0), 1, 0)", [0, 5]),
        ("np.digitize(incomplete_frame.a, [0])", [4]),
    ],
)
def test_dropped_rows_are_those_that_read_a_missing_value(frame, term, dropped_rows):
    incomplete_frame = frame.assign(a=frame["a"].mask(frame.index == 4))
    res = smb.BayesianOLS(f"y ~ {term}", incomplete_frame).fit()
    assert list(frame.index.difference(res.resid.index)) == dropped_rows


@pytest.mark.parametrize(
    "convert",
    [pd.DataFrame, polars.from_pandas, pyarrow.table, lambda frame: frame.to_dict("list")],
)
def test_large_ids_with_a_missing_value_stay_distinct(data, convert):
    frame = data.assign(code=(data["id"].astype("Int64") + 10**17).mask(data.index == 4))
    expected = fit_formula("y ~ a", data.drop(4), absorb="id")
    assert_allclose(fit_formula("y ~ a", convert(frame), absorb="code").params, expected.params)
    res = fit_formula("y ~ a + C(code)", convert(frame))
    assert res.params.index[1] == f"C(code)[T.{10**17 + 1}]"
    assert_allclose(res.tvalues["a"], expected.tvalues["a"])


def test_ids_beyond_float_precision_raise_value_error(data):
    with pytest.raises(ValueError, match="dtype='Int64'"):
        fit_formula("y ~ a", data.assign(code=1e17 + 7 * data["id"]), absorb="code")


def test_ordered_arrow_dictionary_keeps_its_order(frame, tmp_path):
    arrow = pyarrow.table(frame).to_pandas(types_mapper=pd.ArrowDtype)
    expected = fit_formula("y ~ C(o, Poly)", frame).params
    fit_formula("y ~ C(o, Poly)", arrow).save(tmp_path / "fit")
    assert_allclose(fit_formula("y ~ C(o, Poly)", arrow).params, expected)
    assert_allclose(smb.load(tmp_path / "fit").params, expected)


def test_polynomial_contrast_keeps_the_declared_spacing(frame):
    frame = frame.assign(y=frame["o"].cat.codes + 1e-6 * frame["y"])
    params = fit_formula("y ~ C(o, Poly)", frame[frame["o"] != "mid"]).params
    assert abs(params["C(o, Poly).Quadratic"]) < 1e-5
    with pytest.raises(ValueError, match=r"Poly\(\[1, 2, 4, 5\]\)"):
        fit_formula("y ~ C(k, Poly)", frame[frame["k"] != 3])


@pytest.mark.parametrize("contrast", ["Treatment(1)", "Sum(omit=1)"])
def test_absent_reference_level_raises_value_error(frame, contrast):
    with pytest.raises(ValueError, match="names the level 1"):
        fit_formula(f"y ~ C(k, {contrast})", frame, subset=frame["k"] > 1)
    assert len(fit_formula(f"y ~ C(g, {contrast})", frame).params) == 3


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([*"12345" * 11, *"1234", "."], r"stored as text, such as '\.'"),
        ([*"01" * 29, ".", "n/a"], "stored as text"),
        ([f"\N{MINUS SIGN}{number}.5" for number in range(60)], "stored as text"),
        (["0,5", "1,5"], "stored as text"),
        (["Male", "male", "Male ", "Female"], "'Male', 'male', 'Male '"),
        (["caf\u00e9", "cafe\u0301", "tea"], "differ only"),
        (["yes", "no", " "], "blank level"),
    ],
    ids=range(7),
)
def test_malformed_text_raises_value_error_unless_wrapped_in_c(data, values, message):
    frame = data.assign(text=np.resize(values, 60))
    with pytest.raises(ValueError, match=message):
        fit_formula("y ~ text", frame)
    assert len(smb.BayesianOLS("y ~ C(text)", frame).exog_names) == len(set(values))


def test_inconsistent_labels_raise_value_error_in_groups_and_comparisons(data):
    frame = data.assign(g=data["g"].mask(data.index == 0, "U"))
    for formula, options in [
        ("y ~ a", {"absorb": "g"}),
        ("y ~ a", {"entity": "g"}),
        ("y ~ I(g == 'u')", {}),
    ]:
        with pytest.raises(ValueError, match="'U', 'u'"):
            fit_formula(formula, frame, **options)
    assert fit_formula("y ~ a", frame.astype({"g": "category"}), absorb="g").df_resid == 55


@pytest.mark.parametrize(
    ("term", "convert"),
    [
        ("I(o >= 'mid')", lambda rows: rows.astype({"o": str})),
        ("o.cat.codes", lambda rows: rows.astype({"o": str}).astype({"o": "category"})),
        ("day.astype('int64')", lambda rows: rows.astype({"day": "datetime64[ns]"})),
        ("day.dt.month", lambda rows: rows.astype({"day": str})),
        ("C(k.astype(str))", lambda rows: rows.astype({"k": float})),
        ("I(~p)", lambda rows: rows.astype({"p": int})),
        ("np.log(k)", lambda rows: rows.astype({"k": "category"})),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_new_data_are_cast_to_the_fitted_dtypes(frame, term, convert):
    res = fit_formula(f"y ~ {term}", frame)
    assert_allclose(res.predict(convert(frame[:4]).set_axis(list("stuv"))), res.fittedvalues[:4])


def test_names_resolve_in_prediction_as_in_the_fit(data):
    k, external_column = 2, data["b"].to_numpy()
    res = smb.BayesianOLS("y ~ I(a * k) + external_column", data).fit()
    assert_allclose(
        res.predict(data.assign(k=100, external_column=external_column)), res.fittedvalues
    )
    for model in (res.model, smb.BayesianOLS("y ~ data.a", data)):
        with pytest.raises(ValueError, match="fitted rows only"):
            model.fit().predict(data.assign(a=0.0))


@pytest.mark.parametrize(
    "get_weights", [lambda w: w, lambda w: w.to_numpy(), lambda w: 1000 * w], ids=range(3)
)
def test_prediction_reads_weights_from_new_data(data, get_weights, tmp_path):
    expected = fit_formula("y ~ a", data, weights="w").get_prediction(data[:3]).summary_frame()
    res = fit_formula("y ~ a", data, weights=get_weights(data["w"]))
    res.save(tmp_path / "fit")
    for result in (res, smb.load(tmp_path / "fit")):
        assert_allclose(result.get_prediction(data[:3]).summary_frame(), expected)


def test_derived_weights_must_be_given_for_new_rows(data):
    res = fit_formula("y ~ a", data, weights=1 / data["w"])
    with pytest.raises(ValueError, match="weights="):
        res.get_prediction(data[:3])
    assert_allclose(
        res.get_prediction(data, weights=1 / data["w"]).se_obs, res.get_prediction().se_obs
    )
    assert_allclose(res.predict(data), res.fittedvalues)


def test_subset_accepts_any_mask_and_rejects_repeated_labels(data):
    table = polars.from_pandas(data)
    assert smb.BayesianOLS("y ~ a", table, subset=table["a"] > 0).nobs == (data["a"] > 0).sum()
    with pytest.raises(ValueError, match="repeats the label 3"):
        smb.BayesianOLS("y ~ a", data, subset=[1, 2, 3, 3, 4])


def test_masked_entries_are_missing(data):
    exog = np.ma.masked_greater(data[["a", "b"]].to_numpy(), 2)
    is_complete, masked = ~exog.mask.any(axis=1), exog[:, 1]
    expected = smb.BayesianOLS(data["y"][is_complete], exog.data[is_complete]).fit()
    res = smb.BayesianOLS(data["y"], exog).fit()
    assert_allclose(res.params, expected.params)
    assert list(res.predict(exog).notna()) == list(is_complete)
    assert smb.BayesianOLS("y ~ masked", data).nobs == masked.count()


@pytest.mark.parametrize("dtype", ["timedelta64[s]", "duration[s][pyarrow]", object])
def test_durations_are_not_levels(data, dtype):
    frame = data.assign(wait=pd.to_timedelta(data["t"], "D").astype(dtype))
    with pytest.raises(ValueError, match="timedelta.*real numbers"):
        fit_formula("y ~ wait", frame)


@pytest.mark.parametrize("row_count", [100, 60_000])
@pytest.mark.parametrize("source", ["frame", "arrow", "arrays"])
def test_mutating_the_source_array_does_not_change_the_result(row_count, source):
    values = np.asfortranarray(np.random.default_rng(0).uniform(1, 2, size=(row_count, 4)))
    frame = pd.DataFrame(values, columns=list("yabw"), copy=False)
    if source == "arrow":
        frame = pyarrow.table(dict(zip("yabw", values.T))).to_pandas(types_mapper=pd.ArrowDtype)

    def fit_frame(frame):
        if source == "arrays":
            return smb.BayesianOLS(frame["y"], frame[["a", "b"]], weights=frame["w"]).fit()
        return fit_formula("y ~ a", frame, weights="w")

    expected, res = fit_frame(frame).bayes_factor("y ~ a + np.exp(b)").log_bf10, fit_frame(frame)
    values[:] = values[::-1] ** 2
    assert res.bayes_factor("y ~ a + np.exp(b)").log_bf10 == expected


def test_concurrent_predictions_do_not_modify_warning_filters(data):
    res, filters = fit_formula("y ~ np.log(w)", data), list(warnings.filters)
    with ThreadPoolExecutor(8) as pool:
        predictions = list(pool.map(res.predict, [data] * 200))
    assert warnings.filters == filters
    assert_allclose(predictions, [res.fittedvalues] * 200)


def test_prediction_does_not_enter_catch_warnings(data, monkeypatch):
    res = fit_formula("y ~ np.log(w) + g", data)
    expected = res.fittedvalues
    with monkeypatch.context() as patch:
        patch.delattr(warnings, "catch_warnings")
        actual = res.predict(data)
    assert_allclose(actual, expected)


@pytest.mark.parametrize(
    "term", ["bs(a, df=4)", "bs(diff(w), df=4)", "te(cr(a, df=3), cr(b, df=3)) - 1"]
)
def test_spline_predicts_though_a_dropped_row_is_beyond_its_knots(data, term):
    frame = data.assign(y=data["y"].mask(data["a"] == data["a"].max()))
    res = fit_formula(f"y ~ {term}", frame)
    assert_allclose(res.predict(frame[:4].set_axis(list("stuv")))[1:], res.fittedvalues[[1, 2, 3]])


def test_row_dependence_is_detected_in_a_term_with_a_lag(data):
    with pytest.raises(ValueError, match="depends on other rows"):
        fit_formula("y ~ I((a - lag(a)) / b.std())", data).predict({"a": [0, 1], "b": [0, 1]})


def test_invalid_cell_is_reported_though_its_row_is_dropped(data):
    frame = data.assign(b=data["b"].astype(str).mask(data.index == 0, "#DIV/0!"))
    with pytest.raises(ValueError, match="#DIV/0!"):
        fit_formula("y ~ lag(a) + b", frame)


def test_term_that_rejects_missing_values_predicts_new_rows(data):
    incomplete_frame = data.assign(a=data["a"].mask(data.index.isin([0, 7])))
    formula, new_rows = "y ~ a.round().astype(int)", {"a": [0.2, 3.9]}
    actual = smb.BayesianOLS(formula, incomplete_frame).fit().predict(new_rows)
    expected = smb.BayesianOLS(formula, incomplete_frame.dropna()).fit().predict(new_rows)
    assert_allclose(actual, expected)
