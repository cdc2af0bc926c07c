"""Several fits in one table, as in a journal."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from ..comparison.rivals import align_likelihoods
from ..data.names import canonicalize_name
from ..exceptions import UndefinedResultError
from ..inference.nickell_bias import has_large_bias
from ..inference.pivoted_set import build_model_set
from ..numerics.arrays import normalize_logs
from ..report import numbers, plots
from ..report.summary import Summary
from ..report.tables import Table
from .average import ModelAverage
from .base import AnalysisResult
from .extrapolation_note import build_extrapolation_note
from .regression import RegressionResult

# One fit as plain data: "table" is a frame by coefficient, and "footer" a dict of numbers. It
# may have a "note", and the name of its "response".
type Column = dict[str, Any]

FIGURE_FORMATTERS = frozendict(
    estimate=numbers.format_number,
    sd=lambda value: f"({numbers.format_number(value)})",
    pvalue=lambda value: "p < 0.001" if value < 0.0005 else f"p = {value:.3f}",
    log_bf10=lambda value: f"BF = {numbers.format_from_log(value)}",
    inclusion=lambda value: f"in: {value:.3f}",
)
FOOTER_FORMATTERS = frozendict(
    {"N": "{:.0f}".format, "R-squared": "{:.3f}".format, "P(model)": numbers.format_probability}
)


def _build_column(fit: Any) -> Column:
    """Extract the figures of a fit or model average. A saved column passes through."""
    if isinstance(fit, dict):
        return fit
    if isinstance(fit, ModelAverage):
        table = pd.DataFrame({"estimate": fit.params, "sd": fit.bse})
        return {"table": table.join(fit.summary_frame()["inclusion"]), "footer": {}}
    if not all(hasattr(fit, name) for name in ("params", "bse", "pvalues", "nobs")):
        raise ValueError(
            "summary_col takes fitted results, of this package or of statsmodels, and model "
            f"averages, not {type(fit).__name__}."
        )
    names = list(fit.params.index if isinstance(fit.params, pd.Series) else fit.model.exog_names)
    values = np.column_stack([fit.params, fit.bse, fit.pvalues])
    table = pd.DataFrame(values, names, ["estimate", "sd", "pvalue"])
    note = response = ""
    if isinstance(fit, RegressionResult):
        response = fit._specification.design.response
        if fit._specification.bound_errors.response:
            response = f"Box-Cox of {response}"
        if (likelihood := fit._specification.likelihood).has_link:
            response = f"{likelihood.get_link_name(fit._specification)} of the mean of {response}"
        note = build_extrapolation_note(fit._specification.design, fit._extrapolations)
        if has_large_bias(fit._specification):  # The p-values do not test the corrected estimates.
            table["pvalue"] = np.nan
        table["log_bf10"] = fit.log_bayes_factors.mask(fit._is_extrapolated)
        error_table = pd.DataFrame({"estimate": fit.error_params, "sd": fit.error_bse})
        if len(error_table):
            table = pd.concat([table, error_table])
    footer = {"N": float(fit.nobs), "R-squared": np.nan}
    with suppress(UndefinedResultError):
        footer["R-squared"] = float(getattr(fit, "rsquared", np.nan))
    return {"table": table, "footer": footer, "note": note, "response": response}


def build_columns(fits: list[Any]) -> list[Column]:
    """Build each fit's column, with posterior probabilities if the Bayesian fits are comparable."""
    columns = [_build_column(fit) for fit in fits]
    indices = [index for index, fit in enumerate(fits) if isinstance(fit, RegressionResult)]
    if len(indices) < 2:
        return columns
    specifications = [fits[index]._specification for index in indices]
    if len({specification.likelihood.has_density for specification in specifications}) == 1:
        with suppress(UndefinedResultError):
            model_set = build_model_set(align_likelihoods(specifications))
            log_probabilities = normalize_logs(model_set.log_evidences)
            for index, log_probability in zip(indices, log_probabilities):
                columns[index]["footer"]["P(model)"] = float(np.exp(log_probability))
    return columns


