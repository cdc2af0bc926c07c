"""One model integrated over its error parameters: its evidence and its posterior."""

import math
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from ..error_structures.base import BoundErrorStructure
from ..error_structures.parameter_transform import ParameterTransform
from ..exceptions import UndefinedResultError
from ..numerics.arrays import Array, log_sum_exp, normalize_logs
from ..numerics.factor import RFactor
from ..numerics.lattice import Lattice
from ..numerics.marginals import Marginals
from ..numerics.mixture import Mixture
from ..numerics.modes import MIN_CURVATURE, Mode, find_local_maxima
from ..numerics.orthant import MAX_ORTHANT_DRAWS
from ..numerics.polytope import Polytope
from ..numerics.rule import Rule
from ..numerics.sobol import floor_power_of_two
from ..numerics.truncation import ConditionalMass, Truncation
from ..priors.base import BoundPrior
from .integral import Integral, LogEstimate, Masses, validate_prior_ordinate
from .posterior import NodePosterior
from .prior_inequalities import PriorInequalities
from .restriction import Restriction, split_by_errors, to_regions

# Beyond a Bayes factor of exp(7), about 1100, two significant digits suffice.
DECISIVE_LOG_BAYES_FACTOR = 7.0
# A node with exp(-40) of the largest weight is below the rounding error of their sum.
NEGLIGIBLE_LOG_RATIO = 40
# Components whose means are closer than this many scales sum to a smooth density.
MAX_SMOOTH_SPACING = 1.3
# Limits on the cost of refining a lattice.
MAX_SUBDIVISIONS = 64
MAX_REFINED_NODES = 30_000


