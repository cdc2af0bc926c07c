"""Lancaster's correction of Nickell's bias and its tempering, against dense computations."""

from functools import cache, cached_property
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import sm_bayescompare as smb
from sm_bayescompare.inference.pivoted_set import build_model_set
from sm_bayescompare.numerics.stationary_region import StationaryRegion

from ..panels import simulate_dynamic_panel

ROLES = {"entity": "g", "time": "t"}


def simulate_unbalanced_panel(entity_count=30, period_count=8, rho=0.5):
    """Return a shuffled panel with gaps, and weights in `w`."""
    rng = np.random.default_rng(0)
    data = simulate_dynamic_panel(rng, entity_count, period_count, rho)
    data = data.assign(w=rng.uniform(0.5, 2, len(data)), x=data["x"] + 0.1 * data["y"])
    return data.sample(frac=0.9, random_state=0)


@cache
def fit_panel():
    data = simulate_unbalanced_panel()
    return smb.BayesianOLS("y ~ lag(y) + x", data, absorb="g", **ROLES).fit()


def build_gauss_rule(low, high, size=120):
    nodes, weights = special.roots_legendre(size)
    return low + (high - low) * (nodes + 1) / 2, weights / 2


def build_companions(rho):
    companions = np.tile(np.eye(rho.shape[1], k=-1), (len(rho), 1, 1))
    companions[:, 0] = rho
    return companions


class DensePanel:
    """The regression on explicit dummies, with the factor summed over pairs of rows."""

    def __init__(self, data, lag_count=1, effects=("g",), weights=None):
        y = data.set_index(["g", "t"])["y"]
        for order in range(1, lag_count + 1):
            data = data.assign(
                **{f"lag{order}": y.reindex(zip(data["g"], data["t"] - order)).values}
            )
        data = data.dropna().assign(w=data["w"] if weights else 1.0).sort_values(["g", "t"])
        roots = np.sqrt(data[["w"]].to_numpy())
        self.dummies = roots * pd.get_dummies(data[list(effects)].astype(str)).to_numpy(float)
        self.x, self.y = (roots * data[[name]].to_numpy() for name in ("x", "y"))
        self.lags = roots * data.filter(like="lag").to_numpy()
        self.entity_dfs = data.groupby("g").size().to_numpy() - 1
        self.pairs = [
            (later.t - earlier.t, later.w / group["w"].sum())
            for _, group in data.groupby("g")
            for earlier, later in combinations(group.itertuples(), 2)
        ]

    def regress(self, rho, has_x):
        regressors = np.hstack([self.dummies, self.x]) if has_x else self.dummies
        responses = self.y - self.lags @ rho.T
        solution, _, rank, _ = np.linalg.lstsq(regressors, responses)
        return ((responses - regressors @ solution) ** 2).sum(axis=0), len(self.y) - rank, solution

    def differentiate_factor(self, rho, direction):
        """Return b' and b" along `direction`, by the product rule for the companion's powers."""
        step = np.outer(np.eye(len(direction))[0], direction)
        shares = np.bincount(*zip(*self.pairs))[1:]
        powers = [np.linalg.matrix_power(build_companions(rho), d) for d in range(len(shares))]
        first = sum(share * np.linalg.trace(power @ step) for share, power in zip(shares, powers))
        second = sum(
            share * np.linalg.trace(powers[k] @ step @ powers[d - 1 - k] @ step)
            for d, share in enumerate(shares)
            for k in range(d)
        )
        return first, second

    @cached_property
    def power(self):
        """The mean of curvature / score variance under the tempered posterior."""
        regressors = np.hstack([self.dummies, self.x])
        lags, y = (v - regressors @ np.linalg.lstsq(regressors, v)[0] for v in (self.lags, self.y))
        estimate = np.linalg.lstsq(lags, y)[0].T
        gradient = [self.differentiate_factor(estimate, v)[0][0] for v in np.eye(lags.shape[1])]
        direction = np.linalg.solve(lags.T @ lags, gradient)
        direction /= direction.sum()
        rho = estimate + np.outer(np.linspace(-0.999, 0.999, 1000) - estimate.sum(), direction)
        rho = rho[np.abs(np.linalg.eigvals(build_companions(rho))).max(axis=1) < 1]
        first, second = self.differentiate_factor(rho, direction)
        sse, df, _ = self.regress(rho, True)
        lag = lags @ direction
        scores = lag @ (y - lags @ rho.T) / sse
        curvatures = (df * (lag @ lag / sse - 2 * scores**2) - second).clip(min=1e-300)
        excess = first**2 * (self.entity_dfs**2).sum() / self.entity_dfs.sum() ** 2 - second
        ratios = curvatures / (curvatures + excess.clip(min=0))
        log_values = self.compute_lancaster_log_likelihood(rho)
        return optimize.brentq(lambda w: special.softmax(w * log_values) @ ratios - w, 0.01, 1)

    def compute_log_likelihood(self, rho, has_x=True):
        """Give the models with and without x the adjustment of the model with x."""
        adjustment = (self.power - 1) * self.compute_lancaster_log_likelihood(rho)
        return self.compute_lancaster_log_likelihood(rho, has_x) + adjustment

    def compute_lancaster_log_likelihood(self, rho, has_x=True):
        """Use the traces of the companion matrix's powers for the factor."""
        companions = build_companions(rho)
        traces = {
            distance: np.linalg.trace(np.linalg.matrix_power(companions, distance))
            for distance in {distance for distance, _ in self.pairs}
        }
        sse, df, _ = self.regress(rho, has_x)
        return sum(share * traces[d] / d for d, share in self.pairs) - df / 2 * np.log(sse)

    def integrate(self, rho, weights):
        return special.logsumexp(self.compute_log_likelihood(rho), b=weights)

    def integrate_interval(self, low, high):
        nodes, weights = build_gauss_rule(low, high)
        return self.integrate(nodes[:, None], weights)

    def compute_slope_log_bf(self):
        """Give x a Zellner-Siow prior given rho."""
        nodes, weights = build_gauss_rule(-1, 1)
        rho, log_g = nodes[:, None], np.linspace(-5, 45, 250)
        (sse, _, _), (null_sse, df, _) = self.regress(rho, True), self.regress(rho, False)
        g = np.exp(log_g)[:, None]
        log_terms = (df - 1) / 2 * np.log1p(g) - df / 2 * np.log1p(g * sse / null_sse)
        log_terms += stats.invgamma.logpdf(g, 0.5, scale=len(self.y) / 2) + np.log(g)
        log_bfs = special.logsumexp(log_terms, axis=0) + np.log(log_g[1] - log_g[0])
        log_null = self.compute_log_likelihood(rho, False)
        return special.logsumexp(log_null + log_bfs, b=weights) - special.logsumexp(
            log_null, b=weights
        )


