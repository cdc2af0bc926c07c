import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sm_bayescompare as smb

CALENDARS = {
    "numbers": pd.Index(np.arange(1950, 2250, 5)),
    "fractions": pd.Index((1990 + np.arange(60) / 12).round(3)),
    "periods": pd.period_range("2000Q1", periods=60, freq="Q"),
    "month starts": pd.date_range("2000-01", periods=60, freq="MS"),
    "quarter ends": pd.date_range("2000-01", periods=60, freq=pd.offsets.QuarterEnd()),
    "years": pd.date_range("1950", periods=60, freq="YS"),
    "weeks": pd.date_range("2000-01-02", periods=60, freq="W"),
    "days over a clock change": pd.date_range("2021-03-01", periods=60, tz="Europe/Paris"),
    "hours": pd.date_range("2021-03-27", periods=60, freq=pd.offsets.Hour(), tz="Europe/Paris"),
    "text": pd.period_range("2000-01", periods=60, freq="M").astype(str),
}


@pytest.mark.parametrize("name", CALENDARS)
def test_absent_times_are_gaps_and_rows_are_sorted_by_time(data, name):
    times, absent_rows = CALENDARS[name], [10, 11, 30, 57, 58, 59]
    incomplete_frame = data.assign(
        y=data["y"].mask(data.index.isin(absent_rows)),
        a=data["a"].mask(data.index.isin(absent_rows)),
    )
    expected = smb.BayesianGLSCov("y ~ lag(a) + diff(a, 2)", incomplete_frame, cov=smb.AR(1)).fit()
    frame = data.assign(when=times).drop(absent_rows).sample(frac=1, random_state=0)
    fits = [smb.BayesianGLSCov("y ~ lag(a) + diff(a, 2)", frame, cov=smb.AR(1), time="when").fit()]
    if isinstance(times, pd.DatetimeIndex | pd.PeriodIndex):
        fits.append(
            smb.BayesianGLSCov(
                "y ~ lag(a) + diff(a, 2)", frame.set_index("when"), cov=smb.AR(1)
            ).fit()
        )
    for res in fits:
        assert res.nobs == 48
        assert_allclose(
            [*res.params, *res.error_params], [*expected.params, *expected.error_params], rtol=1e-8
        )
        forecast = res.get_forecast(2, {"a": [0.0, 1.0]}).summary_frame()
        assert_allclose(
            forecast, expected.get_forecast(2, {"a": [0.0, 1.0]}).summary_frame(), rtol=1e-7
        )
        assert name in ("text", "fractions") or list(forecast.index) == list(times[57:59])


def test_lags_stay_within_entities(data):
    res = smb.BayesianOLS(
        "y ~ lag(y) + lag(C(g), 2)",
        data.sample(frac=1, random_state=0).set_index(["id", "t"]),
        time="t",
        entity="id",
    ).fit()
    shifted_frame = data.assign(
        before=data.groupby("id")["y"].shift(), earlier=data.groupby("id")["g"].shift(2)
    )
    assert_allclose(res.params, smb.BayesianOLS("y ~ before + earlier", shifted_frame).fit().params)


def test_lags_read_rows_before_the_subset(data):
    model = smb.BayesianOLS("y ~ center(lag(a))", data, subset=data.index >= 20)
    assert model.nobs == 40
    assert_allclose(model.exog[:, 1], data["a"][19:59] - data["a"][19:59].mean())


