"""The scale matrix and degrees of freedom of a test, under each kind of dependence.

`directions` is (tests, m, l), with l orthonormal columns for each test. A `meat` is a covariance in
such coordinates, in which the classical covariance is the identity.
"""

from abc import ABC, abstractmethod
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..classical.sandwich import Sandwich
from ..data.design import Design
from ..data.time.clocks import format_count
from ..numerics.arrays import Array, sum_squares
from .basis import OrthonormalBasis
from .cosines import CosineSandwich, count_cosines
from .cr2 import ClusterSandwich

# An estimate is untestable if a larger share of its variance leaves no residual.
MAX_UNIT_SHARE = 1e-3
MIN_EIGENVALUE = 1e-10
DF_TOLERANCE = 1e-6
# Without this floor, a small group whose two-valued response is constant would look exact.
MIN_BINARY_EIGENVALUE = 0.5
MAX_NAMED_CLUSTERS = 3
# With more degrees of freedom, a 95% interval is within 2% of the normal one.
MAX_FEW_DF = 60
# A smaller autocorrelation beyond maxlags changes a standard error little.
MIN_PERSISTENCE = 0.05


class Scale(NamedTuple):
    """The Student t distribution of one test's estimates, or the `cause` that they have none."""

    meat: Array  # (l, l): S*, or NaN
    df: float
    cause: str = ""

    @classmethod
    def from_cause(cls, width: int, cause: str) -> Scale:
        return cls(np.full((width, width), np.nan), np.nan, cause)


def clip_eigenvalues(matrices: Array, minimum: float) -> Array:
    """Raise the eigenvalues of symmetric `matrices` to at least `minimum`."""
    eigenvalues, vectors = np.linalg.eigh(matrices)
    return vectors * np.maximum(eigenvalues, minimum)[..., None, :] @ vectors.mT


