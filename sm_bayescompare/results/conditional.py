"""Bayes factors at fixed values of error parameters and coefficients."""

from typing import Any

from ..comparison.conditional import compute_conditional_log_bfs
from ..comparison.model_pair import ModelPair
from ..report import plots
from ..report.summary import Summary
from .series import BayesFactorSeries


class ConditionalBayesFactor(BayesFactorSeries):
    """The Bayes factor given some parameters, as returned by `BayesFactor.conditional`.

    A parameter that is free in both models takes the same value in both.

    Attributes
    ----------
    log_bf10 : Series
        The natural log of BF10, indexed by the values of the fixed parameters.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> results = smb.BayesianGLSCov("STACKLOSS ~ AIRFLOW", data, cov=smb.AR(1)).fit()
    >>> conditional = results.bayes_factor("ar.L1 = 0").conditional([0.0, 0.5])
    >>> round(float(conditional.bf10[0.0]), 6)
    1.0
    """

    def __init__(self, model_pair: ModelPair, values: Any) -> None:
        self._model_pair = model_pair
        self.log_bf10 = compute_conditional_log_bfs(model_pair, values)

    def summary(self) -> Summary:
        note = (
            f"Fixed in each model in which it is free: {', '.join(self.log_bf10.index.names)}. The "
            "priors below are conditioned on those values."
        )
        return self._build_summary("Conditional Bayes factors", self.log_bf10, [note])

    def plot(self, ax: plots.Axes | None = None) -> plots.Axes:
        index = self.log_bf10.index
        varying = [name for name in index.names if index.get_level_values(name).nunique() > 1]
        if len(varying) == 1:
            index = index.get_level_values(varying[0])
        if index.nlevels > 1:
            title = f"Conditional Bayes factors at {', '.join(index.names)}"
            return plots.plot_evidence_bars(ax, self.log_bf10, title)
        lines = {"BF10": (index, self.log_bf10)}
        title = " against ".join(self._model_pair.labels)
        return plots.plot_evidence_curves(ax, lines, title, index.name, "Conditional BF10")