class PosteriorFit:
    """The evidence and posterior of one model under one bound prior, computed on first use.

    At a node eta, `bound_errors` whitens the data to an `RFactor`, from which `bound_prior` computes
    p(y | eta) and p(beta, sigma | eta, y). `integral` sums p(y | eta) p(eta) over nodes, and

        log_evidence = log integral - log_prior_mass,

    where the last term renormalizes a prior that hypotheses restrict. `nodes` is the posterior: the
    conditional posteriors, weighted by their terms of the integral.

    Each form of hypothesis arrives in a different argument. Equalities on coefficients are in
    `bound_prior.space`, restrictions on the error parameters alone in `transform`, and inequalities
    with coefficients in `polytopes`. Two arguments only save time: the nodes of `pilot` are tried
    first, and a fit with far less evidence than `baseline` is integrated to low accuracy.
    """

    # The log prior probability of this fit within its model, where `build_fits` returns several.
    log_prior_weight = 0.0
    # Whether it has Lancaster's factor, which depends on the rows and not only on their `RFactor`.
    corrects_lags = False

    def __init__(
        self,
        bound_errors: BoundErrorStructure,
        bound_prior: BoundPrior,
        transform: ParameterTransform,
        polytopes: Sequence[Polytope] = (),
        pilot: Integral | None = None,
        baseline: PosteriorFit | None = None,
    ) -> None:
        self.bound_errors = bound_errors
        self.bound_prior = bound_prior
        self.transform = transform
        self.polytopes = polytopes
        self._baseline = baseline
        self._column_count = bound_errors.design.column_count
        self._factor_elements = (self._column_count + 2) ** 2
        self._joint_elements = (200 + 4 * bound_prior.joint_size) * self._column_count
        truncation_elements = self._joint_elements if polytopes else 0
        self.integral = Integral(
            transform,
            partial(self._compute_masses, polytopes=polytopes),
            4 * self._factor_elements + truncation_elements,
            pilot,
            bound_errors.validate_mode,
            self._compute_coarse_threshold,
        )

    @property
    def has_point_nodes(self) -> bool:
        """Whether each of `nodes` is one weighted draw, and not a conditional posterior."""
        return bool(self.polytopes)

    @property
    def rule(self) -> Rule:
        """The integration points, whose weights are the posterior of the error parameters."""
        return self.integral.rule

    @cached_property
    def log_evidence(self) -> float:
        """The log marginal likelihood, with prior density 1 on the flat parameters."""
        log_prior_mass = self.log_prior_mass  # first, since it has the more specific errors
        if self.integral.log_estimate.value == -np.inf:
            raise UndefinedResultError(
                "The likelihood is zero wherever this model's prior has mass. Check the priors "
                "of the error parameters, and that V is positive definite there."
            )
        return self.integral.log_estimate.value - log_prior_mass

    @property
    def numerical_error(self) -> float:
        """The numerical error of `log_evidence`."""
        return float(np.hypot(self.integral.log_estimate.error, self._prior_mass.error))

    def _compute_coarse_threshold(self) -> float:
        """Compute the log integral below which the baseline has decisive evidence."""
        if self._baseline is None:
            return -np.inf
        return self._baseline.log_evidence + self.log_prior_mass - DECISIVE_LOG_BAYES_FACTOR

    def _compute_masses(self, values: Array, polytopes: Sequence[Polytope]) -> Masses:
        """Compute the evidence within `polytopes` at each node of `values` (nodes, d)."""
        factor = self.bound_errors.compute_factor(values)
        errors = factor.error_parameters
        if not polytopes:
            log_evidences = self.bound_prior.compute_log_evidence(factor)
            return log_evidences + self.compute_log_prior_tilt(errors)
        joint, divisor = self._compute_joint(factor)
        return [Truncation(joint, region, divisor) for region in to_regions(polytopes, errors)]

    def _compute_joint(self, factor: RFactor) -> tuple[Mixture, ConditionalMass | None]:
        """Compute evidence × posterior before truncation, and the prior mass that divides it.

        The divisor is the prior probability of the polytopes given sigma and g. It is None if the
        prior does not condition on sigma, since `log_prior_mass` then includes that probability.
        """
        bound_prior = self.bound_prior
        errors = factor.error_parameters
        log_tilt = self.compute_log_prior_tilt(errors)
        if not any(self._inequalities.scaled):
            return bound_prior.compute_joint(factor, bound_prior).add_log_weights(log_tilt), None
        joint, prior = bound_prior.compute_conditional_joint(factor, bound_prior)
        divisor = self._inequalities.build_divisor(prior, errors)
        return joint.add_log_weights(log_tilt), divisor

    @cached_property
    def _inequalities(self) -> PriorInequalities:
        return PriorInequalities(self.polytopes, self.bound_prior, self.bound_errors)

    @property
    def _has_tilt(self) -> bool:
        return self.bound_prior.space.drift is not None and self.bound_prior.has_marginal_prior

    def compute_log_prior_tilt(self, errors: Array) -> Array:
        """Compute the log factor on the prior of `errors` from equalities with coefficients."""
        if self._has_tilt:
            return self.bound_prior.compute_log_prior_tilt(errors)
        return np.zeros(len(errors))

    def _compute_prior_masses(self, values: Array) -> Masses:
        """Compute `_compute_masses` without the data."""
        errors = self.bound_errors.to_reported(values)
        log_tilt = self.compute_log_prior_tilt(errors)
        if not (polytopes := self._inequalities.marginal):
            return log_tilt
        prior = self.bound_prior.build_prior_mixture(errors).add_log_weights(log_tilt)
        return [Truncation(prior, region) for region in to_regions(polytopes, errors)]

    @cached_property
    def _prior_mass(self) -> LogEstimate:
        error = self._inequalities.numerical_error
        if not (self.transform.is_restricted or self._has_tilt or self._inequalities.marginal):
            return LogEstimate(0.0, error)
        node_size = 4 * self._factor_elements + 64 * self.bound_prior.joint_size
        integral = Integral(self.transform, self._compute_prior_masses, node_size)
        validate_prior_ordinate(integral)
        return LogEstimate(
            integral.log_estimate.value, math.hypot(integral.log_estimate.error, error)
        )

    @property
    def log_prior_mass(self) -> float:
        """The log prior probability of the restrictions, or their log density for equalities."""
        return self._prior_mass.value

    def compute_log_polytope_mass(self) -> float:
        """Compute `log_prior_mass` with any part that depends on sigma and g, at their mode."""
        if not self.polytopes or not self.bound_prior.conditions_on_sigma:
            return self.log_prior_mass
        joint, divisor = self._compute_joint(self.bound_errors.compute_factor(self.mode))
        if divisor is None:
            return self.log_prior_mass
        component = joint.log_weights.argmax(axis=1)
        log_mass = divisor.compute_log_mass(component, np.sqrt(joint.s2[0, component]))
        return self.log_prior_mass + float(log_mass[0])

    @cached_property
    def mode(self) -> Array:
        """The error parameters (1, d) at the posterior mode of the unconstrained coordinates."""
        points = self.rule.modes[0].point[None]
        if points.size:
            modes = find_local_maxima(
                self.integral.compute_log_density, points, 1e-7, MIN_CURVATURE
            )
            points = modes[0].point[None]
        return self.transform(points)[0]

    def find_modes(self) -> list[Mode]:
        """Find the modes of the error parameters' posterior, without integrating over them."""
        return self.transform.find_modes(self.integral.compute_log_density)

    def compute_modal_factor(self, bound_errors: BoundErrorStructure) -> RFactor:
        """Compute the factor of `bound_errors`, which may have more columns, at this fit's mode."""
        point = self.find_modes()[0].point
        return bound_errors.compute_factor(self.transform(point[None])[0])

    @cached_property
    def df(self) -> float:
        """The degrees of freedom of the posterior's Student t components, before any truncation."""
        factor = self.bound_errors.compute_factor(self.nodes.values[:1])
        return float(self.bound_prior.compute_posterior(factor).df)

    def _build_nodes(self, points: Array, log_weights: Array) -> NodePosterior:
        """Build the mixture of the conditional posteriors at `points`."""
        node_mask = log_weights > log_weights.max() - NEGLIGIBLE_LOG_RATIO
        values = self.transform(points[node_mask])[0]
        mixture = self.bound_prior.compute_posterior(self.bound_errors.compute_factor(values))
        mixture = mixture.add_log_weights(normalize_logs(log_weights[node_mask]))
        return NodePosterior(self.bound_errors, mixture, values, self.bound_prior)

    @cached_property
    def nodes(self) -> NodePosterior:
        """The posterior on the rule's nodes, which suit moments and other smooth functions."""
        if self.polytopes:
            return self._truncated_posterior[0]
        return self._build_nodes(self.rule.points, self.rule.log_weights)

    def _draw_points(self, size: int) -> tuple[Array, Array]:
        """Return integration points that lie on no lattice, and their log volumes."""
        if not isinstance(self.rule, Lattice):
            return self.rule.points, self.integral.log_volumes
        points, log_proposal = self.rule.draw_points(size)
        return points, -log_proposal - np.log(len(points))

    @cached_property
    def scattered_nodes(self) -> NodePosterior:
        """The posterior on nodes off the lattice, so that draws are not confined to a grid."""
        if self.polytopes or not isinstance(self.rule, Lattice):
            return self.nodes
        size = floor_power_of_two(2**21 / self._factor_elements, 16, 512)  # bounds the memory
        points, log_volumes = self._draw_points(size)
        return self._build_nodes(points, log_volumes + self.integral.compute_log_density(points))

    @cached_property
    def _truncated_posterior(self) -> tuple[NodePosterior, float]:
        """Weighted draws within the polytopes, and `sampling_error` from their replicates."""
        points, log_volumes = self._draw_points(256)
        values = self.transform(points)[0]
        max_size = 2**20 / (len(self.polytopes) * self._column_count)  # bounds the memory
        size = floor_power_of_two(max_size, 256, 2 * MAX_ORTHANT_DRAWS)
        truncations = self.integral.build_truncations(points, log_volumes)
        samples = [truncation.draw_samples(size) for truncation in truncations]
        mixture = Mixture.from_points(
            np.concatenate([sample.beta for sample in samples]),
            np.concatenate([sample.sigma for sample in samples]),
            normalize_logs(np.concatenate([sample.log_weights.ravel() for sample in samples])),
        )
        node_indices = np.concatenate([sample.node for sample in samples])

        log_weights = np.hstack([sample.log_weights for sample in samples])  # (replicates, draws)
        betas = np.hstack([sample.beta.reshape(len(log_weights), size, -1) for sample in samples])
        means = np.einsum("rn,rnk->rk", np.exp(normalize_logs(log_weights)), betas)
        sds = mixture.to_marginals().std()
        # A coefficient that an equality fixes varies only by rounding, and has no sampling error.
        sds = np.where(sds > 1e-12 * np.abs(means[0]), sds, np.inf)
        error = np.max(means.std(axis=0, ddof=1) / sds) / np.sqrt(len(means))
        return NodePosterior(self.bound_errors, mixture, values[node_indices]), float(error)

    @property
    def sampling_error(self) -> float:
        """The largest standard error of a truncated posterior's means, in posterior sds."""
        return self._truncated_posterior[1] if self.polytopes else 0.0

    def build_notes(self) -> list[str]:
        """Describe the error parameters' prior and the numerical accuracy, for a summary."""
        errors, notes = self.bound_errors, []
        if self.transform.dimension:
            notes.append(
                f"{errors.structure.label} prior: {errors.prior_note}. Integrated by "
                f"{self.rule.description}; the error of the log evidence is about "
                f"{self.rule.error:.0e} or less."
            )
        if self.polytopes:
            notes.append(
                "The truncated posterior rests on seeded Sobol draws; its means have errors of "
                f"about {self.sampling_error:.0e} sd, and its intervals of about 0.01 sd."
            )
        return notes

    @cached_property
    def refined_nodes(self) -> NodePosterior:
        """The posterior on nodes that are dense enough for the coefficients' quantiles."""
        if not self.transform.dimension:
            return self.nodes
        size = self._column_count
        return self.refine_nodes(np.eye(size, size + len(self.bound_errors.names)))

    def refine_nodes(self, rows: Array) -> NodePosterior:
        """Subdivide the lattice until the combinations `rows` (m, k + d) have smooth densities.

        A lattice that integrates accurately can still separate the components of adjacent nodes,
        which distorts quantiles. Only the axis that separates them most is subdivided.
        """
        rule = self.rule
        if self.has_point_nodes or not isinstance(rule, Lattice):
            return self.nodes
        if len(self.nodes.values) < len(rule.points):
            return self.nodes
        mixture = self.nodes.map_parameters(rows)
        weights = np.exp(normalize_logs(mixture.log_weights))[..., None]
        locations = (weights * mixture.compute_locations()).sum(axis=1)
        scales = np.median(mixture.to_marginals().scale, axis=1)
        changes = rule.compute_axis_changes(locations) / np.where(scales > 0, scales, np.inf)
        spacings = changes.max(axis=1, initial=0)
        max_count = min(MAX_SUBDIVISIONS, MAX_REFINED_NODES // len(rule.points))
        subdivision_count = int(min(np.ceil(spacings.max()), max_count))
        if spacings.max() < MAX_SMOOTH_SPACING or subdivision_count < 2:
            return self.nodes
        points, log_volumes = rule.subdivide_axis(int(spacings.argmax()), subdivision_count)
        return self._build_nodes(points, log_volumes + self.integral.compute_log_density(points))

    def compute_error_marginal(self, row: Array) -> Marginals:
        """Compute the posterior of `row` @ error parameters, as dense weighted points."""
        if self.has_point_nodes:
            return Marginals.from_points(self.nodes.error_parameters @ row, self.nodes.weights)
        values, weights = self.rule.tabulate_function(
            lambda points: self.bound_errors.to_reported(self.transform(points)[0]) @ row
        )
        return Marginals.from_points(values, weights)

    def _integrate_region(self, region: Polytope, polytopes: Sequence[Polytope]) -> LogEstimate:
        """Integrate over `region` of the error parameters, with coefficients in `polytopes`."""
        if not polytopes and (estimate := self.integral.integrate_region_from_draws(region)):
            return estimate
        transform = self.bound_errors.build_transform(self.transform.equalities, region)
        compute_masses = partial(self._compute_masses, polytopes=polytopes or self.polytopes)
        elements_per_node = self._joint_elements + 1000
        return Integral(transform, compute_masses, elements_per_node, self.integral).log_estimate

    def compute_log_probability(self, restriction: Restriction) -> tuple[float, float]:
        """Compute the log posterior probability of a tighter restriction, and its error."""
        groups = split_by_errors(restriction.polytopes, self._column_count)
        values, errors = zip(*(self._integrate_region(*group) for group in groups))
        log_probability = float(log_sum_exp(list(values))) - self.integral.log_estimate.value
        return min(0.0, log_probability), math.hypot(*errors)


def build_fits(
    bound_errors: BoundErrorStructure,
    bound_prior: BoundPrior,
    restriction: Restriction,
    pilot: Integral | None = None,
    baseline: PosteriorFit | None = None,
) -> list[PosteriorFit]:
    """Build one fit for each region of the error parameters that `restriction` allows."""
    if not restriction.has_inequalities:
        transform = bound_errors.build_transform(restriction.error_equalities)
        return [PosteriorFit(bound_errors, bound_prior, transform, (), pilot, baseline)]
    fits = []
    groups = split_by_errors(restriction.polytopes, bound_errors.design.column_count)
    for region, polytopes in groups:
        transform = bound_errors.build_transform(restriction.error_equalities, region)
        fits.append(PosteriorFit(bound_errors, bound_prior, transform, polytopes, pilot, baseline))
    if len(fits) > 1:
        # A complement may have regions outside the parameter space. If all are, keep them, so that
        # `validate_prior_ordinate` reports it.
        fits = [fit for fit in fits if Integral(fit.transform).log_estimate.value > -np.inf] or fits
        log_masses = np.array([fit.compute_log_polytope_mass() for fit in fits])
        for fit, log_weight in zip(fits, normalize_logs(log_masses)):
            fit.log_prior_weight = log_weight
    return fits