class ScaleEstimator(ABC):
    """Estimates `Scale`s. Each of `partitions` must leave residuals wherever an estimate lies."""

    description: str  # for a summary
    min_df = 1.0

    def __init__(
        self, basis: OrthonormalBasis, partitions: list[ClusterSandwich], unit: str
    ) -> None:
        self.basis = basis
        self.partitions = partitions
        self.unit = unit  # the plural noun for the independent pieces of information

    @abstractmethod
    def _estimate_meats(self, directions: Array) -> tuple[Array, Array]:
        """Estimate each test's S (tests, l, l) and eta."""

    @abstractmethod
    def _estimate_full_meat(self) -> Array:
        """Estimate S for all m columns."""

    def _find_size_cause(self, width: int) -> str:
        """Return why `width` restrictions are too many whatever the data, or ""."""
        return ""

    def _describe_low_df(self, directions: Array) -> str:
        return ""

    def describe_underestimate(self, df: float) -> str:
        """Return why the plain sandwich is too small for an estimate with this `df`."""
        if df > MAX_FEW_DF:
            return "std err is not corrected for leverage"
        return f"few {self.unit} carry the estimate (see df), which p does not allow for"

    @property
    def has_nested_effects(self) -> bool:
        """Whether some effects are nested in the clusters, and so cost no degrees of freedom."""
        return any(
            partition.effects.has_nested_effects or len(partition.unit_rows)
            for partition in self.partitions
        )

    def build_warnings(self) -> list[str]:
        """Return the notes on dependence that this estimate may not cover."""
        return []

    @cached_property
    def _min_eigenvalue(self) -> float:
        y = self.basis.design.columns[:, -1]
        is_binary = len(np.unique(y[:100])) < 3 and ((y == y.min()) | (y == y.max())).all()
        return MIN_BINARY_EIGENVALUE if is_binary else 0.0

    def estimate_joint_meat(self) -> Array:
        """Estimate S for all columns. A direction that leaves no residual has classical variance."""
        unit_meat = sum(part.unit_rows.T @ part.unit_rows for part in self.partitions)
        return clip_eigenvalues(self._estimate_full_meat() + unit_meat, self._min_eigenvalue)

    def _find_unit_causes(self, directions: Array) -> list[str]:
        """Name, for each test, the clusters that fit part of its estimates exactly."""
        causes = [""] * len(directions)
        for partition in (part for part in self.partitions if len(part.unit_rows)):
            loadings = partition.unit_rows @ directions
            shares = np.linalg.eigvalsh(loadings.mT @ loadings)[:, -1]
            for index in np.flatnonzero(shares > MAX_UNIT_SHARE):
                weights = np.bincount(partition.unit_clusters, sum_squares(loadings[index]))
                clusters = np.argsort(-weights.round(9), kind="stable")
                count = np.count_nonzero(weights > MAX_UNIT_SHARE * weights.max())
                first, *others = map(
                    partition.name_cluster, clusters[:count][:MAX_NAMED_CLUSTERS].tolist()
                )
                causes[index] = f"part of the estimate rests on {first} alone"
                if others:
                    causes[index] += f", and likewise on {', '.join(others)}"
                if count > MAX_NAMED_CLUSTERS:
                    causes[index] += f" and {count - MAX_NAMED_CLUSTERS:,} more"
        return causes

    def estimate_scales(self, directions: Array) -> list[Scale]:
        """Estimate the scale of each test."""
        width = directions.shape[2]
        size_cause = self._find_size_cause(width)
        causes = [cause or size_cause for cause in self._find_unit_causes(directions)]
        scales = [Scale.from_cause(width, cause) for cause in causes]
        indices = [index for index, cause in enumerate(causes) if not cause]
        if not indices:
            return scales
        meats, etas = self._estimate_meats(directions[indices])
        if self._min_eigenvalue:
            meats = clip_eigenvalues(meats, self._min_eigenvalue)
        is_singular = np.linalg.eigvalsh(meats)[:, 0] < MIN_EIGENVALUE
        for position, index in enumerate(indices):
            # Rounding must not move df across 2, where the variance becomes finite.
            df = round(float(etas[position]) - width + 1, 9)
            if df < self.min_df - DF_TOLERANCE:
                cause = (
                    f"too few {self.unit} carry the estimate, which leaves {max(df, 0):.2g} degrees "
                    f"of freedom of the {self.min_df:g} needed"
                )
                scales[index] = Scale.from_cause(
                    width, cause + self._describe_low_df(directions[index])
                )
            elif is_singular[position]:
                cause = f"the residuals of the {self.unit} that carry the estimate do not vary"
                scales[index] = Scale.from_cause(width, cause)
            else:
                scales[index] = Scale(meats[position] * etas[position] / df, df)
        return scales


class ClusterEstimator(ScaleEstimator):
    """CR2 by rows, by clusters, or by two clustering variables and their `cells`."""

    def __init__(
        self,
        basis: OrthonormalBasis,
        partitions: list[ClusterSandwich],
        unit: str,
        cells: ClusterSandwich | None = None,
    ) -> None:
        super().__init__(basis, partitions, unit)
        self._cells = cells
        self.description = f"the bias-reduced sandwich (CR2) by {unit}"
        if any(partition.inflation > 1 for partition in partitions):
            self.min_df = 2.0  # omitted leverages would hide an estimate that rests on one cluster

    def _combine_meats(self, directions: Array) -> Array:
        meats = [directions.mT @ partition.meat @ directions for partition in self.partitions]
        if self._cells is None:
            return meats[0]
        shared = directions.mT @ self._cells.meat @ directions
        return shared + sum(clip_eigenvalues(meat - shared, 0.0) for meat in meats)

    def _estimate_full_meat(self) -> Array:
        return self._combine_meats(np.eye(self.basis.size))

    def _estimate_meats(self, directions: Array) -> tuple[Array, Array]:
        etas = [partition.compute_eta(directions) for partition in self.partitions]
        return self._combine_meats(directions), np.min(etas, axis=0)

    def _find_size_cause(self, width: int) -> str:
        count = min(partition.cluster_count for partition in self.partitions)
        if width < count:
            return ""
        return f"{width} restrictions need more than {count} {self.unit}"

    def _describe_low_df(self, directions: Array) -> str:
        partition = min(self.partitions, key=lambda part: part.compute_eta(directions[None])[0])
        return (
            f" ({partition.name_cluster(partition.find_leading_cluster(directions))} weighs most)"
        )


