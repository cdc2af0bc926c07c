"""The equal-weighted cosine estimate of a long-run covariance, and its degrees of freedom.

It is that of Lazarus, Lewis, Stock and Watson (2018), rescaled to be unbiased under a working
AR(1) covariance Phi: rho^|t - t'|, halved across entities. For the tested basis U = Q W and the
cosine c_j, P_j is diag(c_j) U net of the regressors and effects. `directions` is (tests, m, l).
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from ..numerics.absorb import build_indicator
from ..numerics.arrays import Array, iter_batches, sum_squares
from .basis import OrthonormalBasis
from .pair_sums import sum_trace_terms

MAX_COSINES = 64
AUTOCORRELATIONS = np.arange(100) / 100
# From this autocorrelation a unit root is possible, unless white noise fits about as well: in a
# long series the cosines' frequencies are too low to tell the two apart.
UNIT_ROOT_AUTOCORRELATION = 0.95
MIN_UNIT_ROOT_LIKELIHOOD_RATIO = 10.0
# A joint test takes rows × columns² operations on columns² numbers: at most seconds, and 300 MB.
MAX_JOINT_COST = 5e11
MAX_JOINT_COLUMNS = 6_000


def count_cosines(period_count: int, lags: int) -> int:
    """Count the cosines, J, for `period_count` observed periods and dependence up to `lags`."""
    limit = min(0.4 * period_count ** (2 / 3), 1.5 * period_count / (lags + 1), MAX_COSINES)
    return max(1, int(limit + 1e-9))


def _add_by_level(totals: Array, codes: Array, values: Array) -> None:
    """Add the rows of `values` to the rows `codes` of `totals`."""
    levels, indices = np.unique(codes, return_inverse=True)
    totals[levels] += build_indicator(indices) @ values


def _compute_matrix_power(matrices: Array, power: float) -> Array:
    eigenvalues, vectors = np.linalg.eigh(matrices)
    # A singular matrix gives a singular S, which makes the test untestable.
    eigenvalues = np.where(eigenvalues > 1e-12, eigenvalues, np.inf if power < 0 else 0.0)
    return vectors * eigenvalues[..., None, :] ** power @ vectors.mT


class _SerialGram:
    """Accumulates X' Phi X over batches of rows in time order, where Phi is that of an AR(1).

    `decays` (rows,) is each row's correlation with the row before it, and 0 where a series starts.
    """

    def __init__(self, decays: Array, test_count: int, column_count: int) -> None:
        self._decays = decays
        self._scales = np.sqrt(1 - np.append(decays[1:], 0.0) ** 2)
        self._last_row = np.zeros(test_count * column_count)
        self.gram = np.zeros((test_count, column_count, column_count))

    def add_rows(self, rows: slice, values: Array) -> None:
        """Add the next `values`, (rows, tests × columns), which are overwritten."""
        decays = self._decays[rows]
        values[0] += decays[0] * self._last_row
        bands = np.array([np.ones(len(decays)), -np.roll(decays, -1)])
        filtered = lapack.dtbtrs(bands, values, uplo="L", diag="U", overwrite_b=True)[0].T
        self._last_row = filtered[:, -1].copy()
        filtered *= self._scales[rows]
        filtered = filtered.reshape(len(self.gram), -1, len(decays))
        self.gram += filtered @ filtered.mT


class CosineSandwich:
    """The estimate from `count` cosines, for rows with these `entities` and `periods`."""

    def __init__(
        self, basis: OrthonormalBasis, entities: Array, periods: Array, count: int
    ) -> None:
        self.basis = basis
        self.count = count
        self._order = np.lexsort((periods, entities))
        self._entities = entities[self._order]
        self._periods, self._period_indices = np.unique(periods[self._order], return_inverse=True)
        self._span = int(self._periods[-1]) + 1
        self._is_panel = len(self._periods) < len(periods) or bool(entities.any())
        self.autocorrelation, self.may_have_unit_root = self._fit_autocorrelation()
        # Rows of one period that have no entity to tell them apart are entities of their own.
        distances = np.diff(self._periods[self._period_indices])
        is_continued = np.diff(self._entities) == 0
        is_continued &= distances[is_continued].all()
        self._decays = np.append(0.0, is_continued * self.autocorrelation ** np.abs(distances))

    def _compute_cosines(self, rows: slice, count: int) -> Array:
        """Compute (count, rows) for some of the sorted rows."""
        indices, inverse = np.unique(self._period_indices[rows], return_inverse=True)
        phases = np.pi / self._span * (self._periods[indices] + 0.5)
        cosines = np.empty((count + 1, len(phases)))
        cosines[0], cosines[1] = 1.0, np.cos(phases)
        doubled = 2 * cosines[1]
        # Chebyshev's recurrence is several times faster than the cosine function.
        for order in range(2, count + 1):
            cosines[order] = doubled * cosines[order - 1] - cosines[order - 2]
        return cosines[1:].take(inverse, axis=1) if self._is_panel else cosines[1:]

    def _fit_autocorrelation(self) -> tuple[float, bool]:
        """Maximize Whittle's likelihood over the low frequencies of the residuals."""
        count = min(2 * self.count, self._span - 1)
        if not count:
            return 0.0, False
        transforms = np.zeros((self._entities[-1] + 1, count))
        for rows in iter_batches(len(self._order), 4 * count):
            terms = self._compute_cosines(rows, count) * self.basis.residuals[self._order[rows]]
            _add_by_level(transforms, self._entities[rows], terms.T)
        powers = np.maximum(sum_squares(transforms.T), 1e-20)
        rho = AUTOCORRELATIONS[:, None]
        frequencies = np.pi * np.arange(1, count + 1) / self._span
        cosines = np.cos(frequencies)
        gains = 1 + rho**2 - 2 * rho * cosines
        objective = np.log((powers * gains).mean(axis=1)) - np.log(gains).mean(axis=1)
        best = objective.round(12).argmin()  # ties, as with one frequency, go to the smallest
        is_persistent = AUTOCORRELATIONS[best] >= UNIT_ROOT_AUTOCORRELATION
        likelihood_ratio = count * len(transforms) * (objective[0] - objective[best])
        is_supported = likelihood_ratio > MIN_UNIT_ROOT_LIKELIHOOD_RATIO or count < 2 * MAX_COSINES
        return float(AUTOCORRELATIONS[best]), bool(is_persistent and is_supported)

    @cached_property
    def meat(self) -> Array:
        """S for all columns, from `count` cosines without rescaling."""
        scores = np.zeros((self.count, self.basis.size))
        for rows in iter_batches(len(self._order), self.count + self.basis.size):
            indices = self._order[rows]
            cosines = self._compute_cosines(rows, self.count)
            scores += cosines * self.basis.residuals[indices] @ self.basis.compute_rows(indices)
        return 2 / self.count * scores.T @ scores

    def is_feasible(self, width: int) -> bool:
        """Return whether a joint test of `width` restrictions is within the size limits."""
        columns = (self.count + width) * width
        return columns <= MAX_JOINT_COLUMNS and len(self._order) * columns**2 <= MAX_JOINT_COST

    def estimate_meats(self, directions: Array) -> tuple[Array, Array]:
        """Estimate each test's S (tests, l, l) and eta."""
        width = directions.shape[2]
        columns = (self.count + width) * width
        level_count = sum(len(levels) for _, levels in self.basis.design.absorbed_levels)
        sum_count = max(level_count, len(self._periods) * self._is_panel, columns, 2048)
        batches = iter_batches(len(directions), columns * sum_count)
        meats, etas = zip(*(self._estimate_batch(directions[batch]) for batch in batches))
        return np.concatenate(meats), np.concatenate(etas)

    def _iter_products(self, directions: Array) -> Iterator[tuple[slice, Array, Array]]:
        """Yield sorted rows, their Q, and [U, diag(c_1) U, ...] as (rows, tests × columns)."""
        test_count, _, width = directions.shape
        count = self.count + width - 1
        for rows in iter_batches(len(self._order), min(test_count * (count + 1) * width, 2048)):
            basis = self.basis.compute_rows(self._order[rows])
            tested = directions.mT @ basis.T
            products = np.empty((test_count, count + 1, width, len(basis)))
            products[:, 0] = tested
            cosines = self._compute_cosines(rows, count)
            left, right, output = cosines[:, None], tested[:, None], products[:, 1:]
            np.multiply(left, right, out=output)
            yield rows, basis, products.reshape(-1, len(basis)).T

    def _regress_products(self, directions: Array, size: int) -> tuple[Array, Array, list[Array]]:
        """Return the products' inner products with e, and their coefficients on Q and the effects."""
        design = self.basis.design
        scores, slopes = np.zeros(size), np.zeros((self.basis.size, size))
        sums = [np.zeros((len(levels), size)) for _, levels in design.absorbed_levels]
        for rows, basis, products in self._iter_products(directions):
            indices = self._order[rows]
            scores += self.basis.residuals[indices] @ products
            slopes += basis.T @ products
            if design.root_weights is not None:
                products *= design.root_weights[indices, None]
            for totals, (codes, _) in zip(sums, design.absorbed_levels):
                _add_by_level(totals, codes[indices], products)
        return scores, slopes, design.absorber.solve_effects(sums) if design.absorber else []

    def _compute_grams(self, directions: Array, columns: int) -> tuple[Array, Array]:
        """Compute X' Phi X, (tests, columns, columns), and X'e for X = [U, P_1, P_2, ...]."""
        design = self.basis.design
        test_count, _, width = directions.shape
        scores, slopes, effects = self._regress_products(directions, test_count * columns)
        slopes.reshape(len(slopes), test_count, columns)[..., :width] = 0.0  # U is not projected
        within = _SerialGram(self._decays, test_count, columns)
        period_sums = np.zeros((len(self._periods) * self._is_panel, test_count * columns))
        for rows, basis, products in self._iter_products(directions):
            indices = self._order[rows]
            products -= (slopes.T @ basis.T).T
            for values, (codes, _) in zip(effects, design.absorbed_levels):
                products -= (
                    values[codes[indices]] * self.basis.bound_errors.weighted_constant[indices]
                )
            if self._is_panel:
                _add_by_level(period_sums, self._period_indices[rows], products)
            within.add_rows(rows, products)
        if not self._is_panel:
            return within.gram, scores
        decays = np.append(0.0, self.autocorrelation ** np.diff(self._periods))
        pooled = _SerialGram(decays, test_count, columns)
        pooled.add_rows(slice(None), period_sums)
        return (within.gram + pooled.gram) / 2, scores

    def _estimate_batch(self, directions: Array) -> tuple[Array, Array]:
        test_count, _, width = directions.shape
        count = self.count + width - 1
        grams, scores = self._compute_grams(directions, (count + 1) * width)
        blocks = grams.reshape(test_count, count + 1, width, count + 1, width).swapaxes(2, 3)
        whiteners = _compute_matrix_power(np.einsum("tjjab->tab", blocks[:, 1:, 1:]), -0.5)
        scores = scores.reshape(test_count, count + 1, width)[:, 1:] @ whiteners
        scores = scores @ _compute_matrix_power(blocks[:, 0, 0], 0.5)
        whiteners = whiteners[:, None, None]
        sums = sum_trace_terms(whiteners @ blocks[:, 1:, 1:] @ whiteners).sum(axis=(1, 2))
        return scores.mT @ scores, width * (width + 1) / np.maximum(sums, 1e-100)