@cache
def build_dense_panel():
    return DensePanel(simulate_unbalanced_panel())


@pytest.mark.parametrize(
    ("terms", "options", "effects"),
    [
        ("", {"absorb": "g"}, ["g"]),
        ("+ C(g)", {"weights": "w"}, ["g"]),
        ("", {"absorb": ["t", "g"]}, ["g", "t"]),
        ("+ C(t) + C(g, Sum)", {}, ["g", "t"]),
    ],
)
def test_bayes_factors_match_dense_computation(terms, options, effects):
    data = simulate_unbalanced_panel()
    fit = smb.BayesianOLS(f"y ~ lag(y) + x {terms}", data, **options, **ROLES).fit()
    dense = DensePanel(data, 1, effects, options.get("weights"))
    expected = dense.integrate_interval(-1, 1) - dense.integrate(np.zeros((1, 1)), 1)
    assert_allclose(fit.log_bayes_factors["lag(y)"], expected, atol=1e-6)
    assert_allclose(fit.bayes_factor(f"y ~ x {terms}").log_bf10, expected, atol=1e-6)
    actual = fit.log_bayes_factors["x"], fit.bayes_factor("x = 0").log_bf10
    assert_allclose(actual, dense.compute_slope_log_bf(), atol=1e-6)


def test_factor_of_balanced_panel_is_lancasters():
    data = simulate_dynamic_panel(np.random.default_rng(0), 7, 6)
    model = smb.BayesianOLS("y ~ lag(y)", data, absorb="g", **ROLES)
    actual = model._specification.lancaster_factor.compute_log_values(np.array([[0.7]]))
    assert_allclose(actual, 7 / 5 * sum((5 - t) / t * 0.7**t for t in range(1, 5)))


