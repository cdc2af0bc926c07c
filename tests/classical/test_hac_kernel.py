"""A user's own HAC kernel."""

import pickle

import numpy as np
import pytest
from statsmodels.datasets import stackloss

import sm_bayescompare as smb


@pytest.mark.parametrize("option", ["kernel", "weights_func"])
def test_lambda_kernel_survives_pickling(option):
    model = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", stackloss.load_pandas().data)
    expected = model.fit("HAC", {"maxlags": 1, "kernel": "uniform"})
    result = model.fit("HAC", {"maxlags": 1, option: lambda lags: np.ones(lags + 1)})
    restored = pickle.loads(pickle.dumps(result._specification))
    np.testing.assert_allclose(restored.classical.covariance, expected.frequentist.cov_params())
    options = restored.likelihood.sandwich.options
    np.testing.assert_array_equal(options[option](2), np.ones(3))
