import os
from pathlib import Path

# The tests run in several processes, so extra BLAS threads would oversubscribe the CPUs.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import matplotlib
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import settings

from .all_results import build_all_results

matplotlib.use("agg")
settings.register_profile("quick", derandomize=True, max_examples=15, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def published_data_directory():
    directory = os.environ.get("SM_BAYESCOMPARE_DATA")
    if not directory:
        pytest.skip("set SM_BAYESCOMPARE_DATA to the directory of published data sets")
    return Path(directory)


@pytest.fixture(scope="session")
def read_published_csv(published_data_directory):
    return lambda name, **options: pd.read_csv(published_data_directory / name, **options)


@pytest.fixture
def stackloss():
    return sm.datasets.stackloss.load_pandas().data


@pytest.fixture
def grunfeld():
    return sm.datasets.grunfeld.load_pandas().data


def simulate_panel():
    """Six entities over ten periods, with mildly autocorrelated errors."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(60, 4)), columns=list("abcz"))
    frame["b"] += 0.4 * frame["a"] + 1
    shocks = rng.normal(size=61)
    frame["y"] = 1 + 0.6 * frame["a"] + 0.2 * frame["b"] + shocks[1:] + 0.4 * shocks[:-1]
    return frame.assign(
        g=np.tile(list("uvw"), 20),
        id=np.repeat(np.arange(6), 10),
        t=np.tile(np.arange(10), 6),
        w=rng.uniform(0.5, 2, 60),
    )


@pytest.fixture
def data():
    return simulate_panel()


@pytest.fixture(scope="session")
def all_results():
    return build_all_results(simulate_panel())
