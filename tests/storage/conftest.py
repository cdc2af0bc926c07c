import pytest

import sm_bayescompare as smb


@pytest.fixture
def reload(tmp_path):
    """A function that saves a result to `tmp_path / "result"` and loads it."""

    def save_and_load(result, variables=None):
        result.save(tmp_path / "result")
        return smb.load(tmp_path / "result", variables)

    return save_and_load
