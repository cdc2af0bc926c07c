"""The base class of results that hold a series of values of one Bayes factor."""

import pandas as pd

from ..comparison.model_pair import ModelPair
from ..numerics.arrays import exp
from ..report import numbers
from ..report.summary import Summary
from ..report.tables import CellFormatter, Table
from .base import AnalysisResult


class BayesFactorSeries(AnalysisResult):
    """A result whose `log_bf10` is a Series, indexed by the quantity that varies."""

    _model_pair: ModelPair
    log_bf10: pd.Series

    @property
    def bf10(self) -> pd.Series:
        """The Bayes factors for hypothesis 1 against hypothesis 0, indexed as `log_bf10`."""
        return pd.Series(exp(self.log_bf10.to_numpy()), self.log_bf10.index, name="bf10")

    def summary_frame(self) -> pd.DataFrame:
        return pd.concat([self.log_bf10, self.bf10], axis=1)

    def _build_summary(self, title: str, log_bf10: pd.Series, notes: list[str]) -> Summary:
        columns: dict[str, tuple[str, CellFormatter]] = {
            "BF10": ("log_bf10", numbers.format_from_log),
            "log BF10": ("log_bf10", numbers.format_number),
            "evidence": ("log_bf10", numbers.describe_evidence),
        }
        header = Table.from_mappings(dict(zip(("H1", "H0"), self._model_pair.labels)))
        table = Table.from_frame(log_bf10.to_frame(), columns)
        return Summary(title, [header, table], notes + self._model_pair.model_set.build_notes())
