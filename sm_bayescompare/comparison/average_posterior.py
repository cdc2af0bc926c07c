"""The joint posterior of a model average, on the parameters of all its models."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..averaging.listed import MIN_LOG_PROBABILITY, WeightedModelSet
from ..averaging.member_pairs import MAX_MEMBERS
from ..averaging.scattered_members import ScatteredPart, scatter_members
from ..averaging.search import Search
from ..averaging.search_result import SearchResult
from ..error_structures.base import BoundErrorStructure
from ..exceptions import UndefinedResultError
from ..hypotheses.expression import Leaves
from ..hypotheses.hypothesis import ParameterNamespace
from ..inference.posterior import NodePosterior, Posterior
from ..numerics.arrays import Array
from ..numerics.components import SHARED, Components
from ..numerics.marginals import MAX_POINT_MASSES, Marginals
from ..numerics.sobol import REPLICATE_COUNT, sample_indices
from .combinations import compute_marginal
from .joint_posterior import JointPosterior, Moments, Part, build_fit_part

# A model with a larger weight is listed for itself, and does not stand for others in a sample.
MAX_SAMPLED_WEIGHT = 2e-3


class PooledCoefficients(NamedTuple):
    """What an average reports about its coefficients."""

    names: list[str]
    terms: Mapping[str, Sequence[int]]
    posterior: Posterior
    mean: Array
    covariance: Array
    untestable_causes: Mapping[str, str]


class AveragePosterior(JointPosterior):
    """A parameter that a model lacks is 0 there, if that is the value that removes it."""

    def __init__(
        self, coefficients: PooledCoefficients, structures: Sequence[BoundErrorStructure]
    ) -> None:
        self._coefficients = coefficients
        self._structures = structures
        self._size = len(coefficients.names)
        self.error_names = [*dict.fromkeys(name for errors in structures for name in errors.names)]
        self.namespace = ParameterNamespace.from_parameters(
            coefficients.names, coefficients.terms, self.error_names
        )

    @cached_property
    def _absent_values(self) -> Array:
        """The value of each error parameter in a model without it: 0, or NaN if there is none."""
        is_nested = dict.fromkeys(self.error_names, True)
        for errors in self._structures:
            if all(name in other.names for other in self._structures for name in errors.names):
                continue
            covariance_errors = errors.covariance_errors
            supports = [item.support for item in covariance_errors.get_unrestricted_parameters()]
            nests = all(low <= 0 <= high for low, high in supports)
            nests = nests and covariance_errors.nests_white_noise()
            for name in errors.names:
                is_nested[name] &= nests and name in covariance_errors.names
        return np.where(list(is_nested.values()), 0.0, np.nan)

    def _find_error_indices(self, errors: BoundErrorStructure) -> list[int]:
        return [self._size + self.error_names.index(name) for name in errors.names]

    def _select_columns(
        self, rows: Array, errors: BoundErrorStructure, indices: Sequence[int]
    ) -> Array:
        """Return `rows` on the parameters of one model, whose coefficients are at `indices`."""
        return rows[:, [*indices, *self._find_error_indices(errors)]]

    def _validate_rows(self, rows: Array) -> None:
        for index in np.flatnonzero(rows.any(axis=0)):
            name = self.namespace.names[index]
            if cause := self._coefficients.untestable_causes.get(name):
                raise UndefinedResultError(
                    f"{name} is untestable under this cov_type, because {cause}. Use other "
                    "coefficients, or model the errors with BayesianGLSCov."
                )
            is_absent = index >= self._size and any(
                name not in errors.names for errors in self._structures
            )
            if is_absent and np.isnan(self._absent_values[index - self._size]):
                raise UndefinedResultError(
                    f"{name} exists in only some of the models, and the others are not its value "
                    "0, so it has no averaged posterior. Use the fit of a model that has it."
                )

    def compute_moments(self, rows: Array) -> Moments:
        self._validate_rows(rows)
        coefficients = self._coefficients
        mean = np.append(coefficients.mean, np.zeros(len(self.error_names)))
        if rows[:, self._size :].any():
            for nodes in coefficients.posterior.parts:
                indices = self._find_error_indices(nodes.bound_errors)
                mean[indices] += nodes.weights @ nodes.error_parameters
        return Moments(rows @ mean, np.array([self._compute_sd(row) for row in rows]))

    def _compute_sd(self, row: Array) -> float:
        indices = np.flatnonzero(row[: self._size])
        covariance = self._coefficients.covariance[np.ix_(indices, indices)]
        if np.isinf(covariance).any():
            return np.inf
        if row[self._size :].any():
            return float(self.compute_marginal(row, 0.0).std()[0])
        return float(np.sqrt(max(row[indices] @ covariance @ row[indices], 0.0)))

    @abstractmethod
    def _iterate_marginals(self, row: Array, constant: float) -> Iterator[Marginals]:
        """Yield the weighted parts of `compute_marginal`."""

    def compute_marginal(self, row: Array, constant: float) -> Marginals:
        parts = list(self._iterate_marginals(row, constant))
        return split_point_masses(Marginals.pool_components(parts))

    @abstractmethod
    def _iterate_scattered_nodes(self) -> Iterator[tuple[NodePosterior, Sequence[int]]]:
        """Yield the parts on continuous error parameters, with their coefficients' indices."""

    def draw_samples(self, size: int, generator: np.random.Generator) -> Array:
        """Return independent draws of [coefficients, sigma², error parameters]."""
        parts = list(self._iterate_scattered_nodes())
        weights = np.array([nodes.weights.sum() for nodes, _ in parts])
        part_indices = sample_indices(weights, generator.random(size))
        draws = np.zeros((size, len(self.namespace.names) + 1))
        draws[:, self._size + 1 :] = self._absent_values
        for part_index in np.unique(part_indices):
            nodes, indices = parts[part_index]
            (rows,) = (part_indices == part_index).nonzero()
            error_columns = [index + 1 for index in self._find_error_indices(nodes.bound_errors)]
            nodes = replace(nodes, mixture=nodes.mixture.expand_shared_root())
            columns = [*indices, self._size, *error_columns]
            draws[np.ix_(rows, columns)] = nodes.draw_samples(len(rows), generator)
        return draws


