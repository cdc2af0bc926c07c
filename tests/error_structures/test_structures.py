"""Every error structure against dense matrices on fixed, fine grids."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import integrate, linalg, signal, special, stats

import sm_bayescompare as smb

from .. import dense


def assert_matches_grid(res, grid, iid_fit, tolerance=1e-7, to_error_params=None):
    assert_allclose(res.bayes_factor(iid_fit).log_bf10, grid.log_bf, atol=tolerance)
    param_count = len(res.params)
    assert_allclose(res.params, grid.mean[-param_count:], atol=tolerance)
    assert_allclose(res.bse.iloc[-1], grid.sd[-1], atol=tolerance)
    values = (
        grid.nodes
        if to_error_params is None
        else np.array([to_error_params(*node) for node in grid.nodes])
    )
    assert_allclose(res.error_params, grid.weights @ values, atol=tolerance)
    assert_allclose(
        res.error_bse**2, grid.weights @ (values - grid.weights @ values) ** 2, atol=tolerance
    )


def fit_gls_and_ols(frame, cov, formula="y ~ a + b", **options):
    gls_fit = smb.BayesianGLSCov(formula, frame, cov=cov, **options).fit()
    return gls_fit, smb.BayesianOLS(formula, frame, **options).fit()


UNIFORM_RULE = dense.build_uniform_rule(90)
SERIAL_STRUCTURES = {
    "AR(1)": (smb.AR(1), lambda n, rho: dense.build_arma_covariance(n, [rho])),
    "MA(1)": (smb.MA(1), lambda n, theta: dense.build_arma_covariance(n, [], [theta])),
    "seasonal": (
        smb.SeasonalAR(3),
        lambda n, rho: np.kron(dense.build_arma_covariance(n, [rho]), np.eye(3))[:n, :n],
    ),
}


@pytest.mark.parametrize("name", SERIAL_STRUCTURES)
@pytest.mark.parametrize("layout", ["series", "gaps", "panel", "unbalanced", "panel with gaps"])
@pytest.mark.parametrize(
    "options",
    [{}, {"weights": "w"}, {"absorb": "id"}, {"absorb": "id", "weights": "w"}],
    ids=lambda options: "+".join(options),
)
def test_serial_structure_matches_dense_quadrature(data, name, layout, options):
    cov, build_covariance = SERIAL_STRUCTURES[name]
    is_panel = layout not in ("series", "gaps")
    dropped_rows = []
    if "gaps" in layout:
        dropped_rows = [3, 4, 17, 31, 33, 58]
    elif layout == "unbalanced":
        dropped_rows = [0, 1, 19, *range(21, 30), 40]
    frame = data.assign(t=data["t"] if is_panel else np.arange(60)).drop(dropped_rows)
    res, iid_fit = fit_gls_and_ols(
        frame.sample(frac=1, random_state=0),
        cov,
        time="t",
        entity="id" if is_panel else None,
        **options,
    )
    same_entity = np.equal.outer(*[frame["id"].to_numpy() * is_panel] * 2)
    sds = frame["w"].to_numpy() ** (-0.5 * ("weights" in options))
    x = dense.build_design_matrix(frame, "a", "b")
    x = (
        np.hstack([pd.get_dummies(frame["id"], dtype=float), x[:, 1:]])
        if "absorb" in options
        else x
    )
    rows = np.ix_(frame["t"], frame["t"])
    grid = dense.GridPosterior(
        frame["y"].to_numpy() / sds,
        x / sds[:, None],
        lambda eta: build_covariance(60, eta)[rows] * same_entity,
        *UNIFORM_RULE,
    )
    assert_matches_grid(res, grid, iid_fit)
    estimated_covariance = (
        build_covariance(60, res._specification.classical.error_values.item())[rows]
        * same_entity
        * np.outer(sds, sds)
    )
    classical = sm.GLS(frame["y"], x, estimated_covariance).fit()
    assert_allclose(
        [res.tvalues[-2:], res.frequentist.tvalues[-2:]], [classical.tvalues[-2:]] * 2, rtol=1e-5
    )
    assert_allclose(res.frequentist.llf, classical.llf, rtol=1e-6)


@pytest.mark.parametrize("dropped_rows", [[], [5, 6, 20, 22]], ids=["contiguous", "gaps"])
@pytest.mark.parametrize(
    ("cov", "to_error_params"),
    [
        (smb.ARMA(1, 1), lambda first, second: (first, second)),
        (smb.AR(2), lambda first, second: (first * (1 - second), second)),
        (smb.MA(2), lambda first, second: (first * (1 + second), second)),
    ],
    ids=["ARMA", "AR2", "MA2"],
)
@pytest.mark.simulation
def test_two_parameter_structure_matches_dense_quadrature(data, cov, to_error_params, dropped_rows):
    frame = data[:40].drop(dropped_rows)
    res, iid_fit = fit_gls_and_ols(frame.assign(t=frame.index), cov, time="t")
    p = cov.orders[0]

    def build_covariance(*node):
        values = to_error_params(*node)
        return dense.build_arma_covariance(40, values[:p], values[p:])[
            np.ix_(frame.index, frame.index)
        ]

    grid = dense.GridPosterior(
        frame["y"].to_numpy(),
        dense.build_design_matrix(frame, "a", "b"),
        build_covariance,
        *dense.build_product_rule(*[dense.build_uniform_rule(44)] * 2),
    )
    assert_matches_grid(res, grid, iid_fit, 2e-5, to_error_params)


@pytest.mark.parametrize(("p", "q"), [(3, 0), (0, 3), (2, 2), (3, 1), (1, 3)])
@pytest.mark.parametrize("dropped_rows", [[], [2, 11, 12, 28]], ids=["contiguous", "gaps"])
def test_higher_order_whitening_matches_dense_matrices(data, p, q, dropped_rows):
    frame = data.drop([*dropped_rows, *range(32, 40)])
    bound_errors = smb.BayesianGLSCov(
        "y ~ a", frame, cov=smb.ARMA(p, q), time="t", entity="id"
    )._specification.bound_errors
    values = np.random.default_rng(p).uniform(-0.8, 0.8, (3, p + q))
    factor, columns = (
        bound_errors.compute_factor(values),
        dense.build_design_matrix(frame, "a", "y"),
    )
    for node, error_params in enumerate(factor.error_parameters):
        v = dense.build_arma_covariance(10, error_params[:p], error_params[p:])[
            np.ix_(frame["t"], frame["t"])
        ] * np.equal.outer(*[frame["id"].to_numpy()] * 2)
        whitened = bound_errors.whiten(values[[node]], columns)[0]
        assert_allclose(
            [factor.r[node].T @ factor.r[node], whitened.T @ whitened],
            [columns.T @ np.linalg.solve(v, columns)] * 2,
            rtol=1e-9,
        )
        assert_allclose(factor.log_det[node], np.linalg.slogdet(v)[1], rtol=1e-9)


@pytest.mark.parametrize("max_run_length", [70_000, 120_000])
@pytest.mark.parametrize(("p", "q"), [(2, 0), (0, 1), (1, 1)])
def test_long_series_factor_matches_the_kalman_filter(p, q, max_run_length):
    frame = simulate_series(120_000, [0.5], [], 0).assign(id=np.arange(120_000) // max_run_length)
    bound_errors = smb.BayesianGLSCov(
        "y ~ a", frame, cov=smb.ARMA(p, q), entity="id"
    )._specification.bound_errors
    values = np.random.default_rng(p).uniform(-0.9, 0.9, (3, p + q))
    whitened = bound_errors.whiten(values, dense.build_design_matrix(frame, "a", "y"))
    r = bound_errors.compute_factor(values).r
    assert_allclose(r.swapaxes(1, 2) @ r, whitened.swapaxes(1, 2) @ whitened, rtol=1e-9)


def simulate_series(n, ar, ma, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"])
    return frame.assign(
        y=1
        + frame["a"]
        + signal.lfilter([1, *ma], [1, *(-np.array(ar))], rng.normal(size=n + 200))[200:]
    )


@pytest.mark.parametrize(
    ("name", "ar", "ma"), [("AR(1)", [0.99], []), ("MA(1)", [], [-1.0]), ("MA(1)", [], [1.0])]
)
def test_roots_near_the_unit_circle_match_dense_quadrature(name, ar, ma):
    frame, (cov, build_covariance) = simulate_series(120, ar, ma, 1), SERIAL_STRUCTURES[name]
    res, iid_fit = fit_gls_and_ols(frame, cov)
    assert_matches_grid(
        res,
        dense.GridPosterior(
            frame["y"].to_numpy(),
            dense.build_design_matrix(frame, "a", "b"),
            lambda eta: build_covariance(120, eta),
            *dense.build_uniform_rule(200),
        ),
        iid_fit,
        1e-6,
    )
    assert np.isinf(res.bse["Intercept"]) == bool(ar)
    assert ("unit root" in str(res)) == bool(ar)
    assert np.isfinite(res.conf_int()).all(axis=None)
    assert np.isinf(res.model_average().bse["Intercept"]) == bool(ar)


@pytest.mark.parametrize("n", [150, 3000])
def test_integrates_bimodal_posterior(n):
    """With a lagged response and no other regressor, the two roots are exchangeable."""
    y = signal.lfilter(
        [1], np.convolve([1, -0.8], [1, 0.3]), np.random.default_rng(2).normal(size=n + 1)
    )
    res = smb.BayesianGLSCov("y ~ lag(y)", {"y": y}, cov=smb.AR(1)).fit()
    nodes, weights = dense.build_uniform_rule(1500)
    columns, log_evidences = np.column_stack([np.ones(n), y[:-1], y[1:]]), []
    for rho in nodes:
        whitened = np.vstack([np.sqrt(1 - rho**2) * columns[:1], columns[1:] - rho * columns[:-1]])
        diagonal = np.abs(np.linalg.qr(whitened, mode="r").diagonal())
        log_evidences.append(np.log(1 - rho**2) / 2 - np.log(diagonal) @ [1, 1, n - 2])
    weights = weights * np.exp(log_evidences - np.max(log_evidences))
    weights /= weights.sum()
    assert 0.1 < weights[nodes > 0.25].sum() < 0.9
    assert_allclose(res.error_params, weights @ nodes, atol=1e-7)
    assert_allclose(res.prob("ar.L1 > 0.25"), weights[nodes > 0.25].sum(), atol=1e-5)
    assert (
        len(res.hpd_test("ar.L1 = 0.25").region) == len(res.hpd_test("lag(y) = 0.25").region) == 2
    )


@pytest.mark.parametrize(
    "options", [{}, {"absorb": "id", "weights": "w"}], ids=lambda options: "+".join(options)
)
@pytest.mark.parametrize(
    "structure_name", ["groupwise", "multiplicative", "equicorrelated", "custom"]
)
@pytest.mark.simulation
def test_nonserial_structure_matches_dense_quadrature(data, structure_name, options):
    codes, z = pd.factorize(data["g"])[0], stats.zscore(data[["z", "c"]].to_numpy())
    contrast_basis, to_error_params = linalg.null_space(np.ones((1, 3))), None
    if structure_name == "groupwise":
        cov, rule, to_error_params = (
            smb.Groupwise("g", prior=stats.norm(0, 1)),
            dense.build_product_rule(*[dense.build_normal_rule(36)] * 2),
            lambda *eta: contrast_basis @ eta,
        )
        build_covariance = lambda *eta: np.diag(np.exp(contrast_basis @ eta)[codes])  # noqa: E731
    elif structure_name == "multiplicative":
        cov, rule = (
            smb.Multiplicative("~ z + c", prior=stats.norm(0, 1)),
            dense.build_product_rule(*[dense.build_normal_rule(40, 1.8)] * 2),
        )
        build_covariance = lambda *eta: np.diag(np.exp(z @ eta))  # noqa: E731
    else:
        build_covariance = lambda rho: rho * np.equal.outer(codes, codes) + (1 - rho) * np.eye(60)  # noqa: E731
        cov, rule = (
            smb.Equicorrelated("g")
            if structure_name == "equicorrelated"
            else smb.Custom(build_covariance, [stats.uniform()]),
            dense.build_uniform_rule(120, 0, 1),
        )
    res, iid_fit = fit_gls_and_ols(data, cov, **options)
    x, sds = (
        dense.build_design_matrix(data, "a", "b"),
        data["w"].to_numpy() ** (-0.5 * bool(options)),
    )
    x = np.hstack([pd.get_dummies(data["id"], dtype=float), x[:, 1:]]) if options else x
    assert_matches_grid(
        res,
        dense.GridPosterior(data["y"].to_numpy() / sds, x / sds[:, None], build_covariance, *rule),
        iid_fit,
        1e-6,
        to_error_params,
    )


def test_uses_quadrature_up_to_three_dimensions_and_sampling_above(data):
    for group_count in (4, 7):
        codes = np.arange(60) % group_count
        res, iid_fit = fit_gls_and_ols(data, smb.Groupwise(codes, prior=stats.norm(0, 1)))
        draws = stats.qmc.MultivariateNormalQMC(np.zeros(group_count - 1), seed=1).random(2**16)
        precisions = np.exp(-0.7 * draws @ linalg.null_space(np.ones((1, group_count))).T)[:, codes]
        columns = dense.build_design_matrix(data, "a", "b", "y")
        pivots = np.linalg.cholesky(
            np.einsum("jn,na,nb->jab", precisions, columns, columns, optimize=True)
        ).diagonal(axis1=1, axis2=2)
        log_weights = (
            np.log(precisions).sum(axis=1) / 2
            - np.log(pivots) @ [1, 1, 1, 57]
            + (np.log(0.7) + 0.255 * draws**2).sum(axis=1)
        )
        expected = (
            special.logsumexp(log_weights)
            - np.log(2**16)
            + np.log(np.linalg.cholesky(columns.T @ columns).diagonal()) @ [1, 1, 1, 57]
        )
        result = res.bayes_factor(iid_fit)
        assert ("quadrature" in str(res)) == (group_count == 4)
        assert 0 < result.error < 0.004
        assert_allclose(result.log_bf10, expected, atol=4 * result.error + 1e-3)


@pytest.mark.simulation
def test_fits_fifty_error_parameters_and_enforces_size_limits():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"g": np.arange(2080) % 52, "a": rng.normal(size=2080)})
    true_log_variances = rng.normal(size=52)
    frame["y"] = frame["a"] + np.exp(true_log_variances / 2)[frame["g"]] * rng.normal(size=2080)
    res = smb.BayesianGLSCov("y ~ a", frame, cov=smb.Groupwise("g"), subset=frame["g"] < 51).fit()
    assert res.integration_error < 0.01
    assert (
        0.6
        < np.std(
            (res.error_params - true_log_variances[:51] + true_log_variances[:51].mean())
            / res.error_bse
        )
        < 1.4
    )
    with pytest.raises(ValueError, match="limit is 50"):
        smb.BayesianGLSCov("y ~ a", frame, cov=smb.Groupwise("g"))
    with pytest.raises(ValueError, match="at most 2,000"):
        smb.BayesianGLSCov("y ~ a", frame, cov=smb.Custom(np.diag, [smb.Beta()]))


@pytest.mark.parametrize(
    ("cov", "ar", "ma"),
    [
        (smb.AR(1), [0.6], []),
        (smb.AR(1), [0.9999], []),
        (smb.MA(1), [], [0.5]),
        (smb.MA(1), [], [-1.0]),
    ],
)
@pytest.mark.simulation
def test_reported_error_is_confirmed_by_a_finer_rule(cov, ar, ma):
    res = smb.BayesianGLSCov("y ~ a", simulate_series(100_000, ar, ma, 3), cov=cov).fit()
    rule = res._fit.rule
    points, log_volumes = rule.subdivide_axis(0, 3)
    refined_log_integral = special.logsumexp(
        res._fit.integral.compute_log_density(points) + log_volumes
    )
    assert abs(refined_log_integral - rule.log_integral) < res.integration_error + 1e-9 < 2e-6


def test_student_errors_give_the_same_evidence(data):
    """Check Osiewalski and Steel's equation 6.4 by direct integration under multivariate t errors."""
    frame, df = data[:8], 3.0
    y, x = frame["y"].to_numpy(), frame["a"].to_numpy()
    steps, log_sigma = np.sinh(u := np.linspace(-7, 7, 141)), np.linspace(-14, 9, 231)

    def compute_evidence(v):
        residuals = y - steps[:, None] * x / 3
        distance = np.einsum("bi,ij,bj->b", residuals, np.linalg.inv(v), residuals)[
            :, None
        ] * np.exp(-2 * log_sigma)
        density = (
            np.exp(-8 * log_sigma)
            * (1 + distance / df) ** (-(df + 8) / 2)
            / np.sqrt(np.linalg.det(v))
        )
        return integrate.trapezoid(integrate.trapezoid(density, log_sigma) * np.cosh(u), u)

    res, iid_fit = fit_gls_and_ols(frame, smb.MA(1), "y ~ 0 + a")
    nodes, weights = dense.build_uniform_rule(40)
    assert_allclose(
        res.bayes_factor(iid_fit).bf10,
        weights
        @ [compute_evidence(dense.build_arma_covariance(8, [], [theta])) for theta in nodes]
        / compute_evidence(np.eye(8)),
        rtol=1e-6,
    )