@pytest.mark.parametrize("shape", [(30, 8, 0.5), (200, 4, 0.95)])
def test_posterior_matches_dense_computation(shape):
    data = simulate_unbalanced_panel(*shape)
    fit = smb.BayesianOLS("y ~ lag(y) + x", data, absorb="g", **ROLES).fit()
    dense = DensePanel(data)
    nodes, weights = build_gauss_rule(-1, 1)
    weights *= special.softmax(dense.compute_log_likelihood(nodes[:, None]))
    weights /= weights.sum()
    sse, df, solution = dense.regress(nodes[:, None], True)
    mean = weights @ nodes
    assert_allclose(fit.params, [mean, weights @ solution[-1]], atol=1e-6)
    assert_allclose(fit.bse["lag(y)"] ** 2, weights @ (nodes - mean) ** 2, rtol=1e-5)
    assert_allclose(fit.scale, weights @ sse / (df - 2), rtol=1e-6)
    log_total = dense.integrate_interval(-1, 1)
    for bound, expected in zip(fit.conf_int().loc["lag(y)"], [0.025, 0.975]):
        actual = np.exp(dense.integrate_interval(-1, bound) - log_total) * (1 + bound) / 2
        assert_allclose(actual, expected, atol=3e-4)


def test_inequalities_and_density_ratio_match_dense_computation():
    fit, dense = fit_panel(), build_dense_panel()
    upper, lower = dense.integrate_interval(-0.3, 1), dense.integrate_interval(-1, -0.3)
    log_total = dense.integrate_interval(-1, 1)
    assert_allclose(fit.bayes_factor("lag(y) > -0.3").log_bf10, upper - lower, atol=1e-5)
    assert_allclose(fit.prob("lag(y) < -0.3"), 0.35 * np.exp(lower - log_total), rtol=1e-5)
    ratio = fit.sddr("2 * lag(y) = 1")
    expected = np.exp(dense.integrate(np.array([[0.5]]), 1) - log_total) / 4
    assert_allclose([ratio.posterior_density, ratio.prior_density], [expected, 0.25], rtol=1e-6)
    one_sided = [fit.bayes_factor(text, against="null").bf10 for text in ("x > 0", "x < 0")]
    assert_allclose(np.mean(one_sided), fit.sddr("x = 0").bf10, rtol=1e-5)


def test_two_lags_match_integral_over_stationary_triangle():
    data = simulate_unbalanced_panel(40, 9)
    fit = smb.BayesianOLS("y ~ lag(y) + lag(y, 2) + x", data, absorb="g", **ROLES).fit()
    dense = DensePanel(data, 2)
    nodes, weights = build_gauss_rule(-1, 1, 70)
    shares, second = (grid.ravel() for grid in np.meshgrid(nodes, nodes))
    rho = np.column_stack([shares * (1 - second), second])
    areas = np.outer(weights, weights).ravel() * (1 - second)
    log_nulls = [dense.integrate(np.outer(nodes, axis), weights) for axis in ([0, 1], [1, 0])]
    expected = dense.integrate(rho, areas) - np.array(log_nulls)
    assert_allclose(fit.log_bayes_factors[:2], expected, atol=1e-5)
    posterior = special.softmax(dense.compute_log_likelihood(rho) + np.log(areas))
    assert_allclose(fit.params[:2], posterior @ rho, atol=1e-5)


def test_separate_formulas_share_the_tempering_of_their_union():
    data = simulate_unbalanced_panel()
    fits = {
        terms: smb.BayesianOLS(f"y ~ {terms}", data, absorb="g", **ROLES).fit()
        for terms in ("lag(y) + x", "lag(y) + w", "lag(y)", "lag(y) + x + w")
    }
    full = fits.pop("lag(y) + x + w")
    expected = full._fit.bound_prior.tempering.power
    model_set = build_model_set([fit._specification for fit in fits.values()])
    assert_allclose([prior.tempering.power for prior in model_set.bound_priors], expected)
    actual = fits["lag(y) + x"].bayes_factor(fits["lag(y)"]).log_bf10
    assert_allclose(actual, build_dense_panel().compute_slope_log_bf(), atol=1e-6)


