"""Comparisons and averages of fixed transformations of one response."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import sm_bayescompare as smb

from ..dense import build_design_matrix, compute_flat_log_evidence
from . import dense

QUANTILE_COLUMNS = ["median", "obs_ci_lower", "obs_ci_upper"]
# Each response, with the function and its derivative.
TRANSFORMS = {
    "np.log(y)": (np.log, lambda y: 1 / y),
    "I(1 / y)": (lambda y: 1 / y, lambda y: -(y**-2.0)),
    "np.arcsinh(y - 9)": (lambda y: np.arcsinh(y - 9), lambda y: 1 / np.hypot(1, y - 9)),
    "np.log(y / (40 - y))": (lambda y: special.logit(y / 40), lambda y: 40 / y / (40 - y)),
    "standardize(np.sqrt(y))": (np.sqrt, lambda y: 0.5 / np.sqrt(y)),
}


def normalize_response(y, response):
    function, derivative = TRANSFORMS[response]
    return function(y) / stats.gmean(np.abs(derivative(y)))


def compute_log_bf(formulas, frame, **options):
    return smb.compare(formulas, data=frame, **options).log_bayes_factors.iloc[0, 1]


@pytest.mark.parametrize("response", TRANSFORMS)
def test_transformation_matches_dense_evidence(frame, response):
    y, x = frame["y"].to_numpy(), build_design_matrix(frame, "a", "b")
    z = normalize_response(y, response)
    expected = compute_flat_log_evidence(z, x) - compute_flat_log_evidence(y, x)
    actual = compute_log_bf([f"{response} ~ a + b", "y ~ a + b"], frame)
    assert actual == pytest.approx(expected, abs=1e-9)


def test_different_regressors_match_dense_evidence(frame):
    y, x = frame["y"].to_numpy(), build_design_matrix(frame, "b", "c", "z")
    expected = dense.compute_zellner_siow_log_evidence(
        normalize_response(y, "np.log(y)"), x[:, :2], x[:, 2:3]
    ) - dense.compute_zellner_siow_log_evidence(y, x[:, :2], x[:, 3:])
    actual = compute_log_bf(["np.log(y) ~ b + c", "y ~ b + z"], frame)
    assert actual == pytest.approx(expected, abs=1e-7)


def test_weights_effects_and_serial_errors_match_dense_evidence(frame):
    y = frame["y"].to_numpy()
    x = np.column_stack([frame["a"], pd.get_dummies(frame["id"], dtype=float)])
    angles, weights = dense.build_gauss_rule(-np.pi / 2, np.pi / 2, 60)
    lags = np.abs(np.subtract.outer(np.arange(10), np.arange(10)))
    scales = np.outer(frame["w"], frame["w"]) ** -0.5
    log_evidences = [
        dense.compute_power_log_evidences(
            y, x, np.kron(np.eye(6), rho**lags / (1 - rho**2)) * scales, np.array([0.0, 1.0])
        )
        for rho in np.sin(angles)
    ]
    logs, levels = special.logsumexp(log_evidences, 0, (weights * np.cos(angles))[:, None])
    options = {"cov": smb.AR(1), "weights": "w", "absorb": "id", "entity": "id", "time": "t"}
    actual = compute_log_bf(["np.log(y) ~ a", "y ~ a"], frame, **options)
    assert actual == pytest.approx(logs - levels, abs=1e-6)


def test_pivots_treat_an_affine_response_as_the_same_response(frame):
    frame["y"] += 8 * frame["a"] + 30
    terms = ["a", "a + b", "c", "a + C(id)"]
    responses = ["y", "I(1000 * y)", "I(3 - y / 50)", "y"]
    same = smb.compare([f"y ~ {term}" for term in terms], data=frame)
    mixed = smb.compare([" ~ ".join(pair) for pair in zip(responses, terms)], data=frame)
    assert "Treated as controls: a" in str(same)
    assert_allclose(mixed.log_bayes_factors, same.log_bayes_factors, atol=1e-8)
    columns = ["aic", "bic", "dic", "penalized_expected_deviance"]
    assert_allclose(mixed.summary_frame()[columns], same.summary_frame()[columns], atol=1e-7)
    predictions = [result.average().get_prediction(frame[:2]) for result in (mixed, same)]
    assert_allclose(*(prediction.conf_int(obs=True) for prediction in predictions), rtol=1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_units_and_row_order_change_nothing(frame, seed):
    rng = np.random.default_rng(seed)
    factor = 10 ** rng.uniform(-12, 12)
    changed = frame.assign(y=factor * frame["y"]).sample(frac=1, random_state=rng)
    formulas = ["y ~ a", "np.log(y) ~ a + b", "np.sqrt(y) ~ z", "I(y ** -2) ~ a"]
    first, second = (smb.compare(formulas, data=rows, weights="w") for rows in (frame, changed))
    assert_allclose(second.log_bayes_factors, first.log_bayes_factors, atol=1e-8)
    medians = [result.average().predict(frame[:3]) for result in (first, second)]
    assert_allclose(medians[1] / factor, medians[0], rtol=1e-8)


def test_every_entry_point_gives_one_bayes_factor(frame, tmp_path):
    expected = compute_log_bf(["y ~ a", "np.log(y) ~ a"], frame)
    levels = smb.BayesianOLS("y ~ a", frame).fit()
    logs = smb.BayesianOLS("np.log(y) ~ a", frame[::-1]).fit()
    arrays = smb.BayesianOLS(frame["y"].to_numpy(), build_design_matrix(frame, "a")).fit()
    logs.save(tmp_path / "logs")
    loaded = smb.load(tmp_path / "logs")
    table = smb.summary_col([levels, logs])
    actual = [
        levels.bayes_factor("np.log(y) ~ a").log_bf10,
        levels.bayes_factor(logs).sequential([30, 60]).log_bf10[60],
        levels.bayes_factor(logs, method="laplace").log_bf10,
        arrays.bayes_factor(logs).log_bf10,
        -loaded.bayes_factor("y ~ a").log_bf10,
        special.logit(levels.model_average([logs]).probabilities.iloc[0]),
        special.logit(table.summary_frame().loc["P(model)"].iloc[0, 0]),
    ]
    assert_allclose(actual, expected, atol=1e-9)
    assert "(2), np.log(y)" in " ".join(str(table).split())
    early = levels.bayes_factor(logs).sequential([30]).log_bf10[30]
    assert early == pytest.approx(compute_log_bf(["y ~ a", "np.log(y) ~ a"], frame[:30]))


def test_classical_figures_include_the_jacobian(frame):
    def compute_log_likelihood(power):
        z = special.boxcox(frame["y"], power)
        return (
            smf.ols("z ~ a", frame.assign(z=z)).fit().llf + (power - 1) * np.log(frame["y"]).sum()
        )

    best = optimize.minimize_scalar(lambda power: -compute_log_likelihood(power), bounds=(-2, 2))
    logs = smb.BayesianOLS("np.log(y) ~ a", frame).fit()
    result = logs.bayes_factor("y ~ a")
    assert result.statistic == pytest.approx(2 * (-best.fun - compute_log_likelihood(1)), abs=1e-7)
    assert result.pvalue == pytest.approx(stats.chi2.sf(result.statistic, 1))
    log_ratio = compute_log_likelihood(0) - compute_log_likelihood(1)
    assert logs.bayes_factor("y ~ a", method="bic").log_bf10 == pytest.approx(log_ratio)
    # With equal means, the training fraction 3/60 leaves the rest of the likelihood ratio.
    fractional = logs.bayes_factor("y ~ a", method="fractional").log_bf10
    assert fractional == pytest.approx(57 / 60 * log_ratio)
    assert np.isnan(logs.bayes_factor("np.log1p(y) ~ a").pvalue)


def test_average_predicts_quantiles_of_the_response(frame):
    y, x = frame["y"].to_numpy(), build_design_matrix(frame, "a")
    functions = {"y": lambda y: y, "np.log(y)": np.log, "I(1 / y)": lambda y: -1 / y}
    comparison = smb.compare([f"{response} ~ a" for response in functions], data=frame)
    average, new_data = comparison.average(), {"a": [1.5, np.nan]}
    terms = [dense.compute_predictive_terms(h(y), x, [1, 1.5]) for h in functions.values()]

    def compute_cdf(value):
        pairs = zip(functions.values(), terms)
        cdfs = [special.stdtr(df, (h(value) - mean) / scale) for h, (mean, scale, df) in pairs]
        return comparison.probabilities @ cdfs

    actual = average.get_prediction(new_data).summary_frame()[QUANTILE_COLUMNS]
    assert_allclose(actual.iloc[0], dense.solve_quantiles(compute_cdf), rtol=1e-8)
    assert actual.iloc[1].isna().all()
    assert average.predict(new_data)[0] == actual["median"][0]
    assert average.best_model().model.endog_names == "np.log(y)"
    assert average.predict(new_data, using="best")[0] == pytest.approx(np.exp(terms[1][0]))


def test_mass_beyond_the_range_of_a_transformation_is_at_its_end(frame):
    def predict_limits(response, value):
        formulas = [f"{response} ~ a", "y ~ a"]
        average = smb.compare(formulas, data=frame, model_prior=[1, 0]).average()
        return average.get_prediction({"a": [value]}).conf_int(obs=True)[0]

    fit = smb.BayesianOLS("np.sqrt(y) ~ a", frame).fit()
    lower, upper = fit.get_prediction({"a": [-14]}).conf_int(obs=True)[0]
    assert lower < 0 < upper
    assert_allclose(predict_limits("np.sqrt(y)", -14), [0, upper**2], atol=1e-10)
    assert predict_limits("I(y ** 2)", -14)[0] == 0
    assert predict_limits("I(1 / y)", 8)[1] == np.inf


def test_coefficients_on_different_scales_are_not_pooled(frame, tmp_path):
    average = smb.BayesianOLS("np.log(y) ~ a + b", frame).fit().model_average(["np.sqrt(y) ~ a"])
    average.save(tmp_path / "average")
    loaded = smb.load(tmp_path / "average")
    for ask in (lambda: average.params, average.conf_int, lambda: loaded.bse):
        with pytest.raises(smb.UndefinedResultError, match="different scales"):
            ask()
    with pytest.raises(smb.UndefinedResultError, match="different scales"):
        smb.summary_col([average])
    with pytest.raises(smb.UndefinedResultError, match="predicted_median"):
        _ = average.get_prediction().predicted_mean
    assert "Averaged coefficients" not in str(average)
    assert_allclose(loaded.predict(frame[:2]), average.predict(frame[:2]))


@pytest.mark.parametrize(
    ("response", "message"),
    [
        ("y.rank()", r"not pointwise: as with a rank.* rows \(index "),
        ("I(y / y.max())", "not pointwise"),
        ("diff(y)", "not pointwise: it reads other periods"),
        ("I((y - 1.5) ** 2)", r"not strictly monotone.* \(index 7"),
        ("np.minimum(y, 50)", r"not strictly monotone.* 2 rows \(index 3, 4\)"),
        ("I(1 / (y - 1.5))", r"not strictly monotone.* \(index 7"),
        ("np.sqrt(y - 0.25)", r"infinite or undefined derivative in 1 row \(index 7\)"),
        ("I((y - 60) ** 3)", r"zero, infinite or undefined derivative in 1 row \(index 3\)"),
        ("I(y / w)", "not written as functions of the same single column"),
    ],
)
def test_response_without_a_jacobian_is_refused(frame, response, message):
    frame.loc[[3, 4, 7], "y"] = 60, 70, 0.25
    frame["y"] = frame["y"].where(frame.index == 7, frame["y"].clip(lower=2.1 + frame["t"] / 100))
    with pytest.raises(smb.UndefinedResultError, match=message):
        smb.compare(["y ~ a", f"{response} ~ a"], data=frame)


def test_undefined_comparisons_are_refused(frame):
    formulas = ["y ~ a", "np.log(y) ~ a"]
    model = smb.BayesianOLS(formulas[0], frame)
    prior = smb.NormalGamma(0, 1, s2=1, nu=1)
    for ask, message in [
        (
            lambda: model.fit("HC3").bayes_factor(smb.BayesianOLS(formulas[1], frame).fit()),
            "no density",
        ),
        (lambda: smb.compare(formulas, data=frame, cov_type="HC3"), "no density"),
        (lambda: smb.compare(formulas, data=frame, prior=prior), "units of one response"),
        (lambda: smb.compare(["y ~ 0 + a", formulas[1]], data=frame), "intercept"),
        (lambda: model.fit_constrained("a = 1").bayes_factor(formulas[1]), "in the units of y"),
        (lambda: model.fit().encompass("np.log(y) ~ b"), "one scale"),
        (lambda: model.fit().bayes_factor(formulas[1], method="imaginary-sample"), "and response"),
    ]:
        with pytest.raises(smb.UndefinedResultError, match=message):
            ask()


def test_jacobian_is_accurate_over_many_orders_of_magnitude(frame):
    frame["y"] = np.exp(np.linspace(-30, 30, 60))
    expected = {"np.log(y)": 1 / frame["y"], "np.log1p(y)": 1 / (1 + frame["y"])}
    for response, derivatives in expected.items():
        design = smb.BayesianOLS(f"{response} ~ a", frame)._design
        assert_allclose(design.response_transform.derivatives, derivatives, rtol=1e-9)


def test_function_that_raises_outside_its_domain_is_inverted(frame):
    def transform(values):
        return stats.boxcox(np.append(values, [1, 2]), 0.0)[:-2]

    actual = smb.compare(["y ~ a", "transform(y) ~ a"], data=frame).average()
    expected = smb.compare(["y ~ a", "np.log(y) ~ a"], data=frame).average()
    assert_allclose(actual.predict(frame[:2]), expected.predict(frame[:2]), rtol=1e-9)


def test_log_of_a_nonpositive_response_names_the_rows(frame):
    frame.loc[[2, 5], "y"] = 0, -1
    with pytest.raises(ValueError, match=r"undefined in 2 rows \(index 2, 5\)"):
        smb.compare(["y ~ a", "np.log(y) ~ a"], data=frame)
