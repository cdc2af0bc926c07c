import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import sm_bayescompare as smb
from sm_bayescompare.priors.bound_g_prior import compute_log_bayes_factor

from .. import dense

V = np.array([[2, 0.3, 0, 0], [0.3, 1, 0.2, 0.1], [0, 0.2, 0.5, 0], [0, 0.1, 0, 1.5]])
MEAN = np.array([0.5, 0.2, 0.4, -0.3])
PRIORS = [
    smb.Reference(),
    smb.Reference(smb.RobustG()),
    smb.Reference(smb.HyperG(2.2)),
    smb.ZellnerSiow(0.4),
    smb.GPrior("bric"),
    smb.HyperG(),
    smb.HyperGN(4),
    smb.RobustG(),
    smb.NormalGamma(MEAN, V, s2=1.5, nu=4),
    smb.IndependentNormalGamma(MEAN, V, s2=1.5, nu=4),
]


@pytest.mark.parametrize("prior", PRIORS, ids=lambda prior: type(prior).__name__)
@pytest.mark.parametrize(
    "hypothesis", ["b = 0", "a = 3", "a + b = 1, c = 0.2", "a = b = c = 0", "a = 40"]
)
def test_density_ratio_equals_ratio_of_marginal_likelihoods(data, prior, hypothesis):
    res = smb.BayesianOLS("y ~ a + b + c", data, prior=prior).fit()
    sddr = res.sddr(hypothesis)
    assert_allclose(sddr.log_bf10, res.bayes_factor(hypothesis).log_bf10, rtol=0, atol=1e-8)
    if sddr.bf01 > 1e-12:
        assert_allclose(sddr.posterior_density / sddr.prior_density * sddr.correction, sddr.bf01)


@pytest.mark.parametrize("prior", PRIORS, ids=lambda prior: type(prior).__name__)
def test_bayes_factor_table_matches_individual_tests(data, prior):
    res = smb.BayesianOLS("y ~ a + b + c", data, prior=prior).fit()
    assert_allclose(
        res.log_bayes_factors[1:],
        [res.bayes_factor(f"{name} = 0").log_bf10 for name in "abc"],
        atol=1e-10,
    )
    assert_allclose(res.bayes_factor("y ~ a + c").log_bf10, res.log_bayes_factors["b"], atol=1e-10)


def build_g_densities(n, column_count):
    min_one_plus_g = (1 + n) / column_count
    return [
        (smb.ZellnerSiow(0.5), dense.build_zellner_siow_density(n, 0.5), -30),
        (smb.HyperG(3), lambda g: 0.5 * (1 + g) ** -1.5, -40),
        (smb.HyperGN(5), lambda g: 1.5 / n * (1 + g / n) ** -2.5, -40),
        (
            smb.RobustG(),
            lambda g: np.sqrt(min_one_plus_g) / 2 * (1 + g) ** -1.5,
            np.log(min_one_plus_g - 1),
        ),
    ]


@pytest.mark.parametrize(
    ("n", "tested_count"), [(4, 2), (30, 1), (30, 27), (2000, 2), (2000, 545), (10**6, 3)]
)
@pytest.mark.parametrize("f_statistic", [0.0, 1.0, 8.0, 1e7])
@pytest.mark.simulation
def test_integral_over_g_matches_a_fine_simpson_rule(n, tested_count, f_statistic):
    gain = f_statistic * tested_count / (n - 1 - tested_count)
    for prior, density, min_log_g in build_g_densities(n, 1 + tested_count):
        log_g = np.linspace(min_log_g, 110 if tested_count < 100 else 40, 400_001)
        g = np.exp(log_g)
        log_integrand = (
            log_g
            - tested_count / 2 * np.log1p(g)
            - (n - 1) / 2 * np.log1p(gain / (1 + g))
            + np.log(density(g) + 1e-320)
        )
        expected = log_integrand.max() + np.log(
            integrate.simpson(np.exp(log_integrand - log_integrand.max()), x=log_g)
        )
        assert_allclose(
            compute_log_bayes_factor(prior, np.array([gain]), n, 1, tested_count)[0]
            - (n - 1) / 2 * np.log1p(gain),
            expected,
            rtol=1e-11,
            atol=2e-8,
        )


