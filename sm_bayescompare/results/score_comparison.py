"""Several models' out-of-sample scores on the same rows, beside their posterior probabilities."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from ..averaging.listed import WeightedModelSet
from ..exceptions import UndefinedResultError
from ..numerics.arrays import Array
from ..report import numbers, plots
from ..report.summary import Summary
from ..report.tables import Table
from ..scoring.folds import Folds
from ..scoring.models import ScoredModel
from ..scoring.stacking import compute_stacking_weights
from ..scoring.totals import compute_total_se
from .base import AnalysisResult
from .scores import build_fold_notes, compute_coverage, compute_rmse

COLUMNS = frozendict(
    {
        "probability": ("probability", numbers.format_pvalue),
        "elpd": ("elpd", numbers.format_statistic),
        "difference": ("difference", numbers.format_statistic),
        "se of diff.": ("difference_se", numbers.format_statistic),
        "stacking": ("stacking_weight", numbers.format_pvalue),
        "RMSE": ("rmse", numbers.format_number),
        "in 95%": ("coverage", "{:.1%}".format),
    }
)


class ScoreComparison(AnalysisResult):
    """The scores of compared models, from a `Comparison`'s `compute_loo` or `run_backtest`.

    Each model predicts from its own fit. Only rows that every model can predict are counted.

    Attributes
    ----------
    n_scored : int
        The number of rows or groups that are counted.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> comparison = smb.compare(["STACKLOSS ~ AIRFLOW", "STACKLOSS ~ WATERTEMP"], data=data)
    >>> comparison.compute_loo().elpd.idxmax()
    'STACKLOSS ~ AIRFLOW'
    """

    def __init__(self, models: WeightedModelSet, folds: Folds, is_backtest: bool) -> None:
        self._models = models
        self._folds = folds
        self._is_backtest = is_backtest
        is_mixed = models.model_set.response_scales.is_mixed
        self._scores = [
            ScoredModel.from_specification(model, is_mixed).compute_scores(folds, is_backtest)
            for model in models.specifications
        ]
        self._log_densities = np.column_stack([scores.log_densities for scores in self._scores])
        self._is_scored = ~np.isnan(self._log_densities).any(axis=1)
        self._log_densities[~self._is_scored] = np.nan
        self.n_scored = int(self._is_scored.sum())
        if not self.n_scored:
            raise UndefinedResultError("No row can be predicted by every model. Score each alone.")
        self._totals = np.nansum(self._log_densities, axis=0)

    @property
    def pointwise(self) -> pd.DataFrame:
        """The log predictive density of each held-out row or group, with a column for each model."""
        return pd.DataFrame(self._log_densities, self._folds.labels, self._models.labels, copy=True)

    def _to_series(self, values: Array | list[float], name: str) -> pd.Series:
        return pd.Series(values, self._models.labels, name=name, copy=True)

    @property
    def elpd(self) -> pd.Series:
        """Each model's sum of log predictive densities."""
        return self._to_series(self._totals, "elpd")

    @property
    def se(self) -> pd.Series:
        """The standard error of each `elpd`. Those of differences are usually much smaller."""
        errors = [compute_total_se(column, self._folds) for column in self._log_densities.T]
        return self._to_series(errors, "se")

    @property
    def differences(self) -> pd.Series:
        """Each `elpd` less the highest."""
        return self._to_series(self._totals - self._totals.max(), "difference")

    @property
    def difference_se(self) -> pd.Series:
        """The standard error of each of the `differences`, from the paired scores."""
        paired = self._log_densities.T - self._log_densities[:, self._totals.argmax()]
        errors = [compute_total_se(values, self._folds) for values in paired]
        return self._to_series(errors, "difference_se")

    @cached_property
    def _stacking_weights(self) -> Array:
        return compute_stacking_weights(self._log_densities[self._is_scored])

    @property
    def stacking_weights(self) -> pd.Series:
        """The weights of the mixture of the models' predictions that has the highest `elpd`."""
        return self._to_series(self._stacking_weights, "stacking_weight")

    def summary_frame(self) -> pd.DataFrame:
        series = [self.elpd, self.se, self.differences, self.difference_se, self.stacking_weights]
        columns = {"probability": np.exp(self._models.log_posterior)}
        columns |= {str(column.name): column.to_numpy() for column in series}
        if self._is_backtest:
            figures = [
                (
                    compute_rmse(scores.residuals[self._is_scored]),
                    compute_coverage(scores.cdf_values[self._is_scored]),
                )
                for scores in self._scores
            ]
            columns["rmse"], columns["coverage"] = np.transpose(figures)
        return pd.DataFrame(columns, self._models.labels)

    def summary(self) -> Summary:
        frame = self.summary_frame()
        columns = {header: column for header, column in COLUMNS.items() if column[0] in frame}
        unit = "Groups" if self._folds.kind == "groups" else "Rows"
        facts = Table.from_mappings(
            {"Dep. Variable": self._models.model_set.response_scales.name},
            {f"{unit} scored": self.n_scored},
        )
        fewest = max(self._scores, key=lambda scores: np.isnan(scores.log_densities).sum())
        error = max(scores.error for scores in self._scores)
        notes = build_fold_notes(self._folds, replace(fewest, error=error), self._is_scored)
        notes.append(
            "difference is against the highest elpd; one within two standard errors is weak "
            "evidence. probability is the posterior probability, from the whole sample. stacking "
            "gives the weights of the mixture that predicts best."
        )
        notes += dict.fromkeys(note for scores in self._scores for note in scores.notes)
        title = "Backtest comparison" if self._is_backtest else "Leave-one-out comparison"
        return Summary(title, [facts, Table.from_frame(frame, columns)], notes)

    def plot(self, ax: plots.Axes | None = None) -> plots.Axes:
        differences, widths = self.differences, 2 * self.difference_se
        frame = pd.concat([differences, differences - widths, differences + widths], axis=1)
        xlabel = "elpd less the highest, with two standard errors"
        return plots.plot_intervals(ax, frame, "Out-of-sample scores", xlabel)
