"""An HPD test and its region survive pickling and copying, by every method of computing them."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import sm_bayescompare as smb


@pytest.fixture(scope="module")
def results():
    a, b, noise = np.random.default_rng(0).standard_normal((3, 60))
    data = pd.DataFrame({"a": a, "b": b, "y": 0.4 * a + noise})
    return smb.BayesianGLSCov("y ~ a + b", data, cov=smb.AR(1)).fit()


@pytest.mark.parametrize("hypothesis", ["a = 0.3, b = 0", "a = 0.3, ar.L1 = 0"])
def test_contour_round_trips_through_pickle(results, hypothesis):
    expected = results.hpd_test(hypothesis).region
    points = np.array([[0.3, 0.0], [0.1, 0.2]])
    for actual in (pickle.loads(pickle.dumps(expected)), copy.deepcopy(expected)):
        assert actual.log_level == expected.log_level
        np.testing.assert_allclose(actual.log_density(points), expected.log_density(points))


@pytest.mark.parametrize("hypothesis", ["ar.L1 = 0", "a = 0.3, ar.L1 = 0"])
def test_hpd_test_round_trips_through_pickle(results, hypothesis):
    expected = results.hpd_test(hypothesis)
    expected_region = repr(expected.region)
    actual = pickle.loads(pickle.dumps(expected))
    assert actual.tail_probability == expected.tail_probability
    assert repr(actual.region) == expected_region