def test_subsets_of_pivots_keep_the_tempering_of_their_comparison():
    data = simulate_unbalanced_panel()
    data["x"] += 0.4 * data["y"]
    models = [
        smb.BayesianOLS(f"y ~ lag(y) {terms}", data, absorb="g", **ROLES)._specification
        for terms in ("", "+ w", "+ x", "+ x + w")
    ]
    model_set = build_model_set(models)
    steps = [step for assignment in model_set._assignments for step in assignment.steps]
    priors = model_set.bound_priors + [step.fit_submodel().bound_prior for step in steps]
    assert steps and len({prior.tempering for prior in priors}) == 1


def test_imposed_constraint_has_the_tempering_of_the_reduced_formula():
    data = simulate_unbalanced_panel()
    model = smb.BayesianOLS("y ~ lag(y) + x", data, absorb="g", **ROLES)
    expected = smb.BayesianOLS("y ~ lag(y)", data, absorb="g", **ROLES).fit()
    actual = model.fit_constrained("x = 0")
    assert_allclose(actual.bse["lag(y)"], expected.bse["lag(y)"], rtol=1e-6)


@pytest.mark.parametrize(
    ("shape", "low", "high"),
    [((20, 60, 0.5), 0.995, 1), ((300, 11, 0.0), 0.99, 1), ((2000, 4, 0.9), 0.01, 0.3)],
)
def test_power_is_near_one_unless_panel_is_short_for_its_persistence(shape, low, high):
    data = simulate_dynamic_panel(np.random.default_rng(0), *shape)
    fit = smb.BayesianOLS("y ~ lag(y)", data, absorb="g", **ROLES).fit()
    assert low < fit._fit.bound_prior.tempering.power <= high


def test_prior_of_three_lags_is_uniform_on_stationary_region():
    region = StationaryRegion.from_subspace(np.zeros(3), np.eye(3))
    points = np.random.default_rng(0).normal(size=(4, 3))
    theta, log_densities = region.map_points(points)
    jacobians = [(region.map_points(points + 1e-7 * axis)[0] - theta) / 1e-7 for axis in np.eye(3)]
    log_jacobians = np.linalg.slogdet(np.stack(jacobians, axis=1))[1]
    assert_allclose(np.exp(log_densities - log_jacobians), 3 / 16, rtol=1e-5)
    assert_allclose(np.exp(region.log_volume), 16 / 3)


def test_precomputed_lag_and_units_do_not_change_results():
    data = simulate_dynamic_panel(np.random.default_rng(0), 40, 6, 0.5)
    expected = smb.BayesianOLS("y ~ lag(y) + x", data, absorb="g", **ROLES).fit()
    data["y"] = 1000 * data["y"] + 50 * data["g"]
    data["previous"] = data.groupby("g")["y"].shift()
    actual = smb.BayesianOLS("y ~ previous + x", data, absorb="g").fit()
    assert_allclose(actual.log_bayes_factors, expected.log_bayes_factors, atol=1e-6)
    assert_allclose(actual.params / [1, 1000], expected.params, atol=1e-7)


def test_dummies_have_the_bayes_factors_of_separate_tests():
    data = simulate_unbalanced_panel(8)
    data["y"] += 30 * data["g"]
    fit = smb.BayesianOLS("y ~ lag(y) + C(g)", data, **ROLES).fit()
    for name in "Intercept", "C(g)[T.7]":
        expected = fit.bayes_factor(f"{name} = 0").log_bf10
        assert_allclose(fit.log_bayes_factors[name], expected, atol=1e-5)


def test_average_forecast_and_saved_file_use_the_correction(tmp_path):
    fit = fit_panel()
    probabilities = fit.model_average(keep=["x"], model_prior=smb.Uniform()).log_inclusion_bf
    assert_allclose(probabilities["lag(y)"], fit.log_bayes_factors["lag(y)"], atol=1e-6)
    fit.save(tmp_path / "fit.smb")
    loaded = smb.load(tmp_path / "fit.smb")
    assert_allclose(loaded.contrast("lag(y)").median, fit.contrast("lag(y)").median)
    data = simulate_dynamic_panel(np.random.default_rng(0), 20, 6, 0.5)
    whole, training = (
        smb.BayesianOLS("y ~ lag(y)", rows, absorb="g", **ROLES).fit()
        for rows in (data, data[data["t"] < 5])
    )
    y = data["y"].to_numpy().reshape(20, 6)
    expected = y[:, 1:5].mean(axis=1) + training.params.iloc[0] * (y[:, 4] - y[:, :4].mean(axis=1))
    assert_allclose(training.get_forecast(1).summary_frame()["mean"], expected, atol=1e-8)
    assert_allclose(whole.run_backtest(5).summary_frame()["forecast"], expected, atol=1e-8)


