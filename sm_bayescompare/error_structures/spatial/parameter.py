"""The spatial parameter, whose range is ±1/(the spectral radius of W), and its prior."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ...data.design import Design
from ...exceptions import UndefinedResultError
from ...numerics.arrays import Array
from ..parameters import Beta, Parameter, format_parameter_prior
from .matrix import RELATIVE_MARGIN, SpatialMatrix

if TYPE_CHECKING:
    from .structures import SpatialStructure


@dataclass(frozen=True)
class _ScaledBeta(Beta):
    """`Beta`, stretched to (-limit, limit)."""

    limit: float = 1.0

    def support(self) -> tuple[float, float]:
        return -self.limit, self.limit

    def cdf(self, x: Any) -> Array:
        return super().cdf(x / self.limit)

    def sf(self, x: Any) -> Array:
        return super().sf(x / self.limit)

    def ppf(self, probability: Array) -> Array:
        return self.limit * super().ppf(probability)

    def isf(self, probability: Array) -> Array:
        return self.limit * super().isf(probability)

    def logpdf(self, x: Array) -> Array:
        return super().logpdf(x / self.limit) - np.log(self.limit)


def build_parameter(matrix: SpatialMatrix, prior: Any = None) -> Parameter:
    """Return the parameter under `prior`, which by default is uniform."""
    limit = 1 / matrix.radius
    prior = prior or Beta()
    if isinstance(prior, Beta):
        prior = _ScaledBeta(prior.a, prior.b, limit)
    return Parameter(prior, -limit, limit, (RELATIVE_MARGIN * limit,) * 2)


def describe_prior(matrix: SpatialMatrix, prior: Any, name: str) -> str:
    """Describe the prior of the parameter `name`, for a summary."""
    prior_name = "uniform" if prior is None else format_parameter_prior(prior)
    return f"{prior_name} on {name}, over ({-1 / matrix.radius:.4g}, {1 / matrix.radius:.4g})"


def bind_matrix(structure: SpatialStructure, design: Design) -> SpatialMatrix:
    """Return the structure's W on `design`, whose regressors must not hold lags of the response."""
    matrix: SpatialMatrix = structure.W.select_sample(design)
    if design.regressors.lagged_response:
        raise UndefinedResultError(
            f"{structure.label} needs exogenous regressors, but a time lag of {design.response} "
            "depends on the errors of the rows that W links. Remove the lagged response."
        )
    return matrix
