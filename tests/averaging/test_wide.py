"""The set-up and the posterior of averages with many candidates."""

from itertools import product
from math import comb, log

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sm_bayescompare as smb
from sm_bayescompare import limits
from sm_bayescompare.averaging import error_nodes, member_pairs, members
from sm_bayescompare.averaging.engines.model_prior_summary import summarise_model_prior
from sm_bayescompare.averaging.engines.space import ModelSpace
from sm_bayescompare.averaging.layout import Layout
from sm_bayescompare.inference import submodel_columns
from sm_bayescompare.inference.posterior import Posterior
from sm_bayescompare.numerics import sparse_mixture
from sm_bayescompare.numerics.marginals import Marginals
from sm_bayescompare.numerics.ragged_marginals import RaggedMarginals
from sm_bayescompare.results.notes import build_size_notes

from .designs import make_wide_design


def build_layout(candidates, nobs, max_size=None):
    frame, formula = make_wide_design(0, candidates, nobs)
    design = smb.BayesianOLS(formula, frame)._specification.design
    return Layout.from_design(design, smb.Reference(), (), (), True, max_size)


def build_space(widths, prerequisites, max_groups, max_columns, log_odds):
    size_prior = -0.3 * np.arange(len(widths) + 1) ** 1.2
    ones = np.ones_like(widths)
    return ModelSpace(widths, ones, prerequisites, 0, max_groups, max_columns, size_prior, log_odds)


@pytest.mark.parametrize("seed", range(12))
def test_prior_sums_and_flip_priors_match_brute_force(seed):
    rng = np.random.default_rng(seed)
    prerequisites = np.zeros((9, 9), dtype=bool)
    prerequisites[3, :2] = seed % 2
    caps = rng.integers(2, 10), rng.integers(5, 16)
    widths, log_odds = rng.choice([1, 1, 3], 9), rng.choice([0.4, 0.4, -1], 9)
    space = build_space(widths, prerequisites, *caps, log_odds)
    models = np.array(list(product([False, True], repeat=9)))
    sizes = models.sum(axis=1)
    is_valid = (sizes <= caps[0]) & (models @ widths <= caps[1])
    is_valid &= ~(models @ prerequisites & ~models).any(axis=1)
    weights = is_valid * np.exp(space.size_log_prior[sizes] + models @ log_odds)
    summary = summarise_model_prior(space)
    assert_allclose(np.exp(summary.log_total), weights.sum())
    assert_allclose(np.exp(summary.log_odds), weights @ models / (weights @ ~models))
    assert_allclose(summary.size_probabilities, np.bincount(sizes, weights) / weights.sum())
    for index in rng.choice(np.flatnonzero(is_valid), 5):
        actual = np.exp(space.compute_flip_log_priors(models[index]))
        assert_allclose(actual, weights[index ^ 2 ** np.arange(8, -1, -1)])


def test_count_of_models_does_not_overflow():
    ones, prerequisites = np.ones(3000, dtype=int), np.zeros((3000, 3000), dtype=bool)
    space = build_space(ones, prerequisites, 400, 498, 0.0 * ones).to_unit_weights()
    expected = log(sum(comb(3000, size) for size in range(401)))
    assert_allclose(summarise_model_prior(space).log_total, expected, rtol=1e-13)


@pytest.mark.parametrize(("candidates", "nobs"), [(120, 40), (60, 20)])
def test_default_cap_is_below_the_first_size_with_too_many_models(candidates, nobs):
    layout = build_layout(candidates, nobs)
    cap, limit = layout.space.max_groups, max(nobs - 1, 25)
    assert log(comb(candidates, cap)) <= limit < log(comb(candidates, cap + 1))
    (note,) = build_size_notes(layout)
    assert f"at most {cap} optional terms" in note and "max_size=" in note
    assert build_layout(candidates, nobs, cap + 3).space.max_groups == cap + 3
    layout.design.dataset.is_strict = False
    released = Layout.from_design(layout.design, layout.prior, (), (), True, None)
    assert released.space.max_groups == candidates


@pytest.mark.parametrize(("candidates", "nobs"), [(39, 24), (60, 62), (50, 8)])
def test_default_cap_does_not_bind(candidates, nobs):
    assert build_layout(candidates, nobs).space.max_groups == candidates


def test_size_limits_name_the_remedy(monkeypatch):
    frame, formula = make_wide_design(0, 20, 60)
    monkeypatch.setattr(limits, "MAX_NODE_ELEMENTS", 1600)
    with pytest.raises(ValueError, match=r"AR\(1\) errors.*at most 10 columns"):
        smb.BayesianGLSCov(formula, frame, cov=smb.AR(1)).model_average()
    prior = smb.IndependentNormalGamma(0, 1, s2=1, nu=3)
    with pytest.raises(ValueError, match="IndependentNormalGamma prior.*the default prior"):
        smb.BayesianOLS(formula, frame, prior=prior).model_average()
    monkeypatch.setattr(limits, "MAX_OPTIONAL_COLUMNS", 19)
    with pytest.raises(ValueError, match="20 optional columns.*keep="):
        smb.BayesianOLS(formula, frame).model_average()