@pytest.mark.parametrize(
    ("method", "arguments", "cause"),
    [
        ("encompass", ["y ~ x"], "encompass has no corrected form"),
        ("information_criteria", [], "information_criteria has no"),
        ("run_diagnostics", [], "run_diagnostics has no"),
        ("sddr", ["lag(y) + x = 1"], "lags and other coefficients together"),
        ("bayes_factor", ["lag(y) = 1.2"], "stationary"),
        ("bayes_factor", ["lag(y) < 1"], "no mass"),
        ("bayes_factor", ["lag(y) > x"], "use prob"),
    ],
)
def test_uncovered_questions_are_refused_in_short_panels(method, arguments, cause):
    with pytest.raises(smb.UndefinedResultError, match=f"Nickell.*{cause}"):
        getattr(fit_panel(), method)(*arguments)


@pytest.mark.simulation
def test_long_panel_answers_uncovered_questions_by_least_squares():
    data = simulate_dynamic_panel(np.random.default_rng(0), 5, 100, 0.5)
    model = smb.BayesianOLS("y ~ lag(y) + x + C(g)", data, **ROLES)
    fit = model.fit()
    assert fit.params["lag(y)"] > fit.frequentist.params["lag(y)"] + 0.01
    answers = [fit.bayes_factor(text) for text in ("C(g) = 0", "lag(y) < 1", "lag(y) > x")]
    answers += [fit.sddr("lag(y) + x = 1"), fit.model_average(), model.fit("HC1")]
    for answer in [*answers, model.fit_constrained("lag(y) = 1.2")]:
        assert "bias is not corrected here" in " ".join(str(answer.summary()).split())
    data = simulate_dynamic_panel(np.random.default_rng(0), 2, 2100, 0.5)
    scores = smb.BayesianOLS("y ~ lag(y)", data, absorb="g", **ROLES).fit().compute_loo()
    assert_allclose(scores.pointwise.mean(), -stats.norm.entropy(), atol=0.05)
    assert np.isfinite(fit.encompass("y ~ I(x * x) + C(g)").discrepancy)
    for answer in fit.information_criteria(), fit.run_diagnostics(), fit.residual_test():
        assert len(answer.summary_frame())


@pytest.mark.parametrize("shape", [(300, 7, 0.2), (100, 4, 0.9)])
def test_summary_reports_correction_without_warning(shape):
    data = simulate_dynamic_panel(np.random.default_rng(0), *shape)
    summary = smb.BayesianOLS("y ~ lag(y)", data, absorb="g", **ROLES).fit().summary()
    text = " ".join(str(summary).split())
    assert "corrected for Nickell's bias" in text and "least squares and are not corrected" in text
    assert "tempered" in text and "Warning" not in text


@pytest.mark.simulation
@pytest.mark.parametrize(("shape", "max_bias"), [((100, 7, 0.3), 0.025), ((2000, 4, 0.9), 0.06)])
def test_short_unbalanced_panels_are_calibrated(shape, max_bias):
    rho = shape[2]
    rng, rows = np.random.default_rng(0), []
    for _ in range(80):
        data = simulate_dynamic_panel(rng, *shape).sample(frac=0.85, random_state=rng)
        fit = smb.BayesianOLS("y ~ lag(y)", data, absorb="g", **ROLES).fit()
        lower, upper = fit.conf_int().iloc[0]
        rows.append(
            [fit.params.iloc[0], lower < rho < upper, fit.bayes_factor(f"lag(y) = {rho}").bf10 > 20]
        )
    mean, coverage, error_rate = np.mean(rows, axis=0)
    assert abs(mean - rho) < max_bias
    assert coverage >= 0.9
    assert error_rate < 0.01
