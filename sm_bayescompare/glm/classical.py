"""The maximum-likelihood fit and its Wald tests, as statsmodels computes them."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np
from scipy import special

from ..exceptions import UndefinedResultError
from ..inference.classical_fit import ClassicalFit, ClassicalTest, LeastSquaresEstimates
from ..numerics.arrays import Array, exp, sum_squares
from ..numerics.factor import RFactor
from .families import Outcomes, Poisson
from .problem import Problem, Sample, invert_root
from .response import BoundGLM
lazy from .statsmodels_results import fit_statsmodels

# These are statsmodels' defaults. Its standard errors use the weights before the last step, so they
# agree to 1e-8 only if the iterations do.
MAX_ITERATIONS = 100
DEVIANCE_TOLERANCE = 1e-8
NEWTON_TOLERANCE = 1e-14
# An estimate is infinite if its standard error exceeds the fixed-point fit's this many times.
SEPARATION_RATIO = 50
ALPHA_RESTRICTION_MESSAGE = (
    "A hypothesis cannot restrict alpha. Compare with a fit whose family is "
    "NegativeBinomial(alpha=value), or Poisson() with fit(scale=1), or use prob()."
)


class Maximum(NamedTuple):
    """The maximum of a likelihood, in the sample's coefficients b."""

    coefficients: Array
    root: Array  # of their covariance
    log_likelihood: float  # without the terms of the counts alone
    log_alpha: float


def _run_fisher_scoring(problem: Problem) -> Maximum:
    """Maximise by iteratively reweighted least squares, at the family's fixed alpha."""
    sample, family, basis = problem.sample, problem.sample.family, problem.basis
    start = family.compute_start(problem.outcomes)
    coefficients, previous, root = np.zeros(len(basis)), -np.inf, basis
    for iteration in range(MAX_ITERATIONS + 1):
        value, gram, targets = 0.0, np.zeros_like(sample.r), np.zeros(len(basis))
        for rows, columns, fitted in sample.iterate_blocks(coefficients):
            eta, outcomes = fitted if iteration else start[rows], problem.outcomes.select_rows(rows)
            terms, slopes, _ = family.differentiate(eta, outcomes, family.log_alpha, 2)
            weights = family.compute_information(eta, family.log_alpha)[0] * outcomes.trials
            value += terms.sum()
            gram += (columns * weights) @ columns.T
            targets += columns @ (slopes + weights * (eta - fitted))
        # Where rounding exceeds statsmodels' tolerance, the iterations have long converged.
        tolerance = max(DEVIANCE_TOLERANCE / 2, 1e-15 * abs(value))
        if abs(value - previous) <= tolerance or iteration == MAX_ITERATIONS:
            break
        root, previous = basis @ invert_root(basis.T @ gram @ basis), value
        base = coefficients if iteration else problem.origin
        shift = base - coefficients
        gradient = targets - gram @ shift
        coefficients = base + root @ (root.T @ gradient)
    value += family.compute_log_constant(*sample.count_frequencies, family.log_alpha)
    return Maximum(coefficients, root, value, family.log_alpha)


def maximize_likelihood(sample: Sample, origin: Array, basis: Array) -> Maximum:
    """Maximise over b = `origin` + `basis` @ coordinates, and over alpha if it is free."""
    outcomes = Outcomes(sample.counts, sample.trials, np.broadcast_to(0.0, len(sample.counts)))
    problem = Problem(sample, outcomes, origin, np.linalg.qr(basis)[0], has_alpha_prior=False)
    if not sample.family.has_free_alpha:
        return _run_fisher_scoring(problem)
    poisson = _run_fisher_scoring(replace(problem, sample=replace(sample, family=Poisson())))
    means = np.exp(poisson.coefficients @ sample.columns + sample.offsets)
    # This is twice the score of alpha at 0, and so a moment estimate of it.
    if (excess := ((sample.counts - means) ** 2 - sample.counts).sum()) <= 0:
        return poisson
    start = np.append(
        (poisson.coefficients - origin) @ problem.basis, np.log(excess / (means @ means))
    )
    mode = problem.find_mode(start, NEWTON_TOLERANCE)
    root = problem.basis @ mode.root[:-1]
    return Maximum(problem.to_coefficients(mode.point), root, mode.expansion.value, mode.point[-1])


