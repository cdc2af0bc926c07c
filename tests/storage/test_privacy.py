"""A file holds nothing of the user's data but the evaluated columns of the rows used."""

import zipfile

import numpy as np
import pandas as pd
import pytest

import sm_bayescompare as smb

NUMBER, TEXT = 987654.321, "confidential"


@pytest.fixture
def find_sentinels(tmp_path):
    """A function that returns the sentinels in the decompressed bytes of a saved result."""

    def search(result, number=NUMBER):
        result.save(tmp_path / "result")
        with zipfile.ZipFile(tmp_path / "result") as archive:
            content = b"".join(map(archive.read, archive.namelist()))
        patterns = [np.float64(number).tobytes(), repr(number).encode(), TEXT.encode()]
        return [pattern for pattern in [*patterns, TEXT.encode("utf-32-le")] if pattern in content]

    return search


def test_search_finds_data_that_is_used(data, find_sentinels):
    frame = data.assign(
        a=data["a"].mask(data.index == 3, NUMBER), g=data["g"].mask(data.index < 9, TEXT)
    )
    assert len(find_sentinels(smb.BayesianOLS("y ~ a + g", frame).fit())) == 2


def test_unused_columns_are_not_saved(data, find_sentinels):
    frame = data.assign(secret=NUMBER, **{TEXT: TEXT})
    result = smb.BayesianGLSCov("y ~ a", frame, cov=smb.Groupwise("g"), weights="w").fit()
    results = [
        result,
        result.bayes_factor("y ~ z"),
        result.get_prediction(frame),
        result.get_prediction(data=frame.iloc[0]),
        result.get_prediction(frame.iloc[0].to_dict()),
        result.get_forecast(2, frame[:2]),
        result.model_average(),
        smb.compare(["y ~ a", "y ~ b"], data=frame),
        smb.BayesianOLS("y ~ a", frame).fit("cluster", {"groups": "id"}),
    ]
    assert [find_sentinels(result) for result in results] == [[]] * len(results)


@pytest.mark.parametrize("dtype", ["str", "category"])
@pytest.mark.parametrize("is_dropped", [False, True])
def test_unused_rows_are_not_saved(data, find_sentinels, dtype, is_dropped):
    is_unused = data.index.isin([0, 20, 59])
    frame = data.assign(
        **{name: data[name].mask(is_unused, NUMBER) for name in ("y", "a", "w")},
        g=data["g"].astype("str").mask(is_unused, TEXT).astype(dtype),
        b=data["b"].mask(is_unused & is_dropped),
    ).set_axis(pd.Index(np.where(is_unused, TEXT, data.index.astype(str)), dtype=dtype))
    options = {"weights": "w", "subset": None if is_dropped else ~is_unused}
    results = [
        smb.BayesianOLS("y ~ a + b + C(g)", frame, **options).fit(),
        smb.BayesianOLS("y ~ a + b", frame, absorb="g", **options).fit().bayes_factor("y ~ b"),
        smb.BayesianOLS(frame["y"], frame[["a", "b"]], subset=options["subset"]).fit(),
        smb.BayesianGLSCov("y ~ b", frame, cov=smb.Groupwise(frame["g"]), **options).fit(),
        smb.BayesianGLSCov("y ~ b", frame, cov=smb.Multiplicative("~ a"), **options).fit(),
    ]
    assert [find_sentinels(result) for result in results] == [[]] * len(results)


def test_only_evaluated_terms_and_the_history_of_lags_are_saved(data, find_sentinels):
    def fit(row):
        frame = data.assign(w=data["w"].mask(data.index == row, NUMBER))
        return smb.BayesianOLS("y ~ np.log(w) + lag(np.sqrt(w), 2)", frame).fit()

    assert not find_sentinels(fit(57))
    assert find_sentinels(fit(58))


@pytest.mark.parametrize("row_count", [10, 60, 200])
def test_tables_that_a_formula_mentions_are_not_saved(data, find_sentinels, row_count):
    C = other = pd.DataFrame({"x": np.arange(row_count) / 7, "secret": NUMBER, "name": TEXT})
    a, values = TEXT, np.append(np.arange(200.0), NUMBER)

    def shift(x):
        return x - other["x"].mean() - values.min()

    for formula in ("y ~ a + C(g)", "y ~ I(a - other['x'].mean())", "y ~ shift(a)"):
        assert not find_sentinels(smb.BayesianOLS(formula, data).fit())


def test_arrays_by_row_omit_the_unused_rows(data, find_sentinels):
    scales = np.where(data.index == 0, NUMBER, data["w"])
    cov = smb.Custom(lambda eta: np.diag(scales**eta), [smb.Beta(2, 2)])
    assert not find_sentinels(
        smb.BayesianGLSCov("y ~ a", data, cov=cov, subset=data.index > 0).fit()
    )
    result = smb.BayesianOLS("y ~ a", data).fit()
    assert not find_sentinels(result.get_prediction(data[1:4], weights=pd.Series(scales)))
