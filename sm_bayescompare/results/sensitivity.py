"""How a Bayes factor depends on the scale and the family of its prior."""

from typing import Any

import numpy as np
import pandas as pd

from ..comparison.model_pair import ModelPair
from ..comparison.sensitivity import MAX_SAMPLED_SCALE, compute_sensitivity
from ..numerics.arrays import exp
from ..report import numbers, plots
from ..report.summary import Summary
from ..report.tables import Table
from .base import AnalysisResult


class Sensitivity(AnalysisResult):
    """One Bayes factor under other priors, as returned by `BayesFactor.sensitivity`.

    Attributes
    ----------
    log_bf10 : DataFrame
        The natural log of BF10, indexed by scale, with a column for each family that has a scale.
    other_families : Series
        Log Bayes factors under the mixtures of g-priors that have no scale.
    log_upper_bound : float
        The largest log BF10 over every fixed g, which bounds every mixture of g-priors. For a
        normal-gamma prior it is over the scale, and for error parameters over their values.
        It is NaN, and not printed, for a non-nested pair with terms treated as controls, and
        for `BayesianGLM`.
    flip_scale : float
        The scale nearest 1 at which the first family's BF10 crosses 1, or NaN if it never does.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP", data).fit()
    >>> sensitivity = results.bayes_factor("WATERTEMP = 0").sensitivity([0.5, 1, 2])
    >>> sensitivity.log_bf10.index.tolist()
    [0.5, 1.0, 2.0]
    """

    def __init__(self, model_pair: ModelPair, scales: Any) -> None:
        self._model_pair = model_pair
        statistics = compute_sensitivity(model_pair, scales)
        self.log_bf10 = statistics.log_bf10
        self.other_families = statistics.other_families
        self.log_upper_bound = statistics.log_upper_bound
        self.flip_scale = statistics.flip_scale

    @property
    def upper_bound(self) -> float:
        """The upper bound on BF10, which is the exponential of `log_upper_bound`."""
        return float(exp(self.log_upper_bound))

    def summary_frame(self) -> pd.DataFrame:
        return self.log_bf10.copy()

    def summary(self) -> Summary:
        flip_text = "at no scale"
        if not self._model_pair.h1.likelihood.is_normal:
            flip_text += f" from 1/{MAX_SAMPLED_SCALE:g} to {MAX_SAMPLED_SCALE:g}"
        if not np.isnan(self.flip_scale):
            flip_text = f"at scale {self.flip_scale:.4g} of {self.log_bf10.columns[0]}"
        header = dict(zip(("H1", "H0"), self._model_pair.labels)) | {
            "BF10 as fitted": numbers.format_from_log(self._model_pair.log_bf10),
            "Upper bound": numbers.format_from_log(self.log_upper_bound),
            "Conclusion flips": flip_text,
        }
        if np.isnan(self.log_upper_bound):
            del header["Upper bound"]
        frame = self.log_bf10.rename(index="{:.4g}".format)
        columns = {label: (label, numbers.format_from_log) for label in frame}
        tables = [
            Table.from_mappings(header),
            Table.from_frame(frame, columns, "BF10 by prior scale"),
        ]
        if len(self.other_families):
            frame = self.other_families.to_frame()
            columns = {"BF10": ("log_bf10", numbers.format_from_log)}
            tables.append(Table.from_frame(frame, columns, "Other mixtures of g-priors"))
        return Summary("Sensitivity to the prior", tables, self._model_pair.model_set.build_notes())

    def plot(self, ax: plots.Axes | None = None) -> plots.Axes:
        lines = {label: (column.index, column) for label, column in self.log_bf10.items()}
        title = " against ".join(self._model_pair.labels)
        ax = plots.plot_evidence_curves(ax, lines, title, "Prior scale")
        ax.set_xscale("log")
        return ax
