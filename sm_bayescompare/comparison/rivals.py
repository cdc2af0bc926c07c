"""Convert the results, formulas and hypotheses that a user compares into specifications."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..data.column_regressors import ColumnRegressors
from ..data.design import Design, build_design
from ..data.formulas.formula import Formula, quote_name
from ..data.formulas.formula_regressors import FormulaRegressors
from ..data.joining import COMMON_SAMPLE_REMEDY, find_row_order, have_same_response
from ..data.missing_rows import count_missing_rows, format_missing_counts, validate_row_loss
from ..data.names import canonicalize_name
from ..exceptions import UndefinedResultError
from ..inference.response_scales import ResponseScales, validate_density
from ..inference.specification import Specification
from ..priors.base import Prior


def find_specification(other: Any) -> Specification | None:
    """Return the specification of a fitted result, or None if `other` is not one."""
    if isinstance(other, Specification):
        return other
    other_type = type(other)
    if callable(getattr(other_type, "fit", None)) or other_type.__module__.startswith(
        "statsmodels"
    ):
        raise ValueError(
            f"{other_type.__name__} is not a fitted Bayesian result. Call .fit() on a model of "
            "this package, or start from a statsmodels fit with BayesianOLS.from_results(fit).fit()."
        )
    return getattr(other, "_specification", None)


def build_formula_rival(specification: Specification, formula: Formula) -> Specification:
    """Return `formula` on the same rows, with the same prior, error structure and likelihood."""
    design = specification.design
    text = specification.bound_errors.structure._adapt_formula_text(formula.text.strip())
    variables = formula.variables
    if text.startswith("~"):
        is_column_name = isinstance(design.regressors, ColumnRegressors)
        text = f"{quote_name(design.response) if is_column_name else design.response} {text}"
    if isinstance(design.regressors, FormulaRegressors):
        variables = {**design.regressors.formula.variables, **variables}
    regressors = FormulaRegressors(replace(formula, text=text, variables=variables), design.dataset)
    row_mask = np.zeros(len(design.dataset), dtype=bool)
    row_mask[design.rows] = True
    if missing_count := np.count_nonzero(row_mask & ~regressors.find_complete_rows()):
        listing = format_missing_counts(count_missing_rows([regressors], row_mask))
        raise UndefinedResultError(
            f"{text!r} has missing values in {missing_count} of the {design.nobs} rows of this fit."
            f"{listing} {COMMON_SAMPLE_REMEDY}"
        )
    rival_design = build_design(regressors, row_mask)
    find_row_order(design, rival_design)  # raises if the samples differ
    rival_design.validate_estimable()
    errors = specification.bound_errors
    if errors.response and not have_same_response(design, rival_design):
        errors = errors.covariance_errors  # the formula's own transformation replaces Box-Cox
    bound_errors = errors.structure.bind(rival_design)
    return Specification(bound_errors, specification.prior, likelihood=specification.likelihood)


def build_submodel_priors(prior: Prior, designs: Sequence[Design]) -> list[Prior]:
    """Return the prior of each design, from `prior` on the union of their coefficients."""
    if prior.flat_part != "nothing":
        return [prior] * len(designs)
    union = {canonicalize_name(name): name for design in designs for name in design.names}
    # A design that has every coefficient sets their order and spelling.
    supersets = [design.names for design in designs if design.column_count == len(union)]
    names = supersets[0] if supersets else list(union.values())
    spellings = {canonicalize_name(name): name for name in names}
    subsets = [[spellings[canonicalize_name(name)] for name in design.names] for design in designs]
    return [prior.select_coefficients(names, subset) for subset in subsets]


def build_rivals(
    specification: Specification, others: Sequence[Any], limits_row_loss: bool = False
) -> list[Specification]:
    """Return `specification`, then one for each result, formula or hypothesis in `others`.

    Under a proper prior, a nested formula becomes a restriction of `specification`. The other
    formulas and `specification` inherit the prior as submodels of their union. With
    `limits_row_loss`, `specification` must have at least half the rows that the formulas could use.
    """
    rivals = [specification]
    submodel_indices = [0]
    regressor_sets = [specification.design.regressors]
    for other in others:
        if isinstance(other, Formula):
            rival = build_formula_rival(specification, other)
            regressor_sets.append(rival.design.regressors)
            if specification.prior.flat_part == "nothing":
                restriction = None
                if not specification.hypotheses:
                    restriction = specification.find_nesting_restriction(rival)
                if restriction is None:
                    submodel_indices.append(len(rivals))
                else:
                    rival = replace(specification.add_hypothesis(restriction), name=rival.label)
            rivals.append(rival)
        elif fitted := find_specification(other):
            rivals.append(fitted)
        else:
            hypothesis = specification.bound_errors.namespace.parse_hypothesis(other)
            rivals.append(specification.add_hypothesis(hypothesis))
    if limits_row_loss:
        validate_row_loss(regressor_sets)
    if len(submodel_indices) > 1:
        designs = [rivals[index].design for index in submodel_indices]
        priors = dict(zip(submodel_indices, build_submodel_priors(specification.prior, designs)))
        for index, rival in enumerate(rivals):
            # A restriction of `specification` has the same prior as it.
            prior = priors[0] if rival.parent is specification else priors.get(index, rival.prior)
            rivals[index] = replace(rival, prior=prior)
    return rivals


def align_likelihoods(specifications: Sequence[Specification]) -> list[Specification]:
    """Give every model the likelihood of the first that has no density, so that none is ignored."""
    specifications = list(specifications)
    for likelihood in dict.fromkeys(model.likelihood for model in specifications):
        specifications = likelihood.align_set(specifications)
    owner = min(specifications, key=lambda model: model.likelihood.has_density)
    if not owner.likelihood.has_density and not ResponseScales(specifications).has_common_units:
        validate_density(owner.likelihood, "a comparison with response=BoxCox()")
    return [owner.likelihood.align_model(owner, model) for model in specifications]


def build_distinct_labels(specifications: Sequence[Specification]) -> list[str]:
    """Return the labels, with the 1-based position appended to any that is repeated."""
    labels = [specification.label for specification in specifications]
    return [
        label if labels.count(label) == 1 else f"{label} ({position})"
        for position, label in enumerate(labels, 1)
    ]
