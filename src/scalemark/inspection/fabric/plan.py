"""A fabric test on live nodes: runs the rounds that the pairing asks for."""

import dataclasses
import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass

from scalemark import terminal
from scalemark.driver import interrupts
from scalemark.driver.launch import together
from scalemark.driver.plan.duration import Duration, launch_seconds
from scalemark.driver.plan.points import Planned
from scalemark.errors import BadInput
from scalemark.inspection import collectives
from scalemark.inspection.fabric import capacity, pairing, shares
from scalemark.inspection.fabric.pairing import Round
from scalemark.inspection.plans import Plan, PlanRow
from scalemark.inspection.points import Base, with_defaults
from scalemark.inspection.skeleton import Options
from scalemark.protocol.crossing import POINT_TO_POINT, FabricRequest, round_robin_length
from scalemark.protocol.fabric import Collective, Measurement
from scalemark.protocol.result import Result, now
from scalemark.protocol.spec import Flat
from scalemark.store import measurements
from scalemark.terminal import count, some

_DEFAULTS: Flat = {"gpus": "all", "launcher.join_timeout": 120, "timeout": 600}  # a dead node holds up its round
_NODES_PER_LIMIT = 64  # a launch's time limits double at this many nodes, triple at twice as many, and so on
_COLLECTIVE_SECONDS, _CPU_COLLECTIVE_SECONDS = 15, 4  # for estimates
_RETEST_ROUNDS = 3  # likewise
_CROSSING_SECONDS = 1  # likewise, for each node
_MAX_PROBLEMS = 3  # printed in a round


@dataclass(frozen=True)
class Schedule:
    collectives: Sequence[Collective] = ()  # none for the default
    every_pair: bool = False
    rounds: int | None = None  # of pairs
    max_bytes: int | None = None


