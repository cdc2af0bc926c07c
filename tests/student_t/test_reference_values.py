"""Student-t fits against long importance samples, a dense grid and statsmodels."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.miscmodels.tmodel import TLinearModel

import sm_bayescompare as smb

from .designs import (
    REFERENCE_NAMES,
    REFERENCES,
    fit_reference,
    fit_student,
    list_reference_bayes_factors,
    read_values,
    simulate_frame,
)


@pytest.fixture(scope="module", params=REFERENCE_NAMES)
def case(request):
    name = request.param
    read_csv = None if "stackloss" in name else request.getfixturevalue("read_published_csv")
    return name, REFERENCES[name], *fit_reference(name, read_csv)


def test_posterior_matches_reference(case):
    _, reference, results, _ = case
    sds, intervals = read_values(reference["bse"]), results.conf_int()
    assert_allclose(results.params / sds, read_values(reference["params"]) / sds, atol=0.02)
    assert_allclose(results.bse, sds, rtol=0.02)
    for column, key in enumerate(["conf_int lower", "conf_int upper"]):
        assert_allclose(intervals[column] / sds, read_values(reference[key]) / sds, atol=0.05)
    assert results.scale == pytest.approx(reference["scale (mean of sigma^2)"][0], rel=0.005)
    if "df mean" in reference:
        sd, quantiles = reference["df sd"][0], read_values(reference["df quantiles"])
        assert results.error_params["df"] == pytest.approx(reference["df mean"][0], abs=0.02 * sd)
        assert results.error_bse["df"] == pytest.approx(sd, rel=0.02)
        assert_allclose(results.error_conf_int().iloc[0], quantiles.iloc[[0, 2]], atol=0.05 * sd)


def test_bayes_factors_match_reference_within_their_errors(case):
    name, reference, results, normal = case
    for bayes_factor, expected in list_reference_bayes_factors(name, results, normal):
        assert abs(bayes_factor.log_bf10 - expected) < min(bayes_factor.error + 0.001, 0.02)
    assert_allclose(
        results.log_bayes_factors, read_values(reference["log_bayes_factors"]), atol=0.02
    )


def test_outliers_and_prediction_match_reference(case):
    _, reference, results, _ = case
    outliers = results.get_outliers()
    for column in ("weight", "probability"):
        expected = read_values(reference[f"outliers: {column}"])
        assert_allclose(outliers[column].iloc[expected.index.astype(int)], expected, atol=0.01)
    row = results.get_prediction(pd.DataFrame([reference["prediction at"]])).summary_frame()
    expected = read_values(reference["prediction"])
    actual = row[["mean", "obs_ci_lower", "obs_ci_upper"]].iloc[0]
    assert_allclose(actual, expected, atol=0.005 * np.ptp(expected))


def fit_statsmodels(results):
    """Return the reference's maximum-likelihood entries for df = 4, from `TLinearModel`."""
    x, y = results.model.exog, results.model.endog
    fits = []
    for columns in [x, *(np.delete(x, index, axis=1) for index in range(x.shape[1]))]:
        q, r = np.linalg.qr(columns)
        with warnings.catch_warnings(action="ignore"):  # It miscounts its own parameters.
            fit = TLinearModel(y, q, fix_df=4).fit(method="bfgs", gtol=1e-7, disp=0)
        fits.append((np.linalg.solve(r, fit.params[:-1]), fit.llf))
    (params, llf), *restricted = fits
    ratios = [2 * (llf - value) for _, value in restricted]
    return {"params": params, "llf": llf, "likelihood ratio against 0": ratios}


def test_maximum_likelihood_matches_reference(case):
    _, reference, results, normal = case
    expected = reference.get("maximum likelihood") or fit_statsmodels(results)
    params = pd.Series(expected["params"])
    assert_allclose(
        results.summary_frame()["coef"], params, rtol=2e-4, atol=1e-4 * results.bse.min()
    )
    assert_allclose(
        results.tvalues**2, pd.Series(expected["likelihood ratio against 0"]), atol=1e-3
    )
    frequentist = results.frequentist
    assert_allclose(frequentist.pvalues[results.params.index], results.pvalues)
    assert frequentist.model.loglike(frequentist.params.to_numpy()) == pytest.approx(
        expected["llf"], abs=1e-4
    )
    if len(results.error_params):
        ratio = expected["likelihood ratio against normal errors"]
        test = results.bayes_factor(normal)
        assert test.statistic == pytest.approx(ratio, abs=1e-3)
        assert test.pvalue == pytest.approx(stats.chi2.sf(ratio, 1) / 2 if ratio else 1, rel=1e-3)


def test_subset_average_matches_reference():
    average = fit_reference("stackloss", None)[0].model_average()
    reference = REFERENCES["stackloss"]["model_average(), BetaBinomial(1, 1)"]
    sds = read_values(reference["bse"])
    assert_allclose(average.inclusion, read_values(reference["inclusion"]), atol=0.01)
    assert_allclose(average.params[1:] / sds, read_values(reference["params"]) / sds, atol=0.02)
    assert_allclose(average.bse[1:], sds, rtol=0.02)


