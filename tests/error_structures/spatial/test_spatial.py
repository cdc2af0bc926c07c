"""Spatial errors and lags, against dense computations and PySAL's spreg."""

import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse, special, stats

import sm_bayescompare as smb
from sm_bayescompare.error_structures.spatial import matrix as matrix_module

from ...dense import build_uniform_rule, compute_flat_log_evidence, compute_gls_moments
from .maps import (
    FORMULA,
    build_grid,
    build_nearest_neighbours,
    fit_spatial,
    simulate_regions,
    standardize_rows,
)

SIZE = 30
SPARSE_W = build_nearest_neighbours(SIZE)
W = SPARSE_W.toarray()
DATA = simulate_regions(SPARSE_W, lag=0.4, error=0.2)
X, Y = np.column_stack([np.ones(SIZE), DATA["a"], DATA["b"]]), DATA["y"].to_numpy()
IDENTITY = np.eye(SIZE)
STRUCTURES = {"error": smb.SpatialError, "lag": smb.SpatialLag}
BINARY_GRID = build_grid(5, 6).toarray()
MATRICES = {
    "asymmetric": W,
    "binary": BINARY_GRID,
    "standardised": standardize_rows(BINARY_GRID).toarray(),
    "directed": BINARY_GRID * np.random.default_rng(0).random(W.shape),
    "signed": W * np.random.default_rng(0).normal(size=W.shape),
}
# From spreg 1.9.2's ML_Error and ML_Lag on DATA: estimates, standard errors and log likelihood.
SPREG = {
    "error": (
        [1.64770819, 1.01212418, -0.00110327],
        [0.4684867, 0.1203999, 0.1750259],
        -38.8684629,
    ),
    "lag": ([0.77189989, 1.01942388, 0.03885143], [0.2942287, 0.1539874, 0.2143347], -42.3791157),
}


@pytest.fixture(scope="module")
def fits():
    return {kind: fit_spatial(structure(W), DATA) for kind, structure in STRUCTURES.items()}


@pytest.fixture(params=["eigenvalues", "sparse"])
def route(request, monkeypatch):
    if request.param == "sparse":
        monkeypatch.setattr(matrix_module, "MAX_DENSE_REGIONS", 0)
        monkeypatch.setattr(matrix_module, "MAX_SPARSE_DENSITY", 1)


def integrate_dense(kind, w, y=Y, x=X, node_count=80):
    """Return the nodes, and their log evidences times their prior weights."""
    rhos, weights = build_uniform_rule(node_count)
    rhos = np.ravel(rhos) / np.abs(np.linalg.eigvals(w)).max()
    log_evidences = []
    for rho in rhos:
        a = np.eye(len(w)) - rho * w
        y_star, x_star = a @ y, a @ x if kind == "error" else x
        log_evidences.append(compute_flat_log_evidence(y_star, x_star) + np.linalg.slogdet(a)[1])
    return rhos, np.log(weights) + log_evidences


@pytest.mark.parametrize("kind", STRUCTURES)
@pytest.mark.parametrize(
    "name",
    ["asymmetric", *(pytest.param(n, marks=pytest.mark.simulation) for n in list(MATRICES)[1:])],
)
def test_bayes_factor_matches_dense(kind, name, route):
    results = fit_spatial(STRUCTURES[kind](MATRICES[name]), DATA)
    expected = special.logsumexp(integrate_dense(kind, MATRICES[name])[1])
    expected -= compute_flat_log_evidence(Y, X)
    assert_allclose(results.bayes_factor(f"spatial.{kind} = 0").log_bf10, expected, atol=1e-6)


