"""The mass of a polytope under a Student mixture, and weighted draws from inside it.

Given sigma, a component is normal, so its mass is an `Orthant` probability. Sigma is integrated by
quadrature if the polytope is an interval, and sampled otherwise. A component index runs over the
flattened (nodes, mixing values) of the `Mixture`.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import special

from . import student
from .arrays import Array, log_sum_exp, matvec, normalize_logs, sum_squares
from .mixture import Mixture
from .orthant import Orthant, count_polytope_draws
from .sobol import REPLICATE_COUNT, draw_sobol, sample_indices


@dataclass(frozen=True)
class Region:
    """The polytope rows @ beta > bounds, whose bounds may differ by node."""

    rows: Array  # (inequalities, k)
    bounds: Array  # (nodes, inequalities)

    def to_orthant(self, mixture: Mixture) -> Orthant:
        """Standardise the inequalities at sigma = 1, as one system per component of `mixture`."""
        projected = mixture.apply_affine(self.rows)
        roots = projected.root[:, None] * projected.spread[:, :, None]
        bounds = (self.bounds[:, None] - projected.compute_locations()).reshape(-1, len(self.rows))
        return Orthant.from_inequalities(self.rows, roots.reshape(-1, *roots.shape[2:]), bounds)


@dataclass(frozen=True)
class ConditionalMass:
    """The prior mass of disjoint polytopes given sigma and g, which normalises a truncated prior."""

    orthants: Sequence[Orthant]  # one per polytope, with one system per node at sigma × sqrt(g) = 1
    log_g: Array
    _cone_cache: dict[int, Array] = field(default_factory=dict)  # log masses by replicate and node

    @cached_property
    def is_cone(self) -> bool:
        """Whether every boundary passes through the prior mean, so that the mass is scale-invariant."""
        return all(
            (orthant.bounds**2 <= 1e-18 * sum_squares(orthant.loadings)).all()
            for orthant in self.orthants
        )

    @cached_property
    def squared_distances(self) -> Array:
        """The squared distance from the prior mean to the nearest polytope, by component."""
        distances = np.min([orthant.find_nearest_point()[0] for orthant in self.orthants], axis=0)
        return np.outer(distances, np.exp(-self.log_g)).ravel()

    def compute_log_mass(self, components: Array, sigma: Array, replicate: int = 0) -> Array:
        """Return the log mass for paired `components` and `sigma`.

        A cone's masses are cached, because every polytope of a complement requests the same ones.
        """
        nodes, g_indices = np.divmod(components, len(self.log_g))
        if not self.is_cone:
            log_scales = (self.log_g[g_indices] / 2).clip(max=300)
            scales = sigma * np.exp(log_scales)
            return self._sum_log_masses(nodes, scales, replicate)
        node_count = len(self.orthants[0].bounds)
        cache = self._cone_cache.setdefault(replicate, np.full(node_count, np.nan))
        is_new = np.isnan(cache[nodes])
        new_nodes = np.unique(nodes[is_new])
        if len(new_nodes):
            cache[new_nodes] = self._sum_log_masses(new_nodes, np.ones(len(new_nodes)), replicate)
        return cache[nodes]

    def _sum_log_masses(self, nodes: Array, scales: Array, replicate: int) -> Array:
        size = count_polytope_draws(len(self.orthants))
        scaled = (orthant.select_systems(nodes, scales) for orthant in self.orthants)
        return log_sum_exp(
            [orthant.compute_log_mass(replicate, size) for orthant in scaled], axis=0
        )


@dataclass(frozen=True)
class TruncatedDraws:
    """Importance-weighted draws from inside a polytope."""

    log_weights: Array  # (REPLICATES, size): a row's weights sum to an estimate of the mass
    beta: Array  # (REPLICATES × size, k)
    sigma: Array
    node: Array


class Truncation:
    """A mixture restricted to one region, and divided by the conditional prior mass `divisor`, if any.

    The mass of a far region comes mainly from large sigma. So the proposal for sigma adds `excess`
    to the sum of squares df: the squared distance to the region in units of s2, less the part that
    `divisor` cancels. `log_tail_factors` holds the resulting change in the normalising constant.
    """

    def __init__(
        self, mixture: Mixture, region: Region, divisor: ConditionalMass | None = None
    ) -> None:
        self.mixture = mixture
        self.divisor = divisor
        self.orthant = region.to_orthant(mixture)
        self.s2 = mixture.s2.ravel()
        self.log_weights = mixture.log_weights.ravel()
        excess = self.orthant.find_nearest_point()[0] / self.s2
        if divisor is not None:
            excess = excess - divisor.squared_distances / self.s2
        self.excess = np.maximum(excess, -(1 - 1e-12) * mixture.df)
        df = min(mixture.df, student.NORMAL_DF)
        self.log_tail_factors = -df / 2 * np.log1p(self.excess / df)
        self.tilted_sigma = np.sqrt(self.s2 * (1 + self.excess / df))

    def add_log_weights(self, log_node_weights: Array) -> Truncation:
        """Return a copy with `log_node_weights` (nodes,) added to the mixture's log weights."""
        result = copy.copy(self)
        result.log_weights = (self.mixture.log_weights + log_node_weights[:, None]).ravel()
        return result

    @property
    def is_exact(self) -> bool:
        """Whether every polytope is an interval, so that the mass needs no sampling."""
        prior_orthants = self.divisor.orthants if self.divisor else []
        return all(orthant.rank == 1 for orthant in [self.orthant, *prior_orthants])

    @property
    def is_closed_form(self) -> bool:
        """Whether the divisor is independent of sigma, so that an interval needs no quadrature."""
        return self.divisor is None or self.divisor.is_cone

    def approximate_log_masses(self) -> Array:
        """Return the log masses, (components,), up to a slowly varying term."""
        log_masses = self.log_weights + self.log_tail_factors
        if self.divisor is None or self.divisor.is_cone:
            return log_masses
        # A bounded interval's prior mass falls as 1/sqrt(g), which changes the tail in g.
        orthants = self.divisor.orthants
        bounded_count = min(len(orthant.last_columns) - orthant.rank for orthant in orthants)
        log_growth = min(bounded_count, orthants[0].rank) / 2 * np.logaddexp(0, self.divisor.log_g)
        return (log_masses.reshape(-1, len(log_growth)) + log_growth).ravel()

    def _compute_log_ratios(self, components: Array, sigma: Array) -> Array:
        """Return the log ratio of the density of `sigma` to that of its tilted proposal."""
        if np.isinf(self.mixture.df):
            return np.zeros(len(components))
        exponents = (self.excess * self.s2)[components] / (2 * sigma**2)
        return self.log_tail_factors[components] + exponents

    def compute_log_masses(self) -> Array:
        """Return the log masses, (nodes,), without sampling. Requires `is_exact`."""
        df = self.mixture.df
        shape = self.mixture.s2.shape
        lower, upper = self.orthant.compute_first_interval()
        if self.divisor is None or self.divisor.is_cone:
            scales = np.sqrt(self.s2)
            log_terms = self.log_weights + student.compute_log_mass(
                lower / scales, upper / scales, df
            )
            if self.divisor is not None:
                log_terms -= self.divisor.compute_log_mass(
                    np.arange(len(scales)), np.ones(len(scales))
                )
            return log_sum_exp(log_terms.reshape(shape))
        approximate = self.approximate_log_masses().reshape(shape)
        retained = np.flatnonzero(approximate > approximate.max(axis=1, keepdims=True) - 30)
        sigma_ratios, log_rule_weights = _build_sigma_rule(df)
        components = np.repeat(retained, len(sigma_ratios))
        sigma = np.outer(self.tilted_sigma[retained], sigma_ratios).ravel()
        values = student.compute_log_mass(lower[components] / sigma, upper[components] / sigma)
        values += self._compute_log_ratios(components, sigma) - self.divisor.compute_log_mass(
            components, sigma
        )
        log_terms = np.full(len(self.s2), -np.inf)
        log_terms[retained] = log_sum_exp(values.reshape(len(retained), -1) + log_rule_weights)
        return log_sum_exp((self.log_weights + log_terms).reshape(shape))

    def draw_samples(self, size: int, coefficients: bool = True) -> TruncatedDraws:
        """Draw `size` weighted points per replicate; `beta` has no columns unless `coefficients`.

        The Sobol columns give, in order: the constrained coordinates z, the component, sigma, and
        the normals whose projection on the constrained directions is replaced by z.
        """
        rank = self.orthant.rank
        normal_count = self.mixture.root.shape[-1] if coefficients else 0
        uniforms = draw_sobol(size, 2 + rank + normal_count).reshape(REPLICATE_COUNT * size, -1)
        log_proposal = normalize_logs(self.approximate_log_masses())
        components = sample_indices(np.exp(log_proposal), uniforms[:, rank])
        sigma_ratios = student.draw_sigma(uniforms[:, rank + 1], self.mixture.df)
        sigma = self.tilted_sigma[components] * sigma_ratios
        orthant = self.orthant.select_systems(components, sigma)
        tilts = self.orthant.compute_draw_tilts(components, sigma, self.tilted_sigma)
        z, log_masses = orthant.draw_points(uniforms[:, None, :rank], tilts)
        log_weights = (self.log_weights - log_proposal)[components] + log_masses[:, 0]
        log_weights -= np.log(size)
        log_weights += self._compute_log_ratios(components, sigma)
        if self.divisor is not None:
            for replicate, rows in enumerate(np.split(np.arange(len(sigma)), REPLICATE_COUNT)):
                log_weights[rows] -= self.divisor.compute_log_mass(
                    components[rows], sigma[rows], replicate
                )
        nodes, mixing_indices = np.divmod(components, self.mixture.s2.shape[1])
        beta = np.zeros((len(nodes), 0))
        if coefficients:
            normals = special.ndtri(uniforms[:, rank + 2 :])
            projection = matvec(orthant.directions.mT, normals)
            normals += matvec(orthant.directions, z[:, 0] - projection)
            beta = self.mixture.compute_beta(nodes, mixing_indices, sigma, normals)
        return TruncatedDraws(log_weights.reshape(REPLICATE_COUNT, size), beta, sigma, nodes)


def _build_sigma_rule(df: float) -> tuple[Array, Array]:
    """Return nodes and log weights of the trapezoid rule in log sigma, for df / sigma² chi-square."""
    if np.isinf(df):
        return np.ones(1), np.zeros(1)
    sd = np.sqrt(2 / df)
    log_variance = np.arange(-min(8 * sd, 4.5), 8 * sd + 60 / max(df - 1, 1), min(0.7 * sd, 0.35))
    return np.exp(log_variance / 2), normalize_logs(
        -df / 2 * (log_variance + np.expm1(-log_variance))
    )
