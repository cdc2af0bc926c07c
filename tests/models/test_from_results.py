"""`from_results` preserves the terms and statistics of a statsmodels fit."""

import pandas as pd
import polars
import pytest
import statsmodels.formula
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import sm_bayescompare as smb


@pytest.mark.filterwarnings("ignore:Using dict data:DeprecationWarning")
@pytest.mark.parametrize("engine", ["patsy", "formulaic"])
@pytest.mark.parametrize("convert", [pd.DataFrame, polars.from_pandas, dict])
@pytest.mark.parametrize("formula", ["y ~ a + g", "y ~ center(a) + g + a:b"])
def test_from_results_keeps_the_terms(data, formula, convert, engine, monkeypatch, tmp_path):
    monkeypatch.setattr(statsmodels.formula.options, "formula_engine", engine)
    frame = data.assign(y=data["y"].mask(data.index == 3))
    fit = smf.ols(formula, convert(frame)).fit()
    smb.BayesianOLS.from_results(fit).fit().save(tmp_path / "fit")
    expected = smb.BayesianOLS(formula, frame).fit().bayes_factor("g = 0").log_bf10
    for res in (smb.BayesianOLS.from_results(fit).fit(), smb.load(tmp_path / "fit")):
        assert_allclose(res.tvalues[fit.model.exog_names], fit.tvalues)
        assert_allclose(res.bayes_factor("g = 0").log_bf10, expected)
        assert_allclose(res.predict(data[:3]), fit.fittedvalues[:3])


def test_from_results_keeps_the_terms_of_an_edited_frame(data, tmp_path):
    fit, expected = smf.ols("y ~ a * g", data).fit(), smb.BayesianOLS("y ~ a * g", data).fit()
    data["a"] = 0.0
    smb.BayesianOLS.from_results(fit).fit().save(tmp_path / "fit")
    res = smb.load(tmp_path / "fit")
    assert_allclose(res.anova().log_bayes_factors, expected.anova().log_bayes_factors)
    assert_allclose(res.model_average().inclusion, expected.model_average().inclusion)
    with pytest.raises(ValueError, match=r"BayesianOLS\(formula, data\)"):
        res.predict(data)


def test_from_results_resolves_the_formulas_local_functions(data):
    def fit_locally():
        def compute_square(column):
            return column**2

        return smf.ols("y ~ compute_square(a)", data).fit()

    fit = fit_locally()
    assert_allclose(smb.BayesianOLS.from_results(fit).fit().predict(data), fit.fittedvalues)


def test_from_results_keeps_a_hac_fit_with_a_dropped_row(data):
    frame = data.assign(y=data["y"].mask(data.index == 9)).set_axis(
        pd.date_range("2001", periods=60)
    )
    fit = smf.ols("y ~ a", frame).fit(cov_type="HAC", cov_kwds={"maxlags": 3})
    assert_allclose(smb.BayesianOLS.from_results(fit).fit().pvalues, fit.pvalues)


@pytest.mark.parametrize(
    ("build_fit", "message"),
    [
        (
            lambda data: smf.ols("y ~ a + c + z", data).fit_regularized(alpha=0.2, refit=True),
            "regulari",
        ),
        (lambda data: smf.ols("y ~ a", data).fit_regularized(alpha=0.2), "regulari"),
        (lambda data: smf.ols("y ~ a", data, hasconst=False).fit(), "hasconst=False"),
        (lambda data: smf.ols("y ~ a", data).fit(use_t=False), "use_t=False"),
        (
            lambda data: smf.ols(
                "y ~ a", data.set_axis(pd.date_range("2001", periods=60)).sample(60, random_state=0)
            ).fit(cov_type="HAC", cov_kwds={"maxlags": 3}),
            "unsorted dates",
        ),
        (lambda data: smb.BayesianOLS("y ~ a", data, absorb="id").fit().frequentist, "absorbed"),
    ],
    ids=range(6),
)
def test_from_results_rejects_unsupported_fits(data, build_fit, message):
    fit = build_fit(data)
    with pytest.raises(ValueError, match=message):
        smb.BayesianOLS.from_results(fit)
