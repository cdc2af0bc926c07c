"""A format 1 file keeps the N(0, 1) prior on log variances that it was fitted under."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sm_bayescompare as smb

from .test_files import FORMAT_1


@pytest.mark.parametrize(
    "name", ["default_error_priors", "default_multiplicative", "default_groupwise_subsets"]
)
def test_format_1_keeps_the_default_priors_of_its_release(name, reload):
    loaded = smb.load(FORMAT_1 / f"{name}.smb")
    expected = pd.read_csv(FORMAT_1 / f"{name}.csv", index_col=0).astype(float)
    for result in (loaded, reload(loaded)._saved.live):
        # That release had no classical test for some pairs of structures that now have one.
        actual = result.summary_frame().astype(float).mask(expected.isna().to_numpy())
        assert_allclose(actual, expected, rtol=1e-6)
