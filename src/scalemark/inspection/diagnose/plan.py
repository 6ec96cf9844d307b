"""Runs the ladder's rungs until the verdict is clear, then tries remedies."""

import contextlib
import dataclasses
import statistics
import textwrap
import time
from typing import Self

from scalemark import terminal
from scalemark.analysis.statistics import Noise
from scalemark.config.compose import chosen_keys
from scalemark.driver.plan import duration, sizing
from scalemark.driver.plan.duration import Duration
from scalemark.driver.plan.points import Planned
from scalemark.errors import BadInput
from scalemark.inspection.diagnose import remedies
from scalemark.inspection.diagnose.judge import RUNGS, Diagnosis, judge, slowest_and_typical
from scalemark.inspection.plans import Plan, PlanRow
from scalemark.inspection.points import Base, with_defaults
from scalemark.inspection.probe import plan as probes
from scalemark.inspection.probe import tables as probe_tables
from scalemark.inspection.probe.launch import skip_reason
from scalemark.inspection.skeleton import Options
from scalemark.names import model as model_name
from scalemark.protocol import hooks
from scalemark.protocol.diagnosis import ProbeResult, Role, Rung
from scalemark.protocol.llama import is_language_model
from scalemark.protocol.microbenchmarks import Microbenchmark
from scalemark.protocol.result import Result
from scalemark.protocol.spec import Flat

_MAX_ALONE = 16  # with more devices, only the slowest and a typical one run alone
_MAX_ROUNDS = 4
_GPU_WARMUP, _GPU_STEPS = 15, 60
_LANGUAGE_STEPS = 20
_WARM_IMAGES = 2048  # per rank: a fair sample that is still quick to cache from slow storage
_SYNTHETIC = {"data": "synthetic"}


def _with_loader(options: Options) -> tuple[Base, remedies.Command]:
    """The loader that the user chose. Otherwise DALI, unless the planner refuses it for these ranks and settings."""
    if "data" not in chosen_keys(options.overrides, options.config_dir):
        with contextlib.suppress(BadInput):  # one that is not about DALI is raised again below
            return _own_run(options, {"data": "dali"})
    return _own_run(options, {"data": "imagenet"})


def _own_run(options: Options, defaults: Flat) -> tuple[Base, remedies.Command]:
    config_dir = options.config_dir
    command = remedies.Command(with_defaults(options.overrides, {"gpus": "all", **defaults}, config_dir), config_dir)
    overrides = with_defaults(command.overrides, {"timeout": 600}, config_dir)
    return Base.of("diagnose", overrides, config_dir, hooks.hidden({"command": command.fabric()})), command