@pytest.mark.parametrize("row_count", [8, 20, 60])
@pytest.mark.parametrize("prior_index", range(4))
def test_g_mixture_posterior_matches_direct_integration(data, row_count, prior_index):
    frame = data[:row_count]
    prior, density, min_log_g = build_g_densities(row_count, 3)[prior_index]
    res = smb.BayesianOLS("y ~ a + b", frame, prior=prior).fit()
    x, y = frame[["a", "b"]] - frame[["a", "b"]].mean(), frame["y"] - frame["y"].mean()
    inverse = np.linalg.inv(x.T @ x)
    estimate = inverse @ (x.T @ y)
    log_g = np.linspace(min_log_g, 45, 20_001)
    g = np.exp(log_g)
    shrinkage, sum_squares = g / (1 + g), y @ y - g / (1 + g) * (y @ x @ estimate)
    weights = density(g) * g / (1 + g) * sum_squares ** (-(row_count - 1) / 2)

    def compute_expectation(values):
        return integrate.simpson(weights * values, x=log_g) / integrate.simpson(weights, x=log_g)

    conditional_posterior = stats.t(
        row_count - 1,
        shrinkage * estimate[0],
        np.sqrt(shrinkage * sum_squares / (row_count - 1) * inverse[0, 0]),
    )
    assert_allclose(res.params["a"], compute_expectation(conditional_posterior.mean()), rtol=1e-8)
    assert_allclose(
        res.bse["a"] ** 2,
        compute_expectation(
            conditional_posterior.var() + (conditional_posterior.mean() - res.params["a"]) ** 2
        ),
        rtol=1e-8,
    )
    assert_allclose(res.scale, compute_expectation(sum_squares / (row_count - 3)), rtol=1e-8)
    assert_allclose(
        [
            compute_expectation(conditional_posterior.cdf(limit))
            for limit in res.conf_int().loc["a"]
        ],
        [0.025, 0.975],
        atol=2e-6,
    )
    assert_allclose(
        res.prob("a > 0.3"), compute_expectation(conditional_posterior.sf(0.3)), atol=1e-7
    )


def test_nonzero_restriction_conditions_the_g_prior(data):
    res = smb.BayesianOLS("y ~ a + b", data, prior=smb.GPrior(20)).fit()
    y, intercept = data["y"].to_numpy(), dense.build_design_matrix(data)
    residualized = dense.build_annihilator(dense.build_design_matrix(data, "a")) @ data["b"]
    full_log_evidence = dense.compute_fixed_g_log_evidence(
        y, intercept, data[["a", "b"]].to_numpy(), 20
    )
    assert_allclose(
        res.bayes_factor("b = 0.5").log_bf10,
        full_log_evidence
        - dense.compute_fixed_g_log_evidence(
            y - 0.5 * residualized, intercept, data[["a"]].to_numpy(), 20
        ),
    )


def test_normal_gamma_and_its_submodel_match_the_closed_form(data):
    res = smb.BayesianOLS("y ~ a + b + c", data, prior=smb.NormalGamma(MEAN, V, s2=1.5, nu=4)).fit()
    x, y = dense.build_design_matrix(data, *"abc"), data["y"]
    assert_allclose(
        res.log_marginal_likelihood, dense.compute_conjugate_log_evidence(y, x, MEAN, V, 1.5, 4)
    )
    slopes = V[:3, 3] / V[3, 3]
    null_log_evidence = dense.compute_conjugate_log_evidence(
        y,
        x[:, :3],
        MEAN[:3] - slopes * MEAN[3],
        V[:3, :3] - np.outer(slopes, V[3, :3]),
        (6 + MEAN[3] ** 2 / V[3, 3]) / 5,
        5,
    )
    assert_allclose(res.model.fit_constrained("c = 0").log_marginal_likelihood, null_log_evidence)
    sddr = res.sddr("c = 0")
    assert_allclose([sddr.prior_density, sddr.correction], [stats.t(4, MEAN[3], 1.5).pdf(0), 1])
    comparison = smb.compare(["y ~ a + b", "y ~ a + b + c"], data=data, prior=res.model.prior)
    assert_allclose(comparison.log_bayes_factors.iloc[1, 0], sddr.log_bf10)


