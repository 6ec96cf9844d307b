"""The worker's part of the preflight: whether this runtime has the framework."""

from __future__ import annotations

import gc
import importlib
import importlib.util
import os
import signal
from pathlib import Path

from scalemark.errors import one_line
from scalemark.files import read_json, read_json_or_none
from scalemark.system import inventory

_IMPORTED = ("torch", "torchvision")  # other frameworks may need a GPU to import, and the preflight has none


def problem(folder: Path) -> str | None:
    """An import that outlasts its limit ends the process with no problem: a cold network file system is that slow."""
    packages: list[str] = read_json(folder / "packages.json")
    if absent := [name for name in packages if not importlib.util.find_spec(name)]:
        return f"It lacks {' and '.join(absent)}"
    if not (seconds := read_json(folder / "import_seconds.json")):
        return None
    gc.disable()
    signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
    signal.setitimer(signal.ITIMER_REAL, seconds)
    for name in filter(_IMPORTED.__contains__, packages):
        try:
            importlib.import_module(name)
        except Exception as error:
            return f"Its {name} does not import: {one_line(error, 150)}"
    if read_json_or_none(folder / "needs_gpu.json") and inventory.cards_on_bus():
        version = importlib.import_module("torch").version
        if not (version.cuda or version.hip):
            return "Its torch is built for CPUs only"
    return None
