"""The specifications of several formulas, on the rows that all of them can use."""

from typing import Any

from ..comparison.rivals import build_submodel_priors
from ..data.dataset import Dataset
from ..data.design import Design, build_design, find_common_rows
from ..data.formulas.formula import Formula
from ..data.formulas.formula_regressors import FormulaRegressors
from ..error_structures.base import ErrorStructure
from ..error_structures.iid import IID
from ..inference.specification import Specification
from ..priors.base import Prior
from .arguments import (
    attach_response,
    build_likelihood,
    validate_errors,
    validate_prior,
    validate_structure,
)
lazy from ..glm.likelihood import build_glm_likelihood
lazy from .glm_arguments import adapt_formula, build_response, validate_glm_roles


def _build_designs(
    formulas: list[Formula], dataset: Dataset, structure: ErrorStructure, prior: Prior
) -> list[Design]:
    regressor_sets = [FormulaRegressors(formula, dataset) for formula in formulas]
    row_mask = find_common_rows(regressor_sets, structure.find_complete_rows(dataset))
    designs = [build_design(regressors, row_mask) for regressors in regressor_sets]
    for design in designs:
        design.validate_estimable()
    prior.validate_names(list({name: 0 for design in designs for name in design.names}))
    return designs


def specify_linear_models(
    formulas: list[Formula],
    data: Any,
    prior: Any = None,
    cov: Any = None,
    errors: Any = None,
    cov_type: str = "nonrobust",
    cov_kwds: Any = None,
    use_t: bool | None = None,
    response: Any = None,
    **roles: Any,
) -> list[Specification]:
    """Return a specification for each formula, from the arguments of the linear models."""
    structure, prior = validate_errors(errors), validate_prior(prior)
    if cov is not None:
        structure = validate_structure(errors or cov)  # which refuses the two together
    designs = _build_designs(formulas, Dataset(data, True, **roles), structure, prior)
    bound_structures = list(map(attach_response(structure, response, prior).bind, designs))
    likelihood = build_likelihood(bound_structures[0], prior, cov_type, cov_kwds, use_t)
    if not isinstance(structure, IID):
        likelihood.require_density("cov=")
    return [
        Specification(bound_errors, design_prior, likelihood=likelihood)
        for bound_errors, design_prior in zip(
            bound_structures, build_submodel_priors(prior, designs)
        )
    ]


def specify_glms(
    formulas: list[Formula],
    data: Any,
    family: Any,
    prior: Any = None,
    offset: Any = None,
    exposure: Any = None,
    trials: Any = None,
    seed: int = 0,
    scale: Any = None,
    cov_type: str = "nonrobust",
    **roles: Any,
) -> list[Specification]:
    """Return a specification for each formula, from the arguments of `BayesianGLM`."""
    dataset, prior = Dataset(data, True, **validate_glm_roles(roles)), validate_prior(prior)
    response = build_response(family, offset, exposure, trials, seed)
    adapted, responses = zip(*(adapt_formula(formula, dataset, response) for formula in formulas))
    designs = _build_designs(list(adapted), dataset, responses[0], prior)
    bound_responses = [item.bind(design) for item, design in zip(responses, designs)]
    likelihood = build_glm_likelihood(bound_responses[0], prior, scale, cov_type)
    return [Specification(item, prior, likelihood=likelihood) for item in bound_responses]
