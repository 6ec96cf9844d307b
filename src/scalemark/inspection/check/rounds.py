"""A check's training points in stages, which it runs in rounds."""

import dataclasses

from scalemark import terminal
from scalemark.config.compose import Request
from scalemark.driver import summary
from scalemark.driver.plan import duration
from scalemark.driver.plan.duration import Duration
from scalemark.driver.plan.points import Planned
from scalemark.driver.runner import Runner
from scalemark.inspection.check import stages, stopped
from scalemark.inspection.plans import PlanRow
from scalemark.protocol.result import Result

_MIN_ROUNDS = 3


class Rounds:
    def __init__(
        self, request: Request, runner: Runner, points: list[Planned], *, most: int, at_once: int, resume: bool
    ) -> None:
        self.request, self.runner, self.points, self.most = request, runner, points, most
        self.least = min(most, max(_MIN_ROUNDS, points[0].settings.repeats))
        self._stages = stages.Stages.of(points, runner.store, at_once)
        if self._stages.note:
            terminal.say(self._stages.note)
        self.kept: stopped.Kept = {}
        if resume and points[0].machine.assumed:
            terminal.say(summary.RESUMES_LATER)
        elif resume:
            self.kept = stopped.resume(runner, points, request.first.sweep)

    def run(self, points: list[Planned], number: int) -> list[Result]:
        """One round of these points, with the runs that it already had if it was stopped."""
        results = {point.label: run for point in points if (run := self.kept.get((point.label, number)))}
        if results:
            terminal.say(f"[round {number + 1}] {terminal.count(len(results), 'run')} measured earlier")
        for stage in self._stages_left(points, number):
            runs = self.runner.run_at_once(stage, number, f"[round {number + 1}] {stages.title(stage)}")
            results |= {point.label: run for point, run in zip(stage, runs, strict=True)}
        return [results[point.label] for point in points]

    def duration(self) -> Duration:
        earlier = self.runner.store.load()
        left = [(stage[0], 1) for number in range(self.least) for stage in self._stages_left(self.points, number)]
        total = duration.of_points(left, earlier).with_trials([self._as_typed(self.points[-1])])
        one_round = [(stage[0], 1) for stage in self._stages.split(self.points)]
        note = f"{self.least} rounds of {terminal.count(len(one_round), 'stage')}, each as long as one run"
        if self.most > self.least:
            retests = (self.most - self.least) * duration.of_points(one_round, earlier).seconds
            note += f"; retesting what is inconclusive adds up to {duration.clock(retests)}"
        return Duration(total.seconds, [note, *total.assumptions])

    def rows(self) -> list[PlanRow]:
        rows = []
        for stage in self._stages.split(self.points):
            left = sum(any((point.label, number) not in self.kept for point in stage) for number in range(self.least))
            rows.append(PlanRow.of_training(stages.title(stage), self._as_typed(stage[0]), left, len(stage)))
        return rows

    def _as_typed(self, point: Planned) -> Planned:
        """A dry run has not searched for batch=max, so its points hold the default batch."""
        if self.request.first.batch != "max":
            return point
        return dataclasses.replace(point, settings=point.settings.changed({"batch": "max"}))

    def _stages_left(self, points: list[Planned], number: int) -> list[list[Planned]]:
        return self._stages.split([point for point in points if (point.label, number) not in self.kept])
