"""Scores from a new fit to each fold's training rows, for models that have no quicker method."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..data.design import Design
from ..exceptions import UndefinedResultError
from ..inference.nickell_bias import validate_nickell_bias
from ..inference.posterior import NodePosterior
from ..inference.specification import Specification
from ..numerics.arrays import Array
from ..prediction.forecast import ForecastPredictive
from ..prediction.model_prediction import HeldOutRows
from ..prediction.predictive import NewRowsPredictive, Predictive
from ..prediction.transformed import TransformedPredictive
from ..progress import create_progress_bar
from .folds import Folds
from .scores import ERROR_MULTIPLE, Refit, Scores
lazy from ..glm.predictive import GLMPredictive

MAX_REFITS = 2_000  # a few minutes


def _iterate_origins(folds: Folds, selection: Array) -> Iterator[Array]:
    """Split the folds `selection` into those that share their training rows."""
    keys = folds.periods[folds.rows[selection]] if folds.kind == "future" else selection
    distinct_keys = np.unique(keys)
    if len(distinct_keys) > MAX_REFITS:
        raise UndefinedResultError(
            f"These scores need {len(distinct_keys):,} new fits; the limit is {MAX_REFITS:,}. Use "
            "run_backtest with a late start."
        )
    with create_progress_bar(len(distinct_keys), "fit") as progress:
        for key in distinct_keys:
            yield selection[keys == key]
            progress.update()


class _Split:
    """The training rows of some folds, and the prediction of those folds from them."""

    def __init__(self, folds: Folds, selection: Array) -> None:
        self._folds = folds
        self._selection = selection
        self._designs: dict[Design, Design] = {}
        self._has_link = False

    def select_training_rows(self, model: Specification) -> Specification:
        folds = self._folds.to_design(model.design)
        (indices,) = folds.find_training_rows(int(self._selection[0])).nonzero()
        if len(indices) < 2:
            raise UndefinedResultError("There are fewer than 2 earlier rows.")
        if model.design not in self._designs:
            self._designs[model.design] = model.design.select_rows(indices)
        design = self._designs[model.design]
        errors = model.bound_errors.rebind_design(design)
        if model.hypotheses and len(errors.names) != len(model.bound_errors.names):
            raise UndefinedResultError("The training rows omit an error parameter.")
        likelihood = model.likelihood.select_rows(indices)
        self._has_link = likelihood.has_link
        training = replace(model, bound_errors=errors, likelihood=likelihood, parent=None)
        validate_nickell_bias(training)
        return training

    def _find_test_design(self, training: Design) -> Design:
        """Return the design of the folds' rows, with the columns of `training`."""
        sources = training.source_indices.tolist()
        design = next(
            design
            for design in self._designs
            if design.regressors is training.regressors
            and set(design.source_indices) >= set(sources)
        )
        design = design.select_rows(self._folds.to_design(design).rows[self._selection])
        return design.select_columns(list(map(design.source_indices.tolist().index, sources)))

    def build_predictive(self, parts: Sequence[NodePosterior]) -> tuple[Predictive, Array]:
        """Return the predictive distribution, and the fold of each of its rows or else -1."""
        folds, errors = self._folds, [nodes.bound_errors for nodes in parts]
        has_feedback = folds.horizon > 1 and any(
            item.design.regressors.lagged_response for item in errors
        )
        if self._has_link:
            if has_feedback:
                raise UndefinedResultError("With a lagged response, BayesianGLM needs horizon=1.")
            linked: Any = GLMPredictive(parts, HeldOutRows(self._find_test_design))
            return linked, self._selection
        if not has_feedback and all(item.is_diagonal for item in errors):
            return NewRowsPredictive(parts, HeldOutRows(self._find_test_design)), self._selection
        # A forecast needs the entity's rows at the origin, and at every step after it.
        design, steps = folds.design, folds.horizon
        dataset, timeline = design.dataset, design.dataset.timeline
        targets = design.rows[folds.rows[self._selection]]
        earlier = [timeline.find_lagged_rows(lag)[targets] for lag in range(steps, 0, -1)]
        paths = np.column_stack([*earlier, targets])
        is_complete = np.isin(paths, design.rows).all(axis=1)
        if not is_complete.any():
            raise UndefinedResultError("A period between the origin and the row is missing.")
        rows = paths[is_complete, 1:].ravel()
        table = dataset.frame.set_axis(dataset.index).iloc[rows]
        weights = None if dataset.weights is None else dataset.weights.to_numpy(float)[rows]
        predictive = ForecastPredictive(parts, steps, table, weights)
        # The forecast orders the entities by label.
        entity = dataset.time_columns.entity
        ranks = [0] if entity is None else pd.factorize(entity.iloc[targets], sort=True)[0]
        codes = np.full((np.count_nonzero(is_complete), steps), -1)
        codes[:, -1] = self._selection[is_complete][np.argsort(np.asarray(ranks)[is_complete])]
        return predictive, codes.ravel()


def score_by_refits(
    refit: Refit, folds: Folds, is_mixed: bool, scores: Scores, selection: Array
) -> None:
    """Set the `scores` of the folds `selection`. `is_mixed` is as in `compute_log_slopes`."""
    observed = scores.observed
    for fold_indices in _iterate_origins(folds, selection):
        split = _Split(folds, fold_indices)
        try:
            parts = refit(split.select_training_rows)
            predictive, codes = split.build_predictive(parts)
            # Draws give a density a relative standard error of about 1/sqrt(their effective number).
            weights = [
                nodes.weights
                for nodes in parts
                if np.isinf(nodes.mixture.df) and not nodes.mixture.root.size
            ]
            sampling_error = float(np.linalg.norm(np.concatenate([np.zeros(1), *weights])))
            scores.error = max(scores.error, ERROR_MULTIPLE * sampling_error)
            if isinstance(predictive, ForecastPredictive):
                scores.error = max(
                    scores.error, ERROR_MULTIPLE * predictive.compute_sampling_error()
                )
            distribution: Predictive | TransformedPredictive = predictive
            if is_mixed or any(nodes.bound_errors.response for nodes in parts):
                distribution = TransformedPredictive(predictive, is_mixed)
                centres = distribution.compute_quantiles([0.5], include_noise=True)[:, 0]
            else:
                centres = predictive.compute_means()
            for rows, marginals in distribution.iterate_marginals(True):
                mask, values = codes[rows] >= 0, observed[codes[rows], None]
                scored = codes[rows[mask]]
                scores.log_densities[scored] = marginals.compute_log_density(values)[mask, 0]
                scores.cdf_values[scored] = marginals.cdf(values)[mask, 0]
                scores.residuals[scored] = observed[scored] - centres[rows[mask]]
        except UndefinedResultError as error:
            scores.cause = str(error)