class FabricPlan(Plan):
    def __init__(self, options: Options, schedule: Schedule, remembered: Flat) -> None:
        overrides = with_defaults(options.overrides, _DEFAULTS, options.config_dir)
        base = Base.of("fabric", overrides, options.config_dir, remembered, any_node=True)
        nodes, available, spec = len(base.hosts), len(base.point.machine.allocation.hosts), base.point.spec
        if spec.gpus == 1:
            raise BadInput("One rank has no link to test. Give several nodes, with launcher=slurm, pbs or mpi.")
        if nodes > 2 and base.point.settings.launcher.address.partition(":")[0] not in ("auto", ""):
            raise BadInput("launcher.address names one node, but each pair has its own rank 0. Use launcher.interface.")
        if nodes < available:
            terminal.say(f"gpus and nodes select only {nodes} of these {available} nodes. Leave them out to test all.")
        if nodes == 1:
            terminal.say(f"Testing one node, {base.hosts[0]}: only the links between its own ranks, and no network.")
        default: list[Collective] = ["all_reduce"]
        if nodes > 1 and spec.per_node > 1 and not spec.on_cpu:
            default.append("alltoall")  # NVLink can limit a pair's all-reduce, which then hides a slow NIC
        self._base, self.request, self.runner = base, base.request, base.runner
        self._schedule = dataclasses.replace(schedule, collectives=schedule.collectives or default)

    def rows(self) -> list[PlanRow]:
        hosts, schedule = self._base.hosts, self._schedule
        nodes = len(hosts)
        stages = [("each node alone", 1, 1)]  # each with its rounds, and the nodes in a launch
        if nodes > 1:
            stages.append(("pairs", pairing.pair_rounds(nodes, schedule.every_pair, schedule.rounds), 2))
        if nodes > 2:
            stage = "every pair, then all together" if self._crosses else "all together"
            stages.append((stage, len(self._parts(self._crosses)), nodes))
        work = ", ".join(schedule.collectives)
        return [
            PlanRow(stage, self._point(hosts[:size]), work, rounds * together.waves(nodes // size), nodes // size)
            for stage, rounds, size in stages
        ]

    @property
    def _crosses(self) -> bool:
        nodes = len(self._base.hosts)
        return pairing.pair_rounds(nodes, self._schedule.every_pair, self._schedule.rounds) < round_robin_length(nodes)

    def _parts(self, cross: bool) -> list[list[Collective]]:
        """The collectives of each launch in a round. NCCL reads a crossing's channels once, for the whole launch."""
        names = list(self._schedule.collectives)
        apart = [name for name in names if name in POINT_TO_POINT]
        beside = [name for name in names if name not in apart]
        return [beside, apart] if cross and beside and apart and not self._base.point.spec.on_cpu else [names]

    def duration(self) -> Duration:
        crossing = _CROSSING_SECONDS * len(self._base.hosts) * self._crosses
        retests = _RETEST_ROUNDS if len(self._base.hosts) > 1 else 0
        spec = self._base.point.spec
        start, timed = launch_seconds(spec.on_cpu), _CPU_COLLECTIVE_SECONDS if spec.on_cpu else _COLLECTIVE_SECONDS
        each = start + timed * len(self._schedule.collectives)
        may_cross = retests and not crossing and spec.per_node > 1 and not spec.on_cpu
        assumptions = [
            f"a launch takes {start} s to start and {timed} s for each collective",
            *([f"{crossing:,} s to time every pair"] if crossing else []),
            *(["NVLink joins a node's GPUs, or else one more launch times the NICs"] if may_cross else []),
            *([f"{retests} more launches for retests"] if retests else []),
            "no node is dead and no link hangs: either holds a round for launcher.join_timeout or "
            "thresholds.probe_seconds",
        ]
        return Duration((sum(row.launches for row in self.rows()) + retests) * each + crossing, assumptions)

    def run(self) -> None:
        records: list[Result] = []
        hosts, schedule = sorted(self._base.hosts), self._schedule
        took = 0.0
        # Hold one workspace open, so that a finishing launch cannot remove folders that the others share.
        with self.runner.store.workspace():
            while next_ := pairing.next_round(hosts, in_order(records), schedule.every_pair, schedule.rounds):
                began, before = time.monotonic(), len(records)
                if self.deadline and next_.stage == "retest" and began + took > self.deadline:
                    terminal.say("There is no time left for retests.")
                    break
                together.at_once([functools.partial(self._launch, next_, group, records) for group in next_.groups])
                took = time.monotonic() - began
                _progress(next_, in_order(records[before:]), took)
                self.runner.follower.follow()
                interrupts.check()

    def _point(self, hosts: tuple[str, ...]) -> Planned:
        settings, scale = self._base.point.settings, 1 + len(hosts) // _NODES_PER_LIMIT
        limits = {
            "launcher.join_timeout": scale * settings.launcher.join_timeout,
            "timeout": scale * settings.timeout,
            "thresholds.probe_seconds": scale * settings.thresholds.probe_seconds,
        }
        return self._base.without_model(some(hosts), limits, hosts)

    def _launch(self, round_: Round, hosts: tuple[str, ...], records: list[Result]) -> None:
        """Stores each measurement at once, so that an interruption loses none."""
        base, schedule, point, started = self._base, self._schedule, self._point(hosts), now()
        limits = point.settings.thresholds
        # These let the records alone show whether the test was finished.
        planned: Flat = {
            "fabric.nodes": len(base.hosts),
            "fabric.every_pair": schedule.every_pair,
            "fabric.rounds": schedule.rounds,
            "fabric.records_in_round": len(round_.groups) * len(schedule.collectives),
            "fabric.link_errors": limits.link_errors,
        }
        launched = None
        for names in self._parts(round_.cross):
            if launched and launched.failure:  # it stands for the rest, which would only wait as long again
                launched = dataclasses.replace(launched, outputs=[{} for _ in launched.outputs], stuck=(), health=None)
            else:
                crossing_seconds = limits.probe_seconds if round_.cross and not launched else 0
                request = collectives.request(names, schedule.max_bytes, limits.probe_seconds + crossing_seconds)
                launched = collectives.launch(base, point, FabricRequest(**request, crossing_seconds=crossing_seconds))
            runs = collectives.measurements(launched, point, names, round_.stage, round_.number)
            for run in runs:
                health = launched.health if run is runs[0] else None
                record = dataclasses.replace(collectives.record(base, point, run, started, health), requested=planned)
                self.runner.store.add(record)
                records.append(record)


def _progress(round_: Round, runs: list[Measurement], seconds: float) -> None:
    groups = round_.groups
    what = {
        "node": f"{count(len(groups), 'node')} alone",
        "pair": count(len(groups), "pair"),
        "retest": f"retest of {some([' with '.join(group) for group in groups])}",
        "all": f"{len(groups[0]):,} nodes together" + (", after every pair" if round_.cross else ""),
    }[round_.stage]
    timed = [run for run in runs if run.sizes and run.collective == runs[0].collective]
    figures = sorted(shares.figure(run, run.largest_bytes) for run in timed)
    problems = list({run.hosts: run for run in runs if run.outcome != "ok"}.values())
    parts = [f"{len(problems):,} gave no result"] if problems else []
    if figures:
        low, high = f"{figures[0]:.3g}", f"{figures[-1]:.3g}"
        parts.insert(0, f"{runs[0].collective} {low if low == high else f'{low} to {high}'} GB/s")
    terminal.say(f"[round {round_.number}] {what}: {', '.join(parts) or 'all answered'} ({seconds:.0f} s)")
    for run in problems[:_MAX_PROBLEMS]:
        terminal.say(f"    {some(run.hosts)}: {run.reason}")


def in_order(records: list[Result]) -> list[Measurement]:
    """Their measurements, in an order that does not depend on which launch ended first."""
    shared = {  # only one record of a launch has its readings
        (card["host"], record.probe.get("round"))
        for record in records
        if record.probe and (health := record.system.get("health"))
        for card in health["cards"]
        if card.get("other_processes")
    }
    runs = [
        dataclasses.replace(run, shared=tuple(host for host in run.hosts if (host, run.round) in shared))
        for run in map(capacity.by_least_card, filter(None, map(measurements.measurement_of, records)))
    ]
    return sorted(runs, key=lambda run: (run.round, run.hosts, run.collective))
