"""The classical tests of a least-squares fit's assumptions."""

import numpy as np
from scipy import special
lazy from scipy import sparse

from ..exceptions import UndefinedResultError
from ..inference.classical_fit import ClassicalTest, build_f_test
from ..numerics.absorb import Absorber, build_indicator
from ..numerics.arrays import Array
from ..numerics.factor import compute_column_norms, compute_weighted_r
from .residuals import Residuals

# A unit-length direction that is shorter than this after a projection is spanned but for rounding.
SPAN_TOLERANCE = 1e-9


def _regress_last_column(r: Array, norms: Array) -> tuple[float, int]:
    """Return the residual sum of squares of the last column of `r`, and the rank of the others."""
    vectors, singular_values, _ = np.linalg.svd(r[:, :-1] / norms)
    rank = int(np.count_nonzero(singular_values > SPAN_TOLERANCE))
    return float(np.sum((r[:, -1] @ vectors[:, rank:]) ** 2)), rank


def test_breusch_pagan(residuals: Residuals, columns: Array) -> ClassicalTest:
    """Test whether the variance depends on `columns`, in Koenker's (1981) studentized form."""
    nobs = len(columns)
    r = compute_weighted_r(np.column_stack([np.ones(nobs), columns, residuals.values**2]))[1:, 1:]
    sse, df = _regress_last_column(r, compute_column_norms(r[:, :-1]))
    total = r[:, -1] @ r[:, -1]
    statistic = max(nobs * (1 - sse / total), 0.0) if total > SPAN_TOLERANCE else 0.0
    pvalue = float(special.chdtrc(df, statistic))
    return ClassicalTest(f"Breusch-Pagan, chi2({df})", statistic, pvalue, df)


def _build_free_columns(residuals: Residuals) -> Array:
    """Return the unweighted regressors of the free coefficients, net of absorbed effects."""
    basis = residuals.specification.restriction.space.basis
    return residuals.design.within_columns[:, :-1] @ basis


def _add_entity_effects(residuals: Residuals) -> Absorber:
    """Return the absorber of the entities and of the factor that the fit absorbs, if any."""
    design = residuals.design
    assert residuals.entity_codes is not None
    factor_codes = [residuals.entity_codes, *(codes for codes, _ in design.absorbed_levels)]
    return Absorber(factor_codes, design.weights)


def test_entity_effects(residuals: Residuals) -> ClassicalTest:
    """Compute the F test of a dummy for each entity."""
    design = residuals.design
    absorber = _add_entity_effects(residuals)
    root_weights = 1.0 if design.root_weights is None else design.root_weights
    columns = np.column_stack([_build_free_columns(residuals), residuals.values / root_weights])
    r = compute_weighted_r(absorber.compute_residuals(columns), design.root_weights)
    norms = compute_column_norms(design.r[:, :-1] @ residuals.specification.restriction.space.basis)
    sse, rank = _regress_last_column(r, norms)
    df = design.nobs - absorber.rank - rank
    if df < 1:
        raise UndefinedResultError("A dummy for each entity leaves no degrees of freedom.")
    count = residuals.df - df
    statistic = max(design.nobs - sse, 0.0) / count / (sse / df) if sse else np.inf
    return build_f_test("entity dummies, F", statistic, count, df)


def test_within_autocorrelation(residuals: Residuals) -> ClassicalTest:
    """Refer the lag-1 autocorrelation within entities to its exact mean and variance.

    Entity effects bias the autocorrelation of T residuals by about -1/T, so Breusch and Godfrey's
    test rejects in any large, short panel. With M the residual projection and e'Ae the sum of
    successive products, e'Ae / e'e has mean tr(MA) / df, and the variance of Durbin and Watson (1950).
    """
    design, df = residuals.design, residuals.df
    earlier, later = residuals.split_pairs(np.arange(design.nobs))
    adjacency = sparse.csr_array((np.full(len(later), 0.5), (earlier, later)), (design.nobs,) * 2)
    adjacency = adjacency + adjacency.T
    basis = np.linalg.qr(design.apply_weights(_build_free_columns(residuals)))[0]
    blocks = [basis]
    for codes, _ in design.absorbed_levels:
        blocks.append(
            sparse.csr_array(build_indicator(codes, residuals.compute_level_loadings(codes)).T)
        )
    trace, squared_trace = 0.0, len(later) / 2
    for block in blocks:
        product = adjacency @ block
        trace -= (product * block).sum()
        squared_trace -= 2 * (product * product).sum()
        for other in blocks:
            cross_product = other.T @ product
            squared_trace += (cross_product * cross_product).sum()
    variance = 2 * (squared_trace - trace**2 / df) / (df * (df + 2))
    if variance < SPAN_TOLERANCE / df:
        raise UndefinedResultError("With entity effects, it needs an entity with three periods.")
    ratio = residuals.pairs[0] @ residuals.pairs[1] / design.nobs
    statistic = float((ratio - trace / df) / np.sqrt(variance))
    pvalue = float(2 * special.ndtr(-abs(statistic)))
    return ClassicalTest("autocorrelation within entities, z", statistic, pvalue, 1)
