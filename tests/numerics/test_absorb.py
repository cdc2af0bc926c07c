"""The absorber matches least squares on explicit dummies, in any row order."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sm_bayescompare.numerics.absorb import MIN_MEAN_RUN_LENGTH, Absorber


@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("factor_count", [1, 2])
@pytest.mark.parametrize("max_size", [3, 4 * MIN_MEAN_RUN_LENGTH])
def test_residuals_match_explicit_dummies(is_shuffled, is_weighted, factor_count, max_size):
    rng = np.random.default_rng(0)
    entities = np.repeat(np.arange(30), [1, *rng.integers(1, max_size + 1, 28), 1])
    entities = rng.permutation(entities) if is_shuffled else entities
    row_count = len(entities)
    codes = [np.arange(row_count) % 3, entities][-factor_count:]
    weights = rng.uniform(0.1, 5, row_count) if is_weighted else None
    offset = np.array([0, 1e12])
    columns = rng.normal(size=(row_count, 2)) + offset
    dummies = np.hstack([np.eye(factor.max() + 1)[factor] for factor in codes])
    root_weights = np.sqrt(weights)[:, None] if is_weighted else 1.0
    effects, _, rank, _ = np.linalg.lstsq(dummies * root_weights, (columns - offset) * root_weights)

    absorber = Absorber(codes, weights)

    assert absorber.rank == rank
    expected = columns - offset - dummies @ effects
    assert_allclose(absorber.compute_residuals(columns), expected, rtol=0, atol=1e-12)
