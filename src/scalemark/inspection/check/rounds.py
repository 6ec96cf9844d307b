"""A check's training points, which it runs in rounds."""

import dataclasses
from collections.abc import Iterable

from scalemark import terminal
from scalemark.config.compose import Request
from scalemark.driver import summary
from scalemark.driver.joint import Part
from scalemark.driver.plan import duration
from scalemark.driver.plan.duration import Duration
from scalemark.driver.plan.points import Planned
from scalemark.driver.run import Ended
from scalemark.driver.runner import Runner
from scalemark.inspection.check import stages, stopped
from scalemark.inspection.check.launches import Alone, Launches
from scalemark.inspection.plans import PlanRow
from scalemark.protocol.result import Result, System

_MIN_ROUNDS = 3


class Rounds:
    def __init__(
        self,
        request: Request,
        runner: Runner,
        points: list[Planned],
        *,
        most: int,
        at_once: int | None,
        resume: bool,
        scales: bool,
    ) -> None:
        """scales: a node is held to linear scaling from one GPU, so each round also times its first GPU alone."""
        self.request, self.runner, self.most = request, runner, most
        self.least = min(most, max(_MIN_ROUNDS, points[0].settings.repeats))
        self._launches = Launches(points, runner.store, at_once)
        if note := self._launches.stages.note:
            terminal.say(note)
        crowds = [crowd for crowd in self._launches.crowds(list(map(Part, points))) if crowd[1:]]
        self._retests = {
            part.point.label: dataclasses.replace(part.point, label=f"{part.point.label} alone")
            for crowd in crowds
            for part in crowd
        }
        self._alone = {point.label for point in self._retests.values()}
        firsts = [self._retests.pop(crowd[0].point.label) for crowd in crowds if scales]
        self.points = [*points[:-1], *firsts, points[-1]]  # the largest stays last
        self._broken: set[str | None] = set()  # the labels of the points that gave no figure
        self.kept: stopped.Kept = {}
        if resume and points[0].machine.assumed:
            terminal.say(summary.RESUMES_LATER)
        elif resume:
            self.kept = stopped.resume(runner, [*self.points, *self._retests.values()], request.first.sweep)

    def run(self, points: list[Planned], number: int) -> list[Result]:
        """One round of these points, with the runs that it already had if it was stopped.

        A GPU's neighbours run with it, so that each of its figures is for the same load."""
        labels = {point.label for point in points}
        crowds = self._launches.crowds(self._parts(point for point in self.points if point.label not in self._broken))
        chosen = [[part.point for part in crowd] for crowd in crowds if any(p.point.label in labels for p in crowd)]
        results = self._run(chosen, number, f"round {number + 1}")
        self._broken |= {run.point for run in results if not run.valid}
        return results

    def retest(self, labels: set[str | None], number: int) -> list[Result]:
        """Each of these GPUs, while the rest of its node is idle."""
        chosen = [[point] for label, point in self._retests.items() if label in labels]
        return self._run(chosen, number, f"retest {number + 1}")

    def _run(self, crowds: list[list[Planned]], number: int, title: str) -> list[Result]:
        def record(part: Part, ran: Ended | None) -> Result:
            system = System(retested_alone=True) if isinstance(part, Alone) else System()
            beside = System(neighbours=ran.neighbours) if ran and ran.neighbours else System()
            return self.runner.record(part.point, number, ran, system | beside)

        kept = [run for crowd in crowds for point in crowd if (run := self.kept.get((point.label, number)))]
        if kept:
            terminal.say(f"[{title}] {terminal.count(len(kept), 'run')} measured earlier")
        parts = self._left([point for crowd in crowds for point in crowd], number)
        runs = self._launches.run(parts, f"[{title}]", record)
        for window in self._launches.windows(parts):
            terminal.say(f"  {stages.title([part.point for part in window])}")
            if window[1:]:
                summary.outcomes([runs[part] for part in window], self.runner.store)
            else:
                summary.outcome(runs[window[0]], self.runner.store, resumed=False)
        self.runner.track([part.point for part in parts])
        return [*kept, *runs.values()]

    def duration(self) -> Duration:
        parts = self._parts(self.points)
        whole = self._duration(parts)
        left = [self._duration(self._left(self.points, number)) if self.kept else whole for number in range(self.least)]
        total = Duration(sum(each.seconds for each in left), left[-1].assumptions)
        total = total.with_trials([self._as_typed(self.points[-1])])
        note = f"{self.least} rounds of {terminal.count(len(self._launches.windows(parts)), 'window')}"
        if self.most > self.least:
            retests = (self.most - self.least) * whole.seconds
            note += f"; retesting what is inconclusive adds up to {duration.clock(retests)}"
        return Duration(total.seconds, [note, *(f"in a round, {each}" for each in total.assumptions)])

    def retest_seconds(self, labels: set[str | None]) -> float:
        """For one call of retest."""
        parts = self._parts(point for label, point in self._retests.items() if label in labels)
        return self._duration(parts).seconds

    def _duration(self, parts: list[Part]) -> Duration:
        windows = [(window[0].point, 1) for window in self._launches.windows(parts)]
        apart = duration.of_points(windows, self.runner.store.load())
        return Duration(max(apart.seconds / 2, apart.seconds - self._launches.seconds_saved(parts)), apart.assumptions)

    def rows(self) -> list[PlanRow]:
        rows = []
        for launch in self._launches.in_turn(self._parts(self.points)):
            points = [part.point for window in launch for part in window]
            left = sum(bool(self._left(points, number)) for number in range(self.least))
            for place, window in enumerate(launch):
                title = "then " * bool(place) + stages.title([part.point for part in window])
                rows.append(
                    PlanRow.of_training(title, self._as_typed(window[0].point), 0 if place else left, len(window))
                )
        return rows

    def _as_typed(self, point: Planned) -> Planned:
        """A dry run has not searched for batch=max, so its points hold the default batch."""
        if self.request.first.batch != "max":
            return point
        return dataclasses.replace(point, settings=point.settings.changed({"batch": "max"}))

    def _left(self, points: list[Planned], number: int) -> list[Part]:
        return self._parts(point for point in points if (point.label, number) not in self.kept)

    def _parts(self, points: Iterable[Planned]) -> list[Part]:
        return [Alone(point) if point.label in self._alone else Part(point) for point in points]
