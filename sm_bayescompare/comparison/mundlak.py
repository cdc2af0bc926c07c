"""Random against fixed effects: the regressors' group means as further terms (Mundlak 1978)."""

from dataclasses import replace

import numpy as np

from ..classical import matching
from ..exceptions import UndefinedResultError
from ..inference.specification import Specification
from .extended_models import append_columns, extend_model
from .fixed_effects_rival import FixedEffectsRival, spans_factor
from .group_effects import get_effect_factors
from .model_pair import ModelPair


def build_mundlak_pair(fitted: Specification) -> ModelPair:
    """Return the pair whose H1 adds the regressors' means in each grouping, and whose H0 is the fit."""
    design, factors = fitted.design, get_effect_factors(fitted, "test_fixed_effects")
    if design.regressors.lagged_response:
        raise UndefinedResultError(
            "A lagged response contains its group's effect, so the two are correlated by "
            "construction. Remove the lag, or absorb= the groups."
        )
    absorbed_codes = [codes for codes, _ in design.absorbed_levels]
    means = {}
    for position, factor in enumerate(factors, 1):
        rival = FixedEffectsRival(
            fitted, design, np.arange(design.nobs), [factor.codes, *absorbed_codes], True
        )
        for name, column in zip(rival.mean_names, rival.mean_columns.T):
            name = name if len(factors) == 1 else f"{name[:-1]} | {factor.label})"
            means[f"{name}{position}" if name in means or name in design.names else name] = column
    extended = append_columns(design, means)
    extended = extended.select_columns(extended.independent_indices)
    mean_names = extended.names[design.column_count :]
    if not mean_names:
        raise UndefinedResultError(
            "The model already spans the group means of its regressors, so fixed and random "
            "effects give the same slopes. The test needs a regressor that varies both within and "
            "between groups."
        )
    for factor in factors:
        if spans_factor(extended, np.eye(extended.column_count), factor.codes):
            raise UndefinedResultError(
                f"The regressors and their group means span all {len(factor.levels)} groups of "
                f"{factor.label}, so no variation is left for its random effects. Use fewer "
                "regressors, or absorb= that factor."
            )
    extended.validate_estimable()
    h1 = extend_model(fitted, fitted.bound_errors.structure, extended)
    if fitted.prior.flat_part == "nothing":
        raise UndefinedResultError(
            f"{type(fitted.prior).__name__} states no prior for the coefficients of "
            f"{', '.join(mean_names)}. Use the default prior, or add those means to the data and "
            "the formula, and test them with bayes_factor."
        )
    indices = list(range(design.column_count, extended.column_count))
    hypothesis = h1.restrict_to_zero(indices, "the group means = 0").hypotheses[-1]
    test = matching.test_hypothesis(h1, hypothesis, "Mundlak F")
    labels = (
        f"effects correlated with the regressors, through {', '.join(mean_names)}",
        f"uncorrelated effects: {fitted.label}",
    )
    return ModelPair(replace(h1, name=labels[0]), fitted, labels, stated_test=test)
