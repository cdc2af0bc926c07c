"""The fixed-point fit of a null model, which sets the priors of every model compared with it.

It maximises the likelihood times the prior's factor, recomputes the leverages in that factor, and
repeats. For logit and Poisson the result is the estimate of Firth (1993).
"""

from typing import NamedTuple

import numpy as np

from ..numerics.arrays import Array, sum_squares
from .families import Outcomes
from .problem import Mode, Problem, Sample, invert_root

MAX_ITERATIONS = 200
# With this many rows for each column the fixed point is unique, and a nearby fit is a quicker start.
WARM_START_ROWS_PER_COLUMN = 100
# A row this close to leverage 1 has no residual.
LEVERAGE_TOLERANCE = 1e-8


class FixedPoint(NamedTuple):
    """The fit of one subspace, with its Fisher weights summarised."""

    problem: Problem  # whose outcomes have the prior's factor
    mode: Mode
    weights: Array
    effective_count: float  # the sum over trials of min(1, 4 × variance)

    @property
    def coefficients(self) -> Array:
        return self.problem.to_coefficients(self.mode.point)

    @property
    def log_alpha(self) -> float:
        return float(self.problem.get_log_alpha(self.mode.point))


def compute_gram(sample: Sample, weights: Array) -> Array:
    """Compute the weighted cross-products (k, k) of the sample's orthonormal columns."""
    gram = np.zeros_like(sample.r)
    for rows, columns, _ in sample.iterate_blocks(np.zeros(len(gram))):
        gram += (columns * weights[rows]) @ columns.T
    return gram


def _compute_leverages(sample: Sample, basis: Array, weights: Array) -> Array:
    whitener = (basis @ invert_root(basis.T @ compute_gram(sample, weights) @ basis)).T
    blocks = sample.iterate_blocks(np.zeros(len(basis)))
    return weights * np.concatenate(
        [sum_squares((whitener @ columns).T) for _, columns, _ in blocks]
    )


def compute_weights(sample: Sample, coefficients: Array, log_alpha: float) -> tuple[Array, float]:
    """Return the rows' Fisher weights, and their effective count."""
    weights, count = np.empty(len(sample.counts)), 0.0
    for rows, _, eta in sample.iterate_blocks(coefficients):
        unit_weights, variances = sample.family.compute_information(eta, log_alpha)
        weights[rows] = unit_weights * sample.trials[rows]
        count += (4 * variances).clip(max=1) @ sample.trials[rows]
    return weights, count


def _find_start(sample: Sample, origin: Array, basis: Array, outcomes: Outcomes) -> Array:
    """Regress the smoothed responses' predictors on the subspace, which avoids extreme means."""
    eta = sample.family.compute_start(outcomes)
    weights = sample.family.compute_information(eta, -np.inf)[0] * sample.trials
    gram, root = compute_gram(sample, weights), basis.T
    targets = sample.columns @ (weights * (eta - sample.offsets)) - gram @ origin
    return np.linalg.solve(root @ gram @ basis, root @ targets)


def project_fit(fit: FixedPoint, problem: Problem) -> Array:
    """Return the point of `problem` that is nearest to `fit`, in the metric of its curvature."""
    own = fit.problem
    inverse = np.linalg.pinv(own.basis)
    metric = inverse.T @ fit.mode.expansion.information[: own.size, : own.size] @ inverse
    metric += (
        (np.eye(len(metric)) - own.basis @ inverse) * (np.trace(metric) + 1e-300) / len(metric)
    )
    rows = problem.basis.T @ metric
    point = np.linalg.solve(rows @ problem.basis, rows @ (fit.coefficients - problem.origin))
    return np.append(point, fit.log_alpha) if problem.sample.family.has_free_alpha else point


def fit_fixed_point(
    sample: Sample, origin: Array, basis: Array, larger: FixedPoint | None = None
) -> FixedPoint:
    """Fit b = `origin` + `basis` @ coordinates. `larger`, a fit of this sample, may give a start."""
    family, basis = sample.family, np.linalg.qr(basis)[0]
    if larger and larger.effective_count > WARM_START_ROWS_PER_COLUMN * len(basis) / 4:
        problem = Problem(sample, larger.problem.outcomes, origin, basis)
        point = project_fit(larger, problem)
    else:
        powers = _compute_leverages(sample, basis, sample.trials) / 2
        outcomes = Outcomes(sample.counts, sample.trials, powers, family.log_alpha)
        problem = Problem(sample, outcomes, origin, basis)
        point = _find_start(sample, origin, basis, outcomes)
        point = np.append(point, 0.0) if family.has_free_alpha else point
    mode = problem.find_mode(point)
    for _ in range(MAX_ITERATIONS):
        log_alpha = float(problem.get_log_alpha(mode.point))
        weights, count = compute_weights(sample, problem.to_coefficients(mode.point), log_alpha)
        powers = _compute_leverages(sample, basis, weights) / 2
        problem = Problem(
            sample, Outcomes(sample.counts, sample.trials, powers, log_alpha), origin, basis
        )
        mode = problem.find_mode(mode.point)
        if not mode.step_count:
            break
    return FixedPoint(problem, mode, weights, count)


class Dispersion(NamedTuple):
    """How far counts vary beyond a Poisson fit."""

    pearson: float  # Pearson's chi-square per degree of freedom, and at least 1
    root: Array  # of the model-based covariance of b, as (k, dimension)
    meat: Array  # the HC3 covariance is root @ meat @ root'

    @classmethod
    def from_fit(cls, fit: FixedPoint) -> Dispersion:
        sample, basis, means = fit.problem.sample, fit.problem.basis, fit.weights
        root = basis @ invert_root(basis.T @ compute_gram(sample, means) @ basis)
        residuals, shares = sample.counts - means, 1 - 2 * fit.problem.outcomes.powers
        statistic = residuals @ (residuals / means.clip(min=1e-300))
        deleted = residuals / np.where(shares > LEVERAGE_TOLERANCE, shares, np.inf)
        meat = root.T @ compute_gram(sample, deleted**2) @ root
        return cls(max(1.0, float(statistic) / (len(means) - basis.shape[1])), root, meat)

    def compute_ratio(self, flat_basis: Array) -> float:
        """Return the divisor of a test of all the directions of b beyond `flat_basis`."""
        coordinates = np.linalg.lstsq(self.root, flat_basis)[0]
        tested = np.linalg.qr(coordinates, mode="complete")[0][:, flat_basis.shape[1] :]
        if not tested.size:
            return self.pearson
        return max(self.pearson, float(np.trace(tested.T @ self.meat @ tested)) / tested.shape[1])

    def build_stretch(self) -> Array:
        """Return the map (k, k) that widens deviations of b where the sandwich exceeds `pearson`."""
        ratios, axes = np.linalg.eigh(self.meat / self.pearson)
        excess = np.sqrt(ratios.clip(min=1)) - 1
        return np.eye(len(self.root)) + self.root @ (axes * excess) @ axes.T @ np.linalg.pinv(
            self.root
        )
