"""The report as one self-contained page, which loads no other file. templates/ has the markup."""

import base64
import hashlib
import re

import jinja2

from scalemark.analysis.report.document import CODE, Chart, Document, Table
from scalemark.importers.text import without_controls

_NUMBER = re.compile(r"([-?]|[\d,.]+(e-\d+)?(x|%| \w+)?)( \(.*\))?")  # with its unit and interval
_PHONE_EM = 30.5  # the page's width at 390 pixels, in a table's font size
_COMPACT_ROOM = 1.15  # the first screen's tables have smaller type and padding
_PADDING_EM, _PROSE_EM = 0.8, 8  # as in style.css
# MLflow shows the page from a blob: address in a sandboxed frame, which may not navigate even to its own anchors.
_SCRIPT = """
if (location.protocol === "blob:") for (const link of document.querySelectorAll("nav a")) link.onclick = event => {
  event.preventDefault();
  document.getElementById(link.getAttribute("href").slice(1)).scrollIntoView();
};
"""


def render(document: Document, svgs: dict[str, bytes], template: str = "page.html", **values: object) -> str:
    """svgs: by the name of their chart, and as NAME-phone where a chart has a narrow form too.

    Another template extends page.html, and gets the values."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("scalemark.analysis.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.tests.update(chart=lambda block: isinstance(block, Chart), prose=_is_prose, too_wide=_is_too_wide)
    environment.filters.update(
        anchor=lambda title: re.sub(r"\W+", "-", title.lower()),
        base64=lambda data: base64.b64encode(data).decode(),
        numeric_columns=_numeric_columns,
        thousands="{:,}".format,
        split_at_code=CODE.split,
    )
    script_hash = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()  # no other script may run
    environment.globals.update(script=_SCRIPT, script_hash=script_hash)
    return without_controls(environment.get_template(template).render(document=document, svgs=svgs, **values))


def _is_prose(text: str) -> bool:
    return len(text) > 32


def _is_too_wide(table: Table, compact: bool) -> bool:
    """Whether it may not fit a phone, even with every column wrapped as far as it can be."""
    width = 0.0
    for heading, numeric, *cells in zip(table.header, _numeric_columns(table), *table.rows, strict=False):
        whole = [cell.partition(" (")[0] for cell in cells] if numeric else []  # a figure stays with its unit
        wrapped = " ".join([heading, *(cell for cell in cells if not _is_prose(cell))]).replace("-", "- ")
        least = _PROSE_EM if any(map(_is_prose, cells)) else 0
        width += _PADDING_EM + max([least, *map(width_em, [*whole, *wrapped.split()])])
    return width > _PHONE_EM * (_COMPACT_ROOM if compact else 1)


def width_em(word: str) -> float:
    """A little over its width in DejaVu Sans, which is among the widest of the systems' fonts."""
    narrow = sum(letter in " ,./:()-fijlrt" for letter in word)
    broad = sum(letter in "%mwMW" or not letter.isascii() for letter in word)
    return 0.4 * narrow + broad + 0.68 * (len(word) - narrow - broad)


def _numeric_columns(table: Table) -> list[bool]:
    return [all(_NUMBER.fullmatch(cell) for cell in column if cell) for column in zip(*table.rows, strict=True)]