def test_weighted_fit_matches_dense_grid():
    frame = simulate_frame(12, 1).assign(w=np.linspace(0.5, 2, 12))
    x, y = (frame[name].to_numpy() * np.sqrt(frame["w"].to_numpy()) for name in ("x0", "y"))
    results = fit_student("y ~ 0 + x0", frame, weights="w")
    slopes, log_sigma, u = np.ix_(
        np.arange(-100, 101) / 20, np.linspace(-3, 3, 41), np.linspace(-4, 5, 25)
    )
    sigma, df = np.exp(log_sigma), 1 + np.exp(u)
    errors = (y - slopes[..., None] * x) / sigma[..., None]
    log_density = stats.t.logpdf(errors, df[..., None]).sum(axis=-1) - 12 * log_sigma
    density = np.exp(log_density + u) * stats.gamma.pdf(df - 1, 2, scale=10)
    prior = stats.cauchy.pdf(slopes, scale=sigma * np.sqrt(12 * (df + 3) / (df + 1) / (x @ x)))
    h1_density = density * prior
    bayes_factor = results.sddr("x0 = 0")
    expected = np.log(h1_density.sum() / 20 / density[100].sum())
    assert abs(bayes_factor.log_bf10 - expected) < bayes_factor.error
    assert bayes_factor.posterior_density == pytest.approx(
        20 * h1_density[100].sum() / h1_density.sum(), rel=0.02
    )
    marginal = density.sum(axis=(1, 2)) / density.sum()
    assert results.params["x0"] == pytest.approx(marginal @ slopes.ravel(), abs=0.005)
    negative = results.prob("x0 < 0")
    assert abs(negative - marginal[:100].sum() - marginal[100] / 2) < negative.error + 5e-4


def test_evidence_equals_the_normal_one_with_one_residual():
    frame = simulate_frame(4)
    bayes_factor = fit_student("y ~ .", frame).bayes_factor(smb.BayesianOLS("y ~ .", frame).fit())
    assert abs(bayes_factor.log_bf10) < bayes_factor.error < 0.02


@pytest.fixture(scope="module")
def normal_limit():
    frame = simulate_frame(60, 3)
    return fit_student("y ~ .", frame, 1e6), smb.BayesianOLS("y ~ .", frame).fit()


@pytest.mark.parametrize(
    "other", ["x0 > 3", "x0 > x1 > 0", "-0.1 < x1 < 0.1", "x0 = 1, x1 = 0", "y ~ x0 + I(x1 ** 2)"]
)
def test_bayes_factor_tends_to_the_normal_one(normal_limit, other):
    actual, expected = (results.bayes_factor(other) for results in normal_limit)
    assert abs(actual.log_bf10 - expected.log_bf10) < actual.error < 0.03


@pytest.mark.parametrize("hypothesis", ["x0 = 0", "x1 = 0, x2 = 0"])
def test_hpd_test_tends_to_the_f_test(normal_limit, hypothesis):
    actual, expected = (results.hpd_test(hypothesis) for results in normal_limit)
    assert abs(actual.tail_probability - expected.pvalue) < actual.error < 0.05 * expected.pvalue


def test_outliers_tend_to_those_of_normal_errors(normal_limit):
    actual, expected = (results.get_outliers() for results in normal_limit)
    assert expected["probability"].max() > 0.05
    assert_allclose(actual, expected, atol=0.005)


def test_screened_average_with_a_pivot_tends_to_the_normal_one():
    frame = simulate_frame(90, 10, df=1e6)
    frame["y"] += 100 * frame["x1"]
    actual = smb.BayesianOLS("y ~ .", frame, errors=smb.StudentT(1e6)).model_average()
    expected = smb.BayesianOLS("y ~ .", frame).model_average()
    assert actual.interval_probability < 1
    assert_allclose(actual.inclusion, expected.inclusion, atol=0.003)
    assert_allclose(actual.log_inclusion_bf, expected.log_inclusion_bf, atol=0.05, rtol=0.002)
    assert_allclose(actual.params / expected.bse, expected.params / expected.bse, atol=0.02)


@pytest.mark.parametrize("options", [{}, {"absorb": "firm"}, {"weights": "value"}])
def test_normal_outlier_probabilities_match_the_noncentral_t(grunfeld, options):
    results = smb.BayesianOLS("invest ~ value + capital", grunfeld, **options).fit()
    x = pd.get_dummies(grunfeld["firm"], dtype=float) if "absorb" in options else np.ones(220)
    columns = np.column_stack([x, grunfeld[["value", "capital", "invest"]]])
    columns *= np.sqrt(grunfeld[["value"]].to_numpy()) if "weights" in options else 1
    q = np.linalg.qr(columns[:, :-1])[0]
    leverages, residuals = (q**2).sum(axis=1), columns[:, -1] - q @ (q.T @ columns[:, -1])
    df = 220 - q.shape[1]
    statistics = residuals / np.sqrt(leverages * (residuals @ residuals) / df)
    shifts = special.ndtri(0.5 + 0.5 * 0.95 ** (1 / 220)) / np.sqrt(leverages)
    expected = np.nan_to_num(stats.nct.cdf(np.abs(statistics), df, shifts))
    outliers = results.get_outliers()
    assert_allclose(outliers["leverage"], leverages, atol=1e-10)
    assert_allclose(outliers["probability"], expected, atol=1e-6)
