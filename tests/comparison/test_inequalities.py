import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import sm_bayescompare as smb

from .. import dense

PRIORS = [
    smb.Reference(),
    smb.ZellnerSiow(),
    smb.HyperG(),
    smb.NormalGamma(0, 1, s2=1, nu=4),
    smb.IndependentNormalGamma(0, 1, s2=1, nu=4),
]
parametrize_priors = pytest.mark.parametrize(
    "prior", PRIORS, ids=lambda prior: type(prior).__name__
)


def fit_model(data, prior=None, cov=smb.IID()):  # noqa: B008
    return smb.BayesianGLSCov("y ~ a + b + c", data, prior=prior, cov=cov).fit()


@parametrize_priors
@pytest.mark.parametrize("cov", [smb.IID(), smb.AR(1)], ids=lambda cov: cov.label)
def test_one_sided_factors_average_to_the_two_sided(data, prior, cov):
    res = fit_model(data, prior, cov)
    one_sided_factors = [
        res.bayes_factor(hypothesis, against="null").bf10 for hypothesis in ("b > 0", "b < 0")
    ]
    assert_allclose(np.mean(one_sided_factors), res.bayes_factor("b = 0").bf10, rtol=1e-7)
    assert_allclose(
        res.bayes_factor("b > 0").bf10, one_sided_factors[0] / one_sided_factors[1], rtol=1e-7
    )


@parametrize_priors
@pytest.mark.simulation
def test_narrowing_interval_converges_to_the_density_ratio(data, prior):
    res = fit_model(data, prior)
    differences = [
        abs(
            res.bayes_factor(
                f"{0.1 - half_width} < b < {0.1 + half_width}", against="full"
            ).log_bf10
            + res.sddr("b = 0.1").log_bf10
        )
        for half_width in (1e-1, 1e-2, 1e-5, 1e-9)
    ]
    assert differences[0] > differences[1] > 10 * differences[2]
    assert differences[3] < 1e-6
    joint_result = res.bayes_factor("-1e-4 < b < 1e-4, -1e-4 < c < 1e-4", against="full")
    assert_allclose(
        joint_result.log_bf10, -res.sddr("b = c = 0").log_bf10, atol=4 * joint_result.error + 1e-4
    )


def test_interval_under_a_fixed_g_matches_direct_integration(data):
    res = fit_model(data, smb.Reference(smb.GPrior(5)))
    annihilator = dense.build_annihilator(dense.build_design_matrix(data, "a", "c"))
    x, y = annihilator @ data["b"], annihilator @ data["y"]
    # The prior is centred on the interval's midpoint.
    b, log_sigma = np.linspace(0.1, 0.7, 601)[:, None], np.linspace(-1.5, 1.5, 601)
    sigma = np.exp(log_sigma)
    prior = stats.norm(0.4, sigma * np.sqrt(5 / (x @ x)))

    def compute_likelihood(value):
        return np.exp(
            -57 * log_sigma - (y @ y - 2 * value * (x @ y) + value**2 * (x @ x)) / (2 * sigma**2)
        )

    interval_evidence = integrate.simpson(
        compute_likelihood(b) * prior.pdf(b), x=b[:, 0], axis=0
    ) / (prior.cdf(0.7) - prior.cdf(0.1))
    assert_allclose(
        res.bayes_factor("0.1 < b < 0.7", against="null").bf10,
        interval_evidence.sum() / compute_likelihood(0.4).sum(),
        rtol=1e-7,
    )


