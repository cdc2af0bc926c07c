"""The triangular factor R of [X y] = QR, a sufficient statistic for a Gaussian regression."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.linalg import blas, lapack

from .arrays import Array, Count, iter_batches, sum_squares

# A unit-length column this close to the span of others is aliased.
RANK_TOLERANCE = 1e-12
# A squared Cholesky pivot below this fraction of its diagonal entry is rounding error.
GRAM_RANK_TOLERANCE = 1e-11
# Up to this many rows, a QR decomposition is too cheap for the Gram matrix to save time.
MAX_DIRECT_QR_ROWS = 500
# A Gram matrix with this reciprocal condition number retains 12 of 16 digits.
MIN_GRAM_RCOND = 1e-4
# From this many columns, a scan for zero rows costs little beside a QR decomposition.
MIN_SCANNED_COLUMNS = 128


@dataclass(frozen=True, eq=False)
class RFactor:
    """The R factors of whitened [X y], one per node (a value of the error parameters).

    X has k columns. V is the covariance matrix of the errors, divided by sigma².

    Parameters
    ----------
    r : ndarray of shape (nodes, k + 1, k + 1)
        Upper triangular, with r'r = [X y]' V⁻¹ [X y].
    nobs : int or ndarray of shape (nodes,)
        The number of rows.
    absorbed : int
        The number of flat effects that are already projected out.
    log_det : ndarray of shape (nodes,)
        The value of `log|V|`.
    log_det_absorbed : ndarray of shape (nodes,)
        The value of `log|D'V⁻¹D|` for the absorbed dummies D.
    error_parameters : ndarray of shape (nodes, parameters)
        The error parameters, as they are reported.

    Examples
    --------
    The last diagonal element is the square root of the residual sum of squares:

    >>> import numpy as np
    >>> import sm_bayescompare as smb
    >>> r = np.linalg.qr([[1, 1], [1, 2], [1, 6]], "r")[None]
    >>> factor = smb.RFactor(r, 3, 0, np.zeros(1), np.zeros(1), np.zeros((1, 0)))
    >>> (factor.r[:, -1, -1] ** 2).round(6)
    array([14.])
    """

    r: Array
    nobs: Count
    absorbed: int
    log_det: Array
    log_det_absorbed: Array
    error_parameters: Array

    @property
    def df(self) -> Count:
        """The degrees of freedom that remain after the absorbed effects are removed."""
        return self.nobs - self.absorbed

    @property
    def log_jacobian(self) -> Array:
        """The term that whitening and absorption add to the log likelihood at each node."""
        return -0.5 * (self.log_det + self.log_det_absorbed)


def select_factor_nodes(factor: RFactor, nodes: Array, r: Array) -> RFactor:
    """Return `factor` at the indices `nodes`, with `r` as its triangular factors."""
    log_dets = factor.log_det[nodes], factor.log_det_absorbed[nodes]
    return RFactor(r, factor.nobs, factor.absorbed, *log_dets, factor.error_parameters[nodes])


def compute_r(matrices: Array) -> Array:
    """Compute the square R (..., n, n) of the QR decomposition of `matrices` (..., m, n)."""
    size = matrices.shape[-1]
    if size >= MIN_SCANNED_COLUMNS:
        matrices = trim_zero_rows(matrices)
    *stack, row_count, _ = matrices.shape
    if not size or not row_count:
        return np.zeros((*stack, size, size))
    # The raw mode skips NumPy's slow masking of the lower triangle.
    packed = np.linalg.qr(matrices, mode="raw")[0].mT[..., :size, :]
    if row_count < size:
        packed = np.concatenate([packed, np.zeros((*stack, size - row_count, size))], axis=-2)
    if size >= MIN_SCANNED_COLUMNS:  # cached masks of many large sizes would add up
        return np.triu(packed)
    return np.where(_get_upper_mask(size), packed, 0.0)


def trim_zero_rows(matrices: Array) -> Array:
    """Drop the last rows that are zero in all `matrices`, as in a factor of fewer rows than columns."""
    (rows,) = matrices.any(axis=(*range(matrices.ndim - 2), -1)).nonzero()
    return matrices[..., : rows.max(initial=-1) + 1, :]


def split_projection(flat: Array, columns: Array) -> tuple[Array, Array, Array]:
    """Return R of `flat` = QR (..., rows, m), Q' `columns`, and the residuals of `columns`."""
    q, r = np.linalg.qr(flat)
    projections = q.mT @ columns
    return r, projections, columns - q @ projections