@pytest.mark.simulation
@pytest.mark.parametrize(
    "w", [build_nearest_neighbours(400), build_grid(20, 20)], ids=["knn", "grid"]
)
def test_interpolated_log_determinant_matches_eigenvalues(w):
    model = smb.BayesianGLSCov(FORMULA, simulate_regions(w), cov=smb.SpatialError(w))
    matrix, eigenvalues = model._specification.bound_errors.matrix, np.linalg.eigvals(w.toarray())
    rhos = np.tanh(np.linspace(-7, 7, 101)) / np.abs(eigenvalues).max()
    expected = np.log(np.abs(1 - np.outer(rhos, eigenvalues))).sum(axis=1)
    assert not matrix.is_dense
    assert_allclose(matrix.compute_log_det(rhos), expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("kind", STRUCTURES)
def test_classical_columns_match_spreg(kind, route):
    frequentist = fit_spatial(STRUCTURES[kind](W), DATA).frequentist
    for actual, expected in zip(
        [frequentist.params, frequentist.bse, frequentist.llf], SPREG[kind]
    ):
        assert_allclose(actual, expected, atol=2e-6)


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"absorb": "half"}], ids=str)
def test_factor_of_a_sum_matches_dense(options):
    data = DATA.assign(half=np.arange(SIZE) // 15)
    cov = smb.SpatialLag(W) + smb.RandomEffects("g") + smb.SpatialError(BINARY_GRID)
    model = smb.BayesianGLSCov(FORMULA, data, cov=cov + smb.Multiplicative("~ z"), **options)
    errors = model._specification.bound_errors
    assert errors.names == ["log_var.z", "spatial.error", "rho", "spatial.lag"]
    factor = errors.compute_factor(np.array([[0.3, 0.2, 0.5, -0.4]]))
    weights = data["w"].to_numpy() if "weights" in options else np.ones(SIZE)
    sds = np.exp(factor.error_parameters[0, 0] * stats.zscore(data["z"]) / 2) / np.sqrt(weights)
    root = sds[:, None] * np.linalg.inv(IDENTITY - 0.2 * BINARY_GRID)
    v = (root @ root.T + np.equal.outer(*[data["g"].to_numpy()] * 2) / stats.gmean(weights)) / 2
    a = IDENTITY + 0.4 * W
    x = np.column_stack([X, data["half"]]) if "absorb" in options else X
    expected = np.linalg.qr(
        np.linalg.solve(np.linalg.cholesky(v), np.column_stack([x, a @ Y])), "r"
    )
    assert_allclose(factor.r[0, -1, -1], abs(expected[-1, -1]))
    assert_allclose(factor.log_det, np.linalg.slogdet(v)[1] - 2 * np.linalg.slogdet(a)[1])


@pytest.mark.simulation
def test_standard_errors_of_a_sum_match_the_full_hessian():
    from statsmodels.tools.numdiff import approx_hess

    def compute_deviance(theta):
        a, b = IDENTITY - theta[3] * W, IDENTITY - theta[4] * BINARY_GRID
        errors = b @ (a @ Y - X @ theta[:3])
        return SIZE / 2 * np.log(errors @ errors) - np.linalg.slogdet(a @ b)[1]

    estimate = optimize.minimize(compute_deviance, [1, 1, 0, 0.3, 0]).x
    expected = np.sqrt(np.linalg.inv(approx_hess(estimate, compute_deviance)).diagonal())
    results = fit_spatial(smb.SpatialLag(W) + smb.SpatialError(BINARY_GRID), DATA)
    assert_allclose(results.summary_frame()["std_err"], expected[:3], rtol=1e-4)


@pytest.mark.parametrize(
    "name", ["asymmetric", pytest.param("binary", marks=pytest.mark.simulation)]
)
def test_impacts_and_predictions_match_dense(name, route):
    w = MATRICES[name]
    results = fit_spatial(smb.SpatialLag(w), DATA)
    rhos, log_weights = integrate_dense("lag", w, node_count=400)
    weights, inverses = (
        special.softmax(log_weights),
        np.linalg.inv(IDENTITY - rhos[:, None, None] * w),
    )
    moments = [compute_gls_moments(Y - rho * w @ Y, X, IDENTITY) for rho in rhos]
    means, covariances = map(np.array, zip(*moments))
    direct, total = np.trace(inverses, axis1=1, axis2=2) / SIZE, inverses.sum(axis=(1, 2)) / SIZE
    frame, df = results.get_impacts().summary_frame(), SIZE - 3
    for effect, multipliers in {
        "direct": direct,
        "indirect": total - direct,
        "total": total,
    }.items():
        row, locations = frame.loc[(effect, "a")], multipliers * means[:, 1]
        scales = np.abs(multipliers) * np.sqrt(covariances[:, 1, 1] * (df - 2) / df)
        assert_allclose(row["mean"], weights @ locations, rtol=1e-4)
        tails = stats.t.cdf(row[["lower", "upper"]].to_numpy()[:, None], df, locations, scales)
        assert_allclose(tails @ weights, [0.025, 0.975], atol=5e-4)

    new_x, order = X + np.outer(IDENTITY[0], [0, 1, 0]), np.random.default_rng(0).permutation(SIZE)
    new_data, slopes = DATA.assign(a=new_x[:, 1]).iloc[order], inverses @ new_x
    locations = np.matvec(slopes, means)
    assert_allclose(results.predict(new_data).sort_index(), weights @ locations, atol=1e-4)
    noise = covariances[:, 0, :1] / np.linalg.inv(X.T @ X)[0, 0] * (inverses**2).sum(axis=2)
    scales = np.sqrt((np.vecdot(slopes @ covariances, slopes) + noise) * (df - 2) / df)
    expected = weights @ stats.t.cdf(Y, df, locations, scales)
    assert_allclose(results.get_prediction(new_data).cdf(Y[order]), expected[order], atol=1e-5)


def test_prediction_draws_are_correlated_between_neighbours(fits):
    prediction = fits["lag"].model.fit_constrained("spatial.lag = 0.5").get_prediction()
    draws, inverse = np.asarray(prediction.sample(4000, seed=0)), np.linalg.inv(IDENTITY - 0.5 * W)
    covariance = inverse @ (IDENTITY + X @ np.linalg.pinv(X)) @ inverse.T
    expected = covariance / np.sqrt(np.outer(*[covariance.diagonal()] * 2))
    assert_allclose(np.corrcoef(draws.T), expected, atol=0.08)


@pytest.mark.parametrize("kind", STRUCTURES)
@pytest.mark.parametrize("options", [{"weights": "w"}, {"absorb": "g"}], ids=str)
def test_loo_matches_dense(kind, options):
    data = DATA.assign(
        y=Y + 1e4 * IDENTITY[7] * ("absorb" in options)
    )  # an outlier is refactorized
    model = smb.BayesianGLSCov(FORMULA, data, cov=STRUCTURES[kind](W), **options)
    actual = np.asarray(model.fit_constrained(f"spatial.{kind} = 0.5").compute_loo().pointwise)
    y, inverse = data["y"].to_numpy(), np.linalg.inv(IDENTITY - 0.5 * W)
    x = np.hstack([X[:, 1:], pd.get_dummies(DATA["g"], dtype=float)]) if "absorb" in options else X
    scales = np.diag(DATA["w"] ** -0.5) if "weights" in options else IDENTITY
    x, root = (inverse @ x, inverse @ scales) if kind == "lag" else (x, scales @ inverse)
    v = root @ root.T
    for row in (0, 7):
        rest = np.arange(SIZE) != row
        training = compute_flat_log_evidence(y[rest], x[rest], v[rest][:, rest])
        assert_allclose(actual[row], compute_flat_log_evidence(y, x, v) - training, rtol=1e-6)


def test_error_variances_follow_the_labels_of_new_rows(fits):
    results = fits["error"].model.fit_constrained("spatial.error = 0.5")
    variances = (np.linalg.inv(IDENTITY - 0.5 * W) ** 2).sum(axis=1)
    for data, expected in (DATA[::-1], variances[::-1]), (DATA[:3], variances.mean()):
        frame = results.get_prediction(data).summary_frame()
        widths = frame["obs_ci_upper"] - frame["mean"], frame["mean_ci_upper"] - frame["mean"]
        noise = (widths[0] ** 2 - widths[1] ** 2) / stats.t.ppf(0.975, SIZE - 3) ** 2
        assert_allclose(noise, expected * results.frequentist.scale, rtol=1e-6)


def test_formats_of_w_agree(fits):
    labels = np.array([f"r{index}" for index in range(SIZE)])
    order = np.random.default_rng(1).permutation(SIZE)
    shuffled, ids = sparse.csr_matrix(W[order][:, order]), labels[order].tolist()
    arguments = [
        SPARSE_W.tocoo(),
        pd.DataFrame(W, labels, labels).iloc[order, ::-1],
        SimpleNamespace(sparse=shuffled, id_order=ids),
        SimpleNamespace(sparse=shuffled, unique_ids=pd.Index(ids)),
    ]
    for argument in arguments:
        actual = fit_spatial(smb.SpatialLag(argument), DATA.set_axis(labels)).params
        assert_allclose(actual, fits["lag"].params)


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_bayes_factor_is_free_of_units(fits, scale):
    results = fit_spatial(smb.SpatialLag(W * scale), DATA.assign(y=Y / scale))
    assert_allclose(results.log_bayes_factors, fits["lag"].log_bayes_factors, atol=1e-6)
    assert_allclose(results.error_params * scale, fits["lag"].error_params)
    assert_allclose(results.tvalues, fits["lag"].tvalues, rtol=1e-5)


def test_dropped_rows_and_islands_are_reported_and_saved(tmp_path):
    is_used = ~np.isin(np.arange(SIZE), [1, 5])  # the two neighbours of a corner
    data = DATA.assign(a=DATA["a"].where(is_used))
    results = fit_spatial(smb.SpatialLag(standardize_rows(BINARY_GRID)), data)
    expected = fit_spatial(
        smb.SpatialLag(standardize_rows(BINARY_GRID[is_used][:, is_used])), data[is_used]
    )
    assert_allclose(results.params, expected.params)
    results.save(tmp_path / "fit")
    loaded = smb.load(tmp_path / "fit")
    text = " ".join(str(loaded.summary(0.1)).split())
    for phrase in ("unused rows: 2.", "standardised again", "lag of 0: 1.", "are not effects"):
        assert phrase in text
    for copy in (loaded, pickle.loads(pickle.dumps(results))):
        assert_allclose(copy.get_impacts().params, expected.get_impacts().params)
        assert_allclose(copy.predict(data).dropna(), expected.predict())


def test_compares_weight_matrices_with_distinct_labels(fits):
    others = [fit_spatial(smb.SpatialLag(w), DATA) for w in (BINARY_GRID, W.T)]
    plain = smb.BayesianOLS(FORMULA, DATA).fit()
    probabilities = smb.compare([fits["lag"], *others, plain]).probabilities
    expected = [special.logsumexp(integrate_dense("lag", w)[1]) for w in (W, BINARY_GRID, W.T)]
    expected = special.softmax([*expected, compute_flat_log_evidence(Y, X)])
    assert probabilities.index.is_unique
    assert_allclose(np.sort(probabilities), np.sort(expected), atol=1e-6)
    assert "likelihood ratio" in str(fits["lag"].bayes_factor(plain))
    assert np.isnan(fits["lag"].bayes_factor(others[0]).pvalue)  # they are not nested


@pytest.mark.simulation
def test_warns_of_bias_from_fixed_effects():
    w = sparse.block_diag([standardize_rows(build_grid(10, 10))] * 2, format="csr")
    data = simulate_regions(w, lag=0.5).assign(region=np.arange(200) % 100)
    assert "bias the posterior" in " ".join(
        str(fit_spatial(smb.SpatialLag(w), data, absorb="region")).split()
    )
    assert "bias" not in str(fit_spatial(smb.SpatialLag(w), data))


@pytest.mark.parametrize(
    ("w", "message"),
    [
        (W[:-1, :-1], "29 x 29, but the data have 30"),
        (W[:-1], "square"),
        (W + IDENTITY, "diagonal"),
        (np.where(W > 0, np.inf, 0), "NaN or infinite"),
        (W.astype(str), "real numbers"),
        (pd.DataFrame(W, range(1, 31), range(1, 31)), "do not match"),
        (pd.DataFrame(W, columns=range(1, 31)), "same labels"),
        (pd.DataFrame(W, [0] * SIZE, [0] * SIZE), "repeats"),
        (np.tril(W), "eigenvalue is 0"),
    ],
)
def test_invalid_w_raises_value_error(w, message):
    with pytest.raises(ValueError, match=message):
        fit_spatial(smb.SpatialError(w), DATA)


def test_undefined_combinations_give_their_reason(fits):
    lag = smb.SpatialLag(W)
    calls = {
        "all the regions": lambda: fits["lag"].predict(DATA.iloc[:5]),
        "no forecast": lambda: fits["lag"].get_forecast(1, DATA.iloc[:1]),
        "no spatial lag": fits["error"].get_impacts,
        "changes the response": lambda: fits["error"].encompass(fits["lag"]),
        "one SpatialLag": lambda: fit_spatial(lag + smb.SpatialLag(W.T), DATA),
        "both transform": lambda: fit_spatial(lag, DATA, "w ~ a", response=smb.BoxCox()),
        "not identified": lambda: fit_spatial(lag, DATA.assign(b=W @ Y)),
        "exogenous": lambda: fit_spatial(lag, DATA, "y ~ lag(y)"),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()