def split_point_masses(marginal: Marginals) -> Marginals:
    """Split each heavy point mass of one row into copies, so that quantiles are not smoothed there."""
    is_point = marginal.scale[0] == 0
    if not (is_point & np.isinf(marginal.df)).any() and not is_point.all():
        return marginal
    counts = np.where(is_point, np.ceil(4 * MAX_POINT_MASSES * marginal.weights), 1)
    indices = np.arange(len(counts)).repeat(counts.astype(int))
    location, scale = marginal.location[:, indices], marginal.scale[:, indices]
    weights = marginal.weights[indices] / counts[indices]
    return Marginals(location, scale, marginal.df[indices], weights)


class ListedPosterior(AveragePosterior):
    """The mixture of the fits of listed models."""

    def __init__(self, coefficients: PooledCoefficients, models: WeightedModelSet) -> None:
        super().__init__(coefficients, [model.bound_errors for model in models.specifications])
        self._numerical_error = models.model_set.numerical_error
        self._fits = [
            (fit, log_weight + models.log_posterior[index], models.align_columns()[1][index])
            for index in np.flatnonzero(models.log_posterior > MIN_LOG_PROBABILITY).tolist()
            for fit, log_weight in models.weight_fits(index)
        ]

    def _iterate_marginals(self, row: Array, constant: float) -> Iterator[Marginals]:
        for fit, log_weight, indices in self._fits:
            (own_row,) = self._select_columns(row[None], fit.bound_errors, indices)
            marginal = Marginals.from_points(np.full(1, constant), np.ones(1))
            if own_row.any():
                marginal = compute_marginal(fit, own_row, constant)
            yield replace(marginal, weights=np.exp(log_weight) * marginal.weights)

    def build_parts(self, leaves: Leaves) -> Sequence[Part]:
        rows = leaves.rows
        self._validate_rows(rows)
        return [
            build_fit_part(fit, self._select_columns(rows, fit.bound_errors, indices), log_weight)
            for fit, log_weight, indices in self._fits
        ]

    def _iterate_scattered_nodes(self) -> Iterator[tuple[NodePosterior, Sequence[int]]]:
        for fit, log_weight, indices in self._fits:
            nodes = fit.nodes if fit.has_point_nodes else fit.scattered_nodes
            yield nodes.add_log_weight(log_weight), indices

    def compute_weight_error(self, probabilities: Array) -> Array:
        return self._numerical_error * probabilities * (1 - probabilities)


