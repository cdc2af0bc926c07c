"""Models with `absorb=` match models with explicit dummies."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import sm_bayescompare as smb
from sm_bayescompare.numerics import absorb


@pytest.fixture
def panel(data):
    """An unbalanced panel with two groups of entities that share no period."""
    frame = data.drop([0, 1, 2, 14, 33, 47])
    return frame.assign(
        t=frame["t"] + 10 * (frame["id"] >= 3), y=frame["y"] + frame["id"], cluster=frame.index % 7
    )


def add_dummies(panel, factors):
    """Return `panel` with full-rank dummies for `factors`, and the dummies' names."""
    dummies = pd.get_dummies(panel[factors].astype(str), dtype=float)
    dummies = dummies.drop(columns=["id_0", *(["t_0", "t_10"] if "t" in factors else [])])
    return panel.join(dummies), list(dummies)


@pytest.mark.parametrize("factors", [["id"], ["id", "t"]])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("max_dense_levels", [0, 2000])
@pytest.mark.simulation
def test_absorbed_effects_match_explicit_dummies(
    panel, factors, weights, max_dense_levels, monkeypatch
):
    monkeypatch.setattr(absorb, "MAX_DENSE_LEVELS", max_dense_levels)
    frame, dummies = add_dummies(panel, factors)
    names, dummy_terms = ["a", "b", "c"], " + " + " + ".join(dummies)
    models = (
        smb.BayesianOLS("y ~ a + b + c", frame, absorb=factors, weights=weights),
        smb.BayesianOLS("y ~ a + b + c" + dummy_terms, frame, weights=weights),
    )

    def collect_statistics(model, formula_suffix):
        res = model.fit()
        robust_tables = [
            model.fit(*options).summary_frame().loc[names].astype(float)
            for options in (
                ("HC1",),
                ("HAC", {"maxlags": 2, "use_correction": True}),
                ("cluster", {"groups": "cluster"}),
            )
        ]
        average = model.model_average(keep=dummies if formula_suffix else [])
        test_statistics = [
            res.bayes_factor("y ~ a + z" + formula_suffix).log_bf10,
            res.sddr("a = b").log_bf10,
            res.bayes_factor("b > 0").log_bf10,
            res.encompass("y ~ z" + formula_suffix, params="z").calibrated_pvalue,
        ]
        tables = [
            res.summary_frame().loc[names].astype(float),
            *robust_tables,
            res.get_prediction(frame[:9]).summary_frame(),
            average.get_prediction(frame[:9]).summary_frame(),
        ]
        other_statistics = [
            res.resid,
            res.frequentist.bse[names],
            average.inclusion[names],
            average.bse[names],
            [
                res.df_resid,
                res.rsquared,
                res.information_criteria().dic,
                res.residual_test(1).pvalue,
            ],
        ]
        return np.concatenate(
            [np.ravel(part) for part in (test_statistics, *tables, *other_statistics)]
        )

    assert_allclose(
        collect_statistics(models[0], ""),
        collect_statistics(models[1], dummy_terms),
        rtol=1e-8,
        atol=1e-10,
    )


@pytest.mark.parametrize("factors", [["id"], ["id", "g"]])
def test_leverage_includes_the_absorbed_effects(panel, factors):
    reference_fit = smf.ols("y ~ a + " + " + ".join(f"C({name})" for name in factors), panel).fit(
        cov_type="HC3"
    )
    res = smb.BayesianOLS("y ~ a", panel, absorb=factors).fit("HC3")
    assert_allclose(
        [res.tvalues["a"], res.frequentist.pvalues["a"]],
        [reference_fit.tvalues["a"], reference_fit.pvalues["a"]],
        rtol=1e-8,
    )


@pytest.mark.parametrize(
    "cov", [smb.AR(1), smb.MA(1), smb.Groupwise("g")], ids=lambda cov: cov.label
)
def test_absorbed_effects_match_dummies_under_correlated_errors(panel, cov):
    options = {"cov": cov, "time": "t", "entity": "id"}
    actual, expected = (
        smb.BayesianGLSCov("y ~ a", panel, absorb="id", **options).fit(),
        smb.BayesianGLSCov("y ~ a + C(id)", panel, **options).fit(),
    )
    future = pd.DataFrame({"id": [4, 4, 1, 1], "a": [0.1, 0.2, 0.3, 0.4], "g": "u"})
    for get_values in (
        lambda res: [
            res.params["a"],
            res.bse["a"],
            res.log_bayes_factors["a"],
            res.tvalues["a"],
            res.rsquared,
            *res.error_params,
        ],
        lambda res: res.get_prediction(future).conf_int(obs=True),
        lambda res: res.get_forecast(2, future).summary_frame(),
    ):
        assert_allclose(get_values(actual), get_values(expected), rtol=1e-6)


def test_invalid_use_of_absorb_raises_value_error(panel):
    res = smb.BayesianOLS("y ~ a", panel, absorb=["id", "t"]).fit()
    for call, message in [
        (lambda: res.predict({"a": 0, "id": 9, "t": 3}), "level 9"),
        (lambda: res.predict({"a": 0, "id": 0, "t": 13}), "not identified"),
        (lambda: res.bayes_factor(smb.BayesianOLS("y ~ a", panel).fit()), "absorb different"),
        (lambda: smb.BayesianOLS("y ~ a", panel, absorb=["id", "t", "g"]), "one or two"),
        (
            lambda: smb.BayesianGLSCov("y ~ a", panel, cov=smb.AR(1), absorb=["id", "t"]),
            "one factor",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
