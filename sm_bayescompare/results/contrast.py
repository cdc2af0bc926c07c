"""The result of `contrast`: the posterior of expressions of the parameters."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .. import validation
from ..comparison.delta_method import DeltaMethod
from ..comparison.joint_posterior import JointPosterior
from ..comparison.nonlinear import ExpressionPosterior
from ..hypotheses.expression import Operation
from ..numerics.marginals import Marginals
from ..report import numbers, plots
from ..report.summary import Summary
from ..report.tables import CellFormatter, Table
from .base import AnalysisResult
from .marginal_plots import plot_histogram, plot_marginals
lazy from ..prediction.losses import Loss, minimize_expected_loss, parse_loss

LEADING_COLUMNS = ("median", "lower", "upper", "mean")


class Contrast(AnalysisResult):
    """The posterior of one or more expressions of the parameters, beside their classical estimates.

    Attributes
    ----------
    params : Series
        The posterior mean of each expression. For a nonlinear one it is NaN unless it is known
        to exist: a ratio has none.
    bse : Series
        The posterior standard deviation of each expression, or NaN as for the mean.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP", data).fit()
    >>> print(results.contrast("AIRFLOW + WATERTEMP").mean.round(2))
    1.97
    """

    def __init__(
        self,
        posterior: JointPosterior,
        combination: Any,
        model_label: str,
        build_notes: Callable[[], list[str]],
    ) -> None:
        self._posterior = posterior
        self._model_label = model_label
        self._build_posterior_notes = build_notes
        self._expressions = expressions = posterior.namespace.parse_expressions(combination)
        self._sampled = {}  # the nonlinear expressions, by index
        self._linear = {}  # the rows [a, c] of the others
        means, sds, dfs = np.full((3, len(expressions)), np.nan)
        for index, expression in enumerate(expressions):
            if isinstance(expression.tree, Operation):
                self._sampled[index] = sampled = ExpressionPosterior(posterior, expression)
                means[index], sds[index] = sampled.mean, sampled.sd
            else:
                self._linear[index] = expression.tree[0]
        if indices := list(self._linear):
            system = np.array(list(self._linear.values()))
            moments = posterior.compute_moments(system[:, :-1])
            means[indices], sds[indices] = moments.mean + system[:, -1], moments.sd
            dfs[indices] = np.nan if moments.dfs is None else moments.dfs
        labels = [expression.label for expression in expressions]
        self.params = pd.Series(means, labels)
        self.bse = pd.Series(sds, labels)
        self._dfs = None if np.isnan(dfs).all() else dfs
        self._has_mean = ~np.isnan(means)

    @property
    def mean(self) -> Any:
        """The posterior mean, NaN unless it exists: a number for one expression, or else a Series."""
        return self.params.squeeze()

    @property
    def sd(self) -> Any:
        """The posterior standard deviation: a number for one expression, or else a Series."""
        return self.bse.squeeze()

    @cached_property
    def _medians(self) -> list[float]:
        return [marginal.compute_quantiles([0.5])[0, 0] for marginal in self._marginals]

    @property
    def median(self) -> Any:
        """The posterior median: a number for one expression, or else a Series."""
        return pd.Series(self._medians, self.params.index).squeeze()

    @cached_property
    def _marginals(self) -> list[Marginals]:
        """The posterior of each expression; for a nonlinear one, as weighted points."""
        marginals = {index: sampled.marginal for index, sampled in self._sampled.items()}
        for index, row in self._linear.items():
            marginals[index] = self._posterior.compute_marginal(row[:-1], row[-1])
        return [marginals[index] for index in range(len(marginals))]

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the equal-tailed credible interval of each expression.

        Parameters
        ----------
        alpha : float
            The posterior probability outside each interval.

        Returns
        -------
        DataFrame
            A row per expression, with the lower limit in column 0 and the upper in column 1.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP", data).fit()
        >>> intervals = results.contrast("AIRFLOW + WATERTEMP").conf_int(alpha=0.1)
        """
        validation.validate_probability("alpha", alpha)
        intervals = [marginal.compute_central_interval(alpha) for marginal in self._marginals]
        return pd.DataFrame(np.vstack(intervals), self.params.index)

    def hpd_interval(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the shortest credible interval of each expression.

        Parameters
        ----------
        alpha : float
            The posterior probability outside each interval.

        Returns
        -------
        DataFrame
            A row per expression, with the lower limit in column 0 and the upper in column 1.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP", data).fit()
        >>> intervals = results.contrast("AIRFLOW + WATERTEMP").hpd_interval(alpha=0.1)
        """
        validation.validate_probability("alpha", alpha)
        intervals = [marginal.compute_shortest_interval(alpha) for marginal in self._marginals]
        return pd.DataFrame(np.vstack(intervals), self.params.index)

    def decide(self, loss: Any, *, quantile: float | None = None) -> Any:
        """Choose the estimate of each expression that has the minimum posterior expected loss.

        This is equation 4.4 of Osiewalski and Steel (1993). A loss with no minimum, or with an
        infinite expectation, raises `UndefinedResultError`.

        Parameters
        ----------
        loss : {"squared", "absolute", "check"} or callable
            These give the mean, the median and a quantile. A function `loss(action, value)` is
            minimised numerically.
        quantile : float, optional
            For "check": the loss per unit by which the action is too low. A unit too high costs
            1 - `quantile`.

        Returns
        -------
        float or Series
            A number for one expression, or else a Series.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP", data).fit()
        >>> print(results.contrast("AIRFLOW + WATERTEMP").decide("absolute").round(2))
        1.97
        """
        parsed, actions = parse_loss(loss, quantile), []
        for marginal, mean, sd in zip(self._marginals, self.params, self.bse):
            if parsed.quantile is not None:
                actions.append(marginal.compute_quantiles([parsed.quantile])[0, 0])
                continue
            # Draws cannot show which moments exist, so the first two are stated.
            tail_index = np.inf if np.isfinite(sd) else 1 + np.isfinite(mean)
            (action,) = minimize_expected_loss(marginal, parsed, tail_index)
            actions.append(mean if parsed == Loss() else action)
        return pd.Series(actions, self.params.index, name="action").squeeze()

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the posterior and the classical test of each expression, at full precision.

        Parameters
        ----------
        alpha : float
            The posterior probability outside each equal-tailed interval.

        Returns
        -------
        DataFrame
            A row per expression, with the posterior `mean`, `sd`, `lower` and `upper`.
            A single fit also has the classical `coef`, `std_err`, `t` and `pvalue`, by the delta
            method, and a robust one the posterior's `df`. If an expression is nonlinear, a `median`
            comes first, and `median_error`, `lower_error`, `upper_error` and `mean_error` bound
            the sampling error.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP", data).fit()
        >>> frame = results.contrast("AIRFLOW + WATERTEMP").summary_frame()
        """
        lower, upper = self.conf_int(alpha).to_numpy().T
        columns = {"mean": self.params, "sd": self.bse, "lower": lower, "upper": upper}
        frame = pd.DataFrame(columns | self._classical_tests)
        if self._dfs is not None:
            frame["df"] = self._dfs
        if not self._sampled:
            return frame
        frame["median"] = self._medians
        errors = np.full((len(frame), len(LEADING_COLUMNS)), np.nan)
        for index, sampled in self._sampled.items():
            quantile_errors = sampled.compute_quantile_errors([0.5, alpha / 2, 1 - alpha / 2])
            errors[index] = [*quantile_errors, sampled.mean_error]
        frame[[f"{name}_error" for name in LEADING_COLUMNS]] = errors
        return frame[list(dict.fromkeys([*LEADING_COLUMNS, *frame.columns]))]

    @cached_property
    def _classical_tests(self) -> dict[str, Any]:
        if (specification := self._posterior.specification) is None:
            return {}
        return DeltaMethod(specification).compute_tests([tree for _, tree in self._expressions])

    def _build_sampling_notes(self, frame: pd.DataFrame) -> list[str]:
        notes = []
        for index, sampled in self._sampled.items():
            row = frame.iloc[index]
            note = (
                f"{row.name}: from {sampled.draw_count:,} seeded draws. The error of the median is "
                f"at most about {row['median_error']:.1e}, and of the limits "
                f"{max(row['lower_error'], row['upper_error']):.1e}."
            )
            if sampled.undefined_probability:
                note += (
                    f" It is undefined with probability {sampled.undefined_probability:.0e}, "
                    "which the figures exclude."
                )
            notes.append(note)
        if self.bse.isna().any():
            notes.append(
                "A mean or sd is shown only where it is known to exist. A ratio has neither, and "
                "an exponential need not."
            )
        if self._classical_tests:
            notes.append(
                "std err is by the delta method. Its p-value depends on how an expression is "
                "written, and fails for a denominator near 0."
            )
        return notes

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the table and notes, for printing or export.

        Parameters
        ----------
        alpha : float
            The posterior probability outside each equal-tailed interval.

        Returns
        -------
        Summary
            The posterior of each expression beside its classical estimate and p-value.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW + WATERTEMP", data).fit()
        >>> text = results.contrast("AIRFLOW + WATERTEMP").summary().as_text()
        """
        frame = self.summary_frame(alpha)
        headers = dict(zip(["lower", "upper"], numbers.format_interval_headers(alpha)))
        headers["std_err"] = "std err"
        names = ["mean", "sd", "lower", "upper"]
        if self._sampled:
            moment_names = [name for name in ("mean", "sd") if frame[name].notna().any()]
            names = ["median", "lower", "upper", *moment_names]
        specification = self._posterior.specification
        if specification:
            names += ["coef", "std_err"]
        columns: dict[str, tuple[str, CellFormatter]] = {
            headers.get(name, name): (name, numbers.format_number) for name in names
        }
        if specification:
            pvalue_header = "P>|t|" if specification.classical.uses_t else "P>|z|"
            columns[pvalue_header] = ("pvalue", numbers.format_pvalue)
        if self._dfs is not None:
            columns["df"] = ("df", numbers.format_df)
        tables = [
            Table.from_mappings({"Model": self._model_label}),
            Table.from_frame(frame, columns),
        ]
        notes = self._build_posterior_notes()
        if not self._sampled:
            return Summary("Posterior of linear combinations", tables, notes)
        notes = self._build_sampling_notes(frame) + notes
        return Summary("Posterior of nonlinear expressions", tables, notes)

    def plot(self, ax: plots.Axes | None = None) -> plots.Axes:
        """Plot the posterior density of one expression, or the 95% intervals of several.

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
        >>> ax = results.contrast("AIRFLOW + WATERTEMP").plot()  # doctest: +SKIP
        """
        name = self.params.index[0]
        if len(self.params) == 1 and self._sampled:
            return plot_histogram(ax, self._marginals[0], name)
        if len(self.params) == 1:
            return plot_marginals(ax, {name: self._marginals[0]}, "Posterior density", name)
        centre, title = (
            ("median", "Expressions") if self._sampled else ("mean", "Linear combinations")
        )
        intervals = self.summary_frame()[[centre, "lower", "upper"]]
        return plots.plot_intervals(ax, intervals, title, f"Posterior {centre} and 95% interval")
