"""Minimisers of expected loss, against closed forms."""

import math

import numpy as np
import pytest
from scipy import optimize, stats

from sm_bayescompare import UndefinedResultError
from sm_bayescompare.numerics.marginals import Marginals
from sm_bayescompare.prediction.losses import minimize_expected_loss, parse_loss


def build_mixture(locations, scales, weights, df=np.inf):
    arrays = (np.array([values], dtype=float) for values in (locations, scales))
    return Marginals(*arrays, np.full(len(weights), float(df)), np.array(weights, dtype=float))


def decide(marginals, loss, quantile=None, **options):
    return minimize_expected_loss(marginals, parse_loss(loss, quantile), **options)[0]


def compute_linex(action, outcome):
    return np.exp(action - outcome) - (action - outcome) - 1


STUDENT = build_mixture([1000], [2], [1], df=5)
BIMODAL = build_mixture([-20, 10], [1, 0.5], [0.3, 0.7], df=8)
SPIKE = build_mixture([0, 2], [0, 1], [0.4, 0.6], df=8)
POINTS = Marginals.from_points(np.array([0.0, 1.0, 5.0]), np.array([0.6, 0.25, 0.15]))


@pytest.mark.parametrize("marginals", [STUDENT, BIMODAL, SPIKE, POINTS])
def test_functions_match_named_losses(marginals):
    actual = decide(marginals, lambda action, outcome: (action - outcome) ** 2)
    assert actual == pytest.approx(decide(marginals, "squared"), abs=3e-4)
    actual = decide(marginals, lambda a, y: (y - a) * (0.8 - (y < a)))
    assert actual == pytest.approx(decide(marginals, "check", 0.8), abs=3e-4)


def test_point_masses_are_returned_exactly():
    assert decide(POINTS, "absolute") == 0
    assert decide(POINTS, "check", 0.8) == 1
    assert decide(SPIKE, lambda action, outcome: abs(action - outcome) > 1e-12) == 0


def test_linex_under_normal_matches_closed_form():
    assert decide(build_mixture([3], [1.5], [1]), compute_linex) == pytest.approx(1.875, abs=1e-4)


def test_discontinuous_losses():
    probability = decide(STUDENT, lambda action, outcome: (action - (outcome > 1001)) ** 2)
    assert probability == pytest.approx(stats.t.sf(0.5, 5), abs=1e-4)
    mode = optimize.minimize_scalar(
        lambda y: -0.5 * stats.norm.pdf(y) - 0.5 * stats.norm.pdf(y, 1, 0.5), (0, 1, 2)
    ).x
    skewed = build_mixture([0, 1], [1, 0.5], [0.5, 0.5])
    assert decide(skewed, lambda a, y: abs(a - y) > 0.01) == pytest.approx(mode, abs=5e-3)


def test_accepts_scalar_function():
    actual = decide(STUDENT, lambda a, y: 3 * (y - a) if y > a else a - y)
    assert actual == pytest.approx(1000 + 2 * stats.t.ppf(0.75, 5), abs=1e-4)


@pytest.mark.parametrize(
    ("marginals", "loss", "message"),
    [
        (STUDENT, compute_linex, "infinite.*exponentially"),
        (build_mixture([0], [1e-3], [1], df=1e6), compute_linex, "infinite.*exponentially"),
        (STUDENT, lambda a, y: math.exp(y - a) + a, "infinite.*exponentially"),
        (STUDENT, lambda a, y: abs(a - y) ** 5, "infinite.*power 5"),
        (build_mixture([0], [1], [1], df=2), "squared", "infinite.*power 2"),
        (build_mixture([0], [6], [1]), compute_linex, "tail probability below"),
        (SPIKE, lambda a, y: (a - np.log(y)) ** 2, "undefined for every action"),
        (STUDENT, lambda a, y: a - y, "no minimum"),
        (STUDENT, lambda a, y: -((a - y) ** 2), "no minimum"),
        (STUDENT, lambda a, y: np.maximum(y - a, 0), "no minimum"),
        (POINTS, lambda a, y: 1.0, "no minimum"),
        (POINTS, lambda a, y: np.log(abs(a - y)), "no minimum"),
    ],
)
def test_undefined_minimum_raises(marginals, loss, message):
    with pytest.raises(UndefinedResultError, match=message):
        decide(marginals, loss)


def test_tail_index_applies_to_points():
    with pytest.raises(UndefinedResultError, match="infinite"):
        decide(POINTS, "squared", tail_index=1)


@pytest.mark.parametrize(
    ("loss", "quantile", "message"),
    [
        ("linex", None, "loss must be"),
        (np.eye(2), None, "loss must be"),
        ("check", None, "quantile must be"),
        ("squared", 0.5, "applies only"),
        (lambda error: error**2, None, "two numbers"),
    ],
)
def test_invalid_arguments_raise_value_error(loss, quantile, message):
    with pytest.raises(ValueError, match=message):
        decide(STUDENT, loss, quantile)
