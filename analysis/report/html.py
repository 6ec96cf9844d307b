"""The report as one page that needs nothing else: no script, no font, no other file."""

from __future__ import annotations

import base64
import re
from collections.abc import Sequence
from html import escape

from scalemark.analysis.report.document import Block, Chart, Document, Table

_FOLD_ABOVE = 48  # rows
_FIGURE = re.compile(r"([-?]|[\d,.]+(e-\d+)?(x|%| \w+)?)( \(.*\))?")
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff }
body { max-width: 1040px; margin: 2.5em auto; padding: 0 1.2em; overflow-wrap: break-word }
h1 { font-size: 1.9em; margin: 0 }
h2 { margin: 2.2em 0 .5em; padding-bottom: .2em; border-bottom: 2px solid #0173b2; break-after: avoid }
header p, small, nav { color: #566070 }
nav a { color: #015a8c; margin-right: 1.1em; white-space: nowrap }
#findings { background: #f1f6fa; padding: 1em 1.2em 1em 2.2em; border-radius: 6px }
#findings li + li { margin-top: .45em }
img { display: block; max-width: 100%; margin: 1.2em 0; break-inside: avoid }
.table { overflow-x: auto; margin: 1.3em 0 }
table { border-collapse: collapse; width: 100%; font-size: .9em; font-variant-numeric: tabular-nums }
caption, summary { text-align: left; font-weight: 600; padding-bottom: .3em }
summary { cursor: pointer; font-weight: 400; color: #015a8c; margin: .4em 0 }
th, td { text-align: left; padding: .3em .7em; border-bottom: 1px solid #dde2e8; vertical-align: top }
th { background: #f4f6f8; font-weight: 600 }
td.prose { overflow-wrap: anywhere; min-width: 11em }
.number { text-align: right }
td.number { white-space: nowrap }
small { display: block; font-size: .85em }
"""


def render(document: Document, svgs: dict[str, bytes]) -> str:
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f"<title>{escape(document.title)}</title><style>{_STYLE}</style></head><body>",
        f"<header><h1>{escape(document.title)}</h1><p>{escape(document.subtitle)}</p></header>",
        '<ul id="findings">',
        *(f"<li>{escape(sentence)}</li>" for sentence in document.findings),
        "</ul><nav>",
        *(f'<a href="#{_anchor(section.title)}">{escape(section.title)}</a>' for section in document.sections),
        "</nav>",
    ]
    for section in document.sections:
        parts.append(f'<section id="{_anchor(section.title)}"><h2>{escape(section.title)}</h2>')
        parts += [*(_block(block, svgs) for block in section.blocks), "</section>"]
    return "\n".join([*parts, "</body></html>\n"])


def _block(block: Block, svgs: dict[str, bytes]) -> str:
    if isinstance(block, Chart):
        data = base64.b64encode(svgs[block.name]).decode()
        return f'<img alt="{escape(block.description)}" src="data:image/svg+xml;base64,{data}">'
    return _table(block.filled()) if isinstance(block, Table) else f"<p>{escape(block)}</p>"


def _table(table: Table) -> str:
    numeric = [all(_FIGURE.fullmatch(cell) for cell in column if cell) for column in zip(*table.rows, strict=True)]

    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(_cell(tag, *pair) for pair in zip(cells, numeric, strict=True)) + "</tr>"

    body = (
        f"<thead>{line('th', table.header)}</thead><tbody>"
        + "\n".join(line("td", row) for row in table.rows)
        + "</tbody>"
    )
    if table.folded or len(table.rows) > _FOLD_ABOVE:
        summary = (
            f"<summary>Table{': ' * bool(table.caption)}{escape(table.caption)} ({len(table.rows):,} rows)</summary>"
        )
        return f'<details>{summary}<div class="table"><table>{body}</table></div></details>'
    return f'<div class="table"><table><caption>{escape(table.caption)}</caption>{body}</table></div>'


def _cell(tag: str, text: str, numeric: bool) -> str:
    if not numeric:
        return f"<{tag}{' class=prose' * (len(text) > 32)}>{escape(text)}</{tag}>"
    value, _, interval = text.partition(" (") if tag == "td" else (text, "", "")
    return (
        f'<{tag} class="number">{escape(value)}'
        + f"<small>{escape(interval[:-1])}</small>" * bool(interval)
        + f"</{tag}>"
    )


def _anchor(title: str) -> str:
    return re.sub(r"\W+", "-", title.lower())
