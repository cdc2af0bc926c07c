"""The object that `summary()` returns."""

from collections.abc import Iterable, Sequence

from . import exports
from .tables import Table, render_text
lazy from .escaped_table import EscapedTable


class Summary:
    """The tables and notes of a result, which render as text, HTML, LaTeX or CSV.

    The ``summary()`` method of every result returns one. Print it, or display it in a notebook.

    Parameters
    ----------
    title : str
        The heading above the first table.
    tables : sequence of Table
        The tables, with their cells already formatted.
    notes : iterable of str or None, optional
        The notes below the tables. Empty and repeated notes are dropped.
    max_rows : int, optional
        The maximum number of rows per table in text and in a notebook. By default there is no
        limit. `as_html`, `as_latex` and `as_csv` always include every row.

    Attributes
    ----------
    title : str
        The heading above the first table.
    notes : list of str
        The notes, numbered "[1]", "[2]" and so on.

    Examples
    --------
    >>> import sm_bayescompare as smb
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> summary = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data).fit().summary()
    >>> summary.notes[0]
    '[1] ...'
    """

    def __init__(
        self,
        title: str,
        tables: Sequence[Table],
        notes: Iterable[str | None] = (),
        max_rows: int | None = None,
    ) -> None:
        self.title = title
        self._tables = tables
        self._displayed_tables = tables
        if max_rows:
            self._displayed_tables = [table.truncate_rows(max_rows) for table in tables]
        unique_notes = enumerate(dict.fromkeys(filter(None, notes)), 1)
        self.notes = [f"[{number}] {' '.join(note.split())}" for number, note in unique_notes]

    @property
    def tables(self) -> list[EscapedTable]:
        """The tables of the summary, each as a statsmodels ``SimpleTable``."""
        return [EscapedTable(table) for table in self._tables]

    def as_text(self) -> str:
        """Render the summary as plain text, as ``print`` shows it.

        Returns
        -------
        str
            The text, at most 100 columns wide.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> summary = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data).fit().summary()
        >>> summary.as_text() == str(summary)
        True
        """
        return render_text(self.title, self._displayed_tables, self.notes)

    def as_html(self) -> str:
        """Render the summary as HTML.

        Returns
        -------
        str
            An HTML fragment, with variable names escaped.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> summary = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data).fit().summary()
        >>> summary.as_html().splitlines()[0]
        '<table class="simpletable">'
        """
        return exports.render_html(self.title, self._tables, self.notes)

    def as_latex(self) -> str:
        """Render the summary as LaTeX.

        Returns
        -------
        str
            A LaTeX fragment that needs no packages, with variable names escaped.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> summary = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data).fit().summary()
        >>> summary.as_latex().count("begin{tabular}") == len(summary.tables)
        True
        """
        return exports.render_latex(self.title, self._tables, self.notes)

    def as_csv(self) -> str:
        """Render the summary as comma-separated values.

        Returns
        -------
        str
            The CSV text. A cell that a spreadsheet would evaluate starts with an apostrophe.

        Examples
        --------
        >>> import sm_bayescompare as smb
        >>> from statsmodels.datasets import stackloss
        >>> data = stackloss.load_pandas().data
        >>> summary = smb.BayesianOLS("STACKLOSS ~ AIRFLOW", data).fit().summary()
        >>> summary.as_csv().splitlines()[0] == summary.title
        True
        """
        return exports.render_csv(self.title, self._tables, self.notes)

    __str__ = __repr__ = as_text

    def _repr_html_(self) -> str:
        return exports.render_html(self.title, self._displayed_tables, self.notes)
