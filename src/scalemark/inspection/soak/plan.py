"""A soak's one long launch on every device, with a line of progress."""

import dataclasses
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from scalemark import terminal
from scalemark.config.compose import partial_settings
from scalemark.driver import interrupts
from scalemark.driver import run as runs
from scalemark.driver.launch import failures
from scalemark.driver.launch.watch import Failure, Watch
from scalemark.driver.plan import duration
from scalemark.driver.plan.duration import Duration, clock
from scalemark.driver.plan.points import Planned
from scalemark.driver.results import collect
from scalemark.errors import ScalemarkError
from scalemark.files import write_json
from scalemark.inspection.plans import Plan, PlanRow
from scalemark.inspection.points import Base, with_defaults
from scalemark.inspection.skeleton import Options
from scalemark.inspection.soak import files
from scalemark.inspection.soak.judge import Soak, judge
from scalemark.protocol.findings import Code
from scalemark.protocol.result import ProbeRecord, Result, now
from scalemark.protocol.soak import REPLAYING, ROUND_STAGES, SoakLimits, SoakRequest
from scalemark.protocol.spec import Flat
from scalemark.terminal import count, some

_GPU_STEPS, _CPU_STEPS = 20, 5  # of a replay
_BENCHMARK_ONLY_FINDINGS = {
    Code.SHORT_WINDOW.code,
    Code.SHORT_WARMUP.code,
    Code.NO_EXCHANGE.code,
    Code.COMPRESSED_GRADIENTS.code,
}
_KILLED = "The scalemark process was killed, or its node went down."
_MAX_PROGRESS_LINES = 200  # in a log file
_OVERDUE = 30  # seconds past its own end at which a soak with a deadline is stopped. Its last replay takes fewer.


class SoakPlan(Plan):
    def __init__(self, options: Options, seconds: float) -> None:
        self._base, self._point = _prepare(options, seconds)
        self.seconds, self.request, self.runner = seconds, self._base.request, self._base.runner

    def rows(self) -> list[PlanRow]:
        return [PlanRow.of_training(f"replays for {clock(self.seconds)}", self._point, 1)]

    def duration(self) -> Duration:
        seconds, start = self.seconds, duration.start_seconds(self._point.settings, on_cpu=self._point.spec.on_cpu)
        assumptions = [f"the soak takes {clock(seconds)}, after {start} s to start"]
        return Duration(seconds + start, assumptions, exact=seconds).with_trials([self._base.point])

    def run(self) -> None:
        _run(self._base, self._point, self.seconds, self.deadline)


def _prepare(options: Options, seconds: float) -> tuple[Base, Planned]:
    overrides = with_defaults(options.overrides, {"gpus": "all"}, options.config_dir)
    asked = partial_settings(overrides, options.config_dir).flat()
    for key, value, reason in [
        ("data", "synthetic", "every device must replay the same batches, so they are synthetic"),
        ("parallel", "ddp", "each device trains the whole model by itself, so that a wrong one can be named"),
    ]:
        if asked[key] != value:
            terminal.say(f"{key}={asked[key]} is not used: {reason}.")
            overrides = [*(word for word in overrides if not word.startswith(f"{key}=")), f"{key}={value}"]
    base = Base.of("soak", overrides, options.config_dir)
    spec, point = base.point.spec, base.variant("soak", replay_settings(base.point))
    profile, cards = point.placement.profile, point.placement.cards
    base.remember({files.OWN_FIGURES: {card["name"]: profile.own_figures(card["name"]) for card in cards}})
    terminal.say(
        f"Soak of {clock(seconds)} on {count(spec.gpus, 'CPU rank' if spec.on_cpu else 'GPU')}: replays of "
        f"{count(point.spec.steps, 'step')} of {spec.model}, in {spec.precision} at batch={spec.batch}, "
        "in turn with matrix products, memory sweeps and transfers."
    )
    return base, point


def replay_settings(point: Planned) -> Flat:
    steps = point.settings.steps
    return {
        "steps": (_CPU_STEPS if point.spec.on_cpu else _GPU_STEPS) if steps == "auto" else steps,
        "tuning.autotune": False,  # cuDNN would choose its kernels by timing them, differently on each card
        "data.copy": False,
        "profile": False,
    }


