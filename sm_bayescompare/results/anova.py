"""A Bayes factor beside the F test for each term."""

import pandas as pd

from .. import validation
from ..classical.term_tests import find_excluded_columns
from ..comparison.anova import CoefficientLogBFs, compute_term_statistics
from ..comparison.extrapolation import find_extrapolations
from ..inference.nickell_bias import build_bias_notes
from ..inference.specification import Specification
from ..numerics.arrays import exp
from ..report import numbers, plots
from ..report.summary import Summary
from ..report.tables import CellFormatter, Table
from .base import AnalysisResult
from .extrapolation_note import build_extrapolation_note
from .notes import (
    DISAGREEMENT_NOTE,
    build_accuracy_notes,
    build_evidence_columns,
    build_interaction_note,
    build_untestable_notes,
    find_disagreements,
)

TYPE_NOTES = {
    1: "Type 1: each term is tested after those before it.",
    2: "Type 2: each term is tested after all others that do not contain it.",
    3: "Type 3: each term is tested after all others.",
}


class Anova(AnalysisResult):
    """An F test and a Bayes factor for each term of a model, as returned by `anova`.

    H0 sets all of a term's coefficients to 0. The F tests are those of statsmodels' `anova_lm`.
    Under Student-t errors, likelihood-ratio tests take their place, in the same columns.
    For `BayesianGLM`, Wald chi-square tests do.

    Attributes
    ----------
    typ : int
        The type of the tests: 1, 2 or 3, as in `anova_lm`.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP", data).fit()
    >>> results.anova().log_bayes_factors.index.tolist()
    ['AIRFLOW', 'WATERTEMP']
    """

    def __init__(
        self, specification: Specification, typ: int | str, get_log_bfs: CoefficientLogBFs
    ) -> None:
        typ = {"I": 1, "II": 2, "III": 3}.get(str(typ), typ)
        validation.validate_choice("typ", typ, TYPE_NOTES)
        self.typ = int(typ)
        self._specification = specification
        design = specification.design
        terms = [term for term in design.terms if not design.is_intercept(term) or self.typ == 3]
        rows = [
            compute_term_statistics(specification, term, self.typ, get_log_bfs) for term in terms
        ]
        self._frame = pd.DataFrame(rows, terms, ["df", "F", "pvalue", "log_bf10", "error", "cause"])
        self._causes = self._frame.pop("cause").to_dict()
        self._errors = self._frame.pop("error").to_dict()
        self._extrapolations = [
            item
            for item in find_extrapolations(specification)
            if design.terms[item.higher_term][0]
            not in find_excluded_columns(design, item.term, self.typ)
        ]
        self._frame.loc[[item.term for item in self._extrapolations], "log_bf10"] = float("nan")

    @property
    def log_bayes_factors(self) -> pd.Series:
        """The natural log of BF10 against each term being zero."""
        return self._frame["log_bf10"].copy()

    @property
    def pvalues(self) -> pd.Series:
        """The p-value of each term's F test."""
        return self._frame["pvalue"].copy()

    def summary_frame(self) -> pd.DataFrame:
        frame = self._frame.assign(bf10=exp(self._frame["log_bf10"].to_numpy(dtype=float)))
        return frame.assign(disagree=find_disagreements(frame["pvalue"], frame["log_bf10"], 0.05))

    def summary(self) -> Summary:
        frame, specification = self.summary_frame(), self._specification
        name = specification.classical.statistic_label
        columns: dict[str, tuple[str, CellFormatter]] = {
            "df": ("df", numbers.format_number),
            name: ("F", numbers.format_statistic),
            f"PR(>{name.split()[-1]})": ("pvalue", numbers.format_pvalue),
        }
        notes = [
            f"{TYPE_NOTES[self.typ]} H0: the term's coefficients are all 0. H1: they are not.",
            f"Prior: {specification.prior.describe()}.",
        ]
        if specification.is_stated.any():
            notes.append("In each test the other terms keep their stated or flat priors.")
        elif specification.prior.flat_part == "shared":
            notes.append("In each test the other terms are flat.")
        notes.append(build_extrapolation_note(specification.design, self._extrapolations))
        notes += build_accuracy_notes(self._errors)
        if frame["disagree"].any():
            notes.append(DISAGREEMENT_NOTE.format(0.05))
        if self.typ == 3:
            notes.append(build_interaction_note(specification.design))
        notes += specification.likelihood.build_notes(specification)
        notes += build_bias_notes(specification)
        notes += build_untestable_notes(self._causes)
        header = Table.from_mappings({"Model": specification.label})
        table = Table.from_frame(frame, columns | build_evidence_columns())
        return Summary("Analysis of variance", [header, table], notes)

    def plot(self, ax: plots.Axes | None = None) -> plots.Axes:
        return plots.plot_evidence_bars(ax, self._frame["log_bf10"], "Evidence for each term")
