"""Scores of sampled posteriors and of averages over subsets, against refits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sm_bayescompare as smb


def score_last_row(build_result, frame):
    return build_result(frame[:-1]).get_prediction(frame[-1:]).logpdf(frame["y"][-1:]).item()


@pytest.mark.parametrize(
    "build_result",
    [
        lambda frame: smb.BayesianOLS("y ~ a + b", frame, errors=smb.StudentT()).fit(),
        lambda frame: smb.BayesianOLS("y ~ a + b", frame).fit_constrained("a > b > 0"),
    ],
    ids=["student_t", "inequalities"],
)
def test_sampled_scores_match_refits_within_their_error(build_result, data):
    result, expected = build_result(data), score_last_row(build_result, data)
    loo = result.compute_loo()
    assert abs(loo.pointwise[59] - expected) < loo.error < 0.2
    assert result.run_backtest(59).elpd == pytest.approx(expected)


@pytest.mark.parametrize("last_response", [1.0, 30.0])
def test_conjugate_subset_average_equals_refits(data, last_response):
    def build_result(frame):
        prior = smb.NormalGamma(0, 4, s2=1, nu=3)
        return smb.BayesianOLS("y ~ a + b + c", frame, prior=prior).model_average()

    data.loc[59, "y"] = last_response
    average = build_result(data)
    actual = average.compute_loo().pointwise[59], average.run_backtest(59).elpd
    assert_allclose(actual, score_last_row(build_result, data), atol=1e-8, rtol=0)


def test_backtest_of_transformed_response_is_on_the_original_scale(data):
    def build_result(frame):
        return smb.BayesianOLS("y ~ a", frame, response=smb.BoxCox(), absorb="id").fit()

    data["y"] = np.exp(data["y"] / 2)
    frame = build_result(data).run_backtest(59).summary_frame()
    assert frame["log_score"].item() == pytest.approx(score_last_row(build_result, data))
    assert frame["forecast"].item() == pytest.approx(
        build_result(data[:59]).predict(data[59:]).item()
    )


def test_subset_average_with_random_effects_is_refused(data):
    average = smb.BayesianGLSCov("y ~ a + b", data, cov=smb.Equicorrelated("id")).model_average()
    with pytest.raises(smb.UndefinedResultError, match="run_backtest"):
        average.compute_loo()