@pytest.mark.parametrize("prior", [smb.Beta(0.5, 3), stats.norm(0.2, 0.6), stats.uniform(0, 0.5)])
def test_error_parameter_prior_matches_dense_quadrature(data, prior):
    res, iid_fit = fit_gls_and_ols(data, smb.AR(1, prior=prior))
    distribution = stats.beta(0.5, 3, -1, 2) if isinstance(prior, smb.Beta) else prior
    nodes, weights = dense.build_legendre_rule(120, *np.clip(distribution.support(), -1, 1))
    weights = weights * distribution.pdf(nodes) / (distribution.cdf(1) - distribution.cdf(-1))
    assert_matches_grid(
        res,
        dense.GridPosterior(
            data["y"].to_numpy(),
            dense.build_design_matrix(data, "a", "b"),
            lambda rho: dense.build_arma_covariance(60, [rho]),
            nodes,
            weights,
        ),
        iid_fit,
    )


@pytest.mark.parametrize(
    "prior",
    [
        smb.Reference(smb.GPrior(30)),
        smb.GPrior(30),
        smb.NormalGamma(0, 2, s2=1, nu=4, restricted="marginal"),
    ],
)
def test_compares_models_that_differ_in_regressors_and_structure(data, prior):
    res = smb.BayesianGLSCov("y ~ a + b", data, cov=smb.AR(1), prior=prior).fit()
    rival_fit = smb.BayesianGLSCov("y ~ a + z", data, cov=smb.MA(1), prior=prior).fit()
    y, flat_count = data["y"].to_numpy(), 2 if isinstance(prior, smb.Reference) else 1

    def compute_log_evidence(name, regressor):
        x = dense.build_design_matrix(data, "a", regressor)
        matrices = [SERIAL_STRUCTURES[name][1](60, eta) for eta in UNIFORM_RULE[0]]
        if isinstance(prior, smb.NormalGamma):
            return special.logsumexp(
                [
                    dense.compute_conjugate_log_evidence(y, x, np.zeros(3), 2 * np.eye(3), 1, 4, v)
                    for v in matrices
                ],
                b=UNIFORM_RULE[1],
            )
        return special.logsumexp(
            [
                dense.compute_fixed_g_log_evidence(y, x[:, :flat_count], x[:, flat_count:], 30, v)
                for v in matrices
            ],
            b=UNIFORM_RULE[1],
        )

    assert_allclose(
        res.bayes_factor(rival_fit).log_bf10,
        compute_log_evidence("AR(1)", "b") - compute_log_evidence("MA(1)", "z"),
        atol=1e-7,
    )
    assert_allclose(
        res.log_bayes_factors[1:],
        [res.bayes_factor(f"{name} = 0").log_bf10 for name in "ab"],
        atol=1e-6,
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("cov", "order"), [(smb.AR(1), (1, 0, 0)), (smb.MA(1), (0, 0, 1)), (smb.ARMA(1, 1), (1, 0, 1))]
)
def test_maximum_likelihood_equals_statsmodels_arima(cov, order):
    frame = simulate_series(200, [0.6], [0.3], 4)
    frame.loc[[50, 51, 120], "y"] = np.nan
    res, iid_fit = fit_gls_and_ols(frame, cov)
    reference_fit = sm.tsa.ARIMA(frame["y"], frame[["a", "b"]], order).fit(
        method_kwargs={"pgtol": 1e-10, "factr": 10, "maxiter": 500}
    )
    assert_allclose(res.frequentist.llf, reference_fit.llf, atol=1e-5)
    assert_allclose(res.frequentist.params, reference_fit.params[:3], atol=1e-3)
    result = res.bayes_factor(iid_fit)
    expected = (
        iid_fit.residual_test(2).statistic
        if order == (1, 0, 1)
        else 2 * (reference_fit.llf - iid_fit.frequentist.llf)
    )
    assert_allclose(result.statistic, expected, atol=1e-4)


