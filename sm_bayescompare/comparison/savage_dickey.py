"""The Savage-Dickey density ratio: a Bayes factor from the larger model's densities alone."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ..exceptions import UndefinedResultError
from ..inference.integral import Integral
from ..numerics import student
from ..numerics.arrays import Array, log_sum_exp, normalize_logs
from ..numerics.level_sets import build_kernel_curve
from ..numerics.marginals import Marginals
from ..numerics.mixture import Mixture
from ..numerics.subspace import multiply_snapped
from ..priors.base import BoundPrior
from .model_pair import ModelPair
lazy from ..priors.bound_informative import split_directions

type Curve = tuple[Array, Array]  # abscissae and densities

VALUES_PER_COEFFICIENT = 400  # memory per node, for batching: roughly one value per component of g
MAX_LOG_SD = 300  # keeps a variance, exp(600), below the largest float, exp(709)


def _compute_log_unity(values: Array) -> Array:
    """Return log 1 at each node, so that an `Integral` is over the prior alone."""
    return np.zeros(len(values))


def _add_stated_prior(scaled: Mixture, bound_prior: BoundPrior, errors: Array) -> Mixture:
    """Add the independent stated directions to the prior `scaled`; both have one node and s2 = 1."""
    stated = bound_prior.build_prior_mixture(errors)
    indices, stated_indices = np.divmod(np.arange(scaled.s2.size * stated.s2.size), stated.s2.size)
    log_weights = scaled.log_weights[:, indices] + stated.log_weights[:, stated_indices]
    # Take the stated coordinates from `stated`, and the others from `scaled`.
    basis = bound_prior.space.basis
    columns = slice(bound_prior.flat_count, bound_prior.flat_count + bound_prior.stated_count)
    differences = np.linalg.lstsq(basis, (stated.offset - scaled.offset)[0])[0]
    return Mixture(
        scaled.offset + basis[:, columns] @ differences[columns],
        np.dstack([scaled.root, stated.root]),
        np.dstack([scaled.coordinates[:, indices], stated.coordinates[:, stated_indices]]),
        np.dstack([scaled.spread[:, indices], stated.spread[:, stated_indices]]),
        np.ones(log_weights.shape),
        np.inf,
        log_weights,
    )


class DensityRatio:
    """The posterior and prior densities of H1 at the equalities of H0, and their Bayes factor.

    The m equalities are `rows` @ beta + `error_rows` @ theta = `values`, with shapes (m, k), (m, p)
    and (m,), for k coefficients and p error parameters. Equalities on theta alone are not among
    them: they restrict `h0_fit.transform`. The ratio is Dickey's (1971). Where H0's prior is not
    H1's conditioned on the equalities, it is corrected as in Verdinelli and Wasserman (1995).
    """

    def __init__(self, model_pair: ModelPair) -> None:
        self.model_pair = model_pair
        h1 = model_pair.h1
        if (prior := h1.prior.to_conditional()) is not h1.prior:
            h1 = replace(h1, prior=prior)
        h1 = h1.drop_inequalities()
        # In this pair H0 has exactly the conditioned prior, so the ratio needs no correction.
        self.conditioned_pair = model_pair
        if h1 is not model_pair.h1:
            self.conditioned_pair = ModelPair.from_argument(h1, model_pair.hypothesis)
        (self.h1_fit,), (self.h0_fit,) = self.conditioned_pair.model_set.fits
        tested = self.conditioned_pair.h0.restriction.equalities[len(h1.restriction.equalities) :]
        self.rows, self.error_rows = np.hsplit(tested.rows, [h1.design.column_count])
        self.values = tested.bounds
        self._scaled_indices, self._marginal_map = self._split_equalities()

    def _split_equalities(self) -> tuple[list[int], Array]:
        """Return the equalities whose prior sigma scales, and combinations that have a marginal one.

        Together they map the m equalities with determinant ±1, so the ordinates multiply.
        """
        bound_prior, identity = self.h1_fit.bound_prior, np.eye(len(self.rows))
        if not bound_prior.conditions_on_sigma:
            return [], identity
        if not bound_prior.stated_count:
            return list(range(len(identity))), identity[:0]
        basis = bound_prior.space.basis[:, bound_prior.flat_count + bound_prior.stated_count :]
        marginal, scaled = split_directions(identity, multiply_snapped(self.rows, basis).T)
        return scaled.argmax(axis=0).tolist(), marginal.T

    @property
    def conditions_on_sigma(self) -> bool:
        """Whether the ordinates are conditional on sigma, because the marginal prior is improper."""
        return self.h1_fit.bound_prior.conditions_on_sigma and len(self.rows) > 0

    @property
    def conditions_on_g(self) -> bool:
        """Whether the ordinates are at the posterior median of g, because the prior has a pole."""
        mixing = self.h1_fit.bound_prior.mixing
        return mixing is not None and mixing.pole_dimension < np.inf

    def describe_condition(self) -> str:
        """Return the note on what the densities are conditional on, if anything."""
        if not self.conditions_on_sigma:
            return ""
        condition = "sigma = s"
        if self.conditions_on_g:
            condition += " and the posterior median of g"
        if self.h1_fit.transform.dimension:
            condition += ", with the error parameters at their mode"
        return (
            f"The prior is proper only given sigma, so the densities are shown at {condition}; "
            "the correction averages over the rest."
        )

    def _compute_log_numerator(self, nodes: Array) -> Array:
        """Return the log evidence plus the log posterior ordinate at each of `nodes`, (nodes, p).

        If the prior conditions on sigma, the ordinate is replaced by the posterior mean, over sigma
        and g, of the ratio of the conditional posterior and prior ordinates.
        """
        bound_prior, h0_prior = self.h1_fit.bound_prior, self.h0_fit.bound_prior
        factor = self.h1_fit.bound_errors.compute_factor(nodes)
        errors = factor.error_parameters
        log_tilt = self.h1_fit.compute_log_prior_tilt(errors)
        if not len(self.rows):
            return bound_prior.compute_log_evidence(factor) + log_tilt
        targets = self.values - errors @ self.error_rows.T
        if not bound_prior.conditions_on_sigma:
            joint = bound_prior.compute_joint(factor, h0_prior).apply_affine(self.rows)
            return joint.compute_log_ordinates(targets) + log_tilt
        joint, prior = bound_prior.compute_conditional_joint(factor, h0_prior)
        log_scale, distance = joint.apply_affine(self.rows).compute_distances(targets)
        indices, marginal_count = self._scaled_indices, len(self._marginal_map)
        unit_prior = prior.to_unit_normal().apply_affine(self.rows[indices])
        prior_log_scale, prior_distance = unit_prior.compute_distances(targets[:, indices])
        # Given g, the ratio of normal densities has a closed-form mean over sigma.
        excess = (distance - prior_distance * np.exp(-prior.log_g)) / joint.s2
        excess = np.maximum(excess, (-1 + 1e-15) * joint.df)
        log_mean = student.compute_log_density(excess, joint.df, marginal_count)
        log_mean -= marginal_count / 2 * np.log(joint.s2)
        log_weights = joint.log_weights + prior_log_scale + len(indices) * prior.log_g / 2
        return log_sum_exp(log_weights - log_scale + log_mean) + log_tilt

    def _compute_log_denominator(self, nodes: Array) -> Array:
        """Return the log prior ordinate at each of `nodes`, unless the numerator includes it."""
        errors = self.h1_fit.bound_errors.to_reported(nodes)
        log_tilt = self.h1_fit.compute_log_prior_tilt(errors)
        if not len(self._marginal_map):
            return log_tilt
        rows = multiply_snapped(self._marginal_map, self.rows)
        prior = self.h1_fit.bound_prior.build_prior_mixture(errors).apply_affine(rows)
        targets = (self.values - errors @ self.error_rows.T) @ self._marginal_map.T
        return prior.compute_log_ordinates(targets) + log_tilt

    @cached_property
    def _log_integrals(self) -> tuple[float, float, float]:
        """The logs of the ratio's numerator and denominator, and the error of their difference."""
        self.h0_fit.log_prior_mass  # noqa: B018 - raises if the prior ordinate is zero or infinite
        transform, integral = self.h0_fit.transform, self.h1_fit.integral
        joint_size = self.h1_fit.bound_prior.joint_size
        node_size = (VALUES_PER_COEFFICIENT + 4 * joint_size) * self.rows.shape[1]
        numerator = Integral(transform, self._compute_log_numerator, node_size, integral.pilot)
        log_joint, joint_error = numerator.log_estimate
        log_prior, prior_error = Integral(
            transform, self._compute_log_denominator, node_size
        ).log_estimate
        error = float(np.linalg.norm([joint_error, prior_error, self.h1_fit.numerical_error]))
        return log_joint - integral.log_estimate[0], log_prior - self.h1_fit.log_prior_mass, error

    def compute_log_bf10(self) -> tuple[float, float]:
        """Return log BF10 and its numerical error."""
        log_posterior, log_prior, error = self._log_integrals
        log_bf10 = log_prior - log_posterior
        if self.conditioned_pair is self.model_pair:
            return log_bf10, error
        log_bf10 = log_bf10 + self.model_pair.log_bf10 - self.conditioned_pair.log_bf10
        return log_bf10, float(np.hypot(error, self.model_pair.model_set.numerical_error))

    @cached_property
    def _distributions(self) -> tuple[Mixture, Mixture]:
        """The posterior and the prior of the m tested combinations."""
        fit = self.h1_fit
        if fit.bound_prior.conditions_on_sigma:
            return self._build_conditional_distributions()
        if self.error_rows.any():
            rule = Integral(fit.transform, _compute_log_unity).rule
            errors = fit.bound_errors.to_reported(fit.transform(rule.points)[0])
            prior = fit.bound_prior.build_prior_mixture(errors).add_log_weights(rule.log_weights)
        else:
            errors = fit.bound_errors.to_reported(fit.mode)
            prior = fit.bound_prior.build_prior_mixture(errors)
        rows = np.hstack([self.rows, self.error_rows])
        posterior = fit.refine_nodes(rows).map_parameters(rows)
        return posterior, prior.apply_affine(self.rows, errors @ self.error_rows.T)

    def _build_conditional_distributions(self) -> tuple[Mixture, Mixture]:
        """Return `_distributions` at sigma = s, with the error parameters at their mode."""
        mode = self.h0_fit.mode if self.h0_fit.transform.equalities else self.h1_fit.mode
        factor = self.h1_fit.bound_errors.compute_factor(mode)
        bound_prior = self.h1_fit.bound_prior
        s2 = self.conditioned_pair.h1.classical.estimates.s2
        posterior, scaled = bound_prior.condition_on_sigma(factor, s2)
        # Components that differ in other mixing variables share a value of g and its weight.
        log_g, indices, counts = np.unique(scaled.log_g, return_index=True, return_counts=True)
        log_weights, prior_log_weights = posterior.log_weights, scaled.log_weights[indices]
        prior_log_weights = prior_log_weights + np.log(counts)
        if self.conditions_on_g:
            joint, all_scaled = bound_prior.compute_conditional_joint(factor, bound_prior)
            median = np.searchsorted(np.cumsum(np.exp(normalize_logs(joint.log_weights))), 0.5)
            log_g, prior_log_weights = all_scaled.log_g[[median]], np.zeros(1)
            log_weights = np.where(scaled.log_g == log_g, log_weights, -np.inf)
        posterior = replace(posterior, log_weights=normalize_logs(log_weights))
        log_root_g = np.minimum(log_g / 2, MAX_LOG_SD)
        root_g = np.exp(log_root_g)
        sds = np.sqrt(s2) * root_g[None, :, None] * np.ones(scaled.root.shape[-1])
        ones = np.ones((1, len(log_g)))
        prior = Mixture(
            scaled.centre, scaled.root, 0 * sds, sds, ones, np.inf, prior_log_weights[None]
        )
        if len(self._marginal_map):
            prior = _add_stated_prior(prior, bound_prior, factor.error_parameters)
        offsets = factor.error_parameters @ self.error_rows.T
        return posterior.apply_affine(self.rows, offsets), prior.apply_affine(self.rows, offsets)

    @cached_property
    def log_ordinates(self) -> tuple[float, float]:
        """The log posterior density and the log prior density at the hypothesis."""
        if not self.conditions_on_sigma:
            return self._log_integrals[:2]
        posterior, prior = self._distributions
        log_posterior = float(posterior.compute_log_ordinates(self.values[None])[0])
        log_prior = float(prior.compute_log_ordinates(self.values[None])[0])
        if self.h0_fit.transform.dimension < self.h1_fit.transform.dimension:
            # H0 also fixes error parameters, so multiply by their marginal ordinates.
            integral = self.h1_fit.integral
            log_joint = Integral(self.h0_fit.transform, integral.compute_masses).log_estimate[0]
            log_posterior = log_posterior + log_joint - integral.log_estimate[0]
            log_prior += self._log_integrals[1]
            if len(self._marginal_map):  # which that term and the prior above both include
                log_prior -= float(self._compute_log_denominator(self.h0_fit.mode)[0])
        return log_posterior, log_prior

    def compute_curves(self) -> tuple[Array, float, Curve, Curve]:
        """Return one equality's row and value, and the posterior and prior densities along it."""
        if not len(self.rows):
            return self._compute_error_curves()
        posterior, prior = self._distributions
        quantiles = posterior.to_marginals()[[0]].compute_quantiles([0.0005, 0.9995])
        limits = np.append(quantiles, self.values[0])
        margin = 0.15 * np.ptp(limits)
        grid = np.linspace(limits.min() - margin, limits.max() + margin, 301)
        points = np.column_stack([grid, np.tile(self.values[1:], (len(grid), 1))])
        posterior_curve = grid, np.exp(posterior.compute_log_density(points))
        prior_curve = grid, np.exp(prior.compute_log_density(points))
        row = np.append(self.rows[0], self.error_rows[0])
        return row, self.values[0], posterior_curve, prior_curve

    def _compute_error_curves(self) -> tuple[Array, float, Curve, Curve]:
        """Return `compute_curves` for a hypothesis on the error parameters alone."""
        equalities = self.conditioned_pair.h0.restriction.error_equalities
        if not len(equalities):
            raise UndefinedResultError(
                "The fit already imposes this hypothesis, so there is no density to plot."
            )
        error_row, transform = equalities.rows[-1], self.h1_fit.transform
        prior_table = Integral(transform, _compute_log_unity).rule.tabulate_function(
            lambda points: transform.to_reported(transform(points)[0]) @ error_row
        )
        posterior = build_kernel_curve(self.h1_fit.compute_error_marginal(error_row))
        prior = build_kernel_curve(Marginals.from_points(*prior_table))
        row, value = np.append(np.zeros(self.rows.shape[1]), error_row), equalities.bounds[-1]
        return row, value, (posterior.x, posterior.densities), (prior.x, prior.densities)
