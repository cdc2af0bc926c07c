"""The default prior of log variances: its density, invariances and error rates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special, stats

import sm_bayescompare as smb

from .. import dense
from ..benchmarks import error_priors
from .test_structures import assert_matches_grid, fit_gls_and_ols

SCALES = np.array([0.5, 1.25, 3.5])


def compute_prior_density(nodes, scales=SCALES):
    return np.mean([stats.norm(0, scale).pdf(nodes).prod(axis=1) for scale in scales], axis=0)


def build_trapezoid_rule(radius, step, dimension):
    axis = np.arange(-radius, radius + step / 2, step)
    return dense.build_product_rule(*[(axis, np.gradient(axis))] * dimension)


def simulate_groups(sizes, variances):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(sum(sizes), 3)), columns=["a", "b", "y"])
    frame["y"] *= np.sqrt(np.repeat(variances, sizes))
    return frame.assign(g=np.repeat(range(len(sizes)), sizes))


def build_grid(frame, build_covariance, rule):
    x = dense.build_design_matrix(frame, "a", "b")
    return dense.GridPosterior(frame["y"].to_numpy(), x, build_covariance, *rule)


@pytest.mark.parametrize(
    ("sizes", "variances"), [((5, 15), (100, 1)), ((8, 8, 8), (1, 100, 10_000))]
)
def test_groupwise_default_matches_dense_quadrature(sizes, variances):
    frame = simulate_groups(sizes, variances)
    contrasts = linalg.null_space(np.ones((1, len(sizes))))
    result, iid_fit = fit_gls_and_ols(frame, smb.Groupwise("g"))
    nodes, volumes = build_trapezoid_rule(6, 0.3, len(sizes) - 1)
    nodes += np.round(result.error_params.to_numpy() @ contrasts)
    rule = nodes, volumes * compute_prior_density(nodes)
    grid = build_grid(frame, lambda *node: np.diag(np.exp(contrasts @ node)[frame["g"]]), rule)
    assert_matches_grid(result, grid, iid_fit, 1e-4, lambda *node: contrasts @ node)
    assert_allclose(result.sddr("log_var = 0").log_bf10, grid.log_bf, atol=1e-4)


@pytest.mark.parametrize("formula", ["~ a", "~ a + b"])
def test_multiplicative_default_matches_dense_quadrature(formula):
    frame = simulate_groups((8, 10, 12), (1, 5, 20))
    z = stats.zscore(frame[formula[2:].split(" + ")].to_numpy())
    nodes, volumes = build_trapezoid_rule(3, 0.15, z.shape[1])
    rule = nodes, volumes * compute_prior_density(nodes, SCALES / np.sqrt(z.shape[1] + 1))
    grid = build_grid(frame, lambda *node: np.diag(np.exp(z @ node)), rule)
    result, iid_fit = fit_gls_and_ols(frame, smb.Multiplicative(formula))
    assert_allclose(result.bayes_factor(iid_fit).log_bf10, grid.log_bf, atol=1e-5)
    assert_allclose([result.params, result.bse], [grid.mean, grid.sd], atol=1e-5)


def test_multiplicative_factor_with_equal_groups_matches_groupwise():
    frame = simulate_groups((8, 8, 8), (1, 5, 20))
    result, _ = fit_gls_and_ols(frame, smb.Groupwise("g"))
    factor_fit, _ = fit_gls_and_ols(frame, smb.Multiplicative("~ C(g)"))
    assert_allclose(result.bayes_factor(factor_fit).log_bf10, 0, atol=1e-5)


@pytest.mark.parametrize("cov", [smb.Groupwise("g"), smb.Multiplicative("~ C(g)")], ids=range(2))
def test_default_does_not_depend_on_group_labels(cov):
    frame = simulate_groups((4, 6, 14), (10_000, 100, 1))
    log_bfs = []
    for labels in ([0, 1, 2], [2, 0, 1], [1, 2, 0]):
        result, iid_fit = fit_gls_and_ols(frame.assign(g=np.take(labels, frame["g"])), cov)
        log_bfs.append(result.bayes_factor(iid_fit).log_bf10)
    assert_allclose(log_bfs, log_bfs[0], rtol=0, atol=1e-5)


def test_prior_density_of_equal_variances_matches_the_closed_form():
    result, _ = fit_gls_and_ols(simulate_groups((8, 8, 8), (1, 2, 9)), smb.Groupwise("g"))
    expected = stats.norm.pdf(0, scale=np.sqrt(2) * SCALES).mean()
    for hypothesis in ("log_var[0] = log_var[1]", "log_var[1] = log_var[2]"):
        sddr = result.sddr(hypothesis)
        assert_allclose(sddr.prior_density, expected, rtol=1e-5)
        assert_allclose(sddr.log_bf10, result.bayes_factor(hypothesis).log_bf10, atol=1e-5)


@pytest.mark.parametrize(
    ("variances", "shrinkage"), [((10_000,) + (1,) * 7, 1), (np.geomspace(1, 10, 8), 0.6)]
)
def test_sampled_groupwise_evidence_matches_independent_importance_sampling(variances, shrinkage):
    """With a zero mean and sigma integrated out, each group enters through its sum of squares."""
    frame = simulate_groups((6,) * 8, variances)
    result, iid_fit = (
        smb.BayesianGLSCov("y ~ 0 + a", frame, cov=cov).fit_constrained("a = 0")
        for cov in (smb.Groupwise("g"), smb.IID())
    )
    sums = (frame["y"] ** 2).groupby(frame["g"]).sum().to_numpy()
    contrasts = linalg.null_space(np.ones((1, 8)))
    proposal = stats.norm(shrinkage * np.log(sums) @ contrasts, 0.8)
    nodes = proposal.ppf(stats.qmc.Sobol(7, rng=0).random(2**17))
    likelihood_ratios = (np.exp(-nodes @ contrasts.T) @ sums / sums.sum()) ** -24
    weights = compute_prior_density(nodes) / proposal.pdf(nodes).prod(axis=1)
    expected = np.log(np.mean(likelihood_ratios * weights))
    actual = result.bayes_factor(iid_fit)
    assert actual.error < 0.004
    assert_allclose(actual.log_bf10, expected, rtol=0, atol=4 * actual.error + 1e-3)


def test_group_of_one_row_matches_the_rank_one_formula():
    """The likelihood is flat as this row's variance goes to 0, so the prior's tail matters."""
    frame = simulate_groups((1, 99), (1, 1))
    x, y = dense.build_design_matrix(frame, "a", "b"), frame["y"].to_numpy()
    inverse = np.linalg.inv(x[1:].T @ x[1:])
    beta = inverse @ x[1:].T @ y[1:]
    residuals, leverage = y - x @ beta, x[0] @ inverse @ x[0]

    def compute_log_likelihood(log_ratio):
        variance = np.exp(np.clip(log_ratio, -300, 300)) + leverage
        sse = residuals[1:] @ residuals[1:] + residuals[0] ** 2 / variance
        return -np.log(variance) / 2 - 97 / 2 * np.log(sse)

    nodes, volumes = build_trapezoid_rule(80, 0.05, 1)
    likelihoods = np.exp(compute_log_likelihood(nodes[:, 0]) - compute_log_likelihood(0.0))
    for cov, scales in [
        (smb.Groupwise("g"), np.sqrt(2) * SCALES),
        (smb.Multiplicative("~ g"), SCALES / np.sqrt(2) / frame["g"].std(ddof=0)),
    ]:
        result, iid_fit = fit_gls_and_ols(frame, cov)
        expected = likelihoods @ (volumes * compute_prior_density(nodes, scales))
        assert_allclose(result.bayes_factor(iid_fit).bf10, expected, rtol=1e-5)


@pytest.mark.parametrize("tie_count", [2, 3, 5])
def test_group_with_tied_responses_matches_the_closed_form(tie_count):
    frame = simulate_groups((tie_count, 20), (0, 1))
    nodes, volumes = build_trapezoid_rule(150, 0.05, 1)
    log_ratios = np.append(nodes, 0.0)  # of the tied group's variance to the other's
    untied = frame["y"].to_numpy()[tie_count:]
    mean_variances = np.exp(log_ratios) / tie_count + 1 / 20
    sse = 20 * untied.var() + untied.mean() ** 2 / mean_variances
    log_likelihoods = -(tie_count - 1) * log_ratios / 2 - np.log(mean_variances) / 2
    log_likelihoods -= (len(frame) - 1) / 2 * np.log(sse)
    weights = volumes * compute_prior_density(nodes, np.sqrt(2) * SCALES)
    expected = special.logsumexp(log_likelihoods[:-1], b=weights) - log_likelihoods[-1]
    result, iid_fit = fit_gls_and_ols(frame, smb.Groupwise("g"), "y ~ 1")
    assert_allclose(result.bayes_factor(iid_fit).log_bf10, expected, rtol=0, atol=1e-3)


def test_many_tied_responses_need_a_narrower_prior():
    frame = simulate_groups((10, 20), (0, 1))
    with pytest.raises(smb.UndefinedResultError, match="tied responses"):
        fit_gls_and_ols(frame, smb.Groupwise("g"), "y ~ 1")
    result, _ = fit_gls_and_ols(frame, smb.Groupwise("g", prior=stats.norm(0, 1)), "y ~ 1")
    # The log likelihood has slope -9 in log_var[0], whose prior variance is 1/2.
    assert_allclose(result.error_params.iloc[0], -4.5, atol=0.05)


@pytest.mark.parametrize("cov", error_priors.MANY_COLUMNS_STRUCTURES, ids=range(3))
@pytest.mark.simulation
def test_default_detects_mild_differences_in_many_variances(cov):
    tests = error_priors.iterate_many_columns_tests(cov, 0.5, 20)
    assert next(test for test in tests if test.pvalue < 0.001).bf10 > 1


@pytest.mark.simulation
@pytest.mark.parametrize(
    ("sizes", "variances", "replication_count"),
    [((5, 95), (100, 1), 200), ((8, 8, 8), (1, 1, 10_000), 100)],
)
def test_groupwise_intervals_cover_very_unequal_variances(sizes, variances, replication_count):
    scenario = error_priors.build_groupwise_scenario(sizes, variances)
    index = np.argmax(variances)
    hypothesis = f"log_var[{index}] < {scenario.true_values[index]}"
    fits = error_priors.iterate_fits(scenario, replication_count)
    ranks = np.array([result.prob(hypothesis) for _, result in fits])
    assert np.mean((ranks > 0.025) & (ranks < 0.975)) >= 0.9
