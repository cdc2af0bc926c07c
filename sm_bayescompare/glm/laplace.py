"""Laplace's approximation of a problem's integral, with its next term (Shun and McCullagh 1995).

With c a row's curvature and q the posterior variance of its predictor, kappa = c q² measures how
far that row is from quadratic. The first correction is of the order of the sum of kappa, and the
remaining error of the order of the sum of c q³.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from ..numerics.arrays import Array, log_sum_exp, sum_squares
from .problem import Mode, Problem, invert_root

# The correction is omitted below this sum of kappa, and a third of the sum is the error.
MIN_CORRECTED_KAPPA = 0.003
# The correction takes rows × coordinates³ operations.
MAX_CORRECTION_COST = 2e10
# The corrected value's error is below this multiple of the sum of c q³, in `glm_errors`.
REMAINDER_MULTIPLE = 0.03
LOG_G_STEP = 0.25


class Approximation(NamedTuple):
    """The log integral, its error, and how far the posterior is from normal."""

    log_integral: float
    error: float
    kappa_sum: float
    max_kappa: float
    mean_shift: Array  # of the posterior mean from the mode, in the coordinates of its root


@cache
def _get_g_grid() -> tuple[Array, Array]:
    """Return 1/g and the log weights of InvGamma(1/2, 1/2), on the trapezoid rule in log g."""
    log_g = np.arange(-9, 45, LOG_G_STEP)
    precisions = np.exp(-log_g)
    return precisions, np.log(LOG_G_STEP / np.sqrt(2 * np.pi)) - log_g / 2 - precisions / 2


def integrate_expansion(problem: Problem, mode: Mode) -> float:
    """Integrate the quadratic expansion exactly, over the flat and the Cauchy coordinates."""
    point, value, gradient, information = mode.expansion
    indices = np.arange(len(point))
    tested, flat = indices[problem.tested], np.delete(indices, problem.tested)
    root = invert_root(information[flat][:, flat])
    scores, links = gradient[flat] @ root, information[tested][:, flat] @ root
    log_volume = np.log(np.abs(root.diagonal())).sum() + len(flat) / 2 * np.log(2 * np.pi)
    log_integral = float(value + scores @ scores / 2 + log_volume)
    if not len(tested):
        return log_integral
    curvatures, axes = np.linalg.eigh(information[tested][:, tested] - links @ links.T)
    curvatures = curvatures.clip(min=0)
    slopes, positions = (gradient[tested] - links @ scores) @ axes, point[tested] @ axes
    precisions, log_weights = _get_g_grid()
    precisions = precisions[:, None]
    totals = curvatures + precisions
    terms = (slopes - precisions * positions) ** 2 / totals - precisions * positions**2
    terms += np.log(precisions / totals)
    return log_integral + float(log_sum_exp(log_weights + terms.sum(axis=1) / 2))


def _compute_correction(problem: Problem, mode: Mode, whitener: Array) -> tuple[float, Array]:
    """Return the next term of the log integral, and the shift of the mean."""
    family, size = problem.sample.family, len(whitener)
    quartic, contraction, tensor = 0.0, np.zeros(size), np.zeros((size, size, size))
    for rows, columns, eta in problem.sample.iterate_blocks(problem.to_coefficients(mode.point)):
        outcomes = problem.outcomes.select_rows(rows)
        third, fourth = family.differentiate(eta, outcomes, family.log_alpha, 4)[3:]
        scores = whitener @ columns
        variances, weighted = sum_squares(scores.T), scores * third
        quartic += fourth @ variances**2
        contraction += weighted @ variances
        for index, row in enumerate(scores):
            tensor[index] += (weighted * row) @ scores.T
    return (quartic + contraction @ contraction) / 8 + float(
        np.vdot(tensor, tensor)
    ) / 12, contraction / 2


def approximate_integral(problem: Problem, mode: Mode) -> Approximation:
    """Return Laplace's value, corrected where that matters and is affordable."""
    sample, family = problem.sample, problem.sample.family
    whitener = (problem.basis @ mode.root[: problem.size]).T
    log_alpha = float(problem.get_log_alpha(mode.point))
    kappa_sum = max_kappa = remainder = 0.0
    for rows, columns, eta in sample.iterate_blocks(problem.to_coefficients(mode.point)):
        curvatures = -family.differentiate(eta, problem.outcomes.select_rows(rows), log_alpha, 2)[2]
        variances = sum_squares((whitener @ columns).T)
        scaled = variances * family.compute_kurtosis_factors(eta)
        kappas = curvatures * variances * scaled
        kappa_sum, max_kappa = kappa_sum + kappas.sum(), max(max_kappa, kappas.max())
        remainder += kappas @ scaled
    if family.has_free_alpha:
        variance = float(sum_squares(mode.root[-1]))
        kappa_sum, max_kappa = kappa_sum + variance, max(max_kappa, variance)
    log_integral, error, shift = (
        integrate_expansion(problem, mode),
        kappa_sum / 3,
        np.zeros(len(whitener)),
    )
    is_affordable = len(sample.counts) * problem.size**3 < MAX_CORRECTION_COST
    if kappa_sum > MIN_CORRECTED_KAPPA and is_affordable and not family.has_free_alpha:
        correction, shift = _compute_correction(problem, mode, whitener)
        log_integral += correction
        error = REMAINDER_MULTIPLE * max(remainder, kappa_sum**2 / problem.size)
    return Approximation(log_integral, float(error), float(kappa_sum), float(max_kappa), shift)
