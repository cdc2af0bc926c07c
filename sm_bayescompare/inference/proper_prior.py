"""The Zellner-Siow prior of the tested coefficients, as a density at draws of the coefficients."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..numerics import student
from ..numerics.arrays import Array, iter_batches, log_sum_exp
from ..numerics.factor import compute_log_det, compute_r
from ..numerics.polytope import Polytope
from ..numerics.subspace import multiply_snapped
from ..numerics.truncation import ConditionalMass, Region
from ..priors.base import ScaledPrior
from ..priors.bound_g_prior import BoundGPrior
from ..priors.g_priors import ZellnerSiow

# The spacing of the table of a region's log prior mass, in the log of the prior's sd.
MASS_TABLE_STEP = 0.05


class ProperPrior:
    """One compared model's prior, for a likelihood that is sampled.

    The tested coordinates d are orthonormal under X'X, and orthogonal to the flat directions.
    Given g they are normal with variance g times a draw's own variance, which makes them Cauchy.
    """

    def __init__(
        self,
        x: Array,
        nobs: float,
        r: Array,
        bound_prior: BoundGPrior,
        polytopes: Sequence[Polytope],
    ) -> None:
        """Bind the prior to b = `r` @ beta, truncated to `polytopes` of beta. `x` is a root of X'X."""
        space, flat_count = bound_prior.space, bound_prior.flat_count
        self.bound_prior = bound_prior
        self.count = space.dimension - flat_count
        self.nobs = nobs
        q, triangle = np.linalg.qr(x @ space.basis)
        tested_block = triangle[flat_count:, flat_count:]
        log_volume = compute_log_det(compute_r(r @ space.basis))
        self.log_constant = float(compute_log_det(tested_block) - log_volume)
        rows = q[:, flat_count:].T @ x
        centre = np.zeros(len(r)) if bound_prior.centre is None else bound_prior.centre
        self._rows, self._centre = rows @ np.linalg.inv(r), rows @ centre
        #: beta = location + root @ d + a combination of the flat directions.
        self.root = space.basis[:, flat_count:] @ np.linalg.inv(tested_block)
        self.location = space.offset + self.root @ (rows @ (centre - space.offset))
        # An inequality on a flat direction holds in every model compared, so its mass cancels.
        flat_basis = space.basis[:, :flat_count]
        polytopes = [
            part[~multiply_snapped(part.rows, flat_basis).any(axis=1)] for part in polytopes
        ]
        self._polytopes = polytopes if all(polytopes) else []

    @property
    def cauchy_g(self) -> float:
        """The squared scale of the Cauchy distribution, in units of a draw's variance."""
        assert isinstance(self.bound_prior.mixing, ZellnerSiow)
        return self.nobs * self.bound_prior.mixing.scale**2

    def compute_log_density(self, coefficients: Array, variances: Array) -> Array:
        """Compute the log density at `coefficients` b (k, draws), without `log_constant`."""
        deviations = self._rows @ coefficients - self._centre[:, None]
        distances = np.einsum("ld,ld->d", deviations, deviations) / variances
        if self._polytopes:
            return self._mix_truncated_normals(distances, np.log(variances))
        log_densities = student.compute_log_density(distances / self.cauchy_g, 1.0, self.count)
        return log_densities - self.count / 2 * np.log(self.cauchy_g * variances)

    @cached_property
    def _mass(self) -> ConditionalMass:
        zero = np.zeros(1)
        normal = ScaledPrior(self.location[None], self.root[None], zero, zero).to_unit_normal()
        regions = [Region(part.rows, part.bounds[None]) for part in self._polytopes]
        return ConditionalMass([region.to_orthant(normal) for region in regions], zero)

    def _mix_truncated_normals(self, distances: Array, log_variances: Array) -> Array:
        """Integrate over g. As with normal errors, each normal is renormalised in the polytopes."""
        assert self.bound_prior.mixing
        log_mode = float(np.log1p(np.median(distances)))
        log_g, log_weights = self.bound_prior.mixing.build_grid(
            self.nobs, self.bound_prior.flat_count, self.count, log_mode, 0
        )
        lowest, highest = log_variances.min() + log_g.min(), log_variances.max() + log_g.max()
        knots = np.arange(lowest / 2, min(highest / 2, 300) + MASS_TABLE_STEP, MASS_TABLE_STEP)
        log_masses = self._mass.compute_log_mass(np.zeros(len(knots), dtype=int), np.exp(knots))
        log_weights = log_weights - self.count / 2 * (np.log(2 * np.pi) + log_g)
        result = np.empty(len(distances))
        for batch in iter_batches(len(distances), 8 * len(log_g)):
            log_terms = log_weights - distances[batch, None] * np.exp(-log_g) / 2
            log_terms -= np.interp((log_variances[batch, None] + log_g) / 2, knots, log_masses)
            result[batch] = log_sum_exp(log_terms)
        return result - self.count / 2 * log_variances
