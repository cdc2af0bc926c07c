"""The default prior of log variances: independent normals that share an unknown scale.

It is spherical, so it depends neither on the order nor on the coding of groups.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
lazy from scipy import stats

from ..numerics.arrays import Array, log_sum_exp, sum_squares
from .parameters import Limits, Parameter

# Equally probable standard deviations, chosen by tests/benchmarks/error_priors.py. Small ones detect
# mild differences among many groups, and the largest covers variance ratios of 10,000. Unlike a t,
# a finite mixture has normal tails, so the posterior is proper for a group with tied responses.
LOG_VARIANCE_SCALES = (0.5, 1.25, 3.5)


@dataclass(frozen=True)
class _NormalParameter(Parameter):
    """An unbounded parameter with the prior `stats.norm(0, scale)`, in closed form for speed."""

    def from_normal(self, normal: Array, limits: Limits = None) -> tuple[Array, Array]:
        if limits is not None:
            return super().from_normal(normal, limits)
        return self.prior.args[1] * normal, np.zeros(())

    def compute_log_density(self, values: Array) -> Array:
        return _compute_normal_log_density(values**2, self.prior.args[1], 1)


@lru_cache(maxsize=64)
def _get_normal_parameter(scale: float) -> Parameter:
    return _NormalParameter(stats.norm(0, scale))


def _compute_normal_log_density(squared_norms: Array, scale: Array, dimension: int) -> Array:
    return -(squared_norms / scale**2 + dimension * np.log(2 * np.pi * scale**2)) / 2


@dataclass(frozen=True)
class NormalScaleMixture:
    """An equal mixture of N(0, s² I / `precision`) over s in `LOG_VARIANCE_SCALES`."""

    precision: int = 1

    @property
    def scales(self) -> Array:
        """The standard deviation of each component."""
        return np.divide(LOG_VARIANCE_SCALES, np.sqrt(self.precision))

    @property
    def label(self) -> str:
        """The description in summaries."""
        variance = "s^2" if self.precision == 1 else f"s^2/{self.precision}"
        scales = ", ".join(f"{scale:g}" for scale in LOG_VARIANCE_SCALES)
        return f"N(0, {variance}) with a shared s uniform on {{{scales}}},"

    def build_parameters(self, count: int) -> list[Parameter]:
        """Build the widest component, whose normal scores are the integration coordinates."""
        return [_get_normal_parameter(float(self.scales.max()))] * count

    def compute_log_density(self, values: Array) -> Array:
        """Compute the normalized log density at `values` (nodes, parameters)."""
        log_densities = _compute_normal_log_density(
            sum_squares(values), self.scales[:, None], values.shape[1]
        )
        return log_sum_exp(log_densities, axis=0) - np.log(len(log_densities))
