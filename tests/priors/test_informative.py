"""Informative priors against dense integration, and their behaviour in every comparison."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import sm_bayescompare as smb
from sm_bayescompare.numerics.factor import select_factor_nodes
from tests.priors.informative_reference import build_coefficient_rule, integrate_named

FORMULA = "y ~ a + b + c"
PRIORS = {"a": stats.t(3, 0.3, 0.2), "b": stats.norm(0, 0.1)}
STUDENT_PRIOR = {"a": PRIORS["a"]}


def simulate_data(nobs=40):
    a, b, c, d, errors = np.random.default_rng(0).normal(size=(5, nobs))
    b = b + 0.7 * a
    c = c + 0.5 * a - 0.4 * b
    columns = {"one": 1.0, "a": a, "b": b, "c": c, "d": d, "weight": np.exp(d / 2)}
    response = 1 + 0.5 * a + 0.2 * b + 0.3 * c + errors
    return pd.DataFrame(columns | {"y": response, "group": np.resize(list("uvw"), nobs)})


DATA = simulate_data()


def fit_model(priors=PRIORS, formula=FORMULA, data=DATA, **options):
    return smb.BayesianOLS(formula, data, prior=smb.Informative(priors), **options).fit()


@pytest.fixture(scope="module")
def results():
    return fit_model()


@pytest.mark.parametrize(
    ("prior", "nobs"),
    [
        (stats.t(3, 0.3, 0.2), 7),
        (stats.norm(0.3, 0.2), 7),
        (stats.cauchy(0.5, 1e-3), 40),
        (stats.t(100, 0, 0.1), 40),
        (stats.t(4, 0, 100), 40),
        (stats.norm(-2, 0.05), 400),
    ],
    ids=["t", "normal", "narrow_cauchy", "large_df", "diffuse", "conflicting_normal"],
)
def test_one_prior_matches_dense_integration(prior, nobs):
    data, priors = simulate_data(nobs), {"a": prior}
    fitted = fit_model(priors, data=data)
    flat = ["one", "b", "c"]
    log_full, points, weights = integrate_named(data, priors, flat, step=0.1)
    mean = weights @ points[:, 0]
    sd = np.sqrt(weights @ (points[:, 0] - mean) ** 2)
    assert_allclose([fitted.params["a"], fitted.bse["a"]], [mean, sd], atol=1e-6 * sd, rtol=0)
    expected = log_full - integrate_named(data, {}, flat)[0]
    assert fitted.bayes_factor("a = 0").log_bf10 == pytest.approx(expected, abs=1e-7)
    log_h1, log_h0 = (
        integrate_named(data, priors, flat[:2], tested, step=0.1)[0] for tested in ("c", None)
    )
    assert fitted.bayes_factor("c = 0").log_bf10 == pytest.approx(log_h1 - log_h0, abs=1e-7)


def test_integrates_bimodal_posterior():
    priors, flat = {"a": stats.t(3, -0.8, 0.03)}, ["one", "b", "c"]
    fitted = fit_model(priors)
    assert len(fitted.hpd_test("a = 0", alpha=0.1).region) == 2
    log_full = integrate_named(DATA, priors, flat)[0]
    for limit, expected in zip(fitted.conf_int().loc["a"], [0.025, 0.975]):
        log_mass = integrate_named(DATA, priors, flat, limits={"a": (-np.inf, limit)})[0]
        assert np.exp(log_mass - log_full) == pytest.approx(expected, abs=1e-7)
    expected = log_full - integrate_named(DATA, {}, flat)[0]
    assert fitted.log_bayes_factors["a"] == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(
    "priors",
    [
        PRIORS,
        {"a": stats.t(3, -0.3, 0.05), "b": stats.t(2, 1, 0.1)},
    ],
    ids=["t_and_normal", "conflicting_ts"],
)
def test_two_priors_match_dense_integration(priors):
    fitted = fit_model(priors)
    log_full, points, weights = integrate_named(DATA, priors, ["one", "c"], step=1)
    assert_allclose(fitted.params[["a", "b"]], weights @ points, atol=1e-7)
    covariance = np.cov(points.T, aweights=weights, ddof=0)
    assert_allclose(fitted.cov_params().loc[["a", "b"], ["a", "b"]], covariance, atol=1e-7)
    log_null = integrate_named(DATA, {"b": priors["b"]}, ["one", "c"])[0]
    for other in "a = 0", "y ~ b + c":
        assert fitted.bayes_factor(other).log_bf10 == pytest.approx(log_full - log_null, abs=1e-7)

    # Under a = b, the common value has the normalised product of the two densities.
    data = DATA.assign(a=DATA.a + DATA.b)
    log_merged, points, weights = integrate_named(data, {"a": priors["a"]}, ["one", "c"], step=0.1)
    nodes, log_weights = build_coefficient_rule([0.0], [0.5], step=0.02)
    log_mass = special.logsumexp(log_weights + sum(item.logpdf(nodes) for item in priors.values()))
    log_equal = log_merged + np.log(weights @ priors["b"].pdf(points[:, 0])) - log_mass
    assert fitted.bayes_factor("a = b").log_bf10 == pytest.approx(log_full - log_equal, abs=1e-7)


def test_three_student_priors_match_weighted_flat_posterior():
    priors = {"a": stats.t(3, 0, 0.5), "b": stats.t(5, 0.5, 0.4), "c": stats.cauchy(0, 0.6)}
    fitted = fit_model(priors)
    ols, names = fitted.frequentist, list(priors)
    flat = stats.multivariate_t(ols.params[names], ols.cov_params().loc[names, names], ols.df_resid)
    axes = [ols.params[name] + ols.bse[name] * np.arange(-10, 10.1, 0.4) for name in names]
    points = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 3)
    logs = flat.logpdf(points) + sum(priors[name].logpdf(x) for name, x in zip(names, points.T))
    assert_allclose(fitted.params[names], special.softmax(logs) @ points, atol=1e-7)
    log_mean_prior = special.logsumexp(logs) + np.log(0.4 * ols.bse[names]).sum()
    expected = log_mean_prior - flat.logpdf(np.zeros(3))
    assert fitted.bayes_factor("y ~ 1").log_bf10 == pytest.approx(expected, abs=1e-7)


def test_mixed_equalities_match_dense_integration():
    fitted = fit_model(STUDENT_PRIOR)
    log_h1 = integrate_named(DATA, STUDENT_PRIOR, ["one", "b"], "c")[0]
    expected = log_h1 - integrate_named(DATA, {}, ["one", "b"])[0]
    assert fitted.bayes_factor("a = 0, c = 0").log_bf10 == pytest.approx(expected, abs=1e-7)
    shifted = DATA.assign(y=DATA.y - 0.2 * DATA.c)
    expected = integrate_named(shifted, STUDENT_PRIOR, ["one", "b"], "c")[0]
    expected -= integrate_named(shifted.assign(y=shifted.y - 0.1 * DATA.a), {}, ["one", "b"])[0]
    actual = fitted.bayes_factor("a + c = 0.3, a = 0.1").log_bf10
    assert actual == pytest.approx(expected, abs=1e-7)
    merged = DATA.assign(a=DATA.a + DATA.c)
    log_h1, log_h0 = (
        integrate_named(merged, STUDENT_PRIOR, ["one", "b"], tested)[0] for tested in ("c", None)
    )
    assert fitted.bayes_factor("a = c").log_bf10 == pytest.approx(log_h1 - log_h0, abs=1e-7)


@pytest.mark.parametrize("hypothesis", ["a = 5", "a = b", "c = 0", "a = c, b = 0.1"])
def test_density_ratio_equals_bayes_factor(results, hypothesis):
    expected = results.bayes_factor(hypothesis).log_bf10
    assert results.sddr(hypothesis).log_bf10 == pytest.approx(expected, abs=1e-7)


def test_density_ratio_shows_the_stated_prior():
    fitted = fit_model(STUDENT_PRIOR)
    density = PRIORS["a"].pdf(0.1)
    assert fitted.sddr("a = 0.1").prior_density == pytest.approx(density, rel=1e-7)
    expected = density * smb.BayesianOLS(FORMULA, DATA).fit().sddr("c = 0").prior_density
    assert fitted.sddr("a = 0.1, c = 0").prior_density == pytest.approx(expected, rel=1e-6)


def test_inequalities_match_dense_integration():
    fitted = fit_model(STUDENT_PRIOR)
    flat, limits = ["one", "b", "c"], {"a": (-np.inf, -1.0)}
    log_mass = integrate_named(DATA, STUDENT_PRIOR, flat, limits=limits, step=0.1)[0]
    expected = log_mass - integrate_named(DATA, STUDENT_PRIOR, flat)[0] - PRIORS["a"].logcdf(-1)
    actual = fitted.bayes_factor("a < -1", against="full").log_bf10
    assert actual == pytest.approx(expected, abs=1e-6)
    sides = [fitted.bayes_factor(side, against="null").bf10 for side in ("c > 0", "c < 0")]
    assert np.mean(sides) == pytest.approx(fitted.bayes_factor("c = 0").bf10, rel=1e-6)


@pytest.mark.simulation
def test_named_and_unnamed_inequalities_have_independent_prior_masses():
    fitted = fit_model(STUDENT_PRIOR)
    hypothesis, prior_mass = "a > 0.4, c > 0", PRIORS["a"].sf(0.4) / 2
    mass = prior_mass * fitted.bayes_factor(hypothesis, against="full").bf10
    expected = mass / (1 - mass) * (1 - prior_mass) / prior_mass
    assert fitted.bayes_factor(hypothesis).bf10 == pytest.approx(expected, rel=2e-3)
    opposite = fitted.bayes_factor("a > 0.4, c < 0", against="full").bf10
    log_h1 = integrate_named(DATA, STUDENT_PRIOR, ["one", "b"], "c")[0]
    limits = {"a": (0.4, np.inf)}
    log_mass = integrate_named(DATA, STUDENT_PRIOR, ["one", "b"], "c", limits)[0]
    assert mass + prior_mass * opposite == pytest.approx(np.exp(log_mass - log_h1), rel=2e-3)


def test_diffuse_priors_give_the_default_bayes_factors():
    formula = "y ~ a + b + group"
    fitted = fit_model({"a": stats.norm(0, 1e5)}, formula)
    default = smb.BayesianOLS(formula, DATA).fit()
    assert_allclose([fitted.params, fitted.bse], [default.params, default.bse], rtol=1e-6)
    for hypothesis in "b = 0.1, group = 0", "a = b":
        expected = default.bayes_factor(hypothesis).log_bf10
        assert fitted.bayes_factor(hypothesis).log_bf10 == pytest.approx(expected, abs=1e-7)


def test_results_do_not_depend_on_units(results):
    data = DATA.assign(y=1e4 * DATA.y, a=1e-5 * DATA.a, b=1e6 * DATA.b, c=1e3 * DATA.c)
    priors = {"b": stats.norm(0, 1e-3), "a": stats.t(3, 0.3e9, 0.2e9)}
    rescaled = fit_model(priors, "y ~ c + b + a", data)
    names = results.params.index
    assert_allclose(rescaled.params[names], results.params * [1e4, 1e9, 1e-2, 10], rtol=1e-7)
    assert_allclose(rescaled.log_bayes_factors[names], results.log_bayes_factors, atol=1e-7)
    expected = results.bayes_factor("a = c, b = c").log_bf10
    actual = rescaled.bayes_factor("a = 1e8 * c, 1000 * b = c").log_bf10
    assert actual == pytest.approx(expected, abs=1e-7)


def test_weights_and_absorbed_effects_match_dense_integration():
    fitted = fit_model(STUDENT_PRIOR, "y ~ a + b", weights="weight", absorb="group")
    columns = DATA[["y", "a", "b"]].join(pd.get_dummies(DATA.group, dtype=float))
    whitened, flat = columns.mul(np.sqrt(DATA.weight), axis=0), ["b", "u", "v", "w"]
    log_h1, log_h0 = (integrate_named(whitened, priors, flat)[0] for priors in (STUDENT_PRIOR, {}))
    assert fitted.log_bayes_factors["a"] == pytest.approx(log_h1 - log_h0, abs=1e-7)


@pytest.mark.simulation
def test_autoregressive_errors_match_dense_integration():
    cov, prior = smb.AR(1, prior=smb.Beta(2, 2)), smb.Informative(STUDENT_PRIOR)
    fitted = smb.BayesianGLSCov("y ~ a + c", DATA, cov=cov, prior=prior).fit()
    columns = DATA[["y", "one", "a", "c"]]
    logs = []
    for rho, weight in zip(*np.polynomial.legendre.leggauss(48)):
        whitened = columns - rho * columns.shift()
        whitened.iloc[0] = columns.iloc[0] * np.sqrt(1 - rho**2)
        models = [(STUDENT_PRIOR, ["one", "c"]), ({}, ["one", "c"])]
        models += [(STUDENT_PRIOR, ["one"], "c"), (STUDENT_PRIOR, ["one"])]
        log_weight = np.log(weight) + 1.5 * np.log1p(-(rho**2))
        logs.append([log_weight + integrate_named(whitened, *model)[0] for model in models])
    log_evidences = special.logsumexp(logs, axis=0)
    expected = log_evidences[::2] - log_evidences[1::2]
    assert_allclose(fitted.log_bayes_factors[["a", "c"]], expected, atol=1e-6)
    for hypothesis in "a + ar.L1 = 0", "a = 0, c = 0, ar.L1 = 0":
        expected = fitted.bayes_factor(hypothesis).log_bf10
        assert fitted.sddr(hypothesis).log_bf10 == pytest.approx(expected, abs=1e-6)


@pytest.mark.simulation
@pytest.mark.parametrize(
    "cov",
    [
        smb.MA(1),
        smb.Equicorrelated("group"),
        smb.Multiplicative("~ d"),
        # This V is not positive definite at every value that the prior allows.
        smb.Custom(
            lambda eta: np.eye(40) + eta[0] * (np.eye(40, k=1) + np.eye(40, k=-1)),
            {"neighbour": stats.uniform(-0.7, 1.4)},
        ),
    ],
    ids=lambda cov: type(cov).__name__,
)
def test_error_structures_give_equal_density_ratios(cov):
    prior = smb.Informative(STUDENT_PRIOR | {"c": stats.norm(0, 1)})
    fitted = smb.BayesianGLSCov("y ~ a + c", DATA, cov=cov, prior=prior).fit()
    expected = fitted.bayes_factor("a = 0").log_bf10
    assert fitted.sddr("a = 0").log_bf10 == pytest.approx(expected, abs=1e-6)


def test_nodes_are_independent_of_their_batch(results):
    model_set = results.bayes_factor("c = 0")._model_pair.model_set
    bound_prior = model_set.bound_priors[0]
    columns = DATA[["one", "a", "b", "c", "y"]].to_numpy()
    r = np.array([np.linalg.qr(np.delete(columns, row, axis=0), "r") for row in range(12)])
    factor = results._fit.bound_errors.compute_factor(np.zeros((1, 0)))
    factor = replace(select_factor_nodes(factor, np.zeros(len(r), dtype=int), r), nobs=39)
    log_evidences = bound_prior.compute_log_evidence(factor)
    means = bound_prior.compute_posterior(factor).compute_node_means()
    for node in 0, 11:
        single = select_factor_nodes(factor, [node], r[[node]])
        assert_allclose(bound_prior.compute_log_evidence(single), log_evidences[node], atol=1e-7)
        assert_allclose(bound_prior.compute_posterior(single).mean(), means[node], atol=1e-7)


def test_average_weights_match_dense_integration():
    average = fit_model(STUDENT_PRIOR, "y ~ a + c").model_average(model_prior=smb.Uniform())
    logs = [
        [integrate_named(DATA, priors, ["one"], tested)[0] for tested in (None, "c")]
        for priors in ({}, STUDENT_PRIOR)
    ]
    probabilities = special.softmax(logs)
    expected = [probabilities[1].sum(), probabilities[:, 1].sum()]
    assert_allclose(average.inclusion[["a", "c"]], expected, atol=1e-7)


def test_dominant_term_does_not_hide_the_others():
    data = DATA.assign(y=DATA.y + 20 * DATA.d)
    formulas = ["y ~ a + d + c", "y ~ a + d", "y ~ a + c"]
    comparison = smb.compare(formulas, data=data, prior=smb.Informative(STUDENT_PRIOR))
    expected = fit_model(STUDENT_PRIOR, formulas[0], data).log_bayes_factors["c"]
    assert comparison.log_bayes_factors.loc[formulas[0], formulas[1]] == pytest.approx(expected)


def test_other_results_keep_their_own_priors(results):
    default = smb.BayesianOLS("y ~ c", DATA).fit()
    other = fit_model({"a": stats.norm(0, 1), "b": stats.cauchy()})
    expected = results.bayes_factor(default).log_bf10 - other.bayes_factor(default).log_bf10
    assert results.bayes_factor(other).log_bf10 == pytest.approx(expected, abs=1e-7)
    assert expected != pytest.approx(0, abs=0.1)


@pytest.mark.simulation
def test_sensitivity_scales_only_the_tested_prior(results):
    table = results.bayes_factor("a = 0").sensitivity([3]).log_bf10
    expected = fit_model(PRIORS | {"a": stats.t(3, 0.3, 0.6)}).log_bayes_factors["a"]
    assert table.to_numpy().tolist() == [[pytest.approx(expected)]]
    table = results.bayes_factor("c = 0").sensitivity([3]).log_bf10
    prior = smb.Informative(PRIORS, smb.ZellnerSiow(3))
    expected = smb.BayesianOLS(FORMULA, DATA, prior=prior).fit().log_bayes_factors["c"]
    assert table.loc[3, "Zellner-Siow"] == pytest.approx(expected)


@pytest.mark.simulation
def test_conforms_to_the_prior_interface():
    assert smb.check_prior(smb.Informative(PRIORS)) == {}


def test_power_study_keeps_untested_coefficients_flat():
    rates = [
        smb.power_study({"Intercept": 50, "a": 1, "b": 0.4}, [30], reps=60, prior=prior)
        .summary_frame()["bayes_factor"]
        .iloc[-1]
        for prior in (None, smb.Informative({"a": stats.norm(0, 1e4)}))
    ]
    assert 0 < rates[0] == rates[1] < 1


def test_summaries_state_the_prior(results):
    text = " ".join(str(results.bayes_factor("a = 0.1")).split())
    assert "a ~ t(3, 0.3, 0.2), b ~ norm(0, 0.1)" in text
    assert "Flat in every model compared: Intercept, c, log sigma." in text
    assert "centred" not in text


def test_saved_results_keep_the_prior(results, tmp_path):
    results.save(tmp_path / "fit.smb")
    for restored in smb.load(tmp_path / "fit.smb"), pickle.loads(pickle.dumps(results)):
        assert restored.model.prior == results.model.prior
        assert restored.bayes_factor("a = c").log_bf10 == results.bayes_factor("a = c").log_bf10


def test_names_accept_any_spelling():
    first = fit_model({"b:a": stats.norm(scale=0.1), "I(c**2)": stats.t(df=3)}, "y ~ a:b + I(c**2)")
    priors = {"a:b": stats.norm(0, 0.1), "I(c ** 2)": stats.t(3, 0, 1)}
    assert_allclose(first.params, fit_model(priors, "y ~ a:b + I(c**2)").params, rtol=1e-12)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({}, "at least one"),
        ({"a": stats.gamma(2)}, "not scipy.stats.gamma"),
        ({"a": (0, 1)}, "must be scipy.stats.norm"),
        ({"a": stats.norm([0, 1])}, "one number"),
        ({"a": stats.norm(0, 0)}, "scale > 0"),
        ({"a": stats.t(0.5)}, "df >= 1"),
        (dict.fromkeys("abcd", PRIORS["a"]), "at most 3 Student t"),
        ({"aa": PRIORS["a"]}, "Did you mean 'a'"),
        (dict.fromkeys(["a", "Q('a')"], PRIORS["a"]), "two priors"),
    ],
)
def test_invalid_priors_raise_value_error(priors, message):
    with pytest.raises(ValueError, match=message):
        fit_model(priors)


def test_undefined_comparisons_name_the_reason(results):
    default = smb.BayesianOLS(FORMULA, DATA).fit()
    with pytest.raises(smb.UndefinedResultError, match="flat prior in another"):
        results.bayes_factor(default)
    with pytest.raises(smb.UndefinedResultError, match="Name all their coefficients"):
        results.bayes_factor("a > c > 0")
    with pytest.raises(smb.UndefinedResultError, match="cov_type='HC1'"):
        results.model.fit(cov_type="HC1")
    with pytest.raises(smb.UndefinedResultError, match="no posterior mean"):
        fit_model(STUDENT_PRIOR, data=DATA[:5]).summary()
    shrunk = smb.BayesianOLS("y ~ d", DATA, prior=smb.ZellnerSiow()).fit()
    with pytest.raises(smb.UndefinedResultError, match="flat prior in another"):
        fit_model({"Intercept": stats.norm()}).bayes_factor(shrunk)