class SideBySide(AnalysisResult):
    """Several fits in one table, with a column for each. `summary_col` returns one.

    Attributes
    ----------
    tables : list of SimpleTable
        The tables of `summary`.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data).fit()
    >>> table = smb.summary_col({"Bayes": results, "OLS": results.frequentist})
    >>> list(table.summary_frame().columns)
    ['Bayes', 'OLS']
    """

    def __init__(self, columns: dict[str, Column]) -> None:
        self._columns = columns
        # A coefficient keeps the spelling of the first fit that has it.
        spellings: dict[str, str] = {}
        self._tables = {
            label: column["table"].rename(
                index=lambda name: spellings.setdefault(canonicalize_name(str(name)), str(name))
            )
            for label, column in columns.items()
        }
        self._names = list(spellings.values())

    def summary_frame(self) -> pd.DataFrame:
        """Return the figures of the table, at full precision.

        Returns
        -------
        DataFrame
            A column for each fit, and a row for each pair (coefficient, figure). The footer's rows
            have an empty second label.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data).fit()
        >>> list(smb.summary_col([results]).summary_frame().loc["AIRFLOW"].index)
        ['estimate', 'sd', 'pvalue', 'log_bf10']
        """
        keys = [(name, figure) for name in self._names for figure in FIGURE_FORMATTERS]
        keys += [(name, "") for name in FOOTER_FORMATTERS]
        columns = {}
        for label, table in self._tables.items():
            cells = {(name, ""): value for name, value in self._columns[label]["footer"].items()}
            for figure in table:
                cells |= {(name, figure): value for name, value in table[figure].items()}
            columns[label] = [cells.get(key, np.nan) for key in keys]
        return pd.DataFrame(columns, pd.MultiIndex.from_tuples(keys)).dropna(how="all")

    def summary(self) -> Summary:
        frame = self.summary_frame()
        rows = []
        for (name, figure), values in zip(frame.index, frame.to_numpy()):
            formatter = FIGURE_FORMATTERS[figure] if figure else FOOTER_FORMATTERS[name]
            rows.append(["" if np.isnan(value) else formatter(value) for value in values])
        row_labels = [name if figure in ("estimate", "") else "" for name, figure in frame.index]
        notes = [
            "Posterior means and sds for Bayesian fits, and estimates and standard errors for "
            "others. p is classical; BF is against the coefficient being 0."
        ]
        notes += [
            f"In {label}, a BF is omitted. {column['note']}"
            for label, column in self._columns.items()
            if column.get("note")
        ]
        responses = {label: column.get("response") for label, column in self._columns.items()}
        if len(set(filter(None, responses.values()))) > 1:
            listing = "; ".join(f"{label}, {name}" for label, name in responses.items() if name)
            notes.append(f"Estimates and R-squared are on the scale of each response: {listing}.")
        if ("P(model)", "") in frame.index:
            notes.append(
                "P(model) is the posterior probability among the Bayesian fits, from equal prior "
                "probabilities."
            )
        return Summary("", [Table.from_frame(pd.DataFrame(rows, row_labels, frame.columns))], notes)

    @property
    def tables(self) -> list[Any]:
        """The tables of `summary`, as statsmodels' ``SimpleTable``."""
        return self.summary().tables

    def as_text(self) -> str:
        """Render the table and its notes as plain text.

        Returns
        -------
        str
            The same as ``summary().as_text()``.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", stackloss.load_pandas().data).fit()
        >>> "AIRFLOW" in smb.summary_col([results]).as_text()
        True
        """
        return self.summary().as_text()

    def as_html(self) -> str:
        """Render the table and its notes as HTML.

        Returns
        -------
        str
            The same as ``summary().as_html()``.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", stackloss.load_pandas().data).fit()
        >>> "AIRFLOW" in smb.summary_col([results]).as_html()
        True
        """
        return self.summary().as_html()

    def as_latex(self) -> str:
        """Render the table and its notes as LaTeX.

        Returns
        -------
        str
            The same as ``summary().as_latex()``.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", stackloss.load_pandas().data).fit()
        >>> "AIRFLOW" in smb.summary_col([results]).as_latex()
        True
        """
        return self.summary().as_latex()

    def as_csv(self) -> str:
        """Render the table and its notes as CSV.

        Returns
        -------
        str
            The same as ``summary().as_csv()``.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> results = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", stackloss.load_pandas().data).fit()
        >>> "AIRFLOW" in smb.summary_col([results]).as_csv()
        True
        """
        return self.summary().as_csv()

    def plot(self, ax: plots.Axes | None = None) -> plots.Axes:
        groups = {}
        for label, table in self._tables.items():
            estimate, sd = table.reindex(self._names)[["estimate", "sd"]].to_numpy().T
            groups[label] = np.column_stack([estimate, estimate - 2 * sd, estimate + 2 * sd])
        return plots.plot_grouped_intervals(
            ax, self._names, groups, "Coefficients by model", "Estimate, plus and minus 2 sd"
        )
