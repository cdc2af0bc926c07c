"""The classical figures and the options of fits with a sandwich covariance."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import sm_bayescompare as smb
from sm_bayescompare.robust.estimators import ClusterEstimator, Scale

from ..robust.designs import DESIGNS, fit_case

COVARIANCES = [
    *((f"HC{number}", {}) for number in range(4)),
    ("HAC", {"maxlags": 3}),
    ("HAC", {"maxlags": 2, "use_correction": True, "kernel": "uniform"}),
    ("HAC", {"maxlags": 2, "kernel": "uniform", "weights_func": "bartlett"}),
    ("hac-groupsum", {"maxlags": 2, "time": "t"}),
    ("nw-groupsum", {"maxlags": 1, "time": "t", "use_correction": "hac", "df_correction": False}),
    ("hac-groupsum", {"maxlags": 1, "time": "t", "use_correction": False, "kernel": "uniform"}),
    ("cluster", {"groups": "t"}),
    ("cluster", {"groups": "t", "use_correction": False, "df_correction": False}),
    ("cluster", {"groups": ["t", "id"]}),
]


@pytest.mark.parametrize(("cov_type", "options"), COVARIANCES)
@pytest.mark.parametrize("use_t", [None, True])
def test_classical_columns_equal_statsmodels(data, cov_type, options, use_t):
    incomplete_frame = data.assign(a=data["a"].mask(data.index == 7))
    reference_kwds = options | {
        key: incomplete_frame.dropna()[options[key]].to_numpy()
        for key in options.keys() & {"groups", "time"}
    }
    reference_fit = smf.wls("y ~ a + b", incomplete_frame, weights=incomplete_frame["w"]).fit(
        cov_type=cov_type, cov_kwds=reference_kwds, use_t=use_t
    )
    res = smb.BayesianOLS("y ~ a + b", incomplete_frame, weights="w").fit(
        cov_type=cov_type, cov_kwds=options, use_t=use_t
    )
    for fit in (res, res.frequentist, smb.BayesianOLS.from_results(reference_fit).fit()):
        assert_allclose(
            [fit.tvalues, fit.pvalues], [reference_fit.tvalues, reference_fit.pvalues], rtol=1e-8
        )
    test, expected = res.hpd_test("a + b = 0.3"), reference_fit.f_test("a + b = 0.3")
    assert_allclose(
        [test.statistic, test.pvalue],
        [expected.fvalue, expected.pvalue],
        rtol=1e-8,
    )
    header = res.summary().as_text()
    assert f"{reference_fit.fvalue:#.4g}" in header and f"{reference_fit.f_pvalue:#.3g}" in header
    assert all(
        "Approximate" in str(result)
        for result in (
            res,
            test,
            res.anova(),
            res.sddr("a = 0"),
            res.contrast("a + b"),
            res.bayes_factor("a > 0"),
        )
    )


def test_homoskedastic_sandwich_matches_the_exact_posterior(data, monkeypatch):
    model = smb.BayesianOLS("y ~ a + b + g", data)
    exact = model.fit()
    monkeypatch.setattr(
        ClusterEstimator,
        "estimate_scales",
        lambda self, directions: (
            [Scale(np.eye(directions.shape[2]), exact.df_resid)] * len(directions)
        ),
    )
    robust = model.fit(cov_type="HC0")
    assert_allclose(
        [robust.log_bayes_factors, robust.bse], [exact.log_bayes_factors, exact.bse], rtol=1e-9
    )
    assert "exact" not in str(robust.bayes_factor("g = 0"))
    for hypothesis in ("g = 0", "a + b = 1", "b > 0", "0 < b < 0.5", "y ~ a"):
        assert_allclose(
            robust.bayes_factor(hypothesis).log_bf10,
            exact.bayes_factor(hypothesis).log_bf10,
            rtol=1e-7,
        )


def test_unsupported_requests_on_a_robust_fit_raise_value_error(data):
    res = smb.BayesianOLS("y ~ a + b", data).fit(cov_type="cluster", cov_kwds={"groups": "id"})
    for call in (
        res.information_criteria,
        res.residual_test,
        lambda: res.encompass("y ~ z"),
        lambda: res.bayes_factor("a = 0", method="bic"),
        lambda: smb.BayesianOLS("y ~ a", data, prior=smb.ZellnerSiow()).fit("HC1"),
    ):
        with pytest.raises(ValueError, match="needs a likelihood.*BayesianGLSCov"):
            call()


@pytest.mark.parametrize(
    ("cov_type", "options", "message"),
    [
        ("HC9", {}, "cov_type must be"),
        ("HAC", {}, "maxlags"),
        ("cluster", {}, "groups"),
        ("HC1", {"groups": "id"}, "does not take"),
        ("HAC", {"maxlags": 1, "weights_func": "parzen"}, "weights_func.*'parzen'"),
        ("HAC", {"maxlags": 1, "kernel": 3}, "kernel.*not 3"),
        (
            "HAC",
            {"maxlags": 1, "use_correction": "cluster"},
            "use_correction must be True or False",
        ),
        ("hac-groupsum", {"maxlags": 1}, "time="),
        ("hac-groupsum", {"maxlags": 1, "time": "t", "use_correction": True}, "'hac' or 'cluster'"),
        ("cluster", {"groups": "id", "df_correction": "no"}, "df_correction must be"),
        ("cluster", {"groups": np.zeros(60)}, "two groups"),
        *(
            (name, {}, f"{name}' is not supported")
            for name in ("fixed scale", "cluster-crv3", "cluster-jk", "hac-panel", "nw-panel")
        ),
    ],
)
def test_invalid_options_raise_value_error(data, cov_type, options, message):
    with pytest.raises(ValueError, match=message):
        smb.BayesianOLS("y ~ a", data).fit(cov_type, options)


def test_driscoll_kraay_reads_periods_from_the_model_or_the_options(data):
    dated = data.assign(t=pd.date_range("2000", periods=12, freq="YS").delete([3, 4])[data["t"]])
    numbered = data.assign(t=np.delete(np.arange(12), [3, 4])[data["t"]])
    options = {"maxlags": 2, "time": numbered["t"].to_numpy()}
    expected = smf.ols("y ~ a", data).fit(cov_type="hac-groupsum", cov_kwds=options)
    for frame in (numbered, dated, dated.sample(frac=1, random_state=0)):
        for roles, keys in [
            ({"time": "t", "entity": "id"}, {}),
            ({"time": "t"}, {}),
            ({}, {"time": "t"}),
        ]:
            res = smb.BayesianOLS("y ~ a", frame, **roles).fit(
                "hac-groupsum", {"maxlags": 2} | keys
            )
            assert_allclose(res.tvalues, expected.tvalues)
            assert "cosine" in str(res)


def test_negative_two_way_variance_is_nan_beside_no_interval():
    res = next(
        res
        for seed in range(20)
        if (res := fit_case(DESIGNS["two-way, year dummies"](seed))).tvalues.isna().any()
    )
    assert res.summary_frame().loc["x"].notna().all()
    assert res.bse[res.tvalues.isna()].isna().all()


def test_clustered_sequential_starts_at_the_second_cluster(data):
    def compute_bayes_factor(frame):
        return (
            smb.BayesianOLS("y ~ a", frame).fit("cluster", {"groups": "id"}).bayes_factor("a = 0")
        )

    actual = compute_bayes_factor(data).sequential([8, 35]).log_bf10
    assert_allclose(actual, [compute_bayes_factor(data[:35]).log_bf10])
