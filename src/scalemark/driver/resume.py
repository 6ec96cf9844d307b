"""Finds the runs of a plan that this machine has already measured."""

from __future__ import annotations

from collections import defaultdict

from scalemark.files import digest
from scalemark.result import Result


class Earlier:
    def __init__(self, results: list[Result]) -> None:
        self._results: dict[tuple[str, str | None], list[Result]] = defaultdict(list)
        for result in results:
            if result.source == "measured" and (result.valid or result.status == "skipped"):
                self._results[_identity(result), result.reason].append(result)

    def take(self, blank: Result, skip: str | None) -> Result | None:
        """Each earlier run stands for one planned run, so that repeats are counted."""
        matches = self._results[_identity(blank), skip]
        return matches.pop(0) if matches else None


def _identity(result: Result) -> str:
    system = [result.system.get(key) for key in ("device", "hosts", "uuids", "software", "environment")]
    return digest([result.experiment, result.spec, (result.dataset or {}).get("id"), system])
