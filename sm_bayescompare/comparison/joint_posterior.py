"""The joint posterior of coefficients and error parameters, as `contrast` and `prob` read it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..hypotheses.expression import Leaves
from ..hypotheses.hypothesis import ParameterNamespace
from ..inference.posterior import NodePosterior
from ..inference.posterior_fit import PosteriorFit
from ..inference.specification import Specification
from ..numerics.arrays import Array
from ..numerics.components import SHARED, Components
from ..numerics.lattice import Lattice
from ..numerics.marginals import Marginals
from ..numerics.sobol import REPLICATE_COUNT
from .combinations import build_tail_nodes, compute_marginal

# A combination below this share of its summands' size is zero but for rounding.
ROUNDING_TOLERANCE = 1e-12


class Moments(NamedTuple):
    """The moments of some linear combinations."""

    mean: Array
    sd: Array
    dfs: Array | None = None  # of each combination's own Student t, under a robust covariance


class Part(NamedTuple):
    """One model's weighted share of a joint posterior."""

    nodes: NodePosterior
    rows: Array  # the requested combinations, on this model's own parameters
    replicates: Array  # by node: the replicate that drew it, or SHARED
    df: float  # of the coefficients' tails, which the nodes do not show if they are draws

    def to_components(self, constants: Array) -> Components:
        """Return the distribution of rows @ parameters + `constants`."""
        nodes = self.nodes
        index = np.array([nodes.mixture.log_weights.max(axis=1).argmax()])
        locations = nodes.mixture.select_nodes(index).compute_locations()[0]
        magnitudes = np.append(np.abs(locations).max(axis=0), nodes.error_parameters[index])
        tolerances = ROUNDING_TOLERANCE * (np.abs(self.rows) @ np.abs(magnitudes))
        mixture = nodes.map_parameters(self.rows, constants)
        return Components.from_mixture(mixture, self.replicates, tolerances)

    def find_bounded_rows(self) -> Array:
        """Return which combinations have only error parameters, of bounded support."""
        errors = self.nodes.bound_errors
        is_bounded = np.isfinite([parameter.support for parameter in errors.parameters]).all()
        unbounded_count = errors.design.column_count if is_bounded else None
        return ~self.rows[:, :unbounded_count].any(axis=1)


def label_replicates(count: int, block_count: int = 1) -> Array:
    """Label `count` draws, in `block_count` equal blocks that are each ordered by replicate."""
    return np.arange(count) * (REPLICATE_COUNT * block_count) // count % REPLICATE_COUNT


def build_fit_part(fit: PosteriorFit, rows: Array, log_weight: float = 0.0) -> Part:
    """Return the nodes of `fit` on which the combinations `rows` are continuous."""
    has_errors = rows[:, fit.bound_errors.design.column_count :].any()
    is_sampled = True
    if fit.has_point_nodes:
        nodes = fit.nodes
    elif not fit.transform.dimension:
        nodes, is_sampled = build_tail_nodes(fit), False
    elif has_errors or fit.bound_prior.space.drift is not None:
        nodes = fit.scattered_nodes
    else:
        nodes, is_sampled = fit.refine_nodes(rows), not isinstance(fit.rule, Lattice)
    count = len(nodes.values)
    replicates = np.full(count, SHARED)
    if is_sampled and rows.any():
        replicates = label_replicates(count, len(fit.polytopes) or 1)
    return Part(nodes.add_log_weight(log_weight), rows, replicates, fit.df)


class JointPosterior(ABC):
    """A posterior on the parameters of `namespace`. Every `rows` has a column for each of them."""

    namespace: ParameterNamespace
    #: The model that has the classical estimates, if there is only one.
    specification: Specification | None = None

    @abstractmethod
    def compute_moments(self, rows: Array) -> Moments:
        """Compute the moments of `rows`, or raise UndefinedResultError if they have no posterior."""

    @abstractmethod
    def compute_marginal(self, row: Array, constant: float) -> Marginals:
        """Compute the posterior of row @ parameters + `constant`."""

    @abstractmethod
    def build_parts(self, leaves: Leaves) -> Sequence[Part]:
        """Return the parts, whose weights sum to 1, of the joint posterior of `leaves`."""

    @abstractmethod
    def compute_weight_error(self, probabilities: Array) -> Array:
        """Bound the error that inexact weights of the nodes and models cause in `probabilities`."""

    def build_components(self, parts: Sequence[Part], leaves: Leaves) -> Components:
        """Pool the `parts` of `leaves`."""
        return Components.pool_parts([part.to_components(leaves.constants) for part in parts])


class FitPosterior(JointPosterior):
    """The posterior of one fitted model."""

    specification: Specification

    def __init__(self, specification: Specification, fit: PosteriorFit) -> None:
        self.specification = specification
        self.fit = fit
        self.namespace = specification.bound_errors.namespace

    def _focus_fit(self, rows: Array) -> PosteriorFit:
        return self.specification.likelihood.focus_fit(self.specification, self.fit, rows)

    def compute_moments(self, rows: Array) -> Moments:
        likelihood = self.specification.likelihood
        posterior = likelihood.build_posterior(self.specification, self.fit, rows)
        return Moments(posterior.mean, np.sqrt(posterior.covariance.diagonal()), posterior.dfs)

    def compute_marginal(self, row: Array, constant: float) -> Marginals:
        return compute_marginal(self._focus_fit(row[None]), row, constant)

    def build_parts(self, leaves: Leaves) -> Sequence[Part]:
        """Focus on the gradients, so that a nearly linear expression has the linear one's df."""
        centre = self.compute_moments(leaves.rows).mean + leaves.constants
        gradients = np.array([leaves.compute_gradient(tree, centre) for tree in leaves.trees])
        is_regular = np.isfinite(gradients).all() and gradients.any(axis=1).all()
        return [
            build_fit_part(self._focus_fit(gradients if is_regular else leaves.rows), leaves.rows)
        ]

    def compute_weight_error(self, probabilities: Array) -> Array:
        return self.fit.numerical_error * probabilities * (1 - probabilities)
