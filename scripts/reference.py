"""Writes docs/keys.md from the settings' schema, and docs/findings.md from the registry of findings."""

import itertools
import json
from collections.abc import Iterable
from pathlib import Path

from scalemark.config.keys import Key, KeyRole
from scalemark.config.schema import KEYS
from scalemark.config.tree import GROUPS, Tree
from scalemark.protocol.findings import Code

KEYS_PAGE = """# Keys

`make docs` generates this page from `src/scalemark/config/schema.py`. [Configuration](configuration.md) explains
sweeps and your own files. An option may change the defaults shown here: `--cfg job` prints the result.

Runs are pooled and compared only when every key marked *speed* agrees. Keys marked *size* change along a scaling curve.
"""
FINDINGS_PAGE = """# Findings

`make docs` generates this page from `src/scalemark/protocol/findings.py`.

A `note` informs, a `warning` puts the figure in doubt, and `invalid` keeps the run out of all statistics. This is each
finding's usual severity and advice; a run's own message adds the evidence.
The limits are the [`thresholds.*` keys](keys.md#thresholds).

"""


def table(header: str, rows: Iterable[list[str]]) -> str:
    lines = [header.split(), ["---"] * len(header.split()), *rows]
    return "".join(f"| {' | '.join(cell.replace('|', '&#124;') for cell in line)} |\n" for line in lines)


def key_row(key: Key) -> list[str]:
    default, takes = "" if key.required else json.dumps(key.default).replace('"', ""), key.expected
    if key.name in GROUPS:
        default = Tree().compose(()).values[key.name]
        takes = f"{', '.join(Tree().options(key.name))}, or your own"
    role = "" if key.role is KeyRole.NONE else key.role
    return [f"`{key.name}`", default and f"`{default}`", takes, role, key.help]


def section_of(key: Key) -> str:
    return key.name.partition(".")[0] if "." in key.name or key.name in GROUPS else "General"


def pages() -> dict[str, str]:
    sections = [
        f"\n## {title}\n\n" + table("Key Default Values Affects Meaning", map(key_row, keys))
        for title, keys in itertools.groupby(KEYS.values(), section_of)
    ]
    codes = sorted(Code, key=lambda code: code.code)
    rows = ([f"`{code.code}`", code.severity, code.sentence, code.advice] for code in codes)
    return {
        "keys.md": KEYS_PAGE + "".join(sections),
        "findings.md": FINDINGS_PAGE + table("Code Severity Meaning Advice", rows),
    }


if __name__ == "__main__":
    for name, text in pages().items():
        (Path(__file__).parents[1] / "docs" / name).write_text(text, encoding="utf-8")
