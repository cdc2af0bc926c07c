import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from sm_bayescompare.numerics import student
from sm_bayescompare.numerics.factor import compute_weighted_r
from sm_bayescompare.numerics.integrate import build_gauss_rule, build_rule
from sm_bayescompare.numerics.level_sets import build_kernel_curve, build_mixture_curve
from sm_bayescompare.numerics.marginals import Marginals
from sm_bayescompare.numerics.modes import find_modes
from sm_bayescompare.numerics.polytope import Polytope, partition_complement
from sm_bayescompare.numerics.quadratic_form import compute_upper_tail


@pytest.mark.parametrize("dimension", [1, 2, 3, 6])
@pytest.mark.parametrize("base_sd", [0.5, 0.002])
def test_bimodal_density_integrates_to_one(dimension, base_sd):
    components = [
        stats.multivariate_normal(np.full(dimension, centre), sd**2)
        for centre, sd in ((-0.9, base_sd), (1.1, 1.5 * base_sd))
    ]

    def compute_log_density(points):
        log_densities = [np.atleast_1d(component.logpdf(points)) for component in components]
        return special.logsumexp(log_densities, axis=0) - np.log(2)

    modes = find_modes(compute_log_density, dimension)
    rule = build_rule(compute_log_density, modes)
    assert abs(rule.log_integral) <= 4 * rule.error + 1e-7 < 0.02
    assert_allclose(
        np.exp(rule.log_weights) @ rule.points, 0.1, atol=0.02 if dimension > 3 else 1e-4
    )


@pytest.mark.parametrize("threshold", [0.01, 3, 40, 900])
def test_weighted_chi_square_tail_matches_closed_forms(threshold):
    assert_allclose(
        compute_upper_tail(np.array([2.0]), np.array([5.0]), threshold),
        stats.chi2(5).sf(threshold / 2),
        rtol=1e-10,
    )
    # Two degrees of freedom each give exponentials, whose sum has a closed form.
    expected = (3 * np.exp(-threshold / 6) - np.exp(-threshold / 2)) / 2
    assert_allclose(
        compute_upper_tail(np.array([3.0, 1.0]), np.array([2.0, 2.0]), threshold),
        expected,
        rtol=1e-10,
    )
    for df in (1, 7, 10**6):
        assert_allclose(
            compute_upper_tail(np.array([1, -threshold / df]), np.array([1.0, df]), 0),
            stats.f(1, df).sf(threshold),
            rtol=1e-8,
        )


@pytest.mark.parametrize("df", [1.0, 4.0, 300.0, np.inf])
def test_tabulated_student_matches_scipy(df):
    values = np.concatenate(
        [np.random.default_rng(0).normal(0, 8, 5000), [-np.inf, -50, 40, np.inf]]
    )
    probabilities, densities, _ = student.interpolate_cdf_terms(values, df)
    assert_allclose(probabilities, stats.t(df).cdf(values), atol=2e-9)
    assert_allclose(densities, stats.t(df).pdf(values), atol=2e-6)


@pytest.mark.parametrize("row_count", [3, 3000])
def test_mixture_quantiles_invert_cdf(row_count):
    rng = np.random.default_rng(0)
    marginals = Marginals(
        rng.normal(0, 3, (row_count, 6)),
        rng.lognormal(0, 1.5, (row_count, 6)),
        np.full(6, 3.0),
        rng.dirichlet(np.ones(6)),
    )
    quantiles = marginals.compute_quantiles([0.005, 0.4, 0.975])
    assert_allclose(
        stats.t(3).cdf(
            (quantiles[..., None] - marginals.location[:, None]) / marginals.scale[:, None]
        )
        @ marginals.weights,
        np.tile([0.005, 0.4, 0.975], (row_count, 1)),
        atol=2e-8,
    )


def test_gauss_rule_preserves_moments():
    values = np.linspace(0, 1, 200)
    weights = np.random.default_rng(0).dirichlet(np.ones(200), 2)
    nodes, node_weights = build_gauss_rule(values, weights, 4)
    assert_allclose(
        [(node_weights * nodes**power).sum(axis=1) for power in range(8)],
        [weights @ values**power for power in range(8)],
    )


@pytest.mark.parametrize("perturbation", [1.0, 1e-7])
def test_r_factor_of_tall_matrix_matches_qr(perturbation):
    columns = np.random.default_rng(0).normal(size=(300_000, 4))
    columns[:, 0] = 1.0
    columns[:, 3] = columns[:, 2] + perturbation * columns[:, 3]
    assert_allclose(
        np.abs(compute_weighted_r(columns).diagonal()),
        np.abs(np.linalg.qr(columns, mode="r").diagonal()),
        rtol=1e-8,
    )


def test_complement_partitions_points_outside_regions():
    regions = [
        Polytope(np.array([[1.0, -1, 0], [0, 1, -1]]), np.zeros(2)),
        Polytope(np.array([[1.0, 0, 0], [-1, 0, 0]]), np.array([0.0, -1])),
    ]
    points = np.random.default_rng(0).normal(size=(2000, 3))

    def count_memberships(polytopes):
        return sum(
            (points @ polytope.rows.T > polytope.bounds).all(axis=1).astype(int)
            for polytope in polytopes
        )

    assert (
        count_memberships(partition_complement(regions)) == (count_memberships(regions) == 0)
    ).all()


@pytest.mark.parametrize("dimension", [2, 4])
def test_rule_survives_pickling(dimension):
    def compute_log_density(points):
        return -0.5 * (points**2).sum(axis=1)

    rule = build_rule(compute_log_density, find_modes(compute_log_density, dimension))
    restored = pickle.loads(pickle.dumps(rule))
    assert (restored.log_integral, restored.error) == (rule.log_integral, rule.error)


def test_density_curves_survive_pickling():
    student_t = Marginals(np.zeros((1, 1)), np.ones((1, 1)), np.array([5.0]), np.ones(1))
    quantiles = stats.t(5).ppf((np.arange(20_000) + 0.5) / 20_000)
    points = Marginals.from_points(quantiles, np.full(20_000, 1 / 20_000))
    for curve in (build_mixture_curve(student_t, 2.0), build_kernel_curve(points)):
        restored = pickle.loads(pickle.dumps(curve))
        assert restored.compute_tail_mass(2.0) == curve.compute_tail_mass(2.0)
        assert_allclose(restored.compute_tail_mass(2.0), 2 * stats.t(5).sf(2.0), rtol=1e-2)
