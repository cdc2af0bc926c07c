"""Serial errors with too many parameters for quadrature."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import signal, special, stats

import sm_bayescompare as smb
from sm_bayescompare.error_structures.coefficient_coordinates import CoefficientCoordinates

from .. import dense
from .test_structures import simulate_series


@pytest.mark.parametrize(("row_count", "absent_rows"), [(14, []), (300, []), (60, [1, 20, 21, 58])])
@pytest.mark.parametrize(("p", "q"), [(4, 0), (7, 0), (0, 3), (2, 2), (1, 5), (5, 1)])
def test_lagged_products_match_dense_matrices(p, q, row_count, absent_rows):
    frame = (
        simulate_series(row_count, [0.9], [], 0).assign(t=range(row_count)).drop(absent_rows)[::-1]
    )
    bound_errors = smb.BayesianGLSCov(
        "y ~ a", frame, cov=smb.ARMA(p, q), time="t"
    )._specification.bound_errors
    values = np.random.default_rng(q).uniform(-0.6, 0.6, (6, p + q))
    values[:3, 0] = 0.97, -0.995, 0.9999
    factor, columns = (
        bound_errors.compute_factor(values),
        dense.build_design_matrix(frame, "a", "y"),
    )
    assert bound_errors._whitener.factorise_products(bound_errors.to_process(values))[2][3:].all()
    for r, log_det, error_params in zip(factor.r, factor.log_det, factor.error_parameters):
        v = dense.build_arma_covariance(row_count, error_params[:p], error_params[p:])[
            np.ix_(frame["t"], frame["t"])
        ]
        assert_allclose(r.T @ r, columns.T @ np.linalg.solve(v, columns), rtol=1e-7)
        assert_allclose(log_det, np.linalg.slogdet(v)[1], atol=1e-8)


def test_lagged_products_are_flagged_inaccurate_near_unit_roots():
    bound_errors = smb.BayesianGLSCov(
        "y ~ a", simulate_series(40, [0.5], [], 0), cov=smb.ARMA(5, 1)
    )._specification.bound_errors
    values = bound_errors.build_transform()(2 * np.random.default_rng(0).normal(size=(2000, 6)))[0]
    process = bound_errors.to_process(bound_errors.clip_values(values))
    _, log_det, is_accurate = bound_errors._whitener.factorise_products(process)
    assert 0.1 < is_accurate.mean() < 0.9
    assert_allclose(
        log_det[is_accurate], bound_errors._whiten_rows(process[is_accurate]).log_det, atol=1e-8
    )


def compute_partial_autocorrelations(phi):
    partials = []
    while phi.shape[1]:
        partials.append(partial := phi[:, -1:])
        phi = (phi[:, :-1] + partial * phi[:, -2::-1]) / (1 - partial**2)
    return np.hstack(partials)


@pytest.mark.simulation
def test_ar20_matches_independent_importance_sampling():
    order, row_count, draw_count = 20, 120, 2**14
    frame = simulate_series(row_count, [0.4], [], 1)
    res = smb.BayesianGLSCov("y ~ a", frame, cov=smb.AR(order)).fit()
    draws = res.sample(5000).iloc[:, -order:]
    proposal = stats.multivariate_t(draws.mean(), draws.cov(), df=25, seed=0)
    phi = proposal.rvs(draw_count)
    phi = phi[(np.abs(compute_partial_autocorrelations(phi)) < 1).all(axis=1)]
    jacobians = np.stack(
        [
            compute_partial_autocorrelations(phi + step) - compute_partial_autocorrelations(phi)
            for step in 1e-7 * np.eye(order)
        ],
        1,
    )
    log_prior = np.linalg.slogdet(jacobians / 1e-7)[1] - order * np.log(2)
    # The first rows have the Yule-Walker covariance, and the rest are the recursion's innovations.
    ar, lags = np.column_stack([np.ones(len(phi)), -phi]), np.arange(order + 1)
    lag_distances = np.abs(lags[:, None] - lags)
    equations = np.einsum(
        "nj,ijk->nik", ar, 1.0 * (lag_distances[..., None] == lags), optimize=True
    )
    gamma = np.linalg.solve(equations, np.eye(order + 1, 1)[None])[..., 0]
    root = np.linalg.cholesky(gamma[:, lag_distances[:-1, :-1]])
    columns = dense.build_design_matrix(frame, "a", "y")
    lagged = np.array([columns[order - lag : row_count - lag] for lag in lags])
    whitened = np.hstack(
        [np.linalg.solve(root, columns[None, :order]), np.tensordot(ar, lagged, 1)]
    )

    def compute_log_evidence(whitened):
        pivots = np.linalg.cholesky(whitened.swapaxes(1, 2) @ whitened).diagonal(axis1=1, axis2=2)
        return -np.log(pivots) @ [1, 1, row_count - 2]

    log_weights = compute_log_evidence(whitened) - np.log(root.diagonal(axis1=1, axis2=2)).sum(
        axis=1
    )
    log_weights += log_prior - proposal.logpdf(phi) - compute_log_evidence(columns[None])
    weights, result = (
        special.softmax(log_weights),
        res.bayes_factor(smb.BayesianOLS("y ~ a", frame).fit()),
    )
    error = np.hypot(np.linalg.norm(weights), result.error)
    assert error < 0.025
    assert_allclose(
        result.log_bf10, special.logsumexp(log_weights) - np.log(draw_count), atol=3 * error
    )
    assert_allclose(res.error_params, weights @ phi, atol=0.01)


@pytest.mark.parametrize(
    ("cov", "hypothesis"),
    [
        (smb.ARMA(3, 2, prior=smb.Beta(2, 3)), "ar.L1 + ma.L2 > 0.1"),
        (smb.AR(6), "2 * ar.L2 - ar.L3 = 0.1, ar.L6 = 0.05, ar.L1 < 0.5"),
        (smb.Groupwise(np.arange(60) % 6), "log_var[0] = 3 * log_var[1], log_var[2] > 0"),
    ],
)
@pytest.mark.simulation
def test_coefficient_coordinates_invert_and_match_the_numerical_jacobian(data, cov, hypothesis):
    fit = smb.BayesianGLSCov("y ~ a", data, cov=cov).fit_constrained(hypothesis)._fit
    coordinates, point = CoefficientCoordinates(fit.transform), fit.rule.modes[0].point
    points = np.vstack([point, point + 1e-7 * np.eye(len(point))])
    transformed, log_jacobians = coordinates.transform_points(points)
    assert_allclose(coordinates.invert_transform(transformed), points, atol=1e-10)
    assert_allclose(
        log_jacobians[0], np.linalg.slogdet((transformed[1:] - transformed[0]) / 1e-7)[1], atol=1e-5
    )


def test_restrictions_on_many_lags_match_the_nested_model():
    frame = simulate_series(150, [0.5, 0.2], [], 2)
    ar7_fit, ar5_fit = (smb.BayesianGLSCov("y ~ a", frame, cov=smb.AR(p)).fit() for p in (7, 5))
    by_restriction, by_model = (
        ar7_fit.bayes_factor("ar.L6 = 0, ar.L7 = 0"),
        ar7_fit.bayes_factor(ar5_fit),
    )
    assert_allclose(by_restriction.log_bf10, by_model.log_bf10, atol=4 * by_restriction.error)
    # The last coefficient is a partial autocorrelation, so its prior is uniform.
    against_full = ar5_fit.bayes_factor("ar.L5 > 0.05", against="full")
    assert_allclose(against_full.bf10 * 0.475, ar5_fit.prob("ar.L5 > 0.05"), atol=0.01)
    assert ar5_fit.prob("ar.L1 > -0.2") > 1 - 1e-6
    assert -40 < ar5_fit.prob("ar.L1 < -0.1").log < -15


@pytest.mark.simulation
def test_finds_the_unit_root_mode_when_the_intercept_is_restricted():
    """Without an intercept the posterior has an isolated mode 1e-5 from a unit root."""
    frame = simulate_series(200, [0.5, *[0] * 7, 0.3], [], 3).assign(month=np.arange(200) % 12)
    frame["y"] += 300
    res = smb.BayesianGLSCov("y ~ C(month)", frame, cov=smb.AR(9)).fit()
    result = res.bayes_factor("Intercept = 0")
    # The intercept's density has polynomial tails: 10 times the distance adds under 6 to log BF10.
    nearer_result = res.bayes_factor("Intercept = 270")
    assert 0 < result.log_bf10 - nearer_result.log_bf10 < 6
    assert result.error < 0.03


@pytest.mark.simulation
def test_ar24_near_a_unit_root_matches_importance_sampling():
    """With no intercept the AR sum lies within 1e-3 of 1, and the rest on a thin, curved ridge."""
    y, order = sm.datasets.elnino.load_pandas().data.iloc[:, 1:].to_numpy().ravel(), 24
    frame, lagged = {"y": y}, np.lib.stride_tricks.sliding_window_view(y, order + 1)[:, ::-1]
    conditional_fit = sm.OLS(lagged[:, 0], lagged[:, 1:]).fit()
    proposal = stats.multivariate_t(
        conditional_fit.params, conditional_fit.cov_params(), df=60, seed=0
    )
    draws = proposal.rvs(200_000)
    polynomial = np.column_stack([np.ones(len(draws)), -draws])
    sum_squares = (polynomial @ (lagged.T @ lagged) * polynomial).sum(axis=1)
    log_weights, phi, precision = -proposal.logpdf(draws) - order * np.log(2), draws, 1.0
    # Levinson's recursion, downwards, gives the first rows' errors and the prior's Jacobian.
    for lag in range(order, 0, -1):
        log_weights[np.abs(phi[:, -1]) >= 1] = -np.inf
        partial = np.where(np.abs(phi[:, -1]) < 1, phi[:, -1], 0.0)
        phi = (phi[:, :-1] + partial[:, None] * phi[:, -2::-1]) / (1 - partial**2)[:, None]
        precision = precision * (1 - partial**2)
        sum_squares += precision * (y[lag - 1] - phi @ y[: lag - 1][::-1]) ** 2
        log_weights += np.log(precision) / 2
        log_weights -= lag // 2 * np.log1p(-partial) + (lag - 1) // 2 * np.log1p(partial)
    log_weights -= len(y) / 2 * np.log(sum_squares / (y @ y))
    expected = special.logsumexp(log_weights) - np.log(len(draws))
    error = np.linalg.norm(special.softmax(log_weights))
    res = smb.BayesianGLSCov("y ~ 0", frame, cov=smb.AR(order)).fit()
    result = res.bayes_factor(smb.BayesianOLS("y ~ 0", frame).fit())
    assert max(error, result.error) < 0.02
    assert abs(result.log_bf10 - expected) < 3 * np.hypot(error, result.error)


@pytest.mark.simulation
def test_finds_the_mode_with_nearly_cancelling_seasonal_roots():
    """The maximized likelihood must exceed the likelihood at the true parameters."""
    frequencies = [2 * np.pi / 12, 2 * np.pi / 5]
    ar, ma = (
        np.convolve(*([1, -2 * modulus * np.cos(angle), modulus**2] for angle in frequencies))
        for modulus in (0.998, 0.85)
    )
    ar = np.convolve(ar, [1, -0.8])
    y = signal.lfilter(ma, ar, np.random.default_rng(0).normal(size=3000))[-300:]
    v = dense.build_arma_covariance(len(y), -ar[1:], ma[1:])
    true_llf = sm.GLS(y, np.ones(len(y)), sigma=v).fit().llf
    res = smb.BayesianGLSCov("y ~ 1", {"y": y}, cov=smb.ARMA(5, 4)).fit()
    assert true_llf < res.frequentist.llf < true_llf + 12
    roots = np.roots(np.append(1, -res.error_params.iloc[:5]))
    assert_allclose(np.sort(np.angle(roots[roots.imag > 0])), frequencies, atol=0.02)
