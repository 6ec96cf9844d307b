"""Terminal output. Text is never interpreted as markup, and a closed pipe does not end a sweep."""

from __future__ import annotations

import contextlib
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TextIO

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_NUMBER = re.compile(r"[-+±]?[\d,.]+%?x?|-")
_PLAIN_INTERVAL = 15


def say(text: str = "") -> None:
    _write(text, sys.stdout)


def warn(text: str) -> None:
    _write(text, sys.stderr)


def _write(text: str, stream: TextIO | None) -> None:
    if stream is None:
        return
    encoding = stream.encoding or "utf-8"
    printable = _CONTROL.sub("?", text).encode(encoding, "backslashreplace").decode(encoding)
    with contextlib.suppress(OSError):
        print(printable, file=stream, flush=True)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4:,} more" if len(names) > 4 else "")


def first_sentences(sentences: list[str], most: int = 20) -> list[str]:
    rest = len(sentences) - most
    return sentences if rest <= 0 else [*sentences[:most], f"And {rest:,} more like these."]


def rate(value: float) -> str:
    return f"{value:,.{0 if value >= 1000 else 1 if value >= 100 else 2}f}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Plain columns that survive a pipe and a paste, with numbers to the right."""
    columns = []
    for title, *cells in zip(header, *rows):
        width = max(map(len, [title, *cells]))
        numeric = all(_NUMBER.fullmatch(cell) for cell in cells if cell)
        columns.append([cell.rjust(width) if numeric else cell.ljust(width) for cell in (title, *cells)])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns))


@contextlib.contextmanager
def live(title: str, plain_interval: float = _PLAIN_INTERVAL) -> Iterator[Callable[[str], None]]:
    """Yields a function that shows progress: in place on a terminal, otherwise a line every plain_interval seconds."""
    if not (sys.stdout and sys.stdout.isatty()):
        say(title)
        printed = time.monotonic()

        def line(state: str) -> None:
            nonlocal printed
            if time.monotonic() - printed >= plain_interval:
                printed = time.monotonic()
                say(f"    {state}")

        yield line
        return

    from rich.live import Live
    from rich.text import Text

    say(title)
    # No refresh thread: the driver sleeps while ranks are timed.
    with Live(Text(), auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False) as shown:
        yield lambda state: shown.update(Text(f"    {state}"), refresh=True)
