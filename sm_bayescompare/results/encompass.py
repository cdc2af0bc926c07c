"""The result of `encompass`: whether one model can account for another's posterior."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..comparison.encompassing import EncompassingStatistics
from ..inference.classical_fit import ClassicalTest
from ..inference.specification import Specification
from ..report import numbers, plots
from ..report.summary import Summary
from ..report.tables import Table
from .base import AnalysisResult, ClassicalTestMixin

# A smaller constant in the discrepancy is rounding error, and gets no note.
CONSTANT_NOTE_THRESHOLD = 1e-9


class Encompassing(AnalysisResult, ClassicalTestMixin):
    """A test of whether a model encompasses a rival: whether it predicts the rival's posterior.

    The method is that of Osiewalski and Steel (1993), "A Bayesian Perspective on Model Selection",
    equations (5.19) to (5.27).

    Attributes
    ----------
    discrepancy : float
        The Kullback-Leibler divergence between two posteriors of the rival's parameters: the one
        derived from this model, and the rival's actual one.
    calibrated_pvalue : float
        The probability of a discrepancy at least as large if this model is true. It is NaN if the
        transition is not coherent with the two priors.
    constant : float
        The part of the discrepancy that comes from the covariances, and not from the response.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP", data).fit()
    >>> test = results.encompass("STACKLOSS ~ AIRFLOW + ACIDCONC")
    >>> round(test.calibrated_pvalue, 2)
    0.34
    """

    def __init__(
        self,
        specification: Specification,
        rival: Specification,
        params: Any = None,
        transition: Any = "optimal",
        sigma2: float | None = None,
    ) -> None:
        self._test = EncompassingStatistics(specification, rival, params, transition, sigma2)
        self.constant = self._test.constant
        self.discrepancy = self._test.discrepancy
        self.calibrated_pvalue = self._test.pvalue

    @cached_property
    def _classical(self) -> ClassicalTest:
        return self._test.compute_classical_test()

    def summary_frame(self) -> pd.DataFrame:
        """Return the derived and the actual posterior of each parameter of interest.

        Returns
        -------
        DataFrame
            A row per parameter, with `derived_mean`, `derived_sd`, `actual_mean` and `actual_sd`.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP", data).fit()
        >>> frame = results.encompass("STACKLOSS ~ AIRFLOW + ACIDCONC").summary_frame()
        """
        return pd.DataFrame(self._test.compute_moments(), self._test.parameter_names)

    def _build_notes(self) -> list[str]:
        if np.isnan(self.calibrated_pvalue):
            verdict = (
                "The discrepancy has no calibration: this transition does not match the two "
                "priors, so it is not centred on zero under this model."
            )
        elif self.calibrated_pvalue < 0.05:
            verdict = (
                "At 5%, this model fails to encompass the rival. That counts against this "
                "model, not for the rival, which may fail in turn."
            )
        else:
            verdict = (
                "At 5%, this model encompasses the rival: it accounts for what the rival "
                "finds. That does not show that it is true, or that the rival is false."
            )
        models = (self._test.model, self._test.rival)
        notes = [verdict, *(f"Prior: {model.prior.describe()}." for model in models)]
        if self._test.effects_rival:
            notes.append(
                "Random effects explain any spread of the rival's fixed effects, so those are not "
                "compared one by one. The test is of their correlation with the regressors."
            )
            if set(self._test.effects_rival.mean_names) & set(self._test.parameter_names):
                notes.append("mean(x) is the effects' coefficient on the group means of x.")
        if self.constant > CONSTANT_NOTE_THRESHOLD:
            cause = "the covariances differ"
            if self._test.transition_name == "optimal":
                cause = "the optimal V is indefinite and was clipped"
            notes.append(
                f"{numbers.format_number(self.constant)} of the discrepancy is there because "
                f"{cause}. It does not depend on y, and the calibration leaves it out."
            )
        if any(model.bound_errors.parameters for model in models):
            notes.append(
                "Both models are whitened by this model's errors, at the posterior mode of "
                "their parameters, so the calibration is approximate. The rival's own error "
                "structure is not tested, and its posterior here is not that of its own fit."
            )
        if not all(model.prior.is_conjugate for model in models):
            notes.append(
                "Mixing parameters (g, or sigma^2) are fixed at their posterior modes, so the "
                "calibration is approximate."
            )
        return notes

    def summary(self) -> Summary:
        test = self._test
        hypotheses = {
            "This model": test.model.label,
            "Rival": test.rival.label,
            "H0": "this model encompasses the rival",
            "H1": "the rival finds what this model cannot account for",
        }
        statistics = {
            "Discrepancy": numbers.format_number(self.discrepancy),
            "Calibrated p-value": numbers.format_probability(self.calibrated_pvalue),
            "Transition": test.transition_name,
            "sigma^2": f"{test.known_sigma2:g}, known" if test.known_sigma2 else "unknown",
        }
        frame = self.summary_frame().rename(columns=lambda name: name.replace("_", " "))
        test_table = Table.from_mappings(statistics, self._format_classical_test())
        tables = [Table.from_mappings(hypotheses), test_table, Table.from_frame(frame)]
        return Summary("Encompassing test", tables, self._build_notes())

    def plot(self, ax: plots.Axes | None = None) -> plots.Axes:
        """Plot both posteriors' 95% intervals, in standard deviations of the actual posterior.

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
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP", data).fit()
        >>> ax = results.encompass("STACKLOSS ~ AIRFLOW + ACIDCONC").plot()  # doctest: +SKIP
        """
        frame = self.summary_frame()
        labels = {"actual": "actual (the rival's)", "derived": "derived from this model"}
        intervals = {}
        for prefix, label in labels.items():
            centre = (frame[f"{prefix}_mean"] - frame["actual_mean"]) / frame["actual_sd"]
            half_width = 1.96 * frame[f"{prefix}_sd"] / frame["actual_sd"]
            intervals[label] = np.column_stack([centre, centre - half_width, centre + half_width])
        pvalue = numbers.format_probability(self.calibrated_pvalue)
        title = f"Encompassing: calibrated p-value {pvalue}"
        xlabel = "Distance from the actual mean, in its sds"
        return plots.plot_grouped_intervals(ax, frame.index, intervals, title, xlabel)
