"""A Dataset at a prompt and in a notebook."""

from html import escape
from typing import TYPE_CHECKING

from shardmill.base.text import visible
from shardmill.base.wording import first_few
from shardmill.kinds.preview import Preview
from shardmill.revisions.shown_rows import row_previewer, shown_columns

if TYPE_CHECKING:
    from shardmill.revisions.dataset import Dataset

_ROWS = 10
_CELL = 'style="text-align: left; vertical-align: top; max-width: 40em; overflow-wrap: anywhere"'


def contents(data: "Dataset") -> str:
    """Sum up the rows and columns. This reads nothing, so that a repr cannot fail or wait."""
    columns = [f"{name} ({column.describe()})" for name, column in data.columns.items()]
    return f"{len(data):,} rows of {first_few(columns, 12)}"


def rows_as_html(data: "Dataset") -> str:
    """Show the first rows, with labels named, tokens decoded and media embedded."""
    names, preview = shown_columns(data.reader), row_previewer(data.reader)
    header = [Preview(), *(Preview(visible(name), data.columns[name].describe()) for name in names)]
    rows = [_row("th", header)]
    for index in range(min(len(data), _ROWS)):
        rows.append(_row("td", [Preview(str(index)), *preview(data._row(index)[1], 0)]))
    # The classes stop Jupyter from typesetting what lies between two dollar signs.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><code>{escape(repr(data))}</code></p>'
        f"<table>{''.join(rows)}</table></div>"
    )


def _row(tag: str, cells: list[Preview]) -> str:
    return f"<tr>{''.join(f'<{tag} {_CELL}>{cell.html()}</{tag}>' for cell in cells)}</tr>"
