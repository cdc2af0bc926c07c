"""Frames with unusual dtypes or missing values match clean frames, through every entry point."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import sm_bayescompare as smb


def run_ols(formula, frame, **options):
    res = smb.BayesianOLS(formula, frame, **options).fit()
    return [
        *res.params,
        *res.log_bayes_factors,
        *np.sort(res.get_prediction(frame).summary_frame()["obs_ci_upper"].dropna())[:1],
    ]


def run_gls(formula, frame, **options):
    res = smb.BayesianGLSCov(formula, frame, cov=smb.Groupwise("half"), **options).fit()
    return [*res.params, *res.error_params, res.predict(frame).min()]


def run_compare(formula, frame, **options):
    comparison = smb.compare([formula, formula.split("~")[0] + "~ 1"], data=frame, **options)
    return [comparison.log_bayes_factors.iloc[0, 1], *comparison.average().params]


def run_subset_average(formula, frame, **options):
    average = smb.BayesianOLS(formula, frame, **options).model_average()
    return [*average.inclusion, *average.params, average.predict(frame).min()]


@pytest.fixture(
    params=[run_ols, run_gls, run_compare, run_subset_average],
    ids=lambda entry_point: entry_point.__name__,
)
def entry_point(request):
    return request.param


@pytest.fixture
def clean_frame(data):
    return data.assign(
        half=data["id"] % 2, k=(data["c"] * 3).round().astype(int), flag=data["z"] > 0
    )


FORMULA = "y ~ a + k + flag + g"


def append_incomplete_rows(frame, dtypes):
    """Append four rows, each with one missing value."""
    frame = pd.concat([frame, frame[:4]], ignore_index=True).astype(dtypes)
    for row, name in enumerate(["a", "k", "flag", "g"], 60):
        frame.loc[row, name] = None
    return frame


FRAME_CONVERTERS = {
    "nullable": lambda frame: append_incomplete_rows(
        frame, {"a": "Float64", "k": "Int64", "flag": "boolean", "g": "string"}
    ),
    "pyarrow": lambda frame: append_incomplete_rows(
        frame,
        {
            "a": "double[pyarrow]",
            "k": "int64[pyarrow]",
            "flag": "bool[pyarrow]",
            "g": "string[pyarrow]",
        },
    ),
    "objects": lambda frame: append_incomplete_rows(frame, object),
    "decimals": lambda frame: frame.assign(a=frame["a"].map(Decimal), k=frame["k"].astype("int8")),
    "polars": lambda frame: polars.from_pandas(
        append_incomplete_rows(
            frame, {"a": "Float64", "k": "Int64", "flag": "boolean", "g": "string"}
        )
    ),
    "dict": lambda frame: frame.to_dict("list"),
    "unused level": lambda frame: frame.assign(
        g=pd.Categorical(frame["g"], ["none", "u", "v", "w", "x"])
    ),
    "emptied level": lambda frame: pd.concat(
        [frame, frame[:1].assign(g="x", a=np.nan, y=np.nan)]
    ).pipe(lambda table: table.assign(g=table["g"].where(table["g"] != "x"))),
    "duplicate index": lambda frame: append_incomplete_rows(frame, object).set_axis([7] * 64),
    "shuffled": lambda frame: frame.sample(frac=1, random_state=1),
    "unused columns": lambda frame: frame.assign(empty=np.nan, lists=[[1]] * 60),
}


@pytest.mark.parametrize("variant", FRAME_CONVERTERS)
def test_converted_frame_matches_the_clean_frame(clean_frame, entry_point, variant):
    converted = FRAME_CONVERTERS[variant](clean_frame)
    original = converted.copy() if isinstance(converted, pd.DataFrame) else None
    assert_allclose(entry_point(FORMULA, converted), entry_point(FORMULA, clean_frame), rtol=1e-7)
    assert original is None or original.equals(converted)


@pytest.mark.parametrize("variant", ["nullable", "pyarrow", "objects", "polars"])
def test_converted_arrays_match_the_clean_arrays(clean_frame, variant):
    converted, names = FRAME_CONVERTERS[variant](clean_frame), ["a", "k", "flag"]
    res = smb.BayesianOLS(converted["y"][:63], converted[names][:63]).fit()
    assert_allclose(
        res.params, sm.OLS(clean_frame["y"], clean_frame[names].astype(float)).fit().params
    )
    assert "3 rows were dropped" in str(res)


def test_level_with_only_dropped_rows_has_no_coefficient(clean_frame):
    frame = pd.concat([clean_frame, clean_frame[:1].assign(g="x", y=np.nan)])
    assert list(smb.BayesianOLS("y ~ g", frame).fit().params.index) == [
        "Intercept",
        "g[T.v]",
        "g[T.w]",
    ]


@pytest.mark.parametrize(
    ("formula", "modify_frame", "message"),
    [
        (
            "y ~ a",
            lambda frame: frame.assign(a=frame["a"].astype(object).mask(frame.index == 4, "n/a")),
            "'a'.*'n/a'",
        ),
        (
            "y ~ a",
            lambda frame: frame.assign(a=frame["a"].round(3).astype(str).str.replace(".", ",")),
            "'a'.*stored as text",
        ),
        (
            "y ~ np.log(w)",
            lambda frame: frame.assign(w=frame["w"].astype(str).mask(frame.index == 2, ".")),
            r"'w'.*'\.'",
        ),
        (
            "y ~ np.log(w)",
            lambda frame: frame.assign(
                w=frame["w"].mask(frame.index < 2, 0.0).mask(frame.index == 9, -1.0)
            ),
            r"np.log\(w\).* 3 rows",
        ),
        (
            "y ~ lag(np.log(w))",
            lambda frame: frame.assign(w=frame["w"].mask(frame.index == 9, -1.0)),
            "1 row",
        ),
        (
            "y ~ center(np.log(w))",
            lambda frame: frame.assign(w=frame["w"].mask(frame.index == 9, 0.0)),
            "1 row",
        ),
        (
            "y ~ a",
            lambda frame: frame.assign(a=frame["a"].mask(frame.index == 1, np.inf)),
            "a is infinite",
        ),
        ("y ~ aa", lambda frame: frame, "Did you mean 'a'"),
        ("y ~ log(w)", lambda frame: frame, "np.log"),
        ("y ~ a +", lambda frame: frame, "cannot be read"),
        ("g ~ a", lambda frame: frame, "not numeric"),
        ("y ~ a", lambda frame: frame.assign(y=2.0), "constant"),
        ("y ~ a", lambda frame: frame.assign(y=2 * frame["a"] + 1), "exact fit"),
        ("y ~ a", lambda frame: frame.assign(a=np.nan), "None of the 60 rows"),
        ("y ~ g", lambda frame: frame.assign(g="u"), "g is constant"),
        ("y ~ when", lambda frame: frame.assign(when=pd.Timestamp("2020")), "datetime"),
    ],
)
def test_invalid_input_error_names_the_cause(
    clean_frame, entry_point, formula, modify_frame, message
):
    with pytest.raises(ValueError, match=message):
        entry_point(formula, modify_frame(clean_frame))


@pytest.mark.parametrize("run_model", [run_ols, run_gls, run_compare])
def test_inestimable_design_raises_value_error(clean_frame, run_model):
    for formula, frame, message in [
        ("y ~ a + b + I(a - 2 * b)", clean_frame, "is a linear combination of a, b"),
        ("y ~ a + five", clean_frame.assign(five=5), "five is constant"),
        ("y ~ a + b + c", clean_frame[8:12], "4 usable rows for 4"),
    ]:
        with pytest.raises(ValueError, match=message):
            run_model(formula, frame)


@pytest.mark.parametrize(
    ("formula", "equivalent_formula"),
    [
        ("flag ~ a", "I(1.0 * flag) ~ a"),
        ("y ~ C(text)", "y ~ C(id)"),
        ("y ~ inf + C + np + lag + C(g) + np.exp(c)", "y ~ a + b + z + w + g + np.exp(c)"),
        ("y ~ Q('odd name') + Q('class')", "y ~ a + b"),
    ],
)
def test_equivalent_formulas_give_equal_results(
    clean_frame, entry_point, formula, equivalent_formula
):
    frame = clean_frame.assign(
        text=clean_frame["id"].astype(str),
        inf=clean_frame["a"],
        C=clean_frame["b"],
        np=clean_frame["z"],
        lag=clean_frame["w"],
        **{"odd name": clean_frame["a"], "class": clean_frame["b"]},
    )
    assert_allclose(entry_point(formula, frame), entry_point(equivalent_formula, frame), rtol=1e-7)


def test_dot_expands_to_the_unused_columns(clean_frame):
    frame = clean_frame[["y", "a", "g", "w"]].assign(**{"a.b": clean_frame["b"]})
    assert smb.BayesianOLS("np.exp(y) ~ . - a + I(a * 0.5)", frame, weights="w").exog_names == [
        "Intercept",
        "g[T.v]",
        "g[T.w]",
        "Q('a.b')",
        "I(a * 0.5)",
    ]
    wide_frame = pd.DataFrame(np.random.default_rng(0).normal(size=(5, 700))).add_prefix("x")
    assert len(smb.BayesianOLS("x0 ~ .", wide_frame).exog_names) == 700


def test_stateful_transforms_use_only_retained_rows(clean_frame, entry_point):
    formula = (
        "y ~ center(a) + standardize(b) + I(c > 0) + bs(z, df=3, lower_bound=-4, upper_bound=4)"
    )
    incomplete_frame = clean_frame.assign(
        a=clean_frame["a"].mask(clean_frame.index == 3),
        c=clean_frame["c"].mask(clean_frame.index == 5),
        y=clean_frame["y"].mask(clean_frame.index == 9),
    )
    size = 8 if entry_point in (run_gls, run_ols) else 4
    expected = entry_point(formula, incomplete_frame.dropna())[:size]
    assert_allclose(entry_point(formula, incomplete_frame)[:size], expected, rtol=1e-7)
    assert_allclose(
        entry_point(formula, clean_frame, subset=incomplete_frame.dropna().index)[:size],
        expected,
        rtol=1e-7,
    )


def test_incomplete_rows_are_counted_or_raise_value_error(clean_frame):
    incomplete_frame = clean_frame.assign(
        a=clean_frame["a"].mask(clean_frame.index < 3),
        w=clean_frame["w"].mask(clean_frame.index == 5, 0).mask(clean_frame.index == 6),
    )
    res = smb.BayesianOLS("y ~ a", incomplete_frame, weights="w").fit()
    assert (res.nobs, list(res.resid.index[:3])) == (55, [3, 4, 7])
    assert "5 rows were dropped" in str(res) + str(res.model_average())
    assert smb.BayesianOLS("y ~ a.fillna(0) + b.shift(2)", incomplete_frame).nobs == 58
    with pytest.raises(ValueError, match="3 rows have missing"):
        smb.BayesianOLS("y ~ a", incomplete_frame, missing="raise")


def test_weights_are_aligned_and_validated(clean_frame, entry_point):
    shuffled_weights = (1000 * clean_frame["w"]).sample(frac=1, random_state=0)
    assert_allclose(
        entry_point("y ~ a + g", clean_frame, weights=shuffled_weights)[:4],
        entry_point("y ~ a + g", clean_frame, weights="w")[:4],
        rtol=1e-7,
    )
    for weights, message in [
        (-clean_frame["w"], "negative"),
        (np.ones(3), "each of the 60"),
        (clean_frame["w"].set_axis(range(100, 160)), "index"),
        ("v", "no column"),
    ]:
        with pytest.raises(ValueError, match=message):
            entry_point("y ~ a", clean_frame, weights=weights)


def test_formula_reads_the_callers_variables_and_functions(clean_frame):
    threshold, external_column = 0.3, clean_frame["b"].sample(frac=1, random_state=0)

    def compute_distance(x):
        return np.abs(x - threshold)

    formula = "y ~ compute_distance(a) + I(c > threshold) + external_column"
    expected = smf.ols("y ~ np.abs(a - 0.3) + I(c > 0.3) + b", clean_frame).fit().params
    for res in (
        smb.BayesianOLS(formula, clean_frame).fit(),
        smb.BayesianOLS.from_formula(formula, clean_frame).fit(),
        smb.BayesianGLSCov(formula, clean_frame, cov=smb.IID()).fit(),
    ):
        assert_allclose(res.params, expected)
    small = smb.BayesianOLS("y ~ 1", clean_frame).fit()
    assert_allclose(
        small.bayes_factor(formula).log_bf10,
        smb.compare(["y ~ 1", formula], data=clean_frame).log_bayes_factors.iloc[0, 1],
    )
    assert (
        smb.BayesianGLSCov("y ~ a", clean_frame, cov=smb.Multiplicative("~ compute_distance(z)"))
        .fit()
        .error_params.index[0]
        == "log_var.compute_distance(z)"
    )


def test_mutating_the_data_does_not_change_a_result(clean_frame):
    values = clean_frame["z"].to_numpy(copy=True)
    res = smb.BayesianOLS("y ~ a + g + values", clean_frame).fit()
    expected = smb.BayesianOLS("y ~ a + g + z", clean_frame).fit().bayes_factor("y ~ b").log_bf10
    fitted = res.predict()
    clean_frame.loc[:, ["a", "b", "y"]] = 0.0
    values[:] = 0
    assert_allclose(res.predict(), fitted)
    assert_allclose(res.bayes_factor("y ~ b").log_bf10, expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda frame: smb.BayesianOLS("y ~ a", frame, weight="w"),
        lambda frame: smb.BayesianOLS.from_formula("y ~ a", frame, priors=None),
        lambda frame: smb.BayesianOLS("y ~ a", frame).fit(covtype="HC1"),
        lambda frame: smb.BayesianOLS("y ~ a", frame).model_average(keeps=["a"]),
        lambda frame: smb.BayesianOLS("y ~ a", frame).fit().model_average(["y ~ b"], keep=["a"]),
        lambda frame: smb.compare(["y ~ a", "y ~ b"], data=frame, subsets=None),
    ],
)
def test_misspelt_keyword_raises_type_error(clean_frame, call):
    with pytest.raises(TypeError):
        call(clean_frame)


def test_full_dummy_set_is_treated_as_an_intercept(clean_frame):
    for prior in (None, smb.ZellnerSiow()):
        cell_means_fit, contrast_fit = (
            smb.BayesianOLS(formula, clean_frame, prior=prior).fit()
            for formula in ("y ~ 0 + g + a", "y ~ g + a")
        )
        assert_allclose(
            [cell_means_fit.rsquared, cell_means_fit.bayes_factor("y ~ a").log_bf10],
            [contrast_fit.rsquared, contrast_fit.bayes_factor("y ~ a").log_bf10],
        )
        assert_allclose(
            cell_means_fit.model_average().inclusion, contrast_fit.model_average().inclusion
        )
        assert_allclose(
            cell_means_fit.model_average().predict(), contrast_fit.model_average().predict()
        )
        assert_allclose(
            cell_means_fit.model_average().best_model().predict(),
            contrast_fit.model_average().best_model().predict(),
        )


def test_large_offset_does_not_change_slopes_or_evidence(clean_frame, entry_point):
    rounded_frame = clean_frame.assign(
        a=(clean_frame["a"] + 1e9) - 1e9, y=(clean_frame["y"] + 1e9) - 1e9
    )
    actual, expected = (
        np.array(entry_point("y ~ a + b", frame))
        for frame in (
            rounded_frame.assign(a=rounded_frame["a"] + 1e9, y=rounded_frame["y"] + 1e9),
            rounded_frame,
        )
    )
    invariant_indices = {
        run_ols: [1, 2, 4, 5],
        run_gls: [1, 2, 3],
        run_compare: [0, 2, 3],
        run_subset_average: [0, 1, 3, 4],
    }[entry_point]
    assert_allclose(actual[invariant_indices], expected[invariant_indices], rtol=1e-8)


@pytest.mark.parametrize("effect", [0.0, 0.6])
def test_anova_matches_averaging_for_400_levels(effect):
    rng = np.random.default_rng(0)
    codes = np.arange(3000) % 400
    res = smb.BayesianOLS(
        "y ~ C(g)", {"g": codes, "y": effect * rng.normal(size=400)[codes] + rng.normal(size=3000)}
    ).fit()
    assert np.sign(res.anova().log_bayes_factors.item()) == (1 if effect else -1)
    assert_allclose(
        res.model_average().log_inclusion_bf.item(), res.anova().log_bayes_factors.item(), rtol=1e-8
    )


def test_comparison_requires_the_same_sample_and_response(clean_frame):
    incomplete_frame = clean_frame.assign(
        b=clean_frame["b"].mask(clean_frame.index == 0),
        c=clean_frame["c"].mask(clean_frame.index == 1),
    )
    first, second = (
        smb.BayesianOLS(formula, incomplete_frame).fit() for formula in ("y ~ b", "y ~ c")
    )
    transformed_fit = smb.BayesianOLS("I(y + a) ~ b", incomplete_frame).fit()
    for rival, message in [
        (second, "different rows.*smb.compare"),
        ("y ~ c", "smb.compare"),
        (transformed_fit, "different responses"),
        (first.frequentist, "from_results"),
    ]:
        for call in (
            first.bayes_factor,
            first.encompass,
            lambda other: first.model_average([other]),
        ):
            with pytest.raises(ValueError, match=message):
                call(rival)
    comparison = smb.compare(["y ~ b", "y ~ c + lag(a, 3)"], data=incomplete_frame)
    assert comparison.nobs == 57
    assert "3 rows were dropped" in str(comparison)
    reordered = smb.BayesianOLS("y ~ b + a", incomplete_frame[::-1]).fit()
    assert_allclose(reordered.bayes_factor(first).log_bf10, reordered.log_bayes_factors["a"])


def test_prediction_keeps_the_index_and_validates_new_data(clean_frame):
    model = smb.BayesianOLS("y ~ center(a) + g", clean_frame)
    new_data = pd.DataFrame({"a": [0.0, np.nan, 1.0], "g": ["v", "v", None]}, index=[5, 5, 2])
    for result in (
        model.fit(),
        model.model_average(),
        smb.BayesianGLSCov("y ~ center(a) + g", clean_frame, cov=smb.AR(1)).fit(),
    ):
        frame = result.get_prediction(new_data).summary_frame()
        assert (list(frame.index), list(frame.isna().all(axis=1))) == (
            [5, 5, 2],
            [False, True, True],
        )
        assert_allclose(result.get_prediction(new_data[:1]).summary_frame(), frame[:1])
        assert result.get_prediction(new_data[1:2]).summary_frame().shape == (1, 6)
        assert result.predict(new_data[:0]).empty
        for invalid_data, message in [
            (new_data.assign(g="x"), "level 'x'"),
            (new_data[["a"]], "lack the column 'g'"),
            (new_data.assign(a="1,5"), "center"),
        ]:
            with pytest.raises(ValueError, match=message):
                result.predict(invalid_data)


def test_summary_has_a_note_on_interactions(clean_frame):
    assert "tested where the other variable is zero" in " ".join(
        str(smb.BayesianOLS("y ~ a * b", clean_frame).fit()).split()
    )
