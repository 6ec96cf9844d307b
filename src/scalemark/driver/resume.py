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
        match = next((result for result in matches if result.repeat == blank.repeat), None)
        # Otherwise one that no planned repeat will claim: a second sweep's run of the same number.
        numbers = [result.repeat for result in matches]
        match = match or next((r for r in matches if r.repeat < blank.repeat or numbers.count(r.repeat) > 1), None)
        if match:
            matches.remove(match)
        return match


def _identity(result: Result) -> str:
    system = [result.system.get(key) for key in ("device", "hosts", "uuids", "software", "environment")]
    return digest([result.experiment, result.spec, (result.dataset or {}).get("id"), system])
