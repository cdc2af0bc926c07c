"""The default prior among many models, against a dense computation and published figures."""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats

import sm_bayescompare as smb
from sm_bayescompare.averaging import pivoted_search

from .. import dense
from .test_subsets import assert_averages_match, build_subset_formulas, simulate_regression

GRUNFELD_TERMS = ["C(year)", "np.log(value)", "np.log(capital)", "C(firm)"]
GRUNFELD_FORMULA = f"np.log(invest) ~ {' + '.join(GRUNFELD_TERMS)}"
LOG_G = np.linspace(-10, 45, 1101)


def compute_log10_odds(average, terms):
    return average.log_inclusion_bf[terms].to_numpy() / np.log(10)


def simulate_factor(slope, effect_sd, row_count=1000, level_count=100, seed=3):
    rng = np.random.default_rng(seed)
    levels, z = np.arange(row_count) % level_count, rng.normal(size=row_count)
    noise = effect_sd * rng.normal(size=level_count)[levels] + rng.normal(size=row_count)
    return pd.DataFrame({"y": slope * z + noise, "z": z, "f": levels, "w": rng.normal(size=len(z))})


class DensePivots:
    """The rule for pivots by brute force. `columns` maps each term to its matrix.

    `covariances` holds the error covariance at each node of a rule with `weights`.
    """

    def __init__(self, y, columns, covariances=None, weights=(1.0,)):
        roots = [np.linalg.cholesky(v) for v in covariances or [np.eye(len(y))]]
        self.log_weights = np.log(weights) - [np.log(root.diagonal()).sum() for root in roots]
        self.whiteners = np.linalg.inv(roots)
        self.y, self.columns = y, columns
        self.fit_terms = cache(self.fit_terms)

    def count_columns(self, terms):
        return sum(self.columns[term].shape[1] for term in terms)

    def fit_terms(self, terms):
        """Return the SSE and the log evidence under a flat prior, at each node."""
        x = np.column_stack([np.ones(len(self.y)), *map(self.columns.get, terms), self.y])
        pivots = np.abs(np.linalg.qr(self.whiteners @ x, mode="r").diagonal(axis1=1, axis2=2))
        sse, df = pivots[:, -1] ** 2, len(x) - x.shape[1] + 1
        log_flat = special.gammaln(df / 2) - df / 2 * np.log(np.pi * sse)
        return sse, self.log_weights + log_flat - np.log(pivots[:, :-1]).sum(axis=1)

    def compute_log_bf(self, terms, flat):
        if terms == flat:
            return 0.0
        (flat_sse, log_flat), width = self.fit_terms(flat), self.count_columns(terms - flat)
        df, g = len(self.y) - 1 - self.count_columns(flat), np.exp(LOG_G)
        density = stats.invgamma(0.5, scale=len(self.y) * len(terms - flat) / width / 2)
        ratios = (self.fit_terms(terms)[0] / flat_sse)[:, None]
        log_terms = (df - width) / 2 * np.log1p(g) - df / 2 * np.log1p(g * ratios)
        log_terms += density.logpdf(g) + LOG_G + np.log(LOG_G[1] - LOG_G[0])
        return special.logsumexp(log_terms + log_flat[:, None]) - special.logsumexp(log_flat)

    def score_models(self, models, flat=frozenset()):
        scores = {model: self.compute_log_bf(model, flat) for model in models}
        best = max(scores, key=scores.get)
        node = self.fit_terms(best)[1].argmax()

        def compute_strength(term):
            ratios = self.fit_terms(best - {term})[0] / self.fit_terms(best | {term})[0]
            return np.log(ratios[node]) / self.count_columns([term])

        dominant = [
            term for term in best - flat if self.compute_log_bf(best, best - {term}) > np.log(1000)
        ]
        wide = [
            term for term in frozenset().union(*models) - flat if self.count_columns([term]) > 4
        ]
        if not dominant and not wide:
            return scores
        pivot = max(dominant or wide, key=compute_strength)
        step = self.compute_log_bf(flat | {pivot}, flat)
        including = self.score_models([m for m in models if pivot in m], flat | {pivot})
        excluding = self.score_models([m for m in models if pivot not in m], flat)
        return excluding | {model: step + score for model, score in including.items()}

    def compute_log_odds(self):
        """Compute each term's log odds of inclusion, under a uniform model prior."""
        masks = np.array(list(product([False, True], repeat=len(self.columns))))
        models = [frozenset(np.array(list(self.columns))[mask].tolist()) for mask in masks]
        scores = self.score_models(models)
        scores = np.array([scores[model] for model in models])
        return [special.logsumexp(scores[m]) - special.logsumexp(scores[~m]) for m in masks.T]


