"""Selecting among several models: expected losses, information criteria and pairwise tests."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from ..classical import matching
from ..exceptions import UndefinedResultError
from ..inference.classical_fit import NO_TEST, ClassicalTest
from ..inference.model_set import fit_posterior, fit_specification
from ..inference.specification import Specification
from ..numerics.arrays import Array
from .criteria import compute_criteria
from .encompassing import EncompassingStatistics


def _build_loss_table(loss: Any, labels: list[str]) -> pd.DataFrame:
    """Validate `loss` and label it as (true models, actions). The default is the 0-1 loss."""
    table = pd.DataFrame(1 - np.eye(len(labels)) if loss is None else loss)
    if not isinstance(loss, pd.DataFrame | dict) or isinstance(table.index, pd.RangeIndex):
        if len(table) == len(labels):
            table = table.set_axis(labels)
        if isinstance(table.columns, pd.RangeIndex) and table.shape[1] == len(labels):
            table = table.set_axis(labels, axis=1)
    is_numeric = all(dtype.kind in "fiub" for dtype in table.dtypes)
    is_finite = is_numeric and np.isfinite(table.to_numpy(dtype=float)).all()
    if sorted(map(str, table.index)) != sorted(labels) or not table.size or not is_finite:
        raise ValueError(
            f"loss must hold finite numbers, with a row for each true model, {labels}, and a "
            "column for each action."
        )
    return table.rename(index=str).astype(float)


def compute_expected_loss(probabilities: pd.Series, loss: Any) -> pd.Series:
    """Compute each action's posterior expected loss (Osiewalski and Steel 1993, equation 4.3).

    `probabilities` is indexed by model label, and `loss` is (true models, actions).
    """
    table = _build_loss_table(loss, list(probabilities.index))
    return (probabilities @ table).rename("expected_loss")


def compute_tests_against_best(
    specifications: Sequence[Specification], best_index: int
) -> list[ClassicalTest]:
    """Test each model against the one at `best_index`; `NO_TEST` where no test is defined."""
    tests = [NO_TEST] * len(specifications)
    for index, specification in enumerate(specifications):
        if index != best_index:
            with suppress(UndefinedResultError):
                tests[index] = matching.test_model_pair(specifications[best_index], specification)
    return tests


def fit_specifications(specifications: Sequence[Specification]) -> list[Specification]:
    """Attach each model's posterior where it is defined, so that the tables below share it."""
    fitted = list(specifications)
    for index, specification in enumerate(specifications):
        with suppress(UndefinedResultError):
            fitted[index] = fit_specification(specification)
    return fitted


def compute_criteria_rows(specifications: Sequence[Specification]) -> list[dict[str, float]]:
    """Compute each model's information criteria; an empty dict where they are undefined."""
    rows: list[dict[str, float]] = [{} for _ in specifications]
    for index, specification in enumerate(specifications):
        with suppress(UndefinedResultError):
            rows[index] = compute_criteria(specification, fit_posterior(specification))
    return rows


def compute_encompassing_pvalues(specifications: Sequence[Specification]) -> Array:
    """Test whether each model (row) encompasses each rival (column); NaN where undefined."""
    pvalues = np.full((len(specifications), len(specifications)), np.nan)
    for (row, model), (column, rival) in permutations(enumerate(specifications), 2):
        with suppress(UndefinedResultError):
            test = EncompassingStatistics(model, rival, None, "optimal", None)
            pvalues[row, column] = test.pvalue
    return pvalues
