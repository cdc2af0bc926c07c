"""The subset sampler on posteriors with several modes, against enumeration."""

import numpy as np
import pandas as pd
import pytest

import sm_bayescompare as smb
from sm_bayescompare.averaging.engines import sampling
from sm_bayescompare.averaging.engines.collinear_sets import find_collinear_sets

from . import designs


def build_model(make_design, seed=0, prior=None, **options):
    frame, formula = make_design(seed, **options)
    return smb.BayesianOLS(formula, frame, prior=prior)


def assert_matches_enumeration(model, **options):
    sampled = model.model_average(method="sample", **options)
    exact = model.model_average(method="enumerate", **options)
    errors = (sampled.inclusion - exact.inclusion).abs()
    assert sampled.converged
    assert errors.max() < 0.02
    assert (errors < 4 * sampled.inclusion_mcse + 0.001).all()
    return sampled, exact


@pytest.mark.simulation
def test_interaction_without_main_effects_is_found():
    average = build_model(designs.make_pure_interaction).model_average(method="sample")
    assert average.inclusion["x0:x1"] > 0.9999


@pytest.mark.simulation
def test_every_figure_is_from_one_posterior():
    model = build_model(designs.make_collinear_four, t=5.7, prior=smb.GPrior())
    sampled, exact = assert_matches_enumeration(model)
    frame, expected = sampled.summary_frame(), exact.summary_frame()
    assert 0.05 < sampled.inclusion["x0"] < 0.95
    np.testing.assert_allclose(frame["inclusion"].iloc[1:], sampled.inclusion, atol=1e-9)
    # Whenever it is included, the coefficient of x3 is positive.
    assert frame["positive"]["x3"] == pytest.approx(sampled.inclusion["x3"], abs=0.02)
    assert (frame["positive"] <= frame["inclusion"] + 1e-9).all()
    sizes = sampled.model_size["posterior"]
    assert sizes @ sizes.index == pytest.approx(sampled.inclusion.sum())
    assert ((sampled.params - exact.params).abs() < 0.03 * exact.bse).all()
    np.testing.assert_allclose(frame["positive"], expected["positive"], atol=0.01)
    top, expected_top = sampled.top_models(5), exact.top_models(5)
    assert list(top.index) == list(expected_top.index)
    np.testing.assert_allclose(top["probability"], expected_top["probability"], rtol=0.03)


def test_chains_that_cannot_cross_between_modes_report_it(monkeypatch):
    monkeypatch.setattr(sampling, "tune_moves", lambda problem, modes, pilot, *_: pilot.moves)
    model = build_model(designs.make_pure_interaction, t=5.1, prior=smb.GPrior())
    average = model.model_average(method="sample", max_steps=1)
    assert not average.converged
    assert "NOT CONVERGED" in str(average)
    assert average.inclusion_mcse["x0:x1"] > 0.02


@pytest.mark.simulation
def test_exactly_aliased_set_is_excluded_beside_a_nearly_aliased_pair():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 4)) * [100, 0.01, 1, 1]
    frame = pd.DataFrame(x).add_prefix("x").assign(total=x[:, 0] + x[:, 1])
    frame["y"] = 30 * x[:, 1] + rng.normal(size=40)
    model = smb.BayesianOLS("y ~ .", frame, prior=smb.GPrior())
    sampled, exact = assert_matches_enumeration(model)
    np.testing.assert_allclose(sampled.bse, exact.bse, rtol=0.02)


def test_terms_that_a_size_cap_excludes_have_finite_bayes_factors():
    frame, _ = designs.make_near_duplicates(0)
    model = smb.BayesianOLS("y ~ x0 + x1 + x6 + x7", frame.assign(y=frame.y + 20 * frame.x0))
    sampled, exact = assert_matches_enumeration(model, max_size=1, tol=0.05)
    np.testing.assert_allclose(sampled.log_inclusion_bf, exact.log_inclusion_bf, atol=0.1)


def test_collinear_sets_are_found_among_noise():
    x = designs.make_wide_design(0, 100, hidden="competing")[0].drop(columns="y").to_numpy()
    sets = {tuple(np.flatnonzero(mask)) for mask in find_collinear_sets(x.T @ x)}
    assert {(1, 11, 21), (31, 41, 51)} <= sets


@pytest.mark.simulation
@pytest.mark.parametrize(
    ("make_design", "options"),
    [(make, {}) for make in [*designs.HARD[1:], designs.make_overlapping_sets]]
    + [(make, {"t": t}) for make, t in list(designs.BORDERLINE.items())[1:]],
)
@pytest.mark.calibration
def test_hard_designs_match_enumeration(make_design, options):
    assert_matches_enumeration(build_model(make_design, **options))


@pytest.mark.simulation
@pytest.mark.parametrize(
    ("prior", "options"),
    [
        (None, {"cov": [smb.IID(), smb.AR(1)]}),
        (None, {"max_size": 5, "keep": ["x7"]}),
        (smb.NormalGamma(0, 1e4, s2=1, nu=1), {}),
    ],
)
def test_competing_sets_match_enumeration_under_other_options(prior, options):
    frame, _ = designs.make_competing_sets(1)
    model = smb.BayesianOLS("y ~ .", frame.iloc[:, [*range(9), -1]], prior=prior)
    assert_matches_enumeration(model, **options)


@pytest.mark.simulation
def test_hidden_pair_is_found_among_more_candidates_than_rows():
    model = build_model(designs.make_wide_design, candidates=400, nobs=200, hidden="pair")
    average = model.model_average(tol=0.01)
    assert average.converged
    assert average.inclusion[["x1", "x2"]].min() > 0.99
