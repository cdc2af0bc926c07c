"""The tables of integrals over g, which are filled on demand."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import sm_bayescompare as smb
from sm_bayescompare.averaging.engines.scores import build_g_score
from sm_bayescompare.averaging.engines.space import ModelSpace
from sm_bayescompare.priors.bound_g_prior import compute_log_bayes_factor

NOBS = 200


def build_score(group_count, max_groups):
    ones, zeros = np.ones(group_count, dtype=int), np.zeros(group_count + 1)
    prerequisites = np.zeros((group_count, group_count), dtype=bool)
    space = ModelSpace(ones, ones, prerequisites, 0, max_groups, NOBS - 2, zeros, zeros[1:])
    return build_g_score(space, smb.ZellnerSiow(), NOBS, 1, 1e-28)


def compute_figures(score, sse, sizes):
    scores, shrinkage = score.compute_scores(sse[:, None], None, sizes, True)
    return np.array([scores, *shrinkage])


def test_scores_match_direct_integration_in_every_segment():
    score, sse = build_score(300, 100), np.logspace(0, -27, 60)
    for size in 1, 7, 100:
        expected = compute_log_bayes_factor(smb.ZellnerSiow(), 1 / sse - 1, NOBS, 1, size)
        actual = compute_figures(score, sse, np.array([size]))[0]
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-7)


def test_scores_do_not_depend_on_request_order_threads_or_pickling():
    rng = np.random.default_rng(0)
    sse, sizes = np.sort(10 ** rng.uniform(-20, 0, 48))[::-1], rng.integers(0, 7, 48)
    complete, partial, shared = (build_score(8, 5) for _ in range(3))
    complete.prepare_scores()
    expected = compute_figures(complete, sse, sizes)
    compute_figures(partial, sse[:5], sizes[:5])
    copy = pickle.loads(pickle.dumps(partial))
    with ThreadPoolExecutor(4) as pool:
        columns = pool.map(compute_figures, [shared] * 48, sse[:, None], sizes[:, None])
    is_allowed = sizes <= 5
    for actual in compute_figures(copy, sse, sizes), np.hstack(list(columns)):
        np.testing.assert_array_equal(actual[0], expected[0])
        np.testing.assert_array_equal(actual[:, is_allowed], expected[:, is_allowed])


def test_only_the_scored_sizes_and_range_are_stored():
    score = build_score(300, 150)
    compute_figures(score, np.array([0.3, 0.5]), np.array([10, 11]))
    assert score.tables.polynomials[0].shape[1] < score.tables.cell_count
