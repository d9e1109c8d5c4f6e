"""How an object shows itself: a title and a few small tables, as text or as HTML for a notebook."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

Table = Sequence[Sequence[str]]  # the first row is the header

# Of a cell, in characters.
LONGEST_IN_TEXT = 80  # about what a terminal's line has left
LONGEST_IN_HTML = 400  # a cell wraps there, so a passage fits
NO_MATHEMATICS = "tex2jax_ignore mathjax_ignore"  # or a notebook would typeset what stands between two dollar signs


class Display(NamedTuple):
    """A table that has only its header is left out."""

    title: str
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()

    def text(self) -> str:
        parts = [_printable(self.title)]
        for table in self._filled_tables():
            cells = [[_printable(shortened(cell, LONGEST_IN_TEXT)) for cell in row] for row in table]
            parts.append("\n".join(aligned(cells)))
        parts += map(_printable, self.notes)
        return "\n\n".join(parts)

    def html(self) -> str:
        parts = [f"<p><strong>{escape(self.title)}</strong></p>"]
        for header, *rows in self._filled_tables():
            body = "".join(_html_row(row, "td") for row in rows)
            parts.append(f"<table><thead>{_html_row(header, 'th')}</thead><tbody>{body}</tbody></table>")
        parts += [f"<p>{escape(note)}</p>" for note in self.notes]
        return f'<div class="{NO_MATHEMATICS}">{"".join(parts)}</div>'

    def _filled_tables(self) -> list[Table]:
        return [table for table in self.tables if len(table) > 1]


def aligned(rows: Table) -> list[str]:
    """A line for each row, with the cells in columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def _printable(text: str) -> str:
    """On one line. The text comes from users' files, and must not steer the terminal."""
    return "".join(c if c.isprintable() else "?" for c in " ".join(text.split()))


def _html_row(cells: Sequence[str], tag: str) -> str:
    texts = [escape(shortened(cell, LONGEST_IN_HTML)) for cell in cells]
    return "<tr>" + "".join(f'<{tag} style="text-align: left">{text}</{tag}>' for text in texts) + "</tr>"
