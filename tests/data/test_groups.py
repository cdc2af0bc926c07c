"""Group columns are read and factorized once, with the result that pandas gives."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import sm_bayescompare as smb
from sm_bayescompare.data.frame import factorize_column, normalize_column


@pytest.mark.parametrize(
    "dtype", ["int64", "Int64", "float64", "float16", "object", "str", "category", "M8[s]"]
)
def test_factorize_column_matches_pandas(dtype):
    column = pd.Series(np.random.default_rng(0).integers(300, size=500)).astype(dtype)
    if dtype != "int64":
        column = column.mask(column.index % 7 == 0)
    codes, levels = factorize_column(column)
    expected_codes, expected_levels = pd.factorize(column)
    assert_array_equal(codes, expected_codes)
    pd.testing.assert_index_equal(levels, expected_levels)


@pytest.mark.parametrize("dtype", ["str", "string[pyarrow]", "string[python]"])
@pytest.mark.parametrize("values", [["b", None, "a", "b"], ["1", "2"], [None, None], []])
def test_text_dtypes_are_normalized_as_objects_are(dtype, values):
    pd.testing.assert_series_equal(
        normalize_column(pd.Series(values, dtype=dtype, name="g")),
        normalize_column(pd.Series(values, dtype=object, name="g")),
    )


def test_groups_reuse_the_codes_of_an_absorbed_factor(data):
    subset = data["id"] != 1
    design = smb.BayesianOLS("y ~ a", data, absorb="id", subset=subset)._design
    codes = {
        name: design.encode_groups(design.dataset.read_groups(name, "groups"))[0]
        for name in ("id", "t")
    }
    assert codes["id"] is design.absorbed_levels[0][0]
    for name, actual in codes.items():
        assert_array_equal(actual, pd.factorize(data.loc[subset, name])[0])


def test_cached_groups_do_not_share_memory_with_a_large_table():
    rng = np.random.default_rng(0)
    ids = np.arange(100_000) // 10
    columns = {"y": rng.normal(size=len(ids)), "x": rng.normal(size=len(ids)), "id": ids}
    frame = pd.DataFrame(columns, copy=False)
    model = smb.BayesianOLS("y ~ x", frame, absorb="id")
    expected = smb.BayesianOLS("y ~ x", frame.copy(), absorb="id").fit("cluster", {"groups": "id"})
    for values in columns.values():
        values[:] = 0
    assert not frame.any(axis=None)
    assert_array_equal(model.fit("cluster", {"groups": "id"}).bse, expected.bse)
