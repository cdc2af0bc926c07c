"""An error structure on one sample, extended by the power of the response as its last parameter."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from ...data.design import Design
from ...data.names import format_rows
from ...exceptions import UndefinedResultError
from ...numerics.arrays import Array, iter_batches, matvec, sum_squares
from ...numerics.factor import RFactor
from ...numerics.modes import LogDensity
from ...numerics.polytope import Polytope
from ..base import BoundErrorStructure, ErrorStructure
from ..effect_predictions import EffectPrediction, EffectRows
from ..future_errors import ForecastIndex, FutureErrors
from ..parameter_transform import CoordinateMap, ParameterTransform
from ..parameters import Limits, Parameter, format_parameter_prior
from ..response_mixin import WrappedErrorsMixin, replace_response
from .basis import MAX_POWER, PowerBasis

if TYPE_CHECKING:
    from .structure import BoxCoxErrors

# With a larger log(max y / min y), the squares of y**2 can overflow.
MAX_LOG_RANGE = 140.0
# A residual below this share of the transformed response is rounding error.
EXACT_FIT_TOLERANCE = 1e-10
# The least-squares power is searched on a grid, and then by Gauss-Newton steps. Those converge
# quadratically where the fit is exact, so they are taken only if the grid's best fit is close.
GRID_POWERS = np.linspace(-MAX_POWER, MAX_POWER, 81)
MAX_CLOSE_FIT_SHARE = 0.1
GAUSS_NEWTON_STEPS = 5
DIFFERENCE_STEP = 1e-6


class _UniformPrior:
    """The uniform distribution on (-MAX_POWER, MAX_POWER), without the overhead of scipy.stats."""

    def support(self) -> tuple[float, float]:
        return -MAX_POWER, MAX_POWER

    def cdf(self, x: Any) -> Array:
        return np.clip(0.5 + x / (2 * MAX_POWER), 0, 1)

    def sf(self, x: Any) -> Array:
        return self.cdf(-x)

    def ppf(self, probability: Array) -> Array:
        return MAX_POWER * (2 * probability - 1)

    def isf(self, probability: Array) -> Array:
        return MAX_POWER * (1 - 2 * probability)

    def logpdf(self, x: Array) -> Array:
        return np.where(np.abs(x) <= MAX_POWER, -np.log(2 * MAX_POWER), -np.inf)


class _UniformParameter(Parameter):
    """A parameter with that prior, whose quantiles have a closed form."""

    def from_normal(self, normal: Array, limits: Limits = None) -> tuple[Array, Array]:
        if limits is not None:
            return super().from_normal(normal, limits)
        return MAX_POWER * special.erf(normal * np.sqrt(0.5)), np.zeros(())


UNIFORM_POWER = _UniformParameter(_UniformPrior(), -MAX_POWER, MAX_POWER)


class _ExtendedMap(CoordinateMap):
    """The coordinate map of the covariance's parameters, and the identity on the power."""

    def __init__(self, inner: CoordinateMap) -> None:
        self.inner = inner
        self.is_nonlinear = inner.is_nonlinear

    def to_coefficients(self, values: Array) -> Array:
        return np.hstack([self.inner.to_coefficients(values[:, :-1]), values[:, -1:]])

    def from_coefficients(self, coefficients: Array) -> Array:
        values = self.inner.from_coefficients(coefficients[:, :-1])
        return np.hstack([values, coefficients[:, -1:]])

    def compute_log_jacobian(self, values: Array) -> Array:
        return self.inner.compute_log_jacobian(values[:, :-1])


