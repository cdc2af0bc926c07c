"""The reported posterior of a robust fit: each combination's own Student t."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from ..inference.posterior import Posterior
from ..numerics import student
from ..numerics.arrays import Array
from ..numerics.marginals import Marginals
from .fit import OwnScales, RobustFit


@dataclass(frozen=True, eq=False, kw_only=True)
class CopulaPosterior(Posterior):
    """Joins `own_scales` by the correlations of the joint scale, which `parts` has for predictions."""

    fit: RobustFit
    own_scales: OwnScales

    @property
    def dfs(self) -> Array:
        return self.own_scales.dfs

    def _map_coefficients(self, values: Array) -> Array:
        return values if self.rows is None else self.rows @ values

    @cached_property
    def mean(self) -> Array:
        return self._map_coefficients(self.fit.estimates.values)

    @cached_property
    def _correlation_root(self) -> Array:
        root = self._map_coefficients(self.fit.estimates.root) @ self.fit.joint_root
        norms = np.hypot.reduce(root, axis=1, initial=0.0)
        return root / np.where(norms > 0, norms, 1.0)[:, None]

    @cached_property
    def covariance(self) -> Array:
        scales, dfs = self.own_scales.scales, self.own_scales.dfs
        sds = scales * np.sqrt(student.compute_variance(dfs))
        correlations = self._correlation_root @ self._correlation_root.T
        with np.errstate(invalid="ignore"):
            covariance = np.where(correlations != 0, correlations * sds * sds[:, None], 0.0)
        np.fill_diagonal(covariance, sds**2)
        return covariance

    @cached_property
    def marginals(self) -> Marginals:
        scales, dfs = self.own_scales.scales, self.own_scales.dfs
        return Marginals(self.mean[:, None], scales[:, None], dfs[:, None], np.ones(1))

    def draw_samples(self, size: int, generator: np.random.Generator) -> Array:
        """Draw [coefficients, sigma²] by a Gaussian copula. The fit's equalities hold in each draw."""
        fit, free = self.fit, self.fit.space.free_indices
        normals = generator.standard_normal((size, len(free) + 1))
        scores = normals[:, :-1] @ self._correlation_root[free].T
        # The lower tail keeps its relative accuracy.
        tails = student.compute_quantile(special.ndtr(-np.abs(scores)), self.dfs[free])
        deviations = np.copysign(tails, scores) * self.own_scales.scales[free]
        draws = self.mean + np.nan_to_num(deviations) @ fit.space.basis.T
        sigma = student.draw_sigma(special.ndtr(normals[:, -1]), fit.df_resid)
        return np.column_stack([draws, fit.estimates.s2 * sigma**2])
