"""HTML, LaTeX and CSV renderings of tables, with all text escaped."""

import csv
import html
import io
import re
from collections.abc import Sequence

from .tables import Table

_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: f"${character}$" for character in "<>|"}
    | {character: "{" + character + "}" for character in "[]*"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"}
    | {"~": r"$\sim$", "≤": r"$\le$", "≥": r"$\ge$"}
)
# A formatted number, with optional significance stars.
_NUMBER_PATTERN = re.compile(r"[-+]?(inf|[0-9]+\.?[0-9]*([eE][-+]?[0-9]+)?)\**")


def _escape_html(text: str) -> str:
    # A bare dollar sign would start math mode in a notebook.
    return html.escape(text).replace("$", "<span>$</span>")


def _render_html_cell(text: str, column: int, is_header: bool, has_headers: bool) -> str:
    is_label = column == 0 if has_headers else column % 2 == 0
    tag = "th" if is_label or is_header else "td"
    alignment = "left" if is_label else "right"
    return f'<{tag} style="text-align:{alignment};padding:0 .5em">{_escape_html(text)}</{tag}>'


def render_html(title: str, tables: Sequence[Table], notes: Sequence[str]) -> str:
    """Render an HTML fragment. `title` is the caption of the first table, if that has no title."""
    lines = []
    for index, table in enumerate(tables):
        lines.append('<table class="simpletable">')
        if caption := table.title or (title if index == 0 else ""):
            lines.append(f"<caption>{_escape_html(caption)}</caption>")
        for row in table.all_rows:
            cells = (
                _render_html_cell(cell, column, row is table.headers, bool(table.headers))
                for column, cell in enumerate(row)
            )
            lines.append(f"<tr>{''.join(cells)}</tr>")
        lines.append("</table>")
    if notes:
        lines.append(f"<p>{'<br/>'.join(map(_escape_html, notes))}</p>")
    return "\n".join(lines)


def _escape_latex(text: str) -> str:
    return text.translate(_LATEX_ESCAPES).replace("--", "-{}-")


def _render_latex_cell(cell: str) -> str:
    if cell.startswith("-") and _NUMBER_PATTERN.fullmatch(cell):
        return "$-$" + _escape_latex(cell[1:])
    return _escape_latex(cell)


def render_latex(title: str, tables: Sequence[Table], notes: Sequence[str]) -> str:
    """Render a LaTeX fragment that needs no packages."""
    lines = [r"\begin{center}\small"]
    if title:
        lines.append(rf"\textbf{{{_escape_latex(title)}}}\par\medskip")
    for table in tables:
        if table.headers:
            alignment = "l" + "r" * (len(table.headers) - 1)
        else:
            alignment = "lrlr" if len(table.rows[0]) == 4 else r"lp{0.65\linewidth}"
        if table.title:
            lines.append(rf"{_escape_latex(table.title)}\par\smallskip")
        lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\hline"]
        for row in table.all_rows:
            lines.append(" & ".join(map(_render_latex_cell, row)) + r" \\")
            if row is table.headers:
                lines.append(r"\hline")
        lines += [r"\hline", r"\end{tabular}\par\medskip"]
    lines.append(r"\end{center}")
    lines += [rf"\noindent{{\footnotesize {_escape_latex(note)}\par}}" for note in notes]
    return "\n".join(lines)


def _escape_csv_formula(cell: str) -> str:
    """Prefix an apostrophe to a cell that a spreadsheet would evaluate as a formula."""
    if cell.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER_PATTERN.fullmatch(cell):
        return "'" + cell
    return cell


def render_csv(title: str, tables: Sequence[Table], notes: Sequence[str]) -> str:
    """Render CSV, with an empty row after each table."""
    rows: list[Sequence[str]] = [[title]] if title else []
    for table in tables:
        if table.title:
            rows.append([table.title])
        rows += [*table.all_rows, []]
    rows += [[note] for note in notes]
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows(map(_escape_csv_formula, row) for row in rows)
    return stream.getvalue()