def compute_figures(average, frame):
    return [
        average._posterior.mean,
        average._posterior.covariance,
        average._get_marginals().std(),
        average.summary_frame(),
        average.conditional_frame(),
        average.predict(),
        average.get_prediction(frame[-3:]).summary_frame(),
        average.get_forecast(2, frame[-2:].drop(columns="y")).summary_frame(),
    ]


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ 0 + g + x1 + x9", {"prior": smb.HyperG()}),
        ("y ~ lag(y) + x1 + x9", {}),
        ("y ~ x1 + x8 + x9", {"absorb": "g"}),
        ("y ~ x1 + x9", {"cov": smb.AR(1)}),
        ("y ~ x1 + x9", {"prior": smb.NormalGamma(0.2, 1, s2=1, nu=3)}),
    ],
)
def test_sparse_posterior_matches_dense(formula, options, monkeypatch):
    frame = make_wide_design(1, 10, 60)[0].assign(g=list("abc") * 20)
    model = (smb.BayesianGLSCov if "cov" in options else smb.BayesianOLS)(formula, frame, **options)
    # Nodes of negligible weight near a unit root still add to the intercept's variance.
    monkeypatch.setattr(member_pairs, "MIN_PAIR_WEIGHT", 0)
    expected = compute_figures(model.model_average(), frame)
    monkeypatch.setattr(members, "MAX_DENSE_COEFFICIENTS", 0)
    monkeypatch.setattr(sparse_mixture, "MAX_DENSE_MARGINAL_ELEMENTS", 0)
    monkeypatch.setattr(sparse_mixture, "BLOCK_COEFFICIENTS", 1)
    average = model.model_average()
    for actual, values in zip(compute_figures(average, frame), expected):
        assert_allclose(actual, values, rtol=1e-7, atol=1e-9)
    # The search sums the moments by another algorithm.
    assert_allclose(average._posterior.mean, average.params, atol=1e-6)
    assert_allclose(average._posterior.covariance, average.cov_params(), atol=1e-6)


@pytest.mark.parametrize("max_scored_pairs", [10**6, 400])
def test_thinned_error_nodes_keep_every_model(max_scored_pairs, monkeypatch):
    frame, _ = make_wide_design(2, 10, 80)
    formula = "y ~ x0 + x1 + x2 + x7 + x8 + x9"
    model = smb.BayesianGLSCov(formula, frame, cov=smb.AR(1), prior=smb.ZellnerSiow())
    average = model.model_average()
    search, models = average._search, average._search_result.sampled_models
    weights = average._search_result.sample_weights * np.where(models[:, 0], 1e-200, 1)
    weights /= weights.sum()

    def build_posterior():
        parts = members.build_member_nodes(search, search.reduction, models, weights)
        return Posterior(parts, [range(7)] * len(parts), 7)

    exact = build_posterior()
    monkeypatch.setattr(member_pairs, "MAX_MEMBERS", 64)
    monkeypatch.setattr(member_pairs, "MAX_SCORED_PAIRS", max_scored_pairs)
    thinned = build_posterior()
    assert len(thinned.marginals.weights) < len(exact.marginals.weights) / 2
    probabilities = np.append(1, weights @ models)
    for posterior in exact, thinned:
        actual = posterior.marginals.compute_nonzero_probabilities()
        assert_allclose(actual, probabilities, rtol=1e-11)
    errors = (thinned.mean - exact.mean) / probabilities
    assert (np.abs(errors) < 0.05 * np.sqrt(exact.covariance.diagonal() / probabilities)).all()


def test_mixed_degrees_of_freedom_give_accurate_intervals():
    rng = np.random.default_rng(0)
    location, scale = rng.normal(1, 0.05, (1, 24_000)), rng.uniform(0.3, 0.32, (1, 24_000))
    location[0, 0] = scale[0, 0] = 0
    weights = np.append(0.01, np.full(23_999, 0.99 / 23_999))
    marginals = Marginals(location, scale, np.repeat([9.0, 30.0], 12_000), weights)
    interval = marginals.compute_central_interval(0.1)
    assert_allclose(marginals.cdf(interval), [[0.05, 0.95]], atol=1e-8)
    assert_allclose(marginals.merge_components().cdf(interval), [[0.05, 0.95]], atol=1e-5)


def test_ragged_shortest_intervals_match_dense():
    weights, dfs = np.array([0.9, 0.07, 0.03]), np.full(3, 20.0)
    entries = Marginals(np.array([[1.0, 2, 3]]), np.array([[0.5, 0.2, 0.4]]), dfs, weights)
    ragged = RaggedMarginals.pool_entries([(entries, np.array([[0, 1, 2]]))], np.zeros(4))
    dense = Marginals(np.eye(4, 3) * entries.location, np.eye(4, 3) * entries.scale, dfs, weights)
    assert_allclose(ragged.compute_shortest_interval(0.05), dense.compute_shortest_interval(0.05))


def test_summary_and_plots_omit_the_least_probable_terms():
    frame, formula = make_wide_design(0, 110, 60)
    average = smb.BayesianOLS(formula, frame, prior=smb.GPrior()).model_average(max_size=1)
    ranked = average.inclusion.sort_values(ascending=False).index
    text = str(average.summary())
    counts = pd.Series({term: text.count(f"\n{term} ") for term in ranked})
    assert (counts[:40] == 2).all() and not counts[40:].any()
    assert "omit the 70 least probable terms" in " ".join(text.split())
    assert len(average.summary_frame()) == 111 and len(average.inclusion_frame()) == 110
    figure = pytest.importorskip("matplotlib.figure")
    ax = average.plot(figure.Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == list(ranked[:40])


@pytest.mark.simulation
def test_wide_error_nodes_match_those_of_every_neighbour(monkeypatch):
    frame, formula = make_wide_design(0, 30, 150)
    model = smb.BayesianGLSCov(formula, frame, cov=smb.AR(1))
    expected = model.model_average(max_size=4)
    monkeypatch.setattr(error_nodes, "MAX_PILOT_ADDITIONS", 5)
    monkeypatch.setattr(submodel_columns, "MIN_WIDE_DESIGN_COLUMNS", 5)
    actual = model.model_average(max_size=4)
    assert actual._search.notes == expected._search.notes
    assert_allclose(actual.log_inclusion_bf, expected.log_inclusion_bf, atol=1e-6)
