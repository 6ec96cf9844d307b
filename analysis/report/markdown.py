"""The report as Markdown, with its figures beside it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from scalemark.analysis.report.document import Block, Chart, Document, Table


def render(document: Document) -> str:
    parts = [f"# {_text(document.title)}", _text(document.subtitle)]
    parts.append("\n".join(f"- {_text(sentence)}" for sentence in document.findings))
    for section in document.sections:
        parts += [f"## {_text(section.title)}", *map(_block, section.blocks)]
    return "\n\n".join(parts) + "\n"


def _block(block: Block) -> str:
    if isinstance(block, Chart):
        return f"![{_text(block.description)}](figures/{block.name}.png)"
    if isinstance(block, Table):
        table = block.filled()
        lines = [_row(table.header), "|" + "---|" * len(table.header), *map(_row, table.rows)]
        return f"**{_text(table.caption)}**\n\n" * bool(table.caption) + "\n".join(lines)
    return _text(block)


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(map(_text, cells)) + " |"


def _text(text: str) -> str:
    escaped = re.sub(r"[\\`*\[\]|#~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
