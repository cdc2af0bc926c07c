"""Finding, by evaluating it on other sets of rows, whether a factor reads rows besides its own."""

import numpy as np

from ...numerics.arrays import Array
from .evaluate import Program
from .factor_values import Categories, Evaluated, Inputs, have_equal_values


def _select_probe_rows(evaluated: Evaluated, inputs: Inputs) -> list[Array]:
    """Return two halves, and the single rows on which a statistic of the column matters most."""
    rows = np.arange(len(inputs))
    single_rows = {0, len(rows) - 1}
    if isinstance(evaluated.values, Categories):
        single_rows |= set(np.flatnonzero(~evaluated.values.data.duplicated())[:3])
    else:
        column = evaluated.values[:, 0]
        finite_rows = np.flatnonzero(np.isfinite(column))
        if len(finite_rows):
            single_rows |= set(
                finite_rows[[column[finite_rows].argmin(), column[finite_rows].argmax()]]
            )
    for value in inputs.row_values.values():
        if hasattr(value, "isna") and value.ndim == 1:
            single_rows |= set(np.flatnonzero(value.isna())[:1])
    halves = [rows[: len(rows) // 2], rows[::-2]]
    # A row that has no value among the others may not be computable alone either.
    singles = [np.array([row]) for row in sorted(single_rows) if not evaluated.missing[row]]
    return singles + [half for half in halves if len(half)]


def is_row_local(program: Program, inputs: Inputs) -> bool:
    """Whether each row's value is the same whichever other rows are evaluated with it.

    `lag`, `diff` and the stateful transforms do not count: prediction reproduces them exactly.
    """
    if not len(inputs):
        return True
    try:
        expected = program.evaluate(inputs.select_rows(np.arange(len(inputs))))
        return all(
            have_equal_values(
                program.evaluate(inputs.select_rows(rows)), expected.select_rows(rows)
            )
            for rows in _select_probe_rows(expected, inputs)
        )
    except ValueError:
        return False


def depends_on_order(program: Program, inputs: Inputs, order: Array) -> bool:
    """Whether rearranging the rows by the permutation `order` changes any row's value."""
    rows = np.arange(len(inputs))
    try:
        # A function that holds an array of its own for these rows cannot be rearranged.
        expected = program.evaluate(inputs.select_rows(rows))
        program.evaluate(inputs.select_rows(rows[1:]))
        actual = program.evaluate(inputs.select_rows(order))
    except ValueError:
        return False
    return not have_equal_values(actual, expected.select_rows(order))
