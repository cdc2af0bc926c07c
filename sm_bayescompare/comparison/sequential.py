"""A Bayes factor on the first n rows, for a sequence of sample sizes n."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..data.design import Design
from ..data.joining import find_row_order
from ..exceptions import UndefinedResultError
from ..inference.pivoted_set import allows_pivots
from ..inference.specification import Specification
from ..numerics.arrays import Array
from ..numerics.factor import LazyQR, RFactor, factorize_grams, iterate_running_grams
from ..priors.base import BoundPrior
from .model_pair import ModelPair

DEFAULT_REFIT_COUNT = 30  # enough for a smooth plot


def _compute_row_orders(model_pair: ModelPair) -> dict[Design, Array]:
    """Return each design's row indices, sorted by period and then by entity."""
    design = model_pair.h1.design
    order = np.arange(design.nobs)
    periods, entities = design.dataset.find_time_ranks()
    if periods is None and entities is not None and model_pair.has_error_parameters:
        periods = design.dataset.timeline.period
    if periods is not None:
        # Entities are sorted by label, so that the frame's row order has no effect.
        codes = order if entities is None else pd.factorize(entities, sort=True)[0][design.rows]
        order = np.lexsort((codes, periods[design.rows]))
    return {
        other: np.arange(design.nobs)[find_row_order(design, other)][order]
        for other in (design, model_pair.h0.design)
    }


def _select_sizes(model_pair: ModelPair, nobs: Any, is_incremental: bool) -> Array:
    """Return the sorted sample sizes: `nobs` if it is given, and otherwise the default."""
    min_size = max(model_pair.h1.design.column_count, model_pair.h0.design.column_count) + 1
    max_size = model_pair.h1.design.nobs
    if nobs is None and is_incremental:
        return np.arange(min_size, max_size + 1)
    if nobs is None:
        grid = np.linspace(min(min_size + 2, max_size), max_size, DEFAULT_REFIT_COUNT)
        return np.unique(grid.round().astype(int))
    sizes = np.unique(nobs)
    if sizes.dtype.kind not in "iu" or sizes[0] < min_size or sizes[-1] > max_size:
        raise ValueError(f"nobs must be integers from {min_size} to {max_size}, not {nobs!r}.")
    return sizes


def _compute_running_log_evidence(
    design: Design, bound_prior: BoundPrior, order: Array, sizes: Array
) -> Array:
    """Return the log evidence of the first n rows in `order`, for each n in `sizes`.

    With [X y] = QR, of shapes (nobs, k + 1) and (k + 1, k + 1), the R factor of the first n rows is
    chol(Q[:n]' Q[:n]) R. Accumulating the cross-products of Q, not of [X y], avoids squaring the
    design's condition number. The result is NaN where the first n rows are rank deficient.
    """
    root_weights = None if design.root_weights is None else design.root_weights[order]
    qr = LazyQR(design.columns[order], root_weights, design.r)
    q, r = qr.compute_q(), qr.r
    log_dets = np.zeros(len(q))
    if design.weights is not None:
        log_dets = -np.cumsum(np.log(design.weights[order]))
    log_evidences = np.full(len(q) + 1, np.nan)
    for batch_sizes, grams in iterate_running_grams(q[None], sizes):
        roots = factorize_grams(grams[0])
        is_full_rank = np.isfinite(roots[:, 0, 0])
        nobs = batch_sizes[is_full_rank]
        if len(nobs):
            zeros, no_errors = np.zeros(len(nobs)), np.zeros((len(nobs), 0))
            factor = RFactor(roots[is_full_rank] @ r, nobs, 0, log_dets[nobs - 1], zeros, no_errors)
            log_evidences[nobs] = bound_prior.compute_log_evidence(factor)
    return log_evidences[sizes]


def _refit_log_bf10(model_pair: ModelPair, orders: dict[Design, Array], size: int) -> float:
    """Return log BF10 from new fits to the first `size` rows, or NaN if it is undefined."""
    restricted = {model.base for model in (model_pair.h1, model_pair.h0) if model.hypotheses}

    def select_rows(model: Specification) -> Specification:
        indices = np.sort(orders[model.design][:size])
        design = model.design.select_rows(indices)
        design.validate_estimable()
        errors = model.bound_errors.rebind_design(design)
        if model in restricted and len(errors.names) != len(model.bound_errors.names):
            # A hypothesis has one column for each parameter of the full sample, such as a group's.
            raise UndefinedResultError(f"The first {size} rows omit an error parameter.")
        return replace(model, bound_errors=errors, likelihood=model.likelihood.select_rows(indices))

    try:
        return model_pair.map_models(select_rows).log_bf10
    except UndefinedResultError:
        # The first rows may not identify a model, if they lack a level or a cluster.
        return np.nan


def compute_sequential_log_bfs(model_pair: ModelPair, nobs: Any) -> pd.Series:
    """Return log BF10 by sample size, omitting the sizes at which it is undefined."""
    h1, h0 = model_pair.h1, model_pair.h0
    orders = _compute_row_orders(model_pair)
    is_incremental = not h1.design.absorbed_rank and (
        h1.likelihood.is_normal
        and all(prior.accepts_varying_nobs for prior in model_pair.model_set.bound_priors)
        and not (model_pair.has_error_parameters or model_pair.has_inequalities)
        and not allows_pivots(model_pair.model_set)  # they depend on the rows
        and not model_pair.model_set.response_scales.is_mixed  # as do the geometric means
        and not any(design.nickell_bias for design in orders)
    )
    sizes = _select_sizes(model_pair, nobs, is_incremental)
    if is_incremental:
        h1_prior, h0_prior = model_pair.model_set.bound_priors
        log_h1 = _compute_running_log_evidence(h1.design, h1_prior, orders[h1.design], sizes)
        log_h0 = _compute_running_log_evidence(h0.design, h0_prior, orders[h0.design], sizes)
        log_bfs = log_h1 - log_h0
    else:
        log_bfs = np.array([_refit_log_bf10(model_pair, orders, size) for size in sizes])
    return pd.Series(log_bfs, pd.Index(sizes, name="nobs"), name="log_bf10").dropna()
