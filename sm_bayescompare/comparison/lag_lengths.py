"""The submodels of a fit that have shorter lag lengths, on the fit's own sample."""

from itertools import product
from math import prod
from typing import Any

from ..data.design import Design
from ..data.formulas.formula_regressors import FormulaRegressors
from ..data.formulas.lag_blocks import find_lag_calls
from ..data.names import resolve_name
from ..exceptions import UndefinedResultError
from ..inference.specification import Specification

MAX_MODEL_COUNT = 1000


def _find_lagged_columns(design: Design) -> dict[str, dict[int, list[int]]]:
    """Return the column indices by lagged variable and by positive lag, interactions included."""
    regressors = design.regressors
    columns: dict[str, dict[int, list[int]]] = {}
    if not isinstance(regressors, FormulaRegressors):
        return columns
    for term, indices in design.terms.items():
        for code in regressors.factors[term]:
            factor = regressors.bound_factors[code]
            calls = find_lag_calls(code, factor.program.constants)
            if len(calls) == 1 and isinstance(lag := calls[0].lags, int) and lag > 0:
                columns.setdefault(calls[0].remove_lag(), {}).setdefault(lag, []).extend(indices)
    return columns


def build_lag_models(specification: Specification, variables: Any) -> dict[str, Specification]:
    """Return, by label, a submodel for each combination of the lag lengths of `variables`."""
    columns = _find_lagged_columns(specification.design)
    if not columns:
        raise UndefinedResultError(
            "compare_lags() needs a formula with lag terms. Fit the longest lag length, as in "
            "'y ~ lag(x, range(1, 5))'."
        )
    if variables is not None:
        names = variables if isinstance(variables, list | tuple) else [variables]
        if not names:
            raise ValueError(f"variables is empty. Name some of {list(columns)}, or omit it.")
        names = [resolve_name(name, columns, "lagged variable") for name in names]
        columns = {name: columns[name] for name in names}
    lengths = [[0, *sorted(by_lag)] for by_lag in columns.values()]
    if (model_count := prod(map(len, lengths))) > MAX_MODEL_COUNT:
        raise ValueError(
            f"The lag lengths of {list(columns)} give {model_count:,} models; the limit is "
            f"{MAX_MODEL_COUNT:,}. Name fewer in variables=, or use model_average()."
        )
    models = {}
    for combination in product(*lengths):
        label = ", ".join(f"{name}: {length}" for name, length in zip(columns, combination))
        dropped = {
            index
            for by_lag, length in zip(columns.values(), combination)
            for lag, indices in by_lag.items()
            if lag > length
            for index in indices
        }
        models[label] = specification
        if dropped:
            models[label] = specification.restrict_to_zero(sorted(dropped), f"lags {label}")
    return models