class DiagnosisPlan(Plan):
    @classmethod
    def of(cls, options: Options, minutes: float, *, try_remedies: bool) -> Self:
        began = time.monotonic()
        if is_language_model(model_name(options.settings().model)):
            base, command = _own_run(options, {})
        else:
            base, command = _with_loader(options)
        if base.point.dataset:
            terminal.say(f"Timing the loader data={base.point.spec.data.name}.")
        return cls(base, began, minutes, command if try_remedies else None)

    def __init__(self, base: Base, began: float, minutes: float, command: remedies.Command | None) -> None:
        """command: the user's own run, if remedies are to be tried on it."""
        self._base, self.request, self.runner = base, base.request, base.runner
        self._minutes, self._deadline, self._command = minutes, began + 60 * minutes, command
        spec = base.point.spec
        self.results: list[Result] = []
        self.probes_run: list[ProbeResult] = []
        self._took: dict[str, float] = {}  # the seconds that each point's last run took, by label
        self.alone = [self._shortened(point) for point in base.alone(_SYNTHETIC) if not (spec.sharded and point.skip)]
        rungs: dict[Rung, tuple[bool, Flat]] = {  # whether the rung applies, and its settings
            "apart": (spec.gpus > 1, {**_SYNTHETIC, "exchange": False}),
            "exchange": (spec.gpus > 1, _SYNTHETIC),
            "copy": (not spec.on_cpu and not spec.is_language_model, {**_SYNTHETIC, "data.copy": True}),
            "warm": (base.point.dataset is not None, {"data.cache": "warm"}),
            "cold": (base.point.location is not None, {"data.cache": "cold"}),
        }
        self.rungs = {
            rung: self._shortened(base.variant(RUNGS[rung].title, changes))
            for rung, (applies, changes) in rungs.items()
            if applies
        }

    def rows(self) -> list[PlanRow]:
        first = [PlanRow(f"probe {name}", self._base.point, name, 1) for name in self._probe_names()]
        return [*first, *(PlanRow.of_training(point.label, point, runs) for point, runs in self._launches())]

    def run(self) -> None:
        self._probe()
        diagnosis = self._until_clear(spare_runs=2 if self._command else 0)
        if self._command:
            self._try_remedies(diagnosis, self._command)

    def _launches(self) -> list[tuple[Planned, int]]:
        """The fewest runs of each point. The first two devices stand for the slowest and a typical one."""
        rounds = max(self._base.point.settings.repeats, 2)
        alone = self.alone if len(self.alone) <= _MAX_ALONE else self.alone[:2]
        return [
            *((point, rounds if number < 2 else 1) for number, point in enumerate(alone)),
            *((point, rounds) for point in self.rungs.values()),
        ]

    def duration(self) -> Duration:
        point, earlier = self._base.point, self._base.runner.store.load()
        total = duration.of_points(self._launches(), earlier).with_trials([point])
        if names := self._probe_names():
            each = duration.launch_seconds(point.spec.on_cpu)
            total = total.plus(len(names) * each, f"{terminal.count(len(names), 'probe')} of {each} s")
        if self._command and self.rungs:
            slowest = max(duration.of_points([(rung, 1)], earlier).seconds for rung in self.rungs.values())
            total = total.plus(slowest, "one remedy")
        note = f"more rounds and remedies only while they fit in --minutes {self._minutes:g}"
        return total.plus(max(0, 60 * self._minutes - total.seconds), note)

    def _probe_names(self) -> list[Microbenchmark]:
        spec = self._base.point.spec
        if spec.on_cpu and spec.nodes == 1:
            return []
        names: list[Microbenchmark] = ["allreduce"] if spec.on_cpu else probes.DEFAULT_NAMES
        return [name for name in names if not skip_reason(name, spec)]

    def _probe(self) -> None:
        """Runs first, because a hung link would otherwise cost a longer timeout in every rung that uses it."""
        for name in self._probe_names():
            self.probes_run.append(probes.run(self._base, name))
            terminal.say(textwrap.indent(probe_tables.text(self.probes_run[-1]), "    "))
        if any(probe["probe"] == "allreduce" and probe["status"] != "ok" for probe in self.probes_run):
            self.rungs = {}

    def _until_clear(self, spare_runs: int) -> Diagnosis:
        """Runs the rungs in rounds, so that drift affects all alike. Leaves time for spare_runs more."""
        repeats = self._base.point.settings.repeats
        for number in range(max(repeats, _MAX_ROUNDS)):
            todo = [*self.rungs.items()]
            if "apart" in self.rungs and len(self.alone) > _MAX_ALONE:  # it shows which devices to run alone
                self._run(*todo.pop(0), number)
            for point in self._suspects(number):
                self._run("alone", point, number)
            for rung, point in todo:
                self._run(rung, point, number)
            diagnosis = judge(self.results)
            other_runs = len(self._suspects(1)) + spare_runs
            next_round = sum(self._took[p.label] for p in self.rungs.values()) + other_runs * max(self._took.values())
            settled = diagnosis.found != "inconclusive" or not any(step.cause for step in diagnosis.steps)
            out_of_time = time.monotonic() + next_round > self._deadline
            if not all(run.valid for run in self.results):
                break
            if number + 1 >= max(repeats, 2) and (settled or out_of_time):
                break
        return diagnosis

    def _try_remedies(self, diagnosis: Diagnosis, command: remedies.Command) -> None:
        for number, remedy in enumerate(remedies.candidates(diagnosis.found, self._base, self.rungs, command)):
            against = self.rungs[remedy.against]
            if number and time.monotonic() + self._took[against.label] > self._deadline:
                terminal.say(f"No time is left to try {remedy.name}. --minutes gives more.")
                continue
            with remedy.changes() as changes:
                same = {key: against.settings.flat()[key] for key in ("data", "data.cache", "data.copy")}
                point = self._shortened(self._base.variant(remedy.name, same | changes))
                role = self._role({"remedy": remedy.name, "against": remedy.against, "command": remedy.command})
                if not point.skip:
                    self.results.append(self._base.runner.run(point, 0, f"Trying {remedy.name}", role))

    def _suspects(self, round_: int) -> list[Planned]:
        """Every device at first, if there are few. Then the slowest and a typical one, which decide the verdict."""
        if len(self.alone) <= (2 if round_ else _MAX_ALONE):
            return self.alone
        speeds: dict[str, list[float]] = {point.label: [] for point in self.alone}
        for run in filter(lambda run: run.valid, self.results):
            if run.point in speeds:
                speeds[run.point].append(run.ips)
        if not any(speeds.values()) and (apart := next((run for run in self.results if run.valid), None)):
            speeds = {point.label: [rank["own_ips"] or 0] for point, rank in zip(self.alone, apart.ranks, strict=True)}
        means = {label: statistics.fmean(values) for label, values in speeds.items() if values}
        limit = self._base.point.settings.thresholds.loss / 100
        if not means:
            return self.alone[:1]
        by_label = {point.label: point for point in self.alone}
        return [by_label[label] for label in slowest_and_typical(means, limit, Noise(list(speeds.values())))]

    def _run(self, rung: Rung, point: Planned, number: int) -> None:
        began, role = time.monotonic(), self._role({"rung": rung})
        if not self.results:  # the records alone must be enough to reproduce the verdict
            role["probes"] = self.probes_run
            role["findings"] = [finding for probe in self.probes_run for finding in probe["findings"]]
        self.results.append(self._base.runner.run(point, number, f"[round {number + 1}] {point.label}", role))
        self._took[point.label] = time.monotonic() - began

    def _role(self, role: Role) -> Role:
        point = self._base.point
        if not self.alone:
            role = {**role, "too_large_alone": True}
        return {**role, "rungs": list(self.rungs), "gpus": point.spec.gpus, "threshold": point.settings.thresholds.loss}

    def _shortened(self, point: Planned) -> Planned:
        """Shortens the window. Prefetched batches can then inflate a rate by 10%, or on CPU by 20%."""
        spec, settings, least = point.spec, point.settings, sizing.least_steps(point.spec)
        steps = max(sizing.CPU_STEPS, least // 4) if spec.on_cpu else max(_GPU_STEPS, least // 2)
        if spec.is_language_model and not spec.on_cpu:
            steps = _LANGUAGE_STEPS
        spec = dataclasses.replace(
            spec,
            steps=steps if settings.steps == "auto" else spec.steps,
            warmup=min(spec.warmup, _GPU_WARMUP) if settings.warmup == "auto" and not spec.on_cpu else spec.warmup,
        )
        return dataclasses.replace(point, spec=spec, most_images=_WARM_IMAGES if spec.data.cache == "warm" else None)
