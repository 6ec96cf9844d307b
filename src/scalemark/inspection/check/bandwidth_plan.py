"""The probes that a file of minimum bandwidths asks for."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from scalemark import terminal
from scalemark.analysis.formats import small
from scalemark.config.compose import Request, compose
from scalemark.driver import summary
from scalemark.driver.plan.duration import START_SECONDS, Duration
from scalemark.driver.plan.points import Planned, plan
from scalemark.driver.runner import Runner
from scalemark.errors import BadInput
from scalemark.inspection import collectives
from scalemark.inspection.check.bandwidth import Minimum, outcomes
from scalemark.inspection.judgement import INCONCLUSIVE
from scalemark.inspection.plans import PlanRow
from scalemark.inspection.points import Base, new_runner, with_defaults
from scalemark.inspection.skeleton import Options
from scalemark.protocol.fabric import Measurement
from scalemark.protocol.result import Result, now
from scalemark.protocol.spec import Flat

_MIN_LAUNCHES = 3


class Probes:
    """One point for each row. runner is that of the check's training runs, if it has any."""

    def __init__(self, minimums: Sequence[Minimum], options: Options, remembered: Flat, runner: Runner | None) -> None:
        requests = [_request(minimum, options.overrides, options.config_dir) for minimum in minimums]
        points = [request.points[0] for request in requests]
        self.request = dataclasses.replace(requests[0], overrides=options.overrides, points=points)
        self.runner = runner or new_runner(self.request, "check", remembered)
        planned = [plan(request)[0] for request in requests]
        if runner is None:
            summary.opening(planned)
        self._points = {
            m: point for m, point in zip(minimums, planned, strict=True) if m.is_for(point.placement.device)
        }
        if not (self._points or runner):
            raise BadInput(f"No row of the baseline is for {planned[0].placement.device}. Correct its device column.")

    def duration(self) -> Duration:
        launches = _MIN_LAUNCHES * sum(not point.skip for point in self._points.values())
        note = f"{launches} launches of {START_SECONDS} s for bus bandwidth; retesting what is inconclusive adds more"
        return Duration(launches * START_SECONDS, [note])

    def rows(self) -> list[PlanRow]:
        return [
            PlanRow(minimum.name, point, f"at least {small(minimum.busbw)} GB/s", _MIN_LAUNCHES, skip=point.skip)
            for minimum, point in self._points.items()
        ]

    def run(self, tolerance: float, most: int) -> None:
        """After the minimum number of launches, a row runs again only while it is inconclusive."""
        for minimum, point in self._points.items():
            records: list[Result] = []
            for number in range(most):
                records.append(
                    dataclasses.replace(self._launch(minimum, point, number), point=minimum.label, repeat=number)
                )
                self.runner.store.add(records[-1])
                (outcome,) = outcomes([minimum], records, tolerance)
                unsettled = number + 1 < _MIN_LAUNCHES or outcome.verdict == INCONCLUSIVE
                if not (outcome.ratio and unsettled):
                    break

    def _launch(self, minimum: Minimum, point: Planned, number: int) -> Result:
        base, name, started = Base(self.request, self.runner, point), minimum.collective, now()
        terminal.say(f"[round {number + 1}] {minimum.name}")
        if point.skip:
            return collectives.record(
                base, point, Measurement("", name, (), minimum.gpus, [], "failed", point.skip), started
            )
        seconds, sizes = point.settings.thresholds.probe_seconds, 1 if minimum.size else 3
        no_model = base.variant(minimum.name, collectives.NO_MODEL)
        (measured,) = collectives.measure(
            base, no_model, [name], minimum.size, seconds, "all", number, largest_sizes=sizes
        )
        figure = minimum.figure(measured)
        terminal.say(f"    {small(figure)} GB/s" if figure else f"    {measured.reason}")
        return collectives.record(base, point, measured, started)


def _request(minimum: Minimum, overrides: list[str], config_dir: Path | None) -> Request:
    """The row decides the ranks. The training runs' other settings, which may be a sweep, do not affect a probe."""
    own = {
        "data": "synthetic",
        "phase": "train",
        "backend": "pytorch",
        "gpus": minimum.gpus,
        "batch": 1,
        "resume": "false",
    }
    own |= {"nodes": minimum.nodes} if minimum.nodes else {}
    kept = [word for word in overrides if not _is_replaced(word.partition("=")[0].lstrip("+"), own)]
    words = with_defaults(kept, own | ({"gpu": "cpu"} if minimum.on_cpu else {}))
    return compose(words, multirun=True, config_dir=config_dir)


def _is_replaced(key: str, own: Flat) -> bool:
    return key in own or key.startswith(("data.", "backend.", "tuning", "global_batch"))
