"""Finds the earlier import of a file that has since grown, or whose import was interrupted."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from scalemark.protocol.result import Result
from scalemark.protocol.spec import Flat
from scalemark.store.records import Store

_Place = tuple[str | None, str]  # an origin and a sweep. Runs with no host are repeats only if they share both.


@dataclass(frozen=True)
class EarlierImport:
    origin: str
    sweep: str
    command: list[str]
    requested: Flat  # what the user gave for any of its runs


class EarlierImports:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._sizes: Counter[_Place] | None = None  # valid runs per import; lazy, as it reads every record

    def add(self, run: Result) -> None:
        if self._sizes is not None:
            self._sizes[run.origin, run.sweep] += run.valid

    def continued(self, path: Path, stored: Sequence[Result]) -> EarlierImport | None:
        """stored: those of the file's runs that are in the store.

        Unrelated files can share a row by chance, and one path can hold unrelated files in turn. So the file must
        have half of the earlier import's figures if its path is the same, and otherwise all of them.
        """
        shared = Counter((run.origin, run.sweep) for run in stored if run.valid)
        for origin, sweep in sorted(shared, key=lambda place: (place[0] != str(path), place[1])):
            if origin and shared[origin, sweep] >= self._size(origin, sweep) * (0.5 if origin == str(path) else 1):
                runs = [run for run in stored if (run.origin, run.sweep) == (origin, sweep)]
                requested = {key: value for run in runs for key, value in run.requested.items()}
                return EarlierImport(origin, sweep, runs[0].overrides, requested)
        return None

    def _size(self, origin: str, sweep: str) -> int:
        if self._sizes is None:
            self._sizes = Counter((run.origin, run.sweep) for run in self._store.load() if run.valid)
        return self._sizes[origin, sweep]
