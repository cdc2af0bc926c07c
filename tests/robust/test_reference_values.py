"""Robust fits against an independent dense computation, which agrees with R's clubSandwich."""

import json
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import sm_bayescompare as smb

REFERENCE = json.loads((Path(__file__).parent / "reference_values.json").read_text())
CASES = [name for name in REFERENCE if name != "about"]
COMPARE_KEY = "compare(): log Bayes factors against the first"


def load_data(case):
    name = case["data"].removeprefix("statsmodels.datasets.").partition(",")[0]
    return getattr(sm.datasets, name).load_pandas().data


def fit_case(case, formula=None):
    model = smb.BayesianOLS(formula or case["formula"], load_data(case), **case["model"])
    return model.fit(**case["fit"])


@pytest.mark.parametrize("name", CASES)
def test_single_and_joint_tests_match_the_reference(name):
    res = fit_case(REFERENCE[name])
    frame = res.summary_frame()
    for hypothesis, expected in REFERENCE[name]["tests"].items():
        coefficient = hypothesis.removesuffix(" = 0")
        if expected == "untestable":
            assert frame.loc[coefficient, ["sd", "lower", "upper", "bf10"]].isna().all()
            with pytest.raises(smb.UndefinedResultError, match="cluster IBM"):
                res.bayes_factor(hypothesis)
            continue
        log_bfs = [res.bayes_factor(hypothesis).log_bf10, res.sddr(hypothesis).log_bf10]
        assert_allclose(log_bfs, expected["log_bf10"], rtol=1e-6)
        tail_probability = res.hpd_test(hypothesis).tail_probability
        if "F" in expected:
            assert_allclose(tail_probability, expected["tail_probability"], rtol=1e-6)
            continue
        distribution = stats.t(expected["df"], expected["estimate"], expected["scale"])
        assert_allclose(
            frame.loc[coefficient, ["mean", "df", "std_err", "log_bf10"]].astype(float),
            [expected[key] for key in ("estimate", "df", "classical_se", "log_bf10")],
            rtol=1e-6,
        )
        for intervals in (res.conf_int(), res.contrast(coefficient).conf_int()):
            interval = intervals.iloc[0] if len(intervals) == 1 else intervals.loc[coefficient]
            assert_allclose(interval, expected["interval"], rtol=1e-6)
        assert_allclose(
            [tail_probability, res.prob(f"{coefficient} < 0"), res.bse[coefficient]],
            [
                2 * min(distribution.cdf(0), distribution.sf(0)),
                distribution.cdf(0),
                distribution.std(),
            ],
            rtol=1e-6,
        )


@pytest.mark.parametrize("name", [name for name in CASES if COMPARE_KEY in REFERENCE[name]])
def test_comparisons_and_averages_match_the_reference(name):
    case = REFERENCE[name]
    formulas, expected = list(case[COMPARE_KEY]), list(case[COMPARE_KEY].values())
    for comparison in (
        smb.compare([fit_case(case, formula) for formula in formulas]),
        smb.compare(formulas, data=load_data(case), **case["model"], **case["fit"]),
    ):
        assert_allclose(comparison.log_bayes_factors.iloc[:, 0], expected, rtol=1e-6)
        assert "Approximate" in str(comparison)
    listed = fit_case(case, formulas[0]).model_average(formulas[1:])
    assert_allclose(
        np.log(listed.probabilities / listed.probabilities.iloc[0]), expected, rtol=1e-6
    )

    average = fit_case(case).model_average()
    log_bfs = average.top_models()["log_bf"]
    expected = case["model_average(): log Bayes factors against the first"]
    assert_allclose(log_bfs[formulas] - log_bfs[formulas[0]], list(expected.values()), rtol=1e-6)
    expected = case["model_average(): inclusion, under BetaBinomial(1, 1)"]
    assert_allclose(average.inclusion[list(expected)], list(expected.values()), rtol=1e-6)
    assert "Approximate" in str(average)
    assert average.best_model().cov_type == case["fit"]["cov_type"]
