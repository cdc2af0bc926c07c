"""The arguments of `model_average()` over subsets, and the choice of its algorithm."""

from collections.abc import Mapping
from concurrent.futures import Executor
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from .. import validation
from ..averaging.glm_search import GLMSearch
from ..averaging.layout import Layout
from ..averaging.listed import ResultBuilder, WeightedModelSet
from ..averaging.marginal_search import MarginalSearch
from ..averaging.pivoted_search import PivotedSearch
from ..averaging.reduction import Reducer, reduce_conjugate, reduce_g_prior, reduce_independent
from ..averaging.search import Search
from ..averaging.search_result import SearchResult
from ..averaging.ssvs_search import SSVSSearch
from ..averaging.student_search import StudentSearch
from ..averaging.subset_weights import apply_model_prior, compute_listed_log_prior
from ..data.formulas.snapshot import copy_value
from ..error_structures.base import BoundErrorStructure
from ..exceptions import UndefinedResultError
from ..inference.nickell_bias import (
    build_bias_notes,
    drop_correction,
    has_large_bias,
    validate_nickell_bias,
)
from ..inference.specification import Specification
from ..numerics.arrays import Array, normalize_logs
from ..priors.model_priors import BetaBinomial, wrap_functions
from ..results.average import ModelAverage
from ..results.pooled_average import PooledAverage
from ..results.subset_average import SubsetAverage
from .arguments import validate_structure
from .model_sets import build_weighted_model_set

#: The search and the reducer for each `Prior.subset_algorithm` except "list", which has no search.
SEARCHES: frozendict[str, tuple[type[Search], Reducer]] = frozendict(
    g=(MarginalSearch, reduce_g_prior),
    conjugate=(MarginalSearch, reduce_conjugate),
    independent=(MarginalSearch, reduce_independent),
    ssvs=(SSVSSearch, reduce_g_prior),
)
# The limit for "list", which fits and stores every subset: 12 optional terms.
MAX_LISTED_MODELS = 4096
# The limit for a corrected dynamic panel, each of whose subsets has its own design and integral.
MAX_CORRECTED_TERMS = 10


def average_subsets(
    specification: Specification,
    build_result: ResultBuilder,
    /,
    *,
    model_prior: Any = None,
    keep: Any = (),
    together: Any = (),
    heredity: bool = True,
    max_size: int | None = None,
    cov: Any = None,
    method: str = "auto",
    tol: float = 0.005,
    seed: Any = 0,
    max_steps: int = 20_000_000,
    executor: Executor | None = None,
    _search_result: SearchResult | None = None,
) -> ModelAverage:
    """Average over subsets of the terms. `BayesianOLS.model_average` documents the arguments.

    `_search_result` is a saved search result, which replaces the search.
    """
    if cov is not None:
        specification.likelihood.require_density("model_average(cov=...)")
        specification.likelihood.require_normal_errors("cov=", "they are independent")
    if specification.hypotheses:
        raise UndefinedResultError(
            "Dropping terms changes what a constraint means, so a constrained fit has no "
            "average over subsets. Average the unconstrained model, or list the models."
        )
    validation.validate_choice("method", method, ("auto", "enumerate", "sample"))
    validation.validate_probability("tol", tol)
    validation.validate_integer("max_steps", max_steps)
    if executor is not None and not isinstance(executor, Executor):
        raise ValueError(
            f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}. For "
            "Dask, pass client.get_executor()."
        )
    design, prior = specification.design, specification.prior
    structures = (
        [specification.bound_errors] if cov is None else _bind_structures(specification, cov)
    )
    # The searches score least-squares fits, so a large Nickell's bias needs every subset fitted.
    validate_nickell_bias(specification)
    is_corrected = has_large_bias(specification)
    if not is_corrected:
        specification = drop_correction(specification, "")
    layout = Layout.from_design(design, prior, keep, together, heredity, max_size)
    layout = replace(layout, likelihood=specification.likelihood)
    if isinstance(model_prior, Mapping | pd.Series):
        probabilities = dict(model_prior)
        models = [layout.parse_model(formula) for formula in probabilities]
        repeated = np.repeat(list(probabilities.values()), len(structures))
        return PooledAverage(
            _fit_listed_subsets(layout, structures, models, repeated, build_result)
        )
    model_prior = BetaBinomial() if model_prior is None else wrap_functions(model_prior)

    validation.validate_choice("subset_algorithm", prior.subset_algorithm, (*SEARCHES, "list"))
    if is_corrected and layout.space.group_count > MAX_CORRECTED_TERMS:
        cause = f"only with at most {MAX_CORRECTED_TERMS} optional terms (use keep= or together=)"
        validate_nickell_bias(specification, cause)
    if prior.subset_algorithm == "list" or is_corrected:
        subsets = _list_subsets(layout)
        listed = _fit_listed_subsets(layout, structures, subsets, model_prior, build_result)
        weight_subsets = partial(compute_listed_log_prior, layout, subsets, len(structures))
        return PooledAverage(replace(listed, weight_subsets=weight_subsets))
    layout, penalty = apply_model_prior(layout, model_prior)
    flat_basis = layout.basis[:, : layout.flat_count]
    inputs = layout.likelihood.prepare_subsets(specification, flat_basis, layout.count_min_added())
    inputs = inputs._replace(notes=inputs.notes + build_bias_notes(specification))
    layout = replace(layout, prior=inputs.prior)
    structures = [inputs.bound_errors] if cov is None else structures
    search_class, reducer = SEARCHES[prior.subset_algorithm]
    if not layout.likelihood.is_normal:
        search_class = StudentSearch if layout.likelihood.has_sigma else GLMSearch
    elif inputs.prior.has_pivots:
        search_class = PivotedSearch
    parameter_counts = np.array([len(bound_errors.parameters) for bound_errors in structures])
    search = search_class(layout, structures, normalize_logs(penalty * parameter_counts), reducer)
    # `sensitivity` samples only where that is quicker, unless sampling was requested.
    repeat = partial(
        _repeat_average,
        keep=copy_value(keep),
        together=copy_value(together),
        heredity=heredity,
        max_size=max_size,
        cov=copy_value(cov),
        method="sample" if method == "sample" else "auto",
        tol=tol,
        seed=deepcopy(seed),
        max_steps=max_steps,
    )
    search_result = _search_result or search.run_engine(method, tol, seed, max_steps, executor)
    return SubsetAverage(
        search, search_result, model_prior, tol, build_result, specification, inputs, repeat
    )


