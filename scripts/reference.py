"""Writes docs/keys.md from the settings' schema, and docs/findings.md from the registry of findings."""

import itertools
import json
from collections.abc import Iterable
from pathlib import Path

from scalemark.config import values
from scalemark.config.group_schema import TECHNIQUES
from scalemark.config.keys import Key, KeyRole
from scalemark.config.schema import KEYS
from scalemark.config.tree import GROUPS, Tree
from scalemark.protocol.findings import Code, Severity

KEYS_PAGE = """# Keys

`make docs` generates this page from `src/scalemark/config/schema.py`. [Configuration](configuration.md) explains
sweeps and your own files. An option may change the defaults shown here: `--cfg job` prints the result.

Two runs that differ in a key are pooled only if it has no role, or the role *window*. Keys marked * change along a
scaling curve. `compare` calls two runs not comparable only if their *work* differs.

| Role | Against a baseline | In a history series |
|---|---|---|
| work, technique | Must agree | Fixed |
| hardware, launch | May differ, except the card, `gpus`, `nodes` and `threads` | Fixed, except the devices |
| software, window | May differ | May change |

Under Values, 1 to 8 means whole numbers, and (0, 8] any number above 0 and up to 8. A name has up to 250 characters.
A list is written `[one,two]`, and so are the names of variables. A directive has letters, digits and `.:@+=,/-`, with
quotes around a number. A key whose default is `null` takes that too, and a group such as `gpu` takes your own options.
"""
FINDINGS_PAGE = """# Findings

`make docs` generates this page from `src/scalemark/protocol/findings.py`.

Each finding is listed under its usual severity; a run's own message adds the evidence.
The limits are the [`thresholds.*` keys](keys.md#thresholds).
"""
SEVERITIES: dict[Severity, str] = {
    "invalid": "The run is left out of all statistics.",
    "warning": "The figure is in doubt.",
    "note": "For information.",
}


def table(header: str, rows: Iterable[list[str]]) -> str:
    lines = [header.split(), ["---"] * len(header.split()), *rows]
    return "".join(f"| {' | '.join(cell.replace('|', '&#124;') for cell in line)} |\n" for line in lines)


def key_row(key: Key) -> list[str]:
    default = "" if key.required else json.dumps(key.default).replace('"', "")
    takes = values.expected(key.annotation, brief=True)
    if key.name in GROUPS:
        default, takes = Tree().compose(()).values[key.name], ", ".join(Tree().options(key.name))
    role = "" if key.role is KeyRole.NONE else key.role + " *" * key.scales
    return [f"`{key.name}`", "all" if key.default == TECHNIQUES else default and f"`{default}`", takes, key.help, role]


def keys_table(keys: Iterable[Key]) -> str:
    rows = list(map(key_row, keys))
    if len(roles := {row[-1] for row in rows}) > 1:
        return table("Key Default Values Meaning Role", rows)
    shared = "".join(f"Role: {role}.\n\n" for role in roles if role)
    return shared + table("Key Default Values Meaning", (row[:-1] for row in rows))


def findings_table(severity: Severity) -> str:
    codes = sorted((code for code in Code if code.severity == severity), key=lambda code: code.code)
    return table("Code Meaning", ([f"`{code.code}`", code.finding()["message"]] for code in codes))


def section_of(key: Key) -> str:
    return key.name.partition(".")[0] if "." in key.name or key.name in GROUPS else "General"


def pages() -> dict[str, str]:
    keys = (f"\n## {title}\n\n{keys_table(keys)}" for title, keys in itertools.groupby(KEYS.values(), section_of))
    findings = (f"\n## {name}\n\n{text}\n\n{findings_table(name)}" for name, text in SEVERITIES.items())
    return {"keys.md": KEYS_PAGE + "".join(keys), "findings.md": FINDINGS_PAGE + "".join(findings)}


if __name__ == "__main__":
    for name, text in pages().items():
        (Path(__file__).parents[1] / "docs" / name).write_text(text, encoding="utf-8")