@lru_cache(maxsize=64)
def _get_upper_mask(size: int) -> Array:
    return ~np.tri(size, k=-1, dtype=bool)


def compress_rows(matrix: Array) -> Array:
    """Reduce `matrix` (m, n) to at most n rows with the same Gram matrix, matrix.T @ matrix."""
    row_count, column_count = matrix.shape
    if row_count <= column_count:
        return matrix
    if row_count > MAX_DIRECT_QR_ROWS:
        with np.errstate(over="ignore", invalid="ignore"):
            r = _compute_r_from_gram(matrix)
        if r is not None:
            return r
    block_rows = max(2**16 // column_count, 16 * column_count)
    if row_count > block_rows:
        blocks = np.split(matrix, range(block_rows, row_count, block_rows))
        return compress_rows(np.concatenate([compress_rows(block) for block in blocks]))
    # The recursive QR is several times faster than NumPy's on tall, thin matrices.
    return np.triu(lapack.dgeqrt(min(column_count, 32), matrix)[0][:column_count])


def _compute_r_from_gram(matrix: Array) -> Array | None:
    """Compute R by Cholesky, which is much faster than QR; return None if it would lose digits."""
    gram = matrix.T @ matrix
    norms = np.sqrt(gram.diagonal())
    is_zero = norms == 0
    if not ((norms > 1e-100) & (norms < 1e100) | is_zero).all() or matrix[:, is_zero].any():
        return None
    scaled_gram = gram / (norms + is_zero) / (norms + is_zero)[:, None] + np.diag(is_zero)
    r, status = lapack.dpotrf(scaled_gram)
    if status or lapack.dpocon(r, np.abs(scaled_gram).sum(axis=0).max())[0] < MIN_GRAM_RCOND:
        return None
    return r * norms


def get_diagonal(matrices: Array) -> Array:
    """Return the diagonals (..., n) of `matrices` (..., n, n)."""
    return matrices.diagonal(axis1=-2, axis2=-1)


def normalize_signs(r: Array) -> Array:
    """Make the diagonal of `r` positive, so that seeded draws do not depend on the row order."""
    return r * np.copysign(1.0, get_diagonal(r))[..., None]


def compute_log_det(r: Array) -> Array:
    """Compute log|det| of the triangular matrices `r` (..., n, n)."""
    return np.log(np.abs(get_diagonal(r))).sum(axis=-1)


def compute_cholesky(grams: Array) -> Array:
    """Compute upper Cholesky factors of `grams` (nodes, n, n), with NaN for an indefinite one."""
    try:
        return np.linalg.cholesky(grams).mT
    except np.linalg.LinAlgError:
        if len(grams) == 1:
            return np.full_like(grams, np.nan)
        half = len(grams) // 2
        return np.concatenate([compute_cholesky(grams[:half]), compute_cholesky(grams[half:])])


def factorize_grams(grams: Array) -> Array:
    """Compute upper Cholesky factors of `grams` (..., n, n), with NaN for a rank-deficient one."""
    stack = grams.reshape(-1, *grams.shape[-2:])
    roots = compute_cholesky(stack)
    is_regular = get_diagonal(roots) ** 2 > GRAM_RANK_TOLERANCE * get_diagonal(stack)
    roots[~is_regular.all(axis=1)] = np.nan
    return roots.reshape(grams.shape)


def iterate_running_grams(rows: Array, sizes: Array) -> Iterator[tuple[Array, Array]]:
    """Yield batches of the sorted `sizes`, with the Gram matrices of that many leading `rows`.

    `rows` is (nodes, rows, n), and the matrices are (nodes, sizes, n, n).
    """
    start, total = 0, np.zeros(1)
    for batch in iter_batches(len(sizes), 8 * len(rows) * rows.shape[-1] ** 2):
        ends = sizes[batch]
        starts = np.append(start, ends[:-1])
        last_rows = rows[:, ends - 1] if rows.shape[1] else np.zeros((len(rows), 1, rows.shape[2]))
        grams = last_rows[..., None] * last_rows[..., None, :]
        for index in np.flatnonzero(ends - starts != 1):
            block = rows[:, starts[index] : ends[index]]
            grams[:, index] = block.mT @ block
        grams[:, 0] += total
        grams = grams.cumsum(axis=1)
        start, total = ends[-1], grams[:, -1].copy()
        yield ends, grams


def _compute_column_shift(columns: Array) -> Array:
    """Estimate the column means, to subtract so that a large mean causes no cancellation.

    The shift is zero unless the first column is an intercept, through which it is undone exactly.
    """
    shift = np.zeros(columns.shape[1])
    if (columns[:, 0] == 1).all():
        shift[1:] = columns[:: max(1, len(columns) // 1000), 1:].mean(axis=0)
    return shift


def compute_weighted_r(columns: Array, root_weights: Array | None = None) -> Array:
    """Compute R (n, n) of `columns` (rows, n) scaled by `root_weights` (rows,), batch by batch."""
    column_count = columns.shape[1]
    shift = _compute_column_shift(columns)
    blocks = []
    for rows in iter_batches(len(columns), min(4 * column_count, 2**17 // column_count)):
        block = columns[rows] - shift if shift.any() else columns[rows]
        if root_weights is not None:
            block = block * root_weights[rows, None]
        blocks.append(compress_rows(block))
    r = normalize_signs(compute_r(np.concatenate(blocks)))
    r[0] += r[0, 0] * shift
    return r


class LazyQR:
    """The QR decomposition of weighted `columns`, whose `r` comes from `compute_weighted_r`.

    Rows of Q are computed on demand by a triangular solve. Q is stored only if R is singular.
    """

    def __init__(self, columns: Array, root_weights: Array | None, r: Array) -> None:
        self.columns = columns
        self._root_weights = root_weights
        self._shift = _compute_column_shift(columns)
        first_row = np.eye(len(r), 1)
        self._q = None
        self._r = r - first_row * r[0, 0] * self._shift
        if not (np.abs(self._r.diagonal()) > RANK_TOLERANCE * compute_column_norms(self._r)).all():
            self._q, self._r = np.linalg.qr(self._shift_and_weight(slice(None)))
        self.r = self._r + first_row[: len(self._r)] * self._r[0, 0] * self._shift

    def _shift_and_weight(self, rows: slice) -> Array:
        shifted = np.asfortranarray(self.columns[rows] - self._shift)
        if self._root_weights is not None:
            shifted *= self._root_weights[rows, None]
        return shifted

    def compute_q(self, rows: slice = slice(None)) -> Array:
        """Compute the selected rows of Q."""
        if self._q is not None:
            return self._q[rows]
        return blas.dtrsm(1.0, self._r, self._shift_and_weight(rows), side=1, overwrite_b=True)


def compute_column_norms(matrix: Array) -> Array:
    """Compute the Euclidean norm of each column, with 1 for a zero column so that it can divide."""
    norms = np.hypot.reduce(matrix, axis=0, initial=0.0)
    return np.where(norms > 0, norms, 1.0)


def find_independent_columns(r: Array, norms: Array) -> list[int]:
    """Find the columns of `r` / `norms` that are linearly independent of those to their left."""
    independent: list[int] = []
    candidates = np.arange(r.shape[1])
    block = r / norms
    while block.any():
        block = compute_r(block)
        aliased = np.flatnonzero(np.abs(get_diagonal(block)) <= RANK_TOLERANCE)
        first_aliased = aliased[0] if len(aliased) else len(candidates)
        independent += candidates[:first_aliased].tolist()
        candidates = candidates[first_aliased + 1 :]
        block = block[first_aliased:, first_aliased + 1 :]
    return independent


def compute_sse_increase(root: Array, estimates: Array) -> Array:
    """Compute b' C⁻¹ b, which removing the coefficients b (..., m) adds to the sum of squares.

    `root` (..., m, k) holds their rows of R⁻¹, so that C = root @ root'.
    """
    return sum_squares(np.linalg.solve(compute_r(root.mT).mT, estimates[..., None])[..., 0])