class CosineEstimator(ScaleEstimator):
    """HAC and Driscoll-Kraay, with the `periods` as the partition."""

    def __init__(self, cosines: CosineSandwich, periods: ClusterSandwich, lags: int) -> None:
        super().__init__(cosines.basis, [periods], "independent spans of time")
        self.cosines = cosines
        self._lags = lags
        self.description = f"a long-run covariance from {format_count(cosines.count, 'cosine')}"

    def describe_underestimate(self, df: float) -> str:
        if self.cosines.autocorrelation ** (self._lags + 1) < MIN_PERSISTENCE:
            return super().describe_underestimate(df)
        return f"the errors stay correlated beyond maxlags={self._lags}, which p ignores"

    def _estimate_full_meat(self) -> Array:
        return self.cosines.meat

    def _estimate_meats(self, directions: Array) -> tuple[Array, Array]:
        return self.cosines.estimate_meats(directions)

    def _find_size_cause(self, width: int) -> str:
        if self.cosines.is_feasible(width):
            return ""
        nobs = self.basis.design.nobs
        return f"{width} restrictions on {nobs:,} rows exceed the size limit of a joint HAC test"

    def build_warnings(self) -> list[str]:
        if not self.cosines.may_have_unit_root:
            return []
        return [
            f"Warning: the errors' autocorrelation is about {self.cosines.autocorrelation:.2f}, so "
            "they may have a unit root. Then the regression is spurious, and these figures "
            "overstate the evidence. Difference the series with diff()."
        ]


def _name_row(design: Design, index: int) -> str:
    return f"row {design.index[[index]].tolist()[0]!r}"


def _name_group(noun: str, design: Design, codes: Array, labels: pd.Index | None, code: int) -> str:
    if labels is None:
        return f"the {noun} of {_name_row(design, int(np.argmax(codes == code)))}"
    return f"{noun} {labels[code]}"


def _build_partition(
    basis: OrthonormalBasis, noun: str, codes: Array, labels: pd.Index | None = None
) -> ClusterSandwich:
    return ClusterSandwich(basis, codes, partial(_name_group, noun, basis.design, codes, labels))


def _find_labels(design: Design, column: pd.Series | None, codes: Array) -> pd.Index | None:
    """Return the value of `column` at the first row of each code."""
    if column is None:
        return None
    return pd.Index(column.iloc[design.rows[np.unique(codes, return_index=True)[1]]])


def build_estimator(sandwich: Sandwich, basis: OrthonormalBasis) -> ScaleEstimator:
    """Build the estimator for the dependence that `sandwich` allows."""
    design = basis.design
    if sandwich.clusters:
        labels = sandwich.cluster_labels or (None, None)
        partitions = [
            _build_partition(basis, "cluster", *pair) for pair in zip(sandwich.clusters, labels)
        ]
        cells = None
        if len(partitions) == 2:
            cells = _build_partition(basis, "cell", sandwich.build_cell_codes())
        return ClusterEstimator(basis, partitions, "clusters", cells)
    if not sandwich.is_serial:
        rows = ClusterSandwich(basis, np.arange(design.nobs), partial(_name_row, design))
        return ClusterEstimator(basis, [rows], "rows")
    entities, periods = sandwich.find_periods(design)
    time, entity = design.dataset.time_columns
    observed, codes = np.unique(periods, return_inverse=True)
    lags = sandwich.select_lags(len(observed))
    count = count_cosines(len(observed), lags)
    if sandwich.cov_type == "HAC" and entities.max() + 1 > count:
        by_entity = _build_partition(
            basis, "entity", entities, _find_labels(design, entity, entities)
        )
        return ClusterEstimator(basis, [by_entity], "entities")
    by_period = _build_partition(basis, "period", codes, _find_labels(design, time, codes))
    return CosineEstimator(CosineSandwich(basis, entities, periods, count), by_period, lags)
