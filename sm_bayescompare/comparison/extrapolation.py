"""Lower-order terms whose coefficient is an effect at a value of 0 far outside the data.

Beside the column x * b, the coefficient of b is the effect of b at x = 0. Products are recognized
by their values, so `g * x`, `I(x ** 2 / 100)` and precomputed columns are treated alike.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..data.design import Design
from ..data.formulas.formula_regressors import FormulaRegressors
from ..inference.specification import Specification
from ..numerics.arrays import Array
from ..numerics.probe_rows import select_probe_rows

# 0 is far outside a variable's range if it is more than this many standard deviations beyond it.
MAX_DISTANCE_SDS = 1.0
# Products are matched on at most this many rows, and then verified on all.
MAX_PROBE_ROWS = 2_000
PRODUCT_TOLERANCE = 1e-10


class Extrapolation(NamedTuple):
    """The coefficients of `term` are effects at `variable` = 0, because of `higher_term`."""

    term: str
    variable: str
    higher_term: str


class _Product(NamedTuple):
    """Column `higher` is proportional to column `lower` times a power of a variable."""

    lower: int
    higher: int
    variable: str
    values: Array
    exponent: int


def _scale_columns(columns: Array) -> Array:
    """Scale each column to a largest magnitude of 1, so that products do not overflow."""
    magnitudes = np.abs(columns).max(axis=0)
    return columns / np.where(magnitudes > 0, magnitudes, 1)


def _is_far_from_zero(values: Array) -> bool:
    values = _scale_columns(values)
    return bool(max(values.min(), -values.max()) > MAX_DISTANCE_SDS * values.std())


def _iter_variables(design: Design, probe: Array) -> Iterator[tuple[str, Array]]:
    """Yield the name and values of the numeric variables, except columns of `probe` that span 0."""
    low, high = probe.min(axis=0), probe.max(axis=0)
    for index in np.flatnonzero((low < high) & ((low > 0) | (high < 0))):
        yield design.names[index], design.columns[:, index]
    regressors = design.regressors
    if isinstance(regressors, FormulaRegressors):
        # A factor of an interaction has no column if its main effect is absorbed or omitted.
        codes = {code for term in design.terms for code in regressors.factors[term]}
        for code in sorted(codes - design.terms.keys()):
            values = regressors.bound_factors[code].repeat_fit().values
            if isinstance(values, np.ndarray) and values.shape == (len(design.dataset), 1):
                yield code, design.select_sample(values[:, 0])


def _compute_signatures(multipliers: Array, probe: Array) -> Array:
    """Hash the product of each row of `multipliers` and column of `probe`, up to its scale."""
    direction = np.sin(np.arange(1, len(probe) + 1) ** 2)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.abs((multipliers * direction) @ probe) / np.sqrt(multipliers**2 @ probe**2)


def _iter_candidates(design: Design) -> Iterator[_Product]:
    """Yield the products that hold on the probe rows, whose columns have equal signatures."""
    rows = select_probe_rows(design.nobs, MAX_PROBE_ROWS)
    probe = _scale_columns(design.columns[rows, :-1])
    multipliers = [
        (name, values, exponent)
        for name, values in _iter_variables(design, probe)
        for exponent in (1, 2)
    ]
    if not multipliers:
        return
    powers = [_scale_columns(values[rows]) ** exponent for _, values, exponent in multipliers]
    signatures = _compute_signatures(np.array([np.ones(len(probe)), *powers]), probe)
    order = np.argsort(signatures[0])
    starts, stops = (
        np.searchsorted(signatures[0, order], signatures[1:] + sign * PRODUCT_TOLERANCE)
        for sign in (-1, 1)
    )
    for index, lower in zip(*np.nonzero((starts < stops) & (np.ptp(probe, axis=0) > 0))):
        start, stop = starts[index, lower], stops[index, lower]
        for higher in order[start:stop]:
            yield _Product(lower, higher, *multipliers[index])


def _is_exact_product(design: Design, product: _Product) -> bool:
    multiplier = _scale_columns(product.values) ** product.exponent
    expected = _scale_columns(design.columns[:, product.lower] * multiplier)
    actual = _scale_columns(design.columns[:, product.higher])
    return bool(np.abs(actual - np.sign(actual @ expected) * expected).max() < PRODUCT_TOLERANCE)


def find_extrapolations(specification: Specification) -> list[Extrapolation]:
    """Find the terms whose coefficients are effects far outside the data, in the terms' order."""
    design = specification.design
    products = list(_iter_candidates(design))
    term_by_index = {index: term for term, indices in design.terms.items() for index in indices}
    is_free = specification.restriction.space.basis.any(axis=1)
    product_names = {design.names[product.higher] for product in products}
    # A variable that is itself a product, such as x:z, is named only if no other applies.
    products.sort(key=lambda product: (product.lower, product.variable in product_names))
    variables: dict[tuple[str, str], str] = {}
    for product in products:
        terms = term_by_index[product.lower], term_by_index[product.higher]
        if (
            terms[0] != terms[1]
            and terms not in variables
            and is_free[[product.lower, product.higher]].all()
            and _is_far_from_zero(product.values)
            and _is_exact_product(design, product)
        ):
            variables[terms] = product.variable
    return [Extrapolation(term, name, higher) for (term, higher), name in variables.items()]


def build_extrapolation_mask(design: Design, extrapolations: list[Extrapolation]) -> Array:
    """Return the mask of the coefficients of the extrapolated terms."""
    mask = np.zeros(design.column_count, dtype=bool)
    for extrapolation in extrapolations:
        mask[design.terms[extrapolation.term]] = True
    return mask


def find_tested_extrapolations(specification: Specification, rows: Array) -> list[Extrapolation]:
    """Find the extrapolated terms that the restrictions `rows` involve without the higher term."""
    terms = specification.design.terms
    return [
        extrapolation
        for extrapolation in find_extrapolations(specification)
        if rows[:, terms[extrapolation.term]].any()
        and not rows[:, terms[extrapolation.higher_term]].any()
    ]
