"""Gathers the nccl-tests logs that `scalemark fabric PATH…` names."""

import os
import re
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from scalemark.errors import BadInput
from scalemark.importers import folders, nccl_tests, text
from scalemark.inspection.fabric import capacity
from scalemark.protocol.fabric import Collective, Measurement

_STDIN = "-"
_LOG_SUFFIXES = (".log", ".out")


@dataclass
class Logs:
    collective: Collective | None
    measurements: list[Measurement] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)  # why, for logs in a folder
    unrelated: list[str] = field(default_factory=list)
    seen: dict[str, bool] = field(default_factory=dict)  # by real path, whether it held a test

    def add(self, path: Path) -> None:
        if path.name == _STDIN and not os.path.lexists(path):
            self._add_pasted()
        elif os.path.isdir(path):  # noqa: PTH112 (unlike Path.is_dir, it never raises)
            self._add_folder(path)
        elif not self._add_file(path):
            raise BadInput(f"{path} is not a log of nccl-tests. Give the output of a program such as all_reduce_perf.")

    def _add_file(self, path: Path) -> bool:
        real = os.path.realpath(path)
        if real not in self.seen:
            tests = nccl_tests.read(path, self.collective)
            self.measurements += tests
            self.seen[real] = bool(tests)
        return self.seen[real]

    def _add_folder(self, folder: Path) -> None:
        logs, others = [], []
        for file in folders.files_in(folder, lambda e: self.unreadable.append(f"{e.filename}: {e.strerror}.")):
            try:
                with text.readable(file):
                    start = text.head(file)
                is_launch = nccl_tests.SIGNATURE.search(start) or nccl_tests.LAUNCH_ERROR.search(start)
                if file.name not in ("index.html", "junit.xml") and is_launch and self._add_file(file):
                    logs.append(file)
                elif file.suffix in (*_LOG_SUFFIXES, ".json") and not start.strip():
                    self.unreadable.append(f"{file} is empty.")
                elif "NCCL INFO" in start:  # from NCCL_DEBUG_FILE
                    self.unrelated.append(file.name)
                else:
                    others.append(file)
            except text.Unrecognised:
                self.unrelated.append(file.name)
            except BadInput as error:
                self.unreadable.append(str(error))
        if not logs:
            advice = self.unreadable[-1] if self.unreadable else "Check the path."
            raise BadInput(f"{folder} holds no log of nccl-tests that can be read. {advice}")
        patterns = set(map(_without_numbers, logs))
        for file in others:
            if file.suffix in _LOG_SUFFIXES or _without_numbers(file) in patterns:
                self.unreadable.append(f"{file} holds no test. Repeat its run, or remove it if it is no run's log.")
            else:
                self.unrelated.append(file.name)

    def _add_pasted(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "stdin")
            # A paste often lacks its last newline, which in a file is a sign that it was cut.
            path.write_bytes(sys.stdin.buffer.read(text.LOG_LIMIT) + b"\n" if sys.stdin else b"")
            tests = nccl_tests.parse(text.lines(path), "stdin", self.collective)
        if not tests:
            raise BadInput("Standard input holds no log of nccl-tests. Paste it whole, from the line with nThread.")
        self.measurements += tests


def _without_numbers(file: Path) -> str:
    return re.sub(r"\d+", "", file.name)


def read(paths: Sequence[Path], collective: Collective | None) -> Logs:
    """collective: what a log timed, if it does not say."""
    logs = Logs(collective)
    for path in paths:
        logs.add(path)
    logs.measurements = list(map(capacity.by_least_card, logs.measurements))
    return logs
