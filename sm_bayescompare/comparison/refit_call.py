"""The source code of a call that fits a changed version of a model."""

import json
import textwrap
from contextlib import suppress

import numpy as np
import pandas as pd

from ..data.dataset import Dataset
from ..data.formulas.formula_regressors import FormulaRegressors
from ..inference.specification import Specification
from ..priors.reference import Reference

# A longer formula is split into adjacent literals, so that a wrapped note stays valid Python.
MAX_LITERAL_LENGTH = 60


def quote_text(text: str) -> str:
    """Return `text` as one or more adjacent Python string literals."""
    parts = textwrap.wrap(
        text, MAX_LITERAL_LENGTH, drop_whitespace=False, expand_tabs=False, break_on_hyphens=False
    )
    return " ".join(json.dumps(part, ensure_ascii=False) for part in parts)


def _format_role(column: pd.Series, variable: str) -> str:
    """Return the quoted column name of a role, or `variable` if it was passed as values."""
    return variable if column.name is None else quote_text(str(column.name))


def format_entity(dataset: Dataset, entity: pd.Series) -> str:
    """Return an expression for the entities, which `dataset` has as a role or an index level."""
    if dataset.entity is not None:
        return _format_role(dataset.entity, "entity")
    if name := dataset.find_source_name(entity):
        return quote_text(name)
    is_first_level = (dataset.index.get_level_values(0) == entity.array).all()
    return f"data.index.get_level_values({0 if is_first_level else 1})"


def _format_frequency(dataset: Dataset) -> str | None:
    freq = dataset.stated_freq
    if freq is None or (dataset.time is None and freq == getattr(dataset.index, "freq", None)):
        return None
    if isinstance(freq, pd.offsets.BaseOffset):
        # The alias of a custom calendar omits its holidays.
        return "freq" if freq.rule_code[0] in "Cc" else quote_text(freq.freqstr)
    return json.dumps(freq)


def _format_dataset_options(dataset: Dataset) -> dict[str, str | None]:
    """Return the keyword arguments that gave `dataset` its roles and rows."""
    roles = {"weights": dataset.weights, "time": dataset.time, "entity": dataset.entity}
    options: dict[str, str | None] = {
        name: _format_role(role, name) for name, role in roles.items() if role is not None
    }
    factors = [_format_role(factor, "absorb") for factor in dataset.absorbed_factors]
    if "absorb" in factors:
        options["absorb"] = "absorb"
    elif factors:
        options["absorb"] = factors[0] if len(factors) == 1 else f"[{', '.join(factors)}]"
    options["freq"] = _format_frequency(dataset)
    options["subset"] = None if dataset.subset_mask.all() else "subset"
    return options


def _format_extended_exog(specification: Specification, powers: dict[str, tuple[int, int]]) -> str:
    """Return an expression for the regressors of an array fit, followed by `powers` of them."""
    design = specification.design
    indices = [int(design.source_indices[index]) for index, _ in powers.values()]
    exponents = [exponent for _, exponent in powers.values()]
    added = f"np.float_power(np.column_stack([exog])[:, {indices}], {exponents})"
    matrix = f"np.column_stack([exog, {added}])"
    if not specification.hypotheses:
        return matrix
    # Constraints refer to the columns by name.
    names = ", ".join(map(quote_text, [*design.regressors.names, *powers]))
    return f"pd.DataFrame({matrix}, pd.Series(endog).index, [{names}])"


def _format_constraints(specification: Specification, added_count: int) -> str:
    """Return the argument of `fit_constrained`, for a model with `added_count` more columns."""
    hypotheses, size = specification.hypotheses, specification.design.column_count
    text = ", ".join(hypothesis.text for hypothesis in hypotheses)
    rows = np.vstack([hypothesis.rows for hypothesis in hypotheses])
    values = np.concatenate([hypothesis.values for hypothesis in hypotheses])
    if specification.restriction.has_inequalities or rows[:, size:].any():
        return quote_text(text)
    # The text of (R, q) has rounded numbers, and that of a derived model may be only a label.
    with suppress(ValueError):
        parsed = specification.bound_errors.namespace.parse_hypothesis(text)
        if np.array_equal(parsed.rows, rows) and np.array_equal(parsed.values, values):
            return quote_text(text)
    return str((np.pad(rows[:, :size], ((0, 0), (0, added_count))).tolist(), values.tolist()))


def _format_fixed_power(specification: Specification) -> list[str]:
    """Return the data arguments with the estimated power, since a robust fit cannot estimate it."""
    design = specification.design
    power = round(float(specification.classical.factor.error_parameters[0, -1]), 1)
    is_formula = isinstance(design.regressors, FormulaRegressors)
    name = design.response if is_formula else "endog"
    response = f"np.float_power({name}, {power:g})" if power else f"np.log({name})"
    if is_formula:
        return [quote_text(f"{response} ~{design.text.partition('~')[2]}"), "data"]
    return [response, "exog"]


def format_sum(specification: Specification, part: str) -> str:
    """Return the source of the fit's error structure with `part` added."""
    has_structure = specification.bound_errors.covariance_errors.parameters
    return f"res.model.cov + {part}" if has_structure else part


def format_refit_call(
    specification: Specification,
    *,
    cov: str | None = None,
    errors: str | None = None,
    covariance: str | None = None,
    added_powers: dict[str, tuple[int, int]] | None = None,
    subset: str | None = None,
) -> str:
    """Return the call that fits `specification` with some changes, and otherwise plain errors.

    `cov`, `errors` and `subset` are the source of those arguments, and `covariance` that of those of
    `fit`. `added_powers` maps each new term to a column's index and an exponent. In the call, `res`
    is the fit, and `data`, `endog`, `exog` and arguments that were arrays are the user's variables.
    """
    design, added_powers = specification.design, added_powers or {}
    has_power = specification.bound_errors.response is not None
    if has_power and covariance:
        arguments = _format_fixed_power(specification)
    elif isinstance(design.regressors, FormulaRegressors):
        arguments = [quote_text(" + ".join([design.text, *added_powers])), "data"]
    elif added_powers:
        arguments = ["endog", _format_extended_exog(specification, added_powers)]
    else:
        arguments = ["endog", "exog"]
    # A robust covariance takes only the default prior.
    keeps_prior = covariance is None and specification.prior != Reference()
    options = {"cov": cov, "errors": errors, "prior": "res.model.prior" if keeps_prior else None}
    options["response"] = "res.model.response" if has_power and not covariance else None
    options |= _format_dataset_options(design.dataset) | ({"subset": subset} if subset else {})
    arguments += [f"{name}={value}" for name, value in options.items() if value]
    fit_arguments = [covariance] if covariance else []
    method = "fit"
    if specification.hypotheses and not (has_power and covariance):  # they are on another scale
        method = "fit_constrained"
        fit_arguments.insert(0, _format_constraints(specification, len(added_powers)))
    model = "BayesianGLSCov" if cov else "BayesianOLS"
    return f"smb.{model}({', '.join(arguments)}).{method}({', '.join(fit_arguments)})"
