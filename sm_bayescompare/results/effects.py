"""Marginal effects, odds ratios and rate ratios of generalised linear models."""

from abc import abstractmethod

import numpy as np
import pandas as pd
from scipy import special

from .. import validation
from ..glm.effects import Effects
from ..inference.classical_fit import ClassicalFit
from ..numerics.arrays import Array, exp
from ..numerics.marginals import Marginals
from ..numerics.ragged_marginals import RaggedMarginals
from ..report import numbers, plots
from ..report.summary import Summary
from ..report.tables import CellFormatter, Table
from .base import AnalysisResult


class EffectTable(AnalysisResult):
    """The base class of tables with a posterior interval for each row, beside classical figures."""

    _centre_name: str

    def __init__(self, title: str, names: list[str], model_label: str, notes: list[str]) -> None:
        self._title = title
        self._names = names
        self._model_label = model_label
        self._notes = notes

    @abstractmethod
    def _compute_intervals(self, alpha: float) -> Array: ...

    @abstractmethod
    def _build_columns(self, alpha: float) -> dict[str, Array | list[str]]: ...

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Compute the equal-tailed posterior intervals.

        Parameters
        ----------
        alpha : float, default 0.05
            The probability outside each interval: 0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            The lower limits in column 0, and the upper in column 1.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import spector
        >>> data = spector.load_pandas().data
        >>> res = smb.BayesianGLM("GRADE ~ GPA + TUCE + PSI", data, family="logit").fit()
        >>> res.get_margeff().conf_int().round(1).loc["GPA"].tolist()
        [0.1, 0.5]
        """
        alpha = validation.validate_probability("alpha", alpha)
        return pd.DataFrame(self._compute_intervals(alpha), self._names)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the figures of the table, at full precision.

        Parameters
        ----------
        alpha : float, default 0.05
            The probability outside each interval: 0.05 gives 95% intervals.

        Returns
        -------
        DataFrame
            The posterior figures, with the interval from `lower` to `upper`. A single fit also has
            the maximum-likelihood estimate `coef`, and its `pvalue`.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import spector
        >>> data = spector.load_pandas().data
        >>> res = smb.BayesianGLM("GRADE ~ GPA + TUCE + PSI", data, family="logit").fit()
        >>> res.get_margeff().summary_frame()["coef"].round(2).tolist()
        [0.36, 0.01, 0.36]
        """
        alpha = validation.validate_probability("alpha", alpha)
        return pd.DataFrame(self._build_columns(alpha), self._names)

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the table and notes, for printing or export.

        Parameters
        ----------
        alpha : float, default 0.05
            The probability outside each interval: 0.05 gives 95% intervals.

        Returns
        -------
        Summary
            It prints as text, and has `as_html`, `as_latex` and `as_csv`.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import spector
        >>> data = spector.load_pandas().data
        >>> res = smb.BayesianGLM("GRADE ~ GPA + TUCE + PSI", data, family="logit").fit()
        >>> res.get_ratios().summary().title
        'Odds ratios'
        """
        frame = self.summary_frame(alpha)
        headers = dict(zip(["lower", "upper"], numbers.format_interval_headers(alpha)))
        headers |= {"coef": "ML", "pvalue": "P>|z|", "positive": "P(> 0)", "std_err": "std err"}
        headers |= {"coef_lower": "ML lower", "coef_upper": "ML upper"}
        formatters: dict[str, CellFormatter] = {"change": str}
        formatters |= dict.fromkeys(["pvalue", "positive"], numbers.format_pvalue)
        columns = {
            headers.get(name, name): (name, formatters.get(name, numbers.format_number))
            for name in frame.columns
        }
        header = Table.from_mappings({"Model": self._model_label})
        return Summary(self._title, [header, Table.from_frame(frame, columns)], self._notes)

    def plot(self, ax: plots.Axes | None = None) -> plots.Axes:
        frame = self.summary_frame()[[self._centre_name, "lower", "upper"]]
        label = f"Posterior {self._centre_name} and 95% interval"
        return plots.plot_intervals(ax, frame, self._title, label)


class MarginalEffects(EffectTable):
    """Each variable's effect on the probability or the expected count, from `get_margeff`.

    Attributes
    ----------
    margeff, margeff_se : Series
        The posterior mean and standard deviation of each effect.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import spector
    >>> data = spector.load_pandas().data
    >>> res = smb.BayesianGLM("GRADE ~ GPA + TUCE + PSI", data, family="logit").fit()
    >>> res.get_margeff().margeff.round(2).to_dict()
    {'GPA': 0.33, 'TUCE': 0.01, 'PSI': 0.34}
    """

    _centre_name = "mean"

    def __init__(self, title: str, effects: Effects, model_label: str, notes: list[str]) -> None:
        super().__init__(title, effects.names, model_label, notes)
        self._effects = effects
        self.margeff = pd.Series(effects.marginals.mean(), effects.names, name="mean")
        self.margeff_se = pd.Series(effects.marginals.std(), effects.names, name="sd")

    def _compute_intervals(self, alpha: float) -> Array:
        return self._effects.marginals.compute_central_interval(alpha)

    def _build_columns(self, alpha: float) -> dict[str, Array | list[str]]:
        effects, (lower, upper) = self._effects, self._compute_intervals(alpha).T
        marginals = effects.marginals
        columns: dict[str, Array | list[str]] = {
            "change": effects.descriptions,
            "mean": marginals.mean(),
            "sd": marginals.std(),
            "lower": lower,
            "upper": upper,
        }
        if not len(effects.classical):
            return columns | {
                "positive": ((marginals.location > 0) @ marginals.weights).clip(max=1)
            }
        estimates, errors = effects.classical.T
        z_values = np.abs(estimates) / np.where(errors > 0, errors, np.nan)
        pvalues = 2 * special.ndtr(-z_values)
        return columns | {"coef": estimates, "std_err": errors, "pvalue": pvalues}


class Ratios(EffectTable):
    """The exponentials of the coefficients, from `get_ratios`: odds ratios or rate ratios.

    Attributes
    ----------
    median : Series
        The posterior median of each ratio. Its mean is dominated by the tail, and may not exist.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import spector
    >>> data = spector.load_pandas().data
    >>> res = smb.BayesianGLM("GRADE ~ GPA + TUCE + PSI", data, family="logit").fit()
    >>> res.get_ratios().median.round().to_dict()["TUCE"]
    1.0
    """

    _centre_name = "median"

    def __init__(
        self,
        title: str,
        names: list[str],
        marginals: Marginals | RaggedMarginals,
        classical: ClassicalFit | None,
        model_label: str,
        notes: list[str],
    ) -> None:
        super().__init__(title, names, model_label, notes)
        self._marginals = marginals
        self._classical = classical
        self._medians = exp(marginals.compute_central_interval(1.0)[:, 0])
        self.median = pd.Series(self._medians, names, name="median", copy=True)

    def _compute_intervals(self, alpha: float) -> Array:
        return exp(self._marginals.compute_central_interval(alpha))

    def _build_columns(self, alpha: float) -> dict[str, Array | list[str]]:
        lower, upper = self._compute_intervals(alpha).T
        columns: dict[str, Array | list[str]] = {"median": self._medians}
        columns |= {"lower": lower, "upper": upper}
        if (classical := self._classical) is None:
            return columns
        estimates = classical.estimates.values
        margins = -special.ndtri(alpha / 2) * classical.compute_standard_errors()
        return columns | {
            "coef": exp(estimates),
            "coef_lower": exp(estimates - margins),
            "coef_upper": exp(estimates + margins),
            "pvalue": classical.pvalues,
        }

    def plot(self, ax: plots.Axes | None = None) -> plots.Axes:
        ax = super().plot(ax)
        ax.set_xscale("log")
        ax.axvline(1, color="0.6", linewidth=0.8)
        return ax
