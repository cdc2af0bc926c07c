"""Evidence and predictions do not depend on how a table is ordered, typed, named or saved."""

import io

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import sm_bayescompare as smb
from sm_bayescompare.data.formulas.formula import quote_name

TEMPLATE = "{y} ~ center({x}) + lag({x}) + I({k} ** 2) + np.sqrt({k}) + {flag} + C({g})"
NAMES = {name: name for name in ("y", "x", "k", "flag", "g", "unit", "t")}
DTYPES = {
    "x": ["float64", "Float64", "float32", "double[pyarrow]", "float[pyarrow]", object, "Sparse"],
    "k": ["float64", "Int8", "UInt16", "Int64", "int32[pyarrow]", object],
    "flag": ["boolean", "bool[pyarrow]", object],
    "g": ["str", "string", "category", "large_string[pyarrow]", object],
    "unit": ["int64", "Int32", "str", "category", "float64"],
    "t": ["int64", "uint8", "Int64", "float32", "str", "category", "int16[pyarrow]"],
}


def build_panel():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=72).astype(np.float32).astype(float),
            "k": pd.array(rng.integers(1, 100, 72)),
            "flag": pd.array(rng.random(72) < 0.5),
            "g": rng.choice(list("uvw"), 72),
            "unit": np.repeat(range(6), 12),
            "t": np.tile(range(12), 6),
        }
    )
    frame["y"] = frame["x"] + rng.normal(size=72)
    for row, name in zip((5, 20, 33, 50), ("x", "k", "flag", "g")):
        frame.loc[row, name] = None
    return frame.drop([17, 40]).reset_index(drop=True)


def fit_panel(table, names=NAMES):
    formula = TEMPLATE.format(**{role: quote_name(name) for role, name in names.items()})
    options = {"time": names["t"], "entity": names["unit"]}
    return smb.BayesianGLSCov(formula, table, cov=smb.AR(1), **options).fit()


def collect_statistics(table, names=NAMES):
    res = fit_panel(table, names)
    intervals = res.get_prediction(table).conf_int(obs=True)
    evidence = res.anova().log_bayes_factors
    return [*np.sort(evidence), *res.error_params, *np.sort(intervals, axis=0).ravel()]


@pytest.fixture(scope="module")
def expected():
    return collect_statistics(build_panel())


@settings(max_examples=6)
@given(seed=st.integers(0, 1000), index=st.sampled_from(["original", "reset", "repeated"]))
def test_results_are_invariant_to_row_order(expected, seed, index):
    frame = build_panel().sample(frac=1, random_state=seed)
    labels = {"original": frame.index, "reset": range(len(frame)), "repeated": frame["g"].tolist()}
    assert_allclose(collect_statistics(frame.set_axis(labels[index])), expected, rtol=1e-7)


@settings(max_examples=25)
@given(st.fixed_dictionaries({name: st.sampled_from(dtypes) for name, dtypes in DTYPES.items()}))
@pytest.mark.simulation
def test_results_are_invariant_to_dtypes(expected, dtypes):
    assert_allclose(collect_statistics(build_panel().astype(dtypes)), expected, rtol=1e-7)


@pytest.mark.parametrize(
    "convert",
    [
        polars.from_pandas,
        lambda frame: polars.from_pandas(frame).cast(
            {"g": polars.Categorical, "x": polars.Float32}
        ),
        pyarrow.table,
        lambda frame: frame.to_dict("list"),
        lambda frame: polars.from_pandas(frame).to_dict(),
    ],
    ids=["polars", "polars narrow", "pyarrow", "lists", "polars columns"],
)
def test_results_are_invariant_to_the_frame_library(expected, convert):
    table = convert(build_panel())
    assert_allclose(collect_statistics(table), expected, rtol=1e-7)
    pd.testing.assert_series_equal(fit_panel(table).params, fit_panel(build_panel()).params)


SPECIAL_NAMES = [
    "C",
    "lag",
    "np",
    "inf",
    "const",
    "Intercept_",
    "class",
    "a b",
    "a.b",
    "2020",
    "a|b",
]
SPECIAL_NAMES += ["x^2", "it's", "a~b", "a:b", "dose_\N{MICRO SIGN}g", "%", "é", "Q", "center", "#"]


