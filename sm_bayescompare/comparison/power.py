"""The rejection rates of the Bayes factor and the t test, simulated as in Ojo (2021).

Each replication draws the triangular factor of [1 X y] and not its rows, so the cost does not
depend on the sample size. There are k coefficients, and replications are on the last axis.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
lazy from scipy.optimize import brentq

from ..numerics import student
from ..numerics.arrays import Array, iter_batches
from ..numerics.factor import RFactor
from ..numerics.subspace import Subspace
from ..priors.base import BoundPrior, Mixing, Prior, PriorContext
from ..priors.bound_g_prior import compute_log_bayes_factor

# The search interval for the critical log |t|. Beyond it, the rejection rate is 1 or 0.
MIN_LOG_T = -20
MAX_LOG_T = 40
# A correlation matrix with an eigenvalue this small is singular up to rounding.
MIN_EIGENVALUE = 1e-12


def parse_coefficients(coefficients: Any) -> pd.Series:
    """Return the true coefficients by name, with the intercept first."""
    try:
        beta = pd.Series(coefficients, dtype=float)
    except TypeError, ValueError:
        beta = pd.Series([np.nan])
    if not len(beta) or not np.isfinite(beta).all():
        raise ValueError(
            "coefficients must be finite numbers, the intercept first, or a mapping by name, "
            f"not {coefficients!r}."
        )
    if not isinstance(coefficients, Mapping | pd.Series):
        return beta.set_axis(["Intercept", *(f"x{index}" for index in range(1, len(beta)))])
    intercept = "const" if "const" in beta else "Intercept"
    names = [intercept, *beta.index.drop(intercept, errors="ignore")]
    return beta.reindex(names, fill_value=0.0).rename(index=str)


def _factor_correlation(correlation: Any, size: int) -> Array:
    """Return the upper Cholesky factor of the covariance of `size` regressors."""
    matrix = np.array(correlation, dtype=float)
    if not matrix.ndim:
        matrix = np.where(np.eye(size), 1.0, matrix)
    is_symmetric = matrix.shape == (size, size) and np.allclose(matrix, matrix.T)
    if not is_symmetric or np.linalg.eigvalsh(matrix).min(initial=1) <= MIN_EIGENVALUE:
        raise ValueError(
            f"correlation must be a number, or a {size} by {size} matrix, that makes the "
            f"regressors' covariance positive definite, not {correlation!r}."
        )
    return np.linalg.cholesky(matrix).T


def _compute_t_values(r: Array, df: int) -> Array:
    """Return the t statistics (k, reps) from the factors `r` (k + 1, k + 1, reps)."""
    # Back substitution across replications is faster than inverting many small matrices.
    inverse = np.zeros_like(r[:-1, :-1])
    for row in reversed(range(len(inverse))):
        inverse[row, row] = 1 / r[row, row]
        products = np.einsum("jn,jkn->kn", r[row, row + 1 : -1], inverse[row + 1 :, row + 1 :])
        inverse[row, row + 1 :] = -products * inverse[row, row]
    variances = np.einsum("jkn,jkn->jn", inverse, inverse)
    return np.einsum("jkn,kn->jn", inverse, r[:-1, -1]) / (np.sqrt(variances / df) * r[-1, -1])


def _find_critical_t(family: Mixing, nobs: int, column_count: int, log_threshold: float) -> float:
    """Return the |t| at which the log Bayes factor, which increases with it, is `log_threshold`."""
    mixing = family.bind_counts(1, 1, 1)

    def compute_excess(log_t: float) -> float:
        ratio = np.exp([2 * log_t]) / (nobs - column_count)
        log_bf = compute_log_bayes_factor(mixing, ratio, nobs, column_count - 1, 1)
        return float(log_bf[0]) - log_threshold

    if compute_excess(MIN_LOG_T) > 0:
        return 0.0
    if compute_excess(MAX_LOG_T) < 0:
        return np.inf
    return float(np.exp(brentq(compute_excess, MIN_LOG_T, MAX_LOG_T, xtol=1e-9)))


class PowerSimulation:
    """A regression with normal regressors and errors, and the prior that tests its coefficients."""

    def __init__(self, beta: pd.Series, correlation: Any, sigma: float, prior: Prior) -> None:
        self.names = list(beta.index)
        self.sigma = sigma
        prior.validate_names(self.names)
        self.prior = prior
        self._flat_count = int(prior.flat_part == "constant")
        # This maps a constant and k independent standard normals to [1, x, y / sigma].
        self._root = root = np.eye(len(beta) + 1)
        root[1:-1, 1:-1] = _factor_correlation(correlation, len(beta) - 1)
        root[:-1, -1] = root[:-1, :-1] @ (beta.to_numpy() / sigma)

    def count_rejections(
        self, generator: np.random.Generator, nobs: int, reps: int, threshold: float, alpha: float
    ) -> Array:
        """Return, (2, k), the counts of replications with BF10 > `threshold` and with p < `alpha`.

        The first is NaN for a coefficient with a flat prior, which has no Bayes factor.
        """
        size = len(self.names)
        test_bayes_factors = self._build_bayes_factor_test(nobs, np.log(threshold))
        critical_t = student.compute_quantile(1 - alpha / 2, nobs - size)
        counts = np.zeros((2, size))
        for batch in iter_batches(reps, 8 * (size + 1) ** 2):
            r = self._draw_factors(generator, nobs, batch.stop - batch.start)
            abs_t = np.abs(_compute_t_values(r, nobs - size))
            counts[0] += test_bayes_factors(r, abs_t).sum(axis=1)
            counts[1] += (abs_t > critical_t).sum(axis=1)
        return counts

    def _draw_factors(self, generator: np.random.Generator, nobs: int, reps: int) -> Array:
        """Draw factors of [1 X y / sigma], (k + 1, k + 1, reps), by Bartlett's decomposition."""
        size = len(self._root)
        r = np.zeros((size, size, reps))
        for row in range(size):
            r[row, row] = np.sqrt(generator.chisquare(nobs - row, reps) if row else nobs)
            r[row, row + 1 :] = generator.standard_normal((size - row - 1, reps))
        return self._root.T @ r

    def _bind_prior(self, tested_index: int, is_included: bool) -> BoundPrior:
        """Bind the prior to the model with or without one coefficient."""
        size = len(self.names)
        columns = [index for index in range(size) if index != tested_index]
        columns += [tested_index] if is_included else []
        space = Subspace(np.eye(size)[:, columns], np.zeros(size))
        flat_count = size - 1 if self.prior.flat_part == "shared" else self._flat_count
        count = size - flat_count
        context = PriorContext(self.names, space, flat_count, None, count, count, count)
        return self.prior.bind(context)

    def _build_bayes_factor_test(
        self, nobs: int, log_threshold: float
    ) -> Callable[[Array, Array], Array]:
        """Return a function from factors and |t| to whether each log BF10 > `log_threshold`."""
        size = len(self.names)
        if self.prior.mixing and self.prior.flat_part == "shared":
            critical_t = _find_critical_t(self.prior.mixing, nobs, size, log_threshold)
            return lambda r, abs_t: abs_t > critical_t
        indices = range(self._flat_count, size)
        full_priors = {index: self._bind_prior(index, True) for index in indices}
        null_priors = {index: self._bind_prior(index, False) for index in indices}

        def compare_evidence(r: Array, abs_t: Array) -> Array:
            rejections = np.full(abs_t.shape, np.nan)
            for batch in iter_batches(abs_t.shape[1], 200 * size):
                factors = r[..., batch].transpose(2, 0, 1) * np.append(np.ones(size), self.sigma)
                zeros = np.zeros(len(factors))
                factor = RFactor(factors, nobs, 0, zeros, zeros, np.zeros((len(factors), 0)))
                for index, null_prior in null_priors.items():
                    # The full model's prior depends on the test only if what is shared is flat.
                    if index == self._flat_count or self.prior.flat_part == "shared":
                        log_evidence = full_priors[index].compute_log_evidence(factor)
                    log_bf = log_evidence - null_prior.compute_log_evidence(factor)
                    rejections[index, batch] = log_bf > log_threshold
            return rejections

        return compare_evidence
