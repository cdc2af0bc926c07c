"""The columns of Z: one term for the intercepts of a factor, and one for each of its slopes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...data.dataset import Dataset
from ...data.design import Design
from ...data.formulas.formula import Formula
from ...data.formulas.formula_regressors import FormulaRegressors
from ...exceptions import UndefinedResultError
from ...numerics.arrays import Array
from ...numerics.partitions import is_nested
from ..groups import GroupedStructure

INTERCEPT = "Intercept"


@dataclass(frozen=True, eq=False)
class EffectFactor:
    """One grouping of the sample, with the regressors whose coefficients vary by its level."""

    structure: GroupedStructure
    design: Design
    codes: Array  # (rows,)
    levels: pd.Index
    names: list[str]  # of the terms
    columns: Array  # (rows, terms), standardised and unweighted
    is_weighted: bool  # whether an effect has the units of y, and not those of the weighted errors
    regressors: FormulaRegressors | None
    means: Array  # of the slopes' regressors
    sds: Array

    @classmethod
    def from_design(
        cls, structure: GroupedStructure, design: Design, slopes: Formula | None, is_weighted: bool
    ) -> EffectFactor:
        codes, levels = design.encode_groups(structure._read_groups(design.dataset))
        _validate_groups(structure.label, design, codes)
        regressors, names, x = None, [INTERCEPT], np.zeros((design.nobs, 0))
        if slopes is not None:
            regressors = FormulaRegressors(slopes, design.dataset)
            is_used = np.isin(np.arange(len(design.dataset)), design.rows)
            x = regressors.build_matrix(is_used)[:, 1:-1]
            names = list(regressors.names)
            if (is_constant := np.ptp(x, axis=0) == 0).any():
                raise UndefinedResultError(
                    f"The slope of {names[1 + is_constant.argmax()]} cannot vary by group, because "
                    "that column is constant in the rows used. Remove it from slopes=."
                )
        means, sds = x.mean(axis=0), x.std(axis=0)
        columns = np.column_stack([np.ones(design.nobs), (x - means) / sds])
        fields = codes, pd.Index(levels), names, columns, is_weighted, regressors, means, sds
        return cls(structure, design, *fields)

    @property
    def label(self) -> str:
        groups = self.structure.groups
        return str(groups if isinstance(groups, str) else getattr(groups, "name", None) or "groups")

    def apply_weights(self, columns: Array, weights: Array | None) -> Array:
        """Return the effects' `columns` on rows that are multiplied by the roots of `weights`."""
        if weights is None or not self.is_weighted:
            return columns
        return columns * np.sqrt(weights / self.typical_weight)[:, None]

    @property
    def typical_weight(self) -> float:
        """The weight of a row whose error variance is the unit of the effects' variance."""
        weights: Any = self.design.weights
        return 1.0 if weights is None else float(np.exp(np.log(weights).mean()))

    def read_rows(self, dataset: Dataset) -> tuple[Array, Array]:
        """Return the codes and standardised columns of the rows to predict.

        New levels are numbered after the sample's. A row with a missing value has NaN columns.
        """
        codes, levels = pd.factorize(self.structure._read_new_groups(dataset, self.design))
        indices = self.levels.get_indexer(levels)
        indices[indices < 0] = len(self.levels) + np.arange(np.count_nonzero(indices < 0))
        columns = np.ones((len(codes), len(self.names)))
        if self.regressors is not None:
            columns[:, 1:] = (self._read_slopes(dataset) - self.means) / self.sds
        columns[codes < 0] = np.nan
        return np.append(indices, 0)[codes], columns

    def _read_slopes(self, dataset: Dataset) -> Array:
        assert self.regressors is not None
        if dataset is not self.design.dataset:
            return self.regressors.build_new_matrix(dataset)[:, 1:-1]
        x = np.full((len(dataset), len(self.sds)), np.nan)
        x[self.design.rows] = self.columns[:, 1:] * self.sds + self.means
        return x[dataset.subset_mask]


def list_factor_labels(factors: Sequence[EffectFactor]) -> list[str]:
    """Return the name of each factor, with its position if another has the same name."""
    labels = [factor.label for factor in factors]
    return [
        label + str(position) * (labels.count(label) > 1)
        for position, label in enumerate(labels, 1)
    ]


def _validate_groups(label: str, design: Design, codes: Array) -> None:
    sizes = np.bincount(codes)
    if len(sizes) < 2 or sizes.max() < 2:
        raise UndefinedResultError(
            f"{label} needs at least two groups, and a group with two rows. Check groups, or use "
            "IID()."
        )
    if design.absorbed_rank and is_nested(design.absorbed_levels[0][0], codes):
        raise UndefinedResultError(
            "The absorbed fixed effects span the groups' random effects, so rho is not identified. "
            f"Use absorb= or {label} for this factor, not both."
        )