def _validate_design(design: Design) -> None:
    """Raise UndefinedResultError unless the power is defined, identified and free of units."""
    y, name = design.columns[:, -1], design.response
    low, high = y.min(), y.max()
    if low <= 0:
        raise UndefinedResultError(
            f"BoxCox needs a positive response, but {name} is zero or negative in "
            f"{format_rows(design.index, y <= 0)}. Add a constant to it, or exclude those rows "
            "with subset=."
        )
    if not ((y > low) & (y < high)).any():
        raise UndefinedResultError(
            f"{name} has at most two distinct values, so every power of it gives the same "
            "regression and lambda is not identified. Omit response=."
        )
    if np.log(high) - np.log(low) > MAX_LOG_RANGE:
        raise UndefinedResultError(
            f"{name} ranges from {low:.3g} to {high:.3g}, so its powers overflow. Fit its "
            "logarithm without response=."
        )
    if not (design.constant_coefficients.size or design.absorbed_rank):
        raise UndefinedResultError(
            f"BoxCox needs an intercept. Without one the model depends on the origin of each power "
            f"of {name}, which is arbitrary. Add the intercept."
        )


class BoundBoxCox(WrappedErrorsMixin, BoundErrorStructure):
    """The structure `inner` on the transformed response z, whose Jacobian is 1.

    `design` holds y. Every method that reads the response reads z at the node's power instead.
    """

    structure: BoxCoxErrors

    def __init__(self, structure: BoxCoxErrors, inner: BoundErrorStructure) -> None:
        if inner.lag_matrix:
            raise UndefinedResultError(
                "response=BoxCox() and SpatialLag both transform the response, and a model takes "
                "one such transformation. Compare fixed powers, such as y and np.log(y), under "
                "SpatialLag."
            )
        _validate_design(inner.design)
        self.inner = inner
        self._basis = PowerBasis(inner.design)
        self._is_validated = False
        self.response = structure.response
        self.power_family = self._basis.family
        prior = structure.response.prior
        power = UNIFORM_POWER if prior is None else Parameter(prior, -MAX_POWER, MAX_POWER)
        self.parameters = [*inner.parameters, power]
        self.names = [*inner.names, "lambda"]
        prior_name = "uniform" if prior is None else format_parameter_prior(prior)
        self.prior_note = f"{prior_name} on lambda, over ({-MAX_POWER:g}, {MAX_POWER:g})"
        if inner.parameters:
            self.prior_note += f"; {inner.prior_note}"
        self.coordinate_map = _ExtendedMap(inner.coordinate_map)
        self.is_diagonal = inner.is_diagonal
        self.boundary_names = inner.boundary_names
        self.is_identified_at_white_noise = inner.is_identified_at_white_noise
        self.uses_time = inner.uses_time
        self.random_effect_codes = inner.random_effect_codes
        super().__init__(structure, inner.design)

    # The response.

    @property
    def covariance_errors(self) -> BoundErrorStructure:
        return self.inner

    def wrap_structure(self, structure: ErrorStructure) -> ErrorStructure:
        return replace(self.structure, cov=structure)

    def get_powers(self, values: Array) -> Array:
        return values[:, -1]

    def transform_design(self, values: Array) -> Design:
        columns = self.design.columns.copy(order="F")
        columns[:, -1] = self._basis.family.transform(columns[:, -1], values[0, -1:])
        return replace_response(self.design, columns)

    @cached_property
    def _polynomial_errors(self) -> BoundErrorStructure:
        return self.inner.rebind_design(self._basis.polynomial_design)

    @cached_property
    def _expansion(self) -> tuple[BoundErrorStructure, Array]:
        """The inner structure on columns that span z, and their loadings on z's coefficients."""
        degree, size = self._basis.degree, self.design.column_count
        if self.inner.parameters:
            design, loadings = self._basis.reduce_rank()
            errors = self.inner.rebind_design(design)
        else:
            errors, loadings = self._polynomial_errors, np.eye(size + degree, degree, -size)
        loadings = np.pad(loadings, ((0, 0), (1, 0)))
        # The constant term is in the span of X, or else of the absorbed effects.
        loadings[:size, 0] = self.design.constant_coefficients.sum(axis=1)
        return errors, loadings

    def compute_factor(self, values: Array) -> RFactor:
        errors, loadings = self._expansion
        design, size = self.design, self.design.column_count
        r = np.zeros((len(values), size + 1, size + 1))
        log_det, log_det_absorbed = np.empty((2, len(values)))
        for batch in iter_batches(len(values), len(loadings) ** 2):
            multipliers = self._basis.compute_coefficients(values[batch, -1]) @ loadings.T
            if errors.parameters:
                factor = errors.compute_factor(values[batch, :-1])
                column = matvec(factor.r, multipliers)
            else:  # one factor serves every power
                factor = errors.compute_factor(values[:1, :-1])
                column = multipliers @ factor.r[0].T
            r[batch, :size, :size] = factor.r[:, :size, :size]
            r[batch, :size, size] = column[:, :size]
            r[batch, size, size] = np.sqrt(sum_squares(column[:, size:]))
            log_det[batch], log_det_absorbed[batch] = factor.log_det, factor.log_det_absorbed
        reported = self.to_reported(self.clip_values(values)) if errors.parameters else values
        return RFactor(r, design.nobs, design.absorbed_rank, log_det, log_det_absorbed, reported)

    def _replace_polynomials(self, columns: Array, unit: Array | float, powers: Array) -> Array:
        """Map a linear function of [X, polynomials], (nodes, ..., columns), to that of [X z].

        `unit` is the same function of the constant 1.
        """
        size = self.design.column_count
        constants, coefficients = np.hsplit(self._basis.compute_coefficients(powers), [1])
        result = np.empty((len(powers), *columns.shape[1:-1], size + 1))
        result[..., :size] = columns[..., :size]
        result[..., size] = np.einsum("n...d,nd->n...", columns[..., size:], coefficients)
        result[..., size] += constants.reshape(-1, *[1] * (columns.ndim - 2)) * unit
        return result

    def estimate_effects(self, values: Array, codes: Sequence[Array]) -> Array:
        errors = self._polynomial_errors
        if not errors.parameters:
            effects = errors.estimate_effects(values[:1, :-1], codes)
            return self._replace_polynomials(effects, 1.0, values[:, -1])
        result = np.empty((len(values), len(codes[0]), self.design.column_count + 1))
        distinct, indices = np.unique(values[:, :-1], axis=0, return_inverse=True)
        for index, node in enumerate(distinct):
            mask = indices.ravel() == index
            effects = errors.estimate_effects(node[None], codes)
            result[mask] = self._replace_polynomials(effects, 1.0, values[mask, -1])
        return result

    def predict_data_effects(self, values: Array, rows: EffectRows) -> EffectPrediction:
        errors: Any = self._polynomial_errors
        columns = np.hstack(
            [errors.design.apply_weights(errors.design.columns), self.weighted_constant]
        )
        effects = errors.predict_effects(values[:, :-1], columns, rows)
        means, unit = effects.means[..., :-1], effects.means[..., -1]
        return effects._replace(means=self._replace_polynomials(means, unit, values[:, -1]))

    def forecast_data(self, values: Array, future: ForecastIndex) -> FutureErrors:
        errors = self._polynomial_errors.forecast_data(values[:, :-1], future)
        unit = errors.means[..., -1]
        means = self._replace_polynomials(errors.means[..., :-1], unit, values[:, -1])
        return replace(errors, means=np.concatenate([means, unit[..., None]], axis=-1))

    # The search for the mode.

    def _compute_relative_residuals(self, powers: Array) -> Array:
        """Return z's least-squares residuals (nodes, degree), over the norm of its coefficients."""
        size = self.design.column_count
        coefficients = self._basis.compute_coefficients(powers)[:, 1:]
        coefficients /= np.abs(coefficients).max(axis=1, keepdims=True)
        polynomials = self._basis.polynomial_design
        total_weight = (
            self.design.nobs if self.design.weights is None else self.design.weights.sum()
        )
        return coefficients @ polynomials.r[size:, size:].T / np.sqrt(total_weight)

    @cached_property
    def _least_squares_power(self) -> float:
        """The maximum-likelihood power under independent errors, to the resolution of the grid."""
        size = self.design.column_count
        coefficients = self._basis.compute_coefficients(GRID_POWERS)[:, 1:]
        residuals = coefficients @ self._basis.polynomial_design.r[size:, size:].T
        return float(GRID_POWERS[sum_squares(residuals).argmin()])

    def _validate_residual(self) -> None:
        """Raise UndefinedResultError if some power fits exactly, since the posterior is improper."""
        design = self.design
        df = design.nobs - design.absorbed_rank - len(design.independent_indices)
        if df < 1:
            return  # only subsets of this design are fitted
        if df == 1:
            raise UndefinedResultError(
                f"There are {design.nobs} usable rows for {design.nobs - 1} coefficients and "
                "lambda, which leaves no residual. Remove terms, or omit response=."
            )
        power = self._least_squares_power
        for _ in range(GAUSS_NEWTON_STEPS):
            powers = np.array([power, power + DIFFERENCE_STEP])
            residuals, shifted = self._compute_relative_residuals(powers)
            share = np.linalg.norm(residuals)
            if share < EXACT_FIT_TOLERANCE:
                raise UndefinedResultError(
                    f"The regressors give an exact fit to {design.response} at lambda = "
                    f"{round(power, 4) + 0:g}, so the error variance is zero and there is no "
                    "posterior. Remove any regressor that is computed from the response."
                )
            slopes = (shifted - residuals) / DIFFERENCE_STEP
            if share > MAX_CLOSE_FIT_SHARE or not slopes.any():
                return
            step = slopes @ residuals / (slopes @ slopes)
            power = float(np.clip(power - step, -MAX_POWER, MAX_POWER))

    def validate_mode(self, values: Array) -> None:
        # The first mode is that of the fit. Checking those of its submodels would repeat the pass.
        if self._is_validated:
            return
        self._validate_residual()
        if self.inner.parameters:
            self.inner.rebind_design(self.transform_design(values)).validate_mode(values[:, :-1])
        self._is_validated = True

    @cached_property
    def _start_values(self) -> Array | None:
        if self.inner.find_start_values() is None:
            return None
        power = self._least_squares_power
        design = self.transform_design(np.array([[power]]))
        starts = self.inner.rebind_design(design).find_start_values()
        return None if starts is None else np.pad(starts, ((0, 0), (0, 1)), constant_values=power)

    def find_start_values(self) -> Array | None:
        return self._start_values

    def _compute_joint_log_prior(self, compute_inner: LogDensity, values: Array) -> Array:
        log_power_prior = self.parameters[-1].compute_log_density(values[:, -1])
        return compute_inner(values[:, :-1]) + log_power_prior

    def build_transform(
        self, equal: Polytope | None = None, region: Polytope | None = None
    ) -> ParameterTransform:
        transform = super().build_transform(equal, region)
        if compute_inner := self.inner.build_transform().compute_joint_log_prior:
            transform.compute_joint_log_prior = partial(
                self._compute_joint_log_prior, compute_inner
            )
        return transform

    # The covariance, which is that of the inner structure.

    def rebind_design(self, design: Design) -> BoundErrorStructure:
        inner = self.inner.rebind_design(design)
        return BoundBoxCox(replace(self.structure, cov=inner.structure), inner)

    def replace_prior(self, structure: ErrorStructure) -> BoundErrorStructure:
        return structure.bind(self.design)

    def to_reported(self, values: Array) -> Array:
        if not self.inner.parameters:
            return values
        return np.hstack([self.inner.to_reported(values[:, :-1]), values[:, -1:]])

    def get_unrestricted_parameters(self) -> Sequence[Parameter]:
        return [*self.inner.get_unrestricted_parameters(), UNIFORM_POWER]

    def clip_unit_roots(self, values: Array, distance: float) -> Array:
        return np.hstack([self.inner.clip_unit_roots(values[:, :-1], distance), values[:, -1:]])

    def nests_white_noise(self) -> bool:
        return self.inner.nests_white_noise()

    @property
    def notes(self) -> list[str]:
        return self.inner.notes