class GLMClassicalFit(ClassicalFit):
    """The figures of statsmodels' GLM, or of its NegativeBinomial if alpha is estimated."""

    bound_errors: BoundGLM
    uses_t = False
    has_test_df = True
    statistic_label = "Wald chi2"
    z_label = "Wald z"

    @cached_property
    def maximum(self) -> Maximum:
        sample = self.bound_errors.sample
        if self.space.drift is not None or self.transform.dimension < sample.family.has_free_alpha:
            raise UndefinedResultError(ALPHA_RESTRICTION_MESSAGE)
        return maximize_likelihood(
            sample, sample.r @ self.space.offset, sample.r @ self.space.basis
        )

    @property
    def error_values(self) -> Array:
        return np.full((1, len(self.bound_errors.names)), np.exp(self.maximum.log_alpha))

    @cached_property
    def log_likelihood(self) -> float:
        return float(self.maximum.log_likelihood + self.bound_errors.log_count_constant)

    @property
    def error_df(self) -> float:
        """The shape 1/alpha of the gamma distribution that mixes Poisson means, or inf."""
        return float(exp(-self.maximum.log_alpha))

    def has_same_distribution(self, other: ClassicalFit) -> bool:
        return self.bound_errors.family == getattr(other.bound_errors, "family", None)

    def build_statsmodels_results(self) -> Any:
        return fit_statsmodels(self.bound_errors, self, float(np.exp(self.maximum.log_alpha)))

    @property
    def rsquared(self) -> NoReturn:
        raise UndefinedResultError(
            "rsquared is not available for BayesianGLM, because it has no sum of squares. Use "
            "compute_loo(), or the pseudo R-squared of the statsmodels result in frequentist."
        )

    @cached_property
    def _to_beta(self) -> Array:
        return self.space.basis @ np.linalg.inv(self.bound_errors.sample.r)[self.space.free_indices]

    @cached_property
    def estimates(self) -> LeastSquaresEstimates:
        values = self.space.offset + self._to_beta @ self.maximum.coefficients
        root = self._to_beta @ self.maximum.root
        return LeastSquaresEstimates(values, root, np.eye(root.shape[1]), self.df, 1.0)

    @cached_property
    def is_separated(self) -> Array:
        """The mask of the coefficients whose maximum-likelihood estimate is infinite."""
        fit = self.bound_errors.fit_subspace(self.space.offset, self.space.basis)
        root = self._to_beta @ fit.problem.basis @ fit.mode.root[: fit.problem.size]
        return ~(sum_squares(self.estimates.root) <= SEPARATION_RATIO**2 * sum_squares(root))

    @cached_property
    def factor(self) -> RFactor:
        """The factor of the columns in the fixed-point fit's weights, with no response."""
        fit, nobs = self.bound_errors.full_fit, self.bound_errors.design.nobs
        problem = fit.problem
        information = fit.mode.expansion.information[: problem.size, : problem.size]
        r = np.linalg.inv(invert_root(information)) @ problem.basis.T @ problem.sample.r
        r = np.pad(np.linalg.qr(r, mode="r"), (0, 1))
        return RFactor(r[None], nobs, 0, np.zeros(1), np.zeros(1), self.error_values)

    def test_coefficient(self, index: int) -> ClassicalTest:
        return _build_wald_test(float(self.tvalues[index]) ** 2, 1, "F")

    def _test_contrasts(self, directions: Array, contrasts: Array, name: str) -> ClassicalTest:
        return _build_wald_test(float(sum_squares(contrasts)), len(contrasts), name)


def _build_wald_test(statistic: float, df: int, name: str) -> ClassicalTest:
    label = f"{name.removesuffix('F')}Wald chi2({df})"
    return ClassicalTest(label, statistic, float(special.chdtrc(df, statistic)), df)