@settings(max_examples=25)
@given(
    names=st.lists(st.sampled_from(SPECIAL_NAMES), min_size=7, max_size=7, unique=True),
    levels=st.lists(st.sampled_from(SPECIAL_NAMES), min_size=3, max_size=3, unique=True),
)
@pytest.mark.simulation
def test_results_are_invariant_to_column_and_level_names(expected, names, levels):
    names = dict(zip(NAMES, names))
    frame = build_panel().replace({"g": dict(zip("uvw", levels))}).rename(columns=names)
    assert_allclose(collect_statistics(frame, names), expected, rtol=1e-7)


TERMS = ["center(x)", "standardize(k)", "bs(x, df=4)", "C(g, Sum):x", "I(x - x.mean())"]
TERMS += ["k.rank()", "np.digitize(x, [0])", "I(k ** 9)", "x.fillna(x.median())", "flag", "diff(k)"]


@settings(max_examples=30)
@given(
    terms=st.lists(st.sampled_from(TERMS), min_size=1, max_size=2, unique=True),
    seed=st.integers(0, 1000),
    row_count=st.integers(1, 40),
)
@pytest.mark.simulation
def test_predicting_fitted_rows_gives_their_fitted_values(terms, seed, row_count):
    frame = build_panel()
    model = smb.BayesianOLS(f"y ~ {' + '.join(terms)}", frame, time="t", entity="unit")
    average = model.model_average()
    fitted = average.predict()
    rows = frame.loc[fitted.sample(row_count, random_state=seed).index]
    is_complete = pd.Series(True, rows.index)
    if "diff(k)" in terms:
        periods = rows["unit"] * 100 + rows["t"]
        is_complete = (periods - 1).isin(periods)
    assert_allclose(average.predict(rows), fitted[rows.index].where(is_complete))


def load_clean_table(name):
    frame = getattr(sm.datasets, name).load_pandas().data
    if name == "grunfeld":
        return (
            frame.astype({"year": int}),
            "invest ~ lag(value) + firm",
            {"time": "year", "entity": "firm"},
        )
    dates = pd.date_range("1959", periods=len(frame), freq="QS").astype(str)
    return frame[["infl", "realgdp"]].assign(date=dates), "infl ~ diff(realgdp)", {"time": "date"}


def replace_numbers(frame, format_number):
    return frame.assign(
        **{name: frame[name].map(format_number) for name in frame.select_dtypes(float)}
    )


CSV_WRITERS = {
    "byte order mark and CRLF": (
        lambda frame: "\ufeff" + frame.to_csv(index=False, lineterminator="\r\n"),
        None,
    ),
    "all quoted": (lambda frame: frame.to_csv(index=False, quoting=1), None),
    "index column": (lambda frame: frame.to_csv(), None),
    "newest first": (lambda frame: frame[::-1].to_csv(index=False), None),
    "empty rows": (
        lambda frame: frame.to_csv(index=False) + ("," * (frame.shape[1] - 1) + "\n") * 3,
        None,
    ),
    "semicolons": (lambda frame: frame.to_csv(index=False, sep=";"), "sep="),
    "title row": (
        lambda frame: "Table 1" + "," * (frame.shape[1] - 1) + "\n" + frame.to_csv(index=False),
        "header=",
    ),
    "padded header": (lambda frame: frame.add_suffix(" ").to_csv(index=False), "Did you mean"),
    "decimal commas": (lambda frame: frame.to_csv(index=False, decimal=","), "stored as text"),
    "thousands": (
        lambda frame: replace_numbers(frame, "{:,}".format).to_csv(index=False),
        "stored as text",
    ),
    "currency": (
        lambda frame: replace_numbers(frame, "${}".format).to_csv(index=False),
        "stored as text",
    ),
    "total row": (
        lambda frame: (
            frame.to_csv(index=False)
            + ",".join("Total" if name in ("year", "date", "firm") else "1" for name in frame)
        ),
        "'Total'",
    ),
}


@pytest.mark.parametrize("name", ["grunfeld", "macrodata"])
@pytest.mark.parametrize("variant", CSV_WRITERS)
def test_resaved_csv_gives_the_clean_result_or_names_the_cause(name, variant):
    clean_frame, formula, options = load_clean_table(name)
    write_csv, message = CSV_WRITERS[variant]
    frame = pd.read_csv(io.BytesIO(write_csv(clean_frame).encode()))
    if message:
        with pytest.raises(ValueError, match=message):
            smb.BayesianOLS(formula, frame, **options)
    else:
        actual, expected = (
            smb.BayesianOLS(formula, table, **options).fit() for table in (frame, clean_frame)
        )
        assert_allclose(actual.log_bayes_factors, expected.log_bayes_factors)
