"""A second coordinate system for the error parameters, linear in the reported ones.

With many lags the posterior is nearly normal in the coefficients and far from normal in the partial
autocorrelations, and a restriction is a hyperplane there. Importance sampling draws in both systems.
"""

import numpy as np
from scipy import linalg

from ..numerics.arrays import Array
from .parameter_transform import ParameterTransform


class CoefficientCoordinates:
    """Orthonormal coordinates on the coefficients that satisfy a transform's equalities.

    The coefficients are `offset` + coordinates @ `basis`.T.
    """

    def __init__(self, transform: ParameterTransform) -> None:
        self.transform = transform
        self.coordinate_map = transform.coordinate_map
        count = len(transform.parameters)
        self.offset = np.zeros(count)
        self.basis = np.eye(count)
        self.log_scale = 0.0
        if transform.equalities is not None:
            equalities = transform.independent_equalities
            # Evaluate the linear map at half the unit vectors, which are stationary coefficients.
            values = self.coordinate_map.from_coefficients(np.eye(count) / 2)
            rows = 2 * equalities.rows @ transform.to_reported(values).T
            self.offset = np.linalg.pinv(rows) @ equalities.bounds
            self.basis = linalg.null_space(rows)
            self.log_scale = np.linalg.slogdet(rows @ rows.T)[1] / 2

    def transform_points(self, points: Array) -> tuple[Array, Array]:
        """Return the coordinates of points (nodes, dimension), and the map's log Jacobian."""
        values, log_prior = self.transform(points)
        # Both systems carry the same prior, so the ratio of its densities is the Jacobian.
        with np.errstate(invalid="ignore"):
            log_jacobian = log_prior + self.log_scale
            log_jacobian += self.coordinate_map.compute_log_jacobian(values)
            log_jacobian -= self.transform.compute_log_prior(values)
        coordinates = (self.coordinate_map.to_coefficients(values) - self.offset) @ self.basis
        return coordinates, np.where(np.isfinite(log_jacobian), log_jacobian, -np.inf)

    def invert_transform(self, coordinates: Array) -> Array:
        """Return the points at these coordinates; not finite where there is none."""
        coefficients = self.offset + coordinates @ self.basis.T
        return self.transform.to_points(self.coordinate_map.from_coefficients(coefficients))


def create_coefficient_coordinates(transform: ParameterTransform) -> CoefficientCoordinates | None:
    """Return the coefficient coordinates, or None if the transform's points serve as well."""
    if transform.is_restricted or transform.coordinate_map.is_nonlinear:
        return CoefficientCoordinates(transform)
    return None
