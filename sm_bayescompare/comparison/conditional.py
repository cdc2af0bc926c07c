"""Bayes factors at fixed values of error parameters and coefficients."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..data.names import list_spellings, normalize_spelling, resolve_name
from ..error_structures.base import BoundErrorStructure
from ..exceptions import UndefinedResultError
from ..hypotheses.hypothesis import Hypothesis
from ..inference.posterior_fit import PosteriorFit
from ..inference.restriction import ContradictionError
from ..inference.specification import Specification
from ..numerics.arrays import Array
from ..numerics.polytope import Polytope
from .model_pair import ModelPair

GRID_SIZE = 39  # in steps of 0.05 for a correlation
NORMAL_SCORE_LIMIT = 2.5  # the grid of an unbounded parameter spans the central 99% of its prior


def _build_default_grid(bound_errors: BoundErrorStructure) -> Array:
    """Return evenly spaced interior values of the only error parameter."""
    (parameter,) = bound_errors.parameters
    low, high = parameter.support
    if not np.isfinite(parameter.support).all():
        low, high = parameter.from_normal(np.array([-NORMAL_SCORE_LIMIT, NORMAL_SCORE_LIMIT]))[0]
    return np.linspace(low, high, GRID_SIZE + 2)[1:-1].round(10)


def _validate_values(values: Any, names: list[str]) -> Array:
    """Return `values` as a finite array of shape (points, len(names))."""
    table = np.array(np.nan if values is None else values, dtype=float)
    table = table.reshape(-1, 1) if len(names) == 1 else np.atleast_2d(table)
    if table.shape[1:] != (len(names),) or not table.size or not np.isfinite(table).all():
        raise ValueError(
            f"values must be finite numbers, with one column for each of {names}, not {values!r}."
        )
    return table


def _to_prior_scale(bound_errors: BoundErrorStructure, reported: Array) -> Array:
    """Convert reported parameters, of shape (points, parameters), to those that have the prior."""
    if len(bound_errors.names) == 1:
        (parameter,) = bound_errors.parameters
        low, high = parameter.low + parameter.margins[0], parameter.high - parameter.margins[1]
        values = reported
        is_valid = (values[:, 0] >= low) & (values[:, 0] <= high)
    else:
        # Fixing every parameter leaves a transform of dimension 0, whose only value is the point.
        equalities = [Polytope(np.eye(len(row)), row) for row in reported]
        points = [bound_errors.build_transform(fixed)(np.zeros((1, 0))) for fixed in equalities]
        values, log_prior = map(np.concatenate, zip(*points))
        is_valid = log_prior > -np.inf
    if not is_valid.all():
        raise ValueError(
            f"{reported[is_valid.argmin()].tolist()} is outside the range of "
            f"{list(bound_errors.names)}. Pass values inside it."
        )
    return values


def _has_free_errors(fit: PosteriorFit) -> bool:
    return bool(fit.bound_errors.parameters) and fit.transform.equalities is None


def _compute_log_evidence(fit: PosteriorFit, reported: Array) -> Array:
    """Return the log evidence at each row of `reported`, or one value if the errors are fixed."""
    values = _to_prior_scale(fit.bound_errors, reported) if _has_free_errors(fit) else fit.mode
    return fit.bound_prior.compute_log_evidence(fit.bound_errors.compute_factor(values))


def _build_series(log_bfs: Array, table: Array, names: list[str]) -> pd.Series:
    index = pd.MultiIndex.from_arrays(list(table.T), names=names)
    return pd.Series(
        log_bfs, index if len(names) > 1 else index.get_level_values(0), name="log_bf10"
    )


def _find_free_index(model: Specification, name: str) -> int | None:
    """Return the index of the parameter `name`, or None if the model lacks it or fixes it."""
    names = model.bound_errors.namespace.names
    spelling = normalize_spelling(name)
    index = next((i for i, other in enumerate(names) if spelling in list_spellings(other)), None)
    if index is None or not model.hypotheses:
        return index
    rows = np.vstack([hypothesis.rows for hypothesis in model.hypotheses])
    with_axis = np.vstack([rows, np.eye(1, len(names), index)])
    return index if np.linalg.matrix_rank(with_axis) > np.linalg.matrix_rank(rows) else None


def _fix_parameters(model: Specification, indices: list[int | None], point: Array) -> Specification:
    """Return `model` with its parameters `indices` equal to `point`, except where they are None."""
    values = {index: value for index, value in zip(indices, point) if index is not None}
    if not values:
        return model
    names = model.bound_errors.namespace.names
    text = ", ".join(f"{names[index]} = {value:g}" for index, value in values.items())
    rows = np.eye(len(names))[list(values)]
    return model.add_hypothesis(
        Hypothesis.from_constraints(text, rows, np.array([*values.values()]))
    )


def _condition_on_named(model_pair: ModelPair, values: Mapping[Any, Any]) -> pd.Series:
    """Fix each named parameter in the models in which it is free, and integrate over the rest."""
    models = model_pair.h1, model_pair.h0
    candidates = [name for model in models for name in model.bound_errors.namespace.names]
    names = [resolve_name(name, candidates, "parameter") for name in values]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"values must name at least one parameter, and each once, not {names}.")
    try:
        columns = np.broadcast_arrays(*(np.atleast_1d(column) for column in values.values()))
    except ValueError as error:
        raise ValueError(f"The values of {names} must be numbers, or of one length.") from error
    table = _validate_values(np.stack(columns, axis=-1).tolist(), names)
    indices = [[_find_free_index(model, name) for name in names] for model in models]
    for name, *pair in zip(names, *indices):
        if pair == [None, None]:
            raise ValueError(f"{name} is not free in either model. Remove it from values.")
    if model_pair.model_set.response_scales.is_mixed and any(
        name in model.design.names for model in models for name in names
    ):
        raise UndefinedResultError(
            "The models transform the response differently, so a coefficient has different units "
            "in each. Fix only error parameters, or compare two fit_constrained results."
        )
    log_bfs = np.empty(len(table))
    for row, point in enumerate(table):
        h1, h0 = (_fix_parameters(*pair, point) for pair in zip(models, indices))
        try:
            log_bfs[row] = ModelPair(h1, h0, model_pair.labels).log_bf10
        except ContradictionError as error:
            raise UndefinedResultError(
                f"{dict(zip(names, point.tolist()))} contradicts the equalities of one model. Fix "
                "fewer of the parameters that they involve."
            ) from error
    return _build_series(log_bfs, table, names)


def compute_conditional_log_bfs(model_pair: ModelPair, values: Any) -> pd.Series:
    """Return log BF10 given the parameters that `values` names, or else the error parameters."""
    if model_pair.has_inequalities:
        raise UndefinedResultError(
            "conditional() applies to models and equalities. Test the inequality with the "
            "parameter fixed, as in 'x > 0, ar.L1 = 0.5'."
        )
    if isinstance(values, pd.DataFrame | pd.Series):
        models = model_pair.h1, model_pair.h0
        # Without a parameter's name among its labels, it is an array of the error parameters.
        if any(name in values for model in models for name in model.bound_errors.namespace.names):
            values = dict(values.items())
    if isinstance(values, Mapping):
        return _condition_on_named(model_pair, values)
    fits = [components[0] for components in model_pair.model_set.fits]
    free_errors = [fit.bound_errors for fit in fits if _has_free_errors(fit)]
    is_partly_fixed = any(fit.transform.dimension and not _has_free_errors(fit) for fit in fits)
    if is_partly_fixed or len({len(errors.names) for errors in free_errors}) != 1:
        raise UndefinedResultError(
            "conditional() needs BayesianGLSCov models with the same number of free error "
            "parameters, or one against a model with none. Otherwise pass values by name, as in "
            "{'x': [0.5, 1]}."
        )
    aliases = zip(*(errors.names for errors in free_errors))
    names = [" = ".join(dict.fromkeys(parameter_names)) for parameter_names in aliases]
    if values is None and len(names) == 1:
        values = _build_default_grid(free_errors[0])
    reported = _validate_values(values, names)
    log_h1, log_h0 = (_compute_log_evidence(fit, reported) for fit in fits)
    h1_term, h0_term = model_pair.model_set.log_scale_terms
    return _build_series(log_h1 - log_h0 + (h1_term - h0_term), reported, names)
