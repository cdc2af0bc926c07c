"""Highest posterior density (HPD) regions of linear combinations, and Lindley's test of a point.

Equation numbers are those of Osiewalski and Steel (1993), "A Bayesian Perspective on Model
Selection". The method depends on the form of the combinations' posterior:

- One Student t: the F distribution, equation (5.6).
- Otherwise, in one dimension: the level sets (3.11) of the density, tabulated on a grid.
- Otherwise: the distribution of the density at posterior draws (Hyndman 1996).

A density that has no closed form is replaced by a kernel estimate.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from ..error_structures.parameter_transform import ParameterTransform
from ..exceptions import UndefinedResultError
from ..hypotheses.hypothesis import Hypothesis
from ..inference.posterior_fit import PosteriorFit
from ..inference.specification import Specification
from ..numerics import level_sets
from ..numerics.arrays import Array
from ..numerics.lattice import Lattice
from ..numerics.level_sets import DensityCurve, DensityLevels
from ..numerics.mixture import LOG_WEIGHT_RANGE, Mixture
from ..numerics.polytope import Polytope
from ..numerics.sobol import REPLICATE_COUNT, floor_power_of_two
from ..numerics.subspace import multiply_snapped, reduce_rows
from .combinations import CombinationPosterior

type LogDensity = Callable[[Array], Array]

# Univariate kernel bandwidths in robust standard deviations, by the source of the weighted points.
LATTICE_BANDWIDTH = 0.1
TRUNCATED_BANDWIDTH = 0.25
SAMPLED_BANDWIDTH = 0.45
# The smoothing error is estimated by repeating the test with the bandwidth times this factor.
CONTROL_BANDWIDTH_FACTOR = 0.7
# Draws are thinned to between this many kernels and twice as many, to bound the density's cost.
KERNEL_COUNT = 2048


@dataclass(frozen=True)
class Contour:
    """A highest posterior density region in several dimensions, as `HPDTest.region` returns it.

    Attributes
    ----------
    centre, covariance : ndarray
        The posterior mean and covariance of the tested combinations.
    log_level : float
        The log density on the region's boundary.
    log_density : callable
        The log posterior density at each row of an array of points.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP", data).fit()
    >>> results.hpd_test("AIRFLOW = 0, WATERTEMP = 0").region.centre.round(2)
    array([0.67, 1.3 ])
    """

    centre: Array
    covariance: Array
    log_level: float
    log_density: LogDensity

    def contains(self, point: Array) -> bool:
        """Return whether a point is inside the region.

        Parameters
        ----------
        point : array_like
            A value for the left side of each tested restriction.

        Returns
        -------
        bool
            Whether the log density at `point` is at least `log_level`.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP", data).fit()
        >>> results.hpd_test("AIRFLOW = 0, WATERTEMP = 0").region.contains([0.7, 1.2])
        True
        """
        return bool(self.log_density(np.array(point, dtype=float, ndmin=2))[0] >= self.log_level)

    def __repr__(self) -> str:
        return f"Contour(centre={self.centre}, log_level={self.log_level:.4f})"


def _select_binding_rows(specification: Specification, hypothesis: Hypothesis) -> list[int]:
    """Return the indices of the equalities that the fit and the earlier ones do not imply."""
    errors = specification.bound_errors
    if not specification.hypotheses and len(errors.names) == len(errors.parameters):
        return list(range(len(hypothesis.rows)))
    restricted = specification.drop_inequalities()
    indices = []
    for index, row in enumerate(hypothesis.rows):
        dimension = restricted.dimension
        restricted = restricted.add_hypothesis(
            Hypothesis.from_constraints(hypothesis.text, row[None], hypothesis.values[[index]])
        )
        if restricted.dimension < dimension:
            indices.append(index)
    if not indices:
        raise UndefinedResultError(
            f"The fit already fixes hypothesis={hypothesis.text!r}, so there is nothing to test. "
            "Test it on the unconstrained fit."
        )
    return indices


class HPDRegions(CombinationPosterior):
    """The HPD regions of the left sides of the equalities rows @ parameters = `point`."""

    #: Set when `curve` or `levels` is built from a kernel estimate.
    is_smoothed = False

    def __init__(
        self, specification: Specification, fit: PosteriorFit, hypothesis: Hypothesis
    ) -> None:
        if hypothesis.has_inequalities:
            raise ValueError(
                f"hpd_test takes equalities only, not hypothesis={hypothesis.text!r}. For "
                "inequalities use prob or bayes_factor."
            )
        indices = _select_binding_rows(specification, hypothesis)
        rows = hypothesis.rows[indices]
        super().__init__(specification.likelihood.focus_fit(specification, fit, rows), rows)
        self.point = hypothesis.values[indices]
        constant = specification.design.constant_coefficients
        tests_constant = multiply_snapped(self.rows[:, : self.column_count], constant).any()
        slope_count = len(self.varying_indices) - tests_constant
        if slope_count >= specification.prior.pole_dimension and not self.point.any():
            raise UndefinedResultError(
                f"Under prior={specification.prior!r} the posterior density is infinite where "
                f"{specification.prior.pole_dimension:g} or more slopes are zero, so that point is "
                "in every HPD region. Use bayes_factor, or another prior."
            )

    def compute_tail_probability(self) -> tuple[float, float]:
        """Return the mass outside the smallest region that contains `point`, and its error."""
        dimension = len(self.rows)
        if self.is_single_t:
            distance = self.mixture.compute_distances(self.point[None])[1] / self.mixture.s2
            return float(special.fdtrc(dimension, self.mixture.df, distance[0, 0] / dimension)), 0.0
        probability, error = self._compute_tail_mass(1.0)
        if self.is_smoothed:
            control, _ = self._compute_tail_mass(CONTROL_BANDWIDTH_FACTOR)
            error = float(np.hypot(error, control - probability))
        if self.fit.has_point_nodes:  # Two standard errors of a proportion among the draws.
            squared_weights = float(self.fit.nodes.weights @ self.fit.nodes.weights)
            variance = (abs(probability * (1 - probability)) + squared_weights) * squared_weights
            error = float(np.hypot(error, 2 * np.sqrt(variance)))
        return probability, error

    def _compute_tail_mass(self, bandwidth_factor: float) -> tuple[float, float]:
        """Return the tail probability at one bandwidth, and its sampling error."""
        is_default = bandwidth_factor == 1
        if len(self.rows) == 1:
            curve = self.curve if is_default else self._build_curve(bandwidth_factor)
            return curve.compute_tail_mass(self.point[0]), 0.0
        levels, log_density = self.levels if is_default else self._build_levels(bandwidth_factor)
        return levels.compute_tail_mass(log_density(self.point[None])[0])

    def find_region(self, alpha: float) -> list[tuple[float, float]] | Contour:
        """Return the region of mass 1 - `alpha`: intervals in one dimension, or else a contour."""
        mixture = self.mixture
        dimension = len(self.rows)
        if dimension == 1:
            if self.is_single_t:
                intervals = mixture.to_marginals().compute_central_interval(alpha)
            else:
                intervals = self.curve.find_hpd_intervals(alpha)
            return [(float(lower), float(upper)) for lower, upper in intervals]
        if self.is_single_t:
            log_density: LogDensity = mixture.compute_log_density
            distance = dimension * special.fdtri(dimension, mixture.df, 1 - alpha)
            log_drop = (mixture.df + dimension) / 2 * np.log1p(distance / mixture.df)
            log_level = float(log_density(mixture.mean()[None])[0] - log_drop)
        else:
            levels, log_density = self.levels
            log_level = levels.find_level(alpha)
        return Contour(mixture.mean(), mixture.compute_covariance(), log_level, log_density)

    @cached_property
    def curve(self) -> DensityCurve:
        """The tabulated density of a single combination."""
        return self._build_curve(1.0)

    def _build_curve(self, bandwidth_factor: float) -> DensityCurve:
        if self.is_t_mixture:
            marginal = self.compute_first_marginal().trim_components(0.0).merge_components()
            return level_sets.build_mixture_curve(marginal, self.point[0])
        rule = self.fit.rule
        if self.fit.has_point_nodes:
            bandwidth = TRUNCATED_BANDWIDTH
        elif not isinstance(rule, Lattice):
            bandwidth = SAMPLED_BANDWIDTH
        elif (
            len(self.fit.bound_errors.parameters) == 1
            and not self.rows[0, : self.column_count].any()
            and np.diff(rule.indices[:, 0]).max() == 1
        ):
            # The only error parameter is tested, and its density is known at contiguous nodes.
            log_densities = rule.log_weights - rule.transform.compute_log_volumes(rule.indices)
            return level_sets.build_spline_curve(rule.points[:, 0], log_densities, self._map_nodes)
        else:
            bandwidth = LATTICE_BANDWIDTH
        self.is_smoothed = True
        marginal = self.compute_first_marginal()
        return level_sets.build_kernel_curve(marginal, bandwidth_factor * bandwidth)

    def _map_nodes(self, coordinates: Array) -> tuple[Array, Array]:
        """Return the combination, and its log derivative, at the error parameter's `coordinates`."""
        transform = self.fit.transform
        (parameter,) = self.fit.bound_errors.parameters
        slope = (transform.to_reported(np.ones((1, 1))) @ self.rows[0, self.column_count :])[0]
        values, log_prior = transform(coordinates[:, None])
        if transform.inequalities is None:
            log_prior = log_prior - self.fit.log_prior_mass
        # The Jacobian is the coordinate's prior density over the parameter's.
        log_jacobians = log_prior - parameter.prior.logpdf(values[:, 0])
        return slope * values[:, 0], log_jacobians + np.log(abs(slope))

    @cached_property
    def levels(self) -> tuple[DensityLevels, LogDensity]:
        """The joint log density of several combinations: at posterior draws, and as a function."""
        return self._build_levels(1.0)

    def _build_levels(self, bandwidth_factor: float) -> tuple[DensityLevels, LogDensity]:
        if self.is_t_mixture:
            mixture = self.mixture
        elif self._determines_error_parameters():
            return self._sample_exact_levels(), self._compute_exact_log_density
        else:
            mixture = self._build_kernel_mixture(bandwidth_factor)
            self.is_smoothed = True
        is_active = mixture.log_weights > mixture.log_weights.max() - LOG_WEIGHT_RANGE
        cost_per_draw = np.count_nonzero(is_active) * len(self.rows)
        replicate_size = floor_power_of_two(2**15 / cost_per_draw, 1024, 8192)
        levels = level_sets.sample_density_levels(mixture, self.point, replicate_size)
        return levels, mixture.compute_log_density

    def _determines_error_parameters(self) -> bool:
        """Return whether the fit is unrestricted and the combinations fix every error parameter."""
        fit = self.fit
        has_equalities = fit.bound_prior.space.dimension < self.column_count
        if has_equalities or fit.has_point_nodes or fit.transform.is_restricted:
            return False
        return not self._point_transform.dimension

    def _build_error_transforms(self, points: Array) -> list[ParameterTransform]:
        """Restrict the error parameters to the equalities that each of `points` implies."""
        augmented = np.hstack([self.rows, points.T])
        equalities = reduce_rows(augmented, np.ones(self.column_count)).dependent_rows
        error_rows = equalities[:, self.column_count : -len(points)]
        return [
            self.fit.bound_errors.build_transform(Polytope(error_rows, values))
            for values in equalities[:, -len(points) :].T
        ]

    @cached_property
    def _point_transform(self) -> ParameterTransform:
        return self._build_error_transforms(self.point[None])[0]

    def _compute_log_ordinates(self, points: Array, error_values: Array) -> Array:
        """Return the log density at `points` (n, combinations), which imply `error_values`.

        It is the error parameters' marginal posterior density times the conditional density of
        the combinations that still vary.
        """
        prior = self.fit.bound_prior
        factor = self.fit.bound_errors.compute_factor(error_values)
        log_prior = self._point_transform.compute_log_ordinates(error_values)
        log_densities = log_prior + prior.compute_log_evidence(factor) - self.fit.log_evidence
        if indices := self.varying_indices:
            coefficient_rows, error_rows = np.hsplit(self.rows[indices], [self.column_count])
            targets = points[:, indices] - factor.error_parameters @ error_rows.T
            conditional = prior.compute_posterior(factor).apply_affine(coefficient_rows)
            log_densities += conditional.compute_log_ordinates(targets)
        return log_densities

    def _compute_exact_log_density(self, points: Array) -> Array:
        """Return the log density at any `points`: -inf outside the error parameters' support."""
        pairs = [transform(np.zeros((1, 0))) for transform in self._build_error_transforms(points)]
        error_values, log_prior = map(np.concatenate, zip(*pairs))
        log_densities = self._compute_log_ordinates(points, error_values)
        return np.where(log_prior > -np.inf, log_densities, -np.inf)

    def _sample_exact_levels(self) -> DensityLevels:
        nodes = self.fit.scattered_nodes
        log_densities = self._compute_log_ordinates(self.draw_samples(), nodes.values)
        count = len(log_densities) // REPLICATE_COUNT * REPLICATE_COUNT
        weights = nodes.weights[:count].reshape(REPLICATE_COUNT, -1)
        return DensityLevels(log_densities[:count].reshape(REPLICATE_COUNT, -1), weights)

    def _build_kernel_mixture(self, bandwidth_factor: float) -> Mixture:
        """Centre normal kernels on draws, shrunk to preserve the posterior mean and covariance."""
        draws = self.draw_samples()
        # Only contiguous runs of Sobol points are balanced. The control takes other runs, so that
        # the reported error includes that of thinning.
        run_length = KERNEL_COUNT // REPLICATE_COUNT
        stride = max(1, len(draws) // KERNEL_COUNT)
        runs = np.arange(len(draws)) // run_length + (bandwidth_factor != 1)
        is_retained = runs % stride == 0
        draws, weights = draws[is_retained], self.fit.scattered_nodes.weights[is_retained]
        weights = weights / weights.sum()
        # The bandwidth shrinks at Scott's rate, and stays below 1 so that the centres differ.
        bandwidth = min(0.9, bandwidth_factor * 1.3 * len(draws) ** (-1 / (4 + len(self.rows))))
        centred = draws - weights @ draws
        sample_root = np.linalg.cholesky(centred.T * weights @ centred)
        coordinates = np.sqrt(1 - bandwidth**2) * np.linalg.solve(sample_root, centred.T).T[None]
        mean = self.mixture.mean()[None]
        root = np.linalg.cholesky(self.mixture.compute_covariance())[None]
        spread = np.full_like(coordinates, bandwidth)
        log_weights = np.log(weights + 1e-300)[None]
        s2 = np.ones_like(log_weights)
        return Mixture(mean, root, coordinates, spread, s2, np.inf, log_weights)