def test_boundary_likelihood_ratio_is_half_a_chi_square(grunfeld):
    res, iid_fit = fit_gls_and_ols(
        grunfeld[grunfeld["year"] < 1938], smb.Equicorrelated("firm"), "invest ~ value"
    )
    result = res.bayes_factor(iid_fit)
    assert_allclose(result.pvalue, stats.chi2(1).sf(result.statistic) / 2)


def test_probability_of_the_true_structure_increases_with_n():
    structures = {
        "AR": (smb.AR(1), [0.5], []),
        "MA": (smb.MA(1), [], [0.5]),
        "iid": (smb.IID(), [], []),
    }
    for true_name, (_, ar, ma) in structures.items():
        probabilities = [
            np.mean(
                [
                    smb.compare(
                        {
                            name: smb.BayesianGLSCov("y ~ a", frame, cov=cov).fit()
                            for name, (cov, *_) in structures.items()
                        }
                    ).probabilities[true_name]
                    for frame in (simulate_series(n, ar, ma, seed) for seed in range(5))
                ]
            )
            for n in (40, 3000)
        ]
        assert probabilities[0] < probabilities[1] > 0.85


def test_invalid_arguments_raise_value_error(data):
    incomplete_frame = data.assign(y=data["y"].mask(data.index % 7 == 3))
    for call, message in [
        (
            lambda: smb.BayesianGLSCov("y ~ lag(y)", incomplete_frame, cov=smb.AR(1)),
            "unbroken runs",
        ),
        (lambda: smb.BayesianGLSCov("y ~ a", data, cov="ar1"), "error structure"),
        (lambda: smb.AR(0), "at least 1"),
        (lambda: smb.AR(1, prior=stats.norm), "frozen"),
        (
            lambda: smb.BayesianGLSCov("y ~ a", data, cov=smb.AR(1, prior=stats.uniform(2, 1))),
            "no mass",
        ),
        (
            lambda: smb.BayesianGLSCov("y ~ a", data, cov=smb.Equicorrelated("id"), absorb="id"),
            "not both",
        ),
        (
            lambda: smb.BayesianGLSCov(
                "y ~ a", data, cov=smb.Custom(lambda eta: -np.eye(60), [smb.Beta()])
            ),
            "positive definite",
        ),
        (
            lambda: smb.BayesianGLSCov("y ~ a", data, cov=smb.Multiplicative("~ z + I(2 * z)")),
            "aliased",
        ),
        (
            lambda: smb.BayesianGLSCov("y ~ a", data, cov=smb.SeasonalAR(12), entity="id"),
            "longer than its lags",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("order", [1, 2])
def test_long_weighted_series_matches_quasi_differencing(order):
    rng, row_count = np.random.default_rng(order), 50_001
    x = np.column_stack(
        [np.ones(row_count), 1e4 + rng.normal(size=row_count), np.arange(row_count)]
    )
    sqrt_weights = np.sqrt(weights := rng.uniform(0.5, 2, row_count))
    y = (
        x @ [1, 0.5, 1e-4]
        + signal.lfilter([1], [1, -0.6], rng.normal(size=row_count)) / sqrt_weights
    )
    res = smb.BayesianGLSCov(y, x, cov=smb.AR(order), weights=weights).fit()
    ar = np.append(1, -res._specification.classical.factor.error_parameters[0])
    columns = np.column_stack([x, y]) * sqrt_weights[:, None]
    whitened = signal.lfilter(ar, [1], columns, axis=0)
    initial_cholesky = np.linalg.cholesky(dense.build_arma_covariance(order, -ar[1:]))
    whitened[:order] = np.linalg.solve(initial_cholesky, columns[:order])
    expected = sm.OLS(whitened[:, -1], whitened[:, :-1]).fit(method="qr")
    assert_allclose(res.tvalues, expected.tvalues, rtol=1e-8)
