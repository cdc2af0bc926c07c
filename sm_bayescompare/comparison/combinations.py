"""The posterior of linear combinations of the parameters, and the probability of inequalities."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import special

from ..hypotheses.hypothesis import Hypothesis
from ..inference.model_set import fit_posterior
from ..inference.posterior import NodePosterior
from ..inference.posterior_fit import PosteriorFit
from ..inference.restriction import ContradictionError
from ..inference.specification import Specification
from ..numerics import student
from ..numerics.arrays import Array, normalize_logs
from ..numerics.marginals import Marginals
from ..numerics.mixture import Mixture
from ..numerics.sobol import REPLICATE_COUNT, draw_sobol, floor_power_of_two
from ..numerics.subspace import multiply_snapped, reduce_rows


def build_tail_nodes(fit: PosteriorFit) -> NodePosterior:
    """Return the posterior of a fit that has no free error parameter, accurate in far tails."""
    # The short quadrature rule in g that suffices for moments is inaccurate there.
    factor = fit.bound_errors.compute_factor(fit.mode)
    joint = fit.bound_prior.compute_joint(factor, fit.bound_prior)
    return replace(fit.nodes, mixture=replace(joint, log_weights=normalize_logs(joint.log_weights)))


class CombinationPosterior:
    """The posterior of rows @ [coefficients, error parameters], one combination per row."""

    def __init__(self, fit: PosteriorFit, rows: Array) -> None:
        self.fit = fit
        self.rows = rows
        self.column_count = fit.bound_errors.design.column_count
        free_rows = multiply_snapped(rows[:, : self.column_count], fit.bound_prior.space.basis)
        #: The rows that vary independently, conditional on the error parameters.
        self.varying_indices = reduce_rows(free_rows, np.ones(free_rows.shape[1])).row_indices
        #: Whether the posterior is a mixture of nondegenerate, untruncated Student t's.
        self.is_t_mixture = len(self.varying_indices) == len(rows) and not fit.has_point_nodes

    @cached_property
    def mixture(self) -> Mixture:
        """The joint posterior of the combinations."""
        fit = self.fit
        if not self.is_t_mixture:
            return fit.nodes.map_parameters(self.rows)
        if fit.transform.dimension or len(self.rows) > 1:
            return fit.refine_nodes(self.rows).map_parameters(self.rows)
        return build_tail_nodes(fit).map_parameters(self.rows)

    @property
    def is_single_t(self) -> bool:
        """Whether the posterior is one Student t, whose HPD regions have a closed form."""
        return self.is_t_mixture and self.mixture.s2.size == 1

    def compute_first_marginal(self) -> Marginals:
        """Return the posterior of the first combination."""
        if self.varying_indices or self.fit.has_point_nodes:
            return self.mixture.to_marginals()[[0]]
        # The combination is a function of the error parameters alone.
        coefficient_row, error_row = np.split(self.rows[0], [self.column_count])
        space = self.fit.bound_prior.space
        drift = 0.0 if space.drift is None else coefficient_row @ space.drift
        marginal = self.fit.compute_error_marginal(error_row + drift)
        return replace(marginal, location=marginal.location + coefficient_row @ space.offset)

    def draw_samples(self) -> Array:
        """Return one seeded Sobol draw at each of `fit.scattered_nodes`, (nodes, combinations)."""
        mixture = self.fit.scattered_nodes.map_parameters(self.rows)
        node_count = len(self.fit.scattered_nodes.values)
        replicate_size = floor_power_of_two(2 * node_count / REPLICATE_COUNT, 1, 2**16)
        dimension = 2 + mixture.root.shape[-1]  # the component, sigma and the normal variates
        uniforms = draw_sobol(replicate_size, dimension).reshape(-1, dimension)
        uniforms = uniforms[np.random.default_rng(0).permutation(node_count)]
        cumulative_weights = np.cumsum(np.exp(normalize_logs(mixture.log_weights)), axis=1)
        components = (cumulative_weights[:, :-1] < uniforms[:, :1]).sum(axis=1)
        nodes = np.arange(node_count)
        scales = np.sqrt(mixture.s2[nodes, components])
        sigma = scales * student.draw_sigma(uniforms[:, 1], mixture.df)
        return mixture.compute_beta(nodes, components, sigma, special.ndtri(uniforms[:, 2:]))


def compute_marginal(fit: PosteriorFit, row: Array, constant: float = 0.0) -> Marginals:
    """Return the posterior of row @ [coefficients, error parameters] + constant."""
    posterior = CombinationPosterior(fit, row[None])
    if posterior.is_t_mixture or not fit.transform.dimension:
        return fit.refine_nodes(row[None]).map_parameters(row[None], constant).to_marginals()
    marginal = posterior.compute_first_marginal()
    return replace(marginal, location=marginal.location + constant)


def compute_log_probability(
    specification: Specification, fit: PosteriorFit, hypothesis: Hypothesis
) -> tuple[float, float]:
    """Return the log probability of the inequalities, given any equalities, and the log's error."""
    if not hypothesis.has_inequalities:
        raise ValueError(
            f"hypothesis={hypothesis.text!r} is a point, which has probability zero under a "
            "continuous posterior. Use bayes_factor or hpd_test."
        )
    if len(hypothesis.rows):
        specification = specification.add_hypothesis(hypothesis.drop_inequalities()).detach_parent()
        fit = fit_posterior(specification)
    try:
        restriction = specification.add_hypothesis(hypothesis).restriction
    except ContradictionError:
        return -np.inf, 0.0
    rows = np.vstack([polytope.rows for polytope in restriction.polytopes])
    fit = specification.likelihood.focus_fit(specification, fit, rows)
    return fit.compute_log_probability(restriction)
