"""Approximate log evidence of all subsets of a generalised linear model.

The log likelihood is replaced by its quadratic expansion at the full model's mode. A subset of l
columns with Wald statistic w then has the Bayes factor E[(1 + cg)^(-l/2) exp(w/2 × cg/(1 + cg))],
where c is the geometric mean of its information relative to its prior's precision.
"""

import numpy as np

from ..glm.integral import ProblemIntegral
from ..numerics.arrays import Array, iter_batches, log_sum_exp, sum_squares
from ..numerics.factor import compute_log_det
from ..priors.g_priors import ZellnerSiow
from .engines.model_prior_summary import count_models
from .layout import Layout

MAX_MODELS = 2**20
# The limit on subsets times optional terms, which bounds the memory of the list of subsets.
MAX_MODEL_ELEMENTS = 2**25
# Relative to the largest eigenvalue, this keeps the matrices positive definite under separation.
RELATIVE_RIDGE = 1e-12
# The grid in g covers coefficients up to about exp(3) prior scales.
MAX_LOG_G = 6.0


def validate_model_count(layout: Layout) -> None:
    """Raise ValueError unless the full model can be fitted and its subsets can be listed."""
    space, design = layout.space, layout.design
    if layout.has_aliasing or design.nobs <= design.column_count:
        raise ValueError(
            "For BayesianGLM, model_average() starts from the fit of all terms, but their "
            f"{design.column_count} columns are linearly dependent or saturate the {design.nobs} "
            "rows. Remove terms, or list the models."
        )
    limit = min(MAX_MODELS, MAX_MODEL_ELEMENTS // max(space.group_count, 1))
    if (count := count_models(space)) > limit + 0.5:
        raise ValueError(
            f"model_average() has up to {count:.3g} subsets of {space.group_count} optional terms; "
            f"for BayesianGLM the limit is {limit:,}. Use keep=, together= or max_size=."
        )


def _expand_optional_columns(layout: Layout, full: ProblemIntegral) -> tuple[Array, Array]:
    """Return the optional columns' prior precision, and their information bordered by the scores."""
    problem, (point, _, gradient, information) = full.problem, full.mode.expansion
    flat, tested = slice(layout.flat_count), problem.tested
    links = np.linalg.solve(information[flat, flat], information[flat, tested])
    profiled = information[tested, tested] - information[tested, flat] @ links
    scores = gradient[tested] - gradient[flat] @ links + profiled @ point[tested]
    eigenvalues, axes = np.linalg.eigh(profiled)
    roots = np.sqrt(eigenvalues.clip(min=RELATIVE_RIDGE * np.abs(eigenvalues).max()))
    directions = problem.sample.r @ layout.basis[:, layout.flat_count :]
    columns = np.linalg.solve(problem.basis, directions)[tested]
    columns /= np.sqrt(sum_squares(columns.T))
    factor = np.column_stack([(axes * roots).T @ columns, scores @ axes / roots])
    ridge = RELATIVE_RIDGE * np.eye(len(columns) + 1)
    bordered = factor.T @ factor * (1 + ridge)
    bordered[-1, -1] += 1 + bordered[-1, -1]  # No Wald statistic depends on this element.
    return columns.T @ columns + ridge[1:, 1:], bordered


def _get_scale(layout: Layout, included: Array) -> float:
    prior = layout.bind_prior(included).mixing
    assert isinstance(prior, ZellnerSiow)
    return prior.scale


def score_subsets(layout: Layout, full: ProblemIntegral, models: Array) -> Array:
    """Approximate the log Bayes factors of `models` against the kept columns, from the `full` fit."""
    space, scores = layout.space, np.zeros(len(models))
    if not models.any():
        return scores
    precision, bordered = _expand_optional_columns(layout, full)
    full_scale = _get_scale(layout, np.ones(space.group_count, dtype=bool))
    size_codes = models @ space.size_code_steps
    for size_code in np.unique(size_codes[size_codes > 0]):
        indices = np.flatnonzero(size_codes == size_code)
        width = int(models[indices[0]] @ space.widths)
        mixing = ZellnerSiow(_get_scale(layout, models[indices[0]]) / full_scale)
        log_g, log_weights = mixing.build_grid(1, 0, width, MAX_LOG_G, 0)
        for batch in iter_batches(len(indices), 16 * max(width**2, len(log_g))):
            rows = indices[batch]
            columns = space.to_column_mask(models[rows]).nonzero()[1].reshape(len(rows), width)
            prior_roots = np.linalg.cholesky(precision[columns[:, :, None], columns[:, None]])
            columns = np.pad(columns, ((0, 0), (0, 1)), constant_values=-1)
            roots = np.linalg.cholesky(bordered[columns[:, :, None], columns[:, None]])
            log_ratios = compute_log_det(roots[:, :-1, :-1]) - compute_log_det(prior_roots)
            variances = 1 + np.outer(np.exp(2 * log_ratios / width), np.exp(log_g))
            statistics = sum_squares(roots[:, -1, :-1])[:, None]
            log_terms = statistics * (1 - 1 / variances) - width * np.log(variances)
            scores[rows] = log_sum_exp(log_weights + log_terms / 2)
    return scores
