"""One model's share of the prediction of some rows, with any absorbed or random effects."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from ..data.design import Design
from ..error_structures.effect_predictions import EffectPrediction, EffectRows
from ..inference.posterior import NodePosterior
from ..numerics.arrays import Array, matvec
from ..numerics.marginals import Marginals
from . import new_rows
from .draws import EffectSampler, Parameters, draw_innovations
from .random_effects import compute_effect_means, reduce_effect_nodes


def find_distinct_nodes(values: Array) -> tuple[Array, Array]:
    """Return the distinct rows of `values` (nodes, parameters), and each node's index in them."""
    if not values.shape[1]:
        return values[:1], np.zeros(len(values), dtype=int)
    distinct_nodes, node_indices = np.unique(values, axis=0, return_inverse=True)
    return distinct_nodes, node_indices.ravel()


class HeldOutRows(NamedTuple):
    """Rows of the fitted dataset that a fit omits, in place of new data."""

    find_design: Callable[[Design], Design]  # from the fit's design, the same columns on these rows


class PredictionRows:
    """The regressors, absorbed levels and weights of `data`, or of the fitted rows, in one design."""

    def __init__(self, design: Design, data: Any, weights: Any) -> None:
        # Selects these rows from the error structure's variances.
        self.variance_indices: Array | slice = slice(None)
        if data is None or isinstance(data, HeldOutRows):
            if weights is not None:
                raise ValueError("weights= describes new rows. Pass it with data.")
            fitted, design = design, data.find_design(design) if data else design
            self.index = design.index
            self.dataset = design.dataset
            self.variance_indices = np.flatnonzero(design.dataset.subset_mask).searchsorted(
                design.rows
            )
            self.x = design.columns[:, :-1]
            self.absorbed_codes = [
                fitted_levels.get_indexer(levels)[codes]
                for (codes, levels), (_, fitted_levels) in zip(
                    design.absorbed_levels, fitted.absorbed_levels
                )
            ]
            if data and fitted.absorber:
                self.absorbed_codes[0][~fitted.absorber.is_identified(self.absorbed_codes)] = -1
            self.weights = np.ones(design.nobs) if design.weights is None else design.weights
        else:
            self.dataset = new_rows.read_new_dataset(design, data, weights)
            self.index = self.dataset.index
            self.dataset.build_timeline = partial(new_rows.build_new_timeline, design, self.dataset)
            self.x = design.regressors.build_new_matrix(self.dataset)[:, design.source_indices]
            self.absorbed_codes = new_rows.find_absorbed_codes(design, self.dataset)
            row_weights = new_rows.get_row_weights(self.dataset)
            self.weights = np.where(row_weights > 0, row_weights, np.nan)
        has_levels = np.all([codes >= 0 for codes in self.absorbed_codes], axis=0)
        self.is_complete = np.isfinite(self.x).all(axis=1) & has_levels

    def read_effect_rows(self, errors: Any) -> EffectRows:
        """Return these rows' terms in the random effects of `errors`, and their absorbed levels."""
        weights = np.nan_to_num(self.weights, nan=1.0)
        terms = errors.read_term_rows(self.dataset, weights, self.variance_indices)
        terms = [term._replace(values=term.values / np.sqrt(weights)) for term in terms]
        return EffectRows(terms, *self.absorbed_codes)