def test_invalid_time_arguments_raise_value_error(data):
    dated_frame = data.set_index(
        pd.to_datetime((2000 + data["t"]).astype(str), format="%Y").rename(None)
    )
    assert smb.BayesianOLS("y ~ a", dated_frame).fit().nobs == 60
    for call, message in [
        (lambda: smb.BayesianOLS("y ~ lag(a)", dated_frame), "entity="),
        (lambda: smb.BayesianGLSCov("y ~ a", data, cov=smb.AR(1), time="t"), "entity="),
        (
            lambda: smb.BayesianOLS("y ~ lag(a)", data.assign(when="01/02/2020"), time="when"),
            "pd.to_datetime",
        ),
        (lambda: smb.BayesianOLS("y ~ lag(a)", data, time="w"), "whole multiples"),
        (lambda: smb.BayesianOLS("y ~ lag(a, 0.5)", data), "whole number"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def fit_dynamic_panel(frame, **options):
    return smb.BayesianOLS("invest ~ lag(invest) + value", frame, **options).fit()


@pytest.mark.parametrize("levels", [["firm", "year"], ["year", "firm"], ["firm", "date"]], ids=str)
@pytest.mark.parametrize("options", [{}, {"entity": "firm"}, {"time": "year"}], ids=str)
def test_two_level_index_is_entity_and_time(grunfeld, levels, options):
    grunfeld["date"] = pd.to_datetime(grunfeld["year"].astype(int).astype(str))
    expected = fit_dynamic_panel(grunfeld, entity="firm", time="year")
    frame = grunfeld.sample(frac=1, random_state=0).set_index(levels)
    res = fit_dynamic_panel(frame, **options)
    assert round(res.params["lag(invest)"], 2) == 0.94
    assert_allclose(res.params, expected.params)
    assert_allclose(res.predict(frame).dropna(), res.fittedvalues)
    future = {"firm": ["IBM"], "value": [900.0]}
    assert_allclose(*(fit.get_forecast(1, future).predicted_mean for fit in (res, expected)))


def test_lags_with_absorb_need_an_entity(grunfeld):
    with pytest.raises(ValueError, match="entity='firm'"):
        fit_dynamic_panel(grunfeld, absorb="firm")
    panel = grunfeld.set_index(["firm", "year"])
    assert smb.BayesianOLS("invest ~ lag(value)", panel, absorb="firm").nobs == 209


def test_fiscal_years_may_end_in_different_months(grunfeld):
    months = pd.factorize(grunfeld["firm"])[0] + 1
    ends = pd.to_datetime({"year": grunfeld["year"], "month": months, "day": 1})
    frame = grunfeld.assign(end=ends + pd.offsets.MonthEnd()).drop([3, 50])
    actual, expected = (
        smb.BayesianGLSCov(
            "invest ~ lag(value)", frame, cov=smb.AR(1), entity="firm", time=time
        ).fit()
        for time in ("end", "year")
    )
    assert_allclose(
        [*actual.params, *actual.error_params], [*expected.params, *expected.error_params]
    )
    assert "1 year, with 2 gaps (2 absent periods) within each of 11" in " ".join(
        str(actual).split()
    )
    # One firm moves its year end.
    frame.loc[10:19, "end"] += pd.offsets.MonthEnd(5)
    assert fit_dynamic_panel(frame, entity="firm", time="end", freq="YE").nobs == expected.nobs


@pytest.mark.parametrize("time", ["year", "array", None])
def test_prediction_keeps_the_fitted_period(data, time):
    frame = data.assign(year=1950 + data.index)
    time = frame["year"].to_numpy() if time == "array" else time
    res = smb.BayesianOLS("y ~ lag(a)", frame, time=time).fit()
    assert res.predict(frame.loc[[5, 15, 25]]).isna().all()
    assert_allclose(res.predict(frame.loc[[15, 14]]), [res.fittedvalues[15], np.nan])


def test_new_times_off_the_fitted_grid_raise_value_error(data):
    res = smb.BayesianOLS("y ~ lag(a)", data.assign(year=5 * data.index), time="year").fit()
    with pytest.raises(ValueError, match="One period of the fit is a step of 5"):
        res.predict({"a": [0, 1], "year": [300, 301]})


@pytest.mark.parametrize("entity", [None, "half"])
def test_hac_keeps_gaps(data, entity):
    frame = data.assign(period=data.index, half=data.index % 2).sample(40, random_state=0)
    if entity:
        frame["period"] //= 2
    res = smb.BayesianOLS("y ~ a", frame, time="period", entity=entity).fit("HAC", {"maxlags": 4})
    x = res.model.exog
    scores = x @ np.linalg.inv(x.T @ x) * res.resid.to_numpy()[:, None]
    kernel = np.maximum(1 - np.abs(np.subtract.outer(*[frame["period"].to_numpy()] * 2)) / 5, 0)
    if entity:
        kernel *= np.equal.outer(*[frame[entity].to_numpy()] * 2)
    expected = np.sqrt(np.diag(scores.T @ kernel @ scores))
    assert_allclose([res.summary_frame()["std_err"], res.frequentist.bse], [expected, expected])


def test_forecast_error_names_only_the_missing_columns(data):
    with pytest.raises(ValueError, match=r"future values of a\. Pass"):
        smb.BayesianOLS("y ~ lag(y) + a", data).fit().get_forecast(4)


def test_variance_formula_keeps_the_fitted_period(data):
    frame = data.assign(year=1950 + data.index)
    res = smb.BayesianGLSCov("y ~ a", frame, time="year", cov=smb.Multiplicative("~ lag(z)")).fit()
    se_obs = res.get_prediction(frame.loc[[15, 5, 14]]).se_obs
    assert_allclose(se_obs, [res.get_prediction().se_obs[15], np.nan, np.nan])
