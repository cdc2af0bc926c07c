"""The base class of the structures that take `groups`."""

import copy
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import pandas as pd

from ..data.dataset import Dataset
from ..data.design import Design
from ..data.formulas.expression import parse_expression
from ..data.formulas.formula import Formula
from ..data.frame import conform_column
from ..numerics.arrays import Array
from .base import ErrorStructure
from .parameters import validate_parameter_prior


def list_formula_inputs(formula: Formula) -> tuple[str, ...]:
    """List the names that the formula reads as data: columns, or else the caller's variables."""
    # With no columns "." expands to nothing, which only a non-strict formula may subtract from.
    no_columns = Dataset(pd.DataFrame(index=[0]))
    _, terms = replace(formula, is_strict=False).expand_terms(no_columns)
    expressions = [parse_expression(code) for term in terms for code in term]
    return tuple(dict.fromkeys(name for parsed in expressions for name in parsed.values))


@dataclass(frozen=True, eq=False)
class GroupedStructure(ErrorStructure):
    """A structure defined by `groups`, a column name or one label per row, and an optional prior."""

    groups: Any
    _: KW_ONLY
    prior: Any = None

    def __post_init__(self) -> None:
        if self.prior is not None:
            validate_parameter_prior(self.prior)
        object.__setattr__(self, "groups", copy.deepcopy(self.groups))

    @property
    def label(self) -> str:
        return f"{type(self).__name__}({self.groups if isinstance(self.groups, str) else 'groups'})"

    @property
    def column_names(self) -> tuple[str, ...]:
        return self.group_names

    @property
    def group_names(self) -> tuple[str, ...]:
        """The name of the groups' column, if they have one."""
        # New data supply a Series of groups through the column of the same name.
        name = self.groups if isinstance(self.groups, str) else getattr(self.groups, "name", None)
        return (name,) if isinstance(name, str) else ()

    def find_complete_rows(self, dataset: Dataset) -> Array:
        return self._read_groups(dataset).notna().to_numpy()

    def _read_groups(self, dataset: Dataset) -> pd.Series:
        return dataset.read_groups(self.groups, "groups")

    def _read_new_groups(self, dataset: Dataset, design: Design) -> pd.Series:
        """Return the groups of the rows to predict, with the dtype of the fitted groups."""
        fitted_groups = self._read_groups(design.dataset)
        if dataset is design.dataset:
            return fitted_groups[dataset.subset_mask]
        if not self.group_names or self.group_names[0] not in dataset:
            raise ValueError(
                f"The errors of a new row depend on its group. Give {type(self).__name__} the name "
                "of a column, and include that column in the new data."
            )
        return conform_column(dataset.get_column(self.group_names[0]), fitted_groups, self.label)
