"""The classical robust covariances, as statsmodels computes them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
lazy from scipy import sparse
lazy from statsmodels.stats import sandwich_covariance

from ..data.design import Design
from ..error_structures.base import BoundErrorStructure
from ..exceptions import UndefinedResultError
from ..numerics.absorb import build_indicator
from ..numerics.arrays import Array, sum_squares

# A leverage within this distance of 1 is 1 but for rounding.
LEVERAGE_TOLERANCE = 1e-10


@dataclass(frozen=True, eq=False)
class Sandwich:
    """A validated choice of robust covariance: heteroskedastic, HAC or clustered."""

    cov_type: str
    options: Mapping[str, Any]  # `cov_kwds`, without the groups, and with "time" as periods
    clusters: list[Array]  # for each clustering variable, the group code of each row used
    use_t: bool
    cluster_labels: tuple[pd.Index, ...] = ()  # by code; files do not keep them

    @property
    def is_serial(self) -> bool:
        """Whether this is HAC or Driscoll-Kraay."""
        return "maxlags" in self.options

    @property
    def label(self) -> str:
        """The covariance type with its number of clusters or lags, for a summary."""
        if self.clusters:
            return f"cluster ({' x '.join(str(codes.max() + 1) for codes in self.clusters)})"
        if self.is_serial and self.options["maxlags"] is not None:
            return f"{self.cov_type} ({self.options['maxlags']} lags)"
        return self.cov_type

    def select_rows(self, indices: Array) -> Sandwich:
        """Return this covariance for the rows of the sample at `indices`."""
        pairs = [pd.factorize(codes[indices]) for codes in self.clusters]
        labels = tuple(names[used] for names, (_, used) in zip(self.cluster_labels, pairs))
        options = dict(self.options)
        if options.get("time") is not None:
            options["time"] = options["time"][indices]
        clusters = [codes for codes, _ in pairs]
        return replace(self, options=options, clusters=clusters, cluster_labels=labels)

    def build_cell_codes(self) -> Array:
        """Return the code of each row's combination of the two clustering variables."""
        first, second = self.clusters
        return pd.factorize(first * (second.max() + 1) + second)[0]

    def find_periods(self, design: Design) -> tuple[Array, Array]:
        """Return each row's entity code, and its period from 0 on a scale that entities share."""
        dataset = design.dataset
        periods: Any = self.options.get("time")
        if periods is None and self.options["keep_gaps"]:
            periods = dataset.timeline.period[design.rows]
        ranks, entity = dataset.find_time_ranks()
        entities = np.zeros(design.nobs, dtype=int)
        if entity is not None:
            entities = pd.factorize(entity.iloc[design.rows], use_na_sentinel=False)[0]
        if periods is None and ranks is not None:
            periods = ranks[design.rows]
        elif periods is None:
            periods = pd.Series(entities).groupby(entities).cumcount().to_numpy()
        if missing_count := np.count_nonzero(periods < 0):
            raise ValueError(
                f"cov_type={self.cov_type!r} needs the time of each row, but {missing_count} have "
                "none. Exclude those rows with subset=."
            )
        if not self.options["keep_gaps"]:
            periods = np.unique(periods, return_inverse=True)[1]
        return entities, periods - periods.min()

    def select_lags(self, period_count: int) -> int:
        """Return `maxlags`, or statsmodels' default for `period_count` periods if it is None."""
        lags = self.options["maxlags"]
        return int(4 * (period_count / 100) ** (2 / 9)) if lags is None else lags

    def has_same_meat(self, other: Sandwich, bound_errors: BoundErrorStructure) -> bool:
        """Return whether both estimate one covariance, whatever their options' spelling."""
        r = bound_errors.design.r
        to_orthonormal = np.linalg.inv(r[:-1, :-1])
        first, second = (
            sandwich.compute_meat(bound_errors, to_orthonormal, to_orthonormal @ r[:-1, -1])
            for sandwich in (self, other)
        )
        return bool(np.linalg.norm(first - second) <= 1e-10 * np.linalg.norm(first))

    def compute_df(self, design: Design, df_resid: int) -> int:
        """Compute statsmodels' degrees of freedom: the number of groups - 1, or `df_resid`."""
        if self.options.get("df_correction") is False:
            return df_resid
        if self.cov_type == "hac-groupsum":
            entities, periods = self.find_periods(design)
            # Without entities, statsmodels starts a group wherever time runs backwards.
            return int(entities.max()) or int(np.count_nonzero(np.diff(periods) < 0))
        return int(min((codes.max() for codes in self.clusters), default=df_resid))

    def compute_meat(
        self, bound_errors: BoundErrorStructure, to_orthonormal: Array, estimate: Array
    ) -> Array:
        """Compute the covariance (m, m) of the estimates for the regressors X @ `to_orthonormal`.

        Those m regressors are orthonormal, so the sandwich equals its middle matrix. `estimate` (k,)
        gives the residuals. The small-sample corrections count the absorbed effects.
        """
        design = bound_errors.design
        columns = design.within_columns
        residuals = design.apply_weights((columns @ np.append(-estimate, 1))[:, None])
        nobs = design.nobs
        df = nobs - to_orthonormal.shape[1] - design.absorbed_rank
        if self.cov_type == "cluster":
            return self._compute_cluster_meat(design, residuals, to_orthonormal, df)
        scores, residuals = design.apply_weights(columns[:, :-1] @ to_orthonormal), residuals[:, 0]
        if self.cov_type in ("HC2", "HC3"):
            effect_leverages = bound_errors.compute_effect_leverages(np.zeros((1, 0)))
            variances = 1 - sum_squares(scores) - effect_leverages
            # A row that is fitted exactly has no residual and moves no other coefficient.
            variances = np.where(variances > LEVERAGE_TOLERANCE, variances, np.inf)
            residuals = residuals / variances ** (0.5 if self.cov_type == "HC2" else 1.0)
        scores *= residuals[:, None]
        if self.cov_type == "hac-groupsum":
            return self._compute_groupsum_meat(design, scores, df)
        if self.cov_type == "HAC":
            meat = self._compute_hac_meat(design, scores)
            return meat * (nobs / df) if self.options.get("use_correction") else meat
        meat = scores.T @ scores
        return meat * (nobs / df) if self.cov_type == "HC1" else meat

    def _compute_cluster_meat(
        self, design: Design, residuals: Array, to_orthonormal: Array, df: int
    ) -> Array:
        """Cluster one way, or two ways as in Cameron, Gelbach and Miller (2011)."""
        multipliers = design.apply_weights(residuals)[:, 0]
        meats = []
        for codes in self.clusters + [self.build_cell_codes() for _ in self.clusters[1:]]:
            summation = sparse.csc_array((multipliers, codes, np.arange(design.nobs + 1)))
            sums = [summation @ column for column in design.within_columns.T[:-1]]
            scores = to_orthonormal.T @ np.reshape(sums, (-1, summation.shape[0]))
            meats.append(scores @ scores.T)
            if self.options.get("use_correction", True):
                meats[-1] *= _compute_cluster_correction(scores.shape[1], design.nobs, df)
        return meats[0] if len(meats) == 1 else meats[0] + meats[1] - meats[2]

    def _compute_groupsum_meat(self, design: Design, scores: Array, df: int) -> Array:
        """Apply the HAC formula to the sums of `scores` by period (Driscoll and Kraay 1998)."""
        periods, codes = np.unique(self.find_periods(design)[1], return_inverse=True)
        lags = self.select_lags(periods[-1] + 1)
        meat = self._sum_autocovariances(build_indicator(codes) @ scores, np.diff(periods), lags)
        correction = self.options.get("use_correction", "cluster")
        if correction == "cluster":
            return meat * _compute_cluster_correction(len(periods), design.nobs, df)
        return meat * (design.nobs / df) if correction else meat

    def _compute_hac_meat(self, design: Design, scores: Array) -> Array:
        """Sum the weighted autocovariances of `scores` within entities (Newey and West 1987)."""
        lags = self.select_lags(len(scores))
        if self.options.get("keep_gaps"):
            timeline = design.dataset.timeline
        else:
            timeline = design.dataset.build_gapless_timeline(design.rows)
        order = timeline.argsort_rows(design.rows)
        entity = timeline.entity[design.rows[order]]
        period = timeline.period[design.rows[order]]
        is_continued = (np.diff(entity) == 0) & (period[:-1] >= 0)
        distances = np.where(is_continued, np.diff(period), lags + 1)
        return self._sum_autocovariances(scores[order], distances, lags)

    def _sum_autocovariances(self, scores: Array, distances: Array, lags: int) -> Array:
        """Apply the kernel to `scores` whose successive rows are `distances` periods apart."""
        kernel = self.options.get("kernel") or self.options.get("weights_func") or "bartlett"
        weights_func = sandwich_covariance.kernel_dict.get(kernel, kernel)
        # Rows of zeros stand for absent periods.
        positions = np.append(0, np.cumsum(np.minimum(distances, lags + 1)))
        padded = np.zeros((positions[-1] + 1, scores.shape[1]))
        padded[positions] = scores
        return sandwich_covariance.S_hac_simple(padded, nlags=lags, weights_func=weights_func)


def _compute_cluster_correction(group_count: int, nobs: int, df: int) -> float:
    if group_count < 2:
        raise UndefinedResultError(
            "Clustered errors need at least two groups, and Driscoll-Kraay errors at least two "
            "periods. Check cov_kwds."
        )
    return group_count / (group_count - 1) * (nobs - 1) / df
