"""The Bayes factor between two models or hypotheses."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from .. import validation
from ..comparison.approximations import APPROXIMATIONS, approximate_log_bf10
from ..comparison.extrapolation import find_tested_extrapolations
from ..comparison.model_pair import ModelPair
from ..inference.classical_fit import ClassicalTest
from ..inference.specification import Specification
from ..numerics.arrays import exp
from ..report import numbers, plots
from ..report.summary import Summary
from ..report.tables import Table
from .base import AnalysisResult, ClassicalTestMixin, record_call
from .conditional import ConditionalBayesFactor
from .extrapolation_note import build_extrapolation_note
from .sensitivity import Sensitivity
from .sequential import Sequential


class BayesFactor(AnalysisResult, ClassicalTestMixin):
    """The evidence for hypothesis 1 against hypothesis 0, as returned by `bayes_factor`.

    The Bayes factor BF10 is the ratio of marginal likelihoods p(y | H1) / p(y | H0).

    Attributes
    ----------
    log_bf10 : float
        The natural log of the Bayes factor. It is finite however large the factor is.
    error : float
        The estimated numerical error of `log_bf10`, from quadrature or sampling.
    method : str
        "exact", or the name of the approximation.
    prior_odds : float
        P(H1) / P(H0), which affects only `probabilities`.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP", data).fit()
    >>> results.bayes_factor("AIRFLOW = 0").favours
    'STACKLOSS ~ AIRFLOW + WATERTEMP'
    """

    _title = "Bayes factor"

    def __init__(
        self, model_pair: ModelPair, method: str = "exact", prior_odds: float = 1.0
    ) -> None:
        validation.validate_choice("method", method, ("exact", *APPROXIMATIONS))
        self._model_pair = model_pair
        self.method = method
        self.prior_odds = validation.validate_number("prior_odds", prior_odds)
        self.log_bf10, self.error = self._compute_log_bf10()

    def _compute_log_bf10(self) -> tuple[float, float]:
        """Return log BF10 and its numerical error."""
        if self.method == "exact":
            return self._model_pair.log_bf10, self._model_pair.model_set.numerical_error
        return approximate_log_bf10(self._model_pair, self.method), 0.0

    @property
    def bf10(self) -> float:
        """How many times better hypothesis 1 predicted the data than hypothesis 0."""
        return float(exp(self.log_bf10))

    @property
    def bf01(self) -> float:
        """The Bayes factor for hypothesis 0 against hypothesis 1, which is 1 / `bf10`."""
        return float(exp(-self.log_bf10))

    @property
    def probabilities(self) -> pd.Series:
        """The posterior probability of hypothesis 1 and of hypothesis 0, at `prior_odds`."""
        log_odds = self.log_bf10 + np.log(self.prior_odds)
        labels = list(self._model_pair.labels)
        return pd.Series(expit([log_odds, -log_odds]), labels, name="probability")

    @property
    def favours(self) -> str:
        """The label of the hypothesis that the data favour."""
        h1_label, h0_label = self._model_pair.labels
        return h0_label if self.log_bf10 <= 0 else h1_label

    @property
    def evidence(self) -> str:
        """The strength of the evidence in words, on the scale of Kass and Raftery (1995)."""
        return numbers.describe_strength(self.log_bf10)

    @property
    def _classical(self) -> ClassicalTest:
        return self._model_pair.classical_test

    def _require_exact_method(self, caller_name: str) -> None:
        if self.method != "exact":
            raise ValueError(
                f"{caller_name}() works on the exact Bayes factor, and this one has "
                f"method={self.method!r}. Leave method= out."
            )
        for model in (self._model_pair.h1, self._model_pair.h0):
            reason = "each of its values would need new mode searches and draws"
            model.likelihood.require_normal_errors(f"{caller_name}()", reason)

    @record_call
    def sensitivity(self, scales: Any = None) -> Sensitivity:
        """Compute the Bayes factor under other prior scales and families.

        Parameters
        ----------
        scales : array_like, optional
            Prior scales between 1e-6 and 1e6. By default they run from 1/16 to 8 for coefficients,
            and from 1/8 to 2 for error parameters.

        Returns
        -------
        Sensitivity
            BF10 at each scale, its upper bound, and the scale at which it crosses 1.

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
        self._require_exact_method("sensitivity")
        return Sensitivity(self._model_pair, scales)

    @record_call
    def sequential(self, nobs: Any = None) -> Sequential:
        """Compute the Bayes factor on the first n rows in time order, for increasing n.

        Parameters
        ----------
        nobs : int or array_like of int, optional
            The sample sizes. The default is every size, or 30 sizes if each needs a refit.

        Returns
        -------
        Sequential
            BF10 at each sample size at which both models can be fitted.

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
        self._require_exact_method("sequential")
        return Sequential(self._model_pair, nobs)

    @record_call
    def conditional(self, values: Any = None) -> ConditionalBayesFactor:
        """Compute the Bayes factor with error parameters or coefficients fixed at `values`.

        Fixing both gives the point-optimal tests of Osiewalski and Steel (1993), section 6.

        Parameters
        ----------
        values : dict, DataFrame or array_like, optional
            A dict or DataFrame has, by name, a value or one for each point, as in
            {"lag(y)": 0.5, "ar.L1": [0.2, 0.5]}. Each parameter is fixed in the models in which it
            is free, and the others are integrated over. An array has a row for each point and a
            column for each error parameter. With one error parameter it may be one-dimensional,
            and the default is a grid of 39 values.

        Returns
        -------
        ConditionalBayesFactor
            BF10 at each point.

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
        self._require_exact_method("conditional")
        return ConditionalBayesFactor(self._model_pair, values)

    def _collect_statistics(self) -> dict[str, float]:
        """Return the first columns of `summary_frame`."""
        return {"log_bf10": self.log_bf10, "bf10": self.bf10, "bf01": self.bf01}

    def summary_frame(self) -> pd.DataFrame:
        row = self._collect_statistics() | {"probability": self.probabilities.iloc[0]}
        row |= {"statistic": self.statistic, "pvalue": self.pvalue}
        return pd.DataFrame([row], [" against ".join(self._model_pair.labels)])

    def _format_statistics(self) -> dict[str, str]:
        """Return the first rows of the summary's Bayesian column."""
        return {
            "BF10": numbers.format_from_log(self.log_bf10),
            "BF01": numbers.format_from_log(-self.log_bf10),
            "log BF10": numbers.format_number(self.log_bf10),
        }

    def _build_notes(self) -> list[str]:
        if self.method != "exact":
            approximation = APPROXIMATIONS[self.method]
            if approximation.uses_prior:
                return [approximation.note, *self._model_pair.model_set.build_notes()]
            return [approximation.note, "This method does not use the coefficients' prior."]
        notes = self._model_pair.model_set.build_notes()
        if self.error:
            notes.append(f"The numerical error of log BF10 is about {self.error:.1e} or less.")
        return notes

    def _describe_hypothesis(self, label: str, specification: Specification) -> str:
        if self._model_pair.hypothesis is None:
            return label
        if specification.parent is None:
            return f"{label}, with no further restriction"
        return f"{label}, in {specification.parent.label}"

    def summary(self) -> Summary:
        pair = self._model_pair
        hypotheses = {
            "H1": self._describe_hypothesis(pair.labels[0], pair.h1),
            "H0": self._describe_hypothesis(pair.labels[1], pair.h0),
        }
        bayesian = self._format_statistics() | {
            "Evidence": numbers.describe_evidence(self.log_bf10),
            "P(H1 | data)": numbers.format_probability(self.probabilities.iloc[0]),
            "P(H0 | data)": numbers.format_probability(self.probabilities.iloc[1]),
        }
        classical = self._format_classical_test() | {
            "No. Observations": pair.h1.design.nobs,
            "Prior odds": f"{self.prior_odds:g}",
            "Method": pair.method_label if self.method == "exact" else self.method,
        }
        notes = self._build_notes()
        if pair.hypothesis is not None:
            fitted = pair.h1.base
            extrapolations = find_tested_extrapolations(fitted, pair.hypothesis.centering.rows)
            notes.insert(0, build_extrapolation_note(fitted.design, extrapolations))
        tests_equalities = pair.hypothesis is not None and not pair.hypothesis.has_inequalities
        if tests_equalities and self.pvalue < 0.05 and self.log_bf10 < 0:
            notes.append(
                "The classical test rejects at 5%, yet the Bayes factor favours the model that "
                "it rejects."
            )
        tables = [Table.from_mappings(hypotheses), Table.from_mappings(bayesian, classical)]
        return Summary(self._title, tables, notes)

    def plot(self, ax: plots.Axes | None = None) -> plots.Axes:
        """Plot the prior and posterior probabilities of the two hypotheses.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default new axes are created.

        Returns
        -------
        matplotlib.axes.Axes
            The axes with the plot.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP", data).fit()
        >>> from matplotlib.figure import Figure
        >>> ax = results.bayes_factor("WATERTEMP = 0").plot(Figure().subplots())
        """
        prior = np.array([self.prior_odds, 1]) / (1 + self.prior_odds)
        h1_label, h0_label = self._model_pair.labels
        posterior = self.probabilities.set_axis([f"H1: {h1_label}", f"H0: {h0_label}"])
        evidence = numbers.describe_evidence(self.log_bf10)
        title = f"BF10 = {numbers.format_from_log(self.log_bf10)}: {evidence}"
        return plots.plot_bars(ax, posterior, title, "Probability", prior)
