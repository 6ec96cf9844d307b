"""A classifier's keyword arguments as text, written as in a Python call: depth=4, norm='batch'.

Records hold that text. The probe is asked about a whole call, such as resnet18(num_classes=10)."""

from __future__ import annotations

import ast
from typing import Any

Arguments = dict[str, Any]


def as_text(arguments: Arguments) -> str:
    """Sorted, so that equal arguments give equal text."""
    return ", ".join(f"{name}={arguments[name]!r}" for name in sorted(arguments))


def parse(text: str | None) -> Arguments:
    """Raises ValueError unless every argument is NAME=LITERAL. Nothing is executed."""
    try:
        call = ast.parse(f"f({text or ''})", mode="eval").body
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and not call.args:
            arguments = {each.arg: ast.literal_eval(each.value) for each in call.keywords if each.arg}
            if len(arguments) == len(call.keywords):
                return arguments
    except (SyntaxError, TypeError, MemoryError, RecursionError):
        pass
    raise ValueError(text)


def combined(text: str | None, num_classes: int | None) -> Arguments:
    return parse(text) | ({"num_classes": num_classes} if num_classes else {})


def as_call(name: str, arguments: Arguments) -> str:
    return f"{name}({as_text(arguments)})" if arguments else name


def split_call(call: str) -> tuple[str, Arguments]:
    name, _, rest = call.partition("(")
    return name, parse(rest[:-1])
