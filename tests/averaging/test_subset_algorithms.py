"""`Prior.subset_algorithm` selects how subsets are scored, also for a prior that a user defines."""

import pickle
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sm_bayescompare as smb


@dataclass(frozen=True)
class DelegatingPrior(smb.Prior):
    """A user's prior that implements only the required members, and so is scored by "list"."""

    delegate: smb.Prior

    @property
    def flat_part(self):
        return self.delegate.flat_part

    def bind(self, context):
        return self.delegate.bind(context)

    def select_coefficients(self, parent_names, names):
        return DelegatingPrior(self.delegate.select_coefficients(parent_names, names))

    def describe(self):
        return "a delegating prior"


@pytest.mark.parametrize(
    "prior",
    [
        smb.HyperG(),
        smb.Reference(has_pivots=False),
        smb.NormalGamma(0, 2, s2=1, nu=3, restricted="marginal"),
    ],
    ids=lambda prior: prior.flat_part,
)
@pytest.mark.parametrize("options", [{}, {"keep": "a", "max_size": 1}, {"together": ["a", "b"]}])
def test_user_prior_matches_the_enumeration_of_the_same_prior(data, prior, options):
    formula = "y ~ a + b + c"
    expected = smb.BayesianOLS(formula, data, prior=prior).model_average(**options)
    actual = smb.BayesianOLS(formula, data, prior=DelegatingPrior(prior)).model_average(**options)
    assert_allclose(actual.inclusion[expected.inclusion.index], expected.inclusion, atol=1e-6)
    assert_allclose(actual.params[expected.params.index], expected.params, atol=1e-6)
    assert "a delegating prior" in str(actual)


def test_size_limit_names_the_user_prior():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 14))).add_prefix("x")
    model = smb.BayesianOLS("x0 ~ .", frame, prior=DelegatingPrior(smb.GPrior()))
    with pytest.raises(ValueError, match="DelegatingPrior.* 4096 subsets, but 13 optional terms"):
        model.model_average()


@pytest.mark.parametrize("algorithm", ["g", "unknown"])
def test_unsupported_subset_algorithm_raises_value_error(data, algorithm):
    class MisconfiguredPrior(DelegatingPrior):
        subset_algorithm = algorithm

    with pytest.raises(ValueError, match="subset_algorithm"):
        smb.BayesianOLS("y ~ a", data, prior=MisconfiguredPrior(smb.GPrior())).model_average()


def test_ssvs_is_not_replaced_by_another_prior_for_listed_subsets(data):
    model = smb.BayesianOLS("y ~ a + b", data, prior=smb.SSVS())
    with pytest.raises(smb.UndefinedResultError, match="SSVS"):
        model.model_average(model_prior={"a": 0.5, "a + b": 0.5})


@pytest.mark.parametrize("prior", [smb.HyperG(), smb.SSVS()], ids=repr)
def test_average_survives_pickling(data, prior):
    average = smb.BayesianOLS("y ~ a + b", data, prior=prior).model_average(tol=0.05)
    assert str(pickle.loads(pickle.dumps(average))) == str(average)
