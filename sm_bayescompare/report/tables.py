"""The table of formatted cells behind every rendering, and its plain text layout."""

import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import pandas as pd

from .numbers import format_number

MAX_WIDTH = 100
MIN_WIDTH = 78  # the width of a statsmodels summary
# A longer row label (stub) gets a separate line above its numbers, unless the entire row fits.
MAX_STUB_WIDTH = 40
COLUMN_GAP = 2
NOTE_INDENT = 4
_NOTE_WORD = re.compile(r'(?:[^\s"]+|"(?:[^"\\]|\\.)*"|")+')  # spaces only in string literals

type CellFormatter = Callable[[Any], str]


def _to_text(value: Any) -> str:
    """Convert a label or cell to a single line of printable characters."""
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    text = ", ".join(map(_to_text, value)) if isinstance(value, tuple) else str(value)
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else " " for character in text)


@dataclass(frozen=True)
class Table:
    """Rows of formatted cells.

    With `headers`, the first column holds row labels. Without, a row is one or two (label, value)
    pairs, as at the top of a statsmodels summary.
    """

    headers: Sequence[str] | None
    rows: Sequence[Sequence[str]]
    title: str = ""

    @classmethod
    def from_frame(
        cls,
        frame: pd.DataFrame,
        columns: Mapping[str, tuple[str, CellFormatter]] | None = None,
        title: str = "",
    ) -> Table:
        """Format `frame`. `columns` maps header to (column, formatter); by default all, as numbers."""
        columns = columns or {name: (name, format_number) for name in frame.columns}
        cells = [
            [_to_text(formatter(value)) for value in frame[column].tolist()]
            for column, formatter in columns.values()
        ]
        headers = [_to_text(frame.index.name or ""), *map(_to_text, columns)]
        return cls(headers, list(zip(map(_to_text, frame.index), *cells)), title)

    @classmethod
    def from_mappings(
        cls, left: Mapping[str, Any], right: Mapping[str, Any] | None = None
    ) -> Table:
        """Build a table of (label, value) pairs from one mapping, or two side by side."""
        sides = [
            [(f"{label}:", _to_text(value)) for label, value in side.items()]
            for side in filter(None, (left, right))
        ]
        return cls(None, [sum(pairs, ()) for pairs in zip_longest(*sides, fillvalue=("", ""))])

    @property
    def all_rows(self) -> Sequence[Sequence[str]]:
        """The header row, if there is one, followed by `rows`."""
        return [self.headers, *self.rows] if self.headers else self.rows

    def truncate_rows(self, max_rows: int) -> Table:
        """Replace the middle rows by an ellipsis if there are more than `max_rows`."""
        if len(self.rows) <= max_rows:
            return self
        ellipsis = ["..."] * len(self.rows[0])
        rows = [*self.rows[: max_rows // 2], ellipsis, *self.rows[-max_rows // 2 :]]
        return replace(self, rows=rows)

    def _measure_columns(self) -> list[int]:
        widths = [max(map(len, column)) for column in zip(*self.all_rows)]
        if self.headers:
            limit = max(MAX_STUB_WIDTH, MAX_WIDTH - sum(width + COLUMN_GAP for width in widths[1:]))
            stub_widths = (len(row[0]) for row in self.all_rows)
            widths[0] = max((width for width in stub_widths if width <= limit), default=0)
        return widths

    def measure_width(self) -> int:
        """Count the characters of an unwrapped line, including the gaps between columns."""
        return sum(width + COLUMN_GAP for width in self._measure_columns()) + COLUMN_GAP

    def render_lines(self, width: int) -> list[str]:
        """Render the title and rows as lines of at most `width` characters."""
        body = self._render_grid(width) if self.headers else self._render_pairs(width)
        return _center_title(self.title, width) + body

    def _render_pairs(self, width: int) -> list[str]:
        """Render (label, value) pairs in two columns if they fit, and otherwise in one."""
        widths = self._measure_columns()
        lines = ["=" * width]
        if len(widths) == 4 and self.measure_width() <= width:
            padding = width - sum(widths) - 3
            left_width = widths[0] + widths[1] + padding // 2
            right_width = widths[2] + widths[3] + (padding + 1) // 2
            for left_label, left_value, right_label, right_value in self.rows:
                left = left_label + left_value.rjust(left_width - len(left_label))
                right = right_label + right_value.rjust(right_width - len(right_label))
                lines.append(f"{left}   {right}".rstrip())
            return lines
        indent = min(max(widths[::2]) + 1, MAX_STUB_WIDTH)
        for column in range(0, len(widths), 2):
            for label, value in (row[column : column + 2] for row in self.rows if row[column]):
                lines += _wrap_line(f"{label:<{indent - 1}} {value}", width, indent)
        return lines

    def _render_grid(self, width: int) -> list[str]:
        """Render headers and rows, as several stacked blocks if the columns exceed `width`."""
        widths = self._measure_columns()
        lines = []
        for block in _split_columns(widths, width):
            padding = max(width - _measure_block(widths, block), 0)
            cell_widths = {
                column: widths[column] + COLUMN_GAP + (padding + index) // len(block)
                for index, column in enumerate(block)
            }
            lines.append("=" * width)
            for row in self.all_rows:
                stub = row[0]
                if len(stub) > widths[0]:
                    lines += _wrap_line(stub, width, COLUMN_GAP)
                    stub = ""
                cells = "".join(row[column].rjust(cell_widths[column]) for column in block)
                lines += _wrap_line((stub.ljust(widths[0]) + cells).rstrip(), width, COLUMN_GAP)
                if row is self.headers:
                    lines.append("-" * width)
        return lines


def _center_title(title: str, width: int) -> list[str]:
    return [line.center(width).rstrip() for line in textwrap.wrap(title, width)]


def _wrap_line(line: str, width: int, indent: int) -> list[str]:
    if len(line) <= width:
        return [line]
    return textwrap.wrap(line, width, subsequent_indent=" " * indent, break_on_hyphens=False)


def _wrap_note(note: str, width: int) -> list[str]:
    """Wrap a note, but not within a string literal that fits a line, so that a call can be pasted."""
    words: list[str] = []
    for word in _NOTE_WORD.findall(note):
        words += word.split() if len(word) > MAX_WIDTH - NOTE_INDENT else [word]
    lines = words[:1]
    for word in words[1:]:
        if len(lines[-1]) + len(word) < width:
            lines[-1] += f" {word}"
        else:
            lines.append(" " * NOTE_INDENT + word)
    return [part for line in lines for part in _wrap_line(line, MAX_WIDTH, NOTE_INDENT)]


def _measure_block(widths: Sequence[int], columns: Sequence[int]) -> int:
    return widths[0] + sum(widths[column] + COLUMN_GAP for column in columns)


def _split_columns(widths: Sequence[int], width: int) -> Iterable[list[int]]:
    """Yield blocks of column indices that each fit beside the row labels within `width`."""
    block: list[int] = []
    for column in range(1, len(widths)):
        if block and _measure_block(widths, [*block, column]) > width:
            yield block
            block = []
        block.append(column)
    yield block


def render_text(title: str, tables: Sequence[Table], notes: Sequence[str]) -> str:
    """Render plain text, between `MIN_WIDTH` and `MAX_WIDTH` characters wide."""
    width = min(MAX_WIDTH, max([MIN_WIDTH, *(table.measure_width() for table in tables)]))
    lines = _center_title(title, width)
    for index, table in enumerate(tables):
        if index > 0 and table.title:
            lines += ["=" * width, ""]
        lines += table.render_lines(width)
    lines.append("=" * width)
    if notes:
        lines += ["", "Notes:"]
    return "\n".join(lines + [line for note in notes for line in _wrap_note(note, width)])
