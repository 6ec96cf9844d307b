"""The probes that a file of minimum bandwidths asks for."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Sequence

from scalemark import terminal
from scalemark.analysis.formats import small
from scalemark.driver import summary
from scalemark.driver.joint import Part
from scalemark.driver.plan.duration import Duration
from scalemark.driver.plan.points import Planned
from scalemark.driver.run import Ended
from scalemark.driver.runner import Runner
from scalemark.errors import BadInput
from scalemark.inspection import collectives
from scalemark.inspection.check import tiles
from scalemark.inspection.check.bandwidth import Minimum, outcomes
from scalemark.inspection.check.launches import Launches, microbenchmark
from scalemark.inspection.judgement import INCONCLUSIVE
from scalemark.inspection.plans import PlanRow
from scalemark.inspection.points import Base, new_runner
from scalemark.inspection.skeleton import Options
from scalemark.protocol.fabric import Measurement
from scalemark.protocol.result import Result, now
from scalemark.protocol.spec import Flat
from scalemark.store.measurements import measurement_of

_MIN_LAUNCHES = 3


class Probes:
    """A row's points cover the fleet. runner is that of the check's training runs, if it has any."""

    def __init__(
        self,
        minimums: Sequence[Minimum],
        options: Options,
        remembered: Flat,
        runner: Runner | None,
        at_once: int | None,
    ) -> None:
        nodes = options.settings().nodes
        requests = [tiles.probe_request(options, row.gpus, row.nodes, on_cpu=row.on_cpu) for row in minimums]
        rows = [tiles.plan_in_fleet(request, nodes) for request in requests]
        points = [point for request, _ in rows for point in request.points]
        self.request = dataclasses.replace(rows[0][0], overrides=options.overrides, points=points)
        self.runner = runner or new_runner(self.request, "check", remembered)
        planned = [own[0] for _, own in rows]
        if runner is None:
            summary.opening(planned)
        by_row = {
            minimum: tiles.of(Base(self.request, self.runner, dataclasses.replace(point, label=minimum.name)), nodes)
            for minimum, point in zip(minimums, planned, strict=True)
            if tiles.may_be(minimum.card, point, self.request)
        }
        if not (by_row or runner):
            raise BadInput(f"No row of the baseline is for {tiles.card_of(planned[0])}. Correct its device column.")
        self._parts = {self._part(row, point): (row, point) for row, own in by_row.items() for point in own}
        self._launches = Launches([point for _, point in self._parts.values()], self.runner.store, at_once)

    def _part(self, minimum: Minimum, point: Planned) -> Part:
        seconds, sizes = point.settings.thresholds.probe_seconds, 1 if minimum.size else 3
        no_model = point if point.skip else Base(self.request, self.runner, point).without_model(point.label)
        return Part(no_model, collectives.request([minimum.collective], minimum.size, seconds, sizes))

    def duration(self) -> Duration:
        seconds = _MIN_LAUNCHES * self._launches.start_seconds([part for part in self._parts if not part.point.skip])
        return Duration(seconds, [f"bus bandwidth takes {seconds:.0f} s; retesting what is inconclusive adds more"])

    def rows(self) -> list[PlanRow]:
        rows, launches = [], self._launches.in_turn(list(self._parts))
        for minimum, parts in self._by_row(list(self._parts)).items():
            opens = sum(self._parts[launch[0][0]][0] is minimum for launch in launches)
            at_once, point = max(map(len, self._launches.windows(parts))), self._parts[parts[0]][1]
            work = f"at least {small(minimum.busbw)} GB/s"
            rows.append(
                PlanRow(
                    "with it, " * (not opens) + minimum.name, point, work, _MIN_LAUNCHES * opens, at_once, point.skip
                )
            )
        return rows

    def run(self, tolerance: float, most: int, has_time: Callable[[float], bool]) -> None:
        """After the minimum number of launches, a point runs again only while it is inconclusive."""
        records: dict[Part, list[Result]] = defaultdict(list)
        parts = list(self._parts)
        for number in range(most):
            if number >= _MIN_LAUNCHES and not has_time(self._launches.start_seconds(parts)):
                break
            latest = self._launches.run(parts, f"[round {number + 1}]", functools.partial(self._record, number))
            for minimum, own in self._by_row(parts).items():
                _report(minimum, [latest[part] for part in own])
            for part, record in latest.items():
                records[part].append(record)
            parts = [part for part in parts if _is_unsettled(self._parts[part][0], records[part], tolerance)]

    def _by_row(self, parts: list[Part]) -> dict[Minimum, list[Part]]:
        by_row = defaultdict(list)
        for part in parts:
            by_row[self._parts[part][0]].append(part)
        return by_row

    def _record(self, number: int, part: Part, ran: Ended | None) -> Result:
        minimum, point = self._parts[part]
        base, name = Base(self.request, self.runner, point), minimum.collective
        if point.skip:
            measured, health, started = Measurement("", name, (), minimum.gpus, [], "failed", point.skip), None, now()
        else:
            launched, started = microbenchmark(base, part, ran)
            (measured,), health = collectives.measurements(launched, part.point, [name], "all", number), launched.health
        record = collectives.record(base, point, measured, started, health)
        record = dataclasses.replace(record, status="skipped") if point.skip else record
        spec = record.spec | {"devices": point.spec.flat()["devices"]}
        self.runner.store.add(record := dataclasses.replace(record, point=minimum.label, repeat=number, spec=spec))
        return record


def _report(minimum: Minimum, records: list[Result]) -> None:
    worst = min(filter(None, map(measurement_of, records)), key=lambda each: minimum.figure(each) or 0)
    figure, slowest = minimum.figure(worst), " on the slowest" if records[1:] else ""
    terminal.say(f"    {minimum.name}: " + (f"{small(figure)} GB/s{slowest}" if figure else str(worst.reason)))


def _is_unsettled(minimum: Minimum, records: list[Result], tolerance: float) -> bool:
    (outcome,) = outcomes([minimum], records, tolerance)
    return bool(outcome.ratio) and (len(records) < _MIN_LAUNCHES or outcome.verdict == INCONCLUSIVE)
