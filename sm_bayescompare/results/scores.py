"""Out-of-sample scores of one fit or average: the results of `compute_loo` and `run_backtest`."""

from abc import abstractmethod
from typing import Any

import numpy as np
import pandas as pd

from ..data.names import format_rows
from ..numerics.arrays import Array
from ..report import numbers, plots
from ..report.summary import Summary
from ..report.tables import Table
from ..scoring.folds import Folds
from ..scoring.scores import Scores
from ..scoring.totals import compute_total_se
from .base import AnalysisResult

COVERAGE_LEVELS = (0.5, 0.8, 0.95)
WORST_FOLD_COUNT = 3


def compute_coverage(cdf_values: Array, level: float = 0.95) -> float:
    """Compute the share of the scored rows that lie in their equal-tailed interval of `level`."""
    return float((np.abs(cdf_values[~np.isnan(cdf_values)] - 0.5) <= level / 2).mean())


def compute_rmse(residuals: Array) -> float:
    """Compute the root mean square of the scored rows' `residuals`."""
    return float(np.sqrt(np.nanmean(residuals**2)))


def build_fold_notes(folds: Folds, scores: Scores, is_scored: Array) -> list[str]:
    """Say what was left out, what could not be scored, and the numerical error."""
    if folds.kind == "rows":
        method = "Each row is predicted from all the other rows."
    elif folds.kind == "groups":
        method = "Each whole group is predicted jointly, from the other groups."
    elif folds.horizon == 1:
        method = "Each row is predicted from the earlier periods only."
    else:
        method = f"Each row is predicted from the periods at least {folds.horizon} before it."
    notes = [f"{method} elpd is the sum of the log predictive densities; higher is better."]
    if not is_scored.all():
        listing = format_rows(folds.labels, ~is_scored)
        notes.append(f"Not scored, and in no total: {listing}. {scores.cause}")
    if scores.error:
        notes.append(f"The numerical error of a log density is about {scores.error:.0e} or less.")
    return notes


class PredictiveScores(AnalysisResult):
    """The base class of results that hold log predictive densities of held-out rows."""

    def __init__(self, label: str, folds: Folds, scores: Scores) -> None:
        self._label = label
        self._folds = folds
        self._scores = scores
        self._is_scored = ~np.isnan(scores.log_densities)
        self.elpd = float(scores.log_densities[self._is_scored].sum())
        self.se = compute_total_se(scores.log_densities, folds)
        self.n_scored = int(self._is_scored.sum())
        self.error = float(scores.error)

    def _to_series(self, values: Array, name: str) -> pd.Series:
        return pd.Series(values, self._folds.labels, name=name, copy=True)

    @property
    def pointwise(self) -> pd.Series:
        """The log predictive density of each held-out row or group; NaN if it is not scored."""
        return self._to_series(self._scores.log_densities, "log_score")

    @abstractmethod
    def _build_facts(self) -> dict[str, Any]:
        """Build the right half of the table at the top of the summary."""

    def _build_summary(self, title: str, table: Table, notes: list[str]) -> Summary:
        unit = "Groups" if self._folds.kind == "groups" else "Rows"
        left = {
            "Model": self._label,
            f"{unit} scored": self.n_scored,
            "elpd": numbers.format_statistic(self.elpd),
            "Std. error": numbers.format_statistic(self.se),
        }
        notes = build_fold_notes(self._folds, self._scores, self._is_scored) + notes
        tables = [Table.from_mappings(left, self._build_facts()), table]
        return Summary(title, tables, notes + self._scores.notes)


