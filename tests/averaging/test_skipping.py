"""Enumeration that skips subtrees, against the full enumeration of the same small problems."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sm_bayescompare as smb
from sm_bayescompare.averaging import marginal_search
from sm_bayescompare.averaging.engines import enumeration, skipping, tree

from . import designs

FORMULA = "y ~ " + " + ".join(f"x{index}" for index in range(12))


def simulate_frame(seed=0, row_count=200, column_count=12):
    """The last three columns have effects, so the engine must reorder the terms."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, column_count)) + 0.5 * rng.normal(size=(row_count, 1))
    y = x[:, -3:] @ [0.3, 0.7, 1.5] + rng.normal(size=row_count)
    factors = {
        "f": rng.choice(list("abc"), row_count),
        "h": rng.choice(list("abcdefghijkl"), row_count),
    }
    return pd.DataFrame(x).add_prefix("x").assign(y=y, total=x[:, 0] + x[:, -1], **factors)


def average_with_skipping(model, bound=1e-4, **options):
    """Skip subtrees to `bound`, although the full enumeration would be quicker."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(marginal_search, "estimate_runtime", lambda *_: 100.0)
        patch.setattr(marginal_search, "MAX_ERROR_BOUND", bound)
        return model.model_average(method="enumerate", tol=bound, **options)


def assert_within_bound(model, bound=1e-4, **options):
    """Compare with the full enumeration, and return both averages."""
    expected = model.model_average(method="enumerate", **options)
    actual = average_with_skipping(model, bound, **options)
    assert expected.error_bound == 0
    assert actual.method == "enumerate" and actual.n_models < expected.n_models
    # The ratio of the best model's probabilities gives the exact probability that was skipped.
    best, expected_best = actual.top_models(1), expected.top_models(1)
    assert best.index[0] == expected_best.index[0]
    skipped = 1 - expected_best["probability"].iloc[0] / best["probability"].iloc[0]
    assert -1e-10 < skipped <= actual.error_bound + 1e-10
    assert 0 < actual.error_bound <= bound
    assert_allclose(actual.inclusion, expected.inclusion, rtol=0, atol=actual.error_bound + 1e-10)
    assert_allclose(actual.log_inclusion_bf, expected.log_inclusion_bf, rtol=0, atol=0.1)
    assert (abs(actual.params - expected.params) <= 0.05 * expected.bse).all()
    return actual, expected


@pytest.mark.parametrize(
    "prior", [smb.Reference(), smb.GPrior(), smb.ZellnerSiow(), smb.HyperG()], ids=repr
)
def test_error_is_within_the_bound_for_each_prior(prior):
    assert_within_bound(smb.BayesianOLS(FORMULA, simulate_frame(), prior=prior), 1e-3)


CASES = {
    "heredity": (" + x0:x11 + x1:x2 + I(x3 ** 2)", {}),
    "cap": ("", {"max_size": 6}),
    "factors": (" + f + h + f:x11", {}),
    "aliasing": (" + total", {}),
    "keep": ("", {"keep": ["x1"], "together": [["x2", "x10"]]}),
    "odds": ("", {"model_prior": smb.Bernoulli({"x0": 0.99, "x4": 1e-12, "x11": 0.01})}),
    "favoured": ("", {"model_prior": smb.Favoured("y ~ x0 + x1 + x2 + x3 + x10 + x11", 0.999)}),
}


@pytest.mark.parametrize(("terms", "options"), CASES.values(), ids=CASES)
@pytest.mark.parametrize(
    "prior", [smb.GPrior(), pytest.param(smb.Reference(), marks=pytest.mark.simulation)], ids=repr
)
def test_error_is_within_the_bound_for_each_rule(prior, terms, options):
    assert_within_bound(smb.BayesianOLS(FORMULA + terms, simulate_frame(1), prior=prior), **options)


@pytest.mark.simulation
def test_error_is_within_the_bound_with_error_structures():
    model = smb.BayesianOLS(FORMULA, simulate_frame(2), prior=smb.GPrior())
    actual, expected = assert_within_bound(model, cov=[smb.IID(), smb.AR(1)])
    assert_allclose(
        actual.structure_probabilities, expected.structure_probabilities, atol=actual.error_bound
    )


def test_error_is_within_the_bound_for_a_robust_fit():
    assert_within_bound(smb.BayesianOLS(FORMULA, simulate_frame(3)).fit(cov_type="HC3"))


def test_error_is_within_the_bound_when_every_term_is_certain():
    frame = simulate_frame()
    frame["y"] += frame.filter(like="x").sum(axis=1)
    actual, expected = assert_within_bound(smb.BayesianOLS(FORMULA, frame, prior=smb.GPrior()))
    assert list(actual.top_models(40).index) == list(expected.top_models(40).index)


@pytest.mark.simulation
@pytest.mark.parametrize("seed", range(6))
def test_error_is_within_the_bound_for_hidden_sets(seed):
    frame, formula = designs.make_overlapping_sets(seed)
    prior = smb.GPrior() if seed % 2 else smb.ZellnerSiow()
    assert_within_bound(smb.BayesianOLS(formula, frame, prior=prior))


@pytest.fixture(scope="module")
def model():
    """The factor and two of the columns are very improbable."""
    return smb.BayesianOLS(FORMULA + " + h", simulate_frame(), prior=smb.GPrior())


OPTIONS = {"model_prior": smb.Bernoulli({"x0": 1e-15, "x1": 1e-15})}


@pytest.fixture(scope="module")
def averages(model):
    return assert_within_bound(model, **OPTIONS)


def test_figures_given_inclusion_match_for_improbable_terms(averages):
    actual, expected = (average.conditional_frame() for average in averages)
    assert averages[0].inclusion[["x0", "h"]].max() < 1e-9
    assert_allclose(actual[["mean", "sd"]], expected[["mean", "sd"]], atol=1e-4)
    # These posteriors are nearly normal.
    assert_allclose(actual["upper"], expected["mean"] + 1.96 * expected["sd"], atol=5e-3)


def test_jointness_and_intervals_match(averages):
    actual, expected = averages
    # Beside a certain term, the probability of exactly one term can be rounding error.
    terms = actual.inclusion.index[actual.inclusion < 0.999]
    assert_allclose(*(average.jointness().loc[terms, terms] for average in averages), atol=0.1)
    assert_allclose(actual.conf_int(), expected.conf_int(), atol=2e-3)


@pytest.mark.parametrize("count", [5, 1100])
def test_no_skipped_model_is_missing_from_the_top_models(averages, count):
    actual, expected = (average.top_models(count) for average in averages)
    assert list(actual.index) == list(expected.index)
    assert_allclose(actual["probability"], expected["probability"], rtol=averages[0].error_bound)


def test_summary_states_the_bound(averages):
    actual, expected = (" ".join(str(average).split()) for average in averages)
    assert "exact" not in actual and "proven to be at most" in actual
    printed = float(actual.split("Error bound:")[1].split()[0])
    assert averages[0].error_bound <= printed < 1.1 * averages[0].error_bound
    assert "exact enumeration" in expected and "Error bound" not in expected


def test_saved_average_keeps_the_bound_and_the_threshold(averages, tmp_path):
    average = averages[0]
    average.save(tmp_path / "average")
    loaded = smb.load(tmp_path / "average")
    assert (loaded.error_bound, loaded.n_models) == (average.error_bound, average.n_models)
    assert_allclose(loaded.jointness(), average.jointness(), rtol=1e-9)


def test_long_run_is_split_into_tasks_although_its_blocks_are_small(monkeypatch):
    model = smb.BayesianOLS(FORMULA, simulate_frame(), prior=smb.GPrior())
    expected = model.model_average()
    monkeypatch.setattr(enumeration, "estimate_runtime", lambda *_: 4.0)
    monkeypatch.setattr(tree, "BLOCK_ELEMENTS", 2**10)
    with (
        ThreadPoolExecutor(1) as executor,
        mock.patch.object(executor, "submit", wraps=executor.submit) as submit,
    ):
        actual = model.model_average(executor=executor)
    assert submit.call_count == 4.0 / enumeration.TASK_SECONDS
    assert_allclose(actual.params, expected.params, rtol=1e-10)


def test_result_does_not_depend_on_the_executor(model, monkeypatch):
    monkeypatch.setattr(enumeration, "MIN_PARALLEL_SECONDS", 0)
    monkeypatch.setattr(enumeration, "TASK_SECONDS", 5e-5)
    results = []
    for worker_count in (1, 3):
        with ThreadPoolExecutor(worker_count) as executor:
            results.append(assert_within_bound(model, executor=executor)[0])
    assert results[0].error_bound == results[1].error_bound
    assert_array_equal(results[0].params, results[1].params)


@pytest.mark.parametrize("tol", [1e-14, 1e-320])
def test_tiny_tol_gives_the_full_answer(model, tol):
    actual, expected = average_with_skipping(model, tol), model.model_average()
    assert actual.error_bound <= tol
    assert_allclose(actual.inclusion, expected.inclusion, rtol=0, atol=1e-12)


def test_bound_holds_if_the_probe_is_wrong(model, monkeypatch):
    monkeypatch.setattr(
        skipping.SkippingEnumeration, "select_plan", lambda *_: skipping.SkipPlan(-7.0, 0, 0, 1e-9)
    )
    assert_within_bound(model, 1e-9)


def test_normal_gamma_prior_skips_nothing():
    model = smb.BayesianOLS(FORMULA, simulate_frame(), prior=smb.NormalGamma(0, 2, s2=1, nu=3))
    average = average_with_skipping(model)
    assert (average.error_bound, average.n_models) == (0, 2**12)


def test_bound_loosens_only_beyond_the_time_limit(monkeypatch):
    frame = simulate_frame(row_count=60, column_count=20).drop(columns=["total", "f", "h"])
    model = smb.BayesianOLS("y ~ .", frame, prior=smb.GPrior(1000))
    enumerate_models = partial(model.model_average, method="enumerate", model_prior=smb.Uniform())
    monkeypatch.setattr(marginal_search, "MAX_FULL_SECONDS", 0)
    assert enumerate_models(tol=0.2).error_bound <= 1e-4
    monkeypatch.setattr(marginal_search, "MAX_SECONDS", 0.012)
    assert 1e-4 < enumerate_models(tol=0.2).error_bound <= 0.2
    with pytest.raises(
        ValueError, match=r"skipped within tol=1e-06.* a larger tol=, method='sample'"
    ):
        enumerate_models(tol=1e-6)


def test_auto_skips_where_that_is_quicker_than_sampling():
    frame = simulate_frame(row_count=500, column_count=28).drop(columns=["total", "f", "h"])
    average = smb.BayesianOLS("y ~ .", frame, prior=smb.GPrior(1e6)).model_average()
    assert average.method == "enumerate" and 0 < average.error_bound <= 1e-4
    assert average.n_models < 2**20


@pytest.mark.simulation
def test_auto_samples_a_diffuse_posterior():
    frame = simulate_frame(row_count=50, column_count=36).drop(columns=["total", "f", "h"])
    model = smb.BayesianOLS("y ~ .", frame, prior=smb.GPrior())
    average = model.model_average(model_prior=smb.Uniform(), tol=0.05)
    assert average.method == "sample" and np.isnan(average.error_bound)
