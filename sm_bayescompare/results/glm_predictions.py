"""Predicted probabilities and counts as tables and plots."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..glm.predictive import GLMPredictive
from ..numerics.arrays import Array
from .predictions import Prediction


class GLMPrediction(Prediction):
    """The prediction of a binary outcome or a count, which `get_prediction` returns.

    The `mean` figures describe the probability of one trial, or the expected count. The `obs`
    figures, `logpdf`, `cdf`, `sample` and `decide` describe a new count, or the successes in a
    row's trials. `logpdf` is a log probability, and an `obs` interval holds at least its level.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import spector
    >>> res = smb.BayesianGLM("GRADE ~ GPA", spector.load_pandas().data, family="logit").fit()
    >>> res.get_prediction({"GPA": [2.5, 4.0]}).predicted_mean.round(1).tolist()
    [0.1, 0.8]
    """

    _predictive: Any

    def __init__(self, predictive: GLMPredictive, notes: list[str]) -> None:
        self._predictive = predictive
        self._tables = {}
        note = "mean is the expected count. An obs interval holds at least its level."
        quantity = "Expected count"
        if predictive.is_linear:
            note, quantity = "mean is the linear predictor, with any offset.", "Predictor"
        elif predictive.family.is_binary:
            note = "mean is the probability of one trial, and obs is the number of successes."
            quantity = "Probability"
        self._plot_labels = "mean", "95% posterior interval", quantity
        self._notes = [note, *notes]
        if max(predictive.dispersions) > 1 and not predictive.is_linear:
            self._notes.append(
                "A quasi-likelihood states only the variance, so a new count is taken as negative "
                "binomial, with Pearson's dispersion times its mean as its variance."
            )

    @cached_property
    def predicted_mean(self) -> pd.Series:
        """The posterior mean of each row's probability, expected count or linear predictor."""
        return pd.Series(self._predictive.moments[:, 0], self._predictive.index, name="mean")

    def _compute_table(self, obs: bool, alpha: float | None) -> Array:
        predictive = self._predictive
        table = np.full((len(predictive.index), 3), np.nan)
        table[:, 0] = predictive.compute_outcome_sds() if obs else predictive.moments[:, 1]
        if alpha is not None and obs:
            table[:, 1:] = predictive.compute_outcome_quantiles([alpha / 2, 1 - alpha / 2])
        elif alpha is not None:
            table[:, 1:] = predictive.compute_intervals(alpha)
        return table

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        if self._predictive.is_linear:
            return self._build_plot_frame(alpha)
        return super().summary_frame(alpha)

    def _build_plot_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        values = np.column_stack([self.predicted_mean, self._tabulate_marginals(False, alpha)])
        names = ["mean", "mean_se", "mean_ci_lower", "mean_ci_upper"]
        return pd.DataFrame(values, self._predictive.index, names)