def simulate_mixed_terms(seed, row_count=60):
    """Return a frame with three correlated slopes of any strength and a factor, and its columns."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 3)) + 0.7 * rng.normal(size=(row_count, 1))
    levels = rng.permutation(row_count) % 7
    y = x @ rng.choice([0, 0.3, 1, 30], 3) + rng.choice([0, 0.5, 3]) * rng.normal(size=7)[levels]
    shocks = rng.normal(size=row_count + 1)
    frame = pd.DataFrame(x, columns=list("abc")).assign(
        f=levels, y=y + shocks[1:] + shocks[:-1] / 2
    )
    columns = {name: frame[[name]].to_numpy() for name in "abc"} | {"C(f)": np.eye(7)[levels, 1:]}
    return frame, columns


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.simulation
def test_subsets_and_compare_match_brute_force(seed):
    frame, columns = simulate_mixed_terms(seed)
    expected = DensePivots(frame["y"].to_numpy(), columns).compute_log_odds()
    average = smb.BayesianOLS("y ~ a + b + c + C(f)", frame).model_average(
        model_prior=smb.Uniform()
    )
    listed = smb.compare(build_subset_formulas(list(columns)), data=frame).average()
    for actual in (average, listed):
        assert_allclose(actual.log_inclusion_bf[list(columns)], expected, atol=1e-6)
    assert_averages_match(average, listed, frame[:2])
    assert_allclose(average.model_size, listed.model_size, atol=1e-7)


def test_autoregressive_errors_match_brute_force():
    frame, columns = simulate_mixed_terms(4, row_count=40)
    del columns["c"]
    nodes, weights = dense.build_uniform_rule(80)
    covariances = [dense.build_arma_covariance(len(frame), [rho]) for rho in nodes]
    expected = DensePivots(frame["y"].to_numpy(), columns, covariances, weights).compute_log_odds()
    model = smb.BayesianGLSCov("y ~ a + b + C(f)", frame, cov=smb.AR(1))
    listed = smb.compare(build_subset_formulas(list(columns)), data=frame, cov=smb.AR(1))
    for actual in (model.model_average(model_prior=smb.Uniform()), listed.average()):
        assert "Treated as controls" in str(actual)
        assert_allclose(actual.log_inclusion_bf[list(columns)], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("prior", "expected"),
    [
        (None, [9.721, 8.702, 7.587, 52.781]),
        (smb.Reference(has_pivots=False), [-2.564, 6.990, 3.374, 38.972]),
    ],
)
def test_grunfeld_inclusion_odds(grunfeld, prior, expected):
    average = smb.BayesianOLS(GRUNFELD_FORMULA, grunfeld, prior=prior).model_average()
    assert_allclose(compute_log10_odds(average, GRUNFELD_TERMS), expected, atol=5e-4)
    assert ("Treated as controls" in str(average)) == (prior is None)


def test_stackloss_has_no_pivot(stackloss):
    terms = ["AIRFLOW", "WATERTEMP", "ACIDCONC"]
    average = smb.BayesianOLS(f"STACKLOSS ~ {' + '.join(terms)}", stackloss).model_average()
    assert_allclose(compute_log10_odds(average, terms), [2.800, 1.148, -0.286], atol=5e-4)
    assert "controls" not in str(average)


@pytest.mark.parametrize("effect_sd", [0, 0.35])
def test_slope_does_not_hide_a_wide_factor(effect_sd):
    for slope in (0.3, 1, 30):
        result = smb.BayesianOLS("y ~ z + C(f)", simulate_factor(slope, effect_sd)).fit()
        expected = result.bayes_factor("C(f) = 0").log_bf10
        actual = result.model_average(model_prior=smb.Uniform()).log_inclusion_bf["C(f)"]
        assert_allclose(actual, expected, atol=1e-6)
        assert (expected > 0) == (effect_sd > 0)


def test_slope_does_not_hide_a_modest_slope():
    frame = simulate_regression(100, 2, [0, 0.35])
    for slope in (1, 30, 1000, 1e7):
        result = smb.BayesianOLS("y ~ x0 + x1", frame.assign(y=frame.y + slope * frame.x0)).fit()
        average = result.model_average(model_prior=smb.Uniform())
        assert_allclose(average.log_inclusion_bf["x1"], result.log_bayes_factors["x1"], atol=1e-5)
        # A control is not shrunk, so its sd does not grow with its size.
        assert_allclose(average.bse["x0"], result.bse["x0"], rtol=0.1)


def test_nested_pair_keeps_its_joint_test():
    frame = simulate_factor(30, 0.35)
    result = smb.BayesianOLS("y ~ z + C(f)", frame).fit()
    expected = smb.BayesianOLS("y ~ z + C(f)", frame, prior=smb.Reference(has_pivots=False)).fit()
    assert result.bayes_factor("y ~ 1").log_bf10 == expected.bayes_factor("y ~ 1").log_bf10


def test_non_nested_pair_is_not_decided_by_a_dominant_term():
    frame = simulate_factor(30, 0.5)
    frame["proxy"] = frame["z"] + 1e-4 * frame["w"]
    result = smb.BayesianOLS("y ~ z + C(f)", frame).fit()
    factor = result.bayes_factor("y ~ proxy")
    assert_allclose(factor.log_bf10, result.bayes_factor("y ~ z").log_bf10, atol=0.5)
    assert "Treated as controls" in str(factor)
    assert_allclose(factor.sensitivity().log_bf10.loc[1.0, "Zellner-Siow"], factor.log_bf10)
    assert_allclose(factor.sequential([1000]).log_bf10, factor.log_bf10)


def test_zero_restrictions_equal_their_formulas():
    frame = simulate_factor(30, 0.5, row_count=200, level_count=10)
    result = smb.BayesianOLS("y ~ z + w + C(f)", frame).fit()
    actual = result.compare_hypotheses(["w = 0", "C(f) = 0", "z = 0, w = 0"])
    expected = smb.compare(["y ~ z + C(f)", "y ~ z + w", "y ~ C(f)"], data=frame)
    assert_allclose(actual.log_bayes_factors, expected.log_bayes_factors, atol=1e-8)


@pytest.mark.parametrize("slope", [0, 30])
def test_spellings_of_one_model_tie(data, slope):
    frame = data.assign(y=data.y + slope * data.z, h=np.where(data.c > 0, "p", "q"))
    formulas = ["y ~ z + g * h", "y ~ z + g:h", "y ~ 0 + z + h:g", "y ~ 1", "y ~ z + a"]
    forward, backward = (smb.compare(order, data=frame) for order in (formulas, formulas[::-1]))
    assert_allclose(forward.log_bayes_factors.iloc[:3, :3], 0, atol=1e-8)
    assert_allclose(forward.probabilities, backward.probabilities[::-1], rtol=1e-7)


def test_main_effect_under_an_interaction_does_not_hide_it():
    frame = simulate_factor(1000, 0, row_count=300, level_count=8)
    frame["y"] += 0.3 * frame["z"] * (frame["f"] - 4)
    result = smb.BayesianOLS("y ~ z * C(f)", frame).fit()
    other_coding = smb.BayesianOLS("y ~ z * C(f, Sum)", frame).model_average()
    assert result.model_average().inclusion["z:C(f)"] > 0.999
    assert_allclose(result.model_average().log_inclusion_bf, other_coding.log_inclusion_bf, 1e-7)


@pytest.mark.parametrize("cov", [None, [smb.IID(), smb.AR(1)]], ids=["iid", "structures"])
@pytest.mark.simulation
def test_sampler_matches_enumeration_across_parts(cov):
    frame = simulate_regression(120, 7, [50, 1, 0.25])
    rng = np.random.default_rng(1)
    frame["x6"] = frame["x1"] + 0.05 * frame["x6"]
    frame["f"] = np.arange(120) % 6
    frame["y"] += 0.35 * rng.normal(size=6)[frame["f"]]
    model = smb.BayesianOLS("y ~ x0 + x1 + x2 + x3 + x4 + x5 + x6 + C(f)", frame)
    expected = model.model_average(cov=cov, method="enumerate")
    actual = model.model_average(cov=cov, method="sample")
    assert_allclose(actual.inclusion, expected.inclusion, atol=0.015)
    assert_allclose(actual.log_inclusion_bf["x0"], expected.log_inclusion_bf["x0"], atol=2.3)
    assert_allclose(actual.params / expected.bse, expected.params / expected.bse, atol=0.03)
    assert_allclose(actual.bse, expected.bse, rtol=0.03)
    assert_allclose(actual.structure_probabilities, expected.structure_probabilities, atol=0.02)
    assert actual.top_models(1).index[0] == expected.top_models(1).index[0]


@pytest.mark.simulation
def test_many_dominant_terms_are_all_controls():
    effects = np.append(np.geomspace(1e4, 1, 45), 0.2)
    frame = simulate_regression(400, 50, effects)
    model = smb.BayesianOLS("y ~ .", frame)
    actual = model.model_average(model_prior=smb.Uniform())
    expected = model.model_average(model_prior=smb.Uniform(), keep=list(frame.columns[:45]))
    assert_allclose(actual.inclusion, expected.inclusion, atol=0.015)


def test_best_and_median_predictions_are_those_of_the_fitted_models(data):
    result = smb.BayesianOLS("y ~ a + b + c + g", data).fit()
    for average in (result.model_average(), result.model_average(["y ~ a + b", "y ~ a", "y ~ 1"])):
        for using, model in ("best", average.best_model()), ("median", average.median_model()):
            actual = average.get_prediction(data[:3], using=using).summary_frame()
            assert_allclose(actual, model.get_prediction(data[:3]).summary_frame(), rtol=1e-12)


def test_negligible_model_changes_no_odds_when_terms_dominate_only_jointly():
    frame = simulate_regression(40, 3, [5, 0, 0.3])
    frame["x1"] = frame["x0"] + 0.05 * frame["x1"]
    formulas = ["y ~ x0 + x1 + x2", "y ~ x0 + x1"]
    expected = smb.compare(formulas, data=frame).log_bayes_factors
    actual = smb.compare([*formulas, "y ~ 1"], data=frame).log_bayes_factors
    assert_allclose(actual.iloc[:2, :2], expected, atol=1e-9)


def test_summary_names_a_term_that_only_substitutes_for_wide_controls(grunfeld):
    result = smb.BayesianOLS(GRUNFELD_FORMULA, grunfeld).fit()
    expected = result.bayes_factor("np.log(capital) = 0")
    assert f"np.log(capital) has BF10 = {expected.bf10:.3f}" in " ".join(
        result.model_average().summary().notes
    )
    fixed = result.model_average(keep=["C(firm)", "C(year)"], model_prior=smb.Uniform())
    assert_allclose(fixed.log_inclusion_bf["np.log(capital)"], expected.log_bf10, atol=0.05)


def test_full_model_pvalues_are_those_of_anova(data):
    result = smb.BayesianOLS("y ~ b * g", data).fit()
    expected = sm.stats.anova_lm(smf.ols("y ~ b * g", data).fit(), typ=2)["PR(>F)"]
    actual = result.model_average().inclusion_frame()["pvalue"]
    assert_allclose(actual, expected[actual.index])


def test_null_terms_do_not_fill_the_model_beside_many_pivots():
    rng = np.random.default_rng(0)
    x, effects = rng.normal(size=(22, 16)), np.linspace(3, 1.5, 4)
    frame = pd.DataFrame(x).add_prefix("x").assign(y=x[:, :4] @ effects + rng.normal(size=22))
    inclusion = smb.BayesianOLS("y ~ .", frame).model_average().inclusion
    assert inclusion[:4].min() > 0.95
    assert inclusion[4:].mean() < 0.3


def test_parts_of_remote_weight_change_no_figure(monkeypatch):
    frame = simulate_regression(150, 13, [30, 10, 3, 0.3])
    model = smb.BayesianOLS("y ~ .", frame)
    actual = model.model_average()
    assert any(part.is_remote for part in actual._layout.parts)
    monkeypatch.setattr(pivoted_search, "MAX_REMOTE_LOG_RATIO", -np.inf)
    expected = model.model_average()
    assert_averages_match(actual, expected, frame[:2], tolerance=1e-12)
    assert_allclose(actual.log_inclusion_bf, expected.log_inclusion_bf, rtol=1e-12)
    assert actual.top_models(3000).index.equals(expected.top_models(3000).index)


def test_improbable_wide_factor_has_its_moments_given_inclusion():
    frame = simulate_factor(1, 0, level_count=100)
    frame["y"] -= frame.groupby("f")["y"].transform("mean") * 0.9
    result = smb.BayesianOLS("y ~ z + C(f)", frame).fit()
    average = result.model_average(model_prior=smb.Bernoulli({"C(f)": 1e-18}))
    assert average.inclusion["C(f)"] < 1e-22
    assert_allclose(average.conditional_frame()["mean"].iloc[1:-1], result.params.iloc[1:-1], 1e-6)
