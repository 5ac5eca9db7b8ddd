"""A report as one HTML file, which loads nothing and runs nothing."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.45 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem;
  color: #1a1a1a; background: white; overflow-wrap: break-word }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: .3rem 1rem .3rem 0;
  border-bottom: 1px solid #e4e4e4 }
svg { width: 100%; height: auto }
.warning { border-left: 4px solid #E69F00; background: #fdf4e0; padding: .6rem 1rem }
</style>"""


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def render(
    title: str,
    warnings: Sequence[str],
    summary: Sequence[tuple[str, str]],
    chart_svg: str,
    tables: Sequence[Table],
) -> str:
    """Everything but the chart is taken as plain text."""
    parts = [_HEAD, _element("title", title), _element("h1", title)]
    parts += [f'<p class="warning">{escape(warning)}</p>' for warning in warnings]
    facts = (f"<tr>{_element('th', name)}{_element('td', value)}</tr>" for name, value in summary)
    parts += ["<table>", *facts, "</table>", _element("h2", "Over time")]
    parts += ['<div role="img" aria-label="Rate, latency and sources">', chart_svg, "</div>"]
    for table in tables:
        parts += [_element("h2", table.title), "<table>", _row("th", table.header)]
        parts += [*(_row("td", row) for row in table.rows), "</table>"]
    return "\n".join([*parts, "</html>\n"])


def _row(tag: str, cells: Sequence[str]) -> str:
    return f"<tr>{''.join(_element(tag, cell) for cell in cells)}</tr>"


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{escape(text)}</{tag}>"