def _repeat_average(*arguments: Any, seed: Any, **options: Any) -> ModelAverage:
    """Call `average_subsets` with a copy of `seed`, since a search advances a generator."""
    return average_subsets(*arguments, seed=deepcopy(seed), **options)


def _bind_structures(specification: Specification, cov: Any) -> list[BoundErrorStructure]:
    """Bind `cov`, an error structure or a list of them, to the design's rows."""
    design, wrap_structure = specification.design, specification.bound_errors.wrap_structure
    candidates = cov if isinstance(cov, list | tuple) and cov else [cov]
    structures = [wrap_structure(validate_structure(candidate)) for candidate in candidates]
    for structure in structures:
        is_complete = structure.find_complete_rows(design.dataset)[design.rows]
        if not is_complete.all():
            raise UndefinedResultError(
                f"{structure.label} has missing values in {np.count_nonzero(~is_complete)} of this "
                "model's rows. Exclude those rows with subset=."
            )
    return [structure.bind(design) for structure in structures]


def _list_subsets(layout: Layout) -> Array:
    """Return every valid model, as (models, groups)."""
    group_count = layout.space.group_count
    if 2**group_count > MAX_LISTED_MODELS:
        raise ValueError(
            f"Under this {type(layout.prior).__name__} prior every subset is fitted separately, "
            f"which is limited to {MAX_LISTED_MODELS} subsets, but {group_count} optional terms "
            f"have 2**{group_count}. Use keep= or together=, list the models, or use a prior whose "
            "subset_algorithm is not 'list', such as a g-prior or NormalGamma's default."
        )
    return layout.space.list_valid_models()


def _fit_listed_subsets(
    layout: Layout,
    bound_structures: list[BoundErrorStructure],
    models: Any,
    model_prior: Any,
    build_result: ResultBuilder,
) -> WeightedModelSet:
    """Build the set of every model with every error structure."""
    specifications = [
        layout.build_specification(included, bound_errors.structure)
        for included, bound_errors in product(models, bound_structures)
    ]
    for specification in specifications:
        specification.design.validate_estimable()
    return build_weighted_model_set(specifications, None, model_prior, build_result)
