import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import sm_bayescompare as smb

from .. import dense


def fit_model(data, cov, **options):
    return smb.BayesianGLSCov("y ~ a + b", data, cov=cov, **options).fit()


@pytest.fixture
def integrate_posterior(data):
    """A function that integrates the unnormalised AR(1) posterior of rho from `low` to `high`."""
    y, x = data["y"].to_numpy(), dense.build_design_matrix(data, "a", "b")

    def compute_density(rho):
        return (
            np.exp(
                dense.compute_flat_log_evidence(y, x, dense.build_arma_covariance(60, [rho]))
                - dense.compute_flat_log_evidence(y, x)
            )
            / 2
        )

    def integrate_density(low, high):
        nodes, weights = dense.build_legendre_rule(70, low, high)
        return weights @ [compute_density(node) for node in nodes]

    integrate_density.compute_density = compute_density
    return integrate_density


def test_ar1_probabilities_quantiles_and_densities_match_quadrature(data, integrate_posterior):
    res, total_mass = fit_model(data, smb.AR(1)), integrate_posterior(-1, 1)
    assert_allclose(res.prob("ar.L1 > 0.3"), integrate_posterior(0.3, 1) / total_mass, rtol=1e-7)
    assert_allclose(res.prob("ar.L1 < -0.8"), integrate_posterior(-1, -0.8) / total_mass, rtol=1e-6)
    assert_allclose(
        [integrate_posterior(-1, limit) / total_mass for limit in res.error_conf_int().iloc[0]],
        [0.025, 0.975],
        atol=2e-6,
    )
    sddr = res.sddr("ar.L1 = 0.2")
    assert_allclose(
        [sddr.posterior_density, sddr.prior_density, sddr.correction],
        [integrate_posterior.compute_density(0.2) / total_mass, 0.5, 1],
        rtol=1e-7,
    )
    assert_allclose(
        res.bayes_factor("ar.L1 > 0.3").bf10,
        integrate_posterior(0.3, 1) / 0.7 / (integrate_posterior(-1, 0.3) / 1.3),
        rtol=1e-7,
    )
    equal_density_rho = optimize.brentq(
        lambda rho: (
            integrate_posterior.compute_density(rho) - integrate_posterior.compute_density(0)
        ),
        res.error_params.item(),
        0.99,
    )
    test = res.hpd_test("ar.L1 = 0")
    assert_allclose(
        test.tail_probability, 1 - integrate_posterior(0, equal_density_rho) / total_mass, atol=2e-6
    )
    ((low, high),) = test.region
    assert_allclose(
        [
            integrate_posterior(low, high) / total_mass,
            integrate_posterior.compute_density(low) / integrate_posterior.compute_density(high),
        ],
        [0.95, 1],
        atol=1e-4,
    )
    draws = res.sample(20_000)["ar.L1"]
    assert draws.nunique() > 2000
    assert_allclose((draws > 0.3).mean(), integrate_posterior(0.3, 1) / total_mass, atol=0.012)


def test_zero_restrictions_match_the_nested_structures(data):
    iid_fit, ar1_fit, ar2_fit = (
        fit_model(data, smb.IID()),
        fit_model(data, smb.AR(1)),
        fit_model(data, smb.AR(2)),
    )
    arma_fit, groupwise_fit = fit_model(data, smb.ARMA(1, 1)), fit_model(data, smb.Groupwise("g"))
    for res, hypothesis, nested_fit in [
        (ar1_fit, "ar.L1 = 0", iid_fit),
        (ar2_fit, "ar.L2 = 0", ar1_fit),
        (ar2_fit, "ar.L1 = 0, ar.L2 = 0", iid_fit),
        (arma_fit, "ma.L1 = 0", ar1_fit),
        (groupwise_fit, "log_var = 0", iid_fit),
        (fit_model(data, smb.Equicorrelated("id")), "rho = 0", iid_fit),
    ]:
        expected = res.bayes_factor(nested_fit)
        for result in (res.bayes_factor(hypothesis), res.sddr(hypothesis)):
            assert_allclose(
                [result.log_bf10, result.pvalue], [expected.log_bf10, expected.pvalue], atol=1e-6
            )


