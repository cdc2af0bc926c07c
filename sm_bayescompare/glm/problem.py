"""The log likelihood of a subspace of the coefficients, and its mode."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import lapack

from ..exceptions import UndefinedResultError
from ..numerics.arrays import Array, iter_batches
from .families import Family, NegativeBinomial, Outcomes, compute_log_alpha_prior

# Rows, and rows × draws, are processed in blocks that stay in the processor's cache.
BLOCK_ROWS = 8192
BLOCK_ELEMENTS = 2**15
MAX_NEWTON_STEPS = 300
MAX_HALVINGS = 40
# Newton's method ends at this squared step, in posterior sds, per informative row. The likelihood
# is that much closer to quadratic, so the log evidence keeps an error below 1e-3.
DECREMENT_PER_ROW = 1e-9
# Beyond these, log alpha has no prior mass, and its derivatives are rounding error.
LOG_ALPHA_RANGE = (-40.0, 40.0)
MAX_LOG_ALPHA_STEP = 2.0


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows of one design. The predictors are offsets + b @ `columns`, where b = `r` @ beta."""

    family: Family
    columns: Array  # (k, rows), orthonormal
    r: Array
    offsets: Array
    counts: Array
    trials: Array

    def divide_counts(self, dispersion: float) -> Sample:
        """Return the sample whose Poisson log likelihood is this one's over `dispersion`."""
        if dispersion == 1:
            return self
        offsets = self.offsets - np.log(dispersion)
        return replace(self, offsets=offsets, counts=self.counts / dispersion)

    @cached_property
    def count_frequencies(self) -> tuple[Array, Array]:
        """The distinct counts and their frequencies, if the family has terms in them."""
        has_terms = isinstance(self.family, NegativeBinomial)
        values, frequencies = np.unique(self.counts if has_terms else [], return_counts=True)
        return values, frequencies

    @cached_property
    def tolerance(self) -> float:
        """The squared Newton step at which a mode is accurate enough."""
        events = self.counts.sum()
        count = min(
            events, self.trials.sum() - events if self.family.is_binary else len(self.counts)
        )
        return DECREMENT_PER_ROW * max(float(count), 1.0)

    def iterate_blocks(self, coefficients: Array) -> Iterator[tuple[slice, Array, Array]]:
        """Yield blocks of rows, with their columns and their predictors at `coefficients` b."""
        for start in range(0, len(self.counts), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            columns = self.columns[:, rows]
            yield rows, columns, coefficients @ columns + self.offsets[rows]


class Expansion(NamedTuple):
    """The log integrand at `point`, without the tested coefficients' prior, to second order."""

    point: Array
    value: float
    gradient: Array
    information: Array  # minus the Hessian


def invert_root(information: Array) -> Array:
    """Return an upper triangular root of the inverse of `information`, made positive definite."""
    if not len(information):
        return information
    upper, status = lapack.dpotrf(information)
    if status:
        eigenvalues, axes = np.linalg.eigh(information)
        eigenvalues = np.abs(eigenvalues).clip(min=1e-12 * np.abs(eigenvalues).max() + 1e-300)
        upper = np.linalg.qr(np.sqrt(eigenvalues)[:, None] * axes.T, mode="r")
    return lapack.dtrtri(upper)[0]


@dataclass(frozen=True, eq=False)
class Problem:
    """An integral over a point: flat coordinates, tested ones, and then log alpha if it is free.

    The coefficients are b = origin + basis @ coordinates. The last `tested_count` coordinates are
    standard multivariate Cauchy. `outcomes` has the prior of the flat ones.
    """

    sample: Sample
    outcomes: Outcomes
    origin: Array
    basis: Array
    tested_count: int = 0
    has_alpha_prior: bool = True

    @property
    def size(self) -> int:
        """The number of coordinates, without log alpha."""
        return self.basis.shape[1]

    @property
    def tested(self) -> slice:
        return slice(self.size - self.tested_count, self.size)

    def to_coefficients(self, points: Array) -> Array:
        return self.origin + points[..., : self.size] @ self.basis.T

    def get_log_alpha(self, points: Array) -> Array:
        family = self.sample.family
        if family.has_free_alpha:
            return points[..., -1].clip(*LOG_ALPHA_RANGE)
        return np.full(points.shape[:-1], family.log_alpha)

    def _compute_log_constant(self, points: Array) -> Array | float:
        family = self.sample.family
        log_alpha = self.get_log_alpha(points) if family.has_free_alpha else family.log_alpha
        total = family.compute_log_constant(*self.sample.count_frequencies, log_alpha)
        if family.has_free_alpha and self.has_alpha_prior:
            total = total + compute_log_alpha_prior(points[..., -1])
        return total

    def compute_values(self, points: Array) -> Array:
        """Compute the value of `expand` at each of `points` (draws, dimension)."""
        sample, values = self.sample, np.zeros(len(points))
        coefficients, log_alpha = self.to_coefficients(points), self.get_log_alpha(points)[:, None]
        row_count = min(len(sample.counts), BLOCK_ELEMENTS // 16)
        draw_count = BLOCK_ELEMENTS // row_count
        for first_row in range(0, len(sample.counts), row_count):
            rows = slice(first_row, first_row + row_count)
            columns, outcomes = sample.columns[:, rows], self.outcomes.select_rows(rows)
            for start in range(0, len(points), draw_count):
                draws = slice(start, start + draw_count)
                eta = coefficients[draws] @ columns
                eta += sample.offsets[rows]
                terms = sample.family.differentiate(eta, outcomes, log_alpha[draws], 0)[0]
                values[draws] += terms.sum(axis=1)
        for draws in iter_batches(len(points), 4 * len(sample.count_frequencies[0])):
            values[draws] += self._compute_log_constant(points[draws])
        return values

    def expand(self, point: Array) -> Expansion:
        """Expand the log likelihood, with the priors of the flat coordinates and of alpha."""
        sample, family, log_alpha = (
            self.sample,
            self.sample.family,
            float(self.get_log_alpha(point)),
        )
        size = len(sample.r)
        value, gradient, hessian = (
            self._compute_log_constant(point),
            np.zeros(size),
            np.zeros((size, size)),
        )
        alpha_terms, mixed = np.zeros(2), np.zeros(size)
        for rows, columns, eta in sample.iterate_blocks(self.to_coefficients(point)):
            outcomes = self.outcomes.select_rows(rows)
            terms, slopes, curvatures = family.differentiate(eta, outcomes, log_alpha, 2)
            value += terms.sum()
            gradient += columns @ slopes
            hessian += (columns * curvatures) @ columns.T
            if isinstance(family, NegativeBinomial) and family.has_free_alpha:
                first, second, cross = family.differentiate_alpha(eta, outcomes.counts, log_alpha)
                alpha_terms += first.sum(), second.sum()
                mixed += columns @ cross
        gradient, hessian = gradient @ self.basis, self.basis.T @ hessian @ self.basis
        if isinstance(family, NegativeBinomial) and family.has_free_alpha:
            alpha_terms += family.differentiate_constant(*sample.count_frequencies, log_alpha)
            if self.has_alpha_prior:
                share = special.expit(log_alpha)
                alpha_terms += 0.5 - share, -share * (1 - share)
            gradient, mixed = np.append(gradient, alpha_terms[0]), mixed @ self.basis
            hessian = np.block([[hessian, mixed[:, None]], [mixed, alpha_terms[1]]])
        return Expansion(point, float(value), gradient, -hessian)

    def find_mode(self, start: Array, tolerance: float | None = None) -> Mode:
        """Maximise by Newton's method with step halving, under the prior precision E[1/g | y]."""
        expansion, tested = self.expand(start), self.tested
        precisions, spread = np.zeros(len(start)), 0.0
        for step_count in range(MAX_NEWTON_STEPS):
            point = expansion.point
            precisions[tested] = (self.tested_count + 1) / (
                1 + point[tested] @ point[tested] + spread
            )
            root = invert_root(expansion.information + np.diag(precisions))
            spread = float(np.vdot(root[tested], root[tested]))
            scores = (expansion.gradient - precisions * point) @ root
            step = root @ scores
            if scores @ scores < (tolerance or self.sample.tolerance):
                return Mode(expansion, point + step, root, step_count)
            if self.sample.family.has_free_alpha:
                step /= max(1.0, abs(step[-1]) / MAX_LOG_ALPHA_STEP)
            # The margin allows for rounding in a sum over many rows.
            minimum = expansion.value - precisions @ point**2 / 2 - 1e-13 * abs(expansion.value)
            for _ in range(MAX_HALVINGS):
                trial = self.expand(point + step)
                if trial.value - precisions @ trial.point**2 / 2 >= minimum:
                    break
                step /= 2
            else:
                return Mode(expansion, point, root, step_count)
            expansion = trial
        raise UndefinedResultError(
            f"The search for the posterior mode did not converge in {MAX_NEWTON_STEPS} steps. Check "
            "the regressors and the offset for extreme values, or remove terms."
        )


class Mode(NamedTuple):
    """A mode, with the last expansion near it and a root of the inverse curvature."""

    expansion: Expansion
    point: Array
    root: Array  # upper triangular
    step_count: int
