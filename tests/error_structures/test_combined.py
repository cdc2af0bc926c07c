"""Sums of structures and random effects, against dense covariance matrices."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special
from statsmodels.tsa.arima_process import arma_acovf

import sm_bayescompare as smb
from sm_bayescompare.error_structures.conditioning import Past

from ..conftest import simulate_panel

FULL = simulate_panel().assign(school=lambda frame: frame["id"] // 2, half=np.arange(60) // 3 % 2)
FULL["y"] += np.sin(FULL["id"]) * (1 + 0.5 * FULL["a"])
FUTURE = FULL[(FULL["t"] >= 8) & (FULL["id"] < 4)]
# The sample is unbalanced, has a gap, and is out of order.
SAMPLE = FULL[FULL["t"] < 8].drop([0, 1, 13, 57]).sample(frac=1, random_state=0)
PANEL = {"time": "t", "entity": "id"}
RE = smb.RandomEffects
STRUCTURES = {
    "intercept": RE("id"),
    "slopes": RE("id", slopes=["a", "z"]),
    "nested": RE("school") + RE("id"),
    "nested_slopes": RE("school", slopes="a") + RE("id", slopes="z"),
    "crossed": RE("id") + RE("g"),
    "ar_groupwise": smb.AR(1) + smb.Groupwise("half"),
    "arma_multiplicative": smb.ARMA(1, 1) + smb.Multiplicative("~ z"),
    "two_variances": smb.Groupwise("half") + smb.Multiplicative("~ z"),
    "effects_ar": RE("id") + smb.AR(1),
    "periods_ar": RE("t") + smb.AR(1),
    "all": RE("id", slopes="a") + RE("g") + smb.MA(1) + smb.Groupwise("half"),
    "nested_ar": RE("id") + RE("school") + smb.AR(1),
}


def build_covariances(name, parameters, frame, sample=SAMPLE, is_weighted=False):
    """Return the dense covariances of the effects and of the other errors, on the scale of y."""

    def standardize(column):
        return ((frame[column] - sample[column].mean()) / sample[column].std(ddof=0)).to_numpy()

    def match_rows(column):
        return np.equal.outer(*[frame[column].to_numpy()] * 2)

    ar, ma = [1, -parameters.get("ar.L1", 0)], [1, parameters.get("ma.L1", 0)]
    autocovariances = arma_acovf(ar, ma, 10)
    lags = np.abs(np.subtract.outer(*[frame["t"].to_numpy()] * 2))
    log_variances = parameters.get("log_var.z", 0) * standardize("z")
    log_variances += [parameters.get(f"log_var[{half}]", 0) for half in frame["half"]]
    weights = frame["w"].to_numpy() if is_weighted else 1
    sds = np.sqrt(np.exp(log_variances) / weights)
    errors = autocovariances[lags] * match_rows("id") * np.outer(sds, sds)
    effects, divisor = np.zeros_like(errors), 1
    unit = autocovariances[0] / np.exp(np.log(sample["w"]).mean() * is_weighted)
    for key, share in parameters.items():
        if key.startswith("rho"):
            column, _, slope = (key[4:-1] or ("t" if name == "periods_ar" else "id")).partition(":")
            z = standardize(slope) if slope else np.ones(len(frame))
            effects += unit * share / (1 - share) * match_rows(column) * np.outer(z, z)
            divisor += share / (1 - share)
    return effects / divisor, errors / divisor


def bind_structure(name, **options):
    model = smb.BayesianGLSCov("y ~ a + b", SAMPLE, cov=STRUCTURES[name], **PANEL, **options)
    errors = model._specification.bound_errors
    values = np.random.default_rng(0).uniform(0.1, 0.8, (3, len(errors.parameters)))
    values[2, :-1] = values[0, :-1]  # as on a lattice
    return errors, values, [dict(zip(errors.names, row)) for row in errors.to_reported(values)]


@pytest.mark.parametrize("name", STRUCTURES)
@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"absorb": "half"}], ids=str)
def test_factor_and_whitening_match_dense(name, options):
    errors, values, parameters = bind_structure(name, **options)
    factor, columns = errors.compute_factor(values), errors.design.columns
    for index, node in enumerate(parameters):
        v = sum(build_covariances(name, node, SAMPLE, is_weighted="weights" in options))
        precision, log_det = np.linalg.inv(v), np.linalg.slogdet(v)[1]
        whitened = errors.whiten(values, errors.design.apply_weights(columns))[index]
        assert_allclose(whitened.T @ whitened, columns.T @ precision @ columns, atol=1e-9)
        if "absorb" in options:
            projected = precision @ pd.get_dummies(SAMPLE["half"]).to_numpy(float)
            information = projected.T @ v @ projected
            precision = precision - projected @ np.linalg.solve(information, projected.T)
            log_det += np.linalg.slogdet(information)[1]
        r = factor.r[index]
        assert_allclose(r.T @ r, columns.T @ precision @ columns, atol=1e-9)
        assert -2 * factor.log_jacobian[index] == pytest.approx(log_det, abs=1e-9)


@pytest.mark.parametrize("name", STRUCTURES)
def test_errors_given_the_past_match_dense(name):
    errors, values, parameters = bind_structure(name)
    y, periods = SAMPLE[["y"]].to_numpy(), SAMPLE["t"].to_numpy()
    actual = errors.condition_on_past(values, y, Past(np.arange(len(y)), periods, 2))
    v, row = sum(build_covariances(name, parameters[1], SAMPLE)), periods.argmax()
    is_past = periods <= periods[row] - 2
    weights = np.linalg.solve(v[np.ix_(is_past, is_past)], v[is_past, row])
    sd = np.sqrt(v[row, row] - weights @ v[is_past, row])
    expected = [(y[row, 0] - weights @ y[is_past, 0]) / sd, sd]
    assert_allclose([actual.columns[1, row, 0], actual.sds[1, row]], expected)


def predict_dense(sample_covariance, cross, new_covariance, new_rows, formula):
    """Return the mean and covariance of new rows under a flat prior, at known error parameters."""
    gls = smf.gls(formula, SAMPLE, sigma=sample_covariance).fit()
    x = smf.ols(formula, pd.concat([new_rows, SAMPLE])).exog[: len(new_rows)]
    gains = np.linalg.solve(sample_covariance, cross.T).T
    slopes = x - gains @ gls.model.exog
    covariance = gls.scale * (new_covariance - gains @ cross.T)
    covariance += slopes @ gls.cov_params().to_numpy() @ slopes.T
    return x @ gls.params + gains @ gls.resid, covariance * gls.df_resid / (gls.df_resid - 2)


def fit_at_node(name, **options):
    parameters = bind_structure(name)[2][0]
    hypothesis = {key: value for key, value in parameters.items() if key != "log_var[0]"}
    model = smb.BayesianGLSCov("y ~ a + b", SAMPLE, cov=STRUCTURES[name], **PANEL, **options)
    return model.fit_constrained(hypothesis), parameters


def assert_distribution(prediction, mean, covariance):
    sds = np.sqrt(covariance.diagonal())
    assert_allclose(prediction.predicted_mean, mean, atol=1e-8)
    assert_allclose(prediction.se_obs, sds, atol=1e-8)
    assert_allclose(
        prediction.sample(4000).cov() / np.outer(sds, sds),
        covariance / np.outer(sds, sds),
        atol=0.09,
    )


@pytest.mark.parametrize("name", STRUCTURES)
def test_forecast_matches_dense(name):
    results, parameters = fit_at_node(name, weights="w")
    count = len(FUTURE)
    v = sum(build_covariances(name, parameters, pd.concat([FUTURE, SAMPLE]), is_weighted=True))
    blocks = v[count:, count:], v[:count, count:], v[:count, :count]
    assert_distribution(
        results.get_forecast(2, FUTURE), *predict_dense(*blocks, FUTURE, "y ~ a + b")
    )


@pytest.mark.parametrize("name", ["intercept", "nested_slopes", "crossed", "all"])
@pytest.mark.parametrize("options", [{"weights": "w"}, {"absorb": "half"}], ids=str)
def test_prediction_uses_known_groups_and_integrates_over_new_ones(name, options):
    results, parameters = fit_at_node(name, **options)
    new_rows = FUTURE.assign(id=[0, 0, 1, 5, 8, 8, 9, 3], school=[0, 0, 2, 2, 1, 1, 7, 7])
    count, frame = len(new_rows), pd.concat([new_rows, SAMPLE])
    effects, errors = build_covariances(name, parameters, frame, is_weighted="weights" in options)
    new_covariance = effects[:count, :count] + np.diag(errors.diagonal()[:count])
    blocks = (effects + errors)[count:, count:], effects[:count, count:], new_covariance
    formula = "y ~ a + b" + " + half" * ("absorb" in options)
    assert_distribution(
        results.get_prediction(new_rows), *predict_dense(*blocks, new_rows, formula)
    )
    assert_allclose(results.fittedvalues, results.predict(SAMPLE))


def compute_dense_log_evidence(v):
    gls = smf.gls("y ~ a + b", SAMPLE, sigma=v).fit()
    log_dets = np.linalg.slogdet(v)[1] - np.linalg.slogdet(gls.normalized_cov_params)[1]
    return -(log_dets + gls.df_resid * np.log(gls.ssr)) / 2


@pytest.mark.simulation
@pytest.mark.parametrize("name", ["crossed", "effects_ar"])
def test_bayes_factor_matches_dense_quadrature(name):
    results = smb.BayesianGLSCov("y ~ a + b", SAMPLE, cov=STRUCTURES[name], **PANEL).fit()
    angles, weights = np.polynomial.legendre.leggauss(28)
    # The cosine concentrates the nodes at the ends, where the integrand has square roots.
    shares = (1 + np.sin(angles * np.pi / 2)) / 2
    weights = weights * np.cos(angles * np.pi / 2) * np.pi / 4
    first, second = results.error_params.index
    axis = 2 * shares - 1 if first == "ar.L1" else shares
    logs = [
        compute_dense_log_evidence(sum(build_covariances(name, {first: a, second: b}, SAMPLE)))
        for a in axis
        for b in shares
    ]
    expected = special.logsumexp(logs, b=np.outer(weights, weights).ravel())
    expected -= compute_dense_log_evidence(np.eye(len(SAMPLE)))
    iid = smb.BayesianOLS("y ~ a + b", SAMPLE).fit()
    assert results.bayes_factor(iid).log_bf10 == pytest.approx(expected, abs=1e-5)


def test_random_intercept_is_equicorrelated():
    fits = [
        smb.BayesianGLSCov("y ~ a", FULL, cov=cov("id")).fit() for cov in (RE, smb.Equicorrelated)
    ]
    # The classical standard errors have MixedLM's convention in one, and that of GLS in the other.
    frames = [fit.summary_frame().drop(columns=["std_err", "t", "pvalue"]) for fit in fits]
    assert frames[0].equals(frames[1])
    assert fits[0].bayes_factor(fits[1]).log_bf10 == pytest.approx(0, abs=1e-12)


def test_order_of_a_sum_and_units_do_not_matter():
    first = smb.BayesianGLSCov("y ~ b", SAMPLE, cov=RE("id", "a") + smb.IID(), **PANEL).fit()
    moved = SAMPLE.assign(a=5 - 100 * SAMPLE["a"]).sort_index()
    second = smb.BayesianGLSCov("y ~ b", moved, cov=RE("id", "a"), **PANEL).fit()
    assert_allclose(first.log_bayes_factors, second.log_bayes_factors, atol=1e-6)
    parts = [smb.AR(1), smb.Groupwise("half")]
    fits = [
        smb.BayesianGLSCov("y ~ b", SAMPLE, cov=a + b, **PANEL).fit()
        for a, b in (parts, parts[::-1])
    ]
    assert_allclose(fits[0].params, fits[1].params)


def test_sum_is_saved_with_its_columns(tmp_path):
    results = fit_at_node("all")[0]
    results.save(tmp_path / "fit.smb")
    for copy in smb.load(tmp_path / "fit.smb"), pickle.loads(pickle.dumps(results)):
        assert_allclose(copy.get_forecast(2, FUTURE).se_obs, results.get_forecast(2, FUTURE).se_obs)
        assert_allclose(copy.predict(FUTURE), results.predict(FUTURE))


@pytest.mark.parametrize(
    ("build_structure", "message"),
    [
        (lambda: smb.AR(1) + smb.MA(1), r"ARMA\(p, q\)"),
        (lambda: smb.AR(1) + "Groupwise", "Only error structures"),
        (lambda: RE("id") + smb.Equicorrelated("id"), "same groups"),
        (lambda: smb.Groupwise("half") + smb.Groupwise("id"), "two parameters named"),
        (lambda: RE("id", slopes=3), "slopes must be terms"),
        (lambda: RE("id", slopes="I(0 * a)"), "constant"),
        (lambda: RE("id", slopes="unknown"), "unknown"),
    ],
)
def test_invalid_sums_raise_value_error(build_structure, message):
    with pytest.raises(ValueError, match=message):
        smb.BayesianGLSCov("y ~ a", SAMPLE, cov=build_structure(), **PANEL)
