"""Robust fits: invariances, untestable estimates, joint figures and notes."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import sm_bayescompare as smb
from sm_bayescompare.robust import cosines

from .designs import DESIGNS, fit_case, make_series, make_short_panel
from .test_scales import FORMULA, simulate_panel

POSTERIOR_COLUMNS = ["mean", "lower", "upper", "df", "log_bf10"]
COVARIANCES = [
    ("HC1", {}),
    ("cluster", {"groups": "id"}),
    ("cluster", {"groups": ["id", "t"]}),
    ("hac-groupsum", {"maxlags": 1}),
]


def get_text(result):
    return " ".join(str(result).split())


@pytest.fixture
def frame():
    return simulate_panel(20, 40)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_evidence_is_invariant_to_row_order_units_and_dummies(frame, covariance):
    def compute_figures(formula, frame, **options):
        res = smb.BayesianOLS(formula, frame, time="t", entity="id", **options).fit(*covariance)
        others = "y ~ b + c" if options else "y ~ b + c + C(id)"
        return [
            *res.summary_frame().loc[["a", "b"], ["df", "log_bf10"]].to_numpy().ravel(),
            res.bayes_factor("a = b = 0").log_bf10,
            res.bayes_factor("a > 0").log_bf10,
            res.bayes_factor(others).log_bf10,
            *res.model_average(keep=["c"] if options else ["c", "C(id)"]).inclusion[["a", "b"]],
        ]

    expected = compute_figures(FORMULA, frame, absorb="id")
    rescaled = frame.sort_index().eval("y = y * 1e9 + 3 * c").eval("a = a * 1e-8 + 1e-6")
    assert_allclose(compute_figures(FORMULA, rescaled, absorb="id"), expected, rtol=1e-6)
    assert_allclose(compute_figures(f"{FORMULA} + C(id)", frame), expected, rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"cov_type": "HC1", "cov_kwds": None}])
def test_singletons_change_nothing(options):
    cases = [make_short_panel(0, 0.3, singletons=count) for count in (0, 300)]
    frames = [fit_case(case._replace(fit=case.fit | options)).summary_frame() for case in cases]
    assert_allclose(*(frame[POSTERIOR_COLUMNS] for frame in frames), rtol=1e-9)


def test_hc_types_share_one_posterior(frame):
    model = smb.BayesianOLS(FORMULA, frame)
    frames = [model.fit(f"HC{number}").summary_frame() for number in range(4)]
    for other in frames[1:]:
        assert_allclose(other[POSTERIOR_COLUMNS], frames[0][POSTERIOR_COLUMNS])
        assert not np.allclose(other["std_err"], frames[0]["std_err"])


@pytest.mark.parametrize(
    ("design", "cause"),
    [
        ("did, 1 treated", "cluster 0"),
        ("dummy for one row", "row 0"),
        ("dummy for one cluster", "cluster 0"),
    ],
)
def test_estimate_from_one_cluster_is_untestable(design, cause):
    case = DESIGNS[design](0)
    res, (name,) = fit_case(case), case.tested
    table = res.summary_frame()
    assert table.loc[name, ["sd", "lower", "upper", "bf10", "df"]].isna().all()
    assert table.drop(name).notna().all(axis=None) and np.isfinite(table.loc[name, "mean"])
    for values in (
        res.bse,
        res.hpd_interval()[0],
        res.cov_params().iloc[:, 0],
        res.sample(5).sum(min_count=1),
    ):
        assert values.isna().tolist() == [label == name for label in values.index]
    assert f"Untestable: {name}" in get_text(res) and cause in get_text(res)
    assert cause in get_text(res.anova())
    for call, argument in [
        *((call, f"{name} = 0") for call in (res.bayes_factor, res.sddr, res.hpd_test)),
        *((call, f"{name} > 0") for call in (res.bayes_factor, res.prob)),
        (res.contrast, name),
        (res.model_average, None),
    ]:
        with pytest.raises(smb.UndefinedResultError, match=f"untestable.*{cause}"):
            call(argument)


def test_dummy_for_one_row_leaves_the_others_as_without_that_row(frame):
    flagged = frame.assign(d=1.0 * (np.arange(len(frame)) == 0))
    with_dummy = smb.BayesianOLS(f"{FORMULA} + d", flagged).fit("HC1")
    without_row = smb.BayesianOLS(FORMULA, frame[1:]).fit("HC1")
    assert_allclose(
        with_dummy.summary_frame().drop("d")[POSTERIOR_COLUMNS],
        without_row.summary_frame()[POSTERIOR_COLUMNS],
    )
    average = with_dummy.model_average(keep="d")
    assert_allclose(average.inclusion.drop("d"), without_row.model_average().inclusion)
    assert average.bse.isna().tolist() == [False] * 4 + [True]
    assert "Untestable: d" in get_text(average)


def test_dummy_for_one_period_is_untestable_under_hac():
    case = make_series(0)
    case = case._replace(formula="y ~ x0 + d", data=case.data.eval("d = 1.0 * (t == 40)"))
    with pytest.raises(smb.UndefinedResultError, match="period 40 alone"):
        fit_case(case).bayes_factor("d = 0")


def test_too_many_restrictions_raise_with_the_cause(frame, monkeypatch):
    model = smb.BayesianOLS("y ~ a + C(t)", frame, time="t", entity="id")
    with pytest.raises(
        smb.UndefinedResultError, match="39 restrictions need more than 20 clusters"
    ):
        model.fit("cluster", {"groups": "id"}).bayes_factor("C(t) = 0")
    monkeypatch.setattr(cosines, "MAX_JOINT_COLUMNS", 20)
    res = fit_case(make_series(0, columns=3))
    assert "exceed the size limit" in get_text(res) and res.log_bayes_factors.notna().all()


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_draws_and_predictions_follow_the_coefficients_own_scales(frame, covariance):
    model = smb.BayesianOLS(FORMULA, frame, time="t", entity="id")
    res = model.fit(*covariance)
    table, draws = res.summary_frame(), res.sample(20_000).drop(columns="sigma2")
    coverage = ((draws > table["lower"]) & (draws < table["upper"])).mean()
    assert_allclose(coverage, 0.95, atol=0.006)
    correlations = res.cov_params() / np.outer(res.bse, res.bse)
    assert_allclose(2 * np.sin(np.pi / 6 * draws.corr("spearman")), correlations, atol=0.03)
    scale = (table["upper"] - table["mean"]) / stats.t.ppf(0.975, table["df"])
    interval = res.get_prediction({"a": [0], "b": [0], "c": [0], "t": [0], "id": [0]}).conf_int()[0]
    expected = stats.t.interval(0.95, table["df"].min(), table["mean"].iloc[0], scale.iloc[0])
    assert_allclose(interval, expected)
    constrained = model.fit_constrained("a + b + c = 1", *covariance).sample(50)
    assert_allclose(constrained[["a", "b", "c"]].sum(axis=1), 1)


def test_imposed_inequality_truncates_the_coefficients_own_posterior(frame):
    model = smb.BayesianOLS(FORMULA, frame)
    row = model.fit(*COVARIANCES[1]).summary_frame().loc["b"]
    scale = (row["upper"] - row["mean"]) / stats.t.ppf(0.975, row["df"])
    res = model.fit_constrained(f"b > {row['mean']:.17f}", *COVARIANCES[1])
    expected = stats.t.ppf([0.5125, 0.9875], row["df"], row["mean"], scale)
    assert_allclose(res.conf_int().loc["b"], expected, atol=0.02 * scale)
    assert_allclose(res.prob(f"b > {row['upper']:.17f}"), 0.05, rtol=1e-6)


def test_summary_says_why_the_pvalue_and_the_interval_disagree():
    assert "few clusters carry the estimate" in get_text(
        fit_case(DESIGNS["did, 2 treated"](0, 3.0))
    )
    assert "correlated beyond maxlags=4" in get_text(fit_case(make_series(0, rho=0.99)))
    texts = (get_text(fit_case(make_short_panel(seed, 0.25))) for seed in range(10))
    assert any("effects nested in the clusters" in text for text in texts)
    assert "degrees of freedom" in get_text(fit_case(DESIGNS["did, 2 treated"](0)).sddr("law = 0"))


def test_unit_root_warning_needs_persistent_residuals():
    rng = np.random.default_rng(0)
    walks = pd.DataFrame(rng.normal(size=(300, 2)).cumsum(axis=0), columns=["y", "a"])
    res = smb.BayesianOLS("y ~ a", walks).fit("HAC", {"maxlags": 4})
    assert all("unit root" in get_text(result) for result in (res, res.bayes_factor("a = 0")))
    for _ in range(4):
        noise = pd.DataFrame({"y": rng.normal(size=30_000)})
        assert "unit root" not in get_text(
            smb.BayesianOLS("y ~ 1", noise).fit("HAC", {"maxlags": 4})
        )


@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.simulation
def test_results_pickle_and_save(frame, covariance, tmp_path):
    res = smb.BayesianOLS(FORMULA, frame, time="t", entity="id").fit(*covariance)
    for result in (
        res,
        res.model_average(),
        res.model_average(["y ~ a"]),
        res.bayes_factor("y ~ a"),
    ):
        text = str(result)
        assert str(pickle.loads(pickle.dumps(result))) == text
        result.save(tmp_path / "result")
        assert str(smb.load(tmp_path / "result")._saved.live) == text


@pytest.mark.simulation
@pytest.mark.parametrize(
    "design",
    ["did, 2 treated", "one large cluster, among 5 treated", "lognormal x", "hac, AR(0.9)"],
)
def test_noise_rarely_gives_strong_evidence(design):
    cases = [DESIGNS[design](seed) for seed in range(200)]
    log_bfs = [fit_case(case).log_bayes_factors[case.tested[0]] for case in cases]
    assert np.mean(np.array(log_bfs) > np.log(20)) <= 0.01
