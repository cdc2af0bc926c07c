"""Predictive distributions for rows whose errors are independent of the sample's."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd

from ..data.design import Design
from ..inference.posterior import NodePosterior
from ..numerics.arrays import Array, iter_batches
from ..numerics.marginals import Marginals
from ..numerics.sobol import sample_indices
from . import new_rows
from .draws import Parameters, draw_parameters
from .losses import Loss, minimize_expected_loss
from .model_prediction import ModelPrediction, PredictionRows
lazy from .reduced_form import ReducedFormPrediction

#: Row indices, and each model's nodes with its weighted share of those rows' distributions.
type ModelMarginals = tuple[Array, list[tuple[NodePosterior, Marginals]]]
#: Maps one model's draws (draws, rows), made at the given nodes, to the reported scale.
type DrawTransform = Callable[[NodePosterior, Array, Array], Array]


class ResponseSampler(Protocol):
    """One model's part in joint draws."""

    nodes: NodePosterior

    def count_draw_elements(self) -> int:
        """Return the array elements that one draw takes."""

    def draw_responses(self, parameters: Parameters, generator: np.random.Generator) -> Array:
        """Draw the responses (draws, rows), given each draw of the `parameters`."""


def get_tail_index(nodes: NodePosterior) -> float:
    """Return the order below which a prediction has moments, apart from the errors' own tails."""
    # Where sigma is a node or a draw, the components are normal, but the exact tails are a t's.
    return nodes.mixture.df if np.isfinite(nodes.mixture.df) else nodes.bound_errors.design.nobs


def validate_row_order(designs: Sequence[Design]) -> None:
    """Raise ValueError if the designs hold the same rows in different orders."""
    index = designs[0].index
    if any(not design.index.equals(index) and design.index.isin(index).all() for design in designs):
        raise ValueError("The models hold their rows in different orders. Pass data=.")


class Predictive(Protocol):
    """The predictive distributions of the rows labelled by `index`."""

    index: pd.Index
    posteriors: Sequence[NodePosterior]

    def compute_means(self) -> Array:
        """Compute the predictive mean of each row."""

    def iterate_model_marginals(self, include_noise: bool) -> Iterator[ModelMarginals]:
        """Yield batches of row indices, with each model's distributions of those rows.

        They are of a new observation if `include_noise`, and otherwise of its mean.
        """

    def iterate_marginals(self, include_noise: bool) -> Iterator[tuple[Array, Marginals]]:
        """Yield the same batches, pooled over the models."""
        for rows, by_model in self.iterate_model_marginals(include_noise):
            yield rows, Marginals.pool_components([marginals for _, marginals in by_model])

    def list_samplers(self) -> Sequence[ResponseSampler]:
        """Return each model's sampler."""

    def draw_samples(
        self, size: int, generator: np.random.Generator, transform: DrawTransform | None = None
    ) -> Array:
        """Return independent draws (size, rows), each from one model and one parameter value."""
        samplers = self.list_samplers()
        weights = np.array([sampler.nodes.weights.sum() for sampler in samplers])
        model_indices = sample_indices(weights, generator.random(size))
        draws = np.empty((size, len(self.index)))
        for model_index in np.unique(model_indices):
            sampler = samplers[model_index]
            (indices,) = (model_indices == model_index).nonzero()
            for batch in iter_batches(len(indices), sampler.count_draw_elements()):
                parameters = draw_parameters(sampler.nodes, batch.stop - batch.start, generator)
                responses = sampler.draw_responses(parameters, generator)
                if transform:
                    responses = transform(sampler.nodes, parameters.nodes, responses)
                draws[indices[batch]] = responses
        return draws

    def choose_actions(self, loss: Loss) -> Array:
        """Return each row's action of least expected `loss`."""
        actions = np.full(len(self.index), np.nan)
        tail_index = min(map(get_tail_index, self.posteriors))
        for rows, marginals in self.iterate_marginals(include_noise=True):
            actions[rows] = minimize_expected_loss(marginals, loss, tail_index)
        if loss == Loss():  # squared loss, for which the means use every node
            return np.where(np.isnan(actions), np.nan, self.compute_means())
        return actions


def _build_model_prediction(nodes: NodePosterior, rows: PredictionRows) -> ModelPrediction:
    if nodes.bound_errors.lag_matrix:
        return ReducedFormPrediction(nodes, rows)
    return ModelPrediction.from_nodes(nodes, rows)


class NewRowsPredictive(Predictive):
    """The `Predictive` of new rows, or of the fitted rows if `data` is None, pooled over models."""

    def __init__(self, posteriors: Sequence[NodePosterior], data: Any, weights: Any = None) -> None:
        self.posteriors = posteriors
        designs = list(dict.fromkeys(nodes.bound_errors.design for nodes in posteriors))
        if data is None:
            validate_row_order(designs)
        rows = {design: PredictionRows(design, data, weights) for design in designs}
        self._design_rows = list(rows.items())
        self._full_models = [
            _build_model_prediction(nodes, rows[nodes.bound_errors.design]) for nodes in posteriors
        ]
        self.index = rows[designs[0]].index
        self.is_complete = np.all(
            [model.find_complete_rows() for model in self._full_models], axis=0
        )

    def validate_variances(self) -> None:
        """Raise ValueError if the rows' predictive variances are unknown or exceed a size limit."""
        for design, rows in self._design_rows:
            if rows.dataset is not design.dataset:
                new_rows.validate_new_weights(design, rows.dataset)
            if design.absorber:
                design.absorber.validate_variance_count(len(rows.x))

    def compute_means(self) -> Array:
        """Compute the predictive mean of each row, or NaN if the row has a missing value."""
        model_means = [model.compute_means() for model in self._full_models]
        return np.where(self.is_complete, np.sum(model_means, axis=0), np.nan)

    @cached_property
    def _models(self) -> list[ModelPrediction]:
        return [model.thin_nodes() for model in self._full_models]

    def _find_defined_rows(self, include_noise: bool) -> Array:
        is_defined = self.is_complete.copy()
        if include_noise:
            for model in self._models:
                is_defined &= np.isfinite(model.error_variances[0])
        return is_defined

    def list_samplers(self) -> Sequence[ResponseSampler]:
        return self._models

    def draw_samples(
        self, size: int, generator: np.random.Generator, transform: DrawTransform | None = None
    ) -> Array:
        """Return the draws, with NaN for a row that has a missing value in any model."""
        draws = super().draw_samples(size, generator, transform)
        draws[:, ~self._find_defined_rows(include_noise=True)] = np.nan
        return draws

    def iterate_model_marginals(self, include_noise: bool) -> Iterator[ModelMarginals]:
        """Yield batches of the rows that have no missing value, with their distributions."""
        row_elements = sum(model.nodes.mixture.count_row_elements() for model in self._models)
        defined_rows = np.flatnonzero(self._find_defined_rows(include_noise))
        for batch in iter_batches(len(defined_rows), 4 * row_elements):
            rows = defined_rows[batch]
            marginals = [model.compute_marginals(rows, include_noise) for model in self._models]
            yield rows, [(model.nodes, part) for model, part in zip(self._models, marginals)]