@pytest.mark.parametrize("prior", PRIORS[1:], ids=lambda prior: type(prior).__name__)
@pytest.mark.parametrize("hypothesis", ["a > b > 0", "a > b > c", "a > 0, b > 0, a > c, b > c"])
@pytest.mark.simulation
def test_order_constraints_match_monte_carlo(data, prior, hypothesis):
    res, expression = fit_model(data, prior), hypothesis.replace(",", " and")
    posterior_mass = res.sample(400_000).eval(expression).mean()
    covariance = (
        np.eye(3) if prior.flat_part == "nothing" else np.linalg.inv(data[["a", "b", "c"]].cov())
    )
    prior_mass = (
        type(data)(
            np.random.default_rng(0).multivariate_normal(np.zeros(3), covariance, 400_000),
            columns=list("abc"),
        )
        .eval(expression)
        .mean()
    )
    assert_allclose(res.prob(hypothesis), posterior_mass, atol=0.003)
    assert_allclose(
        res.bayes_factor(hypothesis, against="full").bf10, posterior_mass / prior_mass, rtol=0.02
    )
    assert_allclose(
        res.bayes_factor(hypothesis).bf10,
        posterior_mass / (1 - posterior_mass) * (1 - prior_mass) / prior_mass,
        rtol=0.03,
    )


def test_conditional_prior_mass_matches_monte_carlo(data):
    """Away from the prior's centre, each draw is divided by the prior mass given that draw's sigma."""
    res = fit_model(data, smb.GPrior(10))
    draws, centred = res.sample(400_000), data[["a", "b", "c"]] - data[["a", "b", "c"]].mean()
    sigma = np.sqrt(draws["sigma2"])
    normal = stats.multivariate_normal(cov=10 * np.linalg.inv(centred.T @ centred)[:2, :2], seed=0)
    grid = np.linspace(sigma.min(), sigma.max(), 25)
    prior_mass = np.interp(
        sigma, grid, [normal.cdf(np.array([-0.4, -0.1]) / value) for value in grid]
    )
    assert_allclose(
        res.bayes_factor("a > 0.4, b > 0.1", against="full").bf10,
        (draws.eval("a > 0.4 and b > 0.1") / prior_mass).mean(),
        rtol=0.01,
    )


def test_extreme_tail_probabilities_are_finite_and_accurate():
    rng = np.random.default_rng(0)
    x = np.linalg.qr(rng.normal(size=(5000, 2)))[0] * 70
    frame = {"a": x[:, 0], "b": x[:, 1], "y": x @ [3, 2] + rng.normal(size=5000)}
    res = smb.BayesianOLS("y ~ 0 + a + b", frame).fit()
    t = res.tvalues["a"]
    log_tail = stats.t(4998).logpdf(t) + np.log(
        integrate.quad(
            lambda u: np.exp(stats.t(4998).logpdf(t + u) - stats.t(4998).logpdf(t)), 0, 5
        )[0]
    )
    assert log_tail < -5000
    assert_allclose(res.prob("a < 0").log, log_tail, rtol=1e-9)
    assert 5000 < res.bayes_factor("a > 0").log_bf10 < 7000
    opposite_sign_result = res.bayes_factor("a < 0, b < 0", against="null")
    assert -25 < opposite_sign_result.log_bf10 < -5
    assert opposite_sign_result.error < 0.02
    assert 1000 < res.bayes_factor("a > b > 0").log_bf10 < 2000


def test_compare_hypotheses_matches_pairwise_bayes_factors(data):
    res = fit_model(data)
    comparison = res.compare_hypotheses(["b = 0", "b > 0"], complement=True)
    assert list(comparison.probabilities.index) == ["b = 0", "b > 0", "complement"]
    assert_allclose(
        comparison.log_bayes_factors["b = 0"][1:],
        [
            res.bayes_factor(hypothesis, against="null").log_bf10
            for hypothesis in ("b > 0", "b < 0")
        ],
    )
    assert len(res.compare_hypotheses(["b < 0", "b > 0"], complement=True).probabilities) == 2
    probabilities = res.compare_hypotheses(
        {"none": "b = c = 0", "up": "c = 0, b > 0", "down": "c = 0, b < 0", "either": "c = 0"}
    ).probabilities
    assert_allclose((probabilities["up"] + probabilities["down"]) / 2, probabilities["either"])
    assert_allclose(comparison.average().params["c"], res.params["c"], atol=0.02)