def test_restriction_on_the_first_ar2_lag_matches_quadrature(data):
    res = fit_model(data, smb.AR(2))
    y, x = data["y"].to_numpy(), dense.build_design_matrix(data, "a", "b")
    # Given ar.L1 = 0.3 the second partial autocorrelation has density 1/(1 - r) on (-1, 0.7).
    nodes, weights = dense.build_legendre_rule(80, -1, 0.7)
    weights = weights / (1 - nodes)
    restricted_log_evidence = special.logsumexp(
        [
            dense.compute_flat_log_evidence(y, x, dense.build_arma_covariance(60, [0.3, r]))
            for r in nodes
        ],
        b=weights / weights.sum(),
    )
    sddr = res.sddr("ar.L1 = 0.3")
    assert_allclose(sddr.prior_density, np.log(2 / 0.3) / 4, rtol=1e-6)
    assert_allclose(
        sddr.log_bf10,
        res.bayes_factor(fit_model(data, smb.IID())).log_bf10
        + dense.compute_flat_log_evidence(y, x)
        - restricted_log_evidence,
        atol=1e-5,
    )
    with pytest.raises(ValueError, match="infinite"):
        res.bayes_factor("ar.L1 = 0")
    with pytest.raises(ValueError, match="no density"):
        res.sddr("ar.L2 = 1.5")


@pytest.mark.parametrize(
    "cov",
    [smb.AR(2), smb.ARMA(1, 1), smb.Groupwise("g"), smb.Groupwise("id")],
    ids=lambda cov: cov.label,
)
@pytest.mark.simulation
def test_error_parameter_probabilities_match_posterior_draws(data, cov):
    res = fit_model(data, cov)
    draws, (first_name, second_name) = res.sample(40_000), res.error_params.index[:2]
    assert_allclose(
        res.prob(f"{first_name} > {second_name} + 0.2, b > 0.2"),
        ((draws[first_name] > draws[second_name] + 0.2) & (draws["b"] > 0.2)).mean(),
        atol=0.015,
    )
    for name, (low, high) in res.error_conf_int(0.2).iloc[:2].iterrows():
        assert_allclose(
            [res.prob(f"{name} < {low}"), res.prob(f"{name} < {high}")],
            [0.1, 0.9],
            atol=0.005 if len(res.error_params) > 3 else 2e-4,
        )
    ((low, high),) = res.hpd_test(f"{first_name} = 0", alpha=0.2).region
    assert_allclose(draws[first_name].between(low, high).mean(), 0.8, atol=0.015)


def test_hpd_test_of_a_coefficient_and_rho_matches_a_grid(data):
    res = fit_model(data, smb.AR(1))
    y, x = data["y"].to_numpy(), dense.build_design_matrix(data, "a", "b")
    rho, b = np.linspace(-0.6, 0.99, 319), np.linspace(-1, 1.5, 501)
    grid = dense.GridPosterior(
        y, x, lambda value: dense.build_arma_covariance(60, [value]), rho, np.ones(len(rho))
    )
    density = grid.weights[:, None] * stats.t(
        57, grid.means[:, 2:], np.sqrt(grid.covariances[:, 2, 2:] * 55 / 57)
    ).pdf(b)
    null_density = density[np.abs(rho - 0.2).argmin(), np.abs(b).argmin()]
    test = res.hpd_test("ar.L1 = 0.2, b = 0")
    assert_allclose(
        test.tail_probability,
        density[density < null_density].sum() / density.sum(),
        atol=4 * test.error + 0.002,
    )
    assert test.region.contains([0.2, 0]) != test.reject


def test_koyck_restriction_requires_a_proper_prior(data):
    with pytest.raises(ValueError, match="proper"):
        fit_model(data, smb.MA(1)).bayes_factor("b + ma.L1 = 0")
    res = fit_model(data, smb.MA(1), prior=smb.NormalGamma(0, 2, s2=1, nu=4))
    y, x = data["y"].to_numpy(), dense.build_design_matrix(data, "a", "b")
    nodes, weights = dense.build_uniform_rule(60)
    weights = weights * stats.t(4, 0, np.sqrt(2)).pdf(-nodes)
    log_evidences = [
        dense.compute_conjugate_log_evidence(
            y + eta * x[:, 2],
            x[:, :2],
            np.zeros(2),
            2 * np.eye(2),
            (4 + eta**2 / 2) / 5,
            5,
            dense.build_arma_covariance(60, [], [eta]),
        )
        for eta in nodes
    ]
    expected = res.log_marginal_likelihood - special.logsumexp(
        log_evidences, b=weights / weights.sum()
    )
    assert_allclose(
        [res.bayes_factor("b + ma.L1 = 0").log_bf10, res.sddr("b + ma.L1 = 0").log_bf10],
        expected,
        atol=1e-7,
    )


