"""Computations with A = I - rho W on one sample: its determinant, its traces and its inverse.

A small or dense W uses its eigenvalues. Otherwise log|A| is interpolated between sparse LU
factorisations in t = atanh(rho × spectral radius), in which it is analytic for |Im t| < pi/4.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse import linalg as sparse_linalg

from ...exceptions import UndefinedResultError
from ...numerics.arrays import Array, iter_batches, sum_squares
from ...numerics.chebyshev import DEGREES, ChebyshevInterpolant

# Up to this size, or above this share of nonzero entries, eigenvalues are the quicker route.
MAX_DENSE_REGIONS = 250
MAX_SPARSE_DENSITY = 0.05
# A is singular at the ends of rho's range, so |rho| × spectral radius is at most 1 less this.
RELATIVE_MARGIN = 1e-8
# The intervals of t, each interpolated on first use. They cover that margin.
INTERVAL_EDGES = np.array([-9.6, -4.0, -1.5, 1.5, 4.0, 9.6])
# The search for a mode probes each interval at a few points, which are factorised directly.
MAX_EXACT_POINTS = 8
# The bound on the last Chebyshev coefficients of log|A|. Rounding grows with the regions.
MIN_TOLERANCE, TOLERANCE_PER_REGION = 1e-6, 1e-10
FUNCTION_TOLERANCE = 1e-6
# Variances take one solve for each region, at each of several values of rho.
MAX_VARIANCE_REGIONS = 5_000
COMPLEX_STEP = 1e-30


def _factorize(matrix: Any, ordering: str, needs_pivoting: bool) -> Any:
    return sparse_linalg.splu(
        sparse.csc_array(matrix),
        permc_spec=ordering,
        diag_pivot_thresh=0.1 * needs_pivoting,
        panel_size=4,
        relax=2,
        options={"SymmetricMode": True},
    )


def _sum_log_pivots(factor: Any) -> float:
    pivots = np.abs(factor.U.diagonal())
    return float(np.log(pivots).sum())


def _is_similar_to_symmetric(w: Any, dense: Array) -> bool:
    """Return whether scaling the rows makes W symmetric, as after row standardisation."""
    if ((dense > 0) != (dense.T > 0)).any():
        return False
    # A spanning forest determines the scales, which every other link must then confirm.
    roots = np.unique(csgraph.connected_components(w)[1], return_index=True)[1]
    depths, parents, _ = csgraph.dijkstra(
        w, indices=roots, return_predecessors=True, unweighted=True, min_only=True
    )
    scales = np.ones(len(dense))
    for row in np.argsort(depths)[len(roots) :]:
        parent = parents[row]
        scales[row] = scales[parent] * dense[parent, row] / dense[row, parent]
    scaled = scales[:, None] * dense
    return np.allclose(scaled, scaled.T, rtol=1e-12, atol=0)


class SpatialMatrix:
    """The CSR array `w` among a sample's regions. The user's W has `omitted_count` further ones."""

    def __init__(self, w: Any, omitted_count: int) -> None:
        self.w = w
        self.omitted_count = omitted_count
        self.size = w.shape[0]
        if csgraph.connected_components(w, connection="strong")[0] == self.size:
            raise UndefinedResultError(
                "No chain of neighbours in W leads back to its start among the rows used, so every "
                "eigenvalue is 0 and the spatial parameter has no range. Check W and subset=."
            )
        self.is_dense = self.size <= MAX_DENSE_REGIONS or w.nnz > MAX_SPARSE_DENSITY * self.size**2
        self._is_nonnegative = bool((w.data > 0).all())
        self._row_sums = w.sum(axis=1)
        self._interpolants: dict[int, ChebyshevInterpolant] = {}
        self._exact_log_dets: list[dict[float, float]] = [{} for _ in INTERVAL_EDGES[1:]]

    @cached_property
    def _is_symmetric(self) -> bool:
        return not (self.w != self.w.T).nnz

    @cached_property
    def _dense(self) -> Array:
        return self.w.toarray()

    @cached_property
    def _eigenvalues(self) -> Array:
        dense = self._dense
        if self._is_symmetric:
            return np.linalg.eigvalsh(dense)
        if self._is_nonnegative and _is_similar_to_symmetric(self.w, dense):
            return np.linalg.eigvalsh(np.sqrt(dense * dense.T))
        return np.linalg.eigvals(dense)

    @cached_property
    def _common_row_sum(self) -> float | None:
        """The c with W s = c s for the row sums s, as under row standardisation, or else None."""
        sums, largest = self._row_sums, self._row_sums.max()
        is_eigenvector = np.allclose(self.w @ sums, largest * sums, rtol=1e-12, atol=0)
        return float(f"{largest:.14g}") if self._is_nonnegative and is_eigenvector else None

    @cached_property
    def radius(self) -> float:
        """The largest absolute eigenvalue of W."""
        if self._common_row_sum:
            return self._common_row_sum
        if self.is_dense:
            return float(np.abs(self._eigenvalues).max())
        solver = sparse_linalg.eigsh if self._is_symmetric else sparse_linalg.eigs
        which = "LM"
        if self._is_nonnegative:  # By Perron and Frobenius, the radius is itself an eigenvalue.
            which = "LA" if self._is_symmetric else "LR"
        start = np.random.default_rng(0).uniform(1, 2, self.size)
        eigenvalues = solver(self.w, 1, which=which, v0=start, ncv=40, tol=1e-10)[0]
        return float(abs(eigenvalues[0]))

    def clip_parameter(self, rhos: Array, distance: float = RELATIVE_MARGIN) -> Array:
        """Keep `rhos` at a relative `distance` from the ends of their range."""
        limit = (1 - distance) / self.radius
        return np.clip(rhos, -limit, limit)

    def build_filter(self, rho: float) -> Any:
        """Return the sparse matrix A."""
        return sparse.eye_array(self.size, format="csr") - rho * self.w

    def apply_filter(self, rhos: Array, columns: Array) -> Array:
        """Return A @ columns as (nodes, rows, columns). `columns` may have an axis of nodes."""
        if columns.ndim == 2:
            lagged = self.w @ columns
        else:
            lagged = np.array([self.w @ node_columns for node_columns in columns])
        return columns - rhos[:, None, None] * lagged

    def build_solver(self, rho: float) -> Callable[[Array], Array]:
        """Return the function that multiplies columns by the inverse of A."""
        if self.is_dense:
            return np.linalg.inv(np.eye(self.size) - rho * self._dense).dot
        # With nonnegative weights A is an H-matrix, whose elimination is stable without pivoting.
        factor = _factorize(self.build_filter(rho), "MMD_AT_PLUS_A", not self._is_nonnegative)
        solve: Callable[[Array], Array] = factor.solve
        return solve

    @cached_property
    def _ordered(self) -> Any:
        """W in an order that limits fill-in, which is the same for every rho."""
        factor = _factorize(self.build_filter(0.5 / self.radius), "MMD_AT_PLUS_A", False)
        order = np.argsort(factor.perm_c)
        return sparse.csc_array(self.w[order][:, order])

    def _factorize_log_det(self, t: float) -> float:
        identity = sparse.eye_array(self.size, format="csc")
        matrix = identity - np.tanh(t) / self.radius * self._ordered
        return _sum_log_pivots(_factorize(matrix, "NATURAL", not self._is_nonnegative))

    def _interpolate_log_det(self, points: Array, order: int) -> Array:
        """Return a derivative of log|A| with respect to t, at `points`."""
        result = np.empty(len(points))
        intervals = INTERVAL_EDGES[1:-1].searchsorted(points)
        tolerance = max(MIN_TOLERANCE, TOLERANCE_PER_REGION * self.size)
        for interval in np.unique(intervals).tolist():
            mask = intervals == interval
            if interval not in self._interpolants:
                exact, requested = self._exact_log_dets[interval], points[mask].tolist()
                if not order and len(exact.keys() | requested) <= MAX_EXACT_POINTS:
                    exact |= {t: self._factorize_log_det(t) for t in set(requested) - exact.keys()}
                    result[mask] = [exact[t] for t in requested]
                    continue
                low, high = INTERVAL_EDGES[interval : interval + 2]
                interpolant = ChebyshevInterpolant(self._factorize_log_det, low, high, tolerance)
                self._interpolants[interval] = interpolant
            result[mask] = self._interpolants[interval](points[mask], order)
        return result

    def compute_log_det(self, rhos: Array) -> Array:
        """Compute log|A| at each of `rhos`."""
        if not self.is_dense:
            return self._interpolate_log_det(np.arctanh(rhos * self.radius), 0)
        distinct, indices = np.unique(rhos, return_inverse=True)
        log_dets = np.empty(len(distinct))
        for batch in iter_batches(len(distinct), 4 * self.size):
            moduli = np.abs(1 - distinct[batch, None] * self._eigenvalues)
            log_dets[batch] = np.log(moduli).sum(axis=1)
        return log_dets[indices]

    def compute_traces(self, rhos: Array) -> tuple[Array, Array]:
        """Compute tr(G) and tr(G²) for G = W A⁻¹, which are minus the derivatives of log|A|."""
        if self.is_dense:
            ratios = self._eigenvalues / (1 - rhos[:, None] * self._eigenvalues)
            return ratios.sum(axis=1).real, (ratios**2).sum(axis=1).real
        scaled = rhos * self.radius
        first, second = (self._interpolate_log_det(np.arctanh(scaled), order) for order in (1, 2))
        slopes = self.radius / (1 - scaled**2)
        return -first * slopes, -(second + 2 * scaled * first) * slopes**2

    def compute_squared_norm(self, rho: float, scales: Array) -> float:
        """Compute the squared Frobenius norm of S G S⁻¹, where S has the diagonal `scales`."""
        w = sparse.diags_array(scales) @ self.w @ sparse.diags_array(1 / scales)
        matrix = sparse.eye_array(self.size) - rho * w
        if self.is_dense:
            return float(sum_squares(np.linalg.solve(matrix.toarray(), w.toarray())).sum())
        # The norm is the derivative of log|A'A + step W'W| at 0, taken by a complex step.
        step = COMPLEX_STEP / self.radius**2
        gram, increment = matrix.T @ matrix, step * (w.T @ w)
        factor = _factorize(gram + 1j * increment, "MMD_AT_PLUS_A", False)
        return float(np.angle(factor.U.diagonal()).sum() / step)

    def interpolate_function(self, function: Callable[[float], Array], rhos: Array) -> Array:
        """Return the smooth `function` at each of `rhos`, by interpolation if that is quicker."""
        distinct, indices = np.unique(rhos, return_inverse=True)
        if len(distinct) <= (DEGREES[-2] if self.size <= MAX_DENSE_REGIONS else DEGREES[0]):
            return np.array([function(rho) for rho in distinct])[indices]
        points = np.arctanh(rhos * self.radius)
        # Under arcsinh, the tolerance is relative for the large values near a pole.
        interpolant = ChebyshevInterpolant(
            lambda t: np.arcsinh(function(np.tanh(t) / self.radius)),
            points.min(),
            points.max(),
            FUNCTION_TOLERANCE,
        )
        return np.sinh(interpolant(points))

    def compute_variances(self, rho: float, sds: Array) -> Array:
        """Compute the variances of A⁻¹ e, for independent errors e with the given `sds`."""
        if self.size > MAX_VARIANCE_REGIONS:
            raise UndefinedResultError(
                f"Predictive variances invert I - rho W, which is limited to "
                f"{MAX_VARIANCE_REGIONS:,} regions, not {self.size:,}. Use predict() for the means."
            )
        solve, variances = self.build_solver(rho), np.zeros(self.size)
        for batch in iter_batches(self.size, 16 * self.size):
            columns = np.eye(self.size, batch.stop - batch.start, -batch.start) * sds[batch]
            variances += sum_squares(solve(columns))
        return variances

    def compute_multipliers(self, rhos: Array) -> Array:
        """Compute the direct, indirect and total effects of a unit coefficient, as (nodes, 3).

        The direct one is the mean diagonal entry of A⁻¹, and the total one its mean row sum.
        """
        direct = 1 + rhos * self.compute_traces(rhos)[0] / self.size
        if self._common_row_sum:
            total = 1 + rhos * self._row_sums.mean() / (1 - rhos * self._common_row_sum)
        else:
            total = self.interpolate_function(self._compute_mean_row_sum, rhos)
        return np.column_stack([direct, total - direct, total])

    def _compute_mean_row_sum(self, rho: float) -> Array:
        return np.asarray(self.build_solver(rho)(np.ones(self.size)).mean())

    def build_notes(self) -> list[str]:
        """Describe W, its dropped regions and its islands, for a summary."""
        has_neighbours = np.diff(self.w.indptr) > 0
        is_standardised = np.allclose(self._row_sums[has_neighbours], 1)
        text = (
            f"W has {self.size:,} regions with {self.w.nnz / self.size:.3g} neighbours on average, "
            f"and is {'' if is_standardised else 'not '}row-standardised."
        )
        if self.omitted_count:
            text += f" Regions removed from W with their unused rows: {self.omitted_count:,}."
            if is_standardised:
                text += " The remaining rows were standardised again."
        if island_count := np.count_nonzero(~has_neighbours):
            text += f" Islands, which have no neighbours and a spatial lag of 0: {island_count:,}."
        return [text]
