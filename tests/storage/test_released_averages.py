"""Averages that release 0.1.0 saved open whole, although a new call would differ or raise."""

import pytest

import sm_bayescompare as smb

from .test_files import FORMAT_1, assert_figures_match


def test_search_without_heredity_keeps_its_subsets(reload):
    loaded = smb.load(FORMAT_1 / "no_heredity.smb")
    for result in (loaded, reload(loaded)._saved.live):
        assert_figures_match(result, FORMAT_1 / "no_heredity", rtol=1e-6, atol=1e-9)
        assert len(result.top_models(20)) == result.n_models == 16
        assert result.jointness().shape == (4, 4)
        assert result.best_model().nobs == 40
        assert "depend on the reference level" in " ".join(result.summary().notes)


@pytest.mark.parametrize("name", ["sparse_subsets", "mixed_codings"])
def test_average_that_now_raises_keeps_its_figures(name):
    loaded = smb.load(FORMAT_1 / f"{name}.smb")
    assert_figures_match(loaded, FORMAT_1 / name, rtol=1e-6, atol=1e-9)
