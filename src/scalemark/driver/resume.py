"""Finds the runs of a plan that this machine has already measured."""

from collections import defaultdict

from scalemark.analysis.identity import resume_key
from scalemark.protocol.findings import Code
from scalemark.protocol.result import Result


class EarlierRuns:
    def __init__(self, results: list[Result], sweep: str | None = None) -> None:
        """A named sweep resumes on any machine, since a requeued job may get other nodes."""
        self._anywhere = sweep is not None
        results = [result for result in results if sweep in (None, result.sweep)]
        self._results: dict[tuple[str, str | None], list[Result]] = defaultdict(list)
        self._largest: dict[str, int] = {}
        for result in results:
            if result.source == "measured" and (result.valid or result.status == "skipped"):
                self._results[self._identity(result), result.reason].append(result)
            if result.valid and any(each["code"] == Code.LARGEST_BATCH.code for each in result.findings):
                self._largest[self._identity(result, any_batch=True)] = result.spec["batch"]

    def largest_batch(self, blank: Result) -> int | None:
        """What batch=max last found for a run like this one."""
        return self._largest.get(self._identity(blank, any_batch=True))

    def take(self, blank: Result, skip: str | None) -> Result | None:
        """Removes and returns a matching earlier run, so that each one counts for only one repeat."""
        matches = self._results[self._identity(blank), skip]
        match = next((result for result in matches if result.repeat == blank.repeat), None)
        # Otherwise use a run that no later repeat needs, such as a second sweep's run with a duplicate number.
        numbers = [result.repeat for result in matches]
        match = match or next((r for r in matches if r.repeat < blank.repeat or numbers.count(r.repeat) > 1), None)
        if match:
            matches.remove(match)
        return match

    def _identity(self, result: Result, *, any_batch: bool = False) -> str:
        return resume_key(result, anywhere=self._anywhere, any_batch=any_batch)
