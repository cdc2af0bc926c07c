"""A regular calendar gives the same results as integer times; an ambiguous one raises ValueError."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.tseries.holiday import GoodFriday, USFederalHolidayCalendar
from scipy import signal

import sm_bayescompare as smb

ROW_COUNT = 122


def build_dates(freq, start="2001-01-01", **options):
    return pd.date_range(start, periods=ROW_COUNT, freq=freq, **options)


def build_clock_hours(start):
    return build_dates("2h", start).tz_localize(
        "America/New_York", nonexistent="shift_forward", ambiguous=np.ones(ROW_COUNT, dtype=bool)
    )


CALENDARS = {
    **{
        freq: build_dates(freq)
        for freq in (
            *("6W", "13W", "26W", "4W", "30D", "90D", "365D", "D", "3D", "36h", "5h", "15min"),
            *("MS", "ME", "2ME", "QE", "QS-FEB", "YE", "YS-JUL", "BME", "BMS", "BQE", "BYE"),
            *("SME", "SMS", "WOM-3FRI", "250ms"),
        )
    },
    "mid-month": build_dates("MS") + pd.Timedelta(days=14),
    "before 1677": build_dates("YS", "1500-01-01", unit="s"),
    "days before 1677": build_dates("D", "1500-01-01", unit="s"),
    "days in a zone": build_dates("D", tz="Europe/Paris"),
    "hours in a zone": build_dates("2h", "2021-03-10", tz="America/New_York"),
    "odd clock hours": build_clock_hours("2021-03-10 01:00"),
    "even clock hours": build_clock_hours("2021-03-10"),
    "clock hours in autumn": build_clock_hours("2021-11-03"),
    "quarterly periods": pd.period_range("1990Q1", periods=ROW_COUNT, freq="Q"),
    "two-month periods": pd.period_range("1990-01", periods=ROW_COUNT, freq="2M"),
    "durations": pd.timedelta_range("0D", periods=ROW_COUNT, freq="6h"),
    "large integers": pd.Index(10**17 + 3 * np.arange(ROW_COUNT)),
}
# Their future dates are approximate.
APPROXIMATE_CALENDARS = {
    "fiscal quarters": build_dates(
        pd.offsets.FY5253Quarter(weekday=5, startingMonth=12, variation="nearest")
    ),
    "fiscal years": build_dates(pd.offsets.FY5253(weekday=5, startingMonth=12)),
    "4-4-5 months": pd.Timestamp("2001-01-27")
    + pd.to_timedelta(7 * np.resize([4, 4, 5], ROW_COUNT).cumsum(), "D"),
    "decimal years": pd.Index((1990 + np.arange(ROW_COUNT) / 12).round(3)),
    "one hour a second late": build_dates("h") + pd.to_timedelta(np.eye(ROW_COUNT)[50], "s"),
    "one day a second late": build_dates("D") + pd.to_timedelta(np.eye(ROW_COUNT)[50], "s"),
}
# A short absence from these may be a holiday.
BUSINESS_CALENDARS = {
    "weekdays": build_dates("B"),
    "alternate weekdays": build_dates("2B"),
    "Sunday to Thursday": build_dates(pd.offsets.CDay(weekmask="Sun Mon Tue Wed Thu")),
    "no Saturdays": build_dates(pd.offsets.CDay(weekmask="Sun Mon Tue Wed Thu Fri")),
    "three days a week": build_dates(pd.offsets.CDay(weekmask="Mon Wed Fri")),
    "business hours": build_dates("bh"),
}


def build_series(row_count=ROW_COUNT):
    rng = np.random.default_rng(0)
    x = rng.normal(size=row_count)
    return pd.DataFrame(
        {"x": x, "y": x + signal.lfilter([1], [1, -0.8], rng.normal(size=row_count))}
    )


def fit_series(frame, **options):
    return smb.BayesianGLSCov("y ~ x + lag(x)", frame, cov=smb.AR(1), **options).fit()


def collect_statistics(res, frame):
    forecast = res.get_forecast(2, {"x": [0.0, 1.0]}).summary_frame()
    return [
        res.nobs,
        *res.log_bayes_factors,
        *res.error_params,
        *forecast["obs_ci_upper"],
        *res.predict(frame.iloc[::2]),
    ]


def assert_matches_integers(times, absent_rows, seed=0, **options):
    frame = build_series().assign(when=times, period=range(ROW_COUNT))[:-2].drop(list(absent_rows))
    frame = frame.sample(frac=1, random_state=seed)
    res = fit_series(frame, time="when", **options)
    assert_allclose(
        collect_statistics(res, frame),
        collect_statistics(fit_series(frame, time="period"), frame),
        1e-8,
    )
    return res


@pytest.mark.parametrize("name", CALENDARS | APPROXIMATE_CALENDARS)
@settings(max_examples=2)
@given(absent_rows=st.sets(st.integers(1, 115), max_size=25), seed=st.integers(0, 100))
@pytest.mark.simulation
def test_regular_calendar_matches_integers(name, absent_rows, seed):
    times = (CALENDARS | APPROXIMATE_CALENDARS)[name]
    res = assert_matches_integers(times, absent_rows, seed)
    if name in CALENDARS:
        assert list(res.get_forecast(2, {"x": [0, 1]}).predicted_mean.index) == list(times[-2:])
    future = pd.DataFrame({"x": [0.0, 1.0], "when": times[-2:]})
    assert_allclose(
        res.get_forecast(2, future[::-1]).predicted_mean,
        res.get_forecast(2, {"x": [0, 1]}).predicted_mean,
    )


@pytest.mark.parametrize("name", BUSINESS_CALENDARS)
@pytest.mark.parametrize("absent_rows", [(), range(40, 49)], ids=["complete", "long gap"])
def test_business_calendar_matches_integers(name, absent_rows):
    times = BUSINESS_CALENDARS[name]
    if name == "business hours" and absent_rows:
        absent_rows = range(41, 46)
    res = assert_matches_integers(times, absent_rows)
    assert list(res.get_forecast(2, {"x": [0, 1]}).predicted_mean.index) == list(times[-2:])


@pytest.mark.parametrize(
    ("times", "freq"),
    [
        (build_dates("B"), "B"),
        (build_dates("6W"), "6W"),
        (build_dates("D"), pd.Timedelta(days=1)),
        (build_dates("QE"), "Q"),
        (build_dates("MS"), "ME"),
        (build_dates("bh"), "bh"),
        (build_clock_hours("2021-03-10"), "2h"),
        (APPROXIMATE_CALENDARS["fiscal quarters"], "QE"),
        (BUSINESS_CALENDARS["no Saturdays"], BUSINESS_CALENDARS["no Saturdays"].freq),
        (CALENDARS["quarterly periods"], "Q"),
        (pd.Index(5 * np.arange(ROW_COUNT)), 5),
    ],
    ids=lambda value: "" if isinstance(value, pd.Index) else str(value),
)
def test_explicit_freq_is_used_and_saved(times, freq, tmp_path):
    res = assert_matches_integers(times, [10, 30, 31], freq=freq)
    res.save(tmp_path / "fit")
    assert str(smb.load(tmp_path / "fit")) == str(res)


def test_explicit_freq_overrides_the_inferred_frequency():
    frame = build_series().assign(when=build_dates("B"))
    monday_count = np.count_nonzero(frame["when"].dt.day_of_week == 0)
    assert fit_series(frame, time="when", freq="D").nobs == ROW_COUNT - monday_count


@pytest.mark.parametrize("freq", ["D", "h", "B"])
def test_randomly_retained_dates_keep_their_gaps(freq):
    frame = build_series(600).assign(when=pd.date_range("2001", periods=600, freq=freq))
    frame = frame.assign(period=frame.index).sample(frac=0.4, random_state=0)
    assert_allclose(
        fit_series(frame, time="when").error_params, fit_series(frame, time="period").error_params
    )


def test_long_absence_of_business_days_is_a_gap():
    frame = build_series(600).assign(when=pd.bdate_range("2001", periods=600)).drop(range(90, 490))
    res = fit_series(frame, time="when")
    assert res.nobs == 198
    assert "1 business day (Mon Tue Wed Thu Fri), with 1 gap (400 absent periods)" in " ".join(
        str(res).split()
    )


def test_exchange_holidays_are_not_gaps():
    holidays = USFederalHolidayCalendar().holidays("2015", "2020")
    holidays = holidays[
        ~holidays.month.isin([10]) & ~((holidays.month == 11) & (holidays.day < 15))
    ]
    dates = pd.bdate_range("2015", "2020").difference(
        holidays.union(GoodFriday.dates("2015", "2020"))
    )
    frame = build_series(len(dates)).set_axis(dates)
    res = smb.BayesianOLS("y ~ lag(x)", frame[:"2018-12-21"]).fit()
    assert res.nobs == len(frame[:"2018-12-21"]) - 1
    assert res.predict(frame["2019":]).isna().sum() == 1
    future = frame["2018-12-22":][:8]
    forecast = res.get_forecast(8, {"x": future["x"].to_numpy()})
    assert list(forecast.predicted_mean.index) == list(future.index)


def test_observed_frequency_counts_successive_times():
    rng = np.random.default_rng(0)
    dates = pd.Timestamp("2001") + pd.to_timedelta(rng.integers(1, 60, ROW_COUNT).cumsum(), "D")
    with pytest.raises(ValueError, match="1 day, with gaps, or about .*freq='observed'"):
        fit_series(build_series().set_axis(dates))
    assert_matches_integers(dates, (), freq="observed")


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        (build_dates("B").delete(20), {}, "holidays or missing.*'observed'.*freq='B'"),
        (build_dates("B").insert(5, pd.Timestamp("2001-01-06")), {}, "Sat.*'observed'.*'D'"),
        (np.append(1, 2 * np.arange(60)), {}, "step of 1, with gaps, or about a step of 2"),
        (build_dates("B").to_period("D"), {}, "closed days or gaps"),
        (build_dates("B", tz="Europe/London").tz_convert("UTC"), {}, "tz_convert"),
        (build_dates("D"), {"freq": "W"}, "same period"),
        (build_dates("D"), {"freq": 1}, "pandas frequency"),
        (build_dates("D"), {"freq": "B"}, "not an open day"),
        (np.arange(60), {"freq": "D"}, "must be a number"),
        (np.arange(60), {"freq": "often"}, "freq must be"),
        (np.arange(60), {"freq": -1}, "freq must be"),
        ([*build_dates("D").astype(str), "Total"], {}, "'Total'"),
    ],
    ids=range(12),
)
def test_ambiguous_or_invalid_times_raise_value_error(times, options, message):
    with pytest.raises(ValueError, match=message):
        fit_series(build_series(len(times)).assign(when=times), time="when", **options)


@pytest.mark.parametrize(
    ("freq", "encode"),
    [
        ("MS", lambda dates: dates.year * 100 + dates.month),
        ("MS", lambda dates: dates.year % 100 * 100 + dates.month),
        ("MS", lambda dates: dates.year + dates.month / 100),
        ("QS", lambda dates: dates.year * 10 + dates.quarter),
        ("QS", lambda dates: dates.year + dates.quarter / 10),
        ("ME", lambda dates: dates.strftime("%Y%m%d").astype(int)),
        ("D", lambda dates: dates.strftime("%Y%j").astype(int)),
        ("W-MON", lambda dates: dates.strftime("%G%V").astype(int)),
    ],
    ids=["199001", "9001", "1990.01", "19901", "1990.1", "19900131", "1990001", "weeks"],
)
def test_date_code_error_suggests_a_valid_conversion(freq, encode):
    dates = build_dates(freq, "1985-01-01")
    data = build_series().assign(when=encode(dates))
    with pytest.raises(ValueError, match="pd.to_datetime") as exc_info:
        fit_series(data, time="when")
    conversion_code = (
        str(exc_info.value).partition("Convert them with ")[2].partition(", or state")[0]
    )
    assert list(eval(conversion_code)) == list(dates)


@pytest.mark.parametrize(
    "convert",
    [
        lambda dates: pd.Index(dates.date),
        lambda dates: dates.astype("timestamp[us][pyarrow]"),
        lambda dates: pd.Index(dates.date, dtype="date32[pyarrow]"),
        lambda dates: dates.astype(str),
        lambda dates: pd.CategoricalIndex(dates.astype(str)),
        lambda dates: dates.to_period("Q").astype(str),
    ],
    ids=["date", "arrow timestamp", "arrow date", "ISO text", "categorical", "quarter text"],
)
def test_date_like_index_is_the_time(convert):
    dates = build_dates("QS")
    frame, expected = (build_series().set_axis(index)[::-1] for index in (convert(dates), dates))
    assert_allclose(
        collect_statistics(fit_series(frame), frame),
        collect_statistics(fit_series(expected), expected),
    )


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (build_dates("D").strftime("%d/%m/%Y"), "pd.to_datetime"),
        (build_dates("MS").strftime("%b %Y"), "pd.to_datetime"),
        ([*build_dates("D")[1:].astype(str), "Total"], "'Total'"),
        (pd.RangeIndex(2020, 2020 - ROW_COUNT, -1, name="year"), "time='year'"),
        (pd.MultiIndex.from_product([range(61), [1, 2]], names=["year", "half"]), "Pass time="),
    ],
    ids=range(5),
)
def test_ambiguous_index_raises_only_in_time_series_models(index, message):
    frame = build_series().set_axis(index)
    assert smb.BayesianOLS("y ~ x.abs()", frame).fit().bayes_factor("y ~ 1").sequential().bf10.size
    with pytest.raises(ValueError, match=message):
        fit_series(frame)