@pytest.mark.parametrize("shift", [0, 30])
def test_independent_prior_matches_direct_integration(data, shift):
    """With the prior mean far from the data, sigma² is much larger than least squares suggests."""
    frame, mean = data[:15], MEAN + shift
    res = smb.BayesianOLS(
        "y ~ a + b + c", frame, prior=smb.IndependentNormalGamma(mean, V, s2=1.5, nu=4)
    ).fit()
    x, y = dense.build_design_matrix(frame, *"abc"), frame["y"].to_numpy()
    log_sigma2 = np.linspace(-5, 14, 1500)
    log_integrand = (
        [
            stats.multivariate_normal(x @ mean, s2 * np.eye(15) + x @ V @ x.T).logpdf(y)
            for s2 in np.exp(log_sigma2)
        ]
        + stats.invgamma(2, scale=3).logpdf(np.exp(log_sigma2))
        + log_sigma2
    )
    weights = np.exp(log_integrand - log_integrand.max())
    means = [
        mean + V @ x.T @ np.linalg.solve(s2 * np.eye(15) + x @ V @ x.T, y - x @ mean)
        for s2 in np.exp(log_sigma2)
    ]
    assert_allclose(
        res.log_marginal_likelihood,
        log_integrand.max() + np.log(weights.sum() * (log_sigma2[1] - log_sigma2[0])),
        rtol=1e-10,
    )
    assert_allclose(res.params, weights @ means / weights.sum(), rtol=1e-8)
    assert_allclose(res.scale, weights @ np.exp(log_sigma2) / weights.sum(), rtol=1e-8)


def test_normal_priors_accept_scalars_vectors_and_mappings(data):
    forms = [
        (0.1, 2),
        ([0.1] * 2, [2, 2]),
        ({"a": 0.1, "Intercept": 0.1}, {"Intercept": 2, "a": 2}),
        (0.1, 2 * np.eye(2)),
    ]
    log_evidences = [
        smb.BayesianOLS("y ~ a", data, prior=smb.NormalGamma(*form, s2=1, nu=3))
        .fit()
        .log_marginal_likelihood
        for form in forms
    ]
    assert_allclose(log_evidences, log_evidences[0])


def test_reference_prior_retains_evidence_beside_a_strong_control():
    rng = np.random.default_rng(1)
    control, x, noise = np.linalg.qr(rng.normal(size=(100, 4)))[0].T[:3] * 10
    frame = {"control": control, "x": x, "y": 10 * control + 0.3 * x + noise}
    reference_bf10, zellner_siow_bf10 = (
        smb.BayesianOLS("y ~ control + x", frame, prior=prior).fit().bayes_factor("x = 0").bf10
        for prior in (smb.Reference(smb.ZellnerSiow(0.354)), smb.ZellnerSiow(0.354))
    )
    assert reference_bf10 > 5 * zellner_siow_bf10


@pytest.mark.parametrize(
    ("build_prior", "message"),
    [
        (lambda: smb.ZellnerSiow(0), "scale"),
        (lambda: smb.GPrior("unit"), "bric"),
        (lambda: smb.HyperG(2), "above 2"),
        (lambda: smb.Reference(smb.Uniform()), "alternative"),
        (lambda: smb.NormalGamma(0, -1, s2=1, nu=1), "positive"),
        (lambda: smb.NormalGamma(np.nan, 1, s2=1, nu=1), "finite"),
        (lambda: smb.NormalGamma(0, 1, s2=1, nu=0), "nu"),
        (lambda: smb.SSVS(1, 0.5), "slab"),
        (lambda: smb.Bernoulli(1.5), "between"),
        (lambda: smb.Beta(0, 1), "a must"),
    ],
)
def test_invalid_hyperparameters_raise_value_error(build_prior, message):
    with pytest.raises(ValueError, match=message):
        build_prior()


def test_undefined_result_error_names_the_cause(data):
    flat_fit, hyper_g_fit, proper_fit = (
        smb.BayesianOLS("y ~ a + b + c", data, prior=prior).fit()
        for prior in (None, smb.HyperG(), PRIORS[-2])
    )
    for call, message in [
        (lambda: flat_fit.log_marginal_likelihood, "improper"),
        (lambda: flat_fit.bayes_factor(proper_fit), "improper in different"),
        (lambda: hyper_g_fit.bayes_factor("Intercept = 0"), "intercept is flat"),
        (lambda: hyper_g_fit.hpd_test("a = b = 0"), "infinite"),
        (lambda: smb.BayesianOLS("y ~ a", data, prior=PRIORS[-2]).fit(), "one entry for each"),
        (
            lambda: smb.BayesianOLS(
                "y ~ a", data, prior=smb.NormalGamma(0, [[1, 2], [2, 1]], s2=1, nu=1)
            ).fit(),
            "positive definite",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert np.isnan(hyper_g_fit.log_bayes_factors["Intercept"])
