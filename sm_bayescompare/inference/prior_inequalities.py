"""A model's inequalities, sorted by the part of the prior that gives their probability."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from ..error_structures.base import BoundErrorStructure
from ..error_structures.iid import IID
from ..exceptions import UndefinedResultError
from ..numerics.arrays import Array, log_sum_exp
from ..numerics.orthant import count_polytope_draws
from ..numerics.polytope import Polytope
from ..numerics.subspace import multiply_snapped
from ..numerics.truncation import ConditionalMass, Truncation
from ..priors.base import BoundPrior, ScaledPrior
from .integral import Integral, LogEstimate
from .restriction import to_regions


@dataclass(frozen=True)
class _WeightedMass(ConditionalMass):
    """The mass of polytopes that also restrict stated coefficients, whose prior is independent."""

    log_weights: Sequence[float] = field(default=(), kw_only=True)  # by orthant
    # The mass of the polytopes that restrict only stated coefficients.
    log_constant: float = field(default=-np.inf, kw_only=True)

    @cached_property
    def squared_distances(self) -> Array:
        return super().squared_distances * (self.log_constant == -np.inf)

    def _sum_log_masses(self, nodes: Array, scales: Array, replicate: int) -> Array:
        size = count_polytope_draws(len(self.orthants))
        log_masses = [
            log_weight + orthant.select_systems(nodes, scales).compute_log_mass(replicate, size)
            for log_weight, orthant in zip(self.log_weights, self.orthants)
        ]
        return np.logaddexp(log_sum_exp(log_masses, axis=0), self.log_constant)


def _find_dependent_rows(polytope: Polytope, basis: Array) -> Array:
    """Return the mask of the inequalities that vary along `basis`."""
    return multiply_snapped(polytope.rows[:, : len(basis)], basis).any(axis=1)


class PriorInequalities:
    """The parts of disjoint polytopes whose prior mass normalises a truncated prior.

    `scaled` has each polytope's inequalities on coefficients whose prior sigma scales, and their
    mass divides the prior given sigma and g. If there are none, `marginal` has the polytopes whose
    mass divides it once. Both are empty if the mass is 1.
    """

    def __init__(
        self,
        polytopes: Sequence[Polytope],
        bound_prior: BoundPrior,
        bound_errors: BoundErrorStructure,
    ) -> None:
        self._bound_prior, self._bound_errors = bound_prior, bound_errors
        self.scaled: list[Polytope] = []
        self.marginal: list[Polytope] = []
        self._stated: list[Polytope] = []
        flat_count = bound_prior.flat_count
        flat_basis, stated_basis, scaled_basis = np.hsplit(
            bound_prior.space.basis, [flat_count, flat_count + bound_prior.stated_count]
        )
        # An inequality on a flat direction holds in every model compared, so its mass cancels.
        proper = [polytope[~_find_dependent_rows(polytope, flat_basis)] for polytope in polytopes]
        if not all(proper):
            return
        masks = [_find_dependent_rows(polytope, scaled_basis) for polytope in proper]
        if not bound_prior.has_marginal_prior:
            self.scaled = proper
        elif not bound_prior.conditions_on_sigma or not any(mask.any() for mask in masks):
            self.marginal = proper
        else:
            self.scaled = [polytope[mask] for polytope, mask in zip(proper, masks)]
            self._stated = [polytope[~mask] for polytope, mask in zip(proper, masks)]
            has_ties = any(part.rows[:, len(flat_basis) :].any() for part in self._stated)
            has_ties |= any(self._stated) and bound_prior.space.drift is not None
            if has_ties or any(_find_dependent_rows(p, stated_basis).any() for p in self.scaled):
                raise UndefinedResultError(
                    "These inequalities link coefficients that have Informative priors with "
                    "others, whose prior is proper only given sigma, so their joint prior "
                    "probability is not available. Name all their coefficients in "
                    "Informative(...), test the inequalities separately, or use prob()."
                )

    def _truncate_prior(self, polytope: Polytope, values: Array) -> list[Truncation]:
        errors = np.zeros((len(values), len(self._bound_errors.names)))
        prior = self._bound_prior.build_prior_mixture(errors)
        return [Truncation(prior, region) for region in to_regions([polytope], errors)]

    @cached_property
    def _stated_masses(self) -> list[LogEstimate]:
        """The log prior mass of each polytope's inequalities on stated coefficients."""
        if not any(self._stated):
            return []
        transform = IID().bind(self._bound_errors.design).build_transform()
        return [
            Integral(transform, partial(self._truncate_prior, polytope)).log_estimate
            if len(polytope)
            else LogEstimate(0.0, 0.0)
            for polytope in self._stated
        ]

    @property
    def numerical_error(self) -> float:
        """The error of the log of the divisor, from its stated coefficients."""
        return max((mass.error for mass in self._stated_masses), default=0.0)

    def build_divisor(self, prior: ScaledPrior, errors: Array) -> ConditionalMass:
        """Build the prior mass given sigma and g, at the error parameters `errors` (nodes, d)."""
        regions = to_regions([polytope for polytope in self.scaled if len(polytope)], errors)
        orthants = [region.to_orthant(prior.to_unit_normal()) for region in regions]
        if not self._stated_masses:
            return ConditionalMass(orthants, prior.log_g)
        log_masses = np.array([mass.value for mass in self._stated_masses])
        is_scaled = np.array([len(polytope) > 0 for polytope in self.scaled])
        return _WeightedMass(
            orthants,
            prior.log_g,
            log_weights=log_masses[is_scaled].tolist(),
            log_constant=float(np.logaddexp.reduce(log_masses[~is_scaled])),
        )
