import pytest

from .dense import simulate_positive_panel


@pytest.fixture
def frame():
    return simulate_positive_panel()