class SubsetPosterior(AveragePosterior):
    """The mixture of the subsets that a search reports, which may be a sample of them."""

    def __init__(
        self, coefficients: PooledCoefficients, search: Search, result: SearchResult
    ) -> None:
        super().__init__(coefficients, search.bound_structures)
        self._search = search
        self._result = result

    @cached_property
    def _scattered_parts(self) -> list[ScatteredPart]:
        return scatter_members(self._search, self._result, self._coefficients.posterior.parts)

    def _iterate_scattered_nodes(self) -> Iterator[tuple[NodePosterior, Sequence[int]]]:
        return ((nodes, range(self._size)) for nodes, _ in self._scattered_parts)

    def build_parts(self, leaves: Leaves) -> Sequence[Part]:
        return self._build_row_parts(leaves.rows)

    def _build_row_parts(self, rows: Array) -> Sequence[Part]:
        self._validate_rows(rows)
        pairs: list[ScatteredPart] = [(nodes, None) for nodes in self._coefficients.posterior.parts]
        if rows[:, self._size :].any():
            pairs = self._scattered_parts
        parts = []
        for nodes, replicates in pairs:
            count, df = len(nodes.values), nodes.mixture.df
            is_drawn = np.isinf(df) and not nodes.mixture.root.size
            if is_drawn or self._has_gibbs_states:  # Random groups give independent draws' error.
                replicates = np.random.default_rng(0).integers(REPLICATE_COUNT, size=count)
            if np.isinf(df):  # Each node fixes sigma, whose tails give the df.
                df = self._search.layout.df
            own_rows = self._select_columns(rows, nodes.bound_errors, range(self._size))
            if replicates is None or not own_rows.any():
                replicates = np.full(count, SHARED)
            parts.append(Part(nodes, own_rows, replicates, df))
        return parts

    def _iterate_marginals(self, row: Array, constant: float) -> Iterator[Marginals]:
        for part in self._build_row_parts(row[None]):
            yield part.nodes.map_parameters(part.rows, constant).to_marginals()

    def build_components(self, parts: Sequence[Part], leaves: Leaves) -> Components:
        """Give a lone coefficient's point mass the probability that the whole search found."""
        components = super().build_components(parts, leaves)
        indices = np.flatnonzero(leaves.rows.any(axis=0))
        if len(indices) != 1 or indices[0] >= self._size or not self._sampled_share:
            return components
        is_zero = (components.location == leaves.constants).all(axis=1)
        is_zero &= ~components.is_varying.any(axis=1)
        inclusion = self._search.compute_nonzero_probabilities(self._result)[indices[0]]
        if is_zero.all() or not is_zero.any() or not 0 < inclusion < 1:
            return components
        log_ratios = np.where(
            is_zero,
            np.log1p(-inclusion) - components.sum_log_weights(is_zero),
            np.log(inclusion) - components.sum_log_weights(~is_zero),
        )
        return replace(components, log_weights=components.log_weights + log_ratios)

    @property
    def _has_gibbs_states(self) -> bool:
        return self._result.sample_sigma2 is not None

    @property
    def _sampled_share(self) -> float:
        """The probability of the models that enter through a sample."""
        share = 1 - self._result.exact_probability
        return 1.0 if self._result.method == "sample" else share * (share > 1e-9)

    @cached_property
    def _weight_sd(self) -> float:
        """The standard error that the models' weights can cause in a probability of 1/2."""
        result = self._result
        weights = np.sort(result.sample_weights)
        sampled = np.diff(weights.cumsum().clip(max=self._sampled_share), prepend=0)
        variance = sampled @ (weights * (weights < MAX_SAMPLED_WEIGHT))
        node_count = sum(len(nodes.values) for nodes in self._coefficients.posterior.parts)
        if self.error_names and node_count > MAX_MEMBERS / 2:  # each model's nodes may be thinned
            variance += np.sum(weights.clip(max=1 / MAX_MEMBERS) ** 2)
        if self._has_gibbs_states:  # whose replicates show this error
            variance = 0.0
        errors = [np.sqrt(variance) / 2, *result.structure_mcse[1:], result.mcse.max(initial=0)]
        return float(np.hypot.reduce(errors))

    def compute_weight_error(self, probabilities: Array) -> Array:
        """Return three standard errors, which stay positive at 0, and the search's own bounds."""
        variances, sd = probabilities * (1 - probabilities), self._weight_sd
        bounds = np.nan_to_num(self._result.error_bound)
        return (
            6 * sd * (np.sqrt(variances) + 2 * sd)
            + self._result.integration_error * variances
            + bounds
        )
