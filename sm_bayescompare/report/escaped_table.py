"""A summary's table as a statsmodels `SimpleTable`."""

from typing import Any

from statsmodels.iolib.table import SimpleTable

from . import exports, tables
from .tables import Table


class EscapedTable(SimpleTable):
    """A `SimpleTable` whose exports escape variable names, which those of statsmodels do not."""

    def __init__(self, table: Table) -> None:
        rows = [list(row) for row in table.rows] or [[""] * len(table.headers or "")]
        super().__init__(rows, headers=table.headers and list(table.headers), title=table.title)
        self._table = table

    def as_text(self, **_: Any) -> str:
        return tables.render_text("", [self._table], [])

    def as_html(self, **_: Any) -> str:
        return exports.render_html("", [self._table], [])

    def as_latex_tabular(self, *_: Any, **__: Any) -> str:
        return exports.render_latex("", [self._table], [])

    def as_csv(self, **_: Any) -> str:
        return exports.render_csv("", [self._table], [])
