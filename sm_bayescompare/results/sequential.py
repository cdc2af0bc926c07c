"""A Bayes factor as a function of the sample size."""

from typing import Any

import numpy as np

from ..comparison.model_pair import ModelPair
from ..comparison.sequential import compute_sequential_log_bfs
from ..report import plots
from ..report.summary import Summary
from .series import BayesFactorSeries

MAX_SUMMARY_ROWS = 15


class Sequential(BayesFactorSeries):
    """The Bayes factor on the first n rows, as returned by `BayesFactor.sequential`.

    Rows are in order of time and then of entity. With independent errors and equalities the Bayes
    factor is computed at every n. Otherwise each n needs a refit, and the default is 30 evenly
    spaced sizes.

    Attributes
    ----------
    log_bf10 : Series
        The natural log of BF10, indexed by the sample sizes at which both models can be fitted.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP", data).fit()
    >>> sequential = results.bayes_factor("WATERTEMP = 0").sequential([10, 21])
    >>> sequential.bf10.index.tolist()
    [10, 21]
    """

    def __init__(self, model_pair: ModelPair, nobs: Any) -> None:
        self._model_pair = model_pair
        self.log_bf10 = compute_sequential_log_bfs(model_pair, nobs)

    def summary(self) -> Summary:
        size_count = len(self.log_bf10)
        grid = np.linspace(0, size_count - 1, min(MAX_SUMMARY_ROWS, size_count))
        indices = np.unique(grid.round().astype(int))
        note = (
            f"{len(indices)} of {size_count} sample sizes are shown. Each has the prior that a fit "
            "to those rows would have."
        )
        return self._build_summary("Sequential Bayes factor", self.log_bf10.iloc[indices], [note])

    def plot(self, ax: plots.Axes | None = None) -> plots.Axes:
        lines = {"BF10": (self.log_bf10.index, self.log_bf10)}
        title = " against ".join(self._model_pair.labels)
        return plots.plot_evidence_curves(ax, lines, title, "Number of rows")
