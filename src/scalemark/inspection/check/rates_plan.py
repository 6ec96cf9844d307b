"""The probes that a check runs first: on all of each node's GPUs at once, and then once more on each suspect node."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from scalemark.analysis.load import load_all
from scalemark.driver.joint import Part
from scalemark.driver.plan.duration import Duration
from scalemark.driver.run import Ended
from scalemark.inspection.check import rates
from scalemark.inspection.check.launches import Launches, microbenchmark
from scalemark.inspection.check.terms import Terms
from scalemark.inspection.judgement import FAIL, INCONCLUSIVE
from scalemark.inspection.plans import PlanRow
from scalemark.inspection.points import Base
from scalemark.inspection.probe import launch, readings
from scalemark.protocol.microbenchmarks import Microbenchmark
from scalemark.protocol.result import Result

_WORK: dict[Microbenchmark, str] = {"node": "matrix, memory and host copy", "p2p": "copies between GPUs"}


@dataclass(frozen=True, eq=False)
class _Job:
    probe: launch.Probe
    host: str
    repeat: int = 0  # 1 for a retest

    @property
    def label(self) -> str:
        return f"{self.probe.name} probe of {self.host}"

    @property
    def part(self) -> Part:
        return Part(dataclasses.replace(self.probe.point, label=self.label), self.probe.request)


class CardProbes:
    def __init__(self, base: Base, at_once: int | None, *, resume: bool) -> None:
        """base has all the GPUs to be tested. To resume, its runner must have taken up the stopped attempt."""
        self._base, self.request, self.runner = base, base.request, base.runner
        names = launch.node_probes(base.point.spec)
        base.remember({rates.PLANNED: names})
        self._jobs = [_Job(launch.planned(base, name, on=host), host) for name in names for host in base.hosts]
        self._launches = Launches([job.probe.whole for job in self._jobs], self.runner.store, at_once)
        attempt = self.runner.attempt
        stored = load_all(self.runner.store) if resume else []
        self._earlier = {
            (record.point, record.repeat): record
            for record in stored
            if rates.is_own(record) and attempt and record.attempt and record.attempt["id"] == attempt["id"]
        }
        self.kept: list[Result] = []  # it grows as the probes run

    def rows(self) -> list[PlanRow]:
        launches = len(self._launches.in_turn(parts := self._left()))
        at_once = max(map(len, self._launches.windows(parts)), default=1)
        work = "; ".join(dict.fromkeys(_WORK[job.probe.name] for job in self._jobs))
        return [PlanRow("probes of each node", self._jobs[0].probe.whole, work, launches, at_once)]

    def duration(self) -> Duration:
        seconds = self._launches.start_seconds(self._left())
        return Duration(seconds, [f"the probes take {seconds:.0f} s"])

    def _left(self) -> list[Part]:
        return [job.part for job in self._jobs if not self._kept(job)]

    def run(self, terms: Terms, has_time: Callable[[float], bool]) -> None:
        """A retest loads the whole node again, since a GPU that is healthy alone may share a fault with the others.

        A node that has failed gets none, so that nothing clears it."""
        first = self._run(self._jobs, "[probes]")
        checks = rates.of([record for _, record in first], terms).checks
        failed = {check.target.hosts for check in checks if check.verdict == FAIL}
        slow = [check for check in checks if check.verdict == INCONCLUSIVE and check.share is not None]
        suspects = {
            "node": {check.target.hosts for check in slow} - failed,
            "p2p": {check.target.hosts for check in slow if check.test == "nvlink"} - failed,
        }
        own_names = {job.host: each.target.hosts for job, record in first for each in readings.of_records([record])}
        again = [job for job in self._jobs if own_names.get(job.host) in suspects[job.probe.name]]
        if has_time(self._launches.start_seconds([job.part for job in again])):
            self._run([dataclasses.replace(job, repeat=1) for job in again], "[retest]")

    def _kept(self, job: _Job) -> Result | None:
        record = self._earlier.get((job.label, job.repeat))
        same = (
            record
            and record.status != "interrupted"
            and record.system.get("planned") == job.probe.whole.system["planned"]
        )
        return record if same else None

    def _run(self, jobs: list[_Job], title: str) -> list[tuple[_Job, Result]]:
        done = [(job, record) for job in jobs if (record := self._kept(job))]
        self.kept += [record for _, record in done]
        left = {job.part: job for job in jobs if not self._kept(job)}
        records = self._launches.run(list(left), title, lambda part, ran: self._record(left[part], ran))
        return [*done, *((left[part], record) for part, record in records.items())]

    def _record(self, job: _Job, ran: Ended | None) -> Result:
        probe = job.probe
        launched, started = microbenchmark(self._base, job.part, ran)
        record, _ = launch.results(self._base, probe, launched, started)
        system = record.system.copy()
        system["planned"] = probe.whole.system["planned"]
        record = dataclasses.replace(record, point=job.label, repeat=job.repeat, system=system)
        self.runner.store.add(record)
        return record