def _run(base: Base, point: Planned, seconds: float, deadline: float | None) -> None:
    """Stores the record however the launch ends. Ctrl-C is one of its ordinary ends."""
    store, record = base.runner.store, _blank(base, point, seconds)
    with store.begin(record) as folder:
        write_json(folder / "config.json", point.settings.flat(), indent=2)
        title = f"Sweep: {record.sweep}. Ctrl-C ends it with a verdict on what ran."
        title = title if record.attempt and record.attempt["command"] == "soak" else "Replays, and heavy loads"
        failure: Failure | None
        try:
            with terminal.live(title, max(15, seconds / _MAX_PROGRESS_LINES)) as show:
                status = _Status(record, folder, show, deadline)
                watch = runs.start(point, folder, status.show, soak=SoakRequest(seconds=seconds))
            failure = None if files.read(record, folder).finished else _explain(watch, point)
        except interrupts.OutOfTime:
            failure = Failure("It did not end in time, so a rank may have hung", "See the rank logs.", "interrupted")
        except interrupts.Interrupted as signal:
            failure = Failure(f"It was stopped by {signal}", status="interrupted")
        except ScalemarkError as error:
            failure = Failure(str(error).rstrip("."))
        with interrupts.deferred():
            record = failure.stored_in(record) if failure else dataclasses.replace(record, status="ok", reason=None)
            record = dataclasses.replace(record, system=collect.system(point, folder, {}), ended=now())
            ran = files.read(record, folder)
            write_json(folder / "series.json", files.series(ran))
            store.finish(files.summarised(judge(ran)))


def _blank(base: Base, point: Planned, seconds: float) -> Result:
    thresholds = point.settings.thresholds
    limits = SoakLimits(
        fade=thresholds.fade,
        straggler=thresholds.straggler,
        throttled=thresholds.throttled,
        corrected_errors=thresholds.corrected_errors,
        link_errors=thresholds.link_errors,
    )
    blank = base.runner.blank(point)
    return dataclasses.replace(
        blank,
        reason=_KILLED,
        method="soak",
        requested=blank.requested | {"batch": base.point.settings.batch},
        findings=[
            Code.DETERMINISTIC.finding(),
            *(each for each in blank.findings if each["code"] not in _BENCHMARK_ONLY_FINDINGS),
        ],
        probe=ProbeRecord(name="soak", seconds=seconds, limits=limits),
    )


def _explain(watch: Watch, point: Planned) -> Failure:
    """When one rank hangs by itself, the others go on until they must wait for it."""
    failure = failures.explain(watch, runs.out_of_memory(point))
    stages = Counter(watch.stages)
    if failure.status == "timeout" and stages[REPLAYING] and len(stages) > 1:
        stuck = [watch.name(rank, "rank") for rank, stage in enumerate(watch.stages) if stage == REPLAYING]
        cause = f"The others waited {point.settings.timeout:g} s for {some(stuck)}"
        return dataclasses.replace(failure, cause=cause, advice="The rank logs have stacks.")
    return failure


class _Status:
    """The line of progress: the time left, and what has been found so far. It also stops an overdue soak."""

    def __init__(self, record: Result, folder: Path, show: Callable[[str], None], deadline: float | None) -> None:
        self._record, self._folder, self._show, self._deadline = record, folder, show, deadline
        self._interval = max(5, record.spec["gpus"] / 8)  # seconds between judgements, which take the driver's CPU
        self._judged = time.monotonic()
        self._ends: float | None = None
        self._text = ""

    def show(self, stage: str) -> None:
        now = time.monotonic()
        if stage.startswith(ROUND_STAGES) and now - self._judged >= self._interval:
            self._judged, so_far = now, files.read(self._record, self._folder)
            if so_far.elapsed:
                ends = now + so_far.seconds - so_far.elapsed  # late by the age of the newest journal
                self._ends, self._text = min(ends, self._ends or ends), _status_text(so_far)
        if self._deadline and self._ends and now > max(self._deadline, self._ends + _OVERDUE):
            raise interrupts.OutOfTime
        self._show(stage if self._ends is None else f"{clock(max(0, self._ends - now))} left. {self._text}")


def _status_text(soak: Soak) -> str:
    replays, exceptions = sum(each.journal.replays for each in soak.devices), judge(soak, so_far=True).exceptions
    more = f" And {len(exceptions) - 1:,} more." if exceptions[1:] else ""
    return f"{count(replays, 'replay')}. {exceptions[0].sentence() if exceptions else 'Nothing found so far.'}{more}"
