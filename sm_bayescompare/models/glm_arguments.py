"""The conversion of statsmodels' families, and of binomial responses, to a `GLMResponse`."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .. import validation
from ..data.dataset import Dataset
from ..data.formulas.coding import list_levels
from ..data.formulas.formula import Formula, quote_name
from ..data.formulas.formula_regressors import FormulaRegressors
from ..data.formulas.snapshot import copy_value
from ..glm.response import GLMResponse

# By the class names of a statsmodels family and of its link.
FAMILY_NAMES = frozendict(
    {
        ("Binomial", "Logit"): "logit",
        ("Binomial", "Probit"): "probit",
        ("Poisson", "Log"): "poisson",
        ("NegativeBinomial", "Log"): "negative binomial",
    }
)
DATASET_ROLES = ("subset", "time", "freq", "entity", "missing")
UNSUPPORTED_ROLES = frozendict(
    weights="Pass trials= for grouped binomial rows, or exposure= for counts.",
    absorb="Only a linear model lets effects be projected out. Write the factor as C(name).",
)


def validate_glm_roles(roles: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments for the `Dataset`, and raise if `roles` holds any other."""
    for name, value in roles.items():
        if name not in (*DATASET_ROLES, *UNSUPPORTED_ROLES):
            raise TypeError(f"BayesianGLM takes no argument {name!r}.")
        if name in UNSUPPORTED_ROLES and value is not None:
            raise ValueError(f"BayesianGLM does not take {name}=. {UNSUPPORTED_ROLES[name]}")
    return {name: roles[name] for name in DATASET_ROLES if name in roles}


def read_family(family: Any) -> tuple[str, float | None]:
    """Return the name of a statsmodels family, or of a name, and any fixed alpha."""
    if isinstance(family, str):
        validation.validate_choice(
            "family, if a string,", family.lower(), list(FAMILY_NAMES.values())
        )
        return family.lower(), None
    if isinstance(family, type):
        raise ValueError(f"family must be an instance. Write {family.__name__}(), with brackets.")
    classes = type(family), type(getattr(family, "link", None))
    # A subclass could compute anything, so only statsmodels' own classes count.
    is_known = all(cls.__module__.startswith("statsmodels.") for cls in classes)
    family_name, link_name = (cls.__name__ for cls in classes)
    if not is_known or (family_name, link_name) not in FAMILY_NAMES:
        subject = f"{family_name} with the {link_name} link" if is_known else repr(family)
        raise ValueError(
            f"family={subject} is not supported. Use statsmodels' Binomial with the Logit or Probit "
            "link, or Poisson or NegativeBinomial with the Log link. For normal errors use BayesianOLS."
        )
    # statsmodels sets alpha to 1 if it is not given.
    alpha = validation.validate_number("alpha", getattr(family, "alpha", 1.0))
    return FAMILY_NAMES[family_name, link_name], None if alpha == 1 else alpha


def build_response(family: Any, offset: Any, exposure: Any, trials: Any, seed: Any) -> GLMResponse:
    """Validate the arguments of `BayesianGLM` that describe its response."""
    name, alpha = read_family(family)
    seed = validation.validate_integer("seed", seed, 0)
    response = GLMResponse(
        name, alpha, copy_value(offset), copy_value(exposure), copy_value(trials), seed
    )
    if response.family.is_binary and exposure is not None:
        raise ValueError("exposure= is for counts. For a binomial family use trials= or offset=.")
    if not response.family.is_binary and trials is not None:
        raise ValueError("trials= is for a binomial family. For counts use exposure=.")
    return response


def _find_event_level(name: str, column: pd.Series) -> Any:
    """Return the second of the two levels of a column that is not numeric, or else None."""
    if column.dtype.kind in "fiub":
        return None
    levels = list_levels(column.dropna())
    if all(isinstance(level, bool | np.bool) for level in levels):
        return None
    if len(levels) != 2:
        raise ValueError(
            f"A binomial response needs two levels, but {name} has {len(levels)}. Compare it with one "
            "level, as in I(y == 'yes') ~ x."
        )
    return levels[1].item() if isinstance(levels[1], np.generic) else levels[1]


def _split_sum(text: str) -> list[str]:
    """Split `text` at each + that is outside brackets."""
    masked = text
    while masked != (masked := re.sub(r"\([^()]*\)", lambda match: "_" * len(match[0]), masked)):
        pass
    ends = [match.start() for match in re.finditer(r"\+", masked)]
    return [text[start + 1 : end].strip() for start, end in zip([-1, *ends], [*ends, len(text)])]


def _add_trials(response: GLMResponse, trials: Any) -> GLMResponse:
    if response.trials is not None:
        raise ValueError(
            "The response has successes and failures, which give the trials. Omit trials=."
        )
    return replace(response, trials=trials)


def adapt_formula(
    formula: Formula, dataset: Dataset, response: GLMResponse
) -> tuple[Formula, GLMResponse]:
    """Rewrite "successes + failures ~" or a two-level response as one numeric column."""
    left, tilde, right = formula.text.partition("~")
    codes = _split_sum(left)
    if not (response.family.is_binary and tilde):
        return formula, response
    if len(codes) == 2:
        totals = FormulaRegressors(
            replace(formula, text=f"I(1.0 * ({codes[0]}) + ({codes[1]})) ~ 1"), dataset
        )
        is_complete, trials = (
            totals.find_complete_rows() & dataset.subset_mask,
            np.full(len(dataset), np.nan),
        )
        trials[is_complete] = totals.build_matrix(is_complete)[:, -1]
        response, code = _add_trials(response, trials), codes[0]
        if formula.has_dot:
            raise ValueError(
                "With successes + failures on the left, list the terms in place of '.'."
            )
    else:
        names = (
            name for name in dataset.frame.columns if codes[0] in (quote_name(name), f"C({name})")
        )
        if (name := next(names, None)) is None:
            return formula, response
        if (
            level := _find_event_level(name, dataset.get_column(name)[dataset.subset_mask])
        ) is None:
            return formula, response
        code = f"I({quote_name(name)} == {level!r})"
    return replace(formula, text=f"{code} ~ {right.strip()}"), replace(
        response, aliases=(left.strip(), code)
    )


def adapt_endog(endog: Any, response: GLMResponse) -> tuple[Any, GLMResponse]:
    """Do what `adapt_formula` does for an array."""
    if not response.family.is_binary:
        return endog, response
    if np.shape(endog)[1:] == (2,):
        table = (
            endog
            if isinstance(endog, pd.DataFrame)
            else pd.DataFrame(endog, columns=["y", "failures"])
        )
        trials = table.sum(axis=1, skipna=False)
        if isinstance(endog, pd.DataFrame):
            return table.iloc[:, 0], _add_trials(response, trials)
        return table["y"].to_numpy(), _add_trials(response, trials.to_numpy())
    if np.ndim(endog) != 1:
        return endog, response
    column = endog if isinstance(endog, pd.Series) else pd.Series(endog)
    name = "y" if column.name is None else str(column.name)
    if (level := _find_event_level(name, column)) is None:
        return endog, response
    events = (column == level).astype(float).mask(column.isna()).rename(f"{name} == {level!r}")
    return (
        events if isinstance(endog, pd.Series) else events.set_axis(pd.RangeIndex(len(events)))
    ), response
