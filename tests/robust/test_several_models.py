"""Comparisons and averages under a robust covariance."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import sm_bayescompare as smb

from .. import dense as gaussian
from . import dense
from .designs import fit_case, make_clusters
from .test_scales import FORMULA, build_matrices, simulate_panel

CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": "id"}}


@pytest.fixture
def frame():
    return simulate_panel(30, 8).eval("y = y + 0.3 * a")


def test_non_nested_bayes_factor_matches_direct_integration(frame):
    x, y = build_matrices(frame)
    covariance, eta = dense.compute_cr2(x, y, frame["id"].to_numpy(), [0, 1, 2])
    df, classical = eta - 2, smb.BayesianOLS(FORMULA, frame).fit().frequentist
    estimates = classical.params.to_numpy()[1:]
    precision = np.linalg.inv(classical.cov_params().to_numpy()[1:, 1:])

    def compute_log_evidence(indices):
        prior = np.zeros((3, 3))
        prior[np.ix_(indices, indices)] = np.linalg.inv(precision[np.ix_(indices, indices)])

        def compute_log_density(g):
            scale = covariance * eta / df + g * prior
            distance = estimates @ np.linalg.solve(scale, estimates)
            return -np.linalg.slogdet(scale)[1] / 2 - (df + 1) / 2 * np.log1p(distance / df)

        return gaussian.integrate_over_g(
            compute_log_density, gaussian.build_zellner_siow_density(len(y))
        )

    res = smb.BayesianOLS("y ~ a", frame).fit(**CLUSTERED)
    reordered = smb.BayesianOLS("y ~ b + c", frame.sort_index())
    rivals = ["y ~ b + c", "y ~ I(b + c) + I(b - c)", reordered.fit(**CLUSTERED), reordered.fit()]
    results = [res.bayes_factor(rival) for rival in rivals]
    expected = compute_log_evidence([0]) - compute_log_evidence([1, 2])
    assert_allclose([result.log_bf10 for result in results], expected, rtol=1e-7)
    full = smb.BayesianOLS(FORMULA, frame).fit(**CLUSTERED)
    assert_allclose([result.pvalue for result in results], full.hpd_test("a = 0").pvalue)


def test_hypotheses_formulas_and_tables_agree(frame):
    res = smb.BayesianOLS(FORMULA, frame).fit(**CLUSTERED)
    by_hypothesis = res.compare_hypotheses(["a = 0, c = 0", "b = 0, c = 0", "a = b = c = 0"])
    formulas = ["y ~ b", "y ~ a", "y ~ 1"]
    by_formula = smb.compare(formulas, data=frame, **CLUSTERED)
    assert_allclose(by_hypothesis.probabilities, by_formula.probabilities)
    assert_allclose(
        *(result.average().conf_int().loc[["a", "b"]] for result in (by_hypothesis, by_formula))
    )
    table = smb.summary_col([smb.BayesianOLS(text, frame).fit(**CLUSTERED) for text in formulas])
    assert_allclose(table.summary_frame().loc[("P(model)", "")], by_formula.probabilities)
    smaller = smb.BayesianOLS("y ~ a + b", frame).fit(**CLUSTERED)
    assert_allclose(res.anova(1).log_bayes_factors["b"], smaller.log_bayes_factors["b"])


@pytest.mark.parametrize("alternative", [None, smb.GPrior(30.0), smb.HyperG(), smb.RobustG()])
def test_average_of_one_candidate_equals_the_nested_pair(frame, alternative):
    res = smb.BayesianOLS(FORMULA, frame, prior=smb.Reference(alternative)).fit(**CLUSTERED)
    subsets, listed = res.model_average(keep=["b", "c"]), res.model_average(["y ~ b + c"])
    assert_allclose(subsets.log_inclusion_bf["a"], res.log_bayes_factors["a"], rtol=1e-7)
    assert_allclose(subsets.summary_frame(), listed.summary_frame(), rtol=1e-5, atol=1e-9)
    assert_allclose(
        *(result.get_prediction(frame[:3]).conf_int(obs=True) for result in (subsets, listed)),
        rtol=1e-5,
    )


def test_averaged_estimates_are_minimum_distance_ones(frame):
    x, y = build_matrices(frame)
    covariance = dense.compute_cr2(x, y, frame["id"].to_numpy(), [0, 1, 2, 3])[0]
    res = smb.BayesianOLS(FORMULA, frame, prior=smb.Reference(smb.GPrior(1e12))).fit(**CLUSTERED)
    estimates = res.params[["a", "b", "c", "Intercept"]].to_numpy()
    expected = estimates - covariance[:, 1:3] @ np.linalg.solve(
        covariance[1:3, 1:3], estimates[1:3]
    )
    average = res.model_average(model_prior=smb.Bernoulli({"a": 1 - 1e-15, "b": 1e-9, "c": 1e-9}))
    assert_allclose(average.params[["a", "b", "c", "Intercept"]], expected, atol=1e-7)


def test_sampled_average_matches_enumeration():
    res = fit_case(make_clusters(0, 0.3, columns=8))
    exact, sampled = (res.model_average(method=method) for method in ("enumerate", "sample"))
    assert_allclose(sampled.inclusion, exact.inclusion, atol=0.02)


def test_required_term_with_few_degrees_of_freedom_keeps_a_wide_interval(frame):
    res = smb.BayesianOLS(f"{FORMULA} + d", frame.eval("d = 1.0 * (id < 2)")).fit(**CLUSTERED)
    row, interval = res.summary_frame().loc["d"], res.model_average(keep="d").conf_int().loc["d"]
    scale = (row["upper"] - row["mean"]) / stats.t.ppf(0.975, row["df"])
    assert row["df"] < 2 and interval[1] - interval[0] > 10 * scale


def test_too_many_candidates_raise_with_the_remedy():
    case = make_clusters(0, sizes=(20,) * 10, columns=6)
    res = fit_case(case)
    for call in (res.model_average, lambda: res.model_average(["y ~ 1", "y ~ x0"])):
        with pytest.raises(
            smb.UndefinedResultError, match="6 columns.*degrees of freedom.*keep="
        ) as error:
            call()
        assert "Equicorrelated" not in str(error.value)
    assert len(res.model_average(keep=case.tested[2:]).top_models()) == 4


def test_incompatible_models_raise_value_error(frame):
    model = smb.BayesianOLS(FORMULA, frame)
    res = model.fit(**CLUSTERED)
    for rival, message in [
        (model.fit(), "covariance types"),
        (smb.BayesianOLS("y ~ a", frame).fit("HC1"), "different covariances"),
        (smb.BayesianOLS("y ~ a", frame, weights="w").fit(**CLUSTERED), "weights"),
        (smb.BayesianOLS("y ~ a", frame, prior=smb.GPrior()).fit(), "Any prior but"),
        (
            smb.BayesianGLSCov("y ~ a", frame, cov=smb.Equicorrelated("id")).fit(),
            "error structures",
        ),
    ]:
        for models in ([res, rival], [rival, res]):
            with pytest.raises(smb.UndefinedResultError, match=message):
                smb.compare(models)
    with pytest.raises(ValueError, match="cov="):
        res.model_average(cov=smb.AR(1))
    with pytest.raises(ValueError, match="cov="):
        smb.compare(["y ~ a", "y ~ b"], data=frame, cov=smb.Equicorrelated("id"), **CLUSTERED)
