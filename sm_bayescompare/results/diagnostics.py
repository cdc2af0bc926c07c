"""The result of `run_diagnostics`: the evidence against each assumption of a fit."""

import pandas as pd

from ..comparison.diagnostics import MUNDLAK_CALL, run_checks
from ..inference.specification import Specification
from ..numerics.arrays import exp
from ..report import numbers, plots
from ..report.summary import Summary
from ..report.tables import CellFormatter, Table
from .base import AnalysisResult
from .notes import (
    DISAGREEMENT_NOTE,
    build_accuracy_notes,
    build_evidence_columns,
    find_disagreements,
)


class Diagnostics(AnalysisResult):
    """A Bayes factor and a classical test for each assumption, as `run_diagnostics` returns.

    In each row H0 is the fit, and H1 is the model in `calls`. A check that does not apply has no
    row, and a note in the summary gives the reason.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP", data).fit()
    >>> results.run_diagnostics().log_bayes_factors.index.tolist()
    ['heteroskedasticity', 'heavy tails', 'curvature']
    """

    def __init__(self, specification: Specification) -> None:
        self._label = specification.label
        self._prior_description = specification.prior.describe()
        self._diagnostics, self._omissions = run_checks(specification)

    @property
    def log_bayes_factors(self) -> pd.Series:
        """The natural log of BF10 for each alternative against the fit."""
        return self.summary_frame()["log_bf10"]

    @property
    def pvalues(self) -> pd.Series:
        """The p-value of each classical test."""
        return self.summary_frame()["pvalue"]

    @property
    def calls(self) -> pd.Series:
        """The source code that fits each alternative.

        In it `res` is the fit. `data`, `endog`, `exog` and any argument that you passed as an array,
        such as `weights`, stand for your variables. The call of "correlated effects" gives the
        Bayes factor itself.
        """
        return self.summary_frame()["call"]

    def summary_frame(self) -> pd.DataFrame:
        rows = [
            (row.test.name, row.test.statistic, row.test.pvalue, row.log_bf10, row.call)
            for row in self._diagnostics.values()
        ]
        columns = ["test", "statistic", "pvalue", "log_bf10", "call"]
        frame = pd.DataFrame(rows, list(self._diagnostics), columns)
        frame.insert(4, "bf10", exp(frame["log_bf10"].to_numpy()))
        frame.insert(5, "disagree", find_disagreements(frame["pvalue"], frame["log_bf10"], 0.05))
        return frame

    def summary(self) -> Summary:
        frame = self.summary_frame()
        notes = [
            f"{name.capitalize()}. H1: {row.description}. {row.remark} Test: {row.test.name}. "
            f"{'Details' if row.call == MUNDLAK_CALL else 'Fit H1'} with: {row.call}"
            for name, row in self._diagnostics.items()
        ]
        notes += [f"Not checked: {name}. {reason}" for name, reason in self._omissions.items()]
        notes.append(
            "Each check assumes that the other assumptions hold, so one fault can show in several "
            "rows. Model the strongest first."
        )
        notes.append(
            f"Prior: {self._prior_description}. Error parameters have their default priors."
        )
        notes += build_accuracy_notes({name: row.error for name, row in self._diagnostics.items()})
        if frame["disagree"].any():
            notes.append(DISAGREEMENT_NOTE.format(0.05))
        columns: dict[str, tuple[str, CellFormatter]] = {
            "statistic": ("statistic", numbers.format_statistic),
            "p-value": ("pvalue", numbers.format_pvalue),
        }
        header = Table.from_mappings({"H0": self._label})
        table = Table.from_frame(frame, columns | build_evidence_columns())
        return Summary("Regression diagnostics", [header, table], notes)

    def plot(self, ax: plots.Axes | None = None) -> plots.Axes:
        title = "Evidence against each assumption"
        return plots.plot_evidence_bars(ax, self.log_bayes_factors, title)