def test_conditional_laplace_and_sensitivity_match_the_dense_density(data, integrate_posterior):
    res, iid_fit = fit_model(data, smb.AR(1)), fit_model(data, smb.IID())
    result = res.bayes_factor(iid_fit)
    assert_allclose(
        result.conditional([-0.5, 0, 0.4]).bf10,
        [2 * integrate_posterior.compute_density(rho) for rho in (-0.5, 0, 0.4)],
    )
    mode = optimize.minimize_scalar(
        lambda rho: -integrate_posterior.compute_density(rho),
        bounds=(0, 0.9),
        options={"xatol": 1e-8},
    ).x
    curvature = -np.log(
        [integrate_posterior.compute_density(mode + step) for step in (-1e-3, 0, 1e-3)]
    ) @ [1e6, -2e6, 1e6]
    assert_allclose(
        res.bayes_factor(iid_fit, method="laplace").bf10,
        integrate_posterior.compute_density(mode) * np.sqrt(2 * np.pi / curvature),
        rtol=1e-5,
    )
    sensitivity = result.sensitivity([2**0.5, 1])
    assert_allclose(
        sensitivity.log_bf10.iloc[:, 0],
        [
            result.log_bf10,
            fit_model(data, smb.AR(1, prior=smb.Beta(0.5, 0.5))).bayes_factor(iid_fit).log_bf10,
        ],
    )
    assert_allclose(
        sensitivity.upper_bound, 2 * integrate_posterior.compute_density(mode), rtol=1e-6
    )
    with pytest.raises(ValueError, match="outside the range"):
        result.conditional([1.5])


def test_hpd_test_handles_points_on_and_outside_the_boundary(data):
    y, x, same_entity = (
        data["y"].to_numpy(),
        dense.build_design_matrix(data, "a", "b"),
        np.equal.outer(*[data["id"].to_numpy()] * 2),
    )
    nodes, weights = dense.build_uniform_rule(400, 0, 1)
    grid = dense.GridPosterior(
        y, x, lambda rho: rho * same_entity + (1 - rho) * np.eye(60), nodes, weights
    )
    has_lower_density = grid.weights / weights < grid.weights[0] / weights[0]
    assert_allclose(
        fit_model(data, smb.Equicorrelated("id")).hpd_test("rho = 0").tail_probability,
        grid.weights[has_lower_density].sum(),
        atol=0.01,
    )
    res = fit_model(data, smb.AR(1))
    out_of_range_test = res.hpd_test("ar.L1 = 5")
    assert (
        out_of_range_test.tail_probability == out_of_range_test.pvalue == res.prob("ar.L1 > 2") == 0
    )
    assert_allclose(
        res.model.fit_constrained("ar.L1 = 0").bayes_factor(res).pvalue,
        res.sddr("ar.L1 = 0").pvalue,
    )


def test_joint_hpd_test_of_two_coefficients_matches_a_grid(data):
    x, y = dense.build_design_matrix(data, "a", "b"), data["y"].to_numpy()
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 2, 401)] * 2), axis=-1).reshape(-1, 2)
    points, density = np.vstack([grid, [0.4, 0.2]]), 0.0
    for rho in np.linspace(-0.975, 0.975, 40):
        v = dense.build_arma_covariance(60, [rho])
        gls = sm.GLS(y, x, sigma=v).fit()
        slope_posterior = stats.multivariate_t(gls.params[1:], gls.cov_params()[1:, 1:], df=57)
        density = density + np.exp(dense.compute_flat_log_evidence(y, x, v)) * slope_posterior.pdf(
            points
        )
    expected = density[:-1][density[:-1] < density[-1]].sum() / density[:-1].sum()
    test = smb.BayesianGLSCov("y ~ a + b", data, cov=smb.AR(1)).fit().hpd_test("a = 0.4, b = 0.2")
    assert 0.01 < expected < 0.5
    assert test.error < 1e-3
    assert abs(test.tail_probability - expected) < 3 * test.error