def test_conflicting_hypotheses_share_a_printed_centre(data):
    comparison = fit_model(data, smb.Reference(smb.GPrior(9))).compare_hypotheses(
        ["b = 0", "b = 1"]
    )
    assert "centred on b = 0.5" in str(comparison)
    y, x = data["y"].to_numpy(), dense.build_design_matrix(data, "a", "c")
    assert_allclose(
        comparison.log_bayes_factors.iloc[0, 1],
        dense.compute_flat_log_evidence(y, x) - dense.compute_flat_log_evidence(y - data["b"], x),
    )


def test_imposed_inequality_truncates_the_posterior(data):
    model = smb.BayesianOLS("y ~ a + b + c", data)
    unconstrained_fit, constrained_fit = model.fit(), model.fit_constrained("0 < b < 0.25")
    distribution = stats.t(
        56, unconstrained_fit.params["b"], unconstrained_fit.frequentist.bse["b"]
    )
    mass = distribution.cdf(0.25) - distribution.cdf(0)
    mean = distribution.expect(lb=0, ub=0.25, conditional=True)
    assert_allclose(constrained_fit.params["b"], mean, atol=1e-5)
    assert_allclose(
        constrained_fit.conf_int().loc["b"],
        distribution.ppf(distribution.cdf(0) + mass * np.array([0.025, 0.975])),
        atol=1e-4,
    )
    assert_allclose(
        constrained_fit.params["a"],
        unconstrained_fit.params["a"]
        + unconstrained_fit.cov_params().loc["a", "b"]
        / unconstrained_fit.bse["b"] ** 2
        * (mean - unconstrained_fit.params["b"]),
        atol=1e-4,
    )
    assert_allclose(
        constrained_fit.prob("b > 0.1"), (distribution.cdf(0.25) - distribution.cdf(0.1)) / mass
    )
    assert constrained_fit.sample(500)["b"].between(0, 0.25).all()
    assert constrained_fit.hpd_test("b = 0.3").tail_probability == 0
    assert_allclose(
        constrained_fit.bayes_factor(unconstrained_fit).log_bf10,
        unconstrained_fit.bayes_factor("0 < b < 0.25", against="full").log_bf10,
    )
    assert_allclose(
        constrained_fit.sddr("c = 0").log_bf10, constrained_fit.bayes_factor("c = 0").log_bf10
    )


def test_stationarity_can_be_imposed():
    y = np.cumsum(np.random.default_rng(3).normal(size=40)) + 0.02 * np.arange(40) ** 2
    model = smb.BayesianGLSCov("y ~ lag(y)", {"y": y}, cov=smb.MA(1))
    constrained_fit, draws = model.fit_constrained("-1 < lag(y) < 1"), model.fit().sample(400_000)
    stationary_draws = draws[draws["lag(y)"].abs() < 1]
    assert 0.002 < len(stationary_draws) / len(draws) < 0.9
    assert_allclose(
        [*constrained_fit.params, *constrained_fit.error_params],
        stationary_draws[["Intercept", "lag(y)", "ma.L1"]].mean(),
        atol=0.02,
    )


def test_invalid_hypotheses_raise_value_error(data):
    res = fit_model(data)
    for call, message in [
        (lambda: res.bayes_factor("a > 1, a < 0"), "contradictory"),
        (lambda: res.bayes_factor("a > b > c > a"), "contradictory"),
        (lambda: res.bayes_factor("a = 0, a > 0"), "contradictory"),
        (lambda: res.bayes_factor("a = 0", against="full"), "only to inequalities"),
        (lambda: res.bayes_factor("a > 0", method="bic"), "not defined for inequalities"),
        (lambda: res.sddr("a > 0"), "equalities only"),
        (lambda: res.hpd_test("a > 0"), "equalities only"),
        (lambda: res.prob("a = 0"), "probability zero"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_zero_can_be_tested_under_an_imposed_sign(data):
    model = smb.BayesianOLS("y ~ a + b", data)
    constrained_fit, expected = (
        model.fit_constrained("b > 0"),
        model.fit().bayes_factor("b > 0", against="null").log_bf10,
    )
    assert_allclose(
        [constrained_fit.log_bayes_factors["b"], constrained_fit.sddr("b = 0").log_bf10], expected
    )