class ModelPrediction:
    """One model's share of the predictive distribution.

    At each node, a row's mean is linear in the coefficients, plus noise from absorbed effects.
    """

    def __init__(self, nodes: NodePosterior, rows: PredictionRows) -> None:
        self.nodes = nodes
        self.rows = rows
        self.distinct_nodes, self.node_indices = find_distinct_nodes(nodes.values)

    @cached_property
    def effects(self) -> Array | None:
        """The absorbed effects in [X y], as (distinct nodes, rows, k + 1)."""
        codes = self.rows.absorbed_codes
        return (
            self.nodes.bound_errors.estimate_effects(self.distinct_nodes, codes) if codes else None
        )

    @staticmethod
    def from_nodes(nodes: NodePosterior, rows: PredictionRows) -> ModelPrediction:
        has_effects = nodes.bound_errors.predicts_effects
        return (_GroupPrediction if has_effects else ModelPrediction)(nodes, rows)

    def thin_nodes(self) -> ModelPrediction:
        """Return the prediction on nodes that are few enough for quantiles."""
        return ModelPrediction(self.nodes.thin_nodes(), self.rows)

    def find_complete_rows(self) -> Array:
        """Return the mask of the rows whose mean is defined."""
        return self.rows.is_complete

    def compute_means(self) -> Array:
        """Compute the rows' means, times the model's weight."""
        mixture = self.nodes.mixture
        means = self.rows.x @ mixture.mean()
        if self.effects is None:
            return means
        # A row's absorbed effect is effects @ [-beta, 1], averaged over the nodes.
        return means + matvec(self.effects, self._sum_node_multipliers()).sum(axis=0)

    def _sum_node_multipliers(self) -> Array:
        """Return the mean of [-beta, 1] at each distinct node, times its weight."""
        nodes = self.nodes
        node_multipliers = np.column_stack([-nodes.mixture.compute_node_means(), nodes.weights])
        multipliers = np.zeros((len(self.distinct_nodes), node_multipliers.shape[1]))
        np.add.at(multipliers, self.node_indices, node_multipliers)
        return multipliers

    @cached_property
    def error_variances(self) -> Array:
        """The variances of the rows' errors over sigma², as (distinct nodes, rows)."""
        variances = self.nodes.bound_errors.compute_variances(
            self.distinct_nodes, self.rows.dataset
        )
        if variances.shape[1] != 1:
            variances = variances[:, self.rows.variance_indices]
        return variances / self.rows.weights

    @cached_property
    def effect_variances(self) -> Array:
        """The variances of the estimated absorbed effects over sigma², as (distinct nodes, rows)."""
        codes = self.rows.absorbed_codes
        return self.nodes.bound_errors.compute_effect_variances(self.distinct_nodes, codes)

    def compute_marginals(self, row_indices: Array, include_noise: bool) -> Marginals:
        """Compute the distributions of some rows' means or, with `include_noise`, observations."""
        if self.effects is not None:
            effects, variances = self.effects[:, row_indices], self.effect_variances[:, row_indices]
            return self._add_effects(row_indices, include_noise, effects, variances)
        mixture = self.nodes.mixture.apply_affine(self.rows.x[row_indices])
        if not include_noise:
            return mixture.to_marginals()
        noise = self.error_variances[:, row_indices][self.node_indices]
        return self.nodes.add_error_tails(mixture.to_marginals(noise))

    def _add_effects(
        self, row_indices: Array, include_noise: bool, effects: Array, variances: Array
    ) -> Marginals:
        """Do the same, given the rows' `effects` on [X y] and their variances, at the distinct nodes."""
        if include_noise:
            variances = variances + self.error_variances[:, row_indices]
        slopes, indices = self.rows.x[row_indices] - effects[..., :-1], self.node_indices
        mixture = self.nodes.mixture.apply_node_affine(slopes, indices, effects[indices, :, -1])
        return mixture.to_marginals(variances[indices])

    def count_draw_elements(self) -> int:
        """Return the array elements that one draw takes."""
        row_count, column_count = self.rows.x.shape
        return 4 * column_count + row_count * (4 if self.effects is None else column_count + 4)

    @cached_property
    def _effect_sampler(self) -> EffectSampler:
        codes = [codes[self.rows.is_complete] for codes in self.rows.absorbed_codes]
        return EffectSampler(self.nodes, self.distinct_nodes, codes)

    def draw_responses(self, parameters: Parameters, generator: np.random.Generator) -> Array:
        """Draw (draws, rows), with errors that are independent given the parameters."""
        beta, sigma, nodes = parameters
        indices = self.node_indices[nodes]
        noise = draw_innovations(self.nodes, nodes, len(self.rows.x), generator)
        noise *= np.sqrt(self.error_variances)[indices]
        means = beta @ self.rows.x.T
        if self.effects is not None and self.rows.is_complete.any():
            means += matvec(self.effects[indices], np.column_stack([-beta, np.ones(len(beta))]))
            deviations = self._effect_sampler.draw_deviations(indices, generator)
            noise[:, self.rows.is_complete] += deviations
        return means + sigma[:, None] * noise


class _GroupPrediction(ModelPrediction):
    """The same with random effects, which are predicted jointly with any absorbed ones."""

    effects = None

    @cached_property
    def _effect_rows(self) -> EffectRows:
        return self.rows.read_effect_rows(self.nodes.bound_errors.covariance_errors)

    def thin_nodes(self) -> ModelPrediction:
        return _GroupPrediction(reduce_effect_nodes(self.nodes), self.rows)

    def find_complete_rows(self) -> Array:
        values = np.array([term.values for term in self._effect_rows.terms])
        return self.rows.is_complete & np.isfinite(values).all(axis=0)

    def compute_means(self) -> Array:
        return super().compute_means() + compute_effect_means(self.nodes, self._effect_rows)

    @cached_property
    def _prediction(self) -> EffectPrediction:
        return self.nodes.bound_errors.predict_data_effects(self.distinct_nodes, self._effect_rows)

    def compute_marginals(self, row_indices: Array, include_noise: bool) -> Marginals:
        rows = self._effect_rows.select_rows(row_indices)
        effects = self.nodes.bound_errors.predict_data_effects(self.distinct_nodes, rows)
        return self._add_effects(
            row_indices, include_noise, effects.means, effects.compute_variances()
        )

    def count_draw_elements(self) -> int:
        widths = sum(loading.values.shape[-1] for loading in self._prediction.loadings)
        return super().count_draw_elements() + len(self.rows.x) * (
            self.rows.x.shape[1] + 2 * widths
        )

    def draw_responses(self, parameters: Parameters, generator: np.random.Generator) -> Array:
        beta, sigma, nodes = parameters
        indices, multipliers = (
            self.node_indices[nodes],
            np.column_stack([-beta, np.ones(len(beta))]),
        )
        effects = matvec(self._prediction.means[indices], multipliers)
        effects += sigma[:, None] * self._prediction.draw_deviations(indices, generator)
        return super().draw_responses(parameters, generator) + effects
