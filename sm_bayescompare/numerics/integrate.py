"""Rules for the integral of a density over coordinates whose prior is standard normal."""

from collections.abc import Callable
from itertools import combinations_with_replacement
from math import comb

import numpy as np
lazy from scipy import optimize

from .arrays import Array
from .importance import Coordinates, build_importance_rule
from .lattice import build_lattice
from .modes import LogDensity, Mode
from .rule import Rule

MAX_QUADRATURE_DIMENSIONS = 3  # the size of a lattice grows exponentially with the dimension
MAX_DIMENSIONS = 50
MAX_MOMENTS = 60  # which is degree 9 in one or two dimensions, and 5 in three


def build_point_rule(log_density: LogDensity) -> Rule:
    """Build the rule for a zero-dimensional integral, which is the density at its only point."""
    points = np.zeros((1, 0))
    log_terms = log_density(points)
    return Rule(points, log_terms, np.zeros(1), [Mode(points[0], float(log_terms[0]), np.eye(0))])


def build_empty_rule(dimension: int) -> Rule:
    """Build the rule for a density that is zero everywhere."""
    return Rule(np.zeros((1, dimension)), np.array([-np.inf]), np.zeros(1), [])


def build_rule(
    log_density: LogDensity,
    modes: list[Mode],
    alternative: Coordinates | None = None,
    tolerance: float | None = None,
    get_coarse_threshold: Callable[[], float] = lambda: -np.inf,
) -> Rule:
    """Integrate around `modes`: by quadrature in few dimensions, else by importance sampling.

    Only `build_importance_rule` uses `alternative` and the threshold, which is computed lazily
    because it may require another integral.
    """
    if len(modes[0].point) <= MAX_QUADRATURE_DIMENSIONS:
        return build_lattice(log_density, modes, tolerance)
    return build_importance_rule(log_density, modes, alternative, tolerance, get_coarse_threshold())


def build_gauss_rule(values: Array, weights: Array, size: int) -> tuple[Array, Array]:
    """Build the Gauss rule with `size` nodes for each row of `weights` (rows, n) on `values` (n,).

    Return nodes and weights, both (rows, size), that preserve the moments up to order
    2 × size - 1. The method is that of Golub and Welsch (1969), with the Jacobi matrix from the
    Lanczos recurrence.
    """
    jacobi = np.zeros((len(weights), size, size))
    previous = np.zeros_like(weights)
    current = np.sqrt(weights)
    off_diagonal = np.zeros((len(weights), 1))
    for order in range(size):
        jacobi[:, order, order] = diagonal = (current**2 * values).sum(axis=1)
        residual = (values - diagonal[:, None]) * current - off_diagonal * previous
        off_diagonal = np.sqrt((residual**2).sum(axis=1, keepdims=True)) + 1e-300
        previous, current = current, residual / off_diagonal
        if order + 1 < size:
            jacobi[:, order + 1, order] = off_diagonal[:, 0]
    nodes, vectors = np.linalg.eigh(jacobi)
    return np.clip(nodes, values.min(), values.max()), vectors[:, 0] ** 2


def recombine_points(points: Array, weights: Array) -> Array:
    """Return weights on few of `points` (n, d) that preserve their moments (Tchakaloff 1957).

    The degree is at least 2, and otherwise the highest with at most MAX_MOMENTS moments.
    """
    shares = weights / weights.sum()
    deviations = points - shares @ points
    variances, axes = np.linalg.eigh(deviations.T * shares @ deviations)
    is_varying = variances > 1e-14 * variances.max()
    scores = deviations @ axes[:, is_varying] / np.sqrt(variances[is_varying])
    dimension = scores.shape[1]
    degree = max(
        item for item in range(2, 10) if item == 2 or comb(dimension + item, item) <= MAX_MOMENTS
    )
    factors = np.column_stack([np.ones(len(scores)), scores])
    exponents = combinations_with_replacement(range(dimension + 1), degree)
    monomials = np.column_stack([factors[:, indices].prod(axis=1) for indices in exponents])
    # Orthonormal polynomials keep the equations well conditioned.
    roots = np.sqrt(shares)
    basis = np.linalg.qr(monomials * roots[:, None])[0]
    return (
        optimize.nnls(basis.T, roots @ basis, maxiter=30 * basis.shape[1])[0]
        * roots
        * weights.sum()
    )