class LeaveOneOut(PredictiveScores):
    """How well a model predicts data that it was not fitted to, which `compute_loo` returns.

    Attributes
    ----------
    elpd, se : float
        The sum of `pointwise`, and its standard error.
    n_scored : int
        The number of rows or groups in the sum.
    error : float
        The largest numerical error in `pointwise`.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> res = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP", data).fit()
    >>> res.compute_loo().pointwise.idxmin()
    20
    """

    @property
    def left_out(self) -> str:
        """What each prediction omits: one of the "rows", one of the "groups", or the "future"."""
        return self._folds.kind

    def _build_facts(self) -> dict[str, Any]:
        mean = numbers.format_number(self.elpd / self.n_scored)
        return {"Left out": self.left_out, "Mean log score": mean}

    def summary_frame(self) -> pd.DataFrame:
        return self.pointwise.to_frame()

    def summary(self) -> Summary:
        count = min(WORST_FOLD_COUNT, self.n_scored)
        log_densities = self._scores.log_densities
        indices = np.argpartition(log_densities, range(count))[:count]
        frame = pd.DataFrame({"log score": log_densities[indices]}, self._folds.labels[indices])
        table = Table.from_frame(frame, title="The least expected")
        return self._build_summary("Leave-one-out cross-validation", table, [])

    def plot(self, ax: plots.Axes | None = None) -> plots.Axes:
        xlabel = "Group" if self.left_out == "groups" else "Row"
        ax = plots.get_or_create_axes(ax, "Held-out log scores", xlabel, "Log predictive density")
        ax.plot(self._scores.log_densities, "o", color=plots.DARK_COLOR, markersize=3)
        return ax


class Backtest(PredictiveScores):
    """The record of forecasts from an expanding sample, which `run_backtest` returns.

    Attributes
    ----------
    elpd, se : float
        The sum of `pointwise`, and its standard error.
    rmse : float
        The root mean square of `errors`.
    coverage : float
        The share of the rows that lie in their 95% predictive intervals.
    horizon : int
        The number of periods from each forecast's origin to its row.
    n_scored : int
        The number of rows in these figures.
    error : float
        The largest numerical error in `pointwise`.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import nile
    >>> res = smb.BayesianOLS("volume ~ lag(volume)", nile.load_pandas().data, time="year").fit()
    >>> res.run_backtest(1921).n_scored
    50
    """

    def __init__(self, label: str, folds: Folds, scores: Scores) -> None:
        super().__init__(label, folds, scores)
        self.horizon = folds.horizon
        self.rmse = compute_rmse(scores.residuals)
        self.coverage = compute_coverage(scores.cdf_values)

    @property
    def errors(self) -> pd.Series:
        """Each observation less its predictive mean, or its median if the model transforms it."""
        return self._to_series(self._scores.residuals, "error")

    @property
    def pit(self) -> pd.Series:
        """Each predictive cdf at its observation. These are uniform if the model is calibrated."""
        return self._to_series(self._scores.cdf_values, "pit")

    def _build_facts(self) -> dict[str, Any]:
        return {
            "Horizon": self.horizon,
            "Mean log score": numbers.format_number(self.elpd / self.n_scored),
            "RMSE": numbers.format_number(self.rmse),
            "Mean error": numbers.format_number(np.nanmean(self._scores.residuals)),
        }

    def summary_frame(self) -> pd.DataFrame:
        """Return the figures of each forecast, at full precision.

        Returns
        -------
        DataFrame
            By row, the `observed` response, its point `forecast`, the `error`, the `log_score`, and
            `pit`, the predictive cdf at the observation.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import nile
        >>> res = smb.BayesianOLS("volume ~ lag(volume)", nile.load_pandas().data, time="year").fit()
        >>> res.run_backtest(1921).summary_frame().shape
        (50, 5)
        """
        scores = self._scores
        columns = {
            "observed": scores.observed,
            "forecast": scores.observed - scores.residuals,
            "error": scores.residuals,
            "log_score": scores.log_densities,
            "pit": scores.cdf_values,
        }
        return pd.DataFrame(columns, self._folds.labels, copy=True)

    def summary(self) -> Summary:
        rows = [
            (f"{level:.0%}", f"{compute_coverage(self._scores.cdf_values, level):.1%}")
            for level in COVERAGE_LEVELS
        ]
        table = Table(["interval", "rows inside"], rows, "Coverage")
        note = "The forecasts use the regressors' actual values, except lags of the response."
        return self._build_summary("Backtest", table, [note])

    def plot(self, ax: plots.Axes | None = None) -> plots.Axes:
        """Plot the calibration: how often the observation was below each predictive quantile.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            The axes to draw on. By default new ones are created.

        Returns
        -------
        matplotlib Axes
            The axes that hold the plot.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import nile
        >>> res = smb.BayesianOLS("volume ~ lag(volume)", nile.load_pandas().data, time="year").fit()
        >>> ax = res.run_backtest(1921).plot()  # doctest: +SKIP
        """
        cdf_values = self._scores.cdf_values[self._is_scored]
        return plots.plot_calibration(ax, cdf_values, has_band=self.horizon == 1)
