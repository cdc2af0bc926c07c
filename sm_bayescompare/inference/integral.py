"""Integrals over the error parameters."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..error_structures.coefficient_coordinates import create_coefficient_coordinates
from ..error_structures.parameter_transform import ParameterTransform
from ..exceptions import UndefinedResultError
from ..numerics import integrate
from ..numerics.arrays import Array, iter_batches, log_sum_exp, normalize_logs
from ..numerics.modes import MODE_TOLERANCE
from ..numerics.orthant import count_polytope_draws
from ..numerics.polytope import Polytope
from ..numerics.rule import Rule
from ..numerics.sobol import pool_log_estimates
from ..numerics.truncation import Truncation

# The integrand at each node: its logarithm, or truncated mixtures whose masses sum to it.
type Masses = Array | list[Truncation]

# A lattice on a line is long enough to be centred anywhere within an sd of the mode.
LINE_MODE_TOLERANCE = 0.4
# Where the integrand is itself sampled, a more accurate rule would not reduce the total error.
SAMPLED_TOLERANCE = 1e-2
# A node below this log weight (2e-9) adds far less than the sampling error.
MIN_SAMPLED_LOG_WEIGHT = -20
# Reweighting a pilot's nodes may divide their effective number by at most exp(1.2), about 3.3.
MAX_PILOT_DIVERGENCE = 1.2
# A region with less probability holds too few of the existing draws, and is integrated separately.
MIN_REGION_PROBABILITY = 0.05
# A prior density that is finite puts almost none of its mass next to a singularity.
MAX_SINGULAR_MASS = 1e-3


class LogEstimate(NamedTuple):
    """The logarithm of an integral, and the numerical error of that logarithm."""

    value: float
    error: float


def compute_unit_masses(values: Array) -> Array:
    """Return the log of the integrand 1, whose integral is the mass of the prior."""
    return np.zeros(len(values))


class Integral:
    """The integral of f(eta) p(eta) over the error parameters eta, computed on first use.

    If f is the evidence given eta, `log_estimate` is the model's evidence, and `rule` holds weighted
    nodes that represent the posterior of eta. The rule is a single point if no parameter is free, a
    lattice in few dimensions, and an importance sample in more.

    `transform` maps unconstrained points (nodes, dimension) to values of eta (nodes, d) and to the
    log of the prior density p. `compute_masses` maps those values to f, and needs about
    `elements_per_node` array elements per node, which sets the batch size. `pilot` is an integral
    over the same parameters whose nodes are reused if they are accurate enough. `validate_mode`
    may reject the highest mode. Below `get_coarse_threshold()`, a sampled log integral is computed
    to low accuracy.
    """

    def __init__(
        self,
        transform: ParameterTransform,
        compute_masses: Callable[[Array], Masses] = compute_unit_masses,
        elements_per_node: int = 1024,
        pilot: Integral | None = None,
        validate_mode: Callable[[Array], None] | None = None,
        get_coarse_threshold: Callable[[], float] | None = None,
    ) -> None:
        self.transform = transform
        self.compute_masses = compute_masses
        self._elements_per_node = elements_per_node
        self._validate_mode = validate_mode
        self._get_coarse_threshold = get_coarse_threshold
        self.is_sampled = False  # set once the mass of a truncation is found to need sampling
        # A restriction changes the coordinates, so that the nodes would not correspond.
        is_restricted = transform.is_restricted or (pilot and pilot.transform.is_restricted)
        self.pilot: Integral | None = None if is_restricted else pilot

    def compute_log_density(self, points: Array) -> Array:
        """Compute log(f × p) at `points` (nodes, dimension), with -inf where it is undefined."""
        values, log_densities = self.transform(points)
        (feasible,) = (log_densities > -np.inf).nonzero()
        for batch in iter_batches(len(feasible), self._elements_per_node):
            log_densities[feasible[batch]] += self._compute_log_masses(values[feasible[batch]])
        log_densities[np.isnan(log_densities)] = -np.inf
        return log_densities

    def _compute_log_masses(self, values: Array) -> Array:
        masses = self.compute_masses(values)
        if not isinstance(masses, list):
            return masses
        # Quadrature in sigma at every node is fast enough only for few nodes.
        has_few_nodes = self.transform.dimension < 2
        if all(part.is_exact and (part.is_closed_form or has_few_nodes) for part in masses):
            return log_sum_exp([part.compute_log_masses() for part in masses], axis=0)
        # An approximate mass positions the nodes, and `log_estimate` then samples the exact mass on them.
        self.is_sampled = True
        log_masses = [part.approximate_log_masses().reshape(len(values), -1) for part in masses]
        return log_sum_exp(log_masses, axis=(0, 2))

    def _reweight_rule(self, pilot: Integral) -> Rule | None:
        """Return the pilot's rule with this integrand, or None if that is not accurate enough."""
        rule = pilot.rule
        # Screen a large rule on about 1000 of its nodes, before evaluating all of them.
        if (stride := len(rule.points) // 1000) >= 8:
            sample = self.compute_log_density(rule.points[::stride]) + pilot.log_volumes[::stride]
            if sample.max() == -np.inf:
                return None
            log_ratios = 2 * normalize_logs(sample) - normalize_logs(rule.log_terms[::stride])
            if not log_sum_exp(log_ratios) < MAX_PILOT_DIVERGENCE:
                return None
        log_terms = self.compute_log_density(rule.points) + pilot.log_volumes
        if log_terms.max() == -np.inf:
            return None
        _, is_accurate = rule.estimate_ratio_means((log_terms - rule.log_terms)[:, None])
        return replace(rule, log_terms=log_terms) if is_accurate[0] else None

    def _compute_threshold(self) -> float:
        return self._get_coarse_threshold() if self._get_coarse_threshold else -np.inf

    @cached_property
    def rule(self) -> Rule:
        """The integration points, with the term that each contributes."""
        dimension = self.transform.dimension
        log_density = self.compute_log_density
        if not dimension:
            return integrate.build_point_rule(log_density)
        if self.pilot and (rule := self._reweight_rule(self.pilot)):
            return rule
        mode_tolerance = LINE_MODE_TOLERANCE if dimension == 1 else MODE_TOLERANCE
        modes = self.transform.find_modes(log_density, mode_tolerance)
        if not modes:
            return integrate.build_empty_rule(dimension)
        if self._validate_mode:
            self._validate_mode(self.transform(modes[0].point[None])[0])
        coordinates = create_coefficient_coordinates(self.transform)
        tolerance = SAMPLED_TOLERANCE if self.is_sampled else None
        return integrate.build_rule(
            log_density, modes, coordinates, tolerance, self._compute_threshold
        )

    @cached_property
    def log_volumes(self) -> Array:
        """The log integration weight of each point of `rule`, without the integrand."""
        return self.rule.log_terms - self.compute_log_density(self.rule.points)

    def build_truncations(self, points: Array, log_volumes: Array) -> list[Truncation]:
        """Build the truncations at `points`, weighted so that their masses sum to the integral."""
        values, log_prior = self.transform(points)
        truncations = self.compute_masses(values)
        assert isinstance(truncations, list)
        return [truncation.add_log_weights(log_prior + log_volumes) for truncation in truncations]

    @cached_property
    def log_estimate(self) -> LogEstimate:
        """The log of the integral, and its numerical error."""
        rule = self.rule
        if not self.is_sampled or rule.log_integral == -np.inf:
            return LogEstimate(rule.log_integral, rule.error)
        node_mask = rule.log_weights > MIN_SAMPLED_LOG_WEIGHT
        truncations = self.build_truncations(rule.points[node_mask], self.log_volumes[node_mask])
        size = count_polytope_draws(len(truncations))
        draws = (truncation.draw_samples(size, coefficients=False) for truncation in truncations)
        replicates = log_sum_exp([sample.log_weights for sample in draws], axis=(0, 2))
        value, error = pool_log_estimates(replicates)
        return LogEstimate(value, float(np.hypot(error, rule.error)))

    def integrate_region_from_draws(self, region: Polytope) -> LogEstimate | None:
        """Integrate over a region of the reported error parameters, with the existing draws.

        Return None if the rule is not an importance sample, or has too little mass in the region.
        """
        if self.transform.dimension <= integrate.MAX_QUADRATURE_DIMENSIONS or self.is_sampled:
            return None
        weights = np.exp(self.rule.log_weights)
        reported = self.transform.to_reported(self.transform(self.rule.points)[0])
        is_inside = (reported @ region.rows.T > region.bounds).all(axis=1)
        if (probability := weights @ is_inside) < MIN_REGION_PROBABILITY:
            return None
        error = np.linalg.norm(weights * (is_inside - probability))
        return LogEstimate(
            np.log(probability) + self.log_estimate.value, float(error / probability)
        )


def validate_prior_ordinate(integral: Integral) -> None:
    """Raise UndefinedResultError if the prior density at a hypothesis is zero or infinite."""
    rule = integral.rule
    if rule.log_integral == -np.inf:
        raise UndefinedResultError(
            "The prior of the error parameters has no density at this hypothesis, so it has no "
            "Bayes factor. Test a value inside the parameter space, or change the prior."
        )
    if integral.transform.pivots and (
        not np.isfinite(rule.log_integral)
        or np.exp(rule.log_weights) @ integral.transform.is_singular(rule.points)
        > MAX_SINGULAR_MASS
    ):
        raise UndefinedResultError(
            "The prior density of the error parameters is infinite at this hypothesis, so it "
            "has no Bayes factor. Restrict the higher lags too, or use hpd_test."
        )
