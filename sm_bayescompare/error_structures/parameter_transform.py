"""Coordinates for the error parameters in which their prior is standard normal.

Four representations of the same parameters appear here, each with one row for each node:

points
    Standard normal coordinates of the free parameters. Integration rules work in these.
values
    The parameters that have independent priors, such as partial autocorrelations.
coefficients
    The image of the values under a `CoordinateMap`, such as AR coefficients.
reported
    The parameters that users see and state hypotheses on. They are linear in the coefficients.

The reported parameters are affine in each single value. So an equality is solved for one value,
its pivot, an inequality becomes an interval for another, and the integrand stays smooth.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..numerics.arrays import Array, log, matvec
from ..numerics.modes import MIN_CURVATURE, MODE_TOLERANCE, LogDensity, Mode, find_modes
from ..numerics.polytope import Polytope
from ..numerics.subspace import exclude_indices, reduce_rows
from .parameters import Limits, Parameter

GOLDEN_FRACTION = 0.6180339887  # its multiples, modulo 1, are evenly spread
# Allowances for rounding error in quantities of order 1, growing with the operations behind them.
NEWTON_TOLERANCE = 1e-14
SUPPORT_TOLERANCE = 1e-13
SLACK_TOLERANCE = 1e-12
DERIVATIVE_TOLERANCE = 1e-10
LINEARITY_TOLERANCE = 1e-9
# Safeguards for Newton's method at nodes where the equalities have no solution.
MAX_NEWTON_STEPS = 12
MAX_PIVOT_VALUE = 1e6
MIN_DETERMINANT = 1e-100
# The equalities count as singular where their Jacobian determinant is below exp(-12) = 6e-6.
SINGULAR_LOG_JACOBIAN = 12


class CoordinateMap:
    """The map from values to coefficients, both (nodes, parameters). This one is the identity."""

    is_nonlinear = False

    def to_coefficients(self, values: Array) -> Array:
        return values

    def from_coefficients(self, coefficients: Array) -> Array:
        return coefficients

    def compute_log_jacobian(self, values: Array) -> Array:
        """Return the log Jacobian determinant of `to_coefficients` at each node."""
        return np.zeros(len(values))


IDENTITY_MAP = CoordinateMap()


@dataclass(eq=False)
class ParameterTransform:
    """The map from standard normal points to values that satisfy linear restrictions.

    `equalities` states rows @ reported = bounds, and `inequalities` states rows @ reported > bounds.
    `pivots` indexes the parameters that the equalities determine. `free_indices` indexes the others, in
    the order of the points' columns.

    If `compute_joint_log_prior` is given, it is the log prior density of the values. The
    distributions in `parameters` then only define the coordinates, and should approximate it.
    """

    parameters: Sequence[Parameter]
    to_reported: Callable[[Array], Array]
    equalities: Polytope | None = None
    inequalities: Polytope | None = None
    coordinate_map: CoordinateMap = IDENTITY_MAP
    find_start_values: Callable[[], Array | None] | None = None
    compute_joint_log_prior: LogDensity | None = None

    def __post_init__(self) -> None:
        self.equalities = self.equalities or None
        self.inequalities = self.inequalities or None
        self.pivots: list[int] = []
        self.free_indices = list(range(len(self.parameters)))
        # For a free parameter's index, the columns of the slacks that limit it.
        self._limiting_slacks: dict[int, list[int]] = {}
        if self.is_restricted:
            # A point with no symmetry, at which a derivative is zero only if it is everywhere.
            point = 0.05 + 0.1 * (np.arange(len(self.parameters)) * GOLDEN_FRACTION % 1)
            self._generic_values = self._to_unrestricted_values(point)
            self._steps = self._to_unrestricted_values(point + 0.1) - self._generic_values
            if self.equalities is not None:
                self._select_pivots(self.equalities)
            self._assign_inequalities()

    @property
    def dimension(self) -> int:
        return len(self.free_indices)

    @property
    def is_restricted(self) -> bool:
        return self.equalities is not None or self.inequalities is not None

    def __call__(self, points: Array) -> tuple[Array, Array]:
        """Return values (nodes, parameters) and log prior densities of points (nodes, dimension).

        Under restrictions the density integrates to their prior probability or ordinate. An
        infeasible point gets log density -inf and arbitrary valid values.
        """
        values, log_prior = self._transform_points(points)
        if self.compute_joint_log_prior is not None:
            # A value that rounds to its bound has no density under either prior.
            with np.errstate(invalid="ignore"):
                log_ratios = self.compute_log_prior(values) - self._sum_log_densities(values)
            is_feasible = (log_prior > -np.inf) & ~np.isnan(log_ratios)
            log_prior = np.where(is_feasible, log_prior + log_ratios, -np.inf)
        return values, log_prior

    def _transform_points(self, points: Array) -> tuple[Array, Array]:
        """Return the result of `__call__` for independent priors, those of `parameters`."""
        log_prior = -0.5 * (points**2 + np.log(2 * np.pi)).sum(axis=1)
        values = self._allocate_values(len(points))
        for index, normal in zip(self.free_indices, points.T):
            limits = self._compute_limits(values, index)
            values[:, index], log_mass = self.parameters[index].from_normal(normal, limits)
            log_prior += log_mass
        if not self.is_restricted:
            return values, log_prior
        values, log_jacobian = self._solve_equalities(values)
        is_feasible = (self._compute_slacks(values) > -SLACK_TOLERANCE).all(axis=1)
        if self.equalities is not None:
            residuals = self.to_reported(values) @ self.equalities.rows.T - self.equalities.bounds
            is_feasible &= (np.abs(residuals) < LINEARITY_TOLERANCE).all(axis=1)
        for index in self.pivots:
            column = values[:, index]
            clipped = np.clip(column, *self.parameters[index].support)
            np.copyto(column, clipped, where=np.abs(column - clipped) < SUPPORT_TOLERANCE)
            log_prior += np.where(
                is_feasible, self.parameters[index].compute_log_density(column), 0.0
            )
        is_feasible &= log_prior > -np.inf
        values = np.where(is_feasible[:, None], values, self._generic_values)
        return values, np.where(is_feasible, log_prior + log_jacobian, -np.inf)

    def to_points(self, values: Array) -> Array:
        """Invert the transform. A point is not finite if its values are out of range."""
        points = np.empty((len(values), self.dimension))
        assigned = self._allocate_values(len(values))
        for index, normal in zip(self.free_indices, points.T):
            limits = self._compute_limits(assigned, index)
            normal[:] = self.parameters[index].to_normal(values[:, index], limits)
            np.copyto(assigned[:, index], values[:, index], where=np.isfinite(normal))
        return points

    def compute_log_prior(self, values: Array) -> Array:
        """Return the unrestricted log prior density of the values."""
        return (self.compute_joint_log_prior or self._sum_log_densities)(values)

    def _sum_log_densities(self, values: Array) -> Array:
        pairs = zip(self.parameters, values.T)
        return np.sum(
            [parameter.compute_log_density(column) for parameter, column in pairs], axis=0
        )

    def compute_log_ordinates(self, values: Array) -> Array:
        """Return the log prior density of the equalities' left sides, if they fix all values."""
        _, jacobian = self._linearise_equalities(values)
        return self.compute_log_prior(values) - np.linalg.slogdet(jacobian).logabsdet

    def find_modes(
        self,
        log_density: LogDensity,
        tolerance: float = MODE_TOLERANCE,
        min_curvature: float = MIN_CURVATURE,
    ) -> list[Mode]:
        """Find the modes of a density of the points, using the structure's start values too."""
        starts = self.find_start_values() if self.find_start_values else None
        if starts is not None:
            starts = self.to_points(starts)
            starts = starts[np.isfinite(starts).all(axis=1)]
        return find_modes(log_density, self.dimension, tolerance, min_curvature, starts)

    def is_singular(self, points: Array) -> Array:
        """Flag points where the equalities nearly lose rank, so their prior ordinate diverges."""
        return self._solve_equalities(self(points)[0])[1] > SINGULAR_LOG_JACOBIAN

    def _to_unrestricted_values(self, point: Array) -> Array:
        pairs = zip(self.parameters, point[:, None])
        return np.concatenate([parameter.from_normal(normal)[0] for parameter, normal in pairs])

    def _allocate_values(self, node_count: int) -> Array:
        if self.is_restricted:
            return np.tile(self._generic_values, (node_count, 1))
        return np.empty((node_count, self.dimension))

    def _select_pivots(self, equalities: Polytope) -> None:
        """Choose the parameter to solve each equality for, by elimination on their Jacobian."""
        count = len(self.parameters)
        stepped = self._generic_values + np.diag(self._steps)
        reported = self.to_reported(np.vstack([stepped, self._generic_values]))
        jacobian = equalities.rows @ (reported[:-1] - reported[-1]).T / self._steps
        row_scales = np.abs(equalities.rows).max(axis=1, keepdims=True)
        jacobian[np.abs(jacobian) < DERIVATIVE_TOLERANCE * row_scales] = 0.0
        # Slightly unequal column weights break ties.
        echelon = reduce_rows(jacobian, 1 + 1e-3 * np.arange(count))
        self.pivots = echelon.pivots
        self.independent_equalities = equalities[echelon.row_indices]
        self.free_indices = exclude_indices(count, self.pivots).tolist()

    def _assign_inequalities(self) -> None:
        """Order the free parameters, and let each slack limit the last one that it depends on."""
        steps = np.diag(self._steps)[self.free_indices]
        slacks = self._compute_slacks(self._generic_values[None])
        changes = self._compute_slacks(self._generic_values + steps) - slacks
        double_step_changes = self._compute_slacks(self._generic_values + 2 * steps) - slacks
        changes = np.where(np.abs(changes) > SLACK_TOLERANCE, changes, 0.0)
        tolerances = LINEARITY_TOLERANCE * np.abs(changes) + SLACK_TOLERANCE
        is_affine = np.abs(double_step_changes - 2 * changes) <= tolerances
        # A parameter that dominates an inequality comes last, when its interval is known.
        dominant = set(np.abs(changes).argmax(axis=0)) if self.free_indices else set()
        order = sorted(range(self.dimension), key=lambda position: position in dominant)
        for slack_index, slack_changes in enumerate(changes[order].T):
            involved = [order[position] for position in np.flatnonzero(slack_changes)]
            if involved and is_affine[involved[-1], slack_index]:
                self._limiting_slacks.setdefault(self.free_indices[involved[-1]], []).append(
                    slack_index
                )
        self.free_indices = [self.free_indices[position] for position in order]

    def _linearise_equalities(self, values: Array) -> tuple[Array, Array]:
        """Return the left sides (nodes, pivots) and their Jacobian (nodes, pivots, pivots)."""
        rows = self.independent_equalities.rows
        left_sides = self.to_reported(values) @ rows.T
        unit_steps = np.eye(values.shape[1])[self.pivots]
        slopes = [self.to_reported(values + step) @ rows.T - left_sides for step in unit_steps]
        return left_sides, np.stack(slopes, axis=-1)

    def _solve_equalities(self, values: Array) -> tuple[Array, Array]:
        """Return the values with their pivots solved by Newton's method, and -log|Jacobian|."""
        if not self.pivots:
            return values, np.zeros(len(values))
        values = values.copy()
        # A single equality is affine in its pivot, so one step solves it.
        for _ in range(1 if len(self.pivots) == 1 else MAX_NEWTON_STEPS):
            left_sides, jacobian = self._linearise_equalities(values)
            determinant = np.abs(np.linalg.det(jacobian))
            jacobian[determinant < MIN_DETERMINANT] = np.eye(len(self.pivots))
            step = matvec(np.linalg.inv(jacobian), self.independent_equalities.bounds - left_sides)
            updated = values[:, self.pivots] + step
            values[:, self.pivots] = np.clip(updated, -MAX_PIVOT_VALUE, MAX_PIVOT_VALUE)
            if np.abs(step).max(initial=0) < NEWTON_TOLERANCE:
                break
        return values, -log(np.maximum(determinant, MIN_DETERMINANT))

    def _compute_slacks(self, values: Array) -> Array:
        """Return (nodes, slacks): quantities that are all positive where the restrictions hold."""
        slacks = [np.zeros((len(values), 0))]
        if self.inequalities is not None:
            reported = self.to_reported(self._solve_equalities(values)[0])
            slacks.append(reported @ self.inequalities.rows.T - self.inequalities.bounds)
        ends = np.array([self.parameters[index].support for index in self.pivots])
        if len(self.pivots) == 1 and np.isfinite(ends).all():
            # The pivot is inside its support if the equality's residual changes sign across it.
            at_ends = np.repeat(np.vstack([values, self._generic_values])[None], 2, axis=0)
            at_ends[..., self.pivots[0]] = ends.T
            row = self.independent_equalities.rows[0]
            bound = self.independent_equalities.bounds[0]
            low, high = (self.to_reported(end) @ row - bound for end in at_ends)
            slacks.append(np.sign(high[-1] - low[-1]) * np.column_stack([-low, high])[:-1])
        return np.hstack(slacks)

    def _compute_limits(self, values: Array, index: int) -> Limits:
        """Return the interval for parameter `index` in which its slacks are positive."""
        if index not in self._limiting_slacks:
            return None
        columns = self._limiting_slacks[index]
        stepped = values.copy()
        stepped[:, index] += self._steps[index]
        slacks = self._compute_slacks(values)[:, columns]
        slopes = (self._compute_slacks(stepped)[:, columns] - slacks) / self._steps[index]
        roots = values[:, index, None] - slacks / np.where(slopes == 0, 1.0, slopes)
        lower = np.where(slopes > 0, roots, -np.inf).max(axis=1)
        return lower, np.where(slopes < 0, roots, np.inf).min(axis=1)
