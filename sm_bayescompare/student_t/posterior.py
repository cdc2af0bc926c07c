"""The reported posterior and predictive distribution under Student-t errors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..inference.posterior import NodePosterior, Posterior
from ..numerics.arrays import Array, sum_squares
from ..numerics.factor import compute_column_norms, compute_r, find_independent_columns
from ..numerics.marginals import Marginals
from ..numerics.mixture import Mixture
from .errors import BoundStudentT, refuse_without_normal_errors

# A variance is reported as infinite if df <= 2 has more probability, and else conditions on df > 2.
MAX_HEAVY_PROBABILITY = 1e-3
# Predictions round 1/df to so many levels, which changes a quantile by under 0.1% of its error's.
DF_LEVEL_COUNT = 64
# A row within this distance of leverage 1 alone determines some combination of the coefficients.
LEVERAGE_TOLERANCE = 1e-10
# An improbable model's draws keep this weight, so that moments given its terms do not underflow.
MIN_LOG_WEIGHT = -600


@dataclass(frozen=True, eq=False)
class StudentNodes(NodePosterior):
    """Weighted draws of the coefficients, sigma and any df."""

    bound_errors: BoundStudentT

    @classmethod
    def from_draws(
        cls, bound_errors: BoundStudentT, beta: Array, sigma: Array, df: Array, log_weights: Array
    ) -> StudentNodes:
        values = df[:, None][:, : len(bound_errors.names)]
        return cls(bound_errors, Mixture.from_points(beta, sigma, log_weights), values)

    @classmethod
    def pool_draws(cls, parts: Sequence[StudentNodes], log_weights: Array) -> StudentNodes:
        """Concatenate the draws of several models of one design, with the models' `log_weights`."""
        arrays = [
            (
                part.mixture.offset,
                part.mixture.s2[:, 0] ** 0.5,
                part.error_dfs,
                part.mixture.log_weights[:, 0] + log_weight,
            )
            for part, log_weight in zip(parts, log_weights.clip(min=MIN_LOG_WEIGHT))
        ]
        return cls.from_draws(parts[0].bound_errors, *map(np.concatenate, zip(*arrays)))

    @property
    def error_dfs(self) -> Array:
        """The df of each draw."""
        df = self.bound_errors.structure.df
        return self.values[:, 0] if df is None else np.full(len(self.values), float(df))

    @property
    def has_infinite_error_variance(self) -> bool:
        weights = self.weights
        return bool(weights @ (self.error_dfs <= 2) > MAX_HEAVY_PROBABILITY * weights.sum())

    def add_error_tails(self, marginals: Marginals) -> Marginals:
        dfs = self.error_dfs
        if np.ptp(dfs):
            levels = np.floor(DF_LEVEL_COUNT / dfs)
            if not self.has_infinite_error_variance:
                levels = levels.clip(max=DF_LEVEL_COUNT // 2 - 1)
            dfs = DF_LEVEL_COUNT / (levels + 0.5)
        return replace(marginals, df=dfs)

    def require_normal_errors(self, purpose: str) -> None:
        refuse_without_normal_errors(purpose, "a sum of t errors has no closed form")


def _has_full_rank(columns: Array) -> bool:
    r = compute_r(columns)
    return len(find_independent_columns(r, compute_column_norms(r))) == len(r)


def find_unbounded(nodes: StudentNodes, basis: Array, rows: Array | None = None) -> Array:
    """Return which coefficients, or combinations `rows`, a flat prior on `basis` gives no variance."""
    design = nodes.bound_errors.design
    projected = basis if rows is None else rows @ basis
    if design.nobs - basis.shape[1] <= 2:
        return projected.any(axis=1)
    if not nodes.has_infinite_error_variance:
        return np.zeros(len(projected), dtype=bool)
    # The error of a row of leverage 1 passes unchanged into some combinations.
    columns = design.apply_weights(design.columns)[:, :-1] @ basis
    q, r = np.linalg.qr(columns)
    (candidates,) = (sum_squares(q) > 1 - LEVERAGE_TOLERANCE).nonzero()
    # An extreme row has nearly that leverage too, but the other rows then still have full rank.
    indices = [
        index for index in candidates if not _has_full_rank(np.delete(columns, index, axis=0))
    ]
    roots = projected @ np.linalg.inv(r)
    loadings = roots @ q[indices].T
    return sum_squares(loadings) > LEVERAGE_TOLERANCE * sum_squares(roots)


@dataclass(frozen=True, eq=False, kw_only=True)
class StudentPosterior(Posterior):
    """A posterior whose draws cannot show that the variances at `is_unbounded` are infinite."""

    is_unbounded: Array

    @cached_property
    def covariance(self) -> Array:
        covariance = self._compute_covariance(self.parts)
        covariance[self.is_unbounded, self.is_unbounded] = np.inf
        return covariance
