"""Pickling and undefined figures of comparisons and averages of listed models."""

import pickle

import pytest
from pandas.testing import assert_frame_equal

import sm_bayescompare as smb
from sm_bayescompare.inference.model_set import ModelSet


def test_pooled_posterior_survives_pickling(data):
    average = smb.compare(["y ~ a", "y ~ a + b"], data=data).average()
    expected = average._posterior
    actual = pickle.loads(pickle.dumps(expected))
    interval = actual.marginals.compute_central_interval(0.05)
    assert (interval == expected.marginals.compute_central_interval(0.05)).all()
    assert_frame_equal(pickle.loads(pickle.dumps(average)).summary_frame(), average.summary_frame())


def test_unlisted_median_model_is_undefined(data):
    comparison = smb.compare(["y ~ a", "y ~ b", "y ~ g"], data=data)
    # These prior weights make the three posterior probabilities equal.
    weights = list(1 / comparison.probabilities)
    average = smb.compare(["y ~ a", "y ~ b", "y ~ g"], data=data, model_prior=weights).average()
    with pytest.raises(smb.UndefinedResultError, match="median terms"):
        average.median_model()


def test_summary_fits_each_hypothesis_once(data, monkeypatch):
    results = smb.BayesianOLS("y ~ a + b", data).fit()
    comparison = results.compare_hypotheses(["a = 0", "b = 0", "a = b"])
    fitted_labels = []
    compute_fits = ModelSet.fits.func

    def record_fits(model_set):
        fitted_labels.extend(specification.label for specification in model_set.specifications)
        return compute_fits(model_set)

    monkeypatch.setattr(ModelSet.fits, "func", record_fits)
    comparison.summary()
    assert comparison.encompassing().notna().any(axis=None)
    assert len(fitted_labels) == len(set(fitted_labels)) == 3


def test_common_intercept_does_not_include_its_factor(data):
    probabilities = {"y ~ a": 0.5, "y ~ 0 + g + a": 0.5}
    average = smb.BayesianOLS("y ~ 0 + g + a", data).model_average(model_prior=probabilities)
    assert average.inclusion["g"] == pytest.approx(average.probabilities.iloc[1])
