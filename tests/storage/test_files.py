"""Writing files safely, refusing foreign ones, and opening every released format."""

import json
import pickle
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sm_bayescompare as smb

# These files and their figures must never be rewritten.
FORMAT_1 = Path(__file__).parent / "format_1"
FORMAT_2 = Path(__file__).parent / "format_2"


@pytest.fixture
def result(data):
    return smb.BayesianOLS("y ~ a", data).fit()


def assert_figures_match(result, path, **tolerances):
    expected = pd.read_csv(path.with_suffix(".csv"), index_col=0)
    assert_allclose(result.summary_frame().astype(float), expected.astype(float), **tolerances)


def write_manifest(path, manifest):
    with path.open("wb") as stream:
        np.savez(stream, manifest=np.frombuffer(json.dumps(manifest).encode(), np.uint8))


def test_file_records_its_format_and_version(result, tmp_path, monkeypatch):
    monkeypatch.setattr(smb, "__version__", "1.2.3")
    result.save(tmp_path / "first")
    monkeypatch.setattr(smb, "__version__", "4.5.6")
    smb.load(tmp_path / "first").save(tmp_path / "second")
    with np.load(tmp_path / "second") as archive:
        manifest = json.loads(bytes(archive["manifest"]))
    assert (manifest["format"], manifest["version"]) == (2, "1.2.3")


def test_failed_save_leaves_the_earlier_file_intact(result, tmp_path, monkeypatch):
    path = tmp_path / "fit"
    result.save(path)

    def fail_midway(stream, *arrays, **options):
        stream.write(b"half")
        raise OSError("no space")

    monkeypatch.setattr(np, "savez_compressed", fail_midway)
    with pytest.raises(OSError, match="no space"):
        result.anova().save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert str(smb.load(path)) == str(result)


def test_overwriting_keeps_the_mode_and_a_symlink(result, tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    result.save(link)
    assert link.is_symlink()
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
    assert str(smb.load(target)) == str(result)


def test_truncated_or_foreign_file_raises_value_error(result, tmp_path):
    path = tmp_path / "file"
    result.save(path)
    content = path.read_bytes()
    np.savez(tmp_path / "arrays.npz", np.arange(3))
    foreign = [b"", b"y,a\n1,2\n", pickle.dumps([1]), (tmp_path / "arrays.npz").read_bytes()]
    for invalid in [content[:-30], content[: len(content) // 2], content[100:], *foreign]:
        path.write_bytes(invalid)
        with pytest.raises(ValueError, match="damaged"):
            smb.load(path)
    unknown = {"root": {"object": 0}, "objects": [{"is": "import", "name": "json"}]}
    for manifest in ([], {"format": "a"}, {"format": 1}, {"format": 2}, {"format": 2} | unknown):
        write_manifest(path, manifest)
        with pytest.raises(ValueError, match="damaged"):
            smb.load(path)


def test_newer_file_raises_value_error(tmp_path):
    write_manifest(tmp_path / "file", {"format": 3})
    with pytest.raises(ValueError, match="format 3 by a newer"):
        smb.load(tmp_path / "file")


@pytest.mark.parametrize("name", ["fit", "forecast", "subsets"])
def test_format_2_opens_and_recomputes(name):
    loaded = smb.load(FORMAT_2 / f"{name}.smb")
    assert_figures_match(loaded, FORMAT_2 / name, rtol=1e-12)
    assert_figures_match(loaded._saved.live, FORMAT_2 / name, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(
    "name", ["gls", "robust", "constrained", "compare", "subsets", "forecast", "stated_freq"]
)
def test_format_1_is_recomputed_and_says_so(name, reload):
    loaded = smb.load(FORMAT_1 / f"{name}.smb")
    for result in (loaded, reload(loaded)):
        assert_figures_match(result, FORMAT_1 / name, rtol=1e-4, atol=1e-3)
        assert "Recomputed on loading" in str(result)


def test_format_1_pickles_open():
    factor = pickle.loads((FORMAT_1 / "pickled.pkl").read_bytes())
    assert_figures_match(factor, FORMAT_1 / "pickled", rtol=1e-6)
    assert "Recomputed on loading" in str(factor)
    model = pickle.loads((FORMAT_1 / "pickled_model.pkl").read_bytes())
    assert_figures_match(model.fit(), FORMAT_1 / "pickled_model", rtol=1e-6)


@pytest.mark.parametrize(
    "name",
    [
        *("six_weeks", "irregular_forecast", "date_codes", "two_level_index", "hac_gaps"),
        *("absorb_lag", "spellings", "levels", "nullable_levels", "nullable_groups"),
        "centred_prediction",
    ],
)
def test_released_file_keeps_input_that_is_now_read_otherwise(name, reload):
    loaded = smb.load(FORMAT_1 / f"{name}.smb")
    for result in (loaded, pickle.loads(pickle.dumps(loaded)), reload(loaded)._saved.live):
        assert_figures_match(result, FORMAT_1 / name, rtol=1e-6)


def test_new_formula_on_a_released_file_is_validated():
    with pytest.raises(ValueError, match="bitwise xor"):
        smb.load(FORMAT_1 / "two_level_index.smb").bayes_factor("y ~ I(id ^ 2)")


@pytest.mark.parametrize("name", ["dominant_subsets", "dominant_compare"])
def test_released_comparison_keeps_its_one_g(name, reload):
    loaded = smb.load(FORMAT_1 / f"{name}.smb")
    for result in (loaded, reload(loaded)._saved.live):
        assert_figures_match(result, FORMAT_1 / name, rtol=1e-6)
        assert "with one g" in " ".join(str(result).split())


def test_loaded_average_with_controls_answers_new_questions(data, reload):
    model = smb.BayesianOLS("y ~ a + b + C(id)", data.assign(y=data["y"] + 30 * data["a"]))
    for expected in (model.model_average(), model.fit().model_average(["y ~ 1", "y ~ a"])):
        actual = reload(expected)
        assert str(actual) == str(expected) and "Treated as controls" in str(actual)
        assert_allclose(actual.conf_int(0.3), expected.conf_int(0.3), rtol=1e-9)
        assert_allclose(actual.predict(data[:3]), expected.predict(data[:3]), rtol=1e-9)
